"""Tables with categorical columns in each library's forms, and their one-hot encoding by pandas."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa


def make_table(n=240, level_counts=(3, 7), *, has_nulls=True, target_count=None, seed=0):
    """A pandas frame in which numeric and categorical columns alternate, and y.

    Labels alternate between strings and integers, and the categories are unsorted and include an unused one.
    The last row has a level of its own, and later rows tend to have other levels than earlier ones.
    """
    rng = np.random.default_rng(seed)
    columns = {}
    for index, level_count in enumerate(level_counts):
        columns[f"x{index}"] = rng.normal(index, 1 + index, n)
        labels = [code * 1000 if index % 2 else f"level {code}" for code in rng.permutation(level_count + 2)]
        codes = rng.binomial(level_count - 1, np.linspace(0.1, 0.9, n))
        if has_nulls:
            codes[rng.random(n) < 0.1] = -1
        codes[-1] = level_count
        columns[f"c{index}"] = pd.Categorical.from_codes(codes, labels)
    frame = pd.DataFrame(columns)
    one_hot = encode_one_hot(frame).to_numpy()
    shape = () if target_count is None else (target_count,)
    return frame, one_hot @ rng.normal(size=(one_hot.shape[1], *shape)) + rng.normal(size=(n, *shape))


def encode_one_hot(frame):
    """Each categorical column replaced by a float column for each level that occurs: sorted, then null."""
    parts = []
    for name, column in frame.items():
        if not isinstance(column.dtype, pd.CategoricalDtype):
            parts.append(column)
            continue
        parts += [(column == level).rename(f"{name}={level}") for level in sorted(set(column.dropna()))]
        if column.hasnans:
            parts.append(column.isna().rename(f"{name}=<null>"))
    return pd.concat(parts, axis=1).astype(float)


def convert_to_arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def convert_to_chunked_arrow(frame):
    """Chunks of unequal length, each with a dictionary of its own."""
    table, boundaries = (
        convert_to_arrow(frame),
        [0, len(frame) // 3, len(frame) // 3, len(frame) // 2, len(frame)],
    )
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            values = column.cast(column.type.value_type).combine_chunks()
            column = pa.chunked_array([values[a:b].dictionary_encode() for a, b in pairwise(boundaries)])
        columns[name] = column
    return pa.table(columns)


def convert_to_polars(frame, use_enum=False):
    """The levels as strings, which are the only labels that polars has."""
    columns = []
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            labels = [None if pd.isna(label) else str(label) for label in column]
            dtype = pl.Enum(list(map(str, column.cat.categories))) if use_enum else pl.Categorical
            columns.append(pl.Series(name, labels, dtype))
        else:
            columns.append(pl.Series(name, column.to_numpy()))
    table = pl.DataFrame(columns)
    return pl.concat([table[: len(frame) // 2], table[len(frame) // 2 :]], rechunk=False)


def convert_labels_to_strings(frame):
    categorical_names = frame.select_dtypes("category").columns
    return frame.assign(**{name: frame[name].cat.rename_categories(str) for name in categorical_names})


FRAME_CONVERTERS = {
    "pandas": lambda frame: frame,
    "pandas with Arrow dtypes": lambda frame: convert_to_chunked_arrow(frame).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars Categorical": convert_to_polars,
    "polars Enum": lambda frame: convert_to_polars(frame, use_enum=True),
    "Arrow table": convert_to_chunked_arrow,
    "Arrow record batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
}
