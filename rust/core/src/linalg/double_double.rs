//! Least squares in double-double arithmetic, which carries about 32 digits (Dekker, 1971).

use std::ops::{Add, Div, Mul, Neg, Sub};

/// The unevaluated sum of a value and its rounding error.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct DoubleDouble(f64, f64);

impl DoubleDouble {
    /// The exact sum of two values.
    fn from_sum(a: f64, b: f64) -> Self {
        let sum = a + b;
        let b_rounded = sum - a;
        Self(sum, (a - (sum - b_rounded)) + (b - b_rounded))
    }

    /// One Newton step from the `f64` root. The value must be positive.
    fn sqrt(self) -> Self {
        let root = Self::from(self.0.sqrt());
        Self::from_sum(root.0, (self - root * root).0 / (2.0 * root.0))
    }
}

impl From<f64> for DoubleDouble {
    fn from(value: f64) -> Self {
        Self(value, 0.0)
    }
}

impl Add for DoubleDouble {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let Self(sum, error) = Self::from_sum(self.0, other.0);
        Self::from_sum(sum, error + (self.1 + other.1))
    }
}

impl Neg for DoubleDouble {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0, -self.1)
    }
}

impl Sub for DoubleDouble {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for DoubleDouble {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let product = self.0 * other.0;
        Self::from_sum(
            product,
            self.0.mul_add(other.0, -product) + (self.0 * other.1 + self.1 * other.0),
        )
    }
}

impl Div for DoubleDouble {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let quotient = self.0 / other.0;
        Self::from_sum(quotient, (self - other * quotient.into()).0 / other.0)
    }
}

/// The leading rows of the QR factor of `[A B]`, for the problem `min |A x - b|` with each column `b` of `B`.
#[derive(Clone)]
pub(crate) struct DoubleDoubleQr {
    rows: Vec<Vec<DoubleDouble>>,
}

impl DoubleDoubleQr {
    /// The factor of a matrix with no rows.
    pub fn new(unknown_count: usize, target_count: usize) -> Self {
        Self {
            rows: vec![vec![DoubleDouble::default(); unknown_count + target_count]; unknown_count],
        }
    }

    /// Appends a row of `[A B]` by Givens rotations. `row` is overwritten.
    pub fn append_row(&mut self, row: &mut [DoubleDouble]) {
        for (k, upper) in self.rows.iter_mut().enumerate() {
            if row[k].0 * row[k].0 < f64::MIN_POSITIVE {
                continue;
            }
            let norm = (upper[k] * upper[k] + row[k] * row[k]).sqrt();
            let (cosine, sine) = (upper[k] / norm, row[k] / norm);
            for (a, b) in upper[k..].iter_mut().zip(&mut row[k..]) {
                (*a, *b) = (cosine * *a + sine * *b, cosine * *b - sine * *a);
            }
        }
    }

    /// The solution for one target. Each unknown is rounded to `f64` before the earlier ones are computed, so that
    /// those compensate for its rounding error.
    pub fn solve(&self, target: usize) -> Vec<f64> {
        let count = self.rows.len();
        let mut solution = vec![0.0; count];
        for (k, row) in self.rows.iter().enumerate().rev() {
            let remainder =
                (k + 1..count).fold(row[count + target], |sum, j| sum - row[j] * solution[j].into());
            solution[k] = (remainder / row[k]).0;
        }
        solution
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solves_a_system_that_is_singular_in_f64() {
        // The columns differ in the last bit of one entry, and b = 3 a0 - 2 a1 exactly.
        let mut qr = DoubleDoubleQr::new(2, 1);
        for [a0, a1] in
            [[1.0, 1.0], [0.3, 0.3], [1.0, 1.0 + f64::EPSILON]].map(|row| row.map(DoubleDouble::from))
        {
            qr.append_row(&mut [a0, a1, a0 * 3.0.into() - a1 * 2.0.into()]);
        }
        let solution = qr.solve(0);
        assert!(
            (solution[0] - 3.0).abs() < 1e-12 && (solution[1] + 2.0).abs() < 1e-12,
            "{solution:?}"
        );
    }
}
