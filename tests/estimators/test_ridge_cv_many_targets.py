"""`RidgeCV` with an alpha for each target on any splits, and with too many targets to store their paths."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

import riata
from riata._riata import override_methods, take_method_trace

pytestmark = pytest.mark.filterwarnings("error")

ALPHAS = np.geomspace(1e4, 1e-2, 8)
SHAPES = {"tall": (300, 6), "square": (60, 30), "wide": (30, 90)}


@pytest.fixture(autouse=True)
def reset_overrides():
    override_methods()
    yield
    override_methods()


def make_data(rng, n, p, target_count=110):
    X = rng.normal(size=(n, p)) * rng.uniform(0.3, 3, p) + 5
    noise = rng.normal(size=(n, target_count)) * np.geomspace(0.1, 30, target_count)
    return X, X @ rng.normal(size=(p, target_count)) + noise


def compute_errors(X, Y, weights, factors, splits):
    """The held-out mean squared errors, (T, A), from the normal equations."""
    Z, errors = np.c_[X, np.ones(len(X))], np.zeros((len(splits), len(ALPHAS), Y.shape[1]))
    for fold, (train, test) in enumerate(splits):
        weighted = Z[train].T * weights[train]
        for index, alpha in enumerate(ALPHAS):
            coef = np.linalg.solve(weighted @ Z[train] + np.diag([*alpha * factors, 0]), weighted @ Y[train])
            errors[fold, index] = np.average((Y[test] - Z[test] @ coef) ** 2, axis=0, weights=weights[test])
    return errors.mean(axis=0).T


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("cv", [KFold(3), TimeSeriesSplit(2), ShuffleSplit(2, random_state=0)], ids=str)
def test_errors_are_those_of_normal_equations(shape, container, cv, rng):
    X, Y = make_data(rng, *shape)
    weights, factors = rng.uniform(0.5, 2, len(X)), np.r_[0, 3, np.ones(X.shape[1] - 2)]
    weights[::7] = 0
    options = {"penalty_factor": factors, "scoring": "neg_mean_squared_error", "alpha_per_target": True}
    model = riata.RidgeCV(ALPHAS, cv=cv, **options).fit(container(X), Y, weights)
    assert "ridge_grid" in take_method_trace()
    errors = compute_errors(X, Y, weights, factors, list(cv.split(X)))
    assert_allclose(model.path_.cv_mean, errors, rtol=1e-6)
    assert_array_equal(model.alpha_, ALPHAS[errors.argmin(axis=1)])
    expected = riata.Ridge(model.alpha_, penalty_factor=factors).fit(X, Y, weights)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-8)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("variant", ["plain", "no_intercept", "standardized", "collinear", "one_alpha_each"])
def test_grid_solver_and_stored_path_change_no_result(shape, cv, variant, rng):
    X, Y = make_data(rng, *shape, target_count=10)
    if variant == "collinear":
        X[:, 1], X[:, 2], X[1] = X[:, 0], 1e4 * X[:, 2], X[0]
    options = {
        "no_intercept": {"fit_intercept": False},
        "standardized": {"standardize": True, "rule": "1se", "alpha_per_target": True},
        "collinear": {"alphas": np.geomspace(1e6, 1e-6, 8)},
        "one_alpha_each": {"alphas": [1.0, 10.0], "store_cv_results": cv is None},
    }.get(variant, {})
    model = riata.RidgeCV(**{"alphas": ALPHAS, "cv": cv, "store_path": False} | options)
    weights = np.arange(len(X)) % 5 * 1.0
    actual = clone(model).fit(X, Y, weights)
    override_methods(disabled=["ridge_grid"])
    expected = model.set_params(store_path=True).fit(X, Y, weights)
    assert_allclose(actual.path_.cv_mean, expected.path_.cv_mean, rtol=1e-6)
    assert_allclose(actual.path_.cv_se, expected.path_.cv_se, rtol=1e-5)
    assert_allclose(getattr(actual, "cv_results_", 0), getattr(expected, "cv_results_", 0), rtol=1e-6)
    assert_allclose(actual.predict(X), expected.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"scoring": "neg_median_absolute_error"}, {"lower_bounds": 0}], ids=str
)
@pytest.mark.parametrize("store_path", [False, True])
def test_each_target_gets_model_of_its_own_search(options, store_path, rng):
    X, Y = make_data(rng, 45, 8, target_count=3)
    model = riata.RidgeCV(ALPHAS, cv=3, alpha_per_target=True, store_path=store_path, **options).fit(X, Y)
    singles = [riata.RidgeCV(ALPHAS, cv=3, **options).fit(X, y) for y in Y.T]
    assert len(set(model.alpha_)) > 1
    for name in ("alpha_", "alpha_1se_", "best_score_", "coef_", "intercept_"):
        assert_allclose(getattr(model, name), [getattr(each, name) for each in singles], atol=1e-9)


def test_moments_give_same_alphas_as_rows(rng):
    X, Y = make_data(rng, 90, 8)
    parts = [riata.Moments.from_data(X[rows], Y[rows]) for rows in np.split(np.arange(90), 3)]
    model = riata.RidgeCV(ALPHAS, cv=3, alpha_per_target=True)
    actual, expected = clone(model).fit_moments(parts), model.fit(X, Y)
    assert_array_equal(actual.alpha_, expected.alpha_)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-9)


@pytest.mark.parametrize("alpha_per_target", [False, True])
def test_pickle_is_within_three_times_that_of_scikit_learn(alpha_per_target, rng):
    X, Y = make_data(rng, 40, 200, target_count=500)
    options = {"alphas": np.geomspace(1e-1, 1e5, 20), "alpha_per_target": alpha_per_target}
    model, reference = riata.RidgeCV(**options).fit(X, Y), linear_model.RidgeCV(**options).fit(X, Y)
    assert len(pickle.dumps(model)) <= 3 * len(pickle.dumps(reference))
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), reference.predict(X), atol=1e-6)


@pytest.mark.parametrize("alpha_per_target", [False, True])
def test_path_without_solutions_reports_errors_and_names_remedy(alpha_per_target, rng):
    X, Y = make_data(rng, 30, 4)
    model = riata.RidgeCV(ALPHAS, cv=3, alpha_per_target=alpha_per_target).fit(X, Y)
    path = model.path_
    assert_array_equal(path.to_frame()["cv_mean"], path.cv_mean.ravel())
    assert "cv_mean" in repr(path)
    assert "alpha" in str(model.summary())
    for read in (lambda: path.coefs, lambda: path.predict(X), lambda: path.predict(X, 1.0), lambda: path.aic):
        with pytest.raises(AttributeError, match="store_path=True"):
            read()
    assert model.set_params(store_path=True).fit(X, Y).path_.coefs.shape == (110, 8, 4)
