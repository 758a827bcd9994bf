"""Encoders from an observation's row to the inputs of a linear map or a network."""

import numpy as np

from pg_agents.policies.compiled.kernels import copy_elements
from pg_envs.compilable import Compilable


class Encoder(Compilable):
    """The observation itself."""

    def __init__(self, size: int) -> None:
        self.size = size

    def encode(self, observation: np.ndarray, out: np.ndarray) -> None:
        copy_elements(out, observation, 0, self.size)


class OneHot(Encoder):
    """The one-hot encoding of each component of a Discrete or MultiDiscrete."""

    def __init__(self, sizes: np.ndarray) -> None:
        super().__init__(int(sizes.sum()))
        self.offsets = np.cumsum(sizes) - sizes

    def encode(self, observation: np.ndarray, out: np.ndarray) -> None:
        for i in range(self.size):
            out[i] = 0.0
        for i in range(len(self.offsets)):
            out[self.offsets[i] + observation[i]] = 1.0


class Lookup(Encoder):
    """The user's features of a Discrete observation."""

    def __init__(self, table: np.ndarray) -> None:
        super().__init__(table.shape[1])
        self.table = table.reshape(-1)

    def encode(self, observation: np.ndarray, out: np.ndarray) -> None:
        copy_elements(out, self.table, observation[0] * self.size, self.size)
