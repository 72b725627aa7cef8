//! The null vectors of complete one-hot encodings in a model with an intercept, detected from column statistics.
//!
//! The mean and variance of an indicator column give its value and its frequency. Adjacent columns whose frequencies sum
//! to one, and whose products with y sum to zero, are assumed to encode one variable. The caller's result must stay
//! correct if that assumption is false.

use std::ops::Range;

use super::operator::NormalOperator;
use crate::Method;
use crate::kernels::{axpy, dot};
use crate::linalg::{map_in_place, zip_in_place};
use crate::tolerances::ridge::ONE_HOT_SUM_TOLERANCE;

/// Disjoint ranges of features, each with a null vector `n`.
#[derive(Default)]
pub(super) struct OneHotSets {
    ranges: Vec<Range<usize>>,
    /// On each range, `n` and `D n / n' D n`.
    null_vectors: Vec<f64>,
    dual_vectors: Vec<f64>,
}

impl OneHotSets {
    /// Finds the one-hot sets, using the products with whichever of `targets` has the largest gradient.
    pub fn detect(operator: &NormalOperator, targets: impl Iterator<Item = usize>) -> Self {
        let (problem, methods) = (operator.problem, operator.problem.runtime.methods());
        if !methods.select(Method::RidgeOneHotDetection, true) {
            return Self::default();
        }
        let gradient_norms = targets.map(|target| (target, problem.gradient_norms[target]));
        let (target, gradient_norm) = gradient_norms
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .unwrap_or_default();
        let feature_count = problem.set.feature_count;
        // An entry of a null vector is the reciprocal of its indicator's value. The sums are cumulative.
        let (mut null_vectors, mut frequency_sums, mut product_sums) =
            (vec![0.0; feature_count], vec![0.0], vec![0.0]);
        for (j, product) in problem
            .scatter_to_features(&problem.xy[target])
            .into_iter()
            .enumerate()
        {
            let (mean, norm) = (operator.shifted_means[j], operator.norms[j]);
            null_vectors[j] = if norm > 0.0 {
                mean / (mean * mean + norm * norm)
            } else {
                0.0
            };
            frequency_sums.push(frequency_sums[j] + null_vectors[j] * mean);
            product_sums.push(product_sums[j] + null_vectors[j] * product);
        }
        let mut dual_vectors = operator.l2.clone();
        zip_in_place(&mut dual_vectors, &null_vectors, |l2, n| l2 * n);
        let (mut ranges, mut start) = (Vec::new(), 0);
        while start < feature_count {
            let end = frequency_sums
                .partition_point(|sum| sum - frequency_sums[start] < 1.0 - ONE_HOT_SUM_TOLERANCE);
            if end <= start || end > feature_count {
                break;
            }
            let is_complete = frequency_sums[end] - frequency_sums[start] <= 1.0 + ONE_HOT_SUM_TOLERANCE
                && (product_sums[end] - product_sums[start]).abs() < ONE_HOT_SUM_TOLERANCE * gradient_norm;
            if is_complete {
                methods.record(Method::RidgeOneHotDetection);
                let square = dot(&null_vectors[start..end], &dual_vectors[start..end]);
                map_in_place(&mut dual_vectors[start..end], |entry| entry / square);
                ranges.push(start..end);
                start = end;
            } else {
                start += 1;
            }
        }
        Self {
            ranges,
            null_vectors,
            dual_vectors,
        }
    }

    /// Makes `gradient` orthogonal to each `n`, by subtracting multiples of `D n`.
    pub fn project_gradient(&self, gradient: &mut [f64]) {
        self.project(gradient, &self.null_vectors, &self.dual_vectors);
    }

    /// Makes `direction` orthogonal to each `D n`, by subtracting multiples of `n`.
    pub fn project_direction(&self, direction: &mut [f64]) {
        self.project(direction, &self.dual_vectors, &self.null_vectors);
    }

    fn project(&self, vector: &mut [f64], normals: &[f64], directions: &[f64]) {
        for range in &self.ranges {
            let entries = &mut vector[range.clone()];
            axpy(
                entries,
                -dot(entries, &normals[range.start..]),
                &directions[range.start..],
            );
        }
    }
}
