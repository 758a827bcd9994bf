"""The settings that vectorize and wrap an agent's env: rl-zoo3's keys, applied in rl-zoo3's order."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize

from pg_envs import checks

MAX_ENVS = 1024
MAX_FRAME_STACK = 1024


@dataclass(frozen=True)
class WrapperStack:
    n_envs: int = 1
    env_wrappers: tuple[Callable[[gym.Env], gym.Env], ...] = ()
    vec_env_wrappers: tuple[Callable[[VecEnv], VecEnv], ...] = ()

    @classmethod
    def pop_from_settings(cls, settings: dict[str, Any]) -> Self:
        """Remove the env settings from an agent's `settings`, and validate them."""
        n_envs = checks.validate_integer("n_envs", settings.pop("n_envs", 1), 1, MAX_ENVS)
        env_wrappers = _load_wrappers("env_wrapper", settings.pop("env_wrapper", None))
        vec_env_wrappers = _load_wrappers("vec_env_wrapper", settings.pop("vec_env_wrapper", None))
        normalize = settings.pop("normalize", False)
        if isinstance(normalize, Mapping) or checks.validate_bool("normalize", normalize):
            kwargs = {"gamma": settings["gamma"]} if "gamma" in settings else {}
            kwargs |= normalize if isinstance(normalize, Mapping) else {}
            vec_env_wrappers.append(partial(VecNormalize, **kwargs))
        if (frame_count := settings.pop("frame_stack", None)) is not None:
            frame_count = checks.validate_integer("frame_stack", frame_count, 1, MAX_FRAME_STACK)
            vec_env_wrappers.append(partial(VecFrameStack, n_stack=frame_count))
        return cls(n_envs, tuple(env_wrappers), tuple(vec_env_wrappers))

    def wrap_envs(self, envs: Sequence[gym.Env]) -> gym.Env | VecEnv:
        """Return the `env` argument of the agent's factory."""
        for wrapper in self.env_wrappers:
            envs = [wrapper(env) for env in envs]
        if len(envs) == 1 and not self.vec_env_wrappers:
            return envs[0]
        vec_env: VecEnv = DummyVecEnv([partial(envs.__getitem__, index) for index in range(len(envs))])
        for vec_env_wrapper in self.vec_env_wrappers:
            vec_env = vec_env_wrapper(vec_env)
        return vec_env


def _load_wrappers(key: str, value: object) -> list[Callable[[Any], Any]]:
    entries = [] if value is None else value if isinstance(value, list | tuple) else [value]
    return [_load_wrapper(key, entry) for entry in entries]


def _load_wrapper(key: str, entry: object) -> Callable[[Any], Any]:
    """Load a callable, an import path, or {import path: keywords}."""
    target, kwargs = (
        next(iter(entry.items())) if isinstance(entry, Mapping) and len(entry) == 1 else (entry, {})
    )
    try:
        wrapper = pkgutil.resolve_name(target) if isinstance(target, str) else target
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import the {key} {target!r}: {error}") from error
    if not (callable(wrapper) and isinstance(kwargs, Mapping)):
        raise ValueError(
            f"{key} must be a list of classes, import paths or {{import path: keywords}}, not {entry!r}"
        )
    return partial(wrapper, **kwargs) if kwargs else wrapper
