"""Finite MDPs: the sparse transition table, and the dynamics that sample it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from pg_envs.arrays import view_read_only
from pg_envs.compilable import specialize_size
from pg_envs.dynamics import Dynamics


@dataclass(frozen=True, eq=False)
class FiniteMDP:
    """A finite MDP as a list of outcomes, in compressed sparse row layout.

    The outcomes of action a in state s are entries `offsets[row]` to `offsets[row + 1]` of the four outcome
    arrays, where `row = s * n_actions + a`. Every row has at least one. The outcomes of a terminal state
    terminate the episode with reward 0.
    """

    n_actions: int
    offsets: np.ndarray  # int64 (S·A + 1,)
    probabilities: np.ndarray  # float64 (outcomes,)
    next_states: np.ndarray  # int64 (outcomes,)
    rewards: np.ndarray  # float64 (outcomes,)
    ends: np.ndarray  # bool (outcomes,): the outcome terminates the episode
    start: np.ndarray  # float64 (S,): the initial state distribution
    observations: np.ndarray  # int64 (S,): the observation of each state
    n_observations: int
    action_masks: np.ndarray | None = None  # bool (observations, A): the valid actions; None if all are
    truncation_step: int | None = None  # the time limit that the unwrapped env's own `step` enforces

    @property
    def n_states(self) -> int:
        return len(self.start)

    @property
    def policy_shape(self) -> tuple[int, int]:
        return self.n_observations, self.n_actions

    @property
    def outcome_rows(self) -> np.ndarray:
        """The row, `s * n_actions + a`, of each outcome."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def reveal_states(self) -> FiniteMDP:
        """Return the fully observable MDP, whose observation is the state."""
        return replace(
            self,
            observations=np.arange(self.n_states),
            n_observations=self.n_states,
            action_masks=None if self.action_masks is None else self.action_masks[self.observations],
        )

    def view_read_only(self) -> FiniteMDP:
        """Return the same table with read-only views of its arrays."""
        views: dict[str, Any] = {
            name: view_read_only(value) for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **views)

    def find_reachable_states(self) -> np.ndarray:
        """Return a mask of the states in which some policy takes an action."""
        rows = self.outcome_rows
        continues = ~self.ends
        if self.action_masks is not None:
            continues &= self.action_masks[self.observations].ravel()[rows]
        bounds = self.offsets[:: self.n_actions].tolist()
        reachable = self.start > 0
        stack = np.flatnonzero(reachable).tolist()
        while stack:
            state = stack.pop()
            outcomes = slice(bounds[state], bounds[state + 1])
            for next_state in self.next_states[outcomes][continues[outcomes]].tolist():
                if not reachable[next_state]:
                    reachable[next_state] = True
                    stack.append(next_state)
        return reachable


class FiniteDynamics(Dynamics):
    """Samples a `FiniteMDP`.

    A deterministic transition draws no random number, unless `always_draws` is set to match Gymnasium's
    toy-text environments.
    """

    def __init__(self, mdp: FiniteMDP, always_draws: bool = False) -> None:
        self.mdp = mdp
        self.observation_space = spaces.Discrete(mdp.n_observations)
        self.action_space = spaces.Discrete(mdp.n_actions)
        self.always_draws = always_draws
        self.is_deterministic = not always_draws and len(mdp.rewards) == len(mdp.offsets) - 1
        self.n_actions = specialize_size(mdp.n_actions)
        # Numba would compile a second version for read-only arrays.
        self.offsets, self.next_states, self.rewards, self.ends, self.observations = (
            np.require(array, requirements="W")
            for array in (mdp.offsets, mdp.next_states, mdp.rewards, mdp.ends, mdp.observations)
        )
        self.cumulative = _accumulate_by_row(mdp.probabilities, mdp.offsets)
        self.start_states = np.flatnonzero(mdp.start)
        self.start_cumulative = np.cumsum(mdp.start[self.start_states])
        self.state = int(self.start_states[0])
        self.last_action = -1

    def reset(self, rng: np.random.Generator) -> None:
        index = self._sample_index(self.start_cumulative, 0, len(self.start_states) - 1, rng)
        self.state = self.start_states[index]
        self.last_action = -1

    def step(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        outcome = row = self.state * self.n_actions + action
        if not self.is_deterministic:
            outcome = self._sample_index(self.cumulative, self.offsets[row], self.offsets[row + 1] - 1, rng)
        self.state = self.next_states[outcome]
        self.last_action = action
        return self.rewards[outcome], self.ends[outcome]

    def observe(self, out: np.ndarray) -> None:
        out[0] = self.observations[self.state]

    def _sample_index(self, cumulative: np.ndarray, first: int, last: int, rng: np.random.Generator) -> int:
        """Bisect `cumulative[first : last + 1]` for the first entry above a uniform sample."""
        if first < last or self.always_draws:
            uniform = rng.random()
            while first < last:
                middle = (first + last) >> 1
                if cumulative[middle] > uniform:
                    last = middle
                else:
                    first = middle + 1
        return first


def _accumulate_by_row(probabilities: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    # One global cumsum would lose precision in the later rows of a large table.
    cumulative = probabilities.copy()
    lengths = np.diff(offsets)
    for position in range(1, lengths.max()):
        entries = offsets[:-1][lengths > position] + position
        cumulative[entries] += cumulative[entries - 1]
    return cumulative
