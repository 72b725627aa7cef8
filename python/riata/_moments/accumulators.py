"""Accumulates the moments of a stream's rows by cross-validation fold, in one pass.

The fold of a row depends on its index in the stream and never on the sizes of the batches. Each accumulator
replaces its state in one assignment, so after an error or an interrupt it holds whole batches only.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from riata._distributed.partitions import fetch_partitions
from riata._model_selection.row_folds import compute_fold_boundaries, make_label_splits, make_shuffled_labels
from riata._moments.moments import (
    Moments,
    accumulate_moments,
    add_rows,
    compute_common_schema,
    merge_moments,
)
from riata._moments.streams import Batch, make_empty_stream_error, read_batches
from riata._riata import Runtime, Splits
from riata._runtime.config import make_runtime
from riata._validation.categorical import CategoricalFeatures
from riata._validation.dask_graph import is_dask
from riata._validation.indexing import copy_rows
from riata._validation.inputs import TrainingData, read_training_data
from riata._validation.schema import DataSchema, merge_schemas

# The limits on the number of blocks in a stream of unknown length. More blocks give more equal folds.
MIN_BLOCKS_PER_FOLD = 2
MAX_BLOCKS_PER_FOLD = 16
BLOCK_MEMORY_BYTES = 256 * 10**6

# With more columns than this, a stream of known length has no blocks other than its folds, because the
# conditioning check of each block is cubic in the column count.
MAX_COLUMN_COUNT_FOR_RECOVERY_BLOCKS = 200

# Products of values and weights below this magnitude cannot overflow, whatever the row count.
MAX_SAFE_MAGNITUDE = 1e50


class Accumulator(ABC):
    """The moments of the batches that have been added, with the union of their levels."""

    def __init__(self, categorical_features: CategoricalFeatures) -> None:
        self._categorical_features = categorical_features

    @abstractmethod
    def add_batch(self, X: Any, y: Any, sample_weight: Any, runtime: Runtime) -> None:
        """Adds the rows of a batch, or raises and changes nothing."""

    @abstractmethod
    def get_parts(self) -> list[Moments]:
        """The moments of disjoint parts of the rows; empty before the first batch."""

    @abstractmethod
    def compute_folds(self) -> list[Moments]:
        """The moments of each fold. There are fewer if there are fewer rows than folds."""

    def get_schema(self) -> DataSchema | None:
        """The schema of the rows; None before the first batch."""
        return compute_common_schema(parts) if (parts := self.get_parts()) else None

    def get_row_count(self) -> int:
        """The number of rows that have been added."""
        return sum(part.n_rows for part in self.get_parts())

    def read_stream(
        self, batches: Iterable[Batch], n_jobs: int | None, check_schema: Callable[[DataSchema], object]
    ) -> int:
        """Adds every batch, and returns the number of batches. ``check_schema`` sees the first rows."""

        def check_first_rows() -> None:
            if schema := self.get_schema():
                check_schema(schema)

        add_batch = partial(self.add_batch, runtime=make_runtime(n_jobs, allow_progress=False))
        batch_count = read_batches(batches, add_batch, check_first_rows)
        if not self.get_schema():  # the rows of a Dask batch are not counted in advance
            raise make_empty_stream_error()
        return batch_count

    @contextmanager
    def attach_moments_on_error(self) -> Iterator[None]:
        """Sets ``moments`` on any exception, because a stream may take hours and be impossible to replay."""
        try:
            yield
        except BaseException as error:
            vars(error)["moments"] = []
            # If merging the parts into folds overflows or exhausts memory, they are returned unmerged.
            for get_moments in (self.compute_folds, self.get_parts):
                with suppress(ValueError, MemoryError):
                    vars(error)["moments"] = get_moments()
                    break
            raise

    def _read_chunk(self, chunk: Sequence[Any]) -> TrainingData:
        return read_training_data(*chunk, allow_empty=True, categorical_features=self._categorical_features)


class TotalAccumulator(Accumulator):
    """A single fold that holds all rows, for a model that does not cross-validate."""

    def __init__(self, categorical_features: CategoricalFeatures, total: Moments | None = None) -> None:
        super().__init__(categorical_features)
        self._totals = [] if total is None else [total]

    def add_batch(self, X: Any, y: Any, sample_weight: Any, runtime: Runtime) -> None:
        total = self._totals[0] if self._totals else None
        self._totals = [add_rows(total, X, y, sample_weight, self._categorical_features, runtime)]

    def get_parts(self) -> list[Moments]:
        return self._totals

    def compute_folds(self) -> list[Moments]:
        return self._totals


class _State(NamedTuple):
    """The moments of disjoint parts of the first ``row_count`` rows."""

    parts: list[Moments]
    row_count: int


class _FoldAccumulator(Accumulator):
    """The base of the accumulators that have several folds."""

    def __init__(self, categorical_features: CategoricalFeatures) -> None:
        super().__init__(categorical_features)
        self._state = _State([], 0)

    def add_batch(self, X: Any, y: Any, sample_weight: Any, runtime: Runtime) -> None:
        self.add_chunks([self._read_chunk(chunk) for chunk in _fetch_chunks(X, y, sample_weight)], runtime)

    def add_chunks(self, chunks: Sequence[TrainingData], runtime: Runtime) -> None:
        """Adds consecutive chunks of the stream, or raises and changes nothing."""
        parts, start = self._state
        for data in chunks:
            stop = start + data.x.shape[0]
            if stop > start:
                parts, start = self._update_parts(parts, data, start, stop, runtime), stop
        self._state = _State(parts, start)

    def get_parts(self) -> list[Moments]:
        return self._state.parts

    @abstractmethod
    def _update_parts(
        self, parts: list[Moments], data: TrainingData, start: int, stop: int, runtime: Runtime
    ) -> list[Moments]:
        """A new list of parts that includes ``data``, whose indices in the stream are ``start..stop``."""


class ShuffledAccumulator(_FoldAccumulator):
    """The folds of the shuffled `KFold` ``cv``. ``row_count`` is the stream's length, if that is known."""

    def __init__(self, categorical_features: CategoricalFeatures, cv: Any, row_count: int | None) -> None:
        super().__init__(categorical_features)
        self._fold_count = cv.n_splits
        self._labels = make_shuffled_labels(cv, row_count)

    def compute_folds(self) -> list[Moments]:
        return [part for part in self._state.parts if part.n_rows]

    def _update_parts(
        self, parts: list[Moments], data: TrainingData, start: int, stop: int, runtime: Runtime
    ) -> list[Moments]:
        splits = make_label_splits(self._labels[start:stop], self._fold_count)
        return accumulate_moments(data, parts or [None] * self._fold_count, splits, runtime)


class BlockAccumulator(_FoldAccumulator):
    """Contiguous folds, assembled from blocks of consecutive rows.

    A block starts at each multiple of the block size, the smallest power of two that gives at most
    ``max_block_count`` blocks for the rows so far, or for ``min_row_count`` if that is more. When it doubles,
    adjacent blocks are merged. A fold ends at the block boundary nearest to where it ends in `KFold`.

    If the ``fold_boundaries`` are known, a block also starts at each, so the folds are exact. The other
    boundaries then serve only to split a stream that fails early into ``fold_count`` folds, and are omitted
    for wide data. New levels can only lower the limit on the block count, so the final blocks do not depend
    on when the levels appear.
    """

    def __init__(
        self,
        categorical_features: CategoricalFeatures,
        fold_count: int,
        max_block_count: int,
        *,
        fold_boundaries: Sequence[int] = (),
        min_row_count: int = 0,
    ) -> None:
        super().__init__(categorical_features)
        self._fold_count = fold_count
        self._max_block_count = max_block_count
        self._min_row_count = min_row_count
        self._fold_boundaries = fold_boundaries
        self._block_size = 1
        # The index of the next block boundary. Batches that end before it only extend the last block.
        self._next_boundary = 0

    def compute_folds(self) -> list[Moments]:
        blocks, row_count = self._state
        if len(blocks) <= self._fold_count:
            return blocks
        boundaries = _compute_block_starts(blocks)
        kfold_boundaries = compute_fold_boundaries(row_count, self._fold_count)
        return _merge_blocks(blocks, [_find_nearest_index(boundaries, each) for each in kfold_boundaries])

    def _update_parts(
        self, parts: list[Moments], data: TrainingData, start: int, stop: int, runtime: Runtime
    ) -> list[Moments]:
        has_new_levels = False
        if parts and data.schema.categories:
            # The last block has every level so far.
            schema = merge_schemas([(parts[-1]._schema, start), (data.schema, stop - start)])
            has_new_levels = schema.n_coefs > parts[-1]._schema.n_coefs
            data = data.extend_levels(schema.categories)
        if stop <= self._next_boundary and not has_new_levels:
            return [*parts[:-1], *accumulate_moments(data, parts[-1:], None, runtime)]

        max_block_count = min(self._max_block_count, _compute_max_block_count(data.schema, self._fold_count))
        if (
            self._fold_boundaries
            and _count_moment_columns(data.schema) > MAX_COLUMN_COUNT_FOR_RECOVERY_BLOCKS
        ):
            max_block_count = 1
        block_size = _compute_block_size(max(stop, self._min_row_count), max_block_count)
        blocks = list(parts)
        if block_size != self._block_size:
            retained = {*self._list_boundaries(block_size, 0, start), start}
            offsets = _compute_block_starts(parts)
            indices = [index for index, offset in enumerate(offsets) if offset in retained]
            blocks = _merge_blocks(parts, indices, runtime)
        boundaries = self._list_boundaries(block_size, start, stop)
        totals: list[Moments | None] = [None] * len(boundaries)
        if boundaries[:1] != [start]:
            boundaries.insert(0, start)
            totals.insert(0, blocks.pop())
        splits = Splits.from_boundaries([boundary - start for boundary in (*boundaries, stop)])
        added = accumulate_moments(data, totals, splits, runtime)
        # Raises if a batch that starts a block has different columns.
        compute_common_schema([*blocks[-1:], added[0]])
        self._block_size = block_size
        self._next_boundary = self._list_boundaries(block_size, stop, stop + block_size)[0]
        return blocks + added

    def _list_boundaries(self, block_size: int, start: int, stop: int) -> list[int]:
        """The ascending indices in ``start..stop`` at which a block starts."""
        multiples = range(start + -start % block_size, stop, block_size)
        return sorted({*multiples, *(index for index in self._fold_boundaries if start <= index < stop)})


class _Buffer(NamedTuple):
    """Copies of the rows so far, and the runtime to compute their moments with.

    ``total`` is None while every value is small enough that the moments cannot overflow.
    ``has_exact_folds`` says whether the one-hot encoded rows have always been within the buffer's capacity,
    in which case the folds are those of `KFold`.
    """

    chunks: list[TrainingData]
    row_count: int
    schema: DataSchema
    total: Moments | None
    has_exact_folds: bool
    runtime: Runtime


class BufferedAccumulator(Accumulator):
    """Contiguous folds of a stream of unknown length.

    The moments of a block with fewer rows than columns are larger than its rows. The first rows are
    therefore copied to a buffer, until they would fill as much memory as the blocks. A stream that ends
    before then gets exactly the folds of `KFold`.

    Categorical codes are smaller than their one-hot encoding, so the buffer can hold more rows than it could
    of that encoding. Beyond that row count, the folds end at the block boundaries of `BlockAccumulator`, so
    both forms of X get the same folds. The moments of the individual blocks are not computed.
    """

    def __init__(self, categorical_features: CategoricalFeatures, fold_count: int) -> None:
        super().__init__(categorical_features)
        self._fold_count = fold_count
        self._state: _Buffer | BlockAccumulator | None = None

    def add_batch(self, X: Any, y: Any, sample_weight: Any, runtime: Runtime) -> None:
        buffer = self._state
        if isinstance(buffer, BlockAccumulator):
            buffer.add_batch(X, y, sample_weight, runtime)
            return
        inputs = _fetch_chunks(X, y, sample_weight)
        chunks = [self._read_chunk(chunk) for chunk in inputs]
        buffered = buffer.chunks if buffer else []
        schemas = [(buffer.schema, buffer.row_count)] if buffer else []
        schemas += [(data.schema, data.x.shape[0]) for data in chunks]
        row_count = sum(count for _, count in schemas)
        schema = merge_schemas(schemas)
        capacity = self._compute_value_capacity(schema)
        if row_count * (schema.n_features + schema.n_targets) > capacity:
            max_block_count = MAX_BLOCKS_PER_FOLD * self._fold_count
            blocks = BlockAccumulator(
                self._categorical_features, self._fold_count, max_block_count, min_row_count=row_count
            )
            blocks.add_chunks(buffered + chunks, runtime)
            self._state = blocks
        elif row_count:
            total = buffer.total if buffer else None
            if total or not all(_has_safe_values(data, runtime) for data in chunks):
                # This raises for an invalid batch, while the buffer still holds only the valid ones.
                total = _accumulate_chunks(total, chunks if total else buffered + chunks, runtime)
            # The source may overwrite its buffers with the next batch.
            copies = [self._read_chunk([copy_rows(values) for values in chunk]) for chunk in inputs]
            is_exact = row_count * _count_moment_columns(schema) <= capacity
            is_exact &= buffer is None or buffer.has_exact_folds
            self._state = _Buffer(buffered + copies, row_count, schema, total, is_exact, runtime)

    def get_parts(self) -> list[Moments]:
        if isinstance(state := self._state, _Buffer):
            return [state.total or _accumulate_chunks(None, state.chunks, state.runtime)]
        return state.get_parts() if state else []

    def compute_folds(self) -> list[Moments]:
        if not isinstance(state := self._state, _Buffer):
            return state.compute_folds() if state else []
        boundaries = compute_fold_boundaries(state.row_count, self._fold_count)
        if not state.has_exact_folds:
            max_block_count = _compute_max_block_count(state.schema, self._fold_count)
            block_size = _compute_block_size(state.row_count, max_block_count)
            offsets = [*range(0, state.row_count, block_size), state.row_count]
            boundaries = [offsets[_find_nearest_index(offsets, boundary)] for boundary in boundaries]
        blocks = BlockAccumulator(self._categorical_features, self._fold_count, 1, fold_boundaries=boundaries)
        blocks.add_chunks(state.chunks, state.runtime)
        return blocks.compute_folds()

    def get_schema(self) -> DataSchema | None:
        return self._state.schema if isinstance(self._state, _Buffer) else super().get_schema()

    def get_row_count(self) -> int:
        return self._state.row_count if isinstance(self._state, _Buffer) else super().get_row_count()

    def _compute_value_capacity(self, schema: DataSchema) -> int:
        """The maximum number of buffered values."""
        column_count = _count_moment_columns(schema)
        max_block_count = _compute_max_block_count(schema, self._fold_count)
        return min(max_block_count * column_count**2, BLOCK_MEMORY_BYTES // 8)


def make_fold_accumulator(
    categorical_features: CategoricalFeatures, cv: Any, row_count: int | None
) -> Accumulator:
    """The accumulator for the `KFold` ``cv``. ``row_count`` is the stream's length, if that is known."""
    if cv.shuffle:
        return ShuffledAccumulator(categorical_features, cv, row_count)
    if row_count is None:
        return BufferedAccumulator(categorical_features, cv.n_splits)
    boundaries = compute_fold_boundaries(row_count, cv.n_splits) if row_count else []
    return BlockAccumulator(
        categorical_features, cv.n_splits, MIN_BLOCKS_PER_FOLD * cv.n_splits, fold_boundaries=boundaries
    )


def _fetch_chunks(X: Any, y: Any, sample_weight: Any) -> Sequence[Sequence[Any]]:
    """A batch as consecutive ``(X, y, sample_weight)`` in memory."""
    return fetch_partitions(X, y, sample_weight) if is_dask(X) else [(X, y, sample_weight)]


def _count_moment_columns(schema: DataSchema) -> int:
    return schema.n_coefs + schema.n_targets


def _compute_max_block_count(schema: DataSchema, fold_count: int) -> int:
    """The number of blocks that memory allows in a stream of unknown length."""
    block_count = BLOCK_MEMORY_BYTES // (8 * _count_moment_columns(schema) ** 2)
    return min(max(block_count, MIN_BLOCKS_PER_FOLD * fold_count), MAX_BLOCKS_PER_FOLD * fold_count)


def _compute_block_size(row_count: int, max_block_count: int) -> int:
    """The smallest power of two that divides the rows into at most ``max_block_count`` blocks."""
    return 1 << ((row_count - 1) // max_block_count).bit_length()


def _has_safe_values(data: TrainingData, runtime: Runtime) -> bool:
    """Whether ``data`` is certain to have valid moments, as judged in time linear in its size."""
    if (weights := data.weights) is not None and not ((weights >= 0) & (weights < MAX_SAFE_MAGNITUDE)).all():
        return False
    for matrix in (data.x, data.y):
        # Incommensurate coefficients, so that large values in a row do not cancel.
        coef = np.cos(np.arange(matrix.shape[1]))[None]
        try:
            projection = matrix.predict(coef, np.zeros(1), runtime)
        except ValueError:
            return False
        if not (abs(projection) < MAX_SAFE_MAGNITUDE).all():
            return False
    return True


def _accumulate_chunks(total: Moments | None, chunks: Sequence[TrainingData], runtime: Runtime) -> Moments:
    for data in chunks:
        [total] = accumulate_moments(data, [total], None, runtime)
    assert total is not None
    return total


def _compute_block_starts(blocks: Sequence[Moments]) -> list[int]:
    """The index of each block's first row, followed by the row count."""
    return [0, *accumulate(block.n_rows for block in blocks)]


def _merge_blocks(
    blocks: Sequence[Moments], indices: Sequence[int], runtime: Runtime | None = None
) -> list[Moments]:
    """One `Moments` for the blocks between each two consecutive ``indices``."""
    return [
        blocks[start] if stop == start + 1 else merge_moments(blocks[start:stop], runtime)
        for start, stop in pairwise(indices)
    ]


def _find_nearest_index(values: Sequence[int], target: int) -> int:
    """The index of the value nearest to ``target`` in ascending ``values``; the later one in a tie."""
    index = bisect_left(values, target)
    return index - 1 if index and target - values[index - 1] < values[index] - target else index
