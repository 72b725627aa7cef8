"""Fits with the columns of X permuted, for `stability`.

Where columns are duplicated or linearly dependent, a lasso has many optima, and a solver returns the one that
favors the columns that it visits first. Over random orders, no column is favored.
"""

from collections.abc import Iterator
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riata._model_selection.splits import generate_split_indices, is_custom_splitter
from riata._moments.reindexing import take_features
from riata._solver.penalty import PER_FEATURE_OPTIONS, is_keyed_by_name
from riata._validation.dtypes import IndexArray
from riata._validation.indexing import count_columns, take_columns
from riata._validation.schema import DataSchema, FeatureNames


@dataclass(frozen=True)
class ColumnOrder:
    """A random permutation of any number of columns, which in a pipeline is unknown before the fit."""

    seed: int
    is_reversed: bool

    def get_indices(self, column_count: int) -> NDArray[np.intp]:
        """The original index of the column at each position."""
        indices = _compute_permutation(self.seed, column_count)
        return indices[::-1] if self.is_reversed else indices

    def get_inverse_indices(self, column_count: int) -> NDArray[np.intp]:
        """The position of each original column."""
        return np.argsort(self.get_indices(column_count))

    def get_coef_indices(self, coef_count: int, schema: DataSchema | None) -> NDArray[np.intp]:
        """The original index of the coefficient at each position. Without ``schema``, a column has one."""
        if schema is None:
            return self.get_indices(coef_count)
        positions = np.repeat(self.get_inverse_indices(schema.n_features), schema.coef_counts)
        return np.argsort(positions, kind="stable")


@lru_cache(maxsize=1)  # seeding a generator takes as long as a small fit
def _compute_permutation(seed: int, length: int) -> NDArray[np.intp]:
    return np.random.default_rng(seed).permutation(length)


def generate_column_orders(rng: np.random.Generator) -> Iterator[ColumnOrder]:
    """Random orders, each followed by its reverse, so that each of two columns is first equally often.

    ``rng`` is not advanced.
    """
    seeds = deepcopy(rng)
    while True:
        seed = int(seeds.integers(2**63))
        yield ColumnOrder(seed, is_reversed=False)
        yield ColumnOrder(seed, is_reversed=True)


def get_fit_package(estimator: Any) -> str:
    """The top-level package that defines the ``fit`` method of ``estimator``."""
    return str(getattr(getattr(estimator, "fit", None), "__module__", "")).partition(".")[0]


def can_permute_columns(estimator: Any) -> bool:
    """Whether `permute_parameters` knows every way in which ``estimator`` refers to a column's position."""
    return (
        get_fit_package(estimator) in ("riata", "sklearn")
        and not callable(getattr(estimator, "scoring", None))
        and np.ndim(getattr(estimator, "precompute", False)) == 0
    )


def permute_parameters(estimator: Any, order: ColumnOrder, schema: DataSchema | None) -> Any:
    """A shallow copy of ``estimator`` that fits the same model to columns in that ``order``.

    ``schema`` describes the original columns if some are categorical. The copy then fits all of its levels.
    """
    permuted = copy(estimator)
    for name in PER_FEATURE_OPTIONS:
        value: Any = getattr(permuted, name, None)
        if value is not None and not is_keyed_by_name(value) and np.ndim(value) == 1:
            entries = list(value)
            is_per_coef = schema is not None and len(entries) == schema.n_coefs
            indices = order.get_coef_indices(len(entries), schema if is_per_coef else None)
            setattr(permuted, name, [entries[index] for index in indices.tolist()])
    if schema is not None:
        permuted.categorical_features = take_features(schema, order.get_indices(schema.n_features).tolist())
    if is_custom_splitter(getattr(permuted, "cv", None)):
        permuted.cv = _OriginalOrderSplitter(permuted.cv, order)
    return permuted


def take_names(names: FeatureNames, indices: NDArray[np.intp]) -> FeatureNames:
    """The column names at ``indices``, if there are names."""
    return None if names is None else [names[index] for index in indices.tolist()]


@dataclass
class _OriginalOrderSplitter:
    """Gives ``splitter``, which may read a column by its position, the columns in their original order."""

    splitter: Any
    order: ColumnOrder

    def split(self, X: Any, y: Any = None, **params: Any) -> Iterator[tuple[IndexArray, IndexArray]]:
        return generate_split_indices(self.splitter, self._restore_order(X), y, X.shape[0], params)

    def get_n_splits(self, X: Any, y: Any = None, **params: Any) -> Any:
        return self.splitter.get_n_splits(self._restore_order(X), y, **params)

    def _restore_order(self, X: Any) -> Any:
        return take_columns(X, self.order.get_inverse_indices(count_columns(X)))
