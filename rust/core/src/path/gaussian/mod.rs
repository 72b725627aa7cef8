//! Least-squares paths: the lasso, the elastic net and bounded fits.
//!
//! There is one path for each training set and target, or for each training set in a multi-task fit. This file checks the
//! request and sets up the paths.

mod config;
mod objective;
mod point;
mod solve;
mod working_set;

#[cfg(test)]
mod tests;

use std::ops::Range;

use super::driver::{PathSolver, solve_paths};
use super::point::ALPHAS_STAGE;
use crate::cost_model::path::MAX_CONCURRENT_PATH_COUNT;
use crate::error::ensure;
use crate::kernels::{Matrix, axpy, split_range};
use crate::penalty::{INFINITE_ALPHA, PenaltyFactors, SetPenalty, compute_norms_over_tasks};
use crate::statistics::{ModelBatch, TrainingSet, compute_negative_gradients};
use crate::tolerances::{MAX_EXACT_SUPPORT_SIZE, NEGLIGIBLE_FRACTION, RELATIVE_KKT_TOLERANCE};
use crate::{Fit, FitRequest, PenaltySpec, Result, Runtime, Solution};
use config::{PathConfig, check_request};
use objective::GaussianObjective;
use point::GaussianPoint;

/// Checks `request` against the training set of all rows, and begins the progress stage for `set_count` training sets.
pub(crate) fn prepare_paths(
    set: &TrainingSet,
    set_count: usize,
    request: &FitRequest,
    runtime: &Runtime,
) -> Result<()> {
    check_request(request, set)?;
    let point_count = if request.alpha_per_target {
        1
    } else {
        request.alphas.len()
    };
    let max_support_size = set.feature_count.min(set.row_count).min(MAX_EXACT_SUPPORT_SIZE);
    let point_bytes = size_of::<GaussianPoint>() + size_of::<Solution>() + 12 * max_support_size;
    let byte_count = (point_count * set.target_count) as f64 * point_bytes as f64;
    runtime.ensure_memory(byte_count, "the solutions along this path", "use fewer alphas")?;
    let path_count = set_count * split_targets(set, request.penalty.is_multi_task).count();
    runtime.begin_stage(ALPHAS_STAGE, point_count * path_count);
    Ok(())
}

/// Solves `request` on each of `sets`, which share their data.
pub(crate) fn fit_paths(sets: &[&TrainingSet], request: &FitRequest, runtime: &Runtime) -> Result<Vec<Fit>> {
    // `INFINITE_ALPHA` stands for the null model, so every alpha is kept below it.
    let alphas: Vec<f64> = request
        .alphas
        .iter()
        .map(|alpha| alpha.min(INFINITE_ALPHA / 2.0))
        .collect();
    solve_training_sets(
        sets,
        &FitRequest {
            alphas: &alphas,
            ..*request
        },
        runtime,
    )
}

/// The least alpha at which the null model, which fits only the unpenalized columns, is optimal.
pub(crate) fn compute_alpha_max(set: &TrainingSet, spec: &PenaltySpec, runtime: &Runtime) -> Result<f64> {
    let penalty = evaluate_penalty(set, spec)?;
    let penalties = penalty.by_column();
    let (mut negative_gradients, mut tolerance) = (Matrix::from_view(set.xy.view())?, 0.0);
    if (0..set.feature_count).any(|column| penalties.is_in_null_model(column)) {
        let solutions = solve_training_sets(&[set], &FitRequest::new(spec, &[INFINITE_ALPHA]), runtime)?
            .remove(0)
            .solutions;
        tolerance = NEGLIGIBLE_FRACTION
            * solutions
                .iter()
                .map(|solution| set.sum_term_magnitudes(solution))
                .fold(0.0, f64::max);
        if let Some(gram) = &set.gram {
            for (gradient, solution) in negative_gradients.rows_mut().zip(&solutions) {
                solution
                    .columns
                    .iter()
                    .zip(&solution.values)
                    .for_each(|(&j, w)| axpy(gradient, -w, &gram[j as usize]));
            }
        } else {
            let models = ModelBatch::from_solutions(set, &solutions.iter().enumerate().collect::<Vec<_>>())?;
            negative_gradients = compute_negative_gradients(&[models], runtime)?.0;
        }
    }
    let compute_entry_alpha = |targets: Range<usize>| {
        let norms = compute_norms_over_tasks(negative_gradients.view().block(targets, 0..set.feature_count));
        penalties.compute_entry_alpha(&penalties.combine_gradient_norms(norms), tolerance)
    };
    // Where the null model is itself a computed solution, its rounding must not let the first column enter.
    let margin = if tolerance > 0.0 {
        1.0 + RELATIVE_KKT_TOLERANCE
    } else {
        1.0
    };
    Ok(split_targets(set, spec.is_multi_task)
        .map(compute_entry_alpha)
        .fold(0.0, f64::max)
        * margin)
}

fn evaluate_penalty<'a>(set: &'a TrainingSet, spec: &PenaltySpec) -> Result<SetPenalty<'a>> {
    Ok(SetPenalty::new(
        spec,
        set.evaluate_penalty(spec)?,
        &set.mean_squares,
    ))
}

/// The targets of each path on `set`.
fn split_targets(set: &TrainingSet, is_multi_task: bool) -> impl Iterator<Item = Range<usize>> + use<> {
    split_range(
        0..set.target_count,
        if is_multi_task { set.target_count } else { 1 },
    )
}

/// Solves all paths on `sets`, which share their data, and returns one fit for each set.
fn solve_training_sets(sets: &[&TrainingSet], request: &FitRequest, runtime: &Runtime) -> Result<Vec<Fit>> {
    let (spec, alphas) = (request.penalty, request.alphas);
    let set_penalties = sets
        .iter()
        .map(|set| evaluate_penalty(set, spec))
        .collect::<Result<Vec<_>>>()?;
    if spec.is_multi_task && sets[0].target_count > 1 {
        check_unbounded(&spec.unscaled)?;
    }
    let paths: Vec<(usize, Range<usize>)> = (0..sets.len())
        .flat_map(|index| split_targets(sets[index], spec.is_multi_task).map(move |targets| (index, targets)))
        .collect();
    let concurrent_count = paths.len().min(MAX_CONCURRENT_PATH_COUNT);
    let solve_together = |paths: &[(usize, Range<usize>)], config: &PathConfig| {
        let mut solvers = runtime.map(paths, |(index, targets)| {
            let (set, targets) = (sets[*index], targets.clone());
            let penalties = set_penalties[*index].by_column();
            let start = request
                .start
                .map(|start| start.block(targets.clone(), 0..set.feature_count));
            let objective = GaussianObjective::new(config, (set, targets), penalties, start)?;
            let state = objective.build_state();
            Ok(PathSolver::new(objective, state))
        })?;
        // Only a forced method needs the 16-bit copy before the first batch.
        solvers[0]
            .objective
            .quantize_if_preferred(&solvers[0].state, runtime)?;
        solve_paths(&mut solvers, runtime)?;
        Ok(solvers
            .into_iter()
            .map(|solver| solver.objective.collect_solutions(solver.state.accepted_points))
            .collect::<Vec<_>>())
    };
    let results = if request.alpha_per_target {
        runtime.map(paths.chunks(1), |path| {
            solve_together(
                path,
                &PathConfig::new(
                    sets,
                    &alphas[path[0].1.clone()],
                    request,
                    concurrent_count,
                    runtime,
                ),
            )
        })?
    } else {
        let config = PathConfig::new(sets, alphas, request, concurrent_count, runtime);
        paths
            .chunks(concurrent_count)
            .map(|paths| solve_together(paths, &config))
            .collect::<Result<_>>()?
    };
    let mut solutions = vec![Vec::new(); sets.len()];
    for ((index, _), path_solutions) in paths.iter().zip(results.into_iter().flatten()) {
        solutions[*index].extend(path_solutions);
    }
    let method = if sets[0].gram.is_some() {
        "moments"
    } else {
        "working_set"
    };
    Ok(sets
        .iter()
        .zip(solutions)
        .map(|(set, solutions)| set.build_fit(solutions, method))
        .collect())
}

fn check_unbounded(factors: &PenaltyFactors) -> Result<()> {
    for (column, (&lower, &upper)) in factors.lower.iter().zip(&factors.upper).enumerate() {
        ensure!(
            factors.excludes(column) || (lower == f64::NEG_INFINITY && upper == f64::INFINITY),
            "a multi-task fit cannot have bounds; got lower={lower}, upper={upper} for column {column}"
        );
    }
    Ok(())
}
