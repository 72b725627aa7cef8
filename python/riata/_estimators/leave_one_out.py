"""Scores ridge's exact leave-one-out residuals by the metric that ``scoring`` specifies."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from riata._model_selection.scoring import (
    MEAN_SQUARED_ERROR,
    MSE_BASED_SCORINGS,
    ScorerRunner,
    compute_errors_from_mse,
    get_metric_name,
)
from riata._model_selection.validation_curve import ValidationCurve
from riata._riata import Fit, LeaveOneOut, Problem
from riata._solver.solver import Solver
from riata._validation.dtypes import FloatArray
from riata._validation.inputs import TrainingData


def run_leave_one_out(
    solver: Solver,
    data: TrainingData,
    alphas: FloatArray,
    scoring: Any,
    scorer_params: Mapping[str, Any],
    *,
    alpha_per_target: bool,
    store_results: bool,
    keep_solutions: bool,
) -> tuple[Fit, ValidationCurve, FloatArray | None]:
    """The fit to all rows, its errors, and with ``store_results`` an array of shape (n, T, A).

    As in scikit-learn, the array holds weighted squared residuals, or predictions if ``scoring`` is set.
    """
    needs_scorer = scoring not in MSE_BASED_SCORINGS
    result = solver.solve_leave_one_out(
        alphas, keep_residuals=store_results or needs_scorer, keep_solutions=keep_solutions
    )
    values = result.residuals  # overwritten in place, because it can be large

    if values is not None and scoring is None:
        np.square(values, out=values)
        if data.weights is not None:
            values *= data.weights[:, None, None]
    elif values is not None:
        y = data.copy_targets()
        np.subtract(y[..., None], values, out=values)
        if needs_scorer:
            scorer = ScorerRunner(scoring)
            if alpha_per_target:
                errors = np.array(
                    [_score_alphas(scorer, scorer_params, values[:, t], y[:, t]) for t in range(y.shape[1])]
                )
            else:
                targets = 0 if data.schema.is_1d_target else slice(None)
                errors = _score_alphas(scorer, scorer_params, values[:, targets], y[:, targets])
            scorer.report_failures(errors)
            curve = ValidationCurve(errors, None, get_metric_name(scoring))
            return result.fit, curve, values if store_results else None
    return result.fit, _make_curve_from_mse(scoring, result, solver.problem, alpha_per_target), values


def _make_curve_from_mse(
    scoring: str | None, result: LeaveOneOut, problem: Problem, alpha_per_target: bool
) -> ValidationCurve:
    # The core and the default score divide weighted squares by the row count; a scorer by the total weight.
    scale = 1.0 if scoring is None else problem.n_rows / problem.weight
    scoring = scoring or "neg_mean_squared_error"
    errors = compute_errors_from_mse(scoring, result.fit.test_errors[0] * scale, problem.y_sd**2)
    metric, standard_error = get_metric_name(scoring), None
    if metric == MEAN_SQUARED_ERROR:
        standard_error = result.standard_errors[slice(-1) if alpha_per_target else -1] * scale
    return ValidationCurve(errors if alpha_per_target else errors.mean(axis=0), standard_error, metric)


def _score_alphas(
    scorer: ScorerRunner, params: Mapping[str, Any], predictions: FloatArray, y: FloatArray
) -> FloatArray:
    """The scorer's error at each alpha, which is the last axis of ``predictions``."""
    return np.array(
        [
            scorer.compute_error(_IdentityRegressor(), each, y, params)
            for each in np.moveaxis(predictions, -1, 0)
        ]
    )


class _IdentityRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Returns its input, so that a scorer can evaluate precomputed predictions."""

    def predict(self, predictions: FloatArray) -> FloatArray:
        return predictions
