"""Computes the moments of each `KFold` test set from Dask collections. No rows reach the client."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, batched, pairwise
from typing import Any, NamedTuple

import numpy as np

from riata._distributed.map_reduce import configure_task, map_partition, map_partitions, reduce_tree
from riata._distributed.partitions import (
    Partition,
    RowsChangedError,
    count_block_rows,
    get_dask,
    pair_partitions,
)
from riata._model_selection.row_folds import (
    check_fold_count,
    compute_fold_boundaries,
    make_label_splits,
    make_shuffled_labels,
)
from riata._moments.moments import Moments, compute_moments, compute_split_moments, merge_moments
from riata._riata import Splits
from riata._runtime.config import make_runtime
from riata._validation.categorical import CategoricalFeatures
from riata._validation.inputs import read_training_data

type MomentsByFold = dict[int, Moments]

# While rows are counted, the cluster keeps the moments of at most this many runs of consecutive partitions.
# More runs use more memory; with fewer, more partitions are read again where a fold ends inside a run.
MAX_RUN_COUNT = 128

# Moments of the same rows, summed in a different order, agree to this fraction of a standard deviation.
ROUNDING_TOLERANCE = 1e-11


class _Source(NamedTuple):
    """The partitions, and how to read their columns."""

    partitions: list[Partition]
    categorical_features: CategoricalFeatures

    def split_partition(
        self, index: int, row_count: int, folds: list[int], make_splits: Callable[[], Splits]
    ) -> Any:
        """The delayed `_compute_moments_by_fold` of one partition."""
        function = partial(_compute_moments_by_fold, self.categorical_features, row_count, folds, make_splits)
        return map_partition(function, index, self.partitions[index])


def compute_fold_moments(
    X: Any, y: Any, sample_weight: Any, cv: Any, categorical_features: CategoricalFeatures
) -> list[Moments]:
    """The moments of each test set of the `KFold` ``cv``."""
    partitions, row_counts = pair_partitions(X, y, sample_weight)
    try:
        return _compute_fold_moments(_Source(partitions, categorical_features), row_counts, cv)
    except RowsChangedError:
        # Folds from two different evaluations could share rows, so keep the rows of a single one.
        persisted = get_dask().persist(*map(tuple, partitions))
        source = _Source([Partition(*inputs) for inputs in persisted], categorical_features)
        return _compute_fold_moments(source, None, cv)


def _compute_fold_moments(source: _Source, row_counts: list[int] | None, cv: Any) -> list[Moments]:
    if row_counts is None and not cv.shuffle:
        parts = _count_and_split_runs(source, cv.n_splits)
    else:
        row_counts = row_counts or count_block_rows([partition.X for partition in source.partitions])
        offsets = [0, *accumulate(row_counts)]
        check_fold_count(offsets[-1], cv.n_splits)
        split = _split_shuffled if cv.shuffle else _split_contiguous
        parts = split(source, offsets, cv)
    moments = reduce_tree(_merge_by_fold, parts).compute()
    return [moments[fold] for fold in range(cv.n_splits)]


def _split_shuffled(source: _Source, offsets: list[int], cv: Any) -> list[Any]:
    labels = make_shuffled_labels(cv, offsets[-1])
    folds = list(range(cv.n_splits))
    parts = []
    for index, (start, stop) in enumerate(pairwise(offsets)):
        make_splits = partial(make_label_splits, labels[start:stop], len(folds))
        parts.append(source.split_partition(index, stop - start, folds, make_splits))
    return parts


def _split_contiguous(source: _Source, offsets: list[int], cv: Any) -> list[Any]:
    boundaries = compute_fold_boundaries(offsets[-1], cv.n_splits)
    return [_split_partition(source, index, offsets, boundaries) for index in range(len(source.partitions))]


def _count_and_split_runs(source: _Source, fold_count: int) -> list[Any]:
    """Delayed moments of contiguous folds, whose boundaries depend on a row count that is not known.

    One pass computes row counts and moments together. Only the runs of partitions that contain a boundary are
    read again, and they are verified to hold the same rows as in the first pass.
    """
    dask = get_dask()
    moments = map_partitions(
        partial(compute_moments, categorical_features=source.categorical_features), source.partitions
    )
    runs = list(
        batched(range(len(source.partitions)), -(-len(source.partitions) // MAX_RUN_COUNT), strict=False)
    )
    run_totals, row_counts = dask.persist(
        [reduce_tree(merge_moments, [moments[index] for index in run]) for run in runs],
        [each.n_rows for each in moments],
    )
    offsets = [0, *accumulate(dask.compute(*row_counts))]
    check_fold_count(offsets[-1], fold_count)
    boundaries = compute_fold_boundaries(offsets[-1], fold_count)
    parts = []
    for run, total in zip(runs, run_totals, strict=True):
        fold_sizes = _count_rows_by_fold(boundaries, offsets[run[0]], offsets[run[-1] + 1])
        if len(fold_sizes) == 1:
            parts.append(dask.delayed(dict.fromkeys)(list(fold_sizes), total))
        elif fold_sizes:
            splits = [_split_partition(source, index, offsets, boundaries) for index in run]
            parts.append(dask.delayed(_verify_same_rows)(reduce_tree(_merge_by_fold, splits), total))
    return parts


def _split_partition(source: _Source, index: int, offsets: list[int], boundaries: list[int]) -> Any:
    start, stop = offsets[index : index + 2]
    fold_sizes = _count_rows_by_fold(boundaries, start, stop)
    make_splits = partial(_make_contiguous_splits, list(fold_sizes.values()))
    return source.split_partition(index, stop - start, list(fold_sizes), make_splits)


def _count_rows_by_fold(boundaries: list[int], start: int, stop: int) -> dict[int, int]:
    """The number of the rows ``start..stop`` in each fold that has any."""
    overlaps = (min(stop, end) - max(start, begin) for begin, end in pairwise(boundaries))
    return {fold: row_count for fold, row_count in enumerate(overlaps) if row_count > 0}


def _compute_moments_by_fold(
    categorical_features: CategoricalFeatures,
    row_count: int,
    folds: list[int],
    make_splits: Callable[[], Splits],
    X: Any,
    y: Any,
    sample_weight: Any,
) -> MomentsByFold:
    """The moments of a partition's rows in each of ``folds``, which are the test sets of ``make_splits``."""
    if X.shape[0] != row_count:
        raise RowsChangedError(f"A partition has {X.shape[0]} rows, but had {row_count} when counted.")
    data = read_training_data(
        X, y, sample_weight, allow_empty=True, categorical_features=categorical_features
    )
    if not row_count:
        return {}
    return dict(zip(folds, compute_split_moments(data, make_splits(), make_runtime()), strict=True))


def _make_contiguous_splits(fold_sizes: list[int]) -> Splits:
    return Splits.from_boundaries([0, *accumulate(fold_sizes)])


def _merge_by_fold(parts: Sequence[MomentsByFold]) -> MomentsByFold:
    by_fold = defaultdict(list)
    for part in parts:
        for fold, moments in part.items():
            by_fold[fold].append(moments)
    return {fold: merge_moments(moments) for fold, moments in by_fold.items()}


def _verify_same_rows(parts: MomentsByFold, expected: Moments) -> MomentsByFold:
    """``parts``, provided that they sum to ``expected`` up to rounding error."""
    with configure_task():
        actual = merge_moments(list(parts.values()))
    cross = expected.cross
    norms = np.sqrt(cross.diagonal())
    mean_tolerance = norms / np.sqrt(expected.weight or 1.0) + abs(expected.mean)
    if not (
        actual.categories == expected.categories
        and abs(actual.weight - expected.weight) <= ROUNDING_TOLERANCE * expected.weight
        and (abs(actual.mean - expected.mean) <= ROUNDING_TOLERANCE * mean_tolerance).all()
        and (abs(actual.cross - cross) <= ROUNDING_TOLERANCE * np.outer(norms, norms)).all()
    ):
        raise RowsChangedError("The rows of a partition changed between evaluations.")
    return parts
