"""The agents that have a short name, and their default settings. Reading the catalog imports no agent."""

import pkgutil
import tomllib
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from gymnasium import spaces
lazy from stable_baselines3.common.base_class import BaseAlgorithm

from pg_envs import checks
lazy from pg_agents.algorithms import tuned


class CatalogEntry(NamedTuple):
    path: str
    description: str
    zoo_name: str = ""  # the rl-zoo3 algorithm whose settings the agent takes


class DefaultSettings(NamedTuple):
    settings: dict[str, Any]
    source: str  # "defaults", "shipped" or "rl-zoo3"


OUR_AGENTS = {
    "reinforce": CatalogEntry("pg_agents:REINFORCE", "Monte Carlo policy gradient"),
    "reinforce-baseline": CatalogEntry("pg_agents:REINFORCEBaseline", "REINFORCE with a baseline"),
    "actor-critic": CatalogEntry("pg_agents:ActorCritic", "One-step actor-critic, traces, average reward"),
    "all-actions": CatalogEntry("pg_agents:AllActions", "The gradient summed over every action"),
    "natural-policy-gradient": CatalogEntry("pg_agents:NaturalPolicyGradient", "The natural gradient"),
    "grpo": CatalogEntry("pg_agents:GRPO", "PPO's objective with a group baseline and no critic"),
    "gradient-bandit": CatalogEntry("pg_agents:GradientBandit", "Softmax preferences for a bandit's arms"),
    "q-learning": CatalogEntry("pg_agents:QLearning", "Action values, acting ε-greedily"),
    "ucb": CatalogEntry("pg_agents:UCB", "Upper confidence bounds"),
    "hill-climbing": CatalogEntry("pg_agents:HillClimbing", "Perturb the policy and keep the better"),
    "genetic-search": CatalogEntry("pg_agents:GeneticSearch", "Selection, crossover and mutation"),
    "cma-es": CatalogEntry("pg_agents:CMAES", "Covariance matrix adaptation, with restarts"),
    "pg-a2c": CatalogEntry("pg_agents:A2C", "Advantage actor-critic, compiled", "a2c"),
    "a3c": CatalogEntry("pg_agents:A3C", "Asynchronous advantage actor-critic", "a2c"),
    "pg-ppo": CatalogEntry("pg_agents:PPO", "Proximal policy optimization, compiled", "ppo"),
    "trpo": CatalogEntry("pg_agents:TRPO", "Trust region policy optimization", "trpo"),
    "pg-dqn": CatalogEntry("pg_agents:DQN", "Deep Q-network, compiled", "dqn"),
    "pg-ddpg": CatalogEntry("pg_agents:DDPG", "Deep deterministic policy gradient, compiled", "ddpg"),
    "pg-td3": CatalogEntry("pg_agents:TD3", "Twin delayed DDPG, compiled", "td3"),
    "pg-sac": CatalogEntry("pg_agents:SAC", "Soft actor-critic, compiled", "sac"),
}
AGENTS = OUR_AGENTS | {
    name.lower(): CatalogEntry(f"stable_baselines3:{name}", f"Stable-Baselines3's {name}", name.lower())
    for name in ("A2C", "PPO", "DQN", "SAC", "DDPG", "TD3")
}
# The settings of `named` that are not constructor keywords. They have rl-zoo3's names and meanings.
RUN_SETTINGS = frozenset(
    {"n_envs", "normalize", "frame_stack", "env_wrapper", "vec_env_wrapper", "noise_type", "noise_std"}
)
DEFAULT_TIMESTEPS = 100_000  # for `pg-agents train`, where the default settings have no budget
_LINEAR_ONLY_AGENTS = {"gradient-bandit", "q-learning", "ucb"}
_ZOO_NAMES_BY_PATH = {"sb3_contrib:TRPO": "trpo"} | {
    entry.path: entry.zoo_name for entry in AGENTS.values() if entry.zoo_name
}


def normalize_agent_name(name: str) -> str:
    """Return a catalog name in lower case, or an import path unchanged."""
    if name.lower() in AGENTS:
        return name.lower()
    if ":" in name or "." in name:
        return name
    hint = (
        checks.format_suggestion(name, AGENTS) or f" Choose from {', '.join(AGENTS)}, or give module:Class."
    )
    raise ValueError(f"There is no agent called {name!r}.{hint}")


def load_agent_class(name: str) -> type[BaseAlgorithm]:
    """Import the SB3 algorithm with this catalog name or import path."""
    name = normalize_agent_name(name)
    try:
        algorithm = pkgutil.resolve_name(AGENTS[name].path if name in AGENTS else name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import the agent {name!r}: {error}") from error
    if not (isinstance(algorithm, type) and issubclass(algorithm, BaseAlgorithm)):
        raise ValueError(f"{name!r} is not a Stable-Baselines3 algorithm")
    return algorithm


def get_zoo_name(name: str) -> str:
    return AGENTS[name].zoo_name if name in AGENTS else _ZOO_NAMES_BY_PATH.get(name, "")


def get_default_policy(name: str, observation_space: spaces.Space) -> str:
    is_tabular = (
        name in OUR_AGENTS and not get_zoo_name(name) and isinstance(observation_space, spaces.Discrete)
    )
    if is_tabular or name in _LINEAR_ONLY_AGENTS:
        return "LinearPolicy"
    return "MultiInputPolicy" if isinstance(observation_space, spaces.Dict) else "MlpPolicy"


def load_default_settings(name: str, env_id: str) -> DefaultSettings:
    """Return the settings that were tuned for this agent and env.

    Where nothing is shipped, our implementation of an algorithm gets rl-zoo3's, as SB3's does.
    """
    zoo_table = load_settings_file("zoo_settings.toml").get(get_zoo_name(name), {})
    candidates = [
        (tuned.load_tuned_settings(name, env_id), "shipped"),
        (zoo_table.get(env_id.replace("-v5", "-v4")), "rl-zoo3"),  # it lists the MuJoCo tasks as v4
        (zoo_table.get("default"), "rl-zoo3"),
    ]
    for settings, source in candidates:
        if settings:
            return DefaultSettings(settings, source)
    return DefaultSettings({}, "defaults")


@cache
def load_settings_file(file_name: str) -> dict[str, dict[str, dict[str, Any]]]:
    """Read a TOML file of this package. The result is shared, so callers must not modify it."""
    return tomllib.loads(resources.files(__package__).joinpath(file_name).read_text("utf-8"))
