//! Criterion benchmarks of the core: the kernels through the passes that they dominate (`moments`, `predict` and
//! `wide/gradient`), the quadratic solver (`solver`), a GLM's pass (`glm`) and paths (`wide/lasso_path`, `glm`).

use std::sync::{Arc, Mutex};
use std::time::Duration;

use criterion::{Criterion, Throughput};
use riata_core::{
    Dataset, DenseMatrix, Element, Evaluation, Evaluator, FamilySpec, FeatureMatrix, Fit, FitRequest, GlmFit,
    GlmProblem, Limits, MatrixRef, Moments, Partition, PenaltyFactors, Problem, Request, Result, Runtime,
    Splits, StridedArray, Workload, predict_dense,
};

/// Divides the sizes of X in an unoptimized build, which only checks that the benchmarks run.
const SIZE_DIVISOR: usize = if cfg!(debug_assertions) { 50 } else { 1 };

/// AR(1) columns of mean 1, and a target made of twenty of them and noise.
struct SyntheticData {
    column_count: usize,
    column_major: Vec<f64>,
    row_major: Vec<f64>,
    y: Vec<f64>,
}

impl SyntheticData {
    fn new(n: usize, p: usize, correlation: f64) -> Self {
        let mut state = 1u64;
        let mut noise = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 11) as f64 / (1u64 << 52) as f64 - 1.0
        };
        let innovation_scale = (1.0 - correlation * correlation).sqrt();
        let mut x: Vec<f64> = (0..n).map(|_| 1.0 + noise()).collect();
        for k in 0..n * (p - 1) {
            x.push(1.0 + correlation * (x[k] - 1.0) + innovation_scale * noise());
        }
        let signal = |i: usize| (0..20).map(|k| x[k * p / 20 * n + i]).sum::<f64>();
        let y = (0..n).map(|i| signal(i) + 3.0 * noise()).collect();
        let row_major = (0..n * p).map(|k| x[k % p * n + k / p]).collect();
        Self {
            column_count: p,
            column_major: x,
            row_major,
            y,
        }
    }

    fn get_layouts(&self) -> [(&'static str, StridedArray<'_>); 2] {
        [
            (
                "row_major",
                StridedArray::row_major(&self.row_major, self.column_count),
            ),
            (
                "column_major",
                StridedArray::from_columns(MatrixRef::new(&self.column_major, self.column_count)),
            ),
        ]
    }

    fn build_dataset<'a>(&'a self, x: DenseMatrix<'a>) -> Result<Dataset<'a>> {
        Dataset::new(
            FeatureMatrix::Dense(x),
            DenseMatrix::new(StridedArray::row_major(&self.y, 1))?,
            None,
        )
    }

    fn build_problem<'a>(&'a self, x: StridedArray<'a>, workload: Workload) -> Problem<'a> {
        run_job(|runtime| {
            Problem::new(
                self.build_dataset(DenseMatrix::new(x)?)?,
                Splits::new(self.y.len()),
                true,
                workload,
                runtime,
            )
        })
    }
}

fn run_job<T: Send>(job: impl FnOnce(&Runtime) -> Result<T> + Send) -> T {
    Limits::default()
        .run(f64::INFINITY, &|_| true, job)
        .expect("the benchmark's problem is valid")
}

fn bench_moments<T: Element>(criterion: &mut Criterion, precision: &str, convert: fn(f64) -> T) {
    let mut group = criterion.benchmark_group(format!("moments/{precision}"));
    for (n, p) in [(1_000_000, 16), (200_000, 100), (20_000, 500)] {
        let n = n / SIZE_DIVISOR;
        let source = SyntheticData::new(n, p, 0.5);
        let [row_major, column_major] = [&source.row_major, &source.column_major]
            .map(|x| x.iter().copied().map(convert).collect::<Vec<T>>());
        let columns = column_major
            .chunks(n)
            .map(|column| vec![StridedArray::row_major(column, 1)])
            .collect();
        let layouts = [
            (
                "row_major",
                DenseMatrix::new(StridedArray::row_major(&row_major, p)),
            ),
            ("column_major", DenseMatrix::from_columns(columns)),
        ];
        // One element is one multiply-add of the lower triangle.
        group.throughput(Throughput::Elements((n * p * p / 2) as u64));
        for (order, x) in layouts {
            let data = x.and_then(|x| source.build_dataset(x)).expect("the shapes agree");
            group.bench_function(format!("{order}/{n}x{p}"), |b| {
                b.iter(|| run_job(|runtime| Moments::from_dataset(&data, runtime)));
            });
        }
    }
}

/// One model takes the matrix-vector kernels, and many take the matrix product.
fn bench_predict(criterion: &mut Criterion) {
    let source = SyntheticData::new(200_000 / SIZE_DIVISOR, 100, 0.5);
    let mut group = criterion.benchmark_group("predict");
    for (order, x) in source.get_layouts() {
        let x = DenseMatrix::new(x).expect("X is not empty");
        for model_count in [1, 32] {
            let coefs = MatrixRef::new(
                &source.row_major[..model_count * source.column_count],
                model_count,
            );
            let intercepts = vec![0.0; model_count];
            let mut predictions = vec![0.0; x.row_count() * model_count];
            group.throughput(Throughput::Elements(
                (source.row_major.len() * model_count) as u64,
            ));
            group.bench_function(format!("{order}/{model_count}"), |b| {
                b.iter(|| {
                    run_job(|runtime| predict_dense(&x, coefs, &intercepts, &mut predictions, runtime));
                });
            });
        }
    }
}

/// A geometric grid that ends at `alpha_min_ratio * alpha_max`.
fn build_alphas(alpha_max: f64, alpha_count: usize, alpha_min_ratio: f64) -> Vec<f64> {
    (1..=alpha_count)
        .map(|k| alpha_max * alpha_min_ratio.powf(k as f64 / alpha_count as f64))
        .collect()
}

fn fit_path(problem: &Problem, l1_ratio: f64, alpha_count: usize, alpha_min_ratio: f64) -> Fit {
    let penalty =
        PenaltyFactors::uniform(problem.standard_deviations().0.len(), l1_ratio, 1.0 - l1_ratio).into();
    run_job(|runtime| {
        let alpha_max = problem.compute_alpha_max(&penalty, runtime)?;
        let alphas = build_alphas(alpha_max, alpha_count, alpha_min_ratio);
        problem.fit(&FitRequest::new(&penalty, &alphas), runtime)
    })
}

/// The `gradient` fit has so small a support that its passes over X dominate.
fn bench_wide(criterion: &mut Criterion) {
    let source = SyntheticData::new(500, 20_000 / SIZE_DIVISOR, 0.5);
    for (order, x) in source.get_layouts() {
        for (name, alpha_count, alpha_min_ratio) in [("gradient", 1, 0.8), ("lasso_path", 100, 0.01)] {
            let problem = source.build_problem(
                x,
                Workload {
                    alpha_count,
                    ..Workload::default()
                },
            );
            criterion.bench_function(&format!("wide/{name}/{order}"), |b| {
                b.iter(|| fit_path(&problem, 1.0, alpha_count, alpha_min_ratio));
            });
        }
    }
}

/// From moments alone, so that only the solver is timed.
fn bench_solvers(criterion: &mut Criterion) {
    for correlation in [0.5, 0.99] {
        let source = SyntheticData::new(5000 / SIZE_DIVISOR, 500 / SIZE_DIVISOR, correlation);
        let problem = run_job(|runtime| {
            let moments = Moments::from_dataset(
                &source.build_dataset(DenseMatrix::new(source.get_layouts()[0].1)?)?,
                runtime,
            )?;
            Problem::from_moments(vec![Arc::new(moments)], Splits::new(1), true, runtime)
        });
        let mut group = criterion.benchmark_group(format!("solver/correlation_{correlation}"));
        for (name, l1_ratio, alpha_count) in [
            ("lasso", 1.0, 1),
            ("lasso_path", 1.0, 100),
            ("elastic_net_path", 0.5, 100),
        ] {
            group.bench_function(name, |b| {
                b.iter(|| fit_path(&problem, l1_ratio, alpha_count, 1e-4));
            });
        }
        let ridge = PenaltyFactors::uniform(source.column_count, 0.0, 1.0).into();
        group.bench_function("ridge", |b| {
            b.iter(|| run_job(|runtime| problem.fit(&FitRequest::new(&ridge, &[0.1]), runtime)));
        });
    }
}

/// Stores the requests of a fit, which have no public constructor.
struct RecordingEvaluator<'a> {
    partition: &'a Partition<'a>,
    requests: &'a Mutex<Vec<Request>>,
}

impl Evaluator for RecordingEvaluator<'_> {
    fn evaluate(&self, request: &Request, runtime: &Runtime) -> Result<Evaluation> {
        self.requests
            .lock()
            .expect("no pass panics")
            .push(request.clone());
        self.partition.evaluate(request, runtime)
    }
}

fn fit_logistic_path(evaluator: impl Evaluator + Send, l1_ratio: f64, alpha_count: usize) -> GlmFit {
    run_job(|runtime| {
        let problem = GlmProblem::new(FamilySpec::Binomial, Box::new(evaluator), 0, true, runtime)?;
        let penalty = PenaltyFactors::uniform(problem.means().len(), l1_ratio, 1.0 - l1_ratio).into();
        let alphas = build_alphas(problem.compute_alpha_max(&penalty, runtime)?, alpha_count, 0.01);
        problem.fit(&FitRequest::new(&penalty, &alphas), &[], runtime)
    })
}

/// `passes` repeats the passes of one fit without its solver, so its throughput is that of a mean pass.
fn bench_glm(criterion: &mut Criterion) {
    let mut source = SyntheticData::new(100_000 / SIZE_DIVISOR, 50, 0.5);
    let row_count = source.y.len();
    let mean = source.y.iter().sum::<f64>() / row_count as f64;
    source.y = source.y.iter().map(|&y| f64::from(y > mean)).collect();
    for (order, x) in source.get_layouts() {
        let build_partition = || {
            let data = DenseMatrix::new(x).and_then(|x| source.build_dataset(x));
            data.and_then(|data| Partition::new(data, None, Splits::new(row_count)))
                .expect("the shapes agree")
        };
        criterion.bench_function(&format!("glm/lasso_path/{order}"), |b| {
            b.iter(|| fit_logistic_path(build_partition(), 1.0, 20));
        });

        let (partition, requests) = (&build_partition(), &Mutex::default());
        fit_logistic_path(RecordingEvaluator { partition, requests }, 0.5, 1);
        let requests = requests.lock().expect("no pass panics");
        let mut group = criterion.benchmark_group("glm/passes");
        group.throughput(Throughput::Elements((requests.len() * row_count) as u64));
        group.bench_function(order, |b| {
            b.iter(|| {
                for request in requests.iter() {
                    run_job(|runtime| partition.evaluate(request, runtime));
                }
            });
        });
    }
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    bench_moments(&mut criterion, "f64", |x| x);
    bench_moments(&mut criterion, "f32", |x| x as f32);
    bench_predict(&mut criterion);
    bench_wide(&mut criterion);
    bench_solvers(&mut criterion);
    bench_glm(&mut criterion);
    criterion.final_summary();
}
