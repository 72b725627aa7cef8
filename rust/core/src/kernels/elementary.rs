//! `exp` and `ln` without branches or tables, so that loops over them vectorize inside [`vectorize`](super::vectorize).
//!
//! Each reduces its argument to a small interval and sums a Taylor series there. The error is at most 2 ulp.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, SQRT_2};

/// `ln(2) - LN_2`.
const LN_2_REMAINDER: f64 = 2.319_046_813_846_299_6e-17;
const MANTISSA_BIT_COUNT: u32 = f64::MANTISSA_DIGITS - 1;
/// Adding `1.5 * 2^52` rounds a value to an integer, and leaves that integer in the low bits of the sum.
const ROUNDING_SHIFT: f64 = (3_u64 << (MANTISSA_BIT_COUNT - 1)) as f64;

/// `sum_k coefficients[k] x^k`, as two interleaved Horner chains, which halves the latency.
#[inline(always)]
fn evaluate_polynomial<const N: usize>(coefficients: [f64; N], x: f64) -> f64 {
    const { assert!(N.is_multiple_of(2)) };
    let (square, mut even, mut odd) = (x * x, coefficients[N - 2], coefficients[N - 1]);
    for k in (0..N / 2 - 1).rev() {
        even = even.mul_add(square, coefficients[2 * k]);
        odd = odd.mul_add(square, coefficients[2 * k + 1]);
    }
    odd.mul_add(x, even)
}

/// `e^x`, with `x` clamped to `[-708, 709]`, so that the result is a normal number unless `x` is NaN.
#[inline(always)]
pub(crate) fn exp(x: f64) -> f64 {
    /// `1 / (k + 1)!`. The first omitted term is below 2e-16 for `|r| <= ln(2) / 2`.
    const COEFFICIENTS: [f64; 12] = {
        let (mut coefficients, mut k) = ([1.0; 12], 1);
        while k < coefficients.len() {
            coefficients[k] = coefficients[k - 1] / (k + 1) as f64;
            k += 1;
        }
        coefficients
    };
    let x = x.clamp(-708.0, 709.0);
    let shifted = x.mul_add(LOG2_E, ROUNDING_SHIFT);
    let exponent = shifted - ROUNDING_SHIFT;
    let r = exponent.mul_add(-LN_2_REMAINDER, exponent.mul_add(-LN_2, x));
    let power_of_two =
        f64::from_bits((shifted.to_bits() << MANTISSA_BIT_COUNT).wrapping_add(1.0_f64.to_bits()));
    evaluate_polynomial(COEFFICIENTS, r).mul_add(r, 1.0) * power_of_two
}

/// `ln((1 + s) / (1 - s)) = 2 atanh(s)`, for `|s| <= 3 - 2 sqrt(2)`.
#[inline(always)]
fn compute_log_ratio(s: f64) -> f64 {
    /// `2 / (2 k + 1)`.
    const COEFFICIENTS: [f64; 10] = {
        let (mut coefficients, mut k) = ([0.0; 10], 0);
        while k < coefficients.len() {
            coefficients[k] = 2.0 / (2 * k + 1) as f64;
            k += 1;
        }
        coefficients
    };
    s * evaluate_polynomial(COEFFICIENTS, s * s)
}

/// `ln(x)` for a positive normal `x`. Zero and subnormal numbers give about -709.
#[inline(always)]
pub(crate) fn ln(x: f64) -> f64 {
    // `x = mantissa * 2^exponent`, with the mantissa in `[sqrt(1/2), sqrt(2))`.
    let exponent = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()).cast_signed() >> MANTISSA_BIT_COUNT;
    let mantissa = f64::from_bits(
        x.to_bits()
            .wrapping_sub((exponent << MANTISSA_BIT_COUNT).cast_unsigned()),
    );
    let exponent = f64::from_bits(ROUNDING_SHIFT.to_bits().wrapping_add_signed(exponent)) - ROUNDING_SHIFT;
    exponent.mul_add(LN_2, compute_log_ratio((mantissa - 1.0) / (mantissa + 1.0)))
}

/// `ln(1 + x)` and `1 / (1 + x)` for `x` in `[0, 1]`. They share one division, which is the slowest operation.
#[inline(always)]
pub(crate) fn compute_ln_1p_and_reciprocal(x: f64) -> (f64, f64) {
    let (numerator, denominator, base) = if x > SQRT_2 - 1.0 {
        (x - 1.0, x + 3.0, LN_2)
    } else {
        (x, x + 2.0, 0.0)
    };
    let reciprocal = 1.0 / (denominator * (1.0 + x));
    (
        base + compute_log_ratio(numerator * (1.0 + x) * reciprocal),
        denominator * reciprocal,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::hash_to_uniform;

    fn assert_close(actual: f64, expected: f64) {
        assert!(
            (actual - expected).abs() <= 3.0 * f64::EPSILON * expected.abs(),
            "{actual} != {expected}"
        );
    }

    #[test]
    fn the_functions_match_the_standard_library() {
        for index in 0..20_000 {
            let x = 700.0 * hash_to_uniform(index).powi(5);
            assert_close(exp(x), x.exp());
            assert_close(ln(x.exp()), x.exp().ln());
            let fraction = (-x.abs()).exp();
            let (logarithm, reciprocal) = compute_ln_1p_and_reciprocal(fraction);
            assert_close(logarithm, fraction.ln_1p());
            assert_close(reciprocal, 1.0 / (1.0 + fraction));
        }
    }

    #[test]
    fn exp_is_finite_and_positive_for_any_number() {
        for x in [f64::NEG_INFINITY, -1e300, -800.0, 800.0, f64::INFINITY] {
            assert!(exp(x).is_normal());
        }
        assert!(exp(f64::NAN).is_nan());
        assert_eq!((exp(0.0), ln(1.0)), (1.0, 0.0));
    }
}
