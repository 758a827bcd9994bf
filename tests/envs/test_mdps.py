from collections import Counter
from math import comb

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from pg_envs.tables import finite_mdp

SIGNIFICANCE_LEVEL = 1e-4


def take_steps(env_id, actions, **kwargs):
    """Each step's observation, reward and `terminated`."""
    env = gym.make(env_id, **kwargs)
    env.reset(seed=0)
    return [env.step(action)[:3] for action in actions]


def solve_value(env_id, policy, gamma=1.0, **kwargs):
    """J of an (observations, actions) table, by a dense solve."""
    mdp = finite_mdp(gym.make(env_id, **kwargs))
    states, actions = np.divmod(
        np.repeat(np.arange(len(mdp.offsets) - 1), np.diff(mdp.offsets)), mdp.n_actions
    )
    weights = np.array(policy)[mdp.observations[states], actions] * mdp.probabilities
    system = np.eye(mdp.n_states)
    np.subtract.at(system, (states, mdp.next_states), gamma * weights * ~mdp.ends)
    return mdp.start @ np.linalg.solve(system, np.bincount(states, weights * mdp.rewards))


@pytest.mark.parametrize("p", [0.05, 0.5, 2 - np.sqrt(2), 0.95])
def test_corridor_value_matches_closed_form(p):
    assert solve_value("ShortCorridor-v0", [[1 - p, p]]) == pytest.approx(-2 * (2 - p) / (p * (1 - p)))


def test_corridor_reversed_states():
    steps = take_steps(
        "ShortCorridor-v0", [1, 0, 1, 1, 1, 0, 1], length=4, reversed_states=[0, 2], observable=True
    )
    assert steps == [(state, -1, state == 4) for state in (0, 1, 2, 1, 2, 3, 4)]


def test_corridor_is_aliased_by_default():
    assert take_steps("ShortCorridor-v0", [1, 0, 1]) == [(0, -1, False), (0, -1, False), (0, -1, True)]


@pytest.mark.parametrize("p", [0.1, 0.5, 0.8])
def test_aliased_gridworld_value(p):
    assert solve_value("AliasedGridworld-v0", [[0, 1], [1 - p, p], [1, 0], [1, 0]]) == pytest.approx(
        -1 / (p * (1 - p))
    )


def test_observable_gridworld_value():
    assert solve_value("AliasedGridworld-v0", [[0, 1]] * 2 + [[1, 0]] * 3, observable=True) == pytest.approx(
        -2
    )


def test_chain_rewards_only_goal():
    steps = take_steps("Chain-v0", [0, 2, 1, 2, 2], length=2, n_actions=3)
    assert steps == [(0, 0, False), (1, 0, False), (0, 0, False), (1, 0, False), (2, 1, True)]


@pytest.mark.parametrize("gamma", [0.5, 1.0])
@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_discount_trap_value(gamma, p):
    expected = 3 * gamma + p * (1 - 3 * gamma * (1 - gamma))
    assert solve_value("DiscountTrap-v0", [[p, 1 - p]] * 3, gamma) == pytest.approx(expected)


def test_plateau_rewards():
    assert take_steps("Plateau-v0", [0, 1, 1, 0]) == [
        (0, 1, False),
        (1, 0, False),
        (1, 2, False),
        (0, 0, False),
    ]


def test_tabular_mdp_samples_its_tables():
    transitions = np.zeros((4, 1, 4))  # the terminal row may stay empty
    transitions[:3, 0] = [[0.1, 0, 0.6, 0.3], [0.25, 0.25, 0.25, 0.25], [0, 0, 0, 1]]
    start, labels = np.array([0.7, 0.2, 0.1, 0]), [2, 2, 0, 1]
    rewards = np.arange(16).reshape(4, 1, 4)  # a reward tells which transition it was
    env = gym.make(
        "TabularMDP-v0",
        transitions=transitions,
        rewards=rewards,
        start=start,
        terminal=[3],
        observations=labels,
    )
    env.reset(seed=0)
    counts = np.zeros(16)
    for _ in range(5000):
        first, _ = env.reset()
        observation, reward, terminated, _, _ = env.step(0)
        state, next_state = divmod(int(reward), 4)
        assert (first, observation, terminated) == (labels[state], labels[next_state], next_state == 3)
        counts[int(reward)] += 1
    expected = 5000 * (start[:, None] * transitions[:, 0]).ravel()
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > SIGNIFICANCE_LEVEL


def test_terminal_rows_are_ignored():
    tables = {"transitions": [[[0, 1]], [[1, 0]]], "rewards": [[2], [5]], "terminal": [1]}
    assert take_steps("TabularMDP-v0", [0, 0], **tables) == [(1, 2, True), (1, 0, True)]


@pytest.mark.parametrize(("n_states", "branching"), [(12, 3), (6, 4), (5, 5), (7, 1)])
def test_random_mdp_successors_are_uniform(n_states, branching):
    mdp = finite_mdp(gym.make("RandomMDP-v0", n_states=n_states, n_actions=1000, branching=branching))
    subsets = Counter(map(frozenset, mdp.next_states.reshape(-1, branching).tolist()))
    assert {len(subset) for subset in subsets} == {branching}
    assert len(subsets) == comb(n_states, branching)
    assert len(subsets) == 1 or stats.chisquare(list(subsets.values())).pvalue > SIGNIFICANCE_LEVEL
    assert np.add.reduceat(mdp.probabilities, mdp.offsets[:-1]) == pytest.approx(1)


def test_large_random_mdp_is_sparse_and_seeded():
    first, again, other = (
        finite_mdp(gym.make("RandomMDP-v0", n_states=100_000, n_actions=4, branching=5, problem_seed=seed))
        for seed in (0, 0, 1)
    )
    assert len(first.next_states) == 2_000_000
    for column in ("next_states", "probabilities", "rewards"):
        assert np.array_equal(getattr(first, column), getattr(again, column))
        assert not np.array_equal(getattr(first, column), getattr(other, column))
