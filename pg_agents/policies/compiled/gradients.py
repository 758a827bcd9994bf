"""A sum of gradients, which serves as an eligibility trace and as the base class of the optimizers."""

import numpy as np

from pg_agents.jit.simd import MIN_VECTOR_SIZE
from pg_agents.policies.compiled.kernels import add_scaled, allocate_aligned, fill_elements, sum_squares
from pg_envs.compilable import Compilable, ConstantInt

# Elements of a trace below this are set to zero: beside a new gradient, they are below float32's precision.
TRACE_CUTOFF = 1e-12


class Gradient(Compilable):
    """A vector shaped like the weights, in rows of `width`. Operations visit only the nonzero rows.

    A table has a row for each observation. Any other function has one row.
    """

    modifies_weights = False  # whether `add` does

    def __init__(self, weights: np.ndarray, width: int) -> None:
        self.width = width
        self.values = allocate_aligned(len(weights), dtype=weights.dtype)
        self.has_rows = ConstantInt(len(weights) > width)
        self.active_rows = np.zeros(len(weights) // width, np.int64)
        self.is_active = np.zeros(len(self.active_rows), bool)
        self.active_count = 0
        if isinstance(width, ConstantInt) and len(weights) == width < MIN_VECTOR_SIZE:
            self._arrays_in_registers = ("values",)

    def mark_row(self, row: int) -> None:
        """Record that `row` may be nonzero."""
        if not self.has_rows:
            self.active_count = 1
        elif not self.is_active[row]:
            self.is_active[row] = True
            self.active_rows[self.active_count] = row
            self.active_count += 1

    def get_active_row(self, index: int) -> int:
        return self.active_rows[index] if self.has_rows else 0

    def add(self, row: int, offset: int, source: np.ndarray, start: int, scale: float, size: int) -> None:
        """values[offset:] += scale · source[start:], for `size` elements within `row`."""
        self.mark_row(row)
        add_scaled(self.values, offset, source, start, scale, size)

    def add_to(self, other: Gradient, scale: float) -> None:
        for i in range(self.active_count):
            offset = self.get_active_row(i) * self.width
            other.add(self.get_active_row(i), offset, self.values, offset, scale, self.width)

    def clear(self) -> None:
        for i in range(self.active_count):
            self.is_active[self.get_active_row(i)] = False
            fill_elements(self.values, self.get_active_row(i) * self.width, 0.0, self.width)
        self.active_count = 0

    def compute_squared_norm(self) -> float:
        squared_norm = 0.0
        for i in range(self.active_count):
            squared_norm += sum_squares(self.values, self.get_active_row(i) * self.width, self.width)
        return squared_norm

    def decay(self, factor: float) -> None:
        active_count, self.active_count = self.active_count, 0
        for i in range(active_count):
            row, nonzero_count = self.get_active_row(i), 0
            values = self.values[row * self.width :]
            for j in range(self.width):
                value = values[j] * np.float32(factor)
                is_negligible = abs(value) < np.float32(TRACE_CUTOFF)
                values[j] = np.float32(0) if is_negligible else value
                nonzero_count += not is_negligible
            self.is_active[row] = False
            if nonzero_count:
                self.mark_row(row)

    def assign(self, values: np.ndarray) -> None:
        self.clear()
        self.values[:] = values
        for row in np.flatnonzero(self.values.reshape(-1, self.width).any(axis=1)).tolist():
            self.mark_row(row)
