"""A frame with categorical columns gives the model of its one-hot encoding, and levels match by label."""

import datetime
import io
import os
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from assertions import assert_same_model
from categorical_data import FRAME_CONVERTERS, convert_labels_to_strings, encode_one_hot, make_table
from numpy.testing import assert_allclose
from sample_data import get_data_path, make_integer_weights
from sklearn.base import clone
from sklearn.model_selection import KFold

import riata
from riata import ElasticNet, ElasticNetCV, Lasso, LassoCV, LinearRegression, Moments, Ridge, RidgeCV
from riata._prediction import MAX_LOOKUP_ROW_COUNT

pytestmark = pytest.mark.filterwarnings("error")

SEED_COUNT = int(os.environ.get("RIATA_CATEGORICAL_SEEDS", "3"))

# One-hot columns are linearly dependent, so only these penalties have a unique solution to compare.
MODELS = {
    "LinearRegression": LinearRegression(),
    "Ridge": Ridge(2.0, standardize=True),
    "Ridge without intercept": Ridge(fit_intercept=False),
    "ElasticNet": ElasticNet(0.05, standardize=True),
    "ElasticNet with bounds": ElasticNet(0.02, positive=True, upper_bounds=0.7),
    "RidgeCV": RidgeCV(standardize=True),
    "RidgeCV with scorer": RidgeCV(cv=3, scoring="neg_mean_absolute_error"),
    "ElasticNetCV": ElasticNetCV(alphas=8, cv=3, standardize=True),
    "ElasticNetCV shuffled": ElasticNetCV(alphas=8, cv=KFold(4, shuffle=True, random_state=0)),
    "MultiTaskElasticNet": riata.MultiTaskElasticNet(0.05, tol=1e-14),
    "MultiTaskElasticNetCV": riata.MultiTaskElasticNetCV(alphas=4, eps=0.1, cv=3, tol=1e-14),
}

for_each_converter = pytest.mark.parametrize("convert", FRAME_CONVERTERS.values(), ids=FRAME_CONVERTERS)


def make_city_frame(cities, categories=None):
    return pd.DataFrame({"x": np.arange(len(cities)) % 3, "city": pd.Categorical(cities, categories)})


def fit_city_model(**params):
    return Ridge(**params).fit(make_city_frame(list("abab")), [1.0, 5.0, 2.0, 7.0])


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_frame_gives_model_of_one_hot_encoding(model, seed):
    rng = np.random.default_rng(seed)
    n, level_counts = rng.choice([40, 300, 5000]), rng.integers(1, 30, rng.integers(1, 4))
    target_count = 2 if model._is_multi_task else None
    frame, y = make_table(n, level_counts, has_nulls=seed % 2, target_count=target_count, seed=seed)
    weights, one_hot = make_integer_weights(n, seed) if seed % 3 else None, encode_one_hot(frame)
    actual, expected = clone(model).fit(frame, y, weights), clone(model).fit(one_hot, y, weights)
    assert_same_model(actual, expected, rtol=1e-6 if model._is_multi_task else 1e-8)
    assert list(actual.coef_names_) == list(one_hot.columns)
    assert list(actual.feature_names_in_) == list(frame.columns)
    assert actual.n_features_in_ == frame.shape[1]
    assert_allclose(
        actual.predict(frame), one_hot.to_numpy() @ actual.coef_.T + actual.intercept_, atol=1e-10
    )


def test_lasso_has_fitted_values_of_one_hot_encoding():
    frame, y = make_table()
    one_hot = encode_one_hot(frame)
    assert_allclose(
        Lasso(0.02).fit(frame, y).predict(frame), Lasso(0.02).fit(one_hot, y).predict(one_hot), atol=1e-8
    )


@for_each_converter
@pytest.mark.parametrize("target_count", [None, 2])
def test_every_library_gives_same_model_and_predictions(convert, target_count):
    frame, y = make_table(target_count=target_count)
    frame = convert_labels_to_strings(frame)
    one_hot = encode_one_hot(frame)
    model, expected = Ridge().fit(convert(frame), y), Ridge().fit(one_hot, y)
    assert_same_model(model, expected)
    assert list(model.coef_names_) == list(one_hot.columns)
    for row_count in 1, MAX_LOOKUP_ROW_COUNT, MAX_LOOKUP_ROW_COUNT + 1:
        assert_allclose(
            model.predict(convert(frame)[-row_count:]), expected.predict(one_hot[-row_count:]), atol=1e-12
        )


def test_path_matches_that_of_one_hot_encoding():
    frame, y = make_table()
    one_hot = encode_one_hot(frame)
    path, expected = (riata.fit_path(X, y, l1_ratio=0.5, alphas=10) for X in (frame, one_hot))
    assert_allclose(path.coefs, expected.coefs, atol=1e-8)
    assert path.coef_names == expected.feature_names
    assert path.categories == Ridge().fit(frame, y).categories_
    assert list(path.to_frame()["entering"]) == list(expected.to_frame()["entering"])
    for rows in slice(2), slice(None):
        assert_allclose(path.predict(frame[rows]), expected.predict(one_hot[rows]), atol=1e-8)


def test_categories_are_sorted_levels_that_occur():
    model = Ridge().fit(make_city_frame(["b", None, "a"], ["c", "b", "a"]), [1, 2, 3])
    assert model.categories_ == {"city": ["a", "b", None]}
    assert list(model.coef_names_) == ["x", "city=a", "city=b", "city=<null>"]
    assert pickle.loads(pickle.dumps(model)).categories_ == model.categories_
    model.fit(np.eye(2), [1, 2])
    assert model.categories_ == {}
    assert list(model.coef_names_) == ["x0", "x1"]
    assert not hasattr(Ridge(), "categories_")


@pytest.mark.parametrize("repeat_count", [1, MAX_LOOKUP_ROW_COUNT + 1])
def test_levels_match_by_label(repeat_count):
    model = fit_city_model()
    cities = ["b"] * repeat_count
    expected = model.coef_[0] * (np.arange(repeat_count) % 3) + model.coef_[2] + model.intercept_
    for categories in ["b", "a"], ["b"], ["c", "b"]:
        assert_allclose(model.predict(make_city_frame(cities, categories)), expected)
    strings = make_city_frame(cities).astype({"city": str})
    for frame in strings, strings.astype({"city": object}), pl.from_pandas(strings), pa.table(strings):
        assert_allclose(model.predict(frame), expected)


@for_each_converter
@pytest.mark.parametrize("repeat_count", [1, MAX_LOOKUP_ROW_COUNT])
@pytest.mark.parametrize(("level", "label"), [("c", "'c'"), (None, "null")])
def test_unseen_level(convert, repeat_count, level, label):
    frame = make_city_frame(["a", level] * repeat_count)
    with pytest.raises(ValueError, match=f"column 'city' .*not seen in fit: {label}.*handle_unknown"):
        fit_city_model().predict(convert(frame))
    model = fit_city_model(handle_unknown="ignore")
    expected = frame.x * model.coef_[0] + (frame.city == "a") * model.coef_[1] + model.intercept_
    assert_allclose(model.predict(convert(frame)), expected)


def test_path_handles_unseen_level_as_requested():
    frame, unseen = make_city_frame(list("abab")), make_city_frame(["c"])
    with pytest.raises(ValueError, match=r"'city'.*'c'"):
        riata.fit_path(frame, [1, 5, 2, 7]).predict(unseen)
    path = riata.fit_path(frame, [1, 5, 2, 7], handle_unknown="ignore")
    assert_allclose(path.predict(unseen)[0], path.intercepts)


@pytest.mark.parametrize("row_count", [1, MAX_LOOKUP_ROW_COUNT + 1])
def test_column_of_other_type_is_not_ignored_as_unseen(row_count):
    model = Ridge(handle_unknown="ignore").fit(make_city_frame(["1", "2", "A"]), [1, 2, 3])
    with pytest.raises(ValueError, match="column 'city' mix strings"):
        model.predict(make_city_frame([1] * row_count))


@pytest.mark.parametrize("row_count", [1, MAX_LOOKUP_ROW_COUNT + 1])
@pytest.mark.parametrize("value", [np.nan, np.inf, None, "1"])
def test_predict_names_invalid_numeric_column(row_count, value):
    model = Ridge().fit(make_city_frame(list("abab"))[["city", "x"]], [1, 2, 3, 4])
    with pytest.raises(ValueError, match="'x'"):
        model.predict(pd.DataFrame({"city": ["a"] * row_count, "x": value}))


def test_predict_checks_names_before_levels():
    with pytest.raises(ValueError, match="same order"):
        fit_city_model().predict(make_city_frame(["a"])[["city", "x"]])
    with pytest.raises(ValueError, match="missing:\n- city"):
        fit_city_model().predict(make_city_frame(["a"])[["x"]])


def test_integer_categories_are_levels():
    postal_codes = [10001, 60601, 94110, 10001]
    frame = pd.DataFrame({"zip": pd.Categorical(postal_codes)})
    model = Ridge(1e-9).fit(frame, [1.0, 9.0, 2.0, 1.0])
    assert list(model.coef_names_) == ["zip=10001", "zip=60601", "zip=94110"]
    for dtype in int, float, "Int32":
        assert_allclose(model.predict(frame.astype(dtype)), [1, 9, 2, 1], atol=1e-6)
    assert Ridge(categorical_features=None).fit(frame, [1, 9, 2, 1]).coef_.shape == (1,)


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ([2.0, np.nan, 0.5, 2.0], [0.5, 2, None]),
        ([True, False, True, True], [False, True]),
        ([2**60 + 1, 2**60, 2**60, 2**60], [2**60, 2**60 + 1]),
        ([datetime.date(2024, 1, day) for day in (2, 1, 1, 2)], ["2024-01-01", "2024-01-02"]),
        (["é", "", "None", None], ["", "None", "é", None]),
        ([None] * 4, [None]),
    ],
)
@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_labels_of_any_type(make_frame, values, levels):
    frame = make_frame({"key": values, "x": [0, 1, 0, 2]})
    model = Ridge(categorical_features=["key"]).fit(frame, [1, 2, 3, 4])
    assert repr(model.categories_) == repr({"key": levels})
    assert_allclose(model.predict(frame).mean(), 2.5)


@pytest.mark.parametrize("labels", [[2**53, 2**53 + 1, 0], [1, None, 0], [True, None, False], [0.1, None, 3]])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, "Int64"])
def test_single_pandas_row_keeps_label_beside_any_dtype(labels, dtype):
    frame = pd.DataFrame({"key": pd.Categorical(labels), "x": pd.array([1, 0, 1], dtype)})
    model = Ridge().fit(frame, [1, 5, 9])
    expected = encode_one_hot(frame).to_numpy() @ model.coef_ + model.intercept_
    assert_allclose([model.predict(frame[row : row + 1])[0] for row in range(3)], expected)


def test_intervals_are_levels():
    frame = pd.DataFrame({"age": pd.cut([5, 30, 40, 70], [0, 18, 65, 100])})
    model = Ridge(1e-9).fit(frame, [1, 2, 2, 5])
    assert model.categories_ == {"age": ["(0, 18]", "(18, 65]", "(65, 100]"]}
    assert_allclose(model.predict(frame), [1, 2, 2, 5], atol=1e-6)


@pytest.mark.parametrize(
    "make_frame", [pd.DataFrame, pl.DataFrame, pa.table, lambda data: pd.DataFrame(data, dtype=object)]
)
def test_string_columns(make_frame):
    frame = make_frame({"price": ["1.5", "NA", "2"], "x": [1, 2, 4], "city": ["a", None, "b"]})
    with pytest.raises(
        ValueError, match=r"Columns 'price', 'city' .*categorical dtype.*'non_numeric'.*numeric dtype"
    ):
        Ridge().fit(frame, [1, 2, 3])
    with pytest.raises(ValueError, match="Column 'price' is not numeric"):
        Ridge(categorical_features=["city"]).fit(frame, [1, 2, 3])
    model = Ridge(categorical_features="non_numeric").fit(frame, [1, 2, 3])
    assert model.categories_ == {"price": ["1.5", "2", "NA"], "city": ["a", "b", None]}


@pytest.mark.parametrize(
    "selection", [["c1", "c0"], [1, 3], np.array([3, 1]), [False, True, False, True], ("c0", 3)]
)
def test_columns_selected_by_name_index_or_mask(selection):
    frame, y = make_table(has_nulls=False)
    plain = frame.astype({"c0": str, "c1": int})
    assert_same_model(Ridge(categorical_features=selection).fit(plain, y), Ridge().fit(frame, y))


@pytest.mark.parametrize(
    "convert", [lambda frame: frame.to_numpy(object), lambda frame: frame.to_numpy(object).tolist()]
)
def test_array_with_categorical_columns(convert):
    frame, y = make_table()
    model, expected = Ridge(categorical_features=[1, 3]).fit(convert(frame), y), Ridge().fit(frame, y)
    assert_same_model(model, expected)
    assert model.categories_ == {1: expected.categories_["c0"], 3: expected.categories_["c1"]}
    assert_allclose(model.predict(convert(frame)), expected.predict(frame))
    assert list(
        Ridge(categorical_features="non_numeric")
        .fit(convert(frame.dropna()), y[: len(frame.dropna())])
        .categories_
    ) == [1]


def test_float32_array_of_codes():
    X = np.float32([[0.5, 3], [1.5, 7], [2.5, 3], [0.25, np.nan]])
    model = Ridge(categorical_features=[1]).fit(X, [1, 2, 3, 4])
    assert list(model.coef_names_) == ["x0", "x1=3", "x1=7", "x1=<null>"]
    one_hot = np.column_stack([X[:, 0], X[:, 1] == 3, X[:, 1] == 7, np.isnan(X[:, 1])]).astype(float)
    assert_same_model(model, Ridge().fit(one_hot, [1, 2, 3, 4]))


def test_sparse_pandas_columns_beside_categorical_ones():
    frame, y = make_table()
    frame["x0"] = frame["x0"].clip(lower=0)
    sparse_frame = frame.astype({"x0": pd.SparseDtype(float, 0.0)})
    model = Ridge(handle_unknown="ignore").fit(sparse_frame[:-1], y[:-1])
    assert_same_model(model, Ridge().fit(frame[:-1], y[:-1]), rtol=1e-8)
    assert_allclose(model.predict(sparse_frame), model.predict(frame))


@pytest.mark.parametrize(
    ("X", "params", "message"),
    [
        (make_city_frame(list("ab")), {"categorical_features": ["town"]}, r"does not have: \['town'\]"),
        (make_city_frame(list("ab")), {"categorical_features": [2]}, r"does not have: \[2\]"),
        (make_city_frame(list("ab")), {"categorical_features": [True]}, "mask of length 1"),
        (make_city_frame(list("ab")), {"categorical_features": "city"}, "'categorical_features' parameter"),
        (make_city_frame(list("ab")), {"handle_unknown": "warn"}, "'handle_unknown' parameter"),
        (make_city_frame(list("ab")), {"categorical_features": None}, "'city' is not numeric"),
        (make_city_frame([1, "1"]), {}, "column 'city' mix strings"),
        (make_city_frame(list("ab")).set_axis(["a", "a"], axis=1), {}, "'a' is repeated"),
        (make_city_frame(list("ab"))[["city"]].assign(x=[1, np.inf]), {}, "infinity in column 'x'"),
        (pd.DataFrame({"tags": [[1], [2]]}), {"categorical_features": ["tags"]}, "'tags' cannot be levels"),
        (np.eye(2), {"categorical_features": ["city"]}, "no column names"),
        (scipy.sparse.eye_array(2), {"categorical_features": [0]}, "sparse X"),
    ],
)
def test_invalid_input(X, params, message):
    model = Ridge(**params)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, [1, 2])
    assert not hasattr(model, "coef_")


def test_options_reach_whole_column_or_one_level():
    frame, y = make_table()
    one_hot = encode_one_hot(frame)
    level = one_hot.columns[2]
    factors = [0.5 if name == level else 3.0 if name.startswith("c0=") else 1.0 for name in one_hot]
    bounds = [0.0 if name == "c1=<null>" else np.inf for name in one_hot]
    expected = ElasticNet(0.02, penalty_factor=factors, upper_bounds=bounds).fit(one_hot, y)
    for penalty_factor in {level: 0.5, "c0": 3}, factors:
        model = ElasticNet(0.02, penalty_factor=penalty_factor, upper_bounds={"c1=<null>": 0})
        assert_same_model(model.fit(frame, y), expected)
    by_column = Ridge(penalty_factor=[1, 3, 1, 1]).fit(frame, y)
    assert_same_model(by_column, Ridge(penalty_factor={"c0": 3}).fit(frame, y))
    with pytest.raises(ValueError, match=r"levels that X does not have: \['c0=other'\]"):
        Ridge(penalty_factor={"c0=other": 0}).fit(frame, y)
    with pytest.raises(ValueError, match=f"4 features and {one_hot.shape[1]} coefficients"):
        Ridge(penalty_factor=[1, 2]).fit(frame, y)


def test_custom_splitter_gets_frame():
    class LeaveNullOut:
        def split(self, X, y):
            yield np.flatnonzero(X["c0"].notna()), np.flatnonzero(X["c0"].isna())

        def get_n_splits(self, X=None, y=None):
            return 1

    frame, y = make_table()
    splits = list(LeaveNullOut().split(frame, y))
    expected = ElasticNetCV(alphas=3, cv=splits).fit(encode_one_hot(frame), y)
    assert_same_model(ElasticNetCV(alphas=3, cv=LeaveNullOut()).fit(frame, y), expected)


def test_100_000_levels_fit_in_memory_and_are_refused_as_moments():
    rng, level_count = np.random.default_rng(0), 100_000
    codes = np.arange(2 * level_count) % level_count
    frame, y = pd.DataFrame({"user": pd.Categorical(codes)}), rng.normal(size=len(codes))
    model = Ridge(3.0, fit_intercept=False).fit(frame, y)
    assert_allclose(model.coef_, np.bincount(codes, y) / (2 + 3.0), atol=1e-9)
    for fit in Moments.from_data, lambda *batch: LassoCV().fit_batches(iter([batch])):
        with pytest.raises(MemoryError, match="column 'user' has 100,000 levels"):
            fit(frame, y)
    with pytest.raises(ValueError, match=r"pass cv=.*column 'user' has 100,000 levels"):
        RidgeCV().fit(frame, y)


@pytest.mark.parametrize(
    ("name", "target"), [("adult", "hours_per_week"), ("fremtpl2", "ClaimNb"), ("bemtpl97", "nclaims")]
)
def test_parquet_file_is_cross_validated_in_one_call(name, target):
    path = get_data_path(f"{name}.parquet")
    models = []
    for table in pd.read_parquet(path), pl.read_parquet(path):
        X = table[[column for column in table.columns if column != target]]
        models.append(ElasticNetCV(alphas=3, eps=0.1, cv=3, standardize=True).fit(X, table[target]))
    assert_same_model(*models, rtol=1e-8)
    assert models[0].categories_


def make_csv_text(*, separator=",", newline="\n", edit=lambda rows: None):
    rng = np.random.default_rng(0)
    rows = [["area", "city", "price"]]
    rows += [
        [f"{rng.uniform(20, 99):.2f}", str(rng.choice(["Oslo", "Köln", "Rome"])), f"{rng.normal():.3f}"]
        for _ in range(60)
    ]
    edit(rows)
    return "".join(separator.join(row) + newline for row in rows)


def set_cell(row, column, text):
    return lambda rows: rows[row].__setitem__(column, text)


def use_decimal_commas(rows):
    for row in rows[1:]:
        row[0] = '"' + row[0].replace(".", ",") + '"'


# The text, and the pattern of the error, or None if the model must be that of the clean file.
CSV_FILES = {
    "byte order mark and CRLF": ("\ufeff" + make_csv_text(newline="\r\n"), None),
    "no final newline": (make_csv_text().rstrip(), None),
    "quoted level": (make_csv_text().replace("Oslo", '"Oslo"', 5), None),
    "missing-value marker": (make_csv_text(edit=set_cell(50, 0, "?")), "'area'"),
    "NA": (make_csv_text(edit=set_cell(50, 0, "NA")), "'area'"),
    "empty cell": (make_csv_text(edit=set_cell(50, 0, "")), "'area'"),
    "thousands separator": (make_csv_text(edit=set_cell(50, 0, '"1,200"')), "'area'"),
    "decimal commas": (make_csv_text(edit=use_decimal_commas), "'area'"),
    "repeated header": (make_csv_text(edit=lambda rows: rows.insert(30, rows[0])), "'area'|y is not numeric"),
}


@pytest.mark.parametrize(("text", "message"), CSV_FILES.values(), ids=CSV_FILES)
@pytest.mark.parametrize(
    "read_batches",
    [
        lambda file: [pd.read_csv(file)],
        lambda file: [pl.read_csv(file)],
        lambda file: pd.read_csv(file, chunksize=7),
    ],
    ids=["pandas", "polars", "pandas chunks"],
)
def test_csv_file_gives_clean_model_or_names_column(read_batches, text, message):
    def fit_text(text):
        model = Ridge(categorical_features="non_numeric")
        return model.fit_batches(read_batches(io.BytesIO(text.encode())), target="price")

    if message is None:
        model, expected = fit_text(text), fit_text(make_csv_text())
        assert_same_model(model, expected)
        assert list(model.coef_names_) == ["area", "city=Köln", "city=Oslo", "city=Rome"]
    else:
        with pytest.raises(ValueError, match=message):
            fit_text(text)


@pytest.mark.parametrize("selection", ["non_numeric", ["code"]])
@pytest.mark.parametrize("codes", ["1 2 1 A", "1 A 1 2", "True False True maybe"])
def test_csv_chunks_of_different_types_are_rejected(selection, codes):
    text = "code,y\n" + "".join(f"{code},{index}\n" for index, code in enumerate(codes.split()))
    with pytest.raises(ValueError, match=r"Batch 1.*column 'code'"):
        Ridge(categorical_features=selection).fit_batches(
            pd.read_csv(io.StringIO(text), chunksize=2), target="y"
        )


@pytest.mark.parametrize("codes", [["1", "2", "", "1", "2", "3"], ["a", "b", "", "", "b", "c"]])
def test_csv_chunks_whose_nulls_change_dtype(codes):
    text = "code,y\n" + "".join(f"{code},{index}\n" for index, code in enumerate(codes))
    table, model = pd.read_csv(io.StringIO(text)), Ridge(categorical_features=["code"])
    streamed = clone(model).fit_batches(pd.read_csv(io.StringIO(text), chunksize=2), target="y")
    assert_same_model(streamed, model.fit(table[["code"]], table["y"]))
    assert list(streamed.coef_names_) == list(model.coef_names_)
