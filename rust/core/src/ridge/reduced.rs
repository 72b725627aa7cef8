//! A least-squares problem with few rows and the same solutions: `A` and `B` with `A'A = G` and `A'B = X'(v Y)`.
//!
//! From the rows, they are the data itself or its triangular QR factor, and avoid the loss of precision in `G`. From moments
//! alone, `A` is a pivoted Cholesky factor of `G`, which gains no precision but removes negative curvature due to rounding.

use super::primal::Primal;
use super::problem::RidgeProblem;
use super::rank_revealing::RankRevealingFactor;
use super::tall_skinny_qr::{compute_tall_skinny_qr, copy_augmented_columns};
use crate::kernels::Matrix;
use crate::linalg::{build_matrix, copy_transposed};
use crate::statistics::TrainingSet;
use crate::tolerances::ridge::GRAM_ROUNDING;
use crate::{PenaltyFactors, Result, Runtime};

/// `A'` for `features`, which may be in any order, and `B'` for all targets.
pub(crate) fn compute_reduced_least_squares(
    set: &TrainingSet,
    features: &[u32],
    runtime: &Runtime,
) -> Result<(Matrix, Matrix)> {
    // With this penalty, scaling a column to a penalty of 1 gives it a norm of 1. The bounds exclude the other features.
    let mut penalty = PenaltyFactors::uniform(set.feature_count, 0.0, 0.0);
    penalty.l2.copy_from_slice(&set.mean_squares[..set.feature_count]);
    (penalty.lower, penalty.upper) = (vec![0.0; set.feature_count], vec![0.0; set.feature_count]);
    for &j in features {
        penalty.upper[j as usize] = f64::INFINITY;
    }
    let problem = RidgeProblem::new(set, &penalty, runtime)?;
    let (scaled_columns, targets) = if set.source.is_some() {
        reduce_rows(&problem)?
    } else {
        reduce_moments(&problem)?
    };
    let indices: Vec<_> = features
        .iter()
        .map(|j| problem.columns.binary_search(j))
        .collect();
    let columns = build_matrix(features.len(), targets.column_count(), |column, i| {
        indices[column].map_or(0.0, |k| scaled_columns[k][i] / problem.column_scale(k))
    })?;
    Ok((columns, targets))
}

fn reduce_rows(problem: &RidgeProblem) -> Result<(Matrix, Matrix)> {
    let rows = problem.set.select_weighted_rows(|_| true)?;
    let columns: Vec<usize> = (0..problem.column_count()).collect();
    let (intercept_count, row_count) = (usize::from(problem.set.fit_intercept), rows.indices.len());
    let size = intercept_count + columns.len();
    let width = size + problem.set.target_count;
    let (augmented, reduced_rows) = if row_count > size {
        // The first row of the triangular factor belongs to the intercept.
        (
            copy_transposed(compute_tall_skinny_qr(problem, &columns, &rows)?.view())?,
            intercept_count..size,
        )
    } else {
        let mut augmented = Matrix::zeros(width, row_count)?;
        copy_augmented_columns(problem, &columns, &rows, 0..row_count, augmented.view_mut())?;
        (augmented, 0..row_count)
    };
    let copy_columns = |range| Matrix::from_view(augmented.view().block(range, reduced_rows.clone()));
    Ok((copy_columns(intercept_count..size)?, copy_columns(size..width)?))
}

fn reduce_moments(problem: &RidgeProblem) -> Result<(Matrix, Matrix)> {
    let factor = RankRevealingFactor::from_gram(problem, Primal::new(problem)?.gram(), GRAM_ROUNDING)?;
    Ok((
        copy_transposed(factor.matrix.view())?,
        factor.compute_rotated_vectors(problem, problem.xy.view())?,
    ))
}
