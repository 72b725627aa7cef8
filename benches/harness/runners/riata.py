"""riata at its defaults, or with some of its optional methods disabled."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import riata

from ..measurements import Solution, TimedCall
from .estimators import (
    build_estimator,
    convert_to_dask,
    convert_to_user_format,
    extract_estimator_solution,
    get_fit_arguments,
    get_user_targets,
    prepare_predict,
    split_into_batches,
)

# Two builds can have the same version number.
VERSION = f"{riata.__version__} ({Path(riata.__file__).parent})"


def prepare_call(case, inputs, options=None, tol=None):
    """The option ``disabled_methods`` uses riata's private switch, and turns on the list of used methods."""
    timed = _prepare_entry_point(case, inputs)
    if not options:
        return timed
    riata._riata.override_methods(disabled=options["disabled_methods"])
    return timed._replace(list_used_methods=riata._riata.take_method_trace)


def _prepare_entry_point(case, inputs):
    parameters = _get_penalty_parameters(case, inputs)
    if case.operation == "path":
        return _prepare_path(case, inputs, parameters)
    model = build_estimator(riata, case, inputs, **parameters)
    if case.operation == "predict_row":
        return prepare_predict(case, inputs, model)
    return TimedCall(
        _prepare_fit(case, inputs, model), lambda model: extract_estimator_solution(case, inputs, model)
    )


def _get_penalty_parameters(case, inputs):
    parameters = {}
    if case.standardize:
        parameters["standardize"] = True
    if case.group_size > 1:
        parameters["feature_groups"] = np.arange(inputs.X.shape[1]) // case.group_size
    if case.bounds and not case.is_positive:
        parameters["lower_bounds"], parameters["upper_bounds"] = case.bounds
    return parameters


def _prepare_fit(case, inputs, model):
    X, y, weights = convert_to_user_format(case, inputs.X), get_user_targets(case, inputs), inputs.weights
    if case.source == "dask":
        X, y, weights = (convert_to_dask(case, array) for array in (X, y, weights))
    elif case.source:
        batches = split_into_batches(case, X, y, weights)
        return lambda: model.fit_batches(batches if case.source == "list" else iter(batches))
    return lambda: model.fit(X, y, sample_weight=weights)


def _prepare_path(case, inputs, parameters):
    if case.multi_task:  # `fit_path` treats targets separately, so the path comes from the CV estimator
        model = build_estimator(riata, replace(case, operation="cv"), inputs, **parameters)
        return TimedCall(_prepare_fit(case, inputs, model), lambda model: _extract_path_solution(model.path_))
    X = convert_to_user_format(case, inputs.X)
    parameters |= {"l1_ratio": case.effective_l1_ratio, "alphas": inputs.alphas, "positive": case.is_positive}
    parameters |= get_fit_arguments(inputs)
    if case.dataset.is_glm:
        parameters["family"] = case.dataset.family
    return TimedCall(lambda: riata.fit_path(X, inputs.y, **parameters), _extract_path_solution)


def _extract_path_solution(path):
    """A `Path` is ordered by target and then by alpha, and a `Solution` the other way around."""
    order = np.arange(path.intercepts.size).reshape(path.intercepts.shape).T.ravel()
    return Solution(path.sparse_coefs[order], path.intercepts.ravel()[order])
