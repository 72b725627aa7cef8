"""Specifications of benchmark data, each cached as a directory of ``.npy`` files once generated."""

import os
from dataclasses import KW_ONLY, astuple, dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from .families import FAMILIES, draw_class_indicators
from .tables import Table, encode_if_table

_DEFAULT_DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"
PUBLIC_DATA_DIRECTORY = Path(os.environ.get("RIATA_BENCH_DATA", _DEFAULT_DATA_DIRECTORY))
SIGNAL_TO_NOISE_RATIO = 3.0
_MAX_STANDARDIZED_SIGNAL = 8.0  # sparse columns give outliers whose exponential would overflow
_SPARSE_ARRAY_NAMES = ("data", "indices", "indptr", "shape")


@dataclass(frozen=True)
class Dataset:
    """Subclasses define ``generate(rng)``, which returns X and y. These fields apply to its result."""

    _: KW_ONLY
    layout: str = "C"  # or "F", "table", "csr" or "csc"
    dtype: str = "float64"
    target_count: int = 1  # for the multinomial family, the number of classes
    target_scale: float = 1.0  # the standard deviation of y
    column_scale_ratio: float = 1.0  # columns are multiplied by factors from a log-uniform range this wide
    duplicates: str | None = None  # "rows" or "columns": the last 2% of them copy the first
    seed: int = 0
    family: str = "gaussian"  # or a key of `FAMILIES`, or "indicators": the targets of a ridge classifier

    @property
    def is_sparse(self):
        return self.layout in ("csr", "csc")

    @property
    def is_glm(self):
        return self.family in FAMILIES

    @property
    def has_classes(self):
        return self.family in ("binomial", "multinomial", "indicators")

    @property
    def is_available(self):
        return True

    def get_directory(self, cache_directory):
        return cache_directory / "data" / "_".join(map(str, (type(self).__name__, *astuple(self))))

    def store(self, cache_directory):
        directory = self.get_directory(cache_directory)
        if (directory / "y.npy").exists():  # written last, so the other files are complete
            return
        rng = np.random.default_rng(self.seed)
        X, y = self.generate(rng)
        X = self._scale_and_duplicate(rng, X)
        if self.family == "gaussian":
            y = self.target_scale * _standardize(y)
        y = y.astype(self.dtype, order="C")
        directory.mkdir(parents=True, exist_ok=True)
        if self.is_sparse:
            X = sparse.csr_matrix(X, dtype=self.dtype).asformat(self.layout)
            X.sum_duplicates()
            for name in _SPARSE_ARRAY_NAMES:
                np.save(directory / f"{name}.npy", getattr(X, name))
        elif self.layout == "table":
            np.save(directory / "numeric.npy", np.asarray(X.numeric, self.dtype, order="F"))
            np.save(directory / "codes.npy", np.asarray(X.codes, np.int32, order="F"))
        else:
            X = X.toarray() if sparse.issparse(X) else X
            np.save(directory / "X.npy", np.asarray(X, dtype=self.dtype, order=self.layout))
        np.save(directory / "y.npy", y.ravel() if y.size == len(y) else y)

    def load(self, cache_directory, mmap_mode=None):
        directory = self.get_directory(cache_directory)
        y = np.load(directory / "y.npy")
        if self.layout == "table":
            return Table(*(np.load(directory / f"{name}.npy") for name in Table._fields)), y
        if not self.is_sparse:
            return np.load(directory / "X.npy", mmap_mode=mmap_mode), y
        *arrays, shape = (np.load(directory / f"{name}.npy") for name in _SPARSE_ARRAY_NAMES)
        return getattr(sparse, f"{self.layout}_matrix")(tuple(arrays), shape=tuple(shape)), y

    def load_encoded(self, cache_directory):
        """Returns X as a matrix, which is mapped into memory if it is dense, and y."""
        X, y = self.load(cache_directory, mmap_mode="r")
        return encode_if_table(X), y

    def _scale_and_duplicate(self, rng, X):
        if isinstance(X, Table):
            return X._replace(numeric=self._scale_and_duplicate(rng, X.numeric))
        if self.column_scale_ratio != 1:
            scales = self.column_scale_ratio ** rng.uniform(-0.5, 0.5, X.shape[1])
            X = X @ sparse.diags(scales) if sparse.issparse(X) else X * scales
        if self.duplicates is None:
            return X
        length = X.shape[0 if self.duplicates == "rows" else 1]
        indices = np.arange(length) % (length - max(1, length // 50))
        return X[indices] if self.duplicates == "rows" else X[:, indices]

    def _draw_targets(self, rng, X, support_size, candidate_count=None):
        """Draws y from ``support_size`` of the first ``candidate_count`` columns, and noise."""
        coef = np.zeros((X.shape[1], self.target_count))
        values = rng.standard_normal((support_size, self.target_count))
        coef[rng.choice(candidate_count or X.shape[1], support_size, replace=False)] = values
        signal = X @ coef
        if self.family != "gaussian":
            draw_targets = FAMILIES[self.family].draw_targets if self.is_glm else draw_class_indicators
            signal = _standardize(signal).clip(-_MAX_STANDARDIZED_SIGNAL, _MAX_STANDARDIZED_SIGNAL)
            return draw_targets(rng, signal)
        noise_scale = signal.std(axis=0) / np.sqrt(SIGNAL_TO_NOISE_RATIO)
        return signal + rng.standard_normal(signal.shape) * np.where(noise_scale > 0, noise_scale, 1)


@dataclass(frozen=True)
class Autoregressive(Dataset):
    """AR(1) Gaussian columns of mean 1 and variance 1."""

    row_count: int
    column_count: int
    correlation: float
    support_size: int

    def generate(self, rng):
        X = _draw_autoregressive(rng, self.row_count, self.column_count, self.correlation)
        return X, self._draw_targets(rng, X, self.support_size)


@dataclass(frozen=True)
class LatentFactors(Dataset):
    """Columns in which ``rank`` latent factors explain 95% of the variance."""

    row_count: int
    column_count: int
    rank: int
    support_size: int

    def generate(self, rng):
        loadings = rng.standard_normal((self.rank, self.column_count))
        loadings *= np.sqrt(0.95) / np.linalg.norm(loadings, axis=0)
        X = rng.standard_normal((self.row_count, self.rank)) @ loadings
        X += rng.normal(1, np.sqrt(0.05), X.shape)
        return X, self._draw_targets(rng, X, self.support_size)


@dataclass(frozen=True, kw_only=True)
class SparseDataset(Dataset):
    layout: str = "csr"


@dataclass(frozen=True)
class UniformSparse(SparseDataset):
    """Non-zeros from 0.5 to 1.5 at uniformly random indices."""

    row_count: int
    column_count: int
    density: float
    support_size: int

    def generate(self, rng):
        shape = self.row_count, self.column_count
        nonzero_count = round(self.row_count * self.column_count * self.density)
        indices = tuple(rng.integers(length, size=nonzero_count) for length in shape)
        X = sparse.csr_matrix((rng.uniform(0.5, 1.5, nonzero_count), indices), shape=shape)
        return X, self._draw_targets(rng, X, self.support_size)


@dataclass(frozen=True)
class Text(SparseDataset):
    """Zipf-distributed words, with tf-idf weights and rows of unit norm."""

    row_count: int
    column_count: int
    words_per_row: int = 100
    support_size: int = 200

    def generate(self, rng):
        words = _draw_zipf(rng, self.column_count, (self.row_count, self.words_per_row))
        X = _count_occurrences(words, self.column_count)
        document_counts = np.bincount(X.indices, minlength=self.column_count)
        X.data *= (1 + np.log((1 + self.row_count) / (1 + document_counts)))[X.indices]
        X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
        return X, self._draw_targets(rng, X, self.support_size, min(2000, self.column_count))


@dataclass(frozen=True)
class OneHot(SparseDataset):
    """Categorical fields with Zipf-distributed levels, and a column for every level."""

    row_count: int
    field_count: int = 10
    level_count: int = 100

    def generate(self, rng):
        levels = _draw_zipf(rng, self.level_count, (self.row_count, self.field_count))
        columns = levels + self.level_count * np.arange(self.field_count)
        X = _count_occurrences(columns, self.field_count * self.level_count)
        return X, self._draw_targets(rng, X, min(200, X.shape[1] // 5))


@dataclass(frozen=True, kw_only=True)
class TableDataset(Dataset):
    layout: str = "table"


@dataclass(frozen=True)
class MixedTable(TableDataset):
    """`Autoregressive` columns, and categorical ones with Zipf-distributed levels."""

    row_count: int
    numeric_count: int = 10
    level_counts: tuple[int, ...] = (3, 5, 8, 12, 20, 50, 100, 400)  # those that no row draws are dropped
    support_size: int = 100

    def generate(self, rng):
        numeric = _draw_autoregressive(rng, self.row_count, self.numeric_count, 0.5)
        levels = (_draw_zipf(rng, count, self.row_count) for count in self.level_counts)
        table = Table(numeric, np.column_stack([np.unique(each, return_inverse=True)[1] for each in levels]))
        X = table.encode()
        return table, self._draw_targets(rng, X, min(self.support_size, X.shape[1]))


@dataclass(frozen=True)
class PublicTable(TableDataset):
    """A Parquet file whose numeric columns are scaled to unit variance. Other layouts keep only those."""

    name: str
    target_column: str
    excluded_column: str | None = None

    @property
    def path(self):
        return PUBLIC_DATA_DIRECTORY / f"{self.name}.parquet"

    @property
    def is_available(self):
        return self.path.exists()

    def generate(self, rng):
        import pandas as pd

        frame = pd.read_parquet(self.path).drop(columns=self.excluded_column or [])
        y = frame.pop(self.target_column)
        y = (y.cat.codes if y.dtype == "category" else y).to_numpy()
        numeric = frame.select_dtypes("number").to_numpy(float)
        numeric = numeric / numeric.std(axis=0)
        if self.layout != "table":
            return numeric, y
        codes = [column.factorize(sort=True)[0] for _, column in frame.select_dtypes("category").items()]
        return Table(numeric, np.column_stack(codes)), y


@dataclass(frozen=True)
class PublicDataset(Dataset):
    """Dense columns are scaled to unit variance, and sparse counts are transformed by ``log1p``."""

    name: str

    @property
    def path(self):
        return PUBLIC_DATA_DIRECTORY / f"{self.name}.npz"

    @property
    def is_available(self):
        return self.path.exists()

    def generate(self, rng):
        arrays = np.load(self.path)
        y = arrays["y"]
        if self.family == "binomial":  # ratings become two classes
            y = y > (y.min() + y.max()) / 2
        if "X" not in arrays:
            return sparse.load_npz(self.path).log1p(), y
        deviations = arrays["X"].std(axis=0)
        return arrays["X"] / np.where(deviations > 0, deviations, 1), y


def _standardize(columns):
    deviations = columns.std(axis=0)
    return (columns - columns.mean(axis=0)) / np.where(deviations > 0, deviations, 1)


def _draw_autoregressive(rng, row_count, column_count, correlation):
    columns = rng.standard_normal((column_count, row_count))
    for j in range(1, column_count):
        columns[j] = correlation * columns[j - 1] + np.sqrt(1 - correlation**2) * columns[j]
    columns += 1
    return columns.T


def _draw_zipf(rng, level_count, shape):
    odds = 1 / np.arange(1, level_count + 1)
    return rng.choice(level_count, shape, p=odds / odds.sum())


def _count_occurrences(column_indices, column_count):
    """Returns the CSR matrix that counts each column index in each row of ``column_indices``."""
    row_count, width = column_indices.shape
    arrays = np.ones(column_indices.size), column_indices.ravel(), np.arange(row_count + 1) * width
    X = sparse.csr_matrix(arrays, shape=(row_count, column_count))
    X.sum_duplicates()
    return X
