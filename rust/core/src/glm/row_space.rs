//! An L2 penalty on wide data, reduced to as many features as there are rows (Hastie and Tibshirani, 2004).
//!
//! Let `Z` be X with centered columns, scaled to an L2 factor of 1. The optimal coefficients lie in its row space, as `Z' a`.
//! With `Z Z' = L L'` and `u = L' a`, the predictors are `L u` and the penalty is `|u|^2 / 2`, so the problem is the same
//! GLM on the features `L`. The kernel matrix squares the condition number, so its solutions are only starting points.

use super::local_problem::{LocalFeatures, solve_on_features};
use super::newton::NewtonTask;
use super::objective::GlmObjective;
use super::rows::Partition;
use super::source::Source;
use crate::design::{DenseMatrix, FeatureMatrix, Submatrix, compute_dense_kernel_matrix};
use crate::kernels::{IndexSet, StridedArray, dot};
use crate::linalg::{CholeskyFactor, build_matrix, zip_in_place};
use crate::penalty::ScalarPenalty;
use crate::tolerances::glm::KERNEL_DAMPING;
use crate::{Result, Runtime};

const UNIT_L2_TERM: ScalarPenalty = ScalarPenalty {
    l1: 0.0,
    l2: 1.0,
    lower: f64::NEG_INFINITY,
    upper: f64::INFINITY,
};

pub(super) struct RowSpace<'a> {
    source: &'a Source<'a>,
    partition: &'a Partition<'a>,
    objective: &'a GlmObjective<'a>,
    /// `Z` is X minus the `centers`, times the `column_scales`.
    centers: Vec<f64>,
    column_scales: Vec<f64>,
    factor: CholeskyFactor,
    /// The mean square of the entries of `L`.
    mean_square: f64,
}

impl<'a> RowSpace<'a> {
    /// `None` unless every coefficient has only an L2 term or is fixed at zero. `objective` has all columns.
    pub fn new(
        source: &'a Source<'a>,
        objective: &'a GlmObjective<'a>,
        runtime: &Runtime,
    ) -> Result<Option<Self>> {
        let compute_scale = |term: &ScalarPenalty| match *term {
            ScalarPenalty {
                lower: 0.0,
                upper: 0.0,
                ..
            } => Some(0.0),
            ScalarPenalty {
                l1: 0.0,
                l2,
                lower: f64::NEG_INFINITY,
                upper: f64::INFINITY,
            } if l2 > 0.0 => Some(l2.sqrt().recip()),
            _ => None,
        };
        let column_scales: Option<Vec<f64>> = objective.unit_terms[..objective.columns.len()]
            .iter()
            .map(compute_scale)
            .collect();
        let (Some(column_scales), Some(partition), false) = (
            column_scales,
            source.evaluator.as_partition(),
            objective.has_groups(),
        ) else {
            return Ok(None);
        };
        let centers: Vec<f64> = source
            .shift
            .iter()
            .zip(&objective.set.means)
            .map(|(shift, mean)| shift + mean)
            .collect();
        let (x, size) = (partition.x(), partition.x().shape().row_count);
        let submatrix = Submatrix {
            rows: IndexSet::all(size),
            columns: IndexSet::all(centers.len()),
            shift: &centers,
        };
        let mut kernel_matrix =
            compute_dense_kernel_matrix(x, submatrix, &vec![1.0; size], &column_scales, runtime)?;
        let trace: f64 = (0..size).map(|i| kernel_matrix[i][i]).sum();
        (0..size).for_each(|i| kernel_matrix[i][i] += KERNEL_DAMPING * trace);
        let factor = CholeskyFactor::factorize(kernel_matrix, runtime)?.filter(|_| trace.is_finite());
        let mean_square = trace / (size * size) as f64;
        Ok(factor.map(|factor| Self {
            source,
            partition,
            objective,
            centers,
            column_scales,
            factor,
            mean_square,
        }))
    }

    /// Solves `task` from the null model. Returns each alpha's coefficient vector on the features `L`, and its Newton steps.
    pub fn solve(&self, task: NewtonTask, runtime: &Runtime) -> Result<Vec<(Vec<f64>, usize)>> {
        let size = self.factor.0.row_count();
        let values = build_matrix(size, size, |j, i| if j <= i { self.factor.0[i][j] } else { 0.0 })?;
        // One scale for all features makes their KKT violation about that of the columns of X.
        let features = LocalFeatures {
            x: FeatureMatrix::Dense(DenseMatrix::new(StridedArray::from_columns(values.view()))?),
            shift: vec![0.0; size],
            means: vec![0.0; size],
            mean_squares: vec![self.mean_square; size],
            unit_terms: vec![UNIT_L2_TERM; size * self.objective.predictor_count],
        };
        let positions: Vec<u32> = (0..size as u32).collect();
        let start = self.objective.set.get_null_coefficients().select(&positions);
        let points = solve_on_features(
            (self.source, self.partition),
            NewtonTask { start, ..task },
            features,
            runtime,
        )?;
        Ok(points
            .iter()
            .map(|point| (point.coef.select(&positions), point.iteration_count))
            .collect())
    }

    /// Converts coefficient vectors on the features `L` to the columns of X, in one pass.
    pub fn expand(&self, vectors: &[&[f64]], runtime: &Runtime) -> Result<Vec<Vec<f64>>> {
        let (size, predictor_count) = (self.factor.0.row_count(), self.objective.predictor_count);
        let mut duals = build_matrix(vectors.len() * predictor_count, size, |row, i| {
            vectors[row / predictor_count][row % predictor_count * size + i]
        })?;
        self.factor.solve_lower_transposed(&mut duals, runtime)?;
        let submatrix = Submatrix {
            rows: IndexSet::all(size),
            columns: IndexSet::all(self.centers.len()),
            shift: &self.centers,
        };
        let mut coefs = self
            .partition
            .x()
            .multiply_transposed(submatrix, duals.view(), runtime)?;
        coefs
            .rows_mut()
            .for_each(|coef| zip_in_place(coef, &self.column_scales, |value, scale| value * scale * scale));
        let assemble = |(index, vector): (usize, &&[f64])| {
            let rows: Vec<&[f64]> = (0..predictor_count)
                .map(|l| &coefs[index * predictor_count + l])
                .collect();
            let intercepts = vector[predictor_count * size..].iter().zip(&rows);
            let mut result = rows.concat();
            result
                .extend(intercepts.map(|(intercept, coef)| intercept - dot(coef, &self.objective.set.means)));
            result
        };
        Ok(vectors.iter().enumerate().map(assemble).collect())
    }
}
