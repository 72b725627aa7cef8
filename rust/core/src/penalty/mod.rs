//! Penalties that are separable over groups of coefficients:
//!
//! ```text
//! P(W) = sum_g h_g(|D_g W_g|),    h_g(t) = l1_g |t| + l2_g t^2 / 2
//! ```
//!
//! A [`ScalarPenalty`] is one `h_g`, and a [`Penalty`] says how the coefficients form groups. The elastic net (Zou and
//! Hastie, 2005) has groups of one coefficient. In the group elastic net (Yuan and Lin, 2006), a group is the coefficients
//! of one or more columns for all tasks, and the diagonal `D_g` holds the scales of those columns. Only a group of one
//! coefficient may have bounds.
//!
//! Vectors over all coefficients are task-major: entry `task * column_count + index`.

mod block_hessian;
mod column_groups;
mod column_penalties;
mod scalar;
mod spec;

use std::borrow::Cow;

pub(crate) use block_hessian::BlockHessian;
pub(crate) use column_groups::{ColumnGroups, Member};
pub(crate) use column_penalties::{ColumnPenalties, SetPenalty};
pub(crate) use scalar::{INFINITE_ALPHA, ScalarPenalty};
pub(crate) use spec::check_alphas;
pub use spec::{PenaltyFactors, PenaltySpec};

use crate::kernels::{MatrixRef, compute_column_norms, norm};

/// The groups of a subproblem, and their norms. A group of one coefficient has its signed value as its norm.
pub(crate) trait Penalty: Copy + Send + Sync {
    /// Whether each coefficient is a group. The active-set methods require it.
    const IS_SEPARABLE: bool;

    fn task_count(self) -> usize;

    /// `None` if each column is a group.
    fn column_groups(&self) -> Option<&ColumnGroups>;

    /// The columns of one group.
    fn iterate_members(self, group: usize) -> impl ExactSizeIterator<Item = Member> + Clone;

    /// `|D_g W_g|` for each group.
    fn compute_coef_norms(self, coef: &[f64]) -> Cow<'_, [f64]>;

    /// The dual norm `|inv(D_g) G_g|` for each group.
    fn compute_gradient_norms(self, gradients: &[f64]) -> Cow<'_, [f64]>;

    /// The distance of a group's negative gradient from the subdifferential of its `term`. Zero or less is optimal.
    fn compute_kkt_violation(
        self,
        term: ScalarPenalty,
        group: usize,
        coef: &[f64],
        negative_gradients: &[f64],
        column_norms: &[f64],
    ) -> f64;

    /// The largest KKT violation of any group, for columns of unit norm.
    fn compute_max_violation(
        self,
        terms: &[ScalarPenalty],
        coef: &[f64],
        negative_gradients: &[f64],
        column_norms: &[f64],
    ) -> f64 {
        let combined_norms = self
            .column_groups()
            .map(|groups| groups.compute_dual_norms(column_norms));
        let block_norms = combined_norms.as_deref().unwrap_or(column_norms);
        let mut max_violation = 0.0;
        for (group, (&term, block_norm)) in terms.iter().zip(block_norms).enumerate() {
            let violation = self.compute_kkt_violation(term, group, coef, negative_gradients, column_norms);
            if violation > max_violation * block_norm {
                max_violation = violation / block_norm;
            }
        }
        max_violation
    }

    /// The change of the penalty between two coefficient vectors, without cancellation.
    fn compute_change(self, terms: &[ScalarPenalty], from: &[f64], to: &[f64]) -> f64 {
        let column_count = from.len() / self.task_count();
        let (from_norms, to_norms) = (self.compute_coef_norms(from), self.compute_coef_norms(to));
        let compute_group_change = |(group, term): (usize, &ScalarPenalty)| {
            let (from_norm, to_norm) = (from_norms[group].abs(), to_norms[group].abs());
            let norm_sum = from_norm + to_norm;
            let norm_change = if self.is_scalar(group) || norm_sum == 0.0 {
                to_norm - from_norm
            } else {
                self.iterate_entries(group, column_count)
                    .map(|(Member { scale, .. }, k)| {
                        scale * (to[k] - from[k]) * (scale * (to[k] + from[k]) / norm_sum)
                    })
                    .sum()
            };
            norm_change * (term.l1 + 0.5 * term.l2 * norm_sum)
        };
        terms.iter().enumerate().map(compute_group_change).sum()
    }

    /// Each coefficient of `group`: its column, and its position in a vector over `column_count` columns.
    #[inline(always)]
    fn iterate_entries(
        self,
        group: usize,
        column_count: usize,
    ) -> impl Iterator<Item = (Member, usize)> + Clone {
        self.iterate_members(group).flat_map(move |member| {
            (0..self.task_count()).map(move |task| (member, task * column_count + member.index))
        })
    }

    /// Whether `group` is a single coefficient.
    #[inline(always)]
    fn is_scalar(self, group: usize) -> bool {
        self.task_count() == 1 && self.iterate_members(group).len() == 1
    }
}

/// The elastic net with bounds: each coefficient is a group.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ElasticNet;

impl Penalty for ElasticNet {
    const IS_SEPARABLE: bool = true;

    #[inline(always)]
    fn task_count(self) -> usize {
        1
    }

    #[inline(always)]
    fn column_groups(&self) -> Option<&ColumnGroups> {
        None
    }

    #[inline(always)]
    fn iterate_members(self, group: usize) -> impl ExactSizeIterator<Item = Member> + Clone {
        std::iter::once(Member::unscaled(group))
    }

    #[inline(always)]
    fn compute_coef_norms(self, coef: &[f64]) -> Cow<'_, [f64]> {
        coef.into()
    }

    #[inline(always)]
    fn compute_gradient_norms(self, gradients: &[f64]) -> Cow<'_, [f64]> {
        gradients.into()
    }

    #[inline(always)]
    fn compute_kkt_violation(
        self,
        term: ScalarPenalty,
        group: usize,
        coef: &[f64],
        negative_gradients: &[f64],
        _: &[f64],
    ) -> f64 {
        term.compute_kkt_violation(coef[group], negative_gradients[group])
    }
}

/// The group elastic net, over tasks, over columns, or over both.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GroupElasticNet<'a> {
    pub task_count: usize,
    /// `None` if each column is a group.
    pub column_groups: Option<&'a ColumnGroups>,
}

impl Penalty for GroupElasticNet<'_> {
    const IS_SEPARABLE: bool = false;

    #[inline(always)]
    fn task_count(self) -> usize {
        self.task_count
    }

    #[inline(always)]
    fn column_groups(&self) -> Option<&ColumnGroups> {
        self.column_groups
    }

    #[inline(always)]
    fn iterate_members(self, group: usize) -> impl ExactSizeIterator<Item = Member> + Clone {
        let members = self.column_groups.map(|groups| groups.get_members(group));
        (0..members.map_or(1, <[Member]>::len))
            .map(move |k| members.map_or(Member::unscaled(group), |members| members[k]))
    }

    fn compute_coef_norms(self, coef: &[f64]) -> Cow<'_, [f64]> {
        let norms = compute_norms_over_tasks(MatrixRef::new(coef, self.task_count));
        match self.column_groups {
            Some(groups) => groups.compute_norms(&norms).into(),
            None => norms,
        }
    }

    fn compute_gradient_norms(self, gradients: &[f64]) -> Cow<'_, [f64]> {
        let norms = compute_norms_over_tasks(MatrixRef::new(gradients, self.task_count));
        match self.column_groups {
            Some(groups) => groups.compute_dual_norms(&norms).into(),
            None => norms,
        }
    }

    /// In a non-zero group, each column's violation counts as if the column had the norm of the whole block, so that a
    /// large column's tolerance does not hide the violation of a small one.
    #[inline]
    fn compute_kkt_violation(
        self,
        term: ScalarPenalty,
        group: usize,
        coef: &[f64],
        negative_gradients: &[f64],
        column_norms: &[f64],
    ) -> f64 {
        let (members, entries) = (
            self.iterate_members(group),
            self.iterate_entries(group, column_norms.len()),
        );
        if self.is_scalar(group) {
            return entries
                .map(|(_, k)| term.compute_kkt_violation(coef[k], negative_gradients[k]))
                .sum();
        }
        let coef_norm = norm(entries.clone().map(|(member, k)| member.scale * coef[k]));
        if coef_norm == 0.0 {
            let gradient_norm = norm(entries.map(|(member, k)| negative_gradients[k] / member.scale));
            return term.compute_kkt_violation(0.0, gradient_norm);
        }
        let curvature = term.compute_derivative(coef_norm) / coef_norm;
        let block_norm = norm(members.map(|member| column_norms[member.index] / member.scale));
        norm(entries.map(|(Member { index, scale }, k)| {
            let weight = if column_norms[index] > 0.0 {
                block_norm / column_norms[index]
            } else {
                scale.recip()
            };
            weight * (negative_gradients[k] - curvature * scale * (scale * coef[k]))
        }))
    }
}

/// The norm of each column of `values`, which has one row for each task. A single row keeps its signs.
pub(crate) fn compute_norms_over_tasks(values: MatrixRef<'_>) -> Cow<'_, [f64]> {
    if values.row_count() == 1 {
        values.row(0).into()
    } else {
        compute_column_norms(values).into()
    }
}

#[cfg(test)]
mod tests;
