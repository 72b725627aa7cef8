"""Writes a case's inputs to the cache, and evaluates the objective of any solver's solution in float64."""

import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from .cases import compute_fold_labels
from .families import FAMILIES

_BLOCK_ROW_COUNT = 20_000  # bounds the float64 copies of a tall X
_MAX_GRAM_COLUMN_COUNT = 2_000  # up to here, objectives on tall data come from a stored Gram matrix


def prepare_case(case):
    """Generates the case's data, alphas and weights, unless the cache has them."""
    case.dataset.store(case.cache_directory)
    if (case.directory / "statistics.npz").exists():
        return
    X, y = case.dataset.load_encoded(case.cache_directory)
    family = FAMILIES.get(case.dataset.family)
    y = y.astype(float)
    n = len(y)
    weights = _draw_weights(n) if case.has_weights else np.ones(n)
    Y = family.encode_targets(y) if family else y.reshape(n, -1)
    statistics = _compute_statistics(case, X, Y, weights / n)
    if family:
        null_eta = np.broadcast_to(family.apply_link(statistics["y_mean"]), Y.shape)
        statistics["null_loss"] = np.average(family.compute_losses(y, null_eta), weights=weights)
    else:
        statistics["null_loss"] = statistics["yy"].sum() / 2
    statistics["l1"] = statistics["scale"][:: case.group_size] * np.sqrt(case.group_size)
    statistics["l2"] = statistics["scale"] ** 2
    case.directory.mkdir(parents=True, exist_ok=True)
    np.save(case.directory / "alphas.npy", _compute_alphas(case, statistics, n))
    if case.has_weights:
        np.save(case.directory / "weights.npy", weights)
    if case.operation == "cv":
        np.save(case.directory / "fold_labels.npy", compute_fold_labels(case, n).astype(np.int32))
    np.savez(case.directory / "statistics.npz", shape=X.shape, **statistics)


@contextmanager
def prepare_temporary_case(case):
    """Yields the case with a temporary cache directory, so that many cases do not fill the disk."""
    with tempfile.TemporaryDirectory() as directory:
        case = replace(case, cache_directory=Path(directory))
        prepare_case(case)
        yield case


def _draw_weights(row_count):
    values = np.random.default_rng(1).uniform(0.2, 1.8, row_count)
    return values / values.mean()


def _compute_statistics(case, X, Y, normalized_weights):
    """Returns the weighted means, the scales and the centered cross-products."""
    n, p = X.shape
    blocks = [slice(start, start + _BLOCK_ROW_COUNT) for start in range(0, n, _BLOCK_ROW_COUNT)]
    y_mean = normalized_weights @ Y
    weighted_y = normalized_weights[:, None] * (Y - y_mean)
    statistics = {"y_mean": y_mean, "yy": np.sum(weighted_y * (Y - y_mean), axis=0)}
    if sparse.issparse(X):
        x_mean, xy = X.T @ normalized_weights, X.T @ weighted_y
        variances = X.astype(float, copy=False).power(2).T @ normalized_weights - x_mean**2
    else:
        x_mean = sum(normalized_weights[rows] @ X[rows] for rows in blocks)
        xy = sum(X[rows].T @ weighted_y[rows] for rows in blocks)
        variances = sum(normalized_weights[rows] @ (X[rows] - x_mean) ** 2 for rows in blocks)
        if p <= min(n, _MAX_GRAM_COLUMN_COUNT) and case.operation != "fit" and not case.dataset.is_glm:
            weighted = (np.sqrt(normalized_weights[rows, None]) * (X[rows] - x_mean) for rows in blocks)
            statistics["gram"] = sum(block.T @ block for block in weighted)
    is_constant = variances <= 1e-13 * x_mean**2
    scale = np.sqrt(np.where(is_constant, 1, variances)) if case.standardize else np.ones(p)
    return statistics | {"x_mean": x_mean, "xy": xy, "scale": scale}


def _compute_alphas(case, statistics, row_count):
    if case.model != "elastic_net":
        return np.array(case.ridge_alphas or [0.0]) / row_count
    if case.alpha:
        return np.array([case.alpha])
    gradient_norms = np.linalg.norm(statistics["xy"], ord=2 if case.multi_task else np.inf, axis=1)
    gradient_norms = np.linalg.norm(gradient_norms.reshape(-1, case.group_size), axis=1)
    alpha_max = np.max(gradient_norms / statistics["l1"]) / case.l1_ratio
    if case.operation in ("path", "cv"):
        return alpha_max * np.geomspace(1, case.alpha_min_ratio, case.alpha_count)
    return alpha_max * np.array([case.alpha_min_ratio])


class ObjectiveEvaluator:
    """Objectives of one prepared case, as fractions of the null model's."""

    def __init__(self, case):
        self.case = case
        self.statistics = dict(np.load(case.directory / "statistics.npz"))
        self.alphas = np.load(case.directory / "alphas.npy")
        self.shape = tuple(self.statistics["shape"].tolist())

    def compute_objectives(self, solution):
        """Returns one objective for each alpha that ``solution`` covers."""
        case, statistics = self.case, self.statistics
        target_count, l1_ratio = case.dataset.target_count, case.effective_l1_ratio
        coefs = solution.coefs.copy()
        if case.bounds:  # an infeasible solution must not lower the best known objective
            coefs.data = coefs.data.clip(*case.bounds)
        alpha_count = coefs.shape[0] // target_count
        sum_over_targets = sparse.kron(sparse.identity(alpha_count), np.ones((1, target_count)), format="csr")
        squares = sum_over_targets @ coefs.power(2)
        norms = squares.sqrt() if case.multi_task else sum_over_targets @ abs(coefs)
        if case.group_size > 1:
            group_count = self.shape[1] // case.group_size
            norms = (
                squares @ sparse.kron(sparse.identity(group_count), np.ones((case.group_size, 1)))
            ).sqrt()
        penalties = l1_ratio * (norms @ statistics["l1"]) + (1 - l1_ratio) / 2 * (squares @ statistics["l2"])
        if case.dataset.is_glm:
            losses = self._compute_glm_losses(coefs, solution.intercepts)
        else:
            losses = sum_over_targets @ self._compute_mean_squared_errors(coefs, solution.intercepts) / 2
        alphas = self.alphas[solution.first_alpha_index :][:alpha_count]
        return (losses + alphas * penalties) / statistics["null_loss"]

    def _compute_glm_losses(self, coefs, intercepts):
        dataset = self.case.dataset
        X, y = dataset.load_encoded(self.case.cache_directory)
        weights = self._load_weights()
        y, W, losses = y.astype(float), coefs.toarray().T, 0
        for start in range(0, len(y), _BLOCK_ROW_COUNT):
            rows = slice(start, start + _BLOCK_ROW_COUNT)
            etas = np.hsplit(X[rows] @ W + intercepts, W.shape[1] // dataset.target_count)
            losses += (
                np.array([FAMILIES[dataset.family].compute_losses(y[rows], eta) for eta in etas])
                @ weights[rows]
            )
        return losses / len(y)

    def _compute_mean_squared_errors(self, coefs, intercepts):
        case, statistics = self.case, self.statistics
        targets = np.arange(coefs.shape[0]) % case.dataset.target_count
        support = np.unique(coefs.indices)
        W = coefs[:, support].toarray().T
        if "gram" in statistics:
            bias = statistics["y_mean"][targets] - statistics["x_mean"][support] @ W - intercepts
            gram = statistics["gram"][np.ix_(support, support)]
            explained = W * (2 * statistics["xy"][support][:, targets] - gram @ W)
            # The quadratic form is inaccurate for huge coefficients along a null direction.
            if (np.sqrt(gram.diagonal()) @ abs(W) <= 1e3 * np.sqrt(statistics["yy"][targets])).all():
                return statistics["yy"][targets] - explained.sum(axis=0) + bias**2
        X, y = case.dataset.load_encoded(case.cache_directory)
        X = X[:, support] if len(support) < X.shape[1] else X
        residuals = np.ascontiguousarray(X @ W)
        residuals += intercepts
        residuals.reshape(len(y), -1, case.dataset.target_count)[...] -= y.reshape(len(y), 1, -1)
        return self._load_weights() @ np.square(residuals, out=residuals) / len(y)

    def _load_weights(self):
        case = self.case
        return np.load(case.directory / "weights.npy") if case.has_weights else np.ones(self.shape[0])
