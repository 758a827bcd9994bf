"""The environment of a finite MDP, and the builders of its table."""

import reprlib
from collections.abc import Iterable

import numpy as np
lazy from matplotlib.axes import Axes

from pg_envs import checks
from pg_envs.finite import FiniteDynamics, FiniteMDP
from pg_envs.rendering import RenderedEnv
from pg_envs.views.graphs import draw_mdp, format_outcomes

# A table costs about 40 bytes an outcome, and more while it is built.
MAX_OUTCOMES = 50_000_000


class FiniteEnv(RenderedEnv):
    """Samples a `FiniteMDP`, and renders it as a graph."""

    dynamics: FiniteDynamics

    def __init__(self, mdp: FiniteMDP, render_mode: str | None = None) -> None:
        super().__init__(FiniteDynamics(mdp), render_mode)

    @property
    def state(self) -> int:
        """The true state. Several states may share one observation."""
        return int(self.dynamics.state)

    def render_text(self) -> str:
        return format_outcomes(self.dynamics.mdp, self.state)

    def draw_state(self, axes: Axes) -> None:
        draw_mdp(axes, self.dynamics.mdp, self.state)


def build_deterministic_mdp(
    next_states: np.ndarray,
    rewards: np.ndarray,
    start: np.ndarray,
    terminal: list[int],
    observations: np.ndarray | None = None,
) -> FiniteMDP:
    """Build the table in which action a in state s pays `rewards[s, a]` and leads to `next_states[s, a]`."""
    n_states, n_actions = next_states.shape
    next_states, rewards = next_states.astype(np.int64), rewards.astype(np.float64)
    next_states[terminal] = np.array(terminal, np.int64)[:, None]
    rewards[terminal] = 0.0
    observations = np.arange(n_states) if observations is None else observations
    return FiniteMDP(
        n_actions=n_actions,
        offsets=np.arange(next_states.size + 1, dtype=np.int64),
        probabilities=np.ones(next_states.size),
        next_states=next_states.ravel(),
        rewards=rewards.ravel(),
        ends=np.isin(next_states.ravel(), terminal),
        start=start,
        observations=observations.astype(np.int64),
        n_observations=int(observations.max()) + 1,
    )


def create_start_distribution(state: int, n_states: int) -> np.ndarray:
    """Create the one-hot initial state distribution."""
    start = np.zeros(n_states)
    start[state] = 1.0
    return start


def validate_states(name: str, states: Iterable[int], n_states: int) -> list[int]:
    """Require a list of state indices."""
    if isinstance(states, str) or not np.iterable(states):
        raise ValueError(f"{name} must be a list of states, not {reprlib.repr(states)}")
    return [checks.validate_integer(f"{name}[{i}]", state, 0, n_states - 1) for i, state in enumerate(states)]
