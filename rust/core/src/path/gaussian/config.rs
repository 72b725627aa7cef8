//! The checks of a request, and the settings that all paths of one fit share.

use std::sync::OnceLock;

use crate::cost_model::path::{compute_exactness_budget, compute_max_batch_size, compute_packing_byte_limit};
use crate::error::ensure;
use crate::penalty::check_alphas;
use crate::statistics::{QuantizedFeatures, TrainingSet};
use crate::{FitRequest, Method, Result, Runtime};

pub(super) fn check_request(request: &FitRequest, set: &TrainingSet) -> Result<()> {
    let alphas = request.alphas;
    check_alphas(alphas)?;
    let (target_count, feature_count) = (set.target_count, set.feature_count);
    ensure!(
        request.max_iterations > 0 && request.tolerance >= 0.0,
        "max_iter must be >= 1 and tol must be >= 0; got max_iter={}, tol={}",
        request.max_iterations,
        request.tolerance
    );
    if request.alpha_per_target {
        ensure!(
            !request.penalty.is_multi_task,
            "a multi-task fit cannot have one alpha for each target"
        );
        ensure!(
            alphas.len() == target_count,
            "expected one alpha for each of {target_count} targets; got {}",
            alphas.len()
        );
    } else {
        request.check_alpha_order()?;
    }
    request.check_start(target_count, feature_count)
}

pub(super) struct PathConfig<'a> {
    pub alphas: &'a [f64],
    pub tolerance: f64,
    pub max_iterations: usize,
    /// The work at each alpha that may go into making a certified solution exact.
    pub work_budget: f64,
    pub max_batch_size: usize,
    /// The bytes that each path may use for contiguous copies of columns.
    pub packing_byte_limit: usize,
    /// Whether there is memory for a 16-bit copy of X, and that copy once it has been made.
    pub may_quantize: bool,
    pub quantized: OnceLock<QuantizedFeatures>,
}

impl<'a> PathConfig<'a> {
    /// Divides time and memory among `path_count` concurrent paths on `sets`.
    pub fn new(
        sets: &[&TrainingSet],
        alphas: &'a [f64],
        request: &FitRequest,
        path_count: usize,
        runtime: &Runtime,
    ) -> Self {
        let set = sets[0];
        let task_count = if request.penalty.is_multi_task {
            set.target_count
        } else {
            1
        };
        let shape = set.source.as_ref().map(|source| source.data.shape());
        let value_count = (set.row_count as f64 * set.feature_count as f64).min(match shape {
            Some(shape) if shape.access_costs.has_implicit_zeros => shape.stored_value_count as f64,
            _ => f64::INFINITY,
        });
        let setup_work = if set.gram.is_some() {
            value_count * set.feature_count as f64
        } else {
            0.0
        };
        let mut packing_byte_limit = shape.map_or(0, compute_packing_byte_limit);
        let mut may_quantize = false;
        // The copy belongs to one training set, and shares the workspace with the packed columns. Row-major data needs
        // those, and keeps at least a quarter of its limit.
        if let Some(shape) =
            shape.filter(|_| sets.len() == 1 && set.gram.is_none() && !request.alpha_per_target)
        {
            let remaining_bytes = QuantizedFeatures::compute_byte_count(shape)
                .filter(|&byte_count| runtime.can_allocate(byte_count as f64))
                .map(|byte_count| shape.workspace_byte_limit() - byte_count)
                .filter(|remaining| {
                    shape.access_costs.has_contiguous_columns || 4 * remaining >= packing_byte_limit
                });
            may_quantize = [Method::QuantizedScreening, Method::QuantizedSweeps]
                .into_iter()
                .any(|method| runtime.methods().select(method, remaining_bytes.is_some()));
            packing_byte_limit =
                packing_byte_limit.min(remaining_bytes.filter(|_| may_quantize).unwrap_or(usize::MAX));
        }
        Self {
            alphas,
            tolerance: request.tolerance,
            max_iterations: request.max_iterations,
            work_budget: compute_exactness_budget(
                setup_work,
                alphas.len(),
                task_count == 1 && request.penalty.group_labels.is_none(),
            ),
            max_batch_size: compute_max_batch_size(set.row_count, set.feature_count, path_count * task_count),
            packing_byte_limit: packing_byte_limit / path_count,
            may_quantize,
            quantized: OnceLock::new(),
        }
    }
}
