//! The penalty factors and bounds of each column, as the caller declares them.

use std::collections::HashMap;

use super::scalar::ScalarPenalty;
use crate::Result;
use crate::error::ensure;

/// Per-column penalties at `alpha = 1`, and bounds. A column with the bounds `[0, 0]` is excluded.
#[derive(Debug, Clone)]
pub struct PenaltyFactors {
    /// The factors of `|w_j|`.
    pub l1: Vec<f64>,
    /// The factors of `w_j^2 / 2`.
    pub l2: Vec<f64>,
    /// May be minus infinity.
    pub lower: Vec<f64>,
    /// May be infinity.
    pub upper: Vec<f64>,
}

/// A penalty and the way that it scales with each training set. This is how standardization happens inside each
/// fold without a copy of X.
#[derive(Debug, Clone)]
pub struct PenaltySpec {
    /// The penalty before scaling.
    pub unscaled: PenaltyFactors,
    /// Whether `l1` is multiplied by each non-constant column's standard deviation, and `l2` by its variance.
    pub standardize: bool,
    /// Whether the caller's loss is a weighted sum and not a mean, which divides the penalty by the total weight.
    pub summed_loss: bool,
    /// Whether the L1 term applies to the 2-norm of each feature's coefficients over all targets.
    pub is_multi_task: bool,
    /// A label for each column. The L1 term of the columns that share one is `sqrt(size) |l1 * w|`, where `size` counts
    /// those that are not excluded. They must have equal unscaled factors and no bounds.
    pub group_labels: Option<Vec<u32>>,
}

impl From<PenaltyFactors> for PenaltySpec {
    fn from(unscaled: PenaltyFactors) -> Self {
        Self {
            unscaled,
            standardize: false,
            summed_loss: false,
            is_multi_task: false,
            group_labels: None,
        }
    }
}

impl PenaltySpec {
    /// Whether there is no L1 term and no bound other than `[0, 0]`, so that a linear system gives the optimum.
    pub(crate) fn is_quadratic(&self) -> bool {
        let factors = &self.unscaled;
        let is_quadratic = |((&l1, &lower), &upper)| {
            l1 == 0.0 && [(f64::NEG_INFINITY, f64::INFINITY), (0.0, 0.0)].contains(&(lower, upper))
        };
        factors
            .l1
            .iter()
            .zip(&factors.lower)
            .zip(&factors.upper)
            .all(is_quadratic)
    }

    /// The validated penalty of a training set with this total `weight` and these column standard deviations.
    pub fn evaluate(&self, weight: f64, standard_deviations: &[f64]) -> Result<PenaltyFactors> {
        let mut penalty = self.unscaled.clone();
        let divisor = if self.summed_loss { weight } else { 1.0 };
        for ((l1, l2), &deviation) in penalty
            .l1
            .iter_mut()
            .zip(&mut penalty.l2)
            .zip(standard_deviations)
        {
            let scale = if self.standardize && deviation > 0.0 {
                deviation
            } else {
                1.0
            };
            *l1 = *l1 / divisor * scale;
            *l2 = *l2 / divisor * (scale * scale);
        }
        penalty.check(standard_deviations.len())?;
        if let Some(labels) = &self.group_labels {
            let sizes = self.count_group_sizes(labels)?;
            for (l1, size) in penalty.l1.iter_mut().zip(sizes) {
                *l1 *= f64::from(size).sqrt();
            }
        }
        Ok(penalty)
    }

    /// Checks the groups, and returns the size of each column's group. An excluded column is a group of its own.
    fn count_group_sizes(&self, labels: &[u32]) -> Result<Vec<u32>> {
        let factors = &self.unscaled;
        ensure!(
            labels.len() == factors.l1.len(),
            "group_labels must have {} entries; got {}",
            factors.l1.len(),
            labels.len()
        );
        let mut groups = HashMap::new();
        for column in (0..labels.len()).filter(|&column| !factors.excludes(column)) {
            let (first, size) = groups.entry(labels[column]).or_insert((column, 0));
            *size += 1;
            let [a, b] = [*first, column].map(|column| factors.get_term(column));
            ensure!(
                *size == 1 || ((a.l1, a.l2) == (b.l1, b.l2) && !a.has_bounds() && !b.has_bounds()),
                "columns {first} and {column} are in one group, so they must have equal penalty factors and no bounds"
            );
        }
        let get_size = |(column, label)| {
            if factors.excludes(column) {
                1
            } else {
                groups[label].1
            }
        };
        Ok(labels.iter().enumerate().map(get_size).collect())
    }
}

impl PenaltyFactors {
    /// The same penalty on each of `feature_count` unbounded coefficients.
    pub fn uniform(feature_count: usize, l1: f64, l2: f64) -> Self {
        let all = |value| vec![value; feature_count];
        Self {
            l1: all(l1),
            l2: all(l2),
            lower: all(f64::NEG_INFINITY),
            upper: all(f64::INFINITY),
        }
    }

    pub(crate) fn excludes(&self, column: usize) -> bool {
        self.lower[column] == 0.0 && self.upper[column] == 0.0
    }

    /// The penalty of one column at `alpha = 1`.
    #[inline]
    pub(crate) fn get_term(&self, column: usize) -> ScalarPenalty {
        ScalarPenalty {
            l1: self.l1[column],
            l2: self.l2[column],
            lower: self.lower[column],
            upper: self.upper[column],
        }
    }

    /// The columns whose bounds exclude zero.
    pub(crate) fn find_columns_with_zero_infeasible(&self) -> impl Iterator<Item = usize> {
        let bounds = self.lower.iter().zip(&self.upper).enumerate();
        bounds
            .filter(|(_, (lower, upper))| **lower > 0.0 || **upper < 0.0)
            .map(|(column, _)| column)
    }

    pub(crate) fn check(&self, feature_count: usize) -> Result<()> {
        let lengths = [&self.l1, &self.l2, &self.lower, &self.upper].map(Vec::len);
        ensure!(
            lengths == [feature_count; 4],
            "l1, l2, lower and upper must each have {feature_count} entries; got {lengths:?}"
        );
        for column in 0..feature_count {
            let ScalarPenalty { l1, l2, lower, upper } = self.get_term(column);
            ensure!(
                l1 >= 0.0 && l2 >= 0.0 && (l1 + l2).is_finite(),
                "the penalty of column {column} must be finite and >= 0; got l1={l1}, l2={l2}"
            );
            ensure!(
                lower <= upper && lower < f64::INFINITY && upper > f64::NEG_INFINITY,
                "the bounds of column {column} contain no finite value; got lower={lower}, upper={upper}"
            );
        }
        Ok(())
    }
}

pub(crate) fn check_alphas(alphas: &[f64]) -> Result<()> {
    ensure!(!alphas.is_empty(), "alphas must not be empty");
    for (index, alpha) in alphas.iter().enumerate() {
        ensure!(
            (0.0..f64::INFINITY).contains(alpha),
            "alphas must be finite and >= 0; got alphas[{index}]={alpha}"
        );
    }
    Ok(())
}
