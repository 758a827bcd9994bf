"""The `compare` command."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option
lazy from tqdm import tqdm

from pg_agents.cli import options
from pg_agents.cli.workers import use_scheduler
from pg_agents.experiments.config.values import get_literal_value
lazy from pg_agents.cli import overrides
lazy from pg_agents.experiments.experiment_file import Experiment
lazy from pg_agents.experiments.reporting.tables import build_result_tables, format_agent_progress
lazy from pg_agents.experiments.reporting.terminal import print_tables
lazy from pg_agents.experiments.storage.records import Run
lazy from pg_agents.jit.fingerprint import compute_digest, describe_value


def run_comparison(
    source: Annotated[
        str, Argument(metavar="ENV[,ENV]|FILE", help="Environment ids, or an experiment's TOML file.")
    ],
    agents: Annotated[
        list[str] | None, Argument(help="Names from `pg-agents list`, or module:Class.")
    ] = None,
    seeds: Annotated[
        str | None, Option(metavar="N", help="A count (default 10), or a list such as 3,5,8.")
    ] = None,
    timesteps: Annotated[
        list[str] | None,
        Option(metavar="[ENV=]N", help="The budget in steps, for one environment or for all."),
    ] = None,
    episodes: Annotated[
        list[str] | None, Option(metavar="[ENV=]N", help="The budget in episodes, instead.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The results directory (default: one in runs/).")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="[AGENT.]KEY=VALUE", help="A setting of one agent, or of all that accept it."
        ),
    ] = None,
    sweeps: Annotated[
        list[str] | None,
        Option(
            "--sweep", metavar="[AGENT.]KEY=A,B", help="Run each of these values, for one agent or for all."
        ),
    ] = None,
    search_spaces: Annotated[
        list[str] | None,
        Option(
            "--tune",
            metavar="[AGENT.]KEY=RANGE",
            help="Choose from A,B or LOW..HIGH or log:LOW..HIGH, on separate seeds.",
        ),
    ] = None,
    trials: Annotated[int | None, options.count_option("Tuning trials for each agent (default 20).")] = None,
    tuning_seeds: Annotated[
        str | None, Option(metavar="N", help="The seeds of each trial (default 3).")
    ] = None,
    tuning_score: Annotated[
        str | None, Option(metavar="COLUMN", help="What tuning maximizes (default final_return).")
    ] = None,
    env_arguments: Annotated[
        list[str] | None,
        Option("--env-arg", metavar="[ENV.]KEY=VALUE", help="An argument of one environment, or of all."),
    ] = None,
    initial_probs: options.InitialProbs = None,
    new_problem_each_seed: Annotated[
        bool,
        Option("--new-problem-each-seed", help="Pass each run's seed to the environment as problem_seed."),
    ] = False,
    eval_episodes: Annotated[
        int | None, options.count_option("Episodes that score a policy with no exact value (default 20).")
    ] = None,
    points: Annotated[int | None, options.count_option("The number of points in each curve.")] = None,
    eval_points: Annotated[
        int | None, options.count_option("Also evaluate this many times during each run.")
    ] = None,
    diagnostics: Annotated[
        bool | None,
        Option(help="Record curves of the entropy, losses and time (default: unless it is slow)."),
    ] = None,
    save_models: Annotated[bool, Option("--save-models", help="Save each run's model.")] = False,
    image_format: options.ImageFormat = "png",
    dpi: options.Dpi = None,
    smoothing: options.Smoothing = None,
    n_jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
) -> None:
    """Compare agents over many seeds, and write a report.

    Options take precedence over an experiment file. The same command resumes after an interruption.
    """
    declared = _load_experiment(source, agents or [])
    fields = declared.model_dump()
    overrides.apply_budgets(fields, declared.env_names, timesteps or [], episodes or [])
    overrides.apply_env_arguments(
        fields, declared.env_names, options.parse_assignments("--env-arg", env_arguments)
    )
    overrides.apply_agent_options(
        fields,
        {
            "set": options.parse_initial_probs(initial_probs) | options.parse_assignments("--set", settings),
            "sweep": options.parse_assignments("--sweep", sweeps),
            "tune": options.parse_assignments("--tune", search_spaces),
        },
    )
    scalar_options = {
        "seeds": None if seeds is None else options.parse_seeds(seeds),
        "new_problem_each_seed": new_problem_each_seed or None,
        "eval_episodes": eval_episodes,
        "points": points,
        "trials": trials,
        "tuning_seeds": None if tuning_seeds is None else options.parse_seeds(tuning_seeds, "--tuning-seeds"),
        "tuning_score": tuning_score,
        "eval_points": eval_points,
        "diagnostics": diagnostics,
        "save_models": save_models or None,
    }
    experiment = Experiment.from_fields(
        fields | {key: value for key, value in scalar_options.items() if value is not None}
    )
    out = out or build_default_directory(experiment)

    try:
        with use_scheduler(scheduler):
            results = experiment.run(n_jobs=n_jobs, out=out, on_agent_done=_print_progress, report=False)
    except KeyboardInterrupt:
        print(f"Interrupted. The same command resumes from the runs in {out}.", file=sys.stderr)
        raise Exit(130) from None

    print()
    print_tables(build_result_tables(results))
    results.export(out, image_format=image_format, dpi=dpi, smoothing=smoothing)
    print(f"\nReport: {out / 'report.html'}\nPlot:   {out / f'curves.{image_format}'}")
    if (results.runs["status"] == "failed").all():
        raise Exit(1)


def build_default_directory(experiment: Experiment) -> Path:
    """A directory name that identifies the experiment, whatever its seeds.

    It must not change between versions, because the same command resumes from it.
    """
    name = re.sub(r"[^\w.-]", "_", experiment.env_ids[0])
    if len(experiment.env_ids) > 1:
        name += f"-and-{len(experiment.env_ids) - 1}-more"
    description = describe_value(get_literal_value(experiment.model_dump(exclude={"seeds"})))
    return Path("runs", f"{name}-{compute_digest(description)[:6]}")


def _print_progress(env: str, agent: str, runs: list[Run]) -> None:
    tqdm.write(f"{agent} on {env}: {format_agent_progress(runs)}")  # above the progress bars
    sys.stdout.flush()


def _load_experiment(source: str, agents: list[str]) -> Experiment:
    if source.lower().endswith(".toml") or (not agents and Path(source).is_file()):
        if agents:
            raise ValueError(f"{source} names its own agents, so omit {' '.join(agents)}")
        return Experiment.from_file(Path(source))
    if not agents:
        raise ValueError(f"Name the agents too: pg-agents compare {source} reinforce ppo --timesteps 20000")
    return Experiment.from_fields({"env": source, "agents": agents})
