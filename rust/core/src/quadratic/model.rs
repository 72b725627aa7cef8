//! The smooth part of the objective, kept current as single coefficients change.
//!
//! Vectors over all coefficients are task-major: entry `task * column_count + index`. The *squared residual* of a task is
//! twice its loss: for least squares, the weighted mean of `(y - X w)^2`.

use crate::Result;

/// A point at which the quadratic is known exactly. The Hessian only has to be accurate for the step from there.
#[derive(Clone)]
pub(crate) struct ExpansionPoint {
    pub coef: Vec<f64>,
    pub negative_gradients: Vec<f64>,
    /// One for each task.
    pub squared_residuals: Vec<f64>,
}

impl ExpansionPoint {
    /// `g0 . (to - from)`.
    pub fn compute_linear_decrease(&self, from: &[f64], to: &[f64]) -> f64 {
        let entries = from.iter().zip(to).zip(&self.negative_gradients);
        entries.map(|((from, to), g)| (to - from) * g).sum()
    }
}

pub(crate) trait QuadraticModel {
    fn compute_negative_gradient(&mut self, task: usize, index: usize) -> f64;

    /// Accounts for one coefficient having grown by `change`.
    fn update(&mut self, task: usize, index: usize, change: f64);

    /// [`Self::compute_negative_gradient`] for each task.
    #[inline]
    fn compute_block_gradient(&mut self, index: usize, out: &mut [f64]) {
        for (task, entry) in out.iter_mut().enumerate() {
            *entry = self.compute_negative_gradient(task, index);
        }
    }

    /// [`Self::update`] for each task. Until [`Self::flush_updates`], only [`Self::compute_block_gradient`] must reflect it.
    #[inline]
    fn update_block(&mut self, index: usize, changes: &[f64]) {
        for (task, &change) in changes.iter().enumerate() {
            self.update(task, index, change);
        }
    }

    /// Applies the block updates that the model has deferred.
    #[inline]
    fn flush_updates(&mut self) {}

    /// Prefetches the columns that a sweep visits after the current one.
    #[inline]
    fn prefetch(&mut self, _upcoming_indices: &[usize]) {}

    /// Recomputes the state for `coef`, which also discards the rounding errors that updates have accumulated.
    fn reset(&mut self, coef: &[f64]);

    fn compute_negative_gradients(&mut self, out: &mut [f64]);

    fn compute_squared_residual(&self, task: usize, coef: &[f64]) -> f64;

    /// Moves a model of one task to `coef`, and returns the expansion there.
    fn expand_at(&mut self, coef: &[f64]) -> ExpansionPoint {
        self.reset(coef);
        let mut negative_gradients = vec![0.0; coef.len()];
        self.compute_negative_gradients(&mut negative_gradients);
        ExpansionPoint {
            coef: coef.to_vec(),
            negative_gradients,
            squared_residuals: vec![self.compute_squared_residual(0, coef)],
        }
    }

    /// The change in the squared residuals from the coefficients `from` with their `state`, if the model can compute
    /// it more accurately than as a difference.
    fn compute_squared_residual_change(&self, _from: &[f64], _state: &[f64], _to: &[f64]) -> Option<f64> {
        None
    }

    /// Everything that depends on the coefficients. It is affine in them, so it can be extrapolated.
    fn save_state(&self) -> Vec<f64>;

    fn restore_state(&mut self, state: Vec<f64>);

    /// The error of a gradient beyond rounding, for a column of unit norm.
    fn estimate_approximation_error(&self) -> f64 {
        0.0
    }

    /// Makes the approximation error zero at `coef`, the current coefficients.
    fn reexpand(&mut self, _coef: &[f64]) -> Result<()> {
        Ok(())
    }

    /// The mean work of one gradient entry and one update.
    fn estimate_update_work(&self) -> f64;
}
