"""`LinearRegression`: ordinary and non-negative least squares."""

from typing import Any

from numpy.typing import NDArray
from sklearn import linear_model

from riata._estimators.base import DerivedAttribute, FittedAttributes
from riata._estimators.docstrings import add_docstring_sections
from riata._estimators.single_alpha import SingleAlphaRegressor
from riata._solver.singular_values import PendingSingularValues
from riata._solver.solver import Solver, Workload, compute_intercepts


# `RANSACRegressor` has a default for `min_samples` only for instances of scikit-learn's class. Every method
# that fits or predicts comes from the first base.
@add_docstring_sections(
    "rank_",
    "scale_",
    "moments_",
    scale_="ndarray of shape (p,)\nOnes, as in the other estimators without ``standardize``.",
    tol="float\nTolerance on the relative duality gap if ``positive=True``. It does not affect the rank.",
)
class LinearRegression(SingleAlphaRegressor, linear_model.LinearRegression):  # type: ignore[misc]
    """Ordinary least squares: with sample weights s, it minimizes ``sum_i s_i (y_i - x_i w - b)^2``.

    The numerical rank is computed with the columns scaled to equal norm, so it does not depend on their
    units. If X is rank deficient, the result is the minimum-norm solution.
    """

    _keeps_target_axis = True

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "error",
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown

    @DerivedAttribute
    def singular_(self) -> NDArray[Any]:
        """The singular values of the centered, weighted X. Large fits compute them on first access."""
        pending: PendingSingularValues | None = self.__dict__.get("_pending_singular_values")
        if pending is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute 'singular_'")
        return pending.compute()

    def __getstate__(self) -> Any:
        state = dict(super().__getstate__())
        if state.pop("_pending_singular_values", None) is not None:
            state["singular_"] = self.singular_
        return state

    def _describe_workload(self) -> Workload:
        return Workload(has_l1_term=False, needs_decomposition=True)

    def _solve(self, solver: Solver) -> FittedAttributes:
        fit, singular_values = solver.solve_least_squares()
        coef, intercept = fit.dense()[:, 0], compute_intercepts(fit)[:, 0]
        attributes = self._make_model_attributes(coef, intercept, solver.schema)
        if singular_values is not None:
            attributes["rank_"] = singular_values.rank
            pending = PendingSingularValues(singular_values, solver.schema.dtype, self._get_n_jobs())
            if pending.try_defer():
                attributes["_pending_singular_values"] = pending
            else:
                attributes["singular_"] = pending.compute()
        return attributes
