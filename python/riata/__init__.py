"""Exact, fast ridge, lasso and elastic-net models and GLMs, with the interface of scikit-learn."""

import sys as _sys

from riata import plot
from riata._diagnostics.summary import Summary
from riata._estimators.elastic_net import ElasticNet, Lasso, MultiTaskElasticNet, MultiTaskLasso
from riata._estimators.elastic_net_cv import ElasticNetCV, LassoCV, MultiTaskElasticNetCV, MultiTaskLassoCV
from riata._estimators.glm_regressors import GammaRegressor, PoissonRegressor, TweedieRegressor
from riata._estimators.glm_regressors_cv import GammaRegressorCV, PoissonRegressorCV, TweedieRegressorCV
from riata._estimators.least_squares import LinearRegression
from riata._estimators.logistic import LogisticRegression
from riata._estimators.logistic_cv import LogisticRegressionCV
from riata._estimators.path_functions import enet_path, fit_path, lasso_path
from riata._estimators.ridge import Ridge, ridge_regression
from riata._estimators.ridge_classifier import RidgeClassifier, RidgeClassifierCV
from riata._estimators.ridge_cv import RidgeCV
from riata._export.model_file import load, save
from riata._export.scikit_learn import to_sklearn
from riata._export.sql import to_sql
from riata._inspection.degrees_of_freedom import effective_df
from riata._inspection.stability import stability
from riata._inspection.stability_result import Stability
from riata._moments.moments import Moments
from riata._riata import __version__ as __version__
from riata._runtime.config import config
from riata._runtime.public_names import publish_classes as _publish_classes
from riata._solver.glm_solver import SeparationWarning
from riata._solver.path import Path

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "GammaRegressorCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Moments",
    "MultiTaskElasticNet",
    "MultiTaskElasticNetCV",
    "MultiTaskLasso",
    "MultiTaskLassoCV",
    "Path",
    "PoissonRegressor",
    "PoissonRegressorCV",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "SeparationWarning",
    "Stability",
    "Summary",
    "TweedieRegressor",
    "TweedieRegressorCV",
    "config",
    "effective_df",
    "enet_path",
    "fit_path",
    "lasso_path",
    "load",
    "plot",
    "ridge_regression",
    "save",
    "stability",
    "to_sklearn",
    "to_sql",
]

_publish_classes(
    _sys.modules[__name__], [each for each in map(globals().get, __all__) if isinstance(each, type)]
)
