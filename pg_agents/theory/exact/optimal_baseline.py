"""The baseline b_t(s) that minimizes the variance of a whole episode's gradient estimate.

Write ψ for ∇ln π(a|s). The terms b_t(S_t) ψ of different steps are uncorrelated, so each is fitted alone:

    b_t(s) = E_a[ψ·(ψ q_t + ∇q_t + q_t ∇ln Pr(S_t = s))] / E_a[ψ·ψ]

The first term is the usual per-step optimum, and the only one on a bandit.
The others are the step's covariance with the later and the earlier steps of its episode.
"""

import numpy as np

from pg_agents.theory.exact.process import DiscountedMDP

MAX_SCORE_ENTRIES = 10**7
MAX_FLOPS = 10**10
MIN_DENOMINATOR = 1e-200


def is_optimal_baseline_feasible(process: DiscountedMDP, horizon: int, n_coordinates: int) -> bool:
    entries = process.rewards.size * n_coordinates
    flops = horizon * (4 * entries + process.transitions.nnz * n_coordinates)
    return entries <= MAX_SCORE_ENTRIES and flops <= MAX_FLOPS


def compute_optimal_baseline(
    process: DiscountedMDP, probabilities: np.ndarray, scores: np.ndarray, action_values: np.ndarray
) -> np.ndarray:
    """Return b (time, states) from π(a|s), ψ (states, actions, coordinates) and q (time, states, actions)."""
    weighted_scores = probabilities[..., None] * scores
    weighted_squares = np.einsum("sai,sai->sa", weighted_scores, scores)
    numerators = np.einsum("sa,tsa->ts", weighted_squares, action_values)

    value_gradients = np.zeros_like(scores[:, 0])
    for t in reversed(range(len(action_values))):
        q_gradients = (process.transitions @ value_gradients).reshape(scores.shape)
        numerators[t] += np.einsum("sai,sai->s", weighted_scores, q_gradients)
        value_gradients = np.einsum("sai,sa->si", weighted_scores, action_values[t])
        value_gradients += np.einsum("sai,sa->si", q_gradients, probabilities)

    inflow = process.transitions.T
    occupancy, occupancy_gradients = process.mdp.start, np.zeros_like(value_gradients)
    for t in range(len(action_values)):
        score_products = np.einsum("sai,si->sa", weighted_scores, occupancy_gradients)
        numerators[t] += (score_products * action_values[t]).sum(axis=1) / np.maximum(
            occupancy, MIN_DENOMINATOR
        )
        flows = (
            probabilities[..., None] * occupancy_gradients[:, None]
            + occupancy[:, None, None] * weighted_scores
        )
        occupancy_gradients = inflow @ flows.reshape(probabilities.size, -1)
        occupancy = inflow @ (occupancy[:, None] * probabilities).ravel()
    return numerators / np.maximum(weighted_squares.sum(axis=1), MIN_DENOMINATOR)
