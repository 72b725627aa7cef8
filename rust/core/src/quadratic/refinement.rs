//! Iterative refinement (Wilkinson, 1963) of a solution from an ill-conditioned Gram matrix.
//!
//! Each step recomputes the gradient from the rows and solves again with the same Cholesky factor. The error of the Gram
//! matrix then affects only the correction, so the corrections shrink geometrically unless the condition number is near
//! the reciprocal of the machine epsilon.

use super::gram_model::GramModel;
use super::minimizer::{Minimizer, Start};
use super::model::QuadraticModel;
use super::qr_fallback::ReducedCache;
use super::squared_loss::SquaredLoss;
use super::termination::{SolveReport, StoppingCriteria, Termination};
use crate::linalg::refine_iteratively;
use crate::penalty::Penalty;
use crate::tolerances::{DOCUMENTED_ACCURACY, MAX_STALLED_CORRECTION};
use crate::{Method, Result};

/// Refines `report`, the last result of `minimizer` with a separable penalty, and leaves `minimizer` at the result.
pub(super) fn refine_solution<M: QuadraticModel, P: Penalty>(
    minimizer: &mut Minimizer<M, P>,
    loss: &SquaredLoss,
    mut report: SolveReport,
    reduced: &mut ReducedCache,
    criteria: StoppingCriteria,
) -> Result<SolveReport> {
    let (hessian, runtime) = (minimizer.hessian, minimizer.runtime);
    let Some(matrix) = hessian.matrix else {
        return Ok(report);
    };
    runtime.methods().record(Method::IterativeRefinement);
    let correct = || {
        let model = GramModel::new(matrix, reduced.expand_at(loss, &report.coef, runtime)?);
        // Conjugate gradients on a factor of other L2 terms would stop at the coordinate tolerance, which is too soon.
        let cholesky = &mut minimizer.cache.cholesky;
        if cholesky.columns().iter().any(|column| column.l2 > 0.0) {
            cholesky.truncate(0);
        }
        let iterate = minimizer.iterate.with_model(model, report.coef.clone());
        let mut corrector = Minimizer::new(iterate, hessian, minimizer.cache, runtime);
        let next = corrector.minimize(Start::Reexpanded, criteria)?;
        let changes: Vec<f64> = next
            .coef
            .iter()
            .zip(&report.coef)
            .map(|(to, from)| to - from)
            .collect();
        let distance = corrector.iterate.sum_term_magnitudes(&changes);
        report = SolveReport {
            iteration_count: report.iteration_count + next.iteration_count,
            ..next
        };
        Ok(if distance == 0.0 {
            0.0
        } else {
            distance / corrector.iterate.compute_magnitude()
        })
    };
    let correction = refine_iteratively(f64::INFINITY, DOCUMENTED_ACCURACY, 0.5, correct)?;
    if let Termination::IllConditioned(certificate) = report.termination
        && correction <= MAX_STALLED_CORRECTION
    {
        report.termination = Termination::Converged(certificate);
    }
    minimizer.iterate.set_coefficients(report.coef.clone());
    Ok(report)
}
