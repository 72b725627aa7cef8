//! The exact minimization over one group of several columns (Yang and Hastie, 2024).
//!
//! With the group's Hessian block `H` and `c = g + H w`, the minimum is zero if `|c| <= l1`. Otherwise it is `t v(t)`, where
//! its norm `t` solves the secular equation
//!
//! ```text
//! |v(t)| = 1,    v(t) = inv(t (H + l2 I) + l1 I) c
//! ```
//!
//! `1 / |v(t)|` is concave and increasing, and linear if `H` is a multiple of the identity, so Newton's method converges
//! from any start in a few steps. Each step takes linear time in a basis where `H = diag(d) - u u'`. That is the basis of
//! eigenvectors, with `u = 0`, or for the indicators of one categorical column the original basis, with their means as `u`.

use std::ops::Range;

use super::scalar::ScalarPenalty;
use crate::kernels::{Matrix, MatrixRef, axpy, axpy_gathered, dot, dot_each, norm};
use crate::linalg::{
    HouseholderSequence, build_identity, map_in_place, tridiagonalize, zip_in_place, zip2_in_place,
};
use crate::tolerances::{PIVOT_ROUNDING, SECULAR_EQUATION_TOLERANCE};
use crate::{Result, Runtime};

/// An upper bound on `H` that exceeds it only by its rounding error. So it is positive definite even if `H` is singular,
/// and an update never increases the objective. Updates are computed from the gradient, so their fixed point is exact.
pub(crate) struct BlockHessian {
    /// The basis vectors as rows; `None` for the original basis.
    eigenvectors: Option<Matrix>,
    diagonal: Vec<f64>,
    max_diagonal: f64,
    /// `u`, unless it is zero.
    rank_one: Option<Vec<f64>>,
}

impl BlockHessian {
    /// Diagonalizes the symmetric `matrix`.
    pub fn from_matrix(matrix: MatrixRef, runtime: &Runtime) -> Result<Self> {
        let size = matrix.row_count();
        let scale = (0..size)
            .map(|j| matrix.row(j)[j])
            .fold(f64::MIN_POSITIVE, f64::max);
        let fill_row = |i: usize, row: &mut [f64]| zip_in_place(row, matrix.row(i), |_, entry| entry / scale);
        let mut reflections = HouseholderSequence::new(size, size)?;
        let tridiagonal = tridiagonalize(size, fill_row, Some(&mut reflections), runtime)?;
        let mut eigenvectors = build_identity(size)?;
        reflections.apply_q(&mut eigenvectors, runtime)?;
        let mut diagonal = tridiagonal.diagonalize(&mut eigenvectors, runtime)?;
        let rounding = PIVOT_ROUNDING * diagonal.iter().copied().fold(1.0, f64::max);
        map_in_place(&mut diagonal, |eigenvalue| {
            (eigenvalue.max(0.0) + rounding) * scale
        });
        Ok(Self::new(Some(eigenvectors), diagonal, None))
    }

    /// The positive semidefinite matrix `diag(diagonal) - rank_one rank_one'`.
    pub fn from_diagonal_minus_rank_one(mut diagonal: Vec<f64>, mut rank_one: Vec<f64>) -> Self {
        map_in_place(&mut diagonal, |entry| entry.max(f64::MIN_POSITIVE));
        // The matrix is singular if this is 1, as it is up to rounding for a complete set of indicators.
        let fraction: f64 = rank_one.iter().zip(&diagonal).map(|(u, d)| u * (u / d)).sum();
        let scale = ((1.0 - PIVOT_ROUNDING) / fraction).sqrt().min(1.0);
        map_in_place(&mut rank_one, |u| u * scale);
        Self::new(None, diagonal, Some(rank_one))
    }

    fn new(eigenvectors: Option<Matrix>, diagonal: Vec<f64>, rank_one: Option<Vec<f64>>) -> Self {
        Self {
            eigenvectors,
            max_diagonal: diagonal.iter().copied().fold(0.0, f64::max),
            diagonal,
            rank_one,
        }
    }

    /// Replaces `coef` by the minimum over the group, given the negative `gradient` there, and returns `|c|`. Both are
    /// task-major. A `|c|` that exceeds `l1` by at most `tolerance` gives zero.
    pub fn minimize(
        &self,
        term: ScalarPenalty,
        coef: &mut [f64],
        gradient: &[f64],
        tolerance: f64,
        scratch: &mut Vec<f64>,
    ) -> f64 {
        let (len, size) = (coef.len(), self.diagonal.len());
        let tasks = iterate_tasks(len, size);
        scratch.resize(3 * len + 3 * size, 0.0);
        let [w, g, linear, buffers, reciprocals] = scratch
            .get_disjoint_mut([
                0..len,
                len..2 * len,
                2 * len..3 * len,
                3 * len..3 * len + 2 * size,
                3 * len + 2 * size..3 * len + 3 * size,
            ])
            .expect("the ranges are disjoint");
        for task in tasks.clone() {
            self.transform_to_basis(&coef[task.clone()], &mut w[task.clone()]);
            self.transform_to_basis(&gradient[task.clone()], &mut g[task.clone()]);
            self.multiply(0.0, &w[task.clone()], &mut linear[task]);
        }
        axpy(linear, 1.0, g);
        let linear_norm = norm(linear.iter().copied());
        if term.minimize_coordinate(linear_norm, 1.0, tolerance) == 0.0 {
            coef.fill(0.0);
            return linear_norm;
        }
        let mut curvature = term.l2;
        if term.l1 > 0.0 {
            // In units of `|c|`, no square overflows.
            map_in_place(linear, |value| value / linear_norm);
            let unit_term = ScalarPenalty {
                l1: term.l1 / linear_norm,
                ..term
            };
            let start = norm(w.iter().copied()) / linear_norm;
            curvature +=
                unit_term.l1 / self.solve_secular_equation(unit_term, linear, start, buffers, reciprocals);
        }
        axpy(g, -curvature, w);
        let system = self.factorize(1.0, curvature, reciprocals);
        for task in tasks {
            system.solve(&mut g[task.clone()]);
            self.add_from_basis(&g[task.clone()], &mut coef[task]);
        }
        linear_norm
    }

    /// The root `t` for a task-major `linear` term of unit norm, from `start`. `buffers` has twice the group's column count.
    fn solve_secular_equation(
        &self,
        term: ScalarPenalty,
        linear: &[f64],
        start: f64,
        buffers: &mut [f64],
        reciprocals: &mut [f64],
    ) -> f64 {
        /// A safeguard: even an ill-conditioned block needs far fewer steps.
        const MAX_STEP_COUNT: usize = 64;
        let (v, derivative) = buffers.split_at_mut(self.diagonal.len());
        let lower_bound = (1.0 - term.l1) / (self.max_diagonal + term.l2);
        let mut t = start.max(lower_bound);
        for _ in 0..MAX_STEP_COUNT {
            let system = self.factorize(t, t * term.l2 + term.l1, reciprocals);
            let (mut squared_norm, mut slope) = (0.0, 0.0);
            for task in iterate_tasks(linear.len(), v.len()) {
                v.copy_from_slice(&linear[task]);
                system.solve(v);
                self.multiply(term.l2, v, derivative);
                system.solve(derivative);
                for (v, derivative) in v.iter().zip(&*derivative) {
                    squared_norm += v * v;
                    slope += v * derivative;
                }
            }
            let residual = squared_norm.sqrt() - 1.0;
            t = (t + residual * squared_norm / slope).max(lower_bound);
            if residual.abs() <= SECULAR_EQUATION_TOLERANCE {
                break;
            }
        }
        t
    }

    /// `out = (H + shift I) x`, in the basis.
    #[inline]
    fn multiply(&self, shift: f64, x: &[f64], out: &mut [f64]) {
        for (k, d) in self.diagonal.iter().enumerate() {
            out[k] = (d + shift) * x[k];
        }
        if let Some(u) = &self.rank_one {
            axpy(out, -dot(u, x), u);
        }
    }

    /// The solver for `scale H + shift I`, in the basis.
    #[inline]
    fn factorize<'a>(&'a self, scale: f64, shift: f64, reciprocals: &'a mut [f64]) -> ShiftedSystem<'a> {
        zip_in_place(reciprocals, &self.diagonal, |_, d| (scale * d + shift).recip());
        let correction = self.rank_one.as_deref().map(|u| {
            let fraction: f64 = u
                .iter()
                .zip(&*reciprocals)
                .map(|(u, r)| u * (scale * r * u))
                .sum();
            (u, scale / (1.0 - fraction).max(PIVOT_ROUNDING))
        });
        ShiftedSystem {
            reciprocals,
            correction,
        }
    }

    #[inline]
    fn transform_to_basis(&self, x: &[f64], out: &mut [f64]) {
        match &self.eigenvectors {
            Some(eigenvectors) => dot_each(out, eigenvectors.view(), x),
            None => out.copy_from_slice(x),
        }
    }

    /// Adds to `out` the vector whose coordinates in the basis are `x`.
    #[inline]
    fn add_from_basis(&self, x: &[f64], out: &mut [f64]) {
        match &self.eigenvectors {
            Some(eigenvectors) => axpy_gathered(out, x.len(), |k| (x[k], &eigenvectors[k])),
            None => axpy(out, 1.0, x),
        }
    }
}

/// The range of each task in a task-major vector of `len` values.
#[inline]
fn iterate_tasks(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..)
        .map(move |task| task * size..(task + 1) * size)
        .take_while(move |range| range.start < len)
}

/// The inverse of a diagonal matrix less a rank-one term, by the Sherman-Morrison formula.
struct ShiftedSystem<'a> {
    reciprocals: &'a [f64],
    /// `u`, and the factor of the term that it adds to the inverse.
    correction: Option<(&'a [f64], f64)>,
}

impl ShiftedSystem<'_> {
    /// Solves in place.
    #[inline]
    fn solve(&self, x: &mut [f64]) {
        for (k, reciprocal) in self.reciprocals.iter().enumerate() {
            x[k] *= reciprocal;
        }
        if let Some((u, factor)) = self.correction {
            let amount = factor * dot(u, x);
            zip2_in_place(x, u, self.reciprocals, |x, u, reciprocal| {
                x + amount * u * reciprocal
            });
        }
    }
}
