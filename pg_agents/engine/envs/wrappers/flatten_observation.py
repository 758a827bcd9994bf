"""Gymnasium's `FlattenObservation`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation

from pg_agents.engine.envs.env import CompiledEnv, get_observation_dtype
from pg_agents.engine.envs.wrappers.base import (
    CompiledObservationWrapper,
    validate_observation_size,
)
from pg_envs.compilable import Compilable, NotCompilableError, specialize_size


class CopyFlattener(Compilable):
    """For a Box, whose observations are already stored flat."""

    def __init__(self, space: spaces.Space) -> None:
        self.size = specialize_size(spaces.flatdim(space))

    def flatten(self, inputs: np.ndarray, out: np.ndarray) -> None:
        for i in range(self.size):
            out[i] = inputs[i]


class OneHotFlattener(Compilable):
    """For a Discrete, a MultiDiscrete or a Tuple of Discrete spaces: one one-hot vector for each index."""

    def __init__(self, sizes: np.ndarray) -> None:
        self.sizes = sizes
        self.size = specialize_size(int(sizes.sum()))

    def flatten(self, inputs: np.ndarray, out: np.ndarray) -> None:
        offset = 0
        for part in range(len(self.sizes)):
            if not 0 <= inputs[part] < self.sizes[part]:
                raise IndexError("an observation to be one-hot encoded is outside its space")
            for i in range(self.sizes[part]):
                out[offset + i] = i == inputs[part]
            offset += self.sizes[part]


def create_flattener(space: spaces.Space) -> CopyFlattener | OneHotFlattener:
    """Create the compiled equivalent of `spaces.flatten` for `space`."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return CopyFlattener(space)
    if isinstance(space, spaces.MultiDiscrete) and not space.start.any():
        return OneHotFlattener(space.nvec.flatten())
    parts = space.spaces if isinstance(space, spaces.Tuple) else (space,)
    if all(isinstance(part, spaces.Discrete) and not part.start for part in parts):
        return OneHotFlattener(np.array([spaces.flatdim(part) for part in parts]))
    raise NotCompilableError(f"flattening {space} has no compiled implementation")


class FlatteningWrapper(CompiledObservationWrapper):
    """Writes the flattened observation, which `extra_size` entries of a subclass may follow."""

    def __init__(self, wrapper: gym.Wrapper, env: CompiledEnv, extra_size: int) -> None:
        space = wrapper.env.observation_space
        super().__init__(wrapper, env, get_observation_dtype(space))
        self.flattener = create_flattener(space)
        validate_observation_size(wrapper, self.flattener.size + extra_size)

    def observe(self, out: np.ndarray) -> None:
        self.write_flattened(out)

    def write_flattened(self, out: np.ndarray) -> None:
        self.env.observe(self.inputs)
        self.flattener.flatten(self.inputs, out)


class CompiledFlattenObservation(FlatteningWrapper):
    builtin_function_name = "FlattenObservation.__init__.<locals>.<lambda>"

    def __init__(self, wrapper: FlattenObservation, env: CompiledEnv) -> None:
        super().__init__(wrapper, env, extra_size=0)
