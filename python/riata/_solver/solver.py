"""The fit driver for squared loss. `glm_solver` is its counterpart for the GLMs.

`run_solver` has the core make its first pass over the data, and passes the caller a `Solver`, which builds
grids, sends each request and checks its result.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riata._model_selection.grid_search import NULL_MODEL_ALPHA
from riata._model_selection.scoring import compute_r2
from riata._model_selection.validation_curve import ValidationCurve
from riata._moments.moments import Moments, align_levels
from riata._riata import Fit, LeaveOneOut, NonFinite, Problem, SingularValues, Splits
from riata._runtime.config import make_runtime
from riata._solver.convergence import warn_if_inexact
from riata._solver.criteria import make_path_statistics
from riata._solver.path import Path
from riata._solver.penalty import Penalty
from riata._solver.underflow import (
    MIN_STANDARD_DEVIATION,
    check_feature_underflow,
    find_underflowing_columns,
    reject_underflowing_columns,
)
from riata._validation.categorical import check_listed_columns
from riata._validation.dtypes import FloatArray
from riata._validation.errors import CORE_ERRORS, add_level_count_advice, translate_core_error
from riata._validation.inputs import TrainingData
from riata._validation.parameters import INTEGER_TYPES
from riata._validation.schema import DataSchema

# The rows in memory, or the moments of disjoint parts of them.
type DataSource = TrainingData | Sequence[Moments]

# The defaults for a caller that has no `tol`, and whose `max_iter` is absent or None.
DEFAULT_TOL = 1e-4
DEFAULT_MAX_ITER = 15_000

# `max_iter` is capped so that it fits in a machine integer.
MAX_ITERATION_COUNT = 2**31 - 1

# A `Path` keeps a Gram matrix for its degrees of freedom up to this many columns (8 MB).
MAX_GRAM_COLUMN_COUNT = 1000

# Ridge has no finite alpha_max, so as in glmnet its grid starts at the alpha_max of this `l1_ratio`.
RIDGE_GRID_L1_RATIO = 1e-3


@dataclass(slots=True)
class Workload:
    """What will be requested of a `Solver`. It affects the core's choice of method, never the solution."""

    has_l1_term: bool
    alpha_count: int = 1
    alpha_min_ratio: float = 0.0  # the smallest alpha divided by the largest
    needs_decomposition: bool = False  # for singular values or leverages


def run_solver[Result](
    solve: Callable[[Solver], Result],
    source: DataSource,
    schema: DataSchema,
    penalty: Penalty,
    workload: Workload,
    options: Mapping[str, Any],
    *,
    fit_intercept: bool,
    n_jobs: int | None,
    splits: Splits | None = None,
) -> tuple[Solver, Result]:
    """A `Solver` for ``source``, and ``solve(solver)``. ``splits`` index its rows, or else its moments."""
    runtime = make_runtime(n_jobs)
    try:
        if isinstance(source, TrainingData):
            problem = Problem.from_rows(
                source.x,
                source.y,
                source.weights,
                runtime,
                intercept=fit_intercept,
                splits=splits,
                ridge=penalty.is_quadratic(workload.has_l1_term),
                decomposes=workload.needs_decomposition,
                alpha_count=workload.alpha_count,
                alpha_min_ratio=workload.alpha_min_ratio,
                multi_task=penalty.is_multi_task,
            )
        else:
            _check_has_weighted_rows(source)
            check_listed_columns(options.get("categorical_features"), schema)
            parts = [align_levels(part, schema, runtime)._core for part in source]
            problem = Problem.from_moments(parts, runtime, intercept=fit_intercept, splits=splits)
        solver = Solver(problem, penalty, schema, options)
        return solver, solve(solver)
    except CORE_ERRORS as error:
        raise translate_core_error(error, schema) from None


@dataclass(slots=True)
class Solver:
    """Fits one data set at any alpha and ``l1_ratio``.

    ``options`` are the caller's parameters. They supply ``tol``, ``max_iter`` and the advice in warnings.
    """

    problem: Problem
    penalty: Penalty
    schema: DataSchema
    options: Mapping[str, Any]

    def solve(
        self,
        l1_ratio: float,
        alphas: NDArray[Any],
        *,
        alpha_per_target: bool = False,
        coef_init: Any = None,
        cross_validate: bool = False,
        keep_folds: bool = False,
        keep_solutions: bool = True,
        relax: Sequence[float] = (1.0,),
    ) -> Fit:
        """The solutions at descending ``alphas``, with a warning if any is inaccurate.

        With ``alpha_per_target``, target t is fitted at ``alphas[t]`` only. ``cross_validate`` also computes
        the held-out errors of each split, and ``keep_folds`` keeps the splits' solutions. If that and
        ``keep_solutions`` are both False, cross-validation returns only the errors and skips the fit to all
        rows. Each target has one path for each value of ``relax``.
        """
        penalty, options = self.penalty, self.options
        alphas = np.ascontiguousarray(alphas, dtype=np.float64)
        l1_ratio = float(l1_ratio) if alphas[0] else 0.0
        if not alphas[alphas.argmin()]:
            self._check_feature_underflow(l1_ratio, alphas)
        fit = self.problem.fit(
            penalty.make_spec(l1_ratio),
            alphas,
            tol=options.get("tol", DEFAULT_TOL),
            max_iter=min(options.get("max_iter") or DEFAULT_MAX_ITER, MAX_ITERATION_COUNT),
            alpha_per_target=alpha_per_target,
            start=None if coef_init is None else self._make_warm_start(coef_init),
            validate=cross_validate,
            keep_folds=keep_folds,
            keep_solutions=keep_solutions,
            relax=None if tuple(relax) == (1.0,) else relax,
        )
        self._check_fit(fit, l1_ratio, alphas)
        return fit

    def solve_least_squares(self) -> tuple[Fit, SingularValues | None]:
        """The fit at alpha 0, and the singular values of X if it was decomposed."""
        alphas = np.zeros(1)
        if self.penalty.has_bounds:
            return self.solve(0.0, alphas), None
        self._check_feature_underflow(0.0, alphas)
        fit, singular_values = self.problem.least_squares()
        self._check_fit(fit, 0.0, alphas)
        return fit, singular_values

    def solve_leave_one_out(
        self, alphas: FloatArray, *, keep_residuals: bool, keep_solutions: bool
    ) -> LeaveOneOut:
        """The leave-one-out errors of ridge at ``alphas``. There must be no bounds."""
        spec = self.penalty.make_spec(0.0)
        try:
            result = self.problem.leave_one_out(
                spec, alphas, keep_residuals=keep_residuals, keep_solutions=keep_solutions
            )
        except ValueError as error:  # the core limits the size of the matrix that it decomposes
            raise (
                error if isinstance(error, NonFinite) else add_level_count_advice(error, self.schema)
            ) from None
        self._check_fit(result.fit, 0.0, alphas)
        return result

    def make_grid(self, l1_ratio: float, alphas: Any, eps: float) -> NDArray[Any]:
        """``alphas`` in descending order; for an integer, that many on a log scale down from alpha_max."""
        if not isinstance(alphas, INTEGER_TYPES):
            descending: NDArray[Any] = np.sort(alphas)[::-1].copy()
            return descending
        alpha_max = self.problem.compute_alpha_max(
            self.penalty.make_spec(float(l1_ratio) or RIDGE_GRID_L1_RATIO)
        )
        if alpha_max == 0:
            return np.full(alphas, NULL_MODEL_ALPHA)
        alpha_min = eps * alpha_max
        if not l1_ratio:
            # alpha_max scales with y, but the range in which ridge shrinks depends only on X.
            min_eigenvalue, max_eigenvalue = self.estimate_eigenvalue_range(int(alphas))
            alpha_max, alpha_min = max(alpha_max, max_eigenvalue), min(alpha_min, eps * min_eigenvalue)
        return np.geomspace(max(alpha_max, alpha_min), min(alpha_max, alpha_min), alphas)

    def estimate_eigenvalue_range(self, alpha_count: int) -> tuple[float, float]:
        """The smallest and largest positive eigenvalues of the Gram matrix, in the units of ridge's alpha.

        They are estimates if a decomposition would cost more than solving at ``alpha_count`` alphas.
        """
        # Only the ridge solver amortizes a decomposition over a grid.
        alpha_count = 1 if self.penalty.has_bounds else alpha_count
        return self.problem.estimate_eigenvalue_range(self.penalty.make_spec(0.0), alpha_count) or (1.0, 1.0)

    def make_path(
        self,
        fit: Fit,
        l1_ratio: float,
        alphas: NDArray[Any],
        *,
        drop_target_axis: bool,
        max_gram_column_count: int = MAX_GRAM_COLUMN_COUNT,
    ) -> Path:
        """``fit`` as a `Path`. ``drop_target_axis`` requires a single target."""
        targets = 0 if drop_target_axis else slice(None)
        path = Path(
            alphas=np.array(alphas, dtype=np.float64),
            l1_ratio=float(l1_ratio),
            intercepts=compute_intercepts(fit)[targets],
            r2=compute_r2(fit.losses, self.problem.y_sd[:, None] ** 2)[targets],
            dual_gaps=fit.gaps[targets],
            scale=self.penalty.compute_scales(self.problem.x_sd),
            feature_names=self.schema.feature_names,
            handle_unknown=self.options.get("handle_unknown", "error"),
            _csr=fit.sparse(),
            _categories=self.schema.categories,
        )
        self.add_statistics(path, max_gram_column_count)
        return path

    def make_path_without_solutions(self, alphas: FloatArray, curve: ValidationCurve) -> Path:
        """A ridge path that has only its held-out errors."""
        return Path._from_fields(
            alphas=alphas,
            l1_ratio=0.0,
            scale=self.penalty.compute_scales(self.problem.x_sd),
            feature_names=self.schema.feature_names,
            cv_mean=curve.mean,
            cv_se=curve.standard_error,
            cv_metric=curve.metric,
            _categories=self.schema.categories,
        )

    def add_statistics(self, path: Path, max_gram_column_count: int) -> None:
        """Stores in ``path`` the statistics that its degrees of freedom and information criteria require.

        If there is an L2 term, they include the Gram matrix of the columns that are non-zero at any alpha,
        unless there are more than ``max_gram_column_count`` of those.
        """
        problem = self.problem
        variances = (problem.y_sd**2).reshape(*path.r2.shape[:-1], 1)
        statistics = make_path_statistics(self.penalty, problem.weight, variances, problem.fit_intercept)
        if path.l1_ratio < 1 and len(support := path._find_support()) <= max_gram_column_count:
            _, l2 = self.penalty.make_spec(path.l1_ratio).evaluate(problem.weight, problem.x_sd)
            statistics["hessian"] = support, problem.compute_gram(support.astype(np.uint32)), l2[support]
        path._statistics = statistics

    def _make_warm_start(self, coef: Any) -> FloatArray | None:
        """A copy of ``coef``, or None if it is unusable, which does not change the optimum."""
        start = np.array(coef, dtype=np.float64, order="C", ndmin=2)
        has_valid_shape = start.shape == (self.schema.n_targets, self.schema.n_coefs)
        return start if has_valid_shape and np.isfinite(start).all() else None

    def _check_fit(self, fit: Fit, l1_ratio: float, alphas: FloatArray) -> None:
        """Raises if ``fit`` depends on squares that underflowed, and warns if it is inaccurate."""
        self._check_feature_underflow(l1_ratio, alphas, fit.x_mean)
        y_sd = self.problem.y_sd
        if y_sd[y_sd.argmin()] < MIN_STANDARD_DEVIATION:
            reject_underflowing_columns("y", find_underflowing_columns(y_sd, fit.y_mean), None)
        penalty = self.penalty
        is_ridge = penalty.is_quadratic(has_l1_term=l1_ratio != 0)

        def has_gap() -> bool:
            # An unpenalized column has no dual bound, and the ridge solvers only estimate their error.
            return not (is_ridge or penalty.has_summed_loss) and bool(alphas.all() and penalty.factors.all())

        warn_if_inexact(fit, self.options, is_ridge=is_ridge, has_gap=has_gap)

    def _check_feature_underflow(
        self, l1_ratio: float, alphas: FloatArray, means: FloatArray | float = 0.0
    ) -> None:
        """Raises if a fit depends on squares of X that underflow.

        At alpha 0 the core can fail on such columns, so that case is also checked before the fit.
        """
        check_feature_underflow(self.problem, self.penalty, self.schema, l1_ratio, alphas, means)


def compute_intercepts(fit: Fit) -> FloatArray:
    """The intercept of each solution, of shape (T, A)."""
    return fit.y_mean[:, None] - fit.shifts


def _check_has_weighted_rows(parts: Sequence[Moments]) -> None:
    if not any(part.n_rows for part in parts):
        raise ValueError("There are no rows to fit.")
    if not any(part.weight for part in parts):
        raise ValueError("There is no row whose weight is above zero.")
