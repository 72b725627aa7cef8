//! The preconditioner of the [Newton-CG](super::newton_cg) step: an approximate inverse of the objective's Hessian.
//!
//! It eliminates the intercepts, which centers the columns, and treats the predictors as independent. Within a predictor it
//! uses the diagonal, or a block from a sample of the rows. The result is projected off the [shifts](super::softmax) of a
//! softmax, whose eigenvalues would be the smallest.

use std::sync::Arc;

use super::rows::{ColumnMoments, HessianOperator};
use super::softmax::{center_intercepts, center_smooth_columns};
use crate::kernels::{Matrix, MatrixRef, axpy, dot};
use crate::linalg::{CholeskyFactor, zip_in_place, zip2_in_place};
use crate::penalty::ScalarPenalty;
use crate::tolerances::glm::MIN_PRECONDITIONER_FRACTION;
use crate::{Result, Runtime};

pub(super) struct Preconditioner<'a> {
    terms: &'a [ScalarPenalty],
    has_intercept: bool,
    /// The diagonal of the loss's Hessian with the intercepts eliminated, in the order of a coefficient vector.
    pub diagonal: Vec<f64>,
    /// The means that centering subtracts; zeros without an intercept.
    means: Vec<f64>,
    /// The factor of each predictor's block, if those replace the diagonal.
    pub blocks: Option<Arc<[CholeskyFactor]>>,
}

impl<'a> Preconditioner<'a> {
    /// The diagonal preconditioner, as the product of a factor for each predictor and one for each column. That is exact for one
    /// predictor. No predictor's curvature counts as less than `min_curvature`.
    pub fn new(
        moments: ColumnMoments,
        mut predictor_curvatures: Vec<f64>,
        terms: &'a [ScalarPenalty],
        has_intercept: bool,
        min_curvature: f64,
    ) -> Self {
        let ColumnMoments {
            mut means,
            mean_squares: mut variances,
        } = moments;
        if !has_intercept {
            means.fill(0.0);
        }
        zip_in_place(&mut variances, &means, |square, mean| {
            (square - mean * mean).max(MIN_PRECONDITIONER_FRACTION * square)
        });
        let mut diagonal = Vec::with_capacity(terms.len() + predictor_curvatures.len());
        for curvature in &mut predictor_curvatures {
            *curvature = curvature.max(min_curvature);
            diagonal.extend(variances.iter().map(|variance| variance * *curvature));
        }
        diagonal.append(&mut predictor_curvatures);
        Self {
            terms,
            has_intercept,
            diagonal,
            means,
            blocks: None,
        }
    }

    /// Computes the blocks from `row_count` rows each. They stay as they are if one cannot be factored.
    pub fn update_blocks(
        &mut self,
        operator: &HessianOperator,
        row_count: usize,
        runtime: &Runtime,
    ) -> Result<()> {
        /// A sample can miss the few rows of a rare column, so an entry is at least this fraction of the diagonal's.
        const MIN_DIAGONAL_FRACTION: f64 = 0.2;
        let (size, mut blocks) = (self.means.len(), Vec::new());
        for (l, weights) in operator.iterate_predictor_weights().enumerate() {
            let mut block = operator.sample_gram(weights, row_count, runtime)?;
            // The Gram matrix of the columns minus `means`, from that of the columns and their sums.
            let (total, mut sums) = (block[size][size], block[size][..size].to_vec());
            axpy(&mut sums, -0.5 * total, &self.means);
            block.truncate(size, size);
            for (j, row) in block.rows_mut().enumerate() {
                let (k, mean, column_sum) = (l * size + j, self.means[j], sums[j]);
                let floor = MIN_PRECONDITIONER_FRACTION * row[j];
                zip2_in_place(row, &sums, &self.means, |entry, other_sum, other_mean| {
                    entry - mean * other_sum - column_sum * other_mean
                });
                let entry = row[j].max(MIN_DIAGONAL_FRACTION * self.diagonal[k]) + floor + self.terms[k].l2;
                row[j] = if entry > 0.0 { entry } else { 1.0 };
            }
            let Some(factor) = CholeskyFactor::factorize(block, runtime)? else {
                return Ok(());
            };
            blocks.push(factor);
        }
        self.blocks = Some(blocks.into());
        Ok(())
    }

    /// The inverse of the diagonal with the L2 terms, and zero where `is_free` is false of a coefficient.
    pub fn invert_diagonal(&self, is_free: impl Fn(usize) -> bool) -> Vec<f64> {
        let invert = |(k, (entry, term)): (usize, (&f64, &ScalarPenalty))| {
            if is_free(k) && entry + term.l2 >= f64::MIN_POSITIVE {
                (entry + term.l2).recip()
            } else {
                0.0
            }
        };
        self.diagonal
            .iter()
            .zip(self.terms)
            .enumerate()
            .map(invert)
            .collect()
    }

    /// [`Self::apply`] without centering and blocks.
    pub fn apply_diagonal(
        &self,
        residual: &[f64],
        inverse_diagonal: &[f64],
        smooth_columns: &[usize],
    ) -> Vec<f64> {
        let (size, mut result) = (self.terms.len(), residual.to_vec());
        let (coefs, intercepts) = result.split_at_mut(size);
        zip_in_place(coefs, inverse_diagonal, |value, inverse| value * inverse);
        center_smooth_columns(coefs, intercepts.len(), smooth_columns);
        zip_in_place(intercepts, &self.diagonal[size..], |value, entry| {
            if self.has_intercept { value / entry } else { 0.0 }
        });
        result
    }

    /// The preconditioned `residual`, on the coefficients where `inverse_diagonal` is not zero. `smooth_columns` are the
    /// positions of the columns whose shifts are projected out.
    pub fn apply(
        &self,
        residual: &[f64],
        inverse_diagonal: &[f64],
        smooth_columns: &[usize],
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        let (size, mut result) = (self.means.len(), residual.to_vec());
        let (coefs, intercepts) = result.split_at_mut(self.terms.len());
        for (l, &intercept_residual) in intercepts.iter().enumerate() {
            let (values, inverses) = (
                &mut coefs[l * size..][..size],
                &inverse_diagonal[l * size..][..size],
            );
            let Some(blocks) = &self.blocks else {
                zip2_in_place(values, &self.means, inverses, |value, mean, inverse| {
                    (value - mean * intercept_residual) * inverse
                });
                continue;
            };
            let mask = |value: f64, inverse: f64| if inverse > 0.0 { value } else { 0.0 };
            zip2_in_place(values, &self.means, inverses, |value, mean, inverse| {
                mask(value - mean * intercept_residual, inverse)
            });
            let mut solution = Matrix::from_view(MatrixRef::new(values, 1))?;
            blocks[l].solve(&mut solution, runtime)?;
            zip2_in_place(values, &solution[0], inverses, |_, value, inverse| {
                mask(value, inverse)
            });
        }
        center_smooth_columns(coefs, intercepts.len(), smooth_columns);
        for (l, intercept) in intercepts.iter_mut().enumerate() {
            let centered = *intercept / self.diagonal[self.terms.len() + l];
            *intercept = if self.has_intercept {
                centered - dot(&self.means, &coefs[l * size..])
            } else {
                0.0
            };
        }
        center_intercepts(intercepts);
        Ok(result)
    }
}
