"""Functions that draw one kind of data on one `Axes`."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from pg_agents.experiments.reporting.canvas import (
    LegendEntry,
    LineStyle,
    get_foreground_color,
    get_line_styles,
    get_panel_size,
    set_axis_labels,
    set_plain_text,
)
from pg_agents.experiments.summaries import statistics

AXIS_LABELS = {
    "return": "Return of training episodes",
    "regret": "Regret",
    "optimal": "Optimal action",
    "entropy": "Policy entropy",
    "value_loss": "Value loss",
    "explained_variance": "Explained variance",
    "approx_kl": "Approximate KL",
    "grad_norm": "Gradient norm",
    "eval_return": "Evaluation return",
    "seconds": "Training time (s)",
    "final_return": "Final return",
    "greedy_return": "Greedy return",
    "training_return": "Mean return during training",
    "timesteps": "Timesteps",
    "episodes": "Episodes",
}
_BAND_ALPHA = 0.15
_MIN_LOG_SCALE_RATIO = 8
_MAX_MARKED_POINTS = 20


def draw_curves(axes: Axes, curves: pd.DataFrame, x_column: str, *, with_median: bool = False) -> None:
    """Draw one metric's rows of `Results.curves`: each agent's mean, and its interval as a band."""
    groups = curves.groupby("agent", sort=False)
    metric = curves["metric"].iloc[0]
    for (_, rows), style in zip(groups, get_line_styles(len(groups)), strict=True):
        rows = rows.dropna(subset=["mean", x_column])
        is_marked = len(rows) == 1 or (metric == "eval_return" and len(rows) <= _MAX_MARKED_POINTS)
        if is_marked:
            style.setdefault("marker", ".")
        axes.plot(rows[x_column], rows["mean"], **style)
        _draw_band(axes, rows[x_column], rows, style)
        if with_median:
            axes.plot(rows[x_column], rows["median"], color=style["color"], linestyle=":")
    axes.margins(x=0.02, y=0.1)
    set_axis_labels(axes, x=AXIS_LABELS[x_column], y=AXIS_LABELS[metric])
    if x_column != "seconds":
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(
            ticker.EngFormatter(sep="") if curves[x_column].max() >= 10_000 else "{x:,.0f}"
        )
    elif _needs_log_scale(groups["seconds"].max().dropna().tolist()):
        axes.set_xscale("log")
    if metric == "optimal":
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    elif metric in ("value_loss", "grad_norm") and _needs_log_scale(curves["mean"].dropna().tolist()):
        axes.set_yscale("log")


def draw_study(axes: Axes, study: pd.DataFrame) -> None:
    """Draw the rows of `Results.study`: one line with error bars for each value of the column `line`."""
    values = study["value"].tolist()
    is_numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    categories = list(dict.fromkeys(map(str, values)))
    study = study.assign(x=values if is_numeric else [categories.index(str(value)) for value in values])
    groups = study.groupby("line", sort=False)
    for (_, rows), style in zip(groups, get_line_styles(len(groups)), strict=True):
        rows = rows.sort_values("x")
        errors = [rows["mean"] - rows["low"], rows["high"] - rows["mean"]]
        style.setdefault("marker", "o")
        axes.errorbar(rows["x"], rows["mean"], errors, **style)
    if not is_numeric:
        axes.set_xticks(range(len(categories)))
        _set_tick_labels(axes.xaxis, categories, get_panel_size(axes)[0] / len(categories))
    elif _needs_log_scale(values):
        has_powers_of_two = bool((np.log2(values) % 1 == 0).all())
        axes.set_xscale("log", base=2 if has_powers_of_two else 10)
        if has_powers_of_two:
            axes.xaxis.set_major_locator(ticker.LogLocator(2, numticks=max(3, axes.xaxis.get_tick_space())))
            axes.xaxis.set_major_formatter(lambda x, _: str(Fraction(x)))
    set_axis_labels(axes, x=" or ".join(study["parameter"].unique()), y=AXIS_LABELS[study["score"].iloc[0]])


def draw_final_returns(axes: Axes, returns_by_label: Mapping[str, np.ndarray]) -> None:
    """Draw a row for each agent: a point for each run, and the IQM with its interval."""
    styles = get_line_styles(len(returns_by_label))
    for row, (returns, style) in enumerate(zip(returns_by_label.values(), styles, strict=True)):
        offsets = np.linspace(-0.25, 0.25, len(returns) + 2)[1:-1]
        area = mpl.rcParams["lines.markersize"] ** 2 * (0.5 if len(returns) <= 200 else 0.1)
        axes.scatter(returns, row + offsets, s=area, color=style["color"], alpha=0.5, linewidths=0)
        _draw_interval(axes, row, statistics.estimate_iqm(returns), get_foreground_color())
    _label_rows(axes, list(returns_by_label))
    set_axis_labels(axes, x="Final return: runs and IQM")


def draw_intervals(axes: Axes, estimates_by_label: Mapping[str, statistics.Estimate], x_label: str) -> None:
    """Draw a row for each agent: an estimate with its interval."""
    styles = get_line_styles(len(estimates_by_label))
    for row, (estimate, style) in enumerate(zip(estimates_by_label.values(), styles, strict=True)):
        _draw_interval(axes, row, estimate, style["color"])
    _label_rows(axes, list(estimates_by_label))
    set_axis_labels(axes, x=x_label)


def draw_profiles(axes: Axes, profiles: pd.DataFrame) -> None:
    """Draw the rows of `Results.performance_profiles`."""
    groups = profiles.groupby("agent", sort=False)
    for (_, rows), style in zip(groups, get_line_styles(len(groups)), strict=True):
        axes.plot(rows["threshold"], rows["fraction"], **style)
        _draw_band(axes, rows["threshold"], rows, style)
    axes.set_ylim(-0.02, 1.02)
    set_axis_labels(axes, x="Normalized score τ", y="Fraction of runs with score > τ")


def draw_optimum(axes: Axes, optimum: float | None, *, vertical: bool = False) -> list[LegendEntry]:
    """Draw a dashed line at `optimum` if it is known, and return its legend entry."""
    if optimum is None:
        return []
    style = {
        "color": get_foreground_color(),
        "linestyle": "--",
        "linewidth": 0.6 * mpl.rcParams["lines.linewidth"],
    }
    (axes.axvline if vertical else axes.axhline)(optimum, **style)
    return [(f"optimum, {optimum:.4g}".replace(", -", ", −"), style)]


def build_legend_entries(labels: Sequence[str]) -> list[LegendEntry]:
    """Pair `labels` with the styles that the functions of this module use, in order."""
    return list(zip(labels, get_line_styles(len(labels)), strict=True))


def _draw_band(axes: Axes, x: pd.Series, bounds: pd.DataFrame, style: LineStyle) -> None:
    """The band does not affect the axis limits, because one wide band would flatten every curve."""
    data_limits = axes.dataLim.frozen()
    axes.fill_between(x, bounds["low"], bounds["high"], color=style["color"], alpha=_BAND_ALPHA, linewidth=0)
    axes.dataLim.set(data_limits)


def _draw_interval(axes: Axes, row: int, estimate: statistics.Estimate, color: str) -> None:
    if np.isnan(estimate.value):
        axes.text(0.5, row, "no results", transform=axes.get_yaxis_transform(), ha="center", va="center")
        return
    axes.plot([estimate.low, estimate.high], [row, row], color=color, linestyle="-", marker="")
    size, width = 2 * mpl.rcParams["lines.markersize"], mpl.rcParams["lines.linewidth"]
    axes.plot(estimate.value, row, marker="|", color=color, markersize=size, markeredgewidth=width)


def _label_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)))
    axes.set_ylim(len(labels) - 0.5, -0.5)
    line_height = 1.1 * float(axes.get_yticklabels()[0].get_fontsize()) / 72
    max_line_count = max(1, int(get_panel_size(axes)[1] / len(labels) / line_height))
    _set_tick_labels(axes.yaxis, labels, 0.22 * axes.figure.bbox.width / axes.figure.dpi, max_line_count)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))


def _set_tick_labels(axis: Axis, labels: Sequence[str], max_width: float, max_line_count: int = 3) -> None:
    texts = axis.get_majorticklabels()
    for text, label in zip(texts, labels, strict=True):
        set_plain_text(text, label, max_width, max_line_count)
    # The formatter overwrites each tick's text at every draw, but keeps its font properties.
    axis.set_ticklabels([text.get_text() for text in texts])


def _needs_log_scale(values: Sequence[float]) -> bool:
    return bool(values) and min(values) > 0 and max(values) >= _MIN_LOG_SCALE_RATIO * min(values)
