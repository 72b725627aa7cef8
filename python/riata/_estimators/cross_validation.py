"""The bases of the estimators that select alpha: `CrossValidatedModel`, and its form for squared loss.

A fit with squared loss has four steps:

1. `_cross_validate` converts ``cv`` to the core's `Splits` of the rows. Batches and Dask input are instead
   reduced to one `Moments` for each fold, which `_fit_parts` splits.
2. `_fit_source` builds the `Solver`, and passes it to the subclass's `_solve`.
3. `_solve` fits a grid of alphas to all rows and to each training set. `_score_folds` converts the result to
   a `ValidationCurve`, and `_select_model` applies ``rule`` to that.
4. `_fit_source` commits the attributes that `_solve` returned.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.model_selection import KFold

from riata._estimators.base import FittedAttributes, LinearModel
from riata._estimators.regressor import LinearRegressor
from riata._model_selection.metadata import (
    RoutedParams,
    get_scorer_params,
    get_splitter_params,
    make_router,
    route_params,
)
from riata._model_selection.row_folds import check_fold_count
from riata._model_selection.scoring import (
    MSE_BASED_SCORINGS,
    FoldScorer,
    compute_errors_from_mse,
    get_metric_name,
)
from riata._model_selection.splits import (
    DEFAULT_FOLD_COUNT,
    convert_to_float_array,
    is_custom_splitter,
    make_splits,
    make_splits_and_test_sets,
)
from riata._model_selection.validation_curve import ValidationCurve, select_alpha
from riata._moments.accumulators import TotalAccumulator, make_fold_accumulator
from riata._moments.dask_folds import compute_fold_moments
from riata._moments.moments import Moments, compute_common_schema
from riata._moments.part_splits import split_parts
from riata._moments.streams import count_stream_rows, split_frames
from riata._riata import Fit
from riata._runtime.config import make_runtime
from riata._solver.path import Path
from riata._solver.solver import Solver
from riata._validation.dask_graph import is_dask
from riata._validation.dtypes import FloatArray
from riata._validation.inputs import TrainingData, check_feature_values
from riata._validation.parameters import InvalidParameterError
from riata._validation.schema import DataSchema

# `path_` keeps a Gram matrix for its degrees of freedom up to this many columns, so that a model stays small.
MAX_CV_GRAM_COLUMN_COUNT = 100


class CrossValidatedModel(LinearModel):
    """The base of the estimators that select alpha by cross-validation. It assumes no particular loss."""

    cv: Any
    # The defaults serve a subclass that sets only scikit-learn's parameters, and older pickles.
    rule: str = "min"
    scoring: Any = None
    path_: Path

    def get_metadata_routing(self) -> Any:
        """Return the routing of metadata from ``fit`` to the splitter and the scorer."""
        return make_router(self, self.cv, self.scoring)

    def _route_params(self, sample_weight: Any, params: Mapping[str, Any]) -> RoutedParams:
        return route_params(self, self.cv, sample_weight, params)

    def _check_sparse_structure(self, X: Any, data: TrainingData) -> None:
        if issparse(X):
            # Splitters and scorers pass X to SciPy, which does not validate its index arrays.
            check_feature_values(data.x, data.schema.feature_names, make_runtime(self._get_n_jobs()))

    def _make_kfold(self) -> Any:
        """``cv`` as a `KFold`. Any other splitter is rejected here, before any row is read."""
        fold_count = self._get_fold_count()
        return self.cv if type(self.cv) is KFold else KFold(fold_count)

    def _get_fold_count(self) -> int:
        """The fold count for batches or Dask input. Raises if the parameters require the rows in memory."""
        cv: Any = DEFAULT_FOLD_COUNT if self.cv is None else self.cv
        fold_count = cv.n_splits if type(cv) is KFold else cv
        if not isinstance(fold_count, Integral) or fold_count < 2:
            raise ValueError(
                "With batches or Dask input, cv must be a number of folds, at least 2, or a KFold; got "
                f"{self.cv!r}. For other splitters, pass fit_moments one Moments for each group or period."
            )
        return int(fold_count)

    def _select_model(
        self,
        path: Path,
        curve: ValidationCurve,
        schema: DataSchema,
        tie_break_order: NDArray[np.intp] | None = None,
    ) -> tuple[Any, FittedAttributes]:
        """The index in ``path`` (or one per target) that ``rule`` selects, and that model's attributes."""
        path.cv_mean, path.cv_se, path.cv_metric = curve
        index, alpha_attributes = select_alpha(path.alphas, curve, self.rule, tie_break_order)
        model_attributes = self._make_model_attributes(*path._get_solution(index), schema)
        return index, {"path_": path} | alpha_attributes | model_attributes


class CrossValidatedRegressor(CrossValidatedModel, LinearRegressor):
    """The base of the regressors with squared loss that select alpha, from rows or from moments."""

    # The meaning of `scoring=None`, except in leave-one-out.
    _default_scoring: ClassVar[str] = "neg_mean_squared_error"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Select alpha by cross-validation, and fit the model to all samples with it.

        An error or an interrupt leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Training data. It is never modified.
        y : array-like of shape (n,) or (n, T)
            Target values.
        sample_weight : float or array-like of shape (n,), default=None
            Non-negative sample weights, used both in the fits and in the held-out errors.
        **params
            ``groups``, of shape (n,), for a splitter such as ``GroupKFold``. Other metadata for the
            splitter or the scorer requires ``sklearn.set_config(enable_metadata_routing=True)``.

        Returns
        -------
        self
        """
        self._check_params()
        routed_params = self._route_params(sample_weight, params)
        if is_dask(X):
            sample_weight = self._drop_uniform_weight(sample_weight)
            return self._fit_parts(
                compute_fold_moments(X, y, sample_weight, self._make_kfold(), self.categorical_features), None
            )
        data = self._read_data(X, y, sample_weight)
        self._check_sparse_structure(X, data)
        return self._cross_validate(X, y, sample_weight, data, routed_params)

    def fit_moments(self, moments: Iterable[Moments]) -> Self:
        """Cross-validate over parts of the data, given by their sufficient statistics, and fit to all parts.

        Parameters
        ----------
        moments : iterable of Moments
            One for each part. ``cv`` splits the list as if each part were a row, so ``TimeSeriesSplit(3)``
            over twelve months makes three forward splits of whole months. ``cv=None`` holds out each part
            in turn.

        Returns
        -------
        self
        """
        self._check_params()
        parts = [moments] if isinstance(moments, Moments) else list(moments)
        if not all(isinstance(part, Moments) for part in parts):
            raise TypeError("moments must be a list with one Moments for each part of the data.")
        if len(parts) < 2:
            raise ValueError(f"Cross-validation requires at least 2 Moments; got {len(parts)}.")
        return self._fit_parts(parts, self.cv)

    def fit_batches(
        self, batches: Iterable[Any], *, target: str | Sequence[str] | None = None, weight: str | None = None
    ) -> Self:
        """Cross-validate and fit in one pass over a stream. ``cv`` must be a number of folds or a ``KFold``.

        Parameters
        ----------
        batches : iterable of (X, y) or (X, y, sample_weight)
            Read one batch at a time. The rows of a sequence, such as a list, are counted first, and its
            folds are those of ``fit``. Any other iterable is read once, into contiguous folds of nearly
            equal size, or random folds if ``cv`` shuffles. An error leaves the estimator unchanged, and the
            exception's ``moments`` attribute lists the folds of the batches read so far, for ``fit_moments``.
        target : str or list of str, default=None
            If set, each batch is a pandas, polars or Arrow frame, and these are its columns that form y.
            The other columns form X.
        weight : str, default=None
            With ``target``, the column that holds the sample weights.

        Returns
        -------
        self
        """
        self._check_params()
        cv = self._make_kfold()
        # An error before the first batch is added must also have a `moments` attribute, which is empty.
        with TotalAccumulator(self.categorical_features).attach_moments_on_error():
            batches = split_frames(batches, target, weight)
            row_count = count_stream_rows(batches)
            if row_count is not None and row_count < cv.n_splits:
                row_count = None  # reading the batches raises a more specific error
            accumulator = make_fold_accumulator(self.categorical_features, cv, row_count)
        with accumulator.attach_moments_on_error():
            accumulator.read_stream(batches, self._get_n_jobs(), self._check_first_batch)
            read_count = accumulator.get_row_count()
            if row_count not in (None, read_count):
                raise ValueError(
                    f"batches had {row_count} rows when they were counted, and {read_count} when they were "
                    "read. Pass iter(batches) to read a sequence only once."
                )
            check_fold_count(read_count, cv.n_splits)
            return self._fit_parts(accumulator.compute_folds(), None)

    def _solve(self, solver: Solver, scorer: FoldScorer | None = None) -> FittedAttributes:
        """The fitted attributes. ``scorer`` is None if ``scoring`` is one of `MSE_BASED_SCORINGS`."""
        raise NotImplementedError

    def _cross_validate(
        self, X: Any, y: Any, sample_weight: Any, data: TrainingData, routed_params: RoutedParams
    ) -> Self:
        """Fits to rows in memory. ``data`` is the validated view of X, y and ``sample_weight``."""
        n_rows = data.x.shape[0]
        split_X, split_y, split_params = self._make_splitter_arguments(X, y, data.schema, routed_params)
        if self.scoring in MSE_BASED_SCORINGS:
            splits = make_splits(self.cv, split_X, split_y, n_rows, split_params)
            return self._fit_source(data, data.schema, splits)
        splits, test_sets = make_splits_and_test_sets(self.cv, split_X, split_y, n_rows, split_params)
        scorer_params = get_scorer_params(sample_weight, n_rows, routed_params)
        scorer = FoldScorer(self.scoring, X, y, scorer_params, test_sets)
        return self._fit_source(data, data.schema, splits, solve=partial(self._solve, scorer=scorer))

    def _make_splitter_arguments(
        self, X: Any, y: Any, schema: DataSchema, routed_params: RoutedParams
    ) -> tuple[Any, Any, Mapping[str, Any]]:
        """The X, y and keyword arguments that scikit-learn's class would pass to ``cv.split``."""
        if is_custom_splitter(self.cv):
            X, y = X if schema.categories else convert_to_float_array(X), convert_to_float_array(y)
            y = y if self._is_multi_task or schema.n_targets > 1 else y.ravel()
        return X, y, get_splitter_params(routed_params)

    def _fit_parts(self, parts: Sequence[Moments], cv: Any) -> Self:
        """Cross-validates with ``cv`` applied to ``parts``. None holds out each part in turn."""
        self._check_supports_moments()
        splits = split_parts(cv, parts)
        return self._fit_source(parts, compute_common_schema(parts), splits)

    def _get_fold_count(self) -> int:
        self._check_supports_moments()
        return super()._get_fold_count()

    def _check_supports_moments(self) -> None:
        if self.scoring not in MSE_BASED_SCORINGS:
            raise InvalidParameterError(
                f"With Moments, batches or Dask input, scoring must be one of {MSE_BASED_SCORINGS}; got "
                f"{self.scoring!r}."
            )

    def _score_folds(
        self,
        solver: Solver,
        fit: Fit,
        alphas: FloatArray,
        scorer: FoldScorer | None,
        make_model: Callable[[float], LinearModel],
        *,
        per_target: bool = False,
    ) -> ValidationCurve:
        """The held-out errors of ``fit``, of shape (A,), or (T, A) with ``per_target``.

        Without ``scorer``, they come from the core's mean squared errors. Otherwise it is called for each
        fold and alpha, on a ``make_model(alpha)`` whose coefficients are set to that solution.
        """
        scoring = self._default_scoring if self.scoring is None else self.scoring
        if scorer is None:
            errors = compute_errors_from_mse(scoring, fit.test_errors, fit.test_variances)
            if scoring == "r2" and solver.problem.min_test_row_count == 1:
                errors.fill(np.nan)  # R2 of one row is undefined
            errors = errors if per_target else errors.mean(axis=1)
            return ValidationCurve.from_fold_errors(errors, get_metric_name(scoring))

        def generate_models(path: Path, target: int | None) -> Iterator[LinearModel]:
            schema = solver.schema
            schema = schema if target is None else schema._replace(n_targets=1, is_1d_target=True)
            for index, alpha in enumerate(alphas):
                attributes = self._make_model_attributes(*path._get_solution(index, target), schema)
                yield make_model(float(alpha))._commit(attributes)

        targets = list(range(solver.schema.n_targets)) if per_target else [None]
        errors = np.empty((len(fit.folds), len(targets), len(alphas)))
        for fold, fold_fit in enumerate(fit.folds):
            path = solver.make_path(fold_fit, 0.0, alphas, drop_target_axis=False, max_gram_column_count=0)
            errors[fold] = [scorer.compute_fold_errors(fold, generate_models(path, t), t) for t in targets]
        return ValidationCurve.from_fold_errors(
            errors if per_target else errors[:, 0], get_metric_name(scoring)
        )
