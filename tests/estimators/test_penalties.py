"""`standardize`, `penalty_factor` and bounds, on every estimator that takes them."""

import numpy as np
import pandas as pd
import pytest
from duality import compute_duality_gap
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Objective, assert_optimal
from sample_data import make_data
from sklearn.base import clone

import riata

FEATURE_NAMES = list("abcdefgh")
PENALTY_FACTORS = [0, 2, 1, np.inf, 0.5, 1, 1, 1]
LOWER_BOUNDS = [-np.inf, -0.5, -np.inf, -1, 0.2, -np.inf, 0, -np.inf]
UPPER_BOUNDS = [0.7, np.inf, np.inf, 1, 0.2, -0.1, np.inf, np.inf]

MODELS = [
    riata.Ridge(5.0),
    riata.Lasso(0.05),
    riata.ElasticNet(0.05),
    riata.RidgeCV(cv=3),
    riata.LassoCV(alphas=5, cv=3),
    riata.ElasticNetCV(l1_ratio=[0, 0.5], alphas=5, cv=3),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"standardize": True},
        {"penalty_factor": 3},
        {"penalty_factor": PENALTY_FACTORS},
        {"lower_bounds": -0.3, "upper_bounds": 0.8},
        {
            "standardize": True,
            "penalty_factor": PENALTY_FACTORS,
            "lower_bounds": LOWER_BOUNDS,
            "upper_bounds": UPPER_BOUNDS,
        },
    ],
    ids=["standardize", "scalar", "factors", "bounds", "all"],
)
def test_fit_is_optimal_with_each_option(model, fit_intercept, options, rng):
    X, y = make_data()
    X *= np.geomspace(0.3, 30, 8)
    weights = rng.uniform(0.5, 2, len(y))
    model = clone(model).set_params(fit_intercept=fit_intercept, **options)
    assert_optimal(model.fit(X, y, sample_weight=weights), X, y, weights)


@pytest.mark.parametrize("cls", [riata.MultiTaskLasso, riata.MultiTaskElasticNet])
def test_multi_task_options(cls):
    X, Y = make_data(target_count=3)
    model = cls(0.2, tol=1e-14, standardize=True, penalty_factor=PENALTY_FACTORS).fit(X * np.arange(1, 9), Y)
    assert_optimal(model, X * np.arange(1, 9), Y, tol=1e-6)
    assert not model.coef_[:, 3].any()


def test_factors_and_bounds_agree_with_convex_solver():
    cvxpy = pytest.importorskip("cvxpy")
    X, y = make_data()
    factors, lower, upper = (
        np.array([0, 2, 1, 4, 0.5, 1, 1, 1]),
        np.clip(LOWER_BOUNDS, -9, 9),
        np.clip(UPPER_BOUNDS, -9, 9),
    )
    w, b = cvxpy.Variable(8), cvxpy.Variable()
    penalty = 0.1 * factors @ (0.7 * cvxpy.abs(w) + 0.15 * cvxpy.square(w))
    loss = cvxpy.sum_squares(y - X @ w - b) / (2 * len(y))
    reference = cvxpy.Problem(cvxpy.Minimize(loss + penalty), [w >= lower, w <= upper]).solve("CLARABEL")
    model = riata.ElasticNet(
        0.1, l1_ratio=0.7, penalty_factor=factors, lower_bounds=lower, upper_bounds=upper
    )
    assert_allclose(model.fit(X, y).coef_, w.value, atol=1e-5)
    assert Objective.from_model(model, X, y).compute_value(model.coef_) == pytest.approx(reference, rel=1e-7)


def test_standardize_equals_scaling_first(rng):
    X, y = make_data()
    X = np.column_stack([X * np.geomspace(1e-3, 1e3, 8), np.full(len(y), 0.7)])
    weights = rng.integers(0, 4, len(y))
    scale = np.r_[X.repeat(weights, axis=0)[:, :-1].std(axis=0), 1]
    model = riata.ElasticNet(0.1, standardize=True).fit(X, y, weights)
    assert_allclose(model.scale_, scale)
    assert_allclose(model.coef_ * scale, riata.ElasticNet(0.1).fit(X / scale, y, weights).coef_, atol=1e-9)
    assert model.coef_[-1] == 0
    assert_array_equal(riata.ElasticNet().fit(X, y).scale_, np.ones(9))


@pytest.mark.parametrize("mapping_type", [dict, pd.Series])
def test_options_by_name_use_default_for_missing_columns(mapping_type):
    X, y = make_data()
    named = riata.Lasso(
        0.1, penalty_factor=mapping_type({"h": 0, "a": np.inf}), lower_bounds=mapping_type({"b": -0.2})
    )
    positional = riata.Lasso(
        0.1, penalty_factor=[np.inf, *[1] * 6, 0], lower_bounds=[-np.inf, -0.2, *[-np.inf] * 6]
    )
    assert_allclose(named.fit(pd.DataFrame(X, columns=FEATURE_NAMES), y).coef_, positional.fit(X, y).coef_)


def test_positive_intersects_bounds():
    X, y = make_data()
    coef = riata.Lasso(0.01, positive=True, lower_bounds=-1, upper_bounds=0.3).fit(X, y).coef_
    assert (coef.min(), coef.max()) == (0, 0.3)


def test_option_arrays_are_not_modified():
    factors, lower = np.array(PENALTY_FACTORS), np.full(8, -1.0)
    riata.Lasso(0.1, penalty_factor=factors, lower_bounds=lower).fit(*make_data())
    assert_array_equal(factors, PENALTY_FACTORS)
    assert_array_equal(lower, -1.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factor": {"z": 1}}, r"does not have: \['z'\]"),
        ({"penalty_factor": [1, 2]}, "X has 8 features"),
        ({"penalty_factor": {"c": -1}}, "column 'c', penalty_factor is negative"),
        ({"penalty_factor": "high"}, "must be numeric"),
        ({"lower_bounds": np.nan}, "lower_bounds is NaN"),
        ({"upper_bounds": -np.inf}, "upper_bounds is NaN or -inf"),
        ({"lower_bounds": {"d": 2}, "upper_bounds": 1}, "column 'd', lower_bounds exceeds"),
        ({"positive": True, "upper_bounds": {"b": -1}}, "column 'b', positive=True contradicts"),
        ({"penalty_factor": {"e": np.inf}, "lower_bounds": 1}, "column 'e'.*exclude 0"),
    ],
)
def test_inconsistent_options_are_reported(options, message):
    X, y = make_data()
    with pytest.raises(ValueError, match=message):
        riata.Lasso(**options).fit(pd.DataFrame(X, columns=FEATURE_NAMES), y)


def test_options_by_name_require_column_names():
    with pytest.raises(ValueError, match="no column names"):
        riata.Lasso(penalty_factor={"a": 0}).fit(*make_data())


@pytest.mark.parametrize(("alpha", "lower", "upper"), [(0.1, 1e-5, np.inf), (0.01, -1e-3, 1e-3)])
def test_coefficients_at_bound_need_no_gram_matrix(alpha, lower, upper, rng, monkeypatch):
    X = rng.standard_normal((100, 20_000))
    y = X[:, :5].sum(axis=1) + rng.standard_normal(100)
    monkeypatch.setattr("riata._runtime.config.get_memory_limit", lambda: 200_000_000)
    model = riata.Lasso(alpha, lower_bounds=lower, upper_bounds=upper).fit(X, y)
    objective = Objective.from_model(model, X, y)
    assert np.count_nonzero(model.coef_) > 15_000
    assert compute_duality_gap(objective, model.coef_) <= 2e-4 * objective.compute_value(model.coef_)
