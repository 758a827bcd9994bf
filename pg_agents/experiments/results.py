"""`Results`: the runs of a comparison, as tables, curves, plots and a report."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from stable_baselines3.common.base_class import BaseAlgorithm

from pg_agents.experiments.storage.database import ResultsDatabase
from pg_agents.experiments.storage.records import ExperimentMetadata, Run
from pg_agents.experiments.summaries.env_results import OptimumFinder
from pg_agents.experiments.summaries.normalization import ScoreRanges
from pg_agents.experiments.summaries.result_set import ResultSet
from pg_envs import checks
lazy from pg_agents.experiments.execution.saved_models import load_run_model
lazy from pg_agents.experiments.reporting import plots, report
lazy from pg_agents.experiments.reporting.canvas import save_figure
lazy from pg_agents.experiments.reporting.html import render_html
lazy from pg_agents.experiments.reporting.latex import render_latex
lazy from pg_agents.experiments.reporting.markdown import render_markdown
lazy from pg_agents.experiments.reporting.tables import build_result_tables
lazy from pg_agents.experiments.reporting.terminal import render_text


class Results(ResultSet):
    """What `compare` returns, and what `Results.load` reads from a results directory.

    With one env, `env=` may be omitted everywhere. Every plot method returns a matplotlib `Figure`, follows
    `rcParams`, saves the figure to `path` if one is given, and draws a single panel on `ax` if one is given.
    """

    def __init__(
        self,
        metadata: ExperimentMetadata,
        runs: Iterable[Run],
        find_optimum: OptimumFinder | None = None,
        directory: Path | None = None,
    ) -> None:
        super().__init__(metadata, runs, find_optimum)
        self.directory = directory

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Read every run in a results directory. Runs that an interruption prevented are "missing"."""
        return cls(*ResultsDatabase(folder).load(), directory=Path(folder).absolute())

    def load_model(self, agent: str, seed: int, *, env: str | None = None) -> BaseAlgorithm:
        """Load a run's model from `compare(..., save_models=True)`. It is unpickled, so trust the source."""
        if self.directory is None:
            raise ValueError("No models were saved: call compare with save_models=True and out=")
        checks.validate_choice("agent", agent, self.agents)
        return load_run_model(self.directory, self.get_env_results(env).name, agent, seed)

    def plot(
        self,
        path: str | Path | None = None,
        *,
        metric: str | None = None,
        env: str | None = None,
        x: str = "budget",
        smoothing: int | None = None,
        ax: Axes | None = None,
        dpi: float | None = None,
    ) -> Figure:
        """Plot learning curves and final returns. With several envs and no `env`, each env has a panel.

        Args:
            path: A file to save the figure to. Its suffix selects the format.
            metric: Plot only this: one of `metrics`, or "final_return".
            env: The env to plot.
            x: "budget" for timesteps or episodes, or "seconds" for the training time.
            smoothing: The number of points in a trailing moving average; 1 plots every point as recorded.
                By default, adjacent points are averaged into 25 to 200 bins, more with more seeds.
            ax: The axes to draw `metric` on (default: the return).
            dpi: The resolution of the saved file.
        """
        if env is None and ax is None and len(self.envs) > 1:
            return save_figure(plots.plot_envs(self, metric or "return", x, smoothing), path, dpi)
        results = self.get_env_results(env)
        is_overview = metric is None and ax is None
        specs = plots.list_overview_panels(results, x) if is_overview else [(metric or "return", x)]
        return save_figure(plots.plot_env(results, specs, smoothing, ax), path, dpi)

    def plot_study(
        self,
        path: str | Path | None = None,
        *,
        score: str | None = None,
        env: str | None = None,
        ax: Axes | None = None,
        dpi: float | None = None,
    ) -> Figure:
        """Plot the final and the training return, or only `score`, against each sweep's first argument."""
        scores = _select_panels(score, plots.DEFAULT_STUDY_SCORES, ax)
        return save_figure(plots.plot_study(self.get_env_results(env), scores, ax), path, dpi)

    def plot_aggregate(
        self,
        path: str | Path | None = None,
        *,
        statistic: str | None = None,
        score_ranges: ScoreRanges | None = None,
        ax: Axes | None = None,
        dpi: float | None = None,
    ) -> Figure:
        """Plot the IQM, median and optimality gap from `aggregate`, or only `statistic`, with intervals."""
        names = _select_panels(statistic, plots.DEFAULT_AGGREGATES, ax)
        return save_figure(plots.plot_aggregate(self, names, score_ranges, ax), path, dpi)

    def plot_profiles(
        self,
        path: str | Path | None = None,
        *,
        score_ranges: ScoreRanges | None = None,
        ax: Axes | None = None,
        dpi: float | None = None,
    ) -> Figure:
        """Plot `performance_profiles`, with pointwise 95% bands."""
        return save_figure(plots.plot_profiles(self, score_ranges, ax), path, dpi)

    def to_markdown(self, *, env: str | None = None, score_ranges: ScoreRanges | None = None) -> str:
        """The summary of each env, and the aggregate of several, as Markdown tables."""
        return render_markdown(build_result_tables(self, env, score_ranges))

    def to_latex(self, *, env: str | None = None, score_ranges: ScoreRanges | None = None) -> str:
        """The tables of `to_markdown` as LaTeX. They need the packages booktabs and graphicx."""
        return render_latex(build_result_tables(self, env, score_ranges))

    def export(
        self,
        folder: str | Path,
        *,
        image_format: str = "png",
        dpi: float | None = None,
        smoothing: int | None = None,
        score_ranges: ScoreRanges | None = None,
    ) -> None:
        """Write the tables, the figures and report.html to the directory `folder`.

        Args:
            folder: The output directory.
            image_format: "svg" or "pdf" writes each figure in that format as well as PNG.
            dpi: The resolution of the figures.
            smoothing: As in `plot`.
            score_ranges: As in `aggregate`.
        """
        checks.validate_choice("image_format", image_format, ["png", "svg", "pdf"])
        report.export_results(
            self, report.FigureWriter(Path(folder), image_format, dpi), smoothing, score_ranges
        )

    def __repr__(self) -> str:
        return render_text(build_result_tables(self))

    def _repr_html_(self) -> str:
        return render_html(build_result_tables(self))


def _select_panels(selected: str | None, defaults: tuple[str, ...], ax: Axes | None) -> tuple[str, ...]:
    if selected is not None:
        return (selected,)
    return defaults if ax is None else defaults[:1]
