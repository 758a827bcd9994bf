"""What every registered environment promises."""

import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check_env
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from pg_envs import ENVIRONMENTS
from pg_envs.known import mirror

parametrize_env_ids = pytest.mark.parametrize("env_id", ENVIRONMENTS)


def take_random_steps(env, steps=50):
    env.action_space.seed(0)
    history = []
    for _ in range(steps):
        history.append(env.step(env.action_space.sample()))
        if history[-1][2] or history[-1][3]:
            history.append(env.reset())
    return history


@parametrize_env_ids
def test_env_checkers_pass_without_warnings(env_id):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        gymnasium_check_env(gym.make(env_id).unwrapped)
        sb3_check_env(gym.make(env_id))


@parametrize_env_ids
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copy_continues_identically_and_compiles(env_id, clone):
    env = gym.make(env_id)
    env.reset(seed=1)
    take_random_steps(env, 3)
    env_copy = clone(env)
    assert data_equivalence(take_random_steps(env_copy), take_random_steps(env), exact=True)
    assert mirror(env_copy.unwrapped).dynamics is env_copy.unwrapped.dynamics


@parametrize_env_ids
def test_episodes_are_bounded(env_id):
    env = gym.make(env_id)
    env.reset(seed=0)
    assert env.spec.max_episode_steps == 1000 or env.step(env.action_space.sample())[2]


@parametrize_env_ids
def test_invalid_action_is_rejected(env_id):
    env = gym.make(env_id).unwrapped
    env.reset(seed=0)
    for action in (-1, 99, 0.5, [np.nan]):
        with pytest.raises(ValueError, match="action must be in"):
            env.step(action)


@parametrize_env_ids
def test_sb3_agents_train(env_id):
    for model in (A2C("MlpPolicy", env_id), PPO("MlpPolicy", env_id, n_steps=8, batch_size=8, n_epochs=1)):
        before = model.policy.parameters_to_vector()
        after = model.learn(10).policy.parameters_to_vector()
        assert np.isfinite(after).all() and (after != before).any()


def test_sb3_agents_train_in_subprocesses():
    arms = {"means": [-1, 1], "noise": 0}
    env = make_vec_env("pg_envs:GaussianBandit-v0", 1, env_kwargs=arms, vec_env_cls=SubprocVecEnv)
    try:
        for model in (A2C("MlpPolicy", env, seed=0), PPO("MlpPolicy", env, n_steps=64, seed=0)):
            assert model.learn(128).predict(0, deterministic=True)[0] == 1
    finally:
        env.close()


def test_import_loads_no_heavy_library():
    code = """
import sys, gymnasium as gym
gym.make("pg_envs:ShortCorridor-v0")
import pg_envs, pg_envs.known, pg_envs.tables
for env_id in pg_envs.ENVIRONMENTS:
    gym.make(env_id).reset()
heavy = "torch numba scipy matplotlib gymnasium.envs.classic_control gymnasium.envs.toy_text"
print([name for name in heavy.split() if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
