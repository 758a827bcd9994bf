"""Points and intervals of a training run, measured in timesteps, episodes or rollouts."""

import math
from typing import NamedTuple

FIRST_LOG_TIMESTEPS = 10_000


class TrainingProgress(NamedTuple):
    """A point or an interval. As a goal, it is reached as soon as any one of its counts is."""

    timesteps: float = math.inf
    episodes: float = math.inf
    rollouts: float = math.inf

    def is_reached(self, now: TrainingProgress) -> bool:
        return (
            now.timesteps >= self.timesteps or now.episodes >= self.episodes or now.rollouts >= self.rollouts
        )

    def get_progress_remaining(self, now: TrainingProgress) -> float:
        """The argument of SB3's schedules: 1 at the start, and 0 at this goal."""
        if self.is_reached(now):
            return 0.0
        return 1 - max(now.timesteps / self.timesteps, now.episodes / self.episodes)

    def divide_remainder(self, now: TrainingProgress, interval_count: int) -> TrainingProgress:
        """The whole-number interval that divides the span from `now` to this goal into `interval_count`."""
        spans = [end - start for start, end in zip(now, self, strict=True)]
        return TrainingProgress(
            *(span if span == math.inf else max(1, math.ceil(span / interval_count)) for span in spans)
        )


class IntervalTrigger:
    """Is due at every multiple of `interval` after `start`."""

    def __init__(self, start: TrainingProgress, interval: TrainingProgress) -> None:
        self._start, self._interval = start, interval
        self.advance(start)

    def is_due(self, now: TrainingProgress) -> bool:
        return self.next_point.is_reached(now)

    def advance(self, now: TrainingProgress) -> None:
        self.last_point, self.next_point = now, self._find_next_point(now)

    def _find_next_point(self, now: TrainingProgress) -> TrainingProgress:
        return TrainingProgress(
            *(
                start + ((count - start) // interval + 1) * interval
                for start, interval, count in zip(self._start, self._interval, now, strict=True)
            )
        )


class DoublingTrigger(IntervalTrigger):
    """During its first interval, it is also due each time that the elapsed timesteps double.

    A run that a callback will stop early often has a budget so large that it never completes an interval.
    """

    def _find_next_point(self, now: TrainingProgress) -> TrainingProgress:
        point = super()._find_next_point(now)
        if point != super()._find_next_point(self._start):
            return point
        wait = max(FIRST_LOG_TIMESTEPS, now.timesteps - self._start.timesteps)
        return point._replace(timesteps=min(point.timesteps, now.timesteps + wait))
