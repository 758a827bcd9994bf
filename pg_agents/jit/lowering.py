"""Numba's typing and lowering of attribute access, method calls and list indexing on struct types."""

import operator
from contextlib import suppress
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing import Context, Signature
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr
from numba.extending import intrinsic, overload, register_model

from pg_agents.jit.boxes import load_box, store_box
from pg_agents.jit.diagnostics import (
    create_explained_error,
    describe_invisible_attribute,
    describe_read_only_attribute,
)
from pg_agents.jit.functions import convert_constant, get_dispatcher
from pg_agents.jit.generators import make_generator
from pg_agents.jit.llvm_memory import (
    POINTER,
    WORD,
    get_word_address,
    load_array_words,
    load_child_address,
    load_word,
)
from pg_agents.jit.struct_types import PointerModel, Storage, StructListType, StructType


class _MethodType(types.BoundFunction):
    def get_impl_key(self, signature: Signature) -> Any:
        return self.template.dispatcher.get_overload(signature.args)


register_model(_MethodType)(PointerModel)


def _create_method_type(owner: StructType, name: str, function: FunctionType) -> _MethodType:
    class Template(AbstractTemplate):
        key = (owner.name, name)
        dispatcher = staticmethod(get_dispatcher(function))

        def generic(self, args: tuple, keywords: dict) -> Signature:
            args = (owner, *map(types.unliteral, args))
            return types.Dispatcher(self.dispatcher).get_call_type(self.context, args, keywords).as_method()

    return _MethodType(Template, owner)


def _get_constant(owner: StructType, name: str) -> Any:
    """Return the value that is compiled in for a constant field or a class attribute."""
    value = owner.fields[name].constant if name in owner.fields else owner.get_member(name)
    return convert_constant(value.__func__ if isinstance(value, staticmethod) else value)


def _compile_getter(
    typing_context: Context, owner: StructType, member: property
) -> tuple[Dispatcher, Signature]:
    dispatcher = get_dispatcher(member.fget)
    return dispatcher, types.Dispatcher(dispatcher).get_call_type(typing_context, (owner,), {})


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> types.Type:
        if isinstance(member := owner.get_member(name), property):
            return _compile_getter(self.context, owner, member)[1].return_type
        if name in owner.fields and owner.fields[name].storage is not Storage.CONSTANT:
            return owner.fields[name].type
        if name not in owner.fields and isinstance(member, FunctionType):
            return _create_method_type(owner, name, member)
        constant = _get_constant(owner, name)
        if constant is not None or name in owner.fields:
            with suppress(ValueError):
                return self.context.resolve_value_type(constant)
        raise create_explained_error(describe_invisible_attribute(owner.cls, name))


@lower_getattr_generic(StructType)
def _lower_getattr(
    context: BaseContext, builder: ir.IRBuilder, owner: StructType, struct: ir.Value, name: str
) -> ir.Value:
    if isinstance(member := owner.get_member(name), property):
        dispatcher, signature = _compile_getter(context.typing_context, owner, member)
        return context.get_function(dispatcher.get_overload(signature.args), signature)(builder, [struct])
    if name not in owner.offsets:
        constant = _get_constant(owner, name)
        return context.get_constant_generic(
            builder, context.typing_context.resolve_value_type(constant), constant
        )
    field_type, offset = owner.fields[name].type, owner.offsets[name]
    match owner.fields[name].storage:
        case Storage.SCALAR:
            address = get_word_address(builder, struct, offset, context.get_data_type(field_type))
            return context.unpack_value(builder, field_type, address)
        case Storage.ARRAY if owner.is_on_stack:
            data = load_word(builder, struct, offset, POINTER, False)
            shape = [
                load_word(builder, struct, offset + 1 + axis, WORD, False) for axis in range(field_type.ndim)
            ]
            return _make_array(context, builder, field_type, data, shape)
        case Storage.ARRAY:
            data, *shape = load_array_words(builder, struct, offset, field_type.ndim)
            return _make_array(context, builder, field_type, data, shape)
        case Storage.BOXED:
            box = load_word(builder, struct, offset, POINTER, not owner.is_on_stack)
            return load_box(context, builder, field_type, box)
        case Storage.GENERATOR:
            bitgen = load_word(builder, struct, offset, POINTER, not owner.is_on_stack)
            return make_generator(context, builder, field_type, bitgen)
    if owner.is_on_stack:
        return load_word(builder, struct, offset, POINTER, False)
    return load_child_address(builder, struct, offset)


@lower_setattr_generic(StructType)
def _lower_setattr(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: tuple, name: str
) -> None:
    owner = signature.args[0]
    if name not in owner.fields or owner.fields[name].storage not in (Storage.SCALAR, Storage.BOXED):
        raise create_explained_error(describe_read_only_attribute(name))
    field_type = owner.fields[name].type
    if owner.fields[name].storage is Storage.BOXED:
        box = load_word(builder, args[0], owner.offsets[name], POINTER, not owner.is_on_stack)
        store_box(context, builder, field_type, box, args[1])
        return
    address = get_word_address(builder, args[0], owner.offsets[name], context.get_data_type(field_type))
    context.pack_value(builder, field_type, args[1], address)


def _make_array(
    context: BaseContext,
    builder: ir.IRBuilder,
    array_type: types.Array,
    data: ir.Value,
    shape: list[ir.Value],
) -> ir.Value:
    """Return a C-contiguous array without a reference count."""
    array = context.make_array(array_type)(context, builder)
    stride = item_size = WORD(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    strides: list[ir.Value] = []
    for length in reversed(shape):
        strides.insert(0, stride)
        stride = builder.mul(stride, length)
    data = builder.bitcast(data, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None)
    return array._getvalue()


@intrinsic
def _get_item(typing_context: Context, items: StructListType, index: types.Integer) -> Any:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: tuple) -> ir.Value:
        if items.is_on_stack:  # it has one item
            return load_word(builder, args[0], 0, POINTER, False)
        return load_child_address(builder, *args)

    return items.item_type(items, types.int64), generate


@overload(operator.getitem, jit_options={"forceinline": True}, strict=False)
def _overload_getitem(items: types.Type, index: types.Type) -> Any:
    if isinstance(items, StructListType):
        return lambda items, index: _get_item(items, index)
