"""Data large enough for screening, and for residual updates in place of a Gram matrix."""

import numpy as np
import pytest
import scipy.sparse as sp
from duality import assert_certified
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Objective, assert_optimal, assert_path_optimal

import riata

pytestmark = pytest.mark.filterwarnings("error")

STORAGE_FORMATS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
}
# Shapes, and alphas that give a few hundred nonzero coefficients.
PROBLEMS = {"square": (1101, 1003, 0.012), "wide": (403, 6007, 0.04), "tall": (4001, 1501, 0.007)}


def make_dense_data(rng, n, p, factor_loading=0.0):
    X = 1 + rng.normal(size=(n, p)) + factor_loading * rng.normal(size=(n, 1))
    signal = X[:, rng.choice(p, 150, replace=False)] @ rng.normal(size=150)
    return X, signal / signal.std() + 0.4 * rng.normal(size=n)


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize(
    "variant", ["none", "elastic net", "weights", "bounds", "unpenalized", "no intercept"]
)
def test_single_alpha_fits_are_exact(problem, storage, variant, rng):
    n, p, alpha = PROBLEMS[problem]
    X, y = make_dense_data(rng, n, p)
    options = {
        "elastic net": {"alpha": 2 * alpha, "l1_ratio": 0.5},
        "bounds": {"lower_bounds": -0.02, "upper_bounds": 0.05},
        "unpenalized": {"penalty_factor": np.arange(p) >= 10},
        "no intercept": {"fit_intercept": False},
    }.get(variant, {})
    weights = rng.integers(3, size=n) * rng.uniform(0.5, 2, n) if variant == "weights" else None
    model = (
        riata.ElasticNet(alpha, l1_ratio=1).set_params(**options).fit(STORAGE_FORMATS[storage](X), y, weights)
    )
    assert 150 < np.count_nonzero(model.coef_) <= 1000
    assert_optimal(model, X, y, weights)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("problem", PROBLEMS)
def test_float32_is_solved_as_exactly_as_its_values_in_float64(problem, order, rng):
    n, p, alpha = PROBLEMS[problem]
    X, y = (values.astype(np.float32, order=order) for values in make_dense_data(rng, n, p))
    assert_path_optimal(riata.fit_path(X, y, alphas=[alpha]), X, y)


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("degeneracy", ["outliers", "units", "large means", "near duplicates", "constants"])
def test_data_that_quantizes_poorly_is_solved_exactly(problem, degeneracy, rng):
    n, p, alpha = PROBLEMS[problem]
    X, y = make_dense_data(rng, n, p)
    if degeneracy == "outliers":
        X[rng.integers(n, size=40), rng.integers(p, size=40)] *= 1e6
    elif degeneracy == "units":
        X *= 10 ** rng.uniform(-30, 30, p)
    elif degeneracy == "large means":
        X += 1e7
    elif degeneracy == "near duplicates":
        X[:, 1:600:2] = X[:, :600:2] + 1e-6 * rng.normal(size=(n, 300))
    else:
        X[:, ::3] = 7
    assert_optimal(riata.Lasso(alpha, standardize=degeneracy == "units").fit(X, y), X, y)


@pytest.mark.parametrize("margin", [-1e-7, 1e-7])
def test_column_near_entry_threshold_is_classified_correctly(margin, rng):
    n, p, alpha = PROBLEMS["wide"]
    X, y = make_dense_data(rng, n, p)
    model = riata.Lasso(alpha).fit(X, y)
    residual, column = y - model.predict(X), np.flatnonzero(model.coef_ == 0)[0]
    X[:, column] += (n * alpha * (1 + margin) - X[:, column] @ residual) / (residual @ residual) * residual
    assert (model.fit(X, y).coef_[column] > 0) == (margin > 0)


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
@pytest.mark.parametrize(("l1_ratio", "factor_loading"), [(1, 0), (1, 1), (0.3, 0.3)])
def test_every_point_of_fine_path_is_exact(storage, l1_ratio, factor_loading, rng):
    X, y = make_dense_data(rng, 203, 3001, factor_loading)
    weights = rng.uniform(size=len(y))
    path = riata.fit_path(
        STORAGE_FORMATS[storage](X), y, l1_ratio=l1_ratio, alphas=80, eps=0.02, sample_weight=weights
    )
    assert_path_optimal(path, X, y, sample_weight=weights)


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_moderately_dense_sparse_data_is_solved_exactly(sparse, rng):
    X = sp.random(6000, 1500, density=0.1, format="csc", random_state=rng)
    y = X[:, :100] @ rng.normal(size=100) + rng.normal(size=6000)
    model = riata.Lasso(0.002).fit(X if sparse else X.toarray(), y)
    assert 300 < np.count_nonzero(model.coef_) <= 1000
    assert_optimal(model, X, y)


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
@pytest.mark.parametrize("variant", ["none", "weights", "large means", "unpenalized"])
def test_many_tasks_with_residual_updates(storage, variant, rng):
    X = rng.normal(size=(83, 1201)) + (1e6 if variant == "large means" else 1)
    Y = X[:, :20] @ rng.normal(size=(20, 11)) + 2 * rng.normal(size=(83, 11))
    weights = rng.integers(4, size=83) * rng.uniform(0.5, 2, 83) if variant == "weights" else None
    factors = np.arange(1201) >= (3 if variant == "unpenalized" else 0)
    model = riata.MultiTaskLasso(0.15, penalty_factor=factors, tol=1e-9).fit(
        STORAGE_FORMATS[storage](X), Y, weights
    )
    assert model.coef_.any(axis=0).sum() > 200
    assert_certified(Objective.from_model(model, X, Y, weights), model.coef_, model.dual_gap_, tol=1e-8)


@pytest.mark.parametrize(("n", "p", "task_count"), [(300, 153, 8), (300, 153, 29), (150, 500, 30)])
def test_many_tasks_with_covariance_updates(n, p, task_count, rng):
    X, _ = make_dense_data(rng, n, p, factor_loading=0.3)
    Y = X[:, :15] @ rng.normal(size=(15, task_count)) + 2 * rng.normal(size=(n, task_count))
    model = riata.MultiTaskLasso(0.08 * task_count**0.5, tol=1e-9).fit(X, Y)
    assert 40 < model.coef_.any(axis=0).sum() < p
    assert_certified(Objective.from_model(model, X, Y), model.coef_, model.dual_gap_, tol=1e-8)


def test_common_factor_does_not_stall_coordinate_descent(rng):
    X, y = make_dense_data(rng, 4000, 1800, factor_loading=0.7)
    model = riata.Lasso(1e-3, max_iter=30).fit(X, y)
    assert np.count_nonzero(model.coef_) > 1200
    assert_certified(Objective.from_model(model, X, y), model.coef_, model.dual_gap_)


@pytest.mark.parametrize("factor_loading", [0, 0.7])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_result_is_bitwise_independent_of_thread_count(problem, factor_loading, rng):
    n, p, alpha = PROBLEMS[problem]
    X, y = make_dense_data(rng, n, p, factor_loading)
    coefs = []
    for thread_count in 1, 3:
        with riata.config(threads=thread_count):
            coefs.append(riata.Lasso(alpha / 4).fit(X, y).coef_)
    assert_array_equal(*coefs)


@pytest.mark.parametrize("x_scale", [1e-140, 1e140])
@pytest.mark.parametrize("y_scale", [1e-140, 1e140])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_fit_is_scale_invariant(problem, x_scale, y_scale, rng):
    n, p, alpha = PROBLEMS[problem]
    X, y = make_dense_data(rng, n, p)
    scaled = riata.Lasso(alpha * x_scale * y_scale).fit(X * x_scale, y * y_scale)
    assert_allclose(scaled.coef_ * x_scale / y_scale, riata.Lasso(alpha).fit(X, y).coef_, atol=1e-8)
