//! A record of the parallel regions and tasks of a job that runs on one thread, from which a benchmark can schedule the
//! job on any number of cores.

use std::sync::{Mutex, PoisonError};

/// The start or end of a span. Spans nest: a region holds its tasks, and a task holds its regions.
#[derive(Debug, Clone, Copy)]
pub struct TaskEvent {
    /// At the start of a span, the type name of the closure that its tasks run. `None` at the end.
    pub label: Option<&'static str>,
    /// The CPU time of the thread on Linux, and the wall time elsewhere. Only differences are meaningful.
    pub seconds: f64,
}

pub(crate) struct TaskTrace {
    /// The number of threads for which the job splits its work.
    pub thread_count: usize,
    events: Mutex<Vec<TaskEvent>>,
}

/// Ends its span when it is dropped.
pub(crate) struct Span<'a>(&'a TaskTrace);

impl TaskTrace {
    pub fn new(thread_count: usize) -> Self {
        Self {
            thread_count,
            events: Mutex::default(),
        }
    }

    pub fn start_span(&self, label: &'static str) -> Span<'_> {
        self.record(Some(label));
        Span(self)
    }

    pub fn take_events(&self) -> Vec<TaskEvent> {
        std::mem::take(&mut self.events.lock().unwrap_or_else(PoisonError::into_inner))
    }

    #[cold]
    fn record(&self, label: Option<&'static str>) {
        let mut events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
        events.push(TaskEvent {
            label,
            seconds: read_clock(),
        });
    }
}

impl Drop for Span<'_> {
    fn drop(&mut self) {
        self.0.record(None);
    }
}

#[cfg(target_os = "linux")]
fn read_clock() -> f64 {
    // SAFETY: `timespec` is plain integers, and the call only writes to it.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time);
        time
    };
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_secs_f64()
}

#[cfg(not(target_os = "linux"))]
fn read_clock() -> f64 {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed().as_secs_f64()
}
