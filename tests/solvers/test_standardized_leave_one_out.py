"""Leave-one-out with `standardize=True` against refits that take their scales from the other rows."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from riata import RidgeCV

pytestmark = pytest.mark.filterwarnings("error")

ALPHAS = np.logspace(3, -3, 7)


def predict_by_refits(X, y, alphas, weights=None, rows=None, *, fit_intercept=True, penalty_factor=1.0):
    """The prediction of each of ``rows`` by ridge on the others, with alphas on the last axis."""
    weights = np.ones(len(X)) if weights is None else weights
    factors, predictions = np.broadcast_to(penalty_factor, X.shape[1]), []
    for row in range(len(X)) if rows is None else rows:
        train = (np.arange(len(X)) != row) & (weights > 0)
        x_mean, y_mean = (np.average(values[train], 0, weights[train]) for values in (X, y))
        is_varying = np.ptp(X[train], axis=0) > 0
        scales = np.where(is_varying, np.average((X[train] - x_mean) ** 2, 0, weights[train]) ** 0.5, 1)
        is_included = np.isfinite(factors) & (is_varying | (not fit_intercept))
        Z = ((X - fit_intercept * x_mean) / scales)[:, is_included] / np.sqrt(
            np.where(factors > 0, factors, 1)[is_included]
        )
        sqrt_weights, is_unpenalized = np.sqrt(weights[train]), factors[is_included] == 0
        design, target = (
            sqrt_weights[:, None] * Z[train],
            (sqrt_weights * (y[train] - fit_intercept * y_mean).T).T,
        )
        unpenalized, penalized = design[:, is_unpenalized], design[:, ~is_unpenalized]
        inverse = np.linalg.pinv(unpenalized, 1e-10)
        left, values, right = np.linalg.svd(
            penalized - unpenalized @ (inverse @ penalized), full_matrices=False
        )
        values[values < 1e-12 * values[0]] = 0
        # Each prediction is a linear function of the training targets.
        unpenalized_smoother = Z[row, is_unpenalized] @ inverse
        remainder = right @ (Z[row, ~is_unpenalized] - unpenalized_smoother @ penalized)
        smoother = unpenalized_smoother + (remainder * values / (values**2 + np.c_[alphas])) @ left.T
        predictions.append((smoother @ target + fit_intercept * y_mean).T)
    return np.array(predictions)


def predict_leave_one_out(X, y, alphas, weights=None, **options):
    model = RidgeCV(
        alphas, standardize=True, scoring="neg_mean_squared_error", store_cv_results=True, **options
    )
    return model.fit(X, y, weights).cv_results_


def make_skewed_data(rng, row_count, column_count):
    """Log-normal columns, and indicators of one and of two rows."""
    X = rng.lognormal(sigma=1.5, size=(row_count, column_count))
    X[:, :6] = np.eye(row_count, 6)
    X[6:9, 3:6] = np.eye(3)
    return X, np.log(X[:, 6]) + X[:, 7] / 5 + X[:, 3] + rng.normal(size=row_count)


@pytest.mark.parametrize("container", [np.ascontiguousarray, np.asfortranarray, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("variant", ["plain", "weights", "no intercept", "factors", "large mean", "outlier"])
@pytest.mark.parametrize("column_count", [20, 60, 150])
def test_predictions_equal_refits(column_count, variant, container, rng):
    X, y = make_skewed_data(rng, 60, column_count)
    weights, options = None, {}
    if variant == "weights":
        weights = rng.choice([0, 1, 1.5, 2], size=len(y), p=[0.1, 0.3, 0.3, 0.3])
    elif variant == "no intercept":
        X[:, 8], X[:, 9], options = 2, 3 - X[:, 0], {"fit_intercept": False}
    elif variant == "factors":
        X[:, 8] = X[:, 7]
        options = {
            "penalty_factor": np.r_[0, np.ones(6), 0, 0, np.inf, rng.uniform(0.5, 2, column_count - 10)]
        }
    elif variant == "large mean":
        X[:, [0, 7]] += 2.0**20
    elif variant == "outlier":
        X[20, 10], X[21, 11] = 1e8, 3e3
    expected = predict_by_refits(X, y, ALPHAS, weights, **options)
    assert_allclose(
        predict_leave_one_out(container(X), y, ALPHAS, weights, **options), expected, rtol=1e-6, atol=1e-6
    )


@pytest.mark.parametrize("column_count", [20, 150])
def test_alphas_over_24_orders_of_magnitude(column_count, rng):
    X, y = make_skewed_data(rng, 60, column_count)
    alphas = np.logspace(12, -12, 13)
    assert_allclose(
        predict_leave_one_out(X, y, alphas), predict_by_refits(X, y, alphas), rtol=1e-5, atol=1e-6
    )


@pytest.mark.parametrize("column_count", [20, 150])
def test_errors_scorers_and_chosen_alpha_of_several_targets(column_count, rng):
    X, y = make_skewed_data(rng, 60, column_count)
    Y, weights = np.column_stack([y, X[:, 9] + rng.normal(size=len(y))]), rng.uniform(1, 2, len(y))
    residuals = Y[..., None] - predict_by_refits(X, Y, ALPHAS, weights)
    squares = weights[:, None, None] * residuals**2
    model = RidgeCV(ALPHAS, standardize=True, store_cv_results=True).fit(X, Y, weights)
    assert_allclose(model.cv_results_, squares, rtol=1e-6, atol=1e-9)
    assert_allclose(model.path_.cv_mean, squares.mean(axis=(0, 1)), rtol=1e-7)
    assert_allclose(model.path_.cv_se, squares.mean(axis=1).std(axis=0, ddof=1) / len(y) ** 0.5, rtol=1e-7)
    model = RidgeCV(ALPHAS, standardize=True, scoring="neg_mean_absolute_error", alpha_per_target=True)
    errors = np.average(abs(residuals), axis=0, weights=weights)
    assert_allclose(model.fit(X, Y, weights).best_score_, -errors.min(axis=1), rtol=1e-7)
    assert_allclose(model.alpha_, ALPHAS[errors.argmin(axis=1)])


def test_tall_data_refits_rows_that_change_scale(rng):
    X, y = make_skewed_data(rng, 1500, 15)
    expected, actual = predict_by_refits(X, y, ALPHAS), predict_leave_one_out(X, y, ALPHAS)
    changes_scale = (((X - X.mean(axis=0)) ** 2 / X.var(axis=0))[:, 3:] > 0.011 * len(y)).any(axis=1)
    assert 20 < changes_scale.sum() < 200
    assert_allclose(actual[changes_scale], expected[changes_scale], rtol=1e-7, atol=1e-7)
    errors = [np.mean((y[:, None] - predictions) ** 2, axis=0) for predictions in (actual, expected)]
    assert_allclose(*errors, rtol=1e-3)  # the other rows change each penalty by less than 1%


@pytest.mark.parametrize("shape", [(1200, 500), (500, 6000)])
def test_sparse_data_with_many_rare_columns(shape, rng):
    frequencies = 1 / np.arange(3, shape[1] + 3)
    coordinates = (
        np.arange(shape[0]).repeat(8),
        rng.choice(shape[1], 8 * shape[0], p=frequencies / frequencies.sum()),
    )
    X = sp.csr_array((rng.lognormal(size=8 * shape[0]), coordinates), shape)
    y, alphas = X @ rng.normal(size=shape[1]) + rng.normal(size=shape[0]), np.logspace(4, -2, 25)
    rows = np.arange(0, shape[0], shape[0] // 6)
    expected = predict_by_refits(X.toarray(), y, alphas, rows=rows)
    assert_allclose(predict_leave_one_out(X, y, alphas)[rows], expected, atol=2e-3 * y.std())


@pytest.mark.parametrize("variant", ["equal rows", "factors", "one alpha", "many alphas"])
def test_very_wide_data(variant, rng):
    X = rng.normal(size=(24, 3000)) + 3 * rng.normal(size=(24, 2)) @ rng.normal(size=(2, 3000))
    y = X[:, 0] + rng.normal(size=24)
    alphas = {"one alpha": [10.0], "many alphas": np.logspace(6, -1, 300)}.get(variant, ALPHAS)
    options = {"penalty_factor": np.logspace(-8, 2, 3000)} if variant == "factors" else {}
    if variant == "equal rows":
        X[1:3] = X[0]
    expected = predict_by_refits(X, y, alphas, **options)
    assert_allclose(predict_leave_one_out(X, y, alphas, **options), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("column_count", [280, 900])
def test_large_dense_data_has_the_coarse_accuracy(column_count, rng):
    X, y = make_skewed_data(rng, 300, column_count)
    rows, alphas = np.arange(0, 300, 75), np.logspace(4, 0, 60)
    expected = predict_by_refits(X, y, alphas, rows=rows)
    tolerances = 1e-3 * np.sqrt(np.mean((y[rows, None] - expected) ** 2, axis=0))
    assert (abs(predict_leave_one_out(X, y, alphas)[rows] - expected) < tolerances).all()
