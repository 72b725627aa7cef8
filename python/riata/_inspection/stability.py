"""`stability`: the selection frequencies and variability of coefficients over random half-samples."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import islice, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgWarning
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.utils import check_consistent_length
from sklearn.utils.metadata_routing import get_routing_for_object

from riata._estimators.base import LinearModel
from riata._estimators.cross_validation import CrossValidatedRegressor
from riata._estimators.regressor import LinearRegressor
from riata._inspection.column_order import ColumnOrder, generate_column_orders
from riata._inspection.fitted import flatten_steps
from riata._inspection.half_sample_fit import (
    HalfSampleFitter,
    Solution,
    is_riata_estimator,
    read_categorical_schema,
)
from riata._inspection.half_samples import count_blocks, sample_fold_moments, sample_rows
from riata._inspection.stability_result import Stability
from riata._runtime.config import config, make_progress_bar
from riata._solver.convergence import RAISE_IF_ILL_CONDITIONED
from riata._validation.dtypes import FloatArray
from riata._validation.indexing import count_rows, take_rows
from riata._validation.parameters import (
    NON_NEGATIVE,
    NONE,
    SEED,
    Constraint,
    check_params,
    integer_at_least,
    list_of,
)
from riata._validation.schema import FeatureNames

GENERATOR = Constraint(lambda value: isinstance(value, np.random.Generator), "a Generator")
CONSTRAINTS = {
    "n_resamples": integer_at_least(2),
    "random_state": NONE | SEED | GENERATOR,
    "alphas": NONE | list_of(NON_NEGATIVE),
}


def stability(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    n_resamples: int = 100,
    random_state: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    offset: Any = None,
    alphas: Any = None,
) -> Stability:
    """Compute selection frequencies and the variability of coefficients over random half-samples.

    This is not a significance test. A frequency is not a p-value, and the standard deviation gives no
    confidence interval: regularized coefficients are biased, correlated features compete for selection, and
    a small enough alpha always selects noise. The samples, or else the groups, are assumed to be independent.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn-style estimator that sets ``coef_``, or a pipeline that ends in one. It is cloned
        with the same parameters for each half-sample; a cross-validated estimator selects alpha each time.
        A level or feature that a half-sample lacks has the coefficient 0 there.
    X : array-like, sparse matrix or data frame of shape (n, p)
        The data to sample from.
    y : array-like of shape (n,) or (n, T)
        Target values. For a classifier without ``groups``, a half-sample has half of each class's rows.
    n_resamples : int, default=100
        The number of half-samples, at least 2.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the sampling of rows, and the column permutations that break ties between duplicate features.
    sample_weight : array-like of shape (n,), default=None
        Sample weights. Each fit gets those of its rows.
    groups : array-like of shape (n,), default=None
        A label for each row, such as its subject. Each half-sample then has all rows of half of the groups.
        The estimator's ``cv`` also gets the labels, if it is a group splitter.
    offset : array-like of shape (n,), default=None
        The offset of a generalized linear model. Each fit gets that of its rows.
    alphas : array-like of shape (A,), default=None
        Additional alphas at which to fit each half-sample, for ``path_frequency``.

    Returns
    -------
    result : Stability
        The coefficients on each half-sample, and their statistics.
    """
    options = {"n_resamples": n_resamples, "random_state": random_state, "alphas": alphas}
    check_params("stability", options, CONSTRAINTS)
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**32, dtype=np.uint32)
    if (row_count := count_rows(X)) < 2:
        raise ValueError(f"stability requires at least 2 rows, but X has {row_count}.")
    model = clone(estimator)
    if alphas is not None:
        _check_has_alpha(flatten_steps(model)[-1])
        alphas = np.sort(np.asarray(alphas, np.float64))[::-1].copy()
    params = {"sample_weight": sample_weight, "offset": offset}
    params = {name: value for name, value in params.items() if value is not None}
    fitter = HalfSampleFitter(model, alphas, read_categorical_schema(model, X))
    solutions: list[Solution] = []
    progress_bar = make_progress_bar()
    try:
        with config(progress=False):
            fits = _fit_half_samples(fitter, X, y, params, groups, np.random.default_rng(random_state))
            for solution in islice(fits, n_resamples):
                if solutions and solution.names == solutions[-1].names:
                    solution = solution._replace(names=solutions[-1].names)  # one list for all resamples
                solutions.append(solution)
                if progress_bar:
                    progress_bar("resamples", len(solutions), n_resamples)
    finally:
        if progress_bar:
            progress_bar.close()
    return _combine_solutions(solutions, alphas)


def _check_has_alpha(estimator: Any) -> None:
    if not (
        hasattr(estimator, "alpha") or (isinstance(estimator, LinearModel) and hasattr(estimator, "alphas"))
    ):
        raise TypeError(
            "alphas requires an estimator with the parameter alpha, or a CV estimator of riata; got "
            f"{type(estimator).__name__}."
        )


def _fit_half_samples(
    fitter: HalfSampleFitter, X: Any, y: Any, params: dict[str, Any], groups: Any, rng: np.random.Generator
) -> Iterator[Solution]:
    """The solutions on an endless sequence of half-samples, from moments if that is faster."""
    model, orders = fitter.model, generate_column_orders(rng)
    if is_riata_estimator(model) and isinstance(model, LinearRegressor):
        data = model._read_data(X, y, params.get("sample_weight"))
        model._make_penalty(data.schema)  # its errors must name columns in their original order
        fold_count = _count_moments_folds(model) if groups is None and "offset" not in params else 0
        if fold_count and (block_count := count_blocks(data, fold_count, is_sparse=issparse(X))):
            is_shuffled = getattr(getattr(model, "cv", None), "shuffle", False)
            samples = sample_fold_moments(
                data, block_count, fold_count, is_shuffled, model._get_n_jobs(), rng
            )
            yield from _fit_moments_samples(fitter, samples, orders)

    # Also reached after an ill-conditioned fit from moments, for the remaining half-samples.
    check_consistent_length(X, y, groups, *(value for value in params.values() if np.ndim(value)))
    if groups is not None and _uses_groups(getattr(flatten_steps(model)[-1], "cv", None)):
        params = params | {"groups": groups}
    X, row_count = X.tocsr() if issparse(X) else X, count_rows(X)
    labels = y if _is_classifier(model) and np.size(y) == row_count else None
    for order, indices in zip(orders, sample_rows(row_count, groups, labels, rng), strict=True):
        take_sample = partial(take_rows, indices=indices, row_count=row_count)
        sample_params = {name: take_sample(value) for name, value in params.items()}
        yield _fit_with_column_order(
            partial(fitter.fit_rows, take_sample(X), take_sample(y), sample_params), order
        )


def _is_classifier(model: Any) -> bool:
    return hasattr(model, "__sklearn_tags__") and is_classifier(model)


def _uses_groups(cv: Any) -> bool:
    """Whether ``cv`` is a splitter that requests ``groups``, or that is not scikit-learn's."""
    if not hasattr(cv, "get_metadata_routing"):
        return hasattr(cv, "split")
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _count_moments_folds(model: LinearRegressor) -> int:
    """The number of `Moments` that the model's `fit_moments` takes, or 0 if it requires the rows."""
    if not isinstance(model, CrossValidatedRegressor):
        return 1
    try:
        return model._get_fold_count()
    except ValueError:
        return 0


def _fit_moments_samples(
    fitter: HalfSampleFitter, samples: Iterator[Any], orders: Iterator[ColumnOrder]
) -> Iterator[Solution]:
    """Fits to the moments of each half-sample. Stops if a fit is ill conditioned."""
    for parts, order in zip(samples, orders, strict=True):
        token = RAISE_IF_ILL_CONDITIONED.set(True)
        try:
            solution = _fit_with_column_order(partial(fitter.fit_moments, parts), order)
        except LinAlgWarning:
            return
        finally:
            RAISE_IF_ILL_CONDITIONED.reset(token)
        yield solution


def _fit_with_column_order(fit: Callable[[ColumnOrder | None], Solution], order: ColumnOrder) -> Solution:
    """``fit(order)``, with errors that refer to columns by their original indices."""
    try:
        return fit(order)
    except (ValueError, TypeError) as error:
        permuted_error = error
    fit(None)  # raises the same error for the original order
    raise permuted_error


def _combine_solutions(solutions: list[Solution], alphas: FloatArray | None) -> Stability:
    """Aligns the solutions by the names of their coefficients."""
    classes = solutions[0].classes
    if any(solution.classes != classes for solution in solutions):
        raise ValueError("Some half-samples lack a class of y. Each class must occur in most of the groups.")
    names, positions = _align_names(solutions)
    shape = *solutions[0].coef.shape[:-1], len(solutions[0].coef.T if names is None else names)
    coefs, sd_norms = np.zeros((len(solutions), *shape)), np.zeros(shape[-1])
    counts = None if alphas is None else np.zeros((len(alphas), *shape))
    for coef, solution, indices in zip(coefs, solutions, positions, strict=True):
        coef[..., indices] = solution.coef
        if solution.feature_sd is not None:
            sd_norms[indices] = np.hypot(sd_norms[indices], solution.feature_sd)
        if counts is not None and solution.path_support is not None:
            counts[..., indices] += solution.path_support
    has_scale = all(solution.feature_sd is not None for solution in solutions)
    return Stability(
        coefs=coefs,
        feature_names=names,
        scale=sd_norms / np.sqrt(len(solutions)) if has_scale else None,
        classes=classes,
        alphas=alphas,
        path_frequency=None if counts is None else counts / len(solutions),
    )


def _align_names(solutions: list[Solution]) -> tuple[FeatureNames, list[NDArray[np.intp] | slice]]:
    """The union of the solutions' names, and the indices in it of each solution's coefficients."""
    first = solutions[0]
    if all(each.names == first.names and each.coef.shape == first.coef.shape for each in solutions):
        return first.names, [slice(None)] * len(solutions)
    sequences = [solution.names or [] for solution in solutions]
    if not all(sequence and max(Counter(sequence).values()) == 1 for sequence in sequences):
        raise ValueError(
            "The pipeline produces different features on different half-samples, and they have no distinct "
            "names to align them by. Each of its transformers must have get_feature_names_out."
        )
    names = list(dict.fromkeys(name for sequence in sequences for name in sequence))
    predecessors: dict[str, dict[str, None]] = {name: {} for name in names}
    for previous, name in (pair for sequence in sequences for pair in pairwise(sequence)):
        predecessors[name][previous] = None
    with suppress(CycleError):  # the half-samples disagree on the order
        names = list(TopologicalSorter(predecessors).static_order())
    indices = {name: index for index, name in enumerate(names)}
    return names, [np.array([indices[name] for name in sequence]) for sequence in sequences]
