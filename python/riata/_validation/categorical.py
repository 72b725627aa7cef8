"""Selects the categorical columns of X, and maps their codes to levels.

The core reads a categorical column as its codes and a table from code to level. Matching X to other levels,
those of a fitted model or of earlier batches, therefore changes only the tables and reads no row.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riata._riata import Matrix
from riata._validation.codes import Codes, ColumnKind, get_column_kind, has_strings, read_codes
from riata._validation.dtypes import FloatArray
from riata._validation.levels import (
    Categories,
    Level,
    find_level_indices,
    make_mixed_labels_error,
    sort_levels,
)
from riata._validation.parameters import InvalidParameterError
from riata._validation.schema import MAX_LISTED_NAME_COUNT, DataSchema, FeatureNames, describe_column

# The `categorical_features` parameter, or a `DataSchema` that fixes the categorical columns and their levels.
type CategoricalFeatures = Any

# By column index: the level count, and for each chunk the table from code to level index.
type Encodings = Mapping[int, tuple[int, list[NDArray[np.int32]]]]

# "non_numeric" rejects a numeric column that a CSV reader has left as strings: some labels do not parse, and
# either all look like numbers, or there are at least this many and at least this fraction of them do.
MIN_MISREAD_LABEL_COUNT = 20
MIN_MISREAD_NUMBER_FRACTION = 0.9

_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FORMATTED_NUMBER_PATTERN = re.compile(r"[-+($€£\s]*\d[\d.,'\s]*([eE][-+]?\d+)?[)%$€£\s]*")


@dataclass(slots=True)
class CodedMatrix:
    """An X with categorical columns, which becomes a `Matrix` once their levels are chosen."""

    shape: tuple[int, int]
    feature_names: FeatureNames
    codes: dict[int, list[Codes]]
    make_matrix: Callable[[Encodings], Matrix]
    epsilons: FloatArray | None = None  # by feature

    def find_categories(self) -> Categories:
        """The levels that the rows hold."""
        return {
            index: sort_levels(
                chain.from_iterable(run.labels for run in runs), describe_column(index, self.feature_names)
            )
            for index, runs in self.codes.items()
        }

    def encode(self, categories: Categories, *, ignore_unknown: bool = False) -> Matrix:
        """The view with one column for each of these levels. Any other level raises, or is ignored."""
        encodings = {}
        for index, levels in categories.items():
            tables, column = [], describe_column(index, self.feature_names)
            for run in self.codes[index]:
                level_indices = find_level_indices(levels, run.labels)
                check_known_labels(run.labels, level_indices, levels, column, ignore_unknown)
                table = np.full(run.table_length, -1, np.int32)
                table[run.used_codes] = level_indices
                tables += [table] * len(run.chunks)
            encodings[index] = len(levels), tables
        matrix = self.make_matrix(encodings)
        if self.epsilons is not None:
            epsilons, counts = self.epsilons.copy(), np.ones(self.shape[1], np.intp)
            for index, levels in categories.items():
                epsilons[index], counts[index] = 0.0, len(levels)
            matrix.set_epsilons(np.repeat(epsilons, counts))
        return matrix


def read_categorical_columns(
    categorical_features: CategoricalFeatures,
    library: str,
    dtypes: Sequence[Any],
    feature_names: FeatureNames,
    get_column: Callable[[int], Any],
) -> dict[int, list[Codes]]:
    """The codes of the columns that ``categorical_features`` selects, by index.

    Raises if a frame has string columns that it does not select.
    """
    strings = []
    if isinstance(categorical_features, DataSchema):
        indices = _get_schema_indices(categorical_features, len(dtypes))
    else:
        kinds = _get_column_kinds(library, dtypes, get_column)
        indices = _select_indices(categorical_features, kinds, feature_names)
        _check_distinct_names(indices, feature_names)
        strings = [index for index, kind in enumerate(kinds) if kind == "string"]
        # As in scikit-learn, an array's strings are parsed as numbers.
        if library != "numpy" and (unselected := sorted(set(strings).difference(indices))):
            raise _make_string_columns_error(unselected, feature_names)
    codes = {}
    for index in indices:
        try:
            codes[index] = read_codes(library, get_column(index))
        except (TypeError, NotImplementedError) as error:
            column = describe_column(index, feature_names)
            raise ValueError(f"The values of {column} cannot be levels: {error}") from error
    if isinstance(categorical_features, str):
        for index in strings:
            if index in codes:
                _check_not_misread_numbers(codes[index][0].labels, describe_column(index, feature_names))
    return codes


def check_listed_columns(categorical_features: CategoricalFeatures, schema: DataSchema) -> None:
    """Raises if ``categorical_features`` lists a column that moments with this schema hold as numbers."""
    if isinstance(categorical_features, str | DataSchema | None):
        return
    for index in _select_indices(categorical_features, ["other"] * schema.n_features, schema.feature_names):
        if index not in schema.categories:
            raise InvalidParameterError(
                f"categorical_features lists {describe_column(index, schema.feature_names)}, but the Moments "
                "hold it as numbers. Pass categorical_features to Moments.from_data as well."
            )


def check_known_labels(
    labels: list[Level],
    level_indices: list[int],
    levels: list[Level],
    column_description: str,
    ignore_unknown: bool,
) -> None:
    """Raises if a label's index in ``levels`` is -1, unless ``ignore_unknown`` is set."""
    if -1 not in level_indices:
        return
    unknown = [label for label, index in zip(labels, level_indices, strict=True) if index < 0]
    # A column that was read with another type would otherwise be ignored as a whole.
    non_null = [label for label in (levels[0], *unknown) if label is not None]
    if len({isinstance(label, str) for label in non_null}) > 1:
        raise make_mixed_labels_error(non_null, column_description)
    if not ignore_unknown:
        listed = ", ".join(
            "null" if label is None else repr(label) for label in unknown[:MAX_LISTED_NAME_COUNT]
        )
        omitted_count = len(unknown) - MAX_LISTED_NAME_COUNT
        raise ValueError(
            f"X has levels in {column_description} that were not seen in fit: {listed}"
            f"{f' and {omitted_count:,} more' if omitted_count > 0 else ''}. Set handle_unknown='ignore' to "
            "predict as if their coefficients were 0."
        )


def get_code_chunks(runs: list[Codes]) -> list[NDArray[Any]]:
    """All chunks of a column, in row order."""
    return [chunk for run in runs for chunk in run.chunks]


def _get_schema_indices(schema: DataSchema, column_count: int) -> list[int]:
    if schema.categories and column_count != schema.n_features:
        raise ValueError(f"X has {column_count} features, but {schema.n_features} are expected.")
    return list(schema.categories)


def _get_column_kinds(
    library: str, dtypes: Sequence[Any], get_column: Callable[[int], Any]
) -> list[ColumnKind]:
    kinds = [get_column_kind(library, dtype) for dtype in dtypes]
    return [
        "string" if kind == "object" and has_strings(np.asarray(get_column(index))) else kind
        for index, kind in enumerate(kinds)
    ]


def _select_indices(option: Any, kinds: list[ColumnKind], feature_names: FeatureNames) -> list[int]:
    if isinstance(option, str):
        selected_kinds = ("categorical", "string") if option == "non_numeric" else ("categorical",)
        return [index for index, kind in enumerate(kinds) if kind in selected_kinds]
    entries = [] if option is None else list(option)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != len(kinds):
            raise InvalidParameterError(
                f"categorical_features is a mask of length {len(entries)}, but X has {len(kinds)} features."
            )
        return [index for index, is_selected in enumerate(entries) if is_selected]
    index_by_key: dict[Any, int] = {index: index for index in range(len(kinds))}
    index_by_key |= {name: index for index, name in enumerate(feature_names or ())}
    if unknown := [entry for entry in entries if entry not in index_by_key]:
        raise InvalidParameterError(
            f"categorical_features lists columns that X does not have: {unknown}. X has {len(kinds)} columns"
            f"{'' if feature_names else ' and no column names'}."
        )
    return sorted({index_by_key[entry] for entry in entries})


def _check_distinct_names(indices: list[int], feature_names: FeatureNames) -> None:
    if indices and feature_names:
        name_counts = Counter(feature_names)
        if repeated := [feature_names[index] for index in indices if name_counts[feature_names[index]] > 1]:
            raise ValueError(f"A categorical column requires a unique name, but {repeated[0]!r} is repeated.")


def _make_string_columns_error(indices: list[int], feature_names: FeatureNames) -> ValueError:
    listed = ", ".join(repr(feature_names[index] if feature_names else index) for index in indices)
    subject = f"Column {listed} is not numeric: it holds"
    if len(indices) > 1:
        subject = f"Columns {listed} are not numeric: they hold"
    return ValueError(
        f"{subject} strings. If they are categories, encode them: cast them to a categorical dtype, or pass "
        "categorical_features='non_numeric' or a list of names. If they are numbers, convert them to a "
        "numeric dtype; a single marker such as 'NA' makes a CSV reader leave a column as strings."
    )


def _check_not_misread_numbers(labels: list[Level], column_description: str) -> None:
    strings = [label for label in labels if isinstance(label, str)]
    min_fraction = MIN_MISREAD_NUMBER_FRACTION if len(strings) >= MIN_MISREAD_LABEL_COUNT else 1
    if sum(map(bool, map(_FORMATTED_NUMBER_PATTERN.fullmatch, strings))) >= min_fraction * len(strings):
        unparsed = next((string for string in strings if not _NUMBER_PATTERN.fullmatch(string)), None)
        if unparsed is not None:
            raise ValueError(
                f"The strings of {column_description} look like numbers, but {unparsed!r} does not parse as "
                "one. If they are numbers, convert them to a numeric dtype. If they are categories, cast "
                "them to a categorical dtype, or list the column by name in categorical_features."
            )
