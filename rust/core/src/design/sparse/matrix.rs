//! The sparse [`DesignMatrix`], which is given as CSR or CSC and is transposed at most once.
//!
//! A shifted column is effectively dense, so each product computes it separately from a dense copy. Such columns are
//! rare: only a column that is non-zero nearly everywhere can have a mean that is large relative to its standard
//! deviation.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::gram::compute_sparse_gram;
use super::products::{gather, scatter};
use super::{CompressedSparseMatrix, RawSparseArrays, row_products};
use crate::design::design_matrix::apply_normal_operator_unfused;
use crate::design::{
    AccessCosts, ColumnKind, ColumnView, DesignMatrix, MAX_NORMAL_OPERATOR_VECTOR_COUNT, Shape, Submatrix,
};
use crate::kernels::{IndexSet, Matrix, MatrixMut, MatrixRef, Order, axpy, dot, split_range};
use crate::runtime::lock;
use crate::{Result, Runtime};

/// A borrowed sparse matrix with a validated structure.
#[derive(Debug)]
pub struct SparseMatrix<'a> {
    original: CompressedSparseMatrix<'a>,
    original_order: Order,
    /// Built on first use.
    transposed: OnceLock<CompressedSparseMatrix<'static>>,
    /// Whether `prepare` has asked for it.
    is_transpose_prepared: AtomicBool,
    /// Dense copies of the shifted columns of a CSR matrix.
    column_cache: Mutex<HashMap<usize, Arc<[f64]>>>,
}

impl<'a> SparseMatrix<'a> {
    /// Validates the structure. Unsorted or duplicate indices are canonicalized in a copy.
    pub fn new(raw: &RawSparseArrays<'a>, runtime: &Runtime) -> Result<Self> {
        Ok(Self {
            original: CompressedSparseMatrix::new(raw, runtime)?,
            original_order: raw.order(),
            transposed: OnceLock::new(),
            is_transpose_prepared: AtomicBool::new(false),
            column_cache: Mutex::default(),
        })
    }

    /// The matrix in `order`, if that needs no new transposition.
    fn get_stored(&self, order: Order) -> Option<&CompressedSparseMatrix<'a>> {
        if order == self.original_order {
            Some(&self.original)
        } else {
            self.transposed.get()
        }
    }

    /// [`Self::get_stored`], for the choices between kernels that round differently. It ignores a transpose that some product
    /// built for itself, since whether a concurrent one has done so yet depends on timing.
    fn get_prepared(&self, order: Order) -> Option<&CompressedSparseMatrix<'a>> {
        self.get_stored(order)
            .filter(|_| order == self.original_order || self.is_transpose_prepared.load(Ordering::Acquire))
    }

    fn get_or_transpose(&self, order: Order, runtime: &Runtime) -> Result<&CompressedSparseMatrix<'a>> {
        if let Some(matrix) = self.get_stored(order) {
            return Ok(matrix);
        }
        // Built outside the cell: a thread that waits for the pool may steal a task that needs the same cell.
        let transposed = self
            .original
            .transpose(IndexSet::all(self.original.major_count()), runtime)?;
        Ok(self.transposed.get_or_init(|| transposed))
    }

    /// The column of `submatrix` at `position`, as a dense vector.
    fn densify_column(&self, submatrix: Submatrix, position: usize, runtime: &Runtime) -> Result<Vec<f64>> {
        /// Up to this many columns are extracted faster by searching each row than by transposing.
        const MAX_SEARCHED_COLUMN_COUNT: usize = 8;
        let (column, shift) = (submatrix.columns.get(position), submatrix.get_shift(position));
        if self.get_stored(Order::ColumnMajor).is_none()
            && find_shifted_positions(submatrix)
                .nth(MAX_SEARCHED_COLUMN_COUNT)
                .is_none()
        {
            let values = self.extract_csr_column(column, runtime)?;
            return Ok(submatrix.rows.iter().map(|i| values[i] - shift).collect());
        }
        let mut values = vec![0.0; self.get_or_transpose(Order::ColumnMajor, runtime)?.minor_count()];
        self.copy_column(column, shift, &mut values);
        Ok(submatrix.rows.iter().map(|i| values[i]).collect())
    }

    fn extract_csr_column(&self, column: usize, runtime: &Runtime) -> Result<Arc<[f64]>> {
        const ROWS_PER_TASK: usize = 4096;
        if let Some(values) = lock(&self.column_cache).get(&column) {
            return Ok(values.clone());
        }
        let search_rows = |rows: Range<usize>| {
            Ok(rows
                .map(|i| self.original.find_value(i, column))
                .collect::<Vec<_>>())
        };
        let values = runtime
            .map(
                split_range(0..self.original.major_count(), ROWS_PER_TASK),
                search_rows,
            )?
            .concat();
        Ok(lock(&self.column_cache)
            .entry(column)
            .or_insert(values.into())
            .clone())
    }
}

/// The positions of the columns with a non-zero shift.
fn find_shifted_positions(submatrix: Submatrix) -> impl Iterator<Item = usize> {
    let len = if submatrix.shift.is_empty() {
        0
    } else {
        submatrix.columns.len()
    };
    (0..len).filter(move |&k| submatrix.get_shift(k) != 0.0)
}

impl DesignMatrix for SparseMatrix<'_> {
    fn shape(&self) -> Shape {
        let (row_count, column_count) = self
            .original_order
            .permute_axes(self.original.major_count(), self.original.minor_count());
        let stored_value_count = self.original.stored_value_count();
        Shape {
            row_count,
            column_count,
            stored_value_count,
            dense_column_count: 0,
            categorical_column_count: 0,
            byte_count: stored_value_count * (size_of::<f64>() + size_of::<u32>()),
            access_costs: self.access_costs(),
        }
    }

    fn access_costs(&self) -> AccessCosts {
        AccessCosts {
            has_implicit_zeros: true,
            has_contiguous_rows: false,
            has_contiguous_columns: false,
            column_selection_factor: 1.0,
            column_setup_pass_count: 10.0,
        }
    }

    fn get_column_kind(&self, _: usize) -> ColumnKind {
        ColumnKind::Sparse
    }

    fn count_varying_entries(&self, runtime: &Runtime) -> Result<Vec<u32>> {
        const VECTORS_PER_INTERRUPT_CHECK: usize = 1024;
        let column_count = self.shape().column_count;
        let (mut first_values, mut counts) = (vec![0.0; column_count], vec![0; column_count]);
        for chunk in split_range(0..self.original.major_count(), VECTORS_PER_INTERRUPT_CHECK) {
            runtime.check_interrupt()?;
            for major in chunk {
                for (minor, value) in self
                    .original
                    .iter_entries(major)
                    .filter(|&(_, value)| value != 0.0)
                {
                    let (_, j) = self.original_order.permute_axes(major, minor);
                    if first_values[j] == 0.0 {
                        first_values[j] = value;
                    }
                    counts[j] += u32::from(value != first_values[j]);
                }
            }
        }
        Ok(counts)
    }

    fn prepare(&self, order: Order, runtime: &Runtime) -> Result<()> {
        self.get_or_transpose(order, runtime)?;
        self.is_transpose_prepared
            .fetch_or(order != self.original_order, Ordering::Release);
        Ok(())
    }

    fn copy_submatrix(
        &self,
        submatrix: Submatrix,
        row_scales: &[f64],
        order: Order,
        mut out: MatrixMut,
        runtime: &Runtime,
    ) -> Result<()> {
        let Submatrix { rows, columns, .. } = submatrix;
        let mut write = |i: usize, k: usize, value: f64| {
            let (major, minor) = order.permute_axes(i, k);
            out.row(major)[minor] = (value - submatrix.get_shift(k)) * row_scales.get(i).unwrap_or(&1.0);
        };
        for i in 0..rows.len() {
            (0..columns.len()).for_each(|k| write(i, k, 0.0));
        }
        if let (Some(csr), IndexSet::Range(start, end)) = (self.get_stored(Order::RowMajor), columns) {
            for (i, row) in rows.iter().enumerate() {
                let (indices, values) = csr.find_entries(row, &(start..end));
                indices
                    .iter()
                    .zip(values)
                    .for_each(|(&j, &value)| write(i, j as usize - start, value));
            }
        } else if rows.len() > 0 {
            let csc = self.get_or_transpose(Order::ColumnMajor, runtime)?;
            for (k, column) in columns.iter().enumerate() {
                let (indices, values) = csc.find_entries(column, &rows.bounds());
                for (&row, &value) in indices.iter().zip(values) {
                    rows.find_positions(row as usize..row as usize + 1)
                        .for_each(|i| write(i, k, value));
                }
            }
        }
        Ok(())
    }

    fn borrow_column(&self, column: usize) -> Option<ColumnView<'_>> {
        Some(ColumnView::Sparse(
            self.get_prepared(Order::ColumnMajor)?.get_vector(column),
        ))
    }

    fn copy_column(&self, column: usize, shift: f64, out: &mut [f64]) {
        if let Some(csc) = self.get_stored(Order::ColumnMajor) {
            out.fill(-shift);
            csc.iter_entries(column)
                .for_each(|(i, value)| out[i] = value - shift);
        } else {
            for (i, value) in out.iter_mut().enumerate() {
                *value = self.original.find_value(i, column) - shift;
            }
        }
    }

    fn multiply(&self, submatrix: Submatrix, coefs: MatrixRef, runtime: &Runtime) -> Result<Matrix> {
        let Submatrix { rows, columns, .. } = submatrix;
        let mut unshifted_coefs = Matrix::from_view(coefs)?;
        for k in find_shifted_positions(submatrix) {
            unshifted_coefs.rows_mut().for_each(|row| row[k] = 0.0);
        }
        // A list of columns is a support, which touches few entries; a range is read faster by rows.
        let prefers_csc =
            matches!(columns, IndexSet::List(_)) && self.get_prepared(Order::ColumnMajor).is_some();
        let mut products = match self.get_prepared(Order::RowMajor) {
            Some(csr) if !prefers_csc => gather(csr, rows, columns, unshifted_coefs.view(), false, runtime)?,
            _ => scatter(
                self.get_or_transpose(Order::ColumnMajor, runtime)?,
                columns,
                rows,
                unshifted_coefs.view(),
                runtime,
            )?,
        };
        for k in find_shifted_positions(submatrix) {
            let column = self.densify_column(submatrix, k, runtime)?;
            for t in 0..coefs.row_count() {
                axpy(&mut products[t], coefs.row(t)[k], &column);
            }
        }
        Ok(products)
    }

    fn compute_column_products(
        &self,
        submatrix: Submatrix,
        vectors: MatrixRef,
        has_squares: bool,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let Submatrix { rows, columns, .. } = submatrix;
        let first_product_row = usize::from(has_squares);
        // With a few vectors, one pass over CSR rows is faster than short CSC columns, even if those exist.
        let is_row_pass_cheaper = self.original_order == Order::RowMajor
            && columns.is_all(self.original.minor_count())
            && vectors.row_count() <= row_products::MAX_VECTOR_COUNT;
        let mut products = if find_shifted_positions(submatrix).count() == columns.len() {
            Matrix::zeros(first_product_row + vectors.row_count(), columns.len())?
        } else if is_row_pass_cheaper {
            row_products::multiply_transposed(&self.original, rows, vectors, has_squares, runtime)?
        } else {
            gather(
                self.get_or_transpose(Order::ColumnMajor, runtime)?,
                columns,
                rows,
                vectors,
                has_squares,
                runtime,
            )?
        };
        for k in find_shifted_positions(submatrix) {
            let column = self.densify_column(submatrix, k, runtime)?;
            for t in 0..vectors.row_count() {
                products[first_product_row + t][k] = dot(&column, vectors.row(t));
            }
            if has_squares {
                products[0][k] = column
                    .iter()
                    .zip(vectors.row(0))
                    .map(|(value, weight)| weight * value * value)
                    .sum();
            }
        }
        Ok(products)
    }

    fn apply_normal_operator(
        &self,
        shift: &[f64],
        coefs: MatrixRef,
        centers: &[f64],
        weights: &[f64],
        runtime: &Runtime,
    ) -> Result<Matrix> {
        if !shift.is_empty() {
            return apply_normal_operator_unfused(self, shift, coefs, centers, weights, runtime);
        }
        let csr = self.get_or_transpose(Order::RowMajor, runtime)?;
        if coefs.row_count() == 1 {
            row_products::apply_normal_operator::<1>(csr, coefs, centers, weights, runtime)
        } else {
            row_products::apply_normal_operator::<MAX_NORMAL_OPERATOR_VECTOR_COUNT>(
                csr, coefs, centers, weights, runtime,
            )
        }
    }

    fn compute_gram(
        &self,
        submatrix: Submatrix,
        first_row: usize,
        weights: Option<&[f64]>,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        /// Transposing an entry costs as much as skipping this many in CSR rows.
        const TRANSPOSE_COST_FACTOR: usize = 8;
        let columns = submatrix.columns;
        let is_extraction_cheaper = |csc: &&CompressedSparseMatrix| {
            self.get_prepared(Order::RowMajor).is_none()
                || TRANSPOSE_COST_FACTOR * columns.iter().map(|j| csc.get_entries(j).0.len()).sum::<usize>()
                    < csc.stored_value_count()
        };
        let Some(csc) = self
            .get_prepared(Order::ColumnMajor)
            .filter(is_extraction_cheaper)
        else {
            let csr = self.get_or_transpose(Order::RowMajor, runtime)?;
            return compute_sparse_gram(csr, submatrix, None, first_row, weights, runtime);
        };
        let shift: Vec<f64> = (0..columns.len()).map(|k| submatrix.get_shift(k)).collect();
        let extracted = Submatrix {
            rows: submatrix.rows,
            columns: IndexSet::all(columns.len()),
            shift: &shift,
        };
        compute_sparse_gram(
            &csc.transpose(columns, runtime)?,
            extracted,
            None,
            first_row,
            weights,
            runtime,
        )
    }

    fn compute_augmented_gram(
        &self,
        y: &dyn DesignMatrix,
        rows: IndexSet,
        shift: &[f64],
        weights: Option<&[f64]>,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let (x_shift, y_shift) = shift.split_at(self.shape().column_count);
        let submatrix = Submatrix {
            rows,
            columns: IndexSet::all(x_shift.len()),
            shift: x_shift,
        };
        let csr = self.get_or_transpose(Order::RowMajor, runtime)?;
        compute_sparse_gram(csr, submatrix, Some((y, y_shift)), 0, weights, runtime)
    }
}
