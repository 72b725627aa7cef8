//! Each kernel against plain loops, at every edge size and on every instruction set of this machine.
//!
//! The values are small integers, so sums are exact in any order and results are compared for equality.
//! Each buffer ends with its last element, so that a memory checker sees any access beyond it.

use super::dispatch::{ARCH_OVERRIDE, detect_instruction_sets};
use super::*;

/// Lengths on both sides of a register, a tile and a prefetch batch.
const EDGE_LENGTHS: [usize; 12] = [0, 1, 2, 3, 7, 8, 9, 16, 17, 67, 128, 137];

pub(crate) fn for_each_instruction_set(test: impl Fn()) {
    for (name, arch) in detect_instruction_sets() {
        println!("on {name}");
        ARCH_OVERRIDE.set(Some(arch));
        test();
    }
    ARCH_OVERRIDE.set(None);
}

/// A pseudorandom integer from -8 to 7.
pub(crate) fn get_test_value(seed: usize, i: usize, j: usize) -> f64 {
    let key = ((seed << 48) + (i << 24) + j + 1) as u64;
    let mixed = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 60) as f64 - 8.0
}

pub(crate) fn make_test_vector(seed: usize, len: usize) -> Vec<f64> {
    (0..len).map(|j| get_test_value(seed, 0, j)).collect()
}

/// Every pair of an `a` and a `b`.
pub(crate) fn cartesian_product<A: Copy, B: Copy>(
    a: impl IntoIterator<Item = A>,
    b: impl IntoIterator<Item = B>,
) -> Vec<(A, B)> {
    let b: Vec<B> = b.into_iter().collect();
    a.into_iter()
        .flat_map(|a| b.iter().map(move |&b| (a, b)))
        .collect()
}

/// A matrix with a sentinel between its rows, which no kernel may read or change.
#[derive(Clone)]
struct PaddedMatrix {
    data: Box<[f64]>,
    row_count: usize,
    column_count: usize,
}

impl PaddedMatrix {
    const SENTINEL: f64 = 1e9;

    fn new(seed: usize, count: usize, len: usize) -> Self {
        let entry = |i, j| {
            if j < len {
                get_test_value(seed, i, j)
            } else {
                Self::SENTINEL
            }
        };
        let size = (count * (len + 1)).saturating_sub(1);
        Self {
            data: (0..size)
                .map(|index| entry(index / (len + 1), index % (len + 1)))
                .collect(),
            row_count: count,
            column_count: len,
        }
    }

    fn view(&self) -> MatrixRef<'_> {
        MatrixRef {
            data: &self.data,
            row_count: self.row_count,
            column_count: self.column_count,
            stride: self.column_count + 1,
        }
    }

    fn view_mut(&mut self) -> MatrixMut<'_> {
        MatrixMut {
            data: &mut self.data,
            row_count: self.row_count,
            column_count: self.column_count,
            stride: self.column_count + 1,
        }
    }

    fn get(&self, i: usize, j: usize) -> f64 {
        self.data[i * (self.column_count + 1) + j]
    }

    #[track_caller]
    fn assert_entries(&self, part: OutputPart, expected: impl Fn(usize, usize) -> f64) {
        for (index, &value) in self.data.iter().enumerate() {
            let (i, j) = (index / (self.column_count + 1), index % (self.column_count + 1));
            if j == self.column_count {
                assert_eq!(
                    value,
                    Self::SENTINEL,
                    "after row {i} of {} x {}",
                    self.row_count,
                    self.column_count
                );
            } else if part == OutputPart::Full || j <= i {
                assert_eq!(
                    value,
                    expected(i, j),
                    "at ({i}, {j}) of {} x {}",
                    self.row_count,
                    self.column_count
                );
            }
        }
    }
}

#[test]
fn vector_kernels_match_definition() {
    for_each_instruction_set(|| {
        for len in 0..70 {
            let (x, y, z) = (
                make_test_vector(1, len),
                make_test_vector(2, len),
                make_test_vector(3, len + 5),
            );
            let build_vector = |value: &dyn Fn(usize) -> f64| (0..len).map(value).collect::<Vec<_>>();
            let naive_dot = |other: &[f64]| x.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
            assert_eq!(dot(&x, &y), naive_dot(&y));
            assert_eq!(
                dot_many(&x, [&x, &y, &z]),
                [naive_dot(&x), naive_dot(&y), naive_dot(&z)]
            );

            let mut out = x.clone();
            axpy(&mut out, 3.0, &y);
            assert_eq!(out, build_vector(&|i| x[i] + 3.0 * y[i]));
            axpy_many(&mut out, [2.0, -3.0, 5.0], [&x, &y, &z]);
            assert_eq!(out, build_vector(&|i| 3.0 * x[i] + 5.0 * z[i]));

            let mut carry = y.clone();
            apply_givens_rotation(&mut out, &x, &mut carry, 3.0, 4.0);
            assert_eq!(out, build_vector(&|i| 3.0 * x[i] + 4.0 * y[i]));
            assert_eq!(carry, build_vector(&|i| 3.0 * y[i] - 4.0 * x[i]));
        }
    });
}

#[test]
fn matrix_vector_kernels_match_definition() {
    for_each_instruction_set(|| {
        for (count, len) in cartesian_product(1..10, EDGE_LENGTHS) {
            let (mut matrix, x, factors) = (
                PaddedMatrix::new(1, count, len),
                make_test_vector(2, len),
                make_test_vector(3, count),
            );
            let (mut products, norms) = (vec![0.0; count], compute_column_norms(matrix.view()));
            dot_each(&mut products, matrix.view(), &x);
            assert!(
                (0..count).all(|i| products[i] == (0..len).map(|j| matrix.get(i, j) * x[j]).sum::<f64>())
            );
            assert!(
                (0..len)
                    .all(|j| norms[j] == (0..count).map(|i| matrix.get(i, j).powi(2)).sum::<f64>().sqrt())
            );
            axpy_each(matrix.view_mut(), -2.0, &factors, &x);
            matrix.assert_entries(OutputPart::Full, |i, j| {
                get_test_value(1, i, j) - 2.0 * factors[i] * x[j]
            });
        }
    });
}

#[test]
fn sum_segments_matches_definition() {
    let indptr: Vec<usize> = (0..20).map(|len| 5 + len * len / 2).chain([185, 187]).collect();
    let terms = [make_test_vector(1, 182), vec![f64::NAN; SEGMENT_PADDING]].concat();
    for_each_instruction_set(|| {
        let mut sums = vec![f64::NAN; indptr.len() - 1];
        sum_segments(&mut sums, &terms, &indptr);
        assert!(
            indptr
                .windows(2)
                .zip(sums)
                .all(|(segment, sum)| sum == terms[segment[0] - 5..segment[1] - 5].iter().sum::<f64>())
        );
    });
}

#[test]
fn column_norms_avoid_overflow_and_underflow() {
    let scales = [0.0, 2.0_f64.powi(-900), 1.0, 2.0_f64.powi(900)];
    let values = [scales.map(|scale| 3.0 * scale), scales.map(|scale| -4.0 * scale)];
    assert_eq!(
        compute_column_norms(MatrixRef::new(values.as_flattened(), 2)),
        scales.map(|scale| 5.0 * scale)
    );
}

#[test]
fn find_true_indices_matches_filter() {
    for len in EDGE_LENGTHS {
        let is_selected = |j: usize| get_test_value(1, 0, j) > 0.0;
        assert_eq!(
            find_true_indices((0..len).map(is_selected)),
            (0..len).filter(|&j| is_selected(j)).collect::<Vec<_>>()
        );
    }
}

/// Checks `product(c, depth, part, prefetch_queue)`, which adds the sum over `r < depth` of `term(r, i, j)` to `c`.
fn check_product(
    product: impl Fn(MatrixMut, usize, OutputPart, &PrefetchQueue),
    term: impl Fn(usize, usize, usize) -> f64,
) {
    let tile_cases = cartesian_product(
        cartesian_product((0..=9).chain([17, 33]), (0..=26).chain([49])),
        [9],
    );
    let depth_cases = cartesian_product([(1, 1), (5, 7), (27, 27)], (0..=17).chain(EDGE_LENGTHS));
    for ((count, len), depth) in tile_cases.into_iter().chain(depth_cases) {
        let before = PaddedMatrix::new(0, count, len);
        let mut prefetch_queue = PrefetchQueue::default();
        StridedArray::from_columns(before.view()).queue_prefetch(
            IndexSet::all(len),
            IndexSet::all(count),
            &mut prefetch_queue,
        );
        for_each_instruction_set(|| {
            for part in [OutputPart::Full, OutputPart::Lower] {
                let mut c = before.clone();
                product(c.view_mut(), depth, part, &prefetch_queue);
                c.assert_entries(part, |i, j| {
                    before.get(i, j) + (0..depth).map(|r| term(r, i, j)).sum::<f64>()
                });
            }
        });
    }
}

#[test]
fn gemm_nn_and_gemm_tn_match_definition() {
    for transposed in [false, true] {
        let order = if transposed {
            Order::ColumnMajor
        } else {
            Order::RowMajor
        };
        check_product(
            |c, depth, part, prefetch_queue| {
                let (count, len) = order.permute_axes(depth, c.row_count);
                let (a, b) = (
                    PaddedMatrix::new(1, count, len),
                    PaddedMatrix::new(2, depth, c.column_count),
                );
                gemm(c, a.view(), !transposed, b.view(), part, prefetch_queue);
            },
            |r, i, j| {
                (if transposed {
                    get_test_value(1, i, r)
                } else {
                    get_test_value(1, r, i)
                }) * get_test_value(2, r, j)
            },
        );
    }
}

#[test]
fn gemm_nt_matches_definition() {
    check_product(
        |c, depth, part, prefetch_queue| {
            let (a, b) = (
                PaddedMatrix::new(1, c.row_count, depth),
                PaddedMatrix::new(2, c.column_count, depth),
            );
            gemm_nt(c, a.view(), b.view(), part, prefetch_queue);
        },
        |r, i, j| get_test_value(1, i, r) * get_test_value(2, j, r),
    );
}

#[test]
fn gemm_converts_f32_operand() {
    let make_f32_values = |count: usize, len: usize| -> Vec<f32> {
        cartesian_product(0..count, 0..len)
            .into_iter()
            .map(|(i, j)| get_test_value(2, i, j) as f32)
            .collect()
    };
    check_product(
        |c, depth, part, prefetch_queue| {
            let (a, b) = (
                PaddedMatrix::new(1, depth, c.row_count),
                make_f32_values(depth, c.column_count),
            );
            let b = MatrixRef {
                data: &b,
                row_count: depth,
                column_count: c.column_count,
                stride: c.column_count,
            };
            gemm_tn(c, a.view(), b, part, prefetch_queue);
        },
        |r, i, j| get_test_value(1, r, i) * get_test_value(2, r, j),
    );
    check_product(
        |c, depth, part, prefetch_queue| {
            let (a, b) = (
                PaddedMatrix::new(1, c.row_count, depth),
                make_f32_values(c.column_count, depth),
            );
            let b = MatrixRef {
                data: &b,
                row_count: c.column_count,
                column_count: depth,
                stride: depth,
            };
            gemm_nt(c, a.view(), b, part, prefetch_queue);
        },
        |r, i, j| get_test_value(1, i, r) * get_test_value(2, j, r),
    );
}

/// An array with any strides, starting one byte into its allocation if `is_misaligned`.
pub(crate) struct TestArray {
    bytes: Box<[u8]>,
    start: usize,
    element_type: ElementType,
    shape: (usize, usize),
    strides: (isize, isize),
}

impl TestArray {
    /// `strides` are in bytes, and `shape` must not be empty.
    pub fn new<T: Element>(
        shape: (usize, usize),
        strides: (isize, isize),
        is_misaligned: bool,
        value: impl Fn(usize, usize) -> T,
    ) -> Self {
        let extents = [
            (shape.0 as isize - 1) * strides.0,
            (shape.1 as isize - 1) * strides.1,
        ];
        let start = isize::from(is_misaligned) - extents[0].min(0) - extents[1].min(0);
        let mut bytes = vec![0; (start + extents[0].max(0) + extents[1].max(0)) as usize + size_of::<T>()];
        for (i, j) in cartesian_product(0..shape.0, 0..shape.1) {
            let index = (start + i as isize * strides.0 + j as isize * strides.1) as usize;
            bytes[index..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value(i, j)));
        }
        Self {
            bytes: bytes.into(),
            start: start as usize,
            element_type: T::TYPE,
            shape,
            strides,
        }
    }

    pub fn view(&self) -> StridedArray<'_> {
        // SAFETY: `new` wrote each element at its offset, with bounds checks, and the view borrows the bytes.
        unsafe {
            StridedArray::from_raw(
                self.bytes.as_ptr().add(self.start),
                self.element_type,
                self.shape,
                self.strides,
            )
        }
    }
}

fn check_packing<T: Element>(convert: impl Fn(f64) -> T) {
    let size = size_of::<T>() as isize;
    for (n, p) in [(1, 1), (2, 7), (7, 8), (8, 9), (9, 33), (33, 17), (16, 2)] {
        let (row, column) = (p as isize * size, n as isize * size);
        let strides = [
            (row, size),
            (size, column),
            (-row, -size),
            (size + 1, -column - n as isize),
        ];
        let lists = [n, p].map(|len| (0..len as u32).filter(|i| i % 5 != 1).chain([len as u32 - 1]));
        let lists = lists.map(Iterator::collect::<Vec<_>>);
        let selections = |len, list| [IndexSet::all(len), IndexSet::Range(1, len), IndexSet::List(list)];
        for (strides, is_misaligned) in cartesian_product(strides, [false, true]) {
            let array = TestArray::new((n, p), strides, is_misaligned, |i, j| {
                convert(get_test_value(1, i, j))
            });
            for (rows, columns) in cartesian_product(selections(n, &lists[0]), selections(p, &lists[1])) {
                let value = |i, j| convert(get_test_value(1, rows.get(i), columns.get(j))).to_f64();
                check_submatrix::<T>(array.view(), rows, columns, &value);
            }
        }
    }
}

fn check_submatrix<T: Element>(
    array: StridedArray,
    rows: IndexSet,
    columns: IndexSet,
    value: &dyn Fn(usize, usize) -> f64,
) {
    let (shift, scale) = (
        make_test_vector(2, columns.len()),
        make_test_vector(3, rows.len()),
    );
    for (order, scale) in cartesian_product([Order::RowMajor, Order::ColumnMajor], [&scale[..], &[]]) {
        let (count, len) = order.permute_axes(rows.len(), columns.len());
        let mut out = PaddedMatrix::new(0, count, len);
        array.queue_prefetch(rows, columns, &mut PrefetchQueue::default());
        array.pack(rows, columns, &shift, scale, order, out.view_mut());
        out.assert_entries(OutputPart::Full, |major, minor| {
            let (i, j) = order.permute_axes(major, minor);
            (value(i, j) - shift[j]) * scale.get(i).unwrap_or(&1.0)
        });
        if let Some(matrix) = array.borrow::<T>(rows, columns, order) {
            for (i, j) in cartesian_product(0..rows.len(), 0..columns.len()) {
                let (major, minor) = order.permute_axes(i, j);
                assert_eq!(matrix.row(major)[minor].to_f64(), value(i, j));
            }
        }
    }
}

#[test]
fn pack_matches_definition() {
    for_each_instruction_set(|| {
        check_packing(|x| x);
        check_packing(|x| x as f32);
        check_packing(|x| x as i8);
        check_packing(|x| x as i16);
        check_packing(|x| x as i32);
        check_packing(|x| x as i64);
        // Negative numbers wrap to the top of the range, where a signed read would go wrong.
        check_packing(|x| x as i8 as u8);
        check_packing(|x| x as i16 as u16);
        check_packing(|x| x as i32 as u32);
        check_packing(|x| x as i64 as u64);
    });
}

#[test]
#[should_panic(expected = "within")]
fn pack_panics_on_out_of_bounds_row() {
    let mut out = PaddedMatrix::new(0, 1, 2);
    let array = StridedArray::row_major(&[1.0; 6], 2);
    array.pack(
        IndexSet::List(&[3]),
        IndexSet::all(2),
        &[0.0; 2],
        &[],
        Order::RowMajor,
        out.view_mut(),
    );
}

#[test]
fn grow_and_symmetrize_preserve_lower_triangle() {
    for size in EDGE_LENGTHS {
        let mut matrix = Matrix::from_view(PaddedMatrix::new(1, size, size).view()).unwrap();
        crate::Limits::default()
            .run(0.0, &|_| true, |runtime| {
                matrix.grow(size + 1, size + 9, (size, size), runtime)
            })
            .unwrap();
        matrix.truncate(size, size);
        matrix.symmetrize_from_lower();
        for (i, j) in cartesian_product(0..size, 0..size) {
            assert_eq!(matrix[i][j], get_test_value(1, i.max(j), i.min(j)));
        }
    }
}

#[test]
fn oversized_matrix_returns_memory_error() {
    assert!(matches!(
        Matrix::zeros(1 << 40, 1 << 40),
        Err(crate::Error::Memory { .. })
    ));
}

#[test]
fn sparse_vector_matches_dense_equivalent() {
    for len in EDGE_LENGTHS {
        let (indices, values): (Vec<u32>, _) = (
            (0..len as u32).map(|k| 3 * k + k % 2).collect(),
            make_test_vector(1, len),
        );
        let size = indices.last().map_or(0, |&last| last as usize + 1);
        let (mut dense, mut vector) = (vec![0.0; size], make_test_vector(2, size));
        indices
            .iter()
            .zip(&values)
            .for_each(|(&index, &value)| dense[index as usize] = value);
        // SAFETY: the indices ascend, so all are below `size`.
        let sparse = unsafe { SparseVector::new((&indices, &values), size) };
        assert_eq!(
            sparse.dot(&vector),
            dense.iter().zip(&vector).map(|(a, b)| a * b).sum::<f64>()
        );
        let expected: Vec<f64> = dense.iter().zip(&vector).map(|(a, b)| b - 3.0 * a).collect();
        sparse.add_to(&mut vector, -3.0);
        assert_eq!(vector, expected);
    }
}

#[test]
#[should_panic(expected = "vector.len() >= self.len")]
fn sparse_dot_panics_on_shorter_dense_vector() {
    // SAFETY: 4 is below 5.
    unsafe { SparseVector::new((&[4], &[1.0]), 5) }.dot(&[0.0; 4]);
}
