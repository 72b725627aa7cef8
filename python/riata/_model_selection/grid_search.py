"""``alphas="auto"``: a geometric grid that is extended downward until the held-out error stops improving.

The search assumes no particular loss. Its caller supplies a range, and a function that cross-validates one
segment of the grid, so each alpha is solved once.
"""

from collections.abc import Callable
from math import ceil, log10
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from riata._model_selection.validation_curve import ValidationCurve
from riata._riata import PenaltySpec
from riata._validation.dtypes import FloatArray

# As in scikit-learn, the grid repeats this alpha if the null model is optimal at all alphas.
NULL_MODEL_ALPHA = 1e-15

# The density of the grid. Without an L1 term the error is smooth in alpha, and varies over more decades.
L1_POINTS_PER_DECADE = 20
L2_POINTS_PER_DECADE = 10

# The length of a segment. On wide data, each one can take several times as long as all before it.
SEGMENT_DECADE_COUNT = 0.5

# An L2 grid starts at this multiple of the Hessian's trace, where the fit is within 1% of the null model.
L2_START_MARGIN = 1e2

# The grid ends this many decades below `AlphaRange.entry` at the latest, as it does for a noiseless target.
MAX_DECADE_COUNT = 8

# The error has leveled off if it varies by less than this fraction over a decade. It may also be flat before
# weak or nearly collinear features enter, so that only counts this many decades below `AlphaRange.entry`.
PLATEAU_TOLERANCE = 1e-3
MIN_PLATEAU_DECADE_COUNT = 3

# The length of a typical grid, for the choice of a solver.
TYPICAL_ALPHA_COUNT = 60


class PenalizedProblem(Protocol):
    """The part of the core's problems, of any loss, that determines the range of alphas."""

    @property
    def n_rows(self) -> int: ...
    @property
    def weight(self) -> float: ...
    @property
    def x_sd(self) -> FloatArray: ...
    def compute_alpha_max(self, penalty: PenaltySpec) -> float: ...


class AlphaRange(NamedTuple):
    """The limits of a search, in descending order.

    At ``start`` the fit is the null model. Above ``entry``, the penalty still suppresses the columns of small
    scale, so the error may fall again even if it has risen. The grid never passes ``end``.
    """

    start: float
    entry: float
    end: float
    points_per_decade: int


def estimate_alpha_range(
    problem: PenalizedProblem,
    spec: PenaltySpec,
    excluded: NDArray[np.bool_] | None,
    curvature: float = 1.0,
) -> AlphaRange:
    """The range for this penalty. ``curvature`` is the loss's mean second derivative at the null model."""
    l1, l2 = spec.evaluate(problem.weight, problem.x_sd)
    is_penalized = (l1 + l2 > 0) & (problem.x_sd > 0)
    if excluded is not None:
        is_penalized &= ~excluded
    x_sd, l1, l2 = problem.x_sd[is_penalized], l1[is_penalized], l2[is_penalized]
    with np.errstate(divide="ignore", over="ignore"):
        # The L2 term halves a coefficient at this alpha.
        entry_alphas = curvature * x_sd**2 / l2
    if l1.any():
        start, points_per_decade = problem.compute_alpha_max(spec), L1_POINTS_PER_DECADE
        # At equal correlations with the residual, columns enter in the order of this ratio.
        ratios = x_sd / l1
        entry_alphas = np.minimum(entry_alphas, start * (ratios / ratios.max()))
    else:
        start, points_per_decade = L2_START_MARGIN * float(entry_alphas.sum()), L2_POINTS_PER_DECADE
    if start == 0:
        return AlphaRange(NULL_MODEL_ALPHA, NULL_MODEL_ALPHA, NULL_MODEL_ALPHA, points_per_decade)
    # The n columns of largest scale can interpolate y, which leaves nothing for the others to fit.
    entry = float(np.sort(entry_alphas)[-problem.n_rows :][0])
    end = max(entry / 10**MAX_DECADE_COUNT, np.finfo(np.float64).tiny)
    return AlphaRange(start, max(entry, end), end, points_per_decade)


def search_grid[Result](
    evaluate: Callable[[FloatArray], tuple[Result, ValidationCurve]], alpha_range: AlphaRange
) -> tuple[FloatArray, list[Result]]:
    """The descending grid, and the result of ``evaluate`` for each of its consecutive segments.

    The curves have shape (..., A). The grid is extended until every one has risen or leveled off.
    """
    start, entry, end, points_per_decade = alpha_range
    entry_index, end_index = (ceil(points_per_decade * (log10(start) - log10(each))) for each in (entry, end))
    alphas = np.geomspace(start, start / 10 ** (end_index / points_per_decade), end_index + 1)
    segment_length = round(SEGMENT_DECADE_COUNT * points_per_decade)
    results, curves, count = [], [], 0
    while count < len(alphas):
        segment = alphas[count : max(count, entry_index + 1) + segment_length]
        result, curve = evaluate(segment)
        results.append(result)
        curves.append(curve)
        count += len(segment)
        curve = ValidationCurve.concatenate(curves)
        is_finished = _has_risen(curve, points_per_decade)
        if count > entry_index + MIN_PLATEAU_DECADE_COUNT * points_per_decade:
            is_finished |= _has_leveled_off(curve.mean[..., -points_per_decade - 1 :])
        if is_finished.all():
            break
    return alphas[:count], results


def _has_risen(curve: ValidationCurve, points_per_decade: int) -> NDArray[np.bool_]:
    """Whether the last error exceeds the minimum by more than the fraction `PLATEAU_TOLERANCE`.

    Within a decade of the minimum's alpha, the difference must also exceed the minimum's standard error.
    """
    errors = np.where(np.isnan(curve.mean), np.inf, curve.mean)
    min_index = errors.argmin(axis=-1, keepdims=True)
    standard_errors = np.full_like(errors, np.inf) if curve.standard_error is None else curve.standard_error
    margin = np.take_along_axis(standard_errors, min_index, axis=-1)
    margin[min_index < errors.shape[-1] - points_per_decade] = 0.0
    min_error = errors.min(axis=-1)
    margin = np.maximum(margin[..., 0], PLATEAU_TOLERANCE * abs(min_error))
    return np.asarray(errors[..., -1] > min_error + margin)


def _has_leveled_off(errors: FloatArray) -> NDArray[np.bool_]:
    """Whether ``errors`` are constant along their last axis, or undefined."""
    return np.asarray(~(np.ptp(errors, axis=-1) > PLATEAU_TOLERANCE * abs(errors[..., -1])))
