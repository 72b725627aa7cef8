//! The training and test rows of cross-validation splits, stored as compactly as their pattern allows.

use std::sync::Arc;

use crate::Result;
use crate::error::ensure;
use crate::kernels::{IndexSet, allocate_zeroed};

/// An owned [`IndexSet`] of sorted rows, which may repeat.
#[derive(Debug)]
pub(crate) enum RowSet {
    Range(usize, usize),
    List(Vec<u32>),
}

impl RowSet {
    pub fn from_sorted(rows: Vec<u32>) -> Self {
        let first = rows.first().map_or(0, |&row| row as usize);
        let is_consecutive = rows
            .iter()
            .zip(first..)
            .all(|(&row, expected)| row as usize == expected);
        if is_consecutive {
            Self::Range(first, first + rows.len())
        } else {
            Self::List(rows)
        }
    }

    pub fn index_set(&self) -> IndexSet<'_> {
        match self {
            Self::Range(start, end) => IndexSet::Range(*start, *end),
            Self::List(rows) => IndexSet::List(rows),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Split {
    /// Its position among the splits.
    pub index: usize,
    pub test: RowSet,
    /// `None` if the training rows are the complement of `test`.
    pub train: Option<RowSet>,
}

impl Split {
    /// For each of `row_count` rows, its weight times the number of times that it occurs in the training rows.
    pub fn compute_training_weights(&self, row_count: usize, weights: Option<&[f64]>) -> Vec<f64> {
        let mut training_weights = vec![if self.train.is_some() { 0.0 } else { 1.0 }; row_count];
        match &self.train {
            Some(train) => train.index_set().iter().for_each(|i| training_weights[i] += 1.0),
            None => self
                .test
                .index_set()
                .iter()
                .for_each(|i| training_weights[i] = 0.0),
        }
        for (count, weight) in training_weights.iter_mut().zip(weights.unwrap_or_default()) {
            *count *= weight;
        }
        training_weights
    }
}

/// A list of cross-validation splits of the same rows.
#[derive(Debug, Clone)]
pub struct Splits {
    row_count: usize,
    splits: Vec<Arc<Split>>,
}

impl Splits {
    /// An empty list of splits of `row_count` rows.
    pub fn new(row_count: usize) -> Self {
        Self {
            row_count,
            splits: Vec::new(),
        }
    }

    /// Unshuffled K-fold splits. As in scikit-learn, the first `row_count % fold_count` folds have one extra row.
    pub fn contiguous(row_count: usize, fold_count: usize) -> Result<Self> {
        ensure!(
            (1..=row_count).contains(&fold_count),
            "cannot make {fold_count} folds from {row_count} rows"
        );
        let get_start = |fold: usize| fold * (row_count / fold_count) + fold.min(row_count % fold_count);
        Self::from_boundaries(&(0..=fold_count).map(get_start).collect::<Vec<_>>())
    }

    /// Split `k` tests on the rows `boundaries[k]..boundaries[k + 1]`, and trains on the others.
    pub fn from_boundaries(boundaries: &[usize]) -> Result<Self> {
        ensure!(
            boundaries.len() > 1 && boundaries[0] == 0 && boundaries.is_sorted(),
            "boundaries must be non-decreasing from 0; got {boundaries:?}"
        );
        let mut splits = Self::new(boundaries[boundaries.len() - 1]);
        for &[start, end] in boundaries.array_windows() {
            splits.push_sorted(RowSet::Range(start, end), None);
        }
        Ok(splits)
    }

    /// Split `k` tests on the rows labeled `k`, and trains on the others.
    pub fn from_labels(labels: &[u32], fold_count: usize) -> Result<Self> {
        let mut fold_sizes = allocate_zeroed::<usize>(fold_count)?;
        for &label in labels {
            ensure!(
                (label as usize) < fold_count,
                "fold labels must be < {fold_count}; got {label}"
            );
            fold_sizes[label as usize] += 1;
        }
        let mut folds: Vec<Vec<u32>> = fold_sizes.into_iter().map(Vec::with_capacity).collect();
        for (row, &label) in labels.iter().enumerate() {
            folds[label as usize].push(row as u32);
        }
        let mut splits = Self::new(labels.len());
        for rows in folds {
            splits.push_sorted(RowSet::from_sorted(rows), None);
        }
        Ok(splits)
    }

    /// Appends a split with any training and test rows. They may overlap, omit rows, or repeat them.
    pub fn push(&mut self, train: &[i64], test: &[i64]) -> Result<()> {
        let (row_count, index) = (self.row_count, self.len());
        let mut is_used = allocate_zeroed::<bool>(row_count)?;
        for &row in train.iter().chain(test) {
            ensure!(
                (row as usize) < row_count,
                "fold {index} refers to row {row}, but there are {row_count} rows"
            );
            is_used[row as usize] = true;
        }
        let sort_rows = |rows: &[i64]| {
            let mut rows: Vec<u32> = rows.iter().map(|&row| row as u32).collect();
            rows.sort_unstable();
            RowSet::from_sorted(rows)
        };
        let is_partition = train.len() + test.len() == row_count && !is_used.contains(&false);
        self.push_sorted(sort_rows(test), (!is_partition).then(|| sort_rows(train)));
        Ok(())
    }

    fn push_sorted(&mut self, test: RowSet, train: Option<RowSet>) {
        self.splits.push(Arc::new(Split {
            index: self.len(),
            test,
            train,
        }));
    }

    /// The number of splits.
    pub fn len(&self) -> usize {
        self.splits.len()
    }

    /// Whether there are no splits.
    pub fn is_empty(&self) -> bool {
        self.splits.is_empty()
    }

    pub(crate) fn into_vec(self) -> Vec<Arc<Split>> {
        self.splits
    }

    pub(crate) fn test_sets(&self) -> Vec<IndexSet<'_>> {
        self.splits.iter().map(|split| split.test.index_set()).collect()
    }

    pub(crate) fn check_row_count(&self, row_count: usize) -> Result<()> {
        ensure!(
            self.row_count == row_count,
            "the splits are defined on {} rows, but X has {row_count}",
            self.row_count
        );
        Ok(())
    }
}
