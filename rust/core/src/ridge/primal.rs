//! The primal formulation: the normal equations `(G + alpha D) w = X'(v y)`, whose unknowns are the coefficients.

use super::formulation::{Formulation, LeverageFormula, LeverageOperator};
use super::problem::{RidgeProblem, TargetAlphaPair};
use super::shifted_system::{ShiftedSystem, ShiftedSystemSolver, estimate_solution_error};
use crate::Result;
use crate::cost_model::ridge::prefers_eigenvector_leverages;
use crate::kernels::{IndexSet, Matrix, MatrixRef};
use crate::linalg::{copy_transposed, matmul, zip_in_place};
use crate::statistics::ModelBatch;

pub(super) struct Primal<'a> {
    problem: &'a RidgeProblem<'a>,
    gram: Gram<'a>,
}

enum Gram<'a> {
    Borrowed(MatrixRef<'a>),
    Owned(Matrix),
}

impl<'a> Primal<'a> {
    pub fn new(problem: &'a RidgeProblem<'a>) -> Result<Self> {
        let set = problem.set;
        if let (Some(gram), IndexSet::Range(start, end)) = (&set.gram, problem.feature_set()) {
            let gram = Gram::Borrowed(gram.view().block(start..end, start..end));
            return Ok(Self { problem, gram });
        }
        let gram = set.select_gram(&problem.columns, problem.runtime)?;
        if set.gram.is_none() {
            problem.check_overflow(&gram)?;
        }
        Ok(Self {
            problem,
            gram: Gram::Owned(gram),
        })
    }

    pub fn gram(&self) -> MatrixRef<'_> {
        match &self.gram {
            Gram::Borrowed(view) => *view,
            Gram::Owned(matrix) => matrix.view(),
        }
    }

    /// The negative gradient of the loss for each row of `coefs`, from the Gram matrix.
    pub fn compute_negative_gradients(&self, pairs: &[TargetAlphaPair], coefs: MatrixRef) -> Result<Matrix> {
        let mut gradients = matmul(coefs, self.gram(), self.problem.runtime)?;
        for (gradient, pair) in gradients.rows_mut().zip(pairs) {
            zip_in_place(gradient, &self.problem.xy[pair.target], |product, xy| {
                xy - product
            });
        }
        Ok(gradients)
    }
}

impl Formulation for Primal<'_> {
    fn name(&self) -> &'static str {
        "cholesky"
    }

    fn system(&self) -> ShiftedSystem<'_> {
        ShiftedSystem {
            matrix: self.gram(),
            penalties: &self.problem.l2,
        }
    }

    fn right_sides(&self) -> MatrixRef<'_> {
        self.problem.xy.view()
    }

    fn compute_residual_right_sides(&self, models: ModelBatch) -> Result<Matrix> {
        self.problem.compute_negative_gradients(models)
    }

    fn compute_coefs(&self, unknowns: MatrixRef) -> Result<Matrix> {
        Matrix::from_view(unknowns)
    }

    fn estimate_error(&self, solver: &ShiftedSystemSolver, alpha: f64) -> Result<f64> {
        estimate_solution_error(&self.problem.norms, |vector| {
            solver.apply_inverse(vector, &[alpha], self.problem.runtime)
        })
    }

    fn build_leverage_operator(
        &self,
        solver: &ShiftedSystemSolver,
        alphas: &[f64],
    ) -> Result<LeverageOperator> {
        let runtime = self.problem.runtime;
        if prefers_eigenvector_leverages(self.problem.set.row_count, solver.size(), alphas.len()) {
            let (directions, inverse_eigenvalues) = solver.compute_eigendecomposition(alphas, runtime)?;
            let formula = LeverageFormula::WeightedSquares(copy_transposed(inverse_eigenvalues.view())?);
            return Ok(LeverageOperator { directions, formula });
        }
        let factors = alphas
            .iter()
            .map(|&alpha| solver.factorize_inner(alpha))
            .collect();
        Ok(LeverageOperator {
            directions: solver.compute_basis(runtime)?,
            formula: LeverageFormula::QuadraticForms(factors),
        })
    }
}
