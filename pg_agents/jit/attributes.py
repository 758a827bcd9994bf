"""Decides which attributes of a `Compilable` object compiled code can access, and in which way."""

import inspect
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc

from pg_agents.jit.bytecode import summarize_code
from pg_agents.jit.sources import is_package_code
from pg_envs.compilable import Compilable, ConstantInt


class Category(Enum):
    CONSTANT_INT = auto()
    BOOL = auto()
    INT = auto()
    FLOAT = auto()
    ARRAY = auto()
    GENERATOR = auto()
    OBJECT = auto()
    LIST = auto()  # a list of objects, or else like VALUE
    VALUE = auto()  # boxed if its content allows that, and otherwise a compile-time constant


_FUNCTION_TYPES = (FunctionType, BuiltinFunctionType, np.ufunc, type(np.clip), Dispatcher, DUFunc)
_VALUE_TYPES = (tuple, str, dict, set, frozenset, Enum, type(None))
_CATEGORIES: list[tuple[Any, Category]] = [
    (ConstantInt, Category.CONSTANT_INT),
    (bool | np.bool_, Category.BOOL),
    (int | np.integer, Category.INT),
    (float | np.floating, Category.FLOAT),
    (np.ndarray, Category.ARRAY),
    (np.random.Generator, Category.GENERATOR),
    (Compilable, Category.OBJECT),
    (list, Category.LIST),
]


class ObjectSignature:
    """The category of each attribute of an object, or of each item of a list.

    Equal signatures are one instance, so they are hashed and compared by identity. Values cost time in each
    `learn` call and are part of the cache key, so they are visible only if the class's methods use them.

    Attributes:
        categories: By attribute name or list index. None marks an invisible attribute.
        user_names: The attributes that the user's compiled methods access.
        python_scalar_names: Those of them that are always a Python `int` or `float`, not a NumPy scalar.
    """

    def __init__(self, cls: type, attribute_types: dict[Any, type], register_arrays: tuple[str, ...]) -> None:
        self.cls, self.register_arrays = cls, register_arrays
        methods = _list_methods(cls.__mro__)
        loaded_names, stored_names = _find_user_accesses(cls)
        self.user_names = loaded_names | stored_names
        if not methods and cls is not list and not is_package_code(cls):  # data for other classes' methods
            self.user_names, stored_names = {*attribute_types}, {*attribute_types}
        self.python_scalar_names = {
            name for name in self.user_names - stored_names if attribute_types.get(name) in (int, float)
        }
        function_names = {
            name for _, method in methods for name in summarize_code(method.__code__).loaded_attributes
        }
        # Rebinding can make two arrays alias each other, so either all are reference-counted or none is.
        rebinds_array = any(attribute_types.get(name) is np.ndarray for name in stored_names)
        value_types = (*_VALUE_TYPES, *_FUNCTION_TYPES, *[np.ndarray] * rebinds_array)
        self.categories: dict[Any, Category | None] = {}
        for name, attribute_type in attribute_types.items():
            category = next((each for base, each in _CATEGORIES if issubclass(attribute_type, base)), None)
            is_value = name in self.user_names and issubclass(attribute_type, value_types)
            is_function = name in function_names and issubclass(attribute_type, _FUNCTION_TYPES)
            is_replaceable = category in (None, Category.ARRAY) and name not in register_arrays
            self.categories[name] = (
                Category.VALUE if is_replaceable and (is_value or is_function) else category
            )
        self.child_names = [
            name for name, each in self.categories.items() if each in (Category.OBJECT, Category.LIST)
        ]


@lru_cache(maxsize=256)
def get_list_signature(length: int) -> ObjectSignature:
    return ObjectSignature(list, dict.fromkeys(range(length), Compilable), ())


@lru_cache(maxsize=4096)
def get_object_signature(
    cls: type, register_arrays: tuple[str, ...], *names_and_types: Any
) -> ObjectSignature:
    """`names_and_types` is every attribute name followed by every attribute type: it is one flat key."""
    count = len(names_and_types) // 2
    return ObjectSignature(
        cls, dict(zip(names_and_types[:count], names_and_types[count:], strict=True)), register_arrays
    )


def _find_user_accesses(cls: type) -> tuple[set[str], set[str]]:
    """Return the attribute names that are loaded and stored by the user's methods that may be compiled.

    Those are the overrides of a package base class's methods (or all methods, without such a base class),
    and the methods that they call.
    """
    interface = {name for name, _ in _list_methods(filter(is_package_code, cls.__mro__))}
    methods = _list_methods(base for base in cls.__mro__ if not is_package_code(base))
    pending = [method for name, method in methods if name in interface or not interface]
    loaded_names, stored_names = set[str](), set[str]()
    for method in pending:
        summary = summarize_code(method.__code__)
        pending += [callee for name, callee in methods if name in summary.loaded_attributes - loaded_names]
        loaded_names |= summary.loaded_attributes
        stored_names |= summary.stored_attributes
    return loaded_names, stored_names


def _list_methods(classes: Iterable[type]) -> list[tuple[str, FunctionType]]:
    members = (
        (name, member.fget if isinstance(member, property) else member)
        for cls in classes
        for name, member in vars(cls).items()
        if not name.startswith("__")
    )
    return [(name, member) for name, member in members if inspect.isfunction(member)]
