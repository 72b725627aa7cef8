"""`to_sklearn`: converts a fitted model to a scikit-learn estimator that does not depend on riata."""

from copy import deepcopy
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import linear_model
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from riata._estimators.regressor import LinearRegressor
from riata._estimators.subclassing import is_riata_class
from riata._inspection.fitted import flatten_steps, split_pipeline
from riata._validation.levels import Level
from riata._validation.schema import DataSchema


def to_sklearn(model: Any) -> Any:
    """Convert ``model`` to a scikit-learn estimator with the same predictions, for use without riata.

    A cross-validated model becomes the single-alpha estimator at ``alpha_``, so `LassoCV` gives ``Lasso``.
    A model with categorical features becomes a pipeline that one-hot encodes them. The coefficients reflect
    the options that scikit-learn lacks, such as ``standardize``, but refitting the result would ignore them.

    Parameters
    ----------
    model : riata estimator, or a pipeline that ends in one
        A model that was fitted without an offset. The result shares no memory with it.

    Returns
    -------
    estimator : an estimator of ``sklearn.linear_model``, or a pipeline that ends in one
    """
    _, estimator = split_pipeline(model)
    if getattr(estimator, "_has_offset", False):
        raise ValueError(
            f"This {type(estimator).__name__} was fitted with an offset, which scikit-learn's estimators "
            "cannot add. Use riata.save or riata.to_sql."
        )
    # With this memo, `deepcopy` substitutes the converted estimator in a pipeline of any depth.
    return deepcopy(model, {id(estimator): _convert_estimator(estimator)})


def _convert_estimator(model: Any) -> Any:
    schema = model._get_fitted_schema()
    estimator = _make_sklearn_estimator(model)
    estimator.coef_, estimator.intercept_ = deepcopy(model.coef_), deepcopy(model.intercept_)
    if not schema.categories:
        _set_input_features(estimator, schema, range(schema.n_features))
        return estimator

    # riata has one null level, but scikit-learn distinguishes None from NaN in a column of objects.
    coef_indices: list[int] = []
    for index, start in enumerate(schema.coef_offsets[:-1].tolist()):
        coef_indices += range(start, start + len(schema.categories.get(index, [index])))
        if index in schema.categories and _has_two_nulls(schema.categories[index]):
            coef_indices.append(coef_indices[-1])
    estimator.coef_, estimator.n_features_in_ = estimator.coef_[..., coef_indices], len(coef_indices)
    return Pipeline([("encoder", _make_encoder(schema, model.handle_unknown)), ("estimator", estimator)])


def _make_sklearn_estimator(model: Any) -> Any:
    """scikit-learn's estimator with the parameters of ``model``, which lacks only its coefficients."""
    riata_class = next(cls for cls in type(model).__mro__ if is_riata_class(cls))
    estimator = getattr(linear_model, riata_class.__name__.removesuffix("CV"))()
    alpha, l1_ratio = model._get_regularization()
    options = model._get_options()
    _, power, link = model._get_family()
    family_params = {"power": power, "link": link} if "power" in options else {}
    if not isinstance(model, LinearRegressor):
        _initialize_by_fit(estimator.set_params(**family_params), model)
    params = {
        "alpha": alpha if alpha.ndim else float(alpha),
        "l1_ratio": l1_ratio,
        "fit_intercept": model.fit_intercept,
        "positive": options.get("positive", False),
        "class_weight": deepcopy(options.get("class_weight")),
    }
    return estimator.set_params(**{name: params[name] for name in estimator.get_params() if name in params})


def _initialize_by_fit(estimator: Any, model: Any) -> None:
    """Fits to a few constant rows. Only `fit` sets the private link or label decoder that `predict` reads."""
    y: NDArray[Any]
    if getattr(model, "_is_multilabel", False):
        y = np.eye(len(model.classes_), dtype=int)
    else:
        y = np.tile(model.classes_, 2) if is_classifier(model) else np.ones(2)
    estimator.fit(np.zeros((len(y), 1)), y)
    for name in ("n_iter_", "solver_"):
        vars(estimator).pop(name, None)


def _set_input_features(estimator: Any, schema: DataSchema, indices: Any) -> None:
    estimator.n_features_in_ = len(indices)
    if schema.feature_names is not None:
        estimator.feature_names_in_ = np.array([schema.feature_names[j] for j in indices], dtype=object)


def _has_two_nulls(levels: list[Level]) -> bool:
    return levels[-1] is None and isinstance(levels[0], str | bool | None)


def _convert_levels(levels: list[Level]) -> NDArray[Any]:
    """The levels as a `OneHotEncoder` holds them."""
    if _has_two_nulls(levels):
        return np.array([*levels, np.nan], dtype=object)
    dtype = object if isinstance(levels[0], str) else None
    return np.array([np.nan if level is None else level for level in levels], dtype=dtype)


def _make_encoder(schema: DataSchema, handle_unknown: str) -> Any:
    """A fitted transformer that expands each categorical column at its position."""
    categories = {index: _convert_levels(levels) for index, levels in schema.categories.items()}
    transformers = []
    for is_categorical, run in groupby(range(schema.n_features), key=categories.__contains__):
        indices = list(run)
        if is_categorical:
            transformers += [
                (f"x{j}", _make_one_hot_step(categories[j], handle_unknown), [j]) for j in indices
            ]
        else:
            transformers.append((f"x{indices[0]}", "passthrough", indices))
    transformer = ColumnTransformer(transformers, sparse_threshold=1, verbose_feature_names_out=False)

    # One row of objects suffices, since the levels are given. The names and dtypes of X are set afterward.
    row = [categories[j][0] if j in categories else 0.0 for j in range(schema.n_features)]
    transformer.fit(np.array([row], dtype=object))
    _set_input_features(transformer, schema, range(schema.n_features))
    for _, step, indices in transformer.transformers_:
        _set_input_features(flatten_steps(step)[0], schema, indices)
        if isinstance(step, OneHotEncoder):
            step.categories_ = [categories[indices[0]]]
    return transformer


def _make_one_hot_step(levels: NDArray[Any], handle_unknown: str) -> Any:
    encoder = OneHotEncoder(categories=[levels], handle_unknown=handle_unknown)
    if levels.dtype.kind != "f":
        return encoder
    # A column of objects may hold None for a missing number, which this conversion turns into NaN.
    return make_pipeline(
        FunctionTransformer(np.asarray, kw_args={"dtype": float}, feature_names_out="one-to-one"), encoder
    )
