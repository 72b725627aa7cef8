//! The performance thresholds of the path driver. They select methods, and never change the accuracy of a result.
//!
//! Work is counted as in [`quadratic`](super::quadratic), or in entries of a dense Gram matrix where stated.

use super::quadratic::{
    estimate_covariance_update_work, estimate_gram_work, estimate_quantized_update_work,
    estimate_reexpansion_work,
};
use crate::design::Shape;
use crate::kernels::scale_for_simd_width;
use crate::tolerances::MAX_EXACT_SUPPORT_SIZE;
use crate::{Method, Methods};

/// The maximum number of columns in a Gram matrix, which then takes 0.5 GB.
pub(crate) const MAX_GRAM_COLUMN_COUNT: usize = 8192;
/// The maximum number of paths that share their passes over X. More would add memory and no speed.
pub(crate) const MAX_CONCURRENT_PATH_COUNT: usize = 32;
/// Below this `max_iter`, methods whose work is not counted in iterations are disabled, so that `max_iter` bounds the time.
pub(crate) const MIN_ITERATIONS_FOR_UNCOUNTED_WORK: usize = 100;
/// The minimum number of alphas for batched coordinate descent.
pub(crate) const MIN_BATCHED_ALPHA_COUNT: usize = 3;
/// The size of the working set up to which columns join it only because rounding leaves their KKT condition undecided.
pub(crate) const MAX_UNDECIDED_COLUMN_COUNT: usize = 1000;
/// The retries at one point that are normal. Later ones evict no columns, and insert more.
pub(crate) const RETRIES_BEFORE_EXPANSION: usize = 2;
/// The retries at one point after which no column is evicted, even from an oversized Gram matrix.
pub(crate) const MAX_RETRIES_WITH_EVICTION: usize = 64;
/// The ratio between consecutive candidates for the alpha of an intermediate point.
pub(crate) const CONTINUATION_RATIO: f64 = 0.85;
/// The maximum number of those ratios between two intermediate points.
pub(crate) const MAX_CONTINUATION_STEP_COUNT: i32 = 24;
/// The longest extrapolation that starts a batched sweep, in multiples of the distance between two solutions.
pub(crate) const MAX_BATCH_EXTRAPOLATION_STEP: f64 = 4.0;
/// The same for the gradients that screening extrapolates.
pub(crate) const MAX_GRADIENT_EXTRAPOLATION_STEP: f64 = 2.0;
/// An L2 term of this fraction of its column's mean square lets a few sweeps converge at any support size.
pub(crate) const MIN_DAMPING_L2: f64 = 0.05;
/// The fraction by which the screening threshold is lowered at any step size.
pub(crate) const SCREENING_MARGIN: f64 = 0.02;
/// A retry at the last alpha costs about a pass over X however few columns it inserts, so it inserts up to this many.
pub(crate) const MAX_RETRY_COLUMN_COUNT: usize = 24;
/// The expected change of a gradient in that retry, relative to the norm of the violations.
pub(crate) const RETRY_RADIUS_FACTOR: f64 = 8.0;

/// A Gram matrix of at most this many columns is too cheap to justify another method.
const SMALL_GRAM_COLUMN_COUNT: usize = 200;
/// The support size at which a Gram matrix may be dropped. The excess prevents switching back and forth.
const MAX_GRAM_SUPPORT_SIZE: usize = MAX_EXACT_SUPPORT_SIZE + 30;
/// This many candidates predict a support too large to require an exact solution.
const MIN_CANDIDATES_FOR_RESIDUAL_UPDATES: usize = 2 * MAX_EXACT_SUPPORT_SIZE;
/// Reading one column from memory costs as much as this many entries of a Gram matrix.
const GRAM_ENTRIES_PER_COLUMN_READ: usize = 28;
/// The work of a few milliseconds, which is negligible in any fit.
const NEGLIGIBLE_WORK: f64 = 5e7;

/// How coordinate descent keeps the gradient current.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum UpdateStrategy {
    /// From a Gram matrix, which the Newton step needs too.
    Covariance,
    /// From the residual, which needs no setup.
    Residual,
    /// From the residual, on a 16-bit copy of X.
    QuantizedResidual,
}

/// The fraction of a relative decrease of alpha by which the screening threshold is lowered further. A sparse column
/// costs far less if it is inserted needlessly, and its gradient is harder to predict.
pub(crate) fn select_screening_slope(has_implicit_zeros: bool) -> f64 {
    if has_implicit_zeros { 0.35 } else { 0.08 }
}

/// The intermediate points on the way to an alpha that is `alpha_ratio` times the current one.
pub(crate) fn estimate_intermediate_count(alpha_ratio: f64) -> f64 {
    const USUAL_STEP_RATIO: f64 = 0.55;
    alpha_ratio.log(USUAL_STEP_RATIO) + 1.0
}

/// The fraction of the columns that a KKT check may read individually in place of a pass.
pub(crate) fn select_unscreened_fraction(shape: Shape) -> f64 {
    /// From larger row-major data, each selected value costs a cache line from memory.
    const CACHE_BYTE_COUNT: usize = 8 << 20;
    if shape.access_costs.has_contiguous_rows && shape.byte_count > CACHE_BYTE_COUNT {
        1.0 / 192.0
    } else {
        1.0 / 24.0
    }
}

/// Whether a 16-bit copy of X is amortized over the next `pass_count` passes.
pub(crate) fn prefers_quantized_screening(shape: Shape, pass_count: f64) -> bool {
    /// Quantizing a value costs as much as reading this many bytes, besides the value itself.
    const QUANTIZATION_BYTE_COUNT: f64 = 10.0;
    let value_bytes = (shape.byte_count / shape.stored_value_count.max(1)) as f64;
    pass_count * (value_bytes - size_of::<u16>() as f64) > value_bytes + QUANTIZATION_BYTE_COUNT
}

/// The work at each alpha that may go into making a certified solution exact: a fraction of `setup_work`, the work of
/// the first pass. A small fit with groups always runs to the optimum.
pub(crate) fn compute_exactness_budget(setup_work: f64, alpha_count: usize, is_separable: bool) -> f64 {
    let budget = NEGLIGIBLE_WORK.max(setup_work / 16.0) / alpha_count as f64;
    if is_separable {
        budget
    } else {
        budget.max(NEGLIGIBLE_WORK / 10.0)
    }
}

/// The maximum number of alphas in a batch, where `model_count` residuals and gradients are computed for each.
pub(crate) fn compute_max_batch_size(row_count: usize, feature_count: usize, model_count: usize) -> usize {
    const MAX_PASS_VALUE_COUNT: usize = 1 << 23;
    /// Beyond it a pass is bound by arithmetic, and longer batches only fail more often.
    const MAX_BATCH_SIZE: usize = 16;
    (MAX_PASS_VALUE_COUNT / (model_count * (feature_count + row_count.min(1 << 20)))).clamp(1, MAX_BATCH_SIZE)
}

/// The bytes for contiguous copies of working-set columns. Tall data is read fast enough in place to need few.
pub(crate) fn compute_packing_byte_limit(shape: Shape) -> usize {
    if shape.row_count > 4 * shape.column_count {
        (shape.byte_count / 16).max(32 << 20)
    } else {
        shape.workspace_byte_limit()
    }
}

/// The bytes that one path holds: screening vectors, a few residuals, and a Gram matrix with its factor.
pub(crate) fn estimate_path_bytes(row_count: usize, feature_count: usize) -> f64 {
    let gram_size = (2 * row_count).min(feature_count).min(2 * MAX_EXACT_SUPPORT_SIZE) as f64;
    8.0 * (24.0 * feature_count as f64 + 4.0 * row_count as f64 + 1.5 * gram_size * gram_size)
}

/// What the next batch starts with.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum NextPoint {
    /// An alpha of the path that has not been solved.
    Unsolved,
    /// An intermediate point. It is damped if its L2 terms let a few sweeps solve it at any support size.
    Intermediate { is_damped: bool },
    /// A point that failed the KKT check.
    Violated,
    /// A point that sweeps on the residual did not finish.
    Unfinished,
}

/// The sizes and counters of one path from which its methods are selected.
#[derive(Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent observations")]
pub(crate) struct PathStatistics<'a> {
    pub methods: &'a Methods,
    pub shape: Shape,
    /// The rows of positive weight.
    pub row_count: usize,
    pub task_count: usize,
    /// Whether each coefficient is a group.
    pub is_separable: bool,
    pub max_iterations: usize,
    pub alpha_count: usize,
    pub accepted_count: usize,
    pub pass_count: usize,
    pub retry_count: usize,
    pub support_size: usize,
    pub working_set_size: usize,
    /// The mean work of a residual update on the working set.
    pub update_work: f64,
    /// The maximum number of columns that residual updates can read without gathering each from the rows of X.
    pub max_contiguous_column_count: usize,
    pub has_gram: bool,
    pub has_quantized_matrix: bool,
    /// Whether every column of the working set has an L2 term.
    pub has_l2: bool,
    /// Whether sweeps have converged slowly on this path, and whether they have left any point unfinished.
    pub are_sweeps_slow: bool,
    pub have_sweeps_failed: bool,
}

impl PathStatistics<'_> {
    fn is_sparse(&self) -> bool {
        self.shape.access_costs.has_implicit_zeros
    }

    fn has_single_alpha(&self) -> bool {
        self.alpha_count == 1
    }

    /// About half of the `new_count` candidates enter the support.
    fn predict_support_size(&self, new_count: usize) -> usize {
        self.support_size + new_count / 2
    }

    /// The cost of a pass and of the batch that it serves, in entries of a Gram matrix.
    fn estimate_pass_entries(&self) -> usize {
        /// On wide data a pass counts for less, since shorter batches also predict their columns better.
        const WIDE_ENTRIES_PER_COLUMN: usize = 12;
        let entries_per_column = if self.row_count > self.shape.column_count {
            // A batch also gathers its columns from X, twice.
            3 * GRAM_ENTRIES_PER_COLUMN_READ
        } else if self.has_quantized_matrix {
            WIDE_ENTRIES_PER_COLUMN / 4
        } else {
            WIDE_ENTRIES_PER_COLUMN
        };
        self.shape.column_count * scale_for_simd_width(entries_per_column)
    }

    /// The maximum number of columns to insert at once: as many as make their Gram matrix cost one pass, and enough for
    /// the support to grow geometrically.
    pub fn compute_max_new_column_count(&self) -> usize {
        /// With fewer, the fixed costs of a batch outweigh its products.
        const MIN_NEW_COLUMN_COUNT: usize = 64;
        const SPARSE_GRAM_COLUMN_COUNT: usize = 400;
        let balanced_count = match (self.is_sparse(), self.has_single_alpha()) {
            (true, false) if self.has_gram => SPARSE_GRAM_COLUMN_COUNT,
            (true, _) => MAX_EXACT_SUPPORT_SIZE,
            (false, has_single_alpha) => {
                // A single alpha saves passes by inserting more columns than the rank.
                let limit = if has_single_alpha {
                    8 * self.row_count
                } else {
                    self.row_count
                };
                self.estimate_pass_entries()
                    .isqrt()
                    .min(limit)
                    .clamp(MIN_NEW_COLUMN_COUNT, MAX_EXACT_SUPPORT_SIZE)
            }
        };
        let growth_count = match (self.has_gram, self.has_single_alpha()) {
            (false, _) => 2 * self.support_size,
            (true, true) => self.support_size,
            (true, false) => self.support_size / 3,
        };
        // A few sweeps over a sixteenth of the quantized columns cost one pass.
        let quantized_count = if !self.has_gram && self.allows_quantized_sweeps() {
            (self.shape.column_count / 16).min(4 * self.row_count)
        } else {
            0
        };
        let doubling_count = if self.has_gram && self.is_gram_oversized() {
            0
        } else {
            self.retry_count.saturating_sub(RETRIES_BEFORE_EXPANSION).min(2)
        };
        balanced_count.max(growth_count).max(quantized_count) << doubling_count
    }

    /// Whether a Gram matrix of the working set is far larger than any support on this many rows needs.
    pub fn is_gram_oversized(&self) -> bool {
        let limit = 4 * self.row_count.max(self.support_size);
        self.working_set_size >= limit.clamp(MIN_CANDIDATES_FOR_RESIDUAL_UPDATES, MAX_GRAM_COLUMN_COUNT)
    }

    /// Whether nearly all inserted columns stayed at zero, as happens where columns are nearly parallel.
    pub fn is_screening_ineffective(&self) -> bool {
        self.working_set_size > (32 * self.support_size).max(2 * self.compute_max_new_column_count())
    }

    /// The continuation steps to take at once if even the first has too many candidates.
    pub fn count_unscreened_steps(&self) -> usize {
        if self.is_screening_ineffective() { 6 } else { 1 }
    }

    /// Whether to complete the Gram matrix of tall dense X, given `column_count` of its columns: once the passes have
    /// cost half of what the rest of it would, since it makes further passes unnecessary.
    pub fn prefers_complete_gram(&self, column_count: usize) -> bool {
        let feature_count = self.shape.column_count;
        if self.is_sparse() || feature_count > MAX_GRAM_COLUMN_COUNT.min(self.row_count) {
            return false;
        }
        let missing_entries = (feature_count.pow(2) - column_count.min(feature_count).pow(2)) / 2;
        let read_entries = scale_for_simd_width(GRAM_ENTRIES_PER_COLUMN_READ) * feature_count;
        missing_entries <= 2 * (self.pass_count + 1) * read_entries
    }

    /// Whether to transpose CSR before inserting `new_count` columns. Transposing a value costs one Gram entry.
    pub fn prefers_column_major(&self, new_count: usize) -> bool {
        self.predict_support_size(new_count) > MAX_EXACT_SUPPORT_SIZE
            || (self.working_set_size + new_count).pow(2) > self.shape.stored_value_count
    }

    /// Whether sweeps alone would amortize a 16-bit copy of X. On very wide data they read too few of the columns.
    pub fn prefers_quantized_sweeps(&self) -> bool {
        self.has_single_alpha() && self.is_separable && self.shape.column_count <= 4 * self.shape.row_count
    }

    /// An exact solve by quantized sweeps needs a few exact gradients, which is too many for every point of a path, and
    /// past the rank of X the dual Newton method is faster. Groups need only a certificate, which takes one, and
    /// contiguous columns make it cheap.
    fn allows_quantized_sweeps(&self) -> bool {
        /// From this many values on, the exact columns of the support do not stay in cache.
        const MIN_SUPPORT_VALUE_COUNT: usize = 1 << 18;
        let is_faster = if self.is_separable {
            self.has_single_alpha() && (self.support_size < self.row_count || !self.has_l2)
        } else {
            self.shape.access_costs.has_contiguous_columns
                && self.support_size * self.shape.row_count >= MIN_SUPPORT_VALUE_COUNT
        };
        let is_preferred = is_faster && self.max_iterations >= MIN_ITERATIONS_FOR_UNCOUNTED_WORK;
        self.has_quantized_matrix
            && self.task_count == 1
            && !self.are_sweeps_slow
            && self.methods.select(Method::QuantizedSweeps, is_preferred)
    }

    /// Whether residual updates would solve several alphas in each sweep.
    pub fn allows_batched_sweeps(&self) -> bool {
        /// With more rows, the interleaved residuals are too far out of cache.
        const MAX_ROW_COUNT: usize = 1 << 18;
        let is_preferred = self.is_sparse()
            && self.shape.row_count <= MAX_ROW_COUNT
            && self.max_iterations >= MIN_ITERATIONS_FOR_UNCOUNTED_WORK;
        self.is_separable
            && self.alpha_count >= MIN_BATCHED_ALPHA_COUNT
            && self
                .methods
                .select(Method::BatchedCoordinateDescent, is_preferred)
    }

    /// The strategy for the batch that starts with `next_point`, after inserting `new_count` columns.
    pub fn select_update_strategy(&self, next_point: NextPoint, new_count: usize) -> UpdateStrategy {
        let needs_newton_step = next_point == NextPoint::Unfinished && fits_in_gram(self.support_size);
        if needs_newton_step
            || !self
                .methods
                .select(Method::ResidualUpdates, !self.prefers_gram(next_point, new_count))
        {
            UpdateStrategy::Covariance
        } else if self.allows_quantized_sweeps() {
            UpdateStrategy::QuantizedResidual
        } else {
            UpdateStrategy::Residual
        }
    }

    fn prefers_gram(&self, next_point: NextPoint, new_count: usize) -> bool {
        let column_count = self.working_set_size + new_count;
        if !self.is_separable {
            // There is no exact Newton step to gain, so the Gram matrix must make sweeps far cheaper.
            let is_cheaper = column_count <= MAX_GRAM_COLUMN_COUNT
                && 2.0 * estimate_covariance_update_work(self.task_count, column_count) < self.update_work;
            return self.has_gram && (column_count <= SMALL_GRAM_COLUMN_COUNT || is_cheaper);
        }
        let is_retry = matches!(next_point, NextPoint::Violated | NextPoint::Unfinished);
        let is_first_solve = self.accepted_count == 0 && !is_retry;
        let prefers_sweeps = || {
            self.prefers_dual_newton()
                || (is_first_solve && self.prefers_initial_sweeps(next_point, new_count))
                || ((is_first_solve || !self.has_gram)
                    && self.prefers_sweeps_to_optimum(next_point, new_count))
                || self.prefers_batched_sweeps(new_count)
        };
        if !self.are_sweeps_slow && prefers_sweeps() {
            false
        } else if self.has_gram {
            self.support_size <= MAX_GRAM_SUPPORT_SIZE || self.is_gram_cheaper(column_count)
        } else {
            is_first_solve
                && (self.predict_support_size(new_count) <= MAX_EXACT_SUPPORT_SIZE
                    || (self.are_sweeps_slow
                        && (!self.is_sparse() || self.row_count <= MAX_EXACT_SUPPORT_SIZE)
                        && column_count <= MAX_GRAM_COLUMN_COUNT))
        }
    }

    /// The dual Newton method applies to a support larger than `row_count`, and replaces a Gram matrix at twice that size.
    fn prefers_dual_newton(&self) -> bool {
        let limit = if self.has_gram {
            2 * self.row_count
        } else {
            self.row_count
        };
        self.has_l2
            && self.support_size > limit.max(SMALL_GRAM_COLUMN_COUNT)
            && self.methods.select(Method::DualNewton, true)
    }

    fn can_sweep(&self, new_count: usize) -> bool {
        self.allows_quantized_sweeps()
            || self.working_set_size + new_count <= self.max_contiguous_column_count
    }

    /// Before the first alpha, sweeps find the support for less than the Gram entries of candidates that mostly stay at
    /// zero. Near the rank of X they are too slow.
    fn prefers_initial_sweeps(&self, next_point: NextPoint, new_count: usize) -> bool {
        let feature_count = self.shape.column_count;
        let is_wide = self.is_sparse()
            || feature_count > 2 * self.row_count
            || (self.has_single_alpha() && 4 * feature_count > self.row_count);
        let is_intermediate = matches!(next_point, NextPoint::Intermediate { .. });
        let converges = 2 * self.support_size < self.row_count
            || next_point == NextPoint::Intermediate { is_damped: true };
        converges
            && ((is_wide && is_intermediate) || new_count >= MIN_CANDIDATES_FOR_RESIDUAL_UPDATES)
            && self.can_sweep(new_count)
    }

    /// Whether sweeps reach the optimum at a single alpha sooner than a Gram matrix would.
    fn prefers_sweeps_to_optimum(&self, next_point: NextPoint, new_count: usize) -> bool {
        /// The sweeps that well-conditioned columns need if they are far fewer than the rows.
        const SWEEP_COUNT: f64 = 16.0;
        /// Past this ratio of support to rows, sweeps are still worth starting, since they shrink the Gram matrix.
        const MAX_SUPPORT_FRACTION: f64 = 0.6;
        if !self.has_single_alpha() || !self.can_sweep(new_count) {
            return false;
        }
        if next_point == NextPoint::Violated && !self.has_gram {
            return true;
        }
        let (update_work, extra_work) = if self.allows_quantized_sweeps() {
            let reexpansion_work = estimate_reexpansion_work(self.shape.column_count, self.update_work);
            (estimate_quantized_update_work(self.row_count), reexpansion_work)
        } else if self.is_sparse() {
            (self.update_work, 0.0)
        } else {
            // Every sweep reads dense X from memory, and a Gram matrix reads it once.
            return false;
        };
        let support_size = self.predict_support_size(new_count).min(self.row_count);
        let max_fraction = if !self.has_gram && next_point == NextPoint::Unsolved {
            MAX_SUPPORT_FRACTION
        } else {
            1.0
        };
        let fraction = (support_size as f64 / self.row_count as f64).min(max_fraction);
        let sweep_work = SWEEP_COUNT / (1.0 - fraction).powi(2) * support_size as f64 * update_work;
        support_size > SMALL_GRAM_COLUMN_COUNT
            && sweep_work + extra_work < estimate_gram_work(support_size, self.update_work)
    }

    /// Whether batched sweeps reach the optimum sooner than Newton steps with their part of the Gram matrix.
    fn prefers_batched_sweeps(&self, new_count: usize) -> bool {
        const BREAK_EVEN_RATIO: f64 = 5.0;
        let support_size = self.predict_support_size(new_count);
        self.allows_batched_sweeps()
            && !self.have_sweeps_failed
            && self.alpha_count - self.accepted_count >= MIN_BATCHED_ALPHA_COUNT
            && support_size > SMALL_GRAM_COLUMN_COUNT
            && self.update_work < BREAK_EVEN_RATIO * support_size as f64
    }

    /// A covariance update may cost twice a dense residual update, since it also allows Newton steps. Sparse X stays in
    /// cache long after a Gram matrix has left it.
    fn is_gram_cheaper(&self, column_count: usize) -> bool {
        let max_work = if self.is_sparse() { 0.3 } else { 2.0 } * self.update_work;
        column_count <= MAX_GRAM_COLUMN_COUNT && (self.are_sweeps_slow || (column_count as f64) < max_work)
    }

    /// Whether the points after one with this `support_size` are cheaper without the Gram matrix.
    pub fn has_outgrown_gram(&self, support_size: usize) -> bool {
        self.has_gram && support_size > MAX_GRAM_SUPPORT_SIZE && !self.is_gram_cheaper(self.working_set_size)
    }

    /// Whether a few sweeps solve an intermediate point well enough to screen by. Near the rank of X they do not.
    pub fn do_few_sweeps_suffice(&self) -> bool {
        (self.is_separable && !self.has_gram) || !(self.are_sweeps_slow || self.is_support_near_rank())
    }

    /// Whether a lasso's support will reach the rank of X long before alpha has fallen by `alpha_ratio`. From there, sweeps
    /// would only accumulate columns, each of which has to be removed again by its own null-space step.
    pub fn will_support_saturate(&self, alpha_ratio: f64) -> bool {
        const MAX_ALPHA_RATIO: f64 = 0.1;
        self.is_separable && !self.has_l2 && self.is_support_near_rank() && alpha_ratio < MAX_ALPHA_RATIO
    }

    fn is_support_near_rank(&self) -> bool {
        3 * self.support_size >= 2 * self.row_count
    }
}

/// Whether a Gram matrix can hold a support and half as many columns again.
fn fits_in_gram(support_size: usize) -> bool {
    3 * support_size <= 2 * MAX_GRAM_COLUMN_COUNT
}

/// Whether a Gram matrix is feasible for a support. It would also hold the coefficients at a bound, which gain nothing
/// by it.
pub(crate) fn can_support_have_gram(support_size: usize, free_count: usize) -> bool {
    fits_in_gram(support_size) && support_size <= MAX_EXACT_SUPPORT_SIZE.max(2 * free_count)
}
