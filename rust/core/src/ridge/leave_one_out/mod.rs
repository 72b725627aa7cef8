//! Exact leave-one-out residuals of ridge: `e_i = r_i / (1 - h_i)`, where `r` are the residuals of the fit on all rows
//! and `h` are their leverages (Allen, 1974).
//!
//! Each row is scored once, by the first of these that is accurate for it:
//!
//! 1. [`standardized`], if removing the row changes the scale of a standardized column, and so the penalty.
//! 2. [`leverage_pass`], one more pass over tall data.
//! 3. [`explicit_rows`], the dual formulation. Where `h_i` is close to 1, as for all rows of wide data at a small alpha,
//!    both differences suffer cancellation, and the dual has no subtraction.
//! 4. [`refit`], a fit without the row, such as the only row of an unpenalized indicator column.

mod explicit_rows;
mod inverse_table;
mod leverage_pass;
mod refit;
mod scores;
mod standardized;

use super::direct::{DirectSolver, RequestedOutput};
use super::direct_solution::DirectSolution;
use super::dual::Dual;
use super::grid::GridSolver;
use super::problem::{RidgeProblem, TargetAlphaPair};
use super::shifted_system::{AlphaInterval, partition_alphas};
use super::solve::{build_pairs, pair_with_all_targets};
use crate::cost_model::ridge::{
    choose_leave_one_out_batch_size, compute_max_separate_leverage_count, is_refit_feasible,
    prefers_grid_solver,
};
use crate::error::ensure;
use crate::kernels::{IndexSet, Matrix, MatrixRef, Order, split_range};
use crate::linalg::copy_transposed;
use crate::penalty::check_alphas;
use crate::statistics::TrainingSet;
use crate::tolerances::ridge::{COEF_TOLERANCE, MAX_RESIDUAL_ERROR};
use crate::{Error, Fit, HeldOut, Method, PenaltySpec, Result, Runtime, Solution, Status};
use explicit_rows::ExplicitRowResiduals;
use leverage_pass::{LeveragePass, Workspace};
use refit::refit_without_row;
use scores::{Scores, compute_solution_indices};
use standardized::{RescaledRows, ScaleChanges};

/// The parameters and requested outputs of leave-one-out cross-validation.
#[derive(Debug, Clone, Copy)]
pub struct LeaveOneOutRequest<'a> {
    /// A quadratic penalty at `alpha = 1`.
    pub penalty: &'a PenaltySpec,
    /// Positive, in any order.
    pub alphas: &'a [f64],
    /// Whether the result has the residual of each row.
    pub keep_residuals: bool,
    /// Whether it has the solutions on all rows. With many targets, they dominate the cost.
    pub keep_solutions: bool,
}

/// The leave-one-out residuals `e` of ridge, summarized by the row scores `weight * e^2`.
#[derive(Debug)]
pub struct LeaveOneOut {
    /// The solutions on all rows, if they were requested. The errors of its one [`HeldOut`] are the mean scores.
    pub fit: Fit,
    /// Their standard errors, followed by those of their mean over targets. Rows of weight 0 are not part of the sample.
    pub standard_errors: Vec<f64>,
    /// For each row, `e` in the order of the solutions, if it was requested.
    pub residuals: Option<Vec<f64>>,
}

/// Ridge with the error of predicting each row from all others.
pub(crate) fn solve_leave_one_out(
    set: &TrainingSet,
    request: &LeaveOneOutRequest,
    runtime: &Runtime,
) -> Result<LeaveOneOut> {
    let LeaveOneOutRequest {
        penalty: spec,
        alphas,
        keep_residuals,
        keep_solutions,
    } = *request;
    let sample_count = check_request(set, alphas)?;
    let problem = RidgeProblem::new(set, &set.evaluate_penalty(spec)?, runtime)?;
    let data = &set.require_rows()?.data;
    problem.ensure_decomposable("leave-one-out", "pass cv=, such as cv=5")?;
    let (target_count, system_size) = (set.target_count, problem.system_size());
    let solution_count = if keep_solutions {
        build_pairs(set, alphas, false, runtime)?.len()
    } else {
        0
    };
    let solver = DirectSolver::new(&problem, RequestedOutput::Leverages);
    let mut scores = Scores::new(&problem, alphas.len(), keep_residuals)?;
    let scale_changes = ScaleChanges::new(&problem, spec, alphas.len())?;
    let mut solutions = vec![Solution::default(); solution_count];
    let (mut status, mut solver_name) = (Status::Exact, "");
    let uses_grid = !keep_solutions
        && runtime.methods().select(
            Method::RidgeGrid,
            prefers_grid_solver(system_size, target_count, alphas.len()),
        );
    let pass_value_count = usize::from(!problem.is_wide()) * data.shape().stored_value_count;
    let max_separate_count = match scale_changes {
        Some(_) => 1,
        None => compute_max_separate_leverage_count(system_size, pass_value_count),
    };
    for mut interval in partition_alphas(alphas, max_separate_count) {
        let (indices, interval_alphas) = interval.select(alphas);
        if scale_changes.is_some() {
            // A refit has a larger alpha, so even a single alpha needs a reduction.
            interval.max = interval.max.max((2.0 * interval.min).min(f64::MAX));
        }
        let mut grid = if uses_grid {
            GridSolver::new(&problem, &solver, interval)?
        } else {
            None
        };
        // The dual formulation has the residuals of all rows of positive weight without the coefficients.
        let needs_coefs = grid
            .as_ref()
            .is_none_or(|grid| !has_only_explicit_rows(grid.solution()))
            || (keep_residuals && data.weights.is_some());
        let vector_length = if needs_coefs {
            problem.column_count()
        } else {
            set.row_count
        };
        let batch_size =
            choose_leave_one_out_batch_size(target_count, (!keep_solutions).then_some(vector_length));
        for (alpha_indices, batch) in indices.chunks(batch_size).zip(interval_alphas.chunks(batch_size)) {
            let (pairs, refined) = (&pair_with_all_targets(target_count, batch), &mut None);
            let solution = match &mut grid {
                Some(grid) => grid.solve(batch, needs_coefs)?,
                None => refined.insert(solver.solve(interval, pairs)?.ok_or_else(build_singular_error)?),
            };
            let scorer = IntervalScorer {
                problem: &problem,
                spec,
                scale_changes: scale_changes.as_ref(),
                interval,
                pairs,
                alpha_indices,
            };
            if !scorer.score_rows(solution, &mut scores)?
                || (!keep_solutions && solution.error > COEF_TOLERANCE)
            {
                status = Status::IllConditioned;
            }
            if keep_solutions {
                let indices = compute_solution_indices(alpha_indices, alphas.len());
                for (solution, index) in solution
                    .build_solutions(&problem, pairs)?
                    .into_iter()
                    .zip(indices)
                {
                    solutions[index] = solution;
                }
            }
            solver_name = solution.formulation.name();
        }
    }
    let (errors, standard_errors) = scores.summarize(data.shape().row_count, sample_count);
    let deviations = &set.standard_deviations[set.feature_count..];
    let held_out = HeldOut {
        errors,
        variances: deviations.iter().map(|deviation| deviation.powi(2)).collect(),
        worst: (status, 0.0),
        fit: None,
    };
    Ok(LeaveOneOut {
        fit: Fit {
            held_out: vec![held_out],
            ..set.build_fit(solutions, solver_name)
        },
        standard_errors,
        residuals: scores.into_residuals(),
    })
}

/// Returns the number of rows of positive weight.
fn check_request(set: &TrainingSet, alphas: &[f64]) -> Result<usize> {
    check_alphas(alphas)?;
    ensure!(
        !alphas.contains(&0.0),
        "leave-one-out requires every alpha to be > 0; got 0"
    );
    let sample_count = set.require_rows()?.data.weights.map_or(set.row_count, |weights| {
        weights.iter().filter(|&&weight| weight > 0.0).count()
    });
    ensure!(
        sample_count > 1,
        "leave-one-out requires at least two rows of positive weight; got {sample_count}"
    );
    Ok(sample_count)
}

fn has_only_explicit_rows(solution: &DirectSolution) -> bool {
    solution
        .dual
        .and_then(Dual::rotation)
        .is_some_and(|rotation| rotation.has_all_rows)
}

fn build_singular_error() -> Error {
    Error::Invalid(
        "X is too close to singular for leave-one-out at these alphas; increase them, or pass cv=".into(),
    )
}

/// Scores the rows at some alphas of one interval.
struct IntervalScorer<'a> {
    problem: &'a RidgeProblem<'a>,
    spec: &'a PenaltySpec,
    scale_changes: Option<&'a ScaleChanges<'a>>,
    interval: AlphaInterval,
    /// Those alphas for the first target, then for the second, and so on.
    pairs: &'a [TargetAlphaPair],
    /// The index of each of those alphas among all alphas.
    alpha_indices: &'a [usize],
}

impl IntervalScorer<'_> {
    /// Adds the residuals of all rows to `scores`. Returns whether all are accurate.
    fn score_rows(&self, solution: &DirectSolution, scores: &mut Scores) -> Result<bool> {
        let mut sums = scores.allocate_sums(self.alpha_indices)?;
        let mut is_accurate;
        if has_only_explicit_rows(solution) {
            is_accurate = self.score_explicit_rows(solution, self.scale_changes, scores, &mut sums)?;
            self.store_zero_weight_rows(solution, scores)?;
        } else {
            let scored_rows;
            (scored_rows, is_accurate) = self.score_influential_rows(solution, scores, &mut sums)?;
            let skipped_rows = self.score_by_leverages(solution, &scored_rows, scores, &mut sums)?;
            if !skipped_rows.is_empty() {
                let dual = Dual::from_rows(self.problem, |row| skipped_rows.binary_search(&row).is_ok())?;
                let solution =
                    DirectSolution::from_dual(&dual, self.interval, self.pairs, self.problem.runtime)?
                        .ok_or_else(build_singular_error)?;
                is_accurate &= self.score_explicit_rows(&solution, None, scores, &mut sums)?;
            }
        }
        scores.store_sums(self.alpha_indices, &sums);
        Ok(is_accurate)
    }

    fn collect_alphas(&self) -> Vec<f64> {
        self.pairs[..self.alpha_indices.len()]
            .iter()
            .map(|pair| pair.alpha)
            .collect()
    }

    fn accumulate(&self, rows: IndexSet, residuals: MatrixRef, scores: &Scores, sums: &mut Matrix) {
        scores.accumulate(self.alpha_indices, (rows, residuals), sums, |_| true);
    }

    fn can_refit(&self, refit_count: usize) -> Result<bool> {
        let shape = self.problem.set.require_rows()?.data.shape();
        Ok(is_refit_feasible(shape, self.problem.system_size(), refit_count))
    }

    /// Scores the rows of tall data that change a scale. Returns those rows, ascending, and whether none is missing
    /// because its refit would take too long.
    fn score_influential_rows(
        &self,
        solution: &DirectSolution,
        scores: &Scores,
        sums: &mut Matrix,
    ) -> Result<(Vec<u32>, bool)> {
        let Some(changes) = self.scale_changes else {
            return Ok((Vec::new(), true));
        };
        let RescaledRows {
            mut rows,
            residuals,
            failed_rows,
        } = RescaledRows::new(changes, solution, self.interval, &self.collect_alphas())?;
        self.accumulate(IndexSet::List(&rows), residuals.view(), scores, sums);
        if !self.can_refit(failed_rows.len())? {
            return Ok((rows, false));
        }
        let mut residuals = Matrix::zeros(failed_rows.len(), self.pairs.len())?;
        for (&row, residuals) in failed_rows.iter().zip(residuals.rows_mut()) {
            refit_without_row(self.problem, self.spec, self.pairs, row, residuals)?;
        }
        self.accumulate(IndexSet::List(&failed_rows), residuals.view(), scores, sums);
        rows.extend(failed_rows);
        rows.sort_unstable();
        Ok((rows, true))
    }

    /// Scores all but the ascending `scored_rows` by one pass over X. Returns those that it skipped because their
    /// leverage is close to 1.
    fn score_by_leverages(
        &self,
        solution: &DirectSolution,
        scored_rows: &[u32],
        scores: &Scores,
        sums: &mut Matrix,
    ) -> Result<Vec<u32>> {
        /// A panel of this many rows stays in cache with its projections.
        const PANEL_ROW_COUNT: usize = 96;
        const MAX_CHUNK_COUNT: usize = 64;
        let (runtime, data) = (self.problem.runtime, &self.problem.set.require_rows()?.data);
        if scored_rows.len() == data.shape().row_count {
            return Ok(Vec::new());
        }
        let is_unscored = |row: usize| scored_rows.binary_search(&(row as u32)).is_err();
        let pass = LeveragePass::new(self.problem, solution, &self.collect_alphas())?;
        data.x.design().prepare(Order::RowMajor, runtime)?;
        let row_count = data.shape().row_count;
        runtime.begin_stage("leave-one-out", row_count);
        let chunk_row_count = row_count
            .div_ceil(MAX_CHUNK_COUNT)
            .next_multiple_of(4 * PANEL_ROW_COUNT);
        let chunks = runtime.map(split_range(0..row_count, chunk_row_count), |chunk| {
            let mut sums = scores.allocate_sums(self.alpha_indices)?;
            let (mut skipped_rows, mut workspace) = (Vec::new(), Workspace::default());
            for rows in split_range(chunk, PANEL_ROW_COUNT) {
                runtime.check_interrupt()?;
                let residuals = pass.compute_residuals(rows.clone(), &mut workspace, &mut skipped_rows)?;
                let panel = (IndexSet::Range(rows.start, rows.end), residuals);
                scores.accumulate(self.alpha_indices, panel, &mut sums, is_unscored);
                runtime.advance_stage("leave-one-out", rows.len());
            }
            Ok((sums, skipped_rows))
        })?;
        let mut skipped_rows = Vec::new();
        for (chunk_sums, rows) in chunks {
            sums.add(&chunk_sums);
            skipped_rows.extend(rows.into_iter().filter(|&row| is_unscored(row as usize)));
        }
        Ok(skipped_rows)
    }

    /// Scores the explicit rows of the dual formulation of `solution`. Returns whether all are accurate.
    fn score_explicit_rows(
        &self,
        solution: &DirectSolution,
        scale_changes: Option<&ScaleChanges>,
        scores: &Scores,
        sums: &mut Matrix,
    ) -> Result<bool> {
        let ExplicitRowResiduals {
            rows,
            mut residuals,
            relative_errors,
        } = ExplicitRowResiduals::new(
            self.problem,
            solution,
            self.pairs,
            &self.collect_alphas(),
            scale_changes,
        )?;
        let inaccurate_count = relative_errors
            .iter()
            .filter(|&&error| error > MAX_RESIDUAL_ERROR)
            .count();
        let can_refit_all = self.can_refit(inaccurate_count)?;
        // Rows with an infinite error have no value at all, and are refitted at any cost.
        let max_error = if can_refit_all {
            MAX_RESIDUAL_ERROR
        } else {
            f64::MAX
        };
        for i in (0..relative_errors.len()).filter(|&i| relative_errors[i] > max_error) {
            refit_without_row(
                self.problem,
                self.spec,
                self.pairs,
                rows.indices[i],
                &mut residuals[i],
            )?;
        }
        self.accumulate(rows.index_set(), residuals.view(), scores, sums);
        Ok(can_refit_all
            || !relative_errors
                .iter()
                .any(|error| (MAX_RESIDUAL_ERROR..f64::MAX).contains(error)))
    }

    /// A row of weight 0 does not affect the fit, so its ordinary residual is its leave-one-out residual. Its score is 0.
    fn store_zero_weight_rows(&self, solution: &DirectSolution, scores: &Scores) -> Result<()> {
        let set = self.problem.set;
        let weights = set
            .require_rows()?
            .weights()
            .filter(|_| scores.has_residuals())
            .unwrap_or_default();
        let rows: Vec<u32> = (0..weights.len() as u32)
            .filter(|&i| weights[i as usize] / set.total_weight == 0.0)
            .collect();
        if rows.is_empty() {
            return Ok(());
        }
        let models = self.problem.build_models(self.pairs, solution.coefs.view())?;
        let residuals = copy_transposed(
            models
                .compute_residuals(IndexSet::List(&rows), self.problem.runtime)?
                .view(),
        )?;
        self.accumulate(
            IndexSet::List(&rows),
            residuals.view(),
            scores,
            &mut scores.allocate_sums(self.alpha_indices)?,
        );
        Ok(())
    }
}
