//! Problems, and the fits that can be asked of them.

#![allow(
    clippy::needless_pass_by_value,
    clippy::too_many_arguments,
    clippy::fn_params_excessive_bools
)]

use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use riata_core::{FitRequest, PenaltyFactors, Validate, Workload};

use crate::arrays::{PyMatrix, Rows, view_matrix};
use crate::moments::{Moments, estimate_factorization_work};
use crate::penalty::PenaltySpec;
use crate::results::{Fit, LeaveOneOut, SingularValues, Vector, copy_vector};
use crate::runtime::Runtime;
use crate::translate_error;

type Floats<'py> = PyReadonlyArray1<'py, f64>;

#[pyclass(module = "riata._riata")]
pub struct Splits(pub riata_core::Splits);

#[pymethods]
impl Splits {
    #[new]
    fn new(n_rows: usize) -> Self {
        Self(riata_core::Splits::new(n_rows))
    }

    #[staticmethod]
    fn contiguous(n_rows: usize, folds: usize) -> PyResult<Self> {
        riata_core::Splits::contiguous(n_rows, folds)
            .map(Self)
            .map_err(translate_error)
    }

    #[staticmethod]
    fn from_boundaries(boundaries: Vec<usize>) -> PyResult<Self> {
        riata_core::Splits::from_boundaries(&boundaries)
            .map(Self)
            .map_err(translate_error)
    }

    #[staticmethod]
    fn from_labels(labels: PyReadonlyArray1<u32>, folds: usize) -> PyResult<Self> {
        riata_core::Splits::from_labels(labels.as_slice()?, folds)
            .map(Self)
            .map_err(translate_error)
    }

    fn push(&mut self, train: PyReadonlyArray1<i64>, test: PyReadonlyArray1<i64>) -> PyResult<()> {
        self.0
            .push(train.as_slice()?, test.as_slice()?)
            .map_err(translate_error)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }
}

#[pyclass(frozen, module = "riata._riata")]
pub struct Problem {
    core: riata_core::Problem<'static>,
    /// Declared after `core`, which reads these arrays, so that it is dropped after it.
    _rows: Option<Rows>,
    runtime: Py<Runtime>,
}

impl Problem {
    fn run<T: Send>(
        &self,
        py: Python,
        work: f64,
        job: impl FnOnce(&riata_core::Runtime) -> riata_core::Result<T> + Send,
    ) -> PyResult<T> {
        self.runtime.get().run(py, work, job)
    }
}

pub fn select_validation(validate: bool, keep_folds: bool) -> Validate {
    match (validate, keep_folds) {
        (false, _) => Validate::No,
        (true, false) => Validate::Errors,
        (true, true) => Validate::Solutions,
    }
}

#[pymethods]
impl Problem {
    #[staticmethod]
    #[pyo3(signature = (x, y, weights, runtime, *, intercept, splits=None, ridge=false, decomposes=false, alpha_count=1, alpha_min_ratio=0.0, multi_task=false))]
    fn from_rows(
        py: Python,
        x: Py<PyMatrix>,
        y: Py<PyMatrix>,
        weights: Option<&Bound<PyArray1<f64>>>,
        runtime: Py<Runtime>,
        intercept: bool,
        splits: Option<PyRef<Splits>>,
        ridge: bool,
        decomposes: bool,
        alpha_count: usize,
        alpha_min_ratio: f64,
        multi_task: bool,
    ) -> PyResult<Self> {
        let rows = Rows::new(x, y, weights)?;
        let splits = splits.map_or_else(
            || riata_core::Splits::new(rows.row_count()),
            |splits| splits.0.clone(),
        );
        let core = runtime
            .get()
            .run(py, rows.estimate_first_pass_work(), |runtime| {
                riata_core::Problem::new(
                    rows.open(runtime)?,
                    splits,
                    intercept,
                    Workload {
                        is_ridge: ridge,
                        needs_decomposition: decomposes,
                        alpha_count,
                        alpha_min_ratio,
                        is_multi_task: multi_task,
                    },
                    runtime,
                )
            })?;
        Ok(Self {
            core,
            _rows: Some(rows),
            runtime,
        })
    }

    #[staticmethod]
    #[pyo3(signature = (parts, runtime, *, intercept, splits=None))]
    fn from_moments(
        py: Python,
        parts: Vec<Py<Moments>>,
        runtime: Py<Runtime>,
        intercept: bool,
        splits: Option<PyRef<Splits>>,
    ) -> PyResult<Self> {
        let splits = splits.map_or_else(|| riata_core::Splits::new(parts.len()), |splits| splits.0.clone());
        let parts: Vec<_> = parts.iter().map(|part| part.get().0.clone()).collect();
        let work = parts
            .first()
            .map_or(0.0, |part| estimate_factorization_work(part));
        let core = runtime.get().run(py, work, |runtime| {
            riata_core::Problem::from_moments(parts, splits, intercept, runtime)
        })?;
        Ok(Self {
            core,
            _rows: None,
            runtime,
        })
    }

    #[getter]
    fn min_test_row_count(&self) -> Option<usize> {
        self.core.count_min_test_rows()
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
    fn x_sd<'py>(&self, py: Python<'py>) -> Vector<'py> {
        copy_vector(py, self.core.standard_deviations().0)
    }

    #[getter]
    fn y_sd<'py>(&self, py: Python<'py>) -> Vector<'py> {
        copy_vector(py, self.core.standard_deviations().1)
    }

    #[getter]
    fn null_losses<'py>(&self, py: Python<'py>) -> Vector<'py> {
        copy_vector(py, self.core.null_losses())
    }

    #[pyo3(signature = (penalty, alphas, *, tol, max_iter, alpha_per_target=false, start=None, validate=false, keep_folds=false, keep_solutions=true, relax=None))]
    fn fit(
        &self,
        penalty: &PenaltySpec,
        alphas: Floats,
        tol: f64,
        max_iter: usize,
        alpha_per_target: bool,
        start: Option<PyReadonlyArray2<f64>>,
        validate: bool,
        keep_folds: bool,
        keep_solutions: bool,
        relax: Option<Vec<f64>>,
    ) -> PyResult<Fit> {
        let py = alphas.py();
        let request = FitRequest {
            penalty: &penalty.to_core(py)?,
            alphas: alphas.as_slice()?,
            tolerance: tol,
            max_iterations: max_iter,
            alpha_per_target,
            start: start.as_ref().map(view_matrix).transpose()?,
            validate: match select_validation(validate, keep_folds) {
                Validate::Errors if !keep_solutions => Validate::ErrorsOnly,
                other => other,
            },
        };
        let work = self.core.estimate_work(request.alphas.len(), request.validate);
        Fit::new(
            py,
            self.run(py, work, |runtime| match &relax {
                Some(relax) => self.core.fit_relaxed(&request, relax, runtime),
                None => self.core.fit(&request, runtime),
            })?,
        )
    }

    #[getter]
    fn fit_intercept(&self) -> bool {
        self.core.has_intercept()
    }

    fn compute_gram<'py>(&self, columns: PyReadonlyArray1<'py, u32>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let (py, columns) = (columns.py(), columns.as_slice()?);
        let size = columns.len();
        let work = self.core.row_count() as f64 * (size * size) as f64;
        let gram = self.run(py, work, |runtime| self.core.compute_gram(columns, runtime))?;
        PyArray1::from_iter(py, (0..size).flat_map(|i| gram[i].iter().copied())).reshape((size, size))
    }

    fn compute_alpha_max(&self, py: Python, penalty: &PenaltySpec) -> PyResult<f64> {
        let spec = penalty.to_core(py)?;
        self.run(py, self.core.estimate_work(1, Validate::No), |runtime| {
            self.core.compute_alpha_max(&spec, runtime)
        })
    }

    #[pyo3(signature = (penalty, alphas, *, keep_residuals=false, keep_solutions=true))]
    fn leave_one_out(
        &self,
        penalty: &PenaltySpec,
        alphas: Floats,
        keep_residuals: bool,
        keep_solutions: bool,
    ) -> PyResult<LeaveOneOut> {
        let py = alphas.py();
        let request = riata_core::LeaveOneOutRequest {
            penalty: &penalty.to_core(py)?,
            alphas: alphas.as_slice()?,
            keep_residuals,
            keep_solutions,
        };
        let work = self.core.estimate_row_work(request.alphas.len());
        let result = self.run(py, work, |runtime| {
            self.core.solve_leave_one_out(&request, runtime)
        })?;
        LeaveOneOut::new(py, result)
    }

    fn spectrum<'py>(
        &self,
        py: Python<'py>,
        penalty: &PenaltySpec,
        excluded: PyReadonlyArray1<bool>,
    ) -> PyResult<(Vector<'py>, usize)> {
        let mut spec = penalty.to_core(py)?;
        let PenaltyFactors { lower, upper, .. } = &mut spec.unscaled;
        for ((lower, upper), &is_excluded) in lower.iter_mut().zip(upper).zip(excluded.as_slice()?) {
            if is_excluded {
                (*lower, *upper) = (0.0, 0.0);
            }
        }
        let (values, free) = self.run(py, self.core.estimate_row_work(1), |runtime| {
            self.core.compute_spectrum(&spec, runtime)
        })?;
        Ok((PyArray1::from_vec(py, values), free))
    }

    fn estimate_eigenvalue_range(
        &self,
        py: Python,
        penalty: &PenaltySpec,
        alpha_count: usize,
    ) -> PyResult<Option<(f64, f64)>> {
        let spec = penalty.to_core(py)?;
        self.run(py, self.core.estimate_row_work(1), |runtime| {
            self.core.estimate_eigenvalue_range(&spec, alpha_count, runtime)
        })
    }

    fn least_squares(&self, py: Python) -> PyResult<(Fit, Option<SingularValues>)> {
        let result = self.run(py, self.core.estimate_row_work(1), |runtime| {
            self.core.solve_least_squares(runtime)
        })?;
        Ok((
            Fit::new(py, result.fit)?,
            result.singular_values.map(SingularValues),
        ))
    }
}
