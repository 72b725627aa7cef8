"""The cross-validation error as a function of alpha, and the selection of alpha from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import UndefinedMetricWarning

from riata._runtime.warning import warn
from riata._validation.dtypes import FloatArray


class ValidationCurve(NamedTuple):
    """Held-out errors at descending alphas, of shape (A,), or (T, A) to select one alpha per target.

    ``standard_error`` is None if the errors are not means of several terms.
    """

    mean: FloatArray
    standard_error: FloatArray | None
    metric: str

    @classmethod
    def from_fold_errors(cls, errors: FloatArray, metric: str) -> Self:
        """The unweighted mean of ``errors`` (F, ..., A) over the F splits, and its standard error."""
        fold_count = len(errors)
        mean = errors.mean(axis=0)
        if fold_count == 1:
            return cls(mean, None, metric)
        # The errors are already squares, and squaring them again could overflow or underflow.
        deviation_norm = np.asarray(np.hypot.reduce(errors - mean, axis=0))
        return cls(mean, deviation_norm / np.sqrt(fold_count * (fold_count - 1)), metric)

    @classmethod
    def concatenate(cls, curves: Sequence[ValidationCurve]) -> Self:
        """The curve over the consecutive grids of ``curves``."""
        means, standard_errors, metrics = zip(*curves, strict=True)
        standard_error = None if standard_errors[0] is None else np.concatenate(standard_errors, axis=-1)
        return cls(np.concatenate(means, axis=-1), standard_error, metrics[0])

    def split_rows(self, row_count: int) -> ValidationCurve:
        """This curve of shape (``row_count`` * A,), reshaped to (``row_count``, A)."""
        mean, error, metric = self
        return ValidationCurve(
            mean.reshape(row_count, -1), None if error is None else error.reshape(row_count, -1), metric
        )

    def get_row(self, index: int) -> ValidationCurve:
        """One row of a curve of shape (R, A)."""
        mean, error, metric = self
        return ValidationCurve(mean[index], None if error is None else error[index], metric)

    def find_min_error(self) -> float:
        """The minimum of ``mean``, or infinity if all are NaN."""
        return float(np.fmin.reduce(self.mean, axis=None, initial=np.inf))


def select_alpha(
    alphas: FloatArray, curve: ValidationCurve, rule: str, tie_break_order: NDArray[np.intp] | None = None
) -> tuple[Any, dict[str, Any]]:
    """The index in ``alphas`` (or one per target) that ``rule`` selects, and the ``alpha_*`` attributes.

    Among equal minima, the first index in ``tie_break_order`` is selected; by default the largest alpha.
    """
    is_undefined = np.isnan(curve.mean)
    if is_undefined.all(axis=-1).any():
        warn(
            f"The held-out {curve.metric} is undefined at every alpha, so alpha was not tuned. For example, "
            "R2 requires two rows in each test fold, and scoring='neg_mean_squared_error' does not.",
            UndefinedMetricWarning,
        )
    order = np.arange(len(alphas)) if tie_break_order is None else tie_break_order
    min_index = order[np.where(is_undefined, np.inf, curve.mean)[..., order].argmin(axis=-1)]
    attributes = {"alpha_min_": alphas[min_index], "alpha_at_edge_": _find_grid_edge(alphas, min_index)}
    if curve.standard_error is not None:
        upper_limits = curve.mean + curve.standard_error
        threshold = np.take_along_axis(upper_limits, np.expand_dims(min_index, -1), axis=-1)
        one_se_index = np.argmax(curve.mean <= threshold, axis=-1)
        attributes["alpha_1se_"] = alphas[one_se_index]
    elif rule == "1se":
        raise ValueError("rule='1se' requires a standard error, so cv must have at least two splits.")
    else:
        attributes["alpha_1se_"] = alphas[min_index] * np.nan
    index = one_se_index if rule == "1se" else min_index
    attributes["alpha_"] = alphas[index]
    return index, attributes


def _find_grid_edge(alphas: FloatArray, index: Any) -> Any:
    """The end of the grid at which ``index`` lies, or None; a list of these for several indices."""
    if np.ndim(index):
        return [_find_grid_edge(alphas, each) for each in index]
    if alphas[0] == alphas[-1]:
        return None
    return {alphas[0]: "largest", alphas[-1]: "smallest"}.get(alphas[index])
