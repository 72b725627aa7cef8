"""Ridge on large dense data: factorization after conjugate gradients prove too slow."""

import numpy as np
import pytest
from assertions import assert_same_coefs
from ridge_reference import solve_normal_equations, solve_ridge_by_svd
from sample_data import make_one_hot
from scipy.signal import lfilter

import riata
from riata import Ridge

pytestmark = pytest.mark.filterwarnings("error")

# Above the size at which conjugate gradients are tried for one target.
GRAM_SIZE = 1019
SHAPES = [(2500, GRAM_SIZE), (GRAM_SIZE, 1700)]


def make_correlated_data(rng, shape):
    """Too ill conditioned for conjugate gradients."""
    X = lfilter([0.14], [1, -0.99], rng.standard_normal(shape), axis=1) + 1
    return X, X[:, ::40].sum(axis=1) + rng.standard_normal(shape[0])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("order", "dtype", "fit_intercept"), [("C", float, True), ("F", np.float32, False)])
def test_weights_with_unpenalized_and_excluded_columns(shape, order, dtype, fit_intercept, rng):
    X, y = make_correlated_data(rng, shape)
    X, y = np.asarray(X, dtype, order), y.astype(dtype)
    weights, factors = rng.random(shape[0]), rng.uniform(0.5, 2, shape[1])
    weights[:3], factors[[5, 300]], factors[7] = 0, 0, np.inf
    model = Ridge(10, fit_intercept=fit_intercept, penalty_factor=factors).fit(X, y, weights)
    expected = solve_normal_equations(X.astype(float), y, 10 * factors, weights, fit_intercept)
    assert_same_coefs(model.coef_, expected, X, 1e-9 if dtype is float else 1e-7)


@pytest.mark.parametrize("shape", SHAPES)
def test_alpha_per_target_is_exact_and_independent_of_thread_count(shape, rng):
    X, y = make_correlated_data(rng, shape)
    Y, alphas, coefs = np.column_stack([y, 1e-6 * rng.standard_normal(len(y))]), [0.1, 300], []
    for thread_count in 1, 3:
        with riata.config(threads=thread_count):
            coefs.append(Ridge(alphas).fit(X, Y).coef_)
    np.testing.assert_array_equal(*coefs)
    for coef, target, alpha in zip(coefs[0], Y.T, alphas, strict=True):
        expected = solve_ridge_by_svd(X, target, alpha)
        assert abs(coef - expected).max() <= 1e-9 * abs(expected).max()


@pytest.mark.parametrize("alpha", [0, 1e-9, 1e-3])
@pytest.mark.parametrize("dependence", ["sum", "balanced dummies", "uneven dummies", "rows"])
def test_dependent_columns_or_rows_are_solved_exactly(dependence, alpha, rng):
    X, y = make_correlated_data(rng, SHAPES[dependence == "rows"])
    if dependence == "sum":
        X[:, -1] = X[:, 0] + X[:, 400]
    elif dependence == "rows":
        X[-1] = (X[0] + X[400]) / 2
    else:
        is_balanced = dependence == "balanced dummies"
        X[:, :500] = np.eye(500)[np.arange(len(y)) % 500] if is_balanced else make_one_hot(rng, len(y), [500])
    assert_same_coefs(Ridge(alpha).fit(X, y).coef_, solve_ridge_by_svd(X, y, alpha), X)


@pytest.mark.parametrize("shape", SHAPES)
def test_outliers_that_dominate_quantization_scale(shape, rng):
    X, y = make_correlated_data(rng, shape)
    X[17] *= 1e3
    X[:, 23] *= 1e2
    assert_same_coefs(Ridge(10).fit(X, y).coef_, solve_ridge_by_svd(X, y, 10), X)


@pytest.mark.parametrize("shape", [*SHAPES, (100, 1000)])
@pytest.mark.parametrize("scale", [1e148, 1e152, 3e152, 1e153])
def test_values_near_overflow_are_fitted_or_rejected(shape, scale, rng):
    X, y = make_correlated_data(rng, shape)
    try:
        outcome = Ridge().fit(X * scale, y).coef_ * scale
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert scale > 1e150
        assert "overflow" in outcome
    else:
        assert_same_coefs(outcome, solve_ridge_by_svd(X, y, 0), X)
