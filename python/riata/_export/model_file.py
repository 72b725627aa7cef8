"""`save` and `load`: a fitted estimator as a JSON file that contains no code.

docs/production.md specifies the format. Every later version of riata must be able to read each earlier one.
A file can select only one of riata's estimators, its parameters and the attributes in `ATTRIBUTES`.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.pipeline import Pipeline

from riata._diagnostics.summary import summarize_path
from riata._estimators.base import FittedAttributes, LinearModel
from riata._export.json_values import decode_value, encode_value
from riata._inspection.fitted import check_fitted_model
from riata._riata import __version__
from riata._runtime.files import write_atomically
from riata._solver.penalty import is_keyed_by_name
from riata._validation.levels import sort_levels

FORMAT_NAME = "riata-model"
FORMAT_VERSION = 1

# The attribute for each field of the "fitted" object: what prediction and `summary` read.
ATTRIBUTES = {
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    "categories": "_fitted_categories",
    "classes": "classes_",
    "class_weights": "_class_weights",
    "is_multilabel": "_is_multilabel",
    "family": "_family",
    "has_offset": "_has_offset",
    "intercept": "intercept_",
    "coef": "coef_",
    "scale": "scale_",
    "feature_sd": "_feature_sd",
    "rank": "rank_",
    "alpha": "alpha_",
    "alpha_min": "alpha_min_",
    "alpha_1se": "alpha_1se_",
    "alpha_at_edge": "alpha_at_edge_",
    "l1_ratio": "l1_ratio_",
    "relax": "relax_",
    "best_score": "best_score_",
    "path_summary": "_path_summary",
}

# Index arrays and a Gram matrix describe the training rows, and can be far larger than the model.
DATA_PARAMETERS = ("cv", "precompute")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a JSON file, from which `load` rebuilds it with identical predictions.

    The file holds the parameters and what ``predict`` and ``summary`` read. It omits ``path_``, the errors
    of each fold, and the moments that ``partial_fit`` continues from. A parameter that is an object, such as
    a splitter, is stored as a placeholder, which ``fit`` rejects.

    Parameters
    ----------
    model : riata estimator
        A fitted model. A pipeline or a subclass contains code, and requires pickle.
    path : str or path-like
        The file to write. An existing file is replaced atomically.
    """
    if isinstance(model, Pipeline) or (isinstance(model, LinearModel) and model._is_user_subclass):
        raise TypeError(
            f"riata.save cannot store a {type(model).__name__}, whose predictions depend on code outside "
            "riata. Use pickle. standardize=True and categorical_features can replace a scaler and a "
            "one-hot encoder."
        )
    check_fitted_model(model)
    parameters = model.get_params(deep=False)
    body = json.dumps(
        {
            "format": FORMAT_NAME,
            "version": FORMAT_VERSION,
            "riata_version": __version__,
            "estimator": type(model).__name__,
            "link": model._get_family()[2],
            "parameters": {name: _encode_parameter(name, value) for name, value in parameters.items()},
            "fitted": _encode_attributes(model),
        },
        allow_nan=False,
    )
    with write_atomically(path) as file:
        file.write(f'{body[:-1]}, "sha256": "{_compute_checksum(body)}"}}\n'.encode())


def load(path: str | os.PathLike[str]) -> Any:
    """Read a fitted estimator from a file that `save` wrote. No code is imported or run.

    Parameters
    ----------
    path : str or path-like
        The file to read. If it is corrupt, of another format or of a newer version, ``ValueError`` is raised.

    Returns
    -------
    model : riata estimator
    """
    with open(os.fspath(path), "rb") as file:
        content = file.read()
    try:
        return _decode_model(_parse_document(content))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"Cannot load a model from {os.fspath(path)!r}: {str(error).rstrip('.')}.") from None


def _compute_checksum(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()


def _encode_parameter(name: str, value: Any) -> Any:
    placeholder = f"<{type(value).__name__}, not saved>"
    if name in DATA_PARAMETERS and not (value is None or np.isscalar(value)):
        return placeholder
    if is_keyed_by_name(value):
        value = dict(value)
    elif hasattr(value, "__array__") and not np.isscalar(value):
        value = np.asarray(value)
    try:
        return encode_value(value)
    except TypeError:
        return placeholder


def _encode_attributes(model: LinearModel) -> dict[str, Any]:
    attributes = dict(vars(model))
    if issparse(model.coef_):
        attributes["coef_"] = model.coef_.toarray()  # type: ignore[attr-defined]
    if path_summary := summarize_path(model):
        attributes["_path_summary"] = path_summary
    fields = {}
    for field, name in ATTRIBUTES.items():
        if name in attributes:
            try:
                fields[field] = encode_value(attributes[name])
            except TypeError as error:
                raise TypeError(f"riata.save cannot store {name}: {error}.") from None
    return fields


def _parse_document(content: bytes) -> dict[str, Any]:
    """The top-level object, after checking its format, version and checksum."""
    try:
        document = json.loads(content)
    except ValueError as error:
        raise ValueError(f"it is truncated, corrupt or not a JSON file ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise ValueError("it was not written by riata.save")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"its field 'version' must be a positive integer; got {version!r}")
    if version > FORMAT_VERSION:
        raise ValueError(f"its format version, {version}, is newer than {FORMAT_VERSION}; upgrade riata")
    checksum = document.pop("sha256", None)
    if checksum != _compute_checksum(json.dumps(document)):
        raise ValueError("its content does not match its field 'sha256', so it is corrupt or was edited")
    return document


def _decode_model(document: dict[str, Any]) -> LinearModel:
    name, parameters, fields = (document.get(key) for key in ("estimator", "parameters", "fitted"))
    if not (isinstance(name, str) and isinstance(parameters, dict) and isinstance(fields, dict)):
        raise ValueError("its field 'estimator', 'parameters' or 'fitted' is missing or has the wrong type")
    classes = {cls.__name__: cls for cls in _find_public_subclasses(LinearModel)}
    _reject_unknown_names("estimator", {name} - classes.keys())
    _reject_unknown_names("parameter", parameters.keys() - set(classes[name]._parameter_names))
    _reject_unknown_names("field", fields.keys() - ATTRIBUTES.keys())
    attributes = {ATTRIBUTES[field]: decode_value(value) for field, value in fields.items()}
    _check_attributes(attributes)
    return classes[name](**{key: decode_value(value) for key, value in parameters.items()})._commit(
        attributes
    )


def _find_public_subclasses(base: type[LinearModel]) -> Iterator[type[LinearModel]]:
    for cls in base.__subclasses__():
        if not cls._is_user_subclass:
            if cls.__module__ == "riata":
                yield cls
            yield from _find_public_subclasses(cls)


def _reject_unknown_names(kind: str, names: set[str]) -> None:
    if names:
        raise ValueError(f"riata {__version__} has no {kind} {min(names)!r}; it may require a newer version")


def _check_attributes(attributes: FittedAttributes) -> None:
    """Raises unless the attributes that prediction reads agree with each other."""
    n_features, coef = attributes.get("n_features_in_"), attributes.get("coef_")
    categories = attributes.get("_fitted_categories", {})

    def require(is_valid: Any, field: str) -> None:
        if not is_valid:
            raise ValueError(f"its field {field!r} is missing, invalid or inconsistent with the others")

    require(type(n_features) is int and n_features > 0, "n_features")
    require(isinstance(coef, np.ndarray) and coef.dtype.kind == "f" and coef.ndim in (1, 2), "coef")
    assert n_features is not None
    assert coef is not None
    require(isinstance(categories, dict) and list(categories) == sorted(categories), "categories")
    for index, levels in categories.items():
        require(index in range(n_features) and levels == sort_levels(levels, f"column {index}"), "categories")
    require(coef.shape[-1] == n_features + sum(len(levels) - 1 for levels in categories.values()), "coef")
    target_count = len(np.atleast_2d(coef))
    intercept = np.asarray(attributes.get("intercept_"))
    require(intercept.dtype.kind in "if" and intercept.shape in [(), (target_count,)], "intercept")
    if (names := attributes.get("feature_names_in_")) is not None:
        require(isinstance(names, np.ndarray) and names.shape == (n_features,), "feature_names")
    if (classes := attributes.get("classes_")) is not None:
        class_counts = (1, 2) if target_count == 1 else (target_count,)
        require(isinstance(classes, np.ndarray) and len(classes) in class_counts, "classes")
