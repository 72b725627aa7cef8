//! The three arrays of a SciPy CSR or CSC matrix, and their conversion to the types that the kernels read.

use std::borrow::Cow;
use std::ops::Range;

use crate::design::design_matrix::check_dimensions;
use crate::error::ensure;
use crate::kernels::{IndexSet, MatrixMut, Order, StridedArray, allocate_zeroed, split_range, vectorize};
use crate::{Result, Runtime};

/// The start of every error message about the structure.
pub(super) const MALFORMED_PREFIX: &str = "the sparse matrix is malformed";

/// An index array of either width.
#[derive(Debug, Clone, Copy)]
pub enum IndexArray<'a> {
    /// Read in place.
    I32(&'a [i32]),
    /// Converted to 32 bits in a copy.
    I64(&'a [i64]),
}

impl IndexArray<'_> {
    fn len(self) -> usize {
        match self {
            Self::I32(values) => values.len(),
            Self::I64(values) => values.len(),
        }
    }

    /// Negative values wrap to huge ones, and so fail the bounds checks.
    #[inline(always)]
    fn get(self, position: usize) -> usize {
        match self {
            Self::I32(values) => values[position] as usize,
            Self::I64(values) => values[position] as usize,
        }
    }
}

/// A sparse matrix whose structure has not been validated. Indices may be unsorted, and duplicates are summed.
#[derive(Debug, Clone, Copy)]
pub struct RawSparseArrays<'a> {
    /// SciPy's `data`, as a single column of any type. Only `f64` is read in place.
    pub values: StridedArray<'a>,
    /// The minor index of each value.
    pub indices: IndexArray<'a>,
    /// The start of each major vector, and the end of the last one.
    pub indptr: IndexArray<'a>,
    /// The numbers of rows and columns.
    pub shape: (usize, usize),
    /// Whether the format is CSR and not CSC.
    pub is_csr: bool,
}

impl<'a> RawSparseArrays<'a> {
    pub(super) fn order(&self) -> Order {
        if self.is_csr {
            Order::RowMajor
        } else {
            Order::ColumnMajor
        }
    }

    pub(super) fn major_count(&self) -> usize {
        self.order().permute_axes(self.shape.0, self.shape.1).0
    }

    pub(super) fn minor_count(&self) -> usize {
        self.order().permute_axes(self.shape.0, self.shape.1).1
    }

    /// The number of entries that both `indices` and `values` hold.
    pub fn capacity(&self) -> usize {
        self.indices.len().min(self.values.shape().0)
    }

    /// The validated `indptr` of a range of major vectors, rebased to 0, and the range of their entries.
    pub(super) fn read_indptr(&self, major: Range<usize>) -> Result<(Vec<usize>, Range<usize>)> {
        check_dimensions(self.shape.0, self.shape.1)?;
        let (actual_len, expected_len) = (self.indptr.len(), self.major_count() + 1);
        ensure!(
            actual_len == expected_len,
            "{MALFORMED_PREFIX}: indptr must have length {expected_len}; got {actual_len}"
        );
        let entries = self.indptr.get(major.start)..self.indptr.get(major.end);
        let mut indptr = allocate_zeroed(major.len() + 1)?;
        #[expect(
            clippy::needless_bitwise_bool,
            reason = "a branch would prevent vectorization"
        )]
        let is_sorted = vectorize(
            #[inline(always)]
            || {
                let rebase = |start: usize| start.wrapping_sub(entries.start);
                match self.indptr {
                    IndexArray::I32(source) => {
                        map_into(&mut indptr, &source[major.start..], |start| {
                            rebase(start as usize)
                        });
                    }
                    IndexArray::I64(source) => {
                        map_into(&mut indptr, &source[major.start..], |start| {
                            rebase(start as usize)
                        });
                    }
                }
                indptr
                    .iter()
                    .zip(&indptr[1..])
                    .fold(true, |all, (start, end)| all & (start <= end))
            },
        );
        ensure!(
            self.indptr.get(0) == 0 && entries.start <= entries.end && is_sorted,
            "{MALFORMED_PREFIX}: indptr must start at 0 and be non-decreasing"
        );
        ensure!(
            entries.end <= self.capacity(),
            "{MALFORMED_PREFIX}: indptr points past the {} entries of indices and data",
            self.capacity()
        );
        Ok((indptr, entries))
    }

    /// The indices of a range of entries. Invalid ones become at least [`Self::index_limit`].
    pub(super) fn read_indices(&self, entries: Range<usize>, runtime: &Runtime) -> Result<Cow<'a, [u32]>> {
        match self.indices {
            IndexArray::I32(source) => Ok(Cow::Borrowed(bytemuck::cast_slice(&source[entries]))),
            IndexArray::I64(source) => convert_in_parallel(entries, runtime, |chunk, out| {
                vectorize(
                    #[inline(always)]
                    || {
                        map_into(out, &source[chunk], |index| {
                            (index as u64).min(u32::MAX.into()) as u32
                        });
                    },
                );
            }),
        }
    }

    /// The exclusive upper bound of a valid index, after conversion to `u32`.
    pub(super) fn index_limit(&self) -> usize {
        match self.indices {
            IndexArray::I32(_) => self.minor_count().min(1 << 31),
            IndexArray::I64(_) => self.minor_count(),
        }
    }

    pub(super) fn read_values(&self, entries: Range<usize>, runtime: &Runtime) -> Result<Cow<'a, [f64]>> {
        let column = IndexSet::all(1);
        match self
            .values
            .borrow(entries.clone().into(), column, Order::ColumnMajor)
        {
            Some(view) => Ok(Cow::Borrowed(view.row(0))),
            None => convert_in_parallel(entries, runtime, |chunk, out| {
                self.values.pack(
                    chunk.into(),
                    column,
                    &[],
                    &[],
                    Order::ColumnMajor,
                    MatrixMut::new(out, 1),
                );
            }),
        }
    }
}

#[inline(always)]
fn map_into<T: Copy, U>(out: &mut [U], values: &[T], convert: impl Fn(T) -> U) {
    out.iter_mut()
        .zip(values)
        .for_each(|(out, &value)| *out = convert(value));
}

/// A new array for `entries`, filled by `convert_chunk(chunk, out)`.
fn convert_in_parallel<'a, T: bytemuck::Pod + Send>(
    entries: Range<usize>,
    runtime: &Runtime,
    convert_chunk: impl Fn(Range<usize>, &mut [T]) + Sync,
) -> Result<Cow<'a, [T]>> {
    const ENTRIES_PER_TASK: usize = 1 << 18;
    let mut converted = allocate_zeroed(entries.len())?;
    runtime.map(
        split_range(entries, ENTRIES_PER_TASK).zip(converted.chunks_mut(ENTRIES_PER_TASK)),
        |(chunk, out)| {
            convert_chunk(chunk, out);
            Ok(())
        },
    )?;
    Ok(Cow::Owned(converted))
}
