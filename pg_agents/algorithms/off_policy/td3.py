"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.td3 import policies

from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.algorithms.off_policy.base import TrainFrequency
from pg_agents.algorithms.off_policy.continuous import (
    ContinuousControlAgent,
    ContinuousControlRule,
    ExplorationNoise,
    find_min_row,
)
from pg_agents.algorithms.off_policy.rule import ReplayConfig
from pg_agents.engine.replay.minibatch import Minibatch
from pg_agents.policies.compiled.off_policy.sampling import clip, fill_normal, fill_uniform
from pg_agents.policies.off_policy_protocols import CriticEnsemble, DeterministicActor, OffPolicyBackend
from pg_envs import checks

ACTOR_LOSS, CRITIC_LOSS = range(2)


class TD3Rule(ContinuousControlRule[DeterministicActor]):
    """Algorithm 1 of Fujimoto et al. 2018. With one critic, no delay and no target noise, it is DDPG."""

    statistic_names = ("actor_loss", "critic_loss")

    def __init__(
        self,
        actor: DeterministicActor,
        critic: CriticEnsemble,
        config: ReplayConfig,
        action_space: spaces.Box,
        action_noise: ExplorationNoise,
        *,
        policy_delay: int,
        target_policy_noise: float,
        target_noise_clip: float,
    ) -> None:
        super().__init__(actor, critic, config, action_space, action_noise)
        self.policy_delay = policy_delay
        self.target_policy_noise, self.target_noise_clip = target_policy_noise, target_noise_clip
        self.noise = np.zeros_like(self.actions)

    def update_from_minibatch(self, batch: Minibatch, step_index: int, rng: np.random.Generator) -> None:
        actions, values, weights = self.actions, self.values, self.weights

        # a′ = μ_target(s′) + ε, with ε ~ clip(N(0, σ²), −c, c)
        self.actor.compute_target_actions(batch.next_observations, actions)
        fill_normal(self.noise, rng)
        noise_scale, noise_bound = self.target_policy_noise, self.target_noise_clip
        for i in range(batch.size):
            for axis in range(self.action_size):
                noise = clip(noise_scale * self.noise[i, axis], -noise_bound, noise_bound)
                actions[i, axis] = clip(actions[i, axis] + noise, -1.0, 1.0)

        # y = r + γ min_j q_target,j(s′, a′), and each critic descends on the mean of (y − q_j(s, a))²
        self.critic.compute_target_values(batch.next_observations, actions, values)
        for i in range(batch.size):
            self.targets[i] = batch.rewards[i] + batch.discounts[i] * values[find_min_row(values, i), i]
        self.record_statistic(CRITIC_LOSS, self.regress_critics(batch, 1.0))

        if self.update_count % self.policy_delay == 0:
            # The deterministic policy gradient: the mean of ∇_a q_1(s, a) at a = μ(s), times ∇μ(s)
            self.actor.compute_actions(batch.observations, actions)
            self.critic.compute_values(batch.observations, actions, values[:1])
            actor_loss = 0.0
            for i in range(batch.size):
                weights[0, i] = 1 / batch.size
                actor_loss -= values[0, i]
            self.critic.compute_action_gradients(weights[:1], self.action_gradients)
            self.actor.accumulate_gradient(self.action_gradients)
            self.actor.apply()
            self.record_statistic(ACTOR_LOSS, actor_loss / batch.size)

            self.critic.update_target(self.tau)
            self.actor.update_target(self.tau)

    def select_action(self, env: int, state: np.ndarray, out: np.ndarray, rng: np.random.Generator) -> None:
        if self.timesteps < self.learning_starts:
            fill_uniform(out, rng)
        else:
            self.actor.compute_action(state, out)


class TD3(ContinuousControlAgent):
    """TD3, with the arguments and defaults of SB3's `TD3`. `OffPolicyAgent` describes most of them.

    Args:
        policy_delay: The critic updates for each update of the actor and the targets.
        target_policy_noise: The standard deviation of the noise on the target's action.
        target_noise_clip: The bound of that noise.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": policies.MlpPolicy,
        "CnnPolicy": policies.CnnPolicy,
        "MultiInputPolicy": policies.MultiInputPolicy,
    }
    policy_base_class = policies.TD3Policy

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 256,
        tau: float = 0.005,
        gamma: float = 0.99,
        train_freq: TrainFrequency = 1,
        gradient_steps: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        policy_delay: int = 2,
        target_policy_noise: float = 0.2,
        target_noise_clip: float = 0.5,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self.policy_delay = policy_delay
        self.target_policy_noise = target_policy_noise
        self.target_noise_clip = target_noise_clip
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
            action_noise=action_noise,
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
    def actor_target(self) -> policies.Actor:
        return self.policy.actor_target

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self.policy_delay = checks.validate_integer("policy_delay", self.policy_delay, 1, 2**62)
        self.target_policy_noise = checks.validate_float("target_policy_noise", self.target_policy_noise, 0)
        self.target_noise_clip = checks.validate_float("target_noise_clip", self.target_noise_clip, 0)

    def _create_off_policy_rule(self, backend: OffPolicyBackend, config: ReplayConfig) -> TD3Rule:
        return TD3Rule(
            backend.create_deterministic_actor(config.batch.size),
            backend.create_critic_ensemble(config.batch.size),
            config,
            self._get_action_space(),
            self._create_exploration_noise(),
            policy_delay=self.policy_delay,
            target_policy_noise=self.target_policy_noise,
            target_noise_clip=self.target_noise_clip,
        )
