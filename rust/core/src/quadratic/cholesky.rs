//! A Cholesky factor whose columns are inserted and removed as the support changes (Golub and Van Loan, *Matrix
//! Computations*): `U'U = G[columns, columns] + diag(l2)`.
//!
//! `U` is upper triangular and row-major, so that solves, insertions and the Givens rotations of a removal all run along
//! contiguous memory. A new factorization is an insertion into the empty factor.

use std::ops::Range;

use crate::cost_model::quadratic::{MIN_BLOCKED_TASK_COUNT, prefers_refactoring};
use crate::kernels::{
    Matrix, MatrixRef, OutputPart, PrefetchQueue, apply_givens_rotation, axpy_many, dot, dot_many, gemm_nn,
    gemm_nt, split_range, vectorize,
};
use crate::linalg::CholeskyFactor;
use crate::tolerances::{PIVOT_ROUNDING, PIVOT_THRESHOLDS};
use crate::{Result, Runtime};

/// The columns that one block step inserts.
const BLOCK_COLUMN_COUNT: usize = 48;
/// The rows of the diagonal blocks that scalar code solves.
const LEAF_ROW_COUNT: usize = 8;
/// The rows that forward substitution eliminates with one matrix product.
const PANEL_ROW_COUNT: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct FactorColumn {
    /// Its index in the Gram matrix.
    pub index: usize,
    /// The L2 term, which is added to its diagonal entry.
    pub l2: f64,
}

#[derive(Default)]
pub(crate) struct UpdatableCholesky {
    upper: Matrix,
    /// The reciprocals of the diagonal of `upper`.
    reciprocals: Vec<f64>,
    /// The diagonal of the factored matrix.
    diagonal: Vec<f64>,
    columns: Vec<FactorColumn>,
    /// Scratch: new columns of `U` as rows, their Schur complement, and a negated panel.
    new_columns: Matrix,
    schur: Matrix,
    negated_panel: Matrix,
}

impl UpdatableCholesky {
    /// The factor of those `columns` whose pivots exceed their rounding error.
    pub fn factorize(gram: MatrixRef, columns: &[FactorColumn], runtime: &Runtime) -> Result<Self> {
        let mut cholesky = Self::default();
        let rejected = cholesky.insert(gram, columns, runtime)?;
        cholesky.insert_above_threshold(gram, &rejected, |_| PIVOT_ROUNDING, runtime)?;
        Ok(cholesky)
    }

    pub fn columns(&self) -> &[FactorColumn] {
        &self.columns
    }

    pub fn len(&self) -> usize {
        self.columns.len()
    }

    pub fn diagonal(&self) -> &[f64] {
        &self.diagonal
    }

    /// The least ratio of a pivot to its diagonal entry.
    pub fn compute_min_relative_pivot(&self) -> f64 {
        let ratios = self
            .reciprocals
            .iter()
            .zip(&self.diagonal)
            .map(|(reciprocal, entry)| reciprocal * reciprocal * entry);
        ratios
            .fold(1.0, |max, ratio| if ratio > max { ratio } else { max })
            .recip()
    }

    pub fn truncate(&mut self, len: usize) {
        self.columns.truncate(len);
        self.reciprocals.truncate(len);
        self.diagonal.truncate(len);
    }

    /// Inserts `columns`, and returns those that it rejected as dependent or nearly so.
    pub fn insert(
        &mut self,
        gram: MatrixRef,
        columns: &[FactorColumn],
        runtime: &Runtime,
    ) -> Result<Vec<FactorColumn>> {
        let mut remaining = columns.to_vec();
        for threshold in PIVOT_THRESHOLDS {
            // A small pivot magnifies the rounding error of all later ones.
            let compute_threshold = |cholesky: &Self| {
                threshold
                    .max(PIVOT_ROUNDING / cholesky.compute_min_relative_pivot())
                    .min(0.5)
            };
            remaining = self.insert_above_threshold(gram, &remaining, compute_threshold, runtime)?;
        }
        Ok(remaining)
    }

    /// Inserts a nearly dependent column with the given `pivot`.
    pub fn insert_with_pivot(
        &mut self,
        gram: MatrixRef,
        column: FactorColumn,
        pivot: f64,
        runtime: &Runtime,
    ) -> Result<()> {
        self.reserve(self.len() + 1, runtime)?;
        self.insert_block(gram, &[column], |_, _| Some(pivot), &mut Vec::new())
    }

    /// Inserts the `columns` whose relative pivot exceeds the threshold, and returns the others.
    fn insert_above_threshold(
        &mut self,
        gram: MatrixRef,
        columns: &[FactorColumn],
        compute_threshold: impl Fn(&Self) -> f64,
        runtime: &Runtime,
    ) -> Result<Vec<FactorColumn>> {
        let mut rejected = Vec::new();
        self.reserve(self.len() + columns.len(), runtime)?;
        for block in columns.chunks(BLOCK_COLUMN_COUNT) {
            if self.len() > 4 * BLOCK_COLUMN_COUNT {
                runtime.check_interrupt()?;
            }
            let threshold = compute_threshold(self);
            self.insert_block(
                gram,
                block,
                |pivot, diagonal| (pivot > threshold * diagonal).then_some(pivot),
                &mut rejected,
            )?;
        }
        Ok(rejected)
    }

    fn reserve(&mut self, len: usize, runtime: &Runtime) -> Result<()> {
        self.upper.grow(len, len, (self.len(), self.len()), runtime)
    }

    /// `select_pivot` maps a column's pivot and diagonal entry to the pivot that it is inserted with, if it is inserted.
    fn insert_block(
        &mut self,
        gram: MatrixRef,
        block: &[FactorColumn],
        select_pivot: impl Fn(f64, f64) -> Option<f64>,
        rejected: &mut Vec<FactorColumn>,
    ) -> Result<()> {
        let old_len = self.len();
        self.new_columns.reshape(block.len(), old_len)?;
        for (row, new) in self.new_columns.rows_mut().zip(block) {
            let source = gram.row(new.index);
            row.iter_mut()
                .zip(&self.columns)
                .for_each(|(entry, column)| *entry = source[column.index]);
        }
        self.negated_panel.reshape(block.len(), PANEL_ROW_COUNT)?;
        self.substitute_new_columns(0..old_len);
        self.schur.reshape(block.len(), block.len())?;
        self.schur.view_mut().fill(0.0);
        let new_columns = self.new_columns.view();
        gemm_nt(
            self.schur.view_mut(),
            new_columns,
            new_columns,
            OutputPart::Lower,
            &PrefetchQueue::default(),
        );

        let (mut inserted, mut tail) = (Vec::with_capacity(block.len()), [0.0; BLOCK_COLUMN_COUNT]);
        for (c, &new) in block.iter().enumerate() {
            // The entries of this column of `U` in the rows of the columns just inserted.
            let (source, tail) = (gram.row(new.index), &mut tail[..inserted.len()]);
            tail.iter_mut()
                .zip(&inserted)
                .for_each(|(entry, &k): (_, &usize)| *entry = source[block[k].index] - self.schur[c][k]);
            self.solve_lower(old_len, tail);
            let diagonal = source[new.index] + new.l2;
            let Some(pivot) = select_pivot(diagonal - self.schur[c][c] - dot(tail, tail), diagonal) else {
                rejected.push(new);
                continue;
            };
            let position = self.len();
            tail.iter()
                .enumerate()
                .for_each(|(i, &entry)| self.upper[old_len + i][position] = entry);
            self.upper[position][position] = pivot.sqrt();
            self.reciprocals.push(pivot.sqrt().recip());
            self.columns.push(new);
            self.diagonal.push(diagonal);
            inserted.push(c);
        }
        let (entries, stride) = self.new_columns.view().into_raw_parts();
        for (i, row) in self.upper.rows_mut().take(old_len).enumerate() {
            row[old_len..]
                .iter_mut()
                .zip(&inserted)
                .for_each(|(entry, &c)| *entry = entries[c * stride + i]);
        }
        Ok(())
    }

    /// Forward substitution on `rows` of all `new_columns`. It is recursive, so that most of it is matrix products.
    fn substitute_new_columns(&mut self, rows: Range<usize>) {
        let (count, mut start) = (self.new_columns.row_count(), rows.start);
        while rows.end - start > LEAF_ROW_COUNT {
            let end = start
                + ((rows.end - start) / 2)
                    .next_multiple_of(LEAF_ROW_COUNT)
                    .min(PANEL_ROW_COUNT);
            self.substitute_new_columns(start..end);
            for (k, negated) in self.negated_panel.rows_mut().enumerate() {
                negated
                    .iter_mut()
                    .zip(&self.new_columns[k][start..end])
                    .for_each(|(negated, value)| *negated = -value);
            }
            gemm_nn(
                self.new_columns.view_mut().block(0..count, end..rows.end),
                self.negated_panel.view().block(0..count, 0..end - start),
                self.upper.view().block(start..end, end..rows.end),
                OutputPart::Full,
                &PrefetchQueue::default(),
            );
            start = end;
        }
        let leaf = DiagonalBlock::new(&self.upper, &self.reciprocals, start..rows.end);
        vectorize(
            #[inline(always)]
            || {
                self.new_columns
                    .rows_mut()
                    .for_each(|row| leaf.solve_lower(&mut row[start..rows.end]));
            },
        );
    }

    /// Keeps the columns whose index satisfies `keep`. If that refactors, it may also drop some as dependent.
    pub fn retain(&mut self, gram: MatrixRef, keep: impl Fn(usize) -> bool, runtime: &Runtime) -> Result<()> {
        let removed: Vec<usize> = (0..self.len())
            .filter(|&k| !keep(self.columns[k].index))
            .collect();
        let Some(&first) = removed.first() else {
            return Ok(());
        };
        if prefers_refactoring(self.len(), &removed) {
            let kept: Vec<FactorColumn> = self.columns[first..]
                .iter()
                .copied()
                .filter(|column| keep(column.index))
                .collect();
            self.truncate(first);
            return self.insert(gram, &kept, runtime).map(drop);
        }
        for position in removed.into_iter().rev() {
            self.remove(position);
            if self.len() > 8 * BLOCK_COLUMN_COUNT {
                runtime.check_interrupt()?;
            }
        }
        Ok(())
    }

    /// The rows below a removed one need a rank-one update, which Givens rotations apply.
    fn remove(&mut self, position: usize) {
        let len = self.len();
        let mut update = self.upper[position][..len].to_vec();
        self.upper
            .rows_mut()
            .take(position)
            .for_each(|row| row.copy_within(position + 1..len, position));
        for i in position + 1..len {
            let (out, row) = self.upper.row_pair_mut(i - 1, i);
            let reciprocal = (row[i] * row[i] + update[i] * update[i]).sqrt().recip();
            let (cos, sin) = (row[i] * reciprocal, update[i] * reciprocal);
            apply_givens_rotation(&mut out[i - 1..len - 1], &row[i..len], &mut update[i..], cos, sin);
            self.reciprocals[i - 1] = reciprocal;
        }
        self.reciprocals.pop();
        self.diagonal.remove(position);
        self.columns.remove(position);
    }

    /// Solves `U'U x = b` in place.
    pub fn solve(&self, x: &mut [f64]) {
        self.solve_lower(0, x);
        self.solve_upper(x);
    }

    /// [`Self::solve`] for each row of `vectors`.
    pub fn solve_each(&self, vectors: &mut Matrix, runtime: &Runtime) -> Result<()> {
        if vectors.row_count() >= MIN_BLOCKED_TASK_COUNT && self.len() > 0 {
            return CholeskyFactor::from_upper(self.upper.view().block(0..self.len(), 0..self.len()))?
                .solve(vectors, runtime);
        }
        vectors.rows_mut().try_for_each(|vector| {
            self.solve(vector);
            runtime.check_interrupt()
        })
    }

    /// Solves with the transpose of the diagonal block of `U` that starts at row `first`.
    fn solve_lower(&self, first: usize, x: &mut [f64]) {
        for range in split_range(0..x.len(), LEAF_ROW_COUNT) {
            let (head, tail) = x[range.start..].split_at_mut(range.len());
            let rows = first + range.start..first + range.end;
            DiagonalBlock::new(&self.upper, &self.reciprocals, rows.clone()).solve_lower(head);
            if !tail.is_empty() {
                let factors: [f64; LEAF_ROW_COUNT] = std::array::from_fn(|i| -head[i]);
                axpy_many(
                    tail,
                    factors,
                    std::array::from_fn(|i| &self.upper[rows.start + i][rows.end..]),
                );
            }
        }
    }

    fn solve_upper(&self, x: &mut [f64]) {
        const FUSED_ROW_COUNT: usize = 4;
        for start in (0..x.len()).step_by(FUSED_ROW_COUNT).rev() {
            let end = x.len().min(start + FUSED_ROW_COUNT);
            let rows: [&[f64]; FUSED_ROW_COUNT] =
                std::array::from_fn(|i| &self.upper[(start + i).min(end - 1)]);
            let sums = dot_many(&x[end..], rows.map(|row| &row[end..]));
            for i in (start..end).rev() {
                let block_sum: f64 = (i + 1..end).map(|j| rows[i - start][j] * x[j]).sum();
                x[i] = (x[i] - sums[i - start] - block_sum) * self.reciprocals[i];
            }
        }
    }

    /// The lower triangle of `V inv(U'U) V'`, where the rows of `V` are `vectors`.
    pub fn compute_inverse_products(&mut self, mut vectors: Matrix, runtime: &Runtime) -> Result<Matrix> {
        let (count, len) = (vectors.row_count(), self.len());
        let mut products = Matrix::zeros(count, count)?;
        for rows in split_range(0..count, BLOCK_COLUMN_COUNT) {
            runtime.check_interrupt()?;
            self.new_columns = Matrix::from_view(vectors.view().block(rows.clone(), 0..len))?;
            self.negated_panel.reshape(rows.len(), PANEL_ROW_COUNT)?;
            self.substitute_new_columns(0..len);
            vectors
                .view_mut()
                .block(rows.clone(), 0..len)
                .copy_from(self.new_columns.view());
            gemm_nt(
                products.view_mut().block(rows.clone(), 0..rows.end),
                self.new_columns.view(),
                vectors.view().block(0..rows.end, 0..len),
                OutputPart::Full,
                &PrefetchQueue::default(),
            );
        }
        Ok(products)
    }
}

/// A diagonal block of `U` with at most [`LEAF_ROW_COUNT`] rows.
struct DiagonalBlock<'a> {
    upper: MatrixRef<'a>,
    reciprocals: &'a [f64],
}

impl<'a> DiagonalBlock<'a> {
    #[inline(always)]
    fn new(upper: &'a Matrix, reciprocals: &'a [f64], rows: Range<usize>) -> Self {
        Self {
            upper: upper.view().block(rows.clone(), rows.clone()),
            reciprocals: &reciprocals[rows],
        }
    }

    #[inline(always)]
    fn solve_lower(&self, x: &mut [f64]) {
        // With a constant length, the loops unroll and `x` stays in registers.
        if let Ok(full) = <&mut [f64; LEAF_ROW_COUNT]>::try_from(&mut *x) {
            let mut local = *full;
            self.substitute(&mut local);
            *full = local;
        } else {
            self.substitute(x);
        }
    }

    #[inline(always)]
    fn substitute(&self, x: &mut [f64]) {
        for i in 0..x.len() {
            let (row, value) = (&self.upper.row(i)[..x.len()], x[i] * self.reciprocals[i]);
            x[i] = value;
            for j in i + 1..x.len() {
                x[j] -= value * row[j];
            }
        }
    }
}
