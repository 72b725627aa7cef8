//! The building blocks, on explicit Hessians. `path::gaussian::tests` covers the methods that need rows.

use super::cholesky::{FactorColumn, UpdatableCholesky};
use super::*;
use crate::kernels::tests::get_test_value;
use crate::kernels::{Matrix, dot};
use crate::linalg::build_matrix;
use crate::penalty::{ElasticNet, ScalarPenalty};
use crate::{Limits, Result, Runtime, Status};

const ROW_COUNT: usize = 80;
const CRITERIA: StoppingCriteria = StoppingCriteria {
    accuracy: Accuracy::Full,
    tolerance: 1e-4,
    sufficient_violation: 0.0,
    max_iterations: 100,
    work_budget: 0.0,
    may_finish_by_sweeps: false,
};

fn run<T: Send>(job: impl FnOnce(&Runtime) -> Result<T> + Send) -> T {
    Limits::default().run(0.0, &|_| true, job).unwrap()
}

/// One row for each column, with values in about `[-1, 1]`.
fn make_columns(column_count: usize) -> Matrix {
    build_matrix(column_count, ROW_COUNT, |j, i| {
        crate::random::hash_to_uniform(j * ROW_COUNT + i)
    })
    .unwrap()
}

fn compute_gram(columns: &Matrix, weights: &[f64]) -> Result<Matrix> {
    let size = columns.row_count();
    build_matrix(size, size, |a, b| {
        (0..ROW_COUNT)
            .map(|i| weights[i] * columns[a][i] * columns[b][i])
            .sum()
    })
}

fn solve_explicit(
    hessian: &Matrix,
    point: ExpansionPoint,
    term: ScalarPenalty,
    runtime: &Runtime,
) -> Result<SolveReport> {
    let size = hessian.row_count();
    let (coef, column_norms) = (
        point.coef.clone(),
        (0..size).map(|j| hessian[j][j].sqrt()).collect(),
    );
    let iterate = Iterate {
        coef,
        target_norm: 1.0,
        null_gradient_norm: 1.0,
        ..Iterate::new(
            GramModel::new(hessian.view(), point),
            ElasticNet,
            vec![term; size],
            column_norms,
        )
    };
    let (mut workspace, hessian) = (Workspace::default(), Hessian::from_matrix(hessian.view()));
    solve_quadratic(
        &mut Subproblem::new(iterate, hessian, &mut workspace, runtime),
        1.0,
        CRITERIA,
    )
}

#[test]
fn proximal_newton_solves_a_penalized_logistic_regression() {
    let columns = make_columns(10);
    let labels: Vec<f64> = (0..ROW_COUNT)
        .map(|i| f64::from(columns[0][i] + columns[1][i] + 0.1 * get_test_value(1, i, 0) > 0.0))
        .collect();
    let term = ScalarPenalty {
        l1: 0.02,
        l2: 0.001,
        lower: -0.1,
        upper: f64::INFINITY,
    };
    let mut coef = vec![0.0; 10];
    let mut max_violation = f64::INFINITY;
    for _ in 0..12 {
        let compute_probability =
            |i: usize| 1.0 / (1.0 + (-(0..10).map(|j| columns[j][i] * coef[j]).sum::<f64>()).exp());
        let probabilities: Vec<f64> = (0..ROW_COUNT).map(compute_probability).collect();
        let residuals: Vec<f64> = labels
            .iter()
            .zip(&probabilities)
            .map(|(y, p)| (y - p) / ROW_COUNT as f64)
            .collect();
        let weights: Vec<f64> = probabilities
            .iter()
            .map(|p| p * (1.0 - p) / ROW_COUNT as f64)
            .collect();
        let negative_gradients: Vec<f64> = (0..10).map(|j| dot(&columns[j], &residuals)).collect();
        max_violation = (0..10)
            .map(|j| term.compute_kkt_violation(coef[j], negative_gradients[j]))
            .fold(0.0, f64::max);
        let point = ExpansionPoint {
            coef,
            negative_gradients,
            squared_residuals: vec![1.0],
        };
        let report = run(|runtime| solve_explicit(&compute_gram(&columns, &weights)?, point, term, runtime));
        assert_eq!(report.termination.status(), Status::Exact);
        coef = report.coef;
    }
    assert!(max_violation < 1e-12, "{max_violation}");
    assert!(coef[0] > 1.0 && coef.contains(&0.0), "{coef:?}");
}

#[test]
fn the_newton_step_removes_a_duplicate_column_from_the_support() {
    let mut columns = make_columns(4);
    let first = columns[0].to_vec();
    columns[3].copy_from_slice(&first);
    let gram = compute_gram(&columns, &[1.0 / ROW_COUNT as f64; ROW_COUNT]).unwrap();
    let term = ScalarPenalty {
        l1: 0.01,
        l2: 0.0,
        lower: f64::NEG_INFINITY,
        upper: f64::INFINITY,
    };
    // The target is the first column, and the start uses both copies with opposite signs.
    let negative_gradients = (0..4).map(|j| -0.5 * gram[j][0]).collect();
    let point = ExpansionPoint {
        coef: vec![2.0, 0.0, 0.0, -0.5],
        negative_gradients,
        squared_residuals: vec![0.25 * gram[0][0]],
    };
    let report = run(|runtime| solve_explicit(&gram, point, term, runtime));
    assert_eq!(report.termination.status(), Status::Exact);
    assert_eq!(report.coef[1..], [0.0; 3]);
    assert!((report.coef[0] - (1.0 - term.l1 / gram[0][0])).abs() < 1e-12);
}

#[test]
fn a_cholesky_factor_solves_after_insertions_and_removals() {
    let gram = compute_gram(&make_columns(70), &[1.0; ROW_COUNT]).unwrap();
    let columns: Vec<FactorColumn> = (0..70).map(|index| FactorColumn { index, l2: 0.5 }).collect();
    for divisor in [2, 31] {
        let cholesky = run(|runtime| {
            let mut cholesky = UpdatableCholesky::factorize(gram.view(), &columns[..60], runtime)?;
            cholesky.retain(gram.view(), |index| index % divisor != 1, runtime)?;
            assert!(cholesky.insert(gram.view(), &columns[60..], runtime)?.is_empty());
            Ok(cholesky)
        });
        let indices: Vec<usize> = cholesky.columns().iter().map(|column| column.index).collect();
        assert_eq!(
            indices.len(),
            70 - (0..60).filter(|index| index % divisor == 1).count()
        );
        let mut x = vec![1.0; indices.len()];
        cholesky.solve(&mut x);
        for (k, &row) in indices.iter().enumerate() {
            let product: f64 = indices
                .iter()
                .zip(&x)
                .map(|(&column, x)| gram[row][column] * x)
                .sum();
            assert!((product + 0.5 * x[k] - 1.0).abs() < 1e-10);
        }
    }
}
