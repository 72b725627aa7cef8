//! Cholesky factorization with symmetric pivoting, `R' R = A`, one row of `R` at a time.
//!
//! The caller chooses each pivot and decides when to stop, so one elimination serves every rank criterion. As in
//! LAPACK's `dpstrf`, the trailing matrix is updated once per panel of rows.

use super::cholesky::CholeskyFactor;
use super::{build_matrix, gemm_lower, zip_in_place};
use crate::kernels::{Matrix, MatrixRef, Order, axpy};
use crate::{Result, Runtime};

/// Rows of `R` between two updates of the trailing matrix.
const PANEL_ROW_COUNT: usize = 32;

/// The state of an elimination. Vectors that cross its interface are indexed by the original columns.
pub(crate) struct PivotedCholesky {
    /// The lower triangle of the permuted `A`, less the outer products of the completed panels.
    trailing: Matrix,
    /// The rows of `R` that have not been subtracted from `trailing`, in permuted order.
    panel: Matrix,
    /// The column at each permuted position, and the inverse permutation.
    columns: Vec<usize>,
    positions: Vec<usize>,
    rank: usize,
}

impl PivotedCholesky {
    /// Starts the elimination of a symmetric matrix, of which only the lower triangle is read.
    pub fn new(matrix: Matrix) -> Result<Self> {
        let size = matrix.row_count();
        Ok(Self {
            trailing: matrix,
            panel: Matrix::zeros(PANEL_ROW_COUNT.min(size), size)?,
            columns: (0..size).collect(),
            positions: (0..size).collect(),
            rank: 0,
        })
    }

    /// Removes column `pivot` and returns its row of the Schur complement, with zeros at the earlier pivots.
    /// [`Self::push_row`] must follow.
    pub fn take_pivot(&mut self, pivot: usize) -> Vec<f64> {
        let (size, first, position) = (self.columns.len(), self.rank, self.positions[pivot]);
        let trailing = &mut self.trailing;
        let mut permuted = trailing[position][first..=position].to_vec();
        permuted.extend((position + 1..size).map(|i| trailing[i][position]));
        for panel_row in self.panel.rows_mut().take(first % PANEL_ROW_COUNT) {
            axpy(&mut permuted, -panel_row[position], &panel_row[first..]);
            panel_row[position] = panel_row[first];
        }
        let mut row = vec![0.0; size];
        for (&column, value) in self.columns[first..].iter().zip(permuted) {
            row[column] = value;
        }

        // The column at the first unfactored position moves to the pivot's former position.
        trailing[position][position] = trailing[first][first];
        for i in (first + 1..size).filter(|&i| i != position) {
            trailing[i.max(position)][i.min(position)] = trailing[i][first];
        }
        self.positions.swap(pivot, self.columns[first]);
        self.columns.swap(first, position);
        row
    }

    /// Records the row of `R` that belongs to the last pivot.
    pub fn push_row(&mut self, row: &[f64], runtime: &Runtime) -> Result<()> {
        let panel_row = &mut self.panel[self.rank % PANEL_ROW_COUNT];
        self.rank += 1;
        let unfactored = self.rank..self.columns.len();
        for position in unfactored.clone() {
            panel_row[position] = row[self.columns[position]];
        }
        if self.rank.is_multiple_of(PANEL_ROW_COUNT) {
            let panel = self.panel.view().block(0..PANEL_ROW_COUNT, unfactored.clone());
            let negated = build_matrix(PANEL_ROW_COUNT, unfactored.len(), |i, j| -panel.row(i)[j])?;
            let trailing = self.trailing.view_mut().block(unfactored.clone(), unfactored);
            gemm_lower(trailing, negated.view(), panel, Order::ColumnMajor, runtime)?;
        }
        runtime.check_interrupt()
    }

    /// A basis of the null space of a positive semidefinite `matrix`, in which pivots up to `threshold` count as zero.
    /// Also returns the dependent columns: vector `k` is 1 at dependent column `k`, and 0 at the other dependent columns.
    pub fn find_null_vectors(
        matrix: MatrixRef,
        threshold: f64,
        runtime: &Runtime,
    ) -> Result<(Matrix, Vec<usize>)> {
        let size = matrix.row_count();
        let mut remaining: Vec<f64> = (0..size).map(|i| matrix.row(i)[i]).collect();
        let mut cholesky = Self::new(Matrix::from_view(matrix)?)?;
        let (mut factor, mut pivots) = (Matrix::zeros(size, size)?, Vec::new());
        while let Some(pivot) = (0..size)
            .filter(|&i| remaining[i] > threshold)
            .max_by(|&a, &b| remaining[a].total_cmp(&remaining[b]))
        {
            let (row, pivot_norm) = (&mut factor[pivots.len()], remaining[pivot].sqrt());
            zip_in_place(row, &cholesky.take_pivot(pivot), |_, entry| entry / pivot_norm);
            row[pivot] = pivot_norm;
            cholesky.push_row(row, runtime)?;
            zip_in_place(&mut remaining, row, |square, entry| square - entry * entry);
            remaining[pivot] = f64::NEG_INFINITY;
            pivots.push(pivot);
        }
        let dependent: Vec<usize> = (0..size).filter(|&i| remaining[i] > f64::NEG_INFINITY).collect();
        // Each dependent column minus its least-squares fit by the pivot columns gives a null vector.
        let mut fits = build_matrix(dependent.len(), pivots.len(), |k, i| factor[i][dependent[k]])?;
        CholeskyFactor(build_matrix(pivots.len(), pivots.len(), |i, j| {
            factor[j][pivots[i]]
        })?)
        .solve_lower_transposed(&mut fits, runtime)?;
        let mut null_vectors = Matrix::zeros(dependent.len(), size)?;
        for (k, vector) in null_vectors.rows_mut().enumerate() {
            vector[dependent[k]] = 1.0;
            for (&pivot, coef) in pivots.iter().zip(&fits[k]) {
                vector[pivot] = -coef;
            }
        }
        Ok((null_vectors, dependent))
    }
}
