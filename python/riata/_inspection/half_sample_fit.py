"""Fits an estimator or a pipeline to one half-sample of `stability`, with its columns in a given order."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.metadata_routing import get_routing_for_object

from riata._estimators.base import LinearModel
from riata._inspection.column_order import (
    ColumnOrder,
    can_permute_columns,
    get_fit_package,
    permute_parameters,
    take_names,
)
from riata._inspection.fitted import flatten_steps, get_output_names
from riata._moments.moments import Moments
from riata._validation.dtypes import FLOAT64, FloatArray
from riata._validation.indexing import count_columns, take_columns
from riata._validation.inputs import read_features
from riata._validation.schema import DataSchema, FeatureNames


class Solution(NamedTuple):
    """The result for one half-sample. The last axis of each array has the coefficients."""

    coef: FloatArray
    names: FeatureNames
    classes: list[Any] | None
    feature_sd: FloatArray | None
    path_support: NDArray[np.bool_] | None  # whether each coefficient is non-zero at each alpha


@dataclass
class HalfSampleFitter:
    """Fits copies of the unfitted ``model``, and also at each of ``alphas`` if there are any.

    ``schema`` is that of all rows if ``model`` is a riata estimator and some columns are categorical.
    """

    model: Any
    alphas: FloatArray | None
    schema: DataSchema | None

    def fit_moments(self, parts: list[Moments], order: ColumnOrder | None) -> Solution:
        """Fits to the moments of one part, or of each fold."""
        if order is not None:
            parts = [part.select(order.get_indices(part.n_features).tolist()) for part in parts]
        moments = parts if len(parts) > 1 else parts[0]
        return self._solve(self.model, self.schema, order, lambda model: model.fit_moments(moments))

    def fit_rows(self, X: Any, y: Any, params: dict[str, Any], order: ColumnOrder | None) -> Solution:
        """Fits to rows, with ``params`` as the keyword arguments of ``fit``."""
        # `clone` takes longer than a small fit, and riata's estimators never modify their parameters.
        model = self.model if is_riata_estimator(self.model) else clone(self.model)
        if not isinstance(model, Pipeline):
            return self._fit_estimator(model, self.schema, X, y, params, order)
        while isinstance(model[-1], Pipeline):
            name, nested = model.steps.pop()
            model.steps += [(f"{name}-{inner_name}", step) for inner_name, step in nested.steps]
        name, estimator = model.steps[-1]

        def fit_transformed(X: Any, y: Any, params: dict[str, Any]) -> Solution:
            return self._fit_estimator(estimator, read_categorical_schema(estimator, X), X, y, params, order)

        final_step = _FinalStep(estimator, fit_transformed)
        model.steps[-1] = name, final_step
        prefix = "" if get_config()["enable_metadata_routing"] else f"{name}__"
        model.fit(X, y, **{prefix + key: value for key, value in params.items()})
        solution = final_step.solution_
        return solution._replace(names=solution.names or get_output_names(flatten_steps(model)[:-1]))

    def _fit_estimator(
        self,
        estimator: Any,
        schema: DataSchema | None,
        X: Any,
        y: Any,
        params: dict[str, Any],
        order: ColumnOrder | None,
    ) -> Solution:
        order = order if can_permute_columns(estimator) else None
        permuted_x = X if order is None else take_columns(X, order.get_indices(count_columns(X)))
        solution = self._solve(estimator, schema, order, lambda model: model.fit(permuted_x, y, **params))
        if solution.feature_sd is not None:
            return solution
        feature_sd = _compute_standard_deviations(X, params.get("sample_weight"), solution.coef.shape[-1])
        return solution._replace(feature_sd=feature_sd)

    def _solve(
        self, estimator: Any, schema: DataSchema | None, order: ColumnOrder | None, fit: Callable[[Any], Any]
    ) -> Solution:
        """Calls ``fit`` on copies of ``estimator`` for columns in ``order``, and restores their order."""
        if order is not None:
            estimator = permute_parameters(estimator, order, schema)
        else:
            estimator = copy(estimator)
            if schema is not None:
                estimator.categorical_features = schema
        path_support = None if self.alphas is None else _fit_path_support(estimator, self.alphas, fit)
        fitted = fit(estimator)
        coef, names, feature_sd = _get_coef(fitted), _get_names(fitted), getattr(fitted, "_feature_sd", None)
        if order is not None:
            indices = np.argsort(order.get_coef_indices(coef.shape[-1], schema))
            coef, names = coef[..., indices], take_names(names, indices)
            feature_sd = None if feature_sd is None else feature_sd[indices]
            path_support = None if path_support is None else path_support[..., indices]
        classes = np.asarray(fitted.classes_).tolist() if hasattr(fitted, "classes_") else None
        return Solution(
            coef, names if schema is None else schema.coef_names, classes, feature_sd, path_support
        )


class _FinalStep(BaseEstimator):  # type: ignore[misc]
    """Takes the position of a pipeline's ``estimator``, and passes what it would receive to ``solve``."""

    def __init__(self, estimator: Any, solve: Callable[[Any, Any, dict[str, Any]], Solution]) -> None:
        self.estimator = estimator
        self.solve = solve

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.solution_ = self.solve(X, y, params)
        return self

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.estimator)


def is_riata_estimator(model: Any) -> bool:
    """False for a user's subclass, which may do more in `fit` than riata's class does."""
    return isinstance(model, LinearModel) and not model._is_user_subclass


def read_categorical_schema(estimator: Any, X: Any) -> DataSchema | None:
    """The columns and levels of X, if riata fits ``estimator`` and reads some columns as categorical."""
    if get_fit_package(estimator) != "riata":
        return None
    estimator._check_params()
    features = read_features(X, categorical_features=estimator.categorical_features)
    if not features.categories:
        return None
    return DataSchema(features.n_features, features.feature_names, FLOAT64, 1, True, features.categories)


def _get_coef(model: Any) -> FloatArray:
    if not hasattr(model, "coef_"):
        raise TypeError(
            f"stability requires a linear model, but a fitted {type(model).__name__} has no coef_."
        )
    return np.array(model.coef_.toarray() if issparse(model.coef_) else model.coef_, dtype=np.float64)


def _get_names(model: Any) -> FeatureNames:
    if isinstance(model, LinearModel):
        return model._get_fitted_schema().coef_names
    return list(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None


def _fit_path_support(estimator: Any, alphas: FloatArray, fit: Callable[[Any], Any]) -> NDArray[np.bool_]:
    """Whether each coefficient is non-zero at each of the descending ``alphas``, which are the first axis."""
    model = copy(estimator)
    if not hasattr(model, "alpha"):  # a CV estimator
        model.alphas = alphas
        coefs = fit(model).path_.coefs
        return np.asarray(np.moveaxis(coefs != 0, -2, 0).reshape(len(alphas), *model.coef_.shape))
    if hasattr(model, "warm_start"):
        model.warm_start = True
    supports = []
    for model.alpha in alphas.tolist():
        supports.append(_get_coef(fit(model)) != 0)
    return np.array(supports)


def _compute_standard_deviations(X: Any, sample_weight: Any, coef_count: int) -> FloatArray | None:
    """The standard deviation of each column; None unless X has a numeric column for each coefficient."""
    try:
        variances = StandardScaler(with_mean=False).fit(X, sample_weight=sample_weight).var_
    except TypeError, ValueError:
        return None
    return np.sqrt(variances) if len(variances) == coef_count else None
