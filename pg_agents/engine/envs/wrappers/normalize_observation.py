"""Gymnasium's `NormalizeObservation`."""

import numpy as np
from gymnasium.wrappers import NormalizeObservation

from pg_agents.engine.envs.env import CompiledEnv, CompletedRun
from pg_agents.engine.envs.numerics import CompiledRunningMeanStd
from pg_agents.engine.envs.wrappers.base import CompiledObservationWrapper, validate_observation_size
from pg_envs.compilable import NotCompilableError


class CompiledNormalizeObservation(CompiledObservationWrapper):
    def __init__(self, wrapper: NormalizeObservation, env: CompiledEnv) -> None:
        super().__init__(wrapper, env, env.observation_dtype)
        validate_observation_size(wrapper, self.input_size)
        self.inputs = self.inputs[None]  # a batch of one
        self.observation_dtype = np.dtype(np.float32)
        self.statistics = CompiledRunningMeanStd(
            wrapper.obs_rms, wrapper.epsilon, 1, env.observation_dtype, wrapper.update_running_mean
        )

    @classmethod
    def validate(cls, wrapper: NormalizeObservation) -> None:
        if np.shape(wrapper.obs_rms.mean) != wrapper.env.observation_space.shape:
            raise NotCompilableError("NormalizeObservation's obs_rms does not have the observations' shape")

    def observe(self, out: np.ndarray) -> None:
        statistics = self.statistics
        self.env.observe(self.inputs[0])
        statistics.update(self.inputs)
        for i in range(self.input_size):
            out[i] = np.float32((self.inputs[0, i] - statistics.mean[i]) / statistics.get_std(i))

    def write_back(self, run: CompletedRun) -> None:
        self.statistics.write_back()
