"""Checks that an environment is an unmodified instance of a class whose behavior is known."""

from collections.abc import Collection

import gymnasium as gym

from pg_envs.compilable import NotCompilableError
from pg_envs.dynamics import DynamicsEnv

# Importing rl-zoo3 installs its subclass, which only adds an info key that SB3's VecEnvs set anyway.
TIME_LIMITS = frozenset({"gymnasium.wrappers.common.TimeLimit", "rl_zoo3.gym_patches.PatchedTimeLimit"})
# Wrappers that check, record or truncate episodes, and change no observation, action or reward.
# This package must not import SB3 or pg_agents, so a test checks that each path names its class.
STANDARD_WRAPPERS = TIME_LIMITS | {
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "stable_baselines3.common.monitor.Monitor",
    "pg_agents.engine.sb3.monitor.CompactMonitor",
}
_DYNAMICS_ENV_METHODS = ("step", "reset", "_get_observation", "_validate_action")


def get_class_path(instance: object) -> str:
    """Return the module and name of an object's class, which identify it without an import."""
    return f"{type(instance).__module__}.{type(instance).__qualname__}"


def validate_dynamics_env(env: DynamicsEnv) -> None:
    """Raise `NotCompilableError` if `env` overrides a method that runs its dynamics."""
    cls, attributes = type(env), vars(env)
    reasons = [
        f"{cls.__name__} has its own {name}()"
        for name in _DYNAMICS_ENV_METHODS
        if name in attributes or getattr(cls, name) is not getattr(DynamicsEnv, name)
    ]
    if reasons:
        raise NotCompilableError(*reasons)


def validate_gymnasium_env(env: gym.Env, ids: Collection[str]) -> None:
    """Raise `NotCompilableError` if an instance of a Gymnasium class may differ from the versions `ids`."""
    cls, spec = type(env), env.spec
    reasons = []
    # Only an id with one of Gymnasium's own names identifies a version. A user's id does not.
    is_other_id = spec is not None and spec.id not in ids and spec.namespace is None
    if spec and is_other_id and any(spec.name == env_id.rpartition("-v")[0] for env_id in ids):
        reasons.append(f"{spec.id} is not a supported version ({', '.join(ids)})")
    reasons += [
        f"{name}() was replaced on this {cls.__name__}"
        for name in vars(env)
        if callable(getattr(cls, name, None))
    ]
    reasons += [
        f"{cls.__name__}.{name}() was replaced"
        for name, member in vars(cls).items()
        if callable(member) and not _is_defined_in(member, cls.__module__)
    ]
    if reasons:
        raise NotCompilableError(*reasons)


def _is_defined_in(function: object, module_name: str) -> bool:
    # functools.wraps copies __module__ onto a replacement, but not the globals.
    function = getattr(function, "__func__", function)
    return getattr(function, "__globals__", {}).get("__name__") == module_name
