"""Assigns rows to the folds of a `KFold` by their indices, for data that is read in batches or partitions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from riata._model_selection.splits import compute_shuffled_labels
from riata._riata import Splits

# `KFold`'s own permutation needs memory for every row, so it is reproduced only up to this row count.
MAX_PERMUTED_ROW_COUNT = 2**23

# The fold of each row. ``np.asarray(labels[start:stop])`` gives those of a range of rows.
type Labels = NDArray[Any] | RandomLabels


class RandomLabels:
    """A lazy array of independent random fold labels, each a function of ``seed`` and its row's index.

    Row k is in fold k for k < ``fold_count``, so that no fold is empty.
    """

    def __init__(self, seed: int, fold_count: int, rows: range) -> None:
        self.seed = seed
        self.fold_count = fold_count
        self.rows = rows

    def __getitem__(self, rows: slice) -> RandomLabels:
        return RandomLabels(self.seed, self.fold_count, self.rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        # One step of the generator per row, so it can advance to any row in logarithmic time.
        generator = np.random.PCG64(self.seed).advance(self.rows.start)
        labels = np.asarray(generator.random_raw(len(self.rows))) % self.fold_count
        leading_rows = range(self.rows.start, min(self.rows.stop, self.fold_count))
        labels[: len(leading_rows)] = leading_rows
        return labels.astype(dtype or np.uint32)


def make_shuffled_labels(cv: Any, row_count: int | None) -> Labels:
    """The labels of a shuffled `KFold`: its own if ``row_count`` is known and small enough."""
    if row_count is not None and row_count <= MAX_PERMUTED_ROW_COUNT:
        return compute_shuffled_labels(cv, row_count).astype(np.min_scalar_type(cv.n_splits))
    seed = check_random_state(cv.random_state).randint(2**32, dtype=np.int64)
    return RandomLabels(int(seed), int(cv.n_splits), range(np.iinfo(np.int64).max))


def make_label_splits(labels: Labels, fold_count: int) -> Splits:
    """The splits whose test set k is the rows with label k."""
    return Splits.from_labels(np.asarray(labels, np.uint32), fold_count)


def compute_fold_boundaries(row_count: int, fold_count: int) -> list[int]:
    """The first row of each fold of an unshuffled `KFold`, followed by ``row_count``."""
    size, remainder = divmod(row_count, fold_count)
    return [fold * size + min(fold, remainder) for fold in range(fold_count + 1)]


def check_fold_count(row_count: int, fold_count: int) -> None:
    """Raises unless every fold can have a row."""
    if row_count < fold_count:
        raise ValueError(
            f"Cannot make {fold_count} folds from {row_count} rows; cv must not exceed the row count."
        )
