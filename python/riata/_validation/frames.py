"""Converts pandas, polars and Arrow data frames to views that the core reads in place.

Each column becomes a list of NumPy views of its own buffers. A column that the core cannot read (bit-packed
booleans, decimals, float16, Python objects) is converted individually. A frame with few rows is copied
whole, which is faster. A categorical column is read as its codes. None of the three libraries is imported
here: their objects can exist only after the user has imported them.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riata._riata import Matrix
from riata._validation.categorical import (
    CategoricalFeatures,
    CodedMatrix,
    Encodings,
    get_code_chunks,
    read_categorical_columns,
)
from riata._validation.codes import Codes, get_column_kind
from riata._validation.dtypes import FLOAT32, FLOAT64, SUPPORTED_DTYPES, get_input_epsilon
from riata._validation.schema import DataSchema, FeatureNames

# Up to this row count, copying the whole frame is faster than a Python loop over its columns.
MAX_COPIED_ROW_COUNT = 4_096

# The maximum size of such a copy (128 MB).
MAX_COPIED_VALUE_COUNT = 2**24

# The polars types that `to_numpy` converts to one dtype without rounding.
_POLARS_NUMERIC_TYPES = {
    "Float64",
    "Float32",
    "Boolean",
    "Int64",
    "Int32",
    "Int16",
    "Int8",
    "UInt32",
    "UInt16",
    "UInt8",
}

# By lowercase type name. Arrow calls the types "float" and "halffloat".
_NARROW_FLOAT_EPSILONS = {
    name: get_input_epsilon(np.dtype(dtype))
    for dtype, arrow_name in [("float32", "float"), ("float16", "halffloat")]
    for name in (dtype, arrow_name)
}

_FRAME_CLASS_NAMES = {
    "pandas": ("DataFrame",),
    "polars": ("DataFrame", "LazyFrame"),
    "pyarrow": ("Table", "RecordBatch"),
}
_library_by_type: dict[type, str | None] = {}

type _Chunks = list[NDArray[Any]]


class FrameView(NamedTuple):
    """A frame's values, its column names if they are strings, and the dtype of a model fitted to it."""

    matrix: Matrix | CodedMatrix
    feature_names: FeatureNames
    dtype: np.dtype[Any]
    epsilons: NDArray[np.float64] | None = None  # of each column's type, if any is narrower than float64


def is_frame(X: object) -> bool:
    """Whether X is a pandas, polars or Arrow data frame."""
    return _get_library(X) is not None


def get_feature_names(X: Any) -> FeatureNames:
    """A frame's column names, or ``None`` unless they are strings."""
    library = _get_library(X)
    if library == "pyarrow":
        return list(X.schema.names) or None
    if library == "polars":
        if not hasattr(X, "height"):
            raise TypeError(
                "A polars LazyFrame is not supported. Call its collect(), or pass batches to fit_batches()."
            )
        return list(X.columns) or None
    names: list[str] = np.asarray(X.columns).tolist()
    string_count = sum([isinstance(name, str) for name in names])
    if 0 < string_count < len(names):
        raise TypeError(
            "Feature names are only supported if all input features have string names, and these are of "
            "mixed types. Convert them with X.columns = X.columns.astype(str)."
        )
    return names if string_count else None


def read_frame(X: Any, categorical_features: CategoricalFeatures) -> FrameView:
    """A view of a frame. A column that is not categorical must be numeric and have no nulls."""
    names, library = get_feature_names(X), _get_library(X)
    assert library is not None
    if not all(X.shape):
        return FrameView(Matrix.dense(np.empty(X.shape)), names, FLOAT64)
    if library == "pandas":
        column_dtypes = X.dtypes.to_numpy()
    else:
        # The classes of polars' dtypes suffice here, and are much faster to hash than the instances.
        column_dtypes = list(map(type, X.dtypes)) if library == "polars" else X.schema.types
    dtypes = set(column_dtypes)
    epsilon_by_dtype = {dtype: _get_epsilon(dtype) for dtype in dtypes}
    epsilons = (
        np.array([epsilon_by_dtype[dtype] for dtype in column_dtypes])
        if any(epsilon_by_dtype.values())
        else None
    )
    if _may_have_categorical_columns(categorical_features, library, dtypes):
        get_column = partial(_get_column, X)
        if codes := read_categorical_columns(categorical_features, library, column_dtypes, names, get_column):
            if library == "pandas" and any(map(_is_sparse, dtypes)):
                make_matrix = partial(_read_sparse_frame, X, codes)
            else:
                make_matrix = partial(Matrix.columns, list(_read_columns(X, codes)))
            return FrameView(CodedMatrix(X.shape, names, codes, make_matrix), names, FLOAT64, epsilons)
    matrix, result_dtype = _read_values(X, dtypes)
    return FrameView(matrix, names, result_dtype, epsilons)


def read_numeric_frame(X: Any) -> Matrix:
    """A view of a frame in which every column is read as numbers."""
    matrix = read_frame(X, DataSchema(X.shape[1], None, FLOAT64, 0, False)).matrix
    assert isinstance(matrix, Matrix)
    return matrix


def convert_frame_to_rows(X: Any) -> Iterable[Iterable[Any]]:
    """The values of a small frame as scalars, row by row. pandas may round an integer to a float."""
    library = _get_library(X)
    if library == "pandas" and len(X) == 1:
        return [X.iloc[0].tolist()]  # `to_numpy` would convert every category
    if library == "pyarrow":
        return zip(*(column.to_pylist() for column in X.columns), strict=True)
    rows: Iterable[Iterable[Any]] = X.rows() if library == "polars" else X.to_numpy(object).tolist()
    return rows


def _may_have_categorical_columns(
    categorical_features: CategoricalFeatures, library: str, dtypes: set[Any]
) -> bool:
    """A quick check, which avoids a loop over the columns of a numeric frame."""
    if isinstance(categorical_features, str):
        return any(get_column_kind(library, dtype) != "other" for dtype in dtypes)
    return not isinstance(categorical_features, DataSchema) or bool(categorical_features.categories)


def _get_column(X: Any, index: int) -> Any:
    library = _get_library(X)
    if library == "pandas":
        return X.iloc[:, index]
    return X.to_series(index) if library == "polars" else X.column(index)


def _get_epsilon(column_dtype: Any) -> float:
    """The machine epsilon of a column type that is a float narrower than float64, else 0."""
    if isinstance(column_dtype, np.dtype):
        return get_input_epsilon(column_dtype)
    return _NARROW_FLOAT_EPSILONS.get(
        str(getattr(column_dtype, "subtype", _get_numpy_dtype(column_dtype))).lower(), 0.0
    )


def _read_values(X: Any, dtypes: set[Any]) -> tuple[Matrix, np.dtype[Any]]:
    library, (row_count, column_count) = _get_library(X), X.shape
    should_copy = row_count <= MAX_COPIED_ROW_COUNT and row_count * column_count <= MAX_COPIED_VALUE_COUNT
    values = None
    if library == "pandas":
        if any(map(_is_sparse, dtypes)):
            return _read_sparse_frame(X, {}, {}), get_pandas_result_dtype(X)
        if dtypes <= SUPPORTED_DTYPES and len(dtypes) == 1 and (should_copy or _is_one_block(X)):
            return _read_array(X.to_numpy())
        values = _copy_pandas_values(X, dtypes) if should_copy else None
    elif library == "polars" and should_copy:
        values = _copy_polars_values(X, dtypes)
    # A NaN in the copy may have been a null, which only the original columns distinguish.
    if values is not None and not np.isnan(values.min()):
        return _read_array(values)
    columns = list(_read_columns(X, {}))
    return Matrix.columns(columns), _get_frame_result_dtype(X, (chunks[0] for chunks in columns))


def convert_frame_to_array(X: Any) -> NDArray[Any]:
    """A frame as one array, of the result dtype of `read_frame`. A null may become NaN."""
    library = _get_library(X)
    if library == "pandas":
        values = X.to_numpy()
        if values.dtype in (FLOAT64, FLOAT32):
            return np.asarray(values, get_pandas_result_dtype(X) if values.dtype == FLOAT32 else FLOAT64)
        # As an integer or a boolean, the null of a categorical or sparse column would become a valid value.
        if values.dtype in SUPPORTED_DTYPES and set(X.dtypes.to_numpy()) <= SUPPORTED_DTYPES:
            return np.asarray(values, FLOAT64)
        # pandas returns Python objects for nullable columns, and for booleans mixed with numbers.
        if values.dtype.kind == "O" and set(map(type, values.flat)) <= {float, int, bool}:
            with suppress(OverflowError):
                return np.asarray(values, get_pandas_result_dtype(X))
    if library == "polars" and (values := _copy_polars_values(X, set(map(type, X.dtypes)))) is not None:
        return values
    columns = [chunks[0] if len(chunks) == 1 else np.concatenate(chunks) for chunks in _read_columns(X, {})]
    return np.array(columns, _get_frame_result_dtype(X, columns)).reshape(X.shape[::-1]).T


def get_pandas_result_dtype(X: Any) -> np.dtype[Any]:
    """The dtype of a model fitted to a pandas or Dask DataFrame."""
    return _get_result_dtype(map(_get_numpy_dtype, set(X.dtypes.to_numpy())))


def _get_library(X: object) -> str | None:
    frame_type = type(X)
    if frame_type not in _library_by_type:
        matches = (
            library
            for library, class_names in _FRAME_CLASS_NAMES.items()
            for class_name in class_names
            if isinstance(X, getattr(sys.modules.get(library), class_name, ()))
        )
        _library_by_type[frame_type] = next(matches, None)
    return _library_by_type[frame_type]


def _get_result_dtype(dtypes: Iterable[Any]) -> np.dtype[Any]:
    return FLOAT32 if all(dtype.type is np.float32 for dtype in dtypes) else FLOAT64


def _get_frame_result_dtype(X: Any, columns: Iterable[NDArray[Any]]) -> np.dtype[Any]:
    return (
        get_pandas_result_dtype(X)
        if _get_library(X) == "pandas"
        else _get_result_dtype(column.dtype for column in columns)
    )


def _read_array(values: NDArray[Any]) -> tuple[Matrix, np.dtype[Any]]:
    return Matrix.dense(values), _get_result_dtype([values.dtype])


def _get_numpy_dtype(dtype: Any) -> Any:
    """The NumPy dtype behind a nullable or Arrow-backed pandas dtype; any other dtype unchanged."""
    return getattr(dtype, "numpy_dtype", dtype)


def _copy_pandas_values(X: Any, dtypes: set[Any]) -> NDArray[Any] | None:
    """A copy as floats, with NaN for nulls, if all ``dtypes`` are numeric."""
    numpy_dtypes = set(map(_get_numpy_dtype, dtypes))
    if not numpy_dtypes <= SUPPORTED_DTYPES:
        return None
    values: NDArray[Any] = X.to_numpy(
        _get_result_dtype(numpy_dtypes), **({} if dtypes <= SUPPORTED_DTYPES else {"na_value": np.nan})
    )
    return values


def _copy_polars_values(X: Any, dtypes: set[Any]) -> NDArray[Any] | None:
    """A copy as floats, with NaN for nulls, if all columns convert without rounding."""
    type_names = {dtype.__name__ for dtype in dtypes}
    if not type_names <= _POLARS_NUMERIC_TYPES:
        return None
    return np.asarray(X.to_numpy(), FLOAT32 if type_names == {"Float32"} else FLOAT64)


def _read_columns(X: Any, codes: Mapping[int, list[Codes]]) -> Iterator[_Chunks]:
    """The chunks of each column: its ``codes`` if it has any, else its numbers."""
    library = _get_library(X)
    if library == "pandas":
        read_column, columns = _read_pandas_column, X.items()
    elif library == "polars":
        read_column, columns = _read_polars_column, zip(X.columns, X.get_columns(), strict=True)
    else:
        read_column, columns = _read_arrow_column, zip(X.schema.names, X.columns, strict=True)
    for index, (name, column) in enumerate(columns):
        yield get_code_chunks(codes[index]) if index in codes else read_column(name, column)


def _make_non_numeric_error(name: object, dtype: object) -> ValueError:
    return ValueError(
        f"Column {name!r} is not numeric: its type is {dtype}. Drop it, convert it to numbers, or "
        "encode it as categories by listing it in categorical_features when fitting."
    )


def _check_no_nulls(name: object, null_count: int) -> None:
    if null_count:
        raise ValueError(
            f"Column {name!r} contains NaN or null values ({null_count:,} of them). Drop those rows, or "
            "impute the values first, for example with scikit-learn's SimpleImputer."
        )


def _read_polars_column(name: object, column: Any) -> _Chunks:
    polars, dtype = sys.modules["polars"], column.dtype
    _check_no_nulls(name, column.null_count())
    if not (dtype.is_numeric() or dtype == polars.Boolean):
        raise _make_non_numeric_error(name, dtype)
    if dtype.is_decimal() or type(dtype).__name__ in ("Int128", "UInt128", "Float16"):
        column = column.cast(polars.Float64)
    return [chunk.to_numpy() for chunk in (column.get_chunks() if column.n_chunks() > 1 else [column])]


def _read_arrow_column(name: object, column: Any) -> _Chunks:
    types, dtype = sys.modules["pyarrow"].types, column.type
    if types.is_dictionary(dtype):
        return _read_arrow_column(name, column.cast(dtype.value_type))
    _check_no_nulls(name, column.null_count)
    if types.is_decimal(dtype) or types.is_float16(dtype):
        column = column.cast("float64")
    elif not (types.is_floating(dtype) or types.is_integer(dtype) or types.is_boolean(dtype)):
        raise _make_non_numeric_error(name, dtype)
    chunks = getattr(column, "chunks", None) or [column]
    return [chunk.to_numpy(zero_copy_only=False) for chunk in chunks]


def _read_pandas_column(name: object, column: Any) -> _Chunks:
    dtype = column.dtype
    if isinstance(dtype, sys.modules["pandas"].ArrowDtype):
        return _read_arrow_column(name, column.array.__arrow_array__())
    if not isinstance(dtype, np.dtype) or dtype.kind == "O":
        _check_no_nulls(name, int(column.isna().sum()))
    values = column.to_numpy(getattr(dtype, "numpy_dtype", None))
    if values.dtype in SUPPORTED_DTYPES:
        return [values]
    # NumPy would convert a string such as "02134" to a number, and a time to a count of its units.
    value_types = set(map(type, values)) if values.dtype.kind == "O" else set()
    if any(issubclass(value_type, str | bytes) for value_type in value_types):
        raise _make_non_numeric_error(name, "text")
    if value_types & {np.datetime64, np.timedelta64} or values.dtype.kind not in "iufO":
        raise _make_non_numeric_error(name, "time" if value_types else dtype)
    try:
        return [values.astype(np.float64)]
    except OverflowError:
        raise ValueError(f"Column {name!r} contains a value too large for float64.") from None
    except (TypeError, ValueError) as error:
        raise _make_non_numeric_error(name, dtype) from error


def _is_one_block(X: Any) -> bool:
    """Whether ``X.to_numpy()`` is a view. If so, two calls share memory, even for a single row."""
    row = X.iloc[:1]
    return bool(np.may_share_memory(row.to_numpy(), row.to_numpy()))


def _is_sparse(dtype: object) -> bool:
    """Whether a pandas column is sparse with a fill value of 0."""
    pandas = sys.modules["pandas"]
    fill = getattr(dtype, "fill_value", None)
    return isinstance(dtype, pandas.SparseDtype) and fill is not pandas.NA and fill == 0


def _read_sparse_frame(X: Any, codes: Mapping[int, list[Codes]], encodings: Encodings) -> Matrix:
    """The non-zeros of a pandas frame that has sparse columns, in CSC form, with a column for each level."""
    data: _Chunks = []
    row_indices: _Chunks = []
    for index, (name, column) in enumerate(X.items()):
        if index in codes:
            row_indices += _find_rows_by_level(get_code_chunks(codes[index]), *encodings[index])
            data += [np.ones(len(rows)) for rows in row_indices[len(data) :]]
        elif _is_sparse(column.dtype) and column.array.sp_values.dtype in SUPPORTED_DTYPES:
            row_indices.append(column.array.sp_index.to_int_index().indices)
            data.append(column.array.sp_values)
        else:
            values = np.concatenate(_read_pandas_column(name, column))
            row_indices.append(np.flatnonzero(values))
            data.append(values[row_indices[-1]])
    indptr = np.cumsum([0, *map(len, row_indices)])
    index_dtype = np.int32 if max(indptr[-1], len(X)) < 2**31 else np.int64
    indices = np.concatenate(row_indices, dtype=index_dtype)
    shape = len(X), len(data)
    return Matrix.sparse(
        np.concatenate(data, dtype=np.float64), indices, indptr.astype(index_dtype), shape, False
    )


def _find_rows_by_level(chunks: _Chunks, level_count: int, tables: list[NDArray[np.int32]]) -> _Chunks:
    levels = np.concatenate([table[chunk] for chunk, table in zip(chunks, tables, strict=True)])
    rows = np.argsort(levels, kind="stable")
    # The first part holds the rows whose level is ignored.
    return np.split(rows, np.searchsorted(levels[rows], np.arange(level_count)))[1:]
