"""The singular values of a least-squares fit, which take longer than the fit and are rarely read."""

from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from riata import _riata
from riata._runtime.config import make_runtime

# The singular values of a smaller matrix take under a millisecond.
MIN_DEFERRED_ORDER = 100
# Once all models together hold this much memory for singular values, further fits do not defer theirs.
MAX_DEFERRED_BYTE_COUNT = 64 << 20


class PendingSingularValues:
    """The square matrix that the fit factored, from which the singular values can be computed."""

    def __init__(self, core: _riata.SingularValues, dtype: np.dtype[Any], n_jobs: int | None) -> None:
        self._source: _riata.SingularValues | NDArray[Any] = core
        self._order, self._dtype, self._n_jobs = core.matrix_order, dtype, n_jobs

    def compute(self) -> NDArray[Any]:
        """The min(n, p) singular values, descending. The first call replaces the matrix with them."""
        source = self._source
        if isinstance(source, _riata.SingularValues):
            self._source = source = source.compute(make_runtime(self._n_jobs)).astype(self._dtype)
            self._order = 0
        return source

    def try_defer(self) -> bool:
        """Whether this object may be kept in place of the values. If so, its memory is counted."""
        if self._order < MIN_DEFERRED_ORDER:
            return False
        if sum(8 * other._order**2 for other in _deferred) >= MAX_DEFERRED_BYTE_COUNT:
            return False
        _deferred.add(self)
        return True


_deferred: WeakSet[PendingSingularValues] = WeakSet()
