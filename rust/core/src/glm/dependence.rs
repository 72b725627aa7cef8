//! Linearly dependent columns without a penalty, such as all levels of a categorical column beside the intercept.
//!
//! Their optimum is not unique. The solver fixes the dependent columns at zero, which leaves a definite Hessian. Its
//! solution then moves along the null space to the one of minimum norm, which is the limit of a vanishing L2 penalty.

use super::coefficients::{Coefficients, collect_sorted_columns};
use super::iteration::GlmPoint;
use super::objective::GlmObjective;
use super::source::{HessianForm, ModelQuery, Source};
use super::training_set::GlmTrainingSet;
use crate::cost_model::glm::MAX_RANK_REVEALING_SIZE;
use crate::kernels::{axpy, dot, norm};
use crate::linalg::{PivotedCholesky, UpdatableQr, build_matrix};
use crate::penalty::ColumnPenalties;
use crate::tolerances::NEGLIGIBLE_DIRECTION_ENTRY;
use crate::tolerances::glm::{
    INPUT_ROUNDING_FACTOR, MAX_NULL_VECTOR_PIVOT, NULL_VECTOR_TOLERANCE, PROJECTED_TOLERANCE_FACTOR,
};
use crate::{PenaltySpec, Result, Runtime};

/// The combinations of the unpenalized columns that are constant on one training set, or zero without an intercept.
pub(super) struct NullSpace {
    /// The ascending columns that have neither a penalty nor bounds.
    columns: Vec<u32>,
    vectors: Vec<NullVector>,
}

struct NullVector {
    /// The position of its dependent column. It is 1 there, and 0 at all other dependent columns.
    position: usize,
    /// One for each column, and the intercept that makes the predictor zero.
    entries: Vec<f64>,
}

impl NullSpace {
    /// The null space under `penalties` times `alpha`.
    pub fn find(
        source: &Source,
        set: &GlmTrainingSet,
        penalties: ColumnPenalties,
        alpha: f64,
        runtime: &Runtime,
    ) -> Result<Self> {
        let is_free = |&column: &u32| {
            let term = penalties.get_term(column as usize);
            !term.has_bounds() && (alpha == 0.0 || !term.is_penalized())
        };
        let mut space = Self {
            columns: (0..set.means.len() as u32).filter(is_free).collect(),
            vectors: Vec::new(),
        };
        if space.columns.len() < 2
            || space.columns.len() * source.shape.predictor_count > MAX_RANK_REVEALING_SIZE
        {
            return Ok(space);
        }
        // A sample has the null space of all rows, unless it has more.
        let mut sample_stride = source.shape.select_sample_stride();
        loop {
            let candidates = space.find_candidates(source, set, sample_stride, runtime)?;
            let candidate_count = candidates.len();
            space.vectors = space.confirm_candidates(source, set, candidates, runtime)?;
            if sample_stride == 1 || space.vectors.len() == candidate_count {
                return Ok(space);
            }
            sample_stride = 1;
        }
    }

    /// The null vectors of the Hessian of one predictor at the null model.
    fn find_candidates(
        &self,
        source: &Source,
        set: &GlmTrainingSet,
        sample_stride: usize,
        runtime: &Runtime,
    ) -> Result<Vec<NullVector>> {
        let query = ModelQuery {
            set_index: set.index,
            columns: &self.columns,
            coef: &set.get_null_coefficients().select(&self.columns),
            hessian: Some(HessianForm::Matrix),
        };
        let (_, hessian) = source.evaluate(&[query], sample_stride, runtime)?.remove(0);
        let hessian = hessian.unwrap_or_default();
        let (size, intercept) = (
            self.columns.len(),
            self.columns.len() * source.shape.predictor_count,
        );
        let curvature = hessian[intercept][intercept];
        let compute_mean = |j: usize| {
            if source.has_intercept {
                hessian[intercept][j] / curvature
            } else {
                0.0
            }
        };
        let means: Vec<f64> = (0..size).map(compute_mean).collect();
        let scales: Vec<f64> = self
            .columns
            .iter()
            .map(|&column| set.mean_squares[column as usize].sqrt())
            .collect();
        let correlations = build_matrix(size, size, |i, j| {
            (hessian[i][j] / curvature - means[i] * means[j]) / scales[i] / scales[j]
        })?;
        if !correlations.is_finite() {
            return Ok(Vec::new());
        }
        let (vectors, positions) =
            PivotedCholesky::find_null_vectors(correlations.view(), MAX_NULL_VECTOR_PIVOT, runtime)?;
        let build_candidate = |(index, position): (usize, usize)| {
            // The weights of the norm would amplify entries that are only rounding.
            let unscale = |j: usize| match vectors[index][j] {
                entry if entry.abs() > NEGLIGIBLE_DIRECTION_ENTRY => entry * (scales[position] / scales[j]),
                _ => 0.0,
            };
            let mut entries: Vec<f64> = (0..size).map(unscale).collect();
            entries.push(-dot(&entries, &means));
            NullVector { position, entries }
        };
        Ok(positions.into_iter().enumerate().map(build_candidate).collect())
    }

    /// The `candidates` whose product with every row is rounding. A Hessian cannot tell that from 1e-7.
    fn confirm_candidates(
        &self,
        source: &Source,
        set: &GlmTrainingSet,
        candidates: Vec<NullVector>,
        runtime: &Runtime,
    ) -> Result<Vec<NullVector>> {
        let build_direction = |candidate: &NullVector| {
            let mut direction = vec![0.0; source.shape.predictor_count * candidate.entries.len()];
            self.add_vector(&mut direction, 0, 1.0, candidate);
            direction
        };
        let directions: Vec<Vec<f64>> = candidates.iter().map(build_direction).collect();
        let queries: Vec<ModelQuery> = directions
            .iter()
            .map(|coef| ModelQuery {
                set_index: set.index,
                columns: &self.columns,
                coef,
                hessian: None,
            })
            .collect();
        let errors = estimate_column_errors(source, set, &self.columns);
        let max_changes = source.evaluate_max_changes(&queries, runtime)?;
        let confirmed = candidates
            .into_iter()
            .zip(max_changes)
            .filter(|(candidate, max_change)| {
                let terms = errors.iter().zip(&candidate.entries);
                *max_change <= terms.map(|(error, entry)| error * entry.abs()).sum()
            });
        Ok(confirmed.map(|pair| pair.0).collect())
    }

    /// Adds `factor` times `vector` to one `predictor` of a coefficient vector on the columns of this space.
    fn add_vector(&self, coef: &mut [f64], predictor: usize, factor: f64, vector: &NullVector) {
        let size = self.columns.len();
        axpy(
            &mut coef[predictor * size..][..size],
            factor,
            &vector.entries[..size],
        );
        coef[coef.len() / (size + 1) * size + predictor] += factor * vector.entries[size];
    }

    /// `spec` with the dependent columns excluded; `None` if there are none.
    pub fn exclude_dependent_columns(&self, spec: &PenaltySpec) -> Option<PenaltySpec> {
        let mut spec = self.vectors.first().map(|_| spec.clone())?;
        for vector in &self.vectors {
            let column = self.columns[vector.position] as usize;
            (spec.unscaled.lower[column], spec.unscaled.upper[column]) = (0.0, 0.0);
        }
        Some(spec)
    }

    /// The coefficients with the predictors of `coef` whose dependent columns are zero.
    pub fn eliminate_dependent_columns(&self, coef: &Coefficients) -> Coefficients {
        if self.vectors.is_empty() {
            return coef.clone();
        }
        self.translate(coef, |values| vec![0.0; values.len()])
    }

    /// Moves each predictor of `coef` along the null space, until its dependent columns have the values that `compute_target`
    /// returns for its coefficients on the columns of this space.
    fn translate(&self, coef: &Coefficients, compute_target: impl Fn(&[f64]) -> Vec<f64>) -> Coefficients {
        let (size, values) = (self.columns.len(), coef.select(&self.columns));
        let mut change = Coefficients {
            columns: self.columns.clone(),
            values: vec![0.0; values.len()],
        };
        for predictor in 0..coef.predictor_count() {
            let values = &values[predictor * size..][..size];
            let target = compute_target(values);
            for vector in &self.vectors {
                self.add_vector(
                    &mut change.values,
                    predictor,
                    target[vector.position] - values[vector.position],
                    vector,
                );
            }
        }
        let columns = collect_sorted_columns(coef.columns.iter().chain(&self.columns).copied());
        let mut values = coef.select(&columns);
        axpy(&mut values, 1.0, &change.select(&columns));
        Coefficients::from_nonzeros(&columns, &values)
    }

    /// Replaces the `points` at `alphas` by the solutions of minimum norm, unless rounding makes those less accurate.
    /// `spec` gives the norm, and `penalties` is its evaluation on `set`.
    pub fn minimize_norms(
        &self,
        source: &Source,
        (set, spec, penalties): (&GlmTrainingSet, &PenaltySpec, ColumnPenalties),
        (alphas, points): (&[f64], &mut [GlmPoint]),
        runtime: &Runtime,
    ) -> Result<()> {
        if self.vectors.is_empty() {
            return Ok(());
        }
        let projector = Projector::new(self, self.compute_norm_weights(set, spec), runtime)?;
        let projected = runtime.map(&*points, |point| {
            Ok(self.translate(&point.coef, |values| projector.project(values)))
        })?;
        let queries: Vec<ModelQuery> = projected
            .iter()
            .map(|coef| ModelQuery {
                set_index: set.index,
                columns: &coef.columns,
                coef: &coef.values,
                hessian: None,
            })
            .collect();
        let models = source.evaluate(&queries, 1, runtime)?;
        for (((point, coef), (model, _)), &alpha) in points.iter_mut().zip(projected).zip(models).zip(alphas)
        {
            let objective = GlmObjective::new(set, penalties, coef.columns.clone(), 0.0);
            let input_rounding =
                objective.estimate_gradient_rounding(&model) * (source.input_epsilon / f64::EPSILON);
            let violation = objective.compute_kkt_violation(&objective.compute_terms(alpha), &model);
            if model.loss.is_finite()
                && violation <= PROJECTED_TOLERANCE_FACTOR * point.kkt_tolerance.max(input_rounding)
            {
                (point.coef, point.loss, point.test_loss_sum) = (coef, model.loss, model.test_loss_sum);
            }
        }
        Ok(())
    }

    /// The factor of each coefficient in the norm of an L2 penalty with the penalty factors of `spec`.
    fn compute_norm_weights(&self, set: &GlmTrainingSet, spec: &PenaltySpec) -> Vec<f64> {
        /// A column without a penalty factor takes all that it can of the fit, to twelve digits.
        const MIN_RELATIVE_FACTOR: f64 = 1e-12;
        let get_factor = |column: u32| spec.unscaled.l1[column as usize] + spec.unscaled.l2[column as usize];
        let max_factor = self
            .columns
            .iter()
            .map(|&column| get_factor(column))
            .fold(f64::MIN_POSITIVE, f64::max);
        let compute_weight = |&column: &u32| {
            let deviation = set.standard_deviations[column as usize];
            let scale = if spec.standardize && deviation > 0.0 {
                deviation
            } else {
                1.0
            };
            scale * (get_factor(column) / max_factor).max(MIN_RELATIVE_FACTOR).sqrt()
        };
        self.columns.iter().map(compute_weight).collect()
    }
}

/// For each of `columns`, the change of a predictor that counts as zero for a unit change of its coefficient.
pub(super) fn estimate_column_errors(source: &Source, set: &GlmTrainingSet, columns: &[u32]) -> Vec<f64> {
    let estimate_error = |&column: &u32| {
        let j = column as usize;
        let (scale, mean) = (set.mean_squares[j].sqrt(), source.shift[j] + set.means[j]);
        NULL_VECTOR_TOLERANCE * scale + INPUT_ROUNDING_FACTOR * source.input_epsilon * (scale + mean.abs())
    };
    columns.iter().map(estimate_error).collect()
}

/// The projection along a null space that minimizes `|weights * w|`.
struct Projector {
    weights: Vec<f64>,
    /// A basis of the weighted null space or of its orthogonal complement, whichever has fewer dimensions.
    basis: UpdatableQr,
    is_complement: bool,
}

impl Projector {
    fn new(space: &NullSpace, weights: Vec<f64>, runtime: &Runtime) -> Result<Self> {
        let (size, mut basis) = (weights.len(), UpdatableQr::default());
        let is_complement = 2 * space.vectors.len() > size;
        let mut push = |vector: Vec<f64>| {
            let scale = norm(vector.iter().copied()).recip();
            basis.push(basis.project(vector.iter().map(|entry| entry * scale).collect()));
            runtime.check_interrupt()
        };
        if is_complement {
            for j in (0..size).filter(|&j| space.vectors.iter().all(|vector| vector.position != j)) {
                let mut complement = vec![0.0; size];
                complement[j] = weights[j].recip();
                for vector in &space.vectors {
                    complement[vector.position] = -vector.entries[j] / weights[vector.position];
                }
                push(complement)?;
            }
        } else {
            for vector in &space.vectors {
                push(
                    weights
                        .iter()
                        .zip(&vector.entries)
                        .map(|(weight, entry)| weight * entry)
                        .collect(),
                )?;
            }
        }
        Ok(Self {
            weights,
            basis,
            is_complement,
        })
    }

    fn project(&self, coef: &[f64]) -> Vec<f64> {
        let mut projection = self.basis.project(
            coef.iter()
                .zip(&self.weights)
                .map(|(w, weight)| w * weight)
                .collect(),
        );
        if self.is_complement {
            projection.residual.fill(0.0);
            self.basis
                .add_q_product(&mut projection.residual, &projection.coordinates);
        }
        projection
            .residual
            .iter()
            .zip(&self.weights)
            .map(|(entry, weight)| entry / weight)
            .collect()
    }
}
