"""Problems that require the QR fallback, and regression cases from long runs of the property tests."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
import test_properties as properties
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Objective, assert_optimal
from random_problems import ProblemSpec
from rational_reference import to_fractions

import riata

pytestmark = pytest.mark.filterwarnings("error")

PROPERTY_TESTS = {
    "lasso": properties.test_lasso,
    "elastic_net": properties.test_elastic_net_on_two_targets,
    "ridge": properties.test_ridge,
    "least_squares": properties.test_least_squares,
    "multi_task": properties.test_multi_task,
    "path": properties.test_path,
    "cv": properties.test_cross_validation,
    "leave_one_out": properties.test_leave_one_out,
    "stream": properties.test_stream,
}

# Each line holds a key of `PROPERTY_TESTS`, followed by the fields of a `ProblemSpec`.
REGRESSION_CASES = [
    # The penalty that the bounds force is far larger than the gradient.
    "path; 24095; very wide; low rank; offsets, scales; rescaled; C; "
    "bounds, factors, no intercept, weights; 0.99; 0.01",
    "cv; 32764; wide; low rank; constants, offsets, scales; noiseless; C; "
    "bounds, no intercept, weights; 0.99; 1",
    "path; 58659; very wide; correlated; scales; constant; F; bounds, factors, standardize; 0.01; 1",
    "elastic_net; 36163; very wide; correlated; duplicates, scales; noisy; reversed; "
    "bounds, factors, positive; 0; 0.01",
    # The Gram matrix has no precision left.
    "lasso; 24068; wide; mostly zero; constants, offsets; tied; F; factors, no intercept; 0.5; 1e-07",
    "cv; 28521; very wide; tied; constants, offsets; tied; reversed; factors, no intercept, weights; 0.5; 1",
    "stream; 26430; very wide; tied; constants, offsets, scales; tied; reversed; no intercept; 0.5; 1e-07",
    "ridge; 30168; very wide; low rank; duplicates, scales; tied; csr; bounds, weights; 1; 0.0001",
    # The update strategy changes during iterative refinement.
    "elastic_net; 43888; very wide; normal; scales; constant; csc; bounds, no intercept, positive; 0; 0.05",
    # The optimum is not unique.
    "elastic_net; 28933; very wide; mostly zero; duplicates; rescaled; F; bounds, standardize, weights; 0; 0",
    "elastic_net; 27169; very wide; low rank; scales; noisy; F; factors, no intercept; 0.99; 0.3",
    "lasso; 21950; tall; mostly zero; duplicates, offsets; constant; F; bounds; 0.99; 0.01",
    "stream; 21950; tall; mostly zero; duplicates, offsets; constant; F; bounds; 0.99; 0.01",
    "stream; 29895; wide; low rank; ; offset; csr; factors; 1; 0.0001",
    # Multi-task coordinate descent converges slowly.
    "multi_task; 22562; very wide; one-hot; ; noisy; csc; positive; 0.99; 1e-07",
    "multi_task; 26881; very wide; mostly zero; ; rescaled; csr; factors, standardize, weights; 0.99; 0.01",
    "multi_task; 27564; square; tied; duplicates, offsets; noisy; csc; "
    "bounds, factors, no intercept; 0.99; 1e-07",
    # Rounding errors in the gradient make the duality gap too small.
    "multi_task; 23 62 63 23; very wide; normal; offsets; noiseless; F; "
    "bounds, no intercept, standardize, weights; 0.5; 0.05",
    # The dual formulation leaves a KKT violation.
    "ridge; 26316; wide; one-hot; constants, scales; rescaled; csr; ; 0.99; 0.05",
    "least_squares; 27564; square; tied; duplicates, offsets; noisy; csc; "
    "bounds, factors, no intercept; 0.99; 1e-07",
    "least_squares; 24087; very wide; low rank; constants, offsets, scales; offset; csc; "
    "standardize, weights; 0; 0.3",
    "leave_one_out; 28176; wide; low rank; ; offset; csr; bounds, no intercept, weights; 0.99; 0.0001",
    # A column is classified as dependent one pivot too early.
    "stream; 41879; very wide; correlated; ; noisy; C; ; 0.99; 0",
    # A subset of the support determines the conditioning.
    "elastic_net; 40 41 41 53; wide; mostly zero; offsets, scales; noisy; C; bounds, no intercept; 1; 0.3",
    "least_squares; 31326; wide; mostly zero; constants, duplicates, offsets, scales; tied; reversed; "
    "no intercept; 0.5; 0.01",
    "stream; 28816; wide; mostly zero; scales; tied; csc; no intercept, weights; 0.5; 0",
    "stream; 58286; wide; correlated; offsets; noisy; F; "
    "bounds, factors, no intercept, standardize; 1; 1e-07",
]


@pytest.mark.parametrize("line", REGRESSION_CASES, ids=lambda line: "-".join(line.split("; ")[:2]))
def test_property_regression_case(line):
    test, seed, shape, values, degeneracies, target, storage, options, l1_ratio, relative_alpha = line.split(
        "; "
    )
    degeneracies, options = (frozenset(names.split(", ")) for names in (degeneracies, options))
    seed = tuple(map(int, seed.split()))
    spec = ProblemSpec(
        seed, shape, values, degeneracies, target, storage, options, float(l1_ratio), float(relative_alpha)
    )
    PROPERTY_TESTS[test].hypothesis.inner_test(spec)


def make_timestamp_data(rng, row_count):
    """X, y and the true coefficients. The means of X are too large for an uncentered Gram matrix."""
    X, coef = 1e9 + rng.normal(size=(row_count, 4)), np.array([3, -1, 2, -4])
    return X, X @ coef + 0.1 * rng.normal(size=row_count), coef


@pytest.mark.parametrize("convert", [np.ascontiguousarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_large_means_without_intercept_are_solved_accurately(convert, l1_ratio, rng):
    X, y, coef = make_timestamp_data(rng, 700)
    weights, alpha = rng.integers(0, 3, len(y)), 0.01
    Z = to_fractions(np.column_stack([X, y]))
    system = ((Z.T * to_fractions(weights)) @ Z)[:-1] / int(weights.sum())
    system[:, :-1] += Fraction(alpha * (1 - l1_ratio)) * to_fractions(np.eye(4))
    system[:, -1] -= to_fractions(alpha * l1_ratio * np.sign(coef))
    for k in range(4):
        pivot = system[k] / system[k, k]
        system = system - np.outer(system[:, k], pivot)
        system[k] = pivot
    model = riata.ElasticNet(alpha, l1_ratio=l1_ratio, fit_intercept=False).fit(convert(X), y, weights)
    # The error of a backward-stable method still grows with the condition number of X.
    assert_allclose(model.coef_, system[:, -1].astype(float), rtol=1e-5)


@pytest.mark.parametrize("cls", [riata.Lasso, riata.MultiTaskLasso])
def test_qr_fallback_is_independent_of_thread_count(cls, rng):
    X, y, coef = make_timestamp_data(rng, 400_000)
    Y, fits = np.column_stack([y, -2 * y]), []
    for thread_count in 1, 3:
        with riata.config(threads=thread_count):
            fits.append(cls(1e-3, fit_intercept=False).fit(X, Y))
    assert_array_equal(fits[0].coef_, fits[1].coef_)
    assert_allclose(fits[0].coef_, [coef, -2 * coef], atol=0.01)
    assert_optimal(fits[0], X, Y)


def test_wide_stream_with_large_means_and_no_intercept(rng):
    noise = rng.normal(size=(60, 120))
    X, y = noise + 1e6, noise[:, :20] @ rng.normal(size=20)
    model = riata.Lasso(1e-8, fit_intercept=False).fit_batches([(X, y)])
    assert np.mean((y - model.predict(X)) ** 2) < 0.01 * y.var()


def test_gap_is_no_larger_than_objective(rng):
    x = rng.uniform(0, 10, 2000)
    X, y = np.vander(x, 16)[:, :-1], np.sin(3 * x) + 0.01 * rng.normal(size=2000)
    model = riata.Lasso(1e-8).fit(X, y)
    assert 0 <= model.dual_gap_ <= 1.001 * Objective.from_model(model, X, y).compute_value(model.coef_)


def test_wide_data_whose_columns_are_nearly_parallel(rng):
    noise = rng.normal(size=(200, 6000))
    X, y = noise + 100, noise[:, :20] @ rng.normal(size=20)
    assert_optimal(riata.Lasso(0.05, fit_intercept=False).fit(X, y), X, y)


@pytest.mark.parametrize("tol", [1e-8, 1e-12])
def test_multi_task_fit_meets_tight_tolerance(tol, rng):
    X = rng.standard_normal((200, 60)) + 0.7 * rng.standard_normal((200, 1))
    Y = X[:, :9] @ rng.standard_normal((9, 3)) + rng.standard_normal((200, 3))
    model = riata.MultiTaskLasso(1e-4, tol=tol).fit(X, Y)
    assert model.dual_gap_ <= 2 * tol * Objective.from_model(model, X, Y).compute_value(model.coef_)


@pytest.mark.parametrize("weight_scale", [1e-250, 1e-170, 1e160, 1e250])
@pytest.mark.parametrize("alphas", [[3e-4], [5e-4, 4e-4, 3.5e-4, 3e-4]])
def test_coordinate_descent_is_invariant_to_weight_scale(alphas, weight_scale, rng):
    X = sp.csc_array((rng.standard_normal(60_000), rng.integers([[2000], [8000]], size=(2, 60_000))))
    y, weights = rng.standard_normal(2000), rng.uniform(0.5, 2, 2000)
    expected, actual = (
        riata.fit_path(X, y, alphas=alphas, l1_ratio=0.5, sample_weight=weights * scale)
        for scale in (1, weight_scale)
    )
    assert expected.n_nonzero.min() > 1000
    assert_allclose(actual.r2, expected.r2, rtol=1e-4)
    assert_allclose(actual.coefs, expected.coefs, rtol=0, atol=1e-3)
