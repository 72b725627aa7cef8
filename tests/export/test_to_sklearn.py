"""`to_sklearn` returns a scikit-learn estimator that gives the same predictions without riata."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sample_data import make_data, make_feature_names
from sample_tables import (
    MODEL_CASES,
    assert_equal_predictions,
    fit_model_case,
    list_prediction_methods,
    make_table,
)
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import riata


def test_export_has_non_cv_class_and_same_predictions(estimator, data):
    X, y = data
    X = pd.DataFrame(X, columns=make_feature_names(X.shape[1]))
    exported = riata.to_sklearn(estimator.fit(X, y))
    assert type(exported) is getattr(linear_model, type(estimator).__name__.removesuffix("CV"))
    assert b"riata" not in pickle.dumps(exported)
    assert not np.shares_memory(exported.coef_, estimator.coef_)
    assert_allclose(exported.predict(X), estimator.predict(X), rtol=1e-12)
    with pytest.raises(ValueError, match="same order"):
        exported.predict(X.iloc[:, ::-1])


def test_exported_parameters_define_same_problem(estimator, data):
    if "ElasticNet" in type(estimator).__name__:
        estimator.set_params(l1_ratio=0.3)
    exported = riata.to_sklearn(estimator.set_params(fit_intercept=False).fit(*data))
    refitted = clone(exported)
    if hasattr(refitted, "selection"):
        refitted.set_params(tol=1e-13, max_iter=1_000_000)
    assert_allclose(refitted.fit(*data).coef_, estimator.coef_, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target_count", [None, 1, 3])
@pytest.mark.parametrize(
    "model",
    [
        riata.LinearRegression(positive=True),
        riata.Lasso(0.1, standardize=True, upper_bounds=0.5),
        riata.RidgeCV(alpha_per_target=True, penalty_factor=[0, 1, 1, np.inf]),
    ],
    ids=repr,
)
def test_options_shapes_and_dtypes_are_preserved(model, target_count, dtype):
    X, y = make_data(p=4, target_count=target_count)
    X = X.astype(dtype)
    model = clone(model).fit(X, y)
    actual, expected = riata.to_sklearn(model).predict(X), model.predict(X)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert_allclose(actual, expected, atol=100 * np.finfo(dtype).eps)


def test_export_requires_fitted_riata_model():
    with pytest.raises(NotFittedError):
        riata.to_sklearn(riata.Lasso())
    with pytest.raises(TypeError, match="riata estimator"):
        riata.to_sklearn(linear_model.Lasso().fit(*make_data()))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", MODEL_CASES)
def test_every_model_with_categorical_columns(case):
    X, signal = make_table()
    model = fit_model_case(case, X, signal)
    pickled = pickle.dumps(riata.to_sklearn(model))
    assert b"riata" not in pickled
    exported = pickle.loads(pickled)
    assert exported[0].get_feature_names_out()[[0, -1]].tolist() == ["area", "garden"]
    assert type(exported[-1]) is getattr(linear_model, type(model).__name__.removesuffix("CV"))
    for method in list_prediction_methods(model):
        assert_equal_predictions(getattr(exported, method)(X), getattr(model, method)(X))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype({"city": "str", "floor": float}),
        pl.from_pandas,
        lambda X: X.to_numpy(object, na_value=None),
    ],
    ids=["pandas", "polars", "numpy"],
)
def test_null_and_unknown_levels_in_each_container(convert):
    X, y = make_table()
    X = X.astype({"floor": float})
    known = convert(X[X.city != "O'Hare"]), y[X.city != "O'Hare"]
    model = riata.Ridge(categorical_features=[1, 2, 3, 4], handle_unknown="ignore").fit(*known)
    assert_allclose(riata.to_sklearn(model).predict(convert(X)), model.predict(convert(X)), rtol=1e-10)
    with pytest.raises(ValueError, match="unknown categories"):
        riata.to_sklearn(model.set_params(handle_unknown="error")).predict(convert(X))


def test_pipeline_is_copied_with_converted_estimator():
    X, y = make_data()
    model = make_pipeline(StandardScaler(), make_pipeline(riata.LassoCV(alphas=5))).fit(X, y)
    exported = riata.to_sklearn(model)
    assert b"riata" not in pickle.dumps(exported)
    assert not np.shares_memory(exported[0].mean_, model[0].mean_)
    assert_allclose(exported.predict(X), model.predict(X), rtol=1e-12)


def test_multilabel_classifier_and_tweedie_link():
    X, signal = make_data()
    models = [
        riata.RidgeClassifierCV().fit(X, np.c_[signal > 1, signal > 3].astype(int)),
        riata.TweedieRegressor(power=0, link="log").fit(X, 20 + signal),
    ]
    for model in models:
        assert_allclose(riata.to_sklearn(model).predict(X), model.predict(X), rtol=1e-12)


def test_model_with_offset_is_rejected():
    X, signal = make_data()
    with pytest.raises(ValueError, match="fitted with an offset"):
        riata.to_sklearn(riata.PoissonRegressor().fit(X, np.exp(signal), offset=signal))


def test_export_has_the_fitted_family_after_set_params(rng):
    X, y = rng.normal(size=(50, 3)), rng.gamma(2, size=50)
    model = riata.TweedieRegressor(power=1.5, alpha=0.1).fit(X, y).set_params(power=0)
    assert_allclose(riata.to_sklearn(model).predict(X), model.predict(X))
