"""Converts X, y and ``sample_weight`` to views for the core.

Reading checks types, shapes and the range of the weights. The core checks the values as it reads them.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgWarning
from scipy.sparse import issparse
from sklearn.utils import check_array

from riata._riata import Matrix, NonFinite, Runtime
from riata._runtime.warning import warn
from riata._validation.categorical import (
    CategoricalFeatures,
    CodedMatrix,
    get_code_chunks,
    read_categorical_columns,
)
from riata._validation.dask_graph import check_row_order
from riata._validation.dtypes import FLOAT32, FLOAT64, SUPPORTED_DTYPES, FloatArray, get_input_epsilon
from riata._validation.errors import translate_non_finite_error
from riata._validation.frames import convert_frame_to_array, is_frame, read_frame, read_numeric_frame
from riata._validation.levels import Categories
from riata._validation.schema import DataSchema, FeatureNames, count_extra_coefs
from riata._validation.sparse import read_sparse

# A row with this fraction of the largest weight has 1e-12 of its scale, which leaves it about three digits.
MIN_RESOLVED_WEIGHT_RATIO = 1e-24

# Weights between the two ratios show a smooth decay, as from a kernel, whose tail is meant to be negligible.
MIN_DOMINANT_WEIGHT_RATIO = 1e-8


class Features(NamedTuple):
    """A view of X with a column for each coefficient. ``dtype`` is that of results computed from it."""

    matrix: Matrix
    n_features: int
    feature_names: FeatureNames
    dtype: np.dtype[Any]
    categories: Categories
    coded: CodedMatrix | None


class TrainingData(NamedTuple):
    """In-memory training data, as the core takes it.

    ``y_source`` is the array or frame behind ``y``, and ``coded_x`` is behind an ``x`` that has levels.
    """

    x: Matrix
    y: Matrix
    weights: FloatArray | None
    schema: DataSchema
    y_source: Any
    coded_x: CodedMatrix | None = None

    def extend_levels(self, categories: Categories) -> TrainingData:
        """The same rows with a column for each level of ``categories``, which must include their own."""
        if categories == self.schema.categories:
            return self
        schema = self.schema._replace(categories=categories)
        if self.coded_x is None:  # X has no rows
            return self._replace(x=Matrix.dense(np.empty((0, schema.n_coefs))), schema=schema)
        return self._replace(x=self.coded_x.encode(categories), schema=schema)

    def copy_targets(self) -> FloatArray:
        """y as a new float64 array of shape (n, T)."""
        values = convert_frame_to_array(self.y_source) if is_frame(self.y_source) else self.y_source
        return np.array(values, np.float64, order="C").reshape(self.y.shape)


def read_training_data(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    allow_empty: bool = False,
    categorical_features: CategoricalFeatures = "from_dtype",
    ignore_unknown: bool = False,
) -> TrainingData:
    """Views of X, y and ``sample_weight``, which must have the same row count. See `read_features`."""
    if type(y) is not np.ndarray or not (sample_weight is None or type(sample_weight) is np.ndarray):
        check_row_order(X=X, y=y, sample_weight=sample_weight)
    x, n_features, feature_names, dtype, categories, coded_x = read_features(
        X, allow_empty=allow_empty, categorical_features=categorical_features, ignore_unknown=ignore_unknown
    )
    targets, y_source, is_1d_target = _read_targets(y)
    n_rows, n_coefs = x.shape
    target_row_count, n_targets = targets.shape
    if target_row_count != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows}, "
            f"y {target_row_count}."
        )
    if n_targets == 0:
        raise ValueError(f"y must have at least 1 column; got shape {targets.shape}.")
    weights = None if sample_weight is None else read_weights(sample_weight, n_rows)
    if weights is not None and n_rows:
        _check_weight_range(weights, n_coefs)
    schema = DataSchema(n_features, feature_names, dtype, n_targets, is_1d_target, categories)
    return TrainingData(x, targets, weights, schema, y_source, coded_x)


def read_features(
    X: Any,
    *,
    allow_empty: bool = False,
    categorical_features: CategoricalFeatures = "from_dtype",
    ignore_unknown: bool = False,
) -> Features:
    """A view of X, with the levels that its rows hold.

    If ``categorical_features`` is a `DataSchema`, the view has that schema's levels instead. Any other level
    then raises, unless ``ignore_unknown`` is set.
    """
    matrix: Matrix | CodedMatrix
    feature_names = epsilons = None
    is_array = type(X) is np.ndarray
    if not is_array and is_frame(X):
        matrix, feature_names, dtype, epsilons = read_frame(X, categorical_features)
    elif not is_array and issparse(X):
        if _lists_columns(categorical_features):
            raise TypeError(
                "A sparse X cannot have categorical features. Pass a data frame or a dense array."
            )
        matrix, dtype = read_sparse(X), X.dtype
    elif type(categorical_features) is str and categorical_features == "from_dtype":
        X = X if is_array else _convert_to_array(X, "X")
        matrix, dtype = _read_dense(X), X.dtype
    else:
        matrix, dtype = _read_dense_with_categories(X, categorical_features)
    shape = matrix.shape
    if shape[1] == 0 or (shape[0] == 0 and not allow_empty):
        empty_axis = "feature" if shape[1] == 0 else "sample"
        raise ValueError(f"X has 0 {empty_axis}(s) (shape={shape}) while a minimum of 1 is required.")
    if epsilons is None and (epsilon := get_input_epsilon(dtype)):
        epsilons = np.full(shape[1], epsilon)
    fixed_categories = categorical_features.categories if type(categorical_features) is DataSchema else {}
    if isinstance(matrix, CodedMatrix):
        coded, categories = matrix, fixed_categories or matrix.find_categories()
        coded.epsilons = epsilons
        matrix = coded.encode(categories, ignore_unknown=ignore_unknown)
        return Features(matrix, shape[1], feature_names, FLOAT64, categories, coded)
    if fixed_categories:  # X has no rows
        matrix = Matrix.dense(np.empty((0, shape[1] + count_extra_coefs(fixed_categories))))
    elif epsilons is not None:
        matrix.set_epsilons(epsilons)
    dtype = FLOAT32 if dtype == FLOAT32 else FLOAT64
    return Features(matrix, shape[1], feature_names, dtype, fixed_categories, None)


def check_feature_values(matrix: Matrix, feature_names: FeatureNames, runtime: Runtime) -> None:
    """Raises for NaN, infinity or a malformed sparse structure, in one pass over X."""
    try:
        # A product is the cheapest call for which the core validates a matrix.
        matrix.predict(np.zeros((1, matrix.shape[1])), np.zeros(1), runtime)
    except NonFinite as error:
        raise translate_non_finite_error(error, feature_names) from None


def convert_to_float64(values: Any, input_name: str) -> FloatArray:
    """Numeric ``values`` of any shape as an array; a copy only if needed."""
    array = _convert_to_array(values, input_name)
    return np.asarray(
        array if array.dtype in SUPPORTED_DTYPES else _convert_dtype(array, input_name), FLOAT64
    )


def _read_dense(X: NDArray[Any]) -> Matrix:
    if X.ndim != 2:
        # Raises scikit-learn's error, with its advice on reshaping.
        check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return Matrix.dense(X if X.dtype in SUPPORTED_DTYPES else _convert_dtype(X, "X"))


def _lists_columns(categorical_features: CategoricalFeatures) -> bool:
    """Whether ``categorical_features`` selects some column whatever the dtypes of X."""
    if isinstance(categorical_features, DataSchema):
        return bool(categorical_features.categories)
    if categorical_features is None or isinstance(categorical_features, str):
        return False
    return any(entry is not False and entry is not np.False_ for entry in categorical_features)


def _read_dense_with_categories(
    X: Any, categorical_features: CategoricalFeatures
) -> tuple[Matrix | CodedMatrix, np.dtype[Any]]:
    array = _convert_to_array(X, "X")
    has_strings = array.dtype.kind in "OSUT"
    if array.ndim != 2 or not array.size or not (has_strings or _lists_columns(categorical_features)):
        return _read_dense(array), array.dtype
    if has_strings and isinstance(X, list | tuple):
        array = np.array(X, dtype=object)  # NumPy has converted the numbers to strings
    dtypes = [array.dtype] * array.shape[1]
    codes = read_categorical_columns(categorical_features, "numpy", dtypes, None, array.T.__getitem__)
    if not codes:
        return _read_dense(array), array.dtype
    columns = [
        get_code_chunks(codes[index])
        if index in codes
        else [column if column.dtype in SUPPORTED_DTYPES else _convert_dtype(column, f"Column {index} of X")]
        for index, column in enumerate(array.T)
    ]
    return CodedMatrix((len(array), len(columns)), None, codes, partial(Matrix.columns, columns)), array.dtype


def _read_targets(y: Any) -> tuple[Matrix, Any, bool]:
    """A view of y, the array or frame behind the view, and whether y is 1-D."""
    if type(y) is not np.ndarray:
        if y is None:
            raise ValueError("Fitting requires y to be passed, but the target y is None.")
        if issparse(y):
            raise TypeError("y must be dense; got a sparse matrix. Pass y.toarray().")
        if is_frame(y):
            return read_numeric_frame(y), y, False
        y = _convert_to_array(y, "y")
    if y.ndim not in (1, 2):
        raise ValueError(f"y must be 1-D or 2-D; got shape {y.shape}.")
    if y.dtype not in SUPPORTED_DTYPES:
        y = _convert_dtype(y, "y")
    return Matrix.dense(y), y, y.ndim == 1


def read_weights(sample_weight: Any, n_rows: int) -> FloatArray:
    """``sample_weight`` as a contiguous vector. Its values are not checked."""
    weights = convert_to_float64(sample_weight, "sample_weight")
    if weights.ndim > 1:
        raise ValueError(f"Sample weights must be 1D array or scalar; got shape {weights.shape}.")
    if weights.ndim == 0:
        return np.full(n_rows, weights, dtype=np.float64)
    if len(weights) != n_rows:
        raise ValueError(f"sample_weight has {len(weights)} entries, but X has {n_rows} rows.")
    return np.require(weights, np.float64, ["C", "A"])


def _check_weight_range(weights: FloatArray, coef_count: int) -> None:
    """Warns if at most ``coef_count`` rows have weights so large that the others are lost to rounding."""
    largest = weights[weights.argmax()]
    is_resolved = weights > MIN_RESOLVED_WEIGHT_RATIO * largest
    resolved_count = np.count_nonzero(is_resolved)
    if (
        0 < resolved_count <= min(coef_count, len(weights) - 1)
        and np.count_nonzero(weights > 0) > resolved_count
        and weights[is_resolved].min() > MIN_DOMINANT_WEIGHT_RATIO * largest
    ):
        warn(
            f"sample_weight has {resolved_count} values up to {largest:.3g}, and all others are below "
            f"{MIN_RESOLVED_WEIGHT_RATIO:g} of that. float64 cannot resolve those other rows, so "
            "coefficients that depend on them may be wrong. Reduce the largest weights, or set the others "
            "to 0.",
            LinAlgWarning,
        )


def _convert_to_array(values: Any, input_name: str) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        location = f" in column {values.mask.any(axis=0).argmax()}" if values.ndim == 2 else ""
        raise ValueError(f"{input_name} has masked values{location}. Drop those rows or impute the values.")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{input_name} is not a rectangular array: {error}") from None


def _convert_dtype(array: NDArray[Any], input_name: str) -> NDArray[Any]:
    """A copy of ``array`` in a dtype that the core supports."""
    kind = array.dtype.kind
    if kind == "c":
        raise ValueError(f"Complex data not supported: {input_name} has dtype {array.dtype}.")
    if kind in "biuf":
        native = array.dtype.newbyteorder("=")
        if native in SUPPORTED_DTYPES:
            return array.astype(native)
        return array.astype(FLOAT32 if array.itemsize == 2 else FLOAT64)
    if kind not in "OSUT":
        raise TypeError(f"{input_name} must be numeric; got dtype {array.dtype}.")
    if array.ndim < 2:
        return _parse_floats(array, input_name)
    converted = np.empty(array.shape, order="F")
    for column in range(array.shape[1]):
        converted[:, column] = _parse_floats(array[:, column], f"Column {column} of {input_name}")
    return converted


def _parse_floats(values: NDArray[Any], description: str) -> FloatArray:
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"{description} is not numeric ({error}). Encode text as numbers first.") from None
