//! [Newton's method on the group norms](crate::quadratic::group_newton), by orthogonal factorizations.
//!
//! ```text
//! f(e) = min over W of  1/2 |B - A W|^2 + 1/2 sum_g l1_g (|w_g|^2 / e_g + e_g)
//! ```
//!
//! is a ridge regression that a QR factorization solves at any condition number. L2 terms are more rows of `A`. Let `R` be
//! its residual, `p_j` the part of column `j` that it cannot fit, and `J_g` the sum of `p_j p_j' R / l1_g` over the group's
//! scaled columns. To second order, `f(e + d)` is a constant plus `1/2 |R / 2 - J d|^2 + 1/2 sum_g l1_g d_g`. That is a
//! non-negative lasso, so [`ActiveSet`] finds the step, and with it the exact zeros.

use std::ops::Range;

use super::active_set::ActiveSet;
use super::reduced::{ColumnErrors, ReducedLeastSquares, ReducedModel};
use crate::kernels::{Matrix, axpy, dot, norm};
use crate::linalg::{UpdatableQr, map_in_place};
use crate::penalty::{Member, Penalty, ScalarPenalty};
use crate::quadratic::iterate::Iterate;
use crate::quadratic::model::QuadraticModel;
use crate::quadratic::optimality::KktReport;
use crate::tolerances::{OBJECTIVE_TOLERANCE, PROJECTION_ROUNDING, QR_DISTANCE_THRESHOLDS};
use crate::{Result, Runtime};

/// Moves `iterate`, whose only bounds are exclusions, to the optimum, or as near as rounding allows.
pub(super) fn solve_groups<P: Penalty>(
    iterate: &mut Iterate<ReducedModel, P>,
    reduced: &ReducedLeastSquares,
    runtime: &Runtime,
) -> Result<()> {
    /// About a dozen steps are typical.
    const MAX_STEP_COUNT: usize = 100;
    let (terms, penalty) = (iterate.terms.clone(), iterate.penalty);
    let list_columns = |group: usize| penalty.iterate_members(group).map(move |member| (group, member));
    let mut problem = VariationalProblem {
        reduced,
        terms: &terms,
        columns: (0..terms.len())
            .filter(|&group| is_smooth(terms[group]))
            .flat_map(list_columns)
            .collect(),
        runtime,
    };
    let smooth_columns = problem.select_independent_columns()?;
    let (mut negative_gradients, mut has_stagnated) = (vec![0.0; iterate.coef.len()], false);
    for _ in 0..MAX_STEP_COUNT {
        iterate.model.compute_negative_gradients(&mut negative_gradients);
        iterate.rounding_tolerance = iterate.estimate_gradient_rounding();
        // Along a nearly flat direction, a violation within rounding can still allow a large decrease of `f`.
        if has_stagnated && KktReport::new(iterate, &negative_gradients).max_significant_violation == 0.0 {
            break;
        }
        let coef_norms = iterate.compute_coef_norms();
        let gradient_norms = penalty.compute_gradient_norms(&negative_gradients);
        let nearly_active =
            iterate.find_nearly_active_groups(&coef_norms, &gradient_norms, iterate.rounding_tolerance);
        let penalized_groups = nearly_active
            .into_iter()
            .filter(|&group| terms[group].l1 > 0.0 && !terms[group].has_bounds());
        problem.columns = smooth_columns
            .iter()
            .copied()
            .chain(penalized_groups.flat_map(list_columns))
            .collect();
        // Taking the norms themselves for `e` never raises `f`, and at once corrects any that is far too small.
        let start = problem.solve_ridge(coef_norms.iter().map(|norm| norm.abs()).collect())?;
        let start_value = start.value - start.value_error;
        let ridge = problem.take_newton_step(start)?;
        has_stagnated = ridge.value >= (1.0 - OBJECTIVE_TOLERANCE) * start_value;
        let mut coef = vec![0.0; iterate.coef.len()];
        for (task, row) in coef.chunks_mut(iterate.column_count()).enumerate() {
            for ((_, member), &w) in problem.columns.iter().zip(&ridge.coef[task]) {
                row[member.index] = w;
            }
        }
        iterate.set_coefficients(coef);
    }
    Ok(())
}

/// Whether a group can move and has no L1 term.
fn is_smooth(term: ScalarPenalty) -> bool {
    term.l1 == 0.0 && term.lower < term.upper
}

/// `f` on some columns. Below the rows of `A`, each has one row for its L2 term and one for `l1 / e`.
struct VariationalProblem<'a> {
    reduced: &'a ReducedLeastSquares,
    terms: &'a [ScalarPenalty],
    /// Each with its group. The columns of a group that has an L1 term are adjacent.
    columns: Vec<(usize, Member)>,
    runtime: &'a Runtime<'a>,
}

/// The QR factorization of some unit columns.
#[derive(Default)]
struct Factorization {
    qr: UpdatableQr,
    /// The position of each among the problem's columns, and its original norm.
    columns: Vec<(usize, f64)>,
}

/// The ridge regression at one `e`.
struct RidgeSolution {
    /// One for each group.
    e: Vec<f64>,
    qr: UpdatableQr,
    /// One row for each task, by position among the problem's columns.
    coef: Matrix,
    residuals: Matrix,
    /// `f(e)`, and its rounding error.
    value: f64,
    value_error: f64,
}

impl VariationalProblem<'_> {
    fn count_rows(&self) -> usize {
        self.reduced.targets.column_count() + 2 * self.columns.len()
    }

    /// The groups with an L1 term, each with the positions of its columns.
    fn iterate_penalized_groups(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let groups = self.columns.chunk_by(|a, b| a.0 == b.0).scan(0, |end, columns| {
            *end += columns.len();
            Some((columns[0].0, *end - columns.len()..*end))
        });
        groups.filter(|&(group, _)| self.terms[group].l1 > 0.0)
    }

    /// The column at position `k`, with `weight` in its row for `l1 / e`.
    fn build_column(&self, k: usize, weight: f64) -> Vec<f64> {
        let (group, Member { index, scale }) = self.columns[k];
        let mut column = self.reduced.columns[index].to_vec();
        let l2_row = column.len() + 2 * k;
        column.resize(self.count_rows(), 0.0);
        column[l2_row] = self.terms[group].l2.sqrt() * scale;
        column[l2_row + 1] = weight;
        column
    }

    /// The square root of `l1 / e` at position `k`, which is infinite where `e` fixes the group at zero.
    fn compute_weight(&self, k: usize, e: &[f64]) -> f64 {
        let (group, member) = self.columns[k];
        let l1 = self.terms[group].l1;
        if l1 > 0.0 {
            l1.sqrt() / e[group].sqrt() * member.scale
        } else {
            0.0
        }
    }

    /// Inserts the column at position `k` if it is independent and over `min_distance` from the others.
    fn try_insert(
        &self,
        factorization: &mut Factorization,
        k: usize,
        weight: f64,
        min_distance: f64,
    ) -> Result<()> {
        self.runtime.check_interrupt()?;
        let mut column = self.build_column(k, weight);
        let column_norm = norm(column.iter().copied());
        map_in_place(&mut column, |value| value / column_norm);
        let projection = factorization.qr.project(column);
        let indices = factorization
            .columns
            .iter()
            .map(|column| self.columns[column.0].1.index);
        let (distance, pairs) = (
            projection.residual_norm,
            indices.zip(factorization.qr.solve_least_squares(&projection)),
        );
        // A row for `l1 / e` is exact, and keeps the solution bounded even where the data is rounding.
        if weight > 0.0
            || (distance > min_distance
                && !self
                    .reduced
                    .errors
                    .is_dependent(self.columns[k].1.index, distance, pairs))
        {
            factorization.qr.push(projection);
            factorization.columns.push((k, column_norm));
        }
        Ok(())
    }

    /// A well-conditioned subset of the columns that spans them all.
    fn select_independent_columns(&self) -> Result<Vec<(usize, Member)>> {
        let mut factorization = Factorization::default();
        for min_distance in QR_DISTANCE_THRESHOLDS {
            for k in 0..self.columns.len() {
                if factorization.columns.iter().all(|column| column.0 != k) {
                    self.try_insert(&mut factorization, k, 0.0, min_distance)?;
                }
            }
        }
        Ok(factorization
            .columns
            .iter()
            .map(|column| self.columns[column.0])
            .collect())
    }

    fn solve_ridge(&self, e: Vec<f64>) -> Result<RidgeSolution> {
        let mut factorization = Factorization::default();
        for k in (0..self.columns.len()).filter(|&k| self.compute_weight(k, &e).is_finite()) {
            self.try_insert(&mut factorization, k, self.compute_weight(k, &e), 0.0)?;
        }
        let (Factorization { qr, columns }, task_count) = (factorization, self.reduced.targets.row_count());
        let (mut coef, mut residuals) = (
            Matrix::zeros(task_count, self.columns.len())?,
            Matrix::zeros(task_count, self.count_rows())?,
        );
        let mut value: f64 = self
            .iterate_penalized_groups()
            .map(|(group, _)| 0.5 * self.terms[group].l1 * e[group])
            .sum();
        let mut value_error = PROJECTION_ROUNDING * value;
        for task in 0..task_count {
            self.runtime.check_interrupt()?;
            let mut target = self.reduced.targets[task].to_vec();
            target.resize(self.count_rows(), 0.0);
            let projection = qr.project(target);
            let (unit_coef, distance) = (qr.solve_least_squares(&projection), projection.residual_norm);
            columns
                .iter()
                .zip(&unit_coef)
                .for_each(|(&(k, column_norm), w)| coef[task][k] = w / column_norm);
            residuals[task].copy_from_slice(&projection.residual);
            value += 0.5 * distance.powi(2);
            value_error +=
                PROJECTION_ROUNDING * distance * (distance + unit_coef.iter().map(|w| w.abs()).sum::<f64>());
        }
        Ok(RidgeSolution {
            e,
            qr,
            coef,
            residuals,
            value,
            value_error,
        })
    }

    /// `p_k`: the part of the column at position `k`, without its row for `l1 / e`, that `ridge` cannot fit.
    fn compute_unfitted_part(&self, k: usize, ridge: &RidgeSolution) -> Vec<f64> {
        let (mut column, weight) = (self.build_column(k, 0.0), self.compute_weight(k, &ridge.e));
        // With that row the column is fitted exactly, so the smaller of the two parts gives the same with less rounding.
        if weight < norm(column.iter().copied()) {
            column.fill(0.0);
            column[self.reduced.targets.column_count() + 2 * k + 1] = -weight;
        }
        ridge.qr.project(column).residual
    }

    /// The `e` that minimizes the quadratic model of `f`.
    fn minimize_quadratic_model(&self, ridge: &RidgeSolution) -> Result<Vec<f64>> {
        let (row_count, task_count) = (self.count_rows(), ridge.residuals.row_count());
        let mut target: Vec<f64> = (0..task_count)
            .flat_map(|task| &ridge.residuals[task])
            .map(|r| 0.5 * r)
            .collect();
        let groups: Vec<_> = self.iterate_penalized_groups().collect();
        let mut jacobian = Matrix::zeros(groups.len(), row_count * task_count)?;
        let mut terms = Vec::with_capacity(groups.len());
        for ((group, positions), column) in groups.iter().cloned().zip(jacobian.rows_mut()) {
            let l1 = self.terms[group].l1;
            for k in positions {
                self.runtime.check_interrupt()?;
                let (unfitted, scale) = (self.compute_unfitted_part(k, ridge), self.columns[k].1.scale);
                for (task, part) in column.chunks_mut(row_count).enumerate() {
                    axpy(
                        part,
                        dot(&unfitted, &ridge.residuals[task]) / scale / scale / l1,
                        &unfitted,
                    );
                }
            }
            axpy(&mut target, ridge.e[group], column);
            terms.push(ScalarPenalty::non_negative_lasso(0.5 * l1));
        }
        let errors = ColumnErrors::from_rounding(terms.len());
        let solution = ActiveSet::solve(jacobian.view(), &target, &terms, &errors, self.runtime)?.into_coef();
        let mut minimum = ridge.e.clone();
        for ((group, _), e) in groups.into_iter().zip(solution) {
            minimum[group] = e;
        }
        Ok(minimum)
    }

    /// Steps toward the minimum of the quadratic model, and backtracks until `f` does not increase.
    fn take_newton_step(&self, start: RidgeSolution) -> Result<RidgeSolution> {
        const MAX_BACKTRACK_COUNT: i32 = 30;
        let minimum = self.minimize_quadratic_model(&start)?;
        for length in (0..MAX_BACKTRACK_COUNT).map(|k| 0.5_f64.powi(k)) {
            let e = start
                .e
                .iter()
                .zip(&minimum)
                .map(|(from, to)| (1.0 - length) * from + length * to);
            let ridge = self.solve_ridge(e.collect())?;
            if ridge.value <= start.value + start.value_error {
                return Ok(ridge);
            }
        }
        Ok(start)
    }
}
