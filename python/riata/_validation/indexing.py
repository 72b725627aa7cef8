"""Counts, selects and copies the rows and columns of any in-memory container, and preserves its type."""

from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe, is_polars_series
from numpy.typing import NDArray
from scipy.sparse import issparse

from riata._validation.dask_graph import is_dask
from riata._validation.dtypes import IndexArray
from riata._validation.frames import is_frame


def count_rows(X: Any) -> int:
    """The row count of X. Raises ``TypeError`` for a Dask collection."""
    if is_dask(X):
        raise TypeError("X must be in memory for this function; got a Dask collection. Pass X.compute().")
    return int(X.shape[0]) if getattr(X, "shape", ()) else len(X)


def count_columns(X: Any) -> int:
    """The column count of a 2-D X."""
    if len(shape := np.shape(X)) != 2:
        raise ValueError(f"X must be 2-D; got shape {shape}.")
    return int(shape[1])


def take_rows(values: Any, indices: IndexArray, row_count: int) -> Any:
    """The rows of ``values`` at ``indices``. A value that does not have ``row_count`` rows is unchanged."""
    if issparse(values):
        return values.tocsr()[indices]
    if is_frame(values):
        return _take_frame_rows(values, indices)
    if isinstance(values, list | tuple):
        return [values[index] for index in indices.tolist()] if len(values) == row_count else values
    if np.shape(values)[:1] != (row_count,):
        return values
    if is_polars_series(values):
        return values[indices]
    is_series = hasattr(values, "take") and np.ndim(values) == 1  # pandas or Arrow
    return values.take(indices) if is_series else np.asarray(values)[indices]


def take_columns(X: Any, indices: NDArray[np.intp]) -> Any:
    """The columns of X at ``indices``."""
    if issparse(X):
        return X.tocsc()[:, indices]
    if is_pandas_dataframe(X):
        return X.take(indices, axis=1)
    if is_frame(X):
        return X[:, indices.tolist()] if is_polars_dataframe(X) else X.select(indices.tolist())
    array = np.asanyarray(X)
    # `take` would copy an F-ordered array twice.
    return array[:, indices] if array.flags.f_contiguous else array.take(indices, axis=1)


def copy_rows(values: Any) -> Any:
    """A copy of an X, y or ``sample_weight`` that shares no memory with it."""
    if is_frame(values):
        if not (row_count := len(values)):
            return values
        # The extra row prevents a view, which pandas returns for the identity permutation.
        return _take_frame_rows(values, np.arange(row_count + 1) % row_count)[:row_count]
    if issparse(values):
        return values.copy()
    return None if values is None else np.array(np.asarray(values))


def _take_frame_rows(frame: Any, indices: IndexArray) -> Any:
    return frame[indices] if is_polars_dataframe(frame) else frame.take(indices)
