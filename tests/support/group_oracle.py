"""The group elastic net, from its definition alone."""

import numpy as np
from glm_oracle import GlmObjective
from oracle import EPS, Objective


class GroupObjective(Objective):
    """`Objective` with ``feature_groups``, a label for each column. A 2-D y is one multi-task problem."""

    def __init__(self, X, y, *, feature_groups, **options):
        super().__init__(X, y, multi_task=np.ndim(y) == 2, **options)
        self.groups = list_groups(feature_groups, (self.lower == 0) & (self.upper == 0))

    def compute_value(self, coef):
        W = self._to_columns(coef)
        loss = (self.weights @ (self.Y - self.X @ W) ** 2).sum() / 2
        return loss + compute_group_penalty(self.groups, self.l1, W) + (self.l2 * W**2).sum() / 2

    def compute_subdifferential_distance(self, W, negative_gradient):
        distance = super().compute_subdifferential_distance(W, negative_gradient)
        for group in self.groups:
            if len(group) > 1:
                distance[group] = compute_group_distance(self.l1[group], W[group], negative_gradient[group])
        return distance

    def compute_duality_gap(self, coef):
        """A bound on the excess of the objective over its minimum, for a lasso without bounds.

        The dual point is the residual, less what the unpenalized columns can fit, scaled to be feasible.
        """
        residual = np.sqrt(self.weights)[:, None] * (self.Y - self.X @ self._to_columns(coef))
        X, Y = (np.sqrt(self.weights)[:, None] * values for values in (self.X, self.Y))
        penalized = [group for group in self.groups if self.l1[group].all()]
        unpenalized = X[:, [j for group in self.groups if not self.l1[group].all() for j in group]]
        residual -= unpenalized @ np.linalg.lstsq(unpenalized, residual, rcond=1e3 * EPS)[0]
        gradient = X.T @ residual
        ratios = [np.linalg.norm(gradient[each] / self.l1[each]) / np.sqrt(len(each)) for each in penalized]
        dual = residual / max([1.0, *ratios])
        return self.compute_value(coef) - ((dual * Y).sum() - (dual**2).sum() / 2)

    def solve_with_cvxpy(self):
        """The coefficients, (T, p), from an interior-point method."""
        import cvxpy

        roots = np.sqrt(self.weights)[:, None]
        return self.minimize_with_cvxpy(
            lambda fit: cvxpy.sum_squares(cvxpy.multiply(roots, self.Y - fit)) / 2
        )

    def minimize_with_cvxpy(self, compute_loss):
        """The coefficients that minimize the penalty plus ``compute_loss(X @ W)``."""
        import cvxpy

        norms = np.sqrt(self.weights @ self.X**2)[:, None]
        scale = 1 / np.where(norms > 0, norms, 1.0)
        W = cvxpy.multiply(scale, cvxpy.Variable((self.X.shape[1], self.Y.shape[1])))
        value = compute_loss(self.X @ W) + cvxpy.sum_squares(cvxpy.multiply(np.sqrt(self.l2), W)) / 2
        for group in self.groups:
            value += np.sqrt(len(group)) * cvxpy.norm(cvxpy.multiply(self.l1[group], W[group]), "fro")
        lower, upper = (np.flatnonzero(np.isfinite(bounds)) for bounds in (self.lower, self.upper))
        constraints = [W[lower] >= self.lower[lower], W[upper] <= self.upper[upper]]
        cvxpy.Problem(cvxpy.Minimize(value), [each for each in constraints if each.size]).solve("CLARABEL")
        return np.clip(W.value, self.lower, self.upper).T


class GroupGlmObjective(GlmObjective):
    """`GlmObjective` with ``feature_groups``, for its KKT conditions only."""

    def __init__(self, X, y, *, family, feature_groups, power=None, **options):
        super().__init__(X, y, family=family, power=power, **options)
        self.linear = GroupObjective(X, y, feature_groups=feature_groups, **options)


def list_groups(labels, is_excluded):
    """The columns of each group, without the excluded ones."""
    groups = {}
    for column in np.flatnonzero(~np.ravel(is_excluded)):
        groups.setdefault(labels[column], []).append(column)
    return list(groups.values())


def compute_group_penalty(groups, l1, W):
    return sum(np.sqrt(len(group)) * np.linalg.norm(l1[group] * W[group]) for group in groups)


def compute_group_distance(l1, W, negative_gradient):
    """For each column of one group, its distance from a subgradient of ``sqrt(size) * norm(l1 * W)``."""
    l1 = l1 * np.sqrt(len(l1))
    if not l1.all():
        difference = negative_gradient
    elif W.any():
        difference = negative_gradient - l1 * (l1 * W) / np.linalg.norm(l1 * W)
    else:
        difference = negative_gradient * (1 - 1 / max(np.linalg.norm(negative_gradient / l1), 1))
    return np.linalg.norm(difference, axis=1, keepdims=True)
