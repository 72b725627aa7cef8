"""Fixtures for all tests."""

import numpy as np
import pytest
import sklearn
from sample_data import make_data

import riata

ESTIMATORS = [
    riata.LinearRegression,
    riata.Ridge,
    riata.Lasso,
    riata.ElasticNet,
    riata.MultiTaskLasso,
    riata.MultiTaskElasticNet,
    riata.RidgeCV,
    riata.LassoCV,
    riata.ElasticNetCV,
    riata.MultiTaskLassoCV,
    riata.MultiTaskElasticNetCV,
]


@pytest.fixture(params=ESTIMATORS, ids=lambda cls: cls.__name__)
def estimator(request):
    """Each estimator, unfitted, with a small alpha or a short grid."""
    model = request.param()
    if hasattr(model, "alpha"):
        model.set_params(alpha=0.05)
    if hasattr(model, "eps"):
        model.set_params(alphas=5, cv=3)
    return model


@pytest.fixture
def data(estimator):
    """X and a y of the shape that ``estimator`` takes."""
    return make_data(target_count=2 if "MultiTask" in type(estimator).__name__ else None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def routing():
    """Enables scikit-learn's metadata routing."""
    with sklearn.config_context(enable_metadata_routing=True):
        yield
