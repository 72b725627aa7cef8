"""Data that can be read many times, one partition at a time: Dask collections and re-readable streams."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, Protocol

from riata._distributed.map_reduce import map_partition, reduce_tree
from riata._distributed.partitions import RowsChangedError, get_dask, pair_blocks
from riata._moments.streams import read_batches, split_frames
from riata._runtime.config import config, get_thread_limit, make_progress_bar

# A function of one partition's X, y, sample_weight and offset.
type PartitionTask[Result] = Callable[[Any, Any, Any, Any], Result]


class PartitionSource(Protocol):
    """Partitions of ``(X, y, sample_weight, offset)``."""

    def map_reduce[Result](
        self, make_task: Callable[[int], PartitionTask[Result]], merge: Callable[[Sequence[Result]], Result]
    ) -> Result | None:
        """One pass: merges, in order, the results of ``make_task(index)`` on each partition that has rows."""

    def run_passes[Result](self, function: Callable[[PartitionSource], Result]) -> Result:
        """``function(self)``, which may make any number of passes and raise `RowsChangedError`."""


class DaskSource:
    """The partitions of Dask collections. Tasks run on the workers, and only their merged result returns."""

    def __init__(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> None:
        self._partitions, _ = pair_blocks(X, y=y, sample_weight=sample_weight, offset=offset)

    def map_reduce[Result](
        self, make_task: Callable[[int], PartitionTask[Result]], merge: Callable[[Sequence[Result]], Result]
    ) -> Result | None:
        parts = [
            map_partition(partial(_run_unless_empty, make_task(index)), index, partition)
            for index, partition in enumerate(self._partitions)
        ]
        result: Result | None = reduce_tree(partial(_merge_present, merge), parts).compute()
        return result

    def run_passes[Result](self, function: Callable[[PartitionSource], Result]) -> Result:
        try:
            return function(self)
        except RowsChangedError:
            # A shuffle or a random sample differs in each evaluation, so keep the rows of a single one.
            self._partitions = list(get_dask().persist(*self._partitions))
        try:
            return function(self)
        except RowsChangedError as error:
            raise ValueError(
                f"The Dask collections changed between passes, although they were persisted: {error}. A lost "
                "partition may have been recomputed with other rows. Write the data to files and read those."
            ) from None


class StreamSource:
    """The batches of a sequence, or of a function that returns a new iterable for each pass.

    ``column_names`` are the arguments of `split_frames`.
    """

    def __init__(self, batches: Any, n_jobs: int | None, *column_names: str | None) -> None:
        if isinstance(batches, Iterator):
            raise TypeError(
                f"This fit reads the batches several times, but a {type(batches).__name__} can be read only "
                "once. Pass a list of batches, or a function that returns a new iterable on each call, such "
                "as the generator function itself."
            )
        if not (callable(batches) or isinstance(batches, Iterable)):
            raise TypeError(
                "source must be a sequence of batches or a function that returns an iterable of them; got "
                f"{type(batches).__name__}."
            )
        self._batches, self._column_names = batches, column_names
        self._thread_count = get_thread_limit(n_jobs)
        self._progress_bar = make_progress_bar()
        self._pass_count = 0
        self._batch_count: int | None = None

    def map_reduce[Result](
        self, make_task: Callable[[int], PartitionTask[Result]], merge: Callable[[Sequence[Result]], Result]
    ) -> Result | None:
        total: Result | None = None
        indices = count()

        def add_batch(*inputs: Any) -> None:
            nonlocal total
            index = next(indices)
            total = _merge_present(merge, [total, make_task(index)(*inputs)])
            if self._progress_bar:
                self._progress_bar(f"pass {self._pass_count}", index + 1, self._batch_count)

        self._pass_count += 1
        batches = self._batches() if callable(self._batches) else self._batches
        with config(threads=self._thread_count, progress=False):
            read_batches(split_frames(batches, *self._column_names), add_batch, allow_offset=True)
        self._batch_count = next(indices)
        return total

    def run_passes[Result](self, function: Callable[[PartitionSource], Result]) -> Result:
        try:
            return function(self)
        except RowsChangedError as error:
            raise ValueError(
                f"The source changed in pass {self._pass_count}: {error}. Every pass must yield the same "
                "rows, and for cross-validation the same batches in the same order."
            ) from None
        finally:
            if self._progress_bar:
                self._progress_bar.close()


def _run_unless_empty[Result](task: PartitionTask[Result], X: Any, y: Any, *others: Any) -> Result | None:
    # An empty partition is skipped without validation, because it often lacks the dtypes of the others.
    return None if X.shape[0] == 0 and getattr(y, "shape", ())[:1] == (0,) else task(X, y, *others)


def _merge_present[Result](
    merge: Callable[[Sequence[Result]], Result], parts: Sequence[Result | None]
) -> Result | None:
    present = [part for part in parts if part is not None]
    return merge(present) if len(present) > 1 else next(iter(present), None)
