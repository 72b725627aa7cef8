"""``Moments``: values, merging, construction from cross-products, and the file format."""

import os
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from assertions import assert_same_model
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_drifting_data, make_feature_names, make_integer_weights, split_into_batches

from riata import Lasso, Moments, Ridge


def assert_moments_match(moments, X, y, w):
    data = np.column_stack([X, y])
    assert (moments.n_rows, moments.n_features) == X.shape
    assert moments.weight == pytest.approx(w.sum())
    assert_allclose(moments.mean, np.average(data, axis=0, weights=w), rtol=1e-12)
    assert_allclose(moments.cross, w.sum() * np.cov(data.T, aweights=w, ddof=0), rtol=1e-10)


def assert_identical(actual, expected):
    assert repr(actual) == repr(expected)
    assert actual.feature_names == expected.feature_names
    assert_array_equal(actual.cross, expected.cross)
    assert_same_model(Ridge().fit_moments(actual), Ridge().fit_moments(expected), rtol=0)


def compute_sums(X, y, w=None):
    w = np.ones(len(X)) if w is None else w
    products = {"xx": (X.T * w) @ X, "xy": (X.T * w) @ y, "yy": (y.T * w) @ y}
    return {**products, "x_sum": w @ X, "y_sum": w @ y, "n_rows": len(X), "weight": w.sum()}


@pytest.fixture
def saved_path(tmp_path):
    X, y = make_drifting_data()
    path = tmp_path / "moments.npz"
    Moments.from_data(pd.DataFrame(X, columns=make_feature_names(6)), y).save(path)
    return path


@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, scipy.sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("target_count", [None, 2])
def test_from_data_matches_numpy(storage, target_count):
    X, y = make_drifting_data(target_count=target_count)
    w = make_integer_weights(len(X))
    assert_moments_match(Moments.from_data(storage(X), y, w), X, y, w)


def test_merging_in_any_order_with_empty_and_zero_weight_parts():
    X, y = make_drifting_data()
    w = make_integer_weights(len(X))
    w[:10] = 0
    parts = [
        Moments.from_data(*batch) for batch in split_into_batches(X, y, w, boundaries=[0, 10, 11, 300, 300])
    ]
    assert_moments_match(sum(parts), X, y, w)
    assert_moments_match(sum(reversed(parts)), X, y, w)


def test_moments_are_immutable():
    moments = Moments.from_data(pd.DataFrame({"a": [1.0, 3.0]}), [0.0, 1.0])
    total = moments
    total += moments
    moments.cross[:] = 0
    moments.feature_names.clear()
    assert (moments.n_rows, total.n_rows, moments.cross[0, 0], moments.feature_names) == (2, 4, 2, ["a"])


def test_merging_different_columns_is_rejected():
    X, y = make_drifting_data(p=3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    moments = Moments.from_data(frame, y)
    with pytest.raises(ValueError, match="2 features to rows with 3"):
        moments + Moments.from_data(X[:, :2], y)
    with pytest.raises(ValueError, match="2 targets to rows with 1"):
        moments + Moments.from_data(frame, np.c_[y, y])
    with pytest.raises(ValueError, match="column 1 is 'c' here and 'b'"):
        moments + Moments.from_data(frame[["a", "c", "b"]], y)
    with pytest.raises(TypeError):
        moments + 1
    with pytest.warns(UserWarning, match="by position"):
        assert (Moments.from_data(X, y) + moments).feature_names == ["a", "b", "c"]


@pytest.mark.parametrize("invalid_weight", [-1.0, np.nan, np.inf])
def test_invalid_weights_are_rejected(invalid_weight):
    with pytest.raises(ValueError, match="weight"):
        Moments.from_data(np.eye(3), np.ones(3), [1, invalid_weight, 1])


@pytest.mark.parametrize("target_count", [None, 1, 2])
def test_from_gram_matches_fit_on_rows(target_count):
    X, y = make_drifting_data(target_count=target_count)
    w = make_integer_weights(len(X))
    moments = Moments.from_gram(**compute_sums(X, y, w), feature_names=make_feature_names(6))
    assert_moments_match(moments, X, y, w)
    model = Lasso(0.05).fit_moments(moments)
    assert_same_model(model, Lasso(0.05).fit(X, y, w))
    assert list(model.feature_names_in_) == make_feature_names(6)


def test_from_gram_reports_cancellation_which_centering_avoids():
    X, y = make_drifting_data(p=2)
    X[:, 1] += 1.7e9
    with pytest.warns(RuntimeWarning, match="column 'time'.*centered=True"):
        Moments.from_gram(**compute_sums(X, y), feature_names=["a", "time"])
    centered = compute_sums(X - X.mean(axis=0), y - y.mean()) | {"x_sum": X.sum(axis=0), "y_sum": y.sum()}
    assert_same_model(Ridge().fit_moments(Moments.from_gram(**centered, centered=True)), Ridge().fit(X, y))


def test_from_gram_takes_constant_and_duplicate_columns():
    X, y = make_drifting_data(p=4)
    X[:, 1], X[:, 2], X[:, 3] = 0.7, 0, X[:, 0]
    with pytest.warns(RuntimeWarning, match="column 1"):
        moments = Moments.from_gram(**compute_sums(X, y))
    model = Ridge(standardize=True).fit_moments(moments)
    assert_array_equal(model.coef_[1:3], 0)
    assert_same_model(model, Ridge(standardize=True).fit(X, y))


def test_from_gram_allows_for_float32_rounding():
    X, y = make_drifting_data(p=4)
    X[:, 3] = X[:, 0] + X[:, 1]
    moments = Moments.from_gram(**compute_sums(X.astype("f4"), y.astype("f4"), np.ones(len(X), "f4")))
    assert_same_model(Ridge(100).fit_moments(moments), Ridge(100).fit(X, y), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("xx", np.triu, "symmetric"),
        ("xx", lambda xx: xx[1:], r"xx must have shape \(6, 6\)"),
        ("xy", lambda xy: xy * np.nan, "xy contains NaN"),
        ("xy", lambda xy: xy * 3, "built from xx, xy and yy is not positive semidefinite"),
        ("x_sum", lambda x_sum: x_sum * 3, "built from xx, xy and yy is not positive semidefinite"),
        ("n_rows", lambda _: 0, "n_rows"),
        ("weight", lambda _: -1, "weight"),
        ("feature_names", lambda _: ["a"], "6 strings"),
    ],
)
def test_from_gram_rejects_impossible_sums(name, corrupt, message):
    arguments = compute_sums(*make_drifting_data())
    with pytest.raises(ValueError, match=message):
        Moments.from_gram(**{**arguments, name: corrupt(arguments.get(name))})


@pytest.mark.parametrize(("target_count", "dtype"), [(None, "f8"), (1, "f4"), (3, "f8")])
@pytest.mark.parametrize("columns", [None, ["größe", "<b>", "a b"]])
def test_save_and_pickle_round_trip_bitwise(tmp_path, target_count, dtype, columns):
    X, y = make_drifting_data(p=3, target_count=target_count)
    moments = Moments.from_data(
        pd.DataFrame(X + 1e3, columns=columns, dtype=dtype), y, make_integer_weights(len(X))
    )
    moments.save(tmp_path / "no-suffix")
    assert os.listdir(tmp_path) == ["no-suffix"]
    assert_identical(Moments.load(tmp_path / "no-suffix"), moments)
    assert_identical(pickle.loads(pickle.dumps(moments)), moments)


def test_failed_save_keeps_old_file(saved_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    before = saved_path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        Moments.from_data(np.eye(2), [1, 2]).save(saved_path)
    assert saved_path.read_bytes() == before
    assert os.listdir(saved_path.parent) == [saved_path.name]


def test_truncated_file_is_rejected(saved_path):
    contents = saved_path.read_bytes()
    for size in range(0, len(contents), 97):
        saved_path.write_bytes(contents[:size])
        with pytest.raises(ValueError, match=r"moments\.npz.*truncated"):
            Moments.load(saved_path)


def test_corrupted_byte_is_rejected_or_has_no_effect(saved_path):
    contents, expected = saved_path.read_bytes(), Moments.load(saved_path)
    rejected_count = 0
    for position in range(0, len(contents), 13):
        corrupted = bytearray(contents)
        corrupted[position] ^= 0x55
        saved_path.write_bytes(corrupted)
        try:
            loaded = Moments.load(saved_path)
        except ValueError:
            rejected_count += 1
        else:
            assert_identical(loaded, expected)
    assert rejected_count


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": None}, "not written by Moments.save"),
        ({"version": 4, "cross": None}, "version, 4, is newer.*upgrade"),
        ({"origin": None}, "'origin' is missing"),
        ({"weight": "heavy"}, "'weight' has the wrong type"),
        ({"weight": np.nan}, "'weight' contains NaN"),
        ({"weight": -1.0}, "inconsistent shapes or invalid values"),
        ({"feature_names": ["a"]}, "inconsistent shapes or invalid values"),
        ({"y_shape": [7]}, "inconsistent shapes or invalid values"),
        ({"cross": np.eye(3)}, "'cross'"),
        ({"feature_names": np.array(make_feature_names(6), object)}, "allow_pickle"),
    ],
)
def test_invalid_or_newer_file_is_rejected(saved_path, changes, message):
    with np.load(saved_path) as arrays:
        fields = {**arrays, **changes}
    np.savez(saved_path, **{name: value for name, value in fields.items() if value is not None})
    with pytest.raises(ValueError, match=message):
        Moments.load(saved_path)


@pytest.mark.filterwarnings("ignore:The standard deviation of")
@pytest.mark.parametrize(("centered", "n"), [(False, 1000), (True, 1000), (True, 100_000)])
@pytest.mark.parametrize("value", [0.1, 2024.0, -19.99, np.log(2)])
def test_constant_column_stays_constant_when_products_are_merged(value, centered, n):
    X, y = make_drifting_data(n, 3)
    X[:, 2] = value
    parts = [Moments.from_data(X[:100], y[:100])]
    for rows in np.split(np.arange(100, n), [200, n // 2]):
        A, b = (values[rows] - centered * values[rows].mean(axis=0) for values in (X, y))
        column_sums = {"x_sum": X[rows].sum(axis=0), "y_sum": y[rows].sum()}
        parts.append(
            Moments.from_gram(A.T @ A, A.T @ b, b @ b, **column_sums, n_rows=len(rows), centered=centered)
        )
    model = Ridge(standardize=True).fit_moments(sum(parts))
    assert model.coef_[2] == 0
    assert_same_model(model, Ridge(standardize=True).fit(X, y))


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f8', 'shape': (7, 7",
        "{'descr': (), 'fortran_order': False, 'shape': (7, 7)}",
        "{[]: 1}",
        f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({10**9}, {10**8})}}",
        f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({10**30}, 7)}}",
    ],
    ids=["unclosed", "bad_dtype", "unhashable_key", "huge_shape", "overflowing_shape"],
)
def test_corrupted_array_header_is_rejected(saved_path, header):
    with zipfile.ZipFile(saved_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["cross.npy"] = b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode()
    with zipfile.ZipFile(saved_path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(ValueError, match="Cannot load moments"):
        Moments.load(saved_path)
