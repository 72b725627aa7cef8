"""Pairs each partition of a Dask X with the same rows of y and ``sample_weight``, by position.

Values are sliced here and never converted, so the tasks validate them exactly as a fit in memory does.
"""

import sys
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from riata._validation.dask_graph import check_row_order, has_row_axis, is_dask
from riata._validation.frames import is_frame


class Partition(NamedTuple):
    """The same rows of each input, as delayed objects or constants."""

    X: Any
    y: Any
    sample_weight: Any


class RowsChangedError(RuntimeError):
    """A partition's rows differ between two passes. The argument describes the difference."""


def get_dask() -> Any:
    """The ``dask`` module, which the caller has imported to create a collection."""
    return sys.modules["dask"]


def is_dask_array(collection: object) -> bool:
    """Whether a Dask collection is an array."""
    # Checked on the type, because a DataFrame exposes its columns as attributes.
    return hasattr(type(collection), "chunks")


def merge_column_chunks(X: Any) -> Any:
    """X with one chunk along its columns."""
    if (ndim := getattr(X, "ndim", None)) != 2:
        raise ValueError(f"X must be a 2-D Dask array or a Dask DataFrame; got ndim={ndim}.")
    return X.rechunk({1: -1}) if is_dask_array(X) else X


def count_block_rows(blocks: Sequence[Any]) -> list[int]:
    """The row count of each delayed block. This evaluates the blocks."""
    return list(get_dask().compute(*(block.shape[0] for block in blocks)))


def count_collection_rows(X: Any) -> int:
    """The row count of a Dask collection, which is evaluated unless its metadata has the count."""
    return sum(_get_known_row_counts(X) or count_block_rows(_get_blocks(X)))


def pair_partitions(X: Any, y: Any, sample_weight: Any) -> tuple[list[Partition], list[int] | None]:
    """The partitions, and their row counts if those are known."""
    X = merge_column_chunks(X)
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    blocks, row_counts = pair_blocks(X, y=y, sample_weight=sample_weight)
    return [Partition(*inputs) for inputs in blocks], row_counts


def pair_blocks(X: Any, **row_inputs: Any) -> tuple[list[tuple[Any, ...]], list[int] | None]:
    """Each block of X with the same rows of ``row_inputs``, and the blocks' row counts if those are known."""
    X = merge_column_chunks(X)
    check_row_order(X=X, **row_inputs)
    x_blocks, row_counts = _get_blocks(X), _get_known_row_counts(X)
    inputs = [x_blocks]
    for name, values in row_inputs.items():
        if not has_row_axis(values) or issparse(values):
            # Every task broadcasts the scalar, or rejects the value.
            inputs.append([values.compute() if is_dask(values) else values] * len(x_blocks))
        elif _has_same_partitioning(X, values):
            inputs.append(_get_blocks(values))
        else:
            row_counts = row_counts or count_block_rows(x_blocks)
            inputs.append(_repartition(name, values, row_counts))
    return list(zip(*inputs, strict=True)), row_counts


def fetch_partitions(X: Any, y: Any, sample_weight: Any) -> list[Partition]:
    """All partitions in the client's memory, from one evaluation."""
    partitions, _ = pair_partitions(X, y, sample_weight)
    return [Partition(*inputs) for inputs in get_dask().compute(*map(tuple, partitions))]


def _get_blocks(collection: Any) -> list[Any]:
    # Optimizing X and y separately would give each its own copy of their common source and shuffles.
    if not is_dask_array(collection):
        return list(collection.to_delayed(optimize_graph=False))
    row_blocks = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(row_blocks.to_delayed(optimize_graph=False).ravel())


def _get_known_row_counts(collection: Any) -> list[int] | None:
    if is_dask_array(collection) and not np.isnan(collection.shape[0]):
        return list(collection.chunks[0])
    return None


def _has_same_partitioning(X: Any, values: Any) -> bool:
    """Whether blocks can be paired as they are. If their lengths are unknown, each task checks its pair."""
    if not is_dask(values) or is_dask_array(X) != is_dask_array(values):
        return False
    if is_dask_array(X):
        return bool(np.array_equal(X.chunks[0], values.chunks[0], equal_nan=True))
    return bool(X.npartitions == values.npartitions)


def _repartition(name: str, values: Any, row_counts: list[int]) -> list[Any]:
    """``values`` as delayed blocks with these row counts."""
    delayed = get_dask().delayed
    boundaries = [0, *accumulate(row_counts)]
    if not is_dask(values):
        values = values if is_frame(values) else np.asanyarray(values)
        _check_row_count(name, len(values), boundaries[-1])
        return [delayed(values[start:stop], traverse=False) for start, stop in pairwise(boundaries)]

    blocks = _get_blocks(values)
    offsets = [0, *accumulate(_get_known_row_counts(values) or count_block_rows(blocks))]
    _check_row_count(name, offsets[-1], boundaries[-1])
    result = []
    for start, stop in pairwise(boundaries):
        first = min(bisect_right(offsets, start), len(blocks)) - 1
        last = max(first, bisect_right(offsets, stop - 1) - 1)
        slices = [
            delayed(_slice_block)(name, blocks[index], offsets[index], offsets[index + 1], start, stop)
            for index in range(first, last + 1)
        ]
        result.append(delayed(np.ma.concatenate)(slices))
    return result


def _check_row_count(name: str, row_count: int, x_row_count: int) -> None:
    if row_count != x_row_count:
        raise ValueError(f"Found inconsistent numbers of samples: X has {x_row_count}, {name} {row_count}.")


def _slice_block(name: str, block: Any, block_start: int, block_stop: int, start: int, stop: int) -> Any:
    """The rows of ``block`` whose indices in the whole collection are in ``start..stop``."""
    if issparse(block):
        raise TypeError(f"{name} must be dense, but its Dask blocks are sparse.")
    if len(block) != block_stop - block_start:
        raise ValueError(
            f"A partition of {name} has {len(block)} rows, but had {block_stop - block_start} when they were "
            "counted. Call persist() on a collection that changes between evaluations."
        )
    return np.asanyarray(block)[max(start - block_start, 0) : stop - block_start]
