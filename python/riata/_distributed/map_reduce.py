"""Map-reduce over the partitions of Dask collections, on the user's scheduler.

Each partition is mapped on the worker that holds it, and the results are merged by a tree reduction in a
fixed order. Tasks are pure, so the scheduler may rerun those of a lost worker, and each uses one thread,
because the scheduler owns the cores. Dask is imported only by the user.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import batched
from typing import Any

from riata._distributed.partitions import Partition, get_dask, pair_partitions
from riata._runtime.config import config
from riata._validation.errors import add_error_context

# The input count of one merge task. More make the graph smaller, but must fit in memory together.
FAN_IN = 8


def map_reduce[Result](
    map_function: Callable[[Any, Any, Any], Result],
    merge_function: Callable[[Sequence[Result]], Result],
    X: Any,
    y: Any,
    sample_weight: Any,
) -> Result:
    """Evaluates ``map_function(X, y, sample_weight)`` on each partition, and merges the results."""
    partitions, _ = pair_partitions(X, y, sample_weight)
    result: Result = reduce_tree(merge_function, map_partitions(map_function, partitions)).compute()
    return result


def map_partitions(function: Callable[[Any, Any, Any], Any], partitions: Sequence[Partition]) -> list[Any]:
    """The delayed ``function(X, y, sample_weight)`` of each partition."""
    return [map_partition(function, index, partition) for index, partition in enumerate(partitions)]


def map_partition(function: Callable[..., Any], index: int, partition: tuple[Any, ...]) -> Any:
    """The delayed ``function(*partition)``. Its errors name ``index``."""
    return get_dask().delayed(_run_map_task)(function, index, *partition)


def reduce_tree(merge_function: Callable[[Any], Any], parts: list[Any]) -> Any:
    """The delayed merge of the delayed ``parts``."""
    task = get_dask().delayed(_run_merge_task)
    while len(parts) > 1:
        parts = [task(merge_function, list(inputs)) for inputs in batched(parts, FAN_IN, strict=False)]
    return parts[0]


def configure_task() -> AbstractContextManager[None]:
    """The settings of code that runs in a Dask task."""
    return config(threads=1, progress=False)


def _run_map_task(function: Callable[..., Any], index: int, *inputs: Any) -> Any:
    try:
        with configure_task():
            return function(*inputs)
    except (ValueError, TypeError) as error:
        raise add_error_context(error, f"Partition {index}") from error


def _run_merge_task(merge_function: Callable[[Any], Any], parts: list[Any]) -> Any:
    with configure_task():
        return merge_function(parts)
