"""Each optional method for large GLMs runs on its kind of problem, and gives the optimum."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from glm_oracle import GlmObjective

import riata
from riata._riata import override_methods, take_method_trace

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def reset_overrides():
    override_methods()
    yield
    override_methods()


def draw_classes(rng, X, class_count=2):
    signal = X[:, :20] @ rng.normal(size=(20, class_count))
    signal -= signal.mean(axis=0)
    return np.argmax(2 * signal / signal.std() + rng.gumbel(size=signal.shape), axis=1)


def draw_sparse_matrix(rng, n, p, entries_per_row):
    """Columns with Zipf frequencies, as in text."""
    odds = 1 / np.arange(1, p + 1)
    columns = rng.choice(p, n * entries_per_row, p=odds / odds.sum())
    rows = np.repeat(np.arange(n), entries_per_row)
    return sp.csr_array((rng.uniform(0.1, 1, len(rows)), (rows, columns)), shape=(n, p))


def assert_fit_optimal(X, y, tol, alpha=1.0, l1_ratio=0.0, **options):
    model = riata.LogisticRegression(alpha=alpha, l1_ratio=l1_ratio, **options).fit(X, y)
    family = "binomial" if y.max() == 1 else "multinomial"
    objective = GlmObjective(X, y, family=family, alpha=alpha / len(y), l1_ratio=l1_ratio, **options)
    assert objective.compute_kkt_violation(model.coef_, model.intercept_) <= tol


def assert_path_optimal(X, y, tol, family, **options):
    path = riata.fit_path(X, y, family=family, **options)
    objective = GlmObjective(X, y, family=family, alpha=1.0, l1_ratio=path.l1_ratio)
    for alpha, coef, intercept in zip(
        path.alphas, np.moveaxis(path.coefs, -2, 0), path.intercepts.T, strict=True
    ):
        objective.set_alpha_multiple(alpha)
        assert objective.compute_kkt_violation(coef, intercept) <= tol


def check_sparse_l2(rng):
    X = draw_sparse_matrix(rng, 500, 900, 20)
    assert_fit_optimal(X, draw_classes(rng, X), 1e-9)


def check_correlated_multinomial(rng):
    X = 3 + rng.normal(size=(1500, 1)) + 0.3 * rng.normal(size=(1500, 80))
    assert_fit_optimal(X, draw_classes(rng, X, 8), 1e-9)


def check_wide_l2(rng):
    X = 1e4 + rng.normal(size=(40, 300)) * 10 ** rng.uniform(-1, 1, 300)
    assert_fit_optimal(X, draw_classes(rng, X, 3), 1e-9, penalty_factor=rng.choice([1, 5, np.inf], 300))


def check_wide_l2_path(rng):
    X = np.asfortranarray(rng.normal(size=(40, 300)))
    assert_path_optimal(
        X, rng.poisson(np.exp(X[:, 0])), 1e-9, "poisson", l1_ratio=0, alphas=np.geomspace(10, 0.01, 20)
    )


def check_wide_lasso_path(rng):
    X = rng.normal(size=(80, 1500))
    assert_path_optimal(X, draw_classes(rng, X), 1e-9, "binomial", alphas=20, eps=0.02)


def check_sparse_lasso_path(rng):
    X = draw_sparse_matrix(rng, 400, 1500, 20)
    assert_path_optimal(X, draw_classes(rng, X, 4), 1e-4, "multinomial", alphas=10, eps=0.1)


def check_dense_l2(rng):
    X = (rng.normal(size=(700, 250)) + rng.choice([0, 5, 1e4], 250)) * 10 ** rng.uniform(-3, 3, 250)
    X[:, -1] = 7
    assert_fit_optimal(X, draw_classes(rng, X / (1 + X.std(axis=0))), 1e-9, standardize=True)


def check_dense_l2_with_outliers(rng):
    """Each outlier sets the scale of its column, whose other values then round to zero in 16 bits."""
    X = np.asfortranarray(rng.normal(size=(700, 250)))
    y = draw_classes(rng, X)
    X[np.arange(5), np.arange(5)] *= 1e7
    assert_fit_optimal(X, y, 1e-9, fit_intercept=False)


def check_dense_l2_path(rng):
    X = rng.normal(size=(1200, 400)).astype(np.float32)
    y = rng.poisson(np.exp(X[:, 0]))
    assert_path_optimal(X, y, 1e-9, "poisson", l1_ratio=0, alphas=np.geomspace(10, 0.01, 5))


def check_tall_lasso_path(rng):
    X = rng.normal(size=(40_000, 24))
    assert_path_optimal(X, draw_classes(rng, X), 1e-9, "binomial", alphas=20, eps=0.1)


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize(
    ("method", "check"),
    [
        ("glm_newton_cg", check_sparse_l2),
        ("glm_newton_cg", check_correlated_multinomial),
        ("glm_quantized_operator", check_dense_l2),
        ("glm_quantized_operator", check_dense_l2_with_outliers),
        ("glm_quantized_operator", check_dense_l2_path),
        ("glm_gradient_interpolation", check_tall_lasso_path),
        ("glm_row_space", check_wide_l2),
        ("glm_row_space", check_wide_l2_path),
        ("glm_packed_columns", check_wide_lasso_path),
        ("glm_packed_columns", check_sparse_lasso_path),
    ],
)
def test_method_runs_unless_disabled(method, check, is_enabled, rng):
    override_methods(disabled=[] if is_enabled else [method])
    check(rng)
    assert (method in take_method_trace()) == is_enabled


@pytest.mark.parametrize("method", ["reference_points", "quantized_screening"])
@pytest.mark.parametrize(("class_count", "family"), [(2, "binomial"), (3, "multinomial")])
def test_bounds_on_gradients_miss_no_violator(method, class_count, family, rng):
    X = (50 + rng.normal(size=(60, 1200))) * 10 ** rng.uniform(-0.3, 0.3, 1200)
    y = draw_classes(rng, X, class_count)
    override_methods(forced=[method])
    assert_path_optimal(X, y, 1e-9, family, alphas=60, eps=0.1)
    assert method in take_method_trace()
    assert_fit_optimal(X, y, 1e-9, alpha=0.2, l1_ratio=1.0, lower_bounds=-0.1, standardize=True)


@pytest.mark.parametrize(
    ("class_count", "options"),
    [
        (2, {"l1_ratio": 0.02}),
        (2, {"lower_bounds": 0, "upper_bounds": 0.3}),
        (4, {"fit_intercept": False}),
        (4, {"l1_ratio": 0.02, "standardize": True}),
    ],
)
def test_supports_too_large_for_a_hessian_matrix(class_count, options, rng):
    X = draw_sparse_matrix(rng, 400, 6000, 60)
    assert_fit_optimal(X, draw_classes(rng, X, class_count), 1e-4, alpha=0.3, **options)


def test_many_levels_need_no_hessian_matrix(rng):
    n, level_count = 60_000, 20_000
    codes, x = np.arange(n) % level_count, rng.normal(size=n)
    y = rng.poisson(np.exp(0.5 * x + 0.5 * rng.normal(size=level_count)[codes]))
    frame = pd.DataFrame({"x": x, "level": pd.Categorical(codes)})
    model = riata.PoissonRegressor(alpha=1e-4).fit(frame, y)
    residuals = (y - model.predict(frame)) / n
    gradient = np.concatenate([[x @ residuals], np.bincount(codes, residuals)]) - model.alpha * model.coef_
    deviations = np.concatenate([[x.std()], np.full(level_count, level_count**-0.5)])
    assert max(abs(gradient / deviations).max(), abs(residuals.sum())) <= 1e-4 * abs(np.cov(x, y)[0, 1])


@pytest.mark.parametrize("is_sparse", [False, True])
def test_newton_cg_does_not_depend_on_the_thread_count(is_sparse, rng):
    X = draw_sparse_matrix(rng, 6000, 6000, 40) if is_sparse else rng.normal(size=(4000, 150))
    y, coefs = draw_classes(rng, X, 6), []
    for threads in (1, 3):
        with riata.config(threads=threads):
            coefs.append(riata.LogisticRegression().fit(X, y).coef_)
    assert "glm_newton_cg" in take_method_trace()
    np.testing.assert_array_equal(*coefs)
