"""The SB3 algorithm that every agent of this package extends."""

import math
import random
import time
from abc import abstractmethod
from collections import defaultdict, deque
from functools import cache, partial
from typing import Any, ClassVar, Literal, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.wrappers import ClipAction
from numpy.typing import ArrayLike
from stable_baselines3.common import utils
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import (
    ActorCriticCnnPolicy,
    ActorCriticPolicy,
    BasePolicy,
    MultiInputActorCriticPolicy,
)
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from pg_agents.algorithms.device import TrainingLoad, is_gpu_faster
from pg_agents.algorithms.persistence import PersistentAlgorithm
from pg_agents.engine.budget import TrainingProgress
from pg_agents.engine.factory import ApproximatorFactory, CompiledBackend, PolicyBackend
from pg_agents.engine.model import Execution
from pg_agents.engine.prediction import Predictor
from pg_agents.engine.rule import Rule
from pg_agents.engine.sb3.callbacks import EpisodeProgressBar, NullCallback
from pg_agents.engine.sb3.env_attributes import has_env_attribute
from pg_agents.engine.sb3.monitor import CompactMonitor, RecentEpisodes
from pg_agents.engine.spaces import SpaceAdapter, call_with_env_values, create_space_adapter
from pg_agents.engine.training.learner import Learner
from pg_agents.engine.training.trainer import LogInterval, train
from pg_agents.jit.sources import is_package_code
from pg_agents.policies.compiled.builder import CompiledPolicy
from pg_agents.policies.compiled.support import check_optimizer, check_policy
from pg_agents.policies.linear import LinearPolicy
from pg_agents.policies.roles import unwrap_policy
from pg_agents.policies.row_codecs import RowCodec, validate_space
from pg_agents.policies.torch_backend.approximators import TorchPolicy
from pg_envs import checks

type PolicyType = str | type[BasePolicy]
type EnvType = GymEnv | str | None


class BaseAgent(PersistentAlgorithm):
    """An SB3 algorithm that trains with a `Rule`. It implements the engine's `TrainableModel`.

    A subclass stores its hyperparameters, then calls this constructor, whose arguments are those of SB3's
    `BaseAlgorithm`. It implements `_make_rule`, and usually extends `_validate_settings`.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "LinearPolicy": LinearPolicy,
        "MlpPolicy": ActorCriticPolicy,
        "CnnPolicy": ActorCriticCnnPolicy,
        "MultiInputPolicy": MultiInputActorCriticPolicy,
    }
    policy_base_class: ClassVar[type[BasePolicy]] = ActorCriticPolicy
    # Maps a policy class to the alias that replaces it. If it is not empty, only the aliases are accepted.
    policy_substitutes: ClassVar[dict[type, str]] = {}
    needs_discrete_actions: ClassVar[bool] = False
    logs_diagnostics: ClassVar[bool] = False  # whether the engine samples `Diagnostics` for the logger
    log_interval_unit: ClassVar[Literal["episodes", "rollouts"]] = "episodes"
    # The valid range of a scheduled hyperparameter, where it is not [0, inf).
    schedule_ranges: ClassVar[dict[str, tuple[float, float]]] = {
        "ent_coef": (-math.inf, math.inf),
        "epsilon": (0, 1),
    }
    # Public attributes that training itself changes. Changing any other one rebuilds the rule.
    progress_attributes: ClassVar[frozenset[str]] = frozenset(
        {"num_timesteps", "start_time", "execution", "env", "ep_info_buffer", "ep_success_buffer"}
    )

    policy: Any
    execution: Execution | None = None  # of the last `learn` call
    uses_action_masks = False  # whether the env had `action_masks()` at the last `learn` call

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: float | Schedule,
        *,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        if env is None and _init_setup_model:
            raise ValueError("env must be an id, an env or a VecEnv, not None")
        super().__init__(
            policy,
            None,  # SB3 would reject the unbounded actions of `ClipAction`
            learning_rate,
            policy_kwargs=policy_kwargs,
            stats_window_size=checks.validate_integer("stats_window_size", stats_window_size, 1),
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=_get_default_device() if device == "auto" else device,
            support_multi_env=True,
            use_sde=checks.validate_bool("use_sde", use_sde),
            sde_sample_freq=checks.validate_integer("sde_sample_freq", sde_sample_freq, -1),
            seed=None if seed is None else checks.validate_integer("seed", seed, 0, 2**32 - 1),
        )
        self._chooses_device = device == "auto"
        if env is not None:
            self._set_initial_env(maybe_make_env(env, verbose), policy)
        if _init_setup_model:
            self._setup_model()

    # Hooks for subclasses

    @abstractmethod
    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        """Create the rule for the current settings."""

    def _validate_settings(self) -> None:
        """Reject invalid settings and normalize valid ones. It runs again whenever a setting has changed."""
        if getattr(self, "_scheduled", None) != self._get_learning_rate_settings():
            self._setup_lr_schedule()

    def _get_schedules(self) -> dict[str, float | Schedule]:
        """The hyperparameters that `Rule.set_hyperparameters` receives: numbers or schedules, by name."""
        return {"learning_rate": self.lr_schedule}

    def _get_learning_rate_settings(self) -> tuple[Any, ...]:
        """The attributes from which `_setup_lr_schedule` makes schedules."""
        return (self.learning_rate,)

    def _get_policy_defaults(self) -> dict[str, Any]:
        """Arguments of the policy that `policy_kwargs` can override."""
        return {}

    def _estimate_load(self) -> TrainingLoad:
        """The work from which `device="auto"` is chosen. By default, each step is learned from once."""
        return TrainingLoad(self.n_envs, 0)

    def _create_policy(self) -> BasePolicy:
        settings = {**self._get_policy_defaults(), **self.policy_kwargs, "use_sde": self.use_sde}
        observation_adapter, action_adapter = self._space_adapters
        if not (observation_adapter.is_identity and action_adapter.is_identity):
            for name in ("features", "value_features"):
                if callable(function := settings.get(name)):
                    settings[name] = partial(call_with_env_values, function, self._space_adapters)
        return self.policy_class(
            self.policy_observation_space, self.policy_action_space, self.lr_schedule, **settings
        )

    def _record_training_statistics(self) -> None:
        """Record the `train/` keys in the logger, before each dump and at the end of `learn`."""
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in self._learner.hyperparameters.items():
            if getattr(self, name, None):
                self.logger.record(f"train/{name}", value)
        for key, value in self._learner.read_diagnostics().items():
            self.logger.record(key, value)

    # Setup

    def _set_initial_env(self, env: GymEnv, policy: PolicyType) -> None:
        self._check_spaces(env)
        self.env = env = self._wrap_env(env, self.verbose)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.n_envs = env.num_envs
        self._vec_normalize_env = unwrap_vec_normalize(env)
        if policy in ("MlpPolicy", "CnnPolicy") and isinstance(env.observation_space, spaces.Dict):
            raise ValueError(
                f"policy must be 'MultiInputPolicy' for a Dict observation_space, not {policy!r}"
            )
        if isinstance(space := env.action_space, spaces.Box):
            if not (space.is_bounded() or all(env.env_is_wrapped(ClipAction))):
                raise ValueError(f"action_space must have finite bounds, not be {space}")
        elif self.use_sde:
            raise ValueError(f"use_sde needs continuous actions, not {space}")

    def _check_spaces(self, env: Any) -> None:
        if not hasattr(env, "action_space") or isinstance(env, gym.vector.VectorEnv):
            raise ValueError(f"env must be an id, a Gymnasium env or an SB3 VecEnv, not {env!r}")
        validate_space(env.observation_space, "observation_space")
        validate_space(space := env.action_space, "action_space")
        if self.needs_discrete_actions and not isinstance(space, spaces.Discrete):
            raise ValueError(f"{type(self).__name__} needs a Discrete action_space, not {space}")
        get_action_dim(space)  # raises for a MultiBinary with several axes

    def _get_policy_from_name(self, policy_name: str) -> type[BasePolicy]:
        return self.policy_aliases[checks.validate_choice("policy", policy_name, self.policy_aliases)]

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        env = maybe_make_env(env, verbose)  # so that `load` and `set_env` accept an id too
        if monitor_wrapper and isinstance(env, gym.Env) and not is_wrapped(env, Monitor):
            env = CompactMonitor(env)
        vec_env: Any = PersistentAlgorithm._wrap_env(env, verbose, monitor_wrapper)
        if vec_env is not env and type(vec_env) is DummyVecEnv:
            # DummyVecEnv deep-copies this at every step, which is slow for an OrderedDict.
            vec_env.buf_obs = dict(vec_env.buf_obs)  # type: ignore[assignment]
        return vec_env

    def _setup_model(self) -> None:
        self._resolve_policy_class()
        self._space_adapters = (
            create_space_adapter(
                self.observation_space, is_tabular=issubclass(self.policy_class, LinearPolicy)
            ),
            create_space_adapter(self.action_space),
        )
        self._validate_settings()
        # Without a seed, follow NumPy's global generator, which SB3 scripts seed.
        self._learner = Learner(self, np.random.randint(2**31) if self.seed is None else self.seed)
        self._predictor = Predictor(self._learner)
        self.set_random_seed(self.seed)
        self.policy = self._create_policy()
        if self.policy.squash_output and not self.action_space.is_bounded():  # type: ignore[attr-defined]
            raise ValueError(
                f"action_space must have finite bounds to be squashed, not be {self.action_space}"
            )
        if self.device.type != "cpu":
            prefers_cpu = self._chooses_device and not is_gpu_faster(self.policy, self._estimate_load())
            if prefers_cpu and self._learner.can_compile_policy():
                self.device = torch.device("cpu")
            self.policy.to(self.device)

    def _resolve_policy_class(self) -> None:
        policy = self.policy_substitutes.get(self.policy_class, self.policy_class)
        self.policy_class = self._get_policy_from_name(policy) if isinstance(policy, str) else policy
        bases = tuple(self.policy_aliases.values()) if self.policy_substitutes else self.policy_base_class
        if not (isinstance(self.policy_class, type) and issubclass(self.policy_class, bases)):
            subclass = (
                "" if self.policy_substitutes else f" or a subclass of {self.policy_base_class.__name__}"
            )
            raise ValueError(f"policy must be one of {list(self.policy_aliases)}{subclass}, not {policy!r}")

    def _setup_lr_schedule(self) -> None:
        self._scheduled = self._get_learning_rate_settings()
        self.lr_schedule = create_schedule("learning_rate", self._scheduled[0])

    @property
    def policy_observation_space(self) -> spaces.Space:
        """The observation space of the policy and the rule, which counts from 0 and is not a `Tuple`."""
        return self._space_adapters[0].policy_space

    @property
    def policy_action_space(self) -> spaces.Space:
        """The action space of the policy and the rule, which counts from 0."""
        return self._space_adapters[1].policy_space

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the generators that SB3 seeds, and the agent's own."""
        if seed is None:
            return
        if self.device.type == "cpu":
            # torch.manual_seed would spend longer on absent accelerators than a short run takes.
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            self.action_space.seed(seed)
            if self.env is not None:
                self.env.seed(seed)
        else:
            super().set_random_seed(seed)
        self._learner.reseed(seed)
        self._predictor = Predictor(self._learner)

    # Training

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | Literal["auto"] | None = "auto",
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        total_episodes: int | None = None,
    ) -> Self:
        """Train for `total_timesteps` or `total_episodes`; with both, until the first is reached.

        `log_interval` is the number of episodes between logs, or of rollouts where SB3's class counts those.
        `"auto"` logs about 100 times.
        """
        if self.env is None:
            raise ValueError("The model has no env. Pass env= to load, or call set_env.")
        if total_timesteps is None and total_episodes is None:
            raise ValueError("learn needs total_timesteps or total_episodes")
        timestep_budget = _validate_budget("total_timesteps", total_timesteps)
        episode_budget = _validate_budget("total_episodes", total_episodes)
        log_period = self._parse_log_interval(log_interval)
        tb_log_name = tb_log_name or type(self).__name__
        callback = NullCallback() if callback is None else callback
        if progress_bar and total_timesteps is None:
            callback, progress_bar = [self._init_callback(callback), EpisodeProgressBar()], False
        is_discrete = not isinstance(self.action_space, spaces.Box)
        self.uses_action_masks = is_discrete and has_env_attribute(self.env, "action_masks")
        self._learner.prepare_rule(keep_episodes=not reset_num_timesteps and self._last_obs is not None)
        total_timesteps, callback = self._setup_learn(
            timestep_budget, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        variables = locals()
        del variables["callback"]  # this reference cycle would keep the model until a garbage collection
        callback.on_training_start(variables, globals())
        try:
            callback.on_rollout_start()
            goal = TrainingProgress(total_timesteps, self._episode_num + episode_budget)
            train(self._learner, goal, callback, log_period)
            self._record_training_statistics()
        finally:
            callback.on_training_end()
        return self

    def _parse_log_interval(self, log_interval: int | Literal["auto"] | None) -> LogInterval:
        if log_interval is None or log_interval == "auto":
            return log_interval
        count = checks.validate_integer("log_interval", log_interval, 1)
        return TrainingProgress(**{self.log_interval_unit: count})

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        had_custom_logger = self._custom_logger
        if not (had_custom_logger or self.verbose or self.tensorboard_log is not None):
            # SB3 would create a temporary directory for a logger that writes nothing.
            self.set_logger(Logger(folder=None, output_formats=[]))
        try:
            return super()._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
        finally:
            self._custom_logger = had_custom_logger

    def dump_logs(self) -> None:
        """Write the `rollout/`, `time/` and `train/` statistics to the logger's outputs."""
        record = self.logger.record
        if self.ep_info_buffer:
            record("rollout/ep_rew_mean", utils.safe_mean([info["r"] for info in self.ep_info_buffer]))
            record("rollout/ep_len_mean", utils.safe_mean([info["l"] for info in self.ep_info_buffer]))
        if self.ep_success_buffer:
            record("rollout/success_rate", utils.safe_mean(self.ep_success_buffer))
        seconds = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        if self.log_interval_unit == "rollouts":
            record("time/iterations", self._learner.rollout_count, exclude="tensorboard")
        else:
            record("time/episodes", self._episode_num, exclude="tensorboard")
        record("time/time_elapsed", int(seconds), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self._record_training_statistics()
        self.logger.dump(step=self.num_timesteps)

    def compute_diagnostics(self) -> dict[str, float]:
        """The current values of the logger's `train/` keys, during or after `learn`."""
        self._record_training_statistics()
        return {key: value for key, value in self.logger.name_to_value.items() if key.startswith("train/")}

    @property
    def ep_info_buffer(self) -> Any:
        """SB3's deque of the latest episodes. Those of compiled mode are added only when it is read."""
        self._recent.flush_to(vars(self)["ep_info_buffer"])
        return vars(self)["ep_info_buffer"]

    @ep_info_buffer.setter
    def ep_info_buffer(self, buffer: deque[dict[str, float]] | None) -> None:
        self._recent = RecentEpisodes()
        vars(self)["ep_info_buffer"] = buffer

    @property
    def num_episodes(self) -> int:
        """The number of finished episodes. It is reset whenever `num_timesteps` is."""
        return self._episode_num

    # Prediction

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        """An action for an observation, or for each of a batch. It is sampled unless `deterministic`.

        `action_masks` has the result of the env's `action_masks()` for each observation.
        """
        return self._predictor.predict(observation, state, episode_start, deterministic, action_masks)

    def action_probabilities(self, observation: Any, action_masks: ArrayLike | None = None) -> np.ndarray:
        """π(·|observation), with shape (n_actions,), or (n, n_actions) for a batch."""
        if not isinstance(self.action_space, spaces.Discrete):
            raise ValueError(f"action_probabilities needs Discrete actions, not {self.action_space}")
        return self._predictor.compute_probabilities(observation, action_masks)

    # The engine's interface, which `TrainableModel` documents

    def get_space_adapters(self) -> tuple[SpaceAdapter, SpaceAdapter]:
        return self._space_adapters

    def get_eager_policy(self) -> Any:
        return unwrap_policy(self.policy)

    def create_compiled_backend(self, observation_codec: RowCodec) -> CompiledBackend:
        policy = self.get_eager_policy()
        check_policy(policy, observation_codec)
        return CompiledPolicy(policy, observation_codec, is_package_code(type(self)))

    def check_compiled_optimizer(self) -> None:
        check_optimizer(self.get_eager_policy())

    def create_torch_backend(self, observation_codec: RowCodec) -> PolicyBackend:
        return TorchPolicy(self.get_eager_policy(), observation_codec)

    def create_rule(self, factory: ApproximatorFactory) -> Rule:
        self._validate_settings()
        return self._make_rule(self._configure_factory(factory))

    def _configure_factory(self, factory: ApproximatorFactory) -> ApproximatorFactory:
        return factory

    def is_setting(self, name: str) -> bool:
        return name not in self.progress_attributes

    def has_schedules(self) -> bool:
        return not all(map(_is_constant, self._get_schedules().values()))

    def evaluate_schedules(self) -> dict[str, float]:
        progress = self._current_progress_remaining
        return {
            name: checks.validate_float(
                name,
                schedule(progress) if callable(schedule) else schedule,
                *self.schedule_ranges.get(name, (0, math.inf)),
            )
            for name, schedule in self._get_schedules().items()
        }

    def get_last_observations(self) -> VecEnvObs | None:
        return self._last_obs

    def get_recent_episodes(self) -> tuple[RecentEpisodes, int]:
        return self._recent, self._stats_window_size

    def record_steps(self, timestep_count: int, episode_count: int) -> None:
        self.num_timesteps += timestep_count
        self._episode_num += episode_count

    def record_observations(self, observations: Any, episode_starts: np.ndarray | None) -> None:
        self._last_obs, self._last_episode_starts = observations, episode_starts

    def record_infos(self, infos: list[dict[str, Any]], dones: np.ndarray) -> None:
        self._update_info_buffer(infos, dones)

    def record_progress(self, update_count: int, progress_remaining: float) -> None:
        self._n_updates += update_count
        self._current_progress_remaining = progress_remaining

    def record_update_statistics(self) -> None:
        self._record_training_statistics()

    def record_execution(self, execution: Execution) -> None:
        if self.verbose and execution != self.execution:
            print(f"Training in {execution.mode} mode. {execution.reason}".rstrip())
        self.execution = execution

    def reset_optimizer_state(self) -> None:
        for module in self.get_eager_policy().modules():
            if optimizer := vars(module).get("optimizer"):
                optimizer.state = defaultdict(dict)


def create_schedule(name: str, value: float | Schedule) -> Schedule:
    """A schedule from a function of the progress remaining, or from a non-negative number."""
    return utils.FloatSchedule(value if callable(value) else checks.validate_float(name, value, 0))


def _is_constant(schedule: float | Schedule) -> bool:
    return (
        not callable(schedule)
        or type(getattr(schedule, "value_schedule", schedule)) is utils.ConstantSchedule
    )


def _validate_budget(name: str, budget: int | None) -> Any:
    return math.inf if budget is None else checks.validate_integer(name, budget)


@cache
def _get_default_device() -> torch.device:
    return utils.get_device()
