"""The plot of the cross-validation error against alpha."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from riata._inspection.fitted import check_target, split_pipeline
from riata._validation.dtypes import FloatArray
from riata.plot._alpha_axis import add_nonzero_axis, configure_alpha_axis, get_model_path, get_target_value
from riata.plot._common import LITERAL_TEXT, get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EDGE_COLOR = "tab:red"


def cv(model: Any, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """Plot the cross-validation error and its standard error, and mark ``alpha_min_`` and ``alpha_1se_``.

    There is a curve for each ``l1_ratio`` and ``relax``, and the selected one has a marker at each alpha of
    its grid. A minimum at an end of the grid is flagged.

    Parameters
    ----------
    model : fitted cross-validated estimator, or a pipeline that ends in one
        The model whose ``path_`` is drawn. Its numbers of non-zero coefficients label the top axis.
    target : int, default=0
        The column of a 2-D y to show, if ``alpha_per_target=True``.
    ax : matplotlib Axes, default=None
        The Axes to draw on. None creates a figure.

    Returns
    -------
    ax : matplotlib Axes
    """
    _, model = split_pipeline(model)
    path = get_model_path(model)
    check_target(target, len(model._get_dense_coef()))
    assert path.cv_mean is not None
    row = target if path.cv_mean.ndim == 2 else ...
    mean = path.cv_mean[row]
    selected_label, other_curves = _get_curves(model, path.l1_ratio)

    ax = get_axes(ax)
    configure_alpha_axis(ax, np.concatenate([path.alphas, *(alphas for _, alphas, _ in other_curves)]))
    (line,) = ax.plot(
        path.alphas, mean, marker="o", markersize=3, linewidth=1, label=selected_label, zorder=3
    )
    for label, alphas, errors in other_curves:
        ax.plot(alphas, errors, linewidth=1, label=label)
    if path.cv_se is not None:
        low, high, color = mean - path.cv_se[row], mean + path.cv_se[row], line.get_color()
        ax.fill_between(
            path.alphas, low, high, color=color, alpha=0.2, linewidth=0, label="± 1 standard error"
        )
    for name, style in [("alpha_min", "--"), ("alpha_1se", ":")]:
        if np.isfinite(alpha := get_target_value(getattr(model, f"{name}_"), target)):
            ax.axvline(alpha, color="black", linestyle=style, linewidth=1, label=f"{name} = {alpha:.3g}")
    if edge := get_target_value(model.alpha_at_edge_, target):
        index = 0 if edge == "largest" else -1
        label = f"minimum at the grid's {edge} alpha"
        ax.plot(path.alphas[index], mean[index], "X", color=EDGE_COLOR, label=label, clip_on=False, zorder=4)
    ax.set_ylabel(f"held-out {path.cv_metric}", **LITERAL_TEXT)
    ax.legend(loc="best", fontsize="small")
    add_nonzero_axis(ax, path, target, path.alphas)
    return ax


def _get_curves(model: Any, l1_ratio: float) -> tuple[str | None, list[tuple[str, FloatArray, FloatArray]]]:
    """The label of the selected curve if there are others, and the label, alphas and errors of each other."""
    curves = getattr(model, "_cv_curves", [])
    names = ("l1_ratio", "relax")
    varying_indices = [index for index in range(len(names)) if len({curve[index] for curve in curves}) > 1]

    def format_label(values: tuple[Any, ...]) -> str:
        return ", ".join(f"{names[index]} = {values[index]:g}" for index in varying_indices)

    selected = l1_ratio, model._get_relax()
    others = [(format_label(curve), curve[2], curve[3]) for curve in curves if curve[:2] != selected]
    return (f"{format_label(selected)} (selected)", others) if varying_indices else (None, [])
