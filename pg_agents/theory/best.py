"""The best memoryless policy: by dynamic programming where that applies, and otherwise by search."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.optimize import minimize

from pg_agents.theory.analysis import Analysis, compute_policy_value, compute_start_value
from pg_agents.theory.arguments import EnvLike, resolve_mdp, validate_objective
from pg_agents.theory.exact.dynamic_programming import run_backward_induction, run_policy_iteration
from pg_agents.theory.exact.infinite_horizon import find_reachable
from pg_agents.theory.exact.process import DiscountedMDP
from pg_agents.theory.policies.softmax import TabularSoftmax, encode_one_hot
from pg_envs import checks
from pg_envs.finite import FiniteMDP

MAX_ENUMERATED_POLICIES = 64
MAX_LBFGS_ITERATIONS = 200
RELATIVE_GAP = 1e-9


@dataclass(frozen=True, eq=False)
class BestPolicy:
    """The result of `best_policy`.

    Attributes:
        probabilities: π(a|o), of shape (observations, actions).
        value: Its exact J.
        upper_bound: The best J of a policy that observes the state and the time step.
    """

    probabilities: np.ndarray
    value: float
    upper_bound: float

    @property
    def proven_optimal(self) -> bool:
        """Whether the value meets the bound. If not, a better policy may exist: the search is not convex."""
        return bool(np.isclose(self.value, self.upper_bound, rtol=RELATIVE_GAP, atol=0))


def best_policy(
    env: EnvLike | FiniteMDP,
    gamma: float = 1.0,
    horizon: int | None = None,
    *,
    restarts: int = 8,
    seed: int = 0,
) -> BestPolicy:
    """Find the best policy that depends on the current observation alone.

    Where the state is observed and there is no horizon, this is the optimum. Otherwise it may be
    stochastic, and is the best of several local optima, unless `proven_optimal` is true.

    Args:
        env: An environment or its id. Its own time limit is ignored.
        gamma: The discount.
        horizon: The maximum number of steps in an episode.
        restarts: How many searches start from a random policy, where states are aliased.
        seed: The seed of those random policies.
    """
    gamma, horizon = validate_objective(gamma, horizon)
    restarts, seed = checks.validate_integer("restarts", restarts), checks.validate_integer("seed", seed)
    mdp = resolve_mdp(env)
    if (masks := mdp.action_masks) is None:
        return _search_policies(DiscountedMDP(mdp, gamma), horizon, restarts, seed)
    # A masked action that duplicates a valid one changes no optimal value.
    substitutes = np.where(masks, np.arange(mdp.n_actions), masks.argmax(axis=1, keepdims=True))
    unmasked = DiscountedMDP(_substitute_masked_actions(mdp, substitutes), gamma)
    best = _search_policies(unmasked, horizon, restarts, seed)
    probabilities = np.zeros(masks.shape)
    np.add.at(probabilities, (np.arange(len(masks))[:, None], substitutes), best.probabilities)
    return replace(best, probabilities=probabilities)


def _search_policies(process: DiscountedMDP, horizon: int | None, restarts: int, seed: int) -> BestPolicy:
    mdp = process.mdp
    observable = DiscountedMDP(mdp.reveal_states(), process.gamma)
    actions, action_values = run_policy_iteration(observable)
    candidate_actions = [actions]
    if horizon is not None:
        action_values = run_backward_induction(observable, horizon)
        candidate_actions.append(action_values.argmax(axis=1))
    bound = compute_start_value(mdp, action_values.max(axis=1))

    best = None
    for table in _generate_candidates(process, horizon, candidate_actions, action_values, restarts, seed):
        value = compute_policy_value(process, table, horizon)
        candidate = BestPolicy(table, -np.inf if np.isnan(value) else value, bound)
        if candidate.proven_optimal:
            return candidate
        if best is None or candidate.value > best.value:
            best = candidate
    assert best is not None
    return best


def _generate_candidates(
    process: DiscountedMDP,
    horizon: int | None,
    candidate_actions: list[np.ndarray],
    action_values: np.ndarray,
    restarts: int,
    seed: int,
) -> Iterator[np.ndarray]:
    """Yield policies, cheapest first. `candidate_actions` and `action_values` solve the observable MDP."""
    shape = n_observations, n_actions = process.mdp.n_observations, process.mdp.n_actions
    is_reachable = find_reachable(
        process.build_chain(np.full(shape, 1 / n_actions)).transitions, process.mdp.start > 0
    )
    for actions in candidate_actions:
        # States that no policy acts in, such as terminal ones, only break ties.
        weights = np.where(is_reachable, 1, 0.1 / len(actions))[:, None]
        votes = process.sum_by_observation(weights * encode_one_hot(actions, n_actions))
        yield encode_one_hot(votes.argmax(axis=1), n_actions)
    if n_observations * np.log(n_actions) <= np.log(MAX_ENUMERATED_POLICIES):
        for combination in itertools.product(range(n_actions), repeat=n_observations):
            yield encode_one_hot(np.array(combination), n_actions)

    # A softmax tries every action, so those whose value is −inf have to be excluded beforehand.
    has_infinite_loss = np.isneginf(action_values) & np.isfinite(action_values.max(axis=1, keepdims=True))
    is_excluded = process.sum_by_observation(has_infinite_loss & is_reachable[:, None]) > 0
    exclusion = np.where(is_excluded & ~is_excluded.all(axis=1, keepdims=True), -np.inf, 0)
    starts = [np.log(votes + 0.1)]
    if process.sum_by_observation(is_reachable).max() > 1:
        starts += [np.zeros(shape), *np.random.default_rng(seed).normal(0, 2, (restarts, *shape))]
    for start in starts:
        table = _maximize_locally(process, horizon, start, exclusion)
        # A softmax only approaches an optimum that leaves some action out.
        pruned = np.where(table < 1e-3 * table.max(axis=1, keepdims=True), 0, table)
        yield pruned / pruned.sum(axis=1, keepdims=True)
        yield table


def _maximize_locally(
    process: DiscountedMDP, horizon: int | None, start: np.ndarray, exclusion: np.ndarray
) -> np.ndarray:
    """Return the local optimum that L-BFGS reaches from the preferences `start`."""
    scale = abs(process.rewards).max() or 1.0

    def compute_loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            analysis = Analysis(process, TabularSoftmax(theta.reshape(exclusion.shape) + exclusion), horizon)
            gradient = analysis.flat_gradient
        except ValueError:  # No finite value here: the line search backs off.
            return 1e3, np.zeros(theta.size)
        # J falls exponentially in θ toward a policy that loops; arcsinh makes that linear.
        return -np.arcsinh(analysis.value / scale), -gradient / np.hypot(analysis.value, scale)

    options = {"maxiter": MAX_LBFGS_ITERATIONS, "ftol": 1e-15, "gtol": 1e-10}
    theta = minimize(compute_loss, start.ravel(), jac=True, method="L-BFGS-B", options=options).x
    return TabularSoftmax(theta.reshape(exclusion.shape) + exclusion).probabilities


def _substitute_masked_actions(mdp: FiniteMDP, substitutes: np.ndarray) -> FiniteMDP:
    """Return the unmasked MDP in which action a has the outcomes of action `substitutes[observation, a]`."""
    rows = (np.arange(mdp.n_states)[:, None] * mdp.n_actions + substitutes[mdp.observations]).ravel()
    lengths = np.diff(mdp.offsets)[rows]
    offsets = np.concatenate([[0], lengths.cumsum()])
    outcomes = np.arange(offsets[-1]) + np.repeat(mdp.offsets[rows] - offsets[:-1], lengths)
    columns = {
        name: getattr(mdp, name)[outcomes] for name in ("probabilities", "next_states", "rewards", "ends")
    }
    return replace(mdp, offsets=offsets, action_masks=None, **columns)
