"""The rank is determined at the precision of the input, and an ambiguous rank does not reduce accuracy."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.linalg import LinAlgWarning

from riata import LinearRegression, Moments, Ridge, effective_df

pytestmark = pytest.mark.filterwarnings("error")


def make_proportions(rng, row_count=200, column_count=4):
    """float32 columns that sum to 1, and the minimum-norm solution for their exact counterparts."""
    X = rng.uniform(size=(row_count, column_count)).astype(np.float32)
    X /= X.sum(axis=1, keepdims=True)
    y = X @ np.arange(column_count) + rng.normal(size=row_count)
    centered = X - X.mean(axis=0, dtype=float)
    return X, y, np.linalg.lstsq(centered, y - y.mean(), rcond=1e-5)[0]


def make_named_columns(X):
    return {f"x{j}": column for j, column in enumerate(X.T)}


def fit_saved_moments(model, X, y, path):
    (Moments.from_data(X[:50], y[:50]) + Moments.from_data(X[50:], y[50:])).save(path)
    return model.fit_moments(Moments.load(path))


CONTAINERS = {
    "array": np.asarray,
    "csr": scipy.sparse.csr_array,
    "coo": scipy.sparse.coo_array,
    "pandas": pd.DataFrame,
    "pandas_nullable": lambda X: pd.DataFrame(X).astype("Float32"),
    "pandas_sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype("float32", 0)),
    "polars": lambda X: pl.DataFrame(make_named_columns(X)),
    "arrow": lambda X: pa.table(make_named_columns(X)),
    "dask": lambda X: da.from_array(X, chunks=(64, -1)),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_float32_proportions_are_dependent(container, rng):
    X, y, expected = make_proportions(rng)
    model = LinearRegression().fit(CONTAINERS[container](X), y)
    assert model.rank_ == 3
    assert_allclose(model.coef_, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(200, 4), (200, 100), (100_000, 20)])
def test_float32_proportions_of_any_size_and_from_moments(shape, rng, tmp_path):
    X, y, expected = make_proportions(rng, *shape)
    models = [LinearRegression().fit(X, y), Ridge(0).fit(X, y)]
    for model in [*models, fit_saved_moments(LinearRegression(), X, y, tmp_path / "moments.npz")]:
        assert_allclose(model.coef_, expected, atol=1e-5 * abs(expected).max())
    assert effective_df(models[0], X) == pytest.approx(shape[1])


@pytest.mark.parametrize("row_count", [200, 5000])
@pytest.mark.parametrize("library", [pd, pl])
def test_each_column_of_frame_has_its_own_precision(library, row_count, rng):
    """Two float64 timestamps that differ in their ninth digit stay independent next to float32 columns."""
    X, y, _ = make_proportions(rng, row_count)
    start, duration = 1.7e9 + rng.uniform(0, 3e7, row_count), rng.exponential(3, row_count)
    frame = library.DataFrame(make_named_columns(X) | {"start": start, "end": start + duration})
    model = LinearRegression().fit(frame, y + duration)
    assert model.rank_ == 5
    assert model.coef_[-1] == pytest.approx(1, abs=0.1)
    assert abs(model.coef_[:4].sum()) < 1e-4


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(0)], ids=repr)
def test_float32_columns_that_differ_by_constant(model, rng):
    celsius = rng.normal(15, 5, 20_000).astype(np.float32)
    X = np.column_stack([celsius, celsius + np.float32(273.15)])
    assert_allclose(model.fit(X, 2 * celsius + rng.normal(size=len(X))).coef_, [1, 1], atol=0.01)


def test_no_float32_column_is_dropped_for_its_units_or_its_mean(rng):
    unscaled = np.column_stack([rng.normal(size=(500, 2)), rng.integers(0, 4, 500)])
    X = (unscaled * [1e10, 1e-10, 1] + [0, 0, 1e7]).astype(np.float32)
    model = LinearRegression().fit(X, unscaled.sum(axis=1))
    assert model.rank_ == 3
    assert_allclose(model.coef_, [1e-10, 1e10, 1], rtol=1e-5)


def test_dominant_weights_do_not_lower_float32_rank(rng):
    X, weights = rng.integers(0, 2, (200, 8)).astype(np.float32), np.r_[1e18, 1e18, np.ones(198)]
    assert_allclose(LinearRegression().fit(X, X @ np.arange(1, 9), weights).coef_, np.arange(1, 9), rtol=1e-5)


def test_float32_direction_near_rounding_level_is_kept_if_it_explains_y(rng):
    start, duration = 1.7e9 + rng.uniform(0, 3e7, 5000), rng.exponential(150, 5000)
    X = np.column_stack([start, start + duration]).astype(np.float32)
    expected = LinearRegression().fit(X.astype(float), duration)
    model = LinearRegression().fit(X, duration)
    assert model.coef_[1] > 0.8 * expected.coef_[1]
    assert model.score(X.astype(float), duration) > 0.5


def make_polynomial(degree, row_count=200):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, row_count)
    return x[:, None] ** np.arange(1, degree + 1), np.sin(x) + rng.normal(size=row_count)


def compute_objective(model, X, y):
    """With exact residuals, since their terms cancel to 1e-14."""
    to_exact = np.frompyfunc(Fraction, 1, 1)
    residuals = (to_exact(y) - to_exact(X) @ to_exact(model.coef_) - Fraction(model.intercept_)).astype(float)
    return residuals @ residuals + getattr(model, "alpha", 0) * model.coef_ @ model.coef_


def test_ridge_on_thirty_raw_powers_is_no_worse_than_householder_qr():
    X, y = make_polynomial(30)
    with pytest.warns(LinAlgWarning):
        model = Ridge(1).fit(X, y)
    assert compute_objective(model, X, y) <= 188.6


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("degree", [25, 30, 40])
def test_least_squares_improves_with_degree(degree, is_stream):
    X, y = make_polynomial(degree)
    with pytest.warns(LinAlgWarning):
        model = LinearRegression().fit_batches([(X, y)]) if is_stream else LinearRegression().fit(X, y)
    # The projection on Legendre polynomials is the exact fit of degree 20.
    exact = np.polynomial.Legendre.fit(X[:, 0], y, 20)
    assert compute_objective(model, X, y) < np.sum((exact(X[:, 0]) - y) ** 2)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("model_class", [LinearRegression, Ridge])
def test_rows_that_vanish_under_dominant_weights_raise_warning(model_class, method, rng):
    X = rng.integers(0, 2, (200, 8)).astype(float)
    y, weights = X @ np.arange(1, 9), np.r_[1e30, 1e30, np.ones(198)]
    with pytest.warns(LinAlgWarning, match="sample_weight has 2 values up to 1e[+]30"):
        getattr(model_class(), method)(X, y, weights)


def test_weights_that_decay_smoothly_are_not_reported(rng):
    X, y, weights = rng.normal(size=(60, 100)), rng.normal(size=60), 10.0 ** -np.arange(60)
    expected = Ridge().fit(X[:20], y[:20], weights[:20]).coef_
    assert_allclose(Ridge().fit(X, y, weights).coef_, expected, atol=1e-12)
