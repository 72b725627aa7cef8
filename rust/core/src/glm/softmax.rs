//! The redundancy of a softmax: adding one value to the coefficients of all classes on a column changes no probability.
//!
//! The Hessian is singular along each such *shift*. These functions do nothing if there is only one predictor.

use super::objective::GlmObjective;
use crate::kernels::{Matrix, axpy};
use crate::penalty::ScalarPenalty;

/// Makes the Hessian `block` of the intercepts definite, so that a step keeps the intercept of the most curved class.
pub(super) fn regularize_intercept_shift(block: &mut Matrix) {
    let classes = 0..block.row_count();
    if let Some(class) = classes
        .clone()
        .max_by(|&a, &b| block[a][a].total_cmp(&block[b][b]))
        .filter(|_| classes.len() > 1)
    {
        block[class][class] *= 2.0;
    }
}

/// Adds curvature along the shift of each column without an L1 term or bounds. Its optimal coefficients sum to zero, and so
/// do the iterates, so the steps stay the same.
pub(super) fn regularize_coefficient_shifts(hessian: &mut Matrix, objective: &GlmObjective, max_alpha: f64) {
    let (class_count, column_count) = (objective.predictor_count, objective.columns.len());
    for j in (0..column_count).filter(|_| class_count > 1) {
        if is_smooth(objective.unit_terms[j].scale(max_alpha)) {
            let positions = (0..class_count).map(|class| class * column_count + j);
            let curvature = positions.clone().map(|k| hessian[k][k]).sum::<f64>() / class_count.pow(2) as f64;
            for row in positions.clone() {
                positions.clone().for_each(|k| hessian[row][k] += curvature);
            }
        }
    }
}

/// Shifts the coefficients of each unbounded column to a mean of zero if it has no L1 term, and to a median of zero if it has
/// only an L1 term. Neither raises the objective. `get_term` gives the penalty of a column by its position.
pub(super) fn center_coefficients(
    coef: &mut [f64],
    class_count: usize,
    get_term: impl Fn(usize) -> ScalarPenalty,
) {
    let column_count = coef.len() / class_count - 1;
    let mut values = Vec::new();
    for j in (0..column_count).filter(|_| class_count > 1) {
        let (term, positions) = (
            get_term(j),
            (0..class_count).map(|class| class * column_count + j),
        );
        values.clear();
        values.extend(positions.clone().map(|k| coef[k]));
        let center = if is_smooth(term) {
            values.iter().sum::<f64>() / class_count as f64
        } else if term.l2 == 0.0 && is_unbounded(term) {
            values.sort_unstable_by(f64::total_cmp);
            values[(class_count - 1) / 2].midpoint(values[class_count / 2])
        } else {
            0.0
        };
        positions.for_each(|k| coef[k] -= center);
    }
}

/// The positions of the columns without an L1 term or bounds, given the `terms` of all classes.
pub(super) fn list_smooth_columns(terms: &[ScalarPenalty], class_count: usize) -> Vec<usize> {
    let column_count = if class_count > 1 {
        terms.len() / class_count
    } else {
        0
    };
    (0..column_count).filter(|&j| is_smooth(terms[j])).collect()
}

/// Shifts the entries of `coef`, which has no intercepts, on each of `columns` to a sum of zero.
pub(super) fn center_smooth_columns(coef: &mut [f64], class_count: usize, columns: &[usize]) {
    if columns.is_empty() {
        return;
    }
    let column_count = coef.len() / class_count;
    let (mut sums, mut means) = (vec![0.0; column_count], vec![0.0; column_count]);
    coef.chunks_exact(column_count)
        .for_each(|values| axpy(&mut sums, 1.0, values));
    for &j in columns {
        means[j] = sums[j] / class_count as f64;
    }
    coef.chunks_exact_mut(column_count)
        .for_each(|values| axpy(values, -1.0, &means));
}

/// Shifts `intercepts` to a sum of zero.
pub(super) fn center_intercepts(intercepts: &mut [f64]) {
    if intercepts.len() > 1 {
        let mean = intercepts.iter().sum::<f64>() / intercepts.len() as f64;
        for intercept in intercepts {
            *intercept -= mean;
        }
    }
}

fn is_unbounded(term: ScalarPenalty) -> bool {
    term.is_unbounded(1.0) && term.is_unbounded(-1.0)
}

pub(super) fn is_smooth(term: ScalarPenalty) -> bool {
    term.l1 == 0.0 && is_unbounded(term)
}
