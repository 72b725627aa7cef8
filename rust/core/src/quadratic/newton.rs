//! The active-set Newton step, which makes a single-task solution exact (Osborne, Presnell and Turlach, 2000).
//!
//! While no coefficient reaches a breakpoint, the objective is a quadratic in the free ones, with the Hessian
//! `H = G + diag(l2)`. The step moves toward its minimum, fixes the coefficients that block it, and repeats. Every move
//! lowers the objective.
//!
//! Along an elastic-net path, `l2` moves away from the diagonal that was factored. The old factor then preconditions
//! conjugate gradients, which need no product with `G`: if `U'U z = b` then `H z = b - E z`, where `E` is the diagonal
//! by which the two differ. With a current factor, the first iteration is the exact step.
//!
//! A free column that the factor's columns span defines a null-space direction, along which the fit is constant and the
//! penalty linear. The step follows it until a coefficient is fixed. A Gram matrix cannot distinguish a dependent column
//! from a nearly dependent one, so where that matters, the curvature is computed from the rows.

use super::cholesky::{FactorColumn, UpdatableCholesky};
use super::hessian::Hessian;
use super::iterate::Iterate;
use super::model::QuadraticModel;
use crate::cost_model::quadratic::{INEXACT_CG_DECREASE, compute_max_l2_ratio, estimate_newton_work};
use crate::kernels::{MatrixRef, axpy, dot};
use crate::linalg::{CgState, map_in_place, zip_in_place};
use crate::penalty::Penalty;
use crate::random::hash_to_uniform;
use crate::tolerances::{
    MAX_PIVOT_ERROR_GROWTH, MIN_ACCURATE_EIGENVALUE, NEGLIGIBLE_FRACTION, NULL_DIRECTION_ERROR,
    PIVOT_THRESHOLDS, SINGULAR_CURVATURE_FRACTION, UNKNOWN_CURVATURE_FACTOR,
};
use crate::{Result, Runtime};

pub(super) struct Newton<'a, M, P> {
    iterate: &'a mut Iterate<M, P>,
    cholesky: &'a mut UpdatableCholesky,
    hessian: Hessian<'a>,
    gram: MatrixRef<'a>,
    runtime: &'a Runtime<'a>,
}

/// A step over the columns of the factor, and its product with `H`.
struct SearchDirection {
    step: Vec<f64>,
    hessian_product: Vec<f64>,
}

/// The positions in a step of the coefficients that reach a breakpoint, each with that breakpoint.
type BlockingConstraints = Vec<(usize, f64)>;

/// One unit of a column, less the combination of the factor's columns that is nearest to it.
struct NullSpaceDirection {
    /// Those of the factor, and last that of the column.
    indices: Vec<usize>,
    entries: Vec<f64>,
    /// The sum of the absolute entries times the norms of their columns.
    magnitude: f64,
    /// The curvature along it, according to the factor.
    pivot: f64,
}

impl NullSpaceDirection {
    fn estimate_pivot_rounding(&self) -> f64 {
        f64::EPSILON * self.magnitude * self.magnitude
    }

    /// The ratio of the true to the nominal rounding error, if the pivot is pure rounding.
    fn estimate_error_growth(&self) -> f64 {
        (self.pivot.abs() / self.estimate_pivot_rounding()).max(1.0)
    }
}

impl<'a, M: QuadraticModel, P: Penalty> Newton<'a, M, P> {
    /// `iterate` has a single task, and `gram` is the matrix of `hessian`.
    pub fn new(
        iterate: &'a mut Iterate<M, P>,
        cholesky: &'a mut UpdatableCholesky,
        (hessian, gram): (Hessian<'a>, MatrixRef<'a>),
        runtime: &'a Runtime<'a>,
    ) -> Self {
        Self {
            iterate,
            cholesky,
            hessian,
            gram,
            runtime,
        }
    }

    /// Minimizes over the free coefficients, and resets the model. `may_be_inexact` lets conjugate gradients stop early.
    pub fn minimize_on_support(&mut self, may_be_inexact: bool) -> Result<()> {
        for column in self.update_factor()? {
            self.resolve_dependent_column(column)?;
        }
        let mut reduced_gradients = vec![0.0; self.iterate.group_count()];
        for column in self.cholesky.columns() {
            reduced_gradients[column.index] = compute_negative_reduced_gradient(self.iterate, column.index);
        }
        // Each repetition fixes at least one coefficient.
        while !self.run_conjugate_gradients(&mut reduced_gradients, may_be_inexact)? {
            self.remove_fixed_columns()?;
        }
        self.iterate.model.reset(&self.iterate.coef);
        Ok(())
    }

    /// The work of the next [`Self::minimize_on_support`].
    pub fn estimate_work(&self, free_count: usize) -> f64 {
        let reusable = self
            .cholesky
            .columns()
            .iter()
            .filter(|column| self.is_free(column.index));
        estimate_newton_work(
            free_count,
            free_count.saturating_sub(if self.is_factor_stale() {
                0
            } else {
                reusable.count()
            }),
        )
    }

    /// Whether the rounding of the Gram matrix may cause a relative error above 1e-9 in the factored coefficients.
    pub fn is_ill_conditioned(&self) -> bool {
        let compute_scales = || {
            self.cholesky
                .diagonal()
                .iter()
                .map(|entry| entry.sqrt())
                .collect::<Vec<_>>()
        };
        self.cholesky.compute_min_relative_pivot() < PIVOT_THRESHOLDS[0]
            && has_small_eigenvalue(&compute_scales(), |x| self.cholesky.solve(x))
    }

    // The factor

    /// Makes the free coefficients the columns of the factor, except for the dependent ones, which it returns.
    pub fn update_factor(&mut self) -> Result<Vec<FactorColumn>> {
        if self.is_factor_stale() {
            self.cholesky.truncate(0);
        }
        self.remove_fixed_columns()?;
        let mut is_missing: Vec<bool> = (0..self.iterate.group_count())
            .map(|index| self.is_free(index))
            .collect();
        for column in self.cholesky.columns() {
            is_missing[column.index] = false;
        }
        let missing = (0..is_missing.len()).filter(|&index| is_missing[index]);
        let mut columns: Vec<FactorColumn> = missing
            .map(|index| FactorColumn {
                index,
                l2: self.iterate.terms[index].l2,
            })
            .collect();
        // Small coefficients are the likeliest to leave, and removal is cheapest from the end.
        let compute_magnitude = |column: &FactorColumn| {
            self.iterate.coef[column.index].abs() * self.iterate.column_norms[column.index]
        };
        columns.sort_by(|a, b| compute_magnitude(b).total_cmp(&compute_magnitude(a)));
        self.cholesky.insert(self.gram, &columns, self.runtime)
    }

    fn is_free(&self, index: usize) -> bool {
        self.iterate.terms[index].is_free(self.iterate.coef[index])
    }

    fn remove_fixed_columns(&mut self) -> Result<()> {
        let iterate = &*self.iterate;
        self.cholesky.retain(
            self.gram,
            |index| iterate.terms[index].is_free(iterate.coef[index]),
            self.runtime,
        )
    }

    fn is_factor_stale(&self) -> bool {
        let max_ratio = compute_max_l2_ratio(self.cholesky.len());
        self.cholesky.columns().iter().any(|column| {
            let l2 = self.iterate.terms[column.index].l2;
            column.l2 > max_ratio * l2 || l2 > max_ratio * column.l2
        })
    }

    // The step on the factored columns

    /// Returns `false` if a blocking constraint ended the iteration. `reduced_gradients` is indexed like the
    /// coefficients, and is then updated at the factor's columns.
    fn run_conjugate_gradients(
        &mut self,
        reduced_gradients: &mut [f64],
        may_be_inexact: bool,
    ) -> Result<bool> {
        /// The next Newton step restarts an iteration that has not converged by then.
        const MAX_ITERATION_COUNT: usize = 60;
        let columns = self.cholesky.columns();
        let indices: Vec<usize> = columns.iter().map(|column| column.index).collect();
        let l2_errors: Vec<f64> = columns
            .iter()
            .map(|column| column.l2 - self.iterate.terms[column.index].l2)
            .collect();
        let compute_tolerance = |&index: &usize| {
            0.25 * self
                .iterate
                .compute_coordinate_tolerance(index, self.iterate.coef[index])
        };
        let tolerances: Vec<f64> = indices.iter().map(compute_tolerance).collect();
        let mut state = CgState::with_external_preconditioner(
            indices.iter().map(|&index| reduced_gradients[index]).collect(),
        );
        let [mut preconditioned, mut product, mut step] = std::array::from_fn(|_| vec![0.0; indices.len()]);
        let (mut initial_residual_square, mut previous_residual_square) = (0.0, f64::INFINITY);
        for iteration in 0..MAX_ITERATION_COUNT {
            if indices.len() > 256 {
                self.runtime.check_interrupt()?;
            }
            preconditioned.copy_from_slice(&state.residual);
            self.cholesky.solve(&mut preconditioned);
            state.update_direction_from(&preconditioned);
            let residual_square = state.residual_square();
            // The product of `H` with the direction follows the direction's own recurrence.
            let beta = residual_square / std::mem::replace(&mut previous_residual_square, residual_square);
            for k in 0..indices.len() {
                product[k] = state.residual[k] - l2_errors[k] * preconditioned[k] + beta * product[k];
            }
            let length = state.compute_step_size(dot(state.direction(), &product));
            if !(length > 0.0 && length.is_finite()) {
                break;
            }
            if iteration == 0 {
                initial_residual_square = residual_square;
            }
            zip_in_place(&mut step, state.direction(), |_, entry| length * entry);
            if let Some(first_blocking) = self.find_first_blocking_constraint(&indices, &step) {
                map_in_place(&mut product, |entry| length * entry);
                let direction = SearchDirection {
                    step,
                    hessian_product: product,
                };
                self.take_projected_step(&indices, &direction, &mut state.residual, first_blocking);
                indices
                    .iter()
                    .zip(&state.residual)
                    .for_each(|(&index, &value)| reduced_gradients[index] = value);
                return Ok(false);
            }
            indices
                .iter()
                .zip(&step)
                .for_each(|(&index, change)| self.iterate.coef[index] += change);
            state.take_step(length, &product, self.runtime)?;
            let has_converged =
                (state.residual.iter().zip(&tolerances)).all(|(value, tolerance)| value.abs() <= *tolerance);
            if has_converged
                || (may_be_inexact && residual_square < INEXACT_CG_DECREASE * initial_residual_square)
            {
                break;
            }
        }
        Ok(true)
    }

    /// The coefficients that `length` times `step` would take to a breakpoint, or to within rounding of one.
    fn find_blocking_constraints(&self, indices: &[usize], step: &[f64], length: f64) -> BlockingConstraints {
        let mut constraints = Vec::new();
        for (position, (&index, &change)) in indices.iter().zip(step).enumerate() {
            let (term, w, norm) = (
                self.iterate.terms[index],
                self.iterate.coef[index],
                self.iterate.column_norms[index],
            );
            let margin = self.iterate.compute_unit_roundoff() * norm / (norm * norm + term.l2);
            if term.may_reach_breakpoint(w, w + length * change, 2.0 * margin) {
                let (low, high) = term.find_smooth_interval(w);
                let breakpoint = if change < 0.0 { low } else { high };
                if (breakpoint - w).abs() - length * change.abs() <= margin {
                    constraints.push((position, breakpoint));
                }
            }
        }
        constraints
    }

    /// The fraction of `step`, at most 1, at which the first constraint blocks, and that constraint.
    fn find_first_blocking_constraint(&self, indices: &[usize], step: &[f64]) -> Option<(f64, (usize, f64))> {
        let compute_length = |(k, breakpoint): (usize, f64)| {
            ((breakpoint - self.iterate.coef[indices[k]]) / step[k])
                .abs()
                .min(1.0)
        };
        let constraints = self.find_blocking_constraints(indices, step, 1.0).into_iter();
        constraints
            .map(|constraint| (compute_length(constraint), constraint))
            .min_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// Takes the part of a step that lowers the objective most: up to the first blocking constraint, or farther with each
    /// blocked coefficient fixed at its breakpoint. The second fixes many coefficients for the cost of one solve.
    fn take_projected_step(
        &mut self,
        indices: &[usize],
        SearchDirection {
            step,
            hessian_product,
        }: &SearchDirection,
        residual: &mut [f64],
        (first_length, first_constraint): (f64, (usize, f64)),
    ) {
        // The changes that return the blocked coefficients from the full step to their breakpoints.
        let compute_projections = |length: f64, constraints: &BlockingConstraints| -> Vec<(usize, f64)> {
            constraints
                .iter()
                .map(|&(k, breakpoint)| (k, breakpoint - (self.iterate.coef[indices[k]] + length * step[k])))
                .collect()
        };
        let linear_decrease = dot(step, residual);
        let compute_decrease = |length: f64, constraints: &BlockingConstraints| {
            let projections = compute_projections(length, constraints);
            let compute_term = |&(k, change): &(usize, f64)| {
                let row = self.gram.row(indices[k]);
                let product: f64 = projections
                    .iter()
                    .map(|&(j, other)| row[indices[j]] * other)
                    .sum();
                change
                    * (residual[k]
                        - length * hessian_product[k]
                        - 0.5 * (product + self.iterate.terms[indices[k]].l2 * change))
            };
            // Along a nearly flat direction the projections are huge, and their terms cancel to rounding.
            let magnitude: f64 = projections
                .iter()
                .map(|&(k, change)| change.abs() * self.iterate.column_norms[indices[k]])
                .sum();
            (length - 0.5 * length * length) * linear_decrease
                + projections.iter().map(compute_term).sum::<f64>()
                - NEGLIGIBLE_FRACTION * magnitude * magnitude
        };
        let (mut best_length, mut best_constraints) = (first_length, vec![first_constraint]);
        let mut best_decrease = compute_decrease(best_length, &best_constraints);
        for length in [0.1, 0.25, 0.5, 1.0]
            .into_iter()
            .filter(|&length| length > first_length)
        {
            let constraints = self.find_blocking_constraints(indices, step, length);
            let decrease = compute_decrease(length, &constraints);
            if decrease <= best_decrease {
                break;
            }
            if !constraints.is_empty() {
                (best_decrease, best_length, best_constraints) = (decrease, length, constraints);
            }
        }
        axpy(residual, -best_length, hessian_product);
        for (k, change) in compute_projections(best_length, &best_constraints) {
            let row = self.gram.row(indices[k]);
            residual
                .iter_mut()
                .zip(indices)
                .for_each(|(value, &index)| *value -= change * row[index]);
        }
        for (&index, change) in indices.iter().zip(step) {
            self.iterate.coef[index] = self.clamp_change(index, best_length * change);
        }
        for (k, breakpoint) in best_constraints {
            self.iterate.coef[indices[k]] = breakpoint;
        }
    }

    /// A coefficient after `change`, kept within its smooth interval.
    #[inline]
    fn clamp_change(&self, index: usize, change: f64) -> f64 {
        self.iterate.terms[index].clamp_step(self.iterate.coef[index], self.iterate.coef[index] + change)
    }

    // Dependent columns

    /// Ends with `column` fixed, in the factor, or unchanged because moving it gains nothing. Each repetition of the loop
    /// fixes one coefficient.
    fn resolve_dependent_column(&mut self, column: FactorColumn) -> Result<()> {
        /// The largest factor by which a step of unknown curvature may increase the magnitude.
        const MAX_GROWTH: f64 = 4.0;
        loop {
            self.runtime.check_interrupt()?;
            let direction = self.compute_null_space_direction(column);
            if let Some(curvature) = self.find_significant_curvature(&direction)? {
                return self
                    .cholesky
                    .insert_with_pivot(self.gram, column, curvature, self.runtime);
            }
            let (term, w) = (self.iterate.terms[column.index], self.iterate.coef[column.index]);
            let entries = direction.indices.iter().zip(&direction.entries);
            let slope: f64 = entries
                .map(|(&index, entry)| entry * compute_negative_reduced_gradient(self.iterate, index))
                .sum();
            let is_flat = slope.abs() <= 0.5 * self.iterate.compute_coordinate_tolerance(column.index, w);
            if is_flat && term.l1 == 0.0 {
                return Ok(());
            }
            // Where neither direction gains anything, the sparser optimum is preferred.
            let length = if is_flat {
                -2.0 * w
            } else {
                MAX_GROWTH * self.iterate.compute_magnitude().copysign(slope) / direction.magnitude
            };
            if !self.step_until_blocked(&direction, length) {
                if !self.is_slope_significant(slope, column, &direction) {
                    return Ok(());
                }
                // A significant slope that nothing nearby blocks comes from the fit, unless the rows show that it is constant.
                let rounding = direction.estimate_pivot_rounding();
                if self
                    .compute_curvature_from_rows(&direction)?
                    .is_none_or(|value| value >= SINGULAR_CURVATURE_FRACTION * rounding)
                {
                    let pivot =
                        UNKNOWN_CURVATURE_FACTOR.max(4.0 * direction.estimate_error_growth()) * rounding;
                    return self
                        .cholesky
                        .insert_with_pivot(self.gram, column, pivot, self.runtime);
                }
                if !self.step_until_blocked(&direction, length / SINGULAR_CURVATURE_FRACTION.sqrt()) {
                    return Ok(());
                }
            }
            self.remove_fixed_columns()?;
            if !self.is_free(column.index)
                || self
                    .cholesky
                    .insert(self.gram, &[column], self.runtime)?
                    .is_empty()
            {
                return Ok(());
            }
        }
    }

    fn compute_null_space_direction(&self, column: FactorColumn) -> NullSpaceDirection {
        let row = self.gram.row(column.index);
        let mut indices: Vec<usize> = self
            .cholesky
            .columns()
            .iter()
            .map(|column| column.index)
            .collect();
        let right_side: Vec<f64> = indices.iter().map(|&index| -row[index]).collect();
        let mut entries = right_side.clone();
        self.cholesky.solve(&mut entries);
        let pivot = row[column.index] + column.l2 - dot(&right_side, &entries);
        indices.push(column.index);
        entries.push(1.0);
        let magnitude = indices
            .iter()
            .zip(&entries)
            .map(|(&index, entry)| entry.abs() * self.iterate.column_norms[index])
            .sum();
        NullSpaceDirection {
            indices,
            entries,
            magnitude,
            pivot,
        }
    }

    /// The curvature along `direction`, if it exceeds its rounding error.
    fn find_significant_curvature(&self, direction: &NullSpaceDirection) -> Result<Option<f64>> {
        let (pivot, rounding) = (direction.pivot, direction.estimate_pivot_rounding());
        if pivot <= rounding || pivot > MAX_PIVOT_ERROR_GROWTH * rounding {
            return Ok((pivot > rounding).then_some(pivot));
        }
        Ok(match self.compute_curvature_from_rows(direction)? {
            Some(curvature) => (curvature > rounding.max(0.5 * pivot)).then_some(curvature),
            // The rounding error of a sum grows with the square root of its length.
            None => {
                (pivot > rounding * 2.0 * (self.hessian.row_count() as f64).sqrt().max(8.0)).then_some(pivot)
            }
        })
    }

    fn compute_curvature_from_rows(&self, direction: &NullSpaceDirection) -> Result<Option<f64>> {
        let Some(loss) = self.hessian.rows() else {
            return Ok(None);
        };
        let entries = direction.indices.iter().zip(&direction.entries);
        let penalty_curvature: f64 = entries
            .map(|(&index, entry)| self.iterate.terms[index].l2 * entry * entry)
            .sum();
        Ok(Some(
            loss.compute_curvature(&direction.indices, &direction.entries, self.runtime)? + penalty_curvature,
        ))
    }

    /// Moves until the first constraint blocks, if one does within `length` times `direction`.
    fn step_until_blocked(&mut self, direction: &NullSpaceDirection, length: f64) -> bool {
        let step: Vec<f64> = direction.entries.iter().map(|entry| entry * length).collect();
        let Some((fraction, (blocked, breakpoint))) =
            self.find_first_blocking_constraint(&direction.indices, &step)
        else {
            return false;
        };
        // If the factor's columns span the whole column space, the fit and so the gradient stay exactly as they are.
        let is_spanning = self.cholesky.len() >= self.hessian.max_rank()
            && self.cholesky.columns().iter().all(|column| column.l2 == 0.0);
        let negligible_change = f64::EPSILON * direction.magnitude * length.abs();
        for (k, &index) in direction.indices.iter().enumerate() {
            if k == blocked || step[k].abs() * self.iterate.column_norms[index] > negligible_change {
                let value = if k == blocked {
                    breakpoint
                } else {
                    self.clamp_change(index, fraction * step[k])
                };
                if is_spanning {
                    self.iterate.coef[index] = value;
                } else {
                    self.iterate.set_coefficient(0, index, value);
                }
            }
        }
        true
    }

    /// Whether `slope` exceeds its rounding error. Following a smaller slope could make the coefficients diverge.
    fn is_slope_significant(
        &mut self,
        slope: f64,
        column: FactorColumn,
        direction: &NullSpaceDirection,
    ) -> bool {
        // The error of the direction matters until the factor's coefficients are at their own optimum.
        let compute_violation = |column: &FactorColumn| {
            compute_negative_reduced_gradient(self.iterate, column.index).abs()
                / self.iterate.column_norms[column.index]
        };
        let max_violation = self
            .cholesky
            .columns()
            .iter()
            .map(compute_violation)
            .fold(0.0, f64::max);
        let scale = direction
            .magnitude
            .min(4.0 * self.iterate.column_norms[column.index]);
        let rounding = direction.estimate_error_growth() * self.iterate.rounding_tolerance * scale;
        slope.abs() > rounding + NULL_DIRECTION_ERROR * direction.magnitude * max_violation
    }
}

/// The negative derivative of the whole objective in a free coefficient.
fn compute_negative_reduced_gradient<M: QuadraticModel, P>(iterate: &mut Iterate<M, P>, index: usize) -> f64 {
    iterate.model.compute_negative_gradient(0, index)
        - iterate.terms[index].compute_derivative(iterate.coef[index])
}

/// Whether a Hessian, equilibrated by `scales`, has an eigenvalue below [`MIN_ACCURATE_EIGENVALUE`]. It takes two steps
/// of inverse iteration with `solve`, from a start that no structure in the data is orthogonal to.
pub(super) fn has_small_eigenvalue(scales: &[f64], solve: impl Fn(&mut [f64])) -> bool {
    let mut vector: Vec<f64> = (0..scales.len()).map(hash_to_uniform).collect();
    for _ in 0..2 {
        let norm = dot(&vector, &vector).sqrt();
        vector
            .iter_mut()
            .zip(scales)
            .for_each(|(entry, scale)| *entry *= scale / norm);
        solve(&mut vector);
        vector
            .iter_mut()
            .zip(scales)
            .for_each(|(entry, scale)| *entry *= scale);
    }
    dot(&vector, &vector).sqrt() * MIN_ACCURATE_EIGENVALUE > 1.0
}
