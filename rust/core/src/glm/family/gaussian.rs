//! The squared loss `(y - eta)^2 / 2`: the Tweedie family of power 0 with the identity link.

use super::loss::{Family, RowTerms, evaluate_rows};
use crate::Result;

pub(super) struct Gaussian;

impl Family for Gaussian {
    fn check_targets(&self, _targets: &[f64]) -> Result<()> {
        Ok(())
    }

    fn evaluate(&self, terms: RowTerms) -> f64 {
        evaluate_rows(
            terms,
            #[inline(always)]
            |y, eta| [0.5 * (y - eta) * (y - eta), y - eta, 1.0],
        )
    }

    fn compute_null_predictors(&self, means: &[f64]) -> Vec<f64> {
        means.to_vec()
    }

    fn check_target_means(&self, _means: &[f64]) -> Result<()> {
        Ok(())
    }

    fn has_identity_link(&self) -> bool {
        true
    }
}
