//! The conjugate gradient method for `A x = b`, with a preconditioner `M` (Hestenes and Stiefel, 1952).
//!
//! ```text
//! t = r' inv(M) r / p' A p,    x += t p,    r -= t A p,    p = inv(M) r + beta p,
//! ```
//!
//! where `beta` is the ratio of the new `r' inv(M) r` to the old. The invariant is `r = b - A x`, up to accumulated
//! rounding. The caller supplies each `A p` and decides when to stop, so that several systems can share a pass over `A`.
//! Vectors are processed in chunks of a fixed length, so results do not depend on the thread count.

use std::ops::Range;

use super::{compute_weighted_square, zip_in_place, zip2_in_place};
use crate::kernels::{axpy, dot, split_range};
use crate::{Result, Runtime};

/// The entries of each vector that one parallel task updates. The chunks of all vectors fit in cache together.
const CHUNK_LENGTH: usize = 1 << 13;

/// The state of the method for one linear system.
pub(crate) struct CgState {
    /// `x`. A change to it or to `residual` must be followed by [`Self::restart`].
    pub solution: Vec<f64>,
    pub residual: Vec<f64>,
    direction: Vec<f64>,
    /// The diagonal of `inv(M)`. An unknown whose entry is 0 never changes.
    inverse_preconditioner: Vec<f64>,
    /// `r' inv(M) r`, and its value when the direction was last updated.
    residual_square: f64,
    previous_residual_square: f64,
}

impl CgState {
    /// Starts from `solution`, whose `residual` is given.
    pub fn new(
        solution: Vec<f64>,
        residual: Vec<f64>,
        inverse_preconditioner: Vec<f64>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let mut state = Self {
            direction: vec![0.0; solution.len()],
            solution,
            residual,
            inverse_preconditioner,
            residual_square: 0.0,
            previous_residual_square: 0.0,
        };
        state.restart(runtime)?;
        Ok(state)
    }

    /// Starts from zero, for a preconditioner that is not diagonal. The caller applies it, and calls
    /// [`Self::update_direction_from`] before each step.
    pub fn with_external_preconditioner(right_side: Vec<f64>) -> Self {
        let len = right_side.len();
        Self {
            solution: vec![0.0; len],
            residual: right_side,
            direction: vec![0.0; len],
            inverse_preconditioner: vec![0.0; len],
            residual_square: 0.0,
            previous_residual_square: f64::INFINITY,
        }
    }

    pub fn direction(&self) -> &[f64] {
        &self.direction
    }

    pub fn inverse_preconditioner(&self) -> &[f64] {
        &self.inverse_preconditioner
    }

    /// `r' inv(M) r`.
    pub fn residual_square(&self) -> f64 {
        self.residual_square
    }

    /// Sets the direction to the preconditioned residual.
    pub fn restart(&mut self, runtime: &Runtime) -> Result<()> {
        let (residual, inverse) = (&self.residual, &self.inverse_preconditioner);
        self.residual_square = sum_over_chunks(&mut self.direction, runtime, |range, direction| {
            let (residual, inverse) = (&residual[range.clone()], &inverse[range]);
            zip2_in_place(direction, residual, inverse, |_, residual, inverse| {
                residual * inverse
            });
            compute_weighted_square(residual, inverse)
        })?;
        self.previous_residual_square = self.residual_square;
        Ok(())
    }

    /// The exact line search along the direction, given its `curvature`, `p' A p`.
    pub fn compute_step_size(&self, curvature: f64) -> f64 {
        self.residual_square / curvature
    }

    /// Updates the solution and the residual. `product` is `A p`.
    pub fn take_step(&mut self, step_size: f64, product: &[f64], runtime: &Runtime) -> Result<()> {
        let (direction, inverse) = (&self.direction, &self.inverse_preconditioner);
        sum_over_chunks(&mut self.solution, runtime, |range, solution| {
            axpy(solution, step_size, &direction[range]);
            0.0
        })?;
        self.residual_square = sum_over_chunks(&mut self.residual, runtime, |range, residual| {
            axpy(residual, -step_size, &product[range.clone()]);
            compute_weighted_square(residual, &inverse[range])
        })?;
        Ok(())
    }

    /// Finds the next conjugate direction after a step. Returns `beta`.
    pub fn update_direction(&mut self, runtime: &Runtime) -> Result<f64> {
        let (residual, inverse) = (&self.residual, &self.inverse_preconditioner);
        let beta = self.residual_square / self.previous_residual_square;
        sum_over_chunks(&mut self.direction, runtime, |range, direction| {
            zip2_in_place(
                direction,
                &residual[range.clone()],
                &inverse[range],
                |old, residual, inverse| residual * inverse + beta * old,
            );
            0.0
        })?;
        self.previous_residual_square = self.residual_square;
        Ok(beta)
    }

    /// Finds the next conjugate direction, given the `preconditioned` residual `inv(M) r`.
    pub fn update_direction_from(&mut self, preconditioned: &[f64]) {
        self.residual_square = dot(&self.residual, preconditioned);
        let beta = self.residual_square / self.previous_residual_square;
        zip_in_place(&mut self.direction, preconditioned, |old, new| new + beta * old);
        self.previous_residual_square = self.residual_square;
    }

    /// One whole iteration. `product` is `A p`.
    pub fn iterate(&mut self, product: &[f64], runtime: &Runtime) -> Result<()> {
        self.take_step(
            self.compute_step_size(dot(&self.direction, product)),
            product,
            runtime,
        )?;
        self.update_direction(runtime)?;
        Ok(())
    }
}

/// Calls `update` on each chunk of `vector` in parallel, and sums the results in order.
pub(crate) fn sum_over_chunks(
    vector: &mut [f64],
    runtime: &Runtime,
    update: impl Fn(Range<usize>, &mut [f64]) -> f64 + Sync,
) -> Result<f64> {
    if vector.len() <= CHUNK_LENGTH {
        return Ok(update(0..vector.len(), vector));
    }
    let chunks = split_range(0..vector.len(), CHUNK_LENGTH).zip(vector.chunks_mut(CHUNK_LENGTH));
    Ok(runtime
        .map(chunks, |(range, chunk)| Ok(update(range, chunk)))?
        .iter()
        .sum())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Limits;
    use crate::random::hash_to_uniform;

    /// A diagonally dominant tridiagonal matrix times `x`.
    fn multiply(diagonal: &[f64], x: &[f64]) -> Vec<f64> {
        let neighbor = |j: usize| x.get(j).copied().unwrap_or(0.0);
        (0..x.len())
            .map(|j| diagonal[j] * x[j] - neighbor(j.wrapping_sub(1)) - neighbor(j + 1))
            .collect()
    }

    #[test]
    fn solves_systems_of_one_and_of_several_chunks() {
        for size in [37, 2 * CHUNK_LENGTH + 5] {
            let diagonal: Vec<f64> = (0..size).map(|j| 3.0 + 10_f64.powi(j as i32 % 4 - 1)).collect();
            let expected: Vec<f64> = (0..size).map(hash_to_uniform).collect();
            let solve = |runtime: &Runtime| {
                let inverse = diagonal.iter().map(|entry| entry.recip()).collect();
                let mut state =
                    CgState::new(vec![0.0; size], multiply(&diagonal, &expected), inverse, runtime)?;
                for _ in 0..30 {
                    state.iterate(&multiply(&diagonal, state.direction()), runtime)?;
                }
                Ok(state.solution)
            };
            let solution = Limits::default().run(0.0, &|_| true, solve).unwrap();
            assert!(
                solution
                    .iter()
                    .zip(&expected)
                    .all(|(actual, expected)| (actual - expected).abs() < 1e-12)
            );
        }
    }
}
