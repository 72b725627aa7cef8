"""A table of numeric and categorical columns, in a form that every worker can load without pandas."""

from typing import NamedTuple

import numpy as np
from scipy import sparse


class Table(NamedTuple):
    """The numeric columns precede the categorical ones. Every level occurs in some row."""

    numeric: np.ndarray  # (n, numeric columns), in F order
    codes: np.ndarray  # (n, categorical columns), in F order

    @property
    def level_counts(self):
        return self.codes.max(axis=0) + 1

    def encode_levels(self):
        """Returns the full one-hot encoding of the categorical columns, as CSR."""
        return Table(self.numeric[:, :0], self.codes).encode()

    def encode(self):
        """Returns the numeric columns and the one-hot encoding of the categorical ones, as CSR."""
        (row_count, numeric_count), level_counts = self.numeric.shape, self.level_counts
        shape = row_count, numeric_count + len(level_counts)
        values, indices = np.ones(shape, self.numeric.dtype), np.empty(shape, np.int32)
        values[:, :numeric_count], indices[:, :numeric_count] = self.numeric, np.arange(numeric_count)
        first_columns = (numeric_count + np.cumsum(level_counts) - level_counts).astype(np.int32)
        np.add(self.codes, first_columns, out=indices[:, numeric_count:])
        arrays = values.ravel(), indices.ravel(), np.arange(row_count + 1) * shape[1]
        return sparse.csr_matrix(arrays, (row_count, numeric_count + level_counts.sum()))

    def astype(self, dtype):
        return self._replace(numeric=self.numeric.astype(dtype))

    def to_pandas(self):
        import pandas as pd

        categorical = [pd.Categorical.from_codes(codes, range(codes.max() + 1)) for codes in self.codes.T]
        columns = [*self.numeric.T, *categorical]
        return pd.DataFrame({f"x{j}": column for j, column in enumerate(columns)})


def encode_if_table(X):
    return X.encode() if isinstance(X, Table) else X
