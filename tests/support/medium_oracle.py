"""An oracle for medium problems that compares objective values, so that a small gradient hides no error.

A solution is rejected by a witness: a feasible point, found here by Householder QR, whose objective is lower
by more than rounding explains. A poor witness can only let an error pass; it never rejects a correct one.

The rounding allowance is a backward error bound. Let ``rho(w) = sqrt(2 objective(w))``. Perturbing each
column by ``precision`` times its norm changes ``rho(w)`` by at most

    delta(w) = precision * (|y| + sum_j |x_j| |w_j|)

So if w is the optimum of such perturbed data, ``rho(w) <= rho(u) + delta(u) + delta(w)`` for any feasible u.
The same term covers the rounding of ``coef_`` to float32, rank decisions at the precision of the input, and
the oracle's own arithmetic. The norms are those of the uncentered columns, which are what was rounded.
"""

from copy import copy

import numpy as np
from oracle import Objective
from scipy.linalg import qr, solve_triangular, svd, svdvals
from scipy.linalg.lapack import dtpqrt

# For float64, the documented rank threshold of QR. For float32, the rounding of the data and of `coef_`.
PRECISIONS = {np.dtype(np.float64): 1e-14, np.dtype(np.float32): 2 * float(np.finfo(np.float32).eps)}
# An exact solution meets the KKT conditions to this fraction of the gradient at 0. An error in the
# coefficients of the magnitude of y then raises the objective by this fraction of its value at 0.
EXACT_TOLERANCE = 1e-9
MAX_EXACT_SUPPORT_SIZE = 1_000
# Other solutions have a duality gap of at most `2 * tol * objective`, with the default `tol`.
RELATIVE_GAP_TOLERANCE = 2e-4
# Huge coefficients along a null direction must not inflate their own error bound. Cancellation beyond
# the witness's may cost this fraction of the objective at 0, which a minimum-norm solution in float32 needs.
MAX_CANCELLATION_LOSS = 1e-6
# Witnesses have an L2 penalty of this many times the columns' rounding errors, which keeps `delta` small.
DAMPING_FACTOR = 30
MIN_SINGULAR_VALUE_GAP = 1_000
MAX_WITNESS_STEP_COUNT = 12
MAX_ENTERING_COLUMN_COUNT = 8
QR_BLOCK_ROW_COUNT = 2_048


def update_triangular_factor(factor, rows):
    """Returns the R of the Householder QR factorization of the upper triangle ``factor`` above ``rows``."""
    return dtpqrt(0, min(len(factor), 16), factor, rows)[0]


def compress_rows(matrix):
    """Returns a matrix with the same cross-products, and no more rows than columns."""
    if matrix.shape[0] <= matrix.shape[1]:
        return matrix
    factor = np.zeros((matrix.shape[1],) * 2)
    for start in range(0, len(matrix), QR_BLOCK_ROW_COUNT):
        factor = update_triangular_factor(factor, matrix[start : start + QR_BLOCK_ROW_COUNT])
    return factor


def solve_ridge(X, Y, l2, linear_term):
    """Minimizes ``|Y - X W|^2 / 2 + sum(l2 W^2) / 2 + sum(linear_term W)`` by QR, for a column ``l2 > 0``."""
    row_count, column_count = X.shape
    root = np.sqrt(l2)
    if column_count <= 2 * row_count:
        diagonal = np.diag(np.r_[root[:, 0], np.zeros(Y.shape[1])])
        factor = update_triangular_factor(diagonal, np.hstack([X, Y]))[:column_count]
        triangle, projection = factor[:, :column_count], factor[:, column_count:]
        return solve_triangular(triangle, projection - solve_triangular(triangle, linear_term, trans="T"))
    # The minimum-norm solution of [X / root, I] z = Y. Sorting keeps QR accurate on rows of unequal norm.
    shift = linear_term / l2
    system = np.vstack([X.T / root, np.eye(row_count)])
    order = np.argsort(-np.linalg.norm(system, axis=1))
    orthogonal, triangle = qr(system[order], mode="economic", overwrite_a=True, check_finite=False)
    solution = orthogonal @ solve_triangular(triangle, Y + X @ shift, trans="T")
    return solution[np.argsort(order)[:column_count]] / root - shift


class MediumOracle:
    """One problem at one alpha, on weighted, centered and compressed rows. Coefficients W are (p, T)."""

    def __init__(self, X, y, **options):
        """``options`` are those of `oracle.Objective`, without ``alpha``, which is 1 until `with_alpha`."""
        objective = Objective(X, y, alpha=1.0, **options)
        data = compress_rows(np.sqrt(objective.weights)[:, None] * np.hstack([objective.X, objective.Y]))
        self.X, self.Y = data[:, : X.shape[1]], data[:, X.shape[1] :]
        self.x_mean, self.y_mean = objective.x_mean, objective.y_mean
        self.l1, self.l2, self.lower, self.upper = (
            objective.l1,
            objective.l2,
            objective.lower,
            objective.upper,
        )
        self.multi_task = objective.multi_task
        self.precision = PRECISIONS[X.dtype]
        self.column_norms = np.linalg.norm(self.X, axis=0)[:, None]
        self.column_errors = self.precision * np.hypot(self.column_norms, self.x_mean[:, None])
        self.is_unconstrained = np.isinf(self.lower).all() and np.isinf(self.upper).all()

    def with_alpha(self, alpha):
        scaled = copy(self)
        scaled.l1, scaled.l2 = alpha * self.l1, alpha * self.l2
        return scaled

    def with_targets(self, targets):
        selected = copy(self)
        selected.Y, selected.y_mean = self.Y[:, targets], self.y_mean[targets]
        return selected

    def compute_objective(self, W):
        penalty = self.l1 * np.linalg.norm(W, axis=1, keepdims=True) + self.l2 / 2 * (W**2).sum(
            1, keepdims=True
        )
        return ((self.Y - self.X @ W) ** 2).sum() / 2 + penalty.sum()

    def compute_null_objective(self):
        return (self.Y**2).sum() / 2

    def compute_rounding_error(self, W):
        """Returns ``delta(W)``."""
        y_errors = self.precision * np.hypot(np.linalg.norm(self.Y, axis=0), self.y_mean)
        return np.linalg.norm(y_errors + (self.column_errors * abs(W)).sum(axis=0))

    def is_feasible(self, W):
        return bool(((self.lower <= W) & (self.upper >= W)).all())

    def must_be_exact(self, W):
        is_ridge = self.is_unconstrained and not self.l1.any()
        return not self.multi_task and (is_ridge or np.count_nonzero(W) <= MAX_EXACT_SUPPORT_SIZE)

    def compute_objective_limit(self, W, witness):
        """Returns the largest objective that a correct solution W can have, given a feasible ``witness``."""
        null_objective = self.compute_null_objective()
        witness_error = self.compute_rounding_error(witness)
        root = np.sqrt(2 * self.compute_objective(witness)) + witness_error
        limit = min(
            (root + self.compute_rounding_error(W)) ** 2 / 2,
            (root + witness_error) ** 2 / 2 + MAX_CANCELLATION_LOSS * null_objective,
        )
        if self.must_be_exact(W):
            return limit + EXACT_TOLERANCE * null_objective
        return limit / (1 - RELATIVE_GAP_TOLERANCE)

    def compute_negative_gradient(self, W):
        return self.X.T @ (self.Y - self.X @ W) - self.l2 * W

    def compute_kkt_violations(self, W):
        """Returns the distances (p,) of the gradient from the subdifferential, on columns of unit norm."""
        gradient = self.compute_negative_gradient(W)
        if self.multi_task:
            norms = np.linalg.norm(W, axis=1, keepdims=True)
            reduced = gradient - self.l1 * W / np.where(norms > 0, norms, 1)
            distances = np.linalg.norm(reduced, axis=1, keepdims=True) - self.l1 * (norms == 0)
        else:
            smallest = np.where(self.lower == W, -np.inf, np.where(W > 0, self.l1, -self.l1))
            largest = np.where(self.upper == W, np.inf, np.where(W < 0, -self.l1, self.l1))
            distances = np.maximum(smallest - gradient, gradient - largest)
        return (np.maximum(distances, 0) / np.where(self.column_norms > 0, self.column_norms, np.inf))[:, 0]

    def compute_relative_kkt_violation(self, W):
        """Returns the largest violation that rounding does not explain, relative to the gradient at 0."""
        norms = np.where(self.column_norms > 0, self.column_norms, np.inf)
        gradient_errors = self.column_errors * np.linalg.norm(self.Y - self.X @ W)
        gradient_errors += self.precision * (self.l1 + self.l2 * np.linalg.norm(W, axis=1, keepdims=True))
        errors = self.compute_rounding_error(W) + (gradient_errors / norms)[:, 0]
        excess = (self.compute_kkt_violations(W) - errors).max()
        return max(excess, 0) / (abs(self.X.T @ self.Y) / norms).max()

    def compute_intercept_error(self, W, intercept):
        """Returns the distance from the best intercept for W, as a multiple of its tolerance."""
        terms = abs(self.y_mean) + abs(self.x_mean) @ abs(W)
        tolerance = self.compute_rounding_error(W) + EXACT_TOLERANCE * (
            terms + np.linalg.norm(self.Y, axis=0)
        )
        return (abs(self.y_mean - self.x_mean @ W - intercept) / tolerance).max()

    def compute_damped_l2(self):
        return self.l2 + np.where(self.column_errors > 0, DAMPING_FACTOR * self.column_errors, 1) ** 2

    def find_entering_columns(self, W, is_active):
        """Returns the inactive columns that violate the KKT conditions most."""
        violations = np.where(is_active, 0, self.compute_kkt_violations(W))
        candidates = np.argsort(-violations)[:MAX_ENTERING_COLUMN_COUNT]
        return candidates[violations[candidates] > np.finfo(np.float64).eps * np.linalg.norm(self.Y)]

    def find_witness(self, W):
        """Returns a feasible point that is optimal if the feasible W is nearly so, or else improves on W."""
        if self.is_unconstrained and not self.l1.any():
            return solve_ridge(self.X, self.Y, self.compute_damped_l2(), np.zeros_like(W))
        return self.run_reweighted_ridge(W) if self.multi_task else self.run_active_set_method(W)

    def run_active_set_method(self, W):
        """Solves on the support of W by QR, stops at the first breakpoint, and adds violating columns."""
        W, l2, signs = W.copy(), self.compute_damped_l2(), np.sign(W)
        is_active = (((W != 0) | (self.l1 == 0)) & (self.lower < W) & (self.upper > W))[:, 0]
        for _ in range(MAX_WITNESS_STEP_COUNT):
            if is_active.any():
                lower = np.where((signs > 0) & (self.l1 > 0), np.maximum(self.lower, 0), self.lower)[
                    is_active
                ]
                upper = np.where((signs < 0) & (self.l1 > 0), np.minimum(self.upper, 0), self.upper)[
                    is_active
                ]
                residual = self.Y - self.X @ np.where(is_active[:, None], 0, W)
                linear_term = (self.l1 * signs)[is_active]
                step = solve_ridge(self.X[:, is_active], residual, l2[is_active], linear_term) - W[is_active]
                breakpoints = np.where(step > 0, upper, lower)
                lengths = np.divide(
                    breakpoints - W[is_active], step, out=np.full_like(step, np.inf), where=step != 0
                )
                length = min(lengths.min(), 1)
                is_blocked = lengths <= length
                W[is_active] = np.where(
                    is_blocked, breakpoints, np.clip(W[is_active] + length * step, lower, upper)
                )
                if is_blocked.any():
                    is_active[is_active] = ~is_blocked[:, 0]
                    continue
            entering = self.find_entering_columns(W, is_active)
            if not entering.size:
                break
            signs[entering] = np.sign(np.where(W != 0, W, self.compute_negative_gradient(W)))[entering]
            is_active[entering] = True
        return W

    def run_reweighted_ridge(self, W):
        """Majorizes each group norm by a quadratic, from W and from least squares on its extended support."""
        is_active = W.any(axis=1)
        is_active[self.find_entering_columns(W, is_active)] = True
        if not is_active.any():
            return W
        X, l1, l2 = self.X[:, is_active], self.l1[is_active], self.compute_damped_l2()[is_active]
        zeros, witnesses = np.zeros_like(W[is_active]), []
        for start in W[is_active], solve_ridge(X, self.Y, l2, zeros):
            coef = start
            for _ in range(MAX_WITNESS_STEP_COUNT // 2):
                norms = np.maximum(np.linalg.norm(coef, axis=1, keepdims=True), 1e-100)
                coef = solve_ridge(X, self.Y, l2 + l1 / norms, zeros)
            witnesses.append(np.zeros_like(W))
            witnesses[-1][is_active] = coef
        return min(witnesses, key=self.compute_objective)

    def find_nearly_active_columns(self, W):
        """Returns a mask of the support and of the columns whose gradient is within 1% of entering it."""
        gradient_norms = np.linalg.norm(self.compute_negative_gradient(W), axis=1)
        return W.any(axis=1) | (gradient_norms >= 0.99 * self.l1[:, 0])

    def find_pivot_columns(self):
        """Returns a mask of the largest independent columns, which determine a minimum-norm solution.

        On wide data they can be far worse conditioned than all columns together.
        """
        pivots = qr(self.X, mode="r", pivoting=True)[1][: len(self.X)]
        return np.isin(np.arange(self.X.shape[1]), pivots)

    def compute_condition_number(self, columns):
        """Bounds the root of the equilibrated Hessian's condition number, ignoring exact dependence."""
        columns = columns & (self.column_norms[:, 0] > 0)
        if not columns.any():
            return 1.0
        roots = np.sqrt(self.l2[columns, 0])
        scales = np.hypot(self.column_norms[columns, 0], roots)
        values = svdvals(self.X[:, columns] / scales)
        values = np.hypot(np.pad(values, (0, len(scales) - len(values))), (roots / scales).min())
        return max(values[0], 1) / values[values > PRECISIONS[np.dtype(np.float64)] * values[0]].min()

    def compute_cancellation(self, W):
        """Returns the size of the terms of ``X W`` over that of y, at the optimum that is found from W.

        It is a lower bound on the condition number, also where wide data hides that among exact dependences.
        """
        return np.linalg.norm(self.column_norms * self.find_witness(W)) / np.linalg.norm(self.Y)

    def compute_minimum_norm_errors(self, solutions):
        """Returns each least-squares solution's distance from the minimum-norm one, over its tolerance.

        The list is empty unless a gap in the singular values determines the rank.
        """
        left, values, right = svd(self.X, full_matrices=False)
        is_kept = values > np.linalg.norm(self.column_errors)
        smallest = values[is_kept].min(initial=values[0])
        if smallest < MIN_SINGULAR_VALUE_GAP * np.linalg.norm(self.column_errors) or (
            np.count_nonzero(is_kept) != self.compute_equilibrated_rank()
        ):
            return []
        expected = right[is_kept].T @ (left[:, is_kept].T @ self.Y / values[is_kept, None])
        tolerance = np.sqrt(2 * self.compute_objective_tolerance(expected)) / smallest
        return [np.linalg.norm(W - expected) / tolerance for W in solutions]

    def compute_equilibrated_rank(self):
        """Returns the rank on columns scaled to equal rounding errors, so that units drop no column."""
        scaled = self.X / np.where(self.column_errors > 0, self.column_errors, 1).T
        return np.count_nonzero(svdvals(scaled) > 1)

    def compute_objective_tolerance(self, optimum):
        return self.compute_objective_limit(optimum, optimum) - self.compute_objective(optimum)

    def compute_prediction_tolerance(self, W, held_out_X):
        """Bounds how far a correct solution's predictions lie from the optimum W's, in Euclidean norm.

        With H = R'R the Hessian, an objective within e of its minimum gives ``|R dW| <= sqrt(2 e)``, and so
        ``|held_out_X dW| <= |held_out_X inv(R)| sqrt(2 e)``. It is huge if the optimum is not unique.
        """
        columns = self.find_nearly_active_columns(W)
        if not columns.any():
            return 0.0
        roots = np.sqrt(self.l2 + np.where(self.column_errors > 0, self.column_errors, 1e-100) ** 2)[
            columns, 0
        ]
        if len(roots) > 2 * len(self.X):
            amplification = np.linalg.norm(held_out_X[:, columns] / roots)
        else:
            triangle = update_triangular_factor(np.diag(roots), self.X[:, columns])
            whitened = solve_triangular(triangle, compress_rows(held_out_X[:, columns]).T, trans="T")
            amplification = np.linalg.norm(whitened)
        return amplification * np.sqrt(2 * self.compute_objective_tolerance(W))
