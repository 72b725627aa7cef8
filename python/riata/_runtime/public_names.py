"""Gives classes the package's name as their module, so that pickles stay valid when private modules move."""

import inspect
import linecache
from collections.abc import Iterable
from types import ModuleType


def publish_classes(package: ModuleType, classes: Iterable[type]) -> None:
    """Sets the ``__module__`` of ``classes`` to ``package``, and keeps their source available to `inspect`.

    `inspect` reads a class from the file of its ``__module__``, at ``__firstlineno__``, through `linecache`.
    So the defining modules are appended to the cached text of that file. If the cache is cleared, the line
    numbers are out of range and `inspect` raises ``OSError``.
    """
    filename = getattr(package, "__file__", None) or ""
    lines = list(linecache.getlines(filename))
    line_offsets: dict[str, int] = {}
    for cls in classes:
        module_name, first_line = cls.__module__, vars(cls).get("__firstlineno__")
        if lines and module_name not in line_offsets:
            line_offsets[module_name] = len(lines)
            lines += linecache.getlines(inspect.getfile(cls))
        cls.__module__ = package.__name__  # deletes `__firstlineno__`
        if lines and first_line is not None:
            cls.__firstlineno__ = line_offsets[module_name] + first_line  # type: ignore[attr-defined]
    if lines:
        # `linecache.checkcache` keeps an entry whose modification time is None.
        linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)
