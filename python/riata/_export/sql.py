"""`to_sql`: a fitted model's prediction as one expression in standard SQL."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from riata._estimators.subclassing import is_riata_class
from riata._export.sql_expressions import (
    Expression,
    Feature,
    encode_one_hot,
    format_linear_combination,
    format_literal,
    join_operands,
    quote_identifier,
)
from riata._export.sql_transformers import translate_transformer
from riata._inspection.fitted import check_target, split_pipeline
from riata._validation.dtypes import FloatArray
from riata._validation.parameters import NONE, Constraint, check_params, one_of
from riata._validation.schema import get_feature_label

STRING = Constraint(lambda value: isinstance(value, str), "a string")
STRINGS = Constraint(
    lambda value: np.ndim(value) == 1 and all(isinstance(item, str) for item in value), "a list of strings"
)
CONSTRAINTS = {
    "method": one_of("predict", "predict_proba", "decision_function"),
    "offset": NONE | STRING | STRINGS,
    "columns": NONE | STRINGS,
    "table": NONE | STRING,
}


def to_sql(
    model: Any,
    *,
    method: str = "predict",
    target: int | None = None,
    offset: str | Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    table: str | None = None,
) -> str:
    """Translate a model's prediction to one SQL expression over the columns of X.

    The expression reads only the columns with a non-zero coefficient. It is NULL where the model would
    raise an error: for a NULL in such a numeric column, and for an unknown level unless
    ``handle_unknown="ignore"``.

    Parameters
    ----------
    model : riata estimator, or a pipeline that ends in one
        A fitted model. A pipeline's other steps may be scalers, imputers, one-hot encoders, polynomial
        features, feature selectors and column transformers.
    method : {"predict", "predict_proba", "decision_function"}, default="predict"
        The method of ``model`` to translate. "predict" gives a classifier's label, by a correlated subquery
        if there are more than two classes.
    target : int, default=None
        The column of the method's result, if it has several: the index of a target, or an index into
        ``classes_``. For a binary ``predict_proba``, the default is 1.
    offset : str or list of str, default=None
        The name of the column that holds the offset, or of one for each class of a multinomial model.
        Required if the model was fitted with an offset.
    columns : list of str, default=None
        The name of each column of X. The default is ``feature_names_in_``, or "x0", "x1" and so on.
    table : str, default=None
        A table name or alias to qualify the columns with. Set it on SQLite, which reads an unknown,
        unqualified column name as a string.

    Returns
    -------
    expression : str
        For use as in ``f"SELECT {expression} FROM houses"``.
    """
    check_params(
        "to_sql", {"method": method, "offset": offset, "columns": columns, "table": table}, CONSTRAINTS
    )
    transformers, estimator = split_pipeline(model)
    _check_method(estimator, method)
    coefs = estimator._get_dense_coef().astype(np.float64)
    offset_names = _get_offset_names(estimator, offset, len(coefs))
    names = _get_column_names([*transformers, estimator][0], columns)
    prefix = "" if table is None else f"{quote_identifier(table)}."

    def make_column(name: str) -> Feature:
        return Expression(prefix + quote_identifier(name), is_double=False)

    features = list(map(make_column, names))
    for transformer in transformers:
        features = translate_transformer(transformer, features)
    predictor = _LinearPredictor(
        _expand_categorical_features(estimator, features) + list(map(make_column, offset_names)),
        np.hstack([coefs, np.eye(len(coefs), len(offset_names))]),
        np.broadcast_to(estimator.intercept_, len(coefs)).astype(np.float64),
    )
    if method == "predict_proba":
        return _format_probability(predictor, target)
    if method == "predict" and is_classifier(estimator):
        return _format_label(predictor, estimator, target, names + offset_names)
    eta = predictor.format_row(_resolve_target(target, len(coefs)))
    return f"EXP{eta}" if estimator._get_family()[2] == "log" else eta


@dataclass
class _LinearPredictor:
    """``features @ coefs.T + intercepts``, with a row of ``coefs`` for each target or class."""

    features: list[Feature]
    coefs: FloatArray
    intercepts: FloatArray

    def format_row(self, row: int) -> str:
        return format_linear_combination(self.features, self.coefs[row].tolist(), self.intercepts[row])

    def format_difference(self, row: int, other_row: int) -> str:
        coefs = (self.coefs[row] - self.coefs[other_row]).tolist()
        intercept = self.intercepts[row] - self.intercepts[other_row]
        return format_linear_combination(self.features, coefs, intercept)


def _check_method(estimator: Any, method: str) -> None:
    name = type(estimator).__name__
    if not hasattr(estimator, method):
        raise ValueError(f"method={method!r} is not a method of {name}.")
    for cls in type(estimator).__mro__:
        if is_riata_class(cls):
            break
        if vars(cls).keys() & {"predict", "predict_proba", "decision_function"}:
            raise TypeError(f"to_sql cannot translate {name}, which overrides a prediction method.")


def _get_offset_names(estimator: Any, offset: str | Sequence[str] | None, predictor_count: int) -> list[str]:
    if offset is None:
        if getattr(estimator, "_has_offset", False):
            raise ValueError("The model was fitted with an offset. Pass the name of its column as offset.")
        return []
    names = [offset] if isinstance(offset, str) else list(offset)
    if len(names) != predictor_count:
        raise ValueError(
            f"offset must name {predictor_count} columns, one for each row of coef_; got {names}."
        )
    return names


def _get_column_names(first_step: Any, columns: Sequence[str] | None) -> list[str]:
    if not hasattr(first_step, "n_features_in_"):
        raise TypeError(f"to_sql cannot translate {type(first_step).__name__}, which has no n_features_in_.")
    column_count = first_step.n_features_in_
    names = getattr(first_step, "feature_names_in_", None) if columns is None else columns
    if names is None:
        return [get_feature_label(None, index) for index in range(column_count)]
    if len(names) != column_count:
        raise ValueError(f"columns has {len(names)} names, but X has {column_count} columns.")
    if len(set(names)) < column_count:
        raise ValueError("The columns of X have duplicate names. Pass distinct names as columns.")
    return list(names)


def _expand_categorical_features(estimator: Any, features: list[Feature]) -> list[Feature]:
    """A feature for each coefficient."""
    categories = estimator._get_fitted_schema().categories
    ignores_unknown = estimator.handle_unknown == "ignore"
    expanded = []
    for index, feature in enumerate(features):
        if index in categories:
            expanded += encode_one_hot(feature, categories[index], ignores_unknown=ignores_unknown)
        else:
            expanded.append(feature)
    return expanded


def _resolve_target(target: int | None, column_count: int) -> int:
    if target is None and column_count > 1:
        raise ValueError(
            f"The prediction has {column_count} columns, and an expression has one value. Pass target, from "
            f"0 to {column_count - 1}."
        )
    check_target(target or 0, column_count)
    return target or 0


def _format_probability(predictor: _LinearPredictor, target: int | None) -> str:
    """``1 / sum_k exp(eta_k - eta_target)``, which is 0 and not NaN if an exponential overflows."""
    class_count = len(predictor.coefs)
    if class_count == 1:
        sign = "-" if target is None or _resolve_target(target, 2) else ""
        exponentials = [f"EXP({sign}{predictor.format_row(0)})"]
    else:
        target = _resolve_target(target, class_count)
        exponentials = [
            f"EXP{predictor.format_difference(k, target)}" for k in range(class_count) if k != target
        ]
    return f"(1 / {join_operands('+', ['1', *exponentials])})"


def _format_label(predictor: _LinearPredictor, estimator: Any, target: int | None, names: list[str]) -> str:
    """The class with the largest score, and the first of them in a tie."""
    if getattr(estimator, "_is_multilabel", False):
        return _format_binary_label(predictor, _resolve_target(target, len(predictor.coefs)), ["0", "1"])
    _resolve_target(target, 1)
    labels = list(map(format_literal, estimator.classes_))
    if len(predictor.coefs) == 1:
        return _format_binary_label(predictor, 0, labels)

    # A subquery names the scores, so that each appears once. An alias would hide a column of the same name.
    reserved_names = {name.lower() for name in names}
    aliases = list(
        islice((alias for k in count() if (alias := f"score_{k}") not in reserved_names), len(labels))
    )
    scores = ", ".join(f"{predictor.format_row(k)} AS {alias}" for k, alias in enumerate(aliases))
    branches = [f"WHEN {join_operands('+', aliases)} IS NULL THEN NULL"]
    for k, alias in enumerate(aliases[:-1]):
        is_largest = join_operands("AND", [f"{alias} >= {other}" for other in aliases[k + 1 :]])
        branches.append(f"WHEN {is_largest} THEN {labels[k]}")
    return f"(SELECT CASE {' '.join(branches)} ELSE {labels[-1]} END FROM (SELECT {scores}) AS riata_scores)"


def _format_binary_label(predictor: _LinearPredictor, row: int, labels: list[str]) -> str:
    is_positive = f"({predictor.format_row(row)} > 0)"
    return f"CASE {is_positive} WHEN TRUE THEN {labels[-1]} WHEN FALSE THEN {labels[0]} END"
