"""Helpers for all plots: the Axes to draw on, and feature labels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from riata._validation.schema import FeatureNames, get_feature_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Text properties under which a name such as "$ in_$ out" is shown literally, and not parsed as TeX.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

# A longer label is elided in the middle, because related names tend to differ at the ends.
MAX_LABEL_LENGTH = 32

GRAY = "0.55"


def get_axes(ax: Axes | None) -> Axes:
    """``ax``, or the Axes of a new figure with constrained layout."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot()


def format_label(names: FeatureNames, feature: int) -> str:
    """A feature's name, shortened for a plot. Draw it with `LITERAL_TEXT`."""
    name = " ".join(get_feature_label(names, feature).splitlines())
    half = MAX_LABEL_LENGTH // 2
    return name if len(name) <= MAX_LABEL_LENGTH else f"{name[:half]}…{name[1 - half :]}"
