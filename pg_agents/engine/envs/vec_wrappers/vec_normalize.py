"""SB3's `VecNormalize`."""

from typing import cast

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from pg_agents.engine.envs.env import CompletedRun
from pg_agents.engine.envs.numerics import CompiledRunningMeanStd, clip
from pg_agents.engine.envs.vec_env import CompiledVecEnv
from pg_agents.engine.envs.vec_wrappers.base import BufferedVecWrapper
from pg_agents.engine.envs.vector_step import VectorStep
from pg_envs.compilable import NotCompilableError


class CompiledVecNormalize(BufferedVecWrapper):
    """`inputs`, `terminal_inputs` and `original_rewards` hold the last step before normalization."""

    def __init__(self, wrapper: VecNormalize, venv: CompiledVecEnv) -> None:
        n_envs, epsilon = wrapper.num_envs, wrapper.epsilon
        super().__init__(wrapper, venv, n_envs, wrapper.venv.observation_space)
        self.training = bool(wrapper.training)
        self.norm_obs, self.norm_reward = bool(wrapper.norm_obs), bool(wrapper.norm_reward)
        self.clip_obs, self.clip_reward = float(wrapper.clip_obs), float(wrapper.clip_reward)
        self.gamma = float(wrapper.gamma)
        self.returns = np.array(wrapper.returns, np.float64).reshape(n_envs, 1)
        self.original_rewards = np.zeros(n_envs, np.float32)
        obs_rms = cast(RunningMeanStd, wrapper.obs_rms) if self.norm_obs else RunningMeanStd()
        self.observation_statistics = CompiledRunningMeanStd(
            obs_rms, epsilon, n_envs, venv.observation_dtype, self.training and self.norm_obs
        )
        self.return_statistics = CompiledRunningMeanStd(
            wrapper.ret_rms, epsilon, n_envs, self.returns.dtype, self.training
        )
        if self.norm_obs:
            self.observation_dtype = np.dtype(np.float32)
        if n_envs == 1:
            self._arrays_in_registers += ("returns", "original_rewards")

    @classmethod
    def validate(cls, wrapper: VecNormalize) -> None:
        shape = np.shape(getattr(vars(wrapper).get("obs_rms"), "mean", 0.0))
        if wrapper.norm_obs and shape != wrapper.venv.observation_space.shape:
            raise NotCompilableError("VecNormalize's obs_rms does not have the shape of a Box observation")

    def step_into(
        self,
        step: VectorStep,
        observations: np.ndarray,
        terminal_observations: np.ndarray,
        repeat_start: bool,
    ) -> bool:
        is_due = self.venv.step_into(step, self.inputs, self.terminal_inputs, repeat_start)
        if self.norm_obs:
            self.normalize_observations(step, observations, terminal_observations)
        else:
            self.copy_inputs(step, observations, terminal_observations)
        self.normalize_rewards(step)
        return is_due

    def normalize_observations(
        self, step: VectorStep, observations: np.ndarray, terminal_observations: np.ndarray
    ) -> None:
        statistics, bound = self.observation_statistics, self.clip_obs
        statistics.update(self.inputs)
        for i in range(self.input_size):
            mean, std = statistics.mean[i], statistics.get_std(i)
            for env in range(step.n_envs):
                observations[env, i] = clip((self.inputs[env, i] - mean) / std, -bound, bound)
                if step.dones[env]:
                    normalized = (self.terminal_inputs[env, i] - mean) / std
                    terminal_observations[env, i] = clip(normalized, -bound, bound)

    def normalize_rewards(self, step: VectorStep) -> None:
        for env in range(step.n_envs):
            self.original_rewards[env] = step.rewards[env]
            if self.training:
                self.returns[env, 0] = self.returns[env, 0] * self.gamma + step.rewards[env]
        self.return_statistics.update(self.returns)
        std = self.return_statistics.get_std(0)
        for env in range(step.n_envs):
            if self.norm_reward:
                step.rewards[env] = clip(step.rewards[env] / std, -self.clip_reward, self.clip_reward)
            if step.dones[env]:
                self.returns[env, 0] = 0.0

    def write_back(
        self, run: CompletedRun, step: VectorStep, observations: np.ndarray, rewards: np.ndarray
    ) -> VecEnvObs:
        wrapper = self.wrapper
        self.observation_statistics.write_back()
        self.return_statistics.write_back()
        wrapper.returns = self.returns[:, 0].copy()
        wrapper.old_reward = self.original_rewards.copy()
        wrapper.old_obs = self.venv.write_back(run, step, self.inputs, self.original_rewards)
        return observations.reshape(wrapper.old_obs.shape).copy()
