"""Fingerprints of the functions and classes that are compiled.

Numba's own disk cache watches only the entry function's file. These fingerprints cover all the code and
constants that the machine code depends on, so no edit in any file or notebook cell runs stale code.
"""

import inspect
from collections.abc import Callable
from enum import Enum
from functools import cache, lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.typing.templates import builtin_registry
from numba.np.ufunc.dufunc import DUFunc

from pg_agents.jit.bytecode import AttributePaths, summarize_code
from pg_agents.jit.fingerprint import Describer, FingerprintError, compute_digest
from pg_agents.jit.sources import get_module_name, is_library_module, is_numba_library, is_package_code

# Values that are identified by id. The references prevent other objects from reusing those ids.
_pinned_values: dict[int, object] = {}


class CacheKey(NamedTuple):
    digest: str
    is_persistent: bool  # False if `digest` is valid only in this process, so the disk cache is not used


def compute_cache_key(value: object) -> CacheKey:
    """Fingerprint a `Compilable` class, a function or a constant."""
    if (
        isinstance(value, FunctionType | type)
        and is_package_code(value)
        and "<locals>" not in value.__qualname__
    ):
        return _compute_package_key(value)
    return _compute_key(value)


def _compute_key(value: object) -> CacheKey:
    describer = _CompiledCodeDescriber(value)
    try:
        text = (
            describer.describe_struct_class(value) if isinstance(value, type) else describer.describe(value)
        )
    except FingerprintError:
        text = describer.describe_by_identity(object())
    return CacheKey(compute_digest(text), describer.is_persistent)


_compute_package_key = cache(_compute_key)


@cache
def compute_compiler_digest() -> str:
    """Fingerprint this package's source files, and the libraries that generate machine code with them."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return compute_digest(repr([sources, numba.__version__, llvmlite.__version__, np.__version__]))


def is_namespace_class(value: object) -> bool:
    """Whether compiled code can only read the attributes of a class. Numba has types for the others."""
    return (
        isinstance(value, type)
        and not is_numba_library(get_module_name(value))
        and not issubclass(value, Enum | tuple | BaseException)
        and not hasattr(value, "class_type")  # a jitclass
    )


def get_user_overloads(target: object) -> list[FunctionType]:
    """Return the user's `numba.extending` overloads of a function, or of an attribute name."""
    overloads = _list_user_overloads(len(builtin_registry.functions), len(builtin_registry.attributes))
    return [
        overload
        for key, overload in overloads
        if key is target or (isinstance(key, str) and key == str(target))
    ]


@lru_cache(maxsize=1)
def _list_user_overloads(function_count: int, attribute_count: int) -> list[tuple[object, FunctionType]]:
    templates = builtin_registry.functions[:function_count] + builtin_registry.attributes[:attribute_count]
    return [
        (getattr(template, "_attr", template.key), template._overload_func)
        for template in templates
        if hasattr(template, "_overload_func")
        and not is_library_module(get_module_name(template._overload_func))
    ]


class _CompiledCodeDescriber(Describer):
    """Describes what compiled code can reach. That includes the source of pg_agents and of most libraries."""

    def __init__(self, root: object) -> None:
        super().__init__()
        self.is_persistent = True
        self._is_package_root = is_package_code(root)

    def is_library(self, value: object) -> bool:
        return is_numba_library(get_module_name(value))

    def describe_struct_class(self, cls: type) -> str:
        """Describe every member in the MRO, since `super()` reaches those that are overridden."""
        texts = [f"{cls.__module__}.{cls.__qualname__}"]
        for base in cls.__mro__:
            if is_package_code(base) and not self._is_package_root:
                texts.append(self._include_key(compute_cache_key(base)))
                continue
            members = {name: member for name, member in vars(base).items() if not name.startswith("__")}
            texts.append(self.describe(members) if not self.is_library(base) else base.__name__)
        return " ".join(texts)

    def describe_by_identity(self, value: object) -> str:
        self.is_persistent = False
        _pinned_values[id(value)] = value
        return f"@{id(value)}"

    def describe_function(self, function: FunctionType) -> str:
        if (
            is_package_code(function)
            and not self._is_package_root
            and "<locals>" not in function.__qualname__
        ):
            return self._include_key(compute_cache_key(function))
        # Package code and user code are compiled with different options.
        text = super().describe_function(getattr(function, "compiled_body", function))
        return f"{is_package_code(function)}{sorted(vars(function))}{text}"

    def describe_runtime_lookups(self, function: FunctionType) -> dict[str, str]:
        """Imports do not compile. The only lookups are those of the user's attribute overloads."""
        names = () if self._is_package_root else sorted(summarize_code(function.__code__).loaded_attributes)
        return {f".{name}": text for name in names if (text := self._describe_overloads(name))}

    def describe_reference(self, value: object, paths: AttributePaths) -> str:
        if inspect.ismodule(value) and self.is_library(value):
            members = (vars(value).get(path[0]) for path in sorted(paths) if path)
            return value.__name__ + "".join(map(self._describe_overloads, members))
        if inspect.ismodule(value) or is_namespace_class(value):
            return self.describe_attributes(value, paths)
        return super().describe_reference(value, paths) + self._describe_overloads(value)

    def describe_class(self, cls: type) -> str:
        if hasattr(cls, "class_type"):
            return self.describe_by_identity(cls)
        return cls.__name__ if is_namespace_class(cls) else super().describe_class(cls)

    def describe_instance(self, value: Any) -> str:
        if isinstance(value, int | float | str | tuple | list | dict | np.ndarray):
            return super().describe_instance(value)
        return self._describe_opaque_object(value)

    def describe_object(self, value: Any) -> str:
        if isinstance(value, _Intrinsic):
            definition: Callable = value._defn
            if get_module_name(definition).startswith(__package__):  # see compute_compiler_digest
                return definition.__name__
            if is_package_code(definition):
                return compute_digest(Path(inspect.getfile(definition)).read_bytes()) + definition.__name__
            return self.describe_by_identity(value)
        is_known = isinstance(value, Dispatcher | DUFunc | staticmethod | np.dtype | slice | range)
        if is_known or (
            callable(value)
            and hasattr(value, "__name__")
            and self.is_library(value)
            and not hasattr(value, "address")
        ):
            return super().describe_object(value)
        return self._describe_opaque_object(value)

    def _describe_opaque_object(self, value: object) -> str:
        """Only code that never compiles can use an object without a Numba type, such as a Gymnasium space."""
        if isinstance(value, numba.types.Type):
            return str(value)
        try:
            is_visible = numba.typeof(value) != numba.types.pyobject and not isinstance(
                value, np.random.Generator
            )
        except ValueError, TypeError:
            is_visible = False
        return self.describe_by_identity(value) if is_visible else type(value).__name__

    def _describe_overloads(self, target: object) -> str:
        """An overload runs arbitrary Python at compile time, so its result is not cached on disk."""
        return (
            ""
            if self._is_package_root
            else "".join(map(self.describe_by_identity, get_user_overloads(target)))
        )

    def _include_key(self, key: CacheKey) -> str:
        self.is_persistent &= key.is_persistent
        return key.digest
