"""Policies whose critic has an output for each action."""

from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from pg_agents.policies.action_masks import MASKED_OUTPUT
from pg_agents.policies.linear import LinearPolicy
from pg_envs import checks


class EpsilonGreedyDistribution(CategoricalDistribution):
    """ε-greedy on action values, with ties shared equally. Its mode is greedy even if ε is 1."""

    def __init__(self, action_dim: int, epsilon: float) -> None:
        super().__init__(action_dim)
        self.epsilon = epsilon

    def proba_distribution(self, action_logits: torch.Tensor) -> Self:
        """`action_logits` are the action values."""
        self.action_values = action_logits.detach()
        probabilities = self._compute_probabilities(self.action_values.double())
        return super().proba_distribution(probabilities.log())

    def mode(self) -> torch.Tensor:
        return self.action_values.argmax(dim=1)

    def _compute_probabilities(self, values: torch.Tensor) -> torch.Tensor:
        is_best = (values == values.amax(dim=1, keepdim=True)).to(values)
        is_allowed = (values > MASKED_OUTPUT / 2).to(values)
        greedy_probabilities = (1 - self.epsilon) * is_best / is_best.sum(dim=1, keepdim=True)
        return greedy_probabilities + self.epsilon * is_allowed / is_allowed.sum(dim=1, keepdim=True)


class GreedyPolicy(LinearPolicy):
    """ε-greedy on q(s,a) = θ·x(s,a), with ties shared equally. It has no critic besides q."""

    weight_dtype = np.float64  # in float32, the increments of a sample average round to zero

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        *,
        epsilon: float = 0.0,
        initial_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        for name in ("initial_probs", "value_features"):
            if kwargs.get(name) is not None:
                raise ValueError(f"{name} does not apply to an agent that acts on action values")
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)
        self.epsilon = checks.validate_float("epsilon", epsilon, 0, 1)
        if initial_value:
            self._initialize_preferences("initial_value", initial_value, up_to_shift=False)

    def _add_critic_parameters(self) -> None:
        pass

    def critic_outputs(self, obs: PyTorchObs) -> torch.Tensor:
        return self.preferences(obs)

    def probabilities(self, obs: PyTorchObs | np.ndarray) -> np.ndarray:
        # In NumPy, since `get_distribution` takes longer than a short bandit run.
        values = self._compute_preference_array(obs)
        is_best = values == values.max(axis=1, keepdims=True)
        greedy_probabilities = (1 - self.epsilon) * is_best / is_best.sum(axis=1, keepdims=True)
        return greedy_probabilities + self.epsilon / values.shape[1]

    def get_distribution(self, obs: PyTorchObs) -> EpsilonGreedyDistribution:
        values = self.preferences(obs)
        return EpsilonGreedyDistribution(values.shape[1], self.epsilon).proba_distribution(values)

    def predict_values(self, obs: PyTorchObs) -> torch.Tensor:
        return _compute_state_values(self, obs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "epsilon": self.epsilon}


class ActionValueLinearPolicy(LinearPolicy):
    """A LinearPolicy whose critic has an output for each action."""

    @property
    def n_values(self) -> int:
        return spaces.flatdim(self.action_space)

    def predict_values(self, obs: PyTorchObs) -> torch.Tensor:
        return _compute_state_values(self, obs)


class ActionValueMlpPolicy(ActorCriticPolicy):
    """SB3's MlpPolicy, with a critic output for each action."""

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        self.value_net = nn.Linear(self.mlp_extractor.latent_dim_vf, spaces.flatdim(self.action_space))
        if self.ortho_init:
            self.init_weights(self.value_net)
        settings = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **settings)

    def critic_outputs(self, obs: PyTorchObs) -> torch.Tensor:
        return super().predict_values(obs)

    def predict_values(self, obs: PyTorchObs) -> torch.Tensor:
        return _compute_state_values(self, obs)


ACTION_VALUE_POLICIES = (GreedyPolicy, ActionValueLinearPolicy, ActionValueMlpPolicy)


def _compute_state_values(policy: LinearPolicy | ActionValueMlpPolicy, obs: PyTorchObs) -> torch.Tensor:
    """v(s) = Σ_a π(a|s) q(s,a)."""
    distribution = policy.get_distribution(obs)
    assert isinstance(distribution, CategoricalDistribution)
    return (distribution.distribution.probs * policy.critic_outputs(obs)).sum(dim=1, keepdim=True)
