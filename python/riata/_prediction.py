"""The linear predictor ``X @ coef.T + intercept``, after checking that X has the features seen in ``fit``.

A small X is multiplied in NumPy, which has the lowest overhead, and a larger one on the core's threads.
Both compute in float64. For a few rows with categorical features, the coefficients are looked up in Python.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riata._riata import NonFinite
from riata._runtime.config import make_runtime
from riata._validation.dtypes import FLOAT32, FLOAT64, SUPPORTED_DTYPES
from riata._validation.errors import translate_non_finite_error
from riata._validation.frames import (
    convert_frame_to_array,
    convert_frame_to_rows,
    get_feature_names,
    is_frame,
)
from riata._validation.inputs import Features, read_features
from riata._validation.levels import Categories, find_level_index, normalize_label
from riata._validation.schema import (
    DataSchema,
    FeatureNames,
    check_features_match,
    count_extra_coefs,
    make_coef_names,
)

# Up to this many values in X, NumPy's product and finiteness check are faster than a call to the core.
MAX_NUMPY_VALUE_COUNT = 4_096

# Up to this row count in a frame with categorical features, a loop over its values is faster than one over
# its columns followed by a call to the core.
MAX_LOOKUP_ROW_COUNT = 32

# That loop falls back to `read_features` from this magnitude on: a value may be infinite or rounded.
MAX_EXACT_INTEGER = 2.0**53

_NUMBER_TYPES = {float, int, bool, *(dtype.type for dtype in SUPPORTED_DTYPES)}


def compute_linear_predictor(
    X: Any,
    coef: NDArray[Any],
    intercept: Any,
    feature_names: FeatureNames,
    model_name: str,
    n_jobs: int | None = None,
    categories: Categories | None = None,
    handle_unknown: str = "error",
) -> NDArray[Any]:
    """``X @ coef.T + intercept``, in float32 if both X and ``coef`` are float32."""
    result: NDArray[Any]
    n_features = coef.shape[-1]
    if categories:
        n_features -= count_extra_coefs(categories)
        if terms := _look_up_terms(X, n_features, feature_names, categories, handle_unknown == "ignore"):
            indices, values = terms
            result = np.vecdot(coef.take(indices, axis=-1), values).T
            result += intercept
            return result
        small_array = None
    elif type(X) is np.ndarray:
        has_valid_columns = feature_names is None and X.ndim == 2 and X.shape[1] == n_features
        is_small = has_valid_columns and X.dtype in SUPPORTED_DTYPES and 0 < X.size <= MAX_NUMPY_VALUE_COUNT
        small_array = X if is_small else None
    else:
        small_array = _convert_small_frame(X, n_features, feature_names)
    if small_array is not None and np.count_nonzero(np.isfinite(small_array)) == small_array.size:
        dtype = small_array.dtype
        result = (small_array if dtype is FLOAT64 else small_array.astype(np.float64)).dot(coef.T)
        result += intercept
    else:
        schema = DataSchema(n_features, feature_names, coef.dtype, 0, False, categories or {})
        features = _read_fitted_features(X, schema, model_name, handle_unknown == "ignore")
        dtype = features.dtype
        coef_matrix = np.require(np.atleast_2d(coef), np.float64, ["C", "A"])
        intercepts = np.zeros(len(coef_matrix))
        intercepts += intercept
        try:
            result = features.matrix.predict(coef_matrix, intercepts, make_runtime(n_jobs))
        except NonFinite as error:
            names = make_coef_names(n_features, features.feature_names, features.categories)
            raise translate_non_finite_error(error, names) from None
        if coef.ndim == 1:
            result = result.ravel()
    return result.astype(np.float32) if dtype == FLOAT32 and coef.dtype == FLOAT32 else result


def _read_fitted_features(X: Any, schema: DataSchema, model_name: str, ignore_unknown: bool) -> Features:
    """A view of X with the levels of ``schema``. Raises unless X has its features."""
    check_columns = partial(check_features_match, model_name, schema.feature_names, schema.n_features)
    # The names come first, because the levels of a misplaced column would only be reported as unseen.
    if is_categorical_frame := is_frame(X) and bool(schema.categories):
        check_columns(get_feature_names(X), X.shape[1])
    features = read_features(X, categorical_features=schema, ignore_unknown=ignore_unknown)
    if not is_categorical_frame:
        check_columns(features.feature_names, features.n_features)
    return features


def _look_up_terms(
    X: Any, n_features: int, feature_names: FeatureNames, categories: Categories, ignore_unknown: bool
) -> tuple[list[list[int]], list[list[float]]] | None:
    """For each value of a small frame, the index of its coefficient and that coefficient's multiplier.

    The result is None for any other X, and for values that `read_features` must convert or reject.
    """
    if not (is_frame(X) and get_feature_names(X) == feature_names):
        return None
    row_count, column_count = X.shape
    if not 0 < row_count <= MAX_LOOKUP_ROW_COUNT or column_count != n_features:
        return None
    indices, multipliers = [], []
    for row in convert_frame_to_rows(X):
        row_indices, row_multipliers, coef_index = [], [], 0
        for feature, value in enumerate(row):
            is_number = type(value) in _NUMBER_TYPES
            if is_number and (value >= MAX_EXACT_INTEGER or value <= -MAX_EXACT_INTEGER):
                return None
            if (levels := categories.get(feature)) is None:
                if not is_number or value != value:
                    return None
                row_indices.append(coef_index)
                row_multipliers.append(value)
                coef_index += 1
                continue
            label = normalize_label(value)
            index = find_level_index(levels, label)
            if index < 0 and not (ignore_unknown and type(label) is type(levels[0])):
                return None
            row_indices.append(coef_index + max(index, 0))
            row_multipliers.append(float(index >= 0))
            coef_index += len(levels)
        indices.append(row_indices)
        multipliers.append(row_multipliers)
    return indices, multipliers


def _convert_small_frame(X: Any, n_features: int, feature_names: FeatureNames) -> NDArray[Any] | None:
    """X as an array, if it is a small data frame with the expected columns."""
    if (
        is_frame(X)
        and get_feature_names(X) == feature_names
        and 0 < len(X) * n_features <= MAX_NUMPY_VALUE_COUNT
    ):
        array = convert_frame_to_array(X)
        return array if array.shape[1] == n_features else None
    return None
