"""`tune`: chooses each agent's settings with Optuna on some seeds, and compares the agents on others."""

import math
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd
lazy import optuna

from pg_agents.experiments.comparison import compare
from pg_agents.experiments.config import inputs
from pg_agents.experiments.config.agent_source import AgentSource, SweepVariant, select_for_env
from pg_agents.experiments.contenders import override_settings
from pg_agents.experiments.execution.progress import show_progress_bars
from pg_agents.experiments.reporting.csv_files import write_csv
from pg_agents.experiments.results import Results
from pg_agents.experiments.storage.records import SCORED, Run
from pg_envs import checks

FIRST_TUNING_SEED = inputs.MAX_RUNS  # above every seed that a count of `seeds` includes
MAX_TRIALS = 10_000
_SCORES = ("final_return", "greedy_return", "training_return")
# Trials need only their scores.
_TRIAL_ARGUMENTS = {
    "eval_points": 0,
    "diagnostics": False,
    "save_models": False,
    "progress": False,
    "report": False,
}

type SearchSpace = Mapping[str, Sequence[object] | optuna.distributions.BaseDistribution]


class TuningResults(NamedTuple):
    """What `tune` returns."""

    results: Results  # of the chosen settings, on seeds that took no part in choosing them
    best_settings: dict[str, dict[str, dict[str, Any]]]  # by agent label, then by env name
    trials: pd.DataFrame  # a row for each agent, env and trial


class Search:
    """The Optuna study of one agent on one env."""

    def __init__(self, label: str, agent: AgentSource, space: SearchSpace, sampler_seed: int) -> None:
        self._label = label
        self._agent = agent.agent if isinstance(agent, SweepVariant) else agent
        self._space = space
        self._distributions = {name: _create_distribution(name, values) for name, values in space.items()}
        self._study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=sampler_seed)
        )

    def start_trial(self) -> SweepVariant:
        self._trial = self._study.ask(self._distributions)
        return self._create_variant(self._trial.params)

    def finish_trial(self, score: float) -> None:
        self._study.tell(self._trial, score)

    def get_best_variant(self) -> SweepVariant | None:
        """Return None if no trial had a score."""
        return self._create_variant(self._study.best_params) if self._study.best_value > -math.inf else None

    def _create_variant(self, sampled: Mapping[str, Any]) -> SweepVariant:
        settings = {
            name: values[sampled[name]] if isinstance(values, Sequence) else sampled[name]
            for name, values in self._space.items()
        }
        return SweepVariant(override_settings(self._agent, settings), self._label, settings, "optuna")  # type: ignore[arg-type]


def tune(
    agents: inputs.Agents,
    env: inputs.Envs,
    search_spaces: Mapping[str, SearchSpace],
    *,
    trials: int = 20,
    tuning_seeds: int | Iterable[int] = 3,
    seeds: int | Iterable[int] = 10,
    score: str = "final_return",
    sampler_seed: int = 0,
    out: str | Path | None = None,
    **arguments: Any,
) -> TuningResults:
    """Search each agent's settings on each env with equal budgets, then compare the best on new seeds.

    The best trial's own score is biased upward, because it was selected for being high. The final
    comparison has no such bias.

    Args:
        agents: As in `compare`.
        env: As in `compare`. Each env gets its own settings.
        search_spaces: For each agent's label, a dict from setting names to a list of values or an Optuna
            distribution. An agent without one is compared as it is.
        trials: The number of settings that are tried for each agent and env.
        tuning_seeds: The seeds of each trial: a count, which starts at 1,000,000, or the seeds themselves.
        seeds: The seeds of the final comparison, as in `compare`. None of them may be a tuning seed.
        score: The column of `Results.runs` whose mean over the tuning seeds is maximized: "final_return",
            "greedy_return" or "training_return". A trial with a run that lacks it ranks last.
        sampler_seed: The seed of Optuna's TPE sampler.
        out: A directory for the final comparison, `trials.csv` and the trials' runs. The same call resumes.
        **arguments: Other arguments of `compare`, such as `timesteps`.
    """
    if find_spec("optuna") is None:
        raise ModuleNotFoundError("tune needs Optuna: install pg-agents with the extra [tune]", name="optuna")
    agents = inputs.parse_agents(agents)
    env_names = [spec.name for spec in inputs.parse_envs(env, arguments.get("env_kwargs"))]
    trials = checks.validate_integer("trials", trials, 1, MAX_TRIALS)
    checks.validate_choice("score", score, _SCORES)
    checks.validate_integer("sampler_seed", sampler_seed, 0, 2**32 - 1)
    seeds, trial_seeds = inputs.parse_seeds(seeds), inputs.parse_seeds(tuning_seeds, "tuning_seeds")
    if not isinstance(tuning_seeds, Iterable):
        trial_seeds = [FIRST_TUNING_SEED + index for index in trial_seeds]
    if shared_seeds := sorted(set(seeds) & set(trial_seeds)):
        raise ValueError(
            f"seeds and tuning_seeds both include {shared_seeds[0]}, which would bias the results"
        )
    if arguments.get("save_models") and out is None:
        raise ValueError("save_models=True needs out, the directory to save the models in")
    searches = _create_searches(agents, env_names, search_spaces, sampler_seed)

    rows = []
    run_count = len(env_names) * len(trial_seeds)
    with show_progress_bars(
        dict.fromkeys(searches, 0), trials * run_count, arguments.get("progress", True)
    ) as advance:
        for index in range(trials):
            variants = {
                label: {name: search.start_trial() for name, search in by_env.items()}
                for label, by_env in searches.items()
            }
            trial_directory = None if out is None else Path(out, "trials", str(index))
            runs = _execute_trial(variants, env, arguments | {"seeds": trial_seeds, "out": trial_directory})
            for (label, name), trial_runs in runs.items():
                mean = fmean(getattr(run, score) if run.status in SCORED else math.nan for run in trial_runs)
                searches[label][name].finish_trial(-math.inf if math.isnan(mean) else mean)
                error = next((run.error for run in trial_runs if run.error), "")
                rows.append(
                    {"agent": label, "env": name, "trial": index, score: mean, "error": error}
                    | variants[label][name].parameters
                )
                advance(label, len(trial_runs))
    table = pd.DataFrame(rows).sort_values(["agent", "env", "trial"], ignore_index=True)
    if out is not None:
        write_csv(table, Path(out, "trials.csv").expanduser())

    best = {
        label: {name: _get_best_variant(search, label, name, table) for name, search in by_env.items()}
        for label, by_env in searches.items()
    }
    settings = {
        label: {name: variant.parameters for name, variant in by_env.items()}
        for label, by_env in best.items()
    }
    return TuningResults(compare(agents | best, env, seeds=seeds, out=out, **arguments), settings, table)


def _create_searches(
    agents: Mapping[str, AgentSource],
    env_names: list[str],
    spaces: Mapping[str, SearchSpace],
    sampler_seed: int,
) -> dict[str, dict[str, Search]]:
    if not (isinstance(spaces, Mapping) and spaces):
        raise ValueError(f"search_spaces must be a dict from agents' labels to search spaces, not {spaces!r}")
    searches: dict[str, dict[str, Search]] = {}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # Optuna would announce each study
    try:
        for label, space in spaces.items():
            agent = agents[checks.validate_choice("A key of search_spaces", label, agents)]
            if not (isinstance(space, Mapping) and space):
                raise ValueError(f"The search space of {label!r} must be a dict of settings, not {space!r}")
            searches[label] = {
                name: Search(label, select_for_env(label, agent, name), space, sampler_seed)
                for name in env_names
            }
    finally:
        optuna.logging.set_verbosity(verbosity)
    return searches


def _create_distribution(name: str, values: object) -> optuna.distributions.BaseDistribution:
    if isinstance(values, optuna.distributions.BaseDistribution):
        return values
    if not (isinstance(values, list) and values):
        raise ValueError(
            f"The search space of {name} must be a list of values or an Optuna distribution, such as "
            f"FloatDistribution(1e-4, 1e-1, log=True), not {values!r}"
        )
    # Optuna's choices must be scalars, so it chooses an index.
    return optuna.distributions.CategoricalDistribution(range(len(values)))


def _execute_trial(
    agents: inputs.Agents, env: inputs.Envs, arguments: dict[str, Any]
) -> dict[tuple[str, str], list[Run]]:
    """Return the runs of each agent and env. One call for all of them keeps more workers busy."""
    runs_by_job = {}

    def collect_runs(env_name: str, label: str, runs: list[Run]) -> None:
        runs_by_job[label, env_name] = runs

    arguments = arguments | _TRIAL_ARGUMENTS | {"on_agent_done": collect_runs}
    compare(agents, env, **arguments)
    return runs_by_job


def _get_best_variant(search: Search, label: str, env_name: str, trials: pd.DataFrame) -> SweepVariant:
    if (variant := search.get_best_variant()) is None:
        error = trials.loc[(trials["agent"] == label) & (trials["env"] == env_name), "error"].max()
        raise ValueError(f"No trial of {label!r} on {env_name} has a score. {error}".strip())
    return variant
