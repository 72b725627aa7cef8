"""Separates a fitted pipeline into its transformers and its riata estimator, and names the coefficients."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from riata._estimators.base import LinearModel
from riata._validation.parameters import INTEGER_TYPES
from riata._validation.schema import FeatureNames


def check_fitted_model(model: Any) -> None:
    """Raises unless ``model`` is a fitted riata estimator."""
    if not isinstance(model, LinearModel):
        cls = type(model)
        raise TypeError(f"Expected a fitted riata estimator; got {cls.__module__}.{cls.__name__}.")
    check_is_fitted(model, "coef_")


def check_target(target: Any, n_targets: int) -> None:
    """Raises unless ``target`` is the index of one of the targets."""
    if not (isinstance(target, INTEGER_TYPES) and 0 <= target < n_targets):
        raise ValueError(f"target must be an integer from 0 to {n_targets - 1}; got {target!r}.")


def flatten_steps(model: Any) -> list[Any]:
    """The steps of a pipeline and of the pipelines in it, except "passthrough"; or else ``[model]``."""
    if not isinstance(model, Pipeline):
        return [model]
    steps = (step for _, step in model.steps if step is not None and step != "passthrough")
    return [inner_step for step in steps for inner_step in flatten_steps(step)]


def split_pipeline(model: Any) -> tuple[list[Any], Any]:
    """The transformers of ``model``, if it is a pipeline, and its estimator, which must be fitted."""
    *transformers, estimator = flatten_steps(model) or [model]
    check_fitted_model(estimator)
    return transformers, estimator


def apply_transformers(transformers: list[Any], X: Any) -> Any:
    """X as the estimator after the ``transformers`` receives it."""
    for transformer in transformers:
        X = transformer.transform(X)
    return X


def get_output_names(transformers: list[Any]) -> FeatureNames:
    """The names of the columns that fitted ``transformers`` produce; None if a step does not provide them."""
    names = None
    for transformer in transformers:
        # After a step without names, the default "x0", "x1", ... would misattribute the columns.
        if names is not None or transformer is transformers[0] or hasattr(transformer, "feature_names_in_"):
            try:
                names = transformer.get_feature_names_out(names)
            except AttributeError:  # the transformer, or one inside it, lacks the method
                names = None
    return None if names is None else list(map(str, names))


def get_coef_names(transformers: list[Any], estimator: LinearModel) -> FeatureNames:
    """The names of the coefficients of ``estimator``. If it has none, they come from the ``transformers``."""
    schema = estimator._get_fitted_schema()
    return schema._replace(feature_names=schema.feature_names or get_output_names(transformers)).coef_names
