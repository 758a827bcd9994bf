"""SB3's `VecMonitor`."""

import numpy as np
from stable_baselines3.common.vec_env import VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from pg_agents.engine.envs.env import CompletedRun
from pg_agents.engine.envs.episode_log import EpisodeLog
from pg_agents.engine.envs.vec_env import CompiledVecEnv
from pg_agents.engine.envs.vec_wrappers.base import CompiledVecWrapper
from pg_agents.engine.envs.vector_step import VectorStep
from pg_agents.engine.sb3.monitor import RecentEpisodes, create_episode_infos, write_episode_rows
from pg_envs.compilable import NotCompilableError


class VecMonitorLog(EpisodeLog):
    def __init__(self, wrapper: VecMonitor, max_episodes: int) -> None:
        super().__init__(wrapper.num_envs, max_episodes, np.float32)
        self.wrapper = wrapper

    def flush(self, run: CompletedRun, recent: RecentEpisodes | None, window: int) -> None:
        wrapper = self.wrapper
        returns, lengths = self.returns[: self.count], self.lengths[: self.count]
        times = self.estimate_end_times(run, wrapper.t_start)
        wrapper.episode_count += self.count
        if wrapper.results_writer is not None:
            infos = create_episode_infos(returns, lengths, times, round_returns=False)
            write_episode_rows(wrapper.results_writer, infos)
        if recent is not None:
            recent.add(
                window, returns[-window:], lengths[-window:], times.get_last(window), round_returns=False
            )


class CompiledVecMonitor(CompiledVecWrapper):
    """Sums rewards in float32, as `VecMonitor` does."""

    def __init__(self, wrapper: VecMonitor, venv: CompiledVecEnv, log: VecMonitorLog) -> None:
        super().__init__(wrapper, venv)
        self.log = log
        self.episode_returns = wrapper.episode_returns.copy()
        self.episode_lengths = wrapper.episode_lengths.copy()

    @classmethod
    def validate(cls, wrapper: VecMonitor) -> None:
        if wrapper.info_keywords:
            raise NotCompilableError("the VecMonitor has info_keywords")

    @classmethod
    def wrap_venv(cls, wrapper: VecMonitor, venv: CompiledVecEnv, max_episodes: int) -> CompiledVecMonitor:
        return cls(wrapper, venv, VecMonitorLog(wrapper, max_episodes))

    def step_into(
        self,
        step: VectorStep,
        observations: np.ndarray,
        terminal_observations: np.ndarray,
        repeat_start: bool,
    ) -> bool:
        is_due = self.venv.step_into(step, observations, terminal_observations, repeat_start)
        for env in range(step.n_envs):
            self.episode_returns[env] += step.rewards[env]
            self.episode_lengths[env] += 1
            if step.dones[env]:
                self.log.append(env, self.episode_returns[env], self.episode_lengths[env])
                self.episode_returns[env], self.episode_lengths[env] = 0.0, 0
        return is_due

    def write_back(
        self, run: CompletedRun, step: VectorStep, observations: np.ndarray, rewards: np.ndarray
    ) -> VecEnvObs:
        self.wrapper.episode_returns[:] = self.episode_returns
        self.wrapper.episode_lengths[:] = self.episode_lengths
        return self.venv.write_back(run, step, observations, rewards)
