//! An active-set method on an updatable QR factorization, after Lawson and Hanson (1974), for any scalar penalties:
//!
//! ```text
//! minimize  1/2 |b - A w|^2 + sum_j h_j(w_j)
//! ```
//!
//! From the projection of zero, the column with the largest violation becomes free, and the free coefficients move toward
//! their optimum until one reaches a breakpoint and is fixed. Every move lowers the objective. A column that is nearly
//! dependent has a small violation, so the free columns are well conditioned wherever there is a choice.
//!
//! An L2 term is one more row of `A`. It is measured from the projection of zero, so that a bound that excludes zero
//! cannot dominate the residual.

use super::reduced::ColumnErrors;
use crate::kernels::{MatrixRef, axpy, dot, norm};
use crate::linalg::{Projection, UpdatableQr};
use crate::penalty::ScalarPenalty;
use crate::quadratic::newton::has_small_eigenvalue;
use crate::tolerances::PROJECTION_ROUNDING;
use crate::{Result, Runtime};

/// A coefficient that may move within one smooth interval of its penalty.
struct FreeVariable {
    index: usize,
    interval: (f64, f64),
    /// The derivative of its penalty, less the part that its L2 row accounts for, for a unit column.
    derivative: f64,
}

pub(super) struct ActiveSet<'a> {
    /// One row for each column of `A`.
    columns: MatrixRef<'a>,
    target: &'a [f64],
    terms: &'a [ScalarPenalty],
    errors: &'a ColumnErrors,
    /// The norm of each column without its L2 row, and with it.
    data_norms: Vec<f64>,
    augmented_norms: Vec<f64>,
    augmented_row_count: usize,
    free: Vec<FreeVariable>,
    /// Of the free variables' unit columns.
    qr: UpdatableQr,
    coef: Vec<f64>,
}

impl<'a> ActiveSet<'a> {
    pub fn solve(
        columns: MatrixRef<'a>,
        target: &'a [f64],
        terms: &'a [ScalarPenalty],
        errors: &'a ColumnErrors,
        runtime: &Runtime,
    ) -> Result<Self> {
        /// Only rounding could make the average column enter more often.
        const MAX_ENTRIES_PER_COLUMN: usize = 30;
        let data_norms: Vec<f64> = (0..terms.len())
            .map(|index| norm(columns.row(index).iter().copied()))
            .collect();
        let mut active_set = Self {
            columns,
            target,
            terms,
            errors,
            augmented_norms: data_norms
                .iter()
                .zip(terms)
                .map(|(norm, term)| norm.hypot(term.l2.sqrt()))
                .collect(),
            data_norms,
            augmented_row_count: target.len()
                + if terms.iter().any(|term| term.l2 > 0.0) {
                    terms.len()
                } else {
                    0
                },
            free: Vec::new(),
            qr: UpdatableQr::default(),
            coef: terms.iter().map(|term| term.project_zero()).collect(),
        };
        // A column that was rejected, or that was fixed again at once, is not tried until something has moved.
        let (mut residual, mut was_tried) = (active_set.compute_residual(), vec![false; terms.len()]);
        for _ in 0..MAX_ENTRIES_PER_COLUMN * terms.len() {
            let Some(index) = active_set.free_largest_violator(&residual, &mut was_tried, runtime)? else {
                break;
            };
            let before = active_set.coef[index];
            residual = active_set.minimize_free_variables(runtime)?;
            if active_set.coef[index] != before {
                was_tried.fill(false);
            }
        }
        active_set.minimize_free_variables(runtime)?;
        Ok(active_set)
    }

    pub fn into_coef(self) -> Vec<f64> {
        self.coef
    }

    /// Whether the rounding of a Gram matrix would cause a relative error above 1e-9 in the free coefficients.
    pub fn is_ill_conditioned(&self) -> bool {
        has_small_eigenvalue(&vec![1.0; self.free.len()], |x| {
            self.qr.solve_r_transposed(x);
            self.qr.solve_r(x);
        })
    }

    /// Column `index` of `A`, including its L2 row, scaled to unit norm.
    fn build_unit_column(&self, index: usize) -> Vec<f64> {
        let (mut column, scale) = (
            vec![0.0; self.augmented_row_count],
            self.augmented_norms[index].recip(),
        );
        let (data_rows, l2_rows) = column.split_at_mut(self.target.len());
        axpy(data_rows, scale, self.columns.row(index));
        if let Some(entry) = l2_rows.get_mut(index) {
            *entry = scale * self.terms[index].l2.sqrt();
        }
        column
    }

    fn compute_residual(&self) -> Vec<f64> {
        let mut residual = self.target.to_vec();
        residual.resize(self.augmented_row_count, 0.0);
        for (index, &w) in self.coef.iter().enumerate().filter(|entry| *entry.1 != 0.0) {
            axpy(&mut residual[..self.target.len()], -w, self.columns.row(index));
            if let Some(entry) = residual.get_mut(self.target.len() + index) {
                *entry = self.terms[index].l2.sqrt() * (self.terms[index].project_zero() - w);
            }
        }
        residual
    }

    /// Frees the fixed coefficient with the largest violation that is more than rounding, and returns its index.
    fn free_largest_violator(
        &mut self,
        residual: &[f64],
        was_tried: &mut [bool],
        runtime: &Runtime,
    ) -> Result<Option<usize>> {
        for variable in &self.free {
            was_tried[variable.index] = true;
        }
        let mut violators: Vec<(f64, FreeVariable)> = (0..was_tried.len())
            .filter(|&index| !was_tried[index] && self.augmented_norms[index] > 0.0)
            .filter_map(|index| self.find_violation(index, residual))
            .collect();
        violators.sort_by(|a, b| b.0.abs().total_cmp(&a.0.abs()));
        for (violation, variable) in violators {
            runtime.check_interrupt()?;
            let index = variable.index;
            let projection = self.qr.project(self.build_unit_column(index));
            was_tried[index] = true;
            if self.is_violation_significant(violation, &variable, &projection, residual) {
                self.qr.push(projection);
                self.free.push(variable);
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// The signed violation of a fixed coefficient for a unit column, and the free variable that it would become.
    fn find_violation(&self, index: usize, residual: &[f64]) -> Option<(f64, FreeVariable)> {
        let (term, w, column_norm) = (self.terms[index], self.coef[index], self.augmented_norms[index]);
        let negative_gradient = dot(self.columns.row(index), &residual[..self.target.len()]);
        let violation = term.compute_kkt_violation(w, negative_gradient);
        let increases = negative_gradient - term.l2 * w > if w < 0.0 { -term.l1 } else { term.l1 };
        let next = if increases { w.next_up() } else { w.next_down() };
        let derivative = (term.l1.copysign(next) + term.l2 * term.project_zero()) / column_norm;
        let variable = FreeVariable {
            index,
            interval: term.find_smooth_interval(next),
            derivative,
        };
        (violation > 0.0).then_some((violation.copysign(next - w) / column_norm, variable))
    }

    /// Whether `violation` exceeds its rounding error. Acting on a smaller one could make the coefficients diverge.
    fn is_violation_significant(
        &self,
        violation: f64,
        variable: &FreeVariable,
        projection: &Projection,
        residual: &[f64],
    ) -> bool {
        let combination = self.qr.solve_least_squares(projection);
        let fit_magnitude: f64 = self
            .coef
            .iter()
            .zip(&self.data_norms)
            .map(|(w, norm)| w.abs() * norm)
            .sum();
        let magnitude = norm(self.target.iter().copied()) + fit_magnitude;
        // The magnitude of the terms that cancel in the column less its projection. Its L2 row adds no rounding error.
        let data_fraction = self.data_norms[variable.index] / self.augmented_norms[variable.index];
        let cancellation = data_fraction + combination.iter().map(|entry| entry.abs()).sum::<f64>();
        let error_scale = if self.errors.is_from_moments {
            cancellation.min(4.0 * data_fraction) * magnitude
        } else {
            cancellation * norm(residual.iter().copied())
                + projection.residual_norm.min(data_fraction) * magnitude
        };
        // Exchanging a dependent column for its projection leaves the fit as it is, so only the penalty can decrease.
        let compute_derivative = |variable: &FreeVariable| {
            let term = self.terms[variable.index];
            variable.derivative
                + term.l2 * (self.coef[variable.index] - term.project_zero())
                    / self.augmented_norms[variable.index]
        };
        let projection_derivative: f64 = self
            .free
            .iter()
            .zip(&combination)
            .map(|(free, entry)| entry * compute_derivative(free))
            .sum();
        let pairs = self.free.iter().map(|free| free.index).zip(combination);
        let is_dependent = self
            .errors
            .is_dependent(variable.index, projection.residual_norm, pairs);
        violation.abs() > PROJECTION_ROUNDING * error_scale
            && (!is_dependent || (projection_derivative - compute_derivative(variable)) / violation > 0.5)
    }

    /// Moves the free variables to their optimum, and fixes those that reach a breakpoint. Returns the residual there,
    /// without the component along the free columns that only the rounding of their coefficients causes.
    fn minimize_free_variables(&mut self, runtime: &Runtime) -> Result<Vec<f64>> {
        loop {
            runtime.check_interrupt()?;
            let Projection {
                coordinates: mut step,
                mut residual,
                ..
            } = self.qr.project(self.compute_residual());
            let mut shrinkage: Vec<f64> = self.free.iter().map(|variable| variable.derivative).collect();
            self.qr.solve_r_transposed(&mut shrinkage);
            axpy(&mut step, -1.0, &shrinkage);
            self.qr.solve_r(&mut step);
            let Some(blocked) = self.step_until_blocked(&step) else {
                self.qr.add_q_product(&mut residual, &shrinkage);
                return Ok(residual);
            };
            self.free.remove(blocked);
            self.qr.remove(blocked);
        }
    }

    /// Takes `step` on the unit columns as far as the first breakpoint, and returns the position of its variable.
    fn step_until_blocked(&mut self, step: &[f64]) -> Option<usize> {
        let find_blocking_constraint = |(k, variable): (usize, &FreeVariable)| {
            let breakpoint = if step[k] < 0.0 {
                variable.interval.0
            } else {
                variable.interval.1
            };
            let length = ((breakpoint - self.coef[variable.index]) * self.augmented_norms[variable.index]
                / step[k])
                .abs();
            (length <= 1.0).then_some((length, k, breakpoint))
        };
        let first_blocking = self
            .free
            .iter()
            .enumerate()
            .filter_map(find_blocking_constraint)
            .min_by(|a, b| a.0.total_cmp(&b.0));
        let length = first_blocking.map_or(1.0, |constraint| constraint.0);
        for (
            &FreeVariable {
                index,
                interval: (low, high),
                ..
            },
            change,
        ) in self.free.iter().zip(step)
        {
            self.coef[index] = (self.coef[index] + length * change / self.augmented_norms[index])
                .max(low)
                .min(high);
        }
        let (_, position, breakpoint) = first_blocking?;
        self.coef[self.free[position].index] = breakpoint;
        Some(position)
    }
}
