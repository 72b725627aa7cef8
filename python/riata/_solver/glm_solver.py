"""The fit driver of the GLMs: every estimator and `fit_path` reach the core through a `GlmSolver`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from riata._model_selection.grid_search import NULL_MODEL_ALPHA, AlphaRange, estimate_alpha_range
from riata._model_selection.scoring import compute_r2
from riata._riata import GlmFit, GlmProblem
from riata._runtime.config import make_runtime
from riata._runtime.warning import warn
from riata._solver.convergence import warn_if_inexact
from riata._solver.criteria import make_path_statistics
from riata._solver.glm_partitions import GlmPartitions
from riata._solver.glm_rows import GlmRows, GlmSchema
from riata._solver.path import Path
from riata._solver.penalty import Penalty
from riata._solver.solver import MAX_ITERATION_COUNT
from riata._solver.underflow import check_feature_underflow
from riata._validation.dtypes import FloatArray
from riata._validation.errors import CORE_ERRORS, translate_core_error
from riata._validation.parameters import INTEGER_TYPES
from riata._validation.schema import MAX_LISTED_NAME_COUNT, describe_column

type GlmData = GlmRows | GlmPartitions


class SeparationWarning(ConvergenceWarning):  # type: ignore[misc]
    """A GLM has no finite optimum, so some of its coefficients are large and arbitrary.

    It occurs where unpenalized columns separate the classes or select only zero counts, or where a class has
    no training rows. The message names those columns or classes.
    """


def run_glm_solver[Result](
    solve: Callable[[GlmSolver], Result],
    data: GlmData,
    penalty: Penalty,
    options: Mapping[str, Any],
    n_jobs: int | None,
) -> tuple[GlmSolver, Result]:
    """A `GlmSolver` for ``data``, and ``solve(solver)``. ``options`` are the parameters of the caller."""
    try:
        problem = data.make_problem(make_runtime(n_jobs), bool(options["fit_intercept"]))
        solver = GlmSolver(problem, penalty, data.schema, options)
        return solver, solve(solver)
    except CORE_ERRORS as error:
        raise translate_core_error(error, data.schema.columns) from None


@dataclass(slots=True)
class GlmSolver:
    """Fits one data set at any alpha and ``l1_ratio``."""

    problem: GlmProblem
    penalty: Penalty
    schema: GlmSchema
    options: Mapping[str, Any]

    def solve(
        self,
        l1_ratio: float,
        alphas: NDArray[Any],
        *,
        initial_model: tuple[Any, Any] | None = None,
        cross_validate: bool = False,
        keep_folds: bool = False,
    ) -> GlmFit:
        """The solutions at descending ``alphas``, with a warning if any is inaccurate or not finite.

        ``initial_model`` is a warm start, as coefficients and intercepts. ``cross_validate`` also computes
        the held-out deviances of each split, and ``keep_folds`` keeps the splits' solutions.
        """
        l1_ratio = float(l1_ratio) if alphas[0] else 0.0
        check_feature_underflow(
            self.problem, self.penalty, self.schema.columns, l1_ratio, alphas, self.problem.x_mean
        )
        fit = self.problem.path(
            self.penalty.make_spec(l1_ratio),
            np.ascontiguousarray(alphas, dtype=np.float64),
            tol=self.options["tol"],
            max_iter=min(self.options["max_iter"], MAX_ITERATION_COUNT),
            start=None if initial_model is None else self._make_warm_start(*initial_model),
            validate=cross_validate,
            keep_folds=keep_folds,
        )
        if (separation := fit.separation) is not None:
            warn(self._describe_separation(*separation, cross_validate), SeparationWarning)
        warn_if_inexact(fit, self.options, is_ridge=False, has_gap=lambda: False)
        return fit

    def make_grid(self, l1_ratio: float, alphas: Any, eps: float) -> FloatArray:
        """``alphas`` in descending order; for an integer, that many on a log scale down from alpha_max."""
        if not isinstance(alphas, INTEGER_TYPES):
            return np.sort(np.asarray(alphas, np.float64))[::-1].copy()
        if l1_ratio:
            start = entry = self.problem.compute_alpha_max(self.penalty.make_spec(float(l1_ratio)))
        else:  # ridge has no finite alpha_max
            start, entry, _, _ = self.estimate_alpha_range(0.0)
        if start in (0, NULL_MODEL_ALPHA):
            return np.full(alphas, NULL_MODEL_ALPHA)
        return np.geomspace(max(start, eps * entry), min(start, eps * entry), alphas)

    def estimate_alpha_range(self, l1_ratio: float) -> AlphaRange:
        """The alphas over which the solution moves from the null model to the unpenalized one."""
        spec = self.penalty.make_spec(float(l1_ratio))
        return estimate_alpha_range(self.problem, spec, self.penalty.excluded, self.problem.null_curvature)

    def make_path(self, fit: GlmFit, l1_ratio: float, alphas: NDArray[Any]) -> Path:
        """``fit`` as a `Path`."""
        schema, columns = self.schema, self.schema.columns
        intercepts = fit.intercepts if schema.family.link == "softmax" else fit.intercepts[0]
        return Path(
            alphas=np.array(alphas, dtype=np.float64),
            l1_ratio=float(l1_ratio),
            intercepts=intercepts,
            r2=np.broadcast_to(
                compute_r2(fit.deviances, np.array(fit.null_deviance)), intercepts.shape
            ).copy(),
            dual_gaps=np.full(intercepts.shape, np.nan),
            scale=self.penalty.compute_scales(self.problem.x_sd),
            feature_names=columns.feature_names,
            handle_unknown=self.options.get("handle_unknown", "error"),
            family=schema.family.name,
            power=schema.family.power,
            link=schema.family.link,
            classes=schema.classes,
            has_offset=schema.has_offset,
            _csr=fit.sparse(),
            _statistics=make_path_statistics(
                self.penalty, self.problem.weight, fit.null_deviance, bool(self.options["fit_intercept"])
            ),
            _categories=columns.categories or None,
        )

    def _make_warm_start(self, coef: Any, intercept: Any) -> tuple[FloatArray, FloatArray] | None:
        """Copies of a model's arrays, or None if they are unusable, which does not change the optimum."""
        coefs = np.array(coef, np.float64, order="C", ndmin=2)
        intercepts = np.array(intercept, np.float64, ndmin=1)
        predictor_count = self.schema.predictor_count
        if not self.options["fit_intercept"]:
            intercepts = np.zeros(predictor_count)
        has_valid_shapes = coefs.shape == (*intercepts.shape, self.schema.columns.n_coefs)
        is_usable = has_valid_shapes and len(coefs) == predictor_count
        return (
            (coefs, intercepts)
            if is_usable and np.isfinite(coefs).all() and np.isfinite(intercepts).all()
            else None
        )

    def _describe_separation(self, columns: list[int], class_codes: list[int], has_folds: bool) -> str:
        classes, names = self.schema.classes, self.schema.columns.coef_names
        sentences = [f"The model has no finite optimum{' on some training set' if has_folds else ''}."]
        if columns:
            listed = [describe_column(index, names) for index in columns[:MAX_LISTED_NAME_COUNT]]
            omitted = f" and {len(columns) - len(listed)} more" if len(columns) > len(listed) else ""
            cause = "rows whose targets are all zero" if classes is None else "the classes"
            sentences.append(
                f"The coefficients of {', '.join(listed)}{omitted} are large and arbitrary, because they are "
                f"not penalized and separate {cause}. Use alpha > 0 and penalty_factor > 0, or drop those "
                "columns."
            )
        if classes is not None and class_codes:
            sentences.append(
                f"The classes {classes[class_codes].tolist()} have no training rows with a weight above "
                "zero, so their probabilities are near 0."
            )
        elif not columns:
            sentences.append("All of its targets are zero, so the predicted means are near 0.")
        return " ".join(sentences)
