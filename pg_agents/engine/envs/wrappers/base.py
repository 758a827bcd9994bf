"""The base classes of compiled Gymnasium wrappers."""

import inspect
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from pg_agents.engine.envs.env import CompiledEnv, StepResult, get_observation_size
from pg_envs.compilable import NotCompilableError


class CompiledWrapper(CompiledEnv):
    """A layer that stands for the Python `wrapper`. By default it forwards every call to `env`."""

    changes_observation_space = False
    changes_action_space = False
    builtin_function_name = ""  # the qualified name of `wrapper.func`, where Gymnasium creates it

    def __init__(self, wrapper: Any, env: CompiledEnv) -> None:
        self.wrapper = wrapper
        self.env = env
        self.observation_dtype = env.observation_dtype
        self.max_episode_steps = env.max_episode_steps

    @classmethod
    def validate(cls, wrapper: Any) -> None:
        """Raise `NotCompilableError` if the wrapper's settings or state are not supported."""
        if cls.builtin_function_name:
            function = wrapper.func
            is_builtin = (
                inspect.isfunction(function) and function.__code__.co_qualname == cls.builtin_function_name
            )
            if not (is_builtin and function.__module__.startswith("gymnasium.wrappers.")):
                raise NotCompilableError(f"{type(wrapper).__name__}'s func was replaced")

    @classmethod
    def wrap_envs(
        cls, wrappers: Sequence[Any], envs: Sequence[CompiledEnv], max_episodes: int
    ) -> Sequence[CompiledWrapper]:
        """Create this layer for each env of a VecEnv."""
        return list(map(cls, wrappers, envs, strict=True))

    def step(self, action: np.ndarray) -> StepResult:
        return self.env.step(action)

    def reset(self, repeat_start: bool) -> None:
        self.env.reset(repeat_start)

    def observe(self, out: np.ndarray) -> None:
        self.env.observe(out)

    def get_regret(self) -> float:
        return self.env.get_regret()

    def is_buffer_full(self) -> bool:
        return self.env.is_buffer_full()


class CompiledObservationWrapper(CompiledWrapper):
    """A layer that reads the observation of `env` into `inputs`, and computes its own from that."""

    changes_observation_space = True

    def __init__(self, wrapper: Any, env: CompiledEnv, input_dtype: np.dtype) -> None:
        super().__init__(wrapper, env)
        self.input_size = get_observation_size(wrapper.env.observation_space)
        self.inputs = np.zeros(self.input_size, input_dtype)
        self.observation_dtype = wrapper.observation_space.dtype
        self._arrays_in_registers = ("inputs",)


def validate_observation_size(wrapper: gym.Wrapper, expected_size: int) -> None:
    """Compiled code checks no bounds, so a replaced space must not change the size of a buffer."""
    if get_observation_size(wrapper.observation_space) != expected_size:
        raise NotCompilableError(f"{type(wrapper).__name__}'s observation_space was replaced")


def read_closure(function: Any) -> dict[str, Any]:
    """Return the variables that a function captured. Some wrappers keep their settings nowhere else."""
    cells = zip(function.__code__.co_freevars, function.__closure__, strict=True)
    return {name: cell.cell_contents for name, cell in cells}
