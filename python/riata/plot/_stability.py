"""The plots of a `Stability`: selection frequencies at one alpha, or along a path of alphas."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from riata._inspection.fitted import check_target
from riata._inspection.stability_result import Stability
from riata._validation.parameters import check_params, integer_at_least, one_of
from riata.plot._alpha_axis import configure_alpha_axis
from riata.plot._common import LITERAL_TEXT, format_label, get_axes
from riata.plot._curves import draw_curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONSTRAINTS = {"kind": one_of("auto", "bars", "path"), "n_features": integer_at_least(1)}

# The number of colors in matplotlib's default cycle.
MAX_LABELED_CURVE_COUNT = 10


def stability(
    result: Stability, *, kind: str = "auto", n_features: int = 20, target: int = 0, ax: Axes | None = None
) -> Axes:
    """Plot the selection frequencies, as bars or as curves along the path of alphas.

    Parameters
    ----------
    result : Stability
        The result of `riata.stability`.
    kind : {"auto", "bars", "path"}, default="auto"
        "bars" splits each frequency by the sign of the coefficient, and lists the median and the 5% and 95%
        quantiles of the standardized coefficient. "path" draws each frequency against alpha, and requires a
        result that was computed with ``alphas``. "auto" is "path" for such a result.
    n_features : int, default=20
        The number of bars, or of labeled curves up to 10. They are the most frequently selected features.
    target : int, default=0
        The column of a 2-D y, or the index of the class, to show.
    ax : matplotlib Axes, default=None
        The Axes to draw on. None creates a figure.

    Returns
    -------
    ax : matplotlib Axes
    """
    if not isinstance(result, Stability):
        raise TypeError(f"result must be the result of riata.stability; got {type(result).__name__}.")
    check_params("riata.plot.stability", {"kind": kind, "n_features": n_features}, CONSTRAINTS)
    check_target(target, result.coefs[0].size // result.coefs.shape[-1])
    if kind == "path" and result.alphas is None:
        raise ValueError("kind='path' requires the result of riata.stability(..., alphas=...).")
    ax = get_axes(ax)
    draw = _draw_bars if kind == "bars" or result.alphas is None else _draw_path
    draw(ax, result._select_target(target), n_features)
    return ax


def _draw_bars(ax: Axes, result: Stability, n_features: int) -> None:
    features = result._rank_coefficients()[:n_features]
    samples = result.coefs[:, features]
    positive, negative = (samples > 0).mean(axis=0), (samples < 0).mean(axis=0)
    positions = np.arange(len(features))
    ax.barh(positions, positive, color="C0", label="positive")
    ax.barh(positions, negative, left=positive, color="C1", label="negative")
    ax.set_yticks(positions, labels=[format_label(result.feature_names, j) for j in features], **LITERAL_TEXT)
    ax.set_ylim(len(features) - 0.4, -0.6)
    ax.set_xlim(0, 1)
    ax.set_xlabel(f"selection frequency in {len(samples)} half-samples")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0)

    quantity = "coefficient"
    if result.scale is not None:
        quantity, samples = "standardized coefficient", samples * result.scale[features]
    quantiles = np.quantile(samples, [0.5, 0.05, 0.95], axis=0).T
    quantile_axis = ax.secondary_yaxis("right")
    quantile_axis.set_yticks(
        positions, labels=["{:z.3g}  ({:z.3g} to {:z.3g})".format(*row) for row in quantiles]
    )
    quantile_axis.tick_params(length=0, labelsize="small")
    quantile_axis.set_ylabel(f"{quantity}:\nmedian (5% to 95%)")


def _draw_path(ax: Axes, result: Stability, n_features: int) -> None:
    assert result.alphas is not None
    assert result.path_frequency is not None
    areas = result.path_frequency.sum(axis=0)
    features = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]
    labeled_features = features[: min(n_features, MAX_LABELED_CURVE_COUNT)]
    configure_alpha_axis(ax, result.alphas)
    ax.set_ylim(-0.02, 1.02)
    ax.set_ylabel(f"selection frequency in {len(result.coefs)} half-samples")
    labels = [format_label(result.feature_names, j) for j in labeled_features]
    draw_curves(ax, result.alphas, csr_array(result.path_frequency.T[features]), labels)
