//! The kernel matrix `Z Z'` of a submatrix with scaled rows and columns, by matrix products of dense panels.

use super::{DesignMatrix, Submatrix};
use crate::kernels::{Matrix, Order, split_range};
use crate::linalg::{MAX_PARTIAL_SUM_VALUE_COUNT, gemm_lower, map_in_place, sum_chunks, zip_in_place};
use crate::{Result, Runtime};

/// The lower triangle of `Z Z'`, where `Z = diag(row_scales) submatrix diag(column_scales)`. `submatrix` must have a row.
pub(crate) fn compute_dense_kernel_matrix(
    x: &dyn DesignMatrix,
    submatrix: Submatrix,
    row_scales: &[f64],
    column_scales: &[f64],
    runtime: &Runtime,
) -> Result<Matrix> {
    /// The number of columns that amortizes one partial sum.
    const CHUNK_COLUMN_COUNT: usize = 2048;
    /// The minimum number of columns in each of two chunks, so that a second thread can be used.
    const MIN_CHUNK_COLUMN_COUNT: usize = 512;
    let (size, column_count) = (submatrix.rows.len(), submatrix.columns.len());
    let order = x.access_costs().preferred_order();
    let panel_column_count = if order == Order::RowMajor { 512 } else { 128 };
    let chunk_count = (column_count / CHUNK_COLUMN_COUNT)
        .max((column_count / MIN_CHUNK_COLUMN_COUNT).min(2))
        .min(MAX_PARTIAL_SUM_VALUE_COUNT / (size * size));
    sum_chunks(column_count, chunk_count, runtime, |chunk| {
        let (mut sum, mut panel) = (Matrix::zeros(size, size)?, Matrix::default());
        for positions in split_range(chunk, panel_column_count) {
            let (major_count, minor_count) = order.permute_axes(size, positions.len());
            panel.reshape(major_count, minor_count)?;
            let scales = &column_scales[positions.clone()];
            let block = submatrix.slice_major_axis(Order::ColumnMajor, positions);
            if scales.iter().all(|&scale| scale == scales[0]) {
                // A common column scale is merged into the row scales, so that the copy applies both.
                let merged: Vec<f64> = row_scales.iter().map(|scale| scale * scales[0]).collect();
                x.copy_submatrix(block, &merged, order, panel.view_mut(), runtime)?;
            } else {
                x.copy_submatrix(block, row_scales, order, panel.view_mut(), runtime)?;
                for (index, vector) in panel.rows_mut().enumerate() {
                    match order {
                        Order::RowMajor => zip_in_place(vector, scales, |value, scale| value * scale),
                        Order::ColumnMajor => map_in_place(vector, |value| value * scales[index]),
                    }
                }
            }
            gemm_lower(sum.view_mut(), panel.view(), panel.view(), order, runtime)?;
        }
        Ok(sum)
    })
}
