"""Any finite MDP, from dense tables."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from pg_envs import checks
from pg_envs.finite import FiniteMDP
from pg_envs.mdps.base import MAX_OUTCOMES, FiniteEnv, create_start_distribution, validate_states

# In state 0, action 0 terminates with reward 1. Action 1 leads to state 1, which has a higher value.
EXAMPLE_TRANSITIONS = np.array([[[0, 0, 1], [0, 1, 0]], [[1, 0, 0], [0.2, 0, 0.8]], [[0, 0, 1], [0, 0, 1]]])
EXAMPLE_REWARDS = [[1, 0], [-1, 2], [0, 0]]


class TabularMDP(FiniteEnv):
    """The MDP with `transitions` (S, A, S), `rewards` (S, A) or (S, A, S), and `start` (S,).

    `start` defaults to state 0. Entering one of the `terminal` states ends the episode, and their own rows
    are ignored. The agent sees `observations[s]` in state s, by default s. With no tables at all, this is
    a three-state example.
    """

    def __init__(
        self,
        transitions: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        start: ArrayLike | None = None,
        terminal: Iterable[int] = (),
        observations: ArrayLike | None = None,
        render_mode: str | None = None,
    ) -> None:
        if transitions is None and rewards is None:
            transitions, rewards = EXAMPLE_TRANSITIONS, EXAMPLE_REWARDS
            terminal = [*validate_states("terminal", terminal, 3), 2]
        super().__init__(build_dense_mdp(transitions, rewards, start, terminal, observations), render_mode)


def build_dense_mdp(
    transitions: ArrayLike | None,
    rewards: ArrayLike | None,
    start: ArrayLike | None = None,
    terminal: Iterable[int] = (),
    observations: ArrayLike | None = None,
) -> FiniteMDP:
    """Validate the arguments of `TabularMDP`, and keep the outcomes that have positive probability."""
    for name, table in (("transitions", transitions), ("rewards", rewards)):
        if table is None:
            raise ValueError(f"{name} must be a table, not None: give both transitions and rewards")
    transitions = checks.validate_array("transitions", transitions, (None, None, None))
    n_states, n_actions, _ = transitions.shape
    shape = (n_states, n_actions, n_states)
    if transitions.shape != shape:
        raise ValueError(f"transitions must have shape (S, A, S), here {shape}, not {transitions.shape}")
    rewards = checks.validate_array("rewards", rewards, shape[:2], shape).reshape(n_states, n_actions, -1)
    start = (
        create_start_distribution(0, n_states)
        if start is None
        else checks.validate_probabilities("start", start, (n_states,))
    )
    observations = (
        np.arange(n_states) if observations is None else _validate_observations(observations, n_states)
    )

    terminal = validate_states("terminal", terminal, n_states)
    rewards[terminal] = 0.0
    transitions[terminal] = 0.0
    transitions[terminal, :, terminal] = 1.0
    transitions = checks.validate_probabilities("transitions", transitions, shape)

    possible = transitions > 0
    next_states = np.nonzero(possible)[2].astype(np.int64)
    return FiniteMDP(
        n_actions=n_actions,
        offsets=np.concatenate([[0], possible.sum(axis=2).cumsum()], dtype=np.int64),
        probabilities=transitions[possible],
        next_states=next_states,
        rewards=np.broadcast_to(rewards, shape)[possible],
        ends=np.isin(next_states, terminal),
        start=start,
        observations=observations.astype(np.int64),
        n_observations=int(observations.max()) + 1,
    )


def _validate_observations(observations: ArrayLike, n_states: int) -> np.ndarray:
    labels = checks.validate_array("observations", observations, (n_states,))
    is_invalid = (labels < 0) | (labels > MAX_OUTCOMES) | (labels != labels.round())
    checks.reject_where(
        "observations", labels, is_invalid, f"must be a whole number from 0 to {MAX_OUTCOMES:,}"
    )
    return labels
