"""``fit_batches``, ``partial_fit`` and ``fit_moments`` give the model that ``fit`` gives."""

import pickle
import weakref
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn.linear_model
from assertions import assert_same_model
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_drifting_data, make_feature_names, make_integer_weights, split_into_batches
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

import riata
from riata import ElasticNetCV, Lasso, LassoCV, Moments, Ridge, RidgeCV
from riata._model_selection import row_folds
from riata._moments import accumulators

MODELS = [
    (riata.LinearRegression(), None),
    (Ridge(3.0), 2),
    (Ridge(3.0, standardize=True, fit_intercept=False), 1),
    (Lasso(0.05), None),
    (riata.ElasticNet(0.05, standardize=True, upper_bounds=0.2, penalty_factor=[0, 1, 2, np.inf, 1, 1]), 2),
    (riata.MultiTaskLasso(0.05), 3),
]
CV_MODELS = [
    (LassoCV(alphas=20, cv=4), None),
    (ElasticNetCV(l1_ratio=[0.2, 0.9], alphas=20, cv=4, standardize=True, rule="1se"), None),
    (RidgeCV([0.1, 10, 1000], cv=4), 2),
    (riata.MultiTaskElasticNetCV(alphas=10, cv=4), 3),
]
UNEVEN_BOUNDARIES = [0, 1, 2, 2, 9, 333, 599, 600]


def parametrize_models(models):
    return pytest.mark.parametrize(
        ("model", "target_count"), models, ids=[type(m).__name__ for m, _ in models]
    )


@parametrize_models(MODELS)
def test_batches_and_moments_give_in_memory_model(model, target_count):
    X, y = make_drifting_data(target_count=target_count)
    w = make_integer_weights(len(X))
    expected = clone(model).fit(X, y, sample_weight=w)
    assert_same_model(
        clone(model).fit_batches(iter(split_into_batches(X, y, w, boundaries=UNEVEN_BOUNDARIES))), expected
    )
    assert_same_model(clone(model).fit_moments(Moments.from_data(X, y, w)), expected)


@parametrize_models(MODELS)
def test_partial_fit_equals_fit_on_batches_so_far(model, target_count):
    X, y = make_drifting_data(target_count=target_count)
    w = make_integer_weights(len(X))
    model, row_count = clone(model), 0
    for batch in split_into_batches(X, y, w, boundaries=[40, 41, 41, 300]):
        row_count += len(batch[0])
        expected = clone(model).fit(X[:row_count], y[:row_count], sample_weight=w[:row_count])
        assert_same_model(model.partial_fit(*batch), expected)


@parametrize_models(CV_MODELS)
@pytest.mark.parametrize(
    "boundaries", [[], UNEVEN_BOUNDARIES, range(7, 600, 7)], ids=["single", "uneven", "small"]
)
@pytest.mark.parametrize("cv", [7, KFold(7, shuffle=True, random_state=1)], ids=["contiguous", "shuffled"])
def test_sequence_of_batches_has_folds_of_kfold(model, target_count, boundaries, cv):
    X, y = make_drifting_data(target_count=target_count)
    w = make_integer_weights(len(X))
    model = clone(model).set_params(cv=cv)
    assert_same_model(
        clone(model).fit_batches(split_into_batches(X, y, w, boundaries=boundaries)),
        model.fit(X, y, sample_weight=w),
    )


def read_folds(model, batches):
    """The moments of the folds that ``fit_batches`` makes from a stream of unknown length."""

    def fail_at_end():
        yield from batches
        raise EOFError

    with pytest.raises(EOFError) as failure:
        clone(model).fit_batches(fail_at_end())
    return failure.value.moments


def make_contiguous_splits(fold_sizes):
    labels = np.repeat(np.arange(len(fold_sizes)), fold_sizes)
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(len(fold_sizes))]


@parametrize_models(CV_MODELS)
@pytest.mark.parametrize("boundaries", [[], UNEVEN_BOUNDARIES, range(7, 600, 7), range(16, 600, 16)])
def test_iterator_has_contiguous_folds_for_any_batch_sizes(model, target_count, boundaries):
    X, y = make_drifting_data(target_count=target_count)
    w = make_integer_weights(len(X))
    # Blocks have 16 rows, and the folds end at the multiples of 16 nearest to 150, 300 and 450.
    splits = make_contiguous_splits([144, 160, 144, 152])
    expected = clone(model).set_params(cv=splits).fit(X, y, sample_weight=w)
    assert_same_model(
        clone(model).fit_batches(iter(split_into_batches(X, y, w, boundaries=boundaries))), expected
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        lambda X: pd.DataFrame(X, copy=False),
        lambda X: pl.DataFrame({f"x{j}": X[:, j] for j in range(6)}),
        lambda X: pa.table({f"x{j}": X[:, j] for j in range(6)}),
        scipy.sparse.csr_array,
    ],
    ids=["numpy", "pandas", "polars", "arrow", "sparse"],
)
def test_short_iterator_has_folds_of_kfold_even_if_it_reuses_its_memory(convert):
    X, y = make_drifting_data(500)
    w = make_integer_weights(len(X))

    def overwrite_batches():
        buffer = np.empty((100, 8), order="F")
        for batch in np.split(np.column_stack([X, y, w]), 5):
            buffer[:] = batch
            yield convert(buffer[:, :6]), buffer[:, 6], buffer[:, 7]

    model = LassoCV(cv=7).fit_batches(overwrite_batches())
    assert_same_model(model, LassoCV(cv=7).fit(X, y, sample_weight=w))


@pytest.mark.parametrize(("memory_bytes", "max_deviation"), [(10**9, 1 / 8), (0, 1)])
@pytest.mark.parametrize("fold_count", [2, 3, 10])
def test_folds_are_nearly_equal_at_every_length(fold_count, memory_bytes, max_deviation, monkeypatch, rng):
    monkeypatch.setattr(accumulators, "BLOCK_MEMORY_BYTES", memory_bytes)
    for n in [*range(fold_count, 45), 64, 65, 160, 161, 320, 321, 1025, 2561]:
        index = np.arange(float(n))
        batches = split_into_batches(index[:, None], index, boundaries=np.sort(rng.integers(n, size=3)))
        folds = read_folds(LassoCV(cv=fold_count), batches)
        sizes = np.array([fold.n_rows for fold in folds])
        assert (len(sizes), sizes.sum()) == (fold_count, n)
        assert sizes.min() > 0
        assert abs(sizes - n / fold_count).max() <= max(1, max_deviation * n / fold_count)
        midpoints = [(start + stop - 1) / 2 for start, stop in pairwise([0, *sizes.cumsum()])]
        assert_allclose([fold.mean[0] for fold in folds], midpoints, atol=1e-9)


def make_subjects(rng):
    """150 subjects with 20 adjacent rows each."""
    X = np.repeat(rng.normal(size=(150, 150)), 20, axis=0) + 0.1 * rng.normal(size=(3000, 150))
    return X, X[:, 0] + np.repeat(rng.normal(size=150), 20) + 0.1 * rng.normal(size=3000)


@pytest.mark.parametrize("container", [list, iter])
def test_adjacent_rows_of_subject_do_not_leak_between_folds(container):
    rng = np.random.default_rng(0)
    (X, y), (X_new, y_new) = make_subjects(rng), make_subjects(rng)
    expected = LassoCV().fit(X, y)
    model = LassoCV().fit_batches(container(split_into_batches(X, y, boundaries=[1000, 2000])))
    assert_same_model(model, expected)
    assert np.mean((model.predict(X_new) - y_new) ** 2) < 1.3


@pytest.mark.parametrize("container", [list, iter])
def test_random_folds_depend_only_on_random_state(container, monkeypatch):
    monkeypatch.setattr(row_folds, "MAX_PERMUTED_ROW_COUNT", 0)
    X, y = make_drifting_data()

    def fit_shuffled(random_state, boundaries):
        cv = KFold(4, shuffle=True, random_state=random_state)
        return LassoCV(alphas=5, cv=cv).fit_batches(
            container(split_into_batches(X, y, boundaries=boundaries))
        )

    assert_same_model(fit_shuffled(0, UNEVEN_BOUNDARIES), fit_shuffled(0, []))
    assert not np.allclose(fit_shuffled(1, []).mse_path_, fit_shuffled(0, []).mse_path_)


@pytest.mark.parametrize("n", [4, 6, 400])
def test_random_folds_partition_rows(n):
    folds = read_folds(
        LassoCV(cv=KFold(4, shuffle=True, random_state=0)),
        split_into_batches(np.eye(n), np.ones(n), boundaries=[3]),
    )
    membership = np.array([fold.mean[:n] * fold.n_rows for fold in folds]).round()
    assert_array_equal(membership.sum(axis=0), 1)
    assert len(folds) == 4
    if n == 400:
        assert membership.sum(axis=1) == pytest.approx(100, abs=30)
        assert np.mean(np.diff(membership.argmax(axis=0)) == 0) == pytest.approx(1 / 4, abs=0.08)


@pytest.mark.parametrize("container", [np.ascontiguousarray, np.asfortranarray, pl.DataFrame])
@pytest.mark.parametrize("p", [3, 21, 70])
@pytest.mark.parametrize("cv", [KFold(7), KFold(7, shuffle=True, random_state=0)])
def test_long_batches_are_split_in_any_layout(cv, p, container, rng):
    X, w = 1e6 + rng.normal(size=(20_011, p)), rng.random(20_011)
    y = X[:, 0] - X[:, 1] + rng.normal(size=len(X))
    expected = LassoCV(alphas=5, cv=cv).fit(X, y, sample_weight=w)
    model = clone(expected).fit_batches(
        [(container(X), y, w) for X, y, w in split_into_batches(X, y, w, boundaries=[5003])]
    )
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9, atol=1e-12)
    train, test = list(cv.split(X))[3]
    fold = Lasso(model.alphas_[2]).fit(X[train], y[train], w[train])
    error = np.average((y[test] - fold.predict(X[test])) ** 2, weights=w[test])
    assert_allclose(model.mse_path_[2, 3], error, rtol=1e-9)


def test_sequence_that_changes_between_passes_is_rejected():
    class GrowingBatches(Sequence):
        row_count = 50

        def __len__(self):
            return 1

        def __getitem__(self, index):
            self.row_count += 1
            return [make_drifting_data(self.row_count)][index]

    with pytest.raises(ValueError, match=r"when they were counted.*iter\(batches\)"):
        LassoCV().fit_batches(GrowingBatches())


PART_SPLITTERS = {
    "None": (None, KFold(12)),
    "integer": (5, KFold(5)),
    "forward": (TimeSeriesSplit(3),) * 2,
    "forward with a gap": (TimeSeriesSplit(3, gap=1, max_train_size=4, test_size=2),) * 2,
    "shuffled": (KFold(3, shuffle=True, random_state=0),) * 2,
    "overlapping": (ShuffleSplit(4, train_size=6, test_size=3, random_state=0),) * 2,
}


@parametrize_models(CV_MODELS)
@pytest.mark.parametrize(("cv", "splitter"), PART_SPLITTERS.values(), ids=PART_SPLITTERS)
def test_fit_moments_applies_cv_to_parts(model, target_count, cv, splitter):
    X, y = make_drifting_data(target_count=target_count)
    w = make_integer_weights(len(X))
    month = np.sort(np.random.default_rng(0).integers(12, size=len(X)))
    parts = [Moments.from_data(X[month == k], y[month == k], w[month == k]) for k in range(12)]
    splits = [[np.flatnonzero(np.isin(month, months)) for months in split] for split in splitter.split(parts)]
    expected = clone(model).set_params(cv=splits).fit(X, y, sample_weight=w)
    assert_same_model(clone(model).set_params(cv=cv).fit_moments(parts), expected)


def test_fit_moments_takes_indices_and_empty_parts():
    X, y = make_drifting_data()
    parts = [Moments.from_data(*batch) for batch in split_into_batches(X, y, boundaries=[200, 200, 400])]
    expected = LassoCV(cv=[(np.arange(200), np.arange(400, 600))]).fit(X, y)
    assert_same_model(LassoCV(cv=[([0, 1], [3])]).fit_moments(parts), expected)
    with pytest.raises(ValueError, match="no test row in fold 1"):
        LassoCV().fit_moments(parts)
    with pytest.raises(ValueError, match="no training row in fold 0"):
        LassoCV(cv=[([1], [3])]).fit_moments(parts)


@pytest.mark.parametrize("cv", [5, TimeSeriesSplit(4), GroupKFold(2), StratifiedKFold(2), [([0], [400])], []])
def test_fit_moments_rejects_cv_that_cannot_split_parts(cv):
    parts = [Moments.from_data(*make_drifting_data(seed=seed)) for seed in range(4)]
    with pytest.raises(ValueError, match=r"(?s)applies cv to the 4 Moments.*cv=None"):
        LassoCV(cv=cv).fit_moments(parts)


def test_stream_agrees_with_converged_scikit_learn():
    X, y = make_drifting_data()
    expected = sklearn.linear_model.LassoCV(tol=1e-14, max_iter=10**5).fit(X, y)
    assert_same_model(
        LassoCV().fit_batches(split_into_batches(X, y, boundaries=UNEVEN_BOUNDARIES)), expected, rtol=1e-8
    )


def test_scalar_sample_weight_is_weight_of_each_row_of_its_batch():
    X, y = make_drifting_data()
    batches = [
        (*batch, w)
        for batch, w in zip(
            split_into_batches(X, y, boundaries=[200, 400]), [2.0, 0, np.array(3)], strict=True
        )
    ]
    for model in Lasso(0.05), Ridge(50), LassoCV(cv=2):
        expected = clone(model).fit(X, y, sample_weight=np.repeat([2, 0, 3], 200))
        assert_same_model(clone(model).fit_batches(batches), expected)
        assert_same_model(clone(model).fit_batches([(X, y, 3)]), clone(model).fit(X, y, sample_weight=3))


def test_batches_may_differ_in_type():
    X, y = make_drifting_data()
    X = X.round()
    converters = [
        np.asfortranarray,
        scipy.sparse.csr_array,
        scipy.sparse.coo_matrix,
        np.int8,
        np.ndarray.tolist,
    ]
    batches = [
        (convert(a), b)
        for convert, (a, b) in zip(
            converters, split_into_batches(X, y, boundaries=[99, 200, 301, 400]), strict=True
        )
    ]
    batches[1:1] = [([], []), (pd.DataFrame(), pd.Series()), (scipy.sparse.csr_array((0, 6)), y[:0])]
    assert_same_model(LassoCV().fit_batches(batches), LassoCV().fit(X, y))


def test_feature_names_and_float32_are_preserved():
    X, y = make_drifting_data()
    X = X.astype(np.float32)
    (a, ya), (b, yb) = split_into_batches(X, y, boundaries=[100])
    batches = [
        (pd.DataFrame(a, columns=make_feature_names(6)), pd.Series(ya)),
        (pl.DataFrame(b, make_feature_names(6)), pl.Series(yb)),
    ]
    model = Lasso(0.05, upper_bounds={"x0": -1.0}).fit_batches(batches)
    assert_same_model(model, clone(model).fit(pd.DataFrame(X, columns=make_feature_names(6)), y), rtol=1e-6)
    assert list(model.feature_names_in_) == make_feature_names(6)
    assert model.coef_[0] == -1


def test_large_means_constants_and_outlier_of_zero_weight():
    X, y = make_drifting_data()
    X = np.round(X * 1024) / 1024
    X[:, 1] = 0.7
    w = make_integer_weights(len(X))
    X[0], w[0] = 1e12, 0
    shifted = X + np.array([1.7e9, 0, 1e8, 0, 0, 0])
    for model in Ridge(standardize=True), LassoCV(standardize=True):
        streamed = clone(model).fit_batches(split_into_batches(shifted, y, w, boundaries=UNEVEN_BOUNDARIES))
        assert streamed.coef_[1] == 0
        assert_allclose(streamed.coef_, clone(model).fit_batches([(X, y, w)]).coef_, rtol=1e-9)


def test_constant_target_and_single_row():
    X, _ = make_drifting_data()
    model = LassoCV().fit_batches(split_into_batches(X, np.full(len(X), 0.3), boundaries=UNEVEN_BOUNDARIES))
    assert_array_equal(model.coef_, 0)
    assert model.intercept_ == pytest.approx(0.3)
    assert_allclose(Ridge().partial_fit(X[:1], [5.0]).predict(X[:3]), 5)


def test_each_batch_is_released_before_next_is_read():
    references = []

    def make_batch(seed):
        assert not any(reference() is not None for reference in references)
        X, y = make_drifting_data(seed=seed)
        references.append(weakref.ref(X))
        return X, y

    LassoCV().fit_batches(make_batch(seed) for seed in range(3))
    assert len(references) == 3


def make_invalid_batches():
    frame, y = pd.DataFrame(make_drifting_data(20, 3)[0], columns=["a", "b", "c"]), np.arange(20.0)
    return {
        "nan": ((frame.assign(b=np.nan), y), "'b'"),
        "nan at weight 0": ((frame.assign(b=np.nan), y, np.zeros(20)), "'b'"),
        "infinite y": ((frame, y + np.inf), "infinity"),
        "overflow": ((frame * 1e200, y), "overflow|too large"),
        "text": ((frame.assign(c="x"), y), "'c' is not numeric"),
        "reordered": ((frame[["b", "a", "c"]], y), "feature names"),
        "narrow": ((frame[["a", "b"]], y), "2 features"),
        "lengths": ((frame, y[1:]), "inconsistent"),
        "empty X only": ((frame[:0], y), "inconsistent|0 sample"),
        "negative weight": ((frame, y, -y), "weight"),
    }


@pytest.mark.parametrize(
    ("invalid_batch", "message"), make_invalid_batches().values(), ids=make_invalid_batches()
)
def test_invalid_batch_is_identified_and_earlier_batches_are_preserved(invalid_batch, message):
    X, y = make_drifting_data(p=3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    first, second, third = split_into_batches(frame, y, boundaries=[200, 400])
    model = Lasso(0.05).partial_fit(*first).partial_fit(*second)
    before = pickle.dumps(model)

    with pytest.raises(ValueError, match=f"(?s)Batch 2 .*({message})"):
        model.partial_fit(*invalid_batch)
    with pytest.raises(ValueError, match=f"(?s)Batch 1 .*({message})") as failure:
        model.fit_batches([third, invalid_batch])
    with pytest.raises(ValueError, match=f"(?s)Batch 1 .*({message})"):
        LassoCV().fit_batches([third, invalid_batch])
    with pytest.raises(ValueError, match=f"(?s)Batch 1 .*({message})"):
        LassoCV().fit_batches(iter([third, invalid_batch]))

    assert pickle.dumps(model) == before
    assert_same_model(clone(model).fit_moments(*failure.value.moments), clone(model).fit(*third))
    assert_same_model(model.partial_fit(*third), clone(model).fit(frame, y))


def test_failing_source_keeps_its_error_and_folds_so_far():
    X, y = make_drifting_data()

    def read_batches():
        yield X, y
        raise ConnectionError("connection reset")

    model = LassoCV()
    with pytest.raises(ConnectionError, match="connection reset") as failure:
        model.fit_batches(read_batches())
    assert not hasattr(model, "coef_")
    assert_same_model(model.fit_moments(failure.value.moments), LassoCV().fit_batches(iter([(X, y)])))


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("cv", [None, 10, KFold(3, shuffle=True, random_state=0)])
def test_moments_of_early_failure_fit_with_same_cv(cv, container):
    X, y = make_drifting_data(6000)
    X[100:, 0] = np.nan
    model = LassoCV(alphas=[0.05], cv=cv)
    with pytest.raises(ValueError, match="Batch 2") as failure:
        model.fit_batches(container(split_into_batches(X, y, boundaries=[30, 100])))
    assert_allclose(model.fit_moments(failure.value.moments).coef_, Lasso(0.05).fit(X[:100], y[:100]).coef_)


@pytest.mark.parametrize("n", [64, 1024])
def test_column_mismatch_is_detected_in_batch_that_starts_block(n):
    X, y = make_drifting_data(n)
    with pytest.raises(ValueError, match=r"Batch 1 .*5 features"):
        LassoCV().fit_batches(iter([(X, y), (X[:, 1:], y)]))


def test_partial_fit_continues_from_batches_and_pickles_but_not_from_fit():
    X, y = make_drifting_data()
    first, second = split_into_batches(X, y, boundaries=[250])
    model = pickle.loads(pickle.dumps(Ridge().fit_batches([first])))
    assert_same_model(model.set_params(alpha=9).partial_fit(*second), Ridge(9).fit(X, y))
    assert_same_model(model.fit_batches([first]), Ridge(9).fit(*first))

    assert not hasattr(model.fit(X, y), "partial_fit")
    with pytest.raises(AttributeError, match=r"cannot continue from fit.*clone"):
        model.partial_fit(X, y)
    assert hasattr(clone(model), "partial_fit")
    assert not hasattr(LassoCV(), "partial_fit")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Lasso(-1), "alpha"),
        (LassoCV(cv=TimeSeriesSplit()), "number of folds"),
        (LassoCV(cv=ShuffleSplit()), "number of folds"),
        (LassoCV(cv=[([0], [1])]), "number of folds"),
        (RidgeCV(), "cv"),
        (RidgeCV(cv=3, scoring="neg_mean_absolute_error"), "scoring"),
    ],
)
def test_invalid_parameters_are_rejected_before_stream_is_read(model, message):
    stream = iter([make_drifting_data()])
    with pytest.raises(ValueError, match=message):
        model.fit_batches(stream)
    assert len(list(stream)) == 1


def test_streams_with_too_few_rows_or_zero_weight():
    X, y = make_drifting_data(8)
    with pytest.raises(ValueError, match="no rows"):
        Lasso().fit_batches([])
    with pytest.raises(ValueError, match="no rows"):
        Lasso().partial_fit(X[:0], y[:0])
    with pytest.raises(ValueError, match="weight"):
        Lasso().fit_batches([(X, y, np.zeros(8))])
    with pytest.raises(ValueError, match="10 folds from 8 rows"):
        LassoCV(cv=10).fit_batches([(X, y)])
    with pytest.raises(ValueError, match="fold 0 whose weight"):
        LassoCV(cv=2).fit_batches([(X, y, np.arange(8) // 4)])


def test_arguments_of_wrong_type():
    X, y = make_drifting_data()
    moments = Moments.from_data(X, y)
    with pytest.raises(TypeError, match=r"Batch 0 .*Expected \(X, y\)"):
        Lasso().fit_batches((X, y))
    with pytest.raises(TypeError, match="sum"):
        Lasso().fit_moments([moments, moments])
    with pytest.raises(ValueError, match="at least 2 Moments"):
        LassoCV().fit_moments(moments)
    with pytest.raises(ValueError, match="5 features to rows with 6"):
        LassoCV().fit_moments([moments, Moments.from_data(X[:, 1:], y)])


@pytest.mark.parametrize(
    ("model", "batch_count"),
    [
        (Lasso(penalty_factor=[1]), 1),
        (LassoCV(lower_bounds={"a": 0}), 1),
        (Ridge([1, 2]), 5),
        (riata.MultiTaskLasso(), 5),
    ],
)
def test_options_that_do_not_match_data_preserve_its_moments(model, batch_count):
    X, y = make_drifting_data(40)
    with pytest.raises(ValueError) as caught:  # noqa: PT011
        model.fit_batches((X, y) for _ in range(5))
    assert sum(caught.value.moments).n_rows == 40 * batch_count


def make_timestamp_data(n):
    """Two timestamps whose small difference predicts y, which their cross-products cannot resolve."""
    rng = np.random.default_rng(0)
    start, duration, others = 1.7e9 + rng.uniform(0, 3e7, n), rng.exponential(1, n), rng.normal(size=(n, 3))
    return np.c_[start, start + duration, others], duration + others[:, 0] + 0.01 * rng.normal(size=n)


def test_model_pickled_with_fewer_rows_than_columns_continues_exactly():
    X, y = make_timestamp_data(200)
    model = pickle.loads(pickle.dumps(Ridge(1e-3).partial_fit(X[:3], y[:3])))
    assert_allclose(model.partial_fit(X[3:], y[3:]).coef_, Ridge(1e-3).fit(X, y).coef_, atol=1e-7)


@pytest.mark.parametrize("source", ["from_data", "stream"])
def test_moments_with_fewer_rows_than_columns_store_triangular_factor(source, tmp_path):
    X, y = make_timestamp_data(3)
    [moments] = [Moments.from_data(X, y)] if source == "from_data" else read_folds(Ridge(), [(X, y)])
    moments.save(tmp_path / "moments.npz")
    with np.load(tmp_path / "moments.npz") as arrays:
        factors = [arrays["factor"], moments.__getstate__()["factor"]]
    for factor in factors:
        assert len(factor) >= 2
        # Up to a permutation of the columns, row k starts with k zeros.
        assert all((factor[k:] == 0).all(axis=0).sum() >= k for k in range(len(factor)))
        assert_allclose((factor**2).sum(axis=0), moments.cross.diagonal(), rtol=1e-9)


def test_buffered_stream_of_huge_values_has_folds_of_fit():
    X, y = make_drifting_data(103)
    X[50:] *= 1e60
    folds = read_folds(LassoCV(), split_into_batches(X, y, boundaries=[30, 60, 90]))
    for fold, (_, test) in zip(folds, KFold().split(X), strict=True):
        assert_allclose(fold.mean, np.c_[X, y][test].mean(axis=0))


def test_wide_sequence_has_folds_of_fit_and_keeps_those_reached_on_error():
    X, y = make_drifting_data(1003, accumulators.MAX_COLUMN_COUNT_FOR_RECOVERY_BLOCKS)
    batches = split_into_batches(X, y, boundaries=[100, 256, 500, 900])
    model = LassoCV(alphas=5, eps=0.1)
    assert_allclose(clone(model).fit_batches(batches).mse_path_, model.fit(X, y).mse_path_, rtol=1e-8)
    batches[3] = (batches[3][0] * np.nan, batches[3][1])
    with pytest.raises(ValueError, match="Batch 3") as failure:
        model.fit_batches(batches)
    assert [fold.n_rows for fold in failure.value.moments] == [201, 201, 98]
