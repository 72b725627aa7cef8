"""adelie. Its own cross-validation draws random folds and its own grid, so the folds are looped over here."""

import adelie
import numpy as np
from scipy import sparse

from ..cases import compute_fold_labels
from ..families import FAMILIES
from ..measurements import Solution, TimedCall
from ..tables import Table, encode_if_table

VERSION = adelie.__version__


def prepare_call(case, inputs, options, tol):
    thread_count = options["n_threads"]
    labels = compute_fold_labels(case, len(inputs.y)) if case.operation == "cv" else None

    def call():
        matrix = _wrap_matrix(inputs.X, thread_count)
        centers, scales = np.zeros(matrix.shape[1]), np.ones(matrix.shape[1])
        if case.standardize:
            centers, scales = _compute_centers_and_scales(matrix, inputs.weights)
            matrix = adelie.matrix.standardize(matrix, centers, scales, n_threads=thread_count)

        def solve_path(weights, alphas):
            betas, intercepts = _run_grpnet(case, inputs, matrix, weights, alphas, thread_count, tol)
            coefs = betas @ sparse.diags(1 / scales) if case.standardize else betas
            return Solution(coefs, intercepts - coefs @ centers if case.standardize else intercepts)

        if case.operation != "cv":
            return solve_path(inputs.weights, inputs.alphas)
        X, masks = encode_if_table(inputs.X), (labels == fold for fold in range(case.fold_count))
        best_index = np.argmin(
            sum(_compute_held_out_errors(case, inputs, X, solve_path, mask) for mask in masks)
        )
        coefs, intercepts, _ = solve_path(inputs.weights, inputs.alphas[: best_index + 1])
        return Solution(coefs[best_index], intercepts[best_index], best_index)

    return TimedCall(call)


def _wrap_matrix(X, thread_count):
    if isinstance(X, Table):
        blocks = [_wrap_matrix(block, thread_count) for block in (X.numeric, X.encode_levels())]
        return adelie.matrix.concatenate(blocks, axis=1, n_threads=thread_count)
    if sparse.issparse(X):
        return adelie.matrix.sparse(X.tocsc(), n_threads=thread_count)
    return adelie.matrix.dense(np.asfortranarray(X), n_threads=thread_count)


def _compute_centers_and_scales(matrix, weights):
    n, p = matrix.shape
    normalized_weights = (np.ones(n) if weights is None else weights) / n
    centers, variances = np.empty(p), np.empty(p)
    matrix.mean(normalized_weights, centers)
    matrix.var(centers, normalized_weights, variances)
    return centers, np.sqrt(variances)


def _compute_held_out_errors(case, inputs, X, solve_path, is_held_out):
    weights = np.ones(len(is_held_out)) if inputs.weights is None else inputs.weights
    coefs, intercepts, _ = solve_path(weights * ~is_held_out, inputs.alphas)
    predictions = coefs @ X[is_held_out].T
    predictions = predictions.toarray() if sparse.issparse(predictions) else predictions
    y, etas = inputs.y[is_held_out], predictions + intercepts[:, None]
    if case.dataset.is_glm:
        errors = [FAMILIES[case.dataset.family].compute_losses(y, eta[:, None]) for eta in etas]
    else:
        errors = (y - etas) ** 2
    return np.average(errors, axis=1, weights=weights[is_held_out])


def _run_grpnet(case, inputs, matrix, weights, alphas, thread_count, tol):
    p, target_count, dtype = matrix.shape[1], case.dataset.target_count, inputs.y.dtype
    family = adelie.glm.multigaussian if case.multi_task else getattr(adelie.glm, case.dataset.family)
    group_starts = np.arange(0, p, case.group_size)
    group_factors = np.full(len(group_starts), np.sqrt(case.group_size), dtype)
    boxes = None
    if case.bounds:
        lower, upper = (np.array([bound], dtype) for bound in case.bounds)
        boxes = [adelie.constraint.box(lower, upper) for _ in range(p)]
    state = adelie.grpnet(
        matrix,
        family(inputs.y, weights=None if weights is None else (weights / weights.sum()).astype(dtype)),
        constraints=boxes,
        alpha=case.effective_l1_ratio,
        groups=group_starts if case.group_size > 1 else None,
        penalty=group_factors,
        lmda_path=alphas / target_count,  # its loss is a mean over targets
        tol=tol,
        irls_tol=tol,
        max_iters=10**8,
        n_threads=thread_count,
        early_exit=False,
        progress_bar=False,
    )
    if not case.multi_task:
        return state.betas, state.intercepts
    betas = state.betas.tocoo()  # one row for each alpha, with a feature's targets adjacent
    indices = betas.row * target_count + betas.col % target_count, betas.col // target_count
    return sparse.csr_matrix(
        (betas.data, indices), (betas.shape[0] * target_count, p)
    ), state.intercepts.ravel()
