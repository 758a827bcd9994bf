"""The action-value networks of DQN, TD3 and SAC, by autograd."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.dqn.policies import QNetwork

from pg_agents.policies.row_codecs import RowCodec
from pg_agents.policies.torch_backend.off_policy.networks import TorchNetwork


class TorchDiscreteCritic(TorchNetwork[QNetwork]):
    """A `DiscreteCritic`."""

    def compute_action_values(self, observation: np.ndarray, out: np.ndarray) -> None:
        out[:] = self._get_output(observation)

    @torch.enable_grad()
    def compute_values(self, observations: np.ndarray, actions: np.ndarray, out: np.ndarray) -> None:
        with self._training_mode:
            outputs = self._online(self._decode(observations))
        self._values = outputs.gather(1, torch.tensor(actions, device=self._device)).squeeze(1)
        out[:] = self._values.numpy(force=True)

    @torch.no_grad()
    def compute_target_values(self, observations: np.ndarray, out: np.ndarray) -> None:
        out[:] = self._target(self._decode(observations)).numpy(force=True)

    def accumulate_gradient(self, weights: np.ndarray) -> None:
        self._ascend([(self._values, weights)])


class TorchCriticEnsemble(TorchNetwork[ContinuousCritic]):
    """A `CriticEnsemble`."""

    def __init__(
        self, online: ContinuousCritic, target: ContinuousCritic, observation_codec: RowCodec
    ) -> None:
        super().__init__(online, target, online.optimizer, observation_codec)
        self.count = online.n_critics

    @torch.enable_grad()
    def compute_values(self, observations: np.ndarray, actions: np.ndarray, out: np.ndarray) -> None:
        self._actions = torch.tensor(actions, device=self._device, requires_grad=True)
        inputs: tuple[Any, torch.Tensor] = self._decode(observations), self._actions
        with self._training_mode:
            is_first_only = len(out) == 1 < self.count
            outputs = [self._online.q1_forward(*inputs)] if is_first_only else self._online(*inputs)
        self._values = torch.cat(outputs[: len(out)], dim=1).T
        out[:] = self._values.numpy(force=True)

    @torch.no_grad()
    def compute_target_values(self, observations: np.ndarray, actions: np.ndarray, out: np.ndarray) -> None:
        outputs = self._target(self._decode(observations), torch.as_tensor(actions, device=self._device))
        out[:] = torch.cat(outputs[: len(out)], dim=1).T.numpy(force=True)

    def accumulate_gradient(self, weights: np.ndarray) -> None:
        self._ascend([(self._values, weights)])

    def compute_action_gradients(self, weights: np.ndarray, out: np.ndarray) -> None:
        (gradients,) = torch.autograd.grad(self._values, self._actions, self._values.new_tensor(weights))
        out[:] = gradients.numpy(force=True)
