"""Checks a solution against the definition of its problem, using only NumPy.

With v the normalized weights, f the penalty factors, d the scales and r = l1_ratio, the objective is

    1/2 sum_i v_i |y_i - x_i W - b|^2 + alpha sum_j f_j (r d_j |W_j| + (1 - r) d_j^2 |W_j|^2 / 2)

within the bounds. |W_j| is the 2-norm over targets in a multi-task fit, and is elementwise otherwise.
"""

import numpy as np
import scipy.sparse as sp

EPS = np.finfo(np.float64).eps


class Objective:
    """One problem. Options have the estimators' names; per-feature options cannot be dicts."""

    def __init__(
        self,
        X,
        y,
        *,
        alpha,
        l1_ratio=1.0,
        sample_weight=None,
        fit_intercept=True,
        standardize=False,
        penalty_factor=None,
        lower_bounds=None,
        upper_bounds=None,
        positive=False,
        multi_task=False,
    ):
        X = np.asarray(X.toarray() if sp.issparse(X) else X, dtype=np.float64)
        n, p = X.shape
        Y = np.asarray(y, dtype=np.float64).reshape(n, -1)
        weights = _broadcast_option(sample_weight, 1.0, n)
        has_weight = weights > 0
        self.weights = weights[has_weight] / weights.sum()
        self.multi_task = multi_task

        x_mean, x_centered = _center_columns(X[has_weight], self.weights)
        y_mean, y_centered = _center_columns(Y[has_weight], self.weights)
        self.X, self.Y = (x_centered, y_centered) if fit_intercept else (X[has_weight], Y[has_weight])
        self.x_mean, self.y_mean = x_mean * fit_intercept, y_mean * fit_intercept

        deviation = np.sqrt(self.weights @ x_centered**2)
        scale = np.where(deviation > 0, deviation, 1.0) if standardize else 1.0
        factor = _broadcast_option(penalty_factor, 1.0, p)
        lower = _broadcast_option(lower_bounds, -np.inf, p)
        self.lower = np.maximum(lower, 0 if positive else -np.inf)[:, None]
        self.upper = _broadcast_option(upper_bounds, np.inf, p)[:, None]
        is_excluded = np.isinf(factor)
        self.lower[is_excluded] = self.upper[is_excluded] = factor[is_excluded] = 0
        self.metric = factor * scale**2
        self.l1 = (factor * scale * l1_ratio)[:, None] * alpha
        self.l2 = (self.metric * (1 - l1_ratio))[:, None] * alpha

    @classmethod
    def from_model(cls, model, X, y, sample_weight=None):
        """The problem that a fitted estimator of riata or scikit-learn is meant to solve."""
        name, params = type(model).__name__, model.get_params()
        option_names = [
            "fit_intercept",
            "standardize",
            "penalty_factor",
            "lower_bounds",
            "upper_bounds",
            "positive",
        ]
        alpha = getattr(model, "alpha_", params.get("alpha", 0.0))
        l1_ratio = getattr(model, "l1_ratio_", params.get("l1_ratio", float("Lasso" in name)))
        if "Ridge" in name:
            alpha = np.asarray(alpha) / _broadcast_option(sample_weight, 1.0, np.shape(y)[0]).sum()
        options = {key: params[key] for key in option_names if key in params}
        return cls(
            X,
            y,
            alpha=alpha,
            l1_ratio=l1_ratio,
            sample_weight=sample_weight,
            multi_task="Multi" in name,
            **options,
        )

    def compute_value(self, coef):
        """The objective at ``coef``, (p,) or (T, p), with the optimal intercept."""
        W = self._to_columns(coef)
        loss = (self.weights @ (self.Y - self.X @ W) ** 2).sum() / 2
        return loss + (self.l1 * self._compute_group_norms(W)).sum() + (self.l2 * W**2).sum() / 2

    def compute_intercept(self, coef):
        """The optimal intercepts (T,) for ``coef``."""
        return self.y_mean - self.x_mean @ self._to_columns(coef)

    def compute_kkt_violation(self, coef):
        """The largest violation of the KKT conditions, in excess of the rounding error.

        It is measured on unit-norm columns, relative to the largest gradient at zero.
        """
        W = self._to_columns(coef)
        if not ((self.lower <= W) & (self.upper >= W)).all():
            return np.inf
        negative_gradient = self.X.T @ (self.weights[:, None] * (self.Y - self.X @ W)) - self.l2 * W
        column_norms = np.sqrt(self.weights @ self.X**2)[:, None]
        residual_terms = np.sqrt(self.weights @ self.Y**2) + (column_norms * abs(W)).sum(axis=0)
        gradient_error = 32 * EPS * (column_norms * np.linalg.norm(residual_terms))
        penalty_error = 32 * EPS * (self.l1 + self.l2 * abs(W))
        distance = self.compute_subdifferential_distance(W, negative_gradient)
        excess = np.maximum(distance - gradient_error - penalty_error, 0)
        if not excess.any():
            return 0.0
        column_norms = np.where(column_norms > 0, column_norms, 1.0)
        reference = (abs(self.X.T @ (self.weights[:, None] * self.Y)) / column_norms).max()
        return (excess / column_norms).max() / (reference or 1.0)

    def compute_subdifferential_distance(self, W, negative_gradient):
        """The distance from the negative gradient to the subdifferential of the L1 term and bounds."""
        if self.multi_task:
            norms = self._compute_group_norms(W)
            distance = self._compute_group_norms(
                negative_gradient - self.l1 * W / np.where(norms > 0, norms, 1.0)
            )
            return np.where(self.lower == self.upper, 0, np.maximum(distance - self.l1 * (norms == 0), 0))
        lower_subgradient = np.where(self.lower == W, -np.inf, np.where(W > 0, self.l1, -self.l1))
        upper_subgradient = np.where(self.upper == W, np.inf, np.where(W < 0, -self.l1, self.l1))
        return np.maximum(
            np.maximum(lower_subgradient - negative_gradient, negative_gradient - upper_subgradient), 0
        )

    def _to_columns(self, coef):
        return np.asarray(coef, dtype=np.float64).reshape(-1, self.X.shape[1]).T

    def _compute_group_norms(self, W):
        return np.linalg.norm(W, axis=1, keepdims=True) if self.multi_task else abs(W)


def assert_optimal(model, X, y, sample_weight=None, tol=1e-9):
    """Asserts that a fitted estimator's coefficients and intercept solve its problem."""
    _assert_solves(Objective.from_model(model, X, y, sample_weight), model.coef_, model.intercept_, tol)


def assert_path_optimal(path, X, y, tol=1e-9, **options):
    """Asserts that a `Path` in `ElasticNet`'s units is optimal. ``options`` go to `Objective`."""
    coefs = path.coefs
    for alpha_index, alpha in enumerate(path.alphas):
        objective = Objective(X, y, alpha=alpha, l1_ratio=path.l1_ratio, **options)
        _assert_solves(objective, coefs[..., alpha_index, :], path.intercepts[..., alpha_index], tol)


def _assert_solves(objective, coef, intercept, tol):
    violation = objective.compute_kkt_violation(coef)
    assert violation <= tol, f"the optimality conditions are violated by {violation:.2e}"
    terms = abs(objective.y_mean) + abs(objective.x_mean) @ abs(objective._to_columns(coef))
    y_deviation = np.sqrt(objective.weights @ objective.Y**2)
    assert (abs(objective.compute_intercept(coef) - intercept) <= tol * (terms + y_deviation)).all(), (
        "wrong intercept"
    )


def _broadcast_option(value, default, size):
    return np.full(size, default if value is None else value, dtype=np.float64)


def _center_columns(values, weights):
    """Means and centered columns. Shifting by a row first keeps large means exact and constant columns 0."""
    shifted = values - values[0]
    shifted_mean = weights @ shifted
    return values[0] + shifted_mean, shifted - shifted_mean
