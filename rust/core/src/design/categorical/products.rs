//! Products of a selection of columns with vectors, by blocks of rows whose bins stay in cache.

use std::ops::Range;

use super::interleaved::BinVectors;
use super::selection::Selection;
use crate::design::{DenseMatrix, DesignMatrix};
use crate::kernels::{IndexSet, Matrix, MatrixRef, split_range};
use crate::linalg::{build_matrix, fill_tiles, reduce_chunks};
use crate::{Result, Runtime};

/// The rows whose bins are decoded at once.
pub(super) const BLOCK_ROW_COUNT: usize = 1024;
/// The minimum number of rows that amortizes a task.
pub(super) const MIN_TASK_ROW_COUNT: usize = 8192;

/// [`DesignMatrix::multiply`].
pub(super) fn multiply(
    numeric: &DenseMatrix,
    selection: &Selection,
    rows: IndexSet,
    coefs: MatrixRef,
    runtime: &Runtime,
) -> Result<Matrix> {
    let (vector_count, numeric_positions) = (coefs.row_count(), &selection.numeric_positions);
    let numeric_coefs = build_matrix(vector_count, numeric_positions.len(), |t, k| {
        coefs.row(t)[numeric_positions[k]]
    })?;
    let bin_values = compute_bin_values(selection, coefs)?;
    let tiles = split_range(0..rows.len(), MIN_TASK_ROW_COUNT).map(|positions| (0..vector_count, positions));
    fill_tiles(
        (vector_count, rows.len()),
        tiles.collect(),
        runtime,
        |_, positions| {
            let rows = rows.slice(positions);
            let mut products = if numeric_positions.is_empty() {
                Matrix::zeros(vector_count, rows.len())?
            } else {
                numeric.multiply(
                    selection.get_numeric_submatrix(rows),
                    numeric_coefs.view(),
                    runtime,
                )?
            };
            let mut bins = Vec::new();
            for block in split_range(0..rows.len(), BLOCK_ROW_COUNT) {
                let bin_lists = selection.find_bins(rows.slice(block.clone()), &mut bins);
                bin_values.gather_add(&bin_lists, products.view_mut().block(0..vector_count, block));
            }
            Ok(products)
        },
    )
}

/// For each vector of `coefs`, the value in each bin of its combination of that group's shifted indicators.
fn compute_bin_values(selection: &Selection, coefs: MatrixRef) -> Result<BinVectors> {
    let mut values = Matrix::zeros(coefs.row_count(), selection.bin_count)?;
    for (t, values) in values.rows_mut().enumerate() {
        let coefs = coefs.row(t);
        for group in &selection.groups {
            let values = &mut values[group.bins()];
            for (value, &position) in values.iter_mut().zip(&group.positions) {
                *value = coefs[position];
            }
            group.apply_shift(values);
        }
    }
    BinVectors::from_matrix(values)
}

/// [`DesignMatrix::multiply_transposed`] for `column_count` columns, or its variant with squares.
pub(super) fn multiply_transposed(
    numeric: &DenseMatrix,
    selection: &Selection,
    (rows, column_count): (IndexSet, usize),
    vectors: MatrixRef,
    has_squares: bool,
    runtime: &Runtime,
) -> Result<Matrix> {
    /// The lookups that amortize zeroing and merging one bin of a chunk's own histogram.
    const MIN_LOOKUPS_PER_BIN: usize = 4;
    let (vector_count, first_product_row) = (vectors.row_count(), usize::from(has_squares));
    let multiply_chunk = |chunk: Range<usize>| {
        let (rows, vectors) = (rows.slice(chunk.clone()), vectors.block(0..vector_count, chunk));
        let submatrix = selection.get_numeric_submatrix(rows);
        let numeric_products = match (submatrix.columns.len(), has_squares) {
            (0, _) => Matrix::zeros(first_product_row + vector_count, 0)?,
            (_, false) => numeric.multiply_transposed(submatrix, vectors, runtime)?,
            (_, true) => numeric.multiply_transposed_with_squares(submatrix, vectors, runtime)?,
        };
        let mut histograms = BinVectors::zeros(vector_count, selection.bin_count)?;
        let mut bins = Vec::new();
        for task in split_range(0..rows.len(), MIN_TASK_ROW_COUNT) {
            runtime.check_interrupt()?;
            for block in split_range(task, BLOCK_ROW_COUNT) {
                let bin_lists = selection.find_bins(rows.slice(block.clone()), &mut bins);
                histograms.scatter_add(&bin_lists, vectors.block(0..vector_count, block));
            }
        }
        Ok((numeric_products, histograms))
    };
    let min_chunk_len = MIN_LOOKUPS_PER_BIN * selection.bin_count / selection.groups.len().max(1);
    let max_chunk_count = rows.len() / min_chunk_len.max(MIN_TASK_ROW_COUNT);
    let (numeric_products, histograms) = reduce_chunks(
        rows.len(),
        max_chunk_count,
        runtime,
        multiply_chunk,
        |total, part| {
            total.0.add(&part.0);
            total.1.add(&part.1);
        },
    )?;

    let histograms = histograms.into_matrix()?;
    let mut products = Matrix::zeros(first_product_row + vector_count, column_count)?;
    let mut sums = Vec::new();
    for (row, products) in products.rows_mut().enumerate() {
        scatter(&numeric_products[row], &selection.numeric_positions, products);
        let (t, exponent) = row.checked_sub(first_product_row).map_or((0, 2), |t| (t, 1));
        for group in &selection.groups {
            histograms[t][group.bins()].clone_into(&mut sums);
            group.apply_shift_transposed(&mut sums, exponent);
            scatter(&sums, &group.positions, products);
        }
    }
    Ok(products)
}

fn scatter(values: &[f64], positions: &[usize], out: &mut [f64]) {
    for (&value, &position) in values.iter().zip(positions) {
        out[position] = value;
    }
}
