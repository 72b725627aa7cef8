//! Separation: the lack of a finite optimum (Albert and Anderson, 1984).
//!
//! Let `a_i' d` be the change of a [margin](super::family::Margin) along a direction `d` of the unpenalized coefficients.
//! The *recession cone* holds the directions that no bound blocks, with all `a_i' d >= 0` and no change of a fixed margin.
//! There is separation if and only if one of them increases a margin. That depends only on the rows, and is decided by:
//!
//! 1. **A certificate from the fit.** The negative gradient of the loss is `g = sum_i lambda_i a_i` with residuals
//!    `lambda_i > 0`, which bound the curvatures. So in the cone `d' H d <= sum_i lambda_i (a_i' d)^2 <= max_i (a_i' d) g' d`.
//!    If the least eigenvalue of the Hessian `H` is large compared with the KKT violation, only `d = 0` meets that.
//! 2. **A projection.** With `c = sum_i a_i`, a direction of the cone increases a margin if and only if `c' d > 0`, so there
//!    is one if and only if the [projection](super::cone) of `c` on the cone is not zero. Each pass adds a random sample of
//!    the constraints that the projection so far violates (Clarkson, 1995).
//!
//! Where the projection would cost too much, only the directions in which the fit itself diverged are tested.

use super::coefficients::collect_sorted_columns;
use super::cone::{ConeConstraint, ConeProjection};
use super::dependence::estimate_column_errors;
use super::iteration::GlmPoint;
use super::request::MarginSums;
use super::source::{ModelQuery, Source};
use super::training_set::GlmTrainingSet;
use crate::cost_model::glm::is_cone_projection_feasible;
use crate::linalg::{CholeskyFactor, build_matrix};
use crate::penalty::ColumnPenalties;
use crate::tolerances::PIVOT_ROUNDING;
use crate::tolerances::glm::{DIVERGENCE_VIOLATION, MIN_DIVERGING_ENTRY, RECESSION_TOLERANCE};
use crate::{Result, Runtime, Status};

/// The causes of an optimum that is not finite. Both lists are empty if a training set has only zero counts.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Separation {
    /// The ascending columns whose coefficients diverge.
    pub columns: Vec<u32>,
    /// The ascending classes that have no weight in some training set.
    pub classes: Vec<u32>,
}

impl Separation {
    pub(super) fn merge(self, other: Self) -> Self {
        Self {
            columns: collect_sorted_columns(self.columns.into_iter().chain(other.columns)),
            classes: collect_sorted_columns(self.classes.into_iter().chain(other.classes)),
        }
    }
}

/// The separation on `set` under `penalties` times `alpha`, or any positive multiple. `points` are the fits there. With
/// separation they have no optimum to be near, so a small violation is all that their status requires.
pub(super) fn find_separation(
    source: &Source,
    (set, penalties): (&GlmTrainingSet, ColumnPenalties),
    (alpha, points): (f64, &mut [GlmPoint]),
    runtime: &Runtime,
) -> Result<Option<Separation>> {
    let means = set.training.compute_target_means();
    let classes: Vec<u32> = (0..source.family.class_count() as u32)
        .filter(|&class| means[class as usize] == 0.0)
        .collect();
    let separation = if source.has_intercept
        && (!classes.is_empty() || source.family.check_target_means(&means).is_err())
    {
        Separation {
            columns: Vec::new(),
            classes,
        }
    } else {
        let Some(cone) = RecessionCone::new(source, set, penalties, alpha) else {
            return Ok(None);
        };
        let Some(direction) = cone.find_separating_direction(points, runtime)? else {
            return Ok(None);
        };
        Separation {
            columns: cone.list_diverging_columns(&direction),
            classes: Vec::new(),
        }
    };
    for point in points {
        if point.status == Status::IllConditioned || point.violation <= DIVERGENCE_VIOLATION {
            point.status = Status::Certified;
        }
    }
    Ok(Some(separation))
}

/// A coefficient that may diverge, on a column with a mean square of 1.
struct Variable {
    /// Its index in a coefficient vector on the columns of the cone.
    index: usize,
    /// For a softmax, the index of the first class's coefficient, which it is measured from. That removes the shifts.
    reference_index: Option<usize>,
    /// The position of its column; `None` for an intercept.
    position: Option<usize>,
    scale: f64,
    /// The sign that a bound requires of a direction, or 0.
    sign: f64,
}

/// A *direction* has one entry for each variable.
struct RecessionCone<'a> {
    source: &'a Source<'a>,
    set: &'a GlmTrainingSet,
    penalties: ColumnPenalties<'a>,
    /// The ascending columns without a penalty that lack at least one bound.
    columns: Vec<u32>,
    variables: Vec<Variable>,
}

impl<'a> RecessionCone<'a> {
    /// `None` if only intercepts could diverge.
    fn new(
        source: &'a Source<'a>,
        set: &'a GlmTrainingSet,
        penalties: ColumnPenalties<'a>,
        alpha: f64,
    ) -> Option<Self> {
        let may_diverge = |&column: &u32| {
            let term = penalties.get_term(column as usize);
            (alpha == 0.0 || !term.is_penalized())
                && (term.is_unbounded(1.0) || term.is_unbounded(-1.0))
                && set.mean_squares[column as usize] > 0.0
        };
        let columns: Vec<u32> = (0..set.means.len() as u32).filter(may_diverge).collect();
        if columns.is_empty() || !source.family.may_separate() {
            return None;
        }
        let (predictor_count, column_count) = (source.shape.predictor_count, columns.len());
        let (is_softmax, first_intercept) = (predictor_count > 1, predictor_count * column_count);
        let mut variables = Vec::new();
        for l in usize::from(is_softmax)..predictor_count {
            for (position, j) in columns.iter().map(|&column| column as usize).enumerate() {
                let term = penalties.get_term(j);
                // A shift of all classes takes any direction of a softmax to the side that has no bound.
                let sign = f64::from(term.is_unbounded(1.0)) - f64::from(term.is_unbounded(-1.0));
                variables.push(Variable {
                    index: l * column_count + position,
                    reference_index: is_softmax.then_some(position),
                    position: Some(position),
                    scale: set.mean_squares[j].sqrt().hypot(set.means[j]),
                    sign: if is_softmax { 0.0 } else { sign },
                });
            }
            variables.extend(source.has_intercept.then_some(Variable {
                index: first_intercept + l,
                reference_index: is_softmax.then_some(first_intercept),
                position: None,
                scale: 1.0,
                sign: 0.0,
            }));
        }
        Some(Self {
            source,
            set,
            penalties,
            columns,
            variables,
        })
    }

    /// A direction of the cone that increases a margin, given the fits along a path.
    fn find_separating_direction(&self, points: &[GlmPoint], runtime: &Runtime) -> Result<Option<Vec<f64>>> {
        let point = &points[points.len() - 1];
        let bound_count = self
            .variables
            .iter()
            .filter(|variable| variable.sign != 0.0)
            .count();
        if is_cone_projection_feasible(self.source.shape, self.variables.len(), bound_count) {
            if self.has_certificate(point, runtime)? {
                return Ok(None);
            }
            return self.project_margin_gradient(point, runtime);
        }
        let step = points.iter().find_map(|point| point.diverging_step.as_ref());
        for candidate in step.into_iter().chain([&point.coef]) {
            let direction = self.convert_coefficients(&candidate.select(&self.columns));
            if self.is_separating(&direction, &self.evaluate_margins(&direction, 0, runtime)?) {
                return Ok(Some(direction));
            }
        }
        Ok(None)
    }

    /// Test 1. The Hessian of a sample of the rows is a lower bound, and usually suffices.
    fn has_certificate(&self, point: &GlmPoint, runtime: &Runtime) -> Result<bool> {
        let (set, shape, size) = (self.set, self.source.shape, self.variables.len());
        if point.status == Status::Unconverged || size > shape.row_count * shape.predictor_count {
            return Ok(false);
        }
        let gradient_scale = set
            .compute_null_gradient_norm(self.penalties)
            .max(point.kkt_tolerance);
        let violation = point.kkt_tolerance.max(point.violation * gradient_scale);
        // For a direction of unit length. Mean squares of 1 bound the values of a row by its weight.
        let max_slope = shape.predictor_count as f64 * (2.0 * size as f64).sqrt() * violation;
        let max_change =
            (2.0 * (self.columns.len() + 1) as f64 * set.training.weight / set.training.min_weight).sqrt();

        let columns = collect_sorted_columns(point.coef.columns.iter().chain(&self.columns).copied());
        let query = ModelQuery {
            set_index: set.index,
            columns: &columns,
            coef: &point.coef.select(&columns),
            hessian: None,
        };
        // A sample misses the rare levels of a categorical column.
        let stride = if shape.is_dense() {
            shape.select_sample_stride()
        } else {
            1
        };
        let hessian = self
            .source
            .evaluate_partial_hessian(query, &self.columns, stride, runtime)?;
        let shifted = build_matrix(size, size, |i, j| {
            let (left, right) = (&self.variables[i], &self.variables[j]);
            let entry = hessian[left.index][right.index] / left.scale / right.scale;
            if i == j {
                entry * (1.0 - PIVOT_ROUNDING) - max_change * max_slope
            } else {
                entry
            }
        })?;
        Ok(shifted.is_finite() && CholeskyFactor::factorize(shifted, runtime)?.is_some())
    }

    /// Test 2. The first constraints are those that the coefficients of `point` violate.
    fn project_margin_gradient(&self, point: &GlmPoint, runtime: &Runtime) -> Result<Option<Vec<f64>>> {
        /// Half of all random samples of twice the dimension leave no direction (Wendel, 1962), and most larger ones.
        const SAMPLE_SIZE_FACTOR: usize = 3;
        const MIN_SAMPLE_SIZE: usize = 64;
        /// Older constraints seldom become active again.
        const KEPT_SAMPLE_COUNT: usize = 3;
        /// The passes grow with the logarithm of the number of rows, and stay far below this.
        const MAX_PASS_COUNT: usize = 100;
        let sample_size = MIN_SAMPLE_SIZE.max(SAMPLE_SIZE_FACTOR * self.variables.len());
        let mut direction = self.convert_coefficients(&point.coef.select(&self.columns));
        let mut margins = self.evaluate_margins(&direction, sample_size, runtime)?;
        if margins.max_violation == 0.0 && self.is_separating(&direction, &margins) {
            return Ok(Some(direction));
        }
        let error_factors = self.compute_error_factors();
        let signs: Vec<f64> = self.variables.iter().map(|variable| variable.sign).collect();
        let mut projection =
            ConeProjection::new(self.convert_gradient(&margins.gradient), &signs, &error_factors);
        let mut constraints = Vec::new();
        for pass_index in 0..MAX_PASS_COUNT {
            let sample = margins.constraints.iter();
            constraints.splice(
                0..0,
                sample.map(|margin| {
                    ConeConstraint::new(&self.convert_gradient(&margin.gradient), margin.is_fixed)
                }),
            );
            constraints.truncate(KEPT_SAMPLE_COUNT * sample_size);
            let has_moved = projection.enforce_constraints(&constraints, runtime)?;
            if !has_moved && pass_index > 0 {
                break;
            }
            let Some(projected) = projection.point() else {
                return Ok(None);
            };
            direction = projected.to_vec();
            margins = self.evaluate_margins(&direction, sample_size, runtime)?;
        }
        Ok(self.is_separating(&direction, &margins).then_some(direction))
    }

    /// The factor by which subtracting its column's shift amplifies the rounding error of each variable's input values.
    fn compute_error_factors(&self) -> Vec<f64> {
        let compute_factor = |variable: &Variable| {
            let shift = variable
                .position
                .map_or(0.0, |position| self.source.shift[self.columns[position] as usize]);
            1.0 + shift.abs() / variable.scale
        };
        self.variables.iter().map(compute_factor).collect()
    }

    fn evaluate_margins(
        &self,
        direction: &[f64],
        sample_size: usize,
        runtime: &Runtime,
    ) -> Result<MarginSums> {
        let mut coef = vec![0.0; self.source.shape.predictor_count * (self.columns.len() + 1)];
        for (variable, entry) in self.variables.iter().zip(direction) {
            coef[variable.index] = entry / variable.scale;
        }
        let query = ModelQuery {
            set_index: self.set.index,
            columns: &self.columns,
            coef: &coef,
            hessian: None,
        };
        self.source.evaluate_margins(query, sample_size, runtime)
    }

    /// Whether `direction`, which has these `margins`, is in the cone and increases a margin by more than a null vector would.
    fn is_separating(&self, direction: &[f64], margins: &MarginSums) -> bool {
        let errors = estimate_column_errors(self.source, self.set, &self.columns);
        let terms = self.variables.iter().zip(direction);
        let max_null_change: f64 = terms
            .filter_map(|(variable, entry)| Some(errors[variable.position?] * entry.abs() / variable.scale))
            .sum();
        margins.max_increase > max_null_change
            && margins.max_violation <= RECESSION_TOLERANCE * margins.max_increase
    }

    /// The direction of a coefficient vector, without the entries that a bound blocks.
    fn convert_coefficients(&self, coef: &[f64]) -> Vec<f64> {
        let convert = |variable: &Variable| {
            let entry = coef[variable.index] - variable.reference_index.map_or(0.0, |index| coef[index]);
            if entry * variable.sign < 0.0 {
                0.0
            } else {
                entry * variable.scale
            }
        };
        self.variables.iter().map(convert).collect()
    }

    /// The gradient in the variables, from that in the coefficients.
    fn convert_gradient(&self, gradient: &[f64]) -> Vec<f64> {
        self.variables
            .iter()
            .map(|variable| gradient[variable.index] / variable.scale)
            .collect()
    }

    fn list_diverging_columns(&self, direction: &[f64]) -> Vec<u32> {
        let terms = self.variables.iter().zip(direction);
        let entries =
            terms.filter_map(|(variable, entry)| Some((self.columns[variable.position?], entry.abs())));
        let min_size = MIN_DIVERGING_ENTRY * entries.clone().fold(0.0, |max, entry| entry.1.max(max));
        collect_sorted_columns(entries.filter(|entry| entry.1 > min_size).map(|entry| entry.0))
    }
}
