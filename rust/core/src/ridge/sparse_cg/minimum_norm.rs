//! A warm start for the minimum-norm least-squares solution, on columns of very different norms.
//!
//! That solution is the one with `D w` in the range of `G`. Conjugate gradients preserve that only if preconditioned by
//! `D`, which on indicators of rare and common levels takes many times the iterations that the diagonal `M` of `G` does.
//! So any solution `u` is found with `M`, and `g = D u` is then projected onto the range by conjugate gradients in the
//! null space:
//!
//! 1. Solving `G v = 0` with `M`, starting at `inv(M) g`, gives a null vector `v`, and `g - M v` is in the range. That
//!    component of `g` is added to `D w`.
//! 2. The component along `D` times a conjugate null direction is discarded.
//!
//! The null vectors of [`OneHotSets`] are known, and are projected out first. Each other kind of dependence takes about
//! one such step. However inexact the steps are, `D w` is a sum of vectors in the range, so the plain iteration can
//! continue from it.

use super::one_hot::OneHotSets;
use super::operator::{Iterate, NormalOperator};
use crate::cost_model::ridge::{MAX_PROJECTION_SOLVE_COUNT, estimate_projection_solve_budget};
use crate::design::Shape;
use crate::kernels::{axpy, dot};
use crate::linalg::{compute_scaled_max_norm, zip_in_place, zip2_in_place};
use crate::ridge::problem::TargetAlphaPair;
use crate::tolerances::ridge::{INNER_TOLERANCE_FRACTION, SINGULAR_SOLVE_TOLERANCE};
use crate::{Method, Result};

/// Moves newly started `iterates` close to their solutions within about `max_iteration_count` iterations, if the
/// method applies and is expected to be faster.
pub(super) fn warm_start_minimum_norm(
    operator: &NormalOperator,
    iterates: &mut [Iterate],
    max_iteration_count: usize,
) -> Result<()> {
    /// The second correction removes the error that [`SINGULAR_SOLVE_TOLERANCE`], or a negligible penalty, leaves in
    /// the first.
    const MAX_CORRECTION_COUNT: usize = 2;
    let (problem, methods) = (operator.problem, operator.problem.runtime.methods());
    if !iterates
        .iter()
        .all(|iterate| operator.requires_minimum_norm_iteration(iterate.pair.alpha))
    {
        return Ok(());
    }
    let norms = (0..problem.column_count()).map(|k| problem.scaled_norm(k));
    let (min_norm, max_norm) = (
        norms.clone().fold(f64::INFINITY, f64::min),
        norms.fold(0.0, f64::max),
    );
    let shape = Shape {
        row_count: problem.set.row_count,
        column_count: problem.column_count(),
        ..problem.set.require_rows()?.data.shape()
    };
    let budget = estimate_projection_solve_budget(shape, max_norm / min_norm);
    if !methods.select(Method::RidgeNullSpaceProjection, budget.is_some()) {
        return Ok(());
    }
    methods.record(Method::RidgeNullSpaceProjection);
    let limits = (budget.unwrap_or(MAX_PROJECTION_SOLVE_COUNT), max_iteration_count);
    for _ in 0..MAX_CORRECTION_COUNT {
        if iterates.iter().all(Iterate::is_optimal)
            || !apply_correction(operator, iterates, max_norm * max_norm, limits)?
        {
            break;
        }
    }
    Ok(())
}

/// Adds the minimum-norm solution for the residual of each of `outer` to its coefficients, unless that increases the
/// gradient. `max_diagonal_ratio` is the largest entry of `M` over `D`. Returns whether the projection converged.
fn apply_correction(
    operator: &NormalOperator,
    outer: &mut [Iterate],
    max_diagonal_ratio: f64,
    (max_solve_count, max_iteration_count): (usize, usize),
) -> Result<bool> {
    let mut inner = operator
        .problem
        .runtime
        .map(&*outer, |outer| start_inner_solve(operator, outer))?;
    let solve = |inner: &mut [Iterate]| {
        operator.iterate_while(inner, |iterate| {
            iterate.is_within_limits(max_iteration_count, SINGULAR_SOLVE_TOLERANCE)
        })?;
        Ok(inner.iter().all(|iterate| {
            iterate.has_converged() && iterate.null_space_error.coef_error < SINGULAR_SOLVE_TOLERANCE
        }))
    };
    if !solve(&mut inner)? {
        return Ok(false);
    }
    let one_hot_sets = OneHotSets::detect(operator, outer.iter().map(|iterate| iterate.pair.target));
    let mut projections: Vec<RangeProjection> = inner
        .iter()
        .map(|inner| RangeProjection::new(&inner.state.solution, operator, &one_hot_sets))
        .collect();
    let mut has_converged = false;
    for _ in 0..max_solve_count {
        for (inner, projection) in inner.iter_mut().zip(&projections) {
            let mut start = projection.remainder.clone();
            zip_in_place(&mut start, inner.state.inverse_preconditioner(), |g, inverse| {
                g * inverse
            });
            inner.state.solution = start;
            inner.null_space_error.reset();
            inner.iteration_count += 1;
        }
        operator.recompute_residuals(&mut inner, true)?;
        for (inner, outer) in inner.iter_mut().zip(&*outer) {
            inner.min_tolerance = (INNER_TOLERANCE_FRACTION * outer.tolerance / max_diagonal_ratio)
                .max(SINGULAR_SOLVE_TOLERANCE * inner.gradient_norm);
        }
        if !solve(&mut inner)? {
            return Ok(false);
        }
        has_converged = true;
        for ((projection, inner), outer) in projections.iter_mut().zip(&inner).zip(&*outer) {
            let error = projection.take_step(
                &inner.state.solution,
                outer.state.inverse_preconditioner(),
                operator,
                &one_hot_sets,
            );
            has_converged &= error <= outer.min_tolerance.max(outer.tolerance);
        }
        if has_converged {
            break;
        }
    }
    // The inner iterations are reused to evaluate the corrected coefficients.
    for ((inner, projection), outer) in inner.iter_mut().zip(&projections).zip(&*outer) {
        inner.pair = outer.pair;
        inner.state.solution.copy_from_slice(&outer.state.solution);
        zip2_in_place(
            &mut inner.state.solution,
            &projection.range_component,
            outer.state.inverse_preconditioner(),
            |w, g, inverse| w + g * inverse,
        );
    }
    operator.recompute_residuals(&mut inner, false)?;
    for (inner, outer) in inner.into_iter().zip(outer) {
        outer.iteration_count = inner.iteration_count;
        if inner.gradient_norm < outer.gradient_norm {
            (outer.state.solution, outer.state.residual) = (inner.state.solution, inner.state.residual);
            operator.restart(outer)?;
        }
    }
    Ok(has_converged)
}

/// An iteration on `G u = r` that is preconditioned by `M`, where `r` is the residual of `outer`.
fn start_inner_solve(operator: &NormalOperator, outer: &Iterate) -> Result<Iterate> {
    let pair = TargetAlphaPair {
        alpha: 0.0,
        ..outer.pair
    };
    let mut inner = operator.start_with(pair, operator.build_inverse_preconditioner(1.0, 0.0), None)?;
    inner.state.residual.copy_from_slice(&outer.state.residual);
    operator.restart(&mut inner)?;
    let min_tolerance = outer
        .min_tolerance
        .max(INNER_TOLERANCE_FRACTION * outer.tolerance)
        .max(SINGULAR_SOLVE_TOLERANCE * inner.gradient_norm);
    Ok(Iterate {
        tolerance: 0.0,
        min_tolerance,
        iteration_count: outer.iteration_count,
        ..inner
    })
}

/// The projection of one `g` onto the range of `G`. Its residual is deflated between steps and its preconditioner is an
/// inexact solve, so the linear recurrence of `CgState` does not apply.
struct RangeProjection {
    /// The part of `g` that is neither accepted nor discarded yet.
    remainder: Vec<f64>,
    range_component: Vec<f64>,
    null_direction: Vec<f64>,
    /// `v' M v` of the last step.
    previous_square: f64,
}

impl RangeProjection {
    fn new(solution: &[f64], operator: &NormalOperator, one_hot_sets: &OneHotSets) -> Self {
        let (mut remainder, zeros) = (solution.to_vec(), vec![0.0; solution.len()]);
        zip_in_place(&mut remainder, &operator.l2, |u, l2| u * l2);
        one_hot_sets.project_gradient(&mut remainder);
        Self {
            remainder,
            range_component: zeros.clone(),
            null_direction: zeros,
            previous_square: 0.0,
        }
    }

    /// Steps 1 and 2, given the null vector `v`. Returns the norm of the remainder between them, as coefficients of
    /// columns of unit norm.
    fn take_step(
        &mut self,
        null_vector: &[f64],
        inverse_l2: &[f64],
        operator: &NormalOperator,
        one_hot_sets: &OneHotSets,
    ) -> f64 {
        axpy(&mut self.range_component, 1.0, &self.remainder);
        zip2_in_place(&mut self.remainder, null_vector, &operator.norms, |_, v, norm| {
            v * norm * norm
        });
        axpy(&mut self.range_component, -1.0, &self.remainder);
        let mut scratch = self.remainder.clone();
        zip_in_place(&mut scratch, inverse_l2, |g, inverse| g * inverse);
        let error = compute_scaled_max_norm(&scratch, &operator.norms);

        let square = dot(null_vector, &self.remainder);
        let beta = if self.previous_square > 0.0 {
            square / self.previous_square
        } else {
            0.0
        };
        zip_in_place(&mut self.null_direction, null_vector, |old, v| v + beta * old);
        one_hot_sets.project_direction(&mut self.null_direction);
        zip2_in_place(
            &mut scratch,
            &self.null_direction,
            &operator.l2,
            |_, direction, l2| direction * l2,
        );
        let step_size = dot(&self.null_direction, &self.remainder) / dot(&self.null_direction, &scratch);
        if step_size.is_finite() {
            axpy(&mut self.remainder, -step_size, &scratch);
        }
        self.previous_square = square;
        error
    }
}
