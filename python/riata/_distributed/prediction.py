"""Lazy predictions on Dask arrays and DataFrames."""

import copy
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riata._distributed.map_reduce import configure_task
from riata._distributed.partitions import get_dask, is_dask_array, merge_column_chunks, pair_blocks
from riata._validation.frames import get_pandas_result_dtype
from riata._validation.levels import Categories

# Attributes that only fitting reads. They can be large or, like a generator, impossible to copy.
FIT_ONLY_ATTRIBUTES = frozenset({"cv", "scoring", "_accumulated"})


def predict_lazily(model: Any, X: Any, method: str = "predict", offset: Any = None) -> Any:
    """``model.method`` of each block: an array for an array, else a Series or DataFrame with X's index."""
    X = merge_column_chunks(X)
    predict_block, meta = make_block_predictor(model, X, method, has_offset=offset is not None)
    if offset is not None:
        return _predict_with_offset(predict_block, meta, X, offset)
    if not is_dask_array(X):
        frame_meta = _add_index(meta, _make_placeholder_row(X, {}).index[:0])
        return X.map_partitions(partial(_predict_frame, predict_block), meta=frame_meta)
    if meta.ndim == 1:
        return X.map_blocks(predict_block, drop_axis=1, meta=meta)
    return X.map_blocks(predict_block, chunks=(X.chunks[0], meta.shape[1:]), meta=meta)


def make_block_predictor(
    model: Any, X: Any, method: str = "predict", *, has_offset: bool = False
) -> tuple[Callable[..., Any], NDArray[Any]]:
    """A function that predicts a block of X, with its offset, on a worker, and its result for zero rows."""
    # Predicting one placeholder row validates the columns eagerly, and gives the result's shape and dtype.
    meta = call_prediction_method(
        model, method, _make_placeholder_row(X, model._get_categories()), 0.0 if has_offset else None
    )[:0]
    # A copy, so that a later fit does not change what the graph computes.
    snapshot = copy.copy(model)
    for name in vars(snapshot).keys() & FIT_ONLY_ATTRIBUTES:
        setattr(snapshot, name, None)
    return partial(_predict_block, copy.deepcopy(snapshot), method, meta), meta


def _predict_with_offset(predict_block: Callable[..., Any], meta: NDArray[Any], X: Any, offset: Any) -> Any:
    # Dask's own block functions would align a DataFrame by its index, and `offset` is paired by position.
    blocks, _ = pair_blocks(X, offset=offset)
    if not is_dask_array(X):
        task = get_dask().delayed(partial(_predict_frame, predict_block))
        frame_meta = _add_index(meta, _make_placeholder_row(X, {}).index[:0])
        parts = [task(*inputs) for inputs in blocks]
        return import_module("dask.dataframe").from_delayed(parts, frame_meta, X.divisions, verify_meta=False)
    dask_array, task = import_module("dask.array"), get_dask().delayed(predict_block)
    parts = [
        dask_array.from_delayed(task(*inputs), (row_count, *meta.shape[1:]), meta=meta)
        for inputs, row_count in zip(blocks, X.chunks[0], strict=True)
    ]
    return dask_array.concatenate(parts)


def _make_placeholder_row(X: Any, categories: Categories) -> Any:
    """A row like those of X that holds zeros, and the first level of each categorical column."""
    is_array = is_dask_array(X)
    dtype = object if categories else X.dtype if is_array else get_pandas_result_dtype(X)
    values = np.zeros((1, X.shape[1] if is_array else len(X.columns)), dtype)
    for index, levels in categories.items():
        values[:, index : index + 1] = levels[0]  # `predict` reports an X with too few columns
    return values if is_array else sys.modules["pandas"].DataFrame(values, columns=X.columns, dtype=dtype)


def call_prediction_method(model: Any, method: str, X: Any, offset: Any) -> Any:
    """``model.method(X)``, with ``offset`` only if it is set, since not every model takes one."""
    return getattr(model, method)(X, **({} if offset is None else {"offset": offset}))


def _predict_block(model: Any, method: str, meta: NDArray[Any], block: Any, offset: Any = None) -> Any:
    with configure_task():
        return call_prediction_method(model, method, block, offset) if block.shape[0] else meta


def _predict_frame(predict_block: Callable[..., Any], block: Any, offset: Any = None) -> Any:
    return _add_index(predict_block(block, offset), block.index)


def _add_index(values: NDArray[Any], index: Any) -> Any:
    pandas = sys.modules["pandas"]
    return (pandas.Series if values.ndim == 1 else pandas.DataFrame)(values, index=index)
