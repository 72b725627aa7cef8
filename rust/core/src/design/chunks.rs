//! The chunks in which a data frame stores one column.

use std::ops::Range;

use crate::Result;
use crate::error::ensure;
use crate::kernels::{IndexSet, StridedArray};

/// Numbers the rows of `chunks` consecutively, and returns their count.
pub(super) fn number_chunk_rows(chunks: &mut [StridedArray]) -> Result<usize> {
    let mut row_count = 0;
    for chunk in chunks {
        ensure!(
            chunk.shape().1 == 1,
            "the chunks of a column must be one-dimensional; got shape {:?}",
            chunk.shape()
        );
        *chunk = chunk.with_first_row(row_count);
        row_count += chunk.shape().0;
    }
    Ok(row_count)
}

/// The index of each chunk that holds any of the sorted `rows`, with the positions of those rows.
pub(super) fn find_overlapping_chunks(
    chunks: &[StridedArray],
    rows: IndexSet,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let Range { start, end } = rows.bounds();
    (chunks.partition_point(|chunk| chunk.row_range().end <= start)..chunks.len())
        .take_while(move |&k| chunks[k].row_range().start < end)
        .map(move |k| (k, rows.find_positions(chunks[k].row_range())))
        .filter(|(_, positions)| !positions.is_empty())
}
