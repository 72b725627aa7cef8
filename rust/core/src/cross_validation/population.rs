//! The units that splits divide: rows, or precomputed moments.

use std::sync::Arc;

use crate::kernels::IndexSet;
use crate::{Dataset, Moments, Result, Runtime};

/// What the indices of a split refer to.
pub(crate) enum Population<'a> {
    Rows(Arc<Dataset<'a>>),
    /// The moments of disjoint sets of rows, each of which is split as one unit.
    Parts(Vec<Arc<Moments>>),
}

impl<'a> Population<'a> {
    pub fn dataset(&self) -> Option<&Arc<Dataset<'a>>> {
        if let Self::Rows(data) = self {
            Some(data)
        } else {
            None
        }
    }

    /// The number of units.
    pub fn len(&self) -> usize {
        match self {
            Self::Rows(data) => data.shape().row_count,
            Self::Parts(parts) => parts.len(),
        }
    }

    /// The number of data rows in a `subset` of the units.
    pub fn count_rows(&self, subset: IndexSet) -> usize {
        match self {
            Self::Rows(_) => subset.len(),
            Self::Parts(parts) => subset
                .iter()
                .map(|k| parts[k].row_count())
                .fold(0, usize::saturating_add),
        }
    }

    pub(super) fn compute_moments(
        &self,
        subsets: &[IndexSet],
        runtime: &Runtime,
    ) -> Result<Vec<Arc<Moments>>> {
        match self {
            Self::Rows(data) => Ok(Moments::from_row_sets(data, subsets, runtime)?
                .into_iter()
                .map(Arc::new)
                .collect()),
            Self::Parts(parts) => runtime.map(subsets, |subset| match subset.len() {
                1 => Ok(parts[subset.get(0)].clone()),
                _ => Moments::merge(subset.iter().map(|k| &*parts[k]), runtime).map(Arc::new),
            }),
        }
    }
}
