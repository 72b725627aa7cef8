//! The proximal Newton step from a Hessian matrix, by [`solve_quadratic`].
//!
//! The intercepts are eliminated first. With the Hessian `[[A, B'], [B, C]]` and the negative gradient `(g, h)`, the
//! coefficients see the Hessian `A - B' C^-1 B` and the negative gradient `g - B' C^-1 h`. That centers the columns.

use std::sync::Mutex;

use super::objective::GlmObjective;
use super::rows::compute_sqrt_weights;
use super::softmax::{regularize_coefficient_shifts, regularize_intercept_shift};
use super::source::Source;
use super::step::StepRequest;
use crate::design::Submatrix;
use crate::kernels::{IndexSet, Matrix, Order, axpy, dot};
use crate::linalg::{CholeskyFactor, build_identity, build_matrix, matmul, zip_in_place};
use crate::penalty::{ElasticNet, Penalty, ScalarPenalty};
use crate::quadratic::{
    Accuracy, ExpansionPoint, FactoredModel, GramModel, Hessian, Iterate, QuadraticModel, StoppingCriteria,
    Subproblem, Workspace, solve_quadratic,
};
use crate::runtime::lock;
use crate::tolerances::glm::{CENTERING_DAMPING, MIN_RELATIVE_CURVATURE};
use crate::{Result, Runtime};

/// A Hessian of the loss with its factorizations.
pub(super) struct MatrixSystem {
    /// `A - B' C^-1 B`, or else `F` in its factorization `F F'`.
    reduced_hessian: Matrix,
    is_factored: bool,
    /// `C^-1` and `C^-1 B`. Without an intercept they have no rows.
    intercept_inverse: Matrix,
    coupling: Matrix,
    /// The mean curvature of the rows where the Hessian was computed.
    curvature: f64,
    workspace: Mutex<Workspace>,
}

impl MatrixSystem {
    /// `None` if `hessian` has overflowed. `max_alpha` bounds the alphas of all steps.
    pub fn new(
        mut hessian: Matrix,
        curvature: f64,
        objective: &GlmObjective,
        (has_intercept, max_alpha): (bool, f64),
        runtime: &Runtime,
    ) -> Result<Option<Self>> {
        if !hessian.is_finite() {
            return Ok(None);
        }
        let size = objective.len();
        let min_curvature = MIN_RELATIVE_CURVATURE * objective.set.scales.curvature;
        let compute_damping =
            |k: usize| CENTERING_DAMPING * hessian[k][k] + min_curvature * objective.column_scales[k].powi(2);
        let dampings: Vec<f64> = (0..size).map(compute_damping).collect();
        let (mut intercept_inverse, mut coupling) = (Matrix::default(), Matrix::default());
        if has_intercept {
            let intercepts = size..size + objective.predictor_count;
            let mut block = Matrix::from_view(hessian.view().block(intercepts.clone(), intercepts.clone()))?;
            regularize_intercept_shift(&mut block);
            for l in 0..intercepts.len() {
                block[l][l] += CENTERING_DAMPING * block[l][l] + min_curvature;
            }
            let Some(factor) = CholeskyFactor::factorize(block, runtime)? else {
                return Ok(None);
            };
            intercept_inverse = build_identity(intercepts.len())?;
            factor.solve(&mut intercept_inverse, runtime)?;
            coupling = matmul(
                intercept_inverse.view(),
                hessian.view().block(intercepts, 0..size),
                runtime,
            )?;
            for row in hessian.rows_mut().take(size) {
                let (row, intercept_entries) = row.split_at_mut(size);
                for (l, entry) in intercept_entries.iter().enumerate() {
                    axpy(row, -entry, &coupling[l]);
                }
            }
        }
        hessian.truncate(size, size);
        hessian.symmetrize_from_lower();
        for (k, damping) in dampings.into_iter().enumerate() {
            // Only a column of zeros has no damping, and its coefficient is fixed.
            hessian[k][k] = if damping > 0.0 {
                hessian[k][k].max(0.0) + damping
            } else {
                1.0
            };
        }
        regularize_coefficient_shifts(&mut hessian, objective, max_alpha);
        Ok(Some(Self {
            reduced_hessian: hessian,
            is_factored: false,
            intercept_inverse,
            coupling,
            curvature,
            workspace: Mutex::default(),
        }))
    }

    /// The factored form for one predictor, from the `curvatures` of all rows: each column, centered and scaled by them.
    /// `None` if they have overflowed.
    pub fn from_curvatures(
        source: &Source,
        objective: &GlmObjective,
        curvatures: &[f64],
        runtime: &Runtime,
    ) -> Result<Option<Self>> {
        let (partition, set) = (source.require_partition()?, objective.set);
        let min_curvature = MIN_RELATIVE_CURVATURE * set.scales.curvature;
        let mut scales = compute_sqrt_weights(partition, set.index, set.training.weight);
        zip_in_place(&mut scales, curvatures, |scale, curvature| {
            (curvature + min_curvature * scale * scale).sqrt()
        });
        let curvature = dot(&scales, &scales);
        if !curvature.is_finite() {
            return Ok(None);
        }
        let mut factor = Matrix::zeros(objective.len(), scales.len())?;
        let submatrix = Submatrix {
            rows: IndexSet::all(scales.len()),
            columns: IndexSet::from_sorted(&objective.columns),
            shift: &source.shift,
        };
        partition
            .x()
            .copy_submatrix(submatrix, &scales, Order::ColumnMajor, factor.view_mut(), runtime)?;
        let intercept_count = usize::from(source.has_intercept);
        let mut coupling = Matrix::zeros(intercept_count, objective.len())?;
        for means in coupling.rows_mut() {
            for (mean, column) in means.iter_mut().zip(factor.rows_mut()) {
                *mean = dot(column, &scales) / curvature;
                axpy(column, -*mean, &scales);
            }
        }
        Ok(Some(Self {
            reduced_hessian: factor,
            is_factored: true,
            intercept_inverse: build_matrix(intercept_count, intercept_count, |_, _| curvature.recip())?,
            coupling,
            curvature,
            workspace: Mutex::default(),
        }))
    }

    /// The coefficient vector that minimizes the model.
    pub fn solve(
        &self,
        objective: &GlmObjective,
        request: &StepRequest,
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        /// Beyond this ratio of the mean curvatures, a common factor no longer describes how the Hessian has changed.
        const MAX_CURVATURE_RATIO: f64 = 4.0;
        /// The constant term of the model is arbitrary, but the solver assumes that the model is never negative.
        const SQUARED_RESIDUAL_FACTOR: f64 = 1e4;
        let size = objective.len();
        // Dividing the gradient and the penalty by the ratio leaves the factorizations valid.
        let ratio = self.curvature / request.curvature;
        let scale = if ratio > 0.0 {
            ratio.clamp(MAX_CURVATURE_RATIO.recip(), MAX_CURVATURE_RATIO)
        } else {
            1.0
        };
        let mut gradient: Vec<f64> = request
            .negative_gradient
            .iter()
            .map(|entry| entry * scale)
            .collect();
        let intercept_gradient = gradient.split_off(size);
        for l in 0..self.coupling.row_count() {
            axpy(&mut gradient, -intercept_gradient[l], &self.coupling[l]);
        }
        let point = ExpansionPoint {
            coef: request.center[..size].to_vec(),
            negative_gradients: gradient,
            squared_residuals: vec![SQUARED_RESIDUAL_FACTOR * compute_target_norm(objective).powi(2)],
        };
        let matrix = self.reduced_hessian.view();
        let compute_norm = |k: usize| {
            if self.is_factored {
                dot(matrix.row(k), matrix.row(k))
            } else {
                matrix.row(k)[k]
            }
            .sqrt()
        };
        let (column_norms, options) = ((0..size).map(compute_norm).collect(), (objective, request, scale));
        let mut coef = match objective.build_group_penalty(request.terms) {
            _ if size == 0 => Vec::new(),
            Some((penalty, terms)) if self.is_factored => {
                let iterate = Iterate::new(
                    FactoredModel::new(matrix, point, runtime),
                    penalty,
                    terms,
                    column_norms,
                );
                self.solve_reduced(iterate, Hessian::from_factor(matrix), options, runtime)?
            }
            Some((penalty, terms)) => {
                let iterate = Iterate::new(GramModel::new(matrix, point), penalty, terms, column_norms);
                self.solve_reduced(iterate, Hessian::from_matrix(matrix), options, runtime)?
            }
            None => {
                let iterate = Iterate::new(
                    GramModel::new(matrix, point),
                    ElasticNet,
                    request.terms.to_vec(),
                    column_norms,
                );
                self.solve_reduced(iterate, Hessian::from_matrix(matrix), options, runtime)?
            }
        };
        let changes: Vec<f64> = coef
            .iter()
            .zip(request.center)
            .map(|(to, from)| to - from)
            .collect();
        coef.extend_from_slice(&request.center[size..]);
        for l in 0..self.intercept_inverse.row_count() {
            coef[size + l] +=
                dot(&self.intercept_inverse[l], &intercept_gradient) - dot(&changes, &self.coupling[l]);
        }
        Ok(coef)
    }

    /// Minimizes the model of `iterate`, whose gradient is that of the loss times `scale`.
    fn solve_reduced<M: QuadraticModel, P: Penalty>(
        &self,
        mut iterate: Iterate<M, P>,
        hessian: Hessian,
        (objective, request, scale): (&GlmObjective, &StepRequest, f64),
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        /// The fraction of the violation that sweeps leave, where each further digit costs as much as the first.
        const FORCING_TERM: f64 = 0.03;
        let column_norm = objective.set.scales.curvature.sqrt();
        iterate.target_norm = compute_target_norm(objective);
        iterate.null_gradient_norm = objective.null_gradient_norm / column_norm;
        // A start at the center needs no product with the Hessian, and is usually nearer to the minimum.
        let entries = request.terms.iter().zip(request.start).zip(request.center);
        let select_start = |((term, &start), &center): ((&ScalarPenalty, &f64), &f64)| match start {
            _ if !term.is_free(start) => start,
            _ if objective.has_groups() => term.project(center),
            _ => term.clamp_step(start, center),
        };
        iterate.set_coefficients(entries.map(select_start).collect());
        let violation = if request.violation > request.target {
            (FORCING_TERM * request.violation).max(0.5 * request.target)
        } else {
            f64::INFINITY
        };
        let criteria = StoppingCriteria {
            accuracy: Accuracy::Approximate,
            tolerance: 0.0,
            sufficient_violation: if self.is_factored {
                violation * scale / self.curvature.sqrt()
            } else {
                0.0
            },
            max_iterations: 100,
            work_budget: f64::INFINITY,
            may_finish_by_sweeps: false,
        };
        // The lock is not held during the solve, in which this thread may run other tasks.
        let mut workspace = std::mem::take(&mut *lock(&self.workspace));
        let report = solve_quadratic(
            &mut Subproblem::new(iterate, hessian, &mut workspace, runtime),
            scale,
            criteria,
        )?;
        *lock(&self.workspace) = workspace;
        Ok(report.coef)
    }
}

/// The norm of the working response at the null model, which the solver's tolerances refer to.
fn compute_target_norm(objective: &GlmObjective) -> f64 {
    objective.set.scales.residual / objective.set.scales.curvature.sqrt()
}
