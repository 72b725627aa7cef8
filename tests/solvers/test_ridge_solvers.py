"""Every solver of ridge, leave-one-out and least squares, against exact and certified solutions."""

import itertools
import json
from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from assertions import assert_same_coefs
from oracle import assert_optimal, assert_path_optimal
from rational_reference import (
    compute_exact_leave_one_out,
    make_degenerate_problem,
    solve_ridge_exactly,
    to_fractions,
)
from ridge_reference import solve_normal_equations, solve_ridge_by_svd
from sample_data import drop_factor, get_data_path, make_data, make_one_hot
from scipy.linalg import LinAlgWarning

import riata
from riata import LinearRegression, Moments, Ridge, RidgeCV

pytestmark = pytest.mark.filterwarnings("error::scipy.linalg.LinAlgWarning")

NIST_DATASETS = [
    "Norris",
    "Pontius",
    "NoInt1",
    "NoInt2",
    "Filip",
    "Longley",
    *(f"Wampler{k}" for k in range(1, 6)),
]
CONTAINERS = [np.ascontiguousarray, np.asfortranarray, sp.csr_array, sp.csc_array]


def make_sparse_matrix(rng, shape, per_row):
    coordinates = np.arange(shape[0]).repeat(per_row), rng.integers(shape[1], size=shape[0] * per_row)
    return sp.csr_array((rng.random(shape[0] * per_row), coordinates), shape=shape)


def compute_leave_one_out_residuals(X, y, alphas, weights=None, **options):
    """The leave-one-out residuals, (n, A)."""
    model = RidgeCV(alphas, scoring="neg_mean_squared_error", store_cv_results=True, **options)
    return y[:, None] - model.fit(X, y, weights).cv_results_


def compute_residuals_by_refitting(X, y, alpha, rows, weights=None, **options):
    weights = np.ones(len(y)) if weights is None else weights
    fits = (Ridge(alpha, **options).fit(X, y, weights * (np.arange(len(y)) != i)) for i in rows)
    return np.array([y[i] - fit.predict(X[[i]])[0] for i, fit in zip(rows, fits, strict=True)])


class TestKnownAnswers:
    def test_ridge_at_alpha_one_halves_orthonormal_coefficients(self, rng):
        X, coef = np.linalg.qr(rng.normal(size=(50, 6)))[0], np.array([-2, -0.5, 0, 0.3, 1, 3])
        np.testing.assert_allclose(Ridge(1, fit_intercept=False).fit(X, X @ coef).coef_, coef / 2, atol=1e-14)

    def test_correlated_pair(self, rng):
        z = rng.normal(size=200)
        X = np.column_stack([z + 0.01 * rng.normal(size=200), z + 0.01 * rng.normal(size=200)])
        X = np.column_stack([X, rng.normal(size=200)])
        y = 3 * z + 0.5 * rng.normal(size=200)
        np.testing.assert_allclose(LinearRegression().fit(X, y).coef_, [2.8705, 0.1525, -0.0133], atol=5e-5)
        np.testing.assert_allclose(Ridge(1).fit(X, y).coef_, [1.5306, 1.4823, -0.0106], atol=5e-5)

    @pytest.mark.parametrize("name", NIST_DATASETS)
    def test_nist_is_as_accurate_as_householder_qr(self, name):
        certified = json.loads(get_data_path("nist/certified.json").read_text())[name]
        table = np.loadtxt(get_data_path(f"nist/{name}.dat"), skiprows=60)
        y, X = table[:, 0], table[:, 1:]
        X = X ** np.arange(1, certified["degree"] + 1) if X.shape[1] == 1 else X
        design = np.column_stack([np.ones(len(y)), X]) if certified["intercept"] else X
        column_norms = np.linalg.norm(design, axis=0)
        q, r = np.linalg.qr(design / column_norms)

        def count_correct_digits(coef):
            return -np.log10(max(abs(coef / certified["coef"] - 1).max(), 1e-15))

        model = LinearRegression(fit_intercept=certified["intercept"]).fit(X, y)
        actual = count_correct_digits(
            np.r_[model.intercept_, model.coef_] if certified["intercept"] else model.coef_
        )
        assert actual >= count_correct_digits(scipy.linalg.solve_triangular(r, q.T @ y) / column_norms) - 1
        assert actual >= {"Filip": 6.5, "Longley": 10}.get(name, 0)
        assert model.rank_ == X.shape[1]


class TestSmallDegenerateProblems:
    @pytest.mark.parametrize("seed", range(60))
    def test_ridge_is_exact(self, seed):
        X, y, weights, options = make_degenerate_problem(seed)
        alpha = [0, 1e-14, 1e-6, 1, 1e6][seed % 5]
        expected, _ = solve_ridge_exactly(X, y, alpha, weights, **options)
        for container in (np.asarray, sp.csr_array):
            assert_same_coefs(Ridge(alpha, **options).fit(container(X), y, weights).coef_, expected, X, 1e-8)

    @pytest.mark.parametrize("seed", range(100, 130))
    def test_leave_one_out_is_exact(self, seed):
        X, y, weights, options = make_degenerate_problem(seed, max_column_count=5)
        X, y, weights = np.vstack([X, X[0] / 2]), np.r_[y, 1], np.r_[weights, 1]
        alphas = 2.0 ** np.arange(-40, 41, 10)
        expected = compute_exact_leave_one_out(X, y, alphas[seed % 9], weights, **options)
        actual = compute_leave_one_out_residuals(X, y, alphas, weights, **options)[:, seed % 9]
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-8 * abs(y).max())


class TestSolverSelection:
    @pytest.mark.parametrize("container", CONTAINERS)
    @pytest.mark.parametrize(("shape", "expected_solver"), [((700, 230), "cholesky"), ((130, 900), "kernel")])
    def test_every_storage_format_matches_closed_form(self, shape, expected_solver, container, rng):
        X = rng.normal(size=shape) * (rng.random(shape) < rng.random(shape[1]) ** 3)
        X[:, 0] = 2.0**30 + rng.integers(9, size=len(X))
        Y, alphas = rng.normal(size=(len(X), 3)), [10.0, 1e-3, 0.0]
        model = Ridge(alphas).fit(container(X), Y)
        assert model.solver_ == expected_solver
        for coef, y, alpha in zip(model.coef_, Y.T, alphas, strict=True):
            assert_same_coefs(coef, solve_ridge_by_svd(X - X[0], y, alpha), X)

    @pytest.mark.parametrize("container", [np.ascontiguousarray, np.asfortranarray, np.float32])
    @pytest.mark.parametrize(("decade_count", "expected_solver"), [(0, "cg"), (3, "kernel")])
    def test_wide_dense_data_uses_cg_only_if_it_converges(
        self, decade_count, expected_solver, container, rng
    ):
        X = rng.normal(size=(900, 9000)) * np.logspace(0, -decade_count, 900)[:, None] + 1
        X[:, 0] += 2.0**16
        X = X.astype(np.float32).astype(np.float64)
        y, weights = X[:, 1:9].sum(axis=1) + rng.normal(size=900), rng.uniform(0.8, 1.2, size=900)
        weights[:9] = 0
        model = Ridge(0.01).fit(container(X), y.astype(np.float32), weights)
        assert model.solver_ == expected_solver
        sqrt_weights = np.sqrt(weights)[:, None]
        Z, z = (sqrt_weights * (A - np.average(A, 0, weights)) for A in (X, y.astype(np.float32)[:, None]))
        expected = Z.T @ np.linalg.solve(Z @ Z.T + 0.01 * np.eye(900), z[:, 0])
        assert_same_coefs(model.coef_, expected, X, tol=1e-6 if container is np.float32 else 1e-8)

    @pytest.mark.parametrize("fit_intercept", [True, False])
    @pytest.mark.parametrize("shape", [(1001, 1003), (1100, 950)])
    def test_nearly_square_data_uses_cg(self, shape, fit_intercept, rng):
        X, y = rng.standard_t(5, size=shape) + 0.1, rng.normal(size=shape[0])
        model = Ridge(900, fit_intercept=fit_intercept).fit(X, y)
        assert model.solver_ == "cg"
        Z = X - fit_intercept * X.mean(axis=0)
        assert_same_coefs(model.coef_, np.linalg.solve(Z.T @ Z + 900 * np.eye(shape[1]), Z.T @ y), X)

    @pytest.mark.parametrize("container", [np.ascontiguousarray, np.asfortranarray, np.float32])
    @pytest.mark.parametrize("fit_intercept", [True, False])
    def test_tall_dense_data_uses_cg(self, container, fit_intercept, rng):
        X = (rng.normal(size=(9001, 1003)) + 0.25) * rng.uniform(0.5, 2, size=1003)
        X[:, 0] += 2.0**16 * fit_intercept
        X = X.astype(np.float32).astype(np.float64)
        y = (X[:, 1:9].sum(axis=1) + rng.normal(size=9001)).astype(np.float32)
        weights, factors = rng.integers(3, size=9001), rng.uniform(1, 9, size=1003)
        X[:, 5], factors[7] = 3 * fit_intercept, np.inf
        model = Ridge(fit_intercept=fit_intercept, penalty_factor=factors).fit(container(X), y, weights)
        assert model.solver_ == "cg"
        expected = solve_normal_equations(X, y, factors, weights, fit_intercept)
        assert_same_coefs(model.coef_, expected, X, tol=1e-6 if container is np.float32 else 1e-9)

    @pytest.mark.parametrize("alpha", [1, 1e-4])
    @pytest.mark.parametrize(
        "degeneracy", ["duplicate", "near duplicate", "tiny column", "outlier", "running sums"]
    )
    def test_fallback_from_cg_on_tall_data_is_accurate(self, degeneracy, alpha, rng):
        X, y = rng.normal(size=(5000, 900)), rng.normal(size=5000)
        if degeneracy == "running sums":
            X = X.cumsum(axis=1) / 30
        elif "duplicate" in degeneracy:
            X[:, 2] = X[:, 0] + X[:, 2] * (1e-9 if degeneracy == "near duplicate" else 0)
        else:
            X[: 1 if degeneracy == "outlier" else None, 3] *= 1e3 if degeneracy == "outlier" else 1e-8
        assert_same_coefs(
            Ridge(alpha).fit(X, y).coef_, solve_ridge_by_svd(X, y, alpha), X, 1e-9 if alpha == 1 else 1e-7
        )

    @pytest.mark.parametrize("standardize", [False, True])
    @pytest.mark.parametrize("kind", ["wide", "tall", "sparse"])
    def test_cg_is_scale_invariant(self, kind, standardize, rng):
        shape = {"wide": (600, 1500), "tall": (6000, 900), "sparse": (9000, 1200)}[kind]
        X = make_sparse_matrix(rng, shape, 8) if kind == "sparse" else rng.normal(size=shape)
        y = X @ rng.normal(size=shape[1]) + rng.normal(size=shape[0])
        model = Ridge(3000, standardize=standardize).fit(X, y)
        assert model.solver_ == "cg"
        for x_scale, y_scale in itertools.product([1e-140, 1e-110, 1, 1e110, 1e140], [1e-140, 1, 1e140]):
            scaled = Ridge(3000 * (1 if standardize else x_scale**2), standardize=standardize)
            coef = scaled.fit(X * x_scale, y * y_scale).coef_ * x_scale / y_scale
            np.testing.assert_allclose(coef, model.coef_, atol=1e-8, err_msg=f"{x_scale}, {y_scale}")

    @pytest.mark.parametrize("container", [sp.csr_array, sp.csc_array])
    @pytest.mark.parametrize("shape", [(9000, 1200), (1200, 9000)])
    @pytest.mark.parametrize("conditioning", ["well", "ill"])
    def test_medium_sparse_data_uses_cg_only_if_it_converges(self, shape, container, conditioning, rng):
        X = make_sparse_matrix(rng, (9000, 1200), 8)
        X = X if conditioning == "well" else X @ sp.diags([1.0, -1.0], offsets=[0, 1], shape=(1200, 1200))
        X, Y = container(X if X.shape == shape else X.T), rng.normal(size=(shape[0], 2))
        model = Ridge(0.01).fit(X, Y)
        assert (model.solver_ == "cg") == (conditioning == "well")
        X = X.toarray()
        Z = X - X.mean(axis=0)
        if shape[0] > shape[1]:
            expected = np.linalg.solve(Z.T @ Z + 0.01 * np.eye(1200), Z.T @ Y)
        else:
            expected = Z.T @ np.linalg.solve(Z @ Z.T + 0.01 * np.eye(1200), Y - Y.mean(axis=0))
        assert_same_coefs(model.coef_, expected.T, X)

    @pytest.mark.parametrize("shape", [(1500, 530), (530, 1500)])
    def test_parallel_tridiagonalization_solves_every_alpha(self, shape, rng):
        X, y = rng.normal(size=shape) * rng.lognormal(size=shape[1]), rng.normal(size=shape[0])
        X[:, 1], alphas = X[:, 0], np.logspace(5, -2, 15)
        left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
        filter_factors = values / (values**2 + alphas[:, None])
        coefs = (filter_factors * (left.T @ (y - y.mean()))) @ right
        residuals = y - y.mean() - coefs @ (X - X.mean(axis=0)).T
        one_minus_leverage = 1 - 1 / len(y) - (filter_factors * values) @ (left**2).T
        path = riata.fit_path(X, y, l1_ratio=0, alphas=alphas / len(y))
        assert_same_coefs(path.coefs, coefs, X)
        np.testing.assert_allclose(
            compute_leave_one_out_residuals(X, y, alphas),
            (residuals / one_minus_leverage).T,
            rtol=1e-7,
            atol=1e-7,
        )
        np.testing.assert_allclose(LinearRegression().fit(X, y).singular_, values, rtol=1e-9, atol=1e-11)

    @pytest.mark.parametrize("alpha", [1, 1e-4, 1e-9])
    @pytest.mark.parametrize("degeneracy", ["repeated rows", "large column", "outlier"])
    def test_fallback_from_cg_on_wide_data_is_accurate(self, degeneracy, alpha, rng):
        X, y = rng.normal(size=(700, 5000)), rng.normal(size=700)
        if degeneracy == "repeated rows":
            X[:5] = X[5:10]
        else:
            X[: 1 if degeneracy == "outlier" else None, 3] *= 1e5
        assert_same_coefs(Ridge(alpha).fit(X, y).coef_, solve_ridge_by_svd(X, y, alpha), X, tol=1e-8)

    @pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
    @pytest.mark.parametrize("shape", [(60, 8), (20, 90)])
    @pytest.mark.parametrize("alpha", [0, 3])
    def test_integer_weights_equal_repeated_rows(self, shape, container, alpha, rng):
        X, y = make_data(*shape)
        counts = rng.integers(4, size=len(y))
        repeated = Ridge(alpha).fit(X.repeat(counts, axis=0), y.repeat(counts))
        assert_same_coefs(Ridge(alpha).fit(container(X), y, counts).coef_, repeated.coef_, X)

    @pytest.mark.parametrize("shape", [(3000, 120), (150, 1200)])
    def test_path_with_scales_from_1e_minus_4_to_1e8(self, shape, rng):
        X, y = make_data(*shape)
        X[:, :13] *= np.logspace(-4, 8, 13)
        factors = np.r_[np.ones(13), 0, 0, np.inf, rng.uniform(0.5, 2, size=shape[1] - 16)]
        path = riata.fit_path(X, y, l1_ratio=0, alphas=np.logspace(18, -10, 30), penalty_factor=factors)
        assert_path_optimal(path, X, y, penalty_factor=factors)
        np.testing.assert_allclose(
            path.r2, 1 - ((y - path.predict(X).T) ** 2).mean(axis=1) / y.var(), atol=1e-9
        )

    @pytest.mark.parametrize("shape", [(9000, 4000), (4000, 9000)])
    def test_cg_reaches_optimum(self, shape, rng):
        X = make_sparse_matrix(rng, shape, 8) * rng.lognormal(size=shape[1])
        X, Y, weights = X.tocsr(), rng.normal(size=(shape[0], 10)), rng.integers(3, size=shape[0])
        alphas = np.logspace(-1, 3, 10)
        model = Ridge(alphas).fit(X, Y, weights)
        assert model.solver_ == "cg"
        residuals = weights[:, None] * (Y - model.predict(X))
        gradient_at_zero = X.T @ (weights[:, None] * (Y - np.average(Y, axis=0, weights=weights)))
        column_norms = np.sqrt(X.power(2).T @ weights + 1e-300)[:, None]
        kkt_violations = abs(X.T @ residuals - alphas * model.coef_.T) / column_norms
        assert (kkt_violations.max(axis=0) <= 1e-9 * abs(gradient_at_zero / column_norms).max(axis=0)).all()

    @pytest.mark.parametrize("container", [sp.csr_array, sp.csc_array])
    @pytest.mark.parametrize("mean", [5, 2**30])
    def test_cg_centers_dense_column_of_sparse_matrix(self, mean, container, rng):
        sparse_columns, dense_column = (
            make_sparse_matrix(rng, (8000, 4000), 8),
            rng.integers(-2, 3, size=(8000, 1)),
        )
        y = dense_column[:, 0] + rng.normal(size=8000)
        unshifted, shifted = (
            Ridge().fit(container(sp.hstack([sparse_columns, dense_column + shift])), y)
            for shift in (0, mean)
        )
        assert shifted.solver_ == "cg"
        np.testing.assert_allclose(shifted.coef_, unshifted.coef_, atol=1e-7)

    def test_cg_finds_minimum_norm_solution(self, rng):
        X = make_sparse_matrix(rng, (4000, 30_000), 30)
        expected = X.T @ rng.normal(size=4000)
        model = LinearRegression(fit_intercept=False).fit(X, X @ expected)
        assert not hasattr(model, "rank_")
        np.testing.assert_allclose(model.coef_, expected, atol=1e-6)


class TestConditioning:
    @pytest.mark.parametrize("source", ["dense", "sparse", "moments"])
    @pytest.mark.parametrize("alpha", [0, 1e-9, 1e-3])
    def test_full_one_hot_sets_get_minimum_norm_without_warning(self, source, alpha, rng):
        X = make_one_hot(rng, 5000, [3, 40, 60])
        y, model = X @ rng.normal(size=103) + rng.normal(size=5000), Ridge(alpha)
        if source == "moments":
            model.fit_moments(Moments.from_data(X, y))
        else:
            model.fit(sp.csr_array(X) if source == "sparse" else X, y)
        assert_same_coefs(model.coef_, solve_ridge_by_svd(X, y, alpha), X)

    @pytest.mark.parametrize("source", ["rows", "moments"])
    def test_dependence_of_sparse_dummies_is_detected_with_class_weights(self, source, rng):
        X = sp.csr_array(make_one_hot(rng, 40_000, [3, 40, 60]))
        y, weights = rng.normal(size=40_000), np.where(rng.random(40_000) < 0.3, 1 / 0.3, 1 / 0.7)
        model = LinearRegression()
        if source == "moments":
            model.fit_moments(Moments.from_data(X, y, weights))
        else:
            model.fit(X, y, weights)
        assert_same_coefs(model.coef_, Ridge(0).fit(X.toarray(), y, weights).coef_, X.toarray(), 1e-8)

    @staticmethod
    def make_nearly_collinear(rng, bits):
        """X and y that are exactly representable, and the true coefficients."""
        X, coef = rng.integers(-9, 10, size=(6000, 50)).astype(np.float64), rng.integers(1, 5, size=50)
        X[:, 1] = X[:, 0] + X[:, 1] * 2.0**-bits
        return X, X @ coef, coef

    @pytest.mark.parametrize("model", [Ridge(0), LinearRegression()], ids=["ridge", "least_squares"])
    @pytest.mark.parametrize("bits", [8, 14, 18, 22, 30])
    def test_refinement_on_rows_recovers_precision_lost_in_gram_matrix(self, model, bits, rng):
        X, y, coef = self.make_nearly_collinear(rng, bits)
        assert_same_coefs(model.fit(X, y).coef_, coef, X, max(1e-9, 2.0**bits * 1e-14))

    @pytest.mark.parametrize("bits", [16, 24])
    def test_cross_products_without_factor_warn_of_precision_loss(self, bits, rng):
        X, y, _ = self.make_nearly_collinear(rng, bits)
        y = y + rng.normal(size=len(y)) * 100
        moments = Moments.from_data(X, y)
        assert_same_coefs(Ridge(0).fit_moments(moments).coef_, Ridge(0).fit(X, y).coef_, X, 2.0**bits * 1e-13)
        with pytest.warns(LinAlgWarning):
            Ridge(0).fit_moments(drop_factor(moments))

    def test_cross_products_without_factor_warn_when_large_means_obscure_rank(self, rng):
        X = rng.normal(size=(40, 6)) @ rng.normal(size=(6, 12))
        X[:, :2] = 2 * X[:, :2] + 3e6
        y = X[:, 0] + rng.normal(size=40)
        model, moments = LinearRegression(fit_intercept=False), Moments.from_data(X, y)
        assert model.fit(X, y).rank_ == model.fit_moments(moments).rank_ == 7
        with pytest.warns(LinAlgWarning):
            model.fit_moments(drop_factor(moments))

    def test_wide_data_with_repeated_rows(self, rng):
        X, y = make_data(150, 700)
        X[100:] = X[:50]
        model = LinearRegression().fit(X, y)
        assert model.rank_ == 99
        assert_same_coefs(model.coef_, solve_ridge_by_svd(X, y, 0), X)

    @pytest.mark.parametrize("n", [200, 3_000_000])
    def test_dummy_coefficient_is_recovered_with_large_scale_column(self, n, rng):
        X = np.column_stack([1e6 * rng.normal(size=n), rng.random(n) < 0.5])
        model = LinearRegression().fit(X, X @ [1e-6, 5])
        np.testing.assert_allclose(model.coef_, [1e-6, 5], rtol=1e-10)

    @pytest.mark.parametrize("shape", [(40, 6), (6, 40), (4000, 70), (120, 900)])
    def test_rank_and_singular_values(self, shape, rng):
        X, y = make_data(*shape)
        X[:, 1], X[:, 2], weights = X[:, 0], 0.7, rng.uniform(1, 2, size=len(y))
        model = LinearRegression().fit(X, y, weights)
        centered = np.sqrt(weights)[:, None] * (X - np.average(X, axis=0, weights=weights))
        assert model.rank_ == min(shape[0] - 1, shape[1] - 2)
        np.testing.assert_allclose(model.singular_, scipy.linalg.svdvals(centered), rtol=1e-9, atol=1e-11)
        assert_optimal(model, X, y, weights)

    def test_singular_values_are_accurate_at_any_scale(self, rng):
        X = rng.normal(size=(30, 5)) * [1e-8, 1e8, 1, 1e4, 1e-4]
        singular = LinearRegression(fit_intercept=False).fit(X, np.ones(30)).singular_
        gram, determinant = to_fractions(X).T @ to_fractions(X), Fraction(1)
        for k in range(5):
            determinant *= gram[k, k]
            gram = gram - np.outer(gram[:, k], gram[k]) / gram[k, k]
        assert singular.prod() ** 2 == pytest.approx(float(determinant), rel=1e-9)


class TestLeaveOneOut:
    @pytest.mark.parametrize("container", CONTAINERS)
    @pytest.mark.parametrize("shape", [(900, 110), (140, 140), (110, 900)])
    def test_equals_refitting(self, shape, container, rng):
        X, y = make_data(*shape)
        X[:, :4] *= [1e-4, 1e2, 1e5, 1e8]
        weights, alphas = np.r_[0, 1, 2, rng.integers(3, size=len(y) - 3)], np.logspace(-8, 16, 7)
        factors, rows = np.r_[1, 1, 1, 1, 0, np.inf, np.ones(shape[1] - 6)], [0, 1, 2, len(y) - 1]
        actual = compute_leave_one_out_residuals(container(X), y, alphas, weights, penalty_factor=factors)
        for alpha_index, alpha in enumerate(alphas):
            expected = compute_residuals_by_refitting(X, y, alpha, rows, weights, penalty_factor=factors)
            np.testing.assert_allclose(actual[rows, alpha_index], expected, rtol=1e-7, atol=1e-8)

    @pytest.mark.parametrize("n", [60, 30_000])
    def test_rows_of_leverage_near_one_in_tall_data(self, n):
        X, y = make_data(n, 25)
        X[:, :2] = np.eye(n, 2)
        X[2, 2] = 1e7
        rows, factors = [0, 1, 2, 3], np.r_[0, np.ones(24)]
        actual = compute_leave_one_out_residuals(X, y, [1e-10, 1.0], penalty_factor=factors)
        for alpha_index, alpha in enumerate([1e-10, 1.0]):
            expected = compute_residuals_by_refitting(X, y, alpha, rows, penalty_factor=factors)
            np.testing.assert_allclose(actual[rows, alpha_index], expected, rtol=1e-6)

    def test_row_fitted_exactly_by_one_large_column(self):
        X, y = np.array([[4, -1, 0], [-18, -8, 1], [10, 5, 0], [4, 4, 0]]) * [1e-7, 1e6, 3e7], np.arange(4.0)
        np.testing.assert_allclose(
            compute_leave_one_out_residuals(X, y, [1e-12])[:, 0],
            compute_exact_leave_one_out(X, y, 1e-12),
            rtol=1e-7,
        )

    @pytest.mark.parametrize("shape", [(500, 6), (20, 50)])
    def test_validation_curve_is_mean_of_row_errors(self, shape, rng):
        X, Y = make_data(*shape, target_count=3)
        weights = rng.integers(3, size=len(Y))
        model = RidgeCV([1e12, 10, 1, 1e-3], store_cv_results=True).fit(X, Y, weights)
        scores = model.cv_results_.mean(axis=1)
        np.testing.assert_allclose(model.path_.cv_mean, scores.mean(axis=0), rtol=1e-12)
        sample = scores[weights > 0]
        errors = sample.std(axis=0, ddof=1) * len(sample) ** 0.5 / len(Y)
        np.testing.assert_allclose(model.path_.cv_se, errors, rtol=1e-10)

    def test_data_too_large_to_decompose_requires_cv(self, rng):
        with pytest.raises(ValueError, match="pass cv="):
            RidgeCV().fit(sp.identity(100_000, format="csr"), rng.normal(size=100_000))

    def test_one_row_of_positive_weight_is_rejected(self):
        with pytest.raises(ValueError, match="two rows of positive weight"):
            RidgeCV().fit(*make_data(3, 2), [0, 1, 0])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("shape", [(80, 6), (30, 70)])
@pytest.mark.parametrize("positive", [False, True])
def test_many_targets_each_with_its_own_alpha(positive, shape, container, rng):
    X, Y = rng.standard_normal(shape), rng.standard_normal((shape[0], 400))
    alphas = 10 ** rng.uniform(-1, 2, 400)
    model = Ridge(alphas, positive=positive).fit(container(X), Y)
    for target in range(0, 400, 57):
        single_target_model = Ridge(alphas[target], positive=positive).fit(X, Y[:, target])
        assert_optimal(single_target_model, X, Y[:, target])
        assert_same_coefs(model.coef_[target], single_target_model.coef_, X, 1e-7)
        assert model.intercept_[target] == pytest.approx(single_target_model.intercept_, abs=1e-7)


@pytest.mark.parametrize("condition", [10, 3e3, 3e4, 1e6])
@pytest.mark.parametrize("shape", [(120, 30), (30, 120)])
def test_many_alphas_across_condition_numbers(shape, condition, rng):
    left, _, right = np.linalg.svd(rng.standard_normal(shape), full_matrices=False)
    values, y = np.geomspace(1, condition**-0.5, 30), rng.standard_normal(shape[0])
    X, alphas = left * values @ right, np.geomspace(1e2, 1e-6, 12)
    model = RidgeCV(alphas, fit_intercept=False, store_cv_results=True).fit(X, y)
    residual_factors = alphas[:, None] / (values**2 + alphas[:, None])
    np.testing.assert_allclose(
        model.path_.coefs, residual_factors / alphas[:, None] * values * (y @ left) @ right, rtol=1e-8
    )
    complement_projector = np.eye(shape[0]) - left @ left.T if shape[0] > shape[1] else 0
    for alpha_index, factors in enumerate(residual_factors):
        residual_operator = complement_projector + left * factors @ left.T
        np.testing.assert_allclose(
            model.cv_results_[:, alpha_index],
            (residual_operator @ y / residual_operator.diagonal()) ** 2,
            rtol=1e-6,
        )


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("shape", "target_count"), [((300, 20), 150), ((40, 90), 600)])
def test_more_targets_than_features(shape, target_count, container, fit_intercept, rng):
    X, weights = rng.normal(size=shape), rng.integers(3, size=shape[0])
    Y = X @ rng.normal(size=(shape[1], target_count)) + rng.normal(size=(shape[0], target_count))
    X[:, 0], Y[:, 0] = 0.3, 0.7
    if fit_intercept:
        X[:, 1] += 1e6
        Y[:, 1] += 1e6
    model = Ridge(2, fit_intercept=fit_intercept).fit(container(X), Y, weights)
    for target in (0, 1, 2, 255, 256, target_count - 1):
        y = Y[:, target % target_count]
        expected = solve_normal_equations(X, y, np.full(shape[1], 2.0), weights, fit_intercept)
        np.testing.assert_allclose(model.coef_[target % target_count], expected, atol=1e-8)
