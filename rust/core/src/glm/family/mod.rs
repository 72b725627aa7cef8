//! The losses of GLMs. A loss is half the unit deviance, as a function of the target `y` and the predictors `eta`.

mod binomial;
mod gaussian;
mod loss;
mod multinomial;
mod tweedie;

pub(super) use loss::{Family, Margin, RowTerms};

use crate::Result;
use crate::error::ensure;

/// The family and link of a GLM. The target of a classifier is the index of its class.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FamilySpec {
    /// Logistic regression on the classes 0 and 1.
    Binomial,
    /// Softmax regression, with one predictor for each class.
    Multinomial {
        /// At least 2.
        class_count: usize,
    },
    /// The variance is proportional to `mean^power`: 0 is Gaussian, 1 is Poisson and 2 is Gamma.
    Tweedie {
        /// Any finite value.
        power: f64,
        /// Whether the link is the logarithm and not the identity.
        has_log_link: bool,
    },
}

impl FamilySpec {
    /// The number of linear predictors.
    pub fn predictor_count(self) -> usize {
        match self {
            Self::Multinomial { class_count } => class_count,
            _ => 1,
        }
    }

    /// Checks the parameters.
    pub fn check(self) -> Result<Self> {
        match self {
            Self::Binomial => {}
            Self::Multinomial { class_count } => {
                ensure!(class_count >= 2, "class_count must be >= 2; got {class_count}");
            }
            Self::Tweedie { power, .. } => {
                ensure!(power.is_finite(), "power must be finite; got {power}");
            }
        }
        Ok(self)
    }

    pub(super) fn build(self) -> Box<dyn Family> {
        match self {
            Self::Binomial => Box::new(binomial::Binomial),
            Self::Multinomial { class_count } => Box::new(multinomial::Multinomial { class_count }),
            Self::Tweedie {
                power: 0.0,
                has_log_link: false,
            } => Box::new(gaussian::Gaussian),
            Self::Tweedie { power, has_log_link } => Box::new(tweedie::Tweedie { power, has_log_link }),
        }
    }
}
