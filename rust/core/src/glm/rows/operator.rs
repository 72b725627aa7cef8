//! The Hessian of the loss as an operator, for problems whose Hessian matrix would be too large or too slow to compute.
//!
//! With `Z = [D 1]`, it is `Z' C Z` for the curvatures `C` of the rows. A product costs as much as a gradient.

use std::ops::Range;

use super::blocks::{BlockBuffers, BlockPlan};
use super::hessian::compute_gram_with_ones;
use super::partition::Partition;
use super::quantized_rows::QuantizedRows;
use crate::design::Submatrix;
use crate::kernels::{IndexSet, Matrix, MatrixMut, MatrixRef, axpy, split_range, sum};
use crate::linalg::{
    MAX_PARTIAL_SUM_VALUE_COUNT, MIN_VALUES_PER_TASK, sum_chunks, zip_in_place, zip2_in_place,
};
use crate::{Result, Runtime};

/// The Hessian on some columns of X minus a shift, and on the intercepts.
pub(in crate::glm) struct HessianOperator<'a> {
    partition: &'a Partition<'a>,
    submatrix: Submatrix<'a>,
    is_shifted: bool,
    /// As in [`RowTerms`](crate::glm::family::RowTerms), for all rows and for weights that sum to one.
    curvatures: &'a Matrix,
    /// The diagonal entry of each intercept.
    pub predictor_curvatures: Vec<f64>,
    /// The copy of the columns that products read in place of X, if there is one. It requires a single predictor.
    quantized_rows: Option<&'a QuantizedRows>,
}

/// The moments of each column, with the traces of the rows' Hessians as weights.
#[derive(Clone)]
pub(in crate::glm) struct ColumnMoments {
    pub means: Vec<f64>,
    pub mean_squares: Vec<f64>,
}

impl<'a> HessianOperator<'a> {
    pub fn new(
        partition: &'a Partition<'a>,
        columns: &'a [u32],
        shift: &'a [f64],
        curvatures: &'a Matrix,
        quantized_rows: Option<&'a QuantizedRows>,
    ) -> Self {
        let submatrix = Submatrix {
            rows: IndexSet::all(partition.row_count()),
            columns: IndexSet::from_sorted(columns),
            shift,
        };
        Self {
            partition,
            submatrix,
            is_shifted: shift.iter().any(|&value| value != 0.0),
            curvatures,
            predictor_curvatures: iterate_predictor_weights(curvatures)
                .map(|weights| sum(&weights))
                .collect(),
            quantized_rows,
        }
    }

    /// The product with a coefficient vector.
    pub fn multiply(&self, vector: &[f64], runtime: &Runtime) -> Result<Vec<f64>> {
        if let Some(rows) = self.quantized_rows {
            return rows.multiply(
                vector,
                (&self.curvatures[0], self.predictor_curvatures[0]),
                runtime,
            );
        }
        let (x, Submatrix { columns, shift, .. }) = (self.partition.x(), self.submatrix);
        let (predictor_count, column_count) = (self.curvatures.row_count(), columns.len());
        let (coefs, intercepts) = vector.split_at(predictor_count * column_count);
        let coefs = MatrixRef::new(coefs, predictor_count);
        let is_whole_sparse_matrix =
            x.access_costs().has_implicit_zeros && columns.is_all(x.shape().column_count);
        let products = if predictor_count == 1 && is_whole_sparse_matrix {
            let shift = if self.is_shifted { shift } else { &[] };
            x.apply_normal_operator(shift, coefs, &[-intercepts[0]], &self.curvatures[0], runtime)?
        } else {
            self.multiply_by_blocks(coefs, intercepts, runtime)?
        };
        let mut result = Vec::with_capacity(vector.len());
        (0..predictor_count).for_each(|l| result.extend_from_slice(&products[l][..column_count]));
        result.extend((0..predictor_count).map(|l| products[l][column_count]));
        Ok(result)
    }

    /// One row for each predictor, which ends with the entry of its intercept.
    fn multiply_by_blocks(&self, coefs: MatrixRef, intercepts: &[f64], runtime: &Runtime) -> Result<Matrix> {
        /// The values of this many rows stay in L1 cache.
        const SLICE_ROW_COUNT: usize = 512;
        let Submatrix { rows, columns, shift } = self.submatrix;
        let (predictor_count, column_count) = (coefs.row_count(), columns.len());
        let plan = BlockPlan::new(self.partition, shift, [columns; 2], predictor_count, 1);
        let max_chunk_count = (rows.len() * column_count / MIN_VALUES_PER_TASK)
            .min(MAX_PARTIAL_SUM_VALUE_COUNT / (predictor_count * (column_count + 1)))
            .min(plan.block_count());
        sum_chunks(plan.block_count(), max_chunk_count, runtime, |blocks| {
            let mut products = Matrix::zeros(predictor_count, column_count + 1)?;
            let (mut buffers, mut intercept_products) = (BlockBuffers::default(), vec![0.0; predictor_count]);
            for index in blocks {
                runtime.check_interrupt()?;
                let rows = plan.get_rows(index);
                let transform = |mut values: MatrixMut| {
                    for slice in split_range(0..rows.len(), SLICE_ROW_COUNT) {
                        let mut values = values.reborrow().block(0..predictor_count, slice.clone());
                        self.apply_curvatures(
                            rows.start + slice.start..rows.start + slice.end,
                            intercepts,
                            &mut values,
                        );
                        (0..predictor_count).for_each(|l| intercept_products[l] += sum(values.row(l)));
                    }
                    Ok(())
                };
                let out = products.view_mut().block(0..predictor_count, 0..column_count);
                plan.process_block(index, (coefs, out), &mut buffers, runtime, transform)?;
            }
            (0..predictor_count).for_each(|l| products[l][column_count] = intercept_products[l]);
            Ok(products)
        })
    }

    /// Adds the `intercepts` to the predictors `values` of some `rows`, and multiplies by the Hessian of each row.
    fn apply_curvatures(&self, rows: Range<usize>, intercepts: &[f64], values: &mut MatrixMut) {
        let get_curvatures = |l: usize| &self.curvatures[l][rows.clone()];
        if let &[intercept] = intercepts {
            return zip_in_place(values.row(0), get_curvatures(0), |value, curvature| {
                (value + intercept) * curvature
            });
        }
        // With `q = sqrt(v) p`, the Hessian `v (diag(p) - p p')` is `sum(q) diag(q) - q q'`.
        let (mut totals, mut projections) = (vec![0.0; rows.len()], vec![0.0; rows.len()]);
        for (l, &intercept) in intercepts.iter().enumerate() {
            axpy(&mut totals, 1.0, get_curvatures(l));
            zip_in_place(values.row(l), get_curvatures(l), |value, q| {
                (value + intercept) * q
            });
            axpy(&mut projections, 1.0, values.row(l));
        }
        for l in 0..intercepts.len() {
            zip_in_place(values.row(l), &totals, |value, total| value * total);
            zip2_in_place(
                values.row(l),
                get_curvatures(l),
                &projections,
                |value, q, projection| value - q * projection,
            );
        }
    }

    pub fn iterate_predictor_weights(&self) -> impl Iterator<Item = Vec<f64>> {
        iterate_predictor_weights(self.curvatures)
    }

    pub fn compute_column_moments(&self, runtime: &Runtime) -> Result<ColumnMoments> {
        let mut traces = vec![0.0; self.curvatures.column_count()];
        let scale = sum(&self.predictor_curvatures).max(f64::MIN_POSITIVE).recip();
        for weights in iterate_predictor_weights(self.curvatures) {
            axpy(&mut traces, scale, &weights);
        }
        let moments = self.partition.x().multiply_transposed_with_squares(
            self.submatrix,
            MatrixRef::new(&traces, 1),
            runtime,
        )?;
        Ok(ColumnMoments {
            means: moments[1].to_vec(),
            mean_squares: moments[0].to_vec(),
        })
    }

    /// Estimates `Z' diag(weights) Z` from at most `max_row_count` rows, by systematic sampling in proportion to the
    /// `weights`. A row that is certain to be drawn keeps its weight.
    pub fn sample_gram(
        &self,
        mut weights: Vec<f64>,
        max_row_count: usize,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let interval = if max_row_count < weights.len() {
            sum(&weights) / max_row_count as f64
        } else {
            0.0
        };
        let (mut rows, mut carry) = (Vec::new(), 0.5 * interval);
        for (row, weight) in weights.iter_mut().enumerate().filter(|entry| *entry.1 > 0.0) {
            carry += weight.min(interval);
            if carry >= interval {
                carry -= interval;
                *weight = weight.max(interval);
                rows.push(row as u32);
            }
        }
        let submatrix = Submatrix {
            rows: IndexSet::from_sorted(&rows),
            ..self.submatrix
        };
        compute_gram_with_ones(self.partition, submatrix, &weights, runtime)
    }
}

/// For each predictor in turn, the diagonal entries of the rows' Hessians.
fn iterate_predictor_weights(curvatures: &Matrix) -> impl Iterator<Item = Vec<f64>> {
    let predictor_count = curvatures.row_count();
    let mut totals = vec![
        0.0;
        if predictor_count > 1 {
            curvatures.column_count()
        } else {
            0
        }
    ];
    for l in (0..predictor_count).filter(|_| predictor_count > 1) {
        axpy(&mut totals, 1.0, &curvatures[l]);
    }
    (0..predictor_count).map(move |l| {
        let mut weights = curvatures[l].to_vec();
        if predictor_count > 1 {
            zip_in_place(&mut weights, &totals, |q, total| q * (total - q));
        }
        weights
    })
}
