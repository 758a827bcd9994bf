"""One env as compiled code steps it: its dynamics, inside a chain of compiled wrappers."""

import math
import sys
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from pg_agents.engine.envs.starts import IndependentStarts, RepeatedStarts
from pg_agents.engine.start_groups import GroupedStarts
from pg_envs.compilable import Compilable, specialize_size
from pg_envs.dynamics import Dynamics
from pg_envs.known import Mirror

type StepResult = tuple[float, bool, bool]  # reward, terminated, truncated


class CompletedRun(NamedTuple):
    """The compiled steps since the last write-back."""

    step_count: int  # for each env
    start_time: float
    duration: float


class CompiledEnv(Compilable):
    """An env whose actions and observations are flat arrays.

    The caller must call `observe` exactly once after each `step` or `reset`, because wrappers update
    their statistics in it.
    """

    observation_dtype: np.dtype  # of the Python env's observations, which may differ from its space's
    max_episode_steps = sys.maxsize

    def step(self, action: np.ndarray) -> StepResult:
        raise NotImplementedError

    def reset(self, repeat_start: bool) -> None:
        raise NotImplementedError

    def observe(self, out: np.ndarray) -> None:
        raise NotImplementedError

    def get_regret(self) -> float:
        raise NotImplementedError

    def is_buffer_full(self) -> bool:
        """Return whether `write_back` must run before the next step."""
        return False

    def write_back(self, run: CompletedRun) -> None:
        """Copy the state of this layer, and of no other, to its Python object. This is not compiled."""


class UnwrappedEnv(CompiledEnv):
    """The innermost layer, for dynamics that take an integer action."""

    def __init__(
        self,
        mirror: Mirror,
        rng: np.random.Generator,
        starts: IndependentStarts | RepeatedStarts | GroupedStarts,
    ) -> None:
        self.dynamics: Dynamics = mirror.dynamics
        self.rng = rng
        self.starts = starts
        self.observation_size = get_observation_size(self.dynamics.observation_space)
        self.observation_dtype = get_observation_dtype(self.dynamics.observation_space)
        self.mirror = mirror

    def step(self, action: np.ndarray) -> StepResult:
        reward, terminated = self.dynamics.step(action[0], self.rng)
        # `|` does not compile for a float, so a step that returns (terminated, reward) is rejected.
        return np.float64(reward), bool(terminated | False), False

    def reset(self, repeat_start: bool) -> None:
        self.starts.reset(self.dynamics, self.rng, repeat_start)

    def observe(self, out: np.ndarray) -> None:
        for i in range(self.observation_size):
            out[i] = 0
        self.dynamics.observe(out)

    def get_regret(self) -> float:
        return self.dynamics.regret()

    def write_back(self, run: CompletedRun) -> None:
        self.mirror.write_back()


class UnwrappedBoxActionEnv(UnwrappedEnv):
    """The innermost layer, for dynamics that take a float32 array."""

    def step(self, action: np.ndarray) -> StepResult:
        reward, terminated = self.dynamics.step(action, self.rng)
        return np.float64(reward), bool(terminated | False), False


def get_observation_size(space: spaces.Space) -> int:
    """Return the length of a flat observation. A Tuple of Discrete spaces has one index for each."""
    return specialize_size(len(space) if isinstance(space, spaces.Tuple) else math.prod(space.shape or ()))


def get_observation_dtype(space: spaces.Space) -> np.dtype:
    return space.dtype or np.dtype(np.int64)
