import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from theory.oracles import (
    compute_corridor_gradient,
    compute_corridor_value,
    compute_finite_differences,
    create_random_tables,
    make_deterministic_env,
    make_tabular_env,
    solve_state_values,
    solve_value,
)

from pg_agents.theory import analyze, exact_return
from pg_agents.theory.exact import finite_horizon

CORRIDOR = "ShortCorridor-v0"
OBJECTIVES = [(1.0, None), (0.8, None), (0.0, None), (1.0, 1), (0.9, 7)]


@pytest.mark.parametrize("p", [0.05, 0.5, 2 - np.sqrt(2), 0.95])
def test_corridor_matches_closed_form(p):
    analysis = analyze([[1 - p, p]], CORRIDOR)
    assert_allclose(analysis.value, compute_corridor_value(p), rtol=1e-13)
    assert_allclose(
        analysis.gradient["theta"],
        [[-compute_corridor_gradient(p), compute_corridor_gradient(p)]],
        atol=1e-12,
    )


def test_corridor_known_values():
    analysis = analyze([[0.5, 0.5]], CORRIDOR)
    assert_allclose(analysis.state_values, [-12, -10, -6, 0])
    assert_allclose(analysis.action_values, [[-13, -11], [-7, -13], [-11, -1], [0, 0]])
    assert_allclose(analysis.visitation, [6, 4, 2, 0])
    assert_allclose(analysis.on_policy_distribution, [1 / 2, 1 / 3, 1 / 6, 0])
    assert_allclose(analysis.fisher, [[3, -3], [-3, 3]])
    assert_allclose(analysis.natural_gradient["theta"], [[-1 / 3, 1 / 3]])


@pytest.mark.parametrize("rare", [1e-9, 1e-17, 1e-60])
def test_nearly_deterministic_policy_precision(rare):
    for not_p, p in [(rare, 1 - rare), (1 - rare, rare)]:
        analysis = analyze([[not_p, p]], CORRIDOR)
        assert_allclose(analysis.value, -4 / p - 2 / not_p, rtol=1e-12)
        assert_allclose(analysis.gradient["theta"][0, 1], compute_corridor_gradient(p, not_p), rtol=1e-10)


def test_saturated_bandit_gradient_precision():
    analysis = analyze([[1e-30, 1]], gym.make("GaussianBandit-v0", means=[5, 3]))
    assert_allclose(analysis.gradient["theta"], [[2e-30, -2e-30]], rtol=1e-12)
    assert_allclose(analysis.natural_gradient["theta"], [[1, -1]])


@pytest.mark.parametrize(("gamma", "horizon"), OBJECTIVES)
@pytest.mark.parametrize("seed", range(4))
def test_random_mdp_matches_dense_solve_and_finite_differences(seed, gamma, horizon):
    tables = create_random_tables(seed, aliased=seed % 2)
    theta = np.random.default_rng(seed).normal(size=(max(tables["observations"]) + 1, 3))
    analysis = analyze(softmax(theta, axis=1), make_tabular_env(**tables), gamma, horizon)
    expected = solve_state_values(tables, softmax(theta, axis=1), gamma, horizon)
    derivatives = compute_finite_differences(
        lambda x: solve_value(tables, softmax(x, axis=1), gamma, horizon), theta
    )
    assert_allclose(analysis.state_values, expected, atol=1e-12)
    assert_allclose(analysis.gradient["theta"], derivatives, atol=1e-8)
    by_state = analysis.probabilities[tables["observations"]]
    assert_allclose((by_state * analysis.action_values).sum(axis=1), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_gradient_is_invariant_to_baseline(seed):
    """Potential shaping takes b(s) from every q(s,a)."""
    tables = create_random_tables(seed)
    rng = np.random.default_rng(seed)
    policy, baseline = rng.dirichlet(np.ones(3), 6), np.append(10 * rng.normal(size=5), 0)
    shaped = tables | {"rewards": tables["rewards"] + 0.9 * baseline - baseline[:, None, None]}
    plain, shifted = (analyze(policy, make_tabular_env(**t), 0.9) for t in (tables, shaped))
    assert_allclose(shifted.action_values, plain.action_values - baseline[:, None], atol=1e-12)
    assert_allclose(shifted.gradient["theta"], plain.gradient["theta"], atol=1e-12)


def test_horizon_in_multiple_sparse_blocks(monkeypatch):
    monkeypatch.setattr(finite_horizon, "BLOCK_ENTRIES", 1)
    monkeypatch.setattr(finite_horizon, "MAX_DENSE_STATES", 0)
    tables, theta = create_random_tables(0), np.zeros((6, 3))
    analysis = analyze(softmax(theta, axis=1), make_tabular_env(**tables), 1.0, 11)
    derivatives = compute_finite_differences(
        lambda x: solve_value(tables, softmax(x, axis=1), 1.0, 11), theta
    )
    assert_allclose(analysis.gradient["theta"], derivatives, atol=1e-8)


def test_horizon_bounds_non_terminating_policy():
    analysis = analyze([[1, 0]], CORRIDOR, horizon=1000)
    assert analysis.value == -1000
    assert_allclose(analysis.visitation, [1000, 0, 0, 0])


def test_non_terminating_policy_has_infinite_value():
    analysis = analyze([[0, 1]], CORRIDOR)
    assert analysis.value == -np.inf
    assert analysis.state_values.tolist() == [-np.inf, -np.inf, -1, 0]
    assert analysis.visitation.tolist() == [np.inf, np.inf, 0, 0]
    assert_allclose(analysis.on_policy_distribution, [0.5, 0.5, 0, 0])
    for name in ("gradient", "fisher", "natural_gradient"):
        with pytest.raises(ValueError, match="may never terminate"):
            getattr(analysis, name)


@pytest.mark.parametrize(("loop_reward", "value"), [(-1, -np.inf), (0, 2.0), (1, np.inf)])
def test_reachable_cycle(loop_reward, value):
    env = make_deterministic_env([[1, 2], [1, 1], [2, 2]], [[1, 3], [loop_reward] * 2, [0, 0]], terminal=[2])
    analysis = analyze(np.full((3, 2), 0.5), env)
    assert analysis.value == value
    assert analysis.visitation.tolist() == [1, np.inf, 0]
    if loop_reward == 0:
        assert_allclose(analysis.gradient["theta"], [[-0.5, 0.5], [0, 0], [0, 0]])


@pytest.mark.parametrize("loop_reward", [-1, 0, 1])
def test_unreachable_cycle_is_ignored(loop_reward):
    env = make_deterministic_env([[2, 2], [1, 1], [2, 2]], [[1, 3], [loop_reward] * 2, [0, 0]], terminal=[2])
    analysis = analyze(np.full((3, 2), 0.5), env)
    assert analysis.value == 2
    assert_allclose(analysis.gradient["theta"], [[-0.5, 0.5], [0, 0], [0, 0]])
    assert_allclose(analysis.natural_gradient["theta"], [[-1, 1], [0, 0], [0, 0]])


def test_mixed_reward_cycle_follows_average_reward():
    assert analyze([[1], [1]], make_deterministic_env([[1], [0]], [[3], [-1]])).value == np.inf
    assert analyze([[1], [1]], make_deterministic_env([[1], [0]], [[1], [-3]])).value == -np.inf
    with pytest.raises(ValueError, match="no expectation"):
        analyze([[1], [1]], make_deterministic_env([[1], [0]], [[1], [-1]]))
    with pytest.raises(ValueError, match="no expectation"):
        analyze(
            np.full((3, 2), 0.5), make_deterministic_env([[1, 2], [1, 1], [2, 2]], [[0, 0], [1, 1], [-1, -1]])
        )


def test_stationary_distribution_of_periodic_reducible_chain():
    env = make_deterministic_env([[1, 3], [2, 2], [1, 1], [3, 3], [4, 4]], np.zeros((5, 2)))
    analysis = analyze(np.tile([0.8, 0.2], (5, 1)), env, gamma=0.5)
    assert_allclose(analysis.stationary_distribution, [0, 0.4, 0.4, 0.2, 0])


@pytest.mark.parametrize("n_states", [5, 200])
def test_stationary_distribution_of_ergodic_chain(n_states):
    tables = create_random_tables(0, n_states) | {"terminal": []}
    limit = np.linalg.matrix_power(tables["transitions"].mean(axis=1), 100)[0]
    analysis = analyze(np.full((n_states, 3), 1 / 3), make_tabular_env(**tables), gamma=0.9)
    assert_allclose(analysis.stationary_distribution, limit, rtol=1e-10)


def test_analyze_bandit_and_toy_text():
    assert_allclose(
        analyze([[0.25, 0.75]], gym.make("BernoulliBandit-v0", probabilities=[0.2, 0.6])).value, 0.5
    )
    along_the_cliff = np.eye(4)[[2] * 24 + [1] * 11 + [2] + [0] * 12]
    assert analyze(along_the_cliff, "CliffWalking-v1").value == -13
    assert exact_return(along_the_cliff, "CliffWalking-v1") == -13


@pytest.mark.parametrize(("n_states", "limit"), [(6, 1), (6, 5), (150, 5)])
def test_exact_return_applies_time_limit(n_states, limit):
    tables, policy = (
        create_random_tables(1, n_states),
        np.random.default_rng(1).dirichlet(np.ones(3), n_states),
    )
    env = make_tabular_env(max_episode_steps=limit, **tables)
    assert_allclose(exact_return(policy, env), solve_value(tables, policy, 1.0, limit), rtol=1e-12)


def test_exact_return_imports_only_numpy():
    code = """
import sys, gymnasium as gym
from pg_agents.theory import exact_return
assert exact_return([[1, 0]], "ShortCorridor-v0") == -1000
assert exact_return([[0.5, 0.5]], gym.make("GaussianBandit-v0", means=[1, 4])) == 2.5
assert not {"scipy", "pandas", "matplotlib", "torch", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gamma": 1.5}, "gamma.*1.5"),
        ({"gamma": np.nan}, "gamma.*nan"),
        ({"horizon": 0}, "horizon.*0"),
        ({"horizon": 1e12}, "horizon"),
        ({"model": [[0.5, 0.6]]}, "model.*sum to 1.*1.1"),
        ({"model": [0.5, 0.5]}, r"model.*shape \(1, 2\)"),
        ({"model": "uniform"}, "model.*uniform"),
        ({"env": "CartPole-v1"}, "CartPole-v1 has no exact table"),
        ({"env": "ShortCoridor-v0"}, "env.*ShortCoridor"),
    ],
)
def test_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        analyze(**{"model": [[0.5, 0.5]], "env": CORRIDOR} | arguments)
