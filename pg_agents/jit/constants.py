"""Read-only equivalents of lists, sets and dicts, which Numba does not accept as compile-time constants."""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.imputils import lower_constant
from numba.extending import models, overload, overload_method, register_model, typeof_impl

from pg_agents.jit.cache_key import compute_cache_key
from pg_agents.jit.value_types import convert_value, infer_common_type

# A tuple constant is compiled item by item, so a longer list of numbers becomes an array.
_MAX_TUPLE_LENGTH = 100


class _ConstantDict:
    def __init__(self, mapping: dict) -> None:
        self.items = {key: freeze_containers(value) for key, value in mapping.items()}
        self.keys, self.values = freeze_containers([*mapping]), freeze_containers([*mapping.values()])
        self.digest = compute_cache_key(mapping).digest


def freeze_containers(value: Any) -> Any:
    """Return an immutable copy of `value`. A list or a set becomes a tuple with one item type, if it can."""
    if isinstance(value, np.ndarray):
        return value.copy("K")  # the original may be modified before a later signature is compiled
    if type(value) is dict:
        return _ConstantDict(value)
    if type(value) not in (tuple, list, set, frozenset):
        return value
    items = [*value]
    if type(value) is not tuple and (list_type := infer_common_type([items])):
        items = convert_value(items, list_type)
        if len(items) > _MAX_TUPLE_LENGTH and isinstance(list_type.dtype, types.Number | types.Boolean):
            return np.array(items)
    return tuple(map(freeze_containers, items))


class _ConstantDictType(types.Type):
    def __init__(self, constant: _ConstantDict) -> None:
        self.constant = constant
        super().__init__(f"read-only dict #{constant.digest}")


register_model(_ConstantDictType)(models.OpaqueModel)
typeof_impl.register(_ConstantDict)(lambda constant, _: _ConstantDictType(constant))


@lower_constant(_ConstantDictType)
def _lower_constant_dict(context: BaseContext, *_: object) -> ir.Value:
    return context.get_dummy_value()  # the content is in the type


@overload(operator.getitem, prefer_literal=True, strict=False)
def _overload_getitem(mapping: types.Type, key: types.Type) -> Any:
    if not isinstance(mapping, _ConstantDictType):
        return None
    if isinstance(key, types.Literal) and key.literal_value in mapping.constant.items:
        value = mapping.constant.items[key.literal_value]  # so the values need not have one type
        return lambda mapping, key: value
    keys, values = mapping.constant.keys, mapping.constant.values

    def get_item(mapping: Any, key: Any) -> Any:
        for index in range(len(keys)):
            if keys[index] == key:
                return values[index]
        raise KeyError("the key is not in the dict")

    return get_item


@overload(operator.contains, strict=False)
def _overload_contains(mapping: types.Type, key: types.Type) -> Any:
    if isinstance(mapping, _ConstantDictType):
        keys = mapping.constant.keys
        return lambda mapping, key: key in keys


@overload(len, strict=False)
def _overload_len(mapping: types.Type) -> Any:
    if isinstance(mapping, _ConstantDictType):
        length = len(mapping.constant.items)
        return lambda mapping: length


@overload_method(_ConstantDictType, "get", strict=False)
def _overload_get(mapping: _ConstantDictType, key: types.Type, default: Any = None) -> Any:
    return lambda mapping, key, default=None: mapping[key] if key in mapping else default  # noqa: SIM401
