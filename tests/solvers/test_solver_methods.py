"""Each optional method of the path solver runs on its kind of problem, and none changes the optimum."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Objective, assert_optimal, assert_path_optimal

import riata
from riata._riata import override_methods, take_method_trace

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def reset_overrides():
    override_methods()
    yield
    override_methods()


def make_target(X, rng):
    signal = X[:, :100] @ rng.normal(size=100)
    return signal / signal.std() + 0.4 * rng.normal(size=X.shape[0])


def check_square_fit(rng):
    X = rng.normal(size=(1100, 1000))
    y = make_target(X, rng)
    assert_optimal(riata.Lasso(0.012).fit(X, y), X, y)


def check_wide_path(rng):
    X = np.asfortranarray(rng.normal(size=(200, 3000)))
    y = make_target(X, rng)
    assert_path_optimal(riata.fit_path(X, y, eps=0.05), X, y)


def check_wide_elastic_net(rng):
    X = rng.normal(size=(50, 2000))
    y = make_target(X, rng)
    assert_path_optimal(riata.fit_path(X, y, l1_ratio=0.02, alphas=30, eps=0.01), X, y)


def check_sparse_path(rng):
    X = sp.random(3000, 8000, density=0.002, format="csc", random_state=rng)
    y = make_target(X, rng)
    path = riata.fit_path(X, y, alphas=20, eps=0.04)
    assert Objective(X, y, alpha=path.alphas[-1]).compute_kkt_violation(path.coefs[-1]) <= 1e-9


def check_collinear_fit(rng):
    X = rng.normal(size=(300, 1)) + 1e-4 * rng.normal(size=(300, 4))
    y = 1e4 * (X[:, 0] - X[:, 1]) + rng.normal(size=300)
    assert_optimal(riata.Lasso(1e-6).fit(X, y), X, y)


CHECKS = {
    "residual_updates": check_square_fit,
    "quantized_sweeps": check_square_fit,
    "quantized_screening": check_wide_path,
    "reference_points": check_wide_path,
    "dual_newton": check_wide_elastic_net,
    "batched_coordinate_descent": check_sparse_path,
    "iterative_refinement": check_collinear_fit,
}


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize("method", CHECKS)
def test_method_runs_unless_disabled(method, is_enabled, rng):
    override_methods(disabled=[] if is_enabled else [method])
    CHECKS[method](rng)
    assert (method in take_method_trace()) == is_enabled


def test_unknown_method_raises():
    with pytest.raises(ValueError, match="unknown method"):
        override_methods(forced=["simplex"])
