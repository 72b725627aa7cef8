//! The entry point of the crate: data after its first pass, ready for any number of fits.

use std::sync::Arc;

use crate::cost_model::path::estimate_path_bytes;
use crate::cost_model::ridge::has_many_targets;
use crate::cost_model::{Route, RoutePlanner, Workload};
use crate::cross_validation::{CrossValidator, Population, Solver, TestSet};
use crate::error::ensure;
use crate::kernels::{IndexSet, Matrix};
use crate::penalty::check_alphas;
use crate::relax::{check_relax, relax_fit};
use crate::ridge::{self, LeastSquares, LeaveOneOut, LeaveOneOutRequest};
use crate::statistics::{RowSource, Splits, TrainingSet};
use crate::{Dataset, Fit, FitRequest, Moments, PenaltySpec, Result, Runtime, Validate, path};

/// The statistics of a dataset, and its cross-validation splits.
pub struct Problem<'a> {
    /// The training set of all rows.
    full_set: TrainingSet<'a>,
    validator: CrossValidator<'a>,
}

impl<'a> Problem<'a> {
    /// Makes the first pass over `data`. It computes all moments if that is cheapest for `workload`, and otherwise
    /// the column statistics, with or without the Gram matrix of X.
    pub fn new(
        data: Dataset<'a>,
        splits: Splits,
        fit_intercept: bool,
        workload: Workload,
        runtime: &Runtime,
    ) -> Result<Self> {
        let (shape, data) = (data.shape(), Arc::new(data));
        let planner = RoutePlanner {
            shape,
            target_count: data.y.column_count(),
            split_count: splits.len(),
            workload,
        };
        let mut validator = CrossValidator::new(Population::Rows(data.clone()), splits)?;
        ensure!(shape.row_count > 0, "X has no rows");
        let source = RowSource::new(&data, None);
        let route = planner.choose_route();
        if route == Route::Moments
            && (workload.is_ridge || runtime.can_allocate(3.0 * Moments::compute_byte_count(&data)))
        {
            let moments = validator.compute_total_moments(runtime)?;
            let full_set = TrainingSet::from_moments(moments, fit_intercept, Some(source), runtime)?;
            return Ok(Self { full_set, validator });
        }
        let gram_byte_count = (shape.column_count as f64).powi(2) * size_of::<f64>() as f64;
        if route == Route::FeatureGram && runtime.can_allocate(3.0 * gram_byte_count) {
            let full_set =
                TrainingSet::from_rows(source, fit_intercept, runtime)?.with_feature_gram(runtime)?;
            return Ok(Self { full_set, validator });
        }
        if let Some(order) = planner.choose_prepared_order() {
            data.x.design().prepare(order, runtime)?;
        }
        Ok(Self {
            full_set: TrainingSet::from_rows(source, fit_intercept, runtime)?,
            validator,
        })
    }

    /// A problem whose rows are the union of `parts`. The indices of `splits` refer to the parts.
    pub fn from_moments(
        parts: Vec<Arc<Moments>>,
        splits: Splits,
        fit_intercept: bool,
        runtime: &Runtime,
    ) -> Result<Self> {
        let mut validator = CrossValidator::new(Population::Parts(parts), splits)?;
        let moments = validator.compute_total_moments(runtime)?;
        Ok(Self {
            full_set: TrainingSet::from_moments(moments, fit_intercept, None, runtime)?,
            validator,
        })
    }

    /// Solves `request`: as a linear system if its penalty is quadratic, and otherwise along a path.
    pub fn fit(&self, request: &FitRequest, runtime: &Runtime) -> Result<Fit> {
        let is_ridge_grid = request.penalty.is_quadratic() && !request.alpha_per_target;
        if is_ridge_grid
            && matches!(request.validate, Validate::Errors | Validate::ErrorsOnly)
            && has_many_targets(self.full_set.target_count)
        {
            return self.cross_validate_ridge(request, runtime);
        }
        self.fit_and_transform(request, &|_, fit| Ok(fit), runtime)
    }

    /// [`Self::fit`], with each solution blended with least squares on its support: `relax` is the weight of the solution.
    /// The result has a path for each target and, within it, for each entry of `relax`.
    pub fn fit_relaxed(&self, request: &FitRequest, relax: &[f64], runtime: &Runtime) -> Result<Fit> {
        check_relax(request, relax)?;
        self.fit_and_transform(
            request,
            &|set, fit| relax_fit(set, request, relax, fit, runtime),
            runtime,
        )
    }

    /// Solves `request`, and applies `transform` to the fit of each training set before it is scored.
    fn fit_and_transform(
        &self,
        request: &FitRequest,
        transform: &(dyn Fn(&TrainingSet, Fit) -> Result<Fit> + Sync),
        runtime: &Runtime,
    ) -> Result<Fit> {
        let (set, validate) = (&self.full_set, request.validate);
        if request.penalty.is_quadratic() {
            let pairs = ridge::build_pairs(set, request.alphas, request.alpha_per_target, runtime)?;
            let bytes_per_set = ridge::estimate_workspace_bytes(set, pairs.len());
            let solve_set = |set: &&TrainingSet| {
                transform(set, ridge::solve_ridge(set, request.penalty, &pairs, runtime)?)
            };
            return self.run_solver(
                validate,
                bytes_per_set,
                &|sets| runtime.map(sets, solve_set),
                runtime,
            );
        }
        path::prepare_paths(set, self.count_training_sets(validate), request, runtime)?;
        let solve_sets = |sets: &[&TrainingSet]| {
            let fits = path::fit_paths(sets, request, runtime)?;
            runtime.map(sets.iter().zip(fits), |(set, fit)| transform(set, fit))
        };
        self.run_solver(
            validate,
            estimate_path_bytes(set.row_count, set.feature_count),
            &solve_sets,
            runtime,
        )
    }

    /// Cross-validates ridge on many targets, where the coefficients of the splits would dominate the cost.
    fn cross_validate_ridge(&self, request: &FitRequest, runtime: &Runtime) -> Result<Fit> {
        let (full_set, FitRequest { penalty, alphas, .. }) = (&self.full_set, *request);
        check_alphas(alphas)?;
        let full_fit = if request.validate == Validate::ErrorsOnly {
            full_set.build_fit(Vec::new(), "")
        } else {
            self.fit(
                &FitRequest {
                    validate: Validate::No,
                    ..*request
                },
                runtime,
            )?
        };
        runtime.begin_stage("folds", self.validator.splits().len());
        let score_split = |set: &TrainingSet, test: &TestSet| {
            let score_fit = |fit: &Fit| test.score(set, fit, runtime);
            let result = ridge::compute_test_errors(set, penalty, alphas, test.rows(), &score_fit, runtime);
            runtime.advance_stage("folds", 1);
            result
        };
        let bytes_per_set = ridge::estimate_workspace_bytes(full_set, full_set.target_count);
        let held_out = self
            .validator
            .score(full_set, bytes_per_set, &score_split, runtime)?;
        Ok(Fit { held_out, ..full_fit })
    }

    /// The least alpha at which the null model, which fits only the unpenalized columns, is optimal.
    pub fn compute_alpha_max(&self, spec: &PenaltySpec, runtime: &Runtime) -> Result<f64> {
        path::compute_alpha_max(&self.full_set, spec, runtime)
    }

    /// Ridge with the exact error of predicting each row from all others.
    pub fn solve_leave_one_out(
        &self,
        request: &LeaveOneOutRequest,
        runtime: &Runtime,
    ) -> Result<LeaveOneOut> {
        ridge::solve_leave_one_out(&self.full_set, request, runtime)
    }

    /// The minimum-norm least-squares solution for each target.
    pub fn solve_least_squares(&self, runtime: &Runtime) -> Result<LeastSquares> {
        ridge::solve_least_squares(&self.full_set, self.row_count(), runtime)
    }

    /// Positive eigenvalues `d`, descending, and the rank `r` of the unpenalized columns, such that the trace of ridge's
    /// hat matrix is `r + sum(d / (d + alpha))`. The intercept is not counted.
    pub fn compute_spectrum(&self, spec: &PenaltySpec, runtime: &Runtime) -> Result<(Vec<f64>, usize)> {
        ridge::compute_spectrum(&self.full_set, spec, runtime)
    }

    /// The smallest and the largest value of [`Self::compute_spectrum`], if there are any. They are exact where that is
    /// cheap, or where ridge at `alpha_count` alphas would decompose X anyway. Otherwise they are the least diagonal
    /// entry and the trace.
    pub fn estimate_eigenvalue_range(
        &self,
        spec: &PenaltySpec,
        alpha_count: usize,
        runtime: &Runtime,
    ) -> Result<Option<(f64, f64)>> {
        ridge::estimate_eigenvalue_range(&self.full_set, spec, alpha_count, runtime)
    }

    /// The Gram matrix of the ascending `columns`, under the normalized weights and centered if there is an intercept.
    pub fn compute_gram(&self, columns: &[u32], runtime: &Runtime) -> Result<Matrix> {
        let set = &self.full_set;
        ensure!(
            columns.is_sorted_by(|a, b| a < b) && columns.iter().all(|&j| (j as usize) < set.feature_count),
            "columns must be ascending and < {}",
            set.feature_count
        );
        set.select_gram(columns, runtime)
    }

    /// Whether the fits have an intercept.
    pub fn has_intercept(&self) -> bool {
        self.full_set.fit_intercept
    }

    /// For each target, the weighted mean squared residual of the model without features.
    pub fn null_losses(&self) -> &[f64] {
        &self.full_set.mean_squares[self.full_set.feature_count..]
    }

    /// The number of rows, including those of weight 0.
    pub fn row_count(&self) -> usize {
        let population = self.validator.population();
        population.count_rows(IndexSet::all(population.len()))
    }

    /// The number of rows in the smallest test set, if there are splits.
    pub fn count_min_test_rows(&self) -> Option<usize> {
        let population = self.validator.population();
        self.validator
            .splits()
            .iter()
            .map(|split| population.count_rows(split.test.index_set()))
            .min()
    }

    /// The sum of the sample weights.
    pub fn total_weight(&self) -> f64 {
        self.full_set.total_weight
    }

    /// The standard deviations of the columns of X, and those of y.
    pub fn standard_deviations(&self) -> (&[f64], &[f64]) {
        self.full_set
            .standard_deviations
            .split_at(self.full_set.feature_count)
    }

    /// The approximate number of multiply-adds in a fit at `alpha_count` alphas, for [`crate::Limits::run`].
    pub fn estimate_work(&self, alpha_count: usize, validate: Validate) -> f64 {
        let set = &self.full_set;
        let p = set.feature_count as f64;
        let value_count = set
            .rows_without_gram()
            .map_or(0, |source| source.data.shape().stored_value_count);
        match self.count_training_sets(validate) * set.target_count {
            // A single path on a Gram matrix has no parallel work until its products are large.
            1 if value_count == 0 => p.powi(3) / 8.0,
            path_count => {
                (path_count * alpha_count) as f64 * (p * p.min(1e3) + 1e4 + 16.0 * value_count as f64)
            }
        }
    }

    /// [`Self::estimate_work`] for a job that multiplies the rows by a square matrix and by one vector for each alpha.
    pub fn estimate_row_work(&self, alpha_count: usize) -> f64 {
        let set = &self.full_set;
        let p = set.feature_count as f64;
        let value_count = set
            .design()
            .map_or(p * p, |x| x.shape().stored_value_count as f64);
        value_count * (p.min(set.row_count as f64) + (alpha_count * set.target_count) as f64 + 8.0)
    }

    /// Runs `solver` on all rows and, if `validate` asks for it, on each split. `bytes_per_set` is the memory that it needs
    /// for each training set of a batch.
    fn run_solver(
        &self,
        validate: Validate,
        bytes_per_set: f64,
        solver: Solver,
        runtime: &Runtime,
    ) -> Result<Fit> {
        if validate == Validate::No {
            return Ok(solver(&[&self.full_set])?.remove(0));
        }
        self.validator
            .fit(&self.full_set, validate, bytes_per_set, solver, runtime)
    }

    /// The number of training sets that a fit solves.
    fn count_training_sets(&self, validate: Validate) -> usize {
        match validate {
            Validate::No => 1,
            Validate::ErrorsOnly => self.validator.splits().len(),
            Validate::Errors | Validate::Solutions => 1 + self.validator.splits().len(),
        }
    }
}
