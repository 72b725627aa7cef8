//! Process-wide overrides of the core's optional methods, and the traces of methods and tasks, for tests and benchmarks.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use riata_core::{Method, MethodSet, Runtime, TaskEvent};

struct State {
    overrides: Overrides,
    methods: MethodSet,
    task_events: Vec<TaskEvent>,
}

impl State {
    const fn new(overrides: Overrides) -> Self {
        Self {
            overrides,
            methods: MethodSet::EMPTY,
            task_events: Vec::new(),
        }
    }
}

/// Locked only while attached to Python, so `os.fork` never finds it locked.
static STATE: Mutex<State> = Mutex::new(State::new(Overrides {
    forced: MethodSet::EMPTY,
    disabled: MethodSet::EMPTY,
    traced_thread_count: None,
}));

fn lock_state(_py: Python) -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The overrides that one job runs under.
#[derive(Clone, Copy)]
pub struct Overrides {
    forced: MethodSet,
    disabled: MethodSet,
    traced_thread_count: Option<usize>,
}

impl Overrides {
    pub fn capture(py: Python) -> Self {
        lock_state(py).overrides
    }

    pub fn apply(self, runtime: &Runtime) {
        runtime.methods().set_overrides(self.forced, self.disabled);
        if let Some(thread_count) = self.traced_thread_count {
            runtime.start_task_trace(thread_count);
        }
    }
}

pub fn extend_traces(py: Python, methods: MethodSet, task_events: Vec<TaskEvent>) {
    let mut state = lock_state(py);
    state.methods = state.methods.iter().chain(methods.iter()).collect();
    state.task_events.extend(task_events);
}

fn parse_methods(names: Vec<String>) -> PyResult<MethodSet> {
    let parse = |name: String| {
        let method = Method::ALL.iter().copied().find(|method| method.name() == name);
        method.ok_or_else(|| PyValueError::new_err(format!("unknown method {name:?}")))
    };
    names.into_iter().map(parse).collect()
}

#[pyfunction]
pub fn list_methods() -> Vec<&'static str> {
    Method::ALL.iter().map(|method| method.name()).collect()
}

#[pyfunction]
#[pyo3(signature = (*, forced=Vec::new(), disabled=Vec::new(), traced_thread_count=None))]
pub fn override_methods(
    py: Python,
    forced: Vec<String>,
    disabled: Vec<String>,
    traced_thread_count: Option<usize>,
) -> PyResult<()> {
    let (forced, disabled) = (parse_methods(forced)?, parse_methods(disabled)?);
    *lock_state(py) = State::new(Overrides {
        forced,
        disabled,
        traced_thread_count,
    });
    Ok(())
}

#[pyfunction]
pub fn take_method_trace(py: Python) -> Vec<&'static str> {
    std::mem::take(&mut lock_state(py).methods)
        .iter()
        .map(Method::name)
        .collect()
}

#[pyfunction]
pub fn take_task_trace(py: Python) -> Vec<(Option<&'static str>, f64)> {
    let events = std::mem::take(&mut lock_state(py).task_events);
    events.iter().map(|event| (event.label, event.seconds)).collect()
}
