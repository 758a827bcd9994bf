"""`estimator_report` on envs that have no exact table."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from theory.oracles import create_policy, create_random_tables, make_tabular_env

from pg_agents import REINFORCE, LinearPolicy
from pg_agents.theory import ESTIMATORS, analyze, estimator_report
from pg_agents.theory.estimators.settings import EstimatorSettings
from pg_agents.theory.report import create_context

SMALL = {"episodes": 24, "reference_episodes": 24, "horizon": 10}


def collect_episodes(model, env):
    episodes = []

    def record_episode(episode):
        episodes.append(episode)
        return episode.rewards

    estimator_report(model, env, estimators=[], custom={"recorded": record_episode}, **SMALL)
    return episodes


def test_sampled_report_matches_exact_report():
    env, policy = make_tabular_env(**create_random_tables(0)), np.full((6, 3), 1 / 3)
    names = ["whole_return", "reward_to_go", "no_discount", "leave_one_out", "grpo"]
    exact = estimator_report(policy, env, 0.7, estimators=names, horizon=5)
    sampled = estimator_report(policy, gym.Wrapper(env), 0.7, 3000, estimators=names, horizon=5)
    for column in ("variance", "bias"):
        tolerance = 4 * np.hypot(exact[f"{column}_se"], sampled[f"{column}_se"])
        assert (abs(sampled[column] - exact[column]) < tolerance).all()


def test_reference_standard_error_is_calibrated():
    env, policy = make_tabular_env(**create_random_tables(1)), np.full((6, 3), 1 / 3)
    expected, ratios = analyze(policy, env, 0.7, 5).flat_gradient, []
    for seed in range(15):
        context = create_context(policy, gym.Wrapper(env), EstimatorSettings(0.7, 64, seed, horizon=5))
        ratios.append(np.mean((context.gradient - expected) ** 2) / context.gradient_se**2)
    assert 0.6 < np.mean(ratios) < 1.5


def test_gaussian_reference_matches_closed_form():
    env = gym.make("ContinuousBandit-v0")
    context = create_context(create_policy(LinearPolicy, env), env, EstimatorSettings(episodes=1000))
    expected = np.concatenate(env.unwrapped.gradient(mean=0.0, std=1.0))
    assert_allclose(context.gradient, expected, atol=4 * context.gradient_se)
    assert context.gradient_se < 0.1 * abs(expected).max()


def test_cartpole_report_is_marked_as_sampled():
    model = A2C("MlpPolicy", "CartPole-v1", seed=0, policy_kwargs={"net_arch": [8]})
    parameters, generator_state = model.policy.parameters_to_vector(), torch.get_rng_state()
    report = estimator_report(model, "CartPole-v1", 0.99, 400)
    assert set(ESTIMATORS) - set(report.index) == {"optimal_baseline", "all_actions"}
    assert "sampled" in str(report) and report.attrs["reference_episodes"] == 2000
    assert (report["bias_se"] > report["reference_se"]).all() and (report["reference_se"] > 0).all()
    assert (
        report.loc["value_baseline", "variance"]
        < report.loc[["reward_to_go", "mean_baseline"], "variance"].min()
    )
    assert (model.policy.parameters_to_vector() == parameters).all()
    assert torch.equal(torch.get_rng_state(), generator_state)


def test_report_is_reproducible_and_uses_model_critic():
    policy = create_policy(LinearPolicy, gym.make("CartPole-v1"))  # Its critic is 0.
    options = {"estimators": ["reward_to_go", "value_baseline"], "critic": "model", **SMALL}
    first, second, other = (
        estimator_report(policy, "CartPole-v1", seed=seed, **options) for seed in (0, 0, 1)
    )
    assert first.equals(second) and not first.equals(other)
    assert_allclose(first.loc["value_baseline"], first.loc["reward_to_go"])


def test_vec_normalize_statistics_are_applied():
    env = VecNormalize(make_vec_env("CartPole-v1"), clip_obs=1e9)
    env.obs_rms.mean[:] = -100
    for episode in collect_episodes(A2C("MlpPolicy", env), "CartPole-v1"):
        assert_allclose(episode.observations[0], 100, atol=0.06)


@pytest.mark.parametrize("policy", ["LinearPolicy", "MlpPolicy"])
def test_tuple_observations(policy):
    model = REINFORCE(policy, "Blackjack-v1")
    for episode in collect_episodes(model, "Blackjack-v1"):
        assert all(each in model.policy.observation_space for each in episode.observations)


def test_dict_observations_and_action_masks():
    env = gym.make("CartPole-v1")
    env = gym.wrappers.TransformObservation(env, lambda x: {"x": x}, spaces.Dict(x=env.observation_space))
    env = ActionMasker(env, lambda _: [False, True])
    for episode in collect_episodes(create_policy(LinearPolicy, env), env):
        assert episode.actions.all() and episode.observations["x"].shape == (len(episode.rewards), 4)


@pytest.mark.parametrize(
    ("create_model", "options", "message"),
    [
        (lambda: A2C("MlpPolicy", "CartPole-v1"), {"critic": "exact"}, "critic.*fitted"),
        (lambda: A2C("MlpPolicy", "CartPole-v1"), {"estimators": ["all_actions"]}, "needs a finite MDP"),
        (lambda: A2C("MlpPolicy", "Acrobot-v1"), {}, "observation_space"),
        (lambda: A2C("MlpPolicy", "Pendulum-v1", use_sde=True), {}, "use_sde"),
        (lambda: DQN("MlpPolicy", "CartPole-v1", buffer_size=1), {}, "no policy gradient"),
        (lambda: [[0.5, 0.5]], {}, "table only for Discrete"),
    ],
)
def test_invalid_arguments(create_model, options, message):
    with pytest.raises(ValueError, match=message):
        estimator_report(create_model(), "CartPole-v1", **SMALL | options)
