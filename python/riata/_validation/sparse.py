"""Views of SciPy sparse matrices of every format, never densified or modified.

SciPy's compiled converters trust the index arrays, which a user can set to anything. So CSR and CSC are
passed to the core, which checks them, and the other formats are checked before they are converted.

Duplicate entries mean what they do in ``toarray()``, which adds them in the matrix's dtype: booleans saturate
and integers wrap around. The core adds them in float64, so those two kinds are summed here first.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, csr_matrix, dia_array
from sklearn import get_config

from riata._riata import Matrix
from riata._validation.dtypes import SUPPORTED_DTYPES


def read_sparse(X: Any) -> Matrix:
    """A view of X, or of its CSR form if it is neither CSR nor CSC."""
    if X.ndim != 2:
        raise ValueError(f"X must be 2-D; got shape {X.shape}. Reshape your data.")
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X has dtype {X.dtype}.")
    if X.format not in ("csr", "csc"):
        try:
            X = _convert_to_csr(X)
        except (ValueError, IndexError, OverflowError) as error:
            raise ValueError(f"The sparse matrix X is malformed: {error}") from None
    data, indices, indptr = np.asarray(X.data), np.asarray(X.indices), np.asarray(X.indptr)
    if {data.ndim, indices.ndim, indptr.ndim} != {1} or {indices.dtype.kind, indptr.dtype.kind} - {"i", "u"}:
        raise ValueError("The sparse matrix X is malformed: its arrays must be 1-D, with integer indices.")
    index_dtype = np.int32 if indices.dtype == indptr.dtype == np.int32 else np.int64
    indices, indptr = (np.require(array, index_dtype, ["C", "A"]) for array in (indices, indptr))
    if data.dtype.kind in "biu":
        shape = X.shape if X.format == "csr" else X.shape[::-1]
        data, indices, indptr = _sum_integer_duplicates(data, indices, indptr, shape)
    data = data if data.dtype in SUPPORTED_DTYPES else data.astype(np.float64)
    return Matrix.sparse(data, indices, indptr, X.shape, X.format == "csr")


def _sum_integer_duplicates(
    data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any], shape: tuple[int, int]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The CSR arrays, or copies with duplicate entries summed if such a sum could overflow the dtype."""
    if (
        len(indptr) != shape[0] + 1
        or indptr[0] != 0
        or not 0 < indptr[-1] <= min(len(data), len(indices))
        or (indptr[1:] < indptr[:-1]).any()
    ):
        return data, indices, indptr  # empty, or malformed, which the core reports
    if data.dtype.kind != "b":
        # The OR of non-negative integers bounds them in one pass, and is negative if any of them is.
        magnitude = int(np.bitwise_or.reduce(data))
        if magnitude < 0:
            magnitude = max(-int(data.min()), int(data.max()))
        if magnitude * int(np.diff(indptr).max()) <= np.iinfo(data.dtype).max:
            return data, indices, indptr
    # A new object, because the flags that SciPy caches on X are stale once its index arrays are edited.
    # Neither the test nor the sum uses `indices` as addresses, so they need no check here.
    stored_count = indptr[-1]
    values = data[:stored_count].astype(data.dtype.newbyteorder("="), copy=False)
    matrix = csr_array((values, indices[:stored_count], indptr), shape=shape)
    if matrix.has_canonical_format:
        return data, indices, indptr
    matrix = matrix.copy()
    matrix.sum_duplicates()
    return matrix.data, matrix.indices, matrix.indptr


def _convert_to_csr(X: Any) -> Any:
    if X.format == "lil":
        lengths = [len(row) for row in X.rows]
        if len(lengths) != X.shape[0] or lengths != [len(row) for row in X.data]:
            raise ValueError("the lists in X.rows and X.data differ in length")
        return X.tocsr()
    # These constructors validate their arguments, and BSR and DOK convert to COO without compiled code.
    if X.format == "dia":
        return dia_array((X.data, X.offsets), shape=X.shape).tocsr()
    X = X.tocoo(copy=False)
    dtype = X.dtype.newbyteorder("=") if X.dtype.kind in "biu" else np.float64
    return coo_array((X.data, (X.row, X.col)), shape=X.shape, dtype=dtype).tocsr()


def convert_to_csr(values: Any) -> Any:
    """``values`` as the CSR type that scikit-learn's ``sparse_interface`` setting selects."""
    return (csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix)(values)
