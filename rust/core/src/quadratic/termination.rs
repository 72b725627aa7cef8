//! When a solve stops, and what it reports.

use super::iterate::Iterate;
use super::model::QuadraticModel;
use super::optimality::{Certificate, GapBound, compute_gap_at_optimum};
use crate::Status;
use crate::penalty::Penalty;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Accuracy {
    /// A few sweeps, for a point that only serves as a warm start.
    FewSweeps,
    /// All iterations, but neither iterative refinement nor the QR fallback.
    Approximate,
    Full,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct StoppingCriteria {
    pub accuracy: Accuracy,
    /// A solution that is too large to require exactness may have a duality gap of twice this times its objective.
    pub tolerance: f64,
    /// A KKT violation, for a column of unit norm, at which the solve ends without a certificate.
    pub sufficient_violation: f64,
    pub max_iterations: usize,
    /// The work that may be spent on making a solution exact where exactness is not required.
    pub work_budget: f64,
    /// Whether sweeps may run to the optimum, because no other alpha would share the cost of a Hessian matrix.
    pub may_finish_by_sweeps: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Termination {
    Converged(Certificate),
    /// The KKT conditions hold, but the Hessian matrix is too ill conditioned for coefficients accurate to 1e-9.
    IllConditioned(Certificate),
    /// Rounding prevents further progress, or leaves the solution undetermined.
    Stalled,
    /// There was no Hessian matrix, and sweeps stopped short of the optimum because one would be cheaper. `is_slow`
    /// says that they had already cost as much as one.
    SweepBudgetExhausted {
        is_slow: bool,
    },
    IterationLimit,
}

impl Termination {
    pub fn status(self) -> Status {
        match self {
            Self::Converged(certificate) => certificate.status(),
            Self::IllConditioned(_) | Self::Stalled => Status::IllConditioned,
            Self::SweepBudgetExhausted { .. } | Self::IterationLimit => Status::Unconverged,
        }
    }

    pub(super) fn meets_kkt_conditions(self) -> bool {
        matches!(self, Self::Converged(certificate) | Self::IllConditioned(certificate) if certificate.is_exact())
    }
}

/// The result of one solve.
pub(crate) struct SolveReport {
    pub termination: Termination,
    /// Task-major.
    pub coef: Vec<f64>,
    pub duality_gap: f64,
    /// One for each task.
    pub squared_residuals: Vec<f64>,
    pub iteration_count: usize,
    /// The rounding error of a gradient entry, for a column of unit norm.
    pub gradient_rounding: f64,
    pub(super) negative_gradients: Vec<f64>,
    /// The violation that the solve tolerated, for a column of unit norm.
    pub(super) kkt_tolerance: f64,
}

impl SolveReport {
    /// Describes `iterate`. `compute_bound` gives its gap unless `termination` says that it is at the optimum.
    pub(super) fn new<M: QuadraticModel, P: Penalty>(
        iterate: &Iterate<M, P>,
        negative_gradients: Vec<f64>,
        termination: Termination,
        compute_bound: impl FnOnce() -> GapBound,
    ) -> Self {
        let duality_gap = if termination.meets_kkt_conditions() {
            compute_gap_at_optimum(iterate, &negative_gradients)
        } else {
            compute_bound().gap()
        };
        Self {
            duality_gap,
            negative_gradients,
            ..Self::without_gap(iterate, termination)
        }
    }

    /// Describes `iterate` without computing a gradient.
    pub(super) fn without_gap<M: QuadraticModel, P: Penalty>(
        iterate: &Iterate<M, P>,
        termination: Termination,
    ) -> Self {
        let tasks = 0..iterate.task_count();
        Self {
            termination,
            coef: iterate.coef.clone(),
            duality_gap: f64::INFINITY,
            squared_residuals: tasks
                .map(|task| iterate.model.compute_squared_residual(task, &iterate.coef))
                .collect(),
            iteration_count: 0,
            gradient_rounding: iterate.estimate_gradient_rounding(),
            negative_gradients: Vec::new(),
            kkt_tolerance: iterate.rounding_tolerance,
        }
    }
}
