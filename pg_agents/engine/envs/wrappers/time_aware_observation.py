"""Gymnasium's `TimeAwareObservation`."""

import numpy as np
from gymnasium.wrappers import TimeAwareObservation

from pg_agents.engine.envs.env import CompiledEnv, CompletedRun, StepResult
from pg_agents.engine.envs.wrappers.flatten_observation import FlatteningWrapper
from pg_envs.compilable import NotCompilableError


class CompiledTimeAwareObservation(FlatteningWrapper):
    def __init__(self, wrapper: TimeAwareObservation, env: CompiledEnv) -> None:
        super().__init__(wrapper, env, extra_size=1)
        self.timesteps = wrapper.timesteps
        self.max_timesteps = wrapper.max_timesteps
        self.normalize_time = bool(wrapper.normalize_time)

    @classmethod
    def validate(cls, wrapper: TimeAwareObservation) -> None:
        if not wrapper.flatten:
            raise NotCompilableError("TimeAwareObservation has flatten=False")

    def step(self, action: np.ndarray) -> StepResult:
        self.timesteps += 1
        return self.env.step(action)

    def reset(self, repeat_start: bool) -> None:
        self.timesteps = 0
        self.env.reset(repeat_start)

    def observe(self, out: np.ndarray) -> None:
        self.write_flattened(out)
        if self.normalize_time:
            out[self.flattener.size] = np.float32(self.timesteps / self.max_timesteps)
        else:
            out[self.flattener.size] = self.timesteps

    def write_back(self, run: CompletedRun) -> None:
        self.wrapper.timesteps = self.timesteps
