//! The softmax loss `ln(sum_k exp(eta_k)) - eta_y`.
//!
//! The Hessian of a row is `diag(p) - p p'` for the probabilities `p`. It is singular: a common shift of the predictors
//! changes nothing.

use super::loss::{
    Family, Margin, RowTerms, check_class_frequencies, check_class_indices, compute_finite_log,
};
use crate::Result;
use crate::kernels::{exp, ln, sum, vectorize};

pub(super) struct Multinomial {
    pub class_count: usize,
}

impl Family for Multinomial {
    fn check_targets(&self, targets: &[f64]) -> Result<()> {
        check_class_indices(targets, self.class_count)
    }

    fn evaluate(&self, terms: RowTerms) -> f64 {
        let RowTerms {
            targets,
            weights,
            mut values,
            losses,
            mut curvatures,
        } = terms;
        let count = targets.len();
        let mut scratch = vec![0.0; 5 * count];
        // The terms of the wrong classes are summed apart, so that a residual keeps its relative accuracy at any margin.
        let (wrong_totals, scratch) = scratch.split_at_mut(count);
        let (left, right) = scratch.split_at_mut(2 * count);
        let ((maxima, totals), (sqrt_weights, traces)) =
            (left.split_at_mut(count), right.split_at_mut(count));
        vectorize(
            #[inline(always)]
            || {
                let (weights, losses) = (&weights[..count], &mut losses[..count]);
                maxima.fill(f64::NEG_INFINITY);
                for class in 0..self.class_count {
                    for (maximum, &eta) in maxima.iter_mut().zip(&*values.row(class)) {
                        *maximum = if eta > *maximum { eta } else { *maximum };
                    }
                }
                for class in 0..self.class_count {
                    let values = &mut values.row(class)[..count];
                    for i in 0..count {
                        let deficit = maxima[i] - values[i];
                        losses[i] = if targets[i] == class as f64 {
                            deficit
                        } else {
                            losses[i]
                        };
                        values[i] = exp(-deficit);
                        totals[i] += values[i];
                        wrong_totals[i] += if targets[i] == class as f64 {
                            0.0
                        } else {
                            values[i]
                        };
                    }
                }
                for i in 0..count {
                    losses[i] += ln(totals[i]);
                    totals[i] = totals[i].recip();
                    sqrt_weights[i] = weights[i].sqrt();
                }
                for class in 0..self.class_count {
                    let (values, curvatures) = (
                        &mut values.row(class)[..count],
                        &mut curvatures.row(class)[..count],
                    );
                    for i in 0..count {
                        let probability = values[i] * totals[i];
                        let is_target = targets[i] == class as f64;
                        let complement = if is_target {
                            wrong_totals[i] * totals[i]
                        } else {
                            1.0 - probability
                        };
                        values[i] = weights[i] * if is_target { complement } else { -probability };
                        curvatures[i] = sqrt_weights[i] * probability;
                        traces[i] += weights[i] * probability * complement;
                    }
                }
            },
        );
        sum(traces)
    }

    fn add_target_sums(&self, targets: &[f64], weights: &[f64], sums: &mut [f64]) {
        let mut block_sums = vec![0.0; self.class_count];
        for (&target, weight) in targets.iter().zip(weights) {
            block_sums[target as usize] += weight;
        }
        crate::kernels::axpy(sums, 1.0, &block_sums);
    }

    fn class_count(&self) -> usize {
        self.class_count
    }

    fn compute_null_predictors(&self, means: &[f64]) -> Vec<f64> {
        means.iter().copied().map(compute_finite_log).collect()
    }

    fn check_target_means(&self, means: &[f64]) -> Result<()> {
        check_class_frequencies(means)
    }

    fn get_margin(&self, target: f64, predictor: usize) -> Margin {
        Margin::Difference(target as usize, predictor)
    }
}
