//! The factorizations against their definitions, at edge sizes and on every instruction set.

use std::f64::consts::PI;

use super::*;
use crate::kernels::tests::{for_each_instruction_set, get_test_value};
use crate::kernels::{Matrix, MatrixRef};
use crate::{Limits, Result, Runtime};

/// On both sides of each block size: `symv`, panel, reflections and task.
const SIZES: [usize; 11] = [0, 1, 2, 3, 7, 8, 16, 17, 25, 49, 131];

fn for_each_size(test: impl Fn(usize, &Runtime) -> Result<()> + Sync) {
    for_each_instruction_set(|| {
        for size in SIZES {
            Limits::default()
                .run(0.0, &|_| true, |runtime| test(size, runtime))
                .unwrap();
        }
    });
}

/// Compares each entry with a sum of `depth` terms.
fn assert_sums(actual: &Matrix, depth: usize, term: impl Fn(usize, usize, usize) -> f64) {
    for (i, j) in (0..actual.row_count()).flat_map(|i| (0..actual.column_count()).map(move |j| (i, j))) {
        let expected: f64 = (0..depth).map(|k| term(i, j, k)).sum();
        assert!(
            (actual[i][j] - expected).abs() < 1e-12,
            "({i}, {j}): {} for {expected}",
            actual[i][j]
        );
    }
}

#[test]
fn eigendecomposition_reconstructs_matrix() {
    for_each_size(|size, runtime| {
        // Full, of rank one, and already diagonal with repeated values.
        let entries: [fn(usize, usize) -> f64; 3] = [
            |i, j| get_test_value(1, i.max(j), i.min(j)) / 99.0,
            |i, j| get_test_value(2, i, 0) * get_test_value(2, j, 0) / 999.0,
            |i, j| f64::from(i == j && i % 3 > 0),
        ];
        for entry in entries {
            let matrix = build_matrix(size, size, entry)?;
            let (mut reflectors, fill) = (
                HouseholderSequence::new(size, size)?,
                |i: usize, row: &mut [f64]| {
                    row.copy_from_slice(&matrix[i][..=i]);
                },
            );
            let tridiagonal = tridiagonalize(size, fill, Some(&mut reflectors), runtime)?;
            let (mut vectors, sorted_eigenvalues) = (
                build_identity(size)?,
                tridiagonal.compute_eigenvalues(0, runtime)?,
            );
            reflectors.apply_q(&mut vectors, runtime)?;
            let mut round_trip = Matrix::from_view(vectors.view())?;
            reflectors.apply_q_transposed(&mut round_trip, runtime)?;
            assert_sums(&round_trip, 1, |i, j, _| f64::from(i == j));
            let mut values = tridiagonal.diagonalize(&mut vectors, runtime)?;
            assert_sums(&build_identity(size)?, size, |i, j, k| {
                vectors[k][i] * vectors[k][j]
            });
            assert_sums(&matrix, size, |i, j, k| vectors[k][i] * values[k] * vectors[k][j]);
            values.sort_by(f64::total_cmp);
            assert!(
                values
                    .iter()
                    .zip(&sorted_eigenvalues)
                    .all(|(a, b)| (a - b).abs() < 1e-13)
            );
        }
        Ok(())
    });
}

#[test]
fn second_difference_matrix_has_known_eigenvalues_and_inverse() {
    for_each_size(|size, runtime| {
        let off_diagonal = (1..=size).map(|k| -f64::from(k < size)).collect();
        let (tridiagonal, first) = (
            Tridiagonal {
                diagonal: vec![1.0; size],
                off_diagonal,
            },
            size / 3,
        );
        let values = tridiagonal.compute_eigenvalues(first, runtime)?;
        assert_eq!(values.len(), size - first);
        for (value, k) in values.iter().zip(first + 1..) {
            assert!((value - 1.0 + 2.0 * (PI * k as f64 / (size + 1) as f64).cos()).abs() < 1e-14);
        }
        let (shifted, mut inverse) = (tridiagonal.factor_shifted((1.0, 1.0)), build_identity(size)?);
        let entry = |i: usize, j: usize| ((i.min(j) + 1) * (size - i.max(j))) as f64 / (size + 1) as f64;
        let forms = Matrix::from_view(MatrixRef::new(
            &shifted.compute_quadratic_forms(inverse.view()),
            1,
        ))?;
        assert_sums(&forms, 1, |_, j, _| entry(j, j));
        inverse.rows_mut().for_each(|row| shifted.solve(row));
        assert_sums(&inverse, 1, |i, j, _| entry(i, j));
        assert!(
            shifted.is_positive_definite()
                && (size == 0 || !tridiagonal.factor_shifted((1.0, -2.0)).is_positive_definite())
        );
        Ok(())
    });
}

#[test]
fn triangular_solves_invert_products() {
    for_each_size(|size, runtime| {
        let entry = |i: usize, j: usize| {
            if j > i {
                0.0
            } else {
                f64::from(i == j) + get_test_value(3, i, j) / 99.0
            }
        };
        let lower = CholeskyFactor(build_matrix(size, size, |i, j| {
            if j > i { f64::NAN } else { entry(i, j) }
        })?);
        let make_right_sides = |count| build_matrix(count, size, |t, j| get_test_value(4, t, j));
        for right_sides in [make_right_sides(1)?, make_right_sides(5)?, build_identity(size)?] {
            let (mut forward, mut backward) = (
                Matrix::from_view(right_sides.view())?,
                Matrix::from_view(right_sides.view())?,
            );
            lower.solve_lower(&mut forward, runtime)?;
            lower.solve_lower_transposed(&mut backward, runtime)?;
            assert_sums(&right_sides, size, |t, i, k| entry(i, k) * forward[t][k]);
            assert_sums(&right_sides, size, |t, i, k| entry(k, i) * backward[t][k]);
        }
        Ok(())
    });
}

#[test]
fn matrix_products_match_definition() {
    for_each_size(|size, runtime| {
        let (a, b) = (
            build_matrix(5, size, |i, k| get_test_value(1, i, k))?,
            build_matrix(size, 29, |k, j| get_test_value(2, k, j))?,
        );
        let transposed_b = copy_transposed(b.view())?;
        for product in [
            matmul(a.view(), b.view(), runtime)?,
            matmul_nt(a.view(), transposed_b.view(), runtime)?,
        ] {
            assert_eq!((product.row_count(), product.column_count()), (5, 29));
            assert_sums(&product, size, |i, j, k| a[i][k] * b[k][j]);
        }
        Ok(())
    });
}

#[test]
fn cholesky_reconstructs_definite_matrix_and_rejects_indefinite_one() {
    for_each_size(|size, runtime| {
        let entry =
            |i: usize, j: usize| f64::from(i == j) * 20.0 + get_test_value(1, i.max(j), i.min(j)) / 99.0;
        let factor = CholeskyFactor::factorize(build_matrix(size, size, entry)?, runtime)?
            .expect("it is diagonally dominant");
        let lower = |i: usize, k: usize| if k <= i { factor.0[i][k] } else { 0.0 };
        assert_sums(&build_matrix(size, size, entry)?, size, |i, j, k| {
            lower(i, k) * lower(j, k)
        });
        let indefinite = build_matrix(
            size,
            size,
            |i, j| if i + j + 2 == 2 * size { -1.0 } else { entry(i, j) },
        )?;
        assert_eq!(
            CholeskyFactor::factorize(indefinite, runtime)?.is_some(),
            size == 0
        );
        Ok(())
    });
}

#[test]
fn qr_row_updates_preserve_gram_matrix() {
    for_each_size(|size, runtime| {
        let entry = |i: usize, j: usize| get_test_value(1, i, j) / 9.0;
        let mut r = Matrix::zeros(size, size)?;
        for first_row in [0, 20] {
            update_qr_with_rows(
                &mut r,
                build_matrix(size, 20, |j, i| entry(first_row + i, j))?.view_mut(),
                runtime,
            )?;
        }
        let gram = build_matrix(size, size, |i, j| {
            (0..40).map(|k| entry(k, i) * entry(k, j)).sum()
        })?;
        assert_sums(
            &gram,
            size,
            |i, j, k| if k <= i.min(j) { r[k][i] * r[k][j] } else { 0.0 },
        );
        Ok(())
    });
}

#[test]
fn updatable_qr_recovers_coefficients_after_column_removal() {
    let make_column = |j: usize| {
        (0..12)
            .map(|i| get_test_value(1, i, j) / 16.0)
            .collect::<Vec<_>>()
    };
    let mut qr = UpdatableQr::default();
    for j in 0..5 {
        qr.push(qr.project(make_column(j)));
    }
    qr.remove(1);
    let target = make_column(0)
        .iter()
        .zip(make_column(3))
        .map(|(a, b)| 2.0 * a - b)
        .collect();
    let projection = qr.project(target);
    assert!(projection.residual_norm < 1e-14);
    let coefficients = qr.solve_least_squares(&projection);
    assert_eq!(coefficients.len(), 4);
    assert!(
        coefficients
            .iter()
            .zip([2.0, 0.0, -1.0, 0.0])
            .all(|(actual, expected)| (actual - expected).abs() < 1e-13)
    );
}
