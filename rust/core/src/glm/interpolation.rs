//! Kernel interpolation of the gradient between evaluated models, which corrects a stale Hessian without reading rows.
//!
//! Let `d_i` be the displacement of model `i` from a point `w`, and let the weights `c` sum to one. A quadratic model that
//! is centered at the combination of the models, with the combination of their gradients, errs at `w` by
//!
//! ```text
//! E (sum_i c_i d_i) + T_2 (sum_i c_i d_i^2) + T_3 (sum_i c_i d_i^3) + ...
//! ```
//!
//! where `E` is the error of its Hessian, `T_k` are the Taylor coefficients of the gradient, and the powers are tensor
//! powers. If those tensors are independent and isotropic, the expected square of the error is `c' K c`, where `K_ij` is a
//! polynomial in `d_i' d_j`. The weights minimize it, as in ordinary kriging. They combine a polynomial interpolation along
//! the path with secant corrections across it, and need neither converged models nor a fixed support.

use std::collections::VecDeque;
use std::sync::Arc;

use super::objective::GlmObjective;
use super::source::{EvaluatedModel, combine_models};
use crate::kernels::{Matrix, OutputPart, PrefetchQueue, dot, gemm_nt, sum};
use crate::linalg::{CholeskyFactor, build_matrix, zip2_in_place};
use crate::tolerances::glm::INTERPOLATION_DAMPING;
use crate::{Result, Runtime};

/// The iterates of about the last 20 alphas are stored, and the nearest enter an interpolation.
const MAX_STORED_MODEL_COUNT: usize = 64;
const MAX_NODE_COUNT: usize = 24;

/// The latest accepted iterates of all alphas of a path.
pub(super) struct GradientInterpolator<'a> {
    objective: &'a GlmObjective<'a>,
    /// Each model with its [coordinates](GlmObjective::standardize_coefficients), the latest first.
    nodes: VecDeque<(Arc<EvaluatedModel>, Vec<f64>)>,
}

impl<'a> GradientInterpolator<'a> {
    pub fn new(objective: &'a GlmObjective<'a>) -> Self {
        Self {
            objective,
            nodes: VecDeque::new(),
        }
    }

    pub fn record(&mut self, model: Arc<EvaluatedModel>) {
        let coordinates = self.objective.standardize_coefficients(&model.coef);
        self.nodes.truncate(MAX_STORED_MODEL_COUNT - 1);
        self.nodes.push_front((model, coordinates));
    }

    /// The center and the negative gradient of the quadratic model that is most accurate at `coef`. `None` if too few
    /// models are near it, or one is at it.
    pub fn interpolate(&self, coef: &[f64], runtime: &Runtime) -> Result<Option<(Vec<f64>, Vec<f64>)>> {
        /// A Taylor series says nothing about a model whose predictors differ by more.
        const MAX_SQUARED_DISTANCE: f64 = 1.0;
        let origin = self.objective.standardize_coefficients(coef);
        let mut displacements = Matrix::zeros(self.nodes.len(), origin.len())?;
        let mut nearest = Vec::new();
        for (index, (row, node)) in displacements.rows_mut().zip(&self.nodes).enumerate() {
            zip2_in_place(row, &node.1, &origin, |_, to, from| to - from);
            nearest.push((dot(row, row), index));
        }
        nearest.retain(|node| node.0 <= MAX_SQUARED_DISTANCE);
        nearest.sort_by(|a, b| a.0.total_cmp(&b.0));
        nearest.truncate(MAX_NODE_COUNT);
        let count = nearest.len();
        if count < 2 || nearest[0].0 < f64::EPSILON * f64::EPSILON {
            return Ok(None);
        }
        let displacements = build_matrix(count, origin.len(), |i, j| displacements[nearest[i].1][j])?;
        let mut kernel_matrix = Matrix::zeros(count, count)?;
        gemm_nt(
            kernel_matrix.view_mut(),
            displacements.view(),
            displacements.view(),
            OutputPart::Lower,
            &PrefetchQueue::default(),
        );
        for (i, row) in kernel_matrix.rows_mut().enumerate() {
            row[..=i]
                .iter_mut()
                .for_each(|entry| *entry = compute_error_covariance(*entry));
            row[i] *= 1.0 + INTERPOLATION_DAMPING;
        }
        let Some(factor) = CholeskyFactor::factorize(kernel_matrix, runtime)? else {
            return Ok(None);
        };
        let mut weights = build_matrix(1, count, |_, _| 1.0)?;
        factor.solve(&mut weights, runtime)?;
        let total = sum(&weights[0]);
        let terms = nearest.iter().zip(&weights[0]);
        Ok(Some(combine_models(
            &self.nodes[nearest[0].1].0,
            terms.map(|(node, weight)| (&*self.nodes[node.1].0, weight / total)),
        )))
    }
}

/// The entry of `K` for two displacements with this `inner_product`, relative to the variance of `T_2`.
fn compute_error_covariance(inner_product: f64) -> f64 {
    /// The variance of `E`, and the ratio of those of `T_(k+1)` and `T_k`. They were fitted to logistic paths, where a factor
    /// of ten in either changes the number of evaluations by a few percent.
    const HESSIAN_ERROR_VARIANCE: f64 = 3e-4;
    const VARIANCE_RATIO: f64 = 0.05;
    const MAX_DEGREE: usize = 7;
    let taylor_sum = (2..MAX_DEGREE).fold(1.0, |tail, _| 1.0 + VARIANCE_RATIO * inner_product * tail);
    inner_product * (HESSIAN_ERROR_VARIANCE + inner_product * taylor_sum)
}
