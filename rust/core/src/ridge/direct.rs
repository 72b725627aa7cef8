//! The direct solver: the cheapest factorization whose solution is accurate.
//!
//! Tall data starts with the normal equations, and wide data with its kernel matrix. If the estimated error is too
//! large, the solution is refined against the rows. If that stagnates, the next factorization is tried: pivoted
//! Cholesky, which handles exactly dependent columns or rows, and finally pivoted QR of the rows. A solution is reported as
//! exact only if both its error estimate and its KKT violation are within their tolerances.

use std::cell::OnceCell;

use super::damped::{Candidate, evaluate_candidates, solve_damped};
use super::direct_solution::DirectSolution;
use super::dual::Dual;
use super::primal::Primal;
use super::problem::{RidgeProblem, TargetAlphaPair};
use super::rank_revealing::get_or_try_init;
use super::shifted_system::AlphaInterval;
use crate::cost_model::ridge::{is_qr_cheap, is_qr_feasible};
use crate::kernels::Matrix;
use crate::tolerances::ridge::{
    CHI_SQUARED_MARGIN, COEF_TOLERANCE, GRAM_ROUNDING, KKT_TOLERANCE, LEVERAGE_TOLERANCE,
    MAX_NULL_SPACE_SAFE_ERROR, MAX_REFINABLE_ERROR, MIN_PIVOT_RATIO, MIN_RANK_GAP_RATIO,
    compute_sequential_sum_rounding,
};
use crate::{Result, Solution, Status};

/// The output that the caller needs, which restricts the factorizations. Each includes the coefficients.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum RequestedOutput {
    Coefficients,
    /// Leverages cannot be refined, so the factorization itself must be accurate.
    Leverages,
    /// Only a dual formulation reveals the rank, unless the normal equations are so well conditioned that it is full.
    Rank,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Factorization {
    PivotedCholesky,
    /// The same with the worst-case rounding error of the Gram matrix as its rank threshold.
    ConservativePivotedCholesky,
    KernelMatrix,
    /// The same with dependent rows deflated, which changes the leverages.
    DeflatedKernelMatrix,
    Qr,
    /// The only primal one. It is last, so that the others index an array.
    Cholesky,
}

/// The factorizations of one problem, each computed on first use.
pub(super) struct DirectSolver<'a> {
    problem: &'a RidgeProblem<'a>,
    output: RequestedOutput,
    /// In the order in which they are tried.
    factorizations: Vec<Factorization>,
    /// A solution whose estimated error is at least this is refined without a prior KKT check.
    refinement_threshold: f64,
    /// The largest relative rounding error of a column that was given in a narrower type than `f64`.
    input_error: f64,
    primal: OnceCell<Primal<'a>>,
    /// By factorization, each with whether its rank is verified.
    duals: [OnceCell<(Dual<'a>, bool)>; Factorization::Cholesky as usize],
}

impl<'a> DirectSolver<'a> {
    pub fn new(problem: &'a RidgeProblem<'a>, output: RequestedOutput) -> Self {
        let (set, n, p) = (problem.set, problem.set.row_count, problem.column_count());
        // `None` without rows.
        let is_sparse = set
            .source
            .as_ref()
            .map(|source| source.data.shape().access_costs.has_implicit_zeros);
        let can_use_qr = is_sparse.is_some_and(|is_sparse| is_qr_feasible(n, p, is_sparse))
            && problem
                .runtime
                .can_allocate(32.0 * n.min(2 * p) as f64 * p as f64);
        let prefers_qr = can_use_qr && is_qr_cheap(n, p);
        let refinement_threshold = match is_sparse {
            // Sparse products are summed sequentially, so their rounding error grows with the number of rows.
            Some(true) if !prefers_qr => COEF_TOLERANCE / (n as f64).sqrt(),
            Some(false) if !prefers_qr => COEF_TOLERANCE,
            _ => f64::INFINITY,
        };
        let may_have_biased_sums =
            is_sparse != Some(false) && compute_sequential_sum_rounding(n) > GRAM_ROUNDING;
        let (is_wide, starts_with_qr) = (problem.is_wide(), prefers_qr && output == RequestedOutput::Rank);
        let factorizations = [
            (Factorization::Cholesky, !is_wide && !starts_with_qr),
            (Factorization::PivotedCholesky, !is_wide && !prefers_qr),
            (
                Factorization::ConservativePivotedCholesky,
                !is_wide && !prefers_qr && may_have_biased_sums,
            ),
            (
                Factorization::KernelMatrix,
                is_wide && output != RequestedOutput::Rank,
            ),
            (
                Factorization::DeflatedKernelMatrix,
                is_wide && !prefers_qr && output != RequestedOutput::Leverages,
            ),
            (Factorization::Qr, can_use_qr),
        ];
        Self {
            problem,
            output,
            factorizations: factorizations
                .into_iter()
                .filter_map(|(kind, applies)| applies.then_some(kind))
                .collect(),
            refinement_threshold,
            input_error: problem
                .columns
                .iter()
                .map(|&j| set.compute_input_rank_tolerance(j as usize))
                .fold(0.0, f64::max),
            primal: OnceCell::new(),
            duals: Default::default(),
        }
    }

    /// The most accurate solutions for `pairs`, whose alphas lie in `interval`. `None` if every system is singular, or
    /// has an estimated relative error of 1 or more.
    pub fn solve(
        &self,
        interval: AlphaInterval,
        pairs: &[TargetAlphaPair],
    ) -> Result<Option<DirectSolution<'_>>> {
        let mut best: Option<DirectSolution> = None;
        for &factorization in &self.factorizations {
            let Some(solution) = self.solve_by(factorization, interval, pairs)? else {
                continue;
            };
            if solution.error <= COEF_TOLERANCE || solution.replacements.iter().any(Option::is_some) {
                return Ok(Some(solution));
            }
            if solution.error < best.as_ref().map_or(1.0, |best| best.error) {
                best = Some(solution);
            }
        }
        Ok(best)
    }

    /// For [`RequestedOutput::Rank`]: the first dual formulation whose rank is verified, or else the first of all.
    pub fn find_rank_revealing_dual(&self) -> Result<&Dual<'a>> {
        let factorizations = self
            .factorizations
            .strip_prefix(&[Factorization::Cholesky])
            .unwrap_or(&self.factorizations);
        for &factorization in factorizations {
            if let (dual, true) = self.get_dual(factorization)? {
                return Ok(dual);
            }
        }
        Ok(self.get_dual(factorizations[0])?.0)
    }

    fn get_primal(&self) -> Result<&Primal<'a>> {
        get_or_try_init(&self.primal, || Primal::new(self.problem))
    }

    /// The dual formulation from `factorization`, and whether its rank is verified.
    fn get_dual(&self, factorization: Factorization) -> Result<(&Dual<'a>, bool)> {
        let problem = self.problem;
        let factorize_gram = |gram_error: f64| {
            let gram = self.get_primal()?.gram();
            let dual = Dual::from_gram(problem, gram, gram_error)?;
            let is_verified = dual.verify_dependence(gram, gram_error)?;
            Ok((dual, is_verified))
        };
        let (dual, is_verified) =
            get_or_try_init(&self.duals[factorization as usize], || match factorization {
                Factorization::Qr => Ok((
                    Dual::from_rows(problem, |_| problem.set.row_count <= 2 * problem.column_count())?,
                    true,
                )),
                Factorization::KernelMatrix => Ok((Dual::from_kernel_matrix(problem)?, true)),
                Factorization::DeflatedKernelMatrix => {
                    Ok((Dual::from_kernel_matrix(problem)?.deflate()?, true))
                }
                Factorization::PivotedCholesky => factorize_gram(GRAM_ROUNDING),
                Factorization::ConservativePivotedCholesky => {
                    factorize_gram(compute_sequential_sum_rounding(problem.set.row_count))
                }
                Factorization::Cholesky => unreachable!("the normal equations have no dual formulation"),
            })?;
        Ok((dual, *is_verified))
    }

    /// `None` if the system of `factorization` is singular, or if a later factorization must be used instead.
    fn solve_by(
        &self,
        factorization: Factorization,
        interval: AlphaInterval,
        pairs: &[TargetAlphaPair],
    ) -> Result<Option<DirectSolution<'_>>> {
        let runtime = self.problem.runtime;
        if factorization == Factorization::Cholesky {
            let Some(mut solution) = DirectSolution::new(self.get_primal()?, interval, pairs, runtime)?
            else {
                return Ok(None);
            };
            if self.requires_pivoting(solution.initial_error)? {
                return Ok(None);
            }
            self.refine_and_check(&mut solution, pairs)?;
            return Ok(Some(solution));
        }
        let (dual, is_verified) = self.get_dual(factorization)?;
        let Some(mut solution) = DirectSolution::from_dual(dual, interval, pairs, runtime)? else {
            return Ok(None);
        };
        if is_verified {
            self.refine_and_check(&mut solution, pairs)?;
        } else {
            solution.error = solution.error.max(MAX_REFINABLE_ERROR);
        }
        if dual.is_qr() {
            solution.replacements =
                self.resolve_ambiguous_rank(dual, &solution.coefs, interval.min, pairs)?;
        }
        Ok(Some(solution))
    }

    /// Whether normal equations with this estimated `error` must be replaced by a rank-revealing factorization.
    /// Refinement leaves rounding errors in a null space, whereas a dual solution has no component there.
    fn requires_pivoting(&self, error: f64) -> Result<bool> {
        // The estimate is about epsilon over the least curvature, which the rounding of the input could account for.
        if error * self.input_error.powi(2) > f64::EPSILON && self.factorizations.contains(&Factorization::Qr)
        {
            return Ok(true);
        }
        let may_have_null_space_error = error > MAX_NULL_SPACE_SAFE_ERROR
            && self.problem.set.source.is_some()
            && self.factorizations.contains(&Factorization::PivotedCholesky);
        Ok(match self.output {
            RequestedOutput::Rank => error > COEF_TOLERANCE,
            RequestedOutput::Coefficients if may_have_null_space_error => {
                let (dual, is_verified) = self.get_dual(Factorization::PivotedCholesky)?;
                is_verified && dual.rank() < self.problem.column_count()
            }
            _ => false,
        })
    }

    /// Refines `solution` if that is necessary and possible, and raises its error to cover any remaining KKT violation.
    fn refine_and_check(&self, solution: &mut DirectSolution, pairs: &[TargetAlphaPair]) -> Result<()> {
        let initial_error = solution.initial_error;
        if initial_error >= MAX_REFINABLE_ERROR {
            return Ok(());
        }
        let mut violation = if initial_error < self.refinement_threshold {
            self.compute_kkt_violation(solution, pairs)?
        } else {
            f64::INFINITY
        };
        if violation > KKT_TOLERANCE && self.problem.set.source.is_some() {
            solution.refine(self.problem, pairs)?;
            if self.output == RequestedOutput::Leverages {
                solution.error = solution
                    .error
                    .max(initial_error * (COEF_TOLERANCE / LEVERAGE_TOLERANCE));
            }
            violation = self.compute_kkt_violation(solution, pairs)?;
        }
        solution.error = solution
            .error
            .max((violation * (COEF_TOLERANCE / KKT_TOLERANCE)).min(MAX_REFINABLE_ERROR));
        Ok(())
    }

    /// See [`RidgeProblem::compute_kkt_violation`]. The normal equations are the KKT conditions and need no check. A
    /// dual formulation may drop a direction, or lose the coefficient of a large column, without a large error estimate.
    fn compute_kkt_violation(&self, solution: &DirectSolution, pairs: &[TargetAlphaPair]) -> Result<f64> {
        let (problem, coefs) = (self.problem, &solution.coefs);
        let Some(dual) = solution
            .dual
            .filter(|dual| !dual.is_kkt_implied(solution.initial_error))
        else {
            return Ok(0.0);
        };
        // A column that is dependent at the input's precision keeps a gradient of that relative size.
        let is_truncated = dual.is_qr() && dual.rank() < problem.column_count();
        let input_gradients = pairs.iter().map(|pair| {
            self.input_error * problem.target_norm(pair.target) / problem.gradient_norms[pair.target]
        });
        let input_tolerance = if is_truncated {
            input_gradients.fold(0.0, f64::max)
        } else {
            0.0
        };
        if problem.set.gram.is_some() {
            let gradients = self
                .get_primal()?
                .compute_negative_gradients(pairs, coefs.view())?;
            let violation = problem.compute_kkt_violation(pairs, coefs, gradients) - input_tolerance;
            if violation <= KKT_TOLERANCE || problem.set.source.is_none() {
                return Ok(violation);
            }
        }
        let gradients = problem.compute_negative_gradients(problem.build_models(pairs, coefs.view())?)?;
        Ok(problem.compute_kkt_violation(pairs, coefs, gradients) - input_tolerance)
    }

    /// For each pair, `None` if the QR solution `coefs` is accepted, and otherwise the better of it and the damped
    /// solution. The result may be empty if all are accepted.
    fn resolve_ambiguous_rank(
        &self,
        qr: &Dual,
        coefs: &Matrix,
        min_alpha: f64,
        pairs: &[TargetAlphaPair],
    ) -> Result<Vec<Option<Solution>>> {
        let problem = self.problem;
        let is_truncated = qr.rank() < problem.column_count().min(problem.set.max_rank());
        let has_narrow_input = self.input_error > 0.0;
        // Wide data of full row rank has more pivots to choose from than it needs, so a noisy one decides nothing.
        if !is_truncated && problem.column_count() > 2 * problem.set.row_count {
            return Ok(Vec::new());
        }
        let min_ratio = if is_truncated {
            MIN_RANK_GAP_RATIO
        } else {
            MIN_PIVOT_RATIO
        };
        let is_ambiguous =
            |alpha: f64| !has_narrow_input && qr.factor().compute_min_pivot_ratio(alpha) < min_ratio;
        if !(is_ambiguous(min_alpha) || (has_narrow_input && is_truncated)) {
            return Ok(Vec::new());
        }
        let truncated = evaluate_candidates(problem, pairs, coefs)?;
        // The damped factor has a row for each column, and must not be much larger than X.
        let damped = if problem.column_count() <= 2 * problem.set.row_count {
            solve_damped(problem, pairs)?
        } else {
            truncated.clone()
        };
        let select = |((truncated, damped), pair): ((Candidate, Candidate), &TargetAlphaPair)| {
            if has_narrow_input {
                // The damped solution is the optimum among coefficients of the input's precision.
                let decrease = truncated.objective - damped.objective;
                let is_better = self.is_significant(decrease, damped.objective, qr.rank(), pair.target);
                return is_better.then_some(Solution {
                    status: Status::Exact,
                    ..damped.solution
                });
            }
            let better = if damped.objective < truncated.objective {
                damped
            } else {
                truncated
            };
            is_ambiguous(pair.alpha).then_some(better.solution)
        };
        Ok(truncated.into_iter().zip(damped).zip(pairs).map(select).collect())
    }

    /// Whether the columns beyond `rank` give a `decrease` of the objective that neither fitting noise nor the rounding
    /// of the input explains. If not, they count as dependent at the input's precision.
    fn is_significant(&self, decrease: f64, objective: f64, rank: usize, target: usize) -> bool {
        let problem = self.problem;
        let direction_count = (problem.column_count().min(problem.set.max_rank()) - rank) as f64;
        let noise_variance = objective / (problem.set.max_rank() - rank) as f64;
        decrease > (2.0 * direction_count + CHI_SQUARED_MARGIN) * noise_variance
            && decrease > (self.input_error * problem.target_norm(target)).powi(2)
    }
}
