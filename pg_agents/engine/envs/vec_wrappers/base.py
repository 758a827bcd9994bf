"""The base classes of compiled VecEnv wrappers."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from pg_agents.engine.envs.env import CompletedRun, get_observation_size
from pg_agents.engine.envs.vec_env import CompiledVecEnv
from pg_agents.engine.envs.vector_step import VectorStep


class CompiledVecWrapper(CompiledVecEnv):
    """A layer that stands for the Python `wrapper`, around the compiled `venv`."""

    def __init__(self, wrapper: Any, venv: CompiledVecEnv) -> None:
        self.wrapper = wrapper
        self.venv = venv
        self.observation_dtype = venv.observation_dtype

    @classmethod
    def validate(cls, wrapper: Any) -> None:
        """Raise `NotCompilableError` if the wrapper's settings are not supported."""

    @classmethod
    def wrap_venv(cls, wrapper: Any, venv: CompiledVecEnv, max_episodes: int) -> CompiledVecWrapper:
        return cls(wrapper, venv)


class BufferedVecWrapper(CompiledVecWrapper):
    """A layer that has `venv` write its observations, of `input_space`, to `inputs` and `terminal_inputs`.

    Without a subclass it copies them to the caller's arrays, which converts their dtype.
    """

    def __init__(self, wrapper: Any, venv: CompiledVecEnv, n_envs: int, input_space: spaces.Space) -> None:
        super().__init__(wrapper, venv)
        self.input_size = get_observation_size(input_space)
        self.inputs = np.zeros((n_envs, self.input_size), venv.observation_dtype)
        self.terminal_inputs = np.zeros_like(self.inputs)
        if n_envs == 1:  # otherwise each number of envs would be compiled separately
            self._arrays_in_registers = ("inputs", "terminal_inputs")

    def step_into(
        self,
        step: VectorStep,
        observations: np.ndarray,
        terminal_observations: np.ndarray,
        repeat_start: bool,
    ) -> bool:
        is_due = self.venv.step_into(step, self.inputs, self.terminal_inputs, repeat_start)
        self.copy_inputs(step, observations, terminal_observations)
        return is_due

    def copy_inputs(
        self, step: VectorStep, observations: np.ndarray, terminal_observations: np.ndarray
    ) -> None:
        for env in range(step.n_envs):
            for i in range(self.input_size):
                observations[env, i] = self.inputs[env, i]
            if step.dones[env]:
                for i in range(self.input_size):
                    terminal_observations[env, i] = self.terminal_inputs[env, i]

    def write_back(
        self, run: CompletedRun, step: VectorStep, observations: np.ndarray, rewards: np.ndarray
    ) -> VecEnvObs:
        return self.venv.write_back(run, step, self.inputs, rewards)
