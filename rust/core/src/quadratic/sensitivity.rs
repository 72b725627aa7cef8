//! How far the rounding error of a gradient can move the fitted values of typical rows.
//!
//! The KKT conditions are checked to a tolerance relative to the weighted norm of y. That certifies nothing along a
//! direction `d` of the coefficients whose fitted values `X d` have a tiny weighted norm, and nothing about rows that add
//! almost nothing to that norm. A gradient error `e` moves the solution by `e / |X d|^2` along the direction of least
//! curvature. Inverse iteration on the Gram matrix finds that direction, and `X d` is computed from the rows and measured
//! both in the weighted norm and on an unweighted sample.

use std::ops::Range;

use super::cholesky::{FactorColumn, UpdatableCholesky};
use super::hessian::Hessian;
use super::iterate::Iterate;
use super::model::QuadraticModel;
use super::squared_loss::SquaredLoss;
use super::termination::SolveReport;
use crate::cost_model::path::MAX_UNDECIDED_COLUMN_COUNT;
use crate::design::Submatrix;
use crate::kernels::{IndexSet, Matrix, MatrixRef, Order, norm, split_range};
use crate::linalg::{build_matrix, map_in_place};
use crate::penalty::{Member, Penalty};
use crate::random::hash_to_uniform;
use crate::statistics::TrainingSet;
use crate::tolerances::{
    DOMINANCE_RATIO, MAX_ACCURATE_FIT_ERROR, MAX_HARMLESS_VIOLATION, MAX_SILENT_FIT_ERROR,
    MIN_GRAM_SINGULAR_VALUE, MIN_REGULARIZING_L2, NULL_DIRECTION_ERROR, SINGULAR_MATRIX_DAMPING,
    TIE_TOLERANCE,
};
use crate::{Result, Runtime};

/// Whether a few rows account for nearly all of the weight, or of the weighted norm of `targets`.
pub(crate) fn has_dominant_rows(set: &TrainingSet, targets: Range<usize>) -> Result<bool> {
    const SAMPLE_SIZE: usize = 31;
    let Some(source) = &set.source else {
        return Ok(false);
    };
    // A fold's own weights would cost a vector over all rows, and medians hardly depend on the fold.
    let (weights, row_count) = (source.data.weights, source.data.shape().row_count);
    if let Some(scale) = source.synthetic_row_scale {
        return Ok(scale < DOMINANCE_RATIO);
    }
    let rows = sample_rows(row_count, weights, SAMPLE_SIZE);
    let relative_weight = weights.map_or(1.0, |weights| {
        compute_median(rows.iter().map(|&i| weights[i as usize]).collect()) / set.total_weight
            * row_count as f64
    });
    let target_norm = norm(
        targets
            .clone()
            .map(|target| set.mean_squares[set.feature_count + target].sqrt()),
    );
    let relative_target = compute_typical_deviation(read_targets(set, targets, &rows)?.view())
        .map_or(1.0, |deviation| deviation / target_norm);
    Ok(relative_weight.sqrt() * relative_target.min(1.0) < DOMINANCE_RATIO)
}

/// Checks solutions by their [`Sensitivity`], and caches the last estimate while the columns stay the same.
#[derive(Default)]
pub(super) struct SensitivityEstimator {
    cache: Option<(Vec<u32>, Sensitivity)>,
}

impl SensitivityEstimator {
    /// Whether the converged `report`, at which `iterate` is, must be solved again by QR. If all its uncertain groups are
    /// free and there are `factored_count` free groups, the Newton step has found them well conditioned.
    pub fn requires_qr<M: QuadraticModel, P: Penalty>(
        &mut self,
        iterate: &Iterate<M, P>,
        hessian: Hessian,
        report: &SolveReport,
        factored_count: usize,
        runtime: &Runtime,
    ) -> Result<bool> {
        let Some(loss) = hessian.rows() else {
            return Ok(false);
        };
        let groups = find_uncertain_groups(iterate, report, loss.has_dominant_rows);
        let is_checked = || {
            report.termination.meets_kkt_conditions()
                && P::IS_SEPARABLE
                && groups
                    .iter()
                    .all(|&group| iterate.terms[group].is_free(iterate.coef[group]))
                && iterate.find_free_groups().len() == factored_count
        };
        if groups.is_empty() || (!loss.has_dominant_rows && is_checked()) {
            return Ok(false);
        }
        let magnitude = iterate.compute_magnitude();
        Ok(self
            .estimate_sensitivities(iterate, hessian, &groups, report, runtime)?
            .iter()
            .any(|sensitivity| {
                (sensitivity.dependence_threshold..MIN_GRAM_SINGULAR_VALUE)
                    .contains(&sensitivity.singular_value)
                    || sensitivity.bound_fit_error(report.kkt_tolerance, 0.0, magnitude)
                        > MAX_ACCURATE_FIT_ERROR * sensitivity.typical_target
            }))
    }

    /// Whether rounding leaves the fitted value of a typical row undetermined, after QR or without it.
    pub fn is_unresolved<M: QuadraticModel, P: Penalty>(
        &mut self,
        iterate: &Iterate<M, P>,
        hessian: Hessian,
        report: &SolveReport,
        is_from_qr: bool,
        runtime: &Runtime,
    ) -> Result<bool> {
        let groups = find_uncertain_groups(
            iterate,
            report,
            hessian.rows().is_some_and(|loss| loss.has_dominant_rows),
        );
        let magnitude = iterate.compute_magnitude();
        // QR is backward stable: it perturbs the columns and y, so only the residual scales the error of a gradient.
        let (gradient_error, residual_error) = if is_from_qr {
            (
                f64::EPSILON * report.squared_residuals.iter().sum::<f64>().sqrt(),
                f64::EPSILON * magnitude,
            )
        } else {
            (report.gradient_rounding, 0.0)
        };
        Ok(self
            .estimate_sensitivities(iterate, hessian, &groups, report, runtime)?
            .iter()
            .any(|sensitivity| {
                sensitivity.bound_fit_error(gradient_error, residual_error, magnitude)
                    > MAX_SILENT_FIT_ERROR * sensitivity.typical_target
            }))
    }

    /// One estimate along each column's own direction over tasks, where the L1 term has no curvature, and for several
    /// tasks a second one across them. The columns of a group count as free to move independently, which is conservative.
    /// The result is empty without rows, or for too many columns.
    fn estimate_sensitivities<M: QuadraticModel, P: Penalty>(
        &mut self,
        iterate: &Iterate<M, P>,
        hessian: Hessian,
        groups: &[usize],
        report: &SolveReport,
        runtime: &Runtime,
    ) -> Result<Vec<Sensitivity>> {
        let Some(loss) = hessian
            .rows()
            .filter(|_| (1..=2 * MAX_UNDECIDED_COLUMN_COUNT).contains(&iterate.count_columns(groups)))
        else {
            return Ok(Vec::new());
        };
        let members: Vec<(usize, Member)> = groups
            .iter()
            .flat_map(|&group| {
                iterate
                    .penalty
                    .iterate_members(group)
                    .map(move |member| (group, member))
            })
            .collect();
        let indices: Vec<usize> = members.iter().map(|(_, member)| member.index).collect();
        let columns: Vec<u32> = indices
            .iter()
            .map(|&index| loss.columns.columns()[index])
            .collect();
        let l2_terms: Vec<f64> = members
            .iter()
            .map(|&(group, member)| iterate.terms[group].l2 * member.scale.powi(2))
            .collect();
        let is_cacheable = iterate.task_count() == 1 && l2_terms.iter().all(|&l2| l2 == 0.0);
        if let Some((_, sensitivity)) = self
            .cache
            .as_ref()
            .filter(|cache| is_cacheable && cache.0 == columns)
        {
            return Ok(vec![*sensitivity]);
        }
        let gram = hessian.compute_block(&indices, runtime)?;
        let measure = |curvatures: &[f64], directions: Matrix| {
            let min_term_magnitude = iterate.compute_min_term_magnitude();
            Sensitivity::measure(
                loss,
                &columns,
                (gram.view(), curvatures),
                directions.view(),
                min_term_magnitude,
                runtime,
            )
        };
        let coef_norms = iterate.compute_norms_over_tasks(&iterate.coef);
        let gradient_norms = iterate.compute_norms_over_tasks(&report.negative_gradients);
        let radial_directions = build_matrix(iterate.task_count(), indices.len(), |task, k| {
            let (index, position) = (indices[k], task * iterate.column_count() + indices[k]);
            if coef_norms[index] != 0.0 {
                iterate.coef[position] / coef_norms[index]
            } else if gradient_norms[index] != 0.0 {
                report.negative_gradients[position] / gradient_norms[index]
            } else {
                f64::from(task == 0)
            }
        })?;
        let mut estimates = vec![measure(&l2_terms, radial_directions)?];
        if iterate.task_count() > 1 {
            let group_norms = iterate.compute_coef_norms();
            let compute_curvature = |(&(group, member), l2): (&(usize, Member), &f64)| {
                let (l1, limit) = (
                    iterate.terms[group].l1,
                    iterate.column_norms[member.index].powi(2),
                );
                l2 + if l1 > 0.0 {
                    (l1 / group_norms[group] * member.scale.powi(2)).min(limit)
                } else {
                    0.0
                }
            };
            let curvatures: Vec<f64> = members.iter().zip(&l2_terms).map(compute_curvature).collect();
            estimates.push(measure(&curvatures, build_matrix(1, indices.len(), |_, _| 1.0)?)?);
        }
        self.cache = is_cacheable.then_some((columns, estimates[0]));
        Ok(estimates)
    }
}

/// The groups that are free or within the tolerance of moving, less those whose penalty makes that tolerance harmless.
fn find_uncertain_groups<M: QuadraticModel, P: Penalty>(
    iterate: &Iterate<M, P>,
    report: &SolveReport,
    has_dominant_rows: bool,
) -> Vec<usize> {
    let coef_norms = iterate.compute_coef_norms();
    let gradient_norms = iterate.penalty.compute_gradient_norms(&report.negative_gradients);
    let mut groups = iterate.find_nearly_active_groups(&coef_norms, &gradient_norms, report.kkt_tolerance);
    groups.retain(|&group| {
        let (term, block_norm) = (iterate.terms[group], iterate.block_norms()[group]);
        let margin = report.kkt_tolerance * block_norm;
        let is_weakly_penalized =
            margin > MAX_HARMLESS_VIOLATION * term.l1 && term.l2 < MIN_REGULARIZING_L2 * block_norm.powi(2);
        let is_violated =
            |error: f64| term.compute_kkt_violation(coef_norms[group], gradient_norms[group] + error) > 0.0;
        (has_dominant_rows || is_weakly_penalized)
            && (term.is_free(coef_norms[group]) || is_violated(margin) || is_violated(-margin))
    });
    groups
}

/// Measurements along the direction `d` of least curvature, which has norm 1 on columns of norm 1.
#[derive(Clone, Copy)]
struct Sensitivity {
    /// The weighted norm of `X d`, including the penalty's curvature.
    singular_value: f64,
    /// The `singular_value` below which the columns count as exactly dependent.
    dependence_threshold: f64,
    /// The root mean square deviation of `X d` from its median, on the sampled rows.
    sample_deviation: f64,
    /// The typical magnitude, on those rows, of the terms that cancel in `X d`.
    typical_term: f64,
    /// The typical deviation of the targets on the sample, or the minimum term magnitude within the bounds if larger.
    typical_target: f64,
}

impl Sensitivity {
    /// Column `columns[k]` moves the tasks in the proportions `directions[..][k]`, and its penalty has the curvature
    /// `curvatures[k]`. `gram` is the Gram matrix of `columns`.
    fn measure(
        loss: &SquaredLoss,
        columns: &[u32],
        (gram, curvatures): (MatrixRef, &[f64]),
        directions: MatrixRef,
        min_term_magnitude: f64,
        runtime: &Runtime,
    ) -> Result<Self> {
        const SAMPLE_SIZE: usize = 1023;
        let (set, size, task_count) = (loss.set(), columns.len(), directions.row_count());
        let source = set.require_rows()?;
        let norms: Vec<f64> = columns
            .iter()
            .map(|&j| set.mean_squares[j as usize].sqrt())
            .collect();
        let hessian = build_matrix(size, size, |i, j| {
            let alignment: f64 = (0..task_count)
                .map(|task| directions.row(task)[i] * directions.row(task)[j])
                .sum();
            gram.row(i)[j] / norms[i] / norms[j] * alignment
        })?;
        let curvatures: Vec<f64> = curvatures
            .iter()
            .zip(&norms)
            .map(|(value, norm)| value / norm / norm)
            .collect();
        let direction = find_least_curvature(hessian.view(), &curvatures, runtime)?;

        let coef = build_matrix(task_count, size, |task, k| {
            direction[k] * directions.row(task)[k] / norms[k]
        })?;
        let fitted_values = loss.compute_fitted_values(columns, coef.view(), runtime)?;
        let mut curvature: f64 = direction
            .iter()
            .zip(&curvatures)
            .map(|(entry, value)| value * entry * entry)
            .sum();
        for task in 0..task_count {
            curvature += loss.compute_mean_square(&fitted_values[task])?;
        }

        let rows = sample_rows(source.data.shape().row_count, source.weights(), SAMPLE_SIZE);
        let sampled_values = build_matrix(task_count, rows.len(), |task, i| {
            fitted_values[task][rows[i] as usize]
        })?;
        // Entries at the level of the direction's error must not set the scale of rows in which the others are zero.
        let randomized = build_matrix(1, size, |_, k| {
            if direction[k].abs() > NULL_DIRECTION_ERROR {
                direction[k] * hash_to_uniform(size + k) / norms[k]
            } else {
                0.0
            }
        })?;
        let sample = set.submatrix(IndexSet::List(&rows), IndexSet::List(columns));
        let terms = source
            .data
            .x
            .design()
            .multiply(sample, randomized.view(), runtime)?;
        let errors = columns
            .iter()
            .zip(&direction)
            .map(|(&j, entry)| entry.abs() * set.compute_f64_rank_tolerance(j as usize));
        let typical_target =
            compute_typical_deviation(read_targets(set, loss.targets.clone(), &rows)?.view());
        Ok(Self {
            singular_value: curvature.sqrt(),
            dependence_threshold: 4.0 * errors.sum::<f64>(),
            sample_deviation: norm(compute_deviations(sampled_values.view()).into_iter())
                / (rows.len() as f64).sqrt(),
            typical_term: compute_typical_deviation(terms.view()).map_or(1.0, |deviation| deviation.min(1.0)),
            typical_target: typical_target
                .unwrap_or_else(|| loss.compute_target_norm())
                .max(min_term_magnitude),
        })
    }

    /// The change in typical fitted values that errors of these magnitudes in the gradient and the residual can cause.
    fn bound_fit_error(&self, gradient_error: f64, residual_error: f64, magnitude: f64) -> f64 {
        let step = (gradient_error / self.singular_value + residual_error) / self.singular_value;
        // No coefficient needs to be larger than what lets its column alone change a typical row by `magnitude`.
        step.min(magnitude / self.typical_term) * self.sample_deviation
    }
}

/// A unit vector in the span of the eigenvectors of `hessian + diag(curvatures)` with the least eigenvalues.
fn find_least_curvature(hessian: MatrixRef, curvatures: &[f64], runtime: &Runtime) -> Result<Vec<f64>> {
    const ITERATION_COUNT: usize = 4;
    let columns: Vec<FactorColumn> = curvatures
        .iter()
        .enumerate()
        .map(|(index, value)| FactorColumn {
            index,
            l2: value + SINGULAR_MATRIX_DAMPING,
        })
        .collect();
    let cholesky = UpdatableCholesky::factorize(hessian, &columns, runtime)?;
    let mut vector: Vec<f64> = (0..cholesky.len()).map(hash_to_uniform).collect();
    for _ in 0..ITERATION_COUNT {
        cholesky.solve(&mut vector);
        let length = norm(vector.iter().copied());
        map_in_place(&mut vector, |entry| entry / length);
    }
    let mut direction = vec![0.0; curvatures.len()];
    for (column, entry) in cholesky.columns().iter().zip(vector) {
        direction[column.index] = entry;
    }
    Ok(direction)
}

/// At most `sample_size` evenly spaced rows of positive weight.
fn sample_rows(row_count: usize, weights: Option<&[f64]>, sample_size: usize) -> Vec<u32> {
    let has_weight = |&i: &usize| weights.is_none_or(|weights| weights[i] > 0.0);
    let ranges = split_range(0..row_count, row_count.div_ceil(sample_size));
    ranges
        .filter_map(|mut range| range.find(has_weight))
        .map(|i| i as u32)
        .collect()
}

fn read_targets(set: &TrainingSet, targets: Range<usize>, rows: &[u32]) -> Result<Matrix> {
    let mut values = Matrix::zeros(targets.len(), rows.len())?;
    let submatrix = Submatrix {
        rows: IndexSet::List(rows),
        columns: IndexSet::Range(targets.start, targets.end),
        shift: &[],
    };
    set.require_rows()?
        .data
        .y
        .pack(submatrix, &[], Order::ColumnMajor, values.view_mut());
    Ok(values)
}

/// For each column of `values`, its distance from the medians of the rows. A value that differs from its median only by
/// rounding counts as equal to it.
fn compute_deviations(values: MatrixRef) -> Vec<f64> {
    let medians: Vec<f64> = (0..values.row_count())
        .map(|row| compute_median(values.row(row).to_vec()))
        .collect();
    let compute_deviation = |i: usize| {
        norm(medians.iter().enumerate().map(|(row, median)| {
            let difference = values.row(row)[i] - median;
            if difference.abs() > TIE_TOLERANCE * median.abs() {
                difference
            } else {
                0.0
            }
        }))
    };
    (0..values.column_count()).map(compute_deviation).collect()
}

/// The median of the non-zero deviations, if there are any.
fn compute_typical_deviation(values: MatrixRef) -> Option<f64> {
    let mut deviations = compute_deviations(values);
    deviations.retain(|&deviation| deviation > 0.0);
    (!deviations.is_empty()).then(|| compute_median(deviations))
}

fn compute_median(mut values: Vec<f64>) -> f64 {
    let middle = (values.len() - 1) / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}
