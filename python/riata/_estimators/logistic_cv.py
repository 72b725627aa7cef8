"""`LogisticRegressionCV`, with scikit-learn's fixed grid, scores and per-fold attributes."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import UNUSED, MethodMapping, process_routing

from riata._estimators.base import FittedAttributes
from riata._estimators.docstrings import add_docstring_sections
from riata._estimators.glm_cv import GLM_CV_CONSTRAINTS, CrossValidatedGlm, GridResult
from riata._estimators.glm_scoring import check_partition_scoring
from riata._estimators.logistic import (
    DEPRECATED,
    LOGISTIC_CONSTRAINTS,
    LOGISTIC_DOCS,
    POSITIVE,
    LogisticRegression,
    is_set,
)
from riata._estimators.row_scores import compute_row_mean
from riata._model_selection.metadata import make_router
from riata._model_selection.scoring import SCORING
from riata._runtime.warning import warn
from riata._solver.glm_rows import GlmSchema
from riata._solver.glm_solver import GlmSolver
from riata._solver.path_segments import stack_padded
from riata._validation.dask_graph import is_dask
from riata._validation.dtypes import FloatArray
from riata._validation.labels import find_class_codes, read_target_vector
from riata._validation.parameters import (
    BOOLEAN,
    FRACTION,
    INTEGER_TYPES,
    LIST,
    Constraint,
    InvalidParameterError,
    check_alphas,
    integer_at_least,
    list_of,
    one_of,
)

DEFAULT_ALPHA_COUNT = 10

# scikit-learn's grid for an integer `alphas` runs from this value down to its reciprocal.
FIXED_GRID_START = 1e4

DOCS = LOGISTIC_DOCS | {
    "alphas": 'int, array-like or "auto"\n'
    'Regularization strengths, or the size of a log-spaced grid from 1e4 to 1e-4. "auto" derives the grid\n'
    "    from the data, and extends it until the held-out error has risen or leveled off.",
    "Cs": "int or array-like\nDeprecated, as in scikit-learn; pass ``alphas=1 / Cs``.",
    "l1_ratios": "array-like\n"
    "Elastic-net mixing parameters to try, from 0 (ridge) to 1 (lasso); glmnet's alpha.",
    "cv": "int, splitter, iterable of (train, test) or None\n"
    "Cross-validation strategy. An integer is the number of stratified folds, and None is 5.",
    "scoring": "str, callable or None\n"
    "Score to maximize, also in ``score``. None is accuracy, and so is the default, which warns as in\n"
    '    scikit-learn. "neg_log_loss" varies less between folds, and is the fastest.',
    "refit": "bool\n"
    "Whether to keep the fit to all samples. False averages the coefficients, alphas and ratios that score\n"
    "    best on each fold, and ignores ``rule``.",
    "use_legacy_attributes": "bool\nDeprecated; True gives the attributes the shapes of scikit-learn 1.9.",
    "alphas_": "ndarray of shape (A,) or (L, A)\n"
    'Grid of alphas. With ``alphas="auto"`` each of L ratios has its own, and the shorter grids end with\n'
    "    NaN, here and in ``scores_``.",
    "l1_ratios_": "ndarray of shape (L,)\nThe values of ``l1_ratios``.",
    "scores_": "ndarray of shape (F, L, A)\nScore on the test set of each of F splits.",
    "coefs_paths_": "ndarray of shape (F, L, A, 1 or K, p + 1)\n"
    "Coefficients on each training set, followed by the intercept if it is fitted.",
    "n_iter_": "ndarray of shape (F, L, A)\nNumber of Newton steps on each training set.",
    "C_": "float\nDeprecated, as in scikit-learn: ``1 / alpha_``.",
    "Cs_": "ndarray\nDeprecated, as in scikit-learn: ``1 / alphas_``.",
}

ATTRIBUTES = ("classes_", "scale_", "alpha_", "l1_ratio_", "alphas_", "l1_ratios_", "scores_", "coefs_paths_")


@add_docstring_sections(*ATTRIBUTES, "path_", "n_iter_", "solver_", "C_", "Cs_", **DOCS)
class LogisticRegressionCV(CrossValidatedGlm, LogisticRegression):
    """`LogisticRegression` with alpha and ``l1_ratio`` selected by cross-validation.

    Class weights are computed once, from all samples, and weight both the fits and the held-out scores. Among
    equal scores, the earliest of ``alphas`` is selected, and then the earliest of ``l1_ratios``.
    """

    __metadata_request__score: ClassVar[dict[str, Any]] = {"sample_weight": UNUSED}
    _constraints: ClassVar[dict[str, Constraint]] = (
        GLM_CV_CONSTRAINTS
        | LOGISTIC_CONSTRAINTS
        | {
            "Cs": integer_at_least(1) | list_of(POSITIVE) | DEPRECATED,
            "l1_ratios": Constraint(
                lambda value: LIST.accepts(value) and list_of(FRACTION).accepts(value),
                "a non-empty list of numbers from 0 to 1",
            ),
            "refit": BOOLEAN,
            "scoring": SCORING | one_of("warn"),
            "use_legacy_attributes": BOOLEAN | DEPRECATED,
        }
    )
    _single_alpha_class = LogisticRegression
    _keeps_fold_fits = True

    alpha_: Any
    alphas_: NDArray[Any]
    l1_ratio_: Any

    def __init__(
        self,
        *,
        alphas: Any = DEFAULT_ALPHA_COUNT,
        Cs: Any = "deprecated",
        l1_ratios: Any = (0.0,),
        fit_intercept: bool = True,
        cv: Any = None,
        dual: Any = "deprecated",
        scoring: Any = "warn",
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: Any = "deprecated",
        random_state: Any = None,
        use_legacy_attributes: Any = "deprecated",
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        feature_groups: Any = None,
        rule: str = "min",
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.alphas = alphas
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.feature_groups = feature_groups
        self.rule = rule
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, **params: Any) -> float:
        """Return the score that ``scoring`` specifies, by default the accuracy.

        Parameters
        ----------
        X, offset
            As for ``decision_function``. On Dask, ``scoring`` must be accuracy or "neg_log_loss".
        y : array-like of shape (n,)
            True labels.
        sample_weight : float or array-like of shape (n,), default=None
            Sample weights.
        **params
            Metadata for the scorer. It requires ``sklearn.set_config(enable_metadata_routing=True)``.

        Returns
        -------
        score : float
        """
        scoring = self._get_scoring()
        weight_params = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            params = process_routing(self, "score", **weight_params, **params)["scorer"]["score"]
        elif params:
            raise ValueError(
                f"Passing {sorted(params)} to {type(self).__name__}.score is only supported if "
                "enable_metadata_routing=True, which sklearn.set_config sets."
            )
        else:
            params = weight_params
        if scoring == "accuracy":
            return self._compute_accuracy(X, y, params.get("sample_weight"), offset)
        if is_dask(X):
            check_partition_scoring(scoring, self._make_family())
            sum_log_likelihoods = partial(_sum_log_likelihoods, self.classes_)
            weights = params.get("sample_weight")
            return compute_row_mean(sum_log_likelihoods, self, "predict_log_proba", X, y, weights, offset)
        model = self if offset is None else copy.copy(self)
        if offset is not None:
            model._default_offset = offset
        score: float = get_scorer(scoring)(model, X, y, **params)
        return score

    def get_metadata_routing(self) -> Any:
        """Return the routing of metadata from ``fit`` and ``score`` to the splitter and the scorer."""
        mapping = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        scoring = self._get_scoring()
        return make_router(self, self.cv, scoring).add(scorer=get_scorer(scoring), method_mapping=mapping)

    @property
    def C_(self) -> Any:
        """Deprecated, as in scikit-learn: ``1 / alpha_``."""
        return _invert_deprecated(self.alpha_, "C_", "alpha_")

    @property
    def Cs_(self) -> Any:
        """Deprecated, as in scikit-learn: ``1 / alphas_``."""
        return _invert_deprecated(self.alphas_, "Cs_", "alphas_")

    def _check_params(self) -> None:
        super()._check_params()
        if is_set(self.Cs):
            if not (isinstance(self.alphas, INTEGER_TYPES) and self.alphas == DEFAULT_ALPHA_COUNT):
                raise InvalidParameterError(
                    "You must set either 'alphas' or the deprecated 'Cs', but not both."
                )
            check_alphas(self.Cs if isinstance(self.Cs, INTEGER_TYPES) else 1)
            warn(
                "'Cs' was deprecated in version 1.10 and will be removed in 1.14 of scikit-learn. Use "
                "alphas=Cs for an integer, and alphas=1/Cs for an array.",
                FutureWarning,
            )
        if self.scoring == "warn":
            warn(
                "The default value of the parameter 'scoring' will change from None, i.e. accuracy, to "
                "'neg_log_loss' in version 1.11 of scikit-learn. Set scoring to one of those.",
                FutureWarning,
            )

    def _get_scoring(self) -> Any:
        return "accuracy" if self.scoring in (None, "warn") else self.scoring

    def _get_l1_ratios(self) -> FloatArray:
        return np.array(self.l1_ratios, np.float64)

    def _get_regularization(self) -> tuple[FloatArray, float]:
        return np.array(np.ravel(self.alpha_)[0], np.float64), float(np.ravel(self.l1_ratio_)[0])

    def _get_listed_alphas(self) -> FloatArray:
        """The grid in the user's order, unless ``alphas`` is "auto"."""
        grid = self.Cs if is_set(self.Cs) else self.alphas
        if isinstance(grid, INTEGER_TYPES):
            return np.geomspace(FIXED_GRID_START, 1 / FIXED_GRID_START, grid)
        return 1 / np.array(grid, np.float64) if is_set(self.Cs) else np.array(grid, np.float64)

    def _make_grid(self, solver: GlmSolver, l1_ratio: float) -> FloatArray:
        return np.sort(self._get_listed_alphas())[::-1]

    def _get_tie_break_order(self) -> NDArray[np.intp] | None:
        if isinstance(self.alphas, str):
            return None
        return np.argsort(np.argsort(-self._get_listed_alphas(), kind="stable"))

    def _add_cv_attributes(
        self,
        attributes: FittedAttributes,
        results: Sequence[GridResult],
        best: GridResult,
        index: int,
        schema: GlmSchema,
    ) -> None:
        dtype, order = schema.columns.dtype, self._get_tie_break_order()
        grids = stack_padded([np.concatenate(result.segments) for result in results])
        grid_indices = np.arange(grids.shape[1]) if order is None else order
        grids = grids[:, grid_indices]
        scores = -stack_padded([result.errors for result in results]).swapaxes(0, 1)[..., grid_indices]
        step_counts = [
            result.gather(lambda fit: [fold.iteration_counts for fold in fit.folds]) for result in results
        ]
        attributes["n_iter_"] = self._count_iterations(np.nan_to_num(stack_padded(step_counts))).swapaxes(
            0, 1
        )[..., grid_indices]
        attributes["alphas_"] = (grids if order is None and len(results) > 1 else grids[0]).astype(dtype)
        attributes["l1_ratios_"] = self._get_l1_ratios().astype(dtype)
        attributes["scores_"] = scores.astype(dtype)
        attributes["coefs_paths_"] = self._collect_fold_coefs(results, np.argsort(grid_indices), schema)
        if not self.refit:
            self._average_best_folds(attributes, scores, grids, schema)
        if is_set(self.use_legacy_attributes) and self.use_legacy_attributes:
            _convert_to_legacy_shapes(attributes)

    def _collect_fold_coefs(
        self, results: Sequence[GridResult], listed_indices: NDArray[np.intp], schema: GlmSchema
    ) -> NDArray[Any]:
        """``coefs_paths_``. ``listed_indices`` maps an index of the descending grid to one of ``alphas_``."""
        fold_count, column_count = len(results[0].errors), schema.columns.n_coefs + bool(self.fit_intercept)
        shape = fold_count, len(results), len(listed_indices), schema.predictor_count, column_count
        # Only non-zero entries are written, so the pages of a wide lasso path are mostly never touched.
        coefs = np.zeros(shape, schema.columns.dtype)
        for ratio_index, result in enumerate(results):
            remaining_indices = listed_indices
            for alphas, fit in zip(result.segments, result.fits, strict=True):
                alpha_indices, remaining_indices = np.split(remaining_indices, [len(alphas)])
                for fold_coefs, fold_fit in zip(coefs[:, ratio_index], fit.folds, strict=True):
                    values, columns, row_offsets = fold_fit.sparse()
                    rows = np.arange(len(row_offsets) - 1).repeat(np.diff(row_offsets))
                    fold_coefs[alpha_indices[rows % len(alphas)], rows // len(alphas), columns] = values
                    if self.fit_intercept:
                        fold_coefs[alpha_indices, :, -1] = fold_fit.intercepts.T
        return coefs

    def _average_best_folds(
        self, attributes: FittedAttributes, scores: FloatArray, grids: FloatArray, schema: GlmSchema
    ) -> None:
        """Replaces the selected model by the mean of each fold's best one."""
        fold_count, ratio_count, _ = scores.shape
        flat_indices = (
            np.nan_to_num(scores, nan=-np.inf).swapaxes(1, 2).reshape(fold_count, -1).argmax(axis=1)
        )
        alpha_indices, ratio_indices = np.divmod(flat_indices, ratio_count)
        mean = attributes["coefs_paths_"][np.arange(fold_count), ratio_indices, alpha_indices].mean(axis=0)
        intercept = mean[:, -1] if self.fit_intercept else np.zeros(len(mean))
        attributes |= self._make_glm_attributes(
            mean[:, : schema.columns.n_coefs].copy(), intercept.copy(), schema
        )
        alphas = grids[ratio_indices, alpha_indices]
        with np.errstate(divide="ignore"):
            attributes["alpha_"] = float(1 / np.mean(1 / alphas) if is_set(self.Cs) else alphas.mean())
        attributes["l1_ratio_"] = float(self._get_l1_ratios()[ratio_indices].mean())


def _convert_to_legacy_shapes(attributes: FittedAttributes) -> None:
    """Applies scikit-learn 1.9's shapes: dicts by class, ratios after alphas, and an array ``alpha_``."""
    predictor_count = len(attributes["coef_"])
    labels = attributes["classes_"][-predictor_count:]
    coefs = attributes["coefs_paths_"].transpose(3, 0, 2, 1, 4)
    attributes["coefs_paths_"] = dict(zip(labels, coefs, strict=True))
    attributes["scores_"] = {label: attributes["scores_"].swapaxes(1, 2) for label in labels}
    attributes["n_iter_"] = attributes["n_iter_"].swapaxes(1, 2)[None]
    for name in ("alpha_", "l1_ratio_"):
        attributes[name] = np.full(predictor_count, attributes[name])


def _invert_deprecated(alphas: Any, name: str, replacement: str) -> Any:
    warn(
        f"{name} was deprecated and will be removed in 1.14 of scikit-learn; use {replacement}.",
        FutureWarning,
    )
    with np.errstate(divide="ignore"):
        return np.divide(1.0, alphas)


def _sum_log_likelihoods(
    classes: NDArray[Any], y: Any, log_probabilities: FloatArray, sample_weight: FloatArray
) -> float:
    labels = read_target_vector(y)
    if len(labels) != len(sample_weight) or not np.isin(labels, classes).all():
        raise ValueError(f"y must have one label from classes_, {classes.tolist()}, for each row of X.")
    return float(sample_weight @ log_probabilities[np.arange(len(labels)), find_class_codes(labels, classes)])
