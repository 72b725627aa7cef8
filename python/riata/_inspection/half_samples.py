"""Draws the random half-samples of `stability`, as row indices or as moments.

Tall data is reduced to the moments of a few dozen random blocks of rows. A half-sample is then the merge of
half of the blocks, so its fit does not read X.
"""

from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riata._moments.moments import Moments, compute_split_moments, merge_moments
from riata._riata import Splits
from riata._runtime.config import make_runtime
from riata._validation.inputs import TrainingData

# With twice this many blocks, one assignment of rows to blocks estimates a standard deviation to about
# 1/sqrt(2 * 31), or 13%. Each additional block adds a merge to every resample.
HALF_SAMPLE_BLOCK_COUNT = 16

# The rows are reassigned after this many resamples, so that this error decreases with `n_resamples`.
RESAMPLES_PER_ASSIGNMENT = 100

# Rows are assigned independently. With this many per block, a half-sample's size varies by a few percent.
MIN_BLOCK_ROW_COUNT = 32

# A sparse or categorical X can be far smaller than the moments of its blocks, which are limited to 512 MB.
MAX_SPARSE_MOMENTS_VALUE_COUNT = 2**26


def sample_rows(
    row_count: int, groups: Any, labels: Any, rng: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """Half of the ``groups`` if given, or else half of the rows, within each class if there are ``labels``.

    The indices are sorted, because a splitter inside the model may depend on the row order.
    """
    if groups is not None:
        codes, sizes = _encode_labels(groups, "groups")
        if len(sizes) < 2:
            raise ValueError(f"stability requires at least 2 distinct groups; got {len(sizes)}.")
        while True:
            yield np.flatnonzero(rng.permutation(len(sizes))[codes] < len(sizes) // 2)
    strata = [np.arange(row_count)]
    if labels is not None:
        codes, sizes = _encode_labels(labels, "y")
        strata = np.split(np.argsort(codes, kind="stable"), sizes.cumsum()[:-1])
    while True:
        halves = [rng.choice(rows, max(1, len(rows) // 2), replace=False) for rows in strata]
        yield np.sort(np.concatenate(halves))


def _encode_labels(labels: Any, name: str) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The index of each row's label among the distinct ones, and the row count of each of those."""
    if (array := np.asarray(labels)).size != len(array):
        raise ValueError(f"{name} must have one label for each row; got shape {array.shape}.")
    try:
        _, codes, sizes = np.unique(array.ravel(), return_inverse=True, return_counts=True)
    except TypeError as error:
        raise ValueError(f"{name} has missing labels, or labels of different types ({error}).") from None
    return codes, sizes


def count_blocks(data: TrainingData, fold_count: int, *, is_sparse: bool) -> int:
    """The number of blocks for `sample_fold_moments`, or 0 if a copy of the rows is cheaper."""
    block_count = 2 * fold_count * ceil(HALF_SAMPLE_BLOCK_COUNT / fold_count)
    column_count = data.schema.n_coefs + data.schema.n_targets
    is_tall = data.x.shape[0] >= block_count * max(column_count, MIN_BLOCK_ROW_COUNT)
    is_compact = is_sparse or bool(data.schema.categories)
    is_too_large = is_compact and block_count * column_count**2 > MAX_SPARSE_MOMENTS_VALUE_COUNT
    return block_count if is_tall and not is_too_large else 0


def sample_fold_moments(
    data: TrainingData,
    block_count: int,
    fold_count: int,
    is_shuffled: bool,
    n_jobs: int | None,
    rng: np.random.Generator,
) -> Iterator[list[Moments]]:
    """For each half-sample, the moments of a random half of the blocks of each fold.

    Each block lies within one fold, and the folds are contiguous unless ``is_shuffled``.
    """
    blocks_per_fold = block_count // fold_count
    while True:
        label_count = block_count if is_shuffled else blocks_per_fold
        labels = rng.integers(label_count, size=data.x.shape[0], dtype=np.uint32)
        if not is_shuffled:
            for fold, fold_labels in enumerate(np.array_split(labels, fold_count)):
                fold_labels += fold * blocks_per_fold
        blocks = compute_split_moments(data, Splits.from_labels(labels, block_count), make_runtime(n_jobs))
        for _ in range(RESAMPLES_PER_ASSIGNMENT):
            permutations = rng.permuted(np.arange(block_count).reshape(fold_count, -1), axis=1)
            selected = permutations[:, : blocks_per_fold // 2]
            yield [merge_moments([blocks[index] for index in indices]) for indices in selected]
        del blocks
