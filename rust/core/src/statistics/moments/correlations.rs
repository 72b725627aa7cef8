//! The correlation matrix of `[X y]`, and its Cholesky factorization with pivoting.
//!
//! The indicators of one categorical column are *disjoint*: no row has two non-zeros among them. Their block of the matrix
//! is then a diagonal minus `u u'`, where `u` holds their means over their standard deviations. Eliminating one of them
//! only scales that rank-one term, so each takes time linear in the number of columns, and the cubic cost is that of the
//! remaining columns.

use super::{CenteredSums, NullSpace};
use crate::kernels::{Matrix, Order, axpy};
use crate::linalg::{PivotedCholesky, build_matrix, gemm_lower, map_in_place, zip_in_place};
use crate::{Result, Runtime};

/// The cross-products of the non-constant columns, scaled to a unit diagonal.
pub(super) struct Correlations<'a> {
    pub sums: &'a CenteredSums,
    pub columns: Vec<usize>,
    pub norms: Vec<f64>,
}

impl<'a> Correlations<'a> {
    pub fn new(sums: &'a CenteredSums) -> Self {
        Self::excluding(sums, &[])
    }

    fn excluding(sums: &'a CenteredSums, excluded_columns: &[usize]) -> Self {
        let columns: Vec<usize> = (0..sums.column_count())
            .filter(|j| sums.cross_products[*j][*j] > 0.0 && !excluded_columns.contains(j))
            .collect();
        let norms = columns
            .iter()
            .map(|&j| sums.cross_products[j][j].sqrt())
            .collect();
        Self { sums, columns, norms }
    }

    /// The lower triangle of the matrix at the increasing `indices`.
    pub fn to_matrix(&self, indices: &[usize]) -> Result<Matrix> {
        let scales: Vec<f64> = indices.iter().map(|&j| self.norms[j].recip()).collect();
        let columns: Vec<usize> = indices.iter().map(|&j| self.columns[j]).collect();
        let mut matrix = Matrix::zeros(scales.len(), scales.len())?;
        for (i, row) in matrix.rows_mut().enumerate() {
            let source = &self.sums.cross_products[columns[i]];
            for ((entry, &j), scale) in row[..=i].iter_mut().zip(&columns).zip(&scales) {
                *entry = source[j] * scales[i] * scale;
            }
        }
        Ok(matrix)
    }

    fn get_entry(&self, i: usize, j: usize) -> f64 {
        let (row, column) = (self.columns[i.max(j)], self.columns[i.min(j)]);
        self.sums.cross_products[row][column] / self.norms[i] / self.norms[j]
    }

    /// Eliminates any large set of disjoint columns, and then the others in order of their squared pivot, until none
    /// exceeds `min_pivot`.
    pub fn select_basis(&self, min_pivot: f64, runtime: &Runtime) -> Result<Basis> {
        let size = self.columns.len();
        let mut basis = Basis {
            rows: Matrix::zeros(size, size)?,
            pivots: Vec::new(),
        };
        let remaining = self.eliminate_disjoint_columns(&mut basis, runtime)?;
        let mut schur_complement = self.to_matrix(&remaining)?;
        let eliminated = build_matrix(basis.pivots.len(), remaining.len(), |i, k| {
            basis.rows[i][remaining[k]]
        })?;
        let negated = build_matrix(basis.pivots.len(), remaining.len(), |i, k| -eliminated[i][k])?;
        let mut squared_pivots = vec![1.0; remaining.len()];
        if !basis.pivots.is_empty() && !remaining.is_empty() {
            gemm_lower(
                schur_complement.view_mut(),
                negated.view(),
                eliminated.view(),
                Order::ColumnMajor,
                runtime,
            )?;
            squared_pivots = (0..remaining.len()).map(|k| schur_complement[k][k]).collect();
        }
        let mut elimination = PivotedCholesky::new(schur_complement)?;
        while let Some(pivot) = (0..remaining.len())
            .filter(|&k| squared_pivots[k] > min_pivot)
            .max_by(|&a, &b| f64::total_cmp(&squared_pivots[a], &squared_pivots[b]))
        {
            let mut row = elimination.take_pivot(pivot);
            row[pivot] = squared_pivots[pivot];
            let scale = row[pivot].sqrt().recip();
            map_in_place(&mut row, |entry| entry * scale);
            elimination.push_row(&row, runtime)?;
            zip_in_place(&mut squared_pivots, &row, |square, entry| square - entry * entry);
            squared_pivots[pivot] = 0.0;
            let out = &mut basis.rows[basis.pivots.len()];
            remaining.iter().zip(row).for_each(|(&j, entry)| out[j] = entry);
            basis.pivots.push(remaining[pivot]);
        }
        Ok(basis)
    }

    /// Adds disjoint columns to the empty `basis`, from the rarest, while their pivots are large. Returns the other columns.
    fn eliminate_disjoint_columns(&self, basis: &mut Basis, runtime: &Runtime) -> Result<Vec<usize>> {
        /// In a complete set, only the last and most frequent indicator has a squared pivot under one half.
        const MIN_SQUARED_PIVOT: f64 = 0.25;
        let (size, sqrt_total_weight) = (self.columns.len(), self.sums.total_weight.sqrt());
        let means = self
            .columns
            .iter()
            .map(|&j| self.sums.shift[j] + self.sums.shifted_mean[j]);
        let mut u: Vec<f64> = means
            .zip(&self.norms)
            .map(|(mean, norm)| mean * (sqrt_total_weight / norm))
            .collect();
        let mut disjoint = self.find_disjoint_columns(&u);
        disjoint.sort_by(|&a, &b| u[a].abs().total_cmp(&u[b].abs()));
        let mut is_disjoint = vec![false; size];
        for &j in &disjoint {
            is_disjoint[j] = true;
        }
        let mut remaining: Vec<usize> = (0..size).filter(|&j| !is_disjoint[j]).collect();
        // From here `u` is zero outside the disjoint columns that are not eliminated yet. For such a column `j`, the Schur
        // complement is the matrix less `growth u[j] u[i]` at another `i`, and plus `u[j] updates[k]` at `remaining[k]`.
        for &j in &remaining {
            u[j] = 0.0;
        }
        let (mut growth, mut updates) = (0.0, vec![0.0; remaining.len()]);
        for &j in &disjoint {
            runtime.check_interrupt()?;
            let squared_pivot = 1.0 - growth * u[j] * u[j];
            if squared_pivot < MIN_SQUARED_PIVOT {
                break;
            }
            let (pivot, u_j) = (squared_pivot.sqrt(), std::mem::take(&mut u[j]));
            let (row, multiplier) = (&mut basis.rows[basis.pivots.len()], (1.0 + growth) * u_j / pivot);
            axpy(row, -multiplier, &u);
            row[j] = pivot;
            for (&i, update) in remaining.iter().zip(&mut updates) {
                row[i] = (self.get_entry(i, j) + u_j * *update) / pivot;
                *update += multiplier * row[i];
            }
            growth += multiplier * multiplier;
            basis.pivots.push(j);
        }
        remaining.extend(&disjoint[basis.pivots.len()..]);
        remaining.sort_unstable();
        Ok(remaining)
    }

    /// A set of disjoint columns, or none if it is too small to save time. The search starts at the middle column, which
    /// belongs to any categorical column that has most of the indicators.
    fn find_disjoint_columns(&self, u: &[f64]) -> Vec<usize> {
        const MIN_DISJOINT_COLUMN_COUNT: usize = 64;
        /// The relative rounding error of a correlation from long sums, and so the backward error of the closed form.
        const TOLERANCE: f64 = 1e-13;
        let mut candidates: Vec<usize> = (0..u.len()).filter(|&j| u[j] != 0.0).collect();
        candidates.sort_by_key(|j| j.abs_diff(u.len() / 2));
        let mut disjoint = Vec::new();
        for j in candidates {
            let is_disjoint = |&i: &usize| (self.get_entry(i, j) / (u[i] * u[j]) + 1.0).abs() <= TOLERANCE;
            if disjoint.iter().all(is_disjoint) {
                disjoint.push(j);
            }
        }
        if disjoint.len() < MIN_DISJOINT_COLUMN_COUNT {
            Vec::new()
        } else {
            disjoint
        }
    }

    /// The first `row_count` of `rows`, over all columns of `[X y]` and in their units.
    pub fn restore_units(&self, rows: &Matrix, row_count: usize) -> Result<Matrix> {
        let mut factor = Matrix::zeros(row_count, self.sums.column_count())?;
        for (i, row) in factor.rows_mut().enumerate() {
            for (k, &j) in self.columns.iter().enumerate() {
                row[j] = rows[i][k] * self.norms[k];
            }
        }
        Ok(factor)
    }
}

/// A factor from the cross-products alone. It is accurate only if the columns that do not depend on others through
/// `null_space` are well conditioned.
pub(super) fn compute_cholesky_factor(
    sums: &CenteredSums,
    null_space: Option<&NullSpace>,
    runtime: &Runtime,
) -> Result<Matrix> {
    let correlations = Correlations::excluding(
        sums,
        null_space.map_or(&[], |null_space| &null_space.dependent_columns),
    );
    let basis = correlations.select_basis(0.0, runtime)?;
    let mut factor = correlations.restore_units(&basis.rows, basis.pivots.len())?;
    if let Some(null_space) = null_space {
        null_space.enforce_dependencies(&mut factor, runtime)?;
    }
    Ok(factor)
}

/// `[R11, R11 B]` over the columns of a [`Correlations`], followed by zero rows up to a square.
pub(super) struct Basis {
    pub rows: Matrix,
    pub pivots: Vec<usize>,
}
