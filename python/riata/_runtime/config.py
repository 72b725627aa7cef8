"""The thread limit, memory limit and progress setting of a job.

The thread limit comes from the first of these that is set: ``config``, threadpoolctl, and the number of
available cores capped by ``OMP_NUM_THREADS``. An estimator's ``n_jobs`` can only lower it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

import threadpoolctl

from riata import _riata
from riata._runtime.memory import get_memory_limit
from riata._runtime.progress import ProgressBar, ProgressMode

# Context variables, so that the settings of one Python thread do not affect the fits of another.
_threads: ContextVar[int | None] = ContextVar("riata_threads", default=None)
_progress: ContextVar[ProgressMode] = ContextVar("riata_progress", default="auto")


@contextmanager
def config(*, threads: int | None = None, progress: ProgressMode | None = None) -> Iterator[None]:
    """Change riata's settings inside a ``with`` block, for the calling Python thread.

    On free-threaded CPython, a thread that is started inside the block inherits them.

    Parameters
    ----------
    threads : int, optional
        Maximum number of threads for one fit or prediction. It overrides ``OMP_NUM_THREADS`` and
        threadpoolctl. Results do not depend on it.
    progress : bool or "auto", optional
        ``"auto"``, the initial setting, shows a progress bar on standard error after a job has run for two
        seconds in a terminal or a notebook. ``True`` always shows it immediately, and ``False`` disables it.

    Examples
    --------
    >>> with riata.config(threads=1, progress=False):
    ...     model = riata.LassoCV().fit(X, y)
    """
    if threads is not None and (
        isinstance(threads, bool) or not isinstance(threads, Integral) or threads < 1
    ):
        raise ValueError(f"threads must be an integer >= 1; got {threads!r}.")
    if not (progress is None or isinstance(progress, bool) or progress == "auto"):
        raise ValueError(f"progress must be True, False or 'auto'; got {progress!r}.")
    threads_token = _threads.set(_threads.get() if threads is None else int(threads))
    progress_token = _progress.set(_progress.get() if progress is None else progress)
    try:
        yield
    finally:
        _progress.reset(progress_token)
        _threads.reset(threads_token)


def make_runtime(n_jobs: int | None = None, *, allow_progress: bool = True) -> _riata.Runtime:
    """The limits and progress callback for one job."""
    progress_bar = make_progress_bar() if allow_progress else None
    return _riata.Runtime(get_thread_limit(n_jobs), get_memory_limit(), progress_bar)


def get_thread_limit(n_jobs: int | None = None) -> int:
    """The thread count for a job. As in joblib, ``n_jobs=-1`` is the limit and ``-2`` is one less."""
    limit = _threads.get() or _ThreadPoolController.limit
    if not n_jobs:
        return limit
    return min(limit, n_jobs) if n_jobs > 0 else max(1, limit + 1 + n_jobs)


def make_progress_bar() -> ProgressBar | None:
    """A progress bar for one job, unless progress is disabled."""
    mode = _progress.get()
    return ProgressBar(mode) if mode else None


def _compute_default_thread_limit() -> int:
    core_count = _riata.available_threads()
    # OpenMP allows one count for each level of nesting, as in "4,2".
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(core_count, int(requested)) if requested.isdecimal() and int(requested) > 0 else core_count


class _ThreadPoolController(threadpoolctl.LibController):  # type: ignore[misc]
    """The process-wide thread limit, which threadpoolctl can read and set."""

    user_api = internal_api = "riata"
    filename_prefixes = ("_riata",)
    check_symbols = ("PyInit__riata",)

    limit = _compute_default_thread_limit()

    def get_num_threads(self) -> int:
        return _ThreadPoolController.limit

    def set_num_threads(self, num_threads: int) -> None:
        _ThreadPoolController.limit = max(1, num_threads)

    def get_version(self) -> str:
        return _riata.__version__


threadpoolctl.register(_ThreadPoolController)
