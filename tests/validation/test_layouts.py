"""Every memory layout of X, tall or wide, gives the same model, and X is not modified."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from assertions import assert_same_model
from numpy.testing import assert_allclose
from sklearn.base import clone

import riata

MODELS = [riata.ElasticNet(0.02), riata.Ridge(), riata.LassoCV(alphas=4, eps=0.05, cv=3), riata.RidgeCV()]


def to_packed_field(X):
    """Misaligned, with strides that are no multiple of the element's size."""
    records = np.zeros(X.shape, dtype=[("tag", "u1"), ("value", "f8")])
    records["value"] = X
    return records["value"]


def to_packed_rows(X):
    records = np.zeros(len(X), dtype=[("tag", "u1"), ("values", "f8", X.shape[1:])])
    records["values"] = X
    return records["values"]


def make_noncanonical_converter(cls, index_dtype):
    """Returns a converter that stores each entry as two unequal parts and a zero, in random order."""

    def convert(X):
        canonical = cls(X)
        major_indices = np.arange(len(canonical.indptr) - 1).repeat(3 * np.diff(canonical.indptr))
        order = np.lexsort([np.random.default_rng(0).random(len(major_indices)), major_indices])
        matrix = cls(X)
        matrix.data = np.outer(canonical.data, [1.25, -0.25, 0]).ravel()[order]
        matrix.indices = canonical.indices.repeat(3)[order].astype(index_dtype)
        matrix.indptr = 3 * canonical.indptr.astype(index_dtype)
        return matrix

    return convert


DENSE_LAYOUTS = {
    "reversed": lambda X: np.flip(np.flip(X).copy()),
    "reversed-F": lambda X: np.flip(np.flip(X).copy(order="F")),
    "every-other": lambda X: X.repeat(2, axis=0)[::2],
    "every-other-F": lambda X: np.asfortranarray(X.repeat(2, axis=-1))[..., ::2],
    "packed-field": to_packed_field,
    "packed-rows": to_packed_rows,
    "big-endian": lambda X: X.astype(">f8"),
}
LAYOUTS = DENSE_LAYOUTS | {
    "bool": lambda X: X.astype(bool),
    "int8": lambda X: X.astype(np.int8),
    "uint64-F": lambda X: X.astype(np.uint64, order="F"),
    "float16": lambda X: X.astype(np.float16),
    "list": np.ndarray.tolist,
    "csr-32": make_noncanonical_converter(sp.csr_array, np.int32),
    "csr-64": make_noncanonical_converter(sp.csr_array, np.int64),
    "csc-32": make_noncanonical_converter(sp.csc_array, np.int32),
    "csc-64": make_noncanonical_converter(sp.csc_array, np.int64),
}


@pytest.fixture(params=[(301, 19), (37, 701)], ids=["tall", "wide"])
def indicator_data(request, rng):
    X = (rng.random(request.param) < 0.3).astype(float)
    return X, X[:, :3] @ [2, -1, 1] + rng.normal(size=len(X))


def assert_same_fits(stored, reference):
    before = pickle.dumps(stored)
    for model in MODELS:
        actual, expected = clone(model).fit(*stored), clone(model).fit(*reference)
        assert_same_model(actual, expected)
        assert_allclose(actual.predict(stored[0]), expected.predict(reference[0]), atol=1e-9)
    assert_same_model(clone(MODELS[0]).fit_batches([stored]), clone(MODELS[0]).fit(*reference))
    assert pickle.dumps(stored) == before


@pytest.mark.parametrize("convert", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_of_x(indicator_data, convert):
    X, y = indicator_data
    assert_same_fits((convert(X), y), (X, y))


@pytest.mark.parametrize("convert", DENSE_LAYOUTS.values(), ids=DENSE_LAYOUTS)
def test_layouts_of_y_and_weights(indicator_data, convert, rng):
    X, y = indicator_data
    weights = rng.uniform(size=len(y))
    assert_same_fits((X, convert(y), convert(weights)), (X, y, weights))


def test_read_only_memory_map(indicator_data, tmp_path):
    X, y = indicator_data
    np.save(tmp_path / "X.npy", X)
    assert_same_fits((np.load(tmp_path / "X.npy", mmap_mode="r"), y), (X, y))


@pytest.mark.parametrize("selection", [np.s_[:1], np.s_[:, :1]], ids=["one row", "one column"])
def test_zero_strides(indicator_data, selection):
    X, y = indicator_data
    repeated = np.broadcast_to(X[selection], X.shape)
    for model in MODELS:
        assert_allclose(
            clone(model).fit(repeated, y).predict(repeated),
            clone(model).fit(repeated.copy(), y).predict(repeated.copy()),
        )


@pytest.mark.parametrize(("n", "p"), [(2**12, 2**19 + 3), (2**22 + 3, 2**9)], ids=["wide", "tall"])
def test_element_count_above_int32_range(n, p, rng):
    """Row i is a window that starts at byte i, so the matrix takes little memory."""
    series = rng.integers(-100, 100, n + p - 1, dtype=np.int8)
    X = np.lib.stride_tricks.sliding_window_view(series, p)
    assert X.size > 2**31
    last_column = X[:, -1].astype(float)
    coef = riata.Lasso(last_column.var()).fit(X, 2 * last_column).coef_
    assert np.flatnonzero(coef).tolist() == [p - 1]
    assert coef[-1] == pytest.approx(1, rel=1e-9)


def test_sparse_shape_above_int32_range(rng):
    n = 70_000
    y = rng.normal(size=n)
    model = riata.Lasso(3.5 / n, fit_intercept=False).fit(sp.eye(n, format="csr"), y)
    assert_allclose(model.coef_, np.sign(y) * np.maximum(abs(y) - 3.5, 0), atol=1e-12)


CORRUPTIONS = {
    "index past the end": lambda X: X.indices.put(-1, X.shape[X.format == "csr"]),
    "negative index": lambda X: X.indices.put(0, -1),
    "largest index": lambda X: X.indices.put(3, np.iinfo(X.indices.dtype).max),
    "index that wraps": lambda X: X.indices.put(3, np.iinfo(X.indices.dtype).min + 1),
    "decreasing pointer": lambda X: X.indptr.put(2, X.indptr[1] - 1),
    "negative pointer": lambda X: X.indptr.put(0, -1),
    "pointer past the end": lambda X: X.indptr.put(-1, X.indptr[-1] + 1),
    "too few pointers": lambda X: setattr(X, "indptr", X.indptr[:-1]),
    "too few values": lambda X: setattr(X, "data", X.data[:-1]),
    "too few indices": lambda X: setattr(X, "indices", X.indices[:-1]),
}


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
@pytest.mark.parametrize("layout", ["csr-32", "csr-64", "csc-32", "csc-64"])
def test_malformed_sparse_structure_is_rejected_by_every_entry_point(indicator_data, layout, corrupt):
    X, y = indicator_data
    malformed, fitted = LAYOUTS[layout](X), riata.Lasso(0.01).fit(X, y)
    corrupt(malformed)
    for call in fitted.fit, riata.Ridge().fit, riata.Lasso().partial_fit, riata.fit_path, fitted.score:
        with pytest.raises(ValueError, match=r"(?i)malformed|sparse"):
            call(malformed, y)


def test_any_non_zero_byte_of_bool_array_is_true(rng):
    mask = rng.integers(2, size=(200, 9), dtype=np.uint8)
    y = mask @ np.arange(9.0) + rng.normal(size=200)
    assert_same_model(riata.Lasso(0.01).fit((255 * mask).view(bool), y), riata.Lasso(0.01).fit(mask, y))


@pytest.mark.parametrize("convert", [np.ascontiguousarray, np.asfortranarray])
@pytest.mark.parametrize("p", [3, 21])
def test_interleaved_folds_equal_same_rows_in_order(convert, p, rng):
    X, labels = rng.normal(size=(30_001, p)), rng.integers(7, size=30_001)
    X[:, 0] += 1e9
    X[:, 1] = np.where(labels == 2, X[:, 1], 0.7)  # constant in one training set
    y, weights = X[:, 1:].sum(axis=1) + rng.normal(size=len(X)), rng.integers(3, size=len(X))

    def fit(rows):
        folds = [(np.flatnonzero(labels[rows] != k), np.flatnonzero(labels[rows] == k)) for k in range(7)]
        return riata.LassoCV(cv=folds, standardize=True).fit(convert(X[rows]), y[rows], weights[rows])

    assert_allclose(fit(np.arange(len(X))).mse_path_, fit(labels.argsort()).mse_path_, rtol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("shape", [(63, 90), (1000, 5), (1700, 101), (70, 513)])
def test_predictions_for_many_targets(shape, dtype, order, rng):
    X = np.array(rng.integers(-9, 9, shape), dtype, order=order)
    model = riata.Ridge().fit(X.astype(float), rng.standard_normal((len(X), 27)))
    np.testing.assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-12)
    if dtype != "i2":
        X[-1, 3] = np.nan
        with pytest.raises(ValueError, match="column 3"):
            model.predict(X)
