"""The levels of categorical columns: their canonical labels, their order and their union.

A level is identified by its label, never by a library's code for it. The levels of a column are all strings
or all numbers, in ascending order, followed by None if the column has nulls. A level's index in that list
is its code, and the index of its coefficient among those of the column.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

type Level = str | int | float | None

# The levels of each categorical column by column index, in ascending order of index. Never mutated.
type Categories = dict[int, list[Level]]

# The label of the null level in a coefficient's name.
NULL_LABEL = "<null>"

# One binary search takes about as long as adding this many levels to a dict.
LEVELS_PER_BINARY_SEARCH = 16


def normalize_label(label: Any) -> Level:
    """``label`` as a built-in scalar. NaN is None, 3.0 is 3, and a date or an interval is its ``str``."""
    if label is None or type(label) in (str, int, bool):
        return label  # type: ignore[no-any-return]
    if isinstance(label, float | np.floating):
        if label != label:
            return None
        return int(label) if float(label).is_integer() else float(label)
    if isinstance(label, np.integer | np.bool_):
        return label.item()
    return None if type(label).__name__ in ("NAType", "NaTType") else str(label)


def sort_levels(labels: Iterable[Level], column_description: str) -> list[Level]:
    """The distinct ``labels`` in canonical order. Raises if they mix strings and numbers."""
    distinct: dict[Any, None] = dict.fromkeys(labels)  # unlike a set, it keeps sorted runs
    null = [distinct.pop(None)] if None in distinct else []
    try:
        return sorted(distinct) + null
    except TypeError:
        raise make_mixed_labels_error(distinct, column_description) from None


def find_level_index(levels: list[Any], label: Level) -> int:
    """The index of ``label`` in ``levels``, or -1. It takes logarithmic time and needs no index structure."""
    stop = len(levels) - (levels[-1] is None)
    if label is None:
        return stop if stop < len(levels) else -1
    if not stop or isinstance(label, str) != isinstance(levels[0], str):
        return -1
    index = bisect_left(levels, label, 0, stop)
    return index if index < stop and levels[index] == label else -1


def find_level_indices(levels: list[Level], labels: list[Level]) -> list[int]:
    """The index in ``levels`` of each label, or -1."""
    if LEVELS_PER_BINARY_SEARCH * len(labels) < len(levels):
        return [find_level_index(levels, label) for label in labels]
    index_by_level = {level: index for index, level in enumerate(levels)}
    return [index_by_level.get(label, -1) for label in labels]


def make_mixed_labels_error(labels: Collection[Level], column_description: str) -> ValueError:
    """The error for labels that are partly strings and partly numbers, where "1" would not match 1."""
    string = next(label for label in labels if isinstance(label, str))
    number = next(label for label in labels if isinstance(label, int | float))
    return ValueError(
        f"The levels of {column_description} mix strings, such as {string!r}, and numbers, such as "
        f"{number!r}. Give the column one type throughout; when reading a CSV file, specify its dtype."
    )


def format_level(level: Level) -> str:
    """The label of ``level`` in a coefficient's name."""
    return NULL_LABEL if level is None else str(level)
