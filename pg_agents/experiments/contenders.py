"""Agent specifications for `compare`: factories, catalog names and hyperparameter sweeps."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from pg_agents.experiments.config import catalog
from pg_agents.experiments.config.agent_source import AgentFactory, NamedAgent, SweepVariant
from pg_agents.experiments.config.arguments import merge_kwargs
from pg_envs import checks

MAX_SWEEP_SIZE = 10_000
_QUOTED_VALUE = re.compile(r"true|false|-?\d*[.,]?\d+(e-?\d+)?", re.IGNORECASE)


def named(name: str, /, *, tuned: bool = True, **settings: Any) -> NamedAgent:
    """Specify an agent by its command-line name or import path, such as `named("ppo", n_steps=128)`.

    Args:
        name: A name from `pg-agents list`, or "module:Class".
        tuned: Whether to start from the settings that were tuned for the env. Another `policy` also
            leaves them out.
        **settings: Constructor keywords, `policy`, and rl-zoo3's `n_envs`, `normalize`, `frame_stack`,
            `env_wrapper`, `vec_env_wrapper`, `noise_type` and `noise_std`. They override tuned settings.
    """
    for reserved in ("env", "seed"):
        if reserved in settings:
            raise ValueError(f"{reserved} belongs to the experiment, not to the agent {name!r}")
    for key, value in settings.items():
        # SB3 checks no types, so "false" would count as true.
        if isinstance(value, str) and _QUOTED_VALUE.fullmatch(value):
            raise ValueError(f"{key} is the text {value!r}. Write it without quotes")
        # The keys of {import path: keywords} contain dots, which `merge_kwargs` would split.
        if key.endswith("env_wrapper") and isinstance(value, dict):
            settings[key] = [value]
    return NamedAgent(
        catalog.normalize_agent_name(name), merge_kwargs({}, settings), checks.validate_bool("tuned", tuned)
    )


def sweep(
    label: str, agent: str | NamedAgent | AgentFactory, /, **grid: Iterable[object]
) -> dict[str, SweepVariant]:
    """Create an agent for each combination of values, such as `sweep("UCB", "ucb", c=[1, 2, 4])`."""
    if not grid:
        raise ValueError(f"The sweep of {label!r} needs an argument and its values")
    axes = {key: _validate_sweep_values(key, values) for key, values in grid.items()}
    size = math.prod(map(len, axes.values()))
    checks.validate_integer("The size of a sweep", size, 1, MAX_SWEEP_SIZE)
    variants = {}
    for values in itertools.product(*axes.values()):
        parameters = dict(zip(axes, values, strict=True))
        variant = SweepVariant(override_settings(agent, parameters), label, parameters)
        variants[f"{label} ({format_parameters(parameters)})"] = variant
    if len(variants) < size:
        raise ValueError(f"The sweep of {label!r} repeats a value, or has values that agree to six digits")
    return variants


def format_parameters(parameters: Mapping[str, object]) -> str:
    return ", ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={getattr(value, '__name__', value)}"
        for key, value in parameters.items()
    )


def override_settings(
    agent: str | NamedAgent | AgentFactory, overrides: Mapping[str, object]
) -> NamedAgent | AgentFactory:
    if isinstance(agent, str):
        agent = named(agent)
    if isinstance(agent, NamedAgent):
        return named(agent.name, **merge_kwargs({"tuned": agent.tuned, **agent.settings}, overrides))
    return partial(agent, **merge_kwargs(agent.keywords if isinstance(agent, partial) else {}, overrides))


def _validate_sweep_values(key: str, values: object) -> list[object]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise ValueError(f"The sweep of {key} needs a list of values, not {values!r}")
    bounded_values = itertools.islice(values, MAX_SWEEP_SIZE + 1)
    return [value.item() if isinstance(value, np.generic) else value for value in bounded_values]
