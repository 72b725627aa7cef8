//! The module `riata._riata`: arrays in, arrays out. `python/riata/_riata.pyi` documents its interface.

mod arrays;
mod glm;
mod glm_passes;
mod methods;
mod moments;
mod penalty;
mod problem;
mod results;
mod runtime;

use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyValueError};
use pyo3::prelude::*;
use riata_core::{Error, ReserveAllocator, Status};

#[global_allocator]
static ALLOCATOR: ReserveAllocator = ReserveAllocator;

pyo3::create_exception!(
    riata._riata,
    NonFinite,
    PyValueError,
    "NaN, infinity or overflow in a column."
);

/// The one place where the core's errors become exceptions.
fn translate_error(error: Error) -> PyErr {
    match error {
        Error::NonFinite { input, column, kind } => NonFinite::new_err((input, column, kind.to_string())),
        Error::Invalid(message) => PyValueError::new_err(message),
        Error::Memory { .. } => PyMemoryError::new_err(error.to_string()),
        Error::Interrupted => PyKeyboardInterrupt::new_err(()),
    }
}

#[pyfunction]
fn available_threads() -> usize {
    riata_core::Limits::default().max_thread_count
}

// No state relies on the GIL: every class but `Splits` is frozen, PyO3 checks that one's borrows, and the statics are
// atomic or locked.
#[pymodule(name = "_riata", gil_used = false)]
fn riata(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // Selects the instruction set at import, so that a later fork cannot happen during its initialization.
    riata_core::get_simd_name();
    ReserveAllocator::map_reserve();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("NonFinite", module.py().get_type::<NonFinite>())?;
    module.add("EXACT", Status::Exact as u8)?;
    module.add("CERTIFIED", Status::Certified as u8)?;
    module.add("ILL_CONDITIONED", Status::IllConditioned as u8)?;
    module.add("UNCONVERGED", Status::Unconverged as u8)?;
    module.add_function(wrap_pyfunction!(available_threads, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::count_codes, module)?)?;
    module.add_function(wrap_pyfunction!(methods::list_methods, module)?)?;
    module.add_function(wrap_pyfunction!(methods::override_methods, module)?)?;
    module.add_function(wrap_pyfunction!(methods::take_method_trace, module)?)?;
    module.add_function(wrap_pyfunction!(methods::take_task_trace, module)?)?;
    module.add_class::<runtime::Runtime>()?;
    module.add_class::<arrays::PyMatrix>()?;
    module.add_class::<moments::Moments>()?;
    module.add_class::<problem::Splits>()?;
    module.add_class::<penalty::PenaltySpec>()?;
    module.add_class::<problem::Problem>()?;
    module.add_class::<glm_passes::Family>()?;
    module.add_class::<glm_passes::GlmRequest>()?;
    module.add_class::<glm_passes::GlmEvaluation>()?;
    module.add_class::<glm::GlmProblem>()?;
    module.add_class::<glm::GlmFit>()?;
    module.add_class::<results::Fit>()?;
    module.add_class::<results::SingularValues>()?;
    module.add_class::<results::LeaveOneOut>()
}
