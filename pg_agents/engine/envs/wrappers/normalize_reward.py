"""Gymnasium's `NormalizeReward`."""

import numpy as np
from gymnasium.wrappers import NormalizeReward

from pg_agents.engine.envs.env import CompiledEnv, CompletedRun, StepResult
from pg_agents.engine.envs.numerics import CompiledRunningMeanStd
from pg_agents.engine.envs.wrappers.base import CompiledWrapper


class CompiledNormalizeReward(CompiledWrapper):
    """Divides rewards by the standard deviation of the discounted return, which only termination resets."""

    def __init__(self, wrapper: NormalizeReward, env: CompiledEnv) -> None:
        super().__init__(wrapper, env)
        self.gamma = float(wrapper.gamma)
        self.discounted_return = np.array(wrapper.discounted_reward, np.float64).reshape(1, 1)
        self.statistics = CompiledRunningMeanStd(
            wrapper.return_rms, wrapper.epsilon, 1, np.dtype(np.float64), wrapper.update_running_mean
        )
        self._arrays_in_registers = ("discounted_return",)

    def step(self, action: np.ndarray) -> StepResult:
        reward, terminated, truncated = self.env.step(action)
        self.discounted_return[0, 0] = self.discounted_return[0, 0] * self.gamma * (1 - terminated) + reward
        self.statistics.update(self.discounted_return)
        return reward / self.statistics.get_std(0), terminated, truncated

    def write_back(self, run: CompletedRun) -> None:
        self.wrapper.discounted_reward = self.discounted_return[0].copy()
        self.statistics.write_back()
