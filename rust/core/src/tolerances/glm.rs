//! The tolerances of the proximal Newton method. KKT violations are for columns of unit variance.

use super::EPSILON;

/// The predictor of a class without rows. Its probability, 4e-18, is below the rounding of the others.
pub(crate) const ABSENT_CLASS_PREDICTOR: f64 = -40.0;
/// The documented bound on the violation of an exact solution, relative to the gradient at the null model.
pub(crate) const DOCUMENTED_KKT_TOLERANCE: f64 = 1e-9;
/// A solution that need not be exact aims at this fraction of `tol`. Held-out deviances err in proportion to the
/// violation, and at the default `tol` those of adjacent alphas near their minimum differ by about 1e-6.
pub(crate) const CERTIFIED_TOLERANCE_FRACTION: f64 = 1e-2;
/// The tolerance of a solution that only serves as a warm start. A sample of 1e5 rows errs by about as much.
pub(crate) const WARM_START_TOLERANCE: f64 = 1e-2;
/// The last Newton step, relative to the coefficients, may be this multiple of the relative KKT tolerance. A small
/// gradient alone does not bound the error of the coefficients; up to this condition number it does.
pub(crate) const STEP_TOLERANCE_FACTOR: f64 = 500.0;
/// A violation within this multiple of the gradient's estimated rounding error is exact. The estimate assumes rows of
/// average curvature.
pub(crate) const ROUNDING_MARGIN: f64 = 64.0;
/// A difference of losses below this fraction of their terms has under three digits left. The line search then
/// integrates the directional derivative, whose error is of third order in so small a step.
pub(crate) const MIN_RESOLVED_LOSS_CHANGE: f64 = 1e3 * EPSILON;
/// The fraction of the predicted decrease that the Armijo condition requires.
pub(crate) const SUFFICIENT_DECREASE: f64 = 1e-4;
/// The damping of a Hessian's diagonal entry, relative to the terms that centering subtracts. It keeps the entry positive.
pub(crate) const CENTERING_DAMPING: f64 = 4.0 * EPSILON;
/// The damping relative to the entry at the null model, which keeps a step finite where all curvature has vanished. Once an
/// outlier is fitted, its column keeps the squared ratio of the other values to it, and below this they are its rounding.
pub(crate) const MIN_RELATIVE_CURVATURE: f64 = EPSILON * EPSILON;
/// A secant pair whose curvature shrinks below this fraction by conjugation is dependent on the newer ones. The pairs come
/// from Hessians that differ by about its square root.
pub(crate) const MIN_SECANT_INDEPENDENCE: f64 = 1e-3;
/// The relative damping of the diagonal of an interpolation's kernel matrix, which rounding could otherwise make indefinite.
pub(crate) const INTERPOLATION_DAMPING: f64 = 16.0 * EPSILON;
/// Below this relative violation, Newton steps toward a finite optimum shrink unless it is nearly separated.
pub(crate) const DIVERGENCE_VIOLATION: f64 = 1e-5;
/// A diverging step lowers the objective by about the violation. A later step that lowers it by this fraction of the null
/// deviance shows that the earlier ones were limited by the curvature of an outlier.
pub(crate) const MAX_DIVERGING_DECREASE: f64 = 10.0 * DIVERGENCE_VIOLATION;
/// A direction separates if no margin decreases along it by more than this fraction of the largest increase. The finite
/// part of a Newton step has decayed to about the violation, 1e-10, and a projection on the cone errs only by rounding.
pub(crate) const RECESSION_TOLERANCE: f64 = 1e-6;
/// The entries of such a direction, on columns of unit variance, that count as diverging, relative to the largest.
pub(crate) const MIN_DIVERGING_ENTRY: f64 = 1e-5;
/// A preconditioner's centered diagonal entry is at least this fraction of the uncentered one, far above its rounding error.
pub(crate) const MIN_PRECONDITIONER_FRACTION: f64 = 1e-10;
/// The fraction of its trace that makes a kernel matrix definite. Rounding perturbs its eigenvalues by a few times less.
pub(crate) const KERNEL_DAMPING: f64 = 8.0 * EPSILON;
/// A column whose pivot in a correlation matrix is below this may be dependent. It covers the rounding of float32 values
/// whose mean is a hundred standard deviations.
pub(crate) const MAX_NULL_VECTOR_PIVOT: f64 = 1e-10;
/// The product of a null vector with a row, relative to its terms. The gradient that it leaves on the dependent column is
/// below the documented accuracy.
pub(crate) const NULL_VECTOR_TOLERANCE: f64 = 1e-10;
/// The largest rounding error among the input values of a column, relative to that of a typical value.
pub(crate) const INPUT_ROUNDING_FACTOR: f64 = 8.0;
/// A solution of minimum norm may exceed the KKT tolerance by this factor, which stays within the documented accuracy.
pub(crate) const PROJECTED_TOLERANCE_FACTOR: f64 = 4.0;
