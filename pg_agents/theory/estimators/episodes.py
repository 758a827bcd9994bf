"""The buffer of sampled episodes that every estimator reads."""

from typing import Any, NamedTuple

import numpy as np

from pg_envs.compilable import Compilable

# The columns of a step's row. A rule treats the row as an observation, and passes it to the actor and critic.
WEIGHT_INDEX, CRITIC_INDEX, OBSERVATION, TIME, STATE = range(5)
ROW_WIDTH = 5


class SampledEpisode(NamedTuple):
    """S_t, its observation, A_t and R_(t+1), each with one entry for each step.

    On an env that is not a finite MDP, `states` equals `observations`, which is a dict for a `Dict` space.
    """

    states: Any
    observations: Any
    actions: np.ndarray
    rewards: np.ndarray


class EpisodeBuffer(Compilable):
    """Whole batches of episodes, concatenated in the first `length` entries of each array."""

    def __init__(self, capacity: int) -> None:
        self.rows = np.zeros((capacity + 1, ROW_WIDTH), np.int64)
        self.actions = np.zeros((capacity, 1), np.int64)
        self.rewards = np.zeros(capacity)
        self.dones = np.zeros(capacity, bool)
        self.length = 0

    def find_episode_bounds(self) -> np.ndarray:
        """Return the index of each episode's first step, followed by `length`."""
        return np.append(np.flatnonzero(self.rows[: self.length, TIME] == 0), self.length)
