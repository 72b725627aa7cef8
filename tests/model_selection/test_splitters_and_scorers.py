"""Custom splitters and scorers get what scikit-learn gives them, and may return what it accepts."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_data
from sklearn import linear_model
from sklearn.model_selection import KFold

import riata

ALPHAS = [0.01, 1.0, 100.0]
INDEX = np.arange(60)[::-1] + 100

# Each converts X and a vector.
CONTAINERS = {
    "array": (np.asarray, np.asarray),
    "integers": (lambda X: (10 * X).astype(int), lambda y: (10 * y).astype(int)),
    "list": (np.ndarray.tolist, np.ndarray.tolist),
    "coo": (sp.coo_array, np.asarray),
    "pandas": (lambda X: pd.DataFrame(X, INDEX), lambda y: pd.Series(y, INDEX, name="y")),
    "polars": (pl.DataFrame, pl.Series),
    "arrow": (lambda X: pa.table(pd.DataFrame(X).add_prefix("x")), pa.array),
}


def describe_argument(value):
    index = value.index.tolist() if isinstance(value, pd.Series | pd.DataFrame) else None
    return type(value), np.shape(value), str(getattr(value, "dtype", None)), index


class RecordingSplitter:
    def split(self, *args, **kwargs):
        self.arguments = list(map(describe_argument, args)), kwargs
        return KFold(3).split(np.arange(60))

    def get_n_splits(self, *args, **kwargs):
        return 3


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("name", ["LassoCV", "MultiTaskLassoCV", "RidgeCV"])
def test_splitter_gets_arguments_of_scikit_learn(name, container):
    convert_matrix, convert_vector = CONTAINERS[container]
    X, y = make_data(target_count=2 if name == "MultiTaskLassoCV" else None)
    convert_target = convert_vector if y.ndim == 1 or container == "coo" else convert_matrix
    splitters = RecordingSplitter(), RecordingSplitter()
    for library, splitter in zip((riata, linear_model), splitters, strict=True):
        getattr(library, name)(alphas=ALPHAS, cv=splitter).fit(convert_matrix(X), convert_target(y))
    assert splitters[0].arguments == splitters[1].arguments


class RequiredGroupsSplitter:
    def split(self, X, y, groups):
        assert groups is None
        return KFold(3).split(X)


class NoGroupsSplitter:
    def split(self, X, y):
        return KFold(3).split(X)


class WhereSplitter:
    def split(self, X, y=None, groups=None):
        folds = np.arange(len(X)) // 20
        return [(np.where(folds != fold), np.where(folds == fold)) for fold in range(3)]


@pytest.mark.parametrize(
    "cv", [RequiredGroupsSplitter(), NoGroupsSplitter(), WhereSplitter(), WhereSplitter().split(range(60))]
)
@pytest.mark.parametrize(
    "model", [riata.LassoCV(alphas=5), riata.RidgeCV(), riata.RidgeCV(scoring="explained_variance")], ids=str
)
def test_splitter_signatures_and_index_types(model, cv):
    expected = model.set_params(cv=3).fit(*make_data()).path_.cv_mean
    assert_allclose(model.set_params(cv=cv).fit(*make_data()).path_.cv_mean, expected)


@pytest.mark.parametrize("container", CONTAINERS)
def test_scorer_gets_arguments_of_scikit_learn(container, rng):
    convert_matrix, convert_vector = CONTAINERS[container]
    X, y = make_data()
    data = convert_matrix(X), convert_vector(y), convert_vector(rng.uniform(1, 2, 60))

    def record_calls(library):
        calls = []

        def score(model, X, y, sample_weight):
            values = np.asarray(y).tolist(), np.asarray(sample_weight).tolist()
            calls.append((list(map(describe_argument, (X, y, sample_weight))), values))
            return 0.0

        library.RidgeCV([1.0], cv=3, scoring=score).fit(*data)
        return calls

    calls = record_calls(riata)
    assert len(calls) == 3
    assert calls == record_calls(linear_model)


@pytest.mark.parametrize("cv", [None, 3])
def test_scorer_gets_scalar_weight_as_vector(cv):
    options = {"cv": cv, "scoring": "neg_mean_absolute_error"}
    scalar = riata.RidgeCV(**options).fit(*make_data(), sample_weight=2)
    vector = riata.RidgeCV(**options).fit(*make_data(), sample_weight=np.full(60, 2))
    assert_array_equal(scalar.path_.cv_mean, vector.path_.cv_mean)


def make_skewed_data():
    """A positive y, for which weakly penalized fits predict values below -1."""
    X = np.random.default_rng(0).normal(size=(90, 3))
    return X, np.exp(1.5 * X[:, 0])


@pytest.mark.parametrize("rule", ["min", "1se"])
def test_alphas_at_which_scorer_raises_are_skipped(rule):
    options = {"alphas": [0.01, 1.0, 1e3, 1e5], "cv": 3, "scoring": "neg_mean_squared_log_error"}
    with pytest.warns(UserWarning, match="Scoring failed|non-finite"):
        expected = linear_model.RidgeCV(**options).fit(*make_skewed_data())
    with pytest.warns(UserWarning, match="Scoring failed.*Logarithmic") as warnings:
        model = riata.RidgeCV(**options, rule=rule).fit(*make_skewed_data())
    assert len(warnings) == 1
    assert_array_equal(np.isnan(model.path_.cv_mean), [False, False, True, True])
    assert model.alpha_min_ == expected.alpha_ <= model.alpha_
    assert -np.nanmin(model.path_.cv_mean) == pytest.approx(expected.best_score_)


def test_leave_one_out_skips_alphas_at_which_scorer_raises():
    scoring = "neg_mean_squared_log_error"
    expected = linear_model.RidgeCV([1e3, 1e5], scoring=scoring).fit(*make_skewed_data())
    with pytest.warns(UserWarning, match="Scoring failed"):
        model = riata.RidgeCV([0.01, 1e3, 1e5], scoring=scoring).fit(*make_skewed_data())
    assert model.alpha_ == expected.alpha_
    assert model.best_score_ == pytest.approx(expected.best_score_)


@pytest.mark.parametrize("cv", [None, 3])
def test_scorer_that_raises_at_every_alpha_fails_fit(cv):
    X, y = make_skewed_data()
    model = riata.RidgeCV(cv=cv, scoring="neg_mean_squared_log_error")
    with pytest.raises(ValueError, match=r"(?s)Logarithmic.*failed at every alpha"):
        model.fit(X, -5 - y)
    assert not hasattr(model, "coef_")
