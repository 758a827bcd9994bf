"""Policy evaluation with no time limit. At γ = 1 the policy may never terminate."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pg_agents.theory.exact.process import DiscountedMDP, MarkovChain
from pg_agents.theory.exact.solvers import Solver


class InfiniteHorizonEvaluation:
    """Separates the closed (recurrent) classes from the transient states, whose linear system is regular."""

    def __init__(self, process: DiscountedMDP, probabilities: np.ndarray) -> None:
        self.process = process
        self.chain = process.build_chain(probabilities)
        self.classes = _label_closed_classes(self.chain)
        self.closed = self.classes >= 0

    @cached_property
    def state_values(self) -> np.ndarray:
        """±inf where a closed class with nonzero rewards is reachable; NaN where the sum has no limit."""
        values = np.zeros(len(self.closed))
        if not self.closed.all():
            values[~self.closed] = self._solver.solve_values(self.chain.rewards[~self.closed])
        if self.chain.rewards[self.closed].any():
            reward_signs = np.zeros(len(self.closed))
            reward_signs[self.closed] = self._compute_reward_signs()[self.classes[self.closed]]
            is_plus_infinite = find_reachable(
                self.chain.transitions.T, (reward_signs > 0) | np.isnan(reward_signs)
            )
            is_minus_infinite = find_reachable(
                self.chain.transitions.T, (reward_signs < 0) | np.isnan(reward_signs)
            )
            values[is_plus_infinite], values[is_minus_infinite] = np.inf, -np.inf
            values[is_plus_infinite & is_minus_infinite] = np.nan
        return values

    @cached_property
    def action_values(self) -> np.ndarray:
        return self.process.backup_values(self.state_values)

    @cached_property
    def visitation(self) -> np.ndarray:
        """inf in the closed classes that are reachable from the initial states."""
        return np.where(self._is_reachable_recurrent, np.inf, self._transient_visits)

    @cached_property
    def on_policy_distribution(self) -> np.ndarray:
        """The normalized visitation or, if that is infinite, its limit as the horizon grows."""
        if not self._is_reachable_recurrent.any():
            return self._transient_visits / self._transient_visits.sum()
        inflow = self.process.mdp.start + self._transient_visits @ self.chain.transitions
        classes = self.classes[self.closed]
        distribution = np.zeros(len(self.closed))
        distribution[self.closed] = (
            np.bincount(classes, inflow[self.closed])[classes] * self._class_distributions
        )
        return distribution / distribution.sum()

    @cached_property
    def visited_action_values(self) -> np.ndarray:
        """d(s) q(s,a), where 0 · inf counts as 0."""
        visits = self.visitation[:, None]
        is_nonzero = (visits > 0) & (self.action_values != 0)
        return np.multiply(visits, self.action_values, out=np.zeros(self.process.shape), where=is_nonzero)

    @cached_property
    def _solver(self) -> Solver:
        return Solver(self.chain.restrict_to(~self.closed))

    @cached_property
    def _transient_visits(self) -> np.ndarray:
        visits = np.zeros(len(self.closed))
        if not self.closed.all():
            visits[~self.closed] = self._solver.solve_visits(self.process.mdp.start[~self.closed])
        return visits

    @cached_property
    def _is_reachable_recurrent(self) -> np.ndarray:
        if not self.closed.any():
            return self.closed
        return self.closed & find_reachable(self.chain.transitions, self.process.mdp.start > 0)

    @cached_property
    def _class_distributions(self) -> np.ndarray:
        """Each closed class's stationary distribution, from the visits between returns to one of its states.

        Unlike repeated multiplication, this holds for periodic chains too.
        """
        chain, classes = self.chain.restrict_to(self.closed), self.classes[self.closed]
        # A rarely visited anchor would make the returns long and the system ill-conditioned.
        mass = np.ones(len(classes))
        for _ in range(30):
            mass += mass @ chain.transitions
        by_descending_mass = np.argsort(-mass)
        is_not_anchor = np.ones(len(classes), bool)
        is_not_anchor[by_descending_mass[np.unique(classes[by_descending_mass], return_index=True)[1]]] = (
            False
        )
        visits = np.ones(len(classes))
        if is_not_anchor.any():
            visits[is_not_anchor] = Solver(chain.restrict_to(is_not_anchor)).solve_visits(
                (~is_not_anchor @ chain.transitions)[is_not_anchor]
            )
        return visits / np.bincount(classes, visits)[classes]

    def _compute_reward_signs(self) -> np.ndarray:
        """Return the sign of each closed class's average reward, or NaN where gains and losses cancel."""
        classes, rewards = self.classes[self.closed], self.chain.rewards[self.closed]
        has_gain, has_loss = np.bincount(classes, rewards > 0) > 0, np.bincount(classes, rewards < 0) > 0
        signs = has_gain.astype(float) - has_loss
        if (mixed := has_gain & has_loss).any():
            average = np.bincount(classes, self._class_distributions * rewards)
            cancels = abs(average) <= 1e-12 * np.bincount(classes, self._class_distributions * abs(rewards))
            signs[mixed] = np.where(cancels, np.nan, np.sign(average))[mixed]
        return signs


def find_reachable(edges: sparse.sparray, sources: np.ndarray) -> np.ndarray:
    """Return a mask of the `sources` and of the states that are reachable from them along `edges`."""
    if not sources.any():
        return sources
    steps = csgraph.dijkstra(edges, indices=np.flatnonzero(sources), unweighted=True, min_only=True)
    return np.isfinite(steps)


def _label_closed_classes(chain: MarkovChain) -> np.ndarray:
    """Label the closed classes from 0, and the transient states with −1."""
    classes = np.full(len(chain.exits), -1)
    if chain.exits.all():
        return classes
    transitions = chain.transitions
    count, components = csgraph.connected_components(transitions, connection="strong")
    sources = np.repeat(components, np.diff(transitions.indptr))
    has_exit = np.zeros(count, bool)
    has_exit[sources[sources != components[transitions.indices]]] = True
    has_exit[components[chain.exits > 0]] = True
    closed = ~has_exit[components]
    classes[closed] = np.unique(components[closed], return_inverse=True)[1]
    return classes
