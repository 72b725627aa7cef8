//! Vectors over the bins of a selection, in the layout of the lookup kernels.

use std::ops::Range;

use crate::Result;
use crate::kernels::{
    F64_PER_CACHE_LINE, Matrix, MatrixMut, MatrixRef, gather_add, scatter_add, split_range, transpose,
};

/// The number of vectors that are interleaved, so that one lookup serves them all.
const LANE_COUNT: usize = F64_PER_CACHE_LINE;
/// The lane count that is used instead if it holds all vectors, or leaves fewer lanes unused.
const NARROW_LANE_COUNT: usize = LANE_COUNT / 2;

/// One value for each vector and bin.
pub(super) struct BinVectors {
    /// Each row interleaves `lane_count` vectors.
    values: Matrix,
    lane_count: usize,
    vector_count: usize,
    bin_count: usize,
}

impl BinVectors {
    pub fn zeros(vector_count: usize, bin_count: usize) -> Result<Self> {
        let lane_count = match vector_count {
            1 => 1,
            2..=4 | 9..=12 => NARROW_LANE_COUNT,
            _ => LANE_COUNT,
        };
        Ok(Self {
            values: Matrix::zeros(vector_count.div_ceil(lane_count), bin_count * lane_count)?,
            lane_count,
            vector_count,
            bin_count,
        })
    }

    /// The rows of `vectors`.
    pub fn from_matrix(vectors: Matrix) -> Result<Self> {
        let bin_count = vectors.column_count();
        let mut result = Self::zeros(vectors.row_count(), bin_count)?;
        if result.lane_count == 1 || bin_count == 0 {
            return Ok(Self {
                values: vectors,
                ..result
            });
        }
        for (batch, lanes) in result.split_batches().zip(result.values.rows_mut()) {
            let lanes = MatrixMut::new(lanes, bin_count).block(0..bin_count, 0..batch.len());
            transpose(lanes, vectors.view().block(batch, 0..bin_count));
        }
        Ok(result)
    }

    /// One row for each vector.
    pub fn into_matrix(self) -> Result<Matrix> {
        let bin_count = self.bin_count;
        if self.lane_count == 1 {
            return Ok(self.values);
        }
        let mut vectors = Matrix::zeros(self.vector_count, bin_count)?;
        for (k, batch) in self.split_batches().enumerate().filter(|_| bin_count > 0) {
            let lanes = MatrixRef::new(&self.values[k], bin_count).block(0..bin_count, 0..batch.len());
            transpose(vectors.view_mut().block(batch, 0..bin_count), lanes);
        }
        Ok(vectors)
    }

    /// The vectors that each row of `values` interleaves.
    fn split_batches(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        split_range(0..self.vector_count, self.lane_count)
    }

    pub fn add(&mut self, other: &Self) {
        self.values.add(&other.values);
    }

    /// `sums[t][i] += self[t][bins[i]]` for each of `bin_lists`.
    pub fn gather_add(&self, bin_lists: &[&[u32]], mut sums: MatrixMut) {
        let positions = 0..sums.column_count();
        for (k, batch) in self.split_batches().enumerate() {
            let sums = sums.reborrow().block(batch, positions.clone());
            match self.lane_count {
                1 => gather_add::<1>(sums, self.values[k].as_chunks().0, bin_lists),
                NARROW_LANE_COUNT => {
                    gather_add::<NARROW_LANE_COUNT>(sums, self.values[k].as_chunks().0, bin_lists);
                }
                _ => gather_add::<LANE_COUNT>(sums, self.values[k].as_chunks().0, bin_lists),
            }
        }
    }

    /// `self[t][bins[i]] += vectors[t][i]` for each of `bin_lists`.
    pub fn scatter_add(&mut self, bin_lists: &[&[u32]], vectors: MatrixRef) {
        for (batch, sums) in self.split_batches().zip(self.values.rows_mut()) {
            let vectors = vectors.block(batch, 0..vectors.column_count());
            match self.lane_count {
                1 => scatter_add::<1>(sums.as_chunks_mut().0, vectors, bin_lists, |_| 0),
                NARROW_LANE_COUNT => {
                    scatter_add::<NARROW_LANE_COUNT>(sums.as_chunks_mut().0, vectors, bin_lists, |_| 0);
                }
                _ => scatter_add::<LANE_COUNT>(sums.as_chunks_mut().0, vectors, bin_lists, |_| 0),
            }
        }
    }
}
