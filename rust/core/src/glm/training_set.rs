//! The statistics of the rows that one path is trained on.

use std::borrow::Cow;

use super::coefficients::Coefficients;
use super::family::Family;
use super::request::{SetSummary, TargetSums};
use super::source::{EvaluatedModel, Source};
use crate::kernels::{IndexSet, MatrixMut, MatrixRef, axpy};
use crate::linalg::zip_in_place;
use crate::penalty::{ColumnPenalties, ScalarPenalty, SetPenalty};
use crate::{PenaltySpec, Result};

/// All rows, or the training rows of one split.
pub(super) struct GlmTrainingSet {
    /// 0 for all rows.
    pub index: usize,
    pub training: TargetSums,
    pub test: TargetSums,
    /// The means of the shifted features; zeros without an intercept.
    pub means: Vec<f64>,
    /// The mean squares about `means`.
    pub mean_squares: Vec<f64>,
    pub standard_deviations: Vec<f64>,
    /// The model without features, with its gradient in all columns.
    pub null_model: EvaluatedModel,
    pub scales: Scales,
}

/// The magnitudes at the null model that tolerances refer to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scales {
    /// About the root mean square of the residuals.
    pub residual: f64,
    pub curvature: f64,
    /// A large change of a predictor.
    pub predictor: f64,
    /// The sum of the magnitudes of the terms of the loss.
    pub loss: f64,
}

impl GlmTrainingSet {
    /// The null model has its initial intercepts, and has yet to be evaluated.
    pub fn new(index: usize, summary: SetSummary, source: &Source) -> Self {
        let SetSummary {
            training,
            test,
            features,
        } = summary;
        let mut means: Vec<f64> = (0..source.shift.len())
            .map(|j| (features.shift[j] - source.shift[j]) + features.shifted_mean[j])
            .collect();
        let standard_deviations = features.variance.iter().map(|variance| variance.sqrt()).collect();
        let mut mean_squares = features.variance;
        let mut intercepts = vec![0.0; source.shape.predictor_count];
        if source.has_intercept {
            intercepts = source
                .family
                .compute_null_predictors(&training.compute_target_means());
            // With the identity link, a lower intercept could make a mean negative.
            for (intercept, offset) in intercepts.iter_mut().zip(&training.offsets) {
                *intercept -= if source.family.has_identity_link() {
                    offset.min(0.0)
                } else {
                    *offset
                } / training.weight;
            }
        } else {
            for (mean_square, mean) in mean_squares.iter_mut().zip(&mut means) {
                *mean_square += std::mem::take(mean).powi(2);
            }
        }
        Self {
            index,
            training,
            test,
            means,
            mean_squares,
            standard_deviations,
            null_model: EvaluatedModel {
                coef: intercepts,
                loss: f64::INFINITY,
                test_loss_sum: 0.0,
                curvature: 0.0,
                negative_gradient: Vec::new(),
            },
            scales: Scales {
                residual: 1.0,
                curvature: 1.0,
                predictor: 1.0,
                loss: 1.0,
            },
        }
    }

    /// Stores the evaluated `null_model`, and derives the scales from it.
    pub fn set_null_model(&mut self, null_model: EvaluatedModel, family: &dyn Family) {
        let (deviance, curvature) = (self.compute_deviance(null_model.loss), null_model.curvature);
        self.scales = Scales {
            residual: deviance.sqrt() * curvature.sqrt(),
            curvature,
            predictor: if family.has_identity_link() {
                deviance.sqrt() / curvature.sqrt()
            } else {
                1.0
            },
            loss: null_model.loss.abs() + (self.training.loss_constant / self.training.weight).abs(),
        };
        self.null_model = null_model;
    }

    pub fn evaluate_penalty(&self, spec: &PenaltySpec) -> Result<SetPenalty<'_>> {
        let factors = spec.evaluate(self.training.weight, &self.standard_deviations)?;
        Ok(SetPenalty::new(spec, factors, &self.mean_squares))
    }

    pub fn get_null_coefficients(&self) -> Coefficients {
        Coefficients::from_intercepts(self.null_model.coef.clone())
    }

    /// The mean deviance of a model with this `loss`.
    pub fn compute_deviance(&self, loss: f64) -> f64 {
        (2.0 * (loss + self.training.loss_constant / self.training.weight)).max(0.0)
    }

    /// The mean deviance on the test rows.
    pub fn compute_test_deviance(&self, test_loss_sum: f64) -> f64 {
        (2.0 * (test_loss_sum + self.test.loss_constant) / self.test.weight).clamp(0.0, f64::INFINITY)
    }

    /// Writes a `negative_gradient` in all columns to `out`, with one row for each predictor, as that of the centered
    /// columns. That makes it independent of the error in the intercepts.
    pub fn center_gradient(&self, negative_gradient: &[f64], mut out: MatrixMut) {
        let (gradients, intercept_gradients) = negative_gradient.split_at(out.row_count() * self.means.len());
        for (l, gradient) in gradients.chunks_exact(self.means.len()).enumerate() {
            out.row(l).copy_from_slice(gradient);
            axpy(out.row(l), -intercept_gradients[l], &self.means);
        }
    }

    /// For each column, the centered entry of a `negative_gradient` that screening compares with its threshold.
    pub fn compute_gradient_norms(&self, negative_gradient: &[f64], penalties: ColumnPenalties) -> Vec<f64> {
        let (predictor_count, feature_count) = (self.null_model.coef.len(), self.means.len());
        let mut centered = vec![0.0; predictor_count * feature_count];
        self.center_gradient(negative_gradient, MatrixMut::new(&mut centered, predictor_count));
        let centered = MatrixRef::new(&centered, predictor_count);
        let entries = select_largest_violations(centered, IndexSet::all(feature_count), penalties);
        penalties.combine_gradient_norms(entries).into_owned()
    }

    /// The largest entry of the gradient at the null model, on the columns of unit variance that are not excluded.
    pub fn compute_null_gradient_norm(&self, penalties: ColumnPenalties) -> f64 {
        let (gradient, feature_count) = (&self.null_model.negative_gradient, self.means.len());
        let (gradients, intercept_gradients) = gradient.split_at(gradient.len() - self.null_model.coef.len());
        let mut max_square = 0.0_f64;
        for (gradients, intercept_gradient) in gradients.chunks_exact(feature_count).zip(intercept_gradients)
        {
            for j in
                (0..feature_count).filter(|&j| self.mean_squares[j] > 0.0 && !penalties.factors.excludes(j))
            {
                let entry = gradients[j] - self.means[j] * intercept_gradient;
                max_square = max_square.max(entry / self.mean_squares[j] * entry);
            }
        }
        max_square.sqrt()
    }
}

/// For each of `columns`, the entry of `negative_gradients` that most violates the optimality of the projection of zero.
/// It has one row for each predictor.
pub(super) fn select_largest_violations<'g>(
    negative_gradients: MatrixRef<'g>,
    columns: IndexSet,
    penalties: ColumnPenalties,
) -> Cow<'g, [f64]> {
    if negative_gradients.row_count() == 1 {
        return negative_gradients.row(0).into();
    }
    let (mut minima, mut maxima) = (
        negative_gradients.row(0).to_vec(),
        negative_gradients.row(0).to_vec(),
    );
    for l in 1..negative_gradients.row_count() {
        zip_in_place(&mut minima, negative_gradients.row(l), f64::min);
        zip_in_place(&mut maxima, negative_gradients.row(l), f64::max);
    }
    let select = |(column, (min, max)): (usize, (f64, f64))| {
        let ScalarPenalty { lower, upper, .. } = penalties.get_term(column);
        if upper <= 0.0 || (lower < 0.0 && -min > max) {
            min
        } else {
            max
        }
    };
    columns
        .iter()
        .zip(minima.into_iter().zip(maxima))
        .map(select)
        .collect()
}
