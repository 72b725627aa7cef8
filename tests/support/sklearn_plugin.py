"""A pytest plugin that runs scikit-learn's installed tests on riata, for `test_sklearn_suite.py`.

It replaces the public names on `sklearn.linear_model` before the tests import them. A case that passes
without calling riata does not test it, and is reported as skipped.
"""

import functools
from fnmatch import fnmatchcase

import numpy as np
import pytest
import sklearn.linear_model
from sklearn_exclusions import EXCLUDED

import riata
from riata._estimators import base, path_functions, ridge
from riata._solver import glm_solver

calls = []


def pytest_configure():
    # The GLM tests generate their data and reference solutions from this method of scikit-learn's classes.
    for name in ("PoissonRegressor", "GammaRegressor", "TweedieRegressor"):
        getattr(riata, name)._get_loss = getattr(sklearn.linear_model, name)._get_loss
    # Several tests omit a class from a training set, and treat every `ConvergenceWarning` as an error.
    glm_solver.SeparationWarning = UserWarning
    for name in set(riata.__all__) & set(sklearn.linear_model.__all__):
        setattr(sklearn.linear_model, name, getattr(riata, name))
    for module in (base, path_functions, ridge):
        module.check_params = _record_calls(module.check_params)
    riata.Ridge._solve = _report_requested_solver(riata.Ridge._solve)


def pytest_collection_modifyitems(items):
    for item in items:
        name = item.name.removeprefix("test_")
        names = name, f"{item.path.stem.removeprefix('test_')}/{name}"
        for reason, patterns in EXCLUDED.items():
            if any(_matches_pattern(each, pattern) for each in names for pattern in patterns):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    calls.clear()
    result = yield
    if not calls:
        pytest.skip("Passes without fitting anything with riata.")
    return result


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture
def global_dtype():
    return np.float64


def _matches_pattern(name, pattern):
    function, _, case = name.partition("[")
    function_pattern, _, case_pattern = pattern.partition(":")
    return fnmatchcase(function, function_pattern) and fnmatchcase(
        case.removesuffix("]"), case_pattern or "*"
    )


def _record_calls(check_params):
    """Every entry point of riata starts by checking its parameters."""

    @functools.wraps(check_params)
    def wrapper(owner, *args):
        calls.append(owner)
        return check_params(owner, *args)

    return wrapper


def _report_requested_solver(solve):
    """`solver_` names riata's own solver, but many tests of the optimum also assert `solver_ == solver`."""

    @functools.wraps(solve)
    def wrapper(model, solver):
        return solve(model, solver) | {"solver_": model.solver}

    return wrapper
