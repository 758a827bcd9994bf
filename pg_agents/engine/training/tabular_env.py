"""Presents compiled envs with `Tuple` observations to a tabular policy, which observes one index."""

import numpy as np

from pg_agents.engine.envs.vec_env import CompiledVecEnv
from pg_agents.engine.envs.vector_step import VectorStep
from pg_agents.policies.compiled.kernels import copy_elements
from pg_envs.compilable import Compilable


class TabularVecEnv(Compilable):
    """The compiled equivalent of `DiscreteTupleAdapter`. `env_step` has the envs' own rows."""

    def __init__(self, vec_env: CompiledVecEnv, env_step: VectorStep, sizes: np.ndarray) -> None:
        self.vec_env = vec_env
        self.env_step = env_step
        self.sizes = sizes

    def step(self, step: VectorStep, repeat_start: bool) -> bool:
        env_step = self.env_step
        for env in range(step.n_envs):
            copy_elements(env_step.actions[env], step.actions[env], 0, len(step.actions[env]))
        must_return = self.vec_env.step(env_step, repeat_start)
        for env in range(step.n_envs):
            step.rewards[env] = env_step.rewards[env]
            step.dones[env], step.truncated[env] = env_step.dones[env], env_step.truncated[env]
            step.next_observations[env, 0] = self.compute_index(env_step.next_observations[env])
            step.terminal_observations[env, 0] = self.compute_index(env_step.terminal_observations[env])
            copy_elements(env_step.observations[env], env_step.next_observations[env], 0, len(self.sizes))
        return must_return

    def compute_index(self, row: np.ndarray) -> int:
        """The index in row-major order, or -1, which the loop rejects, if a component is out of range."""
        index = 0
        for i in range(len(self.sizes)):
            if not 0 <= row[i] < self.sizes[i]:
                return -1
            index = index * self.sizes[i] + row[i]
        return index
