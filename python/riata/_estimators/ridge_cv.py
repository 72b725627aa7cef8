"""`RidgeCV`: a ridge path, scored by exact leave-one-out or on the splits of ``cv``."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from riata._estimators.base import FittedAttributes
from riata._estimators.cross_validation import MAX_CV_GRAM_COLUMN_COUNT, CrossValidatedRegressor
from riata._estimators.docstrings import add_docstring_sections, parse_descriptions
from riata._estimators.leave_one_out import run_leave_one_out
from riata._estimators.ridge import Ridge
from riata._model_selection.metadata import RoutedParams, get_scorer_params, get_splitter_params
from riata._model_selection.scoring import MSE_BASED_SCORINGS, SCORING, FoldScorer
from riata._model_selection.splits import accepts_split_params, is_custom_splitter
from riata._model_selection.validation_curve import ValidationCurve, select_alpha
from riata._riata import Fit
from riata._runtime.warning import warn
from riata._solver.solver import Solver, Workload, compute_intercepts
from riata._validation.dtypes import FloatArray
from riata._validation.inputs import TrainingData
from riata._validation.parameters import (
    BOOLEAN,
    CONSTRAINTS,
    LIST,
    NONE,
    REAL_TYPES,
    Constraint,
    InvalidParameterError,
    check_alphas,
    one_of,
)
from riata._validation.schema import DataSchema

# The grid of `alphas="auto"` extends this factor beyond the eigenvalues of the Gram matrix at each end,
# where the shrinkage factors are within 0.1% of 0 and of 1.
AUTO_GRID_MARGIN = 1e3
AUTO_ALPHA_COUNT = 100

# With more targets, `path_` has no coefficients by default. They would be A times as large as `coef_`.
MAX_STORED_TARGET_COUNT = 100

SPARSE_SVD_DEPRECATION = (
    "The 'svd' mode is not supported for sparse X by scikit-learn, which will reject it from 1.11. "
    "riata ignores gcv_mode, so leave it unset."
)

ALPHAS = one_of("auto") | Constraint(lambda value: isinstance(value, REAL_TYPES), "a number") | LIST

DOCS = parse_descriptions("""
alphas : array-like, float or "auto"
    Regularization strengths to try; a number is a single alpha. Ties select the first. "auto" is 100 values
    from 1,000 times the largest eigenvalue of the Gram matrix to a thousandth of the smallest. If n and p
    both exceed 1,000 and the fit would not decompose X, as with large sparse data or bounds, the trace and
    the smallest diagonal entry replace those eigenvalues.
cv : int, splitter, iterable of (train, test) or None
    Cross-validation strategy. None is exact leave-one-out, and an integer is that many contiguous folds.
scoring : str, callable or None
    Score to maximize, as in `LassoCV`. None is R2 if ``cv`` is set, and ``-sum_i s_i e_i^2 / n`` for the
    leave-one-out residuals e and sample weights s.
""")


@add_docstring_sections("scale_", "alpha_", "best_score_", "cv_results_", "path_", **DOCS)
class RidgeCV(CrossValidatedRegressor):
    """`Ridge` with the regularization strength selected by cross-validation, by default leave-one-out.

    Leave-one-out is exact and computed in closed form. It requires X in memory, and does not support bounds.
    Its standard error is computed over the samples, so ``rule="1se"`` requires squared error as the score.
    With ``standardize=True``, the model is refitted with the scales of the other samples for each sample that
    contributes over 1% of the total weight or of a feature's variance; the rest use the scales of all.

    With ``cv`` set, it fits one path for each split, and none of these restrictions applies.
    """

    _constraints: ClassVar[dict[str, Constraint]] = CONSTRAINTS | {
        "alphas": ALPHAS,
        "scoring": SCORING,
        "store_path": NONE | BOOLEAN,
    }
    _has_summed_loss = True
    _default_scoring = "r2"

    store_path: bool | None = None  # for older pickles

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        rule: str = "min",
        store_path: bool | None = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.rule = rule
        self.store_path = store_path
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown

    def _check_params(self) -> None:
        super()._check_params()
        if self.cv is not None:
            self._reject_store_cv_results()
        if not isinstance(self.alphas, str):
            alphas = [self.alphas] if isinstance(self.alphas, REAL_TYPES) else self.alphas
            check_alphas(alphas, allow_zero=self.cv is not None)

    def _reject_store_cv_results(self) -> None:
        if self.store_cv_results:
            raise InvalidParameterError(
                "cv!=None and store_cv_results=True are incompatible: store_cv_results requires "
                "leave-one-out, with X and y in memory."
            )

    def _check_supports_moments(self) -> None:
        self._reject_store_cv_results()
        super()._check_supports_moments()

    def _check_supports_leave_one_out(self, data: TrainingData) -> None:
        if self._make_penalty(data.schema).has_bounds:
            raise InvalidParameterError(
                "Leave-one-out (cv=None) has no closed form with lower_bounds or upper_bounds. Set cv, such "
                "as cv=5."
            )
        if self.rule == "1se" and self.scoring not in (None, "neg_mean_squared_error"):
            raise InvalidParameterError(
                "rule='1se' requires a standard error, which leave-one-out has only for squared error; got "
                f"scoring={self.scoring!r}. Set scoring=None, or set cv, such as cv=5."
            )
        if data.x.shape[0] == 1:
            raise ValueError("Leave-one-out requires at least two rows; got n_samples=1.")

    def _get_fold_count(self) -> int:
        if self.cv is None:
            raise InvalidParameterError(
                "Leave-one-out (cv=None) requires X and y in memory. Set cv, such as cv=5."
            )
        return super()._get_fold_count()

    def _describe_workload(self) -> Workload:
        alpha_count = AUTO_ALPHA_COUNT if isinstance(self.alphas, str) else np.size(self.alphas)
        return Workload(has_l1_term=False, alpha_count=alpha_count, needs_decomposition=True)

    def _cross_validate(
        self, X: Any, y: Any, sample_weight: Any, data: TrainingData, routed_params: RoutedParams
    ) -> Self:
        if self.cv is not None:
            return super()._cross_validate(X, y, sample_weight, data, routed_params)
        self._check_supports_leave_one_out(data)
        if self.gcv_mode == "svd" and issparse(X):
            warn(SPARSE_SVD_DEPRECATION, FutureWarning)
        needs_scorer = self.scoring not in MSE_BASED_SCORINGS
        params = get_scorer_params(sample_weight, data.x.shape[0], routed_params) if needs_scorer else {}
        return self._fit_source(data, data.schema, solve=partial(self._solve_leave_one_out, data, params))

    def _make_splitter_arguments(
        self, X: Any, y: Any, schema: DataSchema, routed_params: RoutedParams
    ) -> tuple[Any, Any, Mapping[str, Any]]:
        """The arguments that scikit-learn's `GridSearchCV`, which its `RidgeCV` uses, would pass."""
        params = get_splitter_params(routed_params)
        if is_custom_splitter(self.cv):
            X = X.tocsr() if issparse(X) else X
            if not routed_params and accepts_split_params(self.cv, {"groups": None}):
                params = {"groups": None}
        return X, y, params

    def _selects_alpha_per_target(self, schema: DataSchema) -> bool:
        return bool(self.alpha_per_target) and schema.n_targets > 1

    def _stores_path(self, schema: DataSchema) -> bool:
        store_path = self._get_options().get("store_path")
        return schema.n_targets <= MAX_STORED_TARGET_COUNT if store_path is None else bool(store_path)

    def _solve(self, solver: Solver, scorer: FoldScorer | None = None) -> FittedAttributes:
        grid, grid_indices = self._make_grid(solver)
        fit = solver.solve(
            0.0,
            grid,
            cross_validate=True,
            keep_folds=scorer is not None,
            keep_solutions=self._stores_path(solver.schema),
        )
        make_model = partial(Ridge, fit_intercept=self.fit_intercept)
        per_target = self._selects_alpha_per_target(solver.schema)
        curve = self._score_folds(solver, fit, grid, scorer, make_model, per_target=per_target)
        if scorer is not None:
            scorer.report_failures(curve.mean)
        return self._make_attributes(solver, fit, grid, grid_indices, curve)

    def _solve_leave_one_out(
        self, data: TrainingData, scorer_params: Mapping[str, Any], solver: Solver
    ) -> FittedAttributes:
        schema = solver.schema
        grid, grid_indices = self._make_grid(solver)
        fit, curve, results = run_leave_one_out(
            solver,
            data,
            grid,
            self.scoring,
            scorer_params,
            alpha_per_target=self._selects_alpha_per_target(schema),
            store_results=bool(self.store_cv_results),
            keep_solutions=self._stores_path(schema),
        )
        attributes = self._make_attributes(solver, fit, grid, grid_indices, curve)
        if results is not None:
            results = results[:, 0, grid_indices] if schema.is_1d_target else results[..., grid_indices]
            attributes["cv_results_"] = results.astype(schema.dtype, copy=False)
        return attributes

    def _make_grid(self, solver: Solver) -> tuple[FloatArray, NDArray[np.intp]]:
        """The alphas in descending order, and the index in that grid of each entry of ``alphas``."""
        if isinstance(self.alphas, str):
            min_eigenvalue, max_eigenvalue = solver.estimate_eigenvalue_range(AUTO_ALPHA_COUNT)
            alpha_max, alpha_min = max_eigenvalue * AUTO_GRID_MARGIN, min_eigenvalue / AUTO_GRID_MARGIN
            alphas = np.geomspace(alpha_max, alpha_min, AUTO_ALPHA_COUNT)
        else:
            alphas = np.array(self.alphas, dtype=np.float64, ndmin=1)
        order = np.argsort(-alphas, kind="stable")
        return alphas[order], np.argsort(order)

    def _make_attributes(
        self,
        solver: Solver,
        fit: Fit,
        grid: FloatArray,
        grid_indices: NDArray[np.intp],
        curve: ValidationCurve,
    ) -> FittedAttributes:
        schema = solver.schema
        if self._stores_path(schema):
            path = solver.make_path(
                fit,
                0.0,
                grid,
                drop_target_axis=self._has_1d_coef(schema),
                max_gram_column_count=MAX_CV_GRAM_COLUMN_COUNT,
            )
            index, attributes = self._select_model(path, curve, schema, tie_break_order=grid_indices)
        else:
            index, attributes = select_alpha(grid, curve, self.rule, grid_indices)
            alphas = grid[np.broadcast_to(index, schema.n_targets)]
            fit = solver.solve(0.0, alphas, alpha_per_target=True)
            attributes |= self._make_model_attributes(
                fit.dense()[:, 0], compute_intercepts(fit)[:, 0], schema
            )
            attributes["path_"] = solver.make_path_without_solutions(grid, curve)
        if curve.mean.ndim == 1:
            return attributes | {"alpha_": float(attributes["alpha_"]), "best_score_": -curve.mean[index]}
        return attributes | {"best_score_": -curve.mean[np.arange(len(index)), index]}
