//! The eigenvalues `d` of the Gram matrix, with the unpenalized columns projected out and the others scaled to a penalty
//! of 1. Ridge shrinks the fit along each eigenvector by `d / (d + alpha)`.

use super::direct::{DirectSolver, RequestedOutput};
use super::problem::RidgeProblem;
use super::solve::prefers_factorization;
use crate::cost_model::ridge::{MAX_CHEAP_SPECTRUM_SIZE, MAX_SEPARATE_ALPHA_COUNT};
use crate::statistics::TrainingSet;
use crate::{PenaltySpec, Result, Runtime};

/// The positive eigenvalues, descending, and the rank of the unpenalized columns.
pub(crate) fn compute_spectrum(
    set: &TrainingSet,
    spec: &PenaltySpec,
    runtime: &Runtime,
) -> Result<(Vec<f64>, usize)> {
    let problem = RidgeProblem::new(set, &set.evaluate_penalty(spec)?, runtime)?;
    problem.ensure_decomposable("the spectrum of X", "use fewer rows or features")?;
    let solver = DirectSolver::new(&problem, RequestedOutput::Rank);
    let dual = solver.find_rank_revealing_dual()?;
    Ok((dual.compute_spectrum()?, dual.unpenalized_rank()))
}

/// The extreme eigenvalues if they are cheap relative to a fit at `alpha_count` alphas, and otherwise the least diagonal
/// entry and the trace.
pub(crate) fn estimate_eigenvalue_range(
    set: &TrainingSet,
    spec: &PenaltySpec,
    alpha_count: usize,
    runtime: &Runtime,
) -> Result<Option<(f64, f64)>> {
    let problem = RidgeProblem::new(set, &set.evaluate_penalty(spec)?, runtime)?;
    let fit_decomposes = alpha_count > MAX_SEPARATE_ALPHA_COUNT
        && prefers_factorization(&problem, alpha_count)
        && problem.can_decompose();
    if problem.system_size() <= MAX_CHEAP_SPECTRUM_SIZE || fit_decomposes {
        let solver = DirectSolver::new(&problem, RequestedOutput::Rank);
        let eigenvalues = solver.find_rank_revealing_dual()?.compute_spectrum()?;
        return Ok(eigenvalues.last().copied().zip(eigenvalues.first().copied()));
    }
    let penalized = problem.norms.iter().zip(&problem.l2).filter(|&(_, &l2)| l2 > 0.0);
    let diagonal = penalized.map(|(norm, l2)| norm * norm / l2);
    Ok(diagonal
        .clone()
        .reduce(f64::min)
        .map(|min_entry| (min_entry, diagonal.sum())))
}
