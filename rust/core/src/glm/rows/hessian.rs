//! The Hessian of the loss in the coefficients and intercepts, from weighted Gram matrices of `Z = [D 1]`.
//!
//! For a softmax, the block of the classes `k != l` is minus the Gram matrix with the weights `v p_k p_l`. Each block row
//! sums to zero, which gives the diagonal blocks without cancellation.

use super::partition::Partition;
use crate::cost_model::glm::prefers_pair_product;
use crate::design::Submatrix;
use crate::kernels::{
    IndexSet, Matrix, MatrixRef, Order, OutputPart, PrefetchQueue, axpy, gemm_nt, split_range, sum,
};
use crate::linalg::{MAX_PARTIAL_SUM_VALUE_COUNT, build_matrix, sum_chunks, zip2_in_place};
use crate::{Result, Runtime};

/// The Hessian on some `rows` and `columns` of X minus `shift`, with both triangles. `curvatures` is as in
/// [`RowTerms`](crate::glm::family::RowTerms), for all rows of the partition.
pub(super) fn compute_hessian(
    partition: &Partition,
    (rows, columns, shift): (IndexSet, &[u32], &[f64]),
    curvatures: &Matrix,
    runtime: &Runtime,
) -> Result<Matrix> {
    let submatrix = Submatrix {
        rows,
        columns: IndexSet::from_sorted(columns),
        shift,
    };
    let (class_count, column_count) = (curvatures.row_count(), columns.len());
    if class_count == 1 {
        return compute_gram_with_ones(partition, submatrix, &curvatures[0], runtime);
    }
    let class_pairs: Vec<_> = (0..class_count)
        .flat_map(|k| (0..k).map(move |l| (k, l)))
        .collect();
    let mut hessian = Matrix::zeros(class_count * (column_count + 1), class_count * (column_count + 1))?;
    if prefers_pair_product(class_count, column_count) {
        let (triangles, mut gram) = (
            multiply_pairs(partition, submatrix, curvatures, &class_pairs, runtime)?,
            Matrix::zeros(column_count + 1, column_count + 1)?,
        );
        for (index, &pair) in class_pairs.iter().enumerate() {
            for i in 0..=column_count {
                gram[i][..=i].copy_from_slice(&triangles[index][i * (i + 1) / 2..][..=i]);
            }
            gram.symmetrize_from_lower();
            add_class_pair(&mut hessian, pair, &gram);
        }
        return Ok(hessian);
    }
    let mut weights = vec![0.0; curvatures.column_count()];
    for (k, l) in class_pairs {
        zip2_in_place(&mut weights, &curvatures[k], &curvatures[l], |_, left, right| {
            left * right
        });
        add_class_pair(
            &mut hessian,
            (k, l),
            &compute_gram_with_ones(partition, submatrix, &weights, runtime)?,
        );
    }
    Ok(hessian)
}

/// Adds the `gram` matrix of two classes to their diagonal blocks, and subtracts it from the two blocks between them.
fn add_class_pair(hessian: &mut Matrix, (k, l): (usize, usize), gram: &Matrix) {
    let column_count = gram.row_count() - 1;
    let first_intercept = hessian.row_count() / gram.row_count() * column_count;
    for (left, right, sign) in [(k, k, 1.0), (l, l, 1.0), (k, l, -1.0), (l, k, -1.0)] {
        for i in 0..=column_count {
            let row = &mut hessian[if i < column_count {
                left * column_count + i
            } else {
                first_intercept + left
            }];
            axpy(
                &mut row[right * column_count..][..column_count],
                sign,
                &gram[i][..column_count],
            );
            row[first_intercept + right] += sign * gram[i][column_count];
        }
    }
}

/// For each of `class_pairs`, the lower triangle of its Gram matrix by rows. All come from one matrix product, of the rows'
/// products of two probabilities with their products of two columns, which is efficient however few the columns are.
fn multiply_pairs(
    partition: &Partition,
    submatrix: Submatrix,
    curvatures: &Matrix,
    class_pairs: &[(usize, usize)],
    runtime: &Runtime,
) -> Result<Matrix> {
    /// Tiles of both factors stay in L2 cache.
    const BLOCK_ROW_COUNT: usize = 384;
    const CLASS_PAIR_TILE_SIZE: usize = 360;
    const COLUMN_PAIR_TILE_SIZE: usize = 48;
    let (row_count, column_count) = (submatrix.rows.len(), submatrix.columns.len());
    let column_pairs: Vec<_> = (0..=column_count)
        .flat_map(|i| (0..=i).map(move |j| (i, j)))
        .collect();
    let max_chunk_count = (row_count / (2 * BLOCK_ROW_COUNT))
        .min(MAX_PARTIAL_SUM_VALUE_COUNT / (class_pairs.len() * column_pairs.len()));
    sum_chunks(row_count, max_chunk_count.min(16), runtime, |chunk| {
        let mut sums = Matrix::zeros(class_pairs.len(), column_pairs.len())?;
        let [mut columns, mut class_products, mut column_products] = <[Matrix; 3]>::default();
        for positions in split_range(chunk, BLOCK_ROW_COUNT) {
            let block = submatrix.slice_major_axis(Order::RowMajor, positions);
            let len = block.rows.len();
            columns.reshape(column_count + 1, len)?;
            columns[column_count].fill(1.0);
            if column_count > 0 {
                let out = columns.view_mut().block(0..column_count, 0..len);
                partition
                    .x()
                    .copy_submatrix(block, &[], Order::ColumnMajor, out, runtime)?;
            }
            let probabilities = build_matrix(curvatures.row_count(), len, |class, i| {
                curvatures[class][block.rows.get(i)]
            })?;
            for class_tile in split_range(0..class_pairs.len(), CLASS_PAIR_TILE_SIZE) {
                runtime.check_interrupt()?;
                multiply_row_pairs(
                    &mut class_products,
                    &probabilities,
                    &class_pairs[class_tile.clone()],
                )?;
                for column_tile in split_range(0..column_pairs.len(), COLUMN_PAIR_TILE_SIZE) {
                    multiply_row_pairs(&mut column_products, &columns, &column_pairs[column_tile.clone()])?;
                    let out = sums.view_mut().block(class_tile.clone(), column_tile);
                    gemm_nt(
                        out,
                        class_products.view(),
                        column_products.view(),
                        OutputPart::Full,
                        &PrefetchQueue::default(),
                    );
                }
            }
        }
        Ok(sums)
    })
}

/// Sets each row of `out` to the elementwise product of one of the `pairs` of rows of `matrix`.
fn multiply_row_pairs(out: &mut Matrix, matrix: &Matrix, pairs: &[(usize, usize)]) -> Result<()> {
    out.reshape(pairs.len(), matrix.column_count())?;
    for (row, &(first, second)) in out.rows_mut().zip(pairs) {
        zip2_in_place(row, &matrix[first], &matrix[second], |_, left, right| {
            left * right
        });
    }
    Ok(())
}

/// `[D 1]' diag(weights) [D 1]`, with both triangles.
pub(super) fn compute_gram_with_ones(
    partition: &Partition,
    submatrix: Submatrix,
    weights: &[f64],
    runtime: &Runtime,
) -> Result<Matrix> {
    let (x, Submatrix { rows, columns, .. }) = (partition.x(), submatrix);
    let size = columns.len();
    let mut gram;
    if size == x.shape().column_count {
        // This product has the column of ones, after a column for y, which is dropped.
        gram = x.compute_augmented_gram(
            &partition.data.y,
            rows,
            &(0..size)
                .map(|j| submatrix.get_shift(j))
                .chain([0.0])
                .collect::<Vec<_>>(),
            Some(weights),
            runtime,
        )?;
        let (target_row, ones_row) = gram.row_pair_mut(size, size + 1);
        target_row[..size].copy_from_slice(&ones_row[..size]);
        target_row[size] = ones_row[size + 1];
        gram.truncate(size + 1, size + 1);
    } else {
        gram = Matrix::zeros(size + 1, size + 1)?;
        let row_weights: Vec<f64> = rows.iter().map(|row| weights[row]).collect();
        gram[size][size] = sum(&row_weights);
        if size > 0 {
            let products = x.compute_gram(submatrix, 0, Some(weights), runtime)?;
            gram.view_mut().block(0..size, 0..size).copy_from(products.view());
            let sums = x.multiply_transposed(submatrix, MatrixRef::new(&row_weights, 1), runtime)?;
            gram[size][..size].copy_from_slice(&sums[0]);
        }
    }
    gram.symmetrize_from_lower();
    Ok(gram)
}
