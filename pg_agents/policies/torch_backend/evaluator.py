"""The forward passes of an `ActorCriticPolicy` over rows of observations and actions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import distributions
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from pg_agents.policies.action_masks import MaskedRowCodec
from pg_agents.policies.action_values import ACTION_VALUE_POLICIES, EpsilonGreedyDistribution
from pg_agents.policies.linear import LinearPolicy
from pg_agents.policies.roles import Role
from pg_agents.policies.row_codecs import RowCodec
from pg_agents.policies.torch_backend.contexts import TrainingMode

# Per SB3 distribution, the parameters that the compiled distribution for that action space samples from.
_PARAMETER_GETTERS: dict[type, Callable[..., torch.Tensor]] = {
    distributions.CategoricalDistribution: lambda categorical: categorical.probs,
    EpsilonGreedyDistribution: lambda categorical: categorical.probs,
    distributions.BernoulliDistribution: lambda bernoulli: bernoulli.probs,
    distributions.MultiCategoricalDistribution: lambda parts: torch.cat([part.probs for part in parts], 1),
    distributions.DiagGaussianDistribution: lambda normal: torch.cat([normal.loc, normal.scale], 1),
}


class ActionEvaluation(NamedTuple):
    """The differentiable results of `evaluate_actions`, with one entry per observation."""

    values: torch.Tensor
    log_probs: torch.Tensor
    entropies: torch.Tensor  # −log_probs where the entropy has no closed form


def inherits_methods(policy: ActorCriticPolicy, *method_names: str) -> bool:
    """Whether `policy` has the implementations of ActorCriticPolicy or LinearPolicy for these methods."""
    return all(
        name not in vars(policy)
        and getattr(type(policy), name) in (getattr(ActorCriticPolicy, name), getattr(LinearPolicy, name))
        for name in method_names
    )


class PolicyEvaluator:
    """Calls a policy's methods on rows, in as few passes as the policy's overrides allow."""

    def __init__(self, policy: ActorCriticPolicy, observation_codec: RowCodec) -> None:
        self.policy = policy
        self.device = policy.device
        self.observation_codec = observation_codec
        self._masked_codec = observation_codec if isinstance(observation_codec, MaskedRowCodec) else None
        # Whether `evaluate_actions` leaves its distribution in `policy.action_dist`.
        self.sets_action_dist = inherits_methods(policy, "evaluate_actions", "get_distribution")
        self.training_mode = TrainingMode(policy)
        self.has_critic = False  # whether the rule uses one
        has_action_values = isinstance(policy, ACTION_VALUE_POLICIES)
        self.has_scalar_critic = not has_action_values
        self.critic_output_count = spaces.flatdim(policy.action_space) if has_action_values else 1
        self._compute_critic_outputs = getattr(policy, "critic_outputs", policy.predict_values)
        # SB3 samples through `forward`, so a policy that overrides it has to produce every action.
        self.needs_forward_to_sample = (
            not inherits_methods(policy, "forward") or type(policy.action_dist) not in _PARAMETER_GETTERS
        )
        self._can_share_pass = (
            not hasattr(policy, "critic_outputs")
            and not self.needs_forward_to_sample
            and policy.share_features_extractor
            and inherits_methods(policy, "get_distribution", "predict_values")
        )
        is_categorical = type(policy.action_dist) is distributions.CategoricalDistribution
        self._is_plain_softmax = is_categorical and inherits_methods(policy, "_get_action_dist_from_latent")

    @torch.no_grad()
    def compute_outputs(self, role: Role, rows: np.ndarray) -> dict[Role, torch.Tensor]:
        """Return the actor's distribution parameters or the critic's outputs; both if one pass gives both."""
        policy = self.policy
        if self._can_share_pass and self.has_critic:
            actor_latent, critic_latent = policy.mlp_extractor(policy.extract_features(self._decode(rows)))
            if self._is_plain_softmax:  # constructing a torch Distribution takes as long as a small network
                parameters = self._mask_outputs(rows, policy.action_net(actor_latent)).softmax(dim=1)
            else:
                distribution = policy._get_action_dist_from_latent(actor_latent)
                parameters = _get_parameters(self._mask_distribution(rows, distribution))
            return {"actor": parameters, "critic": policy.value_net(critic_latent)}
        if role == "actor":
            return {role: _get_parameters(self.compute_distribution(rows))}
        return {role: self.compute_critic_outputs(rows)}

    def compute_distribution(self, rows: np.ndarray) -> distributions.Distribution:
        return self._mask_distribution(rows, self.policy.get_distribution(self._decode(rows)))

    def compute_critic_outputs(self, rows: np.ndarray) -> torch.Tensor:
        outputs = self._compute_critic_outputs(self._decode(rows))
        return outputs if self.has_scalar_critic else self._mask_outputs(rows, outputs)

    @torch.no_grad()
    def choose_actions(
        self, rows: np.ndarray, deterministic: bool
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the actions, values and log-probabilities of the policy's `forward`."""
        if self._masked_codec is None:
            return self.policy(self._decode(rows), deterministic)
        distribution = self.compute_distribution(rows)  # `forward` cannot be given masks
        actions = distribution.get_actions(deterministic)
        log_probs = distribution.log_prob(actions)
        return actions, self.policy.predict_values(self._decode(rows)), log_probs

    def evaluate_actions(self, rows: np.ndarray, action_rows: np.ndarray) -> ActionEvaluation:
        actions = torch.as_tensor(action_rows, device=self.device)
        if isinstance(self.policy.action_space, spaces.Discrete):
            actions = actions.flatten()
        values, log_probs, entropies = self.policy.evaluate_actions(self._decode(rows), actions)
        if self._masked_codec is not None:
            distribution = (
                self._mask_distribution(rows, self.policy.action_dist)
                if self.sets_action_dist
                else self.compute_distribution(rows)
            )
            log_probs, entropies = distribution.log_prob(actions), distribution.entropy()
        return ActionEvaluation(values, log_probs, -log_probs if entropies is None else entropies)

    def _mask_outputs(self, rows: np.ndarray, outputs: torch.Tensor) -> torch.Tensor:
        return outputs if self._masked_codec is None else self._masked_codec.mask_tensor(rows, outputs)

    def _mask_distribution(
        self, rows: np.ndarray, distribution: distributions.Distribution
    ) -> distributions.Distribution:
        """Give the masked actions probability 0, in place."""
        if self._masked_codec is None:
            return distribution
        if isinstance(distribution, EpsilonGreedyDistribution):
            logits = distribution.action_values
        else:
            parts: Any = distribution.distribution
            logits = (
                torch.cat([part.logits for part in parts], 1) if isinstance(parts, list) else parts.logits
            )
        return distribution.proba_distribution(self._mask_outputs(rows, logits))

    def _decode(self, rows: np.ndarray) -> PyTorchObs:
        return self.observation_codec.decode(rows, self.device)


def _get_parameters(distribution: distributions.Distribution) -> torch.Tensor:
    return _PARAMETER_GETTERS[type(distribution)](distribution.distribution)
