//! The interface of a family, and what its implementations share.
//!
//! The *residual* of a row is the negative derivative of its loss in `eta`, and its *curvature* the second derivative. Where
//! the loss is not convex, the curvature is its expectation, which makes Newton's method Fisher scoring.

use crate::Result;
use crate::error::ensure;
use crate::kernels::{MatrixMut, dot, sum, vectorize};
use crate::tolerances::glm::ABSENT_CLASS_PREDICTOR;

/// The inputs and outputs of [`Family::evaluate`] for some rows. The matrices have one row for each predictor.
pub(in crate::glm) struct RowTerms<'a> {
    pub targets: &'a [f64],
    pub weights: &'a [f64],
    /// The predictors on input, and the weighted residuals on output.
    pub values: MatrixMut<'a>,
    /// Output: the unweighted losses, less their [constants](Family::compute_loss_constants). A row whose predictor is
    /// outside the domain has an infinite loss.
    pub losses: &'a mut [f64],
    /// Output: the weighted curvatures. For a softmax, the probabilities times the square roots of the weights.
    pub curvatures: MatrixMut<'a>,
}

/// A linear function of a row's predictors. The row's loss never increases along a direction if and only if none of its
/// margins decreases, and no fixed one changes.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::glm) enum Margin {
    /// The only predictor, where the loss has a finite minimizer.
    Fixed,
    /// The only predictor, times this sign.
    Signed(f64),
    /// The first predictor minus the second.
    Difference(usize, usize),
}

impl Margin {
    /// The terms of the margin, as pairs of a predictor index and its factor.
    pub fn list_terms(self) -> [(usize, f64); 2] {
        match self {
            Self::Fixed => [(0, 1.0), (0, 0.0)],
            Self::Signed(sign) => [(0, sign), (0, 0.0)],
            Self::Difference(first, second) => [(first, 1.0), (second, -1.0)],
        }
    }
}

/// A loss with its link.
pub(in crate::glm) trait Family: Send + Sync {
    /// Fails on the first of the finite `targets` that is outside the domain.
    fn check_targets(&self, targets: &[f64]) -> Result<()>;

    /// Fills in `terms`, and returns the weighted sum of the traces of the rows' Hessians.
    fn evaluate(&self, terms: RowTerms) -> f64;

    /// The terms of the losses that do not depend on the predictors.
    fn compute_loss_constants(&self, _targets: &[f64], constants: &mut [f64]) {
        constants.fill(0.0);
    }

    /// Adds the weighted sum of the targets to `sums`, which has one entry for each class if there are classes.
    fn add_target_sums(&self, targets: &[f64], weights: &[f64], sums: &mut [f64]) {
        sums[0] += dot(targets, weights);
    }

    /// The number of classes; 0 for a regression.
    fn class_count(&self) -> usize {
        0
    }

    /// The constant predictors that fit the `means` of [`Self::add_target_sums`]. They are finite even if the optimum is not.
    fn compute_null_predictors(&self, means: &[f64]) -> Vec<f64>;

    /// Fails if no finite constant predictors fit these `means`.
    fn check_target_means(&self, means: &[f64]) -> Result<()>;

    /// The margin of a row with this `target` that belongs to one `predictor`.
    fn get_margin(&self, _target: f64, _predictor: usize) -> Margin {
        Margin::Fixed
    }

    /// Whether some valid target has a margin that is not fixed, without which there is no separation.
    fn may_separate(&self) -> bool {
        self.class_count() > 0
    }

    /// Whether the predictors have the unit of the target, and so no natural scale.
    fn has_identity_link(&self) -> bool {
        false
    }

    /// Whether the curvatures are the second derivatives, and not their expectations.
    fn has_exact_curvature(&self) -> bool {
        true
    }
}

/// [`Family::evaluate`] with one predictor. `compute(y, eta)` returns the loss, the residual and the curvature of a row. It
/// must be inlined, free of branches, and capture by value.
#[inline(always)]
pub(super) fn evaluate_rows(terms: RowTerms, compute: impl Fn(f64, f64) -> [f64; 3] + Copy) -> f64 {
    evaluate_prepared_rows(
        terms,
        #[inline(always)]
        move |y, eta, _| compute(y, eta),
    )
}

/// [`evaluate_rows`] for a `compute` that also takes what the caller has stored in `terms.losses`. Two short loops are faster
/// than one long chain of dependent operations, whose iterations the CPU cannot overlap.
#[inline(always)]
pub(super) fn evaluate_prepared_rows(
    mut terms: RowTerms,
    compute: impl Fn(f64, f64, f64) -> [f64; 3] + Copy,
) -> f64 {
    let (values, curvatures) = (terms.values.row(0), terms.curvatures.row(0));
    let inputs = terms.targets.iter().zip(terms.weights);
    let outputs = values.iter_mut().zip(terms.losses).zip(&mut *curvatures);
    vectorize(
        #[inline(always)]
        || {
            // A local copy cannot alias the outputs, which vectorization requires.
            let local_compute = compute;
            for ((&target, &weight), ((value, loss), weighted_curvature)) in inputs.zip(outputs) {
                let [row_loss, residual, curvature] = local_compute(target, *value, *loss);
                *loss = row_loss;
                // A row without weight must not contribute even if its terms overflow.
                *value = if weight > 0.0 { weight * residual } else { 0.0 };
                *weighted_curvature = if weight > 0.0 { weight * curvature } else { 0.0 };
            }
        },
    );
    sum(curvatures)
}

/// The first of `targets` that is not valid.
#[inline(always)]
pub(super) fn find_invalid_target(targets: &[f64], is_valid: impl Fn(f64) -> bool) -> Option<f64> {
    let are_all_valid = vectorize(
        #[inline(always)]
        || targets.iter().fold(true, |all, &target| all & is_valid(target)),
    );
    targets
        .iter()
        .copied()
        .take_while(|_| !are_all_valid)
        .find(|&target| !is_valid(target))
}

#[expect(
    clippy::needless_bitwise_bool,
    reason = "branches would prevent vectorization"
)]
pub(super) fn check_class_indices(targets: &[f64], class_count: usize) -> Result<()> {
    let end = class_count as f64;
    let invalid = find_invalid_target(targets, |y| (y >= 0.0) & (y < end) & (y.trunc() == y));
    ensure!(
        invalid.is_none(),
        "y must hold class indices from 0 to {}; got {}",
        class_count - 1,
        invalid.unwrap_or_default()
    );
    Ok(())
}

pub(super) fn check_class_frequencies(frequencies: &[f64]) -> Result<()> {
    ensure!(
        frequencies.iter().filter(|&&frequency| frequency > 0.0).count() > 1,
        "y must contain at least 2 classes with positive weight; got only one class"
    );
    Ok(())
}

/// The logarithm of a class frequency or a mean, where zero counts as a value whose gradient is below rounding.
pub(super) fn compute_finite_log(mean: f64) -> f64 {
    if mean > 0.0 {
        mean.ln()
    } else {
        ABSENT_CLASS_PREDICTOR
    }
}
