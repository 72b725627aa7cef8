//! The result of a GLM fit.

use super::iteration::GlmPoint;
use super::separation::Separation;
use super::softmax::{center_coefficients, center_intercepts};
use super::training_set::GlmTrainingSet;
use crate::{PenaltyFactors, Solution, Status};

/// Solutions on one training set. Deviances are weighted means of the unit deviance.
#[derive(Debug, Default)]
pub struct GlmFit {
    /// All alphas of the first predictor, then all of the second, and so on. The `loss` of a solution is its deviance, and
    /// its `gap` is its KKT violation relative to the gradient at the null model.
    pub solutions: Vec<Solution>,
    /// In the order of the solutions.
    pub intercepts: Vec<f64>,
    /// The deviance with only the offset and, if it is fitted, the intercept.
    pub null_deviance: f64,
    /// The worst status of any solution, those of the splits included, and the largest violation with that status.
    pub worst: (Status, f64),
    /// `None` if every optimum is finite, those of the splits included.
    pub separation: Option<Separation>,
    /// For each split, the deviance of each alpha on its test rows, if the fit was cross-validated.
    pub test_deviances: Vec<Vec<f64>>,
    /// Each split's own solutions, if they were requested.
    pub folds: Vec<GlmFit>,
}

impl GlmFit {
    /// Converts the `points` at `alphas`, whose intercepts refer to the features minus `shift`.
    pub(super) fn new(
        set: &GlmTrainingSet,
        (alphas, points): (&[f64], &[GlmPoint]),
        factors: &PenaltyFactors,
        shift: &[f64],
    ) -> Self {
        let predictor_count = set.null_model.coef.len();
        let mut fit = Self {
            solutions: vec![Solution::default(); predictor_count * points.len()],
            intercepts: vec![0.0; predictor_count * points.len()],
            null_deviance: set.compute_deviance(set.null_model.loss),
            worst: find_worst_status(points),
            ..Self::default()
        };
        for (index, (point, &alpha)) in points.iter().zip(alphas).enumerate() {
            let (mut coef, columns) = (point.coef.clone(), &point.coef.columns);
            center_coefficients(&mut coef.values, predictor_count, |j| {
                factors.get_term(columns[j] as usize).scale(alpha)
            });
            let mut intercepts = coef.intercepts().to_vec();
            for (l, intercept) in intercepts.iter_mut().enumerate() {
                let entries = columns.iter().copied().zip(coef.get_predictor(l).iter().copied());
                *intercept -= entries
                    .clone()
                    .map(|(column, w)| shift[column as usize] * w)
                    .sum::<f64>();
                let (columns, values) = entries.filter(|entry| entry.1 != 0.0).unzip();
                fit.solutions[l * points.len() + index] = Solution {
                    columns,
                    values,
                    gap: point.violation,
                    loss: set.compute_deviance(point.loss),
                    iteration_count: point.iteration_count,
                    status: point.status,
                };
            }
            center_intercepts(&mut intercepts);
            for (l, intercept) in intercepts.into_iter().enumerate() {
                fit.intercepts[l * points.len() + index] = intercept;
            }
        }
        fit
    }
}

pub(super) fn find_worst_status<'a>(points: impl IntoIterator<Item = &'a GlmPoint>) -> (Status, f64) {
    points
        .into_iter()
        .map(|point| (point.status, point.violation))
        .fold((Status::Exact, 0.0), |a, b| if b > a { b } else { a })
}
