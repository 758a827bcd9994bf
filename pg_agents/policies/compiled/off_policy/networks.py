"""A network with its optimizer and its target, and the trainable scalar of SAC."""

import numpy as np
import torch
from stable_baselines3.common.utils import update_learning_rate

from pg_agents.policies.compiled.network import TrainableNetwork
from pg_agents.policies.compiled.optimizers import SGD, create_optimizer
from pg_agents.policies.compiled.parameters import FlatParameters
from pg_agents.policies.state import Stateful
from pg_envs.compilable import compiled_as


class OptimizedParameters(Stateful):
    """Parameters with the compiled equivalent of `torch_optimizer`. Without one, they are never updated."""

    def __init__(
        self, weights: FlatParameters, torch_optimizer: torch.optim.Optimizer | None, max_norm: float = np.inf
    ) -> None:
        self.weights = weights
        self._torch_optimizer = torch_optimizer
        self.optimizer = (
            SGD(weights, len(weights.values), max_norm)
            if torch_optimizer is None
            else create_optimizer(weights, torch_optimizer, max_norm)
        )

    def prefetch_outputs(self, observations: np.ndarray, count: int) -> None:
        pass

    def invalidate_cache(self) -> None:
        pass

    def apply(self) -> None:
        self.optimizer.apply()
        self.invalidate_cache()

    def set_learning_rate(self, learning_rate: float) -> None:
        self.optimizer.learning_rate = learning_rate
        if self._torch_optimizer is not None:  # callbacks read the learning rate from it
            update_learning_rate(self._torch_optimizer, learning_rate)


class CompiledScalar(OptimizedParameters):
    """A `ScalarParameter`."""

    def get_value(self) -> float:
        return np.float64(self.weights.values[0])

    def accumulate_gradient(self, gradient: float) -> None:
        self.optimizer.mark_row(0)
        self.optimizer.values[0] += gradient


class OnlineNetwork(OptimizedParameters):
    """A network for batches of `batch_size` rows. Its target is the same network on other weights."""

    def __init__(
        self,
        network: TrainableNetwork,
        batch_size: int,
        weights: FlatParameters,
        target_weights: FlatParameters,
        torch_optimizer: torch.optim.Optimizer | None,
        max_norm: float = np.inf,
    ) -> None:
        super().__init__(weights, torch_optimizer, max_norm)
        self.network = network
        self.batch_size = batch_size
        self.target_weights = target_weights

    def invalidate_cache(self) -> None:
        self.network.invalidate_cache()

    def encode_observations(self, observations: np.ndarray) -> None:
        """Fill the first columns of the network's inputs."""
        encoder, inputs = self.network.encoder, self.network.batch_inputs
        for i in range(self.batch_size):
            encoder.encode(observations[i], inputs[i])

    def evaluate_observation(self, observation: np.ndarray) -> None:
        self.network.evaluate(self.weights.values, observation)

    def run_forward(self, uses_target: bool) -> None:
        weights = self.target_weights.values if uses_target else self.weights.values
        self.network.forward_batch(weights, self.batch_size)

    def run_backward(self) -> None:
        """Accumulate the gradient of the parameters, given the network's `batch_gradients`."""
        self.network.add_batch_gradient(self.weights.values, self.batch_size, self.optimizer)

    def update_target(self, tau: float) -> None:
        interpolate(self.target_weights.values, self.weights.values, tau)


def _interpolate(target: np.ndarray, source: np.ndarray, fraction: float) -> None:
    retained, added = np.float32(1 - fraction), np.float32(fraction)
    for i in range(len(target)):
        target[i] = retained * target[i] + added * source[i]


@compiled_as(_interpolate)
def interpolate(target: np.ndarray, source: np.ndarray, fraction: float) -> None:
    """target ← (1 − fraction) · target + fraction · source."""
    target[:] = (1 - fraction) * target + fraction * source
