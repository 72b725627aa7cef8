//! Selections of rows or columns.
//!
//! An *index* identifies a row or column of a matrix. A *position* is an offset into a selection.

use std::ops::Range;

/// A borrowed selection of rows or columns. Lists of rows are always sorted; any list may repeat an index.
#[derive(Debug, Clone, Copy)]
pub(crate) enum IndexSet<'a> {
    /// The half-open range `start..end`.
    Range(usize, usize),
    List(&'a [u32]),
}

impl<'a> IndexSet<'a> {
    /// The strictly increasing `indices`, as a range if they are consecutive.
    pub fn from_sorted(indices: &'a [u32]) -> Self {
        match (indices.first(), indices.last()) {
            (Some(&first), Some(&last)) if (last - first) as usize + 1 == indices.len() => {
                Self::Range(first as usize, last as usize + 1)
            }
            _ => Self::List(indices),
        }
    }

    /// The range `0..len`.
    pub fn all(len: usize) -> Self {
        Self::Range(0, len)
    }

    /// Whether this is the range `0..len`.
    pub fn is_all(self, len: usize) -> bool {
        matches!(self, Self::Range(0, end) if end == len)
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::Range(start, end) => end - start,
            Self::List(indices) => indices.len(),
        }
    }

    #[inline(always)]
    pub fn get(self, position: usize) -> usize {
        match self {
            Self::Range(start, _) => start + position,
            Self::List(indices) => indices[position] as usize,
        }
    }

    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..self.len()).map(move |position| self.get(position))
    }

    pub fn slice(self, positions: Range<usize>) -> Self {
        match self {
            Self::Range(start, _) => Self::Range(start + positions.start, start + positions.end),
            Self::List(indices) => Self::List(&indices[positions]),
        }
    }

    /// The smallest range that contains a sorted selection.
    pub fn bounds(self) -> Range<usize> {
        if self.len() == 0 {
            0..0
        } else {
            self.get(0)..self.get(self.len() - 1) + 1
        }
    }

    /// The positions in a sorted selection of the indices that lie in `bounds`.
    pub fn find_positions(self, bounds: Range<usize>) -> Range<usize> {
        let count_below = |bound: usize| match self {
            Self::Range(start, end) => bound.clamp(start, end) - start,
            Self::List(indices) => indices.partition_point(|&index| (index as usize) < bound),
        };
        count_below(bounds.start)..count_below(bounds.end)
    }

    /// Whether every index lies in `bounds`.
    pub fn is_within(self, bounds: Range<usize>) -> bool {
        match self {
            Self::Range(start, end) => bounds.start <= start && start <= end && end <= bounds.end,
            Self::List(indices) => indices
                .iter()
                .fold(true, |all, &index| all & bounds.contains(&(index as usize))),
        }
    }
}

impl From<Range<usize>> for IndexSet<'_> {
    #[inline(always)]
    fn from(range: Range<usize>) -> Self {
        Self::Range(range.start, range.end)
    }
}

/// The indices at which `flags` is true. It is branch-free, since the flags are usually unpredictable.
#[inline(always)]
pub(crate) fn find_true_indices(flags: impl ExactSizeIterator<Item = bool>) -> Vec<usize> {
    let mut indices = vec![0; flags.len()];
    let mut count = 0;
    for (index, flag) in flags.enumerate() {
        indices[count] = index;
        count += usize::from(flag);
    }
    indices.truncate(count);
    indices
}

/// Splits `range` into consecutive chunks of `chunk_size` (at least 1). The last may be shorter.
pub(crate) fn split_range(
    range: Range<usize>,
    chunk_size: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let (end, chunk_size) = (range.end, chunk_size.max(1));
    range
        .step_by(chunk_size)
        .map(move |start| start..(start + chunk_size).min(end))
}
