//! The QR fallback, for solutions that a Gram matrix or sweeps leave uncertified.
//!
//! A Gram matrix squares the condition number. Here the columns are reduced to a few rows `A` and `B`, with `A'A = G` and
//! `A'B = X'(v Y)`, and solved by orthogonal factorizations, which are as accurate as the data allow. The result passes
//! the same optimality check as any other.

mod active_set;
mod groups;
mod reduced;

pub(super) use reduced::ReducedCache;

use super::gram_model::GramModel;
use super::iterate::Iterate;
use super::model::QuadraticModel;
use super::optimality::{GapBound, KktReport};
use super::squared_loss::SquaredLoss;
use super::termination::{SolveReport, Termination};
use crate::cost_model::quadratic::estimate_qr_fallback_bytes;
use crate::kernels::norm;
use crate::penalty::{Member, Penalty};
use crate::{Method, Result, Runtime};
use active_set::ActiveSet;
use groups::solve_groups;
use reduced::{ReducedLeastSquares, ReducedModel};

/// Whether [`solve_by_qr`] applies, and its time and memory are acceptable for a support like that of `iterate`.
pub(super) fn is_qr_feasible<M: QuadraticModel, P: Penalty>(
    iterate: &Iterate<M, P>,
    loss: &SquaredLoss,
    runtime: &Runtime,
) -> bool {
    let (row_count, column_count) = (loss.set().row_count, iterate.column_count());
    let support_size = iterate
        .compute_norms_over_tasks(&iterate.coef)
        .iter()
        .filter(|&&norm| norm != 0.0)
        .count();
    let source_row_count = if loss.has_rows() { row_count } else { column_count };
    let reduced_shape = (row_count.min(column_count), column_count);
    column_count > 0
        && (P::IS_SEPARABLE || !iterate.terms.iter().any(|term| term.can_block()))
        && estimate_qr_fallback_bytes(
            source_row_count,
            reduced_shape,
            support_size,
            iterate.task_count(),
            P::IS_SEPARABLE,
        )
        .is_some_and(|byte_count| runtime.can_allocate(byte_count))
}

/// Solves the problem of `iterate` again, on `reduced`.
pub(super) fn solve_by_qr<M: QuadraticModel, P: Penalty>(
    iterate: &Iterate<M, P>,
    loss: &SquaredLoss,
    reduced: &ReducedLeastSquares,
    tolerance: f64,
    runtime: &Runtime,
) -> Result<SolveReport> {
    runtime.methods().record(Method::QrFallback);
    let mut solved = iterate.with_model(ReducedModel::new(reduced), iterate.coef.clone());
    let mut is_accurate = true;
    if P::IS_SEPARABLE {
        let active_set = ActiveSet::solve(
            reduced.columns.view(),
            &reduced.targets[0],
            &iterate.terms,
            &reduced.errors,
            runtime,
        )?;
        is_accurate = loss.has_rows() || !active_set.is_ill_conditioned();
        solved.set_coefficients(active_set.into_coef());
    } else {
        solve_groups(&mut solved, reduced, runtime)?;
    }
    let Some(gram) = loss.columns.gram().filter(|_| !loss.has_rows()) else {
        return Ok(check_solution(solved, loss, tolerance));
    };
    // A factor of the moments omits the directions that are too small to solve for, but the Gram matrix still measures
    // their effect on the objective. So the earlier solution is kept if it is better by more than the rounding error.
    let [before, after] = [iterate.coef.clone(), solved.coef]
        .map(|coef| iterate.with_model(GramModel::new(gram, loss.expand_at_zero()), coef));
    let is_worse = before.compute_reducible_objective() + before.estimate_objective_rounding()
        < after.compute_reducible_objective() - after.estimate_objective_rounding();
    let mut report = check_solution(if is_worse { before } else { after }, loss, tolerance);
    if let Termination::Converged(certificate) = report.termination
        && (is_worse || !is_accurate)
    {
        report.termination = Termination::IllConditioned(certificate);
    }
    Ok(report)
}

fn check_solution<M: QuadraticModel, P: Penalty>(
    mut iterate: Iterate<M, P>,
    loss: &SquaredLoss,
    tolerance: f64,
) -> SolveReport {
    let mut negative_gradients = vec![0.0; iterate.coef.len()];
    iterate.model.compute_negative_gradients(&mut negative_gradients);
    discard_input_rounding(&iterate, loss, &mut negative_gradients);
    iterate.rounding_tolerance = iterate.estimate_gradient_rounding();
    // If y is constant, only the bounds that exclude zero give the gradient a scale.
    if iterate.target_norm == 0.0 {
        iterate.null_gradient_norm = iterate.compute_magnitude();
    }
    let bound = GapBound::new(&iterate, &negative_gradients, iterate.rounding_tolerance);
    let certificate = KktReport::new(&iterate, &negative_gradients)
        .certify_exact(&iterate)
        .or_else(|| bound.certify(tolerance).filter(|_| !P::IS_SEPARABLE));
    SolveReport::new(
        &iterate,
        negative_gradients,
        certificate.map_or(Termination::Stalled, Termination::Converged),
        || bound,
    )
}

/// A column that is dependent at the precision of its input is not fitted, and keeps a gradient of that relative size.
/// This moves such gradients to their threshold.
fn discard_input_rounding<M: QuadraticModel, P: Penalty>(
    iterate: &Iterate<M, P>,
    loss: &SquaredLoss,
    negative_gradients: &mut [f64],
) {
    let residual_norm = iterate.compute_squared_residual().sqrt();
    let coef_norms = iterate.compute_coef_norms();
    let gradient_norms = iterate
        .penalty
        .compute_gradient_norms(negative_gradients)
        .into_owned();
    for group in (0..iterate.group_count()).filter(|&group| coef_norms[group] == 0.0) {
        let errors = iterate
            .penalty
            .iterate_members(group)
            .map(|Member { index, scale }| {
                let column = loss.columns.columns()[index] as usize;
                loss.set().compute_input_rank_tolerance(column) * iterate.column_norms[index] / scale
            });
        let violation = iterate.compute_kkt_violation(group, negative_gradients);
        if violation > 0.0 && violation <= norm(errors) * residual_norm {
            for position in iterate.iterate_positions(group) {
                negative_gradients[position] *= 1.0 - violation / gradient_norms[group].abs();
            }
        }
    }
}
