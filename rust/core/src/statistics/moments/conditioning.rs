//! The accuracy of stored cross-products.

use super::NullSpace;
use crate::Result;
use crate::kernels::{Matrix, compute_column_norms};

/// The minimum eigenvalue of the correlation matrix at which cross-products give coefficients to 1e-9.
pub(super) const MIN_EIGENVALUE: f64 = 1e-6;

/// What is known about the accuracy of cross-products.
#[derive(Debug)]
pub enum Conditioning {
    /// Nothing: the rows are in memory, or the sums were computed elsewhere and are ill conditioned.
    Unverified,
    /// An estimated lower bound on the smallest eigenvalue of the correlation matrix.
    Bounded(f64),
    /// Some columns depend exactly on the others, which are well conditioned.
    Singular(NullSpace),
    /// `R` with `R' R` the cross-products. It is upper trapezoidal up to a permutation of its columns.
    Factored(Matrix),
    /// The centered rows themselves, while there are too few of them to be well conditioned. This avoids factoring the
    /// first rows of a stream. [`Moments::merge`](crate::Moments::merge) replaces them by a factor.
    Deferred(Matrix),
}

impl Conditioning {
    pub(super) fn from_bound(bound: f64) -> Self {
        if bound >= MIN_EIGENVALUE {
            Self::Bounded(bound.min(1.0))
        } else {
            Self::Unverified
        }
    }

    pub(super) fn is_unverified(&self) -> bool {
        matches!(self, Self::Unverified)
    }

    /// Whether a combination of the columns that nearly cancels is known more accurately than from the cross-products.
    pub(crate) fn resolves_small_residuals(&self) -> bool {
        self.rows().is_some() || self.null_space().is_some()
    }

    pub(super) fn null_space(&self) -> Option<&NullSpace> {
        if let Self::Singular(null_space) = self {
            Some(null_space)
        } else {
            None
        }
    }

    /// Accurate rows whose cross-products are those of the moments, if any are stored.
    pub(super) fn rows(&self) -> Option<&Matrix> {
        if let Self::Factored(rows) | Self::Deferred(rows) = self {
            Some(rows)
        } else {
            None
        }
    }

    /// A copy in which `map_rows` replaces any rows, and `map_null_space` replaces [`Self::Singular`].
    pub(super) fn map(
        &self,
        map_rows: impl Fn(&Matrix) -> Result<Matrix>,
        map_null_space: impl Fn(&NullSpace) -> Result<Self>,
    ) -> Result<Self> {
        Ok(match self {
            Self::Unverified => Self::Unverified,
            Self::Bounded(bound) => Self::Bounded(*bound),
            Self::Singular(null_space) => map_null_space(null_space)?,
            Self::Factored(factor) => Self::Factored(map_rows(factor)?),
            Self::Deferred(rows) => Self::Deferred(map_rows(rows)?),
        })
    }

    /// The median over the rows of the factor of their largest entry, on columns of unit norm; 1 without a factor.
    /// It is tiny if a few rows of the data dominate all others.
    pub(crate) fn compute_typical_row_scale(&self) -> f64 {
        let Some(factor) = self.rows().filter(|factor| factor.row_count() > 0) else {
            return 1.0;
        };
        let norms = compute_column_norms(factor.view());
        let compute_scale = |i: usize| {
            // `max` ignores the NaN of a constant column.
            factor[i]
                .iter()
                .zip(&norms)
                .map(|(entry, norm)| entry.abs() / norm)
                .fold(0.0, f64::max)
        };
        let mut scales: Vec<f64> = (0..factor.row_count()).map(compute_scale).collect();
        *scales
            .select_nth_unstable_by((factor.row_count() - 1) / 2, f64::total_cmp)
            .1
    }

    pub(super) fn get_bound(&self) -> f64 {
        if let Self::Bounded(bound) = self {
            *bound
        } else {
            0.0
        }
    }
}
