//! Anderson acceleration of type I (Fang and Saad, 2009), which corrects a stale or sampled Hessian without changing it.
//!
//! The last steps `S` and their changes of the gradient `Y` give the gradient on the affine hull of the iterates. The next
//! quadratic model is centered where the objective's gradient on that hull is orthogonal to the steps. For a quadratic loss
//! this is the preconditioned conjugate gradient method.

use std::collections::VecDeque;

use super::source::EvaluatedModel;
use crate::kernels::{axpy, dot};
use crate::penalty::ScalarPenalty;
use crate::tolerances::glm::MIN_SECANT_INDEPENDENCE;

/// Older pairs come from a Hessian that differs more than the steps would gain.
const MAX_PAIR_COUNT: usize = 6;

/// The last steps, the latest first, each with the change of the loss's gradient along it.
#[derive(Clone, Default)]
pub(super) struct SecantHistory {
    pairs: VecDeque<(Vec<f64>, Vec<f64>)>,
}

impl SecantHistory {
    pub fn clear(&mut self) {
        self.pairs.clear();
    }

    pub fn record_step(&mut self, from: &EvaluatedModel, to: &EvaluatedModel) {
        self.pairs.truncate(MAX_PAIR_COUNT - 1);
        self.pairs.push_front((
            subtract(&to.coef, &from.coef),
            subtract(&from.negative_gradient, &to.negative_gradient),
        ));
    }

    /// The center and its negative gradient; `None` without a history. Only the coefficients of `model` that are free under
    /// the penalty `terms`, and the intercepts, enter the orthogonality conditions.
    pub fn extrapolate(
        &self,
        model: &EvaluatedModel,
        terms: &[ScalarPenalty],
    ) -> Option<(Vec<f64>, Vec<f64>)> {
        self.pairs.front()?;
        let (mut center, mut gradient) = (model.coef.clone(), model.negative_gradient.clone());
        let mut residual = gradient.clone();
        for ((entry, term), &w) in residual.iter_mut().zip(terms).zip(&center) {
            *entry -= term.compute_derivative(w);
        }
        let mut basis: Vec<ConjugatePair> = Vec::new();
        for (step, gradient_change) in &self.pairs {
            let mut pair = ConjugatePair::new(step, gradient_change, &model.coef, terms);
            let original_curvature = pair.compute_curvature();
            for earlier in &basis {
                pair.subtract_projection(earlier);
            }
            let curvature = pair.compute_curvature();
            if original_curvature > 0.0 && curvature > MIN_SECANT_INDEPENDENCE * original_curvature {
                let length = dot(&pair.free_step, &residual) / curvature;
                axpy(&mut center, length, &pair.step);
                axpy(&mut gradient, -length, &pair.gradient_change);
                axpy(&mut residual, -length, &pair.objective_change);
                basis.push(pair);
            }
        }
        Some((center, gradient))
    }
}

/// A combination of secant pairs.
struct ConjugatePair {
    step: Vec<f64>,
    /// The step with zeros where the coefficient is not free.
    free_step: Vec<f64>,
    gradient_change: Vec<f64>,
    /// The change of the gradient with that of the L2 terms.
    objective_change: Vec<f64>,
}

impl ConjugatePair {
    fn new(step: &[f64], gradient_change: &[f64], coef: &[f64], terms: &[ScalarPenalty]) -> Self {
        let (mut free_step, mut objective_change) = (step.to_vec(), gradient_change.to_vec());
        for (k, term) in terms.iter().enumerate() {
            objective_change[k] += term.l2 * step[k];
            free_step[k] = if term.is_free(coef[k]) { step[k] } else { 0.0 };
        }
        Self {
            step: step.to_vec(),
            free_step,
            gradient_change: gradient_change.to_vec(),
            objective_change,
        }
    }

    fn compute_curvature(&self) -> f64 {
        dot(&self.free_step, &self.objective_change)
    }

    fn subtract_projection(&mut self, other: &Self) {
        let factor = -dot(&other.free_step, &self.objective_change) / other.compute_curvature();
        axpy(&mut self.step, factor, &other.step);
        axpy(&mut self.free_step, factor, &other.free_step);
        axpy(&mut self.gradient_change, factor, &other.gradient_change);
        axpy(&mut self.objective_change, factor, &other.objective_change);
    }
}

pub(super) fn subtract(left: &[f64], right: &[f64]) -> Vec<f64> {
    left.iter().zip(right).map(|(left, right)| left - right).collect()
}
