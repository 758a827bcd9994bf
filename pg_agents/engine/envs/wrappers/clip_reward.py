"""Gymnasium's `ClipReward`."""

import math

import numpy as np
from gymnasium.wrappers import ClipReward

from pg_agents.engine.envs.env import CompiledEnv, StepResult
from pg_agents.engine.envs.numerics import clip
from pg_agents.engine.envs.wrappers.base import CompiledWrapper, read_closure
from pg_envs.compilable import NotCompilableError


class CompiledClipReward(CompiledWrapper):
    builtin_function_name = "ClipReward.__init__.<locals>.<lambda>"

    def __init__(self, wrapper: ClipReward, env: CompiledEnv) -> None:
        super().__init__(wrapper, env)
        variables = read_closure(wrapper.func)
        low, high = variables["min_reward"], variables["max_reward"]
        if np.ndim(low) or np.ndim(high):
            raise NotCompilableError("ClipReward's min_reward or max_reward is an array, not a scalar")
        self.min_reward = -math.inf if low is None else float(low)
        self.max_reward = math.inf if high is None else float(high)

    def step(self, action: np.ndarray) -> StepResult:
        reward, terminated, truncated = self.env.step(action)
        return clip(reward, self.min_reward, self.max_reward), terminated, truncated
