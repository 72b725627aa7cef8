//! Newton's method on the group norms, for where sweeps converge slowly and the active-set step does not apply.
//!
//! Since `|w| = min (|w|^2 / e + e) / 2` (Bach, Jenatton, Mairal and Obozinski, 2012), the problem is to minimize over one
//! `e_g >= 0` for each group the smooth convex function
//!
//! ```text
//! f(e) = min over W of  1/2 W' G W - b' W + 1/2 sum_g l1_g (|w_g|^2 / e_g + e_g),
//! ```
//!
//! where `G` includes the L2 terms. That is a ridge regression with the matrix `M = G + diag(l1 / e)`, which all tasks
//! share. With `a_g = w_g / e_g`, whose limit at `e_g = 0` is the negative gradient over `l1_g`,
//!
//! ```text
//! df / de_g = l1_g (1 - |a_g|^2) / 2,    d2f / de_g de_h = a_g' (G - G inv(M) G) a_h
//! ```
//!
//! The quadratic model of `f` is a non-negative lasso, so the [active-set step](super::newton) minimizes it. Groups enter
//! and leave exactly, and nearly collinear or dependent columns do not slow the convergence.

use std::ops::Range;

use super::cholesky::{FactorColumn, UpdatableCholesky};
use super::coordinate_descent::update_coordinate;
use super::gram_model::GramModel;
use super::hessian::Hessian;
use super::iterate::Iterate;
use super::model::{ExpansionPoint, QuadraticModel};
use super::newton::Newton;
use super::optimality::KktReport;
use crate::kernels::{Matrix, axpy, norm};
use crate::linalg::{build_matrix, matmul, matmul_nt};
use crate::penalty::{ElasticNet, Penalty, ScalarPenalty};
use crate::tolerances::MIN_DAMPING;
use crate::{Method, Result, Runtime};

/// Takes one step on `groups`, none of which may be at a bound. Returns whether it succeeded; the objective does not
/// increase in any case.
pub(super) fn take_group_newton_step<M: QuadraticModel, P: Penalty>(
    iterate: &mut Iterate<M, P>,
    groups: &[usize],
    hessian: Hessian,
    runtime: &Runtime,
) -> Result<bool> {
    runtime.methods().record(Method::GroupNewton);
    let mut problem = VariationalProblem::new(iterate, groups, hessian, runtime)?;
    // At the norms themselves, `f` majorizes the objective, so the ridge solution lowers it.
    let e = problem.compute_norms(&problem.iterate.coef);
    let (cholesky, solution) = problem.solve_ridge(&e)?;
    if let Some(first_length) = problem.find_blocking_step_length(&solution) {
        return Ok(problem.search_projected_path(&solution, first_length));
    }
    if !problem.try_candidate(solution, 0.0) {
        return Ok(false);
    }
    let minimum = problem.minimize_quadratic_model(&e, cholesky)?;
    let excess = problem.compute_majorization_excess(&problem.iterate.coef, &e);
    for length in iterate_step_lengths() {
        let e: Vec<f64> = e
            .iter()
            .zip(&minimum)
            .map(|(from, to)| (1.0 - length) * from + length * to)
            .collect();
        let candidate = problem.project(problem.solve_ridge(&e)?.1);
        let allowed_increase = excess - problem.compute_majorization_excess(&candidate, &e);
        if problem.try_candidate(candidate, allowed_increase) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn iterate_step_lengths() -> impl Iterator<Item = f64> {
    [1.0, 0.5, 0.2, 0.05, 0.01].into_iter()
}

/// A column of one of the groups.
#[derive(Clone, Copy)]
struct Column {
    index: usize,
    scale: f64,
    /// The position of its group.
    group: usize,
}

/// `f` on some groups. Vectors are indexed by position among those groups or their columns, except for whole
/// coefficient vectors.
struct VariationalProblem<'a, M, P> {
    iterate: &'a mut Iterate<M, P>,
    groups: &'a [usize],
    terms: Vec<ScalarPenalty>,
    columns: Vec<Column>,
    /// The positions of each group's columns.
    ranges: Vec<Range<usize>>,
    /// `G`, with a damping without which a weak penalty on dependent columns would be lost to rounding.
    gram: Matrix,
    /// Of the loss and the L2 terms at `iterate`, with one row for each column.
    negative_gradients: Matrix,
    runtime: &'a Runtime<'a>,
}

impl<'a, M: QuadraticModel, P: Penalty> VariationalProblem<'a, M, P> {
    fn new(
        iterate: &'a mut Iterate<M, P>,
        groups: &'a [usize],
        hessian: Hessian,
        runtime: &'a Runtime,
    ) -> Result<Self> {
        let terms: Vec<ScalarPenalty> = groups.iter().map(|&group| iterate.terms[group]).collect();
        let (mut columns, mut ranges) = (Vec::new(), Vec::new());
        for (position, &group) in groups.iter().enumerate() {
            let start = columns.len();
            columns.extend(iterate.penalty.iterate_members(group).map(|member| Column {
                index: member.index,
                scale: member.scale,
                group: position,
            }));
            ranges.push(start..columns.len());
        }
        let indices: Vec<usize> = columns.iter().map(|column| column.index).collect();
        let mut gram = hessian.compute_block(&indices, runtime)?;
        for (k, column) in columns.iter().enumerate() {
            gram[k][k] += MIN_DAMPING * gram[k][k] + terms[column.group].l2 * column.scale * column.scale;
        }
        let mut problem = Self {
            negative_gradients: Matrix::zeros(columns.len(), iterate.task_count())?,
            iterate,
            groups,
            terms,
            columns,
            ranges,
            gram,
            runtime,
        };
        problem.update_gradients();
        Ok(problem)
    }

    /// The position of a column's coefficient in a whole coefficient vector.
    fn locate(&self, k: usize, task: usize) -> usize {
        task * self.iterate.column_count() + self.columns[k].index
    }

    fn update_gradients(&mut self) {
        let column_count = self.iterate.column_count();
        for (column, row) in self.columns.iter().zip(self.negative_gradients.rows_mut()) {
            self.iterate.model.compute_block_gradient(column.index, row);
            let l2 = self.terms[column.group].l2 * column.scale * column.scale;
            for (task, entry) in row.iter_mut().enumerate() {
                *entry -= l2 * self.iterate.coef[task * column_count + column.index];
            }
        }
    }

    fn try_candidate(&mut self, candidate: Vec<f64>, allowed_increase: f64) -> bool {
        let is_accepted = self.iterate.try_candidate(candidate, allowed_increase);
        if is_accepted {
            self.update_gradients();
        }
        is_accepted
    }

    fn compute_norms(&self, coef: &[f64]) -> Vec<f64> {
        let norms = self.iterate.penalty.compute_coef_norms(coef);
        self.groups.iter().map(|&group| norms[group].abs()).collect()
    }

    /// The amount by which the function that `f` minimizes at `e` exceeds the objective at `coef`.
    fn compute_majorization_excess(&self, coef: &[f64], e: &[f64]) -> f64 {
        let groups = self.compute_norms(coef).into_iter().zip(e).zip(&self.terms);
        groups
            .filter(|((_, e), term)| **e > 0.0 && term.l1 > 0.0)
            .map(|((norm, e), term)| 0.5 * term.l1 * (norm - e) * ((norm - e) / e))
            .sum()
    }

    /// The term that `l1 / e` adds to the diagonal at column `k`. It is infinite where `e` fixes the group at zero.
    fn compute_norm_curvature(&self, k: usize, e: &[f64]) -> f64 {
        let Column { scale, group, .. } = self.columns[k];
        let l1 = self.terms[group].l1;
        if l1 > 0.0 {
            l1 / e[group] * scale * scale
        } else {
            0.0
        }
    }

    /// The factor of `M` at `e`, and the ridge solution. That is computed as a step from `iterate`, so the rounding
    /// error of `M` affects only the step.
    fn solve_ridge(&self, e: &[f64]) -> Result<(UpdatableCholesky, Vec<f64>)> {
        self.runtime.check_interrupt()?;
        let (free, zeroed): (Vec<FactorColumn>, Vec<FactorColumn>) = (0..self.columns.len())
            .map(|index| FactorColumn {
                index,
                l2: self.compute_norm_curvature(index, e),
            })
            .partition(|column| column.l2.is_finite());
        let cholesky = UpdatableCholesky::factorize(self.gram.view(), &free, self.runtime)?;
        let (mut coef, task_count) = (self.iterate.coef.clone(), self.iterate.task_count());
        // Setting a group to zero changes the gradients of the others.
        let zeroed: Vec<usize> = (zeroed.iter().map(|column| column.index))
            .filter(|&k| (0..task_count).any(|task| coef[self.locate(k, task)] != 0.0))
            .collect();
        let mut steps = build_matrix(task_count, cholesky.len(), |task, position| {
            let FactorColumn { index, l2 } = cholesky.columns()[position];
            self.negative_gradients[index][task] - l2 * coef[self.locate(index, task)]
        })?;
        if !zeroed.is_empty() {
            let values = build_matrix(task_count, zeroed.len(), |task, k| {
                coef[self.locate(zeroed[k], task)]
            })?;
            let rows = build_matrix(zeroed.len(), cholesky.len(), |k, position| {
                self.gram[zeroed[k]][cholesky.columns()[position].index]
            })?;
            steps.add(&matmul(values.view(), rows.view(), self.runtime)?);
        }
        cholesky.solve_each(&mut steps, self.runtime)?;
        for task in 0..task_count {
            for &k in &zeroed {
                coef[self.locate(k, task)] = 0.0;
            }
            for (column, change) in cholesky.columns().iter().zip(&steps[task]) {
                coef[self.locate(column.index, task)] += change;
            }
        }
        Ok((cholesky, coef))
    }

    // Bounds, which only groups of one coefficient have

    fn project(&self, mut coef: Vec<f64>) -> Vec<f64> {
        for column in &self.columns {
            coef[column.index] = self.terms[column.group].project(coef[column.index]);
        }
        coef
    }

    /// The fraction of the step to `target` at which the first coefficient reaches a bound, if any does.
    fn find_blocking_step_length(&self, target: &[f64]) -> Option<f64> {
        let compute_length = |column: &Column| {
            let (from, to) = (self.iterate.coef[column.index], target[column.index]);
            let bound = self.terms[column.group].project(to);
            (bound != to).then(|| (bound - from) / (to - from))
        };
        self.columns
            .iter()
            .filter_map(compute_length)
            .min_by(f64::total_cmp)
    }

    /// Backtracks along the projected step to `target`, down to the fraction `first_length`. Returns whether it moved.
    fn search_projected_path(&mut self, target: &[f64], first_length: f64) -> bool {
        let start = self.iterate.coef.clone();
        // Slightly past the first blocking bound, the projection puts that coefficient exactly on its bound.
        let last_length = first_length * (1.0 + f64::EPSILON.sqrt());
        let lengths = iterate_step_lengths().filter(|&length| length > last_length);
        lengths.chain([last_length]).any(|length| {
            let candidate = start
                .iter()
                .zip(target)
                .map(|(from, to)| from + length * (to - from));
            self.try_candidate(self.project(candidate.collect()), 0.0)
        })
    }

    // The step on `e`

    /// The `e` that minimizes the quadratic model of `f` at `e`, where `iterate` is the ridge solution and `cholesky` its factor.
    fn minimize_quadratic_model(&self, e: &[f64], cholesky: UpdatableCholesky) -> Result<Vec<f64>> {
        let task_count = self.iterate.task_count();
        let a = build_matrix(self.columns.len(), task_count, |k, task| {
            let Column { scale, group, .. } = self.columns[k];
            match self.compute_norm_curvature(k, e) {
                0.0 => 0.0,
                f64::INFINITY => self.negative_gradients[k][task] / scale / scale / self.terms[group].l1,
                _ => self.iterate.coef[self.locate(k, task)] / e[group],
            }
        })?;
        let compute_negative_gradient = |(range, term): (&Range<usize>, &ScalarPenalty)| {
            let norms = range
                .clone()
                .map(|k| self.columns[k].scale * norm(a[k].iter().copied()));
            0.5 * term.l1 * norm(norms).powi(2)
        };
        let expansion_point = ExpansionPoint {
            coef: e.to_vec(),
            negative_gradients: self
                .ranges
                .iter()
                .zip(&self.terms)
                .map(compute_negative_gradient)
                .collect(),
            squared_residuals: vec![0.0],
        };
        let hessian = self.compute_hessian(e, &a, cholesky)?;
        let build_term = |(group, term): (usize, &ScalarPenalty)| {
            if hessian[group][group] > 0.0 {
                ScalarPenalty::non_negative_lasso(0.5 * term.l1)
            } else {
                ScalarPenalty::fixed_at(e[group])
            }
        };
        let terms = self.terms.iter().enumerate().map(build_term).collect();
        solve_non_negative_lasso(
            &hessian,
            expansion_point,
            terms,
            self.iterate.target_norm,
            self.runtime,
        )
    }

    /// The Hessian of `f`. Each `a_g` is a sum of *components*, each a vector over columns times a vector over tasks: one
    /// for a single task, and otherwise one for each column.
    ///
    /// `G - G inv(M) G` equals `C - C inv(M) C` for `C = diag(l1 / e)`. Each column takes the form with the smaller
    /// terms, which cancel less.
    fn compute_hessian(&self, e: &[f64], a: &Matrix, mut cholesky: UpdatableCholesky) -> Result<Matrix> {
        let (column_count, is_multi_task) = (self.columns.len(), self.iterate.task_count() > 1);
        let components: Vec<Range<usize>> = if is_multi_task {
            (0..column_count).map(|k| k..k + 1).collect()
        } else {
            self.ranges.clone()
        };
        // Each column's entry in its component, for the form with `G` and, times `C`, for the other.
        let (mut gram_weights, mut diagonal_weights) = (vec![0.0; column_count], vec![0.0; column_count]);
        let (mut gram_products, mut diagonal_terms) = (
            Matrix::zeros(components.len(), column_count)?,
            vec![0.0; components.len()],
        );
        for (i, component) in components.iter().enumerate() {
            for k in component.clone() {
                let (weight, curvature) = (
                    if is_multi_task { 1.0 } else { a[k][0] },
                    self.compute_norm_curvature(k, e),
                );
                if curvature < self.gram[k][k] {
                    diagonal_weights[k] = curvature * weight;
                    diagonal_terms[i] += curvature * weight * weight;
                } else {
                    gram_weights[k] = weight;
                    axpy(&mut gram_products[i], weight, &self.gram[k]);
                }
            }
        }
        let right_sides = build_matrix(components.len(), cholesky.len(), |i, position| {
            let k = cholesky.columns()[position].index;
            gram_products[i][k]
                - if components[i].contains(&k) {
                    diagonal_weights[k]
                } else {
                    0.0
                }
        })?;
        let inverse_products = cholesky.compute_inverse_products(right_sides, self.runtime)?;
        let task_products =
            (is_multi_task.then(|| matmul_nt(a.view(), a.view(), self.runtime))).transpose()?;
        let mut hessian = Matrix::zeros(self.groups.len(), self.groups.len())?;
        for (i, left) in components.iter().enumerate() {
            self.runtime.check_interrupt()?;
            for (j, right) in components[..=i].iter().enumerate() {
                let gram_term: f64 = right.clone().map(|k| gram_products[i][k] * gram_weights[k]).sum();
                let entry = gram_term + if i == j { diagonal_terms[i] } else { 0.0 } - inverse_products[i][j];
                let (g, h) = (self.columns[left.start].group, self.columns[right.start].group);
                let multiplicity = if g == h && i != j { 2.0 } else { 1.0 };
                hessian[g][h] +=
                    multiplicity * entry * task_products.as_ref().map_or(1.0, |products| products[i][j]);
            }
        }
        hessian.symmetrize_from_lower();
        Ok(hessian)
    }
}

/// Alternates between letting the violators enter and solving on the support. The result need only be a descent step, so
/// it has no certificate. `target_norm` scales the tolerance.
fn solve_non_negative_lasso(
    matrix: &Matrix,
    start: ExpansionPoint,
    terms: Vec<ScalarPenalty>,
    target_norm: f64,
    runtime: &Runtime,
) -> Result<Vec<f64>> {
    /// Two or three iterations are typical.
    const MAX_ITERATION_COUNT: usize = 32;
    let (hessian, mut cholesky) = (Hessian::from_matrix(matrix.view()), UpdatableCholesky::default());
    let (coef, mut negative_gradients) = (start.coef.clone(), start.negative_gradients.clone());
    let column_norms = (0..terms.len()).map(|k| matrix[k][k].max(0.0).sqrt()).collect();
    let mut iterate = Iterate {
        coef,
        target_norm,
        ..Iterate::new(
            GramModel::new(matrix.view(), start),
            ElasticNet,
            terms,
            column_norms,
        )
    };
    for iteration in 0..MAX_ITERATION_COUNT {
        iterate.rounding_tolerance = iterate.estimate_gradient_rounding();
        iterate.model.compute_negative_gradients(&mut negative_gradients);
        let entering = KktReport::new(&iterate, &negative_gradients).entering_groups;
        if iteration > 0 && entering.is_empty() {
            break;
        }
        for group in entering {
            update_coordinate(&mut iterate, group);
        }
        Newton::new(&mut iterate, &mut cholesky, (hessian, matrix.view()), runtime)
            .minimize_on_support(false)?;
    }
    Ok(iterate.coef)
}
