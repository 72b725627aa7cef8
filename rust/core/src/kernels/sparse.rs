//! Loops over the entries of one sparse vector: a row of CSR or a column of CSC.

use super::{build_array, prefetch_at_offset};

/// Independent partial sums that hide the latency of an addition.
pub(crate) const ACCUMULATOR_COUNT: usize = 4;

/// The prefetch distance: visiting this many entries takes about one memory latency.
pub(crate) const PREFETCH_ENTRY_COUNT: usize = 256;

/// Entries per iteration of a product with one dense vector.
const UNROLL_FACTOR: usize = 8;

/// The indices and values of a sparse vector.
pub(crate) type SparseEntries<'a> = (&'a [u32], &'a [f64]);

/// Calls `visit` on each full chunk of `N` entries while prefetching the entries that follow. Returns the remainder.
#[inline(always)]
fn for_each_chunk<const N: usize>(
    (indices, values): SparseEntries<'_>,
    mut visit: impl FnMut([usize; N], &[f64; N]),
) -> SparseEntries<'_> {
    let (index_chunks, remaining_indices) = indices.as_chunks::<N>();
    let (value_chunks, remaining_values) = values.as_chunks::<N>();
    for (indices, values) in index_chunks.iter().zip(value_chunks) {
        prefetch_at_offset(&indices[0], PREFETCH_ENTRY_COUNT);
        prefetch_at_offset(&values[0], PREFETCH_ENTRY_COUNT);
        // These loops are bound by their loads, so indices are loaded in pairs.
        let mut widened = [0; N];
        for k in (0..N).step_by(2) {
            let pair: u64 = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&indices[k..k + 2]));
            let pair = if cfg!(target_endian = "little") {
                pair
            } else {
                pair.rotate_left(32)
            };
            widened[k] = pair as u32 as usize;
            widened[k + 1] = (pair >> 32) as usize;
        }
        visit(widened, values);
    }
    (remaining_indices, remaining_values)
}

/// Prefetches the entries that follow a short vector in memory, for a caller with its own loop.
#[inline(always)]
pub(crate) fn prefetch_following_entries(entries: SparseEntries) {
    if let ([index, ..], [value, ..]) = entries {
        prefetch_at_offset(index, PREFETCH_ENTRY_COUNT);
        prefetch_at_offset(value, PREFETCH_ENTRY_COUNT);
        prefetch_at_offset(value, PREFETCH_ENTRY_COUNT + UNROLL_FACTOR);
    }
}

#[inline(always)]
fn for_each_entry_scalar((indices, values): SparseEntries, mut visit: impl FnMut(usize, usize, f64)) {
    for (&index, &value) in indices.iter().zip(values) {
        visit(0, index as usize, value);
    }
}

/// Calls `visit(accumulator, index, value)` for each entry, where `accumulator < ACCUMULATOR_COUNT`.
#[inline(always)]
pub(crate) fn for_each_entry_unrolled(entries: SparseEntries, mut visit: impl FnMut(usize, usize, f64)) {
    let remainder = for_each_chunk::<ACCUMULATOR_COUNT>(
        entries,
        #[inline(always)]
        |indices, values| {
            for accumulator in 0..ACCUMULATOR_COUNT {
                visit(accumulator, indices[accumulator], values[accumulator]);
            }
        },
    );
    for_each_entry_scalar(remainder, visit);
}

/// [`for_each_entry_unrolled`], except on short vectors, where a second loop exit costs more than unrolling saves.
#[inline(always)]
pub(crate) fn for_each_entry(entries: SparseEntries, visit: impl FnMut(usize, usize, f64)) {
    if entries.0.len() < 4 * ACCUMULATOR_COUNT {
        for_each_entry_scalar(entries, visit);
    } else {
        for_each_entry_unrolled(entries, visit);
    }
}

/// Calls `visit(index_map[index], value)` for each entry. A whole chunk is mapped before any of it is visited, since
/// loads stall behind stores whose address is unknown.
#[inline(always)]
pub(crate) fn for_each_mapped_entry(
    entries: SparseEntries,
    index_map: &[u32],
    mut visit: impl FnMut(usize, f64),
) {
    let remainder = for_each_chunk::<UNROLL_FACTOR>(
        entries,
        #[inline(always)]
        |mut indices, values| {
            let values = *values;
            for index in &mut indices {
                *index = index_map[*index] as usize;
            }
            for k in 0..UNROLL_FACTOR {
                visit(indices[k], values[k]);
            }
        },
    );
    for_each_entry_scalar(remainder, |_, index, value| {
        visit(index_map[index] as usize, value);
    });
}

/// A sparse vector whose indices are known to be below `len`, so that its products need no bounds checks.
#[derive(Clone, Copy)]
pub(crate) struct SparseVector<'a> {
    entries: SparseEntries<'a>,
    len: usize,
}

impl<'a> SparseVector<'a> {
    /// # Safety
    /// Every index must be below `len`.
    #[inline(always)]
    pub unsafe fn new(entries: SparseEntries<'a>, len: usize) -> Self {
        Self { entries, len }
    }

    #[inline(always)]
    pub fn entries(self) -> SparseEntries<'a> {
        self.entries
    }

    /// The inner product with a dense vector.
    #[inline(always)]
    pub fn dot(self, vector: &[f64]) -> f64 {
        assert!(vector.len() >= self.len);
        // SAFETY: it is called only with indices of `self`, which are below `self.len`.
        let load = |index: usize| unsafe { *vector.get_unchecked(index) };
        let mut sums = [0.0; UNROLL_FACTOR];
        let remainder = for_each_chunk::<UNROLL_FACTOR>(
            self.entries,
            #[inline(always)]
            |indices, values| sums = build_array(|k| sums[k] + values[k] * load(indices[k])),
        );
        let mut remainder_sum = 0.0;
        for_each_entry_scalar(remainder, |_, index, value| remainder_sum += value * load(index));
        let sums: [f64; UNROLL_FACTOR / 2] = build_array(|k| sums[k] + sums[k + UNROLL_FACTOR / 2]);
        (sums[0] + sums[2]) + (sums[1] + sums[3]) + remainder_sum
    }

    /// `vector += factor * self`.
    #[inline(always)]
    pub fn add_to(self, vector: &mut [f64], factor: f64) {
        assert!(vector.len() >= self.len);
        // SAFETY: it is called only with indices of `self`, which are below `self.len`.
        let mut add =
            |index: usize, value: f64| unsafe { *vector.get_unchecked_mut(index) += factor * value };
        let remainder = for_each_chunk::<UNROLL_FACTOR>(
            self.entries,
            #[inline(always)]
            |indices, values| (0..UNROLL_FACTOR).for_each(|k| add(indices[k], values[k])),
        );
        for_each_entry_scalar(remainder, |_, index, value| add(index, value));
    }
}
