//! The points of a least-squares path on its working set. The loss is its own quadratic model, so each point takes one
//! [`solve_quadratic`].

use super::config::PathConfig;
use super::point::GaussianPoint;
use crate::cost_model::path::{
    MAX_BATCH_EXTRAPOLATION_STEP, MIN_BATCHED_ALPHA_COUNT, PathStatistics, UpdateStrategy,
};
use crate::cost_model::quadratic::CONTINUATION_TOLERANCE;
use crate::kernels::build_array;
use crate::penalty::{ColumnPenalties, ElasticNet, GroupElasticNet, Penalty, ScalarPenalty};
use crate::quadratic::{
    Accuracy, AlphaBatch, BATCH_SIZE, GramModel, Hessian, Iterate, QuadraticModel, QuantizedModel,
    ResidualModel, SquaredLoss, StoppingCriteria, Subproblem, Workspace, solve_alpha_batch, solve_quadratic,
};
use crate::{Method, Result, Runtime, Solution};

/// What a batch of points is solved with.
#[derive(Clone, Copy)]
pub(super) struct BatchContext<'a> {
    pub config: &'a PathConfig<'a>,
    pub loss: &'a SquaredLoss<'a>,
    pub penalties: ColumnPenalties<'a>,
    /// The last two solved points, or else the initial coefficients.
    pub warm_start_points: &'a [GaussianPoint],
    /// `None` if the working set holds all columns with their Gram matrix.
    pub statistics: Option<&'a PathStatistics<'a>>,
}

impl BatchContext<'_> {
    /// Solves `points` in order: those that have coefficients from them, and the others from the points before them. It
    /// drops the points after an unfinished one, and those that are cheaper by another update strategy.
    pub fn solve_points(
        self,
        workspace: &mut Workspace,
        points: &mut Vec<GaussianPoint>,
        runtime: &Runtime,
    ) -> Result<()> {
        let (columns, task_count) = (self.loss.columns, self.loss.targets.len());
        let groups = columns.select_groups(self.penalties);
        if task_count > 1 || groups.is_some() {
            let penalty = GroupElasticNet {
                task_count,
                column_groups: groups.as_ref(),
            };
            return self.solve_with_penalty(penalty, workspace, points, runtime);
        }
        let allows_batches = points.len() >= MIN_BATCHED_ALPHA_COUNT
            && self.statistics.is_some_and(PathStatistics::allows_batched_sweeps);
        if allows_batches && columns.strategy() == UpdateStrategy::Residual {
            self.solve_in_alpha_batches(points, runtime)
        } else {
            self.solve_with_penalty(ElasticNet, workspace, points, runtime)
        }
    }

    fn build_iterate<M: QuadraticModel, P: Penalty>(self, model: M, penalty: P) -> Iterate<M, P> {
        let unit_terms = self
            .penalties
            .gather_terms(self.loss.columns.columns(), penalty.column_groups());
        Iterate::from_squared_loss(self.loss, model, penalty, unit_terms)
    }

    /// Solves `points` on the model of the working set's update strategy.
    fn solve_with_penalty<P: Penalty>(
        self,
        penalty: P,
        workspace: &mut Workspace,
        points: &mut Vec<GaussianPoint>,
        runtime: &Runtime,
    ) -> Result<()> {
        let loss = self.loss;
        let is_quantized = loss.columns.strategy() == UpdateStrategy::QuantizedResidual;
        if let Some(gram) = loss.columns.gram() {
            let model = GramModel::new(gram, loss.expand_at_zero()).with_runtime(runtime);
            let iterate = self.build_iterate(model, penalty);
            solve_in_order(iterate, self, workspace, points, runtime)
        } else if is_quantized && let Some(quantized) = self.config.quantized.get() {
            runtime.methods().record(Method::QuantizedSweeps);
            let magnitudes = self
                .warm_start_points
                .iter()
                .map(|point| loss.set().sum_term_magnitudes(&point.solution.tasks[0]));
            let scale = loss.compute_target_norm() + magnitudes.sum::<f64>();
            let model = QuantizedModel::new(loss, &quantized.matrix, scale, runtime)?;
            let iterate = self.build_iterate(model, penalty);
            solve_in_order(iterate, self, workspace, points, runtime)
        } else {
            let iterate = self.build_iterate(ResidualModel::new(loss, runtime)?, penalty);
            solve_in_order(iterate, self, workspace, points, runtime)
        }
    }

    /// Warm-starts chunks of `points` by batched coordinate descent, and then solves each point. Sweeps keep no factor and
    /// take little longer from a distant start, so all chunks start from the same points and run in parallel.
    fn solve_in_alpha_batches(self, points: &mut Vec<GaussianPoint>, runtime: &Runtime) -> Result<()> {
        let loss = self.loss;
        let chunk_size = points.len().div_ceil(points.len().div_ceil(BATCH_SIZE));
        let chunks = runtime.map(points.chunks(chunk_size), |chunk| {
            let mut chunk = chunk.to_vec();
            let mut iterate = self.build_iterate(ResidualModel::new(loss, runtime)?, ElasticNet);
            // Spare lanes repeat the last point.
            let alphas = build_array(|lane| chunk[lane.min(chunk.len() - 1)].alpha);
            let mut coef = build_batch_start(self, &iterate.terms, &chunk, alphas);
            let iteration_count =
                solve_alpha_batch(&mut iterate, alphas, &mut coef, self.config.tolerance, runtime)?;
            let mut support = loss.columns.sort_indices_by_column();
            support.retain(|&index| coef[index] != [0.0; BATCH_SIZE]);
            for (lane, point) in chunk.iter_mut().enumerate() {
                point.solution.tasks = vec![Solution {
                    columns: support
                        .iter()
                        .map(|&index| loss.columns.columns()[index])
                        .collect(),
                    values: support.iter().map(|&index| coef[index][lane]).collect(),
                    iteration_count: iteration_count
                        + point
                            .solution
                            .tasks
                            .first()
                            .map_or(0, |solution| solution.iteration_count),
                    ..Solution::default()
                }];
            }
            drop(coef);
            solve_in_order(iterate, self, &mut Workspace::default(), &mut chunk, runtime)?;
            Ok(chunk)
        })?;
        *points = chunks.into_iter().flatten().collect();
        points.truncate(
            points
                .iter()
                .position(|point| point.is_unfinished)
                .map_or(usize::MAX, |index| index + 1),
        );
        Ok(())
    }
}

/// [`BatchContext::solve_points`] for one model. `iterate` is at zero, with the terms of `alpha = 1`.
fn solve_in_order<M: QuadraticModel, P: Penalty>(
    iterate: Iterate<M, P>,
    context: BatchContext,
    workspace: &mut Workspace,
    points: &mut Vec<GaussianPoint>,
    runtime: &Runtime,
) -> Result<()> {
    let columns = context.loss.columns;
    let mut problem = Subproblem::new(
        iterate,
        Hessian::from_squared_loss(context.loss),
        workspace,
        runtime,
    );
    if !points[0].has_coefficients() {
        // Without a Gram matrix, loading a second point to extrapolate from costs more than an intermediate point gains.
        let count = if points[0].is_intermediate && columns.gram().is_none() {
            1
        } else {
            usize::MAX
        };
        for point in &context.warm_start_points[context.warm_start_points.len().saturating_sub(count)..] {
            problem.set_warm_start(point.gather_coefficients(columns), point.alpha);
        }
    }
    let order = columns.sort_indices_by_column();
    for (position, point) in points.iter_mut().enumerate() {
        if point.has_coefficients() {
            problem.set_warm_start(point.gather_coefficients(columns), point.alpha);
        }
        let report = solve_quadratic(
            &mut problem,
            point.alpha,
            select_stopping_criteria(context, point),
        )?;
        point.store_report(&report, columns, &order, context.config.max_iterations);
        if point.is_unfinished
            || context
                .statistics
                .is_some_and(|statistics| statistics.has_outgrown_gram(point.support().len()))
        {
            points.truncate(position + 1);
            break;
        }
    }
    Ok(())
}

fn select_stopping_criteria(context: BatchContext, point: &GaussianPoint) -> StoppingCriteria {
    let (config, has_gram) = (context.config, context.loss.columns.gram().is_some());
    let (accuracy, work_budget) = if !point.is_intermediate {
        // If sweeps were slow at this point, the Newton step has no work budget.
        (
            Accuracy::Full,
            if point.solution.were_sweeps_slow && has_gram {
                f64::INFINITY
            } else {
                config.work_budget
            },
        )
    } else if context
        .statistics
        .is_some_and(PathStatistics::do_few_sweeps_suffice)
    {
        (Accuracy::FewSweeps, 0.0)
    } else {
        (Accuracy::Approximate, 0.0)
    };
    StoppingCriteria {
        accuracy,
        tolerance: if point.is_intermediate {
            CONTINUATION_TOLERANCE
        } else {
            config.tolerance
        },
        sufficient_violation: 0.0,
        max_iterations: config.max_iterations,
        work_budget,
        may_finish_by_sweeps: config.alphas.len() == 1
            || context
                .statistics
                .is_some_and(PathStatistics::allows_batched_sweeps),
    }
}

/// The start of each lane: the coefficients of its point, or else the extrapolation of the warm-start points.
fn build_batch_start(
    context: BatchContext,
    unit_terms: &[ScalarPenalty],
    points: &[GaussianPoint],
    alphas: AlphaBatch,
) -> Vec<AlphaBatch> {
    let (older, newer) = (
        &context.warm_start_points[0],
        &context.warm_start_points[context.warm_start_points.len() - 1],
    );
    let distance = older.alpha - newer.alpha;
    let steps = alphas.map(|alpha| {
        if distance > 0.0 {
            ((newer.alpha - alpha) / distance).clamp(0.0, MAX_BATCH_EXTRAPOLATION_STEP)
        } else {
            0.0
        }
    });
    let (older_coef, newer_coef) = (
        older.gather_coefficients(context.loss.columns),
        newer.gather_coefficients(context.loss.columns),
    );
    let mut coef = vec![[0.0; BATCH_SIZE]; context.loss.columns.len()];
    for (index, &w) in newer_coef.iter().enumerate().filter(|entry| *entry.1 != 0.0) {
        coef[index] = steps.map(|step| unit_terms[index].clamp_step(w, w + step * (w - older_coef[index])));
    }
    for (lane, point) in points
        .iter()
        .enumerate()
        .filter(|(_, point)| point.has_coefficients())
    {
        let end = if lane + 1 == points.len() {
            BATCH_SIZE
        } else {
            lane + 1
        };
        coef.iter_mut()
            .zip(point.gather_coefficients(context.loss.columns))
            .for_each(|(lanes, w)| lanes[lane..end].fill(w));
    }
    coef
}
