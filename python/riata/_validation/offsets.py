"""Validates a GLM's ``offset``, a known term of the linear predictor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from riata._validation.dtypes import FloatArray
from riata._validation.inputs import convert_to_float64


def read_offset(offset: Any, row_count: int, predictor_count: int) -> FloatArray:
    """``offset`` as a C-ordered array of shape (``row_count``, ``predictor_count``). A scalar is repeated."""
    values, shape = convert_to_float64(offset, "offset"), (row_count, predictor_count)
    if values.ndim and values.shape != shape and (values.shape, predictor_count) != ((row_count,), 1):
        expected = f"({row_count},)" if predictor_count == 1 else f"{shape}, with a column for each class"
        raise ValueError(f"offset must be a number or have shape {expected}; got shape {values.shape}.")
    if not np.isfinite(values).all():
        kind = "NaN" if np.isnan(values).any() else "infinity, such as the logarithm of a zero exposure"
        raise ValueError(f"Input offset contains {kind}. Drop those rows.")
    return (
        np.require(values.reshape(shape), requirements=["C", "A"]) if values.ndim else np.full(shape, values)
    )


def check_offset_given(offset: Any, has_offset: bool, model_name: str) -> None:
    """Raises if a model that was fitted with an offset is used without one."""
    if has_offset and offset is None:
        raise ValueError(
            f"This {model_name} was fitted with an offset, so it requires offset= for the rows of X. Pass "
            "offset=0 to predict without that term, for example the rate per unit of exposure."
        )


def add_offset(linear_predictor: NDArray[Any], offset: Any) -> None:
    """Adds ``offset`` in place to an array of shape (n,), (n, L), or (n, L, A) for A alphas."""
    if offset is not None:
        predictor_count = linear_predictor.shape[1] if linear_predictor.ndim > 1 else 1
        values = read_offset(offset, len(linear_predictor), predictor_count)
        linear_predictor += (
            values[..., None] if linear_predictor.ndim == 3 else values.reshape(linear_predictor.shape)
        )
