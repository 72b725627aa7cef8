//! The [`DesignMatrix`] of a data frame with numeric and categorical columns.

use std::sync::OnceLock;

use super::CategoricalColumn;
use super::column::RowsByLevel;
use super::gram::MixedGram;
use super::products::{self, BLOCK_ROW_COUNT};
use super::selection::{ColumnSource, Selection};
use crate::design::design_matrix::check_dimensions;
use crate::design::{AccessCosts, ColumnKind, ColumnView, DenseMatrix, DesignMatrix, Shape, Submatrix};
use crate::error::ensure;
use crate::kernels::{
    IndexSet, Matrix, MatrixMut, MatrixRef, Order, StridedArray, allocate_zeroed, split_range,
};
use crate::{Result, Runtime};

/// A column of a data frame.
#[derive(Debug, Clone)]
pub enum FrameColumn<'a> {
    /// Single-column chunks of values.
    Numeric(Vec<StridedArray<'a>>),
    /// Codes, which stand for one column of X for each level.
    Categorical(CategoricalColumn<'a>),
}

/// A borrowed data frame in which each categorical column is replaced by its indicators.
#[derive(Debug, Clone)]
pub struct MixedMatrix<'a> {
    row_count: usize,
    /// For each column of X.
    sources: Vec<ColumnSource>,
    numeric: DenseMatrix<'a>,
    categorical: Vec<CategoricalColumn<'a>>,
    indicators: OnceLock<SparseIndicators>,
}

/// All indicators as sparse vectors, for coordinate descent on the residual.
#[derive(Debug, Clone)]
struct SparseIndicators {
    /// For each categorical column.
    rows: Vec<RowsByLevel>,
    /// The values, which all indicators share.
    ones: Vec<f64>,
}

impl<'a> MixedMatrix<'a> {
    /// The matrix of `columns`, which must have equal lengths.
    pub fn new(columns: Vec<FrameColumn<'a>>) -> Result<Self> {
        let get_shape = |column: &FrameColumn| match column {
            FrameColumn::Numeric(chunks) => (chunks.iter().map(|chunk| chunk.shape().0).sum(), 1),
            FrameColumn::Categorical(column) => (column.row_count(), column.level_count()),
        };
        let row_count = columns.first().map_or(0, |column| get_shape(column).0);
        let column_count = columns.iter().map(|column| get_shape(column).1).sum();
        // Each categorical column adds one bin to those of its levels.
        check_dimensions(row_count, column_count + columns.len())?;
        let mut sources = Vec::with_capacity(column_count);
        let (mut numeric, mut categorical) = (Vec::new(), Vec::new());
        for (j, column) in columns.into_iter().enumerate() {
            let (len, width) = get_shape(&column);
            ensure!(
                len == row_count,
                "column {j} has {len} rows, but column 0 has {row_count}"
            );
            match column {
                FrameColumn::Numeric(chunks) => {
                    sources.push(ColumnSource::Numeric(numeric.len() as u32));
                    numeric.push(chunks);
                }
                FrameColumn::Categorical(column) => {
                    let index = categorical.len() as u32;
                    sources.extend((0..width as u32).map(|level| ColumnSource::Indicator { index, level }));
                    categorical.push(column);
                }
            }
        }
        Ok(Self {
            row_count,
            sources,
            numeric: DenseMatrix::from_columns(numeric)?,
            categorical,
            indicators: OnceLock::new(),
        })
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// The number of columns of X.
    pub fn column_count(&self) -> usize {
        self.sources.len()
    }

    /// The number of columns of the data frame.
    pub fn frame_column_count(&self) -> usize {
        self.numeric.column_count() + self.categorical.len()
    }

    fn select(&self, submatrix: Submatrix) -> Selection<'_> {
        Selection::new(
            submatrix,
            &self.sources,
            self.numeric.column_count(),
            &self.categorical,
        )
    }
}

impl DesignMatrix for MixedMatrix<'_> {
    fn shape(&self) -> Shape {
        let code_bytes: usize = self.categorical.iter().map(CategoricalColumn::byte_count).sum();
        Shape {
            row_count: self.row_count,
            column_count: self.column_count(),
            stored_value_count: self.row_count.saturating_mul(self.frame_column_count()),
            dense_column_count: self.numeric.column_count(),
            categorical_column_count: self.categorical.len(),
            byte_count: self.numeric.shape().byte_count + code_bytes,
            access_costs: self.access_costs(),
        }
    }

    fn access_costs(&self) -> AccessCosts {
        /// With more numeric columns than this for each indicator, the methods for dense X are the faster ones.
        const MAX_NUMERIC_RATIO: usize = 2;
        let numeric_count = self.numeric.column_count();
        if numeric_count > MAX_NUMERIC_RATIO * (self.column_count() - numeric_count) {
            return self.numeric.access_costs();
        }
        AccessCosts {
            has_implicit_zeros: true,
            has_contiguous_rows: false,
            has_contiguous_columns: false,
            column_selection_factor: 1.0,
            column_setup_pass_count: 2.0,
        }
    }

    fn get_column_kind(&self, column: usize) -> ColumnKind {
        match self.sources[column] {
            ColumnSource::Numeric(_) => ColumnKind::Dense,
            ColumnSource::Indicator { .. } => ColumnKind::Indicator,
        }
    }

    fn prepare(&self, order: Order, runtime: &Runtime) -> Result<()> {
        if order == Order::RowMajor || self.indicators.get().is_some() {
            return Ok(());
        }
        // Built outside the cell: a thread that waits for the pool may steal a task that needs the same cell.
        let rows = runtime.map(&self.categorical, |column| RowsByLevel::new(column, runtime))?;
        let mut ones = allocate_zeroed(
            rows.iter()
                .map(RowsByLevel::find_max_row_count)
                .max()
                .unwrap_or(0),
        )?;
        ones.fill(1.0);
        self.indicators.get_or_init(|| SparseIndicators { rows, ones });
        Ok(())
    }

    fn copy_submatrix(
        &self,
        submatrix: Submatrix,
        row_scales: &[f64],
        order: Order,
        mut out: MatrixMut,
        _: &Runtime,
    ) -> Result<()> {
        let (selection, rows) = (self.select(submatrix), submatrix.rows);
        let get_scale = |i: usize| row_scales.get(i).copied().unwrap_or(1.0);
        let is_adjacent = |a: &usize, b: &usize| a + 1 == *b;
        let mut numeric_count = 0;
        for run in selection.numeric_positions.chunk_by(is_adjacent) {
            let numeric = selection.get_numeric_submatrix(rows);
            let numeric =
                numeric.slice_major_axis(Order::ColumnMajor, numeric_count..numeric_count + run.len());
            let (major, minor) = order.permute_axes(0..rows.len(), run[0]..run[0] + run.len());
            self.numeric
                .pack(numeric, row_scales, order, out.reborrow().block(major, minor));
            numeric_count += run.len();
        }
        // Each indicator is first filled with its shifted zero. The next loop overwrites the rows that have its level.
        for run in selection
            .groups
            .iter()
            .flat_map(|group| group.positions.chunk_by(is_adjacent))
        {
            let zeros: Vec<f64> = run
                .iter()
                .map(|&position| 0.0 - submatrix.get_shift(position))
                .collect();
            match order {
                Order::RowMajor => (0..rows.len()).for_each(|i| {
                    let (entries, scale) = (out.row(i)[run[0]..].iter_mut(), get_scale(i));
                    entries
                        .zip(&zeros)
                        .for_each(|(entry, zero)| *entry = zero * scale);
                }),
                Order::ColumnMajor => run.iter().zip(zeros).for_each(|(&position, zero)| {
                    out.row(position).fill(zero);
                    out.row(position)
                        .iter_mut()
                        .zip(row_scales)
                        .for_each(|(entry, scale)| *entry *= scale);
                }),
            }
        }
        let mut bins = Vec::new();
        for block in split_range(0..rows.len(), BLOCK_ROW_COUNT) {
            for (group, bins) in selection
                .groups
                .iter()
                .zip(selection.find_bins(rows.slice(block.clone()), &mut bins))
            {
                for (i, &bin) in block.clone().zip(bins) {
                    if let Some(&position) = group.positions.get(bin as usize - group.bins().start) {
                        let (major, minor) = order.permute_axes(i, position);
                        out.row(major)[minor] = (1.0 - submatrix.get_shift(position)) * get_scale(i);
                    }
                }
            }
        }
        Ok(())
    }

    fn borrow_column(&self, column: usize) -> Option<ColumnView<'_>> {
        match self.sources[column] {
            ColumnSource::Numeric(index) => self.numeric.borrow_column(index as usize),
            ColumnSource::Indicator { index, level } => {
                let SparseIndicators { rows, ones } = self.indicators.get()?;
                Some(ColumnView::Sparse(
                    rows[index as usize].get_indicator(level as usize, ones),
                ))
            }
        }
    }

    fn copy_column(&self, column: usize, shift: f64, out: &mut [f64]) {
        match self.sources[column] {
            ColumnSource::Numeric(index) => self.numeric.copy_column(index as usize, shift, out),
            ColumnSource::Indicator { index, level } => {
                self.categorical[index as usize].for_each_block(|rows, levels| {
                    for (value, &other) in out[rows].iter_mut().zip(levels) {
                        *value = f64::from(other == level) - shift;
                    }
                });
            }
        }
    }

    fn multiply(&self, submatrix: Submatrix, coefs: MatrixRef, runtime: &Runtime) -> Result<Matrix> {
        products::multiply(
            &self.numeric,
            &self.select(submatrix),
            submatrix.rows,
            coefs,
            runtime,
        )
    }

    fn compute_column_products(
        &self,
        submatrix: Submatrix,
        vectors: MatrixRef,
        has_squares: bool,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let extent = (submatrix.rows, submatrix.columns.len());
        products::multiply_transposed(
            &self.numeric,
            &self.select(submatrix),
            extent,
            vectors,
            has_squares,
            runtime,
        )
    }

    fn compute_gram(
        &self,
        submatrix: Submatrix,
        first_row: usize,
        weights: Option<&[f64]>,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let gram = MixedGram {
            numeric: &self.numeric,
            selection: &self.select(submatrix),
            feature_count: submatrix.columns.len(),
            y: None,
            first_row,
            weights,
        };
        gram.compute(submatrix.rows, runtime)
    }

    fn compute_augmented_gram(
        &self,
        y: &dyn DesignMatrix,
        rows: IndexSet,
        shift: &[f64],
        weights: Option<&[f64]>,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let (x_shift, y_shift) = shift.split_at(self.column_count());
        let submatrix = Submatrix {
            rows,
            columns: IndexSet::all(x_shift.len()),
            shift: x_shift,
        };
        let gram = MixedGram {
            numeric: &self.numeric,
            selection: &self.select(submatrix),
            feature_count: x_shift.len(),
            y: Some((y, y_shift)),
            first_row: 0,
            weights,
        };
        gram.compute(rows, runtime)
    }
}
