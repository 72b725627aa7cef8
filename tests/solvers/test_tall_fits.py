"""Fits with a small support on tall data, which avoid computing the full Gram matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal, assert_path_optimal

import riata

pytestmark = pytest.mark.filterwarnings("error")

ROW_COUNT, COLUMN_COUNT = 9001, 403
# The rows that the solver samples.
IS_SAMPLED = np.arange(ROW_COUNT) // 64 % 16 == 0


def make_design(rng):
    X = 1 + rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
    X[:, 1:] += 0.5 * X[:, :-1]
    return X


def make_target(rng, X):
    signal = X[:, :60:4] @ rng.normal(size=15)
    return signal / signal.std() + 0.3 * rng.normal(size=ROW_COUNT)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.5, "standardize": True},
        {"fit_intercept": False},
        {"lower_bounds": -0.05, "upper_bounds": 0.2},
        {"penalty_factor": np.arange(COLUMN_COUNT) % 100},
    ],
)
@pytest.mark.parametrize("alpha", [1e-2, 1e-4])
def test_fit_is_exact(alpha, options, order, rng):
    X = np.asarray(make_design(rng), order=order)
    y = make_target(rng, X)
    model = riata.ElasticNet(alpha, **{"l1_ratio": 1} | options).fit(X, y)
    assert_optimal(model, X, y)


@pytest.mark.parametrize("variant", ["zero", "equal", "huge", "rare columns", "zero weight", "duplicates"])
def test_unrepresentative_row_subsample_gives_exact_fit(variant, rng):
    X, weights = make_design(rng), None
    if variant == "zero":
        X[IS_SAMPLED] = 0
    elif variant == "equal":
        X[IS_SAMPLED] = X[IS_SAMPLED, :1]
    elif variant == "huge":
        X[IS_SAMPLED, ::3] *= 30
    elif variant == "rare columns":
        X[:, :30] = (rng.random((ROW_COUNT, 30)) < 0.01) * ~IS_SAMPLED[:, None]
    elif variant == "zero weight":
        weights = rng.random(ROW_COUNT) * ~IS_SAMPLED
    else:
        X[:, 200:400] = X[:, :200]
    y = make_target(rng, X)
    model = riata.Lasso(5e-3).fit(X, y, weights)
    assert_optimal(model, X, y, weights)


@pytest.mark.parametrize("order", ["C", "F"])
def test_truncated_grid_gives_prefix_of_path(order, rng):
    X = np.asarray(rng.normal(size=(3001, 1103)), order=order)
    y = X[:, :30] @ rng.normal(size=30) + 3 * rng.normal(size=3001)
    full_path = riata.fit_path(X, y, alphas=60, eps=5e-3)
    prefix_path = riata.fit_path(X, y, alphas=full_path.alphas[:30])
    assert_path_optimal(prefix_path, X, y)
    assert_allclose(prefix_path.coefs, full_path.coefs[:30], rtol=0, atol=1e-9)


def test_result_is_bitwise_independent_of_thread_count(rng):
    X = make_design(rng)
    y = make_target(rng, X)
    coefs = []
    for thread_count in 1, 3:
        with riata.config(threads=thread_count):
            coefs.append(riata.Lasso(1e-2).fit(X, y).coef_)
    assert_array_equal(*coefs)
