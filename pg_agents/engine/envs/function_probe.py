"""Checks on sample inputs that a user's function returns the same values compiled as in Python.

Numba's results can differ from NumPy's in the last bit, for example in `exp`, `tanh` and `pow`.
Such a function must run in Python.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from pg_agents.jit.cache_key import CacheKey, compute_cache_key
from pg_agents.jit.program import CompileError, Program
from pg_envs.compilable import Compilable, NotCompilableError, allocates

SAMPLE_COUNT = 2000

type Function = Callable[[Any], Any]


class ScalarFunction(Compilable):
    """Calls `function` with `inputs[0]`, and writes the result to `outputs[0]`."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def apply(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        outputs[0] = self.function(inputs[0])


class ArrayFunction(ScalarFunction):
    """Calls `function` with `inputs[0]`, and writes the flattened result to `outputs`."""

    @allocates
    def apply(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        result = np.asarray(self.function(inputs[0])).ravel()
        if len(result) != len(outputs):
            raise ValueError("TransformObservation's func returned an array that does not fit its space")
        for i in range(len(result)):
            outputs[i] = result[i]


class _Probe(Compilable):
    def __init__(self, caller: ScalarFunction, sample: np.ndarray, result_size: int) -> None:
        self.caller = caller
        self.inputs = np.array([sample])
        self.outputs = np.zeros(result_size)

    def run(self) -> None:
        self.caller.apply(self.inputs, self.outputs)


# For each version of a function and type of input: the dtype of its results, or the error message.
_outcomes: dict[tuple[CacheKey, str], np.dtype | str] = {}


def verify_function(
    caller: ScalarFunction, space: spaces.Space, dtype: np.dtype, result_size: int
) -> np.dtype:
    """Compare `caller.function` compiled and in Python on values of `space`, and return its results' dtype.

    Raises:
        NotCompilableError: If it does not compile, or if a result differs.
    """
    if not Program.is_enabled:
        return np.asarray(caller.function(_sample_inputs(space, dtype, 1)[0])).dtype
    key = compute_cache_key(caller.function), repr((type(caller), space, dtype, result_size))
    if key not in _outcomes:
        samples = _sample_inputs(space, dtype, SAMPLE_COUNT)
        try:
            _outcomes[key] = _compare_results(_Probe(caller, samples[0], result_size), samples)
        except NotCompilableError as error:
            _outcomes[key] = str(error)
    if isinstance(outcome := _outcomes[key], str):
        raise NotCompilableError(outcome)
    return outcome


def _sample_inputs(space: spaces.Space, dtype: np.dtype, count: int) -> np.ndarray:
    space = copy.deepcopy(space)  # sampling advances its generator
    space.seed(0)
    samples = np.array([space.sample() for _ in range(count)])
    if isinstance(space, spaces.Box) and not space.is_bounded("below") and not space.is_bounded("above"):
        samples[::4] = np.clip(
            np.round(3 * samples[::4]), space.low, space.high
        )  # rewards are often integers
    return samples.astype(dtype)


def _compare_results(probe: _Probe, samples: np.ndarray) -> np.dtype:
    """Return the results' dtype. The function is called only if it compiles, so it has no side effects."""
    try:
        program = Program(probe)
    except CompileError as error:
        raise NotCompilableError(f"does not compile: {error}") from None
    dtypes = set()
    with np.errstate(all="ignore"):
        for sample in samples:
            argument = sample.copy() if sample.ndim else sample.item()
            try:
                expected = np.ravel(probe.caller.function(argument))
            except ArithmeticError, LookupError, ValueError:  # the env may never produce this sample
                continue
            if not np.array_equal(argument, sample):
                raise NotCompilableError("modifies its argument")
            if expected.shape != probe.outputs.shape:
                raise NotCompilableError(f"returns {expected.size} values, not {probe.outputs.size}")
            probe.inputs[0] = sample
            program.run()
            if not np.array_equal(probe.outputs.astype(expected.dtype), expected, equal_nan=True):
                raise NotCompilableError("rounds differently in compiled code than in Python")
            dtypes.add(expected.dtype)
    if not dtypes:
        raise NotCompilableError("raises an error for every sample input")
    return np.result_type(*dtypes)
