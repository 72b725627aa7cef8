//! The performance thresholds of one solve on a fixed set of columns. They never change the accuracy of a result.
//!
//! Work is counted in multiply-adds of a coordinate-descent sweep. Several rules have the form of the ski-rental problem:
//! continue with the cheap step until it has cost as much as the expensive one, which is never worse than twice the better
//! choice.

use crate::tolerances::MAX_EXACT_SUPPORT_SIZE;

// Sweeps

/// The work that justifies a task on another thread.
pub(crate) const MIN_PARALLEL_TASK_WORK: f64 = 2e5;
/// The sweeps that any solve is expected to need.
const MIN_EXPECTED_SWEEP_COUNT: f64 = 10.0;
/// From this many groups on, their terms and coefficients no longer stay in cache together with the columns.
pub(crate) const MIN_GROUPS_FOR_PREFETCH: usize = 4096;
/// An iteration ends after this many sweeps over an unchanged list of groups, or three times as many in all.
pub(crate) const STABLE_SWEEP_COUNT: usize = 6;
/// The fraction of the largest step by which later steps are expected to change another group's gradient.
pub(crate) const SHRINKING_MARGIN: f64 = 0.3;
/// The list of swept groups is rebuilt if over one in this many would leave it or change its activity.
pub(crate) const STABILITY_RATIO: usize = 16;
/// Sweeps over groups run to the optimum while each iteration lowers the violation by this factor.
pub(crate) const MIN_CONVERGENCE_FACTOR: f64 = 4.0;
/// The sweeps between two Anderson extrapolations.
pub(crate) const ANDERSON_SWEEP_COUNT: usize = 4;
/// The first sweep that may be shuffled as a trial.
pub(crate) const FIRST_SHUFFLE_TRIAL: usize = 8;
/// Sweeps are slow if each decreases the objective by over this fraction of what the one before it did.
pub(crate) const SLOW_DECREASE_RATIO: f64 = 0.75;
/// Unless the columns have a common factor, a shuffled sweep gains less than this multiple of a cyclic one.
pub(crate) const MIN_SHUFFLE_GAIN: f64 = 4.0;
/// The group size from which testing a block for the structure of indicators costs far less than diagonalizing it.
pub(crate) const MIN_STRUCTURED_BLOCK_SIZE: usize = 24;

// Many tasks

/// From this many tasks on, they are updated and solved by matrix products.
pub(crate) const MIN_BLOCKED_TASK_COUNT: usize = 8;
/// The covariance updates that one matrix product applies.
pub(crate) const DEFERRED_UPDATE_COUNT: usize = 32;
/// The time of a multiply-add in a rank-one update over that in such a product.
const BLOCKED_SPEEDUP: f64 = 4.0;

// Batched sweeps

/// The iterations after which the methods for ill-conditioned supports are faster.
pub(crate) const MAX_BATCHED_ITERATION_COUNT: usize = 50;
/// The same where exactness is required, so that the Newton step applies.
pub(crate) const MAX_EXACT_ITERATION_COUNT: usize = 12;
/// A zero coefficient is nearly active if its gradient exceeds this fraction of its threshold.
pub(crate) const NEARLY_ACTIVE_FRACTION: f64 = 0.95;

// Warm starts and continuation

/// The longest extrapolation, in multiples of the distance between the two solutions.
pub(crate) const MAX_EXTRAPOLATION_STEP: f64 = 1.5;
/// The ratio between the alphas of consecutive steps toward a distant alpha.
pub(crate) const CONTINUATION_STEP_RATIO: f64 = 0.2;
/// The duality-gap tolerance of a point that is only a step toward a distant alpha.
pub(crate) const CONTINUATION_TOLERANCE: f64 = 1e-2;

// Newton steps

/// The columns that may enter a lasso at once at full rank. That many null-space steps cost about one iteration.
pub(crate) const MIN_ENTERING_COLUMN_COUNT: usize = 12;
/// The groups that may enter in one group Newton step at any support size.
pub(crate) const MIN_ENTERING_GROUP_COUNT: usize = 24;
/// The group Newton steps that a solve is expected to need.
pub(crate) const GROUP_NEWTON_STEP_COUNT: f64 = 3.0;
/// If the dual Newton method has not converged by then, the problem is too ill conditioned for it.
pub(crate) const MAX_DUAL_NEWTON_ITERATION_COUNT: usize = 6;
/// Above this relative gap, the support is still too far from its final one for sweeps to be worth continuing.
pub(crate) const LARGE_RELATIVE_GAP: f64 = 1e-2;
/// The decrease of the squared preconditioned residual at which an inexact solve stops.
pub(crate) const INEXACT_CG_DECREASE: f64 = 1e-2;

/// The work of a residual update over that of one entry of a Gram matrix, which a matrix product computes.
const GRAM_SPEEDUP: f64 = 14.0;

/// The work that one solve has spent on sweeps and group Newton steps.
#[derive(Default)]
pub(crate) struct WorkCounter {
    total: f64,
    /// Since the last group Newton step.
    recent_sweep_work: f64,
    /// The largest significant violation and `total` before the last iteration of sweeps.
    before_last_sweeps: Option<(f64, f64)>,
}

impl WorkCounter {
    pub fn total(&self) -> f64 {
        self.total
    }

    pub fn recent_sweep_work(&self) -> f64 {
        self.recent_sweep_work
    }

    pub fn violation_before_last_sweeps(&self) -> Option<f64> {
        self.before_last_sweeps.map(|(violation, _)| violation)
    }

    pub fn begin_sweeps(&mut self, violation: f64) {
        self.before_last_sweeps = Some((violation, self.total));
    }

    pub fn add_sweep(&mut self, work: f64) {
        self.total += work;
        self.recent_sweep_work += work;
    }

    /// A KKT check reads each column once, whereas an update reads it twice.
    pub fn add_kkt_check(&mut self, coefficient_count: usize, update_work: f64) {
        self.add_sweep(0.5 * coefficient_count as f64 * update_work);
    }

    pub fn add_group_newton_step(&mut self, work: f64) {
        *self = Self {
            total: self.total + work,
            ..Self::default()
        };
    }

    /// The maximum work of an exact step, where one sweep costs `sweep_work`.
    pub fn compute_limit(&self, work_budget: f64, sweep_work: f64) -> f64 {
        self.total + work_budget.max(MIN_EXPECTED_SWEEP_COUNT * sweep_work)
    }

    /// The work from `violation` to the target at the rate of the last iteration of sweeps, if there has been one.
    pub fn predict_remaining_work(
        &self,
        violation: f64,
        compute_target: impl FnOnce() -> f64,
    ) -> Option<f64> {
        let (previous_violation, previous_total) = self.before_last_sweeps?;
        let remaining = (violation / compute_target()).ln();
        let gained = (previous_violation / violation).ln().max(0.0);
        Some(if remaining <= 0.0 {
            0.0
        } else {
            remaining / gained * (self.total - previous_total)
        })
    }

    /// The work of the whole solve, given the result of [`Self::predict_remaining_work`].
    pub fn predict_total(&self, remaining_work: Option<f64>, sweep_work: f64) -> f64 {
        self.total + remaining_work.unwrap_or(MIN_EXPECTED_SWEEP_COUNT * sweep_work)
    }
}

/// The work of one coordinate update on a column of `row_count` dense values, or of `stored_value_count` sparse ones.
pub(crate) fn estimate_update_work(row_count: usize, stored_value_count: Option<usize>) -> usize {
    const SPARSE_VALUE_COST: usize = 8;
    const FIXED_COST: usize = 64;
    FIXED_COST + 2 * stored_value_count.map_or(row_count, |count| SPARSE_VALUE_COST * count)
}

/// Whether to defer the covariance updates of `task_count` tasks. With few columns, the deferred terms that each
/// gradient entry adds would cost as much as the update.
pub(crate) fn prefers_deferred_updates(task_count: usize, column_count: usize) -> bool {
    task_count >= MIN_BLOCKED_TASK_COUNT && column_count >= 2 * DEFERRED_UPDATE_COUNT
}

/// The work of a covariance update in one task. It reads a row of `column_count` entries once.
pub(crate) fn estimate_covariance_update_work(task_count: usize, column_count: usize) -> f64 {
    let speedup = if prefers_deferred_updates(task_count, column_count) {
        BLOCKED_SPEEDUP
    } else {
        1.0
    };
    estimate_update_work((column_count as f64 / speedup) as usize / 2, None) as f64
}

/// [`estimate_update_work`] on a 16-bit column, which is a quarter of the size.
pub(crate) fn estimate_quantized_update_work(row_count: usize) -> f64 {
    estimate_update_work(row_count / 4, None) as f64
}

/// The number of updates that take about a millisecond, between two checks for an interrupt.
pub(crate) fn count_updates_per_check(update_work: f64) -> usize {
    (2e6 / update_work) as usize + 1
}

/// The work of the two exact gradients on `column_count` columns that quantized sweeps add. Each reads a column once,
/// on all cores.
pub(crate) fn estimate_reexpansion_work(column_count: usize, update_work: f64) -> f64 {
    column_count as f64 * update_work / 2.0
}

/// The work of the Gram matrix and Cholesky factor for a support. Matrix products run many times faster than sweeps.
pub(crate) fn estimate_gram_work(support_size: usize, update_work: f64) -> f64 {
    const CHOLESKY_SPEEDUP: f64 = 8.0;
    (support_size as f64).powi(2) * (update_work / GRAM_SPEEDUP + support_size as f64 / CHOLESKY_SPEEDUP)
}

/// Whether `remaining_work` in sweeps is less than that of a Gram matrix for the support. Quantized sweeps also need
/// exact gradients, on `reexpanded_count` columns.
pub(crate) fn prefers_finishing_by_sweeps(
    remaining_work: f64,
    support_size: usize,
    reexpanded_count: usize,
    update_work: f64,
) -> bool {
    remaining_work == 0.0
        || remaining_work + estimate_reexpansion_work(reexpanded_count, update_work)
            < estimate_gram_work(support_size, update_work)
}

/// The work of a Newton step on `free_count` coefficients, of which `new_count` are not yet in the Cholesky factor.
pub(crate) fn estimate_newton_work(free_count: usize, new_count: usize) -> f64 {
    const SOLVE_COUNT: f64 = 8.0;
    const INSERTIONS_PER_SOLVE: f64 = 16.0;
    (free_count as f64).powi(2) * (SOLVE_COUNT + new_count as f64 / INSERTIONS_PER_SOLVE)
}

/// The factor by which the L2 terms may differ from those in a Cholesky factor of this `size` before refactoring is
/// cheaper than the extra conjugate-gradient iterations.
pub(crate) fn compute_max_l2_ratio(size: usize) -> f64 {
    1.0 + size as f64 / 200.0
}

/// Whether to remove the columns at the ascending `positions` from a Cholesky factor of this `size` by factoring again from
/// the first of them, and not by rotations.
pub(crate) fn prefers_refactoring(size: usize, positions: &[usize]) -> bool {
    /// A multiply-add takes this many times longer in a rotation than in a matrix product.
    const ROTATION_COST: f64 = 16.0;
    let [size, kept_count, first] = [size, size - positions.len(), positions[0]].map(|count| count as f64);
    let rotation_work: f64 = positions
        .iter()
        .map(|&k| (size - k as f64) * (size + k as f64) / 2.0)
        .sum();
    ROTATION_COST * rotation_work > (kept_count.powi(3) - first.powi(3)) / 6.0 + 8.0 * size * size
}

/// Whether to take the dual Newton step on `free_count` coefficients, which may cost `work_limit` unless exactness is
/// required. Its dense copy of the columns may take 128 MB.
pub(crate) fn prefers_dual_newton(
    (row_count, column_count): (usize, usize),
    free_count: usize,
    has_kernel_matrix: bool,
    work_limit: f64,
) -> bool {
    const PRODUCT_SPEEDUP: f64 = 8.0;
    const MAX_COPIED_VALUE_COUNT: usize = 1 << 24;
    let new_count = if has_kernel_matrix { 0 } else { free_count };
    let work = (row_count as f64).powi(2) * (2 * row_count + new_count) as f64 / PRODUCT_SPEEDUP;
    free_count > row_count
        && row_count.saturating_mul(column_count) <= MAX_COPIED_VALUE_COUNT
        && (free_count <= MAX_EXACT_SUPPORT_SIZE || work <= work_limit)
}

/// The work of one group Newton step: two factorizations, the Hessian of the norms, and a non-negative lasso. If there is
/// no Gram matrix, `update_work` is that of a residual update. It is infinite if its matrices would exceed 0.75 GB.
pub(crate) fn estimate_group_newton_work(
    (group_count, column_count): (usize, usize),
    task_count: usize,
    update_work: Option<f64>,
) -> f64 {
    const MAX_COLUMN_COUNT: usize = 4000;
    const FIXED_WORK: f64 = 5e4;
    if column_count > MAX_COLUMN_COUNT {
        return f64::INFINITY;
    }
    let component_count = if task_count > 1 { column_count } else { group_count };
    let [groups, columns, components, tasks] =
        [group_count, column_count, component_count, task_count].map(|count| count as f64);
    let task_work = 2.0 * tasks
        / if task_count >= MIN_BLOCKED_TASK_COUNT {
            BLOCKED_SPEEDUP
        } else {
            1.0
        };
    let entry_work =
        columns / 12.0 + components / 4.0 + task_work + 24.0 + update_work.unwrap_or(0.0) / GRAM_SPEEDUP;
    FIXED_WORK + columns * columns * entry_work + groups.powi(3) / 12.0
}

/// The fraction of [`estimate_gram_work`] that a lasso's sweeps may cost. Near the rank of X they converge very slowly.
pub(crate) fn compute_lasso_sweep_fraction(support_size: usize, row_count: usize) -> f64 {
    (2.0 - 2.0 * support_size as f64 / row_count as f64).clamp(0.2, 1.0)
}

/// The maximum number of sweeps before a Newton step. They determine signs more cheaply than updates of the factor would.
/// `None` if the entering coefficients are so few that one sweep over them suffices.
pub(crate) fn count_sign_sweeps(entering_count: usize, support_size: usize) -> Option<usize> {
    const COLUMNS_PER_SWEEP: usize = 32;
    (entering_count > 4 + support_size / 4).then_some(4 + (entering_count + support_size) / COLUMNS_PER_SWEEP)
}

/// Whether a QR factorization of the rows costs less than the `refinement_count` gradients that they have supplied.
pub(crate) fn prefers_reduced_refinement(
    row_count: usize,
    column_count: usize,
    refinement_count: usize,
) -> bool {
    row_count > 4 * column_count && refinement_count >= 4 + column_count / 4
}

/// The bytes that the QR fallback needs, or `None` if it would take minutes, so that a warning serves better.
/// `source_row_count` is the number of rows that are reduced to `rank` rows.
pub(crate) fn estimate_qr_fallback_bytes(
    source_row_count: usize,
    (rank, column_count): (usize, usize),
    support_size: usize,
    task_count: usize,
    is_separable: bool,
) -> Option<f64> {
    const MAX_REDUCTION_WORK: f64 = 2e12;
    /// For one factorization of the support. A solve takes tens of them, and none is blocked.
    const MAX_FACTORIZATION_WORK: f64 = 1e10;
    let (reduced_size, support_size) = (rank as f64 * column_count as f64, support_size as f64);
    let augmented_row_count = rank as f64 + if is_separable { 1.0 } else { 2.0 } * support_size;
    let value_count = augmented_row_count * support_size * task_count as f64 + reduced_size;
    let is_feasible = source_row_count as f64 * reduced_size <= MAX_REDUCTION_WORK
        && value_count * support_size <= MAX_FACTORIZATION_WORK;
    is_feasible.then_some(24.0 * value_count)
}
