//! The choice of the columns that the sparse Gram product treats as dense, from a sample of the rows.
//!
//! Costs are in units of one product of two sparse entries.

use std::cmp::Reverse;

use super::CompressedSparseMatrix;
use crate::design::Submatrix;

/// The dense panel is processed in chunks of this many columns.
pub(super) const LANE_COUNT: usize = 16;
/// The chunk size for a panel that holds little more than y and the ones.
pub(super) const NARROW_LANE_COUNT: usize = 4;

/// One multiply-add of a sparse entry with a dense value.
const SPARSE_DENSE_COST: f64 = 1.0 / 10.0;
/// A sparse-dense block with more values than this exceeds L2 cache, which triples that cost.
const MAX_CACHED_BLOCK_VALUE_COUNT: f64 = 8e4;
/// One multiply-add of two dense values.
const DENSE_DENSE_COST: f64 = 1.0 / 40.0;
/// Routing entries to the panel or to the sparse list.
const ROUTING_COST_PER_ROW: f64 = 30.0;
const ROUTING_COST_PER_ENTRY: f64 = 1.5;

/// The padded width of a panel of `column_count` columns.
pub(super) fn pad_panel_width(column_count: usize) -> usize {
    column_count.next_multiple_of(if column_count <= NARROW_LANE_COUNT {
        NARROW_LANE_COUNT
    } else {
        LANE_COUNT
    })
}

/// The cheapest partition of the columns of a submatrix into dense and sparse ones.
pub(super) struct DensityPartition {
    /// The positions of the dense columns: the shifted ones, and then the others by decreasing density.
    pub dense_positions: Vec<usize>,
    /// The mean over the rows.
    pub sparse_entries_per_row: f64,
    pub cost_per_row: f64,
}

impl DensityPartition {
    /// The panel has `appended_count` more columns. Columns before position `first_row` take part in few products, so they
    /// are dense only if they are shifted.
    pub fn new(
        csr: &CompressedSparseMatrix,
        submatrix: Submatrix,
        first_row: usize,
        appended_count: usize,
    ) -> Self {
        const MAX_SAMPLE_ROW_COUNT: usize = 256;
        let Submatrix { rows, columns, .. } = submatrix;
        let sample_size = rows.len().min(MAX_SAMPLE_ROW_COUNT);
        let mut counts = vec![0_u16; csr.minor_count()];
        for k in 0..sample_size {
            let (indices, _) = csr.get_entries(rows.get(k * rows.len() / sample_size));
            for &j in indices {
                counts[j as usize] += 1;
            }
        }
        let get_count = |position: usize| counts[columns.get(position)];
        let get_density = |position: usize| f64::from(get_count(position)) / sample_size.max(1) as f64;
        let (mut dense_positions, unshifted): (Vec<usize>, Vec<usize>) =
            (0..columns.len()).partition(|&k| submatrix.get_shift(k) != 0.0);
        let (leading, mut candidates): (Vec<usize>, Vec<usize>) =
            unshifted.into_iter().partition(|&k| k < first_row);
        candidates.sort_by_key(|&k| Reverse(get_count(k)));

        let routing_cost = ROUTING_COST_PER_ROW
            + ROUTING_COST_PER_ENTRY * csr.stored_value_count() as f64 / csr.major_count().max(1) as f64;
        let leading_entries: f64 = leading.iter().map(|&k| get_density(k)).sum();
        let mut candidate_entries: f64 = candidates.iter().map(|&k| get_density(k)).sum();
        let (mut min_cost, mut best_count, mut best_sparse_entries) = (f64::INFINITY, 0, 0.0);
        for count in 0..=candidates.len() {
            let dense_count = dense_positions.len() + count;
            let width = pad_panel_width(dense_count + appended_count) as f64;
            let sparse_entries = leading_entries + candidate_entries;
            let exceeds_cache = (columns.len() - count) as f64 * width > MAX_CACHED_BLOCK_VALUE_COUNT;
            let sparse_dense_cost = if exceeds_cache {
                3.0 * SPARSE_DENSE_COST
            } else {
                SPARSE_DENSE_COST
            };
            let pair_cost = candidate_entries * (leading_entries + candidate_entries / 2.0);
            let panel_cost =
                width * (sparse_dense_cost * (sparse_entries + 1.0) + DENSE_DENSE_COST * width / 2.0);
            let needs_routing = dense_count > 0 || columns.len() < csr.minor_count();
            let cost = pair_cost + panel_cost + if needs_routing { routing_cost } else { 0.0 };
            if cost < min_cost {
                (min_cost, best_count, best_sparse_entries) = (cost, count, sparse_entries);
            }
            candidate_entries -= candidates.get(count).map_or(0.0, |&k| get_density(k));
        }
        dense_positions.extend(&candidates[..best_count]);
        Self {
            dense_positions,
            sparse_entries_per_row: best_sparse_entries,
            cost_per_row: min_cost,
        }
    }
}
