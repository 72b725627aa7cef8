"""Checks a GLM's solution against the definition of its problem, using only NumPy and SciPy.

With v the normalized weights, f the penalty factors, d the scales and r = l1_ratio, the objective is

    sum_i v_i loss(y_i, x_i W + b + offset_i) + alpha sum_jk f_j (r d_j |W_jk| + (1 - r) d_j^2 W_jk^2 / 2)

within the bounds. The loss is half the unit deviance, up to a constant. Tweedie families have the log link.
"""

from functools import cached_property

import numpy as np
from oracle import EPS, Objective
from scipy import optimize, sparse, special

TWEEDIE_POWERS = {"poisson": 1.0, "gamma": 2.0}
# A direction of at most unit length on unit-variance columns separates if its margins sum to more than this.
MIN_SEPARATION_MARGIN = 1e-5


class GlmObjective:
    """One problem, on the mean loss. Classes are numbered from 0. ``options`` are those of `Objective`."""

    def __init__(
        self, X, y, *, family, power=None, class_count=None, offset=None, sample_weight=None, **options
    ):
        y = np.asarray(y, dtype=np.float64)
        rows = np.full(len(y), True) if sample_weight is None else np.asarray(sample_weight) > 0
        # The penalty, the weights and the centered columns are the same as for squared loss.
        self.linear = Objective(X, y, sample_weight=sample_weight, **options)
        self.X, self.weights = self.linear.X, self.linear.weights
        self.fit_intercept = options.get("fit_intercept", True)
        self.family, self.power = family, TWEEDIE_POWERS.get(family, power)
        if family == "multinomial":
            self.Y = np.eye(class_count or int(y.max()) + 1)[y[rows].astype(int)]
        else:
            self.Y = y[rows, None]
        self.offset = np.zeros_like(self.Y) if offset is None else np.reshape(offset, (len(y), -1))[rows]
        norms = np.sqrt(self.weights @ self.X**2)
        self.column_norms = np.where(norms > 0, norms, 1.0)[:, None]

    def set_alpha_multiple(self, multiple):
        """Multiplies the penalty that was given to the constructor by ``multiple``."""
        self.linear.l1, self.linear.l2 = (multiple * term for term in self._initial_terms)

    @cached_property
    def _initial_terms(self):
        return self.linear.l1, self.linear.l2

    def compute_value(self, coef, intercept):
        """The objective at ``coef``, (p,) or (K, p)."""
        W, eta = self._compute_predictor(coef, intercept)
        if self.family == "binomial":
            losses = np.logaddexp(0, (1 - 2 * self.Y) * eta)
        elif self.family == "multinomial":
            losses = self.Y * -special.log_softmax(eta, axis=1)
        else:
            losses = _integrate_exp(2 - self.power, eta) - self.Y * _integrate_exp(1 - self.power, eta)
        return (self.weights @ losses).sum() + (self.linear.l1 * abs(W) + self.linear.l2 * W**2 / 2).sum()

    def compute_kkt_violation(self, coef, intercept):
        """The largest violation of the KKT conditions, the intercept's included, beyond the rounding error.

        It is measured on unit-variance columns, relative to the largest gradient at the null model.
        """
        linear, (W, eta) = self.linear, self._compute_predictor(coef, intercept)
        if not (np.isfinite(eta).all() and ((linear.lower <= W) & (linear.upper >= W)).all()):
            return np.inf
        residuals, curvatures, magnitudes = self._compute_derivatives(eta)
        eta_terms = abs(eta) + abs(self.offset) + abs(self.X) @ abs(W) + abs(linear.x_mean) @ abs(W)
        residual_errors = 32 * EPS * (magnitudes + curvatures * eta_terms.max(axis=1, keepdims=True))
        negative_gradient = self.X.T @ (self.weights[:, None] * residuals) - linear.l2 * W
        errors = abs(self.X).T @ (self.weights[:, None] * residual_errors)
        errors += 32 * EPS * (linear.l1 + linear.l2 * abs(W))
        distances = linear.compute_subdifferential_distance(W, negative_gradient)
        excess = ((distances - errors) / self.column_norms).max()
        if self.fit_intercept:
            excess = max(excess, (abs(self.weights @ residuals) - self.weights @ residual_errors).max())
        elif np.any(intercept):
            return np.inf
        # Where the null model is optimal, its gradient is itself a rounding error and gives no scale.
        reference = max(abs(self.null_gradient / self.column_norms).max(), 1e-5 * self._null_residual_norm)
        return 0.0 if excess <= 0 else excess / reference

    @property
    def null_gradient(self):
        """The negative gradient (p, K) of the loss at the model with only the offset and the intercept."""
        return self.X.T @ (self.weights[:, None] * self._null_residuals)

    @property
    def _null_residual_norm(self):
        return np.sqrt(self.weights @ self._null_residuals**2).max()

    @cached_property
    def _null_residuals(self):
        """Finds the intercepts by iterative scaling, which is accurate enough for a scale."""
        eta = self.offset
        for _ in range(30 if self.fit_intercept else 0):
            if self.power is None:
                means = self.Y - self._compute_derivatives(eta)[0]
                link = special.logit if self.family == "binomial" else np.log
                observed = (self.weights @ self.Y).clip(EPS, 1 - EPS)
                step = link(observed) - link(self.weights @ means)
            else:
                observed = self.weights @ (self.Y * np.exp((1 - self.power) * eta))
                step = np.log(observed.clip(EPS**2) / (self.weights @ np.exp((2 - self.power) * eta)))
            eta = eta + step
            if abs(step).max() < 1e-6:
                break
        return self._compute_derivatives(eta)[0]

    def has_finite_optimum(self):
        """Whether no feasible, unpenalized direction lowers one row's loss without raising another's.

        That is a linear program (Albert and Anderson, 1984). It needs a convex family.
        """
        linear = self.linear
        is_free = ((linear.l1 == 0) & (linear.l2 == 0) & (np.isinf(linear.lower) | np.isinf(linear.upper)))[
            :, 0
        ]
        if not is_free.any():
            is_every_class_present = self.Y.any(axis=0).all() and not (
                self.family == "binomial" and self.Y.all()
            )
            return is_every_class_present or not self.fit_intercept
        columns = (self.X / self.column_norms.T)[:, is_free]
        bounds = np.hstack([-1.0 * np.isinf(linear.lower), np.isinf(linear.upper)])[is_free]
        if self.fit_intercept:
            columns, bounds = np.column_stack([columns, np.ones(len(columns))]), np.vstack([bounds, [-1, 1]])
        margins, invariants = self._list_recession_constraints(columns)
        if margins.shape[0] == 0:
            return True
        result = optimize.linprog(
            -np.ravel(margins.sum(axis=0)),
            A_ub=-margins,
            b_ub=np.zeros(margins.shape[0]),
            A_eq=invariants,
            b_eq=np.zeros(invariants.shape[0]),
            bounds=np.tile(bounds, (self.Y.shape[1], 1)),
        )
        assert result.success, result.message
        return -result.fun <= MIN_SEPARATION_MARGIN

    def _list_recession_constraints(self, columns):
        """Returns the matrices whose products with a direction of recession are >= 0, and are 0."""
        Y = self.Y
        if self.family == "binomial":
            return (2 * Y - 1) * columns, columns[:0]
        if self.family != "multinomial":
            return -columns[Y[:, 0] == 0], columns[Y[:, 0] > 0]
        row_indices, other_classes = np.nonzero(Y == 0)
        contrasts = Y[row_indices] - np.eye(Y.shape[1])[other_classes]
        margins = (contrasts[:, :, None] * columns[row_indices, None, :]).reshape(len(row_indices), -1)
        return sparse.csr_array(margins), margins[:0]

    def _compute_predictor(self, coef, intercept):
        W = np.asarray(coef, dtype=np.float64).reshape(-1, self.X.shape[1]).T
        return W, self.X @ W + (intercept + self.linear.x_mean @ W) + self.offset

    def _compute_derivatives(self, eta):
        """Returns minus the first derivative of the loss, the second, and the size of the first's terms."""
        if self.power is None:
            means = special.expit(eta) if self.family == "binomial" else special.softmax(eta, axis=1)
            return self.Y - means, means * (1 - means), self.Y + means
        observed = self.Y * np.exp((1 - self.power) * np.where(self.Y == 0, 0, eta))
        expected = np.exp((2 - self.power) * eta)
        curvatures = (self.power - 1) * observed + (2 - self.power) * expected
        return observed - expected, abs(curvatures), observed + expected


def _integrate_exp(rate, eta):
    """The integral of ``exp(rate * t)`` from 0 to ``eta``."""
    return np.expm1(rate * eta) / rate if rate else eta
