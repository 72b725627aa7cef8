//! Products with the transpose of a CSR matrix, from one pass over its rows and without transposing it.
//!
//! Each chunk of rows has its own accumulators, interleaved by column, so an entry touches one cache line whatever the
//! number of vectors.

use super::CompressedSparseMatrix;
use crate::design::ColumnView;
use crate::kernels::{
    IndexSet, Matrix, MatrixMut, MatrixRef, SparseVector, build_array, for_each_entry_unrolled, split_range,
    transpose, vectorize,
};
use crate::linalg::{copy_transposed, sum_chunks};
use crate::{Result, Runtime};

/// The maximum number of vectors for [`multiply_transposed`]. With the row of squares they fill half a cache line.
pub(super) const MAX_VECTOR_COUNT: usize = 3;

/// Calls `visit(position, row, accumulators)` for each of `rows`. There are `N` accumulators for each column of `csr`,
/// and `N` for one extra column. Returns the first `output_count` of each, as rows.
fn accumulate_rows<const N: usize>(
    csr: &CompressedSparseMatrix,
    rows: IndexSet,
    output_count: usize,
    runtime: &Runtime,
    visit: impl Fn(usize, SparseVector, &mut [[f64; N]]) + Sync,
) -> Result<Matrix> {
    /// A chunk needs this many entries per column to amortize its own accumulators.
    const MIN_ENTRIES_PER_COLUMN: usize = 16;
    const MAX_CHUNK_COUNT: usize = 32;
    /// The minimum number of entries in a chunk, and the number between two interrupt checks.
    const MIN_CHUNK_ENTRY_COUNT: usize = 1 << 15;
    let column_count = csr.minor_count();
    let entries_per_row = csr.stored_value_count().div_ceil(csr.major_count().max(1)).max(1);
    let entry_count = rows.len() * entries_per_row;
    let max_chunk_count = (entry_count / (MIN_ENTRIES_PER_COLUMN * column_count))
        .clamp(2, MAX_CHUNK_COUNT)
        .min(entry_count / MIN_CHUNK_ENTRY_COUNT);
    let sums = sum_chunks(rows.len(), max_chunk_count, runtime, |chunk| {
        let mut storage = Matrix::zeros(1, (column_count + 1) * N)?;
        let accumulators = storage[0].as_chunks_mut::<N>().0;
        for positions in split_range(chunk, MIN_CHUNK_ENTRY_COUNT / entries_per_row) {
            runtime.check_interrupt()?;
            vectorize(
                #[inline(always)]
                || {
                    for position in positions {
                        visit(position, csr.get_vector(rows.get(position)), accumulators);
                    }
                },
            );
        }
        Ok(storage)
    })?;
    if N == 1 {
        return Ok(sums);
    }
    copy_transposed(MatrixRef::new(&sums[0], column_count + 1).block(0..column_count + 1, 0..output_count))
}

/// Each of `vectors` times the `rows` of `csr`, preceded if `has_squares` by the first one times their squares.
pub(super) fn multiply_transposed(
    csr: &CompressedSparseMatrix,
    rows: IndexSet,
    vectors: MatrixRef,
    has_squares: bool,
    runtime: &Runtime,
) -> Result<Matrix> {
    let mut products = match vectors.row_count() + usize::from(has_squares) {
        1 => accumulate_products::<1>(csr, rows, vectors, has_squares, runtime),
        _ => accumulate_products::<{ MAX_VECTOR_COUNT + 1 }>(csr, rows, vectors, has_squares, runtime),
    }?;
    products.truncate(usize::MAX, csr.minor_count());
    Ok(products)
}

fn accumulate_products<const N: usize>(
    csr: &CompressedSparseMatrix,
    rows: IndexSet,
    vectors: MatrixRef,
    has_squares: bool,
    runtime: &Runtime,
) -> Result<Matrix> {
    let (vector_count, first_product) = (vectors.row_count(), usize::from(has_squares));
    accumulate_rows::<N>(
        csr,
        rows,
        first_product + vector_count,
        runtime,
        #[inline(always)]
        |position, row, accumulators| {
            // Each lane adds the polynomial `linear * value + quadratic * value^2`.
            let (mut linear, mut quadratic) = ([0.0; N], [0.0; N]);
            (0..vector_count).for_each(|t| linear[first_product + t] = vectors.row(t)[position]);
            quadratic[0] = if has_squares {
                vectors.row(0)[position]
            } else {
                0.0
            };
            for_each_entry_unrolled(
                row.entries(),
                #[inline(always)]
                |_, column, value| {
                    let mut sums = accumulators[column];
                    for t in 0..N {
                        sums[t] += if N == 1 {
                            linear[t]
                        } else {
                            linear[t] + quadratic[t] * value
                        } * value;
                    }
                    accumulators[column] = sums;
                },
            );
        },
    )
}

/// [`DesignMatrix::apply_normal_operator`](crate::design::DesignMatrix::apply_normal_operator) without a shift, for up to
/// `N` vectors. Both products are computed while a row is in cache.
pub(super) fn apply_normal_operator<const N: usize>(
    csr: &CompressedSparseMatrix,
    coefs: MatrixRef,
    centers: &[f64],
    weights: &[f64],
    runtime: &Runtime,
) -> Result<Matrix> {
    let (vector_count, column_count) = (coefs.row_count(), csr.minor_count());
    let mut intercepts = [0.0; N];
    intercepts
        .iter_mut()
        .zip(centers)
        .for_each(|(intercept, center)| *intercept = -center);
    let mut storage;
    let interleaved_coefs = if N == 1 {
        coefs.row(0)
    } else {
        storage = Matrix::zeros(1, column_count * N)?;
        transpose(
            MatrixMut::new(&mut storage[0], column_count).block(0..column_count, 0..vector_count),
            coefs,
        );
        &storage[0]
    };
    let interleaved_coefs = interleaved_coefs.as_chunks::<N>().0;
    accumulate_rows::<N>(
        csr,
        IndexSet::all(csr.major_count()),
        vector_count,
        runtime,
        #[inline(always)]
        |i, row, accumulators| {
            if weights[i] == 0.0 {
                return;
            }
            // A row of X is a column of its transpose.
            let row = ColumnView::Sparse(row);
            let products = row.dot_each(interleaved_coefs);
            let weighted: [f64; N] = build_array(|t| (intercepts[t] + products[t]) * weights[i]);
            accumulators[column_count] = build_array(|t| accumulators[column_count][t] + weighted[t]);
            row.add_to_each(accumulators, weighted, None);
        },
    )
}
