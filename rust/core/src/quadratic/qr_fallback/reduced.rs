//! A squared loss in an equivalent form with few rows: `1/2 |B - A W|^2` plus a constant.
//!
//! `[A B]` is the data itself if it is wide, its QR triangle if it is tall, or a pivoted Cholesky factor of the Gram
//! matrix if there are only moments.

use std::ops::Range;

use crate::cost_model::quadratic::prefers_reduced_refinement;
use crate::kernels::{Matrix, axpy, dot};
use crate::quadratic::model::{ExpansionPoint, QuadraticModel};
use crate::quadratic::squared_loss::SquaredLoss;
use crate::ridge::compute_reduced_least_squares;
use crate::statistics::TrainingSet;
use crate::tolerances::PROJECTION_ROUNDING;
use crate::{Result, Runtime};

pub(in crate::quadratic) struct ReducedLeastSquares {
    /// `A'`, with one row for each column.
    pub(super) columns: Matrix,
    /// `B'`, with one row for each task.
    pub(super) targets: Matrix,
    pub(super) errors: ColumnErrors,
    /// The part of each task's squared residual that no column can change.
    constant_terms: Vec<f64>,
}

impl ReducedLeastSquares {
    fn new(loss: &SquaredLoss, runtime: &Runtime) -> Result<Self> {
        let set = loss.set();
        let (columns, all_targets) = compute_reduced_least_squares(set, loss.columns.columns(), runtime)?;
        let compute_constant = |target: usize| {
            (set.mean_squares[set.feature_count + target] - dot(&all_targets[target], &all_targets[target]))
                .max(0.0)
        };
        let is_from_moments = !loss.has_rows();
        let compute_error = |&j: &u32| {
            if is_from_moments {
                (2.0 * PROJECTION_ROUNDING).sqrt()
            } else {
                set.compute_rank_tolerance(j as usize)
            }
        };
        Ok(Self {
            columns,
            targets: Matrix::from_view(
                all_targets
                    .view()
                    .block(loss.targets.clone(), 0..all_targets.column_count()),
            )?,
            errors: ColumnErrors {
                is_from_moments,
                relative_errors: loss.columns.columns().iter().map(compute_error).collect(),
            },
            constant_terms: loss.targets.clone().map(compute_constant).collect(),
        })
    }
}

/// The reduced form of the last columns that needed one.
#[derive(Default)]
pub(in crate::quadratic) struct ReducedCache {
    columns: Vec<u32>,
    reduced: Option<ReducedLeastSquares>,
    /// The gradients that have been computed from the rows for these columns.
    gradient_count: usize,
}

impl ReducedCache {
    fn clear_if_stale(&mut self, loss: &SquaredLoss) {
        if self.columns != loss.columns.columns() {
            *self = Self {
                columns: loss.columns.columns().to_vec(),
                ..Self::default()
            };
        }
    }

    pub fn get_or_compute(&mut self, loss: &SquaredLoss, runtime: &Runtime) -> Result<&ReducedLeastSquares> {
        self.clear_if_stale(loss);
        Ok(match &mut self.reduced {
            Some(reduced) => reduced,
            empty => empty.insert(ReducedLeastSquares::new(loss, runtime)?),
        })
    }

    /// An expansion at the single-task `coef` that is as accurate as the rows. Along a path on tall X, the passes over X
    /// soon cost more than reducing it once.
    pub fn expand_at(
        &mut self,
        loss: &SquaredLoss,
        coef: &[f64],
        runtime: &Runtime,
    ) -> Result<ExpansionPoint> {
        self.clear_if_stale(loss);
        if !prefers_reduced_refinement(loss.set().row_count, coef.len(), self.gradient_count) {
            self.gradient_count += 1;
            return loss.expand_from_rows(coef, runtime);
        }
        Ok(ReducedModel::new(self.get_or_compute(loss, runtime)?).expand_at(coef))
    }
}

/// The accuracy of the columns that an orthogonal factorization works on.
pub(super) struct ColumnErrors {
    /// Whether they are a factor of moments, whose errors are those of a Gram matrix.
    pub is_from_moments: bool,
    /// For each column, the fraction of its norm that cannot be distinguished from zero.
    relative_errors: Vec<f64>,
}

impl ColumnErrors {
    /// For columns that are accurate to their last digit.
    pub fn from_rounding(column_count: usize) -> Self {
        Self {
            is_from_moments: false,
            relative_errors: vec![TrainingSet::MIN_RANK_TOLERANCE; column_count],
        }
    }

    /// Whether the unit column at `index` may lie in the span of others, given its `distance` from that span and the
    /// `(index, coefficient)` pairs of its projection.
    pub fn is_dependent(
        &self,
        index: usize,
        distance: f64,
        projection: impl Iterator<Item = (usize, f64)>,
    ) -> bool {
        let projection_error: f64 = projection
            .map(|(index, coefficient)| coefficient.abs() * self.relative_errors[index])
            .sum();
        distance <= self.relative_errors[index] + projection_error
    }
}

/// Residual updates on the reduced rows.
pub(super) struct ReducedModel<'a> {
    reduced: &'a ReducedLeastSquares,
    /// Task-major.
    residuals: Vec<f64>,
}

impl<'a> ReducedModel<'a> {
    /// The model at zero.
    pub fn new(reduced: &'a ReducedLeastSquares) -> Self {
        let residuals = (0..reduced.targets.row_count())
            .flat_map(|task| &reduced.targets[task])
            .copied()
            .collect();
        Self { reduced, residuals }
    }

    fn locate_task(&self, task: usize) -> Range<usize> {
        let row_count = self.reduced.targets.column_count();
        task * row_count..(task + 1) * row_count
    }
}

impl QuadraticModel for ReducedModel<'_> {
    fn compute_negative_gradient(&mut self, task: usize, index: usize) -> f64 {
        dot(
            &self.reduced.columns[index],
            &self.residuals[self.locate_task(task)],
        )
    }

    fn update(&mut self, task: usize, index: usize, change: f64) {
        let range = self.locate_task(task);
        axpy(&mut self.residuals[range], -change, &self.reduced.columns[index]);
    }

    fn reset(&mut self, coef: &[f64]) {
        *self = Self::new(self.reduced);
        let column_count = self.reduced.columns.row_count();
        coef.iter()
            .enumerate()
            .for_each(|(k, &w)| self.update(k / column_count, k % column_count, w));
    }

    fn compute_negative_gradients(&mut self, out: &mut [f64]) {
        let column_count = self.reduced.columns.row_count();
        for (k, entry) in out.iter_mut().enumerate() {
            *entry = self.compute_negative_gradient(k / column_count, k % column_count);
        }
    }

    fn compute_squared_residual(&self, task: usize, _: &[f64]) -> f64 {
        let residual = &self.residuals[self.locate_task(task)];
        dot(residual, residual) + self.reduced.constant_terms[task]
    }

    fn save_state(&self) -> Vec<f64> {
        self.residuals.clone()
    }

    fn restore_state(&mut self, state: Vec<f64>) {
        self.residuals = state;
    }

    fn estimate_update_work(&self) -> f64 {
        2.0 * self.reduced.targets.column_count() as f64
    }
}
