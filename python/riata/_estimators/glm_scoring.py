"""The held-out errors of a GLM: from the core's deviances, counts of correct labels, or a scorer."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.metrics import get_scorer

from riata._estimators.classifier import select_class_codes
from riata._model_selection.scoring import FoldScorer, get_metric_name
from riata._riata import GlmFit
from riata._solver.family import Family
from riata._solver.glm_partitions import GlmPartitions
from riata._solver.glm_rows import GlmRows
from riata._solver.path import Path
from riata._validation.dtypes import FloatArray, IndexArray
from riata._validation.indexing import take_rows
from riata._validation.parameters import InvalidParameterError

# Accuracy is counted on blocks of rows whose copy of X and scores each have at most this many values (8 MB).
MAX_BLOCK_VALUE_COUNT = 2**20

# The estimator at an index of a fold's path, whose predictions add the given offset.
type ModelFactory = Callable[[Path, int, FloatArray | None], Any]


class HeldOutErrors:
    """Computes the negated ``scoring`` of each fold and alpha. This base reads the core's deviances."""

    needs_fold_paths = False

    def __init__(self, scoring: Any) -> None:
        self.scoring = scoring
        self.metric = "mean deviance" if scoring is None else get_metric_name(scoring)

    def compute(self, fit: GlmFit, fold_paths: Sequence[Path]) -> FloatArray:
        """The errors (F, A). ``fold_paths`` is empty unless ``needs_fold_paths`` is set."""
        return fit.test_deviances / 2 if self.scoring == "neg_log_loss" else fit.test_deviances

    def report_failures(self, mean_errors: FloatArray) -> None:
        """Warns or raises if a scorer has failed."""


class _AccuracyErrors(HeldOutErrors):
    needs_fold_paths = True

    def __init__(self, sum_weights: Callable[[Sequence[Path]], FloatArray]) -> None:
        super().__init__("accuracy")
        self._sum_weights = sum_weights

    def compute(self, fit: GlmFit, fold_paths: Sequence[Path]) -> FloatArray:
        sums = self._sum_weights(fold_paths)
        return -sums[:, 1:] / sums[:, :1]


class _ScorerErrors(HeldOutErrors):
    needs_fold_paths = True

    def __init__(
        self,
        scoring: Any,
        X: Any,
        rows: GlmRows,
        test_sets: Sequence[IndexArray],
        scorer_params: Mapping[str, Any],
        make_model: ModelFactory,
        alpha_order: NDArray[np.intp] | None,
    ) -> None:
        super().__init__(scoring)
        # As in scikit-learn, a scorer sees class codes as floats, so that metrics need no `pos_label`.
        scorer = _AllClassesScorer(scoring) if rows.schema.family.has_classes else scoring
        self._scorer = FoldScorer(scorer, X, rows.data.copy_targets()[:, 0], scorer_params, test_sets)
        self._offset, self._test_sets, self._make_model = rows.offset, test_sets, make_model
        self._alpha_order = alpha_order

    def compute(self, fit: GlmFit, fold_paths: Sequence[Path]) -> FloatArray:
        errors = np.empty_like(fit.test_deviances)
        order = np.arange(errors.shape[1]) if self._alpha_order is None else self._alpha_order
        for fold, (path, test) in enumerate(zip(fold_paths, self._test_sets, strict=True)):
            offset = None if self._offset is None else self._offset[test]
            models = (self._make_model(path, index, offset) for index in order.tolist())
            errors[fold, order] = self._scorer.compute_fold_errors(fold, models)
        return errors

    def report_failures(self, mean_errors: FloatArray) -> None:
        self._scorer.report_failures(mean_errors)


class _AllClassesScorer:
    """Passes ``labels`` to a scorer's metric, if it takes them, when a test set lacks some class."""

    def __init__(self, scoring: Any) -> None:
        self._scorer = get_scorer(scoring)

    def __call__(self, model: Any, X: Any, y: FloatArray, **params: Any) -> Any:
        if len(np.unique(y)) < len(model.classes_):
            # A scorer forwards keyword arguments to its metric only while routing is enabled.
            with suppress(TypeError), config_context(enable_metadata_routing=True):
                return self._scorer(model, X, y, labels=model.classes_, **params)
        return self._scorer(model, X, y, **params)

    def __repr__(self) -> str:
        return repr(self._scorer)


def is_deviance(scoring: Any, family: Family) -> bool:
    """Whether ``scoring`` is a multiple of the family's mean deviance."""
    return scoring in (None, "neg_log_loss" if family.has_classes else f"neg_mean_{family.name}_deviance")


def make_row_errors(
    scoring: Any,
    X: Any,
    rows: GlmRows,
    test_sets: Sequence[IndexArray],
    scorer_params: Mapping[str, Any],
    make_model: ModelFactory,
    alpha_order: NDArray[np.intp] | None,
) -> HeldOutErrors:
    """The errors on ``test_sets`` of rows in memory, for a score that is not a deviance of the core.

    ``alpha_order``, if set, lists the indices of the descending grid in the order of the scorer's calls.
    """
    X = X if hasattr(X, "__len__") else np.asarray(X)
    has_fit_weights = scorer_params.get("sample_weight") is rows.data.weights
    if scoring == "accuracy" and rows.schema.family.has_classes and has_fit_weights:
        return _AccuracyErrors(partial(_sum_correct_weights, X, rows, test_sets))
    return _ScorerErrors(scoring, X, rows, test_sets, scorer_params, make_model, alpha_order)


def check_partition_scoring(scoring: Any, family: Family) -> None:
    """Raises unless ``scoring`` can be computed from sums over partitions."""
    if not (is_deviance(scoring, family) or (scoring == "accuracy" and family.has_classes)):
        supported = "'neg_log_loss' or 'accuracy'" if family.has_classes else "None, the deviance"
        raise InvalidParameterError(
            f"With batches or Dask input, scoring must be {supported}; got {scoring!r}."
        )


def make_partition_errors(scoring: Any, partitions: GlmPartitions) -> HeldOutErrors:
    """The errors on the folds of ``partitions``. Accuracy takes one more pass."""
    if scoring != "accuracy":
        return HeldOutErrors(scoring)
    return _AccuracyErrors(
        lambda paths: partitions.map_reduce(partial(_sum_partition_weights, paths), partial(np.sum, axis=0))
    )


def _sum_partition_weights(
    paths: Sequence[Path], X: Any, rows: GlmRows, labels: NDArray[np.uint32] | None
) -> FloatArray:
    return _sum_correct_weights(
        X, rows, [np.flatnonzero(labels == fold) for fold in range(len(paths))], paths
    )


def _sum_correct_weights(
    X: Any, rows: GlmRows, test_sets: Sequence[IndexArray], paths: Sequence[Path]
) -> FloatArray:
    """For each test set, its weight and then the weight of its correctly classified rows at each alpha."""
    data, row_count = rows.data, rows.data.x.shape[0]
    X = X.tocsr() if issparse(X) else X
    row_width = max(paths[0].intercepts.size, 1 if issparse(X) else data.schema.n_features)
    block_row_count = max(1, MAX_BLOCK_VALUE_COUNT // row_width)
    sums = np.zeros((len(paths), 1 + len(paths[0].alphas)))
    for fold_sums, test, path in zip(sums, test_sets, paths, strict=True):
        for start in range(0, len(test), block_row_count):
            block = test[start : start + block_row_count]
            scores = path._compute_linear_predictor(take_rows(X, block, row_count))
            if rows.offset is not None:
                scores += rows.offset[block].reshape(*scores.shape[:-1], 1)
            codes = select_class_codes(scores, is_binary=scores.ndim == 2)
            weights = np.ones(len(block)) if data.weights is None else data.weights[block]
            fold_sums[0] += weights.sum()
            # Unlike a BLAS product, this sums equal columns in the same order, so that ties are exact.
            fold_sums[1:] += np.where(codes == data.y_source[block, None], weights[:, None], 0.0).sum(axis=0)
    return sums
