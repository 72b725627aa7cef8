//! The exact linear dependencies among the centered columns `Z` of `[X y]`, such as those of a one-hot encoding.
//!
//! If the other, *basis* columns are well conditioned, their cross-products and the null vectors determine `Z' Z` as
//! accurately as a triangular factor does. They take far less memory, and more rows seldom change them.

use crate::error::ensure;
use crate::kernels::{Matrix, MatrixRef};
use crate::linalg::{build_matrix, matmul, matmul_nt};
use crate::{Result, Runtime};

/// A basis of the null space of `Z`, apart from its constant columns.
#[derive(Debug)]
pub struct NullSpace {
    /// The columns of `[X y]` that are combinations of the basis columns.
    pub dependent_columns: Vec<usize>,
    /// Row `k` is non-zero at `dependent_columns[k]`, and zero at the other dependent columns.
    pub vectors: Matrix,
    /// An estimated lower bound on the smallest eigenvalue of the correlation matrix of the basis columns.
    pub min_eigenvalue: f64,
}

impl NullSpace {
    /// Checks a null space of `column_count` columns that was stored elsewhere.
    pub(super) fn validate(&self, column_count: usize) -> Result<()> {
        let (columns, vectors) = (&self.dependent_columns, &self.vectors);
        ensure!(
            (vectors.row_count(), vectors.column_count()) == (columns.len(), column_count)
                && columns.iter().all(|&j| j < column_count),
            "the null space must have one vector of length {column_count} for each dependent column"
        );
        let has_pivot = |k: usize| {
            columns
                .iter()
                .enumerate()
                .all(|(i, &j)| (vectors[k][j] != 0.0) == (i == k))
        };
        ensure!(
            vectors.is_finite() && (0..columns.len()).all(has_pivot),
            "each null vector must be finite, and non-zero at exactly one dependent column"
        );
        ensure!(
            self.min_eigenvalue > 0.0 && self.min_eigenvalue <= 1.0,
            "the least eigenvalue of the basis must be in (0, 1]; got {}",
            self.min_eigenvalue
        );
        Ok(())
    }

    pub(super) fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            dependent_columns: self.dependent_columns.clone(),
            vectors: Matrix::from_view(self.vectors.view())?,
            ..*self
        })
    }

    /// The entry of vector `k` at its dependent column.
    fn get_pivot(&self, k: usize) -> f64 {
        self.vectors[k][self.dependent_columns[k]]
    }

    /// Coefficients of the basis columns alone that give the same combinations of `Z` as the rows of `coefficients`.
    pub(super) fn reduce_to_basis(&self, coefficients: MatrixRef, runtime: &Runtime) -> Result<Matrix> {
        let multiples = build_matrix(coefficients.row_count(), self.dependent_columns.len(), |i, k| {
            -coefficients.row(i)[self.dependent_columns[k]] / self.get_pivot(k)
        })?;
        let mut reduced = Matrix::from_view(coefficients)?;
        reduced.add(&matmul(multiples.view(), self.vectors.view(), runtime)?);
        for row in reduced.rows_mut() {
            self.dependent_columns.iter().for_each(|&j| row[j] = 0.0);
        }
        Ok(reduced)
    }

    /// Changes the dependent columns of `rows` so that each row is orthogonal to every null vector.
    pub(super) fn enforce_dependencies(&self, rows: &mut Matrix, runtime: &Runtime) -> Result<()> {
        let residuals = matmul_nt(rows.view(), self.vectors.view(), runtime)?;
        for (i, row) in rows.rows_mut().enumerate() {
            for (k, &j) in self.dependent_columns.iter().enumerate() {
                row[j] -= residuals[i][k] / self.get_pivot(k);
            }
        }
        Ok(())
    }
}
