"""Activation functions. Each is written once, for a SIMD vector when compiled and an array otherwise."""

import math
from typing import Any

import numpy as np
from torch import nn

from pg_agents.jit import simd
from pg_agents.jit.simd import WIDTH, load, store
from pg_agents.policies.compiled.kernels import ONE, TWO, compute_exp
from pg_envs.compilable import Compilable, compiled_as

type Vector = Any

_ZERO, _HALF = np.float32(0), np.float32(0.5)
_SQRT_HALF, _INVERSE_SQRT_TWO_PI = np.float32(math.sqrt(0.5)), np.float32(1 / math.sqrt(2 * math.pi))
# Abramowitz & Stegun, 7.1.26: erfc to within 1.5e-7.
_P, _A1, _A2, _A3, _A4, _A5 = np.array(
    [0.3275911, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429], np.float32
)


def _select_lanes(condition: Vector, a: Vector, b: Vector) -> Vector:
    return simd.select_positive(condition, a, b)


@compiled_as(_select_lanes)
def _select_positive(condition: Vector, a: Vector, b: Vector) -> Vector:
    return np.where(condition > 0, a, b)


def _clamp_lanes(x: Vector, low: float) -> Vector:
    return simd.maximum(x, low)


@compiled_as(_clamp_lanes)
def _clamp_below(x: Vector, low: float) -> Vector:
    return np.maximum(x, low)


def _compute_tanh_lanes(x: Vector) -> Vector:
    # tanh is −1 in float32 well before −20, and the clamp keeps the exponential finite.
    return TWO / (compute_exp(_clamp_below(x, -20.0) * -TWO) + ONE) - ONE


@compiled_as(_compute_tanh_lanes)
def _compute_tanh(x: Vector) -> Vector:
    return np.tanh(x)


def _compute_sigmoid(x: Vector) -> Vector:
    return ONE / (ONE + compute_exp(_ZERO - _clamp_below(x, -80.0)))


class Activation(Compilable):
    """The identity, and the base class of the others."""

    is_identity = True
    slope_needs_inputs = False  # if not, the activation can overwrite its inputs

    def compute(self, x: Vector) -> Vector:
        return x

    def multiply_by_slope(self, gradient: Vector, value: Vector) -> Vector:
        """gradient · f′, where `value` is the input if `slope_needs_inputs`, and otherwise the output."""
        return gradient


class Nonlinearity(Activation):
    is_identity = False


class Tanh(Nonlinearity):
    def compute(self, x: Vector) -> Vector:
        return _compute_tanh(x)

    def multiply_by_slope(self, gradient: Vector, value: Vector) -> Vector:
        return gradient * (ONE - value * value)


class Sigmoid(Nonlinearity):
    def compute(self, x: Vector) -> Vector:
        return _compute_sigmoid(x)

    def multiply_by_slope(self, gradient: Vector, value: Vector) -> Vector:
        return gradient * value * (ONE - value)


class ReLU(Nonlinearity):
    def compute(self, x: Vector) -> Vector:
        return _clamp_below(x, 0.0)

    def multiply_by_slope(self, gradient: Vector, value: Vector) -> Vector:
        return _select_positive(value, gradient, _ZERO)


class LeakyReLU(Nonlinearity):
    def __init__(self, negative_slope: float) -> None:
        self.negative_slope = float(negative_slope)

    def compute(self, x: Vector) -> Vector:
        return _select_positive(x, x, x * self.negative_slope)

    def multiply_by_slope(self, gradient: Vector, value: Vector) -> Vector:
        return _select_positive(value, gradient, gradient * self.negative_slope)


class ELU(Nonlinearity):
    def __init__(self, alpha: float) -> None:
        self.alpha = float(alpha)

    def compute(self, x: Vector) -> Vector:
        return _select_positive(x, x, (compute_exp(_select_positive(x, _ZERO, x)) - ONE) * self.alpha)

    def multiply_by_slope(self, gradient: Vector, value: Vector) -> Vector:
        return _select_positive(value, gradient, gradient * (value + self.alpha))


class SiLU(Nonlinearity):
    slope_needs_inputs = True

    def compute(self, x: Vector) -> Vector:
        return x * _compute_sigmoid(x)

    def multiply_by_slope(self, gradient: Vector, value: Vector) -> Vector:
        sigmoid = _compute_sigmoid(value)
        return gradient * sigmoid * (ONE + value * (ONE - sigmoid))


class GELU(Nonlinearity):
    """x Φ(x), where Φ is the standard normal distribution function."""

    slope_needs_inputs = True

    def compute(self, x: Vector) -> Vector:
        return x * self.compute_cdf(x, compute_exp(x * x * -_HALF))

    def multiply_by_slope(self, gradient: Vector, value: Vector) -> Vector:
        gaussian = compute_exp(value * value * -_HALF)
        return gradient * (self.compute_cdf(value, gaussian) + value * gaussian * _INVERSE_SQRT_TWO_PI)

    def compute_cdf(self, x: Vector, gaussian: Vector) -> Vector:
        t = ONE / (ONE + _select_positive(x, x, _ZERO - x) * (_P * _SQRT_HALF))
        tail = t * (_A1 + t * (_A2 + t * (_A3 + t * (_A4 + t * _A5)))) * gaussian * _HALF
        return _select_positive(x, ONE - tail, tail)


_PARAMETERLESS = {nn.Tanh: Tanh, nn.ReLU: ReLU, nn.Sigmoid: Sigmoid, nn.SiLU: SiLU}


def create_activation(module: nn.Module) -> Activation | None:
    """The compiled equivalent of a torch module, or None if there is none."""
    if type(module) is nn.LeakyReLU and module.negative_slope >= 0:
        return LeakyReLU(module.negative_slope)
    if type(module) is nn.ELU and module.alpha > 0:
        return ELU(module.alpha)
    if type(module) is nn.GELU and module.approximate == "none":
        return GELU()
    return _PARAMETERLESS[type(module)]() if type(module) in _PARAMETERLESS else None


def _apply_activation(activation: Activation, out: np.ndarray, inputs: np.ndarray, size: int) -> None:
    if not activation.is_identity:
        for i in range(0, size, WIDTH):
            store(out, i, WIDTH, activation.compute(load(inputs, i, WIDTH, 0)))


@compiled_as(_apply_activation)
def apply_activation(activation: Activation, out: np.ndarray, inputs: np.ndarray, size: int) -> None:
    """Both arrays must be padded. With the identity, they must be the same array."""
    out[:size] = activation.compute(inputs[:size])


def _apply_slope(
    activation: Activation, out: np.ndarray, gradients: np.ndarray, values: np.ndarray, size: int
) -> None:
    if not activation.is_identity:
        for i in range(0, size, WIDTH):
            gradient, value = load(gradients, i, WIDTH, 0), load(values, i, WIDTH, 0)
            store(out, i, WIDTH, activation.multiply_by_slope(gradient, value))


@compiled_as(_apply_slope)
def apply_slope(
    activation: Activation, out: np.ndarray, gradients: np.ndarray, values: np.ndarray, size: int
) -> None:
    """The backward pass of `apply_activation`."""
    out[:size] = activation.multiply_by_slope(gradients[:size], values[:size])
