"""The element types that the core supports."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.int64]

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

# The dtypes that the core reads without conversion. Their byte-swapped forms compare unequal to them.
SUPPORTED_DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQfd")


def get_input_epsilon(dtype: np.dtype[Any]) -> float:
    """The machine epsilon of a float type that is narrower than float64, else 0."""
    return float(np.finfo(dtype.type).eps) if dtype.kind == "f" and dtype.itemsize < 8 else 0.0
