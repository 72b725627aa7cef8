//! Forces each optional method on a small problem, and checks the KKT conditions from the problem's definition.

use std::sync::Arc;

use super::*;
use crate::cost_model::path::UpdateStrategy;
use crate::design::{Dataset, DenseMatrix, FeatureMatrix};
use crate::kernels::{StridedArray, build_array, norm};
use crate::penalty::ElasticNet;
use crate::quadratic::{BATCH_SIZE, ColumnSet, Iterate, ResidualModel, SquaredLoss, solve_alpha_batch};
use crate::random::hash_to_uniform;
use crate::statistics::RowSource;
use crate::{Limits, Method, MethodSet, Status};

struct Case {
    row_count: usize,
    feature_count: usize,
    task_count: usize,
    l2: f64,
    /// Columns whose indices are equal modulo this form a group.
    group_count: usize,
    alphas: Vec<f64>,
}

impl Case {
    fn new(row_count: usize, feature_count: usize) -> Self {
        let alphas = (0..12).map(|k| 0.3 * 0.8_f64.powi(k)).collect();
        Self {
            row_count,
            feature_count,
            task_count: 1,
            l2: 0.0,
            group_count: feature_count,
            alphas,
        }
    }

    fn get_x(&self, i: usize, j: usize) -> f64 {
        1.0 + hash_to_uniform(i * self.feature_count + j)
    }

    fn get_y(&self, i: usize, task: usize) -> f64 {
        self.get_x(i, task) - 2.0 * self.get_x(i, 5) + 0.5 * hash_to_uniform(usize::MAX / 2 + 7 * i + task)
    }

    fn get_weight(i: usize) -> f64 {
        (i % 4) as f64
    }

    /// Runs `job` on a training set without a Gram matrix, and also returns the methods that ran.
    fn run<T: Send>(
        &self,
        overrides: [&[Method]; 2],
        job: impl FnOnce(&TrainingSet, &Runtime) -> Result<T> + Send,
    ) -> (T, MethodSet) {
        let x: Vec<f64> = (0..self.row_count * self.feature_count)
            .map(|k| self.get_x(k / self.feature_count, k % self.feature_count))
            .collect();
        let y: Vec<f64> = (0..self.row_count * self.task_count)
            .map(|k| self.get_y(k / self.task_count, k % self.task_count))
            .collect();
        let weights: Vec<f64> = (0..self.row_count).map(Self::get_weight).collect();
        let [forced, disabled] = overrides.map(|methods| methods.iter().copied().collect());
        let result = Limits::default().run(0.0, &|_| true, |runtime| {
            runtime.methods().set_overrides(forced, disabled);
            let x = FeatureMatrix::Dense(DenseMatrix::new(StridedArray::row_major(&x, self.feature_count))?);
            let data = Arc::new(Dataset::new(
                x,
                DenseMatrix::new(StridedArray::row_major(&y, self.task_count))?,
                Some(&weights),
            )?);
            let set = TrainingSet::from_rows(RowSource::new(&data, None), true, runtime)?;
            Ok((job(&set, runtime)?, runtime.methods().trace()))
        });
        result.unwrap()
    }

    /// `coef` has one vector for each task.
    fn assert_optimal(&self, coef: &[Vec<f64>], alpha: f64) {
        let rows = 0..self.row_count;
        let total_weight: f64 = rows.clone().map(Self::get_weight).sum();
        let compute_mean = |value: &dyn Fn(usize) -> f64| {
            rows.clone().map(|i| Self::get_weight(i) * value(i)).sum::<f64>() / total_weight
        };
        let compute_residuals = |(task, w): (usize, &Vec<f64>)| {
            let fit = |i: usize| {
                w.iter()
                    .enumerate()
                    .map(|(j, w)| w * self.get_x(i, j))
                    .sum::<f64>()
            };
            let residuals: Vec<f64> = rows.clone().map(|i| self.get_y(i, task) - fit(i)).collect();
            let intercept = compute_mean(&|i| residuals[i]);
            residuals.iter().map(|residual| residual - intercept).collect()
        };
        let residuals: Vec<Vec<f64>> = coef.iter().enumerate().map(compute_residuals).collect();
        for group in 0..self.group_count {
            let columns = (group..self.feature_count).step_by(self.group_count);
            let l1 = alpha * (columns.len() as f64).sqrt();
            let entries = columns.flat_map(|j| (0..self.task_count).map(move |task| (task, j)));
            let coef_norm = norm(entries.clone().map(|(task, j)| coef[task][j]));
            let scale = if coef_norm > 0.0 {
                l1 / coef_norm + alpha * self.l2
            } else {
                0.0
            };
            let gradients = entries.map(|(task, j)| {
                compute_mean(&|i| residuals[task][i] * self.get_x(i, j)) - scale * coef[task][j]
            });
            let violation = norm(gradients) - if coef_norm > 0.0 { 0.0 } else { l1 };
            assert!(
                violation < 1e-9,
                "group {group} violates its KKT condition by {violation} at alpha={alpha}"
            );
        }
    }

    /// Asserts that the path is optimal when `method` is forced and when it is disabled, and that only the first runs it.
    fn assert_method_is_optional(&self, method: Method, also_forced: &[Method]) {
        let forced = [also_forced, &[method]].concat();
        for (overrides, is_expected) in [([&forced[..], &[]], true), ([also_forced, &[method]], false)] {
            let (fit, trace) = self.run(overrides, |set, runtime| {
                let spec = PenaltySpec {
                    is_multi_task: true,
                    group_labels: (self.group_count < self.feature_count).then(|| {
                        (0..self.feature_count)
                            .map(|j| (j % self.group_count) as u32)
                            .collect()
                    }),
                    ..PenaltyFactors::uniform(self.feature_count, 1.0, self.l2).into()
                };
                let request = FitRequest {
                    tolerance: 1e-12,
                    ..FitRequest::new(&spec, &self.alphas)
                };
                Ok(fit_paths(&[set], &request, runtime)?.remove(0))
            });
            assert_eq!(trace.contains(method), is_expected);
            assert!(fit.worst().0 <= Status::Certified);
            for (index, &alpha) in self.alphas.iter().enumerate() {
                let densify = |solution: &Solution| {
                    let mut coef = vec![0.0; self.feature_count];
                    solution
                        .columns
                        .iter()
                        .zip(&solution.values)
                        .for_each(|(&j, &w)| coef[j as usize] = w);
                    coef
                };
                self.assert_optimal(
                    &fit.solutions[index..]
                        .iter()
                        .step_by(self.alphas.len())
                        .map(densify)
                        .collect::<Vec<_>>(),
                    alpha,
                );
            }
        }
    }
}

#[test]
fn residual_updates_are_optional() {
    Case::new(60, 150).assert_method_is_optional(Method::ResidualUpdates, &[]);
}

#[test]
fn quantized_screening_is_optional() {
    Case::new(60, 150).assert_method_is_optional(Method::QuantizedScreening, &[]);
}

#[test]
fn quantized_sweeps_are_optional() {
    Case {
        alphas: vec![0.05],
        ..Case::new(200, 30)
    }
    .assert_method_is_optional(Method::QuantizedSweeps, &[Method::ResidualUpdates]);
}

#[test]
fn reference_points_are_optional() {
    // On a fine grid near `alpha_max`, the path is straight and most columns are far below their threshold.
    let alphas = (0..12).map(|k| 0.5 * 0.99_f64.powi(k)).collect();
    Case {
        alphas,
        ..Case::new(100, 400)
    }
    .assert_method_is_optional(Method::ReferencePoints, &[]);
}

#[test]
fn batched_coordinate_descent_is_optional() {
    Case::new(200, 30)
        .assert_method_is_optional(Method::BatchedCoordinateDescent, &[Method::ResidualUpdates]);
}

#[test]
fn shuffled_sweeps_are_optional() {
    Case {
        task_count: 3,
        ..Case::new(200, 30)
    }
    .assert_method_is_optional(Method::ShuffledSweeps, &[]);
}

#[test]
fn anderson_acceleration_is_optional() {
    Case {
        group_count: 25,
        ..Case::new(40, 60)
    }
    .assert_method_is_optional(Method::AndersonAcceleration, &[]);
}

#[test]
fn the_dual_newton_method_is_optional() {
    Case {
        l2: 5.0,
        ..Case::new(20, 150)
    }
    .assert_method_is_optional(Method::DualNewton, &[Method::ResidualUpdates]);
}

#[test]
fn the_group_newton_method_is_optional() {
    for (task_count, group_count) in [(3, 60), (1, 25), (2, 25)] {
        Case {
            task_count,
            group_count,
            ..Case::new(40, 60)
        }
        .assert_method_is_optional(Method::GroupNewton, &[]);
    }
}

#[test]
fn iterative_refinement_is_optional() {
    Case::new(200, 30).assert_method_is_optional(Method::IterativeRefinement, &[]);
}

#[test]
fn the_qr_fallback_is_optional() {
    for (task_count, group_count) in [(1, 20), (3, 20), (1, 8), (2, 8)] {
        Case {
            task_count,
            group_count,
            l2: 0.5,
            ..Case::new(40, 20)
        }
        .assert_method_is_optional(Method::QrFallback, &[]);
    }
}

/// The solve that follows would hide any defect of these sweeps, so here they must reach the optimum alone.
#[test]
fn each_lane_of_a_batch_reaches_its_own_optimum() {
    let case = Case {
        l2: 0.5,
        ..Case::new(150, 30)
    };
    let alphas = build_array(|lane| 0.5_f64.powi(lane as i32));
    let (coef, _) = case.run([&[], &[]], |set, runtime| {
        let mut columns = ColumnSet::new(set, UpdateStrategy::Residual, 0);
        columns.insert(&(0..30).collect::<Vec<_>>(), &[], runtime)?;
        let loss = SquaredLoss {
            columns: &columns,
            targets: 0..1,
            has_dominant_rows: false,
        };
        let terms = vec![PenaltyFactors::uniform(1, 1.0, case.l2).get_term(0); 30];
        let mut iterate =
            Iterate::from_squared_loss(&loss, ResidualModel::new(&loss, runtime)?, ElasticNet, terms);
        let mut coef = vec![[0.0; BATCH_SIZE]; 30];
        solve_alpha_batch(&mut iterate, alphas, &mut coef, 1e-4, runtime)?;
        Ok(coef)
    });
    for (lane, alpha) in alphas.into_iter().enumerate() {
        case.assert_optimal(&[coef.iter().map(|lanes| lanes[lane]).collect()], alpha);
    }
}
