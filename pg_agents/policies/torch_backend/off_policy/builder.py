"""Builds the autograd networks of any DQN, TD3 or SAC policy."""

from typing import Any

import torch

from pg_agents.policies.row_codecs import RowCodec
from pg_agents.policies.torch_backend.off_policy.actors import (
    TorchDeterministicActor,
    TorchReparameterizedActor,
)
from pg_agents.policies.torch_backend.off_policy.critics import TorchCriticEnsemble, TorchDiscreteCritic
from pg_agents.policies.torch_backend.off_policy.networks import TorchScalar


class TorchOffPolicyBackend:
    """An `OffPolicyBackend` that calls the policy's modules."""

    def __init__(self, policy: Any, observation_codec: RowCodec) -> None:
        self.policy = policy
        self._codec = observation_codec
        self._signature = self._read_signature()

    def is_current(self) -> bool:
        """Whether the policy still has the same device and trainable parameters."""
        return self._read_signature() == self._signature

    def create_discrete_critic(self, batch_size: int, max_grad_norm: float) -> TorchDiscreteCritic:
        policy = self.policy
        return TorchDiscreteCritic(
            policy.q_net, policy.q_net_target, policy.optimizer, self._codec, max_grad_norm
        )

    def create_critic_ensemble(self, batch_size: int) -> TorchCriticEnsemble:
        return TorchCriticEnsemble(self.policy.critic, self.policy.critic_target, self._codec)

    def create_deterministic_actor(self, batch_size: int) -> TorchDeterministicActor:
        actor = self.policy.actor
        return TorchDeterministicActor(actor, self.policy.actor_target, actor.optimizer, self._codec)

    def create_reparameterized_actor(self, batch_size: int) -> TorchReparameterizedActor:
        return TorchReparameterizedActor(self.policy.actor, self._codec)

    def create_scalar(self, tensor: torch.Tensor, optimizer: torch.optim.Optimizer) -> TorchScalar:
        return TorchScalar(tensor, optimizer)

    def _read_signature(self) -> tuple[torch.device, list[int]]:
        return self.policy.device, [id(each) for each in self.policy.parameters() if each.requires_grad]
