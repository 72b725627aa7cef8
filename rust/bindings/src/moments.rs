//! Mergeable moments.

use std::sync::Arc;

use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use riata_core::{Conditioning, Matrix, NullSpace};

use crate::arrays::{PyMatrix, Rows, view_matrix};
use crate::problem::Splits;
use crate::results::{Vector, allocate_zeros, copy_vector};
use crate::runtime::Runtime;
use crate::translate_error;

#[pyclass(frozen, module = "riata._riata")]
pub struct Moments(pub Arc<riata_core::Moments>);

impl From<riata_core::Moments> for Moments {
    fn from(moments: riata_core::Moments) -> Self {
        Self(Arc::new(moments))
    }
}

/// The multiply-adds of the Cholesky factorization that verifying `moments` may take.
pub fn estimate_factorization_work(moments: &riata_core::Moments) -> f64 {
    (moments.means().0.len() as f64).powi(3) / 6.0
}

/// The fields of a [`NullSpace`].
type NullSpaceArrays<'py> = (Bound<'py, PyArray1<i64>>, Bound<'py, PyArray2<f64>>, f64);

fn copy_matrix<'py>(py: Python<'py>, matrix: &Matrix) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let out = allocate_zeros(py, (matrix.row_count(), matrix.column_count()))?;
    for (i, row) in out
        .try_readwrite()?
        .as_slice_mut()?
        .chunks_mut(matrix.column_count())
        .enumerate()
    {
        row.copy_from_slice(&matrix[i]);
    }
    Ok(out)
}

#[pymethods]
#[allow(clippy::needless_pass_by_value)]
impl Moments {
    #[new]
    #[pyo3(signature = (n_rows, n_targets, weight, origin, offset, cross, runtime, *, epsilons=Vec::new(), min_eigenvalue=0.0, factor=None, null_space=None))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python,
        n_rows: usize,
        n_targets: usize,
        weight: f64,
        origin: PyReadonlyArray1<f64>,
        offset: PyReadonlyArray1<f64>,
        cross: PyReadonlyArray2<f64>,
        runtime: &Runtime,
        epsilons: Vec<f64>,
        min_eigenvalue: f64,
        factor: Option<PyReadonlyArray2<f64>>,
        null_space: Option<(Vec<usize>, PyReadonlyArray2<f64>, f64)>,
    ) -> PyResult<Self> {
        let copy_array =
            |array: &PyReadonlyArray2<f64>| Matrix::from_view(view_matrix(array)?).map_err(translate_error);
        let conditioning = match (factor, null_space) {
            (Some(factor), _) => Conditioning::Factored(copy_array(&factor)?),
            (_, Some((dependent_columns, vectors, min_eigenvalue))) => Conditioning::Singular(NullSpace {
                dependent_columns,
                vectors: copy_array(&vectors)?,
                min_eigenvalue,
            }),
            _ if min_eigenvalue > 0.0 => Conditioning::Bounded(min_eigenvalue),
            _ => Conditioning::Unverified,
        };
        let moments = riata_core::Moments::new(
            n_rows,
            n_targets,
            weight,
            origin.to_vec()?,
            offset.to_vec()?,
            copy_array(&cross)?,
        )
        .map_err(translate_error)?;
        let work = estimate_factorization_work(&moments);
        runtime
            .run(py, work, |runtime| {
                moments.with_accuracy(epsilons, conditioning, runtime)
            })
            .map(Self::from)
    }

    #[staticmethod]
    fn accumulate(
        py: Python,
        x: Py<PyMatrix>,
        y: Py<PyMatrix>,
        weights: Option<&Bound<PyArray1<f64>>>,
        totals: Vec<Option<Py<Self>>>,
        partition: Option<&Splits>,
        runtime: &Runtime,
    ) -> PyResult<Vec<Self>> {
        let rows = Rows::new(x, y, weights)?;
        let totals: Vec<_> = totals
            .iter()
            .map(|total| total.as_ref().map(|total| &*total.get().0))
            .collect();
        let partition = partition.map(|splits| &splits.0);
        let parts = runtime.run(py, rows.estimate_first_pass_work(), |runtime| {
            riata_core::Moments::accumulate(&rows.open(runtime)?, partition, &totals, runtime)
        })?;
        Ok(parts.into_iter().map(Self::from).collect())
    }

    #[staticmethod]
    fn merge(py: Python, parts: Vec<Py<Self>>, runtime: &Runtime) -> PyResult<Self> {
        let parts: Vec<_> = parts.iter().map(|part| &*part.get().0).collect();
        let work = parts
            .first()
            .map_or(0.0, |part| estimate_factorization_work(part));
        runtime
            .run(py, work, |runtime| riata_core::Moments::merge(parts, runtime))
            .map(Self::from)
    }

    fn reindex(&self, py: Python, sources: PyReadonlyArray1<i64>, runtime: &Runtime) -> PyResult<Self> {
        let sources: Vec<_> = sources
            .as_array()
            .iter()
            .map(|&j| (j != -1).then_some(j as usize))
            .collect();
        let work = estimate_factorization_work(&self.0);
        runtime
            .run(py, work, |runtime| self.0.reindex(&sources, runtime))
            .map(Self::from)
    }

    fn scale(&self, py: Python, factor: f64, runtime: &Runtime) -> PyResult<Self> {
        runtime.run(py, 0.0, |_| self.0.scale(factor)).map(Self::from)
    }

    #[getter]
    fn epsilons<'py>(&self, py: Python<'py>) -> Vector<'py> {
        copy_vector(py, self.0.epsilons())
    }

    #[getter]
    fn min_eigenvalue(&self) -> f64 {
        if let Conditioning::Bounded(bound) = self.0.conditioning() {
            *bound
        } else {
            0.0
        }
    }

    #[getter]
    fn is_deferred(&self) -> bool {
        matches!(self.0.conditioning(), Conditioning::Deferred(_))
    }

    #[getter]
    fn factor_row_count(&self) -> usize {
        if let Conditioning::Factored(factor) = self.0.conditioning() {
            factor.row_count()
        } else {
            0
        }
    }

    #[getter]
    fn factor<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        match self.0.conditioning() {
            Conditioning::Factored(factor) => copy_matrix(py, factor),
            _ => allocate_zeros(py, (0, self.0.means().0.len())),
        }
    }

    #[getter]
    fn null_space<'py>(&self, py: Python<'py>) -> PyResult<Option<NullSpaceArrays<'py>>> {
        let Conditioning::Singular(null_space) = self.0.conditioning() else {
            return Ok(None);
        };
        let columns = PyArray1::from_iter(py, null_space.dependent_columns.iter().map(|&j| j as i64));
        Ok(Some((
            columns,
            copy_matrix(py, &null_space.vectors)?,
            null_space.min_eigenvalue,
        )))
    }

    #[getter]
    fn n_rows(&self) -> usize {
        self.0.row_count()
    }

    #[getter]
    fn n_features(&self) -> usize {
        self.0.feature_count()
    }

    #[getter]
    fn n_targets(&self) -> usize {
        self.0.target_count()
    }

    #[getter]
    fn weight(&self) -> f64 {
        self.0.total_weight()
    }

    #[getter]
    fn origin<'py>(&self, py: Python<'py>) -> Vector<'py> {
        copy_vector(py, self.0.means().0)
    }

    #[getter]
    fn offset<'py>(&self, py: Python<'py>) -> Vector<'py> {
        copy_vector(py, self.0.means().1)
    }

    #[getter]
    fn cross<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let size = self.0.means().0.len();
        let out = allocate_zeros(py, (size, size))?;
        for (i, row) in out.try_readwrite()?.as_slice_mut()?.chunks_mut(size).enumerate() {
            row.iter_mut()
                .enumerate()
                .for_each(|(j, entry)| *entry = self.0.cross_product(i, j));
        }
        Ok(out)
    }
}
