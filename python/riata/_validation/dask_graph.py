"""Recognizes Dask collections, and checks from their task graphs that their rows can be paired by position.

A disk or peer-to-peer shuffle (in a merge, groupby, sort or ``set_index``) emits rows in order of arrival,
which differs in every evaluation. A task runs once per evaluation, so collections whose rows come from the
same shuffle tasks have the same row order. Dask gives each ``.values`` array its own copy of those tasks.
"""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from importlib import import_module
from itertools import combinations
from typing import Any, NamedTuple

type _Dependencies = dict[Hashable, set[Hashable]]

# The names of a shuffle's output tasks, and of their inputs. Persisted outputs keep the name but have no
# such input. Only a task-based shuffle has a deterministic row order.
UNORDERED_SHUFFLE_PATTERNS = re.compile("diskshuffle|p2pshuffle|hashjoinp2p"), re.compile("barrier")
ORDERED_SHUFFLE_PATTERNS = re.compile("taskshuffle|simpleshuffle"), re.compile("^split-")

# The names of tasks whose row order can depend on a broadcast input.
JOIN_PATTERN = re.compile("merge|join|fused")


class _RowOrder(NamedTuple):
    """The shuffles that determine a collection's row order."""

    unordered_shuffle_keys: frozenset[Hashable]
    # Copies of a deterministic shuffle agree unless the optimizer has partitioned them differently.
    ordered_shuffle_task_count: int


def is_dask(values: object) -> bool:
    """Whether ``values`` is a Dask collection."""
    return (
        "dask" in sys.modules
        and hasattr(type(values), "__dask_graph__")
        and bool(sys.modules["dask"].is_dask_collection(values))
    )


def check_row_order(**inputs: Any) -> None:
    """Raises unless all inputs, in memory or on Dask, have the same row order within one evaluation."""
    if not any(map(is_dask, inputs.values())):
        return
    orders = {name: _find_row_order(values) for name, values in inputs.items() if has_row_axis(values)}
    for (first_name, first), (name, order) in combinations(orders.items(), 2):
        task_counts = {first.ordered_shuffle_task_count, order.ordered_shuffle_task_count} - {0}
        if order.unordered_shuffle_keys != first.unordered_shuffle_keys or len(task_counts) > 1:
            raise ValueError(
                f"The rows of {first_name} and {name} cannot be paired: they do not come from one evaluation "
                "of a Dask shuffle (merge, groupby, sort_values or set_index), whose row order differs "
                "between evaluations. Select both as columns of one Dask DataFrame, without .values, "
                "to_dask_array() or compute(), or call persist() on that DataFrame before selecting them."
            )


def has_row_axis(values: Any) -> bool:
    """Whether ``values`` is neither None nor a scalar."""
    if hasattr(values, "ndim"):
        return bool(values.ndim)
    return not isinstance(values, str) and (hasattr(values, "__len__") or hasattr(values, "__array__"))


def _find_row_order(values: Any) -> _RowOrder:
    graph = dict(values.__dask_graph__()) if is_dask(values) else {}
    names = " ".join(set(map(_get_task_name, graph)))
    if not (UNORDERED_SHUFFLE_PATTERNS[0].search(names) or ORDERED_SHUFFLE_PATTERNS[0].search(names)):
        return _RowOrder(frozenset(), 0)
    sources = _find_row_sources(graph, values.__dask_keys__())
    return _RowOrder(
        _select_tasks(sources, *UNORDERED_SHUFFLE_PATTERNS),
        len(_select_tasks(sources, *ORDERED_SHUFFLE_PATTERNS)),
    )


def _select_tasks(
    tasks: _Dependencies, name_pattern: re.Pattern[str], input_pattern: re.Pattern[str]
) -> frozenset[Hashable]:
    return frozenset(
        key
        for key, inputs in tasks.items()
        if name_pattern.search(_get_task_name(key))
        and any(input_pattern.search(_get_task_name(each)) for each in inputs)
    )


def _find_row_sources(graph: Mapping[Hashable, Any], output_keys: list[Any]) -> _Dependencies:
    """The tasks that the outputs' rows come from.

    An input that is broadcast to every partition, such as a reduction or a lookup table, changes the values
    of rows and not their order, so it is not followed.
    """
    dask_core: Any = import_module("dask.core")
    dependencies = {key: dask_core.get_dependencies(graph, key) for key in graph}
    layer_sizes = Counter(map(_get_task_name, graph))
    use_counts: defaultdict[str, Counter[Hashable]] = defaultdict(Counter)
    for key, inputs in dependencies.items():
        use_counts[_get_task_name(key)].update(inputs)

    sources: _Dependencies = {}
    pending = list(dask_core.flatten(output_keys))
    while pending:
        key = pending.pop()
        if key in sources:
            continue
        name = _get_task_name(key)
        inputs = sources[key] = dependencies[key]
        partitioned_inputs = [each for each in inputs if use_counts[name][each] < layer_sizes[name]]
        pending.extend(partitioned_inputs if partitioned_inputs and not JOIN_PATTERN.search(name) else inputs)
    return sources


def _get_task_name(key: Hashable) -> str:
    return str(key[0] if isinstance(key, tuple) else key)
