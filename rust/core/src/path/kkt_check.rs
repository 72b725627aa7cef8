//! The KKT check of solved points against the columns outside their working sets. All paths and all their pending points
//! share one pass over X (Qian et al., 2020).
//!
//! The pass computes the gradients of a few *reference points*, from the 16-bit copy of X if there is one. By the
//! Cauchy-Schwarz inequality, the gradient of a unit column changes by no more than the residual does. So if a point's
//! residual is within `radius` of a reference point's, or of the line between two, a column that is more than `radius`
//! plus the quantization error below its threshold there is below it at that point too. Only the remaining *unscreened*
//! columns need exact gradients. No column is ruled out by a prediction.

use std::borrow::Cow;

use super::objective::{Objective, PointBatch, Residuals};
use super::point::PathPoint;
use super::screening::{Candidate, ScreeningRule};
use crate::cost_model::path::select_unscreened_fraction;
use crate::design::Shape;
use crate::kernels::{IndexSet, Matrix, MatrixRef, dot, vectorize};
use crate::statistics::QuantizedFeatures;
use crate::tolerances::KKT_CHECK_ROUNDING_COUNT;
use crate::{Method, Result, Runtime};

/// The pending points of one path.
pub(super) struct KktRequest<'a, O: Objective> {
    pub objective: &'a O,
    pub screening: &'a ScreeningRule<'a>,
    pub points: &'a [PathPoint<O::Solution>],
    /// Whether no alpha follows them, so that a retry of the last point would have a check to itself.
    pub has_last_alpha: bool,
    /// The point whose gradient `screening` last recorded.
    pub previous_reference: Option<&'a ReferencePoint>,
}

/// A reference point that is kept for the next check.
pub(super) struct ReferencePoint {
    alpha: f64,
    /// One row for each task.
    residuals: Matrix,
    /// The error bound of its gradient.
    error: f64,
}

pub(super) struct KktResult {
    /// The violators of each point.
    pub violators: Vec<Vec<Candidate>>,
    /// The number of points before the first that has violators or is unfinished.
    pub valid_count: usize,
    /// `None` if the check needed no pass.
    pub pass: Option<PassResult>,
}

/// What a pass has found about the last point.
pub(super) struct PassResult {
    pub gradient_norms: Vec<f64>,
    pub reference: Option<ReferencePoint>,
}

/// How one request is checked.
struct Plan<'a> {
    /// The residuals of all points. If `None`, every point is a reference point and has exact gradients.
    residuals: Option<Residuals<'a>>,
    /// The index of each reference point, with the radius that covers the points next to it. The last point is one, unless
    /// the previous reference point serves in place of them all.
    references: Vec<(usize, f64)>,
    /// The columns that the previous reference point then leaves unscreened.
    unscreened: Vec<u32>,
}

/// Checks all `requests`, which are on the same X.
pub(super) fn check_kkt<O: Objective>(
    requests: &[KktRequest<O>],
    runtime: &Runtime,
) -> Result<Vec<KktResult>> {
    let quantized = requests
        .first()
        .and_then(|request| request.objective.quantized_features())
        .filter(|_| runtime.methods().select(Method::QuantizedScreening, true));
    let plans = runtime.map(requests, |request| {
        request.build_plan(quantized.is_some(), runtime)
    })?;
    let gradients = compute_reference_gradients(requests, &plans, quantized, runtime)?;
    let relative_error = quantized.map_or(0.0, |quantized| quantized.error_bound);
    let mut row_count = 0;
    let inputs = requests.iter().zip(plans).map(|(request, plan)| {
        let start = row_count;
        row_count += plan.references.len() * request.objective.task_count();
        (request, plan, start..row_count)
    });
    runtime.map(inputs, |(request, plan, rows)| {
        if rows.is_empty() {
            let exact = request.compute_exact_gradients(&plan, &plan.unscreened, runtime)?;
            return Ok(request.find_violators(&plan.unscreened, &exact));
        }
        let gradients = gradients.view().block(rows, 0..gradients.column_count());
        request.check_from_references(&plan, gradients, relative_error, runtime)
    })
}

/// The pass: negative gradients in all columns, with one row for each request, reference point and task.
fn compute_reference_gradients<O: Objective>(
    requests: &[KktRequest<O>],
    plans: &[Plan],
    quantized: Option<&QuantizedFeatures>,
    runtime: &Runtime,
) -> Result<Matrix> {
    let (mut batches, mut residual_rows) = (Vec::new(), Vec::new());
    for (request, plan) in requests
        .iter()
        .zip(plans)
        .filter(|pair| !pair.1.references.is_empty())
    {
        let indices = plan.references.iter().map(|reference| reference.0);
        batches.push(PointBatch {
            objective: request.objective,
            points: indices.clone().map(|index| &request.points[index]).collect(),
        });
        if let Some(residuals) = &plan.residuals {
            for rows in indices.map(|index| request.get_task_rows(residuals.values.view(), index)) {
                residual_rows.extend((0..rows.row_count()).map(|task| rows.row(task)));
            }
        }
    }
    match quantized {
        _ if batches.is_empty() => Ok(Matrix::default()),
        None => O::compute_negative_gradients(&batches, runtime),
        Some(quantized) => {
            runtime.methods().record(Method::QuantizedScreening);
            quantized.matrix.multiply_transposed(&residual_rows, runtime)
        }
    }
}

impl<'a, O: Objective> KktRequest<'a, O> {
    /// The rows of the point at `index`, in a matrix with one row for each point and task.
    fn get_task_rows<'m>(&self, matrix: MatrixRef<'m>, index: usize) -> MatrixRef<'m> {
        let task_count = self.objective.task_count();
        matrix.block(
            index * task_count..(index + 1) * task_count,
            0..matrix.column_count(),
        )
    }

    /// The shape of X, if reference points are to be used where they are `is_preferred`.
    fn select_reference_points(
        &self,
        is_preferred: impl Fn(Shape) -> bool,
        runtime: &Runtime,
    ) -> Option<Shape> {
        self.objective.shape().filter(|&shape| {
            let is_preferred = is_preferred(shape) && !shape.access_costs.has_implicit_zeros;
            runtime.methods().select(Method::ReferencePoints, is_preferred)
        })
    }

    fn build_plan(&self, needs_residuals: bool, runtime: &Runtime) -> Result<Plan<'a>> {
        let previous = self.previous_reference.filter(
            |previous| matches!(self.points, [point] if point.alpha == previous.alpha && !point.is_unfinished),
        );
        // On tall data, the residuals of all points would cost as much as the pass.
        let shape = self
            .select_reference_points(
                |shape| previous.is_some() || shape.column_count > shape.row_count,
                runtime,
            )
            .filter(|_| previous.is_some() || self.points.len() > 2);
        let mut plan = Plan {
            residuals: (needs_residuals || shape.is_some())
                .then(|| self.objective.compute_residuals(self.points, runtime))
                .transpose()?,
            references: (0..self.points.len()).map(|index| (index, 0.0)).collect(),
            unscreened: Vec::new(),
        };
        let (Some(shape), Some(Residuals { values, .. })) = (shape, &plan.residuals) else {
            return Ok(plan);
        };
        if let (Some(previous), Some((_, gradient_norms))) = (previous, self.screening.latest_gradient()) {
            let (point, from) = (&self.points[0], previous.residuals.view());
            let radius =
                compute_distance([values.view(), from, from], 0.0) + previous.error + point.gradient_rounding;
            plan.unscreened = self.find_unscreened_columns(gradient_norms, point, radius);
            if radius.is_finite() && !shape.is_full_read_cheaper(4 * plan.unscreened.len()) {
                plan.references.clear();
            }
        } else {
            let relative_slack = self
                .screening
                .estimate_relative_slack(select_unscreened_fraction(shape));
            plan.references = self.select_references(values.view(), relative_slack);
        }
        if plan.references.len() < self.points.len() {
            runtime.methods().record(Method::ReferencePoints);
        }
        Ok(plan)
    }

    /// As few reference points as leave each other point within `relative_slack * alpha` of the line between two of them.
    fn select_references(&self, residuals: MatrixRef, relative_slack: f64) -> Vec<(usize, f64)> {
        let (points, mut references) = (self.points, vec![(0, 0.0_f64)]);
        while let Some((first, first_radius)) = references
            .last_mut()
            .filter(|reference| reference.0 + 1 < points.len())
        {
            let first = *first;
            let compute_radius = |last: usize| {
                let (high, low) = (points[first].alpha, points[last].alpha);
                (first + 1..last).try_fold(0.0_f64, |radius, index| {
                    let fraction = (high - points[index].alpha) / (high - low);
                    let rounding = (KKT_CHECK_ROUNDING_COUNT + 1.0) * points[index].gradient_rounding;
                    let distance = compute_distance(
                        [index, first, last].map(|index| self.get_task_rows(residuals, index)),
                        fraction,
                    ) + rounding;
                    (distance <= relative_slack * low).then_some(radius.max(distance))
                })
            };
            // Each interval is half as long again as the one before.
            let ends = std::iter::successors(Some(2), |length| Some(length + length / 2))
                .map(|length| first + length);
            let ends = ends
                .take_while(|&last| last + 1 < points.len())
                .chain([points.len() - 1]);
            let (last, radius) = ends
                .map_while(|last| Some((last, compute_radius(last)?)))
                .last()
                .unwrap_or((first + 1, 0.0));
            *first_radius = first_radius.max(radius);
            references.push((last, radius));
        }
        references
    }

    /// The columns that may be violators at `point`, given a gradient that is within `radius` of its own.
    fn find_unscreened_columns(
        &self,
        gradient_norms: &[f64],
        point: &PathPoint<O::Solution>,
        radius: f64,
    ) -> Vec<u32> {
        if point.is_intermediate {
            return Vec::new();
        }
        let tolerance = point.kkt_tolerance.min(0.0) - radius;
        let candidates = self
            .screening
            .find_violators(gradient_norms, point.alpha, tolerance);
        candidates.into_iter().map(|candidate| candidate.column).collect()
    }

    /// `gradients` has one row for each reference point and task. They err by `relative_error` times the norm of the residual.
    fn check_from_references(
        &self,
        plan: &Plan,
        gradients: MatrixRef,
        relative_error: f64,
        runtime: &Runtime,
    ) -> Result<KktResult> {
        let (penalties, all_columns) = (
            self.screening.penalties(),
            IndexSet::all(gradients.column_count()),
        );
        let compute_error = |index: usize| {
            plan.residuals.as_ref().map_or(0.0, |residuals| {
                let rows = self.get_task_rows(residuals.values.view(), index);
                let squares = (0..rows.row_count()).map(|task| dot(rows.row(task), rows.row(task)));
                relative_error * squares.sum::<f64>().sqrt()
            })
        };
        let screen = |(position, &(index, radius)): (usize, &(usize, f64))| {
            let norms = self
                .objective
                .combine_tasks(self.get_task_rows(gradients, position), all_columns);
            let norms = penalties.combine_gradient_norms(norms);
            let columns =
                self.find_unscreened_columns(&norms, &self.points[index], radius + compute_error(index));
            Ok((norms, columns))
        };
        let (mut reference_norms, unscreened): (Vec<_>, Vec<_>) = runtime
            .map(plan.references.iter().enumerate(), screen)?
            .into_iter()
            .unzip();
        let mut unscreened = unscreened.concat();
        unscreened.sort_unstable();
        unscreened.dedup();
        let exact = if plan.references.len() == self.points.len() && relative_error == 0.0 {
            let gather =
                |norms: &Cow<[f64]>| unscreened.iter().map(|&column| norms[column as usize]).collect();
            reference_norms.iter().map(gather).collect()
        } else {
            self.compute_exact_gradients(plan, &unscreened, runtime)?
        };
        let last = self.points.len() - 1;
        let mut gradient_norms = reference_norms.pop().unwrap_or_default().into_owned();
        for (&column, &norm) in unscreened.iter().zip(&exact[last]) {
            gradient_norms[column as usize] = norm;
        }
        let mut result = self.find_violators(&unscreened, &exact);
        let mut reference = None;
        if self.has_last_alpha
            && result.valid_count == last
            && self.select_reference_points(|_| true, runtime).is_some()
        {
            let violators = &mut result.violators[last];
            violators.extend(self.screening.predict_next_violators(
                violators,
                &gradient_norms,
                self.points[last].alpha,
            ));
            reference = Some(ReferencePoint {
                alpha: self.points[last].alpha,
                residuals: match &plan.residuals {
                    Some(residuals) => Matrix::from_view(self.get_task_rows(residuals.values.view(), last))?,
                    None => {
                        self.objective
                            .compute_residuals(&self.points[last..], runtime)?
                            .values
                    }
                },
                error: compute_error(last) + self.points[last].gradient_rounding,
            });
        }
        Ok(KktResult {
            pass: Some(PassResult {
                gradient_norms,
                reference,
            }),
            ..result
        })
    }

    /// For each point, its gradient norms on the ascending `columns`, which consist of whole groups.
    fn compute_exact_gradients(
        &self,
        plan: &Plan,
        columns: &[u32],
        runtime: &Runtime,
    ) -> Result<Vec<Vec<f64>>> {
        let Some(Residuals { values, features }) = plan.residuals.as_ref().filter(|_| !columns.is_empty())
        else {
            return Ok(vec![Vec::new(); self.points.len()]);
        };
        let gradients = features.multiply_transposed(IndexSet::List(columns), values.view(), runtime)?;
        let groups = self.screening.penalties().select_groups(columns);
        let combine = |index: usize| {
            let rows = self.get_task_rows(gradients.view(), index);
            let norms = self.objective.combine_tasks(rows, IndexSet::List(columns));
            match &groups {
                Some(groups) => groups.broadcast_dual_norms(&norms),
                None => norms.into_owned(),
            }
        };
        Ok((0..self.points.len()).map(combine).collect())
    }

    /// `gradient_norms` has the values of each point on `columns`, which contain all violators.
    fn find_violators(&self, columns: &[u32], gradient_norms: &[Vec<f64>]) -> KktResult {
        let find = |(point, norms): (&PathPoint<O::Solution>, &Vec<f64>)| {
            self.screening
                .find_violators_among(columns, norms, point.alpha, point.kkt_tolerance)
        };
        let violators: Vec<_> = self.points.iter().zip(gradient_norms).map(find).collect();
        let valid_count = (self.points.iter().zip(&violators))
            .take_while(|(point, violators)| violators.is_empty() && !point.is_unfinished)
            .count();
        KktResult {
            violators,
            valid_count,
            pass: None,
        }
    }
}

/// The distance of `residuals` from the point a `fraction` of the way between two others. Each has one row for each task.
fn compute_distance([residuals, from, to]: [MatrixRef; 3], fraction: f64) -> f64 {
    let compute_squared_distance = |task: usize| {
        let differences: Vec<f64> = vectorize(
            #[inline(always)]
            || {
                let entries = residuals.row(task).iter().zip(from.row(task)).zip(to.row(task));
                entries
                    .map(|((r, from), to)| r - from - fraction * (to - from))
                    .collect()
            },
        );
        dot(&differences, &differences)
    };
    (0..residuals.row_count())
        .map(compute_squared_distance)
        .sum::<f64>()
        .sqrt()
}
