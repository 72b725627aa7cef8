//! The solutions of one formulation for one interval of alphas, and their iterative refinement against the rows.

use super::dual::Dual;
use super::formulation::Formulation;
use super::problem::{RidgeProblem, TargetAlphaPair};
use super::shifted_system::{AlphaInterval, ShiftedSystemSolver};
use crate::kernels::Matrix;
use crate::linalg::{build_matrix, compute_scaled_max_norm, refine_iteratively};
use crate::tolerances::ridge::{COEF_TOLERANCE, MAX_REFINEMENT_CONTRACTION, MIN_RELATIVE_COEF_NORM};
use crate::{Result, Runtime, Solution, Status};

/// Its matrices have one row for each target-alpha pair.
pub(super) struct DirectSolution<'a> {
    pub formulation: &'a dyn Formulation,
    /// The same formulation, if it is a dual one.
    pub dual: Option<&'a Dual<'a>>,
    pub solver: ShiftedSystemSolver<'a>,
    pub unknowns: Matrix,
    pub coefs: Matrix,
    /// The estimated relative error of the coefficients before refinement, and the current one.
    pub initial_error: f64,
    pub error: f64,
    /// For each pair, a solution that replaces `coefs` because the rank is ambiguous. Empty if it is not for any pair.
    pub replacements: Vec<Option<Solution>>,
}

impl<'a> DirectSolution<'a> {
    /// `None` if the system is singular in `interval`.
    pub fn new(
        formulation: &'a dyn Formulation,
        interval: AlphaInterval,
        pairs: &[TargetAlphaPair],
        runtime: &Runtime,
    ) -> Result<Option<Self>> {
        let Some(solver) = ShiftedSystemSolver::new(formulation.system(), interval, runtime)? else {
            return Ok(None);
        };
        let by_target = formulation.right_sides();
        let right_sides = build_matrix(pairs.len(), by_target.column_count(), |i, j| {
            by_target.row(pairs[i].target)[j]
        })?;
        let alphas: Vec<f64> = pairs.iter().map(|pair| pair.alpha).collect();
        let unknowns = solver.solve_trailing(right_sides, &alphas, runtime)?;
        let coefs = formulation.compute_coefs(unknowns.view())?;
        let error = formulation.estimate_error(&solver, interval.min)?;
        Ok(coefs.is_finite().then_some(Self {
            formulation,
            dual: None,
            solver,
            unknowns,
            coefs,
            initial_error: error,
            error,
            replacements: Vec::new(),
        }))
    }

    /// [`Self::new`] for a dual formulation.
    pub fn from_dual(
        dual: &'a Dual<'a>,
        interval: AlphaInterval,
        pairs: &[TargetAlphaPair],
        runtime: &Runtime,
    ) -> Result<Option<Self>> {
        Ok(Self::new(dual, interval, pairs, runtime)?.map(|solution| Self {
            dual: Some(dual),
            ..solution
        }))
    }

    /// Applies corrections until they are negligible or stagnate. The last one becomes the error estimate.
    pub fn refine(&mut self, problem: &RidgeProblem, pairs: &[TargetAlphaPair]) -> Result<()> {
        self.error = refine_iteratively(f64::INFINITY, COEF_TOLERANCE, MAX_REFINEMENT_CONTRACTION, || {
            self.apply_correction(problem, pairs)
        })?;
        Ok(())
    }

    /// `b - (A + alpha D) x`, from the residuals on the rows.
    fn compute_system_residuals(&self, problem: &RidgeProblem, pairs: &[TargetAlphaPair]) -> Result<Matrix> {
        let (system, start) = (
            self.formulation.system(),
            self.unknowns.column_count() - self.solver.size(),
        );
        let mut residuals = self
            .formulation
            .compute_residual_right_sides(problem.build_models(pairs, self.coefs.view())?)?;
        for (i, residual) in residuals.rows_mut().enumerate() {
            system.subtract_penalty(&mut residual[start..], &self.unknowns[i][start..], pairs[i].alpha);
        }
        Ok(residuals)
    }

    /// One step of iterative refinement. Returns the largest relative change of the coefficients.
    fn apply_correction(&mut self, problem: &RidgeProblem, pairs: &[TargetAlphaPair]) -> Result<f64> {
        let alphas: Vec<f64> = pairs.iter().map(|pair| pair.alpha).collect();
        let step = self.solver.solve_trailing(
            self.compute_system_residuals(problem, pairs)?,
            &alphas,
            problem.runtime,
        )?;
        let coef_step = self.formulation.compute_coefs(step.view())?;
        if !coef_step.is_finite() {
            return Ok(f64::INFINITY);
        }
        self.unknowns.add(&step);
        self.coefs.add(&coef_step);
        let norm = |w: &[f64]| compute_scaled_max_norm(w, &problem.norms);
        let compute_relative_change = |(i, pair): (usize, &TargetAlphaPair)| {
            norm(&coef_step[i])
                / norm(&self.coefs[i]).max(MIN_RELATIVE_COEF_NORM * problem.target_norm(pair.target))
        };
        Ok(pairs
            .iter()
            .enumerate()
            .map(compute_relative_change)
            .fold(0.0, f64::max))
    }

    pub fn build_solutions(
        &self,
        problem: &RidgeProblem,
        pairs: &[TargetAlphaPair],
    ) -> Result<Vec<Solution>> {
        let build_solution = |(i, &pair): (usize, &TargetAlphaPair)| {
            problem.runtime.check_interrupt()?;
            if let Some(Some(solution)) = self.replacements.get(i) {
                return Ok(solution.clone());
            }
            // The objective is quadratic, so its error is the square of that of the coefficients.
            let gap = (self.error.clamp(f64::EPSILON, 1.0) * problem.target_norm(pair.target)).powi(2);
            let is_zero_optimal = problem.xy[pair.target].iter().all(|&product| product == 0.0);
            let status = if self.error <= COEF_TOLERANCE || is_zero_optimal {
                Status::Exact
            } else {
                Status::IllConditioned
            };
            Ok(problem.build_solution(pair, &self.coefs[i], status, gap, 1))
        };
        pairs.iter().enumerate().map(build_solution).collect()
    }
}
