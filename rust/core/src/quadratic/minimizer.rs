//! The iteration at one alpha.
//!
//! Each iteration checks the KKT conditions and then takes one [`Step`]. With a Hessian matrix, coordinate descent lets
//! the violators enter and a Newton step solves on the support. Past the rank of X, an elastic net takes the dual Newton
//! step. Otherwise sweeps run: to the optimum where that is required or cheap, and else until the duality gap certifies
//! the result. Once they have cost as much as Newton's method on the group norms, that method replaces them. The loop is
//! bounded by `max_iterations`.

use std::cell::OnceCell;

use super::anderson::AndersonHistory;
use super::block_cache::BlockCache;
use super::cholesky::UpdatableCholesky;
use super::coordinate_descent::{SweepOrder, SweepSummary, sweep};
use super::dual_newton::DualNewton;
use super::group_newton::take_group_newton_step;
use super::hessian::Hessian;
use super::iterate::Iterate;
use super::model::QuadraticModel;
use super::newton::Newton;
use super::optimality::{GapBound, KktReport};
use super::stagnation::{StagnationMonitor, is_near_rounding};
use super::termination::{Accuracy, SolveReport, StoppingCriteria, Termination};
use super::unpenalized::UnpenalizedBlock;
use crate::cost_model::path::can_support_have_gram;
use crate::cost_model::quadratic::{
    GROUP_NEWTON_STEP_COUNT, LARGE_RELATIVE_GAP, MAX_DUAL_NEWTON_ITERATION_COUNT, MIN_CONVERGENCE_FACTOR,
    MIN_ENTERING_COLUMN_COUNT, MIN_ENTERING_GROUP_COUNT, SHRINKING_MARGIN, STABILITY_RATIO,
    STABLE_SWEEP_COUNT, WorkCounter, compute_lasso_sweep_fraction, count_sign_sweeps, estimate_gram_work,
    estimate_group_newton_work, prefers_dual_newton, prefers_finishing_by_sweeps,
};
use crate::kernels::find_true_indices;
use crate::penalty::Penalty;
use crate::random::shuffle;
use crate::tolerances::{MAX_EXACT_SUPPORT_SIZE, REFINED_ROUNDING_FRACTION};
use crate::{Method, Result, Runtime};

/// Where a solve starts from.
pub(super) enum Start {
    /// Extrapolated coefficients. Each `(position, value)` returns one that crossed a breakpoint to that breakpoint.
    Extrapolated(Vec<(usize, f64)>),
    /// A solution whose gradient has just been recomputed from the rows. At least one step is taken.
    Reexpanded,
}

/// The method of one iteration.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Newton,
    DualNewton,
    GroupNewton,
    /// Sweeps that converge fast enough to reach the optimum.
    SweepsToOptimum,
    /// Sweeps toward the duality-gap tolerance.
    Sweeps,
}

/// The state of the iterate before one iteration.
struct Assessment {
    kkt: KktReport,
    gap_bound: OnceCell<GapBound>,
}

/// The counters of one solve.
struct Progress {
    criteria: StoppingCriteria,
    iteration_count: usize,
    last_step: Option<Step>,
    stagnation: StagnationMonitor,
    work: WorkCounter,
    /// Whether the last step was a group Newton step that succeeded.
    is_group_newton_converging: bool,
    anderson: AndersonHistory,
}

/// The factorizations and work estimate that consecutive solves with the same Hessian share.
#[derive(Default)]
pub(super) struct MinimizerCache {
    pub cholesky: UpdatableCholesky,
    blocks: BlockCache,
    /// The work that sweeps are expected to need at one alpha, if they have been too slow before.
    slow_sweep_work: f64,
}

pub(super) struct Minimizer<'a, M, P> {
    pub iterate: Iterate<M, P>,
    pub hessian: Hessian<'a>,
    pub cache: &'a mut MinimizerCache,
    pub runtime: &'a Runtime<'a>,
    /// As of the last assessment.
    negative_gradients: Vec<f64>,
    /// These two are built when they are first needed.
    unpenalized: Option<UnpenalizedBlock>,
    dual_newton: Option<DualNewton>,
    sweep_order: SweepOrder,
}

impl<'a, M: QuadraticModel, P: Penalty> Minimizer<'a, M, P> {
    pub fn new(
        iterate: Iterate<M, P>,
        hessian: Hessian<'a>,
        cache: &'a mut MinimizerCache,
        runtime: &'a Runtime,
    ) -> Self {
        Self {
            negative_gradients: vec![0.0; iterate.coef.len()],
            iterate,
            hessian,
            cache,
            runtime,
            unpenalized: None,
            dual_newton: None,
            sweep_order: SweepOrder::default(),
        }
    }

    /// Iterates until `criteria` are met. While the model is approximate, the result has no certificate.
    pub fn minimize(&mut self, start: Start, criteria: StoppingCriteria) -> Result<SolveReport> {
        let (corrections, is_reexpanded) = match start {
            Start::Extrapolated(corrections) => (corrections, false),
            Start::Reexpanded => (Vec::new(), true),
        };
        if criteria.accuracy == Accuracy::FewSweeps && self.hessian.matrix.is_none() {
            return self.run_few_sweeps(&corrections);
        }
        let mut progress = Progress {
            criteria,
            iteration_count: 0,
            last_step: None,
            stagnation: StagnationMonitor::new(if is_reexpanded {
                REFINED_ROUNDING_FRACTION
            } else {
                1.0
            }),
            work: WorkCounter::default(),
            is_group_newton_converging: false,
            anderson: AndersonHistory::default(),
        };
        // Otherwise a group could enter in place of the unpenalized columns, and then decay without reaching zero.
        if !P::IS_SEPARABLE {
            self.solve_unpenalized_block()?;
        }
        // Violators are found before the corrections, where duplicates of active columns are not among them.
        let mut assessment = self.assess(&progress);
        self.apply_corrections(&corrections);
        let needs_first_step = is_reexpanded || !corrections.is_empty();
        loop {
            self.runtime.check_interrupt()?;
            let step = self.select_step(&assessment, &progress);
            if (progress.iteration_count > 0 || !needs_first_step)
                && let Some(termination) = self.check_termination(&assessment, step, &progress)?
            {
                return Ok(self.build_report(&assessment, termination, &progress));
            }
            match step {
                Step::Newton => {
                    // Most solves end too soon to stagnate. But without rows, only this record can undo a divergent step.
                    if progress.iteration_count > 1 || is_reexpanded || self.hessian.rows().is_none() {
                        progress.stagnation.record_objective(&self.iterate);
                    }
                    let is_first = progress.iteration_count == 0 && !is_reexpanded;
                    self.take_newton_step(&mut assessment.kkt, is_first, &mut progress.stagnation)?;
                }
                Step::DualNewton => self.take_dual_newton_step()?,
                Step::GroupNewton => self.take_group_newton_step(&assessment.kkt, &mut progress)?,
                Step::SweepsToOptimum | Step::Sweeps => self.run_sweeps(&assessment, step, &mut progress)?,
            }
            progress.iteration_count += 1;
            progress.last_step = Some(step);
            if progress.iteration_count > 2 {
                progress
                    .stagnation
                    .raise_tolerance(&self.iterate, &assessment.kkt, step == Step::Newton);
            }
            assessment = self.assess(&progress);
        }
    }

    fn apply_corrections(&mut self, corrections: &[(usize, f64)]) {
        let column_count = self.iterate.column_count();
        for &(position, value) in corrections {
            self.iterate
                .set_coefficient(position / column_count, position % column_count, value);
        }
    }

    fn sweep(&mut self, groups: &[usize]) -> Result<SweepSummary> {
        sweep(
            &mut self.iterate,
            groups,
            (self.hessian, &mut self.cache.blocks),
            self.runtime,
        )
    }

    /// Without a Hessian matrix a KKT check costs as much as a sweep, so there is none. The sweeps are too few to find
    /// the better order, so both are used.
    fn run_few_sweeps(&mut self, corrections: &[(usize, f64)]) -> Result<SolveReport> {
        self.apply_corrections(corrections);
        self.iterate.rounding_tolerance = self.iterate.estimate_gradient_rounding();
        let all_groups: Vec<usize> = (0..self.iterate.group_count()).collect();
        self.sweep(&all_groups)?;
        for seed in 1..=2 {
            let groups = shuffle(self.iterate.find_free_groups(), seed);
            self.sweep(&groups)?;
        }
        Ok(SolveReport {
            iteration_count: 1,
            ..SolveReport::without_gap(&self.iterate, Termination::IterationLimit)
        })
    }

    fn assess(&mut self, progress: &Progress) -> Assessment {
        self.iterate.rounding_tolerance =
            progress.stagnation.tolerance_multiplier * self.iterate.estimate_gradient_rounding();
        self.iterate
            .model
            .compute_negative_gradients(&mut self.negative_gradients);
        Assessment {
            kkt: KktReport::new(&self.iterate, &self.negative_gradients),
            gap_bound: OnceCell::new(),
        }
    }

    fn compute_gap_bound(&self, assessment: &Assessment) -> GapBound {
        *assessment.gap_bound.get_or_init(|| {
            // The dual point is the residual less what the unpenalized columns could still fit. Where those are nearly
            // dependent, that is far more than the rounding error of their gradients.
            let pivot = self
                .unpenalized
                .as_ref()
                .map_or(1.0, UnpenalizedBlock::compute_min_relative_pivot);
            GapBound::new(
                &self.iterate,
                &self.negative_gradients,
                self.iterate.rounding_tolerance / pivot.sqrt(),
            )
        })
    }

    fn build_report(
        &self,
        assessment: &Assessment,
        termination: Termination,
        progress: &Progress,
    ) -> SolveReport {
        let mut report = if progress.criteria.accuracy == Accuracy::Full {
            SolveReport::new(
                &self.iterate,
                self.negative_gradients.clone(),
                termination,
                || self.compute_gap_bound(assessment),
            )
        } else {
            SolveReport::without_gap(&self.iterate, termination)
        };
        report.iteration_count = progress.iteration_count;
        // Sweeps have bounded their violations by the duality gap, which suffices unless rows dominate it.
        let has_dominant_rows = self
            .hessian
            .squared_loss
            .is_some_and(|loss| loss.has_dominant_rows);
        if has_dominant_rows || (self.hessian.matrix.is_some() && termination.meets_kkt_conditions()) {
            report.kkt_tolerance = report.kkt_tolerance.max(assessment.kkt.max_violation());
        }
        report
    }

    // Selecting a step

    fn select_step(&mut self, assessment: &Assessment, progress: &Progress) -> Step {
        if progress.criteria.accuracy == Accuracy::FewSweeps {
            return Step::Sweeps;
        }
        let free_count = assessment.kkt.free_count();
        let sweep_work = self.estimate_sweep_work(&assessment.kkt.active_groups);
        let work_limit = progress
            .work
            .compute_limit(progress.criteria.work_budget, sweep_work);
        let requires_exactness = free_count <= MAX_EXACT_SUPPORT_SIZE;
        if self
            .build_newton()
            .is_some_and(|newton| requires_exactness || newton.estimate_work(free_count) <= work_limit)
        {
            Step::Newton
        } else if self.prefers_dual_newton(free_count, work_limit, progress) {
            Step::DualNewton
        } else if self.prefers_group_newton(&assessment.kkt, progress) {
            Step::GroupNewton
        } else if self.will_sweeps_finish(assessment, progress) {
            Step::SweepsToOptimum
        } else {
            Step::Sweeps
        }
    }

    /// `None` where the Newton step does not apply.
    fn build_newton(&mut self) -> Option<Newton<'_, M, P>> {
        let matrix = self.hessian.matrix.filter(|_| P::IS_SEPARABLE)?;
        Some(Newton::new(
            &mut self.iterate,
            &mut self.cache.cholesky,
            (self.hessian, matrix),
            self.runtime,
        ))
    }

    fn prefers_dual_newton(&self, free_count: usize, work_limit: f64, progress: &Progress) -> bool {
        let shape = (self.hessian.row_count(), self.iterate.group_count());
        let is_preferred = prefers_dual_newton(shape, free_count, self.dual_newton.is_some(), work_limit);
        self.lacks_newton_matrix()
            && progress.iteration_count < MAX_DUAL_NEWTON_ITERATION_COUNT
            && self.runtime.methods().select(Method::DualNewton, is_preferred)
            && self.iterate.terms.iter().all(|term| term.l2 > 0.0)
    }

    /// The method continues for as long as it succeeds. It starts once sweeps have cost as much as it is expected to, or
    /// at once if they did so at an earlier alpha.
    fn prefers_group_newton(&self, kkt: &KktReport, progress: &Progress) -> bool {
        let has_failed =
            progress.last_step == Some(Step::GroupNewton) && !progress.is_group_newton_converging;
        if has_failed || (P::IS_SEPARABLE && self.hessian.matrix.is_some()) {
            return false;
        }
        let sweep_work = if progress.iteration_count == 0 {
            self.cache.slow_sweep_work
        } else {
            progress.work.recent_sweep_work()
        };
        let is_cheaper = || {
            let work = self.estimate_group_newton_work(&self.select_newton_groups(kkt));
            (GROUP_NEWTON_STEP_COUNT * work < sweep_work
                || (progress.is_group_newton_converging && work.is_finite()))
                && !self.could_have_matrix(kkt.free_count())
        };
        let is_preferred = (sweep_work > 0.0 || progress.is_group_newton_converging) && is_cheaper();
        self.runtime.methods().select(Method::GroupNewton, is_preferred)
    }

    fn estimate_group_newton_work(&self, groups: &[usize]) -> f64 {
        estimate_group_newton_work(
            (groups.len(), self.iterate.count_columns(groups)),
            self.iterate.task_count(),
            self.hessian
                .matrix
                .is_none()
                .then(|| self.hessian.estimate_column_work()),
        ) + self.iterate.coef.len() as f64 * self.iterate.model.estimate_update_work()
    }

    /// Whether only the lack of a Hessian matrix rules out the Newton step.
    fn lacks_newton_matrix(&self) -> bool {
        P::IS_SEPARABLE && self.hessian.matrix.is_none()
    }

    fn count_nonzeros(&self) -> usize {
        self.iterate.coef.iter().filter(|&&w| w != 0.0).count()
    }

    /// Whether the solution must be exact although there is no Hessian matrix.
    fn requires_exactness_without_matrix(&self) -> bool {
        self.lacks_newton_matrix() && self.count_nonzeros() <= MAX_EXACT_SUPPORT_SIZE
    }

    /// Whether the Newton step lacks a Hessian matrix, and one for the current support is feasible.
    fn could_have_matrix(&self, free_count: usize) -> bool {
        self.lacks_newton_matrix() && can_support_have_gram(self.count_nonzeros(), free_count)
    }

    fn estimate_sweep_work(&self, groups: &[usize]) -> f64 {
        (self.iterate.count_columns(groups) * self.iterate.task_count()) as f64
            * self.iterate.model.estimate_update_work()
    }

    /// The violation at which sweeps have reached the optimum, and have met the gap tolerance if rounding allows.
    fn compute_target_violation(&self, assessment: &Assessment, criteria: &StoppingCriteria) -> f64 {
        let floor = 2.0 * self.iterate.estimate_gradient_rounding();
        // As in scikit-learn, a tolerance near rounding applies to the coefficients too, which the gap does not show.
        let requested = (criteria.tolerance * self.iterate.null_gradient_norm).max(floor);
        let (target, violation) = (
            self.iterate.compute_sweep_tolerance().min(requested),
            assessment.kkt.max_violation(),
        );
        if violation > target {
            return target;
        }
        // The gap is roughly proportional to the largest violation.
        target.min(
            (violation * 2.0 * criteria.tolerance / self.compute_gap_bound(assessment).relative_gap())
                .max(floor),
        )
    }

    /// The work from here to the optimum at the rate of the last iteration of sweeps, if there has been one.
    fn predict_remaining_work(&self, assessment: &Assessment, progress: &Progress) -> Option<f64> {
        progress
            .work
            .predict_remaining_work(assessment.kkt.max_significant_violation, || {
                self.compute_target_violation(assessment, &progress.criteria)
            })
    }

    /// The rate of sweeps does not predict the work of a solve with groups, which may yet take a group Newton step.
    fn will_exceed_budget(&self, assessment: &Assessment, progress: &Progress) -> bool {
        let sweep_work = self.estimate_sweep_work(&assessment.kkt.active_groups);
        let total_work = if P::IS_SEPARABLE {
            progress
                .work
                .predict_total(self.predict_remaining_work(assessment, progress), sweep_work)
        } else {
            progress.work.total().max(sweep_work)
        };
        total_work >= progress.criteria.work_budget
    }

    /// Whether sweeps will reach a required optimum for less than a Hessian matrix costs. Only well-conditioned supports
    /// converge that fast.
    fn will_sweeps_finish(&self, assessment: &Assessment, progress: &Progress) -> bool {
        if !P::IS_SEPARABLE {
            let threshold = MIN_CONVERGENCE_FACTOR * assessment.kkt.max_significant_violation;
            return progress
                .work
                .violation_before_last_sweeps()
                .is_some_and(|violation| violation >= threshold)
                && !self.will_exceed_budget(assessment, progress);
        }
        let is_cheaper = |work: f64| {
            let is_approximate = self.iterate.model.estimate_approximation_error() > 0.0;
            let reexpanded_count = if is_approximate {
                self.iterate.group_count()
            } else {
                0
            };
            prefers_finishing_by_sweeps(
                work,
                assessment.kkt.free_count(),
                reexpanded_count,
                self.hessian.estimate_column_work(),
            )
        };
        progress.criteria.may_finish_by_sweeps
            && self.requires_exactness_without_matrix()
            && self
                .predict_remaining_work(assessment, progress)
                .is_none_or(is_cheaper)
    }

    // Terminating

    /// Why the solve ends before taking `step`, if it does.
    fn check_termination(
        &mut self,
        assessment: &Assessment,
        step: Step,
        progress: &Progress,
    ) -> Result<Option<Termination>> {
        const BUDGET_EXHAUSTED: Termination = Termination::SweepBudgetExhausted { is_slow: false };
        let (kkt, criteria) = (&assessment.kkt, &progress.criteria);
        let is_at_limit = progress.iteration_count >= criteria.max_iterations;
        let is_last =
            is_at_limit || (criteria.accuracy == Accuracy::FewSweeps && progress.iteration_count > 0);
        let approximation_error = self.iterate.model.estimate_approximation_error();
        let needs_matrix = self.requires_exactness_without_matrix();
        let finishes_without_matrix = matches!(step, Step::DualNewton | Step::SweepsToOptimum);
        // A solve that ends short of a required optimum reports that a Hessian matrix would be cheaper.
        let fail = |termination| {
            Ok(Some(if needs_matrix && approximation_error == 0.0 {
                BUDGET_EXHAUSTED
            } else {
                termination
            }))
        };

        if !self.iterate.rounding_tolerance.is_finite() {
            return fail(Termination::IterationLimit);
        }
        let is_stationary = kkt.max_significant_violation == 0.0
            || progress.stagnation.has_stalled()
            || ((is_last || matches!(step, Step::SweepsToOptimum | Step::GroupNewton))
                && kkt.max_violation() <= self.compute_target_violation(assessment, criteria));
        if is_stationary {
            let termination = self.classify_solution(assessment, step, progress)?;
            let is_accepted = finishes_without_matrix && termination.meets_kkt_conditions();
            return if is_accepted {
                Ok(Some(termination))
            } else {
                fail(termination)
            };
        }
        let continues_to_optimum = match step {
            Step::Newton | Step::SweepsToOptimum => true,
            Step::DualNewton => progress.iteration_count == 0 || kkt.free_count() <= MAX_EXACT_SUPPORT_SIZE,
            Step::GroupNewton | Step::Sweeps => false,
        };
        if !continues_to_optimum && (is_last || self.will_exceed_budget(assessment, progress)) {
            let bound = self.compute_gap_bound(assessment);
            if bound.relative_gap() <= 2.0 * criteria.tolerance {
                let termination = bound
                    .certify(criteria.tolerance)
                    .map_or(Termination::IterationLimit, Termination::Converged);
                return Ok(Some(if needs_matrix {
                    BUDGET_EXHAUSTED
                } else {
                    termination
                }));
            }
        }
        if is_last {
            let has_stalled = is_at_limit && is_near_rounding(&self.iterate, kkt);
            return fail(if has_stalled {
                Termination::Stalled
            } else {
                Termination::IterationLimit
            });
        }
        Ok(
            if needs_matrix && progress.iteration_count > 0 && !finishes_without_matrix {
                Some(BUDGET_EXHAUSTED)
            } else if self.are_sweeps_slow(assessment, progress) {
                Some(Termination::SweepBudgetExhausted { is_slow: true })
            } else {
                (kkt.max_significant_violation <= approximation_error.max(criteria.sufficient_violation))
                    .then_some(Termination::IterationLimit)
            },
        )
    }

    /// The termination of a solution that no iteration can improve: converged, ill conditioned or stalled.
    fn classify_solution(
        &mut self,
        assessment: &Assessment,
        step: Step,
        progress: &Progress,
    ) -> Result<Termination> {
        let Some(certificate) = assessment
            .kkt
            .certify_exact(&self.iterate)
            .filter(|_| !self.iterate.has_excessive_cancellation())
        else {
            // Groups need not be exact, so a small gap suffices.
            let certificate = (!P::IS_SEPARABLE).then(|| {
                self.compute_gap_bound(assessment)
                    .certify(progress.criteria.tolerance)
            });
            return Ok(certificate
                .flatten()
                .map_or(Termination::Stalled, Termination::Converged));
        };
        let Some(mut newton) = self.build_newton().filter(|_| step == Step::Newton) else {
            return Ok(Termination::Converged(certificate));
        };
        if progress.last_step != Some(Step::Newton) {
            newton.update_factor()?;
        }
        Ok(if newton.is_ill_conditioned() {
            Termination::IllConditioned(certificate)
        } else {
            Termination::Converged(certificate)
        })
    }

    /// Whether sweeps have cost as much as a Hessian matrix would.
    fn are_sweeps_slow(&self, assessment: &Assessment, progress: &Progress) -> bool {
        let free_count = assessment.kkt.free_count();
        if progress.work.total() == 0.0 || !self.could_have_matrix(free_count) {
            return false;
        }
        let fraction =
            progress.work.total() / estimate_gram_work(free_count, self.hessian.estimate_column_work());
        fraction > 1.0
            || (fraction > compute_lasso_sweep_fraction(free_count, self.hessian.row_count())
                && self.iterate.terms.iter().all(|term| term.l2 == 0.0)
                && self.compute_gap_bound(assessment).relative_gap() > LARGE_RELATIVE_GAP)
    }

    // Steps

    fn take_newton_step(
        &mut self,
        kkt: &mut KktReport,
        is_first: bool,
        stagnation: &mut StagnationMonitor,
    ) -> Result<()> {
        self.limit_entering_groups(kkt);
        if let Some(max_sweep_count) = count_sign_sweeps(kkt.entering_groups.len(), kkt.free_count()) {
            for _ in 0..max_sweep_count {
                let summary = self.sweep(&kkt.active_groups)?;
                if summary.support_change_count * summary.update_count <= self.iterate.group_count() {
                    break;
                }
            }
        } else {
            self.sweep(&kkt.entering_groups)?;
        }
        if let Some(mut newton) = self.build_newton() {
            // While the support is changing, another step will follow, so this one may be inexact.
            newton.minimize_on_support(is_first && !kkt.entering_groups.is_empty())?;
        }
        if stagnation.undo_divergence(&mut self.iterate) {
            // The restored point may be only a warm start. Sweeps improve it, and cannot diverge.
            for seed in 0..3 * STABLE_SWEEP_COUNT {
                let groups = shuffle((0..self.iterate.group_count()).collect(), seed);
                self.sweep(&groups)?;
            }
        }
        Ok(())
    }

    /// Keeps only the largest violators if all of them would take a lasso's support past the rank, since each column
    /// beyond it has to be removed again by its own null-space step.
    fn limit_entering_groups(&self, kkt: &mut KktReport) {
        let limit = self
            .hessian
            .max_rank()
            .saturating_sub(kkt.free_count())
            .max(MIN_ENTERING_COLUMN_COUNT);
        if kkt.entering_groups.len() > limit
            && kkt
                .entering_groups
                .iter()
                .all(|&group| self.iterate.terms[group].l2 == 0.0)
        {
            let deferred = self.split_off_small_violators(&mut kkt.entering_groups, limit);
            kkt.active_groups
                .retain(|group| deferred.binary_search(group).is_err());
        }
    }

    /// Leaves the `count` largest violators in `groups`, and returns the others in ascending order.
    fn split_off_small_violators(&self, groups: &mut Vec<usize>, count: usize) -> Vec<usize> {
        if groups.len() <= count {
            return Vec::new();
        }
        let iterate = &self.iterate;
        let compute_violation = |group: usize| {
            iterate.compute_kkt_violation(group, &self.negative_gradients) / iterate.block_norms()[group]
        };
        groups.select_nth_unstable_by(count, |&a, &b| {
            compute_violation(b).total_cmp(&compute_violation(a))
        });
        let mut others = groups.split_off(count);
        others.sort_unstable();
        others
    }

    /// The free groups, and enough of the largest violators to double their count. Bounded violators are left to sweeps.
    fn select_newton_groups(&self, kkt: &KktReport) -> Vec<usize> {
        let (mut entering, bounded): (Vec<usize>, Vec<usize>) = kkt
            .entering_groups
            .iter()
            .partition(|&&group| !self.iterate.terms[group].can_block());
        let deferred =
            self.split_off_small_violators(&mut entering, kkt.free_count().max(MIN_ENTERING_GROUP_COUNT));
        let is_selected =
            |group: &usize| bounded.binary_search(group).is_err() && deferred.binary_search(group).is_err();
        kkt.active_groups.iter().copied().filter(is_selected).collect()
    }

    fn take_group_newton_step(&mut self, kkt: &KktReport, progress: &mut Progress) -> Result<()> {
        let groups = self.select_newton_groups(kkt);
        self.cache.slow_sweep_work = self
            .cache
            .slow_sweep_work
            .max(2.0 * progress.work.recent_sweep_work());
        progress
            .work
            .add_group_newton_step(self.estimate_group_newton_work(&groups));
        progress.anderson.clear();
        progress.stagnation.record_objective(&self.iterate);
        progress.is_group_newton_converging = !groups.is_empty()
            && take_group_newton_step(&mut self.iterate, &groups, self.hessian, self.runtime)?;
        let mut bounded = kkt.active_groups.clone();
        bounded.retain(|&group| self.iterate.terms[group].can_block());
        self.sweep(&bounded).map(drop)
    }

    fn take_dual_newton_step(&mut self) -> Result<()> {
        let Some(loss) = self.hessian.rows() else {
            return Ok(());
        };
        self.runtime.methods().record(Method::DualNewton);
        let dual_newton = match &mut self.dual_newton {
            Some(dual_newton) => dual_newton,
            empty => empty.insert(DualNewton::new(
                loss.columns.copy_weighted_columns(self.runtime)?,
                &self.iterate.terms,
            )?),
        };
        dual_newton.minimize(&mut self.iterate, self.runtime)
    }

    /// Sweeps until the steps are small enough to expect termination. Only the groups that later steps could activate
    /// are visited, and they become fewer as the steps shrink.
    fn run_sweeps(&mut self, assessment: &Assessment, step: Step, progress: &mut Progress) -> Result<()> {
        let (kkt, final_step) = (
            &assessment.kkt,
            self.compute_final_step_size(assessment, step, progress),
        );
        progress.work.begin_sweeps(kkt.max_significant_violation);
        let mut groups = self.iterate.find_nearly_active_groups(
            &self.iterate.compute_coef_norms(),
            &self
                .iterate
                .penalty
                .compute_gradient_norms(&self.negative_gradients),
            SHRINKING_MARGIN * kkt.max_significant_violation,
        );
        // Without groups, the Newton step ends slow sweeps.
        let is_accelerated =
            !P::IS_SEPARABLE && self.runtime.methods().select(Method::AndersonAcceleration, true);
        let mut stable_count = 0;
        self.sweep_order.reset_history();
        // A caller who allows only one or two iterations has asked for little work.
        for _ in 0..STABLE_SWEEP_COUNT * progress.criteria.max_iterations.min(3) {
            progress.work.add_sweep(self.estimate_sweep_work(&groups));
            let shuffled = self.sweep_order.shuffle_groups(&groups, self.runtime);
            let visited = shuffled.as_ref().unwrap_or(&groups);
            // The extrapolation assumes that each sweep applies the same map.
            if shuffled.is_some() {
                progress.anderson.clear();
            } else if is_accelerated && progress.anderson.advance(&mut self.iterate, self.runtime)? {
                self.sweep_order.reset_history();
            }
            let summary = self.sweep(visited)?;
            self.sweep_order.record_decrease(summary.squared_step_sum);
            if summary.max_step <= final_step || stable_count == STABLE_SWEEP_COUNT {
                break;
            }
            let kept = find_true_indices(
                summary
                    .threshold_margins
                    .iter()
                    .map(|&margin| margin <= SHRINKING_MARGIN * summary.max_step),
            );
            stable_count += 1;
            if shuffled.is_some()
                || STABILITY_RATIO * (groups.len() - kept.len()).max(summary.support_change_count)
                    > groups.len()
            {
                groups = kept.into_iter().map(|position| visited[position]).collect();
                groups.sort_unstable();
                stable_count = 0;
            }
        }
        progress
            .work
            .add_kkt_check(self.iterate.coef.len(), self.iterate.model.estimate_update_work());
        progress.is_group_newton_converging = false;
        self.solve_unpenalized_block()
    }

    /// The step size at which sweeps are expected to have met the stopping criteria.
    fn compute_final_step_size(&self, assessment: &Assessment, step: Step, progress: &Progress) -> f64 {
        let violation = if step == Step::SweepsToOptimum {
            self.compute_target_violation(assessment, &progress.criteria)
        } else if self.will_exceed_budget(assessment, progress) {
            let gap_ratio =
                2.0 * progress.criteria.tolerance / self.compute_gap_bound(assessment).relative_gap();
            assessment.kkt.max_significant_violation * gap_ratio
        } else {
            0.0
        };
        0.5 * violation
            .max(self.iterate.model.estimate_approximation_error())
            .max(progress.criteria.sufficient_violation)
    }

    fn solve_unpenalized_block(&mut self) -> Result<()> {
        let block = match &mut self.unpenalized {
            Some(block) => block,
            empty => empty.insert(UnpenalizedBlock::new(&self.iterate, self.hessian, self.runtime)?),
        };
        block.minimize(&mut self.iterate);
        Ok(())
    }
}
