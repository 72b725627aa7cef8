"""Error bounds from the conditioning of an `oracle.Objective`, and checks that hold at any conditioning."""

from decimal import Decimal, localcontext

import numpy as np

# The penalty that represents an unpenalized column, and the decimal precision that it requires.
NEGLIGIBLE_PENALTY, DECIMAL_PRECISION = 1e-80, 250
# A unit-norm column is dependent if its residual norm after orthogonalization is below this.
RANK_TOLERANCE = 1e-12


def compute_condition_number(problem, columns):
    """The square root of the equilibrated Hessian's condition number on ``columns``, within its rank."""
    columns = columns & problem.X.any(axis=0)
    if not columns.any():
        return 1.0
    X, ridge = np.sqrt(problem.weights)[:, None] * problem.X[:, columns], np.sqrt(problem.l2[columns, 0])
    X, ridge = (part / np.hypot(np.linalg.norm(X, axis=0), ridge) for part in (X, ridge))
    rank = np.count_nonzero(ridge) + (0 if ridge.all() else np.linalg.matrix_rank(X[:, ridge == 0]))
    singular_values = np.linalg.svd(np.vstack([X, np.diag(ridge)]), compute_uv=False)
    return singular_values[0] / max(singular_values[rank - 1], 1e-300)


def compute_minimum_norm_condition(problem):
    """The sensitivity to y of the minimum-norm solution, on unit-norm columns; 1 for other problems.

    That solution depends on the largest columns, which may be far worse conditioned than the whole of X.
    """
    is_unbounded = (np.isinf(problem.lower) & np.isinf(problem.upper))[:, 0]
    is_excluded = ((problem.lower == 0) & (problem.upper == 0))[:, 0]
    columns = is_unbounded & (problem.l2[:, 0] == 0) & problem.X.any(axis=0)
    if problem.l1.any() or not (is_unbounded | is_excluded).all() or not columns.any():
        return 1.0
    X = np.sqrt(problem.weights)[:, None] * problem.X[:, columns]
    column_norms, metric = np.linalg.norm(X, axis=0), problem.metric[columns]
    with localcontext(prec=DECIMAL_PRECISION):
        scales = _to_decimals(column_norms / np.sqrt(np.where(metric > 0, metric, NEGLIGIBLE_PENALTY)))
        inverse = _compute_pseudoinverse(_compute_pivoted_r_factor(_to_decimals(X / column_norms), scales))
        return np.linalg.norm((inverse * scales).astype(float), 2)


def _to_decimals(values):
    return np.vectorize(Decimal, otypes=[object])(values)


def _compute_pivoted_r_factor(unit_columns, scales):
    """The R factor of a pivoted QR of ``unit_columns * scales``, truncated at `RANK_TOLERANCE`."""
    rows = []
    while (
        is_independent := (squared_norms := (unit_columns * unit_columns).sum(axis=0)) > RANK_TOLERANCE**2
    ).any():
        pivot = np.argmax(np.where(is_independent, squared_norms * scales * scales, 0))
        direction = unit_columns[:, pivot] / squared_norms[pivot].sqrt()
        row = np.where(is_independent, direction @ unit_columns, 0)
        unit_columns = unit_columns - np.outer(direction, row)
        rows.append(row * scales)
    return np.array(rows)


def _compute_pseudoinverse(rows):
    """The transposed pseudoinverse of linearly independent ``rows``."""
    system = np.hstack([rows @ rows.T, rows])
    for k in range(len(rows)):
        pivot = system[k] / system[k, k]
        system = system - np.outer(system[:, k], pivot)
        system[k] = pivot
    return system[:, len(rows) :]


def compute_pairwise_condition(problem, columns):
    """The reciprocal sine of the smallest angle between two of ``columns`` that are not parallel."""
    X = np.sqrt(problem.weights)[:, None] * problem.X[:, columns & problem.X.any(axis=0)]
    X /= np.linalg.norm(X, axis=0)
    squared_sines = 1 - (X.T @ X) ** 2
    return squared_sines[squared_sines > 1e-14].min(initial=1) ** -0.5


def compute_cancellation(problem, coef):
    """The magnitude of a prediction's terms, relative to y plus the terms that the bounds force."""
    column_norms = np.sqrt(problem.weights @ problem.X**2)
    projection_of_zero = np.clip(0, problem.lower, problem.upper)[:, 0]
    y_norm = np.sqrt(problem.weights @ problem.Y**2).max()
    reference_magnitude = y_norm + column_norms @ abs(projection_of_zero)
    return (abs(coef) @ column_norms).max() / (reference_magnitude or 1.0)


def _find_free_coefficients(problem, W):
    """A mask of the nonzero coefficients inside their bounds. The others can hide a near dependence."""
    return (W != 0) & (problem.lower < W) & (problem.upper > W)


def assert_no_excess_cancellation(problem, coef):
    """Rejects large coefficients along a null direction, whose rounding error would hide KKT violations."""
    W, excess = np.atleast_2d(coef).T, compute_cancellation(problem, coef) / 1e6
    assert (
        excess <= 1
        or any(
            excess <= compute_condition_number(problem, columns)
            for columns in [W.any(axis=1), *_find_free_coefficients(problem, W).T]
        )
        or excess <= compute_minimum_norm_condition(problem)
    ), "cancellation exceeds what the conditioning explains"


def compute_sensitivity(problem, coef):
    """The largest amplification of rounding error by the support, by KKT violators, or by cancellation."""
    W = np.atleast_2d(coef).T
    correlations = problem.X.T @ (problem.weights[:, None] * (problem.Y - problem.X @ W))
    can_move = np.where(correlations > 0, problem.upper, problem.lower) != 0
    is_violator = (abs(correlations) > problem.l1) & can_move
    column_sets = np.hstack([_find_free_coefficients(problem, W), W != 0, (W != 0) | is_violator]).T
    return max(
        compute_cancellation(problem, coef),
        compute_minimum_norm_condition(problem),
        *(
            measure(problem, columns)
            for measure in (compute_condition_number, compute_pairwise_condition)
            for columns in column_sets
        ),
    )


def assert_nearly_optimal(problem, coef):
    """The guarantee after a justified warning: no coordinate update lowers the objective by much."""
    W, squared_norms = np.atleast_2d(coef).T, (problem.weights @ problem.X**2)[:, None]
    assert ((problem.lower <= W) & (problem.upper >= W)).all()
    correlations = problem.X.T @ (problem.weights[:, None] * (problem.Y - problem.X @ W)) + squared_norms * W
    magnitudes = (
        np.linalg.norm(correlations, axis=1, keepdims=True) if problem.multi_task else abs(correlations)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        minimizers = np.where(
            magnitudes > problem.l1,
            correlations * (1 - problem.l1 / magnitudes) / (squared_norms + problem.l2),
            0,
        )
    step = np.clip(minimizers, problem.lower, problem.upper) - W
    null_objective = problem.compute_value(np.clip(0 * W, problem.lower, problem.upper).T)
    assert ((squared_norms + problem.l2) * step**2).max() / 2 <= 1e-6 * null_objective, "far from optimal"
