//! One routine that every storage type passes: each operation of [`DesignMatrix`] against plain loops.
//!
//! The values are small integers, so sums are exact in any order and results are compared for equality.

use std::ops::Range;

use super::*;
use crate::kernels::tests::{
    TestArray, cartesian_product, for_each_instruction_set, get_test_value, make_test_vector,
};
use crate::kernels::{IndexSet, Matrix, MatrixRef, Order};
use crate::{Element, Error, Limits, Result, Runtime, StridedArray};

/// From one entry, past the edges of registers, to several tiles and chunks.
const SHAPES: [(usize, usize); 7] = [(1, 1), (2, 9), (9, 2), (37, 8), (23, 71), (2300, 17), (7, 330)];

/// The columns that are the indicators of one categorical column, if `j` is among them. Others are numeric.
fn find_indicator_columns(j: usize) -> Option<Range<usize>> {
    let offset = j / 16 * 16;
    [0..1, 4..6, 6..15]
        .into_iter()
        .map(|range| offset + range.start..offset + range.end)
        .find(|range| range.contains(&j))
}

/// The level of row `i` in the categorical column with these `indicators`. One more than the last means none.
fn get_level(i: usize, indicators: &Range<usize>) -> usize {
    if i == 5 {
        indicators.len()
    } else {
        (i * i + 3 * i / 2 + i * indicators.start + i / 7) % (indicators.len() + 1)
    }
}

/// Numeric columns are about half zeros. Row 5 and column 3 have only zeros.
fn get_entry(i: usize, j: usize) -> f64 {
    if let Some(indicators) = find_indicator_columns(j) {
        f64::from(indicators.start + get_level(i, &indicators) == j)
    } else if i == 5 || j == 3 || get_test_value(7, i, j) < 0.0 {
        0.0
    } else {
        get_test_value(8, i, j)
    }
}

/// The `data`, `indices` and `indptr` of `count` major vectors of length `len`, without their zeros.
pub(crate) fn compress(
    (count, len): (usize, usize),
    get_entry: impl Fn(usize, usize) -> f64,
) -> (Vec<f64>, Vec<i32>, Vec<i32>) {
    let (mut values, mut indices, mut indptr) = (Vec::new(), Vec::new(), vec![0]);
    for major in 0..count {
        for minor in (0..len).filter(|&minor| get_entry(major, minor) != 0.0) {
            values.push(get_entry(major, minor));
            indices.push(minor as i32);
        }
        indptr.push(values.len() as i32);
    }
    (values, indices, indptr)
}

/// A view of the arrays that [`compress`] returns.
pub(crate) fn view_arrays(
    (values, indices, indptr): &(Vec<f64>, Vec<i32>, Vec<i32>),
    shape: (usize, usize),
    is_csr: bool,
) -> RawSparseArrays<'_> {
    let (indices, indptr) = (IndexArray::I32(indices), IndexArray::I32(indptr));
    RawSparseArrays {
        values: StridedArray::row_major(values, 1),
        indices,
        indptr,
        shape,
        is_csr,
    }
}

fn run_job<T: Send>(thread_count: usize, job: impl FnOnce(&Runtime) -> Result<T> + Send) -> Result<T> {
    Limits {
        max_thread_count: thread_count,
        max_bytes: usize::MAX,
    }
    .run(f64::INFINITY, &|_| true, job)
}

/// The columns of the submatrix, by their definition. `get_entry` continues past the columns of X.
fn build_columns(submatrix: Submatrix) -> Vec<Vec<f64>> {
    let build_column = |(k, j): (usize, usize)| {
        let shift = submatrix.get_shift(k);
        submatrix.rows.iter().map(|i| get_entry(i, j) - shift).collect()
    };
    submatrix.columns.iter().enumerate().map(build_column).collect()
}

/// Unoptimized iterators would take most of the time of these tests.
fn sum_products(a: &[f64], b: &[f64]) -> f64 {
    let (mut sum, mut i, len) = (0.0, 0, a.len());
    while i < len {
        sum += a[i] * b[i];
        i += 1;
    }
    sum
}

/// Checks the lower triangle of `products`, from `first_row` on, against the weighted inner products of `columns` on `rows`.
#[track_caller]
fn assert_gram(
    products: &Matrix,
    first_row: usize,
    columns: &[Vec<f64>],
    rows: IndexSet,
    weights: Option<&[f64]>,
) {
    let weigh = |column: &Vec<f64>| {
        let entries = column.iter().zip(rows.iter());
        entries
            .map(|(value, i)| value * weights.map_or(1.0, |weights| weights[i]))
            .collect()
    };
    let weighted: Vec<Vec<f64>> = columns[first_row..].iter().map(weigh).collect();
    assert_entries(products, (weighted.len(), columns.len()), |j, k| {
        (k <= first_row + j).then(|| sum_products(&weighted[j], &columns[k]))
    });
}

/// `expected` gives `None` for an unspecified entry.
#[track_caller]
fn assert_entries(matrix: &Matrix, shape: (usize, usize), expected: impl Fn(usize, usize) -> Option<f64>) {
    assert_eq!((matrix.row_count(), matrix.column_count()), shape);
    for i in 0..shape.0 {
        for (j, &actual) in matrix[i].iter().enumerate() {
            if let Some(expected) = expected(i, j) {
                assert_eq!(actual, expected, "at ({i}, {j}) of {shape:?}");
            }
        }
    }
}

/// A submatrix, with its expected columns and rows.
struct Case<'a> {
    submatrix: Submatrix<'a>,
    columns: Vec<Vec<f64>>,
    rows: Vec<Vec<f64>>,
}

impl<'a> Case<'a> {
    fn new(submatrix: Submatrix<'a>) -> Self {
        let columns = build_columns(submatrix);
        let build_row = |i: usize| columns.iter().map(|column| column[i]).collect();
        Self {
            submatrix,
            rows: (0..submatrix.rows.len()).map(build_row).collect(),
            columns,
        }
    }

    fn check_copy(&self, x: &dyn DesignMatrix, runtime: &Runtime) -> Result<()> {
        let scale = make_test_vector(1, self.rows.len());
        for (order, scale) in cartesian_product([Order::RowMajor, Order::ColumnMajor], [&scale[..], &[]]) {
            let shape = order.permute_axes(self.rows.len(), self.columns.len());
            let mut out = Matrix::zeros(shape.0, shape.1)?;
            out.view_mut().fill(f64::NAN);
            x.copy_submatrix(self.submatrix, scale, order, out.view_mut(), runtime)?;
            assert_entries(&out, shape, |major, minor| {
                let (i, k) = order.permute_axes(major, minor);
                Some(self.rows[i][k] * scale.get(i).unwrap_or(&1.0))
            });
        }
        Ok(())
    }

    fn check_products<D: DesignMatrix>(&self, x: &D, count: usize, runtime: &Runtime) -> Result<()> {
        let (n, p) = (self.rows.len(), self.columns.len());
        let (coefs, vectors) = (make_test_vector(2, count * p), make_test_vector(3, count * n));
        let (coefs, vectors) = (MatrixRef::new(&coefs, count), MatrixRef::new(&vectors, count));
        let products = x.multiply(self.submatrix, coefs, runtime)?;
        assert_entries(&products, (count, n), |t, i| {
            Some(sum_products(coefs.row(t), &self.rows[i]))
        });
        let compute_product = |t: usize, k: usize| Some(sum_products(vectors.row(t), &self.columns[k]));
        assert_entries(
            &x.multiply_transposed(self.submatrix, vectors, runtime)?,
            (count, p),
            compute_product,
        );
        let products = x.multiply_transposed_with_squares(self.submatrix, vectors, runtime)?;
        assert_entries(&products, (count + 1, p), |t, k| match t {
            0 => Some(
                self.columns[k]
                    .iter()
                    .zip(vectors.row(0))
                    .map(|(x, v)| v * x * x)
                    .sum(),
            ),
            _ => compute_product(t - 1, k),
        });
        Ok(())
    }

    fn check_gram(&self, x: &dyn DesignMatrix, weights: Option<&[f64]>, runtime: &Runtime) -> Result<()> {
        for first_row in [0, self.columns.len() * 2 / 3] {
            let products = x.compute_gram(self.submatrix, first_row, weights, runtime)?;
            assert_gram(&products, first_row, &self.columns, self.submatrix.rows, weights);
        }
        Ok(())
    }

    /// The submatrix has all columns, and y continues X by two more.
    fn check_augmented_gram(
        &self,
        x: &dyn DesignMatrix,
        weights: Option<&[f64]>,
        runtime: &Runtime,
    ) -> Result<()> {
        let (p, rows) = (self.columns.len(), self.submatrix.rows);
        let y = TestArray::new((x.shape().row_count, 2), (16, 8), false, |i, t| {
            get_entry(i, p + t)
        });
        let shift: Vec<f64> = (0..p)
            .map(|j| self.submatrix.get_shift(j))
            .chain([0.0, 3.0])
            .collect();
        let targets = build_columns(Submatrix {
            rows,
            columns: IndexSet::Range(p, p + 2),
            shift: &shift,
        });
        let columns = [&self.columns[..], &targets, &[vec![1.0; rows.len()]]].concat();
        let products =
            x.compute_augmented_gram(&DenseMatrix::new(y.view())?, rows, &shift, weights, runtime)?;
        assert_gram(&products, 0, &columns, rows, weights);
        Ok(())
    }
}

fn check_columns(x: &dyn DesignMatrix, runtime: &Runtime) -> Result<()> {
    let (n, p) = (x.shape().row_count, x.shape().column_count);
    let vector = make_test_vector(4, n);
    let build_vector = |value: &dyn Fn(usize) -> f64| (0..n).map(value).collect::<Vec<_>>();
    x.prepare(Order::ColumnMajor, runtime)?;
    for j in 0..p {
        let mut out = vec![f64::NAN; n];
        x.copy_column(j, 2.0, &mut out);
        assert_eq!(out, build_vector(&|i| get_entry(i, j) - 2.0));
        if let Some(column) = x.borrow_column(j) {
            assert_eq!(
                column.dot(&vector),
                sum_products(&build_vector(&|i| get_entry(i, j)), &vector)
            );
            column.add_to(&mut out, -1.0, None);
            column.add_to(&mut out, 3.0, Some(&vector));
            assert_eq!(out, build_vector(&|i| 3.0 * get_entry(i, j) * vector[i] - 2.0));
        }
    }
    Ok(())
}

/// Each check gets a fresh matrix, since a sparse one takes other paths once it has been transposed.
fn check_design<D: DesignMatrix>((n, p): (usize, usize), make: impl Fn(&Runtime) -> Result<D> + Sync) {
    let some_rows: Vec<u32> = (0..n as u32)
        .flat_map(|i| vec![i; [1, 0, 2, 1][i as usize % 4]])
        .collect();
    let some_columns: Vec<u32> = (0..p as u32).rev().step_by(2).collect();
    let shift: Vec<f64> = (0..p).map(|j| if j % 7 == 0 { 5.0 } else { 0.0 }).collect();
    // Squares, so that scaling rows by their square roots is exact.
    let weights: Vec<f64> = make_test_vector(5, n).iter().map(|root| root * root).collect();
    let rows = [
        IndexSet::all(n),
        IndexSet::Range(n / 3, n),
        IndexSet::List(&some_rows),
    ];
    let columns = [
        IndexSet::all(p),
        IndexSet::Range(p / 2, p),
        IndexSet::List(&some_columns),
    ];
    let check = |runtime: &Runtime| {
        assert_eq!(
            (
                make(runtime)?.shape().row_count,
                make(runtime)?.shape().column_count
            ),
            (n, p)
        );
        let prepared = make(runtime)?;
        check_columns(&prepared, runtime)?;
        for ((rows, columns), shift) in cartesian_product(cartesian_product(rows, columns), [&shift[..], &[]])
        {
            let case = Case::new(Submatrix { rows, columns, shift });
            let weights = (!shift.is_empty() || columns.len() < p).then_some(&weights[..]);
            for count in [1, 3, 11] {
                case.check_products(&make(runtime)?, count, runtime)?;
            }
            case.check_products(&prepared, 2, runtime)?;
            case.check_copy(&make(runtime)?, runtime)?;
            case.check_gram(&make(runtime)?, weights, runtime)?;
            case.check_gram(&prepared, weights, runtime)?;
            if matches!(columns, IndexSet::Range(0, _)) {
                case.check_augmented_gram(&make(runtime)?, weights, runtime)?;
            }
        }
        Ok(())
    };
    if n * p < 2000 {
        for_each_instruction_set(|| run_job(1, check).unwrap());
    } else {
        run_job(2, check).unwrap();
    }
}

/// `strides` maps the shape to strides in bytes.
fn check_array<T: Element>(
    convert: fn(f64) -> T,
    strides: fn(isize, isize) -> (isize, isize),
    is_misaligned: bool,
) {
    for (n, p) in SHAPES {
        let array = TestArray::new((n, p), strides(n as isize, p as isize), is_misaligned, |i, j| {
            convert(get_entry(i, j))
        });
        check_design((n, p), |_| DenseMatrix::new(array.view()));
    }
}

#[test]
fn row_major_array_matches_definition() {
    check_array(|x| x, |_, p| (8 * p, 8), false);
}

#[test]
fn column_major_array_matches_definition() {
    check_array(|x| x, |n, _| (8, 8 * n), false);
}

#[test]
fn misaligned_and_negative_strides_match_definition() {
    check_array(|x| x, |_, p| (-9 * p - 2, 9), true);
}

#[test]
fn f32_array_matches_definition() {
    check_array(|x| x as f32, |_, p| (4 * p, 4), false);
}

#[test]
fn integer_array_matches_definition() {
    check_array(|x| x as i8, |n, _| (1, n), false);
}

#[test]
fn chunked_columns_of_mixed_types_match_definition() {
    for (n, p) in SHAPES {
        let chunk = |j: usize, rows: Range<usize>| {
            let (shape, value) = ((rows.len(), 1), |i, _| get_entry(rows.start + i, j));
            match j % 3 {
                0 => TestArray::new(shape, (8, 8), false, value),
                1 => TestArray::new(shape, (4, 4), false, |i, k| value(i, k) as f32),
                _ => TestArray::new(shape, (-2, 2), true, |i, k| value(i, k) as i16),
            }
        };
        let chunks = |j| {
            crate::kernels::split_range(0..n, 1 + n / (1 + j % 4))
                .map(|minor| chunk(j, minor))
                .collect()
        };
        let columns: Vec<Vec<TestArray>> = (0..p).map(chunks).collect();
        let empty = StridedArray::row_major::<f64>(&[], 1);
        let views = columns
            .iter()
            .map(|chunks| chunks.iter().flat_map(|c| [c.view(), empty]).collect());
        check_design((n, p), |_| DenseMatrix::from_columns(views.clone().collect()));
    }
}

/// Chunks of codes of several types, each with its level table. A column is cut off after `level_count` levels.
fn build_code_chunks(n: usize, indicators: &Range<usize>, level_count: usize) -> Vec<(TestArray, Vec<i32>)> {
    let build_chunk = |(index, rows): (usize, Range<usize>)| {
        let (shape, last_code) = ((rows.len(), 1), indicators.len());
        let level = |i: usize| get_level(rows.start + i, indicators);
        let signed_code = |i: usize| {
            if level(i) == last_code {
                -1
            } else {
                level(i) as i64
            }
        };
        let mut table: Vec<i32> = (0..=last_code)
            .map(|code| if code < level_count { code as i32 } else { -1 })
            .collect();
        let codes = match (index + indicators.start) % 4 {
            0 => TestArray::new(shape, (1, 1), false, |i, _| signed_code(i) as i8),
            1 => TestArray::new(shape, (-9, 8), true, |i, _| signed_code(i)),
            2 => TestArray::new(shape, (2, 2), false, |i, _| level(i) as u16),
            _ => {
                table.reverse();
                TestArray::new(shape, (4, 4), false, |i, _| (last_code - level(i)) as u32)
            }
        };
        (codes, table)
    };
    crate::kernels::split_range(0..n, 1 + n / (1 + indicators.start % 5))
        .enumerate()
        .map(build_chunk)
        .collect()
}

#[test]
fn categorical_columns_match_definition() {
    for (n, p) in SHAPES.into_iter().chain([(17_000, 7)]) {
        let build_column = |j: usize| match find_indicator_columns(j) {
            Some(indicators) => (j == indicators.start).then(|| {
                let level_count = indicators.end.min(p) - j;
                (Some(level_count), build_code_chunks(n, &indicators, level_count))
            }),
            None => Some((
                None,
                vec![(
                    TestArray::new((n, 1), (8, 8), false, |i, _| get_entry(i, j)),
                    Vec::new(),
                )],
            )),
        };
        let columns: Vec<_> = (0..p).filter_map(build_column).collect();
        check_design((n, p), |_| {
            let views = columns.iter().map(|(level_count, chunks)| {
                let (arrays, tables): (_, Vec<_>) = chunks
                    .iter()
                    .map(|(array, table)| (array.view(), &table[..]))
                    .unzip();
                match level_count {
                    Some(count) => {
                        CategoricalColumn::new(arrays, &tables, *count).map(FrameColumn::Categorical)
                    }
                    None => Ok(FrameColumn::Numeric(arrays)),
                }
            });
            MixedMatrix::new(views.collect::<Result<_>>()?)
        });
    }
}

#[test]
fn codes_outside_the_level_table_are_rejected() {
    fn is_rejected<T: Element>(codes: &[T], table: &[i32]) -> bool {
        let codes = StridedArray::row_major(codes, 1);
        matches!(
            CategoricalColumn::new(vec![codes], &[table], 2),
            Err(Error::Invalid(_))
        )
    }
    let table = [1, 0, -1];
    assert!(!is_rejected(&[0_i64, 2, -1], &table));
    assert!(is_rejected(&[0_i8, 3], &table) && is_rejected(&[-2_i16], &table) && is_rejected(&[1.0], &table));
    assert!(
        is_rejected(&[1_i64 << 32], &table)
            && is_rejected(&[u32::MAX], &table)
            && is_rejected(&[u64::MAX], &table)
    );
    assert!(is_rejected(&[-1], &[]) && is_rejected(&[0], &[2]) && is_rejected(&[0], &[-2]));
    let codes = StridedArray::row_major(&[0_i8, -1, 2, 0, 0], 1);
    assert_eq!(count_codes(&codes, 3), Ok(vec![3, 0, 2]));
}

/// If `is_unsorted`, indices are 64-bit and decreasing, and each entry is stored as two values that may cancel.
fn check_sparse(order: Order, is_unsorted: bool) {
    for (n, p) in SHAPES {
        let (count, len) = order.permute_axes(n, p);
        let (mut values, mut i64_indices, mut indptr) = (Vec::new(), Vec::new(), vec![0]);
        for major in 0..count {
            let mut entries: Vec<(usize, f64)> = (0..len)
                .map(|minor| order.permute_axes(major, minor))
                .map(|(i, j)| get_entry(i, j))
                .enumerate()
                .filter(|&(minor, value)| value != 0.0 || (is_unsorted && minor % 3 == 0))
                .collect();
            if is_unsorted {
                let first_terms = entries.iter().rev().map(|&(minor, value)| (minor, value - 1.0));
                entries = first_terms
                    .chain(entries.iter().map(|&(minor, _)| (minor, 1.0)))
                    .collect();
            }
            i64_indices.extend(entries.iter().map(|entry| entry.0 as i64));
            values.extend(entries.iter().map(|entry| entry.1));
            indptr.push(values.len() as i64);
        }
        let i32_indices: Vec<i32> = i64_indices.iter().map(|&index| index as i32).collect();
        check_design((n, p), |runtime| {
            let indices = if is_unsorted {
                IndexArray::I64(&i64_indices)
            } else {
                IndexArray::I32(&i32_indices)
            };
            let (values, indptr) = (StridedArray::row_major(&values, 1), IndexArray::I64(&indptr));
            SparseMatrix::new(
                &RawSparseArrays {
                    values,
                    indices,
                    indptr,
                    shape: (n, p),
                    is_csr: order == Order::RowMajor,
                },
                runtime,
            )
        });
    }
}

#[test]
fn csr_matches_definition() {
    check_sparse(Order::RowMajor, false);
}

#[test]
fn csc_matches_definition() {
    check_sparse(Order::ColumnMajor, false);
}

#[test]
fn unsorted_and_duplicate_indices_match_definition() {
    check_sparse(Order::RowMajor, true);
    check_sparse(Order::ColumnMajor, true);
}

#[test]
fn malformed_sparse_structure_is_rejected() {
    let build = |indices: &[i64], indptr: &[i64]| {
        let (values, indices, indptr) = (
            StridedArray::row_major(&[1.0; 3], 1),
            IndexArray::I64(indices),
            IndexArray::I64(indptr),
        );
        let x = RawSparseArrays {
            values,
            indices,
            indptr,
            shape: (2, 4),
            is_csr: true,
        };
        let built = run_job(1, |runtime| SparseMatrix::new(&x, runtime).map(drop));
        assert_eq!(
            built,
            run_job(1, |runtime| predict_sparse(
                &x,
                MatrixRef::new(&[1.0; 4], 1),
                &[0.0],
                &mut [0.0; 2],
                runtime
            ))
        );
        built
    };
    assert_eq!(build(&[0, 3, 1], &[0, 2, 3]), Ok(()));
    for indices in [&[0, 4, 1][..], &[0, -1, 1], &[0, 1 << 32, 1], &[0, 3]] {
        assert!(
            matches!(build(indices, &[0, 2, 3]), Err(Error::Invalid(_))),
            "{indices:?}"
        );
    }
    for indptr in [
        &[0, 2, 4][..],
        &[0, 3, 2],
        &[-1, 2, 3],
        &[0, 2 + (1 << 32), 3],
        &[0, 3],
        &[],
    ] {
        assert!(
            matches!(build(&[0, 3, 1], indptr), Err(Error::Invalid(_))),
            "{indptr:?}"
        );
    }
}

/// Short and long rows, with a few nearly full columns, reach each branch of the sparse product.
#[test]
fn sparse_gram_with_dense_and_sparse_columns_matches_definition() {
    let (n, p) = (700, 420);
    for sparsity in [40, 11] {
        let get_entry = |i: usize, j: usize| {
            let stored = j % 21 == 4 || ((i * i + 31 * j * j + i * j) % 1009).is_multiple_of(sparsity);
            if stored { get_test_value(9, i, j) } else { 0.0 }
        };
        let arrays = compress((n, p), get_entry);
        let (weights, mut shift) = (make_test_vector(5, n), vec![0.0; p]);
        shift[7] = 2.0;
        let shuffled: Vec<u32> = (0..400).map(|k| k * 11 % p as u32).collect();
        for (columns, first_row) in cartesian_product([IndexSet::all(p), IndexSet::List(&shuffled)], [0, 250])
        {
            let submatrix = Submatrix {
                rows: IndexSet::all(n),
                columns,
                shift: &shift,
            };
            let gram = run_job(2, |runtime| {
                SparseMatrix::new(&view_arrays(&arrays, (n, p), true), runtime)?.compute_gram(
                    submatrix,
                    first_row,
                    Some(&weights),
                    runtime,
                )
            });
            let dense: Vec<Vec<f64>> = columns
                .iter()
                .map(|j| (0..n).map(|i| get_entry(i, j) - shift[j]).collect())
                .collect();
            assert_gram(&gram.unwrap(), first_row, &dense, submatrix.rows, Some(&weights));
        }
    }
}
