import gymnasium as gym
import pytest
from gymnasium import wrappers
from stable_baselines3.common.monitor import Monitor

from pg_agents.engine.sb3.monitor import CompactMonitor
from pg_envs.identity import STANDARD_WRAPPERS, get_class_path


@pytest.mark.parametrize(
    "wrap",
    [
        CompactMonitor,
        Monitor,
        wrappers.OrderEnforcing,
        wrappers.PassiveEnvChecker,
        lambda env: wrappers.TimeLimit(env, 5),
    ],
)
def test_standard_wrapper_paths_name_their_classes(wrap):
    assert get_class_path(wrap(gym.make("CartPole-v1"))) in STANDARD_WRAPPERS
