"""Regularization paths: riata's `fit_path`, and scikit-learn's `enet_path` and `lasso_path`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from riata._estimators.docstrings import add_docstring_sections
from riata._estimators.glm_path import PATH_DOCS, fit_glm_path, is_glm_path
from riata._moments.moments import Moments, compute_moments
from riata._riata import Fit
from riata._runtime.memory import get_memory_limit
from riata._runtime.warning import warn
from riata._solver.path import Path
from riata._solver.penalty import Penalty
from riata._solver.solver import DataSource, Solver, Workload, run_solver
from riata._validation.dask_graph import is_dask
from riata._validation.inputs import read_training_data
from riata._validation.parameters import (
    INTEGER_TYPES,
    InvalidParameterError,
    check_alphas,
    check_params,
    count_alphas,
)
from riata._validation.schema import DataSchema

DEFAULT_ALPHA_COUNT = 100

# The options that scikit-learn's path functions take through `**params`, and their defaults.
EXTRA_PARAMS = {
    "tol": 1e-4,
    "max_iter": 1000,
    "random_state": None,
    "selection": "cyclic",
    "do_screening": True,
    "early_stopping": True,
    "sample_weight": None,
    "X_offset": None,
    "X_scale": None,
}

SKLEARN_DOCS = {
    "alphas": "int or array-like\nRegularization strengths, or the size of a log-spaced grid (default 100)."
}


@add_docstring_sections(
    X="array-like, sparse matrix, data frame or Dask collection of shape (n, p), or Moments\n"
    "Training data, or its moments in place of X, y and ``sample_weight``. It is never modified.",
    **PATH_DOCS,
)
def fit_path(
    X: Any,
    y: Any = None,
    *,
    family: str = "gaussian",
    power: float | None = None,
    l1_ratio: float = 1.0,
    alphas: Any = DEFAULT_ALPHA_COUNT,
    eps: float = 1e-3,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    penalty_factor: Any = None,
    lower_bounds: Any = None,
    upper_bounds: Any = None,
    positive: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
    n_jobs: int | None = None,
    feature_groups: Any = None,
    categorical_features: Any = "from_dtype",
    handle_unknown: str = "error",
) -> Path:
    """Compute the regularization path of `ElasticNet` or of a GLM, like glmnet's ``glmnet``.

    With squared loss and no offset, the columns of a 2-D y are fitted independently. ``l1_ratio=0`` gives a
    ridge path, with alpha in `ElasticNet`'s units and a grid that ends near the unpenalized solution.

    Returns
    -------
    path : Path
        The solution at each alpha.
    """
    options = locals()
    if is_glm_path(options):
        return fit_glm_path(options)
    solver, grid, fit = _solve_path("fit_path", options, is_sklearn_function=False)
    return solver.make_path(fit, l1_ratio, grid, drop_target_axis=solver.schema.is_1d_target)


@add_docstring_sections(**SKLEARN_DOCS)
def enet_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: Any = "deprecated",
    alphas: Any = "warn",
    precompute: Any = "auto",
    Xy: Any = None,
    copy_X: bool = True,
    coef_init: Any = None,
    verbose: int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    check_input: bool = True,
    **params: Any,
) -> tuple[Any, ...]:
    """Compute the elastic-net path, with no intercept. A 2-D y gives the multi-task path.

    Returns
    -------
    alphas : ndarray of shape (A,)
        Regularization strengths, in descending order.
    coefs : ndarray of shape (p, A) or (T, p, A)
        Coefficients at each alpha.
    dual_gaps : ndarray of shape (A,)
        Duality gap at each alpha.
    n_iters : list of int
        Number of solver iterations at each alpha. Only if ``return_n_iter=True``.
    """
    return _compute_sklearn_path("enet_path", dict(locals()))


@add_docstring_sections(**SKLEARN_DOCS)
def lasso_path(
    X: Any,
    y: Any,
    *,
    eps: float = 1e-3,
    n_alphas: Any = "deprecated",
    alphas: Any = "warn",
    precompute: Any = "auto",
    Xy: Any = None,
    copy_X: bool = True,
    coef_init: Any = None,
    verbose: int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    **params: Any,
) -> tuple[Any, ...]:
    """Compute the lasso path: `enet_path` with ``l1_ratio=1``.

    Returns
    -------
    result : tuple
        The alphas, coefficients and duality gaps, and optionally the iteration counts, as in `enet_path`.
    """
    return _compute_sklearn_path(
        "lasso_path", dict(locals(), l1_ratio=1.0, check_input=params.pop("check_input", True))
    )


def _solve_path(
    caller_name: str, options: Mapping[str, Any], *, is_sklearn_function: bool
) -> tuple[Solver, NDArray[Any], Fit]:
    """Validates a path function's arguments, and returns the solver, the grid and the solutions.

    scikit-learn's functions fit a 2-D y as one multi-task problem, and return dense coefficients.
    """
    check_params(caller_name, options)
    l1_ratio, alphas, eps = options["l1_ratio"], options["alphas"], options["eps"]
    check_alphas(alphas)
    source, schema = _read_source(
        options["X"],
        options["y"],
        options["sample_weight"],
        options.get("categorical_features", "from_dtype"),
    )
    is_multi_task = is_sklearn_function and not schema.is_1d_target
    penalty = Penalty(schema, options, has_summed_loss=False, is_multi_task=is_multi_task)
    workload = Workload(
        has_l1_term=bool(l1_ratio),
        alpha_count=count_alphas(alphas),
        alpha_min_ratio=_compute_alpha_min_ratio(alphas, eps),
        needs_decomposition=isinstance(alphas, INTEGER_TYPES),  # ridge's grid comes from the eigenvalues
    )
    result_bytes = 8 * schema.n_targets * workload.alpha_count * schema.n_coefs
    if is_sklearn_function and result_bytes > get_memory_limit():
        raise MemoryError(
            f"{caller_name} would return {result_bytes / 1e9:,.1f} GB of coefficients. Use fewer alphas, or "
            "fit_path, which stores only the non-zero coefficients."
        )
    if is_multi_task and penalty.has_bounds:
        raise InvalidParameterError("positive=True is not defined for the multi-task path of a 2-D y.")

    def solve(solver: Solver) -> tuple[NDArray[Any], Fit]:
        grid = solver.make_grid(l1_ratio, alphas, eps)
        return grid, solver.solve(l1_ratio, grid, coef_init=options.get("coef_init"))

    solver, (grid, fit) = run_solver(
        solve,
        source,
        schema,
        penalty,
        workload,
        options,
        fit_intercept=bool(options["fit_intercept"]),
        n_jobs=options.get("n_jobs"),
    )
    return solver, grid, fit


def _read_source(
    X: Any, y: Any, sample_weight: Any, categorical_features: Any
) -> tuple[DataSource, DataSchema]:
    if isinstance(X, Moments):
        if y is not None or sample_weight is not None:
            raise TypeError("y and sample_weight must be None if X is a Moments, which includes them.")
        return [X], X._schema
    if is_dask(X):
        moments = compute_moments(X, y, sample_weight, categorical_features)
        return [moments], moments._schema
    data = read_training_data(X, y, sample_weight, categorical_features=categorical_features)
    return data, data.schema


def _compute_alpha_min_ratio(alphas: Any, eps: float) -> float:
    """The smallest alpha divided by the largest."""
    if isinstance(alphas, INTEGER_TYPES):
        return float(eps)
    values = np.asarray(alphas, dtype=np.float64)
    return float(values.min() / (values.max() or 1.0))


def _compute_sklearn_path(caller_name: str, arguments: dict[str, Any]) -> tuple[Any, ...]:
    params = arguments.pop("params")
    if unexpected := sorted(params.keys() - EXTRA_PARAMS.keys()):
        raise InvalidParameterError(f"Unexpected parameters in params of {caller_name}: {unexpected}.")
    options = EXTRA_PARAMS | params | arguments
    options["alphas"] = _resolve_deprecated_alphas(options["alphas"], options["n_alphas"])
    # X_offset requests implicit centering of a sparse X, which is equivalent to fitting an intercept.
    is_centered = options["fit_intercept"] = options["X_offset"] is not None and issparse(options["X"])
    solver, grid, fit = _solve_path(caller_name, options, is_sklearn_function=True)
    if is_centered:
        means = np.divide(options["X_offset"], 1.0 if options["X_scale"] is None else options["X_scale"])
        if (abs(means - fit.x_mean) > 1e-6 * (abs(fit.x_mean) + solver.problem.x_sd)).any():
            raise InvalidParameterError("X_offset / X_scale must be the weighted column means of X.")
    coefs = fit.dense().astype(solver.schema.dtype, copy=False).transpose(0, 2, 1)
    result = grid, coefs[0] if solver.schema.is_1d_target else coefs, fit.gaps[0]
    return (*result, fit.iteration_counts[0].tolist()) if options["return_n_iter"] else result


def _resolve_deprecated_alphas(alphas: Any, n_alphas: Any) -> Any:
    """The grid that ``alphas`` and ``n_alphas`` specify, with scikit-learn's deprecation warnings."""
    count = DEFAULT_ALPHA_COUNT
    if not (isinstance(n_alphas, str) and n_alphas == "deprecated"):
        warn(
            "'n_alphas' was deprecated in 1.9 and will be removed in 1.11 of scikit-learn; use alphas.",
            FutureWarning,
        )
        count = n_alphas
    if alphas is None:
        warn(
            "'alphas=None' is deprecated and will be removed in 1.11 of scikit-learn; pass a count.",
            FutureWarning,
        )
    return count if alphas is None or (isinstance(alphas, str) and alphas == "warn") else alphas
