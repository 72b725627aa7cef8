//! The blocked Cholesky factorization (LAPACK's `dpotrf`) and triangular solves (BLAS `dtrsm`).

use std::ops::Range;

use super::parallel::{ROWS_PER_TASK, choose_vectors_per_task};
use super::{copy_transposed, gemm_lower, map_in_place};
use crate::kernels::{
    Matrix, MatrixMut, MatrixRef, Order, OutputPart, PrefetchQueue, axpy, dot, gemm, gemm_tn, split_range,
    transpose,
};
use crate::{Result, Runtime};

/// A lower triangular matrix `L`. The entries above its diagonal are never read.
pub(crate) struct CholeskyFactor(pub Matrix);

impl CholeskyFactor {
    /// Factors `matrix = L L'` in place, or returns `None` if a pivot is not positive. The rounding errors are those of
    /// the matrix scaled to a unit diagonal, so it needs no equilibration.
    pub fn factorize(mut matrix: Matrix, runtime: &Runtime) -> Result<Option<Self>> {
        let size = matrix.row_count();
        let (mut panel, mut negated_panel) = (Matrix::default(), Matrix::default());
        for columns in split_range(0..size, ROWS_PER_TASK) {
            // The panel is transposed, so that every inner loop is contiguous.
            let (width, height) = (columns.len(), size - columns.start);
            panel.reshape(width, height)?;
            negated_panel.reshape(width, height)?;
            transpose(
                panel.view_mut(),
                matrix.view().block(columns.start..size, columns.clone()),
            );
            if !factorize_panel(&mut panel, &mut negated_panel) {
                return Ok(None);
            }
            transpose(
                matrix.view_mut().block(columns.start..size, columns.clone()),
                panel.view(),
            );
            let [a, b] = [&negated_panel, &panel].map(|factor| factor.view().block(0..width, width..height));
            let trailing = matrix.view_mut().block(columns.end..size, columns.end..size);
            gemm_lower(trailing, a, b, Order::ColumnMajor, runtime)?;
        }
        Ok(Some(Self(matrix)))
    }

    /// The factor whose transpose is the upper triangle of `upper`.
    pub fn from_upper(upper: MatrixRef) -> Result<Self> {
        copy_transposed(upper).map(Self)
    }

    /// Replaces each row `b` of `vectors` with the solution of `L x = b`.
    pub fn solve_lower(&self, vectors: &mut Matrix, runtime: &Runtime) -> Result<()> {
        self.solve_triangular(vectors, false, runtime)
    }

    /// Replaces each row `b` of `vectors` with the solution of `L' x = b`.
    pub fn solve_lower_transposed(&self, vectors: &mut Matrix, runtime: &Runtime) -> Result<()> {
        self.solve_triangular(vectors, true, runtime)
    }

    /// Replaces each row `b` of `vectors` with the solution of `L L' x = b`.
    pub fn solve(&self, vectors: &mut Matrix, runtime: &Runtime) -> Result<()> {
        self.solve_lower(vectors, runtime)?;
        self.solve_lower_transposed(vectors, runtime)
    }

    fn solve_triangular(&self, vectors: &mut Matrix, is_transposed: bool, runtime: &Runtime) -> Result<()> {
        /// With fewer right-hand sides, most SIMD lanes of a matrix product would be empty.
        const MIN_BLOCKED_VECTOR_COUNT: usize = 4;
        let size = self.0.row_count();
        if vectors.row_count() < MIN_BLOCKED_VECTOR_COUNT {
            return vectors
                .rows_mut()
                .try_for_each(|vector| self.solve_vector(vector, is_transposed, runtime));
        }
        let vectors_per_task = choose_vectors_per_task(vectors.row_count());
        runtime.map(
            vectors.view_mut().row_chunks(vectors_per_task),
            |(_, mut chunk)| {
                let vector_count = chunk.row_count();
                // Zeros at the start of the substitution stay zeros. Skipping them saves two thirds of an inversion.
                let count_zeros = |t: usize| {
                    let (values, is_zero) = (chunk.row(t).iter(), |value: &&f64| **value == 0.0);
                    if is_transposed {
                        values.rev().take_while(is_zero).count()
                    } else {
                        values.take_while(is_zero).count()
                    }
                };
                let zero_count = (0..vector_count).map(count_zeros).fold(size, usize::min);
                let equations = if is_transposed {
                    0..size - zero_count
                } else {
                    zero_count..size
                };
                let mut chunk = chunk.block(0..vector_count, equations.clone());
                let mut unknowns = copy_transposed(chunk.view())?;
                self.solve_negated(unknowns.view_mut(), equations, is_transposed, runtime)?;
                transpose(chunk.reborrow(), unknowns.view());
                for t in 0..vector_count {
                    map_in_place(chunk.row(t), |value| -value);
                }
                Ok(())
            },
        )?;
        Ok(())
    }

    /// Forward or back substitution for one right-hand side.
    fn solve_vector(&self, x: &mut [f64], is_transposed: bool, runtime: &Runtime) -> Result<()> {
        for step in 0..x.len() {
            if (step + 1).is_multiple_of(ROWS_PER_TASK) {
                runtime.check_interrupt()?;
            }
            let i = if is_transposed { x.len() - 1 - step } else { step };
            let row = &self.0[i];
            let (head, tail) = x.split_at_mut(i);
            if is_transposed {
                tail[0] /= row[i];
                axpy(head, -tail[0], row);
            } else {
                tail[0] = (tail[0] - dot(head, row)) / row[i];
            }
        }
        Ok(())
    }

    /// Recursive block substitution. `right_sides` has one row for each of `equations`, and is replaced with the negated
    /// solution, so that every update is an addition.
    fn solve_negated(
        &self,
        mut right_sides: MatrixMut,
        equations: Range<usize>,
        is_transposed: bool,
        runtime: &Runtime,
    ) -> Result<()> {
        /// The inner dimension at which the solved unknowns stay in L1 cache.
        const PANEL_DEPTH: usize = 128;
        if equations.len() <= 1 {
            for i in equations {
                let pivot = self.0[i][i];
                map_in_place(right_sides.row(0), |value| -value / pivot);
            }
            return Ok(());
        }
        let vector_count = right_sides.column_count();
        let middle = equations.start + equations.len().next_power_of_two() / 2;
        let off_diagonal = self
            .0
            .view()
            .block(middle..equations.end, equations.start..middle);
        let (upper, lower) = right_sides.split_at_row_mut(middle - equations.start);
        let mut halves = [(equations.start..middle, upper), (middle..equations.end, lower)];
        if is_transposed {
            halves.reverse();
        }
        let [(first_equations, mut first), (second_equations, mut second)] = halves;
        self.solve_negated(first.reborrow(), first_equations, is_transposed, runtime)?;
        for inner in split_range(0..first.row_count(), PANEL_DEPTH) {
            if inner.len() == PANEL_DEPTH {
                runtime.check_interrupt()?;
            }
            let solved = first.view().block(inner.clone(), 0..vector_count);
            let outer = 0..second_equations.len();
            let coefficients = if is_transposed {
                off_diagonal.block(inner, outer)
            } else {
                off_diagonal.block(outer, inner)
            };
            gemm(
                second.reborrow(),
                coefficients,
                is_transposed,
                solved,
                OutputPart::Full,
                &PrefetchQueue::default(),
            );
        }
        self.solve_negated(second, second_equations, is_transposed, runtime)
    }
}

/// Left-looking factorization of a transposed panel, in place; `negated_panel` receives the negated result. Returns
/// whether every pivot is positive.
fn factorize_panel(panel: &mut Matrix, negated_panel: &mut Matrix) -> bool {
    /// Columns of `L` that are updated by one matrix product.
    const BLOCK_SIZE: usize = 8;
    let height = panel.column_count();
    for block in split_range(0..panel.row_count(), BLOCK_SIZE) {
        let (factored, remaining) = panel.view_mut().split_at_row(block.start);
        gemm_tn(
            remaining.block(0..block.len(), block.start..height),
            negated_panel.view().block(0..block.start, block.clone()),
            factored.block(0..block.start, block.start..height),
            OutputPart::Full,
            &PrefetchQueue::default(),
        );
        for k in block.clone() {
            let (factored, mut remaining) = panel.view_mut().split_at_row(k);
            let column = &mut remaining.row(0)[k..];
            for i in block.start..k {
                axpy(column, negated_panel[i][k], &factored.row(i)[k..]);
            }
            if !column[0].is_normal() || column[0] < 0.0 {
                return false;
            }
            let scale = column[0].sqrt().recip();
            map_in_place(column, |value| value * scale);
            negated_panel[k][k..]
                .iter_mut()
                .zip(column)
                .for_each(|(negated, value)| *negated = -*value);
        }
    }
    true
}
