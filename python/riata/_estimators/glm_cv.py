"""`CrossValidatedGlm`, the base of the GLMs that select alpha and ``l1_ratio`` by cross-validation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold

from riata._estimators.base import FittedAttributes
from riata._estimators.cross_validation import CrossValidatedModel
from riata._estimators.glm import GLM_CONSTRAINTS, GeneralizedLinearModel, SingleAlphaGlm
from riata._estimators.glm_scoring import (
    HeldOutErrors,
    check_partition_scoring,
    is_deviance,
    make_partition_errors,
    make_row_errors,
)
from riata._model_selection.grid_search import search_grid
from riata._model_selection.metadata import get_scorer_params, get_splitter_params
from riata._model_selection.partition_folds import make_partition_splitter
from riata._model_selection.scoring import SCORING
from riata._model_selection.splits import DEFAULT_FOLD_COUNT, make_splits, make_splits_and_test_sets
from riata._model_selection.validation_curve import ValidationCurve
from riata._riata import GlmFit
from riata._solver.glm_partitions import GlmPartitions
from riata._solver.glm_rows import GlmSchema, read_glm_rows
from riata._solver.glm_solver import GlmSolver
from riata._solver.partition_sources import DaskSource, PartitionSource
from riata._solver.path import Path
from riata._solver.path_segments import concatenate_paths
from riata._validation.dask_graph import is_dask
from riata._validation.dtypes import FloatArray
from riata._validation.parameters import INTEGER_TYPES, check_alphas, one_of

GLM_CV_CONSTRAINTS = GLM_CONSTRAINTS | {
    "alphas": GLM_CONSTRAINTS["alphas"] | one_of("auto"),
    "scoring": SCORING,
}


class GridResult(NamedTuple):
    """The cross-validation of one ``l1_ratio``. Each of ``fits`` covers a segment of the descending grid."""

    l1_ratio: float
    segments: Sequence[FloatArray]
    fits: Sequence[GlmFit]
    errors: FloatArray  # (F, A)
    curve: ValidationCurve

    def gather(self, get_values: Callable[[GlmFit], Any]) -> NDArray[Any]:
        """``get_values`` of each fit, joined along their last axis, which is that of the alphas."""
        return np.concatenate([get_values(fit) for fit in self.fits], axis=-1)


class CrossValidatedGlm(CrossValidatedModel, GeneralizedLinearModel):
    """The base of the GLMs that cross-validate."""

    _single_alpha_class: ClassVar[type[SingleAlphaGlm]]  # the class of the models that a scorer receives
    _keeps_fold_fits: ClassVar[bool] = False  # whether `_add_cv_attributes` reads the folds' solutions

    alphas: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, **params: Any) -> Self:
        """Select alpha by cross-validation, and fit the model to all samples with it.

        An error or an interrupt leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Training data. It is never modified.
        y : array-like of shape (n,)
            Target values, or class labels for a classifier.
        sample_weight : float or array-like of shape (n,), default=None
            Non-negative sample weights, used both in the fits and in the held-out scores.
        offset : float or array-like of shape (n,), or (n, K) for K > 2 classes, default=None
            A known term of the linear predictor, such as the logarithm of the exposure. A model that is
            fitted with one also requires one to predict.
        **params
            ``groups``, of shape (n,), for a splitter such as ``GroupKFold``. Other metadata for the
            splitter or the scorer requires ``sklearn.set_config(enable_metadata_routing=True)``.

        Returns
        -------
        self
        """
        self._check_params()
        if is_dask(X):
            self._route_params(sample_weight, params)  # rejects `groups`
            return DaskSource(X, y, sample_weight, offset).run_passes(self._fit_partitions)
        sample_weight = self._drop_uniform_weight(sample_weight)
        rows = read_glm_rows(X, y, sample_weight, offset, self._make_family(), self._get_options())
        data, family, scoring = rows.data, rows.schema.family, self._get_scoring()
        self._check_sparse_structure(X, data)
        routed_params = self._route_params(data.weights, params)
        scorer_params = get_scorer_params(data.weights, data.x.shape[0], routed_params)
        cv = self.cv
        if family.has_classes and (cv is None or isinstance(cv, INTEGER_TYPES)):
            cv = StratifiedKFold(DEFAULT_FOLD_COUNT if cv is None else int(cv))
        split_arguments = cv, X, data.y_source, data.x.shape[0], get_splitter_params(routed_params)
        # Metadata routing can withhold the weights from a scorer.
        if is_deviance(scoring, family) and (
            scoring is None or scorer_params.get("sample_weight") is data.weights
        ):
            splits, errors = make_splits(*split_arguments), HeldOutErrors(scoring)
        else:
            splits, test_sets = make_splits_and_test_sets(*split_arguments)
            make_model, order = partial(self._make_fold_model, rows.schema), self._get_tie_break_order()
            errors = make_row_errors(scoring, X, rows, test_sets, scorer_params, make_model, order)
        return self._fit_data(rows._replace(splits=splits), partial(self._cross_validate, errors))

    def _get_scoring(self) -> Any:
        """The score to maximize; None for the family's deviance."""
        return self.scoring

    def _get_l1_ratios(self) -> FloatArray:
        raise NotImplementedError

    def _make_grid(self, solver: GlmSolver, l1_ratio: float) -> FloatArray:
        """The descending alphas, unless ``alphas`` is "auto"."""
        raise NotImplementedError

    def _get_tie_break_order(self) -> NDArray[np.intp] | None:
        """The indices of the descending grid in order of preference; None prefers the largest alpha."""
        return None

    def _add_cv_attributes(
        self,
        attributes: FittedAttributes,
        results: Sequence[GridResult],
        best: GridResult,
        index: int,
        schema: GlmSchema,
    ) -> None:
        """Adds the subclass's attributes. The selected model is at ``index`` in the grid of ``best``."""
        raise NotImplementedError

    def _check_params(self) -> None:
        super()._check_params()
        if not isinstance(self.alphas, str):
            check_alphas(self.alphas)

    def _fit_partitions(self, source: PartitionSource) -> Self:
        family, scoring = self._make_family(), self._get_scoring()
        check_partition_scoring(scoring, family)
        cv = make_partition_splitter(self.cv, family.has_classes)
        partitions = GlmPartitions(source, family, self._get_options(), cv)
        return self._fit_data(
            partitions, partial(self._cross_validate, make_partition_errors(scoring, partitions))
        )

    def _cross_validate(self, errors: HeldOutErrors, solver: GlmSolver) -> FittedAttributes:
        results = [self._cross_validate_grid(solver, errors, float(each)) for each in self._get_l1_ratios()]
        errors.report_failures(np.concatenate([result.curve.mean for result in results]))
        order = self._get_tie_break_order()

        def compute_sort_key(result: GridResult) -> tuple[float, int]:
            means = np.nan_to_num(
                result.curve.mean if order is None else result.curve.mean[order], nan=np.inf
            )
            return means.min(), int(means.argmin())

        best = min(results, key=compute_sort_key)
        segments = zip(best.fits, best.segments, strict=True)
        path = concatenate_paths([solver.make_path(fit, best.l1_ratio, alphas) for fit, alphas in segments])
        index, attributes = self._select_model(path, best.curve, solver.schema.columns, order)
        attributes |= self._make_glm_attributes(*path._get_solution(index), solver.schema)
        attributes["alpha_"], attributes["l1_ratio_"] = float(attributes["alpha_"]), best.l1_ratio
        attributes["_cv_curves"] = [
            (each.l1_ratio, 1.0, np.concatenate(each.segments), each.curve.mean) for each in results
        ]
        self._add_cv_attributes(attributes, results, best, int(index), solver.schema)
        return attributes

    def _cross_validate_grid(self, solver: GlmSolver, errors: HeldOutErrors, l1_ratio: float) -> GridResult:
        def cross_validate_segment(
            alphas: FloatArray,
        ) -> tuple[tuple[FloatArray, GlmFit, FloatArray], ValidationCurve]:
            keep_folds = errors.needs_fold_paths or self._keeps_fold_fits
            fit = solver.solve(l1_ratio, alphas, cross_validate=True, keep_folds=keep_folds)
            fold_fits = fit.folds if errors.needs_fold_paths else []
            fold_errors = errors.compute(
                fit, [solver.make_path(each, l1_ratio, alphas) for each in fold_fits]
            )
            return (alphas, fit, fold_errors), ValidationCurve.from_fold_errors(fold_errors, errors.metric)

        if isinstance(self.alphas, str):
            _, evaluations = search_grid(cross_validate_segment, solver.estimate_alpha_range(l1_ratio))
        else:
            evaluations = [cross_validate_segment(self._make_grid(solver, l1_ratio))[0]]
        segments, fits, segment_errors = zip(*evaluations, strict=True)
        fold_errors = np.concatenate(segment_errors, axis=-1)
        curve = ValidationCurve.from_fold_errors(fold_errors, errors.metric)
        return GridResult(l1_ratio, segments, fits, fold_errors, curve)

    def _make_fold_model(self, schema: GlmSchema, path: Path, index: int, offset: FloatArray | None) -> Any:
        if schema.classes is not None:
            schema = schema._replace(classes=np.arange(len(schema.classes), dtype=np.float64))
        attributes = self._make_glm_attributes(*path._get_solution(index), schema)
        parameters = {"alpha": float(path.alphas[index]), "l1_ratio": path.l1_ratio}
        model = self._make_related_model(self._single_alpha_class, **parameters)
        return model._commit(attributes | {"_default_offset": offset})
