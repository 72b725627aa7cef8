"""Numerically difficult inputs, for every shape, storage format and data source."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal
from sample_data import make_data, split_into_batches
from sklearn import linear_model
from sklearn.base import clone

import riata

pytestmark = pytest.mark.filterwarnings("error")

ROW_COUNT = 48
WIDE_COLUMN_COUNT = 900


@dataclass
class DataSource:
    """A column count, a storage format, and whether the data is passed in batches."""

    column_count: int
    convert: object = np.ascontiguousarray
    is_streamed: bool = False

    def make_data(self, **options):
        """Half of the values after the first eight columns are zero."""
        X, y = make_data(ROW_COUNT, self.column_count, **options)
        X[:, 8:] *= np.random.default_rng(1).random((ROW_COUNT, self.column_count - 8)) < 0.5
        return X, y

    def fit(self, model, X, y, weights=None):
        arrays = [self.convert(X), y] + ([] if weights is None else [weights])
        if self.is_streamed:
            return clone(model).fit_batches(split_into_batches(*arrays, boundaries=[1, 1 + len(y) // 2]))
        return clone(model).fit(*arrays)


DATA_SOURCES = {
    "tall": DataSource(12),
    "tall-F": DataSource(12, np.asfortranarray),
    "tall-csr": DataSource(12, sp.csr_array),
    "wide": DataSource(WIDE_COLUMN_COUNT),
    "wide-F": DataSource(WIDE_COLUMN_COUNT, np.asfortranarray),
    "wide-csr": DataSource(WIDE_COLUMN_COUNT, sp.csr_array),
    "wide-csc": DataSource(WIDE_COLUMN_COUNT, sp.csc_array),
    "stream": DataSource(12, is_streamed=True),
    "stream-csr": DataSource(12, sp.csr_array, is_streamed=True),
}
MODELS = {
    "lasso": riata.Lasso(0.05),
    "elastic-net": riata.ElasticNet(0.05),
    "ridge": riata.Ridge(2.0),
    "lasso-cv": riata.LassoCV(alphas=5, eps=0.02, cv=3),
    "ridge-cv": riata.RidgeCV([0.5, 5, 50], cv=3),
}
SINGLE_ALPHA_MODELS = ["lasso", "elastic-net", "ridge"]


@pytest.fixture(params=DATA_SOURCES.values(), ids=DATA_SOURCES)
def source(request):
    return request.param


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param])


def assert_close(actual, expected, tol=1e-9):
    assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max())


def assert_same_slopes(actual, expected, tol=1e-9):
    assert_close(actual.coef_, expected.coef_, tol)
    assert_array_equal(actual.coef_ == 0, expected.coef_ == 0)
    for name in "alphas_", "mse_path_", "best_score_":
        if hasattr(expected, name):
            assert_close(getattr(actual, name), getattr(expected, name), tol)


@pytest.mark.parametrize("mean", [1e8, -1.7e9])
@pytest.mark.parametrize("weighted", [False, True])
def test_large_means_do_not_change_coefficients(source, model, mean, weighted, rng):
    X, y = source.make_data()
    weights = rng.uniform(size=ROW_COUNT) if weighted else None
    shift = mean * (np.arange(source.column_count) == 1)
    X, y = X + shift, y + mean
    assert_same_slopes(source.fit(model, X, y, weights), source.fit(model, X - shift, y - mean, weights))


@pytest.mark.parametrize("standardize", [False, True])
def test_column_constant_on_weighted_rows_has_zero_coefficient(source, model, standardize, rng):
    X, y = source.make_data()
    weights = rng.uniform(size=ROW_COUNT) * (np.arange(ROW_COUNT) % 5 > 0)
    X[:, 2], X[:, 5] = 0.7, np.where(weights > 0, 0.1, 9.0)
    fit = source.fit(model.set_params(standardize=standardize), X, y, weights)
    assert_array_equal(fit.coef_[[2, 5]], 0)
    assert_optimal(fit, X, y, weights)


@pytest.mark.parametrize("factor", [1e-6, 1e6, 2.0**-100, 2.0**100])
def test_lasso_scales_with_y(source, factor):
    X, y = source.make_data()
    expected = source.fit(riata.Lasso(0.02), X, y).coef_
    assert_allclose(source.fit(riata.Lasso(0.02 * factor), X, y * factor).coef_, expected * factor, rtol=1e-9)


@pytest.mark.parametrize("factor", [1e-100, 1e100])
def test_standardized_fit_is_invariant_to_scale_of_x_and_weights(source, factor, rng):
    X, y = source.make_data()
    model, weights = riata.ElasticNet(0.05, standardize=True), rng.uniform(size=ROW_COUNT)
    expected = source.fit(model, X, y, weights).coef_
    assert_close(source.fit(model, X * factor, y, weights).coef_ * factor, expected)
    assert_close(source.fit(model, X, y, weights * factor).coef_, expected)


@pytest.mark.parametrize("standardize", [False, True])
def test_constant_x_or_y_gives_zero_coefficients(source, model, standardize):
    X, y = source.make_data()
    model.set_params(standardize=standardize)
    for features, target in (X, np.full(ROW_COUNT, 0.7)), (X, np.zeros(ROW_COUNT)), (np.zeros_like(X), y):
        fit = source.fit(model, features, target)
        assert_array_equal(fit.coef_, 0)
        assert fit.intercept_ == pytest.approx(target.mean(), rel=1e-14)


def test_y_that_is_constant_in_one_training_set(source, model):
    X, y = source.make_data()
    is_test_row = np.arange(ROW_COUNT) < ROW_COUNT // 3
    y[~is_test_row] = 0.7
    fit = source.fit(model, X, y)
    assert_optimal(fit, X, y)
    if hasattr(fit, "mse_path_"):
        assert_allclose(fit.mse_path_[:, 0], np.mean((y[is_test_row] - 0.7) ** 2))


@pytest.mark.parametrize("name", SINGLE_ALPHA_MODELS)
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(
    "selection", [np.s_[:1, :], np.s_[:, :1], np.s_[:1, :1]], ids=["row", "column", "cell"]
)
def test_one_row_or_one_column(source, name, fit_intercept, selection):
    X, y = source.make_data()
    X, y = X[selection], y[selection[0]]
    assert_optimal(source.fit(clone(MODELS[name]).set_params(fit_intercept=fit_intercept), X, y), X, y)


def make_dependent_data(source, rng):
    X, y = source.make_data()
    X[:, 4], X[:, 5] = X[:, 0], -2 * X[:, 1]
    X[:, 8:12] = np.eye(4)[rng.integers(4, size=ROW_COUNT)]
    return X, y + X[:, 8:12] @ [3, -3, 1, 2]


def test_duplicate_columns_and_full_one_hot_set(source, model, rng):
    X, y = make_dependent_data(source, rng)
    assert_optimal(source.fit(model, X, y), X, y)


@pytest.mark.parametrize(
    "unpenalized_model", [riata.LinearRegression(), riata.Ridge(0), riata.Lasso(0)], ids=str
)
def test_alpha_zero_on_dependent_columns_gives_minimum_norm(source, unpenalized_model, rng):
    X, y = make_dependent_data(source, rng)
    expected = np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ (y - y.mean())
    assert_close(source.fit(unpenalized_model, X, y).coef_, expected)


@pytest.mark.parametrize("name", SINGLE_ALPHA_MODELS)
@pytest.mark.parametrize("first_row", ["drifting", "outlier", "zero weight"])
def test_fit_is_independent_of_row_order(source, name, first_row, rng):
    X, y = source.make_data()
    weights = np.ones(ROW_COUNT)
    X[:, :3] += np.linspace(0, [10, 100, -30], ROW_COUNT)
    if first_row != "drifting":
        X[0, 0], weights[0] = (1e7, 1e-12) if first_row == "outlier" else (1e15, 0)
    order = rng.permutation(ROW_COUNT)
    shuffled = source.fit(MODELS[name], X[order], y[order], weights[order])
    assert_same_slopes(source.fit(MODELS[name], X, y, weights), shuffled)
    assert_optimal(shuffled, X, y, weights)


@pytest.mark.parametrize("convert", [np.ascontiguousarray, np.asfortranarray, sp.csr_array])
def test_means_that_drift_across_many_blocks(convert, rng):
    X, y = make_data(200_000, 9)
    X[:, 0] += np.where(np.arange(len(y)) < 50, 0, 1e6)
    X[:, 1] += 1.7e9 + np.arange(len(y))
    assert_optimal(riata.Lasso(0.01).fit(convert(X), y), X, y)


@pytest.mark.parametrize("standardize", [False, True])
def test_integer_weights_equal_repeated_rows(source, model, standardize, rng):
    X, y = source.make_data()
    weights = rng.integers(0, 4, ROW_COUNT)
    rows = np.arange(ROW_COUNT).repeat(weights)
    weighted, repeated = clone(model.set_params(standardize=standardize)), clone(model)
    if hasattr(model, "cv"):
        # A stream's folds are contiguous.
        labels = np.arange(ROW_COUNT) // (ROW_COUNT // 3) if source.is_streamed else np.arange(ROW_COUNT) % 3
        repeated.set_params(cv=make_splits(labels[rows]))
        if not source.is_streamed:
            weighted.set_params(cv=make_splits(labels))
    assert_same_slopes(source.fit(weighted, X, y, weights), repeated.fit(X[rows], y[rows]))


def make_splits(labels):
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)]


def test_zero_and_infinite_penalty_factors(source):
    X, y = source.make_data()
    factors = np.r_[np.inf, 0, 0, np.ones(source.column_count - 3)]
    unpenalized_columns = np.column_stack([np.ones(ROW_COUNT), X[:, 1:3]])
    null_coef = np.linalg.lstsq(unpenalized_columns, y, rcond=None)[0]
    alpha_max = abs((y - unpenalized_columns @ null_coef) @ X[:, 3:]).max() / ROW_COUNT
    cv_model = source.fit(riata.LassoCV(alphas=4, eps=0.1, cv=3, penalty_factor=factors), X, y)
    assert cv_model.alphas_[0] == pytest.approx(alpha_max, rel=1e-10)
    assert_close(cv_model.path_.coefs[0], np.r_[0, null_coef[1:], np.zeros(source.column_count - 3)])
    assert_array_equal(cv_model.path_.coefs[:, 0], 0)
    assert cv_model.path_.n_nonzero[0] == 2 < cv_model.path_.n_nonzero[1]
    assert_optimal(cv_model, X, y)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e200])
@pytest.mark.parametrize("column", [0, 7, 11])
def test_invalid_value_is_reported_with_its_column(source, model, value, column):
    X, y = source.make_data()
    X[5, column] = value
    weights = np.where(np.arange(ROW_COUNT) == 5, np.isfinite(value), 1.0)
    cause = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else "overflow|too large"
    with pytest.raises(ValueError, match=cause) as caught:
        source.fit(model, X, y, weights)
    caught.match(rf"(?i)column {column}\b")
    with pytest.raises(ValueError, match=cause) as caught:
        source.fit(model, source.make_data()[0], X[:, column], weights)
    caught.match(r"\by\b")


@pytest.mark.parametrize("model", [riata.Ridge(), riata.Lasso(1e-6)], ids=str)
def test_two_million_float32_years(model, rng):
    X = np.column_stack([rng.integers(2000, 2025, 2_000_000), rng.normal(size=2_000_000)]).astype(np.float32)
    assert_allclose(model.fit(X, 0.5 * (X[:, 0] - 2012) + X[:, 1]).coef_, [0.5, 1], rtol=1e-5)


@pytest.mark.parametrize("convert", [sp.csr_array, sp.csc_array])
def test_sparse_dummies_with_large_scale_column(convert, rng):
    X = np.column_stack([np.eye(20)[rng.integers(20, size=2000)], rng.uniform(0, 1e5, 2000)])
    y = X @ np.r_[rng.normal(size=20), 1e-4] + rng.normal(size=2000)
    assert_allclose(riata.Ridge().fit(convert(X), y).coef_, linear_model.Ridge().fit(X, y).coef_, rtol=1e-7)


@pytest.mark.parametrize("convert", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("alpha", [1e-5, 1e-9])
@pytest.mark.parametrize("p", [80, 800])
def test_tiny_alpha_on_wide_noiseless_data(convert, alpha, p, rng):
    X = rng.normal(size=(60 if p > 80 else 40, p))
    y = X[:, :4].sum(axis=1)
    model = riata.Lasso(alpha).fit(convert(X), y)
    assert_optimal(model, X, y, tol=1e-12)
    assert_allclose(model.coef_, np.arange(p) < 4, atol=10 * alpha)


def test_dummy_with_large_scale_column(source, rng):
    X = np.column_stack([1e6 * rng.normal(size=500), rng.integers(0, 2, 500)])
    assert_allclose(source.fit(riata.LinearRegression(), X, X @ [1e-6, 5]).coef_, [1e-6, 5], rtol=1e-12)


def test_cross_validation_on_rare_float32_dummies(rng):
    X = (rng.random((40_000, 4)) < 0.05).astype(np.float32)
    y = (X @ [1, -1, 0.5, 0] + rng.normal(size=40_000)).astype(np.float32)
    float32_model, float64_model = (
        riata.LassoCV().fit(X, y),
        riata.LassoCV().fit(X.astype(float), y.astype(float)),
    )
    assert_array_equal(float32_model.coef_, float64_model.coef_.astype(np.float32))
    assert_optimal(float64_model, X, y)


def test_dominant_coefficient_does_not_stop_fold_fits_early(rng):
    X = rng.normal(size=(200, 30)) + rng.normal(size=(200, 1))
    y = X[:, :10] @ np.r_[100, np.ones(9)] + rng.normal(size=200)
    converged = linear_model.LassoCV(eps=1e-4, tol=1e-14, max_iter=10**6).fit(X, y)
    model = riata.LassoCV(eps=1e-4).fit(X, y)
    assert model.alpha_ == pytest.approx(converged.alpha_, rel=1e-12)
    assert_allclose(model.mse_path_, converged.mse_path_, rtol=1e-7)


@pytest.mark.parametrize("factor", [1e-160, 1e-200])
def test_underflow_raises_only_if_solution_depends_on_it(source, factor):
    X, y = source.make_data()
    with pytest.raises(ValueError, match=r"Input y .* underflow"):
        source.fit(riata.Lasso(0.02 * factor), X, y * factor)
    X[:, 1] = 0
    expected = source.fit(riata.Lasso(0.02), X, y).coef_
    X[:, 1] = y * factor
    with pytest.raises(ValueError, match=r"column 1 .* underflow"):
        source.fit(riata.Lasso(0.02, standardize=True), X, y)
    assert_close(source.fit(riata.Lasso(0.02), X, y).coef_, expected)


@pytest.mark.parametrize("factor", [1e-100, 1e100])
def test_one_standard_error_rule_scales_with_y(factor):
    X, y = make_data()
    expected, scaled = (riata.LassoCV(rule="1se").fit(X, target) for target in (y, y * factor))
    assert_allclose(scaled.path_.cv_se, expected.path_.cv_se * factor**2)
    assert_allclose(scaled.alpha_, expected.alpha_ * factor)


@pytest.mark.parametrize("factor", [1e-160, 1e-200])
@pytest.mark.parametrize("unpenalized_model", [riata.LinearRegression(), riata.Ridge(0)], ids=str)
def test_least_squares_does_not_treat_tiny_columns_as_constant(source, unpenalized_model, factor):
    X, y = source.make_data()
    with pytest.raises(ValueError, match=r"Input X .* underflow"):
        source.fit(unpenalized_model, X * factor, y)
