"""Trust region policy optimization (Schulman et al. 2015)."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import Schedule

from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.algorithms.conjugate_gradient import ConjugateGradient
from pg_agents.algorithms.on_policy.base import (
    MAX_COUNT,
    OnPolicyAgent,
    RolloutRule,
    accumulate_value_gradient,
)
from pg_agents.engine.episode_batch import standardize_values
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rollout import Minibatch, Rollout
from pg_agents.engine.rule import Rule
from pg_agents.policies.compiled.kernels import add_scaled, allocate_aligned, compute_dot, copy_floats
from pg_agents.policies.protocols import Actor, Critic
from pg_envs import checks


class TRPORule(RolloutRule):
    """Maximizes the surrogate objective subject to a mean KL of at most `target_kl`, then fits the critic."""

    statistics: ClassVar[dict[str, str]] = RolloutRule.statistics | {
        "train/policy_objective": "objective",
        "train/kl_divergence_loss": "kl",
        "train/is_line_search_success": "line_search_success",
        "train/entropy_loss": "entropy_loss",
        "train/approx_kl": "kl",
        "train/grad_norm": "grad_norm",
    }

    def __init__(
        self, actor: Actor, critic: Critic, parts: ApproximatorFactory, model: TRPO, rollout: Rollout
    ) -> None:
        super().__init__(actor, critic, parts, model, rollout)
        codecs = parts.observation_codec, parts.action_codec
        self.actor_batch = Minibatch(model.count_actor_rows(), *codecs)
        self.critic_batch = Minibatch(min(model.batch_size, rollout.size), *codecs)
        # sb3-contrib averages the KL divergence over the axes of these actions, and does not sum it.
        is_averaged = isinstance(model.policy_action_space, spaces.Box | spaces.MultiBinary)
        self.kl_scale = 1 / parts.action_codec.width if is_averaged else 1.0
        row_count = self.actor_batch.capacity
        self.fisher_weights = np.full(row_count, self.kl_scale / row_count, np.float32)
        self.target_kl, self.damping = model.target_kl, model.cg_damping
        self.shrinking_factor, self.max_backtracks = (
            model.line_search_shrinking_factor,
            model.line_search_max_iter,
        )
        self.n_critic_updates = model.n_critic_updates
        size = actor.count_parameters()
        self.solver = ConjugateGradient(size, model.cg_max_steps)
        self.gradient, self.old_parameters, self.scratch = (allocate_aligned(size) for _ in range(3))
        self.objective = self.kl = self.line_search_success = 0.0

    def train(self, rng: np.random.Generator) -> None:
        self.rollout.shuffle_indices(rng)
        self.actor_batch.load_rows(self.rollout, self.rollout.indices, 0)
        self.update_actor(self.actor_batch)
        self.update_critic(self.critic_batch, rng)
        self.updates += 1

    def update_actor(self, batch: Minibatch) -> None:
        """A natural gradient step to the edge of the trust region, with backtracking (appendix C)."""
        actor, size = self.actor, len(self.gradient)
        if self.normalize_advantage:
            standardize_values(batch.advantages, batch.size)
        old_objective = self.compute_objective(batch)
        self.entropy_loss = -actor.compute_mean_entropy()
        actor.store_distributions()
        actor.accumulate_gradient(batch.weights, 0.0)
        actor.pop_gradient(self.gradient)
        self.grad_norm = math.sqrt(compute_dot(self.gradient, self.gradient, size))

        self.solver.solve(self, self.gradient)
        direction = self.solver.solution
        self.multiply(direction, self.scratch)
        curvature = compute_dot(direction, self.scratch, size)
        step_size = math.sqrt(2 * self.target_kl / curvature) if curvature > 0 else 0.0

        actor.read_parameters(self.old_parameters)
        for _ in range(self.max_backtracks):
            copy_floats(self.scratch, self.old_parameters, size)
            add_scaled(self.scratch, 0, direction, 0, step_size, size)
            actor.write_parameters(self.scratch)
            self.objective = self.compute_objective(batch)
            self.kl = self.kl_scale * actor.compute_mean_kl()
            if self.kl < self.target_kl and self.objective > old_objective:
                self.line_search_success = 1.0
                return
            step_size *= self.shrinking_factor
        actor.write_parameters(self.old_parameters)
        self.objective, self.kl, self.line_search_success = old_objective, 0.0, 0.0

    def compute_objective(self, batch: Minibatch) -> float:
        """The mean of A π(a|s) / π_old(a|s). Its derivatives with respect to ln π go in `batch.weights`."""
        self.actor.compute_log_probs(batch.observations, batch.actions, batch.size, batch.log_probs)
        objective = 0.0
        for i in range(batch.size):
            term = batch.advantages[i] * np.exp(np.float64(batch.log_probs[i] - batch.old_log_probs[i]))
            batch.weights[i] = term / batch.size
            objective += term
        return objective / batch.size

    def multiply(self, vector: np.ndarray, out: np.ndarray) -> None:
        """(F + damping · I) · vector, where F is the mean Fisher matrix of the actor's batch."""
        self.actor.accumulate_fisher_product(vector, self.fisher_weights)
        self.actor.pop_gradient(out)
        add_scaled(out, 0, vector, 0, self.damping, len(vector))

    def update_critic(self, batch: Minibatch, rng: np.random.Generator) -> None:
        minibatch_count = 0
        for _ in range(self.n_critic_updates):
            self.rollout.shuffle_indices(rng)
            for start in range(0, self.rollout.size, batch.capacity):
                batch.load_rows(self.rollout, self.rollout.indices, start)
                loss = accumulate_value_gradient(self.critic, batch, 1.0, math.inf)
                self.actor.clear_gradient()  # a shared features extractor belongs to the actor
                self.critic.apply()
                minibatch_count += 1
                self.value_loss += (loss - self.value_loss) / minibatch_count


class TRPO(OnPolicyAgent):
    """Trust region policy optimization, with the arguments, defaults and update of sb3-contrib's `TRPO`.

    The arguments that are not listed here are those of `A2C`.

    Args:
        learning_rate: That of the critic. The actor's step follows from `target_kl`.
        batch_size: The size of the critic's minibatches.
        cg_max_steps: The most iterations of conjugate gradients.
        cg_damping: It is added to the diagonal of the Fisher matrix.
        line_search_shrinking_factor: The factor by which a rejected step shrinks.
        line_search_max_iter: The most steps that the line search tries.
        n_critic_updates: The number of the critic's passes over each rollout.
        target_kl: The largest mean KL divergence between consecutive policies.
        sub_sampling_factor: The actor trains on a random one in this many steps.
    """

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: float | Schedule = 1e-3,
        n_steps: int = 2048,
        batch_size: int = 128,
        gamma: float = 0.99,
        cg_max_steps: int = 15,
        cg_damping: float = 0.1,
        line_search_shrinking_factor: float = 0.8,
        line_search_max_iter: int = 10,
        n_critic_updates: int = 10,
        gae_lambda: float = 0.95,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        normalize_advantage: bool = True,
        target_kl: float = 0.01,
        sub_sampling_factor: int = 1,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        self.batch_size, self.n_critic_updates = batch_size, n_critic_updates
        self.cg_max_steps, self.cg_damping = cg_max_steps, cg_damping
        self.line_search_shrinking_factor = line_search_shrinking_factor
        self.line_search_max_iter = line_search_max_iter
        self.target_kl, self.sub_sampling_factor = target_kl, sub_sampling_factor
        super().__init__(
            *(policy, env, learning_rate, n_steps, gamma, gae_lambda),
            ent_coef=0.0,
            vf_coef=0.0,
            max_grad_norm=0.0,
            normalize_advantage=normalize_advantage,
            rollout_buffer_class=rollout_buffer_class,
            rollout_buffer_kwargs=rollout_buffer_kwargs,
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
        for name in ("batch_size", "cg_max_steps", "line_search_max_iter", "sub_sampling_factor"):
            setattr(self, name, checks.validate_integer(name, getattr(self, name), 1, MAX_COUNT))
        self.n_critic_updates = checks.validate_integer(
            "n_critic_updates", self.n_critic_updates, 0, MAX_COUNT
        )
        self.cg_damping = checks.validate_float("cg_damping", self.cg_damping, 0)
        self.target_kl = checks.validate_positive("target_kl", self.target_kl)
        self.line_search_shrinking_factor = checks.validate_float(
            "line_search_shrinking_factor", self.line_search_shrinking_factor, 0, 1
        )

    def count_actor_rows(self) -> int:
        return math.ceil(self.n_steps * self.n_envs / self.sub_sampling_factor)

    def _make_rule(self, parts: ApproximatorFactory) -> Rule:
        critic_rows = min(self.batch_size, self.n_steps * self.n_envs)
        return self._create_rule(TRPORule, parts, self.count_actor_rows(), critic_rows)
