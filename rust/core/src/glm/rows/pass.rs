//! The fused pass: the predictors, losses and gradients of many models from one read of X.
//!
//! For each block of rows, one matrix product gives the predictors of all models, the family turns them into residuals in
//! place, and a second product gives the gradients. Tasks take consecutive blocks, and merge in a fixed order.

use std::ops::Range;
use std::sync::Mutex;

use super::blocks::{BlockBuffers, BlockPlan, MAX_BLOCK_VALUE_COUNT};
use super::hessian::compute_hessian;
use super::partition::{Partition, Side, add_intercepts};
use crate::cost_model::glm::{Storage, compute_max_gathered_column_count};
use crate::glm::family::{Family, RowTerms};
use crate::glm::request::{Model, ModelSums, Quantity, Request};
use crate::kernels::{IndexSet, Matrix, MatrixMut, axpy, dot, split_range, sum};
use crate::linalg::{MAX_PARTIAL_SUM_VALUE_COUNT, MIN_VALUES_PER_TASK, build_matrix};
use crate::runtime::lock;
use crate::{Result, Runtime};

/// The sums of each model of `request`.
pub(super) fn evaluate_models(
    partition: &Partition,
    request: &Request,
    runtime: &Runtime,
) -> Result<Vec<ModelSums>> {
    /// The sparse products take this many vectors at once.
    const MIN_VECTOR_COUNT: usize = 8;
    /// More vectors do not make the dense products faster.
    const MAX_VECTOR_COUNT: usize = 192;
    let vector_count = if Storage::from(partition.data.shape()).is_compressed() {
        (4 * MAX_BLOCK_VALUE_COUNT / partition.row_count().max(1)).clamp(MIN_VECTOR_COUNT, MAX_VECTOR_COUNT)
    } else {
        MAX_VECTOR_COUNT
    };
    let (family, mut sums) = (request.family.build(), Vec::new());
    for models in request
        .models
        .chunks(vector_count.div_ceil(request.family.predictor_count()))
    {
        let support = select_coefficient_columns(partition, request, models);
        sums.extend(Pass::new(partition, request, &*family, (models, &support), runtime)?.run()?);
    }
    Ok(sums)
}

/// The columns that the predictors are computed from, and their positions among those of `request`. Columns on which all
/// `models` are zero are left out if that is faster.
fn select_coefficient_columns(
    partition: &Partition,
    request: &Request,
    models: &[Model],
) -> (Vec<u32>, Vec<usize>) {
    let (column_count, predictor_count) = (request.columns.len(), request.family.predictor_count());
    let is_nonzero = |&j: &usize| {
        let is_used = |model: &Model| (0..predictor_count).any(|l| model.coef[l * column_count + j] != 0.0);
        models.iter().any(is_used)
    };
    let max_support_size = compute_max_gathered_column_count(
        partition.data.shape(),
        column_count,
        models.len() * predictor_count,
    );
    let mut positions: Vec<usize> = (0..column_count)
        .filter(is_nonzero)
        .take(max_support_size + 1)
        .collect();
    if positions.len() > max_support_size {
        positions = (0..column_count).collect();
    }
    (positions.iter().map(|&j| request.columns[j]).collect(), positions)
}

struct Pass<'a> {
    partition: &'a Partition<'a>,
    request: &'a Request,
    family: &'a dyn Family,
    models: &'a [Model],
    runtime: &'a Runtime<'a>,
    predictor_count: usize,
    gradient_column_count: usize,
    plan: BlockPlan<'a>,
    /// One row for each model and predictor, without the intercepts.
    coefs: Matrix,
    /// For each model whose Hessian is requested, the curvatures of all rows.
    curvatures: Vec<Option<Mutex<Matrix>>>,
}

/// The values of the rows that a task is working on.
#[derive(Default)]
struct RowBuffers {
    targets: Vec<f64>,
    weights: Vec<f64>,
    test_weights: Vec<f64>,
    losses: Vec<f64>,
    curvatures: Matrix,
}

impl<'a> Pass<'a> {
    fn new(
        partition: &'a Partition<'a>,
        request: &'a Request,
        family: &'a dyn Family,
        (models, (coef_columns, positions)): (&'a [Model], &'a (Vec<u32>, Vec<usize>)),
        runtime: &'a Runtime<'a>,
    ) -> Result<Self> {
        let (predictor_count, column_count) = (request.family.predictor_count(), request.columns.len());
        let gradient_columns = match request.quantity {
            Quantity::FullGradients => IndexSet::all(request.shift.len()),
            _ => IndexSet::from_sorted(&request.columns),
        };
        let vector_count = models.len() * predictor_count;
        let allocate_curvatures = |model: &Model| {
            let allocate = |_| Matrix::zeros(predictor_count, partition.row_count()).map(Mutex::new);
            model.hessian_columns.as_ref().map(allocate).transpose()
        };
        Ok(Self {
            partition,
            request,
            family,
            models,
            runtime,
            predictor_count,
            gradient_column_count: gradient_columns.len(),
            plan: BlockPlan::new(
                partition,
                &request.shift,
                [IndexSet::from_sorted(coef_columns), gradient_columns],
                vector_count,
                request.sample_stride,
            ),
            coefs: build_matrix(vector_count, positions.len(), |vector, k| {
                models[vector / predictor_count].coef[vector % predictor_count * column_count + positions[k]]
            })?,
            curvatures: models.iter().map(allocate_curvatures).collect::<Result<_>>()?,
        })
    }

    fn run(self) -> Result<Vec<ModelSums>> {
        /// More tasks than this do not improve the load balance.
        const MAX_TASK_COUNT: usize = 128;
        /// The loss of a row costs as much as reading this many values.
        const ROW_COST: usize = 8;
        let (block_count, vector_count) = (self.plan.block_count(), self.coefs.row_count());
        let work = block_count * self.plan.get_rows(0).len() * (self.gradient_column_count + ROW_COST);
        let max_task_count = (work * vector_count.isqrt() / (2 * MIN_VALUES_PER_TASK))
            .min(MAX_PARTIAL_SUM_VALUE_COUNT / (vector_count * (self.gradient_column_count + 1)))
            .min(block_count);
        let task_count = 1 << max_task_count.clamp(1, MAX_TASK_COUNT).ilog2();
        let run_task = |task: usize| {
            self.sum_blocks(block_count * task / task_count..block_count * (task + 1) / task_count)
        };
        let merge = |total: &mut Vec<ModelSums>, other: &Vec<ModelSums>| {
            total
                .iter_mut()
                .zip(other)
                .for_each(|(total, other)| total.merge(other));
        };
        let mut sums = self.runtime.reduce(0..task_count, &run_task, &merge)?;
        self.runtime.map(
            sums.iter_mut().zip(self.models).zip(&self.curvatures),
            |((sums, model), curvatures)| {
                if let (Some(columns), Some(curvatures)) = (&model.hessian_columns, curvatures) {
                    let curvatures = std::mem::take(&mut *lock(curvatures));
                    if model.is_matrix_free {
                        sums.hessian = Some(curvatures);
                        return Ok(());
                    }
                    let sampled_rows = self.list_sampled_rows();
                    let rows = sampled_rows
                        .as_deref()
                        .map_or(IndexSet::all(self.partition.row_count()), IndexSet::List);
                    sums.hessian = Some(compute_hessian(
                        self.partition,
                        (rows, columns, &self.request.shift),
                        &curvatures,
                        self.runtime,
                    )?);
                }
                Ok(())
            },
        )?;
        Ok(sums)
    }

    /// `None` if the pass reads all rows.
    fn list_sampled_rows(&self) -> Option<Vec<u32>> {
        let rows = (0..self.plan.block_count()).flat_map(|index| self.plan.get_rows(index));
        (self.request.sample_stride > 1).then(|| rows.map(|row| row as u32).collect())
    }

    fn sum_blocks(&self, blocks: Range<usize>) -> Result<Vec<ModelSums>> {
        /// The values of this many rows stay in L1 cache.
        const SLICE_ROW_COUNT: usize = 1024;
        let (vector_count, column_count) = (self.coefs.row_count(), self.gradient_column_count);
        let build_sums = |_| ModelSums {
            negative_gradient: vec![0.0; self.predictor_count * (column_count + 1)],
            ..ModelSums::default()
        };
        let mut sums: Vec<ModelSums> = self.models.iter().map(build_sums).collect();
        let mut gradients = Matrix::zeros(vector_count, column_count)?;
        let (mut block_buffers, mut row_buffers) = (BlockBuffers::default(), RowBuffers::default());
        for index in blocks {
            let rows = self.plan.get_rows(index);
            let transform = |mut values: MatrixMut| {
                for slice in split_range(rows.clone(), SLICE_ROW_COUNT) {
                    self.runtime.check_interrupt()?;
                    let values = values
                        .reborrow()
                        .block(0..vector_count, slice.start - rows.start..slice.end - rows.start);
                    self.transform_rows(slice, values, &mut row_buffers, &mut sums)?;
                }
                Ok(())
            };
            self.plan.process_block(
                index,
                (self.coefs.view(), gradients.view_mut()),
                &mut block_buffers,
                self.runtime,
                transform,
            )?;
        }
        for vector in 0..vector_count {
            let out = &mut sums[vector / self.predictor_count].negative_gradient
                [vector % self.predictor_count * column_count..];
            axpy(&mut out[..column_count], 1.0, &gradients[vector]);
        }
        Ok(sums)
    }

    /// Replaces the products `values` of `rows` with the coefficients by the weighted residuals, and adds to `sums`.
    fn transform_rows(
        &self,
        rows: Range<usize>,
        mut values: MatrixMut,
        buffers: &mut RowBuffers,
        sums: &mut [ModelSums],
    ) -> Result<()> {
        let RowBuffers {
            targets,
            weights,
            test_weights,
            losses,
            curvatures,
        } = buffers;
        let (predictor_count, scale) = (self.predictor_count, self.request.weight_scale);
        self.partition.load_targets(rows.clone(), targets);
        for buffer in [&mut *weights, test_weights, losses] {
            buffer.resize(rows.len(), 0.0);
        }
        curvatures.reshape(predictor_count, rows.len())?;
        let mut total_weight = 0.0;
        for (index, (model, sums)) in self.models.iter().zip(sums).enumerate() {
            if index == 0 || model.set_index != self.models[index - 1].set_index {
                self.partition
                    .load_weights((model.set_index, Side::Training), rows.clone(), scale, weights);
                total_weight = sum(weights);
                if model.set_index > 0 {
                    self.partition.load_weights(
                        (model.set_index, Side::Test),
                        rows.clone(),
                        scale,
                        test_weights,
                    );
                }
            }
            let mut values = values.reborrow().block(
                index * predictor_count..(index + 1) * predictor_count,
                0..rows.len(),
            );
            add_intercepts(&model.coef[model.coef.len() - predictor_count..], &mut values);
            sums.weight += total_weight;
            if self.request.quantity == Quantity::MaxChanges {
                sums.max_change = sums.max_change.max(find_max_change(values.row(0), weights));
                continue;
            }
            self.partition.add_offsets(rows.clone(), &mut values);
            sums.curvature += self.family.evaluate(RowTerms {
                targets,
                weights,
                values: values.reborrow(),
                losses,
                curvatures: curvatures.view_mut(),
            });
            sums.loss += sum_weighted(losses, weights);
            if model.set_index > 0 {
                sums.test_loss += sum_weighted(losses, test_weights);
            }
            let intercept_gradients =
                &mut sums.negative_gradient[predictor_count * self.gradient_column_count..];
            for (l, gradient) in intercept_gradients.iter_mut().enumerate() {
                *gradient += sum(values.row(l));
            }
            if let Some(stored) = &self.curvatures[index] {
                lock(stored)
                    .view_mut()
                    .block(0..predictor_count, rows.clone())
                    .copy_from(curvatures.view());
            }
        }
        Ok(())
    }
}

/// The largest magnitude of `changes` among the rows with weight.
fn find_max_change(changes: &[f64], weights: &[f64]) -> f64 {
    let terms = changes.iter().zip(weights).filter(|term| *term.1 > 0.0);
    terms.fold(0.0, |max, term| term.0.abs().max(max))
}

/// The inner product, in which a row without weight counts as zero even if its loss is infinite.
fn sum_weighted(losses: &[f64], weights: &[f64]) -> f64 {
    let total = dot(losses, weights);
    if !total.is_nan() {
        return total;
    }
    losses
        .iter()
        .zip(weights)
        .filter(|term| *term.1 > 0.0)
        .map(|(loss, weight)| loss * weight)
        .sum()
}
