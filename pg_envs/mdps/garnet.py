"""Random MDPs of any size (Garnet problems)."""

import numpy as np

from pg_envs import checks
from pg_envs.finite import FiniteMDP
from pg_envs.mdps.base import MAX_OUTCOMES, FiniteEnv
from pg_envs.streams import Stream, create_generator

DEFAULT_BRANCHING = 3


class RandomMDP(FiniteEnv):
    """Each action in each state leads to one of `branching` different states, and pays a fixed reward.

    `problem_seed` draws those states uniformly, their probabilities uniformly from the simplex, and the
    reward from N(0, 1). `branching` defaults to 3, or every state if there are fewer. The start is uniform,
    and no state is terminal.
    """

    def __init__(
        self,
        n_states: int = 10,
        n_actions: int = 2,
        branching: int | None = None,
        problem_seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        n_states = checks.validate_integer("n_states", n_states, 1)
        n_actions = checks.validate_integer("n_actions", n_actions, 1)
        if branching is None:
            branching = min(DEFAULT_BRANCHING, n_states)
        branching = checks.validate_integer("branching", branching, 1, n_states)
        n_rows = n_states * n_actions
        if n_rows * branching > MAX_OUTCOMES:
            raise ValueError(
                f"n_states × n_actions × branching must be at most {MAX_OUTCOMES:,}, "
                f"not {n_states:,} × {n_actions:,} × {branching:,}"
            )
        rng = create_generator(checks.validate_integer("problem_seed", problem_seed), Stream.PROBLEM)
        mdp = FiniteMDP(
            n_actions=n_actions,
            offsets=np.arange(n_rows + 1, dtype=np.int64) * branching,
            next_states=_sample_subsets(rng, n_rows, branching, n_states).ravel(),
            probabilities=rng.dirichlet(np.ones(branching), n_rows).ravel(),
            rewards=rng.standard_normal(n_rows).repeat(branching),
            ends=np.zeros(n_rows * branching, bool),
            start=np.full(n_states, 1 / n_states),
            observations=np.arange(n_states, dtype=np.int64),
            n_observations=n_states,
        )
        super().__init__(mdp, render_mode)


def _sample_subsets(rng: np.random.Generator, count: int, size: int, n_states: int) -> np.ndarray:
    """Sample `count` sorted rows, each a uniform choice of `size` distinct states."""
    if 4 * size > n_states:  # Rejection sampling would draw many duplicates.
        all_states = np.tile(np.arange(n_states, dtype=np.int32), (count, 1))
        return np.sort(rng.permuted(all_states, axis=1, out=all_states)[:, :size]).astype(np.int64)
    subsets = rng.integers(n_states, size=(count, size))
    pending_rows = np.arange(count)
    while len(pending_rows):
        rows = np.sort(subsets[pending_rows])
        repeats = rows[:, 1:] == rows[:, :-1]
        rows[:, 1:][repeats] = rng.integers(n_states, size=repeats.sum())
        subsets[pending_rows] = rows
        pending_rows = pending_rows[repeats.any(axis=1)]
    return subsets
