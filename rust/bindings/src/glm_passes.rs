//! The passes of a GLM over its rows: in this process, or through picklable requests and evaluations.

#![allow(clippy::needless_pass_by_value, clippy::too_many_arguments)]

use std::sync::{Arc, Mutex, PoisonError};

use numpy::{PyArray1, PyArrayDyn, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyType};
use riata_core::{Codec, Error, Evaluation, Evaluator, FamilySpec, Partition, Request};

use crate::arrays::{Owners, PyMatrix, Rows, view_slice};
use crate::problem::Splits;
use crate::runtime::Runtime;
use crate::translate_error;

pub type Offsets<'a, 'py> = Option<&'a Bound<'py, PyArrayDyn<f64>>>;

/// The result of `__reduce__`: a class, and the bytes that its constructor takes.
type Reduced<'py> = (Bound<'py, PyType>, (Bound<'py, PyBytes>,));

fn encode(value: &impl Codec) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.encode(&mut bytes);
    bytes
}

fn decode<T: Codec>(mut bytes: &[u8]) -> PyResult<T> {
    T::decode(&mut bytes).map_err(translate_error)
}

fn reduce<'py, T: pyo3::PyTypeInfo>(py: Python<'py>, value: &impl Codec) -> Reduced<'py> {
    (py.get_type::<T>(), (PyBytes::new(py, &encode(value)),))
}

#[pyclass(frozen, module = "riata._riata")]
pub struct Family(pub FamilySpec);

#[pymethods]
impl Family {
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        decode(bytes).map(Self)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py> {
        reduce::<Self>(py, &self.0)
    }

    #[staticmethod]
    fn binomial() -> Self {
        Self(FamilySpec::Binomial)
    }

    #[staticmethod]
    fn multinomial(class_count: usize) -> PyResult<Self> {
        FamilySpec::Multinomial { class_count }
            .check()
            .map(Self)
            .map_err(translate_error)
    }

    #[staticmethod]
    fn tweedie(power: f64, log_link: bool) -> PyResult<Self> {
        FamilySpec::Tweedie {
            power,
            has_log_link: log_link,
        }
        .check()
        .map(Self)
        .map_err(translate_error)
    }

    #[getter]
    fn predictor_count(&self) -> usize {
        self.0.predictor_count()
    }
}

/// The arrays of one partition, with references that keep them alive.
pub struct GlmRows {
    rows: Rows,
    offsets: Option<&'static [f64]>,
    splits: riata_core::Splits,
    _owners: Owners,
}

impl GlmRows {
    pub fn new(
        x: Py<PyMatrix>,
        y: Py<PyMatrix>,
        weights: Option<&Bound<PyArray1<f64>>>,
        offsets: Offsets,
        splits: Option<PyRef<Splits>>,
    ) -> PyResult<Self> {
        if offsets.is_some_and(|offsets| !offsets.is_c_contiguous()) {
            return Err(PyValueError::new_err("offset must be C-contiguous"));
        }
        let (rows, mut owners) = (Rows::new(x, y, weights)?, Owners::new());
        Ok(Self {
            offsets: offsets
                .map(|offsets| view_slice(offsets, &mut owners))
                .transpose()?,
            splits: splits.map_or_else(
                || riata_core::Splits::new(rows.row_count()),
                |splits| splits.0.clone(),
            ),
            rows,
            _owners: owners,
        })
    }

    /// The multiply-adds of a pass for each training set.
    pub fn estimate_pass_work(&self) -> f64 {
        self.rows.estimate_pass_work() * (1 + self.splits.len()) as f64
    }

    /// The result must not outlive `self`.
    pub fn open(&self, runtime: &riata_core::Runtime) -> riata_core::Result<Partition<'static>> {
        Partition::new(self.rows.open(runtime)?, self.offsets, self.splits.clone())
    }
}

#[pyclass(frozen, module = "riata._riata")]
pub struct GlmRequest(Request);

#[pymethods]
impl GlmRequest {
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        decode(bytes).map(Self)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py> {
        reduce::<Self>(py, &self.0)
    }

    #[pyo3(signature = (x, y, weights, offset, runtime, *, splits=None))]
    fn evaluate(
        &self,
        py: Python,
        x: Py<PyMatrix>,
        y: Py<PyMatrix>,
        weights: Option<&Bound<PyArray1<f64>>>,
        offset: Offsets,
        runtime: &Runtime,
        splits: Option<PyRef<Splits>>,
    ) -> PyResult<GlmEvaluation> {
        let rows = GlmRows::new(x, y, weights, offset, splits)?;
        let evaluation = runtime.run(py, rows.estimate_pass_work(), |runtime| {
            rows.open(runtime)?.evaluate(&self.0, runtime)
        });
        evaluation.map(GlmEvaluation)
    }
}

#[pyclass(frozen, module = "riata._riata")]
pub struct GlmEvaluation(Evaluation);

#[pymethods]
impl GlmEvaluation {
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        decode(bytes).map(Self)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py> {
        reduce::<Self>(py, &self.0)
    }

    #[staticmethod]
    fn merge(parts: Vec<Py<Self>>) -> PyResult<Self> {
        Evaluation::merge(parts.iter().map(|part| &part.get().0))
            .map(Self)
            .map_err(translate_error)
    }
}

/// The exception of a callback, which the core only sees as an interrupt.
#[derive(Clone, Default)]
pub struct ExceptionSlot(Arc<Mutex<Option<PyErr>>>);

impl ExceptionSlot {
    fn replace(&self, exception: Option<PyErr>) -> Option<PyErr> {
        std::mem::replace(
            &mut self.0.lock().unwrap_or_else(PoisonError::into_inner),
            exception,
        )
    }

    /// The stored exception in place of the error of `result`.
    pub fn restore<T>(&self, result: PyResult<T>) -> PyResult<T> {
        result.map_err(|error| self.replace(None).unwrap_or(error))
    }
}

/// Makes each pass by a Python function. Its jobs must run on the calling thread.
pub struct CallbackEvaluator {
    pub evaluate: Py<PyAny>,
    pub exception: ExceptionSlot,
}

impl Evaluator for CallbackEvaluator {
    fn evaluate(&self, request: &Request, _: &riata_core::Runtime) -> riata_core::Result<Evaluation> {
        let call = |py: Python| -> PyResult<_> {
            let evaluation: Py<GlmEvaluation> = self
                .evaluate
                .call1(py, (GlmRequest(request.clone()),))?
                .extract(py)?;
            Ok(Evaluation::merge([&evaluation.get().0]))
        };
        match Python::try_attach(call) {
            Some(Ok(evaluation)) => evaluation,
            // Attaching fails once the interpreter is finalizing.
            failure => {
                self.exception.replace(failure.and_then(Result::err));
                Err(Error::Interrupted)
            }
        }
    }
}
