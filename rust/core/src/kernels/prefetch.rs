//! Software prefetching, which overlaps loading the next block with multiplying the current one.

use super::vectorize;

const CACHE_LINE_BYTES: usize = 64;
pub(crate) const F64_PER_CACHE_LINE: usize = CACHE_LINE_BYTES / size_of::<f64>();

/// The addresses of the cache lines that will be read next. A kernel spreads their prefetches over its iterations.
#[derive(Debug, Default)]
pub(crate) struct PrefetchQueue {
    addresses: Vec<usize>,
}

impl PrefetchQueue {
    pub fn clear(&mut self) {
        self.addresses.clear();
    }

    /// Queues `byte_count` bytes from each of the addresses `starts`.
    #[inline(always)]
    pub(super) fn push_contiguous(&mut self, starts: impl Iterator<Item = usize>, byte_count: usize) {
        vectorize(
            #[inline(always)]
            || {
                for start in starts {
                    let line_count = (start % CACHE_LINE_BYTES + byte_count).div_ceil(CACHE_LINE_BYTES);
                    self.addresses
                        .extend((0..line_count).map(move |line| start + line * CACHE_LINE_BYTES));
                }
            },
        );
    }

    /// Queues the bytes at `offsets` from each of the addresses `starts`.
    pub(super) fn push_scattered(
        &mut self,
        starts: impl Iterator<Item = usize>,
        offsets: impl Iterator<Item = usize>,
    ) {
        let mut offsets: Vec<usize> = offsets.collect();
        offsets.dedup_by(|next, kept| next.abs_diff(*kept) < CACHE_LINE_BYTES / 2);
        for start in starts {
            self.addresses
                .extend(offsets.iter().map(move |offset| start + offset));
        }
    }

    /// A prefetcher that covers the queue in `batch_count` batches.
    #[inline(always)]
    pub(super) fn schedule(&self, batch_count: usize) -> Prefetcher<'_> {
        Prefetcher {
            addresses: &self.addresses,
            batch_size: self.addresses.len().div_ceil(batch_count.max(1)),
        }
    }
}

/// A cursor over a [`PrefetchQueue`].
pub(super) struct Prefetcher<'a> {
    addresses: &'a [usize],
    batch_size: usize,
}

impl Prefetcher<'_> {
    #[inline(always)]
    pub fn prefetch_batch(&mut self) {
        let (batch, remaining) = self.addresses.split_at(self.batch_size.min(self.addresses.len()));
        self.addresses = remaining;
        for &address in batch {
            prefetch(address);
        }
    }
}

/// Prefetches the memory `offset` elements after `element`, which may lie outside its allocation.
#[inline(always)]
pub(crate) fn prefetch_at_offset<T>(element: &T, offset: usize) {
    prefetch(std::ptr::from_ref(element).wrapping_add(offset).addr());
}

#[inline(always)]
fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint; it reads nothing and cannot fault at any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
