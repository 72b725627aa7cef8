//! Adding the outer products of sparse vectors to the strict lower triangle of a Gram matrix.
//!
//! A short vector is added directly. A long one would miss the cache on nearly every product, so such vectors are
//! collected in an [`OuterProductBatch`], which updates the matrix row by row.

use crate::kernels::{Matrix, SparseEntries};

/// `gram += weight x x'` below the diagonal, for a vector `x` with increasing indices.
#[inline(always)]
pub(super) fn add_outer_product(gram: &mut Matrix, (indices, values): SparseEntries, weight: f64) {
    let values = &values[..indices.len()];
    // Two rows at a time share the loads of the preceding entries.
    let mut a = indices.len() % 2;
    while a + 1 < indices.len() {
        let (first_row, second_row) = gram.row_pair_mut(indices[a] as usize, indices[a + 1] as usize);
        let (first_factor, second_factor) = (weight * values[a], weight * values[a + 1]);
        for b in 0..a {
            let j = indices[b] as usize;
            first_row[j] += first_factor * values[b];
            second_row[j] += second_factor * values[b];
        }
        second_row[indices[a] as usize] += second_factor * values[a];
        a += 2;
    }
}

/// Adds `factor` times the batch's entries `start..end` to one row of the matrix.
#[derive(Clone, Copy, Default)]
struct RowUpdate {
    row: u32,
    start: u32,
    end: u32,
    factor: f64,
}

/// Pending outer products for rows `first_row..` of a Gram matrix.
#[derive(Default)]
pub(super) struct OuterProductBatch {
    first_row: usize,
    /// Whether the indices of each vector increase, so that an entry needs only the preceding ones.
    is_sorted: bool,
    indices: Vec<u32>,
    values: Vec<f64>,
    updates: Vec<RowUpdate>,
    sorted_updates: Vec<RowUpdate>,
}

impl OuterProductBatch {
    pub fn new(first_row: usize, is_sorted: bool) -> Self {
        Self {
            first_row,
            is_sorted,
            ..Self::default()
        }
    }

    pub fn is_full(&self) -> bool {
        /// More entries would exceed L2 cache.
        const MAX_ENTRY_COUNT: usize = 1 << 15;
        self.values.len() >= MAX_ENTRY_COUNT
    }

    #[inline(always)]
    pub fn push(&mut self, (indices, values): SparseEntries, weight: f64) {
        let (start, previous_update_count) = (self.values.len() as u32, self.updates.len());
        for ((&index, &value), position) in indices.iter().zip(values).zip(start..) {
            if let Some(row) = index.checked_sub(self.first_row as u32) {
                let end = if self.is_sorted {
                    position
                } else {
                    start + indices.len() as u32
                };
                self.updates.push(RowUpdate {
                    row,
                    start,
                    end,
                    factor: weight * value,
                });
            }
        }
        if self.updates.len() > previous_update_count {
            self.indices.extend_from_slice(indices);
            self.values.extend_from_slice(values);
        }
    }

    /// Adds the pending products to `gram` and empties the batch. Entries on and above the diagonal may change too.
    pub fn flush(&mut self, gram: &mut Matrix) {
        // A counting sort by row.
        let mut write_positions = vec![0_u32; gram.row_count() + 1];
        for update in &self.updates {
            write_positions[update.row as usize + 1] += 1;
        }
        for row in 0..gram.row_count() {
            write_positions[row + 1] += write_positions[row];
        }
        self.sorted_updates
            .resize(self.updates.len(), RowUpdate::default());
        for update in self.updates.drain(..) {
            let write_position = &mut write_positions[update.row as usize];
            self.sorted_updates[*write_position as usize] = update;
            *write_position += 1;
        }
        for &RowUpdate {
            row,
            start,
            end,
            factor,
        } in &self.sorted_updates
        {
            let (row, entries) = (&mut gram[row as usize], start as usize..end as usize);
            for (&j, value) in self.indices[entries.clone()].iter().zip(&self.values[entries]) {
                row[j as usize] += factor * value;
            }
        }
        self.indices.clear();
        self.values.clear();
    }
}
