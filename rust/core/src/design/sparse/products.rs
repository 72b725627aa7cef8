//! Products of a compressed sparse matrix with dense vectors: [`gather`] sums along its major vectors, and [`scatter`]
//! across them.
//!
//! The dense vectors are interleaved, so each stored entry costs one cache line and one SIMD operation per eight vectors.

use super::{CompressedSparseMatrix, row_products};
use crate::kernels::{
    F64_PER_CACHE_LINE, IndexSet, Matrix, MatrixRef, PREFETCH_ENTRY_COUNT, is_finite, prefetch_at_offset,
    split_range, vectorize,
};
use crate::linalg::fill_tiles;
use crate::{Result, Runtime};

/// The maximum number of vectors that are interleaved: two cache lines of them.
pub(in crate::design) const MAX_INTERLEAVED_VECTOR_COUNT: usize = 2 * F64_PER_CACHE_LINE;

/// The lanes of a product that includes the squares.
const SQUARES_LANE_COUNT: usize = row_products::MAX_VECTOR_COUNT + 1;

/// Stacks the results of `multiply_batch`, which have `column_count` columns, for batches that can be interleaved.
fn multiply_in_batches(
    vectors: MatrixRef,
    column_count: usize,
    multiply_batch: impl Fn(MatrixRef) -> Result<Matrix>,
) -> Result<Matrix> {
    if vectors.row_count() <= MAX_INTERLEAVED_VECTOR_COUNT {
        return multiply_batch(vectors);
    }
    let mut products = Matrix::zeros(vectors.row_count(), column_count)?;
    for batch in split_range(0..vectors.row_count(), MAX_INTERLEAVED_VECTOR_COUNT) {
        let result = multiply_batch(vectors.block(batch.clone(), 0..vectors.column_count()))?;
        products
            .view_mut()
            .block(batch, 0..column_count)
            .copy_from(result.view());
    }
    Ok(products)
}

/// The inner product of each of `vectors`, whose entries belong to the indices `minor`, with each of the `major` vectors.
/// If `has_squares`, a first row holds the products of the first vector with the squared entries.
pub(super) fn gather(
    matrix: &CompressedSparseMatrix,
    major: IndexSet,
    minor: IndexSet,
    vectors: MatrixRef,
    has_squares: bool,
    runtime: &Runtime,
) -> Result<Matrix> {
    let vector_count = vectors.row_count();
    let gather_batch = |batch: MatrixRef, has_squares: bool| {
        let batch = InterleavedVectors::new(batch, minor, matrix.minor_count(), has_squares)?;
        let tiles = matrix
            .split_into_tasks(major)
            .into_iter()
            .map(|task| (0..batch.output_count, task))
            .collect();
        fill_tiles((batch.output_count, major.len()), tiles, runtime, |_, task| {
            batch.multiply(matrix, major.slice(task))
        })
    };
    if has_squares && vector_count < SQUARES_LANE_COUNT {
        return gather_batch(vectors, true);
    }
    let products = multiply_in_batches(vectors, major.len(), |batch| gather_batch(batch, false))?;
    if !has_squares {
        return Ok(products);
    }
    let mut stacked = Matrix::zeros(vector_count + 1, major.len())?;
    stacked
        .view_mut()
        .block(1..vector_count + 1, 0..major.len())
        .copy_from(products.view());
    stacked[0].copy_from_slice(&gather_batch(vectors.block(0..1, 0..minor.len()), true)?[0]);
    Ok(stacked)
}

/// Dense vectors, laid out for inner products with sparse ones.
pub(in crate::design) struct InterleavedVectors<'a> {
    /// `lane_count` values for each index, of which `output_count` are used.
    storage: Matrix,
    /// A single vector over all indices, which needs no `storage`.
    borrowed: Option<&'a [f64]>,
    lane_count: usize,
    output_count: usize,
    has_squares: bool,
}

impl<'a> InterleavedVectors<'a> {
    /// Expands `vectors`, whose entries belong to `indices`, to length `len`. If `has_squares`, a copy of the first vector
    /// precedes them, to be multiplied with the squared entries.
    pub fn new(vectors: MatrixRef<'a>, indices: IndexSet, len: usize, has_squares: bool) -> Result<Self> {
        /// Indices whose part of the storage stays in cache for all the vectors.
        const BLOCK_LEN: usize = 512;
        let output_count = vectors.row_count() + usize::from(has_squares);
        let lane_count = match output_count {
            _ if has_squares => SQUARES_LANE_COUNT,
            1 => 1,
            2..=F64_PER_CACHE_LINE => F64_PER_CACHE_LINE,
            _ => MAX_INTERLEAVED_VECTOR_COUNT,
        };
        if lane_count == 1 && indices.is_all(len) {
            return Ok(Self {
                storage: Matrix::default(),
                borrowed: Some(vectors.row(0)),
                lane_count,
                output_count,
                has_squares,
            });
        }
        let mut storage = Matrix::zeros(1, len * lane_count)?;
        let interleaved = &mut storage[0];
        for positions in split_range(0..indices.len(), BLOCK_LEN) {
            for t in 0..output_count {
                let values = &vectors.row(t.saturating_sub(usize::from(has_squares)))[positions.clone()];
                let entries = indices.slice(positions.clone()).iter().zip(values);
                entries.for_each(|(index, value)| interleaved[index * lane_count + t] += value);
            }
        }
        Ok(Self {
            storage,
            borrowed: None,
            lane_count,
            output_count,
            has_squares,
        })
    }

    /// For each dense vector, its inner products with the `major` vectors of `matrix`.
    pub fn multiply(&self, matrix: &CompressedSparseMatrix, major: IndexSet) -> Result<Matrix> {
        let mut products = Matrix::zeros(self.output_count, major.len())?;
        let (values, out) = (self.borrowed.unwrap_or_else(|| &self.storage[0]), &mut products);
        match self.lane_count {
            _ if self.has_squares => gather_lanes::<SQUARES_LANE_COUNT, true>(matrix, major, values, out),
            1 => vectorize(
                #[inline(always)]
                || matrix.multiply_vector(major, values, &mut out[0]),
            ),
            F64_PER_CACHE_LINE => gather_lanes::<F64_PER_CACHE_LINE, false>(matrix, major, values, out),
            _ => gather_lanes::<MAX_INTERLEAVED_VECTOR_COUNT, false>(matrix, major, values, out),
        }
        Ok(products)
    }
}

fn gather_lanes<const N: usize, const HAS_SQUARES: bool>(
    matrix: &CompressedSparseMatrix,
    major: IndexSet,
    interleaved: &[f64],
    out: &mut Matrix,
) {
    let interleaved = interleaved.as_chunks::<N>().0;
    vectorize(
        #[inline(always)]
        || {
            // `constant + slope * value` is `value` in lane 0 and 1 in the others.
            let (mut constant, mut slope) = ([1.0; N], [0.0; N]);
            (constant[0], slope[0]) = (0.0, 1.0);
            for (position, k) in major.iter().enumerate() {
                let (indices, values) = matrix.get_entries(k);
                let mut sums = [0.0; N];
                for (index, value) in indices.iter().zip(values) {
                    prefetch_at_offset(index, PREFETCH_ENTRY_COUNT);
                    prefetch_at_offset(value, PREFETCH_ENTRY_COUNT);
                    let lanes = &interleaved[*index as usize];
                    for t in 0..N {
                        sums[t] += lanes[t]
                            * value
                            * if HAS_SQUARES {
                                constant[t] + slope[t] * value
                            } else {
                                1.0
                            };
                    }
                }
                for t in 0..out.row_count() {
                    out[t][position] = sums[t];
                }
            }
        },
    );
}

/// For each row of `coefs`, that linear combination of the `major` vectors, at the indices `minor`.
pub(super) fn scatter(
    matrix: &CompressedSparseMatrix,
    major: IndexSet,
    minor: IndexSet,
    coefs: MatrixRef,
    runtime: &Runtime,
) -> Result<Matrix> {
    multiply_in_batches(coefs, minor.len(), |batch| match batch.row_count() {
        1 => scatter_lanes::<1>(matrix, major, minor, batch, runtime),
        2..=F64_PER_CACHE_LINE => scatter_lanes::<F64_PER_CACHE_LINE>(matrix, major, minor, batch, runtime),
        _ => scatter_lanes::<MAX_INTERLEAVED_VECTOR_COUNT>(matrix, major, minor, batch, runtime),
    })
}

fn scatter_lanes<const N: usize>(
    matrix: &CompressedSparseMatrix,
    major: IndexSet,
    minor: IndexSet,
    coefs: MatrixRef,
    runtime: &Runtime,
) -> Result<Matrix> {
    let vector_count = coefs.row_count();
    let chunks = matrix.split_into_tasks(major);
    // Each thread sums its own range of the output in the order of `major`, so the thread count does not affect the result.
    let tile_width = minor
        .len()
        .div_ceil(runtime.thread_count().min(chunks.len()).max(1));
    let tiles = split_range(0..minor.len(), tile_width)
        .map(|positions| (0..vector_count, positions))
        .collect();
    fill_tiles((vector_count, minor.len()), tiles, runtime, |_, positions| {
        let minor = minor.slice(positions);
        let bounds = minor.bounds();
        let mut storage = Matrix::zeros(1, bounds.len() * N)?;
        let accumulators = storage[0].as_chunks_mut::<N>().0;
        for chunk in &chunks {
            runtime.check_interrupt()?;
            vectorize(
                #[inline(always)]
                || {
                    for position in chunk.clone() {
                        let mut factors = [0.0; N];
                        (0..vector_count).for_each(|t| factors[t] = coefs.row(t)[position]);
                        let (indices, values) = matrix.find_entries(major.get(position), &bounds);
                        // Most lasso coefficients are zero, but a non-finite value must still reach the output.
                        if factors == [0.0; N] && is_finite(values) {
                            continue;
                        }
                        for (&index, &value) in indices.iter().zip(values) {
                            let sums = &mut accumulators[index as usize - bounds.start];
                            for t in 0..N {
                                sums[t] += factors[t] * value;
                            }
                        }
                    }
                },
            );
        }
        let mut tile = Matrix::zeros(vector_count, minor.len())?;
        for (position, index) in minor.iter().enumerate() {
            (0..vector_count).for_each(|t| tile[t][position] = accumulators[index - bounds.start][t]);
        }
        Ok(tile)
    })
}
