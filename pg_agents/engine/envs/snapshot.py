"""Detects whether Python code has modified a VecEnv, its envs or their wrappers."""

import operator
from collections import deque
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward
from gymnasium.wrappers import utils as gymnasium_utils
from stable_baselines3.common import running_mean_std
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from pg_agents.engine.sb3.episode_return import ReturnAccumulator
from pg_agents.jit.cache_key import CacheKey, compute_cache_key

# Longer sequences of numbers are episode histories, which compiled code only appends to.
_MAX_COMPARED_LENGTH = 64
_OBJECT_TYPES = frozenset(
    {gymnasium_utils.RunningMeanStd, running_mean_std.RunningMeanStd, ReturnAccumulator}
)
_TRANSFORM_TYPES = (TransformObservation, TransformReward)
_MUTABLE_TYPES = _OBJECT_TYPES | {np.ndarray, list, deque, dict}


class EnvSnapshot:
    """The identity of every attribute of each layer, and the contents of their arrays and containers."""

    def __init__(self, venv: VecEnv) -> None:
        self._values: list[object] = []
        self._contents: list[bytes | int | CacheKey] = []
        values = self._values
        for layer in _iterate_layers(venv):
            values += vars(layer).values()
            if type(layer) in _TRANSFORM_TYPES:  # the globals and closure of `func` are compiled in
                self._contents.append(compute_cache_key(vars(layer)["func"]))
        for value in filter(_is_mutable, values):  # which also visits the values that this loop appends
            if isinstance(value, np.ndarray):
                self._contents.append(value.tobytes())
            elif isinstance(value, dict):
                values += value.values()
            elif not isinstance(value, (list, deque)):
                values += vars(value).values()
            elif len(value) <= _MAX_COMPARED_LENGTH or not isinstance(value[0], int | float):
                values += value
            else:
                self._contents.append(len(value))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, EnvSnapshot)
            and len(self._values) == len(other._values)
            and all(map(operator.is_, self._values, other._values, strict=True))
            and self._contents == other._contents
        )


def _iterate_layers(venv: VecEnv) -> Iterator[VecEnv | gym.Env | type]:
    while isinstance(venv, VecEnvWrapper):
        yield venv
        venv = venv.venv
    yield venv
    for env in vars(venv).get("envs", ()):
        while isinstance(env, gym.Wrapper):
            yield env
            env = env.env
        yield from (env, type(env))  # Acrobot's parameters are class attributes


def _is_mutable(value: object) -> bool:
    return type(value) in _MUTABLE_TYPES
