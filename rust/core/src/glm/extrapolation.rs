//! The predictor of a path: polynomial extrapolation of the coefficients and their gradients in `ln(alpha)`.
//!
//! A combination of evaluated models whose weights sum to one has the combined gradient, except for the third derivative of
//! the loss. With the weights of a quadratic extrapolation, that term cancels too. So the combination is nearly as good a
//! center for a Newton step as an evaluated model, and the step is so short that a stale Hessian does little harm.

use std::collections::VecDeque;
use std::sync::Arc;

use super::source::{EvaluatedModel, combine_models};

/// The number of models that an extrapolation combines, which are its *nodes*.
const NODE_COUNT: usize = 3;
/// The maximum difference between the alpha indices of consecutive nodes.
const MAX_NODE_SPACING: usize = 6;

/// The latest iterates of the last alphas of a path.
#[derive(Default)]
pub(super) struct PathHistory {
    /// By ascending index of the alpha.
    models: VecDeque<(usize, Arc<EvaluatedModel>)>,
}

impl PathHistory {
    /// Records the latest iterate of the alpha at `index`.
    pub fn record(&mut self, index: usize, model: Arc<EvaluatedModel>) {
        let position = self.models.partition_point(|entry| entry.0 < index);
        match self.models.get_mut(position) {
            Some(entry) if entry.0 == index => entry.1 = model,
            _ => self.models.insert(position, (index, model)),
        }
        if self.models.len() > (NODE_COUNT - 1) * MAX_NODE_SPACING + 1 {
            self.models.pop_front();
        }
    }

    /// A coefficient vector near the solution at `alphas[index]`, and its negative gradient. `None` if the history is too
    /// short, or its alphas are too far apart.
    pub fn extrapolate(&self, alphas: &[f64], index: usize) -> Option<(Vec<f64>, Vec<f64>)> {
        /// The limit on the sum of absolute weights, which is 7 for equally spaced nodes. Larger weights
        /// would amplify the errors of the iterates.
        const MAX_WEIGHT_SUM: f64 = 12.0;
        /// The minimum ratio of `alphas[index]` to the alpha of the first node, over which a path is nearly quadratic.
        const MIN_ALPHA_RATIO: f64 = 0.2;
        let spacing = index
            .checked_sub(self.models.back()?.0)?
            .clamp(1, MAX_NODE_SPACING);
        let nodes: [_; NODE_COUNT] = self
            .models
            .iter()
            .rev()
            .step_by(spacing)
            .take(NODE_COUNT)
            .collect::<Vec<_>>()
            .try_into()
            .ok()?;
        let positions = nodes.map(|node| (alphas[node.0] / alphas[index]).ln());
        let compute_lagrange_weight = |k: usize| {
            (0..NODE_COUNT)
                .filter(|&other| other != k)
                .map(|other| positions[other] / (positions[other] - positions[k]))
                .product()
        };
        let weights: [f64; NODE_COUNT] = std::array::from_fn(compute_lagrange_weight);
        let is_stable = weights.iter().map(|weight| weight.abs()).sum::<f64>() <= MAX_WEIGHT_SUM;
        (is_stable && positions[NODE_COUNT - 1] <= -MIN_ALPHA_RATIO.ln())
            .then(|| combine_models(&nodes[0].1, nodes.iter().map(|node| &*node.1).zip(weights)))
    }
}
