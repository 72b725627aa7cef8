//! A GLM's data after its first passes, and the fits that can be requested of it.

use super::FamilySpec;
use super::coefficients::Coefficients;
use super::dependence::NullSpace;
use super::fit::{GlmFit, find_worst_status};
use super::iteration::GlmPoint;
use super::newton::{NewtonTask, solve_tasks};
use super::objective::GlmObjective;
use super::path_objective::GlmPathObjective;
use super::request::{Evaluation, Quantity, Request, SetSummary};
use super::rows::Evaluator;
use super::separation::{Separation, find_separation};
use super::softmax::center_coefficients;
use super::source::{ModelQuery, Source};
use super::termination::{RequiredAccuracy, StoppingRule};
use super::training_set::GlmTrainingSet;
use crate::cost_model::glm::PassShape;
use crate::cost_model::large_glm::prefers_separate_kkt_checks;
use crate::design::ColumnKind;
use crate::error::ensure;
use crate::kernels::{MatrixRef, is_finite};
use crate::path::{ALPHAS_STAGE, PathSolver, solve_paths};
use crate::penalty::{ColumnPenalties, INFINITE_ALPHA, SetPenalty, check_alphas};
use crate::statistics::needs_shift;
use crate::tolerances::glm::DOCUMENTED_KKT_TOLERANCE;
use crate::tolerances::{EXACT_KKT_TOLERANCE, MAX_EXACT_SUPPORT_SIZE};
use crate::{FitRequest, PenaltyFactors, PenaltySpec, Result, Runtime, Solution, Validate};

/// A null model is solved to rounding, since `alpha_max` and the tolerances derive from it.
const NULL_MODEL_RULE: StoppingRule = StoppingRule {
    accuracy: RequiredAccuracy::Exact,
    tolerance: 0.0,
    max_iterations: 1000,
};

/// Rows with a family, ready for any number of fits.
pub struct GlmProblem<'a> {
    source: Source<'a>,
    /// All rows, and then the training rows of each split.
    sets: Vec<GlmTrainingSet>,
    means: Vec<f64>,
}

impl<'a> GlmProblem<'a> {
    /// Validates the rows of `evaluator`, which have `split_count` splits, and fits the null model of each training set.
    pub fn new(
        family: FamilySpec,
        evaluator: Box<dyn Evaluator + Send + 'a>,
        split_count: usize,
        has_intercept: bool,
        runtime: &Runtime,
    ) -> Result<Self> {
        let request = Request {
            family: family.check()?,
            split_count,
            quantity: Quantity::Summary,
            shift: Vec::new(),
            weight_scale: 1.0,
            sample_stride: 1,
            columns: Vec::new(),
            models: Vec::new(),
        };
        let Evaluation {
            storage,
            input_epsilon,
            sets,
            ..
        } = evaluator.evaluate(&request, runtime)?;
        ensure!(
            sets.len() == split_count + 1,
            "the evaluation does not answer the request"
        );
        check_weights(&sets)?;
        let (features, feature_count) = (&sets[0].features, sets[0].features.variance.len());
        let means: Vec<f64> = (0..feature_count).map(|j| features.compute_mean(j)).collect();
        // A constant column has a fixed coefficient, so it needs no precision.
        let select_shift = |j: usize| {
            let (mean, variance) = (means[j], features.variance[j]);
            if has_intercept && variance > 0.0 && needs_shift(mean, variance, ColumnKind::Dense) {
                mean
            } else {
                0.0
            }
        };
        let source = Source {
            spec: family,
            family: family.build(),
            has_intercept,
            shape: PassShape {
                row_count: sets[0].training.row_count,
                feature_count,
                storage,
                predictor_count: family.predictor_count(),
                is_external: evaluator.as_partition().is_none(),
            },
            input_epsilon,
            shift: (0..feature_count).map(select_shift).collect(),
            set_weights: sets.iter().map(|set| set.training.weight).collect(),
            evaluator,
        };
        if has_intercept {
            source
                .family
                .check_target_means(&sets[0].training.compute_target_means())?;
        }
        let sets = sets
            .into_iter()
            .enumerate()
            .map(|(index, summary)| GlmTrainingSet::new(index, summary, &source))
            .collect();
        let mut problem = Self { source, sets, means };
        problem.evaluate_null_models(runtime)?;
        if has_intercept && !problem.sets[0].training.offsets.is_empty() {
            problem.solve_null_intercepts(runtime)?;
            problem.evaluate_null_models(runtime)?;
        }
        Ok(problem)
    }

    fn evaluate_null_models(&mut self, runtime: &Runtime) -> Result<()> {
        let queries: Vec<ModelQuery> = self
            .sets
            .iter()
            .map(|set| ModelQuery {
                set_index: set.index,
                columns: &[],
                coef: &set.null_model.coef,
                hessian: None,
            })
            .collect();
        let family = &*self.source.family;
        for (index, model) in self
            .source
            .evaluate_full_gradients(&queries, runtime)?
            .into_iter()
            .enumerate()
        {
            ensure!(
                model.loss.is_finite() && is_finite(&model.negative_gradient),
                "{}",
                if family.has_identity_link() {
                    "the loss without features is not finite: with the identity link and a power other than 0, the \
                     intercept plus the offset must be positive in every row; fit an intercept or use the log link"
                } else {
                    "the loss without features overflows; rescale y or the offset"
                }
            );
            self.sets[index].set_null_model(model, family);
            // The residuals of a fold without a finite fit vanish, and so would its tolerances.
            if index > 0
                && family
                    .check_target_means(&self.sets[index].training.compute_target_means())
                    .is_err()
            {
                self.sets[index].scales = self.sets[0].scales;
            }
        }
        Ok(())
    }

    /// With an offset, the intercepts of the null model have no closed form.
    fn solve_null_intercepts(&mut self, runtime: &Runtime) -> Result<()> {
        let factors = PenaltyFactors::uniform(0, 0.0, 0.0);
        let penalties = ColumnPenalties {
            factors: &factors,
            mean_squares: &[],
            groups: None,
        };
        let objectives: Vec<GlmObjective> = self
            .sets
            .iter()
            .map(|set| GlmObjective::new(set, penalties, Vec::new(), 0.0))
            .collect();
        let points = self.solve_null_models(&objectives, runtime)?;
        for (set, point) in self.sets.iter_mut().zip(points) {
            set.null_model.coef = point.coef.values;
        }
        Ok(())
    }

    /// The solution of each of `objectives` at an infinite alpha.
    fn solve_null_models(&self, objectives: &[GlmObjective], runtime: &Runtime) -> Result<Vec<GlmPoint>> {
        let tasks = objectives.iter().map(|objective| NewtonTask {
            objective,
            rule: NULL_MODEL_RULE,
            alphas: &[INFINITE_ALPHA],
            start: objective.set.get_null_coefficients().select(&objective.columns),
            system: None,
            reports_progress: false,
        });
        let results = solve_tasks(&self.source, tasks.collect(), 1, runtime)?;
        Ok(results.into_iter().flat_map(|result| result.points).collect())
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.source.shape.row_count
    }

    /// The sum of the sample weights.
    pub fn total_weight(&self) -> f64 {
        self.sets[0].training.weight
    }

    /// The weighted mean of each feature on all rows.
    pub fn means(&self) -> &[f64] {
        &self.means
    }

    /// The weighted standard deviation of each feature on all rows.
    pub fn standard_deviations(&self) -> &[f64] {
        &self.sets[0].standard_deviations
    }

    /// The weighted mean second derivative of the loss in one predictor, at the null model.
    pub fn null_curvature(&self) -> f64 {
        self.sets[0].scales.curvature / self.source.shape.predictor_count as f64
    }

    /// The number of rows in the smallest test set, if there are splits.
    pub fn count_min_test_rows(&self) -> Option<usize> {
        self.sets[1..].iter().map(|set| set.test.row_count).min()
    }

    /// The multiply-adds of a fit, roughly.
    pub fn estimate_work(&self, alpha_count: usize, validate: Validate) -> f64 {
        self.source
            .shape
            .estimate_fit_work(alpha_count, self.select_sets(validate).len())
    }

    fn select_sets(&self, validate: Validate) -> &[GlmTrainingSet] {
        if validate == Validate::No {
            &self.sets[..1]
        } else {
            &self.sets
        }
    }

    /// The least alpha at which the null model, which fits only the unpenalized columns, is optimal.
    pub fn compute_alpha_max(&self, spec: &PenaltySpec, runtime: &Runtime) -> Result<f64> {
        let set = &self.sets[0];
        self.check_penalty(spec)?;
        let penalty = set.evaluate_penalty(spec)?;
        let penalties = penalty.by_column();
        let columns: Vec<u32> = (0..set.means.len() as u32)
            .filter(|&column| penalties.is_in_null_model(column as usize))
            .collect();
        let mut tolerance = crate::tolerances::NEGLIGIBLE_FRACTION * set.scales.residual;
        if columns.is_empty() {
            let gradient_norms = set.compute_gradient_norms(&set.null_model.negative_gradient, penalties);
            return Ok(penalties.compute_entry_alpha(&gradient_norms, tolerance));
        }
        let objective = GlmObjective::new(set, penalties, columns, set.compute_null_gradient_norm(penalties));
        tolerance = tolerance.max(EXACT_KKT_TOLERANCE * objective.null_gradient_norm);
        let Coefficients { columns, values } = &self.solve_null_models(&[objective], runtime)?[0].coef;
        let query = ModelQuery {
            set_index: 0,
            columns,
            coef: values,
            hessian: None,
        };
        let model = &self.source.evaluate_full_gradients(&[query], runtime)?[0];
        let gradient_norms = set.compute_gradient_norms(&model.negative_gradient, penalties);
        // The error of a solution at this alpha must not let the first column enter.
        Ok(penalties.compute_entry_alpha(&gradient_norms, tolerance) * (1.0 + DOCUMENTED_KKT_TOLERANCE))
    }

    /// Solves `request`, whose `start` has one row for each predictor and comes with `start_intercepts`. Its `tolerance`
    /// bounds the KKT violation relative to the gradient at the null model, and `max_iterations` counts Newton steps.
    pub fn fit(&self, request: &FitRequest, start_intercepts: &[f64], runtime: &Runtime) -> Result<GlmFit> {
        let (source, sets) = (&self.source, self.select_sets(request.validate));
        self.check_request(request, start_intercepts, runtime)?;
        // `INFINITE_ALPHA` stands for the null model, so every alpha is kept below it.
        let alphas: Vec<f64> = request
            .alphas
            .iter()
            .map(|alpha| alpha.min(INFINITE_ALPHA / 2.0))
            .collect();
        let penalties = sets
            .iter()
            .map(|set| set.evaluate_penalty(request.penalty))
            .collect::<Result<Vec<_>>>()?;
        let build_start = |(set, penalty): (&GlmTrainingSet, &SetPenalty)| match request.start {
            Some(start) => {
                self.convert_start(start, start_intercepts, penalty.by_column().factors, alphas[0])
            }
            None => set.get_null_coefficients(),
        };
        let mut starts: Vec<Coefficients> = sets.iter().zip(&penalties).map(build_start).collect();
        runtime.begin_stage(ALPHAS_STAGE, alphas.len() * sets.len());
        let mut points: Vec<Vec<GlmPoint>> = vec![Vec::new(); sets.len()];
        let mut separations = Vec::new();
        // At `alpha = 0` more columns are unpenalized, so it has its own null space.
        for alphas in alphas.chunk_by(|a, b| (*a > 0.0) == (*b > 0.0)) {
            let solved = self.solve_alphas(request, alphas, &penalties, &starts, runtime)?;
            for ((points, start), (solved, separation)) in points.iter_mut().zip(&mut starts).zip(solved) {
                separations.extend(separation);
                points.extend(solved);
                start.clone_from(&points[points.len() - 1].coef);
            }
        }
        let paths: Vec<(&GlmTrainingSet, &[GlmPoint])> =
            sets.iter().zip(points.iter().map(Vec::as_slice)).collect();
        let build_fit = |index: usize| {
            GlmFit::new(
                &sets[index],
                (&alphas, paths[index].1),
                penalties[index].by_column().factors,
                &source.shift,
            )
        };
        let score = |(set, points): &(&GlmTrainingSet, &[GlmPoint])| {
            points
                .iter()
                .map(|point| set.compute_test_deviance(point.test_loss_sum))
                .collect()
        };
        Ok(GlmFit {
            worst: find_worst_status(paths.iter().flat_map(|path| path.1)),
            separation: separations.into_iter().reduce(Separation::merge),
            test_deviances: paths[1..].iter().map(score).collect(),
            folds: (1..sets.len())
                .filter(|_| request.validate == Validate::Solutions)
                .map(build_fit)
                .collect(),
            ..build_fit(0)
        })
    }

    /// The points of each training set at `alphas`, which are all positive or all zero, and its separation there.
    fn solve_alphas(
        &self,
        request: &FitRequest,
        alphas: &[f64],
        penalties: &[SetPenalty],
        starts: &[Coefficients],
        runtime: &Runtime,
    ) -> Result<Vec<(Vec<GlmPoint>, Option<Separation>)>> {
        let (source, sets) = (&self.source, self.select_sets(request.validate));
        let by_column: Vec<_> = sets
            .iter()
            .zip(penalties.iter().map(SetPenalty::by_column))
            .collect();
        let null_spaces = runtime.map(&by_column, |&(set, penalties)| {
            NullSpace::find(source, set, penalties, alphas[0], runtime)
        })?;
        let reduced_penalties = runtime.map(sets.iter().zip(&null_spaces), |(set, space)| {
            space
                .exclude_dependent_columns(request.penalty)
                .map(|spec| set.evaluate_penalty(&spec))
                .transpose()
        })?;
        let mut solvers = runtime.map(sets, |set| {
            let rule = StoppingRule {
                accuracy: if set.index == 0 {
                    RequiredAccuracy::Exact
                } else {
                    RequiredAccuracy::Certified
                },
                tolerance: request.tolerance,
                max_iterations: request.max_iterations,
            };
            let penalty = reduced_penalties[set.index]
                .as_ref()
                .unwrap_or(&penalties[set.index]);
            let start = null_spaces[set.index].eliminate_dependent_columns(&starts[set.index]);
            let (objective, state) =
                GlmPathObjective::new(source, (set, penalty.by_column()), alphas, rule, start);
            Ok(PathSolver::new(objective, state))
        })?;
        let are_separate = solvers.iter().all(|solver| solver.state.screening.is_some())
            && prefers_separate_kkt_checks(source.shape);
        let chunk_size = if are_separate { 1 } else { solvers.len() };
        runtime.map(solvers.chunks_mut(chunk_size), |solvers| {
            solve_paths(solvers, runtime)
        })?;
        runtime.map(
            solvers.into_iter().zip(&null_spaces).zip(by_column),
            |((solver, space), (set, penalties))| {
                let solutions = solver
                    .state
                    .accepted_points
                    .into_iter()
                    .filter_map(|point| point.solution);
                let mut points: Vec<GlmPoint> = solutions.collect();
                let reduced = reduced_penalties[set.index]
                    .as_ref()
                    .map_or(penalties, SetPenalty::by_column);
                let separation = find_separation(source, (set, reduced), (alphas[0], &mut points), runtime)?;
                space.minimize_norms(
                    source,
                    (set, request.penalty, penalties),
                    (alphas, &mut points),
                    runtime,
                )?;
                Ok((points, separation))
            },
        )
    }

    fn check_penalty(&self, spec: &PenaltySpec) -> Result<()> {
        ensure!(
            spec.group_labels.is_none() || self.source.shape.predictor_count == 1,
            "feature_groups requires a single linear predictor, and a multinomial model has one for each of its {} classes",
            self.source.shape.predictor_count
        );
        Ok(())
    }

    fn check_request(&self, request: &FitRequest, start_intercepts: &[f64], runtime: &Runtime) -> Result<()> {
        let PassShape {
            row_count,
            feature_count,
            predictor_count,
            ..
        } = self.source.shape;
        self.check_penalty(request.penalty)?;
        check_alphas(request.alphas)?;
        request.check_alpha_order()?;
        request.check_start(predictor_count, feature_count)?;
        ensure!(
            request.tolerance >= 0.0,
            "tol must be >= 0; got {}",
            request.tolerance
        );
        ensure!(
            !request.alpha_per_target && !request.penalty.is_multi_task,
            "a GLM supports neither a multi-task penalty nor one alpha for each target"
        );
        ensure!(
            request.start.is_none()
                || (start_intercepts.len() == predictor_count && is_finite(start_intercepts)),
            "the initial intercepts must be {predictor_count} finite value(s); got {start_intercepts:?}"
        );
        let max_support_size = feature_count.min(row_count).min(MAX_EXACT_SUPPORT_SIZE);
        let point_bytes =
            size_of::<GlmPoint>() + predictor_count * (size_of::<Solution>() + 24 * max_support_size);
        let point_count = request.alphas.len() * self.select_sets(request.validate).len();
        runtime.ensure_memory(
            point_count as f64 * point_bytes as f64,
            "the solutions along this path",
            "use fewer alphas",
        )
    }

    /// The caller's initial coefficients in the solver's form.
    fn convert_start(
        &self,
        start: MatrixRef,
        intercepts: &[f64],
        factors: &PenaltyFactors,
        alpha: f64,
    ) -> Coefficients {
        let (source, feature_count) = (&self.source, start.column_count());
        let mut values: Vec<f64> = (0..intercepts.len())
            .flat_map(|l| start.row(l))
            .chain(intercepts)
            .copied()
            .collect();
        center_coefficients(&mut values, intercepts.len(), |column| {
            factors.get_term(column).scale(alpha)
        });
        let (coef, intercepts) = values.split_at_mut(intercepts.len() * feature_count);
        for (intercept, coef) in intercepts.iter_mut().zip(coef.chunks_exact(feature_count)) {
            *intercept = if source.has_intercept {
                *intercept + crate::kernels::dot(coef, &source.shift)
            } else {
                0.0
            };
        }
        Coefficients::from_nonzeros(&(0..feature_count as u32).collect::<Vec<_>>(), &values)
    }
}

fn check_weights(sets: &[SetSummary]) -> Result<()> {
    ensure!(
        sets[0].training.weight > 0.0,
        "the total weight of the rows is zero: at least one sample_weight must be positive"
    );
    for (fold, set) in sets[1..].iter().enumerate() {
        ensure!(
            set.training.weight > 0.0,
            "the total weight of the training rows of fold {fold} is zero"
        );
        ensure!(
            set.test.weight > 0.0,
            "the total weight of the test rows of fold {fold} is zero, so it cannot be scored"
        );
    }
    Ok(())
}
