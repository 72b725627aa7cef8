//! The dual formulation, which stays well posed as alpha goes to 0, whatever the rank.
//!
//! Scale the columns to a penalty of 1 and rotate the rows by the `Q` of a [`RankRevealingFactor`]. The unpenalized
//! columns then fit the first rotated rows exactly. On the others, with `Z` the penalized columns and `z` the target,
//!
//! ```text
//! (Z Z' + alpha I) b = z,        w = Z' b.
//! ```
//!
//! So `w` has no component in the null space of X, and is the minimum-norm solution. `Z Z'` is the `R R'` of the
//! factored columns plus, for wide data, the rotated kernel matrix of the others. Vectors over rotated rows start with
//! those of the unpenalized columns.
//!
//! Dependent rows of wide data, such as duplicates, make `Z Z'` singular. If the rows of `N` span its null space, adding
//! `c N' N` to it removes that singularity and leaves `w` unchanged. This *deflation* saves a QR factorization of X.

use super::formulation::{Formulation, LeverageFormula, LeverageOperator};
use super::kernel_matrix::{compute_kernel_matrix, partition_kernel_columns};
use super::problem::RidgeProblem;
use super::rank_revealing::RankRevealingFactor;
use super::shifted_system::{
    ShiftedSystem, ShiftedSystemSolver, compute_eigenvalues, estimate_solution_error,
};
use crate::kernels::{Matrix, MatrixRef, Order, axpy, dot};
use crate::linalg::{
    CholeskyFactor, HouseholderSequence, PivotedCholesky, build_identity, build_matrix, copy_transposed,
    gemm_lower, matmul, matmul_nt, zip_in_place,
};
use crate::random::hash_to_uniform;
use crate::statistics::{ModelBatch, WeightedRows};
use crate::tolerances::ridge::{DEPENDENCE_MARGIN, GRAM_ROUNDING, KKT_TOLERANCE, MAX_HIDDEN_SQUARE_FRACTION};
use crate::{Error, Result};

pub(super) struct Dual<'a> {
    problem: &'a RidgeProblem<'a>,
    /// The column indices of `factor`.
    factored_columns: Vec<usize>,
    factor: RankRevealingFactor,
    /// The unpenalized rows and columns of `factor`, and the Cholesky factor of that block times its transpose.
    unpenalized_block: Matrix,
    unpenalized_cholesky: CholeskyFactor,
    /// `Z Z'`, and the diagonal of `I`.
    matrix: Matrix,
    ones: Vec<f64>,
    /// The rotated targets. The entries beyond the rank are orthogonal to all columns.
    targets: Matrix,
    /// `None` if `factor` comes from the Gram matrix.
    rotation: Option<Rotation>,
    kernel_part: Option<KernelPart>,
}

/// The orthogonal factor `Q`.
pub(super) struct Rotation {
    reflectors: HouseholderSequence,
    /// The rows of X that the first rows of `Q` correspond to.
    pub explicit_rows: WeightedRows,
    /// Whether those are all rows of positive weight.
    pub has_all_rows: bool,
}

impl Rotation {
    /// Multiplies each of `vectors`, which are over the explicit rows, by the square roots of the row weights.
    fn apply_weights(&self, vectors: &mut Matrix) {
        for vector in vectors.rows_mut() {
            zip_in_place(vector, &self.explicit_rows.sqrt_weights, |value, sqrt_weight| {
                value * sqrt_weight
            });
        }
    }
}

/// The contribution of the columns that are not factored.
struct KernelPart {
    /// The block of their kernel matrix between the unpenalized rotated rows and the others.
    coupling: Matrix,
    /// The mean of its diagonal, to which its rounding errors are proportional.
    mean_diagonal: f64,
    /// After deflation, the original `Z Z'` and the dimension of its null space.
    singular_matrix: Option<(Matrix, usize)>,
}

impl<'a> Dual<'a> {
    /// From the Gram matrix of all columns, whose relative rounding error is `gram_error`.
    pub fn from_gram(problem: &'a RidgeProblem<'a>, gram: MatrixRef, gram_error: f64) -> Result<Self> {
        let factor = RankRevealingFactor::from_gram(problem, gram, gram_error)?;
        let mut dual = Self::new(problem, (0..problem.column_count()).collect(), factor, None)?;
        dual.targets = dual.factor.compute_rotated_vectors(problem, problem.xy.view())?;
        Ok(dual)
    }

    /// From a QR factorization of all columns. The rows for which `is_explicit` is false are compressed.
    pub fn from_rows(problem: &'a RidgeProblem<'a>, is_explicit: impl Fn(u32) -> bool) -> Result<Self> {
        let explicit_rows = problem.set.select_weighted_rows(&is_explicit)?;
        let compressed_rows = problem.set.select_weighted_rows(|i| !is_explicit(i))?;
        let columns: Vec<usize> = (0..problem.column_count()).collect();
        let (factor, reflectors, targets) =
            RankRevealingFactor::from_rows(problem, &columns, &explicit_rows, &compressed_rows)?;
        let rotation = Some(Rotation {
            reflectors,
            explicit_rows,
            has_all_rows: compressed_rows.indices.is_empty(),
        });
        Ok(Self {
            targets,
            rotation,
            ..Self::new(problem, columns, factor, None)?
        })
    }

    /// From the kernel matrix of wide data.
    pub fn from_kernel_matrix(problem: &'a RidgeProblem<'a>) -> Result<Self> {
        let rows = problem.set.select_weighted_rows(|_| true)?;
        let row_count = rows.indices.len();
        let (factored_columns, kernel_columns) = partition_kernel_columns(problem, row_count);
        let (factor, reflectors, targets) =
            RankRevealingFactor::from_rows(problem, &factored_columns, &rows, &WeightedRows::default())?;
        let mut matrix = compute_kernel_matrix(problem, &kernel_columns, &rows)?;
        let mean_diagonal = (0..row_count).map(|i| matrix[i][i] / row_count as f64).sum();
        reflectors.apply_q_transposed(&mut matrix, problem.runtime)?;
        matrix = copy_transposed(matrix.view())?;
        reflectors.apply_q_transposed(&mut matrix, problem.runtime)?;
        let intercept_count = usize::from(problem.set.fit_intercept);
        let unpenalized = intercept_count..intercept_count + factor.unpenalized_rank;
        let penalized = unpenalized.end..row_count;
        let coupling = Matrix::from_view(matrix.view().block(unpenalized, penalized.clone()))?;
        matrix = Matrix::from_view(matrix.view().block(penalized.clone(), penalized))?;
        Ok(Self {
            targets,
            rotation: Some(Rotation {
                reflectors,
                explicit_rows: rows,
                has_all_rows: true,
            }),
            kernel_part: Some(KernelPart {
                coupling,
                mean_diagonal,
                singular_matrix: None,
            }),
            ..Self::new(problem, factored_columns, factor, Some(matrix))?
        })
    }

    /// Deflates a formulation from [`Self::from_kernel_matrix`], if X confirms that its null vectors are exact.
    pub fn deflate(mut self) -> Result<Self> {
        let runtime = self.problem.runtime;
        let (null_vectors, _) = PivotedCholesky::find_null_vectors(
            self.matrix.view(),
            self.compute_eigenvalue_rounding(),
            runtime,
        )?;
        if null_vectors.row_count() > 0
            && self.verify_null_vectors(&null_vectors)?
            && let Some(part) = &mut self.kernel_part
        {
            part.singular_matrix = Some((Matrix::from_view(self.matrix.view())?, null_vectors.row_count()));
            let scaled = build_matrix(null_vectors.row_count(), null_vectors.column_count(), |k, i| {
                part.mean_diagonal * null_vectors[k][i]
            })?;
            gemm_lower(
                self.matrix.view_mut(),
                scaled.view(),
                null_vectors.view(),
                Order::ColumnMajor,
                runtime,
            )?;
            self.matrix.symmetrize_from_lower();
        }
        Ok(self)
    }

    /// Whether one random combination of `null_vectors` is orthogonal to each penalized column, to within rounding. A near
    /// dependence, which the kernel matrix loses in its squares, fails this test in any units.
    fn verify_null_vectors(&self, null_vectors: &Matrix) -> Result<bool> {
        let problem = self.problem;
        let mut unknowns = vec![0.0; self.rank()];
        for k in 0..null_vectors.row_count() {
            axpy(
                &mut unknowns[self.unpenalized_rank()..],
                hash_to_uniform(k + 1),
                &null_vectors[k],
            );
        }
        let tolerance = DEPENDENCE_MARGIN * GRAM_ROUNDING * dot(&unknowns, &unknowns).sqrt();
        // The coefficient of a penalized column is its product with the dual vector, divided by `l2`.
        let coefs = self.compute_coefs(MatrixRef::new(&unknowns, 1))?;
        Ok((0..problem.column_count())
            .all(|k| coefs[0][k].abs() * problem.l2[k] <= tolerance * problem.norms[k]))
    }

    fn new(
        problem: &'a RidgeProblem<'a>,
        factored_columns: Vec<usize>,
        factor: RankRevealingFactor,
        kernel_matrix: Option<Matrix>,
    ) -> Result<Self> {
        let (runtime, column_count) = (problem.runtime, factored_columns.len());
        let penalized = factor.unpenalized_rank..factor.pivots.len();
        let size = penalized.len();
        let mut matrix = kernel_matrix.map_or_else(|| Matrix::zeros(size, size), Ok)?;
        let penalized_rows = factor.matrix.view().block(penalized, 0..column_count);
        gemm_lower(
            matrix.view_mut().block(0..size, 0..size),
            penalized_rows,
            penalized_rows,
            Order::RowMajor,
            runtime,
        )?;
        problem.check_overflow(&matrix)?;
        matrix.symmetrize_from_lower();
        let unpenalized_block = build_matrix(factor.unpenalized_rank, column_count, |i, j| {
            if problem.l2[factored_columns[j]] > 0.0 {
                0.0
            } else {
                factor.matrix[i][j]
            }
        })?;
        let product = matmul_nt(unpenalized_block.view(), unpenalized_block.view(), runtime)?;
        let unpenalized_cholesky = CholeskyFactor::factorize(product, runtime)?.ok_or_else(|| {
            Error::Invalid(
                "the Gram matrix of the unpenalized columns of X cannot be factored; rescale those columns"
                    .into(),
            )
        })?;
        Ok(Self {
            problem,
            factored_columns,
            factor,
            unpenalized_block,
            unpenalized_cholesky,
            ones: vec![1.0; matrix.row_count()],
            matrix,
            targets: Matrix::default(),
            rotation: None,
            kernel_part: None,
        })
    }

    /// The number of rotated rows on which the columns are not zero. It includes [`Self::null_dimension`].
    pub fn rank(&self) -> usize {
        self.factor.unpenalized_rank + self.matrix.row_count()
    }

    /// The number of directions that deflation has removed.
    pub fn null_dimension(&self) -> usize {
        self.singular_matrix().map_or(0, |(_, dimension)| *dimension)
    }

    fn singular_matrix(&self) -> Option<&(Matrix, usize)> {
        self.kernel_part.as_ref()?.singular_matrix.as_ref()
    }

    pub fn unpenalized_rank(&self) -> usize {
        self.factor.unpenalized_rank
    }

    pub fn factor(&self) -> &RankRevealingFactor {
        &self.factor
    }

    pub fn rotation(&self) -> Option<&Rotation> {
        self.rotation.as_ref()
    }

    /// Whether it comes from a QR factorization of all columns.
    pub fn is_qr(&self) -> bool {
        self.rotation.is_some() && self.kernel_part.is_none()
    }

    /// The entries of the rotated targets that are orthogonal to all columns.
    pub fn orthogonal_targets(&self) -> MatrixRef<'_> {
        self.targets.view().block(
            0..self.targets.row_count(),
            self.rank()..self.targets.column_count(),
        )
    }

    /// The largest ratio of a pivot column's norm to its pivot.
    pub fn estimate_condition_number(&self) -> f64 {
        let compute_ratio = |(i, &j): (usize, &usize)| {
            self.problem.scaled_norm(self.factored_columns[j]) / self.factor.matrix[i][j].abs()
        };
        self.factor
            .pivots
            .iter()
            .enumerate()
            .map(compute_ratio)
            .fold(1.0, f64::max)
    }

    /// `Z Z'` without deflation.
    pub fn original_matrix(&self) -> &Matrix {
        self.singular_matrix().map_or(&self.matrix, |(matrix, _)| matrix)
    }

    /// The positive eigenvalues of `Z Z'`, descending.
    pub fn compute_spectrum(&self) -> Result<Vec<f64>> {
        let matrix = self.original_matrix();
        let mut values = compute_eigenvalues(
            matrix.view(),
            self.compute_eigenvalue_rounding(),
            self.problem.runtime,
        )?;
        values.truncate(matrix.row_count() - self.null_dimension());
        Ok(values)
    }

    /// The eigenvalues of `Z Z'` up to this may be rounded zeros. It is 0 without a kernel matrix.
    pub fn compute_eigenvalue_rounding(&self) -> f64 {
        self.kernel_part.as_ref().map_or(0.0, |part| {
            GRAM_ROUNDING * part.mean_diagonal * self.rank() as f64
        })
    }

    /// Whether the columns that the factorization of `gram` dropped are dependent, by their products with the targets
    /// and the other columns, and by the rows if those are available.
    pub fn verify_dependence(&self, gram: MatrixRef, gram_error: f64) -> Result<bool> {
        let (problem, pivots) = (self.problem, &self.factor.pivots);
        let (set, columns) = (problem.set, 0..problem.column_count());
        if pivots.len() == columns.len() {
            return Ok(true);
        }
        // One random combination of the dropped columns, minus its fit by the pivot columns, represents all of them.
        let mut null_vector: Vec<f64> = columns
            .clone()
            .map(|k| hash_to_uniform(k) / problem.scaled_norm(k))
            .collect();
        for &k in pivots {
            null_vector[k] = 0.0;
        }
        for (i, &k) in pivots.iter().enumerate().rev() {
            null_vector[k] = -dot(&self.factor.matrix[i], &null_vector) / self.factor.matrix[i][k];
        }
        for k in columns.clone() {
            null_vector[k] *= problem.column_scale(k);
        }
        // The rounding of values about a large mean counts too, at a thousandth of the margin that long sums need.
        let term = |k: usize| {
            null_vector[k] * (problem.norms[k] + problem.mean_magnitude(k).min(1e6 * problem.norms[k]) / 1e3)
        };
        let magnitude = columns.clone().map(|k| term(k).powi(2)).sum::<f64>().sqrt();
        let tolerance = DEPENDENCE_MARGIN * gram_error * magnitude;
        let dropped_count = (columns.len() - pivots.len()) as f64;
        let is_unresolved = gram_error * magnitude * magnitude > MAX_HIDDEN_SQUARE_FRACTION * dropped_count;
        let correlates_with_target =
            |t: usize| dot(&null_vector, &problem.xy[t]).abs() > tolerance * problem.target_norm(t);
        let correlates_with_column =
            |k: usize| dot(&null_vector, gram.row(k)).abs() > tolerance * problem.norms[k];
        if is_unresolved
            || (0..set.target_count).any(correlates_with_target)
            || columns.clone().any(correlates_with_column)
        {
            return Ok(false);
        }
        if set.source.is_none() {
            return Ok(true);
        }
        let rows = set.select_weighted_rows(|_| true)?;
        let mut product = problem.multiply(rows.index_set(), &null_vector, GRAM_ROUNDING / f64::EPSILON)?;
        zip_in_place(&mut product, &rows.sqrt_weights, |value, sqrt_weight| {
            value * sqrt_weight
        });
        Ok(dot(&product, &product) <= tolerance * tolerance)
    }

    /// Whether an estimated `error` this small implies the KKT conditions, which saves a pass over X. It can for a
    /// kernel matrix of all columns, whose norm is at most its rank times its mean diagonal.
    pub fn is_kkt_implied(&self, error: f64) -> bool {
        let problem = self.problem;
        let violation_bound = |t: usize| error * (self.rank() as f64).sqrt() * problem.target_norm(t);
        self.kernel_part.is_some()
            && self.factored_columns.is_empty()
            && (0..problem.set.target_count)
                .all(|t| violation_bound(t) <= KKT_TOLERANCE * problem.gradient_norms[t])
    }

    /// `Q` times each of `vectors`, which cover the rotated rows from `start` on. The results begin with the explicit rows.
    pub fn apply_q(&self, rotation: &Rotation, vectors: MatrixRef, start: usize) -> Result<Matrix> {
        let start = usize::from(self.problem.set.fit_intercept) + start;
        let mut padded = Matrix::zeros(vectors.row_count(), rotation.reflectors.dimension())?;
        padded
            .view_mut()
            .block(0..vectors.row_count(), start..start + vectors.column_count())
            .copy_from(vectors);
        rotation.reflectors.apply_q(&mut padded, self.problem.runtime)?;
        Ok(padded)
    }

    /// The minimum-norm coefficients with which the unpenalized columns equal `values` on their rotated rows.
    fn solve_unpenalized(&self, mut values: Matrix) -> Result<Matrix> {
        self.unpenalized_cholesky
            .solve(&mut values, self.problem.runtime)?;
        let factored_coefs = matmul(values.view(), self.unpenalized_block.view(), self.problem.runtime)?;
        let mut coefs = Matrix::zeros(values.row_count(), self.problem.column_count())?;
        for (i, coef) in coefs.rows_mut().enumerate() {
            for (&k, &value) in self.factored_columns.iter().zip(&factored_coefs[i]) {
                coef[k] = value;
            }
        }
        Ok(coefs)
    }
}

impl Formulation for Dual<'_> {
    fn name(&self) -> &'static str {
        match (&self.rotation, &self.kernel_part) {
            (None, _) => "cholesky",
            (_, None) => "qr",
            _ => "kernel",
        }
    }

    fn system(&self) -> ShiftedSystem<'_> {
        ShiftedSystem {
            matrix: self.matrix.view(),
            penalties: &self.ones,
        }
    }

    fn right_sides(&self) -> MatrixRef<'_> {
        self.targets
            .view()
            .block(0..self.targets.row_count(), 0..self.rank())
    }

    fn compute_residual_right_sides(&self, models: ModelBatch) -> Result<Matrix> {
        let problem = self.problem;
        let Some(rotation) = self.rotation().filter(|rotation| rotation.has_all_rows) else {
            return self
                .factor
                .compute_rotated_vectors(problem, problem.compute_negative_gradients(models)?.view());
        };
        let mut residuals = models.compute_residuals(rotation.explicit_rows.index_set(), problem.runtime)?;
        rotation.apply_weights(&mut residuals);
        rotation
            .reflectors
            .apply_q_transposed(&mut residuals, problem.runtime)?;
        let start = usize::from(problem.set.fit_intercept);
        Matrix::from_view(
            residuals
                .view()
                .block(0..residuals.row_count(), start..start + self.rank()),
        )
    }

    fn compute_coefs(&self, unknowns: MatrixRef) -> Result<Matrix> {
        let (problem, runtime, solutions) = (self.problem, self.problem.runtime, 0..unknowns.row_count());
        let (unpenalized, columns) = (0..self.unpenalized_rank(), 0..self.factored_columns.len());
        let (factor, penalized) = (
            self.factor.matrix.view(),
            unpenalized.end..self.factor.pivots.len(),
        );
        let factored_coefs = matmul(
            unknowns.block(solutions.clone(), penalized.clone()),
            factor.block(penalized, columns.clone()),
            runtime,
        )?;
        // The fitted values of the penalized columns on the unpenalized rotated rows, and later their residuals.
        let mut fitted = matmul_nt(
            factored_coefs.view(),
            factor.block(unpenalized.clone(), columns),
            runtime,
        )?;
        let mut coefs = if let (Some(kernel_part), Some(rotation)) = (&self.kernel_part, &self.rotation) {
            let rotated_duals = unknowns.block(solutions, unpenalized.end..self.rank());
            fitted.add(&matmul_nt(rotated_duals, kernel_part.coupling.view(), runtime)?);
            let mut duals = self.apply_q(rotation, rotated_duals, unpenalized.end)?;
            rotation.apply_weights(&mut duals);
            let mut coefs = problem.multiply_transposed(rotation.explicit_rows.index_set(), duals.view())?;
            coefs
                .rows_mut()
                .for_each(|coef| zip_in_place(coef, &problem.l2, |value, l2| value / l2));
            coefs
        } else {
            Matrix::zeros(solutions.len(), problem.column_count())?
        };
        for (i, coef) in coefs.rows_mut().enumerate() {
            for (&k, value) in self.factored_columns.iter().zip(&factored_coefs[i]) {
                coef[k] = value * problem.column_scale(k);
            }
            zip_in_place(&mut fitted[i], unknowns.row(i), |fitted, target| target - fitted);
        }
        if !unpenalized.is_empty() {
            coefs.add(&self.solve_unpenalized(fitted)?);
        }
        Ok(coefs)
    }

    fn estimate_error(&self, solver: &ShiftedSystemSolver, alpha: f64) -> Result<f64> {
        let runtime = self.problem.runtime;
        match (&self.rotation, &self.kernel_part) {
            (None, _) => estimate_solution_error(&self.problem.norms, |products| {
                let right_sides = self.factor.compute_rotated_vectors(self.problem, products)?;
                self.compute_coefs(solver.solve_trailing(right_sides, &[alpha], runtime)?.view())
            }),
            // QR is as accurate as the data allow.
            (_, None) => Ok(0.0),
            (_, Some(kernel_part)) => {
                let magnitudes = vec![kernel_part.mean_diagonal.sqrt(); solver.size()];
                estimate_solution_error(&magnitudes, |vector| {
                    solver.apply_inverse(vector, &[alpha], runtime)
                })
            }
        }
    }

    /// A row whose rotated coordinates are `q` has the leverage `q' q - alpha q' inv(Z Z' + alpha I) q`.
    fn build_leverage_operator(
        &self,
        solver: &ShiftedSystemSolver,
        alphas: &[f64],
    ) -> Result<LeverageOperator> {
        let (problem, rank) = (self.problem, self.rank());
        let direction_count = rank + solver.size();
        let (eigenvectors, inverse_eigenvalues) =
            solver.compute_eigendecomposition(alphas, problem.runtime)?;
        let mut by_pivot = Matrix::zeros(direction_count, rank)?;
        by_pivot
            .view_mut()
            .block(0..rank, 0..rank)
            .copy_from(build_identity(rank)?.view());
        by_pivot
            .view_mut()
            .block(rank..direction_count, self.unpenalized_rank()..rank)
            .copy_from(eigenvectors.view());
        self.factor
            .get_pivot_block()?
            .solve_lower_transposed(&mut by_pivot, problem.runtime)?;
        let mut directions = Matrix::zeros(direction_count, problem.column_count())?;
        for (i, direction) in directions.rows_mut().enumerate() {
            for (&k, value) in self.factor.pivots.iter().zip(&by_pivot[i]) {
                direction[k] = value * problem.column_scale(k);
            }
        }
        let mut weights = build_matrix(alphas.len(), direction_count, |_, i| f64::from(i < rank))?;
        for (k, row) in weights.rows_mut().enumerate() {
            axpy(&mut row[rank..], -alphas[k], &inverse_eigenvalues[k]);
        }
        Ok(LeverageOperator {
            directions,
            formula: LeverageFormula::WeightedSquares(copy_transposed(weights.view())?),
        })
    }
}
