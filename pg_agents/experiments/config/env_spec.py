"""The env of an experiment: looked up once, and created anew for each run."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import load_env_creator

from pg_agents.experiments.config.arguments import format_argument_error
from pg_agents.experiments.config.values import resolve_arguments
from pg_envs import checks
lazy from pg_agents.experiments.config.seeding import seed_env_construction

type EnvSource = str | Registration | Callable[..., gym.Env]
type EnvKwargs = Mapping[str, Any] | Callable[[int], Mapping[str, Any]] | None


class EnvSpec:
    """A registered id or a function that creates an env, with its keywords, which may depend on the seed."""

    def __init__(self, env: EnvSource, env_kwargs: EnvKwargs = None, name: str | None = None) -> None:
        if not (env_kwargs is None or isinstance(env_kwargs, Mapping) or callable(env_kwargs)):
            raise ValueError(f"env_kwargs must be a dict or a function of the seed, not {env_kwargs!r}")
        self.source: Registration | Callable[..., gym.Env]
        if isinstance(env, str | Registration):
            registration = find_spec(env) if isinstance(env, str) else env
            # The checker and the order wrapper would cost a short run more than its training.
            self.source = dataclasses.replace(registration, disable_env_checker=True, order_enforce=False)
            self.id = registration.id
        elif callable(env):
            self.source = env
            self.id = getattr(env, "__name__", "environment")
        else:
            raise ValueError(f"env must be an id or a function that makes a new environment, not {env!r}")
        self.name = self.id if name is None else name
        self.kwargs = env_kwargs if callable(env_kwargs) else self._resolve_strings(env_kwargs or {})
        # The constructors in pg_envs use only `problem_seed`, and seeding would slow their short runs.
        self._needs_seeding = not str(getattr(self.source, "entry_point", "")).startswith("pg_envs.")

    def get_kwargs(self, seed: int) -> Mapping[str, Any]:
        return self._resolve_strings(self.kwargs(seed)) if callable(self.kwargs) else self.kwargs

    def make(self, seed: int, **overrides: object) -> gym.Env:
        """Create the env of the run with this seed. Calls with one seed create the same problem."""
        with seed_env_construction(seed) if self._needs_seeding else nullcontext():
            kwargs = {**self.get_kwargs(seed), **overrides}
            try:
                if isinstance(self.source, Registration):
                    return gym.make(self.source, **kwargs)
                return self.source(**kwargs)
            except (TypeError, ValueError, KeyError, AssertionError, gym.error.Error) as error:
                cause = error.__cause__ if isinstance(error.__cause__, TypeError) else error
                message = format_argument_error(cause, self.load_constructors())
                raise ValueError(f"Cannot make {self.name}: {message}") from error

    def load_constructors(self) -> list[Callable[..., object]]:
        """Return the callables that receive the env's keywords."""
        if not isinstance(self.source, Registration):
            return [self.source]
        return [load_entry_point(self.source.entry_point), gym.make]

    def _resolve_strings(self, kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Convert a string such as "false" for a boolean parameter, which Gymnasium would take as true."""
        strings = {key: value for key, value in kwargs.items() if isinstance(value, str | dict)}
        return {**kwargs, **resolve_arguments(strings, self.load_constructors())} if strings else kwargs


def load_entry_point(entry_point: str | Callable[..., gym.Env] | None) -> Callable[..., object]:
    return entry_point if callable(entry_point) else load_env_creator(str(entry_point))


def find_spec(env_id: str) -> Registration:
    """Return the Gymnasium registration of "Id-v0" or "module:Id-v0"."""
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ValueError(f"Cannot import the module of the environment {env_id!r}: {error}") from error
    if name not in gym.registry:
        raise ValueError(
            f"There is no environment called {name!r}.{checks.format_suggestion(name, gym.registry)}"
        )
    return gym.registry[name]
