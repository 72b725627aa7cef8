"""Plots of a fit. Each function draws on ``ax``, or on a new figure, and returns the Axes.

They need matplotlib, which is imported only when one of them is called.
"""

from riata.plot._cv import cv
from riata.plot._geometry import geometry
from riata.plot._path import path
from riata.plot._stability import stability

__all__ = ["cv", "geometry", "path", "stability"]
