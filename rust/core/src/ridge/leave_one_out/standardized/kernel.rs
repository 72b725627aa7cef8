//! The dual system of an influential row `i`. With `z_j` the weighted columns at a penalty of 1,
//!
//! ```text
//! (Z Z' + sum_j t_j / (1 - t_j) z_j z_j' + alpha / (1 - v) I) u = e_i.
//! ```
//!
//! The changes of a block of rows are applied by two matrix products with each panel of X. The first basis vector is
//! `e_i`, which needs only the second: it accounts for the row's own values, which are most of the change.

use std::sync::Mutex;

use super::scales::{ColumnPanel, InfluentialRow, ScaleChanges};
use super::subspace::{RescaledSystems, RowSolutions, solve_rows};
use crate::Result;
use crate::kernels::{Matrix, dot};
use crate::linalg::{
    build_matrix, copy_transposed, matmul, matmul_nt, sum_chunks, zip_in_place, zip2_in_place,
};
use crate::ridge::kernel_matrix::{get_sparse_entries, index_matrix_rows};
use crate::ridge::shifted_system::{DiagonalizedSystem, ShiftedSystemSolver};
use crate::runtime::lock;
use crate::statistics::WeightedRows;
use crate::tolerances::ridge::MIN_ACCURATE_EIGENVALUE_RATIO;

/// Replaces the terms of the influential rows in `duals` and `inverse_diagonals` by those at the scales of the other
/// rows. Both have a column for each of `rows`; `duals` has a row for each target-alpha pair, and `inverse_diagonals` for
/// each alpha. `basis` is that of `solver`, over `rows`. Returns the columns whose terms could not be replaced.
pub(in crate::ridge) fn rescale_dual_terms(
    changes: &ScaleChanges,
    (rows, has_unpenalized_columns): (&WeightedRows, bool),
    (solver, basis): (&ShiftedSystemSolver, Matrix),
    alphas: &[f64],
    terms: (&mut Matrix, &mut Matrix),
) -> Result<Vec<usize>> {
    let (problem, runtime) = (changes.problem, changes.problem.runtime);
    if solver.size() == 0 {
        return Ok(Vec::new());
    }
    let mut diagonalized = solver.diagonalize(basis, runtime)?;
    for vector in diagonalized.eigenvectors.rows_mut() {
        zip_in_place(vector, &rows.sqrt_weights, |entry, sqrt_weight| {
            entry * sqrt_weight
        });
    }
    let systems = KernelSystems {
        changes,
        rows,
        has_unpenalized_columns,
        matrix_indices: index_matrix_rows(problem, rows)?,
        row_coordinates: copy_transposed(diagonalized.eigenvectors.view())?,
        diagonalized,
    };
    let mut targets = Matrix::zeros(problem.set.target_count, rows.indices.len())?;
    problem.copy_targets(rows.index_set(), targets.view_mut())?;
    let targets = matmul(targets.view(), systems.row_coordinates.view(), runtime)?;

    let failed = changes
        .dominant_rows
        .iter()
        .map(|&index| systems.get_matrix_index(index));
    let output = Mutex::new((terms, failed.collect::<Vec<_>>()));
    solve_rows(&systems, changes, alphas, |solved: RowSolutions| {
        let row = &changes.rows[solved.position];
        let i = systems.get_matrix_index(row.index);
        let Some(solutions) = solved.solutions else {
            lock(&output).1.push(i);
            return Ok(());
        };
        let (products, alpha_ratio) = (
            matmul_nt(solutions.view(), targets.view(), runtime)?,
            1.0 - row.weight,
        );
        let ((duals, inverse_diagonals), _) = &mut *lock(&output);
        for (k, alpha_index) in (0..solutions.row_count()).zip(solved.first_alpha_index..) {
            inverse_diagonals[alpha_index][i] = dot(&solutions[k], solved.right_side) / alpha_ratio;
            for (target, product) in products[k].iter().enumerate() {
                duals[target * alphas.len() + alpha_index][i] = product / alpha_ratio;
            }
        }
        Ok(())
    })?;
    Ok(std::mem::take(&mut lock(&output).1))
}

struct KernelSystems<'a> {
    changes: &'a ScaleChanges<'a>,
    rows: &'a WeightedRows,
    has_unpenalized_columns: bool,
    /// For each row of the dataset, its index in `rows`.
    matrix_indices: Vec<Option<usize>>,
    /// The entries of its eigenvectors are multiplied by the square roots of the weights, so that they apply to X itself.
    diagonalized: DiagonalizedSystem,
    /// The transpose of those eigenvectors.
    row_coordinates: Matrix,
}

impl KernelSystems<'_> {
    fn get_matrix_index(&self, row: u32) -> usize {
        self.matrix_indices[row as usize].expect("an influential row has a positive weight")
    }

    /// The factor of the outer product of a column in the change, given its variance fraction and its penalty.
    #[inline(always)]
    fn compute_column_factor(fraction: f64, l2: f64) -> f64 {
        if l2 > 0.0 {
            fraction / ((1.0 - fraction) * l2)
        } else {
            0.0
        }
    }

    /// The change of each of `rows` times its row of `vectors`, which are weighted and over all rows. `None` means `e_i`.
    fn multiply(&self, rows: &[&InfluentialRow], vectors: Option<&Matrix>) -> Result<Matrix> {
        /// The minimum number of panels that amortizes one partial sum.
        const PANELS_PER_CHUNK: usize = 2;
        const MAX_CHUNK_COUNT: usize = 16;
        let (problem, panels) = (self.changes.problem, &self.changes.panels);
        let chunk_count = (panels.len() / PANELS_PER_CHUNK).min(MAX_CHUNK_COUNT);
        let mut products = sum_chunks(panels.len(), chunk_count, problem.runtime, |chunk| {
            let (mut sum, mut values) = (
                Matrix::zeros(rows.len(), self.rows.indices.len())?,
                Matrix::default(),
            );
            for panel in &panels[chunk] {
                panel.copy_values(problem, self.rows.index_set(), &mut values)?;
                let coefs = self.compute_panel_coefs(panel, &values, rows, vectors)?;
                sum.add(&matmul_nt(coefs.view(), values.view(), problem.runtime)?);
            }
            Ok(sum)
        })?;
        for (i, (row, product)) in rows.iter().zip(products.rows_mut()).enumerate() {
            problem.runtime.check_interrupt()?;
            for entry in row.sparse_entries.iter().filter(|entry| entry.fraction > 0.0) {
                let column = get_sparse_entries(problem, entry.column)
                    .filter_map(|(index, value)| Some((self.matrix_indices[index]?, value)));
                let inner_product = match vectors {
                    Some(vectors) => column.clone().map(|(k, value)| value * vectors[i][k]).sum(),
                    None => row.weight.sqrt() * (entry.value - problem.shifted_means[entry.column]),
                };
                let coef =
                    inner_product * Self::compute_column_factor(entry.fraction, problem.l2[entry.column]);
                column.for_each(|(k, value)| product[k] += coef * value);
            }
        }
        // The eigenvectors are orthogonal to the intercept, which centers the columns.
        matmul(products.view(), self.row_coordinates.view(), problem.runtime)
    }

    /// For each of `rows`, the multiples of the columns of `panel` that add up to their part of its product.
    fn compute_panel_coefs(
        &self,
        panel: &ColumnPanel,
        values: &Matrix,
        rows: &[&InfluentialRow],
        vectors: Option<&Matrix>,
    ) -> Result<Matrix> {
        let problem = self.changes.problem;
        let select = |values: &[f64]| -> Vec<f64> { panel.columns.iter().map(|&k| values[k]).collect() };
        let (l2, means) = (select(&problem.l2), select(&problem.shifted_means));
        let mut coefs = match vectors {
            Some(vectors) => matmul(vectors.view(), values.view(), problem.runtime)?,
            None => Matrix::zeros(rows.len(), l2.len())?,
        };
        let mut fractions = vec![0.0; l2.len()];
        for (row, coefs) in rows.iter().zip(coefs.rows_mut()) {
            let (values, sqrt_weight) = (&values[self.get_matrix_index(row.index)], row.weight.sqrt());
            if vectors.is_none() {
                zip2_in_place(coefs, values, &means, |_, value, mean| {
                    sqrt_weight * (value - mean)
                });
            }
            self.changes.compute_fractions(panel, row, values, &mut fractions);
            zip2_in_place(coefs, &fractions, &l2, |product, fraction, l2| {
                product * Self::compute_column_factor(fraction, l2)
            });
        }
        Ok(coefs)
    }
}

impl RescaledSystems for KernelSystems<'_> {
    fn diagonals(&self) -> (&[f64], &[f64]) {
        (
            &self.diagonalized.matrix_diagonal,
            &self.diagonalized.penalty_diagonal,
        )
    }

    fn compute_shift(&self, row: &InfluentialRow, alpha: f64) -> f64 {
        alpha / self.diagonalized.reference_alpha / (1.0 - row.weight)
    }

    /// The mean of `t / (1 - t)`, to second order, so that a few large terms do not dominate it.
    fn estimate_mean_change(&self, row: &InfluentialRow) -> f64 {
        row.mean_fraction + row.mean_square_fraction
    }

    fn compute_reference_square(&self, _: &InfluentialRow, _: f64, quadratic_form: f64) -> f64 {
        quadratic_form
    }

    fn compute_right_sides(&self, rows: &[&InfluentialRow]) -> Result<Matrix> {
        let mut right_sides = Matrix::zeros(rows.len(), self.row_coordinates.column_count())?;
        for (row, right_side) in rows.iter().zip(right_sides.rows_mut()) {
            let (coordinates, scale) = (
                &self.row_coordinates[self.get_matrix_index(row.index)],
                row.weight.sqrt().recip(),
            );
            zip_in_place(right_side, coordinates, |_, entry| entry * scale);
        }
        Ok(right_sides)
    }

    fn start_bases(&self, rows: &[&InfluentialRow], right_sides: &Matrix) -> Result<(Matrix, Matrix)> {
        // The coordinates of `e_i` are its right side divided by the diagonal form of `I`, if that is accurate.
        let (diagonal, reference_alpha) = (self.diagonals().1, self.diagonalized.reference_alpha);
        let vectors = build_matrix(rows.len(), diagonal.len(), |i, k| {
            right_sides[i][k] * reference_alpha / diagonal[k].max(MIN_ACCURATE_EIGENVALUE_RATIO)
        })?;
        let is_accurate = diagonal
            .iter()
            .all(|&entry| entry >= MIN_ACCURATE_EIGENVALUE_RATIO);
        let products = if is_accurate && !self.has_unpenalized_columns {
            self.multiply(rows, None)?
        } else {
            self.multiply_by_changes(rows, &vectors)?
        };
        Ok((vectors, products))
    }

    fn multiply_by_changes(&self, rows: &[&InfluentialRow], vectors: &Matrix) -> Result<Matrix> {
        let runtime = self.changes.problem.runtime;
        self.multiply(
            rows,
            Some(&matmul(
                vectors.view(),
                self.diagonalized.eigenvectors.view(),
                runtime,
            )?),
        )
    }
}
