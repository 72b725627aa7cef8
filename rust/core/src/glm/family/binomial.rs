//! The logistic loss `ln(1 + exp(eta)) - y eta`, for `y` of 0 or 1.

use super::loss::{
    Family, Margin, RowTerms, check_class_frequencies, check_class_indices, compute_finite_log,
    evaluate_prepared_rows,
};
use crate::Result;
use crate::kernels::{compute_ln_1p_and_reciprocal, dot, exp};
use crate::linalg::zip_in_place;

pub(super) struct Binomial;

impl Family for Binomial {
    fn check_targets(&self, targets: &[f64]) -> Result<()> {
        check_class_indices(targets, 2)
    }

    /// Every term keeps its relative accuracy at any margin.
    fn evaluate(&self, mut terms: RowTerms) -> f64 {
        zip_in_place(
            terms.losses,
            terms.values.row(0),
            #[inline(always)]
            |_, eta| exp(-eta.abs()),
        );
        evaluate_prepared_rows(
            terms,
            #[inline(always)]
            |y, eta, odds| {
                let sign = y.mul_add(2.0, -1.0);
                let margin = sign * eta;
                let (logarithm, major) = compute_ln_1p_and_reciprocal(odds);
                let minor = odds * major;
                let (loss, error) = if margin < 0.0 {
                    (logarithm - margin, major)
                } else {
                    (logarithm, minor)
                };
                [loss, sign * error, major * minor]
            },
        )
    }

    fn add_target_sums(&self, targets: &[f64], weights: &[f64], sums: &mut [f64]) {
        let complements: Vec<f64> = targets.iter().map(|y| 1.0 - y).collect();
        sums[0] += dot(&complements, weights);
        sums[1] += dot(targets, weights);
    }

    fn class_count(&self) -> usize {
        2
    }

    fn compute_null_predictors(&self, means: &[f64]) -> Vec<f64> {
        vec![compute_finite_log(means[1]) - compute_finite_log(means[0])]
    }

    fn check_target_means(&self, means: &[f64]) -> Result<()> {
        check_class_frequencies(means)
    }

    fn get_margin(&self, target: f64, _predictor: usize) -> Margin {
        Margin::Signed(2.0 * target - 1.0)
    }
}
