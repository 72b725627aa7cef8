"""Held-out errors for ``scoring``: from mean squared errors where they suffice, else by calling a scorer.

An error is a negated score throughout, so that lower is always better.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from riata._runtime.warning import warn
from riata._validation.dtypes import FloatArray, IndexArray
from riata._validation.indexing import count_rows, take_rows
from riata._validation.parameters import NONE, Constraint

MEAN_SQUARED_ERROR = "mean squared error"

# The values of `scoring` that are functions of the mean squared error and the variance of y.
MSE_BASED_SCORINGS = (None, "r2", "neg_mean_squared_error", "neg_root_mean_squared_error")

SCORING = NONE | Constraint(
    lambda value: callable(value) or (isinstance(value, str) and value in get_scorer_names()),
    "a callable or one of sklearn.metrics.get_scorer_names()",
)


def get_metric_name(scoring: Any) -> str:
    """The display name of the negated score."""
    if not isinstance(scoring, str):
        return "negated score"
    name = scoring.removeprefix("neg_") if scoring.startswith("neg_") else f"negated {scoring}"
    return name.replace("_", " ")


def compute_r2(mean_squared_errors: FloatArray, variances: FloatArray) -> FloatArray:
    """R2. As in scikit-learn, a constant target scores 1 if it is predicted exactly, and otherwise 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(variances > 0, 1.0 - mean_squared_errors / variances, mean_squared_errors == 0)


def compute_errors_from_mse(
    scoring: str, mean_squared_errors: FloatArray, variances: FloatArray
) -> FloatArray:
    """Each target's error, from ``mean_squared_errors`` (..., T, A) and the variances of y (..., T)."""
    if scoring == "r2":
        return -compute_r2(mean_squared_errors, variances[..., None])
    return mean_squared_errors if scoring == "neg_mean_squared_error" else np.sqrt(mean_squared_errors)


class ScorerRunner:
    """Calls the scorer of one fit. As in scikit-learn's searches, a call that raises scores NaN."""

    def __init__(self, scoring: Any) -> None:
        self._scorer = get_scorer(scoring)
        self._accepts_weights = True
        self._first_exception: Exception | None = None
        self._failure_count = 0

    def compute_error(self, model: Any, X: Any, y: Any, params: Mapping[str, Any]) -> float:
        """The negated score, or NaN."""
        try:
            score = self._call_scorer(model, X, y, params)
        except Exception as exception:
            self._first_exception = self._first_exception or exception
            self._failure_count += 1
            return np.nan
        return -float(score)

    def report_failures(self, mean_errors: FloatArray) -> None:
        """Warns of failed calls, or raises the first exception if ``mean_errors`` (..., A) is all NaN."""
        if not self._accepts_weights:
            warn(
                f"The scorer {self._scorer!r} takes no sample_weight, so the held-out scores are unweighted."
            )
        if (exception := self._first_exception) is None:
            return
        if np.isnan(mean_errors).all(axis=-1).any():
            exception.add_note("The scorer failed at every alpha, so none can be selected.")
            raise exception
        warn(
            f"Scoring failed in {self._failure_count} call(s) of {self._scorer!r}. Those scores are set to "
            f"nan, and alpha is selected among the others. The first error was {exception!r}."
        )

    def _call_scorer(self, model: Any, X: Any, y: Any, params: Mapping[str, Any]) -> Any:
        # Only a call can tell whether a scorer's metric takes weights.
        if self._accepts_weights:
            try:
                return self._scorer(model, X, y, **params)
            except TypeError as error:
                if "unexpected keyword argument 'sample_weight'" not in str(error):
                    raise
                self._accepts_weights = False
        return self._scorer(model, X, y, **{key: params[key] for key in params.keys() - {"sample_weight"}})


class FoldScorer(ScorerRunner):
    """Scores fitted models on the test rows of each split, in the caller's container types."""

    def __init__(
        self, scoring: Any, X: Any, y: Any, params: Mapping[str, Any], test_sets: Sequence[IndexArray]
    ) -> None:
        super().__init__(scoring)
        self._X, self._y, self._params = X, y, params
        self._test_sets = test_sets

    def compute_fold_errors(self, fold: int, models: Iterable[Any], target: int | None = None) -> FloatArray:
        """The error of each of ``models`` on split ``fold``, against y or its column ``target``."""
        test, row_count = self._test_sets[fold], count_rows(self._X)
        X, y = take_rows(self._X, test, row_count), take_rows(self._y, test, row_count)
        y = y if target is None else np.asarray(y)[:, target]
        params = {name: take_rows(value, test, row_count) for name, value in self._params.items()}
        return np.array([self.compute_error(model, X, y, params) for model in models])
