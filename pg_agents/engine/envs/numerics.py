"""Clipping, summation and running moments, equal to NumPy's and the wrappers' results to the last bit.

Numba promotes a float32 value that meets a Python number to float64, and NumPy does not. Scalars that
take part in float32 arithmetic are therefore stored in small arrays of the dtype that NumPy would use.
"""

from collections.abc import Iterator

import numpy as np
from gymnasium.wrappers import utils as gymnasium_utils
from stable_baselines3.common import running_mean_std

from pg_envs.compilable import Compilable, ConstantInt, NotCompilableError, specialize_size

type RunningMeanStd = gymnasium_utils.RunningMeanStd | running_mean_std.RunningMeanStd

_LANE_COUNT = 8
_MAX_BLOCK_SIZE = 128


def clip(value: float, low: float, high: float) -> float:
    """`np.clip`, which keeps NaN."""
    value = low if value < low else value
    return high if value > high else value


class SequentialSum(Compilable):
    """The order in which NumPy sums the rows of a matrix, or fewer than 8 contiguous values."""

    def compute_sum(self, values: np.ndarray, count: int) -> float:
        total = values[0]
        for i in range(1, count):
            total += values[i]
        return total


class PairwiseSum(Compilable):
    """The order in which NumPy sums 8 or more contiguous values: by halves, and each block in 8 lanes."""

    def __init__(self, count: int, dtype: np.dtype) -> None:
        self.blocks = np.array(list(_split_into_blocks(0, count, 0)))
        self.lanes = np.zeros(_LANE_COUNT, dtype)
        self.partial_sums = np.zeros(len(self.blocks), dtype)

    def compute_sum(self, values: np.ndarray, count: int) -> float:
        stack, depth = self.partial_sums, 0
        for block in range(len(self.blocks)):
            stack[depth] = self.sum_block(values, self.blocks[block, 0], self.blocks[block, 1])
            for _ in range(self.blocks[block, 2]):
                depth -= 1
                stack[depth] += stack[depth + 1]
            depth += 1
        return stack[0]

    def sum_block(self, values: np.ndarray, start: int, stop: int) -> float:
        lanes = self.lanes
        tail = stop - (stop - start) % _LANE_COUNT
        for lane in range(_LANE_COUNT):
            lanes[lane] = values[start + lane]
        for offset in range(start + _LANE_COUNT, tail, _LANE_COUNT):
            for lane in range(_LANE_COUNT):
                lanes[lane] += values[offset + lane]
        total = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])
        total += (lanes[4] + lanes[5]) + (lanes[6] + lanes[7])
        for i in range(tail, stop):
            total += values[i]
        return total


def _split_into_blocks(start: int, stop: int, merge_count: int) -> Iterator[tuple[int, int, int]]:
    """Yield each block's bounds, and the number of partial sums to merge after it."""
    if stop - start <= _MAX_BLOCK_SIZE:
        yield start, stop, merge_count
    else:
        middle = start + (stop - start) // (2 * _LANE_COUNT) * _LANE_COUNT
        yield from _split_into_blocks(start, middle, 0)
        yield from _split_into_blocks(middle, stop, merge_count + 1)


class CompiledRunningMeanStd(Compilable):
    """SB3's or Gymnasium's `RunningMeanStd`, updated with batches of one size and dtype.

    The update is the parallel variance algorithm of Chan, Golub and LeVeque.
    """

    def __init__(
        self, source: RunningMeanStd, epsilon: float, batch_size: int, batch_dtype: np.dtype, is_updated: bool
    ) -> None:
        self.source = source
        self.mean, self.var = np.array(source.mean).ravel(), np.array(source.var).ravel()
        self.count = float(source.count)
        self.is_updated = bool(is_updated)
        dtype = self.mean.dtype
        moment_dtype = batch_dtype if batch_dtype == np.float32 else np.dtype(np.float64)
        if is_updated and not dtype == self.var.dtype == np.result_type(dtype, moment_dtype, source.count):
            raise NotCompilableError(f"an update would change the dtype of a RunningMeanStd from {dtype}")
        self.size = specialize_size(len(self.mean))
        self.batch_size = ConstantInt(1) if batch_size == 1 else batch_size
        self.epsilon = np.array([epsilon], np.result_type(self.var, epsilon))
        self.counts = np.zeros(3, dtype)
        self.column = np.zeros(batch_size, moment_dtype)
        self.moments = np.zeros(2, moment_dtype)
        is_pairwise = self.size == 1 and batch_size >= _LANE_COUNT
        self.summation = PairwiseSum(batch_size, moment_dtype) if is_pairwise else SequentialSum()
        self._arrays_in_registers = ("mean", "var", "epsilon", "counts", "moments")
        if batch_size == 1:
            self._arrays_in_registers += ("column",)

    def update(self, batch: np.ndarray) -> None:
        """Add the rows of a `(batch_size, size)` array, unless the statistics are frozen."""
        if not self.is_updated:
            return
        counts = self.counts
        counts[0], counts[1], counts[2] = self.count, self.batch_size, self.count + self.batch_size
        count, batch_count, total_count = counts[0], counts[1], counts[2]
        for j in range(self.size):
            batch_mean, batch_squares = self.compute_batch_moments(batch, j)
            delta = batch_mean - self.mean[j]
            self.mean[j] += delta * batch_count / total_count
            squares = self.var[j] * count + batch_squares + delta * delta * count * batch_count / total_count
            self.var[j] = squares / total_count
        self.count += self.batch_size

    def compute_batch_moments(self, batch: np.ndarray, j: int) -> tuple[float, float]:
        """Return the mean of column `j`, and its variance times the batch size."""
        column, moments, batch_size = self.column, self.moments, self.batch_size
        for i in range(batch_size):
            column[i] = batch[i, j]
        moments[0] = self.summation.compute_sum(column, batch_size) / batch_size
        for i in range(batch_size):
            deviation = column[i] - moments[0]
            column[i] = deviation * deviation
        moments[1] = self.summation.compute_sum(column, batch_size) / batch_size
        moments[1] *= batch_size
        return moments[0], moments[1]

    def get_std(self, j: int) -> float:
        return np.sqrt(self.var[j] + self.epsilon[0])

    def write_back(self) -> None:
        if self.is_updated:
            source, shape = self.source, np.shape(self.source.mean)
            source.mean, source.var = self.mean.reshape(shape).copy()[()], self.var.reshape(shape).copy()[()]
            source.count = self.count
