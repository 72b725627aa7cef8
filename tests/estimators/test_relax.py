"""The relaxed lasso is a blend of the penalized fit and least squares on its support, on every source."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score
from sklearn.model_selection import KFold

import riata

pytestmark = pytest.mark.filterwarnings("error")


def make_correlated_data(rng, n, p):
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 2
    return X, X[:, :4] @ [3.0, -2.0, 2.0, 1.0] + rng.normal(size=n)


def compute_blend(coef, relax, X, y, weights, fit_intercept=True):
    """``relax * coef`` plus the rest of the minimum-norm least-squares fit on its support."""
    if fit_intercept:
        X, y = X - np.average(X, axis=0, weights=weights), y - np.average(y, weights=weights)
    refit, scales = np.zeros_like(coef), np.sqrt(weights)
    refit[coef != 0] = np.linalg.lstsq(scales[:, None] * X[:, coef != 0], scales * y, rcond=1e-12)[0]
    return relax * coef + (1 - relax) * refit


@pytest.mark.parametrize("shape", [(80, 12), (25, 400)], ids=["tall", "wide"])
@pytest.mark.parametrize("container", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("l1_ratio", [0.1, 1])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_every_point_of_path_is_blend(shape, container, l1_ratio, fit_intercept, rng):
    (X, y), weights = make_correlated_data(rng, *shape), rng.uniform(0.5, 2, shape[0])
    model = riata.ElasticNetCV(l1_ratio=l1_ratio, alphas=25, cv=2, fit_intercept=fit_intercept)
    penalized = clone(model).fit(container(X), y, weights).path_
    path = model.set_params(relax=0.3).fit(container(X), y, weights).path_
    expected = [compute_blend(coef, 0.3, X, y, weights, fit_intercept) for coef in penalized.coefs]
    assert_allclose(path.coefs, expected, atol=1e-8)
    scores = [r2_score(y, each, sample_weight=weights) for each in path.predict(X).T]
    assert_allclose(path.r2, scores, atol=1e-9)


@pytest.mark.parametrize("perturbation", [0, 1e-6])
def test_collinear_support(perturbation, rng):
    X, y = make_correlated_data(rng, 60, 6)
    X[:, 5] = X[:, 0] + perturbation * rng.normal(size=60)
    coef = riata.ElasticNet(0.1).fit(X, y).coef_
    assert coef[[0, 5]].all()
    expected = compute_blend(coef, 0, X, y, np.ones(60))
    assert_allclose(riata.ElasticNet(0.1, relax=0).fit(X, y).coef_, expected, rtol=1e-7)


@pytest.mark.parametrize("shape", [(80, 12), (40, 400)], ids=["tall", "wide"])
def test_refit_respects_bounds(shape, rng):
    X, y = make_correlated_data(rng, *shape)
    model = riata.LassoCV(alphas=[0.3], lower_bounds=-1.0, upper_bounds=2.5, cv=2)
    coef = clone(model).fit(X, y).coef_
    refit = np.zeros_like(coef)
    centered = (X - X.mean(axis=0))[:, coef != 0]
    refit[coef != 0] = lsq_linear(centered, y - y.mean(), (-1, 2.5), method="bvls").x
    assert refit.min() == -1
    model.set_params(relax=0.4).fit(X, y)
    assert_allclose(model.coef_, 0.4 * coef + 0.6 * refit, atol=1e-9)
    assert model.path_.r2[0] == pytest.approx(model.score(X, y))


def test_targets_are_refitted_on_their_own_supports(rng):
    X, y = make_correlated_data(rng, 60, 10)
    Y, model = np.c_[y, X[:, 7] + rng.normal(size=60), np.ones(60)], riata.Lasso(0.4, relax=0.5)
    assert_allclose(clone(model).fit(X, Y).coef_, [model.fit(X, each).coef_ for each in Y.T])


@pytest.mark.parametrize("shape", [(60, 10), (30, 200)], ids=["tall", "wide"])
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_each_fold_refits_only_its_training_rows(shape, scoring, rng):
    X, y = make_correlated_data(rng, *shape)
    grid = {"l1_ratio": [0.8, 1], "relax": [1, 0, 0.5], "alphas": [1.5, 0.5, 0.1]}
    model = riata.ElasticNetCV(**grid, scoring=scoring, cv=3, standardize=True).fit(X, y)
    errors = np.empty((2, 2, 3, 3, 3))
    for fold, (train, test) in enumerate(KFold(3).split(X)):
        for i, j, k in np.ndindex(2, 3, 3):
            single = riata.ElasticNet(grid["alphas"][k], l1_ratio=grid["l1_ratio"][i], standardize=True)
            predictions = single.set_params(relax=grid["relax"][j]).fit(X[train], y[train]).predict(X[test])
            metrics = mean_squared_error, mean_absolute_error
            errors[:, i, j, k, fold] = [metric(y[test], predictions) for metric in metrics]
    assert_allclose(model.mse_path_, errors[0], rtol=1e-8)
    i, j, k = np.unravel_index(errors[int(scoring is not None)].mean(axis=-1).argmin(), (2, 3, 3))
    selected = {"l1_ratio": grid["l1_ratio"][i], "relax": grid["relax"][j], "alpha": grid["alphas"][k]}
    assert (model.l1_ratio_, model.relax_, model.alpha_) == tuple(selected.values())
    assert_allclose(model.coef_, riata.ElasticNet(**selected, standardize=True).fit(X, y).coef_, atol=1e-9)


def test_moments_give_same_model_as_rows(rng):
    X, y = make_correlated_data(rng, 90, 20)
    parts = [riata.Moments.from_data(X[rows], y[rows]) for rows in np.split(np.arange(90), 3)]
    model = riata.LassoCV(alphas="auto", relax=[0, 0.5, 1], cv=3)
    actual, expected = clone(model).fit_moments(parts), model.fit(X, y)
    assert actual.relax_ == expected.relax_ < 1
    assert_allclose(actual.mse_path_, expected.mse_path_)
    single = riata.Lasso(expected.alpha_, relax=expected.relax_).fit_moments(sum(parts))
    assert_allclose([actual.coef_, single.coef_], [expected.coef_] * 2, atol=1e-9)


def test_relax_of_one_is_the_penalized_fit(rng):
    X, y = make_correlated_data(rng, 40, 10)
    assert_array_equal(
        riata.LassoCV(relax=[0, 1]).fit(X, y).mse_path_[1], riata.LassoCV().fit(X, y).mse_path_
    )


@pytest.mark.parametrize(
    "model",
    [
        riata.Lasso(relax=1.5),
        riata.Lasso(relax=[0, 1]),
        riata.LassoCV(relax=[]),
        riata.LassoCV(relax=[np.nan]),
    ],
    ids=str,
)
def test_invalid_relax_raises(model, rng):
    with pytest.raises(ValueError, match="'relax' parameter"):
        model.fit(*make_correlated_data(rng, 20, 5))
