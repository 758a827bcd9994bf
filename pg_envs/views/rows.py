"""Renders a row of cells and the agent's position."""

from typing import Literal, NamedTuple

lazy from matplotlib.axes import Axes

from pg_envs.views.palette import AGENT_COLOR, FILL_COLORS, FOREGROUND, GRAY


class Cell(NamedTuple):
    """How a state is shown."""

    symbol: str
    note: str = ""
    kind: Literal["normal", "special", "terminal"] = "normal"


def format_row(cells: dict[int, Cell], state: int, n_states: int) -> str:
    """Format consecutive cells on one line, with @ for the agent."""
    row = "".join(f"[{cell.symbol:1}{'@' if s == state else ' '}]" for s, cell in cells.items())
    return ("" if 0 in cells else "...") + row + ("" if n_states - 1 in cells else "...")


def draw_row(axes: Axes, cells: dict[int, Cell], state: int, n_states: int, caption: str) -> None:
    """Draw consecutive cells, with a circle for the agent."""
    first, last = min(cells), max(cells)
    size = min(16.0, 90 / len(cells))
    for x, cell in cells.items():
        corners = [x - 0.5, x + 0.5, x + 0.5, x - 0.5], [0, 0, 1, 1]
        axes.fill(*corners, facecolor=FILL_COLORS[cell.kind], edgecolor=FOREGROUND, linewidth=1.5)
        axes.text(x - 0.43, 0.93, cell.symbol, size=1.2 * size, weight="bold", color=FOREGROUND, va="top")
        axes.text(x, 0.06, cell.note, size=0.85 * size, color=FOREGROUND, ha="center", va="bottom")
        axes.text(x, -0.08, str(x), size=0.9 * size, color=GRAY, ha="center", va="top")
    for edge, is_truncated in ((first - 0.7, first > 0), (last + 0.7, last < n_states - 1)):
        if is_truncated:
            axes.text(edge, 0.5, "…", size=size, color=FOREGROUND, ha="center", va="center")
    axes.plot(state, 0.66, "o", color=AGENT_COLOR, markersize=1.8 * size)
    axes.set(xlim=(first - 0.9, last + 0.9), ylim=(-0.3, 1.1), aspect="equal")
    axes.set_title(caption, size=15, color=FOREGROUND)
    axes.set_axis_off()
