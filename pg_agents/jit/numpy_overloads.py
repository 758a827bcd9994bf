"""NumPy calls that are common in environments and that Numba lacks. Each draws NumPy's random stream."""

from typing import Any

import numpy as np
from numba import types
from numba.core.cgutils import is_nonelike
from numba.extending import overload, overload_method, register_jitable
from numba.np.random.generator_core import next_uint32
from numba.np.random.random_methods import (
    bounded_lemire_uint64,
    buffered_bounded_lemire_uint32,
    random_interval,
)

from pg_agents.jit.generators import INLINED, GeneratorType, are_omitted, as_numba_generator

_SCALAR_TYPES = (types.Number, types.Boolean, int, float)
_MAX_LEMIRE_RANGE = 2**32 - 1
# Without replacement, NumPy uses a partial shuffle for more than 1/50 of a population of this size.
_MAX_FLOYD_POPULATION, _FLOYD_CUTOFF = 10_000, 50


def _are_scalars(*arguments: Any) -> bool:
    return all(isinstance(each, (*_SCALAR_TYPES, types.Omitted)) for each in arguments)


@overload(np.clip, strict=False)
def _overload_clip(a: Any, a_min: Any, a_max: Any) -> Any:
    if not isinstance(a, _SCALAR_TYPES):
        return None
    bounds = [types.unliteral(each) for each in (a_min, a_max) if not is_nonelike(each)]
    if not _are_scalars(*bounds):
        return None
    # Bounds are usually Python scalars, which take the precision of a float32.
    is_float = any(isinstance(each, types.Float) for each in (a, *bounds))
    dtype = np.float32 if a == types.float32 else np.float64 if is_float else np.int64

    def clip(a: Any, a_min: Any, a_max: Any) -> Any:
        result = dtype(a)
        if a_min is not None:
            result = np.maximum(result, dtype(a_min))
        if a_max is not None:
            result = np.minimum(result, dtype(a_max))
        return result

    return clip


@overload_method(GeneratorType, "integers", **INLINED)
def _overload_integers(
    rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
) -> Any:
    def draw_from_zero(
        rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
    ) -> Any:
        return rng.integers(0, low, size, dtype, endpoint)

    def call_numba(
        rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
    ) -> Any:
        return as_numba_generator(rng).integers(low, high, size, dtype, endpoint)

    def draw_scalar(
        rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
    ) -> Any:
        return np.int64(low) + _draw_up_to(rng, np.int64(high) - np.int64(low) - 1 + endpoint)

    def draw_array(
        rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
    ) -> Any:
        return as_numba_generator(rng).integers(low, high, size, np.int64, endpoint)

    if is_nonelike(high):
        return draw_from_zero
    if (
        are_omitted(dtype)
        or dtype == types.NumberClass(types.int64)
        or getattr(dtype, "typing_key", None) is int
    ):
        return draw_scalar if is_nonelike(size) else draw_array
    return call_numba


@register_jitable
def _draw_up_to(rng: Any, maximum: int | np.int64) -> int | np.int64:
    """Draw an integer from 0 to `maximum` inclusive. Unlike Numba's `integers`, it does not allocate."""
    bit_generator = as_numba_generator(rng).bit_generator
    if maximum < 0:
        raise ValueError("integers requires low < high")
    if maximum == 0:
        return 0
    if maximum < _MAX_LEMIRE_RANGE:
        return np.int64(buffered_bounded_lemire_uint32(bit_generator, np.uint32(maximum)))
    if maximum == _MAX_LEMIRE_RANGE:
        return np.int64(next_uint32(bit_generator))
    return np.int64(bounded_lemire_uint64(bit_generator, np.uint64(maximum)))


@overload_method(GeneratorType, "uniform", **INLINED)
def _overload_uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    def draw_scalar(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return np.float64(low) + (np.float64(high) - np.float64(low)) * rng.random()

    def draw_array(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        lows, highs = np.asarray(low, np.float64), np.asarray(high, np.float64)
        return lows + (highs - lows) * rng.random(_get_sample_shape(lows, highs, size))

    return draw_scalar if is_nonelike(size) and _are_scalars(low, high) else draw_array


@overload_method(GeneratorType, "normal", **INLINED)
def _overload_normal(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    def draw_scalar(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return np.float64(loc) + np.float64(scale) * rng.standard_normal()

    def draw_array(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        means, scales = np.asarray(loc, np.float64), np.asarray(scale, np.float64)
        return means + scales * rng.standard_normal(_get_sample_shape(means, scales, size))

    return draw_scalar if is_nonelike(size) and _are_scalars(loc, scale) else draw_array


@register_jitable
def _get_sample_shape(first: np.ndarray, second: np.ndarray, size: Any) -> Any:
    if size is None:
        return np.broadcast_shapes(first.shape, second.shape)
    return size


@overload_method(GeneratorType, "shuffle")
def _overload_shuffle(rng: Any, x: Any, axis: Any = 0) -> Any:
    def shuffle_list(rng: Any, x: Any, axis: Any = 0) -> None:
        for index in range(len(x) - 1, 0, -1):
            other = np.int64(random_interval(as_numba_generator(rng).bit_generator, index))
            x[index], x[other] = x[other], x[index]

    def call_numba(rng: Any, x: Any, axis: Any = 0) -> None:
        as_numba_generator(rng).shuffle(x, axis)

    return shuffle_list if isinstance(x, types.List) else call_numba


@overload_method(GeneratorType, "permutation", strict=False)
def _overload_permutation(rng: Any, x: Any, axis: Any = 0) -> Any:
    if isinstance(x, types.List | types.BaseTuple):
        return lambda rng, x, axis=0: as_numba_generator(rng).permutation(np.array(x), axis)
    return lambda rng, x, axis=0: as_numba_generator(rng).permutation(x, axis)


@overload_method(GeneratorType, "choice")
def _overload_choice(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    def choose_index(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        if p is None:
            return _draw_up_to(rng, a - 1)
        return np.searchsorted(_compute_cdf(_validate_probabilities(p, a)), rng.random(), side="right")

    def choose_indices(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        indices = np.empty(size, np.int64)
        if not replace and indices.size > a:
            raise ValueError("choice cannot take a sample larger than the population if replace is False")
        if replace:
            for index in range(indices.size):
                indices.flat[index] = rng.choice(a, None, True, p)
        elif p is None:
            _sample_uniformly(rng, a, indices.reshape(-1))
        else:
            _sample_by_weight(rng, _validate_probabilities(p, a), indices.reshape(-1))
        return indices

    def choose_from_range(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        return a.start + a.step * rng.choice(len(a), size, replace, p)

    def choose_item(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        return a[rng.choice(len(a), size, replace, p)]

    def choose_from_copy(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        return np.array(a)[rng.choice(len(a), size, replace, p)]

    if isinstance(a, types.Integer):
        return choose_index if is_nonelike(size) else choose_indices
    if isinstance(a, types.RangeType):
        return choose_from_range
    is_flat = isinstance(a, types.List | types.UniTuple) and isinstance(
        a.dtype, (*_SCALAR_TYPES, types.UnicodeType)
    )
    return choose_item if isinstance(a, types.Array) or (is_flat and is_nonelike(size)) else choose_from_copy


@register_jitable
def _validate_probabilities(p: Any, population_size: int) -> np.ndarray:
    given = np.asarray(p)
    probabilities = given.astype(np.float64)
    tolerance = 2.0**-11.5 if given.itemsize == 4 else 2.0**-26  # the square root of the machine epsilon
    if len(probabilities) != population_size:
        raise ValueError("choice requires a and p to have the same size")
    if not (probabilities.min() >= 0 and abs(probabilities.sum() - 1) <= tolerance):
        raise ValueError("choice requires p to be non-negative and to sum to 1")
    return probabilities


@register_jitable
def _compute_cdf(probabilities: np.ndarray) -> np.ndarray:
    cdf = np.cumsum(probabilities)
    total = cdf[-1]
    for index in range(len(cdf)):
        cdf[index] /= total
    return cdf


@register_jitable
def _shuffle_tail(rng: Any, values: np.ndarray, first_index: int) -> None:
    for index in range(len(values) - 1, first_index - 1, -1):
        other = _draw_up_to(rng, index)
        values[index], values[other] = values[other], values[index]


@register_jitable
def _sample_uniformly(rng: Any, population_size: int, out: np.ndarray) -> None:
    """Fill `out` with distinct indices, by Floyd's algorithm or by a partial shuffle."""
    start = population_size - len(out)
    if population_size > _MAX_FLOYD_POPULATION and len(out) > population_size // _FLOYD_CUTOFF:
        population = np.arange(population_size)
        _shuffle_tail(rng, population, max(start, 1))
        for index in range(len(out)):
            out[index] = population[start + index]
        return
    for count in range(len(out)):
        candidate = _draw_up_to(rng, start + count)
        out[count] = start + count if candidate in out[:count] else candidate
    _shuffle_tail(rng, out, 1)


@register_jitable
def _sample_by_weight(rng: Any, probabilities: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with distinct indices. Each round draws all the missing ones, and keeps the new ones."""
    if np.count_nonzero(probabilities) < len(out):
        raise ValueError("choice requires at least size non-zero entries in p if replace is False")
    count = 0
    while count < len(out):
        cdf = _compute_cdf(probabilities)
        for _ in range(len(out) - count):
            candidate = np.searchsorted(cdf, rng.random(), side="right")
            if probabilities[candidate] > 0:
                out[count], probabilities[candidate] = candidate, 0.0
                count += 1
