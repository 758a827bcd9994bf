"""Group relative policy optimization (Shao et al. 2024, "DeepSeekMath")."""

from collections.abc import Mapping
from typing import Any, ClassVar, cast

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.vec_env import VecEnv

from pg_agents.algorithms.agent import Agent, Auto, Rate
from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.algorithms.on_policy.ppo import compute_clipped_surrogate
from pg_agents.algorithms.reinforce import create_episodes
from pg_agents.engine.episode import Episode
from pg_agents.engine.episode_batch import CHUNK_SIZE, EpisodeBatch, EpisodeBatchRule, standardize_values
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rule import Rule
from pg_agents.engine.start_groups import GroupedStarts, reset_with_groups
from pg_agents.policies.protocols import Actor
from pg_agents.policies.state import State, select_prefix
from pg_envs import checks

MAX_GROUP_SIZE = 10_000
_UNUSED_SETTINGS = ("value_learning_rate", "discount_updates")
_GROUP_PREFIXES = ("episodes/", "episode_ends", "episode_counts", "starts/")


class GRPORule(EpisodeBatchRule):
    """Maximizes the mean, over the batch's steps, of min(r A, clip(r, 1 − ε, 1 + ε) A) − β KL.

    A is the episode's return, standardized within its group, and r = π(a|s) / π_old(a|s). KL estimates the
    divergence from the initial policy by u − ln u − 1, where u = π_initial(a|s) / π(a|s).

    Each env's `Episode` buffer holds its whole current group, which enters the batch as one entry.
    """

    lasting = ("reference_parameters",)
    episodic = ("episode_ends", "episode_counts")

    def __init__(
        self,
        actor: Actor,
        episodes: list[Episode],
        start_groups: tuple[GroupedStarts, ...],
        gamma: float,
        n_epochs: int,
        groups_per_update: int,
    ) -> None:
        super().__init__(actor, None, episodes, min_episodes=groups_per_update)
        self.start_groups = start_groups
        self.group_size = start_groups[0].group_size
        self.gamma = gamma
        self.n_epochs = n_epochs
        self.clip_range = self.kl_coef = self.ent_coef = 0.0  # from `set_hyperparameters`
        self.episode_counts = np.zeros(len(episodes), np.int64)  # the finished episodes of each env's group
        self.episode_ends = np.zeros((len(episodes), self.group_size), np.int64)  # their end offsets
        self.group_advantages = np.zeros(self.group_size)
        self.reference_parameters = actor.get_weights()
        self.current_parameters = actor.get_weights()
        self.log_probs, self.weights = np.zeros(CHUNK_SIZE, np.float32), np.zeros(CHUNK_SIZE, np.float32)
        self.old_log_probs = self.reference_log_probs = np.zeros(0, np.float32)
        self._allocate_log_probs()

    def learn_from_batch(self, batch: EpisodeBatch) -> None:
        if not has_nonzero(batch.advantages, batch.length):
            return  # every group had equal returns
        if self.kl_coef != 0:
            self.compute_reference_log_probs(batch)
        for epoch in range(self.n_epochs):
            for start in range(0, batch.length, CHUNK_SIZE):
                count = min(CHUNK_SIZE, batch.length - start)
                self.actor.compute_log_probs(
                    batch.states[start:], batch.actions[start:], count, self.log_probs
                )
                for i in range(count):
                    row, log_prob = start + i, np.float64(self.log_probs[i])
                    if epoch == 0:
                        self.old_log_probs[row] = log_prob
                    ratio = np.exp(log_prob - self.old_log_probs[row])
                    # The derivative of the objective with respect to ln π(a|s).
                    _, derivative = compute_clipped_surrogate(ratio, batch.advantages[row], self.clip_range)
                    if self.kl_coef != 0:
                        derivative += self.kl_coef * (np.exp(self.reference_log_probs[row] - log_prob) - 1)
                    self.weights[i] = derivative / batch.length
                self.actor.accumulate_gradient(self.weights, self.ent_coef / batch.length)
            self.update()

    def compute_group_advantages(self, group: Episode, episode_ends: np.ndarray) -> None:
        """Give every step of an episode (G − mean) / (std + ε), over the returns G of its group."""
        advantages = self.group_advantages
        for k in range(self.group_size):
            advantages[k] = 0.0
            for t in range(episode_ends[k] - 1, episode_ends[k - 1] - 1 if k else -1, -1):
                advantages[k] = group.rewards[t] + self.gamma * advantages[k]
        standardize_values(advantages, self.group_size)
        for k in range(self.group_size):
            for t in range(episode_ends[k - 1] if k else 0, episode_ends[k]):
                group.returns[t] = advantages[k]

    def compute_reference_log_probs(self, batch: EpisodeBatch) -> None:
        self.actor.read_parameters(self.current_parameters)
        self.actor.write_parameters(self.reference_parameters)
        for start in range(0, batch.length, CHUNK_SIZE):
            count = min(CHUNK_SIZE, batch.length - start)
            self.actor.compute_log_probs(
                batch.states[start:], batch.actions[start:], count, self.reference_log_probs[start:]
            )
        self.actor.write_parameters(self.current_parameters)

    def learn(
        self,
        env: int,
        state: np.ndarray,
        action: np.ndarray,
        reward: float,
        next_state: np.ndarray,
        terminated: bool,
        truncated: bool,
    ) -> None:
        group = self.episodes[env]
        group.append(state, action, reward)
        if terminated or truncated:
            self.episode_ends[env, self.episode_counts[env]] = group.length
            self.episode_counts[env] += 1
            if self.episode_counts[env] == self.group_size:
                self.compute_group_advantages(group, self.episode_ends[env])
                self.add_to_batch(group)
                group.length = self.episode_counts[env] = 0
        if group.is_full():
            self.paused = True

    def set_hyperparameters(self, values: Mapping[str, float]) -> None:
        super().set_hyperparameters(values)
        self.clip_range, self.kl_coef = values["clip_range"], values["kl_coef"]
        self.ent_coef = float(self.actor.entropy_weight)

    def resume(self) -> None:
        super().resume()
        self._allocate_log_probs()

    def get_state(self, episodic: bool) -> State:
        return super().get_state(episodic) | {
            f"starts/{env}/{name}": array
            for env, starts in enumerate(self.start_groups)
            for name, array in starts.get_state(episodic).items()
        }

    def set_state(self, state: State) -> None:
        if state.get("episode_ends", self.episode_ends).shape != self.episode_ends.shape:
            # group_size or n_envs has changed, so the unfinished groups cannot be completed.
            state = {name: array for name, array in state.items() if not name.startswith(_GROUP_PREFIXES)}
        super().set_state(state)
        for env, starts in enumerate(self.start_groups):
            starts.set_state(select_prefix(state, f"starts/{env}/"))
            count, ends = self.episode_counts[env], self.episode_ends[env]
            offsets = [0, *ends[:count], self.episodes[env].length]
            if not 0 <= count < self.group_size or offsets != sorted(offsets):
                raise ValueError(f"the saved 'episode_ends', {ends[:count]}, do not match the saved steps")
        self._allocate_log_probs()

    def _allocate_log_probs(self) -> None:
        if len(self.old_log_probs) != (capacity := len(self.batch.advantages)):
            self.old_log_probs, self.reference_log_probs = np.zeros((2, capacity), np.float32)


def has_nonzero(values: np.ndarray, count: int) -> bool:
    nonzero_count = 0
    for i in range(count):
        nonzero_count += values[i] != 0
    return nonzero_count > 0


class GRPO(Agent):
    """GRPO: PPO's clipped objective with no critic. It also takes the arguments of `Agent`.

    Each env runs groups of episodes from one initial state, which its resets draw from `env.np_random`.

    Args:
        group_size: The number of episodes in a group. A change takes effect at the next `learn`.
        clip_range: ε, which bounds the probability ratio: a number or a schedule.
        n_epochs: The number of optimizer steps on each batch.
        kl_coef: β, the weight of the KL divergence from the initial policy: a number or a schedule.
        groups_per_update: The number of groups in a batch. The default is the number of envs.
        gamma: The discount factor of an episode's return.
    """

    linear_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 0.3}
    network_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 1e-3}
    schedule_names = (*Agent.schedule_names, "kl_coef")

    # The engine keeps references to these, so they outlive each rule.
    _start_groups: tuple[GroupedStarts, ...] = ()

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: Rate = "auto",
        *,
        group_size: int = 8,
        clip_range: float | Schedule = 0.2,
        n_epochs: int = 4,
        kl_coef: float | Schedule = 0.01,
        groups_per_update: int | Auto = "auto",
        gamma: float = 1.0,
        **common: Any,
    ) -> None:
        if name := next((name for name in _UNUSED_SETTINGS if common.get(name)), None):
            raise ValueError(
                f"GRPO has no critic and no γ^t factor, so {name}={common[name]!r} does not apply"
            )
        self.group_size = group_size
        self.clip_range = clip_range
        self.n_epochs = n_epochs
        self.kl_coef = kl_coef
        self.groups_per_update = groups_per_update
        common["discount_updates"] = False
        super().__init__(policy, env, learning_rate, gamma=gamma, **common)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self.group_size = checks.validate_integer("group_size", self.group_size, 2, MAX_GROUP_SIZE)
        self.n_epochs = checks.validate_integer("n_epochs", self.n_epochs, 1, 10**9)
        if self.groups_per_update != "auto":
            self.groups_per_update = checks.validate_integer(
                "groups_per_update", self.groups_per_update, 1, 10**9
            )
        if not callable(self.clip_range):
            self.clip_range = checks.validate_positive("clip_range", self.clip_range)
        if not callable(self.kl_coef):
            self.kl_coef = checks.validate_float("kl_coef", self.kl_coef, 0)

    def _get_schedules(self) -> dict[str, float | Schedule]:
        return super()._get_schedules() | {"clip_range": self.clip_range, "kl_coef": self.kl_coef}

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        if not self._start_groups:
            self._create_start_groups()
        return GRPORule(
            parts.actor(every_step=False, batch_size=CHUNK_SIZE),
            create_episodes(parts),
            self._start_groups,
            self.gamma,
            self.n_epochs,
            parts.n_envs if self.groups_per_update == "auto" else self.groups_per_update,
        )

    def _create_start_groups(self) -> None:
        self._start_groups = tuple(GroupedStarts(self.group_size) for _ in range(self.n_envs))

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        resets_env = reset_num_timesteps or self._last_obs is None
        result = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        is_resized = self._start_groups[0].group_size != self.group_size
        if resets_env or is_resized or not self._start_groups[0].is_seeded:
            self._create_start_groups()
            self._learner.rebuild(self._learner.get_state(episodic=False))
            for starts in self._start_groups:
                starts.seed_generators(int(self._learner.rng.integers(2**63)))
            # SB3's reset has seeded the envs. This one starts the first groups.
            self.record_observations(
                reset_with_groups(cast(VecEnv, self.env), self._start_groups), self._last_episode_starts
            )
        return result

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_start_groups"]
