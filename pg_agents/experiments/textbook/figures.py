"""Run the experiment of a textbook figure, and write the figure and its data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pg_agents.experiments.experiment_file import Experiment
from pg_agents.experiments.reporting import panels
from pg_agents.experiments.reporting.canvas import Canvas, get_foreground_color, save_figure, set_axis_labels
from pg_agents.experiments.reporting.csv_files import write_csv
from pg_agents.experiments.results import Results
from pg_agents.experiments.summaries.curves import compute_median_curve, smooth_curves
from pg_agents.experiments.textbook.definitions import FIGURES, BookFigure

# Medians are taken of averages: single returns are so skewed that their median exceeds the optimum.
_MEDIAN_RUN_WINDOW = 100
_CORRIDOR_BIN_COUNT = 50


def write_figure(
    name: str,
    image_path: Path,
    *,
    seeds: int | None = None,
    dpi: float | None = None,
    smoothing: int | None = None,
    n_jobs: int = -1,
) -> Path:
    """Write the figure `name` to `image_path`, and its data to the CSV file whose path is returned."""
    definition = FIGURES[name]
    is_exact = bool(definition.annotations)
    overrides = {} if seeds is None or is_exact else {"seeds": seeds}
    results = Experiment.from_fields(definition.experiment | overrides | {"diagnostics": False}).run(
        n_jobs=n_jobs
    )
    for error in results.runs.loc[results.runs["status"] == "failed", "error"]:
        raise RuntimeError(f"A run of figure {name} failed: {error}")
    if definition.study_score:
        figure, table = (_plot_start_value if is_exact else _plot_parameter_study)(definition, results)
    else:
        plot_curves = _plot_testbed_curves if "optimal" in results.metrics else _plot_corridor_curves
        figure, table = plot_curves(definition, results, smoothing)
    save_figure(figure, image_path, dpi)
    write_csv(table, csv_path := image_path.with_suffix(".csv"))
    return csv_path


def _plot_testbed_curves(
    definition: BookFigure, results: Results, smoothing: int | None
) -> tuple[Figure, pd.DataFrame]:
    canvas = Canvas(definition.title, len(definition.metrics), column_count=1)
    for axes, metric in zip(canvas.panels, definition.metrics, strict=True):
        panels.draw_curves(axes, results.curves([metric], smoothing=smoothing or 1), "episodes")
        set_axis_labels(axes, x="Steps", y=definition.y_label if metric == "return" else None)
    canvas.add_legend(panels.build_legend_entries(results.agents))
    return canvas.figure, results.curves(definition.metrics)


def _plot_corridor_curves(
    definition: BookFigure, results: Results, smoothing: int | None
) -> tuple[Figure, pd.DataFrame]:
    """Plot the median beside the mean, which a few collapsed runs dominate.

    Neither has a band: one collapsed run makes the mean's interval as wide as the axis.
    """
    curves = results.curves(["return"], None if smoothing else _CORRIDOR_BIN_COUNT, smoothing=smoothing or 1)
    canvas = Canvas(definition.title, 2, panel_width=5.5)
    titles = {"median": "Median over runs", "mean": "Mean, including collapsed runs"}
    for axes, (column, title) in zip(canvas.panels, titles.items(), strict=True):
        panels.draw_curves(axes, curves.assign(mean=curves[column], low=np.nan, high=np.nan), "episodes")
        optimum_entries = panels.draw_optimum(axes, results.optimum)
        set_axis_labels(axes, y=definition.y_label, title=title)
        axes.set_ylim(definition.y_limits)
    summary = results.summary().set_index("agent")
    labels = [
        f"{agent}: {row['collapsed']} of {row['collapse_checked']} collapsed"
        for agent, row in summary.iterrows()
    ]
    canvas.add_legend(panels.build_legend_entries(labels) + optimum_entries)

    table = results.curves()
    table["median_run"] = np.concatenate(
        [
            compute_median_curve(smooth_curves(results.curve(agent), _MEDIAN_RUN_WINDOW))
            for agent in results.agents
        ]
    )
    table["collapse_rate"] = table["agent"].map(summary["collapse_rate"])
    return canvas.figure, table


def _plot_parameter_study(definition: BookFigure, results: Results) -> tuple[Figure, pd.DataFrame]:
    study = results.study(definition.study_score)
    canvas = Canvas(definition.title)
    panels.draw_study(canvas.panels[0], study)
    *names, last_name = definition.parameter_names.values()
    x_label = f"Each method's parameter: {', '.join(names)} or {last_name} (log scale)"
    set_axis_labels(canvas.panels[0], x=x_label, y=definition.y_label)
    lines = study.drop_duplicates("line")
    labels = lines["line"] + ", varying " + lines["parameter"].map(definition.parameter_names)
    canvas.add_legend(panels.build_legend_entries(list(labels)))
    return canvas.figure, study.drop(columns=["agent", "score"]).rename(columns={"line": "agent"})


def _plot_start_value(definition: BookFigure, results: Results) -> tuple[Figure, pd.DataFrame]:
    study = results.study(definition.study_score)
    probabilities = [json.loads(initial_probs)[1] for initial_probs in study["value"]]
    canvas = Canvas(definition.title)
    [axes] = canvas.panels
    axes.plot(probabilities, study["mean"])
    for text, probability in definition.annotations.items():
        value = study["mean"][probabilities.index(probability)]
        axes.plot(probability, value, "o", color=get_foreground_color())
        is_left = probability < 0.5
        axes.annotate(
            f"{text}\n{value:.2f}".replace("\n-", "\n−"),
            (probability, value),
            xytext=(10 if is_left else -10, -8),
            textcoords="offset points",
            ha="left" if is_left else "right",
            va="top",
        )
    axes.set(xlim=(0, 1), ylim=definition.y_limits)
    set_axis_labels(axes, x="Probability of going right", y=definition.y_label)
    return canvas.figure, pd.DataFrame({"probability_of_right": probabilities, "value": study["mean"]})
