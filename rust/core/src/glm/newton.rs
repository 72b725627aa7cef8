//! Proximal Newton at descending alphas on fixed columns, with many models in each pass over the rows.
//!
//! Each path keeps a *window* of alphas whose [iterations](super::iteration) are in progress. A new alpha starts from the
//! last one in the window without waiting for it to converge. All windows of all paths share one pass, so its products are
//! matrix products. The iterations of a window share Hessians, and a new one is computed once it saves more than it costs.

use std::sync::Arc;

use super::extrapolation::PathHistory;
use super::interpolation::GradientInterpolator;
use super::iteration::{GlmPoint, Iteration};
use super::matrix_system::MatrixSystem;
use super::newton_cg::{CgContext, CgSystem};
use super::newton_system::NewtonSystem;
use super::objective::GlmObjective;
use super::rows::QuantizedRows;
use super::source::{EvaluatedModel, HessianForm, ModelQuery, Source};
use super::termination::StoppingRule;
use crate::cost_model::glm::{
    HESSIAN_HORIZON, INTERPOLATED_SAVINGS_FRACTION, INTERPOLATIONS_PER_STEP, IterationCosts,
    MIN_PIPELINED_ALPHA_RATIO, OWN_HESSIAN_RATE, SHARED_HESSIAN_RATE,
};
use crate::cost_model::large_glm::{estimate_factored_costs, prefers_factored_hessian};
use crate::kernels::Matrix;
use crate::path::ALPHAS_STAGE;
use crate::{Method, Result, Runtime};

/// The work of one path.
#[derive(Clone)]
pub(super) struct NewtonTask<'a> {
    pub objective: &'a GlmObjective<'a>,
    pub rule: StoppingRule,
    /// Non-increasing, and not empty.
    pub alphas: &'a [f64],
    /// The coefficient vector that the first alpha starts from, and a Hessian near it.
    pub start: Vec<f64>,
    pub system: Option<Arc<NewtonSystem>>,
    /// Whether each result counts as progress.
    pub reports_progress: bool,
}

/// The points of one path, and the last Hessian.
pub(super) struct NewtonResult {
    pub points: Vec<GlmPoint>,
    pub system: Option<Arc<NewtonSystem>>,
}

/// Solves all `tasks` on one in `sample_stride` blocks of the rows.
pub(super) fn solve_tasks(
    source: &Source,
    tasks: Vec<NewtonTask>,
    sample_stride: usize,
    runtime: &Runtime,
) -> Result<Vec<NewtonResult>> {
    let window_size = source.shape.select_window_size(tasks.len());
    let cg_contexts = select_cg_contexts(source, &tasks, runtime)?;
    let mut windows: Vec<Window> = tasks
        .into_iter()
        .zip(cg_contexts)
        .map(|(task, context)| Window::new(source, task, context, window_size, runtime))
        .collect();
    if sample_stride > 1 {
        // The last Hessian of a sample is part of its result, so each iterate gets one.
        for window in &mut windows {
            window.costs.hessian = 0.0;
        }
    }
    loop {
        let queries: Vec<ModelQuery> = windows.iter().flat_map(Window::list_queries).collect();
        if queries.is_empty() {
            return Ok(windows.into_iter().map(Window::into_result).collect());
        }
        let query_count = queries.len();
        let mut evaluations = source.evaluate(&queries, sample_stride, runtime)?.into_iter();
        let inputs = windows
            .iter_mut()
            .filter(|window| !window.active.is_empty())
            .map(|window| {
                let evaluations: Vec<_> = evaluations.by_ref().take(window.active.len()).collect();
                (window, evaluations)
            });
        runtime.map(inputs, |(window, evaluations)| {
            window.advance(evaluations, query_count, runtime)
        })?;
    }
}

/// The context of each of `tasks` whose steps are matrix-free. They share a 16-bit copy of X, if that is faster.
fn select_cg_contexts(
    source: &Source,
    tasks: &[NewtonTask],
    runtime: &Runtime,
) -> Result<Vec<Option<CgContext>>> {
    let select_context = |task: &NewtonTask| CgContext::select(source, task.objective, task.alphas, runtime);
    let mut contexts: Vec<_> = tasks.iter().map(select_context).collect();
    let feature_count = source.shape.feature_count;
    // A single alpha with a warm start may need no product at all.
    let needs_products =
        |task: &NewtonTask| task.alphas.len() > 1 || task.start.iter().take(feature_count).all(|&w| w == 0.0);
    let is_applicable = source.shape.predictor_count == 1
        && contexts.iter().any(Option::is_some)
        && tasks.iter().all(|task| task.objective.len() == feature_count);
    let is_preferred = is_applicable
        && contexts.iter().flatten().any(CgContext::prefers_quantized_rows)
        && tasks.iter().any(needs_products);
    if is_applicable
        && runtime
            .methods()
            .select(Method::GlmQuantizedOperator, is_preferred)
    {
        let find_max_scale = |j: usize| {
            tasks
                .iter()
                .map(|task| task.objective.column_scales[j])
                .fold(0.0, f64::max)
        };
        let scales = (0..feature_count).map(find_max_scale).collect();
        let rows =
            QuantizedRows::new(source.require_partition()?, &source.shift, scales, runtime)?.map(Arc::new);
        for context in contexts.iter_mut().flatten() {
            context.quantized_rows.clone_from(&rows);
        }
    }
    Ok(contexts)
}

/// An iteration in a window.
struct Entry<'a> {
    /// The index of its alpha.
    index: usize,
    /// The index of the alpha at which its Hessian was computed.
    system_index: usize,
    iteration: Iteration<'a>,
}

struct Window<'a> {
    source: &'a Source<'a>,
    objective: &'a GlmObjective<'a>,
    alphas: &'a [f64],
    max_size: usize,
    costs: IterationCosts,
    /// Set while the steps are matrix-free. Each then has the curvatures of its own iterate.
    cg_context: Option<Arc<CgContext>>,
    /// Whether the Hessians are [factored](MatrixSystem::from_curvatures).
    is_factored: bool,
    reports_progress: bool,
    /// By ascending index.
    active: Vec<Entry<'a>>,
    /// The entry with the last index so far, once it has finished.
    finished_frontier: Option<Entry<'a>>,
    history: PathHistory,
    interpolator: Option<GradientInterpolator<'a>>,
    /// One for each alpha that has started.
    points: Vec<Option<GlmPoint>>,
}

impl<'a> Window<'a> {
    fn new(
        source: &'a Source<'a>,
        task: NewtonTask<'a>,
        cg_context: Option<CgContext>,
        max_size: usize,
        runtime: &Runtime,
    ) -> Self {
        let NewtonTask {
            objective,
            rule,
            alphas,
            start,
            system,
            reports_progress,
        } = task;
        let iteration = Iteration::new(objective, rule, alphas[0], start, system);
        let column_count = objective.columns.len();
        let is_factored = objective.has_groups()
            && source.shape.is_dense()
            && !source.shape.is_external
            && runtime.methods().select(
                Method::GlmFactoredHessian,
                prefers_factored_hessian(source.shape, column_count),
            );
        // Large interpolation weights amplify the rounding errors along the shifts of a softmax, which no step corrects.
        let has_interpolator = objective.predictor_count == 1
            && cg_context.is_none()
            && !is_factored
            && runtime.methods().select(
                Method::GlmGradientInterpolation,
                source.shape.prefers_interpolation(column_count, alphas.len()),
            );
        Self {
            is_factored,
            source,
            objective,
            alphas,
            max_size: if cg_context.is_some() || is_factored {
                1
            } else {
                max_size
            },
            cg_context: cg_context.map(Arc::new),
            interpolator: has_interpolator.then(|| GradientInterpolator::new(objective)),
            costs: if is_factored {
                estimate_factored_costs(source.shape, column_count)
            } else {
                source.shape.estimate_costs(column_count)
            },
            reports_progress,
            active: vec![Entry {
                index: 0,
                system_index: 0,
                iteration,
            }],
            finished_frontier: None,
            history: PathHistory::default(),
            points: vec![None],
        }
    }

    fn list_queries(&self) -> impl Iterator<Item = ModelQuery<'_>> {
        self.active.iter().map(|Entry { iteration, .. }| ModelQuery {
            set_index: self.objective.set.index,
            columns: &self.objective.columns,
            coef: &iteration.trial,
            hessian: match self.cg_context {
                Some(_) => Some(HessianForm::Curvatures),
                None if self.is_factored => iteration.needs_hessian.then_some(HessianForm::Curvatures),
                None => iteration.needs_hessian.then_some(HessianForm::Matrix),
            },
        })
    }

    fn into_result(self) -> NewtonResult {
        NewtonResult {
            points: self.points.into_iter().flatten().collect(),
            system: self
                .finished_frontier
                .and_then(|entry| entry.iteration.system().cloned()),
        }
    }

    /// Takes one evaluation for each active iteration, from a pass over `query_count` models, and prepares the next pass.
    fn advance(
        &mut self,
        evaluations: Vec<(EvaluatedModel, Option<Matrix>)>,
        query_count: usize,
        runtime: &Runtime,
    ) -> Result<()> {
        let mut hessians = Vec::new();
        for (position, (model, hessian)) in evaluations.into_iter().enumerate() {
            let curvature = model.curvature;
            let Entry { index, iteration, .. } = &mut self.active[position];
            if iteration.take_evaluation(model) {
                if let Some(model) = iteration.model() {
                    self.history.record(*index, model.clone());
                    if let Some(interpolator) = &mut self.interpolator {
                        interpolator.record(model.clone());
                    }
                }
                hessians.extend(hessian.map(|hessian| (position, hessian, curvature)));
            }
        }
        for (position, hessian, curvature) in hessians {
            match self.build_system(hessian, curvature, runtime)? {
                Some(system) => self.share_system(self.active[position].index, &Arc::new(system)),
                None => self.active[position].iteration.abandon(),
            }
        }
        for entry in std::mem::take(&mut self.active) {
            self.propose_step(entry, runtime)?;
        }
        self.start_alphas(runtime)?;
        if self
            .cg_context
            .take_if(|context| context.prefers_matrices())
            .is_some()
        {
            for entry in &mut self.active {
                entry.iteration.needs_hessian = true;
            }
        }
        self.schedule_hessian(self.costs.model + self.costs.pass / query_count as f64);
        Ok(())
    }

    /// `None` if `hessian`, which has the form that was queried, has overflowed.
    fn build_system(
        &self,
        hessian: Matrix,
        curvature: f64,
        runtime: &Runtime,
    ) -> Result<Option<NewtonSystem>> {
        if let Some(context) = self.cg_context.clone() {
            return Ok(Some(NewtonSystem::MatrixFree(CgSystem {
                curvatures: hessian,
                context,
            })));
        }
        let system = if self.is_factored {
            runtime.methods().record(Method::GlmFactoredHessian);
            MatrixSystem::from_curvatures(self.source, self.objective, &hessian[0], runtime)?
        } else {
            let options = (self.source.has_intercept, self.alphas[0]);
            MatrixSystem::new(hessian, curvature, self.objective, options, runtime)?
        };
        Ok(system.map(Box::new).map(NewtonSystem::Matrix))
    }

    /// Gives the Hessian from the alpha at `index` to each iteration that has none from a nearer alpha.
    fn share_system(&mut self, index: usize, system: &Arc<NewtonSystem>) {
        for entry in self.active.iter_mut().chain(&mut self.finished_frontier) {
            if entry.index.abs_diff(index) <= entry.index.abs_diff(entry.system_index) {
                entry.system_index = index;
                entry.iteration.set_system(
                    system.clone(),
                    entry.index == index,
                    self.source.family.has_exact_curvature(),
                );
            }
        }
    }

    /// Appends `entry` to the active ones, or else stores its result.
    fn propose_step(&mut self, mut entry: Entry<'a>, runtime: &Runtime) -> Result<()> {
        let Some(point) = entry.iteration.propose_step(self.source, runtime)? else {
            self.refine_step(&mut entry.iteration, runtime)?;
            self.active.push(entry);
            return Ok(());
        };
        self.points[entry.index] = Some(point);
        runtime.advance_stage(ALPHAS_STAGE, usize::from(self.reports_progress));
        if entry.index + 1 == self.points.len() {
            self.finished_frontier = Some(entry);
        }
        Ok(())
    }

    /// Moves the trial point of `iteration` toward the optimum for the interpolated gradient.
    fn refine_step(&self, iteration: &mut Iteration, runtime: &Runtime) -> Result<()> {
        let Some(interpolator) = self
            .interpolator
            .as_ref()
            .filter(|_| iteration.may_recenter_step())
        else {
            return Ok(());
        };
        for _ in 0..INTERPOLATIONS_PER_STEP {
            let Some(center) = interpolator.interpolate(&iteration.trial, runtime)? else {
                break;
            };
            runtime.methods().record(Method::GlmGradientInterpolation);
            iteration.recenter_step(self.source, &center, runtime)?;
        }
        Ok(())
    }

    /// Starts as many alphas as finish in each pass, which keeps them near the points that they start from.
    fn start_alphas(&mut self, runtime: &Runtime) -> Result<()> {
        /// The usual number of passes for one alpha.
        const PASS_COUNT: usize = 4;
        let max_size = self
            .max_size
            .min(self.active.len() + self.max_size.div_ceil(PASS_COUNT));
        let mut min_alpha = None;
        while let Some(&alpha) = self
            .alphas
            .get(self.points.len())
            .filter(|_| self.active.len() < max_size)
        {
            runtime.check_interrupt()?;
            let Some(frontier) = self.finished_frontier.as_ref().or(self.active.last()) else {
                break;
            };
            let min_alpha = *min_alpha.get_or_insert(MIN_PIPELINED_ALPHA_RATIO * frontier.iteration.alpha);
            let is_near = self.finished_frontier.is_some()
                || (alpha >= min_alpha && frontier.iteration.is_near_optimum());
            let Some(iteration) = frontier
                .iteration
                .branch(alpha, self.history.extrapolate(self.alphas, self.points.len()))
                .filter(|_| is_near)
            else {
                break;
            };
            let entry = Entry {
                index: self.points.len(),
                system_index: frontier.system_index,
                iteration,
            };
            self.finished_frontier = None;
            self.points.push(None);
            self.cg_context
                .as_deref()
                .inspect(|context| context.start_alpha());
            self.propose_step(entry, runtime)?;
        }
        Ok(())
    }

    /// Requests a Hessian at one trial point, if the evaluations that it saves, at `model_cost` each, outweigh it.
    fn schedule_hessian(&mut self, model_cost: f64) {
        /// The rate that is assumed for a first step, and the least for any.
        const INITIAL_RATE: f64 = 1.0;
        const MIN_RATE: f64 = 0.02;
        if self.active.iter().any(|entry| entry.iteration.needs_hessian) {
            return;
        }
        let break_even_count = self.costs.hessian / model_cost;
        let (mut shared_savings, mut last_savings) = (0.0, 0.0);
        for Entry { iteration, .. } in self
            .active
            .iter_mut()
            .filter(|entry| entry.iteration.is_stepping())
        {
            let rate = iteration.rate.unwrap_or(INITIAL_RATE).max(MIN_RATE);
            let (digits, step_count) = iteration.get_remaining_digits_and_steps();
            // The Hessian would first serve the step after the trial point.
            let remaining_count = (digits - rate).max(0.0) / rate;
            let is_too_slow = iteration.rate.is_some() && remaining_count > 0.5 * step_count as f64;
            let own_savings = remaining_count * (1.0 - rate / OWN_HESSIAN_RATE);
            if is_too_slow
                || (own_savings >= break_even_count
                    && (iteration.rate.is_some() || !iteration.is_near_optimum()))
            {
                iteration.needs_hessian = true;
                return;
            }
            if iteration.rate.is_some() {
                last_savings = (remaining_count + 1.0) * (1.0 - rate / SHARED_HESSIAN_RATE);
                shared_savings += last_savings;
            }
        }
        let future_count = HESSIAN_HORIZON.min(self.alphas.len() - self.points.len());
        let fraction = self
            .interpolator
            .as_ref()
            .map_or(1.0, |_| INTERPOLATED_SAVINGS_FRACTION);
        if fraction * (shared_savings + future_count as f64 * last_savings) >= break_even_count
            && let Some(entry) = self
                .active
                .iter_mut()
                .rfind(|entry| entry.iteration.is_stepping())
        {
            entry.iteration.needs_hessian = true;
        }
    }
}
