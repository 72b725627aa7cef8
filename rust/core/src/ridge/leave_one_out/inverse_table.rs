//! Leverages of sparse rows, by looking up entries of `Q = inv(G + alpha D)`.
//!
//! For a row `x` with k non-zeros, `x' Q x` takes `k^2 / 2` lookups, where its projections take k times the system size.
//! Rows are centered by appending a 1 to them, and a row and column for the negated means to `Q`.
//!
//! Unlike a sum of squared projections, that sum can cancel. Its terms are bounded by `|Q_jk| <= sqrt(Q_jj Q_kk)`, which
//! gives each row a bound on its rounding error.

use crate::kernels::{Matrix, MatrixRef, Order, allocate_zeroed, build_array, vectorize};
use crate::linalg::{gemm_lower, zip_in_place};
use crate::ridge::formulation::LeverageFormula;
use crate::{Result, Runtime};

/// The alphas that share a lookup.
const LANE_COUNT: usize = 4;

/// `Q` at several alphas.
pub(super) struct InverseTable {
    /// For each batch of alphas, their interleaved lower triangles, packed by rows.
    triangles: Vec<Vec<[f64; LANE_COUNT]>>,
    /// For each column, the largest `sqrt(Q_jj)` at any alpha.
    diagonal_roots: Vec<f64>,
}

impl InverseTable {
    pub fn compute_byte_count(column_count: usize, alpha_count: usize) -> usize {
        get_row_offset(column_count + 1) * alpha_count.next_multiple_of(LANE_COUNT) * size_of::<f64>()
    }

    /// Row `j` of `projections` holds those of the unit vector `j`, and the last row those of the negated means.
    pub fn new(
        projections: MatrixRef,
        formula: &LeverageFormula,
        alpha_count: usize,
        runtime: &Runtime,
    ) -> Result<Self> {
        let size = projections.row_count();
        let mut triangles: Vec<Vec<[f64; LANE_COUNT]>> = (0..alpha_count.div_ceil(LANE_COUNT))
            .map(|_| allocate_zeroed(get_row_offset(size)))
            .collect::<Result<_>>()?;
        let mut diagonal_roots = vec![0.0; size];
        for k in 0..alpha_count {
            let inverse = compute_inverse(projections, formula, k, runtime)?;
            for j in 0..size {
                let entries = triangles[k / LANE_COUNT][get_row_offset(j)..].iter_mut();
                entries
                    .zip(&inverse[j][..=j])
                    .for_each(|(lanes, &entry)| lanes[k % LANE_COUNT] = entry);
                diagonal_roots[j] = inverse[j][j].sqrt().max(diagonal_roots[j]);
            }
        }
        Ok(Self {
            triangles,
            diagonal_roots,
        })
    }

    /// Adds `x' Q x` at each alpha to `forms`, and returns a bound on the sum of the magnitudes of its terms. `entries` are
    /// the non-zeros of `x` by increasing index, including the appended 1.
    pub fn add_quadratic_forms(&self, entries: &[(usize, f64)], forms: &mut [f64]) -> f64 {
        vectorize(
            #[inline(always)]
            || {
                for (triangle, forms) in self.triangles.iter().zip(forms.chunks_mut(LANE_COUNT)) {
                    let mut totals = [0.0; LANE_COUNT];
                    for (position, &(j, value)) in entries.iter().enumerate() {
                        let row = &triangle[get_row_offset(j)..][..=j];
                        let mut sums: [f64; LANE_COUNT] = build_array(|k| 0.5 * value * row[j][k]);
                        for &(i, other_value) in &entries[..position] {
                            let lanes = row[i];
                            sums = build_array(|k| sums[k] + other_value * lanes[k]);
                        }
                        totals = build_array(|k| totals[k] + 2.0 * value * sums[k]);
                    }
                    forms
                        .iter_mut()
                        .zip(totals)
                        .for_each(|(form, total)| *form += total);
                }
            },
        );
        entries
            .iter()
            .map(|&(j, value)| value.abs() * self.diagonal_roots[j])
            .sum::<f64>()
            .powi(2)
    }
}

/// The lower triangle of `Q` at the alpha with this `index`. It is formed as `Y Y'`, so that the rounding error of each
/// entry is relative to `sqrt(Q_jj Q_kk)`.
fn compute_inverse(
    projections: MatrixRef,
    formula: &LeverageFormula,
    index: usize,
    runtime: &Runtime,
) -> Result<Matrix> {
    let mut solved = Matrix::from_view(projections)?;
    match formula {
        LeverageFormula::WeightedSquares(weights) => {
            let weights: Vec<f64> = (0..weights.row_count())
                .map(|i| weights[i][index].sqrt())
                .collect();
            solved
                .rows_mut()
                .for_each(|row| zip_in_place(row, &weights, |value, weight| value * weight));
        }
        LeverageFormula::QuadraticForms(factors) => {
            solved
                .rows_mut()
                .for_each(|row| factors[index].solve_square_root(row));
        }
    }
    let mut inverse = Matrix::zeros(projections.row_count(), projections.row_count())?;
    gemm_lower(
        inverse.view_mut(),
        solved.view(),
        solved.view(),
        Order::RowMajor,
        runtime,
    )?;
    Ok(inverse)
}

/// The offset of `row` in a packed lower triangle.
#[inline(always)]
fn get_row_offset(row: usize) -> usize {
    row * (row + 1) / 2
}
