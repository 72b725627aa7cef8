//! Quantization of dense columns to packed 16-bit integers, reading X in its storage order.
//!
//! Each panel is read twice: from memory for the largest magnitude in each column, which sets its step, and then from
//! cache.

use super::{DenseMatrix, Submatrix};
use crate::kernels::{
    Element, F64_PER_CACHE_LINE, MAX_INT16_MAGNITUDE, Matrix, MatrixMut, MatrixRef, Order, pack_int16_pair,
    prefetch_at_offset, split_range, transpose, vectorize,
};
use crate::linalg::Panel;
use crate::{Result, Runtime};

/// Columns of a row-major matrix that are quantized together: several cache lines of each row.
pub(super) const PANEL_COLUMN_COUNT: usize = 128;

/// Writes each column of `diag(row_scales) (B - means)` to a row of `out`, and returns their steps. The columns of `B` are
/// the major axis of `submatrix` in `order`.
pub(super) fn quantize_columns(
    x: &DenseMatrix,
    (submatrix, order): (Submatrix, Order),
    means: &[f64],
    row_scales: &[f64],
    mut out: MatrixMut,
    runtime: &Runtime,
) -> Result<Vec<f64>> {
    let [mut scratch, mut transposed_words] = <[Matrix; 2]>::default();
    let mut steps = Vec::new();
    let (has_contiguous_columns, packed_len) = (x.order() == order, out.column_count());
    let panel_width = if has_contiguous_columns {
        F64_PER_CACHE_LINE
    } else {
        PANEL_COLUMN_COUNT
    };
    for columns in split_range(0..means.len(), panel_width) {
        runtime.check_interrupt()?;
        let panel = x.load_panel(submatrix.slice_major_axis(order, columns.clone()), &mut scratch)?;
        let means = &means[columns.clone()];
        let out = out.reborrow().block(columns, 0..packed_len);
        steps.extend(match (panel, has_contiguous_columns) {
            (Panel::F64(panel), true) => quantize_column_major(panel, means, row_scales, out),
            (Panel::F32(panel), true) => quantize_column_major(panel, means, row_scales, out),
            (Panel::F64(panel), false) => {
                quantize_row_major(panel, means, row_scales, out, &mut transposed_words)?
            }
            (Panel::F32(panel), false) => {
                quantize_row_major(panel, means, row_scales, out, &mut transposed_words)?
            }
        });
    }
    Ok(steps)
}

/// The step of a column. Magnitudes are compared by their bits, since an integer maximum can be vectorized.
#[inline(always)]
fn compute_step(max_magnitude_bits: u64) -> f64 {
    (f64::from_bits(max_magnitude_bits) / MAX_INT16_MAGNITUDE).max(f64::MIN_POSITIVE)
}

fn quantize_column_major<T: Element>(
    columns: MatrixRef<T>,
    means: &[f64],
    row_scales: &[f64],
    mut out: MatrixMut,
) -> Vec<f64> {
    (0..means.len())
        .map(|k| quantize_column(columns.row(k), means[k], row_scales, out.row(k), columns.stride()))
        .collect()
}

/// Also prefetches the next column, which starts `stride` elements after this one.
fn quantize_column<T: Element>(
    column: &[T],
    mean: f64,
    row_scales: &[f64],
    out: &mut [f64],
    stride: usize,
) -> f64 {
    const WORDS_PER_PREFETCH: usize = 64;
    let words: &mut [u32] = bytemuck::cast_slice_mut(out);
    vectorize(
        #[inline(always)]
        || {
            let center = |(value, scale): (&T, &f64)| (value.to_f64() - mean) * scale;
            let magnitudes = column
                .iter()
                .zip(row_scales)
                .map(|entry| center(entry).abs().to_bits());
            let step = compute_step(magnitudes.fold(0, u64::max));
            let inverse_step = step.recip();
            let high_count = words.len().min(column.len());
            let low_count = column.len() - high_count;
            for high_rows in split_range(0..low_count, WORDS_PER_PREFETCH) {
                let low_rows = high_count + high_rows.start..high_count + high_rows.end;
                let (high_values, low_values) = (&column[high_rows.clone()], &column[low_rows.clone()]);
                let cache_lines = high_values
                    .chunks(F64_PER_CACHE_LINE)
                    .chain(low_values.chunks(F64_PER_CACHE_LINE));
                cache_lines.for_each(|cache_line| prefetch_at_offset(&cache_line[0], stride));
                let highs = high_values.iter().zip(&row_scales[high_rows.clone()]);
                let lows = low_values.iter().zip(&row_scales[low_rows]);
                for (word, (high, low)) in words[high_rows].iter_mut().zip(highs.zip(lows)) {
                    *word = pack_int16_pair(center(high) * inverse_step, center(low) * inverse_step);
                }
            }
            for i in low_count..high_count {
                words[i] = pack_int16_pair(center((&column[i], &row_scales[i])) * inverse_step, 0.0);
            }
            step
        },
    )
}

/// Packs words for all columns at once into `transposed_words`, and transposes them into `out`.
fn quantize_row_major<T: Element>(
    panel: MatrixRef<T>,
    means: &[f64],
    row_scales: &[f64],
    mut out: MatrixMut,
    transposed_words: &mut Matrix,
) -> Result<Vec<f64>> {
    /// Rows are too far apart for the hardware prefetcher, so they are prefetched this many rows in advance.
    const PREFETCH_ROW_COUNT: usize = 6;
    /// Rows of packed words that are transposed at once, while they are in L1 cache.
    const TRANSPOSE_ROW_COUNT: usize = 2 * F64_PER_CACHE_LINE;
    let (column_count, packed_len) = (means.len(), out.column_count());
    // Padding rows have a scale of zero.
    let load_row = |i: usize| {
        let row = panel.row(i.min(row_scales.len() - 1));
        let cache_lines = row
            .iter()
            .step_by(size_of::<[f64; F64_PER_CACHE_LINE]>() / size_of::<T>());
        cache_lines.for_each(|value| prefetch_at_offset(value, PREFETCH_ROW_COUNT * panel.stride()));
        (&row[..column_count], row_scales.get(i).copied().unwrap_or(0.0))
    };
    let mut max_magnitude_bits = vec![0; column_count];
    vectorize(
        #[inline(always)]
        || {
            for (row, scale) in (0..row_scales.len()).map(load_row) {
                for ((max, value), mean) in max_magnitude_bits.iter_mut().zip(row).zip(means) {
                    *max = ((value.to_f64() - mean) * scale).abs().to_bits().max(*max);
                }
            }
        },
    );
    let steps: Vec<f64> = max_magnitude_bits.into_iter().map(compute_step).collect();
    let inverse_steps: Vec<f64> = steps.iter().map(|step| step.recip()).collect();
    for positions in split_range(0..packed_len, TRANSPOSE_ROW_COUNT) {
        transposed_words.reshape(positions.len(), column_count)?;
        vectorize(
            #[inline(always)]
            || {
                for (words, k) in transposed_words.rows_mut().zip(positions.clone()) {
                    let (first_high, first_low) = (load_row(2 * k), load_row(2 * (packed_len + k)));
                    let (second_high, second_low) = (load_row(2 * k + 1), load_row(2 * (packed_len + k) + 1));
                    let (words, inverse_steps) = (&mut words[..column_count], &inverse_steps[..column_count]);
                    for j in 0..column_count {
                        let normalize = |(row, scale): (&[T], f64)| {
                            (row[j].to_f64() - means[j]) * scale * inverse_steps[j]
                        };
                        words[j] = bytemuck::cast([
                            pack_int16_pair(normalize(first_high), normalize(first_low)),
                            pack_int16_pair(normalize(second_high), normalize(second_low)),
                        ]);
                    }
                }
            },
        );
        transpose(
            out.reborrow().block(0..column_count, positions),
            transposed_words.view(),
        );
    }
    Ok(steps)
}
