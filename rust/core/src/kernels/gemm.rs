//! Register-tiled matrix products on blocks that fit in cache.
//!
//! There is one microkernel for each memory layout of the operands, so nothing is transposed: [`gemm_nn`] and
//! [`gemm_tn`] accumulate outer products, and [`gemm_nt`] accumulates inner products. Unlike BLAS they pack nothing,
//! can skip the upper triangle tile by tile, and prefetch the caller's next block. `b` may have any element type and
//! is converted to `f64` as it is loaded.

use pulp::{MemMask, Simd, WithSimd};

use super::dispatch::get_arch;
use super::prefetch::Prefetcher;
use super::{Element, ElementType, MatrixMut, MatrixRef, PrefetchQueue};

/// Which entries of a product `c` are computed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum OutputPart {
    Full,
    /// The lower triangle, with the diagonal. Some entries above it are updated too.
    Lower,
    /// Row 0 of `c` is the first vector of `a` times the elementwise square of `b`, and the product follows.
    /// `a` must have one or two vectors.
    SquaresFirst,
}

impl OutputPart {
    /// The number of rows of `c` for `vector_count` vectors in `a`.
    fn count_rows(self, vector_count: usize) -> usize {
        assert!(self != Self::SquaresFirst || matches!(vector_count, 1 | 2));
        vector_count + usize::from(self == Self::SquaresFirst)
    }

    /// The number of tiles that cover this part of `c`, over which the prefetches are distributed. An underestimate would
    /// leave the last tiles of a thin product with nothing to prefetch.
    #[inline(always)]
    fn count_tiles(
        self,
        (row_count, column_count): (usize, usize),
        (height, width): (usize, usize),
    ) -> usize {
        if self == Self::Lower {
            let first_columns = (0..column_count.min(row_count)).step_by(width);
            first_columns.map(|j| (row_count - j).div_ceil(height)).sum()
        } else {
            row_count.div_ceil(height) * column_count.div_ceil(width)
        }
    }
}

/// Iterations of a microkernel's loop between two batches of prefetches.
const ITERATIONS_PER_PREFETCH: usize = 16;

/// Evaluates `$call` with the constant `$name` bound to `$value`, which must be one of the listed sizes.
macro_rules! with_const {
    ($name:ident = $value:expr, [$($size:literal),+], $call:expr) => {
        match $value {
            $($size => {
                const $name: usize = $size;
                $call;
            })+
            _ => unreachable!(),
        }
    };
}

/// `c += a b`.
#[inline]
pub(crate) fn gemm_nn<T: Element>(
    c: MatrixMut,
    a: MatrixRef,
    b: MatrixRef<T>,
    part: OutputPart,
    prefetch_queue: &PrefetchQueue,
) {
    accumulate_outer_products::<T, false>(c, a, b, part, prefetch_queue);
}

/// `c += a' b`.
#[inline]
pub(crate) fn gemm_tn<T: Element>(
    c: MatrixMut,
    a: MatrixRef,
    b: MatrixRef<T>,
    part: OutputPart,
    prefetch_queue: &PrefetchQueue,
) {
    accumulate_outer_products::<T, true>(c, a, b, part, prefetch_queue);
}

/// [`gemm_tn`] if `transpose_a`, and otherwise [`gemm_nn`].
pub(crate) fn gemm<T: Element>(
    c: MatrixMut,
    a: MatrixRef,
    transpose_a: bool,
    b: MatrixRef<T>,
    part: OutputPart,
    prefetch_queue: &PrefetchQueue,
) {
    if transpose_a {
        gemm_tn(c, a, b, part, prefetch_queue);
    } else {
        gemm_nn(c, a, b, part, prefetch_queue);
    }
}

fn accumulate_outer_products<T: Element, const TRANSPOSE_A: bool>(
    c: MatrixMut,
    a: MatrixRef,
    b: MatrixRef<T>,
    part: OutputPart,
    prefetch_queue: &PrefetchQueue,
) {
    let (vector_count, depth) = if TRANSPOSE_A {
        (a.column_count, a.row_count)
    } else {
        (a.row_count, a.column_count)
    };
    assert!(
        depth == b.row_count
            && (c.row_count, c.column_count) == (part.count_rows(vector_count), b.column_count)
    );
    get_arch().dispatch(OuterProductKernel::<T, TRANSPOSE_A> {
        c,
        a,
        b,
        part,
        prefetch_queue,
    });
}

// The kinds of tile. They are integers because an enum cannot be a const generic parameter.
const RECTANGULAR_TILE: u8 = 0;
/// A tile for [`OutputPart::SquaresFirst`].
const SQUARES_FIRST_TILE: u8 = 1;
/// A square on the diagonal, without the SIMD vectors that lie above it.
const TRIANGULAR_TILE: u8 = 2;

/// `c += a b`, or `c += a' b`. The layout of `a` is a constant, so that a tile reads `a'` at fixed offsets.
struct OuterProductKernel<'a, T, const TRANSPOSE_A: bool> {
    c: MatrixMut<'a>,
    a: MatrixRef<'a>,
    b: MatrixRef<'a, T>,
    part: OutputPart,
    prefetch_queue: &'a PrefetchQueue,
}

impl<T: Element, const TRANSPOSE_A: bool> WithSimd for OuterProductKernel<'_, T, TRANSPOSE_A> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let lane_count = S::F64_LANES;
        let (row_count, column_count) = (self.c.row_count, self.c.column_count);
        // A tile leaves one register free; otherwise the compiler spills an accumulator.
        let (tile_height, registers_per_row) = match row_count {
            _ if S::REGISTER_COUNT >= 32 => (8, 3),
            // With few rows, more registers per row are needed to hide the latency of a multiply-add.
            ..=2 => (2, 4),
            3 => (3, 3),
            _ => (6, 2),
        };
        let tile_width = registers_per_row * lane_count;
        let is_lower = self.part == OutputPart::Lower;
        let tile_count = self
            .part
            .count_tiles((row_count, column_count), (tile_height, tile_width));
        let prefetcher = &mut self
            .prefetch_queue
            .schedule(tile_count * self.b.row_count.div_ceil(ITERATIONS_PER_PREFETCH));
        // A few columns of `b` stay in L1 cache while all of `a` is streamed.
        for j in (0..column_count).step_by(tile_width) {
            let mut first_row = if is_lower {
                j / tile_height * tile_height
            } else {
                0
            };
            // With AVX2, a triangular 8 x 8 tile takes exactly the registers of a rectangular one.
            if is_lower && (lane_count, registers_per_row) == (4, 2) && j + 8 <= row_count.min(column_count) {
                self.update_tile::<S, 8, 2, false, TRIANGULAR_TILE>(simd, j, j, lane_count, prefetcher);
                first_row = j + 8;
            }
            for i in (first_row..row_count).step_by(tile_height) {
                let height = tile_height.min(row_count - i);
                let required_width = if is_lower {
                    (i + height).saturating_sub(j).next_multiple_of(lane_count)
                } else {
                    column_count
                };
                let width = required_width.min(column_count - j).min(tile_width);
                if width == 0 {
                    continue;
                }
                if self.part == OutputPart::SquaresFirst {
                    with_const!(M = row_count, [2, 3], {
                        self.dispatch_width::<S, M, SQUARES_FIRST_TILE>(simd, i, j, width, prefetcher);
                    });
                } else {
                    with_const!(M = height, [1, 2, 3, 4, 5, 6, 7, 8], {
                        self.dispatch_width::<S, M, RECTANGULAR_TILE>(simd, i, j, width, prefetcher);
                    });
                }
            }
        }
    }
}

impl<T: Element, const TRANSPOSE_A: bool> OuterProductKernel<'_, T, TRANSPOSE_A> {
    /// Calls the instance of [`Self::update_tile`] that covers `width` columns.
    #[inline(always)]
    fn dispatch_width<S: Simd, const M: usize, const KIND: u8>(
        &mut self,
        simd: S,
        i: usize,
        j: usize,
        width: usize,
        prefetcher: &mut Prefetcher,
    ) {
        let lane_count = S::F64_LANES;
        with_const!(N = width.div_ceil(lane_count), [1, 2, 3, 4], {
            let tail_len = width - (N - 1) * lane_count;
            // Masked loads are slow, and padded rows need none.
            if tail_len == lane_count || self.b.has_readable_columns(j + N * lane_count) {
                self.update_tile::<S, M, N, false, KIND>(simd, i, j, tail_len, prefetcher);
            } else {
                self.update_tile::<S, M, N, true, KIND>(simd, i, j, tail_len, prefetcher);
            }
        });
    }

    /// Updates `M` rows by `N` registers of `c` from `(i, j)`. The last register holds `tail_len` values. Unless
    /// `IS_MASKED`, its other lanes are loaded from `b` too, and their products are discarded.
    #[inline(always)]
    fn update_tile<S: Simd, const M: usize, const N: usize, const IS_MASKED: bool, const KIND: u8>(
        &mut self,
        simd: S,
        i: usize,
        j: usize,
        tail_len: usize,
        prefetcher: &mut Prefetcher,
    ) {
        let lane_count = S::F64_LANES;
        assert!(i + M <= self.c.row_count && j + (N - 1) * lane_count + tail_len <= self.c.column_count);
        let mask = simd.mask_between_m64s(0, tail_len as u64);
        let (a_vector_stride, a_depth_stride) = if TRANSPOSE_A {
            (1, self.a.stride)
        } else {
            (self.a.stride, 1)
        };
        let count_registers = |m: usize| {
            if KIND == TRIANGULAR_TILE {
                N.min(1 + m / lane_count)
            } else {
                N
            }
        };
        let mut sums = [[simd.splat_f64s(0.0); N]; M];
        let mut a = self.a.data.as_ptr().wrapping_add(i * a_vector_stride);
        let mut b = self.b.data.as_ptr().wrapping_add(j);
        let mut remaining_depth = self.b.row_count;
        while remaining_depth > 0 {
            prefetcher.prefetch_batch();
            for _ in 0..remaining_depth.min(ITERATIONS_PER_PREFETCH) {
                let mut b_row = [simd.splat_f64s(0.0); N];
                for n in 0..N {
                    // SAFETY: `b` points into a row as long as those of `c`, and the assertion above keeps the tile
                    // inside it. The mask excludes the lanes past the end, unless the caller found them readable.
                    b_row[n] = unsafe {
                        let source = b.add(n * lane_count);
                        if IS_MASKED && n == N - 1 {
                            load_masked(simd, source, tail_len, mask)
                        } else {
                            load(simd, source)
                        }
                    };
                }
                for m in 0..M {
                    let vector = m.saturating_sub(usize::from(KIND == SQUARES_FIRST_TILE));
                    // SAFETY: `a` was checked to have an entry for each vector and each row of `b`.
                    let left = simd.splat_f64s(unsafe { *a.add(vector * a_vector_stride) });
                    for n in 0..count_registers(m) {
                        let is_squared = KIND == SQUARES_FIRST_TILE && m == 0;
                        let right = if is_squared {
                            simd.mul_f64s(b_row[n], b_row[n])
                        } else {
                            b_row[n]
                        };
                        sums[m][n] = simd.mul_add_e_f64s(left, right, sums[m][n]);
                    }
                }
                a = a.wrapping_add(a_depth_stride);
                b = b.wrapping_add(self.b.stride);
            }
            remaining_depth = remaining_depth.saturating_sub(ITERATIONS_PER_PREFETCH);
        }
        for m in 0..M {
            for n in 0..count_registers(m) {
                // SAFETY: the assertion above keeps the tile inside `c`, and the mask excludes the lanes past the end.
                unsafe {
                    let target = self
                        .c
                        .data
                        .as_mut_ptr()
                        .add((i + m) * self.c.stride + j + n * lane_count);
                    if n == N - 1 && tail_len < lane_count {
                        let total = simd.add_f64s(simd.mask_load_ptr_f64s(mask, target), sums[m][n]);
                        simd.mask_store_ptr_f64s(mask, target, total);
                    } else {
                        target
                            .cast::<S::f64s>()
                            .write_unaligned(simd.add_f64s(load(simd, target), sums[m][n]));
                    }
                }
            }
        }
    }
}

/// `c += a b'`.
pub(crate) fn gemm_nt<T: Element>(
    c: MatrixMut,
    a: MatrixRef,
    b: MatrixRef<T>,
    part: OutputPart,
    prefetch_queue: &PrefetchQueue,
) {
    assert!(
        a.column_count == b.column_count
            && (c.row_count, c.column_count) == (part.count_rows(a.row_count), b.row_count)
    );
    get_arch().dispatch(InnerProductKernel {
        c,
        a,
        b,
        part,
        prefetch_queue,
    });
}

/// `c[i][j] += dot(a[i], b[j])`.
struct InnerProductKernel<'a, T> {
    c: MatrixMut<'a>,
    a: MatrixRef<'a>,
    b: MatrixRef<'a, T>,
    part: OutputPart,
    prefetch_queue: &'a PrefetchQueue,
}

impl<T: Element> WithSimd for InnerProductKernel<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (tile_height, tile_width) = match self.part {
            _ if S::REGISTER_COUNT >= 32 => (4, 6),
            OutputPart::SquaresFirst => (3, 3),
            _ => (2, 6),
        };
        let (row_count, column_count) = (self.c.row_count, self.c.column_count);
        let is_lower = self.part == OutputPart::Lower;
        let tile_count = self
            .part
            .count_tiles((row_count, column_count), (tile_height, tile_width));
        let batches_per_tile = (self.a.column_count / S::F64_LANES).div_ceil(ITERATIONS_PER_PREFETCH);
        let prefetcher = &mut self.prefetch_queue.schedule(tile_count * batches_per_tile);
        // A few rows of `b` stay in L1 cache while all of `a` is streamed.
        for j in (0..column_count).step_by(tile_width) {
            let first_row = if is_lower { j } else { 0 };
            for i in (first_row..row_count).step_by(tile_height) {
                let height = tile_height.min(row_count - i);
                let column_end = if is_lower {
                    column_count.min(i + height)
                } else {
                    column_count
                };
                with_const!(N = tile_width.min(column_end - j), [1, 2, 3, 4, 5, 6], {
                    if self.part == OutputPart::SquaresFirst {
                        with_const!(M = row_count, [2, 3], {
                            self.update_tile::<S, M, N, true>(simd, i, j, prefetcher);
                        });
                    } else {
                        with_const!(M = height, [1, 2, 3, 4], {
                            self.update_tile::<S, M, N, false>(simd, i, j, prefetcher);
                        });
                    }
                });
            }
        }
    }
}

impl<T: Element> InnerProductKernel<'_, T> {
    /// Updates the `M` by `N` entries of `c` from `(i, j)`.
    #[inline(always)]
    fn update_tile<S: Simd, const M: usize, const N: usize, const HAS_SQUARES: bool>(
        &mut self,
        simd: S,
        i: usize,
        j: usize,
        prefetcher: &mut Prefetcher,
    ) {
        let (lane_count, depth) = (S::F64_LANES, self.a.column_count);
        assert!(i + M - usize::from(HAS_SQUARES) <= self.a.row_count && j + N <= self.b.row_count);
        let mut sums = [[simd.splat_f64s(0.0); N]; M];
        let mut a = self.a.data.as_ptr().wrapping_add(i * self.a.stride);
        let mut b = self.b.data.as_ptr().wrapping_add(j * self.b.stride);
        macro_rules! accumulate {
            ($source:ident => $load:expr) => {{
                let mut left = [simd.splat_f64s(0.0); M];
                for m in 0..M {
                    let $source = a.wrapping_add(m.saturating_sub(usize::from(HAS_SQUARES)) * self.a.stride);
                    // SAFETY: the assertion keeps the row inside `a`, and the callers keep the load in the row.
                    left[m] = unsafe { $load };
                }
                for n in 0..N {
                    let $source = b.wrapping_add(n * self.b.stride);
                    // SAFETY: likewise for `b`, whose rows have the same length.
                    let right = unsafe { $load };
                    for m in 0..M {
                        let right = if HAS_SQUARES && m == 0 { simd.mul_f64s(right, right) } else { right };
                        sums[m][n] = simd.mul_add_e_f64s(left[m], right, sums[m][n]);
                    }
                }
            }};
        }
        let mut remaining_iterations = depth / lane_count;
        while remaining_iterations > 0 {
            prefetcher.prefetch_batch();
            for _ in 0..remaining_iterations.min(ITERATIONS_PER_PREFETCH) {
                accumulate!(source => load(simd, source));
                a = a.wrapping_add(lane_count);
                b = b.wrapping_add(lane_count);
            }
            remaining_iterations = remaining_iterations.saturating_sub(ITERATIONS_PER_PREFETCH);
        }
        let tail_len = depth % lane_count;
        if tail_len > 0 {
            let mask = simd.mask_between_m64s(0, tail_len as u64);
            accumulate!(source => load_masked(simd, source, tail_len, mask));
        }
        for m in 0..M {
            let c_row = &mut self.c.row(i + m)[j..j + N];
            for n in 0..N {
                c_row[n] += simd.reduce_sum_f64s(sums[m][n]);
            }
        }
    }
}

/// Loads one register, converted to `f64`.
///
/// # Safety
/// `S::F64_LANES` values must be readable at `source`.
#[inline(always)]
unsafe fn load<S: Simd, T: Element>(simd: S, source: *const T) -> S::f64s {
    if T::TYPE == ElementType::F64 {
        // SAFETY: guaranteed by the caller; any bits are a valid register.
        return unsafe { source.cast::<S::f64s>().read_unaligned() };
    }
    // SAFETY: guaranteed by the caller.
    convert_to_f64(simd, unsafe { std::slice::from_raw_parts(source, S::F64_LANES) })
}

/// Loads the first `len` lanes, which must be those of `mask`, and zeros the others.
///
/// # Safety
/// `len` values must be readable at `source`.
#[inline(always)]
unsafe fn load_masked<S: Simd, T: Element>(
    simd: S,
    source: *const T,
    len: usize,
    mask: MemMask<S::m64s>,
) -> S::f64s {
    if T::TYPE == ElementType::F64 {
        // SAFETY: guaranteed by the caller.
        return unsafe { simd.mask_load_ptr_f64s(mask, source.cast()) };
    }
    // SAFETY: guaranteed by the caller.
    convert_to_f64(simd, unsafe { std::slice::from_raw_parts(source, len) })
}

/// `pulp` has no portable conversion, but the compiler turns this loop into the instruction.
#[inline(always)]
fn convert_to_f64<S: Simd, T: Element>(simd: S, values: &[T]) -> S::f64s {
    let mut register = [simd.splat_f64s(0.0)];
    let lanes: &mut [f64] = bytemuck::cast_slice_mut(&mut register);
    for k in 0..S::F64_LANES {
        lanes[k] = if k < values.len() { values[k].to_f64() } else { 0.0 };
    }
    register[0]
}
