"""GLMs on data that is hard for Newton's method: extreme scales, dependence, outliers and non-convexity."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from glm_oracle import GlmObjective
from glm_samples import FAMILIES, make_glm, make_glm_data
from numpy.testing import assert_allclose
from scipy import special

import riata

pytestmark = pytest.mark.filterwarnings("error")


def compute_logistic_violation(model, X, y):
    objective = GlmObjective(X, y, family="binomial", alpha=model.alpha / len(y), l1_ratio=model.l1_ratio)
    return objective.compute_kkt_violation(model.coef_, model.intercept_)


@pytest.mark.parametrize("family", FAMILIES)
def test_shifting_and_scaling_columns_only_rescales_the_coefficients(family):
    X, y, _ = make_glm_data(family)
    X = np.round(X * 1024) / 1024
    scales = 2.0 ** np.array([-300, -20, 0, 30, 300])
    expected = make_glm(family, standardize=True, l1_ratio=0.5).fit(X, y)
    model = make_glm(family, standardize=True, l1_ratio=0.5).fit((X + 2.0**40) * scales, y)
    assert_allclose(model.coef_ * scales, expected.coef_, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-100, 1e-12, 1e12, 1e100])
@pytest.mark.parametrize("family", ["poisson", "gamma", "tweedie"])
def test_scaling_the_target_only_shifts_the_intercept(family, scale):
    X, y, _ = make_glm_data(family)
    expected, model = (make_glm(family, alpha=0).fit(X, y * factor) for factor in (1.0, scale))
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    assert_allclose(model.intercept_ - np.log(scale), expected.intercept_, atol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_dependent_columns_get_the_solution_of_minimum_norm(family, standardize, convert):
    X, y, _ = make_glm_data(family, p=3)
    mixing = np.array([[1, 0, 0, 1, 2], [0, 1, 0, 0, -3], [0, 0, 1, 0, 0.5]])
    expanded = X @ mixing + [0, 0, 0, 7, 0]
    scales = expanded.std(axis=0) if standardize else np.ones(5)
    expected = make_glm(family, alpha=0).fit(X, y).coef_ @ np.linalg.pinv(mixing / scales).T / scales
    model = make_glm(family, alpha=0, standardize=standardize).fit(convert(expanded), y)
    assert_allclose(model.coef_, expected, atol=1e-7)


def test_unpenalized_levels_sum_to_zero_along_a_path():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "level": pd.Categorical(rng.integers(4, size=300))})
    y = rng.poisson(np.exp(frame.x / 2 + frame.level.cat.codes / 3))
    options = {"family": "poisson", "penalty_factor": {"level": 0}, "alphas": [5, 0.1, 0]}
    path = riata.fit_path(frame, y, **options)
    assert_allclose(path.coefs[:, 1:].sum(axis=1), 0, atol=1e-9)
    log_means = np.log(pd.Series(y).groupby(frame.level, observed=True).mean())
    assert_allclose(path.coefs[0, 1:] + path.intercepts[0], log_means, atol=1e-7)


def test_wide_data_without_a_penalty_is_interpolated_with_minimum_norm():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6, 40)), rng.gamma(2, size=6)
    expected = np.linalg.pinv(X - X.mean(axis=0), rtol=1e-10) @ np.log(y)
    assert_allclose(riata.GammaRegressor(alpha=0).fit(X, y).coef_, expected, atol=1e-7)


def test_dependence_is_judged_at_the_precision_of_the_input():
    rng = np.random.default_rng(0)
    fractions = rng.dirichlet(np.ones(4), size=500)
    y = rng.poisson(np.exp(fractions @ [1, 2, 0, -1]))
    expected = riata.PoissonRegressor(alpha=0).fit(fractions, y).coef_
    assert_allclose(riata.PoissonRegressor(alpha=0).fit(fractions.astype("f4"), y).coef_, expected, atol=1e-5)


def test_nearly_dependent_timestamps_keep_their_difference():
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 3e7, 5000), rng.exponential(3, 5000)
    y = rng.random(5000) < special.expit(duration - 3)
    expected = riata.LogisticRegression(alpha=0).fit(np.column_stack([start, duration]), y)
    model = riata.LogisticRegression(alpha=0).fit(np.column_stack([start, start + duration]), y)
    assert_allclose(model.coef_[0, 1], expected.coef_[0, 1], rtol=1e-4)


@pytest.mark.parametrize("outlier", [1e3, 1e6, 1e9, 1e10, 1e12])
def test_correctly_classified_outlier_neither_separates_nor_changes_the_fit(outlier):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1))
    y = rng.random(200) < special.expit(X[:, 0])
    expected = riata.LogisticRegression(alpha=0).fit(X, y)
    model = riata.LogisticRegression(alpha=0).fit(np.vstack([X, [[outlier]]]), np.append(y, True))
    assert_allclose(model.coef_, expected.coef_, rtol=1e-4)


def test_classes_that_barely_overlap_have_a_finite_optimum():
    X, y = np.array([[-2], [-1], [1e-5], [-1e-5], [1], [2]]), np.array([0, 0, 0, 1, 1, 1])
    assert compute_logistic_violation(riata.LogisticRegression(alpha=0).fit(X, y), X, y) < 1e-9


def test_warm_start_at_a_separated_solution_warns_again():
    model = riata.LogisticRegression(alpha=0, warm_start=True)
    for _ in range(2):
        with pytest.warns(riata.SeparationWarning):
            model.fit([[-2], [-1], [1], [2]], [0, 0, 1, 1])


@pytest.mark.parametrize("family", FAMILIES)
def test_distant_warm_start_reaches_the_optimum(family):
    X, y, _ = make_glm_data(family)
    model = make_glm(family, warm_start=True).fit(X, y)
    expected = model.coef_.copy()
    model.coef_ = -1e4 * expected
    assert_allclose(model.fit(X, y).coef_, expected, atol=1e-7)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("event_count", [3, 10_000])
def test_sorted_rows_with_rare_events_and_indicators_are_exact(event_count, l1_ratio):
    """The fit starts from a sample of the rows, which misses what is rare."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(40_000, 3)), rng.random((40_000, 3)) < 1e-4])
    X = X[np.argsort(X[:, 0] + 2 * X[:, 3] + rng.logistic(size=len(X)))]
    y = np.arange(len(X)) >= len(X) - event_count
    model = riata.LogisticRegression(alpha=0.01, l1_ratio=l1_ratio).fit(X, y)
    assert compute_logistic_violation(model, X, y) < 1e-9


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("link", ["log", "identity"])
@pytest.mark.parametrize("power", [-1, 0, 0.5, 1, 1.5, 2, 3])
def test_any_tweedie_loss_reaches_a_stationary_point(power, link, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(150, 4))
    y = rng.gamma(3, (1 + X @ [3, 1, 0, 0]) / 3)
    model = riata.TweedieRegressor(power=power, link=link, alpha=1e-3).fit(X, y)
    means = model.predict(X)
    residuals = (y - means) * means ** (-power + (link == "log"))
    assert_allclose(residuals.mean(), 0, atol=1e-9 * residuals.std())
    assert_allclose(X.T @ residuals / len(y), 1e-3 * model.coef_, atol=1e-9 * residuals.std())
