//! The interface of the primal and the dual formulation, each of which states ridge as `(A + alpha D) x = b`.

use super::shifted_system::{ShiftedSystem, ShiftedSystemSolver};
use crate::Result;
use crate::kernels::{Matrix, MatrixRef};
use crate::linalg::TridiagonalLdl;
use crate::statistics::ModelBatch;

/// A linear system whose unknowns determine the coefficients. `b` may be longer than the system; its leading entries
/// are then copied to the unknowns.
pub(super) trait Formulation {
    /// The value of `solver_`.
    fn name(&self) -> &'static str;

    fn system(&self) -> ShiftedSystem<'_>;

    /// `b` for each target.
    fn right_sides(&self) -> MatrixRef<'_>;

    /// `b` with the residuals of `models`, computed from the rows, in place of the targets.
    fn compute_residual_right_sides(&self, models: ModelBatch) -> Result<Matrix>;

    /// The coefficients, which are linear in the unknowns.
    fn compute_coefs(&self, unknowns: MatrixRef) -> Result<Matrix>;

    /// The expected relative error of the coefficients.
    fn estimate_error(&self, solver: &ShiftedSystemSolver, alpha: f64) -> Result<f64>;

    fn build_leverage_operator(
        &self,
        solver: &ShiftedSystemSolver,
        alphas: &[f64],
    ) -> Result<LeverageOperator>;
}

/// Gives `x' inv(G + alpha D) x` for a centered row `x`, from its projections `e = directions x`.
pub(super) struct LeverageOperator {
    pub directions: Matrix,
    pub formula: LeverageFormula,
}

pub(super) enum LeverageFormula {
    /// At alpha `k`, `sum_i weights[i][k] e_i^2`. It is faster for each row, but requires eigenvectors.
    WeightedSquares(Matrix),
    /// At alpha `k`, `e' inv(factors[k]) e`.
    QuadraticForms(Vec<TridiagonalLdl>),
}
