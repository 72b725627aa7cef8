//! Cache-blocked, parallel matrix products.
//!
//! The large operand is read in panels that fit L2 cache. A kernel prefetches the next panel while it multiplies the
//! current one, so a pass costs the larger of its memory traffic and its arithmetic, not their sum. *Depth* is the
//! inner dimension of a product, and *width* the number of its columns.

use std::ops::Range;

use super::parallel::{MAX_CHUNK_COUNT, ROWS_PER_TASK};
use super::{MIN_VALUES_PER_TASK, fill_tiles, sum_chunks};
use crate::kernels::{
    Matrix, MatrixMut, MatrixRef, Order, OutputPart, PrefetchQueue, StridedArray, gemm_nn, gemm_nt, gemm_tn,
    split_range,
};
use crate::{Result, Runtime};

/// Values in a panel. Two panels share L2 cache with the other operand.
pub(crate) const PANEL_VALUE_COUNT: usize = 12_288;

/// A block of a matrix, in one of the element types that the kernels read directly.
#[derive(Clone, Copy)]
pub(crate) enum Panel<'a> {
    F64(MatrixRef<'a>),
    F32(MatrixRef<'a, f32>),
}

impl Panel<'_> {
    /// `c += a self'` if `transpose_self`, and otherwise `c += a self`.
    pub fn add_left_product(
        self,
        c: MatrixMut,
        a: MatrixRef,
        transpose_self: bool,
        part: OutputPart,
        prefetch_queue: &PrefetchQueue,
    ) {
        match (self, transpose_self) {
            (Self::F64(b), true) => gemm_nt(c, a, b, part, prefetch_queue),
            (Self::F32(b), true) => gemm_nt(c, a, b, part, prefetch_queue),
            (Self::F64(b), false) => gemm_nn(c, a, b, part, prefetch_queue),
            (Self::F32(b), false) => gemm_nn(c, a, b, part, prefetch_queue),
        }
    }
}

/// A row-major matrix that is read one panel at a time, and may be converted or gathered as it is read.
pub(crate) trait PanelSource: Sync {
    /// The numbers of rows and columns.
    fn shape(&self) -> (usize, usize);

    /// Whether each row is read sequentially from memory.
    fn has_sequential_rows(&self) -> bool;

    /// A block: in place if possible, and otherwise copied to `scratch`.
    fn load_panel<'s>(
        &'s self,
        rows: Range<usize>,
        columns: Range<usize>,
        scratch: &'s mut Matrix,
    ) -> Result<Panel<'s>>;

    /// Adds the memory of a block to `queue`.
    fn queue_prefetch(&self, rows: Range<usize>, columns: Range<usize>, queue: &mut PrefetchQueue);
}

impl PanelSource for MatrixRef<'_> {
    fn shape(&self) -> (usize, usize) {
        (self.row_count(), self.column_count())
    }

    fn has_sequential_rows(&self) -> bool {
        true
    }

    fn load_panel<'s>(
        &'s self,
        rows: Range<usize>,
        columns: Range<usize>,
        _: &'s mut Matrix,
    ) -> Result<Panel<'s>> {
        Ok(Panel::F64(self.block(rows, columns)))
    }

    fn queue_prefetch(&self, rows: Range<usize>, columns: Range<usize>, queue: &mut PrefetchQueue) {
        StridedArray::from_columns(*self).queue_prefetch(columns.into(), rows.into(), queue);
    }
}

/// `a b`.
pub(crate) fn matmul(a: MatrixRef, b: MatrixRef, runtime: &Runtime) -> Result<Matrix> {
    if a.row_count() == 0 || b.row_count() == 0 || b.column_count() == 0 {
        return Matrix::zeros(a.row_count(), b.column_count());
    }
    multiply_by_panels(a, &b, false, OutputPart::Full, runtime)
}

/// `a b'`.
pub(crate) fn matmul_nt(a: MatrixRef, b: MatrixRef, runtime: &Runtime) -> Result<Matrix> {
    if a.row_count() == 0 || b.row_count() == 0 || b.column_count() == 0 {
        return Matrix::zeros(a.row_count(), b.row_count());
    }
    multiply_by_panels(a, &b, true, OutputPart::Full, runtime)
}

/// `a b` for a symmetric `b`, of which only the lower triangle is read.
pub(crate) fn matmul_symmetric(a: MatrixRef, b: MatrixRef, runtime: &Runtime) -> Result<Matrix> {
    const PANEL_ROW_COUNT: usize = 96;
    let (rows, prefetch_queue) = (0..a.row_count(), PrefetchQueue::default());
    let mut product = Matrix::zeros(rows.len(), b.row_count())?;
    for panel in split_range(0..b.row_count(), PANEL_ROW_COUNT) {
        runtime.check_interrupt()?;
        let mut diagonal_block = Matrix::from_view(b.block(panel.clone(), panel.clone()))?;
        diagonal_block.symmetrize_from_lower();
        let (left_block, a_panel) = (
            b.block(panel.clone(), 0..panel.start),
            a.block(rows.clone(), panel.clone()),
        );
        let mut out = product.view_mut().block(rows.clone(), panel.clone());
        gemm_nn(
            out.reborrow(),
            a_panel,
            diagonal_block.view(),
            OutputPart::Full,
            &prefetch_queue,
        );
        if panel.start > 0 {
            gemm_nt(
                out,
                a.block(rows.clone(), 0..panel.start),
                left_block,
                OutputPart::Full,
                &prefetch_queue,
            );
            let out = product.view_mut().block(rows.clone(), 0..panel.start);
            gemm_nn(out, a_panel, left_block, OutputPart::Full, &prefetch_queue);
        }
    }
    Ok(product)
}

/// `a b'` if `transpose_b`, and otherwise `a b`, in one pass over `b`. With [`OutputPart::SquaresFirst`], `a` may have
/// any positive number of rows.
pub(crate) fn multiply_by_panels(
    a: MatrixRef,
    b: &dyn PanelSource,
    transpose_b: bool,
    part: OutputPart,
    runtime: &Runtime,
) -> Result<Matrix> {
    /// Tile widths are multiples of every kernel's register tile.
    const WIDTH_MULTIPLE: usize = 24;
    let product = BlockedProduct {
        a,
        b,
        transpose_b,
        has_squares: part == OutputPart::SquaresFirst,
    };
    let (depth, width) = product.permute_axes(b.shape().0, b.shape().1);
    // A tile of the output stays in cache while the whole depth is accumulated into it.
    let cached_width = (CACHED_VECTOR_VALUE_COUNT / a.row_count().max(1)).clamp(384, 1536);
    let max_tile_width = (2 * MIN_VALUES_PER_TASK / depth.max(1))
        .max(cached_width)
        .next_multiple_of(WIDTH_MULTIPLE);
    let tile_count = width.div_ceil(max_tile_width).max(1);
    let tile_width = width.div_ceil(tile_count).next_multiple_of(WIDTH_MULTIPLE);
    let max_chunk_count = (MAX_CHUNK_COUNT / tile_count)
        .min(depth * width / (4 * MIN_VALUES_PER_TASK))
        .min(depth / (16 * a.row_count().max(16)));
    let row_count = product.count_output_rows();
    sum_chunks(depth, max_chunk_count, runtime, |chunk| {
        let tiles = split_range(0..width, tile_width)
            .map(|columns| (0..row_count, columns))
            .collect();
        fill_tiles((row_count, width), tiles, runtime, |_, columns| {
            product.compute_tile(chunk.clone(), columns, runtime)
        })
    })
}

/// Values of `a`, or of the output, that stay in L2 cache beside the panels.
const CACHED_VECTOR_VALUE_COUNT: usize = 32_768;

/// The operands of [`multiply_by_panels`].
struct BlockedProduct<'a> {
    a: MatrixRef<'a>,
    b: &'a dyn PanelSource,
    transpose_b: bool,
    has_squares: bool,
}

impl BlockedProduct<'_> {
    /// Maps `(depth, width)` to the rows and columns of `b`, and back.
    fn permute_axes<T>(&self, first: T, second: T) -> (T, T) {
        if self.transpose_b {
            (second, first)
        } else {
            (first, second)
        }
    }

    fn count_output_rows(&self) -> usize {
        self.a.row_count() + usize::from(self.has_squares)
    }

    /// The depth and width of the panels of a tile.
    fn choose_panel_shape(&self, depth: usize, width: usize) -> (usize, usize) {
        let vector_count = self.a.row_count().max(1);
        if self.transpose_b {
            let max_depth = (CACHED_VECTOR_VALUE_COUNT / vector_count).clamp(512, 2048);
            let panel_depth = depth
                .div_ceil(depth.div_ceil(max_depth).max(1))
                .next_multiple_of(8);
            (
                panel_depth,
                (PANEL_VALUE_COUNT / panel_depth.max(1))
                    .max(1)
                    .next_multiple_of(12),
            )
        } else {
            // Each panel loads and stores the output, so more vectors need deeper panels to amortize that.
            let min_depth = if vector_count > 4 {
                vector_count.clamp(32, 128)
            } else {
                8
            };
            let panel_depth = (PANEL_VALUE_COUNT / width.max(1)).clamp(min_depth, 128);
            (panel_depth, width.min(4 * PANEL_VALUE_COUNT / panel_depth))
        }
    }

    /// Whether the hardware prefetcher covers panel rows of `row_len` values, in which case it beats software prefetches.
    fn is_hardware_prefetched(&self, row_len: usize) -> bool {
        /// With more vectors, the kernels traverse a panel several times and not sequentially.
        const MAX_VECTOR_COUNT: usize = 3;
        const VALUES_PER_PAGE: usize = 512;
        self.a.row_count() <= MAX_VECTOR_COUNT && row_len >= VALUES_PER_PAGE && self.b.has_sequential_rows()
    }

    /// The partial sum over the inner indices `chunk` for the output columns `tile_columns`.
    fn compute_tile(
        &self,
        chunk: Range<usize>,
        tile_columns: Range<usize>,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let vector_count = self.a.row_count();
        let mut tile = Matrix::zeros(self.count_output_rows(), tile_columns.len())?;
        let (mut scratch, mut prefetch_queue) = (Matrix::default(), PrefetchQueue::default());
        let (panel_depth, panel_width) = self.choose_panel_shape(chunk.len(), tile_columns.len());
        let needs_prefetch = !self.is_hardware_prefetched(self.permute_axes(panel_depth, panel_width).1);
        let mut panels = split_range(chunk, panel_depth)
            .flat_map(|inner| {
                split_range(tile_columns.clone(), panel_width).map(move |columns| (inner.clone(), columns))
            })
            .peekable();
        while let Some((inner, columns)) = panels.next() {
            runtime.check_interrupt()?;
            let (b_rows, b_columns) = self.permute_axes(inner.clone(), columns.clone());
            let panel = self.b.load_panel(b_rows, b_columns, &mut scratch)?;
            prefetch_queue.clear();
            if needs_prefetch && let Some((next_inner, next_columns)) = panels.peek() {
                let (b_rows, b_columns) = self.permute_axes(next_inner.clone(), next_columns.clone());
                self.b.queue_prefetch(b_rows, b_columns, &mut prefetch_queue);
            }
            let columns = columns.start - tile_columns.start..columns.end - tile_columns.start;
            let mut accumulate =
                |vectors: Range<usize>, rows: Range<usize>, part: OutputPart, queue: &PrefetchQueue| {
                    let c = tile.view_mut().block(rows, columns.clone());
                    panel.add_left_product(
                        c,
                        self.a.block(vectors, inner.clone()),
                        self.transpose_b,
                        part,
                        queue,
                    );
                };
            if self.has_squares {
                let fused_count = vector_count.min(2);
                accumulate(
                    0..fused_count,
                    0..1 + fused_count,
                    OutputPart::SquaresFirst,
                    &prefetch_queue,
                );
                accumulate(
                    fused_count..vector_count,
                    1 + fused_count..1 + vector_count,
                    OutputPart::Full,
                    &PrefetchQueue::default(),
                );
            } else {
                accumulate(
                    0..vector_count,
                    0..vector_count,
                    OutputPart::Full,
                    &prefetch_queue,
                );
            }
        }
        Ok(tile)
    }
}

/// Adds `A B'` to the lower triangle of `c` (BLAS `dgemmt`), where `a` and `b` store `A` and `B` in `order`. Some entries
/// above the diagonal change too.
pub(crate) fn gemm_lower(
    c: MatrixMut,
    a: MatrixRef,
    b: MatrixRef,
    order: Order,
    runtime: &Runtime,
) -> Result<()> {
    // The panel depth keeps the reused part of `b` in L1 cache.
    let (depth, panel_depth) = match order {
        Order::RowMajor => (a.column_count(), 512),
        Order::ColumnMajor => (a.row_count(), 128),
    };
    let no_prefetch = PrefetchQueue::default();
    runtime.map(c.row_chunks(ROWS_PER_TASK), |(rows, mut c)| {
        for inner in split_range(0..depth, panel_depth) {
            runtime.check_interrupt()?;
            for (columns, part) in [
                (0..rows.start, OutputPart::Full),
                (rows.clone(), OutputPart::Lower),
            ] {
                let c = c.reborrow().block(0..rows.len(), columns.clone());
                match order {
                    Order::RowMajor => {
                        gemm_nt(
                            c,
                            a.block(rows.clone(), inner.clone()),
                            b.block(columns, inner.clone()),
                            part,
                            &no_prefetch,
                        );
                    }
                    Order::ColumnMajor => {
                        gemm_tn(
                            c,
                            a.block(inner.clone(), rows.clone()),
                            b.block(inner.clone(), columns),
                            part,
                            &no_prefetch,
                        );
                    }
                }
            }
        }
        Ok(())
    })?;
    Ok(())
}
