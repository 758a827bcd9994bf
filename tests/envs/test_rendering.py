import gymnasium as gym
import numpy as np
import pytest

from pg_envs import ENVIRONMENTS

CASES = [(env_id, {}) for env_id in ENVIRONMENTS] + [
    ("ShortCorridor-v0", {"length": 10_000}),
    ("RandomMDP-v0", {"n_states": 10_000, "n_actions": 9, "branching": 7}),
    ("GaussianBandit-v0", {"n_arms": 100_000}),
    ("ContinuousBandit-v0", {"target": [0.1] * 20}),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("env_id", "kwargs"), CASES)
def test_frames_change_with_state(env_id, kwargs):
    frames = {}
    for mode in ("ansi", "rgb_array"):
        env = gym.make(env_id, render_mode=mode, **kwargs).unwrapped
        env.reset(seed=0)
        before, state = env.render(), getattr(env, "state", None)
        env.action_space.seed(0)
        env.step(env.action_space.sample())
        while state is not None and env.state == state:
            env.step(env.action_space.sample())
        frames[mode] = before, env.render()
    before, after = frames["ansi"]
    assert before != after and len(after) < 2000
    before, after = frames["rgb_array"]
    assert before.dtype == np.uint8 and before.shape == after.shape and before.shape[2] == 3
    assert (before != after).any()


def test_corridor_ansi_frame():
    env = gym.make("ShortCorridor-v0", render_mode="ansi")
    env.reset()
    env.step(1)
    assert env.render() == "[S ][~@][  ][G ]\n"


def test_render_without_mode_warns():
    with pytest.warns(UserWarning, match="render_mode"):
        assert gym.make("ShortCorridor-v0").unwrapped.render() is None
