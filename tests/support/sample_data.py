"""Data generators, batches and splits, and loaders for the shared data sets."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from riata import Moments

DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"


def make_data(n=60, p=8, *, target_count=None, correlation=0.5, noise=0.5, seed=0):
    """Correlated columns of mean 1, and y from the first four. ``target_count=None`` gives a 1-D y."""
    rng = np.random.default_rng(seed)
    X = (
        1
        + np.sqrt(correlation) * rng.normal(size=(n, 1))
        + np.sqrt(1 - correlation) * rng.normal(size=(n, p))
    )
    support_size = min(p, 4)
    coef = (
        rng.uniform(1, 2, size=(support_size, target_count or 1)) * (-1) ** np.arange(support_size)[:, None]
    )
    Y = 2 + X[:, :support_size] @ coef + noise * rng.normal(size=(n, target_count or 1))
    return X, Y if target_count else Y[:, 0]


def make_drifting_data(n=600, p=6, target_count=None, seed=0):
    """Correlated columns whose means drift with the row number, so that batches and folds differ."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1)) + np.linspace(0, 3, n)[:, None]
    shape = () if target_count is None else (target_count,)
    coef = rng.normal(size=(p, *shape))
    coef[1::2] = 0
    return X, X @ coef + 2 + rng.normal(size=(n, *shape))


def make_one_hot(rng, n, level_counts):
    """Full one-hot encodings, whose levels have Zipf frequencies."""
    codes = [
        rng.choice(count, size=n, p=(odds := 1 / np.arange(1, count + 1)) / odds.sum())
        for count in level_counts
    ]
    return np.hstack([np.eye(count)[code] for count, code in zip(level_counts, codes, strict=True)])


def make_integer_weights(n, seed=0):
    """Integer weights, a quarter of them zero."""
    return np.random.default_rng(seed).integers(0, 4, n).astype(float)


def make_feature_names(p):
    return [f"x{j}" for j in range(p)]


def split_into_batches(*arrays, boundaries):
    """The arrays as batches that are split before each of the row indices ``boundaries``."""
    edges = [0, *boundaries, arrays[0].shape[0]]
    return [tuple(array[start:stop] for array in arrays) for start, stop in pairwise(edges)]


def make_round_robin_splits(n, fold_count):
    """The splits that put row i in fold ``i % fold_count``."""
    labels = np.arange(n) % fold_count
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(fold_count)]


def get_data_path(name):
    """The path of a shared data file. Skips the test if it is absent."""
    if not (DATA_DIRECTORY / name).exists():
        pytest.skip(f"needs {name} in {DATA_DIRECTORY}")
    return DATA_DIRECTORY / name


def load_dataset(name):
    """X and y, as stored, of "california_housing" or of a shared ``.npz`` set such as "riboflavin"."""
    if name == "california_housing":
        table = np.loadtxt(get_data_path(f"{name}.csv.gz"), delimiter=",", skiprows=1)
        return table[:, :-1], table[:, -1]
    file = get_data_path(f"{name}.npz")
    with np.load(file) as arrays:
        return arrays["X"] if "X" in arrays else sp.load_npz(file), arrays["y"]


def drop_factor(moments):
    """The same cross-products, as if they had been summed elsewhere."""
    cross, sums = moments.cross, moments.mean * moments.weight
    products = cross[:-1, :-1], cross[:-1, -1], cross[-1, -1]
    return Moments.from_gram(*products, x_sum=sums[:-1], y_sum=sums[-1], n_rows=moments.n_rows, centered=True)
