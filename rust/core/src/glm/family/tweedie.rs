//! The Tweedie loss of power `q`, for a positive mean `mu`:
//!
//! ```text
//! mu^(2-q) / (2-q) - y mu^(1-q) / (1-q) + max(y, 0)^(2-q) / ((1-q) (2-q))
//! ```
//!
//! Its limits at `q = 1` and `q = 2` are the Poisson and Gamma losses. It is convex in `ln(mu)` for `q` from 1 to 2.

use super::loss::{Family, Margin, RowTerms, compute_finite_log, evaluate_rows, find_invalid_target};
use crate::Result;
use crate::error::ensure;
use crate::kernels::{exp, ln};
use crate::linalg::zip_in_place;

pub(super) struct Tweedie {
    pub power: f64,
    pub has_log_link: bool,
}

impl Tweedie {
    /// [`Family::evaluate`]. `compute(y, ln(mu))` returns the loss, `y mu^(1-q)` and `mu^(2-q)`.
    #[inline(always)]
    fn evaluate_with(&self, terms: RowTerms, compute: impl Fn(f64, f64) -> [f64; 3] + Copy) -> f64 {
        if !self.has_log_link {
            return evaluate_rows(
                terms,
                #[inline(always)]
                move |y, mean| {
                    let ([loss, observed, expected], reciprocal) = (compute(y, ln(mean)), mean.recip());
                    [
                        if mean > 0.0 { loss } else { f64::INFINITY },
                        (observed - expected) * reciprocal,
                        expected * reciprocal * reciprocal,
                    ]
                },
            );
        }
        let observed_fraction = if self.has_exact_curvature() {
            self.power - 1.0
        } else {
            0.0
        };
        evaluate_rows(
            terms,
            #[inline(always)]
            move |y, eta| {
                let [loss, observed, expected] = compute(y, eta);
                let curvature = observed_fraction.mul_add(observed, (1.0 - observed_fraction) * expected);
                [loss, observed - expected, curvature]
            },
        )
    }
}

impl Family for Tweedie {
    fn check_targets(&self, targets: &[f64]) -> Result<()> {
        let (invalid, domain) = match self.power {
            ..=0.0 => return Ok(()),
            ..2.0 => (find_invalid_target(targets, |y| y >= 0.0), "y >= 0"),
            _ => (find_invalid_target(targets, |y| y > 0.0), "y > 0"),
        };
        ensure!(
            invalid.is_none(),
            "Some value(s) of y are out of the valid range of the loss: power={} requires {domain}; got {}",
            self.power,
            invalid.unwrap_or_default()
        );
        Ok(())
    }

    fn evaluate(&self, terms: RowTerms) -> f64 {
        match self.power {
            1.0 => self.evaluate_with(
                terms,
                #[inline(always)]
                move |y, log_mean| {
                    let mean = exp(log_mean);
                    [y.mul_add(-log_mean, mean), y, mean]
                },
            ),
            2.0 => self.evaluate_with(
                terms,
                #[inline(always)]
                move |y, log_mean| {
                    let ratio = y * exp(-log_mean);
                    [log_mean + ratio, ratio, 1.0]
                },
            ),
            power => {
                let (first, second) = (1.0 - power, 2.0 - power);
                let (first_reciprocal, second_reciprocal) = (first.recip(), second.recip());
                self.evaluate_with(
                    terms,
                    #[inline(always)]
                    move |y, log_mean| {
                        let (observed, expected) = (y * exp(first * log_mean), exp(second * log_mean));
                        [
                            expected * second_reciprocal - observed * first_reciprocal,
                            observed,
                            expected,
                        ]
                    },
                )
            }
        }
    }

    fn compute_loss_constants(&self, targets: &[f64], constants: &mut [f64]) {
        let (exponent, divisor) = (2.0 - self.power, (1.0 - self.power) * (2.0 - self.power));
        match self.power {
            1.0 => zip_in_place(
                constants,
                targets,
                #[inline(always)]
                move |_, y| y * (ln(y) - 1.0),
            ),
            2.0 => zip_in_place(
                constants,
                targets,
                #[inline(always)]
                move |_, y| -ln(y) - 1.0,
            ),
            _ => zip_in_place(
                constants,
                targets,
                #[inline(always)]
                move |_, y| {
                    if y > 0.0 {
                        exp(exponent * ln(y)) / divisor
                    } else {
                        0.0
                    }
                },
            ),
        }
    }

    fn compute_null_predictors(&self, means: &[f64]) -> Vec<f64> {
        // The terms of the loss vanish as `mu^(2-q)`.
        let log_mean = compute_finite_log(means[0])
            / if means[0] > 0.0 {
                1.0
            } else {
                (2.0 - self.power).clamp(0.1, 1.0)
            };
        vec![if self.has_log_link {
            log_mean
        } else {
            log_mean.exp()
        }]
    }

    fn check_target_means(&self, means: &[f64]) -> Result<()> {
        ensure!(
            means[0] > 0.0,
            "y must have a positive weighted mean for a finite fit to exist, so it cannot be all zero; got a mean of {}",
            means[0]
        );
        Ok(())
    }

    fn get_margin(&self, target: f64, _predictor: usize) -> Margin {
        if target <= 0.0 && self.may_separate() {
            Margin::Signed(-1.0)
        } else {
            Margin::Fixed
        }
    }

    fn may_separate(&self) -> bool {
        self.has_log_link && self.power < 2.0
    }

    fn has_identity_link(&self) -> bool {
        !self.has_log_link
    }

    fn has_exact_curvature(&self) -> bool {
        self.has_log_link && (1.0..=2.0).contains(&self.power)
    }
}
