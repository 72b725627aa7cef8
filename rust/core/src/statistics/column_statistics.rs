//! Weighted means, variances and covariances with y, from passes over the rows and without a Gram matrix.
//!
//! The one-pass variance `E[x^2] - E[x]^2` cancels if the mean is large. The result shows whether it did, and those
//! columns are read again with their mean as the shift.

use crate::design::{ColumnKind, DesignMatrix, Submatrix};
use crate::kernels::{IndexSet, Matrix, MatrixRef, Order, axpy, sum};
use crate::linalg::copy_transposed;
use crate::{Dataset, Result, Runtime};

/// The maximum number of updates of a shift. The shift of a constant column equals its value exactly after two updates.
pub(super) const MAX_SHIFT_COUNT: usize = 3;

/// Whether `shifted_mean` is so large that subtracting its square would lose too much of the `variance`.
///
/// A dense column may lose 6 bits, since a new shift costs another pass. Any other may lose 3, which happens only if
/// it is nearly full.
pub(crate) fn needs_shift(shifted_mean: f64, variance: f64, kind: ColumnKind) -> bool {
    let max_ratio = if kind == ColumnKind::Dense { 64.0 } else { 8.0 };
    shifted_mean != 0.0 && shifted_mean * shifted_mean > max_ratio * variance
}

/// The mean, as `shift + shifted_mean`, and the variance of each column.
#[derive(Debug, Clone)]
pub(crate) struct ColumnStatistics {
    pub shift: Vec<f64>,
    pub shifted_mean: Vec<f64>,
    pub variance: Vec<f64>,
}

impl ColumnStatistics {
    pub fn compute_mean(&self, column: usize) -> f64 {
        self.shift[column] + self.shifted_mean[column]
    }

    fn concatenate(mut self, other: Self) -> Self {
        self.shift.extend(other.shift);
        self.shifted_mean.extend(other.shifted_mean);
        self.variance.extend(other.variance);
        self
    }
}

/// The statistics of the columns of `[X y]`, and for each target its covariances with the features. The
/// `normalized_weights` must sum to one.
pub(super) fn compute_dataset_statistics(
    data: &Dataset,
    normalized_weights: Vec<f64>,
    runtime: &Runtime,
) -> Result<(ColumnStatistics, Matrix)> {
    let (x, y) = (data.x.design(), &data.y);
    // One of the two is copied: the narrower one, unless it is sparse.
    if x.shape().column_count < y.column_count() && !x.access_costs().has_implicit_zeros {
        let (y_statistics, x_statistics, covariances) =
            compute_covariances(y, x, normalized_weights, runtime)?;
        Ok((
            x_statistics.concatenate(y_statistics),
            copy_transposed(covariances.view())?,
        ))
    } else {
        let (x_statistics, y_statistics, covariances) =
            compute_covariances(x, y, normalized_weights, runtime)?;
        Ok((x_statistics.concatenate(y_statistics), covariances))
    }
}

/// The statistics of `streamed`, which is read in place; those of `copied`; and for each column of `copied` its
/// covariances with the columns of `streamed`.
fn compute_covariances(
    streamed: &dyn DesignMatrix,
    copied: &dyn DesignMatrix,
    weights: Vec<f64>,
    runtime: &Runtime,
) -> Result<(ColumnStatistics, ColumnStatistics, Matrix)> {
    const COLUMNS_PER_TASK: usize = 32;
    let (rows, column_count) = (IndexSet::all(weights.len()), copied.shape().column_count);
    let (copied_statistics, _) =
        compute_column_statistics(copied, rows, MatrixRef::new(&weights, 1), runtime)?;
    // The weights, and then their products with each centered column.
    let mut vectors = Matrix::zeros(1 + column_count, rows.len())?;
    let weighted_columns = vectors.view_mut().block(1..1 + column_count, 0..rows.len());
    runtime.map(
        weighted_columns.row_chunks(COLUMNS_PER_TASK),
        |(columns, mut out)| {
            let submatrix = Submatrix {
                rows,
                columns: columns.clone().into(),
                shift: &copied_statistics.shift,
            };
            copied.copy_submatrix(submatrix, &weights, Order::ColumnMajor, out.reborrow(), runtime)?;
            for (k, j) in columns.enumerate() {
                axpy(out.row(k), -copied_statistics.shifted_mean[j], &weights);
            }
            Ok(())
        },
    )?;
    vectors[0].copy_from_slice(&weights);
    drop(weights);
    let (streamed_statistics, covariances) =
        compute_column_statistics(streamed, rows, vectors.view(), runtime)?;
    Ok((streamed_statistics, copied_statistics, covariances))
}

/// The statistics of each column on `rows` under the weights `vectors[0]`, which must sum to one, and the products of the
/// other `vectors` with the centered columns.
pub(crate) fn compute_column_statistics(
    x: &dyn DesignMatrix,
    rows: IndexSet,
    vectors: MatrixRef,
    runtime: &Runtime,
) -> Result<(ColumnStatistics, Matrix)> {
    /// If more than one column in this many must be read again, all are, which is faster than selecting them.
    const MIN_SELECTION_RATIO: usize = 4;
    let column_count = x.shape().column_count;
    let zeros = || vec![0.0; column_count];
    let mut statistics = ColumnStatistics {
        shift: zeros(),
        shifted_mean: zeros(),
        variance: zeros(),
    };
    let mut products = Matrix::zeros(vectors.row_count() - 1, column_count)?;
    let vector_sums: Vec<f64> = (1..vectors.row_count()).map(|t| sum(vectors.row(t))).collect();
    let mut pending_columns: Vec<u32> = Vec::new();
    for shift_count in 0..=MAX_SHIFT_COUNT {
        let columns = if shift_count == 0 || pending_columns.len() > column_count / MIN_SELECTION_RATIO {
            IndexSet::all(column_count)
        } else {
            IndexSet::List(&pending_columns)
        };
        let shift = if shift_count == 0 {
            &[][..]
        } else {
            &statistics.shift
        };
        let sums =
            x.multiply_transposed_with_squares(Submatrix { rows, columns, shift }, vectors, runtime)?;
        for (t, (row, vector_sum)) in products.rows_mut().zip(&vector_sums).enumerate() {
            for (j, (sum, shifted_mean)) in columns.iter().zip(sums[t + 2].iter().zip(&sums[1])) {
                row[j] = sum - shifted_mean * vector_sum;
            }
        }
        let mut reshifted_columns = Vec::new();
        for (k, j) in columns.iter().enumerate() {
            let (mean_square, shifted_mean) = (sums[0][k], sums[1][k]);
            let variance = if mean_square.is_finite() {
                (mean_square - shifted_mean * shifted_mean).max(0.0)
            } else {
                mean_square
            };
            statistics.shifted_mean[j] = shifted_mean;
            statistics.variance[j] = variance;
            if shift_count < MAX_SHIFT_COUNT && needs_shift(shifted_mean, variance, x.get_column_kind(j)) {
                statistics.shift[j] += shifted_mean;
                reshifted_columns.push(j as u32);
            }
        }
        if reshifted_columns.is_empty() {
            break;
        }
        pending_columns = reshifted_columns;
    }
    Ok((statistics, products))
}
