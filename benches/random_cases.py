"""The distribution of the random benchmark's cases. docs/benchmarks.md has it as a table.

A case is named SEED_METHOD_STORAGE_SHAPE, so a pattern such as '*_ridge_csr_*' selects one kind.
"""

from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np
from harness.cases import Case, make_ridge_grid
from harness.datasets import Autoregressive, LatentFactors, MixedTable, OneHot, Text, UniformSparse


class Method(NamedTuple):
    operation: str
    probability: float
    group: str  # its row in the report
    family: str = "gaussian"


# A basic case is one of these on an array or a sparse matrix, which every release of riata supports.
BASIC_METHODS = {
    "lasso": Method("fit", 0.17, "Lasso, elastic net"),
    "enet": Method("fit", 0.10, "Lasso, elastic net"),
    "ridge": Method("fit", 0.17, "Ridge, least squares"),
    "ols": Method("fit", 0.10, "Ridge, least squares"),
    "multitask": Method("fit", 0.06, "Multi-task, and its CV"),
    "lassopath": Method("path", 0.10, "Paths"),
    "enetpath": Method("path", 0.05, "Paths"),
    "lassocv": Method("cv", 0.08, "Lasso and elastic-net CV"),
    "enetcv": Method("cv", 0.04, "Lasso and elastic-net CV"),
    "multitaskcv": Method("cv", 0.02, "Multi-task, and its CV"),
    "ridgecv": Method("cv", 0.04, "Ridge CV"),
    "ridgeloo": Method("loo", 0.07, "Ridge CV"),
}
OTHER_METHODS = {
    "logistic": Method("fit", 0.28, "Logistic", "binomial"),
    "multinomial": Method("fit", 0.15, "Multinomial", "multinomial"),
    "logisticcv": Method("cv", 0.08, "Logistic and multinomial CV", "binomial"),
    "multinomialcv": Method("cv", 0.03, "Logistic and multinomial CV", "multinomial"),
    "poisson": Method("fit", 0.14, "Poisson, Gamma, Tweedie", "poisson"),
    "gamma": Method("fit", 0.07, "Poisson, Gamma, Tweedie", "gamma"),
    "tweedie": Method("fit", 0.07, "Poisson, Gamma, Tweedie", "tweedie"),
    "ridgeclassifier": Method("fit", 0.08, "Ridge classifiers", "indicators"),
    "ridgeclassifierloo": Method("loo", 0.04, "Ridge classifiers", "indicators"),
    "ridgeclassifiercv": Method("cv", 0.02, "Ridge classifiers", "indicators"),
    "multitaskenet": Method("fit", 0.03, "Multi-task, and its CV"),
    "multitaskenetcv": Method("cv", 0.01, "Multi-task, and its CV"),
}
METHODS = BASIC_METHODS | OTHER_METHODS
OTHER_METHOD_PROBABILITY = 0.4
SOURCE_PROBABILITIES = {
    "array": 0.70,
    "pandas": 0.02,
    "polars": 0.02,
    "table": 0.14,  # a pandas frame with categorical columns
    "list": 0.04,
    "iterator": 0.03,
    "dask": 0.05,
}
BATCHED_SOURCES = ("list", "iterator", "dask")
LAYOUT_PROBABILITIES = {"C": 0.45, "F": 0.25, "csr": 0.2, "csc": 0.1}

MAX_CELL_COUNT = 20_000_000
MAX_NONZERO_COUNT = 5_000_000
DENSE_ROW_RANGE, DENSE_COLUMN_RANGE = (30, 1_000_000), (2, 100_000)
SPARSE_ROW_RANGE, SPARSE_COLUMN_RANGE = (200, 200_000), (50, 100_000)
NONZEROS_PER_ROW_RANGE = (3, 300)
MAX_TARGET_COUNT = 1_000
# Bounds the size of y, and that of the coefficients at all alphas together.
MAX_TARGET_CELL_COUNT = 5_000_000
# Leave-one-out decomposes a dense square matrix of the smaller dimension, even for sparse X.
MAX_LEAVE_ONE_OUT_DIMENSION = 4_000
MAX_FRAME_COLUMN_COUNT = 2_000
TABLE_ROW_RANGE, TABLE_COLUMN_RANGE, LEVEL_RANGE = (200, 1_000_000), (1, 30), (2, 1_000)
# Batched data is large and tall.
MIN_BATCHED_CELL_COUNT, MIN_BATCHED_ROWS_PER_COLUMN = 1_000_000, 10
MIN_CELLS_PER_BATCH, MAX_BATCH_COUNT = 100_000, 50
MAX_CLASS_COUNT, MIN_ROWS_PER_CLASS = 20, 10
PATH_ALPHA_COUNT, RIDGE_ALPHA_COUNT = 100, 13
LOGISTIC_ALPHA_COUNT, LOGISTIC_FOLD_COUNT = 10, 5  # the defaults of LogisticRegressionCV


def draw_log_uniform(rng, low, high):
    """Returns a value with two significant digits, so that a case's definition is readable."""
    return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.2g}")


def draw_count(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))


def draw_key(rng, probabilities):
    return str(rng.choice(list(probabilities), p=list(probabilities.values())))


def draw_method(rng, methods):
    return draw_key(rng, {name: method.probability for name, method in methods.items()})


def draw_source(rng, method):
    """Draws are rejected until the method accepts the source."""
    operation, family = METHODS[method].operation, METHODS[method].family
    needs_rows = operation in ("path", "loo") or method == "ridgeclassifiercv"
    rejected = BATCHED_SOURCES if needs_rows else () if family == "gaussian" else ("iterator",)
    while (source := draw_key(rng, SOURCE_PROBABILITIES)) in rejected:
        pass
    return source


def draw_shape(rng, is_sparse, source, max_smaller_dimension):
    """Returns n, p and the stored values per row. Draws are rejected until they are within the limits."""
    while True:
        n = draw_count(rng, *(SPARSE_ROW_RANGE if is_sparse else DENSE_ROW_RANGE))
        p = draw_count(rng, *(SPARSE_COLUMN_RANGE if is_sparse else DENSE_COLUMN_RANGE))
        row_length = min(draw_count(rng, *NONZEROS_PER_ROW_RANGE), p // 5) if is_sparse else p
        max_size = MAX_NONZERO_COUNT if is_sparse else MAX_CELL_COUNT
        if source in BATCHED_SOURCES:
            suits_source = n * p >= MIN_BATCHED_CELL_COUNT and n >= MIN_BATCHED_ROWS_PER_COLUMN * p
        else:
            suits_source = source == "array" or p <= MAX_FRAME_COLUMN_COUNT
        if suits_source and n * row_length <= max_size and min(n, p) <= max_smaller_dimension:
            return n, p, row_length


def draw_table(rng, max_smaller_dimension):
    while True:
        n = draw_count(rng, *TABLE_ROW_RANGE)
        numeric_count, categorical_count = (draw_count(rng, *TABLE_COLUMN_RANGE) for _ in range(2))
        level_counts = tuple(min(draw_count(rng, *LEVEL_RANGE), n // 10) for _ in range(categorical_count))
        p = numeric_count + sum(level_counts)
        cell_count = n * (numeric_count + categorical_count)
        if cell_count <= MAX_NONZERO_COUNT and min(n, p) <= max_smaller_dimension:
            return MixedTable(n, numeric_count, level_counts, draw_count(rng, 1, min(p, 300))), n, p


def draw_features(rng, operation, source):
    """Returns a dataset with the default dtype, scales and targets; and its nominal n and p."""
    max_smaller_dimension = MAX_LEAVE_ONE_OUT_DIMENSION if operation == "loo" else inf
    if source == "table":
        return draw_table(rng, max_smaller_dimension)
    layout = draw_key(rng, LAYOUT_PROBABILITIES) if source == "array" else "C"
    n, p, row_length = draw_shape(rng, layout in ("csr", "csc"), source, max_smaller_dimension)
    return replace(draw_structure(rng, n, p, row_length), layout=layout), n, p


def draw_structure(rng, n, p, row_length):
    """Returns a dataset with the default storage, scales and target count."""
    support_size, choice = draw_count(rng, 1, min(p, 300)), rng.random()
    if row_length == p:
        if choice < 0.7:
            return Autoregressive(n, p, float(rng.choice([0, 0.5, 0.9, 0.99])), support_size)
        return LatentFactors(n, p, draw_count(rng, 1, min(p, 20)), support_size)
    if choice < 0.35:
        return UniformSparse(n, p, row_length / p, support_size)
    return Text(n, p, row_length, support_size) if choice < 0.7 else OneHot(n, row_length, p // row_length)


def draw_target_count(rng, method, n, p):
    family = METHODS[method].family
    if family == "multinomial" or (family == "indicators" and rng.random() < 0.4):
        limit = min(MAX_CLASS_COUNT, n // MIN_ROWS_PER_CLASS, MAX_TARGET_CELL_COUNT // max(n, p))
        return draw_count(rng, 3, limit)
    alpha_count = {
        "multitaskcv": PATH_ALPHA_COUNT,
        "multitaskenetcv": PATH_ALPHA_COUNT,
        "ridgecv": RIDGE_ALPHA_COUNT,
        "ridgeloo": RIDGE_ALPHA_COUNT,
    }
    limit = min(MAX_TARGET_COUNT, MAX_TARGET_CELL_COUNT // (max(n, p) * alpha_count.get(method, 1)))
    allows_many = method in ("lasso", "enet", "ridge", "ols", "ridgecv", "ridgeloo")
    if method.startswith("multitask") or (allows_many and rng.random() < 0.2):
        return draw_count(rng, 2, max(limit, 2))
    return 1


def draw_ridge_alphas(rng, method, uses_default_alpha, n):
    """Returns the alphas of an L2 penalty on the summed loss."""
    if METHODS[method].operation == "fit":
        default_alpha = float(n) if method in ("poisson", "gamma", "tweedie") else 1.0
        return (default_alpha if uses_default_alpha else n * draw_log_uniform(rng, 1e-5, 1),)
    if not method.startswith("ridge"):
        return make_ridge_grid(-4, 4, LOGISTIC_ALPHA_COUNT)
    return make_ridge_grid(-1, 1, 3) if uses_default_alpha else make_ridge_grid(-2, 4, RIDGE_ALPHA_COUNT)


def draw_penalty(rng, method, n, p):
    """Returns the fields of `Case` that set the alphas. scikit-learn's default alpha is 1."""
    operation, family = METHODS[method].operation, METHODS[method].family
    uses_default_alpha = rng.random() < 0.3
    if method == "ols":
        return {}
    if method.startswith("ridge"):
        l1_ratio = 0.0
    elif family == "gaussian":
        l1_ratio = float(rng.choice([0.1, 0.5, 0.9])) if "enet" in method else 1.0
    else:
        l1_ratio = 0.0 if uses_default_alpha else float(rng.choice([0, 0.5, 1]))
    if l1_ratio == 0:
        return {"ridge_alphas": draw_ridge_alphas(rng, method, uses_default_alpha, n)}
    fields = {"l1_ratio": l1_ratio}
    min_ratio = 1e-3 if n > p else 1e-2
    if operation != "fit":
        return fields | {
            "alpha_min_ratio": min_ratio if uses_default_alpha else draw_log_uniform(rng, min_ratio, 0.1)
        }
    return fields | (
        {"alpha": 1.0} if uses_default_alpha else {"alpha_min_ratio": draw_log_uniform(rng, min_ratio, 0.5)}
    )


def draw_bounds(rng, method, is_sparse, target_scale):
    has_no_bounds = method in OTHER_METHODS or method.startswith(("multitask", "ridgecv", "ridgeloo"))
    if has_no_bounds or rng.random() >= 0.12:
        return None
    if method == "ols":  # scikit-learn's non-negative least squares needs dense X
        return None if is_sparse else (0, inf)
    return (0, inf) if rng.random() < 0.6 else (-0.05 * target_scale, 0.1 * target_scale)


def draw_dataset(rng, method, features, n, p, seed):
    dataset = replace(
        features,
        dtype="float32" if rng.random() < 0.2 else "float64",
        target_count=draw_target_count(rng, method, n, p),
        target_scale=draw_log_uniform(rng, 0.1, 1_000) if rng.random() < 0.5 else 1.0,
        column_scale_ratio=draw_log_uniform(rng, 10, 1e4) if rng.random() < 0.3 else 1.0,
        duplicates=rng.choice([None, "columns", "rows"], p=[0.8, 0.12, 0.08]),
        seed=seed,
        family=METHODS[method].family,
    )
    if features.layout == "table":  # its full one-hot sets are dependent already
        dataset = replace(dataset, duplicates=None)
    return dataset if dataset.family == "gaussian" else replace(dataset, target_scale=1.0)


def draw_case(seed, basic_only=False):
    """The kind of case has its own generator, so a basic case is the same with and without ``basic_only``."""
    rng, kind_rng = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    method, source = draw_method(rng, BASIC_METHODS), "array"
    if not basic_only:
        if kind_rng.random() < OTHER_METHOD_PROBABILITY:
            method = draw_method(kind_rng, OTHER_METHODS)
        source = draw_source(kind_rng, method)
    features, n, p = draw_features(rng, METHODS[method].operation, source)
    dataset = draw_dataset(rng, method, features, n, p, seed)
    shape = "tall" if n > 3 * p else "wide" if p > 3 * n else "square"
    case = Case(
        f"{seed}_{method}_{dataset.layout if source == 'array' else source}_{shape}",
        dataset,
        METHODS[method].operation,
        **draw_penalty(rng, method, n, p),
        alpha_count=PATH_ALPHA_COUNT,
        multi_task=method.startswith("multitask"),
        has_weights=rng.random() < 0.2,
        standardize=method != "ols" and rng.random() < 0.2,
        bounds=draw_bounds(rng, method, dataset.layout not in ("C", "F"), dataset.target_scale),
        frame_library=source if source in ("pandas", "polars") else None,
        competitor_library="sklearn",
    )
    if dataset.is_glm:
        case = replace(case, alpha_count=LOGISTIC_ALPHA_COUNT, fold_count=LOGISTIC_FOLD_COUNT)
    if source in BATCHED_SOURCES:
        batch_count = draw_count(rng, 2, min(MAX_BATCH_COUNT, n * p // MIN_CELLS_PER_BATCH))
        case = replace(case, source=source, batch_count=batch_count)
    return case


def get_group(case):
    return METHODS[case.name.split("_")[1]].group
