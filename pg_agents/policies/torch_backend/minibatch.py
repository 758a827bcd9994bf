"""The differentiable pass over a minibatch, which the actor and the critic share."""

import copy
from functools import cached_property

import numpy as np
import torch
from stable_baselines3.common.distributions import Distribution, kl_divergence
from torch import nn

from pg_agents.policies.torch_backend.evaluator import PolicyEvaluator
from pg_agents.policies.torch_backend.gradients import Gradients, differentiate


class MinibatchPass:
    """`evaluate_actions` on a minibatch in train mode, and the quantities that derive from it."""

    def __init__(self, evaluator: PolicyEvaluator, observations: np.ndarray, actions: np.ndarray) -> None:
        self._evaluator = evaluator
        self.observations = observations
        self.is_current = True  # until the parameters change
        with evaluator.training_mode, torch.enable_grad():
            self.values, self.log_probs, self.entropies = evaluator.evaluate_actions(observations, actions)
        if evaluator.sets_action_dist:
            self.distribution = copy.copy(evaluator.policy.action_dist)
        self._kl_weights = np.empty(0)
        self._kl_gradients: Gradients = {}  # differentiable, for `_kl_weights`

    @cached_property
    def distribution(self) -> Distribution:
        """A copy, since SB3 reuses one Distribution object for every pass."""
        with self._evaluator.training_mode, torch.enable_grad():
            return copy.copy(self._evaluator.compute_distribution(self.observations))

    def detach_distribution(self) -> Distribution:
        """Return the action distributions as constants."""
        detached = copy.copy(self.distribution)
        parts = detached.distribution
        detached.distribution = list(map(_detach, parts)) if isinstance(parts, list) else _detach(parts)
        return detached

    def compute_kls(self, reference: Distribution) -> torch.Tensor:
        """Return KL(π(·|observations[i]) ‖ reference_i) for each i."""
        return kl_divergence(self.distribution, reference).reshape(len(self.observations), -1).sum(dim=1)

    @torch.enable_grad()
    def multiply_by_fisher(
        self, vector: Gradients, weights: np.ndarray, parameters: dict[str, nn.Parameter]
    ) -> Gradients:
        """Return Σ_i weights[i] F_i · vector. F_i is the Hessian of the KL divergence where that is 0."""
        weights = weights[: len(self.observations)]
        if not np.array_equal(weights, self._kl_weights):
            kls, self._kl_weights = self.compute_kls(self.detach_distribution()), weights.copy()
            self._kl_gradients = differentiate([kls @ kls.new_tensor(weights)], parameters, create_graph=True)
        return differentiate(
            [(part * vector[name]).sum() for name, part in self._kl_gradients.items()], parameters
        )


def _detach(distribution: torch.distributions.Distribution) -> torch.distributions.Distribution:
    detached = copy.copy(distribution)
    for name, value in vars(distribution).items():
        if isinstance(value, torch.Tensor):
            setattr(detached, name, value.detach())
    return detached
