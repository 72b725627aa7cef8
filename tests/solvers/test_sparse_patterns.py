"""Sparse fits are optimal for every sparsity pattern, at sizes that exercise every sparse product."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracle import assert_optimal

import riata

# The density of each column.
PATTERNS = {
    "term counts": lambda rng, p: rng.permutation(np.minimum(1, 5 / np.arange(1, p + 1))),
    "short rows": lambda rng, p: np.full(p, 0.005),
    "long rows": lambda rng, p: np.full(p, 0.06),
    "a few full columns": lambda rng, p: np.where(rng.random(p) < 0.03, 1, 0.01),
    "mostly full": lambda rng, p: np.full(p, 0.7),
}
MODELS = {
    "lasso": lambda: riata.Lasso(0.03, standardize=True),
    "elastic net": lambda: riata.ElasticNetCV(cv=3, alphas=5, eps=0.1),
    "ridge": lambda: riata.Ridge(30),
}


@pytest.mark.parametrize("container", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("shifted_count", [0, 2, 12])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_fit_is_optimal(pattern, model, shifted_count, container, rng):
    n, p = 1100, 700
    X = (rng.random((n, p)) < PATTERNS[pattern](rng, p)) * rng.uniform(0.5, 1.5, (n, p))
    X[:, rng.choice(p, shifted_count, replace=False)] = 1e6 + rng.normal(size=(n, shifted_count))
    y = (X - X.mean(axis=0))[:, ::20].sum(axis=1) + rng.normal(size=n)
    weights = rng.integers(4, size=n) if shifted_count else None
    assert_optimal(MODELS[model]().fit(container(X), y, weights), X, y, weights)


@pytest.mark.parametrize("variant", ["none", "numbers", "some counts", "weights"])
@pytest.mark.parametrize("field_count", [6, 40])
def test_one_hot_columns_have_moments_of_their_dense_form(field_count, variant, rng):
    n, level_count = 3000, 720 // field_count
    X = np.eye(level_count)[rng.integers(level_count, size=(n, field_count))].reshape(n, -1)
    if variant == "numbers":
        X[:, 100:103] = rng.normal(size=(n, 3))
    elif variant == "some counts":
        X[::3] *= rng.integers(1, 3, size=720)
    y, weights = rng.normal(size=n), rng.integers(3, size=n) if variant == "weights" else None
    centered = np.c_[X, y] - np.average(np.c_[X, y], axis=0, weights=weights)
    expected = (centered.T * (1 if weights is None else weights)) @ centered
    assert_allclose(riata.Moments.from_data(sp.csr_array(X), y, weights).cross, expected, rtol=0, atol=1e-9)
