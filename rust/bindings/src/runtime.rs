//! Running a job without the GIL, while signals and progress still reach Python.

use std::sync::OnceLock;

use pyo3::prelude::*;
use riata_core::{Limits, Progress};

use crate::methods::{Overrides, extend_traces};
use crate::translate_error;

#[pyclass(frozen, module = "riata._riata")]
pub struct Runtime {
    limits: Limits,
    progress: Option<Py<PyAny>>,
}

#[pymethods]
impl Runtime {
    #[new]
    #[pyo3(signature = (threads, memory, progress=None))]
    fn new(threads: usize, memory: usize, progress: Option<Py<PyAny>>) -> Self {
        Self {
            limits: Limits {
                max_thread_count: threads,
                max_bytes: memory,
            },
            progress,
        }
    }
}

impl Runtime {
    /// Runs `job`, which costs about `work` multiply-adds.
    ///
    /// Only the calling thread attaches to Python, to check signals and report progress. A worker thread that did
    /// would race with interpreter shutdown.
    pub fn run<T: Send>(
        &self,
        py: Python,
        work: f64,
        job: impl FnOnce(&riata_core::Runtime) -> riata_core::Result<T> + Send,
    ) -> PyResult<T> {
        let exception = OnceLock::new();
        let poll = |Progress { stage, done, total }| {
            let outcome = Python::try_attach(|py| {
                py.check_signals()?;
                self.progress
                    .iter()
                    .filter(|_| total > 0)
                    .try_for_each(|report| report.call1(py, (stage, done, total)).map(drop))
            });
            // Attaching fails once the interpreter is finalizing, and the job of a daemon thread then stops.
            outcome.is_some_and(|outcome| outcome.map_err(|error| exception.set(error)).is_ok())
        };
        let overrides = Overrides::capture(py);
        let traced_job = |runtime: &riata_core::Runtime| {
            overrides.apply(runtime);
            Ok((
                job(runtime)?,
                runtime.methods().trace(),
                runtime.take_task_events(),
            ))
        };
        let result =
            py.detach(|| self.limits.run(work, &poll, traced_job))
                .map(|(value, methods, task_events)| {
                    extend_traces(py, methods, task_events);
                    value
                });
        exception
            .into_inner()
            .map_or_else(|| result.map_err(translate_error), Err)
    }
}
