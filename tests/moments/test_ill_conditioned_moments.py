"""Moments of nearly collinear columns keep a triangular factor, and give the model that the rows give."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from riata import ElasticNet, Lasso, LassoCV, LinearRegression, Moments, Ridge, RidgeCV

pytestmark = pytest.mark.filterwarnings("error")


def make_timestamps(rng, row_count=5000):
    start, duration = 1.7e9 + rng.uniform(0, 3e7, row_count), rng.exponential(3, row_count)
    return np.column_stack([start, start + duration]), duration + rng.normal(size=row_count)


def make_sorted_timestamps(rng):
    """Short batches are well conditioned; only the differences of their means make the total singular."""
    X, y = make_timestamps(rng)
    order = np.argsort(X[:, 0])
    return X[order], y[order]


def make_polynomial(rng):
    x = rng.uniform(0, 10, 5000)
    return x[:, None] ** np.arange(1, 11), np.sin(x) + rng.normal(size=len(x))


def make_timestamps_with_levels(rng):
    X, y = make_timestamps(rng)
    levels = rng.integers(0, 30, len(y))
    return np.column_stack([X, np.eye(30)[levels]]), y + rng.normal(size=30)[levels]


def make_large_means(rng):
    """Ill conditioned only without an intercept."""
    X = rng.normal(size=(5000, 4))
    return X + 1e7, X @ [1, -1, 2, -2] + rng.normal(size=len(X))


def split_into_equal_batches(X, y, row_count):
    return [
        (X[start : start + row_count], y[start : start + row_count]) for start in range(0, len(y), row_count)
    ]


def fit_stream(model, X, y):
    return model.fit_batches(iter(split_into_equal_batches(X, y, 1000)))


def fit_short_batches(model, X, y):
    return model.fit_batches(iter(split_into_equal_batches(X, y, 7)))


def fit_sparse_stream(model, X, y):
    return fit_stream(model, scipy.sparse.csr_array(X), y)


def fit_pickled_parts(model, X, y):
    parts = [Moments.from_data(*batch) for batch in split_into_equal_batches(X, y, 50)]
    return model.fit_moments(sum(pickle.loads(pickle.dumps(parts))))


def fit_incrementally(model, X, y):
    for batch in split_into_equal_batches(X, y, 1000):
        model.partial_fit(*batch)
    return model


def fit_dask(model, X, y):
    return model.fit(da.from_array(X, chunks=(700, -1)), da.from_array(y, chunks=700))


SOURCES = [fit_stream, fit_short_batches, fit_sparse_stream, fit_pickled_parts, fit_incrementally, fit_dask]
DATA_SETS = [
    make_timestamps,
    make_sorted_timestamps,
    make_polynomial,
    make_timestamps_with_levels,
    make_large_means,
]


def solve_ridge_by_qr(X, y, fit_intercept):
    """The predictions of ridge at alpha 1, by Householder QR of X stacked on the identity."""
    x_mean, y_mean = (X.mean(axis=0), y.mean()) if fit_intercept else (0, 0)
    q, r = scipy.linalg.qr(np.vstack([X - x_mean, np.eye(X.shape[1])]), mode="economic")
    return (X - x_mean) @ scipy.linalg.solve_triangular(r, q[: len(y)].T @ (y - y_mean)) + y_mean


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("fit", SOURCES)
@pytest.mark.parametrize("make_problem", DATA_SETS)
def test_ridge_matches_householder_qr(make_problem, fit, fit_intercept, rng):
    X, y = make_problem(rng)
    model = fit(Ridge(fit_intercept=fit_intercept), X, y)
    # Terms of 1e9 leave rounding errors of about 1e-6 in a prediction.
    assert_allclose(model.predict(X), solve_ridge_by_qr(X, y, fit_intercept), atol=2e-5)


def test_stream_of_timestamps_reaches_noise_level(rng):
    X, y = make_timestamps(rng)
    assert np.mean((fit_stream(Ridge(), X, y).predict(X) - y) ** 2) == pytest.approx(0.99812, abs=1e-5)


@pytest.mark.parametrize("model", [LinearRegression(), Lasso(0.01), ElasticNet(0.01)], ids=repr)
@pytest.mark.parametrize("make_problem", [make_timestamps, make_timestamps_with_levels])
def test_other_estimators_match_fit_in_memory(make_problem, model, rng):
    X, y = make_problem(rng)
    streamed, expected = fit_stream(clone(model), X, y), clone(model).fit(X, y)
    assert_allclose(streamed.predict(X), expected.predict(X), atol=2e-5)
    assert getattr(streamed, "rank_", None) == getattr(expected, "rank_", None)


@pytest.mark.parametrize(
    "model", [RidgeCV([1, 1e3, 1e5], cv=5), LassoCV(alphas=[1, 0.1, 0.01], cv=5)], ids=repr
)
def test_held_out_errors_do_not_cancel(model, rng):
    X, y = make_timestamps(rng)
    parts = [Moments.from_data(*batch) for batch in split_into_equal_batches(X, y, 1000)]
    expected = clone(model).fit(X, y).path_.cv_mean
    assert_allclose(clone(model).fit_moments(parts).path_.cv_mean, expected, rtol=1e-6)


def test_held_out_errors_of_noiseless_target(rng):
    X = rng.normal(size=(600, 4))
    y = X @ [1.0, 2.0, 3.0, 4.0]
    model = RidgeCV([1e-8, 1e-7], cv=3, scoring="neg_mean_squared_error")
    parts = [Moments.from_data(*batch) for batch in split_into_equal_batches(X, y, 200)]
    assert_allclose(
        clone(model).fit_moments(parts).path_.cv_mean, clone(model).fit(X, y).path_.cv_mean, rtol=1e-3
    )


@pytest.mark.parametrize("weight", [1e15, 1e18])
def test_stream_with_two_dominant_rows_recovers_coefficients(weight, rng):
    X, weights = rng.integers(0, 2, (200, 8)).astype(float), np.r_[weight, weight, np.ones(198)]
    model = LinearRegression()
    for rows in np.split(np.arange(200), 4):
        model.partial_fit(X[rows], X[rows] @ np.arange(1, 9), weights[rows])
    assert_allclose(model.coef_, np.arange(1, 9), rtol=1e-6)


def test_weighted_one_hot_batches_keep_their_exact_rank(rng):
    """Long sparse sums of equal weights accumulate rounding errors, which must not raise the rank."""
    levels = rng.integers(0, 5, 200_000)
    X, y = scipy.sparse.csr_array(np.eye(5)[levels]), levels + rng.normal(size=len(levels))
    batches = [(*batch, np.full(len(batch[1]), 0.1)) for batch in split_into_equal_batches(X, y, 50_000)]
    model = LinearRegression().fit_batches(batches)
    means = np.bincount(levels, y) / np.bincount(levels)
    assert model.rank_ == 4
    assert_allclose(model.coef_, means - means.mean(), atol=1e-9)


def test_only_ill_conditioned_moments_store_factor(tmp_path, rng):
    X, y = make_timestamps(rng)
    for columns, expected_shape in [(X[:, :1], (0, 2)), (X, (3, 3))]:
        Moments.from_data(columns, y).save(tmp_path / "moments.npz")
        with np.load(tmp_path / "moments.npz") as arrays:
            assert arrays["factor"].shape == expected_shape
    loaded, original = Moments.load(tmp_path / "moments.npz"), Moments.from_data(X, y)
    assert_array_equal(Ridge().fit_moments(loaded).coef_, Ridge().fit_moments(original).coef_)


@pytest.mark.parametrize(
    ("field", "value"),
    [("factor", np.eye(3)), ("factor", np.eye(2)), ("min_eigenvalue", 2.0), ("epsilons", np.ones(5))],
)
def test_inconsistent_accuracy_fields_are_rejected(field, value, tmp_path, rng):
    path = tmp_path / "moments.npz"
    Moments.from_data(*make_timestamps(rng)).save(path)
    np.savez(path, **{**np.load(path), field: value})
    with pytest.raises(ValueError, match=f"Cannot load moments.*{field}"):
        Moments.load(path)
