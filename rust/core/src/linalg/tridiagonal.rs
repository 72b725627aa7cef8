//! Symmetric tridiagonal matrices: shifted solves, eigenvalues by bisection, and eigenvectors by the implicit QR method.

use std::ops::Range;

use crate::error::ensure;
use crate::kernels::{Matrix, MatrixMut, MatrixRef, split_range, vectorize};
use crate::{Result, Runtime};

/// Eigenvalues that are bisected together, or columns that are rotated together. They fill a few registers.
const BATCH_SIZE: usize = 32;

/// A symmetric tridiagonal matrix `T`.
#[derive(Clone)]
pub(crate) struct Tridiagonal {
    pub diagonal: Vec<f64>,
    /// Entry `k` is `T[k][k + 1]`. The last entry is 0.
    pub off_diagonal: Vec<f64>,
}

impl Tridiagonal {
    pub fn zeros(size: usize) -> Self {
        Self {
            diagonal: vec![0.0; size],
            off_diagonal: vec![0.0; size],
        }
    }

    /// Factors `shift I + scale T`, without pivoting.
    pub fn factor_shifted(&self, (shift, scale): (f64, f64)) -> TridiagonalLdl {
        let size = self.diagonal.len();
        let (mut inverse_pivots, mut multipliers) = (Vec::with_capacity(size), Vec::with_capacity(size));
        let (mut inverse_pivot, mut subdiagonal) = (0.0, 0.0);
        for (diagonal, off_diagonal) in self.diagonal.iter().zip(&self.off_diagonal) {
            multipliers.push(-subdiagonal * inverse_pivot);
            inverse_pivot = (shift + scale * diagonal - subdiagonal * subdiagonal * inverse_pivot).recip();
            inverse_pivots.push(inverse_pivot);
            subdiagonal = scale * off_diagonal;
        }
        TridiagonalLdl {
            inverse_pivots,
            multipliers,
        }
    }

    /// The largest magnitude of an entry, but at least machine epsilon.
    fn compute_max_norm(&self) -> f64 {
        self.diagonal
            .iter()
            .chain(&self.off_diagonal)
            .fold(f64::EPSILON, |max, entry| entry.abs().max(max))
    }

    /// The eigenvalues in increasing order, without the `first_index` smallest, by bisection (LAPACK's `dstebz`).
    pub fn compute_eigenvalues(&self, first_index: usize, runtime: &Runtime) -> Result<Vec<f64>> {
        /// Narrows the Gershgorin interval to a tenth of the rounding error of the largest entry.
        const BISECTION_COUNT: usize = 57;
        let bisect = |indices: Range<usize>| {
            let mut estimates = [0.0; BATCH_SIZE];
            let mut step = 3.0 * self.compute_max_norm();
            for _ in 0..BISECTION_COUNT {
                step /= 2.0;
                for (j, count) in self.count_eigenvalues_below(&estimates).into_iter().enumerate() {
                    estimates[j] += if count as usize <= indices.start + j {
                        step
                    } else {
                        -step
                    };
                }
            }
            Ok(estimates[..indices.len()].to_vec())
        };
        Ok(runtime
            .map(split_range(first_index..self.diagonal.len(), BATCH_SIZE), bisect)?
            .concat())
    }

    /// Sturm counts: `T - bound I` has one negative pivot for each eigenvalue below `bound`.
    fn count_eigenvalues_below(&self, bounds: &[f64; BATCH_SIZE]) -> [u64; BATCH_SIZE] {
        vectorize(
            #[inline(always)]
            || {
                let (mut pivots, mut counts) = ([1.0_f64; BATCH_SIZE], [0; BATCH_SIZE]);
                let mut squared_subdiagonal = 0.0;
                for (diagonal, off_diagonal) in self.diagonal.iter().zip(&self.off_diagonal) {
                    for j in 0..BATCH_SIZE {
                        pivots[j] = (diagonal - bounds[j]) - squared_subdiagonal / pivots[j];
                        counts[j] += pivots[j].to_bits() >> 63;
                    }
                    // A zero pivot makes the next one infinite, which counts correctly as long as it is not 0 / 0.
                    squared_subdiagonal = (off_diagonal * off_diagonal).max(f64::MIN_POSITIVE.sqrt());
                }
                counts
            },
        )
    }

    /// Computes `T = V diag(eigenvalues) V'` (LAPACK's `dsteqr`). Replaces `matrix` with `V' matrix`, and returns the
    /// eigenvalues, unsorted.
    pub fn diagonalize(mut self, matrix: &mut Matrix, runtime: &Runtime) -> Result<Vec<f64>> {
        /// QR steps that are applied to a panel while it is in cache.
        const STEPS_PER_UPDATE: usize = 64;
        let row_count = matrix.row_count();
        let panel_columns = split_range(0..matrix.column_count(), BATCH_SIZE);
        // Each panel is stored contiguously, in the single row of an aligned matrix.
        let mut panels = runtime.map(panel_columns.clone(), |columns| {
            let mut panel = Matrix::zeros(1, row_count * BATCH_SIZE)?;
            let target = MatrixMut::new(&mut panel[0], row_count).block(0..row_count, 0..columns.len());
            target.copy_from(matrix.view().block(0..row_count, columns));
            Ok(panel)
        })?;
        let mut apply_steps = |steps: Vec<GivensSequence>| {
            let rotate_panel = |panel: &mut Matrix| {
                apply_givens_sequences(&steps, panel[0].as_chunks_mut().0);
                Ok(())
            };
            runtime.map(&mut panels, rotate_panel).map(drop)
        };
        let mut pending_steps = Vec::new();
        self.run_qr_iteration(|step| {
            pending_steps.push(step);
            if pending_steps.len() == STEPS_PER_UPDATE {
                apply_steps(std::mem::take(&mut pending_steps))
            } else {
                Ok(())
            }
        })?;
        apply_steps(pending_steps)?;
        for (panel, columns) in panels.iter().zip(panel_columns) {
            let source = MatrixRef::new(&panel[0], row_count).block(0..row_count, 0..columns.len());
            matrix.view_mut().block(0..row_count, columns).copy_from(source);
        }
        Ok(self.diagonal)
    }

    /// Takes QR steps until the off-diagonal is negligible. The entries should be at most about 1 in magnitude.
    fn run_qr_iteration(&mut self, mut on_step: impl FnMut(GivensSequence) -> Result<()>) -> Result<()> {
        /// Two steps per eigenvalue are typical; only non-finite entries reach this limit.
        const MAX_STEPS_PER_EIGENVALUE: usize = 100;
        let deflation_threshold = 0.5 * f64::EPSILON * self.compute_max_norm();
        for last in (1..self.diagonal.len()).rev() {
            for step_count in 0.. {
                let split = self.off_diagonal[..last]
                    .iter()
                    .rposition(|entry| entry.abs() <= deflation_threshold);
                let first = split.map_or(0, |k| k + 1);
                if first == last {
                    break;
                }
                ensure!(
                    step_count < MAX_STEPS_PER_EIGENVALUE,
                    "the eigendecomposition did not converge: the magnitudes in X or in the penalty are too extreme"
                );
                on_step(self.take_qr_step(first, last))?;
            }
        }
        Ok(())
    }

    /// One implicit QR step with Wilkinson's shift on the unreduced block `first..=last`: the first rotation creates a
    /// bulge, and the others chase it off the end.
    fn take_qr_step(&mut self, first: usize, last: usize) -> GivensSequence {
        let diagonal = &mut self.diagonal[first..=last];
        let off_diagonal = &mut self.off_diagonal[first..=last];
        let count = last - first;
        let half_gap = (diagonal[count - 1] - diagonal[count]) / 2.0;
        let last_off_diagonal = off_diagonal[count - 1];
        let shift = diagonal[count]
            - last_off_diagonal * last_off_diagonal
                / (half_gap + half_gap.hypot(last_off_diagonal).copysign(half_gap));
        // The entries `(k, k)` and `(k + 1, k)`, and the vector `(pivot, bulge)` that rotation `k` aligns with an axis.
        let (mut current_diagonal, mut subdiagonal) = (diagonal[0], off_diagonal[0]);
        let (mut pivot, mut bulge) = (current_diagonal - shift, subdiagonal);
        let mut rotations = vec![(0.0, 0.0); count];
        for k in 0..count {
            // The loop is bound by latency, so the square root and the division are independent instructions.
            let squared_radius = pivot * pivot + bulge * bulge;
            let (radius, inverse_square) = (squared_radius.sqrt(), squared_radius.recip());
            let (cos, sin) = (pivot * inverse_square * radius, bulge * inverse_square * radius);
            if k > 0 {
                off_diagonal[k - 1] = radius;
            }
            let change = sin * (diagonal[k + 1] - current_diagonal) + cos * (2.0 * subdiagonal);
            diagonal[k] = current_diagonal + sin * change;
            current_diagonal = diagonal[k + 1] - sin * change;
            pivot = cos * change - subdiagonal;
            bulge = sin * off_diagonal[k + 1];
            subdiagonal = cos * off_diagonal[k + 1];
            rotations[k] = (cos, sin);
        }
        diagonal[count] = current_diagonal;
        off_diagonal[count - 1] = pivot;
        GivensSequence {
            first_row: first,
            rotations,
        }
    }
}

/// Givens rotations, as `(cos, sin)`, of the rows `(first_row, first_row + 1)`, `(first_row + 1, first_row + 2)`, ...
struct GivensSequence {
    first_row: usize,
    rotations: Vec<(f64, f64)>,
}

/// Applies `sequences` in order. Each trails the previous one by a row, so that a window of rows stays in L1 cache while all
/// of them pass over it (Van Zee, van de Geijn and Quintana-Orti, 2014).
fn apply_givens_sequences(sequences: &[GivensSequence], panel: &mut [[f64; BATCH_SIZE]]) {
    const WINDOW_ROW_COUNT: usize = 48;
    for window in split_range(0..panel.len() + sequences.len(), WINDOW_ROW_COUNT) {
        for (lag, sequence) in sequences.iter().enumerate() {
            let [start, end] = [window.start, window.end].map(|row| {
                row.saturating_sub(lag + sequence.first_row)
                    .min(sequence.rotations.len())
            });
            if start < end {
                sequence.apply(start..end, panel);
            }
        }
    }
}

impl GivensSequence {
    /// Applies the rotations at `indices`.
    #[inline]
    fn apply(&self, indices: Range<usize>, panel: &mut [[f64; BATCH_SIZE]]) {
        let rows = &mut panel[self.first_row + indices.start..=self.first_row + indices.end];
        let rotations = &self.rotations[indices];
        vectorize(
            #[inline(always)]
            || {
                let mut carry = rows[0];
                for (k, &(cos, sin)) in rotations.iter().enumerate() {
                    let (upper, lower) = (carry, rows[k + 1]);
                    for j in 0..BATCH_SIZE {
                        rows[k][j] = cos * upper[j] + sin * lower[j];
                        carry[j] = cos * lower[j] - sin * upper[j];
                    }
                }
                rows[rotations.len()] = carry;
            },
        );
    }
}

/// The factorization `A = L D L'` of a tridiagonal matrix (LAPACK's `dpttrf`), with `L` unit lower bidiagonal.
pub(crate) struct TridiagonalLdl {
    /// The diagonal of `D^-1`.
    inverse_pivots: Vec<f64>,
    /// Entry `k` is `-L[k][k - 1]`. The first entry is 0.
    multipliers: Vec<f64>,
}

impl TridiagonalLdl {
    pub fn is_positive_definite(&self) -> bool {
        self.inverse_pivots
            .iter()
            .all(|inverse_pivot| (0.0..f64::INFINITY).contains(inverse_pivot))
    }

    /// Solves `L sqrt(D) x = b` in place, so that `x' x = b' A^-1 b`. `A` must be positive definite.
    pub fn solve_square_root(&self, x: &mut [f64]) {
        let mut previous = 0.0;
        for ((x, multiplier), inverse_pivot) in x.iter_mut().zip(&self.multipliers).zip(&self.inverse_pivots)
        {
            previous = *x + multiplier * previous;
            *x = previous * inverse_pivot.sqrt();
        }
    }

    /// Solves `A x = b` in place.
    pub fn solve(&self, x: &mut [f64]) {
        let mut previous = 0.0;
        for (x, multiplier) in x.iter_mut().zip(&self.multipliers) {
            *x += multiplier * previous;
            previous = *x;
        }
        let mut correction = 0.0;
        for ((x, inverse_pivot), multiplier) in x
            .iter_mut()
            .zip(&self.inverse_pivots)
            .zip(&self.multipliers)
            .rev()
        {
            *x = *x * inverse_pivot + correction;
            correction = multiplier * *x;
        }
    }

    /// Solves `A x = b` in place for each column `b` of `matrix`.
    pub fn solve_columns(&self, mut matrix: MatrixMut) {
        let mut previous = vec![0.0; matrix.column_count()];
        vectorize(
            #[inline(always)]
            || {
                for (k, multiplier) in self.multipliers.iter().enumerate() {
                    for (x, previous) in matrix.row(k).iter_mut().zip(&mut previous) {
                        *x += multiplier * *previous;
                        *previous = *x;
                    }
                }
                let corrections = &mut previous;
                corrections.fill(0.0);
                for (k, (inverse_pivot, multiplier)) in self
                    .inverse_pivots
                    .iter()
                    .zip(&self.multipliers)
                    .enumerate()
                    .rev()
                {
                    for (x, correction) in matrix.row(k).iter_mut().zip(&mut *corrections) {
                        *x = *x * inverse_pivot + *correction;
                        *correction = multiplier * *x;
                    }
                }
            },
        );
    }

    /// `b' A^-1 b` for each column `b` of `matrix`. If `A` is positive definite, the sums have no cancellation.
    pub fn compute_quadratic_forms(&self, matrix: MatrixRef) -> Vec<f64> {
        let mut forms = vec![0.0; matrix.column_count()];
        let mut solved_row = vec![0.0; matrix.column_count()];
        vectorize(
            #[inline(always)]
            || {
                for (k, (inverse_pivot, multiplier)) in
                    self.inverse_pivots.iter().zip(&self.multipliers).enumerate()
                {
                    for ((form, solved), entry) in forms.iter_mut().zip(&mut solved_row).zip(matrix.row(k)) {
                        *solved = entry + multiplier * *solved;
                        *form += inverse_pivot * *solved * *solved;
                    }
                }
            },
        );
        forms
    }
}
