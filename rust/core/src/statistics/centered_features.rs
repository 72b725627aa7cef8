//! The features of a training set, centered and scaled by the square roots of the weights, for computing gradients.

use super::TrainingSet;
use crate::design::{DesignMatrix, Submatrix};
use crate::kernels::{IndexSet, Matrix, MatrixRef, axpy, sum};
use crate::linalg::zip_in_place;
use crate::{Result, Runtime};

/// `C = diag(sqrt_weights) (X - shift - means)`, without a copy of X. The weights sum to one.
pub(crate) struct CenteredFeatures<'a> {
    pub x: &'a dyn DesignMatrix,
    pub shift: &'a [f64],
    pub means: &'a [f64],
    pub sqrt_weights: Vec<f64>,
}

impl<'a> CenteredFeatures<'a> {
    pub fn from_training_set(set: &'a TrainingSet<'a>) -> Result<Self> {
        Ok(Self {
            x: set.require_rows()?.data.x.design(),
            shift: &set.shift[..set.feature_count],
            means: &set.shifted_mean[..set.feature_count],
            sqrt_weights: set
                .compute_normalized_weights()?
                .into_iter()
                .map(f64::sqrt)
                .collect(),
        })
    }

    /// All rows of the shifted `columns`.
    pub fn select_columns<'s>(&'s self, columns: IndexSet<'s>) -> Submatrix<'s> {
        let is_shifted = columns.iter().any(|column| self.shift[column] != 0.0);
        Submatrix {
            rows: IndexSet::all(self.sqrt_weights.len()),
            columns,
            shift: if is_shifted { self.shift } else { &[] },
        }
    }

    /// Multiplies each of `vectors` by the square roots of the weights.
    pub fn scale_vectors(&self, vectors: &mut Matrix) {
        for vector in vectors.rows_mut() {
            zip_in_place(vector, &self.sqrt_weights, |value, scale| value * scale);
        }
    }

    /// The entries of `C' v` on `columns`, for each of `vectors`.
    pub fn multiply_transposed(
        &self,
        columns: IndexSet,
        vectors: MatrixRef,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let mut scaled = Matrix::from_view(vectors)?;
        self.scale_vectors(&mut scaled);
        let mut products =
            self.x
                .multiply_transposed(self.select_columns(columns), scaled.view(), runtime)?;
        let means: Vec<f64> = columns.iter().map(|column| self.means[column]).collect();
        for (index, product) in products.rows_mut().enumerate() {
            axpy(product, -sum(&scaled[index]), &means);
        }
        Ok(products)
    }
}
