"""Builds SQL text: literals, identifiers, and linear combinations of numeric and one-hot features.

Users' text enters an expression only through `quote_identifier` and `format_literal`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

from riata._validation.levels import Level, normalize_label

# A parser builds a chain of operands into a tree of that depth, which SQLite and DuckDB limit to 1,000.
# Longer chains are parenthesized in groups, so that the depth grows with the logarithm of their length.
MAX_CHAIN_LENGTH = 32

# Larger integers may round to the same float64.
MAX_EXACT_INTEGER = 2**53


class Expression(NamedTuple):
    """A SQL operand that needs no parentheses. Unless ``is_double``, it may have any type."""

    sql: str
    is_double: bool = True


@dataclass(eq=False)
class OneHotEncoding:
    """The indicators of the ``levels`` of ``operand``. Another value gives NULL, or else all zeros."""

    operand: str
    levels: Sequence[Level]
    ignores_unknown: bool


class Indicator(NamedTuple):
    """One column of a one-hot encoding."""

    encoding: OneHotEncoding
    code: int


type Feature = Expression | Indicator


def quote_identifier(name: str) -> str:
    """A delimited identifier."""
    if not name:
        raise ValueError("A SQL identifier cannot be empty. Pass other names as columns.")
    return _quote(name, '"')


def format_literal(value: Any) -> str:
    """A level or a class label as a literal. A date, or any other object, is a string."""
    match normalize_label(value):
        case None:
            return "NULL"
        case bool(flag):
            return "TRUE" if flag else "FALSE"
        case int(number) if abs(number) < 2**64:
            return str(number)
        case str(text):
            return _quote(text, "'")
        case number:
            return format_double(number)


def format_double(value: Any) -> str:
    """The shortest literal that identifies a float64. Without an exponent it would be a DECIMAL."""
    if not math.isfinite(value):
        raise ValueError(f"SQL has no literal for {value}.")
    mantissa, _, exponent = repr(float(value)).partition("e")
    return f"{mantissa}E{int(exponent or 0)}"


def _quote(text: str, delimiter: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL text cannot contain a NUL character; got {text!r}.")
    return delimiter + text.replace(delimiter, 2 * delimiter) + delimiter


def join_operands(operator: str, operands: Sequence[str]) -> str:
    """The parenthesized chain of an associative ``operator``."""
    groups = [
        f"({f' {operator} '.join(group)})" for group in batched(operands, MAX_CHAIN_LENGTH, strict=False)
    ]
    return groups[0] if len(groups) == 1 else join_operands(operator, groups)


def format_number(feature: Feature) -> str:
    """``feature`` as an operand of type DOUBLE PRECISION."""
    if isinstance(feature, Indicator):
        return _format_lookup(feature.encoding, {feature.code: 1.0})
    return feature.sql if feature.is_double else f"CAST({feature.sql} AS DOUBLE PRECISION)"


def format_operand(feature: Feature) -> str:
    """``feature`` as an operand of its own type."""
    return feature.sql if isinstance(feature, Expression) else format_number(feature)


def encode_one_hot(feature: Feature, levels: Iterable[Any], *, ignores_unknown: bool) -> list[Feature]:
    """An indicator for each level. None and NaN stand for NULL."""
    labels = list(map(normalize_label, levels))
    # A database may hold a categorical column as text, where '7.0' equals 7 only after a cast.
    is_numeric = labels != [None] and all(
        label is None or (type(label) in (int, float) and abs(label) < MAX_EXACT_INTEGER)  # type: ignore[arg-type]
        for label in labels
    )
    operand = format_number(feature) if is_numeric else format_operand(feature)
    encoding = OneHotEncoding(operand, labels, ignores_unknown)
    return [Indicator(encoding, code) for code in range(len(encoding.levels))]


def format_linear_combination(features: Sequence[Feature], coefs: Sequence[float], intercept: float) -> str:
    """``intercept + features @ coefs``, without zero terms and with one CASE for each encoding."""
    terms = [format_double(intercept)]
    lookups: dict[OneHotEncoding, dict[int, float]] = {}
    for feature, coef in zip(features, coefs, strict=True):
        if coef and isinstance(feature, Indicator):
            values = lookups.setdefault(feature.encoding, {})
            values[feature.code] = values.get(feature.code, 0.0) + coef
        elif coef:
            terms.append(f"{format_double(coef)} * {format_number(feature)}")
    return join_operands("+", terms + [_format_lookup(*lookup) for lookup in lookups.items()])


def _format_lookup(encoding: OneHotEncoding, values: dict[int, float]) -> str:
    """A CASE with the value for each level's code, and 0 for the other levels."""
    operand, zero = encoding.operand, format_double(0)
    branches, zero_literals = [], []
    for code in values if encoding.ignores_unknown else range(len(encoding.levels)):
        level, value = encoding.levels[code], values.get(code, 0.0)
        if level is None:
            branches.append(f"WHEN {operand} IS NULL THEN {format_double(value)}")
        elif value:
            branches.append(f"WHEN {operand} = {format_literal(level)} THEN {format_double(value)}")
        else:
            zero_literals.append(format_literal(level))
    if encoding.ignores_unknown:
        branches.append(f"ELSE {zero}")
    elif zero_literals:
        branches.append(f"WHEN {operand} IN ({', '.join(zero_literals)}) THEN {zero}")
    return f"CASE {' '.join(branches)} END"
