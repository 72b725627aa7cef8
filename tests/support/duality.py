"""A duality gap that is computed without riata: the primal objective minus that of a feasible dual point."""

import numpy as np


def compute_duality_gap(problem, coef):
    """An upper bound on how far ``coef`` is above the minimum of an `oracle.Objective`.

    The dual point is a multiple of the residual, projected off the unpenalized, unbounded columns.
    """
    sqrt_weights, W = np.sqrt(problem.weights)[:, None], np.atleast_2d(coef).T
    X, Y = sqrt_weights * problem.X, sqrt_weights * problem.Y
    l1, l2, lower, upper = problem.l1, problem.l2, problem.lower, problem.upper
    residual = Y - X @ W
    is_free = ((l1 == 0) & (l2 == 0) & np.isinf(lower) & np.isinf(upper))[:, 0] & X.any(axis=0)
    if is_free.any():
        unit_columns = X[:, is_free] / np.linalg.norm(X[:, is_free], axis=0)
        residual -= unit_columns @ np.linalg.lstsq(unit_columns, residual, rcond=1e-13)[0]
    correlations = np.where(is_free[:, None], 0, X.T @ residual)
    if problem.multi_task:
        correlations = np.linalg.norm(correlations, axis=1, keepdims=True)

    def compute_dual_objective(scale):
        excess = np.sign(correlations) * np.maximum(abs(scale * correlations) - l1, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            w = np.clip(np.where(excess == 0, 0, excess / l2), lower, upper)
        conjugates = scale * correlations * w - l1 * abs(w) - l2 * w**2 / 2
        return scale * (residual * Y).sum() - scale**2 * (residual**2).sum() / 2 - conjugates.sum()

    # Without an L2 term or a bound, a correlation above the L1 penalty makes the dual point infeasible.
    is_infeasible = (abs(correlations) > l1) & np.isinf(np.where(correlations > 0, upper, lower))
    feasible_scales = (1 - 1e-15) * l1 / np.where(is_infeasible, abs(correlations), 1)
    scales = [feasible_scales[mask].min(initial=1) for mask in (is_infeasible, is_infeasible & (l2 == 0))]
    return problem.compute_value(coef) - max(map(compute_dual_objective, scales))


def assert_certified(problem, coef, reported_gap, tol=1e-4):
    max_gap = 2 * tol * problem.compute_value(coef)
    assert 0 <= reported_gap <= max_gap
    assert compute_duality_gap(problem, coef) <= 1.001 * max_gap
