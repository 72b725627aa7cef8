//! The progress of one path, and the selection of its next points and columns.
//!
//! Invariant: each group of columns that can move is in exactly one of the working set, `violators` and the screened columns.

use super::point::PathPoint;
use super::screening::{Candidate, ScreeningRule};
use crate::cost_model::path::{CONTINUATION_RATIO, MAX_CONTINUATION_STEP_COUNT, estimate_intermediate_count};

/// What the cost model allows for one batch.
#[derive(Clone, Copy)]
pub(crate) struct BatchLimits {
    pub point_count: usize,
    /// The maximum number of columns that may join the working set.
    pub new_column_count: usize,
    /// The continuation steps to take at once if even the first has too many candidates.
    pub unscreened_step_count: usize,
    /// Smaller gradients count as zero, or else without an L1 term rounding alone would make every column a candidate.
    pub negligible_gradient: f64,
}

pub(crate) struct PathState<'a, S> {
    pub alphas: &'a [f64],
    /// `None` once the working set holds all columns.
    pub screening: Option<ScreeningRule<'a>>,
    /// One for each alpha so far.
    pub accepted_points: Vec<PathPoint<S>>,
    /// The points at the next alphas, which have yet to pass the KKT check, or else one intermediate point.
    pub pending_points: Vec<PathPoint<S>>,
    /// The KKT checks that have read all columns.
    pub pass_count: usize,
    /// The KKT checks since a point was last accepted.
    pub retry_count: usize,
    /// The intermediate points since the last alpha.
    intermediate_count: usize,
    /// The columns that failed the last KKT check, and wait to be inserted.
    violators: Vec<u32>,
}

impl<'a, S: Default> PathState<'a, S> {
    pub fn new(alphas: &'a [f64], screening: Option<ScreeningRule<'a>>) -> Self {
        Self {
            alphas,
            screening,
            accepted_points: Vec::new(),
            pending_points: Vec::new(),
            pass_count: 0,
            retry_count: 0,
            intermediate_count: 0,
            violators: Vec::new(),
        }
    }

    /// The alphas that have no accepted point.
    pub fn remaining_alphas(&self) -> &'a [f64] {
        &self.alphas[self.accepted_points.len()..]
    }

    /// The KKT checks from that of the pending points on, if none fails.
    pub fn estimate_remaining_pass_count(&self) -> f64 {
        let alphas = self.remaining_alphas();
        match self.pending_points.last() {
            Some(point)
                if self
                    .screening
                    .as_ref()
                    .is_some_and(ScreeningRule::has_screened_columns) =>
            {
                let intermediate_count = if point.is_intermediate {
                    estimate_intermediate_count(alphas[0] / point.alpha)
                } else {
                    0.0
                };
                intermediate_count + (alphas.len() / self.pending_points.len()) as f64
            }
            _ => 0.0,
        }
    }

    /// Makes all remaining alphas pending, for a working set of all columns.
    pub(super) fn add_remaining_points(&mut self) {
        let alphas = &self.remaining_alphas()[self.pending_points.len()..];
        self.pending_points.extend(build_points(alphas));
    }

    /// Adds the next points to the pending ones. Returns the violators and the columns that the new points are predicted to
    /// need, of which there are as many as the `limits` allow, or a few more to complete their groups.
    pub(super) fn add_next_points(&mut self, limits: BatchLimits) -> Vec<u32> {
        let mut columns = std::mem::take(&mut self.violators);
        let limits = BatchLimits {
            new_column_count: limits.new_column_count.saturating_sub(columns.len()),
            ..limits
        };
        // Later alphas would keep columns in the working set of an unfinished point that no limit has counted.
        let point_count = match self.pending_points.first() {
            Some(point) if point.is_unfinished => 0,
            _ => limits.point_count.saturating_sub(self.pending_points.len()),
        };
        let alphas = &self.remaining_alphas()[self.pending_points.len()..];
        let alphas = &alphas[..point_count.min(alphas.len())];
        let Some(screening) = self
            .screening
            .as_ref()
            .filter(|screening| screening.latest_gradient().is_some())
        else {
            self.pending_points.extend(build_points(alphas).take(1));
            return columns;
        };
        let candidates = if let Some((last, candidates)) = find_last_within_limit(screening, alphas, limits) {
            self.pending_points.extend(build_points(&alphas[..=last]));
            candidates
        } else if self.pending_points.is_empty() {
            let (alpha, candidates) = self.select_continuation_alpha(screening, alphas[0], limits);
            self.pending_points.push(PathPoint::new(alpha, alpha > alphas[0]));
            candidates
        } else {
            return columns;
        };
        columns.extend(screening.select_top_columns(candidates, limits.new_column_count));
        columns
    }

    /// For an `alpha` with too many candidates: an intermediate alpha if the latest one is far enough above it, and otherwise
    /// `alpha` itself, with the candidates there.
    fn select_continuation_alpha(
        &self,
        screening: &ScreeningRule,
        alpha: f64,
        limits: BatchLimits,
    ) -> (f64, Vec<Candidate>) {
        /// A geometric sequence never reaches `alpha = 0`, so `alpha` is solved directly after this many intermediate points.
        const MAX_INTERMEDIATE_COUNT: usize = 40;
        let latest_alpha = screening.latest_gradient().map_or(alpha, |latest| latest.0);
        let step_alphas: Vec<f64> = (1..=MAX_CONTINUATION_STEP_COUNT)
            .map(|step| latest_alpha * CONTINUATION_RATIO.powi(step))
            .take_while(|step_alpha| {
                self.intermediate_count < MAX_INTERMEDIATE_COUNT && step_alpha * CONTINUATION_RATIO > alpha
            })
            .collect();
        if let Some((last, candidates)) = find_last_within_limit(screening, &step_alphas, limits) {
            return (step_alphas[last], candidates);
        }
        let unscreened_alphas = step_alphas.iter().take(limits.unscreened_step_count);
        let alpha = unscreened_alphas.copied().next_back().unwrap_or(alpha);
        (
            alpha,
            screening.find_candidates(alpha, limits.negligible_gradient, usize::MAX),
        )
    }

    /// Queues the largest of the still screened `candidates` for insertion, until there are `limit` violators.
    pub(super) fn queue_violators(&mut self, mut candidates: Vec<Candidate>, limit: usize) {
        let Some(screening) = &mut self.screening else {
            return;
        };
        candidates.retain(|candidate| screening.is_screened(candidate.column));
        for column in screening.select_top_columns(candidates, limit.saturating_sub(self.violators.len())) {
            screening.stop_screening(column);
            self.violators.push(column);
        }
    }

    /// Accepts the first `count` pending points, and returns how many of them are not intermediate.
    pub(super) fn accept_points(&mut self, count: usize) -> usize {
        let previous_count = self.accepted_points.len();
        for point in self.pending_points.drain(..count) {
            self.retry_count = 0;
            if point.is_intermediate {
                self.intermediate_count += 1;
            } else {
                self.intermediate_count = 0;
                self.accepted_points.push(point);
            }
        }
        self.accepted_points.len() - previous_count
    }
}

fn build_points<S: Default>(alphas: &[f64]) -> impl Iterator<Item = PathPoint<S>> {
    alphas.iter().map(|&alpha| PathPoint::new(alpha, false))
}

/// The index of the last of the descending `alphas` whose candidates are within the `limits`, by bisection, and its candidates.
fn find_last_within_limit(
    screening: &ScreeningRule,
    alphas: &[f64],
    limits: BatchLimits,
) -> Option<(usize, Vec<Candidate>)> {
    let (mut low, mut high, mut best) = (0, alphas.len(), None);
    while low < high {
        // The last alpha is usually within the limit, so it is tried first.
        let middle = if low == 0 && high == alphas.len() {
            high - 1
        } else {
            low.midpoint(high)
        };
        let candidates = screening.find_candidates(
            alphas[middle],
            limits.negligible_gradient,
            limits.new_column_count,
        );
        if candidates.len() <= limits.new_column_count {
            (low, best) = (middle + 1, Some((middle, candidates)));
        } else {
            high = middle;
        }
    }
    best
}
