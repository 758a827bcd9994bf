"""Proximal policy optimization with the clipped objective (Schulman et al. 2017)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import Schedule

from pg_agents.algorithms.base import EnvType, PolicyType, create_schedule
from pg_agents.algorithms.device import TrainingLoad
from pg_agents.algorithms.on_policy.base import (
    MAX_COUNT,
    OnPolicyAgent,
    RolloutRule,
    accumulate_value_gradient,
    apply_clipped_gradients,
)
from pg_agents.engine.episode_batch import standardize_values
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rollout import Minibatch, Rollout
from pg_agents.engine.rule import Rule
from pg_agents.policies.protocols import Actor, Critic
from pg_envs import checks


def compute_clipped_surrogate(ratio: float, advantage: float, clip_range: float) -> tuple[float, float]:
    """min(r A, clip(r, 1 − ε, 1 + ε) A) (eq. 7), and its derivative with respect to ln π."""
    unclipped, clipped = ratio * advantage, min(max(ratio, 1 - clip_range), 1 + clip_range) * advantage
    return (unclipped, unclipped) if unclipped <= clipped else (clipped, 0.0)


class PPORule(RolloutRule):
    """Several epochs of minibatch gradient steps on each rollout."""

    statistics: ClassVar[dict[str, str]] = RolloutRule.statistics | {
        "train/policy_gradient_loss": "policy_loss",
        "train/entropy_loss": "entropy_loss",
        "train/approx_kl": "approx_kl",
        "train/clip_fraction": "clip_fraction",
        "train/loss": "loss",
        "train/grad_norm": "grad_norm",
    }

    def __init__(
        self, actor: Actor, critic: Critic, parts: ApproximatorFactory, model: PPO, rollout: Rollout
    ) -> None:
        super().__init__(actor, critic, parts, model, rollout)
        self.batch = Minibatch(
            min(model.batch_size, rollout.size), parts.observation_codec, parts.action_codec
        )
        self.n_epochs = model.n_epochs
        self.max_kl = math.inf if model.target_kl is None else 1.5 * model.target_kl
        self.clip_range, self.clip_range_vf = 0.0, math.inf
        self.policy_loss = self.approx_kl = self.clip_fraction = self.loss = 0.0
        self.minibatch_count = 0

    def train(self, rng: np.random.Generator) -> None:
        self.minibatch_count = 0
        for _ in range(self.n_epochs):
            self.updates += 1
            self.rollout.shuffle_indices(rng)
            for index, start in enumerate(range(0, self.rollout.size, self.batch.capacity)):
                self.batch.load_rows(self.rollout, self.rollout.indices, start)
                if not self.update_from_minibatch(self.batch, index):
                    return

    def update_from_minibatch(self, batch: Minibatch, index_in_epoch: int) -> bool:
        """A gradient step on L_clip + ent_coef · H − vf_coef · L_value (eq. 9), unless max_kl is passed."""
        if self.normalize_advantage:
            standardize_values(batch.advantages, batch.size)
        self.actor.compute_log_probs(batch.observations, batch.actions, batch.size, batch.log_probs)
        objective, kl, clipped_count = 0.0, 0.0, 0
        for i in range(batch.size):
            log_ratio = np.float64(batch.log_probs[i] - batch.old_log_probs[i])
            ratio = np.exp(log_ratio)
            surrogate, derivative = compute_clipped_surrogate(ratio, batch.advantages[i], self.clip_range)
            batch.weights[i] = derivative / batch.size
            objective += surrogate
            kl += ratio - 1 - log_ratio
            clipped_count += int(abs(ratio - 1) > self.clip_range)
        entropy = self.actor.compute_mean_entropy()
        self.actor.accumulate_gradient(batch.weights, self.ent_coef / batch.size)
        value_loss = accumulate_value_gradient(self.critic, batch, self.vf_coef, self.clip_range_vf)

        self.record_losses(-objective / batch.size, value_loss, -entropy, clipped_count / batch.size)
        self.approx_kl += (kl / batch.size - self.approx_kl) / (index_in_epoch + 1)
        if kl / batch.size > self.max_kl:
            self.actor.clear_gradient()
            self.critic.clear_gradient()
            return False
        self.grad_norm = apply_clipped_gradients(self.actor, self.critic, self.max_grad_norm)
        return True

    def record_losses(
        self, policy_loss: float, value_loss: float, entropy_loss: float, clip_fraction: float
    ) -> None:
        """Update the means over the minibatches of this rollout."""
        self.minibatch_count += 1
        self.policy_loss += (policy_loss - self.policy_loss) / self.minibatch_count
        self.value_loss += (value_loss - self.value_loss) / self.minibatch_count
        self.entropy_loss += (entropy_loss - self.entropy_loss) / self.minibatch_count
        self.clip_fraction += (clip_fraction - self.clip_fraction) / self.minibatch_count
        self.loss = policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss

    def set_hyperparameters(self, values: Mapping[str, float]) -> None:
        super().set_hyperparameters(values)
        self.clip_range, self.clip_range_vf = values["clip_range"], values.get("clip_range_vf", math.inf)


class PPO(OnPolicyAgent):
    """Proximal policy optimization, with the arguments, defaults and update of SB3's `PPO`.

    The arguments that are not listed here are those of `A2C`.

    Args:
        batch_size: The size of a minibatch.
        n_epochs: The number of passes over each rollout.
        clip_range: ε of the clipped objective: a number or a schedule.
        clip_range_vf: How far an update may move a value estimate, in units of the return.
        normalize_advantage: Whether to standardize the advantages of each minibatch.
        target_kl: Training on a rollout stops at a minibatch whose approximate KL exceeds 1.5 times this.
    """

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: float | Schedule = 3e-4,
        n_steps: int = 2048,
        batch_size: int = 64,
        n_epochs: int = 10,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        normalize_advantage: bool = True,
        ent_coef: float | Schedule = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        target_kl: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self.batch_size, self.n_epochs, self.target_kl = batch_size, n_epochs, target_kl
        self.clip_range, self.clip_range_vf = clip_range, clip_range_vf
        super().__init__(
            *(policy, env, learning_rate, n_steps, gamma, gae_lambda, ent_coef, vf_coef, max_grad_norm),
            *(normalize_advantage, rollout_buffer_class, rollout_buffer_kwargs),
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=_init_setup_model,
        )

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self.batch_size = checks.validate_integer("batch_size", self.batch_size, 1, MAX_COUNT)
        self.n_epochs = checks.validate_integer("n_epochs", self.n_epochs, 1, MAX_COUNT)
        if self.normalize_advantage and min(self.batch_size, self.n_steps * self.n_envs) == 1:
            raise ValueError(
                f"normalize_advantage needs minibatches of at least 2 steps, not "
                f"batch_size={self.batch_size} with n_steps={self.n_steps} and {self.n_envs} envs"
            )
        if self.target_kl is not None:
            self.target_kl = checks.validate_positive("target_kl", self.target_kl)
        # As in SB3, these attributes are always schedules.
        if not callable(self.clip_range):
            self.clip_range = create_schedule("clip_range", self.clip_range)
        if self.clip_range_vf is not None and not callable(self.clip_range_vf):
            clip_range_vf = checks.validate_positive("clip_range_vf", self.clip_range_vf)
            self.clip_range_vf = create_schedule("clip_range_vf", clip_range_vf)

    def _get_schedules(self) -> dict[str, float | Schedule]:
        schedules = super()._get_schedules() | {"clip_range": self.clip_range}
        return schedules if self.clip_range_vf is None else schedules | {"clip_range_vf": self.clip_range_vf}

    def _estimate_load(self) -> TrainingLoad:
        sample_count = self.n_envs * self.n_epochs
        return TrainingLoad(sample_count, sample_count / min(self.batch_size, self.n_steps * self.n_envs))

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        size = min(self.batch_size, self.n_steps * self.n_envs)
        return self._create_rule(PPORule, parts, size, size)
