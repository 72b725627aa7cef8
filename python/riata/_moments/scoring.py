"""R2 of a linear model on rows of which only the moments are known.

With ``v = [-w, 1]``, the residuals have the mean ``v . mean - b`` and the centered sum of squares
``v' cross v``, which is also ``||factor v||^2``.
"""

from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from riata._model_selection.scoring import compute_r2
from riata._moments.moments import Moments, factor_deferred_rows
from riata._runtime.warning import warn
from riata._validation.dtypes import FloatArray


def compute_r2_from_moments(moments: Moments, coef: FloatArray, intercept: Any, model_name: str) -> float:
    """The mean over the targets of R2, for ``coef`` of shape (T, p)."""
    output_count = len(coef)
    if moments.n_targets != output_count:
        raise ValueError(f"y has {moments.n_targets} outputs, but {model_name} predicts {output_count}.")
    if moments.weight == 0:
        raise ValueError("Scoring requires at least one row whose sample_weight is above zero.")
    if moments.n_rows < 2:
        warn("R^2 score is not well-defined with less than two samples.", UndefinedMetricWarning)
        return float("nan")
    core = factor_deferred_rows(moments)._core
    directions, cross = np.hstack([-coef, np.eye(output_count)]), core.cross
    if core.factor_row_count:
        sums_of_squares = np.square(directions @ core.factor.T).sum(axis=1)
    else:
        sums_of_squares = np.maximum(np.vecdot(directions @ cross, directions), 0)
    residual_means = (directions @ core.origin - intercept) + directions @ core.offset
    mean_squared_errors = sums_of_squares / core.weight + residual_means**2
    return float(compute_r2(mean_squared_errors, cross.diagonal()[-output_count:] / core.weight).mean())
