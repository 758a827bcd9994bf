"""The Numba types of the lists, tuples, strings and rebindable arrays in users' attributes."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numba
import numpy as np
from numba import types

_SCALAR_TYPES = (types.boolean, types.int64, types.float64)  # each can represent the ones before it
_PYTHON_TYPES = {types.boolean: bool, types.int64: int, types.float64: float, types.unicode_type: str}
_EMPTY_LIST = types.List(types.undefined)


class UnsupportedValueError(ValueError):
    """A value has no type with which compiled code can modify it."""


def get_array_type(dtype: np.dtype, ndim: int, is_contiguous: bool) -> types.Array | None:
    is_supported = is_contiguous and dtype.kind in "biuf" and dtype != np.float16 and dtype.isnative
    return types.Array(numba.from_dtype(dtype), ndim, "C") if is_supported else None


def infer_common_type(values: Iterable[object]) -> types.Type | None:
    """Return the type that represents all of `values`, or None. An empty list holds floats."""
    try:
        return _complete_type(reduce(_unify_types, map(_infer_attribute_type, values)))
    except UnsupportedValueError:
        return None


def convert_value(value: Any, value_type: types.Type) -> Any:
    """Return `value` with exactly the Python types that Numba unboxes as `value_type`."""
    if isinstance(value_type, types.List):
        return [convert_value(item, value_type.dtype) for item in value]
    if isinstance(value_type, types.BaseTuple):
        return tuple(map(convert_value, value, value_type, strict=True))
    return _PYTHON_TYPES[value_type](value) if value_type in _PYTHON_TYPES else value


def can_assign(source: types.Type, target: types.Type) -> bool:
    """Whether `target` keeps the structure of a `source` value, and does not truncate its numbers."""
    source = types.unliteral(source)
    match source, target:
        case types.Array(), types.Array():
            return source.ndim == target.ndim and can_assign(source.dtype, target.dtype)
        case types.List(), types.List():
            return source == _EMPTY_LIST or can_assign(source.dtype, target.dtype)
        case types.BaseTuple(), types.BaseTuple():
            return len(source) == len(target) and all(map(can_assign, source, target, strict=True))
        case (types.Boolean() | types.Integer() | types.IntEnumMember(), types.Integer() | types.Float()):
            return True
        case types.Float(), types.Float():
            return True
    return source == target


def is_assignable_value(value: object, target: types.Type) -> bool:
    try:
        source = _infer_attribute_type(value)
    except UnsupportedValueError:
        return False
    return source == target if isinstance(source, types.Array) else can_assign(source, target)


def _infer_attribute_type(value: object) -> types.Type:
    if type(value) is np.ndarray and (
        array_type := get_array_type(value.dtype, value.ndim, value.flags.c_contiguous)
    ):
        return array_type
    return _infer_type(value)


def _infer_type(value: Any) -> types.Type:
    match value:
        case bool() | np.bool_():
            return types.boolean
        case int() | np.integer():
            return types.int64
        case float() | np.floating():
            return types.float64
        case str():
            return types.unicode_type
        case list():
            return types.List(reduce(_unify_types, set(map(_infer_type, value)), types.undefined))
        case tuple() if type(value) is tuple:
            item_types = [*map(_infer_type, value)]
            if not any(isinstance(each, types.List) for each in item_types):
                return types.BaseTuple.from_types(item_types)
    raise UnsupportedValueError


def _unify_types(first: types.Type, second: types.Type) -> types.Type:
    if first in (second, types.undefined):
        return second
    if second == types.undefined:
        return first
    if first in _SCALAR_TYPES and second in _SCALAR_TYPES:
        return max(first, second, key=_SCALAR_TYPES.index)
    if isinstance(first, types.List) and isinstance(second, types.List):
        return types.List(_unify_types(first.dtype, second.dtype))
    if (
        isinstance(first, types.BaseTuple)
        and isinstance(second, types.BaseTuple)
        and len(first) == len(second)
    ):
        return types.BaseTuple.from_types([*map(_unify_types, first, second, strict=True)])
    raise UnsupportedValueError


def _complete_type(value_type: types.Type) -> types.Type:
    if isinstance(value_type, types.List):
        return types.List(_complete_type(value_type.dtype))
    return types.float64 if value_type == types.undefined else value_type
