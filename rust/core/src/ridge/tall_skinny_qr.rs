//! The triangular factor of a QR factorization of the augmented matrix `sqrt(v) [1 X y]`, by blocks of rows (TSQR;
//! Demmel, Grigori, Hoemmen and Langou, 2012).
//!
//! The column of ones is present only with an intercept, and X is centered and scaled to a penalty of 1. The blocks
//! depend on the shape alone, so the result does not depend on the thread count.

use std::ops::Range;

use super::problem::RidgeProblem;
use crate::Result;
use crate::kernels::{Matrix, MatrixMut, Order, split_range};
use crate::linalg::{MAX_PARTIAL_SUM_VALUE_COUNT, copy_transposed, update_qr_with_rows, zip_in_place};
use crate::statistics::WeightedRows;

/// Writes each column of the augmented matrix, with `columns` of X and on `range` of `rows`, to one row of `output`.
pub(super) fn copy_augmented_columns(
    problem: &RidgeProblem,
    columns: &[usize],
    rows: &WeightedRows,
    range: Range<usize>,
    mut output: MatrixMut,
) -> Result<()> {
    if range.is_empty() {
        return Ok(());
    }
    let (row_set, sqrt_weights) = (rows.index_set().slice(range.clone()), &rows.sqrt_weights[range]);
    let (intercept_count, all_rows) = (usize::from(problem.set.fit_intercept), 0..sqrt_weights.len());
    let features = intercept_count..intercept_count + columns.len();
    let targets = features.end..features.end + problem.set.target_count;
    if problem.set.fit_intercept {
        output.row(0).copy_from_slice(sqrt_weights);
    }
    let feature_block = output.reborrow().block(features, all_rows.clone());
    problem.copy_scaled_columns(
        (row_set, sqrt_weights),
        columns,
        Order::ColumnMajor,
        feature_block,
    )?;
    problem.copy_targets(row_set, output.reborrow().block(targets.clone(), all_rows))?;
    for target in targets {
        zip_in_place(output.row(target), sqrt_weights, |y, sqrt_weight| y * sqrt_weight);
    }
    Ok(())
}

/// The rows of the triangular factor that belong to the intercept and to `columns`.
pub(super) fn compute_tall_skinny_qr(
    problem: &RidgeProblem,
    columns: &[usize],
    rows: &WeightedRows,
) -> Result<Matrix> {
    /// A block of this many rows stays in cache.
    const BLOCK_ROW_COUNT: usize = 256;
    let (row_count, runtime) = (rows.indices.len(), problem.runtime);
    let size = usize::from(problem.set.fit_intercept) + columns.len();
    let width = size + problem.set.target_count;
    let max_chunk_count = (MAX_PARTIAL_SUM_VALUE_COUNT / (width * width)).clamp(2, 32);
    let chunk_count = (row_count / (4 * size.max(BLOCK_ROW_COUNT))).clamp(1, max_chunk_count);
    let chunks = split_range(0..row_count, row_count.div_ceil(1 << chunk_count.ilog2()));
    let mut factors = runtime.map(chunks, |chunk| {
        let (mut factor, mut block) = (Matrix::zeros(size, width)?, Matrix::default());
        for range in split_range(chunk, BLOCK_ROW_COUNT) {
            block.reshape(width, range.len())?;
            copy_augmented_columns(problem, columns, rows, range, block.view_mut())?;
            update_qr_with_rows(&mut factor, block.view_mut(), runtime)?;
        }
        Ok(factor)
    })?;
    let mut merged = factors.remove(0);
    for factor in &factors {
        for range in split_range(0..size, BLOCK_ROW_COUNT) {
            let mut block = copy_transposed(factor.view().block(range, 0..width))?;
            update_qr_with_rows(&mut merged, block.view_mut(), runtime)?;
        }
    }
    Ok(merged)
}
