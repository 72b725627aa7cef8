"""`LinearModel`, the base of all estimators: parameter checks, fitted attributes and the linear predictor.

A fit computes all its attributes first and then commits them in one assignment, so an error or an interrupt
leaves the estimator unchanged.
"""

from collections.abc import Callable, Mapping
from inspect import signature
from math import inf
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import AutoRequestMixin

from riata._diagnostics.summary import Summary, make_summary
from riata._estimators.subclassing import get_assigned_attributes, is_riata_class, track_assignments
from riata._prediction import compute_linear_predictor
from riata._solver.penalty import Penalty
from riata._validation.dtypes import FLOAT64, FloatArray
from riata._validation.inputs import TrainingData, read_training_data
from riata._validation.levels import Categories, Level
from riata._validation.parameters import CONSTRAINTS, REAL_TYPES, Constraint, check_params
from riata._validation.schema import DataSchema, get_feature_label, key_by_name

type FittedAttributes = dict[str, Any]

# The attributes that only some fits set. A commit deletes those of an earlier fit.
OPTIONAL_ATTRIBUTES = (
    "feature_names_in_",
    "cv_results_",
    "rank_",
    "singular_",
    "_accumulated",
    "_fitted_categories",
    "_pending_singular_values",
)


class DerivedAttribute[Value]:
    """A fitted attribute that is computed on access. Unlike a property, a subclass can assign to it."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, model: object, owner: type) -> Value:
        return self if model is None else self.compute(model)  # type: ignore[return-value]


class LinearModel(AutoRequestMixin, BaseEstimator):  # type: ignore[misc]
    """The base of every estimator. It assumes no particular loss."""

    _constraints: ClassVar[dict[str, Constraint]] = CONSTRAINTS
    _is_user_subclass: ClassVar[bool] = False
    _parameter_names: ClassVar[tuple[str, ...]] = ()  # of the nearest riata class, not of a user's subclass
    _has_summed_loss: ClassVar[bool] = False  # the loss is a weighted sum, not a weighted mean
    _default_l1_ratio: ClassVar[float] = 0.0  # of a class that has no such parameter
    _is_multi_task: ClassVar[bool] = False  # the targets share one support
    _keeps_target_axis: ClassVar[bool] = False  # y of shape (n, 1) gives coef_ of shape (1, p), not (p,)

    fit_intercept: bool
    # The defaults serve a subclass that sets only scikit-learn's parameters, and older pickles.
    categorical_features: Any = "from_dtype"
    handle_unknown: str = "error"
    coef_: NDArray[Any]
    intercept_: Any
    scale_: NDArray[Any]
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not is_riata_class(cls):
            cls._is_user_subclass = True
            track_assignments(cls)
        elif "__init__" in vars(cls):
            cls._parameter_names = tuple(signature(cls).parameters)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @DerivedAttribute
    def categories_(self) -> dict[str | int, list[Level]]:
        """The sorted levels of each categorical feature."""
        schema = self._get_fitted_schema()
        return key_by_name(schema.categories, schema.feature_names)

    @DerivedAttribute
    def coef_names_(self) -> NDArray[np.object_]:
        """The name of each coefficient."""
        schema = self._get_fitted_schema()
        names = schema.coef_names or [get_feature_label(None, index) for index in range(schema.n_features)]
        return np.array(names, dtype=object)

    def summary(
        self, X: Any = None, sample_weight: Any = None, *, y: Any = None, offset: Any = None
    ) -> Summary:
        """Summarize the fit: the coefficients, the regularization and the cross-validation error.

        Parameters
        ----------
        X, sample_weight, y, offset : optional
            The training data, as for `effective_df`. Only the degrees of freedom are computed from it.

        Returns
        -------
        summary : Summary
            A table that prints in a terminal or a notebook, and has a ``to_frame`` method.
        """
        return make_summary(self, X, sample_weight, y, offset)

    def _get_family(self) -> tuple[str, float | None, str]:
        """The family's name, its Tweedie power and its link."""
        return "gaussian", None, "identity"

    def _get_regularization(self) -> tuple[FloatArray, float]:
        """The alpha (a scalar, or one per target) and the ``l1_ratio``.

        They are the selected values of a CV estimator, and the current parameters of any other.
        """
        attributes, options = self.__dict__, self._get_options()
        if "alphas" in self._parameter_names:
            alpha, l1_ratio = attributes["alpha_"], attributes.get("l1_ratio_", self._default_l1_ratio)
        else:
            alpha, l1_ratio = options.get("alpha", 0.0), options.get("l1_ratio", self._default_l1_ratio)
        alpha = np.array(alpha, dtype=np.float64)
        return alpha.ravel() if alpha.ndim else alpha, float(l1_ratio)

    def _get_relax(self) -> float:
        """The weight of the penalized solution in the fitted coefficients."""
        return float(self.__dict__.get("relax_", self._get_options().get("relax", 1.0)))

    def _get_dense_coef(self) -> NDArray[Any]:
        """``coef_`` as an array of shape (T, p)."""
        coef: Any = self.coef_
        return np.array(coef.toarray() if issparse(coef) else coef, ndmin=2, copy=None)

    def _get_fitted_schema(self) -> DataSchema:
        """The schema of the training data. Its target fields describe the shape of ``coef_``."""
        attributes = self.__dict__
        if "coef_" not in attributes:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        coef = self.coef_ if issparse(self.coef_) else np.asarray(self.coef_)
        return DataSchema(
            attributes.get("n_features_in_") or coef.shape[-1],
            attributes["feature_names_in_"].tolist() if "feature_names_in_" in attributes else None,
            coef.dtype,
            coef.shape[0] if coef.ndim == 2 else 1,
            coef.ndim == 1,
            self._get_categories(),
        )

    def _get_categories(self) -> Categories:
        """The levels seen in ``fit``, by feature index."""
        categories: Categories = self.__dict__.get("_fitted_categories", {})
        return categories

    def _get_options(self) -> Mapping[str, Any]:
        """The parameters that riata interprets, which exclude those that a user's subclass adds."""
        attributes = self.__dict__
        if not self._is_user_subclass:
            return attributes
        return {name: attributes[name] for name in self._parameter_names if name in attributes}

    def _make_related_model[Model: LinearModel](self, model_class: type[Model], **overrides: Any) -> Model:
        """An unfitted ``model_class`` with the parameters that it shares with this estimator."""
        options = self._get_options()
        shared = {name: options[name] for name in model_class._parameter_names if name in options}
        return model_class(**shared | overrides)

    def _get_n_jobs(self) -> int | None:
        return self.__dict__.get("n_jobs") if "n_jobs" in self._parameter_names else None

    def _check_params(self) -> None:
        check_params(type(self).__name__, self._get_options(), self._constraints)

    def _make_penalty(self, schema: DataSchema) -> Penalty:
        """The penalty for these columns. Raises if a per-feature option does not match them."""
        return Penalty(
            schema,
            self._get_options(),
            has_summed_loss=self._has_summed_loss,
            is_multi_task=self._is_multi_task,
        )

    def _read_data(self, X: Any, y: Any, sample_weight: Any) -> TrainingData:
        return read_training_data(
            X, y, self._drop_uniform_weight(sample_weight), categorical_features=self.categorical_features
        )

    def _drop_uniform_weight(self, sample_weight: Any) -> Any:
        """``sample_weight``, or None if it is a scalar and the loss is a mean, in which it cancels out."""
        is_uniform = isinstance(sample_weight, REAL_TYPES) and 0 <= sample_weight < inf
        return None if is_uniform and not self._has_summed_loss else sample_weight

    def _make_model_attributes(
        self, coef: FloatArray, intercept: FloatArray, schema: DataSchema
    ) -> FittedAttributes:
        """The attributes that prediction reads, in scikit-learn's shapes, from (T, p) and (T,) arrays."""
        if schema.dtype is not FLOAT64:
            coef, intercept = coef.astype(schema.dtype), intercept.astype(schema.dtype)
        attributes: FittedAttributes = {
            "coef_": coef[0] if self._has_1d_coef(schema) else coef,
            "intercept_": (intercept[0] if schema.is_1d_target else intercept) if self.fit_intercept else 0.0,
            "n_features_in_": schema.n_features,
        }
        if schema.feature_names is not None:
            attributes["feature_names_in_"] = np.array(schema.feature_names, dtype=object)
        if schema.categories:
            attributes["_fitted_categories"] = schema.categories
        return attributes

    def _has_1d_coef(self, schema: DataSchema) -> bool:
        return schema.is_1d_target or (schema.n_targets == 1 and not self._keeps_target_axis)

    def _commit(self, fitted_attributes: FittedAttributes) -> Self:
        """Replaces the fitted attributes atomically."""
        attributes = self.__dict__.copy()
        assigned_attributes = get_assigned_attributes(attributes)
        for name in OPTIONAL_ATTRIBUTES:
            attributes.pop(name, None)
        attributes.update(fitted_attributes)
        attributes.update(assigned_attributes)
        self.__dict__ = attributes
        return self

    def _compute_linear_predictor(self, X: Any) -> NDArray[Any]:
        """``X @ coef_.T + intercept_`` for an X in memory."""
        attributes, model_name = self.__dict__, type(self).__name__
        if "coef_" not in attributes:
            raise NotFittedError(f"This {model_name} instance is not fitted yet. Call 'fit' first.")
        names = attributes["feature_names_in_"].tolist() if "feature_names_in_" in attributes else None
        coef = attributes["coef_"]
        if type(coef) is not np.ndarray:
            coef = coef.toarray() if issparse(coef) else np.asarray(coef)
        return compute_linear_predictor(
            X,
            coef,
            self.intercept_,
            names,
            model_name,
            self._get_n_jobs(),
            attributes.get("_fitted_categories"),
            self.handle_unknown,
        )
