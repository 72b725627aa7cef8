//! Predictions in one pass over X, by chunks of rows whose results stay in cache.
//!
//! Zero times NaN or infinity is NaN, so a non-finite value in any column shows in the predictions, and X needs no
//! separate validation pass.

use std::ops::Range;

use super::design_matrix::check_finite;
use super::sparse::{CompressedSparseMatrix, InterleavedVectors, MAX_INTERLEAVED_VECTOR_COUNT};
use super::{DenseMatrix, DesignMatrix, MixedMatrix, RawSparseArrays, SparseMatrix, Submatrix};
use crate::error::ensure;
use crate::kernels::{
    IndexSet, Matrix, MatrixMut, MatrixRef, Order, OutputPart, PrefetchQueue, gemm, is_finite, split_range,
    vectorize,
};
use crate::linalg::copy_transposed;
use crate::{Result, Runtime};

/// A chunk must be large enough to amortize its setup.
const PREDICTIONS_PER_CHUNK: usize = 1 << 15;
const MIN_ROWS_PER_CHUNK: usize = 384;

/// Writes `x coefs' + intercepts` to `out` in row-major order. `coefs` has one row for each target.
pub fn predict_dense(
    x: &DenseMatrix,
    coefs: MatrixRef,
    intercepts: &[f64],
    out: &mut [f64],
    runtime: &Runtime,
) -> Result<()> {
    /// Within these limits, SIMD lanes run over the targets and the output is accumulated in place.
    const MIN_IN_PLACE_TARGET_COUNT: usize = 8;
    const MIN_IN_PLACE_ROW_COUNT: usize = 64;
    const MAX_IN_PLACE_COLUMN_COUNT: usize = 512;
    let target_count = coefs.row_count();
    let mut predictions = Predictions::new((x.row_count(), x.column_count()), coefs, intercepts, out)?;
    if target_count >= MIN_IN_PLACE_TARGET_COUNT
        && x.row_count() >= MIN_IN_PLACE_ROW_COUNT
        && x.column_count() <= MAX_IN_PLACE_COLUMN_COUNT
    {
        return predictions.accumulate_in_place(x, runtime);
    }
    let chunk_size = MIN_ROWS_PER_CHUNK.max(PREDICTIONS_PER_CHUNK / target_count.max(1));
    predictions.write_products(x, 0..target_count, chunk_size, runtime)
}

/// [`predict_dense`] for `x` with categorical columns.
pub fn predict_mixed(
    x: &MixedMatrix,
    coefs: MatrixRef,
    intercepts: &[f64],
    out: &mut [f64],
    runtime: &Runtime,
) -> Result<()> {
    let target_count = coefs.row_count();
    // The setup of a chunk reads every coefficient.
    let min_chunk_size = MIN_ROWS_PER_CHUNK.max(x.column_count());
    let chunk_size = min_chunk_size.max(PREDICTIONS_PER_CHUNK / target_count.max(1));
    Predictions::new((x.row_count(), x.column_count()), coefs, intercepts, out)?.write_products(
        x,
        0..target_count,
        chunk_size,
        runtime,
    )
}

/// [`predict_dense`] for sparse `x`. CSR input is validated and converted chunk by chunk, and is never sorted.
pub fn predict_sparse(
    x: &RawSparseArrays,
    coefs: MatrixRef,
    intercepts: &[f64],
    out: &mut [f64],
    runtime: &Runtime,
) -> Result<()> {
    const ENTRIES_PER_CHUNK: usize = 1 << 15;
    /// The fixed cost of a row, in entries.
    const ROW_OVERHEAD_ENTRY_COUNT: usize = 4;
    let ((row_count, column_count), target_count) = (x.shape, coefs.row_count());
    let mut predictions = Predictions::new(x.shape, coefs, intercepts, out)?;
    if !x.is_csr {
        let x = SparseMatrix::new(x, runtime)?;
        return split_range(0..target_count, MAX_INTERLEAVED_VECTOR_COUNT)
            .try_for_each(|targets| predictions.write_products(&x, targets, row_count, runtime));
    }
    let chunk_size = ENTRIES_PER_CHUNK / (x.capacity() / row_count.max(1) + ROW_OVERHEAD_ENTRY_COUNT);
    // Interleaving reads every coefficient, which a few entries do not amortize.
    let batch_size = if x.capacity() < column_count {
        1
    } else {
        MAX_INTERLEAVED_VECTOR_COUNT
    };
    for targets in split_range(0..target_count, batch_size) {
        let batch = coefs.block(targets.clone(), 0..column_count);
        let batch = InterleavedVectors::new(batch, IndexSet::all(column_count), column_count, false)?;
        let multiply_chunk = |rows: Range<usize>| {
            let chunk = CompressedSparseMatrix::from_unsorted(x, rows.clone(), runtime)?;
            batch.multiply(&chunk, IndexSet::all(rows.len()))
        };
        if !predictions.write_chunks(targets, chunk_size, multiply_chunk, runtime)? {
            check_finite(&SparseMatrix::new(x, runtime)?, "X", runtime)?;
        }
    }
    Ok(())
}

/// A model and the output buffer for its predictions.
struct Predictions<'a> {
    coefs: MatrixRef<'a>,
    intercepts: &'a [f64],
    values: &'a mut [f64],
}

impl<'a> Predictions<'a> {
    fn new(
        (row_count, column_count): (usize, usize),
        coefs: MatrixRef<'a>,
        intercepts: &'a [f64],
        values: &'a mut [f64],
    ) -> Result<Self> {
        let target_count = coefs.row_count();
        ensure!(
            coefs.column_count() == column_count,
            "X has {column_count} features, but the model has {}",
            coefs.column_count()
        );
        ensure!(
            intercepts.len() == target_count && values.len() == row_count * target_count,
            "expected {target_count} intercepts and an output of length {}; got {} and {}",
            row_count * target_count,
            intercepts.len(),
            values.len()
        );
        Ok(Self {
            coefs,
            intercepts,
            values,
        })
    }

    /// Writes all targets by a matrix product into the output.
    fn accumulate_in_place(&mut self, x: &DenseMatrix, runtime: &Runtime) -> Result<()> {
        const PANEL_ROW_COUNT: usize = 96;
        const ROWS_PER_TASK: usize = 8 * PANEL_ROW_COUNT;
        let (intercepts, target_count) = (self.intercepts, self.intercepts.len());
        let columns = IndexSet::all(x.column_count());
        let transposed_coefs = copy_transposed(self.coefs)?;
        let is_transposed = x.order() == Order::ColumnMajor;
        let tasks = self
            .values
            .chunks_mut(ROWS_PER_TASK * target_count)
            .zip(split_range(0..x.row_count(), ROWS_PER_TASK));
        let are_finite = runtime.map(tasks, |(out, task_rows)| {
            let (mut scratch, mut prefetch_queue) = (Matrix::default(), PrefetchQueue::default());
            for (out, rows) in out
                .chunks_mut(PANEL_ROW_COUNT * target_count)
                .zip(split_range(task_rows.clone(), PANEL_ROW_COUNT))
            {
                let panel = x.load_f64_panel(
                    Submatrix {
                        rows: rows.clone().into(),
                        columns,
                        shift: &[],
                    },
                    &mut scratch,
                )?;
                let next_rows = rows.end..task_rows.end.min(rows.end + PANEL_ROW_COUNT);
                prefetch_queue.clear();
                x.queue_prefetch(next_rows.into(), columns, &mut prefetch_queue);
                out.chunks_mut(target_count)
                    .for_each(|row| row.copy_from_slice(intercepts));
                let out = MatrixMut::new(out, rows.len());
                gemm(
                    out,
                    panel,
                    is_transposed,
                    transposed_coefs.view(),
                    OutputPart::Full,
                    &prefetch_queue,
                );
            }
            Ok(is_finite(out))
        })?;
        if are_finite.contains(&false) {
            check_finite(x, "X", runtime)
        } else {
            Ok(())
        }
    }

    /// Writes some `targets` from products with `chunk_size` rows of `x` at a time.
    fn write_products(
        &mut self,
        x: &dyn DesignMatrix,
        targets: Range<usize>,
        chunk_size: usize,
        runtime: &Runtime,
    ) -> Result<()> {
        let columns = IndexSet::all(self.coefs.column_count());
        let coefs = self.coefs.block(targets.clone(), 0..columns.len());
        let multiply_chunk = |rows: Range<usize>| {
            x.multiply(
                Submatrix {
                    rows: rows.into(),
                    columns,
                    shift: &[],
                },
                coefs,
                runtime,
            )
        };
        if self.write_chunks(targets, chunk_size, multiply_chunk, runtime)? {
            Ok(())
        } else {
            check_finite(x, "X", runtime)
        }
    }

    /// Writes some `targets` from `multiply_chunk(rows)`, which returns one row for each of them. Returns whether all
    /// products are finite.
    fn write_chunks(
        &mut self,
        targets: Range<usize>,
        chunk_size: usize,
        multiply_chunk: impl Fn(Range<usize>) -> Result<Matrix> + Sync,
        runtime: &Runtime,
    ) -> Result<bool> {
        let intercepts = self.intercepts;
        let (stride, chunk_size) = (intercepts.len().max(1), chunk_size.max(1));
        let are_finite = runtime.map(
            self.values.chunks_mut(chunk_size * stride).enumerate(),
            |(index, out)| {
                let first_row = index * chunk_size;
                let products = multiply_chunk(first_row..first_row + out.len() / stride)?;
                vectorize(
                    #[inline(always)]
                    || {
                        for (k, t) in targets.clone().enumerate() {
                            let write = |(out, product): (&mut f64, &f64)| *out = product + intercepts[t];
                            if stride == 1 {
                                out.iter_mut().zip(&products[k]).for_each(write);
                            } else {
                                out[t..]
                                    .iter_mut()
                                    .step_by(stride)
                                    .zip(&products[k])
                                    .for_each(write);
                            }
                        }
                    },
                );
                Ok(products.is_finite())
            },
        )?;
        Ok(!are_finite.contains(&false))
    }
}
