//! A contiguous copy of some columns of X, which stays sparse if X is CSR or CSC.

use crate::cost_model::glm::Storage;
use crate::design::{
    ColumnView, DenseMatrix, DesignMatrix, FeatureMatrix, IndexArray, RawSparseArrays, SparseMatrix,
    Submatrix,
};
use crate::kernels::{IndexSet, Matrix, Order, SparseEntries, StridedArray, allocate_zeroed};
use crate::{Result, Runtime};

pub(super) enum PackedColumns {
    /// One row for each column.
    Dense(Matrix),
    /// The arrays of CSC.
    Sparse {
        values: Vec<f64>,
        indices: Vec<i32>,
        indptr: Vec<i64>,
        row_count: usize,
    },
}

impl PackedColumns {
    /// The size in bytes of a copy of `columns`. For a sparse copy it includes the transpose that products build.
    pub fn estimate_bytes(x: &dyn DesignMatrix, columns: &[u32], runtime: &Runtime) -> Result<usize> {
        Ok(match borrow_sparse_columns(x, columns, runtime)? {
            Some(entries) => {
                2 * entries
                    .iter()
                    .map(|(indices, values)| size_of_val(*indices) + size_of_val(*values))
                    .sum::<usize>()
            }
            None => columns.len() * x.shape().row_count * size_of::<f64>(),
        })
    }

    /// Copies the ascending `columns`. Also returns the part of their `shift` that remains to be subtracted from the copy.
    pub fn new(
        x: &dyn DesignMatrix,
        columns: &[u32],
        shift: &[f64],
        runtime: &Runtime,
    ) -> Result<(Self, Vec<f64>)> {
        /// A dense copy is divided by columns, so each task should use most of the cache lines that it reads from rows.
        const TASK_COLUMN_COUNT: usize = 64;
        let row_count = x.shape().row_count;
        if let Some(entries) = borrow_sparse_columns(x, columns, runtime)? {
            let shift = columns.iter().map(|&column| shift[column as usize]).collect();
            return Ok((Self::from_entries(&entries, row_count)?, shift));
        }
        let mut packed = Matrix::zeros(columns.len(), row_count)?;
        runtime.map(packed.view_mut().row_chunks(TASK_COLUMN_COUNT), |(range, out)| {
            let submatrix = Submatrix {
                rows: IndexSet::all(row_count),
                columns: IndexSet::from_sorted(&columns[range]),
                shift,
            };
            x.copy_submatrix(submatrix, &[], Order::ColumnMajor, out, runtime)
        })?;
        Ok((Self::Dense(packed), vec![0.0; columns.len()]))
    }

    fn from_entries(columns: &[SparseEntries], row_count: usize) -> Result<Self> {
        let entry_count = columns.iter().map(|entries| entries.0.len()).sum();
        let (mut values, mut indices) = (
            allocate_zeroed::<f64>(entry_count)?,
            allocate_zeroed::<i32>(entry_count)?,
        );
        let (mut indptr, mut start) = (vec![0], 0);
        for (column_indices, column_values) in columns {
            let range = start..start + column_values.len();
            indices[range.clone()].copy_from_slice(bytemuck::cast_slice(column_indices));
            values[range.clone()].copy_from_slice(column_values);
            start = range.end;
            indptr.push(start as i64);
        }
        Ok(Self::Sparse {
            values,
            indices,
            indptr,
            row_count,
        })
    }

    pub fn view(&self, runtime: &Runtime) -> Result<FeatureMatrix<'_>> {
        match self {
            Self::Dense(columns) => {
                DenseMatrix::new(StridedArray::from_columns(columns.view())).map(FeatureMatrix::Dense)
            }
            Self::Sparse {
                values,
                indices,
                indptr,
                row_count,
            } => {
                let arrays = RawSparseArrays {
                    values: StridedArray::row_major(values, 1),
                    indices: IndexArray::I32(indices),
                    indptr: IndexArray::I64(indptr),
                    shape: (*row_count, indptr.len() - 1),
                    is_csr: false,
                };
                let matrix = SparseMatrix::new(&arrays, runtime)?;
                matrix.prepare(Order::RowMajor, runtime)?;
                Ok(FeatureMatrix::Sparse(matrix))
            }
        }
    }
}

/// The entries of each of `columns`, if `x` is compressed and its row indices fit in `i32`.
fn borrow_sparse_columns<'a>(
    x: &'a dyn DesignMatrix,
    columns: &[u32],
    runtime: &Runtime,
) -> Result<Option<Vec<SparseEntries<'a>>>> {
    if !Storage::from(x.shape()).is_compressed() || i32::try_from(x.shape().row_count).is_err() {
        return Ok(None);
    }
    x.prepare(Order::ColumnMajor, runtime)?;
    let borrow = |&column: &u32| match x.borrow_column(column as usize)? {
        ColumnView::Sparse(vector) => Some(vector.entries()),
        ColumnView::Dense(_) => None,
    };
    Ok(columns.iter().map(borrow).collect())
}
