//! The choices of the proximal Newton method. Work is counted in multiply-adds of a dense matrix product.

use super::units::{GRAM_ENTRY_COST, SPARSE_MULTIPLY_ADD_COST};
use crate::design::Shape;

/// The digits of the KKT violation that a step gains with a Hessian from the previous iterate of the same point.
pub(crate) const OWN_HESSIAN_RATE: f64 = 3.5;
/// The same with a Hessian from a nearby alpha.
pub(crate) const SHARED_HESSIAN_RATE: f64 = 2.2;
/// The alphas beyond the active ones that are expected to benefit from a new Hessian.
pub(crate) const HESSIAN_HORIZON: usize = 6;
/// The interpolations of the gradient that refine one step. Each gains about as many digits as a step with the same Hessian.
pub(crate) const INTERPOLATIONS_PER_STEP: usize = 2;
/// The fraction of the savings of a new shared Hessian that remains if gradients are interpolated.
pub(crate) const INTERPOLATED_SAVINGS_FRACTION: f64 = 0.5;
/// An alpha starts from an unconverged point only if it is at least this fraction of that point's alpha.
pub(crate) const MIN_PIPELINED_ALPHA_RATIO: f64 = 0.7;

/// The part of a [`Shape`] that describes how X is stored.
#[derive(Debug, Clone, Copy, Default)]
#[expect(clippy::struct_field_names, reason = "they are those of `Shape`")]
pub(crate) struct Storage {
    pub stored_value_count: usize,
    pub dense_column_count: usize,
    pub categorical_column_count: usize,
}

impl From<Shape> for Storage {
    fn from(shape: Shape) -> Self {
        Self {
            stored_value_count: shape.stored_value_count,
            dense_column_count: shape.dense_column_count,
            categorical_column_count: shape.categorical_column_count,
        }
    }
}

impl Storage {
    /// Whether X is CSR or CSC, whose products are efficient only over all rows at once.
    pub fn is_compressed(self) -> bool {
        self.dense_column_count + self.categorical_column_count == 0
    }
}

/// What the costs of a pass depend on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PassShape {
    pub row_count: usize,
    pub feature_count: usize,
    pub predictor_count: usize,
    pub storage: Storage,
    /// Whether each pass loads the rows again, as from a stream or a cluster.
    pub is_external: bool,
}

/// The work of the parts of one iteration on a working set.
#[derive(Debug, Clone, Copy)]
pub(crate) struct IterationCosts {
    /// Reading the rows, which all models of a pass share.
    pub pass: f64,
    /// The loss and gradient of one model, and its Newton step.
    pub model: f64,
    /// A Hessian with its factorization.
    pub hessian: f64,
    /// One weighted Gram matrix.
    pub gram: f64,
}

impl PassShape {
    pub fn is_dense(self) -> bool {
        self.storage.dense_column_count == self.feature_count
    }

    pub fn estimate_costs(self, column_count: usize) -> IterationCosts {
        /// The loss and its derivatives for one row and predictor.
        const ROW_COST: f64 = 60.0;
        /// Loading one dense value from memory.
        const READ_COST: f64 = 14.0;
        /// Loading one value from a stream, and scheduling a pass.
        const EXTERNAL_READ_COST: f64 = 200.0;
        const EXTERNAL_PASS_COST: f64 = 1e8;
        /// Setting up a subproblem or a product.
        const CALL_COST: f64 = 5e4;
        /// Forming the product of two columns in one row.
        const PAIR_COST: f64 = 6.0;
        let (row_count, predictor_count) = (self.row_count as f64, self.predictor_count as f64);
        let value_count =
            self.storage.stored_value_count as f64 * column_count as f64 / self.feature_count as f64;
        let size = predictor_count * column_count as f64;
        let (product_cost, read_cost) = if self.is_dense() {
            (1.0, READ_COST)
        } else {
            (SPARSE_MULTIPLY_ADD_COST / 3.0, 2.0 * SPARSE_MULTIPLY_ADD_COST)
        };
        let gram = value_count * (product_cost * value_count / row_count / 2.0 + 2.0 * read_cost) + CALL_COST;
        let gram_count = (predictor_count * (predictor_count - 1.0) / 2.0).max(1.0);
        let grams = if self.predictor_count > 1 && prefers_pair_product(self.predictor_count, column_count) {
            (gram_count + PAIR_COST) * row_count * (column_count as f64 + 1.5).powi(2) / 2.0 + CALL_COST
        } else {
            gram_count * gram
        };
        let external_cost = EXTERNAL_READ_COST * self.storage.stored_value_count as f64 + EXTERNAL_PASS_COST;
        IterationCosts {
            pass: read_cost * value_count + if self.is_external { external_cost } else { 0.0 },
            model: predictor_count * (2.0 * product_cost * value_count + ROW_COST * row_count)
                + 20.0 * size * size
                + CALL_COST,
            hessian: grams + size * size * (size / 2.0 + GRAM_ENTRY_COST),
            gram,
        }
    }

    /// The part of a fit that threads could share. It is zero if the passes are too short to divide.
    pub fn estimate_fit_work(self, alpha_count: usize, set_count: usize) -> f64 {
        const MIN_PARALLEL_PASS_WORK: f64 = 1e6;
        const PASSES_PER_ALPHA: f64 = 5.0;
        let costs = self.estimate_costs(self.feature_count);
        if self.is_external
            || (set_count == 1 && costs.pass + costs.hessian / PASSES_PER_ALPHA < MIN_PARALLEL_PASS_WORK)
        {
            return 0.0;
        }
        PASSES_PER_ALPHA * (alpha_count * set_count) as f64 * (costs.pass + costs.model) + costs.hessian
    }

    /// Whether a path with an L1 term is solved on all columns, and not on a screened working set.
    pub fn prefers_all_columns(self) -> bool {
        const MAX_SMALL_SIZE: usize = 64;
        const MAX_SIZE: usize = 2000;
        /// The passes that screening adds to a single fit, or to each batch of a path.
        const MAX_HESSIAN_PASS_COUNT: f64 = 20.0;
        let (size, costs) = (
            self.feature_count * self.predictor_count,
            self.estimate_costs(self.feature_count),
        );
        size <= MAX_SMALL_SIZE
            || (size <= MAX_SIZE.min(self.row_count) && costs.hessian <= MAX_HESSIAN_PASS_COUNT * costs.pass)
    }

    /// Whether the steps at `alpha_count` alphas are refined by interpolating gradients, which takes further subproblems.
    pub fn prefers_interpolation(self, column_count: usize, alpha_count: usize) -> bool {
        /// Fewer alphas give too few nearby models.
        const MIN_ALPHA_COUNT: usize = 16;
        /// An evaluation, with its part of a shared pass, must cost this many refinements.
        const MIN_COST_RATIO: f64 = 2.0;
        const MODELS_PER_PASS: f64 = 8.0;
        /// The interpolations and subproblems of one step, and their work for each squared unknown.
        const REFINEMENT_COST: f64 = 2e6;
        const SQUARED_SIZE_COST: f64 = 100.0;
        let (costs, size) = (
            self.estimate_costs(column_count),
            (self.predictor_count * column_count) as f64,
        );
        alpha_count >= MIN_ALPHA_COUNT
            && costs.model + costs.pass / MODELS_PER_PASS
                >= MIN_COST_RATIO * (REFINEMENT_COST + SQUARED_SIZE_COST * size * size)
    }

    /// The maximum number of alphas of each of `path_count` paths that one pass evaluates.
    pub fn select_window_size(self, path_count: usize) -> usize {
        /// Less data stays in cache, where more vectors gain little and their starting points are worse.
        const MIN_VALUE_COUNT: usize = 1 << 17;
        const MODEL_COUNT: usize = 16;
        if self.is_external {
            MODEL_COUNT
        } else if self.storage.stored_value_count < MIN_VALUE_COUNT {
            1
        } else {
            MODEL_COUNT
                .div_ceil(path_count)
                .max(MODEL_COUNT / 2)
                .div_ceil(self.predictor_count)
        }
    }

    /// A single fit starts from a fit on one in this many rows. 1 means that it does not.
    pub fn select_sample_stride(self) -> usize {
        /// With fewer rows for each coefficient, the sample's solution is not worth one Newton step.
        const MIN_ROWS_PER_COLUMN: usize = 60;
        const MIN_SAMPLE_ROW_COUNT: usize = 4096;
        const MIN_STRIDE: usize = 3;
        const MAX_STRIDE: usize = 16;
        // A sample consists of whole blocks, which are longer with categorical columns.
        let min_row_count = MIN_SAMPLE_ROW_COUNT * if self.is_dense() { 1 } else { 8 };
        let stride = self.row_count / (MIN_ROWS_PER_COLUMN * self.feature_count).max(min_row_count);
        // A sample misses the rare columns of sparse data, and saves no reading of external rows.
        if self.storage.is_compressed() || self.is_external || stride < MIN_STRIDE {
            1
        } else {
            stride.min(MAX_STRIDE)
        }
    }
}

/// The maximum number of the `column_count` columns that are worth gathering for a product with `vector_count` vectors, if
/// the coefficients of the others are zero.
pub(crate) fn compute_max_gathered_column_count(
    shape: Shape,
    column_count: usize,
    vector_count: usize,
) -> usize {
    /// Gathering one value, in multiply-adds.
    const GATHER_COST: usize = 16;
    if shape.dense_column_count < shape.column_count {
        return 0;
    }
    column_count * vector_count / (vector_count + GATHER_COST)
}

/// Whether a softmax's Hessian comes from one product over all pairs of classes, and not from a Gram matrix for each.
pub(crate) fn prefers_pair_product(class_count: usize, column_count: usize) -> bool {
    /// A Gram matrix of more columns is efficient by itself.
    const MAX_COLUMN_COUNT: usize = 128;
    /// The pairs of classes must amortize forming the pairs of columns.
    const COLUMNS_PER_CLASS_PAIR: usize = 4;
    column_count <= MAX_COLUMN_COUNT.min(COLUMNS_PER_CLASS_PAIR * class_count * (class_count - 1) / 2)
}

/// The maximum number of unpenalized coefficients whose null space is computed. Its projection then takes seconds.
pub(crate) const MAX_RANK_REVEALING_SIZE: usize = 2000;

/// Whether separation is decided by a projection on the cone of `variable_count` unpenalized coefficients, of which
/// `bound_count` have a bound. Its factorization is not blocked, and takes over a second at this limit.
pub(crate) fn is_cone_projection_feasible(
    shape: PassShape,
    variable_count: usize,
    bound_count: usize,
) -> bool {
    const MAX_VALUE_COUNT: usize = 1 << 20;
    let margin_count = shape.row_count * (shape.predictor_count - 1).max(1);
    variable_count * variable_count.min(margin_count + bound_count) <= MAX_VALUE_COUNT
}
