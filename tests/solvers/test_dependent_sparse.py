"""Least squares by conjugate gradients on full one-hot sets, where rounding causes null-space drift."""

import numpy as np
import pytest
import scipy.sparse as sp
from assertions import assert_same_coefs
from numpy.testing import assert_allclose
from sample_data import make_one_hot
from scipy.sparse.linalg import lsqr

import riata

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module", params=[1, 4], ids=["factorizable", "too large to factor"])
def problem(request):
    """The dummies, three more columns of which one is the sum of the others, y, and its fit."""
    rng, n = np.random.default_rng(0), 3000 * request.param
    levels = 700 * request.param, 500 * request.param, 5
    fields = [sp.csr_array((np.ones(n), rng.integers(k, size=n), np.arange(n + 1))) for k in levels]
    dummies, numeric = sp.hstack(fields, "csr"), rng.integers(1, 64, (n, 2)) @ [[1, 0, 1], [0, 1, 1]] / 64
    y = numeric[:, 0] + rng.standard_normal(n)
    X = sp.hstack([dummies, numeric], "csr")
    fitted = np.zeros(n)
    for _ in range(2):  # the second solve corrects the error of the first
        fitted += X @ lsqr(X, y - fitted, atol=1e-15, btol=1e-15, conlim=1e8, iter_lim=20_000)[0]
    assert abs((y - fitted) @ X).max() < 1e-10
    return dummies, numeric, y, fitted


@pytest.mark.parametrize("exponent", [-44, -36, -20, 0, 20, 23, 30])
def test_fitted_values_are_independent_of_column_scale(exponent, problem):
    dummies, numeric, y, fitted = problem
    X = sp.hstack([dummies, numeric * 2.0**exponent], "csr")
    model = riata.Ridge(0).fit(X, y)
    assert model.solver_ == "cg" or X.shape[1] < 4000
    assert_allclose(model.predict(X), fitted, atol=1e-6)
    assert abs(model.coef_[:-3]).max() < 10


@pytest.mark.parametrize("alpha", [0, 1e-12])
@pytest.mark.parametrize("signal_fraction", [0, 1e-8, 1e-6])
def test_target_nearly_orthogonal_to_columns(signal_fraction, alpha, problem):
    dummies, numeric, y, fitted = problem
    X, target = sp.hstack([dummies, numeric], "csr"), y - fitted + signal_fraction * y
    model = riata.Ridge(alpha).fit(X, target)
    assert_allclose(model.predict(X), signal_fraction * fitted, atol=1e-11)
    assert abs(model.coef_).max() < 10 * signal_fraction + 1e-11


@pytest.mark.parametrize("layout", ["full", "scaled", "first dropped", "nested", "shuffled"])
def test_one_hot_sets_in_any_layout_get_minimum_norm(layout, rng):
    n = 9000
    X, weights = make_one_hot(rng, n, [700, 600, 500]), rng.uniform(0.5, 2, n)
    if layout == "scaled":
        X *= rng.choice([-2, 0.5, 1], X.shape[1])
    elif layout == "first dropped":
        X = X[:, 1:]
    elif layout == "nested":
        X = np.hstack([X, X[:, :700].reshape(n, 2, -1).sum(axis=2)])
    elif layout == "shuffled":
        X = X[:, rng.permutation(X.shape[1])]
    y, X = X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(n), sp.csr_array(X)
    model = riata.Ridge(0).fit(X, y, weights)
    assert model.solver_ == "cg"
    sums, centered = weights @ X, weights * (y - np.average(y, weights=weights))
    gram = (X.T * weights @ X).toarray() - np.outer(sums, sums) / weights.sum()
    expected = np.linalg.pinv(gram, 1e-11, hermitian=True) @ (centered @ X)
    assert_same_coefs(model.coef_, expected, X.toarray(), 1e-8)


def test_constant_target_does_not_reduce_accuracy_of_other_targets(rng):
    X = make_one_hot(rng, 9000, [700, 600, 500])[:, 1:]
    y, X = X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(len(X)), sp.csr_array(X)
    two_target_model = riata.Ridge(0).fit(X, np.column_stack([np.ones(len(y)), y]))
    assert_allclose(
        two_target_model.coef_, [np.zeros(X.shape[1]), riata.Ridge(0).fit(X, y).coef_], rtol=0, atol=1e-9
    )
