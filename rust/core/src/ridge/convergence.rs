//! Two reasons to stop conjugate gradients early: a factorization would be faster, or rounding errors are growing in a
//! null space.

/// Extrapolates the residuals of an iteration, to predict whether it will converge within a limit.
pub(super) struct ConvergenceRateMonitor {
    /// The least residual so far, at each iteration.
    min_residuals: Vec<f64>,
    max_iteration_count: usize,
}

impl ConvergenceRateMonitor {
    pub fn new(max_iteration_count: usize) -> Self {
        Self {
            min_residuals: Vec::new(),
            max_iteration_count,
        }
    }

    pub fn iteration_count(&self) -> usize {
        self.min_residuals.len()
    }

    /// Records the `residual` at the start of an iteration. Returns whether `tolerance` is unreachable at the rate of the
    /// later half of the iterations. Ill-conditioned problems converge quickly at first, so the earlier half is ignored.
    pub fn will_exceed_iteration_limit(&mut self, residual: f64, tolerance: f64) -> bool {
        /// A few large eigenvalues may delay any progress for this many iterations.
        const MIN_ITERATION_COUNT: usize = 12;
        /// The limit divided by this is always tried.
        const TRIAL_DIVISOR: usize = 8;
        let (count, max_count) = (self.iteration_count(), self.max_iteration_count);
        let min_residual = self
            .min_residuals
            .last()
            .map_or(residual, |previous| previous.min(residual));
        self.min_residuals.push(min_residual);
        let rate = (self.min_residuals[count / 2] / min_residual).ln() / count.div_ceil(2) as f64;
        let is_reachable = (min_residual / tolerance).ln() <= rate * (max_count as f64 - count as f64);
        let is_rate_reliable = count >= MIN_ITERATION_COUNT.max(max_count / TRIAL_DIVISOR);
        !residual.is_finite() || count >= max_count || (is_rate_reliable && !is_reachable)
    }
}

/// The amplification of rounding errors by conjugate gradients along a null vector, which dependent columns have. That
/// component of the residual is constant, so two scalars can follow the recurrence for it.
#[derive(Default)]
pub(super) struct NullSpaceErrorEstimate {
    /// The preconditioned rounding error of a typical column of unit norm. 0 if there is no null space.
    residual_rounding: f64,
    direction_error: f64,
    /// The error of the coefficients, relative to the target's norm.
    pub coef_error: f64,
}

impl NullSpaceErrorEstimate {
    /// `inverse_preconditioner` is that for columns of unit norm.
    pub fn new(mut inverse_preconditioner: Vec<f64>) -> Self {
        if inverse_preconditioner.is_empty() {
            return Self::default();
        }
        let middle = inverse_preconditioner.len() / 2;
        let median = *inverse_preconditioner
            .select_nth_unstable_by(middle, f64::total_cmp)
            .1;
        Self {
            residual_rounding: f64::EPSILON * median,
            ..Self::default()
        }
    }

    /// Discards the iterations so far.
    pub fn reset(&mut self) {
        *self = Self {
            residual_rounding: self.residual_rounding,
            ..Self::default()
        };
    }

    /// Records a step, and the multiple `beta` of its direction that the next direction contains.
    pub fn record_step(&mut self, step_size: f64, beta: f64) {
        self.coef_error += step_size * self.direction_error;
        self.direction_error = self.residual_rounding + beta * self.direction_error;
    }
}
