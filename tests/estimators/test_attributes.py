"""Signatures, and the names, shapes, types and values of fitted attributes, against scikit-learn's."""

import inspect
import io
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_data import make_data
from sklearn import linear_model
from sklearn.base import clone

import riata

SHARED_NAMES = sorted(set(riata.__all__) & set(linear_model.__all__))


def make_sklearn_equivalent(model):
    """scikit-learn's estimator with the same parameters."""
    reference = getattr(linear_model, type(model).__name__)()
    return reference.set_params(**{name: getattr(model, name) for name in reference.get_params()})


@pytest.mark.parametrize("name", SHARED_NAMES)
def test_signature_extends_that_of_scikit_learn(name):
    def describe_parameters(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return {
            (parameter.name, None if parameter.kind >= parameter.KEYWORD_ONLY else index, parameter.default)
            for index, parameter in enumerate(parameters)
        }

    assert describe_parameters(riata) >= describe_parameters(linear_model)


@pytest.mark.parametrize("target_count", [None, 1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_attributes_match_scikit_learn(estimator, target_count, dtype, fit_intercept):
    X, y = (part.astype(dtype) for part in make_data(target_count=target_count))
    estimator.set_params(
        fit_intercept=fit_intercept, **{"tol": 1e-12} if hasattr(estimator, "selection") else {}
    )
    reference = make_sklearn_equivalent(estimator)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            reference.fit(X, y)
        except ValueError:
            with pytest.raises(ValueError, match="-task outputs, use"):
                estimator.fit(X, y)
            return
        estimator.fit(X, y)

    tolerance = 1e-3 if dtype == np.float32 else 1e-7
    for name, expected in vars(reference).items():
        if not name.endswith("_") or name == "solver_" or expected is None:
            continue
        actual = getattr(estimator, name)
        assert np.shape(actual) == np.shape(expected), name
        if name in ("coef_", "intercept_", "mse_path_", "alphas_", "n_iter_"):
            assert type(actual) is type(expected), name
            assert getattr(actual, "dtype", None) == getattr(expected, "dtype", None), name
        if name not in ("n_iter_", "dual_gap_", "eps_"):
            assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=name)
    actual, expected = estimator.predict(X), reference.predict(X)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_eps_is_tol_times_targets_sum_of_squares(fit_intercept):
    X, Y = make_data(target_count=3)
    model = riata.MultiTaskLasso(0.1, tol=1e-3, fit_intercept=fit_intercept).fit(X, Y)
    assert model.eps_ == pytest.approx(1e-3 * ((Y - fit_intercept * Y.mean(axis=0)) ** 2).sum())


def test_sparse_coef_has_row_for_each_target():
    X, y = make_data()
    model = riata.Lasso(0.3).fit(X, y)
    assert model.sparse_coef_.format == "csr"
    assert_array_equal(model.sparse_coef_.toarray(), [model.coef_])
    expected, model.coef_ = model.predict(X), model.sparse_coef_
    assert_array_equal(model.predict(X), expected[:, None])


def test_ridge_takes_one_alpha_per_target():
    X, Y = make_data(target_count=3)
    alphas = [5.0, 50.0, 0.5]
    for options in ({}, {"positive": True}):
        single_target_coefs = [
            riata.Ridge(alpha, **options).fit(X, y).coef_ for alpha, y in zip(alphas, Y.T, strict=True)
        ]
        assert_allclose(riata.Ridge(alphas, **options).fit(X, Y).coef_, single_target_coefs, atol=1e-10)


def test_refit_removes_stale_attributes():
    X, y = make_data()
    assert not hasattr(riata.LinearRegression().fit(X, y).set_params(positive=True).fit(X, y), "rank_")
    model = riata.RidgeCV(store_cv_results=True).fit(X, y)
    assert not hasattr(model.set_params(store_cv_results=False).fit(X, y), "cv_results_")


def test_pickle_references_only_public_classes_and_numpy(estimator, data):
    X, y = data
    stored = pickle.dumps(estimator.fit(X, y))
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add("numpy" if module.startswith("numpy") else module)
            return super().find_class(module, name)

    assert_array_equal(Recorder(io.BytesIO(stored)).load().predict(X), estimator.predict(X))
    assert modules == {"riata", "numpy"}
    assert not hasattr(clone(estimator), "coef_")
