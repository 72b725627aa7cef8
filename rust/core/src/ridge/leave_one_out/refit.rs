//! The leave-one-out residuals of one row by their definition: a fit on all other rows.

use crate::kernels::IndexSet;
use crate::ridge::problem::{RidgeProblem, TargetAlphaPair};
use crate::ridge::solve::solve_coefficients;
use crate::statistics::{ModelBatch, RowSource, TrainingSet};
use crate::{PenaltySpec, Result, Splits};

/// Writes the residual of `row` for each of `pairs`.
pub(super) fn refit_without_row(
    problem: &RidgeProblem,
    spec: &PenaltySpec,
    pairs: &[TargetAlphaPair],
    row: u32,
    residuals: &mut [f64],
) -> Result<()> {
    let (full_set, runtime) = (problem.set, problem.runtime);
    let data = &full_set.require_rows()?.data;
    let labels: Vec<u32> = (0..data.shape().row_count as u32)
        .map(|i| u32::from(i != row))
        .collect();
    let splits = Splits::from_labels(&labels, 2)?.into_vec();
    let set = TrainingSet::from_rows(
        RowSource::new(data, splits.first()),
        full_set.fit_intercept,
        runtime,
    )?;
    // The loss is a mean, so on fewer rows the same penalty corresponds to a larger alpha.
    let weight_ratio = full_set.total_weight / set.total_weight;
    let pairs: Vec<_> = pairs
        .iter()
        .map(|&pair| TargetAlphaPair {
            alpha: pair.alpha * weight_ratio,
            ..pair
        })
        .collect();
    let penalty = spec.evaluate(
        full_set.total_weight,
        &set.standard_deviations[..set.feature_count],
    )?;
    let fit = solve_coefficients(&RidgeProblem::new(&set, &penalty, runtime)?, &pairs)?;
    let solutions: Vec<_> = pairs.iter().map(|pair| pair.target).zip(&fit.solutions).collect();
    let by_pair =
        ModelBatch::from_solutions(&set, &solutions)?.compute_residuals(IndexSet::List(&[row]), runtime)?;
    for (k, residual) in residuals.iter_mut().enumerate() {
        *residual = by_pair[k][0];
    }
    Ok(())
}
