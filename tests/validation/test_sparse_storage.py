"""Sparse X gives the results of its canonical form, at sizes that are split into several parallel tasks."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import riata

COLUMN_COUNT = 1500


def make_unsorted_csr(rng, lengths, *, has_duplicates, dtype=np.float64, index_dtype=np.int32):
    """Unsorted CSR of small integers, so that sums are exact in any order."""
    indices = np.concatenate([rng.choice(COLUMN_COUNT, length, replace=has_duplicates) for length in lengths])
    X = sp.csr_array((len(lengths), COLUMN_COUNT))
    X.data = rng.integers(1, 5, len(indices)).astype(dtype)
    X.indices, X.indptr = indices.astype(index_dtype), np.r_[0, np.cumsum(lengths)].astype(index_dtype)
    return X


def canonicalize(X):
    return sp.csr_array(sp.csr_array((X.data.astype(float), X.indices, X.indptr), X.shape).toarray())


def make_model(coef):
    model = riata.Ridge().fit(np.eye(2, coef.shape[1]), np.eye(2, len(coef)))
    model.coef_, model.intercept_ = coef, np.arange(len(coef)) + 0.5
    return model


@pytest.mark.parametrize("has_duplicates", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_fits_do_not_depend_on_order_of_entries(transposed, has_duplicates, rng):
    X = make_unsorted_csr(
        rng, rng.choice([0, 1, 2, 7, 31, 32, 33, 100, 512, 513, 900], 2000), has_duplicates=has_duplicates
    )
    X, canonical = (X.T, canonicalize(X).T) if transposed else (X, canonicalize(X))
    y, before = rng.standard_normal(X.shape[0]), X.indices.copy()
    for model in riata.Lasso(0.05), riata.Ridge(1e4):
        expected = model.fit(canonical, y).coef_
        assert expected.any()
        assert_array_equal(model.fit(X, y).coef_, expected)
    assert_array_equal(X.indices, before)


@pytest.mark.parametrize(
    ("dtype", "index_dtype"), [("f8", "i4"), ("f4", "i8"), ("i8", "i4"), ("u1", "i8"), (">f8", "i4")]
)
@pytest.mark.parametrize(("row_count", "row_length_limit"), [(1, 40), (3, 1400), (20_000, 8), (1500, 200)])
@pytest.mark.parametrize("target_count", [1, 3, 19])
def test_predictions_are_those_of_dense_form(
    target_count, row_count, row_length_limit, dtype, index_dtype, rng
):
    X = make_unsorted_csr(
        rng,
        rng.integers(row_length_limit, size=row_count),
        has_duplicates=True,
        dtype=dtype,
        index_dtype=index_dtype,
    )
    model = make_model(rng.integers(-9, 9, (target_count, COLUMN_COUNT)).astype(float))
    reference = sp.csr_array((X.data.astype(float), X.indices, X.indptr), X.shape)
    for stored in X, reference.tocsc():
        assert_allclose(model.predict(stored), reference @ model.coef_.T + model.intercept_, rtol=0)


@pytest.mark.parametrize("position", [0, 77_777, -1])
@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("data", np.nan, "NaN"),
        ("data", np.inf, "infinity"),
        ("indices", -1, "indices must be >= 0 and < 1500"),
        ("indices", COLUMN_COUNT, "indices must be >= 0 and < 1500"),
        ("indptr", -1, "indptr"),
        ("indptr", 2**30, "indptr"),
    ],
)
def test_predict_rejects_invalid_entry_at_any_position(attribute, value, message, position):
    X = sp.csr_array((np.ones(100_000), np.arange(100_000) % COLUMN_COUNT, np.arange(100_001)))
    getattr(X, attribute)[position] = value
    with pytest.raises(ValueError, match=message):
        make_model(np.zeros((2, COLUMN_COUNT))).predict(X)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
def test_columns_with_zero_coefficients_are_validated(invalid_value, rng):
    X, coef = (
        canonicalize(make_unsorted_csr(rng, np.full(500, 30), has_duplicates=False)).tocsc(),
        np.eye(2, COLUMN_COUNT),
    )
    assert_array_equal(make_model(coef).predict(X), X @ coef.T + [0.5, 1.5])
    X.data[-1] = invalid_value
    with pytest.raises(ValueError, match=f"column {COLUMN_COUNT - 1}"):
        make_model(coef).predict(X)


def test_long_csc_columns_give_same_moments_as_csr(rng):
    X = sp.csc_array(rng.integers(-1, 2, (40_000, 20)) * rng.integers(2, size=(40_000, 1)) * 1.0)
    y = rng.standard_normal(40_000)
    assert_array_equal(riata.Moments.from_data(X, y).cross, riata.Moments.from_data(X.tocsr(), y).cross)
