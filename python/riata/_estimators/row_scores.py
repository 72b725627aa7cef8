"""``score`` for classifiers and GLMs, from sums over rows, so that Dask input stays on the workers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from riata._distributed.partitions import merge_column_chunks
from riata._distributed.prediction import call_prediction_method, make_block_predictor
from riata._model_selection.scoring import compute_r2
from riata._solver.family import Family
from riata._solver.partition_sources import DaskSource
from riata._validation.dask_graph import check_row_order, is_dask
from riata._validation.dtypes import FloatArray
from riata._validation.inputs import convert_to_float64, read_weights
from riata._validation.labels import read_target_vector
from riata._validation.offsets import read_offset

# Maps the y, predictions, weights and offset of some rows to a vector of sums.
type SumFunction = Callable[[Any, Any, FloatArray, Any], Any]


def compute_row_mean(
    sum_metric: Callable[..., Any], model: Any, method: str, X: Any, y: Any, sample_weight: Any, offset: Any
) -> float:
    """The weighted mean of a metric. ``sum_metric(y, predictions, sample_weight=)`` is its weighted sum."""
    sum_rows = _prepare_sums(model, method, X, y, sample_weight, offset)
    weight, total = sum_rows(partial(_sum_metric, sum_metric))
    return float(total / weight)


def compute_d2(model: Any, family: Family, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
    """The fraction of deviance explained, relative to a model with only an intercept and the offset."""
    sum_rows = _prepare_sums(model, "predict", X, y, sample_weight, offset)
    _, deviance, numerator, denominator = sum_rows(partial(_sum_deviances, family))
    _, null_deviance = sum_rows(partial(_sum_null_deviances, family, numerator / denominator))
    return float(compute_r2(np.array(deviance), np.array(null_deviance)))


def _prepare_sums(
    model: Any, method: str, X: Any, y: Any, sample_weight: Any, offset: Any
) -> Callable[[SumFunction], FloatArray]:
    """A function that returns the total weight, followed by the sums of its argument over all rows."""
    if y is None:
        raise ValueError("Scoring requires y to be passed, but the target y is None.")
    if is_dask(X):
        source = DaskSource(X, y, sample_weight, offset)
        predict, _ = make_block_predictor(
            model, merge_column_chunks(X), method, has_offset=offset is not None
        )
    else:
        check_row_order(X=X, y=y, sample_weight=sample_weight, offset=offset)
        source, predictions = None, call_prediction_method(model, method, X, offset)

    def sum_rows(function: SumFunction) -> FloatArray:
        if source is None:
            sums = _sum_predicted_rows(function, predictions, y, sample_weight, offset)
        else:
            task = partial(_sum_partition, function, predict)
            sums = source.map_reduce(lambda index: task, partial(np.sum, axis=0))
        if sums is None:
            raise ValueError("Scoring requires at least one row whose sample_weight is above zero.")
        return sums

    return sum_rows


def _sum_partition(
    function: SumFunction, predict: Callable[..., Any], X: Any, y: Any, sample_weight: Any, offset: Any
) -> FloatArray | None:
    return _sum_predicted_rows(function, predict(X, offset), y, sample_weight, offset)


def _sum_predicted_rows(
    function: SumFunction, predictions: Any, y: Any, sample_weight: Any, offset: Any
) -> FloatArray | None:
    """None if no row has a weight above zero."""
    weights = read_weights(1.0 if sample_weight is None else sample_weight, len(predictions))
    if not 0 <= weights.min() <= weights.max() < np.inf:
        raise ValueError("sample_weight must be finite and >= 0.")
    return np.hstack([weights.sum(), function(y, predictions, weights, offset)]) if weights.any() else None


def _sum_metric(
    sum_metric: Callable[..., Any], y: Any, predictions: Any, weights: FloatArray, offset: Any
) -> Any:
    return sum_metric(y, predictions, sample_weight=weights)


def _sum_deviances(family: Family, y: Any, means: Any, weights: FloatArray, offset: Any) -> list[Any]:
    """The deviance, and the numerator and denominator of the null model's mean at an offset of 0."""
    targets, offsets = _read_targets_and_offsets(y, offset, len(weights))
    family.check_targets(targets)
    deviance = _sum_weighted(weights, family.compute_unit_deviances(targets, means.astype(np.float64)))
    if family.link == "identity":
        return [deviance, weights @ (targets - offsets), weights.sum()]
    power = family.power or 0.0
    scaled_weights = weights * np.exp((1 - power) * offsets)
    return [deviance, scaled_weights @ targets, scaled_weights @ np.exp(offsets)]


def _sum_null_deviances(
    family: Family, null_mean: float, y: Any, means: Any, weights: FloatArray, offset: Any
) -> Any:
    targets, offsets = _read_targets_and_offsets(y, offset, len(weights))
    null_means = null_mean + offsets if family.link == "identity" else null_mean * np.exp(offsets)
    return _sum_weighted(weights, family.compute_unit_deviances(targets, null_means))


def _sum_weighted(weights: FloatArray, values: FloatArray) -> Any:
    """The weighted sum, to which a row of weight 0 adds nothing even if its value is not finite."""
    return weights @ np.where(weights > 0, values, 0.0)


def _read_targets_and_offsets(y: Any, offset: Any, row_count: int) -> tuple[FloatArray, FloatArray]:
    targets = convert_to_float64(read_target_vector(y), "y")
    if len(targets) != row_count:
        raise ValueError(f"X and y have inconsistent numbers of samples: {row_count} and {len(targets)}.")
    return targets, read_offset(0.0 if offset is None else offset, row_count, 1)[:, 0]
