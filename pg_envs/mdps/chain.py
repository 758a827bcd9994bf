"""A chain on which the policy gradient vanishes."""

import numpy as np

from pg_envs import checks
from pg_envs.mdps.base import MAX_OUTCOMES, build_deterministic_mdp, create_start_distribution
from pg_envs.mdps.row import RowEnv
from pg_envs.views.rows import Cell


class Chain(RowEnv):
    """`length` cells, then a goal that pays 1. The last action goes forward, and every other goes back.

    Ours, for the effect that Agarwal et al. (2021) render_text. At γ = 0.9 and the uniform policy, each
    further cell divides the gradient by about 3.5, though the best value, γ^(length − 1), falls by a tenth.
    """

    def __init__(self, length: int = 10, n_actions: int = 4, render_mode: str | None = None) -> None:
        n_actions = checks.validate_integer("n_actions", n_actions, 2, MAX_OUTCOMES // 2)
        length = checks.validate_integer("length", length, 1, MAX_OUTCOMES // n_actions - 1)
        self.caption = f"One action in {n_actions} goes right, and the others go left"
        moves = np.where(np.arange(n_actions) == n_actions - 1, 1, -1)
        next_states = np.maximum(np.arange(length + 1)[:, None] + moves, 0)
        mdp = build_deterministic_mdp(
            next_states, next_states == length, create_start_distribution(0, length + 1), terminal=[length]
        )
        super().__init__(mdp, render_mode)

    @property
    def length(self) -> int:
        """The number of cells before the goal."""
        return self.dynamics.mdp.n_states - 1

    def get_cell(self, state: int) -> Cell:
        if state == self.length:
            return Cell("G", "+1", "terminal")
        return Cell("S" if state == 0 else "")
