"""A GLM's training data in memory: views of X, the encoded targets, the weights and the offset."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riata._riata import GlmProblem, Runtime, Splits
from riata._solver.family import Family
from riata._validation.dask_graph import check_row_order
from riata._validation.dtypes import FloatArray
from riata._validation.inputs import TrainingData, read_training_data
from riata._validation.labels import (
    apply_class_weights,
    compute_class_weights,
    encode_labels,
    read_target_vector,
    warn_if_mostly_unique,
)
from riata._validation.offsets import read_offset
from riata._validation.schema import DataSchema


class GlmSchema(NamedTuple):
    """What a fit learns from its data before the first iteration. The class fields are None if absent."""

    columns: DataSchema
    family: Family
    classes: NDArray[Any] | None
    class_weights: FloatArray | None
    has_offset: bool

    @property
    def predictor_count(self) -> int:
        """The number of linear predictors of a row."""
        return len(self.classes) if self.classes is not None and self.family.link == "softmax" else 1


class GlmRows(NamedTuple):
    """Rows as the core takes them. ``data`` has class codes for y, and class weights in its weights."""

    schema: GlmSchema
    data: TrainingData
    offset: FloatArray | None
    splits: Splits | None = None

    def make_problem(self, runtime: Runtime, fit_intercept: bool) -> GlmProblem:
        """The core's problem, after its first pass."""
        family, data = self.schema.family.make_core_family(self.schema.predictor_count), self.data
        return GlmProblem.from_rows(
            family,
            data.x,
            data.y,
            data.weights,
            self.offset,
            runtime,
            intercept=fit_intercept,
            splits=self.splits,
        )


def read_glm_rows(
    X: Any, y: Any, sample_weight: Any, offset: Any, family: Family, options: Mapping[str, Any]
) -> GlmRows:
    """Validates rows that are all in memory. ``options`` are the parameters of an estimator or a function."""
    check_row_order(X=X, y=y, sample_weight=sample_weight, offset=offset)
    classes, data = read_classes_and_data(
        X, y, sample_weight, family, options.get("categorical_features", "from_dtype")
    )
    class_weights = None
    if classes is not None:
        warn_if_mostly_unique(len(classes), data.x.shape[0])
        family = family.resolve(classes)
        if class_weight := options.get("class_weight"):
            class_weights = compute_class_weights(
                class_weight, classes, np.bincount(data.y_source, data.weights)
            )
    return make_glm_rows(
        GlmSchema(data.schema, family, classes, class_weights, offset is not None), data, offset
    )


def read_classes_and_data(
    X: Any, y: Any, sample_weight: Any, family: Family, categorical_features: Any
) -> tuple[NDArray[Any] | None, TrainingData]:
    """The classes in y, if ``family`` has any, and views of the inputs with class codes for labels."""
    classes, targets = encode_labels(y) if family.has_classes else (None, read_target_vector(y))
    return classes, read_training_data(X, targets, sample_weight, categorical_features=categorical_features)


def make_glm_rows(schema: GlmSchema, data: TrainingData, offset: Any) -> GlmRows:
    """Applies the class weights of ``schema`` to ``data``, and validates ``offset``."""
    if schema.class_weights is not None:
        data = data._replace(weights=apply_class_weights(schema.class_weights, data.y_source, data.weights))
    offsets = None if offset is None else read_offset(offset, data.x.shape[0], schema.predictor_count)
    return GlmRows(schema, data, offsets)
