"""The Monitor that our agents add to an env, and bulk recording of episodes in any Monitor."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor, ResultsWriter

from pg_agents.engine.sb3.columns import Column, EvenlySpacedTimes
from pg_agents.engine.sb3.episode_return import ReturnAccumulator

type Times = np.ndarray | EvenlySpacedTimes
type EpisodeSink = Callable[[EpisodeBatch], None]
type EpisodeInfo = dict[str, float]


class EpisodeBatch(NamedTuple):
    """Finished episodes, oldest first. The arrays are reused afterwards, so copy what you keep."""

    returns: np.ndarray
    lengths: np.ndarray
    regrets: np.ndarray  # the last step's info["regret"], or NaN
    optimal: np.ndarray  # the last step's info["optimal"] as 0 or 1, or NaN


class CompactMonitor(Monitor):
    """A Monitor that stores its episodes in `Column`s, or passes them to `sink` and stores none.

    `sink` also receives an episode that a reset interrupts, as it does under a shorter `TimeLimit`.
    """

    rewards: ReturnAccumulator  # type: ignore[assignment]
    episode_returns: Column[float]  # type: ignore[assignment]
    episode_lengths: Column[int]  # type: ignore[assignment]
    episode_times: Column[float]  # type: ignore[assignment]

    def __init__(self, env: gym.Env, sink: EpisodeSink | None = None) -> None:
        super().__init__(env)
        self.sink = sink
        self.episode_returns = Column("d")
        self.episode_lengths = Column("q")
        self.episode_times = Column("d")

    def reset(self, **kwargs: Any) -> tuple[object, dict[str, Any]]:
        if self.sink is not None and self.rewards and not self.needs_reset:
            _send_episode(self.sink, sum(self.rewards), len(self.rewards), {})
        result = super().reset(**kwargs)
        self.rewards = ReturnAccumulator()
        return result

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, dict[str, Any]]:
        result = super().step(action)
        if self.needs_reset and self.sink is not None:
            self.episode_times.pop()
            _send_episode(self.sink, self.episode_returns.pop(), self.episode_lengths.pop(), result[-1])
        return result

    def get_episode_rewards(self) -> list[float]:
        return self.episode_returns.tolist()

    def get_episode_lengths(self) -> list[int]:
        return self.episode_lengths.tolist()

    def get_episode_times(self) -> list[float]:
        return self.episode_times.tolist()


def _send_episode(sink: EpisodeSink, episode_return: float, length: int, info: dict[str, Any]) -> None:
    fields = [episode_return, length, *(float(info.get(key, np.nan)) for key in ("regret", "optimal"))]
    sink(EpisodeBatch(*(np.array([field]) for field in fields)))


class RecentEpisodes:
    """The latest episodes as arrays. Their `info` dicts are created only when `ep_info_buffer` is read."""

    def __init__(self) -> None:
        self._batches: list[tuple[np.ndarray, np.ndarray, Times, bool]] = []

    def add(
        self, window: int, returns: np.ndarray, lengths: np.ndarray, times: Times, round_returns: bool = True
    ) -> None:
        """Add at most `window` episodes, and drop the batches that have left the window."""
        if not len(returns):
            return
        self._batches.append((returns.copy(), lengths.copy(), times, round_returns))
        del self._batches[: -1 if len(returns) == window else -window]

    def flush_to(self, buffer: deque[EpisodeInfo]) -> None:
        while self._batches:
            buffer.extend(create_episode_infos(*self._batches.pop(0)))


def record_episodes(
    monitor: Monitor, returns: np.ndarray, lengths: np.ndarray, times: Times, regrets: np.ndarray
) -> None:
    """Record finished episodes as `Monitor.step` does."""
    if isinstance(monitor, CompactMonitor):
        if monitor.sink is not None:
            monitor.sink(EpisodeBatch(returns, lengths, regrets, 1.0 - np.sign(regrets)))
        else:
            monitor.episode_returns.extend(returns)
            monitor.episode_lengths.extend(lengths)
            monitor.episode_times.extend(times)
        return
    monitor.episode_returns += returns.tolist()
    monitor.episode_lengths += lengths.tolist()
    monitor.episode_times += np.asarray(times).tolist()
    if monitor.results_writer is not None:
        write_episode_rows(monitor.results_writer, create_episode_infos(returns, lengths, times))


def write_episode_rows(writer: ResultsWriter, infos: list[EpisodeInfo]) -> None:
    writer.logger.writerows(infos)
    writer.file_handler.flush()


def create_episode_infos(
    returns: np.ndarray, lengths: np.ndarray, times: Times, round_returns: bool = True
) -> list[EpisodeInfo]:
    """Create the dicts for `info["episode"]`. Only Monitor rounds returns; VecMonitor's stay float32."""
    # Monitor uses Python's `round`, which differs from NumPy's near a tie.
    totals = [round(total, 6) for total in returns.tolist()] if round_returns else returns
    rows = zip(totals, lengths.tolist(), np.asarray(times).round(6).tolist(), strict=True)
    return [{"r": total, "l": length, "t": seconds} for total, length, seconds in rows]
