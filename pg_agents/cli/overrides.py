"""Apply the options of `compare` to the fields of an `Experiment`. Options take precedence over a file."""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from pg_agents.cli import options
from pg_agents.experiments.config import values
from pg_agents.experiments.config.arguments import merge_kwargs
from pg_agents.experiments.experiment_file import flatten_table
from pg_envs import checks

type Fields = dict[str, Any]

_BUDGET_UNITS = ("timesteps", "episodes")


class Assignment(NamedTuple):
    label: str | None  # None for every agent
    key: str
    value: Any


def apply_budgets(fields: Fields, env_names: list[str], timesteps: list[str], episodes: list[str]) -> None:
    """Apply `--timesteps` and `--episodes`. `ENV=N` takes precedence over `N`, and `N` over the file."""
    defaults: dict[str, int] = {}
    budgets: dict[str, tuple[str, int]] = {}
    for unit, texts in zip(_BUDGET_UNITS, (timesteps, episodes), strict=True):
        for part in (part for text in texts for part in re.split(r",(?=[^,=]*=)", text)):
            env_name, separator, count = part.rpartition("=")
            if separator:
                env_name = checks.validate_choice(f"The env in --{unit}", env_name.strip(), env_names)
                budgets[env_name] = (unit, options.parse_integer(count))
            elif len(env_names) > 1 and re.fullmatch(r"[^,]+(,[^0,][^,]*)+", count):
                raise ValueError(f"--{unit} {count} is ambiguous. Give one number, or repeat --{unit} ENV=N")
            else:
                defaults[unit] = options.parse_integer(count)
    if defaults:
        fields |= dict.fromkeys(_BUDGET_UNITS) | defaults
    for unit in _BUDGET_UNITS if budgets else ():
        counts = fields[unit] if isinstance(fields[unit], dict) else dict.fromkeys(env_names, fields[unit])
        counts = {name: count for name, count in counts.items() if count is not None and name not in budgets}
        counts |= {name: count for name, (budget_unit, count) in budgets.items() if budget_unit == unit}
        fields[unit] = counts or None
    if all(fields[unit] is None for unit in _BUDGET_UNITS):
        raise ValueError("Give a budget: --timesteps N or --episodes N")


def apply_env_arguments(fields: Fields, env_names: list[str], arguments: dict[str, Any]) -> None:
    """Apply `--env-arg [ENV.]KEY=VALUE`."""
    kwargs = fields["env_kwargs"]
    assignments = [Assignment(*_split_label(path, env_names), value) for path, value in arguments.items()]
    for env_name, key, value in _sort_general_first(assignments):
        if env_name is None:
            kwargs[key] = value
        for name in env_names:
            if name == env_name or (env_name is None and key in kwargs.get(name, {})):
                kwargs[name] = kwargs.get(name, {}) | {key: value}


def apply_agent_options(fields: Fields, values_by_option: dict[str, dict[str, Any]]) -> None:
    """Apply the options "set", "sweep" and "tune". Each replaces the file's sweep or search space of its key.

    An option for one agent takes precedence over an option for all.
    """
    tables = fields["agents"]
    options_by_target: dict[tuple[str | None, str], str] = {}
    assignments = []
    for option, values_by_path in values_by_option.items():
        for path, value in values_by_path.items():
            label, key = _split_agent_path(path, tables)
            if (other := options_by_target.setdefault((label, key), option)) != option:
                raise ValueError(f"Both --{other} and --{option} give {key}. Remove one of them")
            assignments.append(Assignment(label, key, value))

    for label, key, value in _sort_general_first(assignments):
        option, changes = options_by_target[label, key], {key: value}
        if option == "set" and label is None:
            fields["settings"] = merge_kwargs(fields["settings"], changes)
        for name in list(tables) if label is None else [label]:
            table = tables[name]
            for grid_name in table.keys() & {"sweep", "tune"} - {option}:
                grid = flatten_table(table[grid_name])
                if overridden := grid.keys() & flatten_table(changes).keys():
                    table[grid_name] = {path: axis for path, axis in grid.items() if path not in overridden}
            if option != "set":
                axis = value if option == "tune" and isinstance(value, str) else _to_list(value)
                table[option] = flatten_table(table.get(option, {})) | {key: axis}
            elif label is not None or key.partition(".")[0] in table:
                tables[name] = merge_kwargs(table, changes)


def _split_agent_path(path: str, labels: Collection[str]) -> tuple[str | None, str]:
    label, key = _split_label(path, labels)
    prefix, dot, _ = key.partition(".")
    if label is None and dot and not prefix.endswith("kwargs") and prefix != "normalize":
        hint = checks.format_suggestion(prefix, [*labels, "policy_kwargs"])
        raise ValueError(f"{key} is for {prefix!r}, which is not among the agents.{hint}")
    return label, key


def _split_label(path: str, labels: Iterable[str]) -> tuple[str | None, str]:
    """Split "LABEL.KEY". A label may itself contain dots."""
    for label in sorted(labels, key=len, reverse=True):
        if path.startswith(f"{label}."):
            return label, path.removeprefix(f"{label}.")
    return None, path


def _sort_general_first(assignments: list[Assignment]) -> list[Assignment]:
    return sorted(assignments, key=lambda assignment: assignment.label is not None)


def _to_list(value: Any) -> list[Any]:
    if isinstance(value, values.AmbiguousNumber) and isinstance(value.literal_value, list):
        return value.literal_value
    return list(value) if isinstance(value, list | tuple) else [value]
