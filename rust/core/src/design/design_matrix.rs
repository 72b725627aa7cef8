//! The interface between the solvers and a storage type.

use std::ops::Range;

use super::ColumnView;
use crate::error::ensure;
use crate::kernels::{IndexSet, Matrix, MatrixMut, MatrixRef, Order, PrefetchQueue, sum};
use crate::{Error, NonFiniteKind, Result, Runtime};

/// The maximum number of vectors in one call of [`DesignMatrix::apply_normal_operator`]: one cache line of them.
pub(crate) const MAX_NORMAL_OPERATOR_VECTOR_COUNT: usize = 8;

/// The operations that the solvers need from X.
///
/// `D` denotes a [`Submatrix`]. A set of vectors is a matrix with one vector in each row. `weights` are indexed by the
/// rows of X, and `None` means ones.
pub(crate) trait DesignMatrix: Sync {
    fn shape(&self) -> Shape;

    fn access_costs(&self) -> AccessCosts;

    fn get_column_kind(&self, column: usize) -> ColumnKind;

    /// For each column, the number of non-zero entries that differ from its first one. It is 0 for an indicator.
    fn count_varying_entries(&self, runtime: &Runtime) -> Result<Vec<u32>> {
        let shape = self.shape();
        let mut values = vec![0.0; shape.row_count];
        let count_entries = |column: usize| {
            if self.get_column_kind(column) == ColumnKind::Indicator {
                return Ok(0);
            }
            runtime.check_interrupt()?;
            self.copy_column(column, 0.0, &mut values);
            let mut non_zeros = values.iter().filter(|&&value| value != 0.0);
            let first = non_zeros.next();
            Ok(non_zeros.filter(|&value| Some(value) != first).count() as u32)
        };
        (0..shape.column_count).map(count_entries).collect()
    }

    /// Builds what reading in `order` needs, such as a transpose. Call it before parallel tasks would each build it.
    fn prepare(&self, _order: Order, _runtime: &Runtime) -> Result<()> {
        Ok(())
    }

    /// Adds the memory of some rows and columns to `queue`, if software prefetching helps this storage type.
    fn queue_prefetch(&self, _rows: IndexSet, _columns: IndexSet, _queue: &mut PrefetchQueue) {}

    /// Writes `diag(row_scales) D` to `out` in `order`. An empty `row_scales` means ones.
    fn copy_submatrix(
        &self,
        submatrix: Submatrix,
        row_scales: &[f64],
        order: Order,
        out: MatrixMut,
        runtime: &Runtime,
    ) -> Result<()>;

    /// `D` in [`AccessCosts::preferred_order`]: in place if possible, and otherwise copied to `scratch`.
    fn load_submatrix<'s>(
        &'s self,
        submatrix: Submatrix,
        scratch: &'s mut Matrix,
        runtime: &Runtime,
    ) -> Result<MatrixRef<'s>> {
        let order = self.access_costs().preferred_order();
        let (major_count, minor_count) = order.permute_axes(submatrix.rows.len(), submatrix.columns.len());
        scratch.reshape(major_count, minor_count)?;
        self.copy_submatrix(submatrix, &[], order, scratch.view_mut(), runtime)?;
        Ok(scratch.view())
    }

    /// An unshifted column, if it can be read in place. Requires `prepare(Order::ColumnMajor)`.
    fn borrow_column(&self, column: usize) -> Option<ColumnView<'_>>;

    /// Writes a whole column minus `shift` to `out`. It is slow without `prepare(Order::ColumnMajor)`.
    fn copy_column(&self, column: usize, shift: f64, out: &mut [f64]);

    /// `D w` for each vector `w` of `coefs`.
    fn multiply(&self, submatrix: Submatrix, coefs: MatrixRef, runtime: &Runtime) -> Result<Matrix>;

    /// `D' v` for each vector `v` of `vectors`. If `has_squares`, a first row holds the product of the first vector with the
    /// elementwise square of `D`. If that vector is the weights, one pass gives means and variances.
    fn compute_column_products(
        &self,
        submatrix: Submatrix,
        vectors: MatrixRef,
        has_squares: bool,
        runtime: &Runtime,
    ) -> Result<Matrix>;

    /// [`Self::compute_column_products`] without the squares.
    fn multiply_transposed(
        &self,
        submatrix: Submatrix,
        vectors: MatrixRef,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        self.compute_column_products(submatrix, vectors, false, runtime)
    }

    /// [`Self::compute_column_products`] with the squares.
    fn multiply_transposed_with_squares(
        &self,
        submatrix: Submatrix,
        vectors: MatrixRef,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        self.compute_column_products(submatrix, vectors, true, runtime)
    }

    /// `D' u` followed by `sum(u)`, where `u = weights * (D coefs[t] - centers[t])`, for each of at most
    /// [`MAX_NORMAL_OPERATOR_VECTOR_COUNT`] vectors. `D` is all of X minus `shift`.
    fn apply_normal_operator(
        &self,
        shift: &[f64],
        coefs: MatrixRef,
        centers: &[f64],
        weights: &[f64],
        runtime: &Runtime,
    ) -> Result<Matrix> {
        apply_normal_operator_unfused(self, shift, coefs, centers, weights, runtime)
    }

    /// Rows `first_row..` of `D' diag(weights) D`. Entries above the diagonal are unspecified.
    fn compute_gram(
        &self,
        submatrix: Submatrix,
        first_row: usize,
        weights: Option<&[f64]>,
        runtime: &Runtime,
    ) -> Result<Matrix>;

    /// The lower triangle of `Z' diag(weights) Z`, where `Z` is the given `rows` of `[[X y] - shift, 1]`.
    fn compute_augmented_gram(
        &self,
        y: &dyn DesignMatrix,
        rows: IndexSet,
        shift: &[f64],
        weights: Option<&[f64]>,
        runtime: &Runtime,
    ) -> Result<Matrix>;

    /// [`Self::compute_augmented_gram`] for each of `row_sets` from one shared pass, or `None` if separate passes are as
    /// fast.
    fn compute_augmented_grams_in_one_pass(
        &self,
        _y: &dyn DesignMatrix,
        _row_sets: &[IndexSet],
        _shift: &[f64],
        _weights: Option<&[f64]>,
        _runtime: &Runtime,
    ) -> Result<Option<Vec<Matrix>>> {
        Ok(None)
    }
}

/// The matrix `D[i][j] = X[rows[i]][columns[j]] - shift[columns[j]]`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Submatrix<'a> {
    pub rows: IndexSet<'a>,
    pub columns: IndexSet<'a>,
    /// Indexed by the columns of X. Empty means zeros.
    pub shift: &'a [f64],
}

impl Submatrix<'_> {
    /// The shift of the column at `position`.
    #[inline]
    pub fn get_shift(&self, position: usize) -> f64 {
        if self.shift.is_empty() {
            0.0
        } else {
            self.shift[self.columns.get(position)]
        }
    }

    /// Whether any selected column has a non-zero shift.
    pub(super) fn is_shifted(self) -> bool {
        !self.shift.is_empty() && self.columns.iter().any(|j| self.shift[j] != 0.0)
    }

    /// The rows at `positions` if `order` is row-major, and otherwise the columns.
    pub fn slice_major_axis(self, order: Order, positions: Range<usize>) -> Self {
        match order {
            Order::RowMajor => Self {
                rows: self.rows.slice(positions),
                ..self
            },
            Order::ColumnMajor => Self {
                columns: self.columns.slice(positions),
                ..self
            },
        }
    }
}

/// How a column is stored, which determines what a shift of it costs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ColumnKind {
    /// Every value is stored. A shift is subtracted as they are read.
    Dense,
    /// Only the non-zeros are stored. A shift makes the column dense.
    Sparse,
    /// One level of a categorical column. A shift is free in products, and fills in the zeros of a single column.
    Indicator,
}

/// What the ways of reading X cost. Callers choose their methods from these, so they work with any storage type.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct AccessCosts {
    /// Whether zeros are not stored. Products then cost in proportion to the stored values and are fastest over all
    /// rows at once, while a shift or a dense copy fills the zeros in.
    pub has_implicit_zeros: bool,
    /// Whether rows are dense vectors, so that selecting columns wastes most of each cache line.
    pub has_contiguous_rows: bool,
    /// Whether columns are dense vectors, so that any of them can be streamed without a copy.
    pub has_contiguous_columns: bool,
    /// The cost of reading a selected column, relative to its part of a pass over all columns.
    pub column_selection_factor: f64,
    /// The one-time cost of making columns readable one by one (gathering or transposing), in passes over X.
    pub column_setup_pass_count: f64,
}

impl AccessCosts {
    /// The order in which dense copies of submatrices are made fastest.
    pub fn preferred_order(self) -> Order {
        if self.has_contiguous_rows {
            Order::RowMajor
        } else {
            Order::ColumnMajor
        }
    }
}

/// The dimensions and memory footprint of X: the input of the cost model.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape {
    pub row_count: usize,
    pub column_count: usize,
    pub stored_value_count: usize,
    /// The number of columns of kind [`ColumnKind::Dense`].
    pub dense_column_count: usize,
    /// The number of categorical columns, each of which stores one value in a row for all of its indicators.
    pub categorical_column_count: usize,
    pub byte_count: usize,
    pub access_costs: AccessCosts,
}

impl Shape {
    /// Whether reading all columns is faster than reading `selected_count` selected ones.
    pub fn is_full_read_cheaper(&self, selected_count: usize) -> bool {
        self.access_costs.column_selection_factor * selected_count as f64 > self.column_count as f64
    }

    /// The limit on the scratch memory of a fit, such as copies of columns or the moments of folds.
    pub fn workspace_byte_limit(&self) -> usize {
        const MIN_WORKSPACE_BYTES: usize = 256 << 20;
        (self.byte_count / 4).max(MIN_WORKSPACE_BYTES)
    }
}

/// [`DesignMatrix::apply_normal_operator`] in two passes over X.
pub(super) fn apply_normal_operator_unfused(
    x: &(impl DesignMatrix + ?Sized),
    shift: &[f64],
    coefs: MatrixRef,
    centers: &[f64],
    weights: &[f64],
    runtime: &Runtime,
) -> Result<Matrix> {
    let (vector_count, column_count) = (coefs.row_count(), coefs.column_count());
    let submatrix = Submatrix {
        rows: IndexSet::all(weights.len()),
        columns: IndexSet::all(column_count),
        shift,
    };
    let mut predictions = x.multiply(submatrix, coefs, runtime)?;
    let mut result = Matrix::zeros(vector_count, column_count + 1)?;
    for (t, vector) in predictions.rows_mut().enumerate() {
        vector
            .iter_mut()
            .zip(weights)
            .for_each(|(value, weight)| *value = (*value - centers[t]) * weight);
        result[t][column_count] = sum(vector);
    }
    let products = x.multiply_transposed(submatrix, predictions.view(), runtime)?;
    result
        .view_mut()
        .block(0..vector_count, 0..column_count)
        .copy_from(products.view());
    Ok(result)
}

/// Fails with the first column of `matrix` that contains NaN or infinity. `input` is its name in the error.
pub(super) fn check_finite(matrix: &dyn DesignMatrix, input: &'static str, runtime: &Runtime) -> Result<()> {
    let Shape {
        row_count,
        column_count,
        ..
    } = matrix.shape();
    let submatrix = Submatrix {
        rows: IndexSet::all(row_count),
        columns: IndexSet::all(column_count),
        shift: &[],
    };
    // The product of a column with zeros is NaN exactly if the column is not finite.
    let products = matrix.multiply_transposed(submatrix, Matrix::zeros(1, row_count)?.view(), runtime)?;
    let Some(column) = products[0].iter().position(|product| product.is_nan()) else {
        return Ok(());
    };
    let mut values = vec![0.0; row_count];
    matrix.copy_column(column, 0.0, &mut values);
    let has_nan = values.iter().any(|value| value.is_nan());
    Err(Error::NonFinite {
        input,
        column,
        kind: if has_nan {
            NonFiniteKind::Nan
        } else {
            NonFiniteKind::Infinity
        },
    })
}

/// Checks that row and column indices fit in 32 bits.
pub(super) fn check_dimensions(row_count: usize, column_count: usize) -> Result<()> {
    const MAX_DIMENSION: usize = u32::MAX as usize - 1;
    ensure!(
        row_count <= MAX_DIMENSION && column_count <= MAX_DIMENSION,
        "a matrix can have at most {MAX_DIMENSION} rows and columns; got shape ({row_count}, {column_count})"
    );
    Ok(())
}
