//! The rows as the iteration sees them: it passes models on their own columns, and gets weighted means.

use super::FamilySpec;
use super::coefficients::{collect_sorted_columns, reindex};
use super::family::Family;
use super::request::{MarginSums, Model, ModelSums, Quantity, Request};
use super::rows::{Evaluator, Partition};
use crate::cost_model::glm::PassShape;
use crate::error::ensure;
use crate::kernels::Matrix;
use crate::linalg::{map_in_place, zip2_in_place};
use crate::{Error, Result, Runtime};

/// An [`Evaluator`], with what all passes after the first have in common.
pub(super) struct Source<'a> {
    pub evaluator: Box<dyn Evaluator + Send + 'a>,
    pub spec: FamilySpec,
    pub family: Box<dyn Family>,
    pub has_intercept: bool,
    pub shape: PassShape,
    /// The largest relative rounding error of the input values of X.
    pub input_epsilon: f64,
    /// Subtracted from each feature. All intercepts inside the solver refer to the shifted features.
    pub shift: Vec<f64>,
    /// The total weight of each training set.
    pub set_weights: Vec<f64>,
}

/// A model to evaluate.
#[derive(Clone, Copy)]
pub(super) struct ModelQuery<'a> {
    pub set_index: usize,
    pub columns: &'a [u32],
    pub coef: &'a [f64],
    pub hessian: Option<HessianForm>,
}

/// How a pass returns a Hessian.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HessianForm {
    Matrix,
    /// The input of a [`HessianOperator`](super::rows::HessianOperator). It requires rows in memory.
    Curvatures,
}

/// A coefficient vector with its mean loss, less the constant, and the derivatives of that loss.
#[derive(Debug)]
pub(super) struct EvaluatedModel {
    pub coef: Vec<f64>,
    pub loss: f64,
    /// The weighted sum over the test rows.
    pub test_loss_sum: f64,
    /// The trace of the Hessian in the intercepts.
    pub curvature: f64,
    pub negative_gradient: Vec<f64>,
}

/// An affine combination of models: its coefficient vector and its negative gradient. `base` takes the weight that `terms`
/// lack to sum to one. The terms are summed as differences from it, so that large weights do not amplify rounding errors.
pub(super) fn combine_models<'a>(
    base: &EvaluatedModel,
    terms: impl IntoIterator<Item = (&'a EvaluatedModel, f64)>,
) -> (Vec<f64>, Vec<f64>) {
    let (mut coef, mut negative_gradient) = (base.coef.clone(), base.negative_gradient.clone());
    for (model, weight) in terms {
        let add_term = move |total: f64, value: f64, base_value: f64| total + weight * (value - base_value);
        zip2_in_place(&mut coef, &model.coef, &base.coef, add_term);
        zip2_in_place(
            &mut negative_gradient,
            &model.negative_gradient,
            &base.negative_gradient,
            add_term,
        );
    }
    (coef, negative_gradient)
}

impl Source<'_> {
    pub fn require_partition(&self) -> Result<&Partition<'_>> {
        let partition = self.evaluator.as_partition();
        partition.ok_or_else(|| Error::Invalid("this method requires the rows in memory".into()))
    }

    /// Each model on one in `sample_stride` blocks of rows, with its Hessian if it needs one.
    pub fn evaluate(
        &self,
        queries: &[ModelQuery],
        sample_stride: usize,
        runtime: &Runtime,
    ) -> Result<Vec<(EvaluatedModel, Option<Matrix>)>> {
        for query in queries
            .iter()
            .filter(|query| query.hessian == Some(HessianForm::Matrix))
        {
            /// The matrix, a Cholesky factor, and the partial sums of a pass.
            const MATRIX_COUNT: f64 = 3.0;
            let byte_count = MATRIX_COUNT * (query.coef.len() as f64).powi(2) * size_of::<f64>() as f64;
            runtime.ensure_memory(byte_count, "the Hessian", "use fewer features, or an L1 penalty")?;
        }
        let (columns, sums) = self.run_pass(Quantity::Derivatives, queries, sample_stride, runtime)?;
        let convert = |(mut sums, query): (ModelSums, &ModelQuery)| {
            let (mut scale, mut hessian) = (sums.weight.recip(), sums.hessian.take());
            if query.hessian == Some(HessianForm::Curvatures) && self.shape.predictor_count > 1 {
                scale = scale.sqrt();
            }
            for row in hessian.iter_mut().flat_map(Matrix::rows_mut) {
                map_in_place(row, |value| value * scale);
            }
            sums.negative_gradient = reindex(&sums.negative_gradient, &columns, query.columns);
            (self.normalize(sums, query), hessian)
        };
        Ok(sums.into_iter().zip(queries).map(convert).collect())
    }

    /// Each model, with its gradient in all columns.
    pub fn evaluate_full_gradients(
        &self,
        queries: &[ModelQuery],
        runtime: &Runtime,
    ) -> Result<Vec<EvaluatedModel>> {
        let (_, sums) = self.run_pass(Quantity::FullGradients, queries, 1, runtime)?;
        Ok(sums
            .into_iter()
            .zip(queries)
            .map(|(sums, query)| self.normalize(sums, query))
            .collect())
    }

    /// The part of the mean Hessian of one model, on some of its `columns`, that one in `sample_stride` blocks of rows holds.
    pub fn evaluate_partial_hessian(
        &self,
        query: ModelQuery,
        columns: &[u32],
        sample_stride: usize,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let mut request = self.build_request(Quantity::Derivatives, &[query], sample_stride);
        request.models[0].hessian_columns = Some(columns.to_vec());
        let sums = self.evaluator.evaluate(&request, runtime)?.models.pop();
        let mut hessian = sums.and_then(|sums| sums.hessian).unwrap_or_default();
        let scale = self.set_weights[0] / self.set_weights[query.set_index];
        hessian
            .rows_mut()
            .for_each(|row| map_in_place(row, |value| value * scale));
        Ok(hessian)
    }

    /// The largest change of the first predictor along each of the `directions`.
    pub fn evaluate_max_changes(&self, directions: &[ModelQuery], runtime: &Runtime) -> Result<Vec<f64>> {
        let (_, sums) = self.run_pass(Quantity::MaxChanges, directions, 1, runtime)?;
        Ok(sums.iter().map(|sums| sums.max_change).collect())
    }

    /// The changes of the margins along `direction`, with at most `sample_size` of the constraints that it violates.
    pub fn evaluate_margins(
        &self,
        direction: ModelQuery,
        sample_size: usize,
        runtime: &Runtime,
    ) -> Result<MarginSums> {
        let request = self.build_request(Quantity::Margins { sample_size }, &[direction], 1);
        Ok(self.evaluator.evaluate(&request, runtime)?.margins)
    }

    /// `queries` must not be empty.
    fn build_request(&self, quantity: Quantity, queries: &[ModelQuery], sample_stride: usize) -> Request {
        let first = &queries[0];
        let columns = if queries.iter().all(|query| query.columns == first.columns) {
            first.columns.to_vec()
        } else {
            collect_sorted_columns(queries.iter().flat_map(|query| query.columns).copied())
        };
        let build_model = |query: &ModelQuery| Model {
            set_index: query.set_index,
            coef: reindex(query.coef, query.columns, &columns),
            hessian_columns: query.hessian.map(|_| query.columns.to_vec()),
            is_matrix_free: query.hessian == Some(HessianForm::Curvatures),
        };
        Request {
            family: self.spec,
            split_count: self.set_weights.len() - 1,
            quantity,
            shift: self.shift.clone(),
            weight_scale: self.set_weights[0].recip(),
            sample_stride,
            models: queries.iter().map(build_model).collect(),
            columns,
        }
    }

    /// Returns the union of the columns, to which the sums refer.
    fn run_pass(
        &self,
        quantity: Quantity,
        queries: &[ModelQuery],
        sample_stride: usize,
        runtime: &Runtime,
    ) -> Result<(Vec<u32>, Vec<ModelSums>)> {
        if queries.is_empty() {
            return Ok((Vec::new(), Vec::new()));
        }
        let request = self.build_request(quantity, queries, sample_stride);
        let sums = self.evaluator.evaluate(&request, runtime)?.models;
        ensure!(
            sums.len() == queries.len(),
            "the evaluation does not answer the request"
        );
        for (sums, query) in sums.iter().zip(queries).filter(|_| sample_stride == 1) {
            let (weight, expected) = (
                sums.weight * self.set_weights[0],
                self.set_weights[query.set_index],
            );
            ensure!(
                (weight - expected).abs() <= crate::tolerances::OBJECTIVE_TOLERANCE * expected,
                "every pass must read the same rows, but their total weight changed from {expected} to {weight}"
            );
        }
        Ok((request.columns, sums))
    }

    fn normalize(&self, mut sums: ModelSums, query: &ModelQuery) -> EvaluatedModel {
        let scale = sums.weight.recip();
        map_in_place(&mut sums.negative_gradient, |value| value * scale);
        if !self.has_intercept {
            sums.negative_gradient
                .iter_mut()
                .rev()
                .take(self.shape.predictor_count)
                .for_each(|entry| *entry = 0.0);
        }
        EvaluatedModel {
            coef: query.coef.to_vec(),
            loss: sums.loss * scale,
            test_loss_sum: sums.test_loss * self.set_weights[0],
            curvature: sums.curvature * scale,
            negative_gradient: sums.negative_gradient,
        }
    }
}
