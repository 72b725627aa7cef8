//! The pass that tests a direction for [separation](crate::glm::separation), and samples the constraints that it violates.
//!
//! The sample is a priority sample (Duffield, Lund and Thorup, 2007): each violation is divided by a uniform random number,
//! and the largest quotients are kept. Such samples merge, and repeated rows cannot displace all the others, as they would
//! among the largest violations.

use super::partition::{Partition, Side};
use crate::design::Submatrix;
use crate::glm::family::Margin;
use crate::glm::request::{MarginConstraint, MarginSums, Request};
use crate::kernels::{IndexSet, Matrix, MatrixRef, Order, axpy, split_range, sum};
use crate::random::hash_to_uniform;
use crate::{Result, Runtime};

struct ViolatedMargin {
    priority: f64,
    row: u32,
    margin: Margin,
}

/// `request` has one model, with at least one column.
pub(super) fn evaluate_margins(
    partition: &Partition,
    request: &Request,
    sample_size: usize,
    runtime: &Runtime,
) -> Result<MarginSums> {
    const BLOCK_ROW_COUNT: usize = 4096;
    let (model, family) = (&request.models[0], request.family.build());
    let (row_count, predictor_count) = (partition.row_count(), request.family.predictor_count());
    let (coef, intercepts) = model.coef.split_at(model.coef.len() - predictor_count);
    let submatrix = Submatrix {
        rows: IndexSet::all(row_count),
        columns: IndexSet::from_sorted(&request.columns),
        shift: &request.shift,
    };
    let products = partition
        .x()
        .multiply(submatrix, MatrixRef::new(coef, predictor_count), runtime)?;
    let mut factors = Matrix::zeros(predictor_count, row_count)?;
    let mut sums = MarginSums {
        sample_size,
        ..MarginSums::default()
    };
    let (mut targets, mut weights, mut sample) = (Vec::new(), Vec::new(), Vec::new());
    for rows in split_range(0..row_count, BLOCK_ROW_COUNT) {
        runtime.check_interrupt()?;
        weights.resize(rows.len(), 0.0);
        partition.load_targets(rows.clone(), &mut targets);
        partition.load_weights((model.set_index, Side::Training), rows.clone(), 1.0, &mut weights);
        for (i, row) in rows.enumerate().filter(|pair| weights[pair.0] > 0.0) {
            for margin in (0..predictor_count).map(|l| family.get_margin(targets[i], l)) {
                let terms = margin.list_terms();
                let change: f64 = terms
                    .iter()
                    .map(|&(l, factor)| factor * (products[l][row] + intercepts[l]))
                    .sum();
                let violation = if margin == Margin::Fixed {
                    change.abs()
                } else {
                    sums.max_increase = sums.max_increase.max(change);
                    for (l, factor) in terms {
                        factors[l][row] += factor;
                    }
                    -change
                };
                if violation > 0.0 {
                    sums.max_violation = sums.max_violation.max(violation);
                    // The bits of the violation make the random numbers differ between passes.
                    let priority = violation / hash_to_uniform(row ^ violation.to_bits() as usize).abs();
                    sample.push(ViolatedMargin {
                        priority,
                        row: row as u32,
                        margin,
                    });
                }
            }
        }
        if sample.len() > sample_size {
            sample.select_nth_unstable_by(sample_size, |a, b| b.priority.total_cmp(&a.priority));
            sample.truncate(sample_size);
        }
    }
    let gradients = partition
        .x()
        .multiply_transposed(submatrix, factors.view(), runtime)?;
    sums.gradient = (0..predictor_count)
        .flat_map(|l| gradients[l].iter().copied())
        .collect();
    sums.gradient
        .extend((0..predictor_count).map(|l| sum(&factors[l])));
    sums.constraints = load_constraints(partition, submatrix, &sample, predictor_count, runtime)?;
    Ok(sums)
}

/// The gradient of each margin of `sample`, on the columns of `submatrix`.
fn load_constraints(
    partition: &Partition,
    submatrix: Submatrix,
    sample: &[ViolatedMargin],
    predictor_count: usize,
    runtime: &Runtime,
) -> Result<Vec<MarginConstraint>> {
    let mut rows: Vec<u32> = sample.iter().map(|violated| violated.row).collect();
    rows.sort_unstable();
    rows.dedup();
    let column_count = submatrix.columns.len();
    let mut features = Matrix::zeros(rows.len(), column_count)?;
    if !rows.is_empty() {
        let selected = Submatrix {
            rows: IndexSet::List(&rows),
            ..submatrix
        };
        partition
            .x()
            .copy_submatrix(selected, &[], Order::RowMajor, features.view_mut(), runtime)?;
    }
    let build_constraint = |&ViolatedMargin {
                                priority,
                                row,
                                margin,
                            }: &ViolatedMargin| {
        let values = &features[rows.partition_point(|&other| other < row)];
        let mut gradient = vec![0.0; predictor_count * (column_count + 1)];
        for (l, factor) in margin.list_terms() {
            axpy(&mut gradient[l * column_count..][..column_count], factor, values);
            gradient[predictor_count * column_count + l] += factor;
        }
        MarginConstraint {
            priority,
            is_fixed: margin == Margin::Fixed,
            gradient,
        }
    };
    Ok(sample.iter().map(build_constraint).collect())
}
