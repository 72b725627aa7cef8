//! Householder reduction of a symmetric matrix to `Q T Q'`, with `T` tridiagonal (LAPACK's `dsytrd`).
//!
//! Each reflection `I - v v'` is a rank-two update `-(v w' + w v')`. The updates of a panel are applied to the trailing
//! matrix together, and until then correct what is read from it (Dongarra, Hammarling and Sorensen, 1989).

use super::householder::make_reflector;
use super::{HouseholderSequence, Tridiagonal, gemm_lower, zip_in_place};
use crate::kernels::{
    Matrix, MatrixMut, MatrixRef, Order, OutputPart, PrefetchQueue, SYMV_BLOCK_SIZE, axpy, dot, gemm_nn,
    gemm_nt, gemm_tn, split_range, symv_lower, transpose,
};
use crate::{Result, Runtime};

/// Reflections between two updates of the trailing matrix. More would cost more in corrections than they save.
const PANEL_COLUMN_COUNT: usize = 2 * SYMV_BLOCK_SIZE;

/// Returns `T` for the matrix of `size` whose row `i`, up to the diagonal, `fill_row(i, row)` writes. Its entries should
/// be at most about 1 in magnitude. `Q` is appended to `reflections`, if they are given.
pub(crate) fn tridiagonalize(
    size: usize,
    fill_row: impl Fn(usize, &mut [f64]),
    mut reflections: Option<&mut HouseholderSequence>,
    runtime: &Runtime,
) -> Result<Tridiagonal> {
    // Padding gives `symv_lower` whole blocks, and the last column a subdiagonal entry.
    let padded_size = (size + 1).next_multiple_of(SYMV_BLOCK_SIZE);
    let mut matrix = Matrix::zeros(padded_size, padded_size)?;
    for i in 0..size {
        fill_row(i, &mut matrix[i][..=i]);
    }
    let mut tridiagonal = Tridiagonal::zeros(size);
    let mut columns = Matrix::default();
    for panel in split_range(0..size, PANEL_COLUMN_COUNT) {
        let trailing_size = padded_size - panel.start;
        for i in panel.start..padded_size {
            for j in i / SYMV_BLOCK_SIZE * SYMV_BLOCK_SIZE..i {
                matrix[j][i] = matrix[i][j];
            }
        }
        let trailing = matrix
            .view()
            .block(panel.start..padded_size, panel.start..padded_size);
        columns.reshape(panel.len(), trailing_size)?;
        transpose(
            columns.view_mut(),
            trailing.block(0..trailing_size, 0..panel.len()),
        );
        let mut update = DeferredUpdate::new(trailing_size)?;
        for (k, column) in columns.rows_mut().enumerate() {
            update.correct_column(k, column);
            tridiagonal.diagonal[panel.start + k] = column[k];
            let (head, beta) = make_reflector(column[k + 1], &mut column[k + 2..]);
            tridiagonal.off_diagonal[panel.start + k] = beta;
            column[..=k].fill(0.0);
            column[k + 1] = head;
            if let Some(reflections) = &mut reflections {
                reflections.push(&column[k..size - panel.start]);
            }
            let mut product = multiply_symmetric(trailing, column, runtime)?;
            update.correct_product(column, &mut product);
            product[..=k].fill(0.0);
            update.push(column, &mut product);
        }
        let [left, right] = update
            .factors()
            .map(|factor| factor.block(0..factor.row_count(), panel.len()..trailing_size));
        let remaining = matrix
            .view_mut()
            .block(panel.end..padded_size, panel.end..padded_size);
        gemm_lower(remaining, left, right, Order::ColumnMajor, runtime)?;
    }
    Ok(tridiagonal)
}

/// `matrix vector` in parallel, for a symmetric matrix stored as [`symv_lower`] requires.
fn multiply_symmetric(matrix: MatrixRef, vector: &[f64], runtime: &Runtime) -> Result<Vec<f64>> {
    const MIN_ENTRIES_PER_TASK: usize = 1 << 15;
    const MAX_TASK_COUNT: usize = 16;
    let size = matrix.row_count();
    let task_count = 1
        << (size * size / 2 / MIN_ENTRIES_PER_TASK)
            .clamp(1, MAX_TASK_COUNT)
            .ilog2();
    // Tasks get equal areas of the triangle.
    let get_first_row =
        |task: usize| (size * size * task / task_count).isqrt() / SYMV_BLOCK_SIZE * SYMV_BLOCK_SIZE;
    let compute_partial_product = |task: usize| {
        let rows = get_first_row(task)..get_first_row(task + 1);
        let mut product = vec![0.0; size];
        symv_lower(&mut product, matrix.block(rows.clone(), 0..rows.end), vector);
        Ok(product)
    };
    runtime.reduce(
        0..task_count,
        &compute_partial_product,
        &|total: &mut Vec<f64>, partial| {
            axpy(total, 1.0, partial);
        },
    )
}

/// The update `left' right` that has not yet been added to the trailing matrix.
struct DeferredUpdate {
    /// The rows `v` and `w` of each reflection.
    left: Matrix,
    /// The rows `-w` and `-v`.
    right: Matrix,
    rank: usize,
}

impl DeferredUpdate {
    const MAX_RANK: usize = 2 * PANEL_COLUMN_COUNT;

    fn new(size: usize) -> Result<Self> {
        Ok(Self {
            left: Matrix::zeros(Self::MAX_RANK, size)?,
            right: Matrix::zeros(Self::MAX_RANK, size)?,
            rank: 0,
        })
    }

    fn factors(&self) -> [MatrixRef<'_>; 2] {
        [&self.left, &self.right].map(|factor| factor.view().block(0..self.rank, 0..factor.column_count()))
    }

    /// Adds column `k` of the update to `column`.
    fn correct_column(&self, k: usize, column: &mut [f64]) {
        let [left, right] = self.factors();
        let coefficients = right.block(0..self.rank, k..k + 1);
        gemm_tn(
            MatrixMut::new(column, 1),
            coefficients,
            left,
            OutputPart::Full,
            &PrefetchQueue::default(),
        );
    }

    /// Adds the update times `vector` to `product`.
    fn correct_product(&self, vector: &[f64], product: &mut [f64]) {
        let [left, right] = self.factors();
        let no_prefetch = PrefetchQueue::default();
        let coefficients = &mut [0.0; Self::MAX_RANK][..self.rank];
        gemm_nt(
            MatrixMut::new(coefficients, 1),
            MatrixRef::new(vector, 1),
            right,
            OutputPart::Full,
            &no_prefetch,
        );
        gemm_nn(
            MatrixMut::new(product, 1),
            MatrixRef::new(coefficients, 1),
            left,
            OutputPart::Full,
            &no_prefetch,
        );
    }

    /// Adds the update of the reflection `I - v v'`. `product` is the updated matrix times `v`, and becomes `w`.
    fn push(&mut self, v: &[f64], product: &mut [f64]) {
        axpy(product, -0.5 * dot(v, product), v);
        let w = &*product;
        for (left, right) in [(v, w), (w, v)] {
            self.left[self.rank].copy_from_slice(left);
            zip_in_place(&mut self.right[self.rank], right, |_, value| -value);
            self.rank += 1;
        }
    }
}
