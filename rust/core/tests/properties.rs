//! Random degenerate problems through the public API, checked against independently computed KKT conditions.
//!
//! The cases are the same on every run. `PROPTEST_CASES=100000 cargo test --release --test properties` runs more.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use riata_core::{
    Dataset, DenseMatrix, FeatureMatrix, Fit, FitRequest, IndexArray, Limits, MatrixRef, Moments,
    PenaltyFactors, Problem, RawSparseArrays, Result, Runtime, Solution, SparseMatrix, Splits, Status,
    StridedArray, Workload,
};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Storage {
    RowMajor,
    ColumnMajor,
    Sparse,
    Moments,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Variation {
    Ties,
    Zeros,
    Correlation,
    Duplicates,
    Constants,
    Scales,
    Weights,
    NoIntercept,
    PenaltyFactors,
    Bounds,
}

/// The parameters that proptest generates and shrinks. The values follow from the seed.
#[derive(Debug, Clone)]
struct ProblemSpec {
    seed: u64,
    shape: (usize, usize),
    storage: Storage,
    variations: Vec<Variation>,
    /// The fraction of the penalty that is L1.
    l1_ratio: f64,
}

fn generate_specs() -> impl Strategy<Value = ProblemSpec> {
    use Variation::{
        Bounds, Constants, Correlation, Duplicates, NoIntercept, PenaltyFactors, Scales, Ties, Weights, Zeros,
    };
    let variations = vec![
        Ties,
        Zeros,
        Correlation,
        Duplicates,
        Constants,
        Scales,
        Weights,
        NoIntercept,
        PenaltyFactors,
        Bounds,
    ];
    (
        any::<u64>(),
        // The last shapes are wide enough to be solved from the rows, with a working set.
        prop_oneof![
            (1..6usize, 1..6usize),
            (6..120usize, 1..40usize),
            (2..25usize, 400..600usize)
        ],
        select(vec![
            Storage::RowMajor,
            Storage::ColumnMajor,
            Storage::Sparse,
            Storage::Moments,
        ]),
        proptest::sample::subsequence(variations, 0..=5),
        select(vec![1.0, 0.5, 0.01, 0.0]),
    )
        .prop_map(|(seed, shape, storage, variations, l1_ratio)| ProblemSpec {
            seed,
            shape,
            storage,
            variations,
            l1_ratio,
        })
}

/// A linear congruential generator, so that a seed means the same in every version of every library.
struct Random(u64);

impl Random {
    /// Uniform on `[-1, 1)`.
    fn sample_uniform(&mut self) -> f64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    }

    fn choose<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[(self.sample_uniform().abs() * choices.len() as f64) as usize % choices.len()].clone()
    }
}

struct TestProblem {
    columns: Vec<Vec<f64>>,
    y: Vec<f64>,
    weights: Vec<f64>,
    penalty: PenaltyFactors,
    fit_intercept: bool,
    storage: Storage,
}

impl TestProblem {
    fn new(spec: &ProblemSpec) -> Self {
        let ((n, p), random) = (spec.shape, &mut Random(spec.seed));
        let has = |variation| spec.variations.contains(&variation);
        let common_factor: Vec<f64> = (0..n)
            .map(|_| {
                if has(Variation::Correlation) {
                    20.0 * random.sample_uniform()
                } else {
                    0.5
                }
            })
            .collect();
        let mut columns: Vec<Vec<f64>> = Vec::new();
        for j in 0..p {
            let is_degenerate = random.sample_uniform() > 0.6;
            columns.push(if is_degenerate && has(Variation::Duplicates) && j > 0 {
                random.choose(&columns)
            } else if is_degenerate && has(Variation::Constants) {
                vec![random.choose(&[0.0, 0.7]); n]
            } else {
                let values = common_factor
                    .iter()
                    .map(|shared| (shared + random.sample_uniform(), random.sample_uniform()));
                let values = values.map(|(x, draw)| {
                    if has(Variation::Zeros) && draw < 0.5 {
                        0.0
                    } else {
                        x
                    }
                });
                values
                    .map(|x| if has(Variation::Ties) { x.round() } else { x })
                    .collect()
            });
        }
        let y = (0..n)
            .map(|i| 1.0 + columns[0][i] - 2.0 * columns[p / 2][i] + random.sample_uniform())
            .collect();
        let weights = (0..n)
            .map(|i| {
                if has(Variation::Weights) && i > 0 {
                    random.choose(&[0.0, 0.01, 1.0, 30.0])
                } else {
                    1.0
                }
            })
            .collect();
        let mut penalty = PenaltyFactors::uniform(p, 0.0, 0.0);
        for (j, column) in columns.iter_mut().enumerate() {
            let scale = if has(Variation::Scales) {
                1e8f64.powf(random.sample_uniform())
            } else {
                1.0
            };
            for x in column {
                *x *= scale;
            }
            let factor = if has(Variation::PenaltyFactors) {
                random.choose(&[0.0, 0.1, 1.0, 1.0, 1.0, 7.0])
            } else {
                1.0
            };
            (penalty.l1[j], penalty.l2[j]) = (factor * spec.l1_ratio, factor * (1.0 - spec.l1_ratio));
            if has(Variation::Bounds) {
                penalty.lower[j] = random.choose(&[f64::NEG_INFINITY, -0.1, 0.0, 0.0, 0.01]) / scale;
                penalty.upper[j] = (random.choose(&[f64::INFINITY, 0.3, 0.0]) / scale).max(penalty.lower[j]);
            }
        }
        Self {
            columns,
            y,
            weights,
            penalty,
            fit_intercept: !has(Variation::NoIntercept),
            storage: spec.storage,
        }
    }

    fn fit(&self, workload: Workload, job: impl Fn(&Problem, &Runtime) -> Result<Fit> + Sync) -> Fit {
        let (n, p) = (self.y.len(), self.columns.len());
        let column_major = self.columns.concat();
        let row_major: Vec<f64> = (0..n * p)
            .map(|index| self.columns[index % p][index / p])
            .collect();
        let non_zeros: Vec<usize> = (0..n * p).filter(|&index| row_major[index] != 0.0).collect();
        let values: Vec<f64> = non_zeros.iter().map(|&index| row_major[index]).collect();
        let indices: Vec<i32> = non_zeros.iter().map(|&index| (index % p) as i32).collect();
        let indptr: Vec<i32> = (0..=n)
            .map(|i| non_zeros.partition_point(|&index| index < i * p) as i32)
            .collect();
        let solve = |runtime: &Runtime| {
            let x = match self.storage {
                Storage::ColumnMajor => FeatureMatrix::Dense(DenseMatrix::new(StridedArray::from_columns(
                    MatrixRef::new(&column_major, p),
                ))?),
                Storage::Sparse => {
                    let (indices, indptr) = (IndexArray::I32(&indices), IndexArray::I32(&indptr));
                    let values = StridedArray::row_major(&values, 1);
                    FeatureMatrix::Sparse(SparseMatrix::new(
                        &RawSparseArrays {
                            values,
                            indices,
                            indptr,
                            shape: (n, p),
                            is_csr: true,
                        },
                        runtime,
                    )?)
                }
                Storage::RowMajor | Storage::Moments => {
                    FeatureMatrix::Dense(DenseMatrix::new(StridedArray::row_major(&row_major, p))?)
                }
            };
            let data = Dataset::new(
                x,
                DenseMatrix::new(StridedArray::row_major(&self.y, 1))?,
                Some(&self.weights),
            )?;
            let problem = if self.storage == Storage::Moments {
                let moments = Moments::accumulate(&data, None, &[None], runtime)?.remove(0);
                Problem::from_moments(
                    vec![Arc::new(moments)],
                    Splits::new(1),
                    self.fit_intercept,
                    runtime,
                )?
            } else {
                Problem::new(data, Splits::new(n), self.fit_intercept, workload, runtime)?
            };
            job(&problem, runtime)
        };
        Limits::default()
            .run(0.0, &|_| true, solve)
            .expect("the problem is valid")
    }

    fn weighted_dot(&self, a: &[f64], b: &[f64]) -> f64 {
        let terms = a.iter().zip(b).zip(&self.weights).map(|((a, b), s)| a * b * s);
        terms.sum::<f64>() / self.weights.iter().sum::<f64>()
    }

    /// Shifting by the first value, whose weight is positive, leaves a constant column exactly zero.
    fn center(&self, values: &[f64]) -> Vec<f64> {
        if !self.fit_intercept {
            return values.to_vec();
        }
        let shifted: Vec<f64> = values.iter().map(|x| x - values[0]).collect();
        let mean = self.weighted_dot(&shifted, &vec![1.0; values.len()]);
        shifted.iter().map(|x| x - mean).collect()
    }

    /// On columns of unit norm, the KKT conditions must hold to 1e-9 of the largest gradient at zero, or to rounding error.
    /// If the solution is ill conditioned, no single coordinate step may lower the objective by 1e-6 of the null model's.
    fn assert_optimal(&self, solution: &Solution, alpha: f64) {
        assert!(
            matches!(solution.status, Status::Exact | Status::IllConditioned),
            "{:?}",
            solution.status
        );
        assert!(solution.columns.is_sorted_by(|a, b| a < b) && !solution.values.contains(&0.0));
        let columns: Vec<Vec<f64>> = self.columns.iter().map(|column| self.center(column)).collect();
        let (y, norm) = (self.center(&self.y), |x: &[f64]| self.weighted_dot(x, x).sqrt());
        let (mut w, mut residual, mut terms) = (vec![0.0; columns.len()], y.clone(), norm(&y));
        for (&j, &value) in solution.columns.iter().zip(&solution.values) {
            w[j as usize] = value;
            terms += value.abs() * norm(&columns[j as usize]);
            residual
                .iter_mut()
                .zip(&columns[j as usize])
                .for_each(|(r, x)| *r -= value * x);
        }
        let max_null_gradient = columns
            .iter()
            .map(|x| self.weighted_dot(x, &y).abs() / norm(x))
            .fold(0.0, f64::max);
        let PenaltyFactors { l1, l2, lower, upper } = &self.penalty;
        for (j, x) in columns.iter().enumerate() {
            let (w, l1, l2) = (w[j], alpha * l1[j], alpha * l2[j]);
            assert!(
                lower[j] <= w && w <= upper[j],
                "column {j} is out of bounds at {w}"
            );
            let negative_gradient = self.weighted_dot(x, &residual) - l2 * w;
            let upward_violation = if w < upper[j] {
                negative_gradient - if w < 0.0 { -l1 } else { l1 }
            } else {
                0.0
            };
            let downward_violation = if w > lower[j] {
                -negative_gradient - if w > 0.0 { -l1 } else { l1 }
            } else {
                0.0
            };
            let rounding_error = 32.0 * f64::EPSILON * (norm(x) * terms + l1 + l2 * w.abs());
            let tolerance = rounding_error
                + match solution.status {
                    Status::Exact => 1e-9 * max_null_gradient * norm(x),
                    _ => 1e-3 * norm(&y) * (self.weighted_dot(x, x) + l2).sqrt(),
                };
            assert!(
                upward_violation.max(downward_violation) <= tolerance,
                "the KKT violation of column {j} is {:e} > {tolerance:e}",
                upward_violation.max(downward_violation)
            );
        }
        assert!(
            (solution.loss - norm(&residual).powi(2)).abs() <= 1e-10 * terms * terms,
            "the reported loss is wrong"
        );
    }

    fn assert_all_optimal(&self, fit: &Fit, alphas: &[f64]) {
        assert_eq!(fit.solutions.len(), alphas.len());
        fit.solutions
            .iter()
            .zip(alphas)
            .for_each(|(solution, &alpha)| self.assert_optimal(solution, alpha));
    }
}

fn generate_alphas() -> impl Strategy<Value = Vec<f64>> {
    proptest::sample::subsequence(vec![10.0, 1.0, 0.3, 0.1, 1e-2, 1e-3, 1e-5, 0.0], 1..=6)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn path_satisfies_kkt_conditions(spec in generate_specs(), alphas in generate_alphas()) {
        let case = TestProblem::new(&spec);
        let fit = case.fit(Workload { alpha_count: alphas.len(), ..Workload::default() }, |problem, runtime| {
            problem.fit(&FitRequest::new(&case.penalty.clone().into(), &alphas), runtime)
        });
        case.assert_all_optimal(&fit, &alphas);
    }

    #[test]
    fn ridge_satisfies_kkt_conditions(mut spec in generate_specs(), alphas in generate_alphas()) {
        spec.variations.retain(|&variation| variation != Variation::Bounds);
        let case = TestProblem::new(&ProblemSpec { l1_ratio: 0.0, ..spec });
        let fit = case.fit(Workload { is_ridge: true, alpha_count: alphas.len(), ..Workload::default() }, |problem, runtime| {
            problem.fit(&FitRequest::new(&case.penalty.clone().into(), &alphas), runtime)
        });
        case.assert_all_optimal(&fit, &alphas);
    }
}

/// Unguarded Newton steps diverge on these problems, and without rows there is no refinement to repair them.
#[test]
fn bounded_wide_moments_converge_down_to_zero_alpha() {
    use Variation::{Bounds, Correlation, Duplicates, PenaltyFactors, Scales, Weights};
    let cases = [
        (
            3_835_960_370_835_455_339,
            (23, 556),
            vec![Scales, Weights],
            vec![1.0, 0.1, 1e-3, 1e-5, 0.0],
        ),
        (
            1_389_087_717_615_291_054,
            (24, 512),
            vec![PenaltyFactors],
            vec![10.0, 0.1, 0.01, 1e-3, 1e-5, 0.0],
        ),
    ];
    for (seed, shape, mut variations, alphas) in cases {
        variations.extend([Correlation, Duplicates, Bounds]);
        let case = TestProblem::new(&ProblemSpec {
            seed,
            shape,
            storage: Storage::Moments,
            variations,
            l1_ratio: 0.0,
        });
        let fit = case.fit(
            Workload {
                alpha_count: alphas.len(),
                ..Workload::default()
            },
            |problem, runtime| problem.fit(&FitRequest::new(&case.penalty.clone().into(), &alphas), runtime),
        );
        case.assert_all_optimal(&fit, &alphas);
        for solution in &fit.solutions {
            let mut residual = case.center(&case.y);
            for (&j, w) in solution.columns.iter().zip(&solution.values) {
                residual
                    .iter_mut()
                    .zip(case.center(&case.columns[j as usize]))
                    .for_each(|(r, x)| *r -= w * x);
            }
            let loss = case.weighted_dot(&residual, &residual);
            assert!(loss < 1e-3, "{loss:e}");
        }
    }
}
