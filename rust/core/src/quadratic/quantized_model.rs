//! Residual updates for one task on a 16-bit copy `S` of dense X, which a sweep reads four times as fast.
//!
//! Only the step from the expansion point uses the copy: `g = g0 - S'S (w - w0)`. The error is proportional to that
//! step, so each solve from a new expansion point gains five or six digits, as in mixed-precision iterative refinement.

use super::model::{ExpansionPoint, QuadraticModel};
use super::residual_model::ResidualModel;
use super::squared_loss::SquaredLoss;
use crate::cost_model::quadratic::{MIN_PARALLEL_TASK_WORK, estimate_quantized_update_work};
use crate::design::QuantizedMatrix;
use crate::kernels::{Matrix, dot, int16_axpy, int16_dot};
use crate::tolerances::QUANTIZED_GRADIENT_ERROR;
use crate::{Result, Runtime};

pub(crate) struct QuantizedModel<'a> {
    loss: &'a SquaredLoss<'a>,
    /// The packed values of each column, and its quantization step.
    columns: Vec<(&'a [f64], f64)>,
    expansion_point: ExpansionPoint,
    /// `S (w - w0) / scale`, as `f32` values in aligned storage.
    fit_change: Matrix,
    scale: f64,
    /// The index whose column an update prefetches.
    next_index: usize,
    runtime: &'a Runtime<'a>,
}

impl<'a> QuantizedModel<'a> {
    /// The model at zero. `scale` is about the magnitude of the fit, and keeps `fit_change` within the range of `f32`.
    pub fn new(
        loss: &'a SquaredLoss<'a>,
        matrix: &'a QuantizedMatrix,
        scale: f64,
        runtime: &'a Runtime,
    ) -> Result<Self> {
        Ok(Self {
            loss,
            columns: loss
                .columns
                .columns()
                .iter()
                .map(|&j| matrix.column(j as usize))
                .collect(),
            expansion_point: loss.expand_at_zero(),
            fit_change: Matrix::zeros(1, matrix.padded_row_count() / 2)?,
            scale: scale.max(f64::MIN_POSITIVE),
            next_index: 0,
            runtime,
        })
    }

    fn fit_change(&self) -> &[f32] {
        bytemuck::cast_slice(&self.fit_change[0])
    }

    #[inline]
    fn compute_entry(&self, index: usize) -> f64 {
        let (column, step) = self.columns[index];
        self.expansion_point.negative_gradients[index]
            - f64::from(int16_dot(column, self.fit_change())) * step * self.scale
    }

    fn compute_squared_fit_change(&self) -> f64 {
        self.fit_change()
            .iter()
            .map(|&value| f64::from(value).powi(2))
            .sum::<f64>()
            * self.scale
            * self.scale
    }
}

impl QuadraticModel for QuantizedModel<'_> {
    #[inline]
    fn compute_negative_gradient(&mut self, _: usize, index: usize) -> f64 {
        self.compute_entry(index)
    }

    #[inline]
    fn update(&mut self, _: usize, index: usize, change: f64) {
        let ((column, step), next_column) = (self.columns[index], self.columns[self.next_index].0);
        int16_axpy(
            bytemuck::cast_slice_mut(&mut self.fit_change[0]),
            (change * step / self.scale) as f32,
            column,
            next_column,
        );
    }

    #[inline]
    fn prefetch(&mut self, upcoming_indices: &[usize]) {
        self.next_index = upcoming_indices.first().copied().unwrap_or(0);
    }

    fn reset(&mut self, coef: &[f64]) {
        self.fit_change[0].fill(0.0);
        let changed: Vec<usize> = (0..coef.len())
            .filter(|&k| coef[k] != self.expansion_point.coef[k])
            .collect();
        for (position, &index) in changed.iter().enumerate() {
            self.prefetch(&changed[position + 1..]);
            self.update(0, index, coef[index] - self.expansion_point.coef[index]);
        }
    }

    fn compute_negative_gradients(&mut self, out: &mut [f64]) {
        if self.estimate_approximation_error() == 0.0 {
            return out.copy_from_slice(&self.expansion_point.negative_gradients);
        }
        let chunk_size = (MIN_PARALLEL_TASK_WORK / self.estimate_update_work()) as usize + 1;
        self.runtime
            .fill_with(out, chunk_size, |index| self.compute_entry(index));
    }

    fn compute_squared_residual(&self, _: usize, coef: &[f64]) -> f64 {
        let point = &self.expansion_point;
        let linear_decrease = point.compute_linear_decrease(&point.coef, coef);
        (point.squared_residuals[0] - 2.0 * linear_decrease + self.compute_squared_fit_change()).max(0.0)
    }

    /// An increase within the rounding of `f32` counts as none.
    fn compute_squared_residual_change(&self, from: &[f64], state: &[f64], to: &[f64]) -> Option<f64> {
        let before = dot(state, state) * self.scale * self.scale;
        let change = self.compute_squared_fit_change()
            - before
            - 2.0 * self.expansion_point.compute_linear_decrease(from, to);
        Some(change - f64::from(f32::EPSILON) * before)
    }

    fn save_state(&self) -> Vec<f64> {
        self.fit_change().iter().map(|&value| f64::from(value)).collect()
    }

    fn restore_state(&mut self, state: Vec<f64>) {
        let fit_change: &mut [f32] = bytemuck::cast_slice_mut(&mut self.fit_change[0]);
        fit_change
            .iter_mut()
            .zip(state)
            .for_each(|(out, value)| *out = value as f32);
    }

    fn estimate_approximation_error(&self) -> f64 {
        QUANTIZED_GRADIENT_ERROR * self.compute_squared_fit_change().sqrt()
    }

    fn reexpand(&mut self, coef: &[f64]) -> Result<()> {
        // A matrix product would first copy the selected columns.
        self.expansion_point = if self.loss.columns.can_read_in_place() {
            ResidualModel::new(self.loss, self.runtime)?.expand_at(coef)
        } else {
            self.loss.expand_from_rows(coef, self.runtime)?
        };
        self.fit_change[0].fill(0.0);
        Ok(())
    }

    fn estimate_update_work(&self) -> f64 {
        estimate_quantized_update_work(self.fit_change().len())
    }
}
