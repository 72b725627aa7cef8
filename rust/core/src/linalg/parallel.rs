//! The two ways to parallelize a matrix product: tiles of its output, and chunks of its inner dimension.

use std::ops::Range;
use std::sync::Mutex;

use crate::kernels::{Matrix, axpy_gathered};
use crate::runtime::lock;
use crate::{Result, Runtime};

/// A parallel task that reads fewer values than this does not amortize its scheduling overhead.
pub(crate) const MIN_VALUES_PER_TASK: usize = 1 << 16;

/// The maximum total number of values in the partial results of a chunked sum.
pub(crate) const MAX_PARTIAL_SUM_VALUE_COUNT: usize = 1 << 22;

/// More chunks than this do not improve the load balance.
pub(super) const MAX_CHUNK_COUNT: usize = 128;

/// Output rows per task in a matrix update: a multiple of every kernel's register tile.
pub(super) const ROWS_PER_TASK: usize = 96;

/// Vectors per task when a whole factor is applied to `vector_count` of them: few enough to stay in cache, and to give
/// at least two tasks.
pub(super) fn choose_vectors_per_task(vector_count: usize) -> usize {
    vector_count
        .div_ceil(2)
        .next_multiple_of(12)
        .clamp(12, ROWS_PER_TASK / 2)
}

/// Assembles a matrix of `shape` from `compute_tile(rows, columns)` for each of `tiles`, in parallel.
pub(crate) fn fill_tiles(
    shape: (usize, usize),
    tiles: Vec<(Range<usize>, Range<usize>)>,
    runtime: &Runtime,
    compute_tile: impl Fn(Range<usize>, Range<usize>) -> Result<Matrix> + Sync,
) -> Result<Matrix> {
    if tiles == [(0..shape.0, 0..shape.1)] {
        return compute_tile(0..shape.0, 0..shape.1);
    }
    let mut matrix = Matrix::zeros_in_parallel(shape.0, shape.1, runtime)?;
    // With a lock for each row, many tasks can store their tiles at once.
    let matrix_rows: Vec<_> = matrix.rows_mut().map(Mutex::new).collect();
    runtime.map(tiles, |(rows, columns)| {
        let tile = compute_tile(rows.clone(), columns.clone())?;
        for (k, row) in matrix_rows[rows].iter().enumerate() {
            lock(row)[columns.clone()].copy_from_slice(&tile[k]);
        }
        Ok(())
    })?;
    Ok(matrix)
}

/// Adds `term_count` vectors of about `term_len` stored values to `out`, in parallel if the work amortizes the partial sums.
/// `add_terms(range, sum)` adds those in `range` to `sum`. It does not check for interrupts.
pub(crate) fn add_terms_in_parallel(
    out: &mut [f64],
    (term_count, term_len): (usize, usize),
    runtime: &Runtime,
    add_terms: impl Fn(Range<usize>, &mut [f64]) + Sync,
) {
    /// Fewer chunks take less time than the wake-up latency of a worker thread.
    const MIN_CHUNK_COUNT: usize = 3;
    /// The values that amortize zeroing and merging one entry of a partial sum.
    const MIN_VALUES_PER_ENTRY: usize = 32;
    let len = out.len().max(1);
    let chunk_count = (term_count.saturating_mul(term_len)
        / MIN_VALUES_PER_TASK.max(MIN_VALUES_PER_ENTRY * len))
    .min(MAX_PARTIAL_SUM_VALUE_COUNT / len)
    .min(MAX_CHUNK_COUNT);
    if chunk_count < MIN_CHUNK_COUNT {
        return add_terms(0..term_count, out);
    }
    let mut sums = vec![0.0; chunk_count * len];
    runtime.for_each_chunk(&mut sums, len, |index, sum| {
        add_terms(locate_chunk(term_count, index, chunk_count), sum);
    });
    axpy_gathered(out, chunk_count, |index| (1.0, &sums[index * len..][..len]));
}

/// Chunk `index` of `chunk_count` equal chunks of `0..len`.
fn locate_chunk(len: usize, index: usize, chunk_count: usize) -> Range<usize> {
    len * index / chunk_count..len * (index + 1) / chunk_count
}

/// [`reduce_chunks`] for a sum of matrices.
pub(crate) fn sum_chunks(
    len: usize,
    max_chunk_count: usize,
    runtime: &Runtime,
    compute_chunk: impl Fn(Range<usize>) -> Result<Matrix> + Sync,
) -> Result<Matrix> {
    reduce_chunks(len, max_chunk_count, runtime, compute_chunk, Matrix::add)
}

/// Merges `compute_chunk` over at most `max_chunk_count` equal chunks of `0..len`, in parallel. The chunk count is a
/// power of two, which divides evenly among the usual thread counts.
pub(crate) fn reduce_chunks<T: Send>(
    len: usize,
    max_chunk_count: usize,
    runtime: &Runtime,
    compute_chunk: impl Fn(Range<usize>) -> Result<T> + Sync,
    merge: impl Fn(&mut T, &T) + Sync,
) -> Result<T> {
    let chunk_count = 1 << max_chunk_count.min(len).clamp(1, MAX_CHUNK_COUNT).ilog2();
    let task = |index: usize| compute_chunk(locate_chunk(len, index, chunk_count));
    runtime.reduce(0..chunk_count, &task, &merge)
}
