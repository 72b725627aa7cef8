//! Linear extrapolation of the last two solutions to the next alpha. While its support and signs do not change, a lasso
//! path is exactly that line (Efron, Hastie, Johnstone and Tibshirani, 2004).

use super::iterate::Iterate;
use super::model::QuadraticModel;
use crate::cost_model::quadratic::MAX_EXTRAPOLATION_STEP;
use crate::kernels::find_true_indices;
use crate::penalty::Penalty;

struct Snapshot {
    alpha: f64,
    coef: Vec<f64>,
    /// `None` once the model has a new expansion point.
    model_state: Option<Vec<f64>>,
}

#[derive(Default)]
pub(super) struct WarmStart {
    /// The alpha at which the iterate is a solution, if there is one.
    current_alpha: Option<f64>,
    previous: Option<Snapshot>,
}

impl WarmStart {
    pub fn current_alpha(&self) -> Option<f64> {
        self.current_alpha
    }

    /// Saves `iterate` before it is moved to a solution at `next_alpha`.
    pub fn advance<M: QuadraticModel, P: Penalty>(
        &mut self,
        iterate: &Iterate<M, P>,
        next_alpha: Option<f64>,
    ) {
        self.previous = std::mem::replace(&mut self.current_alpha, next_alpha).map(|alpha| Snapshot {
            alpha,
            coef: iterate.coef.clone(),
            model_state: Some(iterate.model.save_state()),
        });
    }

    /// Must follow a change of the model's expansion point, to which its saved state refers.
    pub fn discard_model_state(&mut self) {
        if let Some(snapshot) = &mut self.previous {
            snapshot.model_state = None;
        }
    }

    /// Moves `iterate`, whose terms are those of `alpha`, to the extrapolation. Returns the positions of the
    /// coefficients that crossed a breakpoint, each with that breakpoint, to which the caller must set it.
    pub fn extrapolate<M: QuadraticModel, P: Penalty>(
        &mut self,
        iterate: &mut Iterate<M, P>,
        alpha: f64,
    ) -> Vec<(usize, f64)> {
        if self.current_alpha == Some(alpha) {
            return Vec::new();
        }
        let older = self.previous.take();
        self.advance(iterate, Some(alpha));
        let Some((older, newer)) = older
            .zip(self.previous.as_ref())
            .filter(|(older, newer)| older.alpha > newer.alpha && newer.alpha > alpha)
        else {
            return Vec::new();
        };
        let step = ((newer.alpha - alpha) / (older.alpha - newer.alpha)).min(MAX_EXTRAPOLATION_STEP);
        for (w, old) in iterate.coef.iter_mut().zip(&older.coef) {
            *w += step * (*w - old);
        }
        if let Some((mut state, newer_state)) = older.model_state.zip(newer.model_state.as_ref()) {
            for (old, new) in state.iter_mut().zip(newer_state) {
                *old = new + step * (new - *old);
            }
            iterate.model.restore_state(state);
        } else {
            iterate.model.reset(&iterate.coef);
        }

        let (from, to) = (
            iterate.penalty.compute_coef_norms(&newer.coef),
            iterate.compute_coef_norms(),
        );
        let steps = from.iter().zip(&*to).zip(&iterate.terms);
        let mut corrections = Vec::new();
        for group in find_true_indices(
            steps.map(|((&from, &to), term)| (from != to) & term.may_reach_breakpoint(from, to, 0.0)),
        ) {
            let (low, high) = match iterate.terms[group].find_smooth_interval(from[group]) {
                // A group norm is smooth except at zero, which a line in several dimensions almost never crosses.
                (low, high) if low < high && !iterate.penalty.is_scalar(group) => continue,
                interval => interval,
            };
            let entries = iterate.iterate_positions(group).map(|k| (k, iterate.coef[k]));
            corrections.extend(
                entries
                    .filter(|&(_, w)| w < low || w > high)
                    .map(|(k, w)| (k, w.max(low).min(high))),
            );
        }
        corrections
    }
}
