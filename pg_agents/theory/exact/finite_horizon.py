"""Policy evaluation with a time limit."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from pg_agents.theory.exact.process import DiscountedMDP

MAX_DENSE_STATES = 64
BLOCK_ENTRIES = 2**20


class FiniteHorizonEvaluation:
    """The values at step 0, when the whole horizon remains.

    Time steps are processed in blocks, so that memory grows with the square root of the horizon at most.
    """

    def __init__(self, process: DiscountedMDP, probabilities: np.ndarray, horizon: int) -> None:
        self.process = process
        self.chain = process.build_chain(probabilities)
        block = max(math.isqrt(horizon), BLOCK_ENTRIES // process.mdp.n_states)
        self.block_lengths = [min(block, horizon - first) for first in range(0, horizon, block)]

    @cached_property
    def state_values(self) -> np.ndarray:
        return self.chain.rewards + self.chain.transitions @ self._values_after_one_step

    @cached_property
    def action_values(self) -> np.ndarray:
        return self.process.backup_values(self._values_after_one_step)

    @cached_property
    def visitation(self) -> np.ndarray:
        return self._forward_pass[0]

    @cached_property
    def on_policy_distribution(self) -> np.ndarray:
        return self.visitation / self.visitation.sum()

    @cached_property
    def visited_action_values(self) -> np.ndarray:
        """Σ_t γ^t Pr(S_t = s) q_t(s,a): an action's value depends on the remaining steps."""
        process = self.process
        totals = self.visitation[:, None] * process.rewards
        for first, values in zip(self._forward_pass[1][::-1], self.iterate_value_blocks(), strict=True):
            occupancies = _iterate_matrix(self.chain.transitions.T, first, len(values))
            for action in range(process.mdp.n_actions):
                next_values = process.transitions[action :: process.mdp.n_actions] @ values[::-1].T
                totals[:, action] += np.einsum("ts,st->s", occupancies, next_values)
        return totals

    def iterate_value_blocks(self) -> Iterator[np.ndarray]:
        """Yield the state values with 0, 1, … horizon − 1 steps remaining, in blocks of rows."""
        values, increment = np.zeros(self.process.mdp.n_states), self.chain.rewards
        for length in self.block_lengths[::-1]:
            increments = _iterate_matrix(self.chain.transitions, increment, length)
            block = np.cumsum(np.vstack([values, increments]), axis=0)
            values, increment = block[-1], self.chain.transitions @ increments[-1]
            yield block[:-1]

    @cached_property
    def _values_after_one_step(self) -> np.ndarray:
        for block in self.iterate_value_blocks():
            values = block[-1].copy()
        return values

    @cached_property
    def _forward_pass(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The visitation, and γ^t Pr(S_t = s) at the first step of each block."""
        visits, block_starts = np.zeros(self.process.mdp.n_states), [self.process.mdp.start]
        for length in self.block_lengths:
            occupancies = _iterate_matrix(self.chain.transitions.T, block_starts[-1], length)
            visits += occupancies.sum(axis=0)
            block_starts.append(occupancies[-1] @ self.chain.transitions)
        return visits, block_starts[:-1]


def _iterate_matrix(matrix: sparse.sparray, vector: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` rows x, Mx, M²x, …"""
    rows = np.empty((count, len(vector)))
    rows[0] = vector
    if len(vector) > MAX_DENSE_STATES:
        for k in range(1, count):
            rows[k] = matrix @ rows[k - 1]
        return rows
    power, filled = matrix.toarray().T, 1
    while filled < count:
        rows[filled : 2 * filled] = rows[: min(filled, count - filled)] @ power
        power, filled = power @ power, 2 * filled
    return rows
