"""The dry run of a job: validates its settings, compiles its code, and estimates the time of a run."""

import time
from contextlib import closing, suppress

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy

from pg_agents.algorithms.base import BaseAgent
from pg_agents.engine.budget import TrainingProgress
from pg_agents.engine.sb3.callbacks import IntervalCallback
from pg_agents.experiments.config.arguments import format_argument_error
from pg_agents.experiments.execution.job import Job
from pg_agents.experiments.execution.recording import EpisodeRecorder
from pg_agents.policies.linear import LinearPolicy

# The exceptions with which constructors, SB3's included, reject a space or a setting.
_ARGUMENT_ERRORS = (ValueError, TypeError, AssertionError, NotImplementedError)

# Rough costs, which only decide whether to start workers.
_SETUP_SECONDS = 4e-4
_SECONDS_PER_TORCH_STEP = 1e-3
_STEPS_PER_EPISODE = 50
_PROBE_SECONDS = 0.02


def create_validated_model(job: Job, seed: int) -> tuple[BaseAlgorithm, EpisodeRecorder]:
    """Create a model, or raise a ValueError that names the agent, the env and the invalid setting."""
    try:
        return job.create_model(seed)
    except _ARGUMENT_ERRORS as error:
        factory = job.agent.factory
        targets = [getattr(factory, "func", factory), LinearPolicy, ActorCriticPolicy]
        cause = format_argument_error(error, targets)
        raise ValueError(f"{job.agent.label!r} cannot run on {job.env_spec.name}: {cause}") from error


def create_dry_run_model(job: Job, seeds: list[int]) -> BaseAlgorithm | None:
    """Raise if the settings are invalid for all `seeds`. After any other error, the runs will report it."""
    for seed in seeds:
        try:
            return create_validated_model(job, seed)[0]
        except ValueError:
            if seed == seeds[-1]:
                raise
        except Exception:
            break
    return None


def estimate_run_seconds(job: Job, model: BaseAlgorithm | None) -> float:
    """Estimate the time of a run. This also fills the compile cache, from which workers then load."""
    if model is None:
        return _SETUP_SECONDS
    with closing(model.env):  # type: ignore[type-var]
        if isinstance(model, BaseAgent):
            with suppress(Exception):  # the runs will report the error
                return _SETUP_SECONDS + _measure_training_seconds(job, model)
    steps = job.budget.size * (1 if job.budget.unit == "timesteps" else _STEPS_PER_EPISODE)
    return steps * _SECONDS_PER_TORCH_STEP


def _measure_training_seconds(job: Job, model: BaseAgent) -> float:
    model.set_logger(Logger(None, []))  # a dry run must not write to TensorBoard
    callback = None
    if job.options.records_diagnostics(model):  # they need compiled code of their own
        callback = IntervalCallback(model.compute_diagnostics, TrainingProgress(), diagnostics=True)
    model.learn(1, callback)
    total_episodes = job.budget.size if job.budget.unit == "episodes" else None
    timesteps = 64
    while True:
        start_time = time.perf_counter()
        model.learn(timesteps, callback, total_episodes=total_episodes)
        seconds = time.perf_counter() - start_time
        budget_fraction = (
            max(1, model.num_episodes if total_episodes else model.num_timesteps) / job.budget.size
        )
        if budget_fraction >= 1 or seconds > _PROBE_SECONDS:
            return seconds / budget_fraction
        timesteps *= 4
