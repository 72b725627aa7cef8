//! The sums of the row scores `weight * e^2` and of their squares, from which the mean and its standard error follow.
//!
//! A matrix of sums has one row for the scores and one for their squares. Its columns are the alphas of the first
//! target, then those of the second, and so on, and finally those of the mean over targets.

use std::sync::Mutex;

use crate::Result;
use crate::kernels::{IndexSet, Matrix, MatrixRef, allocate_zeroed, vectorize};
use crate::ridge::problem::RidgeProblem;
use crate::runtime::lock;

pub(super) struct Scores<'a> {
    weights: Option<&'a [f64]>,
    target_count: usize,
    alpha_count: usize,
    /// Scores are divided by this, so that their squares cannot overflow.
    scale: f64,
    sums: Matrix,
    /// For each row, the residual of each solution.
    residuals: Option<Mutex<Vec<f64>>>,
}

impl<'a> Scores<'a> {
    pub fn new(problem: &RidgeProblem<'a>, alpha_count: usize, keep_residuals: bool) -> Result<Self> {
        let (set, source) = (problem.set, problem.set.require_rows()?);
        let (row_count, target_count) = (source.data.shape().row_count, set.target_count);
        let mut residuals = None;
        if keep_residuals {
            let bytes = row_count as f64 * (target_count * alpha_count * size_of::<f64>()) as f64;
            problem.runtime.ensure_memory(
                bytes,
                "the leave-one-out residuals",
                "use fewer alphas, or pass cv=",
            )?;
            residuals = Some(Mutex::new(allocate_zeroed(
                row_count * target_count * alpha_count,
            )?));
        }
        let max_mean_square = problem
            .target_mean_squares
            .iter()
            .copied()
            .fold(f64::MIN_POSITIVE.sqrt(), f64::max);
        Ok(Self {
            weights: source.weights(),
            target_count,
            alpha_count,
            scale: max_mean_square * (set.total_weight / row_count as f64),
            sums: Matrix::zeros(2, (target_count + 1) * alpha_count)?,
            residuals,
        })
    }

    pub fn has_residuals(&self) -> bool {
        self.residuals.is_some()
    }

    /// Zero sums for the alphas at `alpha_indices`.
    pub fn allocate_sums(&self, alpha_indices: &[usize]) -> Result<Matrix> {
        Matrix::zeros(2, (self.target_count + 1) * alpha_indices.len())
    }

    /// Adds the scores of the selected `rows` to `sums`, and stores their `residuals` if those were requested.
    pub fn accumulate(
        &self,
        alpha_indices: &[usize],
        (rows, residuals): (IndexSet, MatrixRef),
        sums: &mut Matrix,
        is_selected: impl Fn(usize) -> bool,
    ) {
        let (solution_count, target_weight) = (
            self.target_count * alpha_indices.len(),
            1.0 / self.target_count as f64,
        );
        let mut row_scores = vec![0.0; sums.column_count()];
        let (score_sums, square_sums) = sums.row_pair_mut(0, 1);
        vectorize(
            #[inline(always)]
            || {
                for (i, row) in rows.iter().enumerate() {
                    let weight = self.weights.map_or(1.0, |weights| weights[row]) / self.scale;
                    if weight == 0.0 || !is_selected(row) {
                        continue;
                    }
                    let (by_solution, means) = row_scores.split_at_mut(solution_count);
                    by_solution
                        .iter_mut()
                        .zip(residuals.row(i))
                        .for_each(|(score, e)| *score = weight * e * e);
                    means.fill(0.0);
                    for by_alpha in by_solution.chunks(means.len()) {
                        means
                            .iter_mut()
                            .zip(by_alpha)
                            .for_each(|(mean, score)| *mean += target_weight * score);
                    }
                    for ((sum, square_sum), score) in
                        score_sums.iter_mut().zip(&mut *square_sums).zip(&row_scores)
                    {
                        *sum += score;
                        *square_sum += score * score;
                    }
                }
            },
        );
        if let Some(stored) = &self.residuals {
            let (mut stored, row_length) = (lock(stored), self.target_count * self.alpha_count);
            for (i, row) in rows.iter().enumerate().filter(|&(_, row)| is_selected(row)) {
                for (&residual, index) in residuals
                    .row(i)
                    .iter()
                    .zip(compute_solution_indices(alpha_indices, self.alpha_count))
                {
                    stored[row * row_length + index] = residual;
                }
            }
        }
    }

    /// Stores the `sums` over all rows for the alphas at `alpha_indices`.
    pub fn store_sums(&mut self, alpha_indices: &[usize], sums: &Matrix) {
        for (k, index) in compute_solution_indices(alpha_indices, self.alpha_count)
            .take(sums.column_count())
            .enumerate()
        {
            (self.sums[0][index], self.sums[1][index]) = (sums[0][k], sums[1][k]);
        }
    }

    /// The mean score of each solution over `row_count` rows, and the standard errors of all columns of the sums, from
    /// the `sample_count` rows of positive weight.
    pub fn summarize(&self, row_count: usize, sample_count: usize) -> (Vec<f64>, Vec<f64>) {
        let (n, m) = (row_count as f64, sample_count as f64);
        let compute_standard_error = |(sum, square_sum): (&f64, &f64)| {
            ((square_sum - sum * sum / m).max(0.0) * m / (m - 1.0)).sqrt() / n * self.scale
        };
        let means = self.sums[0][..self.target_count * self.alpha_count]
            .iter()
            .map(|sum| sum / n * self.scale);
        (
            means.collect(),
            self.sums[0]
                .iter()
                .zip(&self.sums[1])
                .map(compute_standard_error)
                .collect(),
        )
    }

    pub fn into_residuals(self) -> Option<Vec<f64>> {
        self.residuals.map(|values| std::mem::take(&mut *lock(&values)))
    }
}

/// The indices, among the solutions at `alpha_count` alphas, of those at `alpha_indices`, for targets 0, 1, 2 and so on.
pub(super) fn compute_solution_indices(
    alpha_indices: &[usize],
    alpha_count: usize,
) -> impl Iterator<Item = usize> {
    (0..).flat_map(move |target| {
        alpha_indices
            .iter()
            .map(move |index| target * alpha_count + index)
    })
}
