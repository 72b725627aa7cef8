//! The Gram matrix of dense X, by cache-sized panels of rows.
//!
//! Each panel is shifted and weighted as it is packed, and then multiplied by itself while the next one is prefetched.
//! Tasks take chunks of the rows and, for a large result, tiles of it.

use std::ops::Range;

use super::{DesignMatrix, Submatrix};
use crate::kernels::{
    IndexSet, Matrix, Order, OutputPart, PrefetchQueue, gemm_nt, gemm_tn, scale_for_simd_width, split_range,
};
use crate::linalg::{
    MAX_PARTIAL_SUM_VALUE_COUNT, MIN_VALUES_PER_TASK, fill_tiles, map_in_place, reduce_chunks, sum_chunks,
};
use crate::runtime::ROWS_STAGE;
use crate::{Result, Runtime};

/// The largest Gram matrix that is computed as one tile. The tile and its panels then still fit in cache.
const MAX_UNTILED_SIZE: usize = 320;
/// The largest side of a tile of a larger Gram matrix.
const MAX_TILE_SIZE: usize = 240;
/// Tile sides are multiples of every kernel's register tile.
const TILE_SIZE_MULTIPLE: usize = 24;

/// The product `Z' diag(weights) Z`, where `Z` is a horizontal concatenation of submatrices with the same rows.
pub(super) struct PanelGram<'a> {
    blocks: Vec<(&'a dyn DesignMatrix, Submatrix<'a>)>,
    /// Whether `Z` ends with a column of ones.
    has_ones_column: bool,
    weights: Option<&'a [f64]>,
    /// The number of columns of `Z`.
    size: usize,
    /// The order in which the first block is read fastest.
    storage_order: Order,
}

/// A buffer for a panel of `diag(sqrt(weights)) Z`. Each buffer must be used for one range of columns only.
#[derive(Default)]
struct PanelBuffer {
    values: Matrix,
    sqrt_weights: Vec<f64>,
}

impl<'a> PanelGram<'a> {
    /// `Z` is one submatrix of `x`.
    pub fn new(x: &'a dyn DesignMatrix, submatrix: Submatrix<'a>, weights: Option<&'a [f64]>) -> Self {
        Self {
            blocks: vec![(x, submatrix)],
            has_ones_column: false,
            weights,
            size: submatrix.columns.len(),
            storage_order: x.access_costs().preferred_order(),
        }
    }

    /// `Z` is the given `rows` of `[[x y] - shift, 1]`.
    pub fn new_augmented(
        x: &'a dyn DesignMatrix,
        y: &'a dyn DesignMatrix,
        rows: IndexSet<'a>,
        shift: &'a [f64],
        weights: Option<&'a [f64]>,
    ) -> Self {
        let (x_shift, y_shift) = shift.split_at(x.shape().column_count);
        let select = |shift: &'a [f64]| Submatrix {
            rows,
            columns: IndexSet::all(shift.len()),
            shift,
        };
        Self {
            blocks: vec![(x, select(x_shift)), (y, select(y_shift))],
            has_ones_column: true,
            weights,
            size: shift.len() + 1,
            storage_order: x.access_costs().preferred_order(),
        }
    }

    fn rows(&self) -> IndexSet<'a> {
        self.blocks[0].1.rows
    }

    /// Rows `first_row..` of the lower triangle.
    pub fn compute(&self, first_row: usize, runtime: &Runtime) -> Result<Matrix> {
        const MIN_ROWS_PER_CHUNK: usize = 1024;
        let (rows, size) = (self.rows(), self.size);
        let shape = (size - first_row, size);
        let choose_tile_size = |len: usize| {
            len.div_ceil(len.div_ceil(MAX_TILE_SIZE).max(1))
                .next_multiple_of(TILE_SIZE_MULTIPLE)
        };
        let tile_height = if size <= MAX_UNTILED_SIZE {
            size
        } else {
            choose_tile_size(shape.0)
        };
        let mut tiles = Vec::new();
        for diagonal in split_range(first_row..size, tile_height) {
            let tile_rows = diagonal.start - first_row..diagonal.end - first_row;
            let left_of_diagonal = split_range(0..diagonal.start, choose_tile_size(diagonal.start));
            tiles.extend(
                left_of_diagonal
                    .chain([diagonal])
                    .map(|columns| (tile_rows.clone(), columns)),
            );
        }
        let min_chunk_len = (2 * MIN_VALUES_PER_TASK / size.max(1)).max(MIN_ROWS_PER_CHUNK);
        let max_chunk_count =
            (rows.len() / min_chunk_len).min(MAX_PARTIAL_SUM_VALUE_COUNT / (shape.0 * size).max(1));
        let compute_chunk = |chunk: Range<usize>| {
            fill_tiles(shape, tiles.clone(), runtime, |tile_rows, right_columns| {
                let left_columns = first_row + tile_rows.start..first_row + tile_rows.end;
                self.compute_tile(rows.slice(chunk.clone()), left_columns, right_columns, runtime)
            })
        };
        reduce_chunks(
            rows.len(),
            max_chunk_count,
            runtime,
            compute_chunk,
            Matrix::add_lower,
        )
    }

    /// The products of two ranges of columns of `Z`, over some `rows`.
    fn compute_tile(
        &self,
        rows: IndexSet,
        left_columns: Range<usize>,
        right_columns: Range<usize>,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let (order, is_diagonal) = (self.storage_order, left_columns == right_columns);
        let mut tile = Matrix::zeros(left_columns.len(), right_columns.len())?;
        let [mut left, mut right] = <[PanelBuffer; 2]>::default();
        let mut prefetch_queue = PrefetchQueue::default();
        let panel_row_count = self
            .choose_panel_row_count(left_columns.len() + if is_diagonal { 0 } else { right_columns.len() });
        for positions in split_range(0..rows.len(), panel_row_count) {
            runtime.check_interrupt()?;
            let next_rows = rows.slice(positions.end..(positions.end + panel_row_count).min(rows.len()));
            let panel_rows = rows.slice(positions);
            prefetch_queue.clear();
            self.pack(panel_rows, left_columns.clone(), order, &mut left, runtime)?;
            self.queue_prefetch(next_rows, left_columns.clone(), &mut prefetch_queue);
            let (b, part) = if is_diagonal {
                (left.values.view(), OutputPart::Lower)
            } else {
                self.pack(panel_rows, right_columns.clone(), order, &mut right, runtime)?;
                self.queue_prefetch(next_rows, right_columns.clone(), &mut prefetch_queue);
                (right.values.view(), OutputPart::Full)
            };
            match order {
                Order::RowMajor => gemm_tn(tile.view_mut(), left.values.view(), b, part, &prefetch_queue),
                Order::ColumnMajor => gemm_nt(tile.view_mut(), left.values.view(), b, part, &prefetch_queue),
            }
        }
        if self.has_ones_column && left_columns.start == 0 {
            runtime.advance_stage(ROWS_STAGE, rows.len());
        }
        Ok(tile)
    }

    /// The panel height at which the kernels keep their reused operand in L1 cache.
    fn choose_panel_row_count(&self, column_count: usize) -> usize {
        const COLUMN_MAJOR_PANEL_VALUE_COUNT: usize = 49_152;
        match self.storage_order {
            Order::RowMajor => scale_for_simd_width(128).next_multiple_of(32),
            Order::ColumnMajor => (COLUMN_MAJOR_PANEL_VALUE_COUNT / column_count).clamp(256, 512) / 64 * 64,
        }
    }

    /// The lower triangle for each of several interleaved `row_sets`, such as shuffled folds. Separate passes would each
    /// load most of X from memory; here each panel is loaded once. Returns `None` if that would not be faster.
    pub fn compute_interleaved(
        &self,
        row_sets: &[IndexSet],
        runtime: &Runtime,
    ) -> Result<Option<Vec<Matrix>>> {
        /// The results of one chunk must stay in cache.
        const MAX_RESULT_VALUE_COUNT: usize = 1 << 20;
        const MIN_PANEL_VALUE_COUNT: usize = 16_384;
        const MIN_PANELS_PER_CHUNK: usize = 16;
        let (row_count, size, set_count) = (self.rows().len(), self.size, row_sets.len());
        // Each set needs enough rows in a panel to amortize loading and storing its result.
        let min_panel_row_count = (size / 2).clamp(48, 96) * set_count;
        let is_interleaved = set_count > 1 && row_sets.iter().all(|rows| matches!(rows, IndexSet::List(_)));
        if !is_interleaved || size > MAX_UNTILED_SIZE || row_count < min_panel_row_count {
            return Ok(None);
        }
        let result_value_count = set_count * size * size;
        if result_value_count > MAX_RESULT_VALUE_COUNT {
            return Ok(None);
        }
        let panel_row_count = min_panel_row_count.max(MIN_PANEL_VALUE_COUNT / size);
        let min_chunk_len = (MIN_PANELS_PER_CHUNK * panel_row_count).max(2 * MIN_VALUES_PER_TASK / size);
        let max_chunk_count =
            (row_count / min_chunk_len).min(MAX_PARTIAL_SUM_VALUE_COUNT / result_value_count);
        let stacked = sum_chunks(row_count, max_chunk_count, runtime, |chunk| {
            self.compute_interleaved_chunk(row_sets, chunk, panel_row_count, runtime)
        })?;
        let grams = (0..set_count)
            .map(|k| Matrix::from_view(stacked.view().block(k * size..(k + 1) * size, 0..size)));
        grams.collect::<Result<_>>().map(Some)
    }

    /// The results for the rows of each set that lie in `chunk`, stacked vertically.
    fn compute_interleaved_chunk(
        &self,
        row_sets: &[IndexSet],
        chunk: Range<usize>,
        panel_row_count: usize,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let (size, set_count) = (self.size, row_sets.len());
        let mut grams = Matrix::zeros(set_count * size, size)?;
        let [mut shared, mut gathered] = <[PanelBuffer; 2]>::default();
        let mut prefetch_queue = PrefetchQueue::default();
        let mut remaining_sets: Vec<IndexSet> = row_sets
            .iter()
            .map(|rows| rows.slice(rows.find_positions(chunk.clone())))
            .collect();
        for panel_rows in split_range(chunk.clone(), panel_row_count) {
            runtime.check_interrupt()?;
            let next_rows = panel_rows.end..chunk.end.min(panel_rows.end + panel_row_count);
            if self.storage_order == Order::ColumnMajor {
                self.pack(
                    panel_rows.clone().into(),
                    0..size,
                    Order::RowMajor,
                    &mut shared,
                    runtime,
                )?;
            }
            for (k, remaining) in remaining_sets.iter_mut().enumerate() {
                let rows = remaining.slice(remaining.find_positions(panel_rows.clone()));
                *remaining = remaining.slice(rows.len()..remaining.len());
                if rows.len() == 0 {
                    continue;
                }
                let panel = if self.storage_order == Order::RowMajor {
                    self.pack(rows, 0..size, Order::RowMajor, &mut gathered, runtime)?;
                    gathered.values.view()
                } else {
                    gathered.values.reshape(rows.len(), size)?;
                    for (target, row) in gathered.values.rows_mut().zip(rows.iter()) {
                        target.copy_from_slice(&shared.values[row - panel_rows.start]);
                    }
                    gathered.values.view()
                };
                // The last set prefetches nothing, so that the next panel has arrived when the first set needs it.
                prefetch_queue.clear();
                self.queue_partial_prefetch(next_rows.clone(), k, set_count - 1, &mut prefetch_queue);
                let gram = grams.view_mut().block(k * size..(k + 1) * size, 0..size);
                gemm_tn(gram, panel, panel, OutputPart::Lower, &prefetch_queue);
            }
        }
        runtime.advance_stage(ROWS_STAGE, chunk.len());
        Ok(grams)
    }

    /// The blocks that overlap `columns` of `Z`, restricted to them, each with its positions among those columns.
    fn slice_blocks<'s>(
        &'s self,
        rows: IndexSet<'s>,
        columns: Range<usize>,
    ) -> impl Iterator<Item = (&'s dyn DesignMatrix, Submatrix<'s>, Range<usize>)> {
        let mut block_end = 0;
        self.blocks.iter().filter_map(move |&(matrix, block)| {
            let block_start = block_end;
            block_end += block.columns.len();
            let (start, end) = (block_start.max(columns.start), block_end.min(columns.end));
            (start < end).then(|| {
                let submatrix = Submatrix {
                    rows,
                    columns: block.columns.slice(start - block_start..end - block_start),
                    ..block
                };
                (matrix, submatrix, start - columns.start..end - columns.start)
            })
        })
    }

    fn pack(
        &self,
        rows: IndexSet,
        columns: Range<usize>,
        order: Order,
        buffer: &mut PanelBuffer,
        runtime: &Runtime,
    ) -> Result<()> {
        let PanelBuffer { values, sqrt_weights } = buffer;
        if let Some(weights) = self.weights {
            sqrt_weights.clear();
            match rows {
                IndexSet::Range(start, end) => sqrt_weights.extend_from_slice(&weights[start..end]),
                IndexSet::List(indices) => sqrt_weights.extend(indices.iter().map(|&i| weights[i as usize])),
            }
            map_in_place(sqrt_weights, f64::sqrt);
        }
        let shape = order.permute_axes(rows.len(), columns.len());
        // An unweighted panel of unchanged shape still holds its column of ones.
        let are_ones_written =
            sqrt_weights.is_empty() && (values.row_count(), values.column_count()) == shape;
        values.reshape(shape.0, shape.1)?;
        for (matrix, submatrix, positions) in self.slice_blocks(rows, columns.clone()) {
            let (major, minor) = order.permute_axes(0..rows.len(), positions);
            matrix.copy_submatrix(
                submatrix,
                sqrt_weights,
                order,
                values.view_mut().block(major, minor),
                runtime,
            )?;
        }
        if self.has_ones_column && columns.end == self.size && !are_ones_written {
            let last = columns.len() - 1;
            match order {
                Order::RowMajor => (0..rows.len())
                    .for_each(|i| values[i][last] = sqrt_weights.get(i).copied().unwrap_or(1.0)),
                Order::ColumnMajor if sqrt_weights.is_empty() => values[last].fill(1.0),
                Order::ColumnMajor => values[last].copy_from_slice(sqrt_weights),
            }
        }
        Ok(())
    }

    fn queue_prefetch(&self, rows: IndexSet, columns: Range<usize>, queue: &mut PrefetchQueue) {
        for (matrix, submatrix, _) in self.slice_blocks(rows, columns) {
            matrix.queue_prefetch(submatrix.rows, submatrix.columns, queue);
        }
    }

    /// Queues part `index` of `part_count` equal parts of `rows`, in storage order. Later indices queue nothing.
    fn queue_partial_prefetch(
        &self,
        rows: Range<usize>,
        index: usize,
        part_count: usize,
        queue: &mut PrefetchQueue,
    ) {
        let (major, minor) = self.storage_order.permute_axes(rows, 0..self.size);
        let get_start = |index: usize| major.start + major.len() * index.min(part_count) / part_count;
        let (rows, columns) = self
            .storage_order
            .permute_axes(get_start(index)..get_start(index + 1), minor);
        self.queue_prefetch(rows.into(), columns, queue);
    }
}
