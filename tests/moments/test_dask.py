"""Dask collections give the in-memory model, in one pass, on local schedulers and on a real cluster."""

import os
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from assertions import assert_same_model
from numpy.testing import assert_allclose
from sample_data import make_drifting_data, make_feature_names, make_integer_weights, split_into_batches
from sklearn.base import clone
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

from riata import (
    ElasticNetCV,
    Lasso,
    LassoCV,
    LogisticRegression,
    Moments,
    MultiTaskLassoCV,
    Ridge,
    RidgeCV,
    fit_path,
)
from riata._model_selection import row_folds
from riata._moments import dask_folds

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

ROW_COUNT = 603
FEATURE_NAMES = make_feature_names(6)
CHUNKS = (1, 0, 150, 52, 400)


@pytest.fixture(scope="module")
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def table():
    X, y = make_drifting_data(ROW_COUNT)
    return pd.DataFrame(X, columns=FEATURE_NAMES).assign(y=y, w=make_integer_weights(ROW_COUNT))


def fit_table(model, table):
    return clone(model).fit(table[FEATURE_NAMES], table["y"], sample_weight=table["w"])


@pytest.mark.parametrize(
    ("model", "target_count"),
    [
        (Lasso(0.05), None),
        (Ridge(standardize=True), 2),
        (ElasticNetCV(l1_ratio=[0.3, 1], alphas=10, cv=7), None),
        (RidgeCV(cv=KFold(3)), None),
        (LassoCV(cv=KFold(3, shuffle=True, random_state=0)), None),
        (MultiTaskLassoCV(alphas=10), 2),
    ],
)
def test_arrays_with_misaligned_chunks(model, target_count):
    X, y = make_drifting_data(ROW_COUNT, target_count=target_count)
    w = make_integer_weights(ROW_COUNT)
    lazy = clone(model).fit(da.from_array(X, (CHUNKS, 4)), da.from_array(y, 77), sample_weight=w)
    assert_same_model(lazy, clone(model).fit(X, y, sample_weight=w))
    assert not hasattr(lazy, "partial_fit")


@pytest.mark.parametrize("max_run_count", [1, 4, 128])
def test_frames_of_unknown_length_get_contiguous_folds(table, max_run_count, monkeypatch):
    monkeypatch.setattr(dask_folds, "MAX_RUN_COUNT", max_run_count)
    frame = dd.from_pandas(table, npartitions=21)
    model = fit_table(LassoCV(cv=3), frame[(frame.x0 > 0) & ((frame.index < 60) | (frame.index > 150))])
    expected = fit_table(LassoCV(cv=3), table[(table.x0 > 0) & ((table.index < 60) | (table.index > 150))])
    assert_same_model(model, expected)
    assert list(model.feature_names_in_) == FEATURE_NAMES


TARGET_CONVERTERS = {
    "numpy": lambda y: y.to_numpy(),
    "pandas": lambda y: y,
    "array": lambda y: da.from_array(y.to_numpy(), 100),
    "as many blocks": lambda y: da.from_array(y.to_numpy(), 200),
    "series": lambda y: dd.from_pandas(y, npartitions=3),
    "unknown chunks": lambda y: dd.from_pandas(y, npartitions=3).to_dask_array(),
}


@pytest.mark.parametrize("target", TARGET_CONVERTERS.values(), ids=TARGET_CONVERTERS)
@pytest.mark.parametrize("as_array", [False, True])
def test_y_is_repartitioned_like_x(table, target, as_array):
    X = dd.from_pandas(table[FEATURE_NAMES], npartitions=4)
    model = LassoCV().fit(X.to_dask_array() if as_array else X, target(table.y), sample_weight=2.0)
    assert_same_model(model, LassoCV().fit(table[FEATURE_NAMES], table.y))


@pytest.mark.parametrize("target", ["y", ["y", "w"]])
def test_parquet_columns_whose_partitions_dask_merges(table, tmp_path, target):
    dd.from_pandas(table, npartitions=7).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    model = Ridge().fit(frame[make_feature_names(2)].to_dask_array(), frame[target])
    assert_same_model(model, Ridge().fit(table[make_feature_names(2)], table[target]))


def test_moments_and_partial_fit_take_collections(table):
    frame = dd.from_pandas(table, npartitions=3)
    X, y, w, expected = frame[FEATURE_NAMES], frame.y, frame.w, fit_table(Ridge(), table)
    moments = Moments.from_data(X, y, w)
    assert moments.feature_names == FEATURE_NAMES
    assert_same_model(Ridge().fit_moments(moments), expected)
    assert_same_model(Ridge().partial_fit(X, y, w), expected)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_path_is_fitted_from_moments_and_predicts_lazily(table, l1_ratio, monkeypatch):
    X, options = (
        table[FEATURE_NAMES],
        {"l1_ratio": l1_ratio, "alphas": 5, "upper_bounds": {FEATURE_NAMES[0]: 0.1}},
    )
    expected = fit_path(X, table.y, sample_weight=table.w, **options)
    frame = dd.from_pandas(table, npartitions=3)
    monkeypatch.setattr(type(frame), "__array__", lambda *_, **__: pytest.fail("The rows were collected."))
    path = fit_path(frame[FEATURE_NAMES], frame.y, sample_weight=frame.w, **options)
    assert_allclose(path.coefs, expected.coefs, atol=1e-9)
    assert_allclose(path.predict(frame[FEATURE_NAMES]).compute(), expected.predict(X), atol=1e-8)


def test_r2_of_folds_of_one_row_is_undefined():
    X, y = np.arange(8.0).reshape(4, 2), np.arange(4.0)
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(RidgeCV(cv=4).fit(da.from_array(X, chunks=2), y).best_score_)


def test_sparse_blocks():
    X, y = make_drifting_data(ROW_COUNT)
    X[X < 2] = 0
    blocks = da.from_array(X, (100, -1)).map_blocks(scipy.sparse.csr_matrix)
    assert_same_model(LassoCV().fit(blocks, y), LassoCV().fit(X, y))


@pytest.mark.parametrize(("model", "reread_count"), [(Lasso(0.1), 0), (LassoCV(cv=3), 2)])
def test_only_partitions_with_fold_boundary_are_read_twice(table, model, reread_count):
    reads = []

    def read_partition(start):
        reads.append(start)
        return table[start : start + 60]

    with dask.config.set(scheduler="synchronous"):
        fit_table(
            model, dd.from_map(lambda start: read_partition(start), range(0, ROW_COUNT, 60), meta=table[:0])
        )
    assert len(reads) == 11 + reread_count


def test_array_is_read_once(table):
    reads = Counter()

    def read_partition(block, block_id):
        reads[block_id] += 1
        return block

    data = da.from_array(table.to_numpy(), (60, -1)).map_blocks(read_partition, meta=np.empty((0, 0)))
    LassoCV().fit(data[:, :6], data[:, 6], sample_weight=data[:, 7])
    assert list(reads.values()) == [1] * 11


@pytest.mark.parametrize("target_count", [None, 2])
def test_predictions_are_lazy_and_unaffected_by_refit(target_count):
    X, y = make_drifting_data(ROW_COUNT, target_count=target_count)
    frame = pd.DataFrame(X, columns=FEATURE_NAMES, index=np.arange(ROW_COUNT) + 1000)
    unnamed, named = Ridge().fit(X, y), Ridge().fit(frame, y)
    expected = unnamed.predict(X)
    array = unnamed.predict(da.from_array(X, (CHUNKS, 4)))
    series = named.predict(dd.from_pandas(frame, npartitions=4))
    unnamed.fit(X, -y)
    named.fit(frame, -y)

    assert isinstance(array, da.Array)
    assert array.shape == expected.shape
    assert_allclose(array.compute(), expected)
    assert isinstance(series, dd.DataFrame if target_count else dd.Series)
    assert_allclose(series.compute(), expected)
    assert series.compute().index.equals(frame.index)


def test_invalid_inputs_raise(table):
    frame = dd.from_pandas(table, npartitions=3)
    X = frame[FEATURE_NAMES]
    with pytest.raises(ValueError, match="same order"):
        fit_table(Ridge(), table).predict(frame[FEATURE_NAMES[::-1]])
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        Ridge().fit(X, table.y[1:])
    with pytest.raises(ValueError, match=r"Partition \d.*inconsistent numbers of samples"):
        Ridge().fit(X, frame.y[frame.y > 2])
    with pytest.raises(ValueError, match=r"Partition 2.*'x3'"):
        Ridge().fit(X.assign(x3=X.x3.where(X.x3 != table.x3.iloc[-1])), frame.y)
    with pytest.raises(ValueError, match="2-D"):
        Ridge().fit(frame.x0, frame.y)
    with pytest.raises(ValueError, match="700 folds from 603 rows"):
        LassoCV(cv=700).fit(X, frame.y)
    with pytest.raises(ValueError, match="cv"):
        RidgeCV().fit(X, frame.y)


@pytest.fixture(params=["threads", "distributed"])
def scheduler(request):
    if request.param == "distributed":
        request.getfixturevalue("client")


def split_for_merge(table):
    """Two Dask DataFrames whose merge on "key" has the rows of ``table``."""
    table = table.assign(key=np.arange(ROW_COUNT))
    left = table[["key", *make_feature_names(3)]]
    right = table.drop(columns=make_feature_names(3)).sample(frac=1, random_state=0).reset_index(drop=True)
    return dd.from_pandas(left, npartitions=4), dd.from_pandas(right, npartitions=4)


SHUFFLES = {
    "merge": lambda left, right: left.merge(right, on="key"),
    "groupby": lambda left, right: dd.concat([left, right]).groupby("key").sum(split_out=3),
    "sort with ties": lambda left, right: left.merge(right, on="key").sort_values("w"),
    "merge and repartition": lambda left, right: left.merge(right, on="key").repartition(npartitions=7),
}


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
def test_rows_of_shuffle_stay_paired(table, shuffle):
    frame = shuffle(*split_for_merge(table))
    model = fit_table(Ridge(), frame)
    assert_same_model(model, fit_table(Ridge(), table))
    expected_score = r2_score(table.y, model.predict(table[FEATURE_NAMES]), sample_weight=table.w)
    assert model.score(frame[FEATURE_NAMES], frame.y, frame.w) == pytest.approx(expected_score, rel=1e-12)
    # With one alpha, the final fit shows whether the folds hold every row exactly once.
    assert_allclose(fit_table(RidgeCV([1.0], cv=3), frame).coef_, fit_table(Ridge(), table).coef_)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_separate_evaluations_of_shuffle_are_rejected(table):
    frame = SHUFFLES["merge"](*split_for_merge(table))
    X = frame[FEATURE_NAMES]
    score = fit_table(Ridge(), table).score
    for inputs in [
        (X.values, frame.y.values),
        (table[FEATURE_NAMES], frame.y),
        (X.to_dask_array(), frame.y),
        (X, table.y),
        (X, frame.y, frame.w.values),
        (dd.from_pandas(table[FEATURE_NAMES], npartitions=4), frame.y),
    ]:
        for function in Ridge().fit, LassoCV().fit, Lasso().partial_fit, Moments.from_data, score:
            with pytest.raises(ValueError, match=r"cannot be paired.*persist\(\)"):
                function(*inputs)
    with pytest.raises(ValueError, match=r"persist\(\)"):
        fit_path(X.values, frame.y.values)


@pytest.mark.usefixtures("scheduler")
def test_arrays_with_common_row_order_are_accepted(table):
    left, right = split_for_merge(table)
    expected = Ridge().fit(table[FEATURE_NAMES].to_numpy(), table.y)
    for frame in left.merge(right, on="key").persist(), left.merge(right, on="key", shuffle_method="tasks"):
        assert_same_model(Ridge().fit(frame[FEATURE_NAMES].values, frame.y.values), expected)
        assert_same_model(Ridge().fit(frame[FEATURE_NAMES], frame.y.compute()), expected)
    array = left.merge(right, on="key")[[*FEATURE_NAMES, "y"]].values
    assert_same_model(Ridge().fit(array[:, :6], array[:, 6]), expected)


def test_shuffle_inside_reduction_does_not_affect_row_order(table):
    frame = dd.from_pandas(table, npartitions=4)
    model = Ridge().fit(frame[FEATURE_NAMES] / frame.w.nunique(), table.y)
    assert_same_model(model, Ridge().fit(table[FEATURE_NAMES] / table.w.nunique(), table.y))


@pytest.mark.parametrize("second_length", [201, 150])
def test_folds_come_from_one_evaluation_if_rows_move_between_partitions(table, second_length):
    read_counts = Counter()
    permuted, boundaries = table.sample(frac=1, random_state=0), [0, 201, 201 + second_length, ROW_COUNT]

    def read_partition(index):
        read_counts[index] += 1
        if read_counts[index] <= 1:
            return table[201 * index : 201 * (index + 1)]
        return permuted[boundaries[index] : boundaries[index + 1]]

    with dask.config.set(scheduler="synchronous"):
        model = fit_table(LassoCV(cv=2), dd.from_map(read_partition, range(3), meta=table[:0]))
    assert_same_model(model, fit_table(LassoCV(cv=2), permuted))


INVALID_TARGETS = {
    "masked": (lambda y: np.ma.masked_less(y, 0), ValueError, "masked"),
    "complex": (lambda y: y + 1j, ValueError, "Complex"),
    "dates": (lambda y: y.astype("datetime64[s]"), TypeError, "must be numeric"),
    "nan": (lambda y: np.where(y < 0, np.nan, y), ValueError, "NaN"),
    "3-D": (lambda y: np.tile(y[:, None, None], (2, 2)), ValueError, "1-D or 2-D"),
    "sparse": (lambda y: scipy.sparse.csr_matrix(y[:, None]), TypeError, "dense"),
}


@pytest.mark.parametrize(("corrupt", "error", "message"), INVALID_TARGETS.values(), ids=INVALID_TARGETS)
def test_targets_are_validated_as_in_memory(corrupt, error, message):
    X, y = make_drifting_data(ROW_COUNT)
    y = corrupt(y)
    blocks = da.from_array(X, (100, -1))
    for inputs in (X, y), (blocks, y), (blocks, da.from_array(y, (77, *[1] * (y.ndim - 1)), asarray=False)):
        with pytest.raises(error, match=message):
            Ridge().fit(*inputs)


def test_shuffled_kfold_on_frame(table, monkeypatch):
    frame = dd.from_pandas(table, npartitions=4)
    model = LassoCV(alphas=5, cv=KFold(3, shuffle=True, random_state=0))
    assert_same_model(fit_table(model, frame), fit_table(model, table))
    monkeypatch.setattr(row_folds, "MAX_PERMUTED_ROW_COUNT", 0)
    streamed = clone(model).fit_batches(
        iter(split_into_batches(table[FEATURE_NAMES], table.y, table.w, boundaries=[77]))
    )
    assert_same_model(fit_table(model, frame), streamed)


def test_dask_batches_in_cross_validated_stream(table):
    frame = dd.from_pandas(table[:400], npartitions=3)
    batches = [(rows[FEATURE_NAMES], rows.y, rows.w) for rows in (frame, table[400:])]
    assert_same_model(LassoCV().fit_batches(batches), fit_table(LassoCV(), table))
    frame = SHUFFLES["merge"](*split_for_merge(table))
    model = RidgeCV([1.0], cv=3).fit_batches([(frame[FEATURE_NAMES], frame.y, frame.w)])
    assert_allclose(model.coef_, fit_table(Ridge(), table).coef_)


@pytest.mark.parametrize("target_count", [None, 1, 3])
def test_score_equals_r2_score_without_collecting_rows(target_count, monkeypatch):
    X, y = make_drifting_data(ROW_COUNT, target_count=target_count)
    y, w = y + 1e6, make_integer_weights(ROW_COUNT)
    if target_count == 3:
        y[:, 1] = 5
    model = Ridge().fit(X[:50], y[:50])
    expected = r2_score(y, model.predict(X), sample_weight=w)
    monkeypatch.setattr(da.Array, "__array__", lambda *_, **__: pytest.fail("The rows were collected."))
    actual = model.score(da.from_array(X, (CHUNKS, 4)), da.from_array(y, 77), w)
    assert actual == pytest.approx(expected, rel=1e-9)


def test_score_validates_its_inputs(table):
    model, frame = fit_table(Ridge(), table), dd.from_pandas(table, npartitions=3)
    X = frame[FEATURE_NAMES]
    for inputs, message in [
        ((frame[FEATURE_NAMES[::-1]], frame.y), "same order"),
        ((X, table.y[1:]), "inconsistent numbers of samples"),
        ((X, frame[["y", "w"]]), "y has 2 outputs"),
        ((X, frame.y.where(frame.y > 0)), "NaN"),
        ((X.assign(x3=np.nan), frame.y), "'x3'"),
        ((X, frame.y, frame.w * 0), "sample_weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.score(*inputs)
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(model.score(X.loc[:0], table.y[:1]))


@pytest.mark.parametrize("model", [Lasso(0.05), LassoCV(alphas=5), Ridge(50), RidgeCV(cv=3)], ids=repr)
@pytest.mark.parametrize("sample_weight", [0, 3, 1e308, -1.0, np.nan, np.array(2.0)])
def test_scalar_sample_weight_matches_in_memory_fit(model, sample_weight):
    X, y = make_drifting_data(ROW_COUNT)
    blocks = da.from_array(X, (200, -1))
    try:
        expected = clone(model).fit(X, y, sample_weight=sample_weight)
    except ValueError:
        with pytest.raises(ValueError, match=r"(?i)weight|overflow"):
            clone(model).fit(blocks, y, sample_weight=sample_weight)
    else:
        assert_same_model(clone(model).fit(blocks, y, sample_weight=sample_weight), expected)


def test_scalar_sample_weight_may_be_lazy_and_does_not_change_score():
    X, y = make_drifting_data(ROW_COUNT)
    blocks = da.from_array(X, (200, -1))
    model = Ridge(50).fit(blocks, y, sample_weight=da.ones(3).sum())
    assert_same_model(model, Ridge(50).fit(X, y, sample_weight=3))
    assert [model.score(X, y, 3), model.score(blocks, y, 3)] == pytest.approx([model.score(X, y)] * 2)


def test_predict_after_generator_as_cv():
    X, y = make_drifting_data(ROW_COUNT)
    model = LassoCV(cv=KFold(3).split(X)).fit(X, y)
    assert_allclose(model.predict(da.from_array(X, (100, -1))).compute(), model.predict(X))
    assert model.cv is not None


def test_cluster_is_bitwise_equal_to_local_scheduler(client, table, tmp_path):
    dd.from_pandas(table, npartitions=9).to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)
    model = fit_table(ElasticNetCV(), frame)
    assert_same_model(model, fit_table(ElasticNetCV(), table))
    assert_allclose(model.predict(frame[FEATURE_NAMES]).compute(), model.predict(table[FEATURE_NAMES]))
    with dask.config.set(scheduler="synchronous"):
        assert_same_model(model, fit_table(ElasticNetCV(), frame), rtol=0)


def test_client_receives_moments_and_no_rows(client):
    def count_bytes_to_client(dask_worker):
        log = dask_worker.transfer_outgoing_log
        return sum(entry["total"] for entry in log if entry["who"] is None)

    X = da.random.default_rng(0).normal(size=(400_000, 10), chunks=(50_000, -1))
    before = sum(client.run(count_bytes_to_client).values())
    model = LassoCV().fit(X, X[:, 0] + X[:, 1] * X[:, 2])
    received_bytes, expected_bytes = sum(client.run(count_bytes_to_client).values()) - before, 5 * 8 * 11**2
    assert expected_bytes < received_bytes < 2 * expected_bytes
    assert model.coef_[0] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("model", [Lasso(0.05), LassoCV()])
def test_fit_recovers_from_worker_crash(client, table, tmp_path, model):
    marker, client_pid = tmp_path / "crashed", os.getpid()

    def read_partition(start):
        if start == 300 and os.getpid() != client_pid and not marker.exists():
            marker.touch()
            os._exit(1)
        return table[start : start + 30]

    client.wait_for_workers(2)
    recovered = fit_table(model, dd.from_map(read_partition, range(0, ROW_COUNT, 30), meta=table[:0]))
    assert marker.exists()
    assert_same_model(recovered, fit_table(model, table))


def test_glm_recovers_from_worker_crash_during_its_iteration(client, table, tmp_path):
    table, log = table.assign(y=table["y"] > table["y"].median()), tmp_path / "readers"

    def read_partition(start):
        if start == 300:
            with log.open("a") as file:
                print(os.getpid(), file=file)
            if len(log.read_text().split()) == 4:
                os._exit(1)
        return table[start : start + 300]

    model = LogisticRegression(l1_ratio=0.5, class_weight="balanced")
    client.wait_for_workers(2)
    recovered = fit_table(model, dd.from_map(read_partition, range(0, ROW_COUNT, 300), meta=table[:0]))
    reader_ids = log.read_text().split()
    assert len(reader_ids) > 4
    assert str(os.getpid()) not in reader_ids
    assert_same_model(recovered, fit_table(model, table), rtol=1e-8)
