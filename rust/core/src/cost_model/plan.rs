//! The choice between computing all moments first and solving from the rows.
//!
//! Costs are in multiply-adds of a dense matrix product. The constants are approximate ratios that hold across current
//! CPUs. Near a crossover both routes cost about the same, so they need not be precise.

use super::path::MAX_GRAM_COLUMN_COUNT;
use super::ridge::{
    estimate_dense_cg_pass_budget, estimate_sparse_cg_iteration_budget, prefers_projected_test_rows,
    prefers_sparse_cg,
};
use super::units::{GRAM_ENTRY_COST, SPARSE_MULTIPLY_ADD_COST, estimate_categorical_gram_cost};
use crate::design::Shape;
use crate::kernels::Order;

/// Reading one byte from memory.
const BYTE_READ_COST: f64 = 2.0;

/// The fits that a problem will be used for. It affects their speed, and never their accuracy.
#[derive(Debug, Clone, Copy)]
pub struct Workload {
    /// Whether every coefficient will be non-zero, as in ridge and least squares.
    pub is_ridge: bool,
    /// Whether ridge also needs eigenvalues or leverages, which an iterative solver does not give.
    pub needs_decomposition: bool,
    /// The number of alphas.
    pub alpha_count: usize,
    /// The smallest alpha divided by `alpha_max`, or 0 if that is unknown.
    pub alpha_min_ratio: f64,
    /// Whether the targets share one support.
    pub is_multi_task: bool,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            is_ridge: false,
            needs_decomposition: false,
            alpha_count: 1,
            alpha_min_ratio: 0.0,
            is_multi_task: false,
        }
    }
}

/// What the first pass over the data computes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Route {
    /// All moments, including the Gram matrix.
    Moments,
    /// Column statistics and then the Gram matrix of X alone, which many targets share.
    FeatureGram,
    /// Only column statistics; the solvers then read the rows.
    Rows,
}

/// The inputs of the choice.
#[derive(Clone, Copy)]
pub(crate) struct RoutePlanner {
    pub shape: Shape,
    pub target_count: usize,
    pub split_count: usize,
    pub workload: Workload,
}

impl RoutePlanner {
    pub fn choose_route(&self) -> Route {
        if self.workload.is_ridge {
            let prefers_moments = self.shape.column_count <= self.shape.row_count
                && self.has_few_targets()
                && !self.may_use_conjugate_gradient();
            return if prefers_moments {
                Route::Moments
            } else {
                Route::Rows
            };
        }
        let (gram_cost, rows_cost) = (
            self.estimate_feature_gram_cost(),
            self.estimate_path_cost_on_rows(),
        );
        if self.estimate_moments_cost(self.count_training_sets()) <= gram_cost.min(rows_cost) {
            Route::Moments
        } else if gram_cost <= rows_cost {
            Route::FeatureGram
        } else {
            Route::Rows
        }
    }

    /// The order in which X should be prepared on [`Route::Rows`], so that parallel tasks do not each transpose it. `None`
    /// for a single fit, which transposes X only if it turns out to need that.
    pub fn choose_prepared_order(&self) -> Option<Order> {
        let Self {
            shape,
            target_count,
            workload,
            ..
        } = *self;
        let system_size = shape.row_count.min(shape.column_count);
        let uses_cg =
            workload.is_ridge && prefers_sparse_cg(shape, system_size, workload.alpha_count, target_count);
        (!self.is_single_fit()).then_some(if uses_cg {
            Order::RowMajor
        } else {
            Order::ColumnMajor
        })
    }

    fn is_single_fit(&self) -> bool {
        self.workload.alpha_count <= 1 && self.target_count == 1 && self.split_count == 0
    }

    fn is_sparse(&self) -> bool {
        self.shape.access_costs.has_implicit_zeros
    }

    fn count_training_sets(&self) -> f64 {
        1.0 + self.split_count as f64
    }

    /// The row count, the feature count and the number of stored values of X.
    fn dimensions(&self) -> (f64, f64, f64) {
        let Shape {
            row_count,
            column_count,
            stored_value_count,
            ..
        } = self.shape;
        (row_count as f64, column_count as f64, stored_value_count as f64)
    }

    /// One pass for the Gram matrix of `[X y]`, and the handling of `matrix_count` copies of it.
    fn estimate_moments_cost(&self, matrix_count: f64) -> f64 {
        let (n, p, value_count) = self.dimensions();
        let size = p + self.target_count as f64;
        let product_cost = if self.shape.categorical_column_count > 0 {
            estimate_categorical_gram_cost(self.shape, self.target_count)
        } else if self.is_sparse() {
            // Sparse rows vary in length, which about doubles their pairs of entries relative to the mean row.
            SPARSE_MULTIPLY_ADD_COST * n * (value_count / n + size - p + 1.0).powi(2)
        } else {
            n * size * size / 2.0
        };
        product_cost + matrix_count * GRAM_ENTRY_COST * size * size
    }

    /// The passes of [`Route::FeatureGram`]. It is infinite where that does not apply: folds are merged from all moments,
    /// and a Gram matrix far larger than sparse X would make every update slower.
    fn estimate_feature_gram_cost(&self) -> f64 {
        const MAX_GRAM_ENTRIES_PER_VALUE: f64 = 16.0;
        let (_, p, value_count) = self.dimensions();
        let is_too_large = self.shape.column_count > MAX_GRAM_COLUMN_COUNT
            || p * p > MAX_GRAM_ENTRIES_PER_VALUE * value_count;
        if self.split_count > 0 || self.target_count == 1 || is_too_large {
            return f64::INFINITY;
        }
        let without_targets = Self {
            target_count: 0,
            ..*self
        };
        without_targets.estimate_moments_cost(1.0)
            + 2.0 * self.estimate_pass_cost()
            + self.target_count as f64 * self.estimate_gradient_cost()
    }

    /// One product of X with a vector, in a pass that many share.
    fn estimate_gradient_cost(&self) -> f64 {
        const SHARED_SPARSE_PASS_FRACTION: f64 = 0.25;
        if self.is_sparse() {
            self.estimate_pass_cost() * SHARED_SPARSE_PASS_FRACTION
        } else {
            self.shape.stored_value_count as f64
        }
    }

    /// One product of X with a vector.
    fn estimate_pass_cost(&self) -> f64 {
        /// Narrower types cost as much as this, since they must also be converted.
        const MIN_BYTES_PER_VALUE: f64 = 6.0;
        let (n, p, value_count) = self.dimensions();
        if self.is_sparse() {
            SPARSE_MULTIPLY_ADD_COST * (value_count + n + p)
        } else {
            BYTE_READ_COST * (self.shape.byte_count as f64).max(MIN_BYTES_PER_VALUE * value_count)
        }
    }

    /// A lasso or elastic-net fit from the rows: its passes over X, its gradients, and the Gram matrices of its working sets.
    fn estimate_path_cost_on_rows(&self) -> f64 {
        /// Passes that grow the working set of any fit.
        const BASE_PASS_COUNT: f64 = 4.0;
        let (_, p, _) = self.dimensions();
        let (set_count, target_count) = (self.count_training_sets(), self.target_count as f64);
        let (alpha_count, access_costs) = (self.workload.alpha_count as f64, self.shape.access_costs);
        let pass_cost = self.estimate_pass_cost();

        let pass_count =
            BASE_PASS_COUNT + alpha_count.sqrt() + set_count + access_costs.column_setup_pass_count;
        let path_count = if self.workload.is_multi_task {
            set_count
        } else {
            set_count * target_count
        };
        let gram_fraction = (self.predict_working_set_size() / (p + target_count)).powi(2);
        pass_count * pass_cost
            + set_count * (alpha_count + BASE_PASS_COUNT) * target_count * self.estimate_gradient_cost()
            + path_count * self.estimate_moments_cost(1.0) * gram_fraction
    }

    /// The number of columns whose Gram matrix a fit from the rows is expected to compute.
    fn predict_working_set_size(&self) -> f64 {
        const MIN_DENSE_PATH_SIZE: f64 = 300.0;
        const MAX_SINGLE_ALPHA_SIZE: f64 = 1200.0;
        /// With more columns, a sparse path updates the residual instead of a Gram matrix.
        const MAX_SPARSE_PATH_SIZE: f64 = 1500.0;
        let (n, p, _) = self.dimensions();
        let size = if self.workload.alpha_count == 1 {
            (p / 4.0).min(MAX_SINGLE_ALPHA_SIZE).min(2.0 * n)
        } else if self.is_sparse() {
            MAX_SPARSE_PATH_SIZE
        } else if self.ends_above_noise_level() {
            MIN_DENSE_PATH_SIZE.max((p / 3.0).min(2.0 * n))
        } else {
            MIN_DENSE_PATH_SIZE.max(2.0 * n)
        };
        size.min(p)
    }

    /// Whether the path likely ends before irrelevant columns enter, whose correlations are about `1 / sqrt(n)`.
    fn ends_above_noise_level(&self) -> bool {
        const MARGIN: f64 = 1.25;
        // A wrong guess costs more if columns must be gathered from the rows.
        let margin = if self.shape.access_costs.has_contiguous_rows {
            2.0 * MARGIN
        } else {
            MARGIN
        };
        self.workload.alpha_min_ratio * (self.shape.row_count as f64).sqrt() >= margin
    }

    /// Whether the products of the targets with each other, which moments include and ridge never needs, are affordable.
    fn has_few_targets(&self) -> bool {
        /// This many targets cost too little to change the route.
        const MAX_NEGLIGIBLE_TARGET_COUNT: usize = 100;
        /// Products with X, and reads of a target, that solving from the rows takes for each training set.
        const PASSES_PER_TRAINING_SET: f64 = 6.0;
        let Self {
            shape,
            target_count,
            split_count,
            workload,
        } = *self;
        if target_count <= MAX_NEGLIGIBLE_TARGET_COUNT {
            return true;
        }
        // Without splits, solving from the rows reads y only once if X is the narrower matrix and can be copied.
        let can_copy_x =
            !self.is_sparse() && shape.stored_value_count * size_of::<f64>() <= shape.workspace_byte_limit();
        if split_count == 0 && can_copy_x && target_count >= 2 * shape.column_count {
            return false;
        }
        let ((n, _, value_count), set_count) = (self.dimensions(), self.count_training_sets());
        // Small test sets are scored from their rows on either route, so moments would only cost memory.
        let moments_bytes = set_count * (target_count as f64).powi(2) * size_of::<f64>() as f64;
        if split_count > 0
            && prefers_projected_test_rows(shape.column_count, shape.row_count / split_count)
            && moments_bytes > shape.workspace_byte_limit() as f64
        {
            return false;
        }
        let pass_cost = value_count + BYTE_READ_COST * size_of::<f64>() as f64 * n;
        let rows_cost_per_target =
            PASSES_PER_TRAINING_SET * set_count * pass_cost + workload.alpha_count as f64 * value_count;
        target_count as f64 * (n / 2.0 + set_count * GRAM_ENTRY_COST) <= rows_cost_per_target
    }

    /// Whether ridge would try conjugate gradients before it forms a Gram matrix.
    fn may_use_conjugate_gradient(&self) -> bool {
        let Self {
            shape,
            target_count,
            split_count,
            workload,
        } = *self;
        let solution_count = workload.alpha_count * target_count;
        if self.is_sparse() {
            prefers_sparse_cg(shape, shape.column_count, workload.alpha_count, target_count)
                || (split_count == 0
                    && estimate_sparse_cg_iteration_budget(shape, shape.column_count, solution_count)
                        .is_some())
        } else {
            split_count == 0
                && !workload.needs_decomposition
                && estimate_dense_cg_pass_budget(shape, solution_count).is_some()
        }
    }
}
