"""Gymnasium's `TimeLimit`."""

import numpy as np
from gymnasium.wrappers import TimeLimit

from pg_agents.engine.envs.env import CompiledEnv, CompletedRun, StepResult
from pg_agents.engine.envs.wrappers.base import CompiledWrapper
from pg_envs.compilable import NotCompilableError


class CompiledTimeLimit(CompiledWrapper):
    def __init__(self, wrapper: TimeLimit, env: CompiledEnv) -> None:
        super().__init__(wrapper, env)
        self.max_episode_steps = min(wrapper._max_episode_steps, env.max_episode_steps)
        self.elapsed_steps = wrapper._elapsed_steps or 0
        self.limit = wrapper._max_episode_steps

    @classmethod
    def validate(cls, wrapper: TimeLimit) -> None:
        if wrapper._elapsed_steps is None or wrapper._elapsed_steps < 0:
            raise NotCompilableError("the env has not been reset")

    def step(self, action: np.ndarray) -> StepResult:
        reward, terminated, truncated = self.env.step(action)
        self.elapsed_steps += 1
        return reward, terminated, truncated | (self.elapsed_steps >= self.limit)

    def reset(self, repeat_start: bool) -> None:
        self.elapsed_steps = 0
        self.env.reset(repeat_start)

    def write_back(self, run: CompletedRun) -> None:
        self.wrapper._elapsed_steps = self.elapsed_steps
