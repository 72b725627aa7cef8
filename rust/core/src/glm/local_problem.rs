//! The rows of one training set with other features, such as a contiguous copy of a working set.
//!
//! Its passes read only those features, from cache if they are few, and do not wait for those of other training sets.

use super::iteration::GlmPoint;
use super::newton::{NewtonTask, solve_tasks};
use super::objective::GlmObjective;
use super::packed_columns::PackedColumns;
use super::rows::Partition;
use super::source::{EvaluatedModel, Source};
use super::training_set::GlmTrainingSet;
use crate::cost_model::glm::PassShape;
use crate::cost_model::large_glm::prefers_packed_columns;
use crate::design::FeatureMatrix;
use crate::penalty::ScalarPenalty;
use crate::{Method, Result, Runtime};

/// Features, with their statistics on a training set and their penalty, as in [`GlmTrainingSet`] and [`GlmObjective`].
pub(super) struct LocalFeatures<'a> {
    pub x: FeatureMatrix<'a>,
    pub shift: Vec<f64>,
    pub means: Vec<f64>,
    pub mean_squares: Vec<f64>,
    pub unit_terms: Vec<ScalarPenalty>,
}

/// Solves `task` with `features` in place of the columns of its objective. The start and the points refer to their positions.
pub(super) fn solve_on_features(
    (source, partition): (&Source, &Partition),
    task: NewtonTask,
    features: LocalFeatures,
    runtime: &Runtime,
) -> Result<Vec<GlmPoint>> {
    let source = Source {
        shape: PassShape {
            feature_count: features.shift.len(),
            storage: features.x.design().shape().into(),
            ..source.shape
        },
        evaluator: Box::new(partition.replace_features(features.x)?),
        family: source.spec.build(),
        shift: features.shift,
        set_weights: source.set_weights.clone(),
        ..*source
    };
    let original = task.objective.set;
    let set = GlmTrainingSet {
        training: original.training.clone(),
        test: original.test.clone(),
        means: features.means,
        mean_squares: features.mean_squares,
        standard_deviations: Vec::new(),
        null_model: EvaluatedModel {
            coef: original.null_model.coef.clone(),
            negative_gradient: Vec::new(),
            ..original.null_model
        },
        ..*original
    };
    let objective = task.objective.replace_features(&set, features.unit_terms);
    Ok(solve_tasks(
        &source,
        vec![NewtonTask {
            objective: &objective,
            ..task
        }],
        1,
        runtime,
    )?
    .remove(0)
    .points)
}

/// The points of each of `tasks`. They share their passes over X, unless each has a copy of its columns.
pub(super) fn solve_on_working_sets(
    source: &Source,
    tasks: Vec<NewtonTask>,
    runtime: &Runtime,
) -> Result<Vec<Vec<GlmPoint>>> {
    let is_subset =
        |task: &NewtonTask| (1..source.shape.feature_count).contains(&task.objective.columns.len());
    if let Some(partition) = source
        .evaluator
        .as_partition()
        .filter(|_| tasks.iter().all(is_subset))
    {
        let estimate_bytes = |task: &NewtonTask| {
            PackedColumns::estimate_bytes(partition.x(), &task.objective.columns, runtime)
        };
        let is_preferred = prefers_packed_columns(
            partition.x().shape(),
            tasks.iter().map(estimate_bytes).sum::<Result<_>>()?,
        );
        if runtime.methods().select(Method::GlmPackedColumns, is_preferred) {
            runtime.methods().record(Method::GlmPackedColumns);
            return runtime.map(tasks, |task| {
                solve_on_packed_columns((source, partition), task, runtime)
            });
        }
    }
    Ok(solve_tasks(source, tasks, 1, runtime)?
        .into_iter()
        .map(|result| result.points)
        .collect())
}

/// Solves `task` on a contiguous copy of its columns.
fn solve_on_packed_columns(
    (source, partition): (&Source, &Partition),
    task: NewtonTask,
    runtime: &Runtime,
) -> Result<Vec<GlmPoint>> {
    let GlmObjective {
        set,
        columns,
        unit_terms,
        ..
    } = task.objective;
    let (packed, shift) = PackedColumns::new(partition.x(), columns, &source.shift, runtime)?;
    let gather = |values: &[f64]| columns.iter().map(|&column| values[column as usize]).collect();
    let features = LocalFeatures {
        x: packed.view(runtime)?,
        shift,
        means: gather(&set.means),
        mean_squares: gather(&set.mean_squares),
        unit_terms: unit_terms.clone(),
    };
    let mut points = solve_on_features((source, partition), task, features, runtime)?;
    for point in &mut points {
        for coefficients in [&mut point.coef].into_iter().chain(&mut point.diverging_step) {
            for column in &mut coefficients.columns {
                *column = columns[*column as usize];
            }
        }
    }
    Ok(points)
}
