//! Matrix constructors and vectorized elementwise operations.

use crate::Result;
use crate::kernels::{Matrix, MatrixRef, transpose, vectorize};

pub(crate) fn copy_transposed(source: MatrixRef) -> Result<Matrix> {
    let mut matrix = Matrix::zeros(source.column_count(), source.row_count())?;
    transpose(matrix.view_mut(), source);
    Ok(matrix)
}

/// The matrix whose entry `(i, j)` is `entry(i, j)`.
#[inline]
pub(crate) fn build_matrix(
    row_count: usize,
    column_count: usize,
    entry: impl Fn(usize, usize) -> f64,
) -> Result<Matrix> {
    let mut matrix = Matrix::zeros(row_count, column_count)?;
    for (i, row) in matrix.rows_mut().enumerate() {
        for (j, value) in row.iter_mut().enumerate() {
            *value = entry(i, j);
        }
    }
    Ok(matrix)
}

pub(crate) fn build_identity(size: usize) -> Result<Matrix> {
    let mut matrix = Matrix::zeros(size, size)?;
    for i in 0..size {
        matrix[i][i] = 1.0;
    }
    Ok(matrix)
}

/// `values[i] = function(values[i])`.
#[inline(always)]
pub(crate) fn map_in_place(values: &mut [f64], function: impl Fn(f64) -> f64) {
    vectorize(
        #[inline(always)]
        || values.iter_mut().for_each(|value| *value = function(*value)),
    );
}

/// `values[i] = function(values[i], a[i])`.
#[inline(always)]
pub(crate) fn zip_in_place(values: &mut [f64], a: &[f64], function: impl Fn(f64, f64) -> f64) {
    vectorize(
        #[inline(always)]
        || {
            values
                .iter_mut()
                .zip(a)
                .for_each(|(value, &a)| *value = function(*value, a));
        },
    );
}

/// `values[i] = function(values[i], a[i], b[i])`.
#[inline(always)]
pub(crate) fn zip2_in_place(
    values: &mut [f64],
    a: &[f64],
    b: &[f64],
    function: impl Fn(f64, f64, f64) -> f64,
) {
    vectorize(
        #[inline(always)]
        || {
            values
                .iter_mut()
                .zip(a)
                .zip(b)
                .for_each(|((value, &a), &b)| *value = function(*value, a, b));
        },
    );
}

/// `max_j |values[j] * scales[j]|`.
pub(crate) fn compute_scaled_max_norm(values: &[f64], scales: &[f64]) -> f64 {
    // Non-negative floats are ordered like their bits, and an integer maximum can be vectorized.
    f64::from_bits(vectorize(
        #[inline(always)]
        || {
            let mut max_bits = 0;
            for (value, scale) in values.iter().zip(scales) {
                max_bits = (value * scale).abs().to_bits().max(max_bits);
            }
            max_bits
        },
    ))
}

/// `sum_j weights[j] * values[j]^2`.
pub(crate) fn compute_weighted_square(values: &[f64], weights: &[f64]) -> f64 {
    /// Independent partial sums, so that the loop can be vectorized.
    const SUM_COUNT: usize = 16;
    vectorize(
        #[inline(always)]
        || {
            let (value_blocks, value_tail) = values.as_chunks::<SUM_COUNT>();
            let (weight_blocks, weight_tail) = weights.as_chunks::<SUM_COUNT>();
            let mut sums = [0.0; SUM_COUNT];
            for (values, weights) in value_blocks.iter().zip(weight_blocks) {
                for k in 0..SUM_COUNT {
                    sums[k] += values[k] * weights[k] * values[k];
                }
            }
            let tail = value_tail
                .iter()
                .zip(weight_tail)
                .map(|(value, weight)| value * weight * value);
            sums.into_iter().chain(tail).sum()
        },
    )
}
