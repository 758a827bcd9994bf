import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from stable_baselines3 import A2C
from stable_baselines3.common.policies import ActorCriticPolicy
from theory.oracles import (
    compute_corridor_gradient,
    compute_corridor_value,
    create_policy,
    randomize_parameters,
)

from pg_agents import REINFORCE
from pg_agents.theory import exact_ascent, learning_path

CORRIDOR = "ShortCorridor-v0"


def test_plain_ascent_matches_closed_form():
    path = exact_ascent([[0.95, 0.05]], CORRIDOR, learning_rate=0.005, steps=200)
    gaps = [np.log(0.05 / 0.95)]
    for _ in range(200):
        gaps.append(gaps[-1] + 2 * 0.005 * compute_corridor_gradient(expit(gaps[-1])))
    assert_allclose(path.probabilities[:, 0, 1], expit(gaps), rtol=1e-10)
    assert_allclose(path.values, compute_corridor_value(expit(gaps)), rtol=1e-10)


def test_natural_ascent_on_bandit_equals_exponential_weights():
    means = np.array([1.0, 0.5, -2.0])
    env = gym.make("GaussianBandit-v0", means=means)
    path = exact_ascent(np.full((1, 3), 1 / 3), env, learning_rate=0.5, steps=100, natural=True)
    assert_allclose(path.probabilities[:, 0], softmax(0.5 * path.steps[:, None] * means, axis=1), rtol=1e-9)


def test_network_ascent_converges_without_modifying_policy():
    policy = randomize_parameters(create_policy(ActorCriticPolicy, gym.make(CORRIDOR), net_arch=[4]), 0)
    before = policy.parameters_to_vector()
    path = exact_ascent(policy, CORRIDOR, learning_rate=0.3, steps=60, natural=True)
    assert_allclose(path.probabilities[-1, 0, 1], 2 - np.sqrt(2), rtol=1e-6)
    assert (policy.parameters_to_vector() == before).all()


def test_divergent_ascent_names_learning_rate():
    with pytest.raises(ValueError, match=r"lower learning_rate=10\.0"):
        exact_ascent([[0.95, 0.05]], CORRIDOR, learning_rate=10, steps=5)


@pytest.mark.parametrize(("algorithm", "policy"), [(REINFORCE, "LinearPolicy"), (A2C, "MlpPolicy")])
def test_learning_path_does_not_change_training(algorithm, policy):
    path = learning_path(algorithm(policy, CORRIDOR, seed=0), CORRIDOR, timesteps=100, points=5)
    reference = algorithm(policy, CORRIDOR, seed=0).learn(100)
    final = reference.policy.get_distribution(reference.policy.obs_to_tensor(0)[0]).distribution.probs
    assert path.steps.tolist() == [0, 20, 40, 60, 80, 100]
    assert_allclose(path.probabilities[-1], final.detach(), rtol=1e-6)
    assert_allclose(path.values, compute_corridor_value(path.probabilities[:, 0, 1]))
    assert path.values[0] != path.values[-1]
