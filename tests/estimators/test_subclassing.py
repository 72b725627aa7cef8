"""A subclass written for scikit-learn keeps its own parameters and attributes."""

import inspect
import io
import pickle
import pickletools

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_data
from sklearn import linear_model
from sklearn.base import clone

import riata

PUBLIC_CLASSES = [value for value in map(vars(riata).get, riata.__all__) if isinstance(value, type)]


class ScalingMixin:
    def fit(self, X, y):
        self.scale_ = abs(X).max(axis=0)
        return super().fit(X / self.scale_, y)

    def predict(self, X):
        return super().predict(X / self.scale_)


class ScaledRidge(ScalingMixin, riata.Ridge):
    pass


class PlainRidge(riata.Ridge):
    pass


def reload_with_joblib(model):
    buffer = io.BytesIO()
    joblib.dump(model, buffer)
    buffer.seek(0)
    return joblib.load(buffer)


def test_subclass_keeps_its_scale(estimator, data):
    X, y = data
    model = type("Scaled", (ScalingMixin, type(estimator)), {})(**estimator.get_params())
    for features in (X, 7 * X[:, :5]):
        scaled = features / abs(features).max(axis=0)
        assert_array_equal(model.fit(features, y).predict(features), estimator.fit(scaled, y).predict(scaled))


def test_reloaded_subclass_refits_as_in_scikit_learn():
    X, y = make_data()
    model = reload_with_joblib(ScaledRidge().fit(X, y)).fit(3 * X, y)
    expected = type("Scaled", (ScalingMixin, linear_model.Ridge), {})().fit(3 * X, y)
    assert_allclose(model.predict(X), expected.predict(X))


def test_unassigned_attribute_follows_each_fit():
    X, y = make_data()
    model = PlainRidge(standardize=True)
    assert not hasattr(model, "scale_")
    model = reload_with_joblib(model.fit(X, y))
    assert_allclose(model.fit(3 * X, y).scale_, 3 * X.std(axis=0))
    model.scale_ = "assigned"
    assert model.fit(X, y).scale_ == "assigned"
    del model.scale_
    assert_allclose(model.fit(X, y).scale_, X.std(axis=0))


@pytest.mark.parametrize("name", ["path_", "alpha_min_", "rank_", "singular_", "cv_results_"])
@pytest.mark.parametrize("base", [riata.Lasso, riata.LassoCV])
def test_fit_preserves_other_assigned_attributes(base, name):
    model = type("Subclass", (base,), {})()
    setattr(model, name, "assigned")
    assert getattr(model.fit(*make_data()), name) == "assigned"


@pytest.mark.parametrize(
    ("base", "name", "value"),
    [
        (riata.Ridge, "selection", "forward"),
        (riata.Ridge, "n_jobs", "auto"),
        (riata.Ridge, "l1_ratio", 0.5),
        (riata.Lasso, "solver", "admm"),
        (riata.Lasso, "rule", "bic"),
        (riata.LassoCV, "l1_ratio", 0.1),
        (riata.RidgeCV, "positive", True),
        (riata.RidgeCV, "tol", None),
        (riata.LinearRegression, "alpha", -1),
        (riata.LinearRegression, "penalty_factor", "unused"),
        (riata.MultiTaskLasso, "positive", True),
    ],
)
def test_added_parameter_is_neither_validated_nor_interpreted(base, name, value):
    def initialize(self, **params):
        base.__init__(self)
        setattr(self, name, params.get(name, value))

    parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value)
    initialize.__signature__ = inspect.Signature(
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD), parameter]
    )
    X, y = make_data(1000, target_count=2 if base is riata.MultiTaskLasso else None)
    model = clone(type("Subclass", (base,), {"__init__": initialize})()).fit(X, y)
    expected = base().fit(X, y)
    assert model.get_params() == {name: value}
    assert_array_equal(model.predict(X), expected.predict(X))
    assert repr(riata.to_sklearn(model)) == repr(riata.to_sklearn(expected))


def test_inherited_parameters_are_still_validated():
    with pytest.raises(ValueError, match="'alpha' parameter of PlainRidge"):
        PlainRidge(-1.0).fit(*make_data())


@pytest.mark.parametrize("cls", PUBLIC_CLASSES)
def test_public_class_has_its_source_and_pickles_by_its_public_name(cls):
    source = inspect.getsource(cls)
    definitions = [line for line in source.splitlines() if line.startswith("class ")]
    assert [line.split()[1].partition("(")[0].rstrip(":") for line in definitions] == [cls.__name__]
    assert "    def " in source or (issubclass(cls, Warning) and cls.__doc__.splitlines()[0] in source)
    strings = [value for _, value, _ in pickletools.genops(pickle.dumps(cls)) if isinstance(value, str)]
    assert strings == ["riata", cls.__name__]


def test_ransac_accepts_linear_regression_without_min_samples():
    X, y = make_data(200, 4)
    y[::10] += 50
    model = linear_model.RANSACRegressor(riata.LinearRegression(), random_state=0).fit(X, y)
    expected = linear_model.RANSACRegressor(random_state=0).fit(X, y)
    assert type(model.estimator_) is riata.LinearRegression
    assert_array_equal(model.inlier_mask_, expected.inlier_mask_)
    assert_allclose(model.predict(X), expected.predict(X))
    assert not np.any(model.inlier_mask_[::10])
