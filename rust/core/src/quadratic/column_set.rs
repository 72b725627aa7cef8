//! A set of columns of X, each at an index, with their Gram matrix if the update strategy needs one.
//!
//! Columns are inserted in batches, whose rows of the Gram matrix come from one matrix product. A column keeps its index
//! until it is evicted, so a Cholesky factor over the other indices stays valid.

use std::ops::Range;
use std::sync::Mutex;

use crate::cost_model::path::UpdateStrategy;
use crate::cost_model::quadratic::estimate_update_work;
use crate::design::{ColumnView, DenseMatrix, DesignMatrix, Submatrix};
use crate::kernels::{IndexSet, Matrix, MatrixRef, Order, StridedArray, split_range};
use crate::linalg::zip_in_place;
use crate::penalty::{ColumnGroups, ColumnPenalties};
use crate::runtime::lock;
use crate::statistics::TrainingSet;
use crate::{Result, Runtime};

const ABSENT: u32 = u32::MAX;

pub(crate) struct ColumnSet<'a> {
    pub set: &'a TrainingSet<'a>,
    strategy: UpdateStrategy,
    /// The column at each index.
    columns: Vec<u32>,
    /// The index of each column of X.
    indices: Vec<u32>,
    /// Both triangles, by index. It stays empty if the training set has a Gram matrix, or the strategy needs none.
    gram: Matrix,
    /// A contiguous copy of each shifted column, where gathering them from X repeatedly would be slow.
    packed: Option<Matrix>,
    packing_byte_limit: usize,
}

impl<'a> ColumnSet<'a> {
    /// All columns if `set` has a Gram matrix, and otherwise none.
    pub fn new(set: &'a TrainingSet<'a>, strategy: UpdateStrategy, packing_byte_limit: usize) -> Self {
        let needs_packing = |x: &dyn DesignMatrix| match strategy {
            _ if x.access_costs().has_implicit_zeros => false,
            UpdateStrategy::Covariance => x.access_costs().has_contiguous_rows,
            UpdateStrategy::Residual => x.access_costs().has_contiguous_rows || x.borrow_column(0).is_none(),
            UpdateStrategy::QuantizedResidual => false,
        };
        let (columns, indices, packed) = if set.gram.is_some() {
            let all: Vec<u32> = (0..set.feature_count as u32).collect();
            (all.clone(), all, None)
        } else {
            (
                Vec::new(),
                vec![ABSENT; set.feature_count],
                set.design().is_some_and(needs_packing).then(Matrix::default),
            )
        };
        Self {
            set,
            strategy,
            columns,
            indices,
            gram: Matrix::default(),
            packed,
            packing_byte_limit,
        }
    }

    pub fn strategy(&self) -> UpdateStrategy {
        self.strategy
    }

    pub fn columns(&self) -> &[u32] {
        &self.columns
    }

    pub fn len(&self) -> usize {
        self.columns.len()
    }

    pub fn find_index(&self, column: u32) -> Option<usize> {
        let index = self.indices[column as usize];
        (index != ABSENT).then_some(index as usize)
    }

    /// The partition of these columns, which must consist of whole groups of `penalties`.
    pub fn select_groups(&self, penalties: ColumnPenalties) -> Option<ColumnGroups> {
        penalties
            .groups
            .map(|groups| groups.select(&self.columns, |column| self.find_index(column)))
    }

    /// The indices in ascending order of their columns.
    pub fn sort_indices_by_column(&self) -> Vec<usize> {
        let mut indices: Vec<usize> = (0..self.len()).collect();
        // Columns are inserted in sorted runs, which a stable sort only has to merge.
        indices.sort_by_key(|&index| self.columns[index]);
        indices
    }

    pub fn gram(&self) -> Option<MatrixRef<'_>> {
        let gram = self.set.gram.as_ref().unwrap_or(&self.gram);
        (self.strategy == UpdateStrategy::Covariance).then(|| gram.view().block(0..self.len(), 0..self.len()))
    }

    pub fn packed(&self) -> Option<&Matrix> {
        self.packed.as_ref()
    }

    /// The packed copy as a design matrix. Its column `index` is `columns[index]` of X, already shifted.
    pub fn view_packed(&self) -> Result<Option<DenseMatrix<'_>>> {
        self.packed
            .as_ref()
            .map(|packed| DenseMatrix::new(StridedArray::from_columns(packed.view())))
            .transpose()
    }

    /// The task-major negative gradient at zero.
    pub fn gather_null_gradients(&self, targets: Range<usize>) -> Vec<f64> {
        targets
            .flat_map(|target| self.columns.iter().map(move |&j| self.set.xy[target][j as usize]))
            .collect()
    }

    /// Whether residual updates can read all columns from X without a copy.
    pub fn can_read_in_place(&self) -> bool {
        let is_in_place =
            |x: &dyn DesignMatrix, j: usize| self.set.shift[j] == 0.0 && x.borrow_column(j).is_some();
        self.set
            .design()
            .is_some_and(|x| self.columns.iter().all(|&j| is_in_place(x, j as usize)))
    }

    /// The maximum number of columns that residual updates could read without gathering each from the rows of X.
    pub fn count_contiguous_columns(&self) -> usize {
        match self.set.design() {
            Some(x) if x.access_costs().has_contiguous_rows => {
                self.packing_byte_limit / (2 * x.shape().row_count * size_of::<f64>())
            }
            Some(x) if x.access_costs().has_contiguous_columns || x.borrow_column(0).is_some() => usize::MAX,
            _ => 0,
        }
    }

    /// The mean work of a residual update. While the set is empty, it is the mean over all columns of X.
    pub fn estimate_update_work(&self) -> f64 {
        let Some(x) = self.set.design() else {
            return f64::INFINITY;
        };
        let shape = x.shape();
        let estimate = |&j: &u32| {
            estimate_update_work(
                shape.row_count,
                x.borrow_column(j as usize)
                    .and_then(ColumnView::stored_value_count),
            )
        };
        let work = if !shape.access_costs.has_implicit_zeros {
            estimate_update_work(shape.row_count, None)
        } else if self.columns.is_empty() {
            estimate_update_work(
                shape.row_count,
                Some(shape.stored_value_count / shape.column_count),
            )
        } else {
            self.columns.iter().map(estimate).sum::<usize>() / self.len()
        };
        work as f64
    }

    /// Stores `new_columns` at the `evictable` indices, and appends any that remain. Returns the evicted columns.
    pub fn insert(
        &mut self,
        new_columns: &[u32],
        evictable: &[usize],
        runtime: &Runtime,
    ) -> Result<Vec<u32>> {
        let old_len = self.len();
        let new_indices: Vec<usize> = evictable
            .iter()
            .copied()
            .chain(old_len..)
            .take(new_columns.len())
            .collect();
        let evicted: Vec<u32> = new_indices
            .iter()
            .filter_map(|&index| self.columns.get(index).copied())
            .collect();
        for &column in &evicted {
            self.indices[column as usize] = ABSENT;
        }
        let mut order: Vec<usize> = (0..old_len)
            .filter(|&index| self.find_index(self.columns[index]).is_some())
            .collect();
        let kept_count = order.len();
        self.columns.resize(kept_count + new_columns.len(), 0);
        for (&column, &index) in new_columns.iter().zip(&new_indices) {
            self.columns[index] = column;
            self.indices[column as usize] = index as u32;
        }
        if new_columns.is_empty() {
            return Ok(evicted);
        }
        self.pack_columns(new_columns, &new_indices, old_len, runtime)?;
        if self.strategy == UpdateStrategy::Covariance {
            let size = self.len();
            let byte_count = (size * size * size_of::<f64>()) as f64;
            runtime.ensure_memory(
                byte_count,
                "the Gram matrix of the working set",
                "use a larger alpha",
            )?;
            self.gram.grow(size, size, (old_len, old_len), runtime)?;
            order.extend(new_indices);
            let new_rows = self.compute_gram_rows(&order, kept_count, runtime)?;
            scatter_symmetric(&mut self.gram, &order, new_rows.view(), runtime)?;
        }
        Ok(evicted)
    }

    fn pack_columns(
        &mut self,
        columns: &[u32],
        indices: &[usize],
        old_len: usize,
        runtime: &Runtime,
    ) -> Result<()> {
        /// A task gathers at least this many rows, whose cache lines serve all new columns, and this many values.
        const TILE_ROW_COUNT: usize = 128;
        const TILE_VALUE_COUNT: usize = 1 << 14;
        let (set, len) = (self.set, self.len());
        let x = set.require_rows()?.data.x.design();
        let row_count = x.shape().row_count;
        // The capacity of the matrix may be 1.5 times its size.
        let is_too_large = 3 * len * row_count * size_of::<f64>() / 2 > self.packing_byte_limit;
        let is_gram_complete = self.strategy == UpdateStrategy::Covariance && len == set.feature_count;
        self.packed.take_if(|_| is_too_large || is_gram_complete);
        let Some(packed) = &mut self.packed else {
            return Ok(());
        };
        packed.grow(
            len,
            row_count,
            (old_len, if old_len == 0 { 0 } else { row_count }),
            runtime,
        )?;
        let packed = Mutex::new(packed);
        runtime.map(
            split_range(0..row_count, TILE_ROW_COUNT.max(TILE_VALUE_COUNT / columns.len())),
            |rows| {
                let mut tile = Matrix::zeros(columns.len(), rows.len())?;
                let submatrix = set.submatrix(IndexSet::Range(rows.start, rows.end), IndexSet::List(columns));
                x.copy_submatrix(submatrix, &[], Order::ColumnMajor, tile.view_mut(), runtime)?;
                let mut packed = lock(&packed);
                for (k, &index) in indices.iter().enumerate() {
                    packed[index][rows.clone()].copy_from_slice(&tile[k]);
                }
                Ok(())
            },
        )?;
        Ok(())
    }

    /// Rows `first_row..` of the lower triangle of the Gram matrix of `indices`, from the rows of X.
    pub fn compute_gram_rows(
        &self,
        indices: &[usize],
        first_row: usize,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let columns: Vec<u32> = indices.iter().map(|&index| self.columns[index]).collect();
        let packed_indices: Vec<u32> = indices.iter().map(|&index| index as u32).collect();
        let packed = self.view_packed()?;
        let packed = packed.as_ref().map(|packed| (packed, &packed_indices[..]));
        self.set
            .compute_centered_gram(&columns, first_row, packed, runtime)
    }

    /// The centered columns times the square roots of the normalized weights, on the rows of positive weight.
    pub fn copy_weighted_columns(&self, runtime: &Runtime) -> Result<Matrix> {
        const TASK_COLUMN_COUNT: usize = 128;
        let (set, source) = (self.set, self.set.require_rows()?);
        let weighted_rows = set.select_weighted_rows(|_| true)?;
        let rows = weighted_rows.index_set();
        let (mut out, packed) = (Matrix::zeros(self.len(), rows.len())?, self.view_packed()?);
        runtime.map(
            out.view_mut().row_chunks(TASK_COLUMN_COUNT),
            |(range, mut chunk)| {
                let columns = &self.columns[range.clone()];
                let (x, submatrix): (&dyn DesignMatrix, _) = match &packed {
                    Some(packed) => (
                        packed,
                        Submatrix {
                            rows,
                            columns: IndexSet::Range(range.start, range.end),
                            shift: &[],
                        },
                    ),
                    None => (
                        source.data.x.design(),
                        set.submatrix(rows, IndexSet::List(columns)),
                    ),
                };
                x.copy_submatrix(submatrix, &[], Order::ColumnMajor, chunk.reborrow(), runtime)?;
                for (k, &j) in columns.iter().enumerate() {
                    let mean = set.shifted_mean[j as usize];
                    zip_in_place(chunk.row(k), &weighted_rows.sqrt_weights, |value, scale| {
                        (value - mean) * scale
                    });
                }
                Ok(())
            },
        )?;
        Ok(out)
    }
}

/// Writes `new_rows`, the last rows of a lower triangle whose index `k` is `order[k]` in `gram`, to both triangles.
fn scatter_symmetric(
    gram: &mut Matrix,
    order: &[usize],
    new_rows: MatrixRef,
    runtime: &Runtime,
) -> Result<()> {
    const TASK_ENTRY_COUNT: usize = 1 << 15;
    let (size, first_row) = (order.len(), order.len() - new_rows.row_count());
    let (entries, stride) = new_rows.into_raw_parts();
    let mut inverse_order = vec![0; size];
    for (k, &index) in order.iter().enumerate() {
        inverse_order[index] = k;
    }
    let chunk_size = (TASK_ENTRY_COUNT / new_rows.row_count())
        .next_multiple_of(8)
        .max(8);
    runtime.map(
        gram.view_mut().block(0..size, 0..size).row_chunks(chunk_size),
        |(range, mut chunk)| {
            for (row, &k) in inverse_order[range].iter().enumerate() {
                let out = chunk.row(row);
                let left_part = k
                    .checked_sub(first_row)
                    .map_or(&[][..], |row| &new_rows.row(row)[..k]);
                for (&index, &entry) in order.iter().zip(left_part) {
                    out[index] = entry;
                }
                let start = k.max(first_row);
                let lower_part = entries[(start - first_row) * stride + k..].iter().step_by(stride);
                for (&index, &entry) in order[start..].iter().zip(lower_part) {
                    out[index] = entry;
                }
            }
            Ok(())
        },
    )?;
    Ok(())
}
