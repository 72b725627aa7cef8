//! When the iteration at one alpha may stop, and what its result certifies.

use crate::Status;
use crate::tolerances::glm::{CERTIFIED_TOLERANCE_FRACTION, DOCUMENTED_KKT_TOLERANCE, ROUNDING_MARGIN};
use crate::tolerances::{EXACT_KKT_TOLERANCE, MAX_EXACT_SUPPORT_SIZE};

/// What a solution is for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum RequiredAccuracy {
    /// A result, which must be exact unless its support is large.
    Exact,
    /// A fold, which must meet the tolerance.
    Certified,
}

/// Violations are relative to the gradient at the null model.
#[derive(Debug, Clone, Copy)]
pub(super) struct StoppingRule {
    pub accuracy: RequiredAccuracy,
    pub tolerance: f64,
    /// The most Newton steps at one alpha.
    pub max_iterations: usize,
}

impl StoppingRule {
    /// The rule for a solution that only serves as a warm start, and aims at the violation `target`.
    pub fn relax(self, target: f64) -> Self {
        Self {
            accuracy: RequiredAccuracy::Certified,
            tolerance: target / CERTIFIED_TOLERANCE_FRACTION,
            ..self
        }
    }

    /// The violation that the iteration aims at, for a solution with `nonzero_count` coefficients.
    pub fn select_target(self, nonzero_count: usize) -> f64 {
        let exact_target = EXACT_KKT_TOLERANCE.min(self.tolerance);
        if self.requires_exactness(nonzero_count) {
            exact_target
        } else {
            exact_target.max(CERTIFIED_TOLERANCE_FRACTION * self.tolerance)
        }
    }

    /// The status of a solution with this `violation`, of which `rounding` is unavoidable. `has_stalled` says that more
    /// iterations would not have helped.
    pub fn classify(
        self,
        (violation, rounding): (f64, f64),
        nonzero_count: usize,
        has_stalled: bool,
    ) -> Status {
        if violation <= DOCUMENTED_KKT_TOLERANCE.max(ROUNDING_MARGIN * rounding) {
            Status::Exact
        } else if violation > self.tolerance || violation.is_nan() {
            Status::Unconverged
        } else if has_stalled && self.requires_exactness(nonzero_count) {
            Status::IllConditioned
        } else {
            Status::Certified
        }
    }

    fn requires_exactness(self, nonzero_count: usize) -> bool {
        self.accuracy == RequiredAccuracy::Exact && nonzero_count <= MAX_EXACT_SUPPORT_SIZE
    }
}
