//! The choices for a GLM with many coefficients, such as between Hessian matrices and Hessian-vector products. The units are
//! those of [`super::glm`].

use super::glm::{IterationCosts, PassShape};
use super::units::{GRAM_ENTRY_COST, SPARSE_MULTIPLY_ADD_COST};
use crate::design::Shape;
use crate::tolerances::MAX_EXACT_SUPPORT_SIZE;

/// The maximum number of entries of the Hessian matrices that Newton-CG falls back on, over all paths. With their factors
/// they take 0.4 GB.
const MAX_HESSIAN_ENTRY_COUNT: usize = 25_000_000;
/// The products that Newton-CG needs at one alpha if the problem is well conditioned.
const EXPECTED_PRODUCT_COUNT: f64 = 40.0;

/// The KKT violation that an intermediate point may have, as a fraction of its L1 term. Screening predicts no better.
pub(crate) const INTERMEDIATE_TOLERANCE: f64 = 0.03;

/// The limits of Newton-CG on one working set.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CgPlan {
    /// Whether it is expected to be faster than Hessian matrices.
    pub is_preferred: bool,
    /// Whether Hessian matrices can take over, as they do once the products of one alpha or of one step reach their limit.
    pub has_fallback: bool,
    pub product_budget: usize,
    pub max_step_product_count: usize,
    /// Whether the products are to read a 16-bit copy of X.
    pub is_quantized: bool,
    /// The products after which the diagonal preconditioner is computed again.
    pub diagonal_interval: usize,
    /// `None` if a block preconditioner would take too much time or memory.
    pub blocks: Option<BlockPreconditionerPlan>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct BlockPreconditionerPlan {
    /// The rows that each block is computed from.
    pub row_count: usize,
    /// The cost of all blocks, in products.
    pub product_count: usize,
}

/// Plans `alpha_count` consecutive alphas on `column_count` columns, for one of `set_count` paths. `is_ridge` says that every
/// coefficient has an L2 term and no L1 term.
pub(crate) fn plan_newton_cg(
    shape: PassShape,
    column_count: usize,
    alpha_count: usize,
    set_count: usize,
    is_ridge: bool,
) -> CgPlan {
    /// The Hessians and the steps of a single alpha, and the Hessians of each later one.
    const FIRST_HESSIAN_COUNT: f64 = 4.0;
    const LATER_HESSIAN_COUNT: f64 = 0.2;
    const STEP_COUNT: f64 = 6.0;
    /// Rounding would undo the conjugacy of more directions.
    const MAX_STEP_PRODUCT_COUNT: usize = 500;
    /// The diagonal preconditioner costs a pass, and is computed again after products that cost this many.
    const PASSES_PER_DIAGONAL: f64 = 8.0;
    let (costs, size) = (
        shape.estimate_costs(column_count),
        shape.predictor_count * column_count,
    );
    let is_quantized = is_ridge && column_count == shape.feature_count && prefers_quantized_operator(shape);
    let product_cost = estimate_product_cost(shape, column_count, is_quantized);
    // A ridge path spans its whole grid, which is coarse if it is short, and its warm starts save half of the products. Other
    // alphas may be one batch of a fine grid.
    let (first_hessian_divisor, expected_product_count) = if is_ridge && alpha_count > 1 {
        (alpha_count, EXPECTED_PRODUCT_COUNT / 2.0)
    } else {
        (alpha_count * alpha_count, EXPECTED_PRODUCT_COUNT)
    };
    let hessian_count = LATER_HESSIAN_COUNT + FIRST_HESSIAN_COUNT / first_hessian_divisor as f64;
    let hessian_cost = costs.hessian
        / if alpha_count == 1 {
            shape.select_sample_stride() as f64
        } else {
            1.0
        };
    let break_even_count = (hessian_count * hessian_cost + STEP_COUNT * costs.model) / product_cost;
    let has_fallback = size
        <= (MAX_HESSIAN_ENTRY_COUNT / set_count)
            .isqrt()
            .max(2 * MAX_EXACT_SUPPORT_SIZE);
    // A step that costs as much as a Hessian is followed by several that cost more.
    let max_step_product_count = (costs.hessian / product_cost).max(EXPECTED_PRODUCT_COUNT / 4.0) as usize;
    CgPlan {
        is_preferred: !has_fallback || break_even_count > expected_product_count,
        has_fallback,
        is_quantized,
        product_budget: (2.0 * break_even_count.max(EXPECTED_PRODUCT_COUNT)) as usize,
        max_step_product_count: if has_fallback {
            max_step_product_count
        } else {
            usize::MAX
        }
        .min(MAX_STEP_PRODUCT_COUNT),
        diagonal_interval: (PASSES_PER_DIAGONAL * (costs.pass / product_cost).max(1.0)) as usize,
        blocks: plan_blocks(shape, column_count, product_cost),
    }
}

/// One iteration of conjugate gradients.
fn estimate_product_cost(shape: PassShape, column_count: usize, is_quantized: bool) -> f64 {
    /// The products with a 16-bit copy of X that take as long as one with X.
    const QUANTIZED_SPEEDUP: f64 = 3.5;
    /// The vector operations for each unknown, and for each row and predictor.
    const UNKNOWN_COST: f64 = 100.0;
    const ROW_COST: f64 = 30.0;
    const CALL_COST: f64 = 5e4;
    let predictor_count = shape.predictor_count as f64;
    let value_count =
        shape.storage.stored_value_count as f64 * column_count as f64 / shape.feature_count as f64;
    let multiply_add_cost = if shape.is_dense() {
        1.0
    } else {
        SPARSE_MULTIPLY_ADD_COST / 8.0
    };
    let matrix_cost =
        shape.estimate_costs(column_count).pass + predictor_count * 2.0 * multiply_add_cost * value_count;
    let vector_cost =
        predictor_count * (UNKNOWN_COST * column_count as f64 + ROW_COST * shape.row_count as f64);
    matrix_cost / if is_quantized { QUANTIZED_SPEEDUP } else { 1.0 } + vector_cost + CALL_COST
}

/// Whether Hessian-vector products in all columns are faster on a 16-bit copy of X.
fn prefers_quantized_operator(shape: PassShape) -> bool {
    /// A smaller X stays in L2 cache.
    const MIN_VALUE_COUNT: usize = 1 << 17;
    /// For shorter rows, the final reduction of a SIMD sum costs as much as reading them.
    const MIN_FEATURE_COUNT: usize = 48;
    /// Tall data needs few products and is otherwise fitted with almost no memory, so its copy is limited to 128 MB.
    const MAX_TALL_VALUE_COUNT: usize = 1 << 26;
    const MIN_TALL_ROWS_PER_COLUMN: usize = 100;
    let is_tall = shape.row_count >= MIN_TALL_ROWS_PER_COLUMN * shape.feature_count;
    shape.is_dense()
        && !(is_tall && shape.storage.stored_value_count > MAX_TALL_VALUE_COUNT)
        && shape.predictor_count == 1
        && shape.feature_count >= MIN_FEATURE_COUNT
        && shape.storage.stored_value_count >= MIN_VALUE_COUNT
}

fn plan_blocks(shape: PassShape, column_count: usize, product_cost: f64) -> Option<BlockPreconditionerPlan> {
    const MAX_VALUE_COUNT: f64 = 2e7;
    /// The two triangular solves, for each entry of a block.
    const SOLVE_COST: f64 = 10.0;
    /// The products that the Gram matrices may cost, and the limits of their rows for each column. With `r` rows for each,
    /// sampling leaves a condition number of about `1 + 4 / sqrt(r)`.
    const GRAM_PRODUCT_COUNT: f64 = 5.0;
    const MIN_ROWS_PER_COLUMN: f64 = 5.0;
    const MAX_ROWS_PER_COLUMN: f64 = 100.0;
    let size = column_count as f64;
    let value_count = shape.predictor_count as f64 * size * size;
    let factor_cost = value_count * (size / 3.0 + GRAM_ENTRY_COST);
    let row_cost =
        shape.predictor_count as f64 * shape.estimate_costs(column_count).gram / shape.row_count as f64;
    let row_count = (GRAM_PRODUCT_COUNT * product_cost / row_cost)
        .clamp(MIN_ROWS_PER_COLUMN * size, MAX_ROWS_PER_COLUMN * size)
        .min(shape.row_count as f64);
    (value_count <= MAX_VALUE_COUNT && SOLVE_COST * value_count <= 2.0 * product_cost).then(|| {
        BlockPreconditionerPlan {
            row_count: row_count as usize,
            product_count: ((row_count * row_cost + factor_cost) / product_cost) as usize + 1,
        }
    })
}

/// Whether a GLM with groups is cheaper to solve on `column_count` weighted columns than on their Hessian matrix.
pub(crate) fn prefers_factored_hessian(shape: PassShape, column_count: usize) -> bool {
    /// A smaller matrix is too cheap to replace.
    const MIN_COLUMN_COUNT: usize = 200;
    column_count > shape.row_count.max(MIN_COLUMN_COUNT)
}

/// The costs of an iteration on such columns. A step takes several sweeps, and new curvatures cost half as much.
pub(crate) fn estimate_factored_costs(shape: PassShape, column_count: usize) -> IterationCosts {
    const SWEEP_COUNT: f64 = 8.0;
    let costs = shape.estimate_costs(column_count);
    IterationCosts {
        model: SWEEP_COUNT * costs.pass,
        hessian: 0.5 * SWEEP_COUNT * costs.pass,
        ..costs
    }
}

/// The maximum number of columns that join a working set at once.
pub(crate) fn compute_max_new_column_count(shape: PassShape, support_size: usize) -> usize {
    /// With fewer, the fixed costs of a batch outweigh its products.
    const MIN_NEW_COLUMN_COUNT: usize = 48;
    // The Hessian of this many unknowns costs less than the KKT check that they may save.
    let balanced_count = (shape.feature_count / shape.predictor_count)
        .isqrt()
        .min(shape.row_count / 3);
    (support_size / 2).max(balanced_count).max(MIN_NEW_COLUMN_COUNT)
}

/// The maximum number of alphas that share a working set and a KKT check, which holds their gradients for each of
/// `set_count` paths.
pub(crate) fn compute_max_batch_size(shape: PassShape, set_count: usize) -> usize {
    super::path::compute_max_batch_size(0, shape.feature_count, set_count * shape.predictor_count)
}

/// Whether X stays in cache, so that each path should check its own solutions without waiting for the others.
pub(crate) fn prefers_separate_kkt_checks(shape: PassShape) -> bool {
    const MAX_VALUE_COUNT: usize = 1 << 20;
    !shape.is_external && shape.storage.stored_value_count <= MAX_VALUE_COUNT
}

/// Whether working sets are solved on contiguous copies of `byte_count` bytes in all. Categorical columns are read faster
/// as codes.
pub(crate) fn prefers_packed_columns(shape: Shape, byte_count: usize) -> bool {
    shape.categorical_column_count == 0 && byte_count <= shape.workspace_byte_limit()
}

/// Whether a path without an L1 term is solved in the row space of X first.
pub(crate) fn prefers_row_space(shape: PassShape, alpha_count: usize) -> bool {
    /// With fewer, the products in the row space are not much cheaper.
    const MIN_COLUMNS_PER_ROW: usize = 2;
    /// The kernel matrix and its transposed factor then take 0.14 GB.
    const MAX_ROW_COUNT: usize = 3000;
    let kernel_cost = (shape.row_count as f64).powi(2) * shape.feature_count as f64 / 2.0;
    let saved_fraction = 1.0 - shape.row_count as f64 / shape.feature_count as f64;
    let product_count = saved_fraction * EXPECTED_PRODUCT_COUNT * alpha_count as f64;
    shape.row_count <= MAX_ROW_COUNT.min(shape.feature_count / MIN_COLUMNS_PER_ROW)
        && kernel_cost <= product_count * estimate_product_cost(shape, shape.feature_count, false)
}

/// Whether a softmax with an L1 term, which need only be certified, is so small that an exact solution is cheap.
pub(crate) fn prefers_exact_softmax_lasso(shape: PassShape) -> bool {
    const MAX_VALUE_COUNT: usize = 1 << 18;
    shape.storage.stored_value_count * shape.predictor_count <= MAX_VALUE_COUNT
}
