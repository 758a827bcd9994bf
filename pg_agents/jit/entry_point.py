"""The function that Python calls. It copies structs from the buffer to its stack frame, and back.

LLVM must assume that a store to any array can change any word of the buffer, so it would reload each word
at every use. Nothing can alias the stack frame, so LLVM keeps its contents in registers.
"""

import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, errors
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from pg_agents.jit import lowering, numpy_overloads  # noqa: F401  (they register implementations)
from pg_agents.jit.compilers import enable_disk_cache
from pg_agents.jit.diagnostics import create_compile_error
from pg_agents.jit.functions import get_dispatcher
from pg_agents.jit.llvm_memory import (
    POINTER,
    WORD,
    get_word_address,
    load_array_words,
    load_child_address,
    load_word,
)
from pg_agents.jit.simd import MIN_VECTOR_SIZE, WIDTH
from pg_agents.jit.struct_types import Storage, StructListType, StructType

# Its arguments are the address of a `StructBuffer` and the arguments of the root's `run` method.
type EntryPoint = Callable[[int | None, tuple[int, ...]], Any]


class _StackFrame:
    def __init__(self, context: BaseContext, builder: ir.IRBuilder) -> None:
        self._context, self._builder = context, builder
        self._write_backs: list[Callable[[], object]] = []
        self._copies_by_alias_id: dict[int | None, ir.Value] = {}

    def copy_in(self, node: StructType | StructListType, original: ir.Value) -> ir.Value:
        """Return the address at which compiled code accesses the struct or list that is at `original`."""
        if not node.is_on_stack:
            return original
        builder = self._builder
        if isinstance(node, StructListType):
            copy = self._allocate(WORD, 1)
            self._store(self.copy_in(node.item_type, load_child_address(builder, original, 0)), copy, 0)
            return copy
        if node.alias_id is not None and node.alias_id in self._copies_by_alias_id:
            return self._copies_by_alias_id[node.alias_id]
        copy = self._copies_by_alias_id[node.alias_id] = self._allocate(WORD, node.word_count)
        for slot, (name, offset) in enumerate(node.offsets.items()):
            storage, field_type, _, stack_shape, _ = node.fields[name]
            if storage is Storage.SCALAR:
                content_type = self._context.get_data_type(field_type)
                source = get_word_address(builder, original, slot, content_type)
                self._copy_scalar(source, get_word_address(builder, copy, offset, content_type))
            elif storage is Storage.ARRAY:
                words = load_array_words(builder, original, slot, field_type.ndim)
                if stack_shape is not None:
                    data = self._copy_elements(field_type.dtype, words[0], math.prod(stack_shape))
                    words = [data, *map(WORD, stack_shape)]
                for i, word in enumerate(words):
                    self._store(word, copy, offset + i)
            elif storage is Storage.CHILD:
                self._store(
                    self.copy_in(field_type, load_child_address(builder, original, slot)), copy, offset
                )
            else:
                self._store(load_word(builder, original, slot, POINTER, True), copy, offset)
        return copy

    def copy_out(self) -> None:
        for write_back in self._write_backs:
            write_back()

    def _copy_elements(self, dtype: types.Type, data: ir.Value, size: int) -> ir.Value:
        element_type = self._context.get_data_type(dtype)
        # Kernels store whole SIMD vectors.
        copy = self._allocate(
            element_type, size if size < MIN_VECTOR_SIZE else math.ceil(size / WIDTH) * WIDTH
        )
        sizes = WORD(size), self._context.get_abi_sizeof(element_type)
        cgutils.raw_memcpy(self._builder, copy, data, *sizes)
        self._write_backs.append(lambda: cgutils.raw_memcpy(self._builder, data, copy, *sizes))
        return copy

    def _copy_scalar(self, original: ir.Value, copy: ir.Value) -> None:
        builder = self._builder
        builder.store(builder.load(original), copy)
        self._write_backs.append(lambda: builder.store(builder.load(copy), original))

    def _store(self, word: ir.Value, base: ir.Value, offset: int) -> None:
        self._builder.store(word, get_word_address(self._builder, base, offset, word.type))

    def _allocate(self, element_type: ir.Type, count: int) -> ir.Value:
        with self._builder.goto_entry_block():
            memory = self._builder.alloca(ir.ArrayType(element_type, count))
        return self._builder.bitcast(memory, element_type.as_pointer())


def _enter(address: int, arguments: tuple[int, ...]) -> Any:
    return call_run(address, arguments)  # type: ignore[name-defined]  # noqa: F821


def compile_entry_point(root: StructType, is_package_code: bool, nogil: bool) -> EntryPoint:
    """Return machine code that calls the root's `run` method, from the disk cache if it is there."""
    run = root.get_member("run")
    argument_types = [types.int64] * (run.__code__.co_argcount - 1)

    @intrinsic
    def call_run(typing_context: Context, address: types.Integer, arguments: types.BaseTuple) -> Any:
        run_dispatcher = get_dispatcher(run)
        try:
            run_dispatcher.compile((root, *argument_types))
        except (errors.NumbaError, errors.UnsupportedBytecodeError) as error:
            # Numba propagates an exception that is not its own without adding a report.
            raise create_compile_error(error, [struct.cls for struct in root.walk_structs()]) from None
        body = run_dispatcher.overloads[root, *argument_types]

        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: tuple
        ) -> ir.Value:
            frame = _StackFrame(context, builder)
            values = (
                frame.copy_in(root, builder.inttoptr(args[0], POINTER)),
                *cgutils.unpack_tuple(builder, args[1]),
            )
            context.add_linking_libs([body.library])
            status, result = context.call_internal_no_propagate(builder, body.fndesc, body.signature, values)
            frame.copy_out()
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return result

        return body.signature.return_type(address, arguments), generate

    function = FunctionType(_enter.__code__, {"__name__": __name__, "call_run": call_run})
    function.__qualname__ = f"{root.name}{'_nogil' * nogil}"
    dispatcher = numba.njit(function, no_cfunc_wrapper=True, nogil=nogil)
    if all(struct.is_persistent for struct in root.walk_structs()):
        enable_disk_cache(dispatcher, function.__qualname__, is_package_code)
    return dispatcher.compile((types.int64, types.Tuple(argument_types)))
