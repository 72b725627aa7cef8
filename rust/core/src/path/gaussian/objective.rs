//! The squared loss as an [`Objective`]. Its Hessian is fixed, so a path extends one Gram matrix and its factor, and solves
//! a batch without waiting for other paths.

use std::borrow::Cow;
use std::ops::Range;

use super::config::PathConfig;
use super::point::{GaussianPoint, GaussianSolution};
use super::solve::BatchContext;
use super::working_set::WorkingSet;
use crate::cost_model::path::{
    MIN_DAMPING_L2, NextPoint, PathStatistics, prefers_quantized_screening, select_screening_slope,
};
use crate::design::Shape;
use crate::kernels::{IndexSet, Matrix, MatrixRef, Order};
use crate::path::objective::{Objective, PointBatch, Residuals};
use crate::path::point::ALPHAS_STAGE;
use crate::path::screening::ScreeningRule;
use crate::path::state::{BatchLimits, PathState};
use crate::penalty::{ColumnPenalties, compute_norms_over_tasks};
use crate::quadratic::{ColumnSet, SquaredLoss, has_dominant_rows};
use crate::statistics::{
    CenteredFeatures, ModelBatch, QuantizedFeatures, TrainingSet, compute_negative_gradients,
};
use crate::tolerances::NEGLIGIBLE_FRACTION;
use crate::{Method, Result, Runtime, Solution, Status};

type State<'a> = PathState<'a, GaussianSolution>;

pub(super) struct GaussianObjective<'a> {
    config: &'a PathConfig<'a>,
    set: &'a TrainingSet<'a>,
    targets: Range<usize>,
    penalties: ColumnPenalties<'a>,
    has_dominant_rows: bool,
    working_set: WorkingSet<'a>,
    /// The last two solved points, or else the initial coefficients.
    warm_start_points: Vec<GaussianPoint>,
    /// See [`PathStatistics`].
    are_sweeps_slow: bool,
    have_sweeps_failed: bool,
}

impl<'a> GaussianObjective<'a> {
    /// `start` has one row of initial coefficients for each of the `targets`.
    pub fn new(
        config: &'a PathConfig,
        (set, targets): (&'a TrainingSet<'a>, Range<usize>),
        penalties: ColumnPenalties<'a>,
        start: Option<MatrixRef>,
    ) -> Result<Self> {
        let mut objective = Self {
            config,
            set,
            has_dominant_rows: has_dominant_rows(set, targets.clone())?,
            targets,
            penalties,
            working_set: WorkingSet::new(set, config.packing_byte_limit),
            warm_start_points: Vec::new(),
            are_sweeps_slow: false,
            have_sweeps_failed: false,
        };
        // If y is constant the answer is the projection of zero, and any other start would only decay toward it.
        let start = start.filter(|_| objective.compute_null_residual_norm() > 0.0);
        objective.warm_start_points = vec![GaussianPoint::from_start(
            start,
            objective.task_count(),
            penalties,
        )];
        Ok(objective)
    }

    /// The state before the first batch. A training set with a Gram matrix needs no screening.
    pub fn build_state(&self) -> State<'a> {
        let feature_count = self.set.feature_count;
        let screening = self.set.rows_without_gram().map(|source| {
            let slope = select_screening_slope(source.data.shape().access_costs.has_implicit_zeros);
            let mut screening = ScreeningRule::new(self.penalties, feature_count, slope);
            if self.warm_start_points[0].support().is_empty() {
                let gradients = self.set.xy.view().block(self.targets.clone(), 0..feature_count);
                let norms = self
                    .penalties
                    .combine_gradient_norms(compute_norms_over_tasks(gradients));
                screening.record_gradient(None, norms.into_owned());
            }
            screening
        });
        PathState::new(self.config.alphas, screening)
    }

    /// The solutions of each task in turn, with the constant columns whose bounds exclude zero put back.
    pub fn collect_solutions(&self, mut points: Vec<GaussianPoint>) -> Vec<Solution> {
        let factors = self.penalties.factors;
        let constant_columns = factors
            .find_columns_with_zero_infeasible()
            .filter(|&column| self.set.mean_squares[column] == 0.0);
        let entries: Vec<(u32, f64)> = constant_columns
            .map(|column| (column as u32, factors.get_term(column).project_zero()))
            .collect();
        let mut solutions = Vec::new();
        for task in 0..self.task_count() {
            solutions.extend(points.iter_mut().map(|point| point.take_solution(task, &entries)));
        }
        solutions
    }

    /// The weighted norm of the residual at zero.
    fn compute_null_residual_norm(&self) -> f64 {
        let mean_squares = &self.set.mean_squares[self.set.feature_count..][self.targets.clone()];
        mean_squares.iter().sum::<f64>().sqrt()
    }

    fn build_loss<'c>(&self, columns: &'c ColumnSet<'c>) -> SquaredLoss<'c> {
        SquaredLoss {
            columns,
            targets: self.targets.clone(),
            has_dominant_rows: self.has_dominant_rows,
        }
    }

    fn build_models<'p>(
        &self,
        points: impl IntoIterator<Item = &'p GaussianPoint>,
    ) -> Result<ModelBatch<'_>> {
        let solutions: Vec<(usize, &Solution)> = points
            .into_iter()
            .flat_map(|point| self.targets.clone().zip(&point.solution.tasks))
            .collect();
        self.build_loss(&self.working_set.columns)
            .build_models(&solutions)
    }

    fn solve_batch(&mut self, state: &mut State, runtime: &Runtime) -> Result<()> {
        let statistics = self.collect_statistics(state, runtime);
        let context = BatchContext {
            config: self.config,
            loss: &self.build_loss(&self.working_set.columns),
            penalties: self.penalties,
            warm_start_points: &self.warm_start_points,
            statistics: statistics.as_ref(),
        };
        context.solve_points(
            &mut self.working_set.workspace,
            &mut state.pending_points,
            runtime,
        )?;
        if let Some((last, earlier)) = state.pending_points.split_last() {
            let mut earlier = (self.warm_start_points.iter().chain(earlier))
                .filter(|point| point.is_on_path() && point.alpha > last.alpha);
            self.warm_start_points = earlier.next_back().into_iter().chain([last]).cloned().collect();
        }
        if state.screening.is_none() {
            let alpha_points = state.pending_points.iter().filter(|point| !point.is_intermediate);
            runtime.advance_stage(ALPHAS_STAGE, alpha_points.count());
        }
        Ok(())
    }

    /// Makes the 16-bit copy of X, if the remaining passes of this path or its sweeps will pay for it.
    pub fn quantize_if_preferred(&self, state: &State, runtime: &Runtime) -> Result<()> {
        if !self.config.may_quantize || self.config.quantized.get().is_some() {
            return Ok(());
        }
        let Some(statistics) = self.collect_statistics(state, runtime) else {
            return Ok(());
        };
        let pass_count = state.estimate_remaining_pass_count();
        let for_screening = prefers_quantized_screening(statistics.shape, pass_count);
        let for_sweeps = pass_count > 0.0
            && state.pending_points[0].is_intermediate
            && statistics.prefers_quantized_sweeps();
        if (runtime
            .methods()
            .select(Method::QuantizedScreening, for_screening)
            || runtime.methods().select(Method::QuantizedSweeps, for_sweeps))
            && let Some(x) = self.set.require_rows()?.data.x.as_dense()
        {
            let features = CenteredFeatures::from_training_set(self.set)?;
            let quantized = QuantizedFeatures::new(x, &features, &self.set.mean_squares, runtime)?;
            self.config.quantized.get_or_init(|| quantized);
        }
        Ok(())
    }

    // The inputs of the cost model

    /// `None` if there is nothing to choose, because the working set holds all columns with their Gram matrix.
    fn collect_statistics<'r>(&self, state: &State, runtime: &'r Runtime) -> Option<PathStatistics<'r>> {
        let columns = &self.working_set.columns;
        Some(PathStatistics {
            methods: runtime.methods(),
            shape: state.screening.as_ref().and(self.shape())?,
            row_count: self.set.row_count,
            task_count: self.task_count(),
            is_separable: self.is_separable(),
            max_iterations: self.config.max_iterations,
            alpha_count: self.config.alphas.len(),
            accepted_count: state.accepted_points.len(),
            pass_count: state.pass_count,
            retry_count: state.retry_count,
            support_size: self
                .warm_start_points
                .last()
                .map_or(0, |point| point.support().len()),
            working_set_size: columns.len(),
            update_work: columns.estimate_update_work(),
            max_contiguous_column_count: columns.count_contiguous_columns(),
            has_gram: columns.gram().is_some(),
            has_quantized_matrix: self.config.quantized.get().is_some(),
            has_l2: columns
                .columns()
                .iter()
                .all(|&column| self.penalties.get_term(column as usize).l2 > 0.0),
            are_sweeps_slow: self.are_sweeps_slow,
            have_sweeps_failed: self.have_sweeps_failed,
        })
    }

    fn is_separable(&self) -> bool {
        self.task_count() == 1 && self.penalties.groups.is_none()
    }

    fn classify_point(&self, point: &GaussianPoint) -> NextPoint {
        if point.is_unfinished {
            NextPoint::Unfinished
        } else if point.has_coefficients() {
            NextPoint::Violated
        } else if point.is_intermediate {
            NextPoint::Intermediate {
                is_damped: self.is_damped(point.alpha),
            }
        } else {
            NextPoint::Unsolved
        }
    }

    /// Whether the L2 terms at `alpha` are large enough for a few sweeps to converge at any support size.
    fn is_damped(&self, alpha: f64) -> bool {
        let is_column_damped = |&column: &u32| {
            alpha * self.penalties.factors.l2[column as usize]
                >= MIN_DAMPING_L2 * self.set.mean_squares[column as usize]
        };
        self.working_set.columns.columns().iter().all(is_column_damped)
    }

    /// Coefficients at a bound can outnumber the rank at no cost.
    fn will_support_saturate(&self, state: &State, point: &GaussianPoint, runtime: &Runtime) -> bool {
        let alpha_ratio = state.remaining_alphas()[0] / point.alpha;
        let is_free = |(&column, &w): (&u32, &f64)| self.penalties.get_term(column as usize).is_free(w);
        self.collect_statistics(state, runtime)
            .is_some_and(|statistics| statistics.will_support_saturate(alpha_ratio))
            && point
                .support()
                .iter()
                .zip(&point.solution.tasks[0].values)
                .all(is_free)
    }

    /// Whether sweeps left a violation in the working set that exceeds the L1 term itself. That happens where dense
    /// columns are nearly parallel, and would bring them all into the working set.
    fn is_far_from_path(&self, point: &GaussianPoint, gradient_norms: &[f64]) -> bool {
        let columns = &self.working_set.columns;
        let is_far = |(&column, &w): (&u32, &f64)| {
            let term = self.penalties.get_term(column as usize).scale(point.alpha);
            term.l1 > 0.0 && term.compute_kkt_violation(w, gradient_norms[column as usize]) > term.l1
        };
        self.is_separable()
            && self
                .set
                .design()
                .is_some_and(|x| !x.access_costs().has_implicit_zeros)
            && !self.is_damped(point.alpha)
            && columns
                .columns()
                .iter()
                .zip(&point.gather_coefficients(columns))
                .any(is_far)
    }
}

impl Objective for GaussianObjective<'_> {
    type Solution = GaussianSolution;

    fn task_count(&self) -> usize {
        self.targets.len()
    }

    fn shape(&self) -> Option<Shape> {
        Some(self.set.design()?.shape())
    }

    fn select_batch_limits(&self, state: &State, runtime: &Runtime) -> BatchLimits {
        let statistics = self.collect_statistics(state, runtime);
        BatchLimits {
            point_count: self.config.max_batch_size,
            new_column_count: statistics
                .as_ref()
                .map_or(0, PathStatistics::compute_max_new_column_count),
            unscreened_step_count: statistics
                .as_ref()
                .map_or(1, PathStatistics::count_unscreened_steps),
            negligible_gradient: NEGLIGIBLE_FRACTION * self.compute_null_residual_norm(),
        }
    }

    fn update_working_set(
        &mut self,
        state: &mut State,
        mut new_columns: Vec<u32>,
        runtime: &Runtime,
    ) -> Result<()> {
        let next_point = &state.pending_points[0];
        if next_point.is_unfinished {
            self.warm_start_points = vec![next_point.clone()];
        }
        if self.working_set.columns.len() == 0 {
            let support = self.warm_start_points.iter().flat_map(GaussianPoint::support);
            new_columns.extend(self.penalties.complete_groups(support.copied().collect()));
        }
        let statistics = self.collect_statistics(state, runtime);
        if statistics.is_some_and(|statistics| statistics.prefers_column_major(new_columns.len())) {
            self.set
                .require_rows()?
                .data
                .x
                .design()
                .prepare(Order::ColumnMajor, runtime)?;
        }
        // Transposing sparse X changes what its columns cost.
        let (Some(mut statistics), Some(screening)) =
            (self.collect_statistics(state, runtime), &mut state.screening)
        else {
            return Ok(());
        };
        if next_point.has_coefficients() {
            statistics.support_size = next_point.support().len();
        }
        let strategy = statistics.select_update_strategy(self.classify_point(next_point), new_columns.len());
        let points = (&self.warm_start_points[..], &state.pending_points[..]);
        if self
            .working_set
            .update(screening, new_columns, strategy, points, &statistics, runtime)?
        {
            state.screening = None;
        }
        Ok(())
    }

    fn solve_batches(paths: &mut [(&mut Self, &mut State)], runtime: &Runtime) -> Result<()> {
        runtime.map(&mut *paths, |(objective, state)| {
            objective.solve_batch(state, runtime)
        })?;
        paths
            .iter()
            .try_for_each(|(objective, state)| objective.quantize_if_preferred(state, runtime))
    }

    fn compute_negative_gradients(batches: &[PointBatch<Self>], runtime: &Runtime) -> Result<Matrix> {
        let models = runtime.map(batches, |batch| {
            batch.objective.build_models(batch.points.iter().copied())
        })?;
        Ok(compute_negative_gradients(&models, runtime)?.0)
    }

    fn combine_tasks<'g>(&self, negative_gradients: MatrixRef<'g>, _: IndexSet) -> Cow<'g, [f64]> {
        compute_norms_over_tasks(negative_gradients)
    }

    fn compute_residuals(&self, points: &[GaussianPoint], runtime: &Runtime) -> Result<Residuals<'_>> {
        let features = CenteredFeatures::from_training_set(self.set)?;
        let rows = IndexSet::all(features.sqrt_weights.len());
        let mut values = self.build_models(points)?.compute_residuals(rows, runtime)?;
        features.scale_vectors(&mut values);
        Ok(Residuals { values, features })
    }

    fn quantized_features(&self) -> Option<&QuantizedFeatures> {
        self.config.quantized.get()
    }

    fn observe_gradient(&mut self, state: &State, gradient_norms: &[f64], runtime: &Runtime) {
        let Some(point) = state.pending_points.last() else {
            return;
        };
        self.have_sweeps_failed |= point.is_unfinished;
        self.are_sweeps_slow |= point.solution.were_sweeps_slow
            || (point.is_unfinished && point.support().len() > self.set.row_count)
            || (point.is_intermediate
                && (self.will_support_saturate(state, point, runtime)
                    || self.is_far_from_path(point, gradient_norms)));
    }

    fn mark_unconverged(solution: &mut GaussianSolution) {
        solution
            .tasks
            .iter_mut()
            .for_each(|task| task.status = Status::Unconverged);
    }
}
