"""Fits with many targets, which share the Gram matrix of X and are updated by matrix products."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Objective, assert_optimal

import riata
from riata._riata import override_methods, take_method_trace

pytestmark = pytest.mark.filterwarnings("error")


def make_problem(row_count, column_count, target_count, correlation=0.0):
    """X has a constant column, a duplicate and a column with a large mean."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count)) * (rng.random((row_count, column_count)) < 0.5)
    X = X + np.sqrt(correlation / (1 - correlation)) * rng.normal(size=(row_count, 1))
    X[:, 0], X[:, 1] = 0.1, X[:, 2]
    Y = X[:, 2:8] @ rng.normal(size=(6, target_count)) + rng.normal(size=(row_count, target_count))
    X[:, 3] += 1e6
    return X, Y, rng.uniform(0, 2, row_count)


@pytest.mark.parametrize("convert", [np.ascontiguousarray, np.asfortranarray, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("standardize", [False, True])
def test_independent_targets_that_outnumber_columns(convert, standardize):
    X, Y, weights = make_problem(400, 10, 150)
    model = riata.ElasticNet(0.05, standardize=standardize).fit(convert(X), Y, weights)
    assert_optimal(model, X, Y, weights)
    assert not model.coef_[:, 0].any()


@pytest.mark.parametrize("shape", [(300, 90, 12), (60, 101, 37), (200, 70, 150)])
@pytest.mark.parametrize("correlation", [0.0, 0.95])
def test_multi_task_fit_is_optimal(shape, correlation):
    X, Y, weights = make_problem(*shape, correlation)
    model = riata.MultiTaskLasso(0.1, tol=1e-10).fit(X, Y, weights)
    assert_optimal(model, X, Y, weights, tol=1e-7)


def test_group_newton_step_on_many_tasks_reaches_objective_of_sweeps():
    X, Y, _ = make_problem(150, 70, 20, correlation=0.5)
    model = riata.MultiTaskElasticNet(0.3, l1_ratio=0.9, tol=1e-10)
    values = []
    try:
        for override in "disabled", "forced":
            override_methods(**{override: ["group_newton"]})
            values.append(Objective.from_model(model.fit(X, Y), X, Y).compute_value(model.coef_))
        assert "group_newton" in take_method_trace()
    finally:
        override_methods()
    assert values[1] == pytest.approx(values[0], rel=1e-9)
