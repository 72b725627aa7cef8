"""A GLM's training data in a stream or on a cluster, which the core reads through one map-reduce per pass.

A first pass discovers the classes, the levels and the row counts. Each later pass also returns a checksum of
its rows, because an iteration over data that changes has no meaningful solution.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riata._distributed.partitions import RowsChangedError
from riata._model_selection.partition_folds import PartitionFolds, assign_folds
from riata._model_selection.row_folds import make_label_splits
from riata._riata import GlmEvaluation, GlmProblem, GlmRequest, NonFinite, Runtime
from riata._runtime.config import make_runtime
from riata._solver.family import Family
from riata._solver.glm_rows import GlmRows, GlmSchema, make_glm_rows, read_classes_and_data
from riata._solver.partition_sources import PartitionSource, PartitionTask
from riata._validation.dtypes import FloatArray
from riata._validation.errors import translate_non_finite_error
from riata._validation.inputs import read_training_data
from riata._validation.labels import (
    ClassCodes,
    compute_class_weights,
    encode_labels,
    merge_classes,
    read_target_vector,
    warn_if_mostly_unique,
)
from riata._validation.schema import DataSchema, merge_schemas

# Checksums of the same rows, summed in a different order, agree to this fraction of their magnitude.
CHECKSUM_TOLERANCE = 1e-11

# A function of a partition's X as given, its validated rows, and their fold labels if there are folds.
type RowsTask[Result] = Callable[[Any, GlmRows, NDArray[np.uint32] | None], Result]


class PartitionSummary(NamedTuple):
    """What the first pass finds in some partitions. Without classes, every row has the label None."""

    columns: DataSchema
    classes: NDArray[Any] | None
    has_offset: bool
    row_counts: Counter[Any]  # by label, in order of first appearance
    weights: Counter[Any]  # by label
    row_counts_by_partition: dict[int, Counter[Any]]  # empty unless requested


class GlmPartitions:
    """Partitions after the first pass. ``cv`` is None, or a splitter from `make_partition_splitter`."""

    def __init__(
        self, source: PartitionSource, family: Family, options: Mapping[str, Any], cv: Any = None
    ) -> None:
        summary = summarize_partitions(
            source, family, options.get("categorical_features", "from_dtype"), keep_partitions=cv is not None
        )
        classes, class_weights = summary.classes, None
        labels = [None] if classes is None else classes.tolist()
        if classes is not None:
            family = family.resolve(classes)
            if class_weight := options.get("class_weight"):
                totals = np.array([summary.weights[label] for label in labels], np.float64)
                class_weights = compute_class_weights(class_weight, classes, totals)
        self.schema = GlmSchema(summary.columns, family, classes, class_weights, summary.has_offset)
        self._source = source
        self._row_count = summary.row_counts.total()
        self._checksum: FloatArray | None = None
        self._fold_count = 0 if cv is None else int(cv.n_splits)
        self._folds: dict[int, PartitionFolds] = {}
        if cv is not None:
            code_by_label = {label: code for code, label in enumerate(labels)}
            counts = [
                {code_by_label[label]: count for label, count in each.items()}
                for each in summary.row_counts_by_partition.values()
            ]
            self._folds = dict(zip(summary.row_counts_by_partition, assign_folds(cv, counts), strict=True))

    def make_problem(self, runtime: Runtime, fit_intercept: bool) -> GlmProblem:
        """The core's problem, after its first pass."""
        family = self.schema.family.make_core_family(self.schema.predictor_count)
        return GlmProblem.from_evaluator(
            family, self._evaluate, runtime, intercept=fit_intercept, split_count=self._fold_count
        )

    def map_reduce[Result](
        self, task: RowsTask[Result], merge: Callable[[Sequence[Result]], Result]
    ) -> Result:
        """One pass over the validated rows. Raises `RowsChangedError` if they differ from an earlier pass."""

        def make_task(index: int) -> PartitionTask[tuple[Result, FloatArray]]:
            folds = self._folds.get(index, PartitionFolds({}, False)) if self._fold_count else None
            return partial(_run_rows_task, task, self.schema, folds, self._fold_count)

        result: tuple[Result, FloatArray] | None = self._source.map_reduce(
            make_task, partial(_merge_with_checksums, merge)
        )
        row_count = 0 if result is None else round(result[1][0, 0])
        if result is None or row_count != self._row_count:
            raise RowsChangedError(f"it had {row_count:,} rows, and {self._row_count:,} in the first pass")
        value, checksum = result
        if self._checksum is None:
            self._checksum = checksum
        norms = np.sqrt(self._checksum.diagonal())
        if (abs(checksum - self._checksum) > CHECKSUM_TOLERANCE * np.outer(norms, norms)).any():
            raise RowsChangedError("the values or the folds of its rows differ from an earlier pass")
        return value

    def _evaluate(self, request: GlmRequest) -> GlmEvaluation:
        return self.map_reduce(partial(_evaluate_rows, request), _merge_evaluations)


def summarize_partitions(
    source: PartitionSource, family: Family, categorical_features: Any, *, keep_partitions: bool = False
) -> PartitionSummary:
    """The first pass. ``keep_partitions`` also returns the row counts of each partition."""
    summary = source.map_reduce(
        lambda index: partial(
            _summarize_partition, family, categorical_features, index if keep_partitions else None
        ),
        _merge_summaries,
    )
    if summary is None:
        raise ValueError("There are no rows to fit.")
    if summary.classes is not None:
        warn_if_mostly_unique(len(summary.classes), summary.row_counts.total())
    return summary


def encode_known_labels(y: Any, classes: NDArray[Any]) -> ClassCodes:
    """The index of each label of a partition in the ``classes`` that the first pass found."""
    partition_classes, codes = encode_labels(y)
    code_by_label = {label: code for code, label in enumerate(classes.tolist())}
    try:
        table = np.array(
            [code_by_label[label] for label in partition_classes.tolist()], np.min_scalar_type(len(classes))
        )
    except KeyError as error:
        raise RowsChangedError(f"the first pass did not have the label {error}") from None
    return table[codes]


def _summarize_partition(
    family: Family,
    categorical_features: Any,
    index: int | None,
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
) -> PartitionSummary:
    classes, data = read_classes_and_data(X, y, sample_weight, family, categorical_features)
    if classes is None:
        row_counts, weights = Counter({None: data.x.shape[0]}), Counter[Any]()
    else:
        labels, codes = classes.tolist(), data.y_source
        _, first_rows, counts = np.unique(codes, return_index=True, return_counts=True)
        row_counts = Counter({labels[code]: int(counts[code]) for code in first_rows.argsort()})
        weights = Counter(dict(zip(labels, np.bincount(codes, data.weights).tolist(), strict=True)))
    by_partition = {} if index is None else {index: row_counts}
    return PartitionSummary(data.schema, classes, offset is not None, row_counts, weights, by_partition)


def _merge_summaries(parts: Sequence[PartitionSummary]) -> PartitionSummary:
    if len({part.has_offset for part in parts}) > 1:
        raise ValueError("Only some batches have an offset. Pass one in all of them; 0 adds nothing.")
    row_counts, weights, by_partition = Counter[Any](), Counter[Any](), {}
    for part in parts:
        row_counts.update(part.row_counts)
        weights.update(part.weights)
        by_partition.update(part.row_counts_by_partition)
    columns = merge_schemas([(part.columns, part.row_counts.total()) for part in parts])
    class_lists = [part.classes for part in parts if part.classes is not None]
    classes = merge_classes(class_lists) if class_lists else None
    return PartitionSummary(columns, classes, parts[0].has_offset, row_counts, weights, by_partition)


def _run_rows_task[Result](
    task: RowsTask[Result],
    schema: GlmSchema,
    folds: PartitionFolds | None,
    fold_count: int,
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
) -> tuple[Result, FloatArray]:
    targets = read_target_vector(y) if schema.classes is None else encode_known_labels(y, schema.classes)
    data = read_training_data(X, targets, sample_weight, categorical_features=schema.columns)
    rows, labels = make_glm_rows(schema, data, offset), None
    if folds is not None:
        labels = folds.compute_labels(rows.data.y_source)
        rows = rows._replace(splits=make_label_splits(labels, fold_count))
    try:
        return task(X, rows, labels), _compute_checksum(rows, labels)
    except NonFinite as error:
        raise translate_non_finite_error(error, schema.columns.coef_names) from None


def _compute_checksum(rows: GlmRows, labels: NDArray[np.uint32] | None) -> FloatArray:
    """The upper Gram matrix of 1, a random projection of X and the other inputs, in any row order."""
    data = rows.data
    row_count, coef_count = data.x.shape
    projection = np.random.default_rng(0).standard_normal((1, coef_count))
    projected = data.x.predict(projection, np.zeros(1), make_runtime())[:, 0]
    offset = None if rows.offset is None else rows.offset[:, -1]
    inputs = np.ones(row_count), projected, data.y_source, data.weights, offset, labels
    vectors = {index: np.asarray(each, np.float64) for index, each in enumerate(inputs) if each is not None}
    gram = np.zeros((len(inputs), len(inputs)))
    for first, second in combinations_with_replacement(vectors, 2):
        gram[first, second] = np.einsum("i,i", vectors[first], vectors[second])
    return gram


def _merge_with_checksums[Result](
    merge: Callable[[Sequence[Result]], Result], parts: Sequence[tuple[Result, FloatArray]]
) -> tuple[Result, FloatArray]:
    results, checksums = zip(*parts, strict=True)
    return merge(results), np.sum(checksums, axis=0)


def _evaluate_rows(
    request: GlmRequest, X: Any, rows: GlmRows, labels: NDArray[np.uint32] | None
) -> GlmEvaluation:
    data = rows.data
    return request.evaluate(data.x, data.y, data.weights, rows.offset, make_runtime(), splits=rows.splits)


def _merge_evaluations(parts: Sequence[GlmEvaluation]) -> GlmEvaluation:
    return GlmEvaluation.merge(list(parts))
