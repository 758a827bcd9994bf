"""Test problems, and reference solutions that share no code with the package."""

import gymnasium as gym
import numpy as np
import torch

import pg_envs  # noqa: F401


def compute_corridor_value(p):
    return -2 * (2 - p) / (p * (1 - p))


def compute_corridor_gradient(p, not_p=None):
    """dJ/dθ_right = p(1 − p) J′(p), where J = −4/p − 2/(1 − p)."""
    not_p = 1 - p if not_p is None else not_p
    return 4 * not_p / p - 2 * p / not_p


def create_random_tables(seed, n_states=6, n_actions=3, aliased=False):
    """`TabularMDP` arguments. The last state is terminal."""
    rng = np.random.default_rng(seed)
    observations = np.arange(n_states)
    return {
        "transitions": rng.dirichlet(np.ones(n_states), (n_states, n_actions)),
        "rewards": rng.normal(size=(n_states, n_actions, n_states)),
        "start": np.append(rng.dirichlet(np.ones(n_states - 1)), 0),
        "terminal": [n_states - 1],
        "observations": observations % 3 if aliased else observations,
    }


def make_tabular_env(**tables):
    return gym.make("TabularMDP-v0", **tables)


def make_deterministic_env(next_states, rewards, **others):
    """A deterministic MDP from (states, actions) lists."""
    return make_tabular_env(
        transitions=np.eye(len(next_states))[np.array(next_states)], rewards=rewards, **others
    )


def solve_state_values(tables, probabilities, gamma, horizon=None):
    policy = np.asarray(probabilities)[tables["observations"]]
    policy[tables["terminal"]] = 0
    step = gamma * np.einsum("sa,sat->st", policy, tables["transitions"])
    rewards = np.einsum("sa,sat,sat->s", policy, tables["transitions"], tables["rewards"])
    if horizon is None:
        return np.linalg.solve(np.eye(len(step)) - step, rewards)
    values = np.zeros(len(step))
    for _ in range(horizon):
        values = rewards + step @ values
    return values


def solve_value(tables, probabilities, gamma, horizon=None):
    return tables["start"] @ solve_state_values(tables, probabilities, gamma, horizon)


def compute_finite_differences(function, point, step=1e-5):
    offsets = step * np.eye(point.size).reshape(-1, *point.shape)
    derivatives = [(function(point + offset) - function(point - offset)) / (2 * step) for offset in offsets]
    return np.reshape(derivatives, point.shape + np.shape(derivatives[0]))


def randomize_parameters(policy, seed):
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter.copy_(0.7 * torch.randn(parameter.shape, generator=generator))
    return policy


def create_policy(policy_class, env, **arguments):
    return policy_class(env.observation_space, env.action_space, lambda _: 0.1, **arguments)
