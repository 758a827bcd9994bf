from itertools import groupby, islice

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3

from pg_agents import A2C, PPO, SAC, ActorCritic
from pg_agents.experiments.execution.acting import iterate_steps


class ActionAsReward(gym.Env):
    observation_space = action_space = gym.spaces.Box(-100, 100, (1,))

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), float(action[0]), False, False, {}


@pytest.mark.parametrize(
    ("agent", "settings", "period"),
    [
        (sb3.PPO, {"sde_sample_freq": 4}, 4),
        (PPO, {"sde_sample_freq": 4}, 4),
        (A2C, {"n_steps": 6}, 6),
        (SAC, {"train_freq": 3, "buffer_size": 10}, 3),
        (ActorCritic, {}, 1),
    ],
)
def test_gsde_noise_is_held_as_long_as_in_training(agent, settings, period):
    model = agent("MlpPolicy", ActionAsReward(), use_sde=True, seed=0, **settings)
    actions = [rewards[0] for rewards, _ in islice(iterate_steps(model, model.env, False), 12)]
    assert [len([*group]) for _, group in groupby(actions)] == [period] * (12 // period)
