//! The residuals of all rows, from which the KKT check of a path bounds gradients.

use super::partition::{Partition, Side, add_intercepts};
use crate::glm::coefficients::{Coefficients, collect_sorted_columns};
use crate::glm::family::{Family, RowTerms};
use crate::kernels::{IndexSet, Matrix};
use crate::statistics::CenteredFeatures;
use crate::{Result, Runtime};

/// The square root of each row's fraction of the `total_weight` of a training set.
pub(in crate::glm) fn compute_sqrt_weights(
    partition: &Partition,
    set_index: usize,
    total_weight: f64,
) -> Vec<f64> {
    let mut weights = vec![0.0; partition.row_count()];
    partition.load_weights(
        (set_index, Side::Training),
        0..weights.len(),
        total_weight.recip(),
        &mut weights,
    );
    weights.into_iter().map(f64::sqrt).collect()
}

/// The residuals times the `sqrt_weights` of `features`, with one row for each of `models` and predictor.
pub(in crate::glm) fn compute_residuals(
    (partition, family): (&Partition, &dyn Family),
    features: &CenteredFeatures,
    models: &[&Coefficients],
    runtime: &Runtime,
) -> Result<Matrix> {
    let (predictor_count, rows) = (models[0].predictor_count(), 0..partition.row_count());
    let columns = collect_sorted_columns(models.iter().flat_map(|model| &model.columns).copied());
    let mut coefs = Matrix::zeros(models.len() * predictor_count, columns.len())?;
    for (index, model) in models.iter().enumerate() {
        let values = model.select(&columns);
        for l in 0..predictor_count {
            coefs[index * predictor_count + l].copy_from_slice(&values[l * columns.len()..][..columns.len()]);
        }
    }
    let mut residuals = if columns.is_empty() {
        Matrix::zeros(coefs.row_count(), rows.len())?
    } else {
        let submatrix = features.select_columns(IndexSet::from_sorted(&columns));
        features.x.multiply(submatrix, coefs.view(), runtime)?
    };
    let mut targets = Vec::new();
    partition.load_targets(rows.clone(), &mut targets);
    runtime.map(
        residuals.view_mut().row_chunks(predictor_count).zip(models),
        |((_, mut values), model)| {
            add_intercepts(model.intercepts(), &mut values);
            partition.add_offsets(rows.clone(), &mut values);
            family.evaluate(RowTerms {
                targets: &targets,
                weights: &features.sqrt_weights,
                values,
                losses: &mut vec![0.0; rows.len()],
                curvatures: Matrix::zeros(predictor_count, rows.len())?.view_mut(),
            });
            Ok(())
        },
    )?;
    Ok(residuals)
}
