"""Linear functions from an observation to outputs: logits, means or values."""

from typing import Any

import numpy as np

from pg_agents.policies.compiled.encoders import Encoder
from pg_agents.policies.compiled.gradients import Gradient
from pg_agents.policies.compiled.kernels import allocate_padded, copy_elements, copy_vectors
from pg_envs.compilable import Compilable, ConstantInt


class Function(Compilable):
    """Its methods take the weights as a flat array, so that a search can evaluate many candidates."""

    def __init__(self, n_outputs: int, dtype: Any) -> None:
        self.n_outputs = n_outputs
        self.outputs = allocate_padded(n_outputs, dtype=dtype)
        if isinstance(n_outputs, ConstantInt):
            self._arrays_in_registers = ("outputs",)

    def evaluate(self, weights: np.ndarray, observation: np.ndarray) -> bool:
        """Fill `outputs`. Returns False if they were already those of this observation."""
        raise NotImplementedError

    def add_gradient(
        self,
        weights: np.ndarray,
        observation: np.ndarray,
        output_gradient: np.ndarray,
        scale: float,
        gradient: Gradient,
    ) -> None:
        """gradient += scale · Σ_k output_gradient[k] ∇outputs[k], at the observation just evaluated."""
        raise NotImplementedError

    def prefetch(self, weights: np.ndarray, observations: np.ndarray, count: int) -> None:
        """Hint that these observations are about to be evaluated. It changes no result."""

    def flush(self, weights: np.ndarray, gradient: Gradient) -> None:
        """Complete the `add_gradient` calls that were queued."""

    def invalidate_cache(self) -> None:
        """Invalidate cached outputs, because the weights have changed."""


class Table(Function):
    """A row of outputs for each Discrete observation. Its cost does not grow with the rows."""

    def __init__(self, n_rows: int, n_outputs: int, dtype: Any) -> None:
        super().__init__(n_outputs, dtype)
        self.has_rows = ConstantInt(n_rows > 1)
        self.cached_row = -1

    def get_row(self, observation: np.ndarray) -> int:
        return observation[0] if self.has_rows else 0

    def evaluate(self, weights: np.ndarray, observation: np.ndarray) -> bool:
        if self.get_row(observation) == self.cached_row:
            return False
        self.cached_row = self.get_row(observation)
        self.compute_outputs(weights, self.cached_row)
        return True

    def compute_outputs(self, weights: np.ndarray, index: int) -> None:
        copy_vectors(self.outputs, weights, index * self.n_outputs, self.n_outputs)

    def add_gradient(
        self,
        weights: np.ndarray,
        observation: np.ndarray,
        output_gradient: np.ndarray,
        scale: float,
        gradient: Gradient,
    ) -> None:
        row = self.get_row(observation)
        gradient.add(row, row * self.n_outputs, output_gradient, 0, scale, self.n_outputs)

    def invalidate_cache(self) -> None:
        self.cached_row = -1


class ActionFeatures(Table):
    """θ·x(s,a), from an (observations, actions, d) array."""

    def __init__(self, features: np.ndarray, dtype: Any) -> None:
        super().__init__(features.shape[0], features.shape[1], dtype)
        self.size = features.shape[2]
        self.features = features.astype(dtype, copy=False).reshape(-1)

    def compute_outputs(self, weights: np.ndarray, index: int) -> None:
        for action in range(self.n_outputs):
            start = (index * self.n_outputs + action) * self.size
            self.outputs[action] = _compute_dot64(weights, self.features, start, self.size)

    def add_gradient(
        self,
        weights: np.ndarray,
        observation: np.ndarray,
        output_gradient: np.ndarray,
        scale: float,
        gradient: Gradient,
    ) -> None:
        for action in range(self.n_outputs):
            start = (observation[0] * self.n_outputs + action) * self.size
            gradient.add(0, 0, self.features, start, scale * output_gradient[action], self.size)


class Linear(Function):
    """W·x + b. The weights hold W, shaped (outputs, inputs), and then b if there is one."""

    def __init__(self, encoder: Encoder, n_outputs: int, dtype: Any, has_bias: bool) -> None:
        super().__init__(n_outputs, dtype)
        self.encoder = encoder
        self.has_bias = has_bias
        self.inputs = np.zeros(encoder.size, dtype)

    def evaluate(self, weights: np.ndarray, observation: np.ndarray) -> bool:
        size = self.encoder.size
        self.encoder.encode(observation, self.inputs)
        for k in range(self.n_outputs):
            bias = weights[self.n_outputs * size + k] if self.has_bias else 0.0
            self.outputs[k] = _compute_dot64(self.inputs, weights, k * size, size) + bias
        return True

    def add_gradient(
        self,
        weights: np.ndarray,
        observation: np.ndarray,
        output_gradient: np.ndarray,
        scale: float,
        gradient: Gradient,
    ) -> None:
        size = self.encoder.size
        for k in range(self.n_outputs):
            gradient.add(0, k * size, self.inputs, 0, scale * output_gradient[k], size)
        if self.has_bias:
            gradient.add(0, self.n_outputs * size, output_gradient, 0, scale, self.n_outputs)


class LinearBatch(Compilable):
    """The batch methods of `TrainableNetwork` for a linear function, one observation at a time."""

    def __init__(self, function: Function, observations: np.ndarray) -> None:
        self.function = function
        self.observations = observations
        self.batch_outputs = allocate_padded(len(observations), function.n_outputs)
        self.batch_gradients = allocate_padded(len(observations), function.n_outputs)

    def evaluate_batch(self, weights: np.ndarray, observations: np.ndarray, count: int) -> None:
        for row in range(count):
            copy_elements(self.observations[row], observations[row], 0, self.observations.shape[1])
        self.evaluate_rows(weights, count, self.batch_outputs)

    def add_batch_gradient(self, weights: np.ndarray, count: int, gradient: Gradient) -> None:
        for row in range(count):
            observation = self.observations[row]
            self.function.evaluate(weights, observation)
            self.function.add_gradient(weights, observation, self.batch_gradients[row], 1.0, gradient)
        self.function.invalidate_cache()

    def evaluate_tangent(self, weights: np.ndarray, tangent: np.ndarray, count: int) -> None:
        # The outputs are linear in the weights.
        self.evaluate_rows(tangent, count, self.batch_gradients)

    def evaluate_rows(self, weights: np.ndarray, count: int, out: np.ndarray) -> None:
        self.function.invalidate_cache()
        for row in range(count):
            self.function.evaluate(weights, self.observations[row])
            copy_elements(out[row], self.function.outputs, 0, self.function.n_outputs)
        self.function.invalidate_cache()


def _compute_dot64(a: np.ndarray, b: np.ndarray, start: int, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += np.float64(a[i] * b[start + i])
    return total
