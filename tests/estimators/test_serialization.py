"""Files and pickles written by each release load, and keep their meaning.

Each directory of ``fixtures/`` was written by ``fixtures/write.py`` under the release that it is named for.
"""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from assertions import assert_same_model
from fixtures.write import make_categorical_data, make_data, make_training_data
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone

import riata
from riata import Lasso, Moments

FIXTURES = Path(__file__).parents[1] / "fixtures"

pytestmark = pytest.mark.filterwarnings("error")


def for_each_fixture(pattern):
    files = sorted(FIXTURES.glob(f"*/{pattern}"))
    assert files
    return pytest.mark.parametrize("file", files, ids=[f"{file.parent.name}-{file.name}" for file in files])


def unpickle(file):
    return pickle.loads(file.read_bytes())


def compute_scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@for_each_fixture("moments.*")
def test_stored_moments(file):
    X, y = make_data()
    moments = Moments.load(file) if file.suffix == ".npz" else unpickle(file)
    assert moments.feature_names == list(X.columns)
    assert_allclose(moments.cross, len(X) * np.cov(np.c_[X, y].T, ddof=0), rtol=1e-10)
    assert_same_model(Lasso(0.1).fit_moments(moments), Lasso(0.1).fit(X, y))


@for_each_fixture("categorical_moments.npz")
def test_stored_moments_with_levels(file):
    X, y = make_categorical_data()
    model, expected = riata.Ridge().fit_moments(Moments.load(file)), riata.Ridge().fit(X, y)
    assert model.categories_ == {"a": list(range(7))}
    assert_same_model(model, expected)


@for_each_fixture("models.pickle")
def test_pickled_models_predict_and_refit(file):
    for name, model in unpickle(file).items():
        if name != "first_half":
            X, y = make_training_data(name)
            refitted = clone(model).fit(X, y)
            assert_same_model(model, refitted)
            assert_allclose(compute_scores(model, X), compute_scores(refitted, X), rtol=1e-9)
            if hasattr(model, "path_"):
                assert_allclose(model.path_.predict(X), refitted.path_.predict(X), rtol=1e-9)


@for_each_fixture("models")
def test_model_files_predict_same_bits_as_pickles(file):
    for name, model in unpickle(file.with_suffix(".pickle")).items():
        loaded, X = riata.load(file / f"{name}.json"), make_training_data(name)[0]
        assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
        assert_array_equal(compute_scores(loaded, X), compute_scores(model, X), strict=True)
        assert repr(loaded.summary()) == repr(model.summary())


def test_every_estimator_has_pickle():
    stored = {type(model) for file in FIXTURES.glob("*/models.pickle") for model in unpickle(file).values()}
    classes = [value for value in map(vars(riata).get, riata.__all__) if isinstance(value, type)]
    assert stored == {cls for cls in classes if issubclass(cls, BaseEstimator)}


@for_each_fixture("path.pickle")
def test_pickled_path(file):
    X, y = make_data()
    path, expected = unpickle(file), riata.fit_path(X, y, alphas=5)
    assert_allclose(path.predict(X), expected.predict(X), rtol=1e-9)
    assert_allclose(path.r2, expected.r2, atol=1e-9)
    assert list(path.to_frame()["entering"]) == list(expected.to_frame()["entering"])


@for_each_fixture("models.pickle")
def test_pickled_model_continues_with_partial_fit(file):
    X, y = make_data()
    model = unpickle(file)["first_half"]
    assert_same_model(model.partial_fit(X[30:], y[30:]), clone(model).fit(X, y))


def test_pickled_model_keeps_slope_of_integer_valued_categorical_column():
    model = unpickle(FIXTURES / "e495971" / "models.pickle")["categorical"]
    expected = make_data()[0].to_numpy() @ model.coef_ + model.intercept_
    assert_allclose(model.predict(make_categorical_data()[0]), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "make_object",
    [
        lambda X, y: riata.LassoCV(alphas=5).fit(X, y),
        lambda X, y: riata.RidgeCV(store_cv_results=True).fit(X, y),
        lambda X, y: riata.LinearRegression().fit(X, y),
        lambda X, y: Lasso(0.1).partial_fit(X, y),
        lambda X, y: riata.fit_path(X, y, alphas=5),
        lambda X, y: riata.stability(Lasso(0.1), X, y, n_resamples=2, random_state=0),
        Moments.from_data,
    ],
    ids=["LassoCV", "RidgeCV", "LinearRegression", "partial_fit", "Path", "Stability", "Moments"],
)
def test_pickle_names_no_private_module(make_object):
    opcodes = pickletools.genops(pickle.dumps(make_object(*make_data())))
    names = {value for _, value, _ in opcodes if isinstance(value, str)}
    assert {name for name in names if name.partition(".")[0] == "riata"} == {"riata"}
