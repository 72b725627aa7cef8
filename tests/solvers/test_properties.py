"""On random degenerate problems, every kind of fit is optimal and issues no false warning.

The examples are the same on every run. ``RIATA_EXAMPLES=100000 pytest tests/solvers/test_properties.py``
runs that many in total, divided equally among the tests.
"""

import os
import warnings
from contextlib import contextmanager

import numpy as np
from conditioning import assert_nearly_optimal, assert_no_excess_cancellation, compute_sensitivity
from duality import compute_duality_gap
from hypothesis import HealthCheck, given, settings
from numpy.testing import assert_allclose
from oracle import Objective, assert_optimal, assert_path_optimal
from random_problems import RandomProblem, problem_specs
from sample_data import make_round_robin_splits, split_into_batches
from scipy.linalg import LinAlgWarning

import riata

TEST_COUNT = 10
EXAMPLE_COUNT = int(os.environ.get("RIATA_EXAMPLES", 2_500))
FOLD_COUNT = 3
UNBOUNDED = {"lower_bounds": None, "upper_bounds": None, "positive": False}

# A loss-of-precision warning is justified only above these values of `compute_sensitivity`. Moments
# square the condition number, whereas rows allow iterative refinement.
MIN_WARNING_SENSITIVITY_FROM_MOMENTS = 1e3
MIN_WARNING_SENSITIVITY_FROM_ROWS = 1e5


def for_random_problems(test):
    options = settings(
        max_examples=-(-EXAMPLE_COUNT // TEST_COUNT),
        derandomize=True,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    return options(given(problem_specs)(test))


def make_estimator(cls, case, **params):
    """An estimator with the options of ``case`` that it accepts."""
    accepted = cls().get_params()
    return cls(**{key: value for key, value in (case.options | params).items() if key in accepted})


def compute_model_sensitivity(model, case):
    return compute_sensitivity(Objective.from_model(model, case.X, case.y, case.weights), model.coef_)


def make_path_objectives(path, case, rows=slice(None)):
    options = dict(case.options, l1_ratio=path.l1_ratio, sample_weight=case.get_weights(rows))
    return [Objective(case.X[rows], case.y[rows], alpha=alpha, **options) for alpha in path.alphas]


def compute_path_sensitivity(path, case, rows=slice(None)):
    return max(map(compute_sensitivity, make_path_objectives(path, case, rows), path.coefs, strict=True))


@contextmanager
def assert_no_false_warning(is_ill_conditioned):
    """Yields the warnings. Only `LinAlgWarning` is allowed, and only on an ill-conditioned problem."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", LinAlgWarning)
        yield caught
    assert not caught or is_ill_conditioned(), "a false warning of ill-conditioning"


def assert_solved(model, case, warned):
    if warned:
        assert_nearly_optimal(Objective.from_model(model, case.X, case.y, case.weights), model.coef_)
    else:
        assert_optimal(model, case.X, case.y, case.weights)


def check_fit(model, case):
    with assert_no_false_warning(
        lambda: compute_model_sensitivity(model, case) > MIN_WARNING_SENSITIVITY_FROM_ROWS
    ) as warned:
        model.fit(case.stored_X, case.y, case.weights)
    assert_solved(model, case, warned)
    if not warned and not getattr(model, "warm_start", False):
        assert_no_excess_cancellation(Objective.from_model(model, case.X, case.y, case.weights), model.coef_)


def make_elastic_net(case, cls=riata.ElasticNet, **params):
    l1_ratio = case.spec.l1_ratio
    return make_estimator(cls, case, alpha=case.draw_alpha(l1_ratio), l1_ratio=l1_ratio, **params)


@for_random_problems
def test_lasso(spec):
    case = RandomProblem(spec)
    check_fit(make_estimator(riata.Lasso, case, alpha=case.draw_alpha(1)), case)


@for_random_problems
def test_elastic_net_on_two_targets(spec):
    case = RandomProblem(spec, target_count=2)
    check_fit(make_elastic_net(case), case)


@for_random_problems
def test_warm_start_from_random_coefficients(spec):
    case = RandomProblem(spec)
    model = make_elastic_net(case, warm_start=True)
    model.coef_ = case.rng.normal(size=case.X.shape[1]) / (1 + abs(case.X).max(axis=0))
    check_fit(model, case)


@for_random_problems
def test_ridge(spec):
    case = RandomProblem(spec)
    check_fit(make_estimator(riata.Ridge, case, alpha=len(case.y) * case.draw_alpha(0)), case)


@for_random_problems
def test_least_squares(spec):
    case = RandomProblem(spec)
    check_fit(make_estimator(riata.LinearRegression, case), case)


@for_random_problems
def test_multi_task(spec):
    """A multi-task fit guarantees a duality gap, not an exact optimum."""
    case = RandomProblem(spec, target_count=3)
    model = make_elastic_net(case, riata.MultiTaskElasticNet)
    with assert_no_false_warning(
        lambda: compute_model_sensitivity(model, case) > MIN_WARNING_SENSITIVITY_FROM_ROWS
    ) as warned:
        model.fit(case.stored_X, case.y, case.weights)
    problem = Objective.from_model(model, case.X, case.y, case.weights)
    if warned:
        assert_nearly_optimal(problem, model.coef_)
    elif problem.compute_kkt_violation(model.coef_) > 1e-9:
        assert compute_duality_gap(problem, model.coef_) <= 2.001 * model.tol * problem.compute_value(
            model.coef_
        )


def fit_case_path(case, rows=slice(None), **params):
    weights = case.get_weights(rows)
    return riata.fit_path(case.stored_X[rows], case.y[rows], sample_weight=weights, **case.options, **params)


def make_grid_options(spec):
    return {"l1_ratio": spec.l1_ratio, "alphas": 6, "eps": min(max(spec.relative_alpha, 1e-5), 0.3)}


@for_random_problems
def test_path(spec):
    case = RandomProblem(spec)
    with assert_no_false_warning(
        lambda: compute_path_sensitivity(path, case) > MIN_WARNING_SENSITIVITY_FROM_ROWS
    ) as warned:
        path = fit_case_path(case, **make_grid_options(spec))
    if warned:
        for problem, coef in zip(make_path_objectives(path, case), path.coefs, strict=True):
            assert_nearly_optimal(problem, coef)
    else:
        assert_path_optimal(path, case.X, case.y, sample_weight=case.weights, **case.options)


@for_random_problems
def test_cross_validation(spec):
    case = RandomProblem(spec, min_row_count=FOLD_COUNT)
    splits = make_round_robin_splits(len(case.y), FOLD_COUNT)
    model = make_estimator(riata.ElasticNetCV, case, cv=splits, **make_grid_options(spec))

    def is_ill_conditioned():
        return any(
            compute_path_sensitivity(fit_fold_path(case, model, rows), case, rows)
            > MIN_WARNING_SENSITIVITY_FROM_ROWS
            for rows in [slice(None), *(train for train, _ in splits)]
        )

    with assert_no_false_warning(is_ill_conditioned) as warned:
        model.fit(case.stored_X, case.y, case.weights)
    assert_solved(model, case, warned)
    assert np.isfinite(model.mse_path_).all()
    assert (model.mse_path_ >= 0).all()
    if has_unique_well_conditioned_optimum(spec):
        train, test = splits[0]
        errors = (case.y[test, None] - fit_fold_path(case, model, train).predict(case.X[test])) ** 2
        expected = np.average(errors, axis=0, weights=case.get_weights(test))
        assert_allclose(model.mse_path_[:, 0], expected, rtol=1e-6, atol=1e-12 * np.mean(case.y**2))


def fit_fold_path(case, model, rows):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LinAlgWarning)
        return fit_case_path(case, rows, alphas=model.alphas_, l1_ratio=model.l1_ratio)


def has_unique_well_conditioned_optimum(spec):
    """Without a unique optimum, two optimal fits may give different held-out predictions."""
    is_well_scaled = not spec.degeneracies & {"offsets", "scales"} and spec.target in (
        "noisy",
        "noiseless",
        "tied",
    )
    return (
        is_well_scaled
        and "factors" not in spec.options
        and spec.l1_ratio < 0.9
        and spec.relative_alpha > 1e-3
    )


@for_random_problems
def test_leave_one_out(spec):
    case = RandomProblem(spec, min_row_count=2)
    alphas = len(case.y) * (case.draw_alpha(0) or 1.0) * np.array([0.1, 1, 10])
    check_fit(make_estimator(riata.RidgeCV, case, alphas=alphas, **UNBOUNDED), case)


@for_random_problems
def test_stream(spec):
    case = RandomProblem(spec)
    arrays = [case.stored_X, case.y] + ([] if case.weights is None else [case.weights])
    batches = split_into_batches(*arrays, boundaries=np.sort(case.rng.integers(len(case.y) + 1, size=2)))
    model = make_elastic_net(case)
    with assert_no_false_warning(
        lambda: compute_model_sensitivity(model, case) > MIN_WARNING_SENSITIVITY_FROM_MOMENTS
    ) as warned:
        model.fit_batches(batches)
    if warned:
        # Moments may have lost a direction to rounding, and no rows are available to recover it.
        problem = Objective.from_model(model, case.X, case.y, case.weights)
        assert problem.compute_value(model.coef_) <= (1 + 1e-6) * problem.compute_value(
            np.clip(0, problem.lower, problem.upper)
        )
    else:
        assert_optimal(model, case.X, case.y, case.weights)
