//! Detects when rounding limits the progress of one solve.
//!
//! A violation counts once it exceeds an estimate of the gradient's rounding error. The estimate is tight, so that
//! solutions are as exact as they can be; where iterations stagnate at that level, it is raised.

use super::iterate::Iterate;
use super::model::QuadraticModel;
use super::optimality::KktReport;
use crate::penalty::Penalty;
use crate::tolerances::{MAX_OBJECTIVE_ROUNDING, MAX_TOLERANCE_MULTIPLIER};

/// Newton steps without progress after which a solve has stalled.
const MAX_STALLED_STEP_COUNT: usize = 16;

/// Whether the violations are small enough to be rounding errors that were underestimated.
pub(super) fn is_near_rounding<M: QuadraticModel, P: Penalty>(
    iterate: &Iterate<M, P>,
    kkt: &KktReport,
) -> bool {
    kkt.max_significant_violation <= MAX_TOLERANCE_MULTIPLIER * iterate.estimate_gradient_rounding()
}

pub(super) struct StagnationMonitor {
    /// The factor on the estimate of the gradient's rounding error.
    pub tolerance_multiplier: f64,
    /// The least upper bound on the reducible objective so far, and its coefficients.
    best: Option<(f64, Vec<f64>)>,
    stalled_step_count: usize,
    previous_violation: f64,
}

impl StagnationMonitor {
    pub fn new(tolerance_multiplier: f64) -> Self {
        Self {
            tolerance_multiplier,
            best: None,
            stalled_step_count: 0,
            previous_violation: f64::INFINITY,
        }
    }

    pub fn has_stalled(&self) -> bool {
        self.stalled_step_count >= MAX_STALLED_STEP_COUNT
    }

    pub fn record_objective<M: QuadraticModel, P: Penalty>(&mut self, iterate: &Iterate<M, P>) {
        let bound = iterate.compute_reducible_objective()
            + iterate.estimate_gradient_rounding() * iterate.compute_magnitude();
        match self.best {
            Some((best_bound, _)) if bound >= best_bound => self.stalled_step_count += 1,
            _ => self.best = Some((bound, iterate.coef.clone())),
        }
    }

    /// If the rounding error of the objective is significant and over twice the best objective so far, restores the best
    /// coefficients, marks the solve as stalled, and returns true.
    pub fn undo_divergence<M: QuadraticModel, P: Penalty>(&mut self, iterate: &mut Iterate<M, P>) -> bool {
        let Some((best_bound, coef)) = &self.best else {
            return false;
        };
        let limit = (2.0 * best_bound).max(MAX_OBJECTIVE_ROUNDING * iterate.target_norm.powi(2));
        if iterate.estimate_gradient_rounding() * iterate.compute_magnitude() <= limit {
            return false;
        }
        iterate.set_coefficients(coef.clone());
        self.stalled_step_count = MAX_STALLED_STEP_COUNT;
        true
    }

    /// Raises the multiplier if the violations before the last step were already near rounding.
    pub fn raise_tolerance<M: QuadraticModel, P: Penalty>(
        &mut self,
        iterate: &Iterate<M, P>,
        kkt: &KktReport,
        was_newton_step: bool,
    ) {
        let violation = kkt.max_significant_violation;
        let has_improved = violation < std::mem::replace(&mut self.previous_violation, violation);
        if !is_near_rounding(iterate, kkt) {
            return;
        }
        self.tolerance_multiplier = if was_newton_step {
            MAX_TOLERANCE_MULTIPLIER.min(4.0 * self.tolerance_multiplier)
        } else {
            // Sweeps progress slowly even when they converge, so their tolerance is capped at that of an exact solution.
            let limit = if has_improved {
                iterate.compute_sweep_tolerance()
            } else {
                iterate.compute_kkt_tolerance()
            };
            let max_multiplier = (limit / iterate.estimate_gradient_rounding().max(f64::MIN_POSITIVE))
                .clamp(2.0, MAX_TOLERANCE_MULTIPLIER);
            max_multiplier.clamp(self.tolerance_multiplier, 2.0 * self.tolerance_multiplier)
        };
    }
}
