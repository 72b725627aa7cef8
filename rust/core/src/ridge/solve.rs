//! The choice of a solver for ridge and least squares.
//!
//! Conjugate gradients run first where the cost model expects them to be faster, and a factorization takes over if they
//! fail. If every factorization is singular, conjugate gradients are the last resort.

use super::direct::{DirectSolver, RequestedOutput};
use super::direct_solution::DirectSolution;
use super::problem::{RidgeProblem, TargetAlphaPair};
use super::shifted_system::{AlphaInterval, partition_alphas};
use super::singular_values::SingularValues;
use super::{dense_cg, elimination, sparse_cg, sparse_dual_cg};
use crate::cost_model::ridge::{
    MAX_CHEAP_FACTORIZATION_SIZE, MAX_SEPARATE_ALPHA_COUNT, MAX_SPECTRUM_SIZE, estimate_dense_cg_pass_budget,
    estimate_sparse_cg_iteration_budget, prefers_sparse_cg,
};
use crate::design::QuantizedMatrix;
use crate::error::ensure;
use crate::penalty::check_alphas;
use crate::statistics::TrainingSet;
use crate::{Fit, Method, PenaltyFactors, PenaltySpec, Result, Runtime, Solution, Status};

/// The value of `solver_` for conjugate gradients.
const CG_SOLVER_NAME: &str = "cg";

/// The minimum-norm least-squares solution.
#[derive(Debug)]
pub struct LeastSquares {
    /// One solution for each target.
    pub fit: Fit,
    /// The rank and the singular values of the centered X, unless that was not decomposed.
    pub singular_values: Option<SingularValues>,
}

/// The pairs in the order of a fit's solutions: every alpha for every target, or with `alpha_per_target` one for each.
pub(crate) fn build_pairs(
    set: &TrainingSet,
    alphas: &[f64],
    alpha_per_target: bool,
    runtime: &Runtime,
) -> Result<Vec<TargetAlphaPair>> {
    check_alphas(alphas)?;
    let (target_count, alpha_count) = (set.target_count, alphas.len());
    if alpha_per_target {
        ensure!(
            alpha_count == target_count,
            "alpha_per_target requires one alpha for each of {target_count} targets; got {alpha_count} alphas"
        );
        return Ok(alphas
            .iter()
            .enumerate()
            .map(|(target, &alpha)| TargetAlphaPair { target, alpha })
            .collect());
    }
    let bytes = target_count as f64 * alpha_count as f64 * (40.0 * set.feature_count as f64 + 100.0);
    runtime.ensure_memory(
        bytes,
        "the coefficients of these ridge fits",
        "use fewer alphas or targets",
    )?;
    Ok(pair_with_all_targets(target_count, alphas))
}

/// All `alphas` for the first target, then for the second, and so on.
pub(super) fn pair_with_all_targets(target_count: usize, alphas: &[f64]) -> Vec<TargetAlphaPair> {
    (0..target_count)
        .flat_map(|target| alphas.iter().map(move |&alpha| TargetAlphaPair { target, alpha }))
        .collect()
}

/// The memory that [`solve_ridge`] uses for `pair_count` solutions.
pub(crate) fn estimate_workspace_bytes(set: &TrainingSet, pair_count: usize) -> f64 {
    let system_size = set.feature_count.min(set.row_count) as f64;
    let value_count = 4.0 * system_size * system_size + 3.0 * (pair_count * set.feature_count) as f64;
    let quantized_bytes = set
        .source
        .as_ref()
        .map(|source| source.data.shape())
        .filter(|&shape| estimate_dense_cg_pass_budget(shape, pair_count).is_some())
        .and_then(QuantizedMatrix::compute_byte_count);
    value_count * size_of::<f64>() as f64 + quantized_bytes.unwrap_or(0) as f64
}

/// Ridge for each of `pairs`.
pub(crate) fn solve_ridge(
    set: &TrainingSet,
    spec: &PenaltySpec,
    pairs: &[TargetAlphaPair],
    runtime: &Runtime,
) -> Result<Fit> {
    solve_coefficients(
        &RidgeProblem::new(set, &set.evaluate_penalty(spec)?, runtime)?,
        pairs,
    )
}

/// Least squares for each target. `row_count` includes the rows of weight 0.
pub(crate) fn solve_least_squares(
    set: &TrainingSet,
    row_count: usize,
    runtime: &Runtime,
) -> Result<LeastSquares> {
    let problem = RidgeProblem::new(
        set,
        &PenaltyFactors::uniform(set.feature_count, 0.0, 1.0),
        runtime,
    )?;
    let pairs = build_pairs(set, &[0.0], false, runtime)?;
    let mut singular_values = None;
    let fit = solve_pairs(&problem, &pairs, RequestedOutput::Rank, &mut |solution| {
        if solution.solver.size() <= MAX_SPECTRUM_SIZE {
            singular_values = Some(SingularValues::new(
                solution,
                set.total_weight,
                row_count.min(set.feature_count),
            )?);
        }
        Ok(())
    })?;
    Ok(LeastSquares { fit, singular_values })
}

/// The solutions for `pairs`, where nothing else is requested.
pub(super) fn solve_coefficients(problem: &RidgeProblem, pairs: &[TargetAlphaPair]) -> Result<Fit> {
    solve_pairs(problem, pairs, RequestedOutput::Coefficients, &mut |_| Ok(()))
}

/// Solves by iteration, or else by one factorization for each interval of alphas, whose solution goes to `inspect`.
fn solve_pairs(
    problem: &RidgeProblem,
    pairs: &[TargetAlphaPair],
    output: RequestedOutput,
    inspect: &mut dyn FnMut(&DirectSolution) -> Result<()>,
) -> Result<Fit> {
    if let Some(solutions) = try_iterative_solvers(problem, pairs)? {
        return Ok(problem.set.build_fit(solutions, CG_SOLVER_NAME));
    }
    let solver = DirectSolver::new(problem, output);
    let alphas: Vec<f64> = pairs.iter().map(|pair| pair.alpha).collect();
    let (mut solutions, mut solver_name) = (vec![Solution::default(); pairs.len()], "");
    for interval in partition_alphas(&alphas, MAX_SEPARATE_ALPHA_COUNT) {
        let (indices, pairs) = select_pairs(pairs, interval);
        let interval_solutions: Vec<Solution> = if let Some(solution) = solver.solve(interval, &pairs)? {
            inspect(&solution)?;
            solver_name = solution.formulation.name();
            solution.build_solutions(problem, &pairs)?
        } else {
            solver_name = CG_SOLVER_NAME;
            elimination::solve(problem, &pairs, &|problem, pairs| {
                sparse_cg::solve(problem, pairs, false)
            })?
            .expect("conjugate gradients without a fallback return a solution")
        };
        for (index, solution) in indices.into_iter().zip(interval_solutions) {
            solutions[index] = solution;
        }
    }
    Ok(problem.set.build_fit(solutions, solver_name))
}

/// The indices of the pairs whose alpha lies in `interval`, and those pairs.
fn select_pairs(pairs: &[TargetAlphaPair], interval: AlphaInterval) -> (Vec<usize>, Vec<TargetAlphaPair>) {
    pairs
        .iter()
        .copied()
        .enumerate()
        .filter(|(_, pair)| interval.contains(pair.alpha))
        .unzip()
}

/// Whether a factorization for `alpha_count` alphas fits in memory and is expected to be faster than iteration.
pub(super) fn prefers_factorization(problem: &RidgeProblem, alpha_count: usize) -> bool {
    let Some(source) = problem.set.rows_without_gram() else {
        return true;
    };
    let size = problem.system_size();
    !prefers_sparse_cg(source.data.shape(), size, alpha_count, problem.set.target_count)
        && problem
            .runtime
            .can_allocate(3.0 * (size as f64).powi(2) * size_of::<f64>() as f64)
}

/// The solutions by conjugate gradients, or `None` if the problem should be factored.
fn try_iterative_solvers(problem: &RidgeProblem, pairs: &[TargetAlphaPair]) -> Result<Option<Vec<Solution>>> {
    let Some(source) = problem.set.rows_without_gram() else {
        return Ok(None);
    };
    let (shape, size) = (source.data.shape(), problem.system_size());
    let prefers_iteration = !prefers_factorization(problem, pairs.len() / problem.set.target_count);
    let budget = estimate_sparse_cg_iteration_budget(shape, size, pairs.len());
    if shape.access_costs.has_implicit_zeros
        && let Some(solutions) = sparse_dual_cg::try_solve(problem, pairs, budget)?
    {
        return Ok(Some(solutions));
    }
    if prefers_iteration {
        let has_cheap_fallback = size <= MAX_CHEAP_FACTORIZATION_SIZE && problem.can_decompose();
        let solutions = elimination::solve(problem, pairs, &|problem, pairs| {
            sparse_cg::solve(problem, pairs, has_cheap_fallback)
        })?;
        let is_exact = |solution: &Solution| solution.status == Status::Exact;
        return Ok(solutions.filter(|solutions| solutions.iter().all(is_exact) || !problem.can_decompose()));
    }
    if !shape.access_costs.has_implicit_zeros {
        return dense_cg::try_solve(problem, pairs);
    }
    if !problem
        .runtime
        .methods()
        .select(Method::RidgeSparseCgTrial, budget.is_some())
    {
        return Ok(None);
    }
    elimination::solve(problem, pairs, &sparse_cg::try_solve)
}
