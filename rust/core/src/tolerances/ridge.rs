//! The numerical tolerances of ridge and least squares, each with its derivation.
//!
//! Gradients and coefficients are stated for columns of unit weighted norm. A *relative penalty* is `alpha * l2` over
//! the column's diagonal entry of the Gram matrix.

const EPSILON: f64 = f64::EPSILON;

// Optimality conditions

/// The relative error of the coefficients that counts as exact: the documented accuracy.
pub(crate) const COEF_TOLERANCE: f64 = 1e-9;
/// The KKT violation of an exact solution, relative to the gradient at zero. It is half the documented 1e-9, because
/// conjugate gradients update the gradient by a recurrence that accumulates rounding errors.
pub(crate) const KKT_TOLERANCE: f64 = 5e-10;
/// The rounding error of a gradient or Gram matrix entry, relative to the terms of its sum: a few `EPSILON` each from
/// centering, weighting and the blocked summation.
pub(crate) const PRODUCT_ROUNDING: f64 = 16.0 * EPSILON;
/// Coefficients below this fraction of the target's norm are compared with that fraction, so that the tolerance stays
/// at 1e-12 of the target, well above the rounding of a correction.
pub(crate) const MIN_RELATIVE_COEF_NORM: f64 = 1e-3;

// Iterative refinement

/// The largest estimated error that is refined. Each correction multiplies the error by about this estimate, so two
/// corrections reach [`COEF_TOLERANCE`], and an estimate that is a hundred times too small still converges.
pub(crate) const MAX_REFINABLE_ERROR: f64 = 1e-3;
/// A correction above this fraction of the previous one is rounding: convergent ones shrink by [`MAX_REFINABLE_ERROR`].
pub(crate) const MAX_REFINEMENT_CONTRACTION: f64 = 0.25;
/// Refinement leaves the rounding of the gradient over the smallest curvature, in a null space too. Above this estimated
/// error, that can exceed [`COEF_TOLERANCE`].
pub(crate) const MAX_NULL_SPACE_SAFE_ERROR: f64 = 1e2 * COEF_TOLERANCE;

// Numerical rank

/// The relative rounding error of a Gram matrix entry: about `sqrt(2e5) * EPSILON`, the random accumulation over the
/// longest sequential sum.
pub(crate) const GRAM_ROUNDING: f64 = 1e-13;

/// The worst case of [`GRAM_ROUNDING`]: a sparse product adds its terms in sequence, and equal terms all round in the
/// same direction, by up to half an `EPSILON` each.
pub(crate) fn compute_sequential_sum_rounding(row_count: usize) -> f64 {
    /// Longer sums are split into chunks.
    const MAX_TERM_COUNT: usize = 200_000;
    row_count.min(MAX_TERM_COUNT) as f64 * EPSILON / 2.0
}

/// An exact dependence leaves about [`GRAM_ROUNDING`] of the columns, and a near one up to its square root. This multiple
/// of the former separates them.
pub(crate) const DEPENDENCE_MARGIN: f64 = 10.0;
/// If the rounding of a Gram matrix could hide this fraction of the dropped columns' squares, which is 1% of their
/// norms, it gives no evidence that they are dependent.
pub(crate) const MAX_HIDDEN_SQUARE_FRACTION: f64 = 1e-4;
/// A QR pivot within this factor of its error bound leaves fewer than six digits of the objective.
pub(crate) const MIN_PIVOT_RATIO: f64 = 30.0;
/// A pivot within this factor shows that no gap separates the retained columns from the dependent ones.
pub(crate) const MIN_RANK_GAP_RATIO: f64 = 1e3;
/// Noise exceeds `2 k + 20` times its variance in `k` directions with a probability below 1e-4.
pub(crate) const CHI_SQUARED_MARGIN: f64 = 20.0;
/// The root mean square of a relative rounding error in machine epsilons: `1 / sqrt(12)` of a spacing between half an
/// epsilon and one.
pub(crate) const RMS_ROUNDING: f64 = 0.25;
/// The damping of a column relative to its root mean square, in double-double arithmetic: one rounding of the input.
pub(crate) const DOUBLE_DOUBLE_DAMPING: f64 = RMS_ROUNDING * EPSILON;
/// The same in `f64`, where the rounding errors of the factorization must be damped too.
pub(crate) const F64_DAMPING: f64 = 20.0 * DOUBLE_DOUBLE_DAMPING;
/// The largest ratio of a column's square to the kernel matrix's smallest eigenvalues. The column's rounding errors are
/// then 2e-12 of those eigenvalues, well below [`COEF_TOLERANCE`].
pub(crate) const MAX_KERNEL_COLUMN_RATIO: f64 = 1e4;

// Many alphas

/// The largest ratio of two alphas that share a reduction. Its square root multiplies the rounding error at the ends of
/// the interval, which gives 2e-11.
pub(crate) const MAX_ALPHA_RATIO: f64 = 1e10;
/// The largest ratio of the Frobenius norm to the smallest eigenvalue at which a matrix is reduced without a Cholesky
/// factor. It loses as many digits as [`MAX_ALPHA_RATIO`] does.
pub(crate) const MAX_UNFACTORED_CONDITION: f64 = 1e5;
/// Alternatively, the largest ratio of that norm to the norm of the identity times the smallest diagonal entry. The
/// reduction then errs by at most this multiple of the rounding of the entries.
pub(crate) const MAX_UNFACTORED_NORM_RATIO: f64 = 4.0;

// Conjugate gradients

/// The minimum relative penalty that is used as a bound on the curvature. Times [`KKT_TOLERANCE`] it gives 5e-15, just
/// above [`PRODUCT_ROUNDING`].
pub(crate) const MIN_CURVATURE_BOUND: f64 = 1e-5;
/// The curvature that least squares assumes. A far smaller one makes the null-space error estimate exceed
/// [`COEF_TOLERANCE`], and the problem is then factored.
pub(crate) const ASSUMED_CURVATURE: f64 = 1e-3;
/// Below this relative penalty, a gradient within [`KKT_TOLERANCE`] leaves an error of 0.5% along a null vector, so the
/// penalty no longer determines the solution.
pub(crate) const NEGLIGIBLE_PENALTY: f64 = 1e-7;
/// Below this relative penalty, the bound `KKT_TOLERANCE^2 / (2 penalty)` on the objective's error exceeds 1e-9.
pub(crate) const MIN_CERTIFYING_PENALTY: f64 = 1e-10;
/// While steps exceed [`COEF_TOLERANCE`], the gradient tolerance is multiplied by this. That gives 5e-13, a hundred
/// times [`PRODUCT_ROUNDING`].
pub(crate) const UNSETTLED_TOLERANCE_FACTOR: f64 = 1e-3;
/// The null-space error, relative to the target, at which the minimum-norm solution is abandoned, and any optimum is
/// accepted.
pub(crate) const MAX_MINIMUM_NORM_ERROR: f64 = 1e-6;
/// The null-space error at which that second attempt stops, before the error is as large as the coefficients.
pub(crate) const MAX_NULL_SPACE_ERROR: f64 = 1e-2;
/// A sparse column is centered implicitly if its mean is at most this many standard deviations. That multiplies the
/// rounding of the normal operator by 1e3, which stays below [`KKT_TOLERANCE`].
pub(crate) const MAX_IMPLICIT_MEAN_RATIO: f64 = 32.0;
/// The tolerance of an inner solve relative to that of its caller, so that several such errors may add up.
pub(crate) const INNER_TOLERANCE_FRACTION: f64 = 0.1;
/// The minimum relative residual, and the largest null-space error, of an inner solve of a singular system: a hundredth
/// of [`COEF_TOLERANCE`]. Further iterations amplify the rounding in the null space.
pub(crate) const SINGULAR_SOLVE_TOLERANCE: f64 = 1e-11;
/// The relative rounding error of a sum over the levels of a one-hot set: a million sequential terms at worst.
pub(crate) const ONE_HOT_SUM_TOLERANCE: f64 = 1e-10;

// Column elimination

/// A ratio to the median column norm at which the condition number, 1e8, keeps conjugate gradients without a
/// preconditioner from reaching the minimum-norm solution.
pub(crate) const MAX_COLUMN_NORM_RATIO: f64 = 1e4;
/// The variance inflation factor at which a gradient within [`KKT_TOLERANCE`] leaves only three digits of a coefficient.
pub(crate) const MAX_VARIANCE_INFLATION: f64 = 1e6;
/// Added to the diagonal of a correlation matrix. It exceeds [`compute_sequential_sum_rounding`], and is a thousandth of
/// the reciprocal of [`MAX_VARIANCE_INFLATION`].
pub(crate) const CORRELATION_SHIFT: f64 = 1e-9;
/// The fraction of a null vector's square that an iterative solve can leave in coefficients that should be zero.
pub(crate) const SPURIOUS_COEF_FRACTION: f64 = 1e-6;
/// Gram-Schmidt defers a vector that keeps less than this fraction of its norm. Normalizing it would amplify the rounding
/// errors that it passes to later vectors by the reciprocal.
pub(crate) const MIN_RETAINED_NORM: f64 = 1e-2;

// Leave-one-out

/// The relative error of leverages and updated residuals. They only rank alphas, for which six digits suffice.
pub(crate) const LEVERAGE_TOLERANCE: f64 = 1e-6;
/// Below this `1 - h`, the subtraction multiplies the rounding error of the leverage `h` by over 1e5.
pub(crate) const MIN_ONE_MINUS_LEVERAGE: f64 = 1e-5;
/// The largest ratio of the terms of a looked-up leverage `h` to `1 - h`. Their rounding then adds under 1e-9 to the
/// relative error of a residual, so the method does not show in the scores.
pub(crate) const MAX_LEVERAGE_CANCELLATION: f64 = 1e6;
/// A row is refitted if the error estimate of its residuals exceeds this: a tenth of [`LEVERAGE_TOLERANCE`], because
/// the estimate counts a single rounding.
pub(crate) const MAX_RESIDUAL_ERROR: f64 = 1e-7;
/// A sum of squared entries of an orthogonal factor below this, about `(1e3 * EPSILON)^2`, is a rounded zero.
pub(crate) const MAX_ROUNDED_ZERO_SQUARE: f64 = 1e-25;
/// An entry of an orthogonal factor errs by `EPSILON` times the condition number. Up to this multiple of that, it may be
/// a rounded zero.
pub(crate) const AMBIGUOUS_ZERO_MARGIN: f64 = 100.0;
/// A row is refitted at the scales of the other rows if it holds more than this fraction of the total weight or of a
/// column's variance. Other rows change no penalty by more than this fraction.
pub(crate) const MIN_INFLUENTIAL_FRACTION: f64 = 0.01;
/// The estimated error at which such a refit stops, relative to a typical residual. It leaves [`LEVERAGE_TOLERANCE`] for
/// a residual that is a hundred times smaller.
pub(crate) const PRECISE_RESCALING_TOLERANCE: f64 = 1e-8;
/// The same on large data. An error that correlates with y can be ten times its estimate, which is still a tenth of the
/// change of a penalty that [`MIN_INFLUENTIAL_FRACTION`] neglects.
pub(crate) const COARSE_RESCALING_TOLERANCE: f64 = 1e-4;
/// A worst-case bound on the rounding error of such a refit may be this multiple of its tolerance.
pub(crate) const RESCALING_ROUNDING_MARGIN: f64 = 30.0;
/// A generalized eigenvalue below this fraction of the largest has fewer than eight digits.
pub(crate) const MIN_ACCURATE_EIGENVALUE_RATIO: f64 = 1e-8;
