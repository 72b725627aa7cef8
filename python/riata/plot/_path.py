"""The plot of a regularization path."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from riata._inspection.fitted import check_target, get_coef_names, split_pipeline
from riata._solver.path import Path
from riata._validation.dtypes import FloatArray
from riata._validation.parameters import NON_NEGATIVE, NONE, check_params, integer_at_least, one_of
from riata.plot._alpha_axis import add_nonzero_axis, configure_alpha_axis, get_model_path, get_target_value
from riata.plot._common import format_label, get_axes
from riata.plot._curves import draw_curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONSTRAINTS = {
    "x": one_of("alpha", "l1_norm", "df"),
    "alpha": NONE | NON_NEGATIVE,
    "n_labels": integer_at_least(0),
}


def path(
    path: Any,
    *,
    x: str = "alpha",
    alpha: float | None = None,
    n_labels: int = 10,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot the coefficients along a regularization path, per standard deviation if ``standardize=True``.

    Parameters
    ----------
    path : Path, a fitted cross-validated estimator, or a pipeline that ends in one
        The path to draw, or the model whose ``path_`` it is.
    x : {"alpha", "l1_norm", "df"}, default="alpha"
        The horizontal axis: alpha, the L1 norm of the plotted coefficients, or the degrees of freedom.
    alpha : float, default=None
        A vertical line marks the nearest alpha of the grid. The default is an estimator's ``alpha_``.
    n_labels : int, default=10
        The maximum number of coefficients to color and label: the largest non-zero ones at ``alpha``, or
        without it, on average along the path. An estimator's are compared per standard deviation.
    target : int, default=0
        The column of a 2-D y, or the index of the class, to show.
    ax : matplotlib Axes, default=None
        The Axes to draw on. None creates a figure.

    Returns
    -------
    ax : matplotlib Axes
    """
    check_params("riata.plot.path", {"x": x, "alpha": alpha, "n_labels": n_labels}, CONSTRAINTS)
    model = None
    if isinstance(path, Path):
        names = path.coef_names
    else:
        transformers, model = split_pipeline(path)
        path, names = get_model_path(model), get_coef_names(transformers, model)
    alpha_count = len(path.alphas)
    check_target(target, path.r2.size // alpha_count)
    if alpha is None and model is not None:
        alpha = get_target_value(model.alpha_, target)
    alpha_index = None if alpha is None else int(abs(path.alphas - alpha).argmin())
    coefs = path.sparse_coefs[target * alpha_count : (target + 1) * alpha_count]
    features, labeled_count = _rank_features(coefs, getattr(model, "_feature_sd", path.scale), alpha_index)
    curves = coefs.multiply(path.scale).T.tocsr()[features]
    positions = _get_positions(path, x, target, curves)

    ax = get_axes(ax)
    if x == "alpha":
        configure_alpha_axis(ax, positions)
    else:
        ax.margins(x=0)
        ax.set_xlabel("L1 norm" if x == "l1_norm" else "degrees of freedom")
    ax.axhline(0, color="black", linewidth=0.6)
    draw_curves(
        ax, positions, curves, [format_label(names, j) for j in features[: min(n_labels, labeled_count)]]
    )
    if alpha_index is not None:
        ax.axvline(positions[alpha_index], color="black", linestyle="--", linewidth=1)
    ax.set_ylabel("coefficient" if (path.scale == 1).all() else "coefficient per standard deviation")
    add_nonzero_axis(ax, path, target, positions)
    return ax


def _rank_features(coefs: Any, scales: FloatArray, alpha_index: int | None) -> tuple[NDArray[np.intp], int]:
    """The features in the path's support by descending magnitude, and how many are non-zero at the alpha."""
    totals = abs(coefs).sum(axis=0)
    magnitudes = totals if alpha_index is None else abs(coefs[[alpha_index]]).sum(axis=0)
    order = np.lexsort((totals * -scales, magnitudes * -scales, magnitudes == 0, totals == 0))
    return order[: np.count_nonzero(totals)], int(np.count_nonzero(magnitudes))


def _get_positions(path: Path, x: str, target: int, curves: Any) -> FloatArray:
    """The horizontal coordinate of each alpha."""
    if x == "alpha":
        return path.alphas
    if x == "l1_norm":
        return np.asarray(abs(curves).sum(axis=0))
    if (df := path.df) is None:
        raise ValueError(
            "x='df' requires Path.df, which is None for groups, and with an L2 term for a GLM or a large "
            "support. Use x='l1_norm'."
        )
    return np.asarray(df[target] if df.ndim == 2 else df)
