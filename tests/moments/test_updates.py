"""Decay, column subsets, scores and paths from `Moments`, and streams of frames that hold their target."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from assertions import assert_same_model
from categorical_data import convert_labels_to_strings, make_table
from numpy.testing import assert_allclose
from sample_data import make_drifting_data, make_integer_weights, split_into_batches
from sklearn.exceptions import NotFittedError

from riata import ElasticNet, ElasticNetCV, LinearRegression, Moments, Ridge, fit_path

pytestmark = pytest.mark.filterwarnings("error")


def make_timestamps():
    """Two nearly collinear columns, of which y depends on the difference. Their moments have a factor."""
    rng = np.random.default_rng(0)
    start, duration = rng.uniform(1.6e9, 1.7e9, 240), rng.uniform(0, 10, 240)
    frame = pd.DataFrame({"start": start, "noise": rng.normal(size=240), "end": start + duration})
    return frame, duration + rng.normal(0, 0.1, 240)


def assert_same_fit(actual, expected, X, rtol):
    """Compares predictions, not intercepts: with timestamps, those are differences of terms near 1e9."""
    for compute in lambda model: model.coef_, lambda model: model.predict(X):
        assert_allclose(compute(actual), compute(expected), rtol=0, atol=rtol * abs(compute(expected)).max())


for_each_data_set = pytest.mark.parametrize(
    ("make_data", "rtol"), [(make_table, 1e-9), (make_timestamps, 1e-6)]
)


@for_each_data_set
def test_decay_equals_exponential_sample_weights(make_data, rtol):
    X, y = make_data()
    first, *others = (Moments.from_data(*batch) for batch in split_into_batches(X, y, boundaries=[80, 160]))
    total = first
    for today in others:
        total = np.float64(0.9) * total + today
    assert_same_fit(Ridge().fit_moments(total), Ridge().fit(X, y, np.repeat([0.81, 0.9, 1], 80)), X, rtol)
    assert (total.n_rows, first.weight, (first * 2).weight, (0 * first).weight) == (240, 80, 160, 0)


@pytest.mark.parametrize("factor", [-1, np.nan, np.inf, 1e308, "2", None, np.ones(2)])
def test_invalid_decay_factor(factor):
    moments = Moments.from_data(*make_drifting_data())
    with pytest.raises((ValueError, TypeError)):
        factor * moments


@pytest.mark.parametrize(
    ("make_data", "columns"),
    [(make_table, ["c1", "x0", "c0"]), (make_table, ["x1"]), (make_timestamps, ["end", "start"])],
)
def test_select_equals_moments_of_those_columns(make_data, columns):
    X, y = make_data()
    moments, expected = Moments.from_data(X, y), Ridge().fit(X[columns], y)
    for selection in columns, X.columns.get_indexer(columns):
        model = Ridge().fit_moments(moments.select(selection))
        assert_same_fit(model, expected, X[columns], rtol=1e-6)
        assert list(model.coef_names_) == list(expected.coef_names_)


@pytest.mark.parametrize("columns", [[], ["other"], [4], [-1], [True], ["x0", 0], "x0", 0])
def test_select_rejects_invalid_columns(columns):
    with pytest.raises((ValueError, TypeError), match="columns"):
        Moments.from_data(*make_table()).select(columns)


@for_each_data_set
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_score_moments_equals_score(make_data, rtol, fit_intercept):
    X, y = make_data()
    model, weights = LinearRegression(fit_intercept=fit_intercept).fit(X, y), make_integer_weights(50)
    expected = model.score(X[:50], y[:50], weights)
    assert_allclose(model.score_moments(Moments.from_data(X[:50], y[:50], weights)), expected, rtol=rtol)


def test_score_moments_checks_columns_and_levels():
    X, Y = make_table(target_count=2)
    model, moments = Ridge().fit(X[:-1], Y[:-1]), Moments.from_data(X, Y)
    with pytest.raises(ValueError, match=r"column 'c0'.*not seen in fit"):
        model.score_moments(moments)
    assert_allclose(model.set_params(handle_unknown="ignore").score_moments(moments), model.score(X, Y))
    with pytest.raises(ValueError, match="same order"):
        model.score_moments(moments.select([2, 1, 0, 3]))
    with pytest.raises(ValueError, match="y has 1 outputs"):
        model.score_moments(Moments.from_data(X, Y[:, 0]))
    with pytest.raises(ValueError, match="at least one row"):
        model.score_moments(Moments.from_data(X[:0], Y[:0]))
    with pytest.raises(NotFittedError):
        Ridge().score_moments(moments)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
def test_path_from_moments(l1_ratio):
    X, y = make_table()
    moments, options = Moments.from_data(X, y), {"l1_ratio": l1_ratio, "alphas": 8, "standardize": True}
    path, expected = fit_path(moments, **options), fit_path(X, y, **options)
    assert_allclose(path.alphas, expected.alphas, rtol=1e-8)
    assert_allclose(path.predict(X), expected.predict(X), atol=1e-8)
    with pytest.raises(TypeError, match="y and sample_weight must be None"):
        fit_path(moments, y)


def test_fitted_model_has_moments_of_its_stream():
    X, y = make_table()
    model = Ridge().fit_batches(split_into_batches(X, y, boundaries=[3]))
    assert_same_model(ElasticNet(0.1).fit_moments(model.moments_), ElasticNet(0.1).fit(X, y))
    assert model.partial_fit(X, y).moments_.n_rows == 2 * len(y)
    assert not hasattr(model.fit(X, y), "moments_")


@pytest.mark.parametrize(
    "make_batches",
    [
        lambda table: pa.Table.from_pandas(table).to_reader(max_chunksize=70),
        lambda table: pa.Table.from_pandas(table).to_batches(max_chunksize=70),
        lambda table: pl.from_pandas(table).iter_slices(70),
        lambda table: [table[:70], pd.DataFrame(), table[70:]],
    ],
    ids=["Arrow reader", "Arrow list", "polars", "pandas"],
)
def test_frames_need_only_name_of_target(make_batches):
    X, Y = make_table(target_count=2)
    X, weights = convert_labels_to_strings(X), make_integer_weights(len(Y))
    table = X.assign(u=Y[:, 0], w=weights)
    model = ElasticNetCV(alphas=4, cv=3)
    expected = ElasticNetCV(alphas=4, cv=3).fit(X, Y[:, 0], weights)
    assert_same_model(model.fit_batches(make_batches(table), target="u", weight="w"), expected)
    moments = Moments.from_batches(make_batches(X.assign(v=Y[:, 1], u=Y[:, 0])), target=["u", "v"])
    assert_same_model(Ridge().fit_moments(moments), Ridge().fit(X, Y))


@pytest.mark.parametrize(
    ("batches", "arguments", "message"),
    [
        ([pd.DataFrame({"x": [1], "y": [2]})], {}, "Batch 0.*Pass target="),
        ([pd.DataFrame({"x": [1], "y": [2]})], {"target": "z"}, "Batch 0.*0 are named 'z'"),
        ([pd.DataFrame({"x": [1], "y": [2]})], {"weight": "x"}, "requires target"),
        ([pd.DataFrame({"x": [1], "y": [2]})], {"target": 1}, "target must be a column name"),
        (pd.DataFrame({"x": [1], "y": [2]}), {"target": "y"}, "iterable of data frames"),
        ([(np.eye(2), [1, 2])], {"target": "y"}, "Batch 0.*got tuple"),
        ([], {"target": "y"}, "no rows"),
    ],
)
def test_invalid_stream_of_frames(batches, arguments, message):
    for read in Ridge().fit_batches, ElasticNetCV().fit_batches, Moments.from_batches:
        with pytest.raises((ValueError, TypeError), match=message):
            read(batches, **arguments)
