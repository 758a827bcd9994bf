"""Angle functions that equal the math library's results, with lower latency."""

import math

import numpy as np

from pg_envs.classic_control.base import round_to_float32

# π in two parts, whose products with an integer number of half turns are exact.
_PI_HIGH = float(np.float32(math.pi))
_PI_LOW = math.pi - _PI_HIGH
_SINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9))
_COSINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k) for k in range(9))
_MAX_ERROR = 1e-12  # of both series, up to _MAX_ANGLE
_MAX_ANGLE = 1000.0
# The minimax polynomials in x² of NumPy's float32 cosine and sine, highest power first.
_NUMPY_COSINE = tuple(
    map(float.fromhex, ("0x1.98e616p-16", "-0x1.6c06dcp-10", "0x1.55553cp-5", "-0x1p-1", "1"))
)
_NUMPY_SINE = tuple(
    map(float.fromhex, ("0x1.7d3bbcp-19", "-0x1.a06bbap-13", "0x1.11119ap-7", "-0x1.555556p-3", "0"))
)


def normalize_angle(angle: float) -> float:
    """Return (angle + π) % 2π − π."""
    shifted = angle + math.pi
    half_turns = 2 * np.floor(shifted / (2 * math.pi))
    return shifted - half_turns * _PI_HIGH - half_turns * _PI_LOW - math.pi


def compute_float32_cos_sin(angle: float) -> tuple[np.float32, np.float32]:
    """Use Taylor series, or the math library where their error could change the rounding."""
    half_turns = np.rint(angle * (1 / math.pi))
    remainder = angle - half_turns * math.pi
    sign = 1.0 - 2.0 * (np.int64(half_turns) & 1)
    cosine, sine = (
        _evaluate_polynomial(_COSINE_COEFFICIENTS, remainder * remainder) * sign,
        _evaluate_polynomial(_SINE_COEFFICIENTS, remainder * remainder) * (remainder * sign),
    )
    if _is_rounding_certain(cosine) & _is_rounding_certain(sine) & (abs(angle) < _MAX_ANGLE):
        return np.float32(cosine), np.float32(sine)
    return np.float32(math.cos(angle)), np.float32(math.sin(angle))


def compute_numpy_float32_cos_sin(angle: float) -> tuple[float, float]:
    """`np.cos` and `np.sin` of a float32 angle within ±π/4, as NumPy computes them on a CPU with FMA."""
    squared = round_to_float32(angle * angle)
    cosine = sine = 0.0
    for k in range(len(_NUMPY_COSINE)):
        cosine = round_to_float32(cosine * squared + _NUMPY_COSINE[k])
        sine = round_to_float32(sine * squared + _NUMPY_SINE[k])
    return cosine, round_to_float32(sine * angle + angle)


def _evaluate_polynomial(c: tuple[float, ...], x: float) -> float:
    """Σ c[k] x^k by Estrin's scheme, whose terms can be computed in parallel."""
    x2 = x * x
    x4 = x2 * x2
    low = c[0] + c[1] * x + (c[2] + c[3] * x) * x2
    high = c[4] + c[5] * x + (c[6] + c[7] * x) * x2
    return low + c[8] * x4 * x4 + high * x4


def _is_rounding_certain(value: float) -> bool:
    return bool(np.float32(value - _MAX_ERROR) == np.float32(value + _MAX_ERROR))
