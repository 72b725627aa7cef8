//! Small problems, judged by finite differences, closed forms and the KKT conditions.

use super::family::RowTerms;
use super::*;
use crate::kernels::{Matrix, MatrixMut, dot};
use crate::random::hash_to_uniform;
use crate::{
    Dataset, DenseMatrix, FeatureMatrix, FitRequest, Limits, PenaltyFactors, Result, Runtime, Splits, Status,
    StridedArray, Validate,
};

const POISSON: FamilySpec = FamilySpec::Tweedie {
    power: 1.0,
    has_log_link: true,
};
const ROW_COUNT: usize = 60;
const FEATURE_COUNT: usize = 4;

fn run<T: Send>(job: impl FnOnce(&Runtime) -> Result<T> + Send) -> T {
    Limits::default().run(0.0, &|_| true, job).unwrap()
}

fn list_convex_families() -> [FamilySpec; 6] {
    let tweedie = |power, has_log_link| FamilySpec::Tweedie { power, has_log_link };
    [
        FamilySpec::Binomial,
        FamilySpec::Multinomial { class_count: 3 },
        POISSON,
        tweedie(1.5, true),
        tweedie(2.0, true),
        tweedie(0.0, false),
    ]
}

/// Row-major features, and targets that are valid for `family`.
fn make_rows(family: FamilySpec) -> (Vec<f64>, Vec<f64>) {
    let x: Vec<f64> = (0..ROW_COUNT * FEATURE_COUNT).map(hash_to_uniform).collect();
    let compute_target = |i: usize| {
        let signal = x[i * FEATURE_COUNT] + 2.0 * hash_to_uniform(x.len() + i);
        match family {
            FamilySpec::Binomial => f64::from(signal > 0.0),
            FamilySpec::Multinomial { .. } => f64::from(signal > -0.7) + f64::from(signal > 0.7),
            FamilySpec::Tweedie { .. } => signal.exp(),
        }
    };
    let y = (0..ROW_COUNT).map(compute_target).collect();
    (x, y)
}

fn build_partition<'a>(x: &'a [f64], y: &'a [f64], splits: Splits) -> Result<Partition<'a>> {
    let x = FeatureMatrix::Dense(DenseMatrix::new(StridedArray::row_major(x, x.len() / y.len()))?);
    Partition::new(
        Dataset::new(x, DenseMatrix::new(StridedArray::row_major(y, 1))?, None)?,
        None,
        splits,
    )
}

fn fit_path(family: FamilySpec, x: &[f64], y: &[f64], alphas: &[f64]) -> GlmFit {
    let penalty = PenaltyFactors::uniform(x.len() / y.len(), 0.5, 0.5).into();
    run(|runtime| {
        let partition = Box::new(build_partition(x, y, Splits::new(y.len()))?);
        GlmProblem::new(family, partition, 0, true, runtime)?.fit(
            &FitRequest::new(&penalty, alphas),
            &[],
            runtime,
        )
    })
}

/// The loss of one row, its residuals, and the trace of its Hessian.
fn evaluate_row(family: FamilySpec, target: f64, predictors: &[f64]) -> (f64, Vec<f64>, f64) {
    let (mut values, mut losses) = (predictors.to_vec(), [0.0]);
    let trace = family.build().evaluate(RowTerms {
        targets: &[target],
        weights: &[1.0],
        values: MatrixMut::new(&mut values, predictors.len()),
        losses: &mut losses,
        curvatures: Matrix::zeros(predictors.len(), 1).unwrap().view_mut(),
    });
    (losses[0], values, trace)
}

/// The dense coefficients of each solution.
fn list_coefficients(fit: &GlmFit, feature_count: usize) -> Vec<Vec<f64>> {
    let mut coefs = vec![vec![0.0; feature_count]; fit.solutions.len()];
    for (coef, solution) in coefs.iter_mut().zip(&fit.solutions) {
        for (&column, &value) in solution.columns.iter().zip(&solution.values) {
            coef[column as usize] = value;
        }
    }
    coefs
}

#[track_caller]
fn assert_close(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{actual} != {expected}");
}

#[test]
fn residuals_and_curvatures_are_the_derivatives_of_the_loss() {
    const STEP: f64 = 1e-5;
    let nonconvex = [
        (3.0, true),
        (-1.0, true),
        (1.0, false),
        (2.0, false),
        (1.5, false),
    ]
    .map(|(power, has_log_link)| FamilySpec::Tweedie { power, has_log_link });
    for family in list_convex_families().into_iter().chain(nonconvex) {
        let predictors = &[0.7, -0.4, 0.1][..family.predictor_count()];
        let (_, residuals, trace) = evaluate_row(family, 1.0, predictors);
        let mut expected_trace = 0.0;
        for l in 0..predictors.len() {
            let [below, above] = [-STEP, STEP].map(|step| {
                let mut predictors = predictors.to_vec();
                predictors[l] += step;
                evaluate_row(family, 1.0, &predictors)
            });
            assert_close(residuals[l], (below.0 - above.0) / (2.0 * STEP), 1e-8);
            expected_trace += (below.1[l] - above.1[l]) / (2.0 * STEP);
        }
        if !nonconvex.contains(&family) {
            assert_close(trace, expected_trace, 1e-8);
        }
    }
}

#[test]
fn every_point_of_a_path_meets_the_kkt_conditions() {
    let alphas: Vec<f64> = [100.0]
        .into_iter()
        .chain((0..12).map(|k| 0.2 * 0.8_f64.powi(k)))
        .collect();
    for family in list_convex_families() {
        let (x, y) = make_rows(family);
        let fit = fit_path(family, &x, &y, &alphas);
        assert_eq!((fit.worst.0, &fit.separation), (Status::Exact, &None));
        let coefs = list_coefficients(&fit, FEATURE_COUNT);
        // The first alpha gives the null model, whose gradient sets the documented tolerance.
        let mut tolerance = 0.0_f64;
        for (index, alpha) in alphas.iter().enumerate() {
            let solutions: Vec<usize> = (index..coefs.len()).step_by(alphas.len()).collect();
            let compute_residuals = |(row, &target): (&[f64], &f64)| {
                let predictors: Vec<f64> = solutions
                    .iter()
                    .map(|&k| dot(row, &coefs[k]) + fit.intercepts[k])
                    .collect();
                evaluate_row(family, target, &predictors).1
            };
            let residuals: Vec<Vec<f64>> = x.chunks(FEATURE_COUNT).zip(&y).map(compute_residuals).collect();
            for (l, &k) in solutions.iter().enumerate() {
                for (j, &w) in coefs[k].iter().enumerate() {
                    let terms = (0..ROW_COUNT).map(|i| x[i * FEATURE_COUNT + j] * residuals[i][l]);
                    let negative_gradient = terms.sum::<f64>() / ROW_COUNT as f64;
                    if index == 0 {
                        tolerance = tolerance.max(1e-9 * negative_gradient.abs());
                    }
                    if w == 0.0 {
                        assert_close(negative_gradient, 0.0, 0.5 * alpha + tolerance);
                    } else {
                        assert_close(negative_gradient, 0.5 * alpha * (w.signum() + w), tolerance);
                    }
                }
                let residual_sum: f64 = residuals.iter().map(|row| row[l]).sum();
                assert_close(residual_sum / ROW_COUNT as f64, 0.0, tolerance);
            }
        }
    }
}

#[test]
fn duplicate_columns_with_a_large_mean_share_the_exact_slope() {
    let x: Vec<f64> = (0..8).map(|k| 1e9 + 1000.0 * f64::from(k / 2)).collect();
    let fit = fit_path(POISSON, &x, &[10.0, 20.0, 40.0, 80.0], &[0.0]);
    for slope in &list_coefficients(&fit, 2)[0] {
        assert_close(2000.0 * slope, 2.0_f64.ln(), 1e-9);
    }
    assert_close(fit.solutions[0].loss, 0.0, 1e-10);
}

#[test]
fn separation_is_reported_only_without_a_penalty() {
    let x = [0.0, 1.0, 0.0, 1.0, 0.0, -1.0, 0.0, -1.0, 1.0, 0.5, 1.0, 2.0];
    let y = [0.0, 1.0, 0.0, 1.0, 1.0, 1.0];
    let fit = fit_path(FamilySpec::Binomial, &x, &y, &[0.0]);
    assert_eq!(fit.separation.unwrap().columns, [0]);
    assert!(fit.solutions[0].values.iter().all(|w| w.abs() < 100.0));
    assert_eq!(fit_path(FamilySpec::Binomial, &x, &y, &[1e-9]).separation, None);
}

/// Partitions that exchange requests and evaluations only as bytes.
struct Cluster<'a>(Vec<Partition<'a>>);

fn round_trip<T: Codec>(value: &T) -> Result<T> {
    let mut bytes = Vec::new();
    value.encode(&mut bytes);
    assert!(T::decode(&mut &bytes[..bytes.len() - 1]).is_err());
    T::decode(&mut &bytes[..])
}

impl Evaluator for Cluster<'_> {
    fn evaluate(&self, request: &Request, runtime: &Runtime) -> Result<Evaluation> {
        let evaluate =
            |partition: &Partition| round_trip(&partition.evaluate(&round_trip(request)?, runtime)?);
        Evaluation::merge(&self.0.iter().map(evaluate).collect::<Result<Vec<_>>>()?)
    }
}

#[test]
fn partitions_give_the_solutions_and_held_out_deviances_of_their_union() {
    let family = FamilySpec::Multinomial { class_count: 3 };
    let (x, y) = make_rows(family);
    let labels: Vec<u32> = (0..ROW_COUNT as u32).map(|row| row / 20).collect();
    let penalty = PenaltyFactors::uniform(FEATURE_COUNT, 0.5, 0.5).into();
    let request = FitRequest {
        tolerance: 1e-10,
        validate: Validate::Errors,
        ..FitRequest::new(&penalty, &[0.1, 0.08, 0.01])
    };
    let [whole, divided] = [&[0, ROW_COUNT][..], &[0, 1, 25, ROW_COUNT]].map(|boundaries| {
        run(|runtime| {
            let partitions = boundaries.array_windows().map(|&[start, end]| {
                let splits = Splits::from_labels(&labels[start..end], 3)?;
                build_partition(
                    &x[start * FEATURE_COUNT..end * FEATURE_COUNT],
                    &y[start..end],
                    splits,
                )
            });
            let cluster = Box::new(Cluster(partitions.collect::<Result<_>>()?));
            GlmProblem::new(family, cluster, 3, true, runtime)?.fit(&request, &[], runtime)
        })
    });
    let flatten = |fit: &GlmFit| {
        [
            list_coefficients(fit, FEATURE_COUNT).concat(),
            fit.test_deviances.concat(),
        ]
        .concat()
    };
    for (actual, expected) in flatten(&divided).into_iter().zip(flatten(&whole)) {
        assert_close(actual, expected, 1e-8);
    }
    assert_eq!(whole.test_deviances.len(), 3);
}
