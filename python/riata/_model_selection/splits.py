"""Converts a ``cv`` parameter to the core's compact splits, with one split's indices in memory at a time."""

from collections.abc import Iterable, Iterator, Mapping
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.model_selection import KFold
from sklearn.utils import check_array, check_random_state

from riata._riata import Splits
from riata._validation.dtypes import IndexArray
from riata._validation.parameters import INTEGER_TYPES

DEFAULT_FOLD_COUNT = 5


def make_splits(cv: Any, X: Any, y: Any, n_rows: int, params: Mapping[str, Any]) -> Splits:
    """The splits that scikit-learn would make. ``params`` are passed to ``cv.split``."""
    cv = _resolve_splitter(cv, n_rows)
    if type(cv) is not KFold:
        return collect_splits(generate_split_indices(cv, X, y, n_rows, params), n_rows)
    if cv.shuffle:
        return Splits.from_labels(compute_shuffled_labels(cv, n_rows), cv.n_splits)
    return Splits.contiguous(n_rows, cv.n_splits)


def make_splits_and_test_sets(
    cv: Any, X: Any, y: Any, n_rows: int, params: Mapping[str, Any]
) -> tuple[Splits, list[IndexArray]]:
    """`make_splits`, and the test indices of each split. A splitter may be random, so it runs only once."""
    test_sets = []

    def record_test_sets() -> Iterator[tuple[IndexArray, IndexArray]]:
        for train, test in generate_split_indices(cv, X, y, n_rows, params):
            test_sets.append(test.copy())
            yield train, test

    return collect_splits(record_test_sets(), n_rows), test_sets


def generate_split_indices(
    cv: Any, X: Any, y: Any, n_rows: int, params: Mapping[str, Any]
) -> Iterator[tuple[IndexArray, IndexArray]]:
    """The training and test indices of each split."""
    cv = _resolve_splitter(cv, n_rows)
    if is_custom_splitter(cv) and not accepts_split_params(cv, params):
        params = {"groups": None, **params}  # `groups` may have no default
    for train, test in cv.split(X, y, **params) if hasattr(cv, "split") else cv:
        yield _convert_to_indices(train, n_rows), _convert_to_indices(test, n_rows)


def collect_splits(index_pairs: Iterable[tuple[IndexArray, IndexArray]], n_rows: int) -> Splits:
    """The splits with these training and test indices."""
    splits = Splits(n_rows)
    for train, test in index_pairs:
        splits.push(train, test)
    if len(splits) == 0:
        raise ValueError("cv yielded no splits. If it is a generator, an earlier fit may have exhausted it.")
    return splits


def is_custom_splitter(cv: Any) -> bool:
    """Whether ``cv`` is a splitter from outside scikit-learn, which may read the values of X."""
    return hasattr(cv, "split") and not type(cv).__module__.startswith("sklearn.")


def accepts_split_params(cv: Any, params: Mapping[str, Any]) -> bool:
    """Whether ``cv.split(X, y, **params)`` matches the method's signature, or it has none to inspect."""
    try:
        signature(cv.split).bind(None, None, **params)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)
    return True


def convert_to_float_array(values: Any) -> Any:
    """Validated ``values`` as a float32 or float64 array or CSR matrix; a copy only if needed."""
    if issparse(values):
        values = values.tocsr()  # first, so that duplicate entries are summed in their own dtype
    return check_array(
        values, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite=False, ensure_2d=False
    )


def compute_shuffled_labels(cv: Any, n_rows: int) -> NDArray[np.uint32]:
    """The fold of each row in a shuffled `KFold`, which splits one permutation into contiguous ranges."""
    permutation = np.arange(n_rows, dtype=np.min_scalar_type(n_rows))
    check_random_state(cv.random_state).shuffle(permutation)
    labels = np.empty(n_rows, dtype=np.uint32)
    for fold, indices in enumerate(np.array_split(permutation, cv.n_splits)):
        labels[indices] = fold
    return labels


def _resolve_splitter(cv: Any, n_rows: int) -> Any:
    if cv is None or isinstance(cv, INTEGER_TYPES):
        cv = KFold(DEFAULT_FOLD_COUNT if cv is None else int(cv))
    if type(cv) is KFold and cv.n_splits > n_rows:
        raise ValueError(
            f"cv has more folds than there are rows: n_splits={cv.n_splits}, n_samples={n_rows}."
        )
    return cv


def _convert_to_indices(selection: Any, n_rows: int) -> IndexArray:
    """The non-negative indices that NumPy would select with integers, a slice or a boolean mask."""
    if isinstance(selection, tuple) and len(selection) == 1 and np.ndim(selection[0]) == 1:
        (selection,) = selection  # as `np.where` returns them
    array = np.arange(n_rows)[selection] if isinstance(selection, slice) else np.asarray(selection)
    if array.dtype == bool and array.shape == (n_rows,):
        array = np.flatnonzero(array)
    if array.size == 0:
        raise ValueError("cv yielded a split with no training rows or no test rows.")
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise ValueError(f"cv must yield 1-D integer indices; got {array.dtype} of shape {array.shape}.")
    min_index, max_index = int(array.min()), int(array.max())
    if min_index < -n_rows or max_index >= n_rows:
        raise ValueError(f"cv yielded indices from {min_index} to {max_index}, but X has {n_rows} rows.")
    indices: IndexArray = np.require(array, np.int64, ["C", "A"])
    return indices % n_rows if min_index < 0 else indices
