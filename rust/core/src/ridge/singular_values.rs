//! The singular values of X, from the matrix that least squares has factored. Their tridiagonal reduction takes longer
//! than the factorization, so it is a separate step.

use super::direct_solution::DirectSolution;
use super::dual::Dual;
use super::shifted_system::compute_eigenvalues;
use crate::kernels::Matrix;
use crate::{Result, Runtime};

/// The singular values of the centered X, with each row scaled by the square root of its weight, before they are
/// computed. It holds a square matrix of order at most `min(n, p)`, and no reference to X.
#[derive(Debug)]
pub struct SingularValues {
    /// Its eigenvalues above `max_rounded_zero`, times `total_weight`, are the squared singular values.
    matrix: Matrix,
    max_rounded_zero: f64,
    total_weight: f64,
    rank: usize,
    value_count: usize,
}

impl SingularValues {
    pub(super) fn new(solution: &DirectSolution, total_weight: f64, value_count: usize) -> Result<Self> {
        let dual = solution.dual;
        let matrix = dual.map_or(solution.formulation.system().matrix, |dual| {
            dual.original_matrix().view()
        });
        Ok(Self {
            matrix: Matrix::from_view(matrix)?,
            max_rounded_zero: dual.map_or(0.0, Dual::compute_eigenvalue_rounding),
            total_weight,
            rank: matrix.row_count() - dual.map_or(0, Dual::null_dimension),
            value_count,
        })
    }

    /// The rank of the centered X.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The order of the matrix that it holds.
    pub fn matrix_order(&self) -> usize {
        self.matrix.row_count()
    }

    /// All `min(n, p)` values, descending.
    pub fn compute(&self, runtime: &Runtime) -> Result<Vec<f64>> {
        let eigenvalues = compute_eigenvalues(self.matrix.view(), self.max_rounded_zero, runtime)?;
        let scale = self.total_weight.sqrt();
        let mut values: Vec<f64> = eigenvalues
            .iter()
            .take(self.rank)
            .map(|value| value.sqrt() * scale)
            .collect();
        values.resize(self.value_count, 0.0);
        Ok(values)
    }
}
