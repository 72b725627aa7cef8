//! The columns of a submatrix, separated into numeric columns and groups of indicators.
//!
//! A group has one *bin* for each of its indicators, and a last bin for the rows in which all of them are zero. So each
//! row falls into exactly one bin of each group. With `E` the 0-1 matrix of rows by bins, the shifted indicators are
//! `E M`, where `M[b][l] = [b = l] - shift[l]`. Passes over the rows involve only `E`, and `M` is applied to their small
//! operand or result. That needs sums over all bins but one, which are added up and never obtained by subtraction, so a
//! nearly constant indicator keeps its relative accuracy.

use std::ops::Range;

use super::CategoricalColumn;
use crate::design::Submatrix;
use crate::kernels::{IndexSet, vectorize};

/// What a column of X is stored as.
#[derive(Debug, Clone, Copy)]
pub(super) enum ColumnSource {
    /// The index of a numeric column.
    Numeric(u32),
    /// A level of the categorical column at `index`.
    Indicator { index: u32, level: u32 },
}

/// The columns of a submatrix. A *position* is the index of a column in it.
pub(super) struct Selection<'a> {
    /// Ascending.
    pub numeric_positions: Vec<usize>,
    /// For each of `numeric_positions`, the index among the numeric columns.
    numeric_indices: Vec<u32>,
    /// Indexed by all numeric columns. Empty means zeros.
    pub numeric_shift: Vec<f64>,
    pub groups: Vec<IndicatorGroup<'a>>,
    /// The number of bins of all groups, which are numbered consecutively.
    pub bin_count: usize,
}

/// Distinct levels of one categorical column.
pub(super) struct IndicatorGroup<'a> {
    column: &'a CategoricalColumn<'a>,
    first_bin: usize,
    /// The position of the indicator of each bin but the last. Ascending.
    pub positions: Vec<usize>,
    /// The bins whose indicator has a non-zero shift, counted from `first_bin`, with that shift.
    shifts: Vec<(usize, f64)>,
    /// The bin of each decoded level, counted from `first_bin`. Empty if that is the level itself.
    bin_by_level: Vec<u32>,
}

impl<'a> Selection<'a> {
    pub fn new(
        submatrix: Submatrix,
        sources: &[ColumnSource],
        numeric_count: usize,
        categorical_columns: &'a [CategoricalColumn<'a>],
    ) -> Self {
        let (mut numeric_positions, mut numeric_indices, mut numeric_shift) =
            (Vec::new(), Vec::new(), Vec::new());
        let mut groups: Vec<IndicatorGroup> = Vec::new();
        let mut latest_groups: Vec<Option<usize>> = vec![None; categorical_columns.len()];
        for (position, column) in submatrix.columns.iter().enumerate() {
            let shift = submatrix.get_shift(position);
            match sources[column] {
                ColumnSource::Numeric(index) => {
                    numeric_positions.push(position);
                    numeric_indices.push(index);
                    if shift != 0.0 {
                        numeric_shift.resize(numeric_count, 0.0);
                        numeric_shift[index as usize] = shift;
                    }
                }
                ColumnSource::Indicator { index, level } => {
                    // A repeated level starts another group of the same column.
                    let latest = &mut latest_groups[index as usize];
                    let group = latest.filter(|&k| !groups[k].contains(level)).unwrap_or_else(|| {
                        groups.push(IndicatorGroup::new(&categorical_columns[index as usize]));
                        groups.len() - 1
                    });
                    *latest = Some(group);
                    groups[group].push(level, position, shift);
                }
            }
        }
        let mut bin_count = 0;
        for group in &mut groups {
            group.finish(bin_count);
            bin_count = group.bins().end;
        }
        Self {
            numeric_positions,
            numeric_indices,
            numeric_shift,
            groups,
            bin_count,
        }
    }

    /// The selected numeric columns, as a submatrix of all numeric columns.
    pub fn get_numeric_submatrix<'s>(&'s self, rows: IndexSet<'s>) -> Submatrix<'s> {
        let indices = &self.numeric_indices;
        Submatrix {
            rows,
            columns: if indices.is_sorted_by(|a, b| a < b) {
                IndexSet::from_sorted(indices)
            } else {
                IndexSet::List(indices)
            },
            shift: &self.numeric_shift,
        }
    }

    /// For each group, the bin of each of `rows`, which must not be empty. The lists are stored in `buffer`.
    pub fn find_bins<'b>(&self, rows: IndexSet, buffer: &'b mut Vec<u32>) -> Vec<&'b [u32]> {
        buffer.resize(self.groups.len() * rows.len(), 0);
        let lists = self.groups.iter().zip(buffer.chunks_mut(rows.len()));
        lists
            .map(|(group, bins)| {
                group.find_bins(rows, bins);
                &*bins
            })
            .collect()
    }
}

impl<'a> IndicatorGroup<'a> {
    /// In `bin_by_level` until [`Self::finish`].
    const UNSELECTED: u32 = u32::MAX;

    fn new(column: &'a CategoricalColumn<'a>) -> Self {
        Self {
            column,
            first_bin: 0,
            positions: Vec::new(),
            shifts: Vec::new(),
            bin_by_level: vec![Self::UNSELECTED; column.level_count() + 1],
        }
    }

    fn contains(&self, level: u32) -> bool {
        self.bin_by_level[level as usize] != Self::UNSELECTED
    }

    fn push(&mut self, level: u32, position: usize, shift: f64) {
        self.bin_by_level[level as usize] = self.positions.len() as u32;
        if shift != 0.0 {
            self.shifts.push((self.positions.len(), shift));
        }
        self.positions.push(position);
    }

    fn finish(&mut self, first_bin: usize) {
        self.first_bin = first_bin;
        let last_bin = self.positions.len() as u32;
        for bin in &mut self.bin_by_level {
            *bin = last_bin.min(*bin);
        }
        if self
            .bin_by_level
            .iter()
            .zip(0..)
            .all(|(&bin, level)| bin == level)
        {
            self.bin_by_level.clear();
        }
    }

    pub fn bins(&self) -> Range<usize> {
        self.first_bin..self.first_bin + self.positions.len() + 1
    }

    pub fn is_shifted(&self) -> bool {
        !self.shifts.is_empty()
    }

    fn find_bins(&self, rows: IndexSet, bins: &mut [u32]) {
        self.column.decode(rows, bins);
        let (first_bin, bin_by_level) = (self.first_bin as u32, &self.bin_by_level[..]);
        vectorize(
            #[inline(always)]
            move || {
                if bin_by_level.is_empty() {
                    for bin in bins {
                        *bin += first_bin;
                    }
                } else {
                    for bin in bins {
                        *bin = first_bin + bin_by_level[*bin as usize];
                    }
                }
            },
        );
    }

    /// Replaces `values` by `M values`: the coefficients of the indicators, followed by a zero, become the value of their
    /// combination in each bin.
    pub fn apply_shift(&self, values: &mut [f64]) {
        if !self.is_shifted() {
            return;
        }
        let mut terms = vec![0.0; values.len()];
        for &(bin, shift) in &self.shifts {
            terms[bin] = shift * values[bin];
            values[bin] *= 1.0 - shift;
        }
        for (value, other_terms) in values.iter_mut().zip(sum_others(&terms)) {
            *value -= other_terms;
        }
    }

    /// Replaces the leading `sums` by `M' sums`: sums over the bins become products with the shifted indicators. Each
    /// entry of `M` is raised to `exponent`.
    pub fn apply_shift_transposed(&self, sums: &mut [f64], exponent: i32) {
        if !self.is_shifted() {
            return;
        }
        let other_sums = sum_others(sums);
        for &(bin, shift) in &self.shifts {
            sums[bin] = (1.0 - shift).powi(exponent) * sums[bin] + (-shift).powi(exponent) * other_sums[bin];
        }
    }
}

/// For each of `values`, the sum of all the others.
fn sum_others(values: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; values.len()];
    let (mut prefix_sum, mut suffix_sum) = (0.0, 0.0);
    for (forward, backward) in (0..values.len()).zip((0..values.len()).rev()) {
        sums[forward] += prefix_sum;
        sums[backward] += suffix_sum;
        prefix_sum += values[forward];
        suffix_sum += values[backward];
    }
    sums
}
