//! Borrowed row-major matrices with a row stride (LAPACK's leading dimension).
//!
//! Invariant: `data` holds all `row_count` rows. The kernels rely on it for their unchecked loads and stores.

use std::ops::Range;

use super::split_range;

/// The range of a view's `data` that a block occupies. Panics if the block exceeds `shape`.
#[inline(always)]
fn locate_block(
    rows: &Range<usize>,
    columns: &Range<usize>,
    shape: (usize, usize),
    stride: usize,
) -> Range<usize> {
    assert!(rows.end <= shape.0 && columns.end <= shape.1);
    if rows.is_empty() {
        return 0..0;
    }
    let start = rows.start * stride + columns.start;
    start..start + (rows.len() - 1) * stride + columns.len()
}

/// An immutable view of a row-major matrix.
#[derive(Debug, Clone, Copy)]
pub struct MatrixRef<'a, T = f64> {
    pub(super) data: &'a [T],
    pub(super) row_count: usize,
    pub(super) column_count: usize,
    pub(super) stride: usize,
}

impl<'a, T> MatrixRef<'a, T> {
    /// Views `data` as `row_count` contiguous rows of equal length.
    pub fn new(data: &'a [T], row_count: usize) -> Self {
        let column_count = data.len().checked_div(row_count).unwrap_or(0);
        Self {
            data,
            row_count,
            column_count,
            stride: column_count,
        }
    }

    /// The number of rows.
    pub fn row_count(self) -> usize {
        self.row_count
    }

    /// The number of columns.
    pub fn column_count(self) -> usize {
        self.column_count
    }

    /// The row at `index`.
    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [T] {
        &self.data[index * self.stride..][..self.column_count]
    }

    #[inline(always)]
    pub(crate) fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let data =
            &self.data[locate_block(&rows, &columns, (self.row_count, self.column_count), self.stride)];
        Self {
            data,
            row_count: rows.len(),
            column_count: columns.len(),
            stride: self.stride,
        }
    }

    /// Whether `column_count` elements from the start of each row lie in `data`, even if they exceed the row.
    #[inline(always)]
    pub(super) fn has_readable_columns(self, column_count: usize) -> bool {
        self.row_count.saturating_sub(1) * self.stride + column_count <= self.data.len()
    }

    /// The distance between the starts of consecutive rows, in elements.
    pub(crate) fn stride(self) -> usize {
        self.stride
    }

    /// The underlying slice and the row stride.
    pub(crate) fn into_raw_parts(self) -> (&'a [T], usize) {
        (self.data, self.stride)
    }
}

/// A mutable view of a row-major matrix.
#[derive(Debug)]
pub(crate) struct MatrixMut<'a> {
    pub(super) data: &'a mut [f64],
    pub(super) row_count: usize,
    pub(super) column_count: usize,
    pub(super) stride: usize,
}

impl<'a> MatrixMut<'a> {
    /// Views `data` as `row_count` contiguous rows of equal length.
    pub fn new(data: &'a mut [f64], row_count: usize) -> Self {
        let column_count = data.len().checked_div(row_count).unwrap_or(0);
        Self {
            data,
            row_count,
            column_count,
            stride: column_count,
        }
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    pub fn column_count(&self) -> usize {
        self.column_count
    }

    #[inline(always)]
    pub fn row(&mut self, index: usize) -> &mut [f64] {
        &mut self.data[index * self.stride..][..self.column_count]
    }

    #[inline(always)]
    pub fn view(&self) -> MatrixRef<'_> {
        MatrixRef {
            data: self.data,
            row_count: self.row_count,
            column_count: self.column_count,
            stride: self.stride,
        }
    }

    #[inline(always)]
    pub fn reborrow(&mut self) -> MatrixMut<'_> {
        MatrixMut {
            data: self.data,
            row_count: self.row_count,
            column_count: self.column_count,
            stride: self.stride,
        }
    }

    #[inline(always)]
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let range = locate_block(&rows, &columns, (self.row_count, self.column_count), self.stride);
        Self {
            data: &mut self.data[range],
            row_count: rows.len(),
            column_count: columns.len(),
            stride: self.stride,
        }
    }

    /// Rows `..index` and rows `index..`.
    #[inline(always)]
    pub fn split_at_row_mut(self, index: usize) -> (Self, Self) {
        let Self {
            data,
            row_count,
            column_count,
            stride,
        } = self;
        assert!(index <= row_count);
        let (head, tail) = data.split_at_mut((index * stride).min(data.len()));
        (
            Self {
                data: head,
                row_count: index,
                column_count,
                stride,
            },
            Self {
                data: tail,
                row_count: row_count - index,
                column_count,
                stride,
            },
        )
    }

    /// Rows `..index` for reading, and rows `index..` for writing.
    #[inline(always)]
    pub fn split_at_row(self, index: usize) -> (MatrixRef<'a>, Self) {
        let (
            Self {
                data,
                row_count,
                column_count,
                stride,
            },
            tail,
        ) = self.split_at_row_mut(index);
        (
            MatrixRef {
                data,
                row_count,
                column_count,
                stride,
            },
            tail,
        )
    }

    /// Disjoint views of `chunk_size` rows each, with their row ranges. The last may be shorter.
    pub fn row_chunks(self, chunk_size: usize) -> impl Iterator<Item = (Range<usize>, Self)> {
        let Self {
            data: mut remaining,
            row_count,
            column_count,
            stride,
        } = self;
        split_range(0..row_count, chunk_size).map(move |rows| {
            let end = (rows.len() * stride).min(remaining.len());
            let (data, tail) = std::mem::take(&mut remaining).split_at_mut(end);
            remaining = tail;
            (
                rows.clone(),
                Self {
                    data,
                    row_count: rows.len(),
                    column_count,
                    stride,
                },
            )
        })
    }

    pub fn copy_from(mut self, source: MatrixRef) {
        for i in 0..self.row_count {
            self.row(i).copy_from_slice(source.row(i));
        }
    }

    pub fn fill(mut self, value: f64) {
        for i in 0..self.row_count {
            self.row(i).fill(value);
        }
    }
}
