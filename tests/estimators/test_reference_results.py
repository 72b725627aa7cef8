"""Known results from textbooks and public data sets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import get_data_path, load_dataset
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import riata


def assert_rounds_to(actual, expected, decimals):
    assert_allclose(actual, expected, rtol=0, atol=0.5 * 10.0**-decimals)


def assert_coef(model, expected, decimals):
    assert_rounds_to(model.coef_, expected, decimals)
    assert_array_equal(model.coef_ == 0, np.equal(expected, 0))


def test_on_orthonormal_columns_ridge_shrinks_and_lasso_thresholds(rng):
    X, _ = np.linalg.qr(rng.normal(size=(50, 6)))
    coef = np.array([-2, -0.5, 0, 0.3, 1, 3])
    assert_rounds_to(riata.Ridge(1, fit_intercept=False).fit(X, X @ coef).coef_, coef / 2, 13)
    assert_coef(riata.Lasso(1 / 50, fit_intercept=False).fit(X, X @ coef), [-1, 0, 0, 0, 0, 2], 13)


@pytest.mark.parametrize(
    ("model", "expected", "decimals"),
    [
        (riata.LinearRegression(), [2.8705, 0.1525, -0.0133], 4),
        (riata.Ridge(1), [1.5306, 1.4823, -0.0106], 4),
        (riata.Lasso(0.1), [2.010409, 0.902570, 0], 6),
        (riata.ElasticNet(0.1, l1_ratio=0.5), [1.4449, 1.4433, 0], 4),
    ],
)
def test_correlated_pair(model, expected, decimals):
    rng = np.random.default_rng(0)
    z, *noise = rng.normal(size=(5, 200))
    X = np.column_stack([z + 0.01 * noise[0], z + 0.01 * noise[1], noise[2]])
    assert_coef(model.fit(X, 3 * z + 0.5 * noise[3]), expected, decimals)


@pytest.mark.parametrize(
    ("model", "expected", "decimals"),
    [
        (riata.Lasso(0.15), [0.370695, 0.390407, 1.073917, 0, 0, 0, 0], 6),
        (riata.ElasticNet(0.15, l1_ratio=0.2), [0.4765, 0.4767, 0.4895, 0.4567, 0.0059, 0, 0], 4),
    ],
)
def test_elastic_net_has_grouping_effect(model, expected, decimals):
    rng = np.random.default_rng(2)
    z = rng.normal(size=300)
    X = np.column_stack([*(z + 0.05 * rng.normal(size=(4, 300))), rng.normal(size=(300, 3))])
    assert_coef(model.fit(X, 2 * z + 0.4 * rng.normal(size=300)), expected, decimals)


def test_lasso_drops_features_as_alpha_grows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 8))
    y = X[:, :3] @ [3, -2, 1] + 0.5 * rng.normal(size=200)
    fits = {alpha: riata.Lasso(alpha).fit(X, y) for alpha in (0.001, 0.05, 0.2, 0.5, 1, 2)}
    assert [np.count_nonzero(fit.coef_) for fit in fits.values()] == [8, 4, 3, 3, 2, 1]
    assert_coef(fits[0.5], [2.414, -1.408, 0.280, 0, 0, 0, 0, 0], 3)


@pytest.mark.parametrize(("units", "raw_r2"), [([1, 1], 0.0579), ([1, 1000], 0.5802), ([1000, 1], 0.4478)])
def test_ridge_depends_on_units_unless_it_standardizes(units, raw_r2):
    a, b, noise = np.random.default_rng(1).normal(size=(3, 500))
    X, y = np.column_stack([a, b]) * units, 1.5 * a + 1.5 * b + 0.3 * noise
    for standardize, r2 in (False, raw_r2), (True, 0.0585):
        assert_rounds_to(cross_val_score(riata.Ridge(1e4, standardize=standardize), X, y).mean(), r2, 4)
        assert_rounds_to(riata.RidgeCV([1e4], cv=5, standardize=standardize).fit(X, y).best_score_, r2, 4)


MSE = "neg_mean_squared_error"
CALIFORNIA_CASES = {
    "ridge": (
        riata.Ridge(),
        riata.RidgeCV(np.logspace(-3, 3, 25), scoring=MSE, standardize=True),
        (31.6228, 0.7372, 0.8439, 0.1185, -0.2656, 0.2844, -0.0097, -0.0284, -0.8487, -0.8228),
    ),
    "lasso": (
        riata.Lasso(),
        riata.LassoCV(alphas=np.logspace(-3, 1, 25), standardize=True),
        (0.0022, 0.7370, 0.8345, 0.1177, -0.2446, 0.2653, -0.0077, -0.0266, -0.8522, -0.8253),
    ),
}


@pytest.mark.parametrize(
    ("base_model", "cv_model", "expected"), CALIFORNIA_CASES.values(), ids=CALIFORNIA_CASES
)
def test_california_housing_by_grid_search_and_cv_estimator(base_model, cv_model, expected):
    """``expected`` is alpha, the test RMSE, and the coefficients per standard deviation."""
    X, X_test, y, y_test = train_test_split(
        *load_dataset("california_housing"), test_size=0.3, random_state=0
    )
    folds = KFold(5, shuffle=True, random_state=0)

    def compute_test_rmse(model):
        return np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))

    cv_model.set_params(cv=folds).fit(X, y)
    assert_rounds_to(
        [cv_model.alpha_, compute_test_rmse(cv_model), *cv_model.coef_ * cv_model.scale_], expected, 4
    )

    pipeline = make_pipeline(StandardScaler(), base_model)
    grid = {f"{pipeline.steps[-1][0]}__alpha": cv_model.alphas}
    best = GridSearchCV(pipeline, grid, cv=folds, scoring=MSE).fit(X, y).best_estimator_
    assert_rounds_to([best[-1].alpha, compute_test_rmse(best), *best[-1].coef_], expected, 4)


def test_prostate():
    """Table 3.3 of Hastie, Tibshirani and Friedman, The Elements of Statistical Learning."""
    table = np.loadtxt(get_data_path("prostate.csv.gz"), delimiter=",", skiprows=1)
    X, y, train = table[:, :8], table[:, 8], table[:, 9] == 1
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    model = riata.LinearRegression().fit(X[train], y[train])
    test_mse = np.mean((model.predict(X[~train]) - y[~train]) ** 2)
    assert_rounds_to([model.intercept_, model.coef_[0], test_mse], [2.465, 0.680, 0.521], 3)
