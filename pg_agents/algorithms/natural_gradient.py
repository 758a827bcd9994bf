"""The natural policy gradient (Kakade 2001)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from pg_agents.algorithms.agent import Auto, Rate
from pg_agents.algorithms.base import EnvType, PolicyType
from pg_agents.algorithms.conjugate_gradient import ConjugateGradient
from pg_agents.algorithms.reinforce import BatchReinforce, Reinforce
from pg_agents.algorithms.reinforce_baseline import REINFORCEBaseline
from pg_agents.engine.episode_batch import CHUNK_SIZE, EpisodeBatch
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.engine.rule import Rule
from pg_agents.policies.compiled.kernels import add_scaled, allocate_aligned, compute_dot
from pg_agents.policies.protocols import Actor
from pg_envs import checks


class NaturalGradientRule(BatchReinforce):
    """θ += α (F + damping · I)⁻¹ g.

    g is the mean of A_t ∇ln π(A_t|S_t) over the batch's steps, and F that of the Fisher matrix of π(·|S_t).
    Both means weight step t by γ^t, or by 1 without `discount_updates`.
    """

    def __init__(
        self,
        estimator: Reinforce,
        min_steps: int,
        leave_one_out: bool,
        normalize_advantage: bool,
        damping: float,
        cg_max_steps: int,
        max_grad_norm: float | None,
    ) -> None:
        super().__init__(estimator, min_steps, leave_one_out, normalize_advantage)
        self.damping = damping
        self.max_grad_norm = max_grad_norm or math.inf
        self.learning_rate = 0.0
        self.weight_sum = 0.0  # of the batch's `discounts`
        self.size = self.actor.count_parameters()
        self.solver = ConjugateGradient(self.size, cg_max_steps)
        self.gradient, self.parameters = allocate_aligned(self.size), allocate_aligned(self.size)
        self.log_probs = np.zeros(CHUNK_SIZE, np.float32)

    def learn_from_batch(self, batch: EpisodeBatch) -> None:
        actor, gradient, size = self.actor, self.gradient, self.size
        actor.clear_gradient()  # the critic's gradient for a shared features extractor
        self.critic.scale_gradient(1 / batch.length)
        self.critic.apply()

        self.weight_sum = float(batch.discounts[: batch.length].sum())
        self.accumulate_policy_gradient(batch)
        self.diagnostics.before_update(actor)
        actor.pop_gradient(gradient)  # weight_sum · g
        # The solver's tolerance is absolute and g is tiny on a plateau, so solve for g / |g|.
        gradient_norm = math.sqrt(compute_dot(gradient, gradient, size))
        if gradient_norm != 0:
            for i in range(size):
                gradient[i] /= gradient_norm
            self.solver.solve(self, gradient)
            direction, scale = self.solver.solution, gradient_norm / self.weight_sum
            if scale * math.sqrt(compute_dot(direction, direction, size)) > self.max_grad_norm:
                scale = self.max_grad_norm / math.sqrt(compute_dot(direction, direction, size))
            actor.read_parameters(self.parameters)
            add_scaled(self.parameters, 0, direction, 0, self.learning_rate * scale, size)
            actor.write_parameters(self.parameters)
        self.diagnostics.after_update(actor)
        self.updates += 1

    def multiply(self, vector: np.ndarray, out: np.ndarray) -> None:
        """out = (F + damping · I) vector, without forming F."""
        actor, batch = self.actor, self.batch
        for start in range(0, batch.length, CHUNK_SIZE):
            count = min(CHUNK_SIZE, batch.length - start)
            actor.compute_log_probs(batch.states[start:], batch.actions[start:], count, self.log_probs)
            actor.accumulate_fisher_product(vector, batch.discounts[start:])
        actor.pop_gradient(out)
        for i in range(self.size):
            out[i] = out[i] / self.weight_sum + self.damping * vector[i]

    def set_hyperparameters(self, values: Mapping[str, float]) -> None:
        super().set_hyperparameters(values)
        self.learning_rate = values["learning_rate"]


class NaturalPolicyGradient(REINFORCEBaseline):
    """The natural policy gradient. It also takes the arguments of `REINFORCEBaseline`.

    The actor takes a plain step along the natural gradient, which `max_grad_norm` clips. Only the critic
    uses the policy's optimizer, on the mean gradient of a batch.

    Args:
        damping: Added to the diagonal of the Fisher matrix. A large value gives the plain gradient.
        cg_max_steps: The maximum number of conjugate gradient iterations in an update.
    """

    linear_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 0.03,
        "value_learning_rate": 0.5,
        "episodes_per_update": 16,
        "damping": 1e-3,
        "cg_max_steps": 50,
    }
    network_defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 0.02,
        "value_learning_rate": 2e-2,
        "episodes_per_update": 4,
        "damping": 0.1,
        "cg_max_steps": 10,
    }

    def __init__(
        self,
        policy: PolicyType,
        env: EnvType,
        learning_rate: Rate = "auto",
        *,
        damping: float | Auto = "auto",
        cg_max_steps: int | Auto = "auto",
        **common: Any,
    ) -> None:
        # "auto" until `_validate_settings` runs.
        self.damping: Any = damping
        self.cg_max_steps: Any = cg_max_steps
        super().__init__(policy, env, learning_rate, **common)

    def _validate_settings(self) -> None:
        super()._validate_settings()
        self.damping = checks.validate_float("damping", self.damping, 0)
        self.cg_max_steps = checks.validate_integer("cg_max_steps", self.cg_max_steps, 1, 10**6)

    def _get_max_auto_value_rate(self) -> float:
        return math.inf  # the critic's gradient is a mean

    def _needs_stored_batch(self) -> bool:
        return True

    def _create_actor(self, parts: ApproximatorFactory, every_step: bool) -> Actor:
        return parts.actor(every_step, batch_size=CHUNK_SIZE)

    def _create_batch_rule(self, estimator: Reinforce, leave_one_out: bool) -> Rule:
        return NaturalGradientRule(
            estimator,
            self.steps_per_update or 0,
            leave_one_out,
            self.normalize_advantage,
            self.damping,
            self.cg_max_steps,
            self.max_grad_norm,
        )
