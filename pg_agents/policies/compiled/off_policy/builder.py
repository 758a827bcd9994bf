"""Builds the compiled networks of SB3's DQN, TD3 and SAC policies."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from pg_agents.policies.action_masks import get_base_codec
from pg_agents.policies.compiled.builder import create_encoder
from pg_agents.policies.compiled.network import TrainableNetwork
from pg_agents.policies.compiled.off_policy.actors import CompiledDeterministicActor, SquashedGaussianActor
from pg_agents.policies.compiled.off_policy.critics import CompiledCriticEnsemble, CompiledDiscreteCritic
from pg_agents.policies.compiled.off_policy.networks import CompiledScalar, OnlineNetwork
from pg_agents.policies.compiled.off_policy.sampling import (
    AllowedActions,
    DeterministicSelector,
    GreedySelector,
    StochasticSelector,
)
from pg_agents.policies.compiled.off_policy.sde_actor import StateDependentActor
from pg_agents.policies.compiled.off_policy.support import get_layer_lists, get_sde_mean_layers
from pg_agents.policies.compiled.parameters import FlatParameters
from pg_agents.policies.compiled.support import ModuleSnapshot
from pg_agents.policies.row_codecs import RowCodec


class CompiledOffPolicyBackend:
    """An `OffPolicyBackend` on the memory of a policy that passes `check_policy`.

    With a `batch_size` of 0, a network only acts, so the policy's optimizer need not be compilable.
    """

    def __init__(self, policy: Any, observation_codec: RowCodec) -> None:
        self.policy = policy
        self._observation_codec = observation_codec
        self._action_size = spaces.flatdim(policy.action_space)
        self._parameters: dict[tuple[int, ...], FlatParameters] = {}  # by the ids of the tensors
        self._snapshot = ModuleSnapshot(policy)

    def is_current(self) -> bool:
        """Whether the policy still has the same modules, hooks, trainable parameters and memory."""
        return self._snapshot.is_current() and all(map(FlatParameters.is_shared, self._parameters.values()))

    def share_optimizer(self) -> None:
        """Share the optimizers' state again if `load_state_dict` has replaced it."""
        for parameters in self._parameters.values():
            parameters.refresh_state()

    def actor(self, config: None) -> GreedySelector | DeterministicSelector | StochasticSelector:
        """Create what `predict` selects actions with."""
        space = self.policy.action_space
        if isinstance(self.policy, DQNPolicy):
            allowed_actions = AllowedActions(self._action_size, self._observation_codec)
            return GreedySelector(self.create_discrete_critic(0, math.inf), allowed_actions)
        if isinstance(self.policy, TD3Policy):
            return DeterministicSelector(self.create_deterministic_actor(0), space)
        return StochasticSelector(self.create_reparameterized_actor(0), space)

    def create_discrete_critic(self, batch_size: int, max_grad_norm: float) -> CompiledDiscreteCritic:
        policy = self.policy
        (components,) = self._create_components(policy.q_net, policy.q_net_target, batch_size)
        return CompiledDiscreteCritic(*components, policy.optimizer if batch_size else None, max_grad_norm)

    def create_critic_ensemble(self, batch_size: int) -> CompiledCriticEnsemble:
        critic = self.policy.critic
        components = self._create_components(critic, self.policy.critic_target, batch_size)
        members = [OnlineNetwork(*each, critic.optimizer) for each in components]
        return CompiledCriticEnsemble(members, self._action_size)

    def create_deterministic_actor(self, batch_size: int) -> CompiledDeterministicActor:
        actor = self.policy.actor
        (components,) = self._create_components(actor, self.policy.actor_target, batch_size)
        return CompiledDeterministicActor(*components, actor.optimizer if batch_size else None)

    def create_reparameterized_actor(self, batch_size: int) -> SquashedGaussianActor | StateDependentActor:
        actor = self.policy.actor
        (trunk,), optimizer = get_layer_lists(actor), actor.optimizer if batch_size else None
        if actor.use_sde:
            head, clipping = get_sde_mean_layers(actor)
            return StateDependentActor(
                self._create_network(trunk, batch_size),
                batch_size,
                self._flatten([*_list_parameters([*trunk, head]), actor.log_std]),
                optimizer,
                self._action_size,
                float(getattr(clipping, "max_val", math.inf)),
                actor.action_dist.use_expln,
            )
        # In this order, the parameters of the two heads are those of one layer.
        heads = [actor.mu.weight, actor.log_std.weight, actor.mu.bias, actor.log_std.bias]
        joint_head = nn.Linear(actor.mu.in_features, 2 * self._action_size, device="meta")
        network = self._create_network([*trunk, joint_head], batch_size)
        return SquashedGaussianActor(
            network, batch_size, self._flatten(_list_parameters(trunk) + heads), optimizer
        )

    def create_scalar(self, tensor: torch.Tensor, optimizer: torch.optim.Optimizer) -> CompiledScalar:
        return CompiledScalar(self._flatten([tensor]), optimizer)

    def _create_components(
        self, online: BaseModel, target: BaseModel, batch_size: int
    ) -> list[tuple[TrainableNetwork, int, FlatParameters, FlatParameters]]:
        """Return the leading arguments of `OnlineNetwork`, for each multilayer perceptron in `online`."""
        return [
            (
                self._create_network(layers, batch_size),
                batch_size,
                self._flatten(_list_parameters(layers)),
                self._flatten(_list_parameters(target_layers)),
            )
            for layers, target_layers in zip(get_layer_lists(online), get_layer_lists(target), strict=True)
        ]

    def _create_network(self, layers: list[nn.Module], batch_size: int) -> TrainableNetwork:
        return TrainableNetwork(create_encoder(get_base_codec(self._observation_codec)), layers, batch_size)

    def _flatten(self, tensors: list[Any]) -> FlatParameters:
        key = tuple(map(id, tensors))
        if key not in self._parameters:
            self._parameters[key] = FlatParameters({str(index): each for index, each in enumerate(tensors)})
        return self._parameters[key]


def _list_parameters(layers: Iterable[nn.Module]) -> list[nn.Parameter]:
    return [parameter for layer in layers for parameter in layer.parameters()]
