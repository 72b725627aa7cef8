//! Level 1 and level 2 BLAS operations on slices.

use pulp::{Simd, WithSimd};

use super::dispatch::get_arch;
use super::{MatrixMut, MatrixRef, vectorize};

/// A sum of squares above this has lost no precision to underflow.
const MIN_ACCURATE_SQUARED_NORM: f64 = 1e-280;

/// The sum of `values`, with SIMD accumulators.
pub(crate) fn sum(values: &[f64]) -> f64 {
    static ONES: [f64; 1024] = [1.0; 1024];
    values.chunks(ONES.len()).map(|chunk| dot(chunk, &ONES)).sum()
}

/// `y += a x`.
#[inline]
pub(crate) fn axpy(y: &mut [f64], a: f64, x: &[f64]) {
    axpy_many(y, [a], [x]);
}

/// `y += sum_k a[k] x[k]`, reading and writing `y` once. Each `x[k]` may be longer than `y`.
#[inline]
pub(crate) fn axpy_many<const N: usize>(y: &mut [f64], a: [f64; N], x: [&[f64]; N]) {
    struct Kernel<'a, const N: usize>(&'a mut [f64], [f64; N], [&'a [f64]; N]);
    impl<const N: usize> WithSimd for Kernel<'_, N> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let Self(y, a, x) = self;
            axpy_simd(simd, y, a, x);
        }
    }
    get_arch().dispatch(Kernel(y, a, x));
}

/// [`axpy_many`] for any `count` of terms, where `get_term(k)` gives `(a[k], x[k])`.
#[inline]
pub(crate) fn axpy_gathered<'a>(y: &mut [f64], count: usize, get_term: impl Fn(usize) -> (f64, &'a [f64])) {
    #[inline(always)]
    fn add_chunks<'a, const N: usize>(
        y: &mut [f64],
        start: &mut usize,
        count: usize,
        get_term: impl Fn(usize) -> (f64, &'a [f64]),
    ) {
        while *start + N <= count {
            let terms: [_; N] = std::array::from_fn(|k| get_term(*start + k));
            axpy_many(y, terms.map(|term| term.0), terms.map(|term| term.1));
            *start += N;
        }
    }
    let mut start = 0;
    add_chunks::<8>(y, &mut start, count, &get_term);
    add_chunks::<2>(y, &mut start, count, &get_term);
    add_chunks::<1>(y, &mut start, count, &get_term);
}

/// The rank-one update `matrix[k] += scale * factors[k] * x` (BLAS `dger`).
#[inline]
pub(crate) fn axpy_each(matrix: MatrixMut, scale: f64, factors: &[f64], x: &[f64]) {
    struct Kernel<'a>(MatrixMut<'a>, f64, &'a [f64], &'a [f64]);
    impl WithSimd for Kernel<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let Self(mut matrix, scale, factors, x) = self;
            for (k, factor) in factors.iter().enumerate() {
                axpy_simd(simd, matrix.row(k), [scale * factor], [x]);
            }
        }
    }
    get_arch().dispatch(Kernel(matrix, scale, factors, x));
}

#[inline(always)]
fn axpy_simd<S: Simd, const N: usize>(simd: S, y: &mut [f64], factors: [f64; N], x: [&[f64]; N]) {
    let x = split_registers::<S, N>(x, y.len());
    let (body, tail) = S::as_mut_simd_f64s(y);
    let mut a = [simd.splat_f64s(0.0); N];
    for k in 0..N {
        a[k] = simd.splat_f64s(factors[k]);
    }
    for (i, y) in body.iter_mut().enumerate() {
        let mut sum = *y;
        for k in 0..N {
            sum = simd.mul_add_e_f64s(a[k], x[k].0[i], sum);
        }
        *y = sum;
    }
    if !tail.is_empty() {
        let mut sum = simd.partial_load_f64s(tail);
        for k in 0..N {
            sum = simd.mul_add_e_f64s(a[k], simd.partial_load_f64s(x[k].1), sum);
        }
        simd.partial_store_f64s(tail, sum);
    }
}

/// The inner product. `y` may be longer than `x`.
#[inline]
pub(crate) fn dot(x: &[f64], y: &[f64]) -> f64 {
    dot_many(x, [y])[0]
}

/// The inner products of `x` with each `y[k]`, which may be longer than `x`.
#[inline]
pub(crate) fn dot_many<const N: usize>(x: &[f64], y: [&[f64]; N]) -> [f64; N] {
    struct Kernel<'a, const N: usize>(&'a [f64], [&'a [f64]; N]);
    impl<const N: usize> WithSimd for Kernel<'_, N> {
        type Output = [f64; N];

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> [f64; N] {
            let Self(x, y) = self;
            dot_simd(simd, x, y)
        }
    }
    get_arch().dispatch(Kernel(x, y))
}

/// The matrix-vector product `out[k] = dot(x, matrix[k])` (BLAS `dgemv`).
#[inline]
pub(crate) fn dot_each(out: &mut [f64], matrix: MatrixRef, x: &[f64]) {
    /// Rows that share the loads of `x`.
    const TILE_ROW_COUNT: usize = 4;
    struct Kernel<'a>(&'a mut [f64], MatrixRef<'a>, &'a [f64]);
    impl WithSimd for Kernel<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let Self(out, matrix, x) = self;
            let (tiles, remainder) = out.as_chunks_mut::<TILE_ROW_COUNT>();
            for (t, tile) in tiles.iter_mut().enumerate() {
                *tile = dot_simd(
                    simd,
                    x,
                    std::array::from_fn(|k| matrix.row(t * TILE_ROW_COUNT + k)),
                );
            }
            for (k, product) in remainder.iter_mut().enumerate() {
                *product = dot_simd(simd, x, [matrix.row(tiles.len() * TILE_ROW_COUNT + k)])[0];
            }
        }
    }
    get_arch().dispatch(Kernel(out, matrix, x));
}

#[inline(always)]
fn dot_simd<S: Simd, const N: usize>(simd: S, x: &[f64], y: [&[f64]; N]) -> [f64; N] {
    /// Independent partial sums of each product, to hide the latency of a multiply-add.
    const ACCUMULATOR_COUNT: usize = 2;
    let (body, tail) = S::as_simd_f64s(x);
    let y = split_registers::<S, N>(y, x.len());
    let mut sums = [[simd.splat_f64s(0.0); ACCUMULATOR_COUNT]; N];
    let unrolled_len = body.len() / ACCUMULATOR_COUNT * ACCUMULATOR_COUNT;
    for i in (0..unrolled_len).step_by(ACCUMULATOR_COUNT) {
        for k in 0..N {
            for c in 0..ACCUMULATOR_COUNT {
                sums[k][c] = simd.mul_add_e_f64s(body[i + c], y[k].0[i + c], sums[k][c]);
            }
        }
    }
    let mut products = [0.0; N];
    for k in 0..N {
        let [mut even, mut odd] = sums[k];
        if unrolled_len < body.len() {
            even = simd.mul_add_e_f64s(body[unrolled_len], y[k].0[unrolled_len], even);
        }
        if !tail.is_empty() {
            odd = simd.mul_add_e_f64s(simd.partial_load_f64s(tail), simd.partial_load_f64s(y[k].1), odd);
        }
        products[k] = simd.reduce_sum_f64s(simd.add_f64s(even, odd));
    }
    products
}

/// Whether no value is NaN or infinite.
#[inline]
pub(crate) fn is_finite(values: &[f64]) -> bool {
    vectorize(
        #[inline(always)]
        || values.iter().fold(true, |all, value| all & value.is_finite()),
    )
}

/// The padding that [`sum_segments`] needs, which is also the longest segment that it sums without a branch.
pub(crate) const SEGMENT_PADDING: usize = 8;

/// The segmented sum `out[k] = sum(terms[indptr[k] - indptr[0]..indptr[k + 1] - indptr[0]])`.
///
/// [`SEGMENT_PADDING`] terms of any value must follow the last segment.
#[inline]
pub(crate) fn sum_segments(out: &mut [f64], terms: &[f64], indptr: &[usize]) {
    struct Kernel<'a>(&'a mut [f64], &'a [f64], &'a [usize]);
    impl WithSimd for Kernel<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            /// A window into this table is a bit mask that keeps a prefix.
            const MASKS: [[f64; SEGMENT_PADDING]; 2] = [
                [f64::from_bits(u64::MAX); SEGMENT_PADDING],
                [0.0; SEGMENT_PADDING],
            ];
            let Self(out, terms, indptr) = self;
            for (total, &[start, end]) in out.iter_mut().zip(indptr.array_windows()) {
                let (terms, len) = (&terms[start - indptr[0]..], end - start);
                let mask = &MASKS.as_flattened()[SEGMENT_PADDING - len.min(SEGMENT_PADDING)..];
                let [(head, _), (mask, _)] = split_registers::<S, 2>([terms, mask], SEGMENT_PADDING);
                let mut sum = simd.and_f64s(head[0], mask[0]);
                for k in 1..head.len() {
                    sum = simd.add_f64s(sum, simd.and_f64s(head[k], mask[k]));
                }
                *total = simd.reduce_sum_f64s(sum);
                if len > SEGMENT_PADDING {
                    *total += terms[SEGMENT_PADDING..len].iter().sum::<f64>();
                }
            }
        }
    }
    get_arch().dispatch(Kernel(out, terms, indptr));
}

/// A Givens rotation of `(x, y)`: `out = cos x + sin y`, and `y = cos y - sin x` in place.
#[inline]
pub(crate) fn apply_givens_rotation(out: &mut [f64], x: &[f64], y: &mut [f64], cos: f64, sin: f64) {
    struct Kernel<'a>(&'a mut [f64], &'a [f64], &'a mut [f64], f64, f64);
    impl WithSimd for Kernel<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let Self(out, x, y, cos, sin) = self;
            let (cos, sin, minus_sin) = (simd.splat_f64s(cos), simd.splat_f64s(sin), simd.splat_f64s(-sin));
            let (out, out_tail) = S::as_mut_simd_f64s(out);
            let (x, x_tail) = S::as_simd_f64s(x);
            let (y, y_tail) = S::as_mut_simd_f64s(y);
            for ((out, &x), y) in out.iter_mut().zip(x).zip(y) {
                *out = simd.mul_add_e_f64s(cos, x, simd.mul_f64s(sin, *y));
                *y = simd.mul_add_e_f64s(cos, *y, simd.mul_f64s(minus_sin, x));
            }
            let (x, y) = (simd.partial_load_f64s(x_tail), simd.partial_load_f64s(y_tail));
            simd.partial_store_f64s(out_tail, simd.mul_add_e_f64s(cos, x, simd.mul_f64s(sin, y)));
            simd.partial_store_f64s(y_tail, simd.mul_add_e_f64s(cos, y, simd.mul_f64s(minus_sin, x)));
        }
    }
    assert!(out.len() == x.len() && y.len() == x.len());
    get_arch().dispatch(Kernel(out, x, y, cos, sin));
}

/// The first `len` values of each slice, as full registers and a remainder.
#[inline(always)]
fn split_registers<S: Simd, const N: usize>(slices: [&[f64]; N], len: usize) -> [(&[S::f64s], &[f64]); N] {
    let mut parts: [(&[S::f64s], &[f64]); N] = [(&[], &[]); N];
    for k in 0..N {
        parts[k] = S::as_simd_f64s(&slices[k][..len]);
    }
    parts
}

/// The [`norm`] of each column.
pub(crate) fn compute_column_norms(matrix: MatrixRef) -> Vec<f64> {
    /// Added for every non-zero, so that a column whose squares underflow is distinguished from a zero column.
    const UNDERFLOW_MARKER: f64 = 1e-300;
    let mut norms = vec![0.0; matrix.column_count];
    vectorize(
        #[inline(always)]
        || {
            for i in 0..matrix.row_count {
                for (sum, &value) in norms.iter_mut().zip(matrix.row(i)) {
                    *sum += value * value + if value == 0.0 { 0.0 } else { UNDERFLOW_MARKER };
                }
            }
            for sum in &mut norms {
                *sum = sum.sqrt();
            }
        },
    );
    for (j, column_norm) in norms.iter_mut().enumerate() {
        if (*column_norm != 0.0) & !(MIN_ACCURATE_SQUARED_NORM.sqrt()..f64::INFINITY).contains(column_norm) {
            *column_norm = norm((0..matrix.row_count).map(|i| matrix.row(i)[j]));
        }
    }
    norms
}

/// The Euclidean norm, safe from overflow and underflow of the squares. It is not vectorized.
#[inline]
pub(crate) fn norm(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let squared_norm: f64 = values.clone().map(|value| value * value).sum();
    if (MIN_ACCURATE_SQUARED_NORM..f64::INFINITY).contains(&squared_norm)
        || values.clone().all(|value| value == 0.0)
    {
        squared_norm.sqrt()
    } else {
        values.fold(0.0, f64::hypot)
    }
}
