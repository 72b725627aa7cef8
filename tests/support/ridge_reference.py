"""Closed-form solutions of ridge regression."""

import numpy as np


def solve_ridge_by_svd(X, y, alpha):
    """Ridge with an intercept, for well-scaled X with a clear gap in its singular values."""
    left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    filter_factors = np.where(values > 1e-13 * values[0], values / (values**2 + alpha + 1e-300), 0)
    return right.T @ (filter_factors * (left.T @ (y - y.mean())))


def solve_normal_equations(X, y, penalties, weights, fit_intercept):
    """Ridge on tall, well-conditioned X. An infinite penalty excludes its column."""
    is_included, sqrt_weights = np.isfinite(penalties), np.sqrt(weights)[:, None]
    Z, z = (
        sqrt_weights * (A - fit_intercept * np.average(A, 0, weights))
        for A in (X[:, is_included], y[:, None].astype(float))
    )
    coef = np.zeros(X.shape[1])
    coef[is_included] = np.linalg.solve(Z.T @ Z + np.diag(penalties[is_included]), Z.T @ z[:, 0])
    return coef
