"""Training through compiled wrappers is the same run as stepping the Python wrappers."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecCheckNan, VecFrameStack, VecMonitor, VecNormalize

from pg_agents import ActorCritic, QLearning
from pg_envs import Dynamics, DynamicsEnv


class Walk(Dynamics):
    """A walk on five cells, in which the action that equals the cell's index modulo 3 is not allowed."""

    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(3)

    def __init__(self):
        self.cell = 0

    def reset(self, rng):
        self.cell = int(4 * rng.random())

    def step(self, action, rng):
        if action == self.cell % 3:
            raise ValueError("a masked action was taken")
        self.cell = max(self.cell + (1 if rng.random() < 0.3 * action else -1), 0)
        return action - 0.4 * self.cell, self.cell == 4

    def observe(self, out):
        out[0] = self.cell

    def action_masks(self):
        return np.arange(3) != self.cell % 3


def train_in_both_modes(agent, make_env, wrap_venv=lambda venv: venv, n_envs=2, **kwargs):
    """A plain `gym.Wrapper` changes nothing, but forces stepwise mode."""
    models = []
    for wrapper_class in (None, gym.Wrapper):
        venv = wrap_venv(make_vec_env(make_env, n_envs, wrapper_class=wrapper_class))
        model = agent("LinearPolicy", venv, seed=0, **kwargs).learn(250)
        models.append(model.learn(150, reset_num_timesteps=False))
    compiled, stepwise = models
    assert (compiled.execution.mode, stepwise.execution.mode) == ("compiled", "stepwise")
    assert compiled.policy.parameters_to_vector().any()
    np.testing.assert_array_equal(
        compiled.policy.parameters_to_vector(), stepwise.policy.parameters_to_vector()
    )
    np.testing.assert_equal(compiled._last_obs, stepwise._last_obs)
    episodes = [[(info["r"], info["l"]) for info in model.ep_info_buffer] for model in models]
    assert episodes[0] == episodes[1] != []
    return models


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_vec_normalize_saves_the_same_statistics():
    def wrap_venv(venv):
        return VecFrameStack(VecNormalize(VecMonitor(venv)), 2)

    statistics = []
    for model in train_in_both_modes(ActorCritic, "CartPole-v1", wrap_venv):
        model.get_vec_normalize_env().save("normalize.pkl")
        loaded = VecNormalize.load("normalize.pkl", make_vec_env("CartPole-v1", 2))
        statistics.append([vars(loaded.obs_rms), vars(loaded.ret_rms), loaded.old_obs, loaded.old_reward])
    np.testing.assert_equal(*statistics)


def test_masked_dynamics_train_compiled():
    """Q-learning bootstraps from the mask of a truncated episode's last state."""
    train_in_both_modes(QLearning, lambda: wrappers.TimeLimit(DynamicsEnv(Walk()), 4))


def test_masks_pass_through_observation_wrappers(uncompiled):
    def make_env():
        return wrappers.FlattenObservation(wrappers.TimeLimit(DynamicsEnv(Walk()), 4))

    train_in_both_modes(ActorCritic, make_env, VecNormalize)


class OwnMasksEnv(DynamicsEnv):
    def action_masks(self):
        return np.arange(3) == (self.dynamics.cell + 1) % 3


def test_masks_outside_dynamics_are_applied_stepwise(uncompiled):
    model = QLearning("LinearPolicy", wrappers.TimeLimit(OwnMasksEnv(Walk()), 4), seed=0).learn(100)
    assert model.execution.mode == "stepwise"
    assert "OwnMasksEnv.action_masks()" in model.execution.reason


class DeadEnd(Walk):
    def __init__(self):
        self.cell, self.step_count = 0, 0

    def step(self, action, rng):
        self.step_count += 1
        return 0.0, False

    def action_masks(self):
        return np.full(3, self.step_count < 5)


def test_mask_without_an_allowed_action_raises(uncompiled):
    with pytest.raises(ValueError, match="at least one action"):
        QLearning("LinearPolicy", DynamicsEnv(DeadEnd()), seed=0).learn(100)


class LateNan(Dynamics):
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.step_count = 0

    def reset(self, rng):
        pass

    def step(self, action, rng):
        self.step_count += 1
        return 0.0, False

    def observe(self, out):
        out[0] = np.nan if self.step_count == 30 else 0.5


def test_vec_check_nan_raises_its_own_error(uncompiled):
    venv = VecCheckNan(make_vec_env(lambda: DynamicsEnv(LateNan())), raise_exception=True)
    model = ActorCritic("LinearPolicy", venv, seed=0)
    with pytest.raises(ValueError, match="found nan in observations"):
        model.learn(100)
    assert (model.execution.mode, model.num_timesteps) == ("compiled", 30)
