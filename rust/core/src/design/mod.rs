//! The design matrix X: the trait [`DesignMatrix`], and its dense, sparse and categorical storage types.
//!
//! X is borrowed, and is never modified or centered. The only whole copies are the 16-bit one of dense X, and the
//! transposed, canonicalized or converted arrays of sparse X. A column with a large mean keeps its precision because
//! every operation subtracts a per-column *shift* as it reads.

mod categorical;
mod chunks;
mod column_view;
mod dataset;
mod dense;
mod design_matrix;
mod kernel_matrix;
mod panel_gram;
mod predict;
mod quantization;
mod quantized;
mod sparse;

#[cfg(test)]
pub(crate) mod tests;

pub use categorical::{CategoricalColumn, FrameColumn, MixedMatrix, count_codes};
pub(crate) use column_view::ColumnView;
pub use dataset::{Dataset, FeatureMatrix};
pub use dense::DenseMatrix;
pub(crate) use design_matrix::{
    AccessCosts, ColumnKind, DesignMatrix, MAX_NORMAL_OPERATOR_VECTOR_COUNT, Shape, Submatrix,
};
pub(crate) use kernel_matrix::compute_dense_kernel_matrix;
pub use predict::{predict_dense, predict_mixed, predict_sparse};
pub(crate) use quantized::{QuantizedKernelMatrix, QuantizedMatrix};
pub use sparse::{IndexArray, RawSparseArrays, SparseMatrix};
