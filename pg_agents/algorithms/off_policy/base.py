"""The SB3 algorithm that DQN, DDPG, TD3 and SAC extend."""

import math
import weakref
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, Self, cast

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.her import HerReplayBuffer

from pg_agents.algorithms.base import BaseAgent, EnvType, PolicyType
from pg_agents.algorithms.device import TrainingLoad
from pg_agents.algorithms.off_policy.rule import GradientStepLoop, OffPolicyRule, ReplayConfig
from pg_agents.engine.factory import ApproximatorFactory, CompiledBackend, PolicyBackend
from pg_agents.engine.replay import storage
from pg_agents.engine.replay.array_buffer import ArrayBuffer, check_array_buffer
from pg_agents.engine.replay.minibatch import Minibatch
from pg_agents.engine.replay.python_buffer import Observations, PythonBuffer
from pg_agents.jit.program import Program
from pg_agents.policies.action_masks import get_base_codec
from pg_agents.policies.compiled.off_policy.builder import CompiledOffPolicyBackend
from pg_agents.policies.compiled.off_policy.support import check_policy
from pg_agents.policies.compiled.optimizers import check_optimizer
from pg_agents.policies.off_policy_protocols import OffPolicyBackend
from pg_agents.policies.row_codecs import RowCodec
from pg_agents.policies.torch_backend.off_policy.builder import TorchOffPolicyBackend
from pg_envs import checks
from pg_envs.compilable import NotCompilableError

type TrainFrequency = int | tuple[int, str] | TrainFreq

_MAX_COUNT = 2**62  # compiled counters are int64
_WORK_PER_CALL = 5 * 10**9  # parameters times samples, which compiled code processes in about 50 ms


class OffPolicyAgent(BaseAgent):
    """An agent that trains from a replay buffer, with the interface of SB3's off-policy classes.

    Args:
        policy: `"MlpPolicy"`, `"CnnPolicy"`, `"MultiInputPolicy"`, or a subclass of SB3's policy.
        env: An id, a Gymnasium env or an SB3 VecEnv.
        learning_rate: The step size of every optimizer: a number, or a function of the progress remaining.
        buffer_size: The transitions that the replay buffer holds. A buffer larger than memory is refused.
        learning_starts: The timesteps of random actions before the first update.
        batch_size: The transitions in a minibatch.
        tau: The Polyak coefficient of the target networks. 1 copies the online networks.
        gamma: The discount γ.
        train_freq: The length of a rollout: vector steps, or `(count, "step")` or `(count, "episode")`.
        gradient_steps: The updates after each rollout. With −1, there is one for each of its timesteps.
        action_noise: An SB3 `ActionNoise`, which is added to actions that are scaled to [−1, 1].
        replay_buffer_class: A subclass of SB3's `ReplayBuffer`, such as `HerReplayBuffer`.
        replay_buffer_kwargs: Further arguments of that class.
        optimize_memory_usage: SB3's option to store each observation once.
        n_steps: The number of rewards in a target, before it bootstraps.
    """

    _infos: list[dict[str, Any]]  # of the last vector step
    _episode_budget = math.inf  # of the current `learn` call

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: float | Schedule,
        *,
        buffer_size: int,
        learning_starts: int,
        batch_size: int,
        tau: float,
        gamma: float,
        train_freq: TrainFrequency,
        gradient_steps: int,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None,
        replay_buffer_kwargs: dict[str, Any] | None,
        optimize_memory_usage: bool,
        n_steps: int,
        _init_setup_model: bool,
        **common: Any,
    ) -> None:
        if env is None and _init_setup_model:
            raise ValueError("env must be an id, an env or a VecEnv, not None")
        super().__init__(policy, env, learning_rate, _init_setup_model=False, **common)
        self.buffer_size = buffer_size
        self.learning_starts = learning_starts
        self.batch_size = batch_size
        self.tau = tau
        self.gamma = gamma
        self.train_freq: Any = train_freq
        self.gradient_steps = gradient_steps
        self.action_noise = action_noise
        self.replay_buffer: ReplayBuffer | None = None
        self.replay_buffer_class = replay_buffer_class
        self.replay_buffer_kwargs = dict(replay_buffer_kwargs or {})
        self.optimize_memory_usage = optimize_memory_usage
        self.n_steps = n_steps
        if _init_setup_model:
            self._setup_model()

    # SB3's public methods

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | Literal["auto"] | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        total_episodes: int | None = None,
    ) -> Self:
        """Train for `total_timesteps`, rounded up to a whole rollout, or for `total_episodes`."""
        if type(self).train is not OffPolicyAgent.train or "train" in vars(self):
            raise TypeError(
                f"learn does not call train, so {type(self).__name__} cannot override it. "
                "Override update_from_minibatch in a subclass of its rule."
            )
        if self.replay_buffer is None and self.env is not None:
            self.replay_buffer = self._create_replay_buffer()
        self._episode_budget = math.inf if total_episodes is None else total_episodes
        return super().learn(
            total_timesteps,
            callback,
            log_interval,
            tb_log_name,
            reset_num_timesteps,
            progress_bar,
            total_episodes=total_episodes,
        )

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Update from the replay buffer without stepping the env. `batch_size` defaults to the model's."""
        if self.replay_buffer is None or not self.replay_buffer.size():
            raise ValueError("train needs a replay buffer that has transitions")
        gradient_steps = checks.validate_integer("gradient_steps", gradient_steps, 0, _MAX_COUNT)
        self._validate_settings()
        batch_size = checks.validate_integer(
            "batch_size", self.batch_size if batch_size is None else batch_size, 1
        )
        learner = self._learner
        backend, torch_reasons = learner.select_backend()
        rule = self._create_rule_for_batches(backend, batch_size)
        rule.set_hyperparameters(self.evaluate_schedules())
        Program(GradientStepLoop(rule, learner.rng), compile=not torch_reasons).run(gradient_steps)
        self._n_updates += gradient_steps
        if "_logger" in vars(self):
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
            self._record_rule_statistics(rule)

    def save_replay_buffer(self, path: storage.BufferPath) -> None:
        """Save the replay buffer in SB3's format. If that fails, an existing file is left intact."""
        if self.replay_buffer is None:
            raise ValueError("The model has no replay buffer")
        storage.save_buffer(self.replay_buffer, path)

    def load_replay_buffer(self, path: storage.BufferPath, truncate_last_traj: bool = True) -> None:
        """Load a buffer that this class or SB3 saved. That unpickles, so load only files that you trust.

        `truncate_last_traj` applies to a `HerReplayBuffer`: whether its unfinished episodes count as ended.
        """
        buffer = storage.load_buffer(path)
        self._check_replay_buffer(buffer)
        if isinstance(buffer, HerReplayBuffer):
            if self.env is None:
                raise ValueError("A HerReplayBuffer needs an env. Pass env= to load, or call set_env.")
            buffer.set_env(self.env)
            if truncate_last_traj:
                buffer.truncate_last_trajectory()
        buffer.device = self.device
        self.replay_buffer = buffer

    # Hooks for subclasses

    @abstractmethod
    def _create_off_policy_rule(self, backend: OffPolicyBackend, config: ReplayConfig) -> OffPolicyRule: ...

    @abstractmethod
    def _get_optimizers(self) -> list[tuple[torch.optim.Optimizer, set[Any]]]:
        """Each optimizer, with the tensors that it should hold."""

    def _check_compiled_exploration(self) -> None:
        """Raise `NotCompilableError` if exploration needs Python."""

    def _is_rule_current(self, rule: Any) -> bool:
        return rule.buffer.is_view_of(self.replay_buffer)

    def _read_rule_state(self, rule: Any) -> None:
        """Update the attributes that callbacks can read."""
        rule.buffer.write_back()

    # Setup

    def _validate_settings(self) -> None:
        super()._validate_settings()
        for name, low in (
            ("buffer_size", 1),
            ("learning_starts", 0),
            ("batch_size", 1),
            ("gradient_steps", -1),
            ("n_steps", 1),
        ):
            setattr(self, name, checks.validate_integer(name, getattr(self, name), low, _MAX_COUNT))
        self.tau = checks.validate_float("tau", self.tau, 0, 1)
        self.gamma = checks.validate_float("gamma", self.gamma, 0, 1)
        self.optimize_memory_usage = checks.validate_bool("optimize_memory_usage", self.optimize_memory_usage)
        self.train_freq = _parse_train_freq(self.train_freq)
        if self.train_freq.unit is TrainFrequencyUnit.EPISODE and self.n_envs > 1:
            raise ValueError(f"train_freq can count episodes only with one env, not with {self.n_envs}")

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.replay_buffer is not None:
            return
        if self.env is not None:
            self.replay_buffer = self._create_replay_buffer()
        elif not issubclass(self._get_buffer_class(), HerReplayBuffer):
            with suppress(storage.BufferSizeError):  # a model that only predicts needs no buffer
                self.replay_buffer = self._create_replay_buffer()

    def _estimate_load(self) -> TrainingLoad:
        update_count: float = self.n_envs
        if self.gradient_steps >= 0:  # an episode counts as one step, because its length is unknown
            update_count = self.gradient_steps / self.train_freq.frequency
        return TrainingLoad(self.batch_size * update_count, update_count)

    def _create_policy(self) -> BasePolicy:
        return self.policy_class(
            self.policy_observation_space, self.policy_action_space, self.lr_schedule, **self.policy_kwargs
        )

    def _get_buffer_class(self) -> type[ReplayBuffer]:
        return storage.select_buffer_class(
            self.replay_buffer_class, self.policy_observation_space, self.n_steps
        )

    def _create_replay_buffer(self) -> ReplayBuffer:
        buffer_class, settings = self._get_buffer_class(), dict(self.replay_buffer_kwargs)
        spaces = self.policy_observation_space, self.policy_action_space
        if buffer_class.__module__.startswith("stable_baselines3."):  # another class may compress or use disk
            storage.check_buffer_size(self.buffer_size, *spaces, self.optimize_memory_usage)
        if issubclass(buffer_class, HerReplayBuffer):
            settings["env"] = self.env
        elif self.n_steps > 1:
            settings |= {"n_steps": self.n_steps, "gamma": self.gamma}
        return buffer_class(
            self.buffer_size,
            *spaces,
            device=self.device,
            n_envs=self.n_envs,
            optimize_memory_usage=self.optimize_memory_usage,
            **settings,
        )

    def _check_replay_buffer(self, buffer: ReplayBuffer) -> None:
        expected_values = {
            "observation_space": self.policy_observation_space,
            "action_space": self.policy_action_space,
            "n_envs": self.n_envs,
        }
        for name, expected in expected_values.items():
            if (actual := getattr(buffer, name)) is not expected and actual != expected:
                raise ValueError(f"The replay buffer's {name} must be the model's, {expected}, not {actual}")

    # Building the rule

    def create_compiled_backend(self, observation_codec: RowCodec) -> CompiledBackend:
        check_policy(policy := self.get_eager_policy(), observation_codec)
        return cast(CompiledBackend, CompiledOffPolicyBackend(policy, observation_codec))

    def create_torch_backend(self, observation_codec: RowCodec) -> PolicyBackend:
        return cast(PolicyBackend, TorchOffPolicyBackend(self.get_eager_policy(), observation_codec))

    def check_compiled_optimizer(self) -> None:
        """Raise `NotCompilableError` if an optimizer, the replay buffer or the exploration needs Python."""
        functions = [partial(check_optimizer, *pair) for pair in self._get_optimizers()]
        if reasons := _collect_reasons(
            *functions, self._check_array_buffer, self._check_compiled_exploration
        ):
            raise NotCompilableError(*reasons)

    def _check_array_buffer(self) -> None:
        if self._vec_normalize_env is not None:
            raise NotCompilableError("replayed transitions need the current statistics of VecNormalize")
        if self.replay_buffer is not None:
            check_array_buffer(self.replay_buffer)

    def _make_rule(self, parts: ApproximatorFactory) -> OffPolicyRule:
        return self._create_rule_for_batches(parts.backend, self.batch_size)

    def _create_rule_for_batches(self, backend: PolicyBackend, batch_size: int) -> OffPolicyRule:
        codecs = self._learner.observation_codec, self._learner.action_codec
        parameter_count = sum(parameter.numel() for parameter in self.policy.parameters())
        model, objects = (
            weakref.proxy(self),
            self._get_tracked_objects(),
        )  # a cycle would delay freeing the buffer
        config = ReplayConfig(
            buffer=self._create_buffer_view(codecs, batch_size),
            batch=Minibatch(batch_size, *codecs),
            n_envs=self.n_envs,
            learning_starts=self.learning_starts,
            rollout_length=self.train_freq.frequency,
            counts_episodes=self.train_freq.unit is TrainFrequencyUnit.EPISODE,
            gradient_steps=self.gradient_steps,
            tau=self.tau,
            timesteps=self.num_timesteps,
            update_count=self._n_updates,
            max_updates_per_call=max(1, _WORK_PER_CALL // (parameter_count * batch_size)),
            is_current=lambda rule: model._get_tracked_objects() == objects and model._is_rule_current(rule),
        )
        return self._create_off_policy_rule(cast(OffPolicyBackend, backend), config)

    def _get_tracked_objects(self) -> list[object]:
        """The settings that are neither scalars nor functions, which the engine does not compare."""
        return [
            self.train_freq,
            self._vec_normalize_env,
            *(optimizer for optimizer, _ in self._get_optimizers()),
        ]

    def _create_buffer_view(
        self, codecs: tuple[RowCodec, RowCodec], batch_size: int
    ) -> ArrayBuffer | PythonBuffer:
        buffer, gamma, n_steps = self.replay_buffer, self.gamma, self.n_steps
        if buffer is None:  # a loaded model needs a rule to hold its state; `learn` replaces this
            row_space = Box(0, 1, (get_base_codec(codecs[0]).width,))
            placeholder = ReplayBuffer(1, row_space, self.policy_action_space, "cpu", self.n_envs)
            return ArrayBuffer(placeholder, codecs, batch_size, gamma, n_steps)
        self._check_replay_buffer(buffer)
        if isinstance(buffer, NStepReplayBuffer):
            if n_steps == 1 and self.replay_buffer_class is type(buffer):  # set by `replay_buffer_kwargs`
                gamma, n_steps = buffer.gamma, buffer.n_steps
            buffer.gamma, buffer.n_steps = gamma, n_steps
        if not (reasons := _collect_reasons(self._check_array_buffer)):
            return ArrayBuffer(buffer, codecs, batch_size, gamma, n_steps)
        if n_steps > 1 and not isinstance(buffer, NStepReplayBuffer):
            raise ValueError(f"n_steps must be 1 with this {type(buffer).__name__}, not {n_steps}")
        if self.uses_action_masks:
            raise ValueError(f"The env has action_masks(), which cannot be replayed because {reasons[0]}")
        return PythonBuffer(buffer, codecs, gamma, weakref.proxy(self))

    # Training

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        resets_envs = reset_num_timesteps or self._last_obs is None
        if resets_envs and self.replay_buffer is not None:
            storage.truncate_last_episodes(self.replay_buffer)
        action_noise = self.action_noise
        self.action_noise = action_noise if resets_envs else None  # SB3 would reset it within an episode
        try:
            result = super()._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
        finally:
            self.action_noise = action_noise
        rule = self._get_rule()
        rule.update_count = self._n_updates
        rule.start_learning(
            self.num_timesteps, self._episode_num, (result[0], self._episode_num + self._episode_budget)
        )
        self._read_rule_state(rule)
        return result

    def _get_rule(self) -> OffPolicyRule:
        return cast(OffPolicyRule, self._learner.rule)

    def record_observations(self, observations: Any, episode_starts: np.ndarray | None) -> None:
        super().record_observations(observations, episode_starts)
        self._read_rule_state(self._learner.rule)

    def record_infos(self, infos: list[dict[str, Any]], dones: np.ndarray) -> None:
        super().record_infos(infos, dones)
        self._infos = infos

    def get_last_infos(self) -> list[dict[str, Any]]:
        return self._infos

    def swap_original_observations(self, observations: Observations) -> Observations:
        previous, self._last_original_obs = self._last_original_obs, observations
        return previous

    def _record_training_statistics(self) -> None:
        super()._record_training_statistics()
        self._record_rule_statistics(self._get_rule())

    def _record_rule_statistics(self, rule: OffPolicyRule) -> None:
        for name, value in zip(rule.statistic_names, rule.statistics.tolist(), strict=True):
            if not math.isnan(value):
                self.logger.record(f"train/{name}", value)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_infos", "_episode_budget"]


def _parse_train_freq(value: Any) -> TrainFreq:
    count, unit = value if isinstance(value, tuple | list) and len(value) == 2 else (value, "step")
    name = checks.validate_choice("The unit of train_freq", getattr(unit, "value", unit), ("step", "episode"))
    return TrainFreq(checks.validate_integer("train_freq", count, 1, _MAX_COUNT), TrainFrequencyUnit(name))


def _collect_reasons(*functions: Callable[[], None]) -> list[str]:
    """Call each function, and return the distinct reasons of the `NotCompilableError`s that they raise."""
    reasons: list[str] = []
    for function in functions:
        try:
            function()
        except NotCompilableError as error:
            reasons += error.reasons
    return list(dict.fromkeys(reasons))
