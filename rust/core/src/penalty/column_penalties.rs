//! The penalty of one training set, by column of X.
//!
//! Each column represents its whole group: it has the group's term, gradient norm and column norm. So a test that is
//! made for each column, such as screening, gives the same result for all columns of a group.

use std::borrow::Cow;

use super::column_groups::ColumnGroups;
use super::scalar::ScalarPenalty;
use super::spec::{PenaltyFactors, PenaltySpec};

/// The penalty factors and column groups of one training set. [`ColumnPenalties`] is its borrowed view.
pub(crate) struct SetPenalty<'a> {
    factors: PenaltyFactors,
    groups: Option<ColumnGroups>,
    mean_squares: &'a [f64],
}

impl<'a> SetPenalty<'a> {
    /// `factors` is `spec` evaluated on the training set whose centered columns have these `mean_squares`.
    pub fn new(spec: &PenaltySpec, factors: PenaltyFactors, mean_squares: &'a [f64]) -> Self {
        let labels = spec.group_labels.as_deref();
        Self {
            groups: labels.and_then(|labels| ColumnGroups::from_labels(labels, &factors, mean_squares)),
            factors,
            mean_squares,
        }
    }

    pub fn by_column(&self) -> ColumnPenalties<'_> {
        ColumnPenalties {
            factors: &self.factors,
            mean_squares: self.mean_squares,
            groups: self.groups.as_ref(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ColumnPenalties<'a> {
    pub factors: &'a PenaltyFactors,
    /// The mean square of each centered column.
    pub mean_squares: &'a [f64],
    /// `None` if each column is a group.
    pub groups: Option<&'a ColumnGroups>,
}

impl ColumnPenalties<'_> {
    #[inline]
    fn get_first_column(self, column: usize) -> usize {
        self.groups
            .map_or(column, |groups| groups.get_first_column(column))
    }

    /// The penalty at `alpha = 1`. A column of zero norm cannot change the fit, and is fixed at zero.
    #[inline]
    pub fn get_term(self, column: usize) -> ScalarPenalty {
        if self.mean_squares[column] > 0.0 {
            self.factors.get_term(self.get_first_column(column))
        } else {
            ScalarPenalty::fixed_at(0.0)
        }
    }

    #[inline]
    pub fn get_l1(self, column: usize) -> f64 {
        self.factors.l1[self.get_first_column(column)]
    }

    /// Whether `column` can be non-zero at an infinite alpha.
    pub fn is_in_null_model(self, column: usize) -> bool {
        let term = self.get_term(column);
        term.project_zero() != 0.0 || (!term.is_penalized() && term.lower < term.upper)
    }

    /// The groups among the ascending `columns`, which must consist of whole groups.
    pub fn select_groups(self, columns: &[u32]) -> Option<ColumnGroups> {
        self.groups
            .map(|groups| groups.select(columns, |column| columns.binary_search(&column).ok()))
    }

    /// The term of each group of `columns` at `alpha = 1`. `groups` is their selection from [`Self::groups`].
    pub fn gather_terms(self, columns: &[u32], groups: Option<&ColumnGroups>) -> Vec<ScalarPenalty> {
        let get_term = |&column: &u32| self.get_term(column as usize);
        match groups {
            Some(groups) => groups
                .iterate_first_columns()
                .map(|index| get_term(&columns[index]))
                .collect(),
            None => columns.iter().map(get_term).collect(),
        }
    }

    /// Replaces the norm of each column's gradient by the dual norm of its group's.
    pub fn combine_gradient_norms(self, norms: Cow<'_, [f64]>) -> Cow<'_, [f64]> {
        match self.groups {
            Some(groups) => groups.broadcast_dual_norms(&norms).into(),
            None => norms,
        }
    }

    /// The maximum change of each gradient norm when the residual changes by a vector of unit norm.
    pub fn compute_column_norms(self) -> Vec<f64> {
        let mean_squares = &self.mean_squares[..self.factors.l1.len()];
        self.combine_gradient_norms(mean_squares.iter().map(|value| value.sqrt()).collect())
            .into_owned()
    }

    /// The least alpha at which no penalized column enters, given the combined norms of the negative gradient at the
    /// null model. Values within `tolerance`, for a column of unit norm, count as zero.
    pub fn compute_entry_alpha(self, gradient_norms: &[f64], tolerance: f64) -> f64 {
        let column_norms = (tolerance > 0.0).then(|| self.compute_column_norms());
        let mut alpha = 0.0;
        for (column, &g) in gradient_norms.iter().enumerate() {
            // The first condition avoids the division for nearly all columns.
            if g.abs() > alpha * self.get_l1(column)
                && column_norms
                    .as_ref()
                    .is_none_or(|norms| g.abs() >= tolerance * norms[column])
            {
                alpha = self.get_term(column).compute_entry_alpha(g).max(alpha);
            }
        }
        alpha
    }

    /// Adds to `columns` the other columns of their groups.
    pub fn complete_groups(self, columns: Vec<u32>) -> Vec<u32> {
        match self.groups {
            Some(groups) => groups.complete_groups(&columns),
            None => columns,
        }
    }

    /// Keeps those of the distinct `indices` into `columns` whose whole group is among them.
    pub fn retain_whole_groups(self, indices: &mut Vec<usize>, columns: &[u32]) {
        if let Some(groups) = self.groups {
            groups.retain_whole_groups(indices, columns);
        }
    }
}
