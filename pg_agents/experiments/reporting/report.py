"""The files that are derived from results: CSV, Markdown and LaTeX tables, figures, and the HTML report."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from pg_agents.engine.files import atomic_write
from pg_agents.experiments.reporting import plots, tables
from pg_agents.experiments.reporting.canvas import save_figure
from pg_agents.experiments.reporting.csv_files import write_csv
from pg_agents.experiments.reporting.formatting import FormattedTable
from pg_agents.experiments.reporting.html import render_template
from pg_agents.experiments.reporting.latex import render_latex
from pg_agents.experiments.reporting.markdown import render_markdown
from pg_agents.experiments.storage.records import EPISODE_METRICS
from pg_agents.experiments.summaries.env_results import EnvResults
from pg_agents.experiments.summaries.normalization import ScoreRanges
from pg_agents.experiments.summaries.result_set import ResultSet

_MAX_LISTED_FAILURES = 50


class Image(NamedTuple):
    title: str
    base64_png: str


class Section(NamedTuple):
    table: FormattedTable
    images: list[Image]


@dataclass(frozen=True)
class FigureWriter:
    """Saves each figure as PNG, which the report embeds, and also in `image_format`."""

    directory: Path
    image_format: str = "png"
    dpi: float | None = None

    def write_figure(self, figure: Figure, stem: str, title: str) -> Image:
        for suffix in dict.fromkeys(["png", self.image_format]):
            save_figure(figure, self.directory / f"{stem}.{suffix}", self.dpi)
        return Image(title, base64.b64encode((self.directory / f"{stem}.png").read_bytes()).decode())


def export_results(
    results: ResultSet, writer: FigureWriter, smoothing: int | None, score_ranges: ScoreRanges | None
) -> None:
    summary_tables = tables.build_result_tables(results, score_ranges=score_ranges)
    best_agents = results.leaders(plots.MAX_PLOTTED_AGENTS)
    for name, frame in _build_data_frames(results, best_agents, score_ranges):
        write_csv(frame, writer.directory / f"{name}.csv")
    _write_text(render_markdown(summary_tables), writer.directory / "summary.md")
    _write_text(render_latex(summary_tables), writer.directory / "summary.tex")

    envs = results.select_envs()
    sections = []
    if len(envs) > 1:
        sections.append(
            Section(summary_tables[-1], _write_aggregate_figures(results, writer, smoothing, score_ranges))
        )
    for number, (env, table) in enumerate(zip(envs, summary_tables, strict=False), 1):
        # The number keeps file names distinct, whatever characters the envs' names contain.
        suffix = f"-{number}-{re.sub(r'[^\w-]', '_', env.name)[:50]}" if len(envs) > 1 else ""
        sections.append(Section(table, list(_write_env_figures(env, writer, suffix, smoothing))))
    if len(best_agents) > 1:
        sections.insert(1, Section(tables.build_improvement_table(results, best_agents), []))

    failures = [run for env in envs for run in env.runs if run.status == "failed"]
    page = render_template(
        "report",
        metadata=results.metadata,
        envs=envs,
        seeds=_format_seeds(results.metadata.seeds),
        sections=sections,
        failures=failures[:_MAX_LISTED_FAILURES],
        failure_count=len(failures),
    )
    _write_text(page, writer.directory / "report.html")


def _build_data_frames(
    results: ResultSet, best_agents: list[str], score_ranges: ScoreRanges | None
) -> Iterator[tuple[str, pd.DataFrame]]:
    yield "runs", results.runs
    yield "summary", results.summary()
    yield "improvement", results.improvement(best_agents)
    yield "curves", results.curves()
    if other_metrics := [metric for metric in results.metrics if metric not in EPISODE_METRICS]:
        yield "diagnostics", results.curves(other_metrics).dropna(subset="mean")
    if results.metadata.sweeps:
        yield "study", pd.concat([results.study("final_return"), results.study("training_return")])
    if len(results.envs) > 1:
        yield "aggregate", results.aggregate(score_ranges)
        yield "profiles", results.performance_profiles(score_ranges)


def _write_aggregate_figures(
    results: ResultSet, writer: FigureWriter, smoothing: int | None, score_ranges: ScoreRanges | None
) -> list[Image]:
    aggregate = plots.plot_aggregate(results, plots.DEFAULT_AGGREGATES, score_ranges)
    return [
        writer.write_figure(aggregate, "aggregate", "Aggregate scores"),
        writer.write_figure(plots.plot_profiles(results, score_ranges), "profiles", "Performance profiles"),
        writer.write_figure(
            plots.plot_envs(results, "return", "budget", smoothing), "curves", "Learning curves"
        ),
    ]


def _write_env_figures(
    env: EnvResults, writer: FigureWriter, suffix: str, smoothing: int | None
) -> Iterator[Image]:
    overview = plots.plot_env(env, plots.list_overview_panels(env), smoothing)
    yield writer.write_figure(overview, f"curves{suffix}", "Learning curves")
    if env.experiment.sweeps:
        yield writer.write_figure(
            plots.plot_study(env, plots.DEFAULT_STUDY_SCORES), f"study{suffix}", "Parameter study"
        )
    if specs := plots.list_diagnostic_panels(env):
        yield writer.write_figure(
            plots.plot_env(env, specs, smoothing), f"diagnostics{suffix}", "Time and diagnostics"
        )


def _write_text(text: str, path: Path) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")


def _format_seeds(seeds: list[int]) -> str:
    if len(seeds) > 2 and seeds == list(range(seeds[0], seeds[0] + len(seeds))):
        return f"{seeds[0]} to {seeds[-1]}"
    return ", ".join(map(str, seeds))
