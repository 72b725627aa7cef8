//! Solves `(P + C + s F) u = e` for many shifts `s`, where `P` and `F` are diagonal, and each influential row has its own
//! right side `e` and its own symmetric change `C`. A product with `C` is expensive, but does not depend on the shift.
//!
//! So all shifts of a row share one subspace, with the basis `S`. Let `A` be the matrix at one shift, and `M` the diagonal
//! matrix in which a multiple of `P` replaces `C`. The Galerkin solution gets one deflated correction (Mandel, 1993):
//!
//! ```text
//! y = inv(S' A S) S' e,        z = (I - S inv(S' A S) S' A) inv(M) (e - A S y),        u = S y + z.
//! ```
//!
//! The error of `u` is about `|z|` times the relative error of `M`, which each product measures. The `z` of the least
//! accurate shift extends the basis, as in Davidson's method. The products of many rows are one matrix product.

use super::scales::{InfluentialRow, ScaleChanges};
use crate::Result;
use crate::cost_model::ridge::choose_rescaled_block_shape;
use crate::kernels::{
    Matrix, MatrixRef, OutputPart, PrefetchQueue, axpy, dot, gemm_nn, gemm_nt, split_range,
};
use crate::linalg::{compute_weighted_square, map_in_place, zip_in_place, zip2_in_place};
use crate::tolerances::ridge::GRAM_ROUNDING;

/// The systems of the influential rows, in the coordinates of a generalized eigendecomposition.
pub(super) trait RescaledSystems: Sync {
    /// The diagonals of `P` and of `F`.
    fn diagonals(&self) -> (&[f64], &[f64]);

    /// `s`.
    fn compute_shift(&self, row: &InfluentialRow, alpha: f64) -> f64;

    /// The multiple of `P` that approximates `C`.
    fn estimate_mean_change(&self, row: &InfluentialRow) -> f64;

    /// The square that the error of `u` is relative to, given its `quadratic_form`, `e' u`.
    fn compute_reference_square(&self, row: &InfluentialRow, shift: f64, quadratic_form: f64) -> f64;

    /// `e` for each of `rows`.
    fn compute_right_sides(&self, rows: &[&InfluentialRow]) -> Result<Matrix>;

    /// The first basis vector of each of `rows`, and its product with `C`.
    fn start_bases(&self, rows: &[&InfluentialRow], right_sides: &Matrix) -> Result<(Matrix, Matrix)>;

    /// Each of `vectors` times the `C` of its row.
    fn multiply_by_changes(&self, rows: &[&InfluentialRow], vectors: &Matrix) -> Result<Matrix>;
}

/// The solutions of one row at some consecutive alphas.
pub(super) struct RowSolutions<'a> {
    /// The index of the row in [`ScaleChanges::rows`], and that of the first alpha.
    pub position: usize,
    pub first_alpha_index: usize,
    pub right_side: &'a [f64],
    /// `u` at each alpha. `None` if the iteration has not converged.
    pub solutions: Option<&'a Matrix>,
}

/// Solves the systems of all rows at all `alphas` in parallel, and passes the solutions to `consume`.
pub(super) fn solve_rows(
    systems: &impl RescaledSystems,
    changes: &ScaleChanges,
    alphas: &[f64],
    consume: impl Fn(RowSolutions) -> Result<()> + Sync,
) -> Result<()> {
    /// Data with few rows and heavy tails requires about 20 basis vectors.
    const MAX_BASIS_SIZE: usize = 64;
    let (runtime, size) = (changes.problem.runtime, systems.diagonals().0.len());
    let (row_count, alpha_count) = choose_rescaled_block_shape(size, changes.rows.len(), alphas.len());
    let blocks = split_range(0..changes.rows.len(), row_count).flat_map(|positions| {
        split_range(0..alphas.len(), alpha_count).map(move |indices| (positions.clone(), indices))
    });
    runtime.map(blocks, |(positions, alpha_indices)| {
        let rows: Vec<&InfluentialRow> = changes.rows[positions.clone()].iter().collect();
        let right_sides = systems.compute_right_sides(&rows)?;
        let (mut vectors, mut products) = systems.start_bases(&rows, &right_sides)?;
        let start =
            |i: usize| Subspace::new(systems, rows[i], &right_sides[i], &alphas[alpha_indices.clone()]);
        let mut subspaces = (0..rows.len()).map(start).collect::<Result<Vec<_>>>()?;
        let mut active: Vec<_> = subspaces.iter_mut().collect();
        for _ in 0..MAX_BASIS_SIZE {
            let tasks = active.iter_mut().zip(vectors.rows_mut()).enumerate();
            runtime.map(tasks, |(i, (subspace, vector))| {
                subspace.extend(vector, &products[i], changes.tolerance)
            })?;
            let unsolved: Vec<usize> = (0..active.len()).filter(|&i| !active[i].is_solved()).collect();
            if unsolved.is_empty() {
                break;
            }
            active.retain(|subspace| !subspace.is_solved());
            let previous = std::mem::replace(&mut vectors, Matrix::zeros(unsolved.len(), size)?);
            for (vector, &i) in vectors.rows_mut().zip(&unsolved) {
                vector.copy_from_slice(&previous[i]);
            }
            let rows: Vec<&InfluentialRow> = active.iter().map(|subspace| subspace.row).collect();
            products = systems.multiply_by_changes(&rows, &vectors)?;
        }
        runtime.map(positions.zip(&subspaces), |(position, subspace)| {
            consume(RowSolutions {
                position,
                first_alpha_index: alpha_indices.start,
                right_side: subspace.right_side,
                solutions: Some(&subspace.solutions).filter(|u| subspace.is_solved() && u.is_finite()),
            })
        })
    })?;
    Ok(())
}

/// The iteration for one row.
struct Subspace<'a, S> {
    systems: &'a S,
    row: &'a InfluentialRow,
    right_side: &'a [f64],
    /// `S`, one vector after another.
    basis: Vec<f64>,
    /// For each basis vector, its products with `P + C` and with `F`.
    products: Vec<f64>,
    /// `S' e`.
    projected_right_side: Vec<f64>,
    unsolved: Vec<ShiftState>,
    /// `u` for each shift that is solved.
    solutions: Matrix,
}

struct ShiftState {
    index: usize,
    shift: f64,
    /// Of `S' A S`.
    factor: PackedCholesky,
    /// The square of the largest relative error of `M` so far.
    model_error_square: f64,
}

impl<'a, S: RescaledSystems> Subspace<'a, S> {
    fn new(systems: &'a S, row: &'a InfluentialRow, right_side: &'a [f64], alphas: &[f64]) -> Result<Self> {
        let start = |(index, &alpha): (usize, &f64)| ShiftState {
            index,
            shift: systems.compute_shift(row, alpha),
            factor: PackedCholesky::default(),
            model_error_square: 0.0,
        };
        Ok(Self {
            systems,
            row,
            right_side,
            basis: Vec::new(),
            products: Vec::new(),
            projected_right_side: Vec::new(),
            unsolved: alphas.iter().enumerate().map(start).collect(),
            solutions: Matrix::zeros(alphas.len(), right_side.len())?,
        })
    }

    fn is_solved(&self) -> bool {
        self.unsolved.is_empty()
    }

    /// Adds `vector`, whose product with `C` is `change`, to the basis. Stores the solutions that are then within
    /// `tolerance`, and overwrites `vector` with the next one.
    fn extend(&mut self, vector: &mut [f64], change: &[f64], tolerance: f64) -> Result<()> {
        self.push(vector, change);
        let (galerkin_coefs, corrections) = self.compute_corrections(vector, change)?;
        let (rescaled_diagonal, _) = self.systems.diagonals();
        let basis = MatrixRef::new(&self.basis, self.projected_right_side.len());
        let (mut max_error_square, mut next_index) = (0.0, 0);
        self.unsolved.retain(|state| {
            let (coefs, correction) = (&galerkin_coefs[next_index], &corrections[next_index]);
            next_index += 1;
            let quadratic_form = dot(coefs, &self.projected_right_side) + dot(correction, self.right_side);
            let error_square = state.model_error_square
                * compute_weighted_square(correction, rescaled_diagonal)
                / self
                    .systems
                    .compute_reference_square(self.row, state.shift, quadratic_form);
            // A quotient that is negative or NaN ends the iteration too. The caller rejects or ignores such a solution.
            if error_square > tolerance * tolerance {
                if error_square > max_error_square {
                    max_error_square = error_square;
                    vector.copy_from_slice(correction);
                }
                return true;
            }
            let solution = &mut self.solutions[state.index];
            solution.copy_from_slice(correction);
            (0..coefs.len()).for_each(|k| axpy(solution, coefs[k], basis.row(k)));
            false
        });
        let scale = dot(vector, vector).sqrt().max(f64::MIN_POSITIVE).recip();
        map_in_place(vector, |value| value * scale);
        Ok(())
    }

    fn push(&mut self, vector: &[f64], change: &[f64]) {
        let (rescaled_diagonal, fixed_diagonal) = self.systems.diagonals();
        let start = self.products.len();
        self.basis.extend_from_slice(vector);
        self.products.extend_from_slice(change);
        self.products.extend_from_slice(vector);
        let (rescaled, fixed) = self.products[start..].split_at_mut(vector.len());
        zip2_in_place(rescaled, vector, rescaled_diagonal, |change, x, entry| {
            change + x * entry
        });
        zip_in_place(fixed, fixed_diagonal, |x, entry| x * entry);
        self.projected_right_side.push(dot(vector, self.right_side));
        let new_entries: Vec<f64> = self
            .products
            .chunks(vector.len())
            .map(|product| dot(product, vector))
            .collect();
        let mut row = vec![0.0; self.projected_right_side.len()];
        for state in &mut self.unsolved {
            state.combine_pairs(&new_entries, &mut row);
            state.factor.push(&mut row);
        }
    }

    /// `y` and `z` for each unsolved shift. Updates the errors of `M` from the last basis `vector` and its `change`.
    fn compute_corrections(&mut self, vector: &[f64], change: &[f64]) -> Result<(Matrix, Matrix)> {
        let (rescaled_diagonal, fixed_diagonal) = self.systems.diagonals();
        let (shift_count, basis_size) = (self.unsolved.len(), self.projected_right_side.len());
        let basis = MatrixRef::new(&self.basis, basis_size);
        let products = MatrixRef::new(&self.products, 2 * basis_size);
        let (full, no_prefetch) = (OutputPart::Full, &PrefetchQueue::default());

        let mut galerkin_coefs = Matrix::zeros(shift_count, basis_size)?;
        let mut pairs = Matrix::zeros(shift_count, 2 * basis_size)?;
        let mut corrections = Matrix::zeros(shift_count, vector.len())?;
        for (i, state) in self.unsolved.iter().enumerate() {
            galerkin_coefs[i].copy_from_slice(&self.projected_right_side);
            state.factor.solve(&mut galerkin_coefs[i]);
            for (pair, coef) in pairs[i].as_chunks_mut().0.iter_mut().zip(&galerkin_coefs[i]) {
                *pair = [-coef, -coef * state.shift];
            }
            corrections[i].copy_from_slice(self.right_side);
        }
        gemm_nn(corrections.view_mut(), pairs.view(), products, full, no_prefetch);

        // `model_error` is `(A - M) vector`. Its component along `vector` is in the subspace, and so is not an error.
        let (mean_change, mut model_error) = (self.systems.estimate_mean_change(self.row), change.to_vec());
        zip2_in_place(&mut model_error, vector, rescaled_diagonal, |change, x, entry| {
            change - mean_change * x * entry
        });
        let [rescaled_square, fixed_square] =
            [rescaled_diagonal, fixed_diagonal].map(|diagonal| compute_weighted_square(vector, diagonal));
        let (parallel_error, mut inverse_model) = (dot(&model_error, vector), vec![0.0; vector.len()]);
        for (state, correction) in self.unsolved.iter_mut().zip(corrections.rows_mut()) {
            let shift = state.shift;
            let compute_model =
                move |rescaled: f64, fixed: f64| (1.0 + mean_change) * rescaled + shift * fixed;
            zip2_in_place(
                &mut inverse_model,
                rescaled_diagonal,
                fixed_diagonal,
                |_, rescaled, fixed| compute_model(rescaled, fixed).recip(),
            );
            zip_in_place(correction, &inverse_model, |residual, inverse| residual * inverse);
            let error_square = compute_weighted_square(&model_error, &inverse_model)
                - parallel_error * parallel_error / compute_model(rescaled_square, fixed_square);
            state.model_error_square = (error_square / rescaled_square)
                .min(1.0)
                .max(state.model_error_square);
        }

        pairs.clear();
        gemm_nt(pairs.view_mut(), corrections.view(), products, full, no_prefetch);
        let mut projection_coefs = Matrix::zeros(shift_count, basis_size)?;
        for (i, (state, coefs)) in self.unsolved.iter().zip(projection_coefs.rows_mut()).enumerate() {
            state.combine_pairs(&pairs[i], coefs);
            state.factor.solve(coefs);
            map_in_place(coefs, |coef| -coef);
        }
        gemm_nn(
            corrections.view_mut(),
            projection_coefs.view(),
            basis,
            full,
            no_prefetch,
        );
        Ok((galerkin_coefs, corrections))
    }
}

impl ShiftState {
    /// Writes `S' A x`, given the `pairs` of inner products of `x` with [`Subspace::products`].
    fn combine_pairs(&self, pairs: &[f64], output: &mut [f64]) {
        for (entry, [rescaled, fixed]) in output.iter_mut().zip(pairs.as_chunks().0) {
            *entry = rescaled + self.shift * fixed;
        }
    }
}

/// A small Cholesky factor that grows by rows. A dependent row is skipped: its unknown is always 0.
#[derive(Default)]
struct PackedCholesky {
    /// The rows without their diagonal entries.
    lower: Vec<f64>,
    inverse_diagonal: Vec<f64>,
}

impl PackedCholesky {
    fn get_row(&self, i: usize) -> &[f64] {
        &self.lower[(i * i - i) / 2..][..i]
    }

    /// Appends a `row` of the matrix, up to its diagonal. Overwrites `row`.
    fn push(&mut self, row: &mut [f64]) {
        let (row, diagonal) = row.split_at_mut(self.inverse_diagonal.len());
        self.solve_lower(row);
        let pivot = diagonal[0] - row.iter().map(|entry| entry * entry).sum::<f64>();
        let is_independent = pivot > GRAM_ROUNDING * diagonal[0].abs();
        self.lower.extend_from_slice(row);
        self.inverse_diagonal
            .push(if is_independent { pivot.sqrt().recip() } else { 0.0 });
    }

    fn solve_lower(&self, x: &mut [f64]) {
        for (i, inverse) in self.inverse_diagonal.iter().enumerate() {
            let known: f64 = self.get_row(i).iter().zip(&*x).map(|(entry, x)| entry * x).sum();
            x[i] = (x[i] - known) * inverse;
        }
    }

    fn solve(&self, x: &mut [f64]) {
        self.solve_lower(x);
        for (i, inverse) in self.inverse_diagonal.iter().enumerate().rev() {
            x[i] *= inverse;
            let solved = x[i];
            x.iter_mut()
                .zip(self.get_row(i))
                .for_each(|(x, entry)| *x -= solved * entry);
        }
    }
}
