//! The operator `G + alpha D`, its diagonal preconditioners, and blocks of iterations that share each pass over X.
//!
//! Vectors cover all features, as the passes do. A feature outside the problem has an inverse preconditioner of 0, so its
//! coefficient stays 0. The residual of an iteration is the negative gradient of the objective.

use crate::design::MAX_NORMAL_OPERATOR_VECTOR_COUNT;
use crate::kernels::{Matrix, MatrixRef, axpy, dot};
use crate::linalg::{
    CgState, build_matrix, compute_scaled_max_norm, sum_over_chunks, zip_in_place, zip2_in_place,
};
use crate::ridge::convergence::{ConvergenceRateMonitor, NullSpaceErrorEstimate};
use crate::ridge::problem::{RidgeProblem, TargetAlphaPair};
use crate::tolerances::ridge::{
    COEF_TOLERANCE, KKT_TOLERANCE, MAX_IMPLICIT_MEAN_RATIO, NEGLIGIBLE_PENALTY, PRODUCT_ROUNDING,
    UNSETTLED_TOLERANCE_FACTOR,
};
use crate::{Result, Solution, Status};

/// The iteration for one target and alpha.
pub(super) struct Iterate {
    pub pair: TargetAlphaPair,
    pub state: CgState,
    /// The largest entry of the residual, on columns of unit norm.
    pub gradient_norm: f64,
    pub tolerance: f64,
    /// The gradient norm that is always accepted, because it is within rounding.
    pub min_tolerance: f64,
    /// Whether the gradient is within `tolerance`, but the last relative step exceeded [`COEF_TOLERANCE`].
    pub has_large_step: bool,
    pub iteration_count: usize,
    /// Present where a factorization can take over.
    pub monitor: Option<ConvergenceRateMonitor>,
    pub null_space_error: NullSpaceErrorEstimate,
}

impl Iterate {
    pub fn is_optimal(&self) -> bool {
        self.gradient_norm <= self.min_tolerance.max(self.tolerance)
    }

    /// A small gradient does not imply accurate coefficients, so large steps tighten the tolerance.
    pub fn has_converged(&self) -> bool {
        let factor = if self.has_large_step {
            UNSETTLED_TOLERANCE_FACTOR
        } else {
            1.0
        };
        self.gradient_norm <= self.min_tolerance.max(self.tolerance * factor)
    }

    pub fn is_within_limits(&self, max_iteration_count: usize, max_null_space_error: f64) -> bool {
        self.iteration_count < max_iteration_count && self.null_space_error.coef_error < max_null_space_error
    }

    pub fn build_solution(&self, problem: &RidgeProblem) -> Solution {
        let status = if self.is_optimal() {
            Status::Exact
        } else {
            Status::Unconverged
        };
        let w: Vec<f64> = problem
            .feature_set()
            .iter()
            .map(|j| self.state.solution[j])
            .collect();
        let residual = || problem.feature_set().iter().map(|j| self.state.residual[j]);
        let mut solution = problem.build_solution(self.pair, &w, status, 0.0, self.iteration_count);
        // That loss assumes a gradient of zero.
        solution.loss =
            (solution.loss - residual().zip(&w).map(|(entry, w)| entry * w).sum::<f64>()).max(0.0);
        // The objective is non-negative, so it bounds the gap where the penalty does not.
        let objective = (solution.loss + problem.compute_penalty(self.pair.alpha, &w)) / 2.0;
        solution.gap = problem
            .compute_gap_bound(self.pair.alpha, residual())
            .min(objective);
        solution
    }
}

/// The vector of an iteration that is multiplied.
#[derive(Clone, Copy)]
enum Operand {
    Direction,
    Solution,
}

impl Operand {
    fn select(self, iterate: &Iterate) -> &[f64] {
        match self {
            Self::Direction => iterate.state.direction(),
            Self::Solution => &iterate.state.solution,
        }
    }
}

pub(super) struct NormalOperator<'a> {
    pub problem: &'a RidgeProblem<'a>,
    normalized_weights: Vec<f64>,
    /// The part of each mean that is subtracted from the values of X. Empty if it is zero for all features.
    shift: Vec<f64>,
    /// The remainder, which is subtracted from the products.
    pub shifted_means: Vec<f64>,
    pub l2: Vec<f64>,
    /// Both are 0 for a feature outside the problem.
    pub norms: Vec<f64>,
    inverse_norms: Vec<f64>,
}

impl<'a> NormalOperator<'a> {
    pub fn new(problem: &'a RidgeProblem<'a>, pair_count: usize) -> Result<Self> {
        /// The vectors over features that an iteration holds, including the partial sums of a pass.
        const VECTOR_COUNT: usize = 12;
        let set = problem.set;
        let value_count = VECTOR_COUNT * set.feature_count + set.require_rows()?.data.shape().row_count;
        let bytes =
            (pair_count.min(MAX_NORMAL_OPERATOR_VECTOR_COUNT) * value_count * size_of::<f64>()) as f64;
        problem.runtime.ensure_memory(
            bytes,
            "the vectors of conjugate gradients",
            "use fewer rows or features",
        )?;
        let normalized_weights = set.compute_normalized_weights()?;
        let (mut shift, mut shifted_means) =
            (Vec::new(), problem.scatter_to_features(&problem.shifted_means));
        for (k, j) in problem
            .feature_set()
            .iter()
            .enumerate()
            .filter(|&(_, j)| set.shift[j] != 0.0)
        {
            if problem.mean_magnitude(k) > MAX_IMPLICIT_MEAN_RATIO * problem.norms[k] {
                shift.resize(set.feature_count, 0.0);
                shift[j] = set.shift[j];
            } else {
                shifted_means[j] += set.shift[j];
            }
        }
        let [l2, norms, inverse_norms] = [&problem.l2, &problem.norms, &problem.inverse_norms]
            .map(|values| problem.scatter_to_features(values));
        Ok(Self {
            problem,
            normalized_weights,
            shift,
            shifted_means,
            l2,
            norms,
            inverse_norms,
        })
    }

    /// The inverse of the diagonal of `gram_weight G + alpha D`.
    pub fn build_inverse_preconditioner(&self, gram_weight: f64, alpha: f64) -> Vec<f64> {
        let mut inverse = self.norms.clone();
        zip_in_place(&mut inverse, &self.l2, |norm, l2| {
            if norm > 0.0 {
                (gram_weight * norm * norm + alpha * l2).recip()
            } else {
                0.0
            }
        });
        inverse
    }

    /// The weight of the Gram matrix's diagonal in the preconditioner. On wide data the other columns explain most of
    /// each one, and a weight of 1 takes several times the iterations. For independent columns, the unexplained fraction
    /// `t` solves `t = 1 - sum_j t G_jj / (t G_jj + alpha D_jj) / n` (Silverstein and Bai, 1995). A weight somewhat below
    /// `t` converges faster still.
    fn estimate_gram_weight(&self, alpha: f64) -> f64 {
        const SAMPLE_COLUMN_COUNT: usize = 1024;
        /// Bisection of the logarithm from this lower bound finds `t` to 2%.
        const MIN_FRACTION: f64 = 1e-8;
        const BISECTION_COUNT: usize = 10;
        /// The least ratio of the weight to `t`.
        const MIN_WEIGHT_RATIO: f64 = 0.25;
        let problem = self.problem;
        let sample = (0..problem.column_count()).step_by(problem.column_count() / SAMPLE_COLUMN_COUNT + 1);
        let relative_penalties: Vec<f64> = sample
            .map(|k| alpha * problem.l2[k] / problem.norms[k].powi(2))
            .collect();
        let term_weight =
            problem.column_count() as f64 / (relative_penalties.len() * problem.set.row_count) as f64;
        let (mut lower, mut upper) = (MIN_FRACTION, 1.0);
        for _ in 0..BISECTION_COUNT {
            let t = f64::sqrt(lower * upper);
            let sum: f64 = relative_penalties.iter().map(|penalty| t / (t + penalty)).sum();
            if t + term_weight * sum < 1.0 {
                lower = t;
            } else {
                upper = t;
            }
        }
        upper * upper.max(MIN_WEIGHT_RATIO)
    }

    /// Whether the penalty is too small to remove a null-space component from the solution. An iteration that starts at
    /// 0 and is preconditioned by `D` acquires none, except by rounding.
    pub fn requires_minimum_norm_iteration(&self, alpha: f64) -> bool {
        let problem = self.problem;
        let is_negligible = |&(l2, norm): &(&f64, &f64)| alpha * l2 < NEGLIGIBLE_PENALTY * norm.powi(2);
        let negligible_count = problem
            .l2
            .iter()
            .zip(&problem.norms)
            .filter(is_negligible)
            .count();
        2 * negligible_count > problem.column_count() && !problem.l2.contains(&0.0)
    }

    /// Starts an iteration, from the solution of `previous` if that has the same target.
    pub fn start(&self, pair: TargetAlphaPair, previous: Option<&Iterate>) -> Result<Iterate> {
        if self.requires_minimum_norm_iteration(pair.alpha) {
            return self.start_with(pair, self.build_inverse_preconditioner(0.0, 1.0), None);
        }
        let inverse = self.build_inverse_preconditioner(self.estimate_gram_weight(pair.alpha), pair.alpha);
        self.start_with(
            pair,
            inverse,
            previous.filter(|previous| previous.pair.target == pair.target),
        )
    }

    /// Starts an iteration with `inverse_preconditioner`, from the solution of `previous` or else from 0.
    pub fn start_with(
        &self,
        pair: TargetAlphaPair,
        inverse_preconditioner: Vec<f64>,
        previous: Option<&Iterate>,
    ) -> Result<Iterate> {
        let problem = self.problem;
        let (w, residual) = if let Some(Iterate {
            state,
            pair: previous_pair,
            ..
        }) = previous
        {
            let (mut residual, alpha_decrease) = (state.residual.clone(), previous_pair.alpha - pair.alpha);
            zip2_in_place(&mut residual, &state.solution, &self.l2, |entry, w, l2| {
                entry + alpha_decrease * w * l2
            });
            (state.solution.clone(), residual)
        } else {
            (
                vec![0.0; self.l2.len()],
                problem.scatter_to_features(&problem.xy[pair.target]),
            )
        };
        let null_space_error = if problem.compute_curvature_bound(pair.alpha).is_some() {
            NullSpaceErrorEstimate::default()
        } else {
            NullSpaceErrorEstimate::new(
                problem
                    .feature_set()
                    .iter()
                    .map(|j| inverse_preconditioner[j] * self.norms[j].powi(2))
                    .collect(),
            )
        };
        let mut iterate = Iterate {
            pair,
            state: CgState::new(w, residual, inverse_preconditioner, problem.runtime)?,
            gradient_norm: f64::INFINITY,
            tolerance: KKT_TOLERANCE * problem.gradient_norms[pair.target],
            min_tolerance: 0.5 * PRODUCT_ROUNDING * problem.target_norm(pair.target),
            has_large_step: false,
            iteration_count: 0,
            monitor: None,
            null_space_error,
        };
        self.record_restart(&mut iterate);
        Ok(iterate)
    }

    /// Continues `iterate` from its current solution and residual, along the preconditioned residual.
    pub fn restart(&self, iterate: &mut Iterate) -> Result<()> {
        iterate.state.restart(self.problem.runtime)?;
        self.record_restart(iterate);
        Ok(())
    }

    fn record_restart(&self, iterate: &mut Iterate) {
        iterate.gradient_norm = compute_scaled_max_norm(&iterate.state.residual, &self.inverse_norms);
        iterate.has_large_step = false;
        iterate.null_space_error.record_step(0.0, 0.0);
    }

    /// Runs each iteration until it converges, or until `should_continue`, which is called before each step, is false.
    pub fn iterate_while(
        &self,
        iterates: &mut [Iterate],
        should_continue: impl Fn(&mut Iterate) -> bool,
    ) -> Result<()> {
        let mut active: Vec<&mut Iterate> = iterates.iter_mut().collect();
        while !active.is_empty() {
            active.retain_mut(|iterate| !iterate.has_converged() && should_continue(iterate));
            self.multiply(&mut active, Operand::Direction, |iterate, product, curvature| {
                self.take_step(iterate, product, curvature)
            })?;
        }
        Ok(())
    }

    fn take_step(&self, iterate: &mut Iterate, product: &[f64], curvature: f64) -> Result<()> {
        iterate.iteration_count += 1;
        let (state, runtime) = (&mut iterate.state, self.problem.runtime);
        let step_size = state.compute_step_size(curvature);
        if !(0.0..f64::INFINITY).contains(&step_size) {
            // A direction without positive curvature consists of rounding errors.
            return self.restart(iterate);
        }
        state.take_step(step_size, product, runtime)?;
        iterate.gradient_norm = compute_scaled_max_norm(&state.residual, &self.inverse_norms);
        let norm = |vector| compute_scaled_max_norm(vector, &self.norms);
        iterate.has_large_step = iterate.gradient_norm <= iterate.tolerance
            && step_size * norm(state.direction()) > COEF_TOLERANCE * norm(&state.solution);
        iterate
            .null_space_error
            .record_step(step_size, state.update_direction(runtime)?);
        Ok(())
    }

    /// Recomputes from X the residuals of the iterations that may have a null space. Their tolerance becomes the
    /// documented one, which is twice that of the recurrence, plus `rounding` times the magnitude of the fit.
    pub fn verify_residuals(&self, iterates: &mut [Iterate], rounding: f64) -> Result<()> {
        let mut singular: Vec<&mut Iterate> = iterates
            .iter_mut()
            .filter(|iterate| iterate.null_space_error.coef_error > 0.0)
            .collect();
        for iterate in &mut singular {
            let magnitude: f64 = iterate
                .state
                .solution
                .iter()
                .zip(&self.norms)
                .map(|(w, norm)| w.abs() * norm)
                .sum();
            iterate.min_tolerance = 2.0 * iterate.min_tolerance.max(iterate.tolerance) + rounding * magnitude;
        }
        self.recompute_residuals(singular, false)
    }

    /// Restarts with residuals that are computed from X. If `is_homogeneous`, the right-hand side is zero.
    pub fn recompute_residuals<'i>(
        &self,
        iterates: impl IntoIterator<Item = &'i mut Iterate>,
        is_homogeneous: bool,
    ) -> Result<()> {
        let mut iterates: Vec<&mut Iterate> = iterates.into_iter().collect();
        self.multiply(&mut iterates, Operand::Solution, |iterate, product, _| {
            let right_side = if is_homogeneous {
                &[]
            } else {
                &self.problem.xy[iterate.pair.target]
            };
            iterate.state.residual = self.problem.scatter_to_features(right_side);
            axpy(&mut iterate.state.residual, -1.0, product);
            self.restart(iterate)
        })
    }

    /// For the `operand` `u` of each iteration, passes `(G + alpha D) u` and `u' (G + alpha D) u` to `consume`.
    fn multiply(
        &self,
        iterates: &mut [&mut Iterate],
        operand: Operand,
        consume: impl Fn(&mut Iterate, &[f64], f64) -> Result<()> + Sync,
    ) -> Result<()> {
        let (runtime, feature_count) = (self.problem.runtime, self.problem.set.feature_count);
        let stacked: Matrix;
        let vectors = match &iterates[..] {
            [] => return Ok(()),
            [single] => MatrixRef::new(operand.select(single), 1),
            _ => {
                let vectors: Vec<&[f64]> = iterates.iter().map(|iterate| operand.select(iterate)).collect();
                stacked = build_matrix(vectors.len(), feature_count, |i, j| vectors[i][j])?;
                stacked.view()
            }
        };
        let means: Vec<f64> = (0..vectors.row_count())
            .map(|i| dot(vectors.row(i), &self.shifted_means))
            .collect();
        let x = self.problem.set.require_rows()?.data.x.design();
        let mut products =
            x.apply_normal_operator(&self.shift, vectors, &means, &self.normalized_weights, runtime)?;
        runtime.map(iterates.iter_mut().zip(products.rows_mut()), |(iterate, row)| {
            // The last entry is the weighted sum of the fitted values.
            let (weighted_sum, product) = (row[feature_count], &mut row[..feature_count]);
            let (vector, alpha) = (operand.select(iterate), iterate.pair.alpha);
            let curvature = sum_over_chunks(product, runtime, |range, product| {
                let vector = &vector[range.clone()];
                axpy(product, -weighted_sum, &self.shifted_means[range.clone()]);
                zip2_in_place(product, vector, &self.l2[range], |product, value, l2| {
                    product + alpha * value * l2
                });
                dot(vector, product)
            })?;
            consume(iterate, product, curvature)
        })?;
        Ok(())
    }
}
