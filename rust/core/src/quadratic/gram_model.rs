//! Covariance updates (Friedman, Hastie and Tibshirani, 2010): the model stores `g = g0 - H (w - w0)`, so an update
//! costs one row of the Hessian and a gradient entry costs nothing.
//!
//! With many tasks, an update is a rank-one change to the matrix `g`, which is bound by memory. So updates are deferred,
//! and applied together as one matrix product. In between, a gradient entry adds the deferred terms itself.

use std::ops::Range;

use super::model::{ExpansionPoint, QuadraticModel};
use crate::Runtime;
use crate::cost_model::quadratic::{
    DEFERRED_UPDATE_COUNT, estimate_covariance_update_work, prefers_deferred_updates,
};
use crate::kernels::{
    MatrixMut, MatrixRef, OutputPart, PrefetchQueue, axpy, axpy_each, axpy_gathered, find_true_indices,
    gemm_tn,
};
use crate::linalg::add_terms_in_parallel;
use crate::penalty::compute_norms_over_tasks;

pub(crate) struct GramModel<'a> {
    /// If `None`, `reset` runs on the calling thread.
    runtime: Option<&'a Runtime<'a>>,
    hessian: MatrixRef<'a>,
    expansion_point: ExpansionPoint,
    negative_gradients: Vec<f64>,
    /// `None` if block updates are applied at once.
    deferred: Option<DeferredUpdates>,
}

/// The block updates that `negative_gradients` does not yet include.
#[derive(Default)]
struct DeferredUpdates {
    indices: Vec<usize>,
    /// For each of `indices`, the negated change in each task.
    negated_changes: Vec<f64>,
    /// For each of `indices`, its row of the Hessian.
    hessian_rows: Vec<f64>,
}

impl<'a> GramModel<'a> {
    /// The model at its expansion point.
    pub fn new(hessian: MatrixRef<'a>, expansion_point: ExpansionPoint) -> Self {
        let task_count = expansion_point.squared_residuals.len();
        Self {
            hessian,
            deferred: prefers_deferred_updates(task_count, hessian.row_count())
                .then(DeferredUpdates::default),
            negative_gradients: expansion_point.negative_gradients.clone(),
            expansion_point,
            runtime: None,
        }
    }

    /// The same model, which recomputes its gradient on the threads of `runtime`.
    pub fn with_runtime(self, runtime: &'a Runtime) -> Self {
        Self {
            runtime: Some(runtime),
            ..self
        }
    }
}

/// `sum_k (a[k] - b[k]) (c[k] + d[k])`.
fn sum_difference_products([a, b]: [&[f64]; 2], [c, d]: [&[f64]; 2]) -> f64 {
    /// Independent partial sums, so that the loop can be vectorized.
    const SUM_COUNT: usize = 8;
    let [(a, a_tail), (b, b_tail), (c, c_tail), (d, d_tail)] =
        [a, b, c, d].map(<[f64]>::as_chunks::<SUM_COUNT>);
    let mut sums = [0.0; SUM_COUNT];
    for (((a, b), c), d) in a.iter().zip(b).zip(c).zip(d) {
        for k in 0..SUM_COUNT {
            sums[k] += (a[k] - b[k]) * (c[k] + d[k]);
        }
    }
    let tail = (0..a_tail.len()).map(|k| (a_tail[k] - b_tail[k]) * (c_tail[k] + d_tail[k]));
    sums.into_iter().chain(tail).sum()
}

impl QuadraticModel for GramModel<'_> {
    #[inline]
    fn compute_negative_gradient(&mut self, task: usize, index: usize) -> f64 {
        self.negative_gradients[task * self.hessian.row_count() + index]
    }

    #[inline]
    fn update(&mut self, task: usize, index: usize, change: f64) {
        let column_count = self.hessian.row_count();
        axpy(
            &mut self.negative_gradients[task * column_count..][..column_count],
            -change,
            self.hessian.row(index),
        );
    }

    #[inline]
    fn compute_block_gradient(&mut self, index: usize, out: &mut [f64]) {
        let (row, task_count) = (self.hessian.row(index), out.len());
        for (task, entry) in out.iter_mut().enumerate() {
            *entry = self.compute_negative_gradient(task, index);
        }
        if let Some(deferred) = &self.deferred {
            axpy_gathered(out, deferred.indices.len(), |k| {
                (
                    row[deferred.indices[k]],
                    &deferred.negated_changes[k * task_count..][..task_count],
                )
            });
        }
    }

    #[inline]
    fn update_block(&mut self, index: usize, changes: &[f64]) {
        let row = self.hessian.row(index);
        let Some(deferred) = &mut self.deferred else {
            return axpy_each(
                MatrixMut::new(&mut self.negative_gradients, changes.len()),
                -1.0,
                changes,
                row,
            );
        };
        deferred.indices.push(index);
        deferred
            .negated_changes
            .extend(changes.iter().map(|change| -change));
        deferred.hessian_rows.extend_from_slice(row);
        if deferred.indices.len() == DEFERRED_UPDATE_COUNT {
            self.flush_updates();
        }
    }

    fn flush_updates(&mut self) {
        let Some(deferred) = self
            .deferred
            .as_mut()
            .filter(|deferred| !deferred.indices.is_empty())
        else {
            return;
        };
        let task_count = self.expansion_point.squared_residuals.len();
        gemm_tn(
            MatrixMut::new(&mut self.negative_gradients, task_count),
            MatrixRef::new(&deferred.negated_changes, deferred.indices.len()),
            MatrixRef::new(&deferred.hessian_rows, deferred.indices.len()),
            OutputPart::Full,
            &PrefetchQueue::default(),
        );
        deferred.indices.clear();
        deferred.negated_changes.clear();
        deferred.hessian_rows.clear();
    }

    fn reset(&mut self, coef: &[f64]) {
        let (point, column_count) = (&self.expansion_point, self.hessian.row_count());
        self.negative_gradients.copy_from_slice(&point.negative_gradients);
        let changes: Vec<f64> = coef.iter().zip(&point.coef).map(|(to, from)| to - from).collect();
        let changes = MatrixRef::new(&changes, point.squared_residuals.len());
        let changed_indices =
            find_true_indices(compute_norms_over_tasks(changes).iter().map(|&norm| norm != 0.0));

        if self.deferred.is_some() {
            let mut block = vec![0.0; changes.row_count()];
            for index in changed_indices {
                block
                    .iter_mut()
                    .enumerate()
                    .for_each(|(task, change)| *change = changes.row(task)[index]);
                self.update_block(index, &block);
            }
            return self.flush_updates();
        }
        for task in 0..changes.row_count() {
            let (out, changes) = (
                &mut self.negative_gradients[task * column_count..][..column_count],
                changes.row(task),
            );
            let add_rows = |positions: Range<usize>, sum: &mut [f64]| {
                let indices = &changed_indices[positions];
                axpy_gathered(sum, indices.len(), |k| {
                    (-changes[indices[k]], self.hessian.row(indices[k]))
                });
            };
            let row_count = changed_indices.len();
            match self.runtime {
                Some(runtime) => add_terms_in_parallel(out, (row_count, column_count), runtime, add_rows),
                None => add_rows(0..row_count, out),
            }
        }
    }

    fn compute_negative_gradients(&mut self, out: &mut [f64]) {
        out.copy_from_slice(&self.negative_gradients);
    }

    fn compute_squared_residual(&self, task: usize, coef: &[f64]) -> f64 {
        let (point, column_count) = (&self.expansion_point, self.hessian.row_count());
        let range = task * column_count..(task + 1) * column_count;
        let decrease = sum_difference_products(
            [&coef[range.clone()], &point.coef[range.clone()]],
            [
                &point.negative_gradients[range.clone()],
                &self.negative_gradients[range],
            ],
        );
        (point.squared_residuals[task] - decrease).max(0.0)
    }

    fn compute_squared_residual_change(&self, from: &[f64], state: &[f64], to: &[f64]) -> Option<f64> {
        Some(sum_difference_products(
            [from, to],
            [state, &self.negative_gradients],
        ))
    }

    fn save_state(&self) -> Vec<f64> {
        self.negative_gradients.clone()
    }

    fn restore_state(&mut self, state: Vec<f64>) {
        self.negative_gradients = state;
    }

    fn estimate_update_work(&self) -> f64 {
        estimate_covariance_update_work(
            self.expansion_point.squared_residuals.len(),
            self.hessian.row_count(),
        )
    }
}
