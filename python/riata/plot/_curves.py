"""Draws one curve per coefficient: a few in color with their names, and the others in gray."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from riata._validation.dtypes import FloatArray
from riata.plot._alpha_axis import get_marker
from riata.plot._common import GRAY, LITERAL_TEXT

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

# Unlabeled curves beyond this count would be indistinguishable, and are drawn as their envelope.
MAX_CURVE_COUNT = 1_000

LABEL_FONT_SIZE = 9


def draw_curves(ax: Axes, positions: FloatArray, curves: Any, labels: list[str]) -> None:
    """Draws the rows of the CSR array ``curves``. The first rows have ``labels``, in the right margin."""
    labeled_curves = curves[: len(labels)].toarray()
    if curves.shape[0] > len(labels):
        _draw_unlabeled_curves(ax, positions, curves[len(labels) :])
    lines = [ax.plot(positions, curve, marker=get_marker(positions))[0] for curve in labeled_curves]
    ax.autoscale_view()
    _label_lines(ax, lines, labels, labeled_curves[:, -1])


def _draw_unlabeled_curves(ax: Axes, positions: FloatArray, curves: Any) -> None:
    from matplotlib.collections import LineCollection

    lines = [np.column_stack([positions, curve]) for curve in curves[:MAX_CURVE_COUNT].toarray()]
    ax.add_collection(LineCollection(lines, colors=GRAY, linewidths=0.5, alpha=0.5, zorder=1))
    if curves.shape[0] > MAX_CURVE_COUNT:
        remaining = curves[MAX_CURVE_COUNT:]
        low, high = remaining.min(axis=0).toarray().ravel(), remaining.max(axis=0).toarray().ravel()
        ax.fill_between(positions, low, high, color=GRAY, alpha=0.7, linewidth=0)


def _label_lines(ax: Axes, lines: list[Line2D], names: list[str], ends: FloatArray) -> None:
    """Labels each line in the right margin, as near to the line's end as possible without overlap."""
    if not lines:
        return
    from sklearn.isotonic import isotonic_regression

    bottom, top = ax.get_ylim()
    heights = (ends - bottom) / (top - bottom)
    order = np.argsort(-heights, kind="stable")[::-1]  # of lines that end together, the first is on top
    spacing = min(1.3 * LABEL_FONT_SIZE / 72 * ax.figure.dpi / ax.bbox.height, 1 / len(lines))
    # After subtracting the height of the labels below each one, no overlap means non-decreasing positions.
    offsets = spacing * np.arange(len(lines))
    label_heights = offsets + isotonic_regression(heights[order] - offsets, y_min=0, y_max=1 - offsets[-1])
    for index, height in zip(order, label_heights, strict=True):
        color = lines[index].get_color()
        ax.annotate(
            names[index],
            xy=(1, ends[index]),
            xycoords=ax.get_yaxis_transform(),
            xytext=(1.04, height),
            textcoords="axes fraction",
            arrowprops={
                "arrowstyle": "-",
                "color": color,
                "linewidth": 0.6,
                "relpos": (0, 0.5),
                "shrinkB": 0,
            },
            color=color,
            fontsize=LABEL_FONT_SIZE,
            verticalalignment="center",
            **LITERAL_TEXT,
        )
