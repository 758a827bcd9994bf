"""One agent on one env: creates, trains and scores its model for a seed."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback

from pg_agents.algorithms.base import BaseAgent
from pg_agents.experiments.config.agent_spec import AgentSpec
from pg_agents.experiments.config.arguments import get_argument_names
from pg_agents.experiments.config.env_spec import EnvSpec
from pg_agents.experiments.execution.diagnostics import DiagnosticsRecorder
from pg_agents.experiments.execution.env_stack import insert_monitor
from pg_agents.experiments.execution.evaluation import score_policy
from pg_agents.experiments.execution.periodic_evaluation import PeriodicEvaluator
from pg_agents.experiments.execution.recording import EpisodeRecorder
from pg_agents.experiments.execution.saved_models import serialize_model
from pg_agents.experiments.execution.training import ProgressListener, train_model
from pg_agents.experiments.storage.records import EPISODE_METRICS, Budget, Run
from pg_agents.policies.linear import LinearPolicy

MAX_DIAGNOSTIC_SAMPLES = 100  # for pg-agents' algorithms, which leave compiled code for each sample

type CallbackFactory = Callable[..., MaybeCallback]


@dataclass(frozen=True)
class RunOptions:
    eval_episodes: int = 20
    eval_points: int = 0
    save_models: bool = False
    callback: CallbackFactory | None = None
    network_diagnostics: bool = False  # whether to record diagnostics for policies other than LinearPolicy
    linear_diagnostics: bool = False

    def records_diagnostics(self, model: BaseAlgorithm) -> bool:
        return self.linear_diagnostics if isinstance(model.policy, LinearPolicy) else self.network_diagnostics


class RunResult(NamedTuple):
    run: Run
    model_archive: bytes | None = None

    @property
    def is_compiled(self) -> bool:
        return self.run.mode == "compiled" and not self.run.mode_reason


@dataclass(frozen=True)
class Job:
    agent: AgentSpec
    env_spec: EnvSpec
    budget: Budget
    options: RunOptions = field(default_factory=RunOptions)

    @property
    def key(self) -> tuple[str, str]:
        return self.env_spec.name, self.agent.label

    def create_model(self, seed: int) -> tuple[BaseAlgorithm, EpisodeRecorder]:
        envs, recorder = self._create_envs(seed)
        return self._create_model_on(envs, seed), recorder

    def create_callback(self, seed: int) -> MaybeCallback:
        """Call the callback factory with those of `agent`, `env` and `seed` that it declares."""
        if (factory := self.options.callback) is None:
            return None
        arguments = {"agent": self.agent.label, "env": self.env_spec.name, "seed": seed}
        return factory(**{name: arguments[name] for name in get_argument_names(factory) & arguments.keys()})

    def create_failed_result(self, seed: int, error: str) -> RunResult:
        return RunResult(Run(self.agent.label, seed, "failed", env=self.env_spec.name, error=error))

    def execute_run(self, seed: int) -> RunResult:
        [result] = filter(None, self.iterate_stages(seed))
        return result

    def iterate_stages(self, seed: int) -> Iterator[RunResult | None]:
        """Yield None after creating the envs, creating the model and training it; then yield the result."""
        try:
            envs, recorder = self._create_envs(seed)
            yield None
            model = self._create_model_on(envs, seed)
            with closing(model.env):  # type: ignore[type-var]
                yield None
                session = TrainingSession(self, model, recorder, seed)
                session.train()
                yield None
                result = session.create_result()
        except Exception as error:
            result = self.create_failed_result(seed, f"{type(error).__name__}: {error}")
        yield result

    def _create_envs(self, seed: int) -> tuple[list[gym.Env], EpisodeRecorder]:
        # Episodes of several envs arrive env by env, so they could not be numbered in order.
        n_envs = self.agent.wrappers.n_envs if self.budget.unit == "timesteps" else 1
        recorder = EpisodeRecorder(self.budget, n_envs)
        sinks = [partial(recorder.add_episodes, index) for index in range(n_envs)]
        return [insert_monitor(self.env_spec.make(seed), sink) for sink in sinks], recorder

    def _create_model_on(self, envs: list[gym.Env], seed: int) -> BaseAlgorithm:
        try:
            return self.agent.create_model(envs, seed)
        except BaseException:
            for env in envs:
                env.close()
            raise


class TrainingSession:
    """The measurements of one run."""

    def __init__(self, job: Job, model: BaseAlgorithm, recorder: EpisodeRecorder, seed: int) -> None:
        self._job, self._model, self._recorder, self._seed = job, model, recorder, seed
        self._start_time = self._seconds = math.nan
        self._curves: dict[str, np.ndarray] = {}
        options = job.options
        self._diagnostics = (
            DiagnosticsRecorder(model, job.budget) if options.records_diagnostics(model) else None
        )
        self._evaluator = (
            PeriodicEvaluator(model, job.budget, options.eval_points) if options.eval_points else None
        )

    def train(self) -> None:
        job, model = self._job, self._model
        listeners = []
        if self._diagnostics:
            sample_count = min(job.budget.points, MAX_DIAGNOSTIC_SAMPLES)
            listeners.append(
                ProgressListener(partial(self._record_diagnostics, self._diagnostics), sample_count, True)
            )
        if self._evaluator:
            listeners.append(
                ProgressListener(partial(self._evaluate, self._evaluator), self._evaluator.evaluation_count)
            )
        callback = job.create_callback(self._seed)
        self._start_time = time.perf_counter()
        train_model(model, job.budget, callback, listeners)
        self._seconds = time.perf_counter() - self._start_time
        if self._diagnostics:
            position = model.num_timesteps if job.budget.unit == "timesteps" else self._recorder.episode_count
            self._curves = self._diagnostics.compute_curves(position, self._seconds)

    def create_result(self) -> RunResult:
        job, model, recorder, seed = self._job, self._model, self._recorder, self._seed
        # Evaluation changes the model's random state and adds episodes, so it comes after these.
        archive = serialize_model(model, job.env_spec, seed) if job.options.save_models else None
        recorder.close()
        score = score_policy(model, model.env, seed, job.options.eval_episodes)  # type: ignore[arg-type]
        if math.isnan(score.final_return):
            raise ValueError("the final policy's return is NaN")
        if self._evaluator:
            self._curves["eval_return"] = self._evaluator.compute_curve(
                score.final_return, seed, job.options.eval_episodes
            )
        curves = recorder.compute_curves()
        metrics: tuple[str, ...] = EPISODE_METRICS[: len(curves)]
        if self._curves:
            metrics, curves = (*metrics, *self._curves), np.vstack([curves, *self._curves.values()])
        mode, mode_reason = get_execution(model)
        run = Run(
            agent=job.agent.label,
            seed=seed,
            status="ok" if model._n_updates else "untrained",
            timesteps=model.num_timesteps,
            episodes=recorder.episode_count,
            final_return=score.final_return,
            seconds=self._seconds,
            training_return=recorder.total_return / (recorder.episode_count or math.nan),
            regret=recorder.total_regret if recorder.episode_count else math.nan,
            collapsed=recorder.detect_collapse(score.final_return),
            updates=model._n_updates,
            evaluation=score.evaluation,
            env=job.env_spec.name,
            greedy_return=score.greedy_return,
            mode=mode,
            mode_reason=mode_reason,
            metrics=metrics,
            curves=curves if metrics else None,
        )
        return RunResult(run, archive)

    def _record_diagnostics(self, diagnostics: DiagnosticsRecorder, position: int) -> None:
        diagnostics.record_progress(position, time.perf_counter() - self._start_time)

    def _evaluate(self, evaluator: PeriodicEvaluator, position: int) -> None:
        evaluation_start = time.perf_counter()
        evaluator.record_progress(position)
        self._start_time += time.perf_counter() - evaluation_start  # evaluation is not training time


def get_execution(model: BaseAlgorithm) -> tuple[str, str]:
    """Return the mode of the last `learn`, and the reason that it was not a faster one."""
    if isinstance(model, BaseAgent) and model.execution is not None:
        return model.execution.mode, model.execution.reason
    return "torch", "not a pg-agents implementation"
