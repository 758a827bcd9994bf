"""The interface through which the engine reaches the SB3 model that it trains."""

from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from pg_agents.engine.factory import ApproximatorFactory, CompiledBackend, PolicyBackend
from pg_agents.engine.rule import Rule
from pg_agents.engine.sb3.monitor import RecentEpisodes
from pg_agents.engine.spaces import SpaceAdapter
from pg_agents.policies.row_codecs import RowCodec


class Execution(NamedTuple):
    """The execution mode of a `learn` call, and everything that prevented compiled mode."""

    mode: Literal["compiled", "stepwise", "torch"]
    reason: str


class TrainableModel(Protocol):
    """All that the engine uses of a model. `BaseAgent` implements it."""

    env: VecEnv | None
    n_envs: int
    num_timesteps: int
    uses_action_masks: bool
    logs_diagnostics: ClassVar[bool]

    # Building the rule

    def get_space_adapters(self) -> tuple[SpaceAdapter, SpaceAdapter]:
        """The conversions between the env's and the policy's observations, and actions."""

    def get_eager_policy(self) -> BasePolicy:
        """The policy, without the wrapper that `torch.compile` adds."""

    def create_compiled_backend(self, observation_codec: RowCodec) -> CompiledBackend:
        """Raises `NotCompilableError` if the policy cannot be compiled."""

    def check_compiled_optimizer(self) -> None:
        """Raise `NotCompilableError` if the policy's optimizer cannot be compiled."""

    def create_torch_backend(self, observation_codec: RowCodec) -> PolicyBackend: ...

    def create_rule(self, factory: ApproximatorFactory) -> Rule:
        """Validate the hyperparameters, and create the rule for them."""

    def is_setting(self, name: str) -> bool:
        """Whether a new value of this attribute requires a new rule."""

    def has_schedules(self) -> bool:
        """Whether any value of `evaluate_schedules` depends on the progress."""

    def evaluate_schedules(self) -> dict[str, float]:
        """The current value of each schedulable hyperparameter, for `Rule.set_hyperparameters`."""

    # Recording the progress of training

    @property
    def num_episodes(self) -> int: ...

    @property
    def logger(self) -> Logger: ...

    def get_last_observations(self) -> VecEnvObs | None: ...

    def get_recent_episodes(self) -> tuple[RecentEpisodes, int]:
        """The queue that feeds `ep_info_buffer` in compiled mode, and that buffer's maximum length."""

    def record_steps(self, timestep_count: int, episode_count: int) -> None: ...

    def record_observations(self, observations: VecEnvObs | None, episode_starts: np.ndarray | None) -> None:
        """Store the envs' current observations. After `None`, the next `learn` resets the envs."""

    def record_infos(self, infos: list[dict[str, Any]], dones: np.ndarray) -> None: ...

    def record_progress(self, update_count: int, progress_remaining: float) -> None: ...

    def record_execution(self, execution: Execution) -> None: ...

    def record_update_statistics(self) -> None:
        """Put the `train/` keys in the logger, where callbacks can read them."""

    def dump_logs(self) -> None: ...

    def reset_optimizer_state(self) -> None: ...
