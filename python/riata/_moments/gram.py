"""Validates and centers the cross-products that are passed to `Moments.from_gram`.

With column sums s and total weight W, the centered products are ``products - s s' / W``. That subtraction
suffers catastrophic cancellation if a column's mean is far larger than its standard deviation. The lost
precision cannot be recovered, so it causes a warning.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from riata import _riata
from riata._runtime.config import make_runtime
from riata._runtime.warning import warn
from riata._validation.dtypes import FloatArray
from riata._validation.schema import DataSchema, FeatureNames, describe_column

# A column is constant if its centered sum of squares is within this many ulps of the uncentered one.
CONSTANT_COLUMN_TOLERANCE_ULPS = 256

# Smaller correlations are attributed to rounding error.
MIN_SIGNIFICANT_CORRELATION = 1e-6


def assemble_products(
    xx: ArrayLike, xy: ArrayLike, yy: ArrayLike, x_sum: ArrayLike, y_sum: ArrayLike
) -> tuple[NDArray[Any], FloatArray]:
    """The products and sums of ``[X y]``. The products are float32 if ``xx`` is, to mark their precision."""
    if np.ndim(xy) not in (1, 2) or np.size(xy) == 0:
        raise ValueError(f"xy must have shape (p,) or (p, T); got {np.shape(xy)}.")
    n_features, *y_shape = np.shape(xy)
    xx_block = _validate_array("xx", xx, (n_features, n_features))
    xy_block = _validate_array("xy", xy, (n_features, *y_shape)).reshape(n_features, -1)
    yy_block = _validate_array("yy", yy, (*y_shape, *y_shape)).reshape(xy_block.shape[1], -1)
    sums = np.append(
        _validate_array("x_sum", x_sum, (n_features,)), _validate_array("y_sum", y_sum, tuple(y_shape))
    )
    dtype = np.float32 if np.asarray(xx).dtype == np.float32 else np.float64
    return np.block([[xx_block, xy_block], [xy_block.T, yy_block]]).astype(dtype, copy=False), sums


def validate_feature_names(names: Sequence[str] | None, n_features: int) -> FeatureNames:
    """The feature names as a list of ``str``."""
    if names is None:
        return None
    if isinstance(names, str) or len(names) != n_features or not all(isinstance(name, str) for name in names):
        raise ValueError(f"feature_names must be {n_features} strings, one for each column of X.")
    return [str(name) for name in names]


def make_core_moments(
    products: NDArray[Any],
    sums: FloatArray,
    n_rows: int,
    weight: float | None,
    centered: bool,
    schema: DataSchema,
) -> _riata.Moments:
    """The moments with these products and sums. Raises if no real data set has them."""
    if not isinstance(n_rows, Integral) or n_rows < 1:
        raise ValueError(f"n_rows must be an integer >= 1; got {n_rows!r}.")
    total_weight = float(n_rows if weight is None else weight)
    if not 0 < total_weight < np.inf:
        raise ValueError(f"weight must be positive and finite; got {weight!r}.")

    eps = float(np.finfo(products.dtype).eps)
    sums_of_squares = np.abs(products.diagonal(), dtype=np.float64)
    mean = sums / total_weight
    cross = products.astype(np.float64)
    if not centered:
        cross -= np.outer(mean, sums)
    _check_semidefinite(cross, np.sqrt(eps) * sums_of_squares)
    cross = (cross + cross.T) / 2

    if (imprecise_columns := np.flatnonzero(cross.diagonal() < np.sqrt(eps) * sums_of_squares)).size:
        _warn_of_cancellation(int(imprecise_columns[0]), schema)
    is_constant = cross.diagonal() <= CONSTANT_COLUMN_TOLERANCE_ULPS * eps * sums_of_squares
    is_constant |= _find_rounding_error_columns(cross, mean, total_weight, int(n_rows))
    cross[is_constant] = cross[:, is_constant] = 0
    # A constant's mean is stored in `offset`, which the core treats as subject to rounding error.
    origin, offset = np.where(is_constant, 0, mean), np.where(is_constant, mean, 0)
    return _riata.Moments(int(n_rows), schema.n_targets, total_weight, origin, offset, cross, make_runtime())


def _find_rounding_error_columns(
    cross: FloatArray, mean: FloatArray, total_weight: float, n_rows: int
) -> NDArray[np.bool_]:
    """A mask of the centered columns that are uncorrelated with the rest and within their mean's error."""
    norms = np.sqrt(abs(cross.diagonal()))
    mask: NDArray[np.bool_] = norms / np.sqrt(total_weight) <= n_rows * np.finfo(np.float64).eps * abs(mean)
    thresholds = MIN_SIGNIFICANT_CORRELATION * np.outer(norms[mask], norms[~mask])
    mask[mask] = ~(abs(cross[np.ix_(mask, ~mask)]) > thresholds).any(axis=1)
    return mask


def _validate_array(name: str, value: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    array = np.asarray(value, dtype=np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match xy; got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def _check_semidefinite(cross: FloatArray, diagonal_tolerances: FloatArray) -> None:
    """Raises unless ``cross`` is symmetric and positive semidefinite to within the tolerances."""
    if (np.abs(cross - cross.T) > np.outer(np.sqrt(diagonal_tolerances), np.sqrt(diagonal_tolerances))).any():
        raise ValueError("xx and yy must be symmetric; fill in both triangles.")
    try:
        np.linalg.cholesky(cross + np.diag(diagonal_tolerances + np.finfo(np.float64).tiny))
    except np.linalg.LinAlgError:
        raise ValueError(
            "The centered matrix built from xx, xy and yy is not positive semidefinite. Check `centered` "
            "and `weight`, and that every sum is over the same rows (SQL skips nulls in each sum separately)."
        ) from None


def _warn_of_cancellation(index: int, schema: DataSchema) -> None:
    column = describe_column(index, schema.feature_names) if index < schema.n_features else "y"
    warn(
        f"The standard deviation of {column} is so small relative to its mean that uncentered products lose "
        "over half of its significant digits. Subtract the means before multiplying and pass centered=True, "
        "or omit a constant column.",
        RuntimeWarning,
    )
