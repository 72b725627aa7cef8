//! The primal system of an influential row, whose centered values are `x`:
//!
//! ```text
//! (G + alpha / (1 - v) D diag(1 - t)) u = x.
//! ```
//!
//! The row's fitted value is `u' X'(v y)`, and its leverage is `v x' u`, plus `v` for an intercept. The iteration solves
//! this system divided by the factor of `D`.

use std::sync::Mutex;

use super::scales::{InfluentialRow, ScaleChanges};
use super::subspace::{RescaledSystems, RowSolutions, solve_rows};
use crate::Result;
use crate::kernels::{IndexSet, Matrix, axpy, dot};
use crate::linalg::{
    build_matrix, compute_weighted_square, copy_transposed, matmul, matmul_nt, zip_in_place, zip2_in_place,
};
use crate::ridge::direct_solution::DirectSolution;
use crate::ridge::primal::Primal;
use crate::ridge::problem::RidgeProblem;
use crate::ridge::shifted_system::{AlphaInterval, DiagonalizedSystem, ShiftedSystem, ShiftedSystemSolver};
use crate::runtime::lock;
use crate::tolerances::ridge::{PRODUCT_ROUNDING, RESCALING_ROUNDING_MARGIN};

/// The leave-one-out residuals that replace those at the scales of all rows.
#[derive(Default)]
pub(in crate::ridge) struct RescaledRows {
    /// Ascending.
    pub rows: Vec<u32>,
    /// For each of them, the residuals at all alphas for the first target, then for the second, and so on.
    pub residuals: Matrix,
    /// The other influential rows, which are dominant or whose residuals are inaccurate. They require a refit.
    pub failed_rows: Vec<u32>,
}

impl RescaledRows {
    /// `solution` is that on all rows for `interval`, which contains `alphas`.
    pub fn new(
        changes: &ScaleChanges,
        solution: &DirectSolution,
        interval: AlphaInterval,
        alphas: &[f64],
    ) -> Result<Self> {
        let (problem, runtime) = (changes.problem, changes.problem.runtime);
        let indices: Vec<u32> = changes.rows.iter().map(|row| row.index).collect();
        let (target_count, mut failed_rows) = (problem.set.target_count, changes.dominant_rows.clone());
        let bytes = (indices.len() * target_count * alphas.len() * size_of::<f64>()) as f64;
        runtime.ensure_memory(
            2.0 * bytes,
            "the leave-one-out residuals",
            "use fewer alphas, or pass cv=",
        )?;
        let Some((diagonalized, diagonal_error)) = diagonalize(problem, solution, interval)? else {
            failed_rows.extend(indices);
            return Ok(Self {
                failed_rows,
                ..Self::default()
            });
        };
        let mut y = Matrix::zeros(target_count, indices.len())?;
        problem.copy_targets(IndexSet::List(&indices), y.view_mut())?;
        let targets = matmul_nt(problem.xy.view(), diagonalized.eigenvectors.view(), runtime)?;
        let squared_norms: Vec<f64> = problem.norms.iter().map(|norm| norm * norm).collect();
        let eigenvalue_errors: Vec<f64> = (0..problem.column_count())
            .map(|k| diagonal_error * compute_weighted_square(&diagonalized.eigenvectors[k], &squared_norms))
            .collect();
        let systems = GramSystems::new(changes, diagonalized)?;

        let output = Mutex::new((
            Matrix::zeros(indices.len(), target_count * alphas.len())?,
            vec![true; indices.len()],
        ));
        solve_rows(&systems, changes, alphas, |solved: RowSolutions| {
            let (i, row) = (solved.position, &changes.rows[solved.position]);
            let Some(solutions) = solved.solutions else {
                lock(&output).1[i] = false;
                return Ok(());
            };
            let products = matmul_nt(solutions.view(), targets.view(), runtime)?;
            let (residuals, is_accurate) = &mut *lock(&output);
            for (k, alpha_index) in (0..solutions.row_count()).zip(solved.first_alpha_index..) {
                let shift = systems.compute_shift(row, alphas[alpha_index]);
                let one_minus_leverage =
                    systems.compute_one_minus_leverage(row, shift, dot(&solutions[k], solved.right_side));
                let leverage_error =
                    row.weight * shift * (shift * compute_weighted_square(&solutions[k], &eigenvalue_errors));
                is_accurate[i] &= leverage_error + PRODUCT_ROUNDING
                    <= RESCALING_ROUNDING_MARGIN * changes.tolerance * one_minus_leverage;
                for (t, product) in products[k].iter().enumerate() {
                    residuals[i][t * alphas.len() + alpha_index] =
                        (y[t][i] - shift * product) / one_minus_leverage;
                }
            }
            Ok(())
        })?;
        let (residuals, is_accurate) = &*lock(&output);
        let (kept, failed): (Vec<usize>, Vec<usize>) = (0..indices.len()).partition(|&i| is_accurate[i]);
        failed_rows.extend(failed.iter().map(|&i| indices[i]));
        Ok(Self {
            rows: kept.iter().map(|&i| indices[i]).collect(),
            residuals: build_matrix(kept.len(), residuals.column_count(), |i, k| residuals[kept[i]][k])?,
            failed_rows,
        })
    }
}

/// The eigendecomposition of the normal equations, and the relative error of their diagonal. If `solution` comes from
/// another formulation, they may be singular, and the diagonal is increased. `None` if that does not suffice.
fn diagonalize(
    problem: &RidgeProblem,
    solution: &DirectSolution,
    interval: AlphaInterval,
) -> Result<Option<(DiagonalizedSystem, f64)>> {
    const INCREASES: [f64; 3] = [PRODUCT_ROUNDING, 1e2 * PRODUCT_ROUNDING, 1e4 * PRODUCT_ROUNDING];
    let runtime = problem.runtime;
    let diagonalize =
        |solver: &ShiftedSystemSolver| solver.diagonalize(solver.compute_basis(runtime)?, runtime);
    if solution.dual.is_none() {
        return Ok(Some((diagonalize(&solution.solver)?, PRODUCT_ROUNDING)));
    }
    let primal = Primal::new(problem)?;
    for increase in INCREASES {
        let mut matrix = Matrix::from_view(primal.gram())?;
        for (k, norm) in problem.norms.iter().enumerate() {
            matrix[k][k] += increase * norm * norm;
        }
        let system = ShiftedSystem {
            matrix: matrix.view(),
            penalties: &problem.l2,
        };
        if let Some(solver) = ShiftedSystemSolver::new(system, interval, runtime)? {
            return Ok(Some((diagonalize(&solver)?, increase)));
        }
    }
    Ok(None)
}

struct GramSystems<'a> {
    changes: &'a ScaleChanges<'a>,
    /// Its `eigenvectors` are empty: `column_coordinates` holds their transpose.
    diagonalized: DiagonalizedSystem,
    /// A row for each column of X, and a copy of those for each panel.
    column_coordinates: Matrix,
    panel_coordinates: Vec<Matrix>,
    /// The right side of a row of zeros in the sparse columns, whose other columns are at their means.
    zero_row_coordinates: Vec<f64>,
}

impl<'a> GramSystems<'a> {
    fn new(changes: &'a ScaleChanges<'a>, mut diagonalized: DiagonalizedSystem) -> Result<Self> {
        let coordinates = copy_transposed(std::mem::take(&mut diagonalized.eigenvectors).view())?;
        let select = |columns: &[usize]| {
            build_matrix(columns.len(), coordinates.column_count(), |i, k| {
                coordinates[columns[i]][k]
            })
        };
        let panel_coordinates = changes
            .panels
            .iter()
            .map(|panel| select(&panel.columns))
            .collect::<Result<_>>()?;
        let mut zero_row_coordinates = vec![0.0; coordinates.column_count()];
        for &k in &changes.sparse_columns {
            axpy(
                &mut zero_row_coordinates,
                -changes.problem.shifted_means[k],
                &coordinates[k],
            );
        }
        Ok(Self {
            changes,
            diagonalized,
            column_coordinates: coordinates,
            panel_coordinates,
            zero_row_coordinates,
        })
    }

    fn compute_one_minus_leverage(&self, row: &InfluentialRow, shift: f64, quadratic_form: f64) -> f64 {
        1.0 - row.weight * (f64::from(self.changes.problem.set.fit_intercept) + shift * quadratic_form)
    }

    /// For each of `rows`, a sum of multiples of the coordinates of the panels' columns. `compute_coefs` gets the index
    /// of a panel and its values on `rows`.
    fn sum_panel_coordinates(
        &self,
        rows: &[&InfluentialRow],
        compute_coefs: impl Fn(usize, Matrix) -> Result<Matrix>,
    ) -> Result<Matrix> {
        let problem = self.changes.problem;
        let indices: Vec<u32> = rows.iter().map(|row| row.index).collect();
        let mut sums = Matrix::zeros(rows.len(), problem.column_count())?;
        for (index, panel) in self.changes.panels.iter().enumerate() {
            let mut values = Matrix::default();
            panel.copy_values(problem, IndexSet::from_sorted(&indices), &mut values)?;
            let coefs = compute_coefs(index, values)?;
            sums.add(&matmul(
                coefs.view(),
                self.panel_coordinates[index].view(),
                problem.runtime,
            )?);
        }
        Ok(sums)
    }
}

impl RescaledSystems for GramSystems<'_> {
    fn diagonals(&self) -> (&[f64], &[f64]) {
        (
            &self.diagonalized.penalty_diagonal,
            &self.diagonalized.matrix_diagonal,
        )
    }

    fn compute_shift(&self, row: &InfluentialRow, alpha: f64) -> f64 {
        self.diagonalized.reference_alpha / alpha * (1.0 - row.weight)
    }

    fn estimate_mean_change(&self, row: &InfluentialRow) -> f64 {
        -row.mean_fraction
    }

    /// The fitted value errs by at most the norm of y times the error of `u`, and the residual is divided by `1 - h`.
    fn compute_reference_square(&self, row: &InfluentialRow, shift: f64, quadratic_form: f64) -> f64 {
        self.compute_one_minus_leverage(row, shift, quadratic_form)
            .powi(2)
            / shift
    }

    fn compute_right_sides(&self, rows: &[&InfluentialRow]) -> Result<Matrix> {
        let (problem, panels) = (self.changes.problem, &self.changes.panels);
        let mut right_sides = self.sum_panel_coordinates(rows, |index, mut values| {
            let means: Vec<f64> = panels[index]
                .columns
                .iter()
                .map(|&k| problem.shifted_means[k])
                .collect();
            values
                .rows_mut()
                .for_each(|values| zip_in_place(values, &means, |value, mean| value - mean));
            Ok(values)
        })?;
        for (row, right_side) in rows.iter().zip(right_sides.rows_mut()) {
            problem.runtime.check_interrupt()?;
            axpy(right_side, 1.0, &self.zero_row_coordinates);
            for entry in &row.sparse_entries {
                axpy(right_side, entry.value, &self.column_coordinates[entry.column]);
            }
        }
        Ok(right_sides)
    }

    /// The solution at the reference alpha, without the change.
    fn start_bases(&self, rows: &[&InfluentialRow], right_sides: &Matrix) -> Result<(Matrix, Matrix)> {
        let ((penalty_diagonal, matrix_diagonal), mut vectors) =
            (self.diagonals(), Matrix::from_view(right_sides.view())?);
        for vector in vectors.rows_mut() {
            zip2_in_place(vector, penalty_diagonal, matrix_diagonal, |entry, a, b| {
                entry / (a + b)
            });
        }
        let products = self.multiply_by_changes(rows, &vectors)?;
        Ok((vectors, products))
    }

    fn multiply_by_changes(&self, rows: &[&InfluentialRow], vectors: &Matrix) -> Result<Matrix> {
        let (problem, panels) = (self.changes.problem, &self.changes.panels);
        let get_penalty = |k: usize| self.diagonalized.reference_alpha * problem.l2[k];
        let mut products = self.sum_panel_coordinates(rows, |index, values| {
            let penalties: Vec<f64> = panels[index].columns.iter().map(|&k| get_penalty(k)).collect();
            let mut coefs = matmul_nt(
                vectors.view(),
                self.panel_coordinates[index].view(),
                problem.runtime,
            )?;
            let mut fractions = vec![0.0; penalties.len()];
            for (i, coefs) in coefs.rows_mut().enumerate() {
                self.changes
                    .compute_fractions(&panels[index], rows[i], &values[i], &mut fractions);
                zip2_in_place(coefs, &fractions, &penalties, |coef, fraction, penalty| {
                    -coef * fraction * penalty
                });
            }
            Ok(coefs)
        })?;
        for (i, product) in products.rows_mut().enumerate() {
            problem.runtime.check_interrupt()?;
            // A smaller fraction is as negligible as those of the zeros.
            for entry in rows[i]
                .sparse_entries
                .iter()
                .filter(|entry| entry.fraction > self.changes.tolerance)
            {
                let coordinates = &self.column_coordinates[entry.column];
                let coef = dot(coordinates, &vectors[i]) * entry.fraction * get_penalty(entry.column);
                axpy(product, -coef, coordinates);
            }
        }
        Ok(products)
    }
}
