//! Preconditioned conjugate gradients on `(G + alpha D) w = X'(v y)`, for sparse X, and for any X whose factorization
//! is singular or does not fit in memory.
//!
//! `G` is never formed: each iteration is one pass over the rows of X, shared by a block of targets and alphas. Alphas
//! are solved in descending order, and each block warm-starts the next one of its target. A solution is exact only if
//! its gradient is within the tolerance, and that gradient is recomputed from X wherever a null space may exist.

mod minimum_norm;
mod one_hot;
mod operator;

use super::convergence::ConvergenceRateMonitor;
use super::problem::{RidgeProblem, TargetAlphaPair};
use crate::cost_model::ridge::{
    MAX_CG_ITERATION_COUNT, RANK_REVEALING_COST_FACTOR, estimate_sparse_cg_iteration_budget,
};
use crate::design::MAX_NORMAL_OPERATOR_VECTOR_COUNT;
use crate::tolerances::ridge::{
    ASSUMED_CURVATURE, COEF_TOLERANCE, MAX_MINIMUM_NORM_ERROR, MAX_NULL_SPACE_ERROR, PRODUCT_ROUNDING,
};
use crate::{Method, Result, Solution};
use minimum_norm::warm_start_minimum_norm;
use operator::{Iterate, NormalOperator};

/// The solutions, as far as the iteration converges. If `has_fallback`, returns `None` as soon as one is inaccurate.
pub(super) fn solve(
    problem: &RidgeProblem,
    pairs: &[TargetAlphaPair],
    has_fallback: bool,
) -> Result<Option<Vec<Solution>>> {
    let operator = NormalOperator::new(problem, pairs.len())?;
    let max_error = if has_fallback {
        COEF_TOLERANCE
    } else {
        MAX_MINIMUM_NORM_ERROR
    };
    solve_in_blocks(&operator, pairs, |iterates| {
        warm_start_minimum_norm(&operator, iterates, MAX_CG_ITERATION_COUNT / 2)?;
        operator.iterate_while(iterates, |iterate| {
            iterate.is_within_limits(MAX_CG_ITERATION_COUNT, max_error)
        })?;
        operator.verify_residuals(iterates, 0.0)?;
        if has_fallback {
            return Ok(iterates
                .iter()
                .all(|iterate| iterate.is_optimal() && iterate.null_space_error.coef_error < max_error));
        }
        // Preconditioning by `D` can fail on columns of very different norms. Jacobi preconditioning then finds an
        // optimum, though not that of minimum norm.
        for iterate in iterates.iter_mut().filter(|iterate| !iterate.is_optimal()) {
            let jacobi = operator.build_inverse_preconditioner(1.0, iterate.pair.alpha);
            *iterate = Iterate {
                iteration_count: iterate.iteration_count,
                ..operator.start_with(iterate.pair, jacobi, None)?
            };
            let single = std::slice::from_mut(iterate);
            operator.iterate_while(single, |iterate| {
                iterate.is_within_limits(2 * MAX_CG_ITERATION_COUNT, MAX_NULL_SPACE_ERROR)
            })?;
            operator.verify_residuals(single, PRODUCT_ROUNDING)?;
        }
        Ok(true)
    })
}

/// The solutions with the accuracy of a factorization, or `None` if a factorization is expected to be faster.
pub(super) fn try_solve(problem: &RidgeProblem, pairs: &[TargetAlphaPair]) -> Result<Option<Vec<Solution>>> {
    let (set, methods) = (problem.set, problem.runtime.methods());
    let system_size = set.row_count.min(problem.column_count());
    let budget =
        estimate_sparse_cg_iteration_budget(set.require_rows()?.data.shape(), system_size, pairs.len());
    let is_least_squares = pairs.iter().all(|pair| pair.alpha == 0.0) && !problem.l2.contains(&0.0);
    let compute_curvature = |alpha: f64| {
        if is_least_squares {
            Some(ASSUMED_CURVATURE)
        } else {
            problem.compute_curvature_bound(alpha)
        }
    };
    if !methods.select(Method::RidgeSparseCgTrial, budget.is_some())
        || pairs.iter().any(|pair| compute_curvature(pair.alpha).is_none())
    {
        return Ok(None);
    }
    methods.record(Method::RidgeSparseCgTrial);
    let cost_factor = if is_least_squares {
        RANK_REVEALING_COST_FACTOR
    } else {
        1
    };
    let max_iteration_count = budget.map_or(MAX_CG_ITERATION_COUNT, |budget| cost_factor * budget);
    let operator = NormalOperator::new(problem, pairs.len())?;
    solve_in_blocks(&operator, pairs, |iterates| {
        for iterate in &mut *iterates {
            iterate.tolerance *= compute_curvature(iterate.pair.alpha).unwrap_or_default();
        }
        warm_start_minimum_norm(&operator, iterates, max_iteration_count / 2)?;
        let is_accurate = |iterate: &Iterate| iterate.null_space_error.coef_error < COEF_TOLERANCE;
        operator.iterate_while(iterates, |iterate| {
            let monitor = iterate
                .monitor
                .get_or_insert_with(|| ConvergenceRateMonitor::new(max_iteration_count));
            !monitor.will_exceed_iteration_limit(iterate.gradient_norm, iterate.tolerance)
                && is_accurate(iterate)
        })?;
        operator.verify_residuals(iterates, 0.0)?;
        Ok(iterates
            .iter()
            .all(|iterate| iterate.has_converged() && is_accurate(iterate)))
    })
}

/// Starts each block of pairs and passes it to `solve_block`. Returns `None` as soon as that returns `false`.
fn solve_in_blocks(
    operator: &NormalOperator,
    pairs: &[TargetAlphaPair],
    solve_block: impl Fn(&mut [Iterate]) -> Result<bool>,
) -> Result<Option<Vec<Solution>>> {
    let mut order: Vec<usize> = (0..pairs.len()).collect();
    order.sort_by(|&a, &b| {
        pairs[a]
            .target
            .cmp(&pairs[b].target)
            .then(pairs[b].alpha.total_cmp(&pairs[a].alpha))
    });
    let (mut solutions, mut previous) = (vec![Solution::default(); pairs.len()], None);
    for block in order.chunks(MAX_NORMAL_OPERATOR_VECTOR_COUNT) {
        let mut iterates = operator
            .problem
            .runtime
            .map(block, |&index| operator.start(pairs[index], previous.as_ref()))?;
        if !solve_block(&mut iterates)? {
            return Ok(None);
        }
        for (&index, iterate) in block.iter().zip(&iterates) {
            solutions[index] = iterate.build_solution(operator.problem);
        }
        previous = iterates.pop();
    }
    Ok(Some(solutions))
}
