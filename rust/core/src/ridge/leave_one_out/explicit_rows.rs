//! Leave-one-out residuals of the explicit rows of a dual formulation, from its `Q`:
//!
//! ```text
//! r = Q (alpha b, z),        I - H = Q diag(alpha inv(Z Z' + alpha I), I) Q',
//! ```
//!
//! where `b` is the dual solution and `z` the part of the rotated target that is orthogonal to all columns. Neither
//! `r_i` nor `1 - h_i` is computed as a difference, so both stay accurate as the leverage approaches 1.

use super::standardized::{ScaleChanges, rescale_dual_terms};
use crate::kernels::{Matrix, MatrixRef, dot, sum};
use crate::linalg::{build_identity, copy_transposed, matmul, zip_in_place, zip2_in_place};
use crate::ridge::direct_solution::DirectSolution;
use crate::ridge::problem::{RidgeProblem, TargetAlphaPair};
use crate::ridge::shifted_system::ShiftedSystemSolver;
use crate::statistics::WeightedRows;
use crate::tolerances::ridge::{AMBIGUOUS_ZERO_MARGIN, MAX_ROUNDED_ZERO_SQUARE, MIN_ONE_MINUS_LEVERAGE};
use crate::{Result, Runtime};

pub(super) struct ExplicitRowResiduals<'a> {
    pub rows: &'a WeightedRows,
    /// For each row, the residual of each target-alpha pair.
    pub residuals: Matrix,
    /// For each row, the estimated relative error from rounding in `Q`. It is infinite where the quotient may be 0 / 0.
    pub relative_errors: Vec<f64>,
}

impl<'a> ExplicitRowResiduals<'a> {
    /// `pairs` are all `alphas` for the first target, then for the second, and so on. With `scale_changes`, all
    /// rows must be explicit.
    pub fn new(
        problem: &RidgeProblem,
        solution: &DirectSolution<'a>,
        pairs: &[TargetAlphaPair],
        alphas: &[f64],
        scale_changes: Option<&ScaleChanges>,
    ) -> Result<Self> {
        let Some((dual, Some(rotation))) = solution.dual.map(|dual| (dual, dual.rotation())) else {
            unreachable!("the caller passes a solution from a QR factorization or a kernel matrix")
        };
        let (runtime, solver, rows) = (problem.runtime, &solution.solver, &rotation.explicit_rows);
        let (penalized, row_count) = (dual.unpenalized_rank()..dual.rank(), rows.indices.len());
        // The terms of `r` and of `1 - h` from the orthogonal complement of the columns.
        let orthogonal_targets = dual.orthogonal_targets();
        let complement = dual.apply_q(
            rotation,
            build_identity(orthogonal_targets.column_count())?.view(),
            penalized.end,
        )?;
        let complement_residuals = matmul(orthogonal_targets, complement.view(), runtime)?;
        let mut complement_squares = vec![0.0; row_count];
        for k in 0..complement.row_count() {
            zip_in_place(&mut complement_squares, &complement[k], |sum, entry| {
                sum + entry * entry
            });
        }
        // The terms from the penalized rotated rows, without their factor alpha.
        let rotated_duals = solution.unknowns.view().block(0..pairs.len(), penalized.clone());
        let mut duals = dual.apply_q(rotation, rotated_duals, penalized.start)?;
        let basis = dual.apply_q(rotation, solver.compute_basis(runtime)?.view(), penalized.start)?;
        let explicit_basis = basis.view().block(0..basis.row_count(), 0..row_count);
        let mut inverse_diagonals = compute_inverse_diagonals(solver, explicit_basis, alphas, runtime)?;

        let mut relative_errors = vec![0.0; row_count];
        if let Some(changes) = scale_changes {
            let (rows, terms) = ((rows, penalized.start > 0), (&mut duals, &mut inverse_diagonals));
            for i in rescale_dual_terms(changes, rows, (solver, basis), alphas, terms)? {
                relative_errors[i] = 1.0;
            }
        }
        let denominators = compute_denominators(inverse_diagonals, alphas, &complement_squares, rows);
        let norm = |vector: &[f64]| dot(vector, vector).sqrt();
        let mut errors = vec![0.0; row_count];
        for (k, &TargetAlphaPair { target, alpha }) in pairs.iter().enumerate() {
            runtime.check_interrupt()?;
            let (values, denominators) = (&mut duals[k][..row_count], &denominators[k % alphas.len()]);
            zip2_in_place(
                values,
                &complement_squares,
                &complement_residuals[target],
                |dual, square, residual| {
                    if has_complement(square) {
                        residual + alpha * dual
                    } else {
                        dual
                    }
                },
            );
            let (dual_norm, target_norm) = (norm(rotated_duals.row(k)), problem.target_norm(target));
            let total_norm = norm(orthogonal_targets.row(target)) + alpha * dual_norm;
            zip_in_place(&mut errors, &complement_squares, |_, square| {
                f64::EPSILON
                    * if has_complement(square) {
                        total_norm
                    } else {
                        dual_norm
                    }
            });
            zip2_in_place(
                &mut errors,
                values,
                denominators,
                |error, numerator, denominator| {
                    let reference = numerator
                        .abs()
                        .max(denominator * target_norm)
                        .max(f64::MIN_POSITIVE);
                    if denominator > 0.0 {
                        error / reference
                    } else {
                        f64::INFINITY
                    }
                },
            );
            zip_in_place(&mut relative_errors, &errors, f64::max);
            zip_in_place(values, denominators, |numerator, denominator| {
                numerator / denominator
            });
        }
        let residuals = copy_transposed(duals.view().block(0..pairs.len(), 0..row_count))?;
        let max_ambiguous_square = (AMBIGUOUS_ZERO_MARGIN * f64::EPSILON * dual.estimate_condition_number())
            .powi(2)
            .min(MIN_ONE_MINUS_LEVERAGE);
        for (error, square) in relative_errors.iter_mut().zip(&complement_squares) {
            if (MAX_ROUNDED_ZERO_SQUARE..max_ambiguous_square).contains(square) {
                *error = f64::INFINITY;
            }
        }
        Ok(Self {
            rows,
            residuals,
            relative_errors,
        })
    }
}

/// For each alpha, the diagonal of the inverse of the system of `solver`, whose `basis` is given.
fn compute_inverse_diagonals(
    solver: &ShiftedSystemSolver,
    basis: MatrixRef,
    alphas: &[f64],
    runtime: &Runtime,
) -> Result<Matrix> {
    let mut diagonals = Matrix::zeros(alphas.len(), basis.column_count())?;
    runtime.map(diagonals.rows_mut().zip(alphas), |(diagonal, &alpha)| {
        diagonal.copy_from_slice(&solver.factorize_inner(alpha).compute_quadratic_forms(basis));
        Ok(())
    })?;
    Ok(diagonals)
}

/// Whether a row has a component in the orthogonal complement, given its `square`. If not, alpha cancels out of
/// `r_i / (1 - h_i)`.
#[inline(always)]
fn has_complement(square: f64) -> bool {
    square > MAX_ROUNDED_ZERO_SQUARE
}

/// For each alpha and row, `1 - h` times the square root of the weight, or 0 if that is a rounded zero.
fn compute_denominators(
    mut inverse_diagonals: Matrix,
    alphas: &[f64],
    complement_squares: &[f64],
    rows: &WeightedRows,
) -> Matrix {
    for (diagonal, &alpha) in inverse_diagonals.rows_mut().zip(alphas) {
        let max_rounded_zero = MAX_ROUNDED_ZERO_SQUARE * sum(diagonal);
        zip2_in_place(
            diagonal,
            complement_squares,
            &rows.sqrt_weights,
            |entry, square, sqrt_weight| {
                if has_complement(square) {
                    (square + alpha * entry) * sqrt_weight
                } else if entry > max_rounded_zero {
                    entry * sqrt_weight
                } else {
                    0.0
                }
            },
        );
    }
    inverse_diagonals
}
