"""A model's zip file together with the env that it trained in, normalization statistics included."""

import json
import pickle
import re
import sys
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv

from pg_agents.engine.files import atomic_write
from pg_agents.experiments.config import catalog
from pg_agents.experiments.config.env_spec import EnvSpec
from pg_agents.experiments.execution.env_serialization import dump_pickle, load_pickle
from pg_agents.experiments.execution.env_stack import (
    find_monitors,
    freeze_statistics,
    get_local_envs,
    iterate_wrappers,
)
from pg_agents.experiments.execution.evaluation import create_evaluation_env
from pg_agents.experiments.storage.records import RunKey
from pg_agents.jit.fingerprint import compute_digest

# SB3 ignores the members of its zip that it does not know.
_TASK_JSON = "task.json"  # the seed and the Python version; in version 0.1, the names of the agent and env
_TASK_PICKLE = "task.pkl"  # the algorithm's class, and the env's source and keywords
_WRAPPERS_PICKLE = "wrappers.pkl"  # the training VecEnv, without the envs at its core
_VEC_NORMALIZE_PICKLE = "vecnormalize.pkl"  # for `VecNormalize.load`, which needs no pg-agents
_PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_MAX_NAME_LENGTH = 60
_EVALUATION_ENV_COUNT = 20


class LoadedModel(NamedTuple):
    model: BaseAlgorithm  # its env has the wrappers of training, with frozen statistics
    env_spec: EnvSpec
    seed: int  # of the run that trained it


def serialize_model(model: BaseAlgorithm, env_spec: EnvSpec, seed: int) -> bytes:
    """Return the contents of the model's zip file."""
    vec_env: VecEnv = model.env  # type: ignore[assignment]
    # Envs that the factory created itself cannot be created again from `env_spec`.
    base_envs = [env.unwrapped for env in get_local_envs(vec_env)] if find_monitors(vec_env) else []
    task, task_has_bytecode = dump_pickle((type(model), env_spec.source, dict(env_spec.get_kwargs(seed))))
    wrappers, wrappers_have_bytecode = dump_pickle(vec_env, base_envs)
    python_version = _PYTHON_VERSION if task_has_bytecode or wrappers_have_bytecode else None
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.zip")
        model.save(path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(_TASK_JSON, json.dumps({"seed": seed, "python": python_version}))
            archive.writestr(_TASK_PICKLE, task)
            archive.writestr(_WRAPPERS_PICKLE, wrappers)
            if (normalizer := model.get_vec_normalize_env()) is not None:
                archive.writestr(_VEC_NORMALIZE_PICKLE, pickle.dumps(normalizer))
        return path.read_bytes()


def write_model(archive: bytes, path: Path) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(archive)


def get_model_path(directory: str | Path, key: RunKey) -> Path:
    return Path(directory, "models", _escape_name(key.env), _escape_name(key.agent), f"{key.seed}.zip")


def delete_models(directory: Path, env: str, agent: str) -> None:
    for path in get_model_path(directory, RunKey(env, agent, 0)).parent.glob("[0-9]*.zip"):
        path.unlink()


def load_run_model(directory: str | Path, env: str, agent: str, seed: int) -> BaseAlgorithm:
    """Load the model of one run of a results directory."""
    path = get_model_path(directory, RunKey(env, agent, seed))
    if not path.is_file():
        raise FileNotFoundError(
            f"{directory} has no model of {agent!r} on {env} with seed {seed}. "
            "Run the comparison with save_models=True"
        )
    return load_model_file(path).model


def load_model_file(
    path: Path, agent: str | None = None, env: str | None = None, env_kwargs: Mapping[str, Any] | None = None
) -> LoadedModel:
    """Load a model with its env. `agent`, `env` and `env_kwargs` override what the file records."""
    members = _read_task_members(path)
    task = json.loads(members.get(_TASK_JSON, b"{}"))
    if task.get("python") not in (None, _PYTHON_VERSION):
        raise ValueError(
            f"The env in {path} contains bytecode of Python {task['python']}, which Python {_PYTHON_VERSION} "
            "cannot run. Load the model alone, with its class's `load` method"
        )
    if _TASK_PICKLE in members:
        algorithm, stored_env, stored_kwargs = _load_member(path, members[_TASK_PICKLE])
    else:
        agent = agent or task.get("agent")
        algorithm, stored_env, stored_kwargs = None, task.get("env"), task.get("env_kwargs", {})
        if agent is None or (env or stored_env) is None:
            raise ValueError(f"{path} was not saved by `pg-agents train`, so give --agent and --env")
    algorithm = catalog.load_agent_class(agent) if agent else algorithm
    is_stored_env = env is None or (stored_env is not None and EnvSpec(env).id == EnvSpec(stored_env).id)
    env_spec = EnvSpec(env or stored_env, {**(stored_kwargs if is_stored_env else {}), **(env_kwargs or {})})
    seed = task.get("seed", 0)
    if _WRAPPERS_PICKLE in members:
        stored_spec = EnvSpec(stored_env, stored_kwargs)
        vec_env = _load_member(path, members[_WRAPPERS_PICKLE], lambda: stored_spec.make(seed).unwrapped)
        if env_kwargs or not is_stored_env:
            if not (isinstance(stored_env, Registration) and find_monitors(vec_env)):
                raise ValueError(f"A function created the env of {path}, so no other env can replace it")
            _replace_envs(vec_env, env_spec, seed)
        freeze_statistics(vec_env)
    else:
        vec_env = create_evaluation_env(env_spec, seed, _EVALUATION_ENV_COUNT)
    try:
        return LoadedModel(algorithm.load(path, env=vec_env), env_spec, seed)
    except (KeyError, AttributeError, TypeError, RuntimeError, AssertionError) as error:
        raise ValueError(f"Cannot load {path} as {agent or algorithm.__name__}: {error}") from error


def _read_task_members(path: Path) -> dict[str, bytes]:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if "data" in (names := set(archive.namelist())):
            return {name: archive.read(name) for name in names & {_TASK_JSON, _TASK_PICKLE, _WRAPPERS_PICKLE}}
    raise ValueError(f"{path} is not a saved model, or is cut short")


def _load_member(path: Path, data: bytes, create_base_env: Callable[[], gym.Env] | None = None) -> Any:
    try:
        return load_pickle(data, create_base_env)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"Cannot load the env of {path}: {error}") from error


def _replace_envs(vec_env: VecEnv, env_spec: EnvSpec, seed: int) -> None:
    """Put envs of `env_spec` beneath the wrappers that the agent's settings or factory added."""
    for monitor in find_monitors(vec_env):
        env = env_spec.make(seed)
        check_for_correct_spaces(env, monitor.observation_space, monitor.action_space)
        monitor.env = env
    for env in get_local_envs(vec_env):
        for wrapper in iterate_wrappers(env):
            wrapper._cached_spec = None


def _escape_name(name: str) -> str:
    """Return a directory name that is valid everywhere, and unique even where case is ignored."""
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:_MAX_NAME_LENGTH]}-{compute_digest(name)[:6]}"
