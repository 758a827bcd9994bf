"""Validation of the arguments of `compare`."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from pg_agents.experiments.config.agent_source import AgentSource
from pg_agents.experiments.config.env_spec import EnvKwargs, EnvSource, EnvSpec
from pg_agents.experiments.storage.records import Budget
from pg_envs import checks

MAX_RUNS = 1_000_000
MAX_CURVE_POINTS = 200_000_000
MAX_JOBS = 1024

type Agents = Mapping[str, AgentSource] | Sequence[str]
type Envs = EnvSource | Sequence[EnvSource] | Mapping[str, EnvSource]
type CountByEnv = int | Mapping[str, int] | None


def parse_agents(agents: Agents) -> dict[str, AgentSource]:
    if isinstance(agents, list | tuple) and agents and all(isinstance(name, str) for name in agents):
        _reject_duplicates("agents", agents)
        agents = {name: name for name in agents}
    if not (isinstance(agents, Mapping) and agents):
        raise ValueError(f"agents must be a dict of labels and factories, or a list of names, not {agents!r}")
    return {_validate_label("An agent's label", label): agent for label, agent in agents.items()}


def parse_envs(envs: Envs, env_kwargs: EnvKwargs | Mapping[str, EnvKwargs]) -> list[EnvSpec]:
    if isinstance(envs, Mapping):
        sources = {_validate_label("An env's name", name): source for name, source in envs.items()}
    else:
        listed: Any = envs if isinstance(envs, list | tuple) else [envs]
        names = [EnvSpec(source).name for source in listed]
        _reject_duplicates("env", names, ". Name the envs with a dict, as in {'easy': ..., 'hard': ...}")
        sources = dict(zip(names, listed, strict=True))
    if not sources:
        raise ValueError("env must name at least one environment")
    if isinstance(env_kwargs, Mapping) and any(_find_env_name(key, sources) for key in env_kwargs):
        kwargs_by_env = _index_by_env("env_kwargs", env_kwargs, sources)
    else:
        kwargs_by_env = dict.fromkeys(sources, env_kwargs)
    return [EnvSpec(source, kwargs_by_env.get(name), name) for name, source in sources.items()]


def parse_budgets(
    env_names: list[str], timesteps: CountByEnv, episodes: CountByEnv, points: CountByEnv
) -> dict[str, Budget]:
    columns = [
        _index_by_env(argument, value, env_names)
        if isinstance(value, Mapping)
        else dict.fromkeys(env_names, value)
        for argument, value in {"timesteps": timesteps, "episodes": episodes, "points": points}.items()
    ]
    budgets = {}
    for name in env_names:
        try:
            budgets[name] = Budget.from_arguments(*(column.get(name) for column in columns))
        except ValueError as error:
            raise ValueError(f"{error} (for {name})" if len(env_names) > 1 else str(error)) from None
    return budgets


def parse_seeds(seeds: int | Iterable[int], argument: str = "seeds") -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        return list(range(checks.validate_integer(argument, seeds, 1, MAX_RUNS)))
    listed = list(islice(seeds, MAX_RUNS + 1))
    checks.validate_integer(f"The number of {argument}", len(listed), 1, MAX_RUNS)
    listed = [checks.validate_integer("A seed", seed, 0, 2**32 - 1) for seed in listed]
    _reject_duplicates(argument, listed)
    return listed


def validate_n_jobs(n_jobs: int) -> int:
    if checks.validate_integer("n_jobs", n_jobs, -MAX_JOBS, MAX_JOBS) == 0:
        raise ValueError("n_jobs must be a number of workers, or -1 for one per core, not 0")
    return int(n_jobs)


def validate_experiment_size(runs_per_env: int, budgets: Mapping[str, Budget]) -> None:
    if (run_count := runs_per_env * len(budgets)) > MAX_RUNS:
        raise ValueError(f"An experiment holds at most {MAX_RUNS:,} runs, not {run_count:,}")
    if (point_count := runs_per_env * sum(budget.points for budget in budgets.values())) > MAX_CURVE_POINTS:
        raise ValueError(
            f"The curves of {run_count:,} runs have {point_count:,} points, and the limit is "
            f"{MAX_CURVE_POINTS:,}. Ask for fewer seeds or fewer points"
        )


def _validate_label(subject: str, label: object) -> str:
    if not (isinstance(label, str) and label.strip() and label.isprintable()):
        raise ValueError(f"{subject} must be one line of printable text, not {label!r}")
    return label


def _find_env_name(key: object, env_names: Collection[str]) -> str | None:
    """Return the env that `key` names. "module:Id-v0" names the env "Id-v0"."""
    return next((name for name in (str(key), str(key).rpartition(":")[2]) if name in env_names), None)


def _index_by_env(argument: str, values: Mapping[str, Any], env_names: Collection[str]) -> dict[str, Any]:
    return {
        _find_env_name(key, env_names)
        or checks.validate_choice(f"A key of {argument}", key, env_names): value
        for key, value in values.items()
    }


def _reject_duplicates(argument: str, values: Iterable[Hashable], advice: str = "") -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{argument} lists {value!r} more than once{advice}")
