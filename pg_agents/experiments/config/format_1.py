"""The defaults of pg-agents 0.1, with which a results directory of that version resumes."""

import re
from collections.abc import Callable
from functools import partial

from pg_agents.algorithms.agent import Agent
from pg_agents.experiments.config import catalog
from pg_agents.experiments.config.arguments import get_argument_names

# Version 0.1 scored these agents without their exploration noise or their action masks.
_RESCORED_SETTINGS = re.compile(r"use_sde=True|ActionNoise|Maskable")


def load_default_settings(name: str, env_id: str) -> catalog.DefaultSettings:
    settings = catalog.load_settings_file("format_1_settings.toml").get(env_id, {}).get(name, {})
    return catalog.DefaultSettings(settings, "shipped (0.1)" if settings else "defaults (0.1)")


def restore_constructor_defaults[Model](label: str, factory: Callable[..., Model]) -> Callable[..., Model]:
    """Pass explicitly the arguments whose defaults have changed since version 0.1."""
    algorithm, keywords = (factory.func, factory.keywords) if isinstance(factory, partial) else (factory, {})
    if not isinstance(algorithm, type):
        raise ValueError(
            f"The results directory holds a different experiment: pg-agents 0.1 wrote it, and {label!r} is a "
            "function, whose defaults may have changed since. Choose another directory"
        )
    if issubclass(algorithm, Agent) and "discount_updates" in get_argument_names(algorithm) - keywords.keys():
        return partial(factory, discount_updates=True)
    return factory


def has_changed_scoring(settings_description: str) -> bool:
    return _RESCORED_SETTINGS.search(settings_description) is not None
