"""`Ridge` and `ridge_regression`: least squares with L2 regularization, at one alpha or one per target."""

from typing import Any, ClassVar

import numpy as np

from riata._estimators.base import FittedAttributes
from riata._estimators.docstrings import add_docstring_sections
from riata._estimators.single_alpha import SingleAlphaRegressor
from riata._solver.solver import Solver, Workload, compute_intercepts
from riata._validation.parameters import (
    CONSTRAINTS,
    NON_NEGATIVE,
    NONE,
    Constraint,
    check_params,
    integer_at_least,
    list_of,
)

RIDGE_CONSTRAINTS = CONSTRAINTS | {
    "alpha": NON_NEGATIVE | list_of(NON_NEGATIVE, allow_2d=True),
    "max_iter": NONE | integer_at_least(1),
}
RIDGE_REGRESSION_CONSTRAINTS = RIDGE_CONSTRAINTS | {"max_iter": NONE | integer_at_least(0)}

RIDGE_DOCS = {
    "alpha": "float or array-like of shape (T,)\nRegularization strength, for all targets or for each.",
    "max_iter": "int or None\nMaximum number of iterations if the coefficients are bounded. None is 15,000.",
    "tol": "float\nTolerance on the relative duality gap if the coefficients are bounded.",
}


@add_docstring_sections("scale_", "solver_", "n_iter_", "moments_", **RIDGE_DOCS)
class Ridge(SingleAlphaRegressor):
    """Linear regression with L2 regularization.

    With sample weights s, it minimizes::

        sum_i s_i (y_i - x_i w - b)^2 + alpha ||w||^2

    The loss is a sum, not a mean, so doubling the sample weights is equivalent to halving ``alpha``.
    """

    _constraints: ClassVar[dict[str, Constraint]] = RIDGE_CONSTRAINTS
    _has_summed_loss = True

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        standardize: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown

    def _describe_workload(self) -> Workload:
        return Workload(has_l1_term=False)

    def _solve(self, solver: Solver) -> FittedAttributes:
        alphas, n_targets = np.array(self.alpha, dtype=np.float64).ravel(), solver.schema.n_targets
        if len(alphas) not in (1, n_targets):
            raise ValueError(
                "Number of targets and number of penalties do not correspond: "
                f"{len(alphas)} != {n_targets}. alpha takes one value per target; for one per feature, use "
                "penalty_factor."
            )
        fit = solver.solve(0.0, alphas, alpha_per_target=len(alphas) > 1)
        coef, intercept = fit.dense()[:, 0], compute_intercepts(fit)[:, 0]
        attributes = self._make_model_attributes(coef, intercept, solver.schema)
        attributes["solver_"] = fit.method
        attributes["n_iter_"] = np.maximum(fit.iteration_counts[:, 0], 1).astype(np.int32)
        return attributes


@add_docstring_sections(**RIDGE_DOCS)
def ridge_regression(
    X: Any,
    y: Any,
    alpha: Any,
    *,
    sample_weight: Any = None,
    solver: str = "auto",
    max_iter: int | None = None,
    tol: float = 1e-4,
    verbose: int = 0,
    positive: bool = False,
    random_state: Any = None,
    return_n_iter: bool = False,
    return_intercept: bool = False,
    check_input: bool = True,
) -> Any:
    """Compute the coefficients of `Ridge`, with no intercept unless ``return_intercept=True``.

    Returns
    -------
    coef : ndarray of shape (p,) or (T, p)
        Coefficients.
    n_iter : ndarray of shape (T,)
        Number of solver iterations. Only if ``return_n_iter=True``.
    intercept : float or ndarray of shape (T,)
        Intercept. Only if ``return_intercept=True``.
    """
    check_params("ridge_regression", locals(), RIDGE_REGRESSION_CONSTRAINTS)
    model = Ridge(
        alpha, fit_intercept=return_intercept, max_iter=max_iter or None, tol=tol, positive=positive
    )
    model.fit(X, y, sample_weight)
    extras = [model.n_iter_] * bool(return_n_iter) + [model.intercept_] * bool(return_intercept)
    return (model.coef_, *extras) if extras else model.coef_
