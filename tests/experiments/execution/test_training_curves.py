"""The curves of diagnostics, of elapsed time and of periodic evaluation."""

import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C, PPO

from pg_agents import REINFORCE, LinearPolicy, compare
from pg_agents.experiments import named
from pg_agents.theory import exact_return

pytestmark = pytest.mark.usefixtures("uncompiled")

CORRIDOR = "ShortCorridor-v0"


@pytest.mark.parametrize("name", ["reinforce-baseline", "actor-critic", "a2c", "pg-a2c"])
def test_entropy_of_frozen_policy(name):
    agent = named(name, policy="LinearPolicy", learning_rate=0, policy_kwargs={"initial_probs": [0.3, 0.7]})
    results = compare({"a": agent}, CORRIDOR, seeds=1, timesteps=400, points=10)
    expected = -(0.3 * np.log(0.3) + 0.7 * np.log(0.7))
    assert results.curve("a", metric="entropy")[0] == pytest.approx([expected] * 10, rel=1e-5)
    assert (results.curve("a", metric="value_loss") > 0).all()


def test_sb3_diagnostics_equal_logged_values_of_each_rollout():
    factory = partial(PPO, LinearPolicy, n_steps=20, batch_size=20, n_epochs=2, learning_rate=0.1)
    results = compare({"a": factory}, CORRIDOR, seeds=1, timesteps=40, points=4)
    logs = [factory(CORRIDOR, seed=0).learn(timesteps).logger.name_to_value for timesteps in (20, 40)]
    for metric in ("value_loss", "explained_variance", "approx_kl"):
        expected = np.repeat([log[f"train/{metric}"] for log in logs], 2)
        assert results.curve("a", metric=metric)[0] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["reinforce", "a2c"])
def test_seconds_curve_shows_when_time_passed(name, monkeypatch):
    clock = [0.0]

    class SlowSecondHalf(gym.Wrapper):
        step_count = 0

        def step(self, action):
            self.step_count += 1
            clock[0] += 3 if self.step_count > 10 else 1
            return super().step(action)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    results = compare(
        [name],
        lambda: SlowSecondHalf(gym.make(CORRIDOR)),
        seeds=1,
        timesteps=20,
        points=4,
        eval_points=2,
        n_jobs=1,
    )
    assert results.curve(name, metric="seconds")[0].tolist() == [5, 10, 25, 40]
    assert results.runs["seconds"][0] == 40


@pytest.mark.parametrize("factory", [partial(REINFORCE, learning_rate=0.01), partial(A2C, learning_rate=0.1)])
def test_exact_return_during_training_equals_shorter_runs(factory):
    results = compare(
        {"a": partial(factory, LinearPolicy)}, CORRIDOR, seeds=1, timesteps=300, points=6, eval_points=3
    )
    expected = np.full(6, np.nan)
    expected[1::2] = [
        exact_return(factory(LinearPolicy, CORRIDOR, seed=0).learn(steps), CORRIDOR)
        for steps in (100, 200, 300)
    ]
    assert len(set(expected[1::2])) == 3
    np.testing.assert_allclose(results.curve("a", metric="eval_return")[0], expected)


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (named("a2c", tuned=False, normalize=True, use_sde=True, learning_rate=0.01), "Pendulum-v1"),
        (named("actor-critic", policy="LinearPolicy", normalize=True, frame_stack=2), "CartPole-v1"),
    ],
)
def test_sampled_evaluation_equals_shorter_run_and_changes_nothing(agent, env, assert_same_runs):
    call = partial(
        compare, {"a": agent}, env, env_kwargs={"max_episode_steps": 15}, seeds=1, eval_episodes=3, points=2
    )
    results = call(timesteps=40, eval_points=2)
    plain = call(timesteps=40, diagnostics=False)
    assert_same_runs(results, plain)
    expected = [call(timesteps=20).runs["final_return"][0], plain.runs["final_return"][0]]
    assert results.curve("a", metric="eval_return")[0].tolist() == expected


def test_diagnostics_are_off_by_default_for_many_linear_runs():
    call = partial(compare, ["gradient-bandit"], "GaussianBandit-v0", timesteps=2, n_jobs=1)
    assert "entropy" not in call(seeds=100).metrics
    assert "entropy" in call(seeds=100, diagnostics=True).metrics
