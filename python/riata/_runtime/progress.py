"""A progress bar that imports tqdm and draws only after a delay, so that short jobs have no overhead.

``sys.stderr`` may be any object, or closed. An error in the display never fails the job.
"""

import sys
from contextlib import suppress
from time import monotonic
from typing import Any, Literal

type ProgressMode = bool | Literal["auto"]

# The delay before an automatic bar appears. In a shorter job it would only flicker.
DISPLAY_DELAY_SECONDS = 2.0


class ProgressBar:
    """The callback ``(stage, done, total)`` of one job. Each stage replaces the previous line."""

    __slots__ = ("_display_time", "_has_failed", "_is_forced", "_stage", "_tqdm")

    def __init__(self, mode: ProgressMode) -> None:
        self._tqdm: Any = None
        self._stage = ""
        self._is_forced = mode is True
        self._has_failed = False
        self._display_time = monotonic() + DISPLAY_DELAY_SECONDS

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        if self._has_failed:
            return
        try:
            self._draw(stage, done, total)
        except Exception:
            self._has_failed = True
            self.close()

    def _draw(self, stage: str, done: int, total: int | None) -> None:
        if stage != self._stage:
            self.close()
            self._stage = stage
        if self._tqdm is not None:
            self._tqdm.total = total
            self._tqdm.update(done - self._tqdm.n)
        elif self._is_forced or (monotonic() >= self._display_time and _is_interactive()):
            from tqdm.auto import tqdm

            stream: Any = _BestEffortStream(sys.stderr)
            self._tqdm = tqdm(
                desc=stage, initial=done, total=total, unit="", leave=False, file=stream, dynamic_ncols=True
            )

    def close(self) -> None:
        """Erase the bar, if it was ever drawn."""
        if self._tqdm is not None:
            display, self._tqdm = self._tqdm, None
            with suppress(Exception):
                display.close()

    # The core does not signal the end of a job: it drops the callback.
    __del__ = close


class _BestEffortStream:
    """A proxy of a text stream that ignores write errors.

    tqdm writes while it holds a process-wide lock, which an exception would leave acquired.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with suppress(Exception):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(Exception):
            self._stream.flush()


def _is_interactive() -> bool:
    """Whether standard error goes to a notebook or a terminal, rather than to a log."""
    stream = sys.stderr
    return type(stream).__module__.startswith("ipykernel") or (hasattr(stream, "isatty") and stream.isatty())
