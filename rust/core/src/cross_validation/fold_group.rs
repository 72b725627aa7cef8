//! The moments of many splits from one pass over the rows.
//!
//! Consecutive splits form a group if their test sets are disjoint and each trains on all other rows, as in K-fold. One
//! pass gives the moments of each test set and of the *remainder*, the rows that none of them tests on. A training set is
//! a merge of those. Any other split forms a group of its own, whose remainder is its training rows.

use std::ops::Range;
use std::sync::Arc;

use super::Population;
use crate::kernels::allocate_zeroed;
use crate::statistics::{RowSet, Split};
use crate::{Moments, Result, Runtime};

pub(super) struct FoldGroup {
    pub split_indices: Range<usize>,
    pub has_remainder: bool,
}

/// Partitions `splits` of `row_count` rows into groups of at most `max_group_size`.
pub(super) fn group_splits(
    splits: &[Arc<Split>],
    row_count: usize,
    max_group_size: usize,
) -> Result<Vec<FoldGroup>> {
    let mut groups: Vec<FoldGroup> = Vec::new();
    let mut is_tested = allocate_zeroed::<bool>(if splits.is_empty() { 0 } else { row_count })?;
    let mut tested_count = 0;
    for (index, split) in splits.iter().enumerate() {
        let test = split.test.index_set();
        let extended_group = groups.pop_if(|FoldGroup { split_indices, .. }| {
            split_indices.len() < max_group_size
                && splits[split_indices.start].train.is_none()
                && split.train.is_none()
                && !test.iter().any(|row| is_tested[row])
        });
        if extended_group.is_none() {
            is_tested.fill(false);
            tested_count = 0;
        }
        test.iter().for_each(|row| is_tested[row] = true);
        tested_count += test.len();
        groups.push(FoldGroup {
            split_indices: extended_group.map_or(index, |group| group.split_indices.start)..index + 1,
            has_remainder: split.train.is_some() || tested_count < row_count,
        });
    }
    Ok(groups)
}

/// The moments of the test sets and the remainder of one [`FoldGroup`].
pub(super) struct FoldMoments {
    folds: Vec<Arc<Moments>>,
    remainder: Option<Arc<Moments>>,
    /// The merge of each block of `block_size` folds; empty if there is one block. With `K` folds, a training set then takes
    /// about `2 sqrt(K)` merges instead of `K`.
    blocks: Vec<Moments>,
    block_size: usize,
}

impl FoldMoments {
    pub fn new(
        population: &Population,
        splits: &[Arc<Split>],
        group: &FoldGroup,
        runtime: &Runtime,
    ) -> Result<Self> {
        /// Up to this many folds, merging all of them for each split is cheap enough.
        const MAX_UNBLOCKED_FOLD_COUNT: usize = 16;
        let splits = &splits[group.split_indices.clone()];
        let mut subsets: Vec<_> = splits.iter().map(|split| split.test.index_set()).collect();
        let untested_rows;
        if let Some(train) = &splits[0].train {
            subsets.push(train.index_set());
        } else if group.has_remainder {
            let mut is_tested = allocate_zeroed::<bool>(population.len())?;
            subsets
                .iter()
                .flat_map(|test| test.iter())
                .for_each(|row| is_tested[row] = true);
            untested_rows = RowSet::from_sorted(
                (0..is_tested.len() as u32)
                    .filter(|&row| !is_tested[row as usize])
                    .collect(),
            );
            subsets.push(untested_rows.index_set());
        }
        let mut folds = population.compute_moments(&subsets, runtime)?;
        let remainder = if group.has_remainder { folds.pop() } else { None };
        if folds.len() <= MAX_UNBLOCKED_FOLD_COUNT {
            return Ok(Self {
                block_size: folds.len(),
                folds,
                remainder,
                blocks: Vec::new(),
            });
        }
        let block_size = folds.len().isqrt();
        let blocks = runtime.map(folds.chunks(block_size), |block| {
            Moments::merge(block.iter().map(Arc::as_ref), runtime)
        })?;
        Ok(Self {
            folds,
            remainder,
            blocks,
            block_size,
        })
    }

    pub fn test_moments(&self, fold: usize) -> &Moments {
        &self.folds[fold]
    }

    pub fn merge_all(&self, runtime: &Runtime) -> Result<Moments> {
        Moments::merge(self.folds.iter().chain(&self.remainder).map(Arc::as_ref), runtime)
    }

    /// The training moments of `fold`.
    pub fn merge_all_except(&self, fold: usize, runtime: &Runtime) -> Result<Moments> {
        let block = fold / self.block_size;
        let other_blocks = (0..self.blocks.len())
            .filter(|&k| k != block)
            .map(|k| &self.blocks[k]);
        let folds_in_block = (block * self.block_size..self.folds.len()).take(self.block_size);
        let other_folds = folds_in_block.filter(|&k| k != fold).map(|k| &*self.folds[k]);
        Moments::merge(
            other_blocks.chain(other_folds).chain(self.remainder.as_deref()),
            runtime,
        )
    }
}
