"""`DataSchema`, which describes the columns of X and y, and the checks that two data sets agree in it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riata._runtime.warning import warn
from riata._validation.levels import Categories, Level, format_level, sort_levels

type FeatureNames = list[str] | None

# An error message lists at most this many unexpected, and this many missing, feature names.
MAX_LISTED_NAME_COUNT = 5


class DataSchema(NamedTuple):
    """The columns of X and y. ``dtype`` is that of the fitted attributes.

    A feature is a column of X. A numeric feature has one coefficient, and a categorical feature has one for
    each level, at the feature's position. The core sees only coefficients. ``has_all_levels`` is False if
    later rows may add levels, so that an option may name a level that is not in ``categories`` yet.
    """

    n_features: int
    feature_names: FeatureNames
    dtype: np.dtype[Any]
    n_targets: int
    is_1d_target: bool
    categories: Categories = {}  # noqa: RUF012
    has_all_levels: bool = True

    @property
    def n_coefs(self) -> int:
        """The number of coefficients of one target."""
        return self.n_features + count_extra_coefs(self.categories) if self.categories else self.n_features

    @property
    def coef_names(self) -> FeatureNames:
        """The name of each coefficient; None if X has neither feature names nor categorical features."""
        return make_coef_names(self.n_features, self.feature_names, self.categories)

    @property
    def coef_counts(self) -> NDArray[np.intp]:
        """The number of coefficients of each feature. ``np.repeat`` with it expands a per-feature vector."""
        counts = np.ones(self.n_features, np.intp)
        counts[list(self.categories)] = list(map(len, self.categories.values()))
        return counts

    @property
    def coef_offsets(self) -> NDArray[np.intp]:
        """Feature j has the coefficients ``coef_offsets[j]:coef_offsets[j + 1]``."""
        return np.cumulative_sum(self.coef_counts, include_initial=True)


def count_extra_coefs(categories: Categories) -> int:
    """The number of coefficients minus the number of features."""
    return sum(map(len, categories.values())) - len(categories)


def make_coef_names(n_features: int, feature_names: FeatureNames, categories: Categories) -> FeatureNames:
    """The feature names, with each categorical feature replaced by a name for each level: "city=Paris"."""
    if not categories:
        return feature_names
    names = []
    for index in range(n_features):
        name = get_feature_label(feature_names, index)
        if index in categories:
            names += [f"{name}={format_level(level)}" for level in categories[index]]
        else:
            names.append(name)
    return names


def key_by_name(categories: Categories, feature_names: FeatureNames) -> dict[str | int, list[Level]]:
    """A copy of ``categories`` in its public form, keyed by feature name if there are names."""
    return {
        index if feature_names is None else feature_names[index]: list(levels)
        for index, levels in categories.items()
    }


def describe_column(index: int, feature_names: FeatureNames) -> str:
    """The column's name, or else its index, for a message."""
    return f"column {index}" if feature_names is None else f"column {feature_names[index]!r}"


def get_feature_label(feature_names: FeatureNames, index: int) -> str:
    """A feature's name, or scikit-learn's default name, such as "x3"."""
    return f"x{index}" if feature_names is None else feature_names[index]


def check_features_match(
    model_name: str,
    expected_names: FeatureNames,
    expected_count: int,
    actual_names: FeatureNames,
    actual_count: int,
) -> None:
    """Raises unless X has the features seen in ``fit``; warns if only one of the two has feature names."""
    if expected_names is None and actual_names is not None:
        warn(f"X has feature names, but {model_name} was fitted without feature names")
    elif expected_names is not None and actual_names is None:
        warn(f"X does not have valid feature names, but {model_name} was fitted with feature names")
    elif expected_names is not None and actual_names is not None and expected_names != actual_names:
        unseen = _format_names("unseen at fit time", set(actual_names) - set(expected_names))
        missing = _format_names("seen at fit time, yet now missing", set(expected_names) - set(actual_names))
        detail = unseen + missing or "Feature names must be in the same order as they were in fit.\n"
        raise ValueError(f"The feature names should match those that were passed during fit.\n{detail}")
    if actual_count != expected_count:
        raise ValueError(
            f"X has {actual_count} features, but {model_name} is expecting {expected_count} features as "
            "input."
        )


def merge_schemas(schemas_with_row_counts: list[tuple[DataSchema, int]]) -> DataSchema:
    """The schema of several data sets stacked, with the union of their levels.

    Raises ``ValueError`` if their columns differ.
    """
    # A data set without rows affects neither the dtype nor the levels, so those are sorted last.
    (schema, _), *others = sorted(schemas_with_row_counts, key=lambda pair: pair[1] == 0)
    for other, row_count in others:
        if other == schema:
            continue
        _check_same_columns(schema, other)
        dtype = np.promote_types(schema.dtype, other.dtype) if row_count else schema.dtype
        schema = schema._replace(feature_names=schema.feature_names or other.feature_names, dtype=dtype)
        if row_count and other.categories != schema.categories:
            schema = schema._replace(categories=_merge_categories(schema, other.categories))
    return schema


def check_same_column_types(schema: DataSchema, other: Categories, location: str) -> None:
    """Raises unless ``other`` has the categorical columns of ``schema``, which was seen at ``location``."""
    if differing_indices := schema.categories.keys() ^ other.keys():
        index = min(differing_indices)
        actual, expected = ("categorical", "numeric") if index in other else ("numeric", "categorical")
        raise ValueError(
            f"The types differ: {describe_column(index, schema.feature_names)} is {actual} here and was "
            f"{expected} {location}. Give it one dtype throughout, or list the categorical columns in "
            "categorical_features."
        )


def _merge_categories(schema: DataSchema, other: Categories) -> Categories:
    check_same_column_types(schema, other, "in the earlier rows")
    return {
        index: sort_levels(levels + other[index], describe_column(index, schema.feature_names))
        for index, levels in schema.categories.items()
    }


def _check_same_columns(first: DataSchema, second: DataSchema) -> None:
    if first.n_features != second.n_features:
        raise ValueError(
            f"Cannot add rows with {second.n_features} features to rows with {first.n_features}."
        )
    if first.n_targets != second.n_targets:
        raise ValueError(f"Cannot add rows with {second.n_targets} targets to rows with {first.n_targets}.")
    if first.feature_names and second.feature_names:
        for index, (old, new) in enumerate(zip(first.feature_names, second.feature_names, strict=True)):
            if old != new:
                raise ValueError(
                    f"The feature names differ: column {index} is {new!r} here and {old!r} in the "
                    "earlier rows. Select the same columns, in the same order."
                )
    elif first.feature_names or second.feature_names:
        warn("Only some of the rows have feature names, so their columns are matched by position.")


def _format_names(heading: str, names: set[str]) -> str:
    listed = sorted(names)[:MAX_LISTED_NAME_COUNT] + ["..."] * (len(names) > MAX_LISTED_NAME_COUNT)
    return f"Feature names {heading}:\n" + "".join(f"- {name}\n" for name in listed) if names else ""
