"""Translates fitted scikit-learn transformers to SQL: each maps a list of features to another."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from riata._export.sql_expressions import (
    Expression,
    Feature,
    encode_one_hot,
    format_double,
    format_literal,
    format_number,
    format_operand,
    join_operands,
)
from riata._inspection.fitted import flatten_steps
from riata._validation.levels import normalize_label


def translate_transformer(transformer: Any, features: list[Feature]) -> list[Feature]:
    """The output columns of ``transformer``. Raises ``TypeError`` if it has no translation."""
    if isinstance(transformer, SelectorMixin):
        return [features[index] for index in transformer.get_support(indices=True)]
    if type(transformer) not in TRANSLATORS:  # a subclass may override `transform`
        names = ", ".join(sorted(cls.__name__ for cls in TRANSLATORS if cls is not FUNCTION_TRANSFORMER))
        raise TypeError(
            f"to_sql cannot translate {type(transformer).__name__}. It supports {names} and feature "
            "selectors. Compute the transformed columns in SQL, and export the final estimator."
        )
    return TRANSLATORS[type(transformer)](transformer, features)


def _make_option_error(transformer: Any, name: str) -> TypeError:
    value = getattr(transformer, name)
    return TypeError(f"to_sql cannot translate {type(transformer).__name__} with {name}={value!r}.")


def _translate_pipeline(pipeline: Any, features: list[Feature]) -> list[Feature]:
    for step in flatten_steps(pipeline):
        features = translate_transformer(step, features)
    return features


def _translate_column_transformer(transformer: Any, features: list[Feature]) -> list[Feature]:
    if transformer.transformer_weights:
        raise _make_option_error(transformer, "transformer_weights")
    names = getattr(transformer, "feature_names_in_", [])
    indices_by_name = {name: index for index, name in enumerate(names)}
    outputs = []
    for name, step, columns in transformer.transformers_:
        output_range = transformer.output_indices_[name]
        if output_range.stop > output_range.start:
            indices = _resolve_columns(columns, indices_by_name, len(features))
            outputs += translate_transformer(step, [features[index] for index in indices])
    return outputs


def _resolve_columns(columns: Any, indices_by_name: dict[str, int], column_count: int) -> list[int]:
    """The indices for a `ColumnTransformer`'s names, indices, mask or slice."""
    if isinstance(columns, slice):  # a slice of names includes its end
        stop = indices_by_name[columns.stop] + 1 if isinstance(columns.stop, str) else columns.stop
        key: Any = slice(indices_by_name.get(columns.start, columns.start), stop, columns.step)
    else:
        key = [indices_by_name.get(column, column) for column in np.atleast_1d(columns).tolist()]
    return list(np.arange(column_count)[key])


def _translate_passthrough(transformer: Any, features: list[Feature]) -> list[Feature]:
    if transformer.func is not None:
        raise _make_option_error(transformer, "func")
    return features


def _apply_constants(features: list[Feature], operator: str, constants: Any) -> list[Feature]:
    if constants is None:
        return features
    return [
        Expression(f"({format_number(feature)} {operator} {format_double(constant)})")
        for feature, constant in zip(features, constants, strict=True)
    ]


def _translate_standard_scaler(scaler: Any, features: list[Feature]) -> list[Feature]:
    centered = _apply_constants(features, "-", scaler.mean_ if scaler.with_mean else None)
    return _apply_constants(centered, "/", scaler.scale_)


def _translate_robust_scaler(scaler: Any, features: list[Feature]) -> list[Feature]:
    return _apply_constants(_apply_constants(features, "-", scaler.center_), "/", scaler.scale_)


def _translate_min_max_scaler(scaler: Any, features: list[Feature]) -> list[Feature]:
    if scaler.clip:
        raise _make_option_error(scaler, "clip")
    return _apply_constants(_apply_constants(features, "*", scaler.scale_), "+", scaler.min_)


def _translate_max_abs_scaler(scaler: Any, features: list[Feature]) -> list[Feature]:
    if scaler.clip:
        raise _make_option_error(scaler, "clip")
    return _apply_constants(features, "/", scaler.scale_)


def _translate_imputer(imputer: Any, features: list[Feature]) -> list[Feature]:
    if not _is_null(imputer.missing_values):
        raise _make_option_error(imputer, "missing_values")
    outputs: list[Feature] = []
    for feature, value in zip(features, imputer.statistics_, strict=True):
        if isinstance(normalize_label(value), str | bool):
            sql = f"COALESCE({format_operand(feature)}, {format_literal(value)})"
            outputs.append(Expression(sql, is_double=False))
        elif not _is_null(value):  # the imputer drops a column that had no value
            outputs.append(Expression(f"COALESCE({format_number(feature)}, {format_double(value)})"))
    for index in imputer.indicator_.features_ if imputer.add_indicator else ():
        outputs += encode_one_hot(features[index], [None], ignores_unknown=True)
    return outputs


def _is_null(value: Any) -> bool:
    return normalize_label(value) is None or type(value).__name__ == "NAType"


def _translate_one_hot_encoder(encoder: Any, features: list[Feature]) -> list[Feature]:
    for option in ("min_frequency", "max_categories"):
        if getattr(encoder, option) is not None:
            raise _make_option_error(encoder, option)
    dropped_codes = [None] * len(features) if encoder.drop_idx_ is None else encoder.drop_idx_
    outputs = []
    for feature, levels, dropped_code in zip(features, encoder.categories_, dropped_codes, strict=True):
        levels = [None if _is_null(level) else level for level in levels]
        indicators = encode_one_hot(feature, levels, ignores_unknown=encoder.handle_unknown != "error")
        outputs += [indicator for code, indicator in enumerate(indicators) if code != dropped_code]
    return outputs


def _translate_polynomial_features(transformer: Any, features: list[Feature]) -> list[Feature]:
    numbers = np.array(list(map(format_number, features)), dtype=object)
    return [
        Expression(join_operands("*", numbers.repeat(powers).tolist() or [format_double(1)]))
        for powers in transformer.powers_
    ]


# A fitted `ColumnTransformer` represents "passthrough" by this class.
FUNCTION_TRANSFORMER = preprocessing.FunctionTransformer

TRANSLATORS: dict[type, Callable[[Any, list[Feature]], list[Feature]]] = {
    Pipeline: _translate_pipeline,
    ColumnTransformer: _translate_column_transformer,
    FUNCTION_TRANSFORMER: _translate_passthrough,
    SimpleImputer: _translate_imputer,
    preprocessing.MaxAbsScaler: _translate_max_abs_scaler,
    preprocessing.MinMaxScaler: _translate_min_max_scaler,
    preprocessing.OneHotEncoder: _translate_one_hot_encoder,
    preprocessing.PolynomialFeatures: _translate_polynomial_features,
    preprocessing.RobustScaler: _translate_robust_scaler,
    preprocessing.StandardScaler: _translate_standard_scaler,
}
