"""The types and the validation of the arguments that the public functions share."""

import gymnasium as gym
import numpy as np
lazy from numpy.typing import ArrayLike
lazy from stable_baselines3.common.base_class import BaseAlgorithm
lazy from stable_baselines3.common.policies import BasePolicy
lazy from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor

from pg_envs import checks
from pg_envs.finite import FiniteMDP
from pg_envs.tables import finite_mdp

MAX_HORIZON = 10**7

type ModelLike = BaseAlgorithm | BasePolicy | ArrayLike
type EnvLike = gym.Env | VecEnv | str


def resolve_envs(env: EnvLike) -> list[gym.Env]:
    """Return the Gymnasium envs that an id, an env or a `DummyVecEnv` stands for."""
    if isinstance(env, gym.Env):
        return [env]
    if isinstance(env, str):
        try:
            return [gym.make(env)]
        except gym.error.Error as error:
            raise ValueError(f"env must be a registered id, not {env!r}: {error}") from error
    if type(env) is VecMonitor:
        return resolve_envs(env.venv)
    if type(env) is DummyVecEnv:
        return env.envs
    raise ValueError(f"env must be a Gymnasium environment, an id or a DummyVecEnv, not {env!r}")


def resolve_mdp(env: EnvLike | FiniteMDP) -> FiniteMDP:
    """Return the transition table of `env`."""
    return env if isinstance(env, FiniteMDP) else read_common_mdp(resolve_envs(env))


def read_common_mdp(envs: list[gym.Env]) -> FiniteMDP:
    """Return the transition table that all `envs` have."""
    mdp, *others = map(finite_mdp, envs)
    for other in others:
        if not all(map(np.array_equal, vars(mdp).values(), vars(other).values(), strict=True)):
            raise ValueError(
                "env must be a single problem, but the envs of this VecEnv have different tables"
            )
    return mdp


def validate_objective(gamma: object, horizon: object) -> tuple[float, int | None]:
    """Validate the discount and the time limit that define J."""
    return (
        checks.validate_float("gamma", gamma, 0, 1),
        None if horizon is None else checks.validate_integer("horizon", horizon, 1, MAX_HORIZON),
    )
