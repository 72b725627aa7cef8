"""Least squares on data that is large enough for the Gram-matrix and iterative solvers."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from assertions import assert_same_coefs
from ridge_reference import solve_ridge_by_svd
from sample_data import make_one_hot

from riata import LinearRegression, Ridge
from riata._riata import take_method_trace
from riata._solver import singular_values as deferral

pytestmark = pytest.mark.filterwarnings("error::scipy.linalg.LinAlgWarning")


def test_singular_values_of_independent_columns_at_any_scale(rng):
    left = np.linalg.qr(rng.normal(size=(7000, 40)))[0]
    values = rng.permutation(np.geomspace(1e9, 1e-9, 40))
    model = LinearRegression(fit_intercept=False).fit(left * values, left.sum(axis=1))
    assert model.rank_ == 40
    np.testing.assert_allclose(model.singular_, np.sort(values)[::-1], rtol=1e-9)
    np.testing.assert_allclose(model.coef_, 1 / values, rtol=1e-9)


@pytest.mark.parametrize("shape", [(260, 240), (240, 300)])
def test_deferred_singular_values_survive_pickling_refitting_and_changes_to_X(shape, rng):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    models = [LinearRegression().fit(X, y) for _ in range(3)]
    assert "singular_" not in vars(models[0])
    assert not hasattr(models[2].set_params(positive=True).fit(X[:, :3], y), "singular_")
    X[:] = 0
    pickled = pickle.dumps(models[1])
    assert len(pickled) < 10_000
    np.testing.assert_allclose(models[0].singular_, expected, rtol=1e-9, atol=1e-11)
    np.testing.assert_array_equal(pickle.loads(pickled).singular_, models[0].singular_)


def test_memory_of_deferred_singular_values_is_bounded(monkeypatch, rng):
    monkeypatch.setattr(deferral, "MAX_DEFERRED_BYTE_COUNT", 2 * 8 * 100**2)
    monkeypatch.setattr(deferral, "_deferred", type(deferral._deferred)())
    X, y = rng.normal(size=(120, 100)), rng.normal(size=120)
    models = [LinearRegression().fit(X, y) for _ in range(3)]
    assert ["singular_" in vars(model) for model in models] == [False, False, True]
    np.testing.assert_array_equal(models[0].singular_, models[2].singular_)
    assert "singular_" not in vars(LinearRegression().fit(X, y))


@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize("variant", ["plain", "weighted", "no intercept", "large mean", "equal rows"])
def test_wide_sparse_counts_satisfy_the_dual_equations(variant, alpha, rng):
    n, p = 1300, 6000
    frequencies = 1 / np.arange(1, p + 1)
    columns = rng.choice(p, (n, 30), p=frequencies / frequencies.sum())
    if variant == "equal rows":
        columns[1] = columns[0]
    X = sp.csr_array((np.ones(columns.size), (np.arange(n).repeat(30), columns.ravel())), (n, p))
    if variant == "large mean":
        X = sp.hstack([X, rng.normal(300, 3, (n, 1))], format="csr")
    Y, fit_intercept = rng.normal(size=(n, 2)), variant != "no intercept"
    weights = rng.integers(20, size=n) if variant == "weighted" else np.ones(n)
    take_method_trace()
    model = Ridge(alpha, fit_intercept=fit_intercept).fit(X, Y, weights)
    assert variant != "plain" or "ridge_sparse_dual_cg" in take_method_trace()
    if variant == "equal rows":  # they act as one row with their mean target
        Y[0], weights[:2] = Y[:2].mean(axis=0), (2, 0)
    X, Y, weights = X[weights > 0], Y[weights > 0], weights[weights > 0]
    system = (X @ X.T).toarray() + np.diag(alpha / weights)
    duals = np.linalg.solve(system, np.column_stack([Y, np.ones(len(Y))]))
    intercepts = fit_intercept * duals[:, :2].sum(axis=0) / duals[:, 2].sum()
    expected = (X.T @ (duals[:, :2] - duals[:, 2:] * intercepts)).T
    np.testing.assert_allclose(model.coef_, expected, atol=1e-7 * abs(expected).max())


def test_medium_sparse_least_squares_iterates_to_minimum_norm(rng):
    X = make_one_hot(rng, 10_000, [400, 400, 300, 5])
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=len(X))
    model = Ridge(0).fit(sp.csr_array(X), y)
    assert model.solver_ == "cg"
    assert_same_coefs(model.coef_, solve_ridge_by_svd(X, y, 0), X)


@pytest.mark.parametrize(("n", "separation"), [(10_000, 1e-2), (10_000, 1e-5), (10_000, 1e-8), (6000, 1e-8)])
def test_near_duplicates_in_medium_sparse_least_squares(n, separation, rng):
    X, (column, perturbation) = (
        make_one_hot(rng, n, [400, 400, 300, 5]),
        rng.normal(size=(2, n)) * (rng.random(n) < 0.05),
    )
    y, near_duplicate = (
        X @ rng.normal(size=X.shape[1]) + perturbation + rng.normal(size=n),
        column + separation * perturbation,
    )
    actual = LinearRegression().fit(sp.csr_array(np.column_stack([X, column, near_duplicate])), y).coef_
    # The same fit, from columns that are far from parallel.
    expected = LinearRegression().fit(np.column_stack([X, column, near_duplicate - column]), y).coef_
    assert actual[-1] == pytest.approx(expected[-1], rel=max(1e-9, 1e-14 / separation))
    assert_same_coefs(actual[:-2], expected[:-2], X, max(1e-9, 1e-14 / separation))


@pytest.mark.parametrize(
    "variant", ["plain", "nested", "weighted", "no intercept", "large column", "tiny alpha"]
)
def test_minimum_norm_of_many_rare_and_common_levels(variant, rng):
    n, level_counts = 12_000, [1500, 200, 12, 2]
    codes = [rng.zipf(1.1, n) % count for count in level_counts]
    codes += [codes[0] % 9] * (variant == "nested")
    X = sp.hstack([sp.csr_array((np.ones(n), (np.arange(n), code))) for code in codes], format="csr")
    if variant == "large column":
        X = sp.hstack([X, rng.normal(300, 100, (n, 1))], format="csr")
    Y = X @ rng.normal(size=(X.shape[1], 3)) * [1, 0, 0] + rng.normal(size=(n, 3)) * [1, 1, 0]
    weights = rng.integers(4, size=n) if variant == "weighted" else np.ones(n)
    model = Ridge(1e-10 * (variant == "tiny alpha"), fit_intercept=variant != "no intercept").fit(
        X, Y, weights
    )
    assert model.solver_ == "cg"
    normalized_weights = weights / weights.sum()
    means = normalized_weights @ X * model.fit_intercept
    values, vectors = np.linalg.eigh((X.T * normalized_weights @ X).toarray() - np.outer(means, means))
    right_hand_side = X.T @ (normalized_weights[:, None] * Y) - np.outer(means, normalized_weights @ Y)
    is_nonzero = values > 1e-9
    expected = vectors[:, is_nonzero] / values[is_nonzero] @ (vectors[:, is_nonzero].T @ right_hand_side)
    np.testing.assert_allclose(model.coef_, expected.T, atol=1e-7 * abs(expected).max())


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_unequal_weights_do_not_change_interpolating_solution(fit_intercept, rng):
    X, y = rng.standard_normal((40, 100)), rng.standard_normal(40)
    expected = np.linalg.lstsq(X - fit_intercept * X.mean(axis=0), y - fit_intercept * y.mean(), 1e-10)[0]
    model = LinearRegression(fit_intercept=fit_intercept).fit(X, y, np.geomspace(1e-9, 1e9, 40))
    np.testing.assert_allclose(model.coef_, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("to_storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("largest_scale", [1.0, 1e5])
def test_wide_data_with_repeated_rows_needs_no_qr(rng, to_storage, largest_scale):
    rows = rng.integers(120, size=120)
    X = rng.normal(size=(120, 1500))[rows]
    X[:, :3] *= largest_scale
    y, weights = rng.normal(size=120), rng.integers(1, 4, size=120)
    expected = solve_ridge_by_svd(X.repeat(weights, axis=0), y.repeat(weights), 0)
    ridge = Ridge(0).fit(to_storage(X), y, weights)
    assert ridge.solver_ == "kernel"
    assert_same_coefs(ridge.coef_, expected, X)

    model = LinearRegression().fit(to_storage(X), y, weights)
    assert_same_coefs(model.coef_, expected, X)
    assert model.rank_ == len(set(rows)) - 1
    centered = (X - np.average(X, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    singular_values = np.linalg.svd(centered, compute_uv=False)
    np.testing.assert_allclose(model.singular_[: model.rank_], singular_values[: model.rank_], rtol=1e-8)
    assert not model.singular_[model.rank_ :].any()


def test_nearly_repeated_row_of_wide_data_keeps_its_direction(rng):
    X, y = rng.normal(size=(120, 1500)), rng.normal(size=120)
    X[1] = X[0] + 1e-9 * rng.normal(size=1500)
    model = LinearRegression().fit(X, y)
    assert model.rank_ == 119
    np.testing.assert_allclose(model.predict(X), y, atol=1e-4)
