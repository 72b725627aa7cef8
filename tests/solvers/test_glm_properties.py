"""On random GLM problems every source gives the optimum, and a warning exactly if there is no finite one.

``RIATA_GLM_EXAMPLES=20000 pytest -n auto tests/solvers/test_glm_properties.py`` runs that many seeds,
starting at ``RIATA_GLM_FIRST_SEED`` (default 0).
"""

import os
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from glm_problems import make_glm_problem
from sample_data import make_round_robin_splits

import riata

EXAMPLE_COUNT = int(os.environ.get("RIATA_GLM_EXAMPLES", 200))
FIRST_SEED = int(os.environ.get("RIATA_GLM_FIRST_SEED", 0))
SEEDS_PER_TEST = 20

EXACT_TOLERANCE = 1e-9
DEFAULT_TOL = 1e-4
MAX_EXACT_COEFFICIENT_COUNT = 1000
STORAGE_FORMATS = [np.ascontiguousarray, np.asfortranarray, sp.csr_array, sp.csc_array, pd.DataFrame]
METHODS = {"fit": 0.6, "warm start": 0.05, "batches": 0.1, "path": 0.18, "cv": 0.07}
MAX_STREAM_COEFFICIENT_COUNT = 300
# The alphas of a path or of cross-validation, as multiples of the problem's.
ALPHA_MULTIPLES = np.array([30, 10, 3, 1.5, 1.2, 1.0])
ESTIMATOR_NAMES = {"poisson": "PoissonRegressor", "gamma": "GammaRegressor", "tweedie": "TweedieRegressor"}


def get_alpha_unit(problem):
    """Returns the estimator's alpha for an alpha of 1 on the mean loss."""
    if problem.family in ESTIMATOR_NAMES:
        return 1.0
    return len(problem.y) if problem.sample_weight is None else problem.sample_weight.sum()


def build_estimator(problem, suffix="", **parameters):
    if problem.power:
        parameters["power"] = problem.power
    name = ESTIMATOR_NAMES.get(problem.family, "LogisticRegression") + suffix
    if name == "LogisticRegressionCV":
        parameters |= {"l1_ratios": (problem.l1_ratio,), "scoring": "neg_log_loss"}
    else:
        parameters["l1_ratio"] = problem.l1_ratio
    return getattr(riata, name)(**parameters, **problem.options)


def solve_problem(problem, method, convert, splits):
    """Returns the alpha on the mean loss, the coefficients and the intercepts of each solution."""
    X, y, arguments = convert(problem.X), problem.y, problem.get_fit_arguments()
    unit = get_alpha_unit(problem)
    if method == "path":
        arguments |= {"family": problem.family, "power": problem.power, "l1_ratio": problem.l1_ratio}
        path = riata.fit_path(X, y, alphas=problem.alpha * ALPHA_MULTIPLES, **arguments, **problem.options)
        return list(zip(path.alphas, np.moveaxis(path.coefs, -2, 0), path.intercepts.T, strict=True))
    if method == "cv":
        model = build_estimator(problem, "CV", alphas=unit * problem.alpha * ALPHA_MULTIPLES, cv=splits)
        model.fit(X, y, **arguments)
        return [(model.alpha_ / unit, model.coef_, model.intercept_)]
    model = build_estimator(problem, alpha=unit * problem.alpha)
    if method == "warm start":
        with warnings.catch_warnings(action="ignore"):
            model.set_params(warm_start=True, alpha=model.alpha / 10 + 1e-3).fit(X, y, **arguments)
        model.set_params(alpha=unit * problem.alpha)
    if method == "batches":
        row_sets = np.array_split(np.arange(len(y)), 3)
        model.fit_batches(
            [(convert(problem.X[rows]), y[rows], *_get_batch_tail(problem, rows)) for rows in row_sets]
        )
    else:
        model.fit(X, y, **arguments)
    return [(problem.alpha, model.coef_, model.intercept_)]


def _get_batch_tail(problem, rows):
    arguments = problem.get_fit_arguments(rows)
    return (
        (arguments.get("sample_weight"), arguments["offset"]) if "offset" in arguments else arguments.values()
    )


def choose_method(problem, rng):
    method = rng.choice(list(METHODS), p=list(METHODS.values()))
    n, p = problem.X.shape
    coefficient_count = p * (problem.y.max() + 1 if problem.family == "multinomial" else 1)
    is_unsuitable = {
        "batches": coefficient_count > MAX_STREAM_COEFFICIENT_COUNT,
        "path": problem.alpha == 0,
        "cv": problem.alpha == 0 or n < 30,
    }
    return "fit" if is_unsuitable.get(method) else method


def get_promised_tolerance(problem, coef):
    if problem.family == "multinomial":
        is_exact = problem.l1_ratio * problem.alpha == 0 and coef.size <= MAX_EXACT_COEFFICIENT_COUNT
    else:
        is_exact = np.count_nonzero(coef) <= MAX_EXACT_COEFFICIENT_COUNT
    return EXACT_TOLERANCE if is_exact else DEFAULT_TOL


def assert_multinomial_conventions(objective, coef, intercept):
    """Where a shift of all classes leaves the objective unchanged, the conventions choose the shift."""
    linear = objective.linear
    assert abs(intercept.sum()) <= 1e-9 * (1 + abs(intercept).max()), "the intercepts do not sum to 0"
    is_unbounded = (np.isinf(linear.lower) & np.isinf(linear.upper))[:, 0]
    has_l1, has_l2 = linear.l1[:, 0] > 0, linear.l2[:, 0] > 0
    tolerances = 1e-9 * (abs(coef).max(axis=0) + 1e-3 / objective.column_norms[:, 0])
    assert (abs(coef.sum(axis=0)) <= tolerances)[is_unbounded & ~has_l1].all(), "a sum is not 0"
    assert (abs(np.median(coef, axis=0)) <= tolerances)[is_unbounded & has_l1 & ~has_l2].all(), (
        "a median is not 0"
    )


def is_separated(problem, rows=slice(None)):
    objective = problem.build_objective(rows)
    objective.set_alpha_multiple(problem.alpha)
    return not objective.has_finite_optimum()


def check_seed(seed):
    problem, rng = make_glm_problem(seed), np.random.default_rng(seed)
    method, convert = choose_method(problem, rng), STORAGE_FORMATS[rng.integers(len(STORAGE_FORMATS))]
    splits = make_round_robin_splits(len(problem.y), 3)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            solutions = solve_problem(problem, method, convert, splits)
        others = [str(each.message) for each in caught if each.category is not riata.SeparationWarning]
        assert not others, f"false warning: {others[0]}"
        if is_separated(problem):
            assert caught, "no SeparationWarning, although there is no finite optimum"
            assert all(np.isfinite(values).all() for solution in solutions for values in solution)
            return
        if caught:
            is_true = method == "cv" and any(is_separated(problem, train) for train, _ in splits)
            assert is_true, f"false warning: {caught[0].message}"
        objective = problem.build_objective()
        for alpha, coef, intercept in solutions:
            objective.set_alpha_multiple(alpha)
            violation = objective.compute_kkt_violation(coef, intercept)
            assert violation <= get_promised_tolerance(problem, coef), f"KKT violation {violation:.1e}"
            if problem.family == "multinomial":
                assert_multinomial_conventions(objective, coef, intercept)
    except Exception as error:
        settings = f"alpha {problem.alpha:.1e}, l1_ratio {problem.l1_ratio}"
        error.add_note(f"{problem.description}, {settings}, {method}, {convert.__name__}")
        raise


SEEDS = range(FIRST_SEED, FIRST_SEED + EXAMPLE_COUNT)


@pytest.mark.parametrize("first_index", range(0, EXAMPLE_COUNT, SEEDS_PER_TEST))
def test_solutions_are_optimal_and_warnings_are_true(first_index):
    for seed in SEEDS[first_index : first_index + SEEDS_PER_TEST]:
        check_seed(seed)


# Separation that the Newton steps do not reveal (warm starts, working sets, huge coefficients), a distant
# finite optimum, and wide problems on which a projected conjugate gradient step does not descend.
@pytest.mark.parametrize(
    "seed", [1640, 1752, 3356, 4651, 6714, 7784, 12226, 19492, 2840, 545, 1125, 6415, 8622]
)
def test_rare_problems_are_solved(seed):
    check_seed(seed)
