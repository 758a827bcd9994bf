"""The buffers through which a rule and the envs exchange one step."""

import math

import numpy as np

from pg_agents.policies.row_codecs import RowCodec
from pg_envs.compilable import Compilable, ConstantInt


class VectorStep(Compilable):
    """One step of all the envs, with one row for each env.

    Where `dones` is set, `next_observations` holds the first observation of the next episode.
    `terminal_observations` and `truncated` are valid only there.
    """

    def __init__(self, n_envs: int, observation_codec: RowCodec, action_codec: RowCodec) -> None:
        self.n_envs = ConstantInt(1) if n_envs == 1 else n_envs
        self.observation_codec = observation_codec
        self.observations = observation_codec.allocate(n_envs)
        self.actions = action_codec.allocate(n_envs)
        self.rewards = np.zeros(n_envs, np.float32)  # the dtype of a VecEnv's rewards
        self.next_observations = observation_codec.allocate(n_envs)
        self.dones = np.zeros(n_envs, bool)
        self.terminal_observations = observation_codec.allocate(n_envs)
        self.truncated = np.zeros(n_envs, bool)
        sizes = (self.n_envs, observation_codec.width, action_codec.width)
        if all(isinstance(size, ConstantInt) for size in sizes):
            self._arrays_in_registers = tuple(
                name for name, value in vars(self).items() if isinstance(value, np.ndarray)
            )

    def is_valid(self) -> bool:
        """Return whether the rewards are finite and the observations pass the codec's check."""
        codec = self.observation_codec
        valid = True
        for env in range(self.n_envs):
            valid &= math.isfinite(self.rewards[env]) & codec.is_valid(self.next_observations[env])
            if self.dones[env]:
                valid &= codec.is_valid(self.terminal_observations[env])
        return valid
