"""Every array type gives the model of its float64 values and is not modified; feature names are checked."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal
from sample_data import make_data
from sklearn.base import clone

import riata

FEATURE_NAMES = list("abcdefgh")


def make_integer_data():
    X, y = make_data()
    return np.round(3 * X).clip(0), y


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", "f2", ">f4", ">f8", np.longdouble, object])
def test_dense_dtypes(dtype):
    X, y = make_integer_data()
    model = riata.Lasso(0.1).fit(X.astype(dtype), y)
    assert model.coef_.dtype == np.float64
    assert_optimal(model, X, y)
    assert_allclose(model.predict(X.astype(dtype)), X @ model.coef_ + model.intercept_)


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, np.ma.masked_invalid, pd.DataFrame], ids=["list", "masked", "frame"]
)
def test_other_containers(convert):
    X, Y = make_data(target_count=2)
    weights = np.arange(len(X)) % 3
    assert_optimal(riata.Lasso(0.1).fit(convert(X), convert(Y), pd.Series(weights)), X, Y, weights)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("container", [sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize("dtype", [np.int8, np.float64])
def test_sparse_formats(format, container, dtype):
    X, y = make_integer_data()
    sparse = container(X.astype(dtype)).asformat(format)
    before = pickle.dumps(sparse)
    model = riata.ElasticNet(0.1).fit(sparse, y)
    assert_optimal(model, X, y)
    assert_allclose(model.predict(sparse), X @ model.coef_ + model.intercept_)
    assert pickle.dumps(sparse) == before


def test_duplicate_sparse_entries_are_summed_without_modifying_input():
    X, y = make_data()
    half = sp.csc_array(X / 2)
    duplicated = sp.csc_array((half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), shape=X.shape)
    assert_optimal(riata.Lasso(0.1).fit(duplicated, y), X, y)
    assert duplicated.nnz == 2 * X.size


def test_read_only_inputs_are_accepted(estimator, data, rng):
    X, y = np.asfortranarray(data[0]), data[1]
    weights = rng.uniform(size=len(y))
    before = pickle.dumps((X, y, weights))
    estimator.set_params(fit_intercept=False, **{"copy_X": False} if hasattr(estimator, "copy_X") else {})
    expected = clone(estimator).fit(X, y, sample_weight=weights).coef_
    assert pickle.dumps((X, y, weights)) == before
    for array in (X, y, weights):
        array.flags.writeable = False
    assert_array_equal(estimator.fit(X, y, sample_weight=weights).coef_, expected)


def test_scalar_weight_affects_only_ridge():
    X, y = make_data()
    assert_allclose(riata.Ridge(8.0).fit(X, y, 4).coef_, riata.Ridge(2.0).fit(X, y).coef_)
    assert_array_equal(riata.Lasso(0.1).fit(X, y, 4).coef_, riata.Lasso(0.1).fit(X, y).coef_)


@pytest.mark.parametrize("n", [1, 3_000])
@pytest.mark.parametrize("target_count", [None, 3])
def test_float32_predictions_equal_rounded_float64_predictions(n, target_count):
    X, y = make_data(3_000, target_count=target_count)
    X = (X + 2000).astype(np.float32)
    model = riata.Ridge().fit(X, y)
    exact = X[:n].astype(np.float64) @ model.coef_.T.astype(np.float64) + model.intercept_
    assert model.predict(X[:n]).dtype == np.float32
    assert_allclose(model.predict(X[:n]), exact, rtol=2e-7)


def test_warm_start_does_not_modify_previous_coefficients():
    X, y = make_data()
    model = riata.Lasso(0.5, warm_start=True).fit(X, y)
    previous_coef, values = model.coef_, model.coef_.copy()
    assert_optimal(model.set_params(alpha=0.01).fit(X, y), X, y)
    assert_array_equal(previous_coef, values)
    assert_optimal(model.fit(X[:, :3], y), X[:, :3], y)


def test_feature_names_follow_last_fit(estimator, data):
    X, y = data
    assert (
        estimator.fit(pd.DataFrame(X, columns=FEATURE_NAMES), y).feature_names_in_.tolist() == FEATURE_NAMES
    )
    assert not hasattr(estimator.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("n", [1, 2_000])
def test_predict_checks_columns(n):
    X, y = make_data(2_000)
    frame = pd.DataFrame(X, columns=FEATURE_NAMES)
    named, unnamed = riata.Ridge().fit(frame, y), riata.Ridge().fit(X, y)
    X, frame = X[:n], frame[:n]
    assert_allclose(named.predict(frame), unnamed.predict(X))
    with pytest.raises(ValueError, match="same order"):
        named.predict(frame[FEATURE_NAMES[::-1]])
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- z\n.*missing:\n- a"):
        named.predict(frame.rename(columns={"a": "z"}))
    with pytest.raises(ValueError, match="X has 3 features, but Ridge is expecting 8"):
        unnamed.predict(X[:, :3])
    with pytest.warns(UserWarning, match="fitted with feature names"):
        named.predict(X)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        unnamed.predict(frame)
