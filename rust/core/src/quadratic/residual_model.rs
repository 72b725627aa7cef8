//! Residual updates, the "naive updates" of Friedman, Hastie and Tibshirani (2010): an update costs one column of X.
//!
//! With row weights `s`, and `D` for X less its shift, each task stores `s (y - D w)` and the scalar `mean(D) . w`. The
//! weighted residual is the vector plus `s` times the scalar, so centering never fills in the zeros of a sparse column.

use super::model::QuadraticModel;
use super::squared_loss::SquaredLoss;
use crate::cost_model::quadratic::MIN_PARALLEL_TASK_WORK;
use crate::design::{ColumnView, DesignMatrix};
use crate::kernels::{
    Matrix, MatrixRef, Order, axpy_each, dot, dot_each, find_true_indices, prefetch_at_offset,
};
use crate::linalg::add_terms_in_parallel;
use crate::penalty::compute_norms_over_tasks;
use crate::{Result, Runtime};

/// The number of short columns whose updates take as long as a load from memory.
pub(super) const PREFETCH_DISTANCE: usize = 6;

/// Reads the columns of a loss in place where possible, and otherwise through a one-column buffer.
pub(super) struct ColumnReader<'a> {
    loss: &'a SquaredLoss<'a>,
    x: &'a dyn DesignMatrix,
    views: Vec<Option<ColumnView<'a>>>,
    buffer: Vec<f64>,
    buffered_index: Option<usize>,
    /// The mean of each shifted column.
    pub means: Vec<f64>,
    pub weights: Option<&'a [f64]>,
    /// The reciprocal of the total weight.
    pub normalizer: f64,
}

impl<'a> ColumnReader<'a> {
    fn new(loss: &'a SquaredLoss<'a>, runtime: &Runtime) -> Result<Self> {
        let (set, columns) = (loss.set(), loss.columns.columns());
        let source = set.require_rows()?;
        let x = source.data.x.design();
        x.prepare(Order::ColumnMajor, runtime)?;
        let borrow = |(index, &j): (usize, &u32)| match loss.columns.packed() {
            Some(packed) => Some(ColumnView::Dense(&packed[index])),
            None => x
                .borrow_column(j as usize)
                .filter(|_| set.shift[j as usize] == 0.0),
        };
        Ok(Self {
            loss,
            x,
            views: columns.iter().enumerate().map(borrow).collect(),
            buffer: vec![0.0; x.shape().row_count],
            buffered_index: None,
            means: columns.iter().map(|&j| set.shifted_mean[j as usize]).collect(),
            weights: source.weights(),
            normalizer: set.total_weight.recip(),
        })
    }

    #[inline(always)]
    pub fn read_column(&mut self, index: usize) -> ColumnView<'_> {
        if let Some(column) = self.views[index] {
            return column;
        }
        if self.buffered_index.replace(index) != Some(index) {
            let column = self.loss.columns.columns()[index] as usize;
            self.x
                .copy_column(column, self.loss.set().shift[column], &mut self.buffer);
        }
        ColumnView::Dense(&self.buffer)
    }

    #[inline(always)]
    fn prefetch_column(&self, index: usize) {
        if let Some(Some(column)) = self.views.get(index) {
            column.prefetch();
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, upcoming_indices: &[usize]) {
        if let Some(&index) = upcoming_indices.get(PREFETCH_DISTANCE) {
            self.prefetch_column(index);
            prefetch_at_offset(&self.means[index], 0);
        }
        // The address of a column must be in cache before the column can be prefetched.
        if let Some(&index) = upcoming_indices.get(2 * PREFETCH_DISTANCE) {
            prefetch_at_offset(&self.views[index], 0);
        }
    }
}

pub(crate) struct ResidualModel<'a> {
    pub(super) reader: ColumnReader<'a>,
    /// The weighted centered targets, one row for each task.
    pub(super) null_residuals: Matrix,
    residuals: Matrix,
    /// `mean(D) . w` for each task.
    fitted_means: Vec<f64>,
    /// All negative gradients, until an update changes them.
    cached_gradients: Option<Vec<f64>>,
    update_work: f64,
    runtime: &'a Runtime<'a>,
}

impl<'a> ResidualModel<'a> {
    /// The model at zero.
    pub fn new(loss: &'a SquaredLoss<'a>, runtime: &'a Runtime) -> Result<Self> {
        let (set, reader) = (loss.set(), ColumnReader::new(loss, runtime)?);
        let data = &set.require_rows()?.data;
        let mut null_residuals = Matrix::zeros(loss.targets.len(), data.shape().row_count)?;
        for (residual, target) in null_residuals.rows_mut().zip(loss.targets.clone()) {
            data.y
                .copy_column(target, set.shift[set.feature_count + target], residual);
            let mean = set.shifted_mean[set.feature_count + target];
            for (i, value) in residual.iter_mut().enumerate() {
                *value = (*value - mean) * reader.weights.map_or(1.0, |weights| weights[i]);
            }
        }
        Ok(Self {
            reader,
            residuals: Matrix::from_view(null_residuals.view())?,
            null_residuals,
            fitted_means: vec![0.0; loss.targets.len()],
            cached_gradients: None,
            update_work: loss.columns.estimate_update_work(),
            runtime,
        })
    }

    /// Accounts for the `changes` of a single task at `indices`, whose columns must be read in place.
    fn update_in_parallel(&mut self, indices: &[usize], changes: &[f64]) {
        let reader = &self.reader;
        // The work of a coordinate update counts each value twice.
        let shape = (indices.len(), self.update_work as usize / 2);
        add_terms_in_parallel(&mut self.residuals[0], shape, self.runtime, |positions, sum| {
            for position in positions {
                let index = indices[position];
                reader.prefetch(&indices[position + 1..]);
                if let Some(column) = reader.views[index] {
                    column.add_to(sum, -changes[index], reader.weights);
                }
            }
        });
        self.fitted_means[0] += indices
            .iter()
            .map(|&index| changes[index] * reader.means[index])
            .sum::<f64>();
    }
}

impl QuadraticModel for ResidualModel<'_> {
    #[inline(always)]
    fn compute_negative_gradient(&mut self, task: usize, index: usize) -> f64 {
        self.reader.read_column(index).dot(&self.residuals[task]) * self.reader.normalizer
            + self.fitted_means[task] * self.reader.means[index]
    }

    #[inline(always)]
    fn update(&mut self, task: usize, index: usize, change: f64) {
        let weights = self.reader.weights;
        self.reader
            .read_column(index)
            .add_to(&mut self.residuals[task], -change, weights);
        self.fitted_means[task] += change * self.reader.means[index];
        self.cached_gradients = None;
    }

    #[inline]
    fn compute_block_gradient(&mut self, index: usize, out: &mut [f64]) {
        match self.reader.read_column(index) {
            ColumnView::Dense(column) => dot_each(out, self.residuals.view(), column),
            column @ ColumnView::Sparse(_) => {
                (0..out.len()).for_each(|task| out[task] = column.dot(&self.residuals[task]));
            }
        }
        for (entry, fitted_mean) in out.iter_mut().zip(&self.fitted_means) {
            *entry = *entry * self.reader.normalizer + fitted_mean * self.reader.means[index];
        }
    }

    #[inline]
    fn update_block(&mut self, index: usize, changes: &[f64]) {
        match (self.reader.weights, self.reader.read_column(index)) {
            (None, ColumnView::Dense(column)) => axpy_each(self.residuals.view_mut(), -1.0, changes, column),
            (weights, column) => {
                for (residual, change) in self.residuals.rows_mut().zip(changes) {
                    column.add_to(residual, -change, weights);
                }
            }
        }
        for (fitted_mean, change) in self.fitted_means.iter_mut().zip(changes) {
            *fitted_mean += change * self.reader.means[index];
        }
        self.cached_gradients = None;
    }

    #[inline(always)]
    fn prefetch(&mut self, upcoming_indices: &[usize]) {
        self.reader.prefetch(upcoming_indices);
    }

    fn reset(&mut self, coef: &[f64]) {
        self.residuals.view_mut().copy_from(self.null_residuals.view());
        self.fitted_means.fill(0.0);
        let coef = MatrixRef::new(coef, self.fitted_means.len());
        let support = find_true_indices(compute_norms_over_tasks(coef).iter().map(|&norm| norm != 0.0));
        if coef.row_count() == 1 && support.iter().all(|&index| self.reader.views[index].is_some()) {
            self.update_in_parallel(&support, coef.row(0));
        } else {
            let mut block = vec![0.0; coef.row_count()];
            for (position, &index) in support.iter().enumerate() {
                self.prefetch(&support[position + 1..]);
                block
                    .iter_mut()
                    .enumerate()
                    .for_each(|(task, w)| *w = coef.row(task)[index]);
                self.update_block(index, &block);
            }
        }
        let loss = self.reader.loss;
        self.cached_gradients = support
            .is_empty()
            .then(|| loss.columns.gather_null_gradients(loss.targets.clone()));
    }

    fn compute_negative_gradients(&mut self, out: &mut [f64]) {
        if let Some(gradients) = &self.cached_gradients {
            return out.copy_from_slice(gradients);
        }
        let (column_count, task_count) = (self.reader.means.len(), self.fitted_means.len());
        // Columns that are read in place can be read on several threads.
        if task_count == 1 {
            self.runtime.fill_with(
                out,
                (MIN_PARALLEL_TASK_WORK / self.update_work) as usize + 1,
                |index| {
                    self.reader.prefetch_column(index + PREFETCH_DISTANCE);
                    let product =
                        self.reader.views[index].map_or(0.0, |column| column.dot(&self.residuals[0]));
                    product * self.reader.normalizer + self.fitted_means[0] * self.reader.means[index]
                },
            );
        }
        let remaining = find_true_indices(
            self.reader
                .views
                .iter()
                .map(|view| task_count > 1 || view.is_none()),
        );
        let mut block = vec![0.0; task_count];
        for (position, &index) in remaining.iter().enumerate() {
            self.prefetch(&remaining[position + 1..]);
            self.compute_block_gradient(index, &mut block);
            block
                .iter()
                .enumerate()
                .for_each(|(task, &value)| out[task * column_count + index] = value);
        }
        self.cached_gradients = Some(out.to_vec());
    }

    fn compute_squared_residual(&self, task: usize, _: &[f64]) -> f64 {
        let residual = &self.residuals[task];
        let uncentered = match self.reader.weights {
            None => dot(residual, residual),
            Some(weights) => residual
                .iter()
                .zip(weights)
                .map(|(r, &s)| if s > 0.0 { r * (r / s) } else { 0.0 })
                .sum(),
        };
        (uncentered * self.reader.normalizer - self.fitted_means[task].powi(2)).max(0.0)
    }

    fn save_state(&self) -> Vec<f64> {
        let residuals = (0..self.fitted_means.len()).map(|task| &self.residuals[task]);
        residuals
            .chain([&self.fitted_means[..]])
            .collect::<Vec<_>>()
            .concat()
    }

    fn restore_state(&mut self, state: Vec<f64>) {
        let (residuals, fitted_means) = state.split_at(state.len() - self.fitted_means.len());
        self.residuals
            .view_mut()
            .copy_from(MatrixRef::new(residuals, fitted_means.len()));
        self.fitted_means.copy_from_slice(fitted_means);
        self.cached_gradients = None;
    }

    fn estimate_update_work(&self) -> f64 {
        self.update_work
    }
}
