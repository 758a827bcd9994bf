"""Bins a run's episodes into curves as they finish, in memory proportional to the number of points."""

import math

import numpy as np

from pg_agents.engine.sb3.monitor import EpisodeBatch
from pg_agents.experiments.storage.records import Budget
from pg_agents.jit.compilers import cached_njit

COLLAPSE_MARGIN = 0.05  # as a fraction of the range of training returns
MIN_EPISODES_FOR_COLLAPSE = 10
CLEAR_COLLAPSE_RATIO = 10  # of the final cost to the cost of the best episode


class EpisodeRecorder:
    """Each point of a curve is the mean over the episodes that ended in its interval of the budget."""

    def __init__(self, budget: Budget, n_envs: int = 1) -> None:
        self.budget = budget
        self.sums = np.zeros((3, budget.points))  # a row for each of EPISODE_METRICS
        self.counts = np.zeros(budget.points)
        self.last_episode_ends = [0] * n_envs  # in the budget's unit
        self.episode_count = 0
        self.total_return = self.total_regret = 0.0
        self.min_return, self.max_return = math.inf, -math.inf
        self.is_closed = False

    def close(self) -> None:
        """Ignore later episodes, such as the one that an evaluation interrupts."""
        self.is_closed = True

    def add_episodes(self, env_index: int, batch: EpisodeBatch) -> None:
        if self.is_closed:
            return
        step_cost = len(self.last_episode_ends) if self.budget.unit == "timesteps" else 0
        self.last_episode_ends[env_index], total_return, total_regret, min_return, max_return = _bin_episodes(
            self.sums,
            self.counts,
            self.budget.positions,
            self.last_episode_ends[env_index],
            step_cost,
            *batch,
        )
        self.episode_count += len(batch.returns)
        self.total_return += total_return
        self.total_regret += total_regret
        self.min_return, self.max_return = min(self.min_return, min_return), max(self.max_return, max_return)

    def compute_curves(self) -> np.ndarray:
        """Return the first rows of EPISODE_METRICS: none, the return alone, or all three on a bandit."""
        if self.episode_count == 0:
            return np.empty((0, self.budget.points))
        sums = self.sums[:1] if math.isnan(self.total_regret) else self.sums
        if self.budget.unit == "episodes" and self.episode_count < self.budget.size:  # stopped by a callback
            return sums / np.where(self.counts, self.counts, np.nan)
        return compute_bin_means(sums, self.counts)

    def detect_collapse(self, final_return: float) -> float:
        """Return 1 if the final policy is about as bad as the worst training episode, 0 if not, or NaN."""
        if self.episode_count == 0:
            return math.nan
        return_range = self.max_return - self.min_return
        if final_return > self.min_return + COLLAPSE_MARGIN * return_range:
            return 0.0
        if self.episode_count >= MIN_EPISODES_FOR_COLLAPSE:
            return float(return_range > 0)
        # A few episodes may all be good by chance. But stuck runs have few episodes, so clear cases count.
        return 1.0 if final_return < CLEAR_COLLAPSE_RATIO * self.max_return < 0 else math.nan


def compute_bin_means(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Divide along the last axis. An empty bin takes the next bin's mean, or at the end the last one's.

    The next bin holds the episode or rollout that was in progress. With NaN in its place, the runs with
    long episodes would drop out of every mean over seeds.
    """
    if np.count_nonzero(counts) == len(counts):
        return sums / counts
    filled = counts.nonzero()[0]
    indices = filled[np.minimum(np.searchsorted(filled, np.arange(len(counts))), len(filled) - 1)]
    return sums[..., indices] / counts[indices]


@cached_njit
def _bin_episodes(
    sums: np.ndarray,
    counts: np.ndarray,
    positions: np.ndarray,
    position: int,
    step_cost: int,
    returns: np.ndarray,
    lengths: np.ndarray,
    regrets: np.ndarray,
    optimal: np.ndarray,
) -> tuple[int, float, float, float, float]:
    """With a `step_cost` of 0, an episode costs 1. In NumPy this would take longer than a short run."""
    last_point = len(positions) - 1
    point = min(position * len(positions) // positions[last_point], last_point)
    total_return, total_regret, min_return, max_return = 0.0, 0.0, math.inf, -math.inf
    for i in range(len(returns)):
        position += lengths[i] * step_cost if step_cost else 1
        while point < last_point and positions[point] < position:
            point += 1
        counts[point] += 1
        sums[0, point] += returns[i]
        sums[1, point] += regrets[i]
        sums[2, point] += optimal[i]
        total_return, total_regret = total_return + returns[i], total_regret + regrets[i]
        min_return, max_return = min(min_return, returns[i]), max(max_return, returns[i])
    return position, total_return, total_regret, min_return, max_return
