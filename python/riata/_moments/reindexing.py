"""Matches the columns of one schema to those of another, by feature and by level."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from riata._validation.dtypes import IndexArray
from riata._validation.levels import find_level_indices
from riata._validation.parameters import INTEGER_TYPES
from riata._validation.schema import DataSchema


def find_source_coefs(source: DataSchema, destination: DataSchema, features: Iterable[int]) -> IndexArray:
    """For each coefficient of ``destination``, its index in ``source``, or -1 for a level that it lacks.

    ``features`` has the index in ``source`` of each feature of ``destination``.
    """
    offsets, indices = source.coef_offsets.tolist(), []
    for index, feature in enumerate(features):
        levels, source_levels = destination.categories.get(index), source.categories.get(feature)
        if levels is None or source_levels is None:
            # Only a data set without rows can differ from the others in the type of a column.
            indices += [offsets[feature]] if levels is source_levels else [-1] * len(levels or [None])
        else:
            level_indices = find_level_indices(source_levels, levels)
            indices += [-1 if each < 0 else offsets[feature] + each for each in level_indices]
    return np.array(indices, np.int64)


def find_features(schema: DataSchema, columns: Iterable[Any]) -> list[int]:
    """The indices of ``columns``, which are distinct feature names or indices."""
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        raise TypeError(f"columns must be a list of feature names or indices; got {columns!r}.")
    index_by_name = {name: index for index, name in enumerate(schema.feature_names or ())}
    features = []
    for column in columns:
        if isinstance(column, str) and column in index_by_name:
            features.append(index_by_name[column])
        elif (
            isinstance(column, INTEGER_TYPES) and type(column) is not bool and 0 <= column < schema.n_features
        ):
            features.append(int(column))
        else:
            raise ValueError(
                f"columns has {column!r}, which is neither the name nor the index of one of the "
                f"{schema.n_features} features."
            )
    if not features or len(set(features)) < len(features):
        raise ValueError("columns must list at least one feature, and none more than once.")
    return features


def take_features(schema: DataSchema, features: Sequence[int]) -> DataSchema:
    """The schema of only these features, in this order."""
    names, categories = schema.feature_names, schema.categories
    return schema._replace(
        n_features=len(features),
        feature_names=None if names is None else [names[feature] for feature in features],
        categories={index: categories[each] for index, each in enumerate(features) if each in categories},
    )
