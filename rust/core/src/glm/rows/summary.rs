//! The first pass: it validates the rows, and computes the statistics of each training set.

use std::ops::Range;

use super::partition::{Partition, Side};
use crate::error::ensure;
use crate::glm::FamilySpec;
use crate::glm::family::Family;
use crate::glm::request::{Evaluation, SetSummary, TargetSums};
use crate::kernels::{IndexSet, Matrix, dot, is_finite, split_range, sum, vectorize};
use crate::statistics::{ColumnStatistics, compute_column_statistics};
use crate::{Result, Runtime};

const BLOCK_ROW_COUNT: usize = 4096;

/// The answer to a request for [`Quantity::Summary`](crate::glm::request::Quantity::Summary).
pub(super) fn compute_summary(
    partition: &Partition,
    spec: FamilySpec,
    runtime: &Runtime,
) -> Result<Evaluation> {
    let (family, row_count, shape) = (spec.build(), partition.row_count(), partition.data.shape());
    let sum_block = |index: usize| {
        let rows = index * BLOCK_ROW_COUNT..row_count.min((index + 1) * BLOCK_ROW_COUNT);
        sum_targets(partition, (&*family, spec.predictor_count()), rows, runtime)
    };
    let merge = |total: &mut Vec<[TargetSums; 2]>, other: &Vec<[TargetSums; 2]>| {
        for (total, other) in total.as_flattened_mut().iter_mut().zip(other.as_flattened()) {
            total.merge(other);
        }
    };
    let target_sums = runtime.reduce(0..row_count.div_ceil(BLOCK_ROW_COUNT), &sum_block, &merge)?;
    let summarize_set = |(set_index, [training, test]): (usize, [TargetSums; 2])| {
        let features = compute_feature_statistics(partition, set_index, training.weight, runtime)?;
        Ok(SetSummary {
            training,
            test,
            features,
        })
    };
    Ok(Evaluation {
        storage: shape.into(),
        input_epsilon: partition
            .data
            .epsilons
            .iter()
            .copied()
            .fold(f64::EPSILON, f64::max),
        sets: target_sums
            .into_iter()
            .enumerate()
            .map(summarize_set)
            .collect::<Result<_>>()?,
        ..Evaluation::default()
    })
}

/// The sums over the training and the test rows of each set, within `rows`.
fn sum_targets(
    partition: &Partition,
    (family, predictor_count): (&dyn Family, usize),
    rows: Range<usize>,
    runtime: &Runtime,
) -> Result<Vec<[TargetSums; 2]>> {
    let (mut targets, mut constants, mut weights) =
        (Vec::new(), vec![0.0; rows.len()], vec![0.0; rows.len()]);
    partition.load_targets(rows.clone(), &mut targets);
    if !is_finite(&targets) {
        return Err(partition
            .data
            .diagnose_non_finite_column(partition.data.shape().column_count, runtime));
    }
    family.check_targets(&targets)?;
    family.compute_loss_constants(&targets, &mut constants);
    let offsets = partition
        .offsets
        .map(|offsets| &offsets[rows.start * predictor_count..rows.end * predictor_count]);
    ensure!(offsets.is_none_or(is_finite), "offset contains NaN or infinity");
    let mut sum_side = |set_index: usize, side: Side| {
        let row_count = partition.load_weights((set_index, side), rows.clone(), 1.0, &mut weights);
        let mut target_sums = vec![0.0; family.class_count().max(1)];
        family.add_target_sums(&targets, &weights, &mut target_sums);
        let sum_offsets = |offsets: &[f64]| {
            let sum_predictor = |l: usize| {
                offsets
                    .chunks_exact(predictor_count)
                    .zip(&weights)
                    .map(|(row, weight)| row[l] * weight)
                    .sum()
            };
            (0..predictor_count).map(sum_predictor).collect()
        };
        TargetSums {
            row_count,
            weight: sum(&weights),
            min_weight: find_min_positive(&weights),
            loss_constant: dot(&constants, &weights),
            targets: target_sums,
            offsets: offsets.map_or_else(Vec::new, sum_offsets),
        }
    };
    Ok((0..=partition.splits.len())
        .map(|set_index| [Side::Training, Side::Test].map(|side| sum_side(set_index, side)))
        .collect())
}

/// Infinity if none of the non-negative `values` is positive.
fn find_min_positive(values: &[f64]) -> f64 {
    // Such values are ordered as their bits, whose minimum vectorizes. The subtraction wraps zero to `u64::MAX`.
    let bits = vectorize(
        #[inline(always)]
        || {
            values.iter().fold(f64::INFINITY.to_bits() - 1, |min, value| {
                min.min(value.to_bits().wrapping_sub(1))
            })
        },
    );
    f64::from_bits(bits + 1)
}

fn compute_feature_statistics(
    partition: &Partition,
    set_index: usize,
    total_weight: f64,
    runtime: &Runtime,
) -> Result<ColumnStatistics> {
    const ROWS_PER_TASK: usize = 1 << 16;
    let row_count = partition.row_count();
    let scale = if total_weight > 0.0 {
        total_weight.recip()
    } else {
        0.0
    };
    ensure!(
        total_weight.is_finite() && scale.is_finite(),
        "the sum of sample_weight is outside the range of float64: {total_weight:e}"
    );
    let mut weights = Matrix::zeros(1, row_count)?;
    let chunks = weights[0]
        .chunks_mut(ROWS_PER_TASK)
        .zip(split_range(0..row_count, ROWS_PER_TASK));
    runtime.map(chunks, |(out, rows)| {
        Ok(partition.load_weights((set_index, Side::Training), rows, scale, out))
    })?;
    let (statistics, _) =
        compute_column_statistics(partition.x(), IndexSet::all(row_count), weights.view(), runtime)?;
    match statistics
        .variance
        .iter()
        .position(|variance| !variance.is_finite())
    {
        Some(column) => Err(partition.data.diagnose_non_finite_column(column, runtime)),
        None => Ok(statistics),
    }
}
