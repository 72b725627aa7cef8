"""``groups`` without metadata routing, and ``scoring`` on the lasso and elastic-net classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_data
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline

import riata

GROUPS = np.arange(60) % 7
ALPHAS = [1.0, 0.3, 0.1, 0.01]


@pytest.mark.parametrize("cls", [riata.LassoCV, riata.RidgeCV])
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
@pytest.mark.parametrize("cv", [GroupKFold(3), LeaveOneGroupOut()], ids=["GroupKFold", "LeaveOneGroupOut"])
def test_groups_reach_splitter(cls, scoring, cv):
    (X, y), weights = make_data(), 1.0 + np.arange(60) % 3
    model = cls(alphas=ALPHAS, scoring=scoring, cv=cv)
    expected = clone(model).set_params(cv=list(cv.split(X, groups=GROUPS))).fit(X, y, weights)
    assert_array_equal(model.fit(X, y, weights, groups=GROUPS).path_.cv_mean, expected.path_.cv_mean)


def test_groups_pass_through_pipeline():
    X, y = make_data()
    pipeline = make_pipeline(riata.LassoCV(alphas=ALPHAS, cv=LeaveOneGroupOut()))
    assert pipeline.fit(X, y, lassocv__groups=GROUPS)[-1].mse_path_.shape == (4, 7)


@pytest.mark.parametrize("cls", [riata.LassoCV, riata.RidgeCV])
@pytest.mark.parametrize("cv", [None, 3, KFold(3), [(np.arange(30), np.arange(30, 60))]])
def test_groups_that_cv_would_ignore_raise(cls, cv):
    with pytest.raises(ValueError, match="does not use groups"):
        cls(cv=cv).fit(*make_data(), groups=GROUPS)


@pytest.mark.parametrize("scoring", ["r2", "neg_root_mean_squared_error", "neg_median_absolute_error"])
@pytest.mark.parametrize("is_multi_task", [False, True])
def test_scores_are_those_of_grid_search(scoring, is_multi_task):
    X, y = make_data(target_count=2 if is_multi_task else None, noise=3)
    cls = riata.MultiTaskElasticNet if is_multi_task else riata.ElasticNet
    grid = {"alpha": ALPHAS, "l1_ratio": [0.2, 0.9]}
    search = GridSearchCV(cls(tol=1e-14), grid, scoring=scoring, cv=3).fit(X, y)
    cls = riata.MultiTaskElasticNetCV if is_multi_task else riata.ElasticNetCV
    model = cls(alphas=ALPHAS, l1_ratio=grid["l1_ratio"], scoring=scoring, cv=3, tol=1e-14).fit(X, y)
    assert {"alpha": model.alpha_, "l1_ratio": model.l1_ratio_} == search.best_params_
    is_selected_ratio = search.cv_results_["param_l1_ratio"] == model.l1_ratio_
    assert_allclose(-model.path_.cv_mean, search.cv_results_["mean_test_score"][is_selected_ratio], rtol=1e-6)
    assert_array_equal(model.mse_path_, clone(model).set_params(scoring=None).fit(X, y).mse_path_)


def test_moments_support_only_scores_of_squared_errors():
    X, y = make_data()
    parts = [riata.Moments.from_data(X[rows], y[rows]) for rows in np.split(np.arange(60), 3)]
    model = riata.LassoCV(alphas=ALPHAS, scoring="r2", cv=3)
    assert_allclose(clone(model).fit_moments(parts).path_.cv_mean, model.fit(X, y).path_.cv_mean)
    with pytest.raises(ValueError, match="scoring must be one of"):
        model.set_params(scoring="neg_mean_absolute_error").fit_moments(parts)
