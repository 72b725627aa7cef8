//! The Hessian of one task's loss, as an explicit matrix, as a factor, or as the columns of a least-squares problem.

use super::squared_loss::SquaredLoss;
use crate::cost_model::quadratic::estimate_update_work;
use crate::kernels::{Matrix, MatrixRef};
use crate::linalg::{build_matrix, matmul, matmul_nt};
use crate::{Result, Runtime};

/// A view of the Hessian. Each constructor sets at least one of the fields.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hessian<'a> {
    /// Both triangles. The Newton step needs it.
    pub matrix: Option<MatrixRef<'a>>,
    /// `A` in the Hessian `A A'`.
    factor: Option<MatrixRef<'a>>,
    /// Iterative refinement, the dual Newton method and the QR fallback need it.
    pub squared_loss: Option<&'a SquaredLoss<'a>>,
}

impl<'a> Hessian<'a> {
    pub fn from_matrix(matrix: MatrixRef<'a>) -> Self {
        Self {
            matrix: Some(matrix),
            ..Self::default()
        }
    }

    pub fn from_factor(factor: MatrixRef<'a>) -> Self {
        Self {
            factor: Some(factor),
            ..Self::default()
        }
    }

    pub fn from_squared_loss(loss: &'a SquaredLoss<'a>) -> Self {
        Self {
            matrix: loss.columns.gram(),
            factor: None,
            squared_loss: Some(loss),
        }
    }

    /// The squared loss, if its rows are available.
    pub fn rows(&self) -> Option<&'a SquaredLoss<'a>> {
        self.squared_loss.filter(|loss| loss.has_rows())
    }

    /// The number of terms in each entry's sum; for an explicit matrix alone, its size.
    pub fn row_count(&self) -> usize {
        self.squared_loss.map_or_else(
            || self.matrix.or(self.factor).map_or(0, MatrixRef::column_count),
            |loss| loss.set().row_count,
        )
    }

    pub fn max_rank(&self) -> usize {
        self.squared_loss
            .map_or_else(|| self.row_count(), |loss| loss.set().max_rank())
    }

    /// The work of a residual update on the exact columns, which determines the work of forming a Hessian matrix.
    pub fn estimate_column_work(&self) -> f64 {
        match self.squared_loss {
            Some(loss) => loss.columns.estimate_update_work(),
            None => self.factor.map_or(0.0, |factor| {
                estimate_update_work(factor.column_count(), None) as f64
            }),
        }
    }

    /// The rows of the factor at `indices`.
    fn gather_factor_rows(&self, indices: &[usize]) -> Result<Matrix> {
        let mut rows = Matrix::zeros(indices.len(), self.row_count())?;
        if let Some(factor) = self.factor {
            rows.rows_mut()
                .zip(indices)
                .for_each(|(row, &index)| row.copy_from_slice(factor.row(index)));
        }
        Ok(rows)
    }

    /// The product of the principal submatrix on `indices` with `x`.
    pub fn multiply_block(&self, indices: &[usize], x: &[f64], runtime: &Runtime) -> Result<Vec<f64>> {
        match (self.matrix, self.squared_loss) {
            (Some(matrix), _) => {
                let multiply_row = |row: &[f64]| indices.iter().zip(x).map(|(&j, x)| row[j] * x).sum();
                Ok(indices.iter().map(|&i| multiply_row(matrix.row(i))).collect())
            }
            (None, Some(loss)) => loss.multiply_gram(indices, x, runtime),
            (None, None) => {
                let rows = self.gather_factor_rows(indices)?;
                let fitted_values = matmul(MatrixRef::new(x, 1), rows.view(), runtime)?;
                Ok(matmul_nt(fitted_values.view(), rows.view(), runtime)?[0].to_vec())
            }
        }
    }

    /// The principal submatrix on `indices`, with both triangles.
    pub fn compute_block(&self, indices: &[usize], runtime: &Runtime) -> Result<Matrix> {
        match (self.matrix, self.squared_loss) {
            (Some(matrix), _) => build_matrix(indices.len(), indices.len(), |i, j| {
                matrix.row(indices[i])[indices[j]]
            }),
            _ if indices.is_empty() => Matrix::zeros(0, 0),
            (None, Some(loss)) => {
                let mut block = loss.columns.compute_gram_rows(indices, 0, runtime)?;
                block.symmetrize_from_lower();
                Ok(block)
            }
            (None, None) => {
                let rows = self.gather_factor_rows(indices)?;
                matmul_nt(rows.view(), rows.view(), runtime)
            }
        }
    }
}
