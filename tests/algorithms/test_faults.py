"""Faults that people report in other implementations, tested on every agent that each applies to."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from support import (
    AGENTS,
    BANDIT,
    CORRIDOR,
    RULES,
    SEARCHES,
    ScriptedEnv,
    TransitionRecorder,
    force_torch_mode,
    get_weights,
)

from pg_agents import REINFORCE, UCB, ActorCritic, AllActions, GradientBandit, QLearning, REINFORCEBaseline

pytestmark = pytest.mark.usefixtures("uncompiled")


@pytest.mark.parametrize(
    ("agent", "batch", "step_weights"),
    [
        (REINFORCE, {"episodes_per_update": 1}, [0.5, 0.5]),  # G_0 = 0.5, and γ G_1 = 0.5
        (REINFORCEBaseline, {"episodes_per_update": 1}, [0.5, 0.5]),
        (ActorCritic, {"n_steps": 2}, [0.0, 0.5]),  # δ_0 = 0, and γ δ_1 = 0.5
    ],
)
def test_second_step_is_discounted(agent, batch, step_weights):
    env, recorder = ScriptedEnv(reward=lambda t, action: float(t == 1), length=2), TransitionRecorder()
    model = agent("LinearPolicy", env, 1.0, gamma=0.5, discount_updates=True, seed=0, **batch).learn(
        2, recorder
    )
    scores = [np.eye(2)[step.action] - 0.5 for (step,) in recorder.steps]
    np.testing.assert_allclose(model.policy.theta.detach()[0], np.dot(step_weights, scores))


@pytest.mark.parametrize("name", RULES)
def test_equal_rewards_in_one_step_episodes_leave_finite_weights(name):
    agent, settings = RULES[name]
    model = agent("LinearPolicy", ScriptedEnv(reward=lambda t, action: 1.0, length=1), seed=0, **settings)
    assert np.isfinite(get_weights(model.learn(300))).all()


@pytest.mark.parametrize("episodes_per_update", [1, 4])
def test_normalizing_equal_advantages_gives_finite_weights(episodes_per_update):
    env = ScriptedEnv(reward=lambda t, action: 0.1, length=1)
    settings = {"normalize_advantage": True, "episodes_per_update": episodes_per_update}
    theta = get_weights(REINFORCE("LinearPolicy", env, 1.0, seed=0, **settings).learn(40))
    assert np.isfinite(theta).all()
    assert theta.any() == (episodes_per_update == 1)  # a single advantage is not normalized


@pytest.mark.parametrize(
    "agent", [ActorCritic, AllActions, QLearning, partial(REINFORCEBaseline, gae_lambda=0.5)]
)
def test_critic_bootstraps_at_time_limit(agent):
    env = TimeLimit(ScriptedEnv(reward=lambda t, action: 1.0, length=None), 5)
    model = agent("LinearPolicy", env, value_learning_rate=0.1, gamma=0.9, seed=0).learn(3000)
    assert model.policy.predict_values(model.policy.obs_to_tensor(0)[0]).item() == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("create_agent", [lambda **kwargs: QLearning(epsilon=0, **kwargs), UCB])
def test_first_action_among_ties_is_uniform(create_agent):
    first_actions = []
    for seed in range(400):
        recorder = TransitionRecorder()
        create_agent(policy="LinearPolicy", env=gym.make(BANDIT, n_arms=4), seed=seed).learn(1, recorder)
        first_actions.append(recorder.steps[0][0].action)
    np.testing.assert_allclose(np.bincount(first_actions), 100, atol=4 * 75**0.5)


@pytest.mark.parametrize("env", [CORRIDOR, BANDIT])
def test_softmax_is_stable_for_large_preferences(env, monkeypatch):
    monkeypatch.undo()  # the compiled softmax is the one at risk
    runs = []
    for shift in (0.0, 1e6):
        model = GradientBandit("LinearPolicy", env, 0.0, seed=0)
        model.policy.theta.data[0, 0] = 1
        model.policy.theta.data += shift
        runs.append((model.action_probabilities(0), model.learn(500).env.envs[0].get_episode_rewards()))
    np.testing.assert_equal(*runs)
    model.policy.theta.data[0, 0] = 1e30
    assert model.action_probabilities(0)[0] == 1
    assert not model.predict(np.zeros(100, int))[0].any()


@pytest.mark.parametrize("agent", [REINFORCEBaseline, ActorCritic])
def test_values_are_not_broadcast_against_targets(agent):
    # A broadcast of (N,) targets against (N, 1) values would pull both states to the mean, 0.5.
    env = gym.make(
        "TabularMDP-v0",
        transitions=[[[0, 0, 1]] * 2] * 3,
        rewards=[[0, 0], [1, 1], [0, 0]],
        start=[0.5, 0.5, 0],
        terminal=[2],
    )
    batch = {"episodes_per_update" if agent is REINFORCEBaseline else "n_steps": 8}
    model = force_torch_mode(agent("LinearPolicy", env, value_learning_rate=0.1, seed=0, **batch)).learn(400)
    np.testing.assert_allclose(model.policy.w.detach()[:2, 0], [0, 1], atol=0.01)


@pytest.mark.parametrize("agent", SEARCHES)
def test_search_continues_when_all_scores_are_equal(agent):
    env = ScriptedEnv(reward=lambda t, action: 0.0, length=1)
    model = agent("LinearPolicy", env, population_size=6, seed=0).learn(3000)
    assert (model.num_timesteps, model.generation) == (3000, 250)
    assert model.population.std(axis=0).min() > 0


@pytest.mark.parametrize("agent", AGENTS)
def test_seed_zero_is_reproducible(agent):
    first, repeated, other = (
        get_weights(agent("LinearPolicy", BANDIT, seed=seed).learn(200)) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("agent", AGENTS)
def test_agent_and_env_streams_are_independent(agent, monkeypatch):
    monkeypatch.undo()
    # An agent that shared the env's stream would pick arm 0 exactly when the draw is low, and so always win.
    env = gym.make("BernoulliBandit-v0", probabilities=[0.55, 0.75], problem_seed=7)
    assert agent("LinearPolicy", env, seed=7).learn(200_000).action_probabilities(0)[1] > 0.6
