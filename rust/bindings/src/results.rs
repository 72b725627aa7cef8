//! The core's results as NumPy arrays, made when they are asked for.

use numpy::{PyArray1, PyArray2, PyArray3, PyArrayMethods};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use riata_core::Solution;

use crate::runtime::Runtime;

pub type Vector<'py, T = f64> = Bound<'py, PyArray1<T>>;
pub type Array2<'py, T = f64> = Bound<'py, PyArray2<T>>;
pub type Array3<'py> = Bound<'py, PyArray3<f64>>;
/// The `data`, `indices` and `indptr` of a CSR matrix.
pub type SparseParts<'py> = (Vector<'py>, Vector<'py, i64>, Vector<'py, i64>);

/// `numpy.zeros`, which raises `MemoryError` where the `numpy` crate would panic.
pub fn allocate_zeros<'py, A: pyo3::PyTypeCheck>(
    py: Python<'py>,
    shape: impl IntoPyObject<'py>,
) -> PyResult<Bound<'py, A>> {
    static ZEROS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(ZEROS.import(py, "numpy", "zeros")?.call1((shape,))?.cast_into()?)
}

/// A copy of `values`. `PyArray1::from_slice` would panic if NumPy could not allocate it.
pub fn copy_vector<'py>(py: Python<'py>, values: &[f64]) -> Vector<'py> {
    PyArray1::from_vec(py, values.to_vec())
}

/// `Vec::with_capacity`, for sizes beyond what the allocator's reserve covers.
fn try_with_capacity<T>(capacity: usize) -> PyResult<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(capacity).map_err(|_| {
        PyMemoryError::new_err(format!(
            "cannot allocate {capacity} coefficients; use fewer alphas or targets"
        ))
    })?;
    Ok(vector)
}

/// The coefficients of `solutions`, with the `shape` (targets, alphas, features).
pub fn build_dense<'py>(
    py: Python<'py>,
    solutions: &[Solution],
    shape: (usize, usize, usize),
) -> PyResult<Array3<'py>> {
    let out: Array3 = allocate_zeros(py, shape)?;
    for (row, solution) in out
        .try_readwrite()?
        .as_slice_mut()?
        .chunks_mut(shape.2)
        .zip(solutions)
    {
        solution
            .columns
            .iter()
            .zip(&solution.values)
            .for_each(|(&j, &value)| row[j as usize] = value);
    }
    Ok(out)
}

/// The coefficients of `solutions` as a CSR matrix, with one row for each solution.
pub fn build_sparse<'py>(py: Python<'py>, solutions: &[Solution]) -> PyResult<SparseParts<'py>> {
    let entry_count = solutions.iter().map(|solution| solution.values.len()).sum();
    let (mut values, mut indices, mut starts) = (
        try_with_capacity(entry_count)?,
        try_with_capacity(entry_count)?,
        vec![0],
    );
    for solution in solutions {
        values.extend_from_slice(&solution.values);
        indices.extend(solution.columns.iter().map(|&j| i64::from(j)));
        starts.push(values.len() as i64);
    }
    Ok((
        PyArray1::from_vec(py, values),
        PyArray1::from_vec(py, indices),
        PyArray1::from_vec(py, starts),
    ))
}

#[pyclass(frozen, module = "riata._riata")]
pub struct Fit {
    fit: riata_core::Fit,
    #[pyo3(get)]
    folds: Vec<Py<Fit>>,
}

impl Fit {
    pub fn new(py: Python, mut fit: riata_core::Fit) -> PyResult<Self> {
        let folds = fit
            .held_out
            .iter_mut()
            .filter_map(|split| split.fit.take())
            .map(|fit| Py::new(py, Self::new(py, fit)?));
        Ok(Self {
            folds: folds.collect::<PyResult<_>>()?,
            fit,
        })
    }

    /// Targets and alphas.
    fn shape(&self) -> (usize, usize) {
        (
            self.fit.y_mean.len(),
            self.fit.solutions.len() / self.fit.y_mean.len(),
        )
    }

    /// Splits, targets and alphas.
    fn held_out_shape(&self) -> (usize, usize, usize) {
        let (splits, target_count) = (&self.fit.held_out, self.fit.y_mean.len());
        let error_count = splits.first().map_or(0, |split| split.errors.len());
        (splits.len(), target_count, error_count / target_count)
    }

    fn map_solutions<'py, T: numpy::Element>(
        &self,
        py: Python<'py>,
        value: impl Fn(&Solution) -> T,
    ) -> PyResult<Array2<'py, T>> {
        PyArray1::from_iter(py, self.fit.solutions.iter().map(value)).reshape(self.shape())
    }
}

#[pymethods]
impl Fit {
    fn dense<'py>(&self, py: Python<'py>) -> PyResult<Array3<'py>> {
        let (target_count, alpha_count) = self.shape();
        build_dense(
            py,
            &self.fit.solutions,
            (target_count, alpha_count, self.fit.x_mean.len()),
        )
    }

    fn sparse<'py>(&self, py: Python<'py>) -> PyResult<SparseParts<'py>> {
        build_sparse(py, &self.fit.solutions)
    }

    #[getter]
    fn shifts<'py>(&self, py: Python<'py>) -> PyResult<Array2<'py>> {
        PyArray1::from_iter(py, self.fit.shifts()).reshape(self.shape())
    }

    #[getter]
    fn x_mean<'py>(&self, py: Python<'py>) -> Vector<'py> {
        copy_vector(py, &self.fit.x_mean)
    }

    #[getter]
    fn y_mean<'py>(&self, py: Python<'py>) -> Vector<'py> {
        copy_vector(py, &self.fit.y_mean)
    }

    #[getter]
    fn gaps<'py>(&self, py: Python<'py>) -> PyResult<Array2<'py>> {
        self.map_solutions(py, |solution| solution.gap)
    }

    #[getter]
    fn iteration_counts<'py>(&self, py: Python<'py>) -> PyResult<Array2<'py, i64>> {
        self.map_solutions(py, |solution| solution.iteration_count as i64)
    }

    #[getter]
    fn losses<'py>(&self, py: Python<'py>) -> PyResult<Array2<'py>> {
        self.map_solutions(py, |solution| solution.loss)
    }

    #[getter]
    fn worst(&self) -> (u8, f64) {
        let (status, gap) = self.fit.worst();
        (status as u8, gap)
    }

    #[getter]
    fn method(&self) -> &'static str {
        self.fit.method
    }

    #[getter]
    fn test_errors<'py>(&self, py: Python<'py>) -> PyResult<Array3<'py>> {
        let errors = self
            .fit
            .held_out
            .iter()
            .flat_map(|split| split.errors.iter().copied());
        PyArray1::from_iter(py, errors).reshape(self.held_out_shape())
    }

    #[getter]
    fn test_variances<'py>(&self, py: Python<'py>) -> PyResult<Array2<'py>> {
        let variances = self
            .fit
            .held_out
            .iter()
            .flat_map(|split| split.variances.iter().copied());
        PyArray1::from_iter(py, variances).reshape((self.fit.held_out.len(), self.shape().0))
    }
}

#[pyclass(frozen, get_all, module = "riata._riata")]
pub struct LeaveOneOut {
    fit: Py<Fit>,
    standard_errors: Py<PyArray2<f64>>,
    residuals: Option<Py<PyArray3<f64>>>,
}

impl LeaveOneOut {
    pub fn new(py: Python, result: riata_core::LeaveOneOut) -> PyResult<Self> {
        let fit = Fit::new(py, result.fit)?;
        let (_, targets, alpha_count) = fit.held_out_shape();
        let residuals = result.residuals.map(|values| {
            let shape = (values.len() / (targets * alpha_count), targets, alpha_count);
            PyArray1::from_vec(py, values).reshape(shape).map(Bound::unbind)
        });
        Ok(Self {
            fit: Py::new(py, fit)?,
            standard_errors: PyArray1::from_vec(py, result.standard_errors)
                .reshape((targets + 1, alpha_count))?
                .unbind(),
            residuals: residuals.transpose()?,
        })
    }
}

#[pyclass(frozen, module = "riata._riata")]
pub struct SingularValues(pub riata_core::SingularValues);

#[pymethods]
impl SingularValues {
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn matrix_order(&self) -> usize {
        self.0.matrix_order()
    }

    fn compute<'py>(&self, py: Python<'py>, runtime: &Runtime) -> PyResult<Vector<'py>> {
        let work = (self.0.matrix_order() as f64).powi(3);
        let values = runtime.run(py, work, |runtime| self.0.compute(runtime))?;
        Ok(PyArray1::from_vec(py, values))
    }
}
