"""The expression of `to_sql`, run in DuckDB and in SQLite, equals the model's prediction."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sample_data import make_data
from sample_tables import (
    MODEL_CASES,
    assert_equal_predictions,
    fit_model_case,
    list_prediction_methods,
    make_table,
    make_target,
)
from sklearn import linear_model, preprocessing
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import riata


def run_sqlite(frame, query):
    with closing(sqlite3.connect(":memory:")) as connection:
        frame.to_sql("data", connection, index=False)
        return connection.execute(query).fetchall()


def run_duckdb(frame, query):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("data", frame)
        return connection.execute(query).fetchall()


@pytest.fixture(params=[run_sqlite, run_duckdb], ids=["sqlite", "duckdb"])
def evaluate(request):
    """A function that gives the values of an expression on the rows of a frame, as an object array."""

    def evaluate_expression(expression, frame):
        query = f"SELECT {expression} FROM data ORDER BY row_index"
        rows = request.param(frame.assign(row_index=np.arange(len(frame))), query)
        return np.array([value for (value,) in rows], dtype=object)

    return evaluate_expression


@pytest.mark.parametrize("case", MODEL_CASES)
def test_every_method_of_every_model(case, evaluate):
    X, signal = make_table()
    model = fit_model_case(case, X, signal)
    for method in list_prediction_methods(model):
        expected = getattr(model, method)(X)
        for target in [0, expected.shape[1] - 1] if expected.ndim == 2 else [None]:
            actual = evaluate(riata.to_sql(model, method=method, target=target), X)
            assert_equal_predictions(actual, expected if target is None else expected[:, target])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_awkward_names_and_extreme_magnitudes(dtype, evaluate, rng):
    names = ['a" + 1 + "b', "select", "x; --", "größe $1 ?", "line\nbreak", "it's"]
    X = pd.DataFrame(rng.integers(-128, 127, (20, 6)).astype(dtype), columns=names)
    model = riata.Ridge().fit(X, rng.normal(size=20))
    for magnitude in (1e-300, 1 / 3, 1e22, 1e300):
        model.coef_, model.intercept_ = magnitude * rng.uniform(0.5, 1, 6), -magnitude
        assert_allclose(evaluate(riata.to_sql(model), X).astype(float), model.predict(X), rtol=1e-11)


def test_null_and_unknown_values(evaluate):
    X, y = make_table()
    X = X.assign(floor=X.floor.fillna(0))
    rows = X[:4].astype({"city": object, "floor": float, "rooms": float})
    rows.loc[0, "area"], rows.loc[1, "city"], rows.loc[2, "floor"], rows.loc[3, "rooms"] = (
        None,
        "new",
        None,
        None,
    )
    model = riata.Ridge(penalty_factor={"rooms": np.inf}).fit(X, y)
    actual = evaluate(riata.to_sql(model), rows)
    assert actual.tolist() == [None, None, None, pytest.approx(model.predict(X)[3])]
    model.set_params(handle_unknown="ignore").fit(X, y)
    assert_equal_predictions(evaluate(riata.to_sql(model), rows)[1:3], model.predict(rows[1:3]))


def test_levels_of_each_type(evaluate, rng):
    codes = rng.integers(2, size=(4, 40))
    levels = {
        "flag": [False, True],
        "identifier": [2**62, 2**62 + 1],
        "fraction": [0.1, 1e-30],
        "day": pd.to_datetime(["2026-01-31", "2026-02-01 12:30"], format="ISO8601"),
    }
    X = pd.DataFrame({name: np.asarray(levels[name])[row] for name, row in zip(levels, codes, strict=True)})
    model = riata.Ridge(categorical_features=list(levels)).fit(X, rng.normal(size=40))
    assert_equal_predictions(evaluate(riata.to_sql(model), X), model.predict(X))


def test_thousands_of_terms_and_levels(evaluate, rng):
    # SQLite allows 2,000 columns, and both engines an expression depth of 1,000.
    X = pd.DataFrame(rng.normal(size=(3, 1_500))).add_prefix("x")
    model = riata.Ridge().fit(X, [1.0, 2.0, 4.0])
    assert_equal_predictions(evaluate(riata.to_sql(model), X), model.predict(X))

    X = pd.DataFrame({"code": np.arange(3_000).astype(str)})
    model = riata.Lasso(3e-4, categorical_features=["code"]).fit(X, rng.normal(size=len(X)))
    assert 1_000 < np.count_nonzero(model.coef_) < 2_000
    assert_equal_predictions(evaluate(riata.to_sql(model), X[::100]), model.predict(X[::100]))


def test_columns_and_table_rename_and_qualify(evaluate):
    X, y = make_data(p=2)
    model = riata.Lasso(0.1).fit(X, y)
    assert_equal_predictions(evaluate(riata.to_sql(model), pd.DataFrame(X).add_prefix("x")), model.predict(X))
    expression = riata.to_sql(model, columns=["a", "b"], table="data")
    assert_equal_predictions(evaluate(expression, pd.DataFrame(X, columns=["a", "b"])), model.predict(X))
    with pytest.raises((sqlite3.OperationalError, duckdb.BinderException), match="column"):
        evaluate(expression, pd.DataFrame(X, columns=["a", "c"]))


def make_mixed_transformer():
    numeric = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    text = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(drop="first", handle_unknown="ignore")
    )
    return make_column_transformer(
        (numeric, slice("area", "area")),
        (text, make_column_selector("city")),
        (OneHotEncoder(), [3]),
        ("drop", ["rooms"]),
        (StandardScaler(), []),
        remainder="passthrough",
    )


@pytest.mark.parametrize("last_step", ["passthrough", StandardScaler(with_mean=False)])
def test_pipeline_with_column_transformer(last_step, evaluate):
    X, y = make_table()
    X = X.assign(area=X.area.where(X.index % 7 > 0), city=X.city.astype("str"), floor=X.floor.astype(float))
    model = make_pipeline(make_mixed_transformer(), last_step, riata.ElasticNet(0.01)).fit(X, y)
    assert_equal_predictions(evaluate(riata.to_sql(model), X), model.predict(X))


@pytest.mark.parametrize(
    "transformer",
    [
        StandardScaler(with_std=False),
        preprocessing.MinMaxScaler((-1, 3)),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.PolynomialFeatures(3),
        SelectKBest(f_regression, k=2),
        make_column_transformer((StandardScaler(), [True, False, True]), ("passthrough", slice(-2, None))),
    ],
    ids=lambda transformer: type(transformer).__name__,
)
def test_pipeline_with_numeric_transformer(transformer, evaluate):
    X, y = make_data(p=3)
    model = make_pipeline(transformer, riata.Ridge()).fit(X, y)
    assert_equal_predictions(evaluate(riata.to_sql(model), pd.DataFrame(X).add_prefix("x")), model.predict(X))


class ClippedRidge(riata.Ridge):
    def predict(self, X):
        return super().predict(X).clip(0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(PCA(), riata.Ridge()), "cannot translate PCA"),
        (make_pipeline(FunctionTransformer(np.abs), riata.Ridge()), "with func="),
        (make_pipeline(preprocessing.MinMaxScaler(clip=True), riata.Ridge()), "clip=True"),
        (make_pipeline(OneHotEncoder(max_categories=2), riata.Ridge()), "max_categories=2"),
        (make_pipeline(SimpleImputer(missing_values=0), riata.Ridge()), "missing_values=0"),
        (ClippedRidge(), "overrides a prediction method"),
        (linear_model.Ridge(), "riata estimator"),
    ],
)
def test_untranslatable_model_is_rejected(model, message):
    with pytest.raises(TypeError, match=message):
        riata.to_sql(model.fit(*make_data()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass target, from 0 to 1"),
        ({"target": 2}, "from 0 to 1; got 2"),
        ({"method": "predict_proba"}, "not a method of Ridge"),
        ({"columns": ["a"]}, "columns has 1 names"),
        ({"columns": "ab"}, "a list of strings"),
        ({"columns": ["a", "a"]}, "duplicate names"),
        ({"columns": ["a", ""]}, "cannot be empty"),
        ({"columns": ["a", "b\0"]}, "NUL"),
    ],
)
def test_invalid_argument_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        riata.to_sql(riata.Ridge().fit(*make_data(p=2, target_count=2)), **options)


def test_unfitted_model_is_rejected():
    with pytest.raises(NotFittedError):
        riata.to_sql(riata.Lasso())


def test_offset_columns(evaluate, rng):
    X, signal = make_table()
    offsets = pd.DataFrame(rng.normal(size=(len(X), 3)), columns=["score_0", "SCORE_1", "c"])
    rows, offset = X.join(offsets), offsets["c"]
    model = riata.PoissonRegressor(alpha=0.01).fit(X, np.exp(signal), offset=offset)
    assert_equal_predictions(evaluate(riata.to_sql(model, offset="c"), rows), model.predict(X, offset=offset))
    with pytest.raises(ValueError, match="fitted with an offset"):
        riata.to_sql(model)

    model = riata.LogisticRegression()
    model.fit(X, make_target(model, signal, 3), offset=offsets)
    labels = evaluate(riata.to_sql(model, offset=list(offsets)), rows)
    assert_equal_predictions(labels, model.predict(X, offset=offsets))
    probabilities = evaluate(
        riata.to_sql(model, method="predict_proba", target=1, offset=list(offsets)), rows
    )
    assert_equal_predictions(probabilities, model.predict_proba(X, offset=offsets)[:, 1])


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_at_null_tied_and_extreme_scores(class_count, evaluate):
    X = pd.DataFrame({"x": np.arange(6.0) - 2.5})
    model = riata.LogisticRegression(fit_intercept=False).fit(X, np.arange(6) * class_count // 6 - 1)
    rows = pd.DataFrame({"x": [None, 0, 1e6, -1e6]})
    labels = evaluate(riata.to_sql(model), rows)
    probabilities = evaluate(riata.to_sql(model, method="predict_proba", target=0), rows)
    assert labels.tolist() == [None, *model.predict(rows[1:])]
    assert probabilities.tolist() == [None, pytest.approx(1 / class_count), 0, 1]


def test_multilabel_classifier(evaluate):
    X, signal = make_table()
    model = riata.RidgeClassifier().fit(X, np.c_[signal > 0, signal > 1].astype(int))
    assert_equal_predictions(evaluate(riata.to_sql(model, target=1), X), model.predict(X)[:, 1])
