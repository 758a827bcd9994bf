"""Deep Q-networks (Mnih et al. 2015)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.dqn import policies

from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.algorithms.off_policy.base import OffPolicyAgent, TrainFrequency
from pg_agents.algorithms.off_policy.rule import OffPolicyRule, ReplayConfig
from pg_agents.engine.replay.minibatch import Minibatch
from pg_agents.policies.action_masks import MaskedRowCodec
from pg_agents.policies.compiled.approximators import NullApproximator
from pg_agents.policies.compiled.off_policy.sampling import AllowedActions, clip
from pg_agents.policies.off_policy_protocols import DiscreteCritic, OffPolicyBackend
from pg_envs import checks

LOSS = 0


class DQNRule(OffPolicyRule[NullApproximator, DiscreteCritic]):
    """Algorithm 1 of Mnih et al. 2015, with ε-greedy actions."""

    lasting = (*OffPolicyRule.lasting, "step_count", "episodes", "goal", "epsilon")
    statistic_names = ("loss",)

    def __init__(
        self,
        critic: DiscreteCritic,
        config: ReplayConfig,
        actions: AllowedActions,
        target_update_interval: int,
        step_count: int,
        exploration: LinearSchedule,
    ) -> None:
        super().__init__(NullApproximator(), critic, config)
        self.actions = actions
        self.target_update_steps = max(target_update_interval // config.n_envs, 1)
        self.step_count = step_count  # vector steps, over all calls of `learn`
        self.initial_epsilon, self.final_epsilon = float(exploration.start), float(exploration.end)
        self.exploration_fraction = float(exploration.end_fraction)
        self.episodes = 0
        self.goal = np.full(2, math.inf)  # the timesteps and episodes at which `learn` ends
        self.epsilon = np.zeros(1)  # an array, so that the model can read it after any step
        self.action_values = np.zeros(actions.count, np.float32)
        self.next_values = np.zeros((config.batch.size, actions.count), np.float32)
        self.values, self.weights = np.zeros((2, config.batch.size), np.float32)

    def update_from_minibatch(self, batch: Minibatch, step_index: int, rng: np.random.Generator) -> None:
        """Descend on the Huber loss of y − q(s, a), where y = r + γ max_a′ q_target(s′, a′)."""
        self.critic.compute_target_values(batch.next_observations, self.next_values)
        self.critic.compute_values(batch.observations, batch.actions, self.values)
        loss = 0.0
        for i in range(batch.size):
            best_action = self.actions.find_best(batch.next_observations[i], self.next_values[i])
            error = batch.rewards[i] + batch.discounts[i] * self.next_values[i, best_action] - self.values[i]
            clipped_error = clip(error, -1.0, 1.0)  # the derivative of the Huber loss
            loss += clipped_error * (error - clipped_error / 2)
            self.weights[i] = clipped_error / batch.size
        self.critic.accumulate_gradient(self.weights)
        self.critic.apply()
        self.record_statistic(LOSS, loss / batch.size)

    def act(self, env: int, state: np.ndarray, action: np.ndarray, rng: np.random.Generator) -> None:
        if self.timesteps < self.learning_starts or rng.random() < self.epsilon[0]:
            action[0] = self.actions.sample_uniform(state, rng)
        else:
            self.critic.compute_action_values(state, self.action_values)
            action[0] = self.actions.find_best(state, self.action_values)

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
        self.buffer.add(env, state, action, reward, next_state, terminated, truncated)
        if terminated or truncated:
            self.rollout_episodes += 1
            self.episodes += 1

    def after_step(self) -> None:
        self.step_count += 1
        if self.step_count % self.target_update_steps == 0:
            self.critic.update_target(self.tau)
        self.anneal_epsilon()

    def anneal_epsilon(self) -> None:
        progress = max(self.timesteps / self.goal[0], self.episodes / self.goal[1])
        remaining = 1 - progress / self.exploration_fraction if progress < self.exploration_fraction else 0.0
        self.epsilon[0] = self.final_epsilon + remaining * (self.initial_epsilon - self.final_epsilon)

    def prefetch_outputs(self, states: np.ndarray, count: int) -> None:
        self.critic.prefetch_outputs(states, count)

    def start_learning(self, timesteps: int, episodes: int, goal: tuple[float, float]) -> None:
        self.timesteps, self.episodes, self.goal[:] = timesteps, episodes, np.maximum(goal, 1)
        self.anneal_epsilon()

    def set_hyperparameters(self, values: Mapping[str, float]) -> None:
        super().set_hyperparameters(values)
        if "epsilon" in values:  # from an `exploration_schedule` that is not linear
            self.initial_epsilon = self.final_epsilon = self.epsilon[0] = values["epsilon"]


class DQN(OffPolicyAgent):
    """Deep Q-learning, with the arguments and defaults of SB3's `DQN`. `OffPolicyAgent` describes most.

    Args:
        target_update_interval: The timesteps between updates of the target network.
        exploration_fraction: The fraction of the budget over which ε falls linearly.
        exploration_initial_eps: ε at the start.
        exploration_final_eps: ε from then on.
        max_grad_norm: The gradient is clipped to this norm.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": policies.MlpPolicy,
        "CnnPolicy": policies.CnnPolicy,
        "MultiInputPolicy": policies.MultiInputPolicy,
    }
    policy_base_class = policies.DQNPolicy
    needs_discrete_actions = True
    progress_attributes = OffPolicyAgent.progress_attributes | {"exploration_rate"}
    schedule_names = (*OffPolicyAgent.schedule_names, "exploration_schedule")

    exploration_schedule: Schedule
    _exploration_settings: list[float] | None = None  # those that `exploration_schedule` was made from

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: float | Schedule = 1e-4,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 32,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: TrainFrequency = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        target_update_interval: int = 10_000,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        max_grad_norm: float = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self.target_update_interval = target_update_interval
        self.exploration_fraction = exploration_fraction
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_final_eps = exploration_final_eps
        self.max_grad_norm = max_grad_norm
        self.exploration_rate = 0.0
        self._n_calls = 0
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size=buffer_size,
            learning_starts=learning_starts,
            batch_size=batch_size,
            tau=tau,
            gamma=gamma,
            train_freq=train_freq,
            gradient_steps=gradient_steps,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=_init_setup_model,
        )

    @property
    def q_net(self) -> policies.QNetwork:
        return self.policy.q_net

    @property
    def q_net_target(self) -> policies.QNetwork:
        return self.policy.q_net_target

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        """The greedy action. Unless `deterministic`, a random one with probability `exploration_rate`."""
        actions, is_allowed = self._select_greedy_actions(observation, action_masks)
        if not deterministic:
            rng = self._predictor.rng
            explores = rng.random(actions.shape) < self.exploration_rate
            random_actions = np.where(is_allowed, rng.random(is_allowed.shape), -1).argmax(axis=-1)
            actions = np.where(explores, random_actions, actions)
        return self._learner.action_adapter.to_env(actions), state

    def action_probabilities(self, observation: Any, action_masks: ArrayLike | None = None) -> np.ndarray:
        """The ε-greedy probabilities of `predict`, shaped (n_actions,), or (n, n_actions) for a batch."""
        actions, is_allowed = self._select_greedy_actions(observation, action_masks)
        is_greedy = actions[..., None] == np.arange(is_allowed.shape[-1])
        uniform = is_allowed / is_allowed.sum(axis=-1, keepdims=True)
        return (1 - self.exploration_rate) * is_greedy + self.exploration_rate * uniform

    def _select_greedy_actions(
        self, observation: Any, action_masks: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions, counted from 0, and for each one the mask of the actions that were allowed."""
        learner, policy = self._learner, self.get_eager_policy()
        if action_masks is None:
            actions = learner.action_adapter.to_policy(super().predict(observation, deterministic=True)[0])
            return np.asarray(actions), np.ones((*np.shape(actions), spaces.flatdim(self.action_space)), bool)
        tensors, is_batch = policy.obs_to_tensor(learner.observation_adapter.to_policy(observation))
        policy.set_training_mode(False)
        with torch.no_grad():
            values = self.q_net(tensors).numpy(force=True)
        codec = learner.create_observation_codec(has_masks=True)
        assert isinstance(codec, MaskedRowCodec)
        masks = codec.validate_masks(action_masks, len(values))
        actions = np.where(masks, values, -np.inf).argmax(axis=1)
        return (actions, masks) if is_batch else (actions.squeeze(0), masks[0])

    def record_steps(self, timestep_count: int, episode_count: int) -> None:
        super().record_steps(timestep_count, episode_count)
        self._n_calls += timestep_count // self.n_envs

    def _read_rule_state(self, rule: Any) -> None:
        super()._read_rule_state(rule)
        self.exploration_rate = rule.epsilon.item()

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self.target_update_interval = checks.validate_integer(
            "target_update_interval", self.target_update_interval, 1, 2**62
        )
        if self.max_grad_norm != math.inf:
            self.max_grad_norm = checks.validate_positive("max_grad_norm", self.max_grad_norm)
        settings = [
            checks.validate_float("exploration_initial_eps", self.exploration_initial_eps, 0, 1),
            checks.validate_float("exploration_final_eps", self.exploration_final_eps, 0, 1),
            checks.validate_float("exploration_fraction", self.exploration_fraction, 0),
        ]
        if settings != self._exploration_settings:
            self._exploration_settings, self.exploration_schedule = settings, LinearSchedule(*settings)

    def _get_schedules(self) -> dict[str, float | Schedule]:
        is_linear = type(self.exploration_schedule) is LinearSchedule  # which the rule evaluates at each step
        return super()._get_schedules() | ({} if is_linear else {"epsilon": self.exploration_schedule})

    def _get_optimizers(self) -> list[tuple[torch.optim.Optimizer, set[Any]]]:
        return [(self.policy.optimizer, set(self.q_net.parameters()))]

    def _create_off_policy_rule(self, backend: OffPolicyBackend, config: ReplayConfig) -> DQNRule:
        schedule = self.exploration_schedule
        return DQNRule(
            backend.create_discrete_critic(config.batch.size, self.max_grad_norm),
            config,
            AllowedActions(spaces.flatdim(self.action_space), self._learner.observation_codec),
            self.target_update_interval,
            self._n_calls,
            schedule if type(schedule) is LinearSchedule else LinearSchedule(0, 0, 0),
        )

    def _record_training_statistics(self) -> None:
        super()._record_training_statistics()
        self.logger.record("rollout/exploration_rate", self.exploration_rate)
