"""Figures and legends that follow the user's rcParams."""

import io
from collections.abc import Sequence
from typing import Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

from pg_agents.theory.plots.fonts import add_fallback_fonts

type AxesLike = Axes | Sequence[Axes] | np.ndarray

# The width of an average character, and of a legend entry's handle and padding, relative to the font size.
CHARACTER_WIDTH, HANDLE_WIDTH = 0.58, 4.8


class NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def get_rc_param(name: Any, fallback: object) -> Any:
    """Return an rcParam if the user has changed it, and otherwise `fallback`."""
    return fallback if mpl.rcParams[name] == mpl.rcParamsDefault[name] else mpl.rcParams[name]


def create_figure(width: float, height: float) -> Figure:
    """Create a figure of the user's `figure.figsize`, or else of this size in inches, scaled to the font."""
    scale = max(1.0, mpl.rcParams["font.size"] / 12)
    return NotebookFigure(
        figsize=get_rc_param("figure.figsize", (scale * width, scale * height)), layout="constrained"
    )


def get_figure(axes: Axes) -> Figure:
    return cast(Figure, axes.get_figure(root=True))


def validate_axes(ax: AxesLike, max_count: int) -> list[Axes]:
    """Require an `Axes`, or a sequence of up to `max_count` of them."""
    axes = np.ravel(np.asarray(ax, object)).tolist()
    if not (0 < len(axes) <= max_count and all(isinstance(each, Axes) for each in axes)):
        alternative = f" or a sequence of up to {max_count}" if max_count > 1 else ""
        raise ValueError(f"ax must be a matplotlib Axes{alternative}, not {ax!r}")
    return axes


def resolve_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    return create_figure(width, height).subplots() if ax is None else validate_axes(ax, 1)[0]


def add_legend(axes: Axes, entries: Sequence[tuple[Artist, object]]) -> None:
    """Add a legend above `axes`, in as many columns as fit."""
    handles, labels = [handle for handle, _ in entries], [str(label) for _, label in entries]
    font_size = FontProperties(size=mpl.rcParams["legend.fontsize"]).get_size_in_points()
    entry_width = font_size * (CHARACTER_WIDTH * max(map(len, labels)) + HANDLE_WIDTH)
    axes_width = 72 * axes.bbox.width / axes.figure.dpi
    legend = axes.legend(
        handles,
        labels,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=int(np.clip(axes_width // entry_width, 1, len(labels))),
        frameon=get_rc_param("legend.frameon", False),
        borderaxespad=0.2,
    )
    show_literally(legend.get_texts())


def show_literally(texts: Sequence[Text]) -> None:
    """Draw users' labels as they are written, never as mathtext or TeX."""
    for text in texts:
        text.set(parse_math=False, usetex=False)
        add_fallback_fonts(text)
