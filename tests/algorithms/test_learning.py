"""The agents reach the values that the book, closed forms and independent simulations give."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C, PPO
from support import BANDIT, CORRIDOR, SEARCHES, compute_corridor_value, compute_mean_return

from pg_agents import (
    CMAES,
    REINFORCE,
    UCB,
    ActorCritic,
    AllActions,
    GradientBandit,
    LinearPolicy,
    QLearning,
    REINFORCEBaseline,
)

MOSTLY_LEFT = {"initial_probs": [0.95, 0.05]}


def get_episode_returns(model):
    return np.array(model.env.envs[0].get_episode_rewards())


@pytest.mark.parametrize(
    ("agent", "rates", "median"),
    [
        (REINFORCE, {"learning_rate": 2**-12}, -11.8),
        (REINFORCE, {"learning_rate": 2**-13}, -12.3),
        (REINFORCE, {"learning_rate": 2**-14}, -14.9),
        (REINFORCEBaseline, {"learning_rate": 2**-9, "value_learning_rate": 2**-6}, -11.9),
    ],
)
def test_medians_of_figures_13_1_and_13_2(agent, rates, median):
    runs = [
        agent("LinearPolicy", CORRIDOR, gamma=1.0, policy_kwargs=MOSTLY_LEFT, seed=seed, **rates)
        for seed in range(100)
    ]
    final_returns = [get_episode_returns(run.learn(total_episodes=1000))[-100:].mean() for run in runs]
    assert np.median(final_returns) == pytest.approx(median, abs=0.5)


@pytest.mark.parametrize("agent", [REINFORCE, REINFORCEBaseline])
def test_defaults_find_optimal_corridor_policy(agent):
    runs = [agent("LinearPolicy", CORRIDOR, seed=seed).learn(200_000) for seed in range(20)]
    assert np.mean([run.action_probabilities(0)[1] for run in runs]) == pytest.approx(2 - 2**0.5, abs=0.02)


def test_defaults_solve_cartpole():
    # About one run in six ends below 475, and rounding decides which. The median of 21 runs then falls short
    # for fewer than 1 in 1,000 sets of seeds.
    runs = (REINFORCEBaseline("MlpPolicy", "CartPole-v1", seed=seed).learn(200_000) for seed in range(21))
    assert np.median([compute_mean_return(run, "CartPole-v1", 10) for run in runs]) >= 475


@pytest.mark.parametrize(("greedy_action", "value"), [(1, -44.21), (0, -82.11)])
def test_epsilon_greedy_corridor_values(greedy_action, value):
    model = QLearning("LinearPolicy", gym.make(CORRIDOR, max_episode_steps=10**6), learning_rate=0.0, seed=0)
    model.policy.theta.data[0, greedy_action] = 1
    assert compute_corridor_value(model) == pytest.approx(value, abs=0.005)
    returns = get_episode_returns(model.learn(total_episodes=20_000))
    assert returns.mean() == pytest.approx(value, abs=4 * returns.std() / len(returns) ** 0.5)


@pytest.mark.parametrize("agent", [ActorCritic, AllActions])
def test_corridor_optimum_requires_critic_that_observes_state(agent):
    aliased = agent("LinearPolicy", CORRIDOR, gamma=1.0, seed=0).learn(500_000)
    assert aliased.action_probabilities(0)[1] > 0.9
    aliased_features = {"features": lambda observation, action: np.eye(2)[action]}
    env = gym.make(CORRIDOR, observable=True)
    observing = agent("LinearPolicy", env, 2**-12, gamma=1.0, policy_kwargs=aliased_features, seed=0).learn(
        500_000
    )
    assert observing.action_probabilities(0)[1] == pytest.approx(0.586, abs=0.05)


@pytest.mark.parametrize(
    ("agent", "settings", "reward"),
    [
        (QLearning, {"learning_rate": "sample_average", "epsilon": 1 / 16}, 1.32),
        (GradientBandit, {"learning_rate": 1 / 4}, 1.40),
        (QLearning, {"epsilon": 0.0, "initial_value": 1.0}, 1.45),
        (UCB, {"c": 1.0}, 1.47),
    ],
)
def test_testbed_rewards_of_figure_2_6(agent, settings, reward):
    runs = (
        agent("LinearPolicy", gym.make(BANDIT, problem_seed=seed), seed=seed, **settings)
        for seed in range(2000)
    )
    assert np.mean([get_episode_returns(run.learn(1000)).mean() for run in runs]) == pytest.approx(
        reward, abs=0.05
    )


def test_gaussian_policy_converges_to_optimal_action():
    model = REINFORCEBaseline("LinearPolicy", "ContinuousBandit-v0", 0.002, seed=0).learn(20_000)
    target = model.env.envs[0].unwrapped.target
    np.testing.assert_allclose(model.predict(0, deterministic=True)[0], target, atol=0.1)
    assert model.policy.log_std.max() < -1


@pytest.mark.parametrize("algorithm", [A2C, PPO])
def test_sb3_learns_with_linear_policy(algorithm):
    settings = {"n_steps": 64, "batch_size": 64} if algorithm is PPO else {}
    env = gym.make(BANDIT, means=[0, 1], noise=0.1)
    model = algorithm(LinearPolicy, env, 0.02, policy_kwargs=dict(MOSTLY_LEFT), seed=0, **settings)
    assert model.learn(1500).predict(0, deterministic=True)[0] == 1


@pytest.mark.parametrize("agent", SEARCHES)
def test_searches_solve_corridor(agent):
    runs = [agent("LinearPolicy", CORRIDOR, policy_kwargs=MOSTLY_LEFT, seed=seed) for seed in range(10)]
    assert sum(compute_corridor_value(run.learn(2_000_000)) >= -12.5 for run in runs) >= 9


@pytest.mark.parametrize("agent", SEARCHES)
def test_searches_solve_cartpole(agent):
    runs = [agent("MlpPolicy", "CartPole-v1", seed=seed).learn(1_000_000) for seed in range(10)]
    assert sum(compute_mean_return(run, "CartPole-v1", 20) >= 475 for run in runs) >= 9


def test_cma_es_solves_pendulum():
    model = CMAES("MlpPolicy", "Pendulum-v1", seed=0).learn(20_000_000)
    assert compute_mean_return(model, "Pendulum-v1", 500) >= -170
