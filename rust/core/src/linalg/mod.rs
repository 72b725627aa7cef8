//! Parallel dense linear algebra on [`Matrix`](crate::Matrix): products, factorizations and eigenvalues.
//!
//! Work is split into tasks by the shape of the operands alone, so results do not depend on the thread count. Interrupts
//! are checked between tasks. A set of vectors, such as right-hand sides, is a matrix with one vector in each row.

mod cholesky;
mod conjugate_gradient;
mod double_double;
mod elementwise;
mod householder;
mod parallel;
mod pivoted_cholesky;
mod product;
mod refinement;
mod tridiagonal;
mod tridiagonalization;
mod updatable_qr;

#[cfg(test)]
mod tests;

pub(crate) use cholesky::CholeskyFactor;
pub(crate) use conjugate_gradient::{CgState, sum_over_chunks};
pub(crate) use double_double::{DoubleDouble, DoubleDoubleQr};
pub(crate) use elementwise::{
    build_identity, build_matrix, compute_scaled_max_norm, compute_weighted_square, copy_transposed,
    map_in_place, zip_in_place, zip2_in_place,
};
pub(crate) use householder::{HouseholderSequence, update_qr_with_rows};
pub(crate) use parallel::{
    MAX_PARTIAL_SUM_VALUE_COUNT, MIN_VALUES_PER_TASK, add_terms_in_parallel, fill_tiles, reduce_chunks,
    sum_chunks,
};
pub(crate) use pivoted_cholesky::PivotedCholesky;
pub(crate) use product::{
    PANEL_VALUE_COUNT, Panel, PanelSource, gemm_lower, matmul, matmul_nt, matmul_symmetric,
    multiply_by_panels,
};
pub(crate) use refinement::refine_iteratively;
pub(crate) use tridiagonal::{Tridiagonal, TridiagonalLdl};
pub(crate) use tridiagonalization::tridiagonalize;
pub(crate) use updatable_qr::{Projection, UpdatableQr};
