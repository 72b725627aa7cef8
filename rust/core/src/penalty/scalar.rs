//! The penalty of one coefficient: `h(w) = l1 |w| + l2 w^2 / 2` on `[lower, upper]`.
//!
//! Its breakpoints are the bounds, and zero if `l1 > 0`. A coefficient is *free* if it is not at a breakpoint.

use crate::kernels::norm;

/// An alpha at which no penalized coefficient can move, so that the solution is the null model.
pub(crate) const INFINITE_ALPHA: f64 = f64::MAX;

#[derive(Debug, Clone, Copy)]
pub(crate) struct ScalarPenalty {
    pub l1: f64,
    pub l2: f64,
    pub lower: f64,
    pub upper: f64,
}

impl ScalarPenalty {
    /// The penalty that allows only `value`.
    pub const fn fixed_at(value: f64) -> Self {
        Self {
            l1: 0.0,
            l2: 0.0,
            lower: value,
            upper: value,
        }
    }

    /// `l1 w` on `w >= 0`.
    pub const fn non_negative_lasso(l1: f64) -> Self {
        Self {
            l1,
            l2: 0.0,
            lower: 0.0,
            upper: f64::INFINITY,
        }
    }

    /// This penalty times `alpha`.
    #[inline]
    pub fn scale(self, alpha: f64) -> Self {
        let (l1, l2) = (self.l1 * alpha, self.l2 * alpha);
        if (alpha == INFINITE_ALPHA && self.is_penalized()) || !(l1 + l2).is_finite() {
            return Self::fixed_at(self.project_zero());
        }
        Self { l1, l2, ..self }
    }

    #[inline]
    pub fn is_penalized(self) -> bool {
        self.l1 > 0.0 || self.l2 > 0.0
    }

    #[inline]
    pub fn has_bounds(self) -> bool {
        self.lower > f64::NEG_INFINITY || self.upper < f64::INFINITY
    }

    /// Whether a bound can block a move, as opposed to being absent or allowing only one value.
    #[inline]
    pub fn can_block(self) -> bool {
        self.has_bounds() && self.lower < self.upper
    }

    /// The feasible value nearest to zero.
    #[inline]
    pub fn project_zero(self) -> f64 {
        self.project(0.0)
    }

    /// The feasible value nearest to `w`.
    #[inline]
    pub fn project(self, w: f64) -> f64 {
        let w = if w < self.lower { self.lower } else { w };
        if w > self.upper { self.upper } else { w }
    }

    #[inline]
    pub fn compute_value(self, w: f64) -> f64 {
        self.l1 * w.abs() + 0.5 * self.l2 * w * w
    }

    /// The derivative at a free `w`.
    #[inline]
    pub fn compute_derivative(self, w: f64) -> f64 {
        self.l1.copysign(w) + self.l2 * w
    }

    #[inline]
    #[expect(clippy::needless_bitwise_bool, reason = "branches here are unpredictable")]
    pub fn is_free(self, w: f64) -> bool {
        ((w != 0.0) | (self.l1 == 0.0)) & (self.lower < w) & (w < self.upper)
    }

    /// The interval between the breakpoints around `w`; a single point if `w` is not free.
    #[inline]
    pub fn find_smooth_interval(self, w: f64) -> (f64, f64) {
        if !self.is_free(w) {
            (w, w)
        } else if self.l1 == 0.0 {
            (self.lower, self.upper)
        } else if w > 0.0 {
            (self.lower.max(0.0), self.upper)
        } else {
            (self.lower, self.upper.min(0.0))
        }
    }

    /// The value nearest to `to` in the smooth interval of `from`.
    #[inline]
    pub fn clamp_step(self, from: f64, to: f64) -> f64 {
        let (low, high) = self.find_smooth_interval(from);
        to.max(low).min(high)
    }

    /// A fast conservative test of whether a step comes within `margin` of a breakpoint.
    #[inline]
    #[expect(clippy::needless_bitwise_bool, reason = "branches here are unpredictable")]
    pub fn may_reach_breakpoint(self, from: f64, to: f64, margin: f64) -> bool {
        let (low, high) = (from.min(to) - margin, from.max(to) + margin);
        (low <= self.lower) | (high >= self.upper) | ((low <= 0.0) & (high >= 0.0))
    }

    /// The `w` that minimizes `h(w) + curvature w^2 / 2 - linear w`, where `|linear| <= l1 + tolerance` counts as
    /// `|linear| <= l1`. It may be infinite if there is no curvature. It has no branches, so it can be vectorized.
    #[inline]
    pub fn minimize_coordinate(self, linear: f64, curvature: f64, tolerance: f64) -> f64 {
        let excess = linear.abs() - self.l1;
        let unconstrained = excess.copysign(linear) / (curvature + self.l2);
        self.project(if excess <= tolerance { 0.0 } else { unconstrained })
    }

    /// Replaces `coef` by the minimum over a group whose Hessian block is `curvature` times the identity, given the negative
    /// `gradient` there. Returns the norm of the linear term, to which the minimum is parallel.
    #[inline]
    pub fn minimize_isotropic_block(
        self,
        coef: &mut [f64],
        gradient: &[f64],
        curvature: f64,
        tolerance: f64,
    ) -> f64 {
        for (w, g) in coef.iter_mut().zip(gradient) {
            *w = g + curvature * *w;
        }
        let linear_norm = norm(coef.iter().copied());
        let new_norm = self.minimize_coordinate(linear_norm, curvature, tolerance);
        let scale = if new_norm == 0.0 {
            0.0
        } else {
            new_norm / linear_norm
        };
        for w in coef {
            *w *= scale;
        }
        linear_norm
    }

    /// The distance of `negative_gradient` from the subdifferential of `h` at `w`. Zero or less is optimal.
    #[inline]
    pub fn compute_kkt_violation(self, w: f64, negative_gradient: f64) -> f64 {
        let g = negative_gradient - self.l2 * w;
        // Adding zero turns -0.0 into 0.0.
        let upward = if w < self.upper {
            g - self.l1.copysign(w + 0.0)
        } else {
            0.0
        };
        let downward = if w > self.lower {
            -g - self.l1.copysign(-w + 0.0)
        } else {
            0.0
        };
        if upward > downward { upward } else { downward }
    }

    /// Whether there is no bound on the side that the sign of `direction` points to.
    #[inline]
    pub fn is_unbounded(self, direction: f64) -> bool {
        if direction > 0.0 {
            self.upper == f64::INFINITY
        } else {
            self.lower == f64::NEG_INFINITY
        }
    }

    /// The least alpha at which the projection of zero is optimal, given the negative gradient there.
    pub fn compute_entry_alpha(self, negative_gradient: f64) -> f64 {
        let w = self.project_zero();
        let threshold = self.l1 + self.l2 * w.abs();
        let can_move = if negative_gradient > 0.0 {
            w >= 0.0 && self.upper > w
        } else {
            w <= 0.0 && self.lower < w
        };
        if can_move && threshold > 0.0 {
            negative_gradient.abs() / threshold
        } else {
            0.0
        }
    }
}
