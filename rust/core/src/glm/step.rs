//! What a proximal Newton step is computed from, whichever form its Hessian has.

use super::source::Source;
use crate::penalty::ScalarPenalty;

/// The input of one step.
pub(super) struct StepRequest<'a> {
    pub source: &'a Source<'a>,
    pub terms: &'a [ScalarPenalty],
    /// The feasible coefficient vector that the solver starts from.
    pub start: &'a [f64],
    /// A coefficient vector near it, and the negative gradient of the loss there.
    pub center: &'a [f64],
    pub negative_gradient: &'a [f64],
    /// The mean curvature at `start`. The Hessian is rescaled to match it.
    pub curvature: f64,
    /// The KKT violation at `start`, and the one that the iteration aims at.
    pub violation: f64,
    pub target: f64,
}
