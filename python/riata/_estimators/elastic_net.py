"""`ElasticNet`, `Lasso` and their multi-task forms, at a single alpha."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metadata_routing import UNUSED

from riata._estimators.base import FittedAttributes
from riata._estimators.docstrings import add_docstring_sections
from riata._estimators.path_functions import enet_path
from riata._estimators.single_alpha import SingleAlphaRegressor
from riata._riata import Fit
from riata._solver.solver import Solver, Workload, compute_intercepts
from riata._validation.parameters import BOOLEAN, CONSTRAINTS, SQUARE_MATRIX, Constraint
from riata._validation.sparse import convert_to_csr

ATTRIBUTES = ("sparse_coef_", "scale_", "n_iter_", "dual_gap_", "moments_")


@add_docstring_sections(*ATTRIBUTES)
class ElasticNet(SingleAlphaRegressor):
    """Linear regression with combined L1 and L2 regularization.

    With ``r = l1_ratio`` and sample weights s, it minimizes::

        sum_i s_i (y_i - x_i w - b)^2 / (2 sum_i s_i) + alpha (r ||w||_1 + (1 - r) ||w||^2 / 2)

    The columns of a 2-D y are fitted independently.
    """

    __metadata_request__fit: ClassVar[dict[str, Any]] = {"check_input": UNUSED}
    _constraints: ClassVar[dict[str, Constraint]] = CONSTRAINTS | {"precompute": BOOLEAN | SQUARE_MATRIX}

    feature_groups: Any = None  # for a subclass that sets only scikit-learn's parameters, and older pickles
    path = staticmethod(enet_path)
    _default_l1_ratio = 1.0
    relax: float = 1.0  # for older pickles

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        relax: float = 1.0,
        feature_groups: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.relax = relax
        self.feature_groups = feature_groups
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit the model. An error or an interrupt leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n, p)
            Training data. It is never modified.
        y : array-like of shape (n,) or (n, T)
            Target values.
        sample_weight : float or array-like of shape (n,), default=None
            Non-negative sample weights. Multiplying them by a constant does not change the fit.
        check_input : bool, default=True
            Ignored; accepted for compatibility with scikit-learn. The input is always validated.

        Returns
        -------
        self
        """
        return super().fit(X, y, sample_weight)

    @property
    def sparse_coef_(self) -> Any:
        """``coef_`` as CSR, with a row for each target."""
        return convert_to_csr(np.atleast_2d(self.coef_))

    def _describe_workload(self) -> Workload:
        return Workload(has_l1_term=bool(self.alpha and self.l1_ratio))

    def _solve(self, solver: Solver) -> FittedAttributes:
        coef_init = getattr(self, "coef_", None) if self.warm_start else None
        alphas, relax = np.array([self.alpha], np.float64), (self._get_options().get("relax", 1.0),)
        fit = solver.solve(self.l1_ratio, alphas, coef_init=coef_init, relax=relax)
        coef, intercept = fit.dense()[:, 0], compute_intercepts(fit)[:, 0]
        attributes = self._make_model_attributes(coef, intercept, solver.schema)
        return attributes | self._make_convergence_attributes(solver, fit)

    def _make_convergence_attributes(self, solver: Solver, fit: Fit) -> FittedAttributes:
        gaps = fit.gaps.astype(solver.schema.dtype, copy=False)
        if solver.schema.n_targets == 1:
            return {"n_iter_": fit.iteration_counts.item(), "dual_gap_": gaps[0, 0]}
        return {"n_iter_": fit.iteration_counts[:, 0].tolist(), "dual_gap_": gaps[:, 0]}


@add_docstring_sections(*ATTRIBUTES)
class Lasso(ElasticNet):
    """Linear regression with L1 regularization: `ElasticNet` with ``l1_ratio=1``.

    With sample weights s, it minimizes::

        sum_i s_i (y_i - x_i w - b)^2 / (2 sum_i s_i) + alpha ||w||_1
    """

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        relax: float = 1.0,
        feature_groups: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.relax = relax
        self.feature_groups = feature_groups
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown


@add_docstring_sections(*ATTRIBUTES, "eps_")
class MultiTaskElasticNet(ElasticNet):
    """Multi-task elastic net, which selects the same features for all targets.

    It is `ElasticNet` with the loss summed over the targets, and with ``||w||_1`` replaced by the mixed
    norm ``sum_j ||W[:, j]||_2``, as in glmnet's ``family="mgaussian"``.
    """

    _is_multi_task = True
    _keeps_target_axis = True

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        feature_groups: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.selection = selection
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.feature_groups = feature_groups
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown

    def _make_convergence_attributes(self, solver: Solver, fit: Fit) -> FittedAttributes:
        problem = solver.problem
        return {
            "n_iter_": int(fit.iteration_counts[0, 0]),
            "dual_gap_": float(fit.gaps[0, 0]),
            "eps_": float(self.tol * problem.n_rows * problem.null_losses.sum()),
        }


@add_docstring_sections(*ATTRIBUTES, "eps_")
class MultiTaskLasso(MultiTaskElasticNet):
    """Multi-task lasso: `MultiTaskElasticNet` with ``l1_ratio=1``."""

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        feature_groups: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.selection = selection
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.feature_groups = feature_groups
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown
