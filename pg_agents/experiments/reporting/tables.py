"""The contents of the tables in the terminal, the report, Markdown and LaTeX."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from pg_agents.experiments.reporting import notes
from pg_agents.experiments.reporting.formatting import (
    MISSING,
    Cell,
    FormattedTable,
    build_display_labels,
    format_count,
    format_estimate,
    format_number,
    format_proportion,
)
from pg_agents.experiments.storage.records import SCORED, Run
from pg_agents.experiments.summaries import statistics
from pg_agents.experiments.summaries.env_results import EnvResults, join_distinct
from pg_agents.experiments.summaries.normalization import ScoreRanges, resolve_score_ranges
from pg_agents.experiments.summaries.result_set import ResultSet


def build_result_tables(
    results: ResultSet, env: str | None = None, score_ranges: ScoreRanges | None = None
) -> list[FormattedTable]:
    """The summary of each selected env, followed by the aggregate if there are several."""
    tables = [build_summary_table(env_results) for env_results in results.select_envs(env)]
    return [*tables, build_aggregate_table(results, score_ranges)] if len(tables) > 1 else tables


def build_summary_table(env: EnvResults) -> FormattedTable:
    greedy_agents = {agent for agent, runs in env.runs_by_agent.items() if _has_distinct_greedy_return(runs)}
    rows = []
    for row in env.summary.to_dict("records"):
        cells = {
            "Agent": Cell(row["agent"], _describe_agent(row["implementation"], row["settings_source"])),
            "Runs": Cell(f"{row['runs']}/{len(env.experiment.seeds)}"),
            "Mean": format_estimate(*_get_estimate(row, "mean")),
            "Median": format_estimate(*_get_estimate(row, "median")),
            "IQM": format_estimate(*_get_estimate(row, "iqm")),
        }
        if greedy_agents:
            is_same = row["agent"] not in greedy_agents and not math.isnan(row["greedy_return"])
            cells["Greedy"] = (
                Cell("same") if is_same else format_estimate(*_get_estimate(row, "greedy_return"))
            )
        if "regret" in env.metrics:
            cells["Regret"] = format_estimate(*_get_estimate(row, "regret"))
        collapse_interval = format_proportion(*_get_estimate(row, "collapse_rate")).detail
        cells["Collapsed"] = Cell(f"{row['collapsed']}/{row['collapse_checked']}", collapse_interval)
        cells["Steps"] = Cell(MISSING if math.isnan(row["timesteps"]) else f"{row['timesteps']:,.0f}")
        cells["Seconds"] = Cell(format_number(row["seconds"], digits=2), row["mode"])
        rows.append(cells)
    table_notes = [
        *notes.describe_scoring(env),
        *(["Greedy is the mean final return with deterministic actions."] if greedy_agents else []),
        *notes.describe_sample_size(env),
        *notes.describe_collapses(env),
        *notes.describe_incomplete_runs(env),
        *notes.describe_modes(env),
    ]
    return _assemble_table(f"Final return on {env.name} after {env.budget}", rows, table_notes)


def build_aggregate_table(results: ResultSet, score_ranges: ScoreRanges | None = None) -> FormattedTable:
    columns = {"IQM": "iqm", "Median": "median", "Mean": "mean", "Optimality gap": "optimality_gap"}
    rows = []
    aggregate = results.aggregate(score_ranges)
    for row in aggregate.to_dict("records"):
        agents = [env.agents[row["agent"]] for env in results.metadata.envs.values()]
        sources = join_distinct((agent.source for agent in agents), " or ")
        label = Cell(row["agent"], _describe_agent(agents[0].implementation, sources))
        estimates = {header: _format_score(*_get_estimate(row, name)) for header, name in columns.items()}
        rows.append({"Agent": label, "Runs": Cell(f"{row['runs']:,}")} | estimates)

    ranges = resolve_score_ranges(results.by_env, score_ranges)
    table_notes = ["Brackets hold 95% intervals. A lower optimality gap is better."]
    if ranges:
        spans = [
            f"{format_number(low)} and {format_number(high)} on {env}" for env, (low, high) in ranges.items()
        ]
        table_notes.append(f"The scores 0 and 1 are the final returns {'; '.join(spans)}.")
    if ranges.keys() - (score_ranges or {}).keys():
        table_notes.append("By default those are the worst and the best run, so they depend on the agents.")
    if omitted := [env for env in results.envs if env not in ranges]:
        table_notes.append(f"Omitted, because no two runs have different returns: {', '.join(omitted)}.")
    if ranges and aggregate["iqm"].isna().any():
        table_notes.append("An agent has no aggregate unless it has a scored run on every env.")
    return _assemble_table(f"Normalized score over {format_count(len(ranges), 'env')}", rows, table_notes)


def build_improvement_table(results: ResultSet, agents: Sequence[str]) -> FormattedTable:
    """A matrix whose columns are numbered like its rows, so that its width is independent of the labels."""
    cells = {
        (agent, other): format_proportion(*estimate)
        for agent, other, *estimate in results.improvement(agents).itertuples(index=False)
    }
    labels = build_display_labels(results.select_envs()[0].metadata)
    rows = [
        {"Agent": Cell(f"({row_number}) {labels[agent]}")}
        | {f"({number})": cells.get((agent, other), Cell("")) for number, other in enumerate(agents, 1)}
        for row_number, agent in enumerate(agents, 1)
    ]
    scope = ", averaged over the envs" if len(results.envs) > 1 else ""
    note = (
        f"The probability that a run of the row's agent scores above a run of the column's{scope}. "
        "If the interval includes 50%, these seeds do not distinguish the two agents."
    )
    return _assemble_table("Probability of improvement", rows, [note])


def build_estimator_table(report: pd.DataFrame, title: str) -> FormattedTable:
    """The result of `theory.estimator_report`."""
    columns = {"Bias": "bias", "Variance": "variance", "MSE": "mse", "Cosine": "cosine"}
    rows = [
        {"Estimator": Cell(str(estimator))}
        | {header: _format_with_error(row[name], row[f"{name}_se"]) for header, name in columns.items()}
        for estimator, row in report.iterrows()
    ]
    table_notes = [
        "Bias, variance and MSE are of one episode's estimate, averaged over the parameters.",
        "The cosine is between the mean estimate and the true gradient. ± is one standard error.",
    ]
    if report.attrs.get("reference") == "sampled":
        rms = _format_with_error(report.attrs["reference_rms"], report.attrs["reference_se"])
        table_notes.append(
            f"The true gradient is itself estimated, from {report.attrs['reference_episodes']:,} episodes: "
            f"its RMS is {rms.text}."
        )
    return _assemble_table(title, rows, table_notes)


def format_agent_progress(runs: Sequence[Run]) -> str:
    """One line about an agent whose `runs` on one env have all finished."""
    scored = [run for run in runs if run.status in SCORED]
    if not scored:
        return f"{format_count(len(runs), 'run')} failed: {runs[0].error}"
    mean = format_estimate(*statistics.estimate_mean(np.array([run.final_return for run in scored])))
    median, seconds = np.median([(run.final_return, run.seconds) for run in scored], axis=0)
    parts = [
        f"{len(scored)}/{len(runs)} runs",
        f"mean {mean.text} {mean.detail}".rstrip(),
        f"median {format_number(median)}",
        f"{format_number(seconds, digits=2)} s a run",
        join_distinct(run.mode for run in scored),
    ]
    return ", ".join(filter(None, parts))


def _assemble_table(title: str, rows: list[dict[str, Cell]], table_notes: list[str]) -> FormattedTable:
    return FormattedTable(title, list(rows[0]), [list(row.values()) for row in rows], table_notes)


def _get_estimate(row: Mapping[str, float], name: str) -> statistics.Estimate:
    return statistics.Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"])


def _describe_agent(implementation: str, source: str) -> str:
    return ", ".join(filter(None, [implementation, source and f"settings: {source}"]))


def _has_distinct_greedy_return(runs: Sequence[Run]) -> bool:
    return any(
        not (math.isnan(run.greedy_return) or math.isclose(run.greedy_return, run.final_return, rel_tol=1e-4))
        for run in runs
    )


def _format_score(value: float, low: float, high: float) -> Cell:
    if math.isnan(value):
        return Cell(MISSING)
    return Cell(f"{value:.3f}", "" if math.isnan(low) else f"[{low:.3f}, {high:.3f}]")


def _format_with_error(value: float, standard_error: float) -> Cell:
    return Cell(f"{format_number(value)} ± {format_number(round(standard_error, 12), digits=1)}")
