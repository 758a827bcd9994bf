"""Context managers for the random state and the train/eval mode of a torch policy."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from stable_baselines3.common.policies import (
    ActorCriticCnnPolicy,
    ActorCriticPolicy,
    BaseModel,
    BasePolicy,
    ContinuousCritic,
    MultiInputActorCriticPolicy,
)
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, MlpExtractor, NatureCNN
from stable_baselines3.dqn.policies import QNetwork
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3
from torch import nn

from pg_agents.policies.linear import LinearPolicy

type BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d

_BATCH_NORM_TYPES = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
# Modules that compute the same function in train and eval mode.
_MODE_INDEPENDENT_TYPES = {
    *(ActorCriticCnnPolicy, ActorCriticPolicy, MultiInputActorCriticPolicy, LinearPolicy),
    *(ContinuousCritic, QNetwork, sac.Actor, td3.Actor),
    *(CombinedExtractor, FlattenExtractor, MlpExtractor, NatureCNN),
    *(nn.Conv2d, nn.Flatten, nn.Hardtanh, nn.Linear, nn.ModuleDict, nn.ReLU, nn.Sequential, nn.Tanh),
}


@contextmanager
def fork_generator(device: torch.device) -> Iterator[torch.Generator]:
    """Yield torch's global generator for `device`, and restore its state on exit."""
    cuda_devices = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda_devices, device_type="cuda"):
        yield torch.cuda.default_generators[device.index] if cuda_devices else torch.default_generator


@contextmanager
def seed_torch(device: torch.device, rng: np.random.Generator) -> Iterator[None]:
    """Derive torch's random numbers from `rng`, and leave its global generator unchanged."""
    with fork_generator(device) as generator:
        generator.manual_seed(int(rng.integers(2**63)))
        yield


@contextmanager
def seed_sampling(policy: BasePolicy, rng: np.random.Generator) -> Iterator[None]:
    """Like `seed_torch`, and also resample the noise of a gSDE policy."""
    with seed_torch(policy.device, rng):
        actor = policy.actor if isinstance(policy, sac.SACPolicy) else policy
        if isinstance(actor, ActorCriticPolicy | sac.Actor) and actor.use_sde:
            with torch.no_grad():
                actor.reset_noise()  # noise that persists for several steps would bias the gradient
        yield


@contextmanager
def preserve_module_state(policy: BasePolicy) -> Iterator[None]:
    """Undo the side effects of forward passes: on running statistics and on torch's global generator."""
    buffers = [
        (module, name, buffer)
        for module in policy.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    for module, name, buffer in buffers:
        setattr(module, name, buffer.clone())
    try:
        with fork_generator(policy.device):
            yield
    finally:
        for module, name, buffer in buffers:
            setattr(module, name, buffer)


class TrainingMode:
    """Context manager that keeps a policy in train mode for the forward pass of an update.

    As in SB3, dropout and batch statistics are active in updates only. A batch-norm input with one value
    per channel has no batch variance, and torch rejects it. Such an input is normalised with the running
    statistics, which are then updated with it.
    """

    def __init__(self, policy: BaseModel) -> None:
        self._policy = policy
        self.has_effect = not all(type(module) in _MODE_INDEPENDENT_TYPES for module in policy.modules())
        self._batch_norms = [module for module in policy.modules() if isinstance(module, _BATCH_NORM_TYPES)]
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self._single_samples: list[tuple[BatchNorm, torch.Tensor]] = []
        policy.set_training_mode(False)

    def __enter__(self) -> None:
        if self.has_effect:
            self._policy.set_training_mode(True)
            layers = [layer for layer in self._batch_norms if layer.training and layer.track_running_stats]
            self._hooks = [layer.register_forward_pre_hook(self._select_statistics) for layer in layers]

    def __exit__(self, *exception_info: object) -> None:
        if self.has_effect:
            self._policy.set_training_mode(False)
            for hook in self._hooks:
                hook.remove()
            while self._single_samples:
                _update_running_statistics(*self._single_samples.pop(0))

    def _select_statistics(self, layer: BatchNorm, inputs: tuple[torch.Tensor, ...]) -> None:
        layer.training = inputs[0].numel() > layer.num_features
        if not layer.training:
            self._single_samples.append((layer, inputs[0].detach().flatten().clone()))


def _update_running_statistics(layer: BatchNorm, sample: torch.Tensor) -> None:
    """Add `sample` to the layer's exponentially weighted mean and variance."""
    mean, variance, count = layer.running_mean, layer.running_var, layer.num_batches_tracked
    assert mean is not None and variance is not None and count is not None
    count += 1
    # For a cumulative average, the initial statistics count as one sample, which keeps the variance above 0.
    weight = 1 / (int(count) + 1) if layer.momentum is None else layer.momentum
    deviation = sample - mean
    # Not in place: the backward pass still needs the statistics that the forward pass used.
    layer.running_mean = mean + weight * deviation
    layer.running_var = (1 - weight) * (variance + weight * deviation**2)
