"""Soft actor-critic, with automatic tuning of the temperature (Haarnoja et al. 2018)."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.sac import policies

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
from pg_agents.policies.compiled.off_policy.sampling import fill_normal, fill_uniform
from pg_agents.policies.off_policy_protocols import (
    CriticEnsemble,
    OffPolicyBackend,
    ReparameterizedActor,
    ScalarParameter,
)
from pg_envs import checks

ACTOR_LOSS, CRITIC_LOSS, ENT_COEF, ENT_COEF_LOSS = range(4)


class SACRule(ContinuousControlRule[ReparameterizedActor]):
    """Algorithm 1 of "Soft Actor-Critic Algorithms and Applications". α is learned or `fixed_alpha`."""

    episodic = (*ContinuousControlRule.episodic, "exploration_noise")
    statistic_names = ("actor_loss", "critic_loss", "ent_coef", "ent_coef_loss")

    def __init__(
        self,
        actor: ReparameterizedActor,
        critic: CriticEnsemble,
        config: ReplayConfig,
        action_space: spaces.Box,
        action_noise: ExplorationNoise,
        *,
        log_alpha: ScalarParameter,
        fixed_alpha: float | None,
        target_entropy: float,
        target_update_interval: int,
        sde_sample_freq: int,
        use_sde_at_warmup: bool,
    ) -> None:
        super().__init__(actor, critic, config, action_space, action_noise)
        self.log_alpha, self.target_entropy = log_alpha, target_entropy
        self.tunes_alpha, self.fixed_alpha = fixed_alpha is None, fixed_alpha or 0.0
        self.target_update_interval = target_update_interval
        self.use_sde, self.sde_sample_freq = actor.sde_feature_count > 0, sde_sample_freq
        self.random_timesteps = 0 if self.use_sde and use_sde_at_warmup else config.learning_starts
        self.log_probs = np.zeros(config.batch.size, np.float32)
        self.noise = np.zeros((actor.sde_feature_count or config.batch.size, self.action_size), np.float32)
        self.exploration_noise = np.zeros(
            (config.n_envs, actor.sde_feature_count or 1, self.action_size), np.float32
        )

    def update_from_minibatch(self, batch: Minibatch, step_index: int, rng: np.random.Generator) -> None:
        actions, log_probs, values, weights = self.actions, self.log_probs, self.values, self.weights
        alpha = math.exp(self.log_alpha.get_value()) if self.tunes_alpha else self.fixed_alpha

        # y = r + γ (min_j q_target,j(s′, a′) − α ln π(a′|s′)), with a′ ~ π(·|s′)
        fill_normal(self.noise, rng)
        self.actor.compute_actions(batch.next_observations, self.noise, actions, log_probs)
        self.critic.compute_target_values(batch.next_observations, actions, values)
        for i in range(batch.size):
            soft_value = values[find_min_row(values, i), i] - alpha * log_probs[i]
            self.targets[i] = batch.rewards[i] + batch.discounts[i] * soft_value

        # Each critic descends on the mean of ½ (y − q_j(s, a))²
        self.record_statistic(CRITIC_LOSS, self.regress_critics(batch, 0.5))

        # The actor descends on the mean of α ln π(a|s) − min_j q_j(s, a), with a = f(s, ε)
        if not self.use_sde:  # gSDE has one noise matrix for the whole update
            fill_normal(self.noise, rng)
        self.actor.compute_actions(batch.observations, self.noise, actions, log_probs)
        self.critic.compute_values(batch.observations, actions, values)
        mean_log_prob = mean_value = 0.0
        share = 1 / batch.size
        for i in range(batch.size):
            min_row = find_min_row(values, i)
            for j in range(len(values)):
                weights[j, i] = share * (j == min_row)
            mean_log_prob += share * log_probs[i]
            mean_value += share * values[min_row, i]
        self.critic.compute_action_gradients(weights, self.action_gradients)
        self.actor.accumulate_gradient(self.action_gradients, -alpha * share)
        self.actor.apply()
        self.record_statistic(ACTOR_LOSS, alpha * mean_log_prob - mean_value)
        self.record_statistic(ENT_COEF, alpha)

        # α rises while the entropy is below its target. As in SB3, the loss is linear in ln α.
        if self.tunes_alpha:
            entropy_deficit = self.target_entropy + mean_log_prob
            self.record_statistic(ENT_COEF_LOSS, -self.log_alpha.get_value() * entropy_deficit)
            self.log_alpha.accumulate_gradient(entropy_deficit)
            self.log_alpha.apply()

        if step_index % self.target_update_interval == 0:
            self.critic.update_target(self.tau)

    def select_action(self, env: int, state: np.ndarray, out: np.ndarray, rng: np.random.Generator) -> None:
        is_period_start = self.sde_sample_freq > 0 and self.rollout_steps % self.sde_sample_freq == 0
        if not self.use_sde or self.rollout_steps == 0 or is_period_start:
            fill_normal(self.exploration_noise[env], rng)
        if self.timesteps < self.random_timesteps:
            fill_uniform(out, rng)
        else:
            self.actor.compute_action(state, self.exploration_noise[env], out)

    def set_hyperparameters(self, values: Mapping[str, float]) -> None:
        super().set_hyperparameters(values)
        self.log_alpha.set_learning_rate(values["learning_rate"])


class SAC(ContinuousControlAgent):
    """SAC, with the arguments and defaults of SB3's `SAC`. `OffPolicyAgent` describes most of them.

    Args:
        ent_coef: The temperature α: a number, `"auto"` to learn it from 1, or `"auto_0.1"` from 0.1.
        target_update_interval: The gradient steps between updates of the targets, counted within a rollout.
        target_entropy: The entropy that a learned α aims for. `"auto"` is minus the number of action axes.
        use_sde: Whether to explore with gSDE.
        sde_sample_freq: The steps between samples of gSDE's noise. With −1, it is sampled once a rollout.
        use_sde_at_warmup: Whether the warm-up explores with gSDE, and not uniformly.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": policies.MlpPolicy,
        "CnnPolicy": policies.CnnPolicy,
        "MultiInputPolicy": policies.MultiInputPolicy,
    }
    policy_base_class = policies.SACPolicy

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: float | Schedule = 3e-4,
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
        ent_coef: str | float = "auto",
        target_update_interval: int = 1,
        target_entropy: str | float = "auto",
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self.ent_coef: Any = ent_coef
        self.target_update_interval = target_update_interval
        self.target_entropy: Any = target_entropy
        self.use_sde_at_warmup = use_sde_at_warmup
        self.log_ent_coef: torch.Tensor | None = None
        self.ent_coef_optimizer: torch.optim.Optimizer | None = None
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
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs={**(policy_kwargs or {}), "use_sde": use_sde},
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=_init_setup_model,
        )

    def reset_optimizer_state(self) -> None:
        super().reset_optimizer_state()
        if self.ent_coef_optimizer is not None and self.log_ent_coef is not None:
            self.ent_coef_optimizer.state = defaultdict(dict)
            if not self.log_ent_coef.exp().isfinite():
                self.log_ent_coef.data.fill_(math.log(self._parse_ent_coef()[1]))

    def _setup_model(self) -> None:
        super()._setup_model()
        self._setup_temperature()

    def _setup_temperature(self) -> None:
        """Make SB3's attributes for α agree with `ent_coef`."""
        is_learned, value = self._parse_ent_coef()
        if not is_learned:
            self.log_ent_coef = self.ent_coef_optimizer = None
            self.ent_coef_tensor = torch.tensor(value, device=self.device)
        elif self.log_ent_coef is None:
            self.log_ent_coef = torch.full((1,), value, device=self.device).log().requires_grad_()
            self.ent_coef_optimizer = torch.optim.Adam([self.log_ent_coef], lr=self.lr_schedule(1))

    def _parse_ent_coef(self) -> tuple[bool, float]:
        """Return whether α is learned, and its initial or fixed value."""
        if not isinstance(self.ent_coef, str):
            return False, checks.validate_float("ent_coef", self.ent_coef, 0)
        is_learned = self.ent_coef.partition("_")[0] == "auto"
        try:
            value = 1.0 if self.ent_coef == "auto" else float(self.ent_coef.removeprefix("auto_"))
        except ValueError:
            raise ValueError(
                f"ent_coef must be a number, 'auto' or like 'auto_0.1', not {self.ent_coef!r}"
            ) from None
        if is_learned:
            return True, checks.validate_positive("The initial value in ent_coef", value)
        return False, checks.validate_float("ent_coef", value, 0)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self._parse_ent_coef()
        if "policy" in vars(self):
            self._setup_temperature()
        if self.target_entropy == "auto":
            self.target_entropy = -spaces.flatdim(self.action_space)
        self.target_entropy = checks.validate_float("target_entropy", self.target_entropy)
        self.target_update_interval = checks.validate_integer(
            "target_update_interval", self.target_update_interval, 1, 2**62
        )
        self.use_sde_at_warmup = checks.validate_bool("use_sde_at_warmup", self.use_sde_at_warmup)

    def _get_optimizers(self) -> list[tuple[torch.optim.Optimizer, set[Any]]]:
        optimizer = self.ent_coef_optimizer
        return super()._get_optimizers() + ([] if optimizer is None else [(optimizer, {self.log_ent_coef})])

    def _create_off_policy_rule(self, backend: OffPolicyBackend, config: ReplayConfig) -> SACRule:
        is_learned, value = self._parse_ent_coef()
        log_alpha, optimizer = self.log_ent_coef, self.ent_coef_optimizer
        if log_alpha is None or optimizer is None:  # unused, but the rule then compiles to the same code
            log_alpha = torch.zeros(1, requires_grad=True)
            optimizer = torch.optim.Adam([log_alpha])
        return SACRule(
            backend.create_reparameterized_actor(config.batch.size),
            backend.create_critic_ensemble(config.batch.size),
            config,
            self._get_action_space(),
            self._create_exploration_noise(),
            log_alpha=backend.create_scalar(log_alpha, optimizer),
            fixed_alpha=None if is_learned else value,
            target_entropy=self.target_entropy,
            target_update_interval=self.target_update_interval,
            sde_sample_freq=self.sde_sample_freq,
            use_sde_at_warmup=self.use_sde_at_warmup,
        )

    def _record_training_statistics(self) -> None:
        super()._record_training_statistics()
        if self.actor.use_sde:
            self.logger.record("train/std", self.actor.get_std().mean().item())

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dict_names = super()._get_torch_save_params()[0]
        if self.ent_coef_optimizer is None:
            return state_dict_names, ["ent_coef_tensor"]
        return [*state_dict_names, "ent_coef_optimizer"], ["log_ent_coef"]
