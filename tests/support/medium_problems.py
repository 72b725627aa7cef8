"""Seeded problems of 1e5 to 2e7 cells, with the row and column structures of real tables."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline
from scipy.signal import lfilter

MIN_CELL_COUNT, MAX_CELL_COUNT = 100_000, 20_000_000
# The logarithm of the cell count is a uniform variate to this power: 3% of the problems exceed 1e7 cells.
SIZE_SKEW_EXPONENT = 5
# Bounds min(n, p), whose cube is the cost of a factorization.
MAX_SMALLER_DIMENSION = 1_500

METHOD_PROBABILITIES = {
    "LinearRegression": 0.15,
    "Ridge": 0.17,
    "Lasso": 0.17,
    "ElasticNet": 0.13,
    "MultiTaskLasso": 0.04,
    "MultiTaskElasticNet": 0.03,
    "fit_path": 0.12,
    "RidgeCV": 0.08,
    "LassoCV": 0.05,
    "ElasticNetCV": 0.04,
    "MultiTaskLassoCV": 0.01,
    "MultiTaskElasticNetCV": 0.01,
}
FOLD_COUNT = 3


@dataclass
class MediumProblem:
    """Data, and the name and parameters of the estimator or function that is to fit it."""

    X: np.ndarray
    y: np.ndarray
    sample_weight: np.ndarray | None
    method: str
    parameters: dict
    structures: list[str]

    def __str__(self):
        parameters = ", ".join(
            f"{name}={'<array>' if np.ndim(value) else repr(value)}"
            for name, value in self.parameters.items()
        )
        return (
            f"{self.method}({parameters}) on X {self.X.shape} {self.X.dtype}, y {self.y.shape}: "
            + ", ".join(self.structures)
        )


def make_medium_problem(seed):
    rng = np.random.default_rng(seed)
    method = str(rng.choice(list(METHOD_PROBABILITIES), p=list(METHOD_PROBABILITIES.values())))
    X, latent_signal, structures = draw_design_matrix(rng, *draw_shape(rng))
    y = draw_targets(rng, X, latent_signal, draw_target_count(rng, method))
    weights = draw_weights(rng, len(X), structures)

    row_order = rng.choice(["original", "sorted by y", "sorted by a column"], p=[0.7, 0.15, 0.15])
    if row_order != "original":
        key = y.reshape(len(y), -1)[:, 0] if row_order == "sorted by y" else X[:, rng.integers(X.shape[1])]
        order = np.argsort(key, kind="stable")
        X, y = X[order], y[order]
        structures.append(str(row_order))
    return MediumProblem(X, y, weights, method, draw_parameters(rng, method, X, y), structures)


def draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def draw_shape(rng):
    cell_count = MIN_CELL_COUNT * (MAX_CELL_COUNT / MIN_CELL_COUNT) ** rng.random() ** SIZE_SKEW_EXPONENT
    aspect = rng.choice(["tall", "square", "wide"], p=[0.55, 0.2, 0.25])
    side = min(np.sqrt(cell_count), MAX_SMALLER_DIMENSION)
    lower_limit = {"tall": 4, "square": 0.7 * side, "wide": 40}[aspect]
    smaller = int(draw_log_uniform(rng, lower_limit, side if aspect == "square" else 0.7 * side))
    larger = int(np.ceil(cell_count / smaller))
    is_wide = aspect == "wide" or (aspect == "square" and rng.random() < 0.5)
    return (smaller, larger) if is_wide else (larger, smaller)


# Each block function returns at most `column_count` columns, and a latent signal for y (or 0).


def draw_correlated_block(rng, row_count, column_count):
    """Gaussian columns: independent, autoregressive, or with a common factor."""
    block = rng.standard_normal((row_count, column_count))
    correlation = rng.choice([0, 0.5, 0.9, 0.99])
    if rng.random() < 0.5:
        return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], block, axis=1), 0
    return np.sqrt(1 - correlation) * block + np.sqrt(correlation) * rng.standard_normal((row_count, 1)), 0


def draw_grouped_block(rng, row_count, column_count):
    """Runs of adjacent rows that belong to one subject, and an effect of the subject on y."""
    subjects = np.arange(row_count) // rng.integers(2, min(50, row_count // 10))
    means = rng.standard_normal((subjects[-1] + 1, column_count))
    deviations = rng.choice([0, 1e-3, 0.1]) * rng.standard_normal((row_count, column_count))
    return means[subjects] + deviations, rng.standard_normal(len(means))[subjects]


def draw_heavy_tailed_block(rng, row_count, column_count):
    shape = (row_count, column_count)
    return (rng.standard_cauchy(shape) if rng.random() < 0.5 else rng.lognormal(0, 2.5, shape)), 0


def draw_rare_dummy_block(rng, row_count, column_count):
    """Indicators that are 1 in between one row and a tenth of the rows, on average."""
    frequencies = draw_log_uniform(rng, 1 / row_count, 0.1, column_count)
    return rng.random((row_count, column_count)) < frequencies, 0


def draw_count_block(rng, row_count, column_count):
    """Sparse term counts with Zipf frequencies, or their logarithms."""
    frequencies = np.maximum(0.5 / np.arange(1, column_count + 1) ** 0.7, 2 / row_count)
    block = (rng.random((row_count, column_count)) < frequencies).astype(float)
    block[block > 0] = rng.geometric(0.5, np.count_nonzero(block))
    return (np.log1p(block) if rng.random() < 0.5 else block), 0


def draw_one_hot_block(rng, row_count, column_count):
    """Up to three full one-hot sets with Zipf frequencies."""
    block = np.zeros((row_count, column_count))
    for columns in np.array_split(np.arange(column_count), min(rng.integers(1, 4), column_count)):
        odds = 1 / np.arange(1, len(columns) + 1)
        block[np.arange(row_count), rng.choice(columns, row_count, p=odds / odds.sum())] = 1
    return block, 0


def draw_lagged_block(rng, row_count, column_count):
    """Consecutive lags of one autoregressive series or random walk, and its next value."""
    series = lfilter([1], [1, -rng.choice([0.9, 0.999, 1])], rng.standard_normal(row_count + column_count))
    windows = np.lib.stride_tricks.sliding_window_view(series, column_count + 1)
    return windows[:, :-1], windows[:, -1]


def draw_polynomial_block(rng, row_count, column_count):
    """Raw powers of one variable."""
    x = rng.uniform(rng.choice([-10, 0]), 10, row_count)
    degree = min(column_count, int(draw_log_uniform(rng, 2, 25)))
    return np.vander(x, degree + 1, increasing=True)[:, 1:], np.sin(x)


def draw_spline_block(rng, row_count, column_count):
    """A cubic B-spline basis, whose columns sum to 1, or a truncated power basis."""
    x, basis_size = rng.beta(2, 3, row_count), min(column_count, rng.integers(4, 60))
    if basis_size < 4 or rng.random() < 0.3:
        return np.maximum(x[:, None] - np.linspace(0, 0.9, basis_size), 0) ** 3, np.sin(10 * x)
    knots = np.r_[0, 0, 0, np.linspace(0, 1, basis_size - 2), 1, 1, 1]
    return BSpline.design_matrix(x, knots, 3).toarray(), np.sin(10 * x)


def draw_timestamp_block(rng, row_count, column_count):
    """Start and end times in Unix seconds, and the duration, which only their difference predicts."""
    start = 1.7e9 + rng.uniform(0, rng.choice([1e5, 3e7]), row_count)
    if rng.random() < 0.5:
        start.sort()
    duration = rng.exponential(draw_log_uniform(rng, 1, 1e4), row_count)
    return np.column_stack([start, start + duration])[:, :column_count], duration


def draw_proportion_block(rng, row_count, column_count):
    """Proportions that sum to 1, up to the rounding of the dtype."""
    return rng.dirichlet(np.ones(min(column_count, rng.integers(3, 9))), row_count), 0


# These can supply any number of columns.
BULK_BLOCKS = {
    "correlated": draw_correlated_block,
    "grouped": draw_grouped_block,
    "heavy tails": draw_heavy_tailed_block,
    "rare dummies": draw_rare_dummy_block,
    "counts": draw_count_block,
    "one-hot": draw_one_hot_block,
    "lagged": draw_lagged_block,
}
BULK_BLOCK_PROBABILITIES = [0.35, 0.1, 0.1, 0.1, 0.12, 0.15, 0.08]
NARROW_BLOCKS = {
    "polynomial": draw_polynomial_block,
    "spline": draw_spline_block,
    "timestamps": draw_timestamp_block,
    "proportions": draw_proportion_block,
}


def draw_design_matrix(rng, row_count, column_count):
    """Returns X, the sum of its blocks' standardized latent signals, and the names of its structures."""
    structures = [name for name in NARROW_BLOCKS if rng.random() < (0.25 if name == "timestamps" else 0.15)]
    structures += rng.choice(list(BULK_BLOCKS), rng.integers(1, 3), p=BULK_BLOCK_PROBABILITIES).tolist()
    dtype = np.float32 if rng.random() < 0.2 else np.float64
    has_mixed_units = rng.random() < 0.3
    X, latent_signal, start = np.empty((row_count, column_count), dtype), np.zeros(row_count), 0
    for index, name in enumerate(structures):
        width = column_count - start
        if width == 0:
            del structures[index:]
            break
        if name in BULK_BLOCKS and index < len(structures) - 1:
            width = int(draw_log_uniform(rng, 1, width + 1))
        block, signal = (BULK_BLOCKS | NARROW_BLOCKS)[name](rng, row_count, width)
        if has_mixed_units and name in BULK_BLOCKS:
            block = block * draw_log_uniform(rng, 1e-4, 1e4, width)
        X[:, start : start + block.shape[1]] = block
        latent_signal += (signal - np.mean(signal)) / (np.std(signal) or 1)
        start += block.shape[1]
    return X, latent_signal, structures + ["mixed units"] * has_mixed_units


def draw_target_count(rng, method):
    """Returns None for a 1-D y."""
    if method.startswith("MultiTask"):
        return int(rng.choice([2, 3, 9]))
    allows_many_targets = method in ("LinearRegression", "Ridge", "Lasso", "ElasticNet")
    return 2 if allows_many_targets and rng.random() < 0.12 else None


def draw_targets(rng, X, latent_signal, target_count):
    shape = (len(X), target_count or 1)
    support = rng.choice(X.shape[1], int(draw_log_uniform(rng, 1, min(X.shape[1], 100))), replace=False)
    columns = X[:, support].astype(np.float64)
    columns -= columns.mean(axis=0)
    deviations = columns.std(axis=0)
    coef = rng.standard_normal((len(support), shape[1])) / np.where(deviations > 0, deviations, 1)[:, None]
    signal = columns @ coef / np.sqrt(len(support)) + np.outer(latent_signal, rng.uniform(0.5, 2, shape[1]))
    noise = rng.standard_t(3, shape) if rng.random() < 0.3 else rng.standard_normal(shape)
    y = (signal + rng.choice([0.01, 0.3, 1, 3]) * noise + rng.choice([0, 3, 100])) * rng.choice(
        [1, 1, 1e-3, 1e4]
    )
    return (y if target_count else y[:, 0]).astype(X.dtype)


def draw_weights(rng, row_count, structures):
    """Returns None or the row weights, and appends their kind to ``structures``."""
    kind = rng.choice(["none", "integer", "log-normal", "decaying"], p=[0.64, 0.12, 0.12, 0.12])
    if kind == "none":
        return None
    structures.append(f"{kind} weights")
    if kind == "integer":
        return rng.integers(0, 5, row_count).astype(float)
    return rng.lognormal(0, 2, row_count) if kind == "log-normal" else np.geomspace(1e-6, 1, row_count)


def draw_parameters(rng, method, X, y):
    column_count = X.shape[1]
    parameters = {"fit_intercept": bool(rng.random() < 0.8)}
    if method == "LinearRegression":
        return parameters | {"positive": bool(rng.random() < 0.15)}

    # A sample of the rows is enough to put alpha and the bounds on the scale of the data.
    step = max(1, len(X) // 2_000)
    X, y = X[::step].astype(np.float64), y[::step].reshape(len(X[::step]), -1).astype(np.float64)
    deviations = X.std(axis=0)
    deviations[deviations == 0] = 1
    parameters["standardize"] = bool(rng.random() < 0.35)
    scales = deviations if parameters["standardize"] else 1
    if rng.random() < 0.1:
        parameters["penalty_factor"] = rng.uniform(0.5, 2, column_count)
        parameters["penalty_factor"][rng.integers(column_count, size=2)] = 0
    uses_leave_one_out = method == "RidgeCV" and rng.random() < 0.5
    if not method.startswith("MultiTask") and not uses_leave_one_out and rng.random() < 0.2:
        parameters |= draw_bounds(rng, method, y.std(axis=0).mean() / deviations)
    if "ElasticNet" in method or method == "fit_path":
        parameters["l1_ratio"] = float(rng.choice([0.1, 0.5, 0.9] + [1, 1, 1, 0] * (method == "fit_path")))

    if method.startswith("Ridge"):
        alpha = step * len(X) * np.median(deviations / scales) ** 2 * draw_log_uniform(rng, 1e-6, 1)
        alpha = 1.0 if rng.random() < 0.4 else float(alpha)
        if method == "Ridge":
            return parameters | {"alpha": alpha}
        parameters["alphas"] = alpha * np.geomspace(100, 0.01, rng.choice([3, 12]))
        if uses_leave_one_out:
            return parameters | {"store_cv_results": True}
        return parameters | {"cv": FOLD_COUNT, "scoring": "neg_mean_squared_error"}

    min_alpha_ratio = 1e-3 if step * len(X) > 4 * column_count else 3e-2
    if method == "fit_path" or method.endswith("CV"):
        parameters |= {"alphas": int(rng.choice([8, 25, 100], p=[0.4, 0.4, 0.2])), "eps": min_alpha_ratio}
        return parameters | ({} if method == "fit_path" else {"cv": FOLD_COUNT})
    # Relative to the largest gradient, a timestamp would keep every other column out of the model.
    gradients = np.linalg.norm(X.T @ (y - y.mean(axis=0)), axis=1) / len(X) / scales
    reference_gradient = np.quantile(gradients, rng.choice([0.5, 0.95, 1]), method="lower") or gradients.max()
    return parameters | {"alpha": float(reference_gradient * draw_log_uniform(rng, min_alpha_ratio, 1))}


def draw_bounds(rng, method, coefficient_scales):
    """The bounds are float32 numbers, so rounding ``coef_`` to float32 cannot violate them."""
    if rng.random() < 0.5:
        return {"lower_bounds": 0.0} if method == "RidgeCV" else {"positive": True}
    lower, upper = (coefficient_scales * draw_log_uniform(rng, 0.01, 1, (2, len(coefficient_scales)))).astype(
        np.float32
    )
    is_bounded = rng.random(len(coefficient_scales)) < 0.5
    return {
        "lower_bounds": np.where(is_bounded, -lower, -np.inf).astype(np.float64),
        "upper_bounds": np.where(is_bounded, upper, np.inf).astype(np.float64),
    }
