"""The bases of the GLM estimators: `GeneralizedLinearModel`, and `SingleAlphaGlm` for a given alpha."""

from collections.abc import Callable
from math import isfinite
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from riata._estimators.base import FittedAttributes, LinearModel
from riata._solver.family import Family
from riata._solver.glm_partitions import GlmPartitions
from riata._solver.glm_rows import GlmSchema, read_glm_rows
from riata._solver.glm_solver import GlmData, GlmSolver, run_glm_solver
from riata._solver.partition_sources import DaskSource, PartitionSource, StreamSource
from riata._validation.dask_graph import check_row_order, is_dask
from riata._validation.dtypes import FloatArray
from riata._validation.offsets import add_offset, check_offset_given
from riata._validation.parameters import CONSTRAINTS, REAL_TYPES, Constraint, integer_at_least, one_of

SOLVER_NAMES = ("auto", "lbfgs", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky")

POWER = Constraint(lambda value: isinstance(value, REAL_TYPES) and isfinite(value), "a finite number")

GLM_CONSTRAINTS = CONSTRAINTS | {
    "link": one_of("auto", "identity", "log"),
    "power": POWER,
    "max_iter": integer_at_least(0),
    "solver": one_of(*SOLVER_NAMES),
}

GLM_DOCS = {
    "alpha": "float\nRegularization strength. 0 gives the maximum-likelihood fit.",
    "link": '{"auto", "identity", "log"}\n'
    'Link function. "auto" is the identity for ``power <= 0``, and otherwise log.',
    "power": "float\n"
    "Variance power: 0 is normal, 1 is Poisson, 2 is Gamma, and values between 1 and 2 suit amounts with\n"
    "    exact zeros. y must be >= 0 if the power is above 0, and > 0 if it is 2 or more.",
    "max_iter": "int\nMaximum number of Newton steps for each alpha.",
    "tol": "float\n"
    "Convergence tolerance on the violation of the optimality conditions, relative to the gradient at the\n"
    "    null model. Most fits reach the optimum to rounding error regardless of ``tol``.",
}


class GeneralizedLinearModel(LinearModel):
    """The base of the estimators that have a family, a link and an optional offset."""

    _constraints: ClassVar[dict[str, Constraint]] = GLM_CONSTRAINTS

    _has_offset: bool = False
    # Set on the copy of a model that a scorer receives, because a scorer does not pass `offset`.
    _default_offset: Any = None

    def fit_batches(
        self, source: Any, *, target: str | None = None, weight: str | None = None, offset: str | None = None
    ) -> Self:
        """Fit the model to a stream that is read several times, with the same result as ``fit`` on its rows.

        One batch is in memory at a time. An error or an interrupt leaves the estimator unchanged.

        Parameters
        ----------
        source : sequence of batches, or function that returns an iterable of batches
            Each batch is ``(X, y)``, ``(X, y, sample_weight)`` or ``(X, y, sample_weight, offset)``, or a
            data frame if ``target`` is set. Every pass must yield the same rows. In cross-validation, ``cv``
            must be a number of folds, a ``KFold`` or, for a classifier, a ``StratifiedKFold``.
        target, weight, offset : str, default=None
            The columns of each data frame that hold y, ``sample_weight`` and the offset.

        Returns
        -------
        self
        """
        self._check_params()
        stream = StreamSource(source, self._get_n_jobs(), target, weight, offset)
        return stream.run_passes(self._fit_partitions)

    def _make_family(self) -> Family:
        """The family that the parameters specify."""
        raise NotImplementedError

    def _fit_partitions(self, source: PartitionSource) -> Self:
        raise NotImplementedError

    def _get_family(self) -> Family:
        """The family of the fit, which a later `set_params` does not change."""
        fitted = self.__dict__.get("_family")
        return self._make_family() if fitted is None else Family(*fitted)

    def _fit_data(self, data: GlmData, solve: Callable[[GlmSolver], FittedAttributes]) -> Self:
        """Commits the attributes from ``solve``, and those that describe the data."""
        schema = data.schema
        penalty = self._make_penalty(schema.columns)
        solver, attributes = run_glm_solver(solve, data, penalty, self._get_options(), self._get_n_jobs())
        attributes["_feature_sd"] = feature_sd = solver.problem.x_sd
        attributes["scale_"] = penalty.compute_scales(feature_sd).astype(schema.columns.dtype, copy=False)
        attributes["solver_"] = "proximal_newton"
        return self._commit(attributes)

    def _make_glm_attributes(
        self, coef: FloatArray, intercept: FloatArray, schema: GlmSchema
    ) -> FittedAttributes:
        """The attributes that prediction reads, from arrays with one row or entry per linear predictor."""
        attributes = self._make_model_attributes(coef, intercept, schema.columns)
        attributes |= {"_family": tuple(schema.family), "_has_offset": schema.has_offset}
        if schema.classes is not None:
            attributes["coef_"] = coef.astype(schema.columns.dtype, copy=False)
            attributes["intercept_"] = intercept.astype(schema.columns.dtype, copy=False)
            attributes |= {"classes_": schema.classes, "_class_weights": schema.class_weights}
        return attributes

    def _count_iterations(self, newton_step_counts: NDArray[Any]) -> NDArray[np.int32]:
        """``n_iter_``. An optimal start needs no step, and its optimality check counts as one iteration."""
        return np.maximum(newton_step_counts, min(self._get_options()["max_iter"], 1)).astype(np.int32)

    def _resolve_offset(self, offset: Any) -> Any:
        """The offset to predict with, or None. Raises if the model requires one."""
        if offset is None:
            offset = self._default_offset
            check_offset_given(offset, self._has_offset, type(self).__name__)
        return offset

    def _compute_offset_predictor(self, X: Any, offset: Any) -> NDArray[Any]:
        """The linear predictor of an X in memory, with ``offset`` added."""
        linear_predictor = self._compute_linear_predictor(X)
        if (offset := self._resolve_offset(offset)) is not None:
            check_row_order(X=X, offset=offset)
            add_offset(linear_predictor, offset)
        return linear_predictor


class SingleAlphaGlm(GeneralizedLinearModel):
    """The base of the GLMs that do not cross-validate."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit the model. An error or an interrupt leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Training data. It is never modified.
        y : array-like of shape (n,)
            Target values, or class labels for a classifier.
        sample_weight : float or array-like of shape (n,), default=None
            Non-negative sample weights.
        offset : float or array-like of shape (n,), or (n, K) for K > 2 classes, default=None
            A known term of the linear predictor, such as the logarithm of the exposure. A model that is
            fitted with one also requires one to predict.

        Returns
        -------
        self
        """
        self._check_params()
        if type(X) is not np.ndarray and is_dask(X):
            return DaskSource(X, y, sample_weight, offset).run_passes(self._fit_partitions)
        sample_weight = self._drop_uniform_weight(sample_weight)
        rows = read_glm_rows(X, y, sample_weight, offset, self._make_family(), self._get_options())
        return self._fit_data(rows, self._solve)

    def _fit_partitions(self, source: PartitionSource) -> Self:
        return self._fit_data(GlmPartitions(source, self._make_family(), self._get_options()), self._solve)

    def _solve(self, solver: GlmSolver) -> FittedAttributes:
        alpha, l1_ratio = self._get_regularization()
        has_warm_start = self._get_options().get("warm_start") and hasattr(self, "coef_")
        initial_model = (self._get_dense_coef(), self.intercept_) if has_warm_start else None
        fit = solver.solve(l1_ratio, alpha.reshape(1), initial_model=initial_model)
        attributes = self._make_glm_attributes(fit.dense()[:, 0], fit.intercepts[:, 0], solver.schema)
        iteration_counts = self._count_iterations(fit.iteration_counts)
        attributes["n_iter_"] = (
            iteration_counts if solver.schema.family.has_classes else int(iteration_counts[0])
        )
        return attributes
