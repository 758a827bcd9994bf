"""The forms in which an agent can be passed to `compare`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

lazy from stable_baselines3.common.base_class import BaseAlgorithm

type AgentFactory = Callable[..., BaseAlgorithm]
type AgentSource = str | NamedAgent | SweepVariant | AgentFactory | Mapping[str, AgentSource]


@dataclass(frozen=True)
class NamedAgent:
    """An agent by name. Settings that it does not give depend on the env."""

    name: str
    settings: dict[str, Any]
    tuned: bool = True


@dataclass(frozen=True)
class SweepVariant:
    """An agent with one combination of the values of a sweep or a search."""

    agent: NamedAgent | AgentFactory
    family: str
    parameters: dict[str, Any]
    source: str = ""  # replaces the agent's source of settings


def select_for_env(label: str, agent: AgentSource, env_name: str) -> AgentSource:
    """Return `agent`, or its entry for this env if it is a dict by env name."""
    if not isinstance(agent, Mapping):
        return agent
    if env_name not in agent:
        raise ValueError(f"The agent {label!r} is a dict by env name, and lacks {env_name!r}")
    return agent[env_name]
