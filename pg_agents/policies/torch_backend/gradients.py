"""Accumulates a rule's gradient terms, differentiates them together, and passes the sum to the optimizer."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from stable_baselines3.common.utils import update_learning_rate
from torch import nn

from pg_agents.policies.torch_backend.contexts import preserve_module_state
from pg_agents.policies.torch_backend.evaluator import PolicyEvaluator
from pg_agents.policies.torch_backend.output_cache import MAX_BATCH_SIZE

type Gradients = dict[str, torch.Tensor]  # by parameter name; a missing entry is zero


class ActorTerm(NamedTuple):
    """log_prob_weight · ln π(action|observation) + entropy_weight · H(observation)."""

    observation: np.ndarray
    action: np.ndarray
    log_prob_weight: float
    entropy_weight: float


class CriticTerm(NamedTuple):
    """weight · (the critic's output `output_index` for the observation)."""

    observation: np.ndarray
    output_index: int
    weight: float


def add_scaled(first: Gradients, scale: float, second: Gradients) -> Gradients:
    """Return first + scale · second."""
    scaled = second if scale == 1 else {name: scale * part for name, part in second.items()}
    return first | {name: first[name] + part if name in first else part for name, part in scaled.items()}


def differentiate(
    objectives: Iterable[torch.Tensor], parameters: dict[str, nn.Parameter], create_graph: bool = False
) -> Gradients:
    """Return the gradient of the sum of scalar `objectives`. Their graphs stay usable."""
    outputs = [objective for objective in objectives if objective.requires_grad]
    if not (outputs and parameters):
        return {}
    parts = torch.autograd.grad(
        outputs, list(parameters.values()), retain_graph=True, create_graph=create_graph, allow_unused=True
    )
    return {name: part for name, part in zip(parameters, parts, strict=True) if part is not None}


def step_optimizer(
    optimizer: torch.optim.Optimizer, loss_gradients: dict[torch.Tensor, torch.Tensor], learning_rate: float
) -> None:
    """Step `optimizer` for exactly the parameters in `loss_gradients`."""
    # An optimizer updates every parameter that has a `.grad`, even a stale one of a frozen parameter.
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad = loss_gradients.get(parameter)
    update_learning_rate(optimizer, learning_rate)
    optimizer.step()
    for parameter in loss_gradients:
        parameter.grad = None


class GradientAccumulator:
    """The ascent direction of a policy's actor and critic. Terms are queued, and share one backward pass."""

    def __init__(self, evaluator: PolicyEvaluator) -> None:
        self._evaluator = evaluator
        self.parameters = {
            name: parameter
            for name, parameter in evaluator.policy.named_parameters()
            if parameter.requires_grad
        }
        self._total: Gradients = {}  # excludes everything that is queued
        self._actor_terms: list[ActorTerm] = []
        self._critic_terms: list[CriticTerm] = []
        self._objectives: list[torch.Tensor] = []

    def add_actor_term(self, term: ActorTerm) -> None:
        if len(self._actor_terms) >= MAX_BATCH_SIZE:
            self.flush()
        self._actor_terms.append(term)

    def add_critic_term(self, term: CriticTerm) -> None:
        if len(self._critic_terms) >= MAX_BATCH_SIZE:
            self.flush()
        self._critic_terms.append(term)

    def add_objective(self, objective: torch.Tensor) -> None:
        """Add the gradient of a scalar whose forward pass has already been made."""
        self._objectives.append(objective)

    def add_gradients(self, scale: float, gradients: Gradients) -> None:
        self._total = add_scaled(self._total, scale, gradients)

    def flush(self) -> None:
        """Differentiate what is queued. This must precede any change to the parameters."""
        if self._actor_terms or self._critic_terms or self._objectives:
            self.add_gradients(1, self._differentiate_queued())
            self._actor_terms, self._critic_terms, self._objectives = [], [], []

    def get_total(self, names: Iterable[str]) -> Gradients:
        """Return the accumulated gradient of the named parameters."""
        self.flush()
        return {name: self._total[name] for name in names if name in self._total}

    def pop_total(self, names: Iterable[str]) -> Gradients:
        """Return the accumulated gradient of the named parameters, and clear it."""
        self.flush()
        return {name: self._total.pop(name) for name in names if name in self._total}

    def peek_total(self, names: Iterable[str]) -> Gradients:
        """Like `get_total`, but with no effect on the rest of the run, not even on its rounding."""
        with preserve_module_state(self._evaluator.policy):
            total = add_scaled(self._total, 1, self._differentiate_queued())
        return {name: total[name] for name in names if name in total}

    def differentiate_terms(
        self, actor_terms: Sequence[ActorTerm], critic_terms: Sequence[CriticTerm]
    ) -> Gradients:
        """Return the gradient of the sum of the terms, without accumulating it."""
        return differentiate(self._evaluate_terms(actor_terms, critic_terms), self.parameters)

    def _differentiate_queued(self) -> Gradients:
        objectives = self._objectives + self._evaluate_terms(self._actor_terms, self._critic_terms)
        return differentiate(objectives, self.parameters)

    def _evaluate_terms(
        self, actor_terms: Sequence[ActorTerm], critic_terms: Sequence[CriticTerm]
    ) -> list[torch.Tensor]:
        evaluator = self._evaluator
        objectives: list[torch.Tensor] = []
        if not (actor_terms or critic_terms):
            return objectives
        with evaluator.training_mode, torch.enable_grad():
            if actor_terms:
                observations, actions, log_prob_weights, entropy_weights = zip(*actor_terms, strict=True)
                values, log_probs, entropies = evaluator.evaluate_actions(
                    np.array(observations), np.array(actions)
                )
                objectives.append(log_probs @ log_probs.new_tensor(log_prob_weights))
                if any(entropy_weights):
                    objectives.append(entropies @ log_probs.new_tensor(entropy_weights))
            if critic_terms:
                critic_observations, indices, weights = zip(*critic_terms, strict=True)
                has_values = actor_terms and evaluator.has_scalar_critic
                if not (has_values and np.array_equal(observations, critic_observations)):
                    values = evaluator.compute_critic_outputs(np.array(critic_observations))
                outputs = values[range(len(indices)), indices] if any(indices) else values[:, 0]
                objectives.append(outputs @ values.new_tensor(weights))
        return objectives
