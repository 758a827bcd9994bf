"""Advances a rule and a VecEnv by a number of steps, in the fastest mode that they support."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from pg_agents.engine.envs.starts import ResetRewinder, count_reset_draws
from pg_agents.engine.envs.synchronization import VecEnvSynchronizer
from pg_agents.engine.envs.vector_step import VectorStep
from pg_agents.engine.model import Execution
from pg_agents.engine.sb3.callbacks import CallbackPlan
from pg_agents.engine.spaces import DiscreteTupleAdapter
from pg_agents.engine.start_groups import step_with_groups
from pg_agents.engine.training.compiled_run import CompiledRun, ThreadedRun
from pg_agents.engine.training.divergence import check_env_observations, check_step
from pg_agents.engine.training.env_stepper import EnvStepper, encode_observations
from pg_agents.engine.training.learner import Learner
from pg_agents.engine.training.loop import (
    ACT,
    INVALID_STEP,
    LEARN,
    PAUSED,
    ROLLOUT_ENDED,
    TRAIN,
    StepwiseLoop,
)
from pg_agents.jit.program import CompileError, Program
from pg_envs.compilable import NotCompilableError

# Creating a VecEnvSynchronizer takes about as long as this many steps in Python.
_MIN_STEPS_TO_SYNCHRONIZE = 16
_MIN_COMPILED_ROLLOUT_STEPS = 5


class Runner:
    """Selects the execution mode, takes steps, and updates the model's counters as SB3 does."""

    def __init__(self, learner: Learner, plan: CallbackPlan, max_episodes: int) -> None:
        self.is_stopped = False  # by a callback
        self.is_between_rollouts = False  # the last step ended a rollout
        self._model = model = learner.model
        self._learner = learner
        self._plan = plan
        self._max_episodes = max_episodes
        self._is_training_due = self._calls_on_step = False
        self._has_env_snapshot = False  # taken before a callback that may change the compiled envs
        self._start_timesteps = model.num_timesteps
        self._callback_progress = 0, 0  # the timesteps and episodes that the callbacks' counters include
        self._step = self._env_step = VectorStep(
            model.n_envs, learner.observation_codec, learner.action_codec
        )
        env = self._get_checked_env()
        encode_observations(learner, env, model.get_last_observations(), self._step.observations)
        check_env_observations(learner.observation_codec, self._step.observations)
        self._rewinder: ResetRewinder | None = None
        if learner.rule.uses_repeated_starts and (reset_draws := count_reset_draws(env)):
            self._rewinder = ResetRewinder(env, reset_draws, self._repeats_start, learner.rule)
        self._env_reasons: tuple[str, ...] = ()
        # None while Python steps the envs: in stepwise and torch mode, and at a callback's trigger step.
        self._synchronizer: VecEnvSynchronizer | None = None
        self._compiled_run: CompiledRun | ThreadedRun | None = None
        self._synchronize_envs(env)
        if learner.rule.thread_count > 1 and not isinstance(self._compiled_run, ThreadedRun):
            cause = "; ".join(self._get_reasons()) or f"{type(env).__name__} steps all the envs together"
            warnings.warn(f"n_threads has no effect, and the workers take turns: {cause}.", stacklevel=5)

    def advance(self, max_steps: int, max_episodes: float, max_rollouts: float, calls_on_step: bool) -> None:
        """Take vector steps until one of the limits is reached. Call `train_if_due` afterwards."""
        self._calls_on_step = calls_on_step
        self._callback_progress = self._model.num_timesteps, self._model.num_episodes
        if self.is_between_rollouts:
            self._start_rollout()
        self._select_env_mode(max_steps)
        if self._compiled_run is None:
            status = self._run_stepwise(max_steps, max_episodes, max_rollouts)
        else:
            max_rollouts = 1 if self._plan.needs_rollout_events else max_rollouts
            status = self._compiled_run.run(max_steps, max_episodes, max_rollouts)
            if status & ROLLOUT_ENDED:
                self._end_compiled_rollout()
        self._update_callback_counters()
        if status & INVALID_STEP:
            check_step(self._step)
        if status & PAUSED:
            if (rule := self._learner.rule).paused:  # false if a callback caused a rebuild
                rule.resume()
                rule.paused = False
            if not self._program.is_current():
                self._create_program()

    def train_if_due(self) -> None:
        """Train on the rollout that the last step of `advance` ended, if the rule does that."""
        if self._is_training_due:
            self._is_training_due = False
            self._program.run(*((TRAIN, True) if self._compiled_run is None else (0, 0)))

    # Selecting the mode

    def _get_checked_env(self) -> VecEnv:
        """Assigning to `model.env` bypasses the checks of `set_env`, and compiled code has none."""
        env, n_envs = self._model.env, self._step.n_envs
        if env is None or env.num_envs != n_envs or self._model.n_envs != n_envs:
            raise ValueError(
                f"The model has n_envs={n_envs} but {env and env.num_envs} envs. "
                "To change it, use load(path, env)."
            )
        self._learner.check_env_spaces(env)
        return env

    def _get_reasons(self) -> tuple[str, ...]:
        return self._learner.torch_reasons + self._env_reasons + self._plan.reasons

    def _select_env_mode(self, max_steps: int) -> None:
        """In compiled mode, Python still takes a callback's trigger step, and very short spans of steps."""
        if self._get_reasons():
            return
        needs_python = self._calls_on_step or self._has_short_rollouts()
        has_changed = self._has_env_snapshot and not self._are_envs_current()
        self._has_env_snapshot = False
        if self._synchronizer is None:
            if not needs_python and max_steps >= _MIN_STEPS_TO_SYNCHRONIZE:
                self._synchronize_envs(self._get_checked_env())
        elif needs_python:
            self._synchronizer = None
            self._create_program()
        elif has_changed:
            self._synchronize_envs(self._get_checked_env())

    def _has_short_rollouts(self) -> bool:
        """Whether stepping in Python is faster than leaving compiled code for each rollout's events."""
        if not self._plan.needs_rollout_events:
            return False
        step_count = (self._model.num_timesteps - self._start_timesteps) / self._step.n_envs
        return step_count < _MIN_COMPILED_ROLLOUT_STEPS * self._learner.rollout_count

    def _are_envs_current(self) -> bool:
        synchronizer, run = self._synchronizer, self._compiled_run
        return synchronizer is not None and run is not None and synchronizer.is_current() and run.is_current()

    def _synchronize_envs(self, env: VecEnv) -> None:
        reset_draws = self._rewinder.reset_draws if self._rewinder else None
        self._env_reasons = self._find_unsupported_conversions()
        try:
            self._synchronizer = VecEnvSynchronizer(
                env,
                self._max_episodes,
                reset_draws,
                self._learner.rule.start_groups,
                self._model.uses_action_masks,
            )
        except NotCompilableError as error:
            self._env_reasons += error.reasons
        self._create_program()

    def _find_unsupported_conversions(self) -> tuple[str, ...]:
        """What compiled envs lack of the work that `EnvStepper` does."""
        return tuple(
            f"Python converts the values of {adapter.env_space}"
            for adapter in (self._learner.observation_adapter, self._learner.action_adapter)
            if not (
                adapter.is_identity
                or (isinstance(adapter, DiscreteTupleAdapter) and not adapter.starts.any())
            )
        )

    def _create_program(self) -> None:
        learner, reasons = self._learner, self._get_reasons()
        if reasons or self._synchronizer is None:
            self._synchronizer = self._compiled_run = None
            loop = StepwiseLoop(learner.rule, self._step, learner.rng)
            self._program = Program(loop, compile=not learner.torch_reasons)
        else:
            try:
                self._create_compiled_run(self._synchronizer)
            except CompileError as error:
                self._env_reasons = (f"Numba cannot compile the env's dynamics: {error}",)
                self._create_program()  # raises again if the error is in the rule
                warnings.warn(f"{self._env_reasons[0]}. Training will step them in Python.", stacklevel=2)
                return
        text = "; ".join(reasons)
        self._model.record_execution(
            Execution("torch" if learner.torch_reasons else "stepwise", f"{text[0].upper()}{text[1:]}.")
            if reasons
            else Execution("compiled", "")
        )

    # Callbacks

    def _start_rollout(self) -> None:
        self.is_between_rollouts = False
        if self._plan.needs_rollout_events:
            self._plan.callback.on_rollout_start()
            self._apply_external_changes()

    def _end_rollout(self) -> None:
        self.is_between_rollouts, self._is_training_due = True, self._learner.rule.trains_on_rollouts
        if self._plan.needs_rollout_events:
            self._update_callback_counters()
            self._plan.callback.on_rollout_end()
            self._apply_external_changes()

    def _update_callback_counters(self) -> None:
        if self._plan.members and not self._calls_on_step:
            timesteps, episodes = self._callback_progress
            self._callback_progress = now = self._model.num_timesteps, self._model.num_episodes
            self._plan.skip_steps((now[0] - timesteps) // self._model.n_envs, now[1] - episodes, now[0])

    def _apply_external_changes(self) -> None:
        """Rebuild the rule and the program if a callback has changed the model."""
        if self._plan.can_modify_training and self._learner.refresh_rule():
            self._get_checked_env()
            self._create_program()
            if self._learner.active_program is not None:
                self._learner.active_program = self._program
                self._program.push()

    # Compiled mode

    def _create_compiled_run(self, synchronizer: VecEnvSynchronizer) -> None:
        learner, env = self._learner, self._model.env
        if learner.rule.thread_count > 1 and type(env) is DummyVecEnv:
            self._compiled_run = ThreadedRun(learner, self._step, env, self._max_episodes)
        else:
            self._compiled_run = CompiledRun(learner, learner.rule, self._step, learner.rng, synchronizer)
            self._program = self._compiled_run.program

    def _end_compiled_rollout(self) -> None:
        if self._plan.needs_rollout_events and self._synchronizer is not None:
            if self._plan.can_modify_training:
                self._synchronizer.take_snapshot()
                self._has_env_snapshot = True
            step, model = self._step, self._model
            actions = step.actions.reshape(step.n_envs, *self._learner.action_codec.space.shape or ())
            self._plan.callback.update_locals(
                {
                    "env": model.env,
                    "actions": actions.copy(),
                    "new_obs": model.get_last_observations(),
                    "rewards": step.rewards.copy(),
                    "dones": step.dones.copy(),
                }
            )
        self._end_rollout()

    # Stepwise and torch mode

    def _run_stepwise(self, max_steps: int, max_episodes: float, max_rollouts: float) -> int:
        self._program.push()
        self._learner.active_program = self._program
        try:
            return self._step_envs(max_steps, max_episodes, max_rollouts)
        finally:
            self._program.pull()
            self._learner.active_program = None

    def _get_step_function(self, env: VecEnv) -> Callable[[np.ndarray], VecEnvStepReturn]:
        if start_groups := self._learner.rule.start_groups:
            return partial(step_with_groups, env, start_groups)
        return self._rewinder.step_envs if self._rewinder else env.step

    def _repeats_start(self) -> bool:
        self._program.pull()
        return self._learner.rule.repeats_start()

    def _step_envs(self, max_steps: int, max_episodes: float, max_rollouts: float) -> int:
        model, callback, calls_on_step = self._model, self._plan.callback, self._calls_on_step
        env = self._get_checked_env()
        stepper = EnvStepper(self._learner, env, self._step, self._get_step_function(env))
        needs_infos, invalidate_cache = self._learner.rule.needs_infos, True
        can_modify_training = self._plan.can_modify_training
        for _ in range(max_steps):
            if self.is_between_rollouts:
                if self._is_training_due:
                    self._is_training_due = False
                    self._program.call(TRAIN, True)
                self._start_rollout()
                invalidate_cache = self._plan.needs_rollout_events and can_modify_training
            self._program.call(ACT, invalidate_cache)
            invalidate_cache = False
            variables = stepper.step()
            dones = variables["dones"]
            episode_count = dones.tolist().count(True)
            model.record_steps(len(dones), episode_count)
            if calls_on_step or self._plan.needs_rollout_events:
                callback.update_locals(variables)
            if calls_on_step:
                self.is_stopped = not callback.on_step()
                self._apply_external_changes()
            stepper.store_outcome(variables, episode_count > 0)
            if episode_count or needs_infos:
                model.record_infos(variables["infos"], dones)
                max_episodes -= episode_count
            status = self._program.call(LEARN, calls_on_step and can_modify_training)
            model.record_observations(variables["new_obs"], dones)
            if status & ROLLOUT_ENDED:
                self._end_rollout()
                max_rollouts -= 1
            if status > ROLLOUT_ENDED or self.is_stopped or max_episodes <= 0 or max_rollouts <= 0:
                break
        return status
