"""One `learn` call: divides the budget into chunks, and runs schedules, logging and checks between them."""

import math
import time
from collections.abc import Callable
from typing import Literal

from stable_baselines3.common.callbacks import BaseCallback

from pg_agents.engine.budget import DoublingTrigger, IntervalTrigger, TrainingProgress
from pg_agents.engine.sb3.callbacks import CallbackPlan, IntervalCallback, StopAtBudget
from pg_agents.engine.training.divergence import DivergenceError, DivergenceGuard
from pg_agents.engine.training.learner import Learner
from pg_agents.engine.training.runner import Runner

SCHEDULE_POINTS = 1000  # schedules are read at this many evenly spaced points of the budget, in every mode
AUTO_LOG_COUNT = 100
CHUNK_SECONDS = 0.05  # bounds the latency of Ctrl-C and of progress bars
_MIN_CALLBACK_CHUNK_STEPS = 200  # starting a chunk takes as long as several steps
_FIRST_CHUNK_WORK = 20_000_000  # parameters times timesteps

type LogInterval = TrainingProgress | Literal["auto"] | None


def train(
    learner: Learner, goal: TrainingProgress, callback: BaseCallback, log_interval: LogInterval
) -> None:
    """Train until `goal` is reached or a callback returns False."""
    model = learner.model
    guard = DivergenceGuard(model.get_eager_policy())
    if not guard.snapshot_if_finite():
        raise DivergenceError("The policy's weights are NaN or infinite before training has begun.")
    try:
        Trainer(learner, goal, callback, log_interval, guard).run()
    except BaseException as error:
        model.record_observations(None, None)  # the current step may be incomplete
        if guard.snapshot_if_finite():
            raise
        guard.restore_snapshot()
        model.reset_optimizer_state()
        learner.rebuild({})  # traces and baselines may be non-finite too
        names = " or ".join(name for name in learner.hyperparameters if name.endswith("learning_rate"))
        raise DivergenceError(
            f"The weights became NaN or infinite by step {model.num_timesteps:,}. Lower {names}, "
            "set max_grad_norm, or scale the rewards. The last finite weights have been restored."
        ) from (None if isinstance(error, DivergenceError) else error)


class Trainer:
    """A chunk lasts about `CHUNK_SECONDS`, and ends earlier where a schedule, a log or a callback is due."""

    def __init__(
        self,
        learner: Learner,
        goal: TrainingProgress,
        callback: BaseCallback,
        log_interval: LogInterval,
        guard: DivergenceGuard,
    ) -> None:
        self._model = model = learner.model
        self._learner, self._goal, self._guard = learner, goal, guard
        self._now = now = self._record_progress()
        self._plan = plan = CallbackPlan(callback, model.n_envs)
        if plan.members:  # `on_training_start` may have changed the model
            learner.refresh_rule()
        if (has_schedules := model.has_schedules()) or plan.members:
            learner.apply_schedules()
        max_episodes = max(1, min(goal.timesteps - now.timesteps, goal.episodes - now.episodes))
        interval_callbacks = [member for member in plan.members if isinstance(member, IntervalCallback)]
        has_reader = bool(model.logger.output_formats) or any(each.diagnostics for each in interval_callbacks)
        learner.set_diagnostics(has_reader and model.logs_diagnostics)
        self._runner = Runner(learner, plan, int(max_episodes))
        self._actions: dict[IntervalTrigger, Callable[[], object]] = {}
        self._schedule_trigger: IntervalTrigger | None = None
        if has_schedules or plan.has_user_code:  # a user's callback can read the progress, or set a schedule
            interval = goal.divide_remainder(now, SCHEDULE_POINTS)
            if not has_schedules:
                interval = interval._replace(timesteps=max(interval.timesteps, _MIN_CALLBACK_CHUNK_STEPS))
            self._schedule_trigger = IntervalTrigger(now, interval)
            self._actions[self._schedule_trigger] = learner.apply_schedules
        for member in interval_callbacks:
            self._actions[IntervalTrigger(now, member.interval)] = member.function
        self._auto_log_trigger: IntervalTrigger | None = None
        if log_interval == "auto" and model.logger.output_formats:
            self._auto_log_trigger = DoublingTrigger(now, goal.divide_remainder(now, AUTO_LOG_COUNT))
            self._actions[self._auto_log_trigger] = model.dump_logs
        elif isinstance(log_interval, TrainingProgress) and model.logger.output_formats:
            self._actions[IntervalTrigger(now, log_interval)] = model.dump_logs
        self._chunk_steps = max(1, _FIRST_CHUNK_WORK // (model.n_envs * max(len(guard.snapshot), 5_000)))

    def run(self) -> None:
        runner, last_check_time = self._runner, time.perf_counter()
        is_finished = self._goal.is_reached(self._now)
        while not is_finished:
            start_time = time.perf_counter()
            step_count = self._run_chunk()
            end_time = time.perf_counter()
            if step_count == self._chunk_steps or end_time - start_time > CHUNK_SECONDS:
                steps_in_time = int(step_count * CHUNK_SECONDS / (end_time - start_time + 1e-9))
                self._chunk_steps = max(1, min(8 * self._chunk_steps, steps_in_time))
            if end_time - last_check_time > CHUNK_SECONDS / 4:
                self._check_weights()
                last_check_time = time.perf_counter()
            self._run_triggers()
            if runner.is_between_rollouts and self._learner.rule.trains_on_rollouts:
                runner.train_if_due()
                self._now = self._record_progress()
                if self._plan.has_user_code:
                    self._model.record_update_statistics()
            is_finished = runner.is_stopped or (
                self._goal.is_reached(self._now) and not self._must_finish_rollout()
            )
        self._check_weights()
        if self._auto_log_trigger and self._auto_log_trigger.last_point != self._now:
            self._model.dump_logs()

    def _is_inside_rollout(self) -> bool:
        """Whether the budget and the schedules must wait for the end of a rollout."""
        return self._learner.rule.trains_on_rollouts and not self._runner.is_between_rollouts

    def _must_finish_rollout(self) -> bool:
        return (
            self._is_inside_rollout()
            and self._now.episodes < self._goal.episodes
            and not any(isinstance(member, StopAtBudget) for member in self._plan.members)
        )

    def _run_chunk(self) -> int:
        """Returns the number of vector steps taken."""
        start, plan, n_envs = self._now, self._plan, self._model.n_envs
        end = self._find_chunk_end()
        max_steps = math.ceil(min(self._chunk_steps, (end.timesteps - start.timesteps) / n_envs))
        max_episodes, max_rollouts = end.episodes - start.episodes, end.rollouts - start.rollouts
        if plan.has_user_code and self._learner.rule.trains_on_rollouts:
            max_rollouts = 1  # callbacks can read the statistics of each update
        skippable_steps, skippable_episodes = plan.count_skippable_steps(self._model.num_timesteps)
        if skips_callbacks := skippable_steps > 0 and skippable_episodes > 0:
            max_steps = int(min(max_steps, skippable_steps))
            max_episodes = min(max_episodes, skippable_episodes)
        elif not plan.reasons:
            max_steps = 1
        self._runner.advance(max_steps, max_episodes, max_rollouts, calls_on_step=not skips_callbacks)
        self._now = self._record_progress()
        return int(self._now.timesteps - start.timesteps) // n_envs

    def _find_chunk_end(self) -> TrainingProgress:
        now, goal = self._now, self._goal
        if not self._actions and not goal.is_reached(now):
            return goal
        points = [goal, *(trigger.next_point for trigger in self._actions)]
        # A point that has been passed is waiting for the end of the rollout.
        rollout_end = TrainingProgress(episodes=goal.episodes, rollouts=now.rollouts + 1)
        points = [rollout_end if point.is_reached(now) else point for point in points]
        return TrainingProgress(*map(min, zip(*points, strict=True)))

    def _run_triggers(self) -> None:
        for trigger, action in self._actions.items():
            if trigger.is_due(self._now) and not (
                trigger is self._schedule_trigger and self._is_inside_rollout()
            ):
                trigger.advance(self._now)
                action()

    def _record_progress(self) -> TrainingProgress:
        model, update_count = self._model, self._learner.collect_counts()
        now = TrainingProgress(model.num_timesteps, model.num_episodes, self._learner.rollout_count)
        model.record_progress(update_count, self._goal.get_progress_remaining(now))
        return now

    def _check_weights(self) -> None:
        if not self._guard.snapshot_if_finite():
            raise DivergenceError
