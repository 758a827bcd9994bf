"""Renders a finite MDP as a graph, or as the backup diagram of the current state."""

from collections import Counter
from typing import NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from pg_envs.finite import FiniteMDP
from pg_envs.views.palette import ACTION_COLORS, AGENT_COLOR, FILL_COLORS, FOREGROUND

MAX_STATES_IN_GRAPH = 6
MAX_LABEL_CHARACTERS = 64  # beyond these, a graph's labels collide
MAX_ACTIONS_SHOWN = 4
MAX_OUTCOMES_SHOWN = 4
NODE_RADIUS = 0.2


class Outcome(NamedTuple):
    """One entry of the table."""

    state: int
    action: int
    next_state: int
    probability: float
    reward: float

    @property
    def label(self) -> str:
        reward = f"{self.reward:+.3g}".replace("-", "−") if self.reward else "0"
        return reward if self.probability == 1 else f"{reward} (p = {self.probability:.2g})"


def format_outcomes(mdp: FiniteMDP, state: int) -> str:
    """Format the state, and the most probable outcomes of its first `MAX_ACTIONS_SHOWN` actions."""
    lines = [f"state {state}, seen as {mdp.observations[state]}"]
    if _is_terminal(mdp, state):
        return lines[0] + ": terminal"
    for o in _list_likeliest_outcomes(mdp, state):
        lines.append(
            f"  action {o.action} -> state {o.next_state}  p {o.probability:.2f}  reward {o.reward:.3g}"
        )
    if hidden := _count_outcomes(mdp, state) - (len(lines) - 1):
        lines.append(f"  and {hidden:,} more")
    return "\n".join(lines)


def draw_mdp(axes: Axes, mdp: FiniteMDP, state: int) -> None:
    """Draw the whole graph if it is small enough to read, and otherwise the transitions from `state`."""
    axes.set_axis_off()
    if mdp.n_states <= MAX_STATES_IN_GRAPH and mdp.n_actions <= len(ACTION_COLORS):
        nonterminal = [s for s in range(mdp.n_states) if not _is_terminal(mdp, s)]
        outcomes = [o for s in nonterminal for a in range(mdp.n_actions) for o in _list_outcomes(mdp, s, a)]
        if sum(max(len(outcome.label), 4) for outcome in outcomes) <= MAX_LABEL_CHARACTERS:
            _draw_graph(axes, mdp, state, outcomes)
            return
    _draw_backup(axes, mdp, state)


def _draw_graph(axes: Axes, mdp: FiniteMDP, state: int, outcomes: list[Outcome]) -> None:
    # Positions are complex numbers, clockwise around an ellipse from its left end.
    angles = np.pi - 2 * np.pi * np.arange(mdp.n_states) / mdp.n_states
    positions = 1.6 * np.cos(angles) + 1j * np.sin(angles)
    drawn: Counter[tuple[int, int]] = Counter()
    for outcome in outcomes:
        pair = outcome.state, outcome.next_state
        _draw_arrow(axes, positions[pair[0]], positions[pair[1]], drawn[pair], outcome)
        drawn[pair] += 1
    for s, position in enumerate(positions):
        outline = position + NODE_RADIUS * np.exp(2j * np.pi * np.linspace(0, 1, 60))
        edge, width = (AGENT_COLOR, 4.0) if s == state else (FOREGROUND, 1.5)
        axes.fill(
            outline.real, outline.imag, fc=FILL_COLORS[_classify_state(mdp, s)], ec=edge, lw=width, zorder=3
        )
        axes.text(
            position.real,
            position.imag,
            str(s),
            size=16,
            color=FOREGROUND,
            ha="center",
            va="center",
            zorder=4,
        )

    for action in range(mdp.n_actions):
        axes.plot([], [], color=ACTION_COLORS[action], linewidth=2, label=f"action {action}")
    kinds = {_classify_state(mdp, s) for s in range(mdp.n_states)}
    for kind, meaning in (("special", "look alike"), ("terminal", "terminal")):
        if kind in kinds:
            axes.plot([], [], "o", markersize=13, mfc=FILL_COLORS[kind], mec=FOREGROUND, label=meaning)
    axes.plot([], [], "o", markersize=13, mfc="white", mec=AGENT_COLOR, mew=3, label="agent")
    axes.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), ncols=5, frameon=False, fontsize=12, columnspacing=1
    )
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.08)


def _draw_arrow(axes: Axes, tail: complex, head: complex, rank: int, outcome: Outcome) -> None:
    """Draw the edge of an outcome. `rank` counts the earlier edges between the same states."""
    t = np.linspace(0, 1, 200)
    if tail == head:
        radial_offset = tail / abs(tail) * (0.3 + 0.18 * rank)
        curve = tail + radial_offset * (1 - np.exp(2j * np.pi * t))
    else:
        curvature = 1j * (head - tail) / abs(head - tail) * (0.16 + 0.3 * rank)
        curve = tail + (head - tail) * t + curvature * 4 * t * (1 - t)
    curve = curve[np.minimum(abs(curve - tail), abs(curve - head)) > 1.1 * NODE_RADIUS]
    color = ACTION_COLORS[outcome.action]
    axes.plot(curve.real[:-4], curve.imag[:-4], color=color, linewidth=2)
    arrowhead = {"arrowstyle": "-|>", "color": color, "mutation_scale": 22, "shrinkA": 0, "shrinkB": 0}
    axes.annotate(
        "", (curve[-1].real, curve[-1].imag), (curve[-8].real, curve[-8].imag), arrowprops=arrowhead
    )
    label_position = curve[int(len(curve) * (0.5, 0.35, 0.65)[rank % 3])]
    _draw_label(axes, label_position.real, label_position.imag, outcome.label, color, 13)


def _draw_backup(axes: Axes, mdp: FiniteMDP, state: int) -> None:
    """Draw a horizontal backup diagram: the state, its actions, and their next states."""
    outcomes = [] if _is_terminal(mdp, state) else _list_likeliest_outcomes(mdp, state)
    heights = -np.arange(len(outcomes)) + (len(outcomes) - 1) / 2
    size = 13 if len(outcomes) <= 10 else 9
    for action in sorted({outcome.action for outcome in outcomes}):
        color = ACTION_COLORS[action]
        branches = [(y, o) for y, o in zip(heights, outcomes, strict=True) if o.action == action]
        branch_y = float(np.mean([y for y, _ in branches]))
        axes.plot([0, 1], [0, branch_y], "-o", color=color, linewidth=2, markersize=9)
        _draw_label(axes, 0.6, 0.6 * branch_y, f"action {action}", color, 13)
        for y, outcome in branches:
            axes.plot([1, 1.4, 2.6], [branch_y, y, y], color=color, linewidth=0.7 + 3 * outcome.probability)
            _draw_label(axes, 1.95, y, outcome.label, color, size)
            box = {
                "boxstyle": "round",
                "fc": FILL_COLORS[_classify_state(mdp, outcome.next_state)],
                "ec": FOREGROUND,
            }
            axes.text(2.6, y, str(outcome.next_state), size=size, ha="center", va="center", bbox=box)
    box = {
        "boxstyle": "circle,pad=0.5",
        "fc": FILL_COLORS[_classify_state(mdp, state)],
        "ec": AGENT_COLOR,
        "lw": "4",
    }
    axes.text(0, 0, str(state), size=16, color=FOREGROUND, ha="center", va="center", bbox=box)
    partial = 0 < len(outcomes) < _count_outcomes(mdp, state)
    note = f" ({len(outcomes)} of its {_count_outcomes(mdp, state):,} outcomes)" if partial else ""
    axes.set_title(f"State {state} of {mdp.n_states:,}{note}", size=15, color=FOREGROUND)
    axis_limit = len(outcomes) / 2 + 0.2
    axes.set(xlim=(-0.35, 2.85), ylim=(-axis_limit, axis_limit))


def _draw_label(axes: Axes, x: float, y: float, text: str, color: str, size: int) -> None:
    box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none"}
    axes.text(x, y, text, size=size, color=color, ha="center", va="center", bbox=box)


def _list_outcomes(mdp: FiniteMDP, state: int, action: int) -> list[Outcome]:
    row = state * mdp.n_actions + action
    entries = slice(mdp.offsets[row], mdp.offsets[row + 1])
    columns = (column[entries].tolist() for column in (mdp.next_states, mdp.probabilities, mdp.rewards))
    return [Outcome(state, action, *entry) for entry in zip(*columns, strict=True)]


def _list_likeliest_outcomes(mdp: FiniteMDP, state: int) -> list[Outcome]:
    return [
        outcome
        for action in range(min(mdp.n_actions, MAX_ACTIONS_SHOWN))
        for outcome in sorted(_list_outcomes(mdp, state, action), key=lambda o: -o.probability)[
            :MAX_OUTCOMES_SHOWN
        ]
    ]


def _get_outcome_slice(mdp: FiniteMDP, state: int) -> slice:
    return slice(mdp.offsets[state * mdp.n_actions], mdp.offsets[(state + 1) * mdp.n_actions])


def _count_outcomes(mdp: FiniteMDP, state: int) -> int:
    return len(mdp.ends[_get_outcome_slice(mdp, state)])


def _is_terminal(mdp: FiniteMDP, state: int) -> bool:
    entries = _get_outcome_slice(mdp, state)
    return bool((mdp.ends[entries] & (mdp.next_states[entries] == state)).all())


def _classify_state(mdp: FiniteMDP, state: int) -> str:
    if _is_terminal(mdp, state):
        return "terminal"
    return "special" if np.count_nonzero(mdp.observations == mdp.observations[state]) > 1 else "normal"
