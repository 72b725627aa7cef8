//! Solves `(A + alpha D) x = b`, with diagonal `D`, at one alpha or with one reduction for an interval of alphas.
//!
//! An orthogonal reduction of `A` itself would lose the precision of columns of small norm. So factor
//! `A + alpha_0 D = L L'` at the geometric center of the interval, which is insensitive to column scaling, and reduce
//! `inv(L) alpha_0 D inv(L') = Q T Q'` to a tridiagonal `T`, whose eigenvalues lie in `[0, 1]`. With `B = Q' inv(L)`,
//!
//! ```text
//! inv(A + alpha D) = B' inv(I + (alpha / alpha_0 - 1) T) B.
//! ```
//!
//! If `A` is well conditioned or equilibrated on the scale of `D`, no factorization is needed: `L` is the square root of
//! `alpha_0 D`, `T` is the reduction of `inv(L) A inv(L')`, and the inner matrix is `alpha / alpha_0 I + T`.

use crate::kernels::{Matrix, MatrixRef, Order, dot, split_range};
use crate::linalg::{
    CholeskyFactor, HouseholderSequence, Tridiagonal, TridiagonalLdl, build_identity, build_matrix,
    gemm_lower, map_in_place, matmul, tridiagonalize, zip_in_place, zip2_in_place,
};
use crate::random::hash_to_uniform;
use crate::tolerances::ridge::{MAX_ALPHA_RATIO, MAX_UNFACTORED_CONDITION, MAX_UNFACTORED_NORM_RATIO};
use crate::{Result, Runtime};

/// A closed interval of alphas.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct AlphaInterval {
    pub min: f64,
    pub max: f64,
}

impl AlphaInterval {
    pub fn contains(self, alpha: f64) -> bool {
        (self.min..=self.max).contains(&alpha)
    }

    /// The indices of the `alphas` that it contains, and those alphas.
    pub fn select(self, alphas: &[f64]) -> (Vec<usize>, Vec<f64>) {
        alphas
            .iter()
            .copied()
            .enumerate()
            .filter(|&(_, alpha)| self.contains(alpha))
            .unzip()
    }
}

/// Covers `alphas` with ascending intervals. If at most `max_separate_count` are distinct, each gets its own.
pub(super) fn partition_alphas(alphas: &[f64], max_separate_count: usize) -> Vec<AlphaInterval> {
    let mut sorted = alphas.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.dedup();
    let max_ratio = if sorted.len() <= max_separate_count {
        1.0
    } else {
        MAX_ALPHA_RATIO
    };
    let mut intervals: Vec<AlphaInterval> = Vec::new();
    for alpha in sorted {
        match intervals.last_mut() {
            Some(interval) if alpha <= interval.min * max_ratio => interval.max = alpha,
            _ => intervals.push(AlphaInterval {
                min: alpha,
                max: alpha,
            }),
        }
    }
    intervals
}

/// The matrices `A + alpha D`.
#[derive(Clone, Copy)]
pub(super) struct ShiftedSystem<'a> {
    /// `A`, in both triangles.
    pub matrix: MatrixRef<'a>,
    /// The diagonal of `D`.
    pub penalties: &'a [f64],
}

impl ShiftedSystem<'_> {
    /// `residual -= alpha D x`.
    pub fn subtract_penalty(self, residual: &mut [f64], x: &[f64], alpha: f64) {
        zip2_in_place(residual, x, self.penalties, |entry, x, penalty| {
            entry - alpha * x * penalty
        });
    }

    /// The Cholesky factor of `A + alpha D`, if that is positive definite.
    fn factorize(self, alpha: f64, runtime: &Runtime) -> Result<Option<CholeskyFactor>> {
        let mut shifted = Matrix::from_view(self.matrix)?;
        for (j, penalty) in self.penalties.iter().enumerate() {
            shifted[j][j] = (shifted[j][j] + alpha * penalty).min(f64::MAX);
        }
        CholeskyFactor::factorize(shifted, runtime)
    }

    /// The reduction of `inv(L) alpha D inv(L')`, where `L` is `factor`.
    fn tridiagonalize_penalty(
        self,
        factor: &CholeskyFactor,
        alpha: f64,
        reflectors: Option<&mut HouseholderSequence>,
        runtime: &Runtime,
    ) -> Result<Tridiagonal> {
        /// Columns of the triangular matrix that are multiplied together, skipping their common leading zeros.
        const PANEL_COLUMN_COUNT: usize = 96;
        let size = self.penalties.len();
        let (mut columns, mut product) = (Matrix::zeros(size, size)?, Matrix::zeros(size, size)?);
        for (j, penalty) in self.penalties.iter().enumerate() {
            columns[j][j] = (alpha * penalty).min(f64::MAX).sqrt();
        }
        factor.solve_lower(&mut columns, runtime)?;
        for range in split_range(0..size, PANEL_COLUMN_COUNT) {
            let trailing = range.start..size;
            let panel = columns.view().block(range, trailing.clone());
            gemm_lower(
                product.view_mut().block(trailing.clone(), trailing),
                panel,
                panel,
                Order::ColumnMajor,
                runtime,
            )?;
        }
        drop(columns);
        tridiagonalize(
            size,
            |i, row| row.copy_from_slice(&product[i][..=i]),
            reflectors,
            runtime,
        )
    }
}

/// `L`.
enum LowerFactor {
    Cholesky(CholeskyFactor),
    /// The reciprocals of the entries of a diagonal `L`.
    InverseDiagonal(Vec<f64>),
}

impl LowerFactor {
    /// Replaces each row `b` with the solution of `L x = b`, or of `L' x = b` if `is_transposed`.
    fn solve(&self, vectors: &mut Matrix, is_transposed: bool, runtime: &Runtime) -> Result<()> {
        match self {
            Self::Cholesky(factor) if is_transposed => factor.solve_lower_transposed(vectors, runtime)?,
            Self::Cholesky(factor) => factor.solve_lower(vectors, runtime)?,
            Self::InverseDiagonal(scales) => {
                vectors
                    .rows_mut()
                    .for_each(|vector| zip_in_place(vector, scales, |x, scale| x * scale));
            }
        }
        Ok(())
    }
}

/// Generalized eigenvectors, as the rows of `E`, and the diagonal matrices `E A E'` and `E alpha_0 D E'`.
pub(super) struct DiagonalizedSystem {
    pub eigenvectors: Matrix,
    pub matrix_diagonal: Vec<f64>,
    pub penalty_diagonal: Vec<f64>,
    /// `alpha_0`.
    pub reference_alpha: f64,
}

/// A factorization that serves one interval of alphas.
pub(super) struct ShiftedSystemSolver<'a> {
    system: ShiftedSystem<'a>,
    /// `alpha_0`.
    reference_alpha: f64,
    lower: LowerFactor,
    tridiagonal: Tridiagonal,
    /// `Q`. A single alpha is `alpha_0`, and needs no reduction.
    reflectors: Option<HouseholderSequence>,
}

impl<'a> ShiftedSystemSolver<'a> {
    /// `None` if the system is numerically singular somewhere in `interval`.
    pub fn new(
        system: ShiftedSystem<'a>,
        interval: AlphaInterval,
        runtime: &Runtime,
    ) -> Result<Option<Self>> {
        let mut solver = None;
        if interval.min < interval.max {
            solver = Self::from_diagonal_scaling(system, interval, runtime)?;
        }
        if solver.is_none() {
            solver = Self::from_cholesky(system, interval, runtime)?;
        }
        Ok(solver.filter(|solver| solver.factorize_inner(interval.min).is_positive_definite()))
    }

    /// `None` if the system is not positive definite at the center of `interval`.
    fn from_cholesky(
        system: ShiftedSystem<'a>,
        interval: AlphaInterval,
        runtime: &Runtime,
    ) -> Result<Option<Self>> {
        let (size, has_single_alpha) = (system.penalties.len(), interval.min == interval.max);
        let reference_alpha = if has_single_alpha {
            interval.min
        } else {
            interval.min.sqrt() * interval.max.sqrt()
        };
        let Some(factor) = system.factorize(reference_alpha, runtime)? else {
            return Ok(None);
        };
        let (tridiagonal, reflectors) = if has_single_alpha {
            (Tridiagonal::zeros(size), None)
        } else {
            let mut reflectors = HouseholderSequence::new(size, size)?;
            let tridiagonal =
                system.tridiagonalize_penalty(&factor, reference_alpha, Some(&mut reflectors), runtime)?;
            (tridiagonal, Some(reflectors))
        };
        Ok(Some(Self {
            system,
            reference_alpha,
            lower: LowerFactor::Cholesky(factor),
            tridiagonal,
            reflectors,
        }))
    }

    /// `None` unless `A` can be reduced directly: the system is well conditioned throughout `interval`, or so well
    /// equilibrated that the reduction errs by little more than the rounding of its entries.
    fn from_diagonal_scaling(
        system: ShiftedSystem<'a>,
        interval: AlphaInterval,
        runtime: &Runtime,
    ) -> Result<Option<Self>> {
        let ShiftedSystem { matrix, penalties } = system;
        let size = penalties.len();
        let diagonal = penalties
            .iter()
            .enumerate()
            .map(|(j, penalty)| matrix.row(j)[j] / penalty);
        let reference_alpha = diagonal.clone().fold(0.0, f64::max);
        let min_diagonal = diagonal.fold(reference_alpha, f64::min) + interval.min;
        let scales: Vec<f64> = penalties
            .iter()
            .map(|penalty| (reference_alpha * penalty).sqrt().recip())
            .collect();
        let is_in_range =
            (interval.max / reference_alpha).is_finite() && scales.iter().all(|scale| scale.is_normal());
        if !is_in_range || min_diagonal < reference_alpha / MAX_UNFACTORED_CONDITION {
            return Ok(None);
        }
        let fill_row = |i: usize, row: &mut [f64]| {
            zip2_in_place(row, matrix.row(i), &scales, |_, entry, scale| {
                entry * scales[i] * scale
            });
        };
        let mut row = vec![0.0; size];
        let compute_row_square = |i: usize| {
            fill_row(i, &mut row);
            dot(&row, &row)
        };
        let frobenius_norm = reference_alpha * (0..size).map(compute_row_square).sum::<f64>().sqrt();
        let is_equilibrated =
            frobenius_norm <= MAX_UNFACTORED_NORM_RATIO * min_diagonal * (size as f64).sqrt();
        // The system is well conditioned if it is still positive definite at this smaller alpha.
        let trial_alpha = interval.min - frobenius_norm / MAX_UNFACTORED_CONDITION;
        if trial_alpha < 0.0 && !is_equilibrated && system.factorize(trial_alpha, runtime)?.is_none() {
            return Ok(None);
        }
        let mut reflectors = HouseholderSequence::new(size, size)?;
        let tridiagonal = tridiagonalize(size, fill_row, Some(&mut reflectors), runtime)?;
        let lower = LowerFactor::InverseDiagonal(scales);
        Ok(Some(Self {
            system,
            reference_alpha,
            lower,
            tridiagonal,
            reflectors: Some(reflectors),
        }))
    }

    /// The number of unknowns.
    pub fn size(&self) -> usize {
        self.system.penalties.len()
    }

    /// `alpha / alpha_0`, which is 1 if both are 0.
    fn compute_alpha_ratio(&self, alpha: f64) -> f64 {
        if alpha == self.reference_alpha {
            1.0
        } else {
            alpha / self.reference_alpha
        }
    }

    /// The multiples of `I` and of `T` in the inner matrix.
    fn compute_inner_multiples(&self, alpha: f64) -> (f64, f64) {
        let ratio = self.compute_alpha_ratio(alpha);
        if matches!(self.lower, LowerFactor::Cholesky(_)) {
            (1.0, ratio - 1.0)
        } else {
            (ratio, 1.0)
        }
    }

    /// Factors the inner matrix, whose inverse stands between `B'` and `B`.
    pub fn factorize_inner(&self, alpha: f64) -> TridiagonalLdl {
        self.tridiagonal
            .factor_shifted(self.compute_inner_multiples(alpha))
    }

    /// `B`.
    pub fn compute_basis(&self, runtime: &Runtime) -> Result<Matrix> {
        let mut basis = build_identity(self.size())?;
        self.apply_basis_transposed(&mut basis, runtime)?;
        Ok(basis)
    }

    /// The generalized eigendecomposition. `basis` is `B`, or its product with any matrix, which then multiplies `E` too.
    /// For a single alpha, it is valid only at that alpha.
    pub fn diagonalize(&self, mut basis: Matrix, runtime: &Runtime) -> Result<DiagonalizedSystem> {
        let mut eigenvalues = self.tridiagonal.clone().diagonalize(&mut basis, runtime)?;
        map_in_place(&mut eigenvalues, |value| value.max(0.0));
        let (matrix_diagonal, penalty_diagonal) = match self.lower {
            LowerFactor::Cholesky(_) => (
                eigenvalues.iter().map(|value| (1.0 - value).max(0.0)).collect(),
                eigenvalues,
            ),
            LowerFactor::InverseDiagonal(_) => (eigenvalues, vec![1.0; self.size()]),
        };
        Ok(DiagonalizedSystem {
            eigenvectors: basis,
            matrix_diagonal,
            penalty_diagonal,
            reference_alpha: self.reference_alpha,
        })
    }

    /// The generalized eigenvectors as the rows of `E`, and a row `s` of inverse eigenvalues for each of `alphas`, such
    /// that `inv(A + alpha D) = E' diag(s) E`.
    pub fn compute_eigendecomposition(&self, alphas: &[f64], runtime: &Runtime) -> Result<(Matrix, Matrix)> {
        let system = self.diagonalize(self.compute_basis(runtime)?, runtime)?;
        let inverse_eigenvalues = build_matrix(alphas.len(), self.size(), |k, i| {
            (system.matrix_diagonal[i] + self.compute_alpha_ratio(alphas[k]) * system.penalty_diagonal[i])
                .recip()
        })?;
        Ok((system.eigenvectors, inverse_eigenvalues))
    }

    /// Replaces each row `x` with `B' x`.
    fn apply_basis_transposed(&self, vectors: &mut Matrix, runtime: &Runtime) -> Result<()> {
        if let Some(reflectors) = &self.reflectors {
            reflectors.apply_q(vectors, runtime)?;
        }
        self.lower.solve(vectors, true, runtime)
    }

    /// The solution for each row of `right_sides`, at the corresponding entry of `alphas`.
    pub fn solve(&self, right_sides: MatrixRef, alphas: &[f64], runtime: &Runtime) -> Result<Matrix> {
        let mut x = self.apply_inverse(right_sides, alphas, runtime)?;
        if self.reflectors.is_some() {
            // The reduction is only normwise accurate. One correction makes small unknowns as accurate as large ones.
            let mut residuals = matmul(x.view(), self.system.matrix, runtime)?;
            for (k, residual) in residuals.rows_mut().enumerate() {
                zip_in_place(residual, right_sides.row(k), |product, right_side| {
                    right_side - product
                });
                self.system.subtract_penalty(residual, &x[k], alphas[k]);
            }
            x.add(&self.apply_inverse(residuals.view(), alphas, runtime)?);
        }
        Ok(x)
    }

    /// [`Self::solve`] without its correction.
    pub fn apply_inverse(&self, right_sides: MatrixRef, alphas: &[f64], runtime: &Runtime) -> Result<Matrix> {
        let mut x = Matrix::from_view(right_sides)?;
        self.lower.solve(&mut x, false, runtime)?;
        if let Some(reflectors) = &self.reflectors {
            reflectors.apply_q_transposed(&mut x, runtime)?;
            // Sorted by alpha, so that each inner matrix is factored once.
            let mut vectors: Vec<(&mut [f64], f64)> = x.rows_mut().zip(alphas.iter().copied()).collect();
            vectors.sort_by(|a, b| a.1.total_cmp(&b.1));
            for vectors in vectors.chunk_by_mut(|a, b| a.1 == b.1) {
                runtime.check_interrupt()?;
                let factor = self.factorize_inner(vectors[0].1);
                for (vector, _) in vectors {
                    factor.solve(vector);
                }
            }
        }
        self.apply_basis_transposed(&mut x, runtime)?;
        Ok(x)
    }

    /// Replaces the last [`Self::size`] entries of each row of `right_sides` with their solution.
    pub fn solve_trailing(
        &self,
        mut right_sides: Matrix,
        alphas: &[f64],
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let rows = 0..right_sides.row_count();
        let trailing = right_sides.column_count() - self.size()..right_sides.column_count();
        let solutions = self.solve(
            right_sides.view().block(rows.clone(), trailing.clone()),
            alphas,
            runtime,
        )?;
        right_sides
            .view_mut()
            .block(rows, trailing)
            .copy_from(solutions.view());
        Ok(right_sides)
    }
}

/// The eigenvalues of `matrix` above `threshold`, descending. If the matrix is well conditioned after diagonal scaling,
/// each has a small relative error, because each interval of magnitudes comes from its own shifted factorization.
pub(super) fn compute_eigenvalues(matrix: MatrixRef, threshold: f64, runtime: &Runtime) -> Result<Vec<f64>> {
    let size = matrix.row_count();
    let scale = (0..size)
        .map(|j| matrix.row(j)[j])
        .fold(f64::MIN_POSITIVE, f64::max);
    let fill_row = |i: usize, row: &mut [f64]| zip_in_place(row, matrix.row(i), |_, entry| entry / scale);
    let mut values = tridiagonalize(size, fill_row, None, runtime)?.compute_eigenvalues(0, runtime)?;
    values.reverse();
    map_in_place(&mut values, |value| value * scale);
    let mut min_accurate_value = values
        .first()
        .map_or(0.0, |largest| largest / MAX_ALPHA_RATIO.sqrt());
    let mut accurate_count = values.partition_point(|&value| value >= min_accurate_value);
    let system = ShiftedSystem {
        matrix,
        penalties: &vec![1.0; size],
    };
    while accurate_count < size && min_accurate_value > threshold {
        let shift = min_accurate_value / MAX_ALPHA_RATIO.sqrt();
        let Some(factor) = system.factorize(shift, runtime)? else {
            break;
        };
        // These are `shift / (eigenvalue + shift)`.
        let ratios = system
            .tridiagonalize_penalty(&factor, shift, None, runtime)?
            .compute_eigenvalues(accurate_count, runtime)?;
        zip_in_place(&mut values[accurate_count..], &ratios, |_, ratio| {
            shift * (1.0 - ratio) / ratio
        });
        min_accurate_value /= MAX_ALPHA_RATIO;
        accurate_count += values[accurate_count..].partition_point(|&value| value >= min_accurate_value);
    }
    values.retain(|&value| value > threshold);
    values.sort_by(|a, b| b.total_cmp(a));
    Ok(values)
}

/// The expected relative error of a solution if entry `(i, j)` of its matrix has the rounding error of
/// `magnitudes[i] * magnitudes[j]`. The norm of the equilibrated inverse is estimated by the power method.
pub(crate) fn estimate_solution_error(
    magnitudes: &[f64],
    apply_inverse: impl Fn(MatrixRef) -> Result<Matrix>,
) -> Result<f64> {
    const POWER_ITERATION_COUNT: usize = 3;
    let mut vector: Vec<f64> = (0..magnitudes.len()).map(hash_to_uniform).collect();
    let mut norm = dot(&vector, &vector).sqrt();
    for _ in 0..POWER_ITERATION_COUNT {
        if norm == 0.0 {
            break;
        }
        zip_in_place(&mut vector, magnitudes, |value, magnitude| {
            value / norm * magnitude
        });
        let product = apply_inverse(MatrixRef::new(&vector, 1))?;
        zip2_in_place(&mut vector, &product[0], magnitudes, |_, value, magnitude| {
            value * magnitude
        });
        norm = dot(&vector, &vector).sqrt();
    }
    // The spectral norm of a matrix of independent rounding errors.
    let perturbation_norm = f64::EPSILON * (magnitudes.len() as f64).sqrt();
    Ok(if norm.is_nan() {
        f64::INFINITY
    } else {
        norm * perturbation_norm
    })
}
