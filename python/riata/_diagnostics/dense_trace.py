"""``trace(inv(H + P) H)`` from explicit Hessians, for a multinomial loss or a group penalty.

The Hessian of a group's term ``||d * w||`` is ``D (I - u u') D / ||d * w||``, with ``D = diag(d)`` and u the
unit vector along ``d * w`` (Vaiter et al. 2012). The variables are the active coefficients of each linear
predictor in turn, each preceded by its intercept.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.sparse import issparse

from riata._moments.moments import Moments
from riata._runtime.config import make_runtime
from riata._solver.penalty import Penalty
from riata._validation.dtypes import FloatArray
from riata._validation.errors import CORE_ERRORS, translate_core_error
from riata._validation.indexing import take_rows
from riata._validation.inputs import TrainingData, read_features

# The eigendecomposition of a matrix of this order takes about ten seconds on one core.
MAX_VARIABLE_COUNT = 4_000

# The active columns are copied this many values at a time (16 MB).
BLOCK_VALUE_COUNT = 2**21

# Eigenvalues of the Hessian with unit diagonal, relative to the largest, that are rounding error in its sums.
RANK_TOLERANCE = 1e-12


def compute_dense_trace(
    model: Any,
    X: Any,
    source: TrainingData | Moments,
    probabilities: FloatArray | None,
    penalty: Penalty,
    is_active: NDArray[np.bool_],
    total_weight: float,
) -> FloatArray:
    """The trace for each target, or a single one if the class ``probabilities`` couple the predictors.

    ``source`` is the view of X whose weights multiply the Hessian, or else X itself if that is a `Moments`.
    """
    if (relax := model._get_relax()) != 1:
        raise ValueError(f"effective_df with feature_groups requires relax=1; got {relax:g}.")
    has_intercept = bool(model.fit_intercept)
    alpha, l1_ratio = model._get_regularization()
    l1, l2 = penalty.make_spec(l1_ratio).evaluate(total_weight, model._feature_sd)
    coefs = model._get_dense_coef().astype(np.float64)
    rows = np.arange(len(coefs))
    traces = []
    for coupled_rows in rows[:, None] if probabilities is None else rows[None]:
        masks = is_active[coupled_rows]
        if (variable_count := int(masks.sum())) > MAX_VARIABLE_COUNT:
            raise ValueError(
                f"effective_df of a multinomial or grouped model supports up to {MAX_VARIABLE_COUNT:,} "
                f"active coefficients; got {variable_count:,}."
            )
        if isinstance(source, Moments):
            loss_hessian = _extract_hessian(source, masks[0], has_intercept)
        else:
            loss_hessian = _sum_hessian(model, X, source, probabilities, masks)
        blocks = [
            np.pad(_compute_penalty_hessian(coef, mask, l1, l2, penalty), (has_intercept, 0))
            for coef, mask in zip(coefs[coupled_rows], masks, strict=True)
        ]
        traces.append(_compute_trace(loss_hessian / total_weight, alpha * block_diag(*blocks)))
    return np.array(traces)


def _extract_hessian(moments: Moments, mask: NDArray[np.bool_], has_intercept: bool) -> FloatArray:
    columns = np.flatnonzero(mask)
    cross, means = moments.cross[np.ix_(columns, columns)], moments.mean[columns]
    if has_intercept:
        return np.asarray(block_diag(moments.weight, cross))
    return np.asarray(cross + moments.weight * np.outer(means, means))


def _sum_hessian(
    model: Any, X: Any, data: TrainingData, probabilities: FloatArray | None, masks: NDArray[np.bool_]
) -> FloatArray:
    """The weighted sum over rows of ``kron(diag(p) - p p', z z')``, or without classes of ``z z'``."""
    is_used = masks.any(axis=0)
    selections = [np.flatnonzero(np.append([True] * model.fit_intercept, mask[is_used])) for mask in masks]
    block_starts = np.cumulative_sum(list(map(len, selections)), include_initial=True)
    hessian = np.zeros((block_starts[-1], block_starts[-1]))
    block_size = BLOCK_VALUE_COUNT // max(block_starts[-1], 1)
    for rows, design in _generate_weighted_blocks(model, X, data, np.flatnonzero(is_used), block_size):
        if probabilities is None:
            hessian += design.T @ design
            continue
        scaled = np.empty((len(design), block_starts[-1]))
        for k, selection in enumerate(selections):
            columns, variables = design[:, selection], slice(block_starts[k], block_starts[k + 1])
            scaled[:, variables] = columns * probabilities[rows, k, None]
            hessian[variables, variables] += scaled[:, variables].T @ columns
        hessian -= scaled.T @ scaled
    return hessian


def _generate_weighted_blocks(
    model: Any, X: Any, data: TrainingData, columns: NDArray[np.intp], block_size: int
) -> Iterator[tuple[NDArray[np.intp], FloatArray]]:
    """Yields row indices and those rows of ``[1, X[:, columns]]``, times the square roots of the weights."""
    row_count, schema = data.x.shape[0], model._get_fitted_schema()
    weights = np.ones(row_count) if data.weights is None else data.weights
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError("sample_weight must be finite and non-negative, and not all zero.")
    X, runtime, shift = X.tocsr() if issparse(X) else X, make_runtime(model._get_n_jobs()), None
    weighted_rows = np.flatnonzero(weights)
    for rows in np.split(weighted_rows, range(block_size, len(weighted_rows), block_size)):
        # `data` has passed the check for unknown levels.
        block = read_features(take_rows(X, rows, row_count), categorical_features=schema, ignore_unknown=True)
        try:
            design = block.matrix.copy_columns(columns.astype(np.uint32), runtime)
        except CORE_ERRORS as error:
            raise translate_core_error(error, data.schema) from None
        if model.fit_intercept:
            # The intercept absorbs any shift, and one near the means avoids cancellation.
            shift = design.mean(axis=0) if shift is None else shift
            design = np.column_stack([np.ones(len(rows)), design - shift])
        yield rows, design * np.sqrt(weights[rows, None])


def _compute_penalty_hessian(
    coef: FloatArray, mask: NDArray[np.bool_], l1: FloatArray, l2: FloatArray, penalty: Penalty
) -> FloatArray:
    """The Hessian of the penalty on one predictor's active coefficients, at alpha 1."""
    hessian = np.diag(l2[mask])
    if penalty.group_labels is not None:
        labels, scales, scaled_coef = penalty.group_labels[mask], l1[mask], (l1 * coef)[mask]
        for label in np.unique(labels[scaled_coef != 0]):
            group = np.flatnonzero(labels == label)
            norm = np.linalg.norm(scaled_coef[group])
            projection = np.eye(len(group)) - np.outer(scaled_coef[group], scaled_coef[group]) / norm**2
            hessian[np.ix_(group, group)] += np.outer(scales[group], scales[group]) * projection / norm
    return hessian


def _compute_trace(loss_hessian: FloatArray, penalty_hessian: FloatArray) -> float:
    """The trace with the pseudoinverse, so that directions which change no prediction do not count."""
    total = loss_hessian + penalty_hessian
    norms = np.sqrt(total.diagonal().clip(0))
    norms[norms == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(total / norms / norms[:, None])
    is_kept = eigenvalues > RANK_TOLERANCE * eigenvalues.max(initial=0)
    directions = eigenvectors[:, is_kept] / norms[:, None] / np.sqrt(eigenvalues[is_kept])
    # Subtracting the penalty's part from the rank is exact for a lasso.
    return float(is_kept.sum() - np.vdot(directions, penalty_hessian @ directions))
