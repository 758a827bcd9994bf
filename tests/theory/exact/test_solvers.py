import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose
from theory.oracles import create_random_tables, make_tabular_env, solve_state_values

from pg_agents.theory import analyze
from pg_agents.theory.exact import solvers
from pg_envs.tables import finite_mdp


@pytest.mark.parametrize("gamma", [0.9, 1.0])
@pytest.mark.parametrize("direct", [True, False])
def test_sparse_solvers_match_dense_solve(monkeypatch, direct, gamma):
    monkeypatch.setattr(solvers, "_is_lu_cheap", lambda _: direct)
    monkeypatch.setattr(solvers, "MAX_DENSE_STATES", 0)
    tables, policy = create_random_tables(0, 150), np.full((150, 3), 1 / 3)
    analysis = analyze(policy, make_tabular_env(**tables), gamma)
    step = gamma * tables["transitions"].mean(axis=1)[:-1, :-1]
    assert_allclose(analysis.state_values, solve_state_values(tables, policy, gamma), atol=1e-10)
    assert_allclose(analysis.visitation[:-1], tables["start"][:-1] @ np.linalg.inv(np.eye(149) - step))


@pytest.mark.parametrize(("branching", "evenness"), [(5, 1), (1, 1), (1, 0.02)])
def test_large_mdp_satisfies_bellman_equations(branching, evenness):
    env = gym.make("RandomMDP-v0", n_states=20_000, n_actions=4, branching=branching)
    mdp, policy = finite_mdp(env), np.random.default_rng(0).dirichlet(np.full(4, evenness), 20_000)
    analysis = analyze(policy, env, gamma=0.99)
    outcomes = mdp.probabilities * (mdp.rewards + 0.99 * ~mdp.ends * analysis.state_values[mdp.next_states])
    backup = (policy * np.add.reduceat(outcomes, mdp.offsets[:-1]).reshape(-1, 4)).sum(axis=1)
    rewards = (
        policy * np.add.reduceat(mdp.probabilities * mdp.rewards, mdp.offsets[:-1]).reshape(-1, 4)
    ).sum(1)
    assert_allclose(analysis.state_values, backup, atol=1e-10)
    assert_allclose(analysis.visitation @ rewards, analysis.value, atol=1e-9)
    advantages = analysis.action_values - analysis.action_values.mean(axis=1, keepdims=True)
    visited = (analysis.visitation > 1e-12) & (policy > 0).all(axis=1)
    assert_allclose(analysis.natural_gradient["theta"][visited], advantages[visited], atol=1e-9)
    with pytest.raises(ValueError, match="Fisher matrix would be 80,000 x 80,000"):
        _ = analysis.fisher


def test_long_random_walk_matches_closed_form():
    env = gym.make("ShortCorridor-v0", length=5000, reversed_states=())
    assert_allclose(analyze([[0.5, 0.5]], env).value, -5000 * 5001, rtol=1e-8)


def test_ill_conditioned_walk_is_exact_or_rejected():
    def analyze_walk(length):
        return analyze([[0.6, 0.4]], gym.make("ShortCorridor-v0", length=length, reversed_states=()))

    # Getting from cell k to k + 1 takes 5 (1.5^(k+1) − 1) steps.
    assert_allclose(analyze_walk(300).value, -sum(5 * (1.5 ** (k + 1) - 1) for k in range(300)), rtol=1e-11)
    with pytest.raises(ValueError, match="too long"):
        analyze_walk(3000)


def test_non_converging_solve_is_rejected(monkeypatch):
    monkeypatch.setattr(solvers.sparse_linalg, "lgmres", lambda _, b, **__: (0.5 * b, 0))
    env = gym.make("RandomMDP-v0", n_states=3000, n_actions=2, branching=5)
    with pytest.raises(ValueError, match="left a residual"):
        analyze(np.full((3000, 2), 0.5), env, gamma=0.99)
