//! A view of a NumPy-style array, and the loops that pack submatrices of it into shifted, scaled `f64`.

use std::marker::PhantomData;
use std::ops::Range;

use super::{IndexSet, MatrixMut, MatrixRef, PrefetchQueue, vectorize};

/// A memory order. The *major* axis selects a contiguous vector, and the *minor* axis runs along it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Order {
    RowMajor,
    ColumnMajor,
}

impl Order {
    /// Maps `(rows, columns)` to `(major, minor)`, and back.
    #[inline(always)]
    pub fn permute_axes<T>(self, first: T, second: T) -> (T, T) {
        if self == Self::RowMajor {
            (first, second)
        } else {
            (second, first)
        }
    }
}

/// A numeric type that arrays may hold.
pub trait Element: bytemuck::Pod + Sync {
    /// The run-time tag of the type.
    const TYPE: ElementType;

    /// The nearest `f64`.
    fn to_f64(self) -> f64;
}

macro_rules! define_elements {
    ($($tag:ident $type:ty => $convert:expr),+) => {
        /// The dtype of an array. As in NumPy, a `Bool` is a byte that is true unless it is zero.
        #[derive(Debug, Clone, Copy, PartialEq)]
        #[allow(missing_docs)]
        pub enum ElementType { $($tag),+ }

        $(impl Element for $type {
            const TYPE: ElementType = ElementType::$tag;

            #[inline(always)]
            fn to_f64(self) -> f64 {
                $convert(self)
            }
        })+

        impl ElementType {
            fn byte_count(self) -> isize {
                match self { $(Self::$tag => size_of::<$type>() as isize),+ }
            }
        }

        impl StridedArray<'_> {
            fn dispatch_element_type<const IS_ROW_MAJOR: bool>(&self, packer: Packer) {
                match self.element_type {
                    $(ElementType::$tag => self.pack_typed::<$type, IS_ROW_MAJOR>(packer)),+
                }
            }
        }
    };
}
define_elements!(
    F64 f64 => f64::from, F32 f32 => f64::from,
    I8 i8 => f64::from, I16 i16 => f64::from, I32 i32 => f64::from, I64 i64 => |value| value as f64,
    U8 u8 => f64::from, U16 u16 => f64::from, U32 u32 => f64::from, U64 u64 => |value| value as f64,
    Bool [u8; 1] => |[byte]: [u8; 1]| f64::from(byte != 0)
);

/// A borrowed two-dimensional array with any element type, strides and alignment.
#[derive(Debug, Clone, Copy)]
pub struct StridedArray<'a> {
    start: *const u8,
    element_type: ElementType,
    shape: (usize, usize),
    /// In bytes.
    strides: (isize, isize),
    /// The index of the first row. It is positive where the array is a later chunk of a data frame's column.
    first_row: usize,
    lifetime: PhantomData<&'a [u8]>,
}

// SAFETY: the view is read-only, like the shared slice that it represents.
unsafe impl Send for StridedArray<'_> {}
// SAFETY: as above.
unsafe impl Sync for StridedArray<'_> {}

impl<'a> StridedArray<'a> {
    /// Views memory that the caller owns; `strides` are in bytes.
    ///
    /// # Safety
    /// For all `i < shape.0` and `j < shape.1`, an element of `element_type` must be readable at
    /// `start + i * strides.0 + j * strides.1`, within one allocation that stays alive and unchanged for `'a`.
    pub unsafe fn from_raw(
        start: *const u8,
        element_type: ElementType,
        shape: (usize, usize),
        strides: (isize, isize),
    ) -> Self {
        Self {
            start,
            element_type,
            shape,
            strides,
            first_row: 0,
            lifetime: PhantomData,
        }
    }

    /// Views `values` as contiguous rows of `column_count` elements.
    pub fn row_major<T: Element>(values: &'a [T], column_count: usize) -> Self {
        let shape = (values.len().checked_div(column_count).unwrap_or(0), column_count);
        let strides = (T::TYPE.byte_count() * column_count as isize, T::TYPE.byte_count());
        // SAFETY: all elements of `shape` lie in `values`, which is borrowed for `'a`.
        unsafe { Self::from_raw(values.as_ptr().cast(), T::TYPE, shape, strides) }
    }

    /// Views the transpose of `columns`: each of its rows is a column of the array.
    pub fn from_columns(columns: MatrixRef<'a>) -> Self {
        let shape = (columns.column_count, columns.row_count);
        let element_bytes = ElementType::F64.byte_count();
        let strides = (element_bytes, element_bytes * columns.stride as isize);
        // SAFETY: every row of `columns` lies in its `data`, which is borrowed for `'a`.
        unsafe { Self::from_raw(columns.data.as_ptr().cast(), ElementType::F64, shape, strides) }
    }

    /// The numbers of rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// The same array, with its rows numbered from `first_row`.
    pub(crate) fn with_first_row(self, first_row: usize) -> Self {
        Self { first_row, ..self }
    }

    pub(crate) fn row_range(&self) -> Range<usize> {
        self.first_row..self.first_row + self.shape.0
    }

    pub(crate) fn element_size(&self) -> usize {
        self.element_type.byte_count() as usize
    }

    /// The order in which the array is read fastest.
    pub(crate) fn order(&self) -> Order {
        let is_row_major = self.shape.1 > 1 && self.strides.1.unsigned_abs() < self.strides.0.unsigned_abs();
        if is_row_major {
            Order::RowMajor
        } else {
            Order::ColumnMajor
        }
    }

    /// The address that row 0 would have. It is dereferenced only after an offset to a real element.
    #[inline(always)]
    fn base(&self) -> *const u8 {
        self.start
            .wrapping_offset(-(self.first_row as isize) * self.strides.0)
    }

    fn assert_in_bounds(&self, rows: IndexSet, columns: IndexSet) {
        assert!(rows.is_within(self.row_range()) && columns.is_within(0..self.shape.1));
    }

    /// The submatrix without a copy, if it is aligned `T` and contiguous in `order`. The rows of the result are its
    /// major axis.
    pub(crate) fn borrow<T: Element>(
        &self,
        rows: IndexSet,
        columns: IndexSet,
        order: Order,
    ) -> Option<MatrixRef<'a, T>> {
        let (major @ IndexSet::Range(first_major, _), minor @ IndexSet::Range(first_minor, _)) =
            order.permute_axes(rows, columns)
        else {
            return None;
        };
        let (major_stride, minor_stride) = order.permute_axes(self.strides.0, self.strides.1);
        let start = self
            .base()
            .wrapping_offset(first_major as isize * major_stride + first_minor as isize * minor_stride);
        let element_bytes = T::TYPE.byte_count();
        let is_contiguous = minor_stride == element_bytes && major_stride >= 0;
        let is_aligned =
            major_stride % element_bytes == 0 && start.addr().is_multiple_of(element_bytes as usize);
        let (row_count, column_count) = (major.len(), minor.len());
        if self.element_type != T::TYPE
            || !is_contiguous
            || !is_aligned
            || row_count == 0
            || column_count == 0
        {
            return None;
        }
        self.assert_in_bounds(rows, columns);
        let stride = (major_stride / element_bytes) as usize;
        // SAFETY: the slice spans the submatrix from its first element to its last, all aligned and in one allocation.
        let data =
            unsafe { std::slice::from_raw_parts(start.cast::<T>(), (row_count - 1) * stride + column_count) };
        Some(MatrixRef {
            data,
            row_count,
            column_count,
            stride,
        })
    }

    /// Queues the submatrix for prefetching, if the array is contiguous along one axis.
    pub(crate) fn queue_prefetch(&self, rows: IndexSet, columns: IndexSet, queue: &mut PrefetchQueue) {
        let order = self.order();
        let (major, minor) = order.permute_axes(rows, columns);
        let (major_stride, minor_stride) = order.permute_axes(self.strides.0, self.strides.1);
        if minor_stride != self.element_type.byte_count() {
            return;
        }
        let (base, element_bytes) = (self.base().addr(), self.element_size());
        let get_address = move |index: usize| base.wrapping_add_signed(index as isize * major_stride);
        let vector_bytes = minor.len() * element_bytes;
        match (major, minor) {
            (IndexSet::Range(first_major, _), IndexSet::Range(first_minor, _))
                if major_stride as usize == vector_bytes =>
            {
                let start = get_address(first_major) + first_minor * element_bytes;
                queue.push_contiguous([start].into_iter(), major.len() * vector_bytes);
            }
            (_, IndexSet::Range(first_minor, _)) => {
                let starts = major
                    .iter()
                    .map(|index| get_address(index) + first_minor * element_bytes);
                queue.push_contiguous(starts, vector_bytes);
            }
            (_, IndexSet::List(indices)) => {
                let offsets = indices.iter().map(|&index| index as usize * element_bytes);
                queue.push_scattered(major.iter().map(get_address), offsets);
            }
        }
    }

    /// Writes `(x[rows[i]][columns[j]] - shift[j]) * scale[i]` to `out` in `order`. An empty `shift` means zeros, and an
    /// empty `scale` means ones.
    pub(crate) fn pack(
        &self,
        rows: IndexSet,
        columns: IndexSet,
        shift: &[f64],
        scale: &[f64],
        order: Order,
        out: MatrixMut,
    ) {
        self.assert_in_bounds(rows, columns);
        let (major, minor) = order.permute_axes(rows, columns);
        assert_eq!((out.row_count, out.column_count), (major.len(), minor.len()));
        let packer = Packer {
            major,
            minor,
            shift,
            scale,
            out,
        };
        match order {
            Order::RowMajor => self.dispatch_element_type::<true>(packer),
            Order::ColumnMajor => self.dispatch_element_type::<false>(packer),
        }
    }

    /// Writes the integers in `rows` of a single column to `out`, as categorical codes of at most `max_code`. The value -1
    /// is read as `u32::MAX`, and any other negative or too large value, or a float, as another code of at least 2^31.
    pub(crate) fn read_codes(&self, rows: IndexSet, max_code: u32, out: &mut [u32]) {
        const INVALID: u32 = u32::MAX - 1;
        self.assert_in_bounds(rows, IndexSet::all(1));
        assert_eq!(out.len(), rows.len());
        let from_unsigned = |code: u64| code.min(INVALID.into()) as u32;
        match self.element_type {
            ElementType::I8 => self.convert_codes(rows, max_code, out, |code: i8| code as u32),
            ElementType::I16 => self.convert_codes(rows, max_code, out, |code: i16| code as u32),
            ElementType::I32 => self.convert_codes(rows, max_code, out, |code: i32| code as u32),
            ElementType::I64 => self.convert_codes(rows, max_code, out, move |code: i64| {
                if code == -1 {
                    u32::MAX
                } else {
                    from_unsigned(code as u64)
                }
            }),
            ElementType::U8 => self.convert_codes::<u8>(rows, max_code, out, u32::from),
            ElementType::U16 => self.convert_codes::<u16>(rows, max_code, out, u32::from),
            ElementType::U32 => self.convert_codes(rows, max_code, out, |code: u32| code.min(INVALID)),
            ElementType::U64 => self.convert_codes(rows, max_code, out, from_unsigned),
            ElementType::Bool => self.convert_codes(rows, max_code, out, |byte: u8| u32::from(byte != 0)),
            ElementType::F32 | ElementType::F64 => out.fill(INVALID.min(max_code)),
        }
    }

    /// The loop of [`Self::read_codes`], which has checked `rows` and that `T` has the size of an element.
    fn convert_codes<T: Element>(
        &self,
        rows: IndexSet,
        max_code: u32,
        out: &mut [u32],
        convert: impl Fn(T) -> u32,
    ) {
        vectorize(
            #[inline(always)]
            move || {
                // Local copies, since the compiler must assume that writes to `out` change the captured values.
                let (base, stride, max_code) = (self.base(), self.strides.0, max_code);
                let read = |offset: isize| {
                    // SAFETY: it is called only with the offsets of `rows`, which are in bounds.
                    convert(unsafe { base.wrapping_offset(offset).cast::<T>().read_unaligned() })
                        .min(max_code)
                };
                match rows {
                    IndexSet::Range(start, _) if stride == size_of::<T>() as isize => {
                        for k in 0..out.len() {
                            out[k] = read(((start + k) * size_of::<T>()) as isize);
                        }
                    }
                    _ => {
                        for k in 0..out.len() {
                            out[k] = read(rows.get(k) as isize * stride);
                        }
                    }
                }
            },
        );
    }

    fn pack_typed<T: Element, const IS_ROW_MAJOR: bool>(&self, packer: Packer) {
        let (major_stride, minor_stride) = if IS_ROW_MAJOR {
            self.strides
        } else {
            (self.strides.1, self.strides.0)
        };
        let reader = UncheckedReader::<T> {
            base: self.base(),
            major_stride,
            minor_stride,
            element: PhantomData,
        };
        vectorize(
            #[inline(always)]
            move || match packer.minor {
                _ if packer.minor.len() < CHUNK_LEN => packer.pack_scalar::<T, IS_ROW_MAJOR>(reader),
                IndexSet::Range(start, _) if minor_stride == size_of::<T>() as isize => {
                    packer.pack_chunks::<IS_ROW_MAJOR>(false, move |major, position| {
                        reader.load_chunk(major, start + position)
                    });
                }
                IndexSet::Range(start, _) => {
                    let is_transposing = major_stride.abs() < minor_stride.abs();
                    packer.pack_chunks::<IS_ROW_MAJOR>(is_transposing, move |major, position| {
                        reader.gather_chunk(major, |k| start + position + k)
                    });
                }
                IndexSet::List(indices) => {
                    packer.pack_chunks::<IS_ROW_MAJOR>(false, move |major, position| {
                        let indices = &indices[position..position + CHUNK_LEN];
                        reader.gather_chunk(major, |k| indices[k] as usize)
                    });
                }
            },
        );
    }
}

/// Values that are converted together, in one or a few registers.
const CHUNK_LEN: usize = 8;

/// Reads elements by major and minor index. Only [`StridedArray::pack`] creates one, after checking the bounds of every
/// index that it will be given.
#[derive(Clone, Copy)]
struct UncheckedReader<T> {
    base: *const u8,
    major_stride: isize,
    minor_stride: isize,
    element: PhantomData<T>,
}

impl<T: Element> UncheckedReader<T> {
    #[inline(always)]
    fn get_address(self, major: usize, minor: usize) -> *const u8 {
        self.base
            .wrapping_offset(major as isize * self.major_stride + minor as isize * self.minor_stride)
    }

    #[inline(always)]
    fn load(self, major: usize, minor: usize) -> f64 {
        // SAFETY: `pack` checked the indices.
        unsafe { self.get_address(major, minor).cast::<T>().read_unaligned() }.to_f64()
    }

    #[inline(always)]
    fn gather_chunk(self, major: usize, get_minor: impl Fn(usize) -> usize) -> [f64; CHUNK_LEN] {
        let mut chunk = [0.0; CHUNK_LEN];
        for k in 0..CHUNK_LEN {
            chunk[k] = self.load(major, get_minor(k));
        }
        chunk
    }

    /// Loads contiguous elements.
    #[inline(always)]
    fn load_chunk(self, major: usize, first_minor: usize) -> [f64; CHUNK_LEN] {
        // SAFETY: `pack` checked the indices, and the caller that the minor axis is contiguous.
        let values = unsafe {
            self.get_address(major, first_minor)
                .cast::<[T; CHUNK_LEN]>()
                .read_unaligned()
        };
        let mut chunk = [0.0; CHUNK_LEN];
        for k in 0..CHUNK_LEN {
            chunk[k] = values[k].to_f64();
        }
        chunk
    }
}

/// The arguments of [`StridedArray::pack`]. `major` indexes the rows of `out`, and `minor` its columns.
struct Packer<'a> {
    major: IndexSet<'a>,
    minor: IndexSet<'a>,
    shift: &'a [f64],
    scale: &'a [f64],
    out: MatrixMut<'a>,
}

impl Packer<'_> {
    /// Fills rows of at least [`CHUNK_LEN`] values; the last chunk of a row overlaps the previous one.
    /// `read(major_index, position)` returns a chunk. `is_transposing` says that the source is contiguous along `major`.
    #[inline(always)]
    fn pack_chunks<const IS_ROW_MAJOR: bool>(
        self,
        is_transposing: bool,
        read: impl Fn(usize, usize) -> [f64; CHUNK_LEN],
    ) {
        /// Starting a row costs as much as several chunks, so up to this length the loop over rows is the inner one.
        const MAX_SHORT_ROW_LEN: usize = 64;
        let Self {
            major,
            shift,
            scale,
            mut out,
            ..
        } = self;
        // One of `shift` and `scale` varies along a row of `out`, and the other is constant on it.
        let (per_column, per_row) = if IS_ROW_MAJOR {
            (shift, scale)
        } else {
            (scale, shift)
        };
        let (column_default, row_default) = if IS_ROW_MAJOR { (0.0, 1.0) } else { (1.0, 0.0) };
        let len = out.column_count;
        let last_position = len - CHUNK_LEN;
        let write =
            |out: &mut [f64], mut chunk: [f64; CHUNK_LEN], varying: [f64; CHUNK_LEN], constant: f64| {
                for k in 0..CHUNK_LEN {
                    chunk[k] = if IS_ROW_MAJOR {
                        (chunk[k] - varying[k]) * constant
                    } else {
                        (chunk[k] - constant) * varying[k]
                    };
                }
                out.as_chunks_mut().0[0] = chunk;
            };

        if let IndexSet::Range(first_major, _) = major
            && (len <= MAX_SHORT_ROW_LEN || is_transposing)
            && out.row_count > 0
        {
            for position in (0..len)
                .step_by(CHUNK_LEN)
                .map(|position| position.min(last_position))
            {
                let varying = per_column.get(position..).and_then(<[f64]>::first_chunk);
                let varying = varying.copied().unwrap_or([column_default; CHUNK_LEN]);
                let (data, stride) = (&mut *out.data, out.stride);
                if per_row.is_empty() {
                    for i in 0..out.row_count {
                        write(
                            &mut data[i * stride + position..],
                            read(first_major + i, position),
                            varying,
                            row_default,
                        );
                    }
                } else {
                    for (i, &constant) in per_row[..out.row_count].iter().enumerate() {
                        write(
                            &mut data[i * stride + position..],
                            read(first_major + i, position),
                            varying,
                            constant,
                        );
                    }
                }
            }
            return;
        }
        let per_column = if per_column.is_empty() {
            None
        } else {
            Some(&per_column[..len])
        };
        for i in 0..out.row_count {
            let (index, row) = (major.get(i), out.row(i));
            let constant = per_row.get(i).copied().unwrap_or(row_default);
            // The compiler would vectorize a `for` loop across the chunks, with gathers.
            let mut next_position = 0;
            while next_position < len {
                let position = next_position.min(last_position);
                let mut varying = [column_default; CHUNK_LEN];
                if let Some(per_column) = per_column {
                    varying = per_column[position..position + CHUNK_LEN].as_chunks().0[0];
                }
                write(
                    &mut row[position..position + CHUNK_LEN],
                    read(index, position),
                    varying,
                    constant,
                );
                next_position += CHUNK_LEN;
            }
        }
    }

    /// Fills rows that are shorter than a chunk, one column of `out` at a time.
    #[inline(always)]
    fn pack_scalar<T: Element, const IS_ROW_MAJOR: bool>(self, reader: UncheckedReader<T>) {
        let Self {
            major,
            minor,
            shift,
            scale,
            out,
        } = self;
        if out.row_count == 0 {
            return;
        }
        for position in 0..out.column_count {
            let minor_index = minor.get(position);
            let targets = out.data[position..]
                .iter_mut()
                .step_by(out.stride)
                .take(out.row_count);
            if let IndexSet::Range(first_major, _) = major
                && IS_ROW_MAJOR
                && scale.is_empty()
            {
                let shift = shift.get(position).copied().unwrap_or(0.0);
                targets
                    .zip(first_major..)
                    .for_each(|(target, index)| *target = reader.load(index, minor_index) - shift);
                continue;
            }
            for (k, target) in targets.enumerate() {
                let (i, j) = if IS_ROW_MAJOR {
                    (k, position)
                } else {
                    (position, k)
                };
                let value = reader.load(major.get(k), minor_index) - shift.get(j).unwrap_or(&0.0);
                *target = value * scale.get(i).unwrap_or(&1.0);
            }
        }
    }
}
