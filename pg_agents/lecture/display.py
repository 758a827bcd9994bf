"""Figures that render quickly enough to follow a slider."""

import atexit
import base64
import gc
import io
from functools import cache

import marimo as mo
from matplotlib.axes import Axes
from matplotlib.figure import Figure

FIGURE_SIZE = (10.0, 4.0)  # inches
DPI = 110


@cache
def freeze_imported_objects() -> None:
    """Exclude existing objects from garbage collection, which would scan all of torch during a redraw."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # Extension modules report frozen objects as leaks at exit.


def create_panels(left_margin: float = 0.08) -> list[Axes]:
    """Create two axes side by side. Margins and axis labels have fixed positions, because layout is slow."""
    figure = Figure(figsize=FIGURE_SIZE, dpi=DPI)
    figure.set_layout_engine("none")
    margins = {"left": left_margin, "right": 0.97, "bottom": 0.17, "top": 0.86, "wspace": 0.3}
    panels = list(figure.subplots(1, 2, gridspec_kw=margins))
    for axes in panels:
        axes.locator_params(nbins=5)
        axes.xaxis.set_label_coords(0.5, -0.11)
        axes.yaxis.set_label_coords(-0.13, 0.5)
    return panels


def show_panels(axes: Axes, description: str) -> mo.Html:
    """Render the figure of `axes` as an image whose alternative text is `description`."""
    buffer = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 1})
    return mo.image(
        f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}", description, "100%"
    )


def show_controls(*controls: object) -> mo.Html:
    return mo.hstack(controls, justify="start", gap=2, wrap=True)
