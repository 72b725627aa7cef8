//! Block coordinate descent (Friedman, Hastie and Tibshirani, 2010): each update minimizes the objective exactly over one
//! group, so the objective never increases.
//!
//! A cyclic order converges faster on most data. But where columns share a common factor, it needs a number of sweeps
//! that grows with the square of the support size, and a new random permutation for each sweep needs only a few (Lee and
//! Wright, 2019). [`SweepOrder`] chooses between the two.

use super::block_cache::BlockCache;
use super::hessian::Hessian;
use super::iterate::Iterate;
use super::model::QuadraticModel;
use super::residual_model::PREFETCH_DISTANCE;
use crate::cost_model::quadratic::{
    FIRST_SHUFFLE_TRIAL, MIN_GROUPS_FOR_PREFETCH, MIN_SHUFFLE_GAIN, SLOW_DECREASE_RATIO,
    count_updates_per_check,
};
use crate::kernels::{norm, prefetch_at_offset};
use crate::penalty::{Member, Penalty};
use crate::random::shuffle;
use crate::{Method, Result, Runtime};

/// The statistics of one sweep. Steps and margins are for columns of unit norm.
#[derive(Default)]
pub(super) struct SweepSummary {
    pub update_count: usize,
    /// The groups that entered or left the support.
    pub support_change_count: usize,
    pub max_step: f64,
    /// The sum of the squared steps: about twice the decrease of the objective.
    pub squared_step_sum: f64,
    /// For each visited group, its `l1` minus the norm that its gradient would have if the group were zero.
    pub threshold_margins: Vec<f64>,
}

/// The result of updating one group. The step and the margin are for columns of unit norm.
pub(super) struct Update {
    threshold_margin: f64,
    step: f64,
    changes_support: bool,
}

/// Minimizes over each of `groups` in turn.
pub(super) fn sweep<M: QuadraticModel, P: Penalty>(
    iterate: &mut Iterate<M, P>,
    groups: &[usize],
    (hessian, blocks): (Hessian, &mut BlockCache),
    runtime: &Runtime,
) -> Result<SweepSummary> {
    let needs_prefetch = iterate.group_count() >= MIN_GROUPS_FOR_PREFETCH;
    let mut summary = SweepSummary {
        threshold_margins: Vec::with_capacity(groups.len()),
        ..SweepSummary::default()
    };
    let mut buffers = BlockBuffers::default();
    let mean_group_size = iterate.coef.len() as f64 / iterate.group_count().max(1) as f64;
    let chunk_size = count_updates_per_check(iterate.model.estimate_update_work() * mean_group_size.max(1.0));
    for (chunk_index, chunk) in groups.chunks(chunk_size).enumerate() {
        if chunk_index > 0 {
            runtime.check_interrupt()?;
        }
        for (position, &group) in chunk.iter().enumerate() {
            if iterate.penalty.column_groups().is_none() {
                iterate.model.prefetch(&chunk[position + 1..]);
                if needs_prefetch && let Some(&upcoming) = chunk.get(position + PREFETCH_DISTANCE) {
                    prefetch_at_offset(&iterate.terms[upcoming], 0);
                    prefetch_at_offset(&iterate.column_norms[upcoming], 0);
                    prefetch_at_offset(&iterate.coef[upcoming], 0);
                }
            }
            let update = if iterate.penalty.is_scalar(group) {
                update_coordinate(iterate, group)
            } else {
                let next_group = chunk.get(position + 1).copied().unwrap_or(group);
                update_block(
                    iterate,
                    (group, next_group),
                    (hessian, blocks),
                    &mut buffers,
                    runtime,
                )?
            };
            summary.threshold_margins.push(update.threshold_margin);
            if update.step != 0.0 {
                summary.update_count += 1;
                summary.support_change_count += usize::from(update.changes_support);
                summary.squared_step_sum += update.step * update.step;
                summary.max_step = summary.max_step.max(update.step);
            }
        }
    }
    iterate.model.flush_updates();
    Ok(summary)
}

/// Minimizes over a `group` of one coefficient.
#[inline(always)]
pub(super) fn update_coordinate<M: QuadraticModel, P: Penalty>(
    iterate: &mut Iterate<M, P>,
    group: usize,
) -> Update {
    let index = iterate
        .penalty
        .iterate_members(group)
        .next()
        .map_or(group, |member| member.index);
    let (term, w, column_norm) = (
        iterate.terms[group],
        iterate.coef[index],
        iterate.column_norms[index],
    );
    let curvature = column_norm * column_norm;
    let linear = iterate.model.compute_negative_gradient(0, index) + curvature * w;
    let value = term.minimize_coordinate(
        linear,
        curvature,
        0.5 * iterate.compute_coordinate_tolerance(group, 0.0),
    );
    iterate.set_coefficient(0, index, value);
    Update {
        threshold_margin: (term.l1 - linear.abs()) / column_norm,
        step: (value - w).abs() * column_norm,
        changes_support: (w == 0.0) != (value == 0.0),
    }
}

/// The scratch vectors of [`update_block`].
#[derive(Default)]
struct BlockBuffers {
    /// The scaled coefficients and negative gradient of the group, task-major.
    coef: Vec<f64>,
    gradient: Vec<f64>,
    /// One entry for each task.
    column_values: Vec<f64>,
    solver_scratch: Vec<f64>,
}

/// Minimizes over a `group` of several coefficients, while the columns of `next_group` are prefetched.
fn update_block<M: QuadraticModel, P: Penalty>(
    iterate: &mut Iterate<M, P>,
    (group, next_group): (usize, usize),
    (hessian, blocks): (Hessian, &mut BlockCache),
    BlockBuffers {
        coef,
        gradient,
        column_values,
        solver_scratch,
    }: &mut BlockBuffers,
    runtime: &Runtime,
) -> Result<Update> {
    let (penalty, term, block_norm) = (
        iterate.penalty,
        iterate.terms[group],
        iterate.block_norms()[group],
    );
    let (members, column_count) = (penalty.iterate_members(group), iterate.column_count());
    let size = members.len();
    column_values.resize(iterate.task_count(), 0.0);
    coef.resize(size * iterate.task_count(), 0.0);
    gradient.resize(coef.len(), 0.0);
    for (k, Member { index, scale }) in members.clone().enumerate() {
        iterate.model.compute_block_gradient(index, column_values);
        let reciprocal = scale.recip();
        for (task, value) in column_values.iter().enumerate() {
            gradient[task * size + k] = value * reciprocal;
            coef[task * size + k] = iterate.coef[task * column_count + index] * scale;
        }
    }

    let (was_zero, tolerance) = (
        coef.iter().all(|&w| w == 0.0),
        0.5 * iterate.compute_coordinate_tolerance(group, 0.0),
    );
    let build_update = |linear_norm: f64, step: f64, is_zero: bool| Update {
        threshold_margin: (term.l1 - linear_norm) / block_norm,
        step,
        changes_support: was_zero != is_zero,
    };
    if was_zero {
        let gradient_norm = norm(gradient.iter().copied());
        if term.compute_kkt_violation(0.0, gradient_norm) <= tolerance {
            return Ok(build_update(gradient_norm, 0.0, true));
        }
    }
    let linear_norm = match penalty.column_groups().filter(|_| size > 1) {
        Some(groups) => blocks
            .get_or_compute(groups, group, hessian, &iterate.column_norms, runtime)?
            .minimize(term, coef, gradient, tolerance, solver_scratch),
        None => term.minimize_isotropic_block(coef, gradient, block_norm * block_norm, tolerance),
    };

    let (mut squared_step, mut next_members) = (0.0, penalty.iterate_members(next_group));
    for (k, Member { index, scale }) in members.enumerate() {
        let reciprocal = scale.recip();
        for (task, change) in column_values.iter_mut().enumerate() {
            let value = coef[task * size + k] * reciprocal;
            *change = value - std::mem::replace(&mut iterate.coef[task * column_count + index], value);
            squared_step += (*change * iterate.column_norms[index]).powi(2);
        }
        iterate
            .model
            .prefetch(next_members.next().map(|member| member.index).as_slice());
        iterate.model.update_block(index, column_values);
    }
    Ok(build_update(
        linear_norm,
        squared_step.sqrt(),
        coef.iter().all(|&w| w == 0.0),
    ))
}

/// While sweeps are slow, tries one in random order at doubling intervals. If it decreases the objective far more than
/// the sweep before it, all later sweeps are shuffled. The shuffle is seeded, so fits are repeatable.
#[derive(Default)]
pub(super) struct SweepOrder {
    sweep_count: usize,
    last_trial: usize,
    /// The decreases of the objective in the last two sweeps.
    decreases: [f64; 2],
    is_random: bool,
}

impl SweepOrder {
    fn is_trial_due(&self) -> bool {
        self.sweep_count >= FIRST_SHUFFLE_TRIAL.max(2 * self.last_trial)
            && self.decreases[1] > SLOW_DECREASE_RATIO * self.decreases[0]
    }

    /// A permutation of `groups`, if the next sweep is to be shuffled.
    pub fn shuffle_groups(&self, groups: &[usize], runtime: &Runtime) -> Option<Vec<usize>> {
        runtime
            .methods()
            .select(Method::ShuffledSweeps, self.is_random || self.is_trial_due())
            .then(|| {
                runtime.methods().record(Method::ShuffledSweeps);
                shuffle(groups.to_vec(), self.sweep_count)
            })
    }

    /// Marks the next sweep as not comparable with the earlier ones.
    pub fn reset_history(&mut self) {
        self.decreases = [f64::INFINITY; 2];
    }

    pub fn record_decrease(&mut self, decrease: f64) {
        if !self.is_random && self.is_trial_due() {
            self.is_random = decrease > MIN_SHUFFLE_GAIN * self.decreases[1];
            self.last_trial = self.sweep_count;
        }
        self.decreases = [self.decreases[1], decrease];
        self.sweep_count += 1;
    }
}
