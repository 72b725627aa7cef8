//! Quantized products against exact ones, for each order and dtype of X and on every instruction set.

use super::*;
use crate::Limits;
use crate::kernels::tests::{
    TestArray, cartesian_product, for_each_instruction_set, get_test_value, make_test_vector,
};
use crate::kernels::{IndexSet, dot, int16_axpy, int16_dot};

/// On both sides of the padding of words and columns, a panel and an `f32` sum.
const SHAPES: [(usize, usize); 6] = [(1, 1), (17, 3), (32, 4), (33, 130), (2100, 9), (70, 300)];

/// Calls `test` with a quantized matrix whose columns differ widely in scale, and with its exact columns.
fn for_each_quantized_matrix(test: impl Fn(QuantizedMatrix, &[Vec<f64>], &Runtime) -> Result<()> + Sync) {
    let orders = [Order::RowMajor, Order::ColumnMajor];
    for (((n, p), is_f32), (storage_order, order)) in cartesian_product(
        cartesian_product(SHAPES, [false, true]),
        cartesian_product(orders, orders),
    ) {
        let get_scale = |j: usize| 2.0_f64.powi((j as i32 % 41 - 20) * if is_f32 { 5 } else { 16 });
        let value = |row: usize, column: usize| {
            let (j, i) = order.permute_axes(row, column);
            get_test_value(1, i, j) * get_scale(j)
        };
        let (shape, size) = (order.permute_axes(p, n), if is_f32 { 4 } else { 8 });
        let strides = storage_order.permute_axes(
            size * storage_order.permute_axes(shape.0, shape.1).1 as isize,
            size,
        );
        let array = if is_f32 {
            TestArray::new(shape, strides, false, |i, j| value(i, j) as f32)
        } else {
            TestArray::new(shape, strides, false, value)
        };
        let (means, row_scales): (Vec<f64>, _) = (
            (0..p).map(|j| get_scale(j) / 3.0).collect(),
            make_test_vector(2, n),
        );
        let column = |j: usize| {
            (0..n)
                .map(|i| (get_test_value(1, i, j) * get_scale(j) - means[j]) * row_scales[i])
                .collect()
        };
        let columns: Vec<Vec<f64>> = (0..p).map(column).collect();
        let submatrix = Submatrix {
            rows: IndexSet::all(shape.0),
            columns: IndexSet::all(shape.1),
            shift: &[],
        };
        for_each_instruction_set(|| {
            let quantized = |runtime: &Runtime| {
                QuantizedMatrix::new(
                    &DenseMatrix::new(array.view())?,
                    (submatrix, order),
                    &means,
                    &row_scales,
                    runtime,
                )
            };
            Limits::default()
                .run(0.0, &|_| true, |runtime| {
                    test(quantized(runtime)?, &columns, runtime)
                })
                .unwrap();
        });
    }
}

#[test]
fn transposed_products_are_within_error_bound() {
    for_each_quantized_matrix(|quantized, columns, runtime| {
        let squares: Vec<f64> = columns.iter().map(|column| dot(column, column)).collect();
        let (error, rows) = (quantized.compute_error_bound(&squares), columns[0].len());
        assert!(error < 1e-3);
        for count in [1, 2, 3, 7] {
            let values = make_test_vector(3, count * rows);
            let actual = quantized.multiply_transposed(&values.chunks(rows).collect::<Vec<_>>(), runtime)?;
            for ((t, vector), j) in cartesian_product(values.chunks(rows).enumerate(), 0..columns.len()) {
                let bound = error * (dot(vector, vector) * squares[j]).sqrt();
                assert!((actual[t][j] - dot(vector, &columns[j])).abs() <= bound);
            }
        }
        Ok(())
    });
}

#[test]
fn columns_decode_to_within_half_a_step() {
    for_each_quantized_matrix(|quantized, columns, _| {
        for (j, column) in columns.iter().enumerate() {
            let ((words, step), mut storage) = (
                quantized.column(j),
                Matrix::zeros(1, quantized.padded_row_count() / 2)?,
            );
            let decoded: &mut [f32] = bytemuck::cast_slice_mut(&mut storage[0]);
            int16_axpy(decoded, 1.0, words, words);
            for (i, &value) in decoded.iter().enumerate() {
                let error = f64::from(value) * step - column.get(i).unwrap_or(&0.0);
                assert!(error.abs() <= 0.51 * INT16_SCALE * step);
            }
            let square: f64 = decoded.iter().map(|&value| f64::from(value).powi(2)).sum();
            assert!((f64::from(int16_dot(words, decoded)) - square).abs() <= 1e-5 * square);
        }
        Ok(())
    });
}

#[test]
fn kernel_matrix_product_has_four_correct_digits() {
    for_each_quantized_matrix(|quantized, columns, runtime| {
        let scales: Vec<f64> = columns.iter().map(|column| dot(column, column).recip()).collect();
        let vector = make_test_vector(3, columns[0].len());
        let mut expected = vec![0.0; vector.len()];
        for (column, scale) in columns.iter().zip(&scales) {
            crate::kernels::axpy(&mut expected, scale * dot(column, &vector), column);
        }
        let actual = quantized.into_kernel_matrix(&scales).multiply(&vector, runtime)?;
        let error: f64 = actual.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
        assert!(error <= 1e-7 * dot(&expected, &expected));
        Ok(())
    });
}
