"""`ElasticNetCV`, `LassoCV` and their multi-task forms, which fit a regularization path on each fold."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning

from riata._estimators.base import FittedAttributes
from riata._estimators.cross_validation import MAX_CV_GRAM_COLUMN_COUNT, CrossValidatedRegressor
from riata._estimators.docstrings import add_docstring_sections, parse_descriptions
from riata._estimators.elastic_net import ElasticNet, MultiTaskElasticNet
from riata._estimators.path_functions import enet_path, lasso_path
from riata._model_selection.grid_search import TYPICAL_ALPHA_COUNT, estimate_alpha_range, search_grid
from riata._model_selection.scoring import SCORING, FoldScorer
from riata._model_selection.validation_curve import ValidationCurve
from riata._riata import Fit
from riata._runtime.warning import warn
from riata._solver.path_segments import concatenate_paths, stack_padded
from riata._solver.solver import Solver, Workload
from riata._validation.dtypes import FloatArray
from riata._validation.parameters import (
    CONSTRAINTS,
    FRACTION,
    INTEGER_TYPES,
    Constraint,
    check_alphas,
    count_alphas,
    list_of,
    one_of,
)
from riata._validation.schema import DataSchema

ATTRIBUTES = ("scale_", "alpha_", "alphas_", "mse_path_", "path_", "n_iter_", "dual_gap_")
PARAMETER_DOCS = parse_descriptions("""
alphas : int, array-like or "auto"
    Regularization strengths (glmnet's lambda), or the size of a geometric grid, as in `fit_path`. "auto"
    starts at the null model, and extends the grid until the held-out error has risen or leveled off.
l1_ratio : float or array-like
    Elastic-net mixing parameters to try, from 0 (ridge) to 1 (lasso); glmnet's alpha. Ties select the first.
relax : float or array-like
    Values of `Lasso`'s ``relax`` to try, from 0 (no shrinkage) to 1; glmnet's gamma. Ties select the first.
""")


class _Segment(NamedTuple):
    """The fit at A consecutive alphas for each of R values of ``relax``, and its held-out errors (R, A)."""

    alphas: NDArray[Any]
    fit: Fit
    curve: ValidationCurve

    def get_slice(self, relax_index: int) -> slice:
        """The indices of the A solutions for one ``relax``, among the R * A of ``fit``."""
        return slice(relax_index * len(self.alphas), (relax_index + 1) * len(self.alphas))

    def compute_squared_errors(self) -> FloatArray:
        """The held-out mean squared errors, averaged over the targets, of shape (F, R, A)."""
        return self.fit.test_errors.mean(axis=1).reshape(-1, *self.curve.mean.shape)


class _PathCV(CrossValidatedRegressor):
    """Selects alpha, and ``l1_ratio`` and ``relax`` if those are parameters, by the held-out score."""

    _constraints: ClassVar[dict[str, Constraint]] = CONSTRAINTS | {
        "alphas": CONSTRAINTS["alphas"] | one_of("auto"),
        "l1_ratio": FRACTION | list_of(FRACTION),
        "relax": FRACTION | list_of(FRACTION),
        "scoring": SCORING,
    }
    _default_l1_ratio = 1.0

    alphas: Any
    eps: float
    relax: Any = 1.0  # for older pickles
    feature_groups: Any = None  # for older pickles

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._is_multi_task
        return tags

    def _get_l1_ratios(self) -> Any:
        return np.atleast_1d(self._get_options().get("l1_ratio", self._default_l1_ratio))

    def _get_relax_values(self) -> list[float]:
        return [float(value) for value in np.atleast_1d(self._get_options().get("relax", 1.0))]

    def _check_params(self) -> None:
        super()._check_params()
        if not isinstance(self.alphas, str):
            check_alphas(self.alphas)

    def _validate_targets(self, schema: DataSchema) -> DataSchema:
        if self._is_multi_task or schema.is_1d_target:
            return super()._validate_targets(schema)
        name = type(self).__name__
        if schema.n_targets > 1:
            raise ValueError(
                f"{name} supports one target, but y has {schema.n_targets} columns. "
                f"For multi-task outputs, use MultiTask{name}."
            )
        warn(
            "A column-vector y was passed when a 1d array was expected; pass y.ravel().",
            DataConversionWarning,
        )
        return schema._replace(is_1d_target=True)

    def _describe_workload(self) -> Workload:
        l1_ratios = self._get_l1_ratios()
        alpha_count = TYPICAL_ALPHA_COUNT if isinstance(self.alphas, str) else count_alphas(self.alphas)
        return Workload(has_l1_term=bool(l1_ratios.any()), alpha_count=len(l1_ratios) * alpha_count)

    def _solve(self, solver: Solver, scorer: FoldScorer | None = None) -> FittedAttributes:
        relax_values = self._get_relax_values()
        grids, curves, squared_errors, best = [], [], [], None
        for l1_ratio in self._get_l1_ratios():
            segments = self._cross_validate_grid(solver, scorer, l1_ratio)
            grids.append(np.concatenate([each.alphas for each in segments]))
            squared_errors.append(np.concatenate([each.compute_squared_errors() for each in segments], -1))
            joined_curves = ValidationCurve.concatenate([each.curve for each in segments])
            for relax_index, relax in enumerate(relax_values):
                curve = joined_curves.get_row(relax_index)
                curves.append((float(l1_ratio), relax, grids[-1], curve.mean))
                if best is None or curve.find_min_error() < best[0].find_min_error():
                    best = curve, l1_ratio, relax_index, segments
        assert best is not None
        if scorer is not None:
            scorer.report_failures(best[0].mean)

        has_several_grids = len(grids) > 1 and isinstance(self.alphas, (str, *INTEGER_TYPES))
        mse_path = stack_padded(squared_errors).astype(solver.schema.dtype)  # (L, F, R, A)
        return self._make_attributes(solver, *best) | {
            "alphas_": stack_padded(grids) if has_several_grids else grids[0],
            "mse_path_": np.moveaxis(mse_path, 1, -1).squeeze(),
            "_cv_curves": curves,  # (l1_ratio, relax, alphas, mean errors), for `plot.cv`
        }

    def _make_attributes(
        self,
        solver: Solver,
        curve: ValidationCurve,
        l1_ratio: Any,
        relax_index: int,
        segments: list[_Segment],
    ) -> FittedAttributes:
        """The attributes that describe the selected ``l1_ratio`` and ``relax``."""
        schema, relax_values = solver.schema, self._get_relax_values()
        make_path = partial(
            solver.make_path, l1_ratio=l1_ratio, drop_target_axis=schema.is_1d_target, max_gram_column_count=0
        )
        paths = [make_path(each.fit, alphas=np.tile(each.alphas, len(relax_values))) for each in segments]
        path = concatenate_paths(paths, [each.get_slice(relax_index) for each in segments])
        path.relax = relax_values[relax_index]
        solver.add_statistics(path, MAX_CV_GRAM_COLUMN_COUNT)
        index, attributes = self._select_model(path, curve, schema)
        iteration_counts = np.concatenate(
            [each.fit.iteration_counts[0, each.get_slice(0)] for each in segments]
        )
        # An optimal warm start needs no sweep, and its optimality check counts as one iteration.
        attributes["n_iter_"] = max(int(iteration_counts[index]), 1)
        gap = path.dual_gaps.flat[index]
        attributes["dual_gap_"] = float(gap) if self._is_multi_task else schema.dtype.type(gap)
        if "l1_ratio" in self._parameter_names:
            attributes["l1_ratio_"] = l1_ratio
        if "relax" in self._parameter_names:
            attributes["relax_"] = path.relax
        return attributes

    def _cross_validate_grid(
        self, solver: Solver, scorer: FoldScorer | None, l1_ratio: Any
    ) -> list[_Segment]:
        """Cross-validates the grid of one ``l1_ratio``, in one segment unless ``alphas`` is "auto"."""
        model_class = MultiTaskElasticNet if self._is_multi_task else ElasticNet
        make_model = partial(model_class, l1_ratio=l1_ratio, fit_intercept=self.fit_intercept)
        relax_values = self._get_relax_values()

        def cross_validate_segment(alphas: NDArray[Any]) -> tuple[_Segment, ValidationCurve]:
            fit = solver.solve(
                l1_ratio, alphas, cross_validate=True, keep_folds=scorer is not None, relax=relax_values
            )
            curve = self._score_folds(solver, fit, np.tile(alphas, len(relax_values)), scorer, make_model)
            curve = curve.split_rows(len(relax_values))
            return _Segment(alphas, fit, curve), curve

        if not isinstance(self.alphas, str):
            return [cross_validate_segment(solver.make_grid(l1_ratio, self.alphas, self.eps))[0]]
        spec = solver.penalty.make_spec(float(l1_ratio))
        return search_grid(
            cross_validate_segment, estimate_alpha_range(solver.problem, spec, solver.penalty.excluded)
        )[1]


@add_docstring_sections(*ATTRIBUTES, "l1_ratio_", "relax_", **PARAMETER_DOCS)
class ElasticNetCV(_PathCV):
    """`ElasticNet` with alpha and ``l1_ratio`` selected by cross-validation.

    It fits a regularization path on each training fold for each ``l1_ratio``, selects the parameters by
    their error on the test folds, and keeps the fit to all samples at those parameters.
    """

    path = staticmethod(enet_path)

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        relax: Any = 1.0,
        rule: str = "min",
        scoring: Any = None,
        feature_groups: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.copy_X = copy_X
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.relax = relax
        self.rule = rule
        self.scoring = scoring
        self.feature_groups = feature_groups
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown


@add_docstring_sections(*ATTRIBUTES, "relax_", **PARAMETER_DOCS)
class LassoCV(_PathCV):
    """`Lasso` with the regularization strength selected by cross-validation, like glmnet's ``cv.glmnet``.

    It fits a regularization path on each training fold, selects alpha by its error on the test
    folds, and keeps the fit to all samples at that alpha.
    """

    path = staticmethod(lasso_path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        relax: Any = 1.0,
        rule: str = "min",
        scoring: Any = None,
        feature_groups: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.copy_X = copy_X
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.relax = relax
        self.rule = rule
        self.scoring = scoring
        self.feature_groups = feature_groups
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown


@add_docstring_sections(*ATTRIBUTES, "l1_ratio_", **PARAMETER_DOCS)
class MultiTaskElasticNetCV(_PathCV):
    """`MultiTaskElasticNet` with alpha and ``l1_ratio`` selected by cross-validation."""

    _is_multi_task = True
    _keeps_target_axis = True

    path = staticmethod(enet_path)

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        rule: str = "min",
        scoring: Any = None,
        feature_groups: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.copy_X = copy_X
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.selection = selection
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.rule = rule
        self.scoring = scoring
        self.feature_groups = feature_groups
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown


@add_docstring_sections(*ATTRIBUTES, **PARAMETER_DOCS)
class MultiTaskLassoCV(_PathCV):
    """`MultiTaskLasso` with alpha selected by cross-validation."""

    _is_multi_task = True
    _keeps_target_axis = True

    path = staticmethod(lasso_path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        rule: str = "min",
        scoring: Any = None,
        feature_groups: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.copy_X = copy_X
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.selection = selection
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.rule = rule
        self.scoring = scoring
        self.feature_groups = feature_groups
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown
