"""The definition of a benchmark case, and the arrays that every solver receives for it."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .datasets import Dataset

CACHE_DIRECTORY = Path(os.environ.get("RIATA_BENCH_CACHE", Path.home() / ".cache" / "riata-bench")).resolve()


@dataclass(frozen=True)
class Case:
    """One problem. The repr is its cache key, so fields that only affect the report are left out of it.

    With neither ``alpha_min_ratio`` nor ``alpha`` nor ``ridge_alphas``, the model is least squares.
    """

    name: str
    dataset: Dataset
    operation: str  # "fit", "path", "cv", "loo" or "predict_row"
    alpha_min_ratio: float | None = None  # the smallest alpha of an elastic net, divided by alpha_max
    l1_ratio: float = 1.0
    alpha: float | None = None  # the alpha of a single elastic-net fit, instead of ``alpha_min_ratio``
    alpha_count: int = 100  # of an elastic-net path or cross-validation
    ridge_alphas: tuple[float, ...] = ()  # in the units of Ridge
    multi_task: bool = False
    has_weights: bool = False
    standardize: bool = False
    bounds: tuple[float, float] | None = None
    group_size: int = 1  # adjacent columns share a group of the penalty
    fold_count: int = 10
    shuffle_folds: bool = False
    interleave_folds: bool = False  # row i is held out in fold ``i % fold_count``
    frame_library: str | None = None  # "pandas" or "polars"
    source: str | None = None  # of the rows, if they are in batches: "list", "iterator" or "dask"
    batch_count: int = 1
    competitor_library: str | None = None  # restricts the competitors to this library
    base_case: str | None = field(default=None, repr=False)  # compare with riata's own time on this case
    # A prefix of the name of the fastest competitor in an earlier calibration, and its tolerance.
    recorded_competitor: tuple[str, float | None] | None = field(default=None, repr=False)
    target_ratio: float | None = field(default=None, repr=False)
    max_error: float = field(default=1e-6, repr=False)  # of the objective, relative to the null model's
    cache_directory: Path = field(default=CACHE_DIRECTORY, repr=False)

    @property
    def model(self):
        if self.alpha_min_ratio or self.alpha:
            return "elastic_net"
        return "ridge" if self.ridge_alphas else "least_squares"

    @property
    def effective_l1_ratio(self):
        return self.l1_ratio if self.model == "elastic_net" else 0.0

    @property
    def is_positive(self):
        return self.bounds == (0, np.inf)

    @property
    def selects_alpha(self):
        return self.operation in ("cv", "loo")

    def describe_problem(self, shape):
        """Returns the shape and the options that the name of a random case does not show."""
        dataset = self.dataset
        target_noun = "classes" if dataset.has_classes else "targets"
        properties = {
            f"{shape[0]:,} x {shape[1]:,}": True,
            f"{dataset.target_count} {target_noun}": dataset.target_count > 1,
            f"{self.batch_count} batches": self.source,
            "float32": dataset.dtype == "float32",
            "unequal scales": dataset.column_scale_ratio > 1,
            f"duplicate {dataset.duplicates}": dataset.duplicates,
            "weights": self.has_weights,
            "standardized": self.standardize,
            "bounds": self.bounds,
        }
        return ", ".join(text for text, applies in properties.items() if applies)

    @property
    def directory(self):
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:8]
        return self.cache_directory / "cases" / f"{self.name}-{digest}"

    @property
    def data_directory(self):
        return self.dataset.get_directory(self.cache_directory)


@dataclass(frozen=True)
class Inputs:
    """A case's arrays. ``alphas`` descend, in ``ElasticNet``'s units; weights have mean 1."""

    X: object
    y: np.ndarray
    alphas: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def load(cls, case):
        """Reads a prepared case into memory that NumPy allocates, as it does for a user's arrays."""
        return cls(
            *case.dataset.load(case.cache_directory),
            alphas=np.load(case.directory / "alphas.npy"),
            weights=np.load(case.directory / "weights.npy") if case.has_weights else None,
        )


def compute_fold_labels(case, row_count):
    """Returns each row's fold, with the fold sizes of ``KFold``."""
    labels = np.arange(row_count) % case.fold_count
    if not case.interleave_folds:
        labels.sort()
    return np.random.default_rng(0).permutation(labels) if case.shuffle_folds else labels


def make_ridge_grid(min_exponent, max_exponent, alpha_count):
    """Returns ``logspace(min_exponent, max_exponent, alpha_count)`` in descending order."""
    return tuple(np.logspace(max_exponent, min_exponent, alpha_count).tolist())
