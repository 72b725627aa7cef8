//! A GLM as an [`Objective`] of the path driver. Its Hessian changes with the coefficients, so each batch is solved afresh
//! by [proximal Newton](super::newton), and the batches of all paths share their passes.

use std::borrow::Cow;

use super::coefficients::{Coefficients, collect_sorted_columns};
use super::iteration::GlmPoint;
use super::local_problem::solve_on_working_sets;
use super::newton::NewtonTask;
use super::objective::GlmObjective;
use super::rows::{Partition, compute_residuals, compute_sqrt_weights};
use super::source::{ModelQuery, Source};
use super::termination::{RequiredAccuracy, StoppingRule};
use super::training_set::{GlmTrainingSet, select_largest_violations};
use super::warm_start::{solve_from_row_space, start_from_sample};
use crate::cost_model::large_glm::{
    INTERMEDIATE_TOLERANCE, compute_max_batch_size, compute_max_new_column_count, prefers_exact_softmax_lasso,
};
use crate::cost_model::path::{
    RETRIES_BEFORE_EXPANSION, prefers_quantized_screening, select_screening_slope,
};
use crate::design::Shape;
use crate::kernels::{IndexSet, Matrix, MatrixRef, Order};
use crate::path::{BatchLimits, Objective, PathPoint, PathState, PointBatch, Residuals, ScreeningRule};
use crate::penalty::ColumnPenalties;
use crate::statistics::{CenteredFeatures, QuantizedFeatures};
use crate::tolerances::NEGLIGIBLE_FRACTION;
use crate::{Method, Result, Runtime, Status};

type Point = PathPoint<Option<GlmPoint>>;
type State<'a> = PathState<'a, Option<GlmPoint>>;

pub(super) struct GlmPathObjective<'a> {
    source: &'a Source<'a>,
    set: &'a GlmTrainingSet,
    penalties: ColumnPenalties<'a>,
    rule: StoppingRule,
    null_gradient_norm: f64,
    /// The least alpha at which no penalized column enters the model without features.
    entry_alpha: f64,
    /// The ascending working set.
    columns: Vec<u32>,
    /// The last solved point, or else the initial coefficients.
    start: Coefficients,
    /// The last intermediate point, until the next alpha has been solved.
    intermediate_point: Option<GlmPoint>,
    quantized: Option<QuantizedFeatures>,
}

impl<'a> GlmPathObjective<'a> {
    /// The objective and the state of a path at `alphas`, which are all positive or all zero.
    pub fn new(
        source: &'a Source<'a>,
        (set, penalties): (&'a GlmTrainingSet, ColumnPenalties<'a>),
        alphas: &'a [f64],
        mut rule: StoppingRule,
        start: Coefficients,
    ) -> (Self, State<'a>) {
        let shape = source.shape;
        let has_l1 = alphas[0] > 0.0 && penalties.factors.l1.iter().any(|&l1| l1 > 0.0);
        if has_l1 && shape.predictor_count > 1 && !prefers_exact_softmax_lasso(shape) {
            rule.accuracy = RequiredAccuracy::Certified;
        }
        let mut objective = Self {
            source,
            set,
            penalties,
            rule,
            null_gradient_norm: set.compute_null_gradient_norm(penalties),
            entry_alpha: 0.0,
            columns: Vec::new(),
            start,
            intermediate_point: None,
            quantized: None,
        };
        // Without a step, every column that violates its condition would join the working set.
        if !has_l1 || shape.prefers_all_columns() || rule.max_iterations == 0 {
            objective.columns.extend(0..shape.feature_count as u32);
            return (objective, PathState::new(alphas, None));
        }
        let mut screening = ScreeningRule::new(
            penalties,
            shape.feature_count,
            select_screening_slope(!shape.is_dense()),
        );
        let gradient_norms = set.compute_gradient_norms(&set.null_model.negative_gradient, penalties);
        objective.entry_alpha = penalties.compute_entry_alpha(&gradient_norms, 0.0);
        if objective.start.columns.is_empty() {
            screening.record_gradient(None, gradient_norms);
        }
        (objective, PathState::new(alphas, Some(screening)))
    }

    /// The task that solves the pending points of `state` on the working set of `objective`. `alphas` has one entry for each.
    fn build_task<'b>(
        &self,
        state: &State,
        objective: &'b GlmObjective,
        alphas: &'b [f64],
    ) -> NewtonTask<'b> {
        let first = &state.pending_points[0];
        let start = first
            .solution
            .as_ref()
            .map_or(&self.start, |solution| &solution.coef);
        NewtonTask {
            objective,
            rule: if first.is_intermediate {
                self.rule
                    .relax(INTERMEDIATE_TOLERANCE * first.alpha / self.entry_alpha)
            } else {
                self.rule
            },
            alphas,
            start: start.select(&self.columns),
            system: None,
            reports_progress: state.screening.is_none(),
        }
    }

    /// Stores a solution in each pending point. Its iteration count includes that of the point's previous solution, or else
    /// that of the last intermediate point.
    fn store_solutions(&mut self, state: &mut State, solutions: Vec<GlmPoint>) {
        for (point, mut solution) in state.pending_points.iter_mut().zip(solutions) {
            if let Some(previous) = point.solution.take().or(self.intermediate_point.take()) {
                solution.continue_from(&previous, self.rule.max_iterations);
            }
            (point.kkt_tolerance, point.gradient_rounding) = (solution.kkt_tolerance, solution.kkt_tolerance);
            self.intermediate_point = point.is_intermediate.then(|| solution.clone());
            point.solution = Some(solution);
        }
        if let Some(solution) = state
            .pending_points
            .last()
            .and_then(|point| point.solution.as_ref())
        {
            self.start.clone_from(&solution.coef);
        }
    }

    fn center_features(&self) -> Result<CenteredFeatures<'a>> {
        let partition = self.source.require_partition()?;
        Ok(CenteredFeatures {
            x: partition.x(),
            shift: &self.source.shift,
            means: &self.set.means,
            sqrt_weights: compute_sqrt_weights(partition, self.set.index, self.set.training.weight),
        })
    }

    /// Makes the 16-bit copy of X, if the remaining passes will pay for it. It belongs to one training set, and on tall data
    /// the residuals that it is multiplied with would cost as much as a pass.
    fn quantize_if_preferred(&mut self, state: &State, runtime: &Runtime) -> Result<()> {
        let dense = self.source.evaluator.as_partition().and_then(Partition::as_dense);
        let (Some(x), Some(shape), true) = (
            dense,
            self.shape(),
            self.quantized.is_none() && state.screening.is_some(),
        ) else {
            return Ok(());
        };
        let is_preferred = shape.column_count > shape.row_count
            && prefers_quantized_screening(shape, state.estimate_remaining_pass_count())
            && QuantizedFeatures::compute_byte_count(shape).is_some_and(|byte_count| {
                2 * byte_count <= shape.workspace_byte_limit() && runtime.can_allocate(byte_count as f64)
            });
        if self.source.set_weights.len() == 1
            && runtime.methods().select(Method::QuantizedScreening, is_preferred)
        {
            self.quantized = Some(QuantizedFeatures::new(
                x,
                &self.center_features()?,
                &self.set.mean_squares,
                runtime,
            )?);
        }
        Ok(())
    }
}

impl Objective for GlmPathObjective<'_> {
    type Solution = Option<GlmPoint>;

    fn task_count(&self) -> usize {
        self.source.shape.predictor_count
    }

    fn shape(&self) -> Option<Shape> {
        Some(self.source.evaluator.as_partition()?.x().shape())
    }

    fn select_batch_limits(&self, _: &State, _: &Runtime) -> BatchLimits {
        let shape = self.source.shape;
        BatchLimits {
            point_count: compute_max_batch_size(shape, self.source.set_weights.len()),
            new_column_count: compute_max_new_column_count(shape, self.start.columns.len()),
            unscreened_step_count: 1,
            negligible_gradient: NEGLIGIBLE_FRACTION * self.set.scales.residual,
        }
    }

    fn update_working_set(&mut self, state: &mut State, new_columns: Vec<u32>, _: &Runtime) -> Result<()> {
        let (Some(screening), Some(last_point)) = (&mut state.screening, state.pending_points.last()) else {
            return Ok(());
        };
        let mut kept = self.columns.clone();
        // After repeated KKT failures at one point no column is evicted, so that the working set cannot cycle.
        if state.retry_count < RETRIES_BEFORE_EXPANSION {
            let is_inactive = screening.build_inactivity_test(last_point.alpha);
            kept.retain(|&column| !is_inactive(column));
        }
        let starts = list_coefficients(&state.pending_points).chain([&self.start]);
        kept.extend(starts.flat_map(|start| &start.columns));
        kept.extend(
            self.penalties
                .factors
                .find_columns_with_zero_infeasible()
                .map(|column| column as u32),
        );
        kept.extend(new_columns);
        self.columns
            .iter()
            .for_each(|&column| screening.resume_screening(column));
        self.columns = collect_sorted_columns(self.penalties.complete_groups(kept));
        self.columns
            .iter()
            .for_each(|&column| screening.stop_screening(column));
        Ok(())
    }

    fn solve_batches(paths: &mut [(&mut Self, &mut State)], runtime: &Runtime) -> Result<()> {
        let (source, path_count) = (paths[0].0.source, paths.len());
        let problems = runtime.map(&*paths, |(path, state)| {
            let objective = GlmObjective::new(
                path.set,
                path.penalties,
                path.columns.clone(),
                path.null_gradient_norm,
            );
            let alphas: Vec<f64> = state.pending_points.iter().map(|point| point.alpha).collect();
            Ok((objective, alphas))
        })?;
        // The Hessian of one predictor on all columns reads sparse X by rows, so the predictors may as well.
        if let Some(partition) = source.evaluator.as_partition()
            && source.shape.storage.is_compressed()
            && source.shape.predictor_count == 1
            && paths.iter().all(|(_, state)| state.screening.is_none())
        {
            partition.x().prepare(Order::RowMajor, runtime)?;
        }
        // Each path has either its solutions or a task.
        let (solved, tasks): (Vec<_>, Vec<_>) = runtime
            .map(
                paths.iter().zip(&problems),
                |((path, state), (objective, alphas))| {
                    let mut task = path.build_task(state, objective, alphas);
                    if state.screening.is_none() && path.start.columns.is_empty() {
                        if let Some(solutions) = solve_from_row_space(source, &task, runtime)? {
                            return Ok((Some(solutions), None));
                        }
                        if path_count == 1 && alphas.len() == 1 {
                            start_from_sample(source, &mut task, runtime)?;
                        }
                    }
                    Ok((None, Some(task)))
                },
            )?
            .into_iter()
            .unzip();
        let mut results =
            solve_on_working_sets(source, tasks.into_iter().flatten().collect(), runtime)?.into_iter();
        for ((path, state), solutions) in paths.iter_mut().zip(solved) {
            path.store_solutions(state, solutions.or_else(|| results.next()).unwrap_or_default());
            path.quantize_if_preferred(state, runtime)?;
        }
        Ok(())
    }

    fn compute_negative_gradients(batches: &[PointBatch<Self>], runtime: &Runtime) -> Result<Matrix> {
        let (mut sets, mut queries) = (Vec::new(), Vec::new());
        for PointBatch { objective, points } in batches {
            for coef in list_coefficients(points.iter().copied()) {
                sets.push(objective.set);
                queries.push(ModelQuery {
                    set_index: objective.set.index,
                    columns: &coef.columns,
                    coef: &coef.values,
                    hessian: None,
                });
            }
        }
        let source = batches[0].objective.source;
        let (models, shape) = (source.evaluate_full_gradients(&queries, runtime)?, source.shape);
        let mut gradients = Matrix::zeros(models.len() * shape.predictor_count, shape.feature_count)?;
        let outputs = gradients.view_mut().row_chunks(shape.predictor_count);
        runtime.map(
            sets.into_iter().zip(models).zip(outputs),
            |((set, model), (_, out))| {
                set.center_gradient(&model.negative_gradient, out);
                Ok(())
            },
        )?;
        Ok(gradients)
    }

    fn combine_tasks<'g>(&self, negative_gradients: MatrixRef<'g>, columns: IndexSet) -> Cow<'g, [f64]> {
        select_largest_violations(negative_gradients, columns, self.penalties)
    }

    fn compute_residuals(&self, points: &[Point], runtime: &Runtime) -> Result<Residuals<'_>> {
        let (features, coefs) = (
            self.center_features()?,
            list_coefficients(points).collect::<Vec<_>>(),
        );
        let partition = self.source.require_partition()?;
        let values = compute_residuals((partition, &*self.source.family), &features, &coefs, runtime)?;
        Ok(Residuals { values, features })
    }

    fn quantized_features(&self) -> Option<&QuantizedFeatures> {
        self.quantized.as_ref()
    }

    fn mark_unconverged(solution: &mut Option<GlmPoint>) {
        if let Some(solution) = solution {
            solution.status = Status::Unconverged;
        }
    }
}

/// The coefficients of each of `points` that has been solved.
fn list_coefficients<'p>(
    points: impl IntoIterator<Item = &'p Point>,
) -> impl Iterator<Item = &'p Coefficients> {
    points
        .into_iter()
        .filter_map(|point| Some(&point.solution.as_ref()?.coef))
}
