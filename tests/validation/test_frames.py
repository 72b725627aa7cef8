"""pandas, polars and Arrow tables give the same model as an array, without a full copy."""

import datetime
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from assertions import assert_same_model
from numpy.testing import assert_allclose
from sample_data import make_drifting_data, make_feature_names
from subprocesses import run_python

from riata import Lasso, LassoCV, Ridge, RidgeCV
from riata._validation.frames import MAX_COPIED_ROW_COUNT

# One row count on each side of the threshold between copying a table and viewing its columns.
ROW_COUNTS = [50, 2 * MAX_COPIED_ROW_COUNT]


def make_chunked_arrow_table(columns):
    """Each column is chunked at different rows, with an empty chunk and non-zero buffer offsets."""
    arrays = {name: pa.array(values) for name, values in columns.items()}
    return pa.table(
        {
            name: pa.chunked_array([a[: j + 1], a[:0], a[j + 1 :]])
            for j, (name, a) in enumerate(arrays.items())
        }
    )


TABLE_CONSTRUCTORS = {
    "pandas": pd.DataFrame,
    "pandas-nullable": lambda columns: pd.DataFrame({name: pd.array(v) for name, v in columns.items()}),
    "pandas-arrow": lambda columns: make_chunked_arrow_table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars-chunked": lambda columns: pl.from_arrow(make_chunked_arrow_table(columns), rechunk=False),
    "arrow": make_chunked_arrow_table,
    "arrow-batch": pa.record_batch,
}
LIBRARIES = {name: TABLE_CONSTRUCTORS[name] for name in ("pandas", "polars", "arrow")}


def for_each_table(tables):
    return pytest.mark.parametrize("table", tables.values(), ids=tables)


def make_mixed_columns(n):
    X, y = make_drifting_data(n)
    values = [
        X[:, 0].copy(),
        X[:, 1].astype(np.float32),
        (10 * X[:, 2]).astype(np.int64),
        (5 * X[:, 3]).astype(np.int8),
        np.abs(9 * X[:, 4]).astype(np.uint16),
        X[:, 5] > 1,
    ]
    return dict(zip(make_feature_names(6), values, strict=True)), np.column_stack(values).astype(float), y


@for_each_table(TABLE_CONSTRUCTORS)
@pytest.mark.parametrize("n", ROW_COUNTS)
def test_mixed_dtypes_match_array_fit(table, n):
    columns, X, y = make_mixed_columns(n)
    frame = table(columns)
    model = LassoCV(alphas=10).fit(frame, y)
    assert_same_model(model, LassoCV(alphas=10).fit(X, y))
    assert list(model.feature_names_in_) == list(columns)
    expected = X @ model.coef_ + model.intercept_
    assert_allclose(model.predict(frame), expected, atol=1e-10)
    assert_allclose(model.predict(frame[3:4]), expected[3:4], atol=1e-10)


@for_each_table(TABLE_CONSTRUCTORS)
@pytest.mark.parametrize("n", ROW_COUNTS)
@pytest.mark.parametrize(("other", "expected"), [("f4", "f4"), ("f8", "f8"), ("i1", "f8")])
def test_model_is_float32_only_if_every_column_is(table, n, other, expected):
    X, y = make_drifting_data(n, 3)
    frame = table({"a": X[:, 0].astype("f4"), "b": X[:, 1].astype("f4"), "c": X[:, 2].astype(other)})
    model = Ridge().fit(frame, y)
    assert model.coef_.dtype == model.predict(frame).dtype == model.predict(frame[:1]).dtype == expected


@pytest.mark.parametrize(
    "table",
    [*TABLE_CONSTRUCTORS.values(), lambda columns: pd.DataFrame(columns, dtype=float).copy()],
    ids=[*TABLE_CONSTRUCTORS, "pandas-block"],
)
def test_large_table_is_not_converted(table):
    n, p = 100_000, 20
    X, y = make_drifting_data(n, p)
    frame = table(
        {name: X[:, j].astype("f8" if j % 2 else "i4") for j, name in enumerate(make_feature_names(p))}
    )
    tracemalloc.start()
    try:
        Lasso(0.1).fit(frame, y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 10


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table, pd.DataFrame])
def test_decimal_columns(table):
    X, y = make_drifting_data(50, 2)
    X = X.round(2)
    frame = table({"price": [Decimal(f"{value:.2f}") for value in X[:, 0]], "b": X[:, 1]})
    assert_same_model(Ridge().fit(frame, y), Ridge().fit(X, y))


@pytest.mark.parametrize("n", ROW_COUNTS)
@pytest.mark.parametrize("dtype", [object, "category", "float16", ">f8", pd.SparseDtype(float, 1.0)])
def test_numeric_pandas_columns_of_uncommon_dtypes(n, dtype):
    X, y = make_drifting_data(n, 3)
    X = X.round()
    frame = pd.DataFrame(X, columns=make_feature_names(3)).astype({"x1": dtype})
    assert_same_model(Ridge(categorical_features=None).fit(frame, y), Ridge().fit(X, y))


@pytest.mark.parametrize("n", ROW_COUNTS)
@pytest.mark.parametrize("in_pandas", [False, True])
def test_dictionary_encoded_numbers(n, in_pandas):
    X, y = make_drifting_data(n, 2)
    X = X.round()
    table = pa.table({"a": X[:, 0], "b": pa.array(X[:, 1]).dictionary_encode()})
    table = table.to_pandas(types_mapper=pd.ArrowDtype) if in_pandas else table
    model = Ridge(categorical_features=None).fit(table, y)
    assert_allclose(model.predict(table), Ridge().fit(X, y).predict(X), atol=1e-12)


def test_strided_view_of_pandas_block():
    X, y = make_drifting_data(4 * MAX_COPIED_ROW_COUNT, 6)
    view = pd.DataFrame(X).iloc[::-2, ::2]
    assert_same_model(Lasso(0.1).fit(view, y[::-2]), Lasso(0.1).fit(X[::-2, ::2].copy(), y[::-2]))


@pytest.mark.parametrize("with_dense", [False, True])
def test_sparse_pandas_columns_stay_sparse(with_dense):
    n, p = 20_000, 200
    rng = np.random.default_rng(0)
    X = scipy.sparse.random(n, p, 0.005, "csc", random_state=rng)
    frame = pd.DataFrame.sparse.from_spmatrix(X, columns=make_feature_names(p))
    if with_dense:
        frame["age"] = rng.integers(0, 90, n)
        X = scipy.sparse.hstack([X, frame[["age"]].to_numpy()], "csc")
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=n)
    tracemalloc.start()
    try:
        model = Lasso(1e-3).fit(frame, y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * n * p / 10
    assert_same_model(model, Lasso(1e-3).fit(X.toarray(), y))
    assert_allclose(model.predict(frame[:2]), X[:2] @ model.coef_ + model.intercept_)


@for_each_table(LIBRARIES)
def test_table_of_targets(table):
    X, Y = make_drifting_data(target_count=2)
    assert_same_model(Ridge().fit(X, table({"u": Y[:, 0].copy(), "v": Y[:, 1].copy()})), Ridge().fit(X, Y))


INVALID_COLUMNS = {
    "null": (1.5, None, "'invalid'.*(null|NaN)|NaN.*'invalid'"),
    "null integer": (1, None, "'invalid'.*(null|NaN)|NaN.*'invalid'"),
    "null boolean": (True, None, "'invalid'.*(null|NaN)"),
    "infinity": (1.5, np.inf, "'invalid'.*infinity|infinity.*'invalid'"),
    "text": ("red", "blue", "'invalid' is not numeric.*encode"),
    "digits": ("02134", "10001", "'invalid' is not numeric"),
    "time": (datetime.datetime(2020, 1, 1), datetime.datetime(2021, 1, 1), "'invalid' is not numeric"),
    "list": ([1.0], [2.0], "'invalid' is not numeric"),
}


@for_each_table(LIBRARIES)
@pytest.mark.parametrize("n", ROW_COUNTS)
@pytest.mark.parametrize(
    ("fill_value", "last_value", "message"), INVALID_COLUMNS.values(), ids=INVALID_COLUMNS
)
def test_error_names_invalid_column(table, n, fill_value, last_value, message):
    X, y = make_drifting_data(n, 3)
    valid_columns = {"a": X[:, 0].copy(), "invalid": X[:, 1].copy(), "c": X[:, 2].copy()}
    frame = table({**valid_columns, "invalid": [fill_value] * (n - 1) + [last_value]})
    with pytest.raises(ValueError, match=message):
        Lasso().fit(frame, y)
    model = Lasso().fit(table(valid_columns), y)
    for rows in frame, frame[n - 1 :]:
        with pytest.raises(ValueError, match=message):
            model.predict(rows)


@pytest.mark.parametrize("dtype", ["Float64", "Int32", "boolean", "float64[pyarrow]", "category"])
def test_error_names_pandas_column_with_missing_values(dtype):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "nullable": pd.array([1, None, 0], dtype)})
    with pytest.raises(ValueError, match="'nullable'"):
        Lasso(categorical_features=None).fit(frame, [1, 2, 3])


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("other_column", [[1, 0, 2], [True, False, True], np.int8([1, 0, 2])])
@pytest.mark.parametrize(
    "nullable_column",
    [
        pd.Categorical([1, None, 2]),
        pd.Categorical([True, None, False]),
        pd.arrays.SparseArray([1, np.nan, 2], dtype=pd.SparseDtype(int, np.nan)),
    ],
)
def test_predict_rejects_null_in_integer_column(nullable_column, other_column):
    model = Ridge().fit(pd.DataFrame({"nullable": [1, 0, 2], "b": other_column}), [1, 2, 3])
    with pytest.raises(ValueError, match="'nullable'"):
        model.predict(pd.DataFrame({"nullable": nullable_column, "b": other_column}))


@pytest.mark.parametrize("n", ROW_COUNTS)
@pytest.mark.parametrize(
    ("value", "message"),
    [(np.datetime64("2020-01-01"), "is not numeric"), (10**400, "contains a value too large")],
    ids=["time", "huge"],
)
def test_error_names_object_column_not_convertible_to_float(n, value, message):
    model = Ridge().fit(pd.DataFrame({"a": [1, 0, 2], "invalid": [1, 2, 4]}), [1, 2, 3])
    with pytest.raises(ValueError, match=f"'invalid' {message}"):
        model.predict(pd.DataFrame({"a": np.arange(n), "invalid": pd.Series([value] * n, dtype=object)}))


@pytest.mark.parametrize("dtype", ["category", pd.SparseDtype(np.float32, 1.0)])
def test_dtype_of_predictions_does_not_depend_on_rows(dtype):
    X, y = make_drifting_data(2 * MAX_COPIED_ROW_COUNT, 3)
    frame = pd.DataFrame(X.round().astype(np.float32), columns=make_feature_names(3))
    model, frame = Ridge().fit(frame, y), frame.astype({"x1": dtype})
    assert model.predict(frame[:5]).dtype == model.predict(frame).dtype


@for_each_table(LIBRARIES)
def test_reordered_columns_are_rejected(table):
    columns, _, y = make_mixed_columns(50)
    model = Ridge().fit(table(columns), y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(table(dict(reversed(columns.items()))))


def test_labels_must_be_all_strings_or_none():
    X, y = make_drifting_data(50, 2)
    assert not hasattr(Ridge().fit(pd.DataFrame(X), y), "feature_names_in_")
    with pytest.raises(TypeError, match="string names"):
        Ridge().fit(pd.DataFrame(X, columns=["a", 1]), y)


def test_lazy_frame_error_suggests_collect():
    with pytest.raises(TypeError, match=r"collect\(\)"):
        Ridge().fit(pl.LazyFrame({"a": [1.0, 2.0]}), [1.0, 2.0])


def test_arrays_need_no_optional_library():
    output = run_python("""
        import sys
        sys.modules.update(pandas=None, polars=None, pyarrow=None, dask=None)
        import numpy, riata
        riata.Lasso().fit(numpy.eye(3), [1, 2, 3]).predict(numpy.eye(3))
        print("tqdm" in sys.modules)
    """)
    assert output.strip() == "False"


@for_each_table(
    {
        **TABLE_CONSTRUCTORS,
        "repeated names": lambda columns: pd.DataFrame(columns).set_axis(list("aabbcc"), axis=1),
    }
)
def test_scorer_gets_test_rows_of_any_table(table):
    columns, X, y = make_mixed_columns(60)
    model = RidgeCV(cv=3, scoring="neg_mean_absolute_error")
    assert_allclose(model.fit(table(columns), y).best_score_, model.fit(X, y).best_score_)
