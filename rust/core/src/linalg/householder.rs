//! Householder reflections and the QR factorizations built on them. A matrix that is being factored is stored
//! transposed, with one column in each row.

use super::parallel::choose_vectors_per_task;
use super::{MIN_VALUES_PER_TASK, map_in_place, zip_in_place};
use crate::kernels::{
    Matrix, MatrixMut, MatrixRef, OutputPart, PrefetchQueue, axpy, dot, gemm_nn, gemm_nt, gemm_tn,
    split_range,
};
use crate::{Result, Runtime};

/// Computes the `v` for which `I - v v'` maps the vector `(head, tail)` to `(beta, 0)` (LAPACK's `dlarfg`).
///
/// Overwrites `tail` with the tail of `v`, and returns the head of `v` and `beta`.
pub(super) fn make_reflector(head: f64, tail: &mut [f64]) -> (f64, f64) {
    let tail_squared_norm = dot(tail, tail);
    // Squares this small have lost precision to underflow, so `I - v v'` would not be orthogonal.
    if tail_squared_norm < f64::MIN_POSITIVE / f64::EPSILON {
        tail.fill(0.0);
        return (0.0, head);
    }
    let signed_norm = (head * head + tail_squared_norm).sqrt().copysign(head);
    let scale = (signed_norm * (signed_norm + head)).sqrt().recip();
    map_in_place(tail, |value| value * scale);
    ((head + signed_norm) * scale, -signed_norm)
}

/// An orthogonal matrix `Q`, stored as a product of reflections. Reflection `k` leaves the first `k` entries unchanged.
///
/// Blocks of reflections are applied by matrix products, in the compact WY form `I + V' T' V`, where the rows of `V` are
/// their vectors and `T` is lower triangular (Schreiber and Van Loan, 1989).
pub(crate) struct HouseholderSequence {
    vectors: Matrix,
    /// For each reflection, its row of its block's `T`.
    block_factors: Matrix,
    reflection_count: usize,
    /// The original index of each leading entry, if they are permuted before the reflections; otherwise empty.
    permutation: Vec<usize>,
}

impl HouseholderSequence {
    /// Reflections in a block.
    const BLOCK_SIZE: usize = 24;

    /// The identity matrix of size `dimension`, with room for `capacity` reflections.
    pub fn new(capacity: usize, dimension: usize) -> Result<Self> {
        let capacity = capacity.min(dimension);
        Ok(Self {
            vectors: Matrix::zeros(capacity, dimension)?,
            block_factors: Matrix::zeros(capacity, Self::BLOCK_SIZE)?,
            reflection_count: 0,
            permutation: Vec::new(),
        })
    }

    pub fn dimension(&self) -> usize {
        self.vectors.column_count()
    }

    /// Begins a QR factorization by sorting the leading entries of `columns` by decreasing `magnitudes`. Row sorting keeps
    /// the rounding errors of large rows out of small ones (Cox and Higham, 1998).
    pub fn sort_by_magnitude(&mut self, columns: &mut Matrix, magnitudes: &[f64]) {
        if !magnitudes.is_sorted_by(|a, b| a >= b) {
            self.permutation = (0..magnitudes.len()).collect();
            self.permutation
                .sort_by(|&a, &b| magnitudes[b].total_cmp(&magnitudes[a]));
            self.permute(columns, false);
        }
    }

    fn permute(&self, vectors: &mut Matrix, is_inverse: bool) {
        let mut copy = vec![0.0; self.permutation.len()];
        for vector in vectors.rows_mut() {
            copy.copy_from_slice(&vector[..self.permutation.len()]);
            for (sorted, &original) in self.permutation.iter().enumerate() {
                let (target, source) = if is_inverse {
                    (original, sorted)
                } else {
                    (sorted, original)
                };
                vector[target] = copy[source];
            }
        }
    }

    /// Appends the reflection `I - v v'`, where `vector` is `v` without its leading zeros.
    pub(super) fn push(&mut self, vector: &[f64]) {
        let k = self.reflection_count;
        let position = k % Self::BLOCK_SIZE;
        let block_start = k - position;
        self.vectors[k][k..].copy_from_slice(vector);
        let mut products = [0.0; Self::BLOCK_SIZE];
        gemm_nt(
            MatrixMut::new(&mut products[..position], 1),
            MatrixRef::new(vector, 1),
            self.vectors.view().block(block_start..k, k..self.dimension()),
            OutputPart::Full,
            &PrefetchQueue::default(),
        );
        let (previous, mut current) = self.block_factors.view_mut().split_at_row(k);
        for i in 0..position {
            axpy(current.row(0), -products[i], previous.row(block_start + i));
        }
        current.row(0)[position] = -1.0;
        self.reflection_count += 1;
    }

    /// One step of a pivoted QR factorization: reflects all `columns` so that column `pivot` is zero below the next
    /// diagonal entry. Returns the squared norm of each column below that entry.
    pub fn eliminate_column(
        &mut self,
        columns: &mut Matrix,
        pivot: usize,
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        let k = self.reflection_count;
        let mut vector = columns[pivot][k..].to_vec();
        vector[0] = make_reflector(vector[0], &mut vector[1..]).0;
        self.push(&vector);
        let chunks = columns.view_mut().row_chunks(MIN_VALUES_PER_TASK / vector.len());
        let squared_norms = runtime.map(chunks, |(range, mut chunk)| {
            let reflect_column = |j| {
                let column = &mut chunk.row(j)[k..];
                axpy(column, -dot(&vector, column), &vector);
                dot(&column[1..], &column[1..])
            };
            Ok((0..range.len()).map(reflect_column).collect::<Vec<_>>())
        })?;
        Ok(squared_norms.concat())
    }

    /// Replaces each row `x` of `vectors` with `Q' x`.
    pub fn apply_q_transposed(&self, vectors: &mut Matrix, runtime: &Runtime) -> Result<()> {
        self.permute(vectors, false);
        self.apply_reflections(vectors, false, runtime)
    }

    /// Replaces each row `x` of `vectors` with `Q x`.
    pub fn apply_q(&self, vectors: &mut Matrix, runtime: &Runtime) -> Result<()> {
        self.apply_reflections(vectors, true, runtime)?;
        self.permute(vectors, true);
        Ok(())
    }

    fn apply_reflections(&self, vectors: &mut Matrix, is_reversed: bool, runtime: &Runtime) -> Result<()> {
        let mut blocks: Vec<_> = split_range(0..self.reflection_count, Self::BLOCK_SIZE).collect();
        if is_reversed {
            blocks.reverse();
        }
        let (full, no_prefetch) = (OutputPart::Full, &PrefetchQueue::default());
        let vectors_per_task = choose_vectors_per_task(vectors.row_count());
        runtime.map(
            vectors.view_mut().row_chunks(vectors_per_task),
            |(_, mut chunk)| {
                let vector_count = chunk.row_count();
                // Blocks that start after the last non-zero change nothing. Skipping them saves a third of forming `Q`.
                let last_non_zero = (0..vector_count)
                    .filter_map(|t| chunk.row(t).iter().rposition(|&value| value != 0.0))
                    .max();
                for block in blocks
                    .iter()
                    .skip_while(|block| Some(block.start) > last_non_zero)
                {
                    runtime.check_interrupt()?;
                    let entries = block.start..self.dimension();
                    let v = self.vectors.view().block(block.clone(), entries.clone());
                    let t = self.block_factors.view().block(block.clone(), 0..block.len());
                    let x = chunk.reborrow().block(0..vector_count, entries);
                    let mut products = Matrix::zeros(vector_count, block.len())?;
                    let mut coefficients = Matrix::zeros(vector_count, block.len())?;
                    gemm_nt(products.view_mut(), x.view(), v, full, no_prefetch);
                    if is_reversed {
                        gemm_nn(coefficients.view_mut(), products.view(), t, full, no_prefetch);
                    } else {
                        gemm_nt(coefficients.view_mut(), products.view(), t, full, no_prefetch);
                    }
                    gemm_nn(x, coefficients.view(), v, full, no_prefetch);
                }
                Ok(())
            },
        )?;
        Ok(())
    }
}

/// Updates `r`, the leading rows of an upper triangular QR factor, with new rows of the factored matrix (LAPACK's
/// `dtpqrt`). `columns` is the transpose of the new rows, and is overwritten.
pub(crate) fn update_qr_with_rows(r: &mut Matrix, mut columns: MatrixMut, runtime: &Runtime) -> Result<()> {
    /// Reflections that are applied to the trailing columns together, by matrix products.
    const PANEL_COLUMN_COUNT: usize = 8;
    let new_row_count = columns.column_count();
    let no_prefetch = PrefetchQueue::default();
    let mut coefficients = Matrix::default();
    let mut heads = [0.0; PANEL_COLUMN_COUNT];
    for panel in split_range(0..r.row_count(), PANEL_COLUMN_COUNT) {
        runtime.check_interrupt()?;
        for (head, k) in heads.iter_mut().zip(panel.clone()) {
            (*head, r[k][k]) = make_reflector(r[k][k], columns.row(k));
            let (reflectors, mut trailing) = columns.reborrow().split_at_row(k + 1);
            for j in k + 1..panel.end {
                let column = trailing.row(j - k - 1);
                let coefficient = *head * r[k][j] + dot(reflectors.row(k), column);
                r[k][j] -= coefficient * *head;
                axpy(column, -coefficient, reflectors.row(k));
            }
        }
        let (reflectors, trailing) = columns.reborrow().split_at_row(panel.end);
        let reflectors = reflectors.block(panel.clone(), 0..new_row_count);
        coefficients.reshape(panel.len(), trailing.row_count())?;
        coefficients.view_mut().fill(0.0);
        gemm_nt(
            coefficients.view_mut(),
            reflectors,
            trailing.view(),
            OutputPart::Full,
            &no_prefetch,
        );
        // Corrects each reflection's coefficients for the earlier reflections of the panel.
        for (i, k) in panel.clone().enumerate() {
            let (previous, mut current) = coefficients.view_mut().split_at_row(i);
            let (current, r_row) = (current.row(0), &mut r[k][panel.end..]);
            zip_in_place(current, r_row, |product, entry| -(product + heads[i] * entry));
            for m in 0..i {
                axpy(
                    current,
                    -dot(reflectors.row(i), reflectors.row(m)),
                    previous.row(m),
                );
            }
            axpy(r_row, heads[i], current);
        }
        gemm_tn(
            trailing,
            coefficients.view(),
            reflectors,
            OutputPart::Full,
            &no_prefetch,
        );
    }
    Ok(())
}
