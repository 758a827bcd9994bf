"""Reads an optional attribute of the envs in a VecEnv."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


def get_env_attributes(vec_env: VecEnv, name: str) -> list[Any]:
    """For each env, the attribute of the outermost wrapper that has it, or None."""
    if type(base := vec_env.unwrapped) is DummyVecEnv:  # `get_attr` would raise an exception at every layer
        return [_find_attribute(env, name) for env in base.envs]
    return vec_env.get_attr(name) if has_env_attribute(vec_env, name) else [None] * vec_env.num_envs


def has_env_attribute(vec_env: VecEnv, name: str) -> bool:
    """Whether every env has the attribute. It is not sent from a subprocess."""
    if type(base := vec_env.unwrapped) is DummyVecEnv and base is vec_env:
        return all(_find_attribute(env, name) is not None for env in base.envs)
    try:
        return vec_env.has_attr(name)
    except NotImplementedError:  # a VecEnv that has no separate envs
        return False


def _find_attribute(env: gym.Env, name: str) -> Any:
    while (value := getattr(env, name, None)) is None and isinstance(env, gym.Wrapper):
        env = env.env
    return value
