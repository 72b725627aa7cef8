//! The optimality check: the KKT conditions and the duality gap. Only this module can construct a [`Certificate`].
//!
//! At the optimum, each group's negative gradient `g_j` is a subgradient of its penalty `h_j` at `w_j`. With the
//! conjugates `h*` and the residual `r`, the dual point `c r` gives the gap
//!
//! ```text
//! 1/2 (1 - c)^2 |r|^2 + sum_j [ h_j(w_j) + h_j*(c g_j) - c g_j . w_j ]
//! ```
//!
//! for any `c <= 1` that keeps every conjugate finite. Columns outside the subproblem add nothing to it, provided that
//! the caller finds none of them violated.

use super::iterate::Iterate;
use super::model::QuadraticModel;
use crate::Status;
use crate::penalty::{Penalty, ScalarPenalty};

/// Proof that a solution met the KKT conditions (`is_exact`), or else the tolerance on its duality gap.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Certificate {
    is_exact: bool,
}

impl Certificate {
    pub fn is_exact(self) -> bool {
        self.is_exact
    }

    pub fn status(self) -> Status {
        if self.is_exact {
            Status::Exact
        } else {
            Status::Certified
        }
    }
}

/// The state of the KKT conditions. Violations are for columns of unit norm.
pub(super) struct KktReport {
    /// The groups at a breakpoint that violate their condition.
    pub entering_groups: Vec<usize>,
    /// Those, and the free groups.
    pub active_groups: Vec<usize>,
    /// The largest violation that exceeds its coordinate tolerance; 0 if none does.
    pub max_significant_violation: f64,
    max_violation: f64,
}

impl KktReport {
    #[expect(clippy::needless_bitwise_bool, reason = "branches here are unpredictable")]
    pub fn new<M: QuadraticModel, P: Penalty>(iterate: &Iterate<M, P>, negative_gradients: &[f64]) -> Self {
        let coef_norms = iterate.compute_coef_norms();
        let groups = iterate.find_nearly_active_groups(
            &coef_norms,
            &iterate.penalty.compute_gradient_norms(negative_gradients),
            0.0,
        );
        let mut report = Self {
            entering_groups: Vec::new(),
            active_groups: Vec::with_capacity(groups.len()),
            max_significant_violation: 0.0,
            max_violation: 0.0,
        };
        for group in groups {
            let violation = iterate.compute_kkt_violation(group, negative_gradients);
            let (is_free, block_norm) = (
                iterate.terms[group].is_free(coef_norms[group]),
                iterate.block_norms()[group],
            );
            if !is_free & (violation <= 0.0) {
                continue;
            }
            if violation > report.max_violation * block_norm {
                report.max_violation = violation / block_norm;
            }
            let is_violated = violation > iterate.compute_coordinate_tolerance(group, coef_norms[group]);
            if is_violated & (violation > report.max_significant_violation * block_norm) {
                report.max_significant_violation = violation / block_norm;
            }
            if is_violated & !is_free {
                report.entering_groups.push(group);
            }
            if is_violated | is_free {
                report.active_groups.push(group);
            }
        }
        report
    }

    pub fn max_violation(&self) -> f64 {
        self.max_violation
    }

    pub fn free_count(&self) -> usize {
        self.active_groups.len() - self.entering_groups.len()
    }

    /// A certificate if the violations are small enough for an exact solution.
    pub fn certify_exact<M: QuadraticModel, P: Penalty>(
        &self,
        iterate: &Iterate<M, P>,
    ) -> Option<Certificate> {
        let is_exact = iterate.model.estimate_approximation_error() == 0.0
            && self.max_violation <= iterate.compute_kkt_tolerance();
        is_exact.then_some(Certificate { is_exact })
    }
}

/// The duality gap of a solution that is not known to be exact.
#[derive(Clone, Copy)]
pub(super) struct GapBound {
    gap: f64,
    objective: f64,
    is_model_exact: bool,
}

impl GapBound {
    /// Gradients are assumed to be worse by `gradient_error`, for a column of unit norm, except on unpenalized columns,
    /// whose conjugates need them to be zero.
    pub fn new<M: QuadraticModel, P: Penalty>(
        iterate: &Iterate<M, P>,
        negative_gradients: &[f64],
        gradient_error: f64,
    ) -> Self {
        let mut terms = collect_gap_terms(iterate, negative_gradients, gradient_error);
        for term in terms.iter_mut().filter(|term| term.penalty.is_penalized()) {
            let (gradient_norm, error) = (term.gradient.abs(), gradient_error * term.block_norm);
            // With an L2 term, a gradient below the penalty's derivative adds to the gap as one above it does.
            let is_below = term.penalty.l2 > 0.0
                && term.coef != 0.0
                && gradient_norm < term.penalty.compute_derivative(term.coef).abs();
            if gradient_norm > error {
                let factor = 1.0 + if is_below { -error } else { error } / gradient_norm;
                term.gradient *= factor;
                term.inner_product *= factor;
            }
            term.tolerance = 0.0;
        }
        Self {
            gap: minimize_gap(iterate, &terms),
            objective: iterate.compute_objective(),
            is_model_exact: iterate.model.estimate_approximation_error() == 0.0,
        }
    }

    pub fn gap(self) -> f64 {
        self.gap
    }

    pub fn relative_gap(self) -> f64 {
        self.gap / self.objective
    }

    /// A certificate if the gap is at most twice `tolerance` times the objective.
    pub fn certify(self, tolerance: f64) -> Option<Certificate> {
        (self.is_model_exact && self.gap <= 2.0 * tolerance * self.objective)
            .then_some(Certificate { is_exact: false })
    }
}

/// The gap of an exact solution, where a gradient that exceeds `l1` only by rounding counts as not exceeding it.
pub(super) fn compute_gap_at_optimum<M: QuadraticModel, P: Penalty>(
    iterate: &Iterate<M, P>,
    negative_gradients: &[f64],
) -> f64 {
    minimize_gap(iterate, &collect_gap_terms(iterate, negative_gradients, 0.0))
}

/// A group that may add to the gap.
struct GapTerm {
    penalty: ScalarPenalty,
    /// The group norms of its coefficients and of its negative gradient, and the inner product of the two vectors.
    coef: f64,
    gradient: f64,
    inner_product: f64,
    /// The excess of `gradient` over `l1` that is ignored.
    tolerance: f64,
    block_norm: f64,
}

fn collect_gap_terms<M: QuadraticModel, P: Penalty>(
    iterate: &Iterate<M, P>,
    negative_gradients: &[f64],
    margin: f64,
) -> Vec<GapTerm> {
    let (coef_norms, gradient_norms) = (
        iterate.compute_coef_norms(),
        iterate.penalty.compute_gradient_norms(negative_gradients),
    );
    let build_term = |group: usize| GapTerm {
        penalty: iterate.terms[group],
        coef: coef_norms[group],
        gradient: gradient_norms[group],
        inner_product: iterate
            .iterate_positions(group)
            .map(|k| negative_gradients[k] * iterate.coef[k])
            .sum(),
        tolerance: iterate.compute_coordinate_tolerance(group, 0.0),
        block_norm: iterate.block_norms()[group],
    };
    iterate
        .find_nearly_active_groups(&coef_norms, &gradient_norms, margin)
        .into_iter()
        .map(build_term)
        .collect()
}

/// The smaller gap of two dual scales `c`: the largest feasible one, and the largest that would be feasible without L2
/// terms. Where those are tiny, the conjugates are finite but steep, and the second is better.
fn minimize_gap<M: QuadraticModel, P: Penalty>(iterate: &Iterate<M, P>, terms: &[GapTerm]) -> f64 {
    let (mut feasible_scale, mut lasso_scale) = (1.0_f64, 1.0_f64);
    for &GapTerm {
        penalty,
        gradient,
        tolerance,
        ..
    } in terms
    {
        let scale = if penalty.l2 == 0.0 {
            feasible_scale
        } else {
            lasso_scale
        };
        let exceeds_l1 = scale * gradient.abs() > penalty.l1 && gradient.abs() > penalty.l1 + tolerance;
        if exceeds_l1 && penalty.is_unbounded(gradient) {
            lasso_scale = lasso_scale.min(penalty.l1 / gradient.abs());
            if penalty.l2 == 0.0 {
                feasible_scale = feasible_scale.min(penalty.l1 / gradient.abs());
            }
        }
    }
    let compute_gap = |c: f64| {
        let compute_term = |&GapTerm {
                                penalty,
                                coef,
                                gradient,
                                inner_product,
                                tolerance,
                                ..
                            }: &GapTerm| {
            // `h*(u) = u x - h(x)` at the `x` that maximizes it.
            let x = penalty.minimize_coordinate(
                c * gradient,
                0.0,
                2.0 * tolerance + 4.0 * f64::EPSILON * penalty.l1,
            );
            (penalty.compute_value(coef) - penalty.compute_value(x) + (c * gradient * x - c * inner_product))
                .max(0.0)
        };
        let loss_term = if c < 1.0 {
            0.5 * (1.0 - c).powi(2) * iterate.compute_squared_residual()
        } else {
            0.0
        };
        loss_term + terms.iter().map(compute_term).sum::<f64>()
    };
    let gap = compute_gap(feasible_scale);
    if lasso_scale < feasible_scale && gap > iterate.rounding_tolerance * iterate.target_norm {
        gap.min(compute_gap(lasso_scale))
    } else {
        gap
    }
}
