//! Whether cross-products alone determine a fit, and the synthetic rows that replace the data where they do not.
//!
//! Each cross-product has a rounding error of about `eps * sqrt(C_ii C_jj)`. So a quadratic form in `C` has the
//! relative error `eps / lambda`, where `lambda` is the smallest eigenvalue of the correlation matrix of the non-constant
//! columns. Moments carry either a lower bound on `lambda` or a triangular factor.
//!
//! Bounds survive merging without a factorization: `C_a >= lambda_a diag(C_a)` for each part gives
//! `C >= sum_a lambda_a diag(C_a)`. A well-conditioned stream is therefore factored only when its sums of squares have
//! outgrown the last bound. The same holds for the basis columns of a [`NullSpace`], as long as the new rows satisfy its
//! dependencies and make no constant column vary.

use std::sync::Arc;

use super::conditioning::MIN_EIGENVALUE;
use super::correlations::{Correlations, compute_cholesky_factor};
use super::factor::{Factorization, Part, compute_factor, satisfies_dependencies, stack_rows};
use super::{CenteredSums, Conditioning, NullSpace};
use crate::design::{Dataset, DenseMatrix, FeatureMatrix};
use crate::kernels::{Matrix, axpy, dot, sum};
use crate::linalg::{CholeskyFactor, build_matrix, copy_transposed, map_in_place};
use crate::random::hash_to_uniform;
use crate::{Result, Runtime};

/// Below this `lambda` the solvers' own error estimates may call for rows, so they are given some.
const MIN_EIGENVALUE_WITHOUT_ROWS: f64 = 1e-4;

/// The conditioning of `total`, the merge of `parts`. If it is factored, its means are corrected to match the factor.
pub(super) fn verify(total: &mut CenteredSums, parts: &[Part], runtime: &Runtime) -> Result<Conditioning> {
    let parts: Vec<Part> = parts
        .iter()
        .copied()
        .filter(|part| part.sums.total_weight > 0.0)
        .collect();
    let bounds: Vec<_> = parts
        .iter()
        .map(|part| (part.sums, part.conditioning.get_bound()))
        .collect();
    let mut conditioning = Conditioning::from_bound(merge_bounds(total, &bounds));
    let is_factorable = parts.iter().all(Part::is_factorable);
    // Ill-conditioned parts seldom merge into moments that are not, and factoring shows it if they do.
    let expects_factor = is_factorable && parts.iter().any(is_probably_ill_conditioned);
    if conditioning.is_unverified() && !expects_factor {
        conditioning = verify_cross_products(total, runtime)?;
    }
    if !(conditioning.is_unverified() && is_factorable) {
        return Ok(conditioning);
    }
    match inherit_null_space(total, &parts, runtime)? {
        Some(null_space) => Ok(Conditioning::Singular(null_space)),
        None => verify_by_factoring(total, &parts, runtime),
    }
}

/// The indicators of a categorical column sum to a constant, unless some rows have no level.
fn is_probably_ill_conditioned(part: &Part) -> bool {
    matches!(
        part.conditioning,
        Conditioning::Singular(_) | Conditioning::Factored(_)
    ) || part
        .rows
        .is_some_and(|(data, _)| data.shape().categorical_column_count > 0)
}

/// The null space of the part that bounds `lambda` best, if it is also that of `total`. The means of the dependent columns
/// are then corrected to match it.
fn inherit_null_space(
    total: &mut CenteredSums,
    parts: &[Part],
    runtime: &Runtime,
) -> Result<Option<NullSpace>> {
    let candidates = parts.iter().enumerate().filter_map(|(index, part)| {
        let null_space = part.conditioning.null_space()?;
        Some((
            merge_bounds(total, &[(part.sums, null_space.min_eigenvalue)]),
            index,
            null_space,
        ))
    });
    let best = candidates
        .filter(|candidate| candidate.0 >= MIN_EIGENVALUE)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let Some((min_eigenvalue, index, null_space)) = best else {
        return Ok(None);
    };
    let mut other_parts = parts.to_vec();
    let reference = other_parts.remove(index).sums;
    if !satisfies_dependencies((reference, null_space), &other_parts, total, runtime)? {
        return Ok(None);
    }
    let differences = build_matrix(1, total.column_count(), |_, j| {
        reference.compute_mean_difference(total, j)
    })?;
    let mut corrected = Matrix::from_view(differences.view())?;
    null_space.enforce_dependencies(&mut corrected, runtime)?;
    for &j in &null_space.dependent_columns {
        total.shifted_mean[j] += corrected[0][j] - differences[0][j];
    }
    Ok(Some(NullSpace {
        min_eigenvalue,
        ..null_space.try_clone()?
    }))
}

/// The most compact conditioning that a factorization of the rows of `parts` shows.
fn verify_by_factoring(total: &mut CenteredSums, parts: &[Part], runtime: &Runtime) -> Result<Conditioning> {
    let Factorization {
        factor,
        basis_triangle,
        exact_dependencies,
        mean_corrections,
    } = compute_factor(total, parts, runtime)?;
    if !factor.is_finite() {
        return Ok(Conditioning::Unverified);
    }
    axpy(&mut total.shifted_mean, 1.0, &mean_corrections);
    if let Some((dependent_columns, vectors)) = exact_dependencies
        && dependent_columns.len() < factor.row_count()
        && let Conditioning::Bounded(min_eigenvalue) =
            Conditioning::from_bound(estimate_min_eigenvalue(&basis_triangle, runtime)?)
    {
        return Ok(if dependent_columns.is_empty() {
            Conditioning::Bounded(min_eigenvalue)
        } else {
            Conditioning::Singular(NullSpace {
                dependent_columns,
                vectors,
                min_eigenvalue,
            })
        });
    }
    Ok(Conditioning::Factored(factor))
}

/// Like [`verify`], but keeps the rows if they are fewer than the columns.
pub(super) fn verify_or_defer(
    total: &mut CenteredSums,
    parts: &[Part],
    runtime: &Runtime,
) -> Result<Conditioning> {
    if total.row_count > total.column_count()
        || total.total_weight == 0.0
        || !parts.iter().all(Part::is_factorable)
    {
        return verify(total, parts, runtime);
    }
    stack_rows(total, parts, runtime).map(Conditioning::Deferred)
}

/// The bound on `lambda` that follows from the `bounds` of some of the parts.
fn merge_bounds(total: &CenteredSums, bounds: &[(&CenteredSums, f64)]) -> f64 {
    let column_bounds = (0..total.column_count())
        .filter(|&j| total.cross_products[j][j] > 0.0)
        .map(|j| {
            let terms = bounds
                .iter()
                .map(|(sums, bound)| bound * sums.cross_products[j][j]);
            terms.sum::<f64>() / total.cross_products[j][j]
        });
    column_bounds.fold(1.0, f64::min)
}

/// What a Cholesky factorization of the cross-products shows.
pub(super) fn verify_cross_products(sums: &CenteredSums, runtime: &Runtime) -> Result<Conditioning> {
    let correlations = Correlations::new(sums);
    if correlations.columns.is_empty() {
        return Ok(Conditioning::Bounded(1.0));
    }
    let indices: Vec<usize> = (0..correlations.columns.len()).collect();
    if sums.row_count > correlations.columns.len()
        && let Some(triangle) = CholeskyFactor::factorize(correlations.to_matrix(&indices)?, runtime)?
    {
        return Ok(Conditioning::from_bound(estimate_min_eigenvalue(
            &triangle, runtime,
        )?));
    }
    Ok(Conditioning::Unverified)
}

/// Two steps of inverse iteration on `L L'`. The result is 0 or NaN if they overflow.
fn estimate_min_eigenvalue(triangle: &CholeskyFactor, runtime: &Runtime) -> Result<f64> {
    let mut vector = build_matrix(1, triangle.0.row_count(), |_, j| hash_to_uniform(j))?;
    let mut squares = [0.0; 2];
    for square in &mut squares {
        triangle.solve(&mut vector, runtime)?;
        *square = dot(&vector[0], &vector[0]);
    }
    Ok((squares[0] / squares[1]).sqrt())
}

/// See [`Moments::synthesize_rows`](crate::Moments::synthesize_rows).
pub(super) fn synthesize_rows(
    sums: &CenteredSums,
    conditioning: &Conditioning,
    fit_intercept: bool,
    runtime: &Runtime,
) -> Result<Option<Dataset<'static>>> {
    let mut columns = match conditioning {
        Conditioning::Unverified => return Ok(None),
        Conditioning::Factored(rows) | Conditioning::Deferred(rows) => append_zero_row(rows)?,
        Conditioning::Singular(null_space) => {
            append_zero_row(&compute_cholesky_factor(sums, Some(null_space), runtime)?)?
        }
        Conditioning::Bounded(bound) => {
            let variance_fraction = if fit_intercept {
                1.0
            } else {
                compute_min_variance_fraction(sums)
            };
            if bound * variance_fraction >= MIN_EIGENVALUE_WITHOUT_ROWS {
                return Ok(None);
            }
            append_zero_row(&compute_cholesky_factor(sums, None, runtime)?)?
        }
    };
    // The Householder reflection that maps the zero row to the constant direction gives columns that sum to zero.
    let row_count = columns.column_count();
    let (unit, scale) = (
        (row_count as f64).sqrt().recip(),
        (row_count as f64).sqrt() / sums.total_weight.sqrt(),
    );
    for (column, shifted_mean) in columns.rows_mut().zip(&sums.shifted_mean) {
        let last = unit * sum(column);
        let correction = if row_count > 1 {
            last * unit / (1.0 - unit)
        } else {
            0.0
        };
        map_in_place(column, |value| (value - correction) * scale + shifted_mean);
        column[row_count - 1] = last * scale + shifted_mean;
    }
    let (columns, feature_count) = (Arc::new(columns), sums.feature_count());
    let [x, y] = [0..feature_count, feature_count..sums.column_count()].map(|range| {
        DenseMatrix::from_deviations(columns.clone(), range.clone(), sums.shift[range].to_vec())
    });
    Ok(Some(
        Dataset::new(FeatureMatrix::Dense(x), y, None)?.with_epsilons(sums.epsilons.clone())?,
    ))
}

/// The transpose of `factor` with a zero row appended to it.
fn append_zero_row(factor: &Matrix) -> Result<Matrix> {
    let mut columns = Matrix::zeros(factor.column_count(), factor.row_count() + 1)?;
    let leading = columns
        .view_mut()
        .block(0..factor.column_count(), 0..factor.row_count());
    leading.copy_from(copy_transposed(factor.view())?.view());
    Ok(columns)
}

/// The smallest ratio of a column's variance to its mean square, by which omitting the intercept lowers the bound.
fn compute_min_variance_fraction(sums: &CenteredSums) -> f64 {
    let fractions = (0..sums.column_count()).map(|j| {
        let (variance, mean) = (sums.compute_variance(j), sums.shift[j] + sums.shifted_mean[j]);
        if mean == 0.0 {
            1.0
        } else {
            variance / (variance + mean * mean)
        }
    });
    fractions.fold(1.0, f64::min)
}
