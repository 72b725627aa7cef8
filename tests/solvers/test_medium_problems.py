"""On medium problems, every source gives the optimum or a true warning, and no stream fits worse than `fit`.

``RIATA_MEDIUM_EXAMPLES=2000 pytest -n auto tests/solvers/test_medium_problems.py`` runs that many seeds,
starting at ``RIATA_MEDIUM_FIRST_SEED`` (default 0).
"""

import os
import tempfile
import warnings
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from medium_oracle import EXACT_TOLERANCE, MediumOracle
from medium_problems import FOLD_COUNT, make_medium_problem
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

import riata

EXAMPLE_COUNT = int(os.environ.get("RIATA_MEDIUM_EXAMPLES", 12))
FIRST_SEED = int(os.environ.get("RIATA_MEDIUM_FIRST_SEED", 0))

ARRAY_SOURCES = {"C": np.ascontiguousarray, "F": np.asfortranarray}
SPARSE_SOURCES = {"CSR": sp.csr_array, "CSC": sp.csc_array}
FRAME_SOURCES = {"pandas": pd.DataFrame, "polars": lambda X: pl.from_numpy(X, orient="row")}
IN_MEMORY_SOURCES = ARRAY_SOURCES | SPARSE_SOURCES | FRAME_SOURCES
STREAM_SOURCES = ["batches", "sparse batches", "moments", "dask"]
MAX_STREAM_COLUMN_COUNT = 500
MAX_SVD_DIMENSION = 600

# A warning is true only above these condition numbers. Cross-products square the condition number.
MIN_WARNING_CONDITION_IN_MEMORY = 1e5
MIN_WARNING_CONDITION_IN_STREAM = 1e3
OBJECTIVE_PARAMETERS = [
    "fit_intercept",
    "standardize",
    "penalty_factor",
    "lower_bounds",
    "upper_bounds",
    "positive",
]


@dataclass
class Result:
    """What one source gave: the fitted estimator or `Path`, and the messages of its warnings."""

    source: str
    fitted: object
    warnings: list[str]


@dataclass
class Solution:
    result: Result
    alpha: float
    coef: np.ndarray  # (p, T)
    intercept: np.ndarray  # (T,)


def select_sources(problem, rng):
    """Returns an array source first, then a sparse one, and two that are streams if possible."""
    sources = [rng.choice(list(ARRAY_SOURCES)), rng.choice(list(SPARSE_SOURCES))]
    others = [name for name in ARRAY_SOURCES | FRAME_SOURCES if name not in sources]
    sources.append(rng.choice(others))
    if problem.X.shape[1] <= MAX_STREAM_COLUMN_COUNT and "store_cv_results" not in problem.parameters:
        sources += ["dask"] if problem.method == "fit_path" else list(rng.choice(STREAM_SOURCES, 2, False))
    return [str(source) for source in sources]


def select_rows(problem, rows):
    return (
        problem.X[rows],
        problem.y[rows],
        None if problem.sample_weight is None else problem.sample_weight[rows],
    )


def draw_batch_edges(rng, start, stop):
    """Returns the edges of uneven batches, the first of which has a single row."""
    return np.unique([start, start + 1, *rng.integers(start, stop, rng.integers(1, 8)), stop]).tolist()


def compute_saved_moments(problem, rng, start, stop):
    """Merges the moments of uneven batches of the rows, and passes them through a file."""
    edges = pairwise(draw_batch_edges(rng, start, stop))
    merged = sum(riata.Moments.from_data(*select_rows(problem, slice(*edge))) for edge in edges)
    with tempfile.TemporaryDirectory() as directory:
        merged.save(Path(directory) / "moments.npz")
        return riata.Moments.load(Path(directory) / "moments.npz")


def fit_source(problem, source, rng):
    X, y, weights = problem.X, problem.y, problem.sample_weight
    model = None if problem.method == "fit_path" else getattr(riata, problem.method)(**problem.parameters)
    if source == "moments":
        folds = [test for _, test in KFold(FOLD_COUNT).split(X)]
        parts = [compute_saved_moments(problem, rng, rows[0], rows[-1] + 1) for rows in folds]
        return model.fit_moments(parts if "cv" in problem.parameters else sum(parts))
    edges = draw_batch_edges(rng, 0, len(X))
    if source.endswith("batches"):
        convert = sp.csr_array if source == "sparse batches" else np.asarray
        batches = [select_rows(problem, slice(*edge)) for edge in pairwise(edges)]
        return model.fit_batches([(convert(X), *others) for X, *others in batches])
    if source == "dask":
        chunks = tuple(np.diff(edges).tolist())
        X, y, weights = (
            None if array is None else da.from_array(array, (chunks, *array.shape[1:]), name=False)
            for array in (X, y, weights)
        )
    else:
        X = IN_MEMORY_SOURCES[source](X)
    if model is None:
        return riata.fit_path(X, y, sample_weight=weights, **problem.parameters)
    return model.fit(X, y, sample_weight=weights)


def record_fit(problem, source, rng):
    with warnings.catch_warnings(record=True) as caught, riata.config(progress=False):
        warnings.simplefilter("error")
        warnings.simplefilter("always", LinAlgWarning)
        warnings.simplefilter("always", ConvergenceWarning)
        fitted = fit_source(problem, source, rng)
    return Result(source, fitted, [warning.category.__name__ for warning in caught])


def get_objective_options(problem):
    options = {name: value for name, value in problem.parameters.items() if name in OBJECTIVE_PARAMETERS}
    return options | {"l1_ratio": problem.parameters.get("l1_ratio", float("Lasso" in problem.method))}


def make_oracle(problem, rows=slice(None)):
    """Returns the oracle at an alpha of 1 in the units of ``problem.method``."""
    X, y, weights = select_rows(problem, rows)
    options = get_objective_options(problem)
    oracle = MediumOracle(X, y, sample_weight=weights, multi_task="MultiTask" in problem.method, **options)
    return oracle.with_alpha(get_alpha_unit(problem, rows))


def get_alpha_unit(problem, rows):
    """Ridge penalizes the sum of squared errors, and the other methods their mean."""
    weights = np.ones(len(problem.X)) if problem.sample_weight is None else problem.sample_weight
    return 1 / weights[rows].sum() if problem.method.startswith("Ridge") else 1.0


def get_path(result):
    return result.fitted if isinstance(result.fitted, riata.Path) else getattr(result.fitted, "path_", None)


def check_solutions(unit_oracle, solutions, label):
    """Yields a message for each incorrect one of ``solutions``, the first of which is from an array."""
    if infeasible := [each.result.source for each in solutions if not unit_oracle.is_feasible(each.coef)]:
        yield f"{infeasible} {label}: coefficients are NaN or violate the bounds"
        return
    witnesses, witness_alpha = {each.result.source: each.coef for each in solutions}, np.nan
    for solution in solutions:
        oracle = unit_oracle.with_alpha(solution.alpha)
        if not np.isclose(solution.alpha, witness_alpha, rtol=1e-6, atol=0):
            best = min(witnesses.values(), key=oracle.compute_objective)
            witnesses["the oracle"], witness_alpha = oracle.find_witness(best), solution.alpha
        result = solution.result
        references = witnesses
        if result.warnings:
            references = {"zero coefficients": np.zeros_like(solution.coef)}
            if result.source in STREAM_SOURCES:
                references["fit"] = solutions[0].coef
        for message in check_solution(oracle, solution, references):
            yield f"{result.source} {label} {result.warnings or 'silent'}: {message}"


def check_solution(oracle, solution, references):
    coef = solution.coef
    value = oracle.compute_objective(coef)
    limits = {name: oracle.compute_objective_limit(coef, other) for name, other in references.items()}
    name = min(limits, key=limits.get)
    if value > limits[name]:
        expected = oracle.compute_objective(references[name])
        yield (
            f"objective {value:.10g} exceeds {expected:.10g} of {name} by {value - expected:.2g}; "
            f"allowed {limits[name] - expected:.2g}, null objective {oracle.compute_null_objective():.3g}"
        )
    violation = oracle.compute_relative_kkt_violation(coef)
    if violation > EXACT_TOLERANCE and oracle.must_be_exact(coef) and not solution.result.warnings:
        yield f"relative KKT violation {violation:.2g}"
    if (error := oracle.compute_intercept_error(coef, solution.intercept)) > 1:
        yield f"the intercept's error is {error:.2g} times its tolerance"


def get_estimator_solution(result, targets=slice(None)):
    model = result.fitted
    coef = np.atleast_2d(model.coef_).T.astype(np.float64)
    intercept = np.broadcast_to(model.intercept_, coef.shape[1])
    alpha = float(getattr(model, "alpha_", getattr(model, "alpha", 0.0)))
    return Solution(result, alpha, coef[:, targets], intercept[targets])


def get_path_solution(result, index):
    path = get_path(result)
    coef = path.sparse_coefs[index :: len(path.alphas)].toarray().T
    return Solution(result, path.alphas[index], coef, np.atleast_1d(path.intercepts[..., index]))


def check_estimators(oracle, results):
    all_targets = list(range(oracle.Y.shape[1]))
    for targets in [all_targets] if oracle.multi_task else [[target] for target in all_targets]:
        solutions = [get_estimator_solution(result, targets) for result in results]
        yield from check_solutions(oracle.with_targets(targets), solutions, f"y{targets}")


def check_minimum_norm(oracle, results):
    """Where least squares has many optima, the objective does not show that all sources give the same."""
    solutions = [get_estimator_solution(result) for result in results if not result.warnings]
    errors = oracle.compute_minimum_norm_errors([solution.coef for solution in solutions])
    for solution, error in zip(solutions, errors, strict=False):
        if error > 1:
            yield f"{solution.result.source}: {error:.2g} times the tolerance from the minimum-norm solution"


def check_paths(oracle, results, rng):
    """Checks the solutions at a random alpha and at the smallest."""
    alpha_count = len(get_path(results[0]).alphas)
    for index in int(rng.integers(alpha_count - 1)), alpha_count - 1:
        solutions = [get_path_solution(result, index) for result in results]
        yield from check_solutions(oracle, solutions, f"alphas[{index}]")


def compute_held_out_error_interval(problem, train, test, alphas):
    """Returns the lower and upper limits (2, A) of the held-out mean squared error of a correct solution."""
    fold_oracle = make_oracle(problem, train)
    X, y, weights = select_rows(problem, train)
    with warnings.catch_warnings(action="ignore"):
        path = riata.fit_path(
            X,
            y,
            sample_weight=weights,
            alphas=alphas * get_alpha_unit(problem, train),
            **get_objective_options(problem),
        )
    X, y, weights = select_rows(problem, test)
    roots = np.sqrt(np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum())[:, None]
    X, y = roots * (X - fold_oracle.x_mean), roots * (y[:, None] - fold_oracle.y_mean)
    intervals = []
    for alpha, start in zip(alphas, path.coefs, strict=True):
        oracle = fold_oracle.with_alpha(alpha)
        coef = oracle.find_witness(start[:, None])
        # Both the reference and the solution under test may be this far from the optimum.
        tolerance = 2 * (oracle.compute_prediction_tolerance(coef, X) + oracle.compute_rounding_error(coef))
        error = np.linalg.norm(y - X @ coef)
        intervals.append([max(error - tolerance, 0) ** 2, (error + tolerance) ** 2])
    return np.transpose(intervals)


def check_cross_validation(problem, results):
    """Checks that the grids agree, and each held-out error at every alpha that some source selected."""
    paths = {result.source: get_path(result) for result in results if not result.warnings}
    if not paths:
        return
    indices = np.unique([np.argmin(path.cv_mean) for path in paths.values()])
    alphas = next(iter(paths.values())).alphas[indices]
    splits = KFold(FOLD_COUNT).split(problem.X)
    lower, upper = np.mean([compute_held_out_error_interval(problem, *split, alphas) for split in splits], 0)
    for source, path in paths.items():
        errors = path.cv_mean[indices]
        if not np.allclose(path.alphas[indices], alphas, rtol=np.sqrt(EXACT_TOLERANCE), atol=0):
            yield f"{source}: alphas{indices} are {path.alphas[indices]}, expected {alphas}"
        elif not ((lower <= errors) & (errors <= upper)).all():
            yield f"{source}: held-out errors {errors} at alphas{indices} are not between {lower} and {upper}"


def check_leave_one_out(problem, results, rng):
    """Checks the error of one row, drawn in proportion to its weight, against a fit without it."""
    weights = np.ones(len(problem.X)) if problem.sample_weight is None else problem.sample_weight
    row, alphas = rng.choice(len(weights), p=weights / weights.sum()), problem.parameters["alphas"]
    train, indices = np.arange(len(weights)) != row, [0, len(alphas) - 1]
    lower, upper = weights[row] * compute_held_out_error_interval(problem, train, ~train, alphas[indices])
    for result in results:
        errors = result.fitted.cv_results_[row, indices]
        if not result.warnings and not ((lower <= errors) & (errors <= upper)).all():
            yield f"{result.source}: errors {errors} of row {row} are not between {lower} and {upper}"


def check_warnings(problem, results):
    """Yields a message for each warning on a problem that is well conditioned, in every fold."""
    warned = [result for result in results if result.warnings]
    if not warned:
        return
    path = get_path(results[0])
    solution = (
        get_path_solution(results[0], len(path.alphas) - 1) if path else get_estimator_solution(results[0])
    )
    alpha, coef = solution.alpha, solution.coef
    oracle = make_oracle(problem).with_alpha(alpha)
    column_sets = [coef.any(axis=1), oracle.find_nearly_active_columns(coef)]
    if problem.method == "LinearRegression":
        column_sets.append(oracle.find_pivot_columns())
    folds = KFold(FOLD_COUNT).split(problem.X) if "cv" in problem.parameters else []
    oracles = [oracle, *(make_oracle(problem, train).with_alpha(alpha) for train, _ in folds)]
    condition = max(each.compute_condition_number(columns) for each in oracles for columns in column_sets)
    if oracle.is_unconstrained and not oracle.l1.any():
        condition = max(condition, *(each.compute_cancellation(coef) for each in oracles))
    for result in warned:
        is_stream = result.source in STREAM_SOURCES
        if condition < (MIN_WARNING_CONDITION_IN_STREAM if is_stream else MIN_WARNING_CONDITION_IN_MEMORY):
            yield f"{result.source}: {result.warnings} at a condition number of {condition:.2g}"


def find_failures(problem, rng):
    results = [record_fit(problem, source, rng) for source in select_sources(problem, rng)]
    oracle = make_oracle(problem)
    yield from check_warnings(problem, results)
    if problem.method != "fit_path":
        yield from check_estimators(oracle, results)
    is_least_squares = problem.method == "LinearRegression" and oracle.is_unconstrained
    if is_least_squares and min(problem.X.shape) <= MAX_SVD_DIMENSION:
        yield from check_minimum_norm(oracle.with_alpha(0), results)
    if get_path(results[0]) is not None:
        yield from check_paths(oracle, results, rng)
    if "cv" in problem.parameters and not oracle.multi_task:
        yield from check_cross_validation(problem, results)
    elif "store_cv_results" in problem.parameters and not problem.parameters["standardize"]:
        yield from check_leave_one_out(problem, results, rng)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + EXAMPLE_COUNT))
def test_all_sources_reach_optimum(seed):
    problem = make_medium_problem(seed)
    failures = list(find_failures(problem, np.random.default_rng([seed, 1])))
    assert not failures, "\n".join([str(problem), *failures])


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("multi_task", [False, True])
def test_oracle_rejects_error_that_small_gradient_hides(rng, l1_ratio, multi_task):
    """The least-squares fit on one timestamp nearly meets the KKT conditions, but ignores the duration."""
    start, duration = 1.7e9 + rng.uniform(0, 3e9, 5_000), rng.exponential(1, 5_000)
    X = np.column_stack([start, start + duration])
    y = np.outer(duration + 1e-6 * start, [1, 2] if multi_task else [1])
    oracle = MediumOracle(X, y, l1_ratio=l1_ratio, multi_task=multi_task).with_alpha(1e-3)
    suboptimal = np.zeros((2, y.shape[1]))
    suboptimal[1] = np.linalg.lstsq(oracle.X[:, 1:], oracle.Y)[0]
    assert oracle.compute_relative_kkt_violation(suboptimal) < EXACT_TOLERANCE
    witness = oracle.find_witness(suboptimal)
    assert oracle.compute_objective(witness) < oracle.compute_objective(suboptimal) / 100
    assert oracle.compute_objective(suboptimal) > oracle.compute_objective_limit(suboptimal, witness)
