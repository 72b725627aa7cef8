//! Fallible allocation of large arrays.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::memory::allocate_fallibly;
use crate::{Error, Result, Runtime};

/// A vector of `len` zeros, or [`Error::Memory`] where `vec!` would abort the process.
pub(crate) fn allocate_zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let vector =
        allocate_fallibly(|| bytemuck::try_zeroed_vec(len)).map_err(|()| build_memory_error::<T>(len))?;
    #[cfg(target_os = "linux")]
    advise_huge_pages(&vector);
    Ok(vector)
}

/// [`allocate_zeroed`] for an array that a parallel region is about to fill, which would otherwise wait for one thread to
/// zero it.
pub(crate) fn allocate_zeroed_in_parallel<T: bytemuck::Zeroable + Send>(
    len: usize,
    runtime: &Runtime,
) -> Result<Vec<T>> {
    /// A larger block is mapped from the system, which zeros each page at its first use.
    const PARALLEL_BYTE_COUNTS: Range<usize> = 2 << 20..32 << 20;
    const BYTES_PER_TASK: usize = 1 << 19;
    if runtime.thread_count() == 1 || !PARALLEL_BYTE_COUNTS.contains(&len.saturating_mul(size_of::<T>())) {
        return allocate_zeroed(len);
    }
    let mut vector = Vec::new();
    allocate_fallibly(|| vector.try_reserve_exact(len)).map_err(|_| build_memory_error::<T>(len))?;
    let elements = &mut vector.spare_capacity_mut()[..len];
    #[cfg(target_os = "linux")]
    advise_huge_pages(elements);
    runtime.for_each_chunk(elements, BYTES_PER_TASK / size_of::<T>(), |_, chunk| {
        chunk.fill_with(MaybeUninit::zeroed);
    });
    // SAFETY: the first `len` elements are zeros, which `Zeroable` declares valid.
    unsafe { vector.set_len(len) };
    Ok(vector)
}

fn build_memory_error<T>(len: usize) -> Error {
    Error::Memory {
        what: "a working array",
        bytes: len as f64 * size_of::<T>() as f64,
        remedy: "use fewer features, targets or alphas",
    }
}

/// Page faults on 4 KB pages cost more than the arithmetic done on a freshly allocated matrix.
#[cfg(target_os = "linux")]
fn advise_huge_pages<T>(memory: &[T]) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let start = memory.as_ptr().cast::<u8>().align_offset(HUGE_PAGE_BYTES);
    let byte_count = size_of_val(memory).saturating_sub(start) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if byte_count > 0 {
        // SAFETY: the range lies inside `memory`, and the advice changes no contents. A failure is harmless.
        unsafe {
            libc::madvise(
                memory.as_ptr().byte_add(start).cast_mut().cast(),
                byte_count,
                libc::MADV_HUGEPAGE,
            )
        };
    }
}
