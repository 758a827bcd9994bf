"""Dynamic programming on a fully observable MDP."""

import numpy as np

from pg_agents.theory.exact.infinite_horizon import InfiniteHorizonEvaluation
from pg_agents.theory.exact.process import DiscountedMDP
from pg_agents.theory.policies.softmax import encode_one_hot

NEAR_ONE_GAMMA = 1 - 1e-8
TIE_TOLERANCE = 1e-12


def run_policy_iteration(process: DiscountedMDP) -> tuple[np.ndarray, np.ndarray]:
    """Return an optimal action for each state, and the optimal action values."""
    mdp = process.mdp
    if process.gamma > NEAR_ONE_GAMMA:
        # At γ = 1 a zero-reward cycle ties with the terminating action, and −inf hides every improvement.
        actions = run_policy_iteration(DiscountedMDP(mdp, NEAR_ONE_GAMMA))[0]
    else:
        uniform = np.full(process.shape, 1 / mdp.n_actions)
        actions = InfiniteHorizonEvaluation(process, uniform).action_values.argmax(axis=1)
    states, visited_policies = np.arange(mdp.n_states), set()
    while True:
        visited_policies.add(hash(actions.tobytes()))
        values = InfiniteHorizonEvaluation(process, encode_one_hot(actions, mdp.n_actions)).action_values
        values[np.isnan(values)] = -np.inf
        margin = TIE_TOLERANCE * abs(values).max(where=np.isfinite(values), initial=0)
        is_improved = values.max(axis=1) > values[states, actions] + margin
        improved = np.where(is_improved, values.argmax(axis=1), actions)
        if hash(improved.tobytes()) in visited_policies:
            return actions, values
        actions = improved


def run_backward_induction(process: DiscountedMDP, horizon: int) -> np.ndarray:
    """Return the action values at step 0 of the optimal time-dependent policy."""
    action_values = process.rewards
    for _ in range(horizon - 1):
        previous, action_values = action_values, process.backup_values(action_values.max(axis=1))
        if np.array_equal(previous, action_values):
            break
    return action_values
