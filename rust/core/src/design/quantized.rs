//! A 16-bit copy of dense X, whose products read a quarter of the memory.
//!
//! Each column is centered and rounded to multiples of its own step, which keeps four to five digits. Its products serve
//! only as approximations with a known error bound; solutions are always verified against X.

use super::quantization::{PANEL_COLUMN_COUNT, quantize_columns};
use super::{DenseMatrix, Shape, Submatrix};
use crate::kernels::{
    INT16_COLUMN_MULTIPLE, INT16_SCALE, INT16_WORD_MULTIPLE, Matrix, Order, int16_apply_kernel_matrix,
    int16_gemm_nt, split_range,
};
use crate::linalg::fill_tiles;
use crate::{Result, Runtime};

#[cfg(test)]
mod tests;

/// Quantized values that one task reads.
const VALUES_PER_TASK: usize = 1 << 19;
/// Rows whose products are accumulated in `f32`. That many rows of four vectors and four columns fit L1 cache.
const F32_SUM_ROW_COUNT: usize = 1024;

/// An approximation of `C`: a centered submatrix of X with scaled rows.
pub(crate) struct QuantizedMatrix {
    /// One row of packed words for each column of `C`, then zero rows up to a multiple of [`INT16_COLUMN_MULTIPLE`].
    words: Matrix,
    /// The factor that converts each column from the kernels' units.
    steps: Vec<f64>,
}

impl QuantizedMatrix {
    /// The size of a quantized copy of X, if X is dense and the copy is within the workspace limit.
    pub fn compute_byte_count(shape: Shape) -> Option<usize> {
        let byte_count = shape
            .row_count
            .saturating_mul(shape.column_count)
            .saturating_mul(size_of::<u16>());
        (!shape.access_costs.has_implicit_zeros && byte_count <= shape.workspace_byte_limit())
            .then_some(byte_count)
    }

    /// Quantizes `C = diag(row_scales) (B - means)`, where the columns of `B` are the major axis of `submatrix` in `order`.
    pub fn new(
        x: &DenseMatrix,
        (submatrix, order): (Submatrix, Order),
        means: &[f64],
        row_scales: &[f64],
        runtime: &Runtime,
    ) -> Result<Self> {
        let padded_row_count = row_scales.len().next_multiple_of(2 * INT16_WORD_MULTIPLE);
        let column_count = means.len();
        let mut words = Matrix::zeros_in_parallel(
            column_count.next_multiple_of(INT16_COLUMN_MULTIPLE),
            padded_row_count / 4,
            runtime,
        )?;
        let unpadded = words.view_mut().block(0..column_count, 0..padded_row_count / 4);
        let tasks = unpadded.row_chunks(choose_columns_per_task(padded_row_count, column_count));
        let steps = runtime.map(tasks, |(columns, out)| {
            let source = (submatrix.slice_major_axis(order, columns.clone()), order);
            quantize_columns(x, source, &means[columns], row_scales, out, runtime)
        })?;
        Ok(Self {
            words,
            steps: steps.iter().flatten().map(|step| step / INT16_SCALE).collect(),
        })
    }

    /// The length of the vectors that columns are multiplied with.
    pub fn padded_row_count(&self) -> usize {
        4 * self.words.column_count()
    }

    /// The packed words of a column, and its step.
    #[inline]
    pub fn column(&self, column: usize) -> (&[f64], f64) {
        (&self.words[column], self.steps[column])
    }

    /// A bound on the error of [`Self::multiply_transposed`] for a column and a vector of unit norm. By the Cauchy-Schwarz
    /// inequality it is the norm of a column's quantization error, plus the rounding error of the sums.
    pub fn compute_error_bound(&self, squared_norms: &[f64]) -> f64 {
        /// Half a step, and a margin for the conversion to `f32`.
        const MAX_ERROR_IN_STEPS: f64 = 0.51;
        let columns = self
            .steps
            .iter()
            .zip(squared_norms)
            .filter(|&(_, &squared_norm)| squared_norm > 0.0);
        let max_relative_step = columns
            .map(|(step, squared_norm)| step * INT16_SCALE / squared_norm.sqrt())
            .fold(0.0, f64::max);
        let row_count = self.padded_row_count();
        MAX_ERROR_IN_STEPS * max_relative_step * (row_count as f64).sqrt()
            + row_count.min(F32_SUM_ROW_COUNT) as f64 * f64::from(f32::EPSILON)
    }

    /// Approximates `C' v` for each of `vectors`.
    pub fn multiply_transposed(&self, vectors: &[&[f64]], runtime: &Runtime) -> Result<Matrix> {
        const MAX_TILE_WIDTH: usize = 1024;
        let (vector_count, row_count, column_count) =
            (vectors.len(), self.padded_row_count(), self.steps.len());
        let mut storage = Matrix::zeros(1, vector_count * row_count / 2)?;
        let f32_vectors: &mut [f32] = bytemuck::cast_slice_mut(&mut storage[0]);
        let scales: Vec<f64> = f32_vectors
            .chunks_mut(row_count)
            .zip(vectors)
            .map(|(out, vector)| normalize_to_f32(vector, 0.0, out))
            .collect();
        let tile_width = (VALUES_PER_TASK / row_count)
            .clamp(1, MAX_TILE_WIDTH)
            .next_multiple_of(INT16_COLUMN_MULTIPLE);
        let tiles = split_range(0..column_count, tile_width)
            .map(|columns| (0..vector_count, columns))
            .collect();
        fill_tiles((vector_count, column_count), tiles, runtime, |_, columns| {
            let padded_width = columns.len().next_multiple_of(INT16_COLUMN_MULTIPLE);
            let mut tile = Matrix::zeros(vector_count, padded_width)?;
            let tile_words = self
                .words
                .view()
                .block(columns.start..columns.start + padded_width, 0..row_count / 4);
            for words in split_range(0..row_count / 2, F32_SUM_ROW_COUNT / 2) {
                int16_gemm_nt(tile.view_mut(), f32_vectors, tile_words, words);
            }
            tile.truncate(vector_count, columns.len());
            for (row, scale) in tile.rows_mut().zip(&scales) {
                row.iter_mut()
                    .zip(&self.steps[columns.clone()])
                    .for_each(|(sum, step)| *sum = *sum * step * scale);
            }
            Ok(tile)
        })
    }

    /// Approximates `A diag(weights) A' vector`, where `A` is `C` with a last row of ones. The entries of `C` must be of order
    /// one, and `total_weight` about the sum of the `weights`.
    pub fn apply_weighted_operator(
        &self,
        vector: &[f64],
        (weights, total_weight): (&[f64], f64),
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        /// Smaller factors are flushed to zero, since subnormal products are slow.
        const MIN_FACTOR: f64 = 1e-30;
        let (vector, intercept) = (&vector[..vector.len() - 1], vector[vector.len() - 1]);
        let (steps, inverse_total) = (&self.steps[..], total_weight.recip());
        let (mut product, total) = apply_operator(
            &self.words,
            (vector, intercept),
            total_weight,
            #[inline(always)]
            move |k, inner_product, intercept| match (steps.get(k), weights.get(k)) {
                (Some(&step), Some(&weight)) if weight > 0.0 => {
                    let term = weight * inverse_total * step.mul_add(inner_product.into(), intercept);
                    let factor = term * step;
                    (
                        if factor.abs() < MIN_FACTOR {
                            0.0
                        } else {
                            factor as f32
                        },
                        term,
                    )
                }
                _ => (0.0, 0.0),
            },
            runtime,
        )?;
        product.push(total);
        Ok(product)
    }

    /// The approximation of `C diag(scales) C'`.
    pub fn into_kernel_matrix(self, scales: &[f64]) -> QuantizedKernelMatrix {
        let factors: Vec<f64> = self
            .steps
            .iter()
            .zip(scales)
            .map(|(step, scale)| step * scale * step)
            .collect();
        let mut relative_factors = vec![0.0; self.words.row_count()];
        let max_factor = normalize_to_f32(&factors, 0.0, &mut relative_factors);
        QuantizedKernelMatrix {
            words: self.words,
            relative_factors,
            max_factor,
        }
    }
}

/// An approximation of `C diag(scales) C'` that is applied without being formed.
pub(crate) struct QuantizedKernelMatrix {
    words: Matrix,
    /// Each column's squared step times its scale, divided by `max_factor`.
    relative_factors: Vec<f32>,
    max_factor: f64,
}

impl QuantizedKernelMatrix {
    /// The expected error of [`Self::multiply`] for a unit vector, given each column's squared norm times its scale.
    pub fn estimate_quantization_error(&self, scaled_squared_norms: &[f64]) -> f64 {
        /// The variance of a uniform rounding error, in squared steps.
        const ROUNDING_VARIANCE: f64 = 1.0 / 12.0;
        let terms = self.relative_factors.iter().zip(scaled_squared_norms);
        let sum: f64 = terms
            .map(|(&factor, squared_norm)| f64::from(factor) * squared_norm)
            .sum();
        INT16_SCALE * (ROUNDING_VARIANCE * sum).sqrt() * self.max_factor.sqrt()
    }

    pub fn multiply(&self, vector: &[f64], runtime: &Runtime) -> Result<Vec<f64>> {
        let transform = |k: usize, product: f32, _| (product * self.relative_factors[k], 0.0);
        Ok(apply_operator(&self.words, (vector, 0.0), self.max_factor, transform, runtime)?.0)
    }
}

/// Returns `sum_k factor_k column_k` and `sum_k term_k` over the columns in `words`, both multiplied by `scale`, where
/// `(factor_k, term_k) = transform(k, dot(column_k, vector), intercept)`.
///
/// `transform` must be linear in its last two arguments, which are divided by the largest magnitude in `vector` and
/// `intercept` to fit the range of `f32`. The results are scaled back.
fn apply_operator(
    words: &Matrix,
    (vector, intercept): (&[f64], f64),
    scale: f64,
    transform: impl Fn(usize, f32, f64) -> (f32, f64) + Sync,
    runtime: &Runtime,
) -> Result<(Vec<f64>, f64)> {
    let (column_count, packed_len) = (words.row_count(), words.column_count());
    // Matrices serve as aligned buffers of `f32`.
    let mut f32_vector = Matrix::zeros(1, 2 * packed_len)?;
    let magnitude = normalize_to_f32(
        vector,
        intercept.abs(),
        bytemuck::cast_slice_mut(&mut f32_vector[0]),
    );
    let (scale, intercept) = (scale * magnitude, intercept / magnitude);
    let tasks = split_range(
        0..column_count,
        choose_columns_per_task(4 * packed_len, column_count),
    );
    let partial_sums = runtime.map(tasks, |columns| {
        let (mut product, mut total) = (Matrix::zeros(1, 2 * packed_len)?, 0.0);
        int16_apply_kernel_matrix(
            words.view().block(columns.clone(), 0..packed_len),
            #[inline(always)]
            |k, inner_product| {
                let (factor, term) = transform(columns.start + k, inner_product, intercept);
                total += term;
                factor
            },
            bytemuck::cast_slice(&f32_vector[0]),
            bytemuck::cast_slice_mut(&mut product[0]),
        );
        Ok((product, total))
    })?;
    let (mut product, mut total) = (vec![0.0; vector.len()], 0.0);
    for (partial_product, partial_total) in &partial_sums {
        let values: &[f32] = bytemuck::cast_slice(&partial_product[0]);
        product
            .iter_mut()
            .zip(values)
            .for_each(|(sum, &value)| *sum += scale * f64::from(value));
        total += scale * partial_total;
    }
    Ok((product, total))
}

fn choose_columns_per_task(row_count: usize, column_count: usize) -> usize {
    const MAX_TASK_COUNT: usize = 128;
    let task_count = 1
        << (row_count * column_count / VALUES_PER_TASK)
            .clamp(1, MAX_TASK_COUNT)
            .ilog2();
    column_count
        .div_ceil(task_count)
        .next_multiple_of(PANEL_COLUMN_COUNT)
}

/// Writes `values` divided by their largest magnitude, or by `min_magnitude` if that is larger, and returns the divisor.
/// Negligible values are flushed to zero, since subnormal products are slow.
fn normalize_to_f32(values: &[f64], min_magnitude: f64, out: &mut [f32]) -> f64 {
    const MIN_RELATIVE_MAGNITUDE: f64 = 1e-15;
    let max_magnitude = values
        .iter()
        .fold(min_magnitude.max(f64::MIN_POSITIVE), |max, value| {
            value.abs().max(max)
        });
    for (out, ratio) in out
        .iter_mut()
        .zip(values.iter().map(|value| value / max_magnitude))
    {
        *out = if ratio.abs() < MIN_RELATIVE_MAGNITUDE {
            0.0
        } else {
            ratio as f32
        };
    }
    max_magnitude
}
