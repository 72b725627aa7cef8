//! Threads, cancellation, progress and the memory limit.
//!
//! A job runs either on the calling thread, or in a private thread pool while the calling thread polls the progress
//! callback. How work is split and merged never depends on the thread count, so neither do the results.

use std::any::type_name_of_val;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::memory::{Reservation, can_allocate, check_reserve, ensure_reserve, has_address_space_for_pool};
use crate::task_trace::{Span, TaskEvent, TaskTrace};
use crate::{Error, Methods, Result};

/// Jobs with fewer multiply-adds than this finish before a sleeping pool would wake up.
const MIN_PARALLEL_WORK: f64 = 2e6;
/// The time between two calls of the progress callback.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Smaller allocations are assumed to succeed.
const MIN_PROBED_BYTES: f64 = 16e6;

/// The progress stage that counts the rows of a pass for the moments.
pub(crate) const ROWS_STAGE: &str = "rows";

/// The resource limits of a job.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The maximum number of worker threads.
    pub max_thread_count: usize,
    /// Jobs that would need more bytes than this fail with [`Error::Memory`].
    pub max_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_thread_count: std::thread::available_parallelism().map_or(1, usize::from),
            max_bytes: usize::MAX,
        }
    }
}

/// The progress of the current stage of a job.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// The name of the unit that is counted.
    pub stage: &'static str,
    /// The number of finished units.
    pub done: usize,
    /// The total number of units.
    pub total: usize,
}

/// Called on the calling thread every few milliseconds of a job. Returning `false` interrupts the job.
pub type ProgressCallback<'a> = &'a (dyn Fn(Progress) -> bool + Sync);

/// The context of a running job: parallel loops, interrupt checks, progress and the memory limit.
pub struct Runtime<'a> {
    max_bytes: usize,
    methods: Methods,
    is_interrupted: AtomicBool,
    progress: Mutex<Progress>,
    /// Set if the job runs on the calling thread and so polls for itself: the callback, and when it was last called.
    inline: Option<(ProgressCallback<'a>, Mutex<Instant>)>,
    /// Whether the job is large enough for a thread pool.
    is_parallelizable: bool,
    task_trace: OnceLock<TaskTrace>,
}

impl Limits {
    /// Runs `job`, which is expected to cost about `work` multiply-adds.
    pub fn run<T: Send>(
        self,
        work: f64,
        on_progress: ProgressCallback,
        job: impl FnOnce(&Runtime) -> Result<T> + Send,
    ) -> Result<T> {
        ensure_reserve()?;
        let is_parallelizable = work >= MIN_PARALLEL_WORK;
        // Under a tight limit on the address space, a job runs on fewer threads.
        let pool = std::iter::successors(Some(self.max_thread_count), |count| Some(count / 2))
            .take_while(|&count| count > 1 && is_parallelizable)
            .find_map(|count| Some((Reservation::for_workers(count).ok()?, Pool::acquire(count)?)));
        let runtime = Runtime {
            max_bytes: self.max_bytes,
            methods: Methods::default(),
            is_interrupted: AtomicBool::new(false),
            progress: Mutex::default(),
            inline: pool.is_none().then(|| (on_progress, Mutex::new(Instant::now()))),
            is_parallelizable,
            task_trace: OnceLock::new(),
        };
        let Some((_reservation, pool)) = pool else {
            let result = job(&runtime);
            return if is_parallelizable {
                runtime.finish(on_progress, result)
            } else {
                result
            };
        };
        let (sender, receiver) = channel();
        let result = pool.threads.in_place_scope(|scope| {
            let runtime = &runtime;
            scope.spawn(move |_| drop(sender.send(job(runtime))));
            loop {
                match receiver.recv_timeout(POLL_INTERVAL) {
                    Err(RecvTimeoutError::Timeout) => runtime.poll(on_progress),
                    // The channel disconnects only if the job panicked, and the scope then propagates the panic.
                    outcome => break outcome.unwrap_or(Err(Error::Interrupted)),
                }
            }
        });
        pool.release();
        runtime.finish(on_progress, result)
    }
}

impl Runtime<'_> {
    /// The overrides and the trace of the optional methods.
    pub fn methods(&self) -> &Methods {
        &self.methods
    }

    /// For benchmarks: splits the work as for `thread_count` threads, and records its regions and tasks. It has no effect
    /// on a job that runs in a thread pool, or is too small for one.
    pub fn start_task_trace(&self, thread_count: usize) {
        if self.inline.is_some() && self.is_parallelizable {
            self.task_trace
                .get_or_init(|| TaskTrace::new(thread_count.max(1)));
        }
    }

    /// The events that have been recorded since [`Self::start_task_trace`].
    pub fn take_task_events(&self) -> Vec<TaskEvent> {
        self.task_trace
            .get()
            .map_or_else(Vec::new, TaskTrace::take_events)
    }

    /// Starts a region or a task, if they are being recorded.
    #[inline]
    fn start_span(&self, label: &'static str) -> Option<Span<'_>> {
        self.task_trace.get().map(|trace| trace.start_span(label))
    }

    fn poll(&self, on_progress: ProgressCallback) {
        let progress = *lock(&self.progress);
        if !self.is_interrupted.load(Relaxed) && !on_progress(progress) {
            self.is_interrupted.store(true, Relaxed);
        }
    }

    /// Reports the final progress, even if the job ended before the first poll.
    fn finish<T>(&self, on_progress: ProgressCallback, result: Result<T>) -> Result<T> {
        self.poll(on_progress);
        self.check_interrupt().and(result)
    }

    /// Fails once the job has been interrupted or memory is exhausted. Long loops call this every few milliseconds at least.
    pub(crate) fn check_interrupt(&self) -> Result<()> {
        if let Some((on_progress, last_poll)) = &self.inline {
            let mut last_poll = lock(last_poll);
            if last_poll.elapsed() >= POLL_INTERVAL {
                self.poll(*on_progress);
                *last_poll = Instant::now();
            }
        }
        if self.is_interrupted.load(Relaxed) {
            Err(Error::Interrupted)
        } else {
            check_reserve()
        }
    }

    /// Starts a stage of `total` units.
    pub(crate) fn begin_stage(&self, stage: &'static str, total: usize) {
        *lock(&self.progress) = Progress {
            stage,
            done: 0,
            total,
        };
    }

    /// Counts finished units, if `stage` is the current one.
    pub(crate) fn advance_stage(&self, stage: &'static str, units: usize) {
        let mut progress = lock(&self.progress);
        if progress.stage == stage {
            progress.done = (progress.done + units).min(progress.total);
        }
    }

    /// Whether `bytes` could be allocated within the limit.
    pub(crate) fn can_allocate(&self, bytes: f64) -> bool {
        bytes <= self.max_bytes as f64 && (bytes < MIN_PROBED_BYTES || can_allocate(bytes as usize))
    }

    /// Fails early, with the `remedy`, if `bytes` could not be allocated for `what`.
    pub(crate) fn ensure_memory(&self, bytes: f64, what: &'static str, remedy: &'static str) -> Result<()> {
        if self.can_allocate(bytes) {
            Ok(())
        } else {
            Err(Error::Memory { what, bytes, remedy })
        }
    }

    /// The number of worker threads. Only choices that cannot change a result may depend on it.
    pub(crate) fn thread_count(&self) -> usize {
        if self.inline.is_some() {
            self.task_trace.get().map_or(1, |trace| trace.thread_count)
        } else {
            rayon::current_num_threads()
        }
    }

    /// Applies `task` to each item in parallel, and returns the results in order.
    pub(crate) fn map<I: Send, T: Send>(
        &self,
        items: impl IntoIterator<Item = I>,
        task: impl Fn(I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let label = type_name_of_val(&task);
        let _region = self.start_span(label);
        let task = |item| {
            let _task = self.start_span(label);
            self.check_interrupt().and_then(|()| task(item))
        };
        if self.inline.is_some() {
            return items.into_iter().map(task).collect();
        }
        let items: Vec<I> = items.into_iter().collect();
        let results: Vec<Result<T>> = items.into_par_iter().with_max_len(1).map(task).collect();
        // Collected in two steps so that the error reported is the first in order, not the first in time.
        results.into_iter().collect()
    }

    /// Applies `task` to the index and the elements of each chunk of `out`, in parallel. Fewer than two full chunks are
    /// treated as one. It does not check for interrupts.
    pub(crate) fn for_each_chunk<T: Send>(
        &self,
        out: &mut [T],
        chunk_size: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        if out.len() < 2 * chunk_size {
            return task(0, out);
        }
        let label = type_name_of_val(&task);
        let _region = self.start_span(label);
        let task = |(index, chunk): (usize, &mut [T])| {
            let _task = self.start_span(label);
            task(index, chunk);
        };
        if self.inline.is_some() {
            out.chunks_mut(chunk_size).enumerate().for_each(task);
        } else {
            out.par_chunks_mut(chunk_size)
                .with_max_len(1)
                .enumerate()
                .for_each(task);
        }
    }

    /// Sets `out[k]` to `value(k)`, by [`Self::for_each_chunk`].
    pub(crate) fn fill_with(&self, out: &mut [f64], chunk_size: usize, value: impl Fn(usize) -> f64 + Sync) {
        self.for_each_chunk(out, chunk_size, |index, chunk| {
            chunk
                .iter_mut()
                .zip(index * chunk_size..)
                .for_each(|(entry, k)| *entry = value(k));
        });
    }

    /// Merges the results of `task` over a non-empty range in a fixed binary tree, so that each thread holds
    /// only logarithmically many at once.
    pub(crate) fn reduce<T: Send>(
        &self,
        range: std::ops::Range<usize>,
        task: &(impl Fn(usize) -> Result<T> + Sync),
        merge: &(impl Fn(&mut T, &T) + Sync),
    ) -> Result<T> {
        if range.len() <= 1 {
            return self.check_interrupt().and_then(|()| task(range.start));
        }
        let middle = range.start + range.len() / 2;
        let label = type_name_of_val(task);
        let region = self.start_span(label);
        let reduce_half = |half| {
            let _task = self.start_span(label);
            self.reduce(half, task, merge)
        };
        let left = || reduce_half(range.start..middle);
        let right = || reduce_half(middle..range.end);
        let (left, right) = if self.inline.is_some() {
            (left(), right())
        } else {
            rayon::join(left, right)
        };
        drop(region);
        let mut total = left?;
        merge(&mut total, &right?);
        Ok(total)
    }
}

/// Locks a mutex whose contents stay valid even if a holder panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// glibc returns freed memory to the system once it exceeds twice the largest block freed so far, and every iteration of
/// a job would then fault its scratch vectors in again. Freeing one untouched block raises that threshold, just as freeing
/// an array of the same size would.
fn raise_malloc_trim_threshold() {
    const BLOCK_BYTES: usize = 16 << 20;
    can_allocate(BLOCK_BYTES);
}

/// A pool that one job at a time borrows, so that concurrent callers never queue behind each other.
struct Pool {
    threads: ThreadPool,
    process_id: u32,
}

/// Accessed only with `try_lock`, since a fork can leave it locked permanently.
static IDLE_POOLS: Mutex<Vec<Pool>> = Mutex::new(Vec::new());
/// Enough for a few concurrent callers or thread counts; older pools are shut down.
const MAX_IDLE_POOL_COUNT: usize = 4;

impl Pool {
    /// `None` if the system will not start threads, or has too little address space for them.
    fn acquire(thread_count: usize) -> Option<Self> {
        /// A thread's stack, and the malloc arena that glibc maps for it.
        const THREAD_ADDRESS_BYTES: usize = 66 << 20;
        let process_id = std::process::id();
        if let Ok(mut idle) = IDLE_POOLS.try_lock() {
            // A parent's threads do not exist after a fork, so its pools can be neither used nor shut down.
            idle.extract_if(.., |pool| pool.process_id != process_id)
                .for_each(std::mem::forget);
            if let Some(index) = idle
                .iter()
                .position(|pool| pool.threads.current_num_threads() == thread_count)
            {
                return Some(idle.remove(index));
            }
        }
        if !has_address_space_for_pool(thread_count.saturating_mul(THREAD_ADDRESS_BYTES)) {
            return None;
        }
        raise_malloc_trim_threshold();
        let builder = ThreadPoolBuilder::new()
            .num_threads(thread_count)
            .thread_name(|i| format!("riata-{i}"));
        let threads = builder.build().ok()?;
        // glibc aborts if it cannot allocate a thread's local storage, so all must start before the job takes memory.
        threads.broadcast(|_| ());
        Some(Self { threads, process_id })
    }

    fn release(self) {
        if let Ok(mut idle) = IDLE_POOLS.try_lock() {
            if idle.len() == MAX_IDLE_POOL_COUNT {
                idle.remove(0);
            }
            idle.push(self);
        }
    }
}
