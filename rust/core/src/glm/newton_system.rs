//! The proximal Newton step: the minimizer of the penalty plus a quadratic model of the loss.

use super::matrix_system::MatrixSystem;
use super::newton_cg::CgSystem;
use super::objective::GlmObjective;
use super::step::StepRequest;
use crate::{Result, Runtime};

/// A Hessian of the loss. It serves any number of steps, at nearby coefficients and alphas.
pub(super) enum NewtonSystem {
    Matrix(Box<MatrixSystem>),
    MatrixFree(CgSystem),
}

impl NewtonSystem {
    /// The coefficient vector that minimizes the model, exactly or approximately.
    pub fn solve(
        &self,
        objective: &GlmObjective,
        request: &StepRequest,
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        match self {
            Self::Matrix(system) => system.solve(objective, request, runtime),
            Self::MatrixFree(system) => system.solve(objective, request, runtime),
        }
    }
}
