"""A finite MDP as sparse matrices, and the Markov chain that a policy induces."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pg_envs.finite import FiniteMDP


@dataclass(frozen=True)
class MarkovChain:
    """A Markov reward process. Each row of `transitions` and its entry of `exits` sum to 1.

    The termination probabilities `exits` are stored, because 1 − Σ transitions rounds small ones to 0.
    """

    transitions: sparse.csr_array  # (S, S), with no stored zeros
    exits: np.ndarray  # (S,)
    rewards: np.ndarray  # (S,)

    def restrict_to(self, states: np.ndarray) -> MarkovChain:
        """Return the chain that terminates on leaving the states where the mask `states` is true."""
        if states.all():
            return self
        rows = self.transitions[states]
        return MarkovChain(rows[:, states], self.exits[states] + rows @ ~states, self.rewards[states])


class DiscountedMDP:
    """An MDP in which discounting is an additional termination probability of 1 − γ at every step."""

    def __init__(self, mdp: FiniteMDP, gamma: float) -> None:
        self.mdp = mdp
        self.gamma = gamma
        self.shape = (mdp.n_states, mdp.n_actions)
        self.rewards = self._compute_expectation(mdp.rewards)
        self.exits = (1 - gamma) + gamma * self._compute_expectation(mdp.ends)
        # Every later matrix inherits the int32 indices, which saves a quarter of its memory.
        layout = mdp.next_states.astype(np.int32), mdp.offsets.astype(np.int32)
        self.transitions = sparse.csr_array(
            (gamma * mdp.probabilities * ~mdp.ends, *layout), shape=(self.rewards.size, mdp.n_states)
        )
        # A stored zero would count as an edge, and would turn an infinite value into NaN.
        self.transitions.eliminate_zeros()

    def build_chain(self, probabilities: np.ndarray) -> MarkovChain:
        """Build the chain of a policy, given as (observations, actions) probabilities."""
        by_state = probabilities[self.mdp.observations]
        by_action = self.transitions
        weights = np.repeat(by_state.ravel(), np.diff(by_action.indptr))
        transitions = sparse.csr_array(
            (weights * by_action.data, by_action.indices, by_action.indptr[:: self.mdp.n_actions]),
            shape=(self.mdp.n_states,) * 2,
            copy=True,
        )
        transitions.sum_duplicates()
        transitions.eliminate_zeros()
        return MarkovChain(
            transitions, (by_state * self.exits).sum(axis=1), (by_state * self.rewards).sum(axis=1)
        )

    def backup_values(self, values: np.ndarray) -> np.ndarray:
        """q(s,a) = r(s,a) + γ Σ p(s′|s,a) v(s′)."""
        return self.rewards + (self.transitions @ values).reshape(self.shape)

    def sum_by_observation(self, by_state: np.ndarray) -> np.ndarray:
        """Sum the rows of the states that share an observation."""
        totals = np.zeros((self.mdp.n_observations, *by_state.shape[1:]))
        np.add.at(totals, self.mdp.observations, by_state)
        return totals

    def _compute_expectation(self, outcome_values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(self.mdp.probabilities * outcome_values, self.mdp.offsets[:-1]).reshape(
            self.shape
        )
