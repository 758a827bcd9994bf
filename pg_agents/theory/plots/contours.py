"""Filled contours of J over two coordinates."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.contour import ContourSet

from pg_agents.theory.plots.figures import get_rc_param

GRID_POINTS = 40


def evaluate_grid(function: Callable[[np.ndarray], float], xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    return np.array([[function(np.array([x, y])) for x in xs] for y in ys])


def draw_contours(axes: Axes, xs: np.ndarray, ys: np.ndarray, values: np.ndarray) -> ContourSet:
    """Draw levels at quantiles, which resolve the maximum even where J diverges. NaN is left blank."""
    levels = np.unique(np.nanquantile(values, 1 - np.linspace(0, 1, 13) ** 1.5).round(10))
    if len(levels) < 3:
        levels = np.linspace(levels[0] - 1, levels[-1] + 1, 4)
    colormap = get_rc_param("image.cmap", "bone")
    return axes.contourf(xs, ys, values, levels, cmap=colormap, norm=BoundaryNorm(levels, 225), alpha=0.6)
