//! A 16-bit copy of dense rows for Hessian-vector products, which then read a quarter of the memory.
//!
//! Columns are scaled to unit variance, and each row is rounded to its own step. The copy does not depend on the curvatures,
//! so it serves all steps, alphas and folds. Gradients always come from X, so its errors affect only the running time.

use super::partition::Partition;
use crate::design::{DesignMatrix, QuantizedMatrix, Submatrix};
use crate::kernels::{IndexSet, Order};
use crate::linalg::zip_in_place;
use crate::{Method, Result, Runtime};

pub(in crate::glm) struct QuantizedRows {
    /// Its columns are the rows of X minus the shift, divided by `column_scales`.
    matrix: QuantizedMatrix,
    column_scales: Vec<f64>,
}

impl QuantizedRows {
    /// Copies all columns of X minus `shift`; one whose scale is zero counts as zero. `None` if X is not dense or the copy
    /// is too large.
    pub fn new(
        partition: &Partition,
        shift: &[f64],
        column_scales: Vec<f64>,
        runtime: &Runtime,
    ) -> Result<Option<Self>> {
        let Some(x) = partition.data.x.as_dense().filter(|x| {
            QuantizedMatrix::compute_byte_count(x.shape())
                .is_some_and(|bytes| runtime.can_allocate(bytes as f64))
        }) else {
            return Ok(None);
        };
        runtime.methods().record(Method::GlmQuantizedOperator);
        let submatrix = Submatrix {
            rows: IndexSet::all(x.row_count()),
            columns: IndexSet::all(x.column_count()),
            shift,
        };
        let invert = |&scale: &f64| if scale > 0.0 { scale.recip() } else { 0.0 };
        let matrix = QuantizedMatrix::new(
            x,
            (submatrix, Order::RowMajor),
            &vec![0.0; x.row_count()],
            &column_scales.iter().map(invert).collect::<Vec<_>>(),
            runtime,
        )?;
        Ok(Some(Self {
            matrix,
            column_scales,
        }))
    }

    /// Approximates `[D 1]' diag(curvatures) [D 1] vector`, where `D` is X minus the shift. `curvatures` come with their sum.
    pub(super) fn multiply(
        &self,
        vector: &[f64],
        curvatures: (&[f64], f64),
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        let mut scaled = vector.to_vec();
        zip_in_place(&mut scaled, &self.column_scales, |value, scale| value * scale);
        let mut product = self
            .matrix
            .apply_weighted_operator(&scaled, curvatures, runtime)?;
        zip_in_place(&mut product, &self.column_scales, |value, scale| value * scale);
        Ok(product)
    }
}
