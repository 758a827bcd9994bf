"""A SIMD vector of 16 floats for compiled code, with `+ - * /` and the operations below.

LLVM maps it onto the processor's vector registers. Numba's auto-vectorizer does not handle loops as short as
a layer or a softmax. Offsets count elements from the start of an array, whatever its shape.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16
# Below this many elements, scalar code has the shorter latency.
MIN_VECTOR_SIZE = 4
MAX_STRIDE = 6
# With AVX-512, a vector occupies one of 32 registers. Otherwise it occupies at least two of 16.
HAS_AVX512 = not numba.config.CPU_NAME and bool(binding.get_host_cpu_features().get("avx512f"))
_INT32 = ir.IntType(32)


class SimdVector(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"SimdVector({dtype})")


@register_model(SimdVector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: SimdVector) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager[lanes.dtype].get_value_type(), WIDTH))


def _create_indices(values: Any) -> ir.Constant:
    return ir.Constant(ir.VectorType(_INT32, WIDTH), list(values))


def _splat(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, WIDTH)(None), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, _create_indices([0] * WIDTH))


def _cast_operands(context: Any, builder: Any, signature: Any, args: tuple) -> list[Any]:
    """The arguments in the result's type: a scalar beside a vector fills every lane."""
    result = signature.return_type
    if not isinstance(result, SimdVector):
        return [
            context.cast(builder, arg, given, result) for arg, given in zip(args, signature.args, strict=True)
        ]
    return [
        arg if given == result else _splat(builder, context.cast(builder, arg, given, result.dtype))
        for arg, given in zip(args, signature.args, strict=True)
    ]


def _define_operator(function: Callable, instruction: str) -> None:
    @type_callable(function)
    def infer_type(context: Any) -> Callable:
        return lambda left, right: next(
            (side for side in (left, right) if isinstance(side, SimdVector)), None
        )

    @lower_builtin(function, SimdVector, SimdVector)
    @lower_builtin(function, SimdVector, types.Number)
    @lower_builtin(function, types.Number, SimdVector)
    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        return getattr(builder, instruction)(*_cast_operands(context, builder, signature, args))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _call_intrinsic(
    builder: Any, name: str, typed_by: ir.Type, result: ir.Type, args: list[Any], **flags: Any
) -> Any:
    if isinstance(typed_by, ir.VectorType):
        name += f".v{WIDTH}{typed_by.element.intrinsic_name}"
    else:
        name += f".{typed_by.intrinsic_name}"
    name += ".p0" if "masked" in name else ""
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args, **flags)


def _get_element_pointer(context: Any, builder: Any, array: types.Array, value: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array)(context, builder, value).data, [offset])


def _create_mask(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(
        "<", _create_indices(range(WIDTH)), _splat(builder, builder.trunc(count, _INT32))
    )


def _store_masked(builder: Any, first: Any, count: Any, vector: Any) -> None:
    pointer = builder.bitcast(first, vector.type.as_pointer())
    operands = [vector, pointer, _INT32(4), _create_mask(builder, count)]
    _call_intrinsic(builder, "llvm.masked.store", vector.type, ir.VoidType(), operands)


def _load_masked(builder: Any, first: Any, count: Any, fill: Any) -> Any:
    operands = [builder.bitcast(first, fill.type.as_pointer()), _INT32(4), _create_mask(builder, count), fill]
    return _call_intrinsic(builder, "llvm.masked.load", fill.type, fill.type, operands)


def _select_where_greater(builder: Any, left: Any, right: Any, a: Any, b: Any) -> Any:
    # Without the fence, LLVM turns an in-place select into a masked store, which takes 20 cycles on Zen 3.
    result = builder.select(builder.fcmp_ordered(">", left, right), a, b)
    return _call_intrinsic(builder, "llvm.arithmetic.fence", result.type, result.type, [result])


@intrinsic
def load(typing: Any, array: Any, offset: Any, count: Any, fill: Any) -> Any:
    """Up to `count` elements; the other lanes hold `fill`, and their memory is not touched."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        return _load_masked(
            builder,
            _get_element_pointer(context, builder, array, *args[:2]),
            args[2],
            _splat(builder, args[3]),
        )

    return SimdVector(array.dtype)(array, types.int64, types.int64, array.dtype), generate


@intrinsic
def load_strided(typing: Any, array: Any, offset: Any, stride: Any, count: Any) -> Any:
    """Up to `count` elements that are `stride` apart, and zeros. Shuffles are faster than a gather."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        first, stride, number = (
            _get_element_pointer(context, builder, array, *args[:2]),
            args[2],
            args[2].type,
        )
        span = builder.add(builder.mul(builder.sub(args[3], number(1)), stride), number(1))
        result = zeros = context.get_value_type(signature.return_type)(None)
        pieces = [
            _load_masked(
                builder, builder.gep(first, [number(start)]), builder.sub(span, number(start)), zeros
            )
            for start in range(0, MAX_STRIDE * WIDTH, WIDTH)
        ]
        for step in range(1, MAX_STRIDE + 1):  # a shuffle is a constant, so LLVM is left to pick one
            gathered = zeros
            for i, piece in enumerate(pieces[:step]):
                lanes = (
                    WIDTH + lane * step % WIDTH if lane * step // WIDTH == i else lane
                    for lane in range(WIDTH)
                )
                gathered = builder.shuffle_vector(gathered, piece, _create_indices(lanes))
            result = builder.select(builder.icmp_signed("==", stride, number(step)), gathered, result)
        return result

    return SimdVector(array.dtype)(array, types.int64, types.int64, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Write up to `count` lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> None:
        _store_masked(builder, _get_element_pointer(context, builder, array, *args[:2]), *args[2:])

    return types.void(array, types.int64, types.int64, SimdVector(array.dtype)), generate


@intrinsic
def broadcast(typing: Any, array: Any, offset: Any) -> Any:
    """One element in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        return _splat(builder, builder.load(_get_element_pointer(context, builder, array, *args)))

    return SimdVector(array.dtype)(array, types.int64), generate


@intrinsic
def create_one_hot(typing: Any, lane: Any) -> Any:
    """float32 zeros, with a 1 in the given lane if there is such a lane."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        chosen = builder.icmp_signed(
            "==", _create_indices(range(WIDTH)), _splat(builder, builder.trunc(args[0], _INT32))
        )
        return builder.uitofp(chosen, context.get_value_type(signature.return_type))

    return SimdVector(types.float32)(types.int64), generate


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c in the type of `a`, a vector or a scalar, fused where the processor can."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        operands = _cast_operands(context, builder, signature, args)
        return _call_intrinsic(builder, "llvm.fmuladd", operands[0].type, operands[0].type, operands)

    return a(a, b, c), generate


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """The maximum in each lane, in the type of `a`. A NaN in `a` stays."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        first, second = _cast_operands(context, builder, signature, args)
        return _select_where_greater(builder, second, first, second, first)

    return a(a, b), generate


@intrinsic
def select_positive(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where `condition` is positive, and `b` in the others."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        test, first, second = _cast_operands(context, builder, signature, args)
        return _select_where_greater(builder, test, test.type(None), first, second)

    return condition(condition, a, b), generate


@intrinsic
def transpose_block(typing: Any, out: Any, array: Any, offsets: Any, strides: Any, shape: Any) -> Any:
    """Transpose a block of `shape`, cut to WIDTH x WIDTH. `offsets` and `strides` are (out's, array's)."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> None:
        offset, stride, (row_count, column_count) = (cgutils.unpack_tuple(builder, arg) for arg in args[2:])

        def locate_row(side: int, row: int, limit: Any, length: Any) -> tuple[Any, Any]:
            start = builder.add(offset[side], builder.mul(stride[side], limit.type(row)))
            pointer = _get_element_pointer(context, builder, (out, array)[side], args[side], start)
            is_inside = builder.icmp_signed("<", limit.type(row), limit)
            return pointer, builder.select(is_inside, length, limit.type(0))

        zeros = context.get_value_type(SimdVector(array.dtype))(None)
        rows = [
            _load_masked(builder, *locate_row(1, row, row_count, column_count), zeros) for row in range(WIDTH)
        ]
        for size in (8, 4, 2, 1):  # swap the off-diagonal blocks of each size
            upper = _create_indices(WIDTH + i - size if i & size else i for i in range(WIDTH))
            lower = _create_indices(WIDTH + i if i & size else i + size for i in range(WIDTH))
            rows = [
                builder.shuffle_vector(rows[i & ~size], rows[i | size], lower if i & size else upper)
                for i in range(WIDTH)
            ]
        for row, vector in enumerate(rows):
            _store_masked(builder, *locate_row(0, row, column_count, row_count), vector)

    pair = types.UniTuple(types.int64, 2)
    return types.void(out, array, pair, pair, pair), generate


@intrinsic
def add_pairs(typing: Any, a: Any, b: Any) -> Any:
    """Sums of adjacent lanes: those of `a`, then those of `b`."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        halves = [
            builder.shuffle_vector(*args, _create_indices(range(first, 2 * WIDTH, 2))) for first in (0, 1)
        ]
        return builder.fadd(*halves)

    return a(a, b), generate


@intrinsic
def are_all_within(typing: Any, lanes: Any, bound: Any) -> Any:
    """Whether every lane is from −bound to bound."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        sizes = _call_intrinsic(builder, "llvm.fabs", args[0].type, args[0].type, [args[0]])
        within = builder.bitcast(
            builder.fcmp_ordered("<=", sizes, _splat(builder, args[1])), ir.IntType(WIDTH)
        )
        return builder.icmp_signed("==", within, within.type(-1))

    return types.boolean(lanes, lanes.dtype), generate


def _reduce_vector(builder: Any, vector: Any, combine: Callable) -> Any:
    """Reduce four lanes at a time: three independent shuffles have the latency of one."""
    for step in (4, 1):
        a, b, c = (
            builder.shuffle_vector(vector, vector, _create_indices(lane ^ i * step for lane in range(WIDTH)))
            for i in (1, 2, 3)
        )
        vector = combine(combine(vector, a), combine(b, c))
    return vector


@intrinsic
def reduce_sum(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes, in every lane."""
    return lanes(lanes), lambda _, builder, __, args: _reduce_vector(builder, args[0], builder.fadd)


@intrinsic
def reduce_max(typing: Any, lanes: Any) -> Any:
    """The largest of the lanes, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        return _reduce_vector(
            builder, args[0], lambda a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a)
        )

    return lanes(lanes), generate


@intrinsic
def extract_first(typing: Any, lanes: Any) -> Any:
    return lanes.dtype(lanes), lambda _, builder, __, args: builder.extract_element(args[0], _INT32(0))


@intrinsic
def shift_into_exponent(typing: Any, value: Any) -> Any:
    """The float32 whose exponent field is the lowest bits of `value`, a vector or a scalar."""

    def generate(context: Any, builder: Any, signature: Any, args: tuple) -> Any:
        shift = _create_indices([23] * WIDTH) if isinstance(value, SimdVector) else _INT32(23)
        return builder.bitcast(builder.shl(builder.bitcast(args[0], shift.type), shift), args[0].type)

    return value(value), generate
