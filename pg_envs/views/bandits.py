"""Renders a bandit's expected rewards and its last action."""

import numpy as np
lazy from matplotlib.axes import Axes

from pg_envs.views.palette import AGENT_COLOR, BLUE, FOREGROUND, GREEN

MAX_DETAILED_ARMS = 25
MAX_POINTS = 5000
MAX_VECTOR_ENTRIES = 6


def format_vector(values: np.ndarray) -> str:
    """Format the first `MAX_VECTOR_ENTRIES` entries of a vector."""
    shown = ", ".join(f"{value:.2f}" for value in values[:MAX_VECTOR_ENTRIES])
    return f"({shown}{', ...' if len(values) > MAX_VECTOR_ENTRIES else ''})"


def format_arms(means: np.ndarray, last_action: int, reward: float) -> str:
    """Format a line for each of the first arms, the best arm and `last_action` (−1 for none)."""
    best = int(means.argmax())
    arms = sorted({*range(min(len(means), MAX_DETAILED_ARMS)), best, max(last_action, 0)})
    lines = ["arm    mean"]
    for arm in arms:
        line = f"{arm:3} {means[arm]:7.2f}" + ("  best" if means[arm] == means[best] else "")
        lines.append(line + (f"  <- paid {reward:.2f}" if arm == last_action else ""))
    if len(arms) < len(means):
        lines.append(f"and {len(means) - len(arms):,} more")
    return "\n".join(lines)


def draw_arms(axes: Axes, means: np.ndarray, noise: float, last_action: int, reward: float) -> None:
    """Draw each arm's mean and, as in the book's Figure 2.1, the density of its reward."""
    best = int(means.argmax())
    if len(means) > MAX_DETAILED_ARMS:
        arms = np.arange(0, len(means), 1 + len(means) // MAX_POINTS)
        axes.plot(arms, means[arms], ".", color=BLUE, alpha=0.6, label="mean")
        axes.plot(best, means[best], "D", color=GREEN, markersize=9, label="best arm")
    else:
        for arm, mean in enumerate(means):
            _draw_arm(axes, arm, mean, noise, GREEN if mean == means[best] else BLUE)
        axes.plot([], [], color=BLUE, linewidth=3, label="mean")
        axes.plot([], [], color=GREEN, linewidth=3, label="best arm")
        axes.set_xticks(range(len(means)))
    axes.axhline(0, color=FOREGROUND, linewidth=0.6, linestyle=":")
    if last_action >= 0:
        _draw_pull(axes, last_action, reward, reward)
    _label_axes(axes, "Arm", "Reward")


def draw_target(
    axes: Axes, target: np.ndarray, noise: float, action: np.ndarray | None, reward: float
) -> None:
    """Draw the expected reward over the action space: a curve, or contours over the first two axes."""
    grid = np.linspace(-1, 1, 101)
    if len(target) == 1:
        means = -((grid - target[0]) ** 2)
        axes.fill_between(grid, means - 2 * noise, means + 2 * noise, color=BLUE, alpha=0.2, linewidth=0)
        axes.plot(grid, means, color=BLUE, linewidth=3, label="mean")
        best, labels = (target[0], 0.0), ("Action", "Reward")
    else:
        means = -((grid - target[0]) ** 2) - (grid[:, None] - target[1]) ** 2
        axes.figure.colorbar(axes.contourf(grid, grid, means, 12, cmap="Blues_r"), label="Mean reward")
        best, labels = (target[0], target[1]), ("Action[0]", "Action[1]")
    axes.plot(*best, "D", color=GREEN, markersize=10, clip_on=False, label="target")
    if action is not None:
        _draw_pull(axes, action[0], reward if len(target) == 1 else action[1], reward)
    _label_axes(axes, *labels)


def _draw_arm(axes: Axes, arm: int, mean: float, noise: float, color: str) -> None:
    if noise > 0:
        z = np.linspace(-3, 3, 61)
        width = 0.36 * np.exp(-z * z / 2)
        axes.fill_betweenx(mean + noise * z, arm - width, arm + width, color=color, alpha=0.25, linewidth=0)
    else:
        axes.bar(arm, mean, 0.72, color=color, alpha=0.25)
        axes.use_sticky_edges = False
    axes.plot([arm - 0.36, arm + 0.36], [mean, mean], color=color, linewidth=3, solid_capstyle="butt")


def _draw_pull(axes: Axes, x: float, y: float, reward: float) -> None:
    axes.plot(
        x, y, "o", color=AGENT_COLOR, markersize=11, clip_on=False, label=f"last pull paid {reward:.2f}"
    )


def _label_axes(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set_xlabel(x_label, size=13)
    axes.set_ylabel(y_label, size=13)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False, fontsize=12)
