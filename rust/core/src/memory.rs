//! Surviving an allocation failure under a limit on the address space.
//!
//! Rust aborts the process when an allocation such as `vec![0.0; n]` fails. So the process maps a reserve that it never
//! touches. When an allocation fails, [`ReserveAllocator`] unmaps chunks of the reserve until it succeeds. The next
//! interrupt check of any job maps them again, or returns [`Error::Memory`] if it cannot. The reserve must therefore
//! cover what threads allocate between two checks, which is some vectors over the rows or columns: see [`Reservation`].
//! Matrices are larger, and use [`allocate_fallibly`].
//!
//! There are no locks here, because a fork could leave one held.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};

use crate::{Error, Result};

const CHUNK_BYTES: usize = 2 << 20;
const MAX_CHUNK_COUNT: usize = 1 << 15;
/// The reserve that any job requires, and the size that is kept between jobs.
const MIN_RESERVE_BYTES: usize = 8 << 20;
const IDLE_RESERVE_BYTES: usize = 32 << 20;

/// The mapped chunks, in any slots, and their number.
static CHUNKS: [AtomicPtr<u8>; MAX_CHUNK_COUNT] = [const { AtomicPtr::new(null_mut()) }; MAX_CHUNK_COUNT];
static CHUNK_COUNT: AtomicUsize = AtomicUsize::new(0);
/// The totals of the live reservations for matrices and for worker threads.
static MATRIX_BYTES: AtomicUsize = AtomicUsize::new(0);
static WORKER_BYTES: AtomicUsize = AtomicUsize::new(0);
/// Whether an allocation has drawn on the reserve since it was last complete.
static IS_DEPLETED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_FALLIBLE: Cell<bool> = const { Cell::new(false) };
}

/// The system allocator, which draws on the reserve instead of failing. Install it with `#[global_allocator]`.
pub struct ReserveAllocator;

impl ReserveAllocator {
    /// Maps the reserve ahead of any limit that the process may set later.
    pub fn map_reserve() {
        grow_reserve(IDLE_RESERVE_BYTES);
    }
}

// SAFETY: every block comes from `System` and returns to it, with the caller's layout.
unsafe impl GlobalAlloc for ReserveAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are those that `System` requires.
        allocate_with_retry(|| unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        allocate_with_retry(|| unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as above. A failed `realloc` leaves `block` valid, so it can be repeated.
        allocate_with_retry(|| unsafe { System.realloc(block, layout, new_size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn allocate_with_retry(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if block.is_null() {
        allocate_from_reserve(&allocate)
    } else {
        block
    }
}

#[cold]
fn allocate_from_reserve(allocate: &dyn Fn() -> *mut u8) -> *mut u8 {
    if IS_FALLIBLE.get() {
        return null_mut();
    }
    loop {
        let has_released = release_chunk();
        IS_DEPLETED.store(true, Relaxed);
        let block = allocate();
        if !block.is_null() || !has_released {
            return block;
        }
    }
}

/// Runs `allocate`, which handles its own allocation failure, without drawing on the reserve.
pub(crate) fn allocate_fallibly<T>(allocate: impl FnOnce() -> T) -> T {
    IS_FALLIBLE.set(true);
    let result = allocate();
    IS_FALLIBLE.set(false);
    result
}

/// Whether one block of `bytes` could be allocated.
pub(crate) fn can_allocate(bytes: usize) -> bool {
    allocate_fallibly(|| {
        std::hint::black_box(&mut Vec::<u8>::new())
            .try_reserve_exact(bytes)
            .is_ok()
    })
}

/// Whether a pool may map `bytes` for its stacks and malloc arenas, and leave as much to the job.
pub(crate) fn has_address_space_for_pool(bytes: usize) -> bool {
    !system::has_limit() || can_allocate(bytes.saturating_mul(2))
}

/// Unmaps one chunk. Returns whether there was one.
fn release_chunk() -> bool {
    let occupied = CHUNKS.iter().filter(|slot| !slot.load(Relaxed).is_null());
    let Some(chunk) = occupied
        .map(|slot| slot.swap(null_mut(), Relaxed))
        .find(|chunk| !chunk.is_null())
    else {
        return false;
    };
    CHUNK_COUNT.fetch_sub(1, Relaxed);
    // SAFETY: the swap made this thread the only owner of the chunk.
    unsafe { system::unmap_chunk(chunk) };
    true
}

/// Maps chunks until the reserve has `bytes`, or its maximum size. Returns whether that succeeded.
fn grow_reserve(bytes: usize) -> bool {
    let mut slots = CHUNKS.iter();
    while CHUNK_COUNT.load(Relaxed) < bytes.div_ceil(CHUNK_BYTES) {
        let Some(chunk) = system::map_chunk() else {
            return false;
        };
        CHUNK_COUNT.fetch_add(1, Relaxed);
        if !slots.any(|slot| slot.compare_exchange(null_mut(), chunk, Relaxed, Relaxed).is_ok()) {
            CHUNK_COUNT.fetch_sub(1, Relaxed);
            // SAFETY: the chunk was stored in no slot.
            unsafe { system::unmap_chunk(chunk) };
            break;
        }
    }
    true
}

fn shrink_reserve(bytes: usize) {
    for _ in bytes.div_ceil(CHUNK_BYTES)..CHUNK_COUNT.load(Relaxed) {
        release_chunk();
    }
}

fn get_required_bytes() -> usize {
    MIN_RESERVE_BYTES + MATRIX_BYTES.load(Relaxed) + WORKER_BYTES.load(Relaxed)
}

/// Brings the reserve to the size that the live reservations require, if the process has a limit.
pub(crate) fn ensure_reserve() -> Result<()> {
    let (bytes, initial_bytes) = (get_required_bytes(), CHUNK_COUNT.load(Relaxed) * CHUNK_BYTES);
    IS_DEPLETED.store(false, Relaxed);
    if initial_bytes >= bytes || !system::has_limit() || grow_reserve(bytes) {
        return Ok(());
    }
    // The caller needs memory to handle the error.
    shrink_reserve(initial_bytes);
    IS_DEPLETED.store(true, Relaxed);
    Err(Error::Memory {
        what: "the temporary vectors of this job",
        bytes: bytes as f64,
        remedy: "raise the memory limit of the process (RLIMIT_AS, RLIMIT_DATA), or use fewer rows or features",
    })
}

/// [`ensure_reserve`] for inner loops: one atomic load, unless an allocation has failed.
#[inline]
pub(crate) fn check_reserve() -> Result<()> {
    if IS_DEPLETED.load(Relaxed) {
        ensure_reserve()
    } else {
        Ok(())
    }
}

/// A part of the reserve, which is required for as long as this value lives.
#[derive(Debug)]
pub struct Reservation {
    total: &'static AtomicUsize,
    bytes: usize,
}

impl Reservation {
    /// Covers the vectors that one thread allocates between two checks while it works on a matrix of this shape.
    pub fn for_matrix(row_count: usize, column_count: usize) -> Result<Self> {
        /// X and y each reserve the vectors over rows.
        const ROW_VECTOR_COUNT: usize = 2;
        const COLUMN_VECTOR_COUNT: usize = 16;
        let value_count = (row_count.saturating_mul(ROW_VECTOR_COUNT))
            .saturating_add(column_count.saturating_mul(COLUMN_VECTOR_COUNT));
        Self::new(&MATRIX_BYTES, value_count.saturating_mul(size_of::<f64>()))
    }

    /// Extends the reservations of the matrices from one thread to `thread_count`.
    pub(crate) fn for_workers(thread_count: usize) -> Result<Self> {
        Self::new(
            &WORKER_BYTES,
            (thread_count - 1).saturating_mul(CHUNK_BYTES + MATRIX_BYTES.load(Relaxed)),
        )
    }

    fn new(total: &'static AtomicUsize, bytes: usize) -> Result<Self> {
        let reservation = Self {
            total,
            bytes: bytes.min(MAX_CHUNK_COUNT * CHUNK_BYTES),
        };
        total.fetch_add(reservation.bytes, Relaxed);
        ensure_reserve().map(|()| reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
        shrink_reserve(get_required_bytes().max(IDLE_RESERVE_BYTES));
    }
}

#[cfg(target_os = "linux")]
mod system {
    use super::{CHUNK_BYTES, null_mut};

    pub fn has_limit() -> bool {
        [libc::RLIMIT_AS, libc::RLIMIT_DATA].into_iter().any(|resource| {
            let mut limit = libc::rlimit {
                rlim_cur: libc::RLIM_INFINITY,
                rlim_max: libc::RLIM_INFINITY,
            };
            // SAFETY: `limit` is valid for writes.
            unsafe { libc::getrlimit(resource, &raw mut limit) };
            limit.rlim_cur != libc::RLIM_INFINITY
        })
    }

    /// The mapping is writable so that `RLIMIT_DATA` counts it too. It is never touched, so it takes no physical memory.
    pub fn map_chunk() -> Option<*mut u8> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping aliases nothing.
        let chunk = unsafe { libc::mmap(null_mut(), CHUNK_BYTES, protection, flags, -1, 0) };
        (chunk != libc::MAP_FAILED).then_some(chunk.cast())
    }

    /// # Safety
    ///
    /// `chunk` must come from [`map_chunk`], and be passed here only once.
    pub unsafe fn unmap_chunk(chunk: *mut u8) {
        // SAFETY: the caller owns the mapping, and nothing refers to its contents.
        unsafe { libc::munmap(chunk.cast(), CHUNK_BYTES) };
    }
}

/// Only Linux enforces these limits.
#[cfg(not(target_os = "linux"))]
mod system {
    pub fn has_limit() -> bool {
        false
    }

    pub fn map_chunk() -> Option<*mut u8> {
        None
    }

    pub unsafe fn unmap_chunk(_chunk: *mut u8) {}
}
