"""Solutions of difficult problems, checked against independent solvers and the KKT conditions."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from duality import assert_certified
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Objective, assert_optimal, assert_path_optimal
from sample_data import drop_factor, load_dataset, make_data
from scipy.linalg import LinAlgWarning
from sklearn import linear_model

import riata

pytestmark = pytest.mark.filterwarnings("error")

CONVERGED_OPTIONS = {"tol": 1e-14, "max_iter": 10**6}
STORAGE_FORMATS = [np.ascontiguousarray, np.asfortranarray, sp.csr_array, sp.csc_array]
SHAPES = [(200, 15), (40, 40), (30, 90), (35, 700)]


@pytest.mark.parametrize("seed", range(48))
def test_parity_with_converged_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    n, p = SHAPES[seed % 4]
    X, y = make_data(n, p, target_count=rng.choice([None, 2]), correlation=rng.uniform(0, 0.7), seed=seed)
    weights = rng.uniform(0, 2, n) if rng.random() < 0.5 else None
    common_options = {"alpha": 10 ** rng.uniform(-1.5, -0.5), "fit_intercept": bool(rng.random() < 0.8)}
    elastic_net_options = {"l1_ratio": rng.choice([1, 0.9, 0.3]), "positive": bool(rng.random() < 0.3)}
    for name, options, solver_options in (
        ("ElasticNet", common_options | elastic_net_options, CONVERGED_OPTIONS),
        ("Ridge", common_options, {}),
    ):
        model = getattr(riata, name)(**options).fit(STORAGE_FORMATS[seed // 4 % 4](X), y, weights)
        expected = getattr(linear_model, name)(**options, **solver_options).fit(X, y, weights)
        assert_allclose(model.coef_, expected.coef_, rtol=0, atol=1e-8)
        assert_allclose(model.intercept_, expected.intercept_, rtol=0, atol=1e-8)


@pytest.mark.parametrize("convert", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("shape", [(80, 20), (25, 500)], ids=str)
@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_factors_and_bounds_against_convex_solver(convert, shape, l1_ratio, rng):
    cvxpy = pytest.importorskip("cvxpy")
    (n, p), (X, y) = shape, make_data(*shape)
    weights, factors = rng.uniform(size=n), np.r_[0, 0, rng.uniform(0.2, 3, p - 2)]
    lower, upper = rng.choice([-5, -0.05, 0], p), rng.choice([0.02, 0.3, 5], p)
    lower[5] = 0.01
    w, b = cvxpy.Variable(p), cvxpy.Variable()
    loss = weights @ cvxpy.square(y - X @ w - b) / (2 * weights.sum())
    penalty = 0.05 * factors @ (l1_ratio * cvxpy.abs(w) + (1 - l1_ratio) / 2 * cvxpy.square(w))
    reference_problem = cvxpy.Problem(cvxpy.Minimize(loss + penalty), [lower <= w, w <= upper])
    reference_problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    model = riata.ElasticNet(
        0.05, l1_ratio=l1_ratio, penalty_factor=factors, lower_bounds=lower, upper_bounds=upper
    ).fit(convert(X), y, weights)
    assert Objective.from_model(model, X, y, weights).compute_value(model.coef_) == pytest.approx(
        reference_problem.value, rel=1e-8
    )
    assert_allclose(model.coef_, w.value, atol=1e-5)


@pytest.mark.parametrize("l1_ratio", [1, 0.7])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", ["riboflavin", "leukemia", "gasoline"])
def test_real_paths_down_to_support_of_n(name, standardize, l1_ratio):
    X, y = load_dataset(name)
    path = riata.fit_path(X, y, l1_ratio=l1_ratio, alphas=30, eps=1e-6, standardize=standardize)
    assert path.n_nonzero.max() >= len(y) - 1
    assert_path_optimal(path, X, y, standardize=standardize)


@pytest.mark.parametrize("l1_ratio", [1, 0.7])
@pytest.mark.parametrize(("name", "eps"), [("mice", 2e-3), ("we8there", 1e-4)])
def test_large_real_paths_are_exact_to_1000_nonzeros_and_certified_beyond(name, eps, l1_ratio):
    X, y = load_dataset(name)
    path = riata.fit_path(X, y, l1_ratio=l1_ratio, alphas=25, eps=eps)
    assert path.n_nonzero[-1] >= 0.92 * min(X.shape)
    problem = Objective(X, y, alpha=1, l1_ratio=l1_ratio)
    l1, l2 = problem.l1, problem.l2
    for alpha, coef, gap in zip(path.alphas, path.coefs, path.dual_gaps, strict=True):
        problem.l1, problem.l2 = alpha * l1, alpha * l2
        if np.count_nonzero(coef) <= 1000:
            assert problem.compute_kkt_violation(coef) <= 1e-9
        else:
            assert_certified(problem, coef, gap)


def make_large_support_data(sparse, rng):
    if sparse:
        X = sp.random(2500, 4000, density=0.004, format="csr", random_state=rng)
    else:
        X = 1 + rng.normal(size=(1700, 1900)) + 0.3 * rng.normal(size=(1700, 1))
    y = X @ rng.normal(size=X.shape[1])
    return X, y / y.std() + 0.1 * rng.normal(size=len(y))


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("l1_ratio", [1, 0.3])
@pytest.mark.parametrize("variant", ["none", "weights", "unpenalized", "bounds"])
def test_supports_far_above_1000_are_certified(sparse, l1_ratio, variant, rng):
    X, y = make_large_support_data(sparse, rng)
    n, p = X.shape
    options = {
        "unpenalized": {"penalty_factor": np.arange(p) >= 30},
        "bounds": {"lower_bounds": -0.5 if sparse else -0.03, "standardize": True},
    }.get(variant, {})
    weights = rng.uniform(0.1, 2, n) if variant == "weights" else None
    alpha = (2e-5 if sparse and variant != "bounds" else 6e-4) / l1_ratio
    model = riata.ElasticNet(alpha, l1_ratio=l1_ratio, **options).fit(X, y, weights)
    assert np.count_nonzero(model.coef_) > 1400
    assert_certified(Objective.from_model(model, X, y, weights), model.coef_, model.dual_gap_)


def solve_lasso_exactly(X, y, alpha, signs):
    """The stationary point with the given signs and no zeros, in rational arithmetic."""
    Z = np.vectorize(Fraction)(np.column_stack([X, y]))
    Z = Z - Z.sum(axis=0) / len(Z)
    system = (Z.T @ Z)[:-1] / len(Z)
    system[:, -1] -= Fraction(alpha) * signs.astype(int).astype(object)
    for k in range(len(system)):
        pivot = system[k] / system[k, k]
        system = system - np.outer(system[:, k], pivot)
        system[k] = pivot
    return system[:, -1].astype(float)


def make_nearly_collinear_data(separation, padding, rng):
    """X, y and alpha. Four columns differ by ``separation``; ``padding`` more are too small to enter."""
    X = rng.normal(size=(60, 1)) + separation * rng.normal(size=(60, 4))
    y = X @ [1, 2, 3, 4] + 0.1 * separation * rng.normal(size=60)
    return np.column_stack([X, 1e-3 * separation * rng.normal(size=(60, padding))]), y, 1e-2 * separation**2


@pytest.mark.parametrize("convert", STORAGE_FORMATS)
@pytest.mark.parametrize("padding", [0, 900], ids=["tall", "wide"])
@pytest.mark.parametrize("separation", [1e-3, 1e-4, 1e-5, 1e-6, 1e-7])
def test_nearly_collinear_supports_get_accurate_coefficients(convert, padding, separation, rng):
    X, y, alpha = make_nearly_collinear_data(separation, padding, rng)
    expected = np.r_[solve_lasso_exactly(X[:, :4], y, alpha, np.ones(4)), np.zeros(padding)]
    assert (expected[:4] > 0).all()
    # The error of a backward-stable method still grows with the condition number of X.
    assert_allclose(riata.Lasso(alpha).fit(convert(X), y).coef_, expected, rtol=max(1e-8, 1e-14 / separation))


def test_only_moments_without_factor_warn_of_precision_loss(rng):
    X, y, alpha = make_nearly_collinear_data(1e-5, 0, rng)
    moments = riata.Moments.from_data(X, y)
    expected = solve_lasso_exactly(X, y, alpha, np.ones(4))
    assert_allclose(riata.Lasso(alpha).fit_moments(moments).coef_, expected, rtol=1e-8)
    with pytest.warns(LinAlgWarning, match="ill-conditioned"):
        model = riata.Lasso(alpha).fit_moments(drop_factor(moments))
    assert_optimal(model, X, y)


@pytest.mark.parametrize("convert", STORAGE_FORMATS)
@pytest.mark.parametrize("shape", [(200, 15), (35, 700)], ids=str)
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("weighted", [False, True])
def test_multi_task_parity(convert, shape, l1_ratio, weighted, rng):
    X, Y = make_data(*shape, target_count=3)
    weights = rng.integers(0, 3, len(X)) if weighted else None
    rows = np.arange(len(X)).repeat(weights if weighted else 1)
    expected = linear_model.MultiTaskElasticNet(0.2, l1_ratio=l1_ratio, **CONVERGED_OPTIONS).fit(
        X[rows], Y[rows]
    )
    model = riata.MultiTaskElasticNet(0.2, l1_ratio=l1_ratio).fit(convert(X), Y, weights)
    assert_allclose(model.coef_, expected.coef_, rtol=0, atol=1e-8)
    assert_array_equal(model.coef_ == 0, expected.coef_ == 0)
    assert_allclose(model.intercept_, expected.intercept_, rtol=0, atol=1e-8)


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_large_multi_task_fits_are_certified(sparse, rng):
    X, y = make_large_support_data(sparse, rng)
    Y = np.column_stack([y, rng.normal(size=len(y)), 10 - y])
    model = riata.MultiTaskLasso(2e-4 if sparse else 1e-2).fit(X, Y)
    assert model.coef_.any(axis=0).sum() > 1000
    assert_certified(Objective.from_model(model, X, Y), model.coef_, model.dual_gap_)


@pytest.mark.parametrize("convert", STORAGE_FORMATS)
@pytest.mark.parametrize("options", [{}, {"positive": True, "upper_bounds": 0.004, "standardize": True}])
def test_elastic_net_whose_support_is_many_times_n(convert, options, rng):
    # Sweeps on sparse X may stop at a certificate once the support passes 1,000, so it is kept below that.
    X, y = make_data(40, 2500 if options or convert in STORAGE_FORMATS[:2] else 1500, correlation=0.2)
    weights = rng.integers(0, 3, len(X)).astype(float)
    path = riata.fit_path(convert(X), y, l1_ratio=0.01, alphas=15, sample_weight=weights, **options)
    assert path.n_nonzero.max() > 8 * len(X)
    assert_path_optimal(path, X, y, sample_weight=weights, **options)


def test_sparse_elastic_net_with_support_above_n_and_1000_is_certified():
    X, y = make_data(40, 2500, correlation=0.2)
    path = riata.fit_path(sp.csr_array(X), y, l1_ratio=0.01, alphas=15)
    assert path.n_nonzero.max() > 1000
    for alpha, coef, gap in zip(path.alphas, path.coefs, path.dual_gaps, strict=True):
        assert_certified(Objective(X, y, alpha=alpha, l1_ratio=0.01), coef, gap)


def test_single_alpha_lasso_with_support_equal_to_rank(rng):
    X, y = make_data(150, 3000, correlation=0.3)
    model = riata.Lasso(1e-6).fit(X, y)
    assert np.count_nonzero(model.coef_) == len(X) - 1
    assert_optimal(model, X, y)


def test_far_more_targets_than_features(rng):
    X, Y = make_data(200, 30, target_count=1500)
    assert_optimal(riata.Lasso(0.01).fit(X, Y), X, Y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("convert", STORAGE_FORMATS)
def test_unpenalized_full_one_hot_sets_raise_no_warning(convert, rng):
    X = np.hstack([np.eye(k)[rng.integers(k, size=6000)] for k in (2, 2, 5, 40)])
    y, weights = X @ rng.normal(size=49) + rng.normal(size=6000), rng.uniform(size=6000)
    model = riata.Lasso(1e-3, penalty_factor=np.arange(49) >= 9).fit(convert(X), y, weights)
    assert_optimal(model, X, y, weights)


@pytest.mark.parametrize("shape", [(80, 6), (20, 700)], ids=str)
@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_multi_task_fit_is_scale_invariant(shape, scale):
    X, Y = make_data(*shape, target_count=3)
    scaled = riata.MultiTaskLasso(0.1 * scale**2).fit(X * scale, Y * scale)
    assert_allclose(scaled.coef_, riata.MultiTaskLasso(0.1).fit(X, Y).coef_, atol=1e-8)
