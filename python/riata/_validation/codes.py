"""Reads one column of a pandas, polars or Arrow frame, or of an array, as integer codes and their labels.

The codes of a categorical dtype are read in place. Any other column is factorized by its own library. Only
the labels that the rows hold are converted to Python objects.
"""

import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riata import _riata
from riata._validation.levels import Level, normalize_label

type ColumnKind = Literal["categorical", "string", "object", "other"]


class Codes(NamedTuple):
    """Consecutive chunks of a column that share one dictionary.

    The codes index a table of ``table_length`` entries, whose last entry stands for null and also has the
    code -1. ``used_codes`` are the entries that occur, and ``labels`` are their labels.
    """

    chunks: list[NDArray[Any]]
    table_length: int
    used_codes: NDArray[Any]
    labels: list[Level]


def get_column_kind(library: str, dtype: Any) -> ColumnKind:
    """The kind of a column type, or for polars of its class. An "object" column may hold strings."""
    if library == "polars":
        type_name = dtype.__name__
        if type_name in ("Categorical", "Enum"):
            return "categorical"
        return "string" if type_name == "String" else "other"
    if library == "pyarrow":
        if isinstance(dtype, sys.modules["pyarrow"].DictionaryType):
            return "categorical"
        return "string" if str(dtype) in ("string", "large_string", "string_view") else "other"
    if isinstance(dtype, np.dtype):
        return "object" if dtype.kind == "O" else "string" if dtype.kind in "SUT" else "other"
    pandas = sys.modules["pandas"]
    if isinstance(dtype, pandas.ArrowDtype):
        return get_column_kind("pyarrow", dtype.pyarrow_dtype)
    if isinstance(dtype, pandas.CategoricalDtype):
        return "categorical"
    return "string" if isinstance(dtype, pandas.StringDtype) else "other"


def has_strings(values: NDArray[Any]) -> bool:
    """Whether an array of Python objects holds a string."""
    return any(issubclass(value_type, str | bytes) for value_type in set(map(type, values)))


def read_codes(library: str, column: Any) -> list[Codes]:
    """The codes of a column that has rows. ``library`` is "pandas", "polars", "pyarrow" or "numpy"."""
    return _READERS[library](column)


def _read_numpy_codes(values: NDArray[Any]) -> list[Codes]:
    codes: NDArray[Any]
    if values.dtype.kind in "OT":
        code_by_label: dict[Any, int] = {}
        generated_codes = (code_by_label.setdefault(label, len(code_by_label)) for label in values)
        codes = np.fromiter(generated_codes, np.int32, len(values))
        labels = list(code_by_label)
    else:
        uniques, codes = np.unique(values, return_inverse=True)
        labels = uniques.tolist()
    return [
        _count_codes([_narrow_codes(codes, len(labels))], len(labels), lambda used: [labels[i] for i in used])
    ]


def _read_pandas_codes(column: Any) -> list[Codes]:
    pandas = sys.modules["pandas"]
    if isinstance(column.dtype, pandas.ArrowDtype):
        return _read_arrow_codes(column.array.__arrow_array__())
    if isinstance(column.dtype, pandas.CategoricalDtype):
        codes, dictionary = column.array.codes, column.dtype.categories
    else:
        codes, dictionary = column.factorize()
        codes = _narrow_codes(codes, len(dictionary))
    return [_count_codes([codes], len(dictionary), lambda used: dictionary.take(used).tolist())]


def _read_arrow_codes(column: Any) -> list[Codes]:
    if not sys.modules["pyarrow"].types.is_dictionary(column.type):
        column = column.dictionary_encode()
    runs: list[tuple[Any, list[NDArray[Any]]]] = []
    for chunk in filter(len, getattr(column, "chunks", [column])):
        if not (runs and chunk.dictionary.equals(runs[-1][0])):
            runs.append((chunk.dictionary, []))
        indices = chunk.indices
        runs[-1][1].append(
            (indices.cast("int32").fill_null(-1) if indices.null_count else indices).to_numpy()
        )
    return [_count_arrow_codes(chunks, dictionary) for dictionary, chunks in runs]


def _count_arrow_codes(chunks: list[NDArray[Any]], dictionary: Any) -> Codes:
    if sys.modules["pyarrow"].types.is_string_view(dictionary.type):
        dictionary = dictionary.cast("large_string")  # `take` has no kernel for views
    return _count_codes(chunks, len(dictionary), lambda used: dictionary.take(used).to_pylist())


def _read_polars_codes(column: Any) -> list[Codes]:
    polars = sys.modules["polars"]
    if get_column_kind("polars", type(column.dtype)) == "categorical":
        codes = column.to_physical()
        # A Categorical's dictionary is shared by the whole process, and may be far longer than needed.
        code_dtype, dictionary_length = codes.dtype, (codes.max() or 0) + 1

        def get_labels(used_codes: NDArray[np.intp]) -> Any:
            return polars.Series(used_codes).cast(code_dtype).cat.to(column.dtype).to_list()
    else:
        dictionary = column.unique().drop_nulls()
        dictionary_length = len(dictionary)
        indices = polars.int_range(dictionary_length, eager=True)
        codes = (
            column.replace_strict(dictionary, indices, return_dtype=polars.Int32) if len(indices) else column
        )

        def get_labels(used_codes: NDArray[np.intp]) -> Any:
            return dictionary.gather(used_codes).to_list()

    if codes.has_nulls():
        codes = codes.cast(polars.Int32).fill_null(-1)
    return [_count_codes([chunk.to_numpy() for chunk in codes.get_chunks()], dictionary_length, get_labels)]


def _count_codes(
    chunks: list[NDArray[Any]], dictionary_length: int, get_labels: Callable[[NDArray[np.intp]], list[Any]]
) -> Codes:
    counts = sum(_riata.count_codes(chunk, dictionary_length + 1) for chunk in chunks)
    used_codes = np.flatnonzero(counts)
    has_nulls = bool(used_codes[-1] == dictionary_length)
    labels = list(map(normalize_label, get_labels(used_codes[:-1] if has_nulls else used_codes)))
    return Codes(chunks, dictionary_length + 1, used_codes, labels + [None] * has_nulls)


def _narrow_codes(codes: NDArray[Any], dictionary_length: int) -> NDArray[Any]:
    """``codes`` in the smallest signed type, because they are kept for the whole fit."""
    return codes.astype(np.min_scalar_type(-dictionary_length - 1), copy=False)


_READERS: dict[str, Callable[[Any], list[Codes]]] = {
    "numpy": _read_numpy_codes,
    "pandas": _read_pandas_codes,
    "polars": _read_polars_codes,
    "pyarrow": _read_arrow_codes,
}
