//! The test side of one split.

use super::scoring::{Scores, score_by_moments, score_by_rows};
use crate::kernels::IndexSet;
use crate::statistics::{Split, TrainingSet};
use crate::{Fit, HeldOut, Moments, Result, Runtime};

pub(crate) struct TestSet<'a> {
    pub(super) split: &'a Split,
    /// `None` if the training set has no Gram matrix.
    pub(super) moments: Option<&'a Moments>,
    /// Whether the split's indices are rows of a dataset, and not parts.
    pub(super) has_rows: bool,
}

impl TestSet<'_> {
    pub fn rows(&self) -> Option<IndexSet<'_>> {
        self.has_rows.then(|| self.split.test.index_set())
    }

    /// The held-out errors of a `fit` of the split's training `set`.
    pub fn score(&self, set: &TrainingSet, fit: &Fit, runtime: &Runtime) -> Result<HeldOut> {
        let Scores { errors, variances } = match self.moments {
            Some(moments) => score_by_moments(set, fit, self.split, moments, runtime)?,
            None => score_by_rows(set, fit, self.split, runtime)?,
        };
        Ok(HeldOut {
            errors,
            variances,
            worst: fit.worst(),
            fit: None,
        })
    }
}
