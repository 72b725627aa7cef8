"""A sparse X with duplicate entries gives the model and the predictions of its ``toarray()``."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import riata

SHAPE = (80, 6)


def make_duplicated(rng, format, dtype, *, is_sorted=False):
    """About four entries for each cell, with integers large enough that their sums overflow."""
    count, dtype = 4 * np.prod(SHAPE), np.dtype(dtype)
    if dtype.kind in "iu":
        data = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype=dtype)
    else:
        data = rng.random(count) < 0.3 if dtype.kind == "b" else rng.normal(size=count).astype(dtype)
    rows, columns = rng.integers(SHAPE[0], size=count), rng.integers(SHAPE[1], size=count)
    if format == "coo":
        return sp.coo_array((data, (rows, columns)), SHAPE)
    major, minor = (columns, rows) if format == "csc" else (rows, columns)
    order = np.lexsort((minor, major)) if is_sorted else np.argsort(major, kind="stable")
    indptr = np.r_[0, np.cumsum(np.bincount(major))]
    data = data[order, None, None] if format == "bsr" else data[order]
    return getattr(sp, f"{format}_array")((data, minor[order], indptr), SHAPE)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize(
    ("format", "is_sorted"), [("coo", False), ("csr", False), ("csr", True), ("csc", False), ("bsr", False)]
)
def test_duplicates_are_summed_as_in_toarray(format, is_sorted, dtype, rng):
    X, y = make_duplicated(rng, format, dtype, is_sorted=is_sorted), rng.normal(size=SHAPE[0])
    dense, before = X.toarray(), pickle.dumps(X)
    tolerance = 1e-5 if dtype == "f4" else 1e-9
    for model in riata.Lasso(0.01, standardize=True), riata.RidgeCV(cv=3, scoring="explained_variance"):
        expected = model.fit(dense, y).predict(dense)
        assert np.ptp(expected) > 0.1
        assert_allclose(model.predict(X), expected, atol=tolerance)
        assert_allclose(model.fit(X, y).predict(dense), expected, atol=tolerance)
    assert_allclose(riata.Moments.from_data(X, y).mean[:-1], dense.mean(axis=0, dtype=float), rtol=tolerance)
    assert pickle.dumps(X) == before


def test_duplicates_are_found_despite_stale_canonical_flag(rng):
    X, y = sp.csr_array(rng.random(SHAPE) < 0.5), rng.normal(size=SHAPE[0])
    assert X.has_canonical_format
    X.indices //= 2  # merges pairs of columns
    assert_allclose(riata.Ridge().fit(X, y).coef_, riata.Ridge().fit(X.toarray(), y).coef_, atol=1e-12)


@pytest.mark.parametrize("dtype", ["?", "i1"])
@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("position", [0, 3, -1])
@pytest.mark.parametrize("value", [-1, 10**9])
@pytest.mark.parametrize("array", ["indices", "indptr"])
def test_malformed_structure_with_duplicates_is_rejected(array, value, position, format, dtype, rng):
    X = make_duplicated(rng, format, dtype)
    getattr(X, array)[position] = value
    with pytest.raises(ValueError, match=r"(?i)malformed|sparse"):
        riata.Ridge().fit(X, np.ones(SHAPE[0]))
