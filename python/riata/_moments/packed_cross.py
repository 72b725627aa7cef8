"""Stores the cross-products of moments with levels in space that is linear in the number of levels.

Two levels a and b that share no row have the centered product ``-weight * mean_a * mean_b``, which the means
determine. Only the other pairs of levels are stored, with the whole rows of numeric features and targets.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riata._validation.dtypes import FloatArray, IndexArray
from riata._validation.schema import DataSchema

# A pair is omitted if that changes its correlation by at most this much, which is one rounding error.
MAX_CORRELATION_CHANGE = np.finfo(np.float64).eps


class PackedCross(NamedTuple):
    """The rows of ``cross`` that are not levels, and the stored pairs of levels.

    The pair ``(a, b)``, with ``a <= b``, has the index ``a * len(cross) + b``.
    """

    rows: FloatArray
    pair_indices: IndexArray
    pair_values: FloatArray


def pack_cross(cross: FloatArray, mean: FloatArray, weight: float, schema: DataSchema) -> PackedCross:
    """The entries of ``cross`` that `unpack_cross` cannot compute."""
    is_level, norms = _find_level_columns(schema), np.sqrt(cross.diagonal())
    tolerances = np.where(is_level, MAX_CORRELATION_CHANGE * norms, np.inf)
    indices = []
    for row in np.flatnonzero(is_level).tolist():
        errors = abs(cross[row, row:] + weight * (mean[row] * mean[row:]))
        with np.errstate(invalid="ignore"):  # 0 * inf is NaN, which omits the entry as infinity does
            is_stored = errors > norms[row] * tolerances[row:]
        is_stored[0] = True
        indices.append(row * len(cross) + row + np.flatnonzero(is_stored))
    pair_indices = np.concatenate(indices, dtype=np.int64)
    return PackedCross(cross[~is_level], pair_indices, cross.take(pair_indices))


def unpack_cross(packed: PackedCross, mean: FloatArray, weight: float, schema: DataSchema) -> FloatArray:
    """The dense matrix. Raises ``ValueError`` if ``packed`` does not match ``schema``."""
    rows, pair_indices, pair_values = packed
    is_other, column_count = ~_find_level_columns(schema), len(mean)
    if (
        rows.shape != (is_other.sum(), column_count)
        or pair_indices.shape != pair_values.shape
        or not ((pair_indices >= 0) & (pair_indices < column_count**2)).all()
    ):
        raise ValueError("its packed cross-products have inconsistent shapes or invalid indices")
    cross = np.outer(mean, mean)
    cross *= -weight
    first, second = np.divmod(pair_indices, column_count)
    cross[first, second] = cross[second, first] = pair_values
    cross[:, is_other], cross[is_other] = rows.T, rows
    return cross


def _find_level_columns(schema: DataSchema) -> NDArray[np.bool_]:
    is_categorical = np.isin(np.arange(schema.n_features), list(schema.categories))
    return np.append(np.repeat(is_categorical, schema.coef_counts), np.zeros(schema.n_targets, bool))
