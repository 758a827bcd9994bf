"""An experiment as plain data, which a TOML file, the command line or a textbook figure declares."""

import importlib.util
import re
import tomllib
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
lazy from optuna.distributions import FloatDistribution, IntDistribution

from pg_agents.experiments.config import catalog, values
from pg_agents.experiments.config.arguments import get_argument_names, merge_kwargs, suggest_argument
from pg_agents.experiments.config.env_spec import find_spec
from pg_envs import checks
lazy from pg_agents.experiments.comparison import compare
lazy from pg_agents.experiments.config.agent_source import AgentSource
lazy from pg_agents.experiments.contenders import named, sweep
lazy from pg_agents.experiments.results import Results
lazy from pg_agents.experiments.tuning import tune

_RANGE = re.compile(r"(?P<log>log:)?(?P<low>.+?)\.\.(?P<high>.+)")
_COUNT_FIELDS = ("seeds", "timesteps", "episodes", "eval_episodes", "eval_points", "points")


def _create_optional_field(default: object) -> Any:
    """A field that `model_dump` omits at its default, which keeps default directory names stable."""
    return Field(default, exclude_if=lambda value: value == default)


class AgentTable(BaseModel):
    """An agent's algorithm, sweep and search space. Every other key is one of its settings."""

    model_config = ConfigDict(extra="allow", strict=True)

    algorithm: str | None = None
    sweep: dict[str, Any] = {}
    tune: dict[str, Any] = _create_optional_field({})

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}


class Experiment(BaseModel):
    """The keys of an experiment file. `compare` validates the counts, as it does for callers in Python."""

    model_config = ConfigDict(strict=True)

    env: str | list[str]
    agents: dict[str, AgentTable] = Field(min_length=1)
    seeds: Any = 10
    timesteps: Any = None  # `episodes` and `points` too may be a table with a count for each env
    episodes: Any = None
    eval_episodes: Any = 20
    points: Any = None
    env_kwargs: dict[str, Any] = {}  # a key that is an env's id holds the arguments of that env alone
    new_problem_each_seed: bool = False
    settings: dict[str, Any] = {}
    tuned: bool = True
    eval_points: Any = _create_optional_field(0)
    diagnostics: bool | None = _create_optional_field(None)
    save_models: bool = _create_optional_field(False)
    trials: Any = _create_optional_field(None)
    tuning_seeds: Any = _create_optional_field(None)
    tuning_score: str | None = _create_optional_field(None)

    @classmethod
    def from_fields(cls, fields: dict[str, Any], path: Path | None = None) -> Self:
        """Validate `fields`. The `ValueError` describes the first error in one line."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            message = {
                "value_error": str(first.get("ctx", {}).get("error")),
                "missing": f"the key {key} is missing",
                "model_type": f"{key} must be a table, not {first['input']!r}",
                "dict_type": f"{key} must be a table, not {first['input']!r}",
                "bool_type": f"{key} must be true or false, without quotes, not {first['input']!r}",
            }.get(first["type"], f"{key}: {first['msg']}, not {first['input']!r}")
            raise ValueError(f"{path}: {message}" if path else message) from None

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            text = path.read_text(encoding="utf-8-sig")
            fields = tomllib.loads(text, parse_float=values.parse_float)
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            line = text.split("\n")[error.lineno - 1].strip()
            raise ValueError(
                f"{path} is not valid TOML: {error}: {line!r}. "
                'TOML writes values as true, false, 20_000, 0.5 and "text"'
            ) from None
        return cls.from_fields(fields, path)

    @property
    def env_ids(self) -> list[str]:
        """The envs as they were declared, with any "module:" prefix."""
        return [self.env] if isinstance(self.env, str) else self.env

    @property
    def env_names(self) -> list[str]:
        return [find_spec(env_id).id for env_id in self.env_ids]

    def run(self, **options: Any) -> Results:
        """Call `compare`, or `tune` if an agent has a search space.

        `options` are the arguments that do not affect the results, such as `n_jobs`.
        """
        env_kwargs = {name: self._build_env_kwargs(name) for name in self.env_names}
        options |= {name: getattr(self, name) for name in (*_COUNT_FIELDS, "diagnostics", "save_models")}
        options["env_kwargs"] = env_kwargs[self.env_names[0]] if isinstance(self.env, str) else env_kwargs
        agents, search_spaces = self._build_agents()
        tuning = {"trials": self.trials, "tuning_seeds": self.tuning_seeds, "score": self.tuning_score}
        tuning = {name: value for name, value in tuning.items() if value is not None}
        if search_spaces:
            return tune(agents, self.env, search_spaces, **tuning, **options).results
        if tuning:
            raise ValueError(
                "trials, tuning_seeds and tuning_score need a setting to tune, and there is none"
            )
        return compare(agents, self.env, **options)

    @model_validator(mode="before")
    @classmethod
    def _normalize_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        for key in sorted(fields.keys() - cls.model_fields.keys()):
            hint = checks.format_suggestion(key, cls.model_fields)
            raise ValueError(
                f"there is no key {key!r}.{hint or f' The keys are {", ".join(cls.model_fields)}.'}"
            )
        agents = fields.get("agents")
        if isinstance(agents, list) and all(isinstance(name, str) for name in agents):
            _reject_duplicates("agents", agents)
            return fields | {"agents": {name: {} for name in agents}}
        return fields

    @field_validator("env", mode="before")
    @classmethod
    def _normalize_env(cls, env: object) -> str | list[str]:
        env_ids = [part.strip() for part in env.split(",")] if isinstance(env, str) else env
        if not (isinstance(env_ids, list) and env_ids and all(isinstance(item, str) for item in env_ids)):
            raise ValueError(f"env must be an id or a list of ids, not {env!r}")
        _reject_duplicates("env", [find_spec(env_id).id for env_id in env_ids])
        return env_ids if len(env_ids) > 1 else env_ids[0]

    @field_validator(*_COUNT_FIELDS, "trials", "tuning_seeds")
    @classmethod
    def _resolve_count(cls, count: object, info: ValidationInfo) -> object:
        name = str(info.field_name)
        return values.resolve_value(name, count, {name: {"int"}})

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        """Report misspelled names before torch is imported."""
        for label, table in self.agents.items():
            misplaced = sorted({*table.settings, *self.settings} & type(self).model_fields.keys() - {"tuned"})
            if misplaced:
                raise ValueError(f"{misplaced[0]} belongs at the top, above the first [table]")
            if table.algorithm is None:
                for key in table.settings:
                    if hint := checks.format_suggestion(key, ["algorithm"]):
                        raise ValueError(f"the agent {label!r} has the key {key!r}.{hint}")
                if (
                    table.settings
                    and not checks.format_suggestion(label, catalog.AGENTS)
                    and ":" not in label
                ):
                    raise ValueError(f'the agent {label!r} needs a line such as algorithm = "reinforce"')
            catalog.normalize_agent_name(table.algorithm or label)
        return self

    def _build_env_kwargs(self, env_name: str) -> dict[str, Any] | partial[dict[str, Any]]:
        shared = {key: value for key, value in self.env_kwargs.items() if key not in self.env_names}
        specific = self.env_kwargs.get(env_name, {})
        if not isinstance(specific, dict):
            raise ValueError(f"env_kwargs.{env_name} must be a table, not {specific!r}")
        kwargs = values.resolve_env_kwargs(find_spec(env_name), shared | specific)
        if not self.new_problem_each_seed:
            return kwargs
        if "problem_seed" in kwargs:
            raise ValueError("new_problem_each_seed sets problem_seed, so env_kwargs cannot")
        return partial(with_problem_seed, kwargs)

    def _build_agents(self) -> tuple[dict[str, AgentSource], dict[str, dict[str, Any]]]:
        """Return the agents and their search spaces, by label.

        Each shared setting goes to the agents that accept it. An agent's own settings take precedence.
        """
        search_spaces: dict[str, dict[str, Any]] = {}
        shared_settings = merge_kwargs({}, self.settings)
        agents: dict[str, AgentSource] = {}
        all_accepted_keys: set[str] = set()
        for label, table in self.agents.items():
            name = table.algorithm or label
            algorithm = catalog.load_agent_class(name)
            accepted_keys = _list_accepted_settings(algorithm)
            all_accepted_keys |= accepted_keys
            inherited = {key: value for key, value in shared_settings.items() if key in accepted_keys}
            settings = merge_kwargs({"tuned": self.tuned} | inherited, table.settings)
            agent = named(name, **values.resolve_arguments(settings, [algorithm, named]))
            entries = (
                sweep(label, agent, **_resolve_grid(table.sweep, algorithm))
                if table.sweep
                else {label: agent}
            )
            for duplicate in agents.keys() & entries.keys():
                raise ValueError(f"Two agents have the label {duplicate!r}")
            agents.update(entries)
            if table.tune:
                search_spaces |= dict.fromkeys(entries, _build_search_space(table.tune, algorithm))
        for key in sorted(shared_settings.keys() - all_accepted_keys):
            hint = suggest_argument(key, all_accepted_keys)
            raise ValueError(f"No agent takes the setting {key!r}.{hint}")
        return agents, search_spaces


def with_problem_seed(env_kwargs: dict[str, Any], seed: int) -> dict[str, Any]:
    """Results directories store this function's name, and compare it when they resume."""
    return env_kwargs | {"problem_seed": seed}


def flatten_table(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Join nested keys with dots: TOML parses `a.b = [1, 2]` as a nested table, and `sweep` takes "a.b"."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flatten_table(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _list_accepted_settings(algorithm: type) -> set[str]:
    names = get_argument_names(algorithm) | catalog.RUN_SETTINGS | {"tuned"}
    return names if "action_noise" in names else names - {"noise_type", "noise_std"}


def _resolve_grid(grid: dict[str, Any], algorithm: type) -> dict[str, Any]:
    parameter_types = values.get_parameter_types([algorithm, named])
    return {
        key: [values.resolve_value(key, value, parameter_types) for value in axis]
        if isinstance(axis, list)
        else axis
        for key, axis in flatten_table(grid).items()
    }


def _build_search_space(table: dict[str, Any], algorithm: type) -> dict[str, Any]:
    """Each value of `table` is a list of choices, or a range such as "1..8" or "log:1e-4..0.1"."""
    if importlib.util.find_spec("optuna") is None:
        raise ValueError("Tuning needs Optuna: install pg-agents with the extra [tune]")
    parameter_types = values.get_parameter_types([algorithm])
    space = _resolve_grid(table, algorithm)
    for key, choices in space.items():
        if isinstance(choices, list):
            continue
        if not (match := _RANGE.fullmatch(str(choices))):
            raise ValueError(f"{key} must be tuned over a list, LOW..HIGH or log:LOW..HIGH, not {choices!r}")
        low, high = (
            values.resolve_value(key, values.parse_value(bound.strip()), parameter_types)
            for bound in (match["low"], match["high"])
        )
        checks.validate_float(
            f"The upper bound of {key}", high, checks.validate_float(f"The lower bound of {key}", low)
        )
        is_integer = type(low) is type(high) is int and "float" not in parameter_types.get(key, ())
        space[key] = (IntDistribution if is_integer else FloatDistribution)(low, high, log=bool(match["log"]))
    return space


def _reject_duplicates(key: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{key} lists {name!r} more than once")
