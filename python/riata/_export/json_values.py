"""Converts Python and NumPy values to strict JSON and back, with their types and bits unchanged.

None, booleans, integers, finite floats, strings and lists are JSON's own. Every other value is an object
whose ``type`` field selects one of the fixed decoders below. docs/production.md specifies them.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

DTYPE_PATTERN = re.compile(
    r"bool|u?int(8|16|32|64)|float(16|32|64)|object|[SU]\d{1,5}|T|(datetime|timedelta)64\[[A-Za-z]{1,2}\]"
)
NON_FINITE_FLOATS = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}


def encode_value(value: Any) -> Any:
    """``value`` as data for `json.dumps`. Raises ``TypeError`` if it has no encoding."""
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {"type": "float", "value": str(value)}
    if isinstance(value, np.ndarray | np.generic):
        return _encode_array(value)
    if isinstance(value, list | range):
        return [encode_value(item) for item in value]
    if isinstance(value, tuple):
        return {"type": "tuple", "values": [encode_value(item) for item in value]}
    if isinstance(value, Mapping):
        return {"type": "dict", "items": [[encode_value(part) for part in item] for item in value.items()]}
    raise TypeError(f"a value of type {type(value).__name__} has no JSON encoding")


def decode_value(data: Any) -> Any:
    """The inverse of `encode_value`. Malformed data raises ``ValueError`` or ``TypeError``."""
    match data:
        case None | bool() | int() | float() | str():
            return data
        case list():
            return [decode_value(item) for item in data]
        case {"type": "float", "value": str(name)} if name in NON_FINITE_FLOATS:
            return NON_FINITE_FLOATS[name]
        case {"type": "tuple", "values": list(values)}:
            return tuple(decode_value(values))
        case {"type": "dict", "items": list(items)}:
            return dict(decode_value(items))
        case {"type": "scalar", "dtype": str(dtype), "value": value}:
            return _decode_elements([value], dtype)[0]
        case {"type": "array", "dtype": str(dtype), "shape": list(shape), "values": list(values)}:
            array = _decode_elements(values, dtype).reshape(shape)
            return np.asfortranarray(array) if data.get("order") == "F" else array
    raise ValueError(f"{str(data)[:60]} is not an encoded value")


def _encode_array(value: NDArray[Any] | np.generic) -> dict[str, Any]:
    array = np.asarray(value)
    kind = array.dtype.kind
    dtype = array.dtype.str[1:] if kind in "SU" else "T" if kind == "T" else array.dtype.name
    if not DTYPE_PATTERN.fullmatch(dtype):
        raise TypeError(f"an array of dtype {array.dtype} has no JSON encoding")
    elements: list[Any] = (array.astype(np.int64) if kind in "Mm" else array).ravel().tolist()
    if kind == "S":
        elements = [element.decode("latin-1") for element in elements]
    elif kind == "O" or (kind == "f" and not np.isfinite(array).all()):
        elements = encode_value(elements)
    if isinstance(value, np.generic):
        return {"type": "scalar", "dtype": dtype, "value": elements[0]}
    # The memory order of a matrix determines the order of summation in a product with it.
    order = {"order": "F"} if array.flags.f_contiguous and not array.flags.c_contiguous else {}
    return {"type": "array", "dtype": dtype, "shape": list(array.shape), **order, "values": elements}


def _decode_elements(elements: list[Any], dtype: str) -> NDArray[Any]:
    if not DTYPE_PATTERN.fullmatch(dtype):
        raise ValueError(f"the dtype {dtype!r} is not supported")
    if not set(map(type, elements)) <= {int, float, str}:
        elements = decode_value(elements)
    if dtype.startswith("S"):
        elements = [bytes(element, "latin-1") for element in elements]
    return np.fromiter(elements, object) if dtype == "object" else np.array(elements, dtype)
