"""The runs of every agent on one env, and their statistics."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from pg_agents.experiments.contenders import format_parameters
from pg_agents.experiments.storage.records import (
    EPISODE_METRICS,
    METRICS,
    SCORED,
    ExperimentMetadata,
    Run,
)
from pg_agents.experiments.summaries import statistics
from pg_agents.experiments.summaries.curves import average_bins, compute_median_curve, smooth_curves
from pg_envs import checks

STUDY_SCORES = ("final_return", "greedy_return", "training_return", "regret")
X_AXES = ("budget", "seconds")

type OptimumFinder = Callable[[str], float | None]


class EnvResults:
    """One `Run` for each agent and seed on the env `name`. A run that `runs` lacks is "missing"."""

    def __init__(
        self,
        name: str,
        experiment: ExperimentMetadata,
        runs: Iterable[Run],
        find_optimum: OptimumFinder | None,
    ) -> None:
        self.name = name
        self.experiment = experiment
        self.metadata = experiment.envs[name]
        self.budget = self.metadata.budget
        self.agents = list(self.metadata.agents)
        self._find_optimum = find_optimum
        runs_by_key = {(run.agent, run.seed): run for run in runs}
        self.runs_by_agent = {
            agent: [
                runs_by_key.get((agent, seed)) or Run(agent, seed, "missing", env=name)
                for seed in experiment.seeds
            ]
            for agent in self.agents
        }

    @cached_property
    def runs(self) -> list[Run]:
        return list(itertools.chain.from_iterable(self.runs_by_agent.values()))

    @cached_property
    def optimum(self) -> float | None:
        return self._find_optimum(self.name) if self._find_optimum else self.metadata.optimum

    @cached_property
    def metrics(self) -> tuple[str, ...]:
        recorded = {"return"}.union(*{run.metrics for run in self.runs})
        return tuple(metric for metric in METRICS if metric in recorded)

    @property
    def episode_metrics(self) -> list[str]:
        return [metric for metric in self.metrics if metric in EPISODE_METRICS]

    def get_agent_runs(self, agent: str) -> list[Run]:
        return self.runs_by_agent[checks.validate_choice("agent", agent, self.agents)]

    def get_scores(self, agent: str, column: str = "final_return") -> np.ndarray:
        values = np.array([getattr(run, column) for run in self.get_agent_runs(agent)], dtype=np.float64)
        return values[~np.isnan(values)]

    def get_curves(self, agent: str, metric: str) -> np.ndarray:
        runs = self.get_agent_runs(agent)
        checks.validate_choice("metric", metric, METRICS)
        curves = np.full((len(runs), self.budget.points), np.nan)
        for index, run in enumerate(runs):
            if (curve := run.get_curve(metric)) is not None:
                curves[index] = curve
        return curves

    def select_best_agents(self, count: int) -> list[str]:
        """The `count` agents with the highest median final return, in the experiment's order."""
        return select_highest(self.summary.set_index("agent")["median"], count)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return pd.DataFrame([self._summarize_agent(agent) for agent in self.agents])

    def summarize_curves(
        self,
        metrics: Sequence[str] | None = None,
        points: int | None = None,
        *,
        smoothing: int = 1,
        x: str = "budget",
        agents: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """See `ResultSet.curves`."""
        smoothing = checks.validate_integer("smoothing", smoothing, 1)
        if checks.validate_choice("x", x, X_AXES) == "seconds" and "seconds" not in self.metrics:
            raise ValueError(f"x='seconds' needs the metric 'seconds', which the runs on {self.name} lack")
        bin_count = self.budget.points
        if points is not None:
            bin_count = min(bin_count, checks.validate_integer("points", points, 1))
        edges = np.arange(bin_count + 1) * self.budget.points // bin_count

        tables = []
        for metric, agent in itertools.product(metrics or self.episode_metrics, agents or self.agents):
            curves = average_bins(smooth_curves(self.get_curves(agent, metric), smoothing), edges)
            mean, low, high = statistics.estimate_column_means(curves)
            if x == "seconds":
                x_name, x_values = x, compute_median_curve(self.get_curves(agent, "seconds"))
            else:
                x_name, x_values = self.budget.unit, self.budget.positions
            keys = {"agent": agent, "metric": metric, x_name: x_values[edges[1:] - 1]}
            columns = {"mean": mean, "low": low, "high": high, "median": compute_median_curve(curves)}
            tables.append(pd.DataFrame(keys | columns))
        return pd.concat(tables, ignore_index=True)

    def summarize_sweeps(self, score: str) -> pd.DataFrame:
        """See `ResultSet.study`."""
        checks.validate_choice("score", score, STUDY_SCORES)
        rows = []
        for agent, point in self.experiment.sweeps.items():
            (parameter, value), *others = point["parameters"].items()
            line = f"{point['family']} ({format_parameters(dict(others))})" if others else point["family"]
            estimate = statistics.estimate_mean(self.get_scores(agent, score))
            rows.append((agent, line, parameter, value, score, *estimate))
        return pd.DataFrame(
            rows, columns=["agent", "line", "parameter", "value", "score", "mean", "low", "high"]
        )

    def _summarize_agent(self, agent: str) -> dict[str, str | float]:
        runs = self.runs_by_agent[agent]
        status_counts = Counter[str](run.status for run in runs)
        final_returns, collapsed = self.get_scores(agent), self.get_scores(agent, "collapsed")
        return {
            "agent": agent,
            "runs": sum(status_counts[status] for status in SCORED),
            **{status: status_counts[status] for status in ("untrained", "failed", "missing")},
            **statistics.estimate_mean(final_returns).to_columns("mean"),
            **statistics.estimate_median(final_returns).to_columns("median"),
            **statistics.estimate_iqm(final_returns).to_columns("iqm"),
            **statistics.estimate_proportion(collapsed).to_columns("collapse_rate"),
            **statistics.estimate_mean(self.get_scores(agent, "regret")).to_columns("regret"),
            "timesteps": statistics.estimate_median(self.get_scores(agent, "timesteps")).value,
            "seconds": statistics.estimate_median(self.get_scores(agent, "seconds")).value,
            **statistics.estimate_mean(self.get_scores(agent, "greedy_return")).to_columns("greedy_return"),
            "collapsed": int(collapsed.sum()),
            "collapse_checked": len(collapsed),
            "env": self.name,
            "implementation": self.metadata.agents[agent].implementation,
            "settings_source": self.metadata.agents[agent].source,
            "mode": join_distinct(run.mode for run in runs),
            "mode_reason": join_distinct((run.mode_reason for run in runs), "; "),
        }


def select_highest(scores: pd.Series, count: int) -> list[str]:
    """The labels of the `count` highest `scores`, in their original order. NaN ranks last."""
    selected = set(scores.sort_values(ascending=False, kind="stable").index[:count])
    return [label for label in scores.index if label in selected]


def join_distinct(texts: Iterable[str], separator: str = ", ") -> str:
    return separator.join(dict.fromkeys(filter(None, texts)))
