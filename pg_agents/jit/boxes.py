"""Native storage for the lists, tuples, strings and rebindable arrays in users' attributes.

A box holds one value in Numba's own representation and owns a reference to it. Compiled code therefore has
Python's semantics: a list can grow, and two attributes can refer to one list or array.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.registry import cpu_target
from numba.core.typing import Context, Signature
from numba.extending import NativeValue, intrinsic, register_model, unbox

from pg_agents.jit.compilers import get_cached_dispatcher
from pg_agents.jit.llvm_memory import POINTER
from pg_agents.jit.struct_types import PointerModel
from pg_agents.jit.value_types import convert_value, is_assignable_value


def load_box(context: BaseContext, builder: ir.IRBuilder, value_type: types.Type, box: ir.Value) -> ir.Value:
    """Emit a load that returns a new reference."""
    value = context.unpack_value(
        builder, value_type, builder.bitcast(box, context.get_data_type(value_type).as_pointer())
    )
    if context.enable_nrt:
        context.nrt.incref(builder, value_type, value)
    return value


def store_box(
    context: BaseContext, builder: ir.IRBuilder, value_type: types.Type, box: ir.Value, value: ir.Value
) -> None:
    """Emit a store that takes a reference to `value` and releases the previous value."""
    address = builder.bitcast(box, context.get_data_type(value_type).as_pointer())
    previous_value = context.unpack_value(builder, value_type, address)
    context.nrt.incref(builder, value_type, value)
    context.pack_value(builder, value_type, value, address)
    context.nrt.decref(builder, value_type, previous_value)


class _BoxType(types.Type):
    """The address of a box, which Python passes as an int."""

    def __init__(self, value_type: types.Type) -> None:
        self.value_type = value_type
        super().__init__(f"box of {value_type}")


register_model(_BoxType)(PointerModel)


@unbox(_BoxType)
def _unbox_address(box_type: _BoxType, address: ir.Value, unboxer: Any) -> NativeValue:
    return NativeValue(unboxer.builder.bitcast(unboxer.pyapi.long_as_voidptr(address), POINTER))


@intrinsic
def _load(typing_context: Context, box: _BoxType) -> Any:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: tuple) -> ir.Value:
        return load_box(context, builder, box.value_type, args[0])

    return box.value_type(box), generate


@intrinsic
def _store(typing_context: Context, box: _BoxType, value: types.Type) -> Any:
    """Store `value`, or release the content if `value` is None."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: tuple) -> None:
        content = context.get_constant_null(box.value_type) if value == types.none else args[1]
        store_box(context, builder, box.value_type, args[0], content)

    return types.void(box, value), generate


def _get_value(box: Any) -> Any:
    return _load(box)


def _set_value(box: Any, value: Any) -> None:
    _store(box, value)


def _copy_value(box: Any, source_box: Any) -> None:
    _store(box, _load(source_box))


def _append_item(box: Any, item_box: Any) -> None:
    _load(box).append(_load(item_box))


def _copy_item(item_box: Any, box: Any, index: int) -> bool:
    """Return False if `index` is past the end of the list."""
    items = _load(box)
    if index < len(items):
        _store(item_box, items[index])
    return index < len(items)


@cache
def _compile_accessor(function: Callable, *argument_types: types.Type) -> Callable:
    return get_cached_dispatcher(function).compile(argument_types)


class _Box:
    def __init__(self, value_type: types.Type) -> None:
        self.value_type, self.type = value_type, _BoxType(value_type)
        self._set_none = _compile_accessor(_set_value, self.type, types.none)
        self._words = (ctypes.c_uint64 * _count_words(value_type))()
        self.address = ctypes.addressof(self._words)

    def __del__(self) -> None:
        if hasattr(self, "address"):
            self._set_none(self.address, None)

    def get_list_id(self) -> int:
        """Return the address of a list's `MemInfo`, which identifies the list."""
        return self._words[0]

    def get_value(self) -> Any:
        return _compile_accessor(_get_value, self.type)(self.address)

    def set_value(self, value: object) -> None:
        _compile_accessor(_set_value, self.type, self.value_type)(
            self.address, convert_value(value, self.value_type)
        )

    def copy_from(self, source: _Box) -> None:
        _compile_accessor(_copy_value, self.type, self.type)(self.address, source.address)

    def append_item(self, item: _Box) -> None:
        _compile_accessor(_append_item, self.type, item.type)(self.address, item.address)

    def copy_item_to(self, item: _Box, index: int) -> bool:
        return _compile_accessor(_copy_item, item.type, self.type, types.int64)(
            item.address, self.address, index
        )


@cache
def _count_words(value_type: types.Type) -> int:
    context = cpu_target.target_context
    return context.get_abi_sizeof(context.get_data_type(value_type)) // 8 + 1


class BoxedAttributes:
    """Copies attributes to their boxes and back. Lists are updated in place, and keep their aliasing.

    Args:
        attributes: The owner's `__dict__`, the name and the Numba type of each attribute.
    """

    def __init__(self, attributes: list[tuple[dict[str, Any], str, types.Type]]) -> None:
        self._attributes = [(owner, name, _Box(value_type)) for owner, name, value_type in attributes]
        self.addresses = [box.address for _, _, box in self._attributes]
        # By native list id. The box keeps the native list alive, so that its id is not reused.
        self._lists: dict[int, tuple[list, _Box]] = {}

    def find_type_error(self) -> TypeError | None:
        """Return an error if Python has assigned a value that does not fit its box."""
        for owner, name, box in self._attributes:
            if not is_assignable_value(owner[name], box.value_type):
                return TypeError(f"{name} was compiled as {box.value_type}, and is now {owner[name]!r}")
        return None

    def push(self) -> None:
        if error := self.find_type_error():
            raise error
        self._lists = {}
        boxes_by_list: dict[tuple[int, types.Type], _Box] = {}
        for owner, name, box in self._attributes:
            value = owner[name]
            if isinstance(value, list):
                box.copy_from(self._push_list(value, box.value_type, boxes_by_list))
            else:
                box.set_value(value)

    def pull(self) -> None:
        pulled_ids: set[int] = set()
        for owner, name, box in self._attributes:
            is_list = isinstance(box.value_type, types.List)
            value = self._pull_list(box, pulled_ids) if is_list else box.get_value()
            if isinstance(value, tuple | str) and value == owner[name]:
                continue  # the original keeps its item types
            owner[name] = value

    def _push_list(
        self, items: list, list_type: types.List, boxes_by_list: dict[tuple[int, types.Type], _Box]
    ) -> _Box:
        key = id(items), list_type
        if key not in boxes_by_list:
            box = boxes_by_list[key] = _Box(list_type)
            is_nested = isinstance(list_type.dtype, types.List)
            box.set_value([] if is_nested else items)
            for item in items if is_nested else ():
                box.append_item(self._push_list(item, list_type.dtype, boxes_by_list))
            self._lists[box.get_list_id()] = items, box
        return boxes_by_list[key]

    def _pull_list(self, box: _Box, pulled_ids: set[int]) -> list:
        list_id = box.get_list_id()
        if list_id not in self._lists:
            self._lists[list_id] = [], _Box(box.value_type)
            self._lists[list_id][1].copy_from(box)
        items = self._lists[list_id][0]
        if list_id not in pulled_ids:
            pulled_ids.add(list_id)
            if isinstance(box.value_type.dtype, types.List):
                item_box, rows = _Box(box.value_type.dtype), list[list]()
                while box.copy_item_to(item_box, len(rows)):
                    rows.append(self._pull_list(item_box, pulled_ids))
                items[:] = rows
            elif (new_items := box.get_value()) != items:
                items[:] = new_items
        return items
