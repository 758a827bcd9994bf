"""The interface of a compiled VecEnv, and the compiled `DummyVecEnv`."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from pg_agents.engine.envs.env import CompiledEnv, CompletedRun, get_observation_dtype
from pg_agents.engine.envs.vector_step import VectorStep
from pg_envs.compilable import Compilable


class CompiledVecEnv(Compilable):
    """A `DummyVecEnv`, or a VecEnv wrapper around another `CompiledVecEnv`."""

    observation_dtype: np.dtype  # of the Python VecEnv's observations, which may differ from its space's

    def step(self, step: VectorStep, repeat_start: bool) -> bool:
        """Apply `step.actions` and fill in the outcome. Return whether a write-back is due."""
        return self.step_into(step, step.next_observations, step.terminal_observations, repeat_start)

    def step_into(
        self,
        step: VectorStep,
        observations: np.ndarray,
        terminal_observations: np.ndarray,
        repeat_start: bool,
    ) -> bool:
        """Like `step`, but write the observations to the given arrays, whose dtype is `observation_dtype`."""
        raise NotImplementedError

    def write_back(
        self, run: CompletedRun, step: VectorStep, observations: np.ndarray, rewards: np.ndarray
    ) -> VecEnvObs:
        """Update this layer's Python object and those inside it, given this layer's last outputs.

        Return the observations as the Python object would have. This is not compiled.
        """
        raise NotImplementedError


class CompiledDummyVecEnv(CompiledVecEnv):
    """Steps each env in turn, and resets those whose episodes end."""

    def __init__(self, venv: DummyVecEnv, envs: Sequence[CompiledEnv], max_episodes: int) -> None:
        self.venv = venv
        self.envs = list(envs)
        self.observation_dtype = get_observation_dtype(venv.observation_space)
        self.episode_limit = max_episodes
        self.episode_count = 0

    def keeps_precision(self) -> bool:
        """Return whether `observation_dtype` holds the envs' observations without rounding."""
        return all(np.can_cast(env.observation_dtype, self.observation_dtype) for env in self.envs)

    def step_into(
        self,
        step: VectorStep,
        observations: np.ndarray,
        terminal_observations: np.ndarray,
        repeat_start: bool,
    ) -> bool:
        is_due = False
        for index in range(step.n_envs):
            env = self.envs[index]
            reward, terminated, truncated = env.step(step.actions[index])
            step.rewards[index] = reward
            step.dones[index] = done = terminated | truncated
            if done:
                step.truncated[index] = not terminated
                env.observe(terminal_observations[index])
                env.reset(repeat_start)
                self.episode_count += 1
                is_due |= self.episode_count >= self.episode_limit
            else:
                is_due |= env.is_buffer_full()
            env.observe(observations[index])
        return is_due

    def write_back(
        self, run: CompletedRun, step: VectorStep, observations: np.ndarray, rewards: np.ndarray
    ) -> VecEnvObs:
        venv = self.venv
        venv.buf_rews[:], venv.buf_dones[:] = rewards, step.dones
        if not isinstance(venv.observation_space, spaces.Tuple):
            (buffer,) = venv.buf_obs.values()
            buffer[...] = observations.reshape(buffer.shape)
            return buffer.copy()
        for column, buffer in enumerate(venv.buf_obs.values()):
            buffer[...] = observations[:, column]
        return tuple(buffer.copy() for buffer in venv.buf_obs.values())
