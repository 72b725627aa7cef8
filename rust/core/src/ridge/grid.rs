//! Many targets at many alphas, as matrix products, for ranking the alphas.
//!
//! With the reduction `inv(A + alpha D) = B' inv(M_alpha) B` of a [`ShiftedSystemSolver`], the *coordinates* `B b` of each
//! target are computed once, and each alpha takes one tridiagonal solve, `u = inv(M_alpha) B b`. Predictions are linear in
//! `u`, so `B` is applied to the test rows once too, and no coefficients are formed. These solutions are not refined: their
//! relative error is at most [`LEVERAGE_TOLERANCE`].

use std::ops::Range;

use super::direct::DirectSolver;
use super::direct_solution::DirectSolution;
use super::problem::{RidgeProblem, TargetAlphaPair};
use super::shifted_system::{AlphaInterval, ShiftedSystemSolver};
use crate::cost_model::ridge::choose_batch_size;
use crate::kernels::{IndexSet, Matrix, MatrixRef, dot, split_range, transpose};
use crate::linalg::{build_identity, copy_transposed, map_in_place, matmul, matmul_nt, zip2_in_place};
use crate::tolerances::ridge::{COEF_TOLERANCE, LEVERAGE_TOLERANCE};
use crate::{Method, Result};

/// The targets of one parallel task. Their coordinates and predictions stay in cache while the alphas are solved.
const TARGETS_PER_TASK: usize = 96;

pub(super) struct GridSolver<'a> {
    problem: &'a RidgeProblem<'a>,
    /// Its formulation and its reduction serve all targets.
    solution: DirectSolution<'a>,
    /// `B`, preceded by an identity block for the unknowns that the formulation copies from `b`.
    basis: Matrix,
    /// One column for each target.
    coordinates: Matrix,
}

impl<'a> GridSolver<'a> {
    /// `None` if the solutions in `interval` need refinement, or if the rank is ambiguous.
    pub fn new(
        problem: &'a RidgeProblem<'a>,
        solver: &'a DirectSolver,
        interval: AlphaInterval,
    ) -> Result<Option<Self>> {
        /// The error estimate of a formulation does not depend on the target, so its checks need only a few.
        const SAMPLE_TARGET_COUNT: usize = 4;
        let sample_pairs: Vec<TargetAlphaPair> = (0..problem.set.target_count)
            .filter(|&target| problem.gradient_norms[target] > 0.0)
            .take(SAMPLE_TARGET_COUNT)
            .flat_map(|target| [interval.min, interval.max].map(|alpha| TargetAlphaPair { target, alpha }))
            .collect();
        if sample_pairs.is_empty() {
            return Ok(None);
        }
        let is_accurate = |solution: &DirectSolution| {
            solution.initial_error <= LEVERAGE_TOLERANCE
                && solution.error <= COEF_TOLERANCE
                && solution.replacements.iter().all(Option::is_none)
        };
        let Some(solution) = solver.solve(interval, &sample_pairs)?.filter(is_accurate) else {
            return Ok(None);
        };
        let (right_sides, runtime) = (solution.formulation.right_sides(), problem.runtime);
        let unknown_count = right_sides.column_count();
        let solved = unknown_count - solution.solver.size()..unknown_count;
        let mut basis = build_identity(unknown_count)?;
        basis
            .view_mut()
            .block(solved.clone(), solved)
            .copy_from(solution.solver.compute_basis(runtime)?.view());
        let coordinates = matmul_nt(basis.view(), right_sides, runtime)?;
        runtime.methods().record(Method::RidgeGrid);
        Ok(Some(Self {
            problem,
            solution,
            basis,
            coordinates,
        }))
    }

    /// The solution whose formulation all targets share. After [`Self::solve`], it holds the result of the last call.
    pub fn solution(&self) -> &DirectSolution<'a> {
        &self.solution
    }

    /// The solutions for all `alphas` of the first target, then of the second, and so on. Unless `needs_coefs` is set,
    /// they have only their unknowns.
    pub fn solve(&mut self, alphas: &[f64], needs_coefs: bool) -> Result<&DirectSolution<'a>> {
        let (runtime, size) = (self.problem.runtime, self.basis.row_count());
        (self.solution.unknowns, self.solution.coefs) = Default::default();
        let mut unknowns = Matrix::zeros(self.problem.set.target_count * alphas.len(), size)?;
        let (coordinates, basis) = (self.borrow_coordinates(), self.basis.view());
        let tasks = unknowns.view_mut().row_chunks(TARGETS_PER_TASK * alphas.len());
        runtime.map(tasks, |(pairs, mut unknowns)| {
            let targets = pairs.start / alphas.len()..pairs.end / alphas.len();
            for (k, &alpha) in alphas.iter().enumerate() {
                let solved = copy_transposed(coordinates.solve(alpha, targets.clone())?.view())?;
                let by_target = matmul(solved.view(), basis, runtime)?;
                for t in 0..targets.len() {
                    unknowns.row(t * alphas.len() + k).copy_from_slice(&by_target[t]);
                }
            }
            Ok(())
        })?;
        if needs_coefs {
            self.solution.coefs = self.solution.formulation.compute_coefs(unknowns.view())?;
        }
        self.solution.unknowns = unknowns;
        Ok(&self.solution)
    }

    /// The weighted mean squared errors on `rows` of the dataset, with a row for each target and a column for each alpha.
    pub fn compute_errors(&self, alphas: &[f64], rows: IndexSet) -> Result<Matrix> {
        let (problem, runtime) = (self.problem, self.problem.runtime);
        let (target_count, data) = (problem.set.target_count, &problem.set.require_rows()?.data);
        let mut weights: Vec<f64> = rows
            .iter()
            .map(|i| data.weights.map_or(1.0, |weights| weights[i]))
            .collect();
        let total_weight: f64 = weights.iter().sum();
        map_in_place(&mut weights, |weight| weight / total_weight);
        let mut y = Matrix::zeros(target_count, rows.len())?;
        problem.copy_targets(rows, y.view_mut())?;
        let (projections, coordinates) = (self.project_rows(rows)?, self.borrow_coordinates());

        let mut errors = Matrix::zeros(target_count, alphas.len())?;
        runtime.map(
            errors.view_mut().row_chunks(TARGETS_PER_TASK),
            |(targets, mut errors)| {
                let y = copy_transposed(y.view().block(targets.clone(), 0..rows.len()))?;
                for (k, &alpha) in alphas.iter().enumerate() {
                    runtime.check_interrupt()?;
                    let solved = coordinates.solve(alpha, targets.clone())?;
                    let predictions = matmul(projections.view(), solved.view(), runtime)?;
                    let mut sums = vec![0.0; targets.len()];
                    // A row of weight 0 may hold values whose squares overflow.
                    for (i, &weight) in weights.iter().enumerate().filter(|&(_, &weight)| weight > 0.0) {
                        zip2_in_place(&mut sums, &y[i], &predictions[i], |sum, y, prediction| {
                            sum + weight * (y - prediction) * (y - prediction)
                        });
                    }
                    for (t, sum) in sums.into_iter().enumerate() {
                        errors.row(t)[k] = sum;
                    }
                }
                Ok(())
            },
        )?;
        Ok(errors)
    }

    /// For each of the centered `rows`, its prediction by the coefficients of each basis vector.
    fn project_rows(&self, rows: IndexSet) -> Result<Matrix> {
        let (problem, size) = (self.problem, self.basis.row_count());
        let x = problem.set.require_rows()?.data.x.design();
        let submatrix = problem.set.submatrix(rows, problem.feature_set());
        let mut projections = Matrix::zeros(rows.len(), size)?;
        for batch in split_range(0..size, choose_batch_size(problem.column_count())) {
            let unknowns = self.basis.view().block(batch.clone(), 0..size);
            let coefs = self.solution.formulation.compute_coefs(unknowns)?;
            let mut products = x.multiply(submatrix, coefs.view(), problem.runtime)?;
            for (k, product) in products.rows_mut().enumerate() {
                let mean = dot(&problem.shifted_means, &coefs[k]);
                map_in_place(product, |value| value - mean);
            }
            transpose(
                projections.view_mut().block(0..rows.len(), batch),
                products.view(),
            );
        }
        Ok(projections)
    }

    fn borrow_coordinates(&self) -> Coordinates<'_> {
        Coordinates {
            values: self.coordinates.view(),
            solver: &self.solution.solver,
        }
    }
}

/// The part of a [`GridSolver`] that parallel tasks share.
struct Coordinates<'a> {
    values: MatrixRef<'a>,
    solver: &'a ShiftedSystemSolver<'a>,
}

impl Coordinates<'_> {
    /// `u`, with one column for each of `targets`.
    fn solve(&self, alpha: f64, targets: Range<usize>) -> Result<Matrix> {
        let (size, columns) = (self.values.row_count(), 0..targets.len());
        let mut solved = Matrix::from_view(self.values.block(0..size, targets))?;
        self.solver
            .factorize_inner(alpha)
            .solve_columns(solved.view_mut().block(size - self.solver.size()..size, columns));
        Ok(solved)
    }
}
