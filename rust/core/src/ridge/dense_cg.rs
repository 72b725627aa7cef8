//! Conjugate gradients on large dense X, without forming its Gram or kernel matrix.
//!
//! Let `Z` be the centered, weighted rows. Tall data solves the normal equations, scaled to a unit diagonal. Wide data
//! sets `L = inv(alpha D)` and `w = L Z' s`, where `(Z L Z' + I) s = y`. The gradient of the objective is `Z'` times the
//! residual of that system, so on columns of unit norm no entry exceeds that residual's norm. A few dozen iterations
//! often suffice, whereas forming 30 rows of either matrix takes as long as one pass over X.
//!
//! The iterations read a 16-bit [`QuantizedMatrix`], inside an iterative refinement whose residuals come from X itself.
//! So quantization errors affect only the running time.

use super::convergence::ConvergenceRateMonitor;
use super::problem::{RidgeProblem, TargetAlphaPair};
use crate::cost_model::ridge::{
    MAX_CG_ITERATION_COUNT, QUANTIZED_ITERATIONS_PER_PASS, estimate_dense_cg_pass_budget,
};
use crate::design::{DenseMatrix, DesignMatrix, QuantizedKernelMatrix, QuantizedMatrix, Shape, Submatrix};
use crate::kernels::{IndexSet, Order, axpy, dot};
use crate::linalg::{
    CgState, compute_scaled_max_norm, map_in_place, refine_iteratively, zip_in_place, zip2_in_place,
};
use crate::tolerances::ridge::KKT_TOLERANCE;
use crate::{Method, Result, Solution, Status};

/// The solutions, or `None` if a factorization is expected to be faster.
pub(super) fn try_solve(problem: &RidgeProblem, pairs: &[TargetAlphaPair]) -> Result<Option<Vec<Solution>>> {
    let (set, methods) = (problem.set, problem.runtime.methods());
    let data = &set.require_rows()?.data;
    let Some(x) = data.x.as_dense() else {
        return Ok(None);
    };
    let shape = Shape {
        row_count: set.row_count,
        column_count: problem.column_count(),
        ..data.shape()
    };
    let pass_budget = estimate_dense_cg_pass_budget(shape, pairs.len());
    if !methods.select(Method::RidgeDenseCg, pass_budget.is_some()) {
        return Ok(None);
    }
    let is_tall = set.row_count > problem.column_count();
    let applies = |pair: &TargetAlphaPair| {
        pair.alpha > 0.0 && (!is_tall || problem.compute_curvature_bound(pair.alpha).is_some())
    };
    if pairs.is_empty()
        || problem.columns.is_empty()
        || problem.l2.contains(&0.0)
        || !pairs.iter().all(applies)
    {
        return Ok(None);
    }
    let is_quantized = QuantizedMatrix::compute_byte_count(Shape {
        row_count: x.row_count(),
        ..shape
    })
    .is_some_and(|bytes| problem.runtime.can_allocate(bytes as f64))
        && methods.select(Method::RidgeQuantizedOperator, true);
    let iterations_per_pass = if is_quantized {
        QUANTIZED_ITERATIONS_PER_PASS
    } else {
        1.0
    };
    let iteration_budget = pass_budget
        .map(|pass_count| (pass_count * iterations_per_pass) as usize)
        .filter(|&budget| {
            (is_quantized || !is_tall)
                && pairs
                    .iter()
                    .all(|pair| estimate_min_iteration_count(problem, pair.alpha) <= budget as f64)
        });
    if !methods.select(Method::RidgeDenseCg, iteration_budget.is_some()) {
        return Ok(None);
    }
    methods.record(Method::RidgeDenseCg);
    let weights = set.compute_normalized_weights()?;
    let mut operator = if is_tall {
        DenseOperator::for_primal(problem, x, weights, pairs[0].alpha)
    } else {
        DenseOperator::for_dual(problem, x, weights)
    };
    if is_quantized {
        methods.record(Method::RidgeQuantizedOperator);
        operator.quantize()?;
    }
    let solve = if is_tall { solve_primal } else { solve_dual };
    pairs
        .iter()
        .map(|&pair| {
            solve(
                &operator,
                pair,
                iteration_budget.unwrap_or(MAX_CG_ITERATION_COUNT),
            )
        })
        .collect()
}

/// The iterations that independent columns would need. The aspect ratio of X determines the range of their eigenvalues
/// (Marchenko and Pastur, 1967), and correlated columns widen it.
fn estimate_min_iteration_count(problem: &RidgeProblem, alpha: f64) -> f64 {
    let short_side = problem.set.row_count.min(problem.column_count()) as f64;
    let long_side = problem.set.row_count.max(problem.column_count()) as f64;
    let trace: f64 = problem
        .norms
        .iter()
        .zip(&problem.l2)
        .map(|(norm, l2)| norm * norm / l2)
        .sum();
    let half_width = (short_side / long_side).sqrt();
    let [min_eigenvalue, max_eigenvalue] =
        [1.0 - half_width, 1.0 + half_width].map(|edge| alpha + trace / short_side * edge * edge);
    -KKT_TOLERANCE.ln() * (max_eigenvalue / min_eigenvalue).sqrt() / 2.0
}

/// Solves the scaled normal equations. `None` if that takes more than `max_iteration_count` iterations.
fn solve_primal(
    operator: &DenseOperator,
    pair: TargetAlphaPair,
    max_iteration_count: usize,
) -> Result<Option<Solution>> {
    let (problem, scales) = (operator.problem, &operator.outer_scales);
    let (mut residual, mut diagonal) = (problem.xy[pair.target].to_vec(), problem.l2.clone());
    zip_in_place(&mut residual, scales, |product, scale| product * scale);
    zip_in_place(&mut diagonal, scales, |l2, scale| pair.alpha * l2 * scale * scale);
    let min_scaled_norm = problem
        .norms
        .iter()
        .zip(scales)
        .map(|(norm, scale)| norm * scale)
        .fold(1.0, f64::min);
    let curvature = problem.compute_curvature_bound(pair.alpha).unwrap_or_default();
    let tolerance = KKT_TOLERANCE * problem.gradient_norms[pair.target] * min_scaled_norm * curvature;
    let mut system = LinearSystem::new(
        operator,
        (1.0, diagonal),
        residual,
        tolerance,
        max_iteration_count,
    );
    let mut w = vec![0.0; problem.column_count()];
    if !system.solve(|step, _| axpy(&mut w, 1.0, step))? {
        return Ok(None);
    }
    let gap = system
        .residual
        .iter()
        .zip(&system.diagonal)
        .map(|(r, diagonal)| r * r / (2.0 * diagonal))
        .sum();
    zip_in_place(&mut w, scales, |value, scale| value * scale);
    Ok(Some(problem.build_solution(
        pair,
        &w,
        Status::Exact,
        gap,
        system.monitor.iteration_count(),
    )))
}

/// Solves the dual system. `None` if that takes more than `max_iteration_count` iterations, or is inaccurate.
fn solve_dual(
    operator: &DenseOperator,
    pair: TargetAlphaPair,
    max_iteration_count: usize,
) -> Result<Option<Solution>> {
    let (problem, set) = (operator.problem, operator.problem.set);
    let (mut residual, target_index) = (vec![0.0; operator.x.row_count()], set.feature_count + pair.target);
    set.require_rows()?
        .data
        .y
        .copy_column(pair.target, set.shift[target_index], &mut residual);
    zip_in_place(&mut residual, &operator.outer_scales, |y, sqrt_weight| {
        (y - set.shifted_mean[target_index]) * sqrt_weight
    });
    let (multiple, tolerance) = (
        operator.normalization / pair.alpha,
        KKT_TOLERANCE * problem.gradient_norms[pair.target],
    );
    let mut system = LinearSystem::new(
        operator,
        (multiple, operator.ones.clone()),
        residual,
        tolerance,
        max_iteration_count,
    );
    let (mut w, mut total_step_norm) = (vec![0.0; problem.column_count()], 0.0);
    let has_converged = system.solve(|step, inner_product| {
        axpy(&mut w, multiple, inner_product);
        total_step_norm += dot(step, step).sqrt();
    })?;
    // `s` keeps any component of y that is orthogonal to the columns, and a small alpha amplifies its rounding error.
    let is_accurate = f64::EPSILON * total_step_norm * multiple
        <= KKT_TOLERANCE * compute_scaled_max_norm(&w, &problem.norms);
    // The duality gap at the dual point `s` is half the squared residual.
    let (gap, iteration_count) = (
        system.compute_residual_square() / 2.0,
        system.monitor.iteration_count(),
    );
    Ok((has_converged && is_accurate)
        .then(|| problem.build_solution(pair, &w, Status::Exact, gap, iteration_count)))
}

/// The matrix `F C S C' F`, with `F = diag(outer_scales)` and `S = diag(inner_scales)`. `C` is the centered X in the
/// dual, and its transpose in the primal.
struct DenseOperator<'a> {
    problem: &'a RidgeProblem<'a>,
    x: &'a DenseMatrix<'a>,
    /// `RowMajor` if the columns of `C` are the rows of X.
    order: Order,
    outer_scales: Vec<f64>,
    inner_scales: Vec<f64>,
    /// The divisor of `inner_scales` that makes the matrix of order one, so that no product with it underflows.
    normalization: f64,
    /// One for each row of X.
    ones: Vec<f64>,
    /// `None` if it does not fit in memory; iterations then read X.
    quantized: Option<QuantizedKernelMatrix>,
    /// See [`QuantizedKernelMatrix::estimate_quantization_error`].
    quantization_error: f64,
}

impl<'a> DenseOperator<'a> {
    fn for_primal(
        problem: &'a RidgeProblem<'a>,
        x: &'a DenseMatrix<'a>,
        weights: Vec<f64>,
        alpha: f64,
    ) -> Self {
        let mut outer_scales = problem.norms.clone();
        zip_in_place(&mut outer_scales, &problem.l2, |norm, l2| {
            (norm * norm + alpha * l2).sqrt().recip()
        });
        Self {
            problem,
            x,
            order: Order::RowMajor,
            outer_scales,
            inner_scales: weights,
            normalization: 1.0,
            ones: vec![1.0; x.row_count()],
            quantized: None,
            quantization_error: 0.0,
        }
    }

    fn for_dual(problem: &'a RidgeProblem<'a>, x: &'a DenseMatrix<'a>, mut weights: Vec<f64>) -> Self {
        map_in_place(&mut weights, f64::sqrt);
        let normalization = problem
            .norms
            .iter()
            .zip(&problem.l2)
            .map(|(norm, l2)| norm / l2 * norm)
            .fold(0.0, f64::max);
        Self {
            problem,
            x,
            order: Order::ColumnMajor,
            outer_scales: weights,
            inner_scales: problem.l2.iter().map(|l2| (l2 * normalization).recip()).collect(),
            normalization,
            ones: vec![1.0; x.row_count()],
            quantized: None,
            quantization_error: 0.0,
        }
    }

    fn submatrix(&self) -> Submatrix<'a> {
        self.problem
            .set
            .submatrix(IndexSet::all(self.x.row_count()), self.problem.feature_set())
    }

    fn quantize(&mut self) -> Result<()> {
        let problem = self.problem;
        let build = |submatrix: Submatrix, means: &[f64]| {
            QuantizedMatrix::new(
                self.x,
                (submatrix, self.order),
                means,
                &self.outer_scales,
                problem.runtime,
            )
            .map(|matrix| matrix.into_kernel_matrix(&self.inner_scales))
        };
        // The squared norms of the columns of `F C sqrt(S)`.
        let mut squares = self.inner_scales.clone();
        let quantized = if self.order == Order::RowMajor {
            // The outer scales give the average row a squared norm of at most its length.
            map_in_place(&mut squares, |weight| weight * problem.column_count() as f64);
            let mut means = problem.scatter_to_features(&problem.shifted_means);
            axpy(&mut means, 1.0, &problem.set.shift);
            build(
                Submatrix {
                    shift: &means,
                    ..self.submatrix()
                },
                &vec![0.0; self.x.row_count()],
            )?
        } else {
            zip_in_place(&mut squares, &problem.norms, |scale, norm| norm * scale * norm);
            build(self.submatrix(), &problem.shifted_means)?
        };
        self.quantization_error = quantized.estimate_quantization_error(&squares);
        self.quantized = Some(quantized);
        Ok(())
    }

    /// `S C' F vector`, and `F C` times that, from X itself.
    fn multiply(&self, vector: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        let mut scaled = vector.to_vec();
        zip_in_place(&mut scaled, &self.outer_scales, |value, scale| value * scale);
        let centering = self
            .order
            .permute_axes(&self.ones[..], &self.problem.shifted_means[..]);
        let (inner_product, mut product) = self.x.apply_kernel_operator(
            (self.submatrix(), self.order),
            centering,
            &self.inner_scales,
            &scaled,
            self.problem.runtime,
        )?;
        zip_in_place(&mut product, &self.outer_scales, |value, scale| value * scale);
        Ok((inner_product, product))
    }

    /// The product with `vector`, from the quantized copy if there is one.
    fn multiply_approximately(&self, vector: &[f64]) -> Result<Vec<f64>> {
        let Some(quantized) = &self.quantized else {
            return Ok(self.multiply(vector)?.1);
        };
        let mut product = quantized.multiply(vector, self.problem.runtime)?;
        // A kernel matrix has a null vector for the intercept and for each row of weight 0. Quantization errors along
        // those would cost extra iterations.
        zip_in_place(&mut product, &self.outer_scales, |value, scale| {
            if scale > 0.0 { value } else { 0.0 }
        });
        if self.problem.set.fit_intercept && self.order == Order::ColumnMajor {
            let mean = dot(&product, &self.outer_scales);
            axpy(&mut product, -mean, &self.outer_scales);
        }
        Ok(product)
    }
}

/// The system of one target and alpha. Its matrix is `multiple` times the operator, plus `diagonal`.
struct LinearSystem<'a> {
    operator: &'a DenseOperator<'a>,
    multiple: f64,
    diagonal: Vec<f64>,
    /// Computed from X itself.
    residual: Vec<f64>,
    squared_tolerance: f64,
    monitor: ConvergenceRateMonitor,
}

impl<'a> LinearSystem<'a> {
    fn new(
        operator: &'a DenseOperator<'a>,
        (multiple, diagonal): (f64, Vec<f64>),
        right_side: Vec<f64>,
        tolerance: f64,
        max_iteration_count: usize,
    ) -> Self {
        let monitor = ConvergenceRateMonitor::new(max_iteration_count);
        Self {
            operator,
            multiple,
            diagonal,
            residual: right_side,
            squared_tolerance: tolerance.powi(2),
            monitor,
        }
    }

    fn compute_residual_square(&self) -> f64 {
        dot(&self.residual, &self.residual)
    }

    /// Turns the operator's `product` with `vector` into that of the system's matrix.
    fn complete_product(&self, product: &mut [f64], vector: &[f64]) {
        zip2_in_place(product, vector, &self.diagonal, |product, value, diagonal| {
            self.multiple * product + diagonal * value
        });
    }

    /// Iterative refinement. Passes each step, and `S C' F` times it, to `accumulate`. Returns whether it converged.
    fn solve(&mut self, mut accumulate: impl FnMut(&[f64], &[f64])) -> Result<bool> {
        // The monitor limits the total work, so any decrease of the residual justifies another correction.
        let square = refine_iteratively(
            self.compute_residual_square(),
            self.squared_tolerance,
            1.0,
            || {
                let Some(step) = self.compute_correction()? else {
                    return Ok(f64::INFINITY);
                };
                let (inner_product, mut product) = self.operator.multiply(&step)?;
                self.complete_product(&mut product, &step);
                axpy(&mut self.residual, -1.0, &product);
                accumulate(&step, &inner_product);
                Ok(self.compute_residual_square())
            },
        )?;
        Ok(square <= self.squared_tolerance)
    }

    /// Solves for the residual by conjugate gradients on the approximate operator. `None` if they are too slow.
    fn compute_correction(&mut self) -> Result<Option<Vec<f64>>> {
        let (runtime, size) = (self.operator.problem.runtime, self.residual.len());
        let mut state = CgState::new(vec![0.0; size], self.residual.clone(), vec![1.0; size], runtime)?;
        // Iterations gain nothing below the error that quantization has added to the true residual.
        let operator_error = self.operator.quantization_error * self.multiple;
        let compute_squared_error = |step: &[f64]| (operator_error * dot(step, step).sqrt()).powi(2);
        while state.residual_square()
            > compute_squared_error(&state.solution).max(self.squared_tolerance / 2.0)
        {
            if self
                .monitor
                .will_exceed_iteration_limit(state.residual_square(), self.squared_tolerance)
            {
                return Ok(None);
            }
            let mut product = self.operator.multiply_approximately(state.direction())?;
            self.complete_product(&mut product, state.direction());
            state.iterate(&product, runtime)?;
        }
        Ok(Some(state.solution))
    }
}
