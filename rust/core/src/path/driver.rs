//! The path driver: batch screening with a KKT check (Qian et al., 2020). All paths together repeat
//!
//! 1. predict the columns that the next alphas need, and update the working set;
//! 2. solve that batch of alphas on the working set;
//! 3. check the solutions against all other columns, in a pass over X that the paths share;
//! 4. accept the points before the first that fails, and queue the violators for the working set.
//!
//! The loop is bounded: each repetition accepts a point or counts as a retry, and both the retries at one point and the
//! intermediate points before one alpha are limited.

use super::kkt_check::{KktRequest, KktResult, ReferencePoint, check_kkt};
use super::objective::Objective;
use super::point::{ALPHAS_STAGE, PathPoint};
use super::screening::ScreeningRule;
use super::state::PathState;
use crate::cost_model::path::MAX_RETRIES_WITH_EVICTION;
use crate::{Result, Runtime};

/// Solves all paths, which are on the same X, in parallel.
pub(crate) fn solve_paths<O: Objective>(solvers: &mut [PathSolver<O>], runtime: &Runtime) -> Result<()> {
    loop {
        let mut solvers: Vec<_> = solvers
            .iter_mut()
            .filter(|solver| !solver.state.remaining_alphas().is_empty())
            .collect();
        if solvers.is_empty() {
            return Ok(());
        }
        runtime.map(&mut solvers, |solver| solver.prepare_batch(runtime))?;

        let mut paths: Vec<_> = solvers
            .iter_mut()
            .map(|solver| (&mut solver.objective, &mut solver.state))
            .collect();
        O::solve_batches(&mut paths, runtime)?;
        for solver in &mut solvers {
            solver.accept_points_without_check(runtime);
        }
        solvers.retain(|solver| !solver.state.pending_points.is_empty());

        let requests: Vec<_> = solvers
            .iter()
            .filter_map(|solver| solver.build_kkt_request())
            .collect();
        let results = check_kkt(&requests, runtime)?;
        runtime.map(solvers.into_iter().zip(results), |(solver, result)| {
            solver.accept_valid_prefix(result, runtime);
            Ok(())
        })?;
    }
}

/// One path.
pub(crate) struct PathSolver<'a, O: Objective> {
    pub objective: O,
    pub state: PathState<'a, O::Solution>,
    /// The reference point at the last alpha, if that has failed its KKT check.
    previous_reference: Option<ReferencePoint>,
}

impl<'a, O: Objective> PathSolver<'a, O> {
    pub fn new(objective: O, state: PathState<'a, O::Solution>) -> Self {
        Self {
            objective,
            state,
            previous_reference: None,
        }
    }

    /// Step 1.
    fn prepare_batch(&mut self, runtime: &Runtime) -> Result<()> {
        let Self { objective, state, .. } = self;
        if state.screening.is_none() {
            state.add_remaining_points();
            return Ok(());
        }
        let new_columns = state.add_next_points(objective.select_batch_limits(state, runtime));
        objective.update_working_set(state, new_columns, runtime)
    }

    /// An intermediate or unfinished point needs its gradient recorded even if no column is screened.
    fn accept_points_without_check(&mut self, runtime: &Runtime) {
        let screening = self.state.screening.as_ref();
        let needs_check = |point: &PathPoint<O::Solution>| {
            screening.is_some_and(|screening| {
                screening.has_screened_columns() || point.is_intermediate || point.is_unfinished
            })
        };
        let points = &self.state.pending_points;
        self.accept_points(
            points.iter().position(needs_check).unwrap_or(points.len()),
            runtime,
        );
    }

    /// The input of step 3.
    fn build_kkt_request(&self) -> Option<KktRequest<'_, O>> {
        Some(KktRequest {
            objective: &self.objective,
            screening: self.state.screening.as_ref()?,
            points: &self.state.pending_points,
            has_last_alpha: self.state.pending_points.len() == self.state.remaining_alphas().len(),
            previous_reference: self.previous_reference.as_ref(),
        })
    }

    /// Step 4.
    fn accept_valid_prefix(&mut self, result: KktResult, runtime: &Runtime) {
        let Self { objective, state, .. } = self;
        let mut valid_count = result.valid_count;
        if let Some(pass) = result.pass {
            objective.observe_gradient(state, &pass.gradient_norms, runtime);
            if let (Some(screening), Some(point)) = (&mut state.screening, state.pending_points.last()) {
                screening.record_gradient(point.is_on_path().then_some(point.alpha), pass.gradient_norms);
            }
            state.pass_count += 1;
            self.previous_reference = pass.reference;
        }
        let limit = objective.select_batch_limits(state, runtime).new_column_count;
        for violators in result.violators {
            state.queue_violators(violators, limit);
        }
        state.retry_count += 1;
        // Without eviction each retry adds a column, so only a defect could reach this limit.
        let column_count = state.screening.as_ref().map_or(0, ScreeningRule::column_count);
        if valid_count == 0 && state.retry_count > 2 * MAX_RETRIES_WITH_EVICTION + column_count {
            O::mark_unconverged(&mut state.pending_points[0].solution);
            valid_count = 1;
        }
        self.accept_points(valid_count, runtime);
    }

    fn accept_points(&mut self, count: usize, runtime: &Runtime) {
        let alpha_count = self.state.accept_points(count);
        if self.state.screening.is_some() {
            runtime.advance_stage(ALPHAS_STAGE, alpha_count);
        }
    }
}
