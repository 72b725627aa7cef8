"""Small data sets and estimators for each GLM family."""

import numpy as np
from assertions import assert_same_model
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_drifting_data

import riata

FAMILIES = ["binomial", "multinomial", "poisson", "gamma", "tweedie"]
LABELS = np.array(["oak", "ash", "elm"])


def make_glm_data(family, n=240, p=5, seed=0):
    """X, y and an offset. Classes have string labels, which first appear out of sorted order."""
    rng = np.random.default_rng(seed)
    X, _ = make_drifting_data(n, p, seed=seed)
    predictor_count = 3 if family == "multinomial" else 1
    offset = 0.3 * rng.normal(size=(n, predictor_count))
    eta = (X - X.mean(axis=0))[:, :3] @ (0.6 * rng.normal(size=(3, predictor_count))) + offset
    if family == "multinomial":
        return X, LABELS[(eta + rng.gumbel(size=eta.shape)).argmax(axis=1)], offset
    eta, offset = eta[:, 0], offset[:, 0]
    if family == "binomial":
        return X, LABELS[(eta + rng.logistic(size=n) > 0.5).astype(int)], offset
    counts, amounts = rng.poisson(np.exp(eta)), rng.gamma(2, np.exp(eta) / 2)
    return X, {"poisson": counts, "gamma": amounts, "tweedie": amounts * (counts > 0)}[family], offset


def make_glm(family, **params):
    """The estimator of ``family`` at a small alpha."""
    if family in ("binomial", "multinomial"):
        return riata.LogisticRegression(**{"alpha": 2.0} | params)
    if family == "tweedie":
        return riata.TweedieRegressor(**{"power": 1.5, "alpha": 0.02} | params)
    return getattr(riata, f"{family.title()}Regressor")(**{"alpha": 0.02} | params)


def make_glm_cv(family, **params):
    """The CV estimator of ``family`` on a short grid, scored by deviance."""
    defaults = {"cv": 3, "tol": 1e-10}
    if family in ("binomial", "multinomial"):
        defaults |= {"alphas": [30.0, 3.0, 0.3], "scoring": "neg_log_loss"}
        return riata.LogisticRegressionCV(**defaults | params)
    defaults |= {"alphas": 4} | ({"power": 1.5} if family == "tweedie" else {})
    return getattr(riata, f"{family.title()}RegressorCV")(**defaults | params)


def assert_same_glm(actual, expected, rtol=1e-7):
    assert_same_model(actual, expected, rtol)
    for name in "scores_", "deviance_path_":
        if hasattr(expected, name):
            assert_allclose(getattr(actual, name), getattr(expected, name), rtol=rtol, err_msg=name)
    assert_array_equal(getattr(actual, "classes_", []), getattr(expected, "classes_", []))
