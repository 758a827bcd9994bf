import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sb3_contrib import QRDQN, RecurrentPPO
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize
from theory.oracles import create_random_tables, make_tabular_env, randomize_parameters, solve_value

import pg_agents
from pg_agents import REINFORCE, QLearning
from pg_agents.theory import analyze, exact_return
from pg_agents.theory.scoring import compute_exact_returns

CORRIDOR = "ShortCorridor-v0"


class InvertingAgent(REINFORCE):
    def predict(self, *args, **kwargs):
        action, state = super().predict(*args, **kwargs)
        return 1 - action, state


class ConstantPolicy(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return torch.zeros(len(observation), dtype=torch.long)


class NoisyPolicy(ActorCriticPolicy):
    def get_distribution(self, obs):
        return self.action_dist.proba_distribution(self.action_net.bias + torch.randn(len(obs), 2))


class ModelWrapper:
    def __init__(self, model):
        self.model = model

    def __getattr__(self, name):
        return getattr(self.model, name)

    def predict(self, observation, **kwargs):
        return np.array(0), None


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(
    ("algorithm", "policy"),
    [
        (REINFORCE, "LinearPolicy"),
        (QLearning, "LinearPolicy"),
        (A2C, "MlpPolicy"),
        (DQN, "MlpPolicy"),
        (pg_agents.DQN, "MlpPolicy"),
        (pg_agents.PPO, "MlpPolicy"),
    ],
)
@pytest.mark.parametrize("has_ties", [False, True])
def test_greedy_return_matches_deterministic_predict(algorithm, policy, has_ties):
    tables = create_random_tables(0)
    env = make_tabular_env(max_episode_steps=9, **tables)
    model = algorithm(policy, env, seed=0)
    if not has_ties:
        randomize_parameters(model.policy, 0)
    actions = model.predict(np.arange(6), deterministic=True)[0]
    expected = solve_value(tables, np.eye(3)[actions], 1.0, 9)
    assert_allclose(exact_return(model, env, greedy=True), expected)
    assert_allclose(compute_exact_returns(model, env), [exact_return(model, env), expected])


@pytest.mark.parametrize("algorithm", [DQN, pg_agents.DQN])
def test_dqn_is_scored_with_its_exploration_rate(algorithm):
    model = algorithm("MlpPolicy", CORRIDOR, buffer_size=10, policy_kwargs={"net_arch": []})
    model.exploration_rate = 0.1
    with torch.no_grad():
        model.policy.q_net.q_net[0].bias[:] = torch.tensor([0.0, 9.0])
    assert_allclose(analyze(model, CORRIDOR).value, -44.21, atol=0.005)
    assert_allclose(compute_exact_returns(model, CORRIDOR), [-44.21, -1000], atol=0.005)


def test_bandit_returns():
    env = gym.make("GaussianBandit-v0", means=[1, 5])
    assert compute_exact_returns([[0.75, 0.25]], env) == (2, 1)


@pytest.mark.parametrize(
    ("create_model", "message"),
    [
        (lambda: RecurrentPPO("MlpLstmPolicy", CORRIDOR), "RecurrentActorCriticPolicy has its own predict"),
        (lambda: InvertingAgent("LinearPolicy", CORRIDOR), "InvertingAgent has its own predict"),
        (lambda: A2C(ConstantPolicy, CORRIDOR), "ConstantPolicy has its own _predict"),
        (lambda: A2C(NoisyPolicy, CORRIDOR), "observation alone"),
        (lambda: ModelWrapper(A2C("MlpPolicy", CORRIDOR)), "ModelWrapper has its own predict"),
        (lambda: QRDQN("MlpPolicy", CORRIDOR, buffer_size=1), "QRDQN has its own predict"),
        (lambda: A2C("MlpPolicy", "ContinuousBandit-v0", use_sde=True), "action_space"),
    ],
)
@pytest.mark.parametrize("function", [exact_return, analyze])
def test_model_without_exact_description_is_rejected(function, create_model, message):
    with pytest.raises(ValueError, match=message):
        function(create_model(), CORRIDOR)


def test_vec_env_must_be_one_unmodified_problem():
    assert_allclose(exact_return([[0.5, 0.5]], VecMonitor(make_vec_env(CORRIDOR, 2))), -12)
    different_tables = [lambda: gym.make(CORRIDOR), lambda: gym.make(CORRIDOR, length=4)]
    different_limits = [lambda: gym.make(CORRIDOR), lambda: gym.make(CORRIDOR, max_episode_steps=4)]
    for env, message in [
        (DummyVecEnv(different_tables), "different tables"),
        (DummyVecEnv(different_limits), "different time limits"),
        (VecNormalize(make_vec_env(CORRIDOR), norm_obs=False), "VecNormalize"),
    ]:
        with pytest.raises(ValueError, match=message):
            exact_return([[0.5, 0.5]], env)
