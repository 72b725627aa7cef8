"""What a worker measures, and its encoding as a flat file of doubles that both Python and R can write.

The file holds the seconds, the extra bytes, ``first_alpha_index``, the number of intercepts, the intercepts,
and then the row indices, column indices and values of the non-zero coefficients.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse


class Solution(NamedTuple):
    """Row ``a * target_count + t`` of ``coefs`` is target t at ``alphas[first_alpha_index + a]``."""

    coefs: object
    intercepts: np.ndarray
    first_alpha_index: int = 0


class TimedCall(NamedTuple):
    """Only ``call()`` is timed. ``extract_solution`` converts its return value to a ``Solution``.

    ``list_used_methods`` returns the names of the solver's optional methods that ran.
    """

    call: Callable
    extract_solution: Callable = lambda solution: solution
    list_used_methods: Callable = list


class TimingPolicy(NamedTuple):
    """Repeat a call for ``min_seconds``, and up to ``call_count`` times while under ``max_seconds``."""

    call_count: int
    min_seconds: float
    max_seconds: float


def write_measurement(path, seconds, extra_bytes, solution):
    coefs = sparse.coo_matrix(solution.coefs)
    intercepts = np.broadcast_to(solution.intercepts, coefs.shape[0])
    header = [seconds, extra_bytes, solution.first_alpha_index, len(intercepts)]
    np.concatenate([header, intercepts, coefs.row, coefs.col, coefs.data], dtype=float).tofile(path)


def read_measurement(path, column_count):
    """Returns the seconds, the extra bytes and the ``Solution``."""
    (seconds, extra_bytes, first_alpha_index, intercept_count), body = np.split(np.fromfile(path), [4])
    intercepts, triplets = np.split(body, [int(intercept_count)])
    rows, columns, values = triplets.reshape(3, -1)
    coefs = sparse.csr_matrix(
        (values, (rows.astype(int), columns.astype(int))), (len(intercepts), column_count)
    )
    return float(seconds), float(extra_bytes), Solution(coefs, intercepts, int(first_alpha_index))
