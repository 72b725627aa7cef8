"""Warnings that are attributed to the user's line, at any call depth inside the package."""

import inspect
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issues a warning with the stack level of the first caller outside riata."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("riata."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
