//! Newton's method on the dual of an elastic net whose support is far larger than the number of rows.
//!
//! With an L2 term on every coefficient, the negative gradient `g` determines the coefficients: `w(g)` maximizes
//! `g w - h(w)`. The dual problem in the residual is then smooth and strongly convex, and a semismooth Newton method with
//! a line search ends after a few steps, however many signs change in each (Li, Sun and Toh, 2018). A step solves with
//! `Z'Z + diag(l2)` on the free columns `Z` of `w(g)` by the Woodbury identity, through the n x n kernel matrix
//! `I + Z diag(1 / l2) Z'`. The residual is represented by coefficients `z`, which may violate the bounds.

use super::cholesky::{FactorColumn, UpdatableCholesky};
use super::iterate::Iterate;
use super::model::QuadraticModel;
use crate::kernels::{Matrix, Order, axpy, dot};
use crate::linalg::gemm_lower;
use crate::penalty::{Penalty, ScalarPenalty};
use crate::{Result, Runtime};

pub(super) struct DualNewton {
    /// One row for each centered column times the square roots of the normalized weights.
    columns: Matrix,
    /// The sum of `column column' / l2` over the included columns, for the `l2` in `reference_l2`.
    kernel_matrix: Matrix,
    reference_l2: Vec<f64>,
    is_included: Vec<bool>,
}

impl DualNewton {
    /// Later penalties must be multiples of `terms`.
    pub fn new(columns: Matrix, terms: &[ScalarPenalty]) -> Result<Self> {
        Ok(Self {
            kernel_matrix: Matrix::zeros(columns.column_count(), columns.column_count())?,
            columns,
            reference_l2: terms.iter().map(|term| term.l2).collect(),
            is_included: vec![false; terms.len()],
        })
    }

    /// Moves a single-task `iterate` toward the optimum. It is unchanged if the result would raise the objective.
    pub fn minimize<M: QuadraticModel, P: Penalty>(
        &mut self,
        iterate: &mut Iterate<M, P>,
        runtime: &Runtime,
    ) -> Result<()> {
        /// A warm start needs two or three steps.
        const MAX_STEP_COUNT: usize = 24;
        let mut z = iterate.coef.clone();
        let (mut g, mut next_g) = (vec![0.0; z.len()], vec![0.0; z.len()]);
        iterate.model.compute_negative_gradients(&mut g);
        let mut solved_intervals = Vec::new();
        for _ in 0..MAX_STEP_COUNT {
            runtime.check_interrupt()?;
            let primal: Vec<f64> = iterate
                .terms
                .iter()
                .zip(&g)
                .map(|(&term, &g)| compute_primal(term, g))
                .collect();
            let intervals: Vec<(f64, f64)> = primal
                .iter()
                .zip(&iterate.terms)
                .map(|(&w, term)| term.find_smooth_interval(w))
                .collect();
            if intervals == solved_intervals {
                break;
            }
            let mut next_z = self.minimize_local_quadratic(iterate, &z, &primal, runtime)?;
            iterate.model.reset(&next_z);
            iterate.model.compute_negative_gradients(&mut next_g);
            let length = search_line(&iterate.terms, (&z, &g), (&next_z, &next_g));
            if length < 1.0 {
                next_z
                    .iter_mut()
                    .zip(&z)
                    .for_each(|(to, from)| *to = from + length * (*to - from));
                next_g
                    .iter_mut()
                    .zip(&g)
                    .for_each(|(to, from)| *to = from + length * (*to - from));
            }
            solved_intervals = if length < 1.0 { Vec::new() } else { intervals };
            z = next_z;
            std::mem::swap(&mut g, &mut next_g);
        }
        iterate.model.reset(&iterate.coef);
        iterate.try_candidate(
            z.iter()
                .zip(&iterate.terms)
                .map(|(&w, term)| term.project(w))
                .collect(),
            0.0,
        );
        Ok(())
    }

    /// The minimum of the objective if each penalty were the quadratic that it is around `primal`.
    fn minimize_local_quadratic<M: QuadraticModel, P: Penalty>(
        &mut self,
        iterate: &mut Iterate<M, P>,
        z: &[f64],
        primal: &[f64],
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        let free: Vec<usize> = (0..primal.len())
            .filter(|&index| iterate.terms[index].is_free(primal[index]))
            .collect();
        // Starting from the nearby `z` keeps the step small, and with it the step's rounding error.
        let mut next = primal.to_vec();
        for &index in &free {
            next[index] = z[index];
        }
        let Some(&first) = free.first() else {
            return Ok(next);
        };
        let cholesky =
            self.factorize_kernel_matrix(&free, iterate.terms[first].l2 / self.reference_l2[first], runtime)?;
        iterate.model.reset(&next);
        let (mut fitted_values, mut reduced_gradients) = (
            vec![0.0; self.columns.column_count()],
            Vec::with_capacity(free.len()),
        );
        for &index in &free {
            let term = iterate.terms[index];
            let gradient = iterate.model.compute_negative_gradient(0, index)
                - term.l1.copysign(primal[index])
                - term.l2 * z[index];
            axpy(
                &mut fitted_values,
                gradient / self.reference_l2[index],
                &self.columns[index],
            );
            reduced_gradients.push(gradient);
        }
        let mut solution: Vec<f64> = cholesky
            .columns()
            .iter()
            .map(|column| fitted_values[column.index])
            .collect();
        cholesky.solve(&mut solution);
        fitted_values.fill(0.0);
        cholesky
            .columns()
            .iter()
            .zip(solution)
            .for_each(|(column, value)| fitted_values[column.index] = value);
        for (&index, gradient) in free.iter().zip(reduced_gradients) {
            next[index] += (gradient - dot(&fitted_values, &self.columns[index])) / iterate.terms[index].l2;
        }
        Ok(next)
    }

    /// The factor of `l2 I + kernel_matrix`, after updating `kernel_matrix` to include exactly the `free` columns. `l2` is
    /// the ratio of the current L2 terms to `reference_l2`.
    fn factorize_kernel_matrix(
        &mut self,
        free: &[usize],
        l2: f64,
        runtime: &Runtime,
    ) -> Result<UpdatableCholesky> {
        const PANEL_COLUMN_COUNT: usize = 256;
        let mut is_free = vec![false; self.is_included.len()];
        for &index in free {
            is_free[index] = true;
        }
        let changed: Vec<usize> = (0..is_free.len())
            .filter(|&index| is_free[index] != self.is_included[index])
            .collect();
        let (row_count, mut panel, mut scaled_panel) =
            (self.columns.column_count(), Matrix::default(), Matrix::default());
        for indices in changed.chunks(PANEL_COLUMN_COUNT) {
            runtime.check_interrupt()?;
            panel.reshape(indices.len(), row_count)?;
            scaled_panel.reshape(indices.len(), row_count)?;
            for (k, &index) in indices.iter().enumerate() {
                panel[k].copy_from_slice(&self.columns[index]);
                scaled_panel[k].fill(0.0);
                axpy(
                    &mut scaled_panel[k],
                    if is_free[index] { 1.0 } else { -1.0 } / self.reference_l2[index],
                    &panel[k],
                );
            }
            gemm_lower(
                self.kernel_matrix.view_mut(),
                scaled_panel.view(),
                panel.view(),
                Order::ColumnMajor,
                runtime,
            )?;
        }
        self.is_included = is_free;
        self.kernel_matrix.symmetrize_from_lower();
        let columns: Vec<FactorColumn> = (0..row_count).map(|index| FactorColumn { index, l2 }).collect();
        UpdatableCholesky::factorize(self.kernel_matrix.view(), &columns, runtime)
    }
}

/// `w(g)`.
fn compute_primal(term: ScalarPenalty, negative_gradient: f64) -> f64 {
    term.minimize_coordinate(negative_gradient, 0.0, 0.0)
}

/// The fraction of the step between two pairs `(z, g)` at which the dual objective is least. Its slope is
/// `(change in g) . (w(g) - z)`, which never decreases.
fn search_line(terms: &[ScalarPenalty], from: (&[f64], &[f64]), to: (&[f64], &[f64])) -> f64 {
    /// The full step is taken if its final slope is at most this fraction of the initial one's magnitude.
    const MAX_SLOPE_RATIO: f64 = 0.1;
    const BISECTION_COUNT: usize = 10;
    let compute_slope = |length: f64| -> f64 {
        let compute_term = |(k, &term): (usize, &ScalarPenalty)| {
            let (gradient_change, z) = (to.1[k] - from.1[k], from.0[k] + length * (to.0[k] - from.0[k]));
            gradient_change * (compute_primal(term, from.1[k] + length * gradient_change) - z)
        };
        terms.iter().enumerate().map(compute_term).sum()
    };
    let initial_slope = compute_slope(0.0);
    if initial_slope >= 0.0 || compute_slope(1.0) <= -MAX_SLOPE_RATIO * initial_slope {
        return 1.0;
    }
    let (mut low, mut high) = (0.0_f64, 1.0);
    for _ in 0..BISECTION_COUNT {
        let middle = low.midpoint(high);
        if compute_slope(middle) > 0.0 {
            high = middle;
        } else {
            low = middle;
        }
    }
    low.midpoint(high)
}
