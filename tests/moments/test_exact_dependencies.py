"""Moments of exactly dependent columns keep null vectors in place of a factor."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from riata import LinearRegression, Moments
from riata._runtime.config import make_runtime

CITY_COUNT, STATE_COUNT = 12, 3


def make_nested_table(rng, row_count=1200):
    """A timestamp, a function of the city, one-hot cities and one-hot states: 5 dependencies in all."""
    city = rng.integers(CITY_COUNT, size=row_count)
    numeric = np.c_[1e6 + rng.normal(size=row_count), 0.5 * city**2]
    X = np.c_[numeric, np.eye(CITY_COUNT)[city], np.eye(STATE_COUNT)[city % STATE_COUNT]]
    return X, (X - X.mean(axis=0)) @ rng.normal(size=X.shape[1]) + rng.normal(size=row_count)


def solve_minimum_norm(X, y, weights):
    scales = np.sqrt(weights)
    centered = X - X[0] - np.average(X - X[0], axis=0, weights=weights)
    return np.linalg.lstsq(centered * scales[:, None], y * scales, rcond=1e-11)[0]


def fit_core(core):
    schema = Moments.from_data(np.zeros((2, core.n_features)), np.zeros(2))._schema
    return LinearRegression().fit_moments(Moments(core, schema)).coef_


@pytest.mark.parametrize("change", ["none", "late_level", "late_exception", "late_perturbation"])
def test_dependencies_follow_the_batches(change, rng):
    X, y = make_nested_table(rng)
    weights = rng.exponential(size=len(y))
    if change == "late_level":
        order = np.argsort(X[:, 2], kind="stable")
        X, y = X[order], y[order]
    elif change == "late_exception":
        X[-5, -STATE_COUNT:] = np.roll(X[-5, -STATE_COUNT:], 1)
    elif change == "late_perturbation":
        X[-5, 1] += 1e-3
    batches = [(X[rows], y[rows], weights[rows]) for rows in np.split(np.arange(len(y)), 12)]
    total = sum(pickle.loads(pickle.dumps(Moments.from_data(*batch))) for batch in batches)
    expected = solve_minimum_norm(X, y, weights)
    for model in (LinearRegression().fit_moments(total), LinearRegression().fit_batches(batches)):
        assert_allclose(model.coef_, expected, rtol=1e-7, atol=1e-8)
    state = total.__getstate__()
    if change == "late_perturbation":
        assert len(state["factor"]) > 0
    else:
        assert len(state["factor"]) == 0
        assert len(state["null_vectors"]) == STATE_COUNT + (change != "late_exception") + 1


@pytest.mark.parametrize("variant", ["complete", "first_level_dropped", "scaled", "dominant_level"])
def test_many_disjoint_columns(variant, rng):
    levels = rng.integers(150, size=1500) * (rng.random(1500) < (0.1 if variant == "dominant_level" else 1))
    indicators = np.eye(150)[levels][:, variant == "first_level_dropped" :]
    if variant == "scaled":
        indicators *= rng.normal(size=(1500, 1)) + 1
    X = np.c_[rng.normal(size=(1500, 2)), indicators, np.eye(4)[levels % 4]]
    y, weights = X @ rng.normal(size=X.shape[1]) + rng.normal(size=1500), rng.exponential(size=1500)
    total = sum(Moments.from_data(X[rows], y[rows], weights[rows]) for rows in np.split(np.arange(1500), 3))
    assert len(total.__getstate__()["factor"]) == 0
    assert_allclose(LinearRegression().fit_moments(total).coef_, solve_minimum_norm(X, y, weights), atol=1e-9)


def test_reindexed_and_scaled_moments_match_their_rows(rng):
    X, y = make_nested_table(rng)
    runtime, weights = make_runtime(), np.repeat([0.25, 1.0], 600)
    old, new = (Moments.from_data(X[rows], y[rows])._core for rows in (slice(600), slice(600, None)))
    total = type(old).merge([old.scale(0.25, runtime), new], runtime)
    padded = np.c_[X, np.zeros(len(y))]
    for sources in (np.r_[-1, rng.permutation(X.shape[1]), -1], np.arange(1, X.shape[1] - 1), np.arange(3)):
        expected = solve_minimum_norm(padded[:, sources], y, weights)
        assert_allclose(fit_core(total.reindex(sources, runtime)), expected, atol=1e-8)
    for sources in ([0, 0], [X.shape[1]], [-2], []):
        with pytest.raises(ValueError, match="feature"):
            total.reindex(np.array(sources, np.int64), runtime)
    for factor in (-1.0, np.nan, 1e308):
        with pytest.raises(ValueError, match="scaled"):
            total.scale(factor, runtime)


@pytest.mark.parametrize(
    ("field", "corrupt"),
    [
        ("null_vectors", lambda vectors: vectors + 1),
        ("null_vectors", lambda vectors: vectors[1:]),
        ("dependent_columns", lambda columns: columns + 100),
        ("dependent_columns", lambda columns: columns[::-1]),
        ("basis_min_eigenvalue", lambda value: -value),
    ],
)
def test_inconsistent_null_space_is_rejected(field, corrupt, tmp_path, rng):
    path = tmp_path / "moments.npz"
    Moments.from_data(*make_nested_table(rng)).save(path)
    arrays = dict(np.load(path))
    np.savez(path, **{**arrays, field: corrupt(arrays[field])})
    with pytest.raises(ValueError, match="Cannot load moments"):
        Moments.load(path)
