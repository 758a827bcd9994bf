"""The runs of a comparison as data frames and arrays. `Results` adds loading, plots and reports."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from pg_agents.experiments.storage.records import RUN_COLUMNS, ExperimentMetadata, Run
from pg_agents.experiments.summaries import statistics
from pg_agents.experiments.summaries.env_results import EnvResults, OptimumFinder, select_highest
from pg_agents.experiments.summaries.normalization import ScoreRanges, normalize_scores, resolve_score_ranges
from pg_envs import checks


class ResultSet:
    """Every run of an experiment, grouped by env. With one env, `env=` may be omitted everywhere."""

    def __init__(
        self, metadata: ExperimentMetadata, runs: Iterable[Run], find_optimum: OptimumFinder | None = None
    ) -> None:
        self.metadata = metadata
        runs_by_env = defaultdict(list)
        for run in runs:
            runs_by_env[run.env].append(run)
        self.by_env = {
            name: EnvResults(name, metadata, runs_by_env[name], find_optimum) for name in metadata.envs
        }

    @property
    def agents(self) -> list[str]:
        """The agents' labels."""
        return self.metadata.agent_labels

    @property
    def envs(self) -> list[str]:
        """The envs' names."""
        return list(self.by_env)

    @property
    def metrics(self) -> tuple[str, ...]:
        """The metrics for which any run has a curve."""
        return tuple(dict.fromkeys(metric for env in self.by_env.values() for metric in env.metrics))

    @property
    def positions(self) -> np.ndarray:
        """The step or episode at which each point of a curve ends. With several envs, use `get_positions`."""
        return self.get_positions()

    @property
    def optimum(self) -> float | None:
        """The return of the best memoryless policy, if it is known. With several envs, use `get_optimum`."""
        return self.get_optimum()

    def get_positions(self, env: str | None = None) -> np.ndarray:
        """`positions` for one of several envs."""
        return self.get_env_results(env).budget.positions

    def get_optimum(self, env: str | None = None) -> float | None:
        """`optimum` for one of several envs."""
        return self.get_env_results(env).optimum

    def get_env_results(self, env: str | None = None) -> EnvResults:
        if env is None and len(self.by_env) > 1:
            raise ValueError(f"These results have several envs, so pass env= with one of {self.envs}")
        return self.select_envs(env)[0]

    def select_envs(self, env: str | None = None) -> list[EnvResults]:
        names = self.envs if env is None else [checks.validate_choice("env", env, self.envs)]
        return [self.by_env[name] for name in names]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each env, agent and seed. A number that a run did not produce is NaN."""
        rows = [run[: len(RUN_COLUMNS)] for env in self.by_env.values() for run in env.runs]
        return pd.DataFrame(rows, columns=list(RUN_COLUMNS))

    def curve(self, agent: str, metric: str = "return", *, env: str | None = None) -> np.ndarray:
        """One of `metrics` during each run of `agent`, with shape (seeds, points). NaN marks no sample."""
        return self.get_env_results(env).get_curves(agent, metric)

    def scores(self, agent: str, column: str = "final_return", *, env: str | None = None) -> np.ndarray:
        """A numeric column of `runs` for the runs of `agent`, without NaN."""
        return self.get_env_results(env).get_scores(agent, column)

    def summary(self, *, env: str | None = None) -> pd.DataFrame:
        """A row for each env and agent: statistics of the final returns with 95% intervals, and the costs."""
        return pd.concat([results.summary for results in self.select_envs(env)], ignore_index=True)

    def curves(
        self,
        metrics: Sequence[str] | None = None,
        points: int | None = None,
        *,
        env: str | None = None,
        smoothing: int = 1,
        x: str = "budget",
    ) -> pd.DataFrame:
        """Curves in long format: the mean over seeds with its interval, and the median.

        Args:
            metrics: Names from `metrics`. The default is the return, and on bandits "regret" and "optimal".
            points: Average each run's adjacent points first, to leave at most this many.
            env: One env. The default is all of them.
            smoothing: Average each run over a trailing window of this many points first.
            x: "budget" for a column of timesteps or episodes; "seconds" for the median training time.
        """
        return self._concatenate_envs(
            env, lambda results: results.summarize_curves(metrics, points, smoothing=smoothing, x=x)
        )

    def study(self, score: str = "final_return", *, env: str | None = None) -> pd.DataFrame:
        """A row for each point of each sweep: a column of `runs` against the first swept argument."""
        return self._concatenate_envs(env, lambda results: results.summarize_sweeps(score))

    def improvement(self, agents: Sequence[str] | None = None, *, env: str | None = None) -> pd.DataFrame:
        """For each ordered pair, the probability that a run of `agent` scores above a run of `other`.

        With several envs and no `env`, it is the mean of the probabilities on each env.
        """
        envs = self.select_envs(env)
        samples = {agent: [results.get_scores(agent) for results in envs] for agent in agents or self.agents}
        rows = [
            (agent, other, *statistics.estimate_improvement(samples[agent], samples[other]))
            for agent, other in itertools.permutations(samples, 2)
        ]
        return pd.DataFrame(rows, columns=["agent", "other", "probability", "low", "high"])

    def aggregate(self, score_ranges: ScoreRanges | None = None) -> pd.DataFrame:
        """A row for each agent: the IQM, median, mean and optimality gap of its normalized scores.

        These are the aggregates of Agarwal et al. (2021), over all envs, each with a 95% interval.

        Args:
            score_ranges: For any env, the final returns that map to the scores 0 and 1. The default is the
                lowest and highest final return of any run on that env.
        """
        rows = [
            {
                "agent": agent,
                "envs": len(samples),
                "runs": sum(map(len, samples)),
                **statistics.estimate_iqm(*samples).to_columns("iqm"),
                **statistics.estimate_median_of_means(*samples).to_columns("median"),
                **statistics.estimate_mean(*samples).to_columns("mean"),
                **statistics.estimate_optimality_gap(*samples).to_columns("optimality_gap"),
            }
            for agent, samples in self._normalize_scores(score_ranges).items()
        ]
        return pd.DataFrame(rows)

    def performance_profiles(
        self, score_ranges: ScoreRanges | None = None, thresholds: Sequence[float] | None = None
    ) -> pd.DataFrame:
        """For each agent and threshold, the fraction of runs whose normalized score exceeds the threshold.

        Args:
            score_ranges: As in `aggregate`.
            thresholds: The default is 51 evenly spaced values that span 0, 1 and every finite score.
        """
        samples_by_agent = self._normalize_scores(score_ranges)
        if thresholds is None:
            scores = np.concatenate([[0.0, 1.0], *itertools.chain.from_iterable(samples_by_agent.values())])
            scores = scores[np.isfinite(scores)]
            thresholds = np.linspace(scores.min(), scores.max(), 51).tolist()
        rows = [
            (agent, threshold, *statistics.estimate_proportion(*(sample > threshold for sample in samples)))
            for agent, samples in samples_by_agent.items()
            for threshold in checks.validate_array("thresholds", thresholds, (None,))
        ]
        return pd.DataFrame(rows, columns=["agent", "threshold", "fraction", "low", "high"])

    def leaders(self, count: int) -> list[str]:
        """The best `count` agents in their original order: by median final return, or by aggregate IQM."""
        if len(self.by_env) == 1:
            return self.get_env_results().select_best_agents(count)
        return select_highest(self.aggregate().set_index("agent")["iqm"], count)

    def _normalize_scores(self, score_ranges: ScoreRanges | None) -> dict[str, list[np.ndarray]]:
        ranges = resolve_score_ranges(self.by_env, score_ranges)
        return {agent: normalize_scores(self.by_env, agent, ranges) for agent in self.agents}

    def _concatenate_envs(
        self, env: str | None, build_table: Callable[[EnvResults], pd.DataFrame]
    ) -> pd.DataFrame:
        """The selected envs' tables, with an `env` column if the experiment has several envs."""
        tables = [build_table(results).assign(env=results.name) for results in self.select_envs(env)]
        table = pd.concat(tables, ignore_index=True)
        return table if len(self.by_env) > 1 else table.drop(columns="env")
