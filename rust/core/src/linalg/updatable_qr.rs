//! A thin QR factorization with column updates (Daniel, Gragg, Kaufman and Stewart, 1976). Gram-Schmidt with
//! reorthogonalization appends a column, and Givens rotations remove one.
//!
//! Columns should have a norm of about 1. A dependent column may be appended: it gets a tiny pivot, so that a solve
//! returns a multiple of the null vector.

use super::map_in_place;
use crate::kernels::{axpy, dot, norm};

/// The pivot of a dependent column: far below any rounding error, yet dividing by its square does not overflow.
const MIN_PIVOT: f64 = f64::EPSILON * f64::EPSILON;

#[derive(Default)]
pub(crate) struct UpdatableQr {
    q_columns: Vec<Vec<f64>>,
    /// Each ends at the diagonal.
    r_columns: Vec<Vec<f64>>,
}

/// A vector decomposed as `Q coordinates + residual`, with `residual` orthogonal to `Q`.
pub(crate) struct Projection {
    pub coordinates: Vec<f64>,
    pub residual: Vec<f64>,
    pub residual_norm: f64,
}

impl UpdatableQr {
    /// Projects `vector` onto the span of the columns.
    pub fn project(&self, vector: Vec<f64>) -> Projection {
        let mut residual = vector;
        let mut coordinates = vec![0.0; self.q_columns.len()];
        let [first_norm, mut residual_norm] = [(); 2].map(|()| {
            for (coordinate, q_column) in coordinates.iter_mut().zip(&self.q_columns) {
                let correction = dot(q_column, &residual);
                axpy(&mut residual, -correction, q_column);
                *coordinate += correction;
            }
            norm(residual.iter().copied())
        });
        // A residual that the second pass halves is only the rounding error of the first, and is not orthogonal.
        if residual_norm < 0.5 * first_norm {
            residual.fill(0.0);
            residual_norm = 0.0;
        }
        Projection {
            coordinates,
            residual,
            residual_norm,
        }
    }

    /// Appends a column, given its projection onto the current ones.
    pub fn push(
        &mut self,
        Projection {
            mut coordinates,
            mut residual,
            residual_norm,
        }: Projection,
    ) {
        let scale = if residual_norm > MIN_PIVOT {
            residual_norm.recip()
        } else {
            0.0
        };
        map_in_place(&mut residual, |value| value * scale);
        coordinates.push(residual_norm.max(MIN_PIVOT));
        self.q_columns.push(residual);
        self.r_columns.push(coordinates);
    }

    /// Removes the column at `index`.
    pub fn remove(&mut self, index: usize) {
        self.r_columns.remove(index);
        for k in index..self.r_columns.len() {
            let (diagonal, subdiagonal) = (self.r_columns[k][k], self.r_columns[k][k + 1]);
            let radius = diagonal.hypot(subdiagonal);
            let (cos, sin) = (diagonal / radius, subdiagonal / radius);
            let rotate = |a: &mut f64, b: &mut f64| (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a);
            for column in &mut self.r_columns[k..] {
                let (head, tail) = column.split_at_mut(k + 1);
                rotate(&mut head[k], &mut tail[0]);
            }
            self.r_columns[k].pop();
            let (head, tail) = self.q_columns.split_at_mut(k + 1);
            head[k]
                .iter_mut()
                .zip(&mut tail[0])
                .for_each(|(a, b)| rotate(a, b));
        }
        self.q_columns.pop();
    }

    /// `out += Q coordinates`.
    pub fn add_q_product(&self, out: &mut [f64], coordinates: &[f64]) {
        for (q_column, &coordinate) in self.q_columns.iter().zip(coordinates) {
            axpy(out, coordinate, q_column);
        }
    }

    /// Solves `R' x = b` in place.
    pub fn solve_r_transposed(&self, x: &mut [f64]) {
        for (k, column) in self.r_columns.iter().enumerate() {
            x[k] = (x[k] - dot(&column[..k], &x[..k])) / column[k];
        }
    }

    /// Solves `R x = b` in place.
    pub fn solve_r(&self, x: &mut [f64]) {
        for (k, column) in self.r_columns.iter().enumerate().rev() {
            let value = x[k] / column[k];
            x[k] = value;
            axpy(&mut x[..k], -value, &column[..k]);
        }
    }

    /// The coefficients of the columns in the least-squares fit of a projected vector.
    pub fn solve_least_squares(&self, projection: &Projection) -> Vec<f64> {
        let mut coefficients = projection.coordinates.clone();
        self.solve_r(&mut coefficients);
        coefficients
    }
}
