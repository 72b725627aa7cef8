//! The kernel matrix `Z Z'` of wide data, where `Z` is X with weighted rows and with columns scaled to a penalty of 1.

use super::problem::RidgeProblem;
use crate::Result;
use crate::cost_model::ridge::prefers_sparse_outer_product;
use crate::design::{ColumnView, Submatrix, compute_dense_kernel_matrix};
use crate::kernels::{IndexSet, Matrix, Order};
use crate::statistics::WeightedRows;
use crate::tolerances::ridge::MAX_KERNEL_COLUMN_RATIO;

/// Partitions the columns into those that must stay out of the kernel matrix, and the others. A column stays out if it
/// is unpenalized, or so large that its rounding errors would exceed the contribution of the others.
pub(super) fn partition_kernel_columns(problem: &RidgeProblem, row_count: usize) -> (Vec<usize>, Vec<usize>) {
    let scaled_square = |k: usize| {
        if problem.l2[k] > 0.0 {
            problem.norms[k].powi(2) / problem.l2[k]
        } else {
            f64::INFINITY
        }
    };
    let mut squares: Vec<f64> = (0..problem.column_count())
        .map(scaled_square)
        .filter(|square| square.is_finite())
        .collect();
    let mut limit = 0.0;
    if squares.len() > row_count / 2 {
        // The smallest eigenvalues are about the sum of the smaller columns' squares, divided among all directions.
        let (_, &mut middle, smaller) = squares.select_nth_unstable_by(row_count / 2, |a, b| b.total_cmp(a));
        limit =
            middle.max(MAX_KERNEL_COLUMN_RATIO * (middle + smaller.iter().sum::<f64>()) / row_count as f64);
    }
    (0..problem.column_count()).partition(|&k| scaled_square(k) > limit)
}

/// The kernel matrix of `columns` on `rows`, in both triangles. Sparse columns are not centered, so the caller must
/// project out the direction of the intercept.
pub(super) fn compute_kernel_matrix(
    problem: &RidgeProblem,
    columns: &[usize],
    rows: &WeightedRows,
) -> Result<Matrix> {
    let (sparse_columns, dense_columns) = partition_by_density(problem, columns)?;
    let mut matrix = multiply_dense_columns(problem, &dense_columns, rows)?;
    add_sparse_outer_products(problem, &sparse_columns, rows, &mut matrix)?;
    matrix.symmetrize_from_lower();
    Ok(matrix)
}

/// The columns that are multiplied faster as sparse vectors, and the others.
pub(super) fn partition_by_density(
    problem: &RidgeProblem,
    columns: &[usize],
) -> Result<(Vec<usize>, Vec<usize>)> {
    let x = problem.set.require_rows()?.data.x.design();
    let shape = x.shape();
    if !shape.access_costs.has_implicit_zeros {
        return Ok((Vec::new(), columns.to_vec()));
    }
    x.prepare(Order::ColumnMajor, problem.runtime)?;
    let is_sparse = |j: usize| {
        problem.set.shift[j] == 0.0
            && matches!(x.borrow_column(j), Some(ColumnView::Sparse(column))
                if prefers_sparse_outer_product(column.entries().0.len(), shape.row_count))
    };
    Ok(columns
        .iter()
        .partition(|&&k| is_sparse(problem.columns[k] as usize)))
}

/// The row and the value of each stored entry of column `k`, which must be stored as a sparse vector.
pub(super) fn get_sparse_entries<'a>(
    problem: &RidgeProblem<'a>,
    k: usize,
) -> impl Iterator<Item = (usize, f64)> + Clone + use<'a> {
    let column = problem
        .set
        .design()
        .and_then(|x| x.borrow_column(problem.columns[k] as usize));
    let Some(ColumnView::Sparse(column)) = column else {
        unreachable!("partition_by_density selects only sparse columns")
    };
    let (rows, values) = column.entries();
    rows.iter()
        .zip(values)
        .map(|(&row, &value)| (row as usize, value))
}

/// Calls `visit(k, row, value)` for each stored entry of the sparse `columns`.
pub(super) fn visit_sparse_entries(
    problem: &RidgeProblem,
    columns: impl IntoIterator<Item = usize>,
    mut visit: impl FnMut(usize, usize, f64) -> Result<()>,
) -> Result<()> {
    const ENTRIES_PER_INTERRUPT_CHECK: usize = 1 << 14;
    let mut entry_count = 0;
    for k in columns {
        for (row, value) in get_sparse_entries(problem, k) {
            visit(k, row, value)?;
            entry_count += 1;
        }
        if entry_count >= ENTRIES_PER_INTERRUPT_CHECK {
            entry_count = 0;
            problem.runtime.check_interrupt()?;
        }
    }
    Ok(())
}

/// For each row of the dataset, its index in `rows`.
pub(super) fn index_matrix_rows(problem: &RidgeProblem, rows: &WeightedRows) -> Result<Vec<Option<usize>>> {
    let mut matrix_indices = vec![None; problem.set.require_rows()?.data.shape().row_count];
    for (index, &row) in rows.indices.iter().enumerate() {
        matrix_indices[row as usize] = Some(index);
    }
    Ok(matrix_indices)
}

/// The lower triangle of the kernel matrix of `columns`, by matrix products of dense panels.
fn multiply_dense_columns(problem: &RidgeProblem, columns: &[usize], rows: &WeightedRows) -> Result<Matrix> {
    let set = problem.set;
    // Rounded means suffice, since the caller projects out the direction of the intercept.
    let means: Vec<f64> = set
        .shift
        .iter()
        .zip(&set.shifted_mean)
        .map(|(shift, mean)| shift + mean)
        .collect();
    let (features, column_scales): (Vec<u32>, Vec<f64>) = columns
        .iter()
        .map(|&k| (problem.columns[k], problem.column_scale(k)))
        .unzip();
    let submatrix = Submatrix {
        rows: rows.index_set(),
        columns: IndexSet::from_sorted(&features),
        shift: &means,
    };
    let x = set.require_rows()?.data.x.design();
    compute_dense_kernel_matrix(x, submatrix, &rows.sqrt_weights, &column_scales, problem.runtime)
}

/// Adds the outer product of each of the sparse `columns` to the lower triangle of `matrix`.
fn add_sparse_outer_products(
    problem: &RidgeProblem,
    columns: &[usize],
    rows: &WeightedRows,
    matrix: &mut Matrix,
) -> Result<()> {
    if columns.is_empty() {
        return Ok(());
    }
    let (runtime, matrix_indices) = (problem.runtime, index_matrix_rows(problem, rows)?);
    // Every entry is summed in the order of the columns, so the result does not depend on the number of blocks.
    let block_row_count = rows.indices.len().div_ceil(2 * runtime.thread_count());
    runtime.map(
        matrix.view_mut().row_chunks(block_row_count),
        |(range, mut block)| {
            let mut entries = Vec::new();
            for &k in columns {
                let scale = problem.column_scale(k);
                entries.clear();
                entries.extend(get_sparse_entries(problem, k).filter_map(|(row, value)| {
                    matrix_indices[row].map(|i| (i, value * scale * rows.sqrt_weights[i]))
                }));
                for (position, &(i, value)) in
                    entries.iter().enumerate().filter(|(_, (i, _))| range.contains(i))
                {
                    let row = block.row(i - range.start);
                    for &(j, other_value) in &entries[..=position] {
                        row[j] += value * other_value;
                    }
                }
                if k % 64 == 0 || entries.len() > 256 {
                    runtime.check_interrupt()?;
                }
            }
            Ok(())
        },
    )?;
    Ok(())
}
