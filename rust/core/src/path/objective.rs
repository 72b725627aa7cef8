//! What the path driver needs of a loss: solutions on a working set, and gradients over all columns.
//!
//! The negative gradient of each task must have the form `X'(v r)`, for centered X, normalized weights `v` and a
//! generalized residual `r`, as it does for every GLM. A *task* is a target of a multi-task fit, or a linear predictor.

use std::borrow::Cow;

use super::point::PathPoint;
use super::state::{BatchLimits, PathState};
use crate::design::Shape;
use crate::kernels::{IndexSet, Matrix, MatrixRef};
use crate::statistics::{CenteredFeatures, QuantizedFeatures};
use crate::{Result, Runtime};

/// Some solved points of one path.
pub(crate) struct PointBatch<'a, O: Objective> {
    pub objective: &'a O,
    pub points: Vec<&'a PathPoint<O::Solution>>,
}

/// Residuals, and the features whose products with them are the negative gradients.
pub(crate) struct Residuals<'a> {
    /// `sqrt(v) r`, with one row for each point and task.
    pub values: Matrix,
    pub features: CenteredFeatures<'a>,
}

/// The loss of one path, with its working set. The steps are those of the [driver](super::driver).
pub(crate) trait Objective: Sized + Send + Sync {
    type Solution: Default + Send + Sync;

    fn task_count(&self) -> usize;

    /// The shape of X, or `None` if its rows are not in memory.
    fn shape(&self) -> Option<Shape>;

    /// Step 1: how large the next batch may be. It is called only while columns are screened.
    fn select_batch_limits(&self, state: &PathState<Self::Solution>, runtime: &Runtime) -> BatchLimits;

    /// Step 1: inserts `new_columns` and the supports of the starting points, and may evict columns that the pending points
    /// do not need. The screening rule of `state` must be told of both.
    fn update_working_set(
        &mut self,
        state: &mut PathState<Self::Solution>,
        new_columns: Vec<u32>,
        runtime: &Runtime,
    ) -> Result<()>;

    /// Step 2: solves the pending points of each path. It may drop those after any point, and must drop those after an
    /// unfinished one. It reports the progress of a path that screens no columns, which has a single batch.
    fn solve_batches(
        paths: &mut [(&mut Self, &mut PathState<Self::Solution>)],
        runtime: &Runtime,
    ) -> Result<()>;

    /// Step 3: the negative gradients in all columns from one pass over X, with one row for each batch, point and task.
    fn compute_negative_gradients(batches: &[PointBatch<Self>], runtime: &Runtime) -> Result<Matrix>;

    /// Step 3: for each of `columns`, the value that screening compares with its threshold, from one row for each task.
    fn combine_tasks<'g>(&self, negative_gradients: MatrixRef<'g>, columns: IndexSet) -> Cow<'g, [f64]>;

    /// Step 3: the residuals of `points`, which must be pending. It requires rows in memory.
    fn compute_residuals(
        &self,
        points: &[PathPoint<Self::Solution>],
        runtime: &Runtime,
    ) -> Result<Residuals<'_>>;

    /// Step 3: the 16-bit copy of the centered features, if there is one. The paths of one check have the same.
    fn quantized_features(&self) -> Option<&QuantizedFeatures>;

    /// Step 4: receives the `gradient_norms` of the last pending point, in all columns.
    fn observe_gradient(
        &mut self,
        _state: &PathState<Self::Solution>,
        _gradient_norms: &[f64],
        _runtime: &Runtime,
    ) {
    }

    /// Step 4: marks a solution that is accepted without having passed its check.
    fn mark_unconverged(solution: &mut Self::Solution);
}
