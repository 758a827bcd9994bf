"""Tuned hyperparameters for Gymnasium's control tasks, used by the command line and the zoo."""

import tomllib
from importlib import resources
from typing import Any


def load_tuned_settings(agent_name: str, env_id: str) -> dict[str, Any]:
    """The `policy`, `n_timesteps`, optionally `n_envs`, and constructor keywords; empty if there are none."""
    tuned = tomllib.loads(resources.files(__package__).joinpath("tuned.toml").read_text("utf-8"))
    return tuned.get(env_id.rpartition(":")[2], {}).get(agent_name, {})
