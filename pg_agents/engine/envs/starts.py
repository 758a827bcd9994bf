"""Repeats the initial state of episodes, so that a search evaluates its candidates from the same start.

This requires a single env whose generator is used only by `reset`. A start is then repeated by drawing
the same random numbers again, and the generator ends in the state that a single reset would leave.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Protocol, SupportsFloat, cast

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from pg_envs.compilable import Compilable, NotCompilableError
from pg_envs.dynamics import Dynamics
from pg_envs.known import create_mirror


def count_reset_draws(venv: VecEnv) -> int | None:
    """Return how many random numbers a reset draws, or None if starts cannot be repeated."""
    base_venv = venv.unwrapped
    if type(base_venv) is not DummyVecEnv or base_venv.num_envs > 1:
        return None
    env = base_venv.envs[0].unwrapped
    if type(env.np_random.bit_generator) is not np.random.PCG64:
        return None
    try:
        return create_mirror(env).reset_draws
    except NotCompilableError:
        return None


def _get_pcg64(rng: np.random.Generator) -> np.random.PCG64:
    return cast(np.random.PCG64, rng.bit_generator)


class IndependentStarts(Compilable):
    """Compiled resets that always draw a new initial state."""

    def reset(self, dynamics: Dynamics, rng: np.random.Generator, repeat: bool) -> None:
        dynamics.reset(rng)


class RepeatedStarts(Compilable):
    """Compiled resets. Compiled code cannot rewind a generator, so this replays the cached draws."""

    def __init__(self, rng: np.random.Generator, reset_draws: int) -> None:
        _get_pcg64(rng).advance(-reset_draws)
        self.cached_draws = rng.random(reset_draws)
        self.used_count = 0

    def reset(self, dynamics: Dynamics, rng: np.random.Generator, repeat: bool) -> None:
        if not repeat:
            for i in range(len(self.cached_draws)):
                self.cached_draws[i] = rng.random()
        self.used_count = 0
        dynamics.reset(self)  # type: ignore[arg-type]

    def uniform(self, low: float, high: float) -> float:
        """The one method of `Generator` that these resets call."""
        self.used_count += 1
        return low + (high - low) * self.cached_draws[self.used_count - 1]


class StartRepeater(Protocol):
    """The part of a rule that `ResetRewinder` uses."""

    uses_repeated_starts: bool


class ResetRewinder:
    """Resets in Python. This proxy replaces the env of the `DummyVecEnv` during each step.

    If a wrapper also draws from the env's generator, it clears `rule.uses_repeated_starts`.
    """

    def __init__(
        self, venv: VecEnv, reset_draws: int, should_repeat: Callable[[], bool], rule: StartRepeater
    ) -> None:
        self.reset_draws = reset_draws
        self._venv = venv
        self._envs = cast(DummyVecEnv, venv.unwrapped).envs
        self._env = self._envs[0]
        self._should_repeat = should_repeat
        self._rule = rule

    def __getattr__(self, name: str) -> object:
        return getattr(self._env, name)

    def step_envs(self, actions: np.ndarray) -> VecEnvStepReturn:
        self._envs[0] = cast(gym.Env, self)
        try:
            return self._venv.step(actions)
        finally:
            self._envs[0] = self._env

    def step(self, action: np.ndarray) -> tuple[object, SupportsFloat, bool, bool, dict[str, Any]]:
        state_before = self._get_bit_generator().state
        result = self._env.step(action)
        self._verify_generator_state(state_before)
        return result

    def reset(self, **kwargs: Any) -> tuple[object, dict[str, Any]]:
        if self._rule.uses_repeated_starts and self._should_repeat():
            self._get_bit_generator().advance(-self.reset_draws)
        expected_state = copy.copy(self._get_bit_generator()).advance(self.reset_draws).state
        result = self._env.reset(**kwargs)
        self._verify_generator_state(expected_state)
        return result

    def _verify_generator_state(self, expected_state: Mapping[str, object]) -> None:
        if self._get_bit_generator().state != expected_state:
            self._rule.uses_repeated_starts = False

    def _get_bit_generator(self) -> np.random.PCG64:
        return _get_pcg64(self._env.unwrapped.np_random)
