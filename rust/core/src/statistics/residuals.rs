//! Residuals and gradients of many models at once, computed from the rows.
//!
//! They serve the KKT check of the columns outside a working set, and iterative refinement where a Gram matrix has lost
//! precision. Models of different folds and targets share one pass over X.

use std::borrow::Cow;

use super::TrainingSet;
use crate::design::{DenseMatrix, DesignMatrix, Shape, Submatrix};
use crate::kernels::{IndexSet, Matrix, Order, axpy, dot, split_range};
use crate::linalg::{sum_chunks, zip_in_place};
use crate::{Result, Runtime, Solution};

/// Coefficient vectors for one training set, over a common list of columns.
pub(crate) struct ModelBatch<'a> {
    pub set: &'a TrainingSet<'a>,
    pub columns: Vec<u32>,
    /// One row for each model.
    pub coefs: Matrix,
    /// The target of each model.
    pub targets: Vec<usize>,
    /// A copy of shifted columns to read in place of X, and the index in it of each of `columns`.
    pub packed: Option<(DenseMatrix<'a>, Vec<u32>)>,
}

impl<'a> ModelBatch<'a> {
    /// The models of `(target, solution)` pairs.
    pub fn from_solutions(set: &'a TrainingSet<'a>, solutions: &[(usize, &Solution)]) -> Result<Self> {
        Self::from_solutions_with_packing(set, solutions, false)
    }

    /// [`Self::from_solutions`]. If `will_be_packed`, the caller sets `packed` afterwards, so `columns` is exactly the union
    /// of the supports even where reading all of X would be faster than selecting them.
    pub fn from_solutions_with_packing(
        set: &'a TrainingSet<'a>,
        solutions: &[(usize, &Solution)],
        will_be_packed: bool,
    ) -> Result<Self> {
        let mut is_used = vec![false; set.feature_count];
        for &j in solutions.iter().flat_map(|(_, solution)| &solution.columns) {
            is_used[j as usize] = true;
        }
        let all_columns = 0..set.feature_count as u32;
        let mut columns: Vec<u32> = all_columns.clone().filter(|&j| is_used[j as usize]).collect();
        if !will_be_packed
            && set
                .design()
                .is_some_and(|x| x.shape().is_full_read_cheaper(columns.len()))
        {
            columns = all_columns.collect();
        }
        let mut positions = vec![0_u32; set.feature_count];
        for (&j, position) in columns.iter().zip(0..) {
            positions[j as usize] = position;
        }
        let mut coefs = Matrix::zeros(solutions.len(), columns.len())?;
        for (row, (_, solution)) in coefs.rows_mut().zip(solutions) {
            for (&j, &value) in solution.columns.iter().zip(&solution.values) {
                row[positions[j as usize] as usize] = value;
            }
        }
        let targets = solutions.iter().map(|&(target, _)| target).collect();
        Ok(Self {
            set,
            columns,
            coefs,
            targets,
            packed: None,
        })
    }

    /// The unweighted residuals on any `rows` of the dataset, with one row for each model.
    pub fn compute_residuals(&self, rows: IndexSet, runtime: &Runtime) -> Result<Matrix> {
        let (set, data) = (self.set, &self.set.require_rows()?.data);
        let (x, submatrix): (&dyn DesignMatrix, _) = match &self.packed {
            Some((copy, indices)) => (
                copy,
                Submatrix {
                    rows,
                    columns: IndexSet::List(indices),
                    shift: &[],
                },
            ),
            None if self.columns.len() == set.feature_count => (
                data.x.design(),
                set.submatrix(rows, IndexSet::all(set.feature_count)),
            ),
            None => (
                data.x.design(),
                set.submatrix(rows, IndexSet::List(&self.columns)),
            ),
        };
        let mut residuals = x.multiply(submatrix, self.coefs.view(), runtime)?;
        let shifted_means: Vec<f64> = self
            .columns
            .iter()
            .map(|&j| set.shifted_mean[j as usize])
            .collect();
        let mut y = Matrix::zeros(1, rows.len())?;
        let mut loaded_target = None;
        for (k, &target) in self.targets.iter().enumerate() {
            if loaded_target.replace(target) != Some(target) {
                let submatrix = Submatrix {
                    rows,
                    columns: (target..target + 1).into(),
                    shift: &set.shift[set.feature_count..],
                };
                data.y.pack(submatrix, &[], Order::ColumnMajor, y.view_mut());
            }
            let mean_correction =
                dot(&shifted_means, &self.coefs[k]) - set.shifted_mean[set.feature_count + target];
            zip_in_place(&mut residuals[k], &y[0], |prediction, y| {
                (y - prediction) + mean_correction
            });
        }
        Ok(residuals)
    }

    /// For each model, the sum over `rows` of `weights` times the squared residuals.
    pub fn sum_squared_errors(
        &self,
        rows: IndexSet,
        weights: Option<&[f64]>,
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        let model_count = self.targets.len();
        let block_row_count =
            choose_block_row_count(self.set.require_rows()?.data.shape(), model_count, rows.len());
        let sums = sum_chunks(rows.len(), rows.len() / block_row_count, runtime, |chunk| {
            let mut sums = Matrix::zeros(1, model_count)?;
            for positions in split_range(chunk, block_row_count) {
                let rows = rows.slice(positions);
                let mut residuals = self.compute_residuals(rows, runtime)?;
                for (sum, residuals) in sums[0].iter_mut().zip(residuals.rows_mut()) {
                    *sum += apply_weights(residuals, rows, weights, 1.0)[1];
                }
            }
            Ok(sums)
        })?;
        Ok(sums[0].to_vec())
    }
}

/// The number of rows whose residuals are computed at once, out of `row_count`.
fn choose_block_row_count(shape: Shape, model_count: usize, row_count: usize) -> usize {
    /// More residuals would exceed the cache.
    const MAX_RESIDUAL_COUNT: usize = 1 << 19;
    const MIN_BLOCK_ROW_COUNT: usize = 1 << 11;
    /// Short blocks let threads share the work on the residuals themselves.
    const MAX_BLOCK_ROW_COUNT: usize = 1 << 13;
    if shape.access_costs.has_implicit_zeros {
        row_count.max(1)
    } else {
        (MAX_RESIDUAL_COUNT / model_count.max(1)).clamp(MIN_BLOCK_ROW_COUNT, MAX_BLOCK_ROW_COUNT)
    }
}

/// Multiplies `residuals` by `scale * weights`. Returns their weighted sum and their weighted sum of squares.
fn apply_weights(residuals: &mut [f64], rows: IndexSet, weights: Option<&[f64]>, scale: f64) -> [f64; 2] {
    let scaled_weights: Vec<f64> = match weights {
        Some(weights) => rows.iter().map(|i| weights[i] * scale).collect(),
        None => vec![scale; rows.len()],
    };
    let weighted: Vec<f64> = residuals
        .iter()
        .zip(&scaled_weights)
        .map(|(residual, weight)| residual * weight)
        .collect();
    let sums = [dot(&scaled_weights, residuals), dot(&weighted, residuals)];
    residuals.copy_from_slice(&weighted);
    sums
}

/// For each model of each batch, in order: the negative gradient `X' (v r)` of the loss, and the mean squared residual.
/// The training sets must share one dataset.
pub(crate) fn compute_negative_gradients(
    batches: &[ModelBatch],
    runtime: &Runtime,
) -> Result<(Matrix, Vec<f64>)> {
    compute_negative_gradients_for(batches, IndexSet::all(batches[0].set.feature_count), runtime)
}

/// [`compute_negative_gradients`] with respect to some `columns` only.
pub(crate) fn compute_negative_gradients_for(
    batches: &[ModelBatch],
    columns: IndexSet,
    runtime: &Runtime,
) -> Result<(Matrix, Vec<f64>)> {
    /// Values of X that stay in cache between the product that gives the residuals and the product with them.
    const CACHED_VALUE_COUNT: usize = 1 << 16;
    /// The minimum number of rows that amortizes a separate partial gradient.
    const MIN_CACHED_ROW_COUNT: usize = 24;
    let x = batches[0].set.require_rows()?.data.x.design();
    let shape = x.shape();
    let model_count = batches.iter().map(|batch| batch.targets.len()).sum();
    let shift = merge_shifts(batches);
    let is_shifted = columns.iter().any(|j| shift[j] != 0.0);
    let reads_all_columns_twice = columns.len() == shape.column_count
        && matches!(batches, [batch] if model_count == 1 && batch.packed.is_none() && batch.columns.len() == shape.column_count);
    let block_row_count = if reads_all_columns_twice && shape.access_costs.has_contiguous_rows {
        (CACHED_VALUE_COUNT / shape.column_count).max(MIN_CACHED_ROW_COUNT)
    } else {
        choose_block_row_count(shape, model_count, shape.row_count)
    };
    let process_block = |index: usize| {
        let rows = IndexSet::Range(
            index * block_row_count,
            shape.row_count.min((index + 1) * block_row_count),
        );
        let (weighted_residuals, sums) = compute_weighted_residuals(batches, rows, runtime)?;
        let submatrix = Submatrix {
            rows,
            columns,
            shift: if is_shifted { &shift } else { &[] },
        };
        Ok((
            x.multiply_transposed(submatrix, weighted_residuals.view(), runtime)?,
            sums,
        ))
    };
    let (mut gradients, sums) = runtime.reduce(
        0..shape.row_count.div_ceil(block_row_count),
        &process_block,
        &|total, partial| {
            total.0.add(&partial.0);
            total.1.add(&partial.1);
        },
    )?;

    // The residuals sum to zero only up to rounding, and the column means would amplify the remainder.
    let mut rows = gradients.rows_mut().enumerate();
    let rows_by_set: Vec<(&TrainingSet, Vec<_>)> = batches
        .iter()
        .map(|batch| (batch.set, rows.by_ref().take(batch.targets.len()).collect()))
        .collect();
    runtime.map(
        rows_by_set.into_iter().filter(|(set, _)| set.fit_intercept),
        |(set, rows)| {
            let means: Vec<f64> = columns
                .iter()
                .map(|j| (set.shift[j] - shift[j]) + set.shifted_mean[j])
                .collect();
            runtime.map(rows, |(k, gradient)| {
                axpy(gradient, -sums[k][0], &means);
                Ok(())
            })
        },
    )?;
    drop(rows);
    Ok((gradients, (0..model_count).map(|k| sums[k][1]).collect()))
}

/// One shift for all the training sets. A shift that one of them needs does not harm the others.
fn merge_shifts<'a>(batches: &[ModelBatch<'a>]) -> Cow<'a, [f64]> {
    let first_set = batches[0].set;
    let mut shift = Cow::Borrowed(&first_set.shift[..first_set.feature_count]);
    for batch in batches.iter().filter(|batch| !std::ptr::eq(batch.set, first_set)) {
        zip_in_place(shift.to_mut(), &batch.set.shift, |merged, other| {
            if other == 0.0 { merged } else { other }
        });
    }
    shift
}

/// For each model: its residuals on `rows` times the normalized weights, and the two sums of [`apply_weights`].
fn compute_weighted_residuals(
    batches: &[ModelBatch],
    rows: IndexSet,
    runtime: &Runtime,
) -> Result<(Matrix, Matrix)> {
    let model_count = batches.iter().map(|batch| batch.targets.len()).sum();
    let (mut stacked, mut sums) = (
        Matrix::zeros(model_count, rows.len())?,
        Matrix::zeros(model_count, 2)?,
    );
    let residuals = runtime.map(batches, |batch| batch.compute_residuals(rows, runtime))?;
    let models = batches
        .iter()
        .zip(&residuals)
        .flat_map(|(batch, matrix)| (0..matrix.row_count()).map(move |k| (batch.set, &matrix[k])));
    for (k, (set, residuals)) in models.enumerate() {
        stacked[k].copy_from_slice(residuals);
        let weights = set.require_rows()?.weights();
        sums[k].copy_from_slice(&apply_weights(
            &mut stacked[k],
            rows,
            weights,
            set.total_weight.recip(),
        ));
    }
    Ok((stacked, sums))
}
