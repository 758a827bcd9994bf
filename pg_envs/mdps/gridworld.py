"""A row of cells in which no deterministic policy works."""

import numpy as np

from pg_envs import checks
from pg_envs.mdps.base import build_deterministic_mdp
from pg_envs.mdps.row import RowEnv
from pg_envs.views.rows import Cell

GOAL = 2


class AliasedGridworld(RowEnv):
    """Five cells, with the goal in the middle and the start at either end. Every step pays −1.

    Action 0 goes left and 1 goes right. The goal's two neighbours look alike, unless `observable`, so a
    deterministic policy never arrives from one side. A policy that leaves the ends inwards, and goes right
    from those two with probability p, is worth −1 / (p (1 − p)) at γ = 1: at best −4, with a fair coin.
    """

    caption = "Every step pays −1"

    def __init__(self, observable: bool = False, render_mode: str | None = None) -> None:
        observable = checks.validate_bool("observable", observable)
        states = np.arange(5)
        mdp = build_deterministic_mdp(
            next_states=(states[:, None] + [-1, 1]).clip(0, 4),
            rewards=np.full((5, 2), -1.0),
            start=np.array([0.5, 0.0, 0.0, 0.0, 0.5]),
            terminal=[GOAL],
            observations=states if observable else np.array([0, 1, 2, 1, 3]),
        )
        super().__init__(mdp, render_mode)

    @property
    def observable(self) -> bool:
        """Whether every cell has its own observation."""
        return self.dynamics.mdp.n_observations == self.dynamics.mdp.n_states

    def get_cell(self, state: int) -> Cell:
        if state == GOAL:
            return Cell("G", "goal", "terminal")
        if abs(state - GOAL) == 2:
            return Cell("S", "start")
        return Cell("") if self.observable else Cell("?", "looks alike", "special")
