//! Which columns outside the working set violate their KKT condition, or soon will.
//!
//! A column at zero is optimal while its gradient is within `alpha * l1`. Gradients are extrapolated along the path from
//! the last two KKT checks, with a margin that grows with the distance, as in the strong rule (Tibshirani et al., 2012).
//! That is only a prediction: every solution is checked against all columns. All values are for columns of unit norm.
//!
//! Each column [stands for its group](ColumnPenalties), so whole groups are candidates.

use crate::cost_model::path::{
    MAX_GRADIENT_EXTRAPOLATION_STEP, MAX_RETRY_COLUMN_COUNT, RETRY_RADIUS_FACTOR, SCREENING_MARGIN,
};
use crate::kernels::{norm, vectorize};
use crate::penalty::ColumnPenalties;
use crate::tolerances::RELATIVE_KKT_TOLERANCE;

/// A column, and the excess of its gradient over its threshold.
#[derive(Clone, Copy, Default)]
pub(crate) struct Candidate {
    pub excess: f64,
    pub column: u32,
}

pub(crate) struct ScreeningRule<'a> {
    penalties: ColumnPenalties<'a>,
    /// The factors that normalize a positive and a negative gradient; 0 where a bound forbids the move.
    positive_scales: Vec<f64>,
    negative_scales: Vec<f64>,
    /// The thresholds at `alpha = 1`; infinite for the columns that are not screened.
    thresholds: Vec<f64>,
    screened_count: usize,
    /// The alpha and the group norms of the negative gradient at the last two checks, the latest first.
    history: Vec<(f64, Vec<f64>)>,
    /// The fraction of a relative decrease of alpha by which the threshold is lowered.
    margin_slope: f64,
}

impl<'a> ScreeningRule<'a> {
    /// Screens all columns that can move.
    pub fn new(penalties: ColumnPenalties<'a>, feature_count: usize, margin_slope: f64) -> Self {
        let mut rule = Self {
            penalties,
            positive_scales: vec![0.0; feature_count],
            negative_scales: vec![0.0; feature_count],
            thresholds: vec![f64::INFINITY; feature_count],
            screened_count: 0,
            history: Vec::new(),
            margin_slope,
        };
        for (column, norm) in penalties.compute_column_norms().into_iter().enumerate() {
            let (term, scale) = (penalties.get_term(column), norm.recip());
            rule.positive_scales[column] = if term.upper > 0.0 { scale } else { 0.0 };
            rule.negative_scales[column] = if term.lower < 0.0 { -scale } else { 0.0 };
            rule.resume_screening(column as u32);
        }
        rule
    }

    pub fn penalties(&self) -> ColumnPenalties<'a> {
        self.penalties
    }

    pub fn column_count(&self) -> usize {
        self.thresholds.len()
    }

    /// The columns of the `count` candidates with the largest excess, and the rest of their groups.
    pub fn select_top_columns(&self, mut candidates: Vec<Candidate>, count: usize) -> Vec<u32> {
        if candidates.len() > count {
            candidates.select_nth_unstable_by(count, |a, b| {
                b.excess.total_cmp(&a.excess).then(a.column.cmp(&b.column))
            });
        }
        let columns = candidates
            .into_iter()
            .take(count)
            .map(|candidate| candidate.column);
        self.penalties.complete_groups(columns.collect())
    }

    /// Whether any column outside the working set could enter.
    pub fn has_screened_columns(&self) -> bool {
        self.screened_count > 0
    }

    pub fn is_screened(&self, column: u32) -> bool {
        self.thresholds[column as usize].is_finite()
    }

    /// Marks `column` as part of the working set.
    pub fn stop_screening(&mut self, column: u32) {
        self.set_threshold(column as usize, f64::INFINITY);
    }

    /// Marks `column` as outside the working set.
    #[inline]
    pub fn resume_screening(&mut self, column: u32) {
        self.set_threshold(column as usize, self.compute_threshold(column as usize));
    }

    #[inline]
    fn set_threshold(&mut self, column: usize, threshold: f64) {
        let previous = std::mem::replace(&mut self.thresholds[column], threshold);
        self.screened_count =
            self.screened_count + usize::from(threshold.is_finite()) - usize::from(previous.is_finite());
    }

    #[inline]
    fn compute_threshold(&self, column: usize) -> f64 {
        let scale = self.positive_scales[column].max(-self.negative_scales[column]);
        if scale > 0.0 {
            self.penalties.get_l1(column) * scale
        } else {
            f64::INFINITY
        }
    }

    /// Records the gradient of the solution at `alpha`, or of the null model if that is `None`.
    pub fn record_gradient(&mut self, alpha: Option<f64>, gradient_norms: Vec<f64>) {
        let alpha = alpha.unwrap_or_else(|| self.penalties.compute_entry_alpha(&gradient_norms, 0.0));
        self.history.retain(|entry| entry.0 > alpha);
        self.history.insert(0, (alpha, gradient_norms));
        self.history.truncate(2);
    }

    /// The last recorded alpha and gradient.
    pub fn latest_gradient(&self) -> Option<(f64, &[f64])> {
        self.history
            .first()
            .map(|(alpha, gradient_norms)| (*alpha, &gradient_norms[..]))
    }

    /// The screened columns whose gradient exceeds their threshold at `alpha` by more than `tolerance`.
    pub fn find_violators(&self, gradient_norms: &[f64], alpha: f64, tolerance: f64) -> Vec<Candidate> {
        self.find_excesses(
            &GradientExtrapolation::from_known(gradient_norms, alpha, tolerance),
            usize::MAX,
        )
    }

    /// The screened columns that are likely to become violators once a few `violators` have entered the support, given the
    /// gradient at which those were found. They have no excess.
    pub fn predict_next_violators(
        &self,
        violators: &[Candidate],
        gradient_norms: &[f64],
        alpha: f64,
    ) -> Vec<Candidate> {
        if violators.is_empty() || violators.len() >= MAX_RETRY_COLUMN_COUNT {
            return Vec::new();
        }
        let radius = RETRY_RADIUS_FACTOR * norm(violators.iter().map(|violator| violator.excess));
        let candidates = self.find_violators(gradient_norms, alpha, -radius);
        self.select_top_columns(candidates, MAX_RETRY_COLUMN_COUNT)
            .into_iter()
            .filter(|&column| violators.iter().all(|violator| violator.column != column))
            .map(|column| Candidate { excess: 0.0, column })
            .collect()
    }

    /// [`Self::find_violators`] among `columns`. `gradient_norms` has one entry for each of them.
    pub fn find_violators_among(
        &self,
        columns: &[u32],
        gradient_norms: &[f64],
        alpha: f64,
        tolerance: f64,
    ) -> Vec<Candidate> {
        let known = GradientExtrapolation::from_known(gradient_norms, alpha, tolerance);
        let build_candidate = |(&column, &g): (&u32, &f64)| {
            let j = column as usize;
            Candidate {
                excess: known.compute_excess([
                    g,
                    g,
                    self.positive_scales[j],
                    self.negative_scales[j],
                    self.thresholds[j],
                ]),
                column,
            }
        };
        columns
            .iter()
            .zip(gradient_norms)
            .map(build_candidate)
            .filter(|candidate| candidate.excess > 0.0)
            .collect()
    }

    /// The distance from its threshold that all but a `fraction` of the columns had at the last check, relative to its
    /// alpha. It is estimated from a sample.
    pub fn estimate_relative_slack(&self, fraction: f64) -> f64 {
        const SAMPLE_SIZE: usize = 512;
        let Some((alpha, gradient_norms)) = self.latest_gradient() else {
            return 0.0;
        };
        let known = GradientExtrapolation::from_known(gradient_norms, alpha, 0.0);
        let columns = (0..self.thresholds.len()).step_by(self.thresholds.len().div_ceil(SAMPLE_SIZE));
        let mut sample: Vec<f64> = columns
            .map(|j| -self.compute_excess(&known, j, self.thresholds[j]))
            .collect();
        let rank = (fraction * sample.len() as f64) as usize;
        *sample.select_nth_unstable_by(rank, f64::total_cmp).1 / alpha
    }

    /// The screened columns that are predicted to be near their threshold at `alpha`. The search may stop once it has
    /// found more than `limit`.
    pub fn find_candidates(&self, alpha: f64, tolerance: f64, limit: usize) -> Vec<Candidate> {
        self.extrapolate(alpha, tolerance)
            .map_or_else(Vec::new, |extrapolation| {
                self.find_excesses(&extrapolation, limit)
            })
    }

    /// A test of whether a column of the working set would not be a candidate at `alpha`.
    pub fn build_inactivity_test(&self, alpha: f64) -> impl Fn(u32) -> bool {
        let extrapolation = self.extrapolate(alpha, 0.0);
        move |column| {
            let j = column as usize;
            extrapolation.as_ref().is_some_and(|extrapolation| {
                self.compute_excess(extrapolation, j, self.compute_threshold(j)) < 0.0
            })
        }
    }

    fn extrapolate(&self, alpha: f64, tolerance: f64) -> Option<GradientExtrapolation<'_>> {
        let ((newer_alpha, newer), (older_alpha, older)) = (self.history.first()?, self.history.last()?);
        let decrease = if alpha < *newer_alpha {
            1.0 - alpha / newer_alpha
        } else {
            0.0
        };
        // With one record the gradient is taken to be constant, which is margin enough.
        let (step, margin) = if older_alpha > newer_alpha {
            (
                (newer_alpha * decrease / (older_alpha - newer_alpha)).min(MAX_GRADIENT_EXTRAPOLATION_STEP),
                self.margin_slope * decrease,
            )
        } else {
            (0.0, 0.0)
        };
        Some(GradientExtrapolation {
            newer,
            older,
            step,
            alpha: alpha * (1.0 - margin - SCREENING_MARGIN),
            tolerance,
        })
    }

    fn compute_excess(&self, extrapolation: &GradientExtrapolation, j: usize, threshold: f64) -> f64 {
        extrapolation.compute_excess([
            extrapolation.newer[j],
            extrapolation.older[j],
            self.positive_scales[j],
            self.negative_scales[j],
            threshold,
        ])
    }

    fn find_excesses(&self, extrapolation: &GradientExtrapolation, limit: usize) -> Vec<Candidate> {
        /// The columns that are tested together; most such chunks hold no candidate.
        const CHUNK_SIZE: usize = 16;
        let (mut candidates, column_count) = (Vec::new(), self.thresholds.len());
        let [newer, older, positive, negative, thresholds] = [
            extrapolation.newer,
            extrapolation.older,
            &self.positive_scales,
            &self.negative_scales,
            &self.thresholds,
        ]
        .map(|values| values[..column_count].as_chunks::<CHUNK_SIZE>().0);
        vectorize(
            #[inline(always)]
            || {
                for c in 0..thresholds.len() {
                    let (newer, older, positive, negative, thresholds) =
                        (&newer[c], &older[c], &positive[c], &negative[c], &thresholds[c]);
                    let (mut excesses, mut has_candidate) = ([0.0; CHUNK_SIZE], false);
                    for k in 0..CHUNK_SIZE {
                        excesses[k] = extrapolation.compute_excess([
                            newer[k],
                            older[k],
                            positive[k],
                            negative[k],
                            thresholds[k],
                        ]);
                        has_candidate |= excesses[k] > 0.0;
                    }
                    if !has_candidate {
                        continue;
                    }
                    // Which columns are candidates is unpredictable, so they are compacted without a branch.
                    let (mut found, mut count) = ([Candidate::default(); CHUNK_SIZE], 0);
                    for k in 0..CHUNK_SIZE {
                        found[count % CHUNK_SIZE] = Candidate {
                            excess: excesses[k],
                            column: (c * CHUNK_SIZE + k) as u32,
                        };
                        count += usize::from(excesses[k] > 0.0);
                    }
                    candidates.extend_from_slice(&found[..count]);
                    if candidates.len() > limit {
                        return;
                    }
                }
                let remainder = (column_count / CHUNK_SIZE * CHUNK_SIZE..column_count).map(|j| Candidate {
                    excess: self.compute_excess(extrapolation, j, self.thresholds[j]),
                    column: j as u32,
                });
                candidates.extend(remainder.filter(|candidate| candidate.excess > 0.0));
            },
        );
        candidates
    }
}

/// The gradient `newer + step (newer - older)`, to be compared with `alpha * threshold + tolerance`.
struct GradientExtrapolation<'a> {
    newer: &'a [f64],
    older: &'a [f64],
    step: f64,
    alpha: f64,
    tolerance: f64,
}

impl<'a> GradientExtrapolation<'a> {
    /// A gradient that is known at `alpha`.
    fn from_known(gradient_norms: &'a [f64], alpha: f64, tolerance: f64) -> Self {
        // It must stay finite for the null model, or the zero threshold of an unpenalized column would give NaN.
        let alpha = (alpha * (1.0 + RELATIVE_KKT_TOLERANCE)).min(f64::MAX);
        Self {
            newer: gradient_norms,
            older: gradient_norms,
            step: 0.0,
            alpha,
            tolerance,
        }
    }

    /// NaN, from a zero alpha times an infinite threshold, counts as no excess.
    #[inline(always)]
    fn compute_excess(&self, [newer, older, positive_scale, negative_scale, threshold]: [f64; 5]) -> f64 {
        let g = newer + self.step * (newer - older);
        g * if g > 0.0 { positive_scale } else { negative_scale } - self.alpha * threshold - self.tolerance
    }
}
