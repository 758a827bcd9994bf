"""Compact storage for long lists of numbers that are appended in batches and seldom read."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

MIN_DEFERRED_BATCH_SIZE = 256
_MAX_BLOCK_SIZE = 2**21
_EMPTY_BLOCK = np.empty(0)


@dataclass
class EvenlySpacedTimes:
    """`count` times after `start`, `interval` apart. They take no memory until they are read."""

    start: float
    interval: float
    count: int

    def __len__(self) -> int:
        return self.count

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return self.start + self.interval * np.arange(1, self.count + 1)

    def get_last(self, max_count: int) -> EvenlySpacedTimes:
        skipped = max(self.count - max_count, 0)
        return EvenlySpacedTimes(self.start + self.interval * skipped, self.interval, self.count - skipped)


class Column[Number: (int, float)](Sequence[Number]):
    """A list of floats ("d") or positive integers ("q"). Large batches are merged only when it is read.

    Page faults on new memory are a large part of a bandit's training time, so deferred batches are
    stored in the narrowest integer type, or in huge pages.
    """

    def __init__(self, typecode: Literal["d", "q"]) -> None:
        self._head: array[Number] = array(typecode)
        self._tail: array[Number] = self._head
        self._deferred: list[np.ndarray | EvenlySpacedTimes | array[Number]] = []
        self._free_block, self._next_block_size = _EMPTY_BLOCK, 0

    def append(self, value: Number) -> None:
        self._tail.append(value)

    def pop(self) -> Number:
        return self._merge_batches().pop()

    def extend(self, batch: np.ndarray | EvenlySpacedTimes) -> None:
        if len(batch) < MIN_DEFERRED_BATCH_SIZE:
            self._tail.frombytes(np.asarray(batch).tobytes())
        else:
            self._tail = self._head[:0]
            self._deferred += [
                self._copy_batch(batch) if isinstance(batch, np.ndarray) else batch,
                self._tail,
            ]

    def tolist(self) -> list[Number]:
        return self._merge_batches().tolist()

    def __len__(self) -> int:
        return len(self._head) + sum(map(len, self._deferred))

    def __getitem__(self, index: int | slice) -> Any:
        return self._merge_batches()[index]

    def __iter__(self) -> Iterator[Number]:
        return iter(self._merge_batches())

    def _copy_batch(self, batch: np.ndarray) -> np.ndarray:
        if batch.dtype.kind == "i":
            return batch.astype(np.min_scalar_type(batch.max()))
        if len(self._free_block) < len(batch):  # NumPy requests huge pages for 4 MB or more
            self._free_block = np.empty(max(len(batch), self._next_block_size))
            self._next_block_size = min(16 * len(self._free_block), _MAX_BLOCK_SIZE)
        copied, self._free_block = self._free_block[: len(batch)], self._free_block[len(batch) :]
        copied[:] = batch
        return copied

    def _merge_batches(self) -> array[Number]:
        for batch in self._deferred:
            self._head.frombytes(np.asarray(batch, self._head.typecode).tobytes())
        self._tail, self._deferred = self._head, []
        self._free_block, self._next_block_size = _EMPTY_BLOCK, 0
        return self._head
