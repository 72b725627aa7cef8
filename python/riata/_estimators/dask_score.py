"""``score`` on Dask: R2 from the joint moments of predictions and targets, so no rows reach the client."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from riata._distributed.map_reduce import map_reduce
from riata._distributed.partitions import merge_column_chunks
from riata._distributed.prediction import make_block_predictor
from riata._moments.moments import Moments, compute_moments, merge_moments
from riata._moments.scoring import compute_r2_from_moments


def compute_r2_on_dask(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """The equivalent of ``r2_score(y, model.predict(X), sample_weight=sample_weight)``."""
    predict_block, _ = make_block_predictor(model, merge_column_chunks(X))
    moments = map_reduce(partial(_compute_joint_moments, predict_block), merge_moments, X, y, sample_weight)
    return compute_r2_from_moments(moments, np.eye(moments.n_features), 0.0, type(model).__name__)


def _compute_joint_moments(
    predict_block: Callable[[Any], Any], X: Any, y: Any, sample_weight: Any
) -> Moments:
    predictions = predict_block(X)
    return compute_moments(predictions[:, None] if predictions.ndim == 1 else predictions, y, sample_weight)
