"""The exact score of a trained model. Small problems need only NumPy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pg_agents.theory.arguments import EnvLike, ModelLike, read_common_mdp, resolve_envs
from pg_agents.theory.policies.models import read_probabilities
from pg_agents.theory.policies.softmax import encode_one_hot
from pg_envs import checks
from pg_envs.finite import FiniteMDP
from pg_envs.tables import get_arm_means, get_horizon
lazy from pg_agents.theory.analysis import analyze

MAX_DENSE_STATES = 128


def exact_return(model: ModelLike, env: EnvLike, *, greedy: bool = False) -> float:
    """Compute the expected undiscounted return of `model` within the time limit of `env`.

    Args:
        model: As for `analyze`.
        env: An environment or its id.
        greedy: Score `predict(deterministic=True)`. By default, score `predict` with its exploration.

    Raises:
        ValueError: `env` is not a finite MDP, or `model` is not memoryless.
    """
    greedy = checks.validate_bool("greedy", greedy)
    compute_return, *policies = _prepare_scoring(model, env)
    return compute_return(policies[greedy])


def compute_exact_returns(model: ModelLike, env: EnvLike) -> tuple[float, float]:
    """Return `exact_return` with `greedy=False` and with `greedy=True`, reading `model` and `env` once.

    The greedy return is NaN if it has no expectation.
    """
    compute_return, probabilities, greedy_probabilities = _prepare_scoring(model, env)
    expected_return = compute_return(probabilities)
    try:
        return expected_return, compute_return(greedy_probabilities)
    except ValueError:
        return expected_return, np.nan


def _prepare_scoring(
    model: ModelLike, env: EnvLike
) -> tuple[Callable[[np.ndarray], float], np.ndarray, np.ndarray]:
    """Return the function from probabilities to their return, and the stochastic and greedy probabilities."""
    envs = resolve_envs(env)
    if len(envs) == 1 and (means := get_arm_means(envs[0])) is not None:
        probabilities, actions = read_probabilities(model, (1, len(means)), None)
        compute_return = partial(_compute_bandit_return, means)
    else:
        mdp = read_common_mdp(envs)
        horizon, *other_horizons = {get_horizon(each, mdp) for each in envs}
        if other_horizons:
            raise ValueError(
                "env must be a single problem, but the envs of this VecEnv have different time limits"
            )
        probabilities, actions = read_probabilities(model, mdp.policy_shape, mdp.action_masks)
        compute_return = partial(_compute_mdp_return, mdp, horizon)
    return compute_return, probabilities, encode_one_hot(actions, probabilities.shape[1])


def _compute_bandit_return(means: np.ndarray, probabilities: np.ndarray) -> float:
    return float(probabilities[0].dot(means))


def _compute_mdp_return(mdp: FiniteMDP, horizon: int | None, probabilities: np.ndarray) -> float:
    if horizon is None or mdp.n_states > MAX_DENSE_STATES:
        return analyze(probabilities, mdp, gamma=1.0, horizon=horizon).value
    # The last column of [[P, r], [0, 1]]^H holds r + Pr + … + P^(H−1) r.
    n, rows = mdp.n_states, mdp.outcome_rows
    states = rows // mdp.n_actions
    outcome_probabilities = probabilities[mdp.observations].ravel()[rows] * mdp.probabilities
    matrix = np.zeros((n + 1, n + 1))
    np.add.at(matrix, (states, mdp.next_states), outcome_probabilities * ~mdp.ends)
    matrix[:n, n] = np.bincount(states, outcome_probabilities * mdp.rewards, n)
    matrix[n, n] = 1
    return float(mdp.start @ np.linalg.matrix_power(matrix, horizon)[:n, n])
