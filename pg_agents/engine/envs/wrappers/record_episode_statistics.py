"""Gymnasium's `RecordEpisodeStatistics`."""

import time
from collections.abc import Sequence

import numpy as np
from gymnasium.wrappers import RecordEpisodeStatistics

from pg_agents.engine.envs.env import CompiledEnv, CompletedRun, StepResult
from pg_agents.engine.envs.episode_log import EpisodeLog
from pg_agents.engine.envs.wrappers.base import CompiledWrapper
from pg_agents.engine.sb3.monitor import RecentEpisodes


class StatisticsLog(EpisodeLog):
    """This wrapper records each episode's duration, which is estimated from its length."""

    def __init__(self, wrappers: Sequence[RecordEpisodeStatistics], max_episodes: int) -> None:
        super().__init__(len(wrappers), max_episodes)
        self.wrappers = wrappers
        self.sets_episode_info = wrappers[0]._stats_key == "episode"

    def flush(self, run: CompletedRun, recent: RecentEpisodes | None, window: int) -> None:
        step_duration = run.duration / run.step_count
        for env_index, wrapper in enumerate(self.wrappers):
            rows = self.find_rows(env_index)
            returns, lengths = self.returns[rows], self.lengths[rows]
            wrapper.episode_count += len(returns)
            kept = slice(-(wrapper.return_queue.maxlen or 0), None)
            wrapper.return_queue.extend(returns[kept].tolist())
            wrapper.length_queue.extend(lengths[kept].tolist())
            wrapper.time_queue.extend((lengths[kept] * step_duration).round(6).tolist())
        if recent is not None:
            returns, lengths = self.returns[: self.count][-window:], self.lengths[: self.count][-window:]
            recent.add(window, returns, lengths, lengths * step_duration, round_returns=False)


class CompiledRecordEpisodeStatistics(CompiledWrapper):
    def __init__(
        self, wrapper: RecordEpisodeStatistics, env: CompiledEnv, log: StatisticsLog, env_index: int
    ) -> None:
        super().__init__(wrapper, env)
        self.log = log
        self.env_index = env_index
        self.episode_return = float(wrapper.episode_returns)
        self.episode_length = wrapper.episode_lengths

    @classmethod
    def wrap_envs(
        cls, wrappers: Sequence[RecordEpisodeStatistics], envs: Sequence[CompiledEnv], max_episodes: int
    ) -> list[CompiledRecordEpisodeStatistics]:
        log = StatisticsLog(wrappers, max_episodes)
        return [cls(wrapper, envs[index], log, index) for index, wrapper in enumerate(wrappers)]

    def step(self, action: np.ndarray) -> StepResult:
        reward, terminated, truncated = self.env.step(action)
        self.episode_return += reward
        self.episode_length += 1
        if terminated | truncated:
            self.log.append(self.env_index, self.episode_return, self.episode_length)
        return reward, terminated, truncated

    def reset(self, repeat_start: bool) -> None:
        self.env.reset(repeat_start)
        self.episode_return, self.episode_length = 0.0, 0

    def write_back(self, run: CompletedRun) -> None:
        wrapper = self.wrapper
        wrapper.episode_returns, wrapper.episode_lengths = self.episode_return, self.episode_length
        if self.episode_length < run.step_count:  # the episode began during this run
            elapsed = run.duration * self.episode_length / run.step_count
            wrapper.episode_start_time = time.perf_counter() - elapsed
