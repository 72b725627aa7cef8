"""The held-out scores of the GLM CV classes equal those of separate fits on each training fold."""

import numpy as np
import pytest
from glm_samples import FAMILIES, assert_same_glm, make_glm, make_glm_cv, make_glm_data
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_integer_weights
from sklearn import linear_model, metrics
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit

import riata


def compute_fold_scores(family, alphas, splits, metric, X, y, weights, offset, **params):
    """The weighted ``metric`` of each split and alpha."""
    scores = np.empty((len(splits), len(alphas)))
    for (fold, index), _ in np.ndenumerate(scores):
        train, test = splits[fold]
        model = make_glm(family, alpha=alphas[index], **params)
        model.fit(X[train], y[train], weights[train], offset=offset[train])
        predict = model.predict_proba if metric is metrics.log_loss else model.predict
        scores[fold, index] = metric(
            y[test], predict(X[test], offset=offset[test]), sample_weight=weights[test]
        )
    return scores


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
@pytest.mark.parametrize(
    ("scoring", "metric", "sign"),
    [
        ("neg_log_loss", metrics.log_loss, -1),
        ("accuracy", metrics.accuracy_score, 1),
        ("balanced_accuracy", metrics.balanced_accuracy_score, 1),
    ],
    ids=["core", "counted", "scorer"],
)
def test_logistic_scores(family, scoring, metric, sign):
    X, y, offset = make_glm_data(family)
    weights, alphas = make_integer_weights(len(y)), [3.0, 30.0, 0.3]
    model = make_glm_cv(family, alphas=alphas, l1_ratios=[0.5], scoring=scoring, standardize=True)
    model.fit(X, y, weights, offset=offset)
    params, splits = {"l1_ratio": 0.5, "standardize": True}, list(StratifiedKFold(3).split(X, y))
    expected = sign * compute_fold_scores(family, alphas, splits, metric, X, y, weights, offset, **params)
    assert_allclose(model.scores_[:, 0], expected, rtol=1e-7)
    assert model.alpha_ == alphas[expected.sum(axis=0).argmax()]
    refit = make_glm(family, alpha=model.alpha_, **params).fit(X, y, weights, offset=offset)
    assert_same_glm(model, refit)
    predictions = (refit.predict_proba if sign < 0 else refit.predict)(X, offset=offset)
    expected_score = sign * metric(y, predictions, sample_weight=weights)
    assert model.score(X, y, weights, offset=offset) == pytest.approx(expected_score)


@pytest.mark.parametrize(("family", "power"), [("poisson", 1), ("gamma", 2), ("tweedie", 1.5)])
@pytest.mark.parametrize("cv", [KFold(3), TimeSeriesSplit(2)], ids=["folds", "forward"])
def test_deviance_path(family, power, cv):
    X, y, offset = make_glm_data(family)
    weights = make_integer_weights(len(y))
    model = make_glm_cv(family, cv=cv, l1_ratio=[1, 0.2], standardize=True).fit(X, y, weights, offset=offset)

    def metric(y, means, sample_weight):
        return metrics.mean_tweedie_deviance(y, means, sample_weight=sample_weight, power=power)

    params = {"l1_ratio": 0.2, "standardize": True}
    expected = compute_fold_scores(
        family, model.alphas_[1], list(cv.split(X)), metric, X, y, weights, offset, **params
    )
    assert_allclose(model.deviance_path_[1], expected.T, rtol=1e-7)
    means = model.deviance_path_.mean(axis=-1)
    ratio_index, index = np.unravel_index(means.argmin(), means.shape)
    assert (model.l1_ratio_, model.alpha_) == ([1, 0.2][ratio_index], model.alphas_[ratio_index, index])


def test_regressor_scorer_gets_the_offset_of_its_rows():
    X, y, offset = make_glm_data("poisson")
    model = make_glm_cv("poisson", scoring="neg_mean_absolute_error").fit(X, y, offset=offset)
    splits, metric = list(KFold(3).split(X)), metrics.mean_absolute_error
    errors = compute_fold_scores(
        "poisson", model.alphas_, splits, metric, X, y, np.ones(len(y)), offset, l1_ratio=0.5
    )
    assert_allclose(model.path_.cv_mean, errors.mean(axis=0), rtol=1e-7)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("family", ["binomial", "multinomial"])
@pytest.mark.parametrize(
    "params",
    [{"class_weight": "balanced"}, {"refit": False, "fit_intercept": False}, {"use_legacy_attributes": True}],
    ids=["balanced", "averaged", "legacy"],
)
def test_logistic_attributes_match_scikit_learn(family, params):
    X, y, _ = make_glm_data(family)
    params = {
        "alphas": [1.0, 20.0, 5.0],
        "l1_ratios": [0.0, 0.5],
        "scoring": "neg_log_loss",
        "cv": 2,
    } | params
    model = riata.LogisticRegressionCV(tol=1e-10, **params).fit(X, y)
    expected = linear_model.LogisticRegressionCV(tol=1e-10, **params).fit(X, y)
    assert model.n_iter_.shape == expected.n_iter_.shape
    names = ["coef_", "intercept_", "alpha_", "C_", "l1_ratio_", "alphas_", "l1_ratios_", "scores_"]
    for name in [*names, "coefs_paths_"]:
        actual, reference = getattr(model, name), getattr(expected, name)
        if isinstance(reference, dict):
            assert list(actual) == list(reference)
            actual, reference = list(actual.values()), list(reference.values())
        assert_allclose(actual, reference, atol=1e-4, err_msg=name, strict=True)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy", "neg_brier_score"])
def test_class_absent_from_a_fold_keeps_scores_finite(scoring):
    X, y = np.zeros((10, 1)), np.repeat(["a", "b", "c"], [5, 4, 1])
    with (
        pytest.warns(UserWarning, match="least populated"),
        pytest.warns(riata.SeparationWarning, match="'c'"),
    ):
        model = riata.LogisticRegressionCV(scoring=scoring).fit(X, y)
    assert np.isfinite(model.scores_).all()
    assert_allclose(model.predict_proba(X[:1]), [[0.5, 0.4, 0.1]])


@pytest.mark.parametrize("family", FAMILIES[:3])
def test_automatic_grid_and_one_standard_error_rule(family):
    X, y, _ = make_glm_data(family, p=12)
    ratios = {"l1_ratio" if family == "poisson" else "l1_ratios": [0.0, 1.0]}
    model = make_glm_cv(family, alphas="auto", rule="1se", tol=1e-4, **ratios).fit(X, y)
    assert model.alpha_at_edge_ is None
    assert model.alpha_ == model.alpha_1se_ > model.alpha_min_
    assert_same_glm(model, make_glm(family, alpha=model.alpha_, l1_ratio=model.l1_ratio_).fit(X, y))
    errors = model.deviance_path_.mean(axis=-1) if family == "poisson" else -model.scores_.mean(axis=0)
    assert_array_equal(np.isnan(errors), np.isnan(model.alphas_))
    assert model.alphas_.flat[np.nanargmin(errors)] == model.alpha_min_


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_groups_reach_the_splitter(family):
    X, y, _ = make_glm_data(family)
    groups = np.arange(len(y)) % 7
    expected = make_glm_cv(family, cv=list(GroupKFold(3).split(X, groups=groups))).fit(X, y)
    assert_same_glm(make_glm_cv(family, cv=GroupKFold(3)).fit(X, y, groups=groups), expected, rtol=0)
    with pytest.raises(ValueError, match="does not use groups"):
        make_glm_cv(family).fit(X, y, groups=groups)
