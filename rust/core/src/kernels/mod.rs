//! Matrix types and single-threaded SIMD kernels.
//!
//! This is the only explicit SIMD in the crate, and the only numerical `unsafe` apart from the construction of views.
//! Each kernel is written once over `pulp`'s vector types, and [`dispatch`] selects the instruction set at run time.
//!
//! Matrices are row-major. A column-major matrix is handled as the view of its transpose.

mod allocation;
mod dispatch;
mod elementary;
mod gemm;
mod index_set;
mod int16_matvec;
mod lookup;
mod matrix;
mod prefetch;
mod sparse;
mod strided;
mod symv;
mod transpose;
mod vector;
mod view;

#[cfg(test)]
pub(crate) mod tests;

pub(crate) use allocation::{allocate_zeroed, allocate_zeroed_in_parallel};
pub use dispatch::get_simd_name;
pub(crate) use dispatch::{build_array, scale_for_simd_width, vectorize};
pub(crate) use elementary::{compute_ln_1p_and_reciprocal, exp, ln};
pub(crate) use gemm::{OutputPart, gemm, gemm_nn, gemm_nt, gemm_tn};
pub(crate) use index_set::{IndexSet, find_true_indices, split_range};
pub(crate) use int16_matvec::{
    INT16_COLUMN_MULTIPLE, INT16_SCALE, INT16_WORD_MULTIPLE, MAX_INT16_MAGNITUDE, int16_apply_kernel_matrix,
    int16_axpy, int16_dot, int16_gemm_nt, pack_int16_pair,
};
pub(crate) use lookup::{gather_add, scatter_add};
pub use matrix::Matrix;
pub(crate) use prefetch::{F64_PER_CACHE_LINE, PrefetchQueue, prefetch_at_offset};
pub(crate) use sparse::{
    ACCUMULATOR_COUNT, PREFETCH_ENTRY_COUNT, SparseEntries, SparseVector, for_each_entry,
    for_each_entry_unrolled, for_each_mapped_entry, prefetch_following_entries,
};
pub(crate) use strided::Order;
pub use strided::{Element, ElementType, StridedArray};
pub(crate) use symv::{SYMV_BLOCK_SIZE, symv_lower};
pub(crate) use transpose::transpose;
pub(crate) use vector::{
    SEGMENT_PADDING, apply_givens_rotation, axpy, axpy_each, axpy_gathered, axpy_many, compute_column_norms,
    dot, dot_each, dot_many, is_finite, norm, sum, sum_segments,
};
pub(crate) use view::MatrixMut;
pub use view::MatrixRef;
