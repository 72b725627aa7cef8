//! An owned row-major matrix of `f64`.

use std::ops::{Index, IndexMut};

use super::{
    F64_PER_CACHE_LINE, MatrixMut, MatrixRef, allocate_zeroed, allocate_zeroed_in_parallel, axpy, is_finite,
    split_range, transpose,
};
use crate::{Result, Runtime};

/// An owned row-major matrix; `matrix[i]` is row `i`.
///
/// Rows are aligned to cache lines, and the stride is padded so that they do not map to the same cache sets.
#[derive(Debug, Default)]
pub struct Matrix {
    storage: Vec<f64>,
    /// The index in `storage` of the first aligned element.
    start: usize,
    row_count: usize,
    column_count: usize,
    stride: usize,
}

impl Matrix {
    /// A matrix of zeros.
    pub fn zeros(row_count: usize, column_count: usize) -> Result<Self> {
        let mut matrix = Self::default();
        matrix.reshape(row_count, column_count)?;
        Ok(matrix)
    }

    /// [`Self::zeros`], by [`allocate_zeroed_in_parallel`].
    pub(crate) fn zeros_in_parallel(
        row_count: usize,
        column_count: usize,
        runtime: &Runtime,
    ) -> Result<Self> {
        let mut matrix = Self::default();
        matrix.reshape_with(row_count, column_count, |len| {
            allocate_zeroed_in_parallel(len, runtime)
        })?;
        Ok(matrix)
    }

    /// A copy of `source`.
    pub fn from_view(source: MatrixRef) -> Result<Self> {
        let mut matrix = Self::zeros(source.row_count, source.column_count)?;
        matrix.view_mut().copy_from(source);
        Ok(matrix)
    }

    /// Changes the shape, and reallocates only if the storage is too small. The contents are then unspecified.
    pub(crate) fn reshape(&mut self, row_count: usize, column_count: usize) -> Result<()> {
        self.reshape_with(row_count, column_count, allocate_zeroed)
    }

    fn reshape_with(
        &mut self,
        row_count: usize,
        column_count: usize,
        allocate: impl FnOnce(usize) -> Result<Vec<f64>>,
    ) -> Result<()> {
        /// A stride that is a multiple of this many cache lines uses few of the cache sets.
        const ALIASING_LINE_COUNT: usize = 8;
        let line_count = column_count.div_ceil(F64_PER_CACHE_LINE);
        let padding = usize::from(line_count.is_multiple_of(ALIASING_LINE_COUNT));
        let stride = F64_PER_CACHE_LINE * (line_count + padding);
        let len = row_count
            .saturating_mul(stride)
            .saturating_add(F64_PER_CACHE_LINE);
        if len > self.storage.len() {
            // Frees the old storage first, to keep peak memory low.
            *self = Self::default();
            self.storage = allocate(len)?;
            self.start = self
                .storage
                .as_ptr()
                .align_offset(F64_PER_CACHE_LINE * size_of::<f64>());
        }
        self.row_count = row_count;
        self.column_count = column_count;
        self.stride = stride;
        Ok(())
    }

    /// Sets all entries to zero.
    pub(crate) fn clear(&mut self) {
        self.storage[self.start..][..self.row_count * self.stride].fill(0.0);
    }

    /// Grows to at least the given shape, with amortized reallocation. The leading block of `kept_shape` is preserved.
    pub(crate) fn grow(
        &mut self,
        row_count: usize,
        column_count: usize,
        kept_shape: (usize, usize),
        runtime: &Runtime,
    ) -> Result<()> {
        /// One huge page, so that no two tasks wait for the same page fault.
        const VALUES_PER_TASK: usize = 1 << 18;
        /// The maximum number of rows or columns of spare capacity.
        const MAX_SPARE_COUNT: usize = 512;
        if row_count <= self.row_count && column_count <= self.column_count {
            return Ok(());
        }
        let choose_capacity = |required: usize, current: usize| {
            if required > current {
                required.max(current + MAX_SPARE_COUNT.min(current / 2))
            } else {
                current
            }
        };
        let mut grown = Self::zeros_in_parallel(
            choose_capacity(row_count, self.row_count),
            choose_capacity(column_count, self.column_count),
            runtime,
        )?;
        let (kept_row_count, kept_column_count) = kept_shape;
        let kept = grown.view_mut().block(0..kept_row_count, 0..kept_column_count);
        runtime.map(
            kept.row_chunks(VALUES_PER_TASK.div_ceil(kept_column_count.max(1))),
            |(rows, chunk)| {
                chunk.copy_from(self.view().block(rows, 0..kept_column_count));
                Ok(())
            },
        )?;
        *self = grown;
        Ok(())
    }

    /// Shrinks to at most the given shape, keeping the leading block.
    pub(crate) fn truncate(&mut self, row_count: usize, column_count: usize) {
        self.row_count = self.row_count.min(row_count);
        self.column_count = self.column_count.min(column_count);
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// The number of columns.
    pub fn column_count(&self) -> usize {
        self.column_count
    }

    /// Borrows the whole matrix.
    #[inline(always)]
    pub fn view(&self) -> MatrixRef<'_> {
        let Self {
            row_count,
            column_count,
            stride,
            ..
        } = *self;
        MatrixRef {
            data: &self.storage[self.start..],
            row_count,
            column_count,
            stride,
        }
    }

    #[inline(always)]
    pub(crate) fn view_mut(&mut self) -> MatrixMut<'_> {
        let Self {
            row_count,
            column_count,
            stride,
            ..
        } = *self;
        MatrixMut {
            data: &mut self.storage[self.start..],
            row_count,
            column_count,
            stride,
        }
    }

    pub(crate) fn rows_mut(&mut self) -> impl Iterator<Item = &mut [f64]> {
        let column_count = self.column_count;
        let padded_rows = self.storage[self.start..].chunks_mut(self.stride.max(1));
        padded_rows
            .take(self.row_count)
            .map(move |row| &mut row[..column_count])
    }

    /// Rows `first` and `second`, where `first < second`.
    #[inline(always)]
    pub(crate) fn row_pair_mut(&mut self, first: usize, second: usize) -> (&mut [f64], &mut [f64]) {
        let (head, tail) = self.storage.split_at_mut(self.start + second * self.stride);
        (
            &mut head[self.start + first * self.stride..][..self.column_count],
            &mut tail[..self.column_count],
        )
    }

    pub(crate) fn is_finite(&self) -> bool {
        (0..self.row_count).all(|i| is_finite(&self[i]))
    }

    /// `self += other`, for matrices of the same shape.
    pub(crate) fn add(&mut self, other: &Self) {
        for i in 0..self.row_count {
            axpy(&mut self[i], 1.0, &other[i]);
        }
    }

    /// [`Self::add`] on and below the diagonal. Both matrices hold the last `row_count` rows of a square matrix.
    pub(crate) fn add_lower(&mut self, other: &Self) {
        let first_row = self.column_count - self.row_count;
        for i in 0..self.row_count {
            axpy(&mut self[i][..=first_row + i], 1.0, &other[i]);
        }
    }

    /// Copies the lower triangle of a square matrix to the upper one.
    pub fn symmetrize_from_lower(&mut self) {
        let stride = self.stride;
        for rows in split_range(0..self.row_count, 2 * F64_PER_CACHE_LINE) {
            let (head, tail) = self.storage[self.start..].split_at_mut(rows.start * stride);
            let above = MatrixMut {
                data: head,
                row_count: rows.start,
                column_count: rows.end,
                stride,
            };
            let left = MatrixRef {
                data: tail,
                row_count: rows.len(),
                column_count: rows.start,
                stride,
            };
            transpose(above.block(0..rows.start, rows.clone()), left);
            let diagonal_block = &mut tail[rows.start..];
            for i in 0..rows.len() {
                for j in 0..i {
                    diagonal_block[j * stride + i] = diagonal_block[i * stride + j];
                }
            }
        }
    }
}

impl Index<usize> for Matrix {
    type Output = [f64];

    #[inline(always)]
    fn index(&self, row: usize) -> &[f64] {
        &self.storage[self.start + row * self.stride..][..self.column_count]
    }
}

impl IndexMut<usize> for Matrix {
    #[inline(always)]
    fn index_mut(&mut self, row: usize) -> &mut [f64] {
        &mut self.storage[self.start + row * self.stride..][..self.column_count]
    }
}
