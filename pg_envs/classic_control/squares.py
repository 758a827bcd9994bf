"""Squares that equal the math library's `pow(x, 2)`, which Gymnasium calls, at about the cost of x·x.

The two differ only where the exact square is almost halfway between two floats, so only those inputs
need `pow`. `two` must be a run-time value, or the compiler would replace that call with x·x.
"""

import math

import numpy as np

_VELTKAMP_FACTOR = 2.0**27 + 1
_TIE_MARGIN = 1 + 1 / 32  # selects rounding errors above 0.485 ulp


def square_float64(x: float, two: float) -> float:
    square = x * x
    scaled = _VELTKAMP_FACTOR * x
    high = scaled - (scaled - x)
    low = x - high
    error = (high * high - square) + low * (high + x)
    return square if square + error * _TIE_MARGIN == square else math.pow(x, two)


def square_float32(x: float, two: float) -> np.float32:
    """`x` is a float64 that holds a float32 value, so x·x is exact."""
    square = np.float32(x * x)
    error = x * x - np.float64(square)
    if np.float32(np.float64(square) + error * _TIE_MARGIN) == square:
        return square
    return np.float32(x) ** np.float32(two)
