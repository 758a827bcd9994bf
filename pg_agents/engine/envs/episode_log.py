"""The finished episodes that compiled code holds until they are written to a monitoring wrapper."""

import numpy as np

from pg_agents.engine.envs.env import CompletedRun
from pg_agents.engine.sb3.columns import EvenlySpacedTimes
from pg_agents.engine.sb3.monitor import RecentEpisodes
from pg_envs.compilable import Compilable, ConstantInt


class EpisodeLog(Compilable):
    """The episodes of all the envs at one depth of their wrappers, in the order in which they ended."""

    sets_episode_info = True  # whether the wrapper sets `info["episode"]`

    def __init__(self, n_envs: int, max_episodes: int, dtype: type = np.float64) -> None:
        self.has_several_envs = ConstantInt(n_envs > 1)
        self.count = 0
        capacity = max_episodes + n_envs  # the last step may end an episode in every env
        self.returns: np.ndarray = np.empty(capacity, dtype)
        self.lengths = np.empty(capacity, np.int64)
        self.env_indices = np.empty(capacity, np.int64)

    def append(self, env_index: int, episode_return: float, length: int) -> None:
        self.returns[self.count], self.lengths[self.count] = episode_return, length
        if self.has_several_envs:
            self.env_indices[self.count] = env_index
        self.count += 1

    def flush(self, run: CompletedRun, recent: RecentEpisodes | None, window: int) -> None:
        """Record the episodes in the Python wrappers, and the last `window` of them in `recent`."""
        raise NotImplementedError

    def find_rows(self, env_index: int) -> np.ndarray | slice:
        if self.has_several_envs:
            return np.flatnonzero(self.env_indices[: self.count] == env_index)
        return slice(self.count)

    def estimate_end_times(self, run: CompletedRun, origin: float) -> EvenlySpacedTimes:
        """Compiled code reads no clock, so the episodes are spread evenly over the run's duration."""
        return EvenlySpacedTimes(run.start_time - origin, run.duration / self.count, self.count)
