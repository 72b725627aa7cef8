"""The serialized form of moments: named NumPy arrays, in an ``.npz`` file or a pickle.

docs/large-data.md specifies it. Every later version of riata must be able to read each earlier format.
"""

import json
import math
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from riata import _riata
from riata._moments.packed_cross import PackedCross, pack_cross, unpack_cross
from riata._runtime.config import make_runtime
from riata._runtime.files import write_atomically
from riata._validation.levels import Categories, normalize_label, sort_levels
from riata._validation.schema import DataSchema, count_extra_coefs

FORMAT_NAME = "riata-moments"
FORMAT_VERSION = 3

# Moments without levels need nothing that was added after this version.
NUMERIC_FORMAT_VERSION = 2

# Smaller sums of squares may have lost precision to underflow.
MIN_ACCURATE_SQUARE = 1e-280

# The parts of `_riata.Moments.null_space`, which are present only if there is one, with their kinds and ndim.
NULL_SPACE_FIELDS = {
    "dependent_columns": ("i", 1),
    "null_vectors": ("f", 2),
    "basis_min_eigenvalue": ("f", 0),
}


def encode_arrays(core: _riata.Moments, schema: DataSchema) -> dict[str, NDArray[Any]]:
    """The fields of the current format."""
    assert not core.is_deferred, "the format has no field for deferred rows"
    return {
        "format": np.array(FORMAT_NAME),
        "version": np.array(FORMAT_VERSION if schema.categories else NUMERIC_FORMAT_VERSION, np.int64),
        "n_rows": np.array(core.n_rows, np.int64),
        "y_shape": np.array([] if schema.is_1d_target else [schema.n_targets], np.int64),
        "dtype": np.array(schema.dtype.name),
        "feature_names": np.array(schema.feature_names or [], np.str_),
        "weight": np.array(core.weight),
        "origin": core.origin,
        "offset": core.offset,
        **(_encode_levels(core, schema) if schema.categories else {"cross": core.cross}),
        "epsilons": core.epsilons,
        "min_eigenvalue": np.array(core.min_eigenvalue),
        "factor": core.factor,
        **dict(zip(NULL_SPACE_FIELDS, map(np.asarray, core.null_space or ()), strict=False)),
    }


def decode_arrays(arrays: Mapping[str, NDArray[Any]]) -> tuple[_riata.Moments, DataSchema]:
    """Validates the fields and rebuilds the moments."""
    if "format" not in arrays or str(arrays["format"]) != FORMAT_NAME:
        raise ValueError("it was not written by Moments.save")
    version = int(_read_field(arrays, "version", "i", 0))
    if version > FORMAT_VERSION:
        raise ValueError(f"its format version, {version}, is newer than {FORMAT_VERSION}; upgrade riata")

    origin, offset = _read_field(arrays, "origin", "f", 1), _read_field(arrays, "offset", "f", 1)
    weight = float(_read_field(arrays, "weight", "f", 0))
    categories = _read_categories(arrays) if version > NUMERIC_FORMAT_VERSION else {}
    n_rows, y_shape = (
        int(_read_field(arrays, "n_rows", "i", 0)),
        _read_field(arrays, "y_shape", "i", 1).tolist(),
    )
    names, dtype = (
        _read_field(arrays, "feature_names", "U", 1).tolist(),
        str(_read_field(arrays, "dtype", "U", 0)),
    )
    column_count, n_targets = len(origin), y_shape[0] if y_shape else 1
    n_features = column_count - n_targets - count_extra_coefs(categories)
    shapes_agree = (
        n_targets > 0
        and n_features > max(categories, default=0)
        and len(offset) == column_count
        and len(names) in (0, n_features)
    )
    if not (shapes_agree and min(n_rows, weight) >= 0 and dtype in ("float32", "float64")):
        raise ValueError("its fields have inconsistent shapes or invalid values")
    schema = DataSchema(n_features, names or None, np.dtype(dtype), n_targets, not y_shape, categories)
    if categories:
        cross = unpack_cross(_read_packed_cross(arrays), origin + offset, weight, schema)
    else:
        cross = _read_field(arrays, "cross", "f", 2)
    if (
        cross.shape != (column_count, column_count)
        or (cross != cross.T).any()
        or (cross.diagonal() < 0).any()
    ):
        raise ValueError("its field 'cross' is not a matrix of cross-products")
    accuracy = _infer_accuracy(schema) if version == 1 else _read_accuracy(arrays, cross)
    return _riata.Moments(
        n_rows, n_targets, weight, origin, offset, cross, make_runtime(), **accuracy
    ), schema


def _encode_levels(core: _riata.Moments, schema: DataSchema) -> dict[str, NDArray[Any]]:
    packed = pack_cross(core.cross, core.origin + core.offset, core.weight, schema)
    return {
        "categories": np.array(json.dumps(list(schema.categories.items()))),
        "cross_rows": packed.rows,
        "pair_indices": packed.pair_indices,
        "pair_values": packed.pair_values,
    }


def _read_packed_cross(arrays: Mapping[str, NDArray[Any]]) -> PackedCross:
    return PackedCross(
        _read_field(arrays, "cross_rows", "f", 2),
        _read_field(arrays, "pair_indices", "i", 1).astype(np.int64),
        _read_field(arrays, "pair_values", "f", 1),
    )


def _read_categories(arrays: Mapping[str, NDArray[Any]]) -> Categories:
    text = str(_read_field(arrays, "categories", "U", 0))
    with suppress(ValueError, TypeError):
        categories: Categories = dict(sorted(json.loads(text)))
        if all(
            type(index) is int
            and index >= 0
            and levels
            and levels == sort_levels(map(normalize_label, levels), "")
            for index, levels in categories.items()
        ):
            return categories
    raise ValueError("its field 'categories' is not a list of feature indices and their sorted levels")


def _infer_accuracy(schema: DataSchema) -> dict[str, Any]:
    """The fields that version 1 lacks. Without a bound or a factor, the core checks the conditioning."""
    return {"epsilons": [np.finfo(np.float32).eps] * schema.n_features if schema.dtype == np.float32 else []}


def _read_accuracy(arrays: Mapping[str, NDArray[Any]], cross: NDArray[Any]) -> dict[str, Any]:
    factor, min_eigenvalue = (
        _read_field(arrays, "factor", "f", 2),
        float(_read_field(arrays, "min_eigenvalue", "f", 0)),
    )
    if not 0 <= min_eigenvalue <= 1:
        raise ValueError(f"its field 'min_eigenvalue' must be in [0, 1]; got {min_eigenvalue}")
    if len(factor) and not _is_factor_of(factor, cross):
        raise ValueError("its field 'factor' is not a factor of its field 'cross'")
    return {
        "epsilons": _read_field(arrays, "epsilons", "f", 1).tolist(),
        "min_eigenvalue": min_eigenvalue,
        "factor": factor if len(factor) else None,
        "null_space": _read_null_space(arrays, cross) if NULL_SPACE_FIELDS.keys() & arrays else None,
    }


def _read_null_space(arrays: Mapping[str, NDArray[Any]], cross: NDArray[Any]) -> tuple[Any, ...]:
    columns, vectors, min_eigenvalue = (
        _read_field(arrays, name, *spec) for name, spec in NULL_SPACE_FIELDS.items()
    )
    if (
        vectors.shape[1] != len(cross)
        or (columns < 0).any()
        or not _is_null_vector_of(vectors.sum(axis=0), cross)
    ):
        raise ValueError("its field 'null_vectors' is not a null space of its field 'cross'")
    return columns.tolist(), vectors, float(min_eigenvalue)


def _is_null_vector_of(vector: NDArray[Any], cross: NDArray[Any]) -> bool:
    """Whether the quadratic form is negligible relative to its diagonal terms."""
    return bool(abs(vector @ cross @ vector) <= 1e-6 * ((vector * cross.diagonal()) @ vector))


def _is_factor_of(factor: NDArray[Any], cross: NDArray[Any]) -> bool:
    """Whether the column norms agree, to a tolerance that allows for accumulated rounding error."""
    if factor.shape[1] != len(cross):
        return False
    squares = np.einsum("ij,ij->j", factor, factor)
    return bool(np.allclose(squares, cross.diagonal(), rtol=1e-6, atol=MIN_ACCURATE_SQUARE))


def write_file(path: str | os.PathLike[str], core: _riata.Moments, schema: DataSchema) -> None:
    """Writes the file atomically."""
    with write_atomically(path) as file:
        np.savez(file, **encode_arrays(core, schema))  # type: ignore[arg-type]


def read_file(path: str | os.PathLike[str]) -> tuple[_riata.Moments, DataSchema]:
    """Reads a file. Any invalid content raises a ``ValueError`` that names the file."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check_headers(archive)
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                return decode_arrays(arrays)
        except ValueError as error:
            reason = str(error)
        except MemoryError:
            raise
        except Exception as error:
            # The parsers of the archive and of its array headers raise many unrelated types.
            reason = f"it is truncated, corrupt or not an .npz file ({error})"
    raise ValueError(f"Cannot load moments from {os.fspath(path)!r}: {reason.rstrip('.')}.")


def _check_headers(archive: zipfile.ZipFile) -> None:
    """Rejects a header that declares more data than its member holds, before NumPy allocates it."""
    for member in archive.infolist():
        with archive.open(member) as file:
            is_version_1 = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(file)
        if math.prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError(f"the header of {member.filename!r} is corrupt: it declares the shape {shape}")


def _read_field(arrays: Mapping[str, NDArray[Any]], name: str, kind: str, ndim: int) -> NDArray[Any]:
    if name not in arrays:
        raise ValueError(f"its field {name!r} is missing")
    array = np.asarray(arrays[name])
    if array.dtype.kind != kind or array.ndim != ndim:
        raise ValueError(f"its field {name!r} has the wrong type or shape")
    if kind != "f":
        return array
    if not np.isfinite(array).all():
        raise ValueError(f"its field {name!r} contains NaN or infinity")
    return np.asarray(array, np.float64, order="C")
