"""The exact mean and variance of one episode's GAE(λ) gradient estimate.

With the trace z_t = γλ z_(t−1) + γ^t ∇ln π(A_t|S_t), the estimate is g = Σ_t δ_t z_t. Given S_t, the next
transition is independent of g and z so far, so their first and second moments follow a forward recursion.
"""

import numpy as np
from scipy import sparse

from pg_envs.finite import FiniteMDP

NEGLIGIBLE_PROBABILITY = 1e-20


def compute_gae_moments(
    mdp: FiniteMDP,
    gamma: float,
    trace_decays: np.ndarray,
    probabilities: np.ndarray,
    scores: np.ndarray,
    values: np.ndarray,
    reward_variances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return E[g], of shape (λ, coordinates), and E[‖g‖²], of shape (λ,).

    Args:
        probabilities: π(a|s), of shape (states, actions).
        scores: ∇ln π(a|s), of shape (states, actions, coordinates).
        values: The critic, of shape (horizon, states). It is 0 from the horizon on.
        reward_variances: The reward noise of each outcome. Only terminating outcomes may have any.
    """
    rows = mdp.outcome_rows
    states = rows // mdp.n_actions
    weights = probabilities.ravel()[rows] * mdp.probabilities
    inflow = sparse.csr_array(
        (weights * ~mdp.ends, (mdp.next_states, np.arange(len(rows)))), shape=(mdp.n_states, len(rows))
    )
    outcome_scores = scores.reshape(probabilities.size, 1, -1)[rows]
    decays = gamma * trace_decays[:, None]

    def advance(moment: np.ndarray) -> np.ndarray:
        return (inflow @ moment.reshape(len(rows), -1)).reshape(mdp.n_states, *moment.shape[1:])

    # Each moment is E[· 1(S_t = s)], of shape (states, λ, coordinates or 1).
    occupancy = mdp.start[:, None, None]
    z = g = np.zeros((mdp.n_states, len(trace_decays), scores.shape[2]))
    z_dot_z = g_dot_z = np.zeros((mdp.n_states, len(trace_decays), 1))
    mean, second_moment = np.zeros(z.shape[1:]), np.zeros(z_dot_z.shape[1:])
    for t, next_values in enumerate([*values[1:], np.zeros(mdp.n_states)]):
        score = gamma**t * outcome_scores
        delta = (mdp.rewards + gamma * ~mdp.ends * next_values[mdp.next_states] - values[t, states])[
            :, None, None
        ]
        occupancy, z, g, z_dot_z, g_dot_z = (moment[states] for moment in (occupancy, z, g, z_dot_z, g_dot_z))
        z_dot_z = z_dot_z + (score * (2 * z + occupancy * score)).sum(axis=2, keepdims=True)
        g_dot_z = g_dot_z + (score * g).sum(axis=2, keepdims=True)
        z = z + occupancy * score
        increment = 2 * delta * g_dot_z + (delta**2 + reward_variances[:, None, None]) * z_dot_z
        mean += np.einsum("o,olc->lc", weights, delta * z)
        second_moment += np.einsum("o,olc->lc", weights, increment)

        g, g_dot_z = advance(g + delta * z), decays * advance(g_dot_z + delta * z_dot_z)
        occupancy, z, z_dot_z = advance(occupancy), decays * advance(z), decays**2 * advance(z_dot_z)
        if occupancy.sum() < NEGLIGIBLE_PROBABILITY:
            break
    return mean, second_moment[:, 0]
