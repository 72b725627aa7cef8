"""Ridge and least squares in rational arithmetic, and small degenerate problems to test with them."""

from fractions import Fraction

import numpy as np

# Represents the limit of a penalty that tends to 0: far below any ratio of doubles in the tests.
NEGLIGIBLE_PENALTY = Fraction(1, 2**400)


def to_fractions(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values, dtype=np.float64))


def solve_ridge_exactly(X, y, alpha, sample_weight=None, fit_intercept=True, penalty_factor=None):
    """`Ridge`'s coefficients and intercept as fractions. Ties go to the minimum penalty, then norm."""
    X, y = to_fractions(X), to_fractions(y)
    weights = to_fractions(np.ones(len(y)) if sample_weight is None else sample_weight)
    factors = np.ones(X.shape[1]) if penalty_factor is None else np.asarray(penalty_factor)
    included = np.flatnonzero(np.isfinite(factors))
    x_mean, y_mean = (weights @ values / weights.sum() * int(fit_intercept) for values in (X, y))
    centered = (X - x_mean)[:, included]
    system = (centered.T * weights) @ np.column_stack([centered, y - y_mean])
    for k, factor in enumerate(factors[included]):
        system[k, k] += Fraction(factor) * (Fraction(alpha) or NEGLIGIBLE_PENALTY) or NEGLIGIBLE_PENALTY**2
    for k in range(len(included)):
        system[k] /= system[k, k]
        others = np.arange(len(included)) != k
        system[others] -= np.outer(system[others, k], system[k])
    coef = to_fractions(np.zeros(X.shape[1]))
    coef[included] = system[:, -1]
    return coef, y_mean - x_mean @ coef


def compute_exact_leave_one_out(X, y, alpha, sample_weight=None, rows=None, **options):
    """The error of predicting each of ``rows`` from a fit to all the others."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    errors = []
    for i in range(len(y)) if rows is None else rows:
        coef, intercept = solve_ridge_exactly(X, y, alpha, weights * (np.arange(len(y)) != i), **options)
        errors.append(float(Fraction(y[i]) - to_fractions(X[i]) @ coef - intercept))
    return np.array(errors)


def make_degenerate_problem(seed, max_row_count=12, max_column_count=7):
    """X, y, weights and options. Values are integers times powers of 2, so any dependence is exact."""
    rng = np.random.default_rng(seed)
    n, p = rng.integers(1, max_row_count + 1), rng.integers(1, max_column_count + 1)
    X = rng.integers(-9, 10, size=(n, p)).astype(np.float64)
    for j in range(p):
        first, second = X[:, rng.integers(j + 1, size=2)].T
        singleton = np.arange(n) == rng.integers(n)
        X[:, j] = [first, first - 2 * second, 3, singleton, X[:, j] + 1000, X[:, j]][min(rng.integers(12), 5)]
    X[-1] = X[rng.integers(n)] if rng.random() < 0.2 else X[-1]
    y = X @ rng.integers(-3, 4, size=p) + rng.choice([0, 1, 1]) * rng.integers(-9, 10, size=n)
    X *= 2.0 ** (rng.choice([0, 5, 27]) * rng.uniform(-1, 1, size=p)).round()
    weights = rng.choice([0, 0.25, 1, 1, 7], size=n) if rng.random() < 0.5 else np.ones(n)
    weights[:2] = np.maximum(weights[:2], 0.5)
    factors = rng.choice([0, 0.5, 1, 1, 1, 8, np.inf], size=p) if rng.random() < 0.5 else None
    return X, y, weights, {"fit_intercept": bool(rng.random() < 0.7), "penalty_factor": factors}
