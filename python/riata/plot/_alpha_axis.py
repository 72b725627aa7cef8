"""The horizontal axis of a plot along a path. Regularization decreases from left to right."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from riata._solver.path import Path
from riata._validation.dtypes import FloatArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TOP_AXIS_TICK_COUNT = 9

# On a logarithmic axis whose limits are within this ratio, matplotlib's own minor labels may overlap.
MAX_DENSE_TICK_RATIO = 100


def get_model_path(model: Any) -> Path:
    """The ``path_`` of a fitted estimator. Raises ``TypeError`` if it has none."""
    if not isinstance(path := getattr(model, "path_", None), Path):
        name = type(model).__name__
        if hasattr(model, "alpha_"):
            raise TypeError(f"This {name} has no path_, which riata.save omits. Use pickle, or refit it.")
        raise TypeError(f"{name} fits a single alpha, so it has no path. Use a CV estimator or fit_path.")
    return path


def get_target_value(values: Any, target: int) -> Any:
    """An attribute's value for ``target``, if it has one for each target."""
    return values[target] if np.ndim(values) else values


def configure_alpha_axis(ax: Axes, alphas: FloatArray) -> None:
    """A logarithmic axis, which is linear near zero if ``alphas`` contains 0."""
    largest, smallest = alphas.max(), alphas.min()
    if smallest > 0:
        ax.set_xscale("log")
        if largest < MAX_DENSE_TICK_RATIO * smallest:
            _set_short_range_ticks(ax, is_within_decade=bool(largest < 10 * smallest))
    else:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min(initial=largest or 1.0))
    ax.set_xlim((largest, smallest) if largest > smallest else (2 * largest or 1.0, smallest / 2))
    ax.set_xlabel("alpha")


def _set_short_range_ticks(ax: Axes, *, is_within_decade: bool) -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    ax.xaxis.set_major_locator(MaxNLocator(4) if is_within_decade else LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def get_marker(positions: FloatArray) -> str | None:
    """A marker if all points are at one position, which draws no line."""
    return None if np.ptp(positions) else "o"


def add_nonzero_axis(ax: Axes, path: Path, target: int, positions: FloatArray) -> None:
    """Adds a top axis with the number of non-zero coefficients. Each alpha is at one of ``positions``."""
    # Ridge is not sparse, and a secondary axis cannot follow the symlog scale of a grid that contains 0.
    if path.l1_ratio == 0 or ax.get_xscale() == "symlog":
        return
    scaled = np.log(positions) if ax.get_xscale() == "log" else positions
    ticks = np.linspace(scaled.min(), scaled.max(), TOP_AXIS_TICK_COUNT)
    indices = np.unique(abs(scaled - ticks[:, None]).argmin(axis=1))
    top = ax.secondary_xaxis("top")
    top.set_xticks(positions[indices], labels=np.atleast_2d(path.n_nonzero)[target, indices].astype(str))
    top.tick_params(which="minor", top=False, labeltop=False)
    top.set_xlabel("non-zero coefficients")
