//! Each optional method, forced and disabled on a small problem, against the optimality conditions.

use super::{build_pairs, solve_ridge};
use crate::kernels::dot;
use crate::random::hash_to_uniform;
use crate::statistics::{RowSource, TrainingSet};
use crate::{
    Dataset, DenseMatrix, FeatureMatrix, IndexArray, Limits, Method, MethodSet, PenaltyFactors,
    RawSparseArrays, Runtime, SparseMatrix, Status, StridedArray,
};

struct Case {
    /// Row-major.
    x: Vec<f64>,
    y: Vec<f64>,
    is_sparse: bool,
    alpha: f64,
}

impl Case {
    fn new(
        (row_count, column_count): (usize, usize),
        is_sparse: bool,
        alpha: f64,
        entry: impl Fn(usize, usize) -> f64,
    ) -> Self {
        let x = (0..row_count * column_count)
            .map(|k| entry(k / column_count, k % column_count))
            .collect();
        Self {
            x,
            y: (0..row_count).map(|i| hash_to_uniform(1_000_000 + i)).collect(),
            is_sparse,
            alpha,
        }
    }

    fn column_count(&self) -> usize {
        self.x.len() / self.y.len()
    }

    /// The coefficients, after checking that they are optimal, and the methods that ran.
    fn solve(&self, forced: &[Method], disabled: &[Method]) -> (Vec<f64>, MethodSet) {
        let (n, p) = (self.y.len(), self.column_count());
        let nonzeros: Vec<usize> = (0..n * p).filter(|&k| self.x[k] != 0.0).collect();
        let values: Vec<f64> = nonzeros.iter().map(|&k| self.x[k]).collect();
        let indices: Vec<i32> = nonzeros.iter().map(|&k| (k % p) as i32).collect();
        let indptr: Vec<i32> = (0..=n)
            .map(|i| nonzeros.partition_point(|&k| k < i * p) as i32)
            .collect();
        let job = |runtime: &Runtime| {
            runtime.methods().set_overrides(
                forced.iter().copied().collect(),
                disabled.iter().copied().collect(),
            );
            let x = if self.is_sparse {
                let (indices, indptr) = (IndexArray::I32(&indices), IndexArray::I32(&indptr));
                let arrays = RawSparseArrays {
                    values: StridedArray::row_major(&values, 1),
                    indices,
                    indptr,
                    shape: (n, p),
                    is_csr: true,
                };
                FeatureMatrix::Sparse(SparseMatrix::new(&arrays, runtime)?)
            } else {
                FeatureMatrix::Dense(DenseMatrix::new(StridedArray::row_major(&self.x, p))?)
            };
            let data = Dataset::new(x, DenseMatrix::new(StridedArray::row_major(&self.y, 1))?, None)?.into();
            let set = TrainingSet::from_rows(RowSource::new(&data, None), true, runtime)?;
            let pairs = build_pairs(&set, &[self.alpha], false, runtime)?;
            let mut fit = solve_ridge(
                &set,
                &PenaltyFactors::uniform(p, 0.0, 1.0).into(),
                &pairs,
                runtime,
            )?;
            Ok((fit.solutions.remove(0), runtime.methods().trace()))
        };
        let (solution, trace) = Limits::default().run(0.0, &|_| true, job).unwrap();
        assert_eq!(solution.status, Status::Exact);
        let mut w = vec![0.0; p];
        for (&j, &value) in solution.columns.iter().zip(&solution.values) {
            w[j as usize] = value;
        }
        assert!(self.compute_gradient_norm(&w) <= 1e-9 * self.compute_gradient_norm(&vec![0.0; p]));
        (w, trace)
    }

    /// The largest entry on columns of unit variance, for which the accuracy is documented.
    fn compute_gradient_norm(&self, w: &[f64]) -> f64 {
        let (n, rows) = (self.y.len() as f64, self.x.chunks(w.len()));
        let residuals: Vec<f64> = rows
            .clone()
            .zip(&self.y)
            .map(|(row, y)| y - dot(row, w))
            .collect();
        let intercept = residuals.iter().sum::<f64>() / n;
        let entry = |j: usize| {
            self.alpha * w[j]
                - rows
                    .clone()
                    .zip(&residuals)
                    .map(|(row, r)| row[j] * (r - intercept) / n)
                    .sum::<f64>()
        };
        let compute_deviation = |j: usize| {
            let mean = rows.clone().map(|row| row[j]).sum::<f64>() / n;
            (rows.clone().map(|row| (row[j] - mean).powi(2)).sum::<f64>() / n).sqrt()
        };
        (0..w.len())
            .map(|j| entry(j).abs() / compute_deviation(j))
            .fold(0.0, f64::max)
    }

    /// Each of `methods` requires those before it. With any prefix of them, the solution is that of a factorization.
    fn assert_methods_agree(&self, methods: &[Method]) {
        let (expected, trace) = self.solve(&[], methods);
        assert_eq!(trace, MethodSet::EMPTY);
        let tolerance = 1e-8 * dot(&expected, &expected).sqrt();
        for count in 1..=methods.len() {
            let (forced, disabled) = methods.split_at(count);
            let (actual, trace) = self.solve(forced, disabled);
            assert_eq!(trace, forced.iter().copied().collect());
            assert!(
                actual
                    .iter()
                    .zip(&expected)
                    .all(|(actual, expected)| (actual - expected).abs() <= tolerance)
            );
        }
    }
}

#[test]
fn dense_cg_matches_factorization() {
    for shape in [(30, 70), (70, 30)] {
        let case = Case::new(shape, false, 0.05, |i, j| 1.0 + hash_to_uniform(100 * i + j));
        case.assert_methods_agree(&[Method::RidgeDenseCg, Method::RidgeQuantizedOperator]);
    }
}

#[test]
fn sparse_cg_matches_factorization() {
    for shape in [(30, 70), (70, 30)] {
        let case = Case::new(shape, true, 0.05, |i, j| {
            (hash_to_uniform(100 * i + j) - 0.5).max(0.0)
        });
        case.assert_methods_agree(&[Method::RidgeSparseCgTrial]);
    }
}

#[test]
fn sparse_dual_cg_matches_factorization() {
    // The first columns are large enough for the preconditioner.
    let entry = |i: usize, j: usize| {
        (hash_to_uniform(100 * i + j) - 0.3).max(0.0) * (1.0 + 30.0 / (1 + j * j) as f64)
    };
    for alpha in [0.0, 0.05] {
        Case::new((30, 70), true, alpha, entry).assert_methods_agree(&[Method::RidgeSparseDualCg]);
    }
}

#[test]
fn null_space_projection_finds_minimum_norm_solution() {
    // Two one-hot encodings of 12 levels each, with unequal frequencies.
    let level = |i: usize, variable: usize| (12.0 * hash_to_uniform(2 * i + variable).powi(2)) as usize;
    let case = Case::new((400, 24), true, 0.0, |i, j| f64::from(level(i, j / 12) == j % 12));
    case.assert_methods_agree(&[
        Method::RidgeSparseCgTrial,
        Method::RidgeNullSpaceProjection,
        Method::RidgeOneHotDetection,
    ]);
}
