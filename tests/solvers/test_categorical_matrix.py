"""Each solver finds the optimum of the one-hot encoding when it reads categorical codes."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal
from sklearn.base import clone

import riata
from riata._riata import override_methods, take_method_trace

pytestmark = pytest.mark.filterwarnings("error")

# The row count, the number of numeric columns, the level counts, and the exponent of their Zipf distribution.
SHAPES = {
    "tall": (2000, 3, (2, 5, 30), 1.0),
    "dominant_levels": (2000, 2, (2, 3, 6), 5.0),
    "no_numeric_column": (500, 0, (7, 20), 1.0),
    "wide": (50, 2, (40, 50), 0.3),
    "mostly_numeric": (400, 40, (3, 4), 1.0),
    "mostly_numeric_wide": (40, 90, (3, 4), 1.0),
}


@pytest.fixture(autouse=True)
def reset_overrides():
    override_methods()
    yield
    override_methods()


def make_table(rng, row_count, numeric_count, level_counts, exponent):
    """A frame whose numeric columns lie between the categorical ones, its one-hot encoding as CSR, and y."""
    numeric = rng.normal(size=(row_count, numeric_count))
    numeric[:, :1] += 100
    columns = [(values, sp.csr_array(values[:, None])) for values in numeric.T]
    for k, level_count in enumerate(level_counts):
        frequencies = np.arange(1.0, level_count + 1) ** -exponent
        labels = rng.choice(level_count, row_count, p=frequencies / frequencies.sum())
        codes = np.unique(labels, return_inverse=True)[1]
        indicators = sp.csr_array((np.ones(row_count), codes, np.arange(row_count + 1)))
        columns.insert(2 * k, (pd.Categorical(labels), indicators))
    frame = pd.DataFrame({f"x{j}": values for j, (values, _) in enumerate(columns)})
    encoded = sp.hstack([block for _, block in columns], format="csr")
    return frame, encoded, encoded @ rng.normal(size=encoded.shape[1]) + rng.normal(size=row_count)


@pytest.mark.parametrize("shape", SHAPES)
def test_fits_are_optimal(shape, rng):
    frame, encoded, y = make_table(rng, *SHAPES[shape])
    weights = rng.exponential(size=len(y)) * (rng.random(len(y)) > 0.1)
    for model in [
        riata.Lasso(0.01),
        riata.ElasticNet(0.01, standardize=True, lower_bounds=-0.5),
        riata.Ridge(fit_intercept=False),
    ]:
        assert_optimal(model.fit(frame, y, sample_weight=weights), encoded.toarray(), y, weights)
    targets = np.c_[y, rng.normal(size=(len(y), 10))]
    model = riata.MultiTaskElasticNet(0.05, tol=1e-12).fit(frame, targets)
    assert_optimal(model, encoded.toarray(), targets, tol=1e-5)
    assert_allclose(model.predict(frame), encoded @ model.coef_.T + model.intercept_, atol=1e-10)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "model",
    [
        riata.LinearRegression(),
        riata.RidgeCV(),
        riata.RidgeCV(standardize=True),
        riata.ElasticNetCV(alphas=8, cv=3, tol=1e-10),
    ],
    ids=repr,
)
def test_unique_solutions_match_the_dense_encoding(shape, model, rng):
    frame, encoded, y = make_table(rng, *SHAPES[shape])
    actual, expected = clone(model).fit(frame, y), clone(model).fit(encoded.toarray(), y)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-8)
    if hasattr(expected, "path_"):
        assert_allclose(actual.path_.cv_mean, expected.path_.cv_mean, rtol=1e-8)


def test_nearly_constant_indicator_keeps_its_accuracy(rng):
    codes = rng.integers(3, size=300)
    y, weights = rng.normal(size=300), np.where(codes == 0, 1.0, 1e-14)
    model = riata.LinearRegression().fit(pd.DataFrame({"x": pd.Categorical(codes)}), y, sample_weight=weights)
    assert_allclose(model.coef_ + model.intercept_, np.bincount(codes, y) / np.bincount(codes), atol=1e-8)


@pytest.mark.parametrize("alpha_count", [1, 3, 30])
@pytest.mark.parametrize("noise_scale", [1.0, 1e-5])
def test_inverse_table_gives_the_leave_one_out_errors(alpha_count, noise_scale, rng):
    frame, encoded, y = make_table(rng, 400, 2, (3, 60), 1.0)
    extra = frame["x3"].to_numpy() + noise_scale * rng.normal(size=len(y))
    weights = rng.exponential(size=len(y))
    model = riata.RidgeCV(np.geomspace(1e-3 * noise_scale, 10, alpha_count), store_cv_results=True)
    expected = clone(model).fit(np.c_[encoded.toarray(), extra], y, sample_weight=weights).cv_results_
    for X in (frame.assign(extra=extra), sp.hstack([encoded, extra[:, None]], format="csr")):
        override_methods(forced=["ridge_inverse_table"])
        actual = clone(model).fit(X, y, sample_weight=weights).cv_results_
        assert "ridge_inverse_table" in take_method_trace()
        assert_allclose(actual, expected, rtol=1e-6, atol=1e-12)
        override_methods(disabled=["ridge_inverse_table"])
        projected = clone(model).fit(X, y, sample_weight=weights).cv_results_
        assert_allclose(actual, projected, rtol=1e-9, atol=1e-14)


def assert_stationary(encoded, y, coef, intercept, l1, l2):
    """The optimality conditions for the mean squared loss, without a dense copy of X."""
    residuals = y - encoded @ coef - intercept
    negative_gradient = encoded.T @ (residuals - residuals.mean()) / len(y) - l2 * coef
    assert abs(residuals.mean()) < 1e-9
    assert_allclose(negative_gradient[coef != 0], l1 * np.sign(coef[coef != 0]), atol=1e-9)
    assert abs(negative_gradient).max() <= l1 + 1e-9


@pytest.mark.parametrize("method", ["residual_updates", "batched_coordinate_descent"])
def test_coordinate_descent_reads_indicators(method, rng):
    frame, encoded, y = make_table(rng, 8000, 2, (2, 20_000), 0.5)
    override_methods(forced=["residual_updates", method])
    path = riata.fit_path(frame, y, alphas=np.geomspace(0.1, 5e-4, 20))
    assert method in take_method_trace()
    assert np.count_nonzero(path.coefs[-1]) > 20
    assert_stationary(encoded, y, path.coefs[-1], path.intercepts[-1], path.alphas[-1], 0)


@pytest.mark.parametrize(
    ("model", "l1", "l2"),
    [(riata.Ridge(3.0), 0, 1e-4), (riata.LinearRegression(), 0, 0), (riata.Lasso(3e-4), 3e-4, 0)],
    ids=repr,
)
def test_many_levels_on_any_number_of_threads(model, l1, l2, rng):
    frame, encoded, y = make_table(rng, 30_000, 2, (4, 30_000), 0.7)
    with riata.config(threads=1):
        serial = clone(model).fit(frame, y)
    assert_stationary(encoded, y, serial.coef_, serial.intercept_, l1, l2)
    with riata.config(threads=3):
        assert_array_equal(clone(model).fit(frame, y).coef_, serial.coef_)
