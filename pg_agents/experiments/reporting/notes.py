"""The notes below a summary table: how the runs were scored, and what limits the conclusions."""

from collections import defaultdict
from collections.abc import Iterator

from pg_agents.experiments.reporting.formatting import format_count, format_number
from pg_agents.experiments.storage.records import Run
from pg_agents.experiments.summaries import statistics
from pg_agents.experiments.summaries.env_results import EnvResults

_MAX_LISTED_AGENTS = 5


def describe_scoring(env: EnvResults) -> Iterator[str]:
    descriptions = {
        "exact": "exact",
        "sampled": f"means of {format_count(env.experiment.eval_episodes, 'evaluation episode')}",
    }
    methods = {run.evaluation for run in env.runs}
    if description := " or ".join(text for method, text in descriptions.items() if method in methods):
        yield f"Final returns are {description}, for the stochastic policy. Brackets hold 95% intervals."
    if env.optimum is not None:
        yield f"The return of the best memoryless policy is {format_number(env.optimum)}."


def describe_sample_size(env: EnvResults) -> Iterator[str]:
    recommended = statistics.RECOMMENDED_SEED_COUNT
    run_count = min(filter(None, env.summary["runs"]), default=recommended)
    if run_count < recommended:
        note = f"Too few seeds ({run_count}) to rank close agents: use {recommended} or more."
        if run_count < statistics.MIN_RUNS_FOR_MEDIAN:
            note += f" The median's interval needs {statistics.MIN_RUNS_FOR_MEDIAN}."
        yield note


def describe_collapses(env: EnvResults) -> Iterator[str]:
    if env.summary["collapsed"].any():
        yield "Collapsed runs lower the mean and make its interval unreliable: use the median or the IQM."
    if (env.summary["collapse_checked"] < env.summary["runs"]).any():
        yield "Collapsed counts only the runs that had enough training episodes to detect a collapse."


def describe_incomplete_runs(env: EnvResults) -> Iterator[str]:
    groups: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in env.runs:
        if run.status != "ok":
            groups[run.agent, run.status].append(run)
    for (agent, status), runs in groups.items():
        description = {
            "untrained": "never updated the policy: the budget ended before the first update.",
            "missing": "are missing: run the experiment again to finish them.",
            "failed": f"failed, and are excluded from its statistics. Seed {runs[0].seed}: {runs[0].error}",
        }[status]
        yield f"{agent}: {len(runs)} of {len(env.experiment.seeds)} runs {description}"


def describe_modes(env: EnvResults) -> Iterator[str]:
    """Why agents did not run compiled: one note for each distinct mode and reason."""
    for (mode, reason), rows in env.summary.groupby(["mode", "mode_reason"], sort=False):
        if reason and mode != "compiled":
            agents = ", ".join(rows["agent"].head(_MAX_LISTED_AGENTS))
            if len(rows) > _MAX_LISTED_AGENTS:
                agents += f" and {len(rows) - _MAX_LISTED_AGENTS} more"
            yield f"{agents} ran in {mode} mode: {str(reason).removesuffix('.')}."
