//! Sparse storage: CSR and CSC matrices, and their products.
//!
//! As in SciPy, the *major* axis is the compressed one: rows in CSR, columns in CSC. A *major vector* is one such row or
//! column, and its indices lie along the *minor* axis.

mod compressed;
mod cooccurrence;
mod density_partition;
mod gram;
mod matrix;
mod outer_products;
mod products;
mod raw_arrays;
mod row_products;

pub(super) use compressed::CompressedSparseMatrix;
pub use matrix::SparseMatrix;
pub(super) use products::{InterleavedVectors, MAX_INTERLEAVED_VECTOR_COUNT};
pub use raw_arrays::{IndexArray, RawSparseArrays};
