"""Gymnasium's `TransformReward`, for a function that compiles."""

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformReward

from pg_agents.engine.envs.env import CompiledEnv, StepResult
from pg_agents.engine.envs.function_probe import ScalarFunction, verify_function
from pg_agents.engine.envs.wrappers.base import CompiledWrapper
from pg_envs.compilable import NotCompilableError

_REWARD_SPACE = spaces.Box(-np.inf, np.inf, (), np.float64)


class CompiledTransformReward(CompiledWrapper):
    def __init__(self, wrapper: TransformReward, env: CompiledEnv) -> None:
        super().__init__(wrapper, env)
        self.reward = np.zeros(1)
        self.transform = ScalarFunction(wrapper.func)
        try:
            dtype = verify_function(self.transform, _REWARD_SPACE, self.reward.dtype, 1)
        except NotCompilableError as error:
            raise NotCompilableError(f"TransformReward's func {error}") from None
        if dtype in (np.float16, np.float32):  # outer wrappers would compute in that dtype
            raise NotCompilableError(f"TransformReward's func returns {dtype}, not float")
        self._arrays_in_registers = ("reward",)

    def step(self, action: np.ndarray) -> StepResult:
        self.reward[0], terminated, truncated = self.env.step(action)
        self.transform.apply(self.reward, self.reward)
        return self.reward[0], terminated, truncated
