//! The rank-revealing factor `R` of some columns, with `R' R` their Gram matrix, by pivoted Cholesky or pivoted QR.
//!
//! Columns are scaled to a penalty of 1. Unpenalized ones are eliminated first, and within each kind the one with the
//! largest remaining norm. So the rows of `R` are graded, and `R R'` is well conditioned after diagonal scaling however
//! ill conditioned the columns are (Demmel et al., 1999, "Computing the singular value decomposition with high relative
//! accuracy").
//!
//! A column is dependent once its remaining norm is within the rounding errors of the columns that were subtracted from
//! it. That test does not depend on any column's units.

use std::cell::OnceCell;

use super::problem::RidgeProblem;
use super::tall_skinny_qr::{compute_tall_skinny_qr, copy_augmented_columns};
use crate::Result;
use crate::kernels::{Matrix, MatrixRef, axpy, transpose};
use crate::linalg::{
    CholeskyFactor, HouseholderSequence, PivotedCholesky, build_matrix, copy_transposed, zip_in_place,
};
use crate::random::hash_to_uniform;
use crate::statistics::WeightedRows;

/// The random perturbations that are propagated through the elimination, to measure how rounding errors accumulate.
const PERTURBATION_COUNT: usize = 8;

pub(super) struct RankRevealingFactor {
    /// `R`. Its columns keep their order, so it is triangular only in the order of `pivots`.
    pub matrix: Matrix,
    pub pivots: Vec<usize>,
    /// The number of leading pivots that are unpenalized.
    pub unpenalized_rank: usize,
    /// The squared rounding error of each pivot.
    pivot_error_squares: Vec<f64>,
    pivot_block: OnceCell<CholeskyFactor>,
}

impl RankRevealingFactor {
    /// The factor of all columns, by a pivoted Cholesky factorization of `gram`, whose relative error is `gram_error`.
    pub fn from_gram(problem: &RidgeProblem, gram: MatrixRef, gram_error: f64) -> Result<Self> {
        let size = problem.column_count();
        let columns: Vec<usize> = (0..size).collect();
        let scales: Vec<f64> = (0..size).map(|k| problem.column_scale(k)).collect();
        let compute_error = |k: usize| {
            gram_error.sqrt().max(
                problem
                    .set
                    .compute_input_rank_tolerance(problem.columns[k] as usize),
            ) * problem.norms[k]
        };
        let mut pivoting = Pivoting::new(problem, &columns, size, compute_error)?;
        let mut cholesky = PivotedCholesky::new(build_matrix(size, size, |i, j| {
            gram.row(i)[j] * scales[i] * scales[j]
        })?)?;
        while let Some(pivot) = pivoting.select_pivot() {
            let rank = pivoting.factor.pivots.len();
            let mut schur_row = cholesky.take_pivot(pivot);
            schur_row[pivot] = pivoting.remaining_squares[pivot];
            let pivot_norm = schur_row[pivot].sqrt();
            pivoting.append_row(pivot, |j| schur_row[j] / pivot_norm, true);
            let row = &pivoting.factor.matrix[rank];
            cholesky.push_row(row, problem.runtime)?;
            zip_in_place(&mut pivoting.remaining_squares, row, |square, entry| {
                square - entry * entry
            });
        }
        Ok(pivoting.into_factor())
    }

    /// The factor of `columns` by a pivoted QR factorization, with its `Q`, and `Q' y` for each target.
    ///
    /// The first rows of `Q` are the `explicit_rows`. The `compressed_rows` are replaced by their triangular factor,
    /// which gives the other rows. An intercept is eliminated first, and has a reflector but no row in `R`.
    pub fn from_rows(
        problem: &RidgeProblem,
        columns: &[usize],
        explicit_rows: &WeightedRows,
        compressed_rows: &WeightedRows,
    ) -> Result<(Self, HouseholderSequence, Matrix)> {
        let (set, runtime) = (problem.set, problem.runtime);
        let (intercept_count, explicit_count) = (usize::from(set.fit_intercept), explicit_rows.indices.len());
        let size = intercept_count + columns.len();
        let has_compressed_rows = !compressed_rows.indices.is_empty() && size > 0;
        let row_count = explicit_count + if has_compressed_rows { size } else { 0 };
        let width = size + set.target_count;
        // The augmented matrix, transposed.
        let mut augmented = Matrix::zeros(width, row_count)?;
        let explicit_block = augmented.view_mut().block(0..width, 0..explicit_count);
        copy_augmented_columns(problem, columns, explicit_rows, 0..explicit_count, explicit_block)?;
        if has_compressed_rows {
            let triangular = compute_tall_skinny_qr(problem, columns, compressed_rows)?;
            transpose(
                augmented.view_mut().block(0..width, explicit_count..row_count),
                triangular.view(),
            );
        }
        let compute_error =
            |k: usize| set.compute_rank_tolerance(problem.columns[k] as usize) * problem.norms[k];
        let mut pivoting = Pivoting::new(problem, columns, row_count - intercept_count, compute_error)?;
        let mut reflectors = HouseholderSequence::new(size, row_count)?;
        if !columns.is_empty() && !has_compressed_rows {
            reflectors.sort_by_magnitude(&mut augmented, &explicit_rows.sqrt_weights);
        }
        if set.fit_intercept {
            reflectors.eliminate_column(&mut augmented, 0, runtime)?;
        }
        while let Some(pivot) = pivoting.select_pivot() {
            let row = intercept_count + pivoting.factor.pivots.len();
            let remaining_squares =
                reflectors.eliminate_column(&mut augmented, intercept_count + pivot, runtime)?;
            pivoting.append_row(pivot, |j| augmented[intercept_count + j][row], false);
            pivoting
                .remaining_squares
                .copy_from_slice(&remaining_squares[intercept_count..size]);
        }
        let targets = Matrix::from_view(augmented.view().block(size..width, intercept_count..row_count))?;
        Ok((pivoting.into_factor(), reflectors, targets))
    }

    /// The least ratio of a pivot, with the penalty at `alpha` added, to its rounding error.
    pub fn compute_min_pivot_ratio(&self, alpha: f64) -> f64 {
        let ratios =
            self.pivots
                .iter()
                .zip(&self.pivot_error_squares)
                .enumerate()
                .map(|(i, (&j, error_square))| {
                    let penalty = if i < self.unpenalized_rank { 0.0 } else { alpha };
                    (self.matrix[i][j].powi(2) + penalty) / error_square
                });
        ratios.fold(f64::INFINITY, f64::min).sqrt()
    }

    /// The transpose of the pivot columns of `R`, which is lower triangular. It is built on first use.
    pub fn get_pivot_block(&self) -> Result<&CholeskyFactor> {
        let Self { matrix, pivots, .. } = self;
        get_or_try_init(&self.pivot_block, || {
            let upper = build_matrix(pivots.len(), pivots.len(), |i, j| matrix[i][pivots[j]])?;
            copy_transposed(upper.view()).map(CholeskyFactor)
        })
    }

    /// `Q' r` from each row `X' r` of `products`, for a factor of all columns.
    pub fn compute_rotated_vectors(&self, problem: &RidgeProblem, products: MatrixRef) -> Result<Matrix> {
        let pivots = &self.pivots;
        let mut rotated = build_matrix(products.row_count(), pivots.len(), |row, i| {
            products.row(row)[pivots[i]] * problem.column_scale(pivots[i])
        })?;
        self.get_pivot_block()?
            .solve_lower(&mut rotated, problem.runtime)?;
        Ok(rotated)
    }
}

/// The pivot selection and the rank decisions that both factorizations share.
struct Pivoting {
    factor: RankRevealingFactor,
    is_penalized: Vec<bool>,
    /// The squared norm of each column after elimination by the pivots so far.
    remaining_squares: Vec<f64>,
    /// Whether a column is neither a pivot nor dependent.
    is_candidate: Vec<bool>,
    /// The first row holds each column's own rounding error, and the others the propagated perturbations.
    errors: Matrix,
    /// The sum of their squares, for each column.
    error_squares: Vec<f64>,
}

impl Pivoting {
    /// `compute_error` gives the rounding error of a column before scaling.
    fn new(
        problem: &RidgeProblem,
        columns: &[usize],
        max_rank: usize,
        compute_error: impl Fn(usize) -> f64,
    ) -> Result<Self> {
        let size = columns.len();
        let column_errors: Vec<f64> = columns
            .iter()
            .map(|&k| compute_error(k) * problem.column_scale(k))
            .collect();
        // The squares of a column's perturbations sum to about the square of its error.
        let amplitude = (3.0 / PERTURBATION_COUNT as f64).sqrt();
        let errors = build_matrix(1 + PERTURBATION_COUNT, size, |i, j| {
            column_errors[j]
                * if i == 0 {
                    1.0
                } else {
                    amplitude * hash_to_uniform(j * PERTURBATION_COUNT + i)
                }
        })?;
        Ok(Self {
            factor: RankRevealingFactor {
                matrix: Matrix::zeros(max_rank.min(size), size)?,
                pivots: Vec::new(),
                unpenalized_rank: 0,
                pivot_error_squares: Vec::new(),
                pivot_block: OnceCell::new(),
            },
            is_penalized: columns.iter().map(|&k| problem.l2[k] > 0.0).collect(),
            remaining_squares: columns.iter().map(|&k| problem.scaled_norm(k).powi(2)).collect(),
            is_candidate: vec![true; size],
            errors,
            error_squares: vec![0.0; size],
        })
    }

    /// The next pivot, if any column is still independent.
    fn select_pivot(&mut self) -> Option<usize> {
        self.error_squares.fill(0.0);
        for i in 0..=PERTURBATION_COUNT {
            zip_in_place(&mut self.error_squares, &self.errors[i], |sum, error| {
                sum + error * error
            });
        }
        let priority = |j: usize| (!self.is_penalized[j], self.remaining_squares[j]);
        let mut best = None;
        for j in 0..self.error_squares.len() {
            self.is_candidate[j] &= self.remaining_squares[j] > self.error_squares[j];
            if self.is_candidate[j] && best.is_none_or(|best| priority(j) > priority(best)) {
                best = Some(j);
            }
        }
        best.filter(|_| self.factor.pivots.len() < self.factor.matrix.row_count())
    }

    /// Appends the row of `R` whose entries `entry` gives.
    ///
    /// In a Gram matrix, the remainder of a dependent column is lost in its own square but may be resolved in its
    /// product with the pivot. If `is_from_gram`, such an entry is kept where it exceeds its rounding error and the
    /// rows stay graded.
    fn append_row(&mut self, pivot: usize, entry: impl Fn(usize) -> f64, is_from_gram: bool) {
        let (pivot_norm, error_squares) = (entry(pivot).abs(), &self.error_squares);
        let is_resolved = |j: usize| {
            let rounding_error = error_squares[j].sqrt() * error_squares[pivot].sqrt() / pivot_norm;
            (rounding_error..pivot_norm).contains(&entry(j).abs())
        };
        let row = &mut self.factor.matrix[self.factor.pivots.len()];
        for j in (0..row.len()).filter(|&j| self.is_candidate[j] || (is_from_gram && is_resolved(j))) {
            row[j] = entry(j);
        }
        for perturbation in self.errors.rows_mut().skip(1) {
            axpy(perturbation, -perturbation[pivot] / row[pivot], row);
        }
        self.is_candidate[pivot] = false;
        self.factor.pivots.push(pivot);
        self.factor.pivot_error_squares.push(self.error_squares[pivot]);
        self.factor.unpenalized_rank += usize::from(!self.is_penalized[pivot]);
    }

    fn into_factor(mut self) -> RankRevealingFactor {
        self.factor.matrix.truncate(self.factor.pivots.len(), usize::MAX);
        self.factor
    }
}

/// `OnceCell::get_or_try_init`, which is not stable.
pub(super) fn get_or_try_init<T>(cell: &OnceCell<T>, build: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = build()?;
    Ok(cell.get_or_init(|| value))
}
