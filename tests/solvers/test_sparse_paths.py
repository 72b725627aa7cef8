"""Paths on sparse X with large supports, where coordinate descent solves a batch of alphas at once."""

import numpy as np
import pytest
import scipy.sparse as sp
from duality import assert_certified
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Objective

import riata

pytestmark = pytest.mark.filterwarnings("error")

ROW_COUNT, COLUMN_COUNT = 1800, 2600


def make_term_counts(rng, per_row=12):
    """Term counts with a few frequent and many rare terms; the last columns are empty."""
    columns = ((COLUMN_COUNT - 50) * rng.random(ROW_COUNT * per_row) ** 1.3).astype(int)
    X = sp.csr_array(
        (rng.uniform(0.5, 1.5, len(columns)), (np.arange(ROW_COUNT).repeat(per_row), columns)),
        (ROW_COUNT, COLUMN_COUNT),
    )
    return X, X[:, 100:600] @ rng.normal(size=500) + rng.normal(size=ROW_COUNT)


def assert_exact_or_certified(path, X, y, **options):
    """Small supports are exact and large ones certified, at every fifth point from the last."""
    problem = Objective(X, y, alpha=1, l1_ratio=path.l1_ratio, **options)
    l1, l2, coefs = problem.l1, problem.l2, path.coefs
    for alpha_index in range(len(path.alphas) - 1, 0, -5):
        problem.l1, problem.l2 = l1 * path.alphas[alpha_index], l2 * path.alphas[alpha_index]
        if path.n_nonzero[alpha_index] <= 1000:
            assert problem.compute_kkt_violation(coefs[alpha_index]) <= 1e-9
        else:
            assert_certified(problem, coefs[alpha_index], path.dual_gaps[alpha_index])


@pytest.mark.parametrize(
    "variant",
    [
        "none",
        "elastic net",
        "weights",
        "standardize",
        "bounds",
        "unpenalized",
        "no intercept",
        "dense column",
        "duplicates",
    ],
)
def test_each_point_is_exact_or_certified(variant, rng):
    X, y = make_term_counts(rng)
    options = {
        "weights": {"sample_weight": rng.integers(9, size=ROW_COUNT) * rng.uniform(0.5, 2, ROW_COUNT)},
        "standardize": {"standardize": True},
        "bounds": {
            "lower_bounds": np.where(np.arange(COLUMN_COUNT) % 500 == 7, 0.1, -0.3),
            "upper_bounds": 0.8,
        },
        "unpenalized": {"penalty_factor": np.arange(COLUMN_COUNT) % 400 > 0},
        "no intercept": {"fit_intercept": False},
    }.get(variant, {})
    if variant == "dense column":
        X = sp.hstack([X, 1e6 + 0.02 * (y + 3 * rng.normal(size=ROW_COUNT))[:, None]], format="csc")
    elif variant == "duplicates":
        X = sp.hstack([X, X[:, ::9]], format="csc")
    path = riata.fit_path(
        X, y, l1_ratio=0.4 if variant == "elastic net" else 1, alphas=50, eps=4e-3, **options
    )
    assert path.n_nonzero[-1] > 1000
    assert np.any((path.n_nonzero > 400) & (path.n_nonzero < 900))
    assert_exact_or_certified(path, X, y, **options)


def test_nearly_parallel_columns_match_dense_solution(rng):
    X, y = make_term_counts(rng)
    near_duplicates = X[:, :400].copy()
    near_duplicates.data *= 1 + 1e-3 * rng.normal(size=near_duplicates.nnz)
    X = sp.hstack([X, near_duplicates], format="csr")
    path = riata.fit_path(X, y, alphas=40, eps=0.06)
    dense = riata.fit_path(X.toarray(), y, alphas=path.alphas)
    assert 400 < path.n_nonzero[-1] <= 1000
    assert_allclose(path.coefs, dense.coefs, atol=1e-6)


@pytest.mark.parametrize("alpha_count", [3, 9, 17])
def test_short_and_uneven_grids(alpha_count, rng):
    X, y = make_term_counts(rng)
    alphas = riata.fit_path(X, y, alphas=1).alphas * np.sort(rng.uniform(0.005, 0.05, alpha_count))[::-1]
    alphas[1] = alphas[0] * (1 - 1e-12)
    assert_exact_or_certified(riata.fit_path(X, y, alphas=alphas), X, y)


@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e-140, 1e-140), (1e140, 1e-140), (1e140, 1e140)])
def test_path_is_scale_invariant(x_scale, y_scale, rng):
    X, y = make_term_counts(rng)
    unscaled, scaled = (
        riata.fit_path(X * a, y * b, alphas=30, eps=0.06) for a, b in [(1, 1), (x_scale, y_scale)]
    )
    assert unscaled.n_nonzero[-1] > 400
    assert_allclose(scaled.coefs * x_scale / y_scale, unscaled.coefs, atol=1e-7)


def test_cross_validation_equals_that_of_dense_data(rng):
    X, y = make_term_counts(rng)
    sparse, dense = (riata.LassoCV(alphas=30, eps=0.06, cv=3).fit(data, y) for data in (X, X.toarray()))
    assert_allclose(sparse.mse_path_, dense.mse_path_, rtol=1e-7)


def test_result_is_bitwise_independent_of_thread_count(rng):
    X, y = make_term_counts(rng)
    coefs = []
    for thread_count in 1, 3:
        with riata.config(threads=thread_count):
            coefs.append(riata.fit_path(X, y, alphas=50, eps=4e-3).coefs)
    assert_array_equal(*coefs)
