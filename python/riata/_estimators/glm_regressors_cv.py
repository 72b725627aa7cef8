"""`PoissonRegressorCV`, `GammaRegressorCV` and `TweedieRegressorCV`, scored by held-out deviance."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from riata._estimators.base import FittedAttributes
from riata._estimators.docstrings import add_docstring_sections
from riata._estimators.elastic_net_cv import PARAMETER_DOCS
from riata._estimators.glm_cv import GLM_CV_CONSTRAINTS, CrossValidatedGlm, GridResult
from riata._estimators.glm_regressors import (
    REGRESSOR_DOCS,
    GammaRegressor,
    GlmRegressor,
    PoissonRegressor,
    TweedieRegressor,
)
from riata._solver.family import GAMMA, POISSON, Family, make_tweedie_family
from riata._solver.glm_rows import GlmSchema
from riata._solver.glm_solver import GlmSolver
from riata._solver.path_segments import stack_padded
from riata._validation.dtypes import FloatArray
from riata._validation.parameters import (
    FRACTION,
    INTEGER_TYPES,
    Constraint,
    integer_at_least,
    list_of,
)

ATTRIBUTES = ("scale_", "alpha_", "l1_ratio_", "alphas_", "deviance_path_", "path_", "n_iter_", "solver_")
DOCS = (
    REGRESSOR_DOCS
    | PARAMETER_DOCS
    | {
        "scoring": "str, callable or None\n"
        "Score to maximize. None is the negative mean deviance, which is the fastest. A scorer of another\n"
        "    metric is called on the predictions at each alpha, and requires X in memory.",
        "deviance_path_": "ndarray of shape (A, F) or (L, A, F)\n"
        "Mean deviance on the test set of each of F splits, for each of L values of ``l1_ratio``.",
    }
)


class _DevianceCV(CrossValidatedGlm, GlmRegressor):
    _constraints: ClassVar[dict[str, Constraint]] = GLM_CV_CONSTRAINTS | {
        "l1_ratio": FRACTION | list_of(FRACTION),
        "max_iter": integer_at_least(1),
    }

    l1_ratio: Any
    eps: float

    def _get_l1_ratios(self) -> FloatArray:
        return np.array(self.l1_ratio, np.float64, ndmin=1)

    def _make_grid(self, solver: GlmSolver, l1_ratio: float) -> FloatArray:
        return solver.make_grid(l1_ratio, self.alphas, self.eps)

    def _add_cv_attributes(
        self,
        attributes: FittedAttributes,
        results: Sequence[GridResult],
        best: GridResult,
        index: int,
        schema: GlmSchema,
    ) -> None:
        grids = stack_padded([np.concatenate(result.segments) for result in results])
        has_several_grids = len(results) > 1 and isinstance(self.alphas, (str, *INTEGER_TYPES))
        attributes["alphas_"] = grids if has_several_grids else grids[0]
        deviances = stack_padded([result.gather(lambda fit: fit.test_deviances) for result in results])
        deviances = deviances.astype(schema.columns.dtype).swapaxes(1, 2)
        attributes["deviance_path_"] = deviances if len(results) > 1 else deviances[0]
        attributes["n_iter_"] = int(
            self._count_iterations(best.gather(lambda fit: fit.iteration_counts))[index]
        )


class _FixedPowerCV(_DevianceCV):
    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        max_iter: int = 100,
        tol: float = 1e-4,
        cv: Any = None,
        n_jobs: int | None = None,
        positive: bool = False,
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        feature_groups: Any = None,
        rule: str = "min",
        scoring: Any = None,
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
        self.n_jobs = n_jobs
        self.positive = positive
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.feature_groups = feature_groups
        self.rule = rule
        self.scoring = scoring
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown


@add_docstring_sections(*ATTRIBUTES, **DOCS)
class PoissonRegressorCV(_FixedPowerCV):
    """`PoissonRegressor` with alpha and ``l1_ratio`` selected by cross-validation, like ``cv.glmnet``.

    It fits a regularization path on each training fold, selects the parameters by the deviance on the test
    folds, and keeps the fit to all samples at those parameters.
    """

    _single_alpha_class = PoissonRegressor

    def _make_family(self) -> Family:
        return POISSON


@add_docstring_sections(*ATTRIBUTES, **DOCS)
class GammaRegressorCV(_FixedPowerCV):
    """`GammaRegressor` with alpha and ``l1_ratio`` selected by cross-validation, like ``cv.glmnet``.

    It fits a regularization path on each training fold, selects the parameters by the deviance on the test
    folds, and keeps the fit to all samples at those parameters.
    """

    _single_alpha_class = GammaRegressor

    def _make_family(self) -> Family:
        return GAMMA


@add_docstring_sections(*ATTRIBUTES, **DOCS)
class TweedieRegressorCV(_DevianceCV):
    """`TweedieRegressor` with alpha and ``l1_ratio`` selected by cross-validation, like ``cv.glmnet``.

    It fits a regularization path on each training fold, selects the parameters by the deviance on the test
    folds, and keeps the fit to all samples at those parameters.
    """

    _single_alpha_class = TweedieRegressor

    def __init__(
        self,
        *,
        power: float = 0.0,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        link: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        cv: Any = None,
        n_jobs: int | None = None,
        positive: bool = False,
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        feature_groups: Any = None,
        rule: str = "min",
        scoring: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.power = power
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.link = link
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.n_jobs = n_jobs
        self.positive = positive
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.feature_groups = feature_groups
        self.rule = rule
        self.scoring = scoring
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown

    def _make_family(self) -> Family:
        return make_tweedie_family(self.power, self.link)
