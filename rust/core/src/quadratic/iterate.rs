//! The current coefficients, with their model, their penalty and the scales of their tolerances.
//!
//! Invariant: the state of `model` is that of `coef`, and `coef` is within its bounds.

use std::borrow::Cow;

use super::model::QuadraticModel;
use super::squared_loss::SquaredLoss;
use crate::kernels::{MatrixRef, dot, find_true_indices};
use crate::penalty::{Penalty, ScalarPenalty, compute_norms_over_tasks};
use crate::tolerances::{
    EXACT_KKT_TOLERANCE, GRADIENT_ROUNDING, MAX_CANCELLATION, OBJECTIVE_TOLERANCE, RELATIVE_KKT_TOLERANCE,
    RESIDUAL_KKT_TOLERANCE,
};

pub(crate) struct Iterate<M, P> {
    pub model: M,
    pub penalty: P,
    /// Task-major.
    pub coef: Vec<f64>,
    /// The penalty of each group at the current alpha.
    pub terms: Vec<ScalarPenalty>,
    /// The square roots of the Hessian's diagonal.
    pub column_norms: Vec<f64>,
    /// [`Self::block_norms`], unless they are the column norms.
    pub combined_norms: Option<Vec<f64>>,
    /// The square root of the squared residuals at zero.
    pub target_norm: f64,
    /// The largest norm of a column's gradient at zero, for columns of unit norm.
    pub null_gradient_norm: f64,
    /// The violation that is attributed to rounding, for a column of unit norm.
    pub rounding_tolerance: f64,
}

impl<M: QuadraticModel, P: Penalty> Iterate<M, P> {
    /// The iterate at zero, where `model` must be too. The caller sets `target_norm` and `null_gradient_norm`.
    pub fn new(model: M, penalty: P, terms: Vec<ScalarPenalty>, column_norms: Vec<f64>) -> Self {
        Self {
            model,
            penalty,
            coef: vec![0.0; penalty.task_count() * column_norms.len()],
            terms,
            combined_norms: penalty
                .column_groups()
                .map(|groups| groups.compute_dual_norms(&column_norms)),
            column_norms,
            target_norm: 0.0,
            null_gradient_norm: 0.0,
            rounding_tolerance: 0.0,
        }
    }

    /// [`Self::new`] with the scales of `loss`.
    pub fn from_squared_loss(loss: &SquaredLoss, model: M, penalty: P, terms: Vec<ScalarPenalty>) -> Self {
        let column_norms = loss.compute_column_norms();
        Self {
            target_norm: loss.compute_target_norm(),
            null_gradient_norm: loss.compute_null_gradient_norm(&column_norms),
            ..Self::new(model, penalty, terms, column_norms)
        }
    }

    /// The same problem on another `model`, at `coef`.
    pub fn with_model<N: QuadraticModel>(&self, mut model: N, coef: Vec<f64>) -> Iterate<N, P> {
        model.reset(&coef);
        Iterate {
            model,
            penalty: self.penalty,
            coef,
            terms: self.terms.clone(),
            column_norms: self.column_norms.clone(),
            combined_norms: self.combined_norms.clone(),
            target_norm: self.target_norm,
            null_gradient_norm: self.null_gradient_norm,
            rounding_tolerance: self.rounding_tolerance,
        }
    }

    #[inline(always)]
    pub fn group_count(&self) -> usize {
        self.terms.len()
    }

    #[inline(always)]
    pub fn column_count(&self) -> usize {
        self.column_norms.len()
    }

    #[inline(always)]
    pub fn task_count(&self) -> usize {
        self.penalty.task_count()
    }

    /// The positions in `coef` of the coefficients of `group`.
    #[inline(always)]
    pub fn iterate_positions(&self, group: usize) -> impl Iterator<Item = usize> {
        self.penalty
            .iterate_entries(group, self.column_count())
            .map(|(_, position)| position)
    }

    /// The number of columns in `groups`.
    pub fn count_columns(&self, groups: &[usize]) -> usize {
        self.penalty.column_groups().map_or(groups.len(), |partition| {
            groups
                .iter()
                .map(|&group| partition.get_members(group).len())
                .sum()
        })
    }

    /// The Frobenius norm of each group's scaled columns. Tolerances for a column of unit norm are multiplied by it.
    #[inline(always)]
    pub fn block_norms(&self) -> &[f64] {
        match &self.combined_norms {
            Some(norms) if !P::IS_SEPARABLE => norms,
            _ => &self.column_norms,
        }
    }

    #[inline(always)]
    pub fn set_coefficient(&mut self, task: usize, index: usize, value: f64) {
        let change = value - std::mem::replace(&mut self.coef[task * self.column_norms.len() + index], value);
        if change != 0.0 {
            self.model.update(task, index, change);
        }
    }

    pub fn set_coefficients(&mut self, coef: Vec<f64>) {
        self.model.reset(&coef);
        self.coef = coef;
    }

    /// Moves to `candidate` unless that raises the objective by over `allowed_increase`, and returns whether it did.
    pub fn try_candidate(&mut self, candidate: Vec<f64>, allowed_increase: f64) -> bool {
        let (state, squared_residual) = (self.model.save_state(), self.compute_squared_residual());
        let previous = std::mem::replace(&mut self.coef, candidate);
        self.model.reset(&self.coef);
        let residual_change = self
            .model
            .compute_squared_residual_change(&previous, &state, &self.coef);
        let mut change =
            0.5 * residual_change.unwrap_or_else(|| self.compute_squared_residual() - squared_residual);
        let (from, to) = (
            self.penalty.compute_coef_norms(&previous),
            self.compute_coef_norms(),
        );
        for group in find_true_indices(from.iter().zip(&*to).map(|(from, to)| from != to)) {
            change +=
                self.terms[group].compute_value(to[group]) - self.terms[group].compute_value(from[group]);
        }
        let step: Vec<f64> = self
            .coef
            .iter()
            .zip(&previous)
            .map(|(to, from)| to - from)
            .collect();
        // Near the optimum the change is below one rounding of its terms, and the candidate is trusted.
        let rounding =
            self.compute_unit_roundoff() * (self.sum_term_magnitudes(&step) + squared_residual.sqrt());
        let is_better = change <= allowed_increase + rounding;
        if !is_better {
            self.coef = previous;
            self.model.restore_state(state);
        }
        is_better
    }

    /// The norm of each group's coefficients.
    pub fn compute_coef_norms(&self) -> Cow<'_, [f64]> {
        self.penalty.compute_coef_norms(&self.coef)
    }

    /// The norm of each column's entries in the task-major `values`.
    pub fn compute_norms_over_tasks<'v>(&self, values: &'v [f64]) -> Cow<'v, [f64]> {
        compute_norms_over_tasks(MatrixRef::new(values, self.task_count()))
    }

    /// `sum_j |x_j| |w_j|` for the coefficients `coef`.
    pub fn sum_term_magnitudes(&self, coef: &[f64]) -> f64 {
        let norms: Vec<f64> = self
            .compute_norms_over_tasks(coef)
            .iter()
            .map(|norm| norm.abs())
            .collect();
        dot(&norms, &self.column_norms)
    }

    /// The groups that are not at a breakpoint of their penalty.
    pub fn find_free_groups(&self) -> Vec<usize> {
        let norms = self.compute_coef_norms();
        find_true_indices(
            self.terms
                .iter()
                .zip(&*norms)
                .map(|(term, &norm)| term.is_free(norm)),
        )
    }

    /// The groups that are non-zero, or whose gradient is within `margin` of their threshold for a column of unit norm.
    pub fn find_nearly_active_groups(
        &self,
        coef_norms: &[f64],
        gradient_norms: &[f64],
        margin: f64,
    ) -> Vec<usize> {
        let groups = coef_norms
            .iter()
            .zip(gradient_norms)
            .zip(self.terms.iter().zip(self.block_norms()));
        find_true_indices(
            groups.map(|((&w, g), (term, norm))| !((w == 0.0) & (g.abs() + margin * norm < term.l1))),
        )
    }

    #[inline(always)]
    pub fn compute_kkt_violation(&self, group: usize, negative_gradients: &[f64]) -> f64 {
        self.penalty.compute_kkt_violation(
            self.terms[group],
            group,
            &self.coef,
            negative_gradients,
            &self.column_norms,
        )
    }

    /// The sum of the squared residuals of all tasks.
    pub fn compute_squared_residual(&self) -> f64 {
        (0..self.task_count())
            .map(|task| self.model.compute_squared_residual(task, &self.coef))
            .sum()
    }

    pub fn compute_penalty(&self) -> f64 {
        let norms = self.compute_coef_norms();
        self.terms
            .iter()
            .zip(&*norms)
            .map(|(term, &norm)| term.compute_value(norm))
            .sum()
    }

    pub fn compute_objective(&self) -> f64 {
        0.5 * self.compute_squared_residual() + self.compute_penalty()
    }

    /// The objective minus the minimum penalty within the bounds, which could be large enough to dominate it.
    pub fn compute_reducible_objective(&self) -> f64 {
        let norms = self.compute_coef_norms();
        let compute_excess = |(term, &norm): (&ScalarPenalty, &f64)| {
            term.compute_value(norm) - term.compute_value(term.project_zero())
        };
        0.5 * self.compute_squared_residual()
            + self.terms.iter().zip(&*norms).map(compute_excess).sum::<f64>()
    }

    /// The *magnitude* of the fit, `|y| + sum_j |x_j| |w_j|`, to which the rounding error of the residual is proportional.
    pub fn compute_magnitude(&self) -> f64 {
        self.target_norm + self.sum_term_magnitudes(&self.coef)
    }

    /// The minimum of `sum_j |x_j| |w_j|` within the bounds. It is positive only if a bound excludes zero.
    pub fn compute_min_term_magnitude(&self) -> f64 {
        self.terms
            .iter()
            .zip(self.block_norms())
            .map(|(term, norm)| term.project_zero().abs() * norm)
            .sum()
    }

    /// Whether the terms of the fit are so much larger than y that their rounding error exceeds the KKT tolerance.
    pub fn has_excessive_cancellation(&self) -> bool {
        self.compute_magnitude() > MAX_CANCELLATION * (self.target_norm + self.compute_min_term_magnitude())
    }

    /// The rounding error of a gradient entry, for a column of unit norm.
    pub fn estimate_gradient_rounding(&self) -> f64 {
        // Norms over tasks overstate the terms of any one task's gradient, which is allowed for up to a factor of 4.
        GRADIENT_ROUNDING * self.compute_magnitude() / self.task_count().min(4) as f64
    }

    /// The uncertainty of an objective from a Gram matrix, whose errors add up at random.
    pub fn estimate_objective_rounding(&self) -> f64 {
        let norms = self.compute_norms_over_tasks(&self.coef);
        let squared_terms: f64 = norms
            .iter()
            .zip(&self.column_norms)
            .map(|(w, norm)| (w * norm).powi(2))
            .sum();
        0.5 * GRADIENT_ROUNDING * (self.target_norm.powi(2) + squared_terms)
            + OBJECTIVE_TOLERANCE * self.compute_reducible_objective()
    }

    /// The part of `rounding_tolerance` that a single rounding accounts for.
    #[inline]
    pub fn compute_unit_roundoff(&self) -> f64 {
        self.rounding_tolerance * (f64::EPSILON / GRADIENT_ROUNDING)
    }

    /// The KKT violation that is tolerated for `group` when its coefficients have this `norm`.
    #[inline]
    pub fn compute_coordinate_tolerance(&self, group: usize, norm: f64) -> f64 {
        self.rounding_tolerance * self.block_norms()[group]
            + RELATIVE_KKT_TOLERANCE * self.terms[group].compute_derivative(norm).abs()
    }

    /// The largest violation of an exact solution.
    pub fn compute_kkt_tolerance(&self) -> f64 {
        (2.0 * self.estimate_gradient_rounding()).max(EXACT_KKT_TOLERANCE * self.null_gradient_norm)
    }

    /// The violation at which sweeps may stop. If a few columns explain nearly all of y, the gradient at zero says
    /// nothing about the others, so the residual sets the scale too.
    pub fn compute_sweep_tolerance(&self) -> f64 {
        let residual_tolerance = RESIDUAL_KKT_TOLERANCE * self.compute_squared_residual().sqrt();
        self.compute_kkt_tolerance()
            .min((2.0 * self.estimate_gradient_rounding()).max(residual_tolerance))
    }
}
