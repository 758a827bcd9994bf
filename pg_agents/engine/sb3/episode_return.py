"""The running return of an episode, equal to the last bit to `sum` of its rewards."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pg_envs.compilable import Compilable


class ReturnAccumulator(Compilable):
    """Compensated (Neumaier) summation, which Python's `sum` applies to floats.

    `Monitor` only appends to its list of rewards and calls `sum` and `len` on it, so an instance can
    replace that list and keep an episode of any length in constant memory.
    """

    def __init__(self, total: float = 0.0, compensation: float = 0.0, count: int = 0) -> None:
        self.total = total
        self.compensation = compensation
        self.count = count

    def append(self, reward: float) -> None:
        total = self.total + reward
        self.compensation += _compute_rounding_error(self.total, reward, total)
        self.total = total
        self.count += 1

    def clear(self) -> None:
        self.total, self.compensation, self.count = 0.0, 0.0, 0

    def get_return(self) -> float:
        return self.total + self.compensation if math.isfinite(self.compensation) else self.total

    def copy(self) -> ReturnAccumulator:
        return ReturnAccumulator(self.total, self.compensation, self.count)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[float]:
        yield float(self.get_return())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReturnAccumulator) and vars(self) == vars(other)


def accumulate_rewards(rewards: Sequence[float] | ReturnAccumulator) -> ReturnAccumulator:
    """Create an accumulator that continues from a Monitor's `rewards`."""
    if isinstance(rewards, ReturnAccumulator):
        return rewards.copy()
    if not rewards:
        return ReturnAccumulator()
    values = np.array([0.0, *rewards])
    totals = np.cumsum(values)  # unlike np.sum, this adds in order
    errors = _compute_rounding_error(totals[:-1], values[1:], totals[1:])
    return ReturnAccumulator(float(totals[-1]), float(np.cumsum(errors)[-1]), len(rewards))


def _compute_rounding_error[Value: (float, np.ndarray)](left: Value, right: Value, total: Value) -> Value:
    """The exact error of `total = left + right`, without branches (Knuth's TwoSum)."""
    rounded_right = total - left
    return (left - (total - rounded_right)) + (right - rounded_right)
