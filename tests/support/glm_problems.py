"""Seeded random GLM problems, with the defects of real data. ``make_glm_problem(seed)`` returns one."""

from dataclasses import dataclass

import numpy as np
from glm_oracle import GlmObjective
from scipy import special

# The probability of each shape, and the ranges of its row and column counts, which are log-uniform.
SHAPES = {
    "tiny": (0.12, (3, 12), (1, 5)),
    "tall": (0.44, (20, 400), (1, 20)),
    "square": (0.12, (10, 40), (10, 40)),
    "wide": (0.2, (6, 50), (40, 300)),
    "very wide": (0.04, (20, 80), (1000, 2500)),
    "medium tall": (0.06, (2000, 30_000), (2, 16)),
    "medium square": (0.02, (200, 600), (60, 400)),
}
FAMILIES = {"binomial": 0.35, "multinomial": 0.25, "poisson": 0.2, "gamma": 0.1, "tweedie": 0.1}
COLUMN_KINDS = ["normal", "correlated", "heavy tails", "one-hot", "counts", "mostly zero"]
DEFECTS = ["rare class", "sorted", "rare dummies", "near separation", "scales", "means", "dependent"]
OPTIONS = ["weights", "offset", "no intercept", "standardize", "factors", "bounds"]
# An unpenalized multinomial fit with more coefficients makes the oracle's linear program slow.
_MAX_UNPENALIZED_CELL_COUNT = 40_000


@dataclass
class GlmProblem:
    """``options`` are estimator parameters. ``alpha`` is on the mean loss."""

    description: str
    X: np.ndarray
    y: np.ndarray
    family: str
    power: float | None
    sample_weight: np.ndarray | None
    offset: np.ndarray | None
    options: dict
    l1_ratio: float
    alpha: float = 0.0

    def build_objective(self, rows=slice(None)):
        """The objective at ``alpha = 1`` on some rows."""
        return GlmObjective(
            self.X[rows],
            self.y[rows],
            family=self.family,
            power=self.power,
            class_count=int(self.y.max()) + 1,
            alpha=1.0,
            l1_ratio=self.l1_ratio,
            **self.get_fit_arguments(rows),
            **self.options,
        )

    def get_fit_arguments(self, rows=slice(None)):
        arguments = {"sample_weight": self.sample_weight, "offset": self.offset}
        return {name: values[rows] for name, values in arguments.items() if values is not None}


def make_glm_problem(seed):
    rng = np.random.default_rng([seed, 20])
    shape = str(rng.choice(list(SHAPES), p=[probability for probability, *_ in SHAPES.values()]))
    n, p = (round(np.exp(rng.uniform(*np.log(limits)))) for limits in SHAPES[shape][1:])
    family, kind = str(rng.choice(list(FAMILIES), p=list(FAMILIES.values()))), str(rng.choice(COLUMN_KINDS))
    traits = [name for name in DEFECTS + OPTIONS if rng.random() < 0.2]
    predictor_count = min(n, int(rng.integers(3, 7))) if family == "multinomial" else 1
    power = float(rng.uniform(1.05, 1.95)) if family == "tweedie" else None

    X = _add_column_defects(rng, _draw_columns(rng, kind, n, p), traits)
    offset = rng.normal(size=(n, predictor_count)) * ("offset" in traits)
    y = _draw_targets(rng, family, _draw_signal(rng, X, predictor_count) + offset / 3, traits)
    weights = _draw_weights(rng, y, family) if "weights" in traits else None
    if "means" in traits:
        max_exponent = 1 if "no intercept" in traits else 5
        X = X + 10.0 ** rng.uniform(0, max_exponent, p) * (rng.random(p) < 0.3)
    scales = 10.0 ** rng.uniform(-4, 4, p) if "scales" in traits else np.ones(p)
    order = np.argsort(y, kind="stable") if "sorted" in traits else rng.permutation(n)

    may_be_unpenalized = n * p * predictor_count**2 <= _MAX_UNPENALIZED_CELL_COUNT
    problem = GlmProblem(
        f"seed {seed}: {family}, {shape} {n} x {p} x {predictor_count}, {kind}, {traits}",
        (X * scales)[order],
        y[order],
        family,
        power,
        None if weights is None else weights[order],
        offset[order].squeeze() if "offset" in traits else None,
        _draw_options(rng, traits, scales, unpenalized_count=2 * (n * predictor_count**2 < 20_000)),
        l1_ratio=float(rng.choice([0, 0, 0.1, 0.5, 1, 1])),
    )
    ratios = [0.5, 0.1, 0.03, 1e-2, 1e-3] + [1e-5] * (n > p) + [0, 0] * may_be_unpenalized
    problem.alpha = float(rng.choice(ratios) * _estimate_alpha_max(rng, problem))
    return problem


def _draw_columns(rng, kind, n, p):
    X = rng.normal(size=(n, p))
    match kind:
        case "correlated":
            return rng.normal(size=(n, 1)) + X * 10.0 ** rng.uniform(-2, 0)
        case "heavy tails":
            return np.exp(2 * X) if rng.random() < 0.5 else X / np.sqrt(rng.chisquare(2, (n, 1)))
        case "one-hot":
            odds = 1 / np.arange(1, rng.integers(3, 12)) ** 2
            codes = rng.choice(len(odds), (n, p // len(odds) + 1), p=odds / odds.sum())
            return np.eye(len(odds))[codes].reshape(n, -1)[:, :p]
        case "counts":
            return rng.poisson(3 / np.sqrt(np.arange(1, p + 1)), (n, p)).astype(float)
        case "mostly zero":
            return X * (rng.random((n, p)) < 0.1)
    return X


def _add_column_defects(rng, X, traits):
    n, p = X.shape
    if "rare dummies" in traits:
        for column in rng.integers(p, size=1 + p // 8):
            X[:, column] = 0
            X[rng.integers(n, size=rng.integers(1, 6)), column] = 1
    if "dependent" in traits:
        for column in rng.integers(p, size=1 + p // 8):
            X[:, column] = X[:, rng.integers(p, size=2)] @ rng.integers(-1, 2, 2) + rng.integers(2)
    return X


def _draw_signal(rng, X, predictor_count):
    """Returns linear predictors of mean 0 and at most unit variance, without extreme values."""
    signal = X[:, rng.integers(X.shape[1], size=4)] @ rng.normal(size=(4, predictor_count))
    signal -= signal.mean(axis=0)
    return (signal / max(signal.std(), 1e-9)).clip(-5, 5)


def _draw_targets(rng, family, signal, traits):
    """The first rows get one row of each class, or a positive count, so that the null model is finite."""
    n, predictor_count = signal.shape
    rarity = np.log(n / 2) if "rare class" in traits else 0.0
    if family in ("binomial", "multinomial"):
        eta = signal * (30 if "near separation" in traits else 2)
        eta[:, 0] -= rarity
        if family == "binomial":
            y = rng.random(n) < special.expit(eta[:, 0])
        else:
            y = np.argmax(eta + rng.gumbel(size=eta.shape), axis=1)
        class_count = max(predictor_count, 2)
        return np.concatenate([np.arange(class_count), y[class_count:]])
    means = np.exp(signal[:, 0] * (2 if "near separation" in traits else 0.7) - rarity + rng.uniform(-1, 3))
    if family == "gamma":
        gamma_shape = rng.choice([0.5, 5])
        return means * rng.gamma(gamma_shape, 1 / gamma_shape, n) * 10.0 ** rng.uniform(-3, 5)
    counts = rng.poisson(means) + (np.arange(n) == 0)
    return counts.astype(float) if family == "poisson" else rng.gamma(2 * counts) * 10.0 ** rng.uniform(-1, 3)


def _draw_weights(rng, y, family):
    weights = rng.integers(0, 4, len(y)) * 1.0 if rng.random() < 0.5 else 10.0 ** rng.uniform(-2, 2, len(y))
    weights[: int(y.max()) + 1 if family in ("binomial", "multinomial") else 1] += 1
    return weights


def _draw_options(rng, traits, scales, unpenalized_count):
    p = len(scales)
    options = {"fit_intercept": "no intercept" not in traits, "standardize": "standardize" in traits}
    factors = np.ones(p)
    if "factors" in traits:
        options["penalty_factor"] = factors = rng.choice([1, 1, 1, 0.1, 7, np.inf], p)
        factors[rng.integers(p, size=rng.integers(unpenalized_count + 1))] = 0
    if "bounds" in traits:
        intervals = np.array([(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (-0.1, 0.2), (0.001, 1)])
        chosen = rng.choice(len(intervals), p, p=[0.3, 0.2, 0.2, 0.28, 0.02])
        bounds = intervals[np.where(np.isinf(factors), 0, chosen)] / scales[:, None]
        options["lower_bounds"], options["upper_bounds"] = bounds.T
    return options


def _estimate_alpha_max(rng, problem):
    """Roughly the alpha that shrinks the coefficient of a column with a large gradient to 0."""
    objective = problem.build_objective()
    linear = objective.linear
    is_penalized = (linear.metric > 0) & linear.X.any(axis=0)
    if not is_penalized.any():
        return 1.0
    if problem.l1_ratio == 0:
        curvature = np.mean(problem.y) ** (2 - objective.power) if objective.power else 0.25
        return curvature * rng.choice(
            objective.column_norms[is_penalized, 0] ** 2 / linear.metric[is_penalized]
        )
    return np.quantile(abs(objective.null_gradient[is_penalized]) / linear.l1[is_penalized], 0.9) + 1e-6
