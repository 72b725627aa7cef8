//! One point of a path, as the driver sees it.

use crate::penalty::INFINITE_ALPHA;

/// The progress stage that counts solved alphas.
pub(crate) const ALPHAS_STAGE: &str = "alphas";

/// An alpha and its `solution`, which is the default value until the point has been solved.
#[derive(Clone)]
pub(crate) struct PathPoint<S> {
    pub alpha: f64,
    /// Whether it only serves to update the screening rule on the way to a distant alpha.
    pub is_intermediate: bool,
    /// Whether its solve was cut short, so that it must be solved again by another method.
    pub is_unfinished: bool,
    /// The error of its gradient, for a column of unit norm.
    pub gradient_rounding: f64,
    /// The excess of such a gradient over its threshold at which a screened column is a violator. It may be negative.
    pub kkt_tolerance: f64,
    pub solution: S,
}

impl<S: Default> PathPoint<S> {
    pub fn new(alpha: f64, is_intermediate: bool) -> Self {
        Self {
            alpha,
            is_intermediate,
            is_unfinished: false,
            gradient_rounding: 0.0,
            kkt_tolerance: 0.0,
            solution: S::default(),
        }
    }

    /// Whether it is at a finite alpha, as opposed to being the null model or the initial coefficients.
    pub fn is_on_path(&self) -> bool {
        self.alpha < INFINITE_ALPHA
    }
}
