"""Normalization of final returns, which makes them comparable between envs."""

from collections.abc import Mapping

import numpy as np

from pg_agents.experiments.summaries.env_results import EnvResults
from pg_envs import checks

type ScoreRanges = Mapping[str, tuple[float, float]]


def resolve_score_ranges(envs: Mapping[str, EnvResults], explicit_ranges: ScoreRanges | None) -> ScoreRanges:
    """For each env, the final returns that map to the scores 0 and 1.

    The default is the lowest and highest finite final return of any run. An env on which those are equal has
    no scale, and is omitted.
    """
    explicit_ranges = explicit_ranges or {}
    for name in explicit_ranges:
        checks.validate_choice("A key of score_ranges", name, envs)
    ranges = {}
    for name, env in envs.items():
        if name in explicit_ranges:
            low, high = checks.validate_array(f"score_ranges[{name!r}]", explicit_ranges[name], (2,))
            if low >= high:
                raise ValueError(f"score_ranges[{name!r}] must have low < high, not ({low:g}, {high:g})")
        else:
            returns = np.array([run.final_return for run in env.runs], dtype=np.float64)
            returns = returns[np.isfinite(returns)]
            low, high = returns.min(initial=np.inf), returns.max(initial=-np.inf)
        if low < high:
            ranges[name] = (float(low), float(high))
    return ranges


def normalize_scores(envs: Mapping[str, EnvResults], agent: str, ranges: ScoreRanges) -> list[np.ndarray]:
    """The normalized final returns of `agent`: one array for each env in `ranges`."""
    return [(envs[name].get_scores(agent) - low) / (high - low) for name, (low, high) in ranges.items()]
