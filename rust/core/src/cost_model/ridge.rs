//! The thresholds that choose among the methods for ridge and least squares.
//!
//! Costs are in multiply-adds of a dense matrix product. The *system size* is the order of the matrix that a direct
//! solver factors, and a *solution* is one target at one alpha.

use super::units::{GRAM_ENTRY_COST, SPARSE_MULTIPLY_ADD_COST, estimate_categorical_gram_cost};
use crate::design::{MAX_NORMAL_OPERATOR_VECTOR_COUNT, QuantizedMatrix, Shape};
use crate::kernels::scale_for_simd_width;

// Direct solvers

/// Up to this many alphas, a Cholesky factorization for each is faster than one tridiagonal reduction.
pub(crate) const MAX_SEPARATE_ALPHA_COUNT: usize = 6;
/// The system size up to which eigenvalues take a fraction of a second.
pub(crate) const MAX_CHEAP_SPECTRUM_SIZE: usize = 1000;
/// The system size up to which a factorization takes seconds, and so replaces an iteration that has lost digits.
pub(crate) const MAX_CHEAP_FACTORIZATION_SIZE: usize = 4000;
/// The largest system size that is decomposed, which takes minutes.
pub(crate) const MAX_SPECTRUM_SIZE: usize = 16_000;
/// The maximum number of double-double Givens rotations of two entries, which take about a tenth of a second.
pub(crate) const MAX_DOUBLE_DOUBLE_ROTATION_COUNT: usize = 4_000_000;

/// The cost of a QR factorization or a direct refit.
pub(crate) fn estimate_qr_cost(row_count: usize, column_count: usize) -> f64 {
    row_count as f64 * column_count as f64 * row_count.min(column_count) as f64
}

/// Whether a QR factorization takes at most about a millisecond, so that nothing is gained by avoiding it.
pub(crate) fn is_qr_cheap(row_count: usize, column_count: usize) -> bool {
    const MAX_COST: f64 = 1e7;
    estimate_qr_cost(row_count, column_count) <= MAX_COST
}

/// Whether a QR factorization is preferable to a warning. On tall dense X it costs a small multiple of the Gram matrix.
pub(crate) fn is_qr_feasible(row_count: usize, column_count: usize, has_implicit_zeros: bool) -> bool {
    /// A factorization of this cost takes minutes.
    const MAX_COST: f64 = 2e12;
    /// Unless X is tall, the pivoted factorization covers all rows, and it is not blocked.
    const UNBLOCKED_FACTOR: f64 = 10.0;
    let cost = estimate_qr_cost(row_count, column_count);
    if row_count > 2 * column_count {
        !has_implicit_zeros || cost <= MAX_COST
    } else {
        UNBLOCKED_FACTOR * cost <= MAX_COST
    }
}

/// Whether a sparse column is added to a kernel matrix faster by pairs of entries than as a dense vector.
pub(crate) fn prefers_sparse_outer_product(entry_count: usize, row_count: usize) -> bool {
    /// The square root of the cost of a scattered multiply-add.
    const SQRT_SCATTER_COST: usize = 8;
    entry_count * SQRT_SCATTER_COST < row_count
}

// Conjugate gradients on sparse X

/// Iterations with one preconditioner, where no factorization limits them.
pub(crate) const MAX_CG_ITERATION_COUNT: usize = 10_000;
/// The cost of a factorization that also gives the rank and the singular values, in plain factorizations.
pub(crate) const RANK_REVEALING_COST_FACTOR: usize = 6;
/// The cost up to which a factorization is always preferred, for its accuracy at any condition number.
const NEGLIGIBLE_COST: f64 = 2e8;
/// Each eliminated column adds a right-hand side to the iteration. This many share their passes over X with one target.
pub(crate) const CHEAP_ELIMINATED_COLUMN_COUNT: usize = MAX_NORMAL_OPERATOR_VECTOR_COUNT - 1;
/// The maximum number of numeric columns, densest first, that are tested for collinearity.
pub(crate) const MAX_COLLINEARITY_TEST_COLUMN_COUNT: usize = 512;
/// The fraction of non-zeros from which a numeric column is eliminated as a precaution.
pub(crate) const MIN_ELIMINATED_COLUMN_DENSITY: f64 = 0.05;

/// The costs of a direct solve and of one iteration. `None` for dense X.
fn estimate_sparse_costs(
    shape: Shape,
    system_size: usize,
    alpha_count: usize,
    target_count: usize,
) -> Option<(f64, f64)> {
    /// A tridiagonal reduction, which serves all alphas, in Cholesky factorizations.
    const REDUCTION_COST_FACTOR: f64 = 10.0;
    let (size, value_count) = (system_size as f64, shape.stored_value_count as f64);
    let long_side = shape.row_count.max(shape.column_count) as f64;
    let sparse_product_cost = if shape.categorical_column_count > 0 && shape.row_count >= shape.column_count {
        estimate_categorical_gram_cost(shape, target_count)
    } else {
        SPARSE_MULTIPLY_ADD_COST * value_count * value_count / long_side
    };
    let gram_cost = sparse_product_cost.min(size * size * long_side) + GRAM_ENTRY_COST * size * size;
    let factorization_cost = size.powi(3) / 4.0 * REDUCTION_COST_FACTOR.min(alpha_count as f64);
    // Vectors that share a sparse product cost about a quarter each.
    let pass_count = 0.75 + (alpha_count * target_count) as f64 / 4.0;
    let iteration_cost = pass_count * SPARSE_MULTIPLY_ADD_COST * (value_count + long_side);
    shape
        .access_costs
        .has_implicit_zeros
        .then_some((gram_cost + factorization_cost, iteration_cost))
}

/// Whether conjugate gradients are expected to be faster than a direct solve.
pub(crate) fn prefers_sparse_cg(
    shape: Shape,
    system_size: usize,
    alpha_count: usize,
    target_count: usize,
) -> bool {
    const EXPECTED_ITERATION_COUNT: f64 = 300.0;
    estimate_sparse_costs(shape, system_size, alpha_count, target_count).is_some_and(
        |(direct_cost, iteration_cost)| {
            direct_cost > EXPECTED_ITERATION_COUNT * iteration_cost + NEGLIGIBLE_COST
        },
    )
}

/// The iterations that cost as much as one direct solve, if well-conditioned data would converge in clearly fewer.
pub(crate) fn estimate_sparse_cg_iteration_budget(
    shape: Shape,
    system_size: usize,
    solution_count: usize,
) -> Option<usize> {
    const MIN_ITERATION_COUNT: f64 = 60.0;
    let (direct_cost, iteration_cost) = estimate_sparse_costs(shape, system_size, 1, solution_count)?;
    (direct_cost > NEGLIGIBLE_COST.max(MIN_ITERATION_COUNT * iteration_cost))
        .then_some((direct_cost / iteration_cost) as usize)
}

/// Whether the dual system is iterated in place of the primal one. Near a square shape, its rows tend to be dependent.
pub(crate) fn prefers_sparse_dual_cg(row_count: usize, column_count: usize) -> bool {
    column_count >= 2 * row_count
}

/// The maximum number of iterations on the dual system. The primal system then takes over.
pub(crate) const MAX_DUAL_CG_ITERATION_COUNT: usize = 1000;
/// The minimum ratio of a column's square to the mean eigenvalue at which the dual preconditioner includes it.
pub(crate) const MIN_PRECONDITIONED_SQUARE_RATIO: f64 = 4.0;

/// The maximum number of columns in that preconditioner. A solve with their factor then costs less than a pass over X.
pub(crate) fn compute_max_preconditioned_column_count(shape: Shape, row_count: usize) -> usize {
    shape.stored_value_count.isqrt().min(row_count / 4)
}

/// The preconditioned solves that the null-space projection may take, given the ratio of the largest column norm to the
/// smallest. Conjugate gradients without a preconditioner cost about as many as half that ratio.
pub(crate) fn estimate_projection_solve_budget(shape: Shape, norm_ratio: f64) -> Option<usize> {
    const MIN_SOLVE_COUNT: f64 = 6.0;
    /// With fewer rows, the null space tends to be large and takes too many solves. The levels of one categorical
    /// column are independent however few rows each has.
    const MIN_ROWS_PER_COLUMN: usize = 4;
    let solve_count = (norm_ratio / 2.0).min(MAX_PROJECTION_SOLVE_COUNT as f64);
    let has_small_null_space = shape.row_count >= MIN_ROWS_PER_COLUMN * shape.column_count
        || (shape.categorical_column_count > 0 && shape.row_count >= shape.column_count);
    (has_small_null_space && solve_count >= MIN_SOLVE_COUNT).then_some(solve_count as usize)
}

/// The upper limit of [`estimate_projection_solve_budget`].
pub(crate) const MAX_PROJECTION_SOLVE_COUNT: usize = 64;

/// The maximum number of columns that are eliminated without being collinear. Each holds two vectors over the rows and the
/// columns.
pub(crate) fn compute_max_eliminated_column_count(shape: Shape) -> usize {
    const MAX_COLUMN_COUNT: usize = 64;
    let bytes_per_column = 2 * size_of::<f64>() * (shape.row_count + shape.column_count);
    (shape.workspace_byte_limit() / bytes_per_column).clamp(CHEAP_ELIMINATED_COLUMN_COUNT, MAX_COLUMN_COUNT)
}

// Conjugate gradients on dense X

/// The iterations on a 16-bit copy that cost as much as one pass over X.
pub(crate) const QUANTIZED_ITERATIONS_PER_PASS: f64 = 4.0;

/// The passes over dense X for each solution that cost as much as a direct solve, if they can suffice.
pub(crate) fn estimate_dense_cg_pass_budget(shape: Shape, solution_count: usize) -> Option<f64> {
    /// The rows of a Gram or kernel matrix that cost as much as one pass over X.
    const MATRIX_ROWS_PER_PASS: usize = 30;
    /// Even the best-conditioned data needs this many passes.
    const MIN_PASS_COUNT: f64 = 14.0;
    let size = shape.row_count.min(shape.column_count) as f64;
    let long_side = shape.row_count.max(shape.column_count) as f64;
    let pass_count = (size + size * size / (2.0 * long_side))
        / (scale_for_simd_width(MATRIX_ROWS_PER_PASS) * solution_count) as f64;
    // Tall data is only as well conditioned as its columns are, and gains only with a quantized copy.
    let can_converge = if shape.row_count > shape.column_count {
        pass_count >= 2.0 * MIN_PASS_COUNT && QuantizedMatrix::compute_byte_count(shape).is_some()
    } else {
        pass_count >= MIN_PASS_COUNT
    };
    (!shape.access_costs.has_implicit_zeros && can_converge).then_some(pass_count)
}

// Many targets

/// Whether cross-validation should avoid holding the coefficients of all targets and alphas.
pub(crate) fn has_many_targets(target_count: usize) -> bool {
    const MIN_TARGET_COUNT: usize = 8;
    target_count >= MIN_TARGET_COUNT
}

/// Whether the basis of a reduction, which takes one solve for each unknown, costs less than the solves that it replaces.
pub(crate) fn prefers_grid_solver(system_size: usize, target_count: usize, alpha_count: usize) -> bool {
    /// A solve with its correction costs this many of those for the basis.
    const SOLVE_COST_FACTOR: usize = 4;
    SOLVE_COST_FACTOR * target_count * alpha_count >= system_size
}

/// Whether test rows are predicted faster from their projections on that basis than from coefficients.
pub(crate) fn prefers_projected_test_rows(system_size: usize, test_row_count: usize) -> bool {
    const MAX_ROWS_PER_UNKNOWN: usize = 4;
    test_row_count <= MAX_ROWS_PER_UNKNOWN * system_size
}

/// The number of items of `value_count` values each that are held at once.
pub(crate) fn choose_batch_size(value_count: usize) -> usize {
    /// 64 MB, of which the solvers make a few copies.
    const MAX_VALUE_COUNT: usize = 1 << 23;
    (MAX_VALUE_COUNT / value_count.max(1)).max(1)
}

// Leave-one-out

/// The alphas that one pass scores. `vector_length` is that of a solution, unless all solutions are kept anyway.
pub(crate) fn choose_leave_one_out_batch_size(target_count: usize, vector_length: Option<usize>) -> usize {
    /// A panel of rows is scored for all solutions without a check for interrupts, which then takes about 0.05 s.
    const MAX_SOLUTION_COUNT: usize = 1 << 15;
    let alpha_count = MAX_SOLUTION_COUNT.div_ceil(target_count);
    vector_length.map_or(alpha_count, |length| {
        alpha_count.min(choose_batch_size(target_count * length))
    })
}

/// Whether `refit_count` fits from scratch, each without one row, take seconds at most.
pub(crate) fn is_refit_feasible(shape: Shape, system_size: usize, refit_count: usize) -> bool {
    const MAX_COST: f64 = 1e11;
    let value_count = shape.stored_value_count.max(system_size.pow(2));
    refit_count as f64 * value_count as f64 * system_size as f64 <= MAX_COST
}

/// [`MAX_SEPARATE_ALPHA_COUNT`] for leave-one-out, where each alpha interval also costs an inverse and a pass over
/// `value_count` values.
pub(crate) fn compute_max_separate_leverage_count(system_size: usize, value_count: usize) -> usize {
    let inverse_cost = 3 * system_size.pow(2);
    1 + MAX_SEPARATE_ALPHA_COUNT * inverse_cost / (inverse_cost + value_count + 1)
}

/// Whether the leverages of the sparse rows of `shape` are computed faster from the inverse matrix at each alpha than from
/// their projections on `system_size` directions.
pub(crate) fn prefers_inverse_table(shape: Shape, system_size: usize, alpha_count: usize) -> bool {
    /// A multiply-add on a vector that is read from L2 cache or beyond.
    const STREAMED_MULTIPLY_ADD_COST: f64 = 16.0;
    let (row_count, size, alpha_count) = (shape.row_count as f64, system_size as f64, alpha_count as f64);
    let entry_count = shape.stored_value_count as f64 / row_count + 1.0;
    let projection_cost = (STREAMED_MULTIPLY_ADD_COST * entry_count + alpha_count) * size;
    // Four alphas share a lookup.
    let lookup_cost = SPARSE_MULTIPLY_ADD_COST * entry_count.powi(2) * (alpha_count / 4.0).ceil();
    let setup_cost = alpha_count * (size / 2.0 + GRAM_ENTRY_COST) * (shape.column_count as f64).powi(2);
    row_count * (projection_cost - lookup_cost) > setup_cost
}

/// Whether leverages are computed faster from eigenvectors than from tridiagonal quadratic forms.
pub(crate) fn prefers_eigenvector_leverages(
    row_count: usize,
    system_size: usize,
    alpha_count: usize,
) -> bool {
    const QUADRATIC_FORM_TERM_COST: usize = 8;
    /// The cost of the eigenvectors, over the cube and over the square of the system size.
    const EIGENVECTOR_COSTS: (usize, usize) = (4, 1000);
    QUADRATIC_FORM_TERM_COST * row_count * alpha_count
        >= (EIGENVECTOR_COSTS.0 * system_size + EIGENVECTOR_COSTS.1) * system_size
}

/// Whether `refit_count` standardized refits can be iterated to six digits. The sizes are those of the system and of X.
pub(crate) fn is_precise_rescaling_cheap(
    shape: Shape,
    (system_size, column_count): (usize, usize),
    refit_count: usize,
    alpha_count: usize,
) -> bool {
    /// All refits may cost this much, or this multiple of the decomposition.
    const MIN_BUDGET: f64 = 2e10;
    const BUDGET_RATIO: f64 = 4.0;
    /// At worst, each alpha takes this many products with X that no other alpha shares.
    const PRODUCT_COUNT: f64 = 16.0;
    let decomposition_cost = (shape.stored_value_count + 8 * system_size.pow(2)) as f64 * system_size as f64;
    let product_cost = refit_count as f64 * system_size as f64 * column_count as f64;
    PRODUCT_COUNT * alpha_count as f64 * product_cost <= MIN_BUDGET.max(BUDGET_RATIO * decomposition_cost)
}

/// The numbers of rows and of alphas whose standardized refits are iterated together.
pub(crate) fn choose_rescaled_block_shape(
    system_size: usize,
    row_count: usize,
    alpha_count: usize,
) -> (usize, usize) {
    /// Enough rows to amortize the copies of X, and enough alphas for the default grid.
    const MAX_ROW_COUNT: usize = 144;
    const MAX_ALPHA_COUNT: usize = 128;
    /// The solutions of a block may hold this many values, or as many as the eigenvectors.
    const MIN_VALUE_COUNT: usize = 1 << 21;
    let alpha_count = alpha_count.min(MAX_ALPHA_COUNT);
    let max_row_count = ((MIN_VALUE_COUNT / system_size).max(system_size) / alpha_count).min(MAX_ROW_COUNT);
    (
        row_count.div_ceil(row_count.div_ceil(max_row_count).max(1)),
        alpha_count,
    )
}
