"""Finite MDPs whose states lie in a row, and render as one."""

lazy from matplotlib.axes import Axes

from pg_envs.mdps.base import FiniteEnv
from pg_envs.views.rows import Cell, draw_row, format_row

MAX_CELLS_SHOWN = 12


class RowEnv(FiniteEnv):
    """Renders the cells around the agent."""

    caption = ""
    figure_size = (8.0, 2.88)

    def get_cell(self, state: int) -> Cell:
        """Return the symbol, note and kind with which `state` is rendered."""
        raise NotImplementedError

    def render_text(self) -> str:
        return format_row(self._get_visible_cells(), self.state, self.dynamics.mdp.n_states)

    def draw_state(self, axes: Axes) -> None:
        draw_row(axes, self._get_visible_cells(), self.state, self.dynamics.mdp.n_states, self.caption)

    def _get_visible_cells(self) -> dict[int, Cell]:
        n_states = self.dynamics.mdp.n_states
        first = max(0, min(self.state - MAX_CELLS_SHOWN // 2, n_states - MAX_CELLS_SHOWN))
        return {state: self.get_cell(state) for state in range(first, min(first + MAX_CELLS_SHOWN, n_states))}
