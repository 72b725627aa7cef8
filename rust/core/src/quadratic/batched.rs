//! Coordinate descent at several alphas at once, as a warm start for a path on sparse X.
//!
//! Each stored value of a sparse column costs one cache line of the residual, however much of that line is used. So the
//! residuals of [`BATCH_SIZE`] alphas are interleaved, one in each SIMD lane, and an update for all of them takes little
//! longer than one for a single alpha. The stopping rule here is an estimate: each result is then passed to
//! [`solve_quadratic`](super::solve_quadratic), which usually finds that it already meets its criteria.

use super::anderson::compute_anderson_change;
use super::coordinate_descent::SweepOrder;
use super::iterate::Iterate;
use super::model::QuadraticModel;
use super::residual_model::{ColumnReader, PREFETCH_DISTANCE, ResidualModel};
use crate::cost_model::quadratic::{
    MAX_BATCHED_ITERATION_COUNT, MAX_EXACT_ITERATION_COUNT, NEARLY_ACTIVE_FRACTION, STABLE_SWEEP_COUNT,
    count_updates_per_check,
};
use crate::kernels::{Matrix, build_array, prefetch_at_offset, vectorize};
use crate::penalty::{ElasticNet, ScalarPenalty};
use crate::tolerances::{MAX_EXACT_SUPPORT_SIZE, NEGLIGIBLE_FRACTION, RELATIVE_KKT_TOLERANCE};
use crate::{Method, Result, Runtime};

/// The values in a cache line.
pub(crate) const BATCH_SIZE: usize = 8;

/// One value for each alpha.
pub(crate) type AlphaBatch = [f64; BATCH_SIZE];

/// Moves `coef` toward the solutions at `alphas`, and returns the number of iterations. `iterate` is at zero with the
/// terms of `alpha = 1`, and does not change.
pub(crate) fn solve_alpha_batch(
    iterate: &mut Iterate<ResidualModel, ElasticNet>,
    alphas: AlphaBatch,
    coef: &mut [AlphaBatch],
    tolerance: f64,
    runtime: &Runtime,
) -> Result<usize> {
    runtime.methods().record(Method::BatchedCoordinateDescent);
    let mut descent = BatchedCoordinateDescent {
        rounding_tolerance: iterate.estimate_gradient_rounding(),
        kkt_tolerance: iterate.compute_kkt_tolerance(),
        gap_tolerance: tolerance,
        chunk_size: count_updates_per_check(iterate.model.estimate_update_work()),
        residuals: Matrix::zeros(1, BATCH_SIZE * iterate.model.null_residuals.column_count())?,
        fitted_means: [0.0; BATCH_SIZE],
        reader: &mut iterate.model.reader,
        unit_terms: &iterate.terms,
        column_norms: &iterate.column_norms,
        alphas,
        coef,
        runtime,
    };
    descent.initialize_residuals(&iterate.model.null_residuals[0]);
    descent.run()
}

struct BatchedCoordinateDescent<'a, 'r> {
    coef: &'a mut [AlphaBatch],
    alphas: AlphaBatch,
    reader: &'a mut ColumnReader<'r>,
    /// As in a [`ResidualModel`], but interleaved.
    residuals: Matrix,
    fitted_means: AlphaBatch,
    unit_terms: &'a [ScalarPenalty],
    column_norms: &'a [f64],
    rounding_tolerance: f64,
    kkt_tolerance: f64,
    gap_tolerance: f64,
    chunk_size: usize,
    runtime: &'a Runtime<'a>,
}

/// The KKT violations of the coordinates that a sweep updated, each measured just before its update.
#[derive(Default, Clone, Copy)]
struct Violations {
    /// For columns of unit norm.
    max: AlphaBatch,
    sum_of_squares: AlphaBatch,
    /// The largest violation over its unit L1 term, and the sum of the squares over their unit L2 terms.
    max_over_l1: AlphaBatch,
    sum_of_squares_over_l2: AlphaBatch,
}

/// Per-alpha quantities that change slowly, and so are computed once per iteration and not after each sweep.
struct Totals {
    objective: AlphaBatch,
    /// The L1 term at `alpha = 1`.
    l1_norm: AlphaBatch,
    requires_exactness: [bool; BATCH_SIZE],
}

impl BatchedCoordinateDescent<'_, '_> {
    /// Each iteration sweeps all columns once, and then the nearly active ones several times, and extrapolates.
    fn run(&mut self) -> Result<usize> {
        let (all_indices, mut order) = ((0..self.coef.len()).collect::<Vec<_>>(), SweepOrder::default());
        for iteration in 0..MAX_BATCHED_ITERATION_COUNT {
            let (violations, nearly_active) = self.sweep(&all_indices)?;
            let totals = self.compute_totals();
            let is_slow = iteration == MAX_EXACT_ITERATION_COUNT && totals.requires_exactness.contains(&true);
            if is_slow || self.has_converged(&violations, &totals) {
                return Ok(iteration);
            }
            order.reset_history();
            let mut history = vec![self.gather_coefficients(&nearly_active)];
            for _ in 0..STABLE_SWEEP_COUNT {
                let shuffled = order.shuffle_groups(&nearly_active, self.runtime);
                let (violations, _) = self.sweep(shuffled.as_ref().unwrap_or(&nearly_active))?;
                order.record_decrease(violations.sum_of_squares.iter().sum());
                if self.has_converged(&violations, &totals) {
                    break;
                }
                // The extrapolation assumes that each sweep applies the same map.
                if shuffled.is_none() {
                    history.push(self.gather_coefficients(&nearly_active));
                }
            }
            let is_complete = history.len() > STABLE_SWEEP_COUNT;
            if is_complete && self.runtime.methods().select(Method::AndersonAcceleration, true) {
                self.extrapolate(&nearly_active, &history)?;
            }
        }
        Ok(MAX_BATCHED_ITERATION_COUNT)
    }

    fn gather_coefficients(&self, indices: &[usize]) -> Vec<f64> {
        indices.iter().flat_map(|&index| self.coef[index]).collect()
    }

    /// Takes the Anderson step from the `history` of `indices`, unless it raises the sum of the objectives. All lanes share
    /// its weights, since a sweep is nearly the same map in each.
    fn extrapolate(&mut self, indices: &[usize], history: &[Vec<f64>]) -> Result<()> {
        self.runtime.methods().record(Method::AndersonAcceleration);
        let norms: Vec<f64> = indices
            .iter()
            .flat_map(|&index| [self.column_norms[index]; BATCH_SIZE])
            .collect();
        let Some(change) = compute_anderson_change(history, &norms, self.runtime)? else {
            return Ok(());
        };
        let previous: Vec<AlphaBatch> = indices.iter().map(|&index| self.coef[index]).collect();
        let candidate: Vec<AlphaBatch> = (indices
            .iter()
            .zip(&previous)
            .zip(change.as_chunks::<BATCH_SIZE>().0))
        .map(|((&index, w), change)| {
            build_array(|k| self.unit_terms[index].clamp_step(w[k], w[k] + change[k]))
        })
        .collect();
        let compute_objective = |descent: &Self| descent.compute_totals().objective.iter().sum::<f64>();
        // Near the optimum the change is below the rounding of the objective, and the candidate is trusted.
        let max_objective = (1.0 + NEGLIGIBLE_FRACTION) * compute_objective(self);
        self.set_coefficients(indices, &candidate);
        let is_better = compute_objective(self) <= max_objective;
        if !is_better {
            self.set_coefficients(indices, &previous);
        }
        Ok(())
    }

    fn set_coefficients(&mut self, indices: &[usize], values: &[AlphaBatch]) {
        vectorize(
            #[inline(always)]
            || {
                for (position, (&index, &after)) in indices.iter().zip(values).enumerate() {
                    self.prefetch(&indices[position + 1..]);
                    let before = std::mem::replace(&mut self.coef[index], after);
                    let changes = build_array(|k| after[k] - before[k]);
                    if is_any_nonzero(changes) {
                        self.update_residuals(index, changes);
                    }
                }
            },
        );
    }

    /// The duality gap is of first order in the violations without L2 terms, and of second order with them. A sweep
    /// ends with smaller violations than it measured, so this is conservative.
    fn has_converged(&self, violations: &Violations, totals: &Totals) -> bool {
        (0..BATCH_SIZE).all(|k| {
            let gap = (violations.max_over_l1[k] * totals.l1_norm[k])
                .min(0.5 * violations.sum_of_squares_over_l2[k] / self.alphas[k]);
            violations.max[k] <= self.kkt_tolerance
                || (!totals.requires_exactness[k] && gap <= 2.0 * self.gap_tolerance * totals.objective[k])
        })
    }

    fn compute_totals(&self) -> Totals {
        vectorize(
            #[inline(always)]
            || {
                let [mut squared_residual, mut l1_norm, mut l2_norm, mut support_size] =
                    [[0.0; BATCH_SIZE]; 4];
                for (i, r) in self.residuals[0].as_chunks::<BATCH_SIZE>().0.iter().enumerate() {
                    let scale = self.reader.weights.map_or(1.0, |weights| {
                        if weights[i] > 0.0 { weights[i].recip() } else { 0.0 }
                    });
                    squared_residual = build_array(|k| squared_residual[k] + r[k] * (r[k] * scale));
                }
                for (w, term) in self.coef.iter().zip(self.unit_terms) {
                    l1_norm = build_array(|k| l1_norm[k] + term.l1 * w[k].abs());
                    l2_norm = build_array(|k| l2_norm[k] + term.l2 * w[k] * w[k]);
                    support_size = build_array(|k| support_size[k] + f64::from(w[k] != 0.0));
                }
                let objective = build_array(|k| {
                    let loss =
                        0.5 * (squared_residual[k] * self.reader.normalizer - self.fitted_means[k].powi(2));
                    loss + self.alphas[k] * (l1_norm[k] + 0.5 * l2_norm[k])
                });
                Totals {
                    objective,
                    l1_norm,
                    requires_exactness: support_size.map(|size| size <= MAX_EXACT_SUPPORT_SIZE as f64),
                }
            },
        )
    }

    fn initialize_residuals(&mut self, null_residual: &[f64]) {
        vectorize(
            #[inline(always)]
            || {
                let residuals = self.residuals[0].as_chunks_mut::<BATCH_SIZE>().0;
                residuals
                    .iter_mut()
                    .zip(null_residual)
                    .for_each(|(residual, &y)| *residual = [y; BATCH_SIZE]);
                for index in 0..self.coef.len() {
                    if is_any_nonzero(self.coef[index]) {
                        self.update_residuals(index, self.coef[index]);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn update_residuals(&mut self, index: usize, changes: AlphaBatch) {
        let (residuals, weights) = (
            self.residuals[0].as_chunks_mut::<BATCH_SIZE>().0,
            self.reader.weights,
        );
        self.reader
            .read_column(index)
            .add_to_each(residuals, build_array(|k| -changes[k]), weights);
        self.fitted_means = build_array(|k| self.fitted_means[k] + changes[k] * self.reader.means[index]);
    }

    /// Minimizes over each of `indices` in turn. Also returns those that are nearly active at any alpha.
    fn sweep(&mut self, indices: &[usize]) -> Result<(Violations, Vec<usize>)> {
        let (mut violations, mut nearly_active) = (Violations::default(), Vec::new());
        for chunk in indices.chunks(self.chunk_size) {
            self.runtime.check_interrupt()?;
            violations = vectorize(
                #[inline(always)]
                || {
                    let mut violations = violations;
                    for (position, &index) in chunk.iter().enumerate() {
                        self.prefetch(&chunk[position + 1..]);
                        if self.update_coordinate(index, &mut violations) {
                            nearly_active.push(index);
                        }
                    }
                    violations
                },
            );
        }
        Ok((violations, nearly_active))
    }

    /// The residuals evict the terms and coefficients from the cache, so those are prefetched too.
    #[inline(always)]
    fn prefetch(&self, upcoming_indices: &[usize]) {
        self.reader.prefetch(upcoming_indices);
        if let Some(&index) = upcoming_indices.get(PREFETCH_DISTANCE) {
            prefetch_at_offset(&self.unit_terms[index], 0);
            prefetch_at_offset(&self.coef[index][0], 0);
            prefetch_at_offset(&self.coef[index][0], BATCH_SIZE - 1);
        }
    }

    /// Returns whether the coefficient is nearly active.
    #[inline(always)]
    fn update_coordinate(&mut self, index: usize, violations: &mut Violations) -> bool {
        let (term, norm, before) = (self.unit_terms[index], self.column_norms[index], self.coef[index]);
        let products = self
            .reader
            .read_column(index)
            .dot_each(self.residuals[0].as_chunks::<BATCH_SIZE>().0);
        let (curvature, mean, normalizer) = (norm * norm, self.reader.means[index], self.reader.normalizer);
        let linear: AlphaBatch =
            build_array(|k| products[k] * normalizer + self.fitted_means[k] * mean + curvature * before[k]);
        let l1: AlphaBatch = build_array(|k| term.l1 * self.alphas[k]);
        let l2: AlphaBatch = build_array(|k| term.l2 * self.alphas[k]);
        let after: AlphaBatch = build_array(
            #[inline(always)]
            |k| {
                let tolerance = 0.5 * (self.rounding_tolerance * norm + RELATIVE_KKT_TOLERANCE * l1[k]);
                ScalarPenalty {
                    l1: l1[k],
                    l2: l2[k],
                    ..term
                }
                .minimize_coordinate(linear[k], curvature, tolerance)
            },
        );
        let changes: AlphaBatch = build_array(|k| after[k] - before[k]);
        if is_any_nonzero(changes) {
            self.coef[index] = after;
            self.update_residuals(index, changes);
            let removed: AlphaBatch = build_array(|k| changes[k].abs() * (curvature + l2[k]));
            let (inverse_norm, inverse_l1, inverse_l2) = (norm.recip(), term.l1.recip(), term.l2.recip());
            violations.max = build_array(|k| select_max(removed[k] * inverse_norm, violations.max[k]));
            violations.sum_of_squares =
                build_array(|k| violations.sum_of_squares[k] + (removed[k] * inverse_norm).powi(2));
            if term.is_penalized() {
                violations.max_over_l1 =
                    build_array(|k| select_max(removed[k] * inverse_l1, violations.max_over_l1[k]));
                violations.sum_of_squares_over_l2 =
                    build_array(|k| violations.sum_of_squares_over_l2[k] + removed[k].powi(2) * inverse_l2);
            }
        }
        is_any_nonzero(build_array(|k| {
            after[k].abs() + select_max(linear[k].abs() - NEARLY_ACTIVE_FRACTION * l1[k], 0.0)
        }))
    }
}

#[inline(always)]
#[expect(
    clippy::needless_bitwise_bool,
    reason = "without branches it is one comparison"
)]
fn is_any_nonzero(values: AlphaBatch) -> bool {
    values.iter().fold(false, |any, &value| any | (value != 0.0))
}

/// Unlike `f64::max`, this is one instruction. It returns `other` if `value` is NaN.
#[inline(always)]
fn select_max(value: f64, other: f64) -> f64 {
    if value > other { value } else { other }
}
