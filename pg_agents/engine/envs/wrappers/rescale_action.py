"""Gymnasium's `RescaleAction`."""

import numpy as np
from gymnasium.wrappers import RescaleAction

from pg_agents.engine.envs.env import CompiledEnv, StepResult
from pg_agents.engine.envs.wrappers.base import CompiledWrapper, read_closure
from pg_envs.compilable import specialize_size


class CompiledRescaleAction(CompiledWrapper):
    builtin_function_name = "rescale_box.<locals>.backward"
    changes_action_space = True

    def __init__(self, wrapper: RescaleAction, env: CompiledEnv) -> None:
        super().__init__(wrapper, env)
        variables = read_closure(wrapper.func)
        self.gradient, self.intercept = variables["gradient"].copy(), variables["intercept"].copy()
        self.rescaled = np.zeros_like(self.gradient)
        self.action_size = specialize_size(len(self.rescaled))
        self._arrays_in_registers = ("gradient", "intercept", "rescaled")

    def step(self, action: np.ndarray) -> StepResult:
        for i in range(self.action_size):
            self.rescaled[i] = (action[i] - self.intercept[i]) / self.gradient[i]
        return self.env.step(self.rescaled)
