"""Converts the user's options to the core's per-coefficient penalty weights and bounds.

With penalty factors f, scales d (standard deviations under ``standardize``, else 1) and ``r = l1_ratio``,

    l1_j = r f_j d_j        l2_j = (1 - r) f_j d_j^2

and both are multiplied by ``alpha``. Ridge's loss is a sum, not a mean, so its l2 is also divided by the
total weight. Scaling the penalty instead of the data avoids a copy of X, and keeps the coefficients in the
units of X. The columns of a group share the L1 term ``sqrt(size) ||l1 * w||``.
"""

import reprlib
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riata._riata import PenaltySpec
from riata._validation.dtypes import FloatArray
from riata._validation.parameters import InvalidParameterError
from riata._validation.schema import DataSchema, describe_column

# The options that may have one entry for each feature or each coefficient.
PER_FEATURE_OPTIONS = ("penalty_factor", "lower_bounds", "upper_bounds", "feature_groups")

BOOLEAN_TYPES = (bool, np.bool_)


class LevelMismatchError(InvalidParameterError):
    """An option does not match the levels of X, although it might match those of more rows."""


class Penalty:
    """The penalty and bounds specified by ``options``, the parameters of an estimator or a function.

    ``lower`` and ``upper`` are None if no coefficient is bounded. ``excluded`` is a mask of the coefficients
    that are fixed at 0, and ``has_bounds`` says whether any other coefficient is bounded. ``is_multi_task``
    puts the L1 term on the 2-norm of each feature's coefficients for all targets. ``group_labels`` holds, for
    each coefficient, the index of the first one in its group; it is None if each is a group of its own.
    """

    __slots__ = (
        "excluded",
        "factors",
        "group_labels",
        "has_bounds",
        "has_summed_loss",
        "is_multi_task",
        "lower",
        "standardize",
        "upper",
    )

    def __init__(
        self, schema: DataSchema, options: Mapping[str, Any], *, has_summed_loss: bool, is_multi_task: bool
    ) -> None:
        self.standardize: bool = options.get("standardize", False)
        self.has_summed_loss = has_summed_loss
        self.is_multi_task = is_multi_task
        self.factors = _make_ones(schema.n_coefs)
        self.lower: FloatArray | None = None
        self.upper: FloatArray | None = None
        self.excluded: NDArray[np.bool_] | None = None
        self.has_bounds = False
        if (
            options.get("positive")
            or options.get("penalty_factor") is not None
            or options.get("lower_bounds") is not None
            or options.get("upper_bounds") is not None
        ):
            self._read_per_feature_options(schema, options)
        self.group_labels: NDArray[np.uint32] | None = None
        if options.get("feature_groups") is not None:
            self._read_groups(schema, options["feature_groups"])

    def compute_scales(self, standard_deviations: FloatArray) -> FloatArray:
        """The scale d of each column. A constant column has scale 1."""
        if self.standardize:
            return np.where(standard_deviations > 0, standard_deviations, 1.0)
        return _make_ones(len(standard_deviations))

    def make_spec(self, l1_ratio: float) -> PenaltySpec:
        """The declaration from which the core computes ``(l1, l2)`` for each training set."""
        return PenaltySpec(
            self.factors,
            l1_ratio,
            self.lower,
            self.upper,
            bool(self.standardize),
            self.has_summed_loss,
            self.is_multi_task,
            self.group_labels,
        )

    def is_quadratic(self, has_l1_term: bool) -> bool:
        """Whether the penalty is smooth and unconstrained, as in ridge."""
        return not (has_l1_term or self.has_bounds)

    def _read_per_feature_options(self, schema: DataSchema, options: Mapping[str, Any]) -> None:
        def reject_columns(is_invalid: NDArray[np.bool_], reason: str) -> None:
            if is_invalid.any():
                column = describe_column(int(is_invalid.argmax()), schema.coef_names)
                raise InvalidParameterError(f"For {column}, {reason}.")

        factors = _expand_option("penalty_factor", options, 1.0, schema)
        lower = _expand_option("lower_bounds", options, -np.inf, schema)
        upper = _expand_option("upper_bounds", options, np.inf, schema)
        reject_columns(~(factors >= 0), "penalty_factor is negative or NaN")
        reject_columns(~(lower < np.inf), "lower_bounds is NaN or +inf")
        reject_columns(~(upper > -np.inf), "upper_bounds is NaN or -inf")
        reject_columns(lower > upper, "lower_bounds exceeds upper_bounds")
        if options.get("positive"):
            reject_columns(upper < 0, "positive=True contradicts a negative entry of upper_bounds")
            lower = np.maximum(lower, 0.0)
        is_infinite = factors == np.inf
        reject_columns(
            is_infinite & ((lower > 0) | (upper < 0)), "penalty_factor is infinite but the bounds exclude 0"
        )
        factors[is_infinite], lower[is_infinite], upper[is_infinite] = 1.0, 0.0, 0.0

        is_excluded = (lower == 0) & (upper == 0)
        is_bounded = np.isfinite(lower) | np.isfinite(upper)
        self.factors = factors
        self.has_bounds = bool((is_bounded & ~is_excluded).any())
        if is_bounded.any():
            self.lower, self.upper = lower, upper
        if is_excluded.any():
            self.excluded = is_excluded

    def _read_groups(self, schema: DataSchema, feature_groups: Any) -> None:
        labels = _expand_group_labels(feature_groups, schema)
        indices = np.arange(schema.n_coefs)
        if self.excluded is not None:
            labels[self.excluded] = None
        first_indices = _find_first_indices(labels)
        is_grouped = first_indices != indices

        def reject_groups(is_invalid: NDArray[np.bool_], reason: str) -> None:
            if (is_invalid := is_invalid & is_grouped).any():
                index = int(is_invalid.argmax())
                first, other = (describe_column(j, schema.coef_names) for j in (first_indices[index], index))
                raise InvalidParameterError(
                    f"feature_groups puts {first} and {other} in one group, {reason}."
                )

        reject_groups(self.factors != self.factors[first_indices], "so their penalty_factor must be equal")
        if self.lower is not None and self.upper is not None:
            is_bounded = np.isfinite(self.lower) | np.isfinite(self.upper)
            reject_groups(
                is_bounded | is_bounded[first_indices],
                "so they cannot have bounds (lower_bounds, upper_bounds or positive=True)",
            )
        if is_grouped.any():
            self.group_labels = first_indices


def is_keyed_by_name(value: Any) -> bool:
    """Whether a per-feature option is a mapping, or a pandas Series indexed by strings."""
    return isinstance(value, Mapping) or (
        hasattr(value, "keys") and all(isinstance(key, str) for key in value.keys())  # noqa: SIM118
    )


def _make_ones(length: int) -> FloatArray:
    """``np.ones(length)`` without its call overhead, which is measurable in a small fit."""
    ones = np.empty(length)
    ones.fill(1.0)
    return ones


def _expand_option(name: str, options: Mapping[str, Any], default: float, schema: DataSchema) -> FloatArray:
    """A new vector with an entry for each coefficient, from None, a scalar, an array or a mapping."""
    value = options.get(name)
    if value is None:
        return np.full(schema.n_coefs, default)
    if is_keyed_by_name(value):
        value = _align_with_coefs(name, dict(value), default, schema)
    try:
        vector = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidParameterError(f"{name} must be numeric: {error}") from None
    if vector.ndim == 0:
        return np.full(schema.n_coefs, vector)
    return _repeat_for_levels(name, vector, schema)


def _expand_group_labels(feature_groups: Any, schema: DataSchema) -> NDArray[np.object_]:
    """The label of each coefficient, which is None outside any group."""
    values = feature_groups
    if isinstance(values, str) and values == "categorical":
        values = range(schema.n_features)
    elif is_keyed_by_name(values) and _are_labels(dict(values).values()):
        values = _align_with_coefs("feature_groups", dict(values), None, schema) or [None] * schema.n_coefs
    labels = np.array(values, dtype=object)
    if labels.ndim != 1 or not _are_labels(labels):
        raise InvalidParameterError(
            "feature_groups must be a sequence with one label for each column of X, a dict from column name "
            f'to label, "categorical" or None; got {reprlib.repr(feature_groups)}.'
        )
    return _repeat_for_levels("feature_groups", labels, schema)


def _are_labels(values: Iterable[Any]) -> bool:
    return all(isinstance(value, Hashable) for value in values)


def _find_first_indices(labels: NDArray[np.object_]) -> NDArray[np.uint32]:
    """For each label, the index of its first occurrence. A missing label equals no other."""
    first_indices: dict[Hashable, int] = {}
    # NaN and pandas.NA do not equal themselves.
    indices = [
        first_indices.setdefault(label, index)
        if label is not None and isinstance(is_valid := label == label, BOOLEAN_TYPES) and is_valid
        else index
        for index, label in enumerate(labels)
    ]
    return np.array(indices, np.uint32)


def _repeat_for_levels[T: np.generic](name: str, vector: NDArray[T], schema: DataSchema) -> NDArray[T]:
    """``vector``, which has an entry for each coefficient or each feature, with one for each coefficient."""
    if vector.shape == (schema.n_coefs,):
        return vector
    if vector.shape == (schema.n_features,):
        return np.repeat(vector, schema.coef_counts)
    message = f"{name} has shape {vector.shape}, but X has {schema.n_features} features"
    if schema.categories:
        raise LevelMismatchError(f"{message} and {schema.n_coefs} coefficients.")
    raise InvalidParameterError(f"{message}.")


def _align_with_coefs(name: str, values: dict[Any, Any], default: Any, schema: DataSchema) -> Any:
    """The value for each coefficient: that of its own name, or else that of its feature's name."""
    if not values:
        return default
    feature_names, coef_names = schema.feature_names, schema.coef_names
    if feature_names is None or coef_names is None:
        raise InvalidParameterError(f"{name} is given by name, but X has no column names. Pass an array.")
    known_names = {*feature_names, *coef_names}
    if unknown_names := [key for key in values if key not in known_names]:
        level_prefixes = tuple(f"{feature_names[index]}=" for index in schema.categories)
        if unknown_columns := [key for key in unknown_names if not str(key).startswith(level_prefixes)]:
            raise InvalidParameterError(f"{name} names columns that X does not have: {unknown_columns}.")
        if schema.has_all_levels:
            raise LevelMismatchError(f"{name} names levels that X does not have: {unknown_names}.")
    owners = np.repeat(np.array(feature_names, dtype=object), schema.coef_counts)
    return [
        values.get(coef_name, values.get(owner, default))
        for coef_name, owner in zip(coef_names, owners, strict=True)
    ]
