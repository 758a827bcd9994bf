"""The wrappers around a run's env: inserting the monitor, finding it again, and freezing statistics."""

from collections.abc import Callable, Iterator

import gymnasium as gym
from gymnasium.wrappers import NormalizeReward
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from pg_agents.engine.sb3.monitor import CompactMonitor, EpisodeBatch


def insert_monitor(env: gym.Env, sink: Callable[[EpisodeBatch], None] | None = None) -> gym.Env:
    """Monitor the env's own reward, which no wrapper that a factory adds can change.

    The monitor goes beneath `NormalizeReward`, whose scale differs from run to run.
    """
    normalizers = [wrapper for wrapper in iterate_wrappers(env) if isinstance(wrapper, NormalizeReward)]
    if not normalizers:
        return CompactMonitor(env, sink)
    normalizers[-1].env = CompactMonitor(normalizers[-1].env, sink)
    return env


def iterate_wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    """Yield the wrappers of `env`, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def get_local_envs(vec_env: VecEnv) -> list[gym.Env]:
    """Return the envs of a `DummyVecEnv`, or no envs if they are in other processes."""
    return getattr(vec_env.unwrapped, "envs", [])


def find_monitors(vec_env: VecEnv) -> list[CompactMonitor]:
    """Return the innermost `CompactMonitor` of each env, or an empty list unless every env has one."""
    monitors = [
        [wrapper for wrapper in iterate_wrappers(env) if isinstance(wrapper, CompactMonitor)]
        for env in get_local_envs(vec_env)
    ]
    return [candidates[-1] for candidates in monitors] if all(monitors) else []


def freeze_statistics(vec_env: VecEnv) -> None:
    """Stop the updates of running statistics, and make `VecNormalize` return the original rewards."""
    for env in get_local_envs(vec_env):
        for wrapper in iterate_wrappers(env):
            if hasattr(wrapper, "update_running_mean"):
                wrapper.update_running_mean = False
    while isinstance(vec_env, VecEnvWrapper):
        if isinstance(vec_env, VecNormalize):
            vec_env.training = vec_env.norm_reward = False
        vec_env = vec_env.venv
