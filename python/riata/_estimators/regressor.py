"""`LinearRegressor`, the base of the estimators with squared loss.

A subclass describes what it will request of the solver (`_describe_workload`), and computes its fitted
attributes with a `Solver` (`_solve`).
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from riata._distributed.prediction import predict_lazily
from riata._estimators.base import FittedAttributes, LinearModel
from riata._estimators.dask_score import compute_r2_on_dask
from riata._moments.moments import Moments, match_fitted_schema
from riata._moments.scoring import compute_r2_from_moments
from riata._riata import Splits
from riata._solver.penalty import LevelMismatchError
from riata._solver.solver import DataSource, Solver, Workload, run_solver
from riata._validation.dask_graph import check_row_order, has_row_axis, is_dask
from riata._validation.schema import DataSchema


# Repeating `BaseEstimator` puts it after `RegressorMixin` in the MRO, as scikit-learn requires.
class LinearRegressor(LinearModel, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The base of the estimators with squared loss."""

    def predict(self, X: Any) -> Any:
        """Predict using the linear model.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Samples with the features seen in ``fit``, in the same order.

        Returns
        -------
        y : ndarray of shape (n,) or (n, T)
            Predicted values; a lazy Dask collection if X is one.
        """
        if type(X) is not np.ndarray and is_dask(X):
            return predict_lazily(self, X)
        return self._compute_linear_predictor(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R2, of the predictions, averaged over the targets.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Samples with the features seen in ``fit``, in the same order.
        y : array-like of shape (n,) or (n, T)
            True target values.
        sample_weight : float or array-like of shape (n,), default=None
            Sample weights.

        Returns
        -------
        score : float
        """
        if is_dask(X):
            return compute_r2_on_dask(self, X, y, sample_weight)
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        if sample_weight is not None and not has_row_axis(sample_weight):
            sample_weight = np.full(len(y), sample_weight)
        score: float = super().score(X, y, sample_weight)
        return score

    def score_moments(self, moments: Moments) -> float:
        """Return what ``score`` returns for the rows and weights of which these are the moments.

        Parameters
        ----------
        moments : Moments
            The moments of samples with the features seen in ``fit``, in the same order.

        Returns
        -------
        score : float
        """
        schema, name = self._get_fitted_schema(), type(self).__name__
        if not isinstance(moments, Moments):
            raise TypeError(f"moments must be a Moments; got {type(moments).__name__}.")
        matched = match_fitted_schema(moments, schema, name, ignore_unknown=self.handle_unknown == "ignore")
        return compute_r2_from_moments(
            matched, self._get_dense_coef().astype(np.float64), self.intercept_, name
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.single_output = not self._is_multi_task
        tags.target_tags.multi_output = True
        return tags

    def _describe_workload(self) -> Workload:
        """What `_solve` will request."""
        raise NotImplementedError

    def _solve(self, solver: Solver) -> FittedAttributes:
        """The fitted attributes other than ``scale_``."""
        raise NotImplementedError

    def _validate_targets(self, schema: DataSchema) -> DataSchema:
        """The schema to fit with. Raises if the estimator does not support the shape of y."""
        if self._is_multi_task and schema.is_1d_target:
            name = type(self).__name__
            raise ValueError(
                f"{name} requires a 2-D y. For mono-task outputs, use {name.removeprefix('MultiTask')}."
            )
        return schema

    def _check_first_batch(self, schema: DataSchema) -> None:
        """Raises if the options cannot match a stream that starts with these columns, whatever its levels."""
        with suppress(LevelMismatchError):
            self._make_penalty(schema)

    def _fit_source(
        self,
        source: DataSource,
        schema: DataSchema,
        splits: Splits | None = None,
        *,
        solve: Callable[[Solver], FittedAttributes] | None = None,
        extra_attributes: FittedAttributes | None = None,
    ) -> Self:
        """Fits to rows or moments, and commits the result. ``solve`` replaces `_solve`."""
        schema = self._validate_targets(schema)
        penalty = self._make_penalty(schema)
        solver, attributes = run_solver(
            solve or self._solve,
            source,
            schema,
            penalty,
            self._describe_workload(),
            self._get_options(),
            fit_intercept=bool(self.fit_intercept),
            n_jobs=self._get_n_jobs(),
            splits=splits,
        )
        attributes["_feature_sd"] = feature_sd = solver.problem.x_sd
        attributes["scale_"] = penalty.compute_scales(feature_sd).astype(schema.dtype, copy=False)
        if extra_attributes:
            attributes.update(extra_attributes)
        return self._commit(attributes)
