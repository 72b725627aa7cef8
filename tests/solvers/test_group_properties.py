"""Group fits meet their optimality conditions and agree with cvxpy, on random degenerate problems.

``RIATA_GROUP_EXAMPLES=5000 pytest tests/solvers/test_group_properties.py`` runs that many seeds.
"""

import os

import numpy as np
import pytest
import scipy.sparse as sp
from group_oracle import GroupGlmObjective, GroupObjective
from sample_data import make_one_hot

import riata
from riata._riata import override_methods, take_method_trace

pytestmark = pytest.mark.filterwarnings("error")

EXAMPLE_COUNT = int(os.environ.get("RIATA_GROUP_EXAMPLES", 120))
CVXPY_EXAMPLE_COUNT = 24
LAYOUTS = [np.ascontiguousarray, np.asfortranarray, sp.csr_array, sp.csc_array]
METHODS = ["group_newton", "one_hot_blocks", "residual_updates", "qr_fallback", "quantized_sweeps"]


@pytest.fixture(autouse=True)
def reset_overrides():
    override_methods()
    yield
    override_methods()


def draw_block(rng, common):
    """The columns of one group."""
    n, size = len(common), rng.integers(1, 7)
    kind = rng.choice(["normal", "correlated", "one-hot", "duplicate", "constant"])
    if kind == "one-hot":
        return np.eye(size + 1)[rng.integers(size + 1, size=n)]
    block = rng.normal(size=(n, size))
    if kind == "correlated":
        block = common + 0.03 * block
    elif kind == "duplicate":
        block[:, 0] = common[:, 0]
        block[:, -1] = block[:, size // 2]
    elif kind == "constant":
        block[:, 0] = 3.0
    return block


def draw_problem(rng):
    """Returns X, y, and the options of `GroupObjective`."""
    n = rng.choice([12, 40, 150])
    common = rng.normal(size=(n, 1))
    blocks = [draw_block(rng, common) for _ in range(rng.choice([2, 6, 25]))]
    labels = np.repeat(rng.permutation(len(blocks)), [block.shape[1] for block in blocks])
    order = rng.permutation(len(labels))
    X, labels = np.hstack(blocks)[:, order], labels[order]
    shape = (len(labels), 3) if rng.random() < 0.25 else (len(labels),)
    y = X @ (rng.normal(size=shape).T * (labels < 3)).T + rng.normal(size=(n, *shape[1:])) + 2
    if rng.random() < 0.4:
        X = X * 10 ** rng.uniform(-2, 2, len(labels))
    factors = np.ones(len(labels))
    if rng.random() < 0.5:
        factors = rng.choice([0.5, 1, 3, np.inf], len(blocks))[labels]
        factors[labels == 0], factors[labels == 1] = 1.0, rng.choice([0.0, 2.0])
        factors[rng.integers(len(labels))] = np.inf
    options = {
        "feature_groups": labels,
        "l1_ratio": rng.choice([1.0, 1.0, 0.5]),
        "fit_intercept": bool(rng.random() < 0.8),
        "standardize": bool(rng.random() < 0.5),
        "penalty_factor": factors,
        "sample_weight": rng.integers(4, size=n) + np.eye(n)[0] if rng.random() < 0.4 else None,
        "alpha": 10 ** rng.uniform(-3, 0),
    }
    if y.ndim == 1 and rng.random() < 0.3:
        is_bounded = (np.bincount(labels)[labels] == 1) & (factors > 0)
        options["lower_bounds"] = np.where(is_bounded, rng.choice([0, -0.1], len(labels)), -np.inf)
        options["upper_bounds"] = np.where(is_bounded, 0.2, np.inf)
    return X, y, options


def make_estimator(y, options, **parameters):
    estimator = riata.MultiTaskElasticNet if y.ndim == 2 else riata.ElasticNet
    return estimator(
        **{name: value for name, value in options.items() if name != "sample_weight"}, **parameters
    )


@pytest.mark.parametrize("seed", range(EXAMPLE_COUNT))
def test_fit_meets_kkt_conditions(seed):
    rng = np.random.default_rng(seed)
    X, y, options = draw_problem(rng)
    override_methods(forced=[method for method in METHODS if rng.random() < 0.2])
    model, weights = make_estimator(y, options, tol=1e-10), options["sample_weight"]
    if seed % 5 == 4:
        model.fit_moments(riata.Moments.from_data(X, y, weights))
    else:
        model.fit(LAYOUTS[seed % 5](X), y, sample_weight=weights)
    objective = GroupObjective(X, y, **options)
    assert objective.compute_kkt_violation(model.coef_) <= 1e-7
    np.testing.assert_allclose(model.intercept_, objective.compute_intercept(model.coef_), atol=1e-8)


@pytest.mark.parametrize("seed", range(CVXPY_EXAMPLE_COUNT))
def test_fit_agrees_with_cvxpy(seed):
    pytest.importorskip("cvxpy")
    X, y, options = draw_problem(np.random.default_rng([seed, 1]))
    model = make_estimator(y, options).fit(X, y, sample_weight=options["sample_weight"])
    objective = GroupObjective(X, y, **options)
    value, expected = map(objective.compute_value, (model.coef_, objective.solve_with_cvxpy()))
    assert value == pytest.approx(expected, rel=1e-5, abs=1e-7)
    assert value - expected <= model.dual_gap_ + 1e-12


@pytest.mark.parametrize("seed", range(EXAMPLE_COUNT // 6))
def test_path_is_certified_and_starts_where_the_first_group_enters(seed):
    rng = np.random.default_rng([seed, 2])
    X, y, options = draw_problem(rng)
    y = y.reshape(len(y), -1)[:, 0]
    options = {name: value for name, value in options.items() if not name.endswith(("bounds", "alpha"))}
    options["l1_ratio"] = 1.0
    path = riata.fit_path(LAYOUTS[seed % 4](X), y, alphas=12, **options)
    is_penalized = options["penalty_factor"] > 0
    assert not path.coefs[0, is_penalized].any()
    if path.r2[0] < 1 - 1e-9 and X.std(axis=0)[is_penalized & np.isfinite(options["penalty_factor"])].any():
        below = riata.fit_path(X, y, alphas=[path.alphas[0] * (1 - 1e-6)], **options)
        assert below.coefs[0, is_penalized].any()
        for alpha, coef in zip(path.alphas, path.coefs, strict=True):
            objective = GroupObjective(X, y, alpha=alpha, **options)
            assert objective.compute_duality_gap(coef) <= 2e-4 * objective.compute_value(coef)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("standardize", [False, True])
def test_screening_misses_no_group_on_wide_data(layout, standardize, rng):
    X = rng.normal(size=(60, 2400)) * rng.uniform(0.5, 2, 2400)
    y = X[:, :12] @ rng.normal(size=12) + rng.normal(size=60)
    options = {"feature_groups": rng.integers(500, size=2400), "standardize": standardize}
    override_methods(forced=["quantized_screening", "quantized_sweeps"] * (layout is np.asfortranarray))
    path = riata.fit_path(layout(X), y, alphas=30, eps=0.02, **options)
    for index in range(2, 30, 3):
        objective = GroupObjective(X, y, alpha=path.alphas[index], **options)
        coef = path.coefs[index]
        assert objective.compute_duality_gap(coef) <= 2e-4 * objective.compute_value(coef)


@pytest.mark.parametrize("forced", [[], ["residual_updates"]])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"fit_intercept": False}])
def test_large_one_hot_groups_need_no_eigendecomposition(forced, options, rng):
    level_counts = [40, 300]
    X = sp.csc_array(make_one_hot(rng, 1500, level_counts))
    y = X @ rng.normal(size=340) + rng.normal(size=1500)
    options = options | {"alpha": 1e-3, "feature_groups": np.repeat([0, 1], level_counts)}
    override_methods(forced=forced)
    model = riata.Lasso(tol=1e-10, **options).fit(X, y)
    assert "one_hot_blocks" in take_method_trace()
    assert GroupObjective(X, y, **options).compute_kkt_violation(model.coef_) <= 1e-8


def test_columns_of_very_different_scales_in_one_group(rng):
    X = rng.normal(size=(200, 6))
    y = X @ np.ones(6) + rng.normal(size=200)
    X *= [1e8, 1, 1e-2, 1e6, 1e-1, 1]
    options = {"alpha": 1e-3, "feature_groups": [0, 0, 0, 1, 1, 1]}
    model = riata.Lasso(**options).fit(X, y)
    assert GroupObjective(X, y, **options).compute_kkt_violation(model.coef_) <= 1e-8


def test_signal_in_the_difference_of_two_grouped_timestamps(rng):
    start, duration = 1.7e9 + rng.uniform(0, 3e7, 2000), rng.exponential(3, 2000)
    X = np.column_stack([start, start + duration, rng.normal(size=(2000, 2))])
    y = duration + rng.normal(size=2000)
    model = riata.Lasso(1e-3, feature_groups=[0, 0, 1, 1]).fit(X, y)
    np.testing.assert_allclose(model.coef_[:2], [-1, 1], rtol=0.05)


# Generalized linear models


def draw_glm_target(rng, family, signal):
    eta = (signal - signal.mean()) / signal.std()
    if family == "binomial":
        return np.r_[0, 1, eta[2:] + rng.logistic(size=len(eta) - 2) > 0]
    return rng.gamma(3, np.exp(eta / 2)) if family == "gamma" else rng.poisson(np.exp(eta / 2) + 0.5)


@pytest.mark.parametrize("seed", range(EXAMPLE_COUNT // 3))
def test_glm_path_meets_kkt_conditions(seed):
    rng = np.random.default_rng([seed, 3])
    X, y, options = draw_problem(rng)
    family = ["binomial", "poisson", "gamma", "tweedie"][rng.integers(4)]
    y = draw_glm_target(rng, family, y.reshape(len(y), -1)[:, 0])
    # Unpenalized columns could separate the rows.
    options["penalty_factor"] = options["penalty_factor"].clip(0.5)
    options["sample_weight"] = None if options["sample_weight"] is None else options["sample_weight"] + 1
    options |= {"family": family, "power": 1.5 if family == "tweedie" else None}
    alphas = options.pop("alpha") * np.array([10, 3, 1]) / 3
    path = riata.fit_path(LAYOUTS[seed % 4](X), y, alphas=alphas, **options)
    for alpha, coef, intercept in zip(alphas, path.coefs, path.intercepts, strict=True):
        assert GroupGlmObjective(X, y, alpha=alpha, **options).compute_kkt_violation(coef, intercept) <= 1e-7


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_glm_agrees_with_cvxpy(family, rng):
    cvxpy = pytest.importorskip("cvxpy")
    X = np.hstack([rng.normal(size=(200, 9)) * rng.uniform(0.3, 3, 9), make_one_hot(rng, 200, [4])])
    y = draw_glm_target(rng, family, X[:, 0] + 2 * X[:, -1])
    options = {"feature_groups": [0, 1, 2] * 3 + [3] * 4, "l1_ratio": 0.8, "standardize": True}
    coef = riata.fit_path(X, y, family=family, alphas=[0.07], **options).coefs[0]

    def compute_loss(fit):
        eta = fit[:, 0] + cvxpy.Variable()
        return (cvxpy.sum(cvxpy.logistic(eta) if family == "binomial" else cvxpy.exp(eta)) - y @ eta) / len(y)

    expected = GroupObjective(X, y, alpha=0.07, **options).minimize_with_cvxpy(compute_loss)[0]
    np.testing.assert_allclose(coef, expected, atol=2e-4)
    assert 0 < np.count_nonzero(coef) < 13


@pytest.mark.parametrize("layout", [np.asfortranarray, sp.csr_array])
def test_glm_screening_misses_no_group_on_wide_data(layout, rng):
    X = rng.normal(size=(80, 2400)) * rng.uniform(0.5, 2, 2400)
    y = draw_glm_target(rng, "binomial", X[:, :6].sum(axis=1))
    options = {"family": "binomial", "feature_groups": rng.integers(500, size=2400), "standardize": True}
    path = riata.fit_path(layout(X), y, alphas=12, eps=0.05, **options)
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]
    for index in 3, 7, 11:
        objective = GroupGlmObjective(X, y, alpha=path.alphas[index], **options)
        assert objective.compute_kkt_violation(path.coefs[index], path.intercepts[index]) <= 1e-7


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_glm_with_more_coefficients_than_rows_needs_no_hessian_matrix(family, fit_intercept, rng):
    X = rng.normal(size=(60, 900)) + 0.5
    X[:, 7] = 2
    y = draw_glm_target(rng, family, 0.3 * X[:, :6].sum(axis=1))
    options = {"family": family, "feature_groups": np.arange(900) // 15, "fit_intercept": fit_intercept}
    override_methods()
    path = riata.fit_path(X, y, alphas=8, eps=0.02, **options)
    assert "glm_factored_hessian" in take_method_trace()
    assert path.n_nonzero[-1] > 200
    for index in 4, 7:
        objective = GroupGlmObjective(X, y, alpha=path.alphas[index], **options)
        assert objective.compute_kkt_violation(path.coefs[index], path.intercepts[index]) <= 1e-7


# Nearly collinear columns, and alphas far below alpha_max


def test_multi_task_path_on_spectra_needs_few_iterations(rng):
    """Sweeps alone need thousands, so they would warn."""
    wavelengths = np.linspace(0, 1, 300)
    peaks = np.exp(-(((wavelengths - rng.uniform(size=(12, 1))) / 0.1) ** 2))
    amounts = rng.uniform(size=(100, 12))
    X = amounts @ peaks + 3 * rng.normal(size=(100, 1)) + 1e-4 * rng.normal(size=(100, 300))
    Y = amounts[:, :4] + 0.01 * rng.normal(size=(100, 4))
    alphas, coefs, _ = riata.lasso_path(X, Y, alphas=30, eps=1e-4, max_iter=40)
    objective = GroupObjective(X, Y, alpha=alphas[-1], feature_groups=range(300), fit_intercept=False)
    assert objective.compute_duality_gap(coefs[..., -1]) <= 2e-4 * objective.compute_value(coefs[..., -1])


def test_multi_task_fit_at_a_distant_alpha_on_wide_data(rng):
    X = rng.normal(size=(60, 12000)) * 10 ** rng.uniform(-4, 4, 12000)
    Y = 100 * rng.normal(size=(60, 3))
    model = riata.MultiTaskLasso(0.04, max_iter=99).fit(X, Y)
    objective = GroupObjective(X, Y, alpha=0.04, feature_groups=range(12000))
    assert objective.compute_duality_gap(model.coef_) <= 2e-4 * objective.compute_value(model.coef_)
