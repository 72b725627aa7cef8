//! Gram products of unweighted indicator rows, as in one-hot data, by counting. The 16-bit counts take a quarter of the
//! memory of `f64` sums, and so stay in cache.

use std::ops::RangeInclusive;

use crate::Result;
use crate::kernels::{Matrix, SparseEntries, allocate_zeroed, vectorize};

/// With fewer columns the `f64` sums fit in cache anyway, and with more the counts do not.
const PROFITABLE_COLUMN_COUNTS: RangeInclusive<usize> = 512..=4096;

pub(super) struct CooccurrenceCounts {
    column_count: usize,
    /// The strict lower triangle, packed by rows.
    counts: Vec<u16>,
    has_pairs: bool,
}

/// The offset of `row` in a packed strict lower triangle.
#[inline(always)]
fn get_row_offset(row: usize) -> usize {
    row * row.saturating_sub(1) / 2
}

impl CooccurrenceCounts {
    /// Zero counts, or `None` if counting is not faster for `column_count` columns.
    pub fn new(column_count: usize) -> Result<Option<Self>> {
        if !PROFITABLE_COLUMN_COUNTS.contains(&column_count) {
            return Ok(None);
        }
        Ok(Some(Self {
            column_count,
            counts: allocate_zeroed(get_row_offset(column_count))?,
            has_pairs: false,
        }))
    }

    /// Counts the pairs of a row with increasing indices if its values and weight are all 1, and returns whether they are.
    /// A count that overflows is carried to `gram`.
    #[inline(always)]
    #[expect(
        clippy::needless_bitwise_bool,
        reason = "a branch would prevent vectorization"
    )]
    pub fn try_add_row(&mut self, gram: &mut Matrix, (indices, values): SparseEntries, weight: f64) -> bool {
        const CARRY: f64 = u16::MAX as f64 + 1.0;
        if weight != 1.0 || values.iter().fold(false, |any, &value| any | (value != 1.0)) {
            return false;
        }
        self.has_pairs |= indices.len() > 1;
        let mut increment = |row_counts: &mut [u16], row: usize, column: usize| {
            row_counts[column] = row_counts[column].wrapping_add(1);
            if row_counts[column] == 0 {
                gram[row][column] += CARRY;
            }
        };
        // Two rows at a time share the loads and bounds checks of the preceding indices.
        let mut a = indices.len() % 2;
        while a + 1 < indices.len() {
            let (first, second) = (indices[a] as usize, indices[a + 1] as usize);
            let (head, tail) = self.counts.split_at_mut(get_row_offset(second));
            increment(tail, second, first);
            let (first_counts, second_counts) =
                (&mut head[get_row_offset(first)..][..first], &mut tail[..first]);
            for &j in &indices[..a] {
                increment(first_counts, first, j as usize);
                increment(second_counts, second, j as usize);
            }
            a += 2;
        }
        true
    }

    /// Adds the counts to the strict lower triangle of `gram`.
    pub fn add_to(&self, gram: &mut Matrix) {
        if !self.has_pairs {
            return;
        }
        for row in 1..self.column_count {
            let counts = &self.counts[get_row_offset(row)..][..row];
            vectorize(
                #[inline(always)]
                || {
                    gram[row]
                        .iter_mut()
                        .zip(counts)
                        .for_each(|(sum, &count)| *sum += f64::from(count));
                },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_carry_on_overflow() -> Result<()> {
        let mut counts = CooccurrenceCounts::new(512)?.expect("512 columns are profitable");
        let mut gram = Matrix::zeros(512, 512)?;
        for _ in 0..140_000 {
            assert!(counts.try_add_row(&mut gram, (&[0, 7, 511], &[1.0; 3]), 1.0));
        }
        counts.add_to(&mut gram);
        assert_eq!([gram[7][0], gram[511][0], gram[511][7]], [140_000.0; 3]);
        assert_eq!(gram.rows_mut().flatten().map(|sum| *sum).sum::<f64>(), 420_000.0);
        Ok(())
    }
}
