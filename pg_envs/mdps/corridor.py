"""The short corridor with switched actions (Sutton & Barto, Example 13.1)."""

from collections.abc import Iterable

import numpy as np

from pg_envs import checks
from pg_envs.mdps.base import (
    MAX_OUTCOMES,
    build_deterministic_mdp,
    create_start_distribution,
    validate_states,
)
from pg_envs.mdps.row import RowEnv
from pg_envs.views.rows import Cell


class ShortCorridor(RowEnv):
    """`length` cells, then the goal. Every step pays −1.

    Action 0 goes left and 1 goes right, except in `reversed_states`. Unless `observable`, all cells look
    alike, so the best policy is stochastic: with the defaults it goes right with probability 2 − √2.
    """

    caption = "Every step pays −1; ~ switches the actions"

    def __init__(
        self,
        length: int = 3,
        reversed_states: Iterable[int] = (1,),
        observable: bool = False,
        render_mode: str | None = None,
    ) -> None:
        length = checks.validate_integer("length", length, 1, MAX_OUTCOMES // 2)
        self._reversed_states = tuple(validate_states("reversed_states", reversed_states, length))
        states = np.arange(length + 1)
        moves = np.tile([-1, 1], (length + 1, 1))
        moves[list(self.reversed_states)] = [1, -1]
        mdp = build_deterministic_mdp(
            next_states=np.maximum(states[:, None] + moves, 0),
            rewards=np.full(moves.shape, -1.0),
            start=create_start_distribution(0, length + 1),
            terminal=[length],
            observations=states if checks.validate_bool("observable", observable) else np.zeros_like(states),
        )
        super().__init__(mdp, render_mode)

    @property
    def length(self) -> int:
        """The number of cells before the goal."""
        return self.dynamics.mdp.n_states - 1

    @property
    def reversed_states(self) -> tuple[int, ...]:
        return self._reversed_states

    def get_cell(self, state: int) -> Cell:
        if state == self.length:
            return Cell("G", "goal", "terminal")
        if state in self.reversed_states:
            return Cell("~", "left →\n← right", "special")
        return Cell("S" if state == 0 else "", "← left\nright →")
