"""Streams, Dask and `Moments` discover levels as they read, and merge them by their union."""

import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from assertions import assert_same_model
from categorical_data import FRAME_CONVERTERS, convert_labels_to_strings, encode_one_hot, make_table
from numpy.testing import assert_allclose
from sample_data import make_integer_weights, split_into_batches
from sklearn.base import clone
from sklearn.model_selection import KFold

from riata import ElasticNet, ElasticNetCV, LinearRegression, Moments, Ridge, RidgeCV, fit_path
from riata._moments import accumulators

pytestmark = pytest.mark.filterwarnings("error")

SEED_COUNT = int(os.environ.get("RIATA_CATEGORICAL_SEEDS", "2"))

MODELS = {
    "LinearRegression": LinearRegression(),
    "ElasticNet": ElasticNet(0.05, standardize=True),
    "RidgeCV": RidgeCV(cv=3, fit_intercept=False),
    "ElasticNetCV": ElasticNetCV(alphas=6, cv=3, standardize=True),
    "ElasticNetCV shuffled": ElasticNetCV(alphas=6, cv=KFold(3, shuffle=True, random_state=0)),
}


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def make_dask_frame(frame, partition_count):
    """A frame whose categories are unknown, and differ between partitions."""
    names = frame.select_dtypes("category").columns
    table = dd.from_pandas(
        convert_labels_to_strings(frame).astype(dict.fromkeys(names, str)), partition_count
    )
    return table.astype(dict.fromkeys(names, "category"))


def assert_same_moments(actual, expected):
    assert (actual.n_rows, actual.coef_names) == (expected.n_rows, expected.coef_names)
    assert_allclose(actual.weight, expected.weight, rtol=1e-12)
    assert_allclose(actual.mean, expected.mean, atol=1e-12)
    assert_allclose(actual.cross, expected.cross, atol=1e-12 * expected.cross.max())


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_stream_and_dask_give_model_of_one_hot_encoding(model, seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([60, 400])
    frame, y = make_table(n, rng.integers(1, 20, rng.integers(1, 4)), has_nulls=seed % 2, seed=seed)
    frame, weights = convert_labels_to_strings(frame), make_integer_weights(n, seed)
    one_hot = encode_one_hot(frame)
    expected = clone(model).fit(one_hot, y, weights)
    converters = list(FRAME_CONVERTERS.values())
    batches = split_into_batches(frame, y, weights, boundaries=np.sort(rng.integers(0, n, 6)))
    batches = [(rng.choice(converters)(X) if len(X) else X, *rest) for X, *rest in batches]
    for actual in clone(model).fit_batches(batches), clone(model).fit(make_dask_frame(frame, 4), y, weights):
        assert_same_model(actual, expected, rtol=1e-8)
        assert list(actual.coef_names_) == list(one_hot.columns)


@pytest.mark.parametrize("memory_bytes", [20_000, 256 * 10**6])
@pytest.mark.parametrize("batch_size", [13, 900])
def test_folds_of_iterator_do_not_depend_on_when_levels_appear(monkeypatch, memory_bytes, batch_size):
    monkeypatch.setattr(accumulators, "BLOCK_MEMORY_BYTES", memory_bytes)
    frame, y = make_table(1500, (2, 14))
    model = ElasticNetCV(alphas=4, cv=3)
    batches = split_into_batches(frame, y, boundaries=range(batch_size, len(y), batch_size))
    expected = clone(model).fit_batches(iter([(encode_one_hot(frame), y)]))
    assert_same_model(model.fit_batches(iter(batches)), expected, rtol=1e-8)


def test_partial_fit_adds_levels_and_accepts_option_for_later_level():
    frame, y = make_table()
    last_level = f"c0={frame['c0'].iloc[-1]}"
    model = Ridge(penalty_factor={last_level: 5.0})
    batches = split_into_batches(frame, y, boundaries=[5, 100, len(y) - 1])
    expected = clone(model).fit(frame, y)
    assert_same_model(clone(model).fit_batches(iter(batches)), expected)
    for batch in batches:
        model = pickle.loads(pickle.dumps(model.partial_fit(*batch)))
    assert_same_model(model, expected)
    assert model.categories_ == expected.categories_


def test_selected_columns_of_stream_and_dask():
    frame, y = make_table(has_nulls=False)
    plain, expected = frame.astype({"c0": str, "c1": int}), RidgeCV(cv=3).fit(frame, y)
    model = RidgeCV(cv=3, categorical_features=["c0", "c1"])
    assert_same_model(model.fit_batches(iter(split_into_batches(plain, y, boundaries=[50]))), expected)
    assert_same_model(model.fit(dd.from_pandas(plain, 3), y), expected)
    moments = Moments.from_data(dd.from_pandas(plain, 3), y, categorical_features=["c0", "c1"])
    assert_same_moments(moments, Moments.from_data(frame, y))


def test_dask_predicts_and_scores_by_label():
    frame, y = make_table()
    frame = convert_labels_to_strings(frame)
    table, model = make_dask_frame(frame, 3), Ridge().fit(frame, y)
    assert_allclose(model.predict(table).compute(), model.predict(frame))
    assert_allclose(model.score(table, y), model.score(frame, y))
    path = fit_path(table, y, l1_ratio=0.5, alphas=3)
    assert_allclose(path.predict(table).compute(), fit_path(frame, y, l1_ratio=0.5, alphas=3).predict(frame))


def test_dask_array_of_codes_and_empty_partition():
    X = np.column_stack([np.arange(30) // 8 + 5, np.sin(np.arange(30))])
    y, model = np.cos(np.arange(30)), RidgeCV(cv=3, categorical_features=[0])
    blocks = da.from_array(X, chunks=((10, 0, 20), 2))
    expected = clone(model).fit(X, y)
    assert_same_model(model.fit(blocks, y), expected)
    assert_allclose(model.predict(blocks).compute(), expected.predict(X))


def test_moments_merge_by_union_of_levels():
    frame, y = make_table()
    parts = [Moments.from_data(*batch) for batch in split_into_batches(frame, y, boundaries=[0, 3, 100])]
    assert parts[1].categories != parts[3].categories
    expected = Moments.from_data(encode_one_hot(frame), y)
    for total in sum(parts), sum(reversed(parts)):
        assert_same_moments(total, expected)
        assert (total.n_features, total.feature_names) == (4, list(frame.columns))
    splits = [(np.arange(3, len(y)), np.arange(3)), (np.arange(100), np.arange(100, len(y)))]
    model = ElasticNetCV(alphas=4, cv=[([1, 2], [0]), ([0, 1], [2])]).fit_moments(parts[1:])
    assert_same_model(model, ElasticNetCV(alphas=4, cv=splits).fit(frame, y), rtol=1e-8)


def test_listed_column_must_be_categorical_in_moments():
    frame, y = make_table(has_nulls=False)
    with pytest.raises(ValueError, match="lists column 'c1', but the Moments hold it as numbers"):
        Ridge(categorical_features=["c0", "c1"]).fit_moments(Moments.from_data(frame.astype({"c1": int}), y))


def test_column_that_changes_type_is_named():
    frame, y = make_table(has_nulls=False)
    with pytest.raises(ValueError, match="column 'c1' is categorical here and was numeric"):
        Moments.from_data(frame.astype({"c1": int}), y) + Moments.from_data(frame, y)


@pytest.mark.parametrize("labels", [["", "é\0", "b\n"], [-(2**70), 0.5, np.inf], [False, True, None]])
def test_file_and_pickle_keep_levels(tmp_path, labels):
    frame, y = make_table()
    frame["key"] = pd.Series(labels * 80, dtype=object)
    weights = np.random.default_rng(0).random(len(y))
    moments = Moments.from_data(frame, y, weights, categorical_features=["c0", "c1", "key"])
    moments.save(tmp_path / "moments.npz")
    for restored in Moments.load(tmp_path / "moments.npz"), pickle.loads(pickle.dumps(moments)):
        assert repr(restored.categories["key"]) == repr(labels if labels[0] != "" else sorted(labels))
        assert_same_moments(restored, moments)
        assert_same_model(LinearRegression().fit_moments(restored), LinearRegression().fit_moments(moments))


def test_file_size_is_linear_in_level_count(tmp_path):
    frame, y = make_table(6000, (4,))
    frame["store"] = pd.Categorical(np.arange(len(y)) % 1000)
    moments = Moments.from_data(frame, y)
    moments.save(tmp_path / "moments.npz")
    assert (tmp_path / "moments.npz").stat().st_size < moments.cross.nbytes / 30
    assert_same_moments(Moments.load(tmp_path / "moments.npz"), moments)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("categories", "[[1, [2, 1]]]"),
        ("categories", '[[1, ["a", 1]]]'),
        ("categories", "[[1, []]]"),
        ("categories", "[[9, [1, 2]]]"),
        ("categories", "[[1, [[1]]]]"),
        ("categories", "{"),
        ("categories", "[]"),
        ("cross_rows", np.eye(2)),
        ("pair_indices", [-1]),
        ("pair_values", [np.nan]),
    ],
)
def test_corrupt_levels_in_file_are_rejected(tmp_path, field, value):
    Moments.from_data(*make_table()).save(path := tmp_path / "moments.npz")
    with np.load(path) as arrays:
        fields = dict(arrays)
    np.savez(path, **fields | {field: value})
    with pytest.raises(ValueError, match="Cannot load moments"):
        Moments.load(path)
