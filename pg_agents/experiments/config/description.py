"""Text that identifies the settings and the code of an env or an agent, so that stored runs can be reused."""

import hashlib
import os
import platform
import shlex
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration
from stable_baselines3.common.base_class import BaseAlgorithm

from pg_agents.experiments.config.agent_source import SweepVariant
from pg_agents.experiments.config.agent_spec import AgentSpec
from pg_agents.experiments.config.env_spec import EnvSpec, load_entry_point
from pg_agents.experiments.storage.records import SweepPoint
from pg_agents.jit.fingerprint import FingerprintError, describe_value
from pg_agents.jit.sources import is_library_module

NO_FINGERPRINT = "(cannot be fingerprinted)"
_PACKAGES = ("pg_agents", "stable_baselines3", "gymnasium", "torch", "numba", "numpy")
_VERSIONED_PACKAGES = {*_PACKAGES, "pg_envs", *sys.stdlib_module_names}  # the report lists their versions
_IMPLEMENTATIONS = {"pg_agents": "pg-agents", "stable_baselines3": "SB3", "__main__": "user"}


def describe_env(env_spec: EnvSpec, env_code: list[object], callback: Callable[..., object] | None) -> str:
    """`env_code` comes from `find_env_code` and `hash_env_files`."""
    source: object = env_spec.source
    if isinstance(source, Registration):
        # A library's module path is left out, so that moving a class does not invalidate stored runs.
        fields = {
            "max_episode_steps": source.max_episode_steps,
            "entry_point": source.entry_point if callable(source.entry_point) else None,
            "wrappers": source.additional_wrappers,
        }
        source = source.kwargs | {key: value for key, value in fields.items() if value}
    parts = {", on top of ": source, ", built from ": env_code, ", with the callback ": callback}
    return _describe_parts(
        {"env_kwargs=": env_spec.kwargs} | {key: part for key, part in parts.items() if part}
    )


def find_env_code(env_spec: EnvSpec, env: gym.Env) -> list[object]:
    """Return the user's entry point and classes that `env` consists of, which `env_spec` may only name."""
    code = [item for item in _list_components(env) if not is_library_module(_get_module_name(item))]
    registration = env.unwrapped.spec
    if registration and not isinstance(env_spec.source, Registration) and registration.id in gym.registry:
        registered = gym.registry[registration.id]  # which the env function looks up
        return [*code, [type(env.unwrapped), registered.kwargs, registered.max_episode_steps]]
    return list(code)


def hash_env_files(env_kwargs: Mapping[str, object], env: gym.Env) -> list[object]:
    """Hash the files that the env's arguments name, and the modules of envs from other installed packages."""
    paths = [value for value in env_kwargs.values() if isinstance(value, str | Path)]
    for module_name in map(_get_module_name, _list_components(env)):
        if is_library_module(module_name) and module_name.partition(".")[0] not in _VERSIONED_PACKAGES:
            paths.append(getattr(sys.modules.get(module_name), "__file__", None) or "")
    digests: list[object] = []
    for path in filter(os.path.isfile, paths):
        with Path(path).open("rb") as file:
            digests.append(f"{Path(path).name} #{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}")
    return digests


def describe_agent(agent: AgentSpec) -> str:
    stack = agent.wrappers
    wrappers = [*stack.env_wrappers, *stack.vec_env_wrappers]
    description = _describe_parts({"": agent.factory} | ({" in ": wrappers} if wrappers else {}))
    return description + (f" on {stack.n_envs} envs" if stack.n_envs > 1 else "")


def describe_sweep_point(variant: SweepVariant) -> SweepPoint:
    parameters = {
        key: value if isinstance(value, int | float | str) else _describe_parts({"": value})
        for key, value in variant.parameters.items()
    }
    return {"family": variant.family, "parameters": parameters}


def get_implementation(model: BaseAlgorithm | None) -> str:
    package = "" if model is None else type(model).__module__.partition(".")[0]
    return _IMPLEMENTATIONS.get(package, package)


def get_command() -> str:
    """Return the command that started this process, without its interpreter's path. A notebook has none."""
    if "ipykernel" in sys.modules:
        return ""
    program = Path(sys.argv[0])
    if program.stem == "pg-agents" or program.parts[-2:] == ("pg_agents", "__main__.py"):
        return shlex.join(["pg-agents", *sys.argv[1:]])
    return shlex.join(["python", *sys.orig_argv[1:]])


def get_versions() -> dict[str, list[str]]:
    versions = {name.replace("_", "-"): [str(import_module(name).__version__)] for name in _PACKAGES}
    return versions | {"python": [platform.python_version()]}


def _describe_parts(values_by_prefix: dict[str, object]) -> str:
    try:
        return "".join(prefix + describe_value(value) for prefix, value in values_by_prefix.items())
    except FingerprintError:
        return NO_FINGERPRINT


def _list_components(env: gym.Env) -> list[object]:
    """Return the env's entry point, if it is registered, and the classes of its wrappers and itself."""
    registration = env.unwrapped.spec
    components: list[object] = [load_entry_point(registration.entry_point)] if registration else []
    while isinstance(env, gym.Wrapper):
        components.append(type(env))
        env = env.env
    return [*components, type(env)]


def _get_module_name(value: object) -> str:
    return getattr(value, "__module__", None) or "__main__"
