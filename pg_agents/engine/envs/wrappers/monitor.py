"""SB3's `Monitor`, and our `CompactMonitor`."""

import math
from collections.abc import Sequence

import numpy as np
from stable_baselines3.common.monitor import Monitor

from pg_agents.engine.envs.env import CompiledEnv, CompletedRun, StepResult
from pg_agents.engine.envs.episode_log import EpisodeLog
from pg_agents.engine.envs.wrappers.base import CompiledWrapper
from pg_agents.engine.sb3.episode_return import accumulate_rewards
from pg_agents.engine.sb3.monitor import CompactMonitor, RecentEpisodes, Times, record_episodes
from pg_envs.compilable import NotCompilableError

MAX_PENDING_REWARDS = 65_536


class MonitorLog(EpisodeLog):
    """Also logs regrets, and the episodes that an outer wrapper interrupted, which only a `sink` receives."""

    def __init__(self, monitors: Sequence[Monitor], max_episodes: int) -> None:
        super().__init__(len(monitors), max_episodes)
        self.monitors = monitors
        self.regrets = np.empty(len(self.returns))
        self.interrupted_rows = np.empty(len(self.returns), np.int64)
        self.interrupted_count = 0

    def flush(self, run: CompletedRun, recent: RecentEpisodes | None, window: int) -> None:
        for env_index, monitor in enumerate(self.monitors):
            rows = self.find_rows(env_index)
            if getattr(monitor, "sink", None) is None:
                rows = self._remove_interrupted(rows)
            if len(returns := self.returns[rows]):
                times = self._get_times(run, rows, monitor.t_start)
                record_episodes(monitor, returns, self.lengths[rows], times, self.regrets[rows])
        if recent is not None:
            rows = self._remove_interrupted(slice(self.count))
            rows = (
                slice(max(self.count - window, 0), self.count) if isinstance(rows, slice) else rows[-window:]
            )
            origins: float | np.ndarray = self.monitors[0].t_start
            if self.has_several_envs:
                origins = np.array([monitor.t_start for monitor in self.monitors])[self.env_indices[rows]]
            recent.add(window, self.returns[rows], self.lengths[rows], self._get_times(run, rows, origins))
        self.interrupted_count = 0

    def _remove_interrupted(self, rows: np.ndarray | slice) -> np.ndarray | slice:
        if not self.interrupted_count:
            return rows
        return np.setdiff1d(np.arange(self.count)[rows], self.interrupted_rows[: self.interrupted_count])

    def _get_times(self, run: CompletedRun, rows: np.ndarray | slice, origin: float | np.ndarray) -> Times:
        if isinstance(rows, slice) and not isinstance(origin, np.ndarray):
            return self.estimate_end_times(run, origin).get_last(rows.stop - (rows.start or 0))
        return np.asarray(self.estimate_end_times(run, 0.0))[rows] - origin


class CompiledMonitor(CompiledWrapper):
    def __init__(self, wrapper: Monitor, env: CompiledEnv, log: MonitorLog, env_index: int) -> None:
        super().__init__(wrapper, env)
        self.log = log
        self.env_index = env_index
        self.episode = accumulate_rewards(wrapper.rewards)
        # The rewards of the running episode that are not yet in `Monitor.rewards`.
        self.pending_rewards = np.empty(min(env.max_episode_steps, MAX_PENDING_REWARDS))
        self.pending_count = 0

    @classmethod
    def validate(cls, wrapper: Monitor) -> None:
        if wrapper.info_keywords or wrapper.reset_keywords:
            raise NotCompilableError("the Monitor has info_keywords or reset_keywords")
        if wrapper.needs_reset:
            raise NotCompilableError("the env has not been reset")

    @classmethod
    def wrap_envs(
        cls, wrappers: Sequence[Monitor], envs: Sequence[CompiledEnv], max_episodes: int
    ) -> list[CompiledMonitor]:
        log = MonitorLog(wrappers, max_episodes)
        return [cls(wrapper, envs[index], log, index) for index, wrapper in enumerate(wrappers)]

    def step(self, action: np.ndarray) -> StepResult:
        reward, terminated, truncated = self.env.step(action)
        self.episode.append(reward)
        if terminated | truncated:
            self.end_episode(self.env.get_regret())
        else:
            self.pending_rewards[self.pending_count] = reward
            self.pending_count += 1
        return reward, terminated, truncated

    def reset(self, repeat_start: bool) -> None:
        if self.episode.count:
            log = self.log
            log.interrupted_rows[log.interrupted_count] = log.count
            log.interrupted_count += 1
            self.end_episode(math.nan)
        self.env.reset(repeat_start)

    def end_episode(self, regret: float) -> None:
        self.log.regrets[self.log.count] = regret
        self.log.append(self.env_index, self.episode.get_return(), self.episode.count)
        self.episode.clear()
        self.pending_count = 0

    def is_buffer_full(self) -> bool:
        return (self.pending_count >= MAX_PENDING_REWARDS) | self.env.is_buffer_full()

    def write_back(self, run: CompletedRun) -> None:
        monitor = self.wrapper
        if isinstance(monitor, CompactMonitor):
            monitor.rewards = self.episode.copy()
        else:
            del monitor.rewards[self.episode.count - self.pending_count :]
            monitor.rewards += self.pending_rewards[: self.pending_count].tolist()
        monitor.total_steps += run.step_count
        self.pending_count = 0
