import gymnasium as gym
import numpy as np
import pytest
from support import BANDIT, force_torch_mode

from pg_agents import QLearning


@pytest.mark.parametrize("prepare", [lambda model: model, force_torch_mode])
def test_epsilon_schedule_controls_training_and_prediction(prepare):
    env = gym.make(BANDIT, means=[1.0, 0.0], noise=0.0)
    model = QLearning("LinearPolicy", env, epsilon=lambda progress: 0.8 if progress > 0.5 else 0.2, seed=0)
    model.policy.theta.data[0, 0] = 1
    assert model.action_probabilities(0)[1] == pytest.approx(0.4)
    rewards = np.reshape(prepare(model).learn(3000).env.envs[0].get_episode_rewards(), (2, -1))
    np.testing.assert_allclose(1 - rewards.mean(axis=1), [0.4, 0.1], atol=0.05)  # 4 standard errors
    model.save("model")
    for each in (model, QLearning.load("model")):
        assert each.action_probabilities(0)[1] == pytest.approx(0.1)
        assert np.mean(each.predict(np.zeros(2000, int))[0]) == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("epsilon", [1.5, lambda progress: -0.1, "0.1"])
def test_invalid_epsilon_is_rejected_at_construction(epsilon):
    with pytest.raises(ValueError, match="epsilon"):
        QLearning("LinearPolicy", BANDIT, epsilon=epsilon)
