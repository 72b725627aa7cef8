//! Starting points from smaller problems, for a path on all columns: a sample of the rows, or the row space of X.

use super::iteration::GlmPoint;
use super::newton::{NewtonResult, NewtonTask, solve_tasks};
use super::newton_cg::CgContext;
use super::row_space::RowSpace;
use super::source::Source;
use super::termination::StoppingRule;
use crate::cost_model::large_glm::{compute_max_batch_size, prefers_row_space};
use crate::cost_model::path::MIN_ITERATIONS_FOR_UNCOUNTED_WORK;
use crate::tolerances::glm::WARM_START_TOLERANCE;
use crate::{Method, Result, Runtime};

/// Replaces the start of `task` by its solution on a sample of the rows, whose Hessian then serves the first steps, if that
/// is faster. `task` has one alpha, and starts from the null model.
pub(super) fn start_from_sample(source: &Source, task: &mut NewtonTask, runtime: &Runtime) -> Result<()> {
    /// A sample that needs more steps is nearly separated, and says little about all rows.
    const MAX_ITERATION_COUNT: usize = 10;
    let stride = source.shape.select_sample_stride();
    if source.shape.is_external
        || !runtime.methods().select(Method::GlmRowSample, stride > 1)
        || CgContext::select(source, task.objective, task.alphas, runtime).is_some()
    {
        return Ok(());
    }
    runtime.methods().record(Method::GlmRowSample);
    let max_iterations = MAX_ITERATION_COUNT.min(task.rule.max_iterations);
    let sample_task = NewtonTask {
        rule: StoppingRule {
            max_iterations,
            ..task.rule.relax(WARM_START_TOLERANCE)
        },
        reports_progress: false,
        ..task.clone()
    };
    let NewtonResult { mut points, system } =
        solve_tasks(source, vec![sample_task], stride.max(2), runtime)?.remove(0);
    if let Some(point) = points
        .pop()
        .filter(|point| point.iteration_count < max_iterations && point.violation.is_finite())
    {
        task.start = point.coef.select(&task.objective.columns);
        // A sample has too few rows of the rare levels of a categorical column for its Hessian to serve.
        task.system = system.filter(|_| source.shape.is_dense());
    }
    Ok(())
}

/// Solves `task`, which starts from the null model, from its solutions in the [row space](super::row_space). `None` if that
/// does not apply, or is slower.
pub(super) fn solve_from_row_space(
    source: &Source,
    task: &NewtonTask,
    runtime: &Runtime,
) -> Result<Option<Vec<GlmPoint>>> {
    let (alphas, rule) = (task.alphas, task.rule);
    let is_applicable = source.shape.is_dense()
        && source.shape.row_count < source.shape.feature_count
        && alphas.iter().all(|&alpha| alpha > 0.0)
        && rule.max_iterations >= MIN_ITERATIONS_FOR_UNCOUNTED_WORK;
    if !is_applicable
        || !runtime
            .methods()
            .select(Method::GlmRowSpace, prefers_row_space(source.shape, alphas.len()))
    {
        return Ok(None);
    }
    let Some(row_space) = RowSpace::new(source, task.objective, runtime)? else {
        return Ok(None);
    };
    runtime.methods().record(Method::GlmRowSpace);
    let row_space_task = NewtonTask {
        // The margin lets most solutions meet their target on the columns of X without a further step.
        rule: StoppingRule {
            tolerance: 0.1 * rule.tolerance,
            ..rule
        },
        reports_progress: false,
        ..task.clone()
    };
    let solutions = row_space.solve(row_space_task, runtime)?;
    let (chunk_size, mut points) = (
        compute_max_batch_size(source.shape, source.set_weights.len()),
        Vec::new(),
    );
    for (solutions, alphas) in solutions.chunks(chunk_size).zip(alphas.chunks(chunk_size)) {
        let vectors: Vec<&[f64]> = solutions.iter().map(|solution| &solution.0[..]).collect();
        let starts = row_space
            .expand(&vectors, runtime)?
            .into_iter()
            .zip(alphas.chunks(1));
        let tasks = starts
            .map(|(start, alphas)| NewtonTask {
                alphas,
                start,
                system: None,
                ..*task
            })
            .collect();
        for (result, (_, iteration_count)) in
            solve_tasks(source, tasks, 1, runtime)?.into_iter().zip(solutions)
        {
            points.extend(result.points.into_iter().map(|point| GlmPoint {
                iteration_count: rule.max_iterations.min(point.iteration_count + iteration_count),
                ..point
            }));
        }
    }
    Ok(Some(points))
}
