//! The columns that the least-squares solver may move, with their Gram matrix or their packed copy.

use super::point::GaussianPoint;
use crate::cost_model::path::{
    CONTINUATION_RATIO, MAX_RETRIES_WITH_EVICTION, PathStatistics, RETRIES_BEFORE_EXPANSION, UpdateStrategy,
};
use crate::path::screening::ScreeningRule;
use crate::quadratic::{ColumnSet, Workspace};
use crate::statistics::TrainingSet;
use crate::{Method, Result, Runtime};

pub(super) struct WorkingSet<'a> {
    /// If the training set has a Gram matrix, these are all columns from the start.
    pub columns: ColumnSet<'a>,
    pub workspace: Workspace,
    packing_byte_limit: usize,
}

impl<'a> WorkingSet<'a> {
    pub fn new(set: &'a TrainingSet<'a>, packing_byte_limit: usize) -> Self {
        Self {
            columns: ColumnSet::new(set, UpdateStrategy::Covariance, packing_byte_limit),
            workspace: Workspace::default(),
            packing_byte_limit,
        }
    }

    /// Inserts `new_columns`, evicts columns that are no longer needed, and switches to `strategy`. The
    /// supports of `warm_start_points` and of the `pending_points`, which are to be solved next, are kept.
    /// Returns whether it then holds all columns and their Gram matrix.
    #[expect(
        clippy::stable_sort_primitive,
        reason = "the columns come in a few runs, which it only has to merge"
    )]
    pub fn update(
        &mut self,
        screening: &mut ScreeningRule,
        mut new_columns: Vec<u32>,
        strategy: UpdateStrategy,
        (warm_start_points, pending_points): (&[GaussianPoint], &[GaussianPoint]),
        statistics: &PathStatistics,
        runtime: &Runtime,
    ) -> Result<bool> {
        let has_gram = strategy == UpdateStrategy::Covariance;
        if !has_gram {
            runtime.methods().record(Method::ResidualUpdates);
        }
        if new_columns.is_empty() && strategy == self.columns.strategy() {
            return Ok(false);
        }
        let mut evictable = self.find_evictable_indices(
            screening,
            has_gram,
            (warm_start_points, pending_points),
            statistics,
            new_columns.len(),
        );
        let new_size = self.columns.len() - evictable.len() + new_columns.len();
        let is_complete = has_gram && statistics.has_gram && statistics.prefers_complete_gram(new_size);
        if is_complete {
            new_columns.extend(
                (0..statistics.shape.column_count as u32).filter(|&column| screening.is_screened(column)),
            );
            evictable.clear();
        }
        new_columns.sort();
        new_columns.dedup();
        let evicted = if strategy != self.columns.strategy() || (!has_gram && self.columns.packed().is_none())
        {
            // Rebuilding also sorts the columns, so that sweeps read X from front to back.
            let evicted = evictable
                .iter()
                .map(|&index| self.columns.columns()[index])
                .collect();
            let mut evictable = evictable.into_iter().peekable();
            let kept = self
                .columns
                .columns()
                .iter()
                .enumerate()
                .filter(|(index, _)| evictable.next_if_eq(index).is_none());
            new_columns.extend(kept.map(|(_, &column)| column));
            new_columns.sort();
            self.columns = ColumnSet::new(self.columns.set, strategy, self.packing_byte_limit);
            self.workspace.clear_indices();
            self.columns.insert(&new_columns, &[], runtime)?;
            evicted
        } else {
            // Only as many columns are evicted as are inserted.
            evictable.truncate(new_columns.len());
            screening
                .penalties()
                .retain_whole_groups(&mut evictable, self.columns.columns());
            self.columns.insert(&new_columns, &evictable, runtime)?
        };
        for column in evicted {
            screening.resume_screening(column);
        }
        for column in new_columns {
            screening.stop_screening(column);
        }
        Ok(is_complete)
    }

    /// The ascending indices whose columns no point uses, and that will not be needed soon or make the Gram matrix too large.
    fn find_evictable_indices(
        &self,
        screening: &ScreeningRule,
        has_gram: bool,
        (warm_start_points, pending_points): (&[GaussianPoint], &[GaussianPoint]),
        statistics: &PathStatistics,
        new_count: usize,
    ) -> Vec<usize> {
        let is_oversized =
            has_gram && statistics.is_gram_oversized() && statistics.retry_count < MAX_RETRIES_WITH_EVICTION;
        // After repeated KKT failures at one point no column is evicted, so that the working set cannot cycle.
        let is_retrying = statistics.retry_count >= RETRIES_BEFORE_EXPANSION
            && has_gram == statistics.has_gram
            && !is_oversized;
        // Sweeps over all columns need no further KKT check.
        let has_all_columns = !has_gram && self.columns.len() + new_count >= statistics.shape.column_count;
        let (Some(last_point), false) = (pending_points.last(), is_retrying || has_all_columns) else {
            return Vec::new();
        };
        let mut is_used = vec![false; self.columns.len()];
        let supports = warm_start_points
            .iter()
            .chain(pending_points)
            .flat_map(GaussianPoint::support);
        for index in supports
            .filter_map(|&column| self.columns.find_index(column))
            .chain(self.workspace.iterate_factored_indices())
        {
            is_used[index] = true;
        }
        let evicts_all =
            is_oversized || (last_point.is_intermediate && statistics.is_screening_ineffective());
        // An unfinished point is known only approximately, so more columns are kept around it.
        let margin = if last_point.is_unfinished {
            CONTINUATION_RATIO
        } else {
            1.0
        };
        let is_inactive = screening.build_inactivity_test(margin * last_point.alpha);
        let mut evictable = (0..self.columns.len())
            .filter(|&index| !is_used[index] && (evicts_all || is_inactive(self.columns.columns()[index])))
            .collect();
        screening
            .penalties()
            .retain_whole_groups(&mut evictable, self.columns.columns());
        evictable
    }
}
