"""The figures of `Results`: which panels each has, and its legend."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pg_agents.experiments.reporting import panels
from pg_agents.experiments.reporting.canvas import Canvas, LegendEntry, set_axis_labels
from pg_agents.experiments.reporting.formatting import build_display_labels, format_count
from pg_agents.experiments.storage.records import DIAGNOSTIC_METRICS
from pg_agents.experiments.summaries.env_results import EnvResults, select_highest
from pg_agents.experiments.summaries.normalization import ScoreRanges
from pg_agents.experiments.summaries.result_set import ResultSet
from pg_agents.experiments.summaries.statistics import Estimate
from pg_envs import checks

MAX_PLOTTED_AGENTS = 10
DEFAULT_STUDY_SCORES = ("final_return", "training_return")
DEFAULT_AGGREGATES = ("iqm", "median", "optimality_gap")
AGGREGATE_LABELS = {
    "iqm": "IQM of normalized scores",
    "median": "Median normalized score",
    "mean": "Mean normalized score",
    "optimality_gap": "Optimality gap",
}
_MEDIAN_LEGEND: list[LegendEntry] = [
    ("mean, with 95% band", {"color": "grey"}),
    ("median", {"color": "grey", "linestyle": ":"}),
]

type PanelSpec = tuple[str, str]  # a metric or "final_return", and the x axis


def plot_env(
    env: EnvResults, specs: Sequence[PanelSpec], smoothing: int | None = None, ax: Axes | None = None
) -> Figure:
    """A panel for each of `specs`, on one env."""
    agents = env.select_best_agents(MAX_PLOTTED_AGENTS)
    title = _build_title(env.name, len(env.experiment.seeds), agents, env.agents)
    column_count = 3 if len(specs) > 4 else 2
    canvas = Canvas(title, len(specs), column_count=column_count, panel_width=12 / column_count, ax=ax)
    reference_entries: dict[str, LegendEntry] = {}
    for axes, (metric, x) in zip(canvas.panels, specs, strict=True):
        reference_entries |= {
            entry[0]: entry for entry in _draw_panel(axes, env, agents, metric, x, smoothing)
        }
    if any(metric != "final_return" for metric, _ in specs):
        canvas.add_legend([*_build_agent_entries(env, agents), *reference_entries.values()])
    return canvas.figure


def plot_envs(results: ResultSet, metric: str, x: str, smoothing: int | None = None) -> Figure:
    """A panel of one metric for each env."""
    checks.validate_choice("metric", metric, [*results.metrics, "final_return"])
    envs = [env for env in results.select_envs() if metric in (*env.metrics, "final_return")]
    agents = results.leaders(MAX_PLOTTED_AGENTS)
    title = _build_title(format_count(len(envs), "env"), len(results.metadata.seeds), agents, results.agents)
    column_count = 3 if len(envs) == 3 or len(envs) > 4 else 2
    canvas = Canvas(title, len(envs), column_count=column_count, panel_width=12 / column_count)
    for axes, env in zip(canvas.panels, envs, strict=True):
        _draw_panel(axes, env, agents, metric, x, smoothing)
        set_axis_labels(axes, title=env.name)
    if metric != "final_return":
        canvas.add_legend(
            _build_agent_entries(envs[0], agents) + (_MEDIAN_LEGEND if metric == "return" else [])
        )
    return canvas.figure


def list_overview_panels(env: EnvResults, x: str = "budget") -> list[PanelSpec]:
    return [(metric, x) for metric in (*env.episode_metrics, "final_return")]


def list_diagnostic_panels(env: EnvResults) -> list[PanelSpec]:
    specs = [("return", "seconds")] if "seconds" in env.metrics else []
    return specs + [
        (metric, "budget") for metric in ("eval_return", *DIAGNOSTIC_METRICS) if metric in env.metrics
    ]


def plot_study(env: EnvResults, scores: Sequence[str], ax: Axes | None = None) -> Figure:
    """A panel for each of `scores`, against the first argument of each sweep."""
    if not env.experiment.sweeps:
        raise ValueError("No argument was swept in this experiment")
    canvas = Canvas(f"{env.name}, {env.budget}", len(scores), ax=ax)
    for axes, score in zip(canvas.panels, scores, strict=True):
        study = env.summarize_sweeps(score)
        panels.draw_study(axes, study)
        optimum_entries = panels.draw_optimum(axes, None if score == "regret" else env.optimum)
    display_labels = build_display_labels(env.metadata)
    lines = study.drop_duplicates("line")
    labels = [
        line + display_labels[agent].removeprefix(agent)
        for line, agent in zip(lines["line"], lines["agent"], strict=True)
    ]
    canvas.add_legend(panels.build_legend_entries(labels) + optimum_entries)
    return canvas.figure


def plot_aggregate(
    results: ResultSet, names: Sequence[str], score_ranges: ScoreRanges | None = None, ax: Axes | None = None
) -> Figure:
    """A panel for each of `names`, which are estimates in `Results.aggregate`."""
    aggregate = results.aggregate(score_ranges).set_index("agent")
    agents = select_highest(aggregate["iqm"], MAX_PLOTTED_AGENTS)
    labels = build_display_labels(results.select_envs()[0].metadata)
    subject = format_count(aggregate["envs"].iloc[0], "env")
    title = _build_title(subject, len(results.metadata.seeds), agents, results.agents)
    canvas = Canvas(title, len(names), column_count=3, panel_width=4.0, ax=ax)
    for index, (axes, name) in enumerate(zip(canvas.panels, names, strict=True)):
        columns = [checks.validate_choice("statistic", name, AGGREGATE_LABELS), f"{name}_low", f"{name}_high"]
        estimates = {labels[agent]: Estimate(*aggregate.loc[agent, columns]) for agent in agents}
        panels.draw_intervals(axes, estimates, AGGREGATE_LABELS[name])
        if index:
            axes.tick_params(labelleft=False)
    return canvas.figure


def plot_profiles(
    results: ResultSet, score_ranges: ScoreRanges | None = None, ax: Axes | None = None
) -> Figure:
    agents = select_highest(results.aggregate(score_ranges).set_index("agent")["iqm"], MAX_PLOTTED_AGENTS)
    title = _build_title("Performance profiles", len(results.metadata.seeds), agents, results.agents)
    canvas = Canvas(title, ax=ax)
    profiles = results.performance_profiles(score_ranges)
    panels.draw_profiles(canvas.panels[0], profiles[profiles["agent"].isin(agents)])
    canvas.add_legend(_build_agent_entries(results.select_envs()[0], agents))
    return canvas.figure


def _draw_panel(
    axes: Axes, env: EnvResults, agents: Sequence[str], metric: str, x: str, smoothing: int | None
) -> list[LegendEntry]:
    """Draw `metric`, and return the legend entries that are not agents."""
    if checks.validate_choice("metric", metric, [*env.metrics, "final_return"]) == "final_return":
        labels = build_display_labels(env.metadata)
        panels.draw_final_returns(axes, {labels[agent]: env.get_scores(agent) for agent in agents})
        return panels.draw_optimum(axes, env.optimum, vertical=True)
    if smoothing is None and metric != "eval_return":
        seed_count = len(env.experiment.seeds)  # with few seeds, a finer curve shows only noise
        points = 25 if seed_count < 20 else 50 if seed_count < 200 else 200
        curves = env.summarize_curves([metric], points, x=x, agents=agents)
    else:
        curves = env.summarize_curves(
            [metric], smoothing=1 if smoothing is None else smoothing, x=x, agents=agents
        )
    panels.draw_curves(axes, curves, x if x == "seconds" else env.budget.unit, with_median=metric == "return")
    optimum_entries = panels.draw_optimum(axes, env.optimum if metric in ("return", "eval_return") else None)
    return (_MEDIAN_LEGEND if metric == "return" else []) + optimum_entries


def _build_agent_entries(env: EnvResults, agents: Sequence[str]) -> list[LegendEntry]:
    labels = build_display_labels(env.metadata)
    return panels.build_legend_entries([labels[agent] for agent in agents])


def _build_title(subject: str, seed_count: int, plotted_agents: Sequence[str], agents: Sequence[str]) -> str:
    title = f"{subject}, {format_count(seed_count, 'seed')}"
    if len(plotted_agents) < len(agents):
        title += f": the best {len(plotted_agents)} of {len(agents)} agents"
    return title
