//! Held-out mean squared errors.
//!
//! With `u = (w, -1)`, the error on a test set is `u' C u / total_weight + (d' u)^2`, where `C` holds its centered
//! cross-products and `d` its means minus the training means. Near a perfect fit the quadratic form cancels, and the error
//! is recomputed from the rows or from the factor or null space that the moments hold.

use crate::error::ensure;
use crate::kernels::{Matrix, MatrixRef, OutputPart, PrefetchQueue, dot, gemm_nn, split_range};
use crate::linalg::map_in_place;
use crate::statistics::{ModelBatch, Split, TrainingSet, compute_column_statistics};
use crate::{Fit, Moments, Result, Runtime, Solution};

/// An error below this fraction of the magnitude of its terms has fewer than ten correct digits.
const CANCELLATION_THRESHOLD: f64 = 1e-6;
/// Solutions that are scored by one matrix product.
const BATCH_SIZE: usize = 24;

pub(super) struct Scores {
    /// The weighted mean squared error of each solution.
    pub errors: Vec<f64>,
    /// The weighted variance of each target on the test rows.
    pub variances: Vec<f64>,
}

/// Scores a fit of `set` from the `test` moments of `split`.
pub(super) fn score_by_moments(
    set: &TrainingSet,
    fit: &Fit,
    split: &Split,
    test: &Moments,
    runtime: &Runtime,
) -> Result<Scores> {
    let sums = test.sums();
    check_test_weight(sums.total_weight, split)?;
    let solutions = pair_with_targets(fit);
    let compute_mean_difference =
        |j: usize| (sums.shift[j] - set.shift[j]) + (sums.shifted_mean[j] - set.shifted_mean[j]);
    let mut errors = Vec::new();
    let mut inaccurate_indices = Vec::new();
    for batch in solutions.chunks(BATCH_SIZE) {
        runtime.check_interrupt()?;
        let ModelBatch { columns, coefs, .. } = ModelBatch::from_solutions(set, batch)?;
        let mean_differences: Vec<f64> = columns
            .iter()
            .map(|&j| compute_mean_difference(j as usize))
            .collect();
        let deviations: Vec<f64> = columns
            .iter()
            .map(|&j| sums.compute_variance(j as usize).sqrt())
            .collect();
        let lower_products = multiply_by_strict_lower(coefs.view(), &sums.cross_products, &columns)?;
        for (k, &(target, _)) in batch.iter().enumerate() {
            let (coef, y_column) = (&coefs[k], set.feature_count + target);
            let (y_variance, xy) = (sums.compute_variance(y_column), &sums.cross_products[y_column]);
            let scaled_coef = coef.iter().zip(&deviations).map(|(w, deviation)| w * deviation);
            let xy_term: f64 = columns.iter().zip(coef).map(|(&j, w)| w * xy[j as usize]).sum();
            let diagonal_term: f64 = scaled_coef.clone().map(|term| term.powi(2)).sum();
            let residual_variance = y_variance
                + diagonal_term
                + 2.0 * (dot(coef, &lower_products[k]) - xy_term) / sums.total_weight;
            let residual_mean = compute_mean_difference(y_column) - dot(coef, &mean_differences);
            let error = residual_variance.max(0.0) + residual_mean.powi(2);
            let magnitude = y_variance.sqrt() + scaled_coef.map(f64::abs).sum::<f64>();
            if error < CANCELLATION_THRESHOLD * magnitude * magnitude {
                inaccurate_indices.push(errors.len());
            }
            errors.push(error);
        }
    }
    let inaccurate: Vec<_> = inaccurate_indices.iter().map(|&k| solutions[k]).collect();
    let has_test_rows = set.source.as_ref().is_some_and(|source| !source.is_synthetic());
    let recomputed_errors = if has_test_rows {
        compute_errors_by_rows(set, &inaccurate, split, sums.total_weight, runtime)?
    } else if test.conditioning().resolves_small_residuals() {
        let mean_differences: Vec<f64> = (0..sums.column_count()).map(compute_mean_difference).collect();
        compute_errors_accurately(test, &inaccurate, &mean_differences, runtime)?
    } else {
        Vec::new()
    };
    for (k, error) in inaccurate_indices.into_iter().zip(recomputed_errors) {
        errors[k] = error;
    }
    let variances = (set.feature_count..sums.column_count())
        .map(|j| sums.compute_variance(j))
        .collect();
    Ok(Scores { errors, variances })
}

/// Scores a fit of `set` from the test rows of `split`.
pub(super) fn score_by_rows(
    set: &TrainingSet,
    fit: &Fit,
    split: &Split,
    runtime: &Runtime,
) -> Result<Scores> {
    let (data, rows) = (&set.require_rows()?.data, split.test.index_set());
    let mut weights: Vec<f64> = rows
        .iter()
        .map(|i| data.weights.map_or(1.0, |weights| weights[i]))
        .collect();
    let total_weight = weights.iter().sum();
    check_test_weight(total_weight, split)?;
    map_in_place(&mut weights, |weight| weight / total_weight);
    let (y_statistics, _) = compute_column_statistics(&data.y, rows, MatrixRef::new(&weights, 1), runtime)?;
    let errors = compute_errors_by_rows(set, &pair_with_targets(fit), split, total_weight, runtime)?;
    Ok(Scores {
        errors,
        variances: y_statistics.variance,
    })
}

fn check_test_weight(total_weight: f64, split: &Split) -> Result<()> {
    ensure!(
        total_weight > 0.0,
        "the total weight of the test rows of fold {} is zero, so it cannot be scored",
        split.index
    );
    Ok(())
}

/// The `(target, solution)` pairs of a fit.
fn pair_with_targets(fit: &Fit) -> Vec<(usize, &Solution)> {
    let alpha_count = fit.solutions.len() / fit.y_mean.len();
    fit.solutions
        .iter()
        .enumerate()
        .map(|(k, solution)| (k / alpha_count, solution))
        .collect()
}

/// `coefs` times the strict lower triangle of `matrix`, restricted to the increasing `indices`.
fn multiply_by_strict_lower(coefs: MatrixRef, matrix: &Matrix, indices: &[u32]) -> Result<Matrix> {
    const PANEL_ROW_COUNT: usize = 48;
    let models = 0..coefs.row_count();
    let mut products = Matrix::zeros(models.len(), indices.len())?;
    let mut panel = Matrix::default();
    for positions in split_range(0..indices.len(), PANEL_ROW_COUNT) {
        panel.reshape(positions.len(), positions.end)?;
        for (row, k) in panel.rows_mut().zip(positions.clone()) {
            let source = &matrix[indices[k] as usize];
            row.iter_mut()
                .zip(&indices[..k])
                .for_each(|(entry, &j)| *entry = source[j as usize]);
            row[k..].fill(0.0);
        }
        let out = products.view_mut().block(models.clone(), 0..positions.end);
        gemm_nn(
            out,
            coefs.block(models.clone(), positions),
            panel.view(),
            OutputPart::Full,
            &PrefetchQueue::default(),
        );
    }
    Ok(products)
}

/// The error of each solution, by [`Moments::compute_sums_of_squares`].
fn compute_errors_accurately(
    test: &Moments,
    solutions: &[(usize, &Solution)],
    mean_differences: &[f64],
    runtime: &Runtime,
) -> Result<Vec<f64>> {
    let mut errors = Vec::new();
    for batch in solutions.chunks(BATCH_SIZE) {
        let mut vectors = Matrix::zeros(batch.len(), mean_differences.len())?;
        for (vector, (target, solution)) in vectors.rows_mut().zip(batch) {
            solution
                .columns
                .iter()
                .zip(&solution.values)
                .for_each(|(&j, &w)| vector[j as usize] = w);
            vector[test.feature_count() + target] = -1.0;
        }
        let squares = test.compute_sums_of_squares(&vectors, runtime)?;
        errors.extend(
            (0..batch.len())
                .map(|k| squares[k] / test.total_weight() + dot(&vectors[k], mean_differences).powi(2)),
        );
    }
    Ok(errors)
}

fn compute_errors_by_rows(
    set: &TrainingSet,
    solutions: &[(usize, &Solution)],
    split: &Split,
    total_weight: f64,
    runtime: &Runtime,
) -> Result<Vec<f64>> {
    /// Coefficients and residuals that are in memory at once.
    const MAX_BATCH_VALUE_COUNT: usize = 1 << 23;
    const MIN_BATCH_SIZE: usize = 8;
    let (data, rows) = (&set.require_rows()?.data, split.test.index_set());
    let batch_size = (MAX_BATCH_VALUE_COUNT / (set.feature_count + rows.len())).max(MIN_BATCH_SIZE);
    let mut errors = Vec::new();
    for batch in solutions.chunks(batch_size) {
        let sums = ModelBatch::from_solutions(set, batch)?.sum_squared_errors(rows, data.weights, runtime)?;
        errors.extend(sums.iter().map(|sum| sum / total_weight));
    }
    Ok(errors)
}
