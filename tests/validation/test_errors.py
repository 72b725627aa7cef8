"""Invalid parameters and data raise an error that names the cause, and leave the estimator unchanged."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from sample_data import make_data
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import KFold, ShuffleSplit

import riata

FEATURE_NAMES = list("abcdefgh")


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (riata.Lasso(alpha=-1), "alpha"),
        (riata.Lasso(alpha=np.nan), "alpha"),
        (riata.Lasso(alpha="1"), "alpha"),
        (riata.Lasso(max_iter=None), "max_iter"),
        (riata.Lasso(precompute="auto"), "precompute"),
        (riata.Lasso(random_state=np.random.default_rng(0)), "random_state"),
        (riata.Lasso(selection="greedy"), "selection"),
        (riata.Lasso(standardize="yes"), "standardize"),
        (riata.ElasticNet(l1_ratio=1.5), "l1_ratio"),
        (riata.ElasticNet(tol=-1), "tol"),
        (riata.Ridge(alpha=[1, -1]), "alpha"),
        (riata.Ridge(solver="qr"), "solver"),
        (riata.LinearRegression(n_jobs=0), "n_jobs"),
        (riata.ElasticNetCV(l1_ratio=[0.5, 2]), "l1_ratio"),
        (riata.LassoCV(alphas=0), "alphas"),
        (riata.LassoCV(alphas=[]), "alphas"),
        (riata.LassoCV(alphas=[1, np.nan]), "alphas"),
        (riata.LassoCV(alphas=10**12), "1,000,000,000,000 fits"),
        (riata.LassoCV(eps=0), "eps"),
        (riata.LassoCV(cv=1), "cv"),
        (riata.LassoCV(rule="2se"), "rule"),
        (riata.RidgeCV(alphas=[1, np.inf]), r"alphas\[1\]"),
        (riata.RidgeCV(alphas="all"), "alphas"),
        (riata.RidgeCV(scoring="best"), "scoring"),
        (riata.RidgeCV(lower_bounds=0), "cv="),
        (riata.RidgeCV(rule="1se", scoring="neg_mean_absolute_error"), "1se"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_invalid_parameter_raises_both_value_error_and_type_error(model, name):
    with pytest.raises(ValueError, match=name) as caught:
        model.fit(*make_data())
    assert isinstance(caught.value, TypeError)


def test_parameter_checks_can_be_skipped():
    with sklearn.config_context(skip_parameter_validation=True):
        assert riata.Lasso(0.1, selection="greedy").fit(*make_data()).coef_.any()


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, "overflow")])
def test_invalid_value_is_reported_with_its_column(estimator, data, value, cause):
    X, y = data
    X[7, 2] = value
    for table, location in [
        (X, "column 2"),
        (sp.csr_array(X), "column 2"),
        (pd.DataFrame(X, columns=FEATURE_NAMES), "column 'c'"),
    ]:
        with pytest.raises(ValueError, match=cause) as caught:
            estimator.fit(table, y)
        assert location in str(caught.value)


@pytest.mark.parametrize("n", [1, 2_000])
def test_predict_rejects_intercept_of_none(n):
    model = riata.Ridge().fit(*make_data())
    model.intercept_ = None
    with pytest.raises(TypeError):
        model.predict(np.ones((n, 8)))


@pytest.mark.parametrize("n", [1, 2_000])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_predict_rejects_nan_even_where_coefficient_is_zero(n, container):
    model = riata.Lasso(0.5).fit(*make_data())
    assert model.coef_[7] == 0
    X = np.ones((n, 8))
    X[-1, 7] = np.nan
    with pytest.raises(ValueError, match="NaN in column 7"):
        model.predict(container(X))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda X, y: (X[:, 0], y), "Reshape your data"),
        (lambda X, y: (X[..., None], y), "dim 3"),
        (lambda X, y: (X[:0], y[:0]), "0 sample"),
        (lambda X, y: (X, y[:-1]), "X has 60, y 59"),
        (lambda X, y: (X, None), "y is None"),
        (lambda X, y: (X, y[:, None, None]), "1-D or 2-D"),
        (lambda X, y: (X, np.where(y > y.mean(), np.nan, y)), "y contains NaN"),
        (lambda X, y: (X + 1j, y), "Complex"),
        (lambda X, y: (X.astype("datetime64[s]"), y), "datetime64"),
        (lambda X, y: (np.ma.masked_where(np.arange(8) + 0 * X == 3, X), y), "masked values in column 3"),
        (lambda X, y: ([[*row, "red"] for row in X], y), "Column 8 of X is not numeric"),
        (lambda X, y: ([[1, 2], [3]], y[:2]), "rectangular"),
        (lambda X, y: (X, y, np.ones(59)), "59 entries"),
        (lambda X, y: (X, y, np.ones((60, 1))), "1D array or scalar"),
    ],
)
def test_invalid_data(corrupt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        riata.Ridge().fit(*corrupt(*make_data()))


@pytest.mark.parametrize("value", [-1.0, np.nan, np.inf])
def test_invalid_weights(estimator, data, value):
    X, y = data
    for weights in (value, np.r_[value, np.ones(len(y) - 1)]):
        with pytest.raises(ValueError, match="weight"):
            estimator.fit(X, y, sample_weight=weights)


def make_malformed_sparse(format, attribute, index, value):
    X = sp.csr_array(make_data()[0]).asformat(format)
    getattr(X, attribute)[index] = value
    return X


@pytest.mark.parametrize(
    "X",
    [
        make_malformed_sparse("csr", "indices", 5, 10**6),
        make_malformed_sparse("csc", "indices", 5, -1),
        make_malformed_sparse("csc", "indptr", 3, 10**6),
        make_malformed_sparse("coo", "row", 5, 10**6),
        make_malformed_sparse("bsr", "indices", 0, 10**6),
        make_malformed_sparse("lil", "rows", 0, [10**6, *range(7)]),
        make_malformed_sparse("lil", "data", 0, [1.0] * 1000),
    ],
    ids=lambda X: X.format,
)
@pytest.mark.parametrize(
    "model",
    [
        riata.Lasso(),
        riata.LassoCV(cv=ShuffleSplit(2)),
        riata.RidgeCV(cv=3, scoring="neg_median_absolute_error"),
    ],
    ids=["Lasso", "LassoCV", "RidgeCV"],
)
def test_malformed_sparse_structure(model, X):
    with pytest.raises(ValueError, match=r"(?i)malformed|sparse|ind"):
        model.fit(X, make_data()[1])


@pytest.mark.parametrize("cls", [riata.LassoCV, riata.RidgeCV])
@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (61, "more folds than there are rows"),
        (KFold(61, shuffle=True), "more folds than there are rows"),
        ([], "no splits"),
        ([([0, 1], [])], "no test rows"),
        ([([0, 1], [60])], "60 rows"),
        ([([0.0, 1.0], [2])], "integer indices"),
    ],
    ids=str,
)
def test_invalid_splits(cls, cv, message):
    with pytest.raises(ValueError, match=message):
        cls(cv=cv).fit(*make_data())


@pytest.mark.parametrize("cls", [riata.LassoCV, riata.RidgeCV])
def test_fold_with_zero_weight_is_rejected(cls):
    with pytest.raises(ValueError, match="weight"):
        cls(cv=3).fit(*make_data(), sample_weight=np.arange(60) >= 20)


def test_predict_before_fit(estimator, data):
    with pytest.raises(NotFittedError):
        estimator.predict(data[0])


def test_failed_fit_changes_nothing(estimator, data):
    X, y = data
    invalid_frame = pd.DataFrame(np.where(X > 2, np.nan, X)[:, :3], columns=list("xyz"))
    for _ in ("unfitted", "fitted"):
        before = pickle.dumps(estimator)
        with pytest.raises(ValueError, match="NaN"):
            estimator.fit(invalid_frame, y)
        assert pickle.dumps(estimator) == before
        estimator.fit(pd.DataFrame(X, columns=FEATURE_NAMES), y)


def test_interrupted_fit_changes_nothing():
    def interrupt(*_):
        raise KeyboardInterrupt

    X, y = make_data()
    model = riata.RidgeCV(cv=3).fit(pd.DataFrame(X, columns=FEATURE_NAMES), y).set_params(scoring=interrupt)
    before = dict(vars(model))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :3], y)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


def test_max_iter_warning_points_to_caller_and_reports_gap():
    X, Y = make_data(40, 200, target_count=3, correlation=0.99)
    model = riata.MultiTaskLasso(1e-4, max_iter=1, tol=1e-12)
    with pytest.warns(ConvergenceWarning, match=r"duality gap is \d") as caught:
        model.fit(X, Y)
    assert caught[0].filename == __file__

    before = model.coef_
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(ConvergenceWarning):
            model.fit(X, -Y)
    assert model.coef_ is before
