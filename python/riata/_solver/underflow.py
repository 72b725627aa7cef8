"""Detects columns whose values are so small that their squares underflow."""

import numpy as np
from numpy.typing import NDArray

from riata._riata import GlmProblem, Problem
from riata._solver.penalty import Penalty
from riata._validation.dtypes import FloatArray
from riata._validation.schema import DataSchema, FeatureNames, describe_column

# Below this standard deviation, squares are so near the subnormal range that they lose precision.
MIN_STANDARD_DEVIATION = 1e-145


def check_feature_underflow(
    problem: Problem | GlmProblem,
    penalty: Penalty,
    schema: DataSchema,
    l1_ratio: float,
    alphas: FloatArray,
    means: FloatArray | float,
) -> None:
    """Raises if a fit at ``alphas`` depends on squares of X that underflow."""
    x_sd = problem.x_sd
    if (
        x_sd[x_sd.argmin()] < MIN_STANDARD_DEVIATION
        and (mask := find_underflowing_columns(x_sd, means)).any()
    ):
        # A penalty far larger than such a column keeps its coefficient near 0 whatever its variance.
        # However, a grid needs another column to set its scale.
        if not penalty.standardize and (len(alphas) == 1 or x_sd.max() >= MIN_STANDARD_DEVIATION):
            l1, l2 = penalty.make_spec(l1_ratio).evaluate(problem.weight, x_sd)
            mask &= alphas.min() * (l1 + l2) < MIN_STANDARD_DEVIATION
        if penalty.excluded is not None:
            mask &= ~penalty.excluded
        reject_underflowing_columns("X", mask, schema.coef_names)


def find_underflowing_columns(
    standard_deviations: FloatArray, means: FloatArray | float
) -> NDArray[np.bool_]:
    """A mask of the columns whose squares underflow. If they underflow to 0, only a tiny mean shows it."""
    mask: NDArray[np.bool_] = standard_deviations < MIN_STANDARD_DEVIATION
    indices = np.flatnonzero(mask)
    deviations, mean_magnitudes = (
        standard_deviations[indices],
        abs(np.broadcast_to(means, mask.shape)[indices]),
    )
    magnitudes = np.where(deviations > 0, deviations, mean_magnitudes)
    mask[indices] = (magnitudes > 0) & (magnitudes < MIN_STANDARD_DEVIATION)
    return mask


def reject_underflowing_columns(
    input_name: str, mask: NDArray[np.bool_], feature_names: FeatureNames
) -> None:
    """Raises for the first column in ``mask``, if there is one."""
    if mask.any():
        column = describe_column(int(mask.argmax()), feature_names)
        raise ValueError(
            f"Input {input_name} has values in {column} so small that their products underflow; rescale it."
        )
