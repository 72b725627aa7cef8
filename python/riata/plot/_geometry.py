"""The loss contours and the penalty's level set for a model with two features.

The loss exceeds its minimum by ``(w - m)' G (w - m) / 2``, with m the least-squares solution, so its contours
are ellipses. The constraint region contains every w whose penalty is at most that of the solution.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from riata._diagnostics.training_data import read_data_for_model
from riata._estimators.least_squares import LinearRegression
from riata._estimators.regressor import LinearRegressor
from riata._inspection.fitted import apply_transformers, get_coef_names, split_pipeline
from riata._moments.moments import accumulate_moments
from riata._runtime.config import make_runtime
from riata._validation.dtypes import FloatArray
from riata.plot._common import GRAY, LITERAL_TEXT, format_label, get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Unit vectors a quarter of a degree apart. Rounding puts four of them exactly on the axes, at the corners.
_ANGLES = np.linspace(0, 2 * np.pi, 1441)
UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).round(15)

# An unbounded outline (an unpenalized feature, or collinear columns) is truncated at this multiple of the
# plot's extent.
MAX_RELATIVE_EXTENT = 1e4

# The limits include a whole outline that lies within this multiple of the plot's extent.
MAX_VISIBLE_EXTENT = 6

# An upper bound on the width and height of the legend, as fractions of those of the Axes.
LEGEND_SIZE = 0.5, 0.27

# The gray contours, as multiples of the radius of the one through the origin.
CONTOUR_RADII = np.linspace(0.2, 1.2, 6)


def geometry(model: Any, X: Any, y: Any, *, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """Plot the loss contours of a two-feature model, and the constraint region of its penalty.

    The region is a circle for ridge or a group, a diamond for the lasso and a rounded diamond for the
    elastic net. Penalty factors stretch it, and bounds are dashed lines. With ``standardize=True``, the axes
    are per standard deviation.

    Parameters
    ----------
    model : riata estimator, or a pipeline that ends in one
        A model with squared loss, two coefficients and one target.
    X, y, sample_weight
        The training data of ``model``.
    ax : matplotlib Axes, default=None
        The Axes to draw on. None creates a figure.

    Returns
    -------
    ax : matplotlib Axes
    """
    transformers, model = split_pipeline(model)
    _check_model(model)
    alpha, l1_ratio = model._get_regularization()
    data = read_data_for_model(model, apply_transformers(transformers, X), y, sample_weight)
    if data.schema.n_targets != 1:
        raise ValueError(f"geometry requires one target, but y has {data.schema.n_targets}.")
    moments = accumulate_moments(data, [None], None, make_runtime(model._get_n_jobs()))[0]
    least_squares = LinearRegression(fit_intercept=model.fit_intercept)._fit_source(data, data.schema).coef_
    gram = moments.cross[:2, :2] / moments.weight
    standard_deviations = np.sqrt(gram.diagonal())
    if not model.fit_intercept:
        gram += np.outer(moments.mean[:2], moments.mean[:2])
    if not gram.any():
        raise ValueError("Both features are constant, so the loss has no contours.")
    penalty = model._make_penalty(data.schema)
    scale = penalty.compute_scales(standard_deviations)
    l1, l2 = penalty.make_spec(l1_ratio).evaluate(moments.weight, standard_deviations)
    solution, center = model.coef_.ravel() * scale, least_squares.ravel() * scale

    ax = get_axes(ax)
    visible_points = [solution, center, np.zeros(2)]
    extent = abs(np.array(visible_points)).max() or 1.0
    contour = _draw_loss(ax, gram / np.outer(scale, scale), center, solution)
    visible_points.extend(_select_visible(contour, extent))
    if alpha.any() and penalty.factors.any():
        norm_order = 1 if penalty.group_labels is None else 2
        outline = _compute_level_set(
            l1 / scale, l2 / scale**2, norm_order, solution, MAX_RELATIVE_EXTENT * extent
        )
        ax.fill(*outline.T, facecolor=("tab:blue", 0.2), edgecolor="tab:blue", label="constraint region")
        visible_points.extend(_select_visible(outline, extent))
    ax.plot(*center, "+", color="black", markersize=10, label="least squares")
    ax.plot(*solution, "o", color="C3", label="solution")
    _draw_axes_and_bounds(
        ax, [bound * scale for bound in (penalty.lower, penalty.upper) if bound is not None]
    )
    _set_limits(ax, np.array(visible_points))
    names = get_coef_names(transformers, model)
    unit = " per standard deviation" if penalty.standardize else ""
    ax.set_xlabel(f"coefficient of {format_label(names, 0)}{unit}", **LITERAL_TEXT)
    ax.set_ylabel(f"coefficient of {format_label(names, 1)}{unit}", **LITERAL_TEXT)
    ax.legend(loc=_find_empty_corner(ax, np.array(visible_points)), fontsize="small")
    return ax


def _check_model(model: Any) -> None:
    if not isinstance(model, LinearRegressor):
        raise TypeError(f"geometry requires a regressor with squared loss; got {type(model).__name__}.")
    if model.coef_.size != 2 or model.n_features_in_ != 2:
        raise ValueError(
            f"geometry requires two features and one target, but coef_ has shape {model.coef_.shape}."
        )
    if (relax := model._get_relax()) != 1:
        raise ValueError(f"geometry requires relax=1, whose solution is on the loss contour; got {relax:g}.")


def _select_visible(outline: FloatArray, extent: float) -> FloatArray:
    """The points that the limits must include: all of ``outline``, unless that would shrink the rest."""
    is_bounded = abs(outline).max() <= MAX_VISIBLE_EXTENT * extent
    return outline if is_bounded else outline.clip(-2 * extent, 2 * extent)


def _find_empty_corner(ax: Axes, points: FloatArray) -> Any:
    """The location for the legend that covers the fewest ``points``."""
    x, y = ax.transLimits.transform(points).T
    width, height = LEGEND_SIZE
    masks = {
        f"{row} {column}": is_in_row & is_in_column
        for row, is_in_row in [("lower", y < height), ("upper", y > 1 - height)]
        for column, is_in_column in [("right", x > 1 - width), ("left", x < width)]
    }
    return min(masks, key=lambda corner: masks[corner].sum())


def _draw_loss(ax: Axes, gram: FloatArray, center: FloatArray, solution: FloatArray) -> FloatArray:
    """Draws the contours, and returns the one through ``solution``."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    singular_values = np.sqrt(np.maximum(eigenvalues, eigenvalues[-1] / MAX_RELATIVE_EXTENT**2))
    ellipse = UNIT_CIRCLE / singular_values @ eigenvectors.T
    origin_radius, solution_radius = np.linalg.norm(
        (np.array([[0, 0], solution]) - center) @ eigenvectors * singular_values, axis=1
    )
    for radius in CONTOUR_RADII * (origin_radius or singular_values[-1]):
        ax.plot(*(center + radius * ellipse).T, color=GRAY, linewidth=0.5)
    contour: FloatArray = center + solution_radius * ellipse
    ax.plot(*contour.T, color="C3", linewidth=1.2, label="loss contour")
    return contour


def _compute_level_set(
    l1: FloatArray, l2: FloatArray, norm_order: int, solution: FloatArray, max_distance: float
) -> FloatArray:
    """The penalty's level set through ``solution``. Along each ray, the penalty is a quadratic."""
    level = np.linalg.norm(l1 * solution, norm_order) + l2 @ solution**2 / 2
    linear, quadratic = np.linalg.norm(l1 * UNIT_CIRCLE, norm_order, axis=1), UNIT_CIRCLE**2 @ l2
    slope = (linear + np.sqrt(linear**2 + 2 * quadratic * level)) / 2
    default_distance = np.where(linear + quadratic > 0, 0.0, max_distance)
    distance = np.divide(level, slope, out=default_distance, where=slope > 0)
    outline: FloatArray = UNIT_CIRCLE * distance[:, None]
    return outline


def _draw_axes_and_bounds(ax: Axes, bounds: list[FloatArray]) -> None:
    for feature, draw in enumerate([ax.axvline, ax.axhline]):
        draw(0, color="black", linewidth=0.6)
        for bound in bounds:
            if np.isfinite(bound[feature]):
                draw(bound[feature], color="C2", linestyle="--")


def _set_limits(ax: Axes, points: FloatArray) -> None:
    """Sets square limits around ``points``, with an equal aspect ratio."""
    low, high = points.min(axis=0), points.max(axis=0)
    middle, half = (low + high) / 2, 0.58 * (high - low).max() or 1.0
    ax.set_xlim(middle[0] - half, middle[0] + half)
    ax.set_ylim(middle[1] - half, middle[1] + half)
    ax.set_aspect("equal")
