//! Costs that several estimates share, in multiply-adds of a dense matrix product.

use crate::design::Shape;

/// One multiply-add through a sparse index.
pub(super) const SPARSE_MULTIPLY_ADD_COST: f64 = 24.0;
/// Allocating, merging, scaling and symmetrizing one entry of a Gram matrix.
pub(super) const GRAM_ENTRY_COST: f64 = 120.0;

/// The pass for the Gram matrix of X with categorical columns, and of `target_count` more dense columns.
pub(super) fn estimate_categorical_gram_cost(shape: Shape, target_count: usize) -> f64 {
    /// One value of a histogram, which shares its lookup with seven others.
    const HISTOGRAM_VALUE_COST: f64 = 4.0;
    let dense_count = (shape.dense_column_count + target_count) as f64;
    let categorical_count = shape.categorical_column_count as f64;
    let cost_per_row = dense_count * (dense_count / 2.0 + HISTOGRAM_VALUE_COST * categorical_count)
        + SPARSE_MULTIPLY_ADD_COST * categorical_count * (categorical_count + 1.0) / 2.0;
    shape.row_count as f64 * cost_per_row
}
