//! Approximate gradients with an error bound, from a [`QuantizedMatrix`] of a training set.

use super::CenteredFeatures;
use crate::design::{DenseMatrix, QuantizedMatrix, Shape};
use crate::kernels::{IndexSet, Order};
use crate::{Result, Runtime};

/// [`CenteredFeatures`] in 16 bits.
pub(crate) struct QuantizedFeatures {
    pub matrix: QuantizedMatrix,
    /// A bound on the error of a gradient entry, for a column and a residual of unit norm.
    pub error_bound: f64,
}

impl QuantizedFeatures {
    /// The size of the quantized copy of X, if it would be read faster than X itself.
    pub fn compute_byte_count(shape: Shape) -> Option<usize> {
        /// For shorter columns, the final reduction of a SIMD sum costs more than reading them.
        const MIN_ROW_COUNT: usize = 160;
        /// A smaller X stays in L2 cache.
        const MIN_VALUE_COUNT: usize = 1 << 19;
        let is_large = shape.row_count >= MIN_ROW_COUNT && shape.stored_value_count >= MIN_VALUE_COUNT;
        QuantizedMatrix::compute_byte_count(shape)
            .filter(|byte_count| is_large && 2 * byte_count <= shape.byte_count)
    }

    /// `x` is `features.x` as a dense matrix. `mean_squares` holds the squared norm of each column of `features`.
    pub fn new(
        x: &DenseMatrix,
        features: &CenteredFeatures,
        mean_squares: &[f64],
        runtime: &Runtime,
    ) -> Result<Self> {
        let submatrix = features.select_columns(IndexSet::all(features.means.len()));
        let source = (submatrix, Order::ColumnMajor);
        let matrix = QuantizedMatrix::new(x, source, features.means, &features.sqrt_weights, runtime)?;
        Ok(Self {
            error_bound: matrix.compute_error_bound(mean_squares),
            matrix,
        })
    }
}
