//! Residual updates for one task whose Hessian is `A A'`, for a dense `A` with one row for each coefficient.
//!
//! The model stores `A' (w - w0)`, so an update and a gradient entry each cost one row of `A`. That is less than a row of
//! the Hessian where the coefficients outnumber the rows of X, and no Hessian has to be formed.

use super::model::{ExpansionPoint, QuadraticModel};
use crate::Runtime;
use crate::cost_model::quadratic::{MIN_PARALLEL_TASK_WORK, estimate_update_work};
use crate::kernels::{MatrixRef, axpy, axpy_gathered, dot, find_true_indices};

pub(crate) struct FactoredModel<'a> {
    factor: MatrixRef<'a>,
    expansion_point: ExpansionPoint,
    /// `A' (w - w0)`.
    fit_change: Vec<f64>,
    runtime: &'a Runtime<'a>,
}

impl<'a> FactoredModel<'a> {
    /// The model at its expansion point.
    pub fn new(factor: MatrixRef<'a>, expansion_point: ExpansionPoint, runtime: &'a Runtime) -> Self {
        Self {
            factor,
            expansion_point,
            fit_change: vec![0.0; factor.column_count()],
            runtime,
        }
    }

    #[inline]
    fn compute_entry(&self, index: usize) -> f64 {
        self.expansion_point.negative_gradients[index] - dot(self.factor.row(index), &self.fit_change)
    }
}

impl QuadraticModel for FactoredModel<'_> {
    #[inline]
    fn compute_negative_gradient(&mut self, _: usize, index: usize) -> f64 {
        self.compute_entry(index)
    }

    #[inline]
    fn update(&mut self, _: usize, index: usize, change: f64) {
        axpy(&mut self.fit_change, change, self.factor.row(index));
    }

    fn reset(&mut self, coef: &[f64]) {
        let center = &self.expansion_point.coef;
        let changed = find_true_indices(coef.iter().zip(center).map(|(to, from)| to != from));
        self.fit_change.fill(0.0);
        axpy_gathered(&mut self.fit_change, changed.len(), |k| {
            (coef[changed[k]] - center[changed[k]], self.factor.row(changed[k]))
        });
    }

    fn compute_negative_gradients(&mut self, out: &mut [f64]) {
        let chunk_size = (MIN_PARALLEL_TASK_WORK / self.estimate_update_work()) as usize + 1;
        self.runtime
            .fill_with(out, chunk_size, |index| self.compute_entry(index));
    }

    fn compute_squared_residual(&self, _: usize, coef: &[f64]) -> f64 {
        let point = &self.expansion_point;
        let decrease =
            2.0 * point.compute_linear_decrease(&point.coef, coef) - dot(&self.fit_change, &self.fit_change);
        (point.squared_residuals[0] - decrease).max(0.0)
    }

    fn compute_squared_residual_change(&self, from: &[f64], state: &[f64], to: &[f64]) -> Option<f64> {
        let entries = state.iter().zip(&self.fit_change);
        let quadratic_change: f64 = entries
            .map(|(before, after)| (after - before) * (after + before))
            .sum();
        Some(quadratic_change - 2.0 * self.expansion_point.compute_linear_decrease(from, to))
    }

    fn save_state(&self) -> Vec<f64> {
        self.fit_change.clone()
    }

    fn restore_state(&mut self, state: Vec<f64>) {
        self.fit_change = state;
    }

    fn estimate_update_work(&self) -> f64 {
        estimate_update_work(self.fit_change.len(), None) as f64
    }
}
