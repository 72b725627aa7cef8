"""Small, degenerate regression problems. Hypothesis draws a `ProblemSpec`, and NumPy generates its data."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st
from oracle import Objective

STORAGE_FORMATS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "csr": sp.csr_array,
    "csc": sp.csc_array,
}

# Ranges of the row and column counts. The solver depends on the shape, and these select each solver.
SHAPES = {
    "tiny": ((1, 5), (1, 5)),
    "tall": ((6, 150), (1, 20)),
    "square": ((10, 30), (10, 30)),
    "wide": ((2, 30), (30, 120)),
    "very wide": ((2, 25), (400, 700)),
}


@dataclass(frozen=True)
class ProblemSpec:
    seed: tuple
    shape: str
    values: str
    degeneracies: frozenset
    target: str
    storage: str
    options: frozenset
    l1_ratio: float
    relative_alpha: float


def _make_subset_strategy(*names):
    """Each name is in about a third of the subsets."""
    flags = st.tuples(*[st.sampled_from([False, False, True])] * len(names))
    return flags.map(
        lambda chosen: frozenset(name for name, is_chosen in zip(names, chosen, strict=True) if is_chosen)
    )


problem_specs = st.builds(
    ProblemSpec,
    # Hypothesis would fill a wider range with constants from whatever source files happen to be imported.
    seed=st.tuples(*[st.integers(0, 63)] * 4),
    shape=st.sampled_from(list(SHAPES)),
    values=st.sampled_from(["normal", "correlated", "low rank", "tied", "one-hot", "mostly zero"]),
    degeneracies=_make_subset_strategy("duplicates", "constants", "offsets", "scales"),
    target=st.sampled_from(["noisy", "noiseless", "tied", "offset", "rescaled", "constant"]),
    storage=st.sampled_from(list(STORAGE_FORMATS)),
    options=_make_subset_strategy("weights", "no intercept", "standardize", "factors", "bounds", "positive"),
    l1_ratio=st.sampled_from([1.0, 0.5, 0.99, 0.01, 0.0]),
    relative_alpha=st.sampled_from([0.3, 0.05, 1e-2, 1e-4, 1e-7, 1.0, 0.0]),
)


class RandomProblem:
    """The data and options of a `ProblemSpec`. ``X`` is dense; ``stored_X`` has the spec's storage format."""

    def __init__(self, spec, *, target_count=None, min_row_count=1):
        self.spec = spec
        self.rng = rng = np.random.default_rng(spec.seed)
        n, p = (int(rng.integers(low, high + 1)) for low, high in SHAPES[spec.shape])
        n = max(n, min_row_count)
        X = _add_degeneracies(rng, _draw_values(rng, spec.values, n, p), spec.degeneracies)
        Y = _draw_targets(rng, spec.target, X, target_count or 1)
        if "offsets" in spec.degeneracies:
            X = X + 10.0 ** rng.integers(0, 7, p) * (rng.random(p) < 0.3)
        column_scales = 10.0 ** rng.uniform(-8, 8, p) if "scales" in spec.degeneracies else np.ones(p)
        self.X, self.y = X * column_scales, Y if target_count else Y[:, 0]
        self.stored_X = STORAGE_FORMATS[spec.storage](self.X)
        self.weights = _draw_weights(rng, n, min_row_count) if "weights" in spec.options else None
        self.options = _draw_options(rng, spec.options, Y.std() / column_scales, p)

    def get_weights(self, rows):
        return None if self.weights is None else self.weights[rows]

    def draw_alpha(self, l1_ratio):
        """``relative_alpha`` times roughly the alpha that shrinks a random column's coefficient to 0."""
        scaling = {key: self.options[key] for key in ("fit_intercept", "standardize")}
        problem = Objective(self.X, self.y, alpha=1, sample_weight=self.weights, **scaling)
        column_norms = np.sqrt(problem.weights @ problem.X**2) / problem.l1[:, 0]
        column_norm = self.rng.choice(column_norms[column_norms > 0]) if column_norms.any() else 1.0
        reference_norm = np.sqrt(problem.weights @ problem.Y**2).max() if l1_ratio else column_norm
        return float(self.spec.relative_alpha * column_norm * reference_norm)


def _draw_values(rng, kind, n, p):
    X = rng.normal(size=(n, p))
    match kind:
        case "correlated":
            return rng.normal(size=(n, 1)) + X * 10.0 ** rng.uniform(-2, 0)
        case "low rank":
            rank = rng.integers(1, min(n, p) + 1)
            return X[:, :rank] @ rng.normal(size=(rank, p))
        case "tied":
            return rng.integers(-1, 2, (n, p)).astype(float)
        case "one-hot":
            level_count = rng.integers(2, 6)
            return np.eye(level_count)[rng.integers(level_count, size=(n, p))].reshape(n, -1)[:, :p]
        case "mostly zero":
            return X * (rng.random((n, p)) < 0.15)
    return X


def _add_degeneracies(rng, X, degeneracies):
    p = X.shape[1]
    count = 1 + p // 5
    if "duplicates" in degeneracies:
        X[:, rng.integers(p, size=count)] = X[:, rng.integers(p, size=count)] * rng.choice([1, -1, 2], count)
    if "constants" in degeneracies:
        X[:, rng.integers(p, size=count)] = rng.choice([0, 1, 0.7], count)
    return X


def _draw_targets(rng, kind, X, target_count):
    n, p = X.shape
    signal = X[:, rng.integers(p, size=4)] @ rng.normal(size=(4, target_count))
    noisy = signal + rng.normal(size=(n, target_count))
    return {
        "noisy": noisy,
        "noiseless": signal,
        "tied": np.sign(noisy),
        "offset": noisy + 1e6,
        "rescaled": noisy * 10.0 ** rng.uniform(-8, 8),
        "constant": np.full((n, target_count), 0.7),
    }[kind]


def _draw_weights(rng, n, min_row_count):
    weights = rng.integers(0, 4, n) * 1.0 if rng.random() < 0.5 else 10.0 ** rng.uniform(-2, 2, n)
    weights[:min_row_count] += 1
    return weights


def _draw_options(rng, names, coef_scales, p):
    """``coef_scales`` are the likely magnitudes of the coefficients, so that some bounds are active."""
    options = {"fit_intercept": "no intercept" not in names, "standardize": "standardize" in names}
    factors = np.ones(p)
    if "factors" in names:
        unpenalized_fraction = rng.choice([0.0, 2 / p, 0.2])
        factors = rng.choice([1, 1, 0.1, 7, np.inf], p) * 1.0
        factors[rng.random(p) < unpenalized_fraction] = 0
        options["penalty_factor"] = factors
    if "bounds" in names:
        intervals = np.array(
            [(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (-0.1, 0.2), (0.1, 1), (0.1, 0.1)]
        )
        chosen = rng.choice(len(intervals), p, p=[0.3, 0.2, 0.2, 0.24, 0.03, 0.03])
        bounds = (
            intervals[np.where(np.isinf(factors), 0, chosen)]
            * np.where(coef_scales > 0, coef_scales, 1)[:, None]
        )
        options["lower_bounds"], options["upper_bounds"] = bounds.T
    if "positive" in names:
        options["positive"] = True
    return options
