"""The `ansi` and `rgb_array` render modes."""

from typing import Any

import gymnasium as gym
import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg
lazy from matplotlib.figure import Figure

from pg_envs.dynamics import DynamicsEnv


class RenderedEnv(DynamicsEnv):
    """An environment that renders with `render_text` in `ansi` mode and `draw_state` in `rgb_array` mode."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012
    figure_size = (8.0, 4.48)  # Inches at 100 dpi. Video encoders need multiples of 16 pixels.

    def render_text(self) -> str:
        """Format the problem and its current state."""
        raise NotImplementedError

    def draw_state(self, axes: Axes) -> None:
        """Draw the problem and its current state."""
        raise NotImplementedError

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn('render() needs gym.make(..., render_mode="ansi") or render_mode="rgb_array"')
            return None
        return self.render_text() + "\n" if self.render_mode == "ansi" else self._render_frame()

    def _render_frame(self) -> np.ndarray:
        figure = Figure(figsize=self.figure_size, dpi=100, facecolor="white")
        figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.12)
        self.draw_state(figure.add_subplot())
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())[..., :3].copy()
