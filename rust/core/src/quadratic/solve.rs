//! [`solve_quadratic`]: the stages of one solve, in order.
//!
//! 1. Continuation, if alpha is far below that of the current coefficients.
//! 2. The [iteration](super::minimizer), repeated from a new expansion point while the model is approximate.
//! 3. [Iterative refinement](super::refinement), if the Hessian matrix is ill conditioned.
//! 4. The [QR fallback](super::qr_fallback), if the result has no certificate or is [sensitive](super::sensitivity) to the
//!    tolerance that it met.

use super::cholesky::UpdatableCholesky;
use super::hessian::Hessian;
use super::iterate::Iterate;
use super::minimizer::{Minimizer, MinimizerCache, Start};
use super::model::QuadraticModel;
use super::qr_fallback::{ReducedCache, is_qr_feasible, solve_by_qr};
use super::refinement::refine_solution;
use super::sensitivity::SensitivityEstimator;
use super::termination::{Accuracy, SolveReport, StoppingCriteria, Termination};
use super::warm_start::WarmStart;
use crate::cost_model::path::MIN_ITERATIONS_FOR_UNCOUNTED_WORK;
use crate::cost_model::quadratic::{CONTINUATION_STEP_RATIO, CONTINUATION_TOLERANCE};
use crate::penalty::{INFINITE_ALPHA, Penalty, ScalarPenalty};
use crate::{Method, Result, Runtime};

/// The factorizations that consecutive subproblems on the same [`ColumnSet`](super::ColumnSet) share.
#[derive(Default)]
pub(crate) struct Workspace {
    cache: MinimizerCache,
    fallback: FallbackState,
}

impl Workspace {
    /// The indices that the Cholesky factor refers to, whose columns must not be replaced.
    pub fn iterate_factored_indices(&self) -> impl Iterator<Item = usize> {
        self.cache.cholesky.columns().iter().map(|column| column.index)
    }

    /// Discards everything that refers to indices, for a new column set of the same loss.
    pub fn clear_indices(&mut self) {
        self.cache.cholesky = UpdatableCholesky::default();
        self.fallback = FallbackState::default();
    }
}

#[derive(Default)]
struct FallbackState {
    reduced: ReducedCache,
    sensitivity: SensitivityEstimator,
    /// Whether QR has failed on moments without rows. The fit then warns in any case, so QR is not tried again.
    are_moments_inaccurate: bool,
}

/// A quadratic and a penalty, with the current coefficients.
pub(crate) struct Subproblem<'a, M, P> {
    minimizer: Minimizer<'a, M, P>,
    /// The penalty of each group at `alpha = 1`.
    unit_terms: Vec<ScalarPenalty>,
    warm_start: WarmStart,
    fallback: &'a mut FallbackState,
}

impl<'a, M: QuadraticModel, P: Penalty> Subproblem<'a, M, P> {
    /// The terms of `iterate` are those of `alpha = 1`.
    pub fn new(
        iterate: Iterate<M, P>,
        hessian: Hessian<'a>,
        workspace: &'a mut Workspace,
        runtime: &'a Runtime,
    ) -> Self {
        Self {
            unit_terms: iterate.terms.clone(),
            minimizer: Minimizer::new(iterate, hessian, &mut workspace.cache, runtime),
            warm_start: WarmStart::default(),
            fallback: &mut workspace.fallback,
        }
    }

    /// Starts the next solve from `coef`, the solution at `alpha`. It is extrapolated unless that is [`INFINITE_ALPHA`].
    pub fn set_warm_start(&mut self, coef: Vec<f64>, alpha: f64) {
        self.warm_start
            .advance(&self.minimizer.iterate, (alpha < INFINITE_ALPHA).then_some(alpha));
        self.minimizer.iterate.set_coefficients(coef);
    }

    fn minimize_at(&mut self, alpha: f64, criteria: StoppingCriteria) -> Result<SolveReport> {
        let iterate = &mut self.minimizer.iterate;
        for (term, unit_term) in iterate.terms.iter_mut().zip(&self.unit_terms) {
            *term = unit_term.scale(alpha);
        }
        let corrections = self.warm_start.extrapolate(iterate, alpha);
        self.minimizer
            .minimize(Start::Extrapolated(corrections), criteria)
    }

    /// Approaches a distant `alpha` through a geometric sequence. A direct solve would activate far more columns than the
    /// rank, and removing them is slow. Returns the number of steps.
    fn run_continuation(&mut self, alpha: f64, criteria: StoppingCriteria) -> Result<usize> {
        const MAX_STEP_COUNT: usize = 16;
        let iterate = &mut self.minimizer.iterate;
        let is_near = self
            .warm_start
            .current_alpha()
            .is_some_and(|current| alpha <= current && current * CONTINUATION_STEP_RATIO.powi(2) < alpha);
        let is_tall = P::IS_SEPARABLE && iterate.group_count() <= self.minimizer.hessian.row_count();
        if is_near || is_tall || alpha == 0.0 {
            return Ok(0);
        }
        let mut negative_gradients = vec![0.0; iterate.coef.len()];
        iterate.model.compute_negative_gradients(&mut negative_gradients);
        let gradient_norms = iterate.penalty.compute_gradient_norms(&negative_gradients);
        let entry_alphas = self
            .unit_terms
            .iter()
            .zip(&*gradient_norms)
            .map(|(term, &norm)| term.compute_entry_alpha(norm));
        let mut step_alpha = entry_alphas.fold(0.0, f64::max) * CONTINUATION_STEP_RATIO;
        let loose_criteria = StoppingCriteria {
            accuracy: Accuracy::Approximate,
            tolerance: CONTINUATION_TOLERANCE,
            sufficient_violation: 0.0,
            max_iterations: criteria.max_iterations.min(MIN_ITERATIONS_FOR_UNCOUNTED_WORK),
            work_budget: 0.0,
            may_finish_by_sweeps: false,
        };
        let mut step_count = 0;
        while step_alpha > 2.0 * alpha && step_count < MAX_STEP_COUNT.min(criteria.max_iterations - 1) {
            self.minimize_at(step_alpha, loose_criteria)?;
            step_alpha *= CONTINUATION_STEP_RATIO;
            step_count += 1;
        }
        Ok(step_count)
    }

    /// Solves again from the exact gradient until the solution is the model's expansion point.
    fn remove_approximation_error(
        &mut self,
        mut report: SolveReport,
        criteria: StoppingCriteria,
    ) -> Result<SolveReport> {
        /// Three suffice on well-conditioned columns.
        const MAX_EXPANSION_COUNT: usize = 12;
        for _ in 0..MAX_EXPANSION_COUNT {
            let iterate = &mut self.minimizer.iterate;
            if iterate.model.estimate_approximation_error() == 0.0
                || matches!(report.termination, Termination::SweepBudgetExhausted { .. })
            {
                return Ok(report);
            }
            iterate.model.reexpand(&iterate.coef)?;
            self.warm_start.discard_model_state();
            // Any step beyond the required ones would need another exact gradient.
            let criteria = StoppingCriteria {
                work_budget: 0.0,
                ..criteria
            };
            let next = self
                .minimizer
                .minimize(Start::Extrapolated(Vec::new()), criteria)?;
            report = SolveReport {
                iteration_count: report.iteration_count + next.iteration_count,
                ..next
            };
        }
        Ok(SolveReport {
            termination: Termination::SweepBudgetExhausted { is_slow: true },
            ..report
        })
    }

    /// Applies stages 3 and 4, which need the least-squares form.
    fn improve_accuracy(
        &mut self,
        mut report: SolveReport,
        criteria: StoppingCriteria,
    ) -> Result<SolveReport> {
        let (hessian, runtime) = (self.minimizer.hessian, self.minimizer.runtime);
        let Some(loss) = hessian.squared_loss else {
            return Ok(report);
        };
        let is_inaccurate = |report: &SolveReport| {
            matches!(
                report.termination,
                Termination::IllConditioned(_) | Termination::Stalled
            )
        };
        let can_refine = P::IS_SEPARABLE && loss.has_rows() && hessian.matrix.is_some();
        // The Newton step has estimated the conditioning of the columns in its factor.
        let mut factored_count = self.minimizer.cache.cholesky.len();
        if can_refine
            && runtime
                .methods()
                .select(Method::IterativeRefinement, is_inaccurate(&report))
        {
            report = refine_solution(
                &mut self.minimizer,
                loss,
                report,
                &mut self.fallback.reduced,
                criteria,
            )?;
            factored_count = 0;
        }

        let (iterate, fallback) = (&mut self.minimizer.iterate, &mut *self.fallback);
        let needs_qr = match report.termination {
            Termination::SweepBudgetExhausted { .. } => return Ok(report),
            Termination::IterationLimit => criteria.max_iterations >= MIN_ITERATIONS_FOR_UNCOUNTED_WORK,
            Termination::IllConditioned(_) | Termination::Stalled => !fallback.are_moments_inaccurate,
            Termination::Converged(_) => {
                fallback
                    .sensitivity
                    .requires_qr(iterate, hessian, &report, factored_count, runtime)?
            }
        };
        let uses_qr =
            runtime.methods().select(Method::QrFallback, needs_qr) && is_qr_feasible(iterate, loss, runtime);
        if uses_qr {
            let reduced = fallback.reduced.get_or_compute(loss, runtime)?;
            let solved = solve_by_qr(iterate, loss, reduced, criteria.tolerance, runtime)?;
            report = SolveReport {
                iteration_count: report.iteration_count,
                ..solved
            };
            fallback.are_moments_inaccurate |= !loss.has_rows() && is_inaccurate(&report);
            iterate.set_coefficients(report.coef.clone());
        }
        if (needs_qr || uses_qr)
            && matches!(report.termination, Termination::Converged(_))
            && fallback
                .sensitivity
                .is_unresolved(iterate, hessian, &report, uses_qr, runtime)?
        {
            report.termination = Termination::Stalled;
        }
        Ok(report)
    }
}

/// Minimizes `problem` at `alpha`, from its current coefficients, and leaves them at the result.
pub(crate) fn solve_quadratic<M: QuadraticModel, P: Penalty>(
    problem: &mut Subproblem<M, P>,
    alpha: f64,
    criteria: StoppingCriteria,
) -> Result<SolveReport> {
    let step_count = if criteria.accuracy == Accuracy::FewSweeps {
        0
    } else {
        problem.run_continuation(alpha, criteria)?
    };
    let mut report = problem.minimize_at(alpha, criteria)?;
    report.iteration_count += step_count;
    if criteria.accuracy != Accuracy::Full {
        return Ok(report);
    }
    report = problem.remove_approximation_error(report, criteria)?;
    report = problem.improve_accuracy(report, criteria)?;
    // The minimum of a squared loss is not negative. But from moments alone, the objective may be lost in rounding.
    if problem.minimizer.hessian.rows().is_some() {
        let penalty = problem.minimizer.iterate.compute_penalty();
        report.duality_gap = report
            .duality_gap
            .min(0.5 * report.squared_residuals.iter().sum::<f64>() + penalty);
    }
    Ok(report)
}
