"""Stops a loop that waits for the end of an episode in an env without a time limit."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

MAX_EPISODE_STEPS = 100_000


class EpisodeLimitError(ValueError):
    pass


class EpisodeLimit:
    def __init__(self, vec_env: VecEnv) -> None:
        self._has_time_limit = all(spec and spec.max_episode_steps for spec in vec_env.get_attr("spec"))
        self._episode_lengths = np.zeros(vec_env.num_envs, dtype=np.int64)

    def count_step(self, dones: np.ndarray) -> None:
        if self._has_time_limit:
            return
        self._episode_lengths += 1
        self._episode_lengths[dones] = 0
        if self._episode_lengths.max() > MAX_EPISODE_STEPS:
            raise EpisodeLimitError(
                f"An episode exceeded {MAX_EPISODE_STEPS:,} steps. Give the environment a time limit: "
                "max_episode_steps among its arguments"
            )
