"""A torch network with its optimizer and its target, and the trainable scalar of SAC."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import get_parameters_by_name, polyak_update, update_learning_rate

from pg_agents.policies.compiled.optimizers import compute_clip_factor
from pg_agents.policies.roles import Role
from pg_agents.policies.row_codecs import RowCodec
from pg_agents.policies.state import Stateful
from pg_agents.policies.torch_backend.contexts import TrainingMode
from pg_agents.policies.torch_backend.gradients import step_optimizer
from pg_agents.policies.torch_backend.output_cache import OutputCache


class OptimizedTensors(Stateful):
    """The trainable tensors of an optimizer, and their accumulated gradients of the loss."""

    def __init__(self, optimizer: torch.optim.Optimizer, max_grad_norm: float = math.inf) -> None:
        self._optimizer, self._max_grad_norm = optimizer, max_grad_norm
        self._tensors = [
            each for group in optimizer.param_groups for each in group["params"] if each.requires_grad
        ]
        self._loss_gradients: dict[torch.Tensor, torch.Tensor] = {}
        self._learning_rate = 0.0

    def prefetch_outputs(self, observations: np.ndarray, count: int) -> None:
        pass

    def invalidate_cache(self) -> None:
        pass

    def set_learning_rate(self, learning_rate: float) -> None:
        self._learning_rate = learning_rate
        update_learning_rate(self._optimizer, learning_rate)

    def apply(self) -> None:
        gradients, self._loss_gradients = self._loss_gradients, {}
        if gradients and self._max_grad_norm < math.inf:
            norm = torch.nn.utils.get_total_norm(gradients.values()).item()
            if (factor := compute_clip_factor(norm**2, self._max_grad_norm)) < 1:
                gradients = {tensor: factor * gradient for tensor, gradient in gradients.items()}
        step_optimizer(self._optimizer, gradients, self._learning_rate)
        self.invalidate_cache()

    def _ascend(self, terms: Iterable[tuple[torch.Tensor, np.ndarray]]) -> None:
        """Accumulate the gradient of Σ weights · output, over the pairs (output, weights)."""
        pairs = [(output, output.new_tensor(-weights)) for output, weights in terms if output.requires_grad]
        if pairs and self._tensors:
            outputs, output_gradients = zip(*pairs, strict=True)
            parts = torch.autograd.grad(outputs, self._tensors, output_gradients, allow_unused=True)
            for tensor, part in zip(self._tensors, parts, strict=True):
                if part is not None:
                    previous = self._loss_gradients.get(tensor)
                    self._loss_gradients[tensor] = part if previous is None else previous + part


class TorchScalar(OptimizedTensors):
    """A `ScalarParameter`."""

    def __init__(self, tensor: torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(optimizer)
        self._tensor = tensor

    def get_value(self) -> float:
        return self._tensor.item()

    def accumulate_gradient(self, gradient: float) -> None:
        self._ascend([(self._tensor, np.full(self._tensor.shape, gradient))])


class TorchNetwork[Network: BaseModel](OptimizedTensors):
    """An SB3 network and its target. As in SB3, only the online network is ever in train mode."""

    def __init__(
        self,
        online: Network,
        target: Network,
        optimizer: torch.optim.Optimizer,
        observation_codec: RowCodec,
        max_grad_norm: float = math.inf,
    ) -> None:
        super().__init__(optimizer, max_grad_norm)
        self._online, self._target, self._codec = online, target, observation_codec
        self._device = online.device
        self._training_mode = TrainingMode(online)
        self._has_running_statistics = bool(get_parameters_by_name(online, ["running_"]))
        self._cache = OutputCache(observation_codec, self._compute_cached_outputs)

    def prefetch_outputs(self, observations: np.ndarray, count: int) -> None:
        self._cache.prefetch("actor", observations[:count])

    def invalidate_cache(self) -> None:
        self._cache.invalidate()

    def update_target(self, tau: float) -> None:
        polyak_update(self._online.parameters(), self._target.parameters(), tau)
        if self._has_running_statistics:
            online, target = (
                get_parameters_by_name(each, ["running_"]) for each in (self._online, self._target)
            )
            polyak_update(online, target, 1.0)

    def _compute_acting_outputs(self, observations: PyTorchObs) -> torch.Tensor:
        """Return what `_get_output` serves, with a row for each observation."""
        return self._online(observations)

    @torch.no_grad()
    def _compute_cached_outputs(self, role: Role, rows: np.ndarray) -> dict[Role, torch.Tensor]:
        return {role: self._compute_acting_outputs(self._decode(rows))}

    def _get_output(self, observation: np.ndarray) -> np.ndarray:
        return self._cache.get_output("actor", observation)

    def _decode(self, rows: np.ndarray) -> PyTorchObs:
        return self._codec.decode(rows, self._device)
