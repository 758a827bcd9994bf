"""Gymnasium's `ClipAction`, and the clipping that SB3 and `DynamicsEnv` apply to continuous actions."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import ClipAction

from pg_agents.engine.envs.env import CompiledEnv, StepResult
from pg_agents.engine.envs.numerics import clip
from pg_agents.engine.envs.wrappers.base import CompiledWrapper, read_closure
from pg_envs.compilable import specialize_size


class ActionClipper(CompiledWrapper):
    """Passes on a copy of the action, clipped to `space`. The rule learns from the unclipped action."""

    changes_action_space = True

    def __init__(self, wrapper: gym.Wrapper | None, env: CompiledEnv, space: spaces.Box) -> None:
        super().__init__(wrapper, env)
        self.low, self.high = np.array(space.low), np.array(space.high)
        self.clipped = np.zeros_like(self.low)
        self.action_size = specialize_size(len(self.clipped))
        self._arrays_in_registers = ("low", "high", "clipped")

    def step(self, action: np.ndarray) -> StepResult:
        for i in range(self.action_size):
            self.clipped[i] = clip(action[i], self.low[i], self.high[i])
        return self.env.step(self.clipped)


class CompiledClipAction(ActionClipper):
    builtin_function_name = "ClipAction.__init__.<locals>.<lambda>"

    def __init__(self, wrapper: ClipAction, env: CompiledEnv) -> None:
        clipped_env = read_closure(wrapper.func)["env"]
        super().__init__(wrapper, env, clipped_env.action_space)
