//! Products of columns that are quantized to 16-bit integers with `f32` vectors.
//!
//! Word `i` of a column of `2 m` integers holds integer `i` in its high 16 bits and integer `m + i` in its low 16 bits.
//! The high integer is rounded with the low bits in place, so the whole word, read as an `i32`, approximates it. Words
//! are stored in slices of `f64`, two to an element, to reuse the aligned matrix type.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::dispatch::get_arch;
use super::{MatrixMut, MatrixRef, prefetch_at_offset};

/// Columns are padded to a multiple of this many words: one cache line, and at least one register.
pub(crate) const INT16_WORD_MULTIPLE: usize = 16;
/// Matrices are padded to a multiple of this many columns, which share the loads of a vector.
pub(crate) const INT16_COLUMN_MULTIPLE: usize = 4;
/// The largest magnitude of a quantized value.
pub(crate) const MAX_INT16_MAGNITUDE: f64 = i16::MAX as f64 - 1.0;
/// The kernels read each integer multiplied by this factor.
pub(crate) const INT16_SCALE: f64 = 65_536.0;

/// Returns bits whose low end is the nearest integer, in two's complement.
#[inline(always)]
fn round_to_bits(value: f64) -> u64 {
    const ROUNDING_BIAS: f64 = (3_u64 << 51) as f64;
    (value + ROUNDING_BIAS).to_bits()
}

/// The word that represents two values, each to within 0.5.
#[inline(always)]
pub(crate) fn pack_int16_pair(high: f64, low: f64) -> u32 {
    let low_bits = round_to_bits(low) as u32 & 0xffff;
    let scaled_high = round_to_bits(high * INT16_SCALE) as u32;
    scaled_high.wrapping_sub(low_bits).wrapping_add(0x8000) & 0xffff_0000 | low_bits
}

/// The high and the low values of a register of words.
#[inline(always)]
fn unpack_words<S: Simd>(simd: S, words: S::u32s) -> [S::f32s; 2] {
    let integers = [words, simd.wrapping_dyn_shl_u32s(words, simd.splat_u32s(16))];
    let mut floats = [simd.splat_f32s(0.0); 2];
    let source: &[i32] = bytemuck::cast_slice(&integers);
    let target: &mut [f32] = bytemuck::cast_slice_mut(&mut floats);
    for k in 0..target.len() {
        target[k] = source[k] as f32;
    }
    floats
}

/// A range of a column's words, as registers.
#[inline(always)]
fn get_word_registers<S: Simd>(column: &[f64], words: Range<usize>) -> &[S::u32s] {
    S::as_simd_u32s(&bytemuck::cast_slice(column)[words]).0
}

/// The entries of `vector` that multiply the high and the low values of a range of words, as registers.
#[inline(always)]
fn get_vector_registers<S: Simd>(vector: &[f32], words: Range<usize>) -> [&[S::f32s]; 2] {
    let (high, low) = vector.split_at(vector.len() / 2);
    [
        S::as_simd_f32s(&high[words.clone()]).0,
        S::as_simd_f32s(&low[words]).0,
    ]
}

/// The inner products of `M` vectors with `N` columns over a range of `words`. It prefetches the memory that lies
/// `prefetch_offset` elements after each column.
#[inline(always)]
fn dot_simd<S: Simd, const M: usize, const N: usize>(
    simd: S,
    vectors: [&[f32]; M],
    columns: [&[f64]; N],
    words: Range<usize>,
    prefetch_offset: usize,
) -> [[f32; N]; M] {
    let len = words.len() / S::U32_LANES;
    let mut column_registers: [&[S::u32s]; N] = [&[]; N];
    let mut vector_registers: [[&[S::f32s]; 2]; M] = [[&[]; 2]; M];
    for n in 0..N {
        column_registers[n] = &get_word_registers::<S>(columns[n], words.clone())[..len];
    }
    for m in 0..M {
        let [high, low] = get_vector_registers::<S>(vectors[m], words.clone());
        vector_registers[m] = [&high[..len], &low[..len]];
    }
    // With few products, each has up to four accumulators to hide the latency of a multiply-add.
    let mut sums = [[[simd.splat_f32s(0.0); 4]; N]; M];
    macro_rules! accumulate {
        ($i:expr, $high_accumulator:expr, $low_accumulator:expr) => {
            for n in 0..N {
                prefetch_at_offset(&column_registers[n][$i], 2 * prefetch_offset / S::U32_LANES);
                let [high, low] = unpack_words(simd, column_registers[n][$i]);
                for m in 0..M {
                    let sum = &mut sums[m][n][$high_accumulator];
                    *sum = simd.mul_add_e_f32s(high, vector_registers[m][0][$i], *sum);
                    let sum = &mut sums[m][n][$low_accumulator];
                    *sum = simd.mul_add_e_f32s(low, vector_registers[m][1][$i], *sum);
                }
            }
        };
    }
    let unrolled_len = if M * N == 1 { len / 2 * 2 } else { 0 };
    for i in (0..unrolled_len).step_by(2) {
        accumulate!(i, 0, 1);
        accumulate!(i + 1, 2, 3);
    }
    for i in unrolled_len..len {
        accumulate!(i, 0, usize::from(M == 1));
    }
    let mut products = [[0.0; N]; M];
    for m in 0..M {
        for n in 0..N {
            let [a, b, c, d] = sums[m][n];
            let sum = if M > 1 {
                a
            } else {
                simd.add_f32s(simd.add_f32s(a, b), simd.add_f32s(c, d))
            };
            products[m][n] = simd.reduce_sum_f32s(sum);
        }
    }
    products
}

/// `vector += sum_n factors[n] columns[n]`, while prefetching `next_column`.
#[inline(always)]
fn axpy_simd<S: Simd, const N: usize>(
    simd: S,
    vector: &mut [f32],
    factors: [f32; N],
    columns: [&[f64]; N],
    next_column: &[f64],
) {
    let (high, low) = vector.split_at_mut(vector.len() / 2);
    let (words, len) = (0..high.len(), high.len() / S::U32_LANES);
    let high = &mut S::as_mut_simd_f32s(high).0[..len];
    let low = &mut S::as_mut_simd_f32s(low).0[..len];
    let mut column_registers: [&[S::u32s]; N] = [&[]; N];
    let mut factor_registers = [simd.splat_f32s(0.0); N];
    for n in 0..N {
        column_registers[n] = &get_word_registers::<S>(columns[n], words.clone())[..len];
        factor_registers[n] = simd.splat_f32s(factors[n]);
    }
    let next_registers = &get_word_registers::<S>(next_column, words)[..len];
    for i in 0..len {
        prefetch_at_offset(&next_registers[i], 0);
        let mut sums = [high[i], low[i]];
        for n in 0..N {
            let values = unpack_words(simd, column_registers[n][i]);
            sums = [
                simd.mul_add_e_f32s(values[0], factor_registers[n], sums[0]),
                simd.mul_add_e_f32s(values[1], factor_registers[n], sums[1]),
            ];
        }
        [high[i], low[i]] = sums;
    }
}

/// The inner product of a quantized `column` with `vector`.
#[inline]
pub(crate) fn int16_dot(column: &[f64], vector: &[f32]) -> f32 {
    struct Kernel<'a>(&'a [f64], &'a [f32]);
    impl WithSimd for Kernel<'_> {
        type Output = f32;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> f32 {
            /// Elements of the same column that cover one memory latency.
            const PREFETCH_OFFSET: usize = 256;
            let Self(column, vector) = self;
            dot_simd(simd, [vector], [column], 0..vector.len() / 2, PREFETCH_OFFSET)[0][0]
        }
    }
    get_arch().dispatch(Kernel(column, vector))
}

/// `vector += factor * column`, while prefetching `next_column`.
#[inline]
pub(crate) fn int16_axpy(vector: &mut [f32], factor: f32, column: &[f64], next_column: &[f64]) {
    struct Kernel<'a>(&'a mut [f32], f32, &'a [f64], &'a [f64]);
    impl WithSimd for Kernel<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let Self(vector, factor, column, next_column) = self;
            axpy_simd(simd, vector, [factor], [column], next_column);
        }
    }
    get_arch().dispatch(Kernel(vector, factor, column, next_column));
}

#[inline(always)]
fn get_column_tile(columns: MatrixRef<'_>, first: usize) -> [&[f64]; INT16_COLUMN_MULTIPLE] {
    [
        columns.row(first),
        columns.row(first + 1),
        columns.row(first + 2),
        columns.row(first + 3),
    ]
}

/// `out += sum_k get_factor(k, dot(columns[k], vector)) columns[k]`, in one pass over `columns`.
pub(crate) fn int16_apply_kernel_matrix(
    columns: MatrixRef,
    get_factor: impl FnMut(usize, f32) -> f32,
    vector: &[f32],
    out: &mut [f32],
) {
    struct Kernel<'a, F>(MatrixRef<'a>, F, &'a [f32], &'a mut [f32]);
    impl<F: FnMut(usize, f32) -> f32> WithSimd for Kernel<'_, F> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let Self(columns, mut get_factor, vector, out) = self;
            let prefetch_offset = INT16_COLUMN_MULTIPLE * columns.stride;
            for first in (0..columns.row_count).step_by(INT16_COLUMN_MULTIPLE) {
                let tile = get_column_tile(columns, first);
                let [mut factors] = dot_simd(simd, [vector], tile, 0..vector.len() / 2, prefetch_offset);
                for k in 0..INT16_COLUMN_MULTIPLE {
                    factors[k] = get_factor(first + k, factors[k]);
                }
                axpy_simd(simd, out, factors, tile, tile[0]);
            }
        }
    }
    get_arch().dispatch(Kernel(columns, get_factor, vector, out));
}

/// `out[t][k] += dot(vectors[t], columns[k])` over a range of `words`. `vectors` holds the vectors consecutively.
pub(crate) fn int16_gemm_nt(out: MatrixMut, vectors: &[f32], columns: MatrixRef, words: Range<usize>) {
    assert!(words.start.is_multiple_of(INT16_WORD_MULTIPLE) && words.end.is_multiple_of(INT16_WORD_MULTIPLE));
    assert_eq!(out.column_count, columns.row_count);
    get_arch().dispatch(InnerProductKernel {
        out,
        vectors,
        columns,
        words,
    });
}

struct InnerProductKernel<'a> {
    out: MatrixMut<'a>,
    vectors: &'a [f32],
    columns: MatrixRef<'a>,
    words: Range<usize>,
}

impl WithSimd for InnerProductKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for k in (0..self.out.column_count).step_by(INT16_COLUMN_MULTIPLE) {
            let mut t = 0;
            while t < self.out.row_count {
                t += match self.out.row_count - t {
                    4.. if S::REGISTER_COUNT >= 32 => self.update_tile::<S, 4>(simd, t, k),
                    3 if S::REGISTER_COUNT >= 32 => self.update_tile::<S, 3>(simd, t, k),
                    2.. => self.update_tile::<S, 2>(simd, t, k),
                    _ => self.update_tile::<S, 1>(simd, t, k),
                };
            }
        }
    }
}

impl InnerProductKernel<'_> {
    /// Updates the `M` by [`INT16_COLUMN_MULTIPLE`] entries of `out` from `(t, k)`. Returns `M`.
    #[inline(always)]
    fn update_tile<S: Simd, const M: usize>(&mut self, simd: S, t: usize, k: usize) -> usize {
        let vector_len = 4 * self.columns.column_count;
        let mut vectors: [&[f32]; M] = [&[]; M];
        for m in 0..M {
            vectors[m] = &self.vectors[(t + m) * vector_len..][..vector_len];
        }
        let prefetch_offset = INT16_COLUMN_MULTIPLE * self.columns.stride;
        let products = dot_simd(
            simd,
            vectors,
            get_column_tile(self.columns, k),
            self.words.clone(),
            prefetch_offset,
        );
        for m in 0..M {
            let row = &mut self.out.row(t + m)[k..k + INT16_COLUMN_MULTIPLE];
            for n in 0..INT16_COLUMN_MULTIPLE {
                row[n] += f64::from(products[m][n]);
            }
        }
        M
    }
}
