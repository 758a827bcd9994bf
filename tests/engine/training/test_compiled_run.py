"""A3C's threads run concurrently, share the parameters, and keep SB3's counters exact."""

import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import VecNormalize
from support import BANDIT, create_vec_env

from pg_agents import A3C
from pg_agents.algorithms.on_policy.a3c import A3CRule


def test_threads_overlap(monkeypatch, uncompiled):
    barrier, end_step = threading.Barrier(2, timeout=30), A3CRule.end_step

    def wait_for_other_thread(rule):
        barrier.wait()
        end_step(rule)

    monkeypatch.setattr(A3CRule, "end_step", wait_for_other_thread)
    assert A3C("LinearPolicy", create_vec_env(n_envs=2), n_threads=2, seed=0).learn(20).num_timesteps == 20


def test_counters_equal_monitors(tmp_path, uncompiled):
    model = A3C("LinearPolicy", create_vec_env(n_envs=5), n_threads=2, seed=0)
    model.learn(500, CheckpointCallback(40, str(tmp_path)))
    model.learn(total_episodes=30, reset_num_timesteps=False)
    assert len(list(tmp_path.iterdir())) == 2
    assert [env.total_steps * 5 for env in model.env.envs] == [model.num_timesteps] * 5
    assert model.num_episodes == sum(len(env.episode_returns) for env in model.env.envs) <= model._n_updates
    states = [env.unwrapped.dynamics.state for env in model.env.envs]
    np.testing.assert_array_equal(model._last_obs, np.array([0, 1, 1, 2])[states])


def test_every_thread_updates_shared_parameters():
    """With a constant reward and plain SGD, the critic's distance to it shrinks by 0.1% an update."""

    env = create_vec_env(lambda: gym.make(BANDIT, means=[1.0, 1.0], noise=0.0), 2)
    policy_kwargs = {"optimizer_class": torch.optim.SGD}
    model = A3C(
        "LinearPolicy", env, 1e-3, n_steps=1, max_grad_norm=10, policy_kwargs=policy_kwargs, n_threads=2
    )
    model.learn(1000)
    assert model.execution == ("compiled", "")
    assert model._n_updates == 1000
    # Lock-free writes can lose a few updates. One thread's alone would reach 1 − 0.999⁵⁰⁰ = 0.39.
    assert 0.45 < model.policy.w.item() <= 1 - 0.999**1000 + 1e-3


@pytest.mark.parametrize(
    ("make_env", "cause"),
    [
        (lambda: VecNormalize(create_vec_env("CartPole-v1", 2)), "VecNormalize"),
        (lambda: create_vec_env(n_envs=2, stepwise=True), "Unknown"),
    ],
)
def test_unusable_threads_warn(make_env, cause, uncompiled):
    with pytest.warns(UserWarning, match=f"n_threads.*{cause}") as caught:
        A3C("LinearPolicy", make_env(), n_threads=2).learn(10)
    assert "pg_agents/engine" not in caught[0].filename
