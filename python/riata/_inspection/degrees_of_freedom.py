"""`effective_df`, for an estimator or a pipeline."""

from typing import Any

import numpy as np

from riata._diagnostics.degrees_of_freedom import compute_effective_df
from riata._inspection.fitted import apply_transformers, split_pipeline


def effective_df(model: Any, X: Any, sample_weight: Any = None, *, y: Any = None, offset: Any = None) -> Any:
    """Compute the effective degrees of freedom of a fitted model.

    This is the trace of the hat matrix, plus one for an intercept. For a generalized linear model, it is that
    of the weighted least-squares problem at the solution. Coefficients that the L1 term sets to zero, or that
    are at a bound, do not count. Neither does a cross-validated model's selection of alpha, nor any use of y
    in a pipeline's transformers.

    Parameters
    ----------
    model : riata estimator, or a pipeline that ends in one
        A fitted model that is not multi-task.
    X : array-like, sparse matrix or data frame of shape (n, p), or Moments
        The training data of ``model``. Moments suffice for a model that has ``fit_moments``.
    sample_weight : float or array-like of shape (n,), default=None
        The sample weights that were passed to ``fit``.
    y : array-like of shape (n,), default=None
        The training labels. Required only for a classifier with ``class_weight``.
    offset : array-like of shape (n,), default=None
        The offset that was passed to ``fit``.

    Returns
    -------
    df : float, or ndarray of shape (T,)
        An array if ``coef_`` is 2-D, except for logistic regression, whose classes share one total.
    """
    transformers, estimator = split_pipeline(model)
    df = compute_effective_df(estimator, apply_transformers(transformers, X), sample_weight, y, offset)
    has_target_axis = np.ndim(estimator.coef_) == 2 and estimator._get_family()[0] == "gaussian"
    return df if has_target_axis else float(df[0])
