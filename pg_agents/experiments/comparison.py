"""`compare`: several agents, on one or more envs, over many seeds."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pg_agents.experiments.config import inputs
from pg_agents.experiments.config.env_spec import EnvKwargs
from pg_agents.experiments.execution.evaluation import compute_optimum
from pg_agents.experiments.execution.experiment import AgentDoneHook, ExperimentPlan, ExperimentRunner
from pg_agents.experiments.execution.job import CallbackFactory, RunOptions
from pg_agents.experiments.results import Results
from pg_agents.experiments.storage.database import ResultsDatabase
from pg_agents.experiments.storage.records import MAX_POINTS
from pg_envs import checks

MAX_EVAL_EPISODES = 1_000_000
# From this many seeds on, recording diagnostics would take a `LinearPolicy` longer than its training.
_MANY_SEEDS = 100


def compare(
    agents: inputs.Agents,
    env: inputs.Envs,
    *,
    seeds: int | Iterable[int] = 10,
    timesteps: inputs.CountByEnv = None,
    episodes: inputs.CountByEnv = None,
    env_kwargs: EnvKwargs | Mapping[str, EnvKwargs] = None,
    n_jobs: int = -1,
    out: str | Path | None = None,
    eval_episodes: int = 20,
    points: inputs.CountByEnv = None,
    progress: bool = True,
    eval_points: int = 0,
    diagnostics: bool | None = None,
    save_models: bool = False,
    callback: CallbackFactory | None = None,
    on_agent_done: AgentDoneHook | None = None,
    report: bool = True,
) -> Results:
    """Train every agent on every env once for each seed, on equal budgets, and score the final policies.

    Args:
        agents: A list of names such as "ppo", or a dict from labels to agents. An agent is a factory, which
            is called with `env=` and `seed=`; a name; `named(...)`; an entry of `sweep(...)`; or a dict
            from env names to any of those.
        env: A registered id or a function that creates an env; a list of those; or a dict from names to them.
        seeds: A count, which means 0 to count − 1, or the seeds themselves.
        timesteps: Each run's budget in steps: one number, or a dict by env name.
        episodes: Each run's budget in episodes instead, likewise.
        env_kwargs: The env's arguments, or a function from the seed to them; or a dict of those by env name.
        n_jobs: The maximum number of worker processes; -1 is one per core. It never changes a result.
        out: A directory for the results and their report. Runs that it already holds are not repeated.
        eval_episodes: The number of episodes that score a policy where no exact value is known.
        points: The length of each curve: one number, or a dict by env name.
        progress: Whether to show progress bars in a terminal or a notebook.
        eval_points: How many times each run is scored during training, for the "eval_return" curve.
        diagnostics: Whether to record curves of the entropy, the value loss, the elapsed time and so on.
            By default they are recorded, except for a `LinearPolicy` with 100 or more seeds.
        save_models: Whether to keep each run's model in `out`, for `Results.load_model`.
        callback: A function that returns an SB3 callback for a run. It receives those of the keywords
            `agent` (the label), `env` (the name) and `seed` that it declares.
        on_agent_done: Called with an env's name, an agent's label and their runs, when all have finished.
        report: Whether to write the CSV files, plots and HTML report to `out`.
    """
    agents_by_label = inputs.parse_agents(agents)
    env_specs = {spec.name: spec for spec in inputs.parse_envs(env, env_kwargs)}
    budgets = inputs.parse_budgets(list(env_specs), timesteps, episodes, points)
    seed_list = inputs.parse_seeds(seeds)
    inputs.validate_experiment_size(len(agents_by_label) * len(seed_list), budgets)
    n_jobs = inputs.validate_n_jobs(n_jobs)
    if checks.validate_bool("save_models", save_models) and out is None:
        raise ValueError("save_models=True needs out, the directory to save the models in")
    if not (callback is None or callable(callback)):
        raise ValueError(
            f"callback must be a function that returns a new callback for each run, not {callback!r}"
        )
    if diagnostics is not None:
        checks.validate_bool("diagnostics", diagnostics)
    options = RunOptions(
        eval_episodes=checks.validate_integer("eval_episodes", eval_episodes, 1, MAX_EVAL_EPISODES),
        eval_points=checks.validate_integer("eval_points", eval_points, 0, MAX_POINTS),
        save_models=save_models,
        callback=callback,
        network_diagnostics=diagnostics is None or diagnostics,
        linear_diagnostics=len(seed_list) < _MANY_SEEDS if diagnostics is None else diagnostics,
    )
    plan = ExperimentPlan(agents_by_label, list(env_specs.values()), budgets, seed_list, options)
    database = None if out is None else ResultsDatabase(out)
    runner = ExperimentRunner(plan, database)
    runs = runner.execute(n_jobs, progress, on_agent_done)
    if database is None:
        return Results(runner.metadata, runs, find_optimum=lambda name: compute_optimum(env_specs[name]))
    results = Results(runner.metadata, runs, directory=database.directory)
    if report:
        results.export(database.directory)
    return results
