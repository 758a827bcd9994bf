"""Advantage actor-critic: the synchronous form of Mnih et al. (2016)."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import Schedule

from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.algorithms.on_policy.base import (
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


class A2CRule(RolloutRule):
    """One gradient step on the whole rollout."""

    statistics: ClassVar[dict[str, str]] = RolloutRule.statistics | {
        "train/policy_loss": "policy_loss",
        "train/entropy_loss": "entropy_loss",
        "train/grad_norm": "grad_norm",
    }

    def __init__(
        self, actor: Actor, critic: Critic, parts: ApproximatorFactory, model: OnPolicyAgent, rollout: Rollout
    ) -> None:
        super().__init__(actor, critic, parts, model, rollout)
        self.batch = Minibatch(rollout.size, parts.observation_codec, parts.action_codec)
        self.policy_loss = 0.0

    def train(self, rng: np.random.Generator) -> None:
        self.accumulate_gradients()
        self.grad_norm = apply_clipped_gradients(self.actor, self.critic, self.max_grad_norm)
        self.updates += 1

    def accumulate_gradients(self) -> None:
        """∇ of the mean of A ln π(a|s) + ent_coef · H(π(·|s)) − vf_coef · (G − v(s))²."""
        batch = self.batch
        batch.load_rows(self.rollout, self.rollout.indices, 0)
        if self.normalize_advantage:
            standardize_values(batch.advantages, batch.size)
        self.actor.compute_log_probs(batch.observations, batch.actions, batch.size, batch.log_probs)
        self.policy_loss, self.entropy_loss = 0.0, -self.actor.compute_mean_entropy()
        for i in range(batch.size):
            batch.weights[i] = batch.advantages[i] / batch.size
            self.policy_loss -= np.float64(batch.weights[i] * batch.log_probs[i])
        self.actor.accumulate_gradient(batch.weights, self.ent_coef / batch.size)
        self.value_loss = accumulate_value_gradient(self.critic, batch, self.vf_coef, math.inf)


class A2C(OnPolicyAgent):
    """Advantage actor-critic, with the arguments, defaults and update of SB3's `A2C`.

    Args:
        n_steps: The steps of each env in a rollout, on which one gradient step is taken.
        gae_lambda: λ of generalized advantage estimation. 1 gives the n-step return.
        ent_coef: The weight of the entropy bonus: a number or a schedule.
        vf_coef: The weight of the value loss.
        max_grad_norm: The joint gradient of the actor and the critic is clipped to this norm.
        use_rms_prop: Whether the default optimizer is RMSprop, with ε = `rms_prop_eps`, or Adam.
        use_sde: Whether to explore with gSDE. Its noise is resampled every `sde_sample_freq` steps, or with
            −1 once a rollout.
        rollout_buffer_class: A subclass may override `compute_returns_and_advantage`.
        normalize_advantage: Whether to standardize the advantages of a rollout.
    """

    default_log_interval = 100

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: float | Schedule = 7e-4,
        n_steps: int = 5,
        gamma: float = 0.99,
        gae_lambda: float = 1.0,
        ent_coef: float | Schedule = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        rms_prop_eps: float = 1e-5,
        use_rms_prop: bool = True,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        normalize_advantage: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        policy_kwargs = dict(policy_kwargs or {})
        epsilon = checks.validate_float("rms_prop_eps", rms_prop_eps, 0)
        if checks.validate_bool("use_rms_prop", use_rms_prop) and "optimizer_class" not in policy_kwargs:
            policy_kwargs["optimizer_class"] = torch.optim.RMSprop
            policy_kwargs["optimizer_kwargs"] = {"alpha": 0.99, "eps": epsilon, "weight_decay": 0}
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

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        size = self.n_steps * self.n_envs
        return self._create_rule(A2CRule, parts, size, size)
