//! Ridge and least squares on columns whose rank is ambiguous, such as high powers of one variable.
//!
//! The singular values of such columns decay smoothly through the rounding level, so any rank cutoff discards
//! directions that fit y, and the exact optimum has coefficients so large that rounding them makes the predictions inaccurate.
//! Rounding adds about `sum_j (eps rms(x_j) w_j)^2` to the loss. This module minimizes the objective plus that term,
//! by a QR factorization of X stacked on the square root of the penalty, with no cutoff.

use super::problem::{RidgeProblem, TargetAlphaPair};
use super::tall_skinny_qr::compute_tall_skinny_qr;
use crate::cost_model::ridge::MAX_DOUBLE_DOUBLE_ROTATION_COUNT;
use crate::design::{DesignMatrix, Submatrix};
use crate::kernels::{IndexSet, Matrix, Order, dot, split_range};
use crate::linalg::{DoubleDouble, DoubleDoubleQr, update_qr_with_rows};
use crate::statistics::WeightedRows;
use crate::tolerances::ridge::{DOUBLE_DOUBLE_DAMPING, F64_DAMPING, RMS_ROUNDING};
use crate::{Result, Solution, Status};

/// An uncertified solution.
#[derive(Clone)]
pub(super) struct Candidate {
    pub solution: Solution,
    /// The objective on the rows, plus the expected cost of rounding to the precision of the input.
    pub objective: f64,
}

/// The damped solution of each pair.
pub(super) fn solve_damped(problem: &RidgeProblem, pairs: &[TargetAlphaPair]) -> Result<Vec<Candidate>> {
    let rows = problem.set.select_weighted_rows(|_| true)?;
    let mut alphas: Vec<f64> = pairs.iter().map(|pair| pair.alpha).collect();
    alphas.sort_by(f64::total_cmp);
    alphas.dedup();
    let column_count = problem.column_count();
    let rotation_count = (rows.indices.len() + alphas.len() * column_count)
        .saturating_mul(column_count * (column_count / 2 + problem.set.target_count));
    // Synthetic rows carry the rounding errors of the factorization that produced them, and the damping of a column that
    // was given in a narrower type exceeds the rounding errors of `f64`.
    let has_f64_column = problem
        .feature_set()
        .iter()
        .any(|j| problem.set.get_input_epsilon(j) == 0.0);
    let factor = if rotation_count <= MAX_DOUBLE_DOUBLE_ROTATION_COUNT
        && has_f64_column
        && !problem.set.require_rows()?.is_synthetic()
    {
        Factor::DoubleDouble(factorize_in_double_double(problem, &rows)?)
    } else {
        Factor::F64(compute_tall_skinny_qr(
            problem,
            &(0..column_count).collect::<Vec<_>>(),
            &rows,
        )?)
    };
    let mut coefs = Matrix::zeros(pairs.len(), column_count)?;
    for alpha in alphas {
        let solutions = factor.solve(problem, alpha)?;
        for (coef, pair) in coefs
            .rows_mut()
            .zip(pairs)
            .filter(|(_, pair)| pair.alpha == alpha)
        {
            coef.copy_from_slice(&solutions[pair.target]);
        }
    }
    evaluate_candidates(problem, pairs, &coefs)
}

/// Evaluates the row of `coefs` of each pair.
pub(super) fn evaluate_candidates(
    problem: &RidgeProblem,
    pairs: &[TargetAlphaPair],
    coefs: &Matrix,
) -> Result<Vec<Candidate>> {
    let source = problem.set.require_rows()?;
    let rows = IndexSet::all(source.data.shape().row_count);
    let squared_errors = problem.build_models(pairs, coefs.view())?.sum_squared_errors(
        rows,
        source.weights(),
        problem.runtime,
    )?;
    let build_candidate = |(k, &pair): (usize, &TargetAlphaPair)| {
        let loss = squared_errors[k] / problem.set.total_weight;
        let terms = coefs[k]
            .iter()
            .enumerate()
            .map(|(j, w)| (compute_sqrt_penalty(problem, j, pair.alpha, 0.0) * w).powi(2));
        let objective = (loss + terms.sum::<f64>()) / 2.0;
        // No objective is negative, so it bounds its own distance from the minimum.
        let solution = Solution {
            loss,
            ..problem.build_solution(pair, &coefs[k], Status::IllConditioned, objective, 1)
        };
        Candidate { solution, objective }
    };
    Ok(pairs.iter().enumerate().map(build_candidate).collect())
}

/// The square root of the penalty on column `k`, with at least `min_damping`.
fn compute_sqrt_penalty(problem: &RidgeProblem, k: usize, alpha: f64, min_damping: f64) -> f64 {
    let damping = min_damping.max(problem.set.get_input_epsilon(problem.columns[k] as usize) * RMS_ROUNDING);
    (damping * problem.norms[k].hypot(problem.mean_magnitude(k))).hypot(alpha.sqrt() * problem.l2[k].sqrt())
}

/// The QR factor of the intercept's column, if any, followed by X and y.
enum Factor {
    /// With X scaled to a penalty of 1.
    F64(Matrix),
    DoubleDouble(DoubleDoubleQr),
}

impl Factor {
    /// The coefficients of each target.
    fn solve(&self, problem: &RidgeProblem, alpha: f64) -> Result<Vec<Vec<f64>>> {
        let (intercept_count, column_count, targets) = (
            usize::from(problem.set.fit_intercept),
            problem.column_count(),
            0..problem.set.target_count,
        );
        let size = intercept_count + column_count;
        match self {
            Self::DoubleDouble(qr) => {
                let mut qr = qr.clone();
                for k in 0..column_count {
                    let mut row = vec![DoubleDouble::default(); size + targets.len()];
                    row[intercept_count + k] =
                        compute_sqrt_penalty(problem, k, alpha, DOUBLE_DOUBLE_DAMPING).into();
                    qr.append_row(&mut row);
                }
                problem.runtime.check_interrupt()?;
                Ok(targets
                    .map(|target| qr.solve(target).split_off(intercept_count))
                    .collect())
            }
            Self::F64(upper) => {
                let (mut upper, mut penalty) = (
                    Matrix::from_view(upper.view())?,
                    Matrix::zeros(upper.column_count(), column_count)?,
                );
                for k in 0..column_count {
                    penalty[intercept_count + k][k] =
                        compute_sqrt_penalty(problem, k, alpha, F64_DAMPING) * problem.column_scale(k);
                }
                update_qr_with_rows(&mut upper, penalty.view_mut(), problem.runtime)?;
                problem.runtime.map(targets, |target| {
                    let mut scaled = vec![0.0; size];
                    for k in (intercept_count..size).rev() {
                        scaled[k] = (upper[k][size + target] - dot(&upper[k][k + 1..size], &scaled[k + 1..]))
                            / upper[k][k];
                    }
                    Ok((0..column_count)
                        .map(|k| scaled[intercept_count + k] * problem.column_scale(k))
                        .collect())
                })
            }
        }
    }
}

/// Reads the values uncentered, because centering would round them.
fn factorize_in_double_double(problem: &RidgeProblem, rows: &WeightedRows) -> Result<DoubleDoubleQr> {
    const BLOCK_ROW_COUNT: usize = 256;
    let (data, intercept_count) = (
        &problem.set.require_rows()?.data,
        usize::from(problem.set.fit_intercept),
    );
    let (size, target_count) = (intercept_count + problem.column_count(), problem.set.target_count);
    let mut qr = DoubleDoubleQr::new(size, target_count);
    for range in split_range(0..rows.indices.len(), BLOCK_ROW_COUNT) {
        let mut values = Matrix::zeros(range.len(), size + target_count)?;
        let inputs: [(&dyn DesignMatrix, _, _); 2] = [
            (data.x.design(), problem.feature_set(), intercept_count),
            (&data.y, IndexSet::all(target_count), size),
        ];
        for (matrix, columns, start) in inputs {
            let submatrix = Submatrix {
                rows: rows.index_set().slice(range.clone()),
                columns,
                shift: &[],
            };
            let output = values
                .view_mut()
                .block(0..range.len(), start..start + columns.len());
            matrix.copy_submatrix(submatrix, &[], Order::RowMajor, output, problem.runtime)?;
        }
        for (row, &sqrt_weight) in values.rows_mut().zip(&rows.sqrt_weights[range]) {
            row[..intercept_count].fill(1.0);
            let weighted = row
                .iter()
                .map(|&value| DoubleDouble::from(value) * sqrt_weight.into());
            qr.append_row(&mut weighted.collect::<Vec<_>>());
        }
        problem.runtime.check_interrupt()?;
    }
    Ok(qr)
}
