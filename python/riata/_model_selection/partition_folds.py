"""Reproduces the folds of `KFold` and `StratifiedKFold` from the class counts of each partition.

A round-robin assignment of the rows, sorted by class in order of first appearance, gives each fold's size in
each class. The rows of a class then fill the folds in order. `KFold` is the case of a single class.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.utils import check_random_state

from riata._distributed.partitions import RowsChangedError
from riata._model_selection.row_folds import (
    MAX_PERMUTED_ROW_COUNT,
    Labels,
    check_fold_count,
    make_shuffled_labels,
)
from riata._model_selection.splits import DEFAULT_FOLD_COUNT

# The row count of each class code in one partition, in order of first appearance.
type ClassCounts = dict[int, int]


class _ContiguousLabels(NamedTuple):
    """A lazy array of fold labels, in which fold k has the indices ``boundaries[k]:boundaries[k + 1]``."""

    boundaries: NDArray[np.int64]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.arange(len(self.boundaries) - 1, dtype=dtype).repeat(np.diff(self.boundaries))


class PartitionFolds(NamedTuple):
    """The fold labels of one partition's rows, by class code, without those of other partitions."""

    labels_by_class: dict[int, Any]
    is_stratified: bool

    def compute_labels(self, codes: NDArray[Any]) -> NDArray[np.uint32]:
        """The fold of each row. Only stratified folds read the values of ``codes``."""
        labels = np.empty(len(codes), np.uint32)
        assigned_count = 0
        for code, lazy_labels in self.labels_by_class.items():
            rows = np.flatnonzero(codes == code) if self.is_stratified else np.arange(len(codes))
            class_labels = np.asarray(lazy_labels, np.uint32)
            if len(class_labels) == len(rows):
                labels[rows] = class_labels
                assigned_count += len(rows)
        if assigned_count != len(codes):
            raise RowsChangedError("the row count or the class counts of a partition differ")
        return labels


def make_partition_splitter(cv: Any, has_classes: bool) -> Any:
    """``cv`` as a `KFold` or a `StratifiedKFold`. Other splitters require the rows in memory, and raise."""
    supported_types = (StratifiedKFold, KFold) if has_classes else (KFold,)
    if cv is None or isinstance(cv, Integral):
        return supported_types[0](DEFAULT_FOLD_COUNT if cv is None else int(cv))
    if type(cv) not in supported_types:
        names = " or a ".join(each.__name__ for each in supported_types)
        raise ValueError(
            f"With batches or Dask input, cv must be a number of folds or a {names}; got {cv!r}."
        )
    return cv


def assign_folds(cv: Any, partition_counts: Sequence[ClassCounts]) -> list[PartitionFolds]:
    """The folds of each partition, for a splitter from `make_partition_splitter`."""
    is_stratified = type(cv) is StratifiedKFold
    if not is_stratified:
        partition_counts = [{0: sum(counts.values())} for counts in partition_counts]
    totals: ClassCounts = {}
    ranges = []
    for counts in partition_counts:
        ranges.append({code: (totals.get(code, 0), totals.get(code, 0) + counts[code]) for code in counts})
        totals |= {code: stop for code, (_, stop) in ranges[-1].items()}
    check_fold_count(sum(totals.values()), cv.n_splits)
    labels = _make_class_labels(cv, totals)
    return [
        PartitionFolds({code: _slice_labels(labels[code], *each[code]) for code in each}, is_stratified)
        for each in ranges
    ]


def _make_class_labels(cv: Any, totals: ClassCounts) -> dict[int, Labels | _ContiguousLabels]:
    """The fold labels of all rows of each class."""
    if cv.shuffle and (type(cv) is KFold or sum(totals.values()) > MAX_PERMUTED_ROW_COUNT):
        return {
            code: make_shuffled_labels(cv, totals[code] if type(cv) is KFold else None) for code in totals
        }
    labels: dict[int, Labels | _ContiguousLabels] = {}
    generator, folds, start = check_random_state(cv.random_state), np.arange(cv.n_splits), 0
    for code, count in totals.items():
        # The number of indices in start..start + count that are congruent to each fold.
        fold_sizes = (folds - start) // cv.n_splits - (folds - start - count) // cv.n_splits
        labels[code] = _ContiguousLabels(np.cumulative_sum(fold_sizes, include_initial=True))
        if cv.shuffle:
            labels[code] = generator.permutation(np.asarray(labels[code], np.min_scalar_type(cv.n_splits)))
        start += count
    return labels


def _slice_labels(labels: Labels | _ContiguousLabels, start: int, stop: int) -> Any:
    if isinstance(labels, _ContiguousLabels):
        return _ContiguousLabels(labels.boundaries.clip(start, stop))
    return labels[start:stop]
