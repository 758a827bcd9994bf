"""Pickling of a VecEnv with all its wrappers and their statistics.

Saved models refer to `create_vec_env_instance` and `set_vec_env_state` by their import paths.
"""

import inspect
import io
import pickle
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import cloudpickle
import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from pg_agents.engine.sb3.monitor import CompactMonitor

# A cache of the class's members, and the methods that `BudgetLimiter` sets on the instance.
_TRANSIENT_ATTRIBUTES = {"class_attributes", "step_async", "step_wait"}


class EnvPickler(cloudpickle.Pickler):
    """Leaves out log files, recorded episodes and `external_envs`, which `load_pickle` creates again."""

    def __init__(self, file: io.BytesIO, external_envs: Sequence[gym.Env] = ()) -> None:
        super().__init__(file)
        self._external_indices = {id(env): index for index, env in enumerate(external_envs)}
        self.has_bytecode = False

    def persistent_id(self, value: object) -> int | None:
        return self._external_indices.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (Monitor, CompactMonitor):
            return type(value), (value.env,)
        if isinstance(value, VecEnv):
            # VecNormalize's own __getstate__ would drop the env that it wraps.
            state = {key: item for key, item in vars(value).items() if key not in _TRANSIENT_ATTRIBUTES}
            state |= {"results_writer": None} if "results_writer" in state else {}
            return create_vec_env_instance, (type(value),), state, None, None, set_vec_env_state
        self.has_bytecode |= isinstance(value, CodeType)
        return super().reducer_override(value)


def dump_pickle(value: object, external_envs: Sequence[gym.Env] = ()) -> tuple[bytes, bool]:
    """Return the pickle, and whether it contains bytecode, which only this Python version can run."""
    buffer = io.BytesIO()
    pickler = EnvPickler(buffer, external_envs)
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, RuntimeError, ValueError) as error:
        raise ValueError(f"save_models and eval_points need an env that can be pickled: {error}") from error
    return buffer.getvalue(), pickler.has_bytecode


def load_pickle(data: bytes, create_external_env: Callable[[], gym.Env] | None = None) -> Any:
    envs: dict[int, gym.Env] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> gym.Env:
            if index not in envs and create_external_env is not None:
                envs[index] = create_external_env()
            return envs[index]

    return Unpickler(io.BytesIO(data)).load()


def create_vec_env_instance(vec_env_class: type[VecEnv]) -> VecEnv:
    vec_env = object.__new__(vec_env_class)
    if isinstance(vec_env, VecEnvWrapper):
        vec_env.class_attributes = dict(inspect.getmembers(vec_env_class))
    return vec_env


def set_vec_env_state(vec_env: VecEnv, state: dict[str, object]) -> None:
    vars(vec_env).update(state)
