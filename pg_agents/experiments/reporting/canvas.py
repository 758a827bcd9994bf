"""Figures whose size, styles and text follow matplotlib's rcParams. They use no pyplot state."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.text import Text
from rich.cells import cell_len

from pg_agents.engine.files import atomic_write
from pg_agents.theory.plots.figures import (
    CHARACTER_WIDTH,
    HANDLE_WIDTH,
    NotebookFigure,
    get_figure,
    get_rc_param,
    show_literally,
    validate_axes,
)
from pg_envs import checks

MAX_DPI = 2400
_PANEL_HEIGHT = 3.6  # inches
_REPEAT_LINE_STYLES = ("--", "-.", (0, (5, 1, 1, 1, 1, 1)))

type LineStyle = dict[str, Any]  # keywords of `Line2D`
type LegendEntry = tuple[str, LineStyle]


class Canvas:
    """A new figure with `panel_count` axes in a grid, or the caller's `ax` as the only panel.

    A new figure has the size `figure.figsize` if that rcParam is not matplotlib's default. Otherwise its size
    depends on the number of panels, the legend and the font size.
    """

    def __init__(
        self,
        title: str,
        panel_count: int = 1,
        *,
        column_count: int = 2,
        panel_width: float = 6.0,
        ax: Axes | None = None,
    ) -> None:
        self._owns_figure = ax is None
        self._has_automatic_size = get_rc_param("figure.figsize", None) is None
        if ax is not None:
            self.panels = validate_axes(ax, 1)
            self.figure = get_figure(self.panels[0])
            return
        column_count = min(column_count, panel_count)
        row_count = math.ceil(panel_count / column_count)
        self.figure = NotebookFigure(layout="constrained")
        if self._has_automatic_size:
            scale = math.sqrt(max(1, mpl.rcParams["font.size"] / 10))
            width = 8.0 if column_count == 1 else panel_width * column_count
            self.figure.set_size_inches(scale * width, scale * (0.7 + _PANEL_HEIGHT * row_count))
        grid = self.figure.add_gridspec(row_count, column_count)
        self.panels = [self.figure.add_subplot(grid[index]) for index in range(panel_count)]
        set_plain_text(self.figure.suptitle(""), title, 0.9 * self.figure.get_figwidth())

    def add_legend(self, entries: Sequence[LegendEntry]) -> None:
        """Add the legend below a new figure's panels, or inside the caller's axes."""
        handles = [Line2D([], [], **style) for _, style in entries]
        # Matplotlib omits a label that starts with "_", so the texts are set afterwards.
        placeholders = ["?"] * len(entries)
        labels = [truncate_text(label, 72) for label, _ in entries]
        font_size = FontProperties(size=mpl.rcParams["legend.fontsize"]).get_size_in_points() / 72
        handle_width = HANDLE_WIDTH * font_size
        if self._owns_figure:
            available_width = self.figure.get_figwidth()
            entry_width = handle_width + CHARACTER_WIDTH * font_size * max(map(cell_len, labels))
            row_count = math.ceil(len(entries) / max(1, int(available_width / entry_width)))
            column_count = math.ceil(len(entries) / row_count)
            legend = self.figure.legend(
                handles,
                placeholders,
                loc="outside lower center",
                ncols=column_count,
                frameon=get_rc_param("legend.frameon", False),
            )
            if self._has_automatic_size:
                self.figure.set_figheight(self.figure.get_figheight() + 1.5 * font_size * row_count)
        else:
            available_width = get_panel_size(self.panels[0])[0]
            legend = self.panels[0].legend(handles, placeholders)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            set_plain_text(text, label, available_width - handle_width)


def save_figure(figure: Figure, path: str | Path | None, dpi: float | None = None) -> Figure:
    """Write `figure` in the format that the suffix of `path` names, unless `path` is None."""
    if dpi is not None:
        checks.validate_float("dpi", dpi, 10, MAX_DPI)
    if path is not None:
        path = Path(path)
        with atomic_write(path) as temporary_path:
            figure.savefig(temporary_path, format=path.suffix[1:] or mpl.rcParams["savefig.format"], dpi=dpi)
    return figure


def get_line_styles(count: int) -> list[LineStyle]:
    """`count` styles from `axes.prop_cycle`. A dash pattern distinguishes each repetition of the cycle."""
    cycle = [{"color": get_foreground_color()} | style for style in mpl.rcParams["axes.prop_cycle"]]
    styles = []
    for index in range(count):
        repetition, position = divmod(index, len(cycle))
        dashes = _REPEAT_LINE_STYLES[(repetition - 1) % len(_REPEAT_LINE_STYLES)]
        styles.append(cycle[position] | ({"linestyle": dashes} if repetition else {}))
    return styles


def get_foreground_color() -> str:
    return mpl.rcParams["text.color"]


def get_panel_size(axes: Axes) -> tuple[float, float]:
    """The width and height of `axes` in inches, before the layout engine runs."""
    return axes.bbox.width / axes.figure.dpi, axes.bbox.height / axes.figure.dpi


def set_axis_labels(
    axes: Axes, *, x: str | None = None, y: str | None = None, title: str | None = None
) -> None:
    """Set each given label, wrapped to the size of `axes`."""
    width, height = get_panel_size(axes)
    if x is not None:
        set_plain_text(axes.set_xlabel(""), x, width)
    if y is not None:
        set_plain_text(axes.set_ylabel(""), y, height)
    if title is not None:
        set_plain_text(axes.set_title(""), title, width)


def set_plain_text(text: Text, content: str, max_width: float, max_line_count: int = 4) -> None:
    """Show `content` literally, not as mathtext or TeX, wrapped to about `max_width` inches."""
    line_length = max_width * 72 / (CHARACTER_WIDTH * float(text.get_fontsize()))
    line_length *= len(content) / max(1, cell_len(content))  # a Chinese character is two cells wide
    line_length = max(8, int(line_length))
    max_length = max(len(content), 2)
    wrapper = textwrap.TextWrapper(line_length, break_on_hyphens=False)
    while len(lines := wrapper.wrap(truncate_text(content, max_length))) > max_line_count:
        max_length = min(max_length - 1, line_length * max_line_count)
    text.set_text("\n".join(lines))
    show_literally([text])


def truncate_text(text: str, max_length: int) -> str:
    """Remove characters from the middle, because the labels of a sweep differ at the end."""
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
