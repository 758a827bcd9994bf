"""Trains any SB3 algorithm for exactly its budget."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from tqdm import tqdm

from pg_agents.algorithms.agent import Agent
from pg_agents.algorithms.base import BaseAgent
from pg_agents.engine.budget import TrainingProgress
from pg_agents.engine.sb3.callbacks import IntervalCallback, StopAtBudget
from pg_agents.experiments.execution.episode_limit import EpisodeLimit
from pg_agents.experiments.storage.records import Budget

_UNLIMITED_TIMESTEPS = 2**62


class ProgressListener(NamedTuple):
    function: Callable[[int], object]  # receives the steps or episodes used so far
    interval_count: int  # it is called at least at the end of each of this many equal parts of the budget
    reads_diagnostics: bool = False


def train_model(
    model: BaseAlgorithm,
    budget: Budget,
    callback: MaybeCallback = None,
    listeners: Sequence[ProgressListener] = (),
    progress_bar: bool = False,
) -> None:
    if isinstance(model, BaseAgent):
        timesteps, episodes = (budget.size, None) if budget.unit == "timesteps" else (None, budget.size)
        callbacks = [_create_interval_callback(model, budget, listener) for listener in listeners]
        if not isinstance(model, Agent):  # those collect no rollouts, and a callback slows their short runs
            callbacks.append(StopAtBudget())
        if callback is not None:
            callbacks.append(_convert_callback(callback))
        model.learn(timesteps, callbacks or None, total_episodes=episodes, progress_bar=progress_bar)
        return
    if not (model.verbose or model.tensorboard_log or model._custom_logger):
        model.set_logger(Logger(None, []))  # the default logger leaves a temporary directory behind
    with ExitStack() as stack:
        functions = [listener.function for listener in listeners]
        # Even a disabled bar creates a semaphore, which a terminated worker would leak.
        if progress_bar:
            bar = stack.enter_context(tqdm(total=budget.size, unit=f" {budget.unit}", leave=False))
            functions.append(lambda used: bar.update(used - bar.n))
        limiter = BudgetLimiter(model.env.unwrapped, budget, functions)  # type: ignore[union-attr]
        stack.enter_context(limiter.install())
        if budget.unit == "episodes":
            stack.enter_context(_schedule_by_episodes(model, limiter))
        callback = _convert_callback(callback)
        try:
            model.learn(budget.size if budget.unit == "timesteps" else _UNLIMITED_TIMESTEPS, callback)
        except BudgetExhausted:
            callback.on_training_end()


class BudgetExhausted(Exception):
    pass


class BudgetLimiter:
    """Makes the innermost VecEnv raise `BudgetExhausted` at the first step beyond the budget.

    A callback could stop only directly after the last step, before the update on that step's rollout.
    A VecEnvWrapper would break `EvalCallback`, which expects the same wrappers around both of its envs.
    """

    def __init__(self, vec_env: VecEnv, budget: Budget, listeners: list[Callable[[int], object]]) -> None:
        self.budget = budget
        self.used = 0
        self._vec_env = vec_env
        self._listeners = listeners
        self._original_step_async, self._original_step_wait = vec_env.step_async, vec_env.step_wait
        self._episode_limit = EpisodeLimit(vec_env)

    def install(self) -> AbstractContextManager[None]:
        return _override_methods(self._vec_env, step_async=self._step_async, step_wait=self._step_wait)

    def _step_async(self, actions: np.ndarray) -> None:
        if self.used >= self.budget.size:
            raise BudgetExhausted
        for listener in self._listeners:
            listener(self.used)
        self._original_step_async(actions)

    def _step_wait(self) -> VecEnvStepReturn:
        _, _, dones, _ = result = self._original_step_wait()
        if self.budget.unit == "timesteps":
            self.used += len(dones)
        else:
            self.used += int(dones.sum())
            self._episode_limit.count_step(dones)
        return result


def _create_interval_callback(model: BaseAgent, budget: Budget, listener: ProgressListener) -> BaseCallback:
    def notify_listener() -> None:
        listener.function(model.num_timesteps if budget.unit == "timesteps" else model.num_episodes)

    # A float would miss some exact multiples.
    interval: dict[str, Any] = {budget.unit: Fraction(budget.size, listener.interval_count)}
    return IntervalCallback(notify_listener, TrainingProgress(**interval), listener.reads_diagnostics)


def _schedule_by_episodes(model: BaseAlgorithm, limiter: BudgetLimiter) -> AbstractContextManager[None]:
    """Make schedules, DQN's exploration among them, follow the episodes: the total of steps is unknown."""
    # A checkpoint must not contain these overrides.
    excluded = [*model._excluded_save_params(), "_update_current_progress_remaining", "_excluded_save_params"]

    def update_progress(num_timesteps: int, total_timesteps: int) -> None:
        model._current_progress_remaining = max(0.0, 1 - limiter.used / limiter.budget.size)

    return _override_methods(
        model, _update_current_progress_remaining=update_progress, _excluded_save_params=lambda: excluded
    )


@contextmanager
def _override_methods(instance: object, **methods: Callable[..., object]) -> Iterator[None]:
    vars(instance).update(methods)
    try:
        yield
    finally:
        for name in methods:
            del vars(instance)[name]


def _convert_callback(callback: MaybeCallback) -> BaseCallback:
    if isinstance(callback, list):
        return CallbackList(callback)
    return callback if isinstance(callback, BaseCallback) else ConvertCallback(callback)
