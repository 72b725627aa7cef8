//! The weighted squared loss `1/2 sum_i v_i |y_i - x_i W|^2` of some targets on a [`ColumnSet`].
//!
//! It gives the solver access to the rows, which avoid the loss of precision in a Gram matrix.

use std::ops::Range;

use super::column_set::ColumnSet;
use super::model::ExpansionPoint;
use crate::kernels::{IndexSet, Matrix, MatrixRef, norm};
use crate::linalg::zip_in_place;
use crate::statistics::{ModelBatch, TrainingSet, compute_negative_gradients_for};
use crate::tolerances::NEGLIGIBLE_DIRECTION_ENTRY;
use crate::{Result, Runtime, Solution};

#[derive(Clone)]
pub(crate) struct SquaredLoss<'a> {
    pub columns: &'a ColumnSet<'a>,
    pub targets: Range<usize>,
    /// Whether a few rows account for nearly all of the loss at zero, so that a small gap says nothing about the rest.
    pub has_dominant_rows: bool,
}

impl<'a> SquaredLoss<'a> {
    pub fn set(&self) -> &'a TrainingSet<'a> {
        self.columns.set
    }

    /// Whether the rows are available, and not only their moments.
    pub fn has_rows(&self) -> bool {
        self.set().source.is_some()
    }

    pub fn compute_target_norm(&self) -> f64 {
        self.set().mean_squares[self.set().feature_count..][self.targets.clone()]
            .iter()
            .sum::<f64>()
            .sqrt()
    }

    pub fn compute_column_norms(&self) -> Vec<f64> {
        self.columns
            .columns()
            .iter()
            .map(|&j| self.set().mean_squares[j as usize].sqrt())
            .collect()
    }

    /// The largest norm of a column's gradient at zero, for columns of unit norm.
    pub fn compute_null_gradient_norm(&self, column_norms: &[f64]) -> f64 {
        let columns = self
            .columns
            .columns()
            .iter()
            .zip(column_norms)
            .filter(|pair| *pair.1 > 0.0);
        let compute_gradient_norm = |j: u32| {
            norm(
                self.targets
                    .clone()
                    .map(|target| self.set().xy[target][j as usize]),
            )
        };
        columns
            .map(|(&j, column_norm)| compute_gradient_norm(j) / column_norm)
            .fold(0.0, f64::max)
    }

    pub fn expand_at_zero(&self) -> ExpansionPoint {
        ExpansionPoint {
            coef: vec![0.0; self.columns.len() * self.targets.len()],
            negative_gradients: self.columns.gather_null_gradients(self.targets.clone()),
            squared_residuals: self.set().mean_squares[self.set().feature_count..][self.targets.clone()]
                .to_vec(),
        }
    }

    /// The expansion at the coefficients of a single task, computed from the rows.
    pub fn expand_from_rows(&self, coef: &[f64], runtime: &Runtime) -> Result<ExpansionPoint> {
        let columns = self.columns.columns();
        let order = self.columns.sort_indices_by_column();
        let support = order.iter().filter(|&&index| coef[index] != 0.0);
        let (support_columns, values) = support.map(|&index| (columns[index], coef[index])).unzip();
        let solution = Solution {
            columns: support_columns,
            values,
            ..Solution::default()
        };
        let models = [self.build_models(&[(self.targets.start, &solution)])?];
        let sorted_columns: Vec<u32> = order.iter().map(|&index| columns[index]).collect();
        let reads_all = self
            .set()
            .require_rows()?
            .data
            .shape()
            .is_full_read_cheaper(columns.len());
        let selection = if reads_all {
            IndexSet::all(self.set().feature_count)
        } else {
            IndexSet::List(&sorted_columns)
        };
        let (gradients, squared_residuals) = compute_negative_gradients_for(&models, selection, runtime)?;
        let mut negative_gradients = vec![0.0; columns.len()];
        for (position, &index) in order.iter().enumerate() {
            negative_gradients[index] = gradients[0][if reads_all {
                columns[index] as usize
            } else {
                position
            }];
        }
        Ok(ExpansionPoint {
            coef: coef.to_vec(),
            negative_gradients,
            squared_residuals,
        })
    }

    /// The models of `(target, solution)` pairs whose supports lie in the column set.
    pub fn build_models(&self, solutions: &[(usize, &Solution)]) -> Result<ModelBatch<'a>> {
        let mut models =
            ModelBatch::from_solutions_with_packing(self.set(), solutions, self.columns.packed().is_some())?;
        let indices = models
            .columns
            .iter()
            .filter_map(|&j| self.columns.find_index(j))
            .map(|index| index as u32);
        models.packed = self
            .columns
            .view_packed()?
            .map(|packed| (packed, indices.collect()));
        Ok(models)
    }

    /// The centered fitted values `X d` on all rows, for each row `d` of `directions`, whose entries belong to `columns`.
    pub fn compute_fitted_values(
        &self,
        columns: &[u32],
        directions: MatrixRef,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let (set, data) = (self.set(), &self.set().require_rows()?.data);
        let submatrix = set.submatrix(IndexSet::all(data.shape().row_count), IndexSet::List(columns));
        let mut fitted_values = data.x.design().multiply(submatrix, directions, runtime)?;
        for (k, row) in fitted_values.rows_mut().enumerate() {
            let mean: f64 = columns
                .iter()
                .zip(directions.row(k))
                .map(|(&j, d)| d * set.shifted_mean[j as usize])
                .sum();
            for value in row {
                *value -= mean;
            }
        }
        Ok(fitted_values)
    }

    /// `H x` from the rows, on the columns at `indices`.
    pub fn multiply_gram(&self, indices: &[usize], x: &[f64], runtime: &Runtime) -> Result<Vec<f64>> {
        let columns: Vec<u32> = indices
            .iter()
            .map(|&index| self.columns.columns()[index])
            .collect();
        let (set, data) = (self.set(), &self.set().require_rows()?.data);
        // The fitted values are centered, so the columns need not be.
        let mut fitted_values = self.compute_fitted_values(&columns, MatrixRef::new(x, 1), runtime)?;
        zip_in_place(
            &mut fitted_values[0],
            &set.compute_normalized_weights()?,
            |value, weight| value * weight,
        );
        let submatrix = set.submatrix(IndexSet::all(data.shape().row_count), IndexSet::List(&columns));
        Ok(data
            .x
            .design()
            .multiply_transposed(submatrix, fitted_values.view(), runtime)?[0]
            .to_vec())
    }

    /// The weighted mean square of `fitted_values`, which has one entry for each row.
    pub fn compute_mean_square(&self, fitted_values: &[f64]) -> Result<f64> {
        Ok(fitted_values
            .iter()
            .zip(self.set().compute_normalized_weights()?)
            .map(|(value, weight)| weight * value * value)
            .sum())
    }

    /// `d' H d` from the rows, for the `direction` over `indices`.
    pub fn compute_curvature(&self, indices: &[usize], direction: &[f64], runtime: &Runtime) -> Result<f64> {
        let compute_magnitude =
            |&(j, entry): &(u32, f64)| entry.abs() * self.set().mean_squares[j as usize].sqrt();
        let entries = indices
            .iter()
            .map(|&index| self.columns.columns()[index])
            .zip(direction.iter().copied());
        let max_magnitude = entries
            .clone()
            .map(|entry| compute_magnitude(&entry))
            .fold(0.0, f64::max);
        let (columns, direction): (Vec<u32>, Vec<f64>) = entries
            .filter(|entry| compute_magnitude(entry) > NEGLIGIBLE_DIRECTION_ENTRY * max_magnitude)
            .unzip();
        self.compute_mean_square(
            &self.compute_fitted_values(&columns, MatrixRef::new(&direction, 1), runtime)?[0],
        )
    }
}
