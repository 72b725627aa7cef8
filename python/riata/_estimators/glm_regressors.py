"""`PoissonRegressor`, `GammaRegressor` and `TweedieRegressor`, at a single alpha."""

from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from riata._distributed.prediction import predict_lazily
from riata._estimators.docstrings import add_docstring_sections
from riata._estimators.glm import GLM_CONSTRAINTS, GLM_DOCS, GeneralizedLinearModel, SingleAlphaGlm
from riata._estimators.row_scores import compute_d2
from riata._solver.family import GAMMA, POISSON, Family, make_tweedie_family
from riata._validation.dask_graph import is_dask
from riata._validation.parameters import Constraint, integer_at_least

REGRESSOR_CONSTRAINTS = GLM_CONSTRAINTS | {"max_iter": integer_at_least(1)}

REGRESSOR_DOCS = GLM_DOCS | {
    "coef_": "ndarray of shape (p,)\nCoefficients of the linear predictor, in the units of X.",
    "intercept_": "float\nIntercept of the linear predictor; 0.0 if ``fit_intercept=False``.",
    "n_iter_": "int\nNumber of Newton steps.",
}

ATTRIBUTES = ("scale_", "n_iter_", "solver_")


# Repeating `BaseEstimator` puts it after `RegressorMixin` in the MRO, as scikit-learn requires.
class GlmRegressor(GeneralizedLinearModel, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The base of the GLMs that predict the mean of a numeric target."""

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the mean of the target.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Samples with the features seen in ``fit``, in the same order.
        offset : float or array-like of shape (n,), default=None
            Added to the linear predictor. Required if the model was fitted with an offset.

        Returns
        -------
        y : ndarray of shape (n,)
            Predicted means; a lazy Dask collection if X is one.
        """
        if type(X) is not np.ndarray and is_dask(X):
            return predict_lazily(self, X, offset=offset)
        linear_predictor = self._compute_offset_predictor(X, offset)
        return self._get_family().compute_mean(linear_predictor)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return D2, the fraction of the deviance of a model without features that the predictions explain.

        That null model has an intercept, fitted to y, and the offset.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Samples with the features seen in ``fit``, in the same order.
        y : array-like of shape (n,)
            True target values.
        sample_weight : float or array-like of shape (n,), default=None
            Sample weights.
        offset : float or array-like of shape (n,), default=None
            Added to the linear predictor. Required if the model was fitted with an offset.

        Returns
        -------
        score : float
        """
        return compute_d2(self, self._get_family(), X, y, sample_weight, self._resolve_offset(offset))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(TypeError, ValueError):  # an invalid `power` is reported by `fit`
            tags.target_tags.positive_only = (self._make_family().power or 0.0) > 0
        return tags


class _FixedPowerRegressor(SingleAlphaGlm, GlmRegressor):
    _constraints: ClassVar[dict[str, Constraint]] = REGRESSOR_CONSTRAINTS

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        feature_groups: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.verbose = verbose
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.feature_groups = feature_groups
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown


@add_docstring_sections(*ATTRIBUTES, **REGRESSOR_DOCS)
class PoissonRegressor(_FixedPowerRegressor):
    """Poisson regression with a log link, for counts and rates, which must be >= 0.

    With ``m = exp(X w + b + offset)``, ``r = l1_ratio`` and sample weights s, it minimizes::

        sum_i s_i (m_i - y_i log m_i) / sum_i s_i + alpha (r ||w||_1 + (1 - r) ||w||^2 / 2)
    """

    def _make_family(self) -> Family:
        return POISSON


@add_docstring_sections(*ATTRIBUTES, **REGRESSOR_DOCS)
class GammaRegressor(_FixedPowerRegressor):
    """Gamma regression with a log link, for amounts, which must be > 0.

    With ``m = exp(X w + b + offset)``, ``r = l1_ratio`` and sample weights s, it minimizes::

        sum_i s_i (log m_i + y_i / m_i) / sum_i s_i + alpha (r ||w||_1 + (1 - r) ||w||^2 / 2)
    """

    def _make_family(self) -> Family:
        return GAMMA


@add_docstring_sections(*ATTRIBUTES, **REGRESSOR_DOCS)
class TweedieRegressor(SingleAlphaGlm, GlmRegressor):
    """Regression for a target whose variance is proportional to ``mean ** power``.

    With the Tweedie unit deviance d, means m, ``r = l1_ratio`` and sample weights s, it minimizes::

        sum_i s_i d(y_i, m_i) / (2 sum_i s_i) + alpha (r ||w||_1 + (1 - r) ||w||^2 / 2)

    With the log link this is convex for powers from 1 to 2. Otherwise the fit is a stationary point.
    """

    _constraints: ClassVar[dict[str, Constraint]] = REGRESSOR_CONSTRAINTS

    def __init__(
        self,
        *,
        power: float = 0.0,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        link: str = "auto",
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        feature_groups: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.power = power
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.link = link
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.verbose = verbose
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.feature_groups = feature_groups
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown

    def _make_family(self) -> Family:
        return make_tweedie_family(self.power, self.link)
