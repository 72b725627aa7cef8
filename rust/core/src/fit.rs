//! The request for a fit, and its result.

use crate::error::ensure;
use crate::kernels::{MatrixRef, dot};
use crate::{PenaltySpec, Result};

/// What to fit. A single fit is a path of one alpha.
#[derive(Debug, Clone, Copy)]
pub struct FitRequest<'a> {
    /// The penalty at `alpha = 1`, and the bounds.
    pub penalty: &'a PenaltySpec,
    /// Non-increasing, unless the penalty is quadratic or `alpha_per_target` is set.
    pub alphas: &'a [f64],
    /// A solution that is too large to require exactness may have a duality gap of twice this times its objective.
    pub tolerance: f64,
    /// The maximum number of iterations at one alpha.
    pub max_iterations: usize,
    /// Whether target `t` is solved at `alphas[t]` alone.
    pub alpha_per_target: bool,
    /// The initial coefficients, with one row for each target.
    pub start: Option<MatrixRef<'a>>,
    /// Whether to cross-validate.
    pub validate: Validate,
}

impl<'a> FitRequest<'a> {
    /// A request with scikit-learn's default `tolerance` and `max_iterations`, and no cross-validation.
    pub fn new(penalty: &'a PenaltySpec, alphas: &'a [f64]) -> Self {
        Self {
            penalty,
            alphas,
            tolerance: 1e-4,
            max_iterations: 1000,
            alpha_per_target: false,
            start: None,
            validate: Validate::No,
        }
    }

    pub(crate) fn check_alpha_order(&self) -> Result<()> {
        for (index, pair) in self.alphas.windows(2).enumerate() {
            ensure!(
                pair[0] >= pair[1],
                "alphas must be non-increasing; got alphas[{}]={} after {}",
                index + 1,
                pair[1],
                pair[0]
            );
        }
        Ok(())
    }

    pub(crate) fn check_start(&self, target_count: usize, feature_count: usize) -> Result<()> {
        if let Some(start) = self.start {
            let shape = (start.row_count(), start.column_count());
            ensure!(
                shape == (target_count, feature_count),
                "the initial coefficients must have the shape ({target_count}, {feature_count}); got {shape:?}"
            );
            ensure!(
                (0..target_count)
                    .flat_map(|target| start.row(target))
                    .all(|w| w.is_finite()),
                "the initial coefficients contain NaN or infinity"
            );
        }
        Ok(())
    }
}

/// The termination status of a solution, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum Status {
    /// The optimum, to rounding.
    Exact,
    /// The duality gap is at most twice the tolerance times the objective.
    Certified,
    /// Optimal, but rounding leaves fewer than about nine digits in the coefficients.
    IllConditioned,
    /// The solver reached its iteration limit, or has not run.
    #[default]
    Unconverged,
}

/// The coefficients of one target at one alpha.
#[derive(Debug, Clone, Default)]
pub struct Solution {
    /// The columns whose coefficient is not zero, ascending.
    pub columns: Vec<u32>,
    /// Their coefficients.
    pub values: Vec<f64>,
    /// The duality gap: the objective is at most this far above its minimum.
    pub gap: f64,
    /// The weighted mean squared residual on the training rows.
    pub loss: f64,
    /// The solver's iterations.
    pub iteration_count: usize,
    /// The termination status.
    pub status: Status,
}

/// Whether a fit is cross-validated over the problem's splits.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Validate {
    /// Fit all rows only.
    #[default]
    No,
    /// Also fit each split, and keep its held-out errors.
    Errors,
    /// Keep each split's solutions too.
    Solutions,
    /// Fit and score only the splits, so that the result has no solutions.
    ErrorsOnly,
}

/// Solutions on one training set.
#[derive(Debug, Default)]
pub struct Fit {
    /// All alphas of the first target, then all of the second, and so on.
    pub solutions: Vec<Solution>,
    /// The means of X, or zeros without an intercept. The intercept is `y_mean - x_mean . w`.
    pub x_mean: Vec<f64>,
    /// Likewise for y.
    pub y_mean: Vec<f64>,
    /// The name of the solver plan.
    pub method: &'static str,
    /// One entry for each split, if the fit was cross-validated. Leave-one-out has one entry for all rows.
    pub held_out: Vec<HeldOut>,
}

/// The scores of one split's solutions on its test rows.
#[derive(Debug)]
pub struct HeldOut {
    /// Weighted mean squared errors, in the order of the solutions.
    pub errors: Vec<f64>,
    /// The weighted variance of each target.
    pub variances: Vec<f64>,
    /// The worst status of the split's solutions, and the largest gap with that status.
    pub worst: (Status, f64),
    /// The split's own fit, if it was requested.
    pub fit: Option<Fit>,
}

impl Fit {
    /// `x_mean . w` for each solution.
    pub fn shifts(&self) -> impl Iterator<Item = f64> {
        self.solutions.iter().map(|Solution { columns, values, .. }| {
            if values.len() == self.x_mean.len() {
                return dot(values, &self.x_mean);
            }
            columns
                .iter()
                .zip(values)
                .map(|(&j, value)| value * self.x_mean[j as usize])
                .sum()
        })
    }

    /// The worst status of any solution, those of the splits included, and the largest gap with that status.
    pub fn worst(&self) -> (Status, f64) {
        let own = self
            .solutions
            .iter()
            .map(|solution| (solution.status, solution.gap));
        own.chain(self.held_out.iter().map(|split| split.worst))
            .fold((Status::Exact, 0.0), |a, b| if b > a { b } else { a })
    }
}
