"""The commands about one model: `train`, `evaluate` and `estimators`."""

import math
import re
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option
lazy import numpy as np
lazy from stable_baselines3.common.base_class import BaseAlgorithm

from pg_agents.cli import options
from pg_agents.experiments.config import catalog
from pg_envs import checks
lazy from pg_agents import theory
lazy from pg_agents.experiments.config.agent_spec import AgentResolver
lazy from pg_agents.experiments.config.env_spec import EnvSpec
lazy from pg_agents.experiments.contenders import named
lazy from pg_agents.experiments.execution.dry_run import create_validated_model
lazy from pg_agents.experiments.execution.episode_limit import EpisodeLimitError
lazy from pg_agents.experiments.execution.evaluation import compute_exact_score, play_episodes
lazy from pg_agents.experiments.execution.job import Job, get_execution
lazy from pg_agents.experiments.execution.saved_models import load_model_file, serialize_model, write_model
lazy from pg_agents.experiments.execution.training import train_model
lazy from pg_agents.experiments.execution.video import record_gif
lazy from pg_agents.experiments.execution.worker import limit_threads
lazy from pg_agents.experiments.reporting import tables
lazy from pg_agents.experiments.reporting.csv_files import write_csv
lazy from pg_agents.experiments.reporting.formatting import format_estimate
lazy from pg_agents.experiments.reporting.terminal import print_tables
lazy from pg_agents.experiments.storage.records import Budget
lazy from pg_agents.experiments.summaries import statistics

EVAL_EPISODES = 20
# Typer reads these annotations at run time, and does not resolve `type` aliases.
EnvId = Annotated[str, Argument(help="An environment's id.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the agent. Repeatable.")
]
ModelAgent = Annotated[
    str | None, Option(metavar="NAME", help="The model's agent, if `pg-agents train` did not save it.")
]


def train(
    env: EnvId,
    agent: Annotated[str, Argument(help="A name from `pg-agents list`, or module:Class.")],
    timesteps: options.Timesteps = None,
    episodes: options.Episodes = None,
    seed: options.Seed = 0,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The model's zip (default: one in runs/).")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model file.")] = False,
    settings: Settings = None,
    env_arguments: options.EnvArguments = None,
    initial_probs: options.InitialProbs = None,
) -> None:
    """Train one agent and save it.

    The default budget is the tuned number of steps, or 100,000. Ctrl-C saves the model as it is.
    """
    agent = catalog.normalize_agent_name(agent)
    env_spec = EnvSpec(env, options.parse_env_kwargs(env, env_arguments))
    out = out or Path("runs", re.sub(r"[^\w.-]", "_", f"{agent}-{env}-{seed}.zip"))
    out = out if out.suffix == ".zip" else Path(f"{out}.zip")
    if out.exists() and not overwrite:
        raise ValueError(f"{out} exists. Give another --out, or --overwrite")
    out.parent.mkdir(parents=True, exist_ok=True)
    if timesteps is None and episodes is None:
        defaults = catalog.load_default_settings(agent, env_spec.id).settings
        timesteps = defaults.get("n_timesteps", catalog.DEFAULT_TIMESTEPS)
    budget = Budget.from_arguments(timesteps, episodes, 1)
    job = _create_job(agent, env_spec, budget, options.parse_agent_settings(agent, settings, initial_probs))
    with limit_threads():
        model, recorder = create_validated_model(job, seed)
        print(f"Training {agent} on {env_spec.name} for {budget} (settings: {job.agent.source})", flush=True)
        is_interrupted = False
        try:
            train_model(model, budget, progress_bar=sys.stdout.isatty())
        except KeyboardInterrupt:
            is_interrupted = True
        mode, reason = get_execution(model)
        if not model.verbose:  # a verbose model has printed it
            print(f"Mode: {mode}" + (f" ({reason})" if reason else ""))
        write_model(serialize_model(model, env_spec, seed), out)
        print(f"Saved {out} after {model.num_timesteps:,} steps and {recorder.episode_count:,} episodes")
        if is_interrupted:
            raise Exit(130)
        if not model._n_updates:
            print("The budget ended before the first update, so the policy is untrained")
        _print_returns(model, seed, EVAL_EPISODES, greedy_only=False)


def evaluate(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A saved model. Load only files you trust.")],
    episodes: Annotated[int, options.count_option("Episodes to play.")] = EVAL_EPISODES,
    gif: Annotated[Path | None, Option(metavar="FILE", help="Also record one episode as a GIF.")] = None,
    greedy: Annotated[
        bool, Option("--greedy", help="Take the most probable actions instead of sampling.")
    ] = False,
    seed: options.Seed = 0,
    agent: ModelAgent = None,
    env: Annotated[str | None, Option(metavar="ID", help="The environment (default: the model's).")] = None,
    env_arguments: options.EnvArguments = None,
) -> None:
    """Score a saved model, and optionally record a GIF."""
    checks.validate_integer("--episodes", episodes, 1, 1_000_000)
    loaded = load_model_file(model_file, agent, env, options.parse_env_kwargs(env, env_arguments))
    _print_returns(loaded.model, seed, episodes, greedy)
    if gif is not None:
        record_gif(loaded, seed, greedy, gif)
        print(f"Saved {gif}")


def estimators(
    env: EnvId,
    model_file: Annotated[
        Path | None,
        Option("--model", metavar="FILE", help="Measure at this saved policy (default: uniform)."),
    ] = None,
    agent: ModelAgent = None,
    initial_probs: options.InitialProbs = None,
    gamma: Annotated[float | None, Option(help="The discount (default: the model's, or 1).")] = None,
    episodes: Annotated[
        int | None, options.count_option("Episodes to sample (default: 100,000 on a finite MDP).")
    ] = None,
    seed: options.Seed = 0,
    env_arguments: options.EnvArguments = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write the whole table as CSV.")] = None,
) -> None:
    """Measure gradient estimators against the true gradient: exact on a finite MDP, otherwise sampled."""
    env_kwargs = options.parse_env_kwargs(env, env_arguments)
    env_spec, env_seed = EnvSpec(env, env_kwargs), seed
    if model_file is None:
        settings = {"policy": "LinearPolicy", "tuned": False, "gamma": 1.0}
        job = _create_job(
            "reinforce",
            env_spec,
            Budget.from_arguments(1, None),
            settings | options.parse_initial_probs(initial_probs),
        )
        model = create_validated_model(job, seed)[0]
    elif initial_probs is None:
        model, env_spec, env_seed = load_model_file(model_file, agent, env, env_kwargs)
    else:
        raise ValueError("Give either --model or --initial-probs")
    gamma = getattr(model, "gamma", 1.0) if gamma is None else gamma
    with closing(env_spec.make(env_seed)) as mdp:
        report = theory.estimator_report(model, mdp, gamma=gamma, episodes=episodes, seed=seed)
    episodes = report.attrs["episodes"]
    title = f"Estimates of the gradient on {env_spec.name}, γ = {gamma:g}, over {episodes:,} episodes"
    if report.attrs.get("reference") == "sampled":
        title += ", against a sampled reference"
    print_tables([tables.build_estimator_table(report, title)])
    if out is not None:
        write_csv(report.reset_index(), out)


def _create_job(agent: str, env_spec: EnvSpec, budget: Budget, settings: dict[str, Any]) -> Job:
    with closing(env_spec.make(0)) as env:
        resolver = AgentResolver(env_spec, env.observation_space, env.action_space, budget)
    return Job(resolver.resolve_agent(agent, named(agent, **settings)), env_spec, budget)


def _print_returns(model: BaseAlgorithm, seed: int, episode_count: int, greedy_only: bool) -> None:
    """Print the mean return as the policy acts, then the greedy one if it differs, then the exact one."""
    vec_env: Any = model.env
    returns = play_episodes(model, vec_env, seed, episode_count, greedy_only)
    _print_mean_return(returns, "greedy" if greedy_only else "sampling")
    if (score := compute_exact_score(model, vec_env)) is not None:
        if not greedy_only:
            print(f"Exact return: {score.final_return:.6g}")
        if greedy_only or not math.isclose(score.greedy_return, score.final_return):
            print(f"Exact greedy return: {score.greedy_return:.6g}")
    elif not greedy_only:
        with suppress(EpisodeLimitError):
            greedy_returns = play_episodes(model, vec_env, seed, episode_count, deterministic=True)
            if greedy_returns.mean() != returns.mean():
                _print_mean_return(greedy_returns, "greedy")


def _print_mean_return(returns: np.ndarray, action_selection: str) -> None:
    mean = format_estimate(*statistics.estimate_mean(returns))
    interval = mean.detail and f", 95% interval {mean.detail}"
    print(f"Mean return of {len(returns):,} episodes, {action_selection}: {mean.text}{interval}")
