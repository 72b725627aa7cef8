"""Joins and slices regularization paths along their axis of alphas."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import vstack

from riata._solver.path import Path
from riata._validation.dtypes import FloatArray

# The fields of a `Path` without cross-validation results whose last axis is the alphas.
PER_ALPHA_FIELDS = ("alphas", "intercepts", "r2", "dual_gaps")


def concatenate_paths(paths: Sequence[Path], selections: Sequence[slice] | None = None) -> Path:
    """The consecutive ``paths`` of one problem as one path, optionally with a slice of each one's alphas."""
    selections = selections or [slice(None)] * len(paths)
    if len(paths) == 1 and len(paths[0].alphas[selections[0]]) == len(paths[0].alphas):
        return paths[0]
    segments = list(zip(paths, selections, strict=True))
    fields = {
        name: np.concatenate([getattr(path, name)[..., selection] for path, selection in segments], axis=-1)
        for name in PER_ALPHA_FIELDS
    }
    # Each path's rows are ordered by target, and those of the result must be too.
    row_blocks, row_count = [], 0
    for path, selection in segments:
        rows = row_count + np.arange(path.intercepts.size).reshape(path.intercepts.shape)
        row_blocks.append(rows[..., selection])
        row_count += rows.size
    stacked = vstack([path.sparse_coefs for path in paths], format="csr")
    coefs = stacked[np.concatenate(row_blocks, axis=-1).ravel()]
    csr = coefs.data, coefs.indices.astype(np.int64), coefs.indptr.astype(np.int64)
    return replace(paths[0], _csr=csr, **fields)  # type: ignore[arg-type]


def stack_padded(arrays: Sequence[FloatArray]) -> FloatArray:
    """``np.stack``, with NaN at the end of the last axis of the shorter arrays."""
    stacked = np.full((len(arrays), *max(each.shape for each in arrays)), np.nan)
    for row, array in zip(stacked, arrays, strict=True):
        row[..., : array.shape[-1]] = array
    return stacked
