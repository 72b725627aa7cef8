//! The two products of a pass, `D w` and `D' r`, on one block of rows at a time.
//!
//! A narrow dense block is a panel that stays in cache between the products, while the next one is prefetched. So the pass
//! reads X once. Any other block goes through the general products of [`DesignMatrix`].

use std::ops::Range;

use super::partition::Partition;
use crate::cost_model::glm::Storage;
use crate::design::{DesignMatrix, Submatrix};
use crate::kernels::{
    F64_PER_CACHE_LINE, IndexSet, Matrix, MatrixMut, MatrixRef, Order, OutputPart, PrefetchQueue, axpy,
    gemm_nn, transpose,
};
use crate::linalg::{PANEL_VALUE_COUNT, Panel};
use crate::{Result, Runtime};

/// The most predictors that a general block holds, over all rows and vectors, unless it must have all rows.
pub(super) const MAX_BLOCK_VALUE_COUNT: usize = 1 << 20;

/// The division of a pass into blocks.
pub(super) struct BlockPlan<'a> {
    x: &'a dyn DesignMatrix,
    /// The order of the blocks, if they are panels.
    panel_order: Option<Order>,
    shift: &'a [f64],
    coef_columns: IndexSet<'a>,
    gradient_columns: IndexSet<'a>,
    row_count: usize,
    block_row_count: usize,
    sample_stride: usize,
}

/// The memory that consecutive blocks reuse.
#[derive(Default)]
pub(super) struct BlockBuffers {
    /// For the columns of the coefficients, and for those of the gradients if they are more.
    panels: [Matrix; 2],
    prefetch_queues: [PrefetchQueue; 2],
    predictors: Matrix,
    /// The transposes of the coefficients and of the predictors.
    transposed: [Matrix; 2],
}

impl<'a> BlockPlan<'a> {
    /// `gradient_columns` contains `coef_columns`. The pass reads one in `sample_stride` blocks.
    pub fn new(
        partition: &'a Partition<'a>,
        shift: &'a [f64],
        [coef_columns, gradient_columns]: [IndexSet<'a>; 2],
        vector_count: usize,
        sample_stride: usize,
    ) -> Self {
        /// A wider panel with enough rows for the kernels would not stay in L2 cache.
        const MAX_PANEL_WIDTH: usize = 768;
        /// The same for contiguous rows and a few vectors, whose products need few rows.
        const MAX_FLAT_PANEL_WIDTH: usize = 4096;
        const MAX_FLAT_PANEL_VECTOR_COUNT: usize = 4;
        /// A multiple of every kernel's register tile.
        const ROW_MULTIPLE: usize = 24;
        let (x, row_count, width) = (partition.x(), partition.row_count(), gradient_columns.len());
        let shape = x.shape();
        let may_be_flat =
            shape.access_costs.has_contiguous_rows && vector_count <= MAX_FLAT_PANEL_VECTOR_COUNT;
        let max_width = if may_be_flat {
            MAX_FLAT_PANEL_WIDTH
        } else {
            MAX_PANEL_WIDTH
        };
        let panel_order = (shape.dense_column_count == shape.column_count && width <= max_width)
            .then(|| shape.access_costs.preferred_order());
        let block_row_count = match panel_order {
            Some(order) => {
                let min_row_count = ROW_MULTIPLE
                    * match order {
                        Order::RowMajor if may_be_flat => 1,
                        Order::RowMajor => 2,
                        Order::ColumnMajor => 5,
                    };
                (2 * PANEL_VALUE_COUNT / width.max(vector_count)).clamp(min_row_count, 960) / ROW_MULTIPLE
                    * ROW_MULTIPLE
            }
            None if Storage::from(shape).is_compressed() => row_count.max(1),
            None => {
                // Each product with categorical columns sets up a table over their levels.
                let level_count = shape
                    .column_count
                    .checked_div(shape.categorical_column_count)
                    .unwrap_or(0);
                (MAX_BLOCK_VALUE_COUNT / vector_count)
                    .min(2048)
                    .max(8 * level_count)
            }
        };
        let is_shifted = gradient_columns.iter().any(|column| shift[column] != 0.0);
        Self {
            x,
            panel_order,
            shift: if is_shifted { shift } else { &[] },
            coef_columns,
            gradient_columns,
            row_count,
            block_row_count,
            sample_stride,
        }
    }

    pub fn block_count(&self) -> usize {
        self.row_count.div_ceil(self.block_row_count * self.sample_stride)
    }

    /// The rows of the block at `index`; empty past the last block.
    pub fn get_rows(&self, index: usize) -> Range<usize> {
        let start = self
            .row_count
            .min(index * self.block_row_count * self.sample_stride);
        start..self.row_count.min(start + self.block_row_count)
    }

    /// For the block at `index`, computes the predictors `D w` of each row of `coefs`, lets `transform` replace them by
    /// residuals `r`, and adds `D' r` to `gradients`.
    pub fn process_block(
        &self,
        index: usize,
        (coefs, mut gradients): (MatrixRef, MatrixMut),
        buffers: &mut BlockBuffers,
        runtime: &Runtime,
        transform: impl FnOnce(MatrixMut) -> Result<()>,
    ) -> Result<()> {
        let rows = self.get_rows(index);
        let select = |columns| Submatrix {
            rows: rows.clone().into(),
            columns,
            shift: self.shift,
        };
        let BlockBuffers {
            panels: [coef_scratch, gradient_scratch],
            prefetch_queues,
            predictors,
            transposed,
        } = buffers;
        let mut gradient_panel = None;
        match self.panel_order {
            _ if self.coef_columns.len() == 0 => clear(predictors, coefs.row_count(), rows.len())?,
            Some(order) => {
                self.queue_prefetch(index + 1, order, prefetch_queues);
                let mut panel = self
                    .x
                    .load_submatrix(select(self.coef_columns), coef_scratch, runtime)?;
                multiply_panel((panel, order), coefs, predictors, transposed, &prefetch_queues[0])?;
                if self.gradient_columns.len() > self.coef_columns.len() {
                    panel =
                        self.x
                            .load_submatrix(select(self.gradient_columns), gradient_scratch, runtime)?;
                }
                gradient_panel = Some(Panel::F64(panel));
            }
            None => *predictors = self.x.multiply(select(self.coef_columns), coefs, runtime)?,
        }
        transform(predictors.view_mut())?;
        if let Some(panel) = gradient_panel {
            let is_column_major = self.panel_order == Some(Order::ColumnMajor);
            panel.add_left_product(
                gradients,
                predictors.view(),
                is_column_major,
                OutputPart::Full,
                &prefetch_queues[1],
            );
        } else if self.gradient_columns.len() > 0 {
            let products =
                self.x
                    .multiply_transposed(select(self.gradient_columns), predictors.view(), runtime)?;
            for vector in 0..products.row_count() {
                axpy(gradients.row(vector), 1.0, &products[vector]);
            }
        }
        Ok(())
    }

    /// Divides the memory of the block at `index` between the queues of the two products, in proportion to their work.
    fn queue_prefetch(&self, index: usize, order: Order, queues: &mut [PrefetchQueue; 2]) {
        let block = Submatrix {
            rows: self.get_rows(index).into(),
            columns: self.gradient_columns,
            shift: &[],
        };
        let len = order.permute_axes(block.rows, block.columns).0.len();
        let split = len * self.coef_columns.len() / (self.coef_columns.len() + self.gradient_columns.len());
        for (queue, positions) in queues.iter_mut().zip([0..split, split..len]) {
            let part = block.slice_major_axis(order, positions);
            queue.clear();
            if part.rows.len() * part.columns.len() > 0 {
                self.x.queue_prefetch(part.rows, part.columns, queue);
            }
        }
    }
}

/// Writes the product of each row of `coefs` with the block that `panel` stores in `order` to a row of `out`.
fn multiply_panel(
    (panel, order): (MatrixRef, Order),
    coefs: MatrixRef,
    out: &mut Matrix,
    [transposed_coefs, transposed_out]: &mut [Matrix; 2],
    prefetch_queue: &PrefetchQueue,
) -> Result<()> {
    /// From this many vectors on, their SIMD lanes are full enough to beat the horizontal sums of short inner products.
    const MIN_TRANSPOSED_VECTOR_COUNT: usize = 5;
    let (row_count, column_count) = order.permute_axes(panel.row_count(), panel.column_count());
    let (vector_count, is_row_major) = (coefs.row_count(), order == Order::RowMajor);
    if !is_row_major || vector_count < MIN_TRANSPOSED_VECTOR_COUNT {
        clear(out, vector_count, row_count)?;
        Panel::F64(panel).add_left_product(
            out.view_mut(),
            coefs,
            is_row_major,
            OutputPart::Full,
            prefetch_queue,
        );
        return Ok(());
    }
    let lane_count = vector_count.next_multiple_of(F64_PER_CACHE_LINE);
    clear(transposed_coefs, column_count, lane_count)?;
    transpose(
        transposed_coefs
            .view_mut()
            .block(0..column_count, 0..vector_count),
        coefs,
    );
    clear(transposed_out, row_count, lane_count)?;
    gemm_nn(
        transposed_out.view_mut(),
        panel,
        transposed_coefs.view(),
        OutputPart::Full,
        prefetch_queue,
    );
    out.reshape(lane_count, row_count)?;
    transpose(out.view_mut(), transposed_out.view());
    out.truncate(vector_count, row_count);
    Ok(())
}

fn clear(matrix: &mut Matrix, row_count: usize, column_count: usize) -> Result<()> {
    matrix.reshape(row_count, column_count)?;
    matrix.clear();
    Ok(())
}
