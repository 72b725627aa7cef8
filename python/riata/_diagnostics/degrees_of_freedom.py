"""The effective degrees of freedom of a regularized fit.

They are the sum over rows of d(fitted value)/d(y). While the active set S is constant, that is the trace of
a hat matrix:

    trace(inv(H + P) H),    with H the Hessian of the loss on S, and P that of the penalty.

For a GLM, H is the Fisher information at the solution. A scalar L1 term is linear on S, so for the lasso the
trace is the rank of those columns (Tibshirani and Taylor 2012). If P is diagonal and there is one linear
predictor, this is the trace of a weighted ridge, whose spectrum the core computes. `dense_trace` handles the
other cases.
"""

from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.class_weight import compute_sample_weight

from riata._diagnostics.dense_trace import compute_dense_trace
from riata._diagnostics.training_data import read_data_for_model
from riata._moments.moments import Moments, match_fitted_schema
from riata._runtime.config import make_runtime
from riata._solver.family import Family
from riata._solver.penalty import Penalty
from riata._solver.solver import DataSource, Solver, Workload, run_solver
from riata._validation.dask_graph import is_dask
from riata._validation.dtypes import FloatArray
from riata._validation.errors import CORE_ERRORS, translate_core_error
from riata._validation.indexing import count_rows
from riata._validation.inputs import TrainingData
from riata._validation.labels import encode_labels
from riata._validation.offsets import add_offset, check_offset_given


def compute_effective_df(model: Any, X: Any, sample_weight: Any, y: Any, offset: Any) -> FloatArray:
    """The degrees of freedom of each target of a fitted riata estimator, given its training data."""
    name, family = type(model).__name__, Family(*model._get_family())
    if model._is_multi_task:
        raise TypeError(f"effective_df requires independent targets, but {name} couples them.")
    check_offset_given(offset, getattr(model, "_has_offset", False), name)
    penalty = model._make_penalty(model._get_fitted_schema())
    alpha, l1_ratio = model._get_regularization()
    is_active = _find_active_coefs(model._get_dense_coef(), penalty, has_l1_term=alpha * l1_ratio > 0)

    source: TrainingData | Moments
    if isinstance(X, Moments):
        source = _match_moments(model, X, sample_weight)
        total_weight = source.weight
    else:
        source = _read_weighted_rows(model, X, sample_weight, y)
        total_weight = source.x.shape[0] if source.weights is None else float(source.weights.sum())
        if family.name != "gaussian":
            means = family.compute_mean(_compute_linear_predictor(model, source, offset))
            if family.link == "softmax":
                return compute_dense_trace(model, X, source, means, penalty, is_active, total_weight)
            source = _multiply_weights(source, _compute_fisher_weights(family, means.ravel()))

    if l1_ratio and penalty.group_labels is not None:
        return compute_dense_trace(model, X, source, None, penalty, is_active, total_weight)
    if family.name != "gaussian":
        penalty = _make_weight_independent(penalty, model._feature_sd, total_weight)
    return _compute_ridge_traces(model, source, penalty, is_active)


def _find_active_coefs(coefs: NDArray[Any], penalty: Penalty, *, has_l1_term: Any) -> NDArray[np.bool_]:
    """A mask of the coefficients that a small change of y would change. ``has_l1_term`` may be per target."""
    is_nonzero, labels = coefs != 0, penalty.group_labels
    if labels is not None:
        is_nonzero = np.array([np.isin(labels, labels[row]) for row in is_nonzero])
    mask: NDArray[np.bool_] = is_nonzero | (penalty.factors == 0) | ~np.reshape(has_l1_term, (-1, 1))
    for bound in (penalty.lower, penalty.upper):
        if bound is not None:
            mask &= coefs != bound.astype(coefs.dtype)  # a float32 coefficient equals the rounded bound
    return mask


def _match_moments(model: Any, moments: Moments, sample_weight: Any) -> Moments:
    name = type(model).__name__
    if not hasattr(model, "fit_moments"):
        raise TypeError(
            f"The degrees of freedom of a {name} require X; they cannot be computed from Moments."
        )
    if sample_weight is not None:
        raise ValueError("sample_weight must be None if X is a Moments, which already includes the weights.")
    ignores_unknown = model.handle_unknown == "ignore"
    return match_fitted_schema(moments, model._get_fitted_schema(), name, ignore_unknown=ignores_unknown)


def _read_weighted_rows(model: Any, X: Any, sample_weight: Any, y: Any) -> TrainingData:
    """A view of X, with the product of the sample and class weights."""
    if is_dask(X) and hasattr(model, "fit_moments"):
        raise TypeError(
            "X must be in memory; got a Dask collection. Pass riata.Moments.from_data(X, y) as X."
        )
    # The hat matrix does not depend on y, but the core's problem requires one.
    data = read_data_for_model(model, X, np.broadcast_to(0.0, count_rows(X)), sample_weight)
    if not model._get_options().get("class_weight"):
        return data
    if y is None:
        raise ValueError(f"This {type(model).__name__} has class weights, so pass its training labels as y.")
    if count_rows(y) != count_rows(X):
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {count_rows(X)} and {count_rows(y)}."
        )
    if getattr(model, "_is_multilabel", False):
        return _multiply_weights(data, compute_sample_weight(model.class_weight, y))
    classes, codes = encode_labels(y)
    if classes.tolist() != model.classes_.tolist():
        raise ValueError(
            f"y has the classes {classes.tolist()}, but the model has {model.classes_.tolist()}."
        )
    return _multiply_weights(data, model._class_weights[codes])


def _multiply_weights(data: TrainingData, factors: FloatArray) -> TrainingData:
    return data._replace(weights=factors if data.weights is None else factors * data.weights)


def _compute_linear_predictor(model: Any, data: TrainingData, offset: Any) -> FloatArray:
    """The linear predictor plus ``offset``, of shape (n, T), in float64 whatever the model's dtype."""
    coefs = np.ascontiguousarray(model._get_dense_coef(), np.float64)
    try:
        eta = data.x.predict(
            coefs, np.zeros(len(coefs)) + model.intercept_, make_runtime(model._get_n_jobs())
        )
    except CORE_ERRORS as error:
        raise translate_core_error(error, data.schema) from None
    add_offset(eta, offset)
    return eta


def _compute_fisher_weights(family: Family, means: FloatArray) -> FloatArray:
    """``(d mean / d eta)^2 / variance`` for each row."""
    if family.link == "logit":
        return means * (1 - means)
    return means ** (2 * (family.link == "log") - (family.power or 0.0))


def _make_weight_independent(penalty: Penalty, feature_sd: FloatArray, total_weight: float) -> Penalty:
    """A penalty on the summed loss with the L2 term of ``penalty``, whatever weights the rows then get."""
    rescaled = copy(penalty)
    rescaled.factors = penalty.factors * penalty.compute_scales(feature_sd) ** 2
    rescaled.factors *= 1 if penalty.has_summed_loss else total_weight
    rescaled.standardize, rescaled.has_summed_loss = False, True
    return rescaled


def _compute_ridge_traces(
    model: Any, source: TrainingData | Moments, penalty: Penalty, is_active: NDArray[np.bool_]
) -> FloatArray:
    fit_intercept, relax = bool(model.fit_intercept), model._get_relax()
    alpha, l1_ratio = model._get_regularization()
    alphas = np.broadcast_to(alpha, len(is_active))

    def compute_traces(solver: Solver) -> FloatArray:
        traces = np.empty(len(alphas))
        spectra = {}  # targets with the same active set, as in ridge, share a decomposition
        for target, (alpha, mask) in enumerate(zip(alphas, is_active, strict=True)):
            if (key := mask.tobytes()) not in spectra:
                spectra[key] = solver.problem.spectrum(penalty.make_spec(l1_ratio), ~mask)
            eigenvalues, unpenalized_rank = spectra[key]
            shrinkage_factors = relax * eigenvalues / (eigenvalues + alpha) + (1 - relax)
            traces[target] = fit_intercept + unpenalized_rank + shrinkage_factors.sum()
        return traces

    parts: DataSource = [source] if isinstance(source, Moments) else source
    _, traces = run_solver(
        compute_traces,
        parts,
        source._schema if isinstance(source, Moments) else source.schema,
        penalty,
        Workload(has_l1_term=bool(l1_ratio), needs_decomposition=True),
        model._get_options(),
        fit_intercept=fit_intercept,
        n_jobs=model._get_n_jobs(),
    )
    return traces
