"""Array arithmetic that allocates nothing. Each public function is NumPy code with a compiled SIMD body.

Arrays are flat, and most sizes are compile-time constants. An `out` must come from `allocate_padded`, because
it is written in whole vectors: loading from a partial store would stall the processor.
"""

import ctypes
import math
from bisect import bisect
from itertools import accumulate
from typing import Any

import numpy as np

from pg_agents.jit.simd import (
    MIN_VECTOR_SIZE,
    WIDTH,
    are_all_within,
    create_one_hot,
    extract_first,
    load,
    maximum,
    multiply_add,
    reduce_max,
    reduce_sum,
    shift_into_exponent,
    store,
)
from pg_envs.compilable import compiled_as

ONE, TWO = np.float32(1), np.float32(2)
# Adding this rounds a float32 to an integer k, and leaves the exponent field of 2^k in the lowest bits.
_ROUNDING_OFFSET = np.float32(1.5 * 2**23 + 127)
_LN2 = math.log(2)
# 1 + Σ C_i r^i is the quintic with the least relative error from e^r on |r| ≤ ½ ln 2: under 1e-7.
_C1, _C2, _C3, _C4, _C5 = 0.9999997, 0.4999915, 0.16667637, 0.041897975, 0.008290308
_LOG2_E = 1 / math.log(2)
_MAX_UNSHIFTED_LOGIT = 40.0  # exp of logits up to this magnitude, and ratios of those, fit in float32
UNUSED_LANE = -0.0  # LLVM would fill unused lanes with +0 by a slower instruction


def allocate_padded(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Zeros, with each row padded to a multiple of WIDTH and aligned to a cache line."""
    return allocate_aligned(*shape[:-1], -(-shape[-1] // WIDTH) * WIDTH, dtype=dtype)


def allocate_aligned(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Zeros that are aligned to a cache line, and followed by at least one vector of padding."""
    buffer: Any = np.zeros(math.prod(shape) + 2 * WIDTH, dtype)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(buffer)) % 64
    return np.ndarray(shape, buffer.dtype, buffer, start)


def _compute_exp(x: Any) -> Any:
    """e^x for |x| ≤ 88 to float32's precision, as 2^k e^r with |r| ≤ ½ ln 2. It is 0 at −88."""
    rounded = multiply_add(x, _LOG2_E, _ROUNDING_OFFSET)
    r = multiply_add(rounded - _ROUNDING_OFFSET, -_LN2, x)
    square, power = r * r, shift_into_exponent(rounded)
    tail = multiply_add(square, multiply_add(r, _C5, _C4), multiply_add(r, _C3, _C2))
    return multiply_add(square * power, tail, multiply_add(r, _C1, ONE) * power)


def _compute_clamped_exp(x: Any) -> Any:
    return _compute_exp(maximum(x, -88.0))


@compiled_as(_compute_clamped_exp)
def compute_exp(x: Any) -> Any:
    """e^x for x ≤ 88, of a float32 scalar or vector."""
    return np.exp(x)


def _copy_elements(target: np.ndarray, source: np.ndarray, offset: int, size: int) -> None:
    for i in range(size):
        target[i] = source[offset + i]


@compiled_as(_copy_elements)
def copy_elements(target: np.ndarray, source: np.ndarray, offset: int, size: int) -> None:
    target[:size] = source[offset : offset + size]


def _copy_vectors(out: np.ndarray, source: np.ndarray, offset: int, size: int) -> None:
    if size < MIN_VECTOR_SIZE:
        _copy_elements(out, source, offset, size)
        return
    for i in range(0, size, WIDTH):
        store(out, i, WIDTH, load(source, offset + i, WIDTH, 0))


@compiled_as(_copy_vectors)
def copy_vectors(out: np.ndarray, source: np.ndarray, offset: int, size: int) -> None:
    """`copy_elements`, from `allocate_aligned` floats that are about to be read as vectors."""
    out[:size] = source[offset : offset + size]


def _copy_floats(target: np.ndarray, source: np.ndarray, size: int) -> None:
    for i in range(0, size, WIDTH):
        store(target, i, size - i, load(source, i, size - i, 0))


@compiled_as(_copy_floats)
def copy_floats(target: np.ndarray, source: np.ndarray, size: int) -> None:
    """`copy_elements`, for many floats of one type."""
    target[:size] = source[:size]


def _fill_elements(target: np.ndarray, offset: int, value: float, size: int) -> None:
    if size < MIN_VECTOR_SIZE:
        for i in range(size):
            target.flat[offset + i] = value
        return
    for i in range(0, size, WIDTH):
        store(target, offset + i, size - i, load(target, 0, 0, value))


@compiled_as(_fill_elements)
def fill_elements(target: np.ndarray, offset: int, value: float, size: int) -> None:
    target.reshape(-1)[offset : offset + size] = value


def _add_scaled(
    target: np.ndarray, offset: int, source: np.ndarray, start: int, factor: float, size: int
) -> None:
    if size < MIN_VECTOR_SIZE:
        for i in range(size):
            target[offset + i] = multiply_add(source[start + i], factor, target[offset + i])
        return
    for i in range(0, size, WIDTH):
        vector = load(source, start + i, size - i, UNUSED_LANE)
        store(target, offset + i, WIDTH, multiply_add(vector, factor, load(target, offset + i, WIDTH, 0)))


@compiled_as(_add_scaled)
def add_scaled(
    target: np.ndarray, offset: int, source: np.ndarray, start: int, factor: float, size: int
) -> None:
    """`target` must come from `allocate_aligned`: zeros are added to the rest of its last vector."""
    target[offset : offset + size] += target.dtype.type(factor) * source[start : start + size]


def _sum_squares(values: np.ndarray, offset: int, size: int) -> float:
    if size < MIN_VECTOR_SIZE:
        squares = 0.0
        for i in range(size):
            squares += values[offset + i] * values[offset + i]
        return squares
    sums = other_sums = load(values, 0, 0, 0)
    unmasked_size = size - size % (2 * WIDTH)
    for i in range(offset, offset + unmasked_size, 2 * WIDTH):  # two independent chains of additions
        vector, other = load(values, i, WIDTH, 0), load(values, i + WIDTH, WIDTH, 0)
        sums, other_sums = multiply_add(vector, vector, sums), multiply_add(other, other, other_sums)
    sums = sums + other_sums
    for i in range(unmasked_size, size, WIDTH):
        vector = load(values, offset + i, size - i, 0)
        sums = multiply_add(vector, vector, sums)
    return extract_first(reduce_sum(sums))


@compiled_as(_sum_squares)
def sum_squares(values: np.ndarray, offset: int, size: int) -> float:
    return float(np.square(values[offset : offset + size]).sum())


def _compute_dot(a: np.ndarray, b: np.ndarray, size: int) -> float:
    sums = load(a, 0, 0, 0)
    for i in range(0, size, WIDTH):
        sums = multiply_add(load(a, i, size - i, 0), load(b, i, size - i, 0), sums)
    return extract_first(reduce_sum(sums))


@compiled_as(_compute_dot)
def compute_dot(a: np.ndarray, b: np.ndarray, size: int) -> float:
    return a[:size] @ b[:size]


def _find_max(values: np.ndarray, offset: int, size: int) -> float:
    max_value = load(values, offset, size, -np.inf)
    for i in range(WIDTH, size, WIDTH):
        max_value = maximum(max_value, load(values, offset + i, size - i, -np.inf))
    return extract_first(reduce_max(max_value))


@compiled_as(_find_max)
def find_max(values: np.ndarray, offset: int, size: int) -> float:
    return values[offset : offset + size].max()


def _compute_softmax(out: np.ndarray, logits: np.ndarray, offset: int, size: int) -> None:
    if size == 2:
        difference = logits[offset + 1] - logits[offset]
        odds = _compute_clamped_exp(-abs(difference))
        max_probability, min_probability = ONE / (ONE + odds), odds / (ONE + odds)
        out[offset] = min_probability if difference > 0 else max_probability
        out[offset + 1] = max_probability if difference > 0 else min_probability
        return
    if size <= WIDTH and are_all_within(load(logits, offset, size, UNUSED_LANE), _MAX_UNSHIFTED_LOGIT):
        weights = _compute_exp(load(logits, offset, size, -88.0))
        store(out, offset, WIDTH, weights / reduce_sum(weights))
        return
    max_value = find_max(logits, offset, size)
    first = sums = _compute_clamped_exp(load(logits, offset, size, -np.inf) - max_value)
    for i in range(WIDTH, size, WIDTH):
        weights = _compute_clamped_exp(load(logits, offset + i, size - i, -np.inf) - max_value)
        store(out, offset + i, WIDTH, weights)
        sums = sums + weights
    sums = reduce_sum(sums)
    store(out, offset, WIDTH, first / sums)
    for i in range(WIDTH, size, WIDTH):
        store(out, offset + i, WIDTH, load(out, offset + i, WIDTH, 0) / sums)


@compiled_as(_compute_softmax)
def compute_softmax(out: np.ndarray, logits: np.ndarray, offset: int, size: int) -> None:
    weights = np.exp(logits[offset : offset + size] - logits[offset : offset + size].max())
    out[offset : offset + size] = weights / weights.sum()


def _find_quantile(probabilities: np.ndarray, offset: int, size: int, level: float) -> int:
    cumulative, index = 0.0, 0
    if size < MIN_VECTOR_SIZE:
        for i in range(size - 1):  # counting needs no branch, and stays in range even on NaN
            cumulative += np.float64(probabilities[offset + i])
            index += int(cumulative <= level)
        return index
    while index + WIDTH < size:
        next_cumulative = cumulative + np.float64(
            extract_first(reduce_sum(load(probabilities, offset + index, WIDTH, 0)))
        )
        if next_cumulative > level:
            break
        cumulative, index = next_cumulative, index + WIDTH
    # Once the policy converges, branch prediction hides the latency of this loop.
    for i in range(index, size - 1):
        cumulative += np.float64(probabilities[offset + i])
        if cumulative > level:
            return i
    return size - 1


@compiled_as(_find_quantile)
def find_quantile(probabilities: np.ndarray, offset: int, size: int, level: float) -> int:
    """The first index whose cumulative probability exceeds `level`."""
    return bisect(list(accumulate(probabilities[offset : offset + size - 1].tolist())), level)


def _subtract_from_one_hot(out: np.ndarray, index: int, values: np.ndarray, offset: int, size: int) -> None:
    if size < MIN_VECTOR_SIZE:
        for i in range(size):
            out[offset + i] = np.float32(i == index) - values[offset + i]
        return
    for i in range(0, size, WIDTH):
        store(out, offset + i, WIDTH, create_one_hot(index - i) - load(values, offset + i, WIDTH, 0))


@compiled_as(_subtract_from_one_hot)
def subtract_from_one_hot(out: np.ndarray, index: int, values: np.ndarray, offset: int, size: int) -> None:
    out[offset : offset + size] = (np.arange(size) == index) - values[offset : offset + size]
