//! The penalized loss of one training set on a fixed set of columns: its penalty, optimality conditions and norms.

use std::borrow::Cow;

use super::source::EvaluatedModel;
use super::training_set::GlmTrainingSet;
use crate::penalty::{ColumnGroups, ColumnPenalties, ElasticNet, GroupElasticNet, Penalty, ScalarPenalty};
use crate::tolerances::GRADIENT_ROUNDING;

/// Vectors over the coefficients have the order of a coefficient vector, without the intercepts.
pub(super) struct GlmObjective<'a> {
    pub set: &'a GlmTrainingSet,
    /// Ascending.
    pub columns: Vec<u32>,
    pub predictor_count: usize,
    /// The penalty of each coefficient at `alpha = 1`.
    pub unit_terms: Vec<ScalarPenalty>,
    /// The groups of `columns`, each of which has the term of its first column. They require a single predictor.
    groups: Option<ColumnGroups>,
    /// The root mean square of each coefficient's centered column.
    pub column_scales: Vec<f64>,
    /// See [`GlmTrainingSet::compute_null_gradient_norm`].
    pub null_gradient_norm: f64,
}

impl<'a> GlmObjective<'a> {
    pub fn new(
        set: &'a GlmTrainingSet,
        penalties: ColumnPenalties,
        columns: Vec<u32>,
        null_gradient_norm: f64,
    ) -> Self {
        let predictor_count = set.null_model.coef.len();
        let coefficient_columns = || {
            (0..predictor_count)
                .flat_map(|_| &columns)
                .map(|&column| column as usize)
        };
        // A constant column cannot change the fit, so it stays at the feasible value nearest to zero.
        let get_term = |column: usize| match penalties.factors.get_term(column) {
            term if set.mean_squares[column] > 0.0 => term,
            term => ScalarPenalty::fixed_at(term.project_zero()),
        };
        Self {
            set,
            predictor_count,
            unit_terms: coefficient_columns().map(get_term).collect(),
            column_scales: coefficient_columns()
                .map(|column| set.mean_squares[column].sqrt())
                .collect(),
            null_gradient_norm,
            groups: penalties.select_groups(&columns),
            columns,
        }
    }

    /// This objective on a `set` of other features, which are its columns in order.
    pub fn replace_features<'b>(
        &self,
        set: &'b GlmTrainingSet,
        unit_terms: Vec<ScalarPenalty>,
    ) -> GlmObjective<'b> {
        let scales: Vec<f64> = set.mean_squares.iter().map(|square| square.sqrt()).collect();
        GlmObjective {
            set,
            columns: (0..scales.len() as u32).collect(),
            unit_terms,
            groups: self.groups.clone(),
            column_scales: scales.repeat(self.predictor_count),
            ..*self
        }
    }

    pub fn has_groups(&self) -> bool {
        self.groups.is_some()
    }

    /// The number of coefficients, without the intercepts.
    pub fn len(&self) -> usize {
        self.unit_terms.len()
    }

    pub fn compute_terms(&self, alpha: f64) -> Vec<ScalarPenalty> {
        self.unit_terms.iter().map(|term| term.scale(alpha)).collect()
    }

    /// The group penalty and the term of each group, given the `terms` of the coefficients; `None` without groups.
    pub fn build_group_penalty(
        &self,
        terms: &[ScalarPenalty],
    ) -> Option<(GroupElasticNet<'_>, Vec<ScalarPenalty>)> {
        let groups = self.groups.as_ref()?;
        let penalty = GroupElasticNet {
            task_count: 1,
            column_groups: Some(groups),
        };
        Some((
            penalty,
            groups.iterate_first_columns().map(|index| terms[index]).collect(),
        ))
    }

    /// The largest KKT violation of `model` under the penalty `terms`, on centered columns of unit variance.
    pub fn compute_kkt_violation(&self, terms: &[ScalarPenalty], model: &EvaluatedModel) -> f64 {
        let (gradients, intercept_gradients) = model.negative_gradient.split_at(self.len());
        let mut centered = gradients.to_vec();
        for (l, intercept_gradient) in intercept_gradients.iter().enumerate() {
            for (k, &column) in (l * self.columns.len()..).zip(&self.columns) {
                centered[k] -= self.set.means[column as usize] * intercept_gradient;
            }
        }
        let coef = &model.coef[..self.len()];
        let violation = match self.build_group_penalty(terms) {
            Some((penalty, terms)) => {
                penalty.compute_max_violation(&terms, coef, &centered, &self.column_scales)
            }
            None => ElasticNet.compute_max_violation(terms, coef, &centered, &self.column_scales),
        };
        intercept_gradients
            .iter()
            .fold(violation, |max, gradient| max.max(gradient.abs()))
    }

    /// The change of the penalty `terms` between two coefficient vectors, without cancellation.
    pub fn compute_penalty_change(&self, terms: &[ScalarPenalty], from: &[f64], to: &[f64]) -> f64 {
        let (from, to) = (&from[..self.len()], &to[..self.len()]);
        match self.build_group_penalty(terms) {
            Some((penalty, terms)) => penalty.compute_change(&terms, from, to),
            None => ElasticNet.compute_change(terms, from, to),
        }
    }

    /// A term for each coefficient, with the same free coefficients and derivatives at `coef` as the penalty `terms`.
    pub fn approximate_by_separable_terms<'t>(
        &self,
        terms: &'t [ScalarPenalty],
        coef: &[f64],
    ) -> Cow<'t, [ScalarPenalty]> {
        let Some((penalty, group_terms)) = self.build_group_penalty(terms) else {
            return terms.into();
        };
        let (mut terms, norms) = (terms.to_vec(), penalty.compute_coef_norms(&coef[..self.len()]));
        for group in (0..group_terms.len()).filter(|&group| !penalty.is_scalar(group)) {
            let (term, norm) = (group_terms[group], norms[group]);
            for member in penalty.iterate_members(group) {
                terms[member.index] = if norm > 0.0 {
                    ScalarPenalty {
                        l1: 0.0,
                        l2: term.compute_derivative(norm) / norm * member.scale.powi(2),
                        ..term
                    }
                } else {
                    ScalarPenalty::fixed_at(0.0)
                };
            }
        }
        terms.into()
    }

    /// The sum of the magnitudes of the terms of a predictor.
    pub fn compute_predictor_magnitude(&self, coef: &[f64]) -> f64 {
        let (coef, intercepts) = coef.split_at(self.len());
        let terms = coef
            .iter()
            .zip(&self.column_scales)
            .map(|(w, scale)| w.abs() * scale);
        self.set.scales.predictor
            + (terms.sum::<f64>() + intercepts.iter().map(|b| b.abs()).sum::<f64>())
                / self.predictor_count as f64
    }

    /// The largest coefficient of `vector` on columns of unit variance.
    pub fn compute_max_norm(&self, vector: &[f64]) -> f64 {
        crate::linalg::compute_scaled_max_norm(&vector[..self.len()], &self.column_scales)
    }

    /// A coefficient vector for centered columns of unit variance, in units of a large change of a predictor.
    pub fn standardize_coefficients(&self, coef: &[f64]) -> Vec<f64> {
        let (mut result, unit) = (coef.to_vec(), self.set.scales.predictor);
        let (coefs, intercepts) = result.split_at_mut(self.len());
        for (l, intercept) in intercepts.iter_mut().enumerate() {
            for (k, &column) in (l * self.columns.len()..).zip(&self.columns) {
                *intercept += self.set.means[column as usize] * coefs[k];
                coefs[k] *= self.column_scales[k] / unit;
            }
            *intercept /= unit;
        }
        result
    }

    /// The rounding error of a gradient entry: that of the residuals, and that of the predictors times the curvature.
    pub fn estimate_gradient_rounding(&self, model: &EvaluatedModel) -> f64 {
        GRADIENT_ROUNDING
            * (self.set.scales.residual + model.curvature * self.compute_predictor_magnitude(&model.coef))
    }

    /// The sum of the magnitudes of the terms of the loss, which its rounding error is proportional to.
    pub fn compute_loss_magnitude(&self, model: &EvaluatedModel) -> f64 {
        let residual = self.set.compute_deviance(model.loss).sqrt() * model.curvature.sqrt();
        self.set.scales.loss + model.loss.abs() + residual * self.compute_predictor_magnitude(&model.coef)
    }
}
