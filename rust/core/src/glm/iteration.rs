//! The proximal Newton iteration at one alpha (Lee, Sun and Saunders, 2014). It does no I/O: it proposes a trial point,
//! and is handed that point's loss and gradient.
//!
//! Only the gradient determines the result. The Hessian may come from an earlier iterate, another alpha or a sample of the
//! rows; a *fresh* one is that of the current iterate. Whenever a step fails, the iteration first asks for a fresh Hessian,
//! and then backtracks, so it converges whenever Newton's method does.

use std::sync::Arc;

use super::coefficients::Coefficients;
use super::newton_system::NewtonSystem;
use super::objective::GlmObjective;
use super::secants::{SecantHistory, subtract};
use super::source::{EvaluatedModel, Source};
use super::step::StepRequest;
use super::termination::StoppingRule;
use crate::kernels::{dot, is_finite};
use crate::penalty::ScalarPenalty;
use crate::tolerances::glm::{
    DIVERGENCE_VIOLATION, MAX_DIVERGING_DECREASE, MIN_RESOLVED_LOSS_CHANGE, STEP_TOLERANCE_FACTOR,
    SUFFICIENT_DECREASE,
};
use crate::tolerances::{EXACT_KKT_TOLERANCE, GRADIENT_ROUNDING, MAX_EXACT_SUPPORT_SIZE};
use crate::{Result, Runtime, Status};

/// Consecutive steps with fresh Hessians and no progress, after which rounding is taken to prevent any.
const MAX_STALLED_STEP_COUNT: usize = 4;
/// Each backtrack at least halves the step, and usually shortens it far more.
const MAX_BACKTRACK_COUNT: usize = 40;

/// The result at one alpha.
#[derive(Debug, Clone)]
pub(super) struct GlmPoint {
    pub coef: Coefficients,
    pub loss: f64,
    pub test_loss_sum: f64,
    pub status: Status,
    /// Relative to the gradient at the null model.
    pub violation: f64,
    /// The absolute violation that was accepted.
    pub kkt_tolerance: f64,
    pub iteration_count: usize,
    /// A late Newton step that did not shrink, along which the optimum may be at infinity.
    pub diverging_step: Option<Coefficients>,
}

impl GlmPoint {
    /// Accounts for the `previous` solution that this one started from, on a smaller working set or at an intermediate alpha.
    pub fn continue_from(&mut self, previous: &Self, max_iterations: usize) {
        self.iteration_count = max_iterations.min(self.iteration_count + previous.iteration_count);
    }
}

/// An accepted iterate.
#[derive(Clone)]
struct AcceptedIterate {
    model: Arc<EvaluatedModel>,
    violation: f64,
}

/// What the iteration waits for.
#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The evaluation of the starting point, or the Hessian at the current iterate.
    Evaluating,
    /// The evaluation of a trial point, after this many backtracks.
    Searching {
        backtrack_count: usize,
    },
    /// A call of [`Iteration::propose_step`].
    Accepted,
    Stalled,
}

pub(super) struct Iteration<'a> {
    objective: &'a GlmObjective<'a>,
    rule: StoppingRule,
    pub alpha: f64,
    terms: Vec<ScalarPenalty>,
    state: State,
    /// The coefficient vector to evaluate next.
    pub trial: Vec<f64>,
    /// Whether that evaluation is to include the Hessian.
    pub needs_hessian: bool,
    current: Option<AcceptedIterate>,
    /// The iterate with the least violation, among those of about the least objective.
    best: Option<AcceptedIterate>,
    system: Option<Arc<NewtonSystem>>,
    is_system_fresh: bool,
    secants: SecantHistory,
    /// The center of the first step and its negative gradient, if the path predicts them.
    prediction: Option<(Vec<f64>, Vec<f64>)>,
    /// The digits of the violation that the last step gained; `None` if the system has not been tried.
    pub rate: Option<f64>,
    step_count: usize,
    stalled_step_count: usize,
    last_step_size: f64,
    diverging_step: Option<Coefficients>,
}

impl<'a> Iteration<'a> {
    /// Starts from the projection of `start`, with the Hessian of `system` if there is one.
    pub fn new(
        objective: &'a GlmObjective<'a>,
        rule: StoppingRule,
        alpha: f64,
        mut start: Vec<f64>,
        system: Option<Arc<NewtonSystem>>,
    ) -> Self {
        let terms = objective.compute_terms(alpha);
        start
            .iter_mut()
            .zip(&terms)
            .for_each(|(w, term)| *w = term.project(*w));
        Self {
            objective,
            rule,
            alpha,
            terms,
            state: State::Evaluating,
            trial: start,
            needs_hessian: system.is_none(),
            current: None,
            best: None,
            system,
            is_system_fresh: false,
            secants: SecantHistory::default(),
            prediction: None,
            rate: None,
            step_count: 0,
            stalled_step_count: 0,
            last_step_size: f64::INFINITY,
            diverging_step: None,
        }
    }

    /// The iteration at another `alpha`, from the current iterate and Hessian of this one; `None` before there is an iterate.
    pub fn branch(&self, alpha: f64, prediction: Option<(Vec<f64>, Vec<f64>)>) -> Option<Self> {
        let model = &self.current.as_ref()?.model;
        let mut next = Self::new(
            self.objective,
            self.rule,
            alpha,
            model.coef.clone(),
            self.system.clone(),
        );
        if next.trial == model.coef {
            next.accept(model.clone());
            next.is_system_fresh = self.is_system_fresh;
            next.prediction = prediction;
        }
        Some(next)
    }

    /// The current iterate.
    pub fn model(&self) -> Option<&Arc<EvaluatedModel>> {
        self.current.as_ref().map(|current| &current.model)
    }

    pub fn system(&self) -> Option<&Arc<NewtonSystem>> {
        self.system.as_ref()
    }

    /// Replaces the Hessian. `is_fresh` says that it is that of the current iterate, and `is_exact` that it is not an
    /// expectation, in which case the earlier steps have nothing to add to it.
    pub fn set_system(&mut self, system: Arc<NewtonSystem>, is_fresh: bool, is_exact: bool) {
        self.system = Some(system);
        self.is_system_fresh = is_fresh;
        self.rate = self.rate.filter(|_| is_fresh);
        if is_exact {
            self.secants.clear();
        }
    }

    /// Takes the evaluation of the trial point, and returns whether that has become the current iterate.
    pub fn take_evaluation(&mut self, model: EvaluatedModel) -> bool {
        let is_valid = model.loss.is_finite() && is_finite(&model.negative_gradient);
        (self.needs_hessian, self.prediction) = (false, None);
        match (self.state, self.current.clone()) {
            (State::Searching { backtrack_count }, Some(current)) => {
                self.search_line(&current, model, is_valid, backtrack_count)
            }
            (_, None) if self.restart_from_null_model(&model, is_valid) => false,
            _ => {
                self.accept(Arc::new(model));
                if !is_valid {
                    self.state = State::Stalled;
                }
                true
            }
        }
    }

    /// Replaces a starting point that is invalid, or worse than the null model.
    fn restart_from_null_model(&mut self, start: &EvaluatedModel, is_valid: bool) -> bool {
        const MAX_DEVIANCE_RATIO: f64 = 1.05;
        let set = self.objective.set;
        let null_start = set.get_null_coefficients().select(&self.objective.columns);
        let restarted = Self::new(self.objective, self.rule, self.alpha, null_start, None);
        let is_poor = !is_valid
            || set.compute_deviance(start.loss)
                > MAX_DEVIANCE_RATIO * set.compute_deviance(set.null_model.loss);
        let restarts = is_poor && restarted.trial != start.coef;
        if restarts {
            *self = restarted;
        }
        restarts
    }

    fn accept(&mut self, model: Arc<EvaluatedModel>) {
        let violation = self.objective.compute_kkt_violation(&self.terms, &model);
        let iterate = AcceptedIterate { model, violation };
        if self.best.as_ref().is_none_or(|best| violation <= best.violation) {
            self.best = Some(iterate.clone());
        }
        self.current = Some(iterate);
        self.state = State::Accepted;
        self.is_system_fresh = false;
    }

    /// Accepts `trial` if it meets the Armijo condition, and otherwise prepares another attempt.
    fn search_line(
        &mut self,
        current: &AcceptedIterate,
        trial: EvaluatedModel,
        is_valid: bool,
        backtrack_count: usize,
    ) -> bool {
        let step = subtract(&trial.coef, &current.model.coef);
        let slope = self.compute_slope(&current.model, &trial.coef);
        let mut change = trial.loss - current.model.loss
            + self
                .objective
                .compute_penalty_change(&self.terms, &current.model.coef, &trial.coef);
        let is_resolved =
            change.abs() > MIN_RESOLVED_LOSS_CHANGE * self.objective.compute_loss_magnitude(&current.model);
        if !is_resolved {
            // The trapezoidal rule on the directional derivative.
            change = slope
                + 0.5
                    * dot(
                        &step,
                        &subtract(&current.model.negative_gradient, &trial.negative_gradient),
                    );
        }
        if is_valid && change <= SUFFICIENT_DECREASE * slope {
            let (was_fresh, min_violation) = (
                self.is_system_fresh,
                self.best.as_ref().map_or(0.0, |best| best.violation),
            );
            self.secants.record_step(&current.model, &trial);
            if -change
                > MAX_DIVERGING_DECREASE
                    * self
                        .objective
                        .set
                        .compute_deviance(self.objective.set.null_model.loss)
            {
                // The earlier iterates were far from the optimum, however small their violations.
                (self.best, self.diverging_step) = (None, None);
            }
            self.accept(Arc::new(trial));
            let violation = self.current.as_ref().map_or(0.0, |current| current.violation);
            self.rate = Some((current.violation / violation).log10());
            // Long steps that barely lower the violation are about to escape the curvature of an outlier.
            let max_ratio = if self.diverging_step.is_some() { 1.0 } else { 0.9 };
            if is_resolved || violation < max_ratio * min_violation {
                self.stalled_step_count = 0;
            } else {
                self.stalled_step_count += usize::from(was_fresh);
            }
            return true;
        }
        self.secants.clear();
        if !self.is_system_fresh {
            self.request_fresh_hessian(current);
        } else if backtrack_count >= MAX_BACKTRACK_COUNT || (!is_resolved && is_valid && backtrack_count > 2)
        {
            self.state = State::Stalled;
        } else {
            /// Where the curvature has vanished, a step can be too long by many orders of magnitude.
            const MAX_MAGNITUDE_GROWTH: f64 = 8.0;
            let interpolated = if is_valid {
                (0.5 * slope / (slope - change)).clamp(0.1, 0.5)
            } else {
                0.25
            };
            let [magnitude, step_magnitude] =
                [&current.model.coef, &step].map(|vector| self.objective.compute_predictor_magnitude(vector));
            let fraction = interpolated.min(MAX_MAGNITUDE_GROWTH * magnitude / step_magnitude);
            self.trial = current
                .model
                .coef
                .iter()
                .zip(&step)
                .map(|(w, change)| w + fraction * change)
                .collect();
            // The Hessian that has just failed is unlikely to serve the next step.
            self.needs_hessian = backtrack_count == 0;
            self.state = State::Searching {
                backtrack_count: backtrack_count + 1,
            };
        }
        false
    }

    fn request_fresh_hessian(&mut self, current: &AcceptedIterate) {
        self.trial.clone_from(&current.model.coef);
        self.needs_hessian = true;
        self.state = State::Evaluating;
    }

    /// The change of the objective from `model` to `coef` with the loss linearized. It is negative along a descent direction.
    fn compute_slope(&self, model: &EvaluatedModel, coef: &[f64]) -> f64 {
        self.objective
            .compute_penalty_change(&self.terms, &model.coef, coef)
            - dot(&subtract(coef, &model.coef), &model.negative_gradient)
    }

    /// Chooses the next trial point if the last one was accepted. Returns the result instead if the iteration has ended.
    pub fn propose_step(&mut self, source: &Source, runtime: &Runtime) -> Result<Option<GlmPoint>> {
        let Some(current) = self
            .current
            .clone()
            .filter(|_| matches!(self.state, State::Accepted | State::Stalled))
        else {
            return Ok(None);
        };
        let (objective, model) = (self.objective, &*current.model);
        let target = self.select_target(model);
        // The estimate of rounding is far too high if an outlier dominates a column, so it does not end the iteration alone.
        let meets_target = current.violation
            <= objective
                .estimate_gradient_rounding(model)
                .max(target * objective.null_gradient_norm);
        let max_stalled_count = if meets_target { 1 } else { MAX_STALLED_STEP_COUNT };
        if self.state == State::Stalled || self.stalled_step_count >= max_stalled_count {
            return Ok(Some(self.finish(&current, true)));
        }
        if current.violation <= GRADIENT_ROUNDING * objective.set.scales.residual
            || (current.violation <= target * objective.null_gradient_norm
                && !self.refines_coefficients(model))
            || self.step_count >= self.rule.max_iterations
        {
            return Ok(Some(self.finish(&current, false)));
        }
        let Some(trial) = self.compute_descent_point(source, &current, runtime)? else {
            if meets_target || self.is_system_fresh {
                return Ok(Some(self.finish(&current, true)));
            }
            self.request_fresh_hessian(&current);
            return Ok(None);
        };
        let step = subtract(&trial, &model.coef);
        let step_size = objective.compute_max_norm(&step);
        let max_step_size = STEP_TOLERANCE_FACTOR
            * target.max(f64::EPSILON)
            * (objective.set.scales.predictor + objective.compute_max_norm(&model.coef));
        if meets_target && step_size <= max_step_size {
            return Ok(Some(self.finish(&current, false)));
        }
        let may_diverge = self.monitor_divergence(&current, &step, meets_target);
        self.needs_hessian = may_diverge || (meets_target && self.rate.is_some_and(|rate| rate < 1.0));
        self.trial = trial;
        self.step_count += 1;
        self.state = State::Searching { backtrack_count: 0 };
        Ok(None)
    }

    /// The end of the accelerated step, or else of the plain one, if it is a descent direction.
    fn compute_descent_point(
        &self,
        source: &Source,
        current: &AcceptedIterate,
        runtime: &Runtime,
    ) -> Result<Option<Vec<f64>>> {
        let model = &*current.model;
        let extrapolated = self.secants.extrapolate(
            model,
            &self
                .objective
                .approximate_by_separable_terms(&self.terms, &model.coef),
        );
        let centers = self
            .prediction
            .iter()
            .chain(&extrapolated)
            .map(|(center, gradient)| (center, gradient));
        for center in centers.chain([(&model.coef, &model.negative_gradient)]) {
            if let Some(coef) = self.minimize_model(source, current, center, runtime)? {
                return Ok(Some(coef));
            }
        }
        Ok(None)
    }

    /// The minimizer of the quadratic model with this center and negative gradient, if it lies in a descent direction.
    fn minimize_model(
        &self,
        source: &Source,
        current: &AcceptedIterate,
        (center, negative_gradient): (&Vec<f64>, &Vec<f64>),
        runtime: &Runtime,
    ) -> Result<Option<Vec<f64>>> {
        let (Some(system), model) = (&self.system, &*current.model) else {
            return Ok(None);
        };
        let request = StepRequest {
            terms: &self.terms,
            start: &model.coef,
            center,
            negative_gradient,
            curvature: model.curvature,
            source,
            violation: current.violation,
            target: self.select_target(model) * self.objective.null_gradient_norm,
        };
        let coef = system.solve(self.objective, &request, runtime)?;
        Ok((is_finite(&coef) && self.compute_slope(model, &coef) < 0.0).then_some(coef))
    }

    /// Whether the proposed step may be [recentered](Self::recenter_step). One that has a fresh Hessian, or asks for one, must
    /// stay a Newton step, on which convergence and the tests for stalling and divergence rely.
    pub fn may_recenter_step(&self) -> bool {
        self.is_stepping() && !self.is_system_fresh && !self.needs_hessian
    }

    /// Repeats the step that has just been proposed with another center and negative gradient, unless that fails to descend.
    pub fn recenter_step(
        &mut self,
        source: &Source,
        (center, negative_gradient): &(Vec<f64>, Vec<f64>),
        runtime: &Runtime,
    ) -> Result<()> {
        if let Some(current) = &self.current
            && let Some(trial) = self.minimize_model(source, current, (center, negative_gradient), runtime)?
        {
            self.trial = trial;
        }
        Ok(())
    }

    /// Ends the iteration because no Hessian can be computed at the current iterate.
    pub fn abandon(&mut self) {
        self.state = State::Stalled;
    }

    fn count_nonzeros(&self, model: &EvaluatedModel) -> usize {
        model.coef[..self.terms.len()]
            .iter()
            .filter(|&&w| w != 0.0)
            .count()
    }

    /// Whether steps continue past the target, until they are short. On a large support each costs a large factorization,
    /// which is justified only if a coefficient may diverge.
    fn refines_coefficients(&self, model: &EvaluatedModel) -> bool {
        self.count_nonzeros(model) <= MAX_EXACT_SUPPORT_SIZE
            || self
                .terms
                .iter()
                .any(|term| !term.is_penalized() && term.lower < term.upper)
    }

    fn select_target(&self, model: &EvaluatedModel) -> f64 {
        self.rule.select_target(self.count_nonzeros(model))
    }

    /// The digits that the current iterate lacks, and the steps that remain to gain them.
    pub fn get_remaining_digits_and_steps(&self) -> (f64, usize) {
        let count_digits = |AcceptedIterate { model, violation }: &AcceptedIterate| {
            let target = self.select_target(model) * self.objective.null_gradient_norm;
            (violation / target.max(self.objective.estimate_gradient_rounding(model)))
                .log10()
                .max(0.0)
        };
        (
            self.current.as_ref().map_or(0.0, count_digits),
            self.rule.max_iterations - self.step_count,
        )
    }

    /// Whether the current iterate is a good starting point for a nearby alpha.
    pub fn is_near_optimum(&self) -> bool {
        /// About three times the violation at the next alpha of a default grid, at the start of a path.
        const MAX_VIOLATION: f64 = 0.2;
        self.current
            .as_ref()
            .is_some_and(|current| current.violation <= MAX_VIOLATION * self.objective.null_gradient_norm)
    }

    /// Whether the trial point is a full step, which is usually accepted.
    pub fn is_stepping(&self) -> bool {
        self.state == State::Searching { backtrack_count: 0 }
    }

    fn finish(&self, current: &AcceptedIterate, has_stalled: bool) -> GlmPoint {
        let objective = self.objective;
        // The violation of a stalled iteration fluctuates. But far from the optimum, the last iterate has the least objective.
        let best = self.best.as_ref().filter(|best| {
            has_stalled && best.violation <= self.rule.tolerance * objective.null_gradient_norm
        });
        let AcceptedIterate { model, violation } = best.unwrap_or(current);
        let rounding = objective.estimate_gradient_rounding(model);
        let scale = objective.null_gradient_norm.max(rounding).max(f64::MIN_POSITIVE);
        let violation = if model.loss.is_finite() {
            violation / scale
        } else {
            f64::INFINITY
        };
        GlmPoint {
            coef: Coefficients::from_nonzeros(&objective.columns, &model.coef),
            loss: model.loss,
            test_loss_sum: model.test_loss_sum,
            status: self.rule.classify(
                (violation, rounding / scale),
                self.count_nonzeros(model),
                has_stalled,
            ),
            violation,
            kkt_tolerance: rounding.max(self.select_target(model) * scale),
            iteration_count: self.step_count,
            diverging_step: self.diverging_step.clone(),
        }
    }

    /// Records a `step` from `current` that suggests an optimum at infinity, and returns whether it is one.
    fn monitor_divergence(&mut self, current: &AcceptedIterate, step: &[f64], meets_target: bool) -> bool {
        /// A diverging step changes a predictor by about 1, and is as long as the last one.
        const MIN_RELATIVE_SIZE: f64 = 1e-2;
        const MIN_SIZE_RATIO: f64 = 0.5;
        let objective = self.objective;
        let size = objective.compute_max_norm(step);
        let last_size = std::mem::replace(&mut self.last_step_size, size);
        let is_below = |tolerance: f64| current.violation <= tolerance * objective.null_gradient_norm;
        let scale = objective
            .set
            .scales
            .predictor
            .min(objective.compute_max_norm(&current.model.coef));
        let may_diverge = (meets_target || is_below(DIVERGENCE_VIOLATION))
            && size >= (MIN_SIZE_RATIO * last_size).max(MIN_RELATIVE_SIZE * scale);
        // The finite part of a step decays with the violation, until rounding distorts it.
        if may_diverge
            && self.is_system_fresh
            && (self.diverging_step.is_none() || !is_below(EXACT_KKT_TOLERANCE))
        {
            self.diverging_step = Some(Coefficients::from_nonzeros(&objective.columns, step));
        }
        may_diverge
    }
}
