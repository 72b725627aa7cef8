//! The Gram matrix of a CSR matrix, as a sum of the outer products of its rows.
//!
//! In text and one-hot data a few columns hold most of the entries, and so nearly all the pairs of entries. Those columns
//! are copied to a dense panel, together with the shifted columns, y and the column of ones. The result then has three
//! blocks: sparse by sparse, sparse by dense, and dense by dense.

use super::CompressedSparseMatrix;
use super::cooccurrence::CooccurrenceCounts;
use super::density_partition::{DensityPartition, LANE_COUNT, NARROW_LANE_COUNT, pad_panel_width};
use super::outer_products::{OuterProductBatch, add_outer_product};
use crate::design::{DesignMatrix, Submatrix};
use crate::kernels::{
    IndexSet, Matrix, MatrixRef, Order, OutputPart, PrefetchQueue, SparseEntries, allocate_zeroed, axpy,
    for_each_mapped_entry, gemm_tn, prefetch_following_entries, split_range, vectorize,
};
use crate::linalg::reduce_chunks;
use crate::runtime::ROWS_STAGE;
use crate::{Result, Runtime};

const PANEL_ROW_COUNT: usize = 64;

/// Rows `first_row..` of the lower triangle of `Z' diag(weights) Z`.
///
/// `Z` is a submatrix of `csr` without repeated columns. If `y` is given with its shift, `Z` continues with the shifted
/// `y` and a column of ones.
pub(super) fn compute_sparse_gram(
    csr: &CompressedSparseMatrix,
    submatrix: Submatrix,
    y: Option<(&dyn DesignMatrix, &[f64])>,
    first_row: usize,
    weights: Option<&[f64]>,
    runtime: &Runtime,
) -> Result<Matrix> {
    /// Rows with more sparse entries than this, on average, are added in batches.
    const MAX_UNBATCHED_ENTRY_COUNT: f64 = 24.0;
    /// The work that amortizes zeroing and merging one entry of a chunk's own result, in pairs of entries.
    const MIN_WORK_PER_RESULT_ENTRY: f64 = 16.0;
    /// The work that amortizes scheduling a chunk.
    const MIN_WORK_PER_CHUNK: f64 = 2e5;
    /// The results of all chunks may exist at once. This many entries take 128 MB.
    const MAX_TOTAL_ENTRY_COUNT: f64 = 1.6e7;
    let Submatrix { rows, columns, .. } = submatrix;
    let feature_count = columns.len();
    let appended_count = y.map_or(0, |(_, shift)| shift.len() + 1);
    let size = feature_count + appended_count;
    let partition = DensityPartition::new(csr, submatrix, first_row, appended_count);
    let dense_features = &partition.dense_positions;
    let panel_width = pad_panel_width(dense_features.len() + appended_count);
    let mut destinations = vec![(feature_count + panel_width) as u32; csr.minor_count()];
    for (position, column) in columns.iter().enumerate() {
        destinations[column] = position as u32;
    }
    for (panel_column, &position) in dense_features.iter().enumerate() {
        destinations[columns.get(position)] = (feature_count + panel_column) as u32;
    }
    let is_sorted = columns.iter().is_sorted();
    let gram = SparseGram {
        csr,
        y,
        weights,
        first_row,
        feature_count,
        size,
        panel_positions: dense_features
            .iter()
            .copied()
            .chain(feature_count..size)
            .collect(),
        dense_feature_count: dense_features.len(),
        panel_shift: dense_features
            .iter()
            .map(|&k| submatrix.get_shift(k))
            .take_while(|&shift| shift != 0.0)
            .collect(),
        panel_width,
        destinations,
        needs_routing: !(dense_features.is_empty() && columns.is_all(csr.minor_count())),
        is_sorted,
        is_batched: !(is_sorted
            && first_row == 0
            && partition.sparse_entries_per_row <= MAX_UNBATCHED_ENTRY_COUNT),
    };
    let work = rows.len() as f64 * partition.cost_per_row;
    let result_entry_count = ((size - first_row) * size) as f64;
    // A second chunk is worth far more overhead than later ones, which may only improve the load balance.
    let max_chunk_count = (work / (MIN_WORK_PER_RESULT_ENTRY * result_entry_count))
        .min(MAX_TOTAL_ENTRY_COUNT / result_entry_count)
        .max((work / result_entry_count).min(2.0))
        .min(work / MIN_WORK_PER_CHUNK);
    let compute_chunk = |chunk| gram.compute_chunk(rows.slice(chunk), runtime);
    reduce_chunks(
        rows.len(),
        max_chunk_count as usize,
        runtime,
        compute_chunk,
        Matrix::add_lower,
    )
}

/// The plan of one product. A *position* is the index of a column in `Z`.
struct SparseGram<'a> {
    csr: &'a CompressedSparseMatrix<'a>,
    y: Option<(&'a dyn DesignMatrix, &'a [f64])>,
    weights: Option<&'a [f64]>,
    first_row: usize,
    /// The number of columns of `Z` that come from `csr`.
    feature_count: usize,
    /// The number of columns of `Z`.
    size: usize,
    /// The position of each column of the dense panel: first the dense features, then y and the ones.
    panel_positions: Vec<usize>,
    dense_feature_count: usize,
    /// The shifts of the leading columns of the panel. The other features have none.
    panel_shift: Vec<f64>,
    /// The number of columns of the panel, with padding. One more column receives discarded values.
    panel_width: usize,
    /// For each column of `csr`: its position if it stays sparse, and otherwise `feature_count` plus its column in the
    /// panel. Unselected columns go to the discard column.
    destinations: Vec<u32>,
    /// False if `destinations` is the identity.
    needs_routing: bool,
    /// Whether positions increase along each row.
    is_sorted: bool,
    /// Whether outer products go through an [`OuterProductBatch`].
    is_batched: bool,
}

/// The accumulators of one chunk of rows.
struct Accumulators {
    /// It has the shape of the result. `cooccurrences` and `batch` hold pending additions to it.
    sparse_sparse_block: Matrix,
    cooccurrences: Option<CooccurrenceCounts>,
    batch: OuterProductBatch,
    /// Stored separately, since each diagonal entry of the block would take a cache line.
    sparse_diagonal: Vec<f64>,
    /// One contiguous row, with `panel_width` products for each position.
    sparse_dense_block: Matrix,
    dense_dense_block: Matrix,
}

/// Buffers for the sparse entries of one row.
struct RowBuffer {
    positions: Vec<u32>,
    values: Vec<f64>,
}

impl SparseGram<'_> {
    fn compute_chunk(&self, rows: IndexSet, runtime: &Runtime) -> Result<Matrix> {
        /// Up to this size a panel is so cheap that interrupts are checked only every few panels.
        const MAX_CHEAP_SIZE: usize = 256;
        const CHEAP_PANELS_PER_INTERRUPT_CHECK: usize = 16;
        let (feature_count, dense_count) = (self.feature_count, self.panel_positions.len());
        let mut sums = Accumulators {
            sparse_sparse_block: Matrix::zeros(self.size - self.first_row, self.size)?,
            cooccurrences: if self.is_sorted && self.first_row == 0 {
                CooccurrenceCounts::new(feature_count)?
            } else {
                None
            },
            batch: OuterProductBatch::new(self.first_row, self.is_sorted),
            sparse_diagonal: allocate_zeroed(feature_count)?,
            sparse_dense_block: Matrix::zeros(1, feature_count * self.panel_width)?,
            dense_dense_block: Matrix::zeros(dense_count, dense_count)?,
        };
        let mut panel = Matrix::zeros(PANEL_ROW_COUNT, self.panel_width + 1)?;
        let mut scratch = Matrix::default();
        let mut buffer = RowBuffer {
            positions: allocate_zeroed(feature_count + 1)?,
            values: allocate_zeroed(feature_count + 1)?,
        };
        for (index, positions) in split_range(0..rows.len(), PANEL_ROW_COUNT).enumerate() {
            if self.size > MAX_CHEAP_SIZE || index.is_multiple_of(CHEAP_PANELS_PER_INTERRUPT_CHECK) {
                runtime.check_interrupt()?;
            }
            let rows = rows.slice(positions);
            self.initialize_panel(rows, &mut panel, runtime)?;
            if self.panel_width == NARROW_LANE_COUNT {
                self.add_rows::<NARROW_LANE_COUNT>(rows, &mut panel, &mut buffer, &mut sums);
            } else {
                self.add_rows::<LANE_COUNT>(rows, &mut panel, &mut buffer, &mut sums);
            }
            if sums.batch.is_full() {
                sums.batch.flush(&mut sums.sparse_sparse_block);
            }
            let panel = panel.view().block(0..rows.len(), 0..dense_count);
            let weighted_panel = self.apply_weights(rows, panel, &mut scratch)?;
            gemm_tn(
                sums.dense_dense_block.view_mut(),
                weighted_panel,
                panel,
                OutputPart::Lower,
                &PrefetchQueue::default(),
            );
        }
        sums.batch.flush(&mut sums.sparse_sparse_block);
        if let Some(cooccurrences) = &sums.cooccurrences {
            cooccurrences.add_to(&mut sums.sparse_sparse_block);
        }
        if self.y.is_some() {
            runtime.advance_stage(ROWS_STAGE, rows.len());
        }
        Ok(self.assemble(sums))
    }

    /// Zeros the dense features of the panel, and writes y and the ones.
    fn initialize_panel(&self, rows: IndexSet, panel: &mut Matrix, runtime: &Runtime) -> Result<()> {
        if self.dense_feature_count > 0 {
            panel
                .view_mut()
                .block(0..rows.len(), 0..self.dense_feature_count)
                .fill(0.0);
        }
        if let Some((y, shift)) = self.y {
            let ones_column = self.dense_feature_count + shift.len();
            let submatrix = Submatrix {
                rows,
                columns: IndexSet::all(shift.len()),
                shift,
            };
            let out = panel
                .view_mut()
                .block(0..rows.len(), self.dense_feature_count..ones_column);
            y.copy_submatrix(submatrix, &[], Order::RowMajor, out, runtime)?;
            panel.rows_mut().for_each(|row| row[ones_column] = 1.0);
        }
        Ok(())
    }

    /// `diag(weights) panel`, in `scratch` if there are weights.
    fn apply_weights<'p>(
        &self,
        rows: IndexSet,
        panel: MatrixRef<'p>,
        scratch: &'p mut Matrix,
    ) -> Result<MatrixRef<'p>> {
        let Some(weights) = self.weights else {
            return Ok(panel);
        };
        scratch.reshape(panel.row_count(), panel.column_count())?;
        for (k, (row, i)) in scratch.rows_mut().zip(rows.iter()).enumerate() {
            row.iter_mut()
                .zip(panel.row(k))
                .for_each(|(out, value)| *out = weights[i] * value);
        }
        Ok(scratch.view())
    }

    /// Writes the dense features of `rows` to the panel, and adds every product that involves a sparse entry.
    fn add_rows<const N: usize>(
        &self,
        rows: IndexSet,
        panel: &mut Matrix,
        buffer: &mut RowBuffer,
        sums: &mut Accumulators,
    ) {
        let sparse_dense_block = sums.sparse_dense_block[0].as_chunks_mut::<N>().0;
        let (positions, values) = (&mut buffer.positions[..], &mut buffer.values[..]);
        vectorize(
            #[inline(always)]
            || {
                for (panel_row, i) in panel.rows_mut().zip(rows.iter()) {
                    let weight = self.weights.map_or(1.0, |weights| weights[i]);
                    let mut entries = self.csr.get_entries(i);
                    if self.needs_routing {
                        let len = self.route_entries(entries, panel_row, positions, values);
                        entries = (&positions[..len], &values[..len]);
                    } else {
                        prefetch_following_entries(entries);
                    }
                    let is_counted = match &mut sums.cooccurrences {
                        Some(counts) => counts.try_add_row(&mut sums.sparse_sparse_block, entries, weight),
                        None => false,
                    };
                    match (is_counted, self.is_batched) {
                        (true, _) => {}
                        (false, true) => sums.batch.push(entries, weight),
                        (false, false) => add_outer_product(&mut sums.sparse_sparse_block, entries, weight),
                    }
                    let dense_values = panel_row[..self.panel_width].as_chunks().0;
                    add_sparse_dense_products(
                        sparse_dense_block,
                        &mut sums.sparse_diagonal,
                        entries,
                        dense_values,
                        weight,
                    );
                }
            },
        );
    }

    /// Writes each entry to `panel_row`, or to `positions` and `values`, without a branch. Returns the number of the latter.
    #[inline(always)]
    fn route_entries(
        &self,
        entries: SparseEntries,
        panel_row: &mut [f64],
        positions: &mut [u32],
        values: &mut [f64],
    ) -> usize {
        let (feature_count, discard_column) = (self.feature_count, panel_row.len() - 1);
        let values = &mut values[..positions.len()];
        let mut len = 0;
        for_each_mapped_entry(
            entries,
            &self.destinations,
            #[inline(always)]
            |destination, value| {
                panel_row[destination.wrapping_sub(feature_count).min(discard_column)] = value;
                positions[len] = destination as u32;
                values[len] = value;
                len += usize::from(destination < feature_count);
            },
        );
        panel_row
            .iter_mut()
            .zip(&self.panel_shift)
            .for_each(|(value, shift)| *value -= shift);
        len
    }

    /// Combines the blocks into the lower triangle of the result.
    fn assemble(&self, sums: Accumulators) -> Matrix {
        let mut gram = sums.sparse_sparse_block;
        let mut write = |a: usize, b: usize, value: f64| {
            if let Some(row) = a.max(b).checked_sub(self.first_row) {
                gram[row][a.min(b)] = value;
            }
        };
        for (position, &diagonal) in sums.sparse_diagonal.iter().enumerate() {
            write(position, position, diagonal);
            let products = &sums.sparse_dense_block[0][position * self.panel_width..];
            self.panel_positions
                .iter()
                .zip(products)
                .for_each(|(&other, &product)| write(position, other, product));
        }
        for (k, &position) in self.panel_positions.iter().enumerate() {
            let products = &sums.dense_dense_block[k][..=k];
            self.panel_positions
                .iter()
                .zip(products)
                .for_each(|(&other, &product)| write(position, other, product));
        }
        gram
    }
}

/// Adds each sparse entry's weighted square to `diagonal`, and its weighted products with `dense_values` to `block`.
#[inline(always)]
fn add_sparse_dense_products<const N: usize>(
    block: &mut [[f64; N]],
    diagonal: &mut [f64],
    (positions, values): SparseEntries,
    dense_values: &[[f64; N]],
    weight: f64,
) {
    /// With more chunks than this, the compiler would vectorize the inner loop across them, with gathers.
    const MAX_INLINE_CHUNK_COUNT: usize = 4;
    // A narrow panel is always one chunk, and knowing that removes a loop.
    let dense_values = if N == NARROW_LANE_COUNT {
        &dense_values[..1]
    } else {
        dense_values
    };
    for (&position, &value) in positions.iter().zip(values) {
        let factor = weight * value;
        diagonal[position as usize] += factor * value;
        let row = &mut block[position as usize * dense_values.len()..][..dense_values.len()];
        if dense_values.len() > MAX_INLINE_CHUNK_COUNT {
            axpy(row.as_flattened_mut(), factor, dense_values.as_flattened());
            continue;
        }
        for (target, source) in row.iter_mut().zip(dense_values) {
            let (mut sums, source) = (*target, *source);
            for t in 0..N {
                sums[t] += factor * source[t];
            }
            *target = sums;
        }
    }
}
