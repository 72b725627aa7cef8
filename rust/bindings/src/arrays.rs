//! Views of NumPy arrays that the core reads in place.
//!
//! The views claim the lifetime `'static`. That is sound because each is stored beside a reference to the array
//! that it points into, and is dropped with it; NumPy does not move or resize an array that is referred to.

use std::collections::HashMap;
use std::sync::OnceLock;

use numpy::{
    PyArray1, PyArray2, PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2,
    PyUntypedArray, PyUntypedArrayMethods,
};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use riata_core::{
    CategoricalColumn, Dataset, DenseMatrix, ElementType, FrameColumn, IndexArray, MatrixRef, MixedMatrix,
    RawSparseArrays, Reservation, SparseMatrix, StridedArray,
};

use crate::runtime::Runtime;
use crate::translate_error;

/// The arrays that some views point into.
pub type Owners = Vec<Py<PyAny>>;

fn view_strided_array(array: &Bound<PyUntypedArray>, owners: &mut Owners) -> PyResult<StridedArray<'static>> {
    let dtype = array.dtype();
    let kind = match (
        dtype.kind(),
        dtype.itemsize(),
        dtype.is_native_byteorder().unwrap_or(true),
    ) {
        (b'f', 8, true) => ElementType::F64,
        (b'f', 4, true) => ElementType::F32,
        (b'i', 1, _) => ElementType::I8,
        (b'i', 2, true) => ElementType::I16,
        (b'i', 4, true) => ElementType::I32,
        (b'i', 8, true) => ElementType::I64,
        (b'b', 1, _) => ElementType::Bool,
        (b'u', 1, _) => ElementType::U8,
        (b'u', 2, true) => ElementType::U16,
        (b'u', 4, true) => ElementType::U32,
        (b'u', 8, true) => ElementType::U64,
        _ => {
            return Err(PyTypeError::new_err(format!(
                "arrays of dtype {dtype} cannot be read in place"
            )));
        }
    };
    let (shape, strides) = match (array.shape(), array.strides()) {
        (&[rows], &[stride]) => ((rows, 1), (stride, 0)),
        (&[rows, columns], &[row_stride, column_stride]) => ((rows, columns), (row_stride, column_stride)),
        _ => {
            return Err(PyValueError::new_err(format!(
                "expected 1 or 2 dimensions, got {}",
                array.ndim()
            )));
        }
    };
    owners.push(array.clone().into_any().unbind());
    // SAFETY: the pointer, dtype, shape and byte strides are the array's own, and `owners` keeps it alive.
    // The cast only serves to fetch the address of the first byte.
    Ok(unsafe {
        StridedArray::from_raw(
            array.cast_unchecked::<PyArrayDyn<u8>>().data(),
            kind,
            shape,
            strides,
        )
    })
}

pub fn view_slice<T: numpy::Element, D: numpy::ndarray::Dimension>(
    array: &Bound<numpy::PyArray<T, D>>,
    owners: &mut Owners,
) -> PyResult<&'static [T]> {
    if array.is_empty() {
        return Ok(&[]);
    }
    if !array.is_contiguous() || !array.data().is_aligned() {
        return Err(PyValueError::new_err(
            "weights, level tables and the indices of a sparse matrix must be contiguous and aligned",
        ));
    }
    owners.push(array.clone().into_any().unbind());
    // SAFETY: the array is contiguous and aligned, and `owners` keeps it alive.
    Ok(unsafe { std::slice::from_raw_parts(array.data(), array.len()) })
}

fn view_indices(array: &Bound<PyAny>, owners: &mut Owners) -> PyResult<IndexArray<'static>> {
    match array.cast::<PyArray1<i32>>() {
        Ok(i32_array) => view_slice(i32_array, owners).map(IndexArray::I32),
        Err(_) => view_slice(array.cast::<PyArray1<i64>>()?, owners).map(IndexArray::I64),
    }
}

/// A view of a C-ordered array.
pub fn view_matrix<'a>(array: &'a PyReadonlyArray2<f64>) -> PyResult<MatrixRef<'a>> {
    if !array.is_c_contiguous() {
        return Err(PyValueError::new_err(
            "coefficients and cross-products must be C-ordered",
        ));
    }
    Ok(MatrixRef::new(array.as_slice()?, array.shape()[0]))
}

#[pyfunction]
pub fn count_codes<'py>(
    codes: &Bound<'py, PyUntypedArray>,
    table_length: usize,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let counts = riata_core::count_codes(&view_strided_array(codes, &mut Owners::new())?, table_length);
    Ok(PyArray1::from_vec(codes.py(), counts.map_err(translate_error)?))
}

/// The level count of a categorical column, and the level table of each of its chunks.
type Encoding<'py> = (usize, Vec<Bound<'py, PyArray1<i32>>>);

fn view_column(
    chunks: Vec<StridedArray<'static>>,
    encoding: Option<&Encoding>,
    owners: &mut Owners,
) -> PyResult<FrameColumn<'static>> {
    let Some((level_count, tables)) = encoding else {
        return Ok(FrameColumn::Numeric(chunks));
    };
    let tables: Vec<_> = tables
        .iter()
        .map(|table| view_slice(table, owners))
        .collect::<PyResult<_>>()?;
    CategoricalColumn::new(chunks, &tables, *level_count)
        .map(FrameColumn::Categorical)
        .map_err(translate_error)
}

enum View {
    Dense(DenseMatrix<'static>),
    Sparse(RawSparseArrays<'static>),
    Mixed(MixedMatrix<'static>),
}

#[pyclass(frozen, module = "riata._riata", name = "Matrix")]
pub struct PyMatrix {
    view: View,
    #[pyo3(get)]
    shape: (usize, usize),
    epsilons: OnceLock<Vec<f64>>,
    _owners: Owners,
    _reservation: Reservation,
}

#[pymethods]
#[allow(clippy::needless_pass_by_value)]
impl PyMatrix {
    #[staticmethod]
    fn dense(array: &Bound<PyUntypedArray>) -> PyResult<Self> {
        let mut owners = Owners::new();
        Self::from_dense(DenseMatrix::new(view_strided_array(array, &mut owners)?), owners)
    }

    #[staticmethod]
    #[pyo3(signature = (columns, encodings=None))]
    fn columns(
        columns: Vec<Vec<Bound<PyUntypedArray>>>,
        encodings: Option<HashMap<usize, Encoding>>,
    ) -> PyResult<Self> {
        let mut owners = Owners::new();
        let views: Vec<Vec<_>> = columns
            .iter()
            .map(|chunks| {
                chunks
                    .iter()
                    .map(|chunk| view_strided_array(chunk, &mut owners))
                    .collect()
            })
            .collect::<PyResult<_>>()?;
        let Some(encodings) = encodings.filter(|encodings| !encodings.is_empty()) else {
            return Self::from_dense(DenseMatrix::from_columns(views), owners);
        };
        let columns = (views.into_iter().enumerate())
            .map(|(j, chunks)| view_column(chunks, encodings.get(&j), &mut owners));
        let mixed = MixedMatrix::new(columns.collect::<PyResult<_>>()?).map_err(translate_error)?;
        let shape = (mixed.row_count(), mixed.column_count());
        Self::new(View::Mixed(mixed), shape, owners)
    }

    #[staticmethod]
    fn sparse(
        data: &Bound<PyUntypedArray>,
        indices: &Bound<PyAny>,
        indptr: &Bound<PyAny>,
        shape: (usize, usize),
        by_rows: bool,
    ) -> PyResult<Self> {
        let mut owners = Owners::new();
        let values = view_strided_array(data, &mut owners)?;
        let (indices, starts) = (
            view_indices(indices, &mut owners)?,
            view_indices(indptr, &mut owners)?,
        );
        Self::new(
            View::Sparse(RawSparseArrays {
                values,
                indices,
                indptr: starts,
                shape,
                is_csr: by_rows,
            }),
            shape,
            owners,
        )
    }

    fn set_epsilons(&self, epsilons: PyReadonlyArray1<f64>) -> PyResult<()> {
        self.epsilons
            .set(epsilons.to_vec()?)
            .map_err(|_| PyValueError::new_err("epsilons can be set only once"))
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        coef: PyReadonlyArray2<f64>,
        intercept: PyReadonlyArray1<f64>,
        runtime: &Runtime,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let (coefs, intercepts) = (view_matrix(&coef)?, intercept.as_slice()?);
        let out = crate::results::allocate_zeros(py, (self.shape.0, coefs.row_count()))?;
        let mut values = out.try_readwrite()?;
        let values = values.as_slice_mut()?;
        let work = self.estimate_pass_work() + (self.count_stored_values() * coefs.row_count()) as f64;
        runtime.run(py, work, |runtime| match &self.view {
            View::Dense(dense) => riata_core::predict_dense(dense, coefs, intercepts, values, runtime),
            View::Mixed(mixed) => riata_core::predict_mixed(mixed, coefs, intercepts, values, runtime),
            View::Sparse(stored) => riata_core::predict_sparse(stored, coefs, intercepts, values, runtime),
        })?;
        Ok(out)
    }

    fn copy_columns<'py>(
        &self,
        py: Python<'py>,
        columns: PyReadonlyArray1<u32>,
        runtime: &Runtime,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let columns = columns.as_slice()?;
        let out = crate::results::allocate_zeros(py, (self.shape.0, columns.len()))?;
        let mut values = out.try_readwrite()?;
        let values = values.as_slice_mut()?;
        runtime.run(py, self.estimate_pass_work(), |runtime| {
            self.open(runtime)?.copy_columns(columns, values, runtime)
        })?;
        Ok(out)
    }
}

impl PyMatrix {
    fn new(view: View, shape: (usize, usize), owners: Owners) -> PyResult<Self> {
        let reservation = Reservation::for_matrix(shape.0, shape.1).map_err(translate_error)?;
        Ok(Self {
            view,
            shape,
            epsilons: OnceLock::new(),
            _owners: owners,
            _reservation: reservation,
        })
    }

    fn from_dense(dense: riata_core::Result<DenseMatrix<'static>>, owners: Owners) -> PyResult<Self> {
        let dense = dense.map_err(translate_error)?;
        let shape = (dense.row_count(), dense.column_count());
        Self::new(View::Dense(dense), shape, owners)
    }

    /// The number of values that a pass reads. A sparse matrix adds one for each row and, if it is CSC, each column.
    fn count_stored_values(&self) -> usize {
        let (rows, columns) = self.shape;
        match &self.view {
            View::Dense(_) => rows.saturating_mul(columns),
            View::Mixed(mixed) => rows.saturating_mul(mixed.frame_column_count()) + columns,
            View::Sparse(stored) => stored.capacity() + if stored.is_csr { rows } else { rows + columns },
        }
    }

    /// The cost of one pass over the matrix, in multiply-adds.
    fn estimate_pass_work(&self) -> f64 {
        self.count_stored_values() as f64
            * if matches!(self.view, View::Dense(_)) {
                8.0
            } else {
                32.0
            }
    }

    fn open(&self, runtime: &riata_core::Runtime) -> riata_core::Result<riata_core::FeatureMatrix<'static>> {
        Ok(match &self.view {
            View::Dense(dense) => riata_core::FeatureMatrix::Dense(dense.clone()),
            View::Mixed(mixed) => riata_core::FeatureMatrix::Mixed(mixed.clone()),
            View::Sparse(stored) => riata_core::FeatureMatrix::Sparse(SparseMatrix::new(stored, runtime)?),
        })
    }
}

/// X, y and the weights of one call, with references to the arrays that own their memory.
pub struct Rows {
    x: Py<PyMatrix>,
    y: Py<PyMatrix>,
    weights: Option<&'static [f64]>,
    _owners: Owners,
}

impl Rows {
    pub fn new(x: Py<PyMatrix>, y: Py<PyMatrix>, weights: Option<&Bound<PyArray1<f64>>>) -> PyResult<Self> {
        let mut owners = Owners::new();
        let weights = weights
            .map(|weights| view_slice(weights, &mut owners))
            .transpose()?;
        Ok(Self {
            x,
            y,
            weights,
            _owners: owners,
        })
    }

    pub fn row_count(&self) -> usize {
        self.x.get().shape.0
    }

    /// The cost of reading X and y once, in multiply-adds.
    pub fn estimate_pass_work(&self) -> f64 {
        self.x.get().estimate_pass_work() + self.y.get().estimate_pass_work()
    }

    /// The cost of a first pass that computes all moments, in multiply-adds.
    pub fn estimate_first_pass_work(&self) -> f64 {
        let (x, y) = (self.x.get(), self.y.get());
        self.estimate_pass_work()
            + (x.count_stored_values() + y.count_stored_values()) as f64 * (x.shape.1 + y.shape.1) as f64
                / 2.0
    }

    /// The result must not outlive `self`.
    pub fn open(&self, runtime: &riata_core::Runtime) -> riata_core::Result<Dataset<'static>> {
        let View::Dense(y) = &self.y.get().view else {
            return Err(riata_core::Error::Invalid("y must be dense".into()));
        };
        let x = self.x.get();
        Dataset::new(x.open(runtime)?, y.clone(), self.weights)?
            .with_epsilons(x.epsilons.get().cloned().unwrap_or_default())
    }
}
