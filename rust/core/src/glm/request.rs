//! The protocol between the iteration and the rows. A [`Request`] describes one pass, and an [`Evaluation`] holds its sums
//! over some rows. The evaluations of disjoint rows merge, so memory, streams and clusters run the same iteration.
//!
//! Training set 0 is all rows, and training set `k + 1` is that of split `k`. A *coefficient vector* holds the coefficients
//! of each predictor in turn on some columns, followed by the intercepts. Gradients and Hessians have the same order.

use super::FamilySpec;
use crate::cost_model::glm::Storage;
use crate::error::ensure;
use crate::kernels::{Matrix, axpy};
use crate::statistics::ColumnStatistics;
use crate::{Error, Result};

/// What one pass over the rows must compute.
#[derive(Debug, Clone)]
pub struct Request {
    pub(super) family: FamilySpec,
    pub(super) split_count: usize,
    pub(super) quantity: Quantity,
    /// Subtracted from each feature. The intercepts refer to the shifted features.
    pub(super) shift: Vec<f64>,
    /// The factor of all sample weights.
    pub(super) weight_scale: f64,
    /// One in this many blocks of rows is read.
    pub(super) sample_stride: usize,
    /// The ascending columns of the models' coefficient vectors.
    pub(super) columns: Vec<u32>,
    pub(super) models: Vec<Model>,
}

/// The kind of a pass.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Quantity {
    /// A [`SetSummary`] for each training set. The pass also validates the rows.
    Summary,
    /// The losses and the derivatives in the request's columns.
    Derivatives,
    /// The losses, and the gradients in all columns.
    FullGradients,
    /// The largest change of the first predictor along each model's coefficients, which are a direction.
    MaxChanges,
    /// The [`MarginSums`] along one such direction, with at most `sample_size` constraints.
    Margins { sample_size: usize },
}

/// A coefficient vector to evaluate on one training set.
#[derive(Debug, Clone)]
pub(super) struct Model {
    pub set_index: usize,
    pub coef: Vec<f64>,
    /// The ascending columns of its Hessian, if one is requested.
    pub hessian_columns: Option<Vec<u32>>,
    /// Whether the curvatures of the rows are returned instead of that Hessian. They cannot be merged across partitions.
    pub is_matrix_free: bool,
}

/// The result of a [`Request`] on some rows.
#[derive(Debug, Default)]
pub struct Evaluation {
    pub(super) storage: Storage,
    /// The largest relative rounding error of the input values of X.
    pub(super) input_epsilon: f64,
    pub(super) sets: Vec<SetSummary>,
    pub(super) models: Vec<ModelSums>,
    pub(super) margins: MarginSums,
}

/// The statistics of one training set that do not depend on a model.
#[derive(Debug, Clone)]
pub(super) struct SetSummary {
    pub training: TargetSums,
    /// Empty for the set of all rows.
    pub test: TargetSums,
    pub features: ColumnStatistics,
}

/// Weighted sums over the training or the test rows.
#[derive(Debug, Clone)]
pub(super) struct TargetSums {
    pub row_count: usize,
    pub weight: f64,
    /// The smallest positive weight of a row.
    pub min_weight: f64,
    pub loss_constant: f64,
    /// See [`Family::add_target_sums`](super::family::Family::add_target_sums).
    pub targets: Vec<f64>,
    /// One for each predictor; empty without an offset.
    pub offsets: Vec<f64>,
}

/// Weighted sums for one model, over its training rows unless stated otherwise.
#[derive(Debug, Default)]
pub(super) struct ModelSums {
    pub weight: f64,
    pub loss: f64,
    /// Over the test rows.
    pub test_loss: f64,
    /// The trace of the Hessian in the intercepts.
    pub curvature: f64,
    pub negative_gradient: Vec<f64>,
    /// Both triangles; or the curvatures of the rows, one row for each predictor, if [`Model::is_matrix_free`].
    pub hessian: Option<Matrix>,
    /// See [`Quantity::MaxChanges`].
    pub max_change: f64,
}

/// The changes of the [margins](super::family::Margin) of the training rows along a direction. Weights count only as zero
/// or positive.
#[derive(Debug, Clone, Default)]
pub(super) struct MarginSums {
    /// The largest increase of a margin that is not fixed.
    pub max_increase: f64,
    /// The gradient of the sum of the margins that are not fixed.
    pub gradient: Vec<f64>,
    /// The largest decrease of a margin, or change of a fixed one.
    pub max_violation: f64,
    pub sample_size: usize,
    /// The violated margins with the highest priorities, which are random.
    pub constraints: Vec<MarginConstraint>,
}

#[derive(Debug, Clone)]
pub(super) struct MarginConstraint {
    pub priority: f64,
    pub is_fixed: bool,
    pub gradient: Vec<f64>,
}

impl Evaluation {
    /// The evaluation of the union of the rows of `parts`, which must answer the same request.
    pub fn merge<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        let mut parts = parts.into_iter();
        let first = parts
            .next()
            .ok_or_else(|| Error::Invalid("there are no rows to evaluate".into()))?;
        let mut total = Self {
            sets: first.sets.clone(),
            models: first
                .models
                .iter()
                .map(ModelSums::try_clone)
                .collect::<Result<_>>()?,
            margins: first.margins.clone(),
            ..*first
        };
        for part in parts {
            ensure!(
                total.list_dimensions().eq(part.list_dimensions()),
                "all partitions must have the same number of features, and either all or none an offset"
            );
            total.storage.stored_value_count += part.storage.stored_value_count;
            total.input_epsilon = total.input_epsilon.max(part.input_epsilon);
            total
                .sets
                .iter_mut()
                .zip(&part.sets)
                .for_each(|(set, other)| set.merge(other));
            total
                .models
                .iter_mut()
                .zip(&part.models)
                .for_each(|(sums, other)| sums.merge(other));
            total.margins.merge(&part.margins);
        }
        Ok(total)
    }

    fn list_dimensions(&self) -> impl Iterator<Item = [usize; 3]> {
        let sets = self.sets.iter().map(|set| {
            [
                set.features.variance.len(),
                set.training.targets.len(),
                set.training.offsets.len(),
            ]
        });
        let models = self.models.iter().map(|sums| {
            [
                0,
                sums.negative_gradient.len(),
                sums.hessian.as_ref().map_or(0, Matrix::row_count),
            ]
        });
        sets.chain(models)
    }
}

impl SetSummary {
    /// The pairwise update of Chan, Golub and LeVeque (1979). A constant column keeps a variance of exactly zero.
    fn merge(&mut self, other: &Self) {
        let (own, incoming) = (&mut self.features, &other.features);
        if self.training.weight == 0.0 {
            own.clone_from(incoming);
        } else {
            let total_weight = self.training.weight + other.training.weight;
            let (own_fraction, fraction) = (
                self.training.weight / total_weight,
                other.training.weight / total_weight,
            );
            for j in 0..own.variance.len() {
                let difference =
                    (incoming.shift[j] - own.shift[j]) + (incoming.shifted_mean[j] - own.shifted_mean[j]);
                own.shifted_mean[j] += fraction * difference;
                own.variance[j] = own_fraction * (own.variance[j] + fraction * difference * difference)
                    + fraction * incoming.variance[j];
            }
        }
        self.training.merge(&other.training);
        self.test.merge(&other.test);
    }
}

impl TargetSums {
    pub fn compute_target_means(&self) -> Vec<f64> {
        self.targets.iter().map(|sum| sum / self.weight).collect()
    }

    pub fn merge(&mut self, other: &Self) {
        self.row_count += other.row_count;
        self.weight += other.weight;
        self.min_weight = self.min_weight.min(other.min_weight);
        self.loss_constant += other.loss_constant;
        axpy(&mut self.targets, 1.0, &other.targets);
        axpy(&mut self.offsets, 1.0, &other.offsets);
    }
}

impl ModelSums {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            negative_gradient: self.negative_gradient.clone(),
            hessian: self
                .hessian
                .as_ref()
                .map(|hessian| Matrix::from_view(hessian.view()))
                .transpose()?,
            ..*self
        })
    }

    pub fn merge(&mut self, other: &Self) {
        self.weight += other.weight;
        self.loss += other.loss;
        self.test_loss += other.test_loss;
        self.curvature += other.curvature;
        axpy(&mut self.negative_gradient, 1.0, &other.negative_gradient);
        if let (Some(hessian), Some(other)) = (&mut self.hessian, &other.hessian) {
            hessian.add(other);
        }
        self.max_change = self.max_change.max(other.max_change);
    }
}

impl MarginSums {
    fn merge(&mut self, other: &Self) {
        self.max_increase = self.max_increase.max(other.max_increase);
        axpy(&mut self.gradient, 1.0, &other.gradient);
        self.max_violation = self.max_violation.max(other.max_violation);
        self.constraints.extend_from_slice(&other.constraints);
        self.constraints.sort_by(|a, b| b.priority.total_cmp(&a.priority));
        self.constraints.truncate(self.sample_size);
    }
}
