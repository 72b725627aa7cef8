//! The relaxed lasso (Meinshausen 2007), in the form of Hastie, Tibshirani and Tibshirani (2020):
//!
//! ```text
//! w(relax) = relax w + (1 - relax) w_ls,
//! ```
//!
//! where `w_ls` is least squares on the support of the penalized solution `w`, within its bounds. Consecutive supports of a
//! path differ in few columns, so one Cholesky factor is updated along it. A support for which that factor is singular or
//! inaccurate goes to the ridge solvers, which give the minimum-norm solution.

use crate::cost_model::ridge::MAX_CHEAP_FACTORIZATION_SIZE;
use crate::error::ensure;
use crate::kernels::{Matrix, MatrixRef, dot};
use crate::quadratic::{FactorColumn, UpdatableCholesky};
use crate::ridge::{TargetAlphaPair, estimate_solution_error, solve_ridge};
use crate::statistics::TrainingSet;
use crate::tolerances::ridge::COEF_TOLERANCE;
use crate::{Fit, FitRequest, PenaltyFactors, PenaltySpec, Result, Runtime, Solution, Status, path};

pub(crate) fn check_relax(request: &FitRequest, relax: &[f64]) -> Result<()> {
    ensure!(
        !relax.is_empty() && relax.iter().all(|value| (0.0..=1.0).contains(value)),
        "relax must be a non-empty list of values from 0 to 1; got {relax:?}"
    );
    ensure!(
        !request.penalty.is_multi_task,
        "a multi-task fit cannot be relaxed"
    );
    Ok(())
}

/// Replaces the path of each target in `fit` with one path for each value of `relax`.
pub(crate) fn relax_fit(
    set: &TrainingSet,
    request: &FitRequest,
    relax: &[f64],
    fit: Fit,
    runtime: &Runtime,
) -> Result<Fit> {
    let paths = fit.solutions.chunks(fit.solutions.len() / set.target_count);
    let by_target = runtime.map(paths.enumerate(), |(target, path)| {
        let mut refitter = Refitter::new(set, request, target, path, runtime)?;
        let mut refits: Vec<Refit> = Vec::with_capacity(path.len());
        for (k, solution) in path.iter().enumerate() {
            runtime.check_interrupt()?;
            let has_same_support = k > 0 && path[k - 1].columns == solution.columns;
            refits.push(if has_same_support {
                refits[k - 1].clone()
            } else {
                refitter.refit(&solution.columns)?
            });
        }
        let mut blends = vec![Solution::default(); relax.len() * path.len()];
        for (k, (solution, refit)) in path.iter().zip(&refits).enumerate() {
            let distance = refit.compute_squared_distance(set, solution, runtime)?;
            for (index, &relax) in relax.iter().enumerate() {
                blends[index * path.len() + k] = refit.blend(solution, relax, distance);
            }
        }
        Ok(blends)
    })?;
    Ok(Fit {
        solutions: by_target.into_iter().flatten().collect(),
        ..fit
    })
}

/// Least squares on one support.
#[derive(Clone)]
struct Refit {
    /// One for each column of the support.
    values: Vec<f64>,
    loss: f64,
    status: Status,
    has_active_bound: bool,
}

impl Refit {
    /// The mean squared difference between its fitted values and those of `solution`, which has the same support.
    fn compute_squared_distance(
        &self,
        set: &TrainingSet,
        solution: &Solution,
        runtime: &Runtime,
    ) -> Result<f64> {
        if !self.has_active_bound {
            // Its residual is orthogonal to the support.
            return Ok(solution.loss - self.loss);
        }
        let gram = set.select_gram(&solution.columns, runtime)?;
        let steps: Vec<f64> = solution
            .values
            .iter()
            .zip(&self.values)
            .map(|(a, b)| a - b)
            .collect();
        Ok(steps
            .iter()
            .enumerate()
            .map(|(k, step)| step * dot(&gram[k], &steps))
            .sum())
    }

    /// The blend with the penalized `solution`, whose duality gap and iteration count it keeps.
    fn blend(&self, solution: &Solution, relax: f64, squared_distance: f64) -> Solution {
        if relax == 1.0 {
            return solution.clone();
        }
        let (columns, values) = (0..self.values.len())
            .map(|k| {
                (
                    solution.columns[k],
                    self.values[k] + relax * (solution.values[k] - self.values[k]),
                )
            })
            .filter(|&(_, value)| value != 0.0)
            .unzip();
        let loss = relax * solution.loss + (1.0 - relax) * (self.loss - relax * squared_distance);
        Solution {
            columns,
            values,
            loss: loss.max(0.0),
            status: solution.status.max(self.status),
            ..*solution
        }
    }
}

/// The Gram matrix of some columns: that of the training set, or else one computed from the rows.
enum SupportGram<'a> {
    Full(MatrixRef<'a>),
    Partial { columns: Vec<u32>, matrix: Matrix },
}

impl<'a> SupportGram<'a> {
    /// `columns` are ascending.
    fn new(set: &'a TrainingSet, columns: Vec<u32>, runtime: &Runtime) -> Result<Self> {
        if let Some(gram) = &set.gram {
            return Ok(Self::Full(gram.view()));
        }
        let matrix = set.select_gram(&columns, runtime)?;
        Ok(Self::Partial { columns, matrix })
    }

    fn view(&self) -> MatrixRef<'_> {
        match self {
            Self::Full(view) => *view,
            Self::Partial { matrix, .. } => matrix.view(),
        }
    }

    fn contains(&self, column: u32) -> bool {
        match self {
            Self::Full(_) => true,
            Self::Partial { columns, .. } => columns.binary_search(&column).is_ok(),
        }
    }

    /// The row of a column that it contains.
    fn get_index(&self, column: u32) -> usize {
        match self {
            Self::Full(_) => column as usize,
            Self::Partial { columns, .. } => columns.partition_point(|&other| other < column),
        }
    }
}

/// Refits the supports of one path, in order.
struct Refitter<'a> {
    set: &'a TrainingSet<'a>,
    request: &'a FitRequest<'a>,
    target: usize,
    gram: SupportGram<'a>,
    cholesky: UpdatableCholesky,
    runtime: &'a Runtime<'a>,
}

impl<'a> Refitter<'a> {
    fn new(
        set: &'a TrainingSet<'a>,
        request: &'a FitRequest<'a>,
        target: usize,
        path: &[Solution],
        runtime: &'a Runtime<'a>,
    ) -> Result<Self> {
        let mut columns: Vec<u32> = Vec::new();
        for solution in path
            .iter()
            .filter(|solution| solution.columns.len() <= set.max_rank())
        {
            let mut union = [&columns[..], &solution.columns].concat();
            union.sort_unstable();
            union.dedup();
            if union.len() > MAX_CHEAP_FACTORIZATION_SIZE {
                break;
            }
            columns = union;
        }
        Ok(Self {
            set,
            request,
            target,
            gram: SupportGram::new(set, columns, runtime)?,
            cholesky: UpdatableCholesky::default(),
            runtime,
        })
    }

    fn refit(&mut self, support: &[u32]) -> Result<Refit> {
        let mut refit = match self.solve_by_update(support)? {
            Some(refit) => refit,
            None => self.solve_from_scratch(support, false)?,
        };
        let PenaltyFactors { lower, upper, .. } = &self.request.penalty.unscaled;
        let is_feasible = |(&j, value): (&u32, &f64)| (lower[j as usize]..=upper[j as usize]).contains(value);
        if !support.iter().zip(&refit.values).all(is_feasible) {
            refit = self.solve_from_scratch(support, true)?;
        }
        Ok(refit)
    }

    /// `None` if the updated factor does not give an exact solution.
    fn solve_by_update(&mut self, support: &[u32]) -> Result<Option<Refit>> {
        let (set, gram) = (self.set, &self.gram);
        if support.len() > set.max_rank() || !support.iter().all(|&j| gram.contains(j)) {
            return Ok(None);
        }
        // Ascending, like the support.
        let indices: Vec<usize> = support.iter().map(|&j| gram.get_index(j)).collect();
        let find_position = |index: usize| indices.binary_search(&index).ok();
        self.cholesky
            .retain(gram.view(), |index| find_position(index).is_some(), self.runtime)?;
        let mut is_factored = vec![false; support.len()];
        for position in self
            .cholesky
            .columns()
            .iter()
            .filter_map(|column| find_position(column.index))
        {
            is_factored[position] = true;
        }
        let new_columns: Vec<FactorColumn> = (0..support.len())
            .filter(|&k| !is_factored[k])
            .map(|k| FactorColumn {
                index: indices[k],
                l2: 0.0,
            })
            .collect();
        let rejected = self.cholesky.insert(gram.view(), &new_columns, self.runtime)?;
        if !rejected.is_empty() || !self.is_factor_accurate(support)? {
            return Ok(None);
        }

        let positions: Vec<usize> = (self.cholesky.columns().iter())
            .filter_map(|column| find_position(column.index))
            .collect();
        let xy: Vec<f64> = positions
            .iter()
            .map(|&k| set.xy[self.target][support[k] as usize])
            .collect();
        let mut solved = xy.clone();
        self.cholesky.solve(&mut solved);
        let mut values = vec![0.0; support.len()];
        for (&k, &value) in positions.iter().zip(&solved) {
            values[k] = value;
        }
        Ok(Some(Refit {
            values,
            loss: (set.mean_squares[set.feature_count + self.target] - dot(&solved, &xy)).max(0.0),
            status: Status::Exact,
            has_active_bound: false,
        }))
    }

    /// Whether solves with the factor of `support` need neither refinement nor a decision on the rank.
    fn is_factor_accurate(&self, support: &[u32]) -> Result<bool> {
        if support.is_empty() {
            return Ok(true);
        }
        let norms: Vec<f64> = self
            .cholesky
            .diagonal()
            .iter()
            .map(|entry| entry.sqrt())
            .collect();
        let error = estimate_solution_error(&norms, |vector| {
            let mut solved = Matrix::from_view(vector)?;
            self.cholesky.solve(&mut solved[0]);
            Ok(solved)
        })?;
        let input_error = support
            .iter()
            .map(|&j| self.set.compute_input_rank_tolerance(j as usize))
            .fold(0.0, f64::max);
        Ok(error <= COEF_TOLERANCE && error * input_error.powi(2) <= f64::EPSILON)
    }

    fn solve_from_scratch(&self, support: &[u32], has_active_bound: bool) -> Result<Refit> {
        let (set, penalty) = (self.set, self.request.penalty);
        let mut factors = PenaltyFactors::uniform(set.feature_count, 0.0, 1.0);
        factors.lower.fill(0.0);
        factors.upper.fill(0.0);
        for j in support.iter().map(|&j| j as usize) {
            (factors.lower[j], factors.upper[j]) = if has_active_bound {
                (penalty.unscaled.lower[j], penalty.unscaled.upper[j])
            } else {
                (f64::NEG_INFINITY, f64::INFINITY)
            };
        }
        // At alpha 0, the penalty only defines the norm that is minimized among equal fits.
        let spec = PenaltySpec {
            standardize: penalty.standardize,
            ..factors.into()
        };
        let (target, alpha) = (self.target, 0.0);
        let solution = if has_active_bound {
            let request = FitRequest {
                penalty: &spec,
                alphas: &[alpha],
                start: None,
                ..*self.request
            };
            path::fit_paths(&[set], &request, self.runtime)?[0]
                .solutions
                .swap_remove(target)
        } else {
            solve_ridge(set, &spec, &[TargetAlphaPair { target, alpha }], self.runtime)?
                .solutions
                .swap_remove(0)
        };
        let get_value = |j: &u32| {
            solution
                .columns
                .binary_search(j)
                .map_or(0.0, |k| solution.values[k])
        };
        Ok(Refit {
            values: support.iter().map(get_value).collect(),
            loss: solution.loss,
            status: solution.status,
            has_active_bound,
        })
    }
}
