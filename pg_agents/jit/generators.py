"""NumPy's generators in compiled code.

Numba draws through a function pointer, which forces it to spill registers. For PCG64, the default, `random`
and `standard_normal` are inlined instead. They advance NumPy's own state and return NumPy's results.
"""

import ctypes
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, overload_method, register_model
from numba.np.random._constants import ki_double, wi_double
from numba.np.random.generator_core import NumPyRandomGeneratorTypeModel

from pg_agents.jit.llvm_memory import POINTER, WORD, get_word_address, load_word

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_DOUBLE_WORD = ir.IntType(128)
_BIT_GENERATOR = types.NumPyRandomBitGeneratorType("bit_generator")
INLINED = {"jit_options": {"forceinline": True}}


class GeneratorType(types.NumPyRandomGeneratorType):
    """A subclass, so that overloads take precedence over Numba's without affecting other Numba code."""

    def __init__(self) -> None:
        super().__init__("")
        self.name = type(self).__name__  # the base class overwrites it, and the cache key includes it


class _PCG64Type(GeneratorType):
    pass


register_model(GeneratorType)(NumPyRandomGeneratorTypeModel)
register_model(_PCG64Type)(NumPyRandomGeneratorTypeModel)
_NUMBA_GENERATOR, _PCG64 = numba.typeof(np.random.default_rng(0)), _PCG64Type()


def get_generator_type(bit_generator: type) -> GeneratorType:
    return _PCG64 if bit_generator is np.random.PCG64 and _has_native_state() else GeneratorType()


@cache
def _has_native_state() -> bool:
    """Whether PCG64 points to its state and increment as 128-bit integers. With MSVC, it does not."""
    bits = np.random.PCG64(0)
    address = ctypes.c_size_t.from_address(bits.ctypes.state_address).value
    words = bits.state["state"]
    return int.from_bytes(ctypes.string_at(address, 32), "little") == words["state"] | words["inc"] << 128


def make_generator(
    context: BaseContext, builder: ir.IRBuilder, numba_type: types.Type, bitgen: ir.Value
) -> ir.Value:
    """Numba's generator, from the `bitgen_t` of NumPy's C API: a state and its functions."""
    generator = cgutils.create_struct_proxy(numba_type)(context, builder)
    bits = cgutils.create_struct_proxy(_BIT_GENERATOR)(context, builder)
    for offset, name in enumerate(["state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double"]):
        setattr(bits, name, load_word(builder, bitgen, offset, WORD, True))
    generator.bit_generator = bits._getvalue()
    return generator._getvalue()


def _compute_next_state(
    context: BaseContext, builder: ir.IRBuilder, generator: ir.Value
) -> tuple[ir.Value, ir.Value]:
    """Return the address of the 128-bit state, and its next value."""
    bits = cgutils.create_struct_proxy(_PCG64)(context, builder, generator).bit_generator
    pcg_state = builder.inttoptr(
        cgutils.create_struct_proxy(_BIT_GENERATOR)(context, builder, bits).state, POINTER
    )
    words = load_word(builder, pcg_state, 0, POINTER, True)
    state, increment = (get_word_address(builder, words, offset, _DOUBLE_WORD) for offset in (0, 2))
    product = builder.mul(builder.load(state, align=8), _DOUBLE_WORD(_MULTIPLIER))
    return state, builder.add(product, builder.load(increment, align=8))


@intrinsic
def _peek_bits(typing_context: Context, generator: types.Type) -> Any:
    """The next 64 bits: the halves of the next state, xored, and rotated right by its top 6 bits."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: tuple) -> ir.Value:
        state = _compute_next_state(context, builder, args[0])[1]
        low, high = (builder.trunc(each, WORD) for each in (state, builder.lshr(state, _DOUBLE_WORD(64))))
        mixed = builder.xor(low, high)
        rotate = builder.module.declare_intrinsic("llvm.fshr", [WORD], ir.FunctionType(WORD, [WORD] * 3))
        return builder.call(rotate, [mixed, mixed, builder.lshr(high, WORD(58))])

    return types.uint64(generator), generate


@intrinsic
def _advance_state(typing_context: Context, generator: types.Type) -> Any:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: tuple) -> None:
        address, state = _compute_next_state(context, builder, args[0])
        builder.store(state, address, align=8)

    return types.void(generator), generate


@intrinsic
def as_numba_generator(typing_context: Context, generator: types.Type) -> Any:
    """Cast to the generator type that has Numba's own methods."""
    return _NUMBA_GENERATOR(generator), lambda _, __, ___, args: args[0]


@intrinsic
def _expect_false(typing_context: Context, condition: types.Boolean) -> Any:
    """Return `condition`, marked as unlikely so that register allocation favours the other branch."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: tuple) -> ir.Value:
        bit = args[0].type
        expect = builder.module.declare_intrinsic("llvm.expect", [bit], ir.FunctionType(bit, [bit, bit]))
        return builder.call(expect, [args[0], bit(0)])

    return condition(condition), generate


def are_omitted(*arguments: Any) -> bool:
    return all(isinstance(each, types.Omitted) or not isinstance(each, types.Type) for each in arguments)


@overload_method(_PCG64Type, "random", **INLINED)
def _overload_random(rng: Any, size: Any = None, dtype: Any = np.float64) -> Any:
    def draw_inline(rng: Any, size: Any = None, dtype: Any = np.float64) -> Any:
        bits = _peek_bits(rng)
        _advance_state(rng)
        return np.int64(bits >> np.uint64(11)) * 2.0**-53

    def call_numba(rng: Any, size: Any = None, dtype: Any = np.float64) -> Any:
        return as_numba_generator(rng).random(size, dtype)

    return draw_inline if are_omitted(size, dtype) else call_numba


@overload_method(_PCG64Type, "standard_normal", **INLINED)
def _overload_standard_normal(rng: Any, size: Any = None, dtype: Any = np.float64) -> Any:
    def draw_inline(rng: Any, size: Any = None, dtype: Any = np.float64) -> Any:
        bits = np.int64(_peek_bits(rng))
        layer, sign, position = bits & 0xFF, 1 - (bits >> 7 & 2), bits >> 9 & (2**52 - 1)
        if _expect_false(position >= np.int64(ki_double[layer])):  # about 1% of draws miss the fast path
            return as_numba_generator(rng).standard_normal()
        _advance_state(rng)
        return sign * position * wi_double[layer]

    def call_numba(rng: Any, size: Any = None, dtype: Any = np.float64) -> Any:
        return as_numba_generator(rng).standard_normal(size, dtype)

    return draw_inline if are_omitted(size, dtype) else call_numba
