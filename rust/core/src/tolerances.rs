//! The numerical tolerances of the solvers, each with its derivation.
//!
//! Gradients and violations are stated for columns of unit weighted norm. The *magnitude* of a fit is
//! `|y| + sum_j |x_j| |w_j|`: the sum of the norms of the terms that its residual is a difference of.

pub(crate) mod glm;
pub(crate) mod ridge;

const EPSILON: f64 = f64::EPSILON;

// Optimality conditions

/// The documented relative accuracy. A smaller correction, or error of a preconditioner, is not worth another step.
pub(crate) const DOCUMENTED_ACCURACY: f64 = 1e-9;
/// Single-task solutions with at most this many non-zeros must be exact. Their Cholesky factor takes milliseconds.
pub(crate) const MAX_EXACT_SUPPORT_SIZE: usize = 1000;
/// The KKT violation of an exact solution, relative to the gradient at zero: a fifth of [`DOCUMENTED_ACCURACY`].
pub(crate) const EXACT_KKT_TOLERANCE: f64 = 2e-10;
/// The same relative to the residual, which binds once a few columns explain over nine tenths of the norm of y.
pub(crate) const RESIDUAL_KKT_TOLERANCE: f64 = 10.0 * EXACT_KKT_TOLERANCE;
/// A violation that is ignored, relative to the coefficient's own penalty gradient. It exceeds the rounding of
/// `alpha * l1` and of a computed `alpha_max`, and adds at most this fraction of the penalty to the duality gap.
pub(crate) const RELATIVE_KKT_TOLERANCE: f64 = 1e-11;
/// The rounding error of a gradient entry, relative to the magnitude. Blocked sums err by a few `EPSILON`.
pub(crate) const GRADIENT_ROUNDING: f64 = 8.0 * EPSILON;
/// A sum below this fraction of its terms is certainly rounding: eight times the usual error.
pub(crate) const NEGLIGIBLE_FRACTION: f64 = 8.0 * GRADIENT_ROUNDING;
/// Values within this fraction of each other are the same value, computed in different ways.
pub(crate) const TIE_TOLERANCE: f64 = 8.0 * EPSILON;
/// Gradients from the rows and from a Gram matrix each carry one rounding error, so they differ by up to two.
pub(crate) const KKT_CHECK_ROUNDING_COUNT: f64 = 2.0;
/// The largest factor by which a stagnating solve may raise its estimate of rounding. Errors grow at most with the
/// square root of the number of terms, so this covers 1.6e7 of them, and stays below [`EXACT_KKT_TOLERANCE`].
pub(crate) const MAX_TOLERANCE_MULTIPLIER: f64 = 4096.0;
/// The largest ratio of the magnitude to the norm of y. Beyond it, [`GRADIENT_ROUNDING`] exceeds
/// [`EXACT_KKT_TOLERANCE`].
pub(crate) const MAX_CANCELLATION: f64 = 1e5;
/// A relative change of the objective that is below the documented accuracy, and so no reason to prefer a solution.
pub(crate) const OBJECTIVE_TOLERANCE: f64 = DOCUMENTED_ACCURACY;
/// The rounding error of the objective, relative to the null model's loss, up to which a Newton step has not diverged.
/// It corresponds to a cancellation of 2e4, just under [`MAX_CANCELLATION`].
pub(crate) const MAX_OBJECTIVE_ROUNDING: f64 = 1e-6;

// Cholesky factors and the Newton step

/// Columns are inserted in stages, each taking those whose pivot exceeds this fraction of their diagonal entry. The
/// first keeps the factor well conditioned where there is a choice; the second is near [`MIN_ACCURATE_EIGENVALUE`].
pub(crate) const PIVOT_THRESHOLDS: [f64; 2] = [1e-3, 1e-7];
/// The rounding error of a pivot relative to its diagonal entry, for a factor of a thousand columns.
pub(crate) const PIVOT_ROUNDING: f64 = 1e3 * EPSILON;
/// The minimum eigenvalue of the equilibrated Hessian at which `EPSILON / eigenvalue` stays below 1e-9.
pub(crate) const MIN_ACCURATE_EIGENVALUE: f64 = 3e-7;
/// A pivot up to this multiple of its nominal rounding error may be pure rounding: sparse products add up to 2e5 equal
/// terms in sequence, which all round the same way.
pub(crate) const MAX_PIVOT_ERROR_GROWTH: f64 = 1e5;
/// An unknown curvature is taken as this multiple of its rounding error. Newton's method converges if the curvature
/// that it uses is over half the true one.
pub(crate) const UNKNOWN_CURVATURE_FACTOR: f64 = 64.0;
/// A curvature from the rows below this fraction of the Gram matrix's rounding is zero: the fitted values of the direction
/// are then 1.5e-13 of their terms, the accuracy of a direction solved from a Cholesky factor.
pub(crate) const SINGULAR_CURVATURE_FRACTION: f64 = 1e-10;
/// Entries of a direction below this fraction of the largest are dropped: their squares are far below `EPSILON`.
pub(crate) const NEGLIGIBLE_DIRECTION_ENTRY: f64 = 1e-12;
/// A bound on the relative error of a null-space direction: a thousand times `EPSILON` over the smallest pivot threshold.
pub(crate) const NULL_DIRECTION_ERROR: f64 = 1e-6;
/// The fraction of its diagonal that makes a singular matrix factorizable: fifty times [`PIVOT_ROUNDING`].
pub(crate) const SINGULAR_MATRIX_DAMPING: f64 = 1e-11;
/// The minimum such fraction, just above [`PIVOT_ROUNDING`], which is used where damping slows convergence.
pub(crate) const MIN_DAMPING: f64 = 3e-13;

// Groups

/// Newton's method on the secular equation converges quadratically, so the step from this residual reaches rounding.
pub(crate) const SECULAR_EQUATION_TOLERANCE: f64 = 1e-8;

// Iterative refinement

/// The rounding error of a gradient from the rows, relative to one from a Gram matrix, whose error is dominated by the
/// products with the coefficients. Near the expansion point these vanish, which leaves half an `EPSILON`.
pub(crate) const REFINED_ROUNDING_FRACTION: f64 = 1.0 / 16.0;
/// Corrections that stop shrinking are accepted up to this size, the error of a QR solve at a condition number of 1e5
/// and a residual as large as the fit.
pub(crate) const MAX_STALLED_CORRECTION: f64 = 1e-6;
/// The usual error of a gradient from 16-bit columns, relative to the change of the fit since the expansion point:
/// errors of 3e-5 per entry cancel at random over a thousand rows.
pub(crate) const QUANTIZED_GRADIENT_ERROR: f64 = 1e-6;

// QR fallback

/// The rounding error of a twice-orthogonalized projection, relative to its terms.
pub(crate) const PROJECTION_ROUNDING: f64 = 4.0 * EPSILON;
/// Unpenalized columns are inserted in stages by their distance from the earlier ones, which approximates pivoting.
pub(crate) const QR_DISTANCE_THRESHOLDS: [f64; 4] = [1e-1, 1e-3, 1e-6, 0.0];

// Sensitivity

/// Rows dominate if the median row is below this fraction of the root mean square. The others then hold 1e-8 of a Gram
/// matrix, which is below [`MIN_ACCURATE_EIGENVALUE`].
pub(crate) const DOMINANCE_RATIO: f64 = 1e-4;
/// A violation below this fraction of the L1 term adds at most that fraction of the objective to the duality gap: a
/// twentieth of what the default `tol` allows.
pub(crate) const MAX_HARMLESS_VIOLATION: f64 = 1e-5;
/// An L2 term of this fraction of its column's mean square keeps every pivot above the last pivot threshold.
pub(crate) const MIN_REGULARIZING_L2: f64 = PIVOT_THRESHOLDS[1];
/// Below this singular value, a Gram matrix resolves fewer than six digits, and inverse iteration with
/// [`SINGULAR_MATRIX_DAMPING`] cannot tell a direction from still weaker ones.
pub(crate) const MIN_GRAM_SINGULAR_VALUE: f64 = 1e-5;
/// The error bound on typical fitted values, relative to the typical target, above which QR is used. Bounds overstate
/// the error by about a hundred, so this corresponds to the documented accuracy.
pub(crate) const MAX_ACCURATE_FIT_ERROR: f64 = 1e-7;
/// The same bound above which a fit warns: three digits, below which printed coefficients would change.
pub(crate) const MAX_SILENT_FIT_ERROR: f64 = 1e-3;
