//! The symmetric matrix-vector product (BLAS `dsymv`), which reads each entry of the lower triangle once.

use pulp::{Simd, WithSimd};

use super::MatrixRef;
use super::dispatch::get_arch;

/// Rows that are processed together. Diagonal blocks of this size must be stored in full.
pub(crate) const SYMV_BLOCK_SIZE: usize = 8;

/// Adds to `y` the contribution to `A x` of some `rows` of the lower triangle of `A`, and of their transposes.
///
/// `rows` end at the diagonal: they are the last rows of a triangle whose size is their length. Both of their
/// dimensions must be multiples of [`SYMV_BLOCK_SIZE`].
pub(crate) fn symv_lower(y: &mut [f64], rows: MatrixRef, x: &[f64]) {
    assert!(
        rows.row_count.is_multiple_of(SYMV_BLOCK_SIZE) && rows.column_count.is_multiple_of(SYMV_BLOCK_SIZE)
    );
    get_arch().dispatch(SymvKernel { y, rows, x });
}

struct SymvKernel<'a> {
    y: &'a mut [f64],
    rows: MatrixRef<'a>,
    x: &'a [f64],
}

impl WithSimd for SymvKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { y, rows, x } = self;
        let zero = simd.splat_f64s(0.0);
        for first_row in (0..rows.row_count).step_by(SYMV_BLOCK_SIZE) {
            let diagonal_start = rows.column_count - rows.row_count + first_row;
            let diagonal_end = diagonal_start + SYMV_BLOCK_SIZE;
            let x_registers = S::as_simd_f64s(&x[..diagonal_end]).0;
            let y_registers = S::as_mut_simd_f64s(&mut y[..diagonal_end]).0;
            let register_count = x_registers.len();
            let mut block_rows = [x_registers; SYMV_BLOCK_SIZE];
            let mut row_factors = [zero; SYMV_BLOCK_SIZE];
            for i in 0..SYMV_BLOCK_SIZE {
                block_rows[i] = &S::as_simd_f64s(rows.row(first_row + i)).0[..register_count];
                row_factors[i] = simd.splat_f64s(x[diagonal_start + i]);
            }
            let mut row_sums = [zero; SYMV_BLOCK_SIZE];
            for (j, y_register) in y_registers[..register_count].iter_mut().enumerate() {
                // The diagonal block is its own transpose, so it is counted once.
                let x_register = if j * S::F64_LANES < diagonal_start {
                    x_registers[j]
                } else {
                    zero
                };
                let mut column_sum = *y_register;
                for i in 0..SYMV_BLOCK_SIZE {
                    row_sums[i] = simd.mul_add_e_f64s(block_rows[i][j], x_register, row_sums[i]);
                    column_sum = simd.mul_add_e_f64s(block_rows[i][j], row_factors[i], column_sum);
                }
                *y_register = column_sum;
            }
            for i in 0..SYMV_BLOCK_SIZE {
                y[diagonal_start + i] += simd.reduce_sum_f64s(row_sums[i]);
            }
        }
    }
}
