"""Reads a stream of batches: ``(X, y)``, ``(X, y, sample_weight)``, or frames that hold their target."""

from collections.abc import Callable, Iterable, Sequence, Sized
from itertools import count
from typing import Any

import numpy as np

from riata._distributed.partitions import count_collection_rows
from riata._runtime.config import make_progress_bar
from riata._validation.dask_graph import is_dask
from riata._validation.errors import add_error_context
from riata._validation.frames import get_feature_names, is_frame
from riata._validation.indexing import take_columns

type Batch = Sequence[Any]

# A function of a batch's X, y and `sample_weight`, and of its offset if the reader has `allow_offset`.
type BatchConsumer = Callable[..., object]


def read_batches(
    batches: Iterable[Batch],
    consume: BatchConsumer,
    after_first: Callable[[], object] | None = None,
    *,
    allow_offset: bool = False,
) -> int:
    """Passes every batch that has rows to ``consume``, and returns the number of batches.

    ``after_first`` is called after the first rows, so that invalid options fail before a long read.
    """
    batch_count, has_rows, progress_bar = 0, False, make_progress_bar()
    expected_count = len(batches) if isinstance(batches, Sequence) else None
    try:
        for batch in batches:
            is_consumed = read_batch(batch, batch_count, consume, allow_offset=allow_offset)
            # Otherwise this batch would stay in memory while the next is produced.
            del batch
            if is_consumed and not has_rows and after_first:
                after_first()
            has_rows |= is_consumed
            batch_count += 1
            if progress_bar:
                progress_bar("batches", batch_count, expected_count)
    finally:
        if progress_bar:
            progress_bar.close()
    if not has_rows:
        raise make_empty_stream_error()
    return batch_count


def read_batch(batch: Batch, index: int, consume: BatchConsumer, *, allow_offset: bool = False) -> bool:
    """Passes a batch to ``consume`` unless it is empty. An error names the batch by its ``index``."""
    max_length = 4 if allow_offset else 3
    try:
        if not _is_batch(batch, max_length):
            length = f" of length {len(batch)}" if isinstance(batch, tuple | list) else ""
            advice = " Pass target= to name the column that holds y." if is_frame(batch) else ""
            longest = "(X, y, sample_weight[, offset])" if allow_offset else "(X, y, sample_weight)"
            raise TypeError(f"Expected (X, y) or {longest}; got {type(batch).__name__}{length}.{advice}")
        X, y, *others = (*batch, None, None)[:max_length]
        # An empty batch is skipped without validation, because it often lacks the columns and dtypes.
        if has_rows := _get_row_count(X) != 0 or _get_row_count(y) != 0:
            consume(X, y, *others)
    except (ValueError, TypeError) as error:
        raise add_error_context(error, f"Batch {index}") from error
    return has_rows


def make_empty_stream_error() -> ValueError:
    """The error for a stream without rows."""
    return ValueError("batches contains no rows. If it is a generator, it may be exhausted.")


def split_frames(
    batches: Iterable[Any], target: Any, weight: str | None = None, offset: str | None = None
) -> Iterable[Batch]:
    """Frames as batches whose y, ``sample_weight`` and offset are the named columns, and X all others.

    A sequence stays a sequence. If ``target`` is None, the result is ``batches``.
    """
    if target is None:
        if weight is not None or offset is not None:
            name = "offset" if weight is None else "weight"
            raise ValueError(f"{name} names a column of each frame, so it requires target.")
        return batches
    names = [target] if isinstance(target, str) or not isinstance(target, Iterable) else list(target)
    if not names or not all(isinstance(name, str) for name in names) or not isinstance(weight, str | None):
        raise TypeError(
            "target must be a column name or a list of them, and weight a column name or None; got "
            f"target={target!r}, weight={weight!r}."
        )
    if not isinstance(offset, str | None):
        raise TypeError(f"offset must be a column name or None; got {type(offset).__name__}.")
    if is_frame(batches):
        raise TypeError("batches must be an iterable of data frames; got a single one. Pass [batches].")

    def split_frame(index: int, frame: Any) -> Batch:
        try:
            return _split_frame(frame, target if isinstance(target, str) else names, weight, offset)
        except (ValueError, TypeError) as error:
            raise add_error_context(error, f"Batch {index}") from error

    if isinstance(batches, Sequence):
        return _MappedSequence(split_frame, batches)
    return map(split_frame, count(), batches, strict=False)


def count_stream_rows(batches: Iterable[Batch]) -> int | None:
    """The row count of a sequence of batches; None for any other iterable, or if a batch is malformed."""
    if not isinstance(batches, Sequence):
        return None
    # `map` releases each batch before it loads the next.
    row_counts = list(map(_count_batch_rows, batches))
    return None if None in row_counts else sum(filter(None, row_counts))


class _MappedSequence(Sequence[Batch]):
    """``function(index, item)`` of each item, computed on access, since ``items`` may load them on demand."""

    def __init__(self, function: Callable[[int, Any], Batch], items: Sequence[Any]) -> None:
        self._function, self._items = function, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._function(index, self._items[index])


def _split_frame(frame: Any, target: str | list[str], weight: str | None, offset: str | None) -> Batch:
    if not is_frame(frame):
        raise TypeError(
            f"With target, each batch must be a pandas, polars or Arrow frame; got {type(frame).__name__}."
        )
    names = get_feature_names(frame) or []
    if not len(frame):
        return frame, frame
    excluded = ([target] if isinstance(target, str) else target) + [
        name for name in (weight, offset) if name is not None
    ]
    for name in excluded:
        if (match_count := names.count(name)) != 1:
            raise ValueError(
                f"target, weight and offset must each name one column, but {match_count} are named {name!r}."
            )
    X = take_columns(frame, np.flatnonzero([name not in excluded for name in names]))
    y = (
        frame[target]
        if isinstance(target, str)
        else take_columns(frame, np.array(list(map(names.index, target))))
    )
    batch = X, y, None if weight is None else frame[weight]
    return batch if offset is None else (*batch, frame[offset])


def _count_batch_rows(batch: Batch) -> int | None:
    if not _is_batch(batch):
        return None
    return count_collection_rows(batch[0]) if is_dask(batch[0]) else _get_row_count(batch[0])


def _is_batch(batch: object, max_length: int = 3) -> bool:
    return isinstance(batch, (tuple, list)) and 2 <= len(batch) <= max_length


def _get_row_count(values: Any) -> int | None:
    """The row count of an input in memory, or None if it has none."""
    if type(values) is not np.ndarray and is_dask(values):
        return None
    if hasattr(values, "shape"):
        return int(values.shape[0]) if len(values.shape) else None
    return len(values) if isinstance(values, Sized) else None
