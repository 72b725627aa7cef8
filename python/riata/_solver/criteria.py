"""The effective degrees of freedom along a path, and the log-likelihood of its information criteria.

While the set S of free non-zero coefficients is constant, the L1 term only shifts the fit. So the degrees of
freedom are the size of S for the lasso (Zou, Hastie and Tibshirani 2007), and with an L2 term they are

    trace(inv(G + alpha diag(l2)) G),    with G the Gram matrix of the columns in S.

That takes a factorization at each alpha, so a fit only stores G, and the trace is computed on request.
"""

from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpstrf, dtrtri

from riata._solver.penalty import Penalty
from riata._validation.dtypes import FloatArray

# The families whose dispersion is 1, and is not estimated from the deviance.
FIXED_DISPERSION_FAMILIES = ("binomial", "multinomial", "poisson")

# A smaller Cholesky pivot of a unit diagonal is the rounding error of the Gram matrix.
MIN_RELATIVE_PIVOT = 1e-12


class PathStatistics(TypedDict):
    """What the criteria require of the training data and the penalty, as a plain dict for pickling."""

    total_weight: float
    null_deviances: Any  # the mean deviance to which `Path.r2` is relative
    has_intercept: bool
    has_grouped_coefs: bool
    bounds: tuple[FloatArray, FloatArray] | None
    # The columns that are non-zero anywhere on the path, their Gram matrix, and their l2 at alpha 1.
    hessian: NotRequired[tuple[NDArray[np.intp], FloatArray, FloatArray]]
    df: NotRequired[FloatArray | None]  # cached


def make_path_statistics(
    penalty: Penalty, total_weight: float, null_deviances: Any, has_intercept: bool
) -> PathStatistics:
    """The statistics of a path, which suffice if it has no L2 term."""
    lower, upper = penalty.lower, penalty.upper
    return {
        "total_weight": total_weight,
        "null_deviances": null_deviances,
        "has_intercept": has_intercept,
        "has_grouped_coefs": penalty.is_multi_task or penalty.group_labels is not None,
        "bounds": (lower, upper) if penalty.has_bounds and lower is not None and upper is not None else None,
    }


def compute_df(
    coefs: Any,
    shape: tuple[int, ...],
    alphas: FloatArray,
    l1_ratio: float,
    relax: float,
    family: str,
    statistics: PathStatistics,
) -> FloatArray | None:
    """The degrees of freedom of the CSR ``coefs``, whose rows have the ``shape`` (A,) or (T, A), if known."""
    if (statistics["has_grouped_coefs"] and l1_ratio > 0) or (l1_ratio < 1 and "hessian" not in statistics):
        return None
    is_free = coefs.astype(bool)
    for bound in statistics["bounds"] or ():
        is_free.data &= coefs.data != bound[coefs.indices]
    is_free.eliminate_zeros()
    if l1_ratio < 1:
        df = _compute_hat_traces(is_free, np.broadcast_to(alphas, shape).ravel(), relax, statistics)
    else:
        df = np.diff(is_free.indptr).astype(np.float64)
    df = df.reshape(shape) + statistics["has_intercept"]
    if family != "multinomial":
        return df
    # Adding a constant to the intercepts, or to a feature's coefficients for all classes, changes nothing.
    class_count, alpha_count = shape
    class_counts = [is_free[index::alpha_count].sum(axis=0) for index in range(alpha_count)]
    redundant_counts = [np.count_nonzero(counts == class_count) for counts in class_counts]
    return np.asarray(df.sum(axis=0) - redundant_counts - statistics["has_intercept"])


def _compute_hat_traces(
    is_free: Any, alphas: FloatArray, relax: float, statistics: PathStatistics
) -> FloatArray:
    """The trace for the columns in each row of the CSR mask ``is_free``, at that row's alpha."""
    columns, gram, l2 = statistics["hessian"]
    traces: dict[tuple[bytes, float], float] = {}

    def get_trace(support: NDArray[np.int64], alpha: float) -> float:
        if (key := (support.tobytes(), alpha)) not in traces:
            positions = np.searchsorted(columns, support)
            traces[key] = _compute_hat_trace(gram[np.ix_(positions, positions)], alpha * l2[positions])
        return traces[key]

    supports = np.split(is_free.indices, is_free.indptr[1:-1])
    df = np.array([get_trace(support, alpha) for support, alpha in zip(supports, alphas, strict=True)])
    if relax == 1:
        return df
    return relax * df + (1 - relax) * np.array([get_trace(support, 0.0) for support in supports])


def _compute_hat_trace(gram: FloatArray, penalties: FloatArray) -> float:
    """``trace(pinv(gram + diag(penalties)) @ gram)``, on a unit diagonal so that scales do not matter."""
    if len(gram) == 0:
        return 0.0
    diagonal = gram.diagonal() + penalties
    scales = diagonal**-0.5
    matrix = scales[:, None] * gram * scales
    np.fill_diagonal(matrix, 1.0)
    # The trace is the rank less `trace(pinv(matrix) P)`, and the pivot columns are a basis of the range.
    factor, pivots, rank, _ = dpstrf(matrix, tol=MIN_RELATIVE_PIVOT)
    inverse_factor, _ = dtrtri(np.triu(factor[:rank, :rank]))
    return float(rank - (penalties / diagonal)[pivots[:rank] - 1] @ (inverse_factor**2).sum(axis=1))


def compute_deviance_term(r2: FloatArray, family: str, statistics: PathStatistics) -> FloatArray:
    """-2 times the log-likelihood: exactly for the Gaussian family, and otherwise up to a constant."""
    r2 = r2[0] if family == "multinomial" and r2.ndim > 1 else r2
    weight, deviances = statistics["total_weight"], (1 - r2) * statistics["null_deviances"]
    if family in FIXED_DISPERSION_FAMILIES:
        return np.asarray(weight * deviances)
    with np.errstate(divide="ignore"):
        return np.asarray(weight * (np.log(2 * np.pi * deviances) + 1))
