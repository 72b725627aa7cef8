//! GLM problems and their fits.

#![allow(clippy::needless_pass_by_value, clippy::too_many_arguments)]

use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use riata_core::{FitRequest, Solution, Validate};

use crate::arrays::{PyMatrix, view_matrix};
use crate::glm_passes::{CallbackEvaluator, ExceptionSlot, Family, GlmRows, Offsets};
use crate::penalty::PenaltySpec;
use crate::problem::{Splits, select_validation};
use crate::results::{Array2, Array3, SparseParts, Vector, build_dense, build_sparse, copy_vector};
use crate::runtime::Runtime;

#[pyclass(frozen, module = "riata._riata")]
pub struct GlmProblem {
    core: riata_core::GlmProblem<'static>,
    /// Declared after `core`, which reads these arrays, so that it is dropped after it.
    _rows: Option<GlmRows>,
    exception: ExceptionSlot,
    predictor_count: usize,
    runtime: Py<Runtime>,
}

impl GlmProblem {
    fn run<T: Send>(
        &self,
        py: Python,
        work: f64,
        job: impl FnOnce(&riata_core::Runtime) -> riata_core::Result<T> + Send,
    ) -> PyResult<T> {
        self.exception.restore(self.runtime.get().run(py, work, job))
    }
}

#[pymethods]
impl GlmProblem {
    #[staticmethod]
    #[pyo3(signature = (family, x, y, weights, offset, runtime, *, intercept, splits=None))]
    fn from_rows(
        py: Python,
        family: &Family,
        x: Py<PyMatrix>,
        y: Py<PyMatrix>,
        weights: Option<&Bound<PyArray1<f64>>>,
        offset: Offsets,
        runtime: Py<Runtime>,
        intercept: bool,
        splits: Option<PyRef<Splits>>,
    ) -> PyResult<Self> {
        let rows = GlmRows::new(x, y, weights, offset, splits)?;
        let core = runtime.get().run(py, rows.estimate_pass_work(), |runtime| {
            let partition = rows.open(runtime)?;
            let split_count = partition.split_count();
            riata_core::GlmProblem::new(family.0, Box::new(partition), split_count, intercept, runtime)
        })?;
        Ok(Self {
            core,
            _rows: Some(rows),
            exception: ExceptionSlot::default(),
            predictor_count: family.0.predictor_count(),
            runtime,
        })
    }

    #[staticmethod]
    #[pyo3(signature = (family, evaluate, runtime, *, intercept, split_count=0))]
    fn from_evaluator(
        py: Python,
        family: &Family,
        evaluate: Py<PyAny>,
        runtime: Py<Runtime>,
        intercept: bool,
        split_count: usize,
    ) -> PyResult<Self> {
        let exception = ExceptionSlot::default();
        let evaluator = Box::new(CallbackEvaluator {
            evaluate,
            exception: exception.clone(),
        });
        // A job without work runs on the calling thread, as the callback requires. The core estimates none for later jobs.
        let core = runtime.get().run(py, 0.0, |runtime| {
            riata_core::GlmProblem::new(family.0, evaluator, split_count, intercept, runtime)
        });
        Ok(Self {
            core: exception.restore(core)?,
            _rows: None,
            exception,
            predictor_count: family.0.predictor_count(),
            runtime,
        })
    }

    #[getter]
    fn n_rows(&self) -> usize {
        self.core.row_count()
    }

    #[getter]
    fn weight(&self) -> f64 {
        self.core.total_weight()
    }

    #[getter]
    fn min_test_row_count(&self) -> Option<usize> {
        self.core.count_min_test_rows()
    }

    #[getter]
    fn null_curvature(&self) -> f64 {
        self.core.null_curvature()
    }

    #[getter]
    fn x_mean<'py>(&self, py: Python<'py>) -> Vector<'py> {
        copy_vector(py, self.core.means())
    }

    #[getter]
    fn x_sd<'py>(&self, py: Python<'py>) -> Vector<'py> {
        copy_vector(py, self.core.standard_deviations())
    }

    fn compute_alpha_max(&self, py: Python, penalty: &PenaltySpec) -> PyResult<f64> {
        let spec = penalty.to_core(py)?;
        self.run(py, self.core.estimate_work(1, Validate::No), |runtime| {
            self.core.compute_alpha_max(&spec, runtime)
        })
    }

    #[pyo3(signature = (penalty, alphas, *, tol, max_iter, start=None, validate=false, keep_folds=false))]
    fn path(
        &self,
        py: Python,
        penalty: &PenaltySpec,
        alphas: PyReadonlyArray1<f64>,
        tol: f64,
        max_iter: usize,
        start: Option<(PyReadonlyArray2<f64>, PyReadonlyArray1<f64>)>,
        validate: bool,
        keep_folds: bool,
    ) -> PyResult<GlmFit> {
        let spec = penalty.to_core(py)?;
        let request = FitRequest {
            tolerance: tol,
            max_iterations: max_iter,
            start: start.as_ref().map(|start| view_matrix(&start.0)).transpose()?,
            validate: select_validation(validate, keep_folds),
            ..FitRequest::new(&spec, alphas.as_slice()?)
        };
        let intercepts = start
            .as_ref()
            .map(|start| start.1.as_slice())
            .transpose()?
            .unwrap_or_default();
        let work = self.core.estimate_work(request.alphas.len(), request.validate);
        let fit = self.run(py, work, |runtime| self.core.fit(&request, intercepts, runtime))?;
        GlmFit::new(
            py,
            fit,
            (
                self.predictor_count,
                request.alphas.len(),
                self.core.standard_deviations().len(),
            ),
        )
    }
}

#[pyclass(frozen, module = "riata._riata")]
pub struct GlmFit {
    fit: riata_core::GlmFit,
    /// The numbers of predictors, alphas and features.
    shape: (usize, usize, usize),
    #[pyo3(get)]
    folds: Vec<Py<GlmFit>>,
}

impl GlmFit {
    fn new(py: Python, mut fit: riata_core::GlmFit, shape: (usize, usize, usize)) -> PyResult<Self> {
        let folds = std::mem::take(&mut fit.folds)
            .into_iter()
            .map(|fold| Py::new(py, Self::new(py, fold, shape)?));
        Ok(Self {
            folds: folds.collect::<PyResult<_>>()?,
            fit,
            shape,
        })
    }

    fn map_alphas<'py, T: numpy::Element>(
        &self,
        py: Python<'py>,
        get_value: impl Fn(&Solution) -> T,
    ) -> Vector<'py, T> {
        PyArray1::from_iter(py, self.fit.solutions[..self.shape.1].iter().map(get_value))
    }
}

#[pymethods]
impl GlmFit {
    fn dense<'py>(&self, py: Python<'py>) -> PyResult<Array3<'py>> {
        build_dense(py, &self.fit.solutions, self.shape)
    }

    fn sparse<'py>(&self, py: Python<'py>) -> PyResult<SparseParts<'py>> {
        build_sparse(py, &self.fit.solutions)
    }

    #[getter]
    fn intercepts<'py>(&self, py: Python<'py>) -> PyResult<Array2<'py>> {
        copy_vector(py, &self.fit.intercepts).reshape((self.shape.0, self.shape.1))
    }

    #[getter]
    fn deviances<'py>(&self, py: Python<'py>) -> Vector<'py> {
        self.map_alphas(py, |solution| solution.loss)
    }

    #[getter]
    fn null_deviance(&self) -> f64 {
        self.fit.null_deviance
    }

    #[getter]
    fn iteration_counts<'py>(&self, py: Python<'py>) -> Vector<'py, i64> {
        self.map_alphas(py, |solution| solution.iteration_count as i64)
    }

    #[getter]
    fn worst(&self) -> (u8, f64) {
        (self.fit.worst.0 as u8, self.fit.worst.1)
    }

    #[getter]
    fn separation(&self) -> Option<(Vec<u32>, Vec<u32>)> {
        self.fit
            .separation
            .clone()
            .map(|separation| (separation.columns, separation.classes))
    }

    #[getter]
    fn test_deviances<'py>(&self, py: Python<'py>) -> PyResult<Array2<'py>> {
        let deviances = &self.fit.test_deviances;
        PyArray1::from_vec(py, deviances.concat()).reshape((deviances.len(), self.shape.1))
    }
}
