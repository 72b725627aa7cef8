//! The held-out errors of many targets on one split, without holding the coefficients of all targets and alphas at once.

use super::direct::{DirectSolver, RequestedOutput};
use super::grid::GridSolver;
use super::problem::RidgeProblem;
use super::shifted_system::partition_alphas;
use super::solve::{pair_with_all_targets, prefers_factorization, solve_coefficients};
use crate::cost_model::ridge::{choose_batch_size, prefers_grid_solver, prefers_projected_test_rows};
use crate::kernels::IndexSet;
use crate::statistics::TrainingSet;
use crate::{Fit, HeldOut, Method, PenaltySpec, Result, Runtime};

/// Solves `set` at `alphas` and scores the solutions, by `score_fit` or directly on the `test_rows` if there are any.
pub(crate) fn compute_test_errors(
    set: &TrainingSet,
    spec: &PenaltySpec,
    alphas: &[f64],
    test_rows: Option<IndexSet>,
    score_fit: &dyn Fn(&Fit) -> Result<HeldOut>,
    runtime: &Runtime,
) -> Result<HeldOut> {
    let problem = RidgeProblem::new(set, &set.evaluate_penalty(spec)?, runtime)?;
    let (target_count, system_size) = (set.target_count, problem.system_size());
    let uses_grid = prefers_factorization(&problem, alphas.len())
        && problem.can_decompose()
        && runtime.methods().select(
            Method::RidgeGrid,
            prefers_grid_solver(system_size, target_count, alphas.len()),
        );
    let solver = DirectSolver::new(&problem, RequestedOutput::Coefficients);
    let test_rows = test_rows.filter(|rows| prefers_projected_test_rows(system_size, rows.len()));

    // A fit without solutions has the variances of the targets, and the best status.
    let mut result = score_fit(&set.build_fit(Vec::new(), ""))?;
    result.errors = vec![0.0; target_count * alphas.len()];
    for interval in partition_alphas(alphas, 1) {
        let (indices, interval_alphas) = interval.select(alphas);
        let mut grid = if uses_grid {
            GridSolver::new(&problem, &solver, interval)?
        } else {
            None
        };
        if let (Some(grid), Some(rows)) = (&grid, test_rows) {
            let errors = grid.compute_errors(&interval_alphas, rows)?;
            store_errors(
                &mut result.errors,
                alphas.len(),
                &indices,
                (0..target_count).map(|t| &errors[t]),
            );
            continue;
        }
        let batch_size = choose_batch_size(target_count * problem.column_count());
        for (indices, batch) in indices.chunks(batch_size).zip(interval_alphas.chunks(batch_size)) {
            let pairs = pair_with_all_targets(target_count, batch);
            let fit = match &mut grid {
                Some(grid) => set.build_fit(grid.solve(batch, true)?.build_solutions(&problem, &pairs)?, ""),
                None => solve_coefficients(&problem, &pairs)?,
            };
            let HeldOut { errors, worst, .. } = score_fit(&fit)?;
            store_errors(
                &mut result.errors,
                alphas.len(),
                indices,
                errors.chunks(batch.len()),
            );
            if worst > result.worst {
                result.worst = worst;
            }
        }
    }
    Ok(result)
}

/// Writes each target's errors at the alphas `indices` to its row of `alpha_count` entries in `all_errors`.
fn store_errors<'e>(
    all_errors: &mut [f64],
    alpha_count: usize,
    indices: &[usize],
    errors_by_target: impl Iterator<Item = &'e [f64]>,
) {
    for (row, errors) in all_errors.chunks_mut(alpha_count).zip(errors_by_target) {
        for (&index, &error) in indices.iter().zip(errors) {
            row[index] = error;
        }
    }
}
