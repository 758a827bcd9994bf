import itertools

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose
from theory.oracles import create_random_tables, make_deterministic_env, make_tabular_env, solve_value

from pg_agents.theory import best_policy


@pytest.mark.parametrize("horizon", [None, 1000])
def test_aliased_corridor_optimum(horizon):
    best = best_policy("ShortCorridor-v0", horizon=horizon)
    assert_allclose(best.probabilities[0, 1], 2 - np.sqrt(2), rtol=1e-7)
    assert_allclose(best.value, -6 - 4 * np.sqrt(2), rtol=1e-12)
    assert best.upper_bound == -3
    assert not best.proven_optimal


def test_observable_corridor_optimum():
    best = best_policy(gym.make("ShortCorridor-v0", observable=True))
    assert best.probabilities[:3].tolist() == [[0, 1], [1, 0], [0, 1]]
    assert best.value == -3
    assert best.proven_optimal


@pytest.mark.parametrize("gamma", [0.0, 0.9, 1.0])
@pytest.mark.parametrize("seed", range(3))
def test_observable_mdp_matches_enumeration(seed, gamma):
    tables = create_random_tables(seed, n_states=5)
    tables["observations"] = np.random.default_rng(seed).permutation(5)
    values = [solve_value(tables, np.eye(3)[list(a)], gamma) for a in itertools.product(range(3), repeat=5)]
    best = best_policy(make_tabular_env(**tables), gamma)
    assert_allclose([best.value, solve_value(tables, best.probabilities, gamma)], max(values), rtol=1e-10)
    assert best.proven_optimal


@pytest.mark.parametrize("horizon", [None, 4])
@pytest.mark.parametrize("seed", range(3))
def test_aliased_mdp_matches_grid_search(seed, horizon):
    tables = create_random_tables(seed, n_states=7, n_actions=2, aliased=True)
    grid = [np.column_stack([1 - np.array(p), p]) for p in itertools.product(np.linspace(0, 1, 9), repeat=3)]
    best = best_policy(make_tabular_env(**tables), 0.95, horizon)
    assert_allclose(best.value, solve_value(tables, best.probabilities, 0.95, horizon), rtol=1e-10)
    assert (
        max(solve_value(tables, p, 0.95, horizon) for p in grid) - 1e-10
        <= best.value
        <= best.upper_bound + 1e-10
    )


@pytest.mark.parametrize(("env", "value"), [("CliffWalking-v1", -13), ("FrozenLake-v1", 14 / 17)])
def test_undiscounted_toy_text_optimum(env, value):
    assert_allclose(best_policy(env).value, value, rtol=1e-10)


@pytest.mark.parametrize(
    ("loop", "exit_reward", "value"),
    [(0, 1, 1), (0, -1, 0), (-1, -5, -5), (1, 5, np.inf), (1e-10, 5, np.inf)],
)
def test_cycle_versus_termination(loop, exit_reward, value):
    assert (
        best_policy(
            make_deterministic_env([[0, 1], [1, 1]], [[loop, exit_reward], [0, 0]], terminal=[1])
        ).value
        == value
    )


def test_aliased_search_excludes_infinite_loss():
    """The corridor with a third action, which falls into a pit."""
    next_states = [[0, 1, 4], [2, 0, 4], [1, 3, 4], [3, 3, 3], [4, 4, 4]]
    best = best_policy(
        make_deterministic_env(next_states, -np.ones((5, 3)), terminal=[3], observations=[0] * 5)
    )
    assert_allclose(best.probabilities, [[np.sqrt(2) - 1, 2 - np.sqrt(2), 0]], rtol=1e-6)


def test_non_terminating_mdp():
    assert best_policy(make_deterministic_env([[0, 0]], [[-1, -2]])).value == -np.inf


def test_finite_horizon_optimum_is_stochastic():
    """With two steps, stay for 1 and then leave for 2. Staying with probability p earns (2 − p)(1 + p)."""
    best = best_policy(make_deterministic_env([[0, 1], [1, 1]], [[1, 2], [0, 0]], terminal=[1]), horizon=2)
    assert_allclose([best.probabilities[0, 0], best.value, best.upper_bound], [0.5, 2.25, 3], rtol=1e-6)
