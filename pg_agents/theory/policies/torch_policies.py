"""Reads the action preferences of torch policies in float64, without modifying the policies."""

import copy
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from pg_agents.policies.action_values import ActionValueLinearPolicy, GreedyPolicy
from pg_agents.policies.linear import LinearPolicy
from pg_agents.theory.memory import iterate_batches
from pg_agents.theory.policies.softmax import FeatureSoftmax, Softmax, TabularSoftmax, compute_softmax
from pg_envs import checks


def is_value_based(policy: BasePolicy) -> bool:
    """Whether `policy` acts on action values, and so has no policy gradient."""
    return isinstance(policy, GreedyPolicy) or "q_net" in policy._modules


def validate_parameters(policy: BasePolicy) -> None:
    for name, tensor in policy.named_parameters():
        values = tensor.numpy(force=True)
        checks.reject_where(f"model's {name}", values, ~np.isfinite(values), "must be finite")


def read_action_values(policy: Any) -> np.ndarray:
    """Return q(o,a) of a value-based policy, computed in the precision in which it acts."""
    n_observations = int(policy.observation_space.n)
    if isinstance(policy, GreedyPolicy):
        return policy.preferences(torch.arange(n_observations, device=policy.device)).numpy(force=True)
    was_training = policy.training
    policy.set_training_mode(False)
    try:
        with torch.no_grad():
            batches = iterate_batches(np.arange(n_observations), n_observations)
            values = [policy.q_net(torch.as_tensor(batch, device=policy.device)) for batch in batches]
    finally:
        policy.set_training_mode(was_training)
    return torch.cat(values).numpy(force=True)


def snapshot_softmax(policy: Any, action_masks: np.ndarray | None) -> Softmax:
    """Return a float64 copy of a policy that has `get_distribution`."""
    validate_parameters(policy)
    if type(policy) not in (LinearPolicy, ActionValueLinearPolicy):
        return NetworkSoftmax(_copy_in_float64(policy), action_masks)
    theta = policy.theta.numpy(force=True).astype(np.float64)
    if policy.features is None:
        return TabularSoftmax(theta, action_masks)
    return FeatureSoftmax(theta, policy.features.source.astype(np.float64), action_masks)


def copy_policy(policy: Any) -> Any:
    """Return a copy on the CPU, in evaluation mode, whose parameters all require gradients."""
    # The last distribution holds an autograd graph, which cannot be copied. The optimizer is not needed.
    omitted = (getattr(policy.action_dist, "distribution", None), vars(policy).get("optimizer"))
    memo: dict[int, object] = {id(attribute): None for attribute in omitted}
    for value in vars(policy.action_dist).values():
        if torch.is_tensor(value):
            memo[id(value)] = value.detach().cpu()
        elif isinstance(value, torch.distributions.Distribution | list):
            memo[id(value)] = value
    clone = copy.deepcopy(policy, memo)
    clone.cpu().requires_grad_().set_training_mode(False)
    return clone


class NetworkSoftmax(Softmax):
    """Any policy with `get_distribution`, through autograd. Its parameters are those that the actor uses."""

    def __init__(self, policy: Any, action_masks: np.ndarray | None) -> None:
        self.policy = policy
        self.action_masks = action_masks
        n_observations = int(policy.observation_space.n)
        # SB3 one-hot encodes each observation.
        self._batches = list(iterate_batches(np.arange(n_observations), n_observations))
        candidates = dict(policy.named_parameters())
        with torch.no_grad():
            preferences = [self._compute_preferences(batch) for batch in self._batches]
            if not torch.equal(preferences[0], self._compute_preferences(self._batches[0])):
                raise ValueError("model's action distribution must depend on the observation alone")
        self.probabilities = compute_softmax(torch.cat(preferences).double().numpy(), action_masks)
        used = self._compute_gradients(np.zeros(1, int), np.ones((1, policy.action_space.n)), candidates)
        self._tensors = {name: candidates[name] for name in used}
        self.shapes = {name: tuple(tensor.shape) for name, tensor in self._tensors.items()}
        self.parameters = _flatten(self._tensors)

    def replace_parameters(self, parameters: np.ndarray) -> NetworkSoftmax:
        policy = _copy_in_float64(self.policy)
        with torch.no_grad():
            for name, values in self.unflatten(parameters).items():
                policy.get_parameter(name).copy_(torch.from_numpy(values))
        return NetworkSoftmax(policy, self.action_masks)

    def backpropagate(self, preference_gradient: np.ndarray) -> np.ndarray:
        total = np.zeros(self.parameters.size)
        for batch in self._batches:
            total += _flatten(self._compute_gradients(batch, preference_gradient[batch], self._tensors))
        return total

    def compute_jacobian(self, observations: np.ndarray) -> np.ndarray:
        one_hot = np.eye(self.probabilities.shape[1])[:, None]
        jacobian = np.empty((len(observations), len(one_hot), self.parameters.size))
        for row, action in np.ndindex(jacobian.shape[:2]):
            gradients = self._compute_gradients(observations[[row]], one_hot[action], self._tensors)
            jacobian[row, action] = _flatten(gradients)
        return jacobian

    def _compute_preferences(self, observations: np.ndarray) -> torch.Tensor:
        distribution = self.policy.get_distribution(torch.from_numpy(observations)).distribution
        if not isinstance(distribution, torch.distributions.Categorical):
            raise ValueError(f"model's action distribution must be Categorical, not {distribution!r}")
        return distribution.logits

    @torch.enable_grad()
    def _compute_gradients(
        self, observations: np.ndarray, weights: np.ndarray, tensors: dict[str, torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        total = (self._compute_preferences(observations) * torch.from_numpy(weights)).sum()
        gradients = torch.autograd.grad(total, list(tensors.values()), allow_unused=True)
        return {name: part for name, part in zip(tensors, gradients, strict=True) if part is not None}


def _copy_in_float64(policy: Any) -> Any:
    """Return a copy in float64, or in float32 if the policy's own code casts to that."""
    clone = copy_policy(policy).double()
    for module in clone.modules():
        if _cast_inputs not in module._forward_pre_hooks.values():
            module.register_forward_pre_hook(_cast_inputs)
    try:
        clone.get_distribution(torch.zeros(1, dtype=torch.long))
    except RuntimeError:
        clone.float()
    return clone


def _cast_inputs(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """Cast inputs to the dtype of the weights, because SB3 always encodes observations as float32."""
    weights = next(module.parameters(), None)
    if weights is None:
        return None
    return tuple(x.to(weights.dtype) if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs)


def _flatten(tensors: dict[str, torch.Tensor]) -> np.ndarray:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors.values()]).double().numpy()
