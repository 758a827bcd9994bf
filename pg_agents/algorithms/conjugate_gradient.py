"""Solves A·x = b for a symmetric positive definite A that is given only as a matrix-vector product."""

from typing import Protocol

import numpy as np

from pg_agents.policies.compiled.kernels import (
    add_scaled,
    allocate_aligned,
    compute_dot,
    copy_floats,
    fill_elements,
)
from pg_envs.compilable import Compilable

RESIDUAL_TOLERANCE = 1e-10  # of the squared norm


class LinearOperator(Protocol):
    def multiply(self, vector: np.ndarray, out: np.ndarray) -> None: ...


class ConjugateGradient(Compilable):
    """The method of conjugate gradients, from x = 0, on float32 vectors of length `size`."""

    def __init__(self, size: int, max_steps: int) -> None:
        self.max_steps = max_steps
        self.solution, self.residual, self.direction, self.product = (
            allocate_aligned(size) for _ in range(4)
        )

    def solve(self, matrix: LinearOperator, b: np.ndarray) -> None:
        """Write x into `solution`."""
        residual, direction, product, size = self.residual, self.direction, self.product, len(self.solution)
        fill_elements(self.solution, 0, 0.0, size)
        copy_floats(residual, b, size)
        copy_floats(direction, b, size)
        squared_norm = compute_dot(residual, residual, size)
        for _ in range(self.max_steps):
            if squared_norm < RESIDUAL_TOLERANCE:
                return
            matrix.multiply(direction, product)
            curvature = compute_dot(direction, product, size)
            if curvature <= 0:  # A is singular along this direction
                return
            add_scaled(self.solution, 0, direction, 0, squared_norm / curvature, size)
            add_scaled(residual, 0, product, 0, -squared_norm / curvature, size)
            previous, squared_norm = squared_norm, compute_dot(residual, residual, size)
            copy_floats(product, residual, size)
            add_scaled(product, 0, direction, 0, squared_norm / previous, size)
            copy_floats(direction, product, size)
