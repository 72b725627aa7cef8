//! Dense storage: one strided array, or the chunked columns of a data frame.

use std::ops::Range;
use std::sync::Arc;

use super::chunks::{find_overlapping_chunks, number_chunk_rows};
use super::design_matrix::check_dimensions;
use super::panel_gram::PanelGram;
use super::{AccessCosts, ColumnKind, ColumnView, DesignMatrix, Shape, Submatrix};
use crate::error::ensure;
use crate::kernels::{
    Element, IndexSet, Matrix, MatrixMut, MatrixRef, Order, OutputPart, PrefetchQueue, StridedArray, axpy,
    axpy_many, build_array, dot, dot_many, split_range,
};
use crate::linalg::{PANEL_VALUE_COUNT, Panel, PanelSource, multiply_by_panels};
use crate::{Result, Runtime};

/// A dense matrix, which usually borrows its values.
#[derive(Debug, Clone)]
pub struct DenseMatrix<'a> {
    row_count: usize,
    values: Values<'a>,
}

#[derive(Debug, Clone)]
enum Values<'a> {
    Array(StridedArray<'a>),
    ChunkedColumns(Vec<Vec<StridedArray<'a>>>),
    /// Column `j` is `centers[j] + deviations[indices.start + j]`. That sum is never rounded if the column is read with
    /// its center as the shift.
    Deviations {
        deviations: Arc<Matrix>,
        indices: Range<usize>,
        centers: Vec<f64>,
    },
}

/// A view of the stored values.
enum Layout<'a> {
    Array(StridedArray<'a>),
    ChunkedColumns(&'a [Vec<StridedArray<'a>>]),
}

impl<'a> DenseMatrix<'a> {
    /// A matrix that is stored in one array.
    pub fn new(array: StridedArray<'a>) -> Result<Self> {
        let (row_count, column_count) = array.shape();
        check_dimensions(row_count, column_count)?;
        Ok(Self {
            row_count,
            values: Values::Array(array),
        })
    }

    /// A matrix that is stored like a data frame: each column is a list of single-column chunks.
    pub fn from_columns(mut columns: Vec<Vec<StridedArray<'a>>>) -> Result<Self> {
        let row_count = columns
            .first()
            .map_or(0, |chunks| chunks.iter().map(|chunk| chunk.shape().0).sum());
        check_dimensions(row_count, columns.len())?;
        for (j, chunks) in columns.iter_mut().enumerate() {
            let len = number_chunk_rows(chunks)?;
            ensure!(
                len == row_count,
                "column {j} has {len} rows, but column 0 has {row_count}"
            );
        }
        Ok(Self {
            row_count,
            values: Values::ChunkedColumns(columns),
        })
    }

    /// A matrix that owns its values: the rows of `deviations` at `indices` are its columns minus their `centers`.
    pub(crate) fn from_deviations(deviations: Arc<Matrix>, indices: Range<usize>, centers: Vec<f64>) -> Self {
        Self {
            row_count: deviations.column_count(),
            values: Values::Deviations {
                deviations,
                indices,
                centers,
            },
        }
    }

    fn layout(&self) -> Layout<'_> {
        match &self.values {
            Values::Array(array) => Layout::Array(*array),
            Values::ChunkedColumns(columns) => Layout::ChunkedColumns(columns),
            Values::Deviations {
                deviations, indices, ..
            } => {
                let columns = deviations.view().block(indices.clone(), 0..self.row_count);
                Layout::Array(StridedArray::from_columns(columns))
            }
        }
    }

    /// The constant to add to each stored column. Empty means zeros.
    fn centers(&self) -> &[f64] {
        if let Values::Deviations { centers, .. } = &self.values {
            centers
        } else {
            &[]
        }
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// The number of columns.
    pub fn column_count(&self) -> usize {
        match self.layout() {
            Layout::Array(array) => array.shape().1,
            Layout::ChunkedColumns(columns) => columns.len(),
        }
    }

    /// The order in which submatrices are packed fastest.
    pub(crate) fn order(&self) -> Order {
        /// Shorter rows would leave most SIMD lanes empty.
        const MIN_ROW_MAJOR_COLUMN_COUNT: usize = 8;
        match self.layout() {
            Layout::Array(array) if array.shape().1 >= MIN_ROW_MAJOR_COLUMN_COUNT => array.order(),
            _ => Order::ColumnMajor,
        }
    }

    /// [`DesignMatrix::copy_submatrix`], which cannot fail for dense storage.
    pub(crate) fn pack(&self, submatrix: Submatrix, row_scales: &[f64], order: Order, mut out: MatrixMut) {
        let Submatrix { rows, columns, shift } = submatrix;
        match self.layout() {
            Layout::Array(array) => {
                let centers = self.centers();
                let gathered_shift: Vec<f64>;
                let shift = match columns {
                    _ if centers.is_empty() && shift.is_empty() => shift,
                    IndexSet::Range(start, end) if centers.is_empty() => &shift[start..end],
                    _ => {
                        let get_shift =
                            |(k, j): (usize, usize)| submatrix.get_shift(k) - centers.get(j).unwrap_or(&0.0);
                        gathered_shift = columns.iter().enumerate().map(get_shift).collect();
                        &gathered_shift
                    }
                };
                array.pack(rows, columns, shift, row_scales, order, out);
            }
            Layout::ChunkedColumns(all_columns) => {
                for (k, j) in columns.iter().enumerate() {
                    let shift = [submatrix.get_shift(k)];
                    for (index, positions) in find_overlapping_chunks(&all_columns[j], rows) {
                        let (major, minor) = order.permute_axes(positions.clone(), k..k + 1);
                        let row_scales = row_scales.get(positions.clone()).unwrap_or_default();
                        let out = out.reborrow().block(major, minor);
                        all_columns[j][index].pack(
                            rows.slice(positions),
                            IndexSet::all(1),
                            &shift,
                            row_scales,
                            order,
                            out,
                        );
                    }
                }
            }
        }
    }

    /// The submatrix in [`Self::order`] without a copy, if it needs no shift and no conversion.
    fn borrow<T: Element>(&self, submatrix: Submatrix) -> Option<MatrixRef<'a, T>> {
        let Submatrix { rows, columns, .. } = submatrix;
        let view = match &self.values {
            Values::Array(array) => array.borrow(rows, columns, self.order()),
            Values::ChunkedColumns(all_columns) if columns.len() == 1 => {
                let chunks = &all_columns[columns.get(0)];
                let (index, _) = find_overlapping_chunks(chunks, rows)
                    .next()
                    .filter(|(_, positions)| positions.len() == rows.len())?;
                chunks[index].borrow(rows, IndexSet::all(1), Order::ColumnMajor)
            }
            _ => None,
        };
        view.filter(|_| !submatrix.is_shifted())
    }

    /// The submatrix in [`Self::order`]: in place if possible, and otherwise packed into `scratch`.
    pub(super) fn load_panel<'s>(
        &'s self,
        submatrix: Submatrix,
        scratch: &'s mut Matrix,
    ) -> Result<Panel<'s>> {
        match self.borrow(submatrix) {
            Some(panel) => Ok(Panel::F32(panel)),
            None => self.load_f64_panel(submatrix, scratch).map(Panel::F64),
        }
    }

    /// [`Self::load_panel`], always as `f64`.
    pub(super) fn load_f64_panel<'s>(
        &'s self,
        submatrix: Submatrix,
        scratch: &'s mut Matrix,
    ) -> Result<MatrixRef<'s>> {
        if let Some(panel) = self.borrow(submatrix) {
            return Ok(panel);
        }
        let order = self.order();
        let (major_count, minor_count) = order.permute_axes(submatrix.rows.len(), submatrix.columns.len());
        scratch.reshape(major_count, minor_count)?;
        self.pack(submatrix, &[], order, scratch.view_mut());
        Ok(scratch.view())
    }

    /// The rows of `vectors` times the submatrix, summed over its major axis in `contracted_order`.
    fn contract(
        &self,
        submatrix: Submatrix,
        contracted_order: Order,
        vectors: MatrixRef,
        part: OutputPart,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        if part == OutputPart::Full && self.prefers_streaming_columns(submatrix, vectors.row_count()) {
            return self.contract_by_columns(submatrix, contracted_order, vectors.row(0));
        }
        // Checking once avoids a search for a non-zero shift in each panel.
        let submatrix = if submatrix.is_shifted() {
            submatrix
        } else {
            Submatrix {
                shift: &[],
                ..submatrix
            }
        };
        let panels = SubmatrixPanels {
            matrix: self,
            submatrix,
        };
        multiply_by_panels(vectors, &panels, self.order() != contracted_order, part, runtime)
    }

    /// Whether a product is for a small block of a data frame and one vector, so that packing panels would cost more than
    /// the arithmetic.
    fn prefers_streaming_columns(&self, submatrix: Submatrix, vector_count: usize) -> bool {
        /// Shorter columns do not amortize their setup.
        const MIN_ROW_COUNT: usize = 512;
        /// Larger blocks are divided among threads.
        const MAX_VALUE_COUNT: usize = 1 << 19;
        let (row_count, column_count) = (submatrix.rows.len(), submatrix.columns.len());
        matches!(self.values, Values::ChunkedColumns(_))
            && vector_count == 1
            && row_count >= MIN_ROW_COUNT
            && row_count * column_count <= MAX_VALUE_COUNT
    }

    /// [`Self::contract`] for one vector, from a few columns at a time. They are read in place where possible.
    fn contract_by_columns(
        &self,
        submatrix: Submatrix,
        contracted_order: Order,
        vector: &[f64],
    ) -> Result<Matrix> {
        const BATCH_SIZE: usize = 4;
        let (rows, column_count) = (submatrix.rows, submatrix.columns.len());
        let mut product = Matrix::zeros(1, contracted_order.permute_axes(rows.len(), column_count).1)?;
        let mut scratch = <[Matrix; BATCH_SIZE]>::default();
        for batch in split_range(0..column_count, BATCH_SIZE) {
            let mut columns = Vec::with_capacity(BATCH_SIZE);
            for (k, scratch) in batch.clone().zip(&mut scratch) {
                let column = submatrix.slice_major_axis(Order::ColumnMajor, k..k + 1);
                columns.push(self.load_f64_panel(column, scratch)?.row(0));
            }
            match (contracted_order, columns[..].try_into()) {
                (Order::RowMajor, Ok(columns)) => {
                    product[0][batch].copy_from_slice(&dot_many::<BATCH_SIZE>(vector, columns));
                }
                (Order::RowMajor, Err(_)) => batch
                    .zip(columns)
                    .for_each(|(k, column)| product[0][k] = dot(vector, column)),
                (Order::ColumnMajor, Ok(columns)) => {
                    axpy_many(&mut product[0], build_array(|k| vector[batch.start + k]), columns);
                }
                (Order::ColumnMajor, Err(_)) => batch
                    .zip(columns)
                    .for_each(|(k, column)| axpy(&mut product[0], vector[k], column)),
            }
        }
        Ok(product)
    }

    /// Returns `t = scales * (C' vector)` and `C t` from one pass: each panel is still in cache for the second product.
    ///
    /// `C = B - direction means'`, where the columns of `B` are the major axis of `submatrix` in `order`.
    pub(crate) fn apply_kernel_operator(
        &self,
        (submatrix, order): (Submatrix, Order),
        (means, direction): (&[f64], &[f64]),
        scales: &[f64],
        vector: &[f64],
        runtime: &Runtime,
    ) -> Result<(Vec<f64>, Vec<f64>)> {
        const MAX_TASK_COUNT: usize = 32;
        let (len, column_count) = (direction.len(), means.len());
        let projection = dot(vector, direction);
        let has_contiguous_columns = self.order() == order;
        let panel_width = (PANEL_VALUE_COUNT / len)
            .max(1)
            .next_multiple_of(if has_contiguous_columns { 6 } else { 96 });
        let task_width = column_count
            .div_ceil(MAX_TASK_COUNT)
            .next_multiple_of(panel_width);
        let mut coefficients = vec![0.0; column_count];
        let tasks = coefficients
            .chunks_mut(task_width)
            .zip(split_range(0..column_count, task_width));
        let partial_products = runtime.map(tasks, |(coefficients, task_columns)| {
            let mut product = vec![0.0; len];
            let mut scratch = Matrix::default();
            let mut queues = <[PrefetchQueue; 2]>::default();
            let panels = coefficients
                .chunks_mut(panel_width)
                .zip(split_range(task_columns.clone(), panel_width));
            for (coefficients, columns) in panels {
                runtime.check_interrupt()?;
                let panel =
                    self.load_panel(submatrix.slice_major_axis(order, columns.clone()), &mut scratch)?;
                let next_columns = columns.end..task_columns.end.min(columns.end + panel_width);
                self.queue_prefetch_in_halves(submatrix.slice_major_axis(order, next_columns), &mut queues);
                let (c, a) = (MatrixMut::new(coefficients, 1), MatrixRef::new(vector, 1));
                panel.add_left_product(c, a, has_contiguous_columns, OutputPart::Full, &queues[0]);
                for (coefficient, k) in coefficients.iter_mut().zip(columns) {
                    *coefficient = (*coefficient - means[k] * projection) * scales[k];
                }
                let (c, a) = (MatrixMut::new(&mut product, 1), MatrixRef::new(coefficients, 1));
                panel.add_left_product(c, a, !has_contiguous_columns, OutputPart::Full, &queues[1]);
            }
            Ok(product)
        })?;
        let mut product = vec![0.0; len];
        axpy(&mut product, -dot(means, &coefficients), direction);
        for partial_product in &partial_products {
            axpy(&mut product, 1.0, partial_product);
        }
        Ok((coefficients, product))
    }

    /// Replaces the contents of each queue with one half of the submatrix's memory.
    fn queue_prefetch_in_halves(&self, submatrix: Submatrix, queues: &mut [PrefetchQueue; 2]) {
        let order = self.order();
        let len = order.permute_axes(submatrix.rows, submatrix.columns).0.len();
        for (queue, positions) in queues.iter_mut().zip([0..len / 2, len / 2..len]) {
            let half = submatrix.slice_major_axis(order, positions);
            queue.clear();
            self.queue_prefetch(half.rows, half.columns, queue);
        }
    }
}

/// A submatrix in its storage order, as the operand of a blocked product.
struct SubmatrixPanels<'a> {
    matrix: &'a DenseMatrix<'a>,
    submatrix: Submatrix<'a>,
}

impl<'a> SubmatrixPanels<'a> {
    fn slice(&self, major: Range<usize>, minor: Range<usize>) -> Submatrix<'a> {
        let (rows, columns) = self.matrix.order().permute_axes(major, minor);
        Submatrix {
            rows: self.submatrix.rows.slice(rows),
            columns: self.submatrix.columns.slice(columns),
            ..self.submatrix
        }
    }
}

impl PanelSource for SubmatrixPanels<'_> {
    fn shape(&self) -> (usize, usize) {
        self.matrix
            .order()
            .permute_axes(self.submatrix.rows.len(), self.submatrix.columns.len())
    }

    fn has_sequential_rows(&self) -> bool {
        let (_, minor) = self
            .matrix
            .order()
            .permute_axes(self.submatrix.rows, self.submatrix.columns);
        matches!(minor, IndexSet::Range(..))
    }

    fn load_panel<'s>(
        &'s self,
        major: Range<usize>,
        minor: Range<usize>,
        scratch: &'s mut Matrix,
    ) -> Result<Panel<'s>> {
        self.matrix.load_panel(self.slice(major, minor), scratch)
    }

    fn queue_prefetch(&self, major: Range<usize>, minor: Range<usize>, queue: &mut PrefetchQueue) {
        let panel = self.slice(major, minor);
        self.matrix.queue_prefetch(panel.rows, panel.columns, queue);
    }
}

impl DesignMatrix for DenseMatrix<'_> {
    fn shape(&self) -> Shape {
        let (row_count, column_count) = (self.row_count, self.column_count());
        let element_size = match self.layout() {
            Layout::Array(array) => array.element_size(),
            Layout::ChunkedColumns(_) => size_of::<f64>(),
        };
        Shape {
            row_count,
            column_count,
            stored_value_count: row_count.saturating_mul(column_count),
            dense_column_count: column_count,
            categorical_column_count: 0,
            byte_count: row_count.saturating_mul(column_count * element_size),
            access_costs: self.access_costs(),
        }
    }

    fn access_costs(&self) -> AccessCosts {
        let is_row_major = self.order() == Order::RowMajor;
        AccessCosts {
            has_implicit_zeros: false,
            has_contiguous_rows: is_row_major,
            has_contiguous_columns: !is_row_major,
            column_selection_factor: if is_row_major { 6.0 } else { 1.5 },
            column_setup_pass_count: if is_row_major { 3.0 } else { 0.0 },
        }
    }

    fn get_column_kind(&self, _: usize) -> ColumnKind {
        ColumnKind::Dense
    }

    fn queue_prefetch(&self, rows: IndexSet, columns: IndexSet, queue: &mut PrefetchQueue) {
        match self.layout() {
            Layout::Array(array) => array.queue_prefetch(rows, columns, queue),
            Layout::ChunkedColumns(all_columns) => {
                for chunks in columns.iter().map(|j| &all_columns[j]) {
                    for (index, positions) in find_overlapping_chunks(chunks, rows) {
                        chunks[index].queue_prefetch(rows.slice(positions), IndexSet::all(1), queue);
                    }
                }
            }
        }
    }

    fn copy_submatrix(
        &self,
        submatrix: Submatrix,
        row_scales: &[f64],
        order: Order,
        out: MatrixMut,
        _: &Runtime,
    ) -> Result<()> {
        self.pack(submatrix, row_scales, order, out);
        Ok(())
    }

    fn load_submatrix<'s>(
        &'s self,
        submatrix: Submatrix,
        scratch: &'s mut Matrix,
        _: &Runtime,
    ) -> Result<MatrixRef<'s>> {
        self.load_f64_panel(submatrix, scratch)
    }

    fn borrow_column(&self, column: usize) -> Option<ColumnView<'_>> {
        let (array, column) = match &self.values {
            Values::Deviations { .. } => return None,
            Values::Array(array) => (array, column),
            Values::ChunkedColumns(columns) => (
                columns[column]
                    .first()
                    .filter(|chunk| chunk.row_range().end == self.row_count)?,
                0,
            ),
        };
        let view = array.borrow(
            IndexSet::all(self.row_count),
            (column..column + 1).into(),
            Order::ColumnMajor,
        )?;
        Some(ColumnView::Dense(view.row(0)))
    }

    fn copy_column(&self, column: usize, shift: f64, out: &mut [f64]) {
        let (rows, columns) = (IndexSet::all(self.row_count), IndexSet::Range(column, column + 1));
        if let (Layout::Array(array), Some(center)) = (self.layout(), self.centers().get(column)) {
            return array.pack(
                rows,
                columns,
                &[shift - center],
                &[],
                Order::ColumnMajor,
                MatrixMut::new(out, 1),
            );
        }
        self.pack(
            Submatrix {
                rows,
                columns,
                shift: &[],
            },
            &[],
            Order::ColumnMajor,
            MatrixMut::new(out, 1),
        );
        for value in out {
            *value -= shift;
        }
    }

    fn multiply(&self, submatrix: Submatrix, coefs: MatrixRef, runtime: &Runtime) -> Result<Matrix> {
        self.contract(submatrix, Order::ColumnMajor, coefs, OutputPart::Full, runtime)
    }

    fn compute_column_products(
        &self,
        submatrix: Submatrix,
        vectors: MatrixRef,
        has_squares: bool,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let part = if has_squares {
            OutputPart::SquaresFirst
        } else {
            OutputPart::Full
        };
        self.contract(submatrix, Order::RowMajor, vectors, part, runtime)
    }

    fn compute_gram(
        &self,
        submatrix: Submatrix,
        first_row: usize,
        weights: Option<&[f64]>,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        PanelGram::new(self, submatrix, weights).compute(first_row, runtime)
    }

    fn compute_augmented_gram(
        &self,
        y: &dyn DesignMatrix,
        rows: IndexSet,
        shift: &[f64],
        weights: Option<&[f64]>,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        PanelGram::new_augmented(self, y, rows, shift, weights).compute(0, runtime)
    }

    fn compute_augmented_grams_in_one_pass(
        &self,
        y: &dyn DesignMatrix,
        row_sets: &[IndexSet],
        shift: &[f64],
        weights: Option<&[f64]>,
        runtime: &Runtime,
    ) -> Result<Option<Vec<Matrix>>> {
        PanelGram::new_augmented(self, y, IndexSet::all(self.row_count), shift, weights)
            .compute_interleaved(row_sets, runtime)
    }
}
