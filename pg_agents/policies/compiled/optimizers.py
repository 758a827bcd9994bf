"""torch's optimizers, operating on the memory of the torch optimizer's own state.

Each accumulates gradients that point uphill. torch's state is for the loss, so they are negated in a step.
"""

import math
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from pg_agents.policies.compiled.gradients import Gradient
from pg_agents.policies.compiled.kernels import ONE, add_scaled
from pg_agents.policies.compiled.parameters import FlatParameters
from pg_envs.compilable import Compilable, ConstantInt, NotCompilableError, not_inlined


def compute_clip_factor(squared_norm: float, max_norm: float) -> float:
    """The factor by which torch's `clip_grad_norm_` multiplies a gradient."""
    return min(1.0, max_norm / (math.sqrt(squared_norm) + 1e-6))


class SGD(Gradient):
    """Plain SGD, which updates only the rows that have a gradient, and the base class of the others."""

    def __init__(self, weights: FlatParameters, width: int, max_norm: float) -> None:
        super().__init__(weights.values, width)
        self.weights = weights
        self.max_norm = max_norm
        self.learning_rate = 0.0
        self.gradient_scale = 1.0  # applies to the next step only

    def apply(self) -> None:
        scale = self.learning_rate * self.pop_gradient_scale()
        for i in range(self.active_count):
            offset = self.get_active_row(i) * self.width
            add_scaled(self.weights.values, offset, self.values, offset, scale, self.width)
        self.clear()

    def pop_gradient_scale(self) -> float:
        scale, self.gradient_scale = self.gradient_scale, 1.0
        if self.max_norm == math.inf:
            return scale
        return scale * compute_clip_factor(scale * scale * self.compute_squared_norm(), self.max_norm)


class ImmediateSGD(Compilable):
    """Adds each gradient directly to the weights: `SGD` for a rule that updates after every gradient."""

    modifies_weights = True

    def __init__(self, weights: FlatParameters) -> None:
        self.weights = weights
        self.learning_rate = 0.0

    def add(self, row: int, offset: int, source: np.ndarray, start: int, scale: float, size: int) -> None:
        add_scaled(self.weights.values, offset, source, start, self.learning_rate * scale, size)

    def apply(self) -> None:
        pass

    def compute_squared_norm(self) -> float:
        """NaN, because no gradient is kept."""
        return math.nan


class DenseOptimizer(SGD):
    """An optimizer that changes every weight at every step."""

    def __init__(self, weights: FlatParameters, max_norm: float, settings: dict[str, Any]) -> None:
        super().__init__(weights, len(weights.values), max_norm)
        self.weight_decay = float(settings["weight_decay"])
        self.has_weight_decay = ConstantInt(self.weight_decay != 0)
        self.step_counts = np.zeros(0, np.float32)  # torch keeps one for each parameter

    def apply(self) -> None:
        scale = -self.pop_gradient_scale()
        if self.active_count:
            for i in range(len(self.step_counts)):
                self.step_counts[i] += 1
            self.step(scale)
            self.active_count = 0

    def step(self, scale: float) -> None:
        """Descend along scale · `values`, and set `values` to zero."""
        raise NotImplementedError


class MomentumSGD(DenseOptimizer):
    """`torch.optim.SGD` with momentum or weight decay."""

    def __init__(self, weights: FlatParameters, max_norm: float, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(weights, max_norm, settings := optimizer.param_groups[0])
        self.momentum = float(settings["momentum"])
        self.is_nesterov = ConstantInt(settings["nesterov"])
        self.velocities = weights.share_state(optimizer, "momentum_buffer")

    @not_inlined
    def step(self, scale: float) -> None:
        weights, values, velocities = self.weights.values, self.values, self.velocities
        factor, decay = np.float32(scale), np.float32(self.weight_decay)
        momentum, learning_rate = np.float32(self.momentum), np.float32(self.learning_rate)
        for i in range(len(weights)):
            gradient = factor * values[i] + decay * weights[i]
            velocities[i] = velocity = momentum * velocities[i] + gradient
            weights[i] -= learning_rate * (gradient + momentum * velocity if self.is_nesterov else velocity)
            values[i] = 0


class Adam(DenseOptimizer):
    """`torch.optim.Adam` and `AdamW`."""

    def __init__(self, weights: FlatParameters, max_norm: float, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(weights, max_norm, settings := optimizer.param_groups[0])
        self.beta1, self.beta2 = map(float, settings["betas"])
        self.epsilon = float(settings["eps"])
        self.is_decay_decoupled = ConstantInt(settings["decoupled_weight_decay"])
        self.step_counts = weights.share_state(optimizer, "step")
        self.means = weights.share_state(optimizer, "exp_avg")
        self.mean_squares = weights.share_state(optimizer, "exp_avg_sq")

    @not_inlined
    def step(self, scale: float) -> None:
        step_count = np.float64(self.step_counts[0])
        step_size = np.float32(self.learning_rate / (1 - self.beta1**step_count))
        correction = np.float32(1 / math.sqrt(1 - self.beta2**step_count))
        factor, epsilon, decay = np.float32(scale), np.float32(self.epsilon), np.float32(self.weight_decay)
        shrinkage = np.float32(1 - self.learning_rate * self.weight_decay)
        rate1, rate2 = np.float32(1 - self.beta1), np.float32(1 - self.beta2)
        weights, values, means, mean_squares = self.weights.values, self.values, self.means, self.mean_squares
        for i in range(len(weights)):
            weight, gradient = weights[i], factor * values[i]
            if self.has_weight_decay and self.is_decay_decoupled:
                weight *= shrinkage
            elif self.has_weight_decay:
                gradient += decay * weight
            means[i] = mean = means[i] + rate1 * (gradient - means[i])
            mean_squares[i] = mean_square = mean_squares[i] + rate2 * (gradient * gradient - mean_squares[i])
            weights[i] = weight - step_size * mean / (np.sqrt(mean_square) * correction + epsilon)
            values[i] = 0


class RMSprop(DenseOptimizer):
    """`torch.optim.RMSprop`, and SB3's `RMSpropTFLike`, which starts from 1 and has ε inside the root."""

    def __init__(self, weights: FlatParameters, max_norm: float, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(weights, max_norm, settings := optimizer.param_groups[0])
        self.alpha, self.epsilon = float(settings["alpha"]), float(settings["eps"])
        self.momentum = float(settings["momentum"])
        self.is_tf_like = ConstantInt(type(optimizer) is RMSpropTFLike)
        self.has_momentum, self.is_centered = (
            ConstantInt(self.momentum > 0),
            ConstantInt(settings["centered"]),
        )
        self.step_counts = weights.share_state(optimizer, "step")
        self.mean_squares = weights.share_state(optimizer, "square_avg", initial_value=self.is_tf_like)
        unused = np.zeros(0, weights.values.dtype)
        self.velocities = weights.share_state(optimizer, "momentum_buffer") if self.has_momentum else unused
        self.means = weights.share_state(optimizer, "grad_avg") if self.is_centered else unused

    @not_inlined
    def step(self, scale: float) -> None:
        factor, epsilon, decay = np.float32(scale), np.float32(self.epsilon), np.float32(self.weight_decay)
        rate, learning_rate = np.float32(1 - self.alpha), np.float32(self.learning_rate)
        momentum = np.float32(self.momentum)
        weights, values, mean_squares = self.weights.values, self.values, self.mean_squares
        means, velocities = self.means, self.velocities
        for i in range(len(weights)):
            gradient = factor * values[i]
            if self.has_weight_decay:
                gradient += decay * weights[i]
            mean_squares[i] = variance = (ONE - rate) * mean_squares[i] + rate * gradient * gradient
            if self.is_centered:
                means[i] = mean = means[i] + rate * (gradient - means[i])
                variance -= mean * mean
            step = gradient / (
                np.sqrt(variance + epsilon) if self.is_tf_like else np.sqrt(variance) + epsilon
            )
            if self.has_momentum:
                velocities[i] = step = momentum * velocities[i] + step
            weights[i] -= learning_rate * step
            values[i] = 0


_OPTIMIZERS: dict[type, type[MomentumSGD | Adam | RMSprop]] = {
    torch.optim.SGD: MomentumSGD,
    torch.optim.Adam: Adam,
    torch.optim.AdamW: Adam,
    torch.optim.RMSprop: RMSprop,
    RMSpropTFLike: RMSprop,
}
# Settings that the classes above implement, or that do not affect the result. All others must be off.
_SUPPORTED_SETTINGS = {
    *("params", "param_names", "lr", "initial_lr", "foreach", "fused", "weight_decay", "momentum", "eps"),
    *("nesterov", "betas", "decoupled_weight_decay", "alpha", "centered"),
}


def check_optimizer(optimizer: torch.optim.Optimizer, parameters: set[torch.nn.Parameter]) -> None:
    """Raise `NotCompilableError` unless `create_optimizer` supports `optimizer` on exactly `parameters`."""
    if type(optimizer) not in _OPTIMIZERS:
        raise NotCompilableError(f"the optimizer is {type(optimizer).__name__}")
    groups = optimizer.param_groups
    if len(groups) > 1 or set(groups[0]["params"]) != parameters:
        raise NotCompilableError("the optimizer does not hold all the parameters in one group")
    if names := [name for name, value in groups[0].items() if name not in _SUPPORTED_SETTINGS and value]:
        raise NotCompilableError(*(f"the optimizer uses {name}" for name in names))


def is_plain_sgd(optimizer: torch.optim.Optimizer) -> bool:
    settings = optimizer.param_groups[0]
    return type(optimizer) is torch.optim.SGD and not settings["momentum"] and not settings["weight_decay"]


def create_optimizer(
    weights: FlatParameters, optimizer: torch.optim.Optimizer, max_norm: float = math.inf
) -> SGD:
    """The compiled equivalent of `optimizer`, for those of its parameters that `weights` holds."""
    if is_plain_sgd(optimizer):
        return SGD(weights, len(weights.values), max_norm)
    return _OPTIMIZERS[type(optimizer)](weights, max_norm, optimizer)
